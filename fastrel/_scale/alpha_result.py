"""The result of `fastrel.alpha`."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from fastrel._engine.intervals import METHOD_NAMES
from fastrel._engine.lengthening import lengthened
from fastrel._messages import count, listing
from fastrel._output import references
from fastrel._output.items import NOT_VALID, headline, impossible_values, items_used
from fastrel._output.result import NOT_IN_JSON, Result
from fastrel._output.view import Estimate, Table, View, bounds, number, percent

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class AlphaResult(Result):
    """`bias` is the bootstrap's if there are resamples, else the jackknife's or (Feldt) normal theory's."""

    estimate: float
    se: float
    interval: tuple[float, float]
    method: str
    bias: float
    confidence_level: float
    n_items: int
    n_complete: int
    n_resamples: int
    items: list[Hashable]
    reversed: list[Hashable]
    parts: list[list[Hashable]] | None
    binary: bool = False
    design_df: int | None = None
    resamples: np.ndarray | None = field(metadata=NOT_IN_JSON)

    @property
    def coefficient(self) -> str:
        """What this estimate is called."""
        if self.parts is None:
            return "alpha (KR-20)" if self.binary else "alpha"
        return "generalized alpha" if len(set(map(len, self.parts))) == 1 else "Raju's coefficient"

    @property
    def _statistic(self) -> str:
        """The same in every group, whether or not its answers happen to take two values."""
        return self.coefficient if self.parts else "alpha"

    @property
    def _impossible(self) -> bool:
        """Over 1 because the covariances are inconsistent. Raju's coefficient can exceed 1 without that."""
        return self.estimate > 1 and (self.parts is None or self.n_complete < self.n_people)

    def key_figures(self) -> list[Estimate]:
        name = self._statistic
        return [Estimate(name, np.nan) if self._impossible else Estimate(name, self.estimate, self.interval)]

    def tidy(self) -> pd.DataFrame:
        return pd.DataFrame(self.records())

    def records(self) -> list[dict[str, Any]]:
        row = {
            "statistic": self._statistic,
            "estimate": self.estimate,
            "low": self.interval[0],
            "high": self.interval[1],
        }
        named = ("se", "bias", "method", "n_people", "n_complete", "n_items")
        return [row | {name: getattr(self, name) for name in named}]

    def view(self) -> View:
        level, method = percent(self.confidence_level), METHOD_NAMES[self.method]
        figures = [number(self.estimate), bounds(self.interval), number(self.se, 4), number(self.bias, 4)]
        if self._impossible:
            figures = [NOT_VALID, "", "", ""]
        table = Table(
            ["", "estimate", f"{level} interval ({method})", "SE", "bias"], [[self.coefficient, *figures]]
        )
        blocks: list[str | Table] = [table, items_used(self.items, self.reversed)]
        if self._impossible:
            blocks.insert(1, impossible_values({self.coefficient: self.estimate}))
        if self.parts:
            blocks.append(f"Parts: {' | '.join(listing(part, 30) for part in self.parts)}.")
        resampled = f", {count(self.n_resamples, 'resample')}" if self.n_resamples else ""
        designed = f", allowing for the survey design with {self.design_df:,} df" if self.design_df else ""
        methods = (
            f"For the {self.n_items} items, {self.coefficient} was {number(self.estimate, 2)}, {level} CI "
            f"{bounds(self.interval, 2)} ({method}{resampled}{designed}; n = {self.n_people:,})."
        )
        methods = "" if self._impossible else methods
        cited = {
            references.CRONBACH: True,
            references.RAJU: self.coefficient.startswith("Raju"),
            references.FELDT: self.method == "feldt",
            references.EFRON: self.method in ("bc", "bca"),
            references.RAO_WU: bool(self.design_df and self.n_resamples),
        }
        title = headline("Coefficient alpha", self.n_items, self.n_people, self.n_complete, self.design_df)
        return View(title, blocks, self.notes, methods, [work for work, used in cited.items() if used])

    def draw(self, ax: "Axes") -> None:
        """The estimate and its interval: among the resampled values if any, else with other lengths'."""
        from fastrel._output import plots

        interval = f"{percent(self.confidence_level)} interval ({METHOD_NAMES[self.method]})"
        ax.set_title(f"{count(self.n_items, 'item')}, {count(self.n_people, 'person')}")
        resamples = np.empty(0) if self.resamples is None else self.resamples[np.isfinite(self.resamples)]
        if len(resamples) and np.ptp(resamples) > 1e-9 and not self._impossible:
            self._draw_resamples(ax, resamples, f"{interval} {bounds(self.interval)}")
        elif self.parts is None and 0 < self.interval[0] < self.interval[1] < 1:
            self._draw_lengths(ax, f"{number(self.estimate)}, {interval} {bounds(self.interval)}")
        else:
            plots.dots(ax, self.key_figures())
            ax.set_xlabel(f"{self.coefficient} with its {interval}")

    def _draw_resamples(self, ax: "Axes", resamples: np.ndarray, interval: str) -> None:
        from fastrel._output import plots

        # Small samples give a few wild resamples, which would squeeze the rest into one bar.
        shown = np.quantile(resamples, 0.002), resamples.max()
        ax.hist(resamples, bins=50, range=shown, color=plots.GREY, label=count(len(resamples), "resample"))
        ax.axvline(self.estimate, color=plots.BLACK, label=f"estimate {number(self.estimate)}")
        ax.vlines(
            self.interval,
            0,
            1,
            colors=plots.BLUE,
            ls="--",
            label=interval,
            transform=ax.get_xaxis_transform(),
        )
        ax.set(xlabel=self.coefficient, ylabel="resamples")
        plots.legend_below(ax, 2)

    def _draw_lengths(self, ax: "Axes", figures: str) -> None:
        from fastrel._output import plots

        lengths = np.arange(1, max(2 * self.n_items, 10) + 1)
        middle, low, high = (
            lengthened(each, lengths / self.n_items) for each in (self.estimate, *self.interval)
        )
        ax.fill_between(lengths, low, high, color=plots.SKY, alpha=0.35, lw=0)
        ax.vlines(self.n_items, *self.interval, colors=plots.BLACK, zorder=3)
        ax.plot(self.n_items, self.estimate, "o", color=plots.BLACK, ms=4, zorder=3, label=figures)
        ax.plot(
            lengths, middle, "--", color=plots.BLUE, label="with more or fewer such items (Spearman-Brown)"
        )
        ax.set(xlabel="items", ylabel=self.coefficient, ylim=(None, 1))
        ax.locator_params(axis="x", integer=True)
        ax.grid(axis="y", color="#EEEEEE")
        ax.legend(loc="lower right", fontsize="small")
