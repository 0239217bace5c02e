"""Items that each person answered on several occasions, or that each class's pupils answered."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fastrel._compute.limits import refuse_above
from fastrel._compute.passes import as_floats
from fastrel._compute.sample import Design, as_counts
from fastrel._load.steps import KeyedScale, each_subset, load
from fastrel._messages import InputError, Note, count, option
from fastrel._options import Options
from fastrel._table.selection import rows_left_out
from fastrel._table.table import FEWEST_PEOPLE, Layout, Subset, Table

MAX_DIARY_ITEMS = 100


@dataclass(frozen=True)
class Diary:
    """`scores` holds each person's complete rows in turn, `counts` of them. Survey weights average 1."""

    names: list[Hashable]
    scores: np.ndarray
    counts: np.ndarray
    wave: np.ndarray | None = None  # each row's, numbered from 0 and rising within a person
    design: Design | None = None
    reversed: list[Hashable] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)

    @property
    def person(self) -> np.ndarray:
        """Each row's, numbered from 0."""
        return np.repeat(np.arange(len(self.counts)), self.counts)


def load_diaries(data: Any, options: Options) -> tuple[list[Subset[Diary]], list[Note]]:
    """One subset for each scale and group, and notes on what was left out of all of them."""
    layout = Layout(rows=("person",) if options.wave is None else ("person", "wave"), fewest=2)
    table, scales = load(data, layout, options)
    return each_subset(table, scales, _diary), table.notes


def _diary(group: Table, scale: KeyedScale) -> Diary:
    refuse_above(len(scale.names), MAX_DIARY_ITEMS, "items", f"Choose fewer {option('items')}.")
    scores = as_floats(group.values, slice(None))
    complete = ~np.isnan(scores).any(1)
    notes = rows_left_out(~complete, "with unanswered items", "incomplete-rows")
    group, scores = group.only(complete), scores[complete]
    person, ids = group.labels["person"]
    counts = np.bincount(person)
    if np.sum(counts > 1) < FEWEST_PEOPLE or len(scores) - len(ids) <= len(scale.names):
        finding = (
            f"There are {count(len(scores), 'row')} from {count(len(ids), 'person')}, too few repeats to see "
            f"how {len(scale.names)} items vary within people. Check that {option('person')} names an id "
            "that repeats."
        )
        raise InputError(" ".join([finding, *notes]))
    order = np.lexsort([group.labels[role].codes for role in reversed(group.layout.rows)])
    wave = group.labels["wave"].codes[order] if "wave" in group.labels else None
    design = as_counts(group.people_design)
    return Diary(scale.names, scores[order], counts, wave, design, scale.reversed, notes)
