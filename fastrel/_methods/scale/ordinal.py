"""Coefficients for ordered answers, from their polychoric correlations Q.

Ordinal alpha and omega (Zumbo, Gadermann & Zeisser 2007) are the usual ones, of Q. Categorical omega (Green &
Yang 2009) returns to the answers as scored. With S(M) the sum of the covariances that the answers would have
if the normal variables behind them correlated M, and loadings l fitted to Q by least squares,

    categorical omega = S(ll') / S(Q)
"""

import numpy as np

from fastrel._load.items import ItemScores
from fastrel._messages import Note, listing
from fastrel._methods.polychoric import Polychorics, answer_variances, mehler_terms, polychoric
from fastrel._methods.scale.coefficients import SINGULAR, Coefficients, standardized_alpha
from fastrel._methods.scale.fitting import Implied, LeastSquares, heywood_notes, principal_loadings
from fastrel._methods.scale.one_factor import OneFactor

_NEGLIGIBLE, _MOST_TERMS = 1e-9, 3000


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
