"""A long or wide table as one `PanelScores` for each scale and group."""

from collections.abc import Hashable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from fastrel._compute.passes import as_floats
from fastrel._messages import InputError, Note, listing, option
from fastrel._options import Options
from fastrel._read.roles import is_id, occasion_columns, person_ids
from fastrel._table.labels import Labels
from fastrel._table.load import (
    KeyedScale,
    each_subset,
    open_table,
    with_rows_checked,
    with_scales,
    with_values,
)
from fastrel._table.matrices import load_covariance
from fastrel._table.names import as_list, find_column, series_stem
from fastrel._table.panels.order import evident_order, listed_order
from fastrel._table.panels.scores import Attendance, PanelScores, check_waves, screened
from fastrel._table.panels.wide import stacked, wide_layout
from fastrel._table.selection import rows_left_out
from fastrel._table.table import Layout, Subset, Table

WIDE_WAVES = Layout("wave")
LONG_WAVES = Layout(
    rows=("person", "wave"),
    skips={"counting_columns": "A score's few values may differ at each of a few waves."},
)


def load_panels(
    data: Any, rule: Attendance, options: Options
) -> tuple[list[Subset[PanelScores]], list[Note]]:
    """One subset for each scale and group, and notes on what was left out of all of them."""
    table, scales = with_scales((_wide if options.wave is None else _long)(data, rule, options))
    scores = partial(_scores, table.labels["wave"].names, rule)
    return each_subset(table, scales, scores), table.notes


def load_totals_covariance(data: Any, waves: Any, options: Options) -> tuple[list[Hashable], np.ndarray]:
    """The waves, and the covariance matrix of their totals."""
    if unusable := [name for name in ("items", "reverse", "scale_range") if name in options.given]:
        raise InputError(
            f"{option(unusable[0])} does not apply to a covariance matrix of totals. "
            f"{option('waves')} chooses and orders its columns."
        )
    names, _, matrix = load_covariance(data, options.but(items=waves))
    check_waves(names, "the matrix has", Attendance())
    if np.linalg.eigvalsh(matrix)[0] <= 1e-12 * matrix.trace():
        raise InputError(
            "The covariance matrix of the totals is not positive definite, so no model can fit it."
        )
    if np.allclose(matrix.diagonal(), 1):
        raise InputError(
            "This is a correlation matrix, which hides how the totals' variances change between waves. "
            "Multiply each entry by its two standard deviations."
        )
    return names, matrix


def _long(data: Any, rule: Attendance, options: Options) -> Table:
    """With the waves numbered from first to last, and only those in `waves`, if it lists any."""
    if not as_list(options.person):
        raise InputError(
            f"{option('wave')} needs {option('person')} too: the column that tells people apart."
        )
    table = open_table(data, LONG_WAVES, options)
    column, (codes, labels) = find_column(table.columns, options.wave, "wave"), table.labels["wave"]
    if options.waves is None:
        check_waves(labels, f"column {column!r} has", rule)
        order = evident_order(table.column(column), codes, labels, table.labels["person"].codes)
    else:
        order = listed_order(labels, options.waves, column)
        check_waves([labels[at] for at in order], f"{option('waves')} names", rule)
    place = np.full(len(labels), -1)
    place[order] = range(len(order))
    waves = Labels(place[codes], [labels[at] for at in order])
    notes = rows_left_out(waves.codes < 0, f"in which {column!r} is none of the waves that were listed")
    table = replace(table, labels={**table.labels, "wave": waves}).only(waves.codes >= 0).noting(*notes)
    return with_rows_checked(with_values(table))


def _wide(data: Any, rule: Attendance, options: Options) -> Table:
    """The table that the file would be if it were long, with the waves one after another.

    Its columns are named as items, whichever wave they are from. Its rows are checked as the file has them.
    """
    wide = open_table(data, WIDE_WAVES, options)
    frame, marks = wide.source.head.iloc[wide.positions], options.waves
    names = wide.columns.drop(list(wide.claimed))
    if rule.retest and marks is None:
        marks = _test_and_retest(frame[names.unique()])
    layout = wide_layout(names, marks, keep_lone=not wide.guessed)
    check_waves(list(layout), "the columns cover", rule)
    used = [column for own in layout.values() for column in own.values()]
    if wide.guessed and (unused := names.difference(used, sort=False).tolist()):
        text = f"Left out the columns that do not repeat over waves: {listing(unused)}."
        like_items = set(map(series_stem, unused)) & set(map(series_stem, used)) - {None}
        wide = wide.noting(Note("columns-left-out", text, serious=bool(like_items)))

    person, wave = np.meshgrid(np.arange(wide.n_rows), np.arange(len(layout)))
    labels = {
        "person": Labels(person.ravel(), list(wide.origin + 1)),
        "wave": Labels(wave.ravel(), list(layout)),
    }
    about_items = wide.options.but(by=None, where=None, weights=None, strata=None, cluster=None)
    source = wide.source.reshaped(stacked(frame, layout), [])
    long = with_values(
        Table(source, LONG_WAVES, about_items, wide.notes, labels=labels, guessed=wide.guessed)
    )

    side_by_side = np.hstack(np.split(as_floats(long.values, slice(None)), len(layout)))
    columns = [own.get(item, item) for own in layout.values() for item in long.names]
    people = with_rows_checked(replace(wide, names=columns, values=side_by_side, notes=long.notes))
    long = long.only(np.tile(np.isin(wide.positions, people.positions), len(layout)))
    person = long.labels["person"].codes
    group = people.group and people.group.of_rows(person)
    design = people.design and people.design.of_rows(person)
    return replace(long, group=group, design=design, notes=people.notes)


def _test_and_retest(frame: pd.DataFrame) -> list[Hashable] | None:
    """A row's only two scores, if it has just two: in the order that their names show, else left to right."""
    names = [name for name in frame if not is_id(name)]
    repeated = any(frame[name].duplicated().any() for name in person_ids(frame.columns))
    if len(names) != 2 or repeated or len(occasion_columns(names)) == 1:
        return None
    with suppress(InputError):
        return [names[at] for at in evident_order(pd.Series(names), np.arange(2), names, np.arange(2))]
    return names


def _scores(waves: list[Any], rule: Attendance, group: Table, scale: KeyedScale) -> PanelScores:
    """`waves` are those of all the groups, of which this one may lack some."""
    (person, people), (wave, attended) = group.labels["person"], group.labels["wave"]
    scores = np.full((len(people), len(waves), len(scale.names)), np.nan)
    scores[person, np.array(list(map(waves.index, attended)))[wave]] = as_floats(group.values, slice(None))
    return screened(PanelScores(scale.names, scale.reversed, waves, scores, group.people_design, []), rule)
