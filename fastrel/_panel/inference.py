"""Standard errors and limits: from normal theory, or from refits on bootstrap or jackknife replicates."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from fastrel._engine.alpha import normal_theory_se
from fastrel._engine.bootstrap import resampled_sums
from fastrel._engine.features import total
from fastrel._engine.intervals import (
    JACKKNIFE_METHODS,
    Limits,
    bootstrap_limits,
    bootstrap_se_and_bias,
    jackknife_limits,
)
from fastrel._engine.jackknife import Jackknife, jackknife
from fastrel._engine.sample import Sample
from fastrel._engine.settings import Settings
from fastrel._panel.estimators import Estimators
from fastrel._panel.likelihood import Moments, solve_positive
from fastrel._panel.patterns import ByPattern
from fastrel._panel.scores import Scores, moments
from fastrel._panel.wald import covariance_from_pair_sums, pair_sums, restrictions

NORMAL = "normal"
RESAMPLED = "percentile"  # the default method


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
        return (self._jackknife if method in JACKKNIFE_METHODS else self._bootstrap)(method, settings)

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

    def _restrictions(self, tables: np.ndarray) -> np.ndarray:
        return restrictions(tables[:, self.estimators.names.index("GS")])

    def _bootstrap(self, method: str, settings: Settings) -> Inference:
        batches = map(self._moments, resampled_sums(self.sample, self.features, settings))
        tables = self.estimators.refit_all(batches, settings.n_resamples, settings, "Fitting")
        table, df, cov = self.table, self.sample.design_df, None
        n_waves = table.shape[1] // 4
        leave_one_out = self._leave_one_out(settings, tests=False) if method == "bca" else None
        limits = bootstrap_limits(
            method, table[:, :n_waves], tables[..., :n_waves], settings.confidence_level, leave_one_out, df
        )
        if self.split is not None:
            values = self._restrictions(tables)
            values = values[np.isfinite(values).all(1)]
            values = values - values.sum(0) / len(values)
            cov = values.T @ values / np.float64(max(len(values) - 1, 0))
        return Inference(bootstrap_se_and_bias(table, tables)[0], limits, cov, df, tables[..., :n_waves])

    def _leave_one_out(self, settings: Settings, *, tests: bool) -> Jackknife:
        """Of the reliabilities (estimators, W); or with `tests`, of `_flat` tables."""

        def statistic(sums: np.ndarray) -> np.ndarray:
            tables = self.estimators.refit_all([self._moments(sums)], len(sums), settings, "Jackknife")
            return self._flat(tables) if tests else tables[..., : tables.shape[-1] // 4]

        return jackknife(self.sample, self.features, statistic)

    def _flat(self, tables: np.ndarray) -> np.ndarray:
        flat = tables.reshape(len(tables), -1)
        return flat if self.split is None else np.hstack([flat, pair_sums(self._restrictions(tables))])

    def _jackknife(self, method: str, settings: Settings) -> Inference:
        table, found = self.table, self._leave_one_out(settings, tests=True)
        limits = jackknife_limits(method, self._flat(table[None])[0], found, settings.confidence_level)
        se, low, high = (each[: table.size].reshape(table.shape) for each in (found.raw.se, *limits))
        cov = None if self.split is None else covariance_from_pair_sums(found.raw.se[table.size :])
        n_waves = table.shape[1] // 4
        return Inference(se, Limits(low[:, :n_waves], high[:, :n_waves]), cov, int(found.df))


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
            tested = restrictions(restrictions(cov).T)
    width = special.ndtri((1 + level) / 2) * se
    return Inference(se, Limits((table - width)[:, :n_waves], (table + width)[:, :n_waves]), tested)
