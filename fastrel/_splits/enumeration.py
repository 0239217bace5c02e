"""Every split, at two additions each.

Cut the items into three groups with sign patterns a, b and c. Then s'Cs = u[a, b] + v[a, c] + w[b, c] for
three small tables. The patterns of b and of c are sorted by their number of plus signs and cut into runs
of one length. A piece is one pattern a, and its rows are the planes, a run of b by a run of c, that
balance the halves. The splits are never stored.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from math import comb
from typing import NamedTuple

import numpy as np

from fastrel._engine.backend import Array, is_jax, namespace
from fastrel._splits.coefficients import from_variances, raju_factor
from fastrel._splits.kernels import MOST_BINS, Bins
from fastrel._splits.sets import count_splits, patterns_by_rank

_FRACTION_BITS = 8
# Up to so many items: the size of groups b and c, and a run length that cuts them with little padding.
_LAYOUTS = {20: (6, 5), 24: (7, 7), 28: (8, 14), np.inf: (10, 32)}


class _Runs(NamedTuple):
    signs: np.ndarray  # (n_runs, run length, group size), filled up with repeats
    real: np.ndarray  # (n_runs, run length)
    plus_counts: np.ndarray  # (n_runs,)


@dataclass(frozen=True)
class AllSplits:
    """For 14 items or more. Their order depends on the number of items alone, and so do ties."""

    coefficient: str
    n_items: int
    cost = 1.0

    @property
    def kernel(self) -> "AllSplits":
        return self

    @property
    def n_splits(self) -> int:
        return count_splits(self.n_items)

    @property
    def n_pieces(self) -> int:
        return int(self._leading_patterns()[1][-1])

    @property
    def piece_size(self) -> int:
        return self._runs.real.shape[1] ** 2 * _planes(self.n_items)[0].shape[1]

    def pieces(self, numbers: np.ndarray) -> tuple[np.ndarray, ...]:
        """The signs of the first group, the plus signs left for the others, and whether the piece exists."""
        plus_counts, starts = self._leading_patterns()
        last = np.minimum(numbers, starts[-1] - 1)
        kind = np.searchsorted(starts, last, side="right") - 1
        signs = np.ones((len(numbers), self._spans[0].stop))
        n_free = signs.shape[1] - self._n_fixed
        signs[:, self._n_fixed :] = patterns_by_rank(n_free, n_free - plus_counts[kind], last - starts[kind])
        return signs, self._plus_signs_to_place - plus_counts[kind], numbers == last

    def signs_at(self, piece: int, position: int) -> np.ndarray:
        signs, to_place, _ = self.pieces(np.array([piece]))
        planes, length = _planes(self.n_items)[0][to_place[0]], self._runs.real.shape[1]
        plane, *within = np.unravel_index(position, (len(planes), length, length))
        return np.concatenate([signs[0], *self._runs.signs[planes[plane], within]])

    def prepare(self, covs: Array) -> tuple[Array, ...]:
        """The matrices (J, J, n_covs), and w (runs, runs, run, run, n_covs)."""
        xp = namespace(covs)
        # Alpha is linear in s'Cs, so its tables can add up to the coefficient itself.
        matrix = xp.moveaxis(-self._constant * covs if self._constant else covs, 0, -1)
        _, b, c = self._spans
        signs = self._runs.signs.reshape(-1, b.stop - b.start)
        w = (
            _cross(signs, matrix[b, c], signs)
            + _own(signs, matrix[b, b])[:, None]
            + _own(signs, matrix[c, c])
        )
        return matrix, xp.moveaxis(w.reshape(*self._runs.real.shape * 2, -1), 1, 2)

    def __call__(self, shared: tuple[Array, ...], *pieces: Array) -> "_Planes":
        (matrix, w), (leading, to_place, exists) = shared, pieces
        runs = self._runs
        a, b, c = self._spans
        signs = runs.signs.reshape(-1, b.stop - b.start)
        u = _cross(leading, matrix[a, b], signs) + (self._constant + _own(leading, matrix[a, a]))[:, None]
        u, v = (
            table.reshape(len(leading), *runs.real.shape, -1)
            for table in (u, _cross(leading, matrix[a, c], signs))
        )
        imbalances = None
        if self.coefficient != "alpha":
            imbalances = [
                each @ matrix[span].sum(1) for each, span in ((leading, a), (runs.signs, b), (runs.signs, c))
            ]
        planes, n_planes = (namespace(w).asarray(each)[to_place] for each in _planes(self.n_items))
        planes = planes if is_jax(planes) else planes[:, : n_planes.max()]
        padding = ~runs.real[..., None]
        blank = np.where(padding, np.nan, 0)
        return _Planes(
            self.coefficient, u + blank, v + blank, w, (u, v), padding, imbalances, planes, n_planes * exists
        )

    @property
    def _constant(self) -> float:
        return raju_factor(self.n_items, self.n_items % 2) if self.coefficient == "alpha" else 0

    @property
    def _runs(self) -> _Runs:
        return _runs(self.n_items)

    @property
    def _spans(self) -> tuple[slice, slice, slice]:
        size = self._runs.signs.shape[2]
        first = self.n_items - 2 * size
        return slice(0, first), slice(first, first + size), slice(first + size, self.n_items)

    @property
    def _n_fixed(self) -> int:
        """With an even count, keeping the first item in the plus half rules out mirror images."""
        return 1 - self.n_items % 2

    @property
    def _plus_signs_to_place(self) -> int:
        return (self.n_items + 1) // 2 - self._n_fixed

    def _leading_patterns(self) -> tuple[np.ndarray, np.ndarray]:
        """The plus-counts that the first group's free items can have, and each count's first piece."""
        n_free, most_others = self._spans[0].stop - self._n_fixed, self.n_items - self._spans[0].stop
        counts = range(
            max(0, self._plus_signs_to_place - most_others), min(n_free, self._plus_signs_to_place) + 1
        )
        return np.array(counts), np.cumsum([0, *(comb(n_free, count) for count in counts)])


@dataclass(frozen=True)
class _Planes:
    coefficient: str
    u: Array  # NaN for padding, like v
    v: Array
    w: Array
    unpadded: tuple[Array, Array]
    padding: np.ndarray
    imbalances: list[Array] | None  # each group's share of var(one half) - var(the other)
    planes: Array
    n_rows: Array

    @property
    def most_rows(self) -> int:
        return self.planes.shape[1]

    @property
    def width(self) -> int:
        return self.v.shape[2]

    def values(self, piece: Array, row: Array) -> Array:
        b, c = self.planes[piece, row, 0], self.planes[piece, row, 1]
        summed = self.u[piece, b][..., :, None, :] + self.v[piece, c][..., None, :, :] + self.w[b, c]
        if self.imbalances is None:
            return summed
        of_a, of_b, of_c = self.imbalances
        imbalance = of_a[piece][..., None, None, :] + of_b[b][..., :, None, :] + of_c[c][..., None, :, :]
        return from_variances(self.coefficient, summed, imbalance)

    def binner(self, bins: Bins) -> Callable[[Array, Array], Array]:
        if self.imbalances is not None:
            return lambda piece, row: bins.index(self.values(piece, row))
        xp = namespace(self.u)

        # Tables in fixed point add up to the bin itself. An entry may wrap around; the sum cannot.
        def fixed(table: Array) -> Array:
            return xp.astype(xp.astype(table * (bins.per_unit * 2**_FRACTION_BITS), xp.int64), xp.int32)

        u, v = self.unpadded
        past_the_end = (self.padding * MOST_BINS).astype(np.int32)
        in_bins = replace(
            self,
            u=fixed(u - bins.start) + (past_the_end << _FRACTION_BITS),
            v=fixed(v) + ((past_the_end + bins.offset) << _FRACTION_BITS),
            w=fixed(self.w),
        )
        return lambda piece, row: in_bins.values(piece, row) >> _FRACTION_BITS


def _own(signs: Array, matrix: Array) -> Array:
    """s'Ms: (patterns, m), (m, m, n_covs) -> (patterns, n_covs)."""
    return (signs[:, :, None] * signs[:, None]).reshape(len(signs), -1) @ matrix.reshape(-1, matrix.shape[-1])


def _cross(left: Array, matrix: Array, right: np.ndarray) -> Array:
    """2 l'Mr: (L, m), (m, k, n_covs), (R, k) -> (L, R, n_covs)."""
    half = 2 * namespace(matrix).tensordot(left, matrix, axes=1)
    return (half[..., 0] @ right.T)[..., None] if half.shape[-1] == 1 else right @ half


@cache
def _runs(n_items: int) -> _Runs:
    size, length = next(layout for most, layout in _LAYOUTS.items() if n_items <= most)
    plus_counts = np.repeat(
        np.arange(size + 1), [-(-comb(size, count) // length) for count in range(size + 1)]
    )
    ranks = (np.arange(len(plus_counts)) - np.searchsorted(plus_counts, plus_counts))[
        :, None
    ] * length + np.arange(length)
    n_patterns = np.array([comb(size, count) for count in plus_counts])[:, None]
    signs = patterns_by_rank(size, size - plus_counts.repeat(length), (ranks % n_patterns).ravel())
    return _Runs(signs.reshape(-1, length, size).astype(float), ranks < n_patterns, plus_counts)


@cache
def _planes(n_items: int) -> tuple[np.ndarray, np.ndarray]:
    """For each number of plus signs, the pairs of runs that hold it, filled up with repeats; and how many."""
    plus_counts = _runs(n_items).plus_counts
    totals = plus_counts[:, None] + plus_counts
    n_planes = np.bincount(totals.ravel())
    planes = [np.resize(np.argwhere(totals == total), (n_planes.max(), 2)) for total in range(len(n_planes))]
    return np.stack(planes).astype(np.int32), n_planes.astype(np.int32)
