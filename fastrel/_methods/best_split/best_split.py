"""`fastrel.best_split`."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from fastrel._compute.limits import MAX_ITEMS_TO_SPLIT, MAX_TABLE_CELLS, refuse_above
from fastrel._compute.settings import Settings
from fastrel._flags import COUNT, Flag, split_list
from fastrel._inference.alpha import alpha_from_cov
from fastrel._inference.intervals import DEFAULT_METHOD, coverage_notes
from fastrel._load.items import ItemScores, load_items
from fastrel._messages import NO_VALUE, Note, WayOn, count
from fastrel._methods.best_split.cross_fit import CrossFit, cross_fit
from fastrel._methods.best_split.extremes import MOST_ITEMS_IN_A_TREE, Extreme, extreme_split
from fastrel._methods.best_split.result import BestSplitResult
from fastrel._methods.best_split.search import Bundles, named_bundles
from fastrel._methods.splits.coefficients import count_splits, halves
from fastrel._options import (
    ItemOptions,
    Names,
    declare,
    number_of_resamples,
    whole_number,
)
from fastrel._run import analyse_each, analysis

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
        named_bundles(
            list({name: 0 for each in result.groups.values() for name in each.items}), options.bundles
        )
    return result


def _from_scores(options: BestSplitOptions, scores: ItemScores) -> BestSplitResult:
    cov, n_items, max_nodes = scores.covariance.matrix, len(scores.names), options.max_nodes
    large = n_items > _MANY_ITEMS or scores.n_people * n_items**2 > _MANY_PRODUCTS
    settings = options.settings_with(usual_resamples=_FEWER_RESAMPLES) if large else options.settings
    n_signs = settings.n_resamples * n_items
    refuse_above(n_signs, MAX_TABLE_CELLS, "resamples times items", WayOn("Lower", n_resamples=NO_VALUE))

    named = (
        []
        if options.bundles is None
        else named_bundles(scores.names, options.bundles, all_known=options.key is None)
    )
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
