"""`fastrel.shorten`: the k items with the highest alpha, and their alpha on new people.

Swaps find a set, and branch and bound proves it. For a fixed k, alpha rises with the ratio of the total's
variance to the sum of the items' variances. With a ratio q in hand, no set is better unless its indicator s
makes s'(C - q diag C)s positive.

Items that were picked for their alpha fit the sample's chance features too. The bootstrap measures by how
much (after Efron 1983). Each resample's covariances are drawn toward the sample's C, to C_b = C + a (C* - C),
and pick their own set S_b. With theta = log(1 - alpha), and gain(M) = theta(S, M) - theta(S_b, M),

    optimism = mean of (gain(C_b) - gain(C)) / a^2, and at least 0
    theta on new people = theta(S, C) + optimism

Whole resamples, with a = 1, choose as if from half the people. Among equal items they miss a third of the
optimism. A smaller a has less bias, and more noise.
"""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from fastrel._compute.arrays import spans
from fastrel._compute.limits import refuse_above
from fastrel._compute.passes import blas_threads_for, in_batches
from fastrel._compute.settings import Settings
from fastrel._flags import COLUMNS, COUNT, Flag, assignments
from fastrel._inference.alpha import alpha_from_cov
from fastrel._inference.bootstrap import resampled_sums
from fastrel._inference.infer import Estimates, infer
from fastrel._inference.intervals import DEFAULT_METHOD, coverage_notes
from fastrel._inference.statistic import RELIABILITY, Limits, Statistic
from fastrel._load.items import ItemScores, load_items
from fastrel._messages import NO_VALUE, InputError, Note, WayOn, count, option
from fastrel._options import (
    ItemOptions,
    Names,
    at_least,
    declare,
    named_facets,
    number_of_resamples,
    whole_number,
)
from fastrel._report import references
from fastrel._report.result import ItemResult
from fastrel._report.view import Estimate, Table, View, bounds, items_used, number
from fastrel._run import analyse_each, analysis
from fastrel._table.names import find_columns
from fastrel._table.parts import facet_of_each

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_CELLS_AT_ONCE = 2**20
_ROUNDING = 1e-12
MAX_ITEMS_TO_SHORTEN = 300
_LENGTHS_DRAWN, _RESAMPLES_FOR_A_LENGTH = 10, 60
_SHRINKAGE = 0.6


@dataclass(frozen=True, eq=False)
class Rules:
    """The sets allowed: `size` items, among them the `kept`, spread evenly over the facets."""

    size: int
    kept: np.ndarray  # (J,)
    facet: np.ndarray  # (J,) numbered from 0

    @cached_property
    def members(self) -> np.ndarray:
        """(J, facets)."""
        return np.eye(self.facet.max() + 1)[self.facet]

    @cached_property
    def quotas(self) -> tuple[np.ndarray, np.ndarray]:
        """The fewest and the most items of each facet. They differ by at most one."""
        forced, available = self.kept @ self.members, self.members.sum(0)
        share = next(n for n in range(self.size + 1) if np.clip(n, forced, available).sum() >= self.size)
        return np.clip(share - 1, forced, available), np.clip(share, forced, available)


def ratios(covs: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """The total's variance over the items' summed variances: (..., J, J) and (..., J) -> (...)."""
    return np.vecdot((covs @ chosen[..., None])[..., 0], chosen) / np.vecdot(covs.diagonal(0, -2, -1), chosen)


@np.errstate(all="ignore")
def good_sets(covs: np.ndarray, rules: Rules) -> np.ndarray:
    """For each matrix (B, J, J), a set (B, J) that no single swap improves."""
    batches = spans(len(covs), max(1, _CELLS_AT_ONCE // covs[0].size))
    return np.concatenate([_swapped(covs[some], _eliminated(covs[some], rules), rules) for some in batches])


def _eliminated(covs: np.ndarray, rules: Rules) -> np.ndarray:
    """Drop the item that costs least, until few enough are left."""
    chosen, with_total, variances = np.ones(covs.shape[:2], dtype=bool), covs.sum(-1), covs.diagonal(0, 1, 2)
    (fewest, most), each = rules.quotas, np.arange(len(covs))
    for to_drop in range(covs.shape[1] - rules.size, 0, -1):
        counts = chosen @ rules.members
        # The last drops are saved for the facets that still have too many.
        pressed = np.maximum(counts - most, 0).sum(-1, keepdims=True) >= to_drop
        droppable = chosen & ~rules.kept & (counts > np.where(pressed, most, fewest))[:, rules.facet]
        total, within = (np.vecdot(figures, chosen)[:, None] for figures in (with_total, variances))
        without = np.nan_to_num((total - 2 * with_total + variances) / (within - variances))
        dropped = np.where(droppable, without, -np.inf).argmax(-1)
        chosen[each, dropped], with_total = False, with_total - covs[each, dropped]
    return chosen


def _swapped(covs: np.ndarray, chosen: np.ndarray, rules: Rules) -> np.ndarray:
    """Make the best swap of one item for another, until none helps."""
    (fewest, most), n_items, going = rules.quotas, covs.shape[1], np.arange(len(covs))
    while len(going):
        cov, inside = covs[going], chosen[going]
        members, each = np.nonzero(inside)[1].reshape(len(going), -1), np.arange(len(going))[:, None]
        with_total, variances = (cov @ inside[..., None])[..., 0], cov.diagonal(0, 1, 2)
        counts = inside @ rules.members
        total, within = (np.vecdot(figures, inside)[:, None, None] for figures in (with_total, variances))
        # Axis 1 is the member that leaves, and axis 2 the item that enters.
        leaving = (variances - 2 * with_total)[each, members, None]
        entering = (variances + 2 * with_total)[:, None]
        new_total = total + leaving + entering - 2 * cov[each, members]
        gain = new_total / (within - variances[each, members, None] + variances[:, None]) - total / within
        can_spare = (counts > fewest)[each, rules.facet[members], None]
        has_room = (counts < most)[:, None, rules.facet]
        allowed = (rules.facet[members, None] == rules.facet) | (can_spare & has_room)
        allowed &= ~rules.kept[members, None] & ~inside[:, None] & (gain > _ROUNDING)
        leaves, enters = np.divmod(np.where(allowed, gain, 0).reshape(len(going), -1).argmax(-1), n_items)
        improves = allowed.any((1, 2))
        going, leaves, enters = going[improves], members[each[:, 0], leaves][improves], enters[improves]
        chosen[going, leaves], chosen[going, enters] = False, True
    return chosen


@np.errstate(all="ignore")
def best_set(cov: np.ndarray, rules: Rules, max_nodes: int) -> tuple[np.ndarray, bool]:
    """The best set (J,) that the search finds within `max_nodes`, and whether it is proven the best."""
    chosen, spent = good_sets(cov[None], rules)[0], 0
    while True:
        better, n_nodes, finished = _better_set(cov, float(ratios(cov, chosen)), rules, max_nodes - spent)
        if better is None:
            return chosen, finished
        chosen, spent = _swapped(cov[None], better[None], rules)[0], spent + n_nodes


class _Nodes(NamedTuple):
    """Partial sets, which have decided on the same first items."""

    chosen: np.ndarray  # (nodes, J)
    value: np.ndarray  # s'Ms so far
    pull: np.ndarray  # (nodes, J): M s


def _better_set(
    cov: np.ndarray, ratio: float, rules: Rules, max_nodes: int
) -> tuple[np.ndarray | None, int, bool]:
    """A set with a higher ratio, if one is found; the nodes visited; and whether the search was complete."""
    n_items, (fewest, most) = len(cov), rules.quotas
    excess = (cov - ratio * np.diag(cov.diagonal())) / cov.diagonal().mean()
    promise = _best_partners(excess, rules.size)[-1]
    order = np.lexsort([-promise, ~rules.kept])
    excess, members, kept = excess[np.ix_(order, order)], rules.members[order], rules.kept[order]
    stack, n_nodes = [(0, _Nodes(np.zeros((1, n_items), dtype=bool), np.zeros(1), np.zeros((1, n_items))))], 0
    partners = [_best_partners(excess[item:, item:], rules.size) for item in range(n_items)]
    while stack:
        item, nodes = stack.pop()
        n_nodes += len(nodes.value)
        counts = nodes.chosen @ members
        places = rules.size - counts.sum(1).astype(int)
        feasible = (counts <= most).all(1) & (counts + members[item:].sum(0) >= fewest).all(1)
        feasible &= (np.maximum(fewest - counts, 0).sum(1) <= places) & (places <= n_items - item)
        if len(found := np.flatnonzero(feasible & (places == 0) & (nodes.value > 1e-9))):
            return nodes.chosen[found[nodes.value[found].argmax()], np.argsort(order)], n_nodes, False
        if n_nodes > max_nodes:
            return None, n_nodes, False
        if not (going := feasible & (places > 0)).any():
            continue
        nodes, places, full = _Nodes(*(each[going] for each in nodes)), places[going], (counts >= most)[going]
        gains = 2 * nodes.pull[:, item:] + partners[item][places - 1]
        gains[full[:, rules.facet[order[item:]]]] = -np.inf
        bound = nodes.value + np.cumsum(-np.sort(-gains), axis=1)[np.arange(len(places)), places - 1]
        without = _Nodes(*(each[bound > 1e-9] for each in nodes))
        with_item = _Nodes(
            without.chosen | (np.arange(n_items) == item),
            without.value + 2 * without.pull[:, item] + excess[item, item],
            without.pull + excess[item],
        )
        branches = [with_item] if kept[item] else [without, with_item]
        children = _Nodes(*map(np.concatenate, zip(*branches, strict=True)))
        for some in spans(len(children.value), _CELLS_AT_ONCE // (8 * n_items)):
            stack.append((item + 1, _Nodes(*(each[some] for each in children))))
    return None, n_nodes, True


def _best_partners(excess: np.ndarray, size: int) -> np.ndarray:
    """Row r holds the most that each item can add with itself and r others of these items."""
    others = -np.sort(np.diag(np.full(len(excess), np.inf)) - excess)[:, : min(size, len(excess)) - 1]
    return np.cumsum(np.column_stack([excess.diagonal(), others]), axis=1).T


class ShortenOptions(ItemOptions):
    n_items: int = declare("The length of the short form.", COUNT, at_least(2))
    keep: Names | None = declare("Items that the short form must hold.", COLUMNS)
    facets: Mapping[Any, Names] | None = declare(
        "Each facet's items. The short form takes equally many from each, as nearly as it can.",
        Flag("NAME=ITEMS", assignments, repeated=True),
        named_facets,
    )
    max_nodes: int = declare("How many partial sets the proof may visit.", COUNT, whole_number, 2_000_000)
    n_resamples: int | None = declare(
        "Resamples, each of which picks its own items.", COUNT, number_of_resamples, 500
    )


class ShortFormResult(ItemResult):
    """The result of `fastrel.shorten`. Its `n_items` and `reversed` are the short form's.

    Attributes
    ----------
    items, dropped
        The items chosen, and the others, in the data's order.
    estimate, interval, se
        The short form's alpha on new people, its limits (low, high) and its standard error.
    alpha, full_alpha
        The short form's alpha in this sample, which is too high; and that of all the items.
    proven
        Whether no other allowed set has a higher alpha in this sample.
    correlation
        Between the short form's total and the full scale's, which share their items.
    chosen_share
        For every item, the share of resamples that chose it.
    by_length
        A DataFrame of `n_items`, `alpha` and the corrected `estimate`, for short forms of several lengths.
    """

    items: list[Hashable]
    dropped: list[Hashable]
    estimate: float
    interval: tuple[float, float]
    se: float
    alpha: float
    full_alpha: float
    proven: bool
    correlation: float
    chosen_share: dict[Hashable, float]
    by_length: pd.DataFrame

    def all_estimates(self) -> list[Estimate]:
        return [
            Estimate("alpha on new people", self.estimate, self.interval, self.se, DEFAULT_METHOD),
            Estimate("alpha in this sample", self.alpha),
            Estimate("alpha of all the items", self.full_alpha),
            Estimate("correlation with the full scale", self.correlation),
        ]

    def view(self) -> View:
        n_all = self.n_items + len(self.dropped)
        rows = [[each.name, number(each.value), bounds(each.interval)] for each in self.all_estimates()]
        proof = "proven to have the highest alpha" if self.proven else "the best that the search found"
        shares = [[str(item), f"{self.chosen_share[item]:.0%}"] for item in self.items]
        blocks: list[str | Table] = [
            Table(["", "estimate", f"{self.level} interval"], rows),
            f"These {self.n_items} of the {n_all} items are {proof} in this sample. They were picked for "
            "that, so report their alpha on new people.",
            Table(["item", "chosen in resamples"], shares),
            items_used(self.items, self.reversed),
        ]
        corrected = self.in_words(Estimate("alpha", self.estimate, self.interval))
        methods = (
            f"Of {n_all} items, the {self.n_items} with the highest alpha were chosen. Corrected for that "
            f"selection by bootstrap optimism (Efron, 1983), their {corrected} "
            f"({self.details(DEFAULT_METHOD)}), and their total correlated {number(self.correlation, 2)} "
            "with that of all the items."
        )
        cited = [references.CRONBACH, references.EFRON_OPTIMISM, *self.sources(DEFAULT_METHOD)]
        return View(self.headline("Short form"), blocks, self.notes, methods, cited)

    def draw(self, ax: "Axes") -> None:
        """Reliability against length, before and after the correction."""
        from fastrel._report import plots

        table = self.by_length
        ax.plot(table["n_items"], table["alpha"], "s--", color=plots.ORANGE, ms=4, label="in this sample")
        ax.plot(table["n_items"], table["estimate"], "o-", color=plots.BLUE, ms=4, label="on new people")
        label = f"{self.n_items} items: {number(self.estimate)} {bounds(self.interval)}"
        ax.vlines(self.n_items, *self.interval, colors=plots.BLACK, label=label, zorder=3)
        ax.set(xlabel="items", ylabel="alpha of the best short form")
        ax.locator_params(axis="x", integer=True)
        plots.grid(ax)
        ax.legend(loc="lower right", fontsize="small")


@analysis(ShortenOptions, ShortFormResult, summary="The best short form, and its alpha on new people.")
def shorten(data: Any, options: ShortenOptions) -> Any:
    """The `n_items` items with the highest alpha, and the alpha that they will have on new people.

    Dropping items by "alpha if dropped" overstates the short form's alpha. Here every resample repeats the
    choice, which shows by how much. A high alpha can also mean narrow content: `facets` and `keep` guard it.

    Parameters
    ----------
    data
        A pandas or Polars frame, an array with people in rows, or a path.

    Examples
    --------
    >>> import fastrel as fr
    >>> result = fr.shorten(fr.simulate.items(100, 20).data, n_items=5)
    >>> len(result.items), result.proven, result.estimate < result.alpha
    (5, True, True)
    """
    if options.n_items is None:
        raise InputError("The short form's length is missing.", WayOn("Pass", n_items=NO_VALUE))
    if not options.settings.n_resamples:
        raise InputError(
            f"The correction for picking items needs resamples, but {option('n_resamples')} is 0."
        )
    return analyse_each(*load_items(data, options, MAX_ITEMS_TO_SHORTEN), partial(_analyse, options))


def _analyse(options: ShortenOptions, scores: ItemScores) -> ShortFormResult:
    names, cov, settings = scores.names, scores.covariance.matrix, options.settings
    rules = _rules(options, scores)
    with blas_threads_for(scores.sample.rows):
        chosen, proven = best_set(cov, rules, options.max_nodes)
        gain = partial(_optimism, cov, rules, chosen)
        means = _over_resamples(scores, settings, gain, partial(good_sets, rules=rules))
        found = _on_new_people(scores, chosen, max(means[0], 0), settings)
        by_length = _by_length(scores, rules, settings)
    alpha = float(alpha_from_cov(cov[np.ix_(chosen, chosen)]))
    by_length.loc[by_length["n_items"] == rules.size, ["alpha", "estimate"]] = alpha, found.values[0]
    items = [name for name, taken in zip(names, chosen, strict=True) if taken]
    notes = [*scores.notes, *coverage_notes(DEFAULT_METHOD, scores.n_people), *found.notes(0, "alpha")]
    if not proven:
        way_on = WayOn("To search further, pass", max_nodes=10 * max(options.max_nodes, 1))
        notes.append(Note("unproven", "The search ended before it could prove this set the best.", way_on))
    return ShortFormResult.of(
        settings,
        scores,
        n_items=rules.size,
        reversed=[name for name in scores.reversed if name in items],
        estimate_as_answered=None,
        items=items,
        dropped=[name for name in names if name not in items],
        estimate=float(found.values[0]),
        interval=found.limits.pair(0),
        se=float(found.se[0]),
        alpha=alpha,
        full_alpha=float(alpha_from_cov(cov)),
        proven=proven,
        correlation=float(cov[chosen].sum() / np.sqrt(cov.sum() * (chosen @ cov @ chosen))),
        chosen_share=dict(zip(names, means[1:].tolist(), strict=True)),
        by_length=by_length,
        notes=notes,
    )


def _rules(options: ShortenOptions, scores: ItemScores) -> Rules:
    names, size = pd.Index(scores.names, tupleize_cols=False), options.n_items
    if size >= len(names):
        raise InputError(
            f"{option('n_items')} must be below the scale's {count(len(names), 'item')}, not {size}."
        )
    kept = names.isin(find_columns(names, options.keep, "keep"))
    refuse_above(int(kept.sum()), size, "items to keep", f"Raise {option('n_items')}.")
    facets = scores.facets or {"all": scores.names}
    return Rules(size, kept, facet_of_each(scores.names, facets))


def _log_error(covs: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """log(1 - alpha) of each matrix's chosen items."""
    size = chosen.sum(-1)
    return np.log((size / ratios(covs, chosen) - 1) / (size - 1))


def _optimism(cov: np.ndarray, rules: Rules, chosen: np.ndarray, resampled: np.ndarray) -> np.ndarray:
    """Each resample's estimate of it (B,), for the set that was `chosen` from `cov`."""
    nearer = cov + _SHRINKAGE * (resampled - cov)
    sets = good_sets(nearer, rules)
    there, here = (_log_error(each, chosen) - _log_error(each, sets) for each in (nearer, cov))
    return (there - here) / _SHRINKAGE**2


def _over_resamples(
    scores: ItemScores, settings: Settings, *functions: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    """The means of these functions of the resamples' covariances (B, J, J), side by side."""
    moments = scores.moments

    def of_sums(sums: np.ndarray) -> np.ndarray:
        covs = np.nan_to_num(moments.covariance(sums).matrix)
        return np.column_stack([function(covs) for function in functions])

    ranges = resampled_sums(scores.fitted, moments, settings)
    found = np.concatenate(
        [in_batches(of_sums, sums, moments.products_per_person, settings) for sums in ranges]
    )
    return np.ma.masked_invalid(found).mean(0).filled(np.nan)


def _on_new_people(scores: ItemScores, chosen: np.ndarray, optimism: float, settings: Settings) -> Estimates:
    """The optimism is itself unsure, so its whole size counts as a second source of error."""
    moments = scores.moments

    def covariances(sums: np.ndarray) -> np.ndarray:
        return moments.covariance(sums).matrix[:, chosen][..., chosen]

    def corrected(covs: np.ndarray) -> np.ndarray:
        return 1 - (1 - alpha_from_cov(covs)[:, None]) * np.exp(optimism)

    def of_the_correction(level: float) -> Limits:
        arm = optimism * special.ndtri((1 + level) / 2) / special.ndtri(0.975)
        return Limits(*(RELIABILITY.backward(RELIABILITY.forward(estimate) + side * arm) for side in (-1, 1)))

    estimate = corrected(scores.covariance.matrix[np.ix_(chosen, chosen)][None])[0]
    statistic = Statistic(
        names=["alpha"],
        features=moments,
        value=lambda sums: corrected(covariances(sums)),
        scale=RELIABILITY,
        total_variance=lambda sums: covariances(sums).sum((-2, -1)),
        estimate=estimate,
        other_error=of_the_correction,
    )
    return infer(scores.fitted, statistic, DEFAULT_METHOD, replace(settings, n_resamples=0))


def _by_length(scores: ItemScores, rules: Rules, settings: Settings) -> pd.DataFrame:
    cov, shortest = scores.covariance.matrix, max(2, int(rules.kept.sum()))
    lengths = np.union1d(np.geomspace(shortest, len(cov), _LENGTHS_DRAWN).round().astype(int), rules.size)
    each_rules = [replace(rules, size=size) for size in lengths.tolist()]
    sets = np.concatenate([good_sets(cov[None], each) for each in each_rules])
    few = replace(settings, n_resamples=min(settings.n_resamples, _RESAMPLES_FOR_A_LENGTH))
    gains = (partial(_optimism, cov, own, chosen) for own, chosen in zip(each_rules, sets, strict=True))
    optimism = np.maximum(_over_resamples(scores, few, *gains), 0)
    with np.errstate(all="ignore"):
        log_errors = _log_error(cov, sets)
    return pd.DataFrame(
        {"n_items": lengths, "alpha": -np.expm1(log_errors), "estimate": -np.expm1(log_errors + optimism)}
    )
