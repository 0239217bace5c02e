"""Sums of features in every bootstrap resample: counts times features, tile by tile."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from math import prod
from typing import NamedTuple

import numpy as np

from fastrel._engine.backend import (
    GOLDEN_GAMMA,
    Array,
    Backend,
    add_to_row,
    bucket,
    choose_backend,
    map_rows,
    namespace,
    pad_rows,
    repeat,
)
from fastrel._engine.batches import in_batches
from fastrel._engine.draws import Block, Draws, cut_into_blocks, draw_counts, plan_draws
from fastrel._engine.features import Features, Statistic, group_totals
from fastrel._engine.sample import Sample
from fastrel._engine.settings import Settings
from fastrel._engine.tiles import even_ranges, run_tiles

_SECONDS_PER_PRODUCT, _PRODUCTS_PER_DRAW = 2e-11, 150
_ROW_BUCKET = 1024
# Products per tile: a fraction of a second, so that Ctrl-C and the progress bar answer promptly.
_TILE_PRODUCTS = {"cpu": 5e10, "gpu": 2e12}


class _Piece(NamedTuple):
    rows: Array
    weights: np.ndarray | None
    draws: Draws


def bootstrap(sample: Sample, features: Features, statistic: Statistic, settings: Settings) -> np.ndarray:
    """The statistic in each resample: (n_resamples, ...). A survey design gets Rao-Wu replicates."""
    cells, ranges = features.products_per_person, resampled_sums(sample, features, settings)
    return np.concatenate([in_batches(statistic, sums, cells, settings) for sums in ranges])


def resampled_sums(sample: Sample, features: Features, settings: Settings) -> Iterator[np.ndarray]:
    """Sums (some resamples, width), in order, as many at a time as the memory budget holds."""
    blocks = cut_into_blocks(sample.stratum_sizes)
    units = _Units(sample, features)
    products = units.features.products_per_person + _PRODUCTS_PER_DRAW
    seconds = settings.n_resamples * blocks[-1].stop * products * _SECONDS_PER_PRODUCT
    backend = choose_backend(settings, seconds, sample.rows)

    n_rows = max(block.stop - block.start for block in blocks)
    n_rows = bucket(n_rows, _ROW_BUCKET) if backend.jit else n_rows
    affordable = _TILE_PRODUCTS[backend.platform] / (n_rows * products)  # resamples times blocks in a tile
    ranges = even_ranges(settings.n_resamples, min(affordable, backend.tile_cells // (2 * features.width)))
    held = backend.tile_cells / (8 * n_rows * units.features.n_columns)
    per_tile = len(even_ranges(len(blocks), min(affordable / len(ranges[0]), held, -(-len(blocks) // 8)))[0])
    tiles_per_range = -(-len(blocks) // per_tile)

    def tiles() -> Iterator[list[_Piece]]:
        for resamples in ranges:
            draws = plan_draws(blocks, resamples, settings, rao_wu=sample.design is not None)
            pieces = (units.read(block, each) for block, each in zip(blocks, draws, strict=True))
            while tile := list(islice(pieces, per_tile)):
                yield tile

    job = _TileSums(backend, units.features, per_tile, n_rows, len(ranges[0]))
    parts = run_tiles(
        job, tiles(), len(ranges) * tiles_per_range, settings, label="Resampling", threads=backend.jit
    )
    sums = None
    for done, part in enumerate(parts, 1):
        sums = part if sums is None else sums + part
        if done % tiles_per_range == 0:
            yield sums
            sums = None


def resample_weights(sample: Sample, resamples: range, settings: Settings) -> np.ndarray:
    """Each person's weight in the given resamples, the very ones `bootstrap` uses: (resamples, n_people).

    For work that needs more than sums, such as knowing who was left out. Survey weights are included.
    """
    blocks = cut_into_blocks(sample.stratum_sizes)
    columns = []
    for block, draws in zip(
        blocks, plan_draws(blocks, resamples, settings, rao_wu=sample.design is not None), strict=True
    ):
        steps = np.arange(draws.totals.max(), dtype=np.uint64) * GOLDEN_GAMMA
        counts = draw_counts(block.stop - block.start, steps, *draws[:4])
        columns.append(counts if draws.scale is None else counts * draws.scale)
    weights = np.concatenate(columns, axis=1)
    if sample.unit is not None:
        weights = weights[:, sample.unit]
    return weights if sample.weights is None else weights * sample.weights


class _Units:
    """What is resampled: people with their features, or PSUs with their members' summed features."""

    def __init__(self, sample: Sample, features: Features) -> None:
        self._sample, self._person_features = sample, features
        self.features = features if sample.unit is None else Features(features.width)
        self._latest: tuple[int, np.ndarray] | None = None

    def read(self, block: Block, draws: Draws) -> _Piece:
        sample, span = self._sample, slice(block.start, block.stop)
        if sample.unit is None:
            weights = draws.scale if sample.weights is None else sample.weights[span] * draws.scale
            return _Piece(sample.block(span), weights, draws)
        if self._latest is None or self._latest[0] != block.start:
            people = np.flatnonzero((sample.unit >= block.start) & (sample.unit < block.stop))
            labels = sample.unit[people] - block.start
            self._latest = (
                block.start,
                group_totals(sample, self._person_features, labels, block.stop - block.start, people),
            )
        return _Piece(self._latest[1], draws.scale, draws)


@dataclass(frozen=True)
class _TileSums:
    """Every tile is padded to `n_blocks` of `n_rows`, in `n_resamples`, so that JAX compiles one shape."""

    backend: Backend
    features: Features
    n_blocks: int
    n_rows: int
    n_resamples: int

    def __call__(self, tile: list[_Piece]) -> np.ndarray:
        with self.backend.active():
            rows = self._stacked([piece.rows for piece in tile], self.n_rows)
            weights = None
            if tile[0].weights is not None:
                weights = self._stacked([piece.weights for piece in tile], self.n_rows)
            features = self.features.suited_to(rows, whole_weights=weights is None)
        chunk = _chunk_shape(self.backend, features, self.n_rows, self.n_resamples)
        positions, totals, firsts, choices, _ = zip(*(piece.draws for piece in tile), strict=True)
        n_draws = int(np.max(totals))
        if self.backend.jit:
            n_draws = max(bucket(n_draws, 512), self.n_rows + 512)
        if max(map(len, firsts)) > 1:
            firsts, choices = ([np.resize(each, n_draws) for each in part] for part in (firsts, choices))
        draws = (
            *(
                self._stacked(part, bucket(self.n_resamples, prod(chunk))).reshape(self.n_blocks, -1, *chunk)
                for part in (positions, totals)
            ),
            *(self._stacked(part, len(part[0])) for part in (firsts, choices)),
        )
        sums = self.backend.call(_sums, _Shape(features, n_draws), len(tile), rows, weights, *draws)
        return np.asarray(sums)[: len(totals[0])]

    def _stacked(self, arrays: Sequence[Array], length: int) -> Array:
        padded = [pad_rows(each, length) for each in arrays]
        return pad_rows(namespace(padded[0]).stack(padded), self.n_blocks)


@dataclass(frozen=True)
class _Shape:
    features: Features
    n_draws: int


def _chunk_shape(backend: Backend, features: Features, n_rows: int, n_resamples: int) -> tuple[int, int]:
    """The resamples in one matrix product, as so many groups of so many that are drawn together.

    On a CPU, drawing must stay in cache, and a wide product needs more resamples than that to keep it busy.
    """
    most = drawn = max(1, backend.tile_cells // features.cells_per_sum(n_rows))
    if backend.platform == "cpu":
        drawn = min(most, max(1, (2**17 if backend.jit else 24_000) // n_rows))
        if features.products_per_person > 64:
            most = min(most, max(drawn, min(features.products_per_person // 2, 256)))
        else:
            most = drawn
    size = len(even_ranges(n_resamples, most)[0])
    groups = even_ranges(size, drawn)
    return len(groups), len(groups[0])


def _sums(shape: _Shape, n_blocks: Array, rows: Array, weights: Array, *draws: Array) -> Array:
    """Blocks outside, so that each one's features are made once; chunks of resamples inside."""
    xp = namespace(rows)
    positions, totals, firsts, choices = draws
    n_chunks, chunk_size = positions.shape[1], prod(positions.shape[2:])
    steps = xp.arange(shape.n_draws, dtype=xp.uint64) * GOLDEN_GAMMA

    def add_block(block: Array, sums: Array) -> Array:
        add_up = shape.features.summer(rows[block], chunk_size)
        draw = partial(draw_counts, rows.shape[1], steps, firsts=firsts[block], choices=choices[block])

        def add_chunk(chunk: Array, sums: Array) -> Array:
            counts = map_rows(draw, positions[block, chunk], totals[block, chunk]).reshape(chunk_size, -1)
            counts = xp.astype(counts, xp.float64, copy=False) if weights is None else counts * weights[block]
            return add_to_row(sums, chunk, add_up(counts))

        return repeat(add_chunk, n_chunks, sums)

    sums = repeat(add_block, n_blocks, xp.zeros((n_chunks, chunk_size, shape.features.width)))
    return sums.reshape(-1, shape.features.width)
