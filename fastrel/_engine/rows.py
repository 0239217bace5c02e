"""Tables of numbers as the engine reads them: a piece at a time."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from fastrel._engine.arrays import Array


class Rows(Protocol):
    """A (people, columns) table read a piece at a time: an array, or something lazier."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, index: Any, /) -> Array:
        """Numbers for a slice or an array of row positions, with NaN for a missing cell."""


@dataclass(frozen=True)
class View:
    """Some rows and columns of a table. A column whose `ends` is not NaN is reversed, as `ends - x`."""

    table: Rows
    rows: np.ndarray | None = None
    columns: np.ndarray | None = None
    ends: np.ndarray | None = None

    @property
    def shape(self) -> tuple[int, int]:
        n_rows, n_columns = self.table.shape
        return (
            n_rows if self.rows is None else len(self.rows),
            n_columns if self.columns is None else len(self.columns),
        )

    def __getitem__(self, index: Any) -> Array:
        index = index if self.rows is None else self.rows[index]
        block = self.table[index] if isinstance(index, slice) else _gathered(self.table, index)
        if self.columns is not None:
            block = block[:, self.columns]
        if self.ends is not None:
            block = block * np.where(np.isnan(self.ends), 1.0, -1.0) + np.nan_to_num(self.ends)
        return block


def _gathered(table: Rows, rows: np.ndarray) -> Array:
    """`take` is several times as fast as indexing, if it follows the array's layout."""
    if isinstance(table, np.ndarray) and table.flags.forc:
        return table.take(rows, axis=0) if table.flags.c_contiguous else table.T.take(rows, axis=1).T
    return table[rows]
