"""The result of `fastrel.compare_alphas`."""

import math
from collections.abc import Hashable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import pandas as pd

from fastrel._engine.intervals import DEFAULT_METHOD, METHOD_NAMES
from fastrel._messages import count, option
from fastrel._output import references
from fastrel._output.items import items_used
from fastrel._output.result import Result
from fastrel._output.view import Estimate, Table, View, bounds, number, percent

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True)
class ComparedAlpha:
    name: str
    estimate: float
    interval: tuple[float, float]
    n_people: int
    n_complete: int
    items: list[Hashable]
    reversed: list[Hashable]


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class ComparisonResult(Result):
    """`difference` is the first alpha minus the second. `paired` says whether they share people.

    `correlation` is that of the two estimates over repeated samples.
    """

    difference: float
    interval: tuple[float, float]
    p_value: float
    first: ComparedAlpha
    second: ComparedAlpha
    paired: bool
    correlation: float
    confidence_level: float
    design_df: int | None

    def key_figures(self) -> list[Estimate]:
        sides = [Estimate(each.name, each.estimate, each.interval) for each in (self.first, self.second)]
        return [*sides, Estimate("difference", self.difference, self.interval)]

    def tidy(self) -> pd.DataFrame:
        rows = [(name, value, *(interval or ())) for name, value, interval in self.key_figures()]
        return pd.DataFrame(rows, columns=["statistic", "estimate", "low", "high"]).assign(
            p_value=[math.nan, math.nan, self.p_value],
            n_people=[self.first.n_people, self.second.n_people, self.n_people],
        )

    def view(self) -> View:
        first, second, level = self.first, self.second, percent(self.confidence_level)
        rows = [
            [
                each.name,
                f"{each.n_people:,}",
                f"{each.n_complete:,}",
                number(each.estimate),
                bounds(each.interval),
            ]
            for each in (first, second)
        ]
        rows.append(["difference", "", "", number(self.difference), bounds(self.interval)])
        p = "p < 0.001" if self.p_value < 0.001 else f"p = {number(self.p_value)}"
        used = [items_used(each.items, each.reversed) for each in (first, second)]
        blocks: list[str | Table] = [
            Table(["", "people", "complete", "alpha", f"{level} interval"], rows),
            f"Two-sided {p}. {self._dependence()}",
            *(used[:1] if used[0] == used[1] else [f"{first.name}. {used[0]}", f"{second.name}. {used[1]}"]),
        ]
        design = f", allowing for the survey design with {self.design_df:,} df" if self.design_df else ""
        methods = (
            f"Alpha was {number(first.estimate, 2)} ({first.name}, n = {first.n_people:,}) and "
            f"{number(second.estimate, 2)} ({second.name}, n = {second.n_people:,}), a difference of "
            f"{number(self.difference)}, {level} CI {bounds(self.interval)}, {p} (after Zou, 2007, from "
            f"{METHOD_NAMES[DEFAULT_METHOD]} intervals, for "
            f"{'dependent' if self.correlation else 'independent'} estimates{design})."
        )
        title = f"Difference between two alphas: {count(self.n_people, 'person')}"
        return View(title, blocks, self.notes, methods, [references.CRONBACH, references.ZOU])

    def _dependence(self) -> str:
        if self.paired or self.correlation:
            shared = "people" if self.paired else "clusters"
            return f"The two alphas share {shared}; their estimates correlate {number(self.correlation, 2)}."
        advice = f" If people appear in both groups, pass their id as {option('cluster')}."
        return "The two samples are taken to be independent." + advice * ("by" in self.options)

    def draw(self, ax: "Axes") -> None:
        """The difference is drawn from the second alpha, so that both share one axis."""
        from fastrel._output import plots

        figures, base = self.key_figures(), self.second.estimate
        low, high = self.interval
        plots.bars(ax, [0, 1], figures[:2])
        plots.bars(ax, [2], [Estimate("", self.first.estimate, (base + low, base + high))], style=3)
        plots.label_rows(ax, [each.name for each in figures], 0.4)
        plots.beside_rows(ax, figures)
        ax.axvline(base, color=plots.BLACK, ls=":", lw=1)
        ax.set_xlabel(
            f"alpha with its {percent(self.confidence_level)} interval\n"
            "(the difference is measured from the dotted line)"
        )
