"""Standard errors and limits: from normal theory, or from refits on bootstrap or jackknife replicates."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import special

from fastrel._engine.alpha import normal_theory_se
from fastrel._engine.bootstrap import resampled_sums
from fastrel._engine.features import total
from fastrel._engine.intervals import Limits, bootstrap_limits, bootstrap_se_and_bias
from fastrel._engine.jackknife import jackknife, jackknife_covariance
from fastrel._engine.sample import Sample
from fastrel._engine.settings import Settings
from fastrel._panel.estimators import Estimators
from fastrel._panel.likelihood import Moments, solve_positive
from fastrel._panel.models import Components
from fastrel._panel.patterns import ByPattern
from fastrel._panel.scores import Scores, moments
from fastrel._panel.wald import restriction_covariance, restrictions

NORMAL, JACKKNIFE = "normal", "jackknife"
RESAMPLED = "percentile"  # the default method
_BULK = 0.9  # no resample counts as further from these middle ones than they span: 4.9 SDs if normal


class Inference(NamedTuple):
    """`se` and `limits` are laid out like the estimators' table."""

    se: np.ndarray
    limits: Limits
    restrictions: np.ndarray | None  # their covariance matrix, if there is a GS model
    df: int | None = None  # of that matrix
    resamples: np.ndarray | None = None


@dataclass(frozen=True)
class Fitted:
    """The estimators for one sample and one way to halve the items: its matrix Q, or None for totals."""

    scores: Scores
    split: np.ndarray | None
    sample: Sample
    features: ByPattern
    moments: Moments
    overall: np.ndarray
    estimators: Estimators

    @classmethod
    def of(cls, scores: Scores, split: np.ndarray | None) -> "Fitted":
        sample, features = scores.summed(split)
        observed, overall = moments(features, scores.present, split, total(sample, features)[None])
        estimators = Estimators.fit(scores.present, observed, halves=split is not None)
        return cls(scores, split, sample, features, observed, overall, estimators)

    @property
    def table(self) -> np.ndarray:
        return self.estimators.table(self.estimators.fits, self.moments, self.overall)[0]

    def infer(self, method: str, settings: Settings) -> Inference:
        if method == NORMAL:
            return self._normal_theory(settings.confidence_level)
        return self._jackknife(settings) if method == JACKKNIFE else self._bootstrap(method, settings)

    def _normal_theory(self, level: float) -> Inference:
        n_people = self.sample.n_people
        if self.split is None:
            return normal_theory(self.estimators, self.moments, self.table, n_people, level)
        # Var(D) averaged over splits is as precise as one split's would be with this many times the people.
        covariances = self.scores.item_covariances
        spread = self.split @ covariances
        precision = np.trace(spread, 0, 1, 2) ** 2 / np.sum(spread * spread.mT, axis=(1, 2))
        alpha_se = normal_theory_se(covariances, self.scores.attended.sum(0))
        return normal_theory(self.estimators, self.moments, self.table, n_people, level, precision, alpha_se)

    def _moments(self, sums: np.ndarray) -> tuple[Moments, np.ndarray]:
        return moments(self.features, self.scores.present, self.split, sums)

    def _refit(self, settings: Settings, sums: np.ndarray) -> np.ndarray:
        """The tables of jackknife replicates."""
        return self.estimators.refit_all([self._moments(sums)], len(sums), settings, "Jackknife")

    def _bootstrap(self, method: str, settings: Settings) -> Inference:
        batches = map(self._moments, resampled_sums(self.sample, self.features, settings))
        tables = self.estimators.refit_all(batches, settings.n_resamples, settings, "Fitting")
        table, df, cov = self.table, self.sample.design_df, None
        reliabilities = _reliabilities(tables).copy()
        leave_one_out = None
        if method == "bca":
            refit = partial(self._refit, settings)
            leave_one_out = jackknife(self.sample, self.features, lambda sums: _reliabilities(refit(sums)))
        limits = bootstrap_limits(
            method, _reliabilities(table), reliabilities, settings.confidence_level, leave_one_out, df
        )
        if self.split is not None:
            values = restrictions(tables[:, self.estimators.names.index("GS")])
            values = _tamed(values[np.isfinite(values).all(1)])
            values -= values.sum(0) / len(values)
            cov = values.T @ values / max(len(values) - 1, 0)
        return Inference(bootstrap_se_and_bias(table, _tamed(tables))[0], limits, cov, df, reliabilities)

    def _jackknife(self, settings: Settings) -> Inference:
        table, tested = self.table, None
        cov, df = jackknife_covariance(
            self.sample, self.features, lambda sums: self._refit(settings, sums).reshape(len(sums), -1)
        )
        se = np.sqrt(cov.diagonal()).reshape(table.shape)
        if self.split is not None:
            gs = self.estimators.names.index("GS")
            tested = restriction_covariance(cov.reshape(*table.shape, *table.shape)[gs, :, gs])
        # Not on alpha's scale, log(1 - estimate): these estimates are skewed the other way.
        t = special.stdtrit(df, (1 + settings.confidence_level) / 2)
        return Inference(se, _either_side(table, t * se), tested, df)


def _reliabilities(tables: np.ndarray) -> np.ndarray:
    return Components.unpack(tables).reliability


def _either_side(table: np.ndarray, width: np.ndarray) -> Limits:
    return Limits(_reliabilities(table - width), _reliabilities(table + width))


def _tamed(resamples: np.ndarray) -> np.ndarray:
    """The estimates are ratios, so one resample with a divisor near 0 could decide a standard error."""
    if not len(resamples):
        return resamples
    low, high = bootstrap_limits("percentile", 0.0, resamples, _BULK)
    return np.clip(resamples, 2 * low - high, 2 * high - low)


def normal_theory(
    estimators: Estimators,
    moments: Moments,
    table: np.ndarray,
    n_people: int,
    level: float,
    precision: np.ndarray | float = 1.0,
    alpha_se: np.ndarray | float = np.nan,
) -> Inference:
    """The delta method, with lavaan's choice of information: observed if waves are missed, else expected.

    With a `precision` above 1 the likelihood understates what is known of Var(D), so the sandwich is used.
    """
    se, tested, n_waves = np.full(table.shape, np.nan), None, table.shape[1] // 4
    steadier = moments._replace(difference_shares=moments.difference_shares / precision)
    for row, name in enumerate(estimators.names):
        if name == "ALPHA":
            se[row, :n_waves] = alpha_se
            continue
        model, free = estimators.models[name], estimators.fits[name]
        bread, meat = (
            estimators.fitter.slopes(
                model, free, each, expected=len(estimators.fitter.present) == 1
            ).curvature
            for each in (moments, steadier)
        )
        # A step along the imaginary axis gives a derivative that is exact to rounding.
        step = 1e-20 * abs(free).max()
        jacobian = model.components(free + 1j * step * np.eye(free.shape[1])).imag / step
        influence = solve_positive(bread, jacobian[None])[0]
        cov = 2 / n_people * influence.T @ meat[0] @ influence
        se[row] = np.sqrt(cov.diagonal())
        if name == "GS":
            tested = restriction_covariance(cov)
    return Inference(se, _either_side(table, special.ndtri((1 + level) / 2) * se), tested)
