"""`fastrel.correlate`: the correlation of two scores, corrected for attenuation.

    corrected = observed / sqrt(first reliability * second reliability)

Both reliabilities are recomputed on the people in common, and in every jackknife replicate, so the interval
allows for their errors as well as the correlation's. It has the shape of the observed correlation's, which is
formed on Fisher's z, stretched by the ratio of the two standard errors. Its own z does not exist beyond 1.

Where people left blanks, it is the correlation and the reliabilities of `ScoredPeople.completed`.
"""

from dataclasses import field
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from fastrel._compute.settings import Settings
from fastrel._inference.infer import Estimates
from fastrel._inference.intervals import DEFAULT_METHOD, coverage_notes
from fastrel._messages import NO_VALUE, InputError, Note, WayOn, count, listing
from fastrel._methods.two_scores.joint import (
    FEWEST_IN_COMMON,
    JOINT_NAMES,
    ScoredPeople,
    inherited_notes,
    jointly,
    matched,
    scored_people_of,
)
from fastrel._options import proportion
from fastrel._report import references
from fastrel._report.result import NOT_IN_JSON, CoefficientsResult, named_figures
from fastrel._report.view import Table, View, bounds, number

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_POINTS_DRAWN = 2000
_FEWEST_DEPARTING = 10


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
        labels = (
            "corrected for attenuation",
            "observed",
            "reliability of the first",
            "reliability of the second",
        )
        blocks: list[str | Table] = [
            self.table(dict(zip(JOINT_NAMES, labels, strict=True))),
            f"First: {self.names[0]}. Second: {self.names[1]}.",
            "The corrected figure estimates how the scores would correlate without measurement error. It "
            "takes their errors to be independent, so they must not come from the same trials or items.",
        ]
        first, second = (number(self.coefficients[name], 2) for name in JOINT_NAMES[2:])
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
    one, other = scored_people_of(first, "first"), scored_people_of(second, "second")
    if one is None or other is None:
        raise InputError(
            f"The {'first' if one is None else 'second'} result does not know who is who.",
            WayOn("Pass the column of ids to `fr.scale` as", person=NO_VALUE),
        )
    in_one, in_other = matched(one, other)
    if len(in_one) < FEWEST_IN_COMMON:
        raise InputError(
            f"A correlation needs {FEWEST_IN_COMMON} people with both scores, but there are {len(in_one)}. "
            f"The first result has {listing(one.labels, 3)}, and the second {listing(other.labels, 3)}."
        )
    found = jointly(one, in_one, other, in_other, settings)
    figures, selected = named_figures(found), one.selected or other.selected
    se, interval = _error_of_corrected(found)
    figures["corrected"] = figures["corrected"]._replace(interval=interval, se=se)
    for name, own, positions in zip(JOINT_NAMES[2:], (first, second), (in_one, in_other), strict=True):
        if len(positions) == own.n_people and own.confidence_level == confidence_level and not selected:
            figures[name] = figures[name]._replace(interval=own.interval)  # one figure has one interval
    notes = _notes(found, interval, one, in_one, other, in_other)
    if selected:
        text = (
            "Who has both scores depends on their answers, so these figures describe only them. The "
            "`correlations` of the whole key's result allow for that."
        )
        notes.append(Note("selected-people", text, serious=True))
    scores = {"first": one.scores[in_one], "second": other.scores[in_other]}
    return CorrelationResult.of(
        found,
        figures=figures,
        recommended="corrected",
        observed=float(found.values[1]),
        names=(one.name, other.name),
        scores=pd.DataFrame(
            scores, pd.Index(one.labels[in_one].tolist(), name="person", tupleize_cols=False)
        ),
        n_people=len(in_one),
        notes=[*notes, *inherited_notes(first, second)],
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


def _notes(
    found: Estimates,
    interval: tuple[float, float],
    one: ScoredPeople,
    in_one: np.ndarray,
    other: ScoredPeople,
    in_other: np.ndarray,
) -> list[Note]:
    (corrected, _, *reliabilities), notes = found.values, coverage_notes(DEFAULT_METHOD, len(in_one))
    marks = [
        {column.tobytes() for column in each.marks[own].T if _is_telling(column)}
        for each, own in ((one, in_one), (other, in_other))
    ]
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
    for place, each, own in (("first", one, in_one), ("second", other, in_other)):
        if len(left := np.delete(each.labels, own)):
            text = (
                f"Left out {count(len(left), 'person')} of the {place} result, who lack one of the scores: "
                f"{listing(left, 6)}."
            )
            notes.append(Note("people-unmatched", text))
    return notes


def _is_telling(responses: np.ndarray) -> bool:
    """Whether enough people depart from the commonest response that chance could not make a copy of them."""
    return len(responses) - np.unique(responses, return_counts=True)[1].max() >= _FEWEST_DEPARTING
