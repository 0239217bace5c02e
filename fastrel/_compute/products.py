"""Weighted sums of the products of columns, which is most of the work in resampling a covariance matrix.

Each function prepares a block (..., n, J), and returns a function of weights (..., n_sums, n).
"""

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from fastrel._compute.arrays import Array, map_rows, namespace, tally, transposed

_FEW_SUMS = 16  # a table of every person's products pays only if it is reused
_MOST_CELLS_TABLED, _SLAB_CELLS = 2**23, 2**22
_WIDE = 128


@lru_cache(maxsize=8)
def upper_triangle(size: int) -> tuple[np.ndarray, np.ndarray]:
    first, second = np.triu_indices(size)
    return first, second


def cells_per_pair(size: int) -> np.ndarray:
    """How many cells of a symmetric matrix each pair of `upper_triangle` stands for."""
    return np.where(np.equal(*upper_triangle(size)), 1.0, 2.0)


def pair_summer(columns: Array, n_sums: int) -> Callable[[Array], Array]:
    """For the pairs j <= k."""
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
