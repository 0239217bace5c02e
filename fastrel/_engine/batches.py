"""A function of many rows of sums, applied to as many at a time as stay in cache."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from fastrel._engine.settings import Settings
from fastrel._engine.tiles import run_tiles

_CELLS_AT_ONCE = 2**18


def in_batches(
    function: Callable[[np.ndarray], np.ndarray], rows: np.ndarray, cells_per_row: int, settings: Settings
) -> np.ndarray:
    """`function(rows)`. The batches depend on the job's size alone, so that results do too."""
    size = max(1, _CELLS_AT_ONCE // cells_per_row)
    batches = [rows[start : start + size] for start in range(0, len(rows), size)]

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
