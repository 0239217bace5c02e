"""Intervals for several coefficients at once, from one set of jackknifed or resampled sums."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from fastrel._engine.alpha import Parts, alpha_from_cov
from fastrel._engine.alpha_inference import coverage_notes, infer_alpha, jackknife_interval
from fastrel._engine.alpha_jackknife import alpha_jackknife
from fastrel._engine.batches import in_batches
from fastrel._engine.bootstrap import bootstrap
from fastrel._engine.features import Features, Statistic
from fastrel._engine.intervals import (
    JACKKNIFE_METHODS,
    Limits,
    bootstrap_limits,
    bootstrap_se_and_bias,
    jackknife_limits,
)
from fastrel._engine.jackknife import MOST_GROUPS, Jackknife, jackknife
from fastrel._engine.settings import Settings
from fastrel._input.items import ItemScores

# The jackknife leaves out groups of people, as many as fit in about this long, rather than each person.
_JACKKNIFE_SECONDS, _FEWEST_GROUPS = 0.03, 100
# Each item's regression on all the others fits noise too, which lifts lambda6 by about (1 - lambda6) J / n.
_OVERFITTED = ("lambda6", "standardized_lambda6")


@dataclass
class Uncertainty:
    """Collects, for each coefficient added, what is known of its error. `bca` needs resamples."""

    scores: ItemScores
    method: str
    settings: Settings
    intervals: dict[str, tuple[float, float]] = field(default_factory=dict)
    bca: dict[str, tuple[float, float]] = field(default_factory=dict)
    se: dict[str, float] = field(default_factory=dict)
    bias: dict[str, float] = field(default_factory=dict)
    resamples: dict[str, np.ndarray] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def add_alpha(self) -> None:
        """Exactly as `fastrel.alpha` gives it, leaving out every single person; and its two multiples."""
        (low, high), se = self._alphas_interval_and_se()
        self.notes += coverage_notes(self.method, self.scores.n_people)
        for name, share in (("alpha", 1), ("lambda3", 1), ("lambda1", 1 / self._items.factor)):
            self.intervals[name], self.se[name] = (share * low, share * high), share * se
            if self.method == "bca":
                self.bca[name] = self.intervals[name]

    def _alphas_interval_and_se(self) -> tuple[tuple[float, float], float]:
        sample, covariance, level = self.scores.sample, self.scores.covariance, self.settings.confidence_level
        if self.method not in JACKKNIFE_METHODS:
            found = infer_alpha(
                sample, covariance, self._items, self.method, self.settings, gaps=self.scores.gaps
            )
            return found.interval, found.se
        alpha, spread = float(alpha_from_cov(covariance.matrix)), self._alphas_jackknife
        interval, cautions = jackknife_interval(self.method, alpha, spread, level)
        self.notes += cautions
        return interval, float(spread.raw.se)

    def add(
        self, features: Features, coefficients: Statistic, estimates: dict[str, float], seconds: float
    ) -> None:
        """`coefficients` maps sums (B, width) to (B, len(estimates)), at a guessed `seconds` for each row.

        What is already known of a coefficient stays.
        """
        sample, settings, level = self.scores.sample, self.settings, self.settings.confidence_level
        names, values = list(estimates), np.array(list(estimates.values()))
        statistic = partial(
            in_batches, coefficients, cells_per_row=features.products_per_person, settings=settings
        )
        n_groups = int(np.clip(_JACKKNIFE_SECONDS / seconds, _FEWEST_GROUPS, MOST_GROUPS))
        spread = jackknife(sample, features, statistic, n_groups)
        if settings.n_resamples:
            resamples = bootstrap(sample, features, coefficients, settings)
            self.resamples |= dict(zip(names, resamples.T, strict=True))
            bca = bootstrap_limits("bca", values, resamples, level, spread, sample.design_df)
            self.bca = _pairs(estimates, bca) | self.bca
        if self.method in JACKKNIFE_METHODS:
            limits, se = self._jackknife_limits(names, values, spread), spread.raw.se
        else:
            limits = bootstrap_limits(self.method, values, resamples, level, spread, sample.design_df)
            se = bootstrap_se_and_bias(values, resamples)[0]
        self.intervals = _pairs(estimates, limits) | self.intervals
        self.se = dict(zip(names, np.where(np.isnan(values), np.nan, se).tolist(), strict=True)) | self.se
        self.bias |= dict(zip(names, spread.bias.tolist(), strict=True))

    def _jackknife_limits(self, names: Sequence[str], values: np.ndarray, spread: Jackknife) -> Limits:
        """An overfitted coefficient's interval lies about its corrected value, and reaches its estimate."""
        centres = np.where(np.isin(names, _OVERFITTED), values - spread.bias, values)
        # Coupling describes the answers' tails, which trouble every coefficient as they do alpha.
        spread = replace(spread, coupling=self._alphas_jackknife.coupling)
        low, high = jackknife_limits(self.method, centres, spread, self.settings.confidence_level)
        return Limits(np.minimum(low, values), np.maximum(high, values))

    @cached_property
    def _items(self) -> Parts:
        return Parts.single_items(len(self.scores.names))

    @cached_property
    def _alphas_jackknife(self) -> Jackknife:
        scores = self.scores
        return alpha_jackknife(scores.sample, scores.covariance, self._items, gaps=scores.gaps)


def _pairs(estimates: dict[str, float], limits: Limits) -> dict[str, tuple[float, float]]:
    return {
        name: limits.pair(at) if np.isfinite(value) else (np.nan, np.nan)
        for at, (name, value) in enumerate(estimates.items())
    }
