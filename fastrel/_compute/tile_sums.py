"""One tile of the bootstrap: draw the counts for some blocks of people, and multiply by their features."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import NamedTuple

import numpy as np

from fastrel._compute.arrays import Array, add_to_row, bucket, map_rows, namespace, pad_rows, repeat
from fastrel._compute.backend import Backend
from fastrel._compute.draws import BLOCK_SIZE, DRAWS_IN_CACHE, Members, counter
from fastrel._compute.features import Features
from fastrel._compute.tiles import even_ranges

_SPARE_DRAWS = 512  # a block's total in a resample varies, with an SD of under 91
_NARROW = 64  # products for a person


class Piece(NamedTuple):
    rows: Array
    members: Members


class _Inputs(NamedTuple):
    """Each has a leading axis of blocks. `positions` and `totals` go on (chunks, groups, resamples)."""

    rows: Array
    weights: Array
    unit: Array
    positions: Array
    totals: Array
    firsts: Array
    choices: Array


@dataclass(frozen=True)
class _Shape:
    features: Features
    n_units: int
    n_draws: int


@dataclass(frozen=True)
class TileSums:
    """Every tile is padded to these sizes, so that JAX compiles one shape."""

    backend: Backend
    features: Features
    n_blocks: int
    n_rows: int
    n_units: int
    n_resamples: int

    def __call__(self, tile: list[Piece]) -> np.ndarray:
        """(resamples, width)."""
        members = [piece.members for piece in tile]
        weights = self._stacked([each.weights for each in members], self.n_rows)
        unit = self._stacked([each.unit for each in members], self.n_rows)
        with self.backend.active():
            rows = self._stacked([piece.rows for piece in tile], self.n_rows)
            features = self.features.suited_to(rows, whole_weights=weights is None)
        positions, totals, firsts, choices = zip(*(each.draws for each in members), strict=True)
        n_draws = int(np.max(totals))
        if self.backend.jit:
            usual = self.n_units + _SPARE_DRAWS * (self.n_units > BLOCK_SIZE // 2)
            n_draws = usual if n_draws <= usual else bucket(n_draws, _SPARE_DRAWS)
        n_ranges = n_draws if max(map(len, firsts)) > 1 else 1
        chunk = self._chunk_shape(features)
        padded = bucket(self.n_resamples, prod(chunk))
        inputs = _Inputs(
            rows,
            weights,
            unit,
            *(self._stacked(part, padded).reshape(self.n_blocks, -1, *chunk) for part in (positions, totals)),
            *(
                self._stacked([np.resize(each, n_ranges) for each in part], n_ranges)
                for part in (firsts, choices)
            ),
        )
        sums = self.backend.call(_sums, _Shape(features, self.n_units, n_draws), len(tile), inputs)
        return np.asarray(sums)[: len(totals[0])]

    def _stacked(self, arrays: Sequence[Array], length: int) -> Array:
        if arrays[0] is None:
            return None
        padded = [pad_rows(each, length) for each in arrays]
        if self.n_blocks == 1:
            return padded[0][None]
        return pad_rows(namespace(padded[0]).stack(padded), self.n_blocks)

    def _chunk_shape(self, features: Features) -> tuple[int, int]:
        """The resamples in one matrix product, as so many groups of so many that are drawn together.

        On a CPU, drawing must stay in cache, but a wide product needs more resamples to keep it busy.
        """
        cells, products = features.cells_per_sum(max(self.n_rows, self.n_units)), features.products_per_person
        most = drawn = max(1, self.backend.tile_cells // cells)
        if self.backend.platform == "cpu":
            drawn = min(most, max(1, DRAWS_IN_CACHE // self.n_units))
            most = min(most, max(drawn, min(products // 2, 512) if products > _NARROW else 0))
        groups = even_ranges(len(even_ranges(self.n_resamples, most)[0]), drawn)
        return len(groups), len(groups[0])


def _sums(shape: _Shape, n_blocks: Array, inputs: _Inputs) -> Array:
    """Blocks outside, so that each one's features are made once; chunks of resamples inside."""
    xp = namespace(inputs.rows)
    n_chunks, chunk_size = inputs.positions.shape[1], prod(inputs.positions.shape[2:])

    def add_block(number: Array, sums: Array) -> Array:
        block = _Inputs._make(None if each is None else each[number] for each in inputs)
        add_up = shape.features.summer(block.rows, chunk_size)
        draw = counter(shape.n_units, shape.n_draws, inputs.positions.shape[-1], block.firsts, block.choices)

        def add_chunk(chunk: Array, sums: Array) -> Array:
            counts = map_rows(draw, block.positions[chunk], block.totals[chunk]).reshape(chunk_size, -1)
            counts = counts if block.unit is None else counts[:, block.unit]
            counts = xp.astype(counts, xp.float64, copy=False)
            weights = counts if block.weights is None else counts * block.weights
            return add_to_row(sums, chunk, add_up(weights))

        return repeat(add_chunk, n_chunks, sums)

    sums = repeat(add_block, n_blocks, xp.zeros((n_chunks, chunk_size, shape.features.width)))
    return sums.reshape(-1, shape.features.width)
