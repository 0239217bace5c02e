"""`fastrel.correlate` and `fastrel.compare_reliabilities`: what follows from the results for two scores.

    corrected correlation = observed / sqrt(first reliability * second reliability)

Both reliabilities are recomputed on the people in common, and in every jackknife replicate, so the interval
allows for their errors as well as the correlation's. It has the shape of the observed correlation's, which is
formed on Fisher's z, stretched by the ratio of the two standard errors. Its own z does not exist beyond 1.

Where people left blanks, it is the correlation and the reliabilities of `ScoredPeople.completed`.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from fastrel._compute.arrays import Array
from fastrel._compute.features import Features, OfSums
from fastrel._compute.sample import Design, Sample, weights_of
from fastrel._compute.settings import Settings
from fastrel._inference.infer import Estimates, infer
from fastrel._inference.intervals import DEFAULT_METHOD, METHOD_NAMES, Pair, coverage_notes
from fastrel._inference.moments import Moments, correlations
from fastrel._inference.statistic import FISHER_Z, MOST_REPLICATES, RAW, RELIABILITY, Statistic
from fastrel._messages import NO_VALUE, InputError, Note, WayOn, count, listing
from fastrel._options import proportion
from fastrel._read.cells import fold, spelling
from fastrel._report import references
from fastrel._report.grouped import GroupedResult
from fastrel._report.result import NOT_IN_JSON, CoefficientsResult, InferredResult, named_figures
from fastrel._report.view import Estimate, Table, View, bounds, number, p_in_words

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_FEWEST_IN_COMMON = 5
_LABELS = {
    "corrected": "corrected for attenuation",
    "observed": "observed",
    "first_reliability": "reliability of the first",
    "second_reliability": "reliability of the second",
}
_PLACES = ("first", "second")
_MOST_POINTS_DRAWN = 2000
_FEWEST_DEPARTING = 10


@dataclass(frozen=True, kw_only=True, eq=False)
class ScoredPeople:
    """What a result keeps of each person, so that its reliability can be recomputed on any of them.

    A reliability describes the score of someone who left no blanks. If some people did, `completed` holds
    an estimate of that score for each person, and how many times that score's variance the estimate has.
    """

    name: str
    labels: np.ndarray
    scores: np.ndarray  # NaN for someone without one
    sample: Sample
    features: Features
    reliability: OfSums  # (B, width) -> (B,); it must pickle
    marks: np.ndarray  # (people, any): columns that another result has too only if it used the same responses
    completed: np.ndarray | None = None  # (2, people)
    selected: bool = False  # whether the result also stands for people who never reached the scale
    most_replicates: int = MOST_REPLICATES


def as_complete(scores: np.ndarray) -> np.ndarray:
    """`ScoredPeople.completed`, for scores without blanks."""
    return np.stack([scores, np.ones_like(scores)])


def _scored_people_of(result: Any, place: str) -> ScoredPeople | None:
    if isinstance(result, GroupedResult):
        raise InputError(
            f"The {place} result has several groups or scales. Pick one, as in "
            f"result[{next(iter(result.groups))!r}]."
        )
    if not hasattr(result, "_scored"):
        raise InputError(
            f"The {place} must be a result of `fr.task` or `fr.scale`, not of type {type(result).__name__}."
        )
    return result._scored


class _Side(NamedTuple):
    """One result's people, and the positions of those who have the other score too."""

    people: ScoredPeople
    at: np.ndarray

    @property
    def n_units(self) -> int:
        return int(self.people.sample.stratum_sizes.sum())

    def columns(self) -> np.ndarray:
        """Each person's score, and the two figures of `completed`."""
        scores, completed = self.people.scores, self.people.completed
        return np.vstack([scores, as_complete(scores) if completed is None else completed]).T[self.at]

    def grouping(self) -> list[list[int]]:
        """Each person's cluster and stratum, numbered as they appear, whatever their labels were."""
        sample = self.people.sample
        unit = self.at if sample.unit is None else sample.unit[self.at]
        stratum = np.searchsorted(np.cumsum(sample.stratum_sizes), unit, "right")
        return [pd.factorize(each)[0].tolist() for each in (unit, stratum)]


def _matched(*pair: ScoredPeople) -> list[_Side]:
    """The people who have both scores, in one order."""
    kept = [np.flatnonzero(np.isfinite(each.scores) & ~pd.isna(each.labels)) for each in pair]
    texts = [list(map(_spelled, each.labels[own])) for each, own in zip(pair, kept, strict=True)]
    keys = [pd.Index(list(map(fold, own))) for own in texts]
    if not all(own.is_unique for own in keys):  # letter case may be all that tells two ids apart
        keys = list(map(pd.Index, texts))
    for each, own in zip(pair, keys, strict=True):
        if not own.is_unique:
            raise InputError(
                f"Person {own[own.duplicated()][0]} has several rows in {each.name}.",
                WayOn("To keep one for each person, pass", where=NO_VALUE),
            )
    places = keys[1].get_indexer(keys[0])
    return [_Side(pair[0], kept[0][places >= 0]), _Side(pair[1], kept[1][places[places >= 0]])]


def _spelled(label: Any) -> str:
    return "/".join(map(spelling, label)) if isinstance(label, tuple) else spelling(label)


@dataclass(frozen=True)
class _SideBySide(Features):
    """Several sets of features, each of its own columns."""

    sets: tuple[Features, ...]
    starts: tuple[int, ...]  # the first column of each but the first

    runs_on_jax: ClassVar[bool] = False

    @property
    def width(self) -> int:
        return sum(each.width for each in self.sets)

    def summer(self, block: Array, n_sums: int) -> Callable[[Array], Array]:
        blocks = np.split(block, self.starts, axis=-1)
        summers = [each.summer(own, n_sums) for each, own in zip(self.sets, blocks, strict=True)]
        return lambda weights: np.concatenate([each(weights) for each in summers], axis=-1)

    def split(self, sums: np.ndarray) -> list[np.ndarray]:
        return np.split(sums, np.cumsum([each.width for each in self.sets[:-1]]), axis=-1)


def _jointly(sides: list[_Side], settings: Settings) -> Estimates:
    """The figures of `_LABELS`, on the people in common."""
    # Which result came first must decide neither the design nor how people are grouped for the jackknife.
    order = sorted([0, 1], key=lambda at: (-sides[at].n_units, sides[at].people.scores.tobytes()))
    sides = [_Side(sides[at].people, sides[at].at[np.argsort(sides[order[0]].at)]) for at in order]
    design = _shared_design(*sides)
    # Both scores, both as completed, and both inflations.
    own = np.stack([side.columns() for side in sides], axis=-1).reshape(-1, 6)
    inflation = np.average(own[:, 4:], axis=0, weights=weights_of(design, len(own))).prod()
    scores = own[:, :4] - own[:, :4].mean(0)
    rows = np.hstack([scores, *(people.sample.block(at) for people, at in sides)])
    moments, results = Moments(4, weighted=True), [side.people for side in sides]
    starts = 4, 4 + results[0].sample.rows.shape[1]
    features = _SideBySide(rows.shape[1], (moments, *(each.features for each in results)), starts)

    def value(sums: np.ndarray) -> np.ndarray:
        of_scores, *of_results = features.split(sums)
        between = correlations(moments.covariance(of_scores).matrix)
        first, second = (results[at].reliability(of_results[at]) for at in order)
        reliability = np.where(np.minimum(first, second) > 0, first * second / inflation, np.nan)
        return np.column_stack([between[:, 2, 3] / np.sqrt(reliability), between[:, 0, 1], first, second])

    statistic = Statistic(
        names=list(_LABELS),
        features=features,
        value=value,
        scale=[RAW, FISHER_Z, RELIABILITY, RELIABILITY],
        coupling=0.0,
        most_replicates=min(each.most_replicates for each in results),
    )
    return infer(Sample(rows, design=design), statistic, DEFAULT_METHOD, settings)


def _shared_design(*sides: _Side) -> Design | None:
    designs = [people.sample.design and people.sample.design.of_rows(at) for people, at in sides]
    first, second = (weights_of(each, len(sides[0].at)) for each in designs)
    alike = np.allclose(first / first.sum(), second / second.sum(), atol=0)
    if not alike or sides[0].grouping() != sides[1].grouping():
        way_on = WayOn("Give both the same", weights=NO_VALUE, strata=NO_VALUE, cluster=NO_VALUE)
        raise InputError("The two results have different survey designs.", way_on)
    return designs[0]


def _inherited_notes(first: Any, second: Any) -> list[Note]:
    """Whatever puts a reliability in doubt does the same to what is made of it."""
    results = {"First": first, "Second": second}
    return [note.about(place) for place in results for note in results[place].notes if note.serious]


class CorrelationResult(CoefficientsResult):
    """The result of `fastrel.correlate`, whose `estimate` is the correlation corrected for attenuation.

    Its coefficients are "corrected", "observed", "first_reliability" and "second_reliability".

    Attributes
    ----------
    observed
        The plain correlation of the two scores.
    names, scores
        The two scores in words, and a DataFrame of them for the people in common.
    """

    observed: float
    names: tuple[str, str]
    scores: pd.DataFrame = field(metadata=NOT_IN_JSON)

    def view(self) -> View:
        blocks: list[str | Table] = [
            self.table(_LABELS),
            f"First: {self.names[0]}. Second: {self.names[1]}.",
            "The corrected figure estimates how the scores would correlate without measurement error. It "
            "takes their errors to be independent, so they must not come from the same trials or items.",
        ]
        first, second = (number(self.coefficients[f"{place}_reliability"], 2) for place in _PLACES)
        observed = self.estimate_of("observed")._replace(name="The correlation of the two scores")
        corrected = self.estimate_of("corrected")._replace(name="it")
        methods = (
            f"{self.in_words(observed)}. Corrected for reliabilities of {first} and {second} (Spearman, "
            f"1904), {self.in_words(corrected)} ({self.details(self.method)})."
        )
        title = f"Correlation of two scores: {count(self.n_people, 'person')}{self.design_phrase}"
        return View(title, blocks, self.notes, methods, [references.SPEARMAN, *self.sources(self.method)])

    def draw(self, ax: "Axes") -> None:
        from fastrel._report import plots

        shown = self.scores.iloc[:: -(-len(self.scores) // _MOST_POINTS_DRAWN)]
        ax.plot(shown["first"], shown["second"], "o", color=plots.BLUE, alpha=0.6, markersize=4)
        ax.set(xlabel=f"First: {plots.short(self.names[0])}", ylabel=f"Second: {plots.short(self.names[1])}")
        figures = (
            f"{name} {number(self.coefficients[name], 2)} {bounds(self.intervals[name], 2)}"
            for name in ("observed", "corrected")
        )
        ax.set_title(f"Correlation: {', '.join(figures)}", size="medium")


def correlate(first: Any, second: Any, *, confidence_level: float = 0.95) -> CorrelationResult:
    """The correlation of two scores, as observed and corrected for the unreliability of both.

    People are matched by their labels. The correction assumes that the two scores' errors are independent.
    In R: `psych::correct.cor`, which gives no interval.

    Parameters
    ----------
    first, second
        Results of `fastrel.task`, or of `fastrel.scale` with `person`. A task's reliability is that of its
        first split and session, and a scale's is its recommended coefficient.
    confidence_level
        The intervals' level.

    Examples
    --------
    >>> import fastrel as fr
    >>> trials = fr.simulate.stroop(500).data
    >>> early, late = (
    ...     fr.task(half, person="person", value="rt", split="exact")
    ...     for _, half in trials.groupby(trials["trial"] > 8)
    ... )
    >>> result = fr.correlate(early, late)
    >>> result.observed < 0.7 < result.interval[0] < 1 < result.interval[1]
    True
    """
    settings = Settings(n_resamples=0, confidence_level=proportion("confidence_level", confidence_level))
    one, other = _scored_people_of(first, "first"), _scored_people_of(second, "second")
    if one is None or other is None:
        raise InputError(
            f"The {'first' if one is None else 'second'} result does not know who is who.",
            WayOn("Pass the column of ids to `fr.scale` as", person=NO_VALUE),
        )
    sides = _matched(one, other)
    if (n_people := len(sides[0].at)) < _FEWEST_IN_COMMON:
        raise InputError(
            f"A correlation needs {_FEWEST_IN_COMMON} people with both scores, but there are {n_people}. "
            f"The first result has {listing(one.labels, 3)}, and the second {listing(other.labels, 3)}."
        )
    found = _jointly(sides, settings)
    figures, selected = named_figures(found), one.selected or other.selected
    se, interval = _error_of_corrected(found)
    figures["corrected"] = figures["corrected"]._replace(interval=interval, se=se)
    for name, own in {"first_reliability": first, "second_reliability": second}.items():
        if n_people == own.n_people and own.confidence_level == confidence_level and not selected:
            figures[name] = figures[name]._replace(interval=own.interval)  # one figure has one interval
    notes = _notes(found, interval, sides)
    if selected:
        text = (
            "Who has both scores depends on their answers, so these figures describe only them. The "
            "table of correlations among all the key's scales allows for that."
        )
        notes.append(Note("selected-people", text, serious=True))
    scores = {place: people.scores[at] for place, (people, at) in zip(_PLACES, sides, strict=True)}
    index = pd.Index(one.labels[sides[0].at].tolist(), name="person", tupleize_cols=False)
    return CorrelationResult.of(
        found,
        figures=figures,
        recommended="corrected",
        observed=float(found.values[1]),
        names=(one.name, other.name),
        scores=pd.DataFrame(scores, index),
        n_people=n_people,
        notes=[*notes, *_inherited_notes(first, second)],
        call="correlate",
        options={"confidence_level": confidence_level},
    )


@np.errstate(all="ignore")
def _error_of_corrected(found: Estimates) -> tuple[float, tuple[float, float]]:
    """Its standard error and its limits."""
    (corrected, observed, first, second), se = found.values, found.se[0]
    if not np.isfinite(se):  # a reliability is not positive without someone, so take the delta method's
        slopes = np.array([1 / np.sqrt(first * second), -corrected / (2 * first), -corrected / (2 * second)])
        se = np.sqrt(found.covariance(lambda values: values[:, 1:] @ slopes[:, None])[0].item())
    of_observed = np.array(found.limits.pair(1))
    low, high = corrected + (of_observed - observed) * se / found.se[1]
    # The two correlations share their sign, so a doubt about one's is a doubt about the other's.
    if of_observed[0] < 0 < of_observed[1]:
        reach = of_observed / np.sqrt(first * second)
        low, high = (min(low, reach[0]), high) if observed > 0 else (low, max(high, reach[1]))
    return float(se), (float(low), float(high))


def _notes(found: Estimates, interval: tuple[float, float], sides: list[_Side]) -> list[Note]:
    (corrected, _, *reliabilities), notes = found.values, coverage_notes(DEFAULT_METHOD, len(sides[0].at))
    marks = [{column.tobytes() for column in each.marks[at].T if _is_telling(column)} for each, at in sides]
    if marks[0] & marks[1]:
        text = (
            "The two scores share responses, and so their errors too. The corrected correlation is not valid."
        )
        notes.append(Note("shared-responses", text, serious=True))
    if not min(reliabilities) > 0:
        text = "A reliability is not positive among these people, so the correlation cannot be corrected."
        notes.append(Note("no-correction", text, serious=True))
    elif not np.all(found.limits.low[2:] > 0):
        text = "A reliability may well be 0, so the corrected correlation and its limits are very unsure."
        notes.append(Note("unsure-correction", text))
    if abs(corrected) > 1:
        text = (
            "The corrected correlation lies beyond 1 in size, and is shown unchanged. That happens by chance "
            "when the true one is high or a reliability is low, and when errors are shared."
        )
        notes.append(Note("beyond-one", text, serious=interval[0] > 1 or interval[1] < -1))
    for place, (each, at) in zip(_PLACES, sides, strict=True):
        if len(left := np.delete(each.labels, at)):
            text = (
                f"Left out {count(len(left), 'person')} of the {place} result, who lack one of the scores: "
                f"{listing(left, 6)}."
            )
            notes.append(Note("people-unmatched", text))
    return notes


def _is_telling(responses: np.ndarray) -> bool:
    """Whether enough people depart from the commonest response that chance could not make a copy of them."""
    return len(responses) - np.unique(responses, return_counts=True)[1].max() >= _FEWEST_DEPARTING


class DifferenceResult(InferredResult):
    """The result of `fastrel.compare_reliabilities`.

    Attributes
    ----------
    estimate, difference
        The first reliability minus the second, under both names.
    interval, p_value
        Its limits (low, high), and the two-sided p-value.
    first, second
        Each reliability's `name`, `value` and `interval`.
    n_shared, correlation
        The people who have both scores, and how the two estimates correlate over repeated samples.
    """

    estimate: float
    difference: float
    interval: tuple[float, float]
    p_value: float
    first: Estimate
    second: Estimate
    n_shared: int
    correlation: float

    def all_estimates(self) -> list[Estimate]:
        difference = Estimate("difference", self.difference, self.interval, method=self.first.method)
        return [self.first, self.second, difference]

    def view(self) -> View:
        rows = [[each.name, number(each.value), bounds(each.interval)] for each in self.all_estimates()]
        shared = "The two samples are taken to be independent, since no people could be matched."
        if self.n_shared:
            shared = (
                f"They share {count(self.n_shared, 'person')}, so the estimates correlate "
                f"{number(self.correlation, 2)}."
            )
        p = p_in_words(self.p_value)
        methods = (
            f"Reliability was {number(self.first.value, 2)} ({self.first.name}) and "
            f"{number(self.second.value, 2)} ({self.second.name}); "
            f"{self.in_words(self.all_estimates()[2]._replace(name='the difference'))}, {p} (after Zou, "
            f"2007, from {METHOD_NAMES[self.first.method or DEFAULT_METHOD]} intervals; {self.sample_size})."
        )
        table = Table(["", "reliability", f"{self.level} interval"], rows)
        title = f"Difference between two reliabilities: {count(self.n_people, 'person')}"
        return View(title, [table, f"Two-sided {p}. {shared}"], self.notes, methods, [references.ZOU])


def compare_reliabilities(first: Any, second: Any) -> DifferenceResult:
    """One task's or scale's reliability minus another's, with an interval and a p-value.

    The interval combines the two results' own (Zou 2007), allowing for their correlation where they share
    people. People are matched by their labels, and need not be the same.

    Parameters
    ----------
    first, second
        Results of `fastrel.task` or `fastrel.scale`, at the same confidence level. A scale needs `person`
        for its people to be matched.

    Examples
    --------
    >>> import fastrel as fr
    >>> trials = fr.simulate.stroop(300).data
    >>> long, short = (
    ...     fr.task(each, person="person", value="rt") for each in (trials, trials[trials["trial"] <= 4])
    ... )
    >>> fr.compare_reliabilities(long, short).interval[0] > 0
    True
    """
    one, other = _scored_people_of(first, "first"), _scored_people_of(second, "second")
    level = first.confidence_level
    if second.confidence_level != level:
        way_on = WayOn("Compute both with", confidence_level=level)
        raise InputError("The two results have different confidence levels.", way_on)
    n_shared, correlation, notes = 0, 0.0, _inherited_notes(first, second)
    if one and other:
        n_shared, among_them = _overlap(one, other)
        correlation = among_them * n_shared / math.sqrt(first.n_people * second.n_people)
    else:
        way_on = WayOn(
            "If the same people have both scores, pass their ids to `fr.scale` as", person=NO_VALUE
        )
        notes.append(Note("people-unmatched", "A result does not know who is who.", way_on))
    names = [each.name if each else place for each, place in ((one, "first"), (other, "second"))]
    names = names if names[0] != names[1] else [f"{place}: {names[0]}" for place in _PLACES]
    of_first, of_second = (_Reported(each.estimate, each.interval, level) for each in (first, second))
    pair = Pair(of_first, of_second, correlation)
    return DifferenceResult(
        estimate=first.estimate - second.estimate,
        difference=first.estimate - second.estimate,
        interval=pair.limits(level),
        p_value=pair.p_value(),
        first=Estimate(names[0], first.estimate, first.interval, method=first.method),
        second=Estimate(names[1], second.estimate, second.interval, method=second.method),
        n_shared=n_shared,
        correlation=pair.correlation,
        confidence_level=level,
        n_resamples=0,
        n_people=first.n_people + second.n_people - n_shared,
        notes=notes,
        call="compare_reliabilities",
    )


def _overlap(one: ScoredPeople, other: ScoredPeople) -> tuple[int, float]:
    """How many people have both scores, and how the two reliabilities correlate over samples of them."""
    sides = _matched(one, other)
    if (n_shared := len(sides[0].at)) < _FEWEST_IN_COMMON:
        return n_shared, 0.0
    cov, _ = _jointly(sides, Settings(n_resamples=0)).covariance(lambda values: values[:, 2:])
    return n_shared, float(np.clip(np.nan_to_num(correlations(cov)[0, 1]), -1, 1))


class _Reported(NamedTuple):
    """A reliability whose limits at other levels keep the shape of those that its result gave."""

    estimate: float
    interval: tuple[float, float]
    level: float

    def limits_beside(self, other: Any, level: float) -> tuple[float, float]:
        values = np.array([self.estimate, *self.interval])
        scale = RELIABILITY if np.isfinite(RELIABILITY.forward(values)).all() else RAW
        centre, *limits = scale.forward(values)
        widening = special.ndtri((1 + level) / 2) / special.ndtri((1 + self.level) / 2)
        low, high = scale.backward(centre + widening * (limits - centre))
        return low, high
