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
from fastrel._options import (
    Options,
)
from fastrel._read.roles import is_id, occasion_columns, person_ids
from fastrel._rules.columns import series_stem
from fastrel._rules.repeats import Repeats
from fastrel._table.design import survey_design
from fastrel._table.frames import as_frame
from fastrel._table.items.scales import KeyedScale, each_scale_and_group, keyed_scales
from fastrel._table.keys import with_key_read
from fastrel._table.labels import Labels, joint_codes
from fastrel._table.long import LongTable, repeated_rows
from fastrel._table.matrices import load_covariance
from fastrel._table.names import as_list, find_column, find_columns
from fastrel._table.panels.order import evident_order, listed_order
from fastrel._table.panels.scores import Attendance, PanelScores, check_waves, screened
from fastrel._table.panels.wide import stacked, wide_layout
from fastrel._table.subsets import Groups, Subset, row_columns, rows_left_out, select_rows


def load_panels(
    data: Any, rule: Attendance, options: Options
) -> tuple[list[Subset[PanelScores]], list[Note]]:
    """One subset for each scale and group, and notes on what was left out of all of them."""
    frame, notes = as_frame(data, options)
    options = with_key_read(options, data)
    table, scales, on_columns = (_wide if options.wave is None else _long)(frame, rule, options)
    subsets = each_scale_and_group(scales, table.groups, partial(_scores, table, rule, options))
    return subsets, [*notes, *table.notes, *on_columns]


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


def _long(
    frame: pd.DataFrame, rule: Attendance, options: Options
) -> tuple[LongTable, list[KeyedScale], list[Note]]:
    if not as_list(options.person):
        raise InputError(
            f"{option('wave')} needs {option('person')} too: the column that tells people apart."
        )
    wave = find_column(frame.columns, options.wave, "wave")
    table = LongTable.of(frame, {"person": options.person, "wave": [wave]}, options)
    table = _in_order_of_time(table, wave, options.waves, rule)
    fixed, notes = table.fixed_columns(options)
    scales, scale_notes = keyed_scales(table.frame, options, table.label_columns + fixed)
    return table, scales, notes + scale_notes


def _in_order_of_time(table: LongTable, column: Hashable, listed: Any, rule: Attendance) -> LongTable:
    """With the waves numbered from first to last, and only those that are `listed`, if any are."""
    codes, labels = table.labels["wave"]
    if listed is None:
        check_waves(labels, f"column {column!r} has", rule)
        order = evident_order(table.frame[column], codes, labels, table.labels["person"].codes)
    else:
        order = listed_order(labels, listed, column)
        check_waves([labels[at] for at in order], f"{option('waves')} names", rule)
    place = np.full(len(labels), -1)
    place[order] = range(len(order))
    waves = Labels(place[codes], [labels[at] for at in order])
    notes = rows_left_out(waves.codes < 0, f"in which {column!r} is not in {option('waves')}")
    return replace(table, labels=table.labels | {"wave": waves}, notes=table.notes + notes).only(
        waves.codes >= 0
    )


def _wide(
    frame: pd.DataFrame, rule: Attendance, options: Options
) -> tuple[LongTable, list[KeyedScale], list[Note]]:
    """The table that the file would be if it were long, with the waves one after another."""
    groups, row_notes = select_rows(frame, options)
    person, marks = find_columns(frame.columns, options.person, "person"), options.waves
    others = row_columns(frame.columns, options) + person
    if rule.retest and marks is None:
        marks = _test_and_retest(frame.drop(columns=others))
    guessed = options.items is None and options.key is None
    layout = wide_layout(frame.columns.drop(others), marks, keep_lone=not guessed)
    check_waves(list(layout), "the columns cover", rule)
    used, notes = {column for own in layout.values() for column in own.values()}, []
    if guessed and (unused := [name for name in frame if name not in used and name not in others]):
        text = f"Left out the columns that do not repeat over waves: {listing(unused)}."
        like_items = set(map(series_stem, unused)) & set(map(series_stem, used)) - {None}
        notes.append(Note("columns-left-out", text, serious=bool(like_items)))
    kept = np.sort(np.concatenate([rows for _, rows in groups]))
    long, starts = stacked(frame.iloc[kept], layout), len(kept) * np.arange(len(layout))
    about_items = options.but(by=None, where=None, weights=None, strata=None, cluster=None)
    scales, scale_notes = keyed_scales(long, about_items, [])
    if not person:
        by_wave = as_floats(scales[0].rows, slice(None)).reshape(len(layout), len(kept), -1)
        notes += Repeats.in_frame(frame, groups, np.hstack(list(by_wave)), used, options).notes()
    origin, design = np.tile(kept, len(layout)), survey_design(frame, options)
    table = LongTable(
        long,
        [(labels, (starts[:, None] + np.searchsorted(kept, rows)).ravel()) for labels, rows in groups],
        {"person": person},
        {
            "person": _people_of_rows(frame, groups, person).of_rows(origin),
            "wave": Labels(np.repeat(np.arange(len(layout)), len(kept)), list(layout)),
        },
        design and design.of_rows(origin),
        row_notes,
    )
    return table, scales, notes + scale_notes


def _people_of_rows(frame: pd.DataFrame, groups: Groups, person: list[Hashable]) -> Labels:
    """Each row of a wide file is a person, even without an id. No id may come twice in a group."""
    who, ids = joint_codes(frame, person) if person else (np.full(len(frame), -1), [])
    who = np.where(who < 0, len(ids) + np.arange(len(frame)), who)
    for _, rows in groups:
        if (repeated := pd.Index(who[rows]).duplicated(keep=False)).any():
            what = f"Person {ids[who[rows[repeated.argmax()]]]} has duplicate rows"
            advice = f"For a row per wave, pass {option('wave')}."
            raise repeated_rows(what, frame.iloc[rows], who[rows], person, advice)
    return Labels(who, ids + [None] * len(frame))


def _test_and_retest(frame: pd.DataFrame) -> list[Hashable] | None:
    """A row's only two scores, if it has just two: in the order that their names show, else left to right."""
    names = [name for name in frame if not is_id(name)]
    repeated = any(frame[name].duplicated().any() for name in person_ids(frame.columns))
    if len(names) != 2 or repeated or len(occasion_columns(names)) == 1:
        return None
    with suppress(InputError):
        return [names[at] for at in evident_order(pd.Series(names), np.arange(2), names, np.arange(2))]
    return names


def _scores(
    table: LongTable, rule: Attendance, options: Options, scale: KeyedScale, rows: np.ndarray
) -> PanelScores:
    table.refuse_repeats(rows, "wave", "Keep one row for each person and wave.")
    (people, design), (wave, waves) = table.people(rows, options), table.labels["wave"]
    scores = np.full((len(people.names), len(waves), len(scale.names)), np.nan)
    scores[people.codes, wave[rows]] = scale.rows[rows]
    return screened(PanelScores(scale.names, scale.reversed, waves, scores, design, []), rule)
