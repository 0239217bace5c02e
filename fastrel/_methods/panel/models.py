"""One description of the simplex models, for totals S and half differences D.

    Var(S_w) = T_w + K + U_w      Cov(S_w, S_x) = T_w b_(w+1) ... b_x      Var(D_w) = U_w

The parameters are (c_1 .. c_(W-1), T_1 .. T_W, U_1 .. U_W, K), where c_w = T_w b_(w+1) is the covariance of
neighbouring waves. With c in place of the stabilities b, most moments are linear in the parameters, so
Newton's method needs fewer steps.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from fastrel._compute.arrays import Array, namespace

ESTIMATORS = ("SSEV", "SSTV", "ALPHA", "GS", "GSSTV", "GSSEV", "GSAL")
CUSTOM = "CUSTOM"  # the user's own model
QUASI_SIMPLEX = "QS"  # fitted only to test SSEV and SSTV

Ties = tuple[int, ...]  # for each wave, the first wave that has the same variance


class Figures(NamedTuple):
    """All that is reported of one model. Side by side they make a row of 5W numbers."""

    reliability: np.ndarray
    average: np.ndarray  # of the reliabilities
    standardized_stability: np.ndarray  # the correlation of neighbouring true scores
    stability: np.ndarray
    true_variance: np.ndarray
    unique_error: np.ndarray
    correlated_error: np.ndarray

    @classmethod
    def unpack(cls, rows: np.ndarray) -> "Figures":
        """From rows (..., 5W)."""
        n_waves = rows.shape[-1] // 5
        sizes = [n_waves, 1, n_waves - 1, n_waves - 1, n_waves, n_waves]
        return cls(*np.split(rows, np.cumsum(sizes), axis=-1))


def reliabilities_alone(reliability: np.ndarray) -> np.ndarray:
    """Rows (..., 5W) for an estimator that has no parameters."""
    unknown = np.tile(np.nan * reliability, 4)[..., 1:]
    return np.concatenate([reliability, reliability.mean(-1, keepdims=True), unknown], axis=-1)


def ties(n_waves: int, groups: Sequence[Sequence[int]] = ()) -> Ties:
    """The waves at the positions in each group share a variance. Groups that overlap become one."""
    first = np.arange(n_waves)
    for group in groups:
        joined = np.isin(first, first[list(group)])
        first[joined] = first[joined].min()
    return tuple(first.tolist())


@dataclass(frozen=True)
class Model:
    """The generalized simplex, less what a restriction takes away. `free` is (..., n_free) throughout."""

    true_ties: Ties
    unique_ties: Ties
    halves: bool = True  # D is part of the data
    correlated: bool = True  # K is free rather than 0
    between_waves: bool = False  # Cov(S_w, S_x) also holds the errors' covariance, which is Cov(D_w, D_x)

    @property
    def n_waves(self) -> int:
        return len(self.true_ties)

    @property
    def cuts(self) -> list[int]:
        """Where T, U and K start among the parameters."""
        return [self.n_waves - 1, 2 * self.n_waves - 1, 3 * self.n_waves - 1]

    @cached_property
    def basis(self) -> np.ndarray:
        """(3W, n_free): which free parameter each parameter equals."""
        at_true, at_unique, at_correlated = self.cuts
        labels = np.r_[
            :at_true, np.add(at_true, self.true_ties), np.add(at_unique, self.unique_ties), at_correlated
        ]
        return np.equal.outer(labels, np.unique(labels if self.correlated else labels[:-1])).astype(float)

    @cached_property
    def powers(self) -> np.ndarray:
        """(W * W, n_free): each true-score covariance is a product of the free parameters to these powers."""
        early, late = np.sort(np.indices((self.n_waves,) * 2).reshape(2, -1, 1), axis=0)
        wave = np.arange(self.n_waves)
        of_links = (early <= wave[:-1]) & (wave[:-1] < late)
        of_true = 1.0 * ((early == wave) & (wave == late)) - ((early < wave) & (wave < late))
        return np.hstack([of_links, of_true]) @ self.basis[: self.cuts[1]]

    @cached_property
    def second_powers(self) -> np.ndarray:
        """(W * W, n_free * n_free): the factors that differentiating those products twice brings down."""
        pairs = self.powers[:, :, None] * (self.powers[:, None] - np.eye(self.basis.shape[1]))
        return pairs.reshape(len(pairs), -1)

    @cached_property
    def unique(self) -> np.ndarray:
        """(W, n_free): the derivative of each U_w."""
        return self.basis[self.cuts[1] : -1]

    @cached_property
    def errors(self) -> np.ndarray:
        """(W * W, n_free): the derivative of the errors' covariance matrix, diag(K + U)."""
        return (np.eye(self.n_waves)[..., None] * (self.unique + self.basis[-1])).reshape(self.n_waves**2, -1)

    def parameters(self, free: Array) -> tuple[Array, Array, Array, Array]:
        """b, T, U and K, each with waves along its last axis."""
        every, (at_true, at_unique, at_correlated) = free @ self.basis.T, self.cuts
        links, true = every[..., :at_true], every[..., at_true:at_unique]
        unique, correlated = every[..., at_unique:at_correlated], every[..., at_correlated:]
        return links / true[..., :-1], true, unique, correlated

    def figures(self, free: np.ndarray) -> np.ndarray:
        """Rows (..., 5W), which `Figures.unpack` names."""
        stability, true, unique, correlated = parameters = self.parameters(free)
        reliability = true / (true + unique + correlated)
        standardized = stability * np.sqrt(true[..., :-1] / true[..., 1:])
        average = reliability.mean(-1, keepdims=True)
        return np.concatenate([reliability, average, standardized, *parameters], axis=-1)

    def true_covariance(self, free: Array) -> Array:
        """(..., W, W)."""
        xp, (stability, true, _, _) = namespace(free), self.parameters(free)
        carried = xp.cumprod(xp.concat([xp.ones_like(stability[..., :1]), stability], axis=-1), axis=-1)
        upper = (true / carried)[..., :, None] * carried[..., None, :]
        return xp.where(np.tri(self.n_waves, dtype=bool), upper.mT, upper)

    def covariance(self, free: np.ndarray) -> np.ndarray:
        """Of the totals: (..., W, W)."""
        true = self.true_covariance(free)
        return true + (free @ self.errors.T).reshape(true.shape)

    def from_moments(self, cov: np.ndarray, difference: np.ndarray) -> np.ndarray:
        """The method of moments, from Cov(S) and Var(D). At three waves it solves SSEV, SSTV and GS."""
        variances, links, skips = (np.diagonal(cov, lag, -2, -1) for lag in range(3))
        inner_true = links[..., :-1] * links[..., 1:] / skips
        if not self.halves:
            difference = np.zeros_like(variances)
        elif not any(self.unique_ties):
            difference = np.broadcast_to(difference.mean(-1, keepdims=True), variances.shape)
        # What D leaves unexplained of the inner waves' error: K, or for totals alone all of the error.
        rest = np.mean((variances - difference)[..., 1:-1] - inner_true, axis=-1, keepdims=True)
        true = variances - difference - rest * (self.correlated or not self.halves)
        if not any(self.true_ties):
            true = np.broadcast_to(true[..., 1:-1].mean(-1, keepdims=True), variances.shape)
        return self.tied(links, true, difference if self.halves else variances - true, rest)

    def tied(self, *parameters: np.ndarray) -> np.ndarray:
        """Free parameters from c, T, U and K, averaging those that this model ties."""
        return np.concatenate(parameters, axis=-1) @ (self.basis / self.basis.sum(0))


@lru_cache(maxsize=4)
def usual_models(n_waves: int, *, halves: bool) -> dict[str, Model]:
    """The estimators that need a fit. Totals alone allow the first two, and from four waves on their test."""
    free, constant = ties(n_waves), ties(n_waves, [range(n_waves)])
    models = {
        "SSEV": Model(free, constant, halves=False, correlated=False),
        "SSTV": Model(constant, free, halves=False, correlated=False),
    }
    if halves:
        models |= {
            "GS": Model(free, free),
            "GSSTV": Model(constant, free),
            "GSSEV": Model(free, constant),
            "GSAL": Model(free, free, correlated=False),
        }
    elif n_waves > 3:
        # Totals do not identify the first and last waves' errors. Tying those restricts no other wave.
        models[QUASI_SIMPLEX] = Model(free, ties(n_waves, [(0, 1), (-2, -1)]), halves=False, correlated=False)
    return models
