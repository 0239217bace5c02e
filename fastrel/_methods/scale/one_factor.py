"""Omega, from the maximum-likelihood fit of one factor, C = ll' + diag(psi).

    omega = (sum of l)^2 / ((sum of l)^2 + sum of psi)

As in lavaan the estimate has no bounds, so an error variance may come out negative (a Heywood case).
"""

from collections.abc import Hashable, Sequence

import numpy as np

from fastrel._compute.arrays import Array
from fastrel._messages import Note
from fastrel._methods.scale.coefficients import Coefficients, Matrices
from fastrel._methods.scale.fitting import LEAST_ERROR, Implied, Model, heywood_notes, principal_loadings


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
