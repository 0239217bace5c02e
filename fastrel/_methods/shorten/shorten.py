"""`fastrel.shorten`.

Items that were picked for their alpha fit the sample's chance features too. The bootstrap measures by how
much (after Efron 1983). Each resample's covariances are drawn toward the sample's C, to C_b = C + a (C* - C),
and pick their own set S_b. With theta = log(1 - alpha), and gain(M) = theta(S, M) - theta(S_b, M),

    optimism = mean of (gain(C_b) - gain(C)) / a^2, and at least 0
    theta on new people = theta(S, C) + optimism

Whole resamples, with a = 1, choose as if from half the people. Among equal items they miss a third of the
optimism. A smaller a has less bias, and more noise.
"""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import special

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
from fastrel._methods.shorten.search import Rules, best_set, good_sets, ratios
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

MAX_ITEMS_TO_SHORTEN = 300
_LENGTHS_DRAWN, _RESAMPLES_FOR_A_LENGTH = 10, 60
_SHRINKAGE = 0.6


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
