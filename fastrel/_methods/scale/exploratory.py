"""Omega total and omega hierarchical without known facets.

1. Fit F factors A to the correlations R by maximum likelihood.
2. Rotate them obliquely, by quartimin, to loadings L with correlations P.
3. Fit one general factor g to P.

    omega total = 1 - sum of (1 - communality) / sum(R)        omega hierarchical = (1'Lg)^2 / sum(R)

Those are the omegas of the standardized items, as in R's `psych::omega(fm = "ml")`. The total as scored
weighs each item by its SD. Sampling error also makes the rotation understate P. So the factors only sort the
items into clusters, and the total's omega hierarchical is that of the clusters as facets, unless
cross-loadings show, which the rotation allows for and facets do not.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from fastrel._compute.arrays import Array
from fastrel._messages import InputError, Note, WayOn, count
from fastrel._methods.scale.coefficients import Coefficients, Matrices, standard_total
from fastrel._methods.scale.facets import GeneralFactor
from fastrel._methods.scale.fitting import LEAST_ERROR, Implied, Model, heywood_notes, principal_loadings
from fastrel._methods.scale.inference import Family, Figure
from fastrel._methods.scale.items import Items

_ROTATIONS_TRIED = 6
_ROTATED = "omega hierarchical of the rotated factors"


def most_factors(n_items: int) -> int:
    """Ledermann's bound: more factors would have more parameters than there are correlations."""
    return int((2 * n_items + 1 - np.sqrt(8 * n_items + 1)) / 2)


def suggested_factors(items: Items) -> int:
    """The empirical Kaiser criterion (Braeken & van Assen 2017), a parallel analysis in closed form.

    An eigenvalue counts while it exceeds both 1 and the largest that noise would give the remaining variance.
    """
    falling, n_items = items.eigenvalues[::-1], len(items.names)
    remaining = np.cumsum(falling[::-1])[::-1] / np.arange(n_items, 0, -1)
    by_chance = np.maximum((1 + np.sqrt(n_items / items.effective_size)) ** 2 * remaining, 1)
    return max(1, min(int(np.argmin(falling > by_chance)), most_factors(n_items)))


class Exploratory:
    """One sample's factors. `loadings` (J, F) are the rotated ones, and `general` (J,) is Lg."""

    is_proper = True  # its error variances are bounded

    def __init__(self, n_factors: int, items: Items) -> None:
        correlations, sd, n_items = items.correlations, items.sd, items.n_varying
        if n_factors > (most := most_factors(n_items)):
            ways_on = [WayOn("Pass", n_factors=most)] if most else []
            text = f"{count(n_items, 'item')} can identify at most {count(most, 'factor')}."
            raise InputError(text, *ways_on)
        self._factors, self._rotation, self._hierarchy = _Factors(n_factors), None, None
        self._fit = self._factors.fit(correlations, self._factors.starts(correlations))
        self._errors = np.exp(self._fit.parameters) if self._fit else np.full(len(sd), np.nan)
        self._unrotated = self.loadings = np.full((len(sd), n_factors), np.nan)
        self.general = np.full(len(sd), np.nan)
        if self._fit:
            self._unrotated = self._factors.loadings(correlations, self._fit.parameters)
            self._rotation = _Quartimin().fit(self._unrotated, _Quartimin.starts(n_factors))
        if self._rotation:
            loadings, between = _Quartimin.rotated(self._unrotated, self._rotation.parameters)
            self._hierarchy = _Factors(1).fit(between, _Factors(1).starts(between)) if n_factors > 2 else None
            self.general = _pointing_up(loadings @ self._second_order(between[None])[0])
            self.loadings = _pointing_up(loadings[:, np.argsort(-np.sum(loadings**2, axis=0))])
        clusters, cluster = np.unique(abs(self.loadings).argmax(1), return_inverse=True)
        self._member = np.eye(len(clusters))[cluster]
        self._general_factor = GeneralFactor(self._member, correlations) if len(clusters) > 2 else None
        self.families: list[Family] = [self._omegas]
        self.families += [self._general_factor.coefficients] if self._general_factor else []

    def _omegas(self, matrices: Matrices) -> Coefficients:
        (cov, correlations, sd), varies = matrices, matrices.sd > 0
        total, (common, general) = standard_total(correlations, varies), np.full((2, *varies.shape), np.nan)
        usable = np.isfinite(total)
        if self._fit and usable.any():
            unrotated = self._factors.loadings(correlations[usable], self._fit.refit(correlations[usable]))
            common[usable] = np.sum(unrotated**2, axis=-1)
            if self._rotation:
                # Turned to match the sample's factors, they need nearly the sample's rotation.
                left, _, right = np.linalg.svd(unrotated.mT @ self._unrotated)
                aligned = unrotated @ left @ right
                loadings, between = _Quartimin.rotated(aligned, self._rotation.refit(aligned))
                general[usable] = np.vecdot(loadings, self._second_order(between)[:, None, :])
        found = {
            "omega_total": 1 - np.vecdot(1 - common, sd**2) / cov.sum((-2, -1)),
            "standardized_omega_total": 1 - np.vecdot(1 - common, varies) / total,
            "standardized_omega_hierarchical": general.sum(-1) ** 2 / total,
        }
        found[_ROTATED] = np.vecdot(general, sd) ** 2 / cov.sum((-2, -1))
        if self._member.shape[1] == 2:
            found["omega_hierarchical"] = _of_two_clusters(cov, (1 - common) * sd**2, self._member)
        return found

    def _second_order(self, between: np.ndarray) -> np.ndarray:
        """(B, F, F) -> (B, F). Two factors do not identify it, so they load on it equally."""
        if between.shape[-1] <= 2:
            first_row = between[:, 0]
            return np.sqrt(abs(first_row[:, -1:])) * np.sign(first_row)
        if self._hierarchy is None:
            return np.full(between.shape[:-1], np.nan)
        return _Factors(1).loadings(between, self._hierarchy.refit(between))[..., 0]

    def tables(self, items: Items, table: pd.DataFrame, found: dict[str, Figure]) -> dict[str, Any]:
        """The result's table of loadings."""
        rotated = {f"factor {at}": each for at, each in enumerate(self.loadings.T, 1)}
        return {"loadings": pd.DataFrame({"general": self.general} | rotated, table.index)}

    def implied(self) -> dict[str, Implied]:
        n_items, n_factors = self.loadings.shape
        matrix = self._unrotated @ self._unrotated.T + np.diag(self._errors)
        further = n_items * (n_factors - 1) - n_factors * (n_factors - 1) // 2
        return {count(n_factors, "exploratory factor"): Implied(matrix, self._errors, further)}

    def reviewed(self, items: Items, found: dict[str, Figure]) -> tuple[dict[str, Figure], list[Note]]:
        """The figures that were `found`, with the omega hierarchical that suits the items; and notes."""
        factors, general = count(self.loadings.shape[1], "factor"), self._general_factor
        notes = general.cross_loadings(items, found) if general else []
        if notes or "omega_hierarchical" not in found:
            found = found | {"omega_hierarchical": found[_ROTATED]}
        if self._fit is None:
            return found, [Note("no-fit", f"Omega total is undefined: {factors} have no best fit.")]
        at_bound = self._errors < 1.002 * LEAST_ERROR
        notes += heywood_notes(f"The model of {factors}", "omega total", items.names, at_bound)
        if self.loadings.shape[1] == 2:
            text = (
                "Two factors cannot identify a general factor; omega hierarchical gives them equal loadings."
            )
            notes.append(Note("two-factors", text))
        return found, notes


def _of_two_clusters(covs: np.ndarray, errors: np.ndarray, member: np.ndarray) -> np.ndarray:
    """Omega hierarchical, if both clusters' true scores load equally on the general factor."""
    sums = member.T @ covs @ member
    first, second = np.sqrt(np.maximum(sums.diagonal(0, 1, 2) - errors @ member, 0)).T
    between = sums[:, 0, 1] / (first * second)
    return abs(between) * (first + np.sign(between) * second) ** 2 / sums.sum((1, 2))


def _pointing_up(loadings: np.ndarray) -> np.ndarray:
    return np.where(loadings.sum(0) < 0, -loadings, loadings)


@dataclass(frozen=True)
class _Factors(Model):
    """Maximum likelihood by Jöreskog's (1967) method. The parameters are the logs of the uniquenesses psi.

    Given those, the best factors are the leading eigenvectors of R scaled by 1 / sqrt(psi) on both sides.
    """

    n_factors: int
    always_bounded = True

    def bounds(self, n_items: int) -> tuple[Array, Array]:
        return np.log(LEAST_ERROR), 0.0

    def starts(self, correlations: np.ndarray) -> np.ndarray:
        """That of R's factanal, and for one factor the principal components too."""
        unexplained = 1 / np.maximum(np.linalg.pinv(correlations, hermitian=True).diagonal(), 1)
        starts = [(1 - self.n_factors / (2 * len(correlations))) * unexplained]
        return np.log([*starts, *(1 - principal_loadings(correlations) ** 2 if self.n_factors == 1 else [])])

    def loadings(self, matrices: np.ndarray, parameters: np.ndarray) -> np.ndarray:
        values, vectors, _ = self._spectrum(matrices, parameters)
        excess = np.maximum(values[..., None, -self.n_factors :] - 1, 0)
        return np.exp(parameters / 2)[..., None] * vectors[..., -self.n_factors :] * np.sqrt(excess)

    def misfit(self, matrices: np.ndarray, parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values, vectors, kept = self._spectrum(matrices, parameters)
        value = parameters.sum(-1) + np.where(kept, np.log(np.maximum(values, 1)) + 1, values).sum(-1)
        return np.nan_to_num(value, nan=np.inf), np.vecdot(vectors**2, (~kept * (1 - values))[..., None, :])

    def hessian(self, matrices: np.ndarray, parameters: np.ndarray) -> np.ndarray:
        """Jennrich and Robinson's (1969)."""
        values, vectors, kept = self._spectrum(matrices, parameters)

        def of_the_rest(weights: Array) -> np.ndarray:
            return vectors * np.where(kept, 0, weights)[..., None, :] @ vectors.mT

        found = of_the_rest(values) * of_the_rest(1)
        for at in range(-self.n_factors, 0):
            own, vector = values[..., at, None], vectors[..., at, None] * kept[..., at, None, None]
            gaps = np.minimum(values - own, -1e-12)
            found += of_the_rest((values - 1) * (values + own) / gaps) * (vector * vector.mT)
        return found

    def _spectrum(self, matrices: np.ndarray, parameters: np.ndarray) -> tuple[np.ndarray, ...]:
        """Rising eigenvalues, their vectors, and which of them are factors."""
        scale = np.exp(-np.clip(np.nan_to_num(parameters), -50, 50) / 2)
        values, vectors = np.linalg.eigh(matrices * scale[..., :, None] * scale[..., None, :])
        return values, vectors, (values > 1) & (np.arange(-values.shape[-1], 0) >= -self.n_factors)


class _Quartimin(Model):
    """Rotates loadings A (..., J, F). The parameters are the factors' directions, as columns."""

    always_bounded = True

    def bounds(self, n_items: int) -> tuple[Array, Array]:
        return -np.inf, np.inf

    @staticmethod
    def starts(n_factors: int) -> np.ndarray:
        """The criterion has local minima, so several fixed rotations are tried."""
        drawn = np.random.default_rng(0).normal(size=(_ROTATIONS_TRIED, n_factors, n_factors))
        return np.linalg.qr(drawn)[0].reshape(_ROTATIONS_TRIED, -1)

    @staticmethod
    def rotated(unrotated: np.ndarray, parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The loadings L and the factors' correlations P."""
        directions, _ = _Quartimin._directions(parameters)
        return unrotated @ np.linalg.inv(directions).mT, directions.mT @ directions

    def misfit(self, matrices: np.ndarray, parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The sum of L_jf^2 L_jh^2 over f < h (Jennrich 2002), plus a term that keeps the lengths 1."""
        directions, lengths = self._directions(parameters)
        inverse = np.linalg.inv(directions)
        loadings = matrices @ inverse.mT
        others = np.sum(loadings**2, axis=-1, keepdims=True) - loadings**2
        value = np.sum(loadings**2 * others, axis=(-2, -1)) / 2 + np.sum((lengths - 1) ** 2, axis=(-2, -1))
        pull = -2 * (loadings.mT @ (loadings * others) @ inverse).mT
        along = np.sum(pull * directions, axis=-2, keepdims=True)
        gradient = (pull - along * directions) / lengths + 2 * (lengths - 1) * directions
        return np.nan_to_num(value, nan=np.inf), gradient.reshape(parameters.shape)

    @staticmethod
    def _directions(parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        size = round(parameters.shape[-1] ** 0.5)
        columns = parameters.reshape(*parameters.shape[:-1], size, size)
        lengths = np.linalg.norm(columns, axis=-2, keepdims=True)
        return columns / lengths, lengths
