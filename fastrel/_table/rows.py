"""Tables of numbers that are read a piece at a time, so that large data are never copied whole."""

import mmap
import os
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np

from fastrel._compute.arrays import is_jax
from fastrel._compute.backend import precise
from fastrel._compute.partitions import Partitions
from fastrel._compute.passes import each_slice
from fastrel._compute.sample import Rows, View
from fastrel._read.contents import needing_disk

COPY_UP_TO_CELLS = 2**21
_CACHED_CELLS, _MOST_BYTES_REPACKED = 2**17, 2**28
_RESIDENT_BYTES = 2**26


@dataclass(frozen=True)
class Columns:
    """One array for each column, as a DataFrame holds them."""

    arrays: list[np.ndarray]

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.arrays[0]), len(self.arrays)

    def __getitem__(self, index: Any) -> np.ndarray:
        return np.array([array[index] for array in self.arrays]).T


class Mapped:
    """A table in a memory-mapped file. Pages that were read are handed back, to keep memory free."""

    def __init__(self, table: Rows, mapped: np.memmap) -> None:
        self.shape = table.shape
        self._table, self._mapped, self._touched = table, mapped, 0

    def __getitem__(self, index: Any) -> np.ndarray:
        block = self._table[index]
        block = np.array(block) if isinstance(block, np.memmap) else block
        # The system maps the pages around a scattered row too.
        self._touched += block.nbytes if isinstance(index, slice) else _RESIDENT_BYTES
        if self._touched >= _RESIDENT_BYTES:
            self._release()
        return block

    def _release(self) -> None:
        self._touched, mapping = 0, self._mapped.base
        while isinstance(mapping, np.ndarray):
            mapping = mapping.base
        # Releasing a copy-on-write map would lose the user's changes.
        if hasattr(mmap, "MADV_DONTNEED") and mapping and self._mapped.mode != "c":
            mapping.madvise(mmap.MADV_DONTNEED)


def view(
    table: Rows, rows: np.ndarray | None = None, columns: Any = None, recoding: np.ndarray | None = None
) -> Rows:
    """A View, or an array where that is small or on a GPU. `rows` must be in rising order."""
    if rows is not None and len(rows) == table.shape[0]:
        rows = None
    columns = None if columns is None or columns == list(range(table.shape[1])) else np.array(columns)
    if rows is None and columns is None and recoding is None:
        return table
    if isinstance(table, Columns) and columns is not None:
        return view(Columns([table.arrays[column] for column in columns]), rows, None, recoding)
    lazy = View(table, rows, columns, recoding)
    if is_jax(table) or lazy.shape[0] * table.shape[1] <= COPY_UP_TO_CELLS:
        with precise(table):
            return lazy[:]
    if isinstance(table, Partitions):
        masks, sizes = table.kept(rows)
        return Partitions(
            table.client, table.apply(partial(_copied, columns, recoding), masks), sizes, lazy.shape[1]
        )
    return lazy


def _copied(
    columns: np.ndarray | None, recoding: np.ndarray | None, partition: np.ndarray, kept: Any
) -> np.ndarray:
    return narrowed(View(partition[kept], None, columns, recoding)[:])


def fetched(table: Rows) -> Rows:
    """The table on this machine, for work that workers cannot do a partition at a time."""
    if not isinstance(table, Partitions):
        return table
    n_rows, n_columns = table.shape
    return collect(
        (np.concatenate(table.each(itemgetter((..., at)))) for at in range(n_columns)), n_rows * n_columns
    )


def for_scattered_reads(table: Rows, dtype: Any) -> Rows:
    """A copy with each row's cells side by side, if that is affordable: rows are then picked much faster."""
    n_cells = table.shape[0] * table.shape[1]
    if is_jax(table) or n_cells <= _CACHED_CELLS or n_cells * np.dtype(dtype).itemsize > _MOST_BYTES_REPACKED:
        return table
    if isinstance(table, np.ndarray) and table.flags.c_contiguous and table.dtype == dtype:
        return table
    packed = np.empty(table.shape, dtype)

    def fill(rows: slice) -> None:
        packed[rows] = table[rows].astype(dtype, copy=False)  # narrowed first, so less is transposed

    list(each_slice(table, fill))
    return packed


def collect(columns: Iterable[np.ndarray], n_cells: int) -> Rows:
    """Whole columns as one table: an array if it is small, else a temporary file that has no name."""
    if n_cells <= COPY_UP_TO_CELLS:
        return np.array(list(columns)).T
    places = []
    with needing_disk(), tempfile.TemporaryFile(prefix="fastrel-") as file:
        for column in map(narrowed, columns):
            start = file.seek(-file.tell() % 8, os.SEEK_CUR)  # aligned for any type
            places.append((slice(start, start + file.write(column.data)), column.dtype))
        file.flush()
        mapped = np.memmap(file, np.uint8, "r")
    return Mapped(Columns([np.asarray(mapped[span]).view(dtype) for span, dtype in places]), mapped)


def narrowed(column: np.ndarray) -> np.ndarray:
    """The column in the narrowest type that holds it exactly. Ratings then take an eighth of the room."""
    for dtype in (np.int8, np.float32):
        with np.errstate(all="ignore"):
            narrow = np.ascontiguousarray(column, dtype)
        if np.all((narrow == column) | np.isnan(narrow)):
            return narrow
    return np.ascontiguousarray(column, np.float64)
