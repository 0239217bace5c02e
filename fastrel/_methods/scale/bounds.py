"""Lower bounds that search the covariances C, for many matrices at once. V is the sum of C.

    glb = 1 - the least tr(F'CF) / V, over matrices F whose rows have a length of 1 or more

A split into two parts is such an F, with one column of signs. A full search fits the sample's chance features
too. `corrected_glb` scores its result on other noise, and `quantile_lambda4` stops the search early.
"""

import numpy as np
import scipy  # which loads each part when it is first used

from fastrel._compute.settings import Settings, Stream
from fastrel._methods.best_split.diagonal import largest_diagonal

GLB_RESAMPLES = 20
QUANTILES = {"lambda4_q05": 0.05, "lambda4_q50": 0.5, "lambda4_q95": 0.95}

_OVERSHOOT = 0.6
_SWEEPS, _MOST_ROUNDS = 20, 10
_GAP = 1e-4
_STARTS = 1000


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
