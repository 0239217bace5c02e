"""Splits times resamples: the distribution over splits in every resample, and the limits that it gives."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from fastrel._compute.arrays import Array
from fastrel._compute.backend import Backend
from fastrel._compute.draws import resample_weights
from fastrel._compute.passes import regrouped
from fastrel._compute.settings import Settings, Stream
from fastrel._compute.tiles import even_ranges, run_tiles
from fastrel._inference.alpha import NO_VARIANCE, alpha_from_cov
from fastrel._inference.bootstrap import groups_resampled, resampled_sums
from fastrel._inference.moments import Moments
from fastrel._inference.statistic import Limits
from fastrel._load.items import ItemScores
from fastrel._methods.splits.coefficients import per_unit_total, some_signs
from fastrel._methods.splits.distribution import Distribution, PoolingGrid
from fastrel._methods.splits.evaluate import SORTED_UP_TO, SplitSet, backend_for, binned
from fastrel._methods.splits.listed import Differences, ListedSplits

QUANTILES = {"q025": 0.025, "q25": 0.25, "q50": 0.5, "q75": 0.75, "q975": 0.975}
QUARTILES = ["q25", "q50", "q75"]
COLUMNS = ["alpha", "mean", "sd", "min", *QUANTILES, "max"]

_N_BINS = 2**11  # the splits fill half of them, so a value is within 1/2,048 of the range of its bin
_LONG_RESAMPLE = 2**23  # splits; beyond this, one resample's splits are shared out instead of resamples
_MOST_RESAMPLES_PER_TILE, _ENUMERATED_TOGETHER = 256, 64  # the latter's histograms fit a CPU's cache
_MOST_DIFFERENCES, _FEWEST_ITEMS_FOR_DIFFERENCES = 2**24, 35


class Resampled(NamedTuple):
    table: pd.DataFrame
    pooled: Distribution | None
    matrix: np.ndarray | None
    factors: np.ndarray  # see `spread_factors`
    platform: str = "cpu"


class _Evaluated(NamedTuple):
    """A tile of resamples. Those in which alpha is undefined hold NaN."""

    alphas: np.ndarray
    values: np.ndarray  # the coefficients of every split; or of a few, if the set is too large to store
    spread: Distribution | None = None  # in that case, the whole set's


class _Source(NamedTuple):
    """Where the resamples' coefficients come from."""

    evaluate: Callable[[np.ndarray], tuple[Any, ...]]  # gives the fields of `_Evaluated`
    tiles: Iterator[np.ndarray]
    size: int  # the resamples in a tile
    in_sample: np.ndarray  # the sample's coefficients, for the splits that `values` holds


def summary(spread: Distribution) -> np.ndarray:
    """The columns of the resamples table after alpha: (n_covs, columns)."""
    quantiles = spread.quantiles(np.array(list(QUANTILES.values())))
    return np.column_stack([spread.mean, spread.sd, spread.min, quantiles, spread.max])


def figures(spread: Distribution) -> dict[str, float]:
    """The same for a single distribution, by name."""
    return dict(zip(COLUMNS[1:], summary(spread)[0].tolist(), strict=True))


def spread_factors(in_sample: np.ndarray, in_resamples: np.ndarray) -> np.ndarray:
    """The share of the sample's spread that is real, supposing that its noise was each resample's in turn.

    With d the splits' deviations from their mean and e a resample's change in d, this is the largest t for
    which t d + e has the variance of d; or 0, if the noise alone has more. (..., S), (..., R, S) -> (..., R).
    """
    deviations = in_sample - in_sample.mean(-1, keepdims=True)
    noise = in_resamples - in_resamples.mean(-1, keepdims=True)
    noise -= deviations[..., None, :]
    squares = np.maximum(np.vecdot(deviations, deviations), NO_VARIANCE**2)[..., None]
    along, size = (noise @ deviations[..., None])[..., 0] / squares, np.vecdot(noise, noise) / squares
    discriminant = along**2 + 1 - size
    return np.where(discriminant < 0, 0, np.maximum(np.sqrt(abs(discriminant)) - along, 0))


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


def resample_splits(
    scores: ItemScores,
    splits: SplitSet,
    differences: Differences | None,
    grid: PoolingGrid,
    settings: Settings,
    *,
    keep: bool,
) -> Resampled:
    """`differences` are those of these splits, if the sample's coefficients came from them."""
    if not settings.n_resamples:
        return Resampled(pd.DataFrame(columns=COLUMNS, dtype=float), None, None, np.empty(0))
    if differences:
        backend = Backend(memory_mb=settings.memory_mb)
    else:
        backend = backend_for(splits, settings.n_resamples, settings)
        if isinstance(splits, ListedSplits) and _differences_pay(scores, splits, backend, settings):
            differences = Differences.of(scores.sample, splits, settings)
    # Cores and workers share out the resamples or, if each is long, the splits within one.
    long, here = splits.n_splits > _LONG_RESAMPLE and not differences, replace(settings, executor=None)
    if differences:
        source = _from_differences(scores, differences, backend, settings)
    else:
        source = _from_covariances(scores, splits, backend, settings, keep=keep, long=long)
    job = partial(_summarised, source.evaluate, source.in_sample, grid, keep)
    n_tiles, across = -(-settings.n_resamples // source.size), here if long else settings
    rows, values, factors, counts = [], [], [], np.zeros((), np.int64)
    for part in run_tiles(job, source.tiles, n_tiles, across, label="Splits in resamples", threads=not long):
        rows.append(part.rows)
        values.append(part.values)
        factors.append(part.factors)
        counts = counts + part.pooled_counts
    table = pd.DataFrame(np.concatenate(rows), columns=COLUMNS)
    moments_and_extremes = table[["mean", "sd", "min", "max"]].dropna().to_numpy().T
    pooled = grid.pool(counts, *moments_and_extremes) if counts.any() else None
    matrix = np.concatenate(values) if keep else None
    return Resampled(table, pooled, matrix, np.concatenate(factors), backend.platform)


class _Part(NamedTuple):
    """What one tile of resamples gives."""

    rows: np.ndarray  # of the table
    pooled_counts: np.ndarray
    values: np.ndarray  # the coefficients, if they are kept
    factors: np.ndarray


@np.errstate(all="ignore")
def _summarised(
    evaluate: Callable[..., Any], in_sample: np.ndarray, grid: PoolingGrid, keep: bool, tile: np.ndarray
) -> _Part:
    alphas, values, spread = _Evaluated(*evaluate(tile))
    factors = spread_factors(in_sample, values)
    kept = np.where(np.isinf(values), np.nan, values) if keep else np.empty(0)
    spread = spread or Distribution.of_values(values)
    usable = np.isfinite(alphas) & np.isfinite(spread.max[: len(alphas)])
    spread = spread.of_rows(np.flatnonzero(usable))
    rows = np.full((len(alphas), len(COLUMNS)), np.nan)
    rows[:, 0], rows[usable, 1:] = alphas, summary(spread)
    return _Part(rows, grid.counts(spread), kept, factors)


def _differences_pay(scores: ItemScores, splits: ListedSplits, backend: Backend, settings: Settings) -> bool:
    """Whether the people's differences give the same resamples as their covariances would, for less work."""
    n_people, n_items, n_splits = scores.n_people, splits.n_items, splits.n_splits
    if scores.gaps or scores.likelihood or backend.jit or n_items < _FEWEST_ITEMS_FOR_DIFFERENCES:
        return False
    if groups_resampled(scores.sample, scores.moments, settings) is not None:
        return False
    fits = n_people * n_splits <= _MOST_DIFFERENCES and n_splits <= SORTED_UP_TO
    return fits and 4 * n_people * n_splits < n_items**2 * (n_people / 2 + n_splits / 3 + 200)


def _from_differences(
    scores: ItemScores, differences: Differences, backend: Backend, settings: Settings
) -> _Source:
    cells = scores.n_people + 4 * differences.of_splits[0].size
    ranges = even_ranges(settings.n_resamples, min(backend.tile_cells // cells, _MOST_RESAMPLES_PER_TILE))
    weights = (resample_weights(scores.sample, each, settings) for each in ranges)
    return _Source(differences, weights, len(ranges[0]), differences.in_sample(scores.sample))


def _from_covariances(
    scores: ItemScores, splits: SplitSet, backend: Backend, settings: Settings, *, keep: bool, long: bool
) -> _Source:
    if isinstance(splits, ListedSplits):
        cells_each = 2 * (min(splits.n_splits, SORTED_UP_TO) + _N_BINS + 8 * splits.n_items**2)
        most = backend.tile_cells // cells_each
    else:
        most = backend.tile_cells // 4 ** (splits.group_size + 1)
        most = min(most, _ENUMERATED_TOGETHER) if backend.platform == "cpu" else most
    size = 1 if long else len(even_ranges(settings.n_resamples, min(most, _MOST_RESAMPLES_PER_TILE))[0])
    if isinstance(splits, ListedSplits) and (keep or splits.n_splits <= SORTED_UP_TO):
        splits = stored = ListedSplits.of(splits.coefficient, splits.all_signs())
    else:
        signs = some_signs(splits.n_items, settings.generator(Stream.ITEM_SPLITS, 0, 1))
        stored = ListedSplits.of(splits.coefficient, signs)
    within = replace(settings, progress=False, executor=settings.executor if long else None)
    evaluate = _FromSums(splits, stored, scores.moments, backend, size, within, threads=long)
    with np.errstate(all="ignore"):
        in_sample = stored.values(per_unit_total(scores.covariance.matrix[None]))[0]
    tiles = regrouped(resampled_sums(scores.fitted, scores.moments, settings), size)
    return _Source(evaluate, tiles, size, in_sample)


@dataclass(frozen=True)
class _FromSums:
    splits: SplitSet
    stored: ListedSplits  # the set itself, or a few splits that stand for it
    moments: Moments
    backend: Backend
    size: int
    settings: Settings
    threads: bool

    def __call__(self, sums: np.ndarray) -> _Evaluated:
        n_items, covs = self.splits.n_items, self.moments.covariance(sums).matrix
        alphas = alpha_from_cov(covs)
        usable = np.flatnonzero(np.isfinite(alphas))
        # A harmless matrix stands in for undefined resamples, and fills the tile to its compiled shape.
        filled = np.tile(np.eye(n_items) / n_items, (self.size if self.backend.jit else len(sums), 1, 1))
        filled[usable] = per_unit_total(covs[usable])
        if self.stored is self.splits:
            values, spread = self.stored.values(filled, self.backend), None
        else:
            values = self.stored.values(filled)
            spread, _ = binned(
                self.splits, filled, _N_BINS, self.backend, self.settings, threads=self.threads
            )
        values = values[: len(sums)]
        values[np.isnan(alphas)] = np.nan
        return _Evaluated(alphas, values, spread)
