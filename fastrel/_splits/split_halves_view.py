"""The text and the figure of a split-halves result."""

from typing import TYPE_CHECKING

import numpy as np

from fastrel._engine.intervals import DEFAULT_METHOD, METHOD_NAMES
from fastrel._messages import count, listing, option
from fastrel._output import references
from fastrel._output.items import NOT_VALID, headline, impossible_values, items_used
from fastrel._output.view import Histogram, Table, View, bounds, number, percent

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from fastrel._splits.split_halves_result import SplitHalvesResult

_NAMES = {"alpha": "split-half alpha", "spearman-brown": "Spearman-Brown", "angoff-feldt": "Angoff-Feldt"}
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
    level = percent(result.confidence_level)
    blocks: list[str | Table | Histogram] = [*_alpha_blocks(result), _distribution_table(result)]
    if result.n_splits >= _FEWEST_FOR_HISTOGRAM and result.sd > 1e-9:
        blocks.append(Histogram(result.histogram(60)[0].tolist(), result.min, result.max))
    if result.splits is not None and len(result.splits) <= _MOST_SPLITS_SHOWN:
        rows = [
            [listing(each.first), number(each.estimate), bounds((each.low, each.high))]
            for each in result.splits.itertuples()
        ]
        blocks.append(Table(["half with the first item", "estimate", f"{level} interval (BCa)"], rows))
    else:
        blocks += [
            f"{name} split: {listing(first, 30)} | {listing(second, 30)}."
            for name, (first, second) in (("Best", result.best), ("Worst", result.worst))
        ]
    blocks += [*_explanations(result), items_used(result.items, result.reversed)]
    methods = (
        f"For the {result.n_items} items, alpha was {number(result.alpha, 2)}, {level} CI "
        f"{bounds(result.interval, 2)} ({METHOD_NAMES[DEFAULT_METHOD]}; n = {result.n_people:,}). "
        f"Over {_which(result)}, the middle 95% of the {_NAMES[result.coefficient]} coefficients ran from "
        f"{number(result.quantiles['0.025'], 2)} to {number(result.quantiles['0.975'], 2)}."
    )
    cited = [
        references.CRONBACH,
        *[references.RAJU] * (result.n_items % 2),
        *[references.EFRON] * bool(result.bca),
    ]
    title = headline("Split-halves", result.n_items, result.n_people, result.n_complete, result.design_df)
    return View(title, blocks, result.notes, methods if result.alpha <= 1 else "", cited)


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


def _which(result: "SplitHalvesResult") -> str:
    if result.exhaustive:
        return f"all {result.n_splits:,} splits" if result.n_splits > 1 else "the only split"
    if result.monte_carlo_se is None:
        return count(result.n_splits, "given split")
    possible = f"{result.n_possible:,}" if result.n_possible < 10**12 else f"{result.n_possible:.1e}"
    return f"{count(result.n_splits, 'random split')} of {possible}"


def _distribution_table(result: "SplitHalvesResult") -> Table:
    columns = {"sample": {name: number(value, 4) for name, value in result.figures.items()}}
    if result.monte_carlo_se:
        columns["Monte Carlo SE"] = {name: number(value, 4) for name, value in result.monte_carlo_se.items()}
    caption = f"Distribution of {_NAMES[result.coefficient]} over {_which(result)}"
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
    elif result.coefficient != "alpha":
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
    return [*sentences, caution] if result.n_splits > 1 else sentences


def draw(result: "SplitHalvesResult", ax: "Axes") -> None:
    from fastrel._output.plots import BLACK, BLUE, GREEN, ORANGE, SKY, VERMILION

    counts, edges = result.histogram(int(np.clip(2 * result.n_splits**0.5, 5, 80)))
    density = counts / counts.sum() / np.diff(edges)
    if few := result.n_splits < _FEWEST_FOR_HISTOGRAM:
        values = result.distribution.points[0]
        ax.plot(values, np.arange(len(values)), "o", color=BLUE, label=_which(result))
    elif result.sd > 1e-9:
        ax.stairs(density, edges, fill=True, color=SKY, label=_which(result))
        if result.pooled_distribution is not None:
            ends = np.clip(
                result.quantile([0.0005, 0.9995], pooled=True),
                edges[0] - np.ptp(edges),
                edges[-1] + np.ptp(edges),
            )
            pooled, pooled_edges = result.pooled_distribution.histogram(80, ends)
            total = result.resamples["mean"].count() * result.n_splits_resampled
            ax.stairs(
                pooled / total / np.diff(pooled_edges),
                pooled_edges,
                color=BLUE,
                label="pooled over resamples",
            )
    interval = f"{percent(result.confidence_level)} interval {bounds(result.interval)}"
    ax.axvspan(*result.interval, facecolor=(ORANGE, 0.2), edgecolor=ORANGE, zorder=0, label=interval)
    ax.axvline(result.alpha, color=BLACK, label=f"alpha {number(result.alpha)}")
    ax.axvline(result.min, color=VERMILION, linestyle=":", label=f"worst split {number(result.min)}")
    ax.axvline(result.max, color=GREEN, linestyle="--", label=f"best split {number(result.max)}")
    ax.set(
        xlabel=f"{_NAMES[result.coefficient]} coefficient",
        ylabel="splits, in order" if few else "density",
        yticks=[],
    )
    ax.legend(loc="center left", bbox_to_anchor=(1, 0.5))
