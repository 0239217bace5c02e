"""What NumPy's linear algebra lacks for stacks of small symmetric matrices."""

from contextlib import suppress

import numpy as np

from fastrel._compute.arrays import Array, is_jax, namespace

_LARGEST_ELIMINATED = 32


def correlations(cov: np.ndarray, of_constant: float = np.nan) -> np.ndarray:
    """(..., J, J). `of_constant` is NaN or 0, and stands for every correlation of a constant column."""
    variances = cov.diagonal(axis1=-2, axis2=-1)
    scale = np.where(variances > 0, np.where(variances > 0, variances, 1) ** -0.5, of_constant)
    corr = cov * scale[..., None]
    corr *= scale[..., None, :]
    return corr


def cholesky_or_nan(matrices: np.ndarray) -> np.ndarray:
    """(B, J, J). NumPy would fail the whole stack for one matrix that is not positive definite."""
    with suppress(np.linalg.LinAlgError):
        return np.linalg.cholesky(matrices)
    if len(matrices) == 1:
        return np.full_like(matrices, np.nan)
    return np.concatenate([cholesky_or_nan(each[None]) for each in matrices])


def diagonal_of_inverse(matrices: np.ndarray) -> np.ndarray:
    """(B, J, J) -> (B, J), NaN unless positive definite. It takes under half the time of the inverse."""
    factor = cholesky_or_nan(matrices)
    reciprocals, inverse = 1 / factor.diagonal(0, 1, 2), np.zeros_like(factor)
    factor *= -reciprocals[..., None]
    np.einsum("bjj->bj", inverse)[...] = reciprocals
    for row in range(1, factor.shape[-1]):
        inverse[:, row, None, :row] = factor[:, row, None, :row] @ inverse[:, :row, :row]
    return np.einsum("bij,bij->bj", inverse, inverse)


def solve_positive(matrix: Array, right: Array) -> Array:
    """Solve (B, n, n) x = (B, n, k), with NaN where the matrix is not positive definite.

    Elimination runs along the batch. For small matrices that is quicker than LAPACK, which would also fail
    the whole batch for one singular member.
    """
    xp = namespace(matrix)
    if matrix.shape[-1] > _LARGEST_ELIMINATED and not is_jax(matrix):
        positive = np.isfinite(cholesky_or_nan(matrix)[:, -1:, -1:])
        return np.where(
            positive, np.linalg.solve(np.where(positive, matrix, np.eye(matrix.shape[-1])), right), np.nan
        )
    block, rows = xp.concat([matrix, right], axis=-1).transpose(1, 2, 0).copy(), []
    for _ in range(matrix.shape[-1]):
        rows.append(block[0, 1:] / xp.where(block[0, 0] > 0, block[0, 0], xp.nan))
        block = block[1:, 1:] - block[1:, :1] * rows[-1]
    solution = rows.pop()[None]
    for row in reversed(rows):
        known = len(solution)
        solution = xp.concat([(row[known:] - xp.einsum("jb,jkb->kb", row[:known], solution))[None], solution])
    return solution.transpose(2, 0, 1)
