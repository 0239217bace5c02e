"""How unsure the splits' figures are: from sampling people, and from sampling splits."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from fastrel._compute.arrays import Array, spans
from fastrel._compute.features import Features
from fastrel._compute.sample import Sample
from fastrel._compute.settings import Settings
from fastrel._compute.tiles import even_ranges
from fastrel._inference.alpha import NO_VARIANCE
from fastrel._inference.infer import infer
from fastrel._inference.statistic import RAW, Limits, Statistic
from fastrel._load.items import ItemScores
from fastrel._methods.splits.coefficients import count_splits, halves, per_unit_total
from fastrel._methods.splits.differences import Differences
from fastrel._methods.splits.distribution import Distribution
from fastrel._methods.splits.evaluate import SplitSet
from fastrel._methods.splits.listed import ListedSplits
from fastrel._methods.splits.resampled import QUANTILES

QUARTILES = ["q25", "q50", "q75"]
_SPLITS_AT_ONCE = 4096


def spread_limits(
    sample: Mapping[str, Array],
    resamples: Mapping[str, Array],
    factors: np.ndarray,
    of_alpha: Limits,
    level: float,
    design_df: int | None = None,
) -> dict[str, Limits]:
    """Limits for the population's SD and quartiles over splits.

    Noise itself spreads the splits, so the SD's limits invert a test: they are the sample's SD times
    quantiles of the resamples' `spread_factors`. A quartile is moved towards the mean by the median factor,
    and its errors from alpha, from that factor and from the distribution's shape are added in quadrature.

    `sample` holds alpha and the `figures`, each of any shape. `resamples` and `factors` add a first axis.
    """
    z = special.ndtri((1 + level) / 2) if design_df is None else special.stdtrit(design_df, (1 + level) / 2)
    least, middle, most = _over_defined(np.quantile, factors, [special.ndtr(-z), 0.5, special.ndtr(z)])
    most, alpha, mean, sd = np.maximum(most, 1), sample["alpha"], sample["mean"], sample["sd"]
    limits = {"sd": Limits(least * sd, most * sd)}
    # This is 0 for all split-half alphas. Other sets and coefficients have a mean of their own.
    mean_error = z * _over_defined(np.std, resamples["mean"] - resamples["alpha"])
    for name in QUARTILES:
        offset = sample[name] - mean
        centre = mean + middle * offset
        standardized = _ratio(resamples[name] - resamples["mean"], resamples["sd"], 0)
        shape_error = z * sd * _over_defined(np.std, standardized)
        # A coefficient's error is proportional to its distance from 1.
        stretch = _ratio(1 - centre, 1 - alpha, 1)
        inward, outward = offset * (middle - least), offset * (most - middle)
        below, above = (
            np.sqrt((stretch * arm) ** 2 + from_factor**2 + shape_error**2 + mean_error**2)
            for arm, from_factor in (
                (alpha - of_alpha.low, np.where(offset > 0, inward, outward)),
                (of_alpha.high - alpha, np.where(offset > 0, outward, inward)),
            )
        )
        limits[name] = Limits(centre - below, centre + above)
    return limits


def _over_defined(summary: Callable[..., Array], values: np.ndarray, *arguments: Any) -> Array:
    """`summary` along the first axis, without the resamples that are undefined."""

    def of_column(column: np.ndarray) -> Array:
        defined = column[np.isfinite(column)]
        return summary(defined if len(defined) else [np.nan], *arguments)

    return np.apply_along_axis(of_column, 0, values)


def _ratio(top: Array, bottom: Array, if_zero: float) -> Array:
    return np.where(bottom <= NO_VARIANCE, if_zero, top / np.maximum(bottom, NO_VARIANCE))


def monte_carlo_se(spread: Distribution, splits: SplitSet) -> dict[str, float]:
    """How far each figure of a random set is likely to lie from its value over all splits."""
    n_splits, sd = splits.n_splits, spread.sd[0]
    if n_splits == 1:
        return dict.fromkeys(["mean", "sd", *QUANTILES], np.nan)
    distinct = isinstance(splits, ListedSplits) and splits.signs is not None
    per_split = np.sqrt(((1 - n_splits / count_splits(splits.n_items)) if distinct else 1) / (n_splits - 1))
    fourth = np.average((spread.points - spread.mean) ** 4, weights=spread.counts)
    sd_error = np.sqrt(max(fourth - sd**4, 0)) / (2 * sd) * per_split if sd else 0.0
    p = np.array(list(QUANTILES.values()))
    reach = 2 * np.sqrt(p * (1 - p)) * per_split
    below, above = (spread.quantiles(np.clip(p + side * reach, 0, 1))[0] for side in (-1, 1))
    errors = np.r_[sd * per_split, sd_error, (above - below) / 4]
    return dict(zip(["mean", "sd", *QUANTILES], errors.tolist(), strict=True))


def split_table(
    scores: ItemScores,
    splits: ListedSplits,
    differences: Differences | None,
    matrix: np.ndarray | None,
    settings: Settings,
) -> pd.DataFrame:
    """A row for each split: its halves, its coefficient and its BCa limits.

    `matrix` (n_resamples, n_splits) holds the resampled coefficients; without it the limits are NaN.
    """
    signs, moments = splits.all_signs(), scores.moments

    def from_sums(some: ListedSplits, sums: np.ndarray) -> np.ndarray:
        covs = moments.covariance(sums).matrix
        ranges = even_ranges(len(covs), 2**21 / covs[0].size)
        return np.concatenate([some.values(per_unit_total(covs[rows])) for rows in ranges])

    def bca_limits(span: slice, resamples: np.ndarray) -> Limits:
        if differences:
            table, value = differences.statistic(span)
            sample, features = Sample(table, design=scores.sample.design), Features(table.shape[1])
        else:
            sample, features = scores.fitted, moments
            value = partial(from_sums, ListedSplits.of(splits.coefficient, signs[span]))
        names = list(map(str, range(len(signs))[span]))
        statistic = Statistic(
            names=names,
            features=features,
            value=value,
            scale=RAW,
            estimate=estimates[span],
            runs_own_tiles=True,
        )
        return infer(sample, statistic, "bca", settings, resamples=resamples).limits

    if differences:
        estimates = differences.in_sample(scores.sample)
    else:
        estimates = splits.values(per_unit_total(scores.covariance.matrix[None]))[0]
    limits = np.full((2, len(signs)), np.nan)
    if matrix is not None:
        for span in spans(len(signs), _SPLITS_AT_ONCE):
            limits[:, span] = bca_limits(span, matrix[:, span])
    table = pd.DataFrame([halves(scores.names, row) for row in signs], columns=["first", "second"])
    return table.assign(estimate=estimates, low=limits[0], high=limits[1])
