"""The result of `fastrel.split_halves`."""

from collections.abc import Hashable
from dataclasses import field
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from fastrel._inference.intervals import DEFAULT_METHOD, METHOD_NAMES
from fastrel._messages import InputError, count, large_number, listing
from fastrel._methods.splits.coefficients import NAMES
from fastrel._methods.splits.distribution import Distribution
from fastrel._methods.splits.resampled import figures
from fastrel._report import references
from fastrel._report.result import NOT_IN_JSON, ItemResult, design_allowance, plain
from fastrel._report.view import (
    NOT_VALID,
    Estimate,
    Histogram,
    Table,
    View,
    bounds,
    impossible_values,
    items_used,
    number,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_ROUNDING = 1e-9
_MONTE_CARLO_ERRORS = 5
_ROWS = {
    "mean": "mean",
    "sd": "SD",
    "min": "worst",
    "q025": "2.5%",
    "q25": "25%",
    "q50": "median",
    "q75": "75%",
    "q975": "97.5%",
    "max": "best",
}
_MOST_SPLITS_SHOWN = 20
_FEWEST_FOR_HISTOGRAM = 30


class SplitHalvesResult(ItemResult):
    """The result of `fastrel.split_halves`.

    Attributes
    ----------
    estimate, alpha, se, interval, bca
        Alpha under both names, its standard error and default interval, and with resamples its BCa interval.
    coefficient, n_splits, n_possible, exhaustive
        Each split's coefficient, the splits evaluated, the splits there are, and whether those are the same.
        Past 1,000 items, `n_possible` is infinity.
    mean, sd, min, max, quantiles
        The distribution over the evaluated splits.
    intervals
        Limits for the population's SD and quartiles over splits. Noise widens the sample's own.
    best, worst, items
        The two halves' items in the extreme splits; and all the items.
    exact, monte_carlo_se
        The mean and SD over all splits, by formula; and for a random set, each figure's Monte Carlo error.
    cronbach_gap, resampled_cronbach_gap
        The mean split minus alpha; and the largest such gap in any resample.
    resamples, n_splits_resampled
        A DataFrame of the distribution's figures in each resample, and the splits behind each row.
    splits, matrix
        If splits are kept: each one's halves, coefficient and BCa interval; and the coefficients by resample.
    distribution, pooled_distribution
        What `quantile` and `histogram` read: the sample's splits, and those of all resamples together.
    device
        Where the splits were evaluated: "cpu" or "gpu".
    """

    estimate: float = field(init=False)
    alpha: float
    interval: tuple[float, float]
    se: float
    bca: tuple[float, float] | None
    coefficient: str
    n_splits: int
    exhaustive: bool
    n_possible: int | float
    mean: float
    sd: float
    min: float
    max: float
    quantiles: dict[str, float]
    best: list[list[Hashable]]
    worst: list[list[Hashable]]
    exact: dict[str, float] | None
    monte_carlo_se: dict[str, float] | None
    cronbach_gap: float
    resampled_cronbach_gap: float | None
    intervals: dict[str, tuple[float, float]]
    n_splits_resampled: int
    splits: pd.DataFrame | None
    device: str
    items: list[Hashable]
    resamples: pd.DataFrame = field(metadata=NOT_IN_JSON)
    matrix: np.ndarray | None = field(metadata=NOT_IN_JSON)
    distribution: Distribution = field(metadata=NOT_IN_JSON)
    pooled_distribution: Distribution | None = field(metadata=NOT_IN_JSON)

    def __post_init__(self) -> None:
        super().__post_init__()
        vars(self).update(estimate=self.alpha)

    @property
    def figures(self) -> dict[str, float]:
        """The sample's distribution over splits, keyed like the columns of `resamples`."""
        return figures(self.distribution)

    @property
    def pooled(self) -> dict[str, float] | None:
        """The same figures over all splits and resamples together."""
        return figures(self.pooled_distribution) if self.pooled_distribution else None

    @property
    def cronbach_holds(self) -> bool | None:
        """Whether the evaluated splits average to alpha; None where nothing says that they should.

        All splits must agree to rounding, in the sample and in every resample; a random set, to within
        five Monte Carlo errors.
        """
        if self.exact is None or self.given:
            return None
        tolerance = _ROUNDING * max(1, abs(self.min), abs(self.max))
        if not self.exhaustive:
            tolerance += _MONTE_CARLO_ERRORS * self.exact["sd"] / self.n_splits**0.5
        elif self.n_splits_resampled == self.n_splits:
            table = self.resamples
            if ((table["mean"] - table["alpha"]).abs() > _ROUNDING * table["min"].abs().clip(lower=1)).any():
                return False
        return abs(self.cronbach_gap) <= tolerance

    @property
    def given(self) -> bool:
        """Whether these are the user's own splits."""
        return not self.exhaustive and self.monte_carlo_se is None

    def quantile(self, p: Any, *, pooled: bool = False) -> Any:
        """Any quantile, or an array of them, over the sample's splits or over splits and resamples."""
        probabilities = np.asarray(p, dtype=float)
        if not np.all((probabilities >= 0) & (probabilities <= 1)):
            raise InputError(f"A quantile's probability must lie from 0 to 1, not {p!r}.")
        found = self._chosen(pooled).quantiles(probabilities.ravel()).reshape(probabilities.shape)
        return found if found.ndim else float(found)

    def histogram(self, bins: int = 64, *, pooled: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """Counts and edges, as `numpy.histogram` gives them."""
        return self._chosen(pooled).histogram(bins)

    def all_estimates(self) -> list[Estimate]:
        found = [Estimate("alpha", self.alpha, self.interval, self.se, DEFAULT_METHOD)]
        if self.bca:
            found.append(Estimate("alpha", self.alpha, self.bca, self.resamples["alpha"].std(), "bca"))
        found += [each._replace(method="bca") for each in self.given_figures()]
        for name, value in self.figures.items() if self.n_splits > 1 or not self.given else ():
            interval = self.intervals.get(name)
            found.append(Estimate(name, value, interval, method="test-inversion" if interval else None))
        return found

    def records(self) -> list[dict[str, Any]]:
        counts = {"n_people": self.n_people, "n_splits": self.n_splits}
        return [
            {"statistic": row["coefficient"], **{name: row[name] for name in ("estimate", "low", "high")}}
            | {"method": row["method"] or "", **counts}
            for row in super().records()
        ]

    def to_dict(self) -> dict[str, Any]:
        counts, edges = self.histogram()
        derived = {
            "cronbach_holds": self.cronbach_holds,
            "pooled": self.pooled,
            "histogram": {"counts": counts, "edges": edges},
        }
        return super().to_dict() | plain(derived)

    def given_figures(self) -> list[Estimate]:
        """Each of the user's own splits, with its BCa interval."""
        if not self.given or self.splits is None:
            return []
        name = NAMES[self.coefficient]
        return [
            Estimate(
                f"{name}, split {at}" if self.n_splits > 1 else name, each.estimate, (each.low, each.high)
            )
            for at, each in enumerate(self.splits.itertuples(), 1)
        ]

    def key_figures(self) -> list[Estimate]:
        alpha = Estimate("alpha", self.alpha, self.interval) if self.alpha <= 1 else Estimate("alpha", np.nan)
        if self.given and self.n_splits <= 3:
            return [alpha, *self.given_figures()]
        name = NAMES[self.coefficient]
        return [alpha, Estimate(f"worst {name}", self.min), Estimate(f"best {name}", self.max)]

    def view(self) -> View:
        blocks = [
            *_alpha_blocks(self),
            *_split_blocks(self),
            *_explanations(self),
            items_used(self.items, self.reversed),
        ]
        methods = _methods(self) if self.alpha <= 1 else ""
        cited = [references.CRONBACH]
        cited += [references.RAJU] * (self.n_items % 2) + [references.EFRON] * bool(self.bca)
        title = self.headline("Split-halves")
        return View(title, blocks, self.notes, methods, cited)

    def draw(self, ax: "Axes") -> None:
        from fastrel._report.plots import BLACK, GREEN, ORANGE, VERMILION

        (_draw_each if self.n_splits < _FEWEST_FOR_HISTOGRAM else _draw_densities)(self, ax)
        interval = f"alpha's {self.level} interval {bounds(self.interval)}"
        ax.axvline(self.alpha, color=BLACK, label=f"alpha {number(self.alpha)}")
        ax.axvspan(*self.interval, facecolor=(ORANGE, 0.2), edgecolor=ORANGE, zorder=0, label=interval)
        if self.n_splits > 1:
            ax.axvline(self.min, color=VERMILION, linestyle=":", label=f"worst split {number(self.min)}")
            ax.axvline(self.max, color=GREEN, linestyle="--", label=f"best split {number(self.max)}")
        ax.set(xlabel=f"{NAMES[self.coefficient]} coefficient", yticks=[])
        ax.legend(loc="center left", bbox_to_anchor=(1, 0.5))

    def _chosen(self, pooled: bool) -> Distribution:
        if not pooled:
            return self.distribution
        if self.pooled_distribution is None:
            raise InputError("There is no pooled distribution without resamples.")
        return self.pooled_distribution


def _alpha_blocks(result: SplitHalvesResult) -> list[str | Table]:
    if result.alpha > 1:
        return [Table(["", "estimate"], [["alpha", NOT_VALID]]), impossible_values({"alpha": result.alpha})]
    level = result.level
    cells = {
        "estimate": number(result.alpha),
        f"{level} interval ({METHOD_NAMES[DEFAULT_METHOD]})": bounds(result.interval),
    }
    if result.bca:
        cells[f"{level} interval (BCa)"] = bounds(result.bca)
    return [Table(["", *cells], [["alpha", *cells.values()]])]


def _split_blocks(result: SplitHalvesResult) -> list[str | Table | Histogram]:
    blocks: list[str | Table | Histogram] = []
    few = result.n_splits <= _MOST_SPLITS_SHOWN
    if not (few and result.given):
        blocks.append(_distribution_table(result))
    if result.n_splits >= _FEWEST_FOR_HISTOGRAM and result.sd > 1e-9:
        blocks.append(Histogram(result.histogram(60)[0].tolist(), result.min, result.max))
    if few and result.splits is not None:
        header = ["half with the first item", NAMES[result.coefficient], f"{result.level} interval (BCa)"]
        rows = [
            [listing(each.first), number(each.estimate), bounds((each.low, each.high))]
            for each in result.splits.itertuples()
        ]
        return [*blocks, Table(header, rows)]
    for name, (first, second) in (("Best", result.best), ("Worst", result.worst)):
        among = "split" if result.exhaustive else "of these"
        blocks.append(f"{name} {among}: {listing(first, 30)} | {listing(second, 30)}.")
    return blocks


def _methods(result: SplitHalvesResult) -> str:
    level, name = result.level, NAMES[result.coefficient]
    alpha = (
        f"For the {result.n_items} items, "
        f"{result.in_words(Estimate('alpha', result.alpha, result.interval))} "
        f"({METHOD_NAMES[DEFAULT_METHOD]}{design_allowance(result.design_df)}; {result.sample_details})."
    )
    if result.n_splits == 1:
        limits = "".join(
            f", {level} CI {bounds(each.interval, 2)} (BCa)" for each in result.given_figures() if result.bca
        )
        split = " against ".join(listing(half, 30) for half in result.best)
        return f"{alpha} For {split}, the {name} coefficient was {number(result.mean, 2)}{limits}."
    if result.n_splits < _FEWEST_FOR_HISTOGRAM:
        part, low, high = "the", result.min, result.max
    else:
        part, low, high = "the middle 95% of the", result.quantiles["0.025"], result.quantiles["0.975"]
    span = f"from {number(low, 2)} to {number(high, 2)}"
    return f"{alpha} Over {_which(result)}, {part} {name} coefficients ran {span}."


def _which(result: SplitHalvesResult) -> str:
    if result.exhaustive:
        return f"all {result.n_splits:,} splits" if result.n_splits > 1 else "the only split"
    if result.given:
        return count(result.n_splits, "given split")
    among = f" of {large_number(result.n_possible)}" if isinstance(result.n_possible, int) else ""
    return count(result.n_splits, "random split") + among


def _decimals(result: SplitHalvesResult) -> int:
    """Four, or enough to show the SD of a very long test's splits."""
    return max(4, 1 - int(np.floor(np.log10(result.sd)))) if result.sd > 1e-9 else 4


def _distribution_table(result: SplitHalvesResult) -> Table:
    decimals = _decimals(result)
    columns = {"sample": {name: number(value, decimals) for name, value in result.figures.items()}}
    if result.monte_carlo_se:
        columns["Monte Carlo SE"] = {
            name: number(value, decimals) for name, value in result.monte_carlo_se.items()
        }
    caption = f"Distribution of {NAMES[result.coefficient]} over {_which(result)}"
    if pooled := result.pooled:
        errors = result.resamples.std().drop(["min", "max"])
        columns["bootstrap SE"] = {name: number(value, decimals) for name, value in errors.items()}
        columns[f"{result.level} interval"] = {
            name: bounds(each, decimals) for name, each in result.intervals.items()
        }
        columns["pooled"] = {name: number(value, decimals) for name, value in pooled.items()}
        same = result.n_splits_resampled == result.n_splits
        used = "" if same else f" a random {result.n_splits_resampled:,}"
        caption += f", and{used} in each of {count(result.n_resamples, 'resample')}"
    rows = [[label, *(cells.get(name, "") for cells in columns.values())] for name, label in _ROWS.items()]
    return Table(["", *columns], rows, caption)


def _explanations(result: SplitHalvesResult) -> list[str]:
    sentences = []
    if result.exact and not result.exhaustive:
        known = [
            f"{_ROWS.get(name, name)} {number(value, _decimals(result))}"
            for name, value in result.exact.items()
            if np.isfinite(value)
        ]
        sentences.append(f"Over all splits, exactly: {', '.join(known)}.")
    if result.cronbach_holds is not None:
        verdict = "passes" if result.cronbach_holds else "FAILS"
        check = f"Cronbach's check {verdict}: the mean split minus alpha is {result.cronbach_gap:.1e}"
        if result.monte_carlo_se:
            check += f" (Monte Carlo SE {result.monte_carlo_se['mean']:.1e})"
        if result.resampled_cronbach_gap is not None:
            random = " (from the random set)" if result.n_splits_resampled < result.n_possible else ""
            check += f", and at most {result.resampled_cronbach_gap:.1e} in size in any resample{random}"
        sentences.append(f"{check}.")
    elif result.coefficient != "alpha" and not result.given:
        sentences.append(
            f"The mean split minus alpha is {number(result.cronbach_gap, 4)}. Cronbach's check, that this "
            "is zero, applies only to split-half alpha."
        )
    caution = (
        "The best split overstates reliability, since it was picked from these data; the best-split "
        "analysis corrects for that."
    )
    if result.coefficient == "alpha" and result.n_items % 2:
        caution = (
            "With an odd number of items the halves are unequal, so these are Raju's coefficients, which "
            f"average to alpha but can exceed the true reliability. {caution} It uses Flanagan-Rulon."
        )
    return [*sentences, caution] if result.n_splits > 1 and not result.given else sentences


def _draw_each(result: SplitHalvesResult, ax: "Axes") -> None:
    from fastrel._report.plots import BLUE

    rank = np.arange(result.n_splits)
    ax.plot(result.distribution.points[0], rank, "o", color=BLUE, label=_which(result))
    if result.splits is not None and result.bca:
        ordered = result.splits.sort_values("estimate")
        ax.hlines(rank, ordered["low"], ordered["high"], color=BLUE, label="BCa interval")
    ax.set_ylabel("splits, in order")


def _draw_densities(result: SplitHalvesResult, ax: "Axes") -> None:
    from fastrel._report.plots import BLUE, SKY

    ax.set_ylabel("density")
    if result.sd < 1e-9:
        return
    counts, edges = result.histogram(int(np.clip(2 * result.n_splits**0.5, 5, 80)))
    ax.stairs(counts / counts.sum() / np.diff(edges), edges, fill=True, color=SKY, label=_which(result))
    if result.pooled_distribution is not None:
        span = np.ptp(edges)
        ends = np.clip(result.quantile([0.0005, 0.9995], pooled=True), edges[0] - span, edges[-1] + span)
        counts, edges = result.pooled_distribution.histogram(80, ends)
        total = result.resamples["mean"].count() * result.n_splits_resampled
        ax.stairs(counts / total / np.diff(edges), edges, color=BLUE, label="pooled over resamples")
