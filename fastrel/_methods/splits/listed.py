"""Splits evaluated from their rows of signs: a random set, the user's own, or all of a short scale's.

A split's coefficient follows from a covariance matrix. For complete answers it also follows from the
variances of the total and of each person's difference between the halves. With those `Differences`, a
resample costs people times splits, however many items there are.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from typing import Any, Self

import numpy as np

from fastrel._compute.arrays import count_bins, reused, spans
from fastrel._compute.backend import Backend
from fastrel._compute.limits import MAX_ITEMS_TO_SPLIT
from fastrel._compute.passes import as_floats
from fastrel._compute.sample import Sample, weights_of
from fastrel._compute.settings import Settings, Stream
from fastrel._compute.tiles import even_ranges, run_tiles
from fastrel._inference.alpha import NO_VARIANCE, Parts
from fastrel._methods.splits.coefficients import (
    count_splits,
    every_pattern,
    from_variances,
    linear_factor,
    paired_signs,
    random_signs,
    signs_by_rank,
    split_coefficients,
    spread_of,
)
from fastrel._methods.splits.distribution import Grid, Tally, bins_of

# Drawing without replacement has to remember what was drawn.
_MOST_DISTINCT = 2**17
_FEW_MATRICES = 8  # a `_Lookup` must be reused to pay
_FEWEST_SIDE_BY_SIDE, _CELLS_IN_CACHE, _MOST_LOOKUPS = 32, 2**16, 2**22
_ROOM = 0.4  # as a share of the first splits' range
_BLOCK_SIZES = range(1, 7)
_NUMPY = Backend()
_SIGNS_IN_CACHE = 2**18


@dataclass(frozen=True)
class ListedSplits:
    """Holds `signs`, or else draws each piece independently from `seed` whenever it is needed."""

    coefficient: str
    n_items: int
    n_splits: int
    signs: np.ndarray | None = None
    seed: int = 0

    @classmethod
    def of(cls, coefficient: str, signs: np.ndarray) -> "ListedSplits":
        return cls(coefficient, signs.shape[1], len(signs), signs)

    @classmethod
    def random(cls, coefficient: str, n_items: int, n_splits: int, settings: Settings) -> "ListedSplits":
        n_possible = count_splits(n_items)
        if n_splits > _MOST_DISTINCT or n_possible >= 2**62:
            return cls(coefficient, n_items, n_splits, seed=settings.seed)
        ranks = settings.generator(Stream.ITEM_SPLITS).choice(n_possible, n_splits, replace=False)
        return cls.of(coefficient, signs_by_rank(n_items, ranks))

    @property
    def piece_size(self) -> int:
        most = int(np.clip(2**23 // self.n_items**2, 512, 8192))
        if self.n_items > MAX_ITEMS_TO_SPLIT:
            # So few share a pairing that Monte Carlo errors grow by 1% at most.
            most = min(self.n_items // 50, 256, 2**26 // self.n_items)
        n_pieces = -(-self.n_splits // most)
        return -(-self.n_splits // n_pieces)

    @property
    def n_pieces(self) -> int:
        return -(-self.n_splits // self.piece_size)

    @property
    def cost(self) -> float:
        """Of one coefficient, in units of an enumerated one."""
        return 2 + self.n_items**2 / 100

    def values(self, covs: np.ndarray, backend: Backend = _NUMPY) -> np.ndarray:
        """Every coefficient: (n_covs, J, J) from `per_unit_total` -> (n_covs, n_splits)."""
        if len(covs) >= _FEW_MATRICES and not backend.jit and self._lookup:
            return split_coefficients(self.coefficient, covs, self._lookup.signs, self._lookup(covs))
        # The last piece is filled up with repeats, so that JAX compiles one shape.
        pieces = (np.resize(self.piece(at), (self.piece_size, self.n_items)) for at in range(self.n_pieces))
        found = [backend.call(split_coefficients, self.coefficient, covs, signs) for signs in pieces]
        return np.concatenate(found, axis=1)[:, : self.n_splits]

    def first_grid(self, covs: np.ndarray) -> Grid:
        """The range of the first few splits, with room on each side for the others."""
        values = ListedSplits.of(self.coefficient, self.piece(0)).values(covs)
        low, high = values.min(1), values.max(1)
        room = np.where(np.isfinite(high), high - low, 0) * _ROOM
        return Grid.around(low - room, np.where(np.isfinite(high), high, low) + room, covs)

    def exact_sd(self, covs: np.ndarray) -> None:
        """A listed set's SD has no closed form."""

    def tiles(self, n_covs: int, backend: Backend) -> list[range]:
        """Ranges of pieces."""
        return even_ranges(self.n_pieces, backend.tile_cells / (8 * self.cost * self.piece_size * n_covs))

    @np.errstate(all="ignore")
    def tally(self, covs: np.ndarray, grid: Grid, n_bins: int, backend: Backend, pieces: range) -> Tally:
        """The splits of these pieces, under each of the matrices."""

        def of_piece(number: int) -> Tally:
            signs = self.piece(number)
            positions = grid.positions(ListedSplits.of(self.coefficient, signs).values(covs, backend).T)
            figures = np.stack([positions, positions, positions, positions**2])
            bins = bins_of(positions, n_bins) + np.arange(len(covs), dtype=np.int32) * n_bins
            counts = count_bins(np.zeros(len(covs) * n_bins, np.int32), bins.ravel())
            return Tally.of(grid, counts.reshape(-1, n_bins), figures, signs)

        return reduce(Tally.joined, map(of_piece, pieces))

    def all_signs(self) -> np.ndarray:
        return np.concatenate([self.piece(number) for number in range(self.n_pieces)])

    @cached_property
    def _lookup(self) -> "_Lookup | None":
        size = _Lookup.best_size(self.n_items, self.n_splits)
        fits = self.n_splits * (self.n_items / size) ** 2 / 2 <= _MOST_LOOKUPS
        return _Lookup(self.all_signs(), size) if fits else None

    def piece(self, number: int) -> np.ndarray:
        """Its signs."""
        start = number * self.piece_size
        if self.signs is not None:
            return self.signs[start : start + self.piece_size]
        draw = random_signs if self.n_items <= MAX_ITEMS_TO_SPLIT else paired_signs
        generator = Settings(self.seed).generator(Stream.ITEM_SPLITS, number)
        return draw(self.n_items, min(self.piece_size, self.n_splits - start), generator)


class _Lookup:
    """s'Cs of some splits under many matrices, from tables in place of products.

    Cut the items into small blocks. Each pair of blocks adds an amount that depends only on their two sign
    patterns, so it is tabled, and a split is the sum of one entry from each table: a sparse product. Blocks
    of five items leave 1/25 as many terms.
    """

    def __init__(self, signs: np.ndarray, size: int) -> None:
        from scipy.sparse import csr_array

        self.signs, self._size = signs, size
        blocks = np.pad(signs, [(0, 0), (0, -signs.shape[1] % size)], constant_values=1)
        blocks = blocks.reshape(len(signs), -1, size)
        self._pairs = first, second = np.triu_indices(blocks.shape[1])
        # A pattern and its mirror image differ only in their amount's sign, so one stands for both.
        patterns, flips = every_pattern(size)[2 ** (size - 1) :], blocks[..., -1]
        numbers = (blocks[..., :-1] == flips[..., None]) @ 2 ** np.arange(size - 1, dtype=np.int32)
        self._products = np.einsum("pi,qj->pqij", patterns, patterns).reshape(len(patterns) ** 2, -1)
        n_tables, n_entries = len(first), len(self._products)
        entries = numbers[:, first] * len(patterns) + numbers[:, second]
        entries += np.arange(n_tables, dtype=np.int32) * n_entries
        weights = flips[:, first] * flips[:, second] * np.where(first == second, 1.0, 2.0)
        ends = np.arange(len(signs) + 1, dtype=np.int32) * n_tables
        shape = len(signs), n_tables * n_entries
        self._chosen = csr_array((weights.ravel(), entries.ravel(), ends), shape=shape).tocsc()

    @staticmethod
    def best_size(n_items: int, n_splits: int) -> int:
        """Larger blocks leave fewer tables to look in, but each costs more to fill."""

        def cost(size: int) -> float:
            n_blocks = -(-n_items // size)
            return n_blocks * (n_blocks + 1) * (n_splits + 4 ** (size - 1) * (2 + size**2 / 6))

        return min(_BLOCK_SIZES, key=cost)

    def __call__(self, covs: np.ndarray) -> np.ndarray:
        """(n_covs, J, J) -> (n_covs, n_splits)."""
        size, (first, second), found = self._size, self._pairs, np.empty((len(covs), len(self.signs)))
        padding = (0, -covs.shape[1] % size)
        for some in spans(len(covs), max(_FEWEST_SIDE_BY_SIDE, _CELLS_IN_CACHE // len(self.signs))):
            padded = np.pad(np.moveaxis(covs[some], 0, -1), [padding, padding, (0, 0)])
            n_blocks, n_covs = len(padded) // size, padded.shape[-1]
            blocks = padded.reshape(n_blocks, size, n_blocks, size, n_covs)[first, :, second]
            tables = self._products @ blocks.reshape(len(first), size**2, n_covs)
            found[some] = (self._chosen @ tables.reshape(-1, n_covs)).T
        return found


@dataclass(frozen=True)
class Differences:
    """Per-person features, whose weighted sums give alpha and each split's coefficient.

    The columns of `of_scale` are 1, the total, its square, the answers' sum of squares, and the answers. If
    items outnumber people, the answers are rotated into fewer columns, which keeps their summed variance.
    """

    coefficient: str
    n_items: int
    of_scale: np.ndarray
    of_splits: np.ndarray  # (people, 2 or 3, splits): the difference, its square, and that times the total
    factors: np.ndarray | None  # each split's `linear_factor`
    exact_sd: float  # of split-half alpha over all splits

    @classmethod
    def of(cls, sample: Sample, splits: ListedSplits, settings: Settings) -> Self:
        shares = weights_of(sample.design, sample.n_people)
        shares, answers = shares / shares.sum(), as_floats(sample.rows, slice(0, sample.n_people))
        answers = answers - shares @ answers
        total, (n_people, n_items) = answers.sum(1), answers.shape
        rotated = answers
        if n_items > n_people:
            spectrum, vectors = np.linalg.eigh(answers @ answers.T)
            rotated = vectors * np.sqrt(np.maximum(spectrum, 0))
        of_scale = np.column_stack([np.ones(n_people), total, total**2, np.vecdot(answers, answers), rotated])

        linear = linear_factor(splits.coefficient, n_items) is not None
        of_splits, gaps = np.empty((n_people, 2 if linear else 3, splits.n_splits)), np.empty(splits.n_splits)
        job, n_pieces = partial(_of_piece, answers, splits), splits.n_pieces
        here = Settings(progress=settings.progress)  # sending the answers would take longer than the product
        parts = run_tiles(job, range(n_pieces), n_pieces, here, label="Splits", threads=True)
        for span, part in zip(spans(splits.n_splits, splits.piece_size), parts, strict=True):
            of_splits[:, 0, span], gaps[span] = part
        np.square(of_splits[:, 0], out=of_splits[:, 1])
        if not linear:
            np.multiply(of_splits[:, 0], total[:, None], out=of_splits[:, 2])
        factors = (
            np.broadcast_to(linear_factor(splits.coefficient, n_items, gaps), len(gaps)) if linear else None
        )
        sd = _exact_sd(answers, rotated, shares)
        return cls(splits.coefficient, n_items, of_scale, of_splits, factors, sd)

    @np.errstate(all="ignore")
    def __call__(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Weights (n_sums, people) -> alpha (n_sums,), and the coefficients (n_sums, n_splits)."""
        shares = weights / weights.sum(1, keepdims=True)
        means, of_splits = shares @ self.of_scale, shares @ self.of_splits.reshape(shares.shape[1], -1)
        within = means[:, 3] - np.vecdot(means[:, 4:], means[:, 4:])
        alphas = Parts.single_items(self.n_items).alpha(within, _total_variance(means))
        values = self.coefficients(means, of_splits.reshape(len(shares), *self.of_splits.shape[1:]))
        values[np.isnan(alphas)] = np.nan
        return alphas, values

    def in_sample(self, sample: Sample) -> np.ndarray:
        """The coefficients of the data as given."""
        return self(weights_of(sample.design, sample.n_people)[None])[1][0]

    def statistic(self, some: slice) -> tuple[np.ndarray, Callable[[np.ndarray], np.ndarray]]:
        """For `infer`: the people's features for some splits, and the coefficients from their sums."""
        own = replace(self, factors=None if self.factors is None else self.factors[some])
        of_splits = self.of_splits[..., some]

        def value(sums: np.ndarray) -> np.ndarray:
            means = sums / sums[:, :1]
            return own.coefficients(means, means[:, 3:].reshape(len(sums), *of_splits.shape[1:]))

        return np.hstack([self.of_scale[:, :3], of_splits.reshape(len(of_splits), -1)]), value

    def coefficients(self, of_scale: np.ndarray, of_splits: np.ndarray) -> np.ndarray:
        """From the features' means, each with a first axis of sums. Consumes `of_splits`."""
        mean, variance, *crossed = of_splits.swapaxes(0, 1)
        of_total = _total_variance(of_scale)[:, None]
        imbalance = (crossed[0] - mean * of_scale[:, 1:2]) / of_total if crossed else None
        variance -= np.square(mean, out=mean)
        variance /= of_total
        if self.factors is None:
            return from_variances(self.coefficient, variance, imbalance)
        return np.multiply(np.subtract(1, variance, out=variance), self.factors, out=variance)


def _total_variance(means: np.ndarray) -> np.ndarray:
    """NaN where only rounding error is left, as in a resample of one repeated person."""
    variance = means[:, 2] - means[:, 1] ** 2
    return np.where(variance > NO_VARIANCE * means[:, 2], variance, np.nan)


def _of_piece(answers: np.ndarray, splits: ListedSplits, number: int) -> tuple[np.ndarray, Any]:
    """The differences (people, splits), and by how many items each split's halves differ."""
    by_item = splits.piece(number).T
    differences = np.zeros((len(answers), by_item.shape[1]))
    for some in spans(len(by_item), _SIGNS_IN_CACHE // by_item.shape[1]):
        signs = reused("signs", by_item[some].shape)
        signs[:] = by_item[some]
        differences += answers[:, some] @ signs
    return differences, splits.n_items % 2 if splits.signs is None else by_item.sum(0, dtype=float)


def _exact_sd(answers: np.ndarray, rotated: np.ndarray, shares: np.ndarray) -> float:
    """The interactions' sum of squares follows from the covariances' own, diagonal and row sums."""
    n_items, weighted_total = answers.shape[1], shares * answers.sum(1)
    size, variances = n_items + n_items % 2, np.einsum("n,nj,nj->j", shares, answers, answers)
    rows = weighted_total @ answers - variances
    squares = np.sum((rotated.T * shares @ rotated) ** 2) - variances @ variances
    squares += (rows.sum() ** 2 / (size - 1) - 2 * rows @ rows) / (size - 2)
    spread = spread_of(max(squares, 0), size) / (rows.sum() + variances.sum())
    return float(linear_factor("alpha", n_items) * spread)
