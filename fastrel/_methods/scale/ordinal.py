"""Coefficients for ordered answers, from their polychoric correlations Q.

Ordinal alpha and omega (Zumbo, Gadermann & Zeisser 2007) are the usual ones, of Q. Categorical omega (Green &
Yang 2009) returns to the answers as scored. With S(M) the sum of the covariances that the answers would have
if the normal variables behind them correlated M, and loadings l fitted to Q by least squares,

    categorical omega = S(ll') / S(Q)
"""

import numpy as np

from fastrel._compute.arrays import Array
from fastrel._messages import Note, listing
from fastrel._methods.polychoric import Polychorics, answer_variances, mehler_terms, polychoric
from fastrel._methods.scale.coefficients import SINGULAR, Coefficients, standardized_alpha
from fastrel._methods.scale.fitting import LEAST_ERROR, Model, principal_loadings
from fastrel._methods.scale.goodness import heywood_notes
from fastrel._methods.scale.one_factor import OneFactor
from fastrel._table.items.load import ItemScores

_NEGLIGIBLE, _MOST_TERMS = 1e-9, 3000


class Ordinal:
    """One sample's polychoric correlations and the fits to them, over the items that vary."""

    def __init__(self, scores: ItemScores) -> None:
        self._names, self.polychoric = scores.names, polychoric(scores.sample, scores.names)
        # They are pairwise even where the covariances needed maximum likelihood.
        self.biased = scores.missing == "ml"
        (self._matrix,), _, (varies,) = self.polychoric.estimate
        self._identified = np.count_nonzero(varies) >= 3
        self._one_factor = OneFactor(self._matrix, varies.astype(float))
        starts = principal_loadings(self._matrix)
        self._fit = _LeastSquares().fit(self._matrix, starts) if self._identified else None

    def coefficients(self, found: Polychorics) -> Coefficients:
        matrices, thresholds, varies = found
        categorical = np.full(len(matrices), np.nan)
        if self._fit:
            categorical = _categorical_omega(self._fit.refit(matrices), matrices, thresholds)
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
        if self.biased:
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
            notes.append(Note("impossible-polychorics", text, serious=True))
        failed = {"categorical omega": not self._fit, "ordinal omega": np.isnan(self._one_factor.errors[0])}
        if self._identified and (undefined := [name for name in failed if failed[name]]):
            text = (
                f"There is no {listing(undefined)}: one factor has no best fit to the polychoric "
                "correlations."
            )
            notes.append(Note("no-ordinal-fit", text))
        if self._fit and self._fit.at_bound.any():
            held = [name for name, is_held in zip(self._names, self._fit.at_bound, strict=True) if is_held]
            text = (
                f"For categorical omega, the loading of {listing(held)} was held just under 1 (a Heywood "
                "case), so the figure may be too high."
            )
            notes.append(Note("heywood-case", text, serious=True))
        errors = self._one_factor.errors
        return notes + heywood_notes("The ordinal fit", "Ordinal omega", self._names, errors, serious=False)


def _categorical_omega(loadings: np.ndarray, matrices: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """Each sum of covariances is a power series in the correlations."""
    between = matrices * (1 - np.eye(matrices.shape[-1]))
    terms_of_total, terms_of_common = (_n_terms(each) for each in (between, loadings**2))
    common, total = np.zeros(len(matrices)), answer_variances(thresholds).sum(-1)
    loading_power, power = loadings.copy(), between.copy()
    for order, term in enumerate(mehler_terms(thresholds, max(terms_of_total, terms_of_common))):
        common += np.vecdot(loading_power, term) ** 2
        loading_power *= loadings
        if order < terms_of_total:
            total += np.vecdot((power @ term[..., None])[..., 0], term)
            power *= between
    return common / np.where(total > 0, total, np.nan)


def _n_terms(correlations: np.ndarray) -> int:
    largest = np.nanmax(abs(correlations), initial=0.01)
    return min(1 + int(np.log(_NEGLIGIBLE) / np.log(min(largest, 0.9999))), _MOST_TERMS)


class _LeastSquares(Model):
    """The sum of (Q_jk - l_j l_k)^2 over j < k, less a constant. A loading over 1 would have no S(ll')."""

    always_bounded = True

    def bounds(self, n_items: int) -> tuple[Array, Array]:
        return -np.sqrt(1 - LEAST_ERROR), np.sqrt(1 - LEAST_ERROR)

    def misfit(self, matrices: np.ndarray, parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        observed = (matrices @ parameters[..., None])[..., 0] - parameters
        fitted = parameters * (np.vecdot(parameters, parameters)[..., None] - parameters**2)
        value = np.vecdot(parameters, fitted / 2 - observed)
        return np.nan_to_num(value, nan=np.inf), 2 * (fitted - observed)

    def hessian(self, matrices: np.ndarray, parameters: np.ndarray) -> np.ndarray:
        found = 4 * parameters[..., :, None] * parameters[..., None, :] - 2 * matrices
        others = np.vecdot(parameters, parameters)[..., None] - parameters**2
        np.einsum("...jj->...j", found)[...] = 2 * others
        return found
