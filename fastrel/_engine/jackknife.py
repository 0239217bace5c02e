"""The jackknife: leave out one person, one PSU or one fixed group, and summarise how far estimates move."""

from dataclasses import dataclass

import numpy as np

from fastrel._engine.backend import Array
from fastrel._engine.features import Features, Statistic, group_totals
from fastrel._engine.sample import Sample

MOST_GROUPS = 2000
_MOST_CELLS = 2**25
_FEWEST_GROUPS = 20


@dataclass(frozen=True)
class Spread:
    """The spread of the leave-one-out values on one scale, as a description of the estimate's own."""

    se: np.ndarray
    skewness: np.ndarray  # sum(u^3) / sum(u^2)^1.5 of the influence values u: six times BCa's acceleration
    heaviness: np.ndarray  # sum(u^4) / sum(u^2)^2: their kurtosis over their number


@dataclass(frozen=True)
class Jackknife:
    bias: np.ndarray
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
    with np.errstate(all="ignore"):
        bias = np.sum(scale * (values - np.expand_dims(estimate, -1)), axis=-1)
        raw, log = _spread(_influence(values, scale)), _spread(_influence(np.log1p(-values), scale))
        if totals is None:
            return Jackknife(bias, raw, log, df)
        errors = (1 - values) * totals
        coupling = np.vecdot(_influence(errors, scale), _influence(totals, scale))
        return Jackknife(bias, raw, log, df, coupling / (_mean(errors, scale) * _mean(totals, scale)))


def _mean(values: np.ndarray, scale: Array) -> np.ndarray:
    if isinstance(scale, float):
        return values.sum(-1) / values.shape[-1]
    return values.mean(-1, where=scale > 0)


def _influence(values: np.ndarray, scale: Array) -> np.ndarray:
    influence = _mean(values, scale)[..., None] - values
    influence *= scale**0.5
    return influence


def _spread(influence: np.ndarray) -> Spread:
    squares = influence * influence
    variance = squares.sum(-1)
    nonzero = np.where(variance == 0, np.inf, variance)
    return Spread(
        np.sqrt(variance),
        np.vecdot(squares, influence) / nonzero**1.5,
        np.vecdot(squares, squares) / nonzero**2,
    )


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
    with np.errstate(all="ignore"):
        values, estimate = np.moveaxis(statistic(replicates), 0, -1), statistic(sums[None])[0]
        totals = total_variance(replicates) if total_variance else None
    return summarise(estimate, values, 1 - 1 / n_groups[stratum], int(np.sum(n_groups - 1)), totals)
