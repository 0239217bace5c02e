"""A table with several rows for each person: who and when each row is, and the people's design."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from fastrel._compute.sample import Design
from fastrel._messages import InputError, Note, listing, option
from fastrel._options import Options
from fastrel._read.roles import occasion_columns
from fastrel._table.design import design_of_people, filled_within_people, long_design
from fastrel._table.labels import Labels, joint_codes, spelling_notes
from fastrel._table.names import find_column, find_columns
from fastrel._table.recode import factorize
from fastrel._table.subsets import Groups, row_columns, rows_left_out, select_rows

_ROWS_TRIED_FIRST = 200
_FEWEST_REPEATS = 5  # fewer are slips, which any item could tell apart


@dataclass(frozen=True)
class LongTable:
    """The rows that `where` leaves and that say who they are. `groups` count from the start of `frame`."""

    frame: pd.DataFrame
    groups: Groups
    columns: dict[str, list[Hashable]]  # by role, those that hold the labels
    labels: dict[str, Labels]  # by role
    design: Design | None  # of each row
    notes: list[Note]

    @classmethod
    def of(cls, frame: pd.DataFrame, roles: Mapping[str, Any], options: Options) -> "LongTable":
        """`roles` maps options, such as "person" and "rater", to the columns that the user named."""
        columns = {
            role: find_columns(frame.columns, names, role)
            if role in ("person", "wave")
            else [find_column(frame.columns, names, role)]
            for role, names in roles.items()
        }
        every = list(chain(*columns.values()))
        if len(set(every)) < len(every):
            raise InputError(f"{listing(map(option, columns))} must name different columns.")
        labels = {role: Labels(*joint_codes(frame, own)) for role, own in columns.items()}
        if "wave" in labels:
            frame = _with_groups_at_every_wave(frame, labels["person"].codes, labels["wave"].codes, options)
        groups, notes = select_rows(frame, options)
        used = np.zeros(len(frame), dtype=bool)
        used[np.concatenate([rows for _, rows in groups])] = True
        notes += [note for name in every for note in spelling_notes(frame[name])]
        for role, own in columns.items():
            blank = used & (labels[role].codes < 0)
            notes += rows_left_out(blank, f"in which {' or '.join(map(repr, own))} is blank")
            used &= ~blank
        if not used.any():
            raise InputError(f"No row has a value for {listing(map(repr, every))}.")
        design = long_design(frame, labels["person"].codes, columns["person"], options)
        return cls(frame, groups, columns, labels, design, notes).only(used)

    def only(self, used: np.ndarray) -> "LongTable":
        """Without the rows that this mask leaves unmarked."""
        if used.all():
            return self
        kept, place = np.flatnonzero(used), np.cumsum(used) - 1
        return replace(
            self,
            frame=self.frame.iloc[kept],
            groups=[(own, place[rows[used[rows]]]) for own, rows in self.groups],
            labels={role: each.of_rows(kept) for role, each in self.labels.items()},
            design=self.design and self.design.of_rows(kept),
        )

    @property
    def label_columns(self) -> list[Hashable]:
        return list(chain(*self.columns.values()))

    def people(self, rows: np.ndarray, options: Options) -> tuple[Labels, Design | None]:
        """The people behind those rows, and their design."""
        people = self.labels["person"].of_rows(rows)
        return people, self.design and design_of_people(self.design.of_rows(rows), people, options)

    def refuse_repeats(self, rows: np.ndarray, role: str, advice: str) -> None:
        """If a person has two of those rows with one label for `role`."""
        (who, ids), (when, names) = self.labels["person"], self.labels[role]
        cells = who[rows] * len(names) + when[rows]
        if (repeated := pd.Index(cells).duplicated(keep=False)).any():
            row = rows[repeated.argmax()]
            what = f"Person {ids[who[row]]} has duplicate rows for {role} {names[when[row]]}"
            raise repeated_rows(what, self.frame.iloc[rows], cells, self.columns["person"], advice)

    def fixed_columns(self, options: Options) -> tuple[list[Hashable], list[Note]]:
        """Those that differ between people but never between a person's rows, such as sex; and a note."""
        if options.items is not None or options.key is not None:
            return [], []
        skipped = self.label_columns + row_columns(self.frame.columns, options)
        fixed = _never_changing(self.frame, self.labels["person"].codes, skipped)
        text = f"Left out {listing(fixed)}, in which no one changes from row to row."
        return fixed, [Note("columns-left-out", text)] if fixed else []


def _with_groups_at_every_wave(
    frame: pd.DataFrame, person: np.ndarray, wave: np.ndarray, options: Options
) -> pd.DataFrame:
    """A column of `by` or `where` that just one wave has, as with a study's arm, holds for every wave."""
    for name in row_columns(frame.columns, options):
        if frame[name].hasnans and len(np.unique(wave[frame[name].notna()])) == 1:
            frame = filled_within_people(frame, name, person)
    return frame


def repeated_rows(
    what: str, frame: pd.DataFrame, cells: np.ndarray, person: list[Hashable], advice: str
) -> InputError:
    """The refusal of a frame in which some `cells`, one for each row, come twice. `what` names the first."""
    repeated = pd.Index(cells).duplicated(keep=False)
    twins = frame.index[cells == cells[repeated.argmax()]] + 1
    if (name := _column_apart(frame, cells)) is None:
        advice += f" Or tell the rows apart with {option('where')} or {option('by')}."
    else:
        advice += f" Column {name!r} tells them apart."
        if person and not occasion_columns([name]):
            advice += f" If the ids start again in each, pass {option('person', [name, *person])}."
        advice += f" For a result for each, pass {option('by', name)}; {option('where')} keeps one."
    return InputError(f"{what} (rows {listing(twins)}; {repeated.sum():,} such rows in all). {advice}")


def _column_apart(frame: pd.DataFrame, cells: np.ndarray) -> Hashable | None:
    """The column with the fewest labels, such as `study`, within which no cell has two rows."""
    times = np.unique_counts(cells).counts
    if np.count_nonzero(times > 1) < _FEWEST_REPEATS:
        return None
    n_labels = {}
    for name in frame.columns.drop_duplicates(keep=False):
        codes, labels = factorize(frame[name])
        few = len(labels) <= 2 * times.max()  # any column with a label for each row tells rows apart
        if few and codes.min() >= 0 and pd.Index(cells * len(labels) + codes).is_unique:
            n_labels[name] = len(labels)
    return min(n_labels, key=n_labels.__getitem__, default=None)


def _never_changing(frame: pd.DataFrame, person: np.ndarray, skip: list[Hashable]) -> list[Hashable]:
    order = np.argsort(person, kind="stable")
    repeats = np.flatnonzero(np.diff(person[order]) == 0)

    def never_changes(column: pd.Series, pairs: np.ndarray) -> bool:
        before, after = (column.iloc[order[at]].reset_index(drop=True) for at in (pairs, pairs + 1))
        known = before.notna() & after.notna()
        return bool(known.any() and (before[known] == after[known]).all())

    def may_be_fixed(column: pd.Series) -> bool:
        """A quick look that rules out nearly every item."""
        before, after = (
            np.asarray(column.array[order[repeats[:_ROWS_TRIED_FIRST] + step]]) for step in (0, 1)
        )
        return before.dtype.kind not in "iuf" or not np.any((before < after) | (before > after))

    return [
        name
        for name, column in frame.items()
        if name not in skip
        and may_be_fixed(column)
        and never_changes(column, repeats)
        and column.nunique() > 1
    ]
