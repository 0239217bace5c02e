"""Coefficient alpha for items or K parts: from covariances, and from resampled sums."""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from fastrel._engine.arrays import Array, namespace
from fastrel._engine.covariance import Moments, MomentsOf
from fastrel._engine.features import Features, Statistic
from fastrel._engine.sample import Sample

# A total whose variance is this small beside its parts' is constant but for rounding.
NO_VARIANCE = 1e-11


@dataclass(frozen=True)
class Parts:
    """The part, from 0, that each item belongs to. Parts of unequal size give Raju's (1977) coefficient."""

    labels: tuple[int, ...]

    @classmethod
    @lru_cache(maxsize=16)
    def single_items(cls, n_items: int) -> "Parts":
        return cls(tuple(range(n_items)))

    @cached_property
    def sizes(self) -> np.ndarray:
        return np.bincount(self.labels)

    @cached_property
    def factor(self) -> float:
        """K / (K - 1) for K equal parts."""
        squared_length = len(self.labels) ** 2
        return squared_length / (squared_length - int(self.sizes @ self.sizes))

    @cached_property
    def together(self) -> np.ndarray:
        """(J, J): whether two items share a part."""
        return np.equal.outer(self.labels, self.labels)

    @property
    def are_items(self) -> bool:
        return len(self.sizes) == len(self.labels)

    def within(self, cov: np.ndarray) -> np.ndarray:
        """The parts' summed variances: (..., J, J) -> (...)."""
        return cov.trace(0, -2, -1) if self.are_items else np.sum(cov * self.together, axis=(-2, -1))

    def scores(self, block: Array) -> Array:
        """Item scores (..., J) -> part scores (..., K), in no particular order."""
        if self.are_items:
            return block
        return block @ np.equal.outer(self.labels, range(len(self.sizes))).astype(float)

    def alpha(self, within: Array, total: Array) -> np.ndarray:
        """From the parts' summed variances and the total's variance. NaN where the total does not vary."""
        with np.errstate(all="ignore"):
            value = np.where(total > NO_VARIANCE * abs(within), self.factor * (1 - within / total), np.nan)
        return np.where(abs(value - 1) < 1e-13, 1.0, value)


def alpha_from_cov(cov: np.ndarray, parts: Parts | None = None) -> np.ndarray:
    """Covariances (..., J, J) -> (...)."""
    parts = parts or Parts.single_items(cov.shape[-1])
    return parts.alpha(parts.within(cov), cov.sum((-2, -1)))


def normal_theory_se(cov: np.ndarray, n_people: Array, parts: Parts | None = None) -> np.ndarray:
    """The delta-method standard error of alpha for normal items: (..., J, J) -> (...)."""
    parts = parts or Parts.single_items(cov.shape[-1])
    total = cov.sum((-2, -1), keepdims=True)
    within = parts.within(cov)[..., None, None]
    with_own_part = cov if parts.are_items else parts.together @ cov
    slope = parts.factor / total * (within / total * cov.sum(-2, keepdims=True) - with_own_part)
    return np.sqrt(np.maximum(2 * np.sum(slope * slope.mT, axis=(-2, -1)), 0) / n_people)


@dataclass(frozen=True)
class Totals(Features):
    """All that alpha needs of complete rows: a count, the part scores, their squares, the squared total."""

    parts: Parts

    @property
    def width(self) -> int:
        return len(self.parts.sizes) + 3

    def expand(self, block: Array) -> Array:
        xp = namespace(block)
        scores = self.parts.scores(block)
        within, total = _squares(scores)
        return xp.concat([xp.stack([xp.ones_like(total), within, total], axis=-1), scores], axis=-1)

    def total_variance(self, sums: np.ndarray) -> np.ndarray:
        return sums[..., 2] / sums[..., 0] - (sums[..., 3:].sum(-1) / sums[..., 0]) ** 2

    def alpha(self, sums: np.ndarray) -> np.ndarray:
        n, within, total = np.moveaxis(sums[..., :3], -1, 0)
        mean_within, mean_total = _squares(sums[..., 3:])
        # A resample of one repeated person leaves only rounding error in both variances.
        varies = total - mean_total / n > NO_VARIANCE * total
        return np.where(varies, self.parts.alpha(within - mean_within / n, total - mean_total / n), np.nan)

    def log_influence(self, sums: np.ndarray, estimate: np.ndarray) -> np.ndarray:
        """A person's influence on log(1 - alpha), up to a constant, as weights on all features but the count.

        About the means in `sums`, a person's squares are linear in their features, and so is their influence.
        """
        means = sums[..., 3:] / sums[..., :1]
        zero, one = np.zeros_like(sums[..., :1]), np.ones_like(sums[..., :1])
        within = np.concatenate([one, zero, -2 * means], axis=-1)
        total = np.concatenate(
            [zero, one, np.broadcast_to(-2 * means.sum(-1, keepdims=True), means.shape)], axis=-1
        )
        error = self.parts.factor * within - (self.parts.factor - 1) * total
        return (error / (1 - estimate[..., None]) - total) / self.total_variance(sums)[..., None]


@dataclass(frozen=True)
class Kurtoses(MomentsOf):
    """Totals' features times one another: the fourth moments that give each resample a standard error."""

    parts: Parts

    @property
    def n_derived(self) -> int:
        return len(self.parts.sizes) + 2

    def expand(self, block: Array) -> Array:
        return Totals(self.n_columns, self.parts).expand(block)[..., 1:]

    def alpha_and_log_se(self, sums: np.ndarray) -> np.ndarray:
        """(..., width) -> (..., 2): alpha, and the influence-function standard error of log(1 - alpha)."""
        n = sums[..., :1]
        first_moments = sums[..., : self.n_derived + 1]
        totals = Totals(self.n_columns, self.parts)
        estimate = totals.alpha(first_moments)
        influence = totals.log_influence(first_moments, estimate)
        spread = np.einsum("...j,...jk,...k", influence, self.moments.covariance(sums).matrix, influence)
        return np.stack([estimate, np.sqrt(spread * (n[..., 0] - 1)) / n[..., 0]], axis=-1)


def alpha_features(sample: Sample, parts: Parts, *, gaps: bool) -> tuple[Totals | Moments, Statistic]:
    """The narrowest features that give alpha, and the statistic that goes with them."""
    if not gaps:
        totals = Totals(len(parts.labels), parts)
        return totals, totals.alpha
    moments = Moments.of(sample, gaps=True)
    return moments, lambda sums: alpha_from_cov(moments.covariance(sums).matrix, parts)


def _squares(scores: Array) -> tuple[Array, Array]:
    """Each row's sum of squares, and its squared sum."""
    xp = namespace(scores)
    return xp.einsum("...j,...j->...", scores, scores), (scores @ xp.ones(scores.shape[-1])) ** 2
