"""What an analysis tells `infer` about the coefficients that it estimates."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fastrel._compute.arrays import Array
from fastrel._compute.features import Features, OfSums
from fastrel._compute.partitions import Partitions

# The jackknife leaves out each person or cluster up to this many, and this many groups of them beyond.
# Grouping then moves a standard error by about 1 / sqrt(2 * 4096), or 1%.
MOST_REPLICATES = 4096
_ALL_BUT_ONE = 1 - 1e-11  # beyond this, log(1 - value) would magnify rounding error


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

    def scale_at(self, position: int) -> Scale:
        return self.scale if isinstance(self.scale, Scale) else self.scale[position]
