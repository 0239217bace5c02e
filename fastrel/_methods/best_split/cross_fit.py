"""The pooled cross-fit of one sample, in two passes over the people: choose the splits, then score them.

Each resample chooses its best split, and is scored on the people it left out. A person's `error` is their
mean share in the variance of the halves' difference over the resamples that left them out, and their
`total` is their share in the variance of the total. The estimate rests on 1 - sum(error) / sum(total).
The public functions after `cross_fit` take leading batch axes, for studies.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from fastrel._compute.arrays import Array, namespace, spans
from fastrel._compute.backend import Backend, choose_backend
from fastrel._compute.draws import Members, blocks_of_people, count_blocks_of_people
from fastrel._compute.features import Features, cells_per_pair, total, upper_triangle
from fastrel._compute.passes import regrouped
from fastrel._compute.sample import Sample, weights_of
from fastrel._compute.settings import Settings, Stream
from fastrel._compute.tiles import even_ranges, n_cores, run_tiles
from fastrel._inference.bootstrap import groups_resampled, resampled_sums, summed_by_unit
from fastrel._inference.intervals import jackknife_limits
from fastrel._inference.jackknife import Jackknife, leave_each_out, ratio_without_each, summarise
from fastrel._inference.moments import Covariance, Moments
from fastrel._inference.statistic import RELIABILITY, Replicates
from fastrel._methods.best_split.search import Bundles, best_by_swaps, best_of_all
from fastrel._methods.splits.coefficients import random_signs

_CHOICE_TILE_CELLS = (2**18, 2**22)  # a search takes many short steps, which a large tile shares
_CELLS_IN_CACHE = 2**16
_MOST_RESAMPLES_SCORED_AT_ONCE = 2048
_PEOPLE_IN_CACHE = 256
_EXACT_JACKKNIFE_UP_TO = 200_000
_MOST_ITEMS_ENUMERATED = 12  # fewer than for a whole sample, since a resample needs only a good split
_STARTS = 512  # random splits, which the resamples start from in turn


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
    units = sample
    if groups_resampled(sample, moments, settings) is not None:
        # Very many people are left out a group at a time.
        units = summed_by_unit(sample, moments, settings) or sample
    of_units = moments if units is sample else Features(moments.width)
    settings = replace(settings, max_units=None)
    signs = _choose(resampled_sums(units, of_units, settings), moments, settings, bundles)
    if units is sample and moments.is_pairwise:
        sums, times = _score(sample, covariance, signs, settings, gaps=moments.gaps)
    else:
        sums, times = _score_by_sums(units, of_units, moments, signs, settings)
    shares = average_errors(sums, times)
    people, features = Sample(shares, design=units.design), Features(2)
    ratio = pooled(total(people, features))
    if sample.design is None and units.n_people <= _EXACT_JACKKNIFE_UP_TO:
        leave_one_out = without_each_person(shares)
    else:
        leave_one_out = summarise(ratio, leave_each_out(people, features, pooled), RELIABILITY)
    estimate, bound = estimate_and_bound(
        ratio, leave_one_out, largest, sample.n_people, settings.confidence_level
    )
    n_never_left_out = int(np.sum(times == 0)) * sample.n_people // units.n_people
    return CrossFit(float(estimate), float(bound), n_never_left_out)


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
    return chosen_splits(covs, first_resample, settings, bundles)


def _score_by_sums(
    units: Sample, features: Features, moments: Moments, signs: np.ndarray, settings: Settings
) -> tuple[np.ndarray, np.ndarray]:
    """Like `_score`, for rows whose `features` are the sums of `moments`: groups, or people under likelihood.

    A row's own covariance matrix is its jackknife pseudo-value, which serves any treatment of gaps.
    """
    everyone, (first, second) = total(units, features), upper_triangle(signs.shape[1])
    both_ways = cells_per_pair(signs.shape[1])
    products = signs[:, first] * signs[:, second] * both_ways
    whole = moments.covariance(everyone).matrix[first, second]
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


class Scoring(NamedTuple):
    gaps: bool
    weighted: bool
    people_at_once: int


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
    scoring = Scoring(gaps, sample.weights is not None, at_once)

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
    backend: Backend, scoring: Scoring, covariance: Covariance, weight_sum: float, tile: _Tile
) -> tuple[slice | np.ndarray, np.ndarray, np.ndarray]:
    left_out = tile.members.left_out()
    sums = backend.call(held_out_sums, scoring, tile.rows, tile.signs, left_out, covariance, weight_sum)
    return tile.members.people, np.asarray(sums), left_out.sum(0, dtype=np.int32)


def chosen_splits(
    covs: np.ndarray, first_resample: int, settings: Settings, bundles: Bundles | None = None
) -> np.ndarray:
    """Each resample's best split: (..., n_resamples, J, J) -> (..., n_resamples, J).

    A search starts at random. The whole sample's best split would bring in the people left out.
    """
    *_, n_resamples, n_items, _ = covs.shape
    flat = covs.reshape(-1, n_items, n_items)
    if bundles is None and n_items <= _MOST_ITEMS_ENUMERATED:
        return best_of_all(flat).reshape(covs.shape[:-1])
    generator = settings.generator(Stream.SWAP_STARTS, 1)
    turn = (first_resample + np.arange(len(flat)) % n_resamples) % _STARTS
    if bundles is None:
        found = best_by_swaps(flat, random_signs(n_items, _STARTS, generator)[turn, None], 2 * n_items)
    else:
        starts = bundles.random_signs(_STARTS, generator)[turn, None]
        of_units = bundles.search(bundles.of_units(flat), starts, 4 * len(bundles.sizes))
        found = of_units[:, bundles.unit_of_item]
    return found.reshape(covs.shape[:-1])


def held_out_sums(
    scoring: Scoring, rows: Array, signs: Array, left_out: Array, covariance: Covariance, weight_sum: float
) -> Array:
    """Each person's summed error over the resamples that left them out, and their total: (..., n, 2).

    `rows` are (..., n, J), `signs` (..., n_resamples, J) and `left_out` (n_resamples, n).
    """
    xp = namespace(signs)
    signs = xp.concat([signs, xp.ones_like(signs[..., :1, :])], axis=-2)
    if scoring.gaps:
        shares_of = _pairwise_shares(signs, covariance, weight_sum, weighted=scoring.weighted)
    else:
        shares_of = _complete_shares(signs, covariance)
    pieces = []
    for span in spans(rows.shape[-2], scoring.people_at_once):
        shares = shares_of(rows[..., span, :])
        errors = xp.einsum("...rn,rn->...n", shares[..., :-1, :], xp.astype(left_out[:, span], xp.float64))
        pieces.append(xp.stack([errors, shares[..., -1, :]], axis=-1))
    return xp.concat(pieces, axis=-2)


def average_errors(sums: np.ndarray, times_left_out: np.ndarray) -> np.ndarray:
    """`held_out_sums` to errors and totals, in place. Someone whom no resample left out has neither."""
    sums[..., 0] /= np.maximum(times_left_out, 1)
    sums[..., times_left_out == 0, 1] = 0
    return sums


def pooled(sums: np.ndarray) -> np.ndarray:
    """1 - error / total, from summed errors and totals: (..., 2) -> (...)."""
    with np.errstate(all="ignore"):
        return np.where(sums[..., 1] > 0, 1 - sums[..., 0] / sums[..., 1], np.nan)


def without_each_person(shares: np.ndarray) -> Jackknife:
    """From errors and totals (..., n, 2) of people without a survey design."""
    sums = shares.sum(-2)
    with np.errstate(all="ignore"):
        values = ratio_without_each(
            shares[..., 0], shares[..., 1], sums[..., :1], sums[..., 1:], shares.shape[-2]
        )
    return summarise(pooled(sums), Replicates.of_people(values), RELIABILITY)


def estimate_and_bound(
    ratio: Array, jackknife: Jackknife, largest: Array, n_people: int, level: float
) -> tuple[np.ndarray, np.ndarray]:
    """The corrected estimate and its lower bound, from the `pooled` ratio and the largest split-half."""
    # Dividing by a sample variance biases the ratio downward; this factor undoes that for normal totals.
    # A correction for picking the best split cannot raise it.
    estimate = np.minimum(1 - (1 - ratio) * (n_people - 1) / (n_people + 1), largest)
    # The jackknife holds the chosen splits fixed, although they too depend on the people. Spending only half
    # of the allowed misses, by taking a two-sided interval's limit, pays for that.
    bound = jackknife_limits("jackknife", ratio, jackknife, level).low
    return estimate, np.minimum(bound, estimate)


def _complete_shares(signs: Array, covariance: Covariance) -> Callable[[Array], Array]:
    """A function from rows to each person's squared difference of halves: (..., n_splits, n)."""
    signs = namespace(signs).astype(signs, "float64")
    return lambda rows: (signs @ (rows - covariance.means[..., None, :, 0]).mT) ** 2


def _pairwise_shares(
    signs: Array, covariance: Covariance, weight_sum: float, *, weighted: bool
) -> Callable[[Array], Array]:
    """The same with gaps: over everyone, the shares add up to s'Cs of the pairwise matrix.

    A person's share in a covariance is an equal part of it, plus their own influence on it.
    """
    xp = namespace(signs)
    first, second = upper_triangle(signs.shape[-1])

    def by_pair(table: Array) -> tuple[Array, Array]:
        return xp.take(table.mT, first, axis=-2), xp.take(table.mT, second, axis=-2)

    products = xp.astype(xp.multiply(*by_pair(signs)), xp.float64)
    products *= np.where(first == second, 1.0, 2.0)[:, None]
    matrix, counts, means = covariance
    cov, counts, first_mean, second_mean = (
        each[..., first, second, None] for each in (matrix, counts, means, means.mT)
    )
    equal_part, divisor = products.mT @ cov / weight_sum, counts - (not weighted)

    def shares(rows: Array) -> Array:
        influence, other = by_pair(rows)
        influence -= first_mean
        other -= second_mean
        influence *= other
        influence /= divisor
        influence -= cov / counts
        return equal_part + products.mT @ xp.where(xp.isnan(influence), 0, influence)

    return shares
