"""Kernels are written once against the array API. The few operations it lacks are here, for NumPy and JAX."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = Any  # a NumPy or JAX array


def is_jax(value: object) -> bool:
    return type(value) is not np.ndarray and type(value).__module__.startswith("jax")


def namespace(array: Array) -> Any:
    return array.__array_namespace__()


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
