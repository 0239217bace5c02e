"""Kernels are written once against the array API. The few operations it lacks are here, for NumPy and JAX."""

import threading
from collections.abc import Callable
from contextlib import suppress
from copy import copy
from functools import cache
from math import prod
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = Any  # a NumPy or JAX array

_LARGEST_ELIMINATED = 32
_of_this_thread = threading.local()


def is_jax(value: object) -> bool:
    return type(value) is not np.ndarray and type(value).__module__.startswith("jax")


def namespace(array: Array) -> Any:
    return array.__array_namespace__()


def widened(data: Any) -> Any:
    """An array of bfloat16 or another type of JAX's own as float32, which pandas knows. Other data pass."""
    foreign = isinstance(dtype := getattr(data, "dtype", None), np.dtype) and dtype.isbuiltin == 2
    return data.astype(np.float32) if foreign else data


def bucket(size: int, step: int) -> int:
    """`size` rounded up to a multiple of `step`: few shapes mean few compilations."""
    return -(-size // step) * step


def spans(size: int, step: int) -> list[slice]:
    """`size` positions, `step` at a time."""
    return [slice(start, start + step) for start in range(0, size, step)]


def pad_rows(array: Array, n_rows: int) -> Array:
    if len(array) == n_rows:
        return array
    return namespace(array).pad(array, [(0, n_rows - len(array))] + [(0, 0)] * (array.ndim - 1))


def transposed(array: Array) -> Array:
    """The last two axes swapped in memory too, so that rows can be gathered quickly."""
    if is_jax(array):
        from jax import lax

        # XLA would fold the swap into a product, which it then runs up to six times as slowly.
        return lax.optimization_barrier(array.mT)
    return np.ascontiguousarray(array.mT)


def product(left: Array, right: Array) -> Array:
    """`left @ right`. NumPy's operator blocks other threads if the result is small, and `dot` does not."""
    if is_jax(left) or is_jax(right) or max(left.ndim, right.ndim) > 2:
        return left @ right
    return np.dot(left, right)


def tally(counts: Array, index: Array, amount: Array = 1, *, overflows: bool = False) -> Array:
    """Add `amount` to the 1-D `counts` at every index. May work in place.

    JAX skips an index past the end; NumPy does so only if told that the index `overflows`.
    """
    index = index.ravel()
    if is_jax(counts):
        return counts.at[index].add(amount, mode="drop", wrap_negative_indices=False)
    np.add.at(counts, index[index < len(counts)] if overflows else index, np.asarray(amount, counts.dtype))
    return counts


def count_bins(counts: Array, bins: Array, n_real: Array = None) -> Array:
    """`tally` for very many flat int32 `bins`. May work in place.

    NumPy's must all lie within the counts. JAX's are padded, and only the first `n_real` count.
    """
    if is_jax(counts):
        xp = namespace(counts)
        real = xp.arange(len(bins), dtype=xp.int32) < xp.astype(n_real, xp.int32)
        return tally(counts, xp.where(real, bins, len(counts)))
    # A sparse column sums its repeated entries, twice as fast as `bincount` and without Python's lock.
    column = copy(_empty_column(len(counts)))  # its constructor is slow, and would copy the bins
    column.data = _ones(1 << (len(bins) - 1).bit_length())[: len(bins)]
    column.indices, column.indptr = bins, np.array([0, len(bins)], np.int32)
    counts += column @ _ones(1)
    return counts


@cache
def _empty_column(n_rows: int) -> Any:
    from scipy.sparse import csc_array

    return csc_array((n_rows, 1), dtype=np.int32)


@cache
def _ones(size: int) -> np.ndarray:
    return np.ones(size, np.int32)


def rows_of(table: Array, rows: Array, buffer: str | None = None) -> Array:
    """`table[rows]`, unchecked. NumPy writes them to this thread's `buffer` of that name, if one is given."""
    if is_jax(table):
        return table.at[rows].get(mode="promise_in_bounds", wrap_negative_indices=False)
    out = reused(buffer, (len(rows), *table.shape[1:]), table.dtype) if buffer else None
    return table.take(rows, axis=0, out=out, mode="clip")


def reused(name: str, shape: tuple[int, ...], dtype: Any = float) -> np.ndarray:
    """An array in the memory that this thread last got under this name, whose contents it will overwrite.

    The system takes back a large array once it is freed, and mapping it in again costs more than filling it.
    """
    buffers, n_bytes = vars(_of_this_thread), prod(shape) * np.dtype(dtype).itemsize
    if len(buffers.get(name, ())) < n_bytes:
        buffers[name] = np.empty(n_bytes, np.uint8)
    return np.ndarray(shape, dtype, buffers[name])


def map_rows(function: Callable[..., Array], *arrays: Array) -> Array:
    """Stack `function` of each row of the arrays, one row at a time so that temporaries stay in cache."""
    if len(arrays[0]) == 1:
        return function(*(each[0] for each in arrays))[None]
    if is_jax(arrays[0]):
        from jax import lax

        return lax.map(lambda rows: function(*rows), arrays)
    return np.stack([function(*rows) for rows in zip(*arrays, strict=True)])


def repeat(function: Callable[[Array, Any], Any], times: Array, state: Any) -> Any:
    """`state = function(step, state)` for each step. Under JAX it is one loop, and `times` may be traced."""
    if is_jax(state[0] if isinstance(state, tuple) else state):
        from jax import lax

        return lax.fori_loop(0, times, function, state)
    for step in range(times):
        state = function(step, state)
    return state


def add_to_row(table: Array, row: Array, amount: Array) -> Array:
    """May work in place."""
    if is_jax(table):
        from jax import lax

        return lax.dynamic_update_index_in_dim(table, table[row] + amount, row, 0)
    table[row] += amount
    return table


def computed_into(table: Array, index: Any, function: str, *operands: Array) -> Array:
    """`table[index] = function(*operands)`, for a function of the array API. NumPy makes no temporary."""
    if is_jax(table):
        return table.at[index].set(getattr(namespace(table), function)(*operands))
    getattr(np, function)(*operands, out=table[index])
    return table


def cholesky_or_nan(matrices: np.ndarray) -> np.ndarray:
    """(B, J, J). NumPy would fail the whole stack for one matrix that is not positive definite."""
    with suppress(np.linalg.LinAlgError):
        return np.linalg.cholesky(matrices)
    if len(matrices) == 1:
        return np.full_like(matrices, np.nan)
    return np.concatenate([cholesky_or_nan(each[None]) for each in matrices])


def diagonal_of_inverse(matrices: np.ndarray) -> np.ndarray:
    """(B, J, J) -> (B, J), NaN unless positive definite. It takes under half the time of the inverse."""
    factor = cholesky_or_nan(matrices)
    reciprocals, inverse = 1 / factor.diagonal(0, 1, 2), np.zeros_like(factor)
    factor *= -reciprocals[..., None]
    np.einsum("bjj->bj", inverse)[...] = reciprocals
    for row in range(1, factor.shape[-1]):
        inverse[:, row, None, :row] = factor[:, row, None, :row] @ inverse[:, :row, :row]
    return np.einsum("bij,bij->bj", inverse, inverse)


def solve_positive(matrix: Array, right: Array) -> Array:
    """Solve (B, n, n) x = (B, n, k), with NaN where the matrix is not positive definite.

    Elimination runs along the batch. For small matrices that is quicker than LAPACK, which would also fail
    the whole batch for one singular member.
    """
    xp = namespace(matrix)
    if matrix.shape[-1] > _LARGEST_ELIMINATED and not is_jax(matrix):
        positive = np.isfinite(cholesky_or_nan(matrix)[:, -1:, -1:])
        return np.where(
            positive, np.linalg.solve(np.where(positive, matrix, np.eye(matrix.shape[-1])), right), np.nan
        )
    block, rows = xp.concat([matrix, right], axis=-1).transpose(1, 2, 0).copy(), []
    for _ in range(matrix.shape[-1]):
        rows.append(block[0, 1:] / xp.where(block[0, 0] > 0, block[0, 0], xp.nan))
        block = block[1:, 1:] - block[1:, :1] * rows[-1]
    solution = rows.pop()[None]
    for row in reversed(rows):
        known = len(solution)
        solution = xp.concat([(row[known:] - xp.einsum("jb,jkb->kb", row[:known], solution))[None], solution])
    return solution.transpose(2, 0, 1)
