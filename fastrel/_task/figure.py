"""A task's reliability by split and by number of trials."""

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes

from fastrel._engine.lengthening import lengthened
from fastrel._output import plots
from fastrel._output.view import Estimate, percent

if TYPE_CHECKING:
    from fastrel._task.result import TaskResult


def draw_task(result: "TaskResult", ax: Axes) -> None:
    ax.set_axis_off()
    left, right = ax.inset_axes((0, 0, 0.43, 1)), ax.inset_axes((0.55, 0, 0.45, 1))
    for panel in (left, right):
        panel.spines[["top", "right"]].set_visible(False)
    _by_split(result, left)
    _by_length(result, right)


def _by_split(result: "TaskResult", ax: Axes) -> None:
    labels = list(dict.fromkeys(row.label for row in result.coefficients))
    n_scores = len(result.coefficients) // len(labels)
    for score in range(n_scores):
        rows = result.coefficients[score::n_scores]
        estimates = [Estimate(row.label, row.estimate, row.interval) for row in rows]
        if len(labels) == 1:
            plots.bars(ax, np.array([score]), estimates, score)
        else:
            heights = np.arange(len(labels)) + 0.7 * ((score + 0.5) / n_scores - 0.5)
            plots.bars(ax, heights, estimates, score, f" {plots.short(rows[0].score)}")
    names = labels if len(labels) > 1 else [row.score for row in result.coefficients]
    plots.label_rows(ax, names, max(0.14 * n_scores, 2.6 / max(len(names), 3)))
    ax.set_xlabel(f"Generalized alpha, {percent(result.confidence_level)} interval")
    ax.set_title("By split" if len(labels) > 1 else labels[0][0].upper() + labels[0][1:], size="medium")
    if len(labels) > 1 and n_scores > 1:
        plots.legend_below(ax, 3 if n_scores == 3 else 2)


def _by_length(result: "TaskResult", ax: Axes) -> None:
    now = result.trials_per_person
    lengths = np.linspace(0, np.clip(1.3 * (result.trials_needed or 0), 2 * now, 20 * now), 200)[1:]
    # A reliability below zero projects to none at any length.
    middle, low, high = (
        lengthened(value, lengths / now) for value in np.clip([result.estimate, *result.interval], 0, 1)
    )
    ax.fill_between(lengths, low, high, color=plots.SKY, alpha=0.3, linewidth=0)
    ax.plot(lengths, middle, color=plots.BLUE, label="projected")
    ax.plot(now, result.estimate, "o", color=plots.BLUE, label="now")
    needed = f": {result.trials_needed:,} trials" if result.trials_needed else ""
    ax.axhline(
        result.target, color=plots.BLACK, linestyle=":", linewidth=1, label=f"{result.target:g}{needed}"
    )
    ax.set(
        xlim=(0, lengths[-1]),
        ylim=(min(0, result.estimate - 0.05), 1),
        xlabel="Trials a person",
        ylabel="Reliability",
    )
    ax.set_title(f"{plots.short(result.score)}, by number of trials", size="medium")
    ax.legend(loc="lower right", fontsize="small")
