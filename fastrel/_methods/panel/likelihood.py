"""The normal likelihood of a panel with missed waves, and its analytic derivatives, for a batch of fits.

    value = sum over patterns of missed waves: share * log|Cov| + trace(Cov^-1 scatter)
          + sum over waves: respondents * (log U + Var(D) / U)

This is -2 log-likelihood for each person, at the best means. `present` (P, W) is 1 where a pattern has a
wave.
"""

from typing import NamedTuple

import numpy as np

from fastrel._compute.arrays import Array, namespace, solve_positive, spans
from fastrel._inference.minimize import Derivatives
from fastrel._methods.panel.models import Model, Parameters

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
        return cls(
            shares, sums, products, respondents, 0 * respondents, 0 * respondents, np.zeros((len(sums), 1, 1))
        )

    @classmethod
    def of_matrices(cls, cov: np.ndarray) -> "PanelMoments":
        """From the totals' covariances (B, W, W), as if no one had missed a wave."""
        everyone = np.ones(cov.shape[:2])
        return cls.of_totals(everyone[:, :1], 0 * everyone[:, None], cov[:, None], everyone)

    def take(self, index: np.ndarray | slice) -> "PanelMoments":
        return PanelMoments(*(each[index] for each in self))

    def pairwise_covariance(self, present: np.ndarray) -> np.ndarray:
        """(B, W, W), each entry from the people who have both of its waves."""
        together = (present.T * self.shares[:, None]) @ present
        means = self.sums.mT @ present / together
        return self.products.sum(1) / together - means * means.mT


class Likelihood(NamedTuple):
    model: Model
    expected: bool  # the curvature is the expected one (Fisher's), not the observed


class _Implied(NamedTuple):
    """What B sets of parameters imply for the totals."""

    parameters: Parameters
    precision: Array  # (B, P, W, W) each pattern's inverse covariance matrix, 0 at missed waves
    log_determinant: Array  # (B, P)
    pooled: Array  # (B, W, W) the mean precision
    means: Array  # (B, 1, W) the best ones, by generalized least squares
    gaps: Array  # (B, P, W) the sums of the totals about those means
    true: Array  # (B, W * W) the true scores' covariances
    reciprocal: Array  # (B, n_free) of the parameters that enter those
    jacobian: Array  # (B, W * W, n_free) the derivatives of the totals' covariances

    @classmethod
    def by(cls, model: Model, free: Array, present: Array, moments: PanelMoments) -> "_Implied":
        xp, n_fits, n_waves = namespace(free), len(free), model.n_waves
        parameters = model.parameters(free)
        cov = model.covariance(free)
        precision, log_determinant = precisions(cov + model.between_waves * moments.between_waves, present)
        flat = precision.reshape(*moments.shares.shape, -1)
        pooled = (moments.shares[:, None] @ flat).reshape(n_fits, n_waves, n_waves)
        pull = moments.sums.reshape(n_fits, 1, -1) @ precision.reshape(n_fits, -1, n_waves)
        means = solve_positive(pooled, pull.mT).mT
        gaps = moments.sums - moments.shares[..., None] * means
        true = model.true_covariance(parameters).reshape(n_fits, -1)
        # A product of powers has the derivative: itself, times the power, over the parameter.
        reciprocal = 1 / xp.where(model.powers.any(0), free, 1)
        jacobian = true[..., None] * model.powers * reciprocal[:, None] + model.errors
        return cls(parameters, precision, log_determinant, pooled, means, gaps, true, reciprocal, jacobian)

    def with_means(self) -> Array:
        """(B, W, n_free): half the value's second derivative by each mean and each parameter."""
        flat = self.precision.reshape(*self.log_determinant.shape, -1)
        pulls = (self.gaps[:, :, None] @ self.precision)[:, :, 0]
        return (flat.mT @ pulls).reshape(*self.pooled.shape[:2], -1) @ self.jacobian


def derivatives(likelihood: Likelihood, free: Array, present: Array, moments: PanelMoments) -> Derivatives:
    """The value at the parameters `free` (B, n_free), with its gradient and curvature."""
    xp, (model, expected) = namespace(free), likelihood
    (n_fits, n_patterns), n_waves = moments.shares.shape, model.n_waves
    implied = _Implied.by(model, free, present, moments)
    parameters, precision, log_determinant, pooled, means, gaps, true, reciprocal, jacobian = implied
    flat = precision.reshape(n_fits, n_patterns, -1)

    # About the means, a pattern's products are P - sums means' - means gaps'.
    left, right = (
        xp.stack(xp.broadcast_arrays(*pair), axis=-2) for pair in ((moments.sums, means), (means, gaps))
    )
    scatter = moments.products - left.mT @ right
    spread = (precision @ scatter @ precision).reshape(flat.shape)
    value = xp.vecdot(moments.shares, log_determinant) + xp.vecdot(
        flat.reshape(n_fits, -1), scatter.reshape(n_fits, -1)
    )

    # Derivatives by each cell of the covariance matrix, and from there by the chain rule.
    by_cell = pooled.reshape(n_fits, -1) - xp.einsum("bpc->bc", spread)
    gradient = (by_cell[:, None] @ jacobian)[:, 0]
    # Second derivatives by two cells are sums of Kronecker products over the patterns.
    weighted = moments.shares[..., None] * flat
    paired = flat.mT @ (weighted if expected else 2 * spread - weighted)
    paired = paired.reshape(n_fits, *[n_waves] * 4).swapaxes(2, 3).reshape(paired.shape)
    curvature = jacobian.mT @ (paired @ jacobian)
    if not expected:  # the covariances are not linear in the parameters
        bend = ((by_cell * true) @ model.second_powers).reshape(curvature.shape)
        curvature = curvature + bend * reciprocal[:, None] * reciprocal[..., None]
    if not expected and n_patterns > 1:  # the best means move with the parameters
        cross = implied.with_means()
        curvature = curvature - 2 * cross.mT @ solve_positive(pooled, cross)
    of_totals = Derivatives(value, gradient, curvature)
    if not model.halves:
        return of_totals
    of_halves = _difference_derivatives(likelihood, parameters.unique_error, moments)
    return Derivatives(*(one + other for one, other in zip(of_totals, of_halves, strict=True)))


def _difference_derivatives(likelihood: Likelihood, unique: Array, moments: PanelMoments) -> Derivatives:
    """Each D_w is independent of all else, so it adds a term of its own."""
    xp, which = namespace(unique), likelihood.model.unique
    shares, ratio = moments.respondents, moments.difference / unique
    bend = shares / unique**2 * (1 if likelihood.expected else 2 * ratio - 1)
    return Derivatives(
        xp.vecdot(shares, xp.log(unique) + ratio),
        (shares * (1 - ratio) / unique) @ which,
        (bend @ which)[..., None] * np.eye(which.shape[1]),
    )


class People(NamedTuple):
    """Each person's part in the moments. Arrays are (people, W), and 0 at a missed wave."""

    pattern: np.ndarray  # (people,)
    totals: np.ndarray
    excess: np.ndarray  # taken off the squared totals
    squared_differences: np.ndarray


def person_gradients(
    model: Model, free: np.ndarray, present: np.ndarray, moments: PanelMoments, people: People
) -> np.ndarray:
    """(people, n_free) for one fit. At the best fit, their mean is 0."""
    implied = _Implied.by(model, free, present, moments)
    # A person also moves the best means, and those move the gradient.
    through_means = 2 * solve_positive(implied.pooled, implied.with_means())[0]

    def of_totals(some: slice) -> np.ndarray:
        precision = implied.precision[0, people.pattern[some]]
        pull = np.vecdot(precision, people.totals[some, None] - implied.means[0])
        by_cell = (
            precision - pull[:, None] * pull[..., None] + precision * people.excess[some, None] @ precision
        )
        return by_cell.reshape(len(pull), -1) @ implied.jacobian[0] + pull @ through_means

    found = np.concatenate(
        list(map(of_totals, spans(len(people.pattern), _CELLS_AT_ONCE // model.n_waves**2)))
    )
    if model.halves:
        unique = implied.parameters.unique_error
        found += (present[people.pattern] - people.squared_differences / unique) / unique @ model.unique
    return found


def matrix_gradients(model: Model, free: np.ndarray, moments: PanelMoments) -> np.ndarray:
    """(W * W, n_free): how each of the totals' covariances moves one fit's gradient, if no wave is missed."""
    implied = _Implied.by(model, free, np.ones((1, model.n_waves)), moments)
    return -np.kron(implied.pooled[0], implied.pooled[0]) @ implied.jacobian[0]


def precisions(cov: Array, present: Array) -> tuple[Array, Array]:
    """Each pattern's inverse of `cov` (B, W, W), 0 at missed waves, and its log determinant.

    Both are NaN where the pattern's matrix is not positive definite.
    """
    xp, identity, both = namespace(cov), np.eye(cov.shape[-1]), present[:, None] * present[..., None]
    blocks = xp.where(both > 0, cov[:, None], identity)
    stacked = blocks.reshape(-1, *identity.shape)
    inverse = solve_positive(stacked, xp.broadcast_to(identity, stacked.shape)).reshape(blocks.shape)
    return inverse * both, xp.linalg.slogdet(blocks)[1] + 0 * inverse[..., 0, 0]
