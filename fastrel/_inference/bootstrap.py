"""Sums of features in every bootstrap resample: counts times features, tile by tile."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import numpy as np

from fastrel._compute.arrays import bucket
from fastrel._compute.backend import Backend, choose_backend
from fastrel._compute.draws import (
    BLOCK_SIZE,
    block_edges,
    blocks_of_people,
    count_blocks_of_people,
    deal,
    groups_per_stratum,
)
from fastrel._compute.features import Features, group_totals
from fastrel._compute.sample import Design, Sample
from fastrel._compute.settings import Settings, Stream
from fastrel._compute.tile_sums import Piece, TileSums
from fastrel._compute.tiles import even_ranges, n_cores, run_tiles

_SECONDS_PER_PRODUCT, _PRODUCTS_PER_DRAW = 2e-11, 150
_SAVED_PER_DRAW, _SAVED_PER_PRODUCT = 2e-9, 3e-12  # seconds, by JAX on a CPU
# Products per tile: a fraction of a second, so that Ctrl-C and the progress bar answer promptly.
_TILE_PRODUCTS = {"cpu": 5e10, "gpu": 2e12}
_FEWEST_TILES = 8  # so that cores finish together
_SECONDS_WORTH_A_THREAD = 0.005
_MOST_PSU_SUMS = 2**24
_FEWEST_GROUPS, _MOST_GROUP_SUMS = 4096, 2**25
_ORDERS, _NARROW, _MANY_DRAWS, _ROWS_REORDERED = 8, 64, 10**7, range(1000, 2**16)


def resampled_sums(sample: Sample, features: Features, settings: Settings) -> Iterator[np.ndarray]:
    """Sums (some resamples, width), in order, as many at a time as the memory budget holds."""
    if table := summed_by_unit(sample, features, settings):
        sample, features = table, Features(features.width)
    if takes_several_orders(sample, features, settings):
        return _in_several_orders(sample, features, settings)
    return _drawn_sums(sample, features, settings)


def takes_several_orders(sample: Sample, features: Features, settings: Settings) -> bool:
    allowed = features.width <= _NARROW and sample.design is None and settings.max_units is not None
    many_draws = sample.n_people * settings.n_resamples >= _MANY_DRAWS
    return allowed and many_draws and sample.n_people in _ROWS_REORDERED


def _in_several_orders(sample: Sample, features: Features, settings: Settings) -> Iterator[np.ndarray]:
    """With narrow features, drawing is most of the work, so each draw serves the rows in several orders.

    Each resample is still exactly multinomial. Two that share their counts correlate by about 1 / sqrt(n).
    """
    n_rows, generator = sample.n_people, settings.generator(Stream.ROW_ORDERS)
    table = group_totals(sample, features, np.arange(n_rows), n_rows)
    side_by_side = np.hstack([table[generator.permutation(n_rows)] for _ in range(_ORDERS)])
    fewer, left = replace(settings, n_resamples=-(-settings.n_resamples // _ORDERS)), settings.n_resamples
    for sums in _drawn_sums(Sample(side_by_side), Features(side_by_side.shape[1]), fewer):
        yield sums.reshape(-1, features.width)[:left]
        left -= _ORDERS * len(sums)


def _drawn_sums(sample: Sample, features: Features, settings: Settings) -> Iterator[np.ndarray]:
    products = features.products_per_person + _PRODUCTS_PER_DRAW
    n_draws = settings.n_resamples * sample.n_people
    seconds = n_draws * products * _SECONDS_PER_PRODUCT
    saved = n_draws * (_SAVED_PER_DRAW + features.products_per_person * _SAVED_PER_PRODUCT)
    backend = choose_backend(settings, seconds, sample.rows, saved_on_cpu=saved)
    if not features.runs_on_jax:
        backend = Backend(memory_mb=settings.memory_mb)
    n_blocks = count_blocks_of_people(sample)
    longest = int(np.diff(block_edges(sample.stratum_sizes)).max())
    n_units = _padded(longest, backend)
    n_rows = n_units if sample.unit is None else _padded(min(sample.n_people, BLOCK_SIZE), backend)
    affordable = _TILE_PRODUCTS[backend.platform] / (n_rows * products)  # resamples times blocks in a tile
    n_threads = int(np.clip(seconds / _SECONDS_WORTH_A_THREAD, 1, n_cores()))
    if not backend.jit:  # each tile builds its features anew, so no more tiles than threads
        affordable = min(affordable, -(-settings.n_resamples * n_blocks // n_threads))
    ranges = even_ranges(settings.n_resamples, min(affordable, backend.tile_cells // (2 * features.width)))
    held = backend.tile_cells / (4 * n_rows * features.n_columns)
    tiles_of_a_range = even_ranges(
        n_blocks, min(affordable / len(ranges[0]), held, -(-n_blocks // _FEWEST_TILES))
    )
    job = TileSums(backend, features, len(tiles_of_a_range[0]), n_rows, n_units, len(ranges[0]))

    def tiles() -> Iterator[list[Piece]]:
        for resamples in ranges:
            pieces = (
                Piece(sample.block(each.people), each)
                for each in blocks_of_people(sample, resamples, settings)
            )
            while tile := list(islice(pieces, job.n_blocks)):
                yield tile

    n_tiles, sums = len(ranges) * len(tiles_of_a_range), None
    threads = backend.jit or n_threads > 1
    parts = run_tiles(job, tiles(), n_tiles, settings, label="Resampling", threads=threads)
    for done, part in enumerate(parts, 1):
        sums = part if sums is None else sums + part
        if done % len(tiles_of_a_range) == 0:
            yield sums
            sums = None


def groups_resampled(sample: Sample, features: Features, settings: Settings) -> np.ndarray | None:
    """How many groups each stratum's people or clusters are dealt into; None if they stay ungrouped.

    Random groups' sums are independent and alike, so resampling them is a cluster bootstrap of the same
    statistic, at a cost that no longer grows with people times resamples. With twice as many groups as
    resamples, a limit's Monte Carlo error is about 4% larger.
    """
    sizes, most = sample.stratum_sizes, settings.max_units
    if most == "auto":
        most = max(_FEWEST_GROUPS, 2 * settings.n_resamples)
        if sizes.sum() <= 2 * most or most * features.width > _MOST_GROUP_SUMS:
            return None
    if not settings.n_resamples or not isinstance(most, int) or sizes.sum() <= most:
        return None
    return groups_per_stratum(sizes, most)


def count_groups_resampled(sample: Sample, features: Features, settings: Settings) -> int | None:
    n_groups = groups_resampled(sample, features, settings)
    return None if n_groups is None else int(n_groups.sum())


def summed_by_unit(sample: Sample, features: Features, settings: Settings) -> Sample | None:
    """A row of summed features for each group or cluster that is resampled; None if that does not pay."""
    sizes, n_groups = sample.stratum_sizes, groups_resampled(sample, features, settings)
    if n_groups is not None:
        group = deal(sizes, n_groups, int(settings.generator(Stream.UNIT_GROUPS).integers(2**63)))
    elif _table_pays(sample, features):
        group, n_groups = np.arange(sizes.sum()), sizes
    else:
        return None
    of_person = group if sample.unit is None else group[sample.unit]
    sums = group_totals(sample, features, of_person, int(n_groups.sum()))
    if len(sizes) > 1 and len(sums) < len(group):
        # Groups of unequal size would let a stratum's size vary, which the design holds fixed.
        stratum = np.repeat(np.arange(len(sizes)), n_groups)
        surplus = np.bincount(group, minlength=len(sums)) / sizes[stratum] - 1 / n_groups[stratum]
        sums -= surplus[:, None] * np.add.reduceat(sums, np.cumsum(n_groups) - n_groups)[stratum]
    return Sample(sums, design=sample.design and Design(stratum_sizes=n_groups))


def _table_pays(sample: Sample, features: Features) -> bool:
    """Whether to sum each cluster once, and not in every resample; or each person, if that is costly."""
    n_sums = int(sample.stratum_sizes.sum()) * features.width
    if sample.unit is None:
        return not features.runs_on_jax and n_sums <= _MOST_PSU_SUMS
    return n_sums <= min(_MOST_PSU_SUMS, sample.n_people * features.products_per_person)


def _padded(size: int, backend: Backend) -> int:
    """For JAX, one of two sizes in each doubling; from 4,096 on, a multiple of 1,024."""
    return bucket(size, int(np.clip(2 ** (size - 1).bit_length() // 4, 64, 1024))) if backend.jit else size
