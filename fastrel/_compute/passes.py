"""One plain pass over a table, a slice of rows at a time."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from math import prod
from typing import TypeVar

import numpy as np

from fastrel._compute.arrays import Array, bucket, is_jax, spans
from fastrel._compute.backend import precise
from fastrel._compute.partitions import Partitions
from fastrel._compute.sample import Rows, gathered
from fastrel._compute.settings import Settings
from fastrel._compute.tiles import ONE_BLAS_THREAD, on_all_cores, run_tiles

Part = TypeVar("Part")

_NARROW = 1024  # wider, and a product for each core takes too much memory
_TINY_CELLS = 2**15  # BLAS leaves its threads asleep
_HOST_CELLS = 2**19  # a slice and its temporaries stay in cache
_MOST_CELLS = 2**22
_DEVICE_CELLS = 2**26  # few launches
_CELLS_WORTH_THREADS = 2**21


def slices(table: Rows, *, pairs: bool = True) -> list[slice]:
    """Each slice of a wide table costs much, above all for work on `pairs` of columns, so they are long."""
    n_rows, n_columns = table.shape
    fewest = min(max(512, 2 * n_columns), 4096 if pairs else 2048)
    if not pairs:  # so that a million columns still fit
        fewest = min(fewest, max(1, _MOST_CELLS // n_columns))
    step = max(fewest, (_DEVICE_CELLS if is_jax(table) else _HOST_CELLS) // n_columns)
    return spans(n_rows, step)


def pieces(table: Rows) -> Iterator[Array]:
    """The whole table, in its own number type, in pieces that suit the device."""
    return (table[rows] for rows in slices(table, pairs=False))


def as_floats(table: Rows, rows: slice | np.ndarray) -> np.ndarray:
    """Some rows as a NumPy array of float64, wherever the table is."""
    with precise(table):
        return np.asarray(table[rows] if isinstance(rows, slice) else gathered(table, rows), dtype=float)


def each_slice(table: Rows, function: Callable[[slice], Part], *, pairs: bool = True) -> Iterator[Part]:
    """`function` of every slice, in order, within a scope for float64 arithmetic on the table."""
    each, narrow = slices(table, pairs=pairs), table.shape[1] <= _NARROW
    if prod(table.shape) >= _CELLS_WORTH_THREADS and (narrow or not pairs) and not is_jax(table):
        yield from on_all_cores(function, each)
        return
    with precise(table), blas_threads_for(table):
        yield from map(function, each)


def of_each_person(table: Rows, function: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """`function` turns a block of answers (n, J) into figures (..., n); these are everyone's."""
    if isinstance(table, Partitions):
        return np.concatenate(table.each(lambda rows: of_each_person(rows, function)), -1)
    return np.concatenate(list(each_slice(table, lambda rows: function(as_floats(table, rows)))), -1)


def blas_threads_for(table: Rows) -> AbstractContextManager[None]:
    """Only a wide table gains from BLAS's threads. Once woken they spin, on cores that tiles then need."""
    n_rows, n_columns = table.shape
    return ONE_BLAS_THREAD if n_columns <= _NARROW and n_rows * n_columns > _TINY_CELLS else nullcontext()


_CELLS_AT_ONCE = 2**18


def in_batches(
    function: Callable[[np.ndarray], np.ndarray], rows: np.ndarray, cells_per_row: int, settings: Settings
) -> np.ndarray:
    """`function(rows)`. The batches depend on the job's size alone, so that results do too."""
    n_batches = -(-len(rows) * cells_per_row // _CELLS_AT_ONCE)
    # An even number of equal batches lets cores finish together.
    batches = np.array_split(rows, min(bucket(n_batches, 2), len(rows)) if n_batches > 1 else 1)

    def job(batch: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            return function(batch)

    # Sending a row to another machine takes longer than working on it here.
    here = replace(settings, executor=None)
    return np.concatenate(list(run_tiles(job, batches, len(batches), here, label="Statistics", threads=True)))


def regrouped(arrays: Iterator[np.ndarray], size: int) -> Iterator[np.ndarray]:
    """The same rows, `size` at a time."""
    held: list[np.ndarray] = []
    for array in arrays:
        while len(array) >= (wanted := size - sum(map(len, held))):
            yield np.concatenate([*held, array[:wanted]])
            held, array = [], array[wanted:]
        held.append(array.copy())  # a view would keep all of a large array
    if any(map(len, held)):
        yield np.concatenate(held)
