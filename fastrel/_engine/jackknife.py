"""The jackknife: leave out one person, one PSU or one fixed group, and summarise how far estimates move."""

from dataclasses import dataclass

import numpy as np

from fastrel._engine.arrays import Array, spans
from fastrel._engine.features import Features, Statistic, group_totals
from fastrel._engine.sample import Sample

MOST_GROUPS = 2000
_MOST_CELLS = 2**25
_FEWEST_GROUPS = 20
_CACHED_REPLICATES = 8192
_ALL_BUT_ONE = 1 - 1e-11  # beyond this, log(1 - value) would magnify rounding error


@dataclass(frozen=True)
class Spread:
    """The spread of the leave-one-out values on one scale, as a description of the estimate's own."""

    se: np.ndarray
    skewness: np.ndarray  # sum(u^3) / sum(u^2)^1.5 of the influence values u: six times BCa's acceleration
    heaviness: np.ndarray  # sum(u^4) / sum(u^2)^2: their kurtosis over their number


@dataclass(frozen=True)
class Jackknife:
    bias: Array
    raw: Spread
    log: Spread  # of log(1 - value); NaN where a value reaches 1
    df: np.ndarray | int
    # The covariance of the error variance's and the total variance's relative errors. It is about zero for
    # normal items, and positive when extreme people are also inconsistent, as with rare symptoms.
    coupling: np.ndarray | float = 0.0


def summarise(
    estimate: Array,
    values: np.ndarray,
    scale: Array = None,
    df: Array = None,
    totals: np.ndarray | None = None,
) -> Jackknife:
    """From leave-one-out `values` (..., replicates) of `estimate` (...).

    `scale` is each replicate's (n - 1) / n, with n counted in its stratum; 0 marks padding. `totals` are the
    leave-one-out variances of the total score, from which the coupling follows.
    """
    n_replicates = values.shape[-1]
    if scale is None:
        scale, df = (n_replicates - 1) / n_replicates, n_replicates - 1
    cached = spans(n_replicates, _CACHED_REPLICATES)
    each_alike = isinstance(scale, float)

    def series(span: slice) -> np.ndarray:
        raw = values[..., span]
        variances = [] if totals is None else [(1 - raw) * totals[..., span], totals[..., span]]
        found = np.array([raw, np.log1p(np.where(raw < _ALL_BUT_ONE, -raw, np.nan)), *variances])
        return found if each_alike else np.where(scale[..., span] > 0, found, 0)

    with np.errstate(all="ignore"):
        first = series(cached[0])
        means = sum((series(span).sum(-1) for span in cached[1:]), first.sum(-1))
        means /= n_replicates if each_alike else np.count_nonzero(scale, axis=-1)
        second, third, fourth, crossed, bias = np.zeros(5)
        for span in cached:
            weight = scale if each_alike else scale[..., span]
            found = series(span) if span.start else first
            bias = bias + (weight * (found[0] - np.asarray(estimate)[..., None])).sum(-1)
            influence = (means[..., None] - found) * weight**0.5
            squares = influence[:2] ** 2
            second, third = second + squares.sum(-1), third + np.vecdot(squares, influence[:2])
            fourth, crossed = fourth + np.vecdot(squares, squares), crossed + np.vecdot(*influence[-2:])
        divisor = np.where(second == 0, np.inf, second)
        raw, log = map(Spread, np.sqrt(second), third / divisor**1.5, fourth / divisor**2)
        return Jackknife(bias, raw, log, df, 0.0 if totals is None else crossed / (means[2] * means[3]))


def ratio_without_each(error: Array, total: Array, error_sum: Array, total_sum: Array, n: Array) -> Array:
    """1 - sum(error) / sum(total) with each person left out, exactly.

    Each person's `error` and `total` are squares of scores centred on the mean of all `n` people.
    """
    recentring = n / (n - 1)
    return 1 - (error_sum - recentring * error) / (total_sum - recentring * total)


def jackknife(
    sample: Sample,
    features: Features,
    statistic: Statistic,
    most_groups: int = MOST_GROUPS,
    total_variance: Statistic | None = None,
) -> Jackknife:
    """Leave out each person or PSU; or, past `most_groups` of them, each of that many fixed groups."""
    sums, replicates, scale, df = _replicate_sums(sample, features, most_groups)
    with np.errstate(all="ignore"):
        values, estimate = np.moveaxis(statistic(replicates), 0, -1), statistic(sums[None])[0]
        totals = total_variance(replicates) if total_variance else None
    return summarise(estimate, values, scale, df, totals)


def jackknife_covariance(sample: Sample, features: Features, statistic: Statistic) -> tuple[np.ndarray, int]:
    """The covariances (k, k) of a statistic of k values, and their degrees of freedom."""
    _, replicates, scale, df = _replicate_sums(sample, features, MOST_GROUPS)
    with np.errstate(all="ignore"):
        values = statistic(replicates)
        deviations = values - values.mean(0)
        return deviations.T * scale @ deviations, df


def _replicate_sums(
    sample: Sample, features: Features, most_groups: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray, int]:
    """Everyone's sums, each replicate's sums, and the `scale` and `df` that `summarise` takes."""
    sizes = sample.stratum_sizes
    affordable = max(_FEWEST_GROUPS, min(most_groups, _MOST_CELLS // features.width))
    n_groups = np.clip(sizes * affordable // sizes.sum(), 2, sizes)
    first_group = np.cumsum(n_groups) - n_groups
    stratum_of_unit = np.repeat(np.arange(len(sizes)), sizes)
    # Dealing units out in turn keeps groups alike even if the file is sorted.
    group_of_unit = first_group[stratum_of_unit] + np.arange(sizes.sum()) % n_groups[stratum_of_unit]
    stratum = np.repeat(np.arange(len(sizes)), n_groups)

    labels = group_of_unit if sample.unit is None else group_of_unit[sample.unit]
    replicates = group_totals(sample, features, labels, len(stratum))
    stratum_sums = np.add.reduceat(replicates, first_group)
    sums = stratum_sums.sum(0)
    if sample.design is None:
        np.subtract(sums, replicates, out=replicates)
    else:
        growth = sizes[stratum] / (sizes[stratum] - np.bincount(group_of_unit))
        replicates = sums - stratum_sums[stratum] + growth[:, None] * (stratum_sums[stratum] - replicates)
    df = int(np.sum(n_groups - 1))
    return sums, replicates, 1 - 1 / n_groups[stratum], min(df, sample.design_df or df)
