"""Ordinal alpha and omega (Zumbo, Gadermann & Zeisser 2007): the usual ones, of polychoric correlations."""

import numpy as np

from fastrel._engine.alpha import alpha_from_cov
from fastrel._engine.features import total
from fastrel._input.items import ItemScores
from fastrel._messages import count
from fastrel._scale import factor
from fastrel._scale.coefficients import SINGULAR, Model
from fastrel._scale.polychoric import Crosstabs, correlations, has_empty_cell
from fastrel._scale.uncertainty import Uncertainty


def ordinal_coefficients(
    scores: ItemScores, pearson: np.ndarray, spread: Uncertainty
) -> tuple[dict[str, float], list[str]]:
    """The two estimates, over the items that vary, and notes. Their intervals go to `spread`."""
    crosstabs = Crosstabs.of(scores.sample, scores.names)
    sums = total(scores.sample, crosstabs)[None]
    person = sums[0, 0] / scores.n_people  # an average person's weight
    (matrix,), (varies,) = correlations(crosstabs, sums / person, pearson)
    model = Model.of(matrix * np.outer(varies, varies))

    def coefficients(sums: np.ndarray) -> np.ndarray:
        matrices, varies = correlations(crosstabs, sums / person, matrix)
        n_items, n_varying = len(matrix), varies.sum(-1)
        with np.errstate(all="ignore"):
            lambda1 = alpha_from_cov(matrices * varies[..., None]) * (n_items - 1) / n_items
            omega = model.omega(matrices, varies.astype(float))
            return np.stack([lambda1 * n_varying / (n_varying - 1), omega], axis=-1)

    estimates = dict(zip(("ordinal_alpha", "ordinal_omega"), coefficients(sums)[0].tolist(), strict=True))
    spread.add(crosstabs, coefficients, estimates, 2e-7 * crosstabs.width)
    return estimates, _notes(matrix, model, int(has_empty_cell(crosstabs.tables(sums)[1]).sum()))


def _notes(matrix: np.ndarray, model: Model, n_empty: int) -> list[str]:
    notes = [
        "Ordinal alpha and omega describe the continuous responses assumed to lie behind the answers, "
        "not the total that is scored."
    ]
    if n_empty:
        notes.append(
            f"Half a person was moved to the empty cell in {count(n_empty, '2 x 2 table')} of answers."
        )
    if np.linalg.eigvalsh(matrix)[0] < -SINGULAR:
        notes.append(
            "The polychoric correlations are inconsistent (their matrix has a negative eigenvalue), so "
            "ordinal alpha and omega are in doubt."
        )
    if model.anchor is None and np.count_nonzero(model.variances) > 2:
        notes.append("Ordinal omega is undefined: one factor has no best fit to the polychoric correlations.")
    elif model.anchor is not None and factor.split(model.anchor.parameters)[1].min() < 0:
        notes.append("Ordinal omega rests on a fit with a negative error variance (a Heywood case).")
    return notes
