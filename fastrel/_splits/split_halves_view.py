"""The text and the figure of a split-halves result."""

from typing import TYPE_CHECKING

import numpy as np

from fastrel._engine.intervals import DEFAULT_METHOD, METHOD_NAMES
from fastrel._messages import count, listing, option
from fastrel._output import references
from fastrel._output.items import NOT_VALID, headline, impossible_values, items_used
from fastrel._output.view import Histogram, Table, View, bounds, number, percent
from fastrel._splits.coefficients import NAMES

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from fastrel._splits.split_halves_result import SplitHalvesResult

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


def view(result: "SplitHalvesResult") -> View:
    blocks = [
        *_alpha_blocks(result),
        *_split_blocks(result),
        *_explanations(result),
        items_used(result.items, result.reversed),
    ]
    methods = _methods(result) if result.alpha <= 1 else ""
    cited = [
        references.CRONBACH,
        *[references.RAJU] * (result.n_items % 2),
        *[references.EFRON] * bool(result.bca),
    ]
    title = headline("Split-halves", result.n_items, result.n_people, result.n_complete, result.design_df)
    return View(title, blocks, result.notes, methods, cited)


def _alpha_blocks(result: "SplitHalvesResult") -> list[str | Table]:
    if result.alpha > 1:
        return [Table(["", "estimate"], [["alpha", NOT_VALID]]), impossible_values({"alpha": result.alpha})]
    level = percent(result.confidence_level)
    cells = {
        "estimate": number(result.alpha),
        f"{level} interval ({METHOD_NAMES[DEFAULT_METHOD]})": bounds(result.interval),
    }
    if result.bca:
        cells[f"{level} interval (BCa)"] = bounds(result.bca)
    return [Table(["", *cells], [["alpha", *cells.values()]])]


def _split_blocks(result: "SplitHalvesResult") -> list[str | Table | Histogram]:
    blocks: list[str | Table | Histogram] = []
    few = result.n_splits <= _MOST_SPLITS_SHOWN
    if not (few and result.given):
        blocks.append(_distribution_table(result))
    if result.n_splits >= _FEWEST_FOR_HISTOGRAM and result.sd > 1e-9:
        blocks.append(Histogram(result.histogram(60)[0].tolist(), result.min, result.max))
    if few and result.splits is not None:
        header = [
            "half with the first item",
            NAMES[result.coefficient],
            f"{percent(result.confidence_level)} interval (BCa)",
        ]
        rows = [
            [listing(each.first), number(each.estimate), bounds((each.low, each.high))]
            for each in result.splits.itertuples()
        ]
        return [*blocks, Table(header, rows)]
    for name, (first, second) in (("Best", result.best), ("Worst", result.worst)):
        among = "split" if result.exhaustive else "of these"
        blocks.append(f"{name} {among}: {listing(first, 30)} | {listing(second, 30)}.")
    return blocks


def _methods(result: "SplitHalvesResult") -> str:
    level, name = percent(result.confidence_level), NAMES[result.coefficient]
    alpha = (
        f"For the {result.n_items} items, alpha was {number(result.alpha, 2)}, {level} CI "
        f"{bounds(result.interval, 2)} ({METHOD_NAMES[DEFAULT_METHOD]}; n = {result.n_people:,})."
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


def _which(result: "SplitHalvesResult") -> str:
    if result.exhaustive:
        return f"all {result.n_splits:,} splits" if result.n_splits > 1 else "the only split"
    if result.given:
        return count(result.n_splits, "given split")
    possible = f"{result.n_possible:,}" if result.n_possible < 10**12 else f"{result.n_possible:.1e}"
    return f"{count(result.n_splits, 'random split')} of {possible}"


def _distribution_table(result: "SplitHalvesResult") -> Table:
    columns = {"sample": {name: number(value, 4) for name, value in result.figures.items()}}
    if result.monte_carlo_se:
        columns["Monte Carlo SE"] = {name: number(value, 4) for name, value in result.monte_carlo_se.items()}
    caption = f"Distribution of {NAMES[result.coefficient]} over {_which(result)}"
    if pooled := result.pooled:
        errors = result.resamples.std().drop(["min", "max"])
        columns["bootstrap SE"] = {name: number(value, 4) for name, value in errors.items()}
        columns[f"{percent(result.confidence_level)} interval (BC)"] = {
            name: bounds(each, 4) for name, each in result.intervals.items()
        }
        columns["pooled"] = {name: number(value, 4) for name, value in pooled.items()}
        same = result.n_splits_resampled == result.n_splits
        used = "" if same else f" a random {result.n_splits_resampled:,}"
        caption += f", and{used} in each of {count(result.n_resamples, 'resample')}"
    rows = [[label, *(cells.get(name, "") for cells in columns.values())] for name, label in _ROWS.items()]
    return Table(["", *columns], rows, caption)


def _explanations(result: "SplitHalvesResult") -> list[str]:
    sentences = []
    if result.exact and not result.exhaustive:
        mean, sd, skewness = (number(result.exact[name], 4) for name in ("mean", "sd", "skewness"))
        sentences.append(f"Over all splits, exactly: mean {mean}, SD {sd}, skewness {skewness}.")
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
            f"is zero, applies only to {option('coefficient', 'alpha')}."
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


def draw(result: "SplitHalvesResult", ax: "Axes") -> None:
    from fastrel._output.plots import BLACK, GREEN, ORANGE, VERMILION

    (_draw_each if result.n_splits < _FEWEST_FOR_HISTOGRAM else _draw_densities)(result, ax)
    interval = f"alpha's {percent(result.confidence_level)} interval {bounds(result.interval)}"
    ax.axvline(result.alpha, color=BLACK, label=f"alpha {number(result.alpha)}")
    ax.axvspan(*result.interval, facecolor=(ORANGE, 0.2), edgecolor=ORANGE, zorder=0, label=interval)
    if result.n_splits > 1:
        ax.axvline(result.min, color=VERMILION, linestyle=":", label=f"worst split {number(result.min)}")
        ax.axvline(result.max, color=GREEN, linestyle="--", label=f"best split {number(result.max)}")
    ax.set(xlabel=f"{NAMES[result.coefficient]} coefficient", yticks=[])
    ax.legend(loc="center left", bbox_to_anchor=(1, 0.5))


def _draw_each(result: "SplitHalvesResult", ax: "Axes") -> None:
    from fastrel._output.plots import BLUE

    rank = np.arange(result.n_splits)
    ax.plot(result.distribution.points[0], rank, "o", color=BLUE, label=_which(result))
    if result.splits is not None and result.bca:
        ordered = result.splits.sort_values("estimate")
        ax.hlines(rank, ordered["low"], ordered["high"], color=BLUE, label="BCa interval")
    ax.set_ylabel("splits, in order")


def _draw_densities(result: "SplitHalvesResult", ax: "Axes") -> None:
    from fastrel._output.plots import BLUE, SKY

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
