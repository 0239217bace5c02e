"""The coefficients that need no model, for many covariance matrices C at once. V is the sum of C.

Most are plain formulas: a new one takes a line in `closed_forms` and a label in result.py. The others search:

    glb = 1 - the least tr(F'CF) / V, over matrices F whose rows have a length of 1 or more

A split into two parts is such an F, with one column of signs. A full search fits the sample's chance features
too. `corrected_glb` scores its result on other noise, and `quantile_lambda4` stops the search early.
"""

from typing import NamedTuple, Self, TypeAlias

import numpy as np
import scipy  # which loads each part when it is first used

from fastrel._compute.arrays import diagonal_of_inverse
from fastrel._compute.settings import Settings, Stream
from fastrel._inference.alpha import NO_VARIANCE, Parts
from fastrel._methods.best_split.tree import largest_diagonal

Coefficients: TypeAlias = dict[str, np.ndarray]  # each one's values (B,)

# An item that the others predict this well is, but for rounding, a combination of them.
SINGULAR = 1e-9
# Each item's regression on all the others fits noise too, which lifts lambda6 by about (1 - lambda6) J / n.
OVERFITTED = ("lambda6", "standardized_lambda6")
ALPHA_AGAIN = "alpha beside the others"  # never reported; it spares alpha a bootstrap of its own
GLB_RESAMPLES = 20
QUANTILES = {"lambda4_q05": 0.05, "lambda4_q50": 0.5, "lambda4_q95": 0.95}

_OVERSHOOT = 0.6
_SWEEPS, _MOST_ROUNDS = 20, 10
_GAP = 1e-4
_STARTS = 1000


class Matrices(NamedTuple):
    """Covariance matrices (B, J, J), with their correlations and standard deviations (B, J).

    A constant item has no correlations. It stands in them as an unrelated item of variance 1, and whatever
    is fitted to it is then multiplied by its standard deviation, 0. Dropping an item works alike.
    """

    cov: np.ndarray
    correlations: np.ndarray
    sd: np.ndarray

    @classmethod
    def of(cls, cov: np.ndarray, usual_variances: np.ndarray) -> Self:
        """A variance that is only rounding error beside the item's usual one counts as 0."""
        variances = np.diagonal(cov, axis1=-2, axis2=-1)
        varies = (variances > NO_VARIANCE * usual_variances) & (usual_variances > 0)
        sd = np.sqrt(np.where(varies, variances, 0))
        reciprocal = 1 / np.where(varies, sd, np.inf)
        correlations = cov * reciprocal[..., :, None]
        correlations *= reciprocal[..., None, :]
        np.einsum("...jj->...j", correlations)[...] = 1
        return cls(cov, correlations, sd)


def closed_forms(matrices: Matrices) -> Coefficients:
    """Standardized alpha and Guttman's (1945) lambdas. Lambda1 and lambda3 follow from alpha."""
    cov, correlations, sd = matrices
    n_items, total = cov.shape[-1], cov.sum((-2, -1))
    alpha = Parts.single_items(n_items).alpha(cov.trace(0, -2, -1), total)
    lambda1 = alpha * (n_items - 1) / n_items
    # Each item's squared covariances with the others.
    squares = np.maximum(np.einsum("...jk,...jk->...j", cov, cov) - np.square(sd**2), 0)
    unexplained = 1 / diagonal_of_inverse(correlations)  # 1 - its squared multiple correlation with them
    unexplained[(unexplained <= SINGULAR) | np.isnan(lambda1)[:, None]] = np.nan
    return {
        ALPHA_AGAIN: alpha,
        "standardized_alpha": standardized_alpha(correlations, sd > 0),
        "lambda2": np.where(np.isnan(alpha), np.nan, mu(cov, 1)),
        "lambda5": lambda1 + 2 * np.sqrt(squares.max(-1)) / total,
        "lambda6": 1 - np.vecdot(unexplained, sd**2) / total,
        "standardized_lambda6": 1 - np.vecdot(unexplained, sd > 0) / standard_total(correlations, sd > 0),
    }


def mu_series(matrices: Matrices) -> Coefficients:
    return {"mu2": mu(matrices.cov, 2), "mu3": mu(matrices.cov, 3)}


def mu(covs: np.ndarray, order: int) -> np.ndarray:
    """Ten Berge and Zegers's (1978) rising series of lower bounds, which begins with alpha and lambda2.

    With p_h the sum of the covariances between items to the power 2^h, and V the total's variance,

        mu_r = (p_0 + sqrt(p_1 + ... + sqrt(J / (J - 1) p_r))) / V
    """
    n_items = covs.shape[-1]
    powers = covs * (1 - np.eye(n_items))
    powers /= covs.sum((-2, -1), keepdims=True)
    sums = [powers.sum((-2, -1))] + [np.square(powers, out=powers).sum((-2, -1)) for _ in range(order)]
    found = sums.pop() * n_items / (n_items - 1)
    for each in reversed(sums):
        found = each + np.sqrt(found)
    return found


def standardized_alpha(correlations: np.ndarray, varies: np.ndarray) -> np.ndarray:
    """Of the items that vary."""
    n_items = varies.sum(-1)
    return n_items / (n_items - 1) * (1 - n_items / standard_total(correlations, varies))


def standard_total(correlations: np.ndarray, varies: np.ndarray) -> np.ndarray:
    """The variance of the total of the standardized items that vary; NaN if their correlations cancel."""
    total = correlations.sum((-2, -1)) - np.sum(~varies, axis=-1)
    return np.where(total > NO_VARIANCE * varies.sum(-1), total, np.nan)


@np.errstate(all="ignore")
def glb(covs: np.ndarray) -> np.ndarray:
    """The greatest lower bound of each matrix: (B, J, J) -> (B,).

    A quick descent serves those for which it is proven to be within 1e-4. The interior-point method, which
    reaches 1e-8, takes the few others, and a single matrix.
    """
    totals, errors = covs.sum((1, 2)), np.full(len(covs), np.nan)
    going = np.flatnonzero(np.isfinite(totals))
    rows = _first_rows(covs.shape[-1], len(going))
    for _ in range(_MOST_ROUNDS):
        if len(going) < 2:
            break
        own = covs[going]
        _descend(own, rows, unit_length=False)
        pulls = _pulls(own, rows)
        # Any error variances that leave C positive definite bound the least trace from below.
        variances = np.maximum(pulls / np.sum(rows**2, axis=1).T, 0)
        share = (pulls.sum(1) - _GAP * totals[going]) / variances.sum(1)
        np.einsum("bjj->bj", own)[...] -= share[:, None] * variances
        # NumPy's Cholesky would fail the whole stack for one matrix that is not positive definite.
        proven = np.isfinite(share) & [
            scipy.linalg.lapack.dpotrf(each.T, clean=0, overwrite_a=1)[1] == 0 for each in own
        ]
        errors[going[proven]] = pulls[proven].sum(1)
        going, rows = going[~proven], np.ascontiguousarray(rows[..., ~proven])
    errors[going] = largest_diagonal(covs[going], nonnegative=True).sum(-1)
    return 1 - errors / totals


@np.errstate(all="ignore")
def corrected_glb(covs: np.ndarray, resampled: np.ndarray) -> np.ndarray:
    """The glb on new people (B,), from each sample's matrix (B, J, J) and its resamples' (B, R, J, J).

    A resample's matrix is C + E. Its mirror image C - E errs independently of it, as the people left out do,
    so F is fitted to the one and scored on the other. Rows longer than 1 would overcorrect.
    """
    resampled = np.where(np.isnan(resampled), covs[:, None], resampled)
    mirrored = covs[:, None] + resampled.mean(1, keepdims=True) - resampled
    fitted, scored = (each.reshape(-1, *covs.shape[1:]) for each in (resampled, mirrored))
    rows = _first_rows(covs.shape[-1], len(fitted))
    _descend(fitted, rows, unit_length=True)
    errors = _pulls(scored, rows).sum(1).reshape(len(covs), -1).mean(1)
    return 1 - errors / covs.sum((1, 2))


def quantile_lambda4(covs: np.ndarray, settings: Settings) -> dict[str, np.ndarray]:
    """Hunt and Bentler's (2015) quantiles (B,) of the split-halves that one greedy pass reaches.

    From a random split, each item in turn joins the part that it has less in common with.
    """
    generator, n_items, starts = settings.generator(Stream.SWAP_STARTS), covs.shape[-1], np.arange(_STARTS)
    first_signs = generator.choice([-1.0, 1.0], (_STARTS, n_items))
    orders = generator.permuted(np.tile(np.arange(n_items), (_STARTS, 1)), axis=1)
    found = np.empty((len(covs), _STARTS))
    for cov, split_halves in zip(covs, found, strict=True):
        signs, between = first_signs.copy(), cov - np.diag(cov.diagonal())
        for items in orders.T:
            signs[starts, items] = np.where(np.vecdot(between[items], signs) > 0, -1, 1)
        split_halves[:] = 1 - np.vecdot(signs @ cov, signs) / (cov.sum() or np.nan)
    return dict(zip(QUANTILES, np.quantile(found, list(QUANTILES.values()), axis=1), strict=True))


def _first_rows(n_items: int, n_matrices: int) -> np.ndarray:
    """F (J, columns, B). With sqrt(2 J) columns a descent finds the least trace, and no local minimum."""
    rows = np.random.default_rng(0).normal(size=(n_items, int(np.ceil(np.sqrt(2 * n_items))), 1))
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    return np.repeat(rows.astype(np.float32), n_matrices, axis=-1)


def _descend(covs: np.ndarray, rows: np.ndarray, *, unit_length: bool) -> None:
    """Move each row of F in turn to its best place and a little beyond, in place and in single precision."""
    between = np.moveaxis(covs / covs.trace(0, 1, 2)[:, None, None], 0, -1).astype(np.float32, order="C")
    variances = np.einsum("jjb->jb", between).copy()
    np.einsum("jjb->jb", between)[...] = 0
    for _ in range(_SWEEPS):
        for item, row in enumerate(rows):
            pull = np.einsum("jb,jcb->cb", between[item], rows)
            length = np.sqrt(np.einsum("cb,cb->b", pull, pull))
            divisor = length if unit_length else np.minimum(length, variances[item])
            moved = pull * (-(1 + _OVERSHOOT) / np.maximum(divisor, 1e-20)) - _OVERSHOOT * row
            length = np.sqrt(np.einsum("cb,cb->b", moved, moved))
            row[...] = moved / (length if unit_length else np.minimum(length, 1))


def _pulls(covs: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The diagonal (B, J) of CFF'."""
    stacked = np.moveaxis(rows, -1, 0).astype(float, order="C")
    return np.vecdot(covs @ stacked, stacked)
