"""`fastrel.decisions`: Livingston and Lewis's (1995) model, with nothing rounded.

Measure totals, their mean m and the cuts c from the lowest possible total, and let R be the possible range
and V the variance. The test errs as one of n right-or-wrong items would, where n is its effective length:

    n = (m (R - m) - reliability V) / (V (1 - reliability))
    P(pass | true score p) = I_p(j, n - j + 1)        j = n (c - 1/2) / R + 1/2

I is the incomplete beta function. The true scores follow a beta distribution, with the first four moments
that the totals imply. Where its ends would lie outside the range, the kurtosis gives way.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from fastrel._compute.arrays import Array
from fastrel._compute.features import Features, total
from fastrel._compute.limits import MAX_ITEMS_TO_SPLIT, refuse_above
from fastrel._compute.passes import of_each_person
from fastrel._flags import NUMBER, Flag, words_or_numbers
from fastrel._inference.infer import infer
from fastrel._inference.intervals import coverage_notes
from fastrel._inference.moments import Moments
from fastrel._inference.statistic import FISHER_Z, Limits, Scale, Statistic
from fastrel._load.items import ItemScores, load_items
from fastrel._messages import NO_VALUE, InputError, Note, WayOn, listing, option
from fastrel._methods.scale.items import possible_totals
from fastrel._options import FacetOptions, ItemOptions, MethodOption, declare, proportion
from fastrel._report.result import CoefficientsResult, ItemResult, named_figures
from fastrel._report.view import Estimate, Table, View, amount, bounds, items_used, number
from fastrel._run import analyse_each, analysis
from fastrel._table.names import as_list
from fastrel._table.profile import prorated

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_CUTS = 20
_LABELS = {
    "consistency": "consistency",
    "accuracy": "accuracy",
    "kappa": "kappa",
    "false_positive": "placed too high",
    "false_negative": "placed too low",
}
_LOGIT = Scale(lambda shares: special.logit(np.clip(shares, 1e-12, 1 - 1e-12)), special.expit)
_SCALES = [FISHER_Z if name == "kappa" else _LOGIT for name in _LABELS]
# How far the model itself can miss on those scales, as simulated item response models show.
_MODEL_ERROR = np.array([0.05, 0.05, 0.03, 0.08, 0.08])
_MANY_PEOPLE = 100
_NODES, _MOST_REPLICATES = 14, 1024
_LIVINGSTON_LEWIS = (
    "Livingston, S. A., & Lewis, C. (1995). Estimating the consistency and accuracy of classifications based "
    "on test scores. Journal of Educational Measurement, 32, 179-197."
)


def _rising_numbers(name: str, value: Any) -> list[float]:
    cuts = as_list(value)
    if not cuts or not all(isinstance(cut, Real) and np.isfinite(float(cut)) for cut in cuts):
        raise InputError(f"{option(name)} must be one or more totals, not {value!r}.")
    refuse_above(len(cuts), MAX_CUTS, "cuts", "Use fewer.")
    return sorted(set(map(float, cuts)))


class DecisionOptions(FacetOptions, ItemOptions, MethodOption):
    cuts: Any = declare(
        "The lowest total that passes, or that of each level.",
        Flag("TOTALS", words_or_numbers, repeated=True),
        _rising_numbers,
    )
    reliability: float | None = declare(
        "The total's reliability. By default Feldt and Raju's, which suits mixed formats.", NUMBER, proportion
    )


class DecisionsResult(CoefficientsResult, ItemResult):
    """The result of `fastrel.decisions`, whose `estimate` is the consistency over all cuts together.

    Its other coefficients are "accuracy", "kappa", "false_positive" and "false_negative".

    Attributes
    ----------
    by_cut
        A DataFrame of the same for each cut alone, with limits in the columns that end in `_low` and `_high`.
    reliability, effective_length
        The total's reliability, and the number of right-or-wrong items that would be as reliable.
    true_score
        The true scores' beta distribution: its shapes `a` and `b`, its ends `low` and `high` as shares of the
        range, and how many `moments` it fits.
    items, total_range
        The items' names, and the lowest and highest possible total.
    """

    by_cut: pd.DataFrame
    reliability: float
    effective_length: float
    true_score: dict[str, float]
    items: list[Any]
    total_range: tuple[float, float]

    def key_figures(self) -> list[Estimate]:
        return [self.estimate_of(name) for name in ("consistency", "accuracy", "kappa")]

    def view(self) -> View:
        cuts, (lowest, highest) = [f"{cut:g}" for cut in self.by_cut.index], self.total_range
        at = f"{'the cut' if len(cuts) == 1 else 'cuts'} of {listing(cuts, MAX_CUTS)}"
        names = [each.name for each in self.key_figures()]
        rows = [
            [cut, *(_with_limits(row, name) for name in names)]
            for cut, row in zip(cuts, self.by_cut.to_dict("records"), strict=True)
        ]
        blocks: list[str | Table] = [
            f"At {at}, {self.estimate:.1%} of people would be placed alike by a second, parallel test "
            f"(consistency), and {self.coefficients['accuracy']:.1%} are placed where their true score lies "
            "(accuracy). Kappa is the consistency beyond chance.",
            self.table(_LABELS),
            *[Table(["cut", *names], rows, "Each cut alone")] * (len(cuts) > 1),
            f"Possible totals: {lowest:g} to {highest:g}. Reliability {number(self.reliability)}; effective "
            f"length {amount(self.effective_length, 1)} items.",
            items_used(self.items, self.reversed),
        ]
        figures = "; ".join(map(self.in_words, self.key_figures()))
        methods = (
            f"At {at}, by Livingston and Lewis's (1995) method with a reliability of "
            f"{number(self.reliability, 2)}, classification {figures} ({self.details(self.method)})."
        )
        cited = [_LIVINGSTON_LEWIS, *self.sources(self.method)]
        return View(self.headline("Decisions at cut scores"), blocks, self.notes, methods, cited)

    def draw(self, ax: "Axes") -> None:
        """The true scores' distribution, and the cuts."""
        from fastrel._report import plots

        (a, b, low, high, _), edges = self.true_score.values(), np.linspace(0, 1, 201)
        shares = np.diff(special.betainc(a, b, np.clip((edges - low) / (high - low), 0, 1)))
        totals = np.linspace(*self.total_range, len(edges))
        ax.stairs(shares / np.diff(totals), totals, fill=True, color=plots.SKY, label="true scores")
        for style, (cut, consistency) in enumerate(self.by_cut["consistency"].items()):
            label = f"cut {cut:g}: consistency {number(consistency, 2)}"
            ax.axvline(cut, color=plots.BLACK, ls=("--", ":", "-.")[style % 3], lw=1, label=label)
        ax.set(xlabel="total score", ylabel="share of people per point", xlim=self.total_range)
        plots.legend_below(ax, 2)


def _with_limits(row: dict[Any, float], name: str) -> str:
    return f"{number(row[name])} {bounds((row[name + '_low'], row[name + '_high']))}"


@analysis(DecisionOptions, DecisionsResult, summary="How consistently and accurately cut scores sort people.")
def decisions(data: Any, options: DecisionOptions) -> Any:
    """How consistently and accurately the total sorts people at its `cuts`, from one sitting.

    A total at or above a cut passes it. In R: `betafunctions::LL.CA.MC`, which rounds the effective length.

    Parameters
    ----------
    data
        A pandas or Polars frame, an array with people in rows, or a path.

    Examples
    --------
    >>> import fastrel as fr
    >>> exam = fr.simulate.items(500, 30, responses="binary").data
    >>> round(fr.decisions(exam, cuts=[15]).estimate, 2)
    0.86
    """
    if options.cuts is None:
        raise InputError(
            "Decisions need a cut score.", WayOn("Give the lowest total that passes in", cuts=NO_VALUE)
        )
    return analyse_each(*load_items(data, options, MAX_ITEMS_TO_SPLIT), partial(_analyse, options))


def _analyse(options: DecisionOptions, scores: ItemScores) -> DecisionsResult:
    (lowest, highest), cuts = possible_totals(scores), np.array(options.cuts)
    if outside := [f"{cut:g}" for cut in cuts if not lowest < cut <= highest]:
        text = f"Totals can run from {lowest:g} to {highest:g}, so a cut of {listing(outside)} sorts nobody."
        wider = WayOn("If the answers have a wider range, pass", scale_range=NO_VALUE)
        raise InputError(text, *([] if scores.answer_range else [wider]))
    features = _WithShape(len(scores.names), scores.moments)
    above_lowest = np.sum(np.broadcast_to(scores.sample.centre, len(scores.names))) - lowest
    model = partial(_fitted, features, above_lowest, highest - lowest, options.reliability)
    with np.errstate(all="ignore"):
        own = model(total(scores.fitted, features)[None])
    if not (0 < own.reliability[0] < 1 and own.length[0] > 1 and own.a[0] > 0):
        raise InputError(
            "Decisions need a reliability between 0 and 1, and an effective length of over one item. These "
            f"totals have {number(own.reliability[0])} and {amount(own.length[0], 1)}."
        )
    totals = of_each_person(scores.sample.rows, partial(np.sum, axis=1))
    totals = totals[~np.isnan(totals)]
    step = _step(scores, totals)
    # A total passes from halfway between the lowest that does and the one below.
    passing = np.ceil((cuts - lowest) / step - 1e-6) * step - step / 2
    figures = partial(_figures, (cuts - lowest) / (highest - lowest), passing / (highest - lowest))
    estimate, scales = figures(own)[0], _SCALES * (len(cuts) + 1)

    def of_the_model(level: float) -> Limits:
        arms = np.resize(_MODEL_ERROR, len(scales)) * special.ndtri((1 + level) / 2) / special.ndtri(0.975)
        each = zip(scales, estimate, np.outer(arms, [-1, 1]), strict=True)
        return Limits(*np.array([on.backward(on.forward(value) + arm) for on, value, arm in each]).T)

    statistic = Statistic(
        names=[*_LABELS, *(f"{name} {cut}" for cut in cuts for name in _LABELS)],
        features=features,
        value=lambda sums: figures(model(sums)),
        scale=scales,
        estimate=estimate,
        other_error=of_the_model,
        most_replicates=_MOST_REPLICATES,
    )
    found = infer(scores.fitted, statistic, options.method, options.settings)
    of_cuts = np.stack([estimate, *found.limits], axis=-1).reshape(len(cuts) + 1, -1)[1:]
    columns = [name + end for name in _LABELS for end in ("", "_low", "_high")]
    return DecisionsResult.of(
        found,
        scores,
        figures={name: each for name, each in named_figures(found).items() if name in _LABELS},
        recommended="consistency",
        by_cut=pd.DataFrame(of_cuts, pd.Index(cuts, name="cut"), columns),
        reliability=own.reliability.item(),
        effective_length=own.length.item(),
        true_score={name: getattr(own, name).item() for name in ("a", "b", "low", "high", "moments")},
        items=scores.names,
        total_range=(lowest, highest),
        notes=[
            *scores.notes,
            *_idle_cut_notes(cuts, totals),
            *coverage_notes(options.method, scores.n_people),
            *found.notes(0, "consistency"),
        ],
    )


def _step(scores: ItemScores, totals: np.ndarray) -> float:
    """The distance between neighbouring totals: 5 if every item is worth 0 or 5 points, for instance."""
    gaps, about = np.diff(np.unique(totals.round(9))), scores.scale.profile
    if not len(gaps):
        return 1.0
    if about.whole.all() and not scores.scale.weight_of:
        return float(np.gcd.reduce(np.append(gaps, about.high - about.low).astype(int)))
    return float(gaps.min())


def _idle_cut_notes(cuts: np.ndarray, totals: np.ndarray) -> list[Note]:
    """A small sample can lack a rare level by chance, so only a large one draws a warning."""
    idle = [f"{cut:g}" for cut in cuts if len(totals) and not totals.min() < cut <= totals.max()]
    if not idle:
        return []
    text = (
        f"The totals run from {totals.min():g} to {totals.max():g}, so everyone is on one side of the cut of "
        f"{listing(idle)}, and its figures say little. A cut is a total, not a share of the points."
    )
    return [Note("idle-cut", text, serious=len(totals) >= _MANY_PEOPLE)]


@dataclass(frozen=True)
class _WithShape(Features):
    """The items' moments, and then the powers 0 to 4 of the totals of those who answered at least half."""

    moments: Moments

    runs_on_jax: ClassVar[bool] = False

    @property
    def width(self) -> int:
        return self.moments.width + 5

    def summer(self, block: Array, n_sums: int) -> Callable[[Array], Array]:
        block = np.asarray(block)
        totals = prorated(block[:, : self.n_columns], n_items=self.n_columns)
        powers = np.vander(np.nan_to_num(totals), 5, increasing=True) * np.isfinite(totals)[:, None]
        of_items = self.moments.summer(block, n_sums)
        return lambda weights: np.concatenate([of_items(weights), weights @ powers], axis=-1)


class _Model(NamedTuple):
    """Each is (B,). True scores are shares of the possible range."""

    reliability: np.ndarray
    length: np.ndarray
    a: np.ndarray
    b: np.ndarray
    low: np.ndarray
    high: np.ndarray
    moments: np.ndarray


def _fitted(
    features: _WithShape, centre: float, span: float, given: float | None, sums: np.ndarray
) -> _Model:
    """The rows were centred on a total of `centre` above the lowest; `span` is the possible range."""
    cov, _, means = features.moments.covariance(sums[:, :-5])
    mean, variance = centre + means.trace(0, 1, 2), cov.sum((1, 2))
    slopes = cov.sum(2) / variance[:, None]
    reliability = (1 - cov.trace(0, 1, 2) / variance) / (1 - np.vecdot(slopes, slopes))
    reliability = reliability if given is None else np.full(len(sums), given)
    n = (mean * (span - mean) - reliability * variance) / (variance * (1 - reliability))

    # With blanks, the totals give their shape, and the items the mean and the spread.
    central = _about(sums[:, -5:].T / sums[:, -5], sums[:, -4] / sums[:, -5])
    spread = variance * (1 if features.moments.weighted else 1 - 1 / sums[:, -5]) / central[2]
    y = _about(central * (np.sqrt(spread) * n / span) ** np.arange(5)[:, None], -mean * n / span)
    falling = [y[0], y[1], y[2] - y[1], y[3] - 3 * y[2] + 2 * y[1], y[4] - 6 * y[3] + 11 * y[2] - 6 * y[1]]
    t, true = mean / span, falling / np.cumprod([np.ones_like(n), n, n - 1, n - 2, n - 3], axis=0)
    _, _, second, third, fourth = _about(true, t)
    return _Model(reliability, n, *_beta(t, np.sqrt(second), third / second**1.5, fourth / second**2))


def _about(moments: np.ndarray, origin: np.ndarray) -> np.ndarray:
    """The moments 0 to 4 (5, B) about another origin."""
    return np.array(
        [sum(special.comb(k, j) * moments[j] * (-origin) ** (k - j) for j in range(k + 1)) for k in range(5)]
    )


def _beta(mean: np.ndarray, sd: np.ndarray, skew: np.ndarray, kurtosis: np.ndarray) -> tuple[np.ndarray, ...]:
    """a, b, the two ends and the number of moments fitted. The figures move smoothly from four to three."""

    def ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
        return np.where(bottom > 0, top / bottom, np.inf)

    # Each is a + b: by the kurtosis, and where either end would reach that of the range.
    by_kurtosis = ratio(6 * (kurtosis - skew**2 - 1), 6 + 3 * skew**2 - 2 * kurtosis)
    at_ends = [
        ratio(2 * (d**2 + d * g - 1), 2 - d * g) for d, g in ((mean / sd, skew), ((1 - mean) / sd, -skew))
    ]
    size = np.min([np.maximum(by_kurtosis, 0.5), *at_ends], axis=0)
    a = size / 2 * (1 - skew * (size + 2) / np.sqrt(skew**2 * (size + 2) ** 2 + 16 * (size + 1)))
    b = size - a
    low, high = mean - sd * np.sqrt(a * (size + 1) / b), mean + sd * np.sqrt(b * (size + 1) / a)
    fitted = a, b, low.clip(0, 1), high.clip(0, 1), np.where(size == by_kurtosis, 4, 3)
    of_two = mean * (1 - mean) / sd**2 - 1
    plain = mean * of_two, (1 - mean) * of_two, 0, 1, 2
    return tuple(np.where(size > 0, one, other) for one, other in zip(fitted, plain, strict=True))


def _quadrature(model: _Model, cuts: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """True scores and their weights (B, nodes), and how many cuts each one passes.

    Gauss and Legendre's rule serves each piece between the cuts and the mean. The density can be infinite at
    the ends, so whatever share of a piece the rule misses is put at its outer edge.
    """
    a, b, low, high = (each[:, None] for each in (model.a, model.b, model.low, model.high))
    mean, inner = a / (a + b), np.clip((cuts - low) / (high - low), 0, 1)
    edges = np.sort(np.hstack([0 * mean, inner, mean, 0 * mean + 1]))
    (nodes, weights), widths = np.polynomial.legendre.leggauss(_NODES), np.diff(edges)[..., None]
    x = np.clip(edges[:, :-1, None] + widths * (nodes + 1) / 2, 1e-15, 1 - 1e-15)
    density = (
        (a - 1)[..., None] * np.log(x) + (b - 1)[..., None] * np.log1p(-x) - special.betaln(a, b)[..., None]
    )
    weights = np.exp(density) * widths * weights / 2
    outer = np.where(edges[:, :-1] < mean, edges[:, :-1], edges[:, 1:])
    missed = np.diff(special.betainc(a, b, edges)) - weights.sum(-1)
    level = np.sum(inner[:, None] <= edges[:, :-1, None], axis=-1).repeat(_NODES + 1, axis=1)
    x, weights = (np.dstack(each).reshape(level.shape) for each in ((x, outer), (weights, missed)))
    return low + (high - low) * x, weights, level


def _figures(cuts: np.ndarray, passing: np.ndarray, model: _Model) -> np.ndarray:
    """Those of `_LABELS` over all cuts, and then for each. The cuts are shares of the range."""
    true_scores, weights, level = _quadrature(model, cuts)
    n = model.length[:, None, None]
    least = n * passing + 0.5
    passes = special.betainc(least, n - least + 1, true_scores[..., None])
    found = [_of_table(passes, weights, level)]
    found += [_of_table(passes[..., [at]], weights, 1 * (level > at)) for at in range(len(cuts))]
    return np.hstack(found)


def _of_table(passes: np.ndarray, weights: np.ndarray, level: np.ndarray) -> np.ndarray:
    """The five figures (B, 5), from each true score's chances of passing, its weight and its level."""
    at_least = np.pad(passes, [(0, 0), (0, 0), (1, 1)], constant_values=(1, 0))
    placed = -np.diff(at_least)
    consistency = np.vecdot(np.vecdot(placed, placed), weights)
    by_chance = np.sum((weights[:, None] @ placed) ** 2, axis=(1, 2))
    reached, beyond = (np.take_along_axis(at_least, level[..., None] + up, -1)[..., 0] for up in (0, 1))
    too_high, too_low = np.vecdot(beyond, weights), np.vecdot(1 - reached, weights)
    kappa = (consistency - by_chance) / (1 - by_chance)
    return np.column_stack([consistency, 1 - too_high - too_low, kappa, too_high, too_low])
