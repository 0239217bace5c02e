"""Who each bootstrap resample leaves out, a block of people at a time."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fastrel._engine.backend import GOLDEN_GAMMA
from fastrel._engine.draws import BLOCK_SIZE, Draws, cut_into_blocks, draw_counts, plan_draws
from fastrel._engine.sample import Sample
from fastrel._engine.settings import Settings

_DRAWS_IN_CACHE = 2**15


class Members(NamedTuple):
    """People of one block of resampled units. Under a survey design, whole PSUs are left out."""

    people: slice | np.ndarray
    unit: slice | np.ndarray  # each one's unit within the block
    n_units: int
    draws: Draws

    def left_out(self) -> np.ndarray:
        """(resamples, people), in the very resamples that `bootstrap` draws."""
        positions, totals, firsts, choices, _ = self.draws
        steps = np.arange(totals.max(), dtype=np.uint64) * GOLDEN_GAMMA
        undrawn = np.empty((len(totals), self.n_units), dtype=bool)
        step = max(1, _DRAWS_IN_CACHE // self.n_units)
        for span in (slice(at, at + step) for at in range(0, len(totals), step)):
            undrawn[span] = (
                draw_counts(self.n_units, steps, positions[span], totals[span], firsts, choices) == 0
            )
        return undrawn[:, self.unit]


def blocks_of_people(sample: Sample, resamples: range, settings: Settings) -> Iterator[Members]:
    """Everyone once, at most BLOCK_SIZE at a time."""
    blocks = cut_into_blocks(sample.stratum_sizes)
    plans = plan_draws(blocks, resamples, settings, rao_wu=sample.design is not None)
    for block, draws in zip(blocks, plans, strict=True):
        n_units = block.stop - block.start
        if sample.unit is None:
            yield Members(slice(block.start, block.stop), slice(None), n_units, draws)
            continue
        inside = np.flatnonzero((sample.unit >= block.start) & (sample.unit < block.stop))
        for at in range(0, len(inside), BLOCK_SIZE):
            people = inside[at : at + BLOCK_SIZE]
            yield Members(people, sample.unit[people] - block.start, n_units, draws)


def count_blocks_of_people(sample: Sample) -> int:
    stops = [block.stop for block in cut_into_blocks(sample.stratum_sizes)]
    if sample.unit is None:
        return len(stops)
    return int(np.sum(-(-np.bincount(np.searchsorted(stops, sample.unit, "right")) // BLOCK_SIZE)))
