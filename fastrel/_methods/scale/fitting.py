"""Fit a factor model to one matrix, and refit it to the many like it that an interval needs."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from fastrel._compute.arrays import Array
from fastrel._inference.minimize import (
    Derivatives,
    hessian_by_differences,
    inverse_at_minimum,
    minimize,
    of_batch,
    refit_nearby,
)
from fastrel._messages import Note, listing

LEAST_ERROR = 0.005  # of an item's variance, wherever error variances are bounded; as in R's factanal
_RUNAWAY = 1e3


class Model(ABC):
    """Its methods take matrices (..., J, J) and parameters (..., P), whose leading axes broadcast."""

    # If not, the bounds serve only the refits that find no optimum without them.
    always_bounded: ClassVar[bool] = False

    @abstractmethod
    def misfit(self, matrices: np.ndarray, parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """What the fit minimizes, infinite for an impossible model; and its gradient."""

    @abstractmethod
    def bounds(self, n_items: int) -> tuple[Array, Array]:
        """The parameters' lowest and highest proper values."""

    def hessian(self, matrices: np.ndarray, parameters: np.ndarray) -> np.ndarray:
        """By differences of the gradient, unless the model has a formula."""
        return hessian_by_differences(lambda at: self.misfit(matrices[..., None, :, :], at)[1], parameters)

    def fit(self, matrix: np.ndarray, starts: np.ndarray) -> "Fit | None":
        """The best of the optima reached from `starts` (S, P), or None if there is no single best."""
        matrices = np.broadcast_to(matrix, (len(starts), *matrix.shape))
        optima = self.minimized(matrices, starts, bounded=self.always_bounded)
        with np.errstate(all="ignore"):
            misfit = self.misfit(matrices, optima)[0]
        if not np.isfinite(misfit).any():
            return None
        best = optima[np.argmax(misfit < np.nanmin(misfit) + 1e-9)]
        lower, upper = self.bounds(len(matrix))
        free = (best > lower) & (best < upper) | (not self.always_bounded)
        # Two correlated items among unrelated ones, for one, make a ridge.
        inverse_hessian = inverse_at_minimum(self.hessian(matrix, best), free, 1e-12)
        return None if inverse_hessian is None else Fit(self, best, inverse_hessian, ~free)

    def minimized(self, matrices: np.ndarray, starts: np.ndarray, *, bounded: bool) -> np.ndarray:
        """The optimum (B, P) for each matrix, or NaN."""

        def objective(at: np.ndarray, rows: np.ndarray) -> Derivatives:
            own = of_batch(matrices, rows)
            return Derivatives(*self.misfit(own, at), self.hessian(own, at))

        lower, upper = self.bounds(matrices.shape[-2]) if bounded else (-np.inf, np.inf)
        return minimize(objective, starts, largest=_RUNAWAY, lower=lower, upper=upper)


class Fit(NamedTuple):
    """One matrix's solution, from which the fits of matrices like it set out."""

    model: Model
    parameters: np.ndarray
    inverse_hessian: np.ndarray
    at_bound: np.ndarray

    def refit(
        self, matrices: np.ndarray, starts: np.ndarray | None = None, *, rescue: bool = True
    ) -> np.ndarray:
        """Parameters (B, P). With `rescue`, only a matrix that holds NaN is left without them.

        One replicate without an optimum would cost the whole interval. It is fitted within the bounds
        instead, and if even that has no single optimum, it keeps the best point that was reached.
        """
        model, (lower, upper) = self.model, self.model.bounds(matrices.shape[-2])
        starts = np.tile(self.parameters, (len(matrices), 1)) if starts is None else starts
        usable = np.isfinite(matrices.sum((-2, -1)))
        if not usable.all():
            found = np.full(starts.shape, np.nan)
            if usable.any():
                found[usable] = self.refit(matrices[usable], starts[usable], rescue=rescue)
            return found
        reached, settled = refit_nearby(
            lambda at, rows: model.misfit(of_batch(matrices, rows), at), starts, self.inverse_hessian
        )
        if model.always_bounded:
            settled &= np.all((reached >= lower) & (reached <= upper), axis=-1)
        if self.at_bound.any():
            pushed_down = model.misfit(matrices, reached)[1] > 0
            settled &= np.all((pushed_down == (self.parameters <= lower))[:, self.at_bound], axis=-1)
        found = np.where(settled[:, None], reached, np.nan)
        if not settled.all():
            bounded = model.always_bounded
            found[~settled] = model.minimized(matrices[~settled], reached[~settled], bounded=bounded)
        if rescue and not model.always_bounded and (failed := np.isnan(found[:, 0])).any():
            found[failed] = model.minimized(matrices[failed], starts[failed], bounded=True)
        return np.where(np.isnan(found) & rescue, np.clip(reached, lower, upper), found)


@dataclass(frozen=True, eq=False)
class LeastSquares(Model):
    """One factor's loadings l, by the sum of (R_jk - l_j l_k)^2 over the pairs of items in `pairs` (J, J).

    The matrices must hold 0 for every other pair, and on the diagonal.
    """

    pairs: np.ndarray
    always_bounded = True

    def bounds(self, n_items: int) -> tuple[Array, Array]:
        return -np.sqrt(1 - LEAST_ERROR), np.sqrt(1 - LEAST_ERROR)

    def misfit(self, matrices: np.ndarray, parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        observed, fitted = (matrices @ parameters[..., None])[..., 0], parameters**2 @ self.pairs * parameters
        value = np.vecdot(parameters, fitted / 2 - observed)
        return np.nan_to_num(value, nan=np.inf), 2 * (fitted - observed)

    def hessian(self, matrices: np.ndarray, parameters: np.ndarray) -> np.ndarray:
        found = 4 * parameters[..., :, None] * parameters[..., None, :] * self.pairs - 2 * matrices
        np.einsum("...jj->...j", found)[...] = 2 * parameters**2 @ self.pairs
        return found


class Implied(NamedTuple):
    """A fitted model of the standardized items. It holds NaN if there was no best fit."""

    correlations: np.ndarray
    errors: np.ndarray
    n_further_parameters: int = 0  # beyond a loading and an error variance for each item


def heywood_notes(model: str, coefficient: str, names: Sequence[Hashable], where: np.ndarray) -> list[Note]:
    """Small samples often give a Heywood case by chance, so it is no warning."""
    improper = [name for name, found in zip(names, where, strict=True) if found]
    text = (
        f"{model} gives {listing(improper)} a negative error variance or none (a Heywood case), so "
        f"{coefficient} may be too high."
    )
    return [Note("heywood-case", text)] if improper else []


def principal_loadings(matrix: np.ndarray) -> np.ndarray:
    """One-factor loadings (S, J) to start from. Several factors give the likelihood several peaks.

    They are the first principal component and, if the next two come near it, those and its blends with them.
    """
    values, vectors = (each[..., ::-1][..., :3] for each in np.linalg.eigh(matrix))
    first, *others = (vectors * np.sqrt(np.maximum(values, 0))).T
    rivals = [each for each, value in zip(others, values[1:], strict=True) if value > values[0] / 3]
    blends = [(first + sign * each) / 2**0.5 for each in rivals for sign in (1, -1)]
    return np.clip(0.9 * np.array([first, *rivals, *blends]), -0.9, 0.9)
