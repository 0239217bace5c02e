"""A multiverse: the reliability under every combination of scores and cleaning rules (Parsons 2022)."""

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from fastrel._compute.settings import Settings
from fastrel._load.trials.load import TrialRows
from fastrel._load.trials.request import Request, Specification, Split
from fastrel._methods.task.coefficient import Pooled
from fastrel._methods.task.scores import possible_split
from fastrel._methods.task.sessions import retest_over_sessions
from fastrel._methods.task.splitter import Splitter
from fastrel._methods.task.stats import stat_name, trial_score
from fastrel._report.view import Table, bounds, number

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_ROWS_PRINTED = 64


def multiverse_table(sessions: Sequence[TrialRows], main: Split, settings: Settings) -> pd.DataFrame | None:
    """A row for each specification, under the `main` split in the first session; or None for just one."""
    request = sessions[0].request
    if len(request.specifications) == 1:
        return None
    rows = {}
    for split, specifications in _sharing_splits(request, main):
        first, *later = (Splitter.of(each, specifications, settings) for each in sessions)
        parts = first.parts(split)
        for at, each in enumerate(specifications):
            kept, figures = parts.kept[at], [math.nan] * 4
            if pooled := Pooled.of_score(first, parts, at):
                found = pooled.inferred(request.method, settings)
                figures = [pooled.estimate, float(found.se[0]), *pooled.interval(found)]
            row = each._asdict() | {"stat": stat_name(each.stat)}
            row |= dict(zip(("estimate", "se", "low", "high"), figures, strict=True))
            row |= {"n_people": int(kept.sum()), "n_trials": int(first.n_trials(at)[kept].sum())}
            if later:
                scored = [(own, at, np.flatnonzero(own.scorable(split)[at])) for own in (first, *later)]
                retest = retest_over_sessions(scored)[0]
                low, high = retest.interval or (math.nan, math.nan)
                row |= {"retest": retest.estimate, "retest_low": low, "retest_high": high}
            rows[each] = row
    table = pd.DataFrame([rows[each] for each in request.specifications])
    return table.astype({"trim_sd": float, "trim_mad": float})


def _sharing_splits(request: Request, main: Split) -> Iterator[tuple[Split, list[Specification]]]:
    """Specifications with the same valid trials share their splits. Those that trim alike come together."""
    groups: dict[Any, list[Specification]] = {}
    for each in request.specifications:
        reading = trial_score(each.stat).reading(request)
        groups.setdefault((possible_split(main, each), each.limits, reading), []).append(each)
    for (split, *_), specifications in groups.items():
        yield split, sorted(specifications, key=lambda each: (each.trim_sd or 0, each.trim_mad or 0))


def _choices(table: pd.DataFrame) -> pd.DataFrame:
    """In words, the choices that differ between the rows."""

    def in_words(choice: Any) -> str:
        if isinstance(choice, tuple):
            return " to ".join(map(in_words, choice)) if choice != (None, None) else "none"
        return "none" if pd.isna(choice) else choice if isinstance(choice, str) else f"{choice:g}"

    choices = table[list(Specification._fields)].map(in_words)
    return choices.loc[:, choices.nunique() > 1]


def multiverse_blocks(table: pd.DataFrame, level: str) -> list[str | Table]:
    """For the printout: the range of the estimates, and then each, or the lowest and highest of very many."""
    choices, estimates, retested = _choices(table), table["estimate"], "retest" in table
    summary = (
        f"Over {len(table):,} specifications, alpha runs from {number(estimates.min())} to "
        f"{number(estimates.max())}, with a median of {number(estimates.median())}. Report the one that you "
        "use for your scores, with this range: picking the highest overstates reliability."
    )
    shown, caption = table, ""
    if len(table) > _MOST_ROWS_PRINTED:
        shown = table.sort_values("estimate").iloc[np.r_[:10, -10:0]]
        caption = "The ten lowest and the ten highest."
    rows = [
        [
            *choices.loc[at],
            number(row["estimate"]),
            bounds((row["low"], row["high"])),
            *(f"{row[name]:,}" for name in ("n_people", "n_trials")),
            *([number(row["retest"])] if retested else []),
        ]
        for at, row in shown.iterrows()
    ]
    header = [*choices, "alpha", f"{level} interval", "people", "trials", *["retest"] * retested]
    return [summary, Table(header, rows, caption, range(choices.shape[1]))]


def draw_specification_curve(table: pd.DataFrame, level: str, ax: "Axes") -> None:
    """The estimates in rising order, above a mark for each choice that led to them."""
    from fastrel._report import plots

    choices = _choices(table)
    levels = [(style, name, each) for style, name in enumerate(choices) for each in choices[name].unique()]
    plots.fit_height(ax, 3.4 + 0.2 * len(levels))
    share = 0.2 * len(levels) / (2.8 + 0.2 * len(levels))
    ax.set_axis_off()
    below = ax.inset_axes((0, 0, 1, share))
    above = ax.inset_axes((0, share + 0.03, 1, 0.97 - share), sharex=below)
    ordered = table.sort_values("estimate", kind="stable")
    x, size = np.arange(1, len(table) + 1), np.clip(200 / len(table), 1.5, 5)
    above.vlines(x, ordered["low"].clip(lower=-1), ordered["high"], color=plots.SKY, linewidth=size / 3)
    above.plot(x, ordered["estimate"], "o", color=plots.BLUE, markersize=size, label="internal consistency")
    if "retest" in table:
        low, high = ordered["retest_low"].clip(lower=-1), ordered["retest_high"]
        above.vlines(x + 0.25, low, high, color=plots.VERMILION, alpha=0.3, linewidth=size / 3)
        above.plot(x + 0.25, ordered["retest"], "s", color=plots.VERMILION, markersize=size, label="retest")
        above.legend(fontsize="small", ncols=2, loc="lower center", bbox_to_anchor=(0.5, 1))
    above.set_ylabel(f"Reliability, {level} interval")
    above.tick_params(labelbottom=False)
    for row, (style, name, each) in enumerate(levels):
        chosen = x[choices[name][ordered.index] == each]
        below.plot(
            chosen, 0 * chosen + row, plots.MARKERS[style], color=plots.COLOURS[style], markersize=size
        )
    names = [plots.short(f"{name}: {each}") for _, name, each in levels]
    below.set_yticks(range(len(levels)), names, size="small")
    below.set(ylim=(len(levels) - 0.4, -0.6), xlim=(0.3, len(table) + 0.7))
    below.set_xlabel("Specifications, from lowest to highest")
    below.locator_params(axis="x", integer=True)
    for panel in (above, below):
        panel.spines[["top", "right"]].set_visible(False)
        plots.grid(panel)
