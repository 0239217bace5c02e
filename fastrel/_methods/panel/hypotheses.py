"""Each model's fit, and Wald tests: of the simpler models' restrictions, and of what GS assumes."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from scipy import special

from fastrel._compute.arrays import solve_positive
from fastrel._compute.features import Features, OfSums, total
from fastrel._compute.sample import Sample, effective_size
from fastrel._compute.settings import Settings
from fastrel._inference.infer import Estimates, infer
from fastrel._inference.intervals import JACKKNIFE_METHODS
from fastrel._inference.moments import Moments
from fastrel._inference.statistic import RAW, Replicates, Statistic
from fastrel._methods.panel.fits import Fits
from fastrel._methods.panel.likelihood import precisions
from fastrel._methods.panel.models import CUSTOM, QUASI_SIMPLEX, Figures, Ties
from fastrel._methods.panel.scores import Observed, WaveScores
from fastrel._methods.panel.splits import Halves

Test: TypeAlias = dict[str, Any]  # chisq, df and p
# From rows of values (B, K) to what a hypothesis says is 0: (B, df).
Hypothesis: TypeAlias = Callable[[np.ndarray], np.ndarray]

IN_WORDS = {
    "uncorrelated_errors": "uncorrelated errors",
    "stationary_error": "constant error variance",
    "stationary_true": "constant true variance",
    "own_pattern": "the equal variances given",
    "errors_between_waves": "errors do not covary between waves",
    "equal_loadings": "the halves load alike",
    "constant_loadings": "any gap between their loadings is constant",
}
_MOST_LOGISTIC_STEPS, _MOST_EM_STEPS = 50, 5000


class FitMeasures(NamedTuple):
    chisq: float
    df: int
    p: float
    rmsea: float
    srmr: float


class Goodness:
    """`best` is the likelihood's value for the totals' unrestricted covariances `cov`.

    `best_with_halves` is that for the totals and D together. It is NaN unless there is one split, since an
    average over splits is no score that a person has.
    """

    def __init__(self, fits: Fits, observed: Observed) -> None:
        self.fits, self.observed = fits, observed
        self._together = np.triu(observed.present.T @ observed.present > 0)  # the covariances that are known
        self.best, self.cov = _unrestricted(observed.present, *(each[0] for each in observed.moments[:3]))
        self.best_with_halves = np.nan
        if observed.scores and observed.halves and observed.halves.single:
            self.best_with_halves = _unrestricted_with_halves(observed.scores, observed.halves)

    def measures(self, name: str, n_people: float) -> FitMeasures:
        """As lavaan gives them. `n_people` is NaN where chi-square is not valid."""
        model, n_pairs = self.fits.models[name], self._together.sum()
        if model.between_waves:  # the likelihood says nothing of these, which are taken from D as they stand
            return self._against(name, np.nan, 3 * n_pairs, n_people)
        if model.halves:  # two different waves give four covariances, and a wave with itself three
            return self._against(name, self.best_with_halves, 4 * n_pairs - model.n_waves, n_people)
        return self._against(name, self.best, n_pairs, n_people)

    def to_own_moments(self, name: str) -> FitMeasures:
        """For just the totals' covariances and the variances of D. It needs no single split, and is rough."""
        model, moments, n_pairs = self.fits.models[name], self.fits.moments, self._together.sum()
        n_people = effective_size(self.observed.scores.weights) if self.observed.scores else np.nan
        if self.observed.sample is None:  # a covariance matrix has a chi-square, and polychorics do not
            n_people = self.observed.n_people
        if not model.halves:
            return self.measures(name, n_people)
        of_halves = moments.respondents[0] @ (np.log(moments.difference[0]) + 1)
        return self._against(name, self.best + of_halves, n_pairs + model.n_waves, n_people)

    def _against(self, name: str, best: float, n_moments: int, n_people: float) -> FitMeasures:
        chisq = float(np.maximum(n_people * (self.fits.likelihood(name).value[0] - best), 0))
        df = int(n_moments) - self.fits.free[name].shape[1]
        if not df:  # a saturated model's chi-square is 0 but for rounding
            return FitMeasures(round(chisq, 6), df, np.nan, np.nan, self._srmr(name))
        rmsea = float(np.sqrt(np.maximum(chisq / df - 1, 0) / n_people))
        return FitMeasures(chisq, df, float(special.chdtrc(df, chisq)), rmsea, self._srmr(name))

    def _srmr(self, name: str) -> float:
        """Over the totals' covariances and the variances of D."""
        model, free, moments = self.fits.models[name], self.fits.free[name][0], self.fits.moments
        implied = model.covariance(free) + model.between_waves * moments.between_waves[0]
        sd = np.sqrt(self.cov.diagonal())
        residuals = ((self.cov - implied) / np.outer(sd, sd))[self._together]
        if model.halves:
            residuals = np.append(residuals, 1 - model.unique @ free / moments.difference[0])
        return float(np.sqrt(np.mean(residuals**2)))


def _unrestricted(
    present: np.ndarray, shares: np.ndarray, sums: np.ndarray, products: np.ndarray
) -> tuple[float, np.ndarray]:
    """The likelihood's best value for any means and covariances, by EM, and those covariances.

    The value is NaN where too few people share the waves for a maximum to exist.
    """
    means = sums.sum(0) / (shares @ present)
    cov, value = np.diag(products.sum(0).diagonal() / (shares @ present) - means**2), np.inf
    for _ in range(_MOST_EM_STEPS):
        (precision,), (log_determinant,) = precisions(cov[None], present)
        gaps = sums - shares[:, None] * means
        scatter = products - sums[..., None] * means - means[:, None] * gaps[:, None]
        last, value = value, shares @ log_determinant + np.sum(precision * scatter)
        if not last - value > 1e-12:
            return value, cov
        shift = cov @ np.einsum("pjk,pk->j", precision, gaps)
        surplus = np.sum(precision @ scatter @ precision - shares[:, None, None] * precision, axis=0)
        means, cov = means + shift, cov + cov @ surplus @ cov - np.outer(shift, shift)
        cov = (cov + cov.T) / 2
    return np.nan, cov


def _unrestricted_with_halves(scores: WaveScores, halves: Halves) -> float:
    sample, features = scores.by_pattern(
        np.hstack([scores.totals, scores.residuals @ halves.contrast]),
        np.hstack([-scores.excess, scores.lost_scatter(halves.matrix)]),
    )
    shares, sums, products, _ = (each[0] for each in features.unpack(total(sample, features)[None]))
    return _unrestricted(np.tile(scores.present, 2), shares, sums, products)[0]


class Tests(NamedTuple):
    """What a result holds as `tests`, `wald` and `checks`."""

    printed: dict[str, Test]
    wald: dict[str, Test]
    checks: dict[str, Test] | None


def all_tests(found: Estimates, fits: Fits, observed: Observed, *, gs_usable: bool, checks: bool) -> Tests:
    printed, scores, halves = _restriction_tests(found, fits), observed.scores, observed.halves
    if not (scores and halves):
        return Tests(printed, {}, None)
    wald = {name: test for name, test in printed.items() if name != "own_pattern"}
    if not gs_usable:
        printed = {}
    elif len(observed.present) > 1:
        printed["stationary_error"] = _weighted_error_test(scores, halves.matrix)
    return Tests(printed, wald, _side_checks(scores, halves.contrast) if checks else None)


def _wald_test(found: Estimates, zeros: Hypothesis) -> Test:
    """Where the covariances rest on limited degrees of freedom, p is from Hotelling's F."""
    (values,), (cov, design_df) = zeros(found.values[None]), found.covariance(zeros)
    size, df = len(values), design_df and float(design_df)
    chisq = float(values @ solve_positive(cov[None], values[None, :, None])[0, :, 0])
    replicates_are_cheap = found.method != "normal" and not found.statistic.runs_own_tiles
    if found.design_df is None and (found.method in JACKKNIFE_METHODS or replicates_are_cheap):
        assert isinstance(found.replicates, Replicates)
        df = _effective_df(zeros(found.replicates.values.T))
    if df is None:
        p = special.chdtrc(size, chisq)
    elif df > size - 1:
        p = special.fdtrc(size, df - size + 1, chisq * (df - size + 1) / (df * size))
    else:
        chisq = p = np.nan
    return {"chisq": chisq, "df": size, "p": float(p)}


def _effective_df(replicates: np.ndarray) -> float:
    """Satterthwaite's, for the covariance matrix of jackknife `replicates` (n, size).

    It is n - 1 for normal influence values. Those of variances have heavy tails, which leave far fewer.
    """
    (n, size), deviations = replicates.shape, replicates - replicates.mean(0)
    leverages = np.vecdot(
        deviations, solve_positive((deviations.T @ deviations)[None], deviations.T[None])[0].T
    )
    return min(size * (size + 1) / (leverages @ leverages - size / n), n - 1)


def _restriction_tests(found: Estimates, fits: Fits) -> dict[str, Test]:
    """At the GS fit; or for totals, among the inner waves of the quasi-simplex. Three totals allow none."""

    def zeros(rows: np.ndarray) -> dict[str, np.ndarray]:
        free = Figures.unpack(rows.reshape(-1, *fits.table.shape)[:, fits.names.index(freest)])
        waves = slice(None) if freest == "GS" else slice(1, -1)
        gaps = {"uncorrelated_errors": free.correlated_error} if freest == "GS" else {}
        gaps["stationary_error"] = _changes(free.unique_error[:, waves])
        gaps["stationary_true"] = _changes(free.true_variance[:, waves])
        if freest == "GS" and (own := fits.models.get(CUSTOM)):
            tied = _changes(free.unique_error, own.unique_ties), _changes(free.true_variance, own.true_ties)
            gaps["own_pattern"] = np.hstack(tied)
        return gaps

    freest = "GS" if "GS" in fits.models else QUASI_SIMPLEX
    return _wald_tests(found, zeros) if freest in fits.models else {}


def _wald_tests(found: Estimates, zeros: Callable[[np.ndarray], dict[str, np.ndarray]]) -> dict[str, Test]:
    def test(name: str) -> Test:
        return _wald_test(found, lambda rows: zeros(rows)[name])

    return {name: test(name) for name, each in zeros(found.values[None]).items() if each.size}


def _changes(variances: np.ndarray, ties: Ties | None = None) -> np.ndarray:
    """Each wave's variance less that of the first wave that it is tied to: by default, the first of all."""
    first = np.zeros(variances.shape[1], dtype=int) if ties is None else np.array(ties)
    return (variances - variances[:, first])[:, first != np.arange(len(first))]


def _by_jackknife(sample: Sample, features: Features, value: OfSums, size: int) -> Estimates:
    statistic = Statistic(names=list(map(str, range(size))), features=features, value=value, scale=RAW)
    return infer(sample, statistic, "jackknife", Settings(n_resamples=0))


def _weighted_error_test(scores: WaveScores, split: np.ndarray) -> Test:
    """That U is constant, with each wave's respondents weighted by the inverse of their chance of responding.

    On skewed items, those who stay have another error variance than those who leave. The chance is that of
    not having left for good, times that of answering this wave. Each is a logistic model on earlier totals,
    whose own error enters the test through each person's influence on its coefficients.
    """
    weights, attended = scores.weights / scores.weights.mean(), scores.attended
    squares = scores.squared_differences(split)
    remains = np.logical_or.accumulate(attended[:, ::-1], axis=1)[:, ::-1]
    standardized = scores.totals / np.sqrt(weights @ scores.totals**2 / (weights @ attended))
    latest, earlier = np.zeros((2, len(weights)))
    staying: list[_Logistic] = []
    columns = [np.ones(len(weights))]
    for wave in range(attended.shape[1]):
        predictors = np.column_stack([columns[0], latest, earlier])
        leavers = remains[:, max(wave - 1, 0)] & ~remains[:, wave]
        if leavers.any():
            staying.append(_Logistic(predictors, remains[:, wave], weights, remains[:, wave - 1]))
        chances = list(staying)
        if np.any(remains[:, wave] & ~attended[:, wave]):
            chances.append(_Logistic(predictors, attended[:, wave], weights, remains[:, wave]))
        inverse = attended[:, wave] / np.prod([each.chance for each in chances], axis=0)
        inverse /= np.mean(weights * inverse)
        residuals = scores.residuals[:, wave]
        means = np.average(residuals, axis=0, weights=weights * inverse)
        centred = squares[:, wave] - (2 * residuals - means) @ split @ means
        variance = np.mean(weights * inverse * centred)
        direct = inverse * (centred - variance)
        columns.append(variance + direct + sum(each.influence(weights * direct) for each in chances))
        earlier = np.where(attended[:, wave], (earlier + latest) / 2, earlier)
        latest = np.where(attended[:, wave], standardized[:, wave], latest)
    sample, width = Sample(np.column_stack(columns), design=scores.design), len(columns)
    found = _by_jackknife(sample, Features(width), lambda sums: sums[:, 1:] / sums[:, :1], width - 1)
    return _wald_test(found, _changes)


class _Logistic:
    """The `chance` that `outcome` holds, fitted among those `at_risk`.

    A penalty on the slopes, worth a few people, keeps them finite where hardly anyone leaves.
    """

    def __init__(
        self, predictors: np.ndarray, outcome: np.ndarray, weights: np.ndarray, at_risk: np.ndarray
    ) -> None:
        self._predictors, weights = predictors, weights * at_risk
        penalty, slopes = np.diag([1e-6, 1, 1]), np.zeros(3)
        for _ in range(_MOST_LOGISTIC_STEPS):
            self.chance = special.expit(predictors @ slopes)
            self._misses = at_risk * (outcome - self.chance)
            spread = weights * self.chance * (1 - self.chance)
            self._information = predictors.T * spread @ predictors + penalty
            score = (weights * self._misses) @ predictors - penalty @ slopes
            step = np.linalg.solve(self._information, score)
            slopes += step
            if abs(step).max() < 1e-8:
                break

    def influence(self, terms: np.ndarray) -> np.ndarray:
        """Each person's pull, through the coefficients, on a sum of `terms` that divide by the chance."""
        by_coefficient = -(terms * (1 - self.chance)) @ self._predictors
        return self._misses * (self._predictors @ np.linalg.solve(self._information, by_coefficient))


def _side_checks(scores: WaveScores, contrast: np.ndarray) -> dict[str, Test]:
    """That errors do not covary between waves, and that the halves load alike. Each has the `sizes` it tests.

    If the halves' loadings differ, D_w = slope_w * (true total) + error. The totals at other waves share only
    the true score with wave w, so they are instruments for that slope. What two waves' D still share beyond
    it is error that persists.
    """
    n_waves = scores.present.shape[1]
    both = np.hstack([scores.totals, scores.residuals @ contrast])
    sample = Sample(np.where(np.tile(scores.attended, 2), both, np.nan), design=scores.design)
    features = Moments.of(sample, gaps=len(scores.present) > 1)
    # A slope times this is the gap between the halves' mean item loadings, as a share of the overall mean.
    to_share = abs(contrast.max() - contrast.min())

    def departures(sums: np.ndarray) -> np.ndarray:
        slopes, correlations = _departures(features.covariance(sums).matrix)
        return np.hstack([slopes * to_share, correlations])

    def hypotheses(rows: np.ndarray) -> dict[str, np.ndarray]:
        gaps, correlations = np.split(rows, [n_waves], axis=1)
        return {
            "errors_between_waves": correlations,
            "equal_loadings": gaps,
            "constant_loadings": _changes(gaps),
        }

    found = _by_jackknife(sample, features, departures, 3 * n_waves - 3)
    sizes = hypotheses(found.values[None])
    return {
        name: test | {"sizes": sizes[name][0].tolist()}
        for name, test in _wald_tests(found, hypotheses).items()
    }


def _departures(cov: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From Cov(S, D): each wave's slope, and D's error correlations one and two waves apart."""
    n_waves = cov.shape[-1] // 2
    (totals, _), (crossed, differences) = (np.split(rows, 2, axis=2) for rows in np.split(cov, 2, axis=1))
    near = np.isin(abs(np.subtract.outer(range(n_waves), range(n_waves))), (1, 2))
    slopes = crossed.sum(-1, where=near) / totals.sum(-1, where=near)
    sd = np.sqrt(np.diagonal(differences, 0, 1, 2))
    shared = (differences - slopes[:, None] * slopes[..., None] * totals) / (sd[:, None] * sd[..., None])
    return slopes, shared[:, np.triu(near)]
