"""`fastrel.plan`: the people that a study of alpha needs.

With theta = log(1 - alpha), whose variance is about s2 / n,

    for a width:        n = 2 + s2 (t / asinh(width / (2 (1 - alpha))))^2
    to exceed a value:  n = 2 + s2 ((z + z_power) / log((1 - above) / (1 - alpha)))^2

A pilot's jackknife gives s2. Without one it is 2 J / (J - 1), which holds for normal items (Bonett 2002).
"""

import math
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import special

from fastrel._flags import COUNT, NUMBER
from fastrel._inference.infer import infer
from fastrel._inference.intervals import DEFAULT_METHOD
from fastrel._load.items import ItemScores, load_items
from fastrel._messages import InputError, Note, count, option
from fastrel._options import (
    ItemOptions,
    at_least,
    declare,
    options_for_reading,
    proportion,
)
from fastrel._report import references
from fastrel._report.result import Result
from fastrel._report.view import Estimate, View, number, percent
from fastrel._run import analyse_each, analysis

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_SMALL_PILOT = 300


class PlanOptions(ItemOptions):
    width: float | None = declare("The whole width that alpha's interval should have.", NUMBER, proportion)
    above: float | None = declare(
        "The value that the interval's lower limit should exceed.", NUMBER, proportion
    )
    power: float = declare("The chance that it does so.", NUMBER, proportion, 0.8)
    reliability: float | None = declare(
        "The alpha that you expect; by default the pilot's.", NUMBER, proportion
    )
    n_items: int | None = declare("The scale's length, if there is no pilot.", COUNT, at_least(2))


class PlanResult(Result):
    """The result of `fastrel.plan`. Its `n_people` is the pilot's, or 0.

    Attributes
    ----------
    people_needed, people_if_normal
        The people that the goal needs; and what Bonett's formula for normal items would ask for.
    width, above, power, confidence_level
        The goal. Either `width`, or `above` and `power`, is None.
    reliability, n_items
        The alpha and the length assumed.
    variance
        The variance of log(1 - alpha), times the number of people.
    """

    people_needed: int
    people_if_normal: int
    width: float | None
    above: float | None
    power: float | None
    confidence_level: float
    reliability: float
    n_items: int
    variance: float

    def all_estimates(self) -> list[Estimate]:
        return [Estimate("people needed", self.people_needed)]

    def view(self) -> View:
        interval = f"{percent(self.confidence_level)} interval"
        goal = f"a {interval} of width {number(self.width)}"
        if self.power:
            goal = f"a chance of {percent(self.power)} that the {interval} lies above {number(self.above, 2)}"
        basis = f"a pilot of {count(self.n_people, 'person')}" if self.n_people else "normal items"
        answer = (
            f"For {goal}, a scale of {self.n_items} items with an alpha of {number(self.reliability, 2)} "
            f"needs {count(self.people_needed, 'person')}"
        )
        blocks = [f"{answer}."]
        if self.n_people:
            blocks.append(
                f"Bonett's formula, which assumes normal items, would ask for {self.people_if_normal:,}."
            )
        methods = f"{answer} (after Bonett, 2002, with the sampling variance of {basis})."
        return View(f"Sample size for alpha: from {basis}", blocks, self.notes, methods, [references.BONETT])

    def draw(self, ax: "Axes") -> None:
        """The interval that each sample size can be expected to give."""
        from fastrel._report import plots

        sizes = np.linspace(max(10, self.people_needed / 5), max(20, 2 * self.people_needed), 200)
        arm = special.stdtrit(sizes - 1, (1 + self.confidence_level) / 2) * np.sqrt(
            self.variance / (sizes - 2)
        )
        low, high = (1 - (1 - self.reliability) * np.exp(side * arm) for side in (1, -1))
        label = f"expected {percent(self.confidence_level)} interval"
        ax.fill_between(sizes, low, high, color=plots.SKY, alpha=0.35, lw=0, label=label)
        ax.axhline(self.reliability, color=plots.BLUE)
        ax.axvline(self.people_needed, color=plots.BLACK, ls="--", label=count(self.people_needed, "person"))
        if self.above is not None:
            ax.axhline(self.above, color=plots.VERMILION, ls=":", label=f"to exceed {self.above:g}")
        ax.set(xlabel="people", ylabel="alpha")
        plots.legend_below(ax)


@analysis(PlanOptions, PlanResult, summary="The people needed for an interval's width, or to exceed a value.")
def plan(pilot: Any = None, *, options: PlanOptions) -> Any:
    """The people needed for an interval of alpha this `width`, or to show that alpha lies `above` a value.

    Skewed items need more people than the usual formula asks for, often twice as many. Pilot rows show how
    many. Without them, give the `reliability` that you expect and `n_items`.

    Parameters
    ----------
    pilot
        Earlier answers to the same items: a frame, an array with people in rows, or a path.

    Examples
    --------
    >>> import fastrel as fr
    >>> fr.plan(width=0.1, reliability=0.8, n_items=10).people_needed
    144
    """
    if (options.width is None) == (options.above is None):
        raise InputError(
            f"Give one goal: {option('width', 0.1)} for the interval's width, or {option('above', 0.7)}."
        )
    if options.width is not None and "power" in options.given:
        raise InputError(f"{option('power')} goes with {option('above')}, not with {option('width')}.")
    if pilot is not None:
        if options.n_items is not None:
            raise InputError(f"The pilot gives the number of items, so leave out {option('n_items')}.")
        return analyse_each(*load_items(pilot, options), partial(_from_pilot, options))
    if unusable := [name for name in options.given if name in options_for_reading()]:
        raise InputError(f"{option(unusable[0])} is for reading a pilot's answers, but there are none.")
    if options.reliability is None or options.n_items is None:
        raise InputError(
            f"Without a pilot, give the alpha that you expect and the scale's length, as in "
            f"{option('reliability', 0.8)} and {option('n_items', 10)}."
        )
    text = (
        "This assumes normal items. Skewed ones, such as symptoms, can need twice the people; a pilot "
        "would tell."
    )
    return _planned(
        options, options.reliability, options.n_items, None, 0, [Note("normal-items", text, serious=True)]
    )


def _from_pilot(options: PlanOptions, scores: ItemScores) -> PlanResult:
    statistic = scores.alpha_statistic()
    found = infer(scores.fitted, statistic, DEFAULT_METHOD, replace(options.settings, n_resamples=0))
    variance, notes = float(found.jackknife.scaled.se[0] ** 2 * scores.n_people), list(scores.notes)
    if not variance > 0:
        raise InputError("This pilot gives alpha no standard error. Plan without it, or from more people.")
    if scores.n_people < _SMALL_PILOT:
        text = (
            "A small pilot gives a rough plan: one of 100 people can ask for half or twice the right number."
        )
        notes.append(Note("small-pilot", text, serious=True))
    reliability = options.reliability or float(found.values[0])
    return _planned(options, reliability, len(scores.names), variance, scores.n_people, notes)


def _planned(
    options: PlanOptions,
    reliability: float,
    n_items: int,
    variance: float | None,
    n_people: int,
    notes: list[Note],
) -> PlanResult:
    if options.above is not None and reliability <= options.above:
        raise InputError(
            f"No number of people can show that an alpha of {reliability:.3f} exceeds {options.above:g}. "
            f"Lower {option('above')}, or lengthen the scale."
        )
    if_normal = 2 * n_items / (n_items - 1)
    return PlanResult(
        people_needed=_people_needed(options, reliability, variance or if_normal),
        people_if_normal=_people_needed(options, reliability, if_normal),
        width=options.width,
        above=options.above,
        power=None if options.above is None else options.power,
        confidence_level=options.confidence_level,
        reliability=reliability,
        n_items=n_items,
        variance=variance or if_normal,
        n_people=n_people,
        notes=notes,
    )


def _people_needed(options: PlanOptions, reliability: float, variance: float) -> int:
    probability = (1 + options.confidence_level) / 2
    if options.width is None:
        assert options.above is not None  # there is one goal
        arm = math.log((1 - options.above) / (1 - reliability))
        return math.ceil(
            2 + variance * ((special.ndtri(probability) + special.ndtri(options.power)) / arm) ** 2
        )
    arm, n_people = math.asinh(options.width / (2 * (1 - reliability))), math.inf
    for _ in range(5):  # Student's quantile depends on the answer
        n_people = 2 + variance * (special.stdtrit(n_people - 1, probability) / arm) ** 2
    return math.ceil(n_people)
