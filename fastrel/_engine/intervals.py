"""Confidence limits for a reliability. Every function works on arrays of estimates at once."""

from typing import NamedTuple

import numpy as np
from scipy import special

from fastrel._engine.arrays import Array
from fastrel._engine.jackknife import Jackknife
from fastrel._messages import count, option

DEFAULT_METHOD = "adjusted-jackknife"
JACKKNIFE_METHODS = (DEFAULT_METHOD, "jackknife")
BOOTSTRAP_METHODS = ("bca", "bc", "percentile", "basic")
METHOD_NAMES = {
    DEFAULT_METHOD: "adjusted jackknife",
    "jackknife": "jackknife-t",
    "studentized": "studentized bootstrap",
    "bca": "BCa bootstrap",
    "bc": "BC bootstrap",
    "percentile": "percentile bootstrap",
    "basic": "basic bootstrap",
    "feldt": "Feldt",
}

_COUPLING_WEIGHT = 8  # chosen by simulation


class Limits(NamedTuple):
    low: np.ndarray
    high: np.ndarray

    def pair(self, *index: int) -> tuple[float, float]:
        return float(self.low[index]), float(self.high[index])


def jackknife_limits(method: str, estimate: Array, jackknife: Jackknife, level: float) -> Limits:
    """Student's t on the scale log(1 - estimate), or on the raw scale where that is undefined."""
    with np.errstate(all="ignore"):
        logged = np.isfinite(jackknife.log.se) & (estimate < 1)
        df_above = jackknife.df
        if method == DEFAULT_METHOD:
            df_above = _adjusted_df(
                jackknife, np.where(logged, jackknife.log.heaviness, jackknife.raw.heaviness)
            )
        below, above = (special.stdtrit(df, (1 + level) / 2) for df in (jackknife.df, df_above))
        log_se, raw_se = jackknife.log.se, jackknife.raw.se
        return Limits(
            np.where(logged, 1 - (1 - estimate) * np.exp(below * log_se), estimate - below * raw_se),
            np.where(logged, 1 - (1 - estimate) * np.exp(-above * log_se), estimate + above * raw_se),
        )


def _adjusted_df(jackknife: Jackknife, heaviness: np.ndarray) -> np.ndarray:
    """Fewer degrees of freedom for the upper limit, which is where the plain jackknife misses.

    Satterthwaite's term allows for how unsure the standard error is when influence values have heavy tails.
    A small sample of rare symptoms often lacks the tail altogether, and then underestimates both reliability
    and its error; coupling gives such data away even so. docs/choosing.md has the evidence.
    """
    satterthwaite = np.fmax((heaviness - 1 / (jackknife.df + 1)) / 2, 1 / jackknife.df)
    adjusted = 1 / (satterthwaite + _COUPLING_WEIGHT * np.fmax(jackknife.coupling, 0))
    return np.minimum(np.maximum(adjusted, 2), jackknife.df)


def bootstrap_limits(
    method: str,
    estimate: Array,
    resamples: np.ndarray,
    level: float,
    jackknife: Jackknife | None = None,
    design_df: int | None = None,
) -> Limits:
    """From `resamples` (n_resamples, ...), skipping undefined ones. BCa needs the jackknife.

    With `design_df`, limits widen about the estimate by the ratio of Student's quantile to the normal's.
    """
    ordered, n_defined = _sorted_defined(resamples)
    z = special.ndtri((1 + level) / 2)
    tails = [-z, z]
    with np.errstate(all="ignore"):
        if method in ("bc", "bca"):
            # Resamples that equal the estimate up to rounding are ties, and count as half.
            gap = (ordered - np.expand_dims(estimate, -1)) / np.expand_dims(
                np.maximum(abs(estimate), 1e-3), -1
            )
            below = (np.sum(gap < -1e-12, axis=-1) + np.sum(gap <= 1e-12, axis=-1)) / 2
            shift = special.ndtri(np.clip(below, 0.5, n_defined - 0.5) / n_defined)
            acceleration = jackknife.raw.skewness / 6 if method == "bca" and jackknife else 0.0
            tails = [shift + (shift + z) / np.maximum(1 - acceleration * (shift + z), 0) for z in tails]
        low, high = (_quantile(ordered, n_defined, special.ndtr(z)) for z in tails)
    if method == "basic":
        low, high = 2 * estimate - high, 2 * estimate - low
    if design_df is not None:
        widening = special.stdtrit(design_df, (1 + level) / 2) / z
        low, high = (estimate + widening * (limit - estimate) for limit in (low, high))
    return Limits(np.asarray(low), np.asarray(high))


def studentized_limits(
    estimate: Array, log_se: Array, resamples: np.ndarray, log_ses: np.ndarray, level: float
) -> Limits:
    """Bootstrap-t on log(1 - estimate). Each resample brings its own standard error on that scale."""
    with np.errstate(all="ignore"):
        ordered, n_defined = _sorted_defined((np.log1p(-resamples) - np.log1p(-estimate)) / log_ses)
        low, high = (
            np.where(
                estimate == 1, 1.0, 1 - (1 - estimate) * np.exp(-log_se * _quantile(ordered, n_defined, p))
            )
            for p in ((1 - level) / 2, (1 + level) / 2)
        )
    return Limits(low, high)


def feldt_limits(estimate: Array, n_people: Array, n_items: int, level: float) -> Limits:
    """Exact for normal, parallel items (Feldt 1965)."""
    df = (n_people - 1, (n_people - 1) * (n_items - 1))
    limits = [1 - (1 - estimate) * special.fdtri(*df, p) for p in ((1 + level) / 2, (1 - level) / 2)]
    return Limits(np.minimum(*limits), np.maximum(*limits))


def bootstrap_se_and_bias(estimate: Array, resamples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    defined = np.isfinite(resamples)
    n_defined = defined.sum(0)
    with np.errstate(all="ignore"):
        mean = np.sum(resamples, axis=0, where=defined) / n_defined
        variance = np.sum((resamples - mean) ** 2, axis=0, where=defined) / np.maximum(n_defined - 1, 0)
    return np.sqrt(variance), mean - estimate


def resampling_notes(resamples: np.ndarray, statistic: str, level: float) -> list[str]:
    """What a reader should know about resampled values (n_resamples,) of one statistic."""
    notes = []
    if n_undefined := int(np.sum(~np.isfinite(resamples))):
        notes.append(
            f"{statistic} is undefined in {n_undefined:,} of {count(len(resamples), 'resample')}, "
            "which were left out."
        )
    if (len(resamples) - n_undefined) * (1 - level) < 10:
        notes.append(
            f"With {count(len(resamples) - n_undefined, 'usable resample')}, bootstrap limits at this "
            f"level are rough; raise {option('n_resamples')}."
        )
    return notes


def _sorted_defined(resamples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each statistic's values sorted along the last axis, undefined ones last; and how many are defined."""
    ordered = np.array(np.moveaxis(resamples, 0, -1), order="C")
    defined = np.isfinite(ordered)
    ordered[~defined] = np.nan
    ordered.sort(axis=-1)
    return ordered, defined.sum(-1)


def _quantile(ordered: np.ndarray, n_defined: np.ndarray, p: Array) -> np.ndarray:
    """Linear interpolation, with a separate probability for each statistic if wanted."""
    position = np.asarray(p * np.maximum(n_defined - 1, 0))
    known = np.nan_to_num(position)
    below, above = (
        np.take_along_axis(ordered, rank.astype(np.intp)[..., None], -1)[..., 0]
        for rank in (np.floor(known), np.ceil(known))
    )
    return below + (position - np.floor(known)) * (above - below)
