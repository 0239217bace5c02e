"""Tables that the user says are not a row for each person: `transpose`, `frequency` and `counts`."""

from collections import Counter
from collections.abc import Hashable
from dataclasses import replace

import numpy as np
import pandas as pd

from fastrel._compute.limits import MAX_TABLE_CELLS, refuse_above
from fastrel._messages import InputError, Note, listing, option
from fastrel._options import Options
from fastrel._read.attrs import by_position
from fastrel._read.cells import fold, is_id, is_numeral, spelling
from fastrel._table.design import row_columns
from fastrel._table.frames import index_columns
from fastrel._table.names import find_column, find_columns, numbered
from fastrel._table.recode import as_numbers, as_written, read_cells, row_name
from fastrel._table.source import Source
from fastrel._table.table import Table

_ROW, _CATEGORY = "row of the table", "category chosen"
TOTALS = ("total", "totals", "sum", "all")


def reshaped(table: Table) -> Table:
    """The table written out as its options say, so that every figure is that of the rows written out."""
    options, source = table.options, table.source
    if not (options.transpose or options.frequency is not None or options.counts):
        return table
    frame = source.head.iloc[table.positions]
    if options.transpose:
        names = _row_names(frame, source)
        turned = _transposed(
            cells := _without(frame, names).drop(columns=_remarks(frame), errors="ignore"), names
        )
        if others := [name for name in _without(frame, names) if name not in cells]:
            text = f"Left out {listing(others)}, whose words no other column has."
            table = table.noting(Note("columns-left-out", text))
        source = replace(Source.of(turned, Options(), whole=True), path=source.path)
        frame = source.head
    if options.frequency is not None:
        if table.layout.rows or options.counts:
            raise InputError(f"{option('frequency')} needs a table that has a person's values in one row.")
        name = find_column(frame.columns, options.frequency, "frequency")
        frame = frame.drop(columns=name).iloc[_repeated(_counted(frame, [name], options), frame.shape[1])]
    if options.counts == "crosstab":
        frame, options = _pairs(frame, _row_names(frame, source), options)
    elif options.counts:
        frame, options = _votes(frame, options)
    guessed = options.items is None and options.key is None
    return Table(source.reshaped(frame, table.notes), table.layout, options, table.notes, guessed=guessed)


def label_column(frame: pd.DataFrame) -> Hashable | None:
    """The column that has a label for each row: one of words that no other has, or a first one of numbers."""
    if worded := [name for name in _remarks(frame) if frame[name].is_unique and not frame[name].hasnans]:
        return worded[0]
    first, in_series = pd.to_numeric(frame.iloc[:, 0], errors="coerce"), numbered(frame.columns)
    if first.hasnans or not first.is_unique:
        return None
    outside_a_series = not in_series[0] and in_series[1:].all()
    return first.name if is_id(first.name) or outside_a_series or (first.diff()[1:] == 1).all() else None


def _remarks(frame: pd.DataFrame) -> list[Hashable]:
    """The columns of words, none of which another column has. So they hold no answers."""
    texts = frame.select_dtypes(exclude=["number", "bool"]).items()
    words = {name: set(map(fold, column.dropna())) for name, column in texts}
    uses = Counter(word for own in words.values() for word in own)
    return [
        name
        for name, own in words.items()
        if own and all(uses[word] == 1 and not is_numeral(word) for word in own)
    ]


def _row_names(frame: pd.DataFrame, source: Source) -> pd.Series | None:
    """The rows' names: from a DataFrame's index, or from a column, which is then the series' name."""
    if named := index_columns(frame):
        return frame[named[0]]
    if source.own_index is not None and source.own_index.dtype.kind == "O":
        return pd.Series(source.own_index[frame.index])
    name = None if source.bare else label_column(frame)
    return None if name is None else frame[name]


def _without(frame: pd.DataFrame, names: pd.Series | None) -> pd.DataFrame:
    return frame if names is None or names.name is None else frame.drop(columns=names.name)


def _transposed(cells: pd.DataFrame, names: pd.Series | None) -> pd.DataFrame:
    columns = None if names is None else list(map(spelling, names))
    people = None if cells.columns.dtype.kind in "iu" else cells.columns.rename("person")
    turned = pd.DataFrame(cells.to_numpy().T, people, columns).infer_objects()
    return turned if people is None or "person" not in turned else by_position(turned.rename_axis(None))


def _counted(frame: pd.DataFrame, names: list[Hashable], options: Options) -> np.ndarray:
    """Those columns as counts (rows, columns). A blank is 0."""
    counts = np.nan_to_num(np.column_stack([as_numbers(frame[name], as_written(options)) for name in names]))
    for name, own in zip(names, counts.T, strict=True):
        if (wrong := (own < 0) | (own % 1 > 0)).any():
            raise InputError(
                f"Column {name!r} has {own[wrong][0]:g} in {row_name(frame[name], wrong)}, but a count is a "
                "whole number of 0 or more."
            )
    if not counts.any():
        raise InputError(f"Every count in {listing(names)} is 0.")
    return counts


def _repeated(counts: np.ndarray, n_columns: int) -> np.ndarray:
    """The position of each of the flattened counts, as many times as it says."""
    refuse_above(
        int(counts.sum()) * n_columns, MAX_TABLE_CELLS, "cells when written out", "Check the counts."
    )
    return np.repeat(np.arange(counts.size), counts.astype(int).ravel())


def _votes(frame: pd.DataFrame, options: Options) -> tuple[pd.DataFrame, Options]:
    """A row for each vote, from a row for each person and a column for each category."""
    kept = row_columns(frame.columns, options) + find_columns(frame.columns, options.person, "person")
    names = find_columns(frame.columns, options.items, "items")
    if not names:
        others = {*kept, *index_columns(frame), label_column(frame)}
        candidates = [name for name in frame if not (name in others or is_id(name) or fold(name) in TOTALS)]
        # Stray text among counts is refused by name, where a column of words is passed over.
        names = [
            name
            for name in candidates
            if not np.isnan(read_cells(frame[name], as_written(options)).values).all()
        ]
    if len(names) < 2:
        raise InputError(f"{option('counts', 'categories')} needs a column of counts for each category.")
    row, category = np.divmod(_repeated(_counted(frame, names, options), len(kept) + 2), len(names))
    labels = list(map(spelling, names))
    long = (
        frame[list(dict.fromkeys(kept))].iloc[row].assign(**{_ROW: row, _CATEGORY: np.take(labels, category)})
    )
    return long, _with_levels(options, labels).but(person=_ROW, value=_CATEGORY, items=None)


def _pairs(frame: pd.DataFrame, names: pd.Series | None, options: Options) -> tuple[pd.DataFrame, Options]:
    """A row for each person, from one rater's categories in the rows against another's in the columns."""
    cells = _without(frame, names)
    across = [name for name in cells if fold(name) not in TOTALS]
    down = across if names is None else names.tolist()
    if len(down) != len(frame):
        raise InputError(
            f"{option('counts', 'crosstab')} needs a square table, or a first column of categories."
        )
    counts = _counted(cells, across, options) * np.array([[fold(name) not in TOTALS] for name in down])
    first, second = np.divmod(_repeated(counts, 2), len(across))
    down, across = ([spelling(name).removesuffix(".0") for name in own] for own in (down, across))
    pairs = pd.DataFrame({"rows": np.take(down, first), "columns": np.take(across, second)})
    labels = list({fold(label): label for label in [*across, *down] if fold(label) not in TOTALS}.values())
    return pairs, _with_levels(options, labels).but(items=list(pairs))


def _with_levels(options: Options, labels: list[str]) -> Options:
    """Worded categories are in the table's order, unless the user gives another. None is a missing code."""
    numbers = pd.to_numeric(pd.Series(labels), errors="coerce").notna().all()
    return options.but(levels=options.levels or (None if numbers else labels), na=options.na or [])
