"""`fastrel.best_split` and its result."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import field
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from fastrel._compute.limits import MAX_ITEMS_TO_SPLIT, MAX_TABLE_CELLS, refuse_above
from fastrel._compute.settings import Settings
from fastrel._flags import COUNT, Flag, split_list
from fastrel._inference.alpha import alpha_from_cov
from fastrel._inference.intervals import DEFAULT_METHOD, coverage_notes
from fastrel._load.items import ItemScores, load_items
from fastrel._messages import NO_VALUE, Note, WayOn, count, large_number, listing
from fastrel._methods.best_split.cross_fit import CrossFit, cross_fit
from fastrel._methods.best_split.extremes import MOST_ITEMS_IN_A_TREE, Extreme, extreme_split
from fastrel._methods.best_split.search import Bundles, named_bundles
from fastrel._methods.splits.coefficients import count_splits, halves
from fastrel._options import ItemOptions, Names, declare, number_of_resamples, whole_number
from fastrel._report import references
from fastrel._report.result import ItemResult
from fastrel._report.view import NOT_VALID, Estimate, Table, View, impossible_values, items_used, number
from fastrel._run import analyse_each, analysis

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_TIDY = (
    "estimate", "lower_bound", "max", "selection_bias", "upper_bound", "min", "alpha", "proven",
    "n_people", "n_complete", "n_items",
)  # fmt: skip
# The estimate is a mean over resamples, not a quantile, so a large job loses little by taking fewer.
_FEWER_RESAMPLES = 200
_MANY_ITEMS, _MANY_PRODUCTS = 200, 5 * 10**7


class BestSplitOptions(ItemOptions):
    bundles: Sequence[Names] | Mapping[str, Names] | None = declare(
        "Lists of items that share errors, such as a passage or a wording. Each list stays in one half.",
        Flag("ITEMS", lambda texts: list(map(split_list, texts)), repeated=True),
    )
    max_nodes: int | None = declare(
        "About how many partial splits each proof may visit: by default 1e8, or 1e7 past 100 items.",
        COUNT,
        whole_number,
    )
    n_resamples: int | None = declare(
        "Resamples for the correction; 0 for the extremes alone. By default 2,000, or 200 for large data.",
        COUNT,
        number_of_resamples,
    )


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


@analysis(
    BestSplitOptions,
    BestSplitResult,
    summary="The best and worst split, and how much picking the best overstates.",
    command="best",
)
def best_split(data: Any, options: BestSplitOptions) -> Any:
    """The best and the worst split-half, with proof, and what the best is worth on new people.

    Every coefficient is Flanagan and Rulon's 1 - var(a - b) / var(a + b), for halves a and b whose lengths
    differ by at most one item. The largest, Guttman's (1945) lambda4, capitalises on chance. `estimate` does
    not: each bootstrap resample chooses its own best split, which is scored on the people it left out.
    The search parts items whose errors correlate, which inflates the figure, unless they are named in
    `bundles`. Unanswered items are treated as `missing` says. For an even number of items,
    `max` and `min` are `maxrb` and `minrb` of R's `psych::splitHalf(x, brute=TRUE, covar=TRUE,
    check.keys=FALSE)`.

    Parameters
    ----------
    data
        A pandas or Polars frame, an array with people in rows, or a path.

    Examples
    --------
    >>> import fastrel as fr
    >>> sample = fr.simulate.items(50, 12, "parallel", reliability=0.75, rng=1)
    >>> result = fr.best_split(sample.data)
    >>> result.proven, round(result.max, 2), round(result.estimate, 2)
    (True, 0.85, 0.72)
    """
    result = analyse_each(*load_items(data, options, MAX_ITEMS_TO_SPLIT), partial(_from_scores, options))
    if options.key is not None and options.bundles is not None:
        # Each scale took its own bundles. This refuses names that belong to none.
        items = dict.fromkeys(name for each in result.groups.values() for name in each.items)
        named_bundles(list(items), options.bundles)
    return result


def _from_scores(options: BestSplitOptions, scores: ItemScores) -> BestSplitResult:
    cov, n_items, max_nodes = scores.covariance.matrix, len(scores.names), options.max_nodes
    large = n_items > _MANY_ITEMS or scores.n_people * n_items**2 > _MANY_PRODUCTS
    settings = options.settings_with(usual_resamples=_FEWER_RESAMPLES) if large else options.settings
    n_signs = settings.n_resamples * n_items
    refuse_above(n_signs, MAX_TABLE_CELLS, "resamples times items", WayOn("Lower", n_resamples=NO_VALUE))

    named = named_bundles(scores.names, options.bundles, all_known=options.key is None)
    bundles = Bundles.of(scores.names, named) if named else None

    best = extreme_split(cov, settings, max_nodes=max_nodes, bundles=bundles)
    worst = extreme_split(
        cov, settings, largest=False, max_nodes=max_nodes, prove=best.proven, bundles=bundles
    )
    corrected, few_people = CrossFit(np.nan, np.nan, 0), []
    if settings.n_resamples:
        few_people = coverage_notes(DEFAULT_METHOD, scores.n_people)
        corrected = cross_fit(scores.fitted, scores.moments, scores.covariance, best.value, settings, bundles)
    return BestSplitResult.of(
        settings,
        scores,
        alpha=float(alpha_from_cov(cov)),
        max=best.value,
        min=worst.value,
        best=halves(scores.names, best.signs),
        worst=halves(scores.names, worst.signs),
        proven=best.proven and worst.proven,
        upper_bound=best.bound,
        estimate=corrected.estimate,
        selection_bias=best.value - corrected.estimate,
        lower_bound=corrected.lower_bound,
        n_nodes=best.n_nodes + worst.n_nodes,
        items=scores.names,
        bundles=named,
        n_possible=bundles.n_splits if bundles else count_splits(n_items),
        notes=[*scores.notes, *_notes(best, worst, corrected, settings), *few_people],
    )


def _notes(best: Extreme, worst: Extreme, corrected: CrossFit, settings: Settings) -> list[Note]:
    notes, n_items = [], len(best.signs)
    if (gap := abs(int(best.signs.sum()))) > 1:
        share = (gap / n_items) ** 2  # what halves of these lengths lose, for items of equal quality
        text = (
            f"The bundles force halves of {(n_items + gap) // 2} and {(n_items - gap) // 2} items. That "
            f"alone makes the coefficients about {share:.1%} too low."
        )
        notes.append(Note("unequal-halves", text, serious=share > 0.02))
    if not (best.proven and worst.proven) and n_items <= MOST_ITEMS_IN_A_TREE:
        way_on = WayOn("To complete it, raise", max_nodes=NO_VALUE)
        notes.append(Note("not-proven", "The proof needs more nodes than were allowed.", way_on))
    if corrected.n_never_left_out:
        omitted = count(corrected.n_never_left_out, "person")
        text = f"The corrected estimate omits {omitted} whom no resample left out."
        notes.append(Note("never-left-out", text, WayOn("Raise", n_resamples=NO_VALUE), serious=True))
    if settings.n_resamples and np.isfinite(corrected.estimate) and np.isnan(corrected.lower_bound):
        text = "There is no lower bound: without one of the people, the total no longer varies."
        notes.append(Note("no-lower-bound", text, serious=True))
    return notes
