"""A table of answers to checked item scores, for each scale and group."""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import compress
from typing import Any

import numpy as np

from fastrel._compute.arrays import is_jax
from fastrel._compute.limits import MAX_ITEMS, refuse_above
from fastrel._compute.passes import blas_threads_for
from fastrel._compute.sample import Design, Rows, Sample, View
from fastrel._compute.tiles import on_all_cores
from fastrel._inference.alpha import Parts, alpha_from_cov, alpha_statistic, lengthened
from fastrel._inference.missing import LikelihoodMoments
from fastrel._inference.moments import MOST_ITEMS_PAIRED, Covariance, Moments
from fastrel._inference.statistic import Statistic, like_sized
from fastrel._load.gaps import Answered, Extended, extended, refuse_too_long, treated
from fastrel._load.gather import gathered_by_person
from fastrel._load.steps import KeyedScale, load
from fastrel._load.summary import Stacked, Summary, stacked, summarised
from fastrel._messages import NO_VALUE, InputError, Note, WayOn, count, figure, listing
from fastrel._options import Options
from fastrel._read.attrs import WORDING
from fastrel._read.cells import person_ids
from fastrel._rules import covariances as rules
from fastrel._table.choices import Choices
from fastrel._table.names import as_list
from fastrel._table.profile import profile
from fastrel._table.rows import fetched, for_scattered_reads, view
from fastrel._table.source import Source
from fastrel._table.table import FEWEST_PEOPLE, Layout, Subset, Table

ITEMS = Layout(
    fewest=2,
    skips={"derived_columns": "Each group's covariances show them, and copies too."},
    in_memory=False,
)
_FEW_GROUPS = 8
_MUCH_MISSING = 0.1


@dataclass
class _Group:
    """The items and the rows of a group that count for one scale, and notes on the others."""

    scale: KeyedScale  # of all the groups
    rows: np.ndarray | None  # in the scale's; None for all of them
    n_people: int
    n_complete: int
    notes: list[Note]
    share_answered: float = 1.0  # the harmonic mean over people of the share of the items that they answered

    @property
    def gaps(self) -> bool:
        return self.n_complete < self.n_people


@dataclass(kw_only=True)
class ItemScores(_Group):
    """One scale's answers from one group, reversed as asked, without the rows that were dropped.

    At least 2 items and 3 people; every pair of items was answered together; the total varies.
    """

    people: Table  # of all the groups
    sample: Sample
    summary: Summary
    missing: str  # "pairwise", "listwise" or "ml"
    stacked: tuple[Stacked, int] | None  # the small groups that were summed with this one, and its place
    scoring_notes: list[Note] = field(default_factory=list)  # the notes that bear on people's scores
    likelihood: LikelihoodMoments | None = None  # where gaps are handled by maximum likelihood
    wider: Extended | None = None  # what that was fitted to, if it took in the key's other scales

    @property
    def names(self) -> list[Hashable]:
        return self.scale.names

    @property
    def reversed(self) -> list[Hashable]:
        return self.scale.reversed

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
        texts = self.people.source.head.attrs.get(WORDING, {})
        return {name: texts[name] for name in self.names if name in texts}

    @property
    def choices(self) -> list[Choices] | None:
        """The options that these people chose on each item, if `answers` scored them."""
        rows = self._own_rows
        return self.scale.choices and [each._replace(chosen=each.chosen[rows]) for each in self.scale.choices]

    @property
    def ids(self) -> np.ndarray | None:
        """Each person's label in the `person` column (a tuple of several; None if blank), if it was named."""
        if "person" not in self.people.labels:
            return None
        codes, names = self.people.labels["person"]
        return np.fromiter([*names, None], object)[codes[self._own_rows]]

    @property
    def _own_rows(self) -> np.ndarray:
        return np.arange(self.n_people) if self.rows is None else self.rows

    @property
    def positions(self) -> np.ndarray:
        """The rows of the user's table that these people are, in rising order."""
        return self._own_rows if self.people.rows is None else self.people.rows[self._own_rows]

    @property
    def n_answers(self) -> np.ndarray:
        """How many people answered each item."""
        together = self.summary.n_together
        return np.full(len(self.names), self.n_people) if together is None else together.diagonal()

    @property
    def means(self) -> np.ndarray:
        return self.covariance.means.diagonal() + np.asarray(self.sample.centre)

    @property
    def varies(self) -> np.ndarray:
        """Which items got more than one answer."""
        return self.summary.low < self.summary.high

    @property
    def binary(self) -> bool:
        """Whether every item takes at most two values."""
        return bool(self.summary.binary)

    @property
    def design_df(self) -> int | None:
        return self.sample.design_df if self.sample.design else None

    @property
    def cluster_noun(self) -> str | None:
        """What the `cluster` option's column counts: "person" or "cluster"."""
        if (cluster := self.people.options.cluster) is None:
            return None
        return "person" if person_ids(as_list(cluster)) else "cluster"

    @property
    def n_clusters(self) -> int | None:
        unit = self.sample.unit if self.cluster_noun else None
        return None if unit is None else int(np.count_nonzero(np.bincount(unit)))

    @property
    def fitted(self) -> Sample:
        """The rows that `moments` sum over: `sample`, unless the key's other scales inform the fit."""
        return self.wider.sample if self.wider else self.sample

    @property
    def moments(self) -> Moments:
        """The features whose sums give `covariance`, in `fitted` or in any resample of it."""
        return self.likelihood or Moments.of(self.sample, gaps=self.gaps)

    @property
    def lazy_covariance(self) -> Covariance:
        """`covariance`, but that a very long test has a `WideMatrix`, which serves for alpha."""
        return self.likelihood.estimate if self.likelihood else self.summary.covariance

    @property
    def covariance(self) -> Covariance:
        return self.likelihood.estimate if self.likelihood else self.pairwise

    @cached_property
    def pairwise(self) -> Covariance:
        return self.summary.covariance._replace(matrix=np.asarray(self.summary.covariance.matrix))

    def alpha_statistic(self, parts: Parts | None = None) -> Statistic:
        """For `infer`, on `fitted`."""
        covariance = self.covariance if parts else self.lazy_covariance
        return alpha_statistic(self.moments, covariance, self.n_people, parts)

    @property
    def alpha_as_answered(self) -> float | None:
        """Alpha of the prorated scores that people really get, or None if they answered everything."""
        if not self.gaps:
            return None
        return float(lengthened(alpha_from_cov(self.lazy_covariance.matrix), self.share_answered))


def load_items(
    data: Any, options: Options, most_items: int = MAX_ITEMS
) -> tuple[list[Subset[ItemScores]], list[Note]]:
    """One subset for each scale and group, and notes on what was left out of all of them."""
    people, scales = read_items(data, options)
    return subsets_of(people, scales, options, most_items), people.notes


def read_items(data: Any, options: Options, layout: Layout = ITEMS) -> tuple[Table, list[KeyedScale]]:
    """The rows that count, and each scale's answers on them."""
    source, options = gathered_by_person(Source.of(data, options, whole=False), options)
    return load(source, layout, options)


def subsets_of(
    people: Table, scales: list[KeyedScale], options: Options, most_items: int = MAX_ITEMS
) -> list[Subset[ItemScores]]:
    subsets = []
    for scale in scales:
        advice = WayOn("Plain alpha takes more. Otherwise, choose fewer", items=NO_VALUE)
        refuse_above(len(scale.names), most_items, "items", advice)
        loader = _Loader(scale, scales, people, options)
        subsets += [
            Subset(scale.labels | labels, partial(loader.load, at), keyed=bool(scale.labels))
            for at, (labels, _) in enumerate(people.groups)
        ]
    return subsets


@dataclass
class _Loader:
    """The groups of one scale. Small ones are summed together, when the first is asked for."""

    scale: KeyedScale
    key: list[KeyedScale]
    people: Table
    options: Options

    def load(self, at: int) -> ItemScores:
        group, missing = self._groups[at], self.options.missing
        if group.n_people < FEWEST_PEOPLE or len(group.scale.names) < 2:
            raise _too_few(group, listwise=missing == "listwise")
        if group.gaps:
            refuse_too_long(missing, len(group.scale.names))
        if among := self._stacked.get(at):
            stack, place = among
            sample = Sample(View(self._table, group.rows), stack.centres[place], self._design_of(group))
            summary = stack.summary_at(place)
        else:
            sample, summary = self._summed_alone(group)
        scores = ItemScores(
            **vars(replace(group, notes=list(group.notes))),
            people=self.people,
            sample=sample,
            summary=summary,
            missing="pairwise" if missing == "auto" else missing,
            stacked=among,
        )
        cov, doubtful = summary.covariance.matrix, not summary.unremarkable
        if doubtful and (refusal := rules.why_undefined(scores.names, cov, summary.n_together, summary.low)):
            raise refusal
        self._treat_gaps(scores, self.people.groups[at][1])
        if scores.likelihood or doubtful:
            with blas_threads_for(sample.rows):
                _review(scores)
        return scores

    def _treat_gaps(self, scores: ItemScores, rows: np.ndarray | None) -> None:
        """Choose between pairwise deletion and maximum likelihood. `rows` are all the group's."""
        n_empty = (self.scale.rows.shape[0] if rows is None else len(rows)) - scores.n_people
        if (missing := self.options.missing) == "listwise" or not (scores.gaps or n_empty):
            return
        own = Answered(
            scores.names, scores.sample, scores.summary.covariance, scores.n_answers, scores.varies
        )
        auxiliary = len(self.key) > 1 and missing != "pairwise" and len(scores.names) <= MOST_ITEMS_PAIRED
        wider = extended(own, scores.scale, self.key, rows, self.people.design) if auxiliary else None
        scores.likelihood, scores.wider, notes = treated(missing, own, wider)
        if scores.likelihood:
            scores.missing, scores.sample = "ml", replace(scores.sample, rows=fetched(scores.sample.rows))
        if n_empty and not scores.wider:
            scores.notes.append(_on_empty_rows(n_empty))
        if (share := 1 - scores.n_answers.mean() / scores.n_people) > _MUCH_MISSING:
            text = (
                f"{share:.0%} of the answers are missing. The figures describe a fully answered scale; the "
                f"prorated scores that these people get have an alpha of {figure(scores.alpha_as_answered)}."
            )
            notes.append(Note("much-missing", text, serious=True))
        scores.notes += notes

    @cached_property
    def _groups(self) -> list[_Group]:
        listwise = self.options.missing == "listwise"
        return [_answering(self.scale, rows, listwise=listwise) for _, rows in self.people.groups]

    @cached_property
    def _table(self) -> Rows:
        """The scale's answers. Exact resampling, and a pass for each stratum or group, need them here."""
        options, table, many = self.options, self.scale.rows, len(self._groups) > _FEW_GROUPS
        if many or options.max_units is None or (options.strata is not None and options.cluster is None):
            table = fetched(table)
        return for_scattered_reads(table, self.scale.profile.narrowest_type) if many else table

    @cached_property
    def _stacked(self) -> dict[int, tuple[Stacked, int]]:
        """The stack of each group that has one, and its place there."""
        groups, design, n_items = self._groups, self.people.design, len(self.scale.names)
        if is_jax(self.scale.rows) or (design and design.unit is not None) or n_items > MOST_ITEMS_PAIRED:
            return {}
        usable = [
            at
            for at, each in enumerate(groups)
            if each.n_people >= FEWEST_PEOPLE and each.scale is self.scale
        ]
        members = []
        for gaps in (False, True):
            alike = [at for at in usable if groups[at].gaps == gaps]
            sizes = [groups[at].n_people for at in alike]
            members += [[alike[place] for place in places] for places in like_sized(sizes, n_items)]
        table, weights = self._table, design.weights if design else None

        def summed(own: list[int]) -> Stacked:
            return stacked(table, [groups[at].rows for at in own], weights, gaps=groups[own[0]].gaps)

        stacks = (on_all_cores if len(members) > 2 else map)(summed, members)
        return {
            at: (stack, place)
            for own, stack in zip(members, stacks, strict=True)
            for place, at in enumerate(own)
        }

    def _summed_alone(self, group: _Group) -> tuple[Sample, Summary]:
        table = view(self._table if group.scale is self.scale else group.scale.rows, group.rows)
        # Rows with no answers add nothing to a profile, but other rows that were left out do.
        whole = group.rows is None or (len(self._groups) == 1 and self.options.missing != "listwise")
        with blas_threads_for(table):
            about = self.scale.profile if whole else profile(table)
            sample = Sample(table, about.centre, self._design_of(group))
            return sample, summarised(sample, about, gaps=group.gaps)

    def _design_of(self, group: _Group) -> Design | None:
        design = self.people.design
        return design if design is None or group.rows is None else design.of_rows(group.rows)


def _answering(scale: KeyedScale, rows: np.ndarray | None, *, listwise: bool) -> _Group:
    """The items that these rows were given, and those of the rows that answered enough of them to count."""
    skipped, notes = scale.profile.skipped, []
    n_rows = scale.rows.shape[0] if rows is None else len(rows)
    if skipped is None or not n_rows:
        return _Group(scale, rows, n_rows, n_rows, [])
    skipped = skipped if rows is None else skipped[rows]
    if rows is not None and 0 < skipped.min() < len(scale.names):
        given = profile(view(scale.rows, rows)).counts > 0
        if absent := list(compress(scale.names, ~given)):
            text = f"Left out {count(len(absent), 'item')} that nobody here answered: {listing(absent)}."
            notes.append(Note("items-not-given", text))
            scale, skipped = _only(scale, given), skipped - len(absent)
    n_items = len(scale.names)
    lacking = np.bincount(skipped, minlength=n_items + 1)  # the people who lack 0, 1, 2... items
    n_complete, n_empty = int(lacking[0]), int(lacking[-1])
    n_people = n_complete if listwise else n_rows - n_empty
    if n_people < n_rows:
        kept = skipped < (1 if listwise else n_items)
        rows = np.flatnonzero(kept) if rows is None else rows[kept]
    # Otherwise empty rows are noted later, since maximum likelihood may yet take them in.
    if n_empty and (listwise or n_people < FEWEST_PEOPLE):
        notes.append(_on_empty_rows(n_empty))
    if n_incomplete := n_rows - n_empty - n_people:
        text = f"Left out {count(n_incomplete, 'incomplete row')} (listwise deletion)."
        notes.append(Note("incomplete-rows", text))
    if n_people == n_complete:
        return _Group(scale, rows, n_people, n_complete, notes)
    share_answered = n_people / float(lacking[:-1] @ (n_items / np.arange(n_items, 0, -1)))
    return _Group(scale, rows, n_people, n_complete, notes, share_answered)


def _only(scale: KeyedScale, given: np.ndarray) -> KeyedScale:
    """The scale with just the items that this mask marks."""
    names = dict.fromkeys(compress(scale.names, given))
    facets = {facet: [name for name in own if name in names] for facet, own in scale.facets.items()}
    return replace(
        scale,
        names=list(names),
        reversed=[name for name in scale.reversed if name in names],
        rows=view(scale.rows, columns=np.flatnonzero(given).tolist()),
        profile=scale.profile.of_columns(given),
        facets={facet: own for facet, own in facets.items() if own},
        choices=scale.choices and list(compress(scale.choices, given)),
    )


def _on_empty_rows(n_rows: int) -> Note:
    return Note("empty-rows", f"Left out {count(n_rows, 'row')} with no answers.")


def _too_few(group: _Group, *, listwise: bool) -> InputError:
    what = "2 items, not 1" if len(group.scale.names) < 2 else f"{FEWEST_PEOPLE} people, not {group.n_people}"
    ways_on = [WayOn("To keep incomplete rows, pass", missing="pairwise")] if listwise and group.notes else []
    return InputError(" ".join([f"Reliability needs at least {what}.", *group.notes]), *ways_on)


def _review(scores: ItemScores) -> None:
    """Add what the rules say of the covariances that the figures will rest on."""
    names, n_people, summary = scores.names, scores.n_people, scores.summary
    cov = scores.lazy_covariance.matrix
    scoring: rules.Scoring = "answers" if scores.scale.choices else "ratings"
    if not scores.scale.choices and scores.binary and (summary.low.min(), summary.high.max()) == (0, 1):
        scoring = "zero-one"
    steps = summary.high - summary.low if scores.binary else scores.scale.profile.whole
    scores.scoring_notes = [
        *rules.reversal_notes(names, scores.reversed, cov, n_people, scoring),
        *rules.derived_item_notes(names, cov, n_people, steps),
    ]
    scores.notes[:0] = [
        *rules.pairwise_notes(names, cov, summary.n_together, n_people),
        *scores.scoring_notes,
        *rules.negative_alpha_notes(cov, n_people),
        *rules.constant_item_notes(names, cov, scores.varies),
    ]
