"""The numbers that describe a simulated population."""

from typing import Any

import numpy as np

from fastrel._messages import InputError, option
from fastrel._options import Options, in_range
from fastrel._table.matrices import load_covariance


def as_loadings(value: Any, n_items: int, *, equal: bool) -> np.ndarray:
    """From one loading for all, the first and the last of an even range, or one for each item."""
    given = [in_range("loadings", each, -0.999, 0.999) for each in np.ravel(value).tolist()]
    if len(given) not in (1, 2, n_items):
        raise InputError(
            f"{option('loadings')} has {len(given)} numbers for {n_items} items. Give one for all, "
            "the first and the last, or one for each."
        )
    if equal and len(set(given)) > 1:
        raise InputError(
            f"This model has equal loadings. For unequal ones use {option('model', 'congeneric')}."
        )
    return np.array(given) if len(given) == n_items else np.linspace(given[0], given[-1], n_items)


def as_population_matrix(value: Any, n_items: int | None) -> np.ndarray:
    if value is None:
        raise InputError(f"{option('model', 'covariance')} needs the matrix, as the setting 'covariance'.")
    matrix = load_covariance(value, Options())[2]
    if n_items not in (None, len(matrix)):
        raise InputError(
            f"{option('n_items')} is {n_items}, but the covariance matrix has {len(matrix)} items."
        )
    if (smallest := np.linalg.eigvalsh(matrix)[0]) <= 1e-12 * matrix.trace():
        raise InputError(
            f"A population's covariance matrix must be positive definite, but this one has the eigenvalue "
            f"{smallest:.3g}. Compute it from complete rows, of more people than items."
        )
    return matrix


def as_error_covariance(value: Any, covariance: np.ndarray) -> np.ndarray | None:
    """From one error variance for all, one for each item, or a matrix."""
    if value is None:
        return None
    size = len(covariance)
    try:
        given = np.asarray(value, dtype=float)
        errors = given.reshape(size, size) if given.ndim == 2 else np.diag(np.broadcast_to(given, size))
    except (TypeError, ValueError):
        raise InputError(
            f"{option('errors')} must be {size} variances or a {size} x {size} matrix."
        ) from None
    if not (np.isfinite(errors).all() and np.allclose(errors, errors.T)) or any(
        np.linalg.eigvalsh(part)[0] < -1e-9 * covariance.trace() for part in (errors, covariance - errors)
    ):
        raise InputError(
            f"{option('errors')} do not fit the covariance matrix: they, and what is left for the true "
            "scores, must both be covariance matrices (symmetric, with no negative eigenvalue)."
        )
    return errors
