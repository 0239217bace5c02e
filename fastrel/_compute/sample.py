"""The people a statistic is computed on, and the survey design they were drawn by."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from fastrel._compute.arrays import Array, namespace
from fastrel._compute.backend import fused, precise


class Rows(Protocol):
    """A (people, columns) table read a piece at a time: an array, or something lazier."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, index: Any, /) -> Array:
        """Numbers for a slice or an array of row positions, with NaN for a missing cell."""


@dataclass(frozen=True)
class View:
    """Some rows and columns of a table. Each column may be recoded, as `slopes * x + intercepts`."""

    table: Rows
    rows: np.ndarray | None = None
    columns: np.ndarray | None = None
    recoding: np.ndarray | None = None  # (2, columns): the slopes and the intercepts

    @property
    def shape(self) -> tuple[int, int]:
        n_rows, n_columns = self.table.shape
        return (
            n_rows if self.rows is None else len(self.rows),
            n_columns if self.columns is None else len(self.columns),
        )

    def __getitem__(self, index: Any) -> Array:
        index = index if self.rows is None else self.rows[index]
        block = self.table[index] if isinstance(index, slice) else gathered(self.table, index)
        if self.columns is not None:
            block = block[:, self.columns]
        if self.recoding is not None:
            block = block * self.recoding[0] + self.recoding[1]
        return block


@dataclass(frozen=True)
class SparseRows:
    """A SciPy CSR array, made dense a piece at a time."""

    table: Any

    @property
    def shape(self) -> tuple[int, int]:
        return self.table.shape

    def __getitem__(self, index: Any) -> np.ndarray:
        return self.table[index].toarray()


@fused
def gathered(table: Rows, rows: np.ndarray) -> Array:
    """`take` is several times as fast as indexing, if it follows the array's layout."""
    if isinstance(table, np.ndarray) and table.flags.forc:
        return table.take(rows, axis=0) if table.flags.c_contiguous else table.T.take(rows, axis=1).T
    return table[rows]


@fused
def _centred(rows: Array, centre: np.ndarray | float, dtype: str) -> Array:
    centre = namespace(rows).asarray(centre, dtype=dtype)
    if rows.dtype == dtype:
        return rows - centre
    centred = rows.astype(dtype)  # a subtraction that also converts is far slower than the two steps
    centred -= centre
    return centred


@dataclass(frozen=True)
class Design:
    """Survey weights, primary sampling units (PSUs) and strata.

    `unit` gives each person's PSU, with PSUs numbered stratum by stratum; `stratum_sizes` counts each
    stratum's PSUs, at least two. A PSU may hold nobody, since a subgroup keeps the whole design. Without
    `unit`, each row is a PSU, in that order; with weights alone there is one stratum.
    """

    weights: np.ndarray | None = None
    unit: np.ndarray | None = None
    stratum_sizes: np.ndarray | None = None

    def of_rows(self, rows: np.ndarray) -> "Design":
        """The design of a subgroup, given as row positions."""
        weights, unit = (None if each is None else each[rows] for each in (self.weights, self.unit))
        return Design(weights, unit, self.stratum_sizes)


def weights_of(design: Design | None, n_people: int) -> np.ndarray:
    """Survey weights, or ones."""
    return np.ones(n_people) if design is None or design.weights is None else design.weights


def effective_size(weights: np.ndarray) -> float:
    """Unequal weights count as fewer people, by Kish's rule."""
    return float(weights.sum() ** 2 / (weights @ weights))


def as_counts(design: Design | None) -> Design | None:
    """The design with weights that average 1, for formulas that take their sum as the number of people."""
    if design is None or design.weights is None:
        return design
    return Design(design.weights / design.weights.mean(), design.unit, design.stratum_sizes)


@dataclass(frozen=True)
class Sample:
    """`centre` is subtracted from every row before products are formed, so large offsets cost no digits."""

    rows: Rows
    centre: np.ndarray | float = 0.0
    design: Design | None = None

    @property
    def n_people(self) -> int:
        return self.rows.shape[0]

    @property
    def weights(self) -> np.ndarray | None:
        return self.design.weights if self.design else None

    @property
    def unit(self) -> np.ndarray | None:
        return self.design.unit if self.design else None

    @property
    def stratum_sizes(self) -> np.ndarray:
        if self.design is None or self.design.stratum_sizes is None:
            return np.array([self.n_people])
        return self.design.stratum_sizes

    @cached_property
    def design_df(self) -> int | None:
        """A survey design's degrees of freedom: PSUs minus strata, of those that hold anyone; at least 1."""
        sizes = self.stratum_sizes
        if self.unit is not None:
            held = np.bincount(self.unit, minlength=sizes.sum()) > 0
            sizes = np.add.reduceat(held, np.cumsum(sizes) - sizes, dtype=int)
        return max(1, int(np.maximum(sizes - 1, 0).sum())) if self.design else None

    def block(self, index: slice | np.ndarray, dtype: str = "float64") -> Array:
        """Centred rows, on the device that holds them."""
        with precise(self.rows):
            return _centred(self.rows[index], self.centre, dtype)
