"""Normal scores cut into answer categories, and the exact covariances of the answers."""

import numpy as np
from scipy import special

RESPONSES = ("normal", "likert", "skewed", "binary")
MOST_CORRELATED = 0.999
_LIKERT_SHARES = {"likert": (0.1, 0.2, 0.4, 0.2, 0.1), "skewed": (0.5, 0.25, 0.13, 0.08, 0.04)}


def thresholds(responses: str, n_items: int) -> np.ndarray:
    """Where each item's standard normal score is cut: (n_items, categories - 1)."""
    if responses == "binary":
        return -special.ndtri(np.linspace(0.2, 0.8, n_items))[:, None]
    return np.tile(special.ndtri(np.cumsum(_LIKERT_SHARES[responses][:-1])), (n_items, 1))


def answers(standard_scores: np.ndarray, cuts: np.ndarray) -> np.ndarray:
    """0 or 1 for binary items, and 1 to 5 for the others."""
    counted = np.full(standard_scores.shape, cuts.shape[1] > 1, dtype=np.int8)
    for cut in cuts.T:
        counted += standard_scores > cut
    return counted


def answer_variances(cuts: np.ndarray) -> np.ndarray:
    above = special.ndtr(-cuts)
    pairs = above[:, :, None], above[:, None, :]
    return np.sum(np.minimum(*pairs) - np.multiply(*pairs), axis=(1, 2))


def answer_covariances(correlations: np.ndarray, cuts: np.ndarray) -> np.ndarray:
    """Covariances of answers whose normal scores have these correlations, none beyond MOST_CORRELATED.

    This is Mehler's expansion in Hermite polynomials, summed until its terms fall below rounding error.
    """
    n_terms = 1 + int(np.log(1e-16) / np.log(np.clip(abs(correlations).max(), 0.01, MOST_CORRELATED)))
    covariances, power = np.zeros_like(correlations), np.ones_like(correlations)
    previous, hermite = np.zeros_like(cuts), np.exp(-(cuts**2) / 2) / np.sqrt(2 * np.pi)
    for order in range(1, n_terms + 1):
        power *= correlations
        coefficients = hermite.sum(1)
        covariances += power * np.outer(coefficients, coefficients / order)
        previous, hermite = hermite, (cuts * hermite - np.sqrt(order - 1) * previous) / np.sqrt(order)
    return covariances
