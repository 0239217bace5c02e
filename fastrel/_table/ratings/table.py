"""One group's checked ratings."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from fastrel._compute.sample import Design, as_counts, weights_of
from fastrel._messages import InputError, Note, count, listing
from fastrel._read.cells import int_if_whole
from fastrel._table.labels import Labels
from fastrel._table.table import FEWEST_PEOPLE


@dataclass(frozen=True)
class Ratings:
    """`person`, `rater` and `value` have an entry for each rating, in the order of people and then of raters.

    Everyone has a rating, and so has every rater. Survey weights average 1. If the ratings were words,
    `labels` are those that the values 1, 2, 3... stand for.
    """

    person: np.ndarray
    rater: np.ndarray
    value: np.ndarray
    raters: list[Any]
    design: Design | None = None
    notes: list[Note] = field(default_factory=list)
    labels: list[Any] | None = None

    @classmethod
    def of_table(
        cls, table: np.ndarray, design: Design | None = None, raters: Sequence[Any] | None = None
    ) -> "Ratings":
        """From (people, raters) with NaN for a gap. Refuses too few ratings."""
        n_people, n_raters = table.shape
        given = ~np.isnan(table)
        person = np.repeat(np.arange(n_people), np.count_nonzero(given, axis=1))
        rater = np.broadcast_to(np.arange(n_raters), table.shape)[given]
        names = list(range(1, n_raters + 1) if raters is None else raters)
        return checked_ratings(person, n_people, Labels(rater, names), table[given], design)

    def name_of(self, value: float) -> Any:
        """A rating as the user wrote it."""
        if self.labels and value in range(1, len(self.labels) + 1):
            return self.labels[int(value) - 1]
        return int_if_whole(float(value))

    @property
    def n_people(self) -> int:
        return int(self.person[-1]) + 1

    @property
    def complete(self) -> bool:
        return len(self.value) == self.n_people * len(self.raters)

    @cached_property
    def counts(self) -> np.ndarray:
        """Each person's number of ratings."""
        return np.bincount(self.person)

    @cached_property
    def weights(self) -> np.ndarray:
        return weights_of(self.design, self.n_people)


def checked_ratings(
    person: np.ndarray, n_people: int, raters: Labels, value: np.ndarray, design: Design | None
) -> Ratings:
    """Without the people and raters who have no rating."""
    counts, notes = np.bincount(person, minlength=n_people), []
    if n_unrated := int(np.sum(counts == 0)):
        notes.append(Note("people-left-out", f"Left out {count(n_unrated, 'person')} with no rating."))
    kept, used = counts > 0, slice(None)
    if not kept.all():
        used = kept[person]
        person, design = (np.cumsum(kept) - 1)[person[used]], design and design.of_rows(np.flatnonzero(kept))
    rater, names = raters.of_rows(used)
    if len(names) < len(raters.names):
        idle = listing(name for name in raters.names if name not in names)
        notes.append(Note("idle-raters", f"Left out {idle}, with no ratings."))
    if len(names) < 2:
        found = f"only {names[0]!r}" if names else "none"
        raise InputError(f"Ratings can be compared only between two raters or more, but there is {found}.")
    if (n_twice := int(np.sum(counts[kept] > 1))) < FEWEST_PEOPLE:
        raise InputError(
            f"{'Only ' + count(n_twice, 'person') if n_twice else 'Nobody'} "
            f"{'were' if n_twice > 1 else 'was'} rated twice, but raters can be compared only on "
            f"{FEWEST_PEOPLE} such people or more. Check that a person has one row, or the same id in all "
            "their rows."
        )
    if (value := value[used]).min() == value.max():
        raise InputError(
            "Every rating is the same. With only one category or value there is nothing to tell apart, so "
            "reliability is undefined."
        )
    return Ratings(person, rater, value, names, as_counts(design), notes)
