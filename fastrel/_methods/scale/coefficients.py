"""The coefficients that are plain formulas of the items' covariances, for many matrices at once.

A new one takes a line in `closed_forms` and a label in result.py.
"""

from typing import NamedTuple, Self, TypeAlias

import numpy as np

from fastrel._inference.alpha import NO_VARIANCE, Parts
from fastrel._inference.matrices import diagonal_of_inverse

Coefficients: TypeAlias = dict[str, np.ndarray]  # each one's values (B,)

# An item that the others predict this well is, but for rounding, a combination of them.
SINGULAR = 1e-9
# Each item's regression on all the others fits noise too, which lifts lambda6 by about (1 - lambda6) J / n.
OVERFITTED = ("lambda6", "standardized_lambda6")
ALPHA_AGAIN = "alpha beside the others"  # never reported; it spares alpha a bootstrap of its own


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
    squares = np.maximum(
        np.einsum("...jk,...jk->...j", cov, cov) - np.square(sd**2), 0
    )  # of each item's covariances with the others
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
