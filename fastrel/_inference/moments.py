"""Covariance matrices from weighted sums, with pairwise deletion as in R's `cov(use="pairwise")`."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial, reduce
from operator import iadd
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from fastrel._compute.arrays import Array, bucket, is_jax, namespace, product
from fastrel._compute.backend import fused
from fastrel._compute.features import Features, StackableFeatures, gap_summer, pair_summer, upper_triangle
from fastrel._compute.limits import MAX_ITEMS, refuse_above
from fastrel._compute.partitions import added, added_up
from fastrel._compute.passes import each_slice, slices
from fastrel._compute.sample import Sample
from fastrel._inference.statistic import Stack

MOST_ITEMS_PAIRED = 400  # beyond this, complete rows get no matrix until an analysis asks for one
_WHOLE_IN_FLOAT32 = 2**24


class Covariance(NamedTuple):
    """Each is (..., J, J). Entry [j, k] describes the people who answered both j and k."""

    matrix: Array  # a `WideMatrix` from `wide_covariance`
    counts: np.ndarray  # their number, or their weight
    means: np.ndarray  # their mean of column j, less the sample's centre

    @classmethod
    def of_matrix(cls, matrix: np.ndarray, n_people: int) -> "Covariance":
        """For a matrix that the user gave in place of complete rows."""
        return cls(matrix, np.full_like(matrix, n_people), np.zeros_like(matrix))


@dataclass(frozen=True)
class Moments(StackableFeatures):
    """Sums laid out as the count, the columns, their products j <= k, and then corrections for gaps.

    The corrections are, for each column, the columns and gap indicators summed over just the people
    who skipped it. They cost in proportion to the number of gaps.
    """

    gaps: bool = False
    weighted: bool = False  # survey weights: divide by their sum, not by n - 1
    most_gaps: int | None = None  # in any column of the block at hand
    bits: int = 64  # of a float that holds its products exactly: 64 or 32

    is_pairwise: ClassVar[bool] = True  # False for the subclasses that fit by maximum likelihood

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
        return 2 * n_rows + 2 * self.width + self.n_columns * (self.most_gaps or 0)

    def suited_to(self, block: Array, *, whole_weights: bool) -> Self:
        xp = namespace(block)
        most_gaps = int(xp.isnan(block).sum(-2).max()) if self.gaps else 0
        bits = 64
        # Narrower floats multiply twice as fast. Sums of whole numbers below 2**24 are exact in float32,
        # and no resample draws twice a block's size from it.
        if whole_weights and not bool(xp.any(xp.abs(block - xp.round(block)) > 0)):
            largest = float(xp.max(xp.where(xp.isnan(block), 0, xp.abs(block)))) ** 2
            bits = 32 if 2 * block.shape[-2] * largest <= _WHOLE_IN_FLOAT32 else 64
        return replace(self, most_gaps=bucket(max(most_gaps, 1), -(-block.shape[-2] // 32)), bits=bits)

    def summer(self, block: Array, n_sums: int) -> Callable[[Array], Array]:
        xp = namespace(block)
        dtype = xp.float64 if self.bits == 64 else xp.float32
        block, corrections = xp.asarray(block, dtype=dtype), []
        if self.gaps:
            missing = xp.isnan(block)
            block = xp.where(missing, 0, block)
            corrections = [gap_summer(block, missing, n_sums, self.most_gaps)]
        columns = xp.concat([xp.ones_like(block[..., :1]), block], axis=-1)
        parts = [pair_summer(columns, n_sums), *corrections]

        def add_up(weights: Array) -> Array:
            weights = xp.asarray(weights, dtype=dtype)
            return xp.concat([part(weights) for part in parts], axis=-1)

        return add_up

    @fused
    def unweighted_sum(self, block: Array) -> Array:
        """(..., n, J) -> (..., width)."""
        xp, size = namespace(block), self.n_columns
        corrections = []
        if self.gaps:
            missing = xp.isnan(block)
            block, missing = xp.where(missing, 0, block), xp.astype(missing, xp.float64)
            skipped = xp.concat([missing.mT @ block, missing.mT @ missing], axis=-1)
            corrections = [skipped.reshape(*block.shape[:-2], -1)]
        ones = xp.ones(block.shape[-2])
        count = xp.full((*block.shape[:-2], 1), float(block.shape[-2]))
        products = (block.mT @ block).reshape(*block.shape[:-2], -1).take(_upper_cells(size), axis=-1)
        return xp.concat([count, ones @ block, products, *corrections], axis=-1)

    def covariance(self, sums: np.ndarray) -> Covariance:
        """(..., width) -> matrices (..., J, J), with NaN for a pair that too few people answered."""
        size = self.n_columns
        crossed = symmetric(sums, size + 1)
        counts, column_sums, products = crossed[..., :1, :1], crossed[..., 1:, :1], crossed[..., 1:, 1:]
        everyone = counts
        if self.gaps:
            skipped = sums[..., self.products_per_person :].reshape(*sums.shape[:-1], size, 2 * size)
            skipped_both = skipped[..., size:]
            skipped_one = np.diagonal(skipped_both, axis1=-2, axis2=-1)
            counts = skipped_both + (counts - skipped_one[..., :, None])
            counts -= skipped_one[..., None, :]
            column_sums = column_sums - skipped[..., :size].mT
        return self.from_products(everyone, counts, column_sums, products)

    def from_products(
        self, everyone: Array, counts: Array, column_sums: Array, products: Array
    ) -> Covariance:
        """From the weight of `everyone`, and each pair's weight, sums of its first column, and products."""
        usable = np.where(counts > (1e-12 * everyone if self.weighted else 1 + 1e-9), counts, np.nan)
        means = column_sums / usable
        matrix = means * column_sums.mT
        np.subtract(products, matrix, out=matrix)
        # What is left of a column that does not vary in this resample is rounding error.
        constant = abs(matrix.diagonal(0, -2, -1)) < 1e-13 * products.diagonal(0, -2, -1)
        if constant.any():
            matrix[constant[..., :, None] | constant[..., None, :]] *= 0
        usable -= not self.weighted
        matrix /= usable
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


def sample_covariance(sample: Sample, *, gaps: bool, largest_whole: float = np.inf) -> Covariance:
    """If the centred answers are whole numbers, `largest_whole` may give the size of the largest."""
    longest = min(sample.n_people, slices(sample.rows)[0].stop)
    exact = max(longest * largest_whole**2, np.abs(sample.centre).max() + largest_whole) <= _WHOLE_IN_FLOAT32
    dtype = "float32" if exact and sample.weights is None and not is_jax(sample.rows) else "float64"
    sums = added_up(sample, partial(_products, dtype, gaps))
    return Moments.of(sample, gaps=gaps).from_products(sums[0].max(), *sums)


def _products(dtype: str, gaps: bool, sample: Sample) -> list[np.ndarray]:
    """Each pair's weight, sums of its first column, and products. Without gaps, the first two broadcast."""

    def of_slice(rows: slice) -> list[np.ndarray]:
        weights = None if sample.weights is None else sample.weights[rows]
        return _block_products(sample.block(rows, dtype), weights, gaps=gaps)

    parts = each_slice(sample.rows, of_slice)
    sums = [np.require(each, float, "W") for each in next(parts)]  # added to in place
    for part in parts:
        sums = list(map(iadd, sums, part))
    return sums


def _block_products(block: Array, weights: np.ndarray | None, *, gaps: bool) -> list[np.ndarray]:
    xp = namespace(block)
    answered = ~xp.isnan(block) if gaps else xp.ones((*block.shape[:-1], 1))
    filled, answered = xp.where(answered, block, 0) if gaps else block, xp.astype(answered, block.dtype)
    if weights is not None:
        filled, answered = (each * weights[..., None] ** 0.5 for each in (filled, answered))
    pairs = (answered, answered), (filled, answered), (filled, filled)
    return [np.asarray(product(left.mT, right)) for left, right in pairs]


def stack_covariance(stack: Stack, *, gaps: bool) -> Covariance:
    """Each sample's covariances, along a leading axis."""
    counts, *sums = _block_products(stack.block, stack.weights, gaps=gaps)
    if not gaps and stack.weights is None:  # padding adds to nothing else
        counts[:, 0, 0] = stack.n_people
    moments = Moments(stack.block.shape[-1], gaps, weighted=stack.weights is not None)
    return moments.from_products(counts.max((-2, -1), keepdims=True), counts, *sums)


class WideMatrix:
    """The covariance matrix of very many complete columns, which is not formed until `np.asarray` asks.

    It has an array's `diagonal`, `trace` and `sum`, which are all that alpha needs. A product with a vector
    takes a pass over the rows.
    """

    def __init__(self, sample: Sample) -> None:
        self._sample, self.shape = sample, (sample.rows.shape[1],) * 2
        weight, sums, squares, crossed = added_up(sample, partial(_column_sums, np.ones(self.shape[0])))
        self.weight, self.means, self._divisor = weight, sums / weight, weight - (sample.weights is None)
        self._variances = (squares - sums * self.means) / self._divisor
        self._with_total = (crossed - sums * self.means.sum()) / self._divisor

    def diagonal(self, *_axes: int) -> np.ndarray:
        return self._variances

    def trace(self, *_axes: int) -> Array:
        return self._variances.sum()

    def sum(self, axis: int | tuple[int, int]) -> Array:
        return self._with_total if isinstance(axis, int) else self._with_total.sum()

    def __matmul__(self, vector: np.ndarray) -> np.ndarray:
        _, sums, _, crossed = added_up(self._sample, partial(_column_sums, vector))
        return (crossed - sums * (self.means @ vector)) / self._divisor

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return self._formed

    @cached_property
    def _formed(self) -> np.ndarray:
        advice = "Alpha of single items takes more, with its default interval."
        refuse_above(self.shape[0], MAX_ITEMS, "items whose covariances are needed", advice)
        with np.errstate(all="ignore"):
            return sample_covariance(self._sample, gaps=False).matrix


def wide_covariance(sample: Sample) -> Covariance:
    """The covariances of complete rows, in memory that grows only as the number of columns does."""
    matrix = WideMatrix(sample)
    return Covariance(
        matrix, *(np.broadcast_to(each, matrix.shape) for each in (matrix.weight, matrix.means[:, None]))
    )


def _column_sums(vector: np.ndarray, sample: Sample) -> list[np.ndarray]:
    """The rows' weight; and each column's sum, sum of squares, and sum of products with `rows @ vector`."""

    def of_slice(rows: slice) -> list[np.ndarray]:
        block = sample.block(rows)
        weights = np.ones(len(block)) if sample.weights is None else sample.weights[rows]
        weighted = block if sample.weights is None else block * weights[:, None]
        squares = namespace(block).einsum("nj,nj->j", weighted, block)
        sums = weights.sum(), product(weights, block), squares, product(product(block, vector), weighted)
        return list(map(np.asarray, sums))

    return reduce(lambda *parts: added(list(parts)), each_slice(sample.rows, of_slice, pairs=False))


def correlations(cov: np.ndarray, of_constant: float = np.nan) -> np.ndarray:
    """(..., J, J). `of_constant` is NaN or 0, and stands for every correlation of a constant column."""
    variances = cov.diagonal(axis1=-2, axis2=-1)
    scale = np.where(variances > 0, np.where(variances > 0, variances, 1) ** -0.5, of_constant)
    corr = cov * scale[..., None]
    corr *= scale[..., None, :]
    return corr


def symmetric(packed: np.ndarray, size: int) -> np.ndarray:
    """Matrices (..., size, size), from the upper triangles that `packed` (..., cells) begins with."""
    return packed.take(_symmetric_layout(size), axis=-1)


@lru_cache(maxsize=8)
def _symmetric_layout(size: int) -> np.ndarray:
    """For each cell of a symmetric matrix, its position in the packed upper triangle."""
    first, second = upper_triangle(size)
    layout = np.empty((size, size), dtype=np.intp)
    layout[first, second] = layout[second, first] = np.arange(len(first))
    return layout


@lru_cache(maxsize=8)
def _upper_cells(size: int) -> np.ndarray:
    return np.ravel_multi_index(upper_triangle(size), (size, size))
