"""Every split, at two additions each.

Cut the items into three groups with sign patterns a, b and c. Then s'Cs = u[a, b] + v[a, c] + w[b, c] for
three small tables, and the patterns whose plus-counts balance the halves form dense blocks. XLA fuses
the broadcast sum into whatever consumes it, so the splits are never stored.
"""

from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from math import comb, prod
from typing import Any, NamedTuple

import numpy as np

from fastrel._engine.backend import Array, namespace
from fastrel._splits.coefficients import from_variances, raju_factor
from fastrel._splits.sets import count_splits

# What a table entry, and a piece as such, cost beside one split.
_TABLE_COST, _PIECE_COST = 4, 1000


@dataclass(frozen=True)
class TableKernel:
    """A piece is three runs of patterns, as bit codes (n_pieces, run), and the runs' real lengths."""

    coefficient: str
    group_sizes: tuple[int, ...]

    def signs(self, codes: Array, group: int) -> Array:
        bits = namespace(codes).arange(self.group_sizes[group], dtype=codes.dtype)
        return 2.0 * (codes[..., None] >> bits & 1) - 1

    def values(self, covs: Array, *pieces: Array) -> Array:
        """(n_covs, n_pieces, a, b, c)."""
        u, v, w = self._tables(covs, *pieces)
        summed = u[..., :, :, None] + v[..., :, None, :] + w[..., None, :, :]
        if self.coefficient == "alpha":
            return summed
        a, b, c = (
            namespace(covs).einsum("nj,kpj->nkp", covs[:, span].sum(-1), self.signs(pieces[group], group))
            for group, span in enumerate(self._spans)
        )
        return from_variances(
            self.coefficient, summed, a[..., :, None, None] + b[..., None, :, None] + c[..., None, None, :]
        )

    def real(self, *pieces: Array) -> Array:
        a, b, c = self._real_runs(*pieces)
        return a[:, :, None, None] & b[:, None, :, None] & c[:, None, None, :]

    def power_sums(self, covs: Array, centre: Array, *pieces: Array) -> Any:
        """The sum of value - centre, and of its square, over these pieces; None if there is no shortcut.

        Sums distribute over the three tables. Adding split by split would be several times slower than
        all the rest, since XLA does not vectorise floating-point sums.
        """
        if self.coefficient != "alpha":
            return None
        xp = namespace(covs)
        u, v, w = self._tables(covs, *pieces)
        a, b, c = self._real_runs(*pieces)
        masks = [first[:, :, None] & second[:, None, :] for first, second in ((a, b), (a, c), (b, c))]
        u, v, w = (
            xp.where(mask, table, 0)
            for mask, table in zip(masks, (u - centre[:, None, None, None], v, w), strict=True)
        )
        repeats = xp.astype(pieces[3][:, ::-1], xp.float64).T
        (u_a, u_b), (v_a, v_c), (w_b, w_c) = ((table.sum(-1), table.sum(-2)) for table in (u, v, w))
        first = sum(times * rows.sum(-1) for times, rows in zip(repeats, (u_a, v_a, w_b), strict=True))
        second = sum(
            times * (table * table).sum((-2, -1)) for times, table in zip(repeats, (u, v, w), strict=True)
        )
        crossed = (u_a * v_a).sum(-1) + (u_b * w_b).sum(-1) + (v_c * w_c).sum(-1)
        return xp.sum(first, axis=-1), xp.sum(second + 2 * crossed, axis=-1)

    @property
    def _spans(self) -> list[slice]:
        ends = np.cumsum(self.group_sizes).tolist()
        return [slice(end - size, end) for end, size in zip(ends, self.group_sizes, strict=True)]

    def _real_runs(self, *pieces: Array) -> list[Array]:
        lengths = pieces[3]
        return [
            namespace(lengths).arange(pieces[group].shape[1]) < lengths[:, group, None] for group in range(3)
        ]

    def _tables(self, covs: Array, *pieces: Array) -> tuple[Array, Array, Array]:
        """They add up to s'Cs or, for alpha, which is linear in that, to the coefficient itself."""
        n_items = covs.shape[-1]
        constant = raju_factor(n_items, n_items % 2) if self.coefficient == "alpha" else 0
        covs = -constant * covs if constant else covs
        signs, spans = [self.signs(pieces[group], group) for group in range(3)], self._spans

        def through(first: int, second: int) -> Array:
            return signs[first] @ covs[:, None, spans[first], spans[second]]

        a, b, c = ((through(group, group) * signs[group]).sum(-1) for group in range(3))
        u, v, w = (
            2 * through(first, second) @ signs[second].mT for first, second in ((0, 1), (0, 2), (1, 2))
        )
        return u + (constant + a)[..., :, None] + b[..., None, :], v + c[..., None, :], w


class _Geometry(NamedTuple):
    group_sizes: tuple[int, ...]
    run_lengths: tuple[int, ...]
    blocks: np.ndarray  # (n_blocks, 3): plus-counts that balance the halves
    runs: np.ndarray  # (n_blocks, 3): how many runs cover each side of the block


@dataclass(frozen=True)
class AllSplits:
    coefficient: str
    n_items: int
    cost = 1.0

    @property
    def kernel(self) -> TableKernel:
        return TableKernel(self.coefficient, _geometry(self.n_items).group_sizes)

    @property
    def n_splits(self) -> int:
        return count_splits(self.n_items)

    @property
    def piece_size(self) -> int:
        return prod(_geometry(self.n_items).run_lengths)

    @property
    def n_pieces(self) -> int:
        return int(_geometry(self.n_items).runs.prod(1).sum())

    def pieces(self, numbers: np.ndarray) -> tuple[np.ndarray, ...]:
        """Runs are filled up with repeats, which leave the extremes as they are."""
        geometry, beyond_last = _geometry(self.n_items), numbers >= self.n_pieces
        ends = np.cumsum(geometry.runs.prod(1))
        numbers = np.minimum(numbers, ends[-1] - 1)
        block = np.searchsorted(ends, numbers, side="right")
        remainder = ends[block] - 1 - numbers
        codes, lengths = [], []
        for group, run_length in enumerate(geometry.run_lengths):
            patterns, starts = _patterns(geometry.group_sizes[group], _first_is_fixed(self.n_items, group))
            remainder, run = np.divmod(remainder, geometry.runs[block, group])
            plus_count = geometry.blocks[block, group]
            first, stop = starts[plus_count] + run * run_length, starts[plus_count + 1]
            codes.append(patterns[np.minimum(first[:, None] + np.arange(run_length), stop[:, None] - 1)])
            lengths.append(np.where(beyond_last, 0, np.minimum(stop - first, run_length)))
        return *codes, np.stack(lengths, axis=1)

    def signs_at(self, piece: int, position: int) -> np.ndarray:
        codes = self.pieces(np.array([piece]))
        within = np.unravel_index(position, _geometry(self.n_items).run_lengths)
        return np.concatenate(
            [self.kernel.signs(codes[group][0], group)[within[group]] for group in range(3)]
        )


def _first_is_fixed(n_items: int, group: int) -> bool:
    """With an even count, keeping the first item in the plus half rules out mirror images."""
    return group == 0 and n_items % 2 == 0


@lru_cache(maxsize=8)
def _patterns(size: int, first_is_fixed: bool) -> tuple[np.ndarray, np.ndarray]:
    """A group's patterns in order of their plus-count, and where each count starts."""
    codes = np.arange(first_is_fixed, 2**size, 1 + first_is_fixed, dtype=np.int32)
    plus_counts = np.bitwise_count(codes)
    order = np.argsort(plus_counts, kind="stable")
    return codes[order], np.searchsorted(plus_counts[order], np.arange(size + 2))


@lru_cache(maxsize=64)
def _geometry(n_items: int) -> _Geometry:
    """The groups and the one shape of piece that cover all splits at least cost, padding included.

    It depends on the number of items alone, so that ties go to the same split on any device.
    """
    most_cells = 2**18 if n_items <= 34 else 2**21
    candidates = []
    for last in range(n_items // 3, n_items // 3 + 3):
        for middle in range(last - 2, last + 1):
            sizes = (n_items - middle - last, middle, last)
            if min(sizes) > 0:
                candidates.append(_cheapest_runs(n_items, sizes, most_cells))
    return min(candidates, key=lambda candidate: candidate[0])[1]


def _cheapest_runs(n_items: int, sizes: tuple[int, ...], most_cells: int) -> tuple[float, _Geometry]:
    plus_counts = np.array(
        [(*two, (n_items + 1) // 2 - sum(two)) for two in product(range(sizes[0] + 1), range(sizes[1] + 1))]
    )
    blocks = plus_counts[
        (plus_counts[:, 2] >= 0)
        & (plus_counts[:, 2] <= sizes[2])
        & (plus_counts[:, 0] >= _first_is_fixed(n_items, 0))
    ]
    lengths, runs = [], []
    for group, size in enumerate(sizes):
        fixed = _first_is_fixed(n_items, group)
        sides = np.array([comb(size - fixed, count - fixed) for count in blocks[:, group]])
        # Lengths that cut the longest side evenly, and round ones for sides too long to care about.
        lengths.append(np.unique(np.minimum(-(-sides.max() // np.r_[1:13]), 128)))
        runs.append(-(-sides // lengths[-1][:, None]))
    a, b, c = np.ix_(*lengths)
    cost = np.einsum("at,bt,ct->abc", *runs) * (
        a * b * c + _TABLE_COST * (a * b + a * c + b * c) + _PIECE_COST
    )
    best = np.unravel_index(np.argmin(np.where(a * b * c <= most_cells, cost, np.inf)), cost.shape)
    chosen = [(int(lengths[group][index]), runs[group][index]) for group, index in enumerate(best)]
    return cost[best], _Geometry(
        sizes, tuple(length for length, _ in chosen), blocks, np.stack([each for _, each in chosen], axis=1)
    )
