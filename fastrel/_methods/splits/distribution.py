"""The distribution of a coefficient over splits, for one covariance matrix or for many."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastrel._compute.arrays import Array, namespace, spans, tally

POSITIONS = 2.0**32  # on a grid, from its low end to its high end
_POOLED_BINS, _POINTS_IN_CACHE = 2**14, 2**15
_TIE = 1e-12


@dataclass(frozen=True)
class Distribution:
    """Moments and extremes are each (n_covs,). Quantiles come from `points` (n_covs, n_points).

    The points ascend. They are the values themselves, or the centres of bins holding `counts` of them.
    """

    mean: np.ndarray
    sd: np.ndarray
    min: np.ndarray
    max: np.ndarray
    points: np.ndarray
    counts: np.ndarray | None = None

    @classmethod
    def of_values(cls, values: np.ndarray) -> "Distribution":
        ordered = np.sort(values, axis=-1)
        return cls(ordered.mean(-1), ordered.std(-1), ordered[:, 0], ordered[:, -1], ordered)

    def of_rows(self, rows: np.ndarray) -> "Distribution":
        """Those of the matrices at these rising positions."""
        if len(rows) == len(self.mean):
            return self
        return Distribution(**{name: each[rows] for name, each in vars(self).items() if each is not None})

    def quantiles(self, probabilities: np.ndarray) -> np.ndarray:
        """(n_covs, n_probabilities), interpolating between order statistics as NumPy and R do."""
        rows = np.arange(len(self.points))[:, None]
        n_values = self.points.shape[1] if self.counts is None else self.counts.sum(1, keepdims=True)
        position = np.broadcast_to(probabilities * (n_values - 1), (len(rows), len(probabilities)))
        ranks = np.stack([np.floor(position), np.ceil(position)]).astype(np.int64)
        if self.counts is None:
            below, above = self.points[rows, ranks]
        else:
            running = self.counts.cumsum().reshape(self.counts.shape)
            found = np.searchsorted(running.ravel(), ranks + running[:, -1:] - n_values, side="right")
            inner = np.clip(self.points.ravel()[found], self.min[:, None], self.max[:, None])
            below, above = np.select(
                [ranks == 0, ranks == n_values - 1], [self.min[:, None], self.max[:, None]], inner
            )
        return below + (position - ranks[0]) * (above - below)

    def histogram(self, n_bins: int, ends: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Counts and edges for a single covariance matrix, between the extremes unless `ends` are given."""
        low, high = (self.min[0], self.max[0]) if ends is None else ends
        edges = np.linspace(low, max(high, low + 1e-9), n_bins + 1)
        weights = None if self.counts is None else self.counts[0]
        return np.histogram(np.clip(self.points[0], self.min[0], self.max[0]), edges, weights=weights)


class Grid(NamedTuple):
    """For each covariance matrix, a range of coefficients that is cut into equal bins."""

    low: Array
    width: Array

    @classmethod
    def around(cls, low: np.ndarray, high: np.ndarray, covs: np.ndarray) -> "Grid":
        # The bins stay far wider than rounding error, even when all splits agree.
        width = np.maximum(1.001 * (high - low), 1e-9 * abs(covs).sum((1, 2)))
        return cls((low + high - width) / 2, width)

    def positions(self, values: Array) -> Array:
        """Coefficients (..., n_covs) as places from 0 to `POSITIONS`. May work in place."""
        values -= self.low
        values *= POSITIONS / self.width
        return values

    def mended(self, low: np.ndarray, high: np.ndarray, covs: np.ndarray) -> "Grid | None":
        """A better grid, if any matrix's values overflow this one or fill under half of it."""
        fitted = Grid.around(low, high, covs)
        fits = (low >= self.low) & (high <= self.low + self.width) & (self.width < 1.99 * fitted.width)
        fits |= ~np.isfinite(high)
        return None if fits.all() else Grid(*np.where(fits, self, fitted))


def bins_of(positions: Array, n_bins: int) -> Array:
    """The bin of each position, as int32, where `n_bins` is a power of two. May work in place."""
    xp = namespace(positions)
    if positions.dtype == xp.uint32:
        positions >>= 33 - n_bins.bit_length()
        return positions.view(xp.int32)
    positions *= n_bins / POSITIONS
    return xp.astype(xp.fmax(xp.fmin(positions, n_bins - 1), 0), xp.int32)


class Tally(NamedTuple):
    """What a pass over some splits keeps of them, for each covariance matrix."""

    counts: np.ndarray  # (n_covs, n_bins)
    sums: np.ndarray  # (2, n_covs): of the positions, and of their squares
    min: np.ndarray
    max: np.ndarray
    extremes: np.ndarray  # the signs of the pieces with the first matrix's maximum, and with its minimum

    @classmethod
    def of(cls, grid: Grid, counts: np.ndarray, figures: np.ndarray, signs: np.ndarray) -> "Tally":
        """From each piece's largest and smallest position, sum and sum of squares: (4, pieces, n_covs)."""
        high, low = grid.low + figures[:2] * (grid.width / POSITIONS)
        extremes = signs[[first_largest(high[:, 0]), first_largest(-low[:, 0])]]
        return cls(counts.astype(np.int64), figures[2:].sum(1), low.min(0), high.max(0), extremes)

    def joined(self, later: "Tally") -> "Tally":
        beaten = [[later.max[0] > self.max[0] + _TIE], [later.min[0] < self.min[0] - _TIE]]
        return Tally(
            self.counts + later.counts,
            self.sums + later.sums,
            np.minimum(self.min, later.min),
            np.maximum(self.max, later.max),
            np.where(beaten, later.extremes, self.extremes),
        )

    def distribution(self, grid: Grid, sd: np.ndarray | None) -> Distribution:
        """The SD comes from the sums unless it is given."""
        n_bins = self.counts.shape[1]
        mean, mean_square = self.sums / self.counts.sum(1)
        if sd is None:  # no spread exceeds half the range, though rounding could say so
            sd = np.sqrt(np.maximum(mean_square - mean**2, 0)) * grid.width / POSITIONS
            sd = np.minimum(sd, (self.max - self.min) / 2)
        points = grid.low[:, None] + (np.arange(n_bins) + 0.5) / n_bins * grid.width[:, None]
        mean = grid.low + mean * grid.width / POSITIONS
        return Distribution(mean, sd, self.min, self.max, points, self.counts)


def first_largest(values: np.ndarray) -> int:
    """Its position. Ties go to the first, however rounding orders them."""
    return int(np.argmax(values >= values.max() - _TIE))


@dataclass(frozen=True)
class PoolingGrid:
    """Bins that can be fixed before any resample is seen: fine near `centre`, and reaching any value."""

    centre: float
    span: float

    def counts(self, spread: Distribution) -> np.ndarray:
        """All values of all covariance matrices, binned together."""
        counts, points = np.zeros(_POOLED_BINS, np.int64), spread.points.ravel()
        for some in spans(len(points), _POINTS_IN_CACHE):
            offset = points[some] - self.centre
            offset /= self.span + np.abs(offset)
            offset += 1
            offset *= _POOLED_BINS / 2 - 1e-6
            tally(counts, offset.astype(np.intp), 1 if spread.counts is None else spread.counts.ravel()[some])
        return counts

    def pool(
        self, counts: np.ndarray, mean: np.ndarray, sd: np.ndarray, low: np.ndarray, high: np.ndarray
    ) -> Distribution:
        """From the summed `counts` and each matrix's own moments and extremes."""
        squashed = (np.arange(_POOLED_BINS) + 0.5) * 2 / _POOLED_BINS - 1
        points = self.centre + self.span * squashed / (1 - np.abs(squashed))
        figures = (mean.mean(), np.sqrt(mean.var() + np.mean(sd**2)), low.min(), high.max())
        return Distribution(*(np.asarray(each)[None] for each in (*figures, points, counts)))
