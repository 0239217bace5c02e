"""Good splits for many covariance matrices at once, by enumeration or by tabu search.

The searches run on whole numbers, so that no tie is broken differently on another machine.
"""

from collections import defaultdict
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import product
from typing import Any, Self

import numpy as np
import pandas as pd

from fastrel._compute.arrays import spans
from fastrel._messages import InputError, listing, option
from fastrel._methods.splits.coefficients import all_signs, interactions
from fastrel._table.names import as_list, find_columns, is_known

MOST_UNITS_ENUMERATED = 14
_LARGEST_PULL = 2**26
_SIDE = 2**29  # added to an item's pull, with the sign of its half, while it is free to move
_CELLS_IN_CACHE, _MOST_CELLS_SEARCHED = 2**18, 2**23


def best_of_all(covs: np.ndarray) -> np.ndarray:
    """The split of smallest s'Cs, the first of any that tie: (n_covs, J, J) -> (n_covs, J)."""
    signs, (first, second), products = _every_split(covs.shape[-1])
    whole = _whole_numbers(covs, 2**34)[:, first, second]
    step = max(64, 8 * _CELLS_IN_CACHE // len(signs))
    firsts = [(whole[at : at + step] @ products).argmin(1) for at in range(0, len(covs), step)]
    return signs[np.concatenate(firsts)]


def best_by_swaps(covs: np.ndarray, starts: np.ndarray, n_swaps: int) -> np.ndarray:
    """The smallest s'Cs that tabu search reaches: (n_covs, J, J), (n_covs, n_starts, J) -> (n_covs, J)."""
    n_covs, n_starts, n_items = starts.shape
    if n_items % 2:
        starts = np.concatenate([starts, -starts.sum(-1, keepdims=True, dtype=np.int8)], axis=-1)
    step = max(1, min(_CELLS_IN_CACHE // (n_starts * n_items), _MOST_CELLS_SEARCHED // n_items**2))
    found = [_tabu_search(covs[span], starts[span], n_swaps) for span in spans(n_covs, step)]
    return np.concatenate(found)[:, :n_items]


def _doubled_and_pulls(covs: np.ndarray, starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Twice the interactions, as whole numbers; and each item's interactions with each start's signs."""
    n_covs, _, size = starts.shape
    doubled, pulls = np.empty((n_covs, size, size), np.int32), np.empty(starts.shape, np.int32)
    step = max(1, _CELLS_IN_CACHE // (4 * size**2))
    for span in spans(n_covs, step):
        doubled[span] = whole = _whole_numbers(interactions(covs[span]), _LARGEST_PULL)
        doubled[span] *= 2
        pulls[span] = starts[span] @ whole
    return doubled, pulls


def _tabu_search(covs: np.ndarray, starts: np.ndarray, n_swaps: int) -> np.ndarray:
    """Move the most misplaced item of each half in turn, even uphill, and let it rest for a few swaps."""
    n_covs, n_starts, size = starts.shape
    starts = np.ascontiguousarray(starts)  # so that the flat arrays below are views
    doubled, pulls = _doubled_and_pulls(covs, starts)
    value = np.vecdot(pulls, starts, dtype=np.int64).ravel()
    pulls, doubled = (pulls + np.int32(_SIDE) * starts).reshape(-1, size), doubled.reshape(-1, size)
    signs = starts.reshape(-1, size).copy()
    flat_pulls, flat_signs = pulls.ravel(), signs.ravel()
    row_start, matrix_start = np.arange(len(signs)) * size, np.repeat(np.arange(n_covs) * size, n_starts)
    best, best_value, change = signs.copy(), value.copy(), np.empty_like(pulls)
    waking: dict[int, list[tuple[np.ndarray, int]]] = defaultdict(list)
    for swap in range(n_swaps):
        for side, pick, update in ((1, np.argmax, np.subtract), (-1, np.argmin, np.add)):
            item = pick(pulls, axis=1)
            cell = row_start + item
            pull = flat_pulls[cell] - side * _SIDE
            flat_pulls[cell], flat_signs[cell] = pull, -side
            value -= 4 * side * pull
            update(pulls, doubled.take(matrix_start + item, axis=0, out=change, mode="clip"), out=pulls)
            # Irregular rests keep the search from going round in circles.
            rest = 1 + int((swap * 0.618 + side * 0.27) % 1 * (1.5 + size**0.75 / 4))
            waking[swap + rest].append((cell, -side))
        better = np.flatnonzero(value < best_value)
        best[better], best_value[better] = signs[better], value[better]
        for cell, side in waking.pop(swap, []):
            flat_pulls[cell] += side * _SIDE
    return best.reshape(starts.shape)[np.arange(n_covs), best_value.reshape(n_covs, -1).argmin(1)]


def _whole_numbers(matrices: np.ndarray, largest_row_sum: int) -> np.ndarray:
    """Rescaled and rounded. A covariance that a resample leaves undefined counts as 0."""
    whole = np.where(np.isnan(matrices), 0, matrices)
    largest = np.maximum(whole.max((1, 2)), -whole.min((1, 2))) * whole.shape[-1]
    # A power of two, so that the last digits of the largest entry do not change every other.
    whole *= np.ldexp(float(largest_row_sum), -np.frexp(largest)[1])[:, None, None]
    return np.rint(whole, out=whole)


@lru_cache(maxsize=4)
def _every_split(n_items: int) -> tuple[np.ndarray, tuple[np.ndarray, ...], np.ndarray]:
    """The splits, the pairs of items, and each pair's product of signs in each split.

    A study asks for these in every batch, and building them costs as much as using them.
    """
    signs, (first, second) = all_signs(n_items), np.triu_indices(n_items, 1)
    return signs, (first, second), (signs.T[first] * signs.T[second]).astype(float)


def named_bundles(names: list[Hashable], bundles: Any, *, all_known: bool = True) -> list[list[Hashable]]:
    """Each bundle's items. Unless `all_known`, names that are not among these items are passed over."""
    columns, found = pd.Index(names), []
    for bundle in bundles.values() if isinstance(bundles, Mapping) else as_list(bundles):
        named = bundle if all_known else [each for each in as_list(bundle) if is_known(columns, each)]
        found.append(find_columns(columns, named, "bundles"))
        if all_known and len(found[-1]) < 2:
            raise InputError(
                f"Each of {option('bundles')} is a list of two or more items that share errors, but one "
                f"holds only {listing(found[-1]) or 'nothing'}."
            )
    members = pd.Index([name for bundle in found for name in bundle])
    if members.has_duplicates:
        twice = listing(members[members.duplicated()].unique())
        raise InputError(f"{option('bundles')} names {twice} more than once. Join the bundles that overlap.")
    if any(len(bundle) == len(names) for bundle in found):
        raise InputError(f"One of {option('bundles')} holds every item, which leaves nothing to split.")
    return [bundle for bundle in found if len(bundle) > 1]


@dataclass(frozen=True, eq=False)
class Bundles:
    """Splits that keep each bundle of items in one half, with halves as equal in length as that allows.

    A bundle's total acts as one item, a unit, whose size is its number of items. An item in no bundle is a
    unit of size 1. If the halves cannot be equal, one more unit without variance fills the shorter. A split
    is then a row of signs s over the units, with sizes's = 0.
    """

    unit_of_item: np.ndarray
    sizes: np.ndarray
    gap: int  # by how many items the halves differ

    @classmethod
    def of(cls, names: list[Hashable], bundles: list[list[Hashable]]) -> Self:
        leader = {name: bundle[0] for bundle in bundles for name in bundle}
        units = pd.factorize(pd.Index([leader.get(name, name) for name in names]))[0]
        sizes = np.bincount(units)
        gap = int(abs(2 * np.flatnonzero(_ways(sizes)[-1]) - len(names)).min())
        return cls(units, np.append(sizes, gap) if gap else sizes, gap)

    @property
    def n_splits(self) -> int:
        return int(_ways(self.sizes)[-1, self.sizes.sum() // 2]) // 2

    def of_units(self, covs: np.ndarray) -> np.ndarray:
        """The units' covariances: (..., J, J) -> (..., U, U). An undefined covariance counts as 0."""
        membership = np.eye(len(self.sizes))[self.unit_of_item]
        return membership.T @ np.nan_to_num(covs) @ membership

    def interactions(self, of_units: np.ndarray) -> np.ndarray:
        """The part of s'Cs that differs between splits, with a zero diagonal: (..., U, U) -> (..., U, U)."""
        off_diagonal = 1 - np.eye(len(self.sizes))
        onto_balanced = np.eye(len(self.sizes)) - np.outer(self.sizes, self.sizes) / (self.sizes @ self.sizes)
        return onto_balanced @ (of_units * off_diagonal) @ onto_balanced * off_diagonal

    def random_signs(self, n_splits: int, generator: np.random.Generator) -> np.ndarray:
        """Independent uniform splits: (n_splits, U)."""
        ways, signs = _ways(self.sizes), np.empty((n_splits, len(self.sizes)), np.int8)
        to_place = np.full(n_splits, self.sizes.sum() // 2)
        for unit in reversed(range(len(self.sizes))):
            minus = generator.random(n_splits) < ways[unit, to_place] / ways[unit + 1, to_place]
            signs[:, unit] = np.where(minus, -1, 1)
            to_place -= self.sizes[unit] * ~minus
        return signs

    def search(self, of_units: np.ndarray, starts: np.ndarray, n_moves: int) -> np.ndarray:
        """Each matrix's smallest s'Cs: of all splits if the units are few, or else by tabu search.

        (n_covs, U, U), (n_covs, n_starts, U) -> (n_covs, U).
        """
        pairs = _whole_numbers(self.interactions(of_units), 2**30)
        if len(self.sizes) > MOST_UNITS_ENUMERATED:
            return self._tabu_search(pairs, starts, n_moves)
        signs = self._every_split
        products = (signs[:, :, None] * signs[:, None]).reshape(len(signs), -1)
        return signs[(pairs.reshape(len(pairs), -1) @ products.T.astype(float)).argmin(1)]

    @cached_property
    def _every_split(self) -> np.ndarray:
        signs = np.array([(1, *rest) for rest in product([1, -1], repeat=len(self.sizes) - 1)], np.int8)
        return signs[signs @ self.sizes == 0]

    def _tabu_search(self, pairs: np.ndarray, starts: np.ndarray, n_moves: int) -> np.ndarray:
        """Move the most misplaced unit of the longer half, even uphill, and let it rest for a few moves."""
        signs, pulls = starts.astype(float), starts @ pairs
        cov, start = np.arange(len(starts))[:, None], np.arange(starts.shape[1])
        value, excess = np.vecdot(pulls, signs), np.zeros(starts.shape[:2])
        best, best_value, rests_until = starts.copy(), value.copy(), np.zeros(starts.shape, np.int32)
        for move in range(n_moves):
            # A resting unit moves only if its half has no other.
            gains = np.where(
                signs * excess[..., None] < 0, -np.inf, signs * pulls - 2.0**40 * (rests_until > move)
            )
            unit = gains.argmax(-1)
            side = signs[cov, start, unit]
            value -= 4 * side * pulls[cov, start, unit]
            excess -= 2 * side * self.sizes[unit]
            pulls -= 2 * side[..., None] * pairs[cov, unit]
            signs[cov, start, unit] = -side
            rest = 3 + int(move * 0.618 % 1 * (3 + len(self.sizes) ** 0.75 / 2))
            rests_until[cov, start, unit] = move + rest
            better = (excess == 0) & (value < best_value)
            best[better], best_value[better] = signs[better], value[better]
        return best[np.arange(len(best)), best_value.argmin(1)]


def _ways(sizes: np.ndarray) -> np.ndarray:
    """Entry [u, k] counts the ways to choose k items' worth from the first u units."""
    ways = np.zeros((len(sizes) + 1, sizes.sum() + 1))
    ways[0, 0] = 1
    for unit, size in enumerate(sizes):
        ways[unit + 1] = ways[unit]
        ways[unit + 1, size:] += ways[unit, :-size]
    return ways
