"""Split-half coefficients from covariance matrices, and their exact moments over all splits."""

import numpy as np

from fastrel._compute.arrays import Array, map_rows, namespace
from fastrel._inference.alpha import NO_VARIANCE, alpha_from_cov

NAMES = {
    "alpha": "split-half alpha",
    "flanagan-rulon": "Flanagan-Rulon",
    "spearman-brown": "Spearman-Brown",
    "angoff-feldt": "Angoff-Feldt",
}


def per_unit_total(covs: np.ndarray) -> np.ndarray:
    """Covariances scaled so that the total's variance is 1; NaN where it has none."""
    return covs / np.where(np.isnan(alpha_from_cov(covs)), np.nan, covs.sum((-2, -1)))[..., None, None]


def linear_factor(name: str, n_items: int, size_gap: Array = None) -> Array:
    """The coefficient over Flanagan and Rulon's 1 - s'Cs; None if it is no multiple of that.

    Split-half alpha is Raju's coefficient, for halves whose sizes differ by `size_gap`: by default 0 or 1.
    """
    if name == "alpha":
        return n_items**2 / (n_items**2 - (n_items % 2 if size_gap is None else size_gap) ** 2)
    return 1.0 if name == "flanagan-rulon" else None


def split_coefficients(name: str, covs: Array, signs: Array, differences: Array = None) -> Array:
    """(n_covs, J, J) from `per_unit_total`, (n_splits, J) -> (n_covs, n_splits).

    `differences` holds each s'Cs, the variance of the halves' difference, if those are known.
    """
    xp = namespace(covs)
    if differences is None:
        signs = xp.astype(signs, xp.float64, copy=False)
        differences = map_rows(lambda cov: xp.einsum("sj,sj->s", signs @ cov, signs), covs)
    factor = linear_factor(name, signs.shape[1], signs.sum(1, dtype=float))
    if factor is None:
        return from_variances(name, differences, covs.sum(-1) @ signs.T)
    return (1 - differences) * factor


def from_variances(name: str, difference: Array, imbalance: Array) -> Array:
    """Spearman-Brown or Angoff-Feldt; infinite where undefined. Consumes both arrays.

    With the total's variance 1, `difference` is var(a - b) and `imbalance` is var(a) - var(b).
    """
    xp, covariance = namespace(difference), 1 - difference  # 4 cov(a, b)
    imbalance *= imbalance
    if name == "angoff-feldt":
        denominator, undefined = 1 - imbalance, False
    else:
        difference += 1
        difference *= difference
        imbalance *= 4
        difference -= imbalance  # 16 var(a) var(b)
        denominator, undefined = xp.sqrt(difference), difference <= NO_VARIANCE
        denominator += covariance
        covariance *= 2
    undefined |= xp.abs(denominator) <= NO_VARIANCE
    covariance /= denominator
    return xp.where(undefined, xp.inf, covariance)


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


def spread_of(squares: Array, size: int) -> Array:
    """The SD of s'Bs over all splits, from the sum of the `squares` of the `interactions` B."""
    return np.sqrt(2 * _finite_factor(size) * squares)


def _finite_factor(size: int) -> float:
    return size * (size - 2) / ((size - 1) * (size - 3))


def exact_moments(cov: np.ndarray) -> dict[str, float]:
    """Mean, SD and skewness of split-half alpha over all splits, in closed form."""
    b = interactions(cov) * linear_factor("alpha", len(cov)) / cov.sum()
    size, sd, skewness = len(b), abs(float(spread_of(np.sum(b**2), len(b)))), np.nan
    if sd > 1e-12:
        third = 8 * _finite_factor(size) * (2 * np.sum(b**3) - (size - 4) * np.sum(b @ b * b)) / (size - 5)
        skewness = float(third / sd**3)
    return {"mean": float(alpha_from_cov(cov)), "sd": sd, "skewness": skewness}
