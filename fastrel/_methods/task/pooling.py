"""Random splits of everyone's trials, tile by tile, and the sums that pool them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import starmap
from operator import add
from typing import NamedTuple

import numpy as np

from fastrel._compute.arrays import Array, bucket, namespace
from fastrel._compute.backend import Backend, choose_backend
from fastrel._compute.limits import MAX_TABLE_CELLS, refuse_above
from fastrel._compute.sample import weights_of
from fastrel._compute.settings import Settings, Stream
from fastrel._compute.tiles import ONE_BLAS_THREAD, expect_large_steps, run_tiles
from fastrel._load.trials.table import Trials, positions, renumbered
from fastrel._messages import NO_VALUE, WayOn
from fastrel._methods.task.parts import CellTrials, Deal
from fastrel._methods.task.scores import Score, scores_in
from fastrel._methods.task.shuffles import RandomParts, Seating, seat, splits_per_shuffle

MAX_TRIALS_IN_A_CELL = 200_000
# What a mean takes in one split. Other scores take a few times as long.
_SECONDS_PER_TRIAL, _SECONDS_PER_CELL = 1e-10, 1e-8
_TILE_SPLITS = {"cpu": 2560, "gpu": 8192}
_BLOCK_TRIALS = {"cpu": 2**14, "gpu": 2**21}
_CHUNK_SCORES = {"cpu": 2**19, "gpu": 2**26}
_THREADS_WORTH_SECONDS, _FEW_BLOCKS = 0.01, 8
# To broadcast a person's figure over splits, NumPy first copies it into any buffer longer than the row.
_BUFFER = 256


class Sums(NamedTuple):
    """Of centred part scores. The second axis holds each part, their summed squares and their squared sum."""

    over_splits: Array  # (scores, K + 2, people)
    over_people: Array  # (scores, K + 2, splits), weighted


@dataclass(frozen=True)
class _Plan:
    scores: tuple[Score, ...]
    n_parts: int
    n_strata: int
    per_shuffle: tuple[int, ...]  # splits from one shuffle, for each of a person's cells
    n_splits: int = 0
    all_kept: bool = False  # everyone counts in every score, so none is undefined for want of trials


class _Tile(NamedTuple):
    """A block of people, and for each cell their padded trials, those trials' strata and the seeds."""

    cells: list[tuple[CellTrials, np.ndarray, np.ndarray]]
    weights: np.ndarray
    kept: np.ndarray
    splits: range


def pooled_sums(
    trials: Trials, cells: Sequence[CellTrials], scores: tuple[Score, ...], kept: np.ndarray,
    centre: np.ndarray, n_parts: int, n_splits: int, settings: Settings,
) -> Sums:  # fmt: skip
    """Of each score less its `centre`, for the people who are `kept` (scores, everyone)."""
    counts, people = trials.n_valid, np.flatnonzero(kept.any(0))
    n_strata = 1 if trials.stratum is None else int(trials.stratum.max()) + 1
    per_shuffle = tuple(splits_per_shuffle(each, n_parts) for each in _usual_tables(trials, n_parts))
    longest, fixed = int(counts.max()), WayOn("Use a fixed split, or", split="exact")
    refuse_above(longest, MAX_TRIALS_IN_A_CELL, "trials in one person's cell", fixed)
    largest = n_parts * max(longest * max(per_shuffle), n_splits * len(scores))
    refuse_above(
        largest, MAX_TABLE_CELLS, "cells in one table", WayOn("Take fewer parts, or lower", n_splits=NO_VALUE)
    )

    seconds = n_splits * (_SECONDS_PER_TRIAL * counts[people].sum() + _SECONDS_PER_CELL * counts[people].size)
    seconds *= 1 if all(score.stat.is_linear and not score.trimming for score in scores) else 3
    backend = _backend(settings, scores, seconds)
    blocks = list(_blocks(people, counts, min(_BLOCK_TRIALS[backend.platform], backend.tile_cells // 64)))
    # Each tile seats its people afresh, so tiles are short only where blocks are too few for the cores.
    step = bucket(_TILE_SPLITS[backend.platform] * (1 + (len(blocks) > _FEW_BLOCKS)), max(per_shuffle))
    places = [
        (block, range(first, min(first + step, n_splits)))
        for block in blocks
        for first in range(0, n_splits, step)
    ]
    seeds = settings.generator(Stream.TRIAL_SPLITS).integers(2**64, size=counts.shape, dtype=np.uint64)
    starts, weights = np.cumsum(counts, axis=0) - counts, weights_of(trials.design, trials.n_people)

    def tile(block: np.ndarray, splits: range) -> _Tile:
        own = []
        for at, cell in enumerate(cells):
            padded, real = _padded(cell, block, starts[block, at], 64 if backend.jit else 1)
            strata = np.where(real, 0 if trials.stratum is None else trials.stratum[padded.rows], n_strata)
            own.append((padded, strata, seeds[block, at]))
        return _Tile(own, weights[block], kept[:, block], splits)

    job = partial(_tile_sums, backend, _Plan(scores, n_parts, n_strata, per_shuffle), centre)
    threads = seconds > _THREADS_WORTH_SECONDS and not any(score.stat.runs_python for score in scores)
    expect_large_steps()
    sums = Sums(*(np.zeros((len(scores), n_parts + 2, size)) for size in (trials.n_people, n_splits)))
    parts = run_tiles(
        job, starmap(tile, places), len(places), settings, label="Splitting trials", threads=threads
    )
    with np.errstate(invalid="ignore"), ONE_BLAS_THREAD:
        for (block, splits), part in zip(places, parts, strict=True):
            sums.over_splits[..., block] += part.over_splits
            sums.over_people[..., splits.start : splits.stop] += part.over_people
    return sums


def _usual_tables(trials: Trials, n_parts: int) -> np.ndarray:
    """For each cell, the median number of tables that can turn independently."""
    scored = trials.n_valid.any(1)
    if trials.stratum is None or n_parts == 2:
        return np.median(-(-trials.n_valid[scored] // n_parts), axis=0)
    n_strata = trials.stratum.max() + 1
    stratum, keys = renumbered((trials.cell * n_strata + trials.stratum)[trials.valid])
    tables = trials.per_cell(keys // n_strata, np.bincount(stratum) // n_parts)
    return np.median(tables[scored, :, 0], axis=0) + 1


def _backend(settings: Settings, scores: Sequence[Score], seconds: float) -> Backend:
    """On a CPU, NumPy is the faster at any size: it sorts with vector instructions, and XLA does not."""
    if any(score.trimming or not score.stat.runs_on_gpu for score in scores):
        return Backend(memory_mb=settings.memory_mb)
    backend = choose_backend(settings, seconds, saved_on_cpu=0)
    return backend if backend.platform == "gpu" else choose_backend(settings, 0.0)


def _blocks(people: np.ndarray, counts: np.ndarray, most_trials: int) -> Iterator[np.ndarray]:
    """People are halved by the cell in which their `counts` differ most, so that little is padding."""
    own = counts[people]
    size = 1 << (max(1, most_trials // max(int(own.max()), 64)).bit_length() - 1)
    if len(people) <= size:
        yield people
        return
    ordered = people[np.argsort(own[:, own.std(0).argmax()], kind="stable")]
    for half in np.split(ordered, [bucket(len(people) // 2, size)]):
        yield from _blocks(half, counts, most_trials)


def _padded(cell: CellTrials, block: np.ndarray, starts: np.ndarray, step: int) -> tuple[CellTrials, Array]:
    """A row of trials for each person in the block, and which of its entries are no padding."""
    counts = cell.counts[block]
    real = np.arange(bucket(counts.max() + 1, step)) < counts[:, None]
    at = np.repeat(starts, counts) + positions(counts)

    def pad(values: np.ndarray, filler: float) -> np.ndarray:
        table = np.full(real.shape, filler)
        table[real] = values[at]
        return table

    features = {name: pad(each, 0.0) for name, each in cell.features.items()}
    return CellTrials(pad(cell.rows, 0), pad(cell.times, np.nan), features, counts, cell.origin[block]), real


@np.errstate(invalid="ignore")  # which also restores the size of NumPy's buffer
def _tile_sums(backend: Backend, plan: _Plan, centre: np.ndarray, tile: _Tile) -> Sums:
    np.setbufsize(_BUFFER)
    step = 8 if backend.jit else 1  # few shapes mean few compilations
    cells = [
        (cell, seat(seeds, strata, plan.n_strata, plan.n_parts, step)) for cell, strata, seeds in tile.cells
    ]
    # A split costs its sums, its share of the shuffles, and a bit for each trial in each part.
    per_split = max(
        (len(cell.features) + 1) * (plan.n_parts * len(cell.counts) + cell.times.size // size)
        + plan.n_parts * cell.times.size // 64
        for (cell, _), size in zip(cells, plan.per_shuffle, strict=True)
    )
    budget = min(_CHUNK_SCORES[backend.platform], backend.tile_cells // (4 * len(cells)))
    chunk = bucket(max(1, budget // per_split), max(plan.per_shuffle))
    parts = []
    for first in tile.splits[::chunk]:
        own = replace(plan, n_splits=min(chunk, tile.splits.stop - first), all_kept=bool(tile.kept.all()))
        parts.append(backend.call(_split_sums, own, first, cells, tile.weights, tile.kept, centre))
    over_splits, over_people = ([np.asarray(each) for each in kind] for kind in zip(*parts, strict=True))
    return Sums(np.sum(over_splits, axis=0), np.concatenate(over_people, axis=-1))


def _split_sums(
    plan: _Plan,
    first: Array,
    cells: list[tuple[CellTrials, Seating]],
    weights: Array,
    kept: Array,
    centre: Array,
) -> Sums:
    """For the splits from `first` on, which starts a shuffle in every cell."""
    xp = namespace(weights)
    sized = zip(cells, plan.per_shuffle, strict=True)
    deal = Deal([RandomParts(*cell, first // size, size, plan.n_splits) for cell, size in sized])
    over_splits, over_people = [], []
    for at, scores in enumerate(scores_in(deal, plan.scores)):
        parts = scores - centre[at]
        if not plan.all_kept:
            parts = xp.where(kept[at, :, None], parts, 0)
        total = reduce(add, parts)
        total *= total
        moments = parts, xp.einsum("kpr,kpr->pr", parts, parts)[None], total[None]
        over_splits.append(xp.concat([each @ xp.ones(plan.n_splits) for each in moments]))
        over_people.append(xp.concat([weights @ each for each in moments]))
    return Sums(xp.stack(over_splits), xp.stack(over_people))
