"""The jackknife: leave out one person, one cluster or one group of them, and see how far estimates move."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from fastrel._compute.arrays import Array, spans
from fastrel._compute.draws import deal, groups_per_stratum
from fastrel._compute.features import Features, OfSums, group_totals
from fastrel._compute.partitions import Partitions, added
from fastrel._compute.passes import of_each_person
from fastrel._compute.sample import Sample
from fastrel._inference.statistic import MOST_REPLICATES, RELIABILITY, Replicates, Scale

_MOST_CELLS = 2**25  # of all the replicates' sums
_FEWEST_GROUPS = 20
_CACHED_REPLICATES = 2**16


class Spread(NamedTuple):
    """What the influence values u, the replicates' distances from their mean, say of an estimate."""

    se: np.ndarray
    skewness: np.ndarray  # sum(u^3) / sum(u^2)^1.5, which is six times BCa's acceleration
    kurtosis: np.ndarray  # sum(u^4) / sum(u^2)^2, which is about 3 / n for normal u


class Jackknife(NamedTuple):
    """`coupling` is the covariance of the relative errors of a reliability's error and total variances.

    It is about 0 for normal items, and positive when extreme people also answer unevenly, as with rare
    symptoms.
    """

    bias: Array
    raw: Spread
    scaled: Spread  # NaN where a replicate lies outside the scale
    scale: Scale
    df: Array
    coupling: Array | None


def leave_each_out(
    sample: Sample,
    features: Features,
    value: OfSums,
    most_replicates: int = MOST_REPLICATES,
    total_variance: OfSums | None = None,
) -> Replicates:
    """Leave out each person or cluster; or, past `most_replicates`, each of that many random groups of them.

    Under a design, the rest of the stratum is scaled up to stand in for them: JKn in R's survey.
    """
    sizes = sample.stratum_sizes
    affordable = max(_FEWEST_GROUPS, min(most_replicates, _MOST_CELLS // features.width))
    n_groups = groups_per_stratum(sizes, affordable)
    stratum = np.repeat(np.arange(len(sizes)), n_groups)
    # The key is fixed, since the default interval must not depend on the seed.
    group_of_unit = deal(sizes, n_groups, key=0)
    if sample.unit is None and len(sizes) == 1 and affordable < min(MOST_REPLICATES, sample.n_people):
        # With fewer groups the deal matters more, so it follows the rows' values and not their order.
        group_of_unit[_order_by_values(sample)] = group_of_unit.copy()
    labels = group_of_unit if sample.unit is None else group_of_unit[sample.unit]
    sums = group_totals(sample, features, labels, len(stratum))
    stratum_sums = np.array([own.sum(0) for own in np.split(sums, np.cumsum(n_groups)[:-1])])
    if sample.design is None:
        np.subtract(stratum_sums, sums, out=sums)
    else:
        growth = sizes[stratum] / (sizes[stratum] - np.bincount(group_of_unit, minlength=len(stratum)))
        other_strata = (stratum_sums.sum(0) - stratum_sums)[stratum]
        sums = other_strata + growth[:, None] * (stratum_sums[stratum] - sums)
    df = int(np.sum(n_groups - 1))
    with np.errstate(all="ignore"):
        return Replicates(
            np.moveaxis(value(sums), 0, -1),
            1 - 1 / n_groups[stratum],
            min(df, sample.design_df or df),
            total_variance(sums) if total_variance else None,
        )


def _order_by_values(sample: Sample) -> np.ndarray:
    """An arbitrary order of the people that stays the same when the rows are shuffled."""
    mixture = np.random.default_rng(0).normal(size=sample.rows.shape[1])
    keys = of_each_person(sample.rows, lambda answers: np.nan_to_num(answers, nan=np.pi) @ mixture).round(9)
    return np.argsort(keys) if sample.weights is None else np.lexsort([sample.weights, keys])


def summarise(estimate: Array, replicates: Replicates | Partitions, scale: Scale) -> Jackknife:
    """The bias and spread of `estimate` (...), from its replicates (..., R), in two passes over them."""
    with np.errstate(all="ignore"):
        sums, n_replicates = _summed(replicates, partial(_series_sums, scale))
        means = sums / n_replicates
        bias, second, third, fourth, *crossed = _summed(replicates, partial(_powers, scale, estimate, means))
        coupling = crossed[0] / (means[2] * means[3]) if crossed else None
        divisor = np.where(second == 0, np.inf, second)
        raw, scaled = map(Spread, np.sqrt(second), third / divisor**1.5, fourth / divisor**2)
    df = replicates.shape[0] - 1 if isinstance(replicates, Partitions) else replicates.df
    return Jackknife(bias, raw, scaled, scale, df, coupling)


def _summed(
    replicates: Replicates | Partitions, function: Callable[[Replicates], list[Array]]
) -> list[Array]:
    """The function's sums over all the replicates. A span at a time keeps millions of them in cache."""
    if isinstance(replicates, Partitions):
        df = replicates.shape[0] - 1
        futures = replicates.apply(
            lambda rows: _summed(Replicates(rows.T[:1], df / (df + 1), df, rows[:, 1]), function)
        )
        return replicates.merged(futures, added)
    values, weights, df, totals = replicates
    found = []
    for span in spans(values.shape[-1], _CACHED_REPLICATES):
        own_weights = weights[..., span] if np.ndim(weights) else weights
        own_totals = None if totals is None else totals[..., span]
        found.append(function(Replicates(values[..., span], own_weights, df, own_totals)))
    return added(found)


def _series(scale: Scale, replicates: Replicates) -> list[np.ndarray]:
    """The raw and the scaled values and then, for the coupling, the error and total variances."""
    raw, weights, _, totals = replicates
    series = [raw, scale.forward(raw)]
    if scale == RELIABILITY and totals is not None:
        series += [(1 - raw) * totals, np.broadcast_to(totals, raw.shape)]
    return [np.where(weights > 0, each, 0) for each in series] if np.ndim(weights) else series


def _series_sums(scale: Scale, replicates: Replicates) -> list[Array]:
    """Each series' sum, and the number of replicates that are no padding."""
    values, weights = replicates[:2]
    n_real = np.count_nonzero(weights, axis=-1) if np.ndim(weights) else values.shape[-1]
    return [np.array([each.sum(-1) for each in _series(scale, replicates)]), n_real]


def _powers(scale: Scale, estimate: Array, means: np.ndarray, replicates: Replicates) -> list[Array]:
    """Sums for the bias, for the influence values' second to fourth powers, and for any coupling."""
    series, weights = _series(scale, replicates), replicates.weights
    deviations = np.empty((len(series), *series[0].shape))
    for mean, values, out in zip(means, series, deviations, strict=True):
        np.subtract(mean[..., None], values, out=out)
    deviations *= weights**0.5
    influence, of_variances = np.split(deviations, [2])
    squares, dot = influence**2, partial(np.einsum, "...r,...r->...")  # `vecdot` would wake BLAS's threads
    return [
        (weights * (series[0] - np.asarray(estimate)[..., None])).sum(-1),
        squares.sum(-1),
        dot(squares, influence),
        dot(squares, squares),
        *([dot(*of_variances)] if len(of_variances) else []),
    ]


def ratio_without_each(error: Array, total: Array, error_sum: Array, total_sum: Array, n: Array) -> Array:
    """1 - sum(error) / sum(total) with each person left out, exactly.

    Each person's `error` and `total` are squares of scores centred on the mean of all `n` people.
    """
    recentring = n / (n - 1)
    return 1 - (error_sum - recentring * error) / (total_sum - recentring * total)
