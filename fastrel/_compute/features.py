"""Per-person features and their weighted sums.

Every statistic is a function of sums over people. The estimate, a resample and a jackknife replicate
differ only in the weights, so an analysis supplies its features and the engine supplies the weights.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import ClassVar, Self

import numpy as np

from fastrel._compute.arrays import Array, map_rows, namespace, spans, tally, transposed
from fastrel._compute.backend import precise
from fastrel._compute.partitions import added_up
from fastrel._compute.passes import each_slice
from fastrel._compute.sample import Rows, Sample
from fastrel._compute.tiles import on_all_cores

OfSums = Callable[[np.ndarray], np.ndarray]  # sums (n_sums, width) -> (n_sums, ...)

_ROWS_IN_A_PRODUCT = 256
_CELLS_READ_AT_ONCE, _CELLS_SUMMED_AT_ONCE = 2**23, 2**18
_FEW_SUMS = 16  # a table of every person's products pays only if it is reused
_MOST_CELLS_TABLED, _SLAB_CELLS = 2**23, 2**22
_WIDE = 128


@dataclass(frozen=True)
class Features:
    """The columns themselves. Subclasses are frozen too, since JAX compiles once per distinct value."""

    n_columns: int

    runs_on_jax: ClassVar[bool] = True

    @property
    def width(self) -> int:
        return self.n_columns

    def expand(self, block: Array) -> Array:
        """(..., n, n_columns) -> (..., n, width)."""
        return block

    def summer(self, block: Array, n_sums: int) -> Callable[[Array], Array]:
        """A function from weights (..., n_sums, n) to sums (..., n_sums, width) over this block."""
        table = self.expand(block)
        width = table.shape[-1]
        if n_sums > 1 and width % 8:
            # A thin product runs up to twice as fast on whole vectors.
            table = namespace(table).pad(table, [(0, 0)] * (table.ndim - 1) + [(0, -width % 8)])
        return lambda weights: (weights @ table)[..., :width]

    def unweighted_sum(self, block: Array) -> Array:
        """(..., n, n_columns) -> (..., width)."""
        return self.summer(block, 1)(np.ones((*block.shape[:-2], 1, block.shape[-2])))[..., 0, :]

    def sum_each(self, groups: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
        """Each group's sums: rows (G, n, n_columns) and their weights (G, n) -> (G, width)."""
        weights, found = np.ones(groups.shape[:2]) if weights is None else weights, []
        if type(self) is Features:  # the columns as they are need no product
            return np.einsum("gn,gnc->gc", weights, groups)
        for some in spans(len(groups), max(1, _ROWS_IN_A_PRODUCT // groups.shape[1])):
            rows, n_groups = groups[some].reshape(-1, groups.shape[2]), len(groups[some])
            membership = (np.eye(n_groups)[..., None] * weights[some]).reshape(n_groups, -1)
            found.append(self.summer(rows, n_groups)(membership))
        return np.concatenate(found)

    def suited_to(self, block: Array, *, whole_weights: bool) -> Self:
        """These features, with any shortcut that this block's values allow. The sums are the same."""
        return self

    @property
    def products_per_person(self) -> int:
        """Multiplications for one person in one sum."""
        return self.width

    def cells_per_sum(self, n_rows: int) -> int:
        """Working memory for one sum over `n_rows` people, in float64 values."""
        return 2 * n_rows + self.width


class StackableFeatures(Features):
    """Features whose methods take leading axes, so that many groups can be summed in one step."""

    def sum_each(self, groups: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
        return (
            self.unweighted_sum(groups) if weights is None else self.summer(groups, 1)(weights[:, None])[:, 0]
        )


def total(sample: Sample, features: Features) -> np.ndarray:
    """The sums for the data as given: (width,)."""
    return added_up(sample, partial(_total, features))


def _total(features: Features, sample: Sample) -> np.ndarray:
    def part(rows: slice) -> np.ndarray:
        block = sample.block(rows)
        if sample.weights is None:
            return np.asarray(features.unweighted_sum(block))
        return np.asarray(features.summer(block, 1)(sample.weights[None, rows]))[0]

    return sum(each_slice(sample.rows, part), np.zeros(features.width))


def group_totals(sample: Sample, features: Features, group: np.ndarray, n_groups: int) -> np.ndarray:
    """The sums within each group: (n_groups, width). `group` labels each person."""
    return added_up(sample, partial(_group_totals, features, n_groups), group)


def _group_totals(features: Features, n_groups: int, sample: Sample, group: np.ndarray) -> np.ndarray:
    sums = np.zeros((n_groups, features.width))
    n_columns = sample.rows.shape[1]

    def sums_of(block: np.ndarray, weights: np.ndarray | None, members: np.ndarray) -> np.ndarray:
        centred = block.take(members, axis=0).astype(float, copy=False)
        centred -= sample.centre
        return features.sum_each(centred, None if weights is None else weights[members])

    # Rows are read in storage order, which is all that data on disk can do quickly.
    for rows in spans(len(group), max(1024, _CELLS_READ_AT_ONCE // n_columns)):
        labels = group[rows]
        block, weights = _in_row_order(sample.rows, rows.start, len(labels)), sample.weights
        job = partial(sums_of, block, None if weights is None else weights[rows])
        batches = list(_equal_groups(labels, n_groups, n_columns, features.width))
        large = block.size + sums.size > 4 * _CELLS_SUMMED_AT_ONCE
        parts = (on_all_cores if large else map)(job, batches)
        for members, part in zip(batches, parts, strict=True):
            sums[labels[members[:, 0]]] += part
    return sums


def _in_row_order(table: Rows, start: int, n_rows: int) -> np.ndarray:
    """Rows in the table's own number type, with each one's cells side by side, for quick gathering."""
    with precise(table):
        block = np.empty((n_rows, table.shape[1]), table[start : start + 1].dtype)

    def fill(rows: slice) -> None:
        with precise(table):
            block[rows] = table[start + rows.start : start + min(rows.stop, n_rows)]

    list(each_slice(block, fill))
    return block


def _equal_groups(labels: np.ndarray, n_groups: int, n_columns: int, width: int) -> Iterator[np.ndarray]:
    """Row positions (groups, members), for a few equal groups at a time. A large group comes in pieces."""
    order = np.argsort(labels.astype(np.min_scalar_type(n_groups)), kind="stable")
    sizes = np.bincount(labels)
    starts, most_rows = np.cumsum(sizes) - sizes, max(256, _CELLS_SUMMED_AT_ONCE // n_columns)
    for size in np.unique(sizes[sizes > 0]).tolist():
        firsts = starts[sizes == size]
        for some in spans(len(firsts), max(1, _CELLS_SUMMED_AT_ONCE // (size * n_columns + width))):
            for members in spans(size, most_rows):
                yield order[firsts[some, None] + np.arange(size)[members]]


@lru_cache(maxsize=8)
def upper_triangle(size: int) -> tuple[np.ndarray, np.ndarray]:
    first, second = np.triu_indices(size)
    return first, second


def cells_per_pair(size: int) -> np.ndarray:
    """How many cells of a symmetric matrix each pair of `upper_triangle` stands for."""
    return np.where(np.equal(*upper_triangle(size)), 1.0, 2.0)


def pair_summer(columns: Array, n_sums: int) -> Callable[[Array], Array]:
    """For a block (..., n, J), a function from weights (..., n_sums, n) to sums of the products j <= k."""
    xp, (first, second) = namespace(columns), upper_triangle(columns.shape[-1])
    if n_sums < _FEW_SUMS:
        return lambda weights: _weighted_cross(columns, columns, weights)[..., first, second]
    by_column, n_rows = transposed(columns), columns.size // columns.shape[-1]

    def table_of(first: Array, second: Array) -> Array:
        return by_column[..., first, :] * by_column[..., second, :]

    if len(first) * n_rows <= _MOST_CELLS_TABLED:
        table = table_of(first, second)
        table = table.mT if xp is np or table.dtype == xp.float64 else transposed(table)
        return lambda weights: weights @ table

    # The whole table would not stay in cache, so it is made anew for each product, a slab of pairs at a time.
    n_slabs = -(-len(first) // max(64, _SLAB_CELLS // n_rows))
    slabs = [xp.asarray(np.resize(each, (n_slabs, -(-len(first) // n_slabs)))) for each in (first, second)]

    def add_up(weights: Array) -> Array:
        by_person = transposed(weights)
        sums = xp.moveaxis(map_rows(lambda *pairs: table_of(*pairs) @ by_person, *slabs), 0, -3)
        return sums.reshape(*sums.shape[:-3], -1, n_sums)[..., : len(first), :].mT

    return add_up


def gap_summer(filled: Array, missing: Array, n_sums: int, most_gaps: int | None) -> Callable[[Array], Array]:
    """For each column, the columns and gap indicators summed over just the people who skipped it."""
    xp = namespace(filled)
    indicators = xp.astype(missing, filled.dtype)
    columns = xp.concat([filled, indicators], axis=-1)
    if n_sums < (_FEW_SUMS if most_gaps else max(_FEW_SUMS, columns.shape[-1])):
        shape = (*filled.shape[:-2], n_sums, -1)
        return lambda weights: _weighted_cross(indicators, columns, weights).reshape(shape)
    if most_gaps is None:  # many small samples at once
        dense = (indicators[..., None] * columns[..., None, :]).reshape(*filled.shape[:-1], -1)
        return lambda weights: weights @ dense
    skippers, real = _rows_with_gaps(missing, most_gaps)
    table = (columns[skippers] * real[..., None]).mT

    def add_up(weights: Array) -> Array:
        by_person = transposed(weights)
        return map_rows(lambda rows, theirs: theirs @ by_person[rows], skippers, table).reshape(-1, n_sums).T

    return add_up


def _weighted_cross(left: Array, right: Array, weights: Array) -> Array:
    """left' diag(w) right for each row w of the weights: (..., n_sums, left's columns, right's columns)."""
    if left.shape[-1] > _WIDE and weights.ndim == 2:  # one scaled copy at a time
        return namespace(left).moveaxis(map_rows(lambda row: left.mT * row @ right, weights), 0, -3)
    scaled = left.mT[..., None, :, :] * weights[..., None, :]
    crossed = scaled.reshape(*scaled.shape[:-3], -1, scaled.shape[-1]) @ right
    return crossed.reshape(*scaled.shape[:-1], -1)


def _rows_with_gaps(missing: Array, most_gaps: int) -> tuple[Array, Array]:
    """For each column, the rows that skip it, padded to (J, most_gaps); and which entries are real."""
    xp = namespace(missing)
    n_rows, n_columns = missing.shape
    slot = xp.where(missing, xp.cumsum(missing, axis=0), 0) + xp.arange(n_columns) * (most_gaps + 1)
    row_number = xp.where(missing, xp.arange(1, n_rows + 1)[:, None], 0)
    numbers = tally(xp.zeros(n_columns * (most_gaps + 1), dtype=row_number.dtype), slot, row_number.ravel())
    numbers = numbers.reshape(n_columns, -1)[:, 1:]
    return xp.maximum(numbers - 1, 0), numbers > 0
