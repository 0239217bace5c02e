"""A table of answers to checked item scores, for each scale and group."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastrel._engine.covariance import Covariance
from fastrel._engine.limits import MAX_ITEMS, refuse_above
from fastrel._engine.sample import Sample
from fastrel._input.items.batches import Batch, one_group, plan_batches, several_groups
from fastrel._input.items.people import People, choose_people
from fastrel._input.items.profile import profile
from fastrel._input.items.review import review
from fastrel._input.items.rows import View, for_scattered_reads, view
from fastrel._input.items.scales import KeyedScale, read_scales
from fastrel._input.items.sources import Source
from fastrel._input.matrices import refuse_covariance
from fastrel._input.options import Options
from fastrel._input.subsets import FEWEST_PEOPLE, Subset
from fastrel._messages import InputError, count, option

_FEW_GROUPS = 8
_MUCH_MISSING = 0.1


@dataclass(frozen=True)
class ItemScores:
    """One scale's answers from one group, reversed as asked, without the rows that were dropped.

    At least 2 items and 3 people; every pair of items was answered together; the total varies.
    """

    names: list[Hashable]
    sample: Sample
    covariance: Covariance
    n_complete: int
    low: np.ndarray  # each item's smallest answer
    high: np.ndarray
    binary: bool  # every item takes at most two values
    reversed: list[Hashable]
    notes: list[str]
    rows: np.ndarray | None = None  # in the user's table; None for all of them
    batch: Batch | None = None  # the groups that were summed together with this one
    place: int = 0  # in the batch

    @property
    def n_people(self) -> int:
        return self.sample.n_people

    @property
    def gaps(self) -> bool:
        return self.n_complete < self.n_people

    @property
    def positions(self) -> np.ndarray:
        """The rows of the user's table that these people are, in rising order."""
        return np.arange(self.n_people) if self.rows is None else self.rows


def load_items(
    data: Any, options: Options, most_items: int = MAX_ITEMS
) -> tuple[list[Subset[ItemScores]], list[str]]:
    """One subset for each scale and group, and notes on what was left out of all of them."""
    source = Source(data, options)
    if source.in_memory:
        refuse_covariance(source.head)
    people = choose_people(source, options)
    scales, column_notes = read_scales(source, people.rows, options)
    subsets = []
    for scale in scales:
        refuse_above(
            len(scale.names), most_items, "items", f"Choose fewer {option('items')}; only alpha takes more."
        )
        loader = _Loader(scale, people, listwise=options.missing == "listwise")
        subsets += [
            Subset(scale.labels | labels, partial(loader.load, at))
            for at, (labels, _) in enumerate(people.groups)
        ]
    return subsets, [*source.notes, *column_notes, *people.notes]


class _Group(NamedTuple):
    """The rows of a group that count for one scale (None for all rows), and notes on the others."""

    rows: np.ndarray | None
    n_people: int
    n_complete: int
    notes: list[str]

    @property
    def gaps(self) -> bool:
        return self.n_complete < self.n_people


class _Loader:
    """The groups of one scale. Loading one loads its whole batch, and the others wait to be asked for."""

    def __init__(self, scale: KeyedScale, people: People, *, listwise: bool) -> None:
        self._scale, self._people, self._listwise = scale, people, listwise
        self._table, self._last = scale.rows, -1
        self._groups: list[_Group] = []
        self._batch_of: dict[int, list[int]] = {}
        self._waiting: dict[int, ItemScores | InputError] = {}

    def load(self, at: int) -> ItemScores:
        if not self._groups:
            self._plan()
        if at not in self._batch_of:
            raise self._too_few(self._groups[at])
        if at not in self._waiting:
            self._load_batch(self._batch_of[at])
        if at == self._last:  # so that a key's scales do not each keep a copy
            self._table = self._scale.rows
        scores = self._waiting.pop(at)
        if isinstance(scores, InputError):
            raise scores
        return scores

    def _too_few(self, group: _Group) -> InputError:
        sentences = [
            f"Reliability needs at least {FEWEST_PEOPLE} people, not {group.n_people}.",
            *group.notes,
        ]
        if self._listwise and group.notes:
            sentences.append(f"{option('missing', 'pairwise')} keeps incomplete rows.")
        return InputError(" ".join(sentences))

    def _plan(self) -> None:
        self._groups = [self._answering(rows) for _, rows in self._people.groups]
        usable = [at for at, group in enumerate(self._groups) if group.n_people >= FEWEST_PEOPLE]
        if len(usable) > _FEW_GROUPS:
            self._table, self._last = for_scattered_reads(self._scale.rows), usable[-1]
        sizes = [self._groups[at].n_people for at in usable]
        gaps = [self._groups[at].gaps for at in usable]
        for batch in plan_batches(sizes, gaps, self._scale.rows, together=self._people.design is None):
            members = [usable[place] for place in batch]
            self._batch_of |= dict.fromkeys(members, members)

    def _answering(self, rows: np.ndarray | None) -> _Group:
        """Those of these rows that answered enough of the items to count."""
        skipped, (n_all, n_items) = self._scale.profile.skipped, self._scale.rows.shape
        n_rows = n_all if rows is None else len(rows)
        if skipped is None:
            return _Group(rows, n_rows, n_rows, [])
        skipped = skipped if rows is None else skipped[rows]
        n_complete = n_rows - int(np.count_nonzero(skipped))
        n_empty = int(np.count_nonzero(skipped == n_items))
        n_people = n_complete if self._listwise else n_rows - n_empty
        notes = [f"Left out {count(n_empty, 'row')} with no answers."] if n_empty else []
        share = (skipped.sum() - n_empty * n_items) / max(n_people * n_items, 1)
        if n_incomplete := n_rows - n_empty - n_people:
            notes.append(f"Left out {count(n_incomplete, 'incomplete row')} (listwise deletion).")
        elif share > _MUCH_MISSING:
            notes.append(
                f"{share:.0%} of the answers are missing. Alpha describes a fully answered scale; "
                "scores from fewer answers are less reliable."
            )
        if n_people < n_rows:
            kept = skipped < (1 if self._listwise else n_items)
            rows = np.flatnonzero(kept) if rows is None else rows[kept]
        return _Group(rows, n_people, n_complete, notes)

    def _load_batch(self, members: list[int]) -> None:
        scale, groups = self._scale, [self._groups[at] for at in members]
        batch, samples = self._summed(groups)
        origins = [self._origins(group.rows) for group in groups]
        problems, notes = review(scale, batch, samples, origins, gaps=groups[0].gaps)
        (matrices, counts, means), binary = batch.covariance, batch.binary.tolist()
        for place, (at, group) in enumerate(zip(members, groups, strict=True)):
            self._waiting[at] = problems.get(place) or ItemScores(
                scale.names,
                samples[place],
                Covariance(matrices[place], counts[place], means[place]),
                group.n_complete,
                batch.low[place],
                batch.high[place],
                binary[place],
                scale.reversed,
                notes.get(place, []) + group.notes,
                origins[place],
                batch,
                place,
            )

    def _summed(self, groups: list[_Group]) -> tuple[Batch, list[Sample]]:
        scale, design, first = self._scale, self._people.design, groups[0]
        if len(groups) > 1:
            rows = [group.rows for group in groups if group.rows is not None]
            batch = several_groups(self._table, rows, gaps=first.gaps)
            return batch, list(map(Sample, (View(scale.rows, each) for each in rows), batch.centre))
        table, about = view(self._table, first.rows), scale.profile
        if first.rows is not None:
            design = design and design.of_rows(first.rows)
            if self._listwise or len(self._groups) > 1:  # rows with no answers add nothing to a profile
                about = profile(table)
        sample = Sample(table, about.centre, design)
        return one_group(sample, about, gaps=first.gaps), [sample]

    def _origins(self, rows: np.ndarray | None) -> np.ndarray | None:
        """Rows counted among those that `where` and `by` left, as rows of the user's table."""
        kept = self._people.rows
        if rows is None:
            return kept
        return rows if kept is None else kept[rows]
