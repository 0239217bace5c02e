"""The pooled cross-fit of one sample, in two passes over the people: choose the splits, then score them."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from fastrel._compute.arrays import Array, spans
from fastrel._compute.backend import Backend, choose_backend
from fastrel._compute.draws import Members, blocks_of_people, count_blocks_of_people
from fastrel._compute.features import Features, total
from fastrel._compute.passes import regrouped
from fastrel._compute.products import cells_per_pair, upper_triangle
from fastrel._compute.sample import Sample, weights_of
from fastrel._compute.settings import Settings
from fastrel._compute.tiles import even_ranges, n_cores, run_tiles
from fastrel._inference.bootstrap import groups_resampled, resampled_sums, summed_by_unit
from fastrel._inference.jackknife import leave_each_out, summarise
from fastrel._inference.moments import Covariance, Moments
from fastrel._inference.statistic import RELIABILITY
from fastrel._methods.best_split import held_out
from fastrel._methods.best_split.bundles import Bundles

_CHOICE_TILE_CELLS = (2**18, 2**22)  # a search takes many short steps, which a large tile shares
_CELLS_IN_CACHE = 2**16
_MOST_RESAMPLES_SCORED_AT_ONCE = 2048
_PEOPLE_IN_CACHE = 256
_EXACT_JACKKNIFE_UP_TO = 200_000


class CrossFit(NamedTuple):
    estimate: float
    lower_bound: float
    n_never_left_out: int


def cross_fit(
    sample: Sample,
    moments: Moments,
    covariance: Covariance,
    largest: float,
    settings: Settings,
    bundles: Bundles | None,
) -> CrossFit:
    units, features = sample, Features(moments.width)
    if groups_resampled(sample, moments, settings) is not None:
        # Very many people are left out a group at a time.
        units = summed_by_unit(sample, moments, settings) or sample
    settings = replace(settings, max_units=None)
    signs = _choose(
        resampled_sums(units, moments if units is sample else features, settings), moments, settings, bundles
    )
    if units is sample and moments.is_pairwise:
        sums, times = _score(sample, covariance, signs, settings, gaps=moments.gaps)
    else:
        sums, times = _score_by_sums(
            units, moments if units is sample else features, moments, signs, settings
        )
    shares = held_out.average_errors(sums, times)
    people, features = Sample(shares, design=units.design), Features(2)
    ratio = held_out.pooled(total(people, features))
    if sample.design is None and units.n_people <= _EXACT_JACKKNIFE_UP_TO:
        leave_one_out = held_out.without_each_person(shares)
    else:
        leave_one_out = summarise(ratio, leave_each_out(people, features, held_out.pooled), RELIABILITY)
    estimate, bound = held_out.estimate_and_bound(
        ratio, leave_one_out, largest, sample.n_people, settings.confidence_level
    )
    return CrossFit(
        float(estimate), float(bound), int(np.sum(times == 0)) * sample.n_people // units.n_people
    )


def _choose(
    resampled: Iterator[np.ndarray], moments: Moments, settings: Settings, bundles: Bundles | None
) -> np.ndarray:
    """Each resample's best split: (n_resamples, J)."""
    cells = np.clip(-(-settings.n_resamples // n_cores()) * moments.n_columns**2, *_CHOICE_TILE_CELLS)
    ranges = even_ranges(settings.n_resamples, cells // moments.n_columns**2)
    sums = regrouped(resampled, len(ranges[0]))
    tiles = zip((each.start for each in ranges), sums, strict=True)
    job = partial(_choose_in_tile, moments, Settings(settings.seed), bundles)
    return np.concatenate(list(run_tiles(job, tiles, len(ranges), settings, label="Choosing", threads=True)))


def _choose_in_tile(
    moments: Moments, settings: Settings, bundles: Bundles | None, tile: tuple[int, np.ndarray]
) -> np.ndarray:
    first_resample, sums = tile
    covs = np.empty((len(sums), moments.n_columns, moments.n_columns))
    for some in spans(len(sums), max(1, _CELLS_IN_CACHE // covs[0].size)):
        covs[some] = moments.covariance(sums[some]).matrix
    return held_out.chosen_splits(covs, first_resample, settings, bundles)


def _score_by_sums(
    units: Sample, features: Features, moments: Moments, signs: np.ndarray, settings: Settings
) -> tuple[np.ndarray, np.ndarray]:
    """Like `_score`, for rows whose `features` are the sums of `moments`: groups, or people under likelihood.

    A row's own covariance matrix is its jackknife pseudo-value, which serves any treatment of gaps.
    """
    everyone, (first, second) = total(units, features), upper_triangle(signs.shape[1])
    both_ways = cells_per_pair(signs.shape[1])
    products, whole = (
        signs[:, first] * signs[:, second] * both_ways,
        moments.covariance(everyone).matrix[first, second],
    )
    sums, times = np.zeros((units.n_people, 2)), np.zeros(units.n_people, dtype=np.int32)
    for members in blocks_of_people(units, range(len(signs)), settings):
        left_out, people = members.left_out(), np.arange(units.n_people)[members.people]
        times[people] = left_out.sum(0)
        for some in spans(len(people), max(_PEOPLE_IN_CACHE, _CELLS_IN_CACHE // len(first))):
            weights = weights_of(units.design, units.n_people)[people[some], None]
            own = features.expand(units.block(people[some])) * weights
            share = own[:, :1] / everyone[0]
            pseudo = whole - (1 - share) * moments.covariance(everyone - own).matrix[:, first, second]
            # `total` applies the weights later.
            pseudo = np.nan_to_num(pseudo / weights, posinf=0, neginf=0)
            sums[people[some], 0] = np.vecdot(left_out[:, some].T.astype(float) @ products, pseudo)
            sums[people[some], 1] = pseudo @ both_ways
    return sums, times


class _Tile(NamedTuple):
    members: Members
    rows: Array
    signs: np.ndarray


def _score(
    sample: Sample, covariance: Covariance, signs: np.ndarray, settings: Settings, *, gaps: bool
) -> tuple[np.ndarray, np.ndarray]:
    """`held_out_sums` for everyone, and how often each was left out."""
    # This is one matrix product, which JAX does not speed up on a CPU.
    backend = choose_backend(settings, 0.0, sample.rows)
    n_resamples, n_items = signs.shape
    fitting = max(1, backend.tile_cells // (n_items * (n_items + 1) // 2 if gaps else n_items))
    ranges = even_ranges(n_resamples, min(fitting, _MOST_RESAMPLES_SCORED_AT_ONCE))
    at_once = min(max(1, fitting // 8), 4096 if backend.jit else _PEOPLE_IN_CACHE)
    weight_sum = sample.n_people if sample.weights is None else sample.weights.sum()
    scoring = held_out.Scoring(gaps, sample.weights is not None, at_once)

    def tiles() -> Iterator[_Tile]:
        for resamples in ranges:
            for members in blocks_of_people(sample, resamples, settings):
                yield _Tile(members, sample.block(members.people), signs[resamples.start : resamples.stop])

    sums, times = np.zeros((sample.n_people, 2)), np.zeros(sample.n_people, dtype=np.int32)
    job = partial(_score_tile, backend, scoring, covariance, float(weight_sum))
    n_tiles = len(ranges) * count_blocks_of_people(sample)
    for people, part, left_out in run_tiles(job, tiles(), n_tiles, settings, label="Scoring", threads=True):
        sums[people, 0] += part[:, 0]
        sums[people, 1] = part[:, 1]
        times[people] += left_out
    return sums, times


def _score_tile(
    backend: Backend, scoring: held_out.Scoring, covariance: Covariance, weight_sum: float, tile: _Tile
) -> tuple[slice | np.ndarray, np.ndarray, np.ndarray]:
    left_out = tile.members.left_out()
    sums = backend.call(
        held_out.held_out_sums, scoring, tile.rows, tile.signs, left_out, covariance, weight_sum
    )
    return tile.members.people, np.asarray(sums), left_out.sum(0, dtype=np.int32)
