"""The normal likelihood of a panel with missed waves, and its analytic derivatives, for a batch of fits.

    value = sum over patterns of missed waves: share * log|Cov| + trace(Cov^-1 scatter)
          + sum over waves: respondents * (log U + Var(D) / U)

This is -2 log-likelihood for each person, at the best means. `present` (P, W) is 1 where a pattern has a
wave.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from fastrel._compute.arrays import Array, namespace, solve_positive, spans
from fastrel._inference.minimize import Derivatives
from fastrel._methods.panel.models import Model

_CELLS_AT_ONCE = 2**20


class PanelMoments(NamedTuple):
    """All that a fit needs, for B data sets and P patterns of missed waves. Weights sum to 1 in each."""

    shares: Array  # (B, P) of the people
    sums: Array  # (B, P, W) of the totals, 0 at missed waves
    products: Array  # (B, P, W, W)
    respondents: Array  # (B, W) the share of the people at each wave
    difference: Array  # (B, W) the variance of D
    alpha_error: Array  # (B, W) the same, averaged over every split
    between_waves: Array  # (B, W, W) the covariances of D, 0 on the diagonal; (B, 1, 1) zeros unless needed

    @classmethod
    def of_totals(
        cls, shares: np.ndarray, sums: np.ndarray, products: np.ndarray, respondents: np.ndarray
    ) -> "PanelMoments":
        zeros = 0 * respondents
        return cls(shares, sums, products, respondents, zeros, zeros, np.zeros((len(sums), 1, 1)))

    @classmethod
    def of_matrices(cls, cov: np.ndarray) -> "PanelMoments":
        """From the totals' covariances (B, W, W), as if no one had missed a wave."""
        everyone = np.ones(cov.shape[:2])
        return cls.of_totals(everyone[:, :1], 0 * everyone[:, None], cov[:, None], everyone)

    def take(self, index: np.ndarray | slice) -> "PanelMoments":
        return PanelMoments(*(each[index] for each in self))

    def with_differences(self, difference: np.ndarray) -> "PanelMoments":
        """The first data set, once for each row of these variances of D."""
        return self.take(np.zeros(len(difference), dtype=int))._replace(difference=difference)

    def pairwise_covariance(self, present: np.ndarray) -> np.ndarray:
        """(B, W, W), each entry from the people who have both of its waves."""
        together = (present.T * self.shares[:, None]) @ present
        means = self.sums.mT @ present / together
        return self.products.sum(1) / together - means * means.mT


class Likelihood:
    """Its `value` (B,) at the parameters `free` (B, n_free), each row with its own `moments`."""

    def __init__(self, model: Model, free: Array, present: Array, moments: PanelMoments) -> None:
        xp, n_fits, n_waves = namespace(free), len(free), model.n_waves
        self.model, self.present, self.moments = model, present, moments
        self.unique = unique = free @ model.unique.T
        cov = model.covariance(free) + model.between_waves * moments.between_waves
        self.precision, log_determinant = precisions(cov, present)  # (B, P, W, W) and (B, P)
        self.flat = self.precision.reshape(*moments.shares.shape, -1)
        self.pooled = (moments.shares[:, None] @ self.flat).reshape(cov.shape)  # the mean precision
        pull = moments.sums.reshape(n_fits, 1, -1) @ self.precision.reshape(n_fits, -1, n_waves)
        self.means = solve_positive(self.pooled, pull.mT).mT  # (B, 1, W), by generalized least squares
        self.gaps = moments.sums - moments.shares[..., None] * self.means
        # About the means, a pattern's products are P - sums means' - means gaps'.
        pairs = (moments.sums, self.means), (self.means, self.gaps)
        left, right = (xp.stack(xp.broadcast_arrays(*pair), axis=-2) for pair in pairs)
        self.scatter = moments.products - left.mT @ right
        trace = xp.vecdot(self.flat.reshape(n_fits, -1), self.scatter.reshape(n_fits, -1))
        self.value = xp.vecdot(moments.shares, log_determinant) + trace
        if model.halves:  # each D_w is independent of all else, so it adds a term of its own
            self.value += xp.vecdot(moments.respondents, xp.log(unique) + moments.difference / unique)
        self.true = model.true_covariance(free).reshape(n_fits, -1)
        # A product of powers has the derivative: itself, times the power, over the parameter.
        self.reciprocal = 1 / xp.where(model.powers.any(0), free, 1)
        # (B, W * W, n_free): the derivatives of the totals' covariances.
        self.jacobian = self.true[..., None] * model.powers * self.reciprocal[:, None] + model.errors

    @cached_property
    def _with_means(self) -> Array:
        """(B, W, n_free): half the value's second derivative by each mean and each parameter."""
        pulls = (self.gaps[:, :, None] @ self.precision)[:, :, 0]
        return (self.flat.mT @ pulls).reshape(*self.pooled.shape[:2], -1) @ self.jacobian

    def derivatives(self, *, expected: bool) -> Derivatives:
        """The value, its gradient, and its observed curvature or else the `expected` one, Fisher's."""
        model, moments, flat, jacobian = self.model, self.moments, self.flat, self.jacobian
        xp, (n_fits, n_patterns) = namespace(flat), moments.shares.shape
        spread = (self.precision @ self.scatter @ self.precision).reshape(flat.shape)
        # Derivatives by each cell of the covariance matrix, and from there by the chain rule.
        by_cell = self.pooled.reshape(n_fits, -1) - xp.einsum("bpc->bc", spread)
        gradient = (by_cell[:, None] @ jacobian)[:, 0]
        # Second derivatives by two cells are sums of Kronecker products over the patterns.
        weighted = moments.shares[..., None] * flat
        paired = flat.mT @ (weighted if expected else 2 * spread - weighted)
        paired = paired.reshape(n_fits, *[model.n_waves] * 4).swapaxes(2, 3).reshape(paired.shape)
        curvature = jacobian.mT @ (paired @ jacobian)
        if not expected:  # the covariances are not linear in the parameters
            bend = ((by_cell * self.true) @ model.second_powers).reshape(curvature.shape)
            curvature += bend * self.reciprocal[:, None] * self.reciprocal[..., None]
        if not expected and n_patterns > 1:  # the best means move with the parameters
            curvature -= 2 * self._with_means.mT @ solve_positive(self.pooled, self._with_means)
        if model.halves:
            ratio = moments.difference / self.unique
            gradient += (moments.respondents * (1 - ratio) / self.unique) @ model.unique
            bend = moments.respondents / self.unique**2 * (1 if expected else 2 * ratio - 1)
            curvature += (bend @ model.unique)[..., None] * np.eye(gradient.shape[1])
        return Derivatives(self.value, gradient, curvature)

    def person_gradients(
        self, pattern: np.ndarray, totals: np.ndarray, excess: np.ndarray, squared_differences: np.ndarray
    ) -> np.ndarray:
        """(people, n_free) for one fit, from arrays as in `WaveScores`. At the best fit, their mean is 0."""
        # A person also moves the best means, and those move the gradient.
        through_means = 2 * solve_positive(self.pooled, self._with_means)[0]

        def of_totals(some: slice) -> np.ndarray:
            precision = self.precision[0, pattern[some]]
            pull = np.vecdot(precision, totals[some, None] - self.means[0])
            by_cell = precision - pull[:, None] * pull[..., None] + precision * excess[some, None] @ precision
            return by_cell.reshape(len(pull), -1) @ self.jacobian[0] + pull @ through_means

        found = np.concatenate(list(map(of_totals, spans(len(pattern), _CELLS_AT_ONCE // self.true.size))))
        if self.model.halves:
            by_unique = (self.present[pattern] - squared_differences / self.unique) / self.unique
            found += by_unique @ self.model.unique
        return found

    def matrix_gradients(self) -> np.ndarray:
        """(W * W, n_free): how each covariance of totals moves one fit's gradient, if no wave is missed."""
        return -np.kron(self.pooled[0], self.pooled[0]) @ self.jacobian[0]


def derivatives(what: tuple[Model, bool], free: Array, present: Array, moments: PanelMoments) -> Derivatives:
    """`Likelihood.derivatives` as a kernel. `what` is the model, and whether the curvature is expected."""
    return Likelihood(what[0], free, present, moments).derivatives(expected=what[1])


def precisions(cov: Array, present: Array) -> tuple[Array, Array]:
    """Each pattern's inverse of `cov` (B, W, W), 0 at missed waves, and its log determinant.

    Each wave is regressed on the pattern's earlier ones, and the weights of its standardized residual are a
    row of the inverse's factor. Both figures are NaN where the pattern's matrix is not positive definite.
    """
    xp, cov = namespace(cov), cov.transpose(1, 2, 0)
    factor, log_determinant = xp.zeros((0, 0, cov.shape[-1], len(present))), 0.0
    for wave, seen in enumerate(present.T):
        slopes = xp.einsum("ijbp,jb->ibp", factor, cov[:wave, wave])
        variance = xp.where(seen > 0, cov[wave, wave, :, None] - xp.einsum("ibp,ibp->bp", slopes, slopes), 1)
        log_determinant = log_determinant + xp.log(variance)
        row = xp.concat([-xp.einsum("ibp,ijbp->jbp", slopes, factor), xp.ones_like(variance)[None]])
        factor = xp.concat([factor, 0 * slopes[:, None]], axis=1)
        factor = xp.concat([factor, row[None] * (seen / xp.sqrt(variance))])
    # Two copies, since NumPy's product of an array with its own transpose is slow for small matrices.
    return factor.transpose(2, 3, 1, 0).copy() @ factor.transpose(2, 3, 0, 1).copy(), log_determinant
