"""`fastrel.plan` and `fastrel.prophecy`: the people that a study needs, and the items that a scale needs.

For alpha, theta = log(1 - alpha) has a variance of about s2 / n, so that

    for a width:        n = 2 + s2 (t / asinh(width / (2 (1 - alpha))))^2
    to exceed a value:  n = 2 + s2 ((z + z_power) / log((1 - above) / (1 - alpha)))^2

Without a pilot s2 is 2 J / (J - 1), which holds for normal items (Bonett 2002); a pilot's jackknife gives its
own. The default intervals have longer arms than those of t, so every other width is found by running the
analysis on samples, drawn from the pilot or from a model.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import numpy as np
from scipy import special

from fastrel._compute.limits import refuse_above
from fastrel._compute.sample import weights_of
from fastrel._compute.settings import Stream
from fastrel._flags import COLUMN, COUNT, NUMBER
from fastrel._inference.alpha import length_needed, lengthened
from fastrel._inference.infer import infer
from fastrel._inference.intervals import DEFAULT_METHOD
from fastrel._inference.statistic import Stack
from fastrel._load.items import ItemScores, load_items
from fastrel._load.ratings import Ratings, load_ratings
from fastrel._messages import NO_VALUE, InputError, Note, WayOn, count, option
from fastrel._methods.alpha import alphas_of
from fastrel._options import (
    ItemOptions,
    OptionSet,
    at_least,
    declare,
    options_for_reading,
    proportion,
    whole_number,
)
from fastrel._report import references
from fastrel._report.result import Result
from fastrel._report.view import Estimate, View, bounds, number, percent
from fastrel._run import analyse_each, analysis

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_RATERS_PLANNED = 50
_NAMES = {"alpha": "alpha", "icc": "ICC", "retest": "retest ICC", "kappa": "kappa"}
_SMALL_PILOT = 300
_NO_ERROR = "This pilot gives no standard error. Plan without it, or from more people."
_MOST_ROWS = 20_000  # of a pilot, to draw from
_FEWEST = 10  # people; below this, neither the formulas nor the intervals hold
_MOST_SIMULATED, _ROUNDS = 1000, 4
_EFFORT_FOR_ALPHA, _EFFORT = (400, 100_000), (150, 20_000)  # the last round's most samples, and most people

Draw: TypeAlias = Callable[[np.random.Generator, tuple[int, int]], np.ndarray]  # (samples, people, columns)


class PlanOptions(ItemOptions):
    coefficient: Literal["alpha", "icc", "retest", "kappa"] = declare("What to plan for.", default="alpha")
    width: float | None = declare("The whole width that the interval should have.", NUMBER, proportion)
    above: float | None = declare("The value that alpha's lower limit should exceed.", NUMBER, proportion)
    power: float = declare("The chance that it does so.", NUMBER, proportion, 0.8)
    reliability: float | None = declare(
        "The value that you expect; by default the pilot's.", NUMBER, proportion
    )
    n_items: int | None = declare("The scale's length, if there is no pilot.", COUNT, at_least(2))
    n_raters: int = declare("The raters or occasions, if there is no pilot.", COUNT, at_least(2), 2)
    prevalence: float = declare(
        "For kappa without a pilot, the share of people in one of two categories.", NUMBER, proportion, 0.5
    )
    rater: Any = declare("With a pilot that has a row for each rating: the rater or occasion.", COLUMN)


class PlanResult(Result):
    """The result of `fastrel.plan`. Its `n_people` is the pilot's, or 0.

    Attributes
    ----------
    people_needed, expected_interval
        The people that the goal needs, and the limits that they can be expected to give.
    coefficient, width, above, power, confidence_level
        The goal. Either `width`, or `above` and `power`, is None.
    reliability, n_items, prevalence
        What was assumed: the coefficient's value; the items, raters or occasions; and any category's share.
    people_if_normal, variance
        For alpha, what Bonett's formula for normal items would ask for; and the variance of log(1 - alpha),
        times the number of people.
    """

    people_needed: int
    expected_interval: tuple[float, float]
    coefficient: str
    width: float | None
    above: float | None
    power: float | None
    confidence_level: float
    reliability: float
    n_items: int
    prevalence: float | None = None
    people_if_normal: int | None = None
    variance: float | None = None

    def all_estimates(self) -> list[Estimate]:
        return [Estimate("people needed", self.people_needed)]

    def view(self) -> View:
        interval, name = f"{percent(self.confidence_level)} interval", _NAMES[self.coefficient]
        goal = f"a {interval} of width {number(self.width)}"
        if self.power:
            goal = f"a chance of {percent(self.power)} that the {interval} lies above {number(self.above, 2)}"
        basis = f"a category's share of {self.prevalence:.0%}" if self.prevalence else "normal scores"
        basis = f"a pilot of {count(self.n_people, 'person')}" if self.n_people else basis
        parts = {"alpha": "items", "retest": "occasions"}.get(self.coefficient, "fixed raters")
        answer = (
            f"For {goal}, {self.n_items} {parts} with {'an' if name[0] in 'aI' else 'a'} {name} of "
            f"{number(self.reliability, 2)} need {count(self.people_needed, 'person')}"
        )
        blocks = [f"{answer}. Expect limits near {bounds(self.expected_interval, 2)}."]
        methods = f"{answer} (by simulation from {basis})."
        cited = [references.BONETT] * bool(self.people_if_normal)
        if self.people_if_normal and not (self.n_people and self.width):
            methods = f"{answer} (after Bonett, 2002, with the sampling variance of {basis})."
        if self.people_if_normal and self.n_people:
            blocks.append(
                f"Bonett's formula, which assumes normal items, would ask for {self.people_if_normal:,}."
            )
        return View(f"Sample size for {name}: from {basis}", blocks, self.notes, methods, cited)

    def draw(self, ax: "Axes") -> None:
        """The interval that each sample size can be expected to give."""
        from fastrel._report import plots

        sizes = np.linspace(max(10, self.people_needed / 4), max(20, 2 * self.people_needed), 200)
        ratios = (1 - np.array(self.expected_interval)[:, None]) / (1 - self.reliability)
        low, high = 1 - (1 - self.reliability) * ratios ** np.sqrt(self.people_needed / sizes)
        label = f"expected {percent(self.confidence_level)} interval"
        ax.fill_between(sizes, low, high, color=plots.SKY, alpha=0.35, lw=0, label=label)
        ax.axhline(self.reliability, color=plots.BLUE)
        ax.axvline(self.people_needed, color=plots.BLACK, ls="--", label=count(self.people_needed, "person"))
        if self.above is not None:
            ax.axhline(self.above, color=plots.VERMILION, ls=":", label=f"to exceed {self.above:g}")
        ax.set(xlabel="people", ylabel=_NAMES[self.coefficient])
        plots.legend_below(ax)


@analysis(PlanOptions, PlanResult, summary="The people needed for an interval's width, or to exceed a value.")
def plan(pilot: Any = None, *, options: PlanOptions) -> Any:
    """The people needed for an interval of this `width`, or to show that alpha lies `above` a value.

    Skewed scores need more people than the usual formula asks for, often twice as many. Pilot rows show how
    many. Without them, give the `reliability` that you expect, and for alpha `n_items`. No plan asks for
    fewer than 10 people.

    Parameters
    ----------
    pilot
        Earlier data, as a frame, an array or a path, with a column for each item, rater or occasion.

    Examples
    --------
    >>> import fastrel as fr
    >>> fr.plan(width=0.1, reliability=0.8, n_items=10).people_needed
    144
    """
    _refuse_unusable(options, has_pilot=pilot is not None)
    if pilot is not None and options.coefficient == "alpha":
        return analyse_each(*load_items(pilot, options), partial(_from_items, options))
    if pilot is not None:
        distance = "nominal" if options.coefficient == "kappa" else None
        return analyse_each(*load_ratings(pilot, options, distance), partial(_from_ratings, options))
    n_columns = options.n_items if options.coefficient == "alpha" else options.n_raters
    if options.reliability is None or n_columns is None:
        expected = {"reliability": options.reliability, "n_items": n_columns}
        lacking = [name for name, value in expected.items() if value is None]
        way_on = WayOn("Pass", **dict.fromkeys(lacking, NO_VALUE))
        raise InputError("Without a pilot, a plan rests on what you expect.", way_on)
    text = "This assumes normal scores. Skewed ones can need twice the people; a pilot would tell."
    notes = [] if options.coefficient == "kappa" else [Note("normal-items", text)]
    if options.coefficient == "alpha":
        return _result(options, n_columns, 0, notes, **_by_formula(options, options.reliability, n_columns))
    refuse_above(n_columns, MAX_RATERS_PLANNED, "raters", f"Lower {option('n_raters')}.")
    found = _by_simulation(options, partial(_imagined, options, options.reliability), options.reliability)
    prevalence = options.prevalence if options.coefficient == "kappa" else None
    return _result(options, n_columns, 0, notes, prevalence=prevalence, **found)


def _refuse_unusable(options: PlanOptions, *, has_pilot: bool) -> None:
    if (options.width is None) == (options.above is None):
        ways_on = WayOn("Pass", ",", width=NO_VALUE), WayOn("or", above=NO_VALUE)
        raise InputError("A plan needs one goal: the interval's width, or a value to exceed.", *ways_on)
    of_alpha = options.coefficient == "alpha"
    of_pilot, without = [*options_for_reading(), "rater"], ["n_items", "n_raters", "prevalence"]
    unusable = {
        "is for reading a pilot's answers, but there are none": [] if has_pilot else of_pilot,
        "comes from the pilot": without if has_pilot else [],
        "goes with a value to exceed, not with a width": ["power"] if options.width else [],
        "is for alpha alone": [] if of_alpha else ["above", "n_items", "item", "missing"],
        "is not for alpha": ["n_raters", "rater"] if of_alpha else [],
        "is for kappa alone": [] if options.coefficient == "kappa" else ["prevalence"],
    }
    for reason, names in unusable.items():
        if passed := [name for name in options.given if name in names]:
            raise InputError(f"{option(passed[0])} {reason}.")


def _result(options: PlanOptions, n_items: int, n_people: int, notes: list[Note], **own: Any) -> PlanResult:
    if 0 < n_people < _SMALL_PILOT:
        text = (
            "A small pilot gives a rough plan: one of 100 people can ask for half or twice the right number."
        )
        notes = [*notes, Note("small-pilot", text)]
    own |= {name: getattr(options, name) for name in ("coefficient", "width", "above", "confidence_level")}
    power = options.power if options.above else None
    return PlanResult(n_items=n_items, n_people=n_people, notes=list(notes), power=power, **own)


def _from_items(options: PlanOptions, scores: ItemScores) -> PlanResult:
    settings, n_people = replace(options.settings, n_resamples=0), scores.n_people
    found = infer(scores.fitted, scores.alpha_statistic(), DEFAULT_METHOD, settings)
    own = Estimate("alpha", float(found.values[0]), se=float(found.se[0]))
    if not (variance := float(found.jackknife.scaled.se[0] ** 2 * n_people)) > 0:
        raise InputError(_NO_ERROR)
    planned = _by_formula(options, options.reliability or own.value, len(scores.names), variance)
    if options.width:
        rows = np.arange(0, n_people, -(-n_people // _MOST_ROWS))
        table = np.asarray(scores.sample.block(rows))
        weights = weights_of(scores.sample.design, n_people)[rows]
        planned |= _by_resampling(options, table, weights, own, n_people)
    return _result(options, len(scores.names), n_people, scores.notes, **planned)


def _from_ratings(options: PlanOptions, ratings: Ratings) -> PlanResult:
    n_people, n_raters = ratings.n_people, len(ratings.raters)
    refuse_above(n_raters, MAX_RATERS_PLANNED, "raters", "Plan without the pilot, for each person's raters.")
    if not (own := _of_ratings(options, ratings)).se > 0:
        raise InputError(_NO_ERROR)
    table = np.full((n_people, n_raters), np.nan)
    table[ratings.person, ratings.rater] = ratings.value
    planned = _by_resampling(options, table, ratings.weights, own, n_people)
    return _result(options, n_raters, n_people, ratings.notes, **planned)


def _by_formula(options: PlanOptions, alpha: float, n_items: int, variance: float = 0) -> dict[str, Any]:
    """The result's fields for alpha. `variance` is a pilot's s2."""
    if options.above is not None and alpha <= options.above:
        raise InputError(
            f"No number of people can show that an alpha of {alpha:.3f} exceeds {options.above:g}. "
            f"Lower {option('above')}, or lengthen the scale."
        )
    if_normal, probability = 2 * n_items / (n_items - 1), (1 + options.confidence_level) / 2
    variances, n = np.array([variance or if_normal, if_normal]), np.full(2, np.inf)
    if options.above:
        z = special.ndtri(probability) + special.ndtri(options.power)
        n = np.maximum(2 + variances * (z / math.log((1 - options.above) / (1 - alpha))) ** 2, _FEWEST)
    elif options.width:
        for _ in range(5):  # Student's quantile depends on the answer
            t = special.stdtrit(n - 1, probability)
            n = np.maximum(2 + variances * (t / math.asinh(options.width / (2 * (1 - alpha)))) ** 2, _FEWEST)
    arm = special.stdtrit(n[0] - 1, probability) * math.sqrt(variances[0] / (n[0] - 2))
    return {
        "people_needed": math.ceil(n[0]),
        "people_if_normal": math.ceil(n[1]),
        "expected_interval": (1 - (1 - alpha) * math.exp(arm), 1 - (1 - alpha) * math.exp(-arm)),
        "reliability": alpha,
        "variance": float(variances[0]),
    }


def _by_resampling(
    options: PlanOptions, table: np.ndarray, weights: np.ndarray, own: Estimate, n_people: int
) -> dict[str, Any]:
    """`table` holds the rows of the pilot, or some of them, and `own` is the whole pilot's figure."""
    shares, expected = weights / weights.sum(), options.reliability or own.value
    found = _by_simulation(
        options, lambda generator, shape: generator.choice(table, shape, p=shares), expected
    )
    if options.design:
        (plain_se,) = _analysed(options, table[None])[3]
        design_effect = own.se**2 * n_people / (plain_se**2 * len(table))
        found["people_needed"] = math.ceil(found["people_needed"] * design_effect)
    return found


def _imagined(
    options: PlanOptions, value: float, generator: np.random.Generator, shape: tuple[int, int]
) -> np.ndarray:
    """Ratings whose coefficient has this value in the population. The first column drawn is the person's."""
    size = (*shape, 1 + options.n_raters)
    if options.coefficient == "kappa":
        # A rater sees the person's category, or else guesses by the shares.
        categories, sees = generator.random(size) < options.prevalence, generator.random(size) < value**0.5
        return np.where(sees, categories[..., :1], categories)[..., 1:].astype(float)
    scores = generator.standard_normal(size)
    return value**0.5 * scores[..., :1] + (1 - value) ** 0.5 * scores[..., 1:]


def _by_simulation(options: PlanOptions, draw: Draw, expected: float) -> dict[str, Any]:
    """The result's fields. Each round rescales the sample's size by the mean width that it gave."""
    assert options.width is not None  # no other goal is simulated
    most_samples, most_people = _EFFORT_FOR_ALPHA if options.coefficient == "alpha" else _EFFORT
    needed = 200.0
    for at in range(_ROUNDS):
        n = round(np.clip(needed, _FEWEST, _MOST_SIMULATED))
        n_samples = min(most_people // n, most_samples) // (1 if at == _ROUNDS - 1 else 4)
        found = _analysed(options, draw(options.settings.generator(Stream.SIMULATION, at), (n_samples, n)))
        if not (usable := np.isfinite(found).all(0)).any():
            raise InputError("No simulated sample gave an interval: nearly all scores are alike.")
        value, *limits, _ = found[:, usable].mean(1)
        # The arms keep their length on the scale of log(1 - value), if another value is expected.
        arms = (np.array(limits) - value) * ((1 - expected) / (1 - value) if options.reliability else 1)
        excess = np.ptp(arms) / options.width
        # In small samples widths fall faster than 1 / sqrt(n), so a whole step would overshoot.
        needed = n * excess ** (2 if n == _MOST_SIMULATED else 1.7)
    return {
        "people_needed": max(math.ceil(needed), _FEWEST),
        "expected_interval": tuple((expected + arms / (excess if needed > _FEWEST else 1)).tolist()),
        "reliability": expected,
    }


@np.errstate(all="ignore")
def _analysed(options: PlanOptions, samples: np.ndarray) -> np.ndarray:
    """Each sample's estimate, limits and standard error: (samples, people, columns) -> (4, samples)."""
    if options.coefficient == "alpha":
        alphas = alphas_of(Stack(samples), options.settings)
        return np.hstack([alphas.values, *alphas.limits, alphas.se]).T
    found = np.full((len(samples), 4), np.nan)
    for sample, figures in zip(samples, found, strict=True):
        with suppress(InputError):  # a small sample may hold one category alone
            own = _of_ratings(options, Ratings.of_table(sample))
            figures[:] = own.value, *(own.interval or (np.nan, np.nan)), own.se
    return found.T


def _of_ratings(options: PlanOptions, ratings: Ratings) -> Estimate:
    """The figure that the study will report, with its interval for these raters or occasions."""
    # Loaded only here, so that a plan for alpha starts quickly.
    from fastrel._methods.agreement import agreement_of
    from fastrel._methods.icc import icc_of_ratings

    settings = replace(options.settings, n_resamples=0)
    if options.coefficient == "kappa":
        return agreement_of(ratings, "nominal", DEFAULT_METHOD, settings).figures["krippendorff"]
    retest = options.coefficient == "retest"
    return icc_of_ratings(ratings, DEFAULT_METHOD, settings, may_be_unrelated=retest).figures["ICC2"]


class ProphecyOptions(OptionSet):
    target: float | None = declare("Gives the fewest items that reach this reliability.", NUMBER, proportion)
    new_n_items: int | None = declare("Gives the reliability of this many items.", COUNT, at_least(1))


@analysis(
    ProphecyOptions,
    float,
    grouped=float,
    summary="The items needed for a reliability, or the reliability at another length.",
)
def prophecy(reliability: float, n_items: int, options: ProphecyOptions) -> Any:
    """The items needed for a target reliability, or the reliability at another length.

    By Spearman and Brown, a scale m times as long has reliability m r / (1 + (m - 1) r), if the items
    added or removed are like the others.

    Parameters
    ----------
    reliability, n_items
        The scale as it is.

    Examples
    --------
    >>> import fastrel as fr
    >>> fr.prophecy(0.7, 10, target=0.8)
    18
    >>> round(fr.prophecy(0.7, 10, new_n_items=20), 3)
    0.824
    """
    target, new_n_items = options.target, options.new_n_items
    if (target is None) == (new_n_items is None):
        raise InputError(f"Pass either {option('target')} or {option('new_n_items')}.")
    if not isinstance(reliability, Real) or not 0 < float(reliability) <= 1:
        raise InputError(f"A prophecy needs a reliability above 0 and at most 1, not {reliability!r}.")
    n_items = whole_number("n_items", n_items, 1)
    if target is not None:
        return int(length_needed(reliability, n_items, target))
    return float(lengthened(reliability, new_n_items / n_items))
