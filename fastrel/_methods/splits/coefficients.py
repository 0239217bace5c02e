"""Split-half coefficients from covariance matrices, and their exact moments over all splits."""

import numpy as np

from fastrel._compute.arrays import Array, map_rows, namespace, transposed
from fastrel._compute.products import upper_triangle
from fastrel._inference.alpha import NO_VARIANCE, alpha_from_cov

NAMES = {"alpha": "split-half alpha", "spearman-brown": "Spearman-Brown", "angoff-feldt": "Angoff-Feldt"}

# A table of every split's sign products halves the arithmetic, but must be reused to pay, and must fit.
_FEW_MATRICES = 32
_MOST_ITEMS_TABLED = 100


def quadratic_forms(covs: Array, signs: Array) -> Array:
    """s'Cs, the variance of the halves' difference: (n_covs, J, J), (n_splits, J) -> (n_covs, n_splits)."""
    xp = namespace(covs)
    if len(covs) < _FEW_MATRICES or signs.shape[1] > _MOST_ITEMS_TABLED:
        signs = xp.astype(signs, xp.float64, copy=False)
        return map_rows(lambda cov: xp.einsum("sj,sj->s", signs @ cov, signs), covs)
    first, second = upper_triangle(signs.shape[1])
    by_item = transposed(xp.astype(signs, xp.int8))
    table = xp.astype(by_item[first] * by_item[second], xp.float64)
    return (covs[:, first, second] * np.where(first == second, 1, 2)) @ table


def per_unit_total(covs: np.ndarray) -> np.ndarray:
    """Covariances scaled so that the total's variance is 1; NaN where it has none."""
    return covs / np.where(np.isnan(alpha_from_cov(covs)), np.nan, covs.sum((-2, -1)))[..., None, None]


def raju_factor(n_items: int, size_gap: Array) -> Array:
    """Raju's coefficient over Flanagan and Rulon's, for halves whose sizes differ by `size_gap`."""
    return n_items**2 / (n_items**2 - size_gap**2)


def split_coefficients(name: str, covs: Array, signs: Array) -> Array:
    """(n_covs, J, J) from `per_unit_total`, (n_splits, J) -> (n_covs, n_splits)."""
    difference = quadratic_forms(covs, signs)
    if name == "alpha":
        return (1 - difference) * raju_factor(signs.shape[1], signs.sum(1, dtype=float))
    return from_variances(name, difference, covs.sum(-1) @ signs.T)


def from_variances(name: str, difference: Array, imbalance: Array) -> Array:
    """Spearman-Brown or Angoff-Feldt; infinite where undefined, since NaN marks padding.

    With the total's variance 1, `difference` is var(a - b) and `imbalance` is var(a) - var(b).
    """
    xp = namespace(difference)
    undefined = xp.where(xp.isnan(difference), xp.nan, xp.inf)
    if name == "angoff-feldt":
        denominator = 1 - imbalance**2
        return xp.where(xp.abs(denominator) > NO_VARIANCE, (1 - difference) / denominator, undefined)
    products = (1 + difference) ** 2 - 4 * imbalance**2  # 16 var(a) var(b)
    denominator = xp.sqrt(products) + 1 - difference
    defined = (products > NO_VARIANCE) & (xp.abs(denominator) > NO_VARIANCE)
    return xp.where(defined, 2 * (1 - difference) / denominator, undefined)


def interactions(covs: np.ndarray) -> np.ndarray:
    """The part of s'Cs that differs between splits: (..., J, J) -> (..., N, N), with N even.

    An odd scale gets an item without variance, which fills its shorter half. Diagonal and row sums are 0.
    """
    n_items = covs.shape[-1]
    size = n_items + n_items % 2
    pairs = np.zeros((*covs.shape[:-2], size, size))
    pairs[..., :n_items, :n_items] = covs
    diagonal = np.einsum("...jj->...j", pairs)
    diagonal[:] = 0
    rows = pairs @ np.ones(size)
    effects = (rows - rows.sum(-1, keepdims=True) / (2 * size - 2)) / max(size - 2, 1)
    pairs -= effects[..., None]
    pairs -= effects[..., None, :]
    diagonal[:] = 0
    return pairs


def exact_moments(cov: np.ndarray) -> dict[str, float]:
    """Mean, SD and skewness of split-half alpha over all splits, in closed form."""
    n_items = len(cov)
    size = n_items + n_items % 2
    moments = {"mean": float(alpha_from_cov(cov)), "sd": 0.0, "skewness": np.nan}
    if size == 2:
        return moments
    b = interactions(cov) * raju_factor(n_items, n_items % 2) / cov.sum()
    factor = size * (size - 2) / ((size - 1) * (size - 3))
    moments["sd"] = float(np.sqrt(2 * factor * np.sum(b**2)))
    if moments["sd"] > 1e-12:
        third = 8 * factor * (2 * np.sum(b**3) - (size - 4) * np.sum(b @ b * b)) / (size - 5)
        moments["skewness"] = float(third / moments["sd"] ** 3)
    return moments
