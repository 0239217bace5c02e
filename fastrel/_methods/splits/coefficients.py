"""Splits as rows of signs, their coefficients, and the exact moments of those over all splits.

A sign is +1 for one half and -1 for the other. A split and its mirror image count once.
"""

from collections.abc import Hashable, Sequence
from functools import cache
from math import comb, inf
from typing import Any

import numpy as np

from fastrel._compute.arrays import Array, map_rows, namespace
from fastrel._compute.limits import MAX_ITEMS_TO_SPLIT
from fastrel._inference.alpha import NO_VARIANCE, alpha_from_cov

NAMES = {
    "alpha": "split-half alpha",
    "flanagan-rulon": "Flanagan-Rulon",
    "spearman-brown": "Spearman-Brown",
    "angoff-feldt": "Angoff-Feldt",
}
_ENOUGH_SPLITS = 512


def count_splits(n_items: int) -> Any:
    """A whole number; or infinity for a wide test, whose count soon passes what floats and JSON can hold."""
    even = n_items + n_items % 2
    return comb(even, even // 2) // 2 if n_items <= MAX_ITEMS_TO_SPLIT else inf


def all_signs(n_items: int) -> np.ndarray:
    """Every split: (n_splits, n_items)."""
    return signs_by_rank(n_items, np.arange(count_splits(n_items)))


def signs_by_rank(n_items: int, ranks: np.ndarray) -> np.ndarray:
    """The splits at these positions in the list of all of them, which must number under 2**63."""
    # With an even count these are the patterns that start with a plus, which rules out mirror images.
    return patterns_by_rank(n_items, np.full(len(ranks), n_items // 2), ranks)


def patterns_by_rank(n_items: int, n_minus: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    """Among the rows of signs with `n_minus` minus signs, listed plus first, those at these ranks."""
    ranks, n_minus = ranks.astype(np.int64), n_minus.copy()
    signs = np.ones((n_items, len(ranks)), dtype=np.int8)
    for item, ways in enumerate(_binomials(n_items)[::-1]):
        ways_if_plus = ways[n_minus]
        minus = ranks >= ways_if_plus
        signs[item, minus] = -1
        ranks -= ways_if_plus * minus
        n_minus -= minus
    return signs.T


@cache
def _binomials(size: int) -> np.ndarray:
    return np.array([[comb(n, k) for k in range(size + 1)] for n in range(size)])


@cache
def every_pattern(size: int) -> np.ndarray:
    """Every row of signs, balanced or not. The bits of a row's number mark its plus signs."""
    return 2.0 * (np.arange(2**size)[:, None] >> np.arange(size) & 1) - 1


def random_signs(n_items: int, n_splits: int, generator: np.random.Generator) -> np.ndarray:
    """Independent uniform splits: (n_splits, n_items)."""
    balanced = np.resize(np.array([1, -1], dtype=np.int8), n_items)
    return generator.permuted(np.broadcast_to(balanced, (n_splits, n_items)), axis=1)


def paired_signs(n_items: int, n_splits: int, generator: np.random.Generator) -> np.ndarray:
    """Uniform splits from one random pairing of the items, in which each pair is parted either way at random.

    That takes a bit for each pair in place of a shuffle. Two such splits' coefficients correlate by about
    1 / n_items.
    """
    order, n_pairs = generator.permutation(n_items), -(-n_items // 2)
    bits = np.unpackbits(generator.integers(256, size=(n_pairs, -(-n_splits // 8)), dtype=np.uint8), axis=1)
    first, by_item = bits[:, :n_splits].view(np.int8) * 2 - 1, np.empty((n_items, n_splits), np.int8)
    by_item[order[:n_pairs]], by_item[order[n_pairs:]] = first, -first[: n_items - n_pairs]
    return by_item.T


def some_signs(n_items: int, generator: np.random.Generator) -> np.ndarray:
    """Enough splits to stand for all: every one of a short scale's, or else a random set."""
    few = count_splits(n_items) <= _ENOUGH_SPLITS
    return all_signs(n_items) if few else random_signs(n_items, _ENOUGH_SPLITS, generator)


def halves(names: Sequence[Hashable], signs: np.ndarray) -> list[list[Hashable]]:
    """One split as two lists of names, the first item's half first."""
    with_first = (signs == signs[0]).tolist()
    return [
        [name for name, same in zip(names, with_first, strict=True) if same == side] for side in (True, False)
    ]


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
