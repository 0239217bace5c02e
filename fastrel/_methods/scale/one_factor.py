"""The coefficients that rest on one factor: omega, and its relatives for ordered answers.

Omega comes from the maximum-likelihood fit of C = ll' + diag(psi). As in lavaan it has no bounds, so an error
variance may come out negative (a Heywood case).

    omega = (sum of l)^2 / ((sum of l)^2 + sum of psi)

Ordinal alpha and omega (Zumbo, Gadermann & Zeisser 2007) are the usual ones, of the polychoric correlations
Q. Categorical omega (Green & Yang 2009) returns to the answers as scored. With S(M) the sum of the
covariances that the answers would have if the normal variables behind them correlated M, and loadings l
fitted to Q by least squares,

    categorical omega = S(ll') / S(Q)
"""

from collections.abc import Hashable, Sequence

import numpy as np

from fastrel._compute.arrays import Array
from fastrel._load.items import ItemScores
from fastrel._messages import Note, listing
from fastrel._methods.polychoric import Polychorics, answer_variances, mehler_terms, polychoric
from fastrel._methods.scale.coefficients import SINGULAR, Coefficients, Matrices, standardized_alpha
from fastrel._methods.scale.fitting import (
    LEAST_ERROR,
    Implied,
    LeastSquares,
    Model,
    heywood_notes,
    principal_loadings,
)

_NEGLIGIBLE, _MOST_TERMS = 1e-9, 3000


class OneFactor:
    """One sample's fit. `loadings` and `errors` (J,) are standardized, and NaN if there is none."""

    def __init__(self, correlations: np.ndarray, sd: np.ndarray) -> None:
        starts = principal_loadings(correlations)
        starts = np.concatenate([starts, 1 - starts**2], axis=-1)
        self._fit = OneFactorModel().fit(correlations, starts) if np.count_nonzero(sd) >= 3 else None
        loadings, self.errors = np.split(self._fit.parameters if self._fit else np.nan * starts[0], 2)
        # The factor points the way the total score does.
        self.loadings = -loadings if loadings @ sd < 0 else loadings
        self.is_proper = not np.any(self.errors < 0)

    def implied(self) -> Implied:
        return Implied(np.outer(self.loadings, self.loadings) + np.diag(self.errors), self.errors)

    def notes(self, names: Sequence[Hashable], sd: np.ndarray) -> list[Note]:
        if np.count_nonzero(sd) < 3:
            return [Note("too-few-items", "Omega needs at least three items that vary.")]
        if self._fit is None:
            text = (
                "Omega is undefined: the one-factor model has no best fit to these items. This happens when "
                "they share little, or when two of them are nearly copies."
            )
            return [Note("no-omega", text)]
        notes = heywood_notes("The one-factor fit", "omega", names, self.errors < 0)
        if self.loadings.min() < -0.1:
            text = "Negative loadings lower omega: it describes the total as scored, and reverses no item."
            notes.append(Note("negative-loadings", text))
        return notes

    def coefficients(self, matrices: Matrices) -> Coefficients:
        return {"omega": self.omega(matrices.correlations, matrices.sd)}

    def omega(self, correlations: np.ndarray, sd: np.ndarray, *, rescue: bool = True) -> np.ndarray:
        """Refitted to each of these samples (B,). Without `rescue`, NaN where there is no optimum."""
        if self._fit is None:
            return np.full(len(sd), np.nan)
        starts = np.where(np.tile(sd > 0, 2), self._fit.parameters, np.repeat([0.0, 1.0], sd.shape[-1]))
        loadings, errors = np.split(self._fit.refit(correlations, starts, rescue=rescue), 2, axis=-1)
        return _omega(loadings, errors, sd)


def omega_of_each(covs: np.ndarray) -> np.ndarray:
    """Omega of unrelated samples, each fitted afresh: (B, J, J) -> (B,), NaN where there is no best fit."""
    found, (_, correlations, sds) = np.full(len(covs), np.nan), Matrices.of(covs, covs.diagonal(0, 1, 2))
    for at in np.flatnonzero(np.isfinite(covs).all((1, 2))):
        model = OneFactor(correlations[at], sds[at])
        found[at] = _omega(model.loadings, model.errors, sds[at])
    return found


def _omega(loadings: np.ndarray, errors: np.ndarray, sd: np.ndarray) -> np.ndarray:
    common = np.vecdot(loadings, sd) ** 2
    return common / (common + np.vecdot(errors, sd**2))


class OneFactorModel(Model):
    """The parameters are the loadings, and then the error variances."""

    def bounds(self, n_items: int) -> tuple[Array, Array]:
        return np.repeat([-np.inf, LEAST_ERROR], n_items), np.inf

    def misfit(self, matrices: np.ndarray, parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """log|S| + tr(C inv(S)) for the model's matrix S, which must be positive definite.

        By Woodbury's identity inv(S) = diag(1 / psi) - k w w', with w = l / psi and k = 1 / (1 + l'w).
        """
        loadings, errors = np.split(parameters, 2, axis=-1)
        precision = 1 / errors
        w = loadings * precision
        k = 1 / (1 + np.vecdot(loadings, w))[..., None]
        cw = (matrices @ w[..., None])[..., 0]
        explained = k * np.vecdot(w, cw)[..., None]
        variances = np.diagonal(matrices, axis1=-2, axis2=-1) * precision
        value = np.sum(np.log(abs(errors)) + variances, axis=-1) - (np.log(abs(k)) + explained)[..., 0]
        proper = np.count_nonzero(errors < 0, axis=-1) == (k[..., 0] < 0)
        pull, fitted = cw * precision, (1 + explained) * w
        gradient = [2 * k * (fitted - pull), precision * (1 - variances) + k * w * (2 * pull - fitted)]
        return np.where(proper & np.isfinite(value), value, np.inf), np.concatenate(gradient, axis=-1)

    def hessian(self, matrices: np.ndarray, parameters: np.ndarray) -> np.ndarray:
        loadings, errors = np.split(parameters, 2, axis=-1)
        column, row = loadings[..., :, None], loadings[..., None, :]
        w = (loadings / errors)[..., None]
        inverse = np.eye(w.shape[-2]) / errors[..., None] - w * w.mT / (1 + row @ w)
        sandwich = inverse @ matrices @ inverse
        other = 2 * sandwich - inverse
        p, m = inverse @ column, other @ column
        by_loadings = p * m.mT + m * p.mT + row @ m * inverse + row @ p * other + 2 * (inverse - sandwich)
        mixed = inverse * m.mT + other * p.mT
        return np.block([[by_loadings, mixed], [mixed.mT, inverse * other]])


class Ordinal:
    """One sample's polychoric correlations and the fits to them, over the items that vary."""

    def __init__(self, scores: ItemScores) -> None:
        self._names, self.polychoric = scores.names, polychoric(scores.sample, scores.names)
        self._weights = scores.scale.item_weights
        self._biased = scores.missing == "ml"  # they stay pairwise even then
        (self._matrix,), _, (varies,) = self.polychoric.estimate
        self._identified = np.count_nonzero(varies) >= 3
        self._one_factor = OneFactor(self._matrix, varies.astype(float))
        self._pairs, starts = 1 - np.eye(len(varies)), principal_loadings(self._matrix)
        model = LeastSquares(self._pairs)
        self._fit = model.fit(self._matrix * self._pairs, starts) if self._identified else None

    @property
    def is_proper(self) -> bool:
        """Whether categorical omega may be the figure to report."""
        return not (self._biased or self._fit is None or self._fit.at_bound.any())

    def implied(self) -> Implied:
        """The correlations that the answers as scored would have, by the model of categorical omega."""
        (thresholds,), n_items = self.polychoric.estimate.thresholds, len(self._names)
        loadings = self._fit.parameters if self._fit else np.full(n_items, np.nan)
        terms = np.array(list(mehler_terms(thresholds, _n_terms(loadings**2))))
        terms *= loadings ** np.arange(1, len(terms) + 1)[:, None]
        terms /= np.sqrt(np.maximum(answer_variances(thresholds), _NEGLIGIBLE))
        errors = 1 - np.sum(terms**2, axis=0)
        return Implied(terms.T @ terms + np.diag(errors), errors)

    def coefficients(self, found: Polychorics) -> Coefficients:
        matrices, thresholds, varies = found
        categorical = np.full(len(matrices), np.nan)
        if self._fit:
            between = matrices * self._pairs
            categorical = _categorical_omega(self._fit.refit(between), between, thresholds, self._weights)
        return {
            "categorical_omega": categorical,
            "ordinal_alpha": standardized_alpha(matrices, varies),
            "ordinal_omega": self._one_factor.omega(matrices, varies.astype(float)),
        }

    def notes(self) -> list[Note]:
        text = (
            "Ordinal alpha and omega describe the continuous responses assumed to lie behind the answers, "
            "not the total that is scored."
        )
        notes = [Note("ordinal-is-latent", text), *self.polychoric.notes]
        if self._biased:
            text = (
                "Categorical omega and the ordinal coefficients rest on pairwise deletion, and so may be "
                "biased by who skipped items."
            )
            notes.append(Note("pairwise-polychorics", text, serious=True))
        if np.linalg.eigvalsh(self._matrix)[0] < -SINGULAR:
            text = (
                "The polychoric correlations are inconsistent (their matrix has a negative eigenvalue), so "
                "the coefficients that use them are in doubt."
            )
            notes.append(Note("impossible-polychorics", text))
        failed = {"categorical omega": not self._fit, "ordinal omega": np.isnan(self._one_factor.errors[0])}
        if self._identified and (undefined := [name for name in failed if failed[name]]):
            text = (
                f"There is no {listing(undefined)}: one factor has no best fit to the polychoric "
                "correlations."
            )
            notes.append(Note("no-ordinal-fit", text))
        if self._fit:
            notes += heywood_notes("Least squares", "categorical omega", self._names, self._fit.at_bound)
        errors = self._one_factor.errors
        return notes + heywood_notes("The ordinal fit", "ordinal omega", self._names, errors < 0)


def _categorical_omega(
    loadings: np.ndarray, between: np.ndarray, thresholds: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Each sum of covariances is a power series in the correlations `between` different items."""
    terms_of_total, terms_of_common = (_n_terms(each) for each in (between, loadings**2))
    common, total = np.zeros(len(between)), answer_variances(thresholds) @ weights**2
    loading_power, power = loadings.copy(), between.copy()
    for order, term in enumerate(mehler_terms(thresholds, max(terms_of_total, terms_of_common))):
        term *= weights
        common += np.vecdot(loading_power, term) ** 2
        loading_power *= loadings
        if order < terms_of_total:
            total += np.vecdot((power @ term[..., None])[..., 0], term)
            power *= between
    return common / np.where(total > 0, total, np.nan)


def _n_terms(correlations: np.ndarray) -> int:
    largest = np.nanmax(abs(correlations), initial=0.01)
    return min(1 + int(np.log(_NEGLIGIBLE) / np.log(min(largest, 0.9999))), _MOST_TERMS)
