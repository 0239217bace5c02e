"""The result of `fastrel.panel`."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from fastrel._output.result import NOT_IN_JSON, Result
from fastrel._output.view import Estimate, View
from fastrel._panel import display

if TYPE_CHECKING:
    from matplotlib.axes import Axes

PerWave = dict[str, list[float]]  # estimator -> one value for each wave


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class PanelResult(Result):
    """docs/panels.md describes the fields. Totals alone give only SSEV and SSTV, and no `wald` tests."""

    waves: list[Any]
    reliability: PerWave
    se: PerWave
    intervals: dict[str, list[tuple[float, float]]]
    wald: dict[str, dict[str, Any]]
    selected: str | None
    recommendation: str
    fit: dict[str, dict[str, Any]]
    parameters: dict[str, dict[str, Any]]
    parameter_se: dict[str, dict[str, Any]]
    split: str | None
    split_variance: PerWave | None = None
    total_se: PerWave | None = None
    one_split_se: PerWave | None = None
    checks: dict[str, dict[str, Any]] | None = None
    method: str
    confidence_level: float
    n_resamples: int
    n_complete: int
    n_by_wave: list[int]
    n_items: int
    items: list[Hashable]
    reversed: list[Hashable]
    design_df: int | None = None
    resamples: dict[str, np.ndarray] | None = field(metadata=NOT_IN_JSON)
    comparison: dict[str, PerWave] = field(init=False)

    def __post_init__(self) -> None:
        """Each estimator against GS (the paper's eqs. 26 and 27)."""
        comparison = {}
        for name in self.reliability if "GS" in self.reliability else ():
            base = np.array(self.reliability["GS"])
            with np.errstate(all="ignore"):
                rse, rbias = (self.total_se or self.se)[name] / abs(base), self.reliability[name] / base - 1
            rrmse = np.hypot(rse, rbias)
            comparison[name] = {"rse": rse.tolist(), "rbias": rbias.tolist(), "rrmse": rrmse.tolist()}
        object.__setattr__(self, "comparison", comparison)

    def records(self) -> list[dict[str, Any]]:
        of_splits = ("split_variance", "total_se") if self.total_se else ()
        return [
            {"estimator": name, "wave": wave, "estimate": values[at]}
            | dict(zip(("low", "high"), self.intervals[name][at], strict=True))
            | {each: getattr(self, each)[name][at] for each in ("se", *of_splits)}
            | {each: figures[at] for each, figures in self.comparison.get(name, {}).items()}
            | {"proper": self.fit[name]["proper"], "selected": name == self.selected}
            | {"n_people": self.n_by_wave[at]}
            for name, values in self.reliability.items()
            for at, wave in enumerate(self.waves)
        ]

    def tidy(self) -> pd.DataFrame:
        return pd.DataFrame(self.records())

    def key_figures(self) -> list[Estimate]:
        if (name := self.selected) is None:
            return [Estimate("no proper solution", np.nan)]
        figures = zip(self.waves, self.reliability[name], self.intervals[name], strict=True)
        return [
            Estimate(f"{name}, wave {display.wave_name(wave)}", value, interval)
            for wave, value, interval in figures
        ]

    def view(self) -> View:
        return display.view(self)

    def draw(self, ax: "Axes") -> None:
        """Each estimator by wave, with its interval."""
        from fastrel._output import plots

        positions = np.arange(len(self.waves))
        for style, (name, values) in enumerate(self.reliability.items()):
            x = positions + 0.07 * (style - (len(self.reliability) - 1) / 2)
            colour, chosen, proper = plots.COLOURS[style], name == self.selected, self.fit[name]["proper"]
            low, high = np.transpose(self.intervals[name])
            ax.vlines(x, low, high, colour, linewidth=2 if chosen else 1 if proper else 0.3)
            ax.plot(
                x,
                values,
                color=colour,
                marker=plots.MARKERS[style],
                markerfacecolor=colour if proper else "white",
                linestyle="-" if chosen else "--" if proper else ":",
                linewidth=2.5 if chosen else 0.8,
                zorder=3 + chosen,
                label=name + (" (selected)" if chosen else display.status(self.fit[name], " ({})")),
            )
        # An unstable model's interval must not flatten all the others.
        if self.selected:
            ax.set_ylim(*np.clip(ax.get_ylim(), -0.1, 1.2))
        ax.set_xticks(positions, [plots.short(display.wave_name(wave)) for wave in self.waves])
        ax.set_xlabel("wave")
        ax.set_ylabel(f"reliability with its {display.percent(self.confidence_level)} interval")
        ax.grid(axis="y", color="#EEEEEE")
        ax.set_axisbelow(True)
        plots.legend_below(ax, 4)
