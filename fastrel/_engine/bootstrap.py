"""Sums of features in every bootstrap resample: counts times features, tile by tile."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np

from fastrel._engine.backend import (
    GOLDEN_GAMMA,
    Array,
    Backend,
    bucket,
    choose_backend,
    map_rows,
    namespace,
    pad_rows,
)
from fastrel._engine.draws import Block, Draws, cut_into_blocks, draw_counts, plan_draws
from fastrel._engine.features import Features, Statistic, group_totals
from fastrel._engine.sample import Sample
from fastrel._engine.settings import Settings
from fastrel._engine.tiles import even_ranges, run_tiles

_SECONDS_PER_DRAW, _SECONDS_PER_PRODUCT = 3e-9, 2e-11
_ROW_BUCKET = 1024
# Products per tile: a fraction of a second, so that Ctrl-C and the progress bar answer promptly.
_TILE_PRODUCTS = {"cpu": 2e10, "gpu": 2e12}


class _Piece(NamedTuple):
    rows: Array
    weights: np.ndarray | None
    draws: Draws


def bootstrap(sample: Sample, features: Features, statistic: Statistic, settings: Settings) -> np.ndarray:
    """The statistic in each resample: (n_resamples, ...). A survey design gets Rao-Wu replicates."""
    with np.errstate(all="ignore"):
        return np.concatenate([statistic(sums) for sums in resampled_sums(sample, features, settings)])


def resampled_sums(sample: Sample, features: Features, settings: Settings) -> Iterator[np.ndarray]:
    """Sums (some resamples, width), in order, as many at a time as the memory budget holds."""
    blocks = cut_into_blocks(sample.stratum_sizes)
    units = _Units(sample, features)
    cost = settings.n_resamples * blocks[-1].stop
    cost_seconds = cost * (_SECONDS_PER_DRAW + _SECONDS_PER_PRODUCT * units.features.products_per_person)
    backend = choose_backend(settings, cost_seconds, sample.rows)

    n_rows = max(block.stop - block.start for block in blocks)
    n_rows = bucket(n_rows, _ROW_BUCKET) if backend.jit else n_rows
    resamples_of_work = _TILE_PRODUCTS[backend.platform] / (
        n_rows * (units.features.products_per_person + 150)
    )
    ranges = even_ranges(
        settings.n_resamples, min(backend.tile_cells // (2 * features.width), resamples_of_work)
    )
    per_tile = int(
        min(resamples_of_work / len(ranges[0]), backend.tile_cells / (8 * n_rows * units.features.n_columns))
    )
    per_tile = max(1, min(per_tile, len(blocks) // 8))
    tiles_per_range = -(-len(blocks) // per_tile)

    def tiles() -> Iterator[list[_Piece]]:
        for resamples in ranges:
            draws = plan_draws(blocks, resamples, settings, rao_wu=sample.design is not None)
            pieces = (_Piece(*units.read(block), each) for block, each in zip(blocks, draws, strict=True))
            while tile := list(islice(pieces, per_tile)):
                yield tile

    job = partial(_tile_sums, backend, units.features, n_rows, len(ranges[0]))
    parts = run_tiles(
        job, tiles(), len(ranges) * tiles_per_range, settings, label="Resampling", threads=backend.jit
    )
    sums = None
    for done, part in enumerate(parts, 1):
        sums = np.array(part) if sums is None else np.add(sums, part, out=sums)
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

    def read(self, block: Block) -> tuple[Array, np.ndarray | None]:
        sample, span = self._sample, slice(block.start, block.stop)
        if sample.unit is None:
            return sample.block(span), None if sample.weights is None else sample.weights[span]
        if self._latest is None or self._latest[0] != block.start:
            people = np.flatnonzero((sample.unit >= block.start) & (sample.unit < block.stop))
            labels = sample.unit[people] - block.start
            self._latest = (
                block.start,
                group_totals(sample, self._person_features, labels, block.stop - block.start, people),
            )
        return self._latest[1], None


@dataclass(frozen=True)
class _Shape:
    features: Features
    n_draws: int


def _tile_sums(
    backend: Backend, features: Features, n_rows: int, n_resamples: int, tile: list[_Piece]
) -> np.ndarray:
    sums = None
    with backend.active():
        for rows, weights, draws in tile:
            if draws.scale is not None:
                weights = pad_rows(draws.scale if weights is None else weights * draws.scale, n_rows)
            rows = pad_rows(rows, n_rows)
            suited = features.suited_to(rows, whole_weights=weights is None)
            chunk = _chunk_size(backend, suited, n_rows, n_resamples)
            positions, totals = (
                pad_rows(each, bucket(n_resamples, chunk)).reshape(-1, chunk)
                for each in (draws.positions, draws.totals.astype(np.int32))
            )
            n_draws = int(totals.max())
            if backend.jit:
                n_draws = max(bucket(n_draws, 512), n_rows + 512)
            firsts, choices = (each if len(each) == 1 else pad_rows(each, n_draws) for each in draws[2:4])
            part = backend.call(
                _block_sums, _Shape(suited, n_draws), rows, weights, positions, totals, firsts, choices
            )
            sums = part if sums is None else sums + part
    return np.asarray(sums)[: len(tile[0].draws.totals)]


def _chunk_size(backend: Backend, features: Features, n_rows: int, n_resamples: int) -> int:
    """Resamples per matrix product: few enough to stay in cache, enough to keep a wide product busy."""
    most = backend.tile_cells // features.cells_per_sum(n_rows)
    if backend.platform == "cpu":
        most = min(
            most,
            max((2**17 if backend.jit else 2**15) // n_rows, min(features.products_per_person // 2, 256)),
        )
    return len(even_ranges(n_resamples, most)[0])


def _block_sums(
    shape: _Shape, rows: Array, weights: Array, positions: Array, totals: Array, firsts: Array, choices: Array
) -> Array:
    xp = namespace(positions)
    add_up = shape.features.summer(rows, positions.shape[1])
    steps = xp.arange(shape.n_draws, dtype=xp.uint64) * GOLDEN_GAMMA

    def chunk_sums(positions: Array, totals: Array) -> Array:
        counts = draw_counts(len(rows), steps, positions, totals, firsts, choices)
        return add_up(xp.astype(counts, xp.float64, copy=False) if weights is None else counts * weights)

    sums = map_rows(chunk_sums, positions, totals)
    return xp.astype(sums.reshape(-1, sums.shape[-1]), xp.float64, copy=False)
