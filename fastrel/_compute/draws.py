"""Exactly multinomial resampling counts, the same on any device and for any tile size.

Units (people, or a design's PSUs) are cut into blocks by their number alone. Each resample's total in
each block is drawn first, then that many uniform draws fill the block. A draw's random bits depend only
on the seed, the block, the resample and the draw's number.
"""

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from fastrel._compute.arrays import Array, is_jax, namespace, spans, tally
from fastrel._compute.limits import MAX_RESAMPLES
from fastrel._compute.sample import Sample
from fastrel._compute.settings import Settings, Stream

BLOCK_SIZE, DRAWS_IN_CACHE = 8192, 2**17
GOLDEN_GAMMA = np.uint64(0x9E3779B97F4A7C15)
_UNITS_THAT_EVEN_OUT = 32  # in each group
_SPARE_BITS, _KEPT_BITS = np.uint64(14), np.uint64(50)
_COUNTERS_PER_RESAMPLE = 2 * BLOCK_SIZE + 1


def random_bits(position: Array) -> Array:
    """SplitMix64's output function (Steele, Lea & Flood 2014): uint64 -> uint64. Consumes `position`.

    Feed it `key + GOLDEN_GAMMA * counter`. Unlike `jax.random`, it gives the same bits in NumPy, in
    every JAX version and under every JAX setting.
    """
    bits = leading_random_bits(position)
    bits ^= bits >> np.uint64(31)
    return bits


def leading_random_bits(position: Array) -> Array:
    """`random_bits` without its last step, which leaves the leading 31 bits alone."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        position ^= position >> np.uint64(shift)
        position *= np.uint64(factor)
    return position


class Draws(NamedTuple):
    """What fills one block in a range of resamples."""

    positions: np.ndarray  # (resamples,) where each resample's random bits start
    totals: np.ndarray  # (resamples,) how many draws each makes
    firsts: np.ndarray  # the first unit that each draw can pick; one entry if all draws are alike
    choices: np.ndarray  # how many units it can pick from


def block_edges(stratum_sizes: np.ndarray) -> np.ndarray:
    """Where blocks of consecutive units start and end. Each is part of a large stratum, or whole strata."""
    edges, start = [0], 0
    for size in stratum_sizes.tolist():
        if size > BLOCK_SIZE:
            n_pieces = -(-size // BLOCK_SIZE)
            edges += [start + size * piece // n_pieces for piece in range(n_pieces + 1)]
        elif start + size - edges[-1] > BLOCK_SIZE:
            edges.append(start)
        start += size
    return np.unique([*edges, start])


def _plan_draws(sample: Sample, resamples: range, settings: Settings) -> Iterator[tuple[slice, Draws]]:
    """Each block's units and draws. Under Rao and Wu's design bootstrap a stratum of n draws n - 1."""
    key = settings.generator(Stream.PEOPLE).integers(2**64, dtype=np.uint64)
    numbers = np.arange(resamples.start, resamples.stop, dtype=np.uint64)
    ends, rao_wu = np.cumsum(sample.stratum_sizes), sample.design is not None
    for index, (start, stop) in enumerate(pairwise(block_edges(sample.stratum_sizes).tolist())):
        first, last = np.searchsorted(ends, [start + 1, stop])
        sizes, units_left = sample.stratum_sizes[first : last + 1], ends[first] - start
        firsts, choices = np.zeros(1, np.int64), np.array([stop - start])
        if sizes[0] > BLOCK_SIZE:
            if units_left == sizes[0]:
                remaining = np.full(resamples.stop, sizes[0] - rao_wu)
            # Drawn from resample 0 on, so that a resample's total does not depend on the range asked for.
            generator = settings.generator(Stream.BLOCK_TOTALS, index)
            taken = generator.binomial(remaining, (stop - start) / units_left)
            remaining -= taken
            totals = taken[resamples.start :]
        else:
            totals = np.full(len(resamples), np.sum(sizes - rao_wu))
            if len(sizes) > 1:
                firsts, choices = np.repeat([np.cumsum(sizes) - sizes, sizes], sizes - rao_wu, axis=1)
        counters = (numbers + np.uint64(index * MAX_RESAMPLES)) * np.uint64(_COUNTERS_PER_RESAMPLE)
        positions = counters * GOLDEN_GAMMA + key
        yield slice(start, stop), Draws(positions, totals.astype(np.int32), firsts, choices.astype(np.uint64))


def counter(
    n_units: int, n_draws: int, n_resamples: int, firsts: Array, choices: Array, dtype: type = float
) -> Callable[[Array, Array], Array]:
    """A function from up to `n_resamples` positions and totals to how often each of `n_units` is drawn.

    Each library counts in the type that it is quickest on. On NumPy, `bool` says just whether, faster still.
    """
    xp, on_jax = namespace(firsts), is_jax(firsts)
    steps = xp.arange(n_draws, dtype=xp.uint64) * GOLDEN_GAMMA
    origins = xp.arange(n_resamples)[:, None] * n_units + firsts
    if not on_jax:  # NumPy adds a whole array twice as fast as a column
        origins = np.broadcast_to(origins, (n_resamples, n_draws)).copy()

    def counts(positions: Array, totals: Array) -> Array:
        picked = leading_random_bits(positions[:, None] + steps)
        # Scaling 50 random bits leaves no unit favoured by more than one part in 10**11.
        picked >>= _SPARE_BITS
        picked *= choices
        picked >>= _KEPT_BITS
        index, n_cells = picked.view(xp.int64), len(positions) * n_units
        index += origins[: len(positions)]
        if on_jax:
            made = xp.arange(n_draws, dtype=xp.int32) < totals[:, None]
            index = xp.where(made, xp.astype(index, xp.int32), n_cells)
            return tally(xp.zeros(n_cells, dtype=xp.int32), index).reshape(-1, n_units)
        # Draws beyond a resample's total go to a spare cell.
        found: Array = np.zeros(n_cells + 1, dtype)
        fewest = min(totals.tolist())
        index[:, fewest:][np.arange(fewest, n_draws) >= totals[:, None]] = n_cells
        if dtype is bool:
            found[index] = True
        else:
            tally(found, index)
        return found[:-1].reshape(-1, n_units)

    return counts


class Members(NamedTuple):
    """People of one block of units. Under a survey design, a whole PSU is drawn or left out."""

    people: slice | np.ndarray
    unit: np.ndarray | None  # each one's PSU within the block; None where people are the units
    n_units: int
    draws: Draws
    weights: np.ndarray | None  # what one draw counts for under a survey design

    def counts(self, dtype: type = float) -> np.ndarray:
        """(resamples, people), in the very resamples that `bootstrap` draws."""
        positions, totals, firsts, choices = self.draws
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
    sizes, unit = sample.stratum_sizes, sample.unit
    scale = np.repeat(sizes / (sizes - 1), sizes) if sample.design else None  # Rao and Wu's, for each unit
    for block, draws in _plan_draws(sample, resamples, settings):
        pieces: list[Any] = [block]
        if unit is not None:
            inside = np.flatnonzero((unit >= block.start) & (unit < block.stop))
            pieces = [inside[some] for some in spans(len(inside), BLOCK_SIZE)]
        for people in pieces:
            weights = None if scale is None else scale[block if unit is None else unit[people]]
            if sample.weights is not None:
                weights = weights * sample.weights[people]
            within = None if unit is None else unit[people] - block.start
            yield Members(people, within, block.stop - block.start, draws, weights)


def count_blocks_of_people(sample: Sample) -> int:
    edges = block_edges(sample.stratum_sizes)
    if sample.unit is None:
        return len(edges) - 1
    return int(np.sum(-(-np.bincount(np.searchsorted(edges, sample.unit, "right")) // BLOCK_SIZE)))


def resample_weights(sample: Sample, resamples: range, settings: Settings) -> np.ndarray:
    """Each person's weight in the given resamples, survey weights included: (resamples, n_people)."""
    weights = np.empty((len(resamples), sample.n_people))
    for members in blocks_of_people(sample, resamples, settings):
        weights[:, members.people] = members.counts() * (1 if members.weights is None else members.weights)
    return weights


def groups_per_stratum(stratum_sizes: np.ndarray, n_groups: int) -> np.ndarray:
    """About `n_groups` in all, in proportion to the strata's sizes, and at least two in each."""
    return np.clip(stratum_sizes * n_groups // stratum_sizes.sum(), 2, stratum_sizes)


def deal(stratum_sizes: np.ndarray, n_groups: np.ndarray, key: int) -> np.ndarray:
    """Each unit's group, at random within its stratum. Both are numbered stratum by stratum.

    Dealing in turn would make the groups of a sorted file too alike, and standard errors too small.
    """
    n_units = int(stratum_sizes.sum())
    if np.array_equal(stratum_sizes, n_groups):
        return np.arange(n_units)

    def for_each_unit(values: np.ndarray) -> np.ndarray:
        return (values if len(values) == 1 else np.repeat(values, stratum_sizes)).astype(np.uint32)

    draws = np.empty(n_units, np.uint32)
    for span in spans(n_units, DRAWS_IN_CACHE):
        counters = np.arange(span.start, min(span.stop, n_units), dtype=np.uint64)
        draws[span] = random_bits(counters * GOLDEN_GAMMA + np.uint64(key)) >> 32
    if np.any(stratum_sizes < _UNITS_THAT_EVEN_OUT * n_groups):
        # Chance would leave small groups uneven or empty, so the units are shuffled and dealt in turn.
        strata = for_each_unit(np.arange(len(n_groups))).astype(np.uint64)
        draws[np.argsort(draws + (strata << 32), kind="stable")] = np.arange(n_units)
    draws %= for_each_unit(n_groups)
    draws += for_each_unit(np.cumsum(n_groups) - n_groups)
    return draws.view(np.int32)
