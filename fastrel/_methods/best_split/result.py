"""The result of `fastrel.best_split`."""

import math
from collections.abc import Hashable
from dataclasses import field
from typing import TYPE_CHECKING, Any

from fastrel._messages import count, large_number, listing
from fastrel._report import references
from fastrel._report.result import ItemResult
from fastrel._report.view import (
    NOT_VALID,
    Estimate,
    Table,
    View,
    impossible_values,
    items_used,
    number,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_TIDY = (
    "estimate", "lower_bound", "max", "selection_bias", "upper_bound", "min", "alpha", "proven",
    "n_people", "n_complete", "n_items",
)  # fmt: skip


class BestSplitResult(ItemResult):
    """The result of `fastrel.best_split`.

    Attributes
    ----------
    estimate, lower_bound, selection_bias
        The best split's coefficient on new people, a lower confidence bound for it, and how far `max` lies
        above it. They are NaN without resamples.
    interval
        From `lower_bound` to 1.
    max, min, alpha
        The largest and the smallest split-half in this sample, and alpha.
    best, worst, items
        The two halves' items in those splits; and all the items.
    bundles, n_possible
        The lists of items that were kept together, and the number of splits that there are to choose from.
    proven, upper_bound, n_nodes
        Whether both extremes are proven, what no split can exceed, and the partial splits visited.
    """

    estimate: float
    interval: tuple[float, float] = field(init=False)
    lower_bound: float
    selection_bias: float
    max: float
    min: float
    alpha: float
    best: list[list[Hashable]]
    worst: list[list[Hashable]]
    proven: bool
    upper_bound: float
    n_nodes: int
    items: list[Hashable]
    bundles: list[list[Hashable]]
    n_possible: int

    def __post_init__(self) -> None:
        super().__post_init__()
        vars(self).update(interval=(self.lower_bound, math.nan if math.isnan(self.lower_bound) else 1.0))

    def records(self) -> list[dict[str, Any]]:
        return [{name: getattr(self, name) for name in _TIDY}]

    def all_estimates(self) -> list[Estimate]:
        """The corrected estimate has a lower limit alone."""
        corrected = Estimate("corrected", self.estimate, (self.lower_bound, math.nan), method="jackknife")
        return [corrected, *(Estimate(name, getattr(self, name)) for name in ("max", "alpha", "min"))]

    def key_figures(self) -> list[Estimate]:
        return self._valid_figures()[:-1]

    def view(self) -> View:
        impossible = self._impossible()
        rows = [
            [name, NOT_VALID if name in impossible else number(value)]
            for name, value in self._figures().items()
        ]
        blocks: list[str | Table] = [
            Table(["", "coefficient"], rows),
            impossible_values(impossible) if impossible else self._explanation(),
            self._proof(),
        ]
        for name, split in (("Best", self.best), ("Worst", self.worst)):
            blocks.append(f"{name} split: {' | '.join(listing(half, 30) for half in split)}.")
        if self.bundles:
            blocks.append(f"Kept together: {' | '.join(listing(bundle, 30) for bundle in self.bundles)}.")
        blocks.append(items_used(self.items, self.reversed))
        cited = [references.GUTTMAN, references.GREEN]
        if self.design_df and self.n_resamples:
            cited.append(references.RAO_WU)
        title = self.headline("Best split")
        return View(title, blocks, self.notes, "" if impossible else self._methods(), cited)

    def draw(self, ax: "Axes") -> None:
        from fastrel._report import plots

        plots.dots(ax, self._valid_figures())
        ax.set_xlabel("Flanagan-Rulon coefficient")
        if self.n_resamples and not self._impossible():
            label = f"selection bias, {number(self.selection_bias)}"
            ax.axvspan(self.estimate, self.max, color=plots.ORANGE, alpha=0.25, linewidth=0, label=label)
            plots.legend_below(ax)

    def _figures(self) -> dict[str, float]:
        plain = {"largest split-half": self.max, "alpha": self.alpha, "smallest split-half": self.min}
        if not self.n_resamples:
            return plain
        bound = f"{self.level} lower bound"
        return {"corrected estimate": self.estimate, bound: self.lower_bound} | plain

    def _impossible(self) -> dict[str, float]:
        """Pairwise covariances need not be consistent, and can give a difference a negative variance."""
        return {name: value for name, value in self._figures().items() if value > 1 + 1e-9}

    def _valid_figures(self) -> list[Estimate]:
        figures = self._figures() | dict.fromkeys(self._impossible(), math.nan)
        return [Estimate(name, value) for name, value in figures.items()]

    def _explanation(self) -> str:
        chance = "The largest split-half fits this sample's chance features as well as the scale"
        if not self.n_resamples:
            return f"{chance}, so it overstates. Resampling would correct it."
        scored = (
            f"chosen in each of {count(self.n_resamples, 'resample')} and scored on the people left out, the "
            f"best split gives {number(self.estimate)}"
        )
        advice = self._advice()
        if self.selection_bias >= 0.0005:
            return f"{chance}: {scored}, which is {number(self.selection_bias)} less. {advice}"
        return f"Picking the best split overstates nothing here: {scored}. {advice}"

    def _advice(self) -> str:
        if self.bundles:
            return (
                "Report that figure: errors shared within a bundle do not raise it, as they do alpha. Errors "
                "shared between bundles still would."
            )
        if self.estimate < self.alpha:
            return (
                "Alpha is higher, so report alpha, unless some items share errors (a passage, a wording). "
                "That raises both figures; if so, keep them together as bundles."
            )
        return (
            "Report that figure only if no items share errors (a passage, a wording). The search would put "
            "such items in opposite halves, which raises the figure more than it does alpha; if so, "
            "keep them together as bundles."
        )

    def _proof(self) -> str:
        among = "1 split" if self.n_possible == 1 else f"{large_number(self.n_possible)} splits"
        among += " that keep the bundles whole" * bool(self.bundles)
        if self.proven:
            proof = f"Both extremes are proven, among {among}."
        elif self.upper_bound == self.max:
            proof = f"The largest is proven, among {among}; the smallest is the smallest found."
        else:
            proof = f"The extremes are the best found, not proven: none of the {among} exceeds "
            proof += f"{number(self.upper_bound + 0.00005, 4)}."
        if abs(len(self.best[0]) - len(self.best[1])) == 1:
            proof += (
                " The halves differ by one item. The coefficients are Flanagan-Rulon all the same, since the "
                "largest Raju coefficient can exceed the true reliability."
            )
        return proof

    def _methods(self) -> str:
        how = "over all splits" if self.upper_bound == self.max else "found by tabu search"
        if self.bundles:
            how += f", keeping each of {count(len(self.bundles), 'bundle')} of items in one half,"
        largest = (
            f"For the {self.n_items} items, the largest split-half coefficient (Guttman's lambda4) {how} was "
            f"{number(self.max, 2)} ({self.sample_details})"
        )
        if not self.n_resamples:
            return f"{largest}, with no correction for selection."
        return (
            f"{largest}. Corrected for selection, by choosing the split in each of "
            f"{count(self.n_resamples, 'bootstrap resample')} and scoring it on the people left out, it was "
            f"{number(self.estimate, 2)} ({self.level} lower bound {number(self.lower_bound, 2)})."
        )
