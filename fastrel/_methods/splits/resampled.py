"""Splits times resamples: the distribution over splits in every resample."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from fastrel._compute.backend import Backend
from fastrel._compute.passes import regrouped
from fastrel._compute.settings import Settings, Stream
from fastrel._compute.tiles import even_ranges, run_tiles
from fastrel._inference.alpha import NO_VARIANCE, alpha_from_cov, normal_theory_se
from fastrel._inference.bootstrap import resampled_sums
from fastrel._inference.moments import Moments
from fastrel._load.items import ItemScores
from fastrel._methods.splits.coefficients import per_unit_total, split_coefficients
from fastrel._methods.splits.distribution import Distribution, PoolingGrid
from fastrel._methods.splits.evaluate import SORTED_UP_TO, TILE_SPLITS, Evaluation, SplitSet, backend_for
from fastrel._methods.splits.listed import ListedSplits
from fastrel._methods.splits.sets import some_signs

N_BINS = 1056  # which puts a value within 1/2,048 of the range of its bin's centre
QUANTILES = {"q025": 0.025, "q25": 0.25, "q50": 0.5, "q75": 0.75, "q975": 0.975}
COLUMNS = ["alpha", "mean", "sd", "min", *QUANTILES, "max"]

_LONG_RESAMPLE = 2**25  # splits; beyond this, one resample's splits are shared out instead of resamples
_MOST_RESAMPLES_PER_TILE = 256


class Resampled(NamedTuple):
    table: pd.DataFrame
    pooled: Distribution | None
    matrix: np.ndarray | None
    factors: np.ndarray  # see `spread_factors`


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


def resample_splits(
    scores: ItemScores, splits: SplitSet, in_sample: Distribution, settings: Settings, *, keep: bool
) -> Resampled:
    if not settings.n_resamples:
        return Resampled(pd.DataFrame(columns=COLUMNS, dtype=float), None, None, np.empty(0))
    backend = backend_for(splits, settings.n_resamples, settings)
    size = _resamples_per_tile(splits, len(scores.names), backend, settings)
    span = (
        in_sample.max[0] - in_sample.min[0] + 4 * normal_theory_se(scores.covariance.matrix, scores.n_people)
    )
    grid, moments = PoolingGrid(in_sample.mean[0], max(span, 1e-9)), scores.moments
    if isinstance(splits, ListedSplits) and (keep or splits.n_splits <= SORTED_UP_TO):
        probe, signs = None, splits.all_signs()
    else:
        probe = signs = some_signs(len(scores.names), settings.generator(Stream.ITEM_SPLITS, 0, 1))
    with np.errstate(all="ignore"):
        probed = split_coefficients(splits.coefficient, per_unit_total(scores.covariance.matrix[None]), signs)
    # Cores and workers share out the resamples or, if each is long, the splits within one.
    long = splits.n_splits > _LONG_RESAMPLE
    local = replace(settings, executor=None)
    across, within = (local, settings) if long else (settings, local)
    within = replace(within, progress=False)
    job = _Job(splits, moments, grid, probe, probed[0], backend, size, keep, within, threads=long)

    tiles = regrouped(resampled_sums(scores.fitted, moments, settings), size)
    n_tiles = -(-settings.n_resamples // size)
    rows, values, factors, counts = [], [], [], np.zeros((), np.int64)
    for part in run_tiles(job, tiles, n_tiles, across, label="Splits in resamples", threads=not long):
        rows.append(part.rows)
        values.append(part.values)
        factors.append(part.factors)
        counts = counts + part.pooled_counts
    table = pd.DataFrame(np.concatenate(rows), columns=COLUMNS)
    moments_and_extremes = table[["mean", "sd", "min", "max"]].dropna().to_numpy().T
    pooled = grid.pool(counts, *moments_and_extremes) if counts.any() else None
    return Resampled(table, pooled, np.concatenate(values) if keep else None, np.concatenate(factors))


class _Part(NamedTuple):
    """What one tile of resamples gives."""

    rows: np.ndarray  # of the table
    pooled_counts: np.ndarray
    values: np.ndarray  # the coefficients, if they are kept
    factors: np.ndarray


@dataclass(frozen=True)
class _Job:
    splits: SplitSet
    moments: Moments
    grid: PoolingGrid
    probe: np.ndarray | None  # a few splits for `spread_factors`, where the set is too large to store
    probed: np.ndarray  # the sample's coefficients for those, or else for the whole set
    backend: Backend
    size: int
    keep: bool
    settings: Settings
    threads: bool

    @np.errstate(all="ignore")
    def __call__(self, sums: np.ndarray) -> _Part:
        n_items, covs = self.moments.n_columns, self.moments.covariance(sums).matrix
        alphas = alpha_from_cov(covs)
        # A harmless matrix stands in for undefined resamples, and fills the tile to its compiled shape.
        usable = np.zeros(self.size if self.backend.jit else len(sums), dtype=bool)
        usable[: len(sums)] = np.isfinite(alphas)
        filled = np.tile(np.eye(n_items) / n_items, (len(usable), 1, 1))
        filled[usable] = per_unit_total(covs[np.isfinite(alphas)])
        evaluation = Evaluation(self.splits, filled, self.backend, self.threads)
        if self.probe is None:
            values = evaluation.values(self.settings)
            spread = Distribution.of_values(values)
        else:
            values = split_coefficients(self.splits.coefficient, filled, self.probe)
            spread, _ = evaluation.distribution(N_BINS, self.settings)
        values[~usable] = np.nan
        factors = spread_factors(self.probed, values[: len(sums)])
        kept = values[: len(sums)] if self.keep else np.empty(0)
        usable &= np.isfinite(spread.max)
        spread = spread.of_rows(usable)
        rows = np.full((len(sums), len(COLUMNS)), np.nan)
        rows[:, 0], rows[usable[: len(sums)], 1:] = alphas, summary(spread)
        return _Part(rows, self.grid.counts(spread), np.where(np.isinf(kept), np.nan, kept), factors)


def _resamples_per_tile(splits: SplitSet, n_items: int, backend: Backend, settings: Settings) -> int:
    if isinstance(splits, ListedSplits):
        most = backend.tile_cells // (2 * (min(splits.n_splits, SORTED_UP_TO) + N_BINS + 8 * n_items**2))
    elif splits.n_splits > _LONG_RESAMPLE:
        most = 1
    elif backend.jit:
        most = backend.tile_cells // (32 * splits.piece_size)
    else:
        # A task costs milliseconds to send, so workers get more in each.
        tile_splits = TILE_SPLITS if settings.executor is None else 8 * TILE_SPLITS
        most = min(tile_splits, 4 * backend.tile_cells) // splits.n_splits
    return len(even_ranges(settings.n_resamples, min(most, _MOST_RESAMPLES_PER_TILE))[0])
