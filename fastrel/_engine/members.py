"""The people behind each block of resampled units, and how often each resample draws them."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from fastrel._engine.arrays import spans
from fastrel._engine.draws import BLOCK_SIZE, Draws, counter, cut_into_blocks, plan_draws
from fastrel._engine.sample import Sample
from fastrel._engine.settings import Settings

DRAWS_IN_CACHE = 2**17


class Members(NamedTuple):
    """People of one block of units. Under a survey design, a whole PSU is drawn or left out."""

    people: slice | np.ndarray
    unit: np.ndarray | None  # each one's PSU within the block; None where people are the units
    n_units: int
    draws: Draws
    weights: np.ndarray | None  # what one draw counts for under a survey design

    def counts(self, dtype: type = float) -> np.ndarray:
        """(resamples, people), in the very resamples that `bootstrap` draws."""
        positions, totals, firsts, choices, _ = self.draws
        counts: np.ndarray = np.empty((len(totals), self.n_units), dtype)
        step = min(max(1, DRAWS_IN_CACHE // self.n_units), len(totals))
        draw = counter(self.n_units, int(totals.max()), step, firsts, choices, dtype)
        for span in spans(len(totals), step):
            counts[span] = draw(positions[span], totals[span])
        return counts if self.unit is None else counts[:, self.unit]

    def left_out(self) -> np.ndarray:
        return ~self.counts(bool)


def blocks_of_people(sample: Sample, resamples: range, settings: Settings) -> Iterator[Members]:
    """Everyone once, at most BLOCK_SIZE at a time."""
    blocks = cut_into_blocks(sample.stratum_sizes)
    plans = plan_draws(blocks, resamples, settings, rao_wu=sample.design is not None)
    for block, draws in zip(blocks, plans, strict=True):
        pieces: list[tuple[Any, Any]] = [(slice(block.start, block.stop), None)]
        if sample.unit is not None:
            inside = np.flatnonzero((sample.unit >= block.start) & (sample.unit < block.stop))
            some = (inside[at : at + BLOCK_SIZE] for at in range(0, len(inside), BLOCK_SIZE))
            pieces = [(people, sample.unit[people] - block.start) for people in some]
        for people, unit in pieces:
            weights = draws.scale if unit is None or draws.scale is None else draws.scale[unit]
            if sample.weights is not None:
                weights = weights * sample.weights[people]
            yield Members(people, unit, block.stop - block.start, draws, weights)


def count_blocks_of_people(sample: Sample) -> int:
    stops = [block.stop for block in cut_into_blocks(sample.stratum_sizes)]
    if sample.unit is None:
        return len(stops)
    return int(np.sum(-(-np.bincount(np.searchsorted(stops, sample.unit, "right")) // BLOCK_SIZE)))


def resample_weights(sample: Sample, resamples: range, settings: Settings) -> np.ndarray:
    """Each person's weight in the given resamples, survey weights included: (resamples, n_people)."""
    weights = np.empty((len(resamples), sample.n_people))
    for members in blocks_of_people(sample, resamples, settings):
        weights[:, members.people] = members.counts() * (1 if members.weights is None else members.weights)
    return weights
