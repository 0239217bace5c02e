"""The rows that count: `where`, `by`, the labels of each row, and the survey design."""

from collections.abc import Hashable
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from fastrel._messages import NO_VALUE, InputError, Note, WayOn, count, listing, option
from fastrel._read.cells import is_id, person_ids
from fastrel._table.design import filled_within_people, row_columns, survey_design
from fastrel._table.labels import Labels, find_level, group_codes, joint_codes, label_codes, spelling_notes
from fastrel._table.names import as_list, design_columns, find_column, find_columns, rejoined
from fastrel._table.table import Table

_MOST_LABELS_LISTED = 12

Conditions = dict[Hashable, list[Any]]  # the values wanted in each column


def with_labels(table: Table) -> Table:
    """The rows that `where` leaves and that say what they are, each with its labels and its group."""
    options, required = table.options, table.layout.rows
    named = {
        role: find_columns(table.columns, getattr(options, role), role) for role in required or ["person"]
    }
    roles = {role: names for role, names in named.items() if names}
    for role in (role for role in required if role not in roles):
        likely = [*person_ids(table.columns), *filter(is_id, table.columns)] if role == "person" else []
        raise InputError(
            f"{option(role)} is missing. The columns are {listing(table.columns, 30)}.",
            WayOn(f"For the one that tells each row's {role}, pass", **{role: next(iter(likely), NO_VALUE)}),
        )
    every, selecting = list(chain(*roles.values())), row_columns(table.columns, options)
    if len(set(every)) < len(every):
        raise InputError(f"{listing(map(option, roles))} must name different columns.")
    if not every and not selecting:
        return table
    frame = table.frame(every + selecting)
    labels = {role: joint_codes(frame, names) for role, names in roles.items()}
    if "wave" in labels:
        frame = _with_groups_at_every_wave(frame, selecting, labels["person"].codes, labels["wave"].codes)
    conditions = {
        find_column(table.columns, name, "where"): as_list(wanted)
        for name, wanted in (options.where or {}).items()
    }
    kept, notes = _meeting(frame, conditions)
    group = None
    if by := find_columns(table.columns, options.by, "by"):
        group, on_groups = _groups(frame, by, kept, conditions)
        kept, notes = kept & (group.codes >= 0), notes + on_groups
    for role in required:
        notes += [note for name in roles[role] for note in spelling_notes(frame[name])]
        blank = kept & (labels[role].codes < 0)
        notes += rows_left_out(blank, f"in which {' or '.join(map(repr, roles[role]))} is blank")
        kept &= ~blank
    if not kept.any():
        raise InputError(f"No row has a value for {listing(map(repr, by + every * bool(required)))}.")
    return replace(table, roles=roles, labels=labels, group=group).only(kept).noting(*notes)


def with_design(table: Table) -> Table:
    """The table with its survey design, and without the rows of weight 0.

    Rows that were left out keep any place that they have in the design, since a subgroup's variance depends
    on all of it. Where a person has several rows, their design need stand in only one.
    """
    options = table.options
    if not (names := list(chain(*design_columns(table.columns, options).values()))):
        return table
    person = table.roles["person"] if table.layout.rows else []
    frame = table.source.frame(list(dict.fromkeys(names + person)))
    placed = np.ones(len(frame), dtype=bool)
    if person:
        who = joint_codes(frame, person)[0]
        for name in names:
            frame = filled_within_people(frame, name, who)
        placed = who >= 0
        if options.strata is not None and options.cluster is None:
            options = options.but(cluster=person)  # people were sampled, not rows
    if table.rows is not None:
        placed &= frame[names].notna().all(axis=1).to_numpy()
        placed[table.rows] = True
    design = survey_design(frame if placed.all() else frame[placed], options)
    table = replace(
        table, design=design if table.rows is None else design.of_rows(placed.cumsum()[table.rows] - 1)
    )
    if table.design is None or table.design.weights is None:
        return table
    if (weightless := table.design.weights == 0).all():
        raise InputError("Every row that is left has a weight of 0.")
    return table.only(~weightless).noting(*rows_left_out(weightless, "with a weight of 0", "zero-weight"))


def rows_left_out(unwanted: np.ndarray, why: str, code: str = "rows-left-out") -> list[Note]:
    """A note on the rows that this mask marks, if there are any."""
    n_rows = int(np.count_nonzero(unwanted))
    return [Note(code, f"Left out {count(n_rows, 'row')} {why}.")] if n_rows else []


def _with_groups_at_every_wave(
    frame: pd.DataFrame, names: list[Hashable], person: np.ndarray, wave: np.ndarray
) -> pd.DataFrame:
    """A column of `by` or `where` that just one wave has, as with a study's arm, holds for every wave."""
    for name in names:
        if frame[name].hasnans and len(np.unique(wave[frame[name].notna()])) == 1:
            frame = filled_within_people(frame, name, person)
    return frame


def _groups(
    frame: pd.DataFrame, by: list[Hashable], kept: np.ndarray, conditions: Conditions
) -> tuple[Labels, list[Note]]:
    """The group of each of the `kept` rows, and notes on spellings and blanks."""
    each, notes = [group_codes(frame[name], conditions.get(name, [])) for name in by], []
    for name, own in zip(by, each, strict=True):
        notes += spelling_notes(frame[name])
        if (blank := kept & (own.codes < 0)).any():
            notes.append(_blank_note(frame[name], blank))
            kept = kept & ~blank
    codes, names = Labels.crossed(each)
    return Labels(codes, [dict(zip(by, labels, strict=True)) for labels in names]), notes


def _blank_note(column: pd.Series, blank: np.ndarray) -> Note:
    text = f"Left out {count(int(blank.sum()), 'row')} in which {column.name!r} is blank"
    if column.dtype.kind != "O" or not column[blank].isin(["NA"]).any():
        return Note("blank-group", f"{text}.")
    labels = label_codes(column, ["NA"])[1]
    listed = labels if len(labels) <= _MOST_LABELS_LISTED else ["NA"]
    return Note("blank-group", f"{text} or NA.", WayOn("If NA is a group, pass", where={column.name: listed}))


def _meeting(frame: pd.DataFrame, conditions: Conditions) -> tuple[np.ndarray, list[Note]]:
    """Which rows meet every condition, and notes on the others."""
    kept, worded, notes = np.ones(len(frame), dtype=bool), [], []
    for name, wanted in conditions.items():
        if not wanted:
            raise InputError(f"{option('where')} gives no value for {name!r}.")
        matching, absent = _matching(frame[name], wanted)
        kept &= matching
        worded.append(f"{name} is {' or '.join(str(level) or 'blank' for level in wanted)}")
        if absent:
            text = f"No row has {listing(map(repr, absent))} in column {name!r}, though it was asked for."
            notes.append(Note("absent-level", text, serious=True))
    if not kept.any():
        raise InputError(f"{option('where')} leaves nothing: there is no row in which {listing(worded)}.")
    if n_left_out := int(np.count_nonzero(~kept)):
        text = f"Kept the rows in which {listing(worded)}, leaving out {count(n_left_out, 'row')}."
        notes.append(Note("filtered-rows", text))
    return kept, notes


def _matching(column: pd.Series, wanted: list[Any]) -> tuple[np.ndarray, list[Any]]:
    """Which rows have any of the wanted values, and the values that no row has. "" asks for blank cells."""
    codes, labels = group_codes(column, wanted)
    found, absent, refusal = [], [], None
    for level in rejoined(pd.Index(map(str, labels)), wanted):
        try:
            found += find_level(labels, level, column.name, "where") if str(level) else [-1]
        except InputError as error:
            absent.append(level)
            refusal = refusal or error
    if refusal and not found:
        raise refusal
    return np.isin(codes, found), absent
