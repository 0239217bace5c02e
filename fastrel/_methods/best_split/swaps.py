"""Good splits for many covariance matrices at once, by enumeration or by swapping items between halves.

The searches run on whole numbers, so that no tie is broken differently on another machine.
"""

from collections import defaultdict
from functools import lru_cache

import numpy as np

from fastrel._compute.arrays import spans
from fastrel._methods.splits.coefficients import interactions
from fastrel._methods.splits.sets import all_signs

_LARGEST_PULL = 2**26
_SIDE = 2**29  # added to an item's pull, with the sign of its half, while it is free to move
_CELLS_IN_CACHE, _MOST_CELLS_SEARCHED = 2**18, 2**23


def best_of_all(covs: np.ndarray) -> np.ndarray:
    """The split of smallest s'Cs, the first of any that tie: (n_covs, J, J) -> (n_covs, J)."""
    signs, (first, second), products = _every_split(covs.shape[-1])
    whole = whole_numbers(covs, 2**34)[:, first, second]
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
        doubled[span] = whole = whole_numbers(interactions(covs[span]), _LARGEST_PULL)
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


def whole_numbers(matrices: np.ndarray, largest_row_sum: int) -> np.ndarray:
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
