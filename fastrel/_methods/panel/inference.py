"""Every estimator's figures as one statistic for `infer`: by refits, influence values or normal theory."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import Any

import numpy as np
from scipy import linalg, special

from fastrel._compute.arrays import solve_positive
from fastrel._compute.features import Features
from fastrel._compute.sample import Sample
from fastrel._compute.settings import Settings
from fastrel._inference.alpha import normal_theory_se
from fastrel._inference.infer import Estimates, infer
from fastrel._inference.intervals import bootstrap_se_and_bias
from fastrel._inference.statistic import RAW, Limits, NormalTheory, Statistic
from fastrel._messages import listing
from fastrel._methods.panel.fits import Fits
from fastrel._methods.panel.likelihood import Likelihood
from fastrel._methods.panel.models import Figures
from fastrel._methods.panel.scores import Observed, WaveScores
from fastrel._methods.panel.splits import Halves, random_contrasts

SIGNIFICANCE = 0.05
_ROUNDING = 1e-9
_MOST_REFITS = 2048
_RANGES = {
    "true_variance": ("a negative true variance ({0:.3g} at wave {1})", 0, np.inf),
    "unique_error": ("a negative error variance ({0:.3g} at wave {1})", 0, np.inf),
    "standardized_stability": ("true scores that correlate {0:.3f} between waves {1} and {2}", -1, 1),
    "reliability": ("a reliability of {0:.3f} at wave {1}", 0, 1),
}


def wave_name(wave: Any) -> str:
    return str(wave).removesuffix(" 00:00:00")


@dataclass(frozen=True)
class Solution:
    """One estimator's figures, with their standard errors and limits."""

    name: str
    figures: Figures
    se: Figures
    low: Figures
    high: Figures

    @cached_property
    def converged(self) -> bool:
        return bool(np.isfinite(self.figures.reliability).all())

    @cached_property
    def proper(self) -> bool:
        """No figure is out of its range."""
        return self.converged and not self._out_of_range(0)

    @cached_property
    def usable(self) -> bool:
        """No figure is further out of its range than sampling error explains."""
        return self.proper or (self.converged and not self._out_of_range(self._chance))

    def flaws(self, waves: Sequence[Any]) -> str:
        """The worst value of each kind that is out of its range: beyond sampling error, if any is."""
        found = self._out_of_range(self._chance) or self._out_of_range(0)
        return listing(words.format(value, *map(wave_name, waves[at : at + 2])) for words, at, value in found)

    @property
    def _chance(self) -> float:
        """In standard errors. Every wave is a chance to stray, so the tail is shared among them."""
        return special.ndtri(1 - SIGNIFICANCE / 2 / len(self.figures.reliability))

    def _out_of_range(self, n_errors: float) -> list[tuple[str, int, float]]:
        found = []
        for name, (words, low, high) in _RANGES.items():
            values = getattr(self.figures, name)
            unit = abs(self.figures.true_variance).max() if high == np.inf else 1
            slack = np.fmax(n_errors * getattr(self.se, name), _ROUNDING * unit)
            beyond = np.fmax(np.maximum(low - values, values - high) - slack, 0)  # NaN is not beyond
            if beyond.any():
                found.append((words, int(beyond.argmax()), values[beyond.argmax()]))
        return found


def infer_tables(observed: Observed, fits: Fits, method: str, settings: Settings) -> Estimates:
    """The estimates are the table of `fits`, row after row."""
    sample, features = observed.sample, observed.features
    if not takes_one_step(fits):
        value = partial(_refitted, observed, fits, settings)
    elif observed.scores is None:
        value = partial(_stepped_matrices, observed, fits)
    else:
        rows = _influence_values(observed.scores, observed.halves, fits)
        sample, features = Sample(rows, design=observed.scores.design), Features(rows.shape[1])
        value = partial(_stepped, fits)
    statistic = Statistic(
        names=[f"{name} {at}" for name in fits.names for at in range(fits.table.shape[1])],
        features=features,
        value=value,
        scale=RAW,  # not alpha's scale, since these estimates are skewed the other way
        estimate=fits.table.ravel(),
        normal_theory=cache(partial(_normal_theory, observed, fits)),
        most_replicates=_MOST_REFITS,
        heavy_tailed=True,
        runs_own_tiles=not takes_one_step(fits),
    )
    return infer(sample, statistic, method, settings)


def takes_one_step(fits: Fits) -> bool:
    """Whether a replicate takes one Newton step from the sample's fit, in place of a fit of its own."""
    return fits.fitter.costly and not any(each.between_waves for each in fits.models.values())


def _refitted(observed: Observed, fits: Fits, settings: Settings, sums: np.ndarray) -> np.ndarray:
    tables = fits.refit_all(observed.moments_of, [sums], len(sums), settings, "Refitting")
    return tables.reshape(len(sums), -1)


def _influence_values(scores: WaveScores, halves: Halves | None, fits: Fits) -> np.ndarray:
    """For each person: 1, the two parts of alpha at each wave, and their pull on every parameter."""
    squares = scores.squared_differences(halves.matrix) if halves else 0 * scores.totals
    columns = [np.ones(len(squares)), scores.totals**2 - scores.excess, scores.n_items * scores.scatter]
    for likelihood in map(fits.likelihood, fits.models):
        gradients = likelihood.person_gradients(scores.pattern, scores.totals, scores.excess, squares)
        influence = _newton_steps(likelihood, gradients)
        columns.append(influence - np.average(influence, axis=0, weights=scores.weights))
    return np.column_stack(columns)


def _newton_steps(likelihood: Likelihood, gradients: np.ndarray) -> np.ndarray:
    curvature = likelihood.derivatives(expected=False).curvature
    return -gradients @ solve_positive(curvature, np.eye(gradients.shape[1])[None])[0]


def _stepped_matrices(observed: Observed, fits: Fits, sums: np.ndarray) -> np.ndarray:
    """For polychoric correlations, in which no person has a part of their own."""
    change, free = (observed.moments_of(sums).products - fits.moments.products).reshape(len(sums), -1), {}
    for name in fits.models:
        likelihood = fits.likelihood(name)
        free[name] = fits.free[name] + _newton_steps(likelihood, change @ likelihood.matrix_gradients())
    return fits.tables(free, np.ones((len(sums), 1))).reshape(len(sums), -1)


def _stepped(fits: Fits, sums: np.ndarray) -> np.ndarray:
    n_waves = fits.fitter.present.shape[1]
    sizes = [1, n_waves, n_waves, *(each.shape[1] for each in fits.free.values())]
    weight, variance, error, *pulls = np.split(sums, np.cumsum(sizes[:-1]), axis=1)
    free = {name: fits.free[name] + pull / weight for name, pull in zip(fits.free, pulls, strict=True)}
    return fits.tables(free, 1 - error / variance).reshape(len(sums), -1)


def _normal_theory(observed: Observed, fits: Fits, level: float) -> NormalTheory:
    """The delta method. The covariances are those within each estimator, and 0 between two."""
    precision, blocks = 1.0, {}
    if observed.scores and observed.halves:
        # Var(D) averaged over splits is as precise as one split's would be with this many times the people.
        spread = observed.halves.matrix @ observed.scores.item_covariances
        precision = np.trace(spread, 0, 1, 2) ** 2 / np.sum(spread * spread.mT, axis=(1, 2))
        alpha_se = normal_theory_se(observed.scores.item_covariances, observed.scores.attended.sum(0))
        blocks["ALPHA"] = np.diag(np.pad(alpha_se**2, (0, 4 * len(alpha_se)), constant_values=np.nan))
    blocks |= {name: _covariance(fits, name, precision) / observed.n_people for name in fits.models}
    cov = linalg.block_diag(*(blocks[name] for name in fits.names))
    se, values = np.sqrt(cov.diagonal()), fits.table.ravel()
    width = special.ndtri((1 + level) / 2) * se
    return NormalTheory(se, np.full_like(se, np.nan), Limits(values - width, values + width), cov)


def _covariance(fits: Fits, name: str, precision: np.ndarray | float) -> np.ndarray:
    """Of a model's figures, times n. As in lavaan, information is observed if waves are missed.

    With a `precision` above 1 the likelihood understates what is known of Var(D), so this is a sandwich.
    """
    model, free, present = fits.models[name], fits.free[name], fits.fitter.present
    steadier = fits.moments._replace(respondents=fits.moments.respondents / precision)
    bread, meat = (
        Likelihood(model, free, present, each).derivatives(expected=len(present) == 1).curvature
        for each in (fits.moments, steadier)
    )
    # A step along the imaginary axis gives a derivative that is exact to rounding.
    step = 1e-20 * abs(free).max()
    jacobian = model.figures(free + 1j * step * np.eye(free.shape[1])).imag / step
    influence = solve_positive(bread, jacobian[None])[0]
    return 2 * influence.T @ meat[0] @ influence


def average_over_splits(
    pooled: Fits, scores: WaveScores, halves: Halves, found: Estimates
) -> tuple[np.ndarray, dict[str, Any], dict[str, int]]:
    """From the fits to these random splits' mean Var(D), and what `infer` found of them, to their mean fit.

    Gives the tables of figures, errors and limits; the result's fields on splits; and how many of each
    model's fits converged. The variance over splits is Biemer et al.'s equation 25.
    """
    differences = (
        np.vecdot(contrasts @ scores.item_covariances, contrasts).T
        for contrasts in random_contrasts(scores.n_items, halves.n_random, found.settings)
    )
    moments_of = pooled.moments.with_differences
    tables = pooled.refit_all(moments_of, differences, halves.n_random, found.settings, "Splits")
    spread, shift = bootstrap_se_and_bias(pooled.table, tables)
    # These do not depend on the split, so whatever spread they show is rounding.
    spread[np.isin(pooled.names, ("SSEV", "SSTV", "ALPHA", "GSSEV"))] *= 0
    average, n_converged = pooled.table + shift, np.isfinite(tables).sum(0)
    se, *limits = np.reshape([found.se, *found.limits], (3, *average.shape))
    total_se = np.sqrt(se**2 + spread**2 / n_converged)
    limits = [average + np.where(se > 0, total_se / se, 1) * (limit - pooled.table) for limit in limits]
    first = Observed.of_scores(scores, Halves.one("the first split", halves.contrast))
    first_se = infer_tables(first, Fits.of(first, pooled.models), found.method, found.settings).se
    errors = {
        "split_variance": spread**2,
        "total_se": total_se,
        "one_split_se": np.hypot(first_se.reshape(se.shape), spread),
    }
    fields = {
        field: dict(zip(pooled.names, Figures.unpack(table).reliability.tolist(), strict=True))
        for field, table in errors.items()
    }
    return np.stack([average, se, *limits]), fields, dict(zip(pooled.names, n_converged[:, 0], strict=True))
