"""Which rows count, in which groups, and under what survey design."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
import pandas as pd

from fastrel._compute.sample import Design
from fastrel._messages import InputError, Note
from fastrel._options import Options
from fastrel._table.design import survey_design
from fastrel._table.items.sources import Source
from fastrel._table.labels import joint_codes
from fastrel._table.names import find_columns
from fastrel._table.subsets import row_columns, rows_left_out, select_rows


class People(NamedTuple):
    """`design` and each group's rows count from the start of `rows`. None stands for every row."""

    rows: np.ndarray | None
    groups: list[tuple[dict[Hashable, object], np.ndarray | None]]
    design: Design | None
    notes: list[Note]
    ids: np.ndarray | None = None  # the label in `person` of each row of the whole table
    gathered: bool = False  # that table was gathered from one with several rows for each person

    def first(self, n_rows: int) -> "People":
        """Without the rows after these."""
        kept = np.arange(n_rows)
        return self._replace(
            rows=kept if self.rows is None else self.rows[kept],
            groups=[(labels, None if rows is None else rows[rows < n_rows]) for labels, rows in self.groups],
            design=self.design and self.design.of_rows(kept),
        )

    def without(self, at: int, n_rows: int) -> "People":
        """Without the one at this position among the `n_rows`, and any group that it had to itself."""
        kept = np.delete(np.arange(n_rows), at)
        groups = [
            (labels, None if rows is None else np.searchsorted(kept, rows[rows != at]))
            for labels, rows in self.groups
            if rows is None or rows.tolist() != [at]
        ]
        rows = kept if self.rows is None else self.rows[kept]
        return self._replace(rows=rows, groups=groups, design=self.design and self.design.of_rows(kept))


def choose_people(source: Source, options: Options) -> People:
    """The rows left by `where`, `by` and zero weights."""
    person = find_columns(source.head.columns, options.person, "person")
    columns = row_columns(source.head.columns, options)
    people = People(None, [({}, None)], None, [])
    if not columns and not person:
        return people
    frame = source.head if source.in_memory else source.frame(list(dict.fromkeys(columns + person)))
    if columns:
        people = _selected(frame, options)
    if person:
        codes, labels = joint_codes(frame, person)
        people = people._replace(ids=np.fromiter([*labels, None], object)[codes])
    return people


def _selected(frame: pd.DataFrame, options: Options) -> People:
    groups, notes = select_rows(frame, options)
    design = survey_design(frame, options)
    used = np.full(len(frame), sum(len(rows) for _, rows in groups) == len(frame))
    if not used[0]:
        used[np.concatenate([rows for _, rows in groups])] = True
    if design and design.weights is not None:
        notes += rows_left_out(used & (design.weights == 0), "with a weight of 0", "zero-weight")
        used &= design.weights > 0
        if not used.any():
            raise InputError("Every row that is left has a weight of 0.")
    kept = None if used.all() else np.flatnonzero(used)
    if kept is not None:
        design = design and design.of_rows(kept)
    if len(groups) == 1:
        return People(kept, [(groups[0][0], None)], design, notes)
    if kept is not None:
        place = np.cumsum(used) - 1
        groups = [(labels, place[rows[used[rows]]]) for labels, rows in groups]
    return People(kept, list(groups), design, notes)
