"""`fastrel.compare_reliabilities`: one score's reliability less another's."""

import math
from dataclasses import field
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from fastrel._compute.settings import Settings
from fastrel._inference.intervals import DEFAULT_METHOD, METHOD_NAMES, Pair
from fastrel._inference.statistic import RAW, RELIABILITY
from fastrel._messages import NO_VALUE, InputError, Note, WayOn, count
from fastrel._methods.two_scores.joint import (
    FEWEST_IN_COMMON,
    inherited_notes,
    jointly,
    matched,
    scored_people_of,
)
from fastrel._report import references
from fastrel._report.result import InferredResult
from fastrel._report.view import Estimate, Table, View, bounds, number, p_in_words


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

    estimate: float = field(init=False)
    difference: float
    interval: tuple[float, float]
    p_value: float
    first: Estimate
    second: Estimate
    n_shared: int
    correlation: float

    def __post_init__(self) -> None:
        super().__post_init__()
        vars(self).update(estimate=self.difference)

    def all_estimates(self) -> list[Estimate]:
        return [
            self.first,
            self.second,
            Estimate("difference", self.difference, self.interval, method=self.first.method),
        ]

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
        blocks: list[str | Table] = [
            Table(["", "reliability", f"{self.level} interval"], rows),
            f"Two-sided {p}. {shared}",
        ]
        title = f"Difference between two reliabilities: {count(self.n_people, 'person')}"
        return View(title, blocks, self.notes, methods, [references.ZOU])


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
    one, other, level = (
        scored_people_of(first, "first"),
        scored_people_of(second, "second"),
        first.confidence_level,
    )
    if second.confidence_level != level:
        way_on = WayOn("Compute both with", confidence_level=level)
        raise InputError("The two results have different confidence levels.", way_on)
    n_shared, correlation, notes = 0, 0.0, inherited_notes(first, second)
    if one and other:
        in_one, in_other = matched(one, other)
        if (n_shared := len(in_one)) >= FEWEST_IN_COMMON:
            found = jointly(one, in_one, other, in_other, Settings(n_resamples=0))
            (own, both), (_, others) = found.covariance(lambda values: values[:, 2:])[0]
            if own * others > 0:
                correlation = (
                    np.clip(both / np.sqrt(own * others), -1, 1)
                    * n_shared
                    / math.sqrt(first.n_people * second.n_people)
                )
    else:
        way_on = WayOn(
            "If the same people have both scores, pass their ids to `fr.scale` as", person=NO_VALUE
        )
        notes.append(Note("people-unmatched", "A result does not know who is who.", way_on))
    names = [each.name if each else place for each, place in ((one, "first"), (other, "second"))]
    names = names if names[0] != names[1] else [f"{place}: {names[0]}" for place in ("first", "second")]
    sides = [
        Estimate(name, each.estimate, each.interval, method=each.method)
        for name, each in zip(names, (first, second), strict=True)
    ]
    pair = Pair(
        _Reported(first.estimate, first.interval, level),
        _Reported(second.estimate, second.interval, level),
        float(correlation),
    )
    return DifferenceResult(
        difference=first.estimate - second.estimate,
        interval=pair.limits(level),
        p_value=pair.p_value(),
        first=sides[0],
        second=sides[1],
        n_shared=n_shared,
        correlation=pair.correlation,
        confidence_level=level,
        n_resamples=0,
        n_people=first.n_people + second.n_people - n_shared,
        notes=notes,
        call="compare_reliabilities",
    )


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
