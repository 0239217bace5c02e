"""A table of answers to checked item scores, for each scale and group."""

from collections import deque
from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from fastrel._compute.limits import MAX_ITEMS, refuse_above
from fastrel._compute.passes import blas_threads_for
from fastrel._compute.sample import Sample
from fastrel._compute.tiles import on_all_cores
from fastrel._inference.alpha import Parts, alpha_from_cov, alpha_statistic, lengthened
from fastrel._inference.missing import LikelihoodMoments, gaps_could_matter
from fastrel._inference.moments import Covariance, Moments
from fastrel._inference.statistic import Statistic
from fastrel._messages import InputError, Note, count, figure, option
from fastrel._options import Options
from fastrel._read.roles import person_ids
from fastrel._rules.covariances import notes_on_idle_items, review
from fastrel._table.items.auxiliary import Extended, extended
from fastrel._table.items.batches import Batch, one_group, plan_batches, several_groups
from fastrel._table.items.choices import Choices
from fastrel._table.items.gaps import check_size, likelihood_for, likelihood_with_other_scales
from fastrel._table.items.people import People
from fastrel._table.items.profile import profile
from fastrel._table.items.read import read_items
from fastrel._table.items.rows import fetched, for_scattered_reads, view
from fastrel._table.items.scales import KeyedScale
from fastrel._table.names import as_list
from fastrel._table.subsets import FEWEST_PEOPLE, Subset

_FEW_GROUPS = 8
_WAVE_CELLS, _CELLS_PER_BATCH_WORTH_THREADS = 2**23, 2**16
_MUCH_MISSING = 0.1
_ON_PAIRWISE_FIGURES = ("influential-person", "indefinite-matrix", "negative-alpha")  # codes of notes


@dataclass
class ItemScores:
    """One scale's answers from one group, reversed as asked, without the rows that were dropped.

    At least 2 items and 3 people; every pair of items was answered together; the total varies.
    """

    names: list[Hashable]
    reversed: list[Hashable]
    n_people: int
    n_complete: int
    notes: list[Note]
    rows: np.ndarray | None  # in the user's table; None for all of them
    batch: Batch  # the groups that were summed together with this one
    place: int  # in the batch
    scale: KeyedScale  # of all the groups
    people: People  # of all the groups

    @property
    def answer_range(self) -> tuple[float, float] | None:
        """The lowest and highest possible answer, if the call states or implies them."""
        return self.scale.answer_range

    @property
    def facets(self) -> dict[Any, list[Hashable]]:
        """The items of each facet that the key gives this scale."""
        return self.scale.facets

    @property
    def wording(self) -> dict[Hashable, str]:
        """The question's text, for the items whose file has one."""
        return self.scale.wording

    @property
    def choices(self) -> list[Choices] | None:
        """The options that these people chose on each item, if `answers` scored them."""
        kept = self.people.rows
        rows = self.positions if kept is None else np.searchsorted(kept, self.positions)
        return self.scale.choices and [each._replace(chosen=each.chosen[rows]) for each in self.scale.choices]

    @property
    def ids(self) -> np.ndarray | None:
        """Each person's label in the `person` column (a tuple of several; None if blank), if it was named."""
        return None if self.people.ids is None else self.people.ids[self.positions]

    missing: str  # "pairwise", "listwise" or "ml"
    share_answered: float  # the harmonic mean over people of the share of the items that they answered
    likelihood: LikelihoodMoments | None = None  # where gaps are handled by maximum likelihood
    wider: Extended | None = None  # what that was fitted to, if it took in the key's other scales
    cluster_noun: str | None = None  # what the `cluster` option's column counts: "person" or "cluster"

    @cached_property
    def sample(self) -> Sample:
        return self.batch.sample_at(self.place)

    @property
    def fitted(self) -> Sample:
        """The rows that `moments` sum over: `sample`, unless the key's other scales inform the fit."""
        return self.wider.sample if self.wider else self.sample

    @property
    def design_df(self) -> int | None:
        # Asking the stack spares each of many groups a Sample.
        plain = self.batch.stack is not None and self.batch.stack.weights is None
        return None if plain else self.sample.design_df

    @property
    def moments(self) -> Moments:
        """The features whose sums give `covariance`, in `fitted` or in any resample of it."""
        return self.likelihood or Moments.of(self.sample, gaps=self.gaps)

    @cached_property
    def covariance(self) -> Covariance:
        return self.likelihood.estimate if self.likelihood else self.pairwise

    def alpha_statistic(self, parts: Parts | None = None) -> Statistic:
        """For `infer`, on `fitted`."""
        return alpha_statistic(self.moments, self.covariance, self.n_people, parts)

    @property
    def alpha_as_answered(self) -> float | None:
        """Alpha of the prorated scores that people really get, or None if they answered everything."""
        if not self.gaps:
            return None
        alpha = alpha_from_cov(self.covariance.matrix) if self.likelihood else self.batch.alphas[self.place]
        return float(lengthened(alpha, self.share_answered))

    @property
    def n_clusters(self) -> int | None:
        unit = self.sample.unit if self.cluster_noun else None
        return None if unit is None else int(np.count_nonzero(np.bincount(unit)))

    @cached_property
    def pairwise(self) -> Covariance:
        return Covariance(*(each[self.place] for each in self.batch.covariance))

    @property
    def n_answers(self) -> np.ndarray:
        """How many people answered each item."""
        return self.batch.n_answers[self.place]

    @property
    def varies(self) -> np.ndarray:
        """Which items got more than one answer."""
        return self.batch.low[self.place] < self.batch.high[self.place]

    @property
    def binary(self) -> bool:
        """Whether every item takes at most two values."""
        return bool(self.batch.binary[self.place])

    @property
    def gaps(self) -> bool:
        return self.n_complete < self.n_people

    @property
    def positions(self) -> np.ndarray:
        """The rows of the user's table that these people are, in rising order."""
        return np.arange(self.n_people) if self.rows is None else self.rows


def load_items(
    data: Any, options: Options, most_items: int = MAX_ITEMS
) -> tuple[list[Subset[ItemScores]], list[Note]]:
    """One subset for each scale and group, and notes on what was left out of all of them."""
    people, scales, notes = read_items(data, options)
    return subsets_of(people, scales, options, most_items), notes


def subsets_of(
    people: People, scales: list[KeyedScale], options: Options, most_items: int = MAX_ITEMS
) -> list[Subset[ItemScores]]:
    subsets = []
    for scale in scales:
        refuse_above(
            len(scale.names), most_items, "items", f"Choose fewer {option('items')}; only alpha takes more."
        )
        loader = _Loader(scale, scales, people, options)
        subsets += [
            Subset(scale.labels | labels, partial(loader.load, at), keyed=bool(scale.labels))
            for at, (labels, _) in enumerate(people.groups)
        ]
    return subsets


class _Group(NamedTuple):
    """The rows of a group that count for one scale (None for all rows), and notes on the others."""

    rows: np.ndarray | None
    n_people: int
    n_complete: int
    notes: list[Note]
    share_answered: float = 1.0

    @property
    def gaps(self) -> bool:
        return self.n_complete < self.n_people


class _Loader:
    """The groups of one scale. Loading one loads a wave of batches, and the others wait to be asked for."""

    def __init__(self, scale: KeyedScale, key: list[KeyedScale], people: People, options: Options) -> None:
        self._scale, self._key, self._people, self._missing = scale, key, people, options.missing
        self._listwise, self._cluster_noun = options.missing == "listwise", None
        if options.cluster is not None:
            self._cluster_noun = "person" if person_ids(as_list(options.cluster)) else "cluster"
        self._table = scale.rows
        # Exact resampling, and a pass for each stratum or each of many groups, do not suit a cluster.
        self._rows_needed_here = options.max_units is None or (
            options.strata is not None and options.cluster is None
        )
        self._groups: list[_Group] = []
        self._unloaded: deque[list[int]] = deque()
        self._waiting: dict[int, ItemScores | InputError] = {}

    def load(self, at: int) -> ItemScores:
        """Each group can be loaded once."""
        if not self._groups:
            self._plan()
        if self._groups[at].n_people < FEWEST_PEOPLE:
            raise self._too_few(self._groups[at])
        if self._groups[at].gaps:
            check_size(self._missing, len(self._scale.names))
        while at not in self._waiting:
            self._load_wave()
        scores = self._waiting.pop(at)
        if isinstance(scores, InputError):
            raise scores
        wider = self._extended(scores, self._people.groups[at][1])
        return self._with_gaps_treated(scores, wider) if scores.gaps or wider else scores

    def _extended(self, scores: ItemScores, rows: np.ndarray | None) -> Extended | None:
        """The group's rows with those of the key's scales on which its gaps depend, if there are any."""
        n_absent = (self._scale.rows.shape[0] if rows is None else len(rows)) - scores.n_people
        if len(self._key) == 1 or self._missing not in ("auto", "ml") or not (scores.gaps or n_absent):
            return None
        if not gaps_could_matter(scores.sample, scores.pairwise, scores.n_answers, n_absent):
            return None
        return extended(self._scale, self._key, rows, scores.sample, self._people.design)

    def _with_gaps_treated(self, scores: ItemScores, wider: Extended | None) -> ItemScores:
        likelihood, notes, missing, sample = None, list[Note](), self._missing, scores.sample
        with blas_threads_for(sample.rows):
            if wider:
                likelihood, notes = likelihood_with_other_scales(
                    missing, wider, sample, scores.pairwise, scores.varies
                )
                scores.wider = wider if likelihood else None
            if scores.gaps and not likelihood:
                likelihood, own = likelihood_for(
                    missing, scores.names, sample, scores.pairwise, scores.n_answers, scores.varies
                )
                notes = list(dict.fromkeys(notes + own))
        if likelihood:
            scores.missing, scores.likelihood = "ml", likelihood
            scores.sample = replace(scores.sample, rows=fetched(scores.sample.rows))
            # These quote an alpha, which must come from the same covariances as the result.
            anew = notes_on_idle_items(
                scores.names, likelihood.estimate.matrix, scores.n_people, scores.varies
            )
            stale = {*_ON_PAIRWISE_FIGURES, *(note.code for note in anew)}
            stale |= {"empty-rows"} if scores.wider else set()
            scores.notes = anew + [note for note in scores.notes if note.code not in stale]
        if (share := 1 - scores.n_answers.sum() / (len(scores.names) * scores.n_people)) > _MUCH_MISSING:
            text = (
                f"{share:.0%} of the answers are missing. The figures describe a fully answered scale; the "
                f"prorated scores that these people get have an alpha of {figure(scores.alpha_as_answered)}."
            )
            notes.append(Note("much-missing", text, serious=True))
        scores.notes += notes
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
        if len(usable) > _FEW_GROUPS or self._rows_needed_here:
            self._table = fetched(self._table)
        if len(usable) > _FEW_GROUPS:
            self._table = for_scattered_reads(self._table, self._scale.profile.narrowest_type)
        sizes = [self._groups[at].n_people for at in usable]
        gaps = [self._groups[at].gaps for at in usable]
        design = self._people.design
        batches = plan_batches(sizes, gaps, self._scale.rows, together=design is None or design.unit is None)
        self._unloaded.extend(sorted(([usable[place] for place in batch] for batch in batches), key=min))

    def _answering(self, rows: np.ndarray | None) -> _Group:
        """Those of these rows that answered enough of the items to count."""
        skipped, n_items = self._scale.profile.skipped, len(self._scale.names)
        n_rows = self._scale.rows.shape[0] if rows is None else len(rows)
        if skipped is None:
            return _Group(rows, n_rows, n_rows, [])
        skipped = skipped if rows is None else skipped[rows]
        n_complete = n_rows - int(np.count_nonzero(skipped))
        n_empty = int(np.count_nonzero(skipped == n_items))
        n_people = n_complete if self._listwise else n_rows - n_empty
        notes = [Note("empty-rows", f"Left out {count(n_empty, 'row')} with no answers.")] if n_empty else []
        if n_incomplete := n_rows - n_empty - n_people:
            notes.append(
                Note(
                    "incomplete-rows",
                    f"Left out {count(n_incomplete, 'incomplete row')} (listwise deletion).",
                )
            )
        if n_people < n_rows:
            kept = skipped < (1 if self._listwise else n_items)
            rows = np.flatnonzero(kept) if rows is None else rows[kept]
        if n_people == n_complete:
            return _Group(rows, n_people, n_complete, notes)
        lacking = np.bincount(skipped, minlength=n_items)[:n_items]
        return _Group(
            rows,
            n_people,
            n_complete,
            notes,
            n_people / float(lacking @ (n_items / np.arange(n_items, 0, -1))),
        )

    def _load_wave(self) -> None:
        """As many batches as are worth sharing among the cores, and not too many to hold."""
        wave, n_cells, n_items = list[list[int]](), 0, len(self._scale.names)
        while self._unloaded and (not wave or n_cells < _WAVE_CELLS):
            wave.append(self._unloaded.popleft())
            n_cells += len(wave[-1]) * max(self._groups[wave[-1][-1]].n_people, n_items) * n_items
        shared = len(wave) > 1 and n_cells > _CELLS_PER_BATCH_WORTH_THREADS * len(wave)
        for members, loaded in zip(wave, (on_all_cores if shared else map)(self._loaded, wave), strict=True):
            self._waiting.update(zip(members, loaded, strict=True))
        if not self._unloaded:  # so that a key's scales do not each keep a copy
            self._table = self._scale.rows

    def _loaded(self, members: list[int]) -> list[ItemScores | InputError]:
        scale, groups = self._scale, [self._groups[at] for at in members]
        origins = [self._origins(group.rows) for group in groups]
        with blas_threads_for(self._table):
            batch = self._summed(groups)
            problems, notes = review(scale, batch, origins)
        return [
            problems.get(place)
            or ItemScores(
                scale.names,
                scale.reversed,
                group.n_people,
                group.n_complete,
                notes.get(place, []) + group.notes,
                origins[place],
                batch,
                place,
                scale,
                self._people,
                "pairwise" if self._missing == "auto" else self._missing,
                group.share_answered,
                cluster_noun=self._cluster_noun,
            )
            for place, group in enumerate(groups)
        ]

    def _summed(self, groups: list[_Group]) -> Batch:
        scale, design, first = self._scale, self._people.design, groups[0]
        if len(groups) > 1:
            rows = [group.rows for group in groups if group.rows is not None]
            return several_groups(self._table, rows, design, gaps=first.gaps)
        table, about = view(self._table, first.rows), scale.profile
        if first.rows is not None:
            design = design and design.of_rows(first.rows)
            if self._listwise or len(self._groups) > 1:  # rows with no answers add nothing to a profile
                about = profile(table)
        return one_group(Sample(table, about.centre, design), about, gaps=first.gaps)

    def _origins(self, rows: np.ndarray | None) -> np.ndarray | None:
        """Rows counted among those that `where` and `by` left, as rows of the user's table."""
        kept = self._people.rows
        if rows is None:
            return kept
        return rows if kept is None else kept[rows]
