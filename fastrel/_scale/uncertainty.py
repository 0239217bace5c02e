"""Intervals for several coefficients at once, from one set of jackknifed or resampled sums."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Self

import numpy as np

from fastrel._engine.bootstrap import bootstrap
from fastrel._engine.features import Features
from fastrel._engine.intervals import JACKKNIFE_METHODS, Limits, bootstrap_limits, jackknife_limits
from fastrel._engine.jackknife import MOST_GROUPS, Jackknife, jackknife
from fastrel._engine.sample import Sample
from fastrel._engine.settings import Settings
from fastrel._scale.batches import in_batches

# The jackknife leaves out groups of people, as many as fit in about this long, rather than each person.
_JACKKNIFE_SECONDS, _FEWEST_GROUPS = 0.1, 100
# Each item's regression on all the others fits noise too, which lifts lambda6 by about (1 - lambda6) J / n.
_OVERFITTED = ("lambda6", "standardized_lambda6")


@dataclass(frozen=True)
class Uncertainty:
    """Each is keyed by coefficient. `bca` and `resamples` are empty without resampling."""

    intervals: dict[str, tuple[float, float]]
    se: dict[str, float]
    bias: dict[str, float]
    bca: dict[str, tuple[float, float]] = field(default_factory=dict)
    resamples: dict[str, np.ndarray] = field(default_factory=dict)

    def joined(self, other: Self) -> "Uncertainty":
        return Uncertainty(*(own | vars(other)[name] for name, own in vars(self).items()))


def uncertainty(
    sample: Sample,
    features: Features,
    coefficients: Callable[[np.ndarray], np.ndarray],
    estimates: dict[str, float],
    seconds_per_replicate: float,
    method: str,
    settings: Settings,
) -> Uncertainty:
    """`coefficients` maps sums (B, width) to (B, len(estimates)). The seconds are a fixed guess."""
    names, values, level = list(estimates), np.array(list(estimates.values())), settings.confidence_level
    statistic = partial(
        in_batches, coefficients, cells_per_row=features.products_per_person, settings=settings
    )
    n_groups = int(np.clip(_JACKKNIFE_SECONDS / seconds_per_replicate, _FEWEST_GROUPS, MOST_GROUPS))
    spread = jackknife(sample, features, statistic, n_groups)
    found = Uncertainty({}, _keyed(names, spread.raw.se), _keyed(names, spread.bias))
    if method in JACKKNIFE_METHODS:
        found.intervals.update(_pairs(names, _jackknife_limits(method, names, values, spread, level), values))
    if settings.n_resamples:
        resamples = bootstrap(sample, features, statistic, settings)
        found.resamples.update(zip(names, resamples.T, strict=True))
        for kind, table in (("bca", found.bca), (method, found.intervals)):
            if not table:
                limits = bootstrap_limits(kind, values, resamples, level, spread, sample.design_df)
                table.update(_pairs(names, limits, values))
    return found


def _jackknife_limits(
    method: str, names: Sequence[str], values: np.ndarray, spread: Jackknife, level: float
) -> Limits:
    """An overfitted coefficient's interval is about its bias-corrected value, and reaches its estimate."""
    centres = np.where(np.isin(names, _OVERFITTED), values - spread.bias, values)
    low, high = jackknife_limits(method, centres, spread, level)
    return Limits(np.minimum(low, values), np.maximum(high, values))


def _pairs(names: Sequence[str], limits: Limits, values: np.ndarray) -> dict[str, tuple[float, float]]:
    return {
        name: limits.pair(at) if np.isfinite(values[at]) else (np.nan, np.nan)
        for at, name in enumerate(names)
    }


def _keyed(names: Sequence[str], values: np.ndarray) -> dict[str, float]:
    return dict(zip(names, values.tolist(), strict=True))
