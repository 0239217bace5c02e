"""Exactly multinomial resampling counts, the same on any device and for any tile size.

Units (people, or a design's PSUs) are cut into blocks by their number alone. Each resample's total in
each block is drawn first, then that many uniform draws fill the block. A draw's random bits depend only
on the seed, the block, the resample and the draw's number.
"""

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from fastrel._engine.arrays import Array, is_jax, namespace, tally
from fastrel._engine.limits import MAX_RESAMPLES
from fastrel._engine.random_bits import GOLDEN_GAMMA, leading_random_bits
from fastrel._engine.settings import Settings, Stream

BLOCK_SIZE = 8192
_SPARE_BITS, _KEPT_BITS = np.uint64(14), np.uint64(50)
_COUNTERS_PER_RESAMPLE = 2 * BLOCK_SIZE + 1


class Block(NamedTuple):
    """Consecutive units: part of one large stratum, or several whole strata."""

    start: int
    sizes: np.ndarray  # units of each stratum that lie in this block
    stratum_size: int  # of the stratum this is a part of; 0 for whole strata
    units_left: int = 0  # of that stratum, from this block on

    @property
    def stop(self) -> int:
        return self.start + int(self.sizes.sum())


class Draws(NamedTuple):
    """What fills one block in a range of resamples."""

    positions: np.ndarray  # (resamples,) where each resample's random bits start
    totals: np.ndarray  # (resamples,) how many draws each makes
    firsts: np.ndarray  # the first unit that each draw can pick; one entry if all draws are alike
    choices: np.ndarray  # how many units it can pick from
    scale: np.ndarray | None  # (units,) Rao and Wu's n / (n - 1)


def cut_into_blocks(stratum_sizes: np.ndarray) -> list[Block]:
    blocks: list[Block] = []
    packed: list[int] = []
    start = packed_size = 0
    for size in [*stratum_sizes.tolist(), None]:
        if packed and (size is None or packed_size + size > BLOCK_SIZE):
            blocks.append(Block(start, np.array(packed), 0))
            start, packed, packed_size = start + packed_size, [], 0
        if size is None:
            break
        if size <= BLOCK_SIZE:
            packed.append(size)
            packed_size += size
            continue
        n_pieces = -(-size // BLOCK_SIZE)
        for low, high in pairwise(size * piece // n_pieces for piece in range(n_pieces + 1)):
            blocks.append(Block(start + low, np.array([high - low]), size, size - low))
        start += size
    return blocks


def plan_draws(blocks: list[Block], resamples: range, settings: Settings, *, rao_wu: bool) -> Iterator[Draws]:
    """One `Draws` for each block. Under Rao and Wu's design bootstrap a stratum of n draws n - 1."""
    key = settings.generator(Stream.PEOPLE).integers(2**64, dtype=np.uint64)
    numbers = np.arange(resamples.start, resamples.stop, dtype=np.uint64)
    remaining = np.zeros(resamples.stop, dtype=np.int64)
    for index, block in enumerate(blocks):
        sizes, firsts = block.sizes, np.zeros(1, dtype=np.int64)
        choices = sizes
        if block.stratum_size:
            if block.units_left == block.stratum_size:
                remaining[:] = block.stratum_size - rao_wu
            # Drawn from resample 0 on, so that a resample's total does not depend on the range asked for.
            taken = settings.generator(Stream.BLOCK_TOTALS, index).binomial(
                remaining, sizes[0] / block.units_left
            )
            remaining -= taken
            totals = taken[resamples.start :]
        else:
            totals = np.full(len(resamples), np.sum(sizes - rao_wu))
            if len(sizes) > 1:
                firsts, choices = (
                    np.repeat(each, sizes - rao_wu) for each in (np.cumsum(sizes) - sizes, sizes)
                )
        whole = np.array([block.stratum_size]) if block.stratum_size else sizes
        counters = (numbers + np.uint64(index * MAX_RESAMPLES)) * np.uint64(_COUNTERS_PER_RESAMPLE)
        scale = np.repeat(whole / (whole - 1), sizes) if rao_wu else None
        yield Draws(
            counters * GOLDEN_GAMMA + key, totals.astype(np.int32), firsts, choices.astype(np.uint64), scale
        )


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
