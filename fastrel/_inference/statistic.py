"""What an analysis hands to `infer`: the coefficients that it estimates, and perhaps a stack of samples."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from fastrel._compute.arrays import Array
from fastrel._compute.features import Features, OfSums
from fastrel._compute.partitions import Partitions

# The jackknife leaves out each person or cluster up to this many, and this many groups of them beyond.
# Grouping then moves a standard error by about 1 / sqrt(2 * 4096), or 1%.
MOST_REPLICATES = 4096
_ALL_BUT_ONE = 1 - 1e-11  # beyond this, log(1 - value) would magnify rounding error
_CELLS_IN_A_STACK = 2**19  # it and its temporaries stay in cache
_MOST_PADDING = 1.5


class Scale(NamedTuple):
    """A rising transformation on which an estimate is nearly normal. `forward` is NaN outside its range.

    `of_people` marks a scale that rises with the variance between people, whose upper limit needs more room.
    """

    forward: Callable[[Array], Array]
    backward: Callable[[Array], Array]
    of_people: bool = False


def _unchanged(values: Array) -> Array:
    return values


def _minus_log_complement(values: Array) -> Array:
    return -np.log(1 - np.where(values < _ALL_BUT_ONE, values, np.nan))


def _from_minus_log_complement(values: Array) -> Array:
    return -np.expm1(-values)


def _fisher_z(values: Array) -> Array:
    return np.arctanh(np.where(abs(values) < _ALL_BUT_ONE, values, np.nan))


def _log(values: Array) -> Array:
    return np.log(np.where(values > 0, values, np.nan))


RELIABILITY = Scale(_minus_log_complement, _from_minus_log_complement)  # for 1 - error / total
FISHER_Z = Scale(_fisher_z, np.tanh)  # for a correlation
LOG = Scale(_log, np.exp)  # for a variance or a standard deviation
RAW = Scale(_unchanged, _unchanged)


def fisher_scale(k: float) -> Scale:
    """Fisher's z for the correlation among k ratings. With k = 1, -log(1 - x), which suits their mean."""

    def forward(values: np.ndarray) -> np.ndarray:
        ratio = (1 + (k - 1) * values) / (1 - values)
        return np.log(np.where((ratio > 0) & (ratio < 1e11), ratio, np.nan))

    return Scale(forward, lambda z: 1 - k / (np.exp(z) + k - 1), of_people=True)


class Limits(NamedTuple):
    low: np.ndarray
    high: np.ndarray

    def pair(self, *index: int) -> tuple[float, float]:
        return float(self.low[index]), float(self.high[index])


class Replicates(NamedTuple):
    """A statistic's values (..., replicates) with each person, cluster or group left out."""

    values: np.ndarray
    weights: Array  # each replicate's (n - 1) / n, with n counted in its stratum; 0 marks padding
    df: Array
    total_variances: np.ndarray | None = None  # of the score that a reliability describes

    @classmethod
    def of_people(cls, values: np.ndarray, total_variances: np.ndarray | None = None) -> "Replicates":
        """For a simple random sample, with each person left out."""
        n_people = values.shape[-1]
        return cls(values, (n_people - 1) / n_people, n_people - 1, total_variances)


class Studentized(NamedTuple):
    """Wider features, from whose sums (B, width) `values` gives estimates and standard errors (B, 2, K).

    The standard errors are on the statistic's scale.
    """

    features: Features
    values: OfSums


class Linearized(NamedTuple):
    """Narrower features, from whose sums `value` gives the statistic to first order."""

    features: Features
    value: OfSums


class NormalTheory(NamedTuple):
    """What a formula for normal scores says of the K estimates."""

    se: np.ndarray
    bias: np.ndarray
    limits: Limits
    covariance: np.ndarray | None = None  # (K, K)


@dataclass(frozen=True, kw_only=True)
class Statistic:
    """K coefficients that are functions of weighted sums over people.

    Attributes
    ----------
    names
        One for each coefficient.
    features
        Turns a block of people into the numbers that are summed.
    value
        Sums (B, width) -> (B, K), NaN where undefined. Each row is a resample or a jackknife replicate.
    scale
        Where jackknife limits are formed: one scale for all coefficients, or one for each.
    total_variance, coupling
        `RELIABILITY` needs one of these for its default interval: the variance of the score, from sums
        (B, width) -> (B,); or the coupling that the jackknife found for another reliability of that score.
    estimate
        The values (K,), or a stack's (samples, K), if they are known already or need a more careful fit than
        `value`'s.
    leave_one_out
        From the `Sample` or `Stack` to its jackknife in closed form, or None for a design that it cannot
        serve. Workers that hold the people may keep each one's replicate too, as a row of the only value and
        the total's variance.
    studentized
        Allows the method "studentized".
    linearized
        What is resampled where people are very many, or the exact features very wide.
    normal_theory
        From a confidence level to a formula's figures. Allows the methods "feldt", "f" and "normal".
    other_error
        From a confidence level to the limits that a second source of error would give alone: one that no
        resampling of people shows, such as which raters were drawn. It is added in quadrature on the scale.
    most_replicates
        Fewer for a costly `value`, or more for a cheap one. It may depend on the data's shape alone.
    overfitted
        Coefficients with a large known bias. Their jackknife limits lie about the corrected value.
    heavy_tailed
        One resample with a divisor near 0 could decide a standard error, so resamples are winsorized for it.
    runs_own_tiles
        `value` takes any number of rows, and shares them among cores or workers itself.
    """

    names: Sequence[str]
    features: Features
    value: OfSums
    scale: Scale | list[Scale]
    total_variance: OfSums | None = None
    coupling: float | None = None
    estimate: np.ndarray | None = None
    leave_one_out: Callable[[Any], Replicates | Partitions | None] | None = None
    studentized: Studentized | None = None
    linearized: Linearized | None = None
    normal_theory: Callable[[float], NormalTheory] | None = None
    other_error: Callable[[float], Limits] | None = None
    most_replicates: int = MOST_REPLICATES
    overfitted: Collection[str] = ()
    heavy_tailed: bool = False
    runs_own_tiles: bool = False

    def __post_init__(self) -> None:
        if RELIABILITY in self.scales and self.total_variance is None and self.coupling is None:
            raise TypeError("A statistic on the RELIABILITY scale needs its total_variance or a coupling.")

    @property
    def scales(self) -> list[Scale]:
        """One for each coefficient."""
        return [self.scale] * len(self.names) if isinstance(self.scale, Scale) else self.scale


@dataclass(frozen=True, eq=False)
class Stack:
    """Many small samples without strata or clusters: the groups of `by`, a study's samples, or many measures.

    `infer` takes it in place of a `Sample`, and every figure that it gives gains a leading axis.

    Attributes
    ----------
    block
        (samples, people, columns), roughly centred. Samples of unequal size are padded to the longest, with
        NaN if the features allow for gaps and otherwise with 0.
    sizes
        The people in each sample, who come before its padding. None if there is no padding.
    weights
        Survey weights (samples, people), 0 for padding; or None.
    """

    block: np.ndarray
    sizes: np.ndarray | None = None
    weights: np.ndarray | None = None

    @property
    def n_people(self) -> np.ndarray:
        return np.full(len(self.block), self.block.shape[1]) if self.sizes is None else self.sizes

    @cached_property
    def real(self) -> np.ndarray:
        """(samples, people): False for padding."""
        return np.arange(self.block.shape[1]) < self.n_people[:, None]

    @property
    def _weights(self) -> np.ndarray | None:
        """What sums must be weighted by, or None if all rows count alike."""
        return self.real * 1.0 if self.weights is None and self.sizes is not None else self.weights

    def total(self, features: Features) -> np.ndarray:
        """Each sample's sums: (samples, width)."""
        return features.sum_each(self.block, self._weights)

    def leave_each_out(self, features: Features, value: OfSums, total_variance: OfSums | None) -> Replicates:
        """Each sample's values without each of its people, from its sums less that person's."""
        (n_samples, n_rows, n_columns), weights = self.block.shape, self._weights
        own = features.sum_each(
            self.block.reshape(-1, 1, n_columns), None if weights is None else weights.reshape(-1, 1)
        ).reshape(n_samples, n_rows, -1)
        sums = (own.sum(1, keepdims=True) - own).reshape(n_samples * n_rows, -1)
        return self.replicates(
            value(sums).reshape(n_samples, n_rows, -1).mT,
            total_variance and total_variance(sums).reshape(n_samples, n_rows),
        )

    def replicates(self, values: np.ndarray, total_variances: np.ndarray | None) -> Replicates:
        """The jackknife of `values` (samples, K, people), with any total variances (samples, people)."""
        totals = None if total_variances is None else total_variances[:, None]
        if self.sizes is None:
            return Replicates.of_people(values, totals)
        sizes = self.sizes[:, None]
        return Replicates(values, (self.real * (1 - 1 / sizes))[:, None], sizes - 1, totals)


def like_sized(sizes: Sequence[int], n_columns: int) -> Iterator[list[int]]:
    """The positions of samples that are worth stacking together: two or more, small and of like size."""
    members: list[int] = []
    for at in np.argsort(sizes, kind="stable").tolist():
        cells = (len(members) + 1) * max(sizes[at], n_columns) * n_columns
        if members and (cells > _CELLS_IN_A_STACK or sizes[at] > _MOST_PADDING * sizes[members[0]]):
            if len(members) > 1:
                yield members
            members = []
        members.append(at)
    if len(members) > 1:
        yield members
