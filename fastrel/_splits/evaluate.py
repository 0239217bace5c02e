"""A set of splits under covariance matrices: one pass for extremes and moments, one for the histogram."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import numpy as np

from fastrel._engine.backend import Array, Backend, choose_backend, fold_rows, min_max, namespace, tally
from fastrel._engine.settings import Settings
from fastrel._engine.tiles import run_tiles
from fastrel._splits.distribution import Distribution
from fastrel._splits.listed import ListedSplits

SORTED_UP_TO = 2**14  # so few splits are quicker to sort than to bin, and their quantiles are then exact
_SECONDS_PER_SPLIT = 8e-9
_TIE = 1e-12
_TILE_SPLITS = {"cpu": 2**23, "gpu": 2**30}
_CACHED_SPLITS = 2**18
_GPU_HISTOGRAMS = 16  # interleaved copies, so that fewer threads queue for one bin


class Kernel(Protocol):
    """Hashable, since JAX compiles once for each. `pieces` are arrays with one row for each piece."""

    @property
    def values(self) -> Callable[..., Array]:
        """(covs, *pieces) -> (n_covs, n_pieces, ...). Padding repeats real splits."""

    @property
    def real(self) -> Callable[..., Array]:
        """(*pieces) -> (n_pieces, ...): False for padding."""

    def power_sums(self, covs: Array, centre: Array, *pieces: Array) -> Any: ...


class SplitSet(Protocol):
    """Splits in numbered pieces of one shape. A number past the last gives a piece that is all padding."""

    @property
    def kernel(self) -> Kernel: ...
    @property
    def n_splits(self) -> int: ...
    @property
    def n_pieces(self) -> int: ...
    @property
    def piece_size(self) -> int: ...
    @property
    def cost(self) -> float: ...
    def pieces(self, numbers: np.ndarray) -> tuple[np.ndarray, ...]: ...
    def signs_at(self, piece: int, position: int) -> np.ndarray: ...


def backend_for(splits: SplitSet, n_covs: int, settings: Settings) -> Backend:
    seconds = splits.n_splits * n_covs * _SECONDS_PER_SPLIT
    # On a CPU, JAX gains nothing on the matrix products and the sorting that small listed sets need.
    return choose_backend(
        settings, seconds * splits.cost / 8 if isinstance(splits, ListedSplits) else seconds
    )


def tile_splits(splits: SplitSet, backend: Backend) -> int:
    """Coefficients in one tile. NumPy and listed sets store them all; XLA stores about a tenth."""
    stored = 4 * splits.cost if isinstance(splits, ListedSplits) or not backend.jit else 0.5
    most = (
        _TILE_SPLITS[backend.platform] if backend.jit or isinstance(splits, ListedSplits) else _CACHED_SPLITS
    )
    return int(min(most / splits.cost, backend.tile_cells / stored))


@dataclass(frozen=True)
class Evaluation:
    """`covs` (n_covs, J, J) come from `per_unit_total`. `centre` (n_covs,) only keeps the sums accurate."""

    splits: SplitSet
    covs: np.ndarray
    centre: np.ndarray
    backend: Backend
    settings: Settings
    threads: bool = True

    def values(self) -> np.ndarray:
        """Every coefficient of a listed set: (n_covs, n_splits)."""
        parts = list(
            self._run(partial(_call, _values, self.splits, self.backend, self.splits.kernel, (self.covs,)))
        )
        return np.concatenate(parts, axis=1).reshape(len(self.covs), -1)[:, : self.splits.n_splits]

    def distribution(self, n_bins: int) -> tuple[Distribution, tuple[int, int]]:
        """Also the pieces that hold the first matrix's best and worst split."""
        splits, n_covs = self.splits, len(self.covs)
        if isinstance(splits, ListedSplits) and splits.n_splits <= SORTED_UP_TO:
            values = self.values()
            best, worst = (_first_extreme(sign * values[0]) // splits.piece_size for sign in (1, -1))
            return Distribution.of_values(values), (best, worst)

        highest, where = np.full((2, n_covs), -np.inf), [0, 0]
        sums, n_evaluated = np.zeros((2, n_covs)), 0
        for start, n_real, extremes, part in self._run(
            partial(_scan_tile, splits, self.backend, self.covs, self.centre)
        ):
            for side in (0, 1):
                if extremes[side, 0].max() > highest[side, 0] + _TIE:
                    where[side] = start + _first_extreme(extremes[side, 0])
            highest = np.maximum(highest, extremes.max(-1))
            sums, n_evaluated = sums + part, n_evaluated + n_real
        high, low = highest[0], -highest[1]
        offset, second = sums / n_evaluated
        # No spread exceeds half the range; rounding could say otherwise when all splits agree.
        sd = np.minimum(np.sqrt(np.maximum(second - offset**2, 0)), (high - low) / 2)

        step = np.maximum(high - low, _TIE) / (n_bins - 1)
        binning = _Binning(splits.kernel, n_bins, self.backend.platform == "gpu")
        arguments = (self.covs, low - step / 2, 1 / step)
        counts = np.zeros((n_covs, n_bins), dtype=np.int64)
        for part in self._run(partial(_call, _count, splits, self.backend, binning, arguments)):
            counts += part
        points = low[:, None] + step[:, None] * np.arange(n_bins)
        return Distribution(self.centre + offset, sd, low, high, points, counts), (where[0], where[1])

    def extreme_signs(self, piece: int, sign: int) -> np.ndarray:
        """The split in `piece` with the first matrix's largest (`sign` 1) or smallest (-1) coefficient."""
        values = _call(
            _values, self.splits, Backend(), self.splits.kernel, (self.covs[:1],), range(piece, piece + 1)
        )
        return self.splits.signs_at(piece, _first_extreme(sign * values.ravel()))

    def _run(self, job: Callable[[range], Any]) -> Iterator[Any]:
        n_pieces = self.splits.n_pieces
        most = max(1, tile_splits(self.splits, self.backend) // (self.splits.piece_size * len(self.covs)))
        n_tiles = -(-n_pieces // most)
        size = -(-n_pieces // n_tiles)
        tiles: Iterable[range] = (range(start, start + size) for start in range(0, n_pieces, size))
        threads = self.threads and self.backend.jit
        return run_tiles(job, tiles, -(-n_pieces // size), self.settings, label="Splits", threads=threads)


def _first_extreme(values: np.ndarray) -> int:
    """Ties go to the first, however rounding orders them."""
    return int(np.argmax(values >= values.max() - _TIE))


def _call(
    kernel: Any, splits: SplitSet, backend: Backend, static: Any, arguments: tuple[Array, ...], tile: range
) -> np.ndarray:
    return np.asarray(backend.call(kernel, static, *arguments, *splits.pieces(np.array(tile))))


def _scan_tile(
    splits: SplitSet, backend: Backend, covs: np.ndarray, centre: np.ndarray, tile: range
) -> tuple[Any, ...]:
    pieces = splits.pieces(np.array(tile))
    extremes, sums = backend.call(_scan, splits.kernel, covs, centre, *pieces)
    n_real = int(pieces[-1].reshape(len(tile), -1).prod(1).sum())
    return tile.start, n_real, np.asarray(extremes), np.asarray(sums)


def _values(kernel: Kernel, covs: Array, *pieces: Array) -> Array:
    return kernel.values(covs, *pieces)


def _scan(kernel: Kernel, covs: Array, centre: Array, *pieces: Array) -> tuple[Array, Array]:
    """Each piece's largest value and negated smallest, (2, n_covs, n_pieces); and the two power sums."""
    xp = namespace(covs)
    values = kernel.values(covs, *pieces)
    low, high = min_max(values, tuple(range(2, values.ndim)))
    sums = kernel.power_sums(covs, centre, *pieces)
    if sums is None:
        deviations = xp.where(kernel.real(*pieces), values, centre.reshape(-1, *[1] * (values.ndim - 1)))
        deviations = deviations.reshape(len(covs), -1) - centre[:, None]
        sums = deviations.sum(1), (deviations * deviations).sum(1)
    return xp.stack([high, -low]), xp.stack(sums)


@dataclass(frozen=True)
class _Binning:
    kernel: Kernel
    n_bins: int
    on_gpu: bool


def _count(binning: _Binning, covs: Array, low: Array, per_step: Array, *pieces: Array) -> Array:
    """Histograms (n_covs, n_bins) whose first bin starts at `low`."""
    xp = namespace(covs)
    n_copies = _GPU_HISTOGRAMS if binning.on_gpu and len(covs) == 1 else 1

    def add(counts: Array, *pieces: Array) -> Array:
        values = binning.kernel.values(covs, *pieces)
        per_cov = (-1, *[1] * (values.ndim - 1))
        bins = xp.astype((values - low.reshape(per_cov)) * per_step.reshape(per_cov), xp.int32)
        histogram = xp.arange(len(covs), dtype=xp.int32).reshape(per_cov)
        if n_copies > 1:
            histogram = xp.arange(values.shape[-1], dtype=xp.int32) % n_copies
        index = xp.clip(bins, 0, binning.n_bins - 1) + histogram * binning.n_bins
        return tally(counts, index, keep=binning.kernel.real(*pieces))

    counts = xp.zeros(n_copies * len(covs) * binning.n_bins, dtype=xp.int32)
    # A CPU stores the bin numbers before it counts them, so it takes a piece at a time.
    counts = (
        add(counts, *pieces)
        if binning.on_gpu
        else fold_rows(add, counts, *(each[:, None] for each in pieces))
    )
    return counts.reshape(n_copies, len(covs), -1).sum(0, dtype=xp.int32)
