"""A table with a column for each rater, or a row for each rating, as `Ratings` for each group."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from fastrel._compute.passes import as_floats
from fastrel._compute.sample import Design, as_counts, weights_of
from fastrel._load.categories import refuse_words, with_categories
from fastrel._load.steps import (
    KeyedScale,
    each_subset,
    open_table,
    with_candidates,
    with_rows_checked,
    with_scales,
    with_values,
)
from fastrel._messages import InputError, Note, count, listing, option
from fastrel._options import Options
from fastrel._read.cells import int_if_whole
from fastrel._table.keys import read_key
from fastrel._table.labels import Labels
from fastrel._table.names import find_columns
from fastrel._table.recode import codes_for
from fastrel._table.table import FEWEST_PEOPLE, Layout, Subset, Table

SIZE_FREE_DISTANCES = ("nominal", "ordinal")  # under which no number can be wild
_SKIPS = {
    "blended_levels": "Rows that share an id and are declared a cluster are several things that were rated.",
    "option_numbers": "Raters choose no options of a test.",
}
WIDE_RATINGS = Layout("rater", fewest=2, skips=_SKIPS)
LONG_RATINGS = Layout("value", rows=("person", "rater"))
UNKNOWN_RATERS = Layout(
    "value", rows=("person",), skips={"copied_rows": "Raters who agree give the same value."}
)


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
        kept = counts > 0
        person, design = (np.cumsum(kept) - 1)[person], design and design.of_rows(np.flatnonzero(kept))
    rater, names = raters.of_rows(slice(None))
    if len(names) < len(raters.names):
        idle = listing(name for name in raters.names if name not in names)
        notes.append(Note("idle-raters", f"Left out {idle}, with no ratings."))
    if len(names) < 2:
        found = f"only {names[0]!r}" if names else "none"
        raise InputError(f"Ratings can be compared only between two raters or more, but there is {found}.")
    if (n_twice := int(np.sum(counts > 1))) < FEWEST_PEOPLE:
        raise InputError(
            f"{'Only ' + count(n_twice, 'person') if n_twice else 'Nobody'} "
            f"{'were' if n_twice > 1 else 'was'} rated twice, but raters can be compared only on "
            f"{FEWEST_PEOPLE} such people or more. Check that a person has one row, or the same id in all "
            "their rows."
        )
    if value.min() == value.max():
        raise InputError(
            "Every rating is the same. With only one category or value there is nothing to tell apart, so "
            "reliability is undefined."
        )
    return Ratings(person, rater, value, names, as_counts(design), notes)


def load_ratings(
    data: Any, options: Options, distance: str | None = None
) -> tuple[list[Subset[Ratings]], list[Note]]:
    """One subset for each group and each entry of a key, and notes on what was left out of all of them.

    Ratings may be words if the `distance` between categories is given.
    """
    layout = LONG_RATINGS
    if options.counts and (options.rater is not None or options.value is not None):
        raise InputError(
            f"{option('counts')} needs a table of counts, without {option('rater')} or {option('value')}."
        )
    if options.rater is None:
        layout = WIDE_RATINGS if options.value is None and options.counts != "categories" else UNKNOWN_RATERS
    if distance in SIZE_FREE_DISTANCES:
        skips = {**layout.skips, "wild_answers": "The size of a category's number plays no part."}
        layout = replace(layout, ordered=distance != "nominal", skips=skips)
    table = open_table(data, layout, options)
    table = with_candidates(_with_value_named(table) if layout.rows else table)
    if table.options.levels is None and table.options.answers is None:
        if distance:
            table = with_categories(table, distance)
        else:
            refuse_words(table)
    table, scales = with_scales(with_rows_checked(with_values(table)))
    if layout.rows and len(scales) > 1:
        scales = [replace(scale, labels={"value": scale.names[0]}) for scale in scales]
    return each_subset(table, scales, _ratings), table.notes


def _with_value_named(table: Table) -> Table:
    options = table.options
    if options.value is None:
        raise InputError(f"{option('rater')} needs {option('value')} too: the column of the ratings.")
    if unusable := [name for name in ("items", "key", "reverse") if getattr(options, name) is not None]:
        raise InputError(
            f"{option(unusable[0])} chooses among raters' columns; here {option('value')} holds the ratings."
        )
    names = find_columns(table.columns, options.value, "value")
    key = read_key({"scales": {name: [name] for name in names}}) if len(names) > 1 else None
    return replace(table, options=options.but(items=None if key else names, key=key), guessed=False)


def _ratings(group: Table, scale: KeyedScale) -> Ratings:
    values = as_floats(group.values, slice(None))
    if not group.layout.rows:
        ratings = Ratings.of_table(values, group.design, scale.names)
    else:
        # Where the raters are unknown, each rating counts as another's.
        people = group.labels["person"]
        raters = group.labels.get("rater") or Labels(
            np.arange(group.n_rows), list(range(1, group.n_rows + 1))
        )
        given = np.flatnonzero(~np.isnan(values[:, 0]))
        cells = people.codes[given] * len(raters.names) + raters.codes[given]
        given = given[np.argsort(cells, stable=True)]  # quick on rows that come in sorted runs
        raters = raters._replace(codes=raters.codes[given])
        design = group.people_design
        ratings = checked_ratings(people.codes[given], len(people.names), raters, values[given, 0], design)
    return replace(ratings, labels=codes_for(group.options.levels, None) or None)
