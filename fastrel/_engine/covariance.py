"""Covariance matrices from weighted sums, with pairwise deletion as in R's `cov(use="pairwise")`."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np

from fastrel._engine.backend import Array, bucket, map_rows, namespace, tally, transposed
from fastrel._engine.features import Features, total
from fastrel._engine.sample import Sample

# A table of every person's products pays only if it is reused, and fits only if it is narrow.
_FEW_SUMS = 16
_MOST_COLUMNS_TABLED = 128


class Covariance(NamedTuple):
    """Each is (..., J, J). Entry [j, k] describes the people who answered both j and k."""

    matrix: np.ndarray
    counts: np.ndarray  # their number, or their weight
    means: np.ndarray  # their mean of column j, less the sample's centre


@dataclass(frozen=True)
class Moments(Features):
    """Sums laid out as the count, the columns, their products j <= k, and then corrections for gaps.

    The corrections are, for each column, the columns and gap indicators summed over just the people
    who skipped it. They cost in proportion to the number of gaps.
    """

    gaps: bool = False
    weighted: bool = False  # survey weights: divide by their sum, not by n - 1
    most_gaps: int | None = None  # in any column of the block at hand
    exact_in_float32: bool = False

    @classmethod
    def of(cls, sample: Sample, *, gaps: bool) -> Self:
        return cls(sample.rows.shape[1], gaps, weighted=sample.weights is not None)

    @property
    def products_per_person(self) -> int:
        return (self.n_columns + 1) * (self.n_columns + 2) // 2

    @property
    def width(self) -> int:
        return self.products_per_person + (2 * self.n_columns**2 if self.gaps else 0)

    def cells_per_sum(self, n_rows: int) -> int:
        untabled = n_rows * self.n_columns if self.n_columns > _MOST_COLUMNS_TABLED else 0
        return 2 * n_rows + 2 * self.width + untabled + self.n_columns * (self.most_gaps or 0)

    def suited_to(self, block: Array, *, whole_weights: bool) -> Self:
        xp = namespace(block)
        most_gaps = int(xp.isnan(block).sum(-2).max()) if self.gaps else 0
        # Sums of whole numbers below 2**24 are exact in float32, whose products run twice as fast.
        # No resample draws twice a block's size from it.
        largest = (2**24 / (2 * block.shape[-2])) ** 0.5
        exact = whole_weights and not bool(
            xp.any((xp.abs(block - xp.round(block)) > 0) | (xp.abs(block) > largest))
        )
        return replace(
            self, most_gaps=bucket(max(most_gaps, 1), -(-block.shape[-2] // 32)), exact_in_float32=exact
        )

    def summer(self, block: Array, n_sums: int) -> Callable[[Array], Array]:
        xp = namespace(block)
        dtype = xp.float32 if self.exact_in_float32 else xp.float64
        block = xp.asarray(block, dtype=dtype)
        if not self.gaps:
            parts = [self._products(block, n_sums)]
        else:
            missing = xp.isnan(block)
            filled = xp.where(missing, 0, block)
            parts = [self._products(filled, n_sums), self._corrections(filled, missing, n_sums)]

        def add_up(weights: Array) -> Array:
            weights = xp.asarray(weights, dtype=dtype)
            return xp.concat([part(weights) for part in parts], axis=-1)

        return add_up

    def unweighted_sum(self, block: Array) -> Array:
        """(..., n, J) -> (..., width)."""
        xp, size = namespace(block), self.n_columns
        corrections = []
        if self.gaps:
            missing = xp.isnan(block)
            block, missing = xp.where(missing, 0, block), xp.astype(missing, xp.float64)
            skipped = xp.concat([missing.mT @ block, missing.mT @ missing], axis=-1)
            corrections = [skipped.reshape(*block.shape[:-2], -1)]
        count = xp.full((*block.shape[:-2], 1), float(block.shape[-2]))
        products = (block.mT @ block)[..., *upper_triangle(size)]
        return xp.concat([count, xp.ones(block.shape[-2]) @ block, products, *corrections], axis=-1)

    def _products(self, filled: Array, n_sums: int) -> Callable[[Array], Array]:
        xp = namespace(filled)
        columns = xp.concat([xp.ones_like(filled[..., :1]), filled], axis=-1)
        first, second = upper_triangle(self.n_columns + 1)
        if n_sums < _FEW_SUMS or self.n_columns > _MOST_COLUMNS_TABLED:
            return lambda weights: _weighted_cross(columns, columns, weights)[..., first, second]
        by_column = transposed(columns)
        table = by_column[..., first, :] * by_column[..., second, :]
        return lambda weights: weights @ table.mT

    def _corrections(self, filled: Array, missing: Array, n_sums: int) -> Callable[[Array], Array]:
        xp = namespace(filled)
        indicators = xp.astype(missing, filled.dtype)
        columns = xp.concat([filled, indicators], axis=-1)
        if n_sums < _FEW_SUMS or self.most_gaps is None:
            return lambda weights: _weighted_cross(indicators, columns, weights).reshape(
                *filled.shape[:-2], n_sums, -1
            )
        skippers, real = _rows_with_gaps(missing, self.most_gaps)
        table = (columns[skippers] * real[..., None]).mT

        def corrections(weights: Array) -> Array:
            by_person = transposed(weights)
            return (
                map_rows(lambda rows, theirs: theirs @ by_person[rows], skippers, table).reshape(-1, n_sums).T
            )

        return corrections

    def covariance(self, sums: np.ndarray) -> Covariance:
        """(..., width) -> matrices (..., J, J), with NaN for a pair that too few people answered."""
        size = self.n_columns
        crossed = sums.take(_symmetric_layout(size + 1), axis=-1)
        counts, column_sums, products = crossed[..., :1, :1], crossed[..., 1:, :1], crossed[..., 1:, 1:]
        fewest = 1e-12 * counts if self.weighted else 1 + 1e-9
        if self.gaps:
            skipped = sums[..., self.products_per_person :].reshape(*sums.shape[:-1], size, 2 * size)
            skipped_both = skipped[..., size:]
            skipped_one = np.diagonal(skipped_both, axis1=-2, axis2=-1)
            counts = counts - skipped_one[..., :, None] - skipped_one[..., None, :] + skipped_both
            column_sums = column_sums - skipped[..., :size].mT
        usable = np.where(counts > fewest, counts, np.nan)
        means = column_sums / usable
        matrix = products - means * column_sums.mT
        # What is left of a column that does not vary in this resample is rounding error.
        constant = abs(matrix.diagonal(0, -2, -1)) < 1e-13 * products.diagonal(0, -2, -1)
        if constant.any():
            matrix[constant[..., :, None] | constant[..., None, :]] *= 0
        matrix /= usable - (not self.weighted)
        if not self.gaps:
            counts, means = np.broadcast_to(counts, matrix.shape), np.broadcast_to(means, matrix.shape)
        return Covariance(matrix, counts, means)

    def total_variance(self, sums: np.ndarray) -> np.ndarray:
        return self.covariance(sums).matrix.sum((-2, -1))


@dataclass(frozen=True)
class MomentsOf(Features, ABC):
    """The moments of the `n_derived` columns that `expand` derives from a row."""

    @property
    @abstractmethod
    def n_derived(self) -> int: ...

    @property
    def moments(self) -> Moments:
        return Moments(self.n_derived)

    @property
    def width(self) -> int:
        return self.moments.width

    def cells_per_sum(self, n_rows: int) -> int:
        return self.moments.cells_per_sum(n_rows)

    def summer(self, block: Array, n_sums: int) -> Callable[[Array], Array]:
        return self.moments.summer(self.expand(block), n_sums)


def sample_covariance(sample: Sample, *, gaps: bool) -> Covariance:
    moments = Moments.of(sample, gaps=gaps)
    return moments.covariance(total(sample, moments))


@lru_cache(maxsize=8)
def upper_triangle(size: int) -> tuple[np.ndarray, np.ndarray]:
    first, second = np.triu_indices(size)
    return first, second


@lru_cache(maxsize=8)
def _symmetric_layout(size: int) -> np.ndarray:
    """For each cell of a symmetric matrix, its position in the packed upper triangle."""
    first, second = upper_triangle(size)
    layout = np.empty((size, size), dtype=np.intp)
    layout[first, second] = layout[second, first] = np.arange(len(first))
    return layout


def _weighted_cross(left: Array, right: Array, weights: Array) -> Array:
    """left' diag(w) right for each row w of the weights: (..., n_sums, left's columns, right's columns)."""
    scaled = left.mT[..., None, :, :] * weights[..., None, :]
    product = scaled.reshape(*scaled.shape[:-3], -1, scaled.shape[-1]) @ right
    return product.reshape(*scaled.shape[:-1], -1)


def _rows_with_gaps(missing: Array, most_gaps: int) -> tuple[Array, Array]:
    """For each column, the rows that skip it, padded to (J, most_gaps); and which entries are real."""
    xp = namespace(missing)
    n_rows, n_columns = missing.shape
    slot = xp.where(missing, xp.cumsum(missing, axis=0), 0) + xp.arange(n_columns) * (most_gaps + 1)
    row_number = xp.where(missing, xp.arange(1, n_rows + 1)[:, None], 0)
    numbers = tally(xp.zeros(n_columns * (most_gaps + 1), dtype=row_number.dtype), slot, row_number.ravel())
    numbers = numbers.reshape(n_columns, -1)[:, 1:]
    return xp.maximum(numbers - 1, 0), numbers > 0
