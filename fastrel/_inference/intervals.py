"""The formulas for confidence limits, on arrays of estimates at once; and for the difference of two."""

import math
from typing import Any, NamedTuple, Protocol

import numpy as np
import scipy  # which loads each part when it is first used

from fastrel._compute.arrays import Array
from fastrel._inference.jackknife import Jackknife, Spread
from fastrel._inference.statistic import RAW, RELIABILITY, Limits, Scale
from fastrel._messages import NO_VALUE, Note, WayOn, count

DEFAULT_METHOD = "adjusted-jackknife"
JACKKNIFE_METHODS = (DEFAULT_METHOD, "jackknife")
BOOTSTRAP_METHODS = ("bca", "bc", "percentile", "basic")
RESAMPLING_METHODS = ("studentized", *BOOTSTRAP_METHODS)
NORMAL_METHODS = ("feldt", "f", "normal")
METHOD_NAMES = {
    DEFAULT_METHOD: "adjusted jackknife",
    "jackknife": "jackknife-t",
    "rater-jackknife": "jackknife with sampled raters",
    "studentized": "studentized bootstrap",
    "bca": "BCa bootstrap",
    "bc": "BC bootstrap",
    "percentile": "percentile bootstrap",
    "basic": "basic bootstrap",
    "feldt": "Feldt",
    "f": "F",
    "normal": "normal theory",
}

_COUPLING_WEIGHT, _SKEWNESS_WEIGHT, _USUAL_SKEWNESS = 8, 1.5, 0.5  # chosen by simulation
ONE_SE_LEVEL = math.erf(0.5**0.5)  # 68%: normal limits at this level lie one standard error away

_BULK = 0.9
_FEW_PEOPLE = 30
_SMALLEST_P = 1e-12
_ANGLES = np.linspace(0, 2 * np.pi, 2048, endpoint=False)


def jackknife_limits(method: str, estimate: Array, jackknife: Jackknife, level: float) -> Limits:
    """Student's t on the jackknife's scale, or on the raw scale where a value lies outside that."""
    (forward, backward, _), raw, scaled = jackknife.scale, jackknife.raw, jackknife.scaled
    with np.errstate(all="ignore"):
        centre = forward(estimate)
        on_scale = np.isfinite(scaled.se) & np.isfinite(centre)
        below = above = scipy.special.stdtrit(jackknife.df, (1 + level) / 2)
        if method == DEFAULT_METHOD:
            below, above = _adjusted_multipliers(jackknife, Spread(*np.where(on_scale, scaled, raw)), level)
        return Limits(
            np.where(on_scale, backward(centre - below * scaled.se), estimate - below * raw.se),
            np.where(on_scale, backward(centre + above * scaled.se), estimate + above * raw.se),
        )


def _adjusted_multipliers(jackknife: Jackknife, spread: Spread, level: float) -> tuple[Array, Array]:
    """How many standard errors the lower limit lies below the estimate, and the upper limit above.

    Satterthwaite's degrees of freedom allow for how unsure the standard error is when influence values have
    heavy tails. A reliability needs them only above, which is where the plain jackknife misses: a small
    sample often lacks the few extreme people, and then underestimates both the reliability and its error.
    Coupling gives rare symptoms away even so, and skewness gives away skewed true scores.
    """

    def quantile(reciprocal_df: Array) -> Array:
        return scipy.special.stdtrit(
            np.minimum(np.maximum(1 / reciprocal_df, 2), jackknife.df), (1 + level) / 2
        )

    satterthwaite = np.fmax((spread.kurtosis - 1 / (jackknife.df + 1)) / 2, 1 / jackknife.df)
    plain = quantile(1 / jackknife.df)
    # The first term of the Cornish-Fisher expansion of a studentized mean, for skewness beyond the usual.
    excess = np.fmax(spread.skewness - _USUAL_SKEWNESS / np.sqrt(jackknife.df + 1), 0)
    skew = excess * (2 * plain**2 + 1) / 6
    if jackknife.scale.of_people:
        return quantile(satterthwaite), quantile(2 * satterthwaite) + skew
    if jackknife.scale != RELIABILITY:
        return quantile(satterthwaite), quantile(satterthwaite)
    if jackknife.coupling is None:
        raise TypeError("The adjusted jackknife of a reliability needs each replicate's total variance.")
    for_tails = quantile(satterthwaite + _COUPLING_WEIGHT * np.fmax(jackknife.coupling, 0))
    return plain, np.maximum(for_tails, plain + _SKEWNESS_WEIGHT * skew)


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
    z = scipy.special.ndtri((1 + level) / 2)
    tails = [-z, z]
    with np.errstate(all="ignore"):
        if method in ("bc", "bca"):
            # Resamples that equal the estimate up to rounding are ties, and count as half.
            centre = np.expand_dims(estimate, -1)
            gap = (ordered - centre) / np.maximum(abs(centre), 1e-3)
            below = (np.sum(gap < -1e-12, axis=-1) + np.sum(gap <= 1e-12, axis=-1)) / 2
            shift = scipy.special.ndtri(np.clip(below, 0.5, n_defined - 0.5) / n_defined)
            acceleration = jackknife.raw.skewness / 6 if method == "bca" and jackknife else 0.0
            tails = [shift + (shift + z) / np.maximum(1 - acceleration * (shift + z), 0) for z in tails]
        low, high = (_quantile(ordered, n_defined, scipy.special.ndtr(z)) for z in tails)
    if method == "basic":
        low, high = 2 * estimate - high, 2 * estimate - low
    if design_df is not None:
        widening = scipy.special.stdtrit(design_df, (1 + level) / 2) / z
        low, high = (estimate + widening * (limit - estimate) for limit in (low, high))
    return Limits(np.asarray(low), np.asarray(high))


def studentized_limits(
    estimate: Array, se: Array, resamples: np.ndarray, ses: np.ndarray, scale: Scale, level: float
) -> Limits:
    """Bootstrap-t. The estimate and each resample bring their own standard errors, on this scale."""
    with np.errstate(all="ignore"):
        centre = scale.forward(estimate)
        ordered, n_defined = _sorted_defined((scale.forward(resamples) - centre) / ses)
        limits = (centre - se * _quantile(ordered, n_defined, p) for p in ((1 + level) / 2, (1 - level) / 2))
        return Limits(*np.where(np.isnan(centre), estimate, scale.backward(np.array(list(limits)))))


def in_quadrature(estimate: Array, first: Limits, second: Limits, scale: Scale) -> Limits:
    """Limits for two independent errors together, from those for each alone (Zou's method).

    A limit is formed on the raw scale where a value lies outside `scale`.
    """

    def combined(on: Scale) -> np.ndarray:
        centre = on.forward(estimate)
        below, above = np.hypot(on.forward(np.array(first)) - centre, on.forward(np.array(second)) - centre)
        return on.backward(np.array([centre - below, centre + above]))

    with np.errstate(all="ignore"):
        scaled = combined(scale)
        return Limits(*np.where(np.isnan(scaled), combined(RAW), scaled))


class Side(Protocol):
    """An estimate whose limits can be had at any level."""

    @property
    def estimate(self) -> float: ...

    def limits_beside(self, other: Any, level: float) -> tuple[float, float]: ...


class Pair(NamedTuple):
    """Two estimates, whose difference gets an interval from their own.

    It holds every difference on the ellipse that touches their four limits, with the `correlation` of the two
    estimates. For independent ones that is Zou's (2007) interval.
    """

    first: Side
    second: Side
    correlation: float

    def limits(self, level: float) -> tuple[float, float]:
        """The extremes of the difference on the ellipse.

        That is Zou's formula while one estimate falls as the other rises. Where they nearly move as one, as
        when an item is dropped, his formula sets a long arm against a short one, and its interval is far too
        wide.
        """
        values = []
        for side, other, turn in (
            (self.first, self.second, 0),
            (self.second, self.first, np.arccos(self.correlation)),
        ):
            (low, high), share = side.limits_beside(other, level), np.cos(_ANGLES + turn)
            values.append(
                side.estimate + share * np.where(share < 0, side.estimate - low, high - side.estimate)
            )
        if not np.isfinite(values).all():
            return np.nan, np.nan
        differences = values[0] - values[1]
        return float(differences.min()), float(differences.max())

    def p_value(self) -> float:
        """One minus the level at which the interval just reaches 0, so that the two never disagree."""
        if np.isnan(self.limits(0.95)).any():
            return np.nan
        covers, excludes = _SMALLEST_P, 1.0
        for _ in range(24):
            p = (covers * excludes) ** 0.5
            low, high = self.limits(1 - p)
            covers, excludes = (p, excludes) if low <= 1e-14 and high >= -1e-14 else (covers, p)
        return excludes


def feldt_limits(estimate: Array, n_people: Array, n_items: int, level: float) -> Limits:
    """Exact for normal, parallel items (Feldt 1965)."""
    df = (n_people - 1, (n_people - 1) * (n_items - 1))
    limits = [1 - (1 - estimate) * scipy.special.fdtri(*df, p) for p in ((1 + level) / 2, (1 - level) / 2)]
    return Limits(np.minimum(*limits), np.maximum(*limits))


def bootstrap_se_and_bias(estimate: Array, resamples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    defined = np.isfinite(resamples)
    n_defined = defined.sum(0)
    with np.errstate(all="ignore"):
        mean = np.sum(resamples, axis=0, where=defined) / n_defined
        variance = np.sum((resamples - mean) ** 2, axis=0, where=defined) / np.maximum(n_defined - 1, 0)
    return np.sqrt(variance), mean - estimate


def winsorized(resamples: np.ndarray) -> np.ndarray:
    """No resample lies further from the middle 90% than those span: 4.9 SDs from the mean, if normal."""
    if not len(resamples):
        return resamples
    low, high = bootstrap_limits("percentile", 0.0, resamples, _BULK)
    return np.clip(resamples, 2 * low - high, 2 * high - low)


def resampling_notes(resamples: np.ndarray, name: str, level: float) -> list[Note]:
    """What a reader should know about the resampled values (n_resamples,) of one coefficient."""
    notes = []
    if n_undefined := int(np.sum(~np.isfinite(resamples))):
        text = (
            f"{name[:1].upper()}{name[1:]} is undefined in {n_undefined:,} of "
            f"{count(len(resamples), 'resample')}, which were left out."
        )
        notes.append(
            Note("undefined-resamples", text, serious=n_undefined > len(resamples) * (1 - level) / 2)
        )
    if (len(resamples) - n_undefined) * (1 - level) < 10:
        usable = count(len(resamples) - n_undefined, "usable resample")
        text = f"With {usable}, bootstrap limits at this level are rough."
        notes.append(Note("few-resamples", text, WayOn("Raise", n_resamples=NO_VALUE)))
    return notes


def jackknife_notes(name: str, raw_se: float, scaled_se: float) -> list[Note]:
    if not math.isfinite(raw_se):
        text = f"There is no interval for {name}: without one of the people or clusters, it is undefined."
        return [Note("no-interval", text, serious=True)]
    if not math.isfinite(scaled_se):
        text = f"The interval for {name} is on the raw scale, since {name} reaches the end of its range."
        return [Note("raw-scale", text)]
    return []


def coverage_notes(method: str, n_people: int) -> list[Note]:
    """Where simulations show that a method's interval misses too often."""
    if method == DEFAULT_METHOD and n_people < _FEW_PEOPLE:
        text = "With under 30 people the interval can be too narrow, above all for rare symptoms."
    elif method not in (DEFAULT_METHOD, *NORMAL_METHODS) and n_people < 100:
        text = "With under 100 people this interval tends to be too narrow on skewed items."
    else:
        return []
    return [Note("few-people", text, serious=True)]


def few_people_notes(n_people: int) -> list[Note]:
    """The same for every interval of ratings, repeated measurements or a covariance matrix."""
    text = f"With under {_FEW_PEOPLE} people the intervals can be too narrow, above all on skewed scores."
    return [Note("few-people", text, serious=True)] if n_people < _FEW_PEOPLE else []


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
