"""`where` and `by`: the rows that each result is computed on."""

from collections.abc import Callable, Hashable
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

import numpy as np
import pandas as pd

from fastrel._messages import InputError, Note, count, listing, option
from fastrel._options import Options
from fastrel._table.labels import find_level, label_codes, rejoined, spelling_notes, with_value_labels
from fastrel._table.names import as_list, design_columns, find_column, find_columns

FEWEST_PEOPLE = 3
_MOST_LABELS_LISTED = 12

Loaded = TypeVar("Loaded")
Groups: TypeAlias = list[tuple[dict[Hashable, Any], np.ndarray]]


class Subset(NamedTuple, Generic[Loaded]):
    """One group, or one scale in one group. `labels` is empty for a call without `by` or `key`.

    `load` raises InputError if this subset alone cannot be analysed.
    """

    labels: dict[Hashable, Any]
    load: Callable[[], Loaded]
    keyed: bool = False  # the first label is a key's scale


def row_columns(columns: pd.Index, options: Options) -> list[Hashable]:
    """The columns that weight, filter or group the rows."""
    found = [name for names in design_columns(columns, options).values() for name in names]
    found += [find_column(columns, name, "where") for name in options.where or ()]
    if options.by is not None:
        found += find_columns(columns, options.by, "by")
    return list(dict.fromkeys(found))


def select_rows(frame: pd.DataFrame, options: Options) -> tuple[Groups, list[Note]]:
    """Each group's labels and row positions after `where`, and notes on the rows left out."""
    where = [
        (find_column(frame.columns, name, "where"), as_list(wanted))
        for name, wanted in (options.where or {}).items()
    ]
    rows, notes = _filtered(frame, where)
    by = find_columns(frame.columns, options.by, "by")
    if not by:
        return [({}, rows)], notes
    codes, labels = {}, {}
    for name in by:
        codes[name], labels[name] = _levels(frame[name], dict(where).get(name, []))
        notes += spelling_notes(frame[name])
        if (blank := codes[name][rows] < 0).any():
            notes.append(_blank_note(frame[name], rows[blank]))
            rows = rows[~blank]
    if not len(rows):
        raise InputError(f"{option('by')}: no row has a value for {listing(by)}.")
    members = pd.DataFrame({at: codes[name][rows] for at, name in enumerate(by)})
    groups = []
    for key, places in sorted(members.groupby(list(members.columns)).indices.items()):
        own = zip(by, np.atleast_1d(key), strict=True)
        groups.append(({name: labels[name][code] for name, code in own}, rows[places]))
    return groups, notes


def rows_left_out(unwanted: np.ndarray, why: str, code: str = "rows-left-out") -> list[Note]:
    """A note on the rows that this mask marks, if there are any."""
    n_rows = int(np.count_nonzero(unwanted))
    return [Note(code, f"Left out {count(n_rows, 'row')} {why}.")] if n_rows else []


def _levels(column: pd.Series, named: list[Any]) -> tuple[np.ndarray, list[Any]]:
    codes, labels = label_codes(column, named)
    return codes, with_value_labels(labels, column)


def _blank_note(column: pd.Series, rows: np.ndarray) -> Note:
    text = f"Left out {count(len(rows), 'row')} in which {column.name!r} is blank"
    if column.dtype.kind == "O" and column.iloc[rows].isin(["NA"]).any():
        labels = label_codes(column, ["NA"])[1]
        listed = labels if len(labels) <= _MOST_LABELS_LISTED else ["NA"]
        text += f" or NA. If NA is a group, name it, as in {option('where', {column.name: listed})}"
    return Note("blank-group", f"{text}.")


def _filtered(frame: pd.DataFrame, where: list[tuple[Hashable, list[Any]]]) -> tuple[np.ndarray, list[Note]]:
    keep, conditions, notes = np.ones(len(frame), dtype=bool), [], []
    for name, wanted in where:
        if not wanted:
            raise InputError(f"{option('where')} gives no value for {name!r}.")
        matching, absent = _matching(frame[name], wanted)
        keep &= matching
        conditions.append(f"{name} is {' or '.join(str(level) or 'blank' for level in wanted)}")
        if absent:
            text = (
                f"No row has {listing(map(repr, absent))} in column {name!r}, though {option('where')} "
                "lists it."
            )
            notes.append(Note("absent-level", text, serious=True))
    rows = np.flatnonzero(keep)
    if not len(rows):
        raise InputError(f"{option('where')} leaves nothing: there is no row in which {listing(conditions)}.")
    if n_left_out := len(frame) - len(rows):
        text = f"Kept the rows in which {listing(conditions)}, leaving out {count(n_left_out, 'row')}."
        notes.append(Note("filtered-rows", text))
    return rows, notes


def _matching(column: pd.Series, wanted: list[Any]) -> tuple[np.ndarray, list[Any]]:
    """Which rows have any of the wanted values, and the values that no row has. "" asks for blank cells."""
    codes, labels = _levels(column, wanted)
    found, absent, refusal = [], [], None
    for level in rejoined(wanted, labels) if len(wanted) > 1 else wanted:
        try:
            found += find_level(labels, level, column.name, "where") if str(level) else [-1]
        except InputError as error:
            absent.append(level)
            refusal = refusal or error
    if refusal and not found:
        raise refusal
    return np.isin(codes, found), absent
