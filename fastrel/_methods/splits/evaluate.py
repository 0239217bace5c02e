"""Which splits to evaluate, and their distribution under some covariance matrices."""

from dataclasses import replace
from functools import partial, reduce
from typing import NamedTuple, TypeAlias

import numpy as np

from fastrel._compute.backend import Backend, choose_backend
from fastrel._compute.limits import (
    MAX_COEFFICIENTS,
    MAX_ITEMS_ENUMERATED,
    MAX_ITEMS_TO_SPLIT,
    MAX_RANDOM_SPLITS,
    MAX_TABLE_CELLS,
    refuse_above,
)
from fastrel._compute.settings import Settings
from fastrel._compute.tiles import n_cores, run_tiles
from fastrel._messages import NO_VALUE, WayOn
from fastrel._methods.splits.coefficients import all_signs, count_splits, linear_factor, split_coefficients
from fastrel._methods.splits.distribution import Distribution, Grid, Tally, first_largest
from fastrel._methods.splits.enumeration import AllSplits
from fastrel._methods.splits.listed import ListedSplits

SplitSet: TypeAlias = AllSplits | ListedSplits

SORTED_UP_TO = 2**14  # so few splits are quicker to sort than to bin, and their quantiles are then exact
_SAMPLE_BINS = 2**16  # the splits fill half of them, so a value is within 1/65,536 of the range of its bin
_SECONDS_PER_SPLIT, _SAVED_PER_SPLIT = 1.4e-9, 6e-10  # on one core; and what JAX saves of that

_AUTO_ENUMERATES = 3 * 10**9  # coefficients: a few seconds on a laptop
_AUTO_RANDOM_SPLITS = 100_000
_AUTO_RESAMPLED_SPLITS = (200, 10_000)
_AUTO_PRODUCTS, _AUTO_DIFFERENCES = 10**11, 2**24


class Plan(NamedTuple):
    sample: SplitSet
    resamples: SplitSet
    exhaustive: bool


def plan_splits(
    coefficient: str,
    shape: tuple[int, int],
    n_splits: str | int,
    own: np.ndarray | None,
    settings: Settings,
    *,
    keep: bool,
) -> Plan:
    """The job's size alone decides. `shape` gives the people and the items."""
    (n_people, n_items), n_resamples = shape, settings.n_resamples
    n_possible, wide = count_splits(n_items), n_items > MAX_ITEMS_TO_SPLIT
    if wide and n_splits == "auto":
        affordable = min(_AUTO_PRODUCTS // (n_items * (n_people + 25)), _AUTO_DIFFERENCES // n_people)
        n_splits = int(np.clip(affordable, *_AUTO_RESAMPLED_SPLITS))
    if own is not None:
        size = len(own)
    elif n_splits == "auto":
        size = n_possible if n_possible <= _AUTO_ENUMERATES else _AUTO_RANDOM_SPLITS
    else:
        size = n_possible if isinstance(n_splits, str) else min(n_splits, n_possible)
    exhaustive = own is None and size == n_possible
    may_thin = own is None and n_splits == "auto" and not keep  # so that resamples take fewer splits
    thinned = may_thin and (not exhaustive or size * n_resamples > _AUTO_ENUMERATES)
    _refuse_too_large(size, 0 if thinned else n_resamples, n_items, exhaustive=exhaustive, keep=keep)
    if wide:
        fewer_splits = WayOn("Lower", n_splits=NO_VALUE)
        refuse_above(n_people * size, MAX_TABLE_CELLS, "people times splits", fewer_splits)

    splits: SplitSet
    if own is not None:
        splits = ListedSplits.of(coefficient, own)
    elif not exhaustive:
        splits = ListedSplits.random(coefficient, n_items, size, settings)
    elif keep or size <= SORTED_UP_TO:
        splits = ListedSplits.of(coefficient, all_signs(n_items))
    else:
        splits = AllSplits(coefficient, n_items)
    fewer = int(np.clip(_AUTO_PRODUCTS // (max(n_resamples, 1) * n_items**2), *_AUTO_RESAMPLED_SPLITS))
    if not thinned or fewer >= size:
        return Plan(splits, splits, exhaustive)
    return Plan(splits, ListedSplits.random(coefficient, n_items, fewer, settings), exhaustive)


def _refuse_too_large(size: int, n_resamples: int, n_items: int, *, exhaustive: bool, keep: bool) -> None:
    fewer = WayOn("Lower", n_splits=NO_VALUE)
    random = WayOn("For a random set, which comes with the exact mean and SD, pass", n_splits=10_000)
    if exhaustive:
        refuse_above(n_items, MAX_ITEMS_ENUMERATED, "items to split in every way", random)
    else:
        refuse_above(size, MAX_RANDOM_SPLITS, "random splits", fewer)
    if keep:
        cells = size * max(n_resamples, n_items, 100)
        refuse_above(cells, MAX_TABLE_CELLS, "cells in its table of splits", fewer)
    thinned = WayOn("To use fewer splits in the resamples, pass", n_splits="auto")
    refuse_above(size * n_resamples, MAX_COEFFICIENTS, "coefficients (splits times resamples)", thinned)


def backend_for(splits: SplitSet, n_covs: int, settings: Settings) -> Backend:
    """On a CPU, JAX is quicker at enumerating, but not at the products that listed splits take."""
    n_values = splits.n_splits * n_covs
    if isinstance(splits, ListedSplits):
        return choose_backend(settings, n_values * splits.cost * _SECONDS_PER_SPLIT, saved_on_cpu=0)
    n_values *= 1 if linear_factor(splits.coefficient, splits.n_items) else 8
    saved = n_values * _SAVED_PER_SPLIT / n_cores()
    job = splits, n_covs
    return choose_backend(settings, n_values * _SECONDS_PER_SPLIT, saved_on_cpu=saved, compiled_for=job)


def binned(
    splits: SplitSet, covs: np.ndarray, n_bins: int, backend: Backend, settings: Settings, *, threads: bool
) -> tuple[Distribution, np.ndarray]:
    """The distribution under `covs` from `per_unit_total`; and the signs of the first matrix's extremes.

    One pass will mostly do. A second is made if the first grid proves too narrow, or twice too wide.
    """
    tiles = splits.tiles(len(covs), backend)

    def one_pass(grid: Grid) -> Tally:
        job = partial(splits.tally, covs, grid, n_bins, backend)
        parts = run_tiles(job, tiles, len(tiles), settings, label="Splits", threads=threads, bundled=True)
        return reduce(Tally.joined, parts)

    grid = splits.first_grid(covs)
    found = one_pass(grid)
    if better := grid.mended(found.min, found.max, covs):
        grid, found = better, one_pass(better)
    return found.distribution(grid, splits.exact_sd(covs)), found.extremes


@np.errstate(all="ignore")
def in_sample(
    splits: SplitSet, cov: np.ndarray, backend: Backend, settings: Settings
) -> tuple[Distribution, np.ndarray]:
    """The distribution under one matrix, and the signs (2, J) of its best and its worst split."""
    if isinstance(splits, ListedSplits) and splits.n_splits <= SORTED_UP_TO:
        return sorted_splits(splits, splits.values(cov[None], backend)[0])
    spread, signs = binned(splits, cov[None], _SAMPLE_BINS, backend, settings, threads=True)
    if isinstance(splits, AllSplits):
        signs = np.array([splits.extreme(cov, signs[0], 1), splits.extreme(cov, signs[1], -1)])
    high, low = split_coefficients(splits.coefficient, cov[None], signs).T
    return replace(spread, min=low, max=high), signs


def sorted_splits(splits: ListedSplits, values: np.ndarray) -> tuple[Distribution, np.ndarray]:
    """The same, from each split's coefficient."""
    places = (divmod(first_largest(side * values), splits.piece_size) for side in (1, -1))
    return Distribution.of_values(values[None]), np.array([splits.piece(number)[at] for number, at in places])
