"""Splits as rows of signs: +1 for one half, -1 for the other. A split and its mirror image count once."""

from collections.abc import Hashable, Sequence
from functools import cache
from math import comb, inf
from typing import Any

import numpy as np

from fastrel._compute.limits import MAX_ITEMS_TO_SPLIT

Halves = list[list[Hashable]]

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


def halves(names: Sequence[Hashable], signs: np.ndarray) -> Halves:
    """One split as two lists of names, the first item's half first."""
    with_first = (signs == signs[0]).tolist()
    return [
        [name for name, same in zip(names, with_first, strict=True) if same == side] for side in (True, False)
    ]
