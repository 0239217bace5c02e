"""Every split in one pass, at two additions of 32-bit integers each.

Cut the items into three groups with sign patterns a, b and c. Then s'Ms = u[b, a] + v[c, a] + w[b, c] for
three small tables. A piece holds the splits that share their leading signs a. Pieces with equally many plus
signs are balanced by the same tails (b, c), so a batch of them is evaluated side by side, under every
covariance matrix at once.

The extreme eigenvalues of the interactions bound s'Ms, and the splits fill 60 to 90% of those bounds. So the
tables can be scaled and rounded before any split is seen: a split's position on the grid is a whole number,
its bin is a shift, and every device counts alike. The coefficients that are not linear in s'Ms take the same
steps in float64.
"""

from dataclasses import dataclass
from functools import cache, cached_property, lru_cache, reduce
from math import comb
from typing import NamedTuple

import numpy as np

from fastrel._compute.arrays import Array, count_bins, is_jax, namespace, pad_rows, repeat, reused, rows_of
from fastrel._compute.backend import Backend, on_one_core
from fastrel._compute.tiles import even_ranges
from fastrel._methods.splits.coefficients import (
    count_splits,
    every_pattern,
    from_variances,
    interactions,
    linear_factor,
    patterns_by_rank,
    spread_of,
)
from fastrel._methods.splits.distribution import POSITIONS, Grid, Tally, bins_of, first_largest

# Values in one step of the kernel's loop. JAX's stay in the cache. NumPy's are more, so that threads seldom
# wait for Python's lock, and a GPU's are enough to fill it.
_STEP_VALUES = {"numpy": 2**19, "cpu": 2**15, "gpu": 2**24}
_BATCH_VALUES = {"cpu": 2**24, "gpu": 2**30}  # counts are int32
_IDLE_LANES, _CALLS_IN_A_BATCH = 16, 64  # what a row and a call of the kernel cost, beside their values
_FEWEST_TILES = 8
# Empty bins after each histogram. Resamples put a split in much the same bin, and addresses that are a power
# of two apart would evict each other from the cache.
_SPARE_BINS = 16
_HISTOGRAM_COPIES = 16  # interleaved, so that fewer of a GPU's threads queue for one bin


@dataclass(frozen=True)
class AllSplits:
    """For 17 items or more. Their order depends on the number of items alone, and so do ties.

    An odd scale gets an item without variance.
    """

    coefficient: str
    n_items: int

    @cached_property
    def n_splits(self) -> int:
        return count_splits(self.n_items)

    @cached_property
    def group_size(self) -> int:
        """The items in b, and in c: as many as leave w small beside the splits."""
        return 6 + sum(self.n_items > most for most in (20, 24, 30, 36))

    @property
    def n_leading(self) -> int:
        return self.n_items + self.n_items % 2 - 2 * self.group_size

    @cached_property
    def piece_size(self) -> int:
        """The splits in the largest piece."""
        return comb(2 * self.group_size, self.group_size)

    @cached_property
    def pieces_by_tail(self) -> dict[int, int]:
        """For each number of plus signs in the tail, how many pieces it balances.

        Of a split and its mirror image, the one with fewer plus signs there is taken; and if they have
        equally many, the one that starts with a plus.
        """
        size, half = self.group_size, self.n_leading // 2
        fewer = {n_plus: comb(2 * half, half + n_plus - size) for n_plus in range(max(0, size - half), size)}
        return fewer | {size: comb(2 * half, half) // 2}

    def first_grid(self, covs: np.ndarray) -> Grid:
        """Bounds that hold every split if the coefficient is linear, and mostly hold them otherwise."""
        pairs, mean_difference = _pairs_and_constant(covs)
        largest, smallest = mean_difference + pairs.shape[-1] * np.linalg.eigvalsh(pairs)[:, [-1, 0]].T
        factor = linear_factor(self.coefficient, self.n_items) or 1
        return Grid.around(factor * (1 - largest), factor * (1 - smallest), covs)

    def exact_sd(self, covs: np.ndarray) -> np.ndarray | None:
        """A linear coefficient's SD has a closed form, which spares the kernel a sum of squares."""
        factor, pairs = linear_factor(self.coefficient, self.n_items), interactions(covs)
        return factor * spread_of(np.sum(pairs**2, axis=(1, 2)), pairs.shape[1]) if factor else None

    def tiles(self, n_covs: int, backend: Backend) -> list[range]:
        """Ranges of batches."""
        n_batches = int(_first_batches(self, _batch_size(self, n_covs, backend))[-1])
        n_values, batch_values = self.n_splits * n_covs, _BATCH_VALUES[backend.platform]
        # Cores share out the splits of one matrix. Several matrices are themselves a core's share.
        shared_out = n_values if n_covs > 1 else max(n_values // _FEWEST_TILES, batch_values // 4)
        return even_ranges(n_batches, min(8 * backend.tile_cells, 2**30, shared_out) * n_batches / n_values)

    @np.errstate(all="ignore")
    def tally(self, covs: np.ndarray, grid: Grid, n_bins: int, backend: Backend, batches: range) -> Tally:
        """The splits of these batches, under each of the matrices."""
        n_covs, size = len(covs), _batch_size(self, len(covs), backend)
        form = _Form(self, whole=bool(linear_factor(self.coefficient, self.n_items)))
        step_values = _STEP_VALUES[backend.platform if backend.jit else "numpy"]
        step_values = min(step_values if form.whole else step_values // 4, backend.tile_cells // 8)
        n_copies = _HISTOGRAM_COPIES if backend.platform == "gpu" and n_covs == 1 else 1
        most_rows = 32 if backend.jit and backend.platform == "cpu" else self.piece_size
        loop = _Loop(form, n_bins, int(np.clip(step_values // (size * n_covs), 1, most_rows)), n_copies)
        shared = backend.call(shared_tables, form, _quadratic(form, covs, grid), _tails(self.group_size))
        counts, leading, figures = np.zeros((n_covs, n_bins + _SPARE_BINS), np.int32), [], []
        for number in batches:
            signs, tails = _batch(self, size, number)
            padded = np.resize(signs, (size, self.n_leading)) if backend.jit else signs
            counts, own = backend.call(scan_batch, loop, shared, padded, len(signs), tails, counts)
            leading.append(signs)
            figures.append(np.asarray(own)[:, : len(signs)])
        counts = np.asarray(counts)[:, :n_bins]
        return Tally.of(grid, counts, np.concatenate(figures, axis=1), np.concatenate(leading))

    @np.errstate(all="ignore")
    def extreme(self, cov: np.ndarray, leading: np.ndarray, side: int) -> np.ndarray:
        """The split of this piece with the largest (`side` 1) or smallest (-1) coefficient, in float64.

        This runs on NumPy, so a cluster's client needs no GPU.
        """
        form, size = _Form(self, whole=False), self.group_size
        quadratic = _quadratic(form, cov[None], Grid(np.zeros(1), np.full(1, POSITIONS)))
        shared = shared_tables(form, quadratic, _tails(size))
        tails = shared.tails[slice(*_tail_span(size, size - int(leading.sum()) // 2))]
        values = _positions(form, shared, _piece_tables(form, shared, leading[None] * 1.0), tails)
        c, b = divmod(tails[first_largest(side * values.ravel())], 2**size)
        return np.concatenate([leading, every_pattern(size)[b], every_pattern(size)[c]])[: self.n_items]


class _Form(NamedTuple):
    splits: AllSplits
    whole: bool  # whether the tables hold positions as uint32, or else float64


class _Loop(NamedTuple):
    form: _Form
    n_bins: int
    n_rows: int  # the tails in one step
    n_copies: int


class _Quadratic(NamedTuple):
    """`constant` + s'Ms is a linear coefficient's position on the grid, and otherwise var(a - b).

    Each array has a last axis of covariance matrices.
    """

    matrix: Array
    constant: Array
    with_total: Array  # each item's covariance with the total
    grid: Grid


class _Shared(NamedTuple):
    quadratic: _Quadratic
    tails: Array
    w: Array  # (tails, 1, n_covs)


def shared_tables(form: _Form, quadratic: _Quadratic, tails: Array) -> _Shared:
    """What all pieces have in common. Under JAX, it then stays on the device."""
    matrix, (_, b, c), patterns = quadratic.matrix, _groups(form), every_pattern(form.splits.group_size)
    w = _cross(form, patterns, matrix[b, c])
    w += (_own(patterns, matrix[c, c]) + quadratic.constant)[:, None]
    w += _own(patterns, matrix[b, b])
    return _Shared(quadratic, tails, _rounded(form, w).reshape(len(tails), 1, -1))


@on_one_core
def scan_batch(
    loop: _Loop,
    shared: _Shared,
    leading: Array,
    n_pieces: Array,
    span: tuple[Array, Array],
    counts: Array,
) -> tuple[Array, Array]:
    """Add the splits that join some leading signs to a `span` of the tails to each matrix's row of `counts`.

    Also gives (4, pieces, n_covs): the positions' maximum, their minimum, their sum and their squares' sum.
    JAX needs one shape, so there the pieces past `n_pieces`, and the tails past the span, are repeats.
    """
    xp, form, (start, stop) = namespace(leading), loop.form, span
    tables, (n_covs, width) = _piece_tables(form, shared, leading), counts.shape
    piece, rows = xp.arange(len(leading))[:, None], xp.arange(loop.n_rows)
    histogram = xp.where(piece < n_pieces, piece % loop.n_copies, loop.n_copies) * n_covs + xp.arange(n_covs)
    first_bins = xp.astype(histogram * width, xp.int32).ravel()
    if xp is not np:  # XLA does not vectorise a broadcast that leads into a scatter
        first_bins = xp.tile(first_bins, loop.n_rows)

    def positions(step: Array) -> Array:
        numbers = start + step * loop.n_rows + rows
        numbers = numbers[numbers < stop] if xp is np else xp.minimum(numbers, stop - 1)
        return _positions(form, shared, tables, rows_of(shared.tails, numbers))

    def add(step: Array, state: tuple[Array, ...]) -> tuple[Array, ...]:
        values, counts, high, low, total, squares = state
        high, low = xp.maximum(high, values.max(0)), xp.minimum(low, values.min(0))
        n_real = stop - start - step * loop.n_rows
        summed = values if xp is np else xp.where(rows[:, None, None] < n_real, values, 0)
        total += summed.sum(0, dtype=total.dtype)
        if not form.whole:
            squares += (summed * summed).sum(0)
        bins = bins_of(values.reshape(-1, len(first_bins)), loop.n_bins)
        if xp is not np or len(counts) > width:
            bins += first_bins
        counts = count_bins(counts, bins.ravel(), xp.minimum(n_real, loop.n_rows) * high.size)
        # Handing on the next values keeps XLA from computing them anew in each of their uses.
        return positions(step + 1), counts, high, low, total, squares

    values = positions(0)
    zeros, total = xp.zeros(values.shape[1:]), xp.zeros(values.shape[1:], xp.uint64 if form.whole else float)
    copies = pad_rows(counts.ravel(), loop.n_copies * counts.size)
    state = values, copies, values[0].copy(), values[0].copy(), total, zeros
    _, copies, *figures = repeat(add, -((start - stop) // loop.n_rows), state)
    counts = reduce(xp.add, copies.reshape(loop.n_copies, n_covs, width))
    return counts, xp.stack([xp.astype(each, xp.float64) for each in figures])


def _piece_tables(form: _Form, shared: _Shared, leading: Array) -> list[Array]:
    """u and v, each (patterns, pieces, n_covs); and if need be, b's and c's shares in var(a) - var(b)."""
    (matrix, _, with_total, _), patterns = shared.quadratic, every_pattern(form.splits.group_size)
    a, b, c = _groups(form)
    u = _cross(form, leading, matrix[a, b])
    u += _own(leading, matrix[a, a])
    tables = [_rounded(form, u), _rounded(form, _cross(form, leading, matrix[a, c]))]
    if linear_factor(form.splits.coefficient, form.splits.n_items):
        return tables
    of_b, of_c = ((patterns @ with_total[group])[:, None] for group in (b, c))
    return [*tables, of_b + leading @ with_total[a], of_c]


def _positions(form: _Form, shared: _Shared, tables: list[Array], tails: Array) -> Array:
    """Where the splits with these tails lie on the grid: (tails, pieces, n_covs)."""
    (u, v, *imbalances), size = tables, form.splits.group_size
    b, c = tails & 2**size - 1, tails >> size
    values = rows_of(u, b, "values")
    values += rows_of(v, c, "term")
    values += rows_of(shared.w, tails)
    if not imbalances:
        return values
    imbalance = rows_of(imbalances[0], b, "term")
    imbalance += rows_of(imbalances[1], c, "second term")
    return shared.quadratic.grid.positions(from_variances(form.splits.coefficient, values, imbalance))


def _quadratic(form: _Form, covs: np.ndarray, grid: Grid) -> _Quadratic:
    pairs, constant = _pairs_and_constant(covs)
    matrix = np.ascontiguousarray(np.moveaxis(pairs, 0, -1))
    if factor := linear_factor(form.splits.coefficient, form.splits.n_items):
        matrix *= -factor * POSITIONS / grid.width
        constant = grid.positions(factor * (1 - constant))
    if form.whole:  # sums of these are exact, so that no library's order of adding changes a table
        matrix, constant = (np.rint(each * 1024) / 1024 for each in (matrix, constant))
    return _Quadratic(matrix, constant, np.pad(covs.sum(-1).T, [(0, covs.shape[-1] % 2), (0, 0)]), grid)


def _pairs_and_constant(covs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The interactions B, and s'Cs - s'Bs, which is the same for every split.

    It is taken from one split, and not from alpha's formula, which Cronbach's check compares it with.
    """
    pairs, n_items = interactions(covs), covs.shape[-1]
    signs = np.resize([1.0, -1.0], pairs.shape[-1])
    return pairs, covs @ signs[:n_items] @ signs[:n_items] - pairs @ signs @ signs


def _own(signs: Array, matrix: Array) -> Array:
    """s'Ms: (n, m), (m, m, n_covs) -> (n, n_covs)."""
    products = (signs[:, :, None] * signs[:, None]).reshape(len(signs), -1)
    return products @ matrix.reshape(-1, matrix.shape[-1])


def _cross(form: _Form, left: Array, matrix: Array) -> Array:
    """2 l'Mr for every pattern r: (L, m), (m, k, n_covs) -> (patterns, L, n_covs).

    A table that is to be `_rounded` must be so before the next is made, since they share a buffer.
    """
    pulls = (left @ (2 * matrix).reshape(len(matrix), -1)).reshape(len(left), *matrix.shape[1:])
    right, pulls = every_pattern(matrix.shape[1]), pulls.swapaxes(0, 1).reshape(matrix.shape[1], -1)
    if is_jax(pulls) or not form.whole:
        table = right @ pulls
    else:
        table = np.matmul(right, pulls, out=reused("table", (len(right), pulls.shape[1])))
    return table.reshape(len(right), len(left), -1)


def _rounded(form: _Form, table: Array) -> Array:
    """A table's entry may be negative or too large. It wraps round, and the sum of three wraps back."""
    if not form.whole:
        return table
    table += 1.5 * 2**52  # this rounds it, and leaves the whole number in the float's lowest bits
    return table.view("uint64").astype("uint32")


def _groups(form: _Form) -> tuple[slice, slice, slice]:
    second, size = form.splits.n_leading, form.splits.group_size
    return slice(0, second), slice(second, second + size), slice(second + size, None)


@cache
def _tails(size: int) -> np.ndarray:
    """Each pair of patterns as the number b + c * 2**size, sorted by their plus signs."""
    return np.argsort(np.bitwise_count(np.arange(4**size)), kind="stable").astype(np.int32)


def _tail_span(size: int, n_plus: int) -> tuple[int, int]:
    start = sum(comb(2 * size, fewer) for fewer in range(n_plus))
    return start, start + comb(2 * size, n_plus)


@lru_cache(maxsize=64)
def _batch_size(splits: AllSplits, n_covs: int, backend: Backend) -> int:
    """The pieces in a batch: the number that wastes least on padding and on overheads."""
    usual = _BATCH_VALUES[backend.platform]
    n_pieces = np.array(list(splits.pieces_by_tail.values()))
    most = min(usual, 4 * backend.tile_cells) // (splits.piece_size * n_covs)
    sizes = np.arange(1, np.clip(most, 1, n_pieces.max()) + 1)
    n_tails = np.array([comb(2 * splits.group_size, n_plus) for n_plus in splits.pieces_by_tail])
    n_batches = np.ceil(n_pieces / sizes[:, None])
    lanes = n_batches * sizes[:, None] * n_covs if backend.jit else n_pieces * n_covs
    cost = (lanes + n_batches * _IDLE_LANES) @ n_tails + n_batches.sum(1) * usual / _CALLS_IN_A_BATCH
    return int(sizes[cost.argmin()])


def _first_batches(splits: AllSplits, size: int) -> np.ndarray:
    """The number of the first batch for each kind of tail, and then the number of batches."""
    return np.cumsum([0, *(-(-n_pieces // size) for n_pieces in splits.pieces_by_tail.values())])


@lru_cache(maxsize=64)
def _batch(splits: AllSplits, size: int, number: int) -> tuple[np.ndarray, tuple[int, int]]:
    """Its pieces' leading signs, and the span of the tails that balance them."""
    firsts = _first_batches(splits, size)
    kind = np.searchsorted(firsts, number, side="right") - 1
    (n_plus, n_pieces), first_rank = list(splits.pieces_by_tail.items())[kind], (number - firsts[kind]) * size
    ranks = np.arange(first_rank, min(first_rank + size, n_pieces))
    n_minus = np.full(len(ranks), splits.n_leading // 2 + n_plus - splits.group_size)
    signs = patterns_by_rank(splits.n_leading, n_minus, ranks)
    return np.ascontiguousarray(signs, float), _tail_span(splits.group_size, n_plus)
