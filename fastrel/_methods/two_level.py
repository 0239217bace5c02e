"""Maximum likelihood for items' covariances within people (W) and between them (B), on many samples at once.

Person i has m_i rows, with mean y_i and scatter A_i about it. With V_i = B + W / m_i, the fit minimises

    sum (m_i - 1) log|W| + tr(inv(W) sum A_i) + sum (log|V_i| + (y_i - mu)' inv(V_i) (y_i - mu))

In the basis where W is the identity and B is diagonal, every V_i is diagonal too, whatever its m_i.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from fastrel._compute.arrays import cholesky_or_nan
from fastrel._inference.minimize import Derivatives, inverse_at_minimum, minimize, of_batch, refit_nearby
from fastrel._inference.moments import symmetric

# B may be indefinite, but as some V_i nears singular the likelihood grows without bound. So in weighting
# people, B may take at most this share off W / m_i. Short of that, the free fit is exactly lavaan's.
_MOST_CANCELLED = 0.75
_MOST_STEPS, _UNDAMPED_STEPS = 200, 10
_RUNAWAY, _LEAST_ERROR = 30, 1e-6  # for items in units of their SD


class Totals(NamedTuple):
    """Weighted sums in B samples, apart for each of the D distinct numbers of rows, `sizes`."""

    sizes: np.ndarray  # (D,)
    people: np.ndarray  # (B, D)
    means: np.ndarray  # (B, D, J)
    products: np.ndarray  # (B, D, J, J) of the means
    scatter: np.ndarray  # (B, J, J)

    @classmethod
    def of_sums(cls, sums: np.ndarray, sizes: np.ndarray, n_items: int) -> "Totals":
        """From sums of the rows of `tabulate`, scaled to one row of data in all."""
        crossed = symmetric(sums.reshape(len(sums), len(sizes) + 1, -1), n_items + 1)
        crossed /= (crossed[:, :-1, 0, 0] @ sizes)[:, None, None, None]
        of_means, of_rows = crossed[:, :-1], crossed[:, -1]
        return cls(
            sizes, of_means[..., 0, 0], of_means[..., 0, 1:], of_means[..., 1:, 1:], of_rows[:, 1:, 1:]
        )

    def at(self, rows: np.ndarray) -> "Totals":
        """Those samples. A lone sample serves any number of fits."""
        if len(self.people) == 1:
            return self
        return Totals(self.sizes, *(of_batch(each, rows) for each in self[1:]))

    @property
    def within_df(self) -> np.ndarray:
        return (self.people @ (self.sizes - 1))[:, None, None]


def tabulate(scores: np.ndarray, counts: np.ndarray) -> tuple[sparse.csr_array, np.ndarray]:
    """What is summed of each person, and the distinct `counts`. `scores` holds each person's rows in turn."""
    starts, n_items = np.cumsum(counts) - counts, scores.shape[1]
    means = np.add.reduceat(scores, starts) / counts[:, None]
    deviations = np.column_stack([np.zeros(len(scores)), scores - means.repeat(counts, axis=0)])
    means = np.column_stack([np.ones(len(means)), means])
    products = [means[:, j:] * means[:, j, None] for j in range(n_items + 1)]
    products += [
        np.add.reduceat(deviations[:, j:] * deviations[:, j, None], starts) for j in range(n_items + 1)
    ]
    values = np.hstack(products)
    sizes, kind = np.unique(counts, return_inverse=True)
    width = values.shape[1] // 2
    columns = np.column_stack([kind, np.full(len(kind), len(sizes))])[..., None] * width + np.arange(width)
    return sparse.csr_array((values.ravel(), columns.ravel(), np.arange(len(kind) + 1) * 2 * width)), sizes


class _Rotated(NamedTuple):
    """The data in the basis T, where T W T' is the identity and T B T' is diagonal."""

    basis: np.ndarray  # T
    log_determinant: np.ndarray  # of W
    variances: np.ndarray  # (B, D, J) the diagonal of each V
    residuals: np.ndarray  # (B, D, J, J) the means' scatter about mu
    scatter: np.ndarray

    @classmethod
    def of(
        cls, totals: Totals, within: np.ndarray, between: np.ndarray, *, floored: bool = False
    ) -> "_Rotated":
        factor = cholesky_or_nan(within)
        log_determinant = 2 * np.log(factor.diagonal(0, 1, 2)).sum(-1)
        usable = np.isfinite(log_determinant + between.sum((1, 2)))[:, None, None]
        whitener = np.linalg.inv(np.where(usable, factor, np.eye(factor.shape[-1])))
        ratios, directions = np.linalg.eigh(whitener @ np.where(usable, between, 0) @ whitener.mT)
        basis = directions.mT @ whitener
        shares = 1 / totals.sizes[:, None]
        variances = np.maximum(ratios[:, None], -_MOST_CANCELLED * shares if floored else -np.inf) + shares
        variances = np.where(usable, variances, np.nan)
        means, people = totals.means @ basis.mT, totals.people[..., None]
        mu = (means / variances).sum(1, keepdims=True) / (people / variances).sum(1, keepdims=True)
        crossed = (means - people * mu / 2)[..., None] * mu[:, :, None]
        residuals = basis[:, None] @ totals.products @ basis.mT[:, None] - crossed - crossed.mT
        return cls(basis, log_determinant, variances, residuals, basis @ totals.scatter @ basis.mT)

    def weighted(self, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The data's parts of the estimating equations for W and for B."""
        precision = 1 / self.variances
        terms = self.residuals * precision[..., None] * precision[:, :, None]
        return self.scatter + np.einsum("bdjl,d->bjl", terms, 1 / sizes), terms.sum(1)


@np.errstate(all="ignore")
def free_covariances(totals: Totals, start: np.ndarray | None, tolerance: float) -> np.ndarray:
    """W and B (B, 2, J, J), by iterated generalised least squares. With equal m_i one step is exact.

    In the rotated basis each step solves two equations for each entry, so no general minimiser is needed.
    """
    if start is None:
        start = np.stack([totals.scatter / totals.within_df] * 2, axis=1)
    found = np.array(np.broadcast_to(start, (len(totals.people), *start.shape[-3:])))
    rows, shares = np.arange(len(found)), 1 / totals.sizes
    for step in range(_MOST_STEPS):
        own = totals.at(rows)
        rotated = _Rotated.of(own, found[rows, 0], found[rows, 1], floored=True)
        for_within, for_between = rotated.weighted(totals.sizes)
        precision = 1 / rotated.variances
        bb, wb, ww = (precision.mT * (own.people * shares**power)[:, None] @ precision for power in range(3))
        ww = ww + own.within_df
        solved = np.stack([bb * for_within - wb * for_between, ww * for_between - wb * for_within], axis=1)
        back = (found[rows, 0] @ rotated.basis.mT)[:, None]
        change = back @ (solved / (ww * bb - wb**2)[:, None]) @ back.mT - found[rows]
        found[rows] += change if step < _UNDAMPED_STEPS else change / 2
        rows = rows[abs(change).max((1, 2, 3)) > tolerance]
        if not len(rows) or len(shares) == 1:
            break
    return found


class FactorFit(NamedTuple):
    """One factor at each level. `parameters` (2, 2, J) are each level's loadings and error variances."""

    parameters: np.ndarray
    inverse_hessian: np.ndarray
    bounded: bool  # the likelihood had no peak until the error variances were kept from going below 0


@np.errstate(all="ignore")
def fit_factors(totals: Totals, covariances: np.ndarray) -> FactorFit | None:
    """For one sample with the free `covariances` (2, J, J). None if no peak is found."""
    values, vectors = np.linalg.eigh(covariances)
    first = vectors[..., -1] * np.sqrt(np.maximum(values[:, -1:], 0.01)) * 0.9
    alike = first[0] * np.linalg.norm(first, axis=1, keepdims=True) / np.linalg.norm(first[0])
    variances = np.maximum(covariances.diagonal(0, 1, 2), 0.01)
    starts = np.array(
        [np.stack([own, np.maximum(variances - own**2, variances / 5)], 1) for own in (first, alike)]
    )
    size = starts[0].size

    def objective(at: np.ndarray, _rows: np.ndarray) -> Derivatives:
        return Derivatives(*_discrepancy(totals, at), np.array([_hessian(totals, each) for each in at]))

    unbounded = np.full(starts[0].shape, -np.inf)
    bounded = unbounded.copy()
    bounded[:, 1] = [[_LEAST_ERROR], [0]]
    for lower in (unbounded, bounded):
        peaks = minimize(objective, starts.reshape(2, size), largest=_RUNAWAY, lower=lower.ravel())
        misfit, _, hessians = objective(peaks, np.arange(2))
        if np.isfinite(misfit).any():
            best = int(misfit.argmin())
            if (inverse := inverse_at_minimum(hessians[best], peaks[best] > lower.ravel(), 1e-8)) is not None:
                return FactorFit(peaks[best].reshape(2, 2, -1), inverse, lower is bounded)
    return None


def refit_factors(totals: Totals, anchor: FactorFit) -> np.ndarray:
    """The parameters (B, 2, 2, J) in samples like the anchor's. Without a peak nearby, one Newton step."""
    start = np.tile(anchor.parameters.ravel(), (len(totals.people), 1))
    found, settled = refit_nearby(
        lambda at, rows: _discrepancy(totals.at(rows), at), start, anchor.inverse_hessian
    )
    if len(lost := np.flatnonzero(~settled)):
        found[lost] = start[lost] - _discrepancy(totals.at(lost), start[lost])[1] @ anchor.inverse_hessian
    return found.reshape(len(found), 2, 2, -1)


def _under_factors(totals: Totals, parameters: np.ndarray) -> tuple[np.ndarray, _Rotated]:
    """The loadings (B, 2, J) among these parameters (B, 4 J), and the data in the basis that they imply."""
    loadings, errors = np.moveaxis(parameters.reshape(len(parameters), 2, 2, -1), 2, 0)
    implied = loadings[..., None] * loadings[..., None, :] + errors[..., None] * np.eye(errors.shape[-1])
    return loadings, _Rotated.of(totals, implied[:, 0], implied[:, 1])


def _hessian(totals: Totals, parameters: np.ndarray) -> np.ndarray:
    """The criterion's, for one sample and with the means held. The scatter and each V_i add a term.

    A term n log|V| + tr(inv(V) R) gives tr(P dV Q dV), with P = inv(V) and Q = 2 P R P - n P.
    """
    (loadings,), rotated = _under_factors(totals, parameters[None])
    basis, n_items = rotated.basis[0], loadings.shape[-1]
    n = np.append(totals.within_df, totals.people)[:, None, None]
    halves = basis.T / np.vstack([np.ones(n_items), rotated.variances[0]])[:, None]
    p, prp = halves @ basis, halves @ np.concatenate([rotated.scatter, rotated.residuals[0]]) @ halves.mT
    q = 2 * prp - n * p
    shares = np.array([np.append(1, 1 / totals.sizes), np.arange(len(n)) > 0])  # of W and of B in each V
    hessian = np.zeros((2, 2, n_items) * 2)
    for a, b in np.ndindex(2, 2):
        both = shares[a] * shares[b]
        hessian[a, 1, :, b, 1] = np.tensordot(both, p * q, 1)
        for one, other in ((p, q), (q, p)):
            first, second = both[:, None] * (other @ loadings[a]), one @ loadings[b]
            hessian[a, 0, :, b, 0] += second.T @ first + np.tensordot(first @ loadings[b], one, 1)
            hessian[a, 0, :, b, 1] += np.einsum("gjk,gk->jk", one, first)
        hessian[b, 1, :, a, 0] = hessian[a, 0, :, b, 1].T
        hessian[a, 0, :, b, 0] += 2 * (a == b) * np.tensordot(shares[a], n * p - prp, 1)
    return hessian.reshape(len(parameters), -1)


def _discrepancy(totals: Totals, parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The criterion (B,) of the factor model with these parameters (B, 4 J), and its gradient."""
    loadings, rotated = _under_factors(totals, parameters)
    identity = np.eye(loadings.shape[-1])
    people, variances = totals.people[..., None], rotated.variances
    of_means = people * np.log(variances) + rotated.residuals.diagonal(0, 2, 3) / variances
    value = rotated.log_determinant + np.trace(rotated.scatter, axis1=1, axis2=2) + of_means.sum((1, 2))
    precision = people / variances
    expected = [(1 / totals.sizes) @ precision + totals.within_df[:, 0], precision.sum(1)]
    slopes = np.stack(expected, 1)[..., None] * identity - np.stack(rotated.weighted(totals.sizes), 1)
    slopes = rotated.basis.mT[:, None] @ slopes @ rotated.basis[:, None]
    gradient = np.stack([2 * (slopes @ loadings[..., None])[..., 0], slopes.diagonal(0, 2, 3)], axis=2)
    return np.where(np.isfinite(value), value, np.inf), gradient.reshape(parameters.shape)
