"""What NumPy's linear algebra lacks for stacks of small symmetric matrices."""

from contextlib import suppress

import numpy as np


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
