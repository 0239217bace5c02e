"""Many uniform random splits from each shuffle of a cell's trials.

A shuffle seats the trials at tables of K, one seat for each part. Turning each table by any amount gives
another split that is just as uniform, so one fixed pattern of turns serves every person and shuffle, and
sums over parts are a matrix product with it. The pattern is Walsh's in base K: any two tables meet at every
relative turn equally often, which makes a shuffle's splits uncorrelated, as independent ones would be.

Each stratum fills its own tables. What is left of the strata sits down together, one stratum after another
in random order, so that parts differ by at most one trial in every stratum and in the cell.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache, reduce
from operator import add, or_
from typing import NamedTuple

import numpy as np

from fastrel._compute.arrays import (
    Array,
    add_to_row,
    bucket,
    computed_into,
    is_jax,
    namespace,
    repeat,
    spans,
    tally,
)
from fastrel._compute.draws import GOLDEN_GAMMA, leading_random_bits, random_bits
from fastrel._methods.task.parts import CellTrials, DealtParts, Ranking, Runs

# A sort key holds a stratum, random bits, and a position in these low bits.
_POSITION = np.uint64(2**20 - 1)
_MOST_SPLITS_PER_SHUFFLE = 256
_CACHED_MASK = 2**16
# At 8 * byte + j, the place of that byte's j-th set bit, counting from the highest.
_BITS_OF_BYTE = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1)
_PLACE_OF_BIT = 7 - np.argsort(1 - _BITS_OF_BYTE, stable=True).astype(np.uint8).ravel()


class Seating(NamedTuple):
    """One cell of some people, a row each. Rows end in at least one column of padding."""

    seeds: Array  # (people,)
    counts: Array  # (people,)
    keys: Array  # (people, columns): each column's stratum in the high bits, its position in the low
    random_mask: Array  # the bits in between
    full: Array  # (people, K, tables): each seat's place in the row once it is sorted by stratum
    left: Array  # (people, tables * K): the places of what is left over
    left_strata: Array | None  # their strata, if there are several


class RandomParts(DealtParts):
    """One cell of some people in `n_splits` random splits, from the shuffle numbered `first` on.

    The trials have a row for each person, in which the padding has no time and features of zero.
    """

    def __init__(
        self, trials: CellTrials, seating: Seating, first: Array, per_shuffle: int, n_splits: int
    ) -> None:
        super().__init__(trials)
        xp = self._xp = namespace(seating.keys)
        self._n_parts, self._n_full = seating.full.shape[1:]
        self._n_splits = n_splits
        self._starts = xp.arange(0, trials.times.size, trials.times.shape[1])[:, None]
        # Each seat's trial, as a place in a flattened feature: (people, shuffles, K, tables).
        self._places = shuffle(seating, xp.astype(first + xp.arange(-(-n_splits // per_shuffle)), xp.uint64))
        self._places += self._starts[..., None, None]
        n_left = seating.left.shape[1] // self._n_parts
        self._member = membership(self._n_full, n_left, self._n_parts, per_shuffle)
        self._always_dealt = (seating.full[:, 0] < trials.counts[:, None]).sum(1, keepdims=True)

    @cached_property
    def _others_and_last(self) -> tuple[Array, Array]:
        """The places at each table, copied apart so that NumPy subtracts in one loop and not in many."""
        return self._places[:, :, :-1].copy(), self._places[:, :, -1:].copy()

    def _sum(self, feature: str) -> Array:
        """Parts differ from an even share by how a table's seats differ from its last, and cancel out."""
        values, n_parts = self.trials.features[feature], self._n_parts
        (others, last), weights = self._others_and_last, _by_part(self._member[:-1, :, :-1]) - 1 / n_parts
        gaps = (values.take(others) - values.take(last)).reshape(-1, weights.shape[1])
        sums = self._xp.empty((n_parts, len(gaps), weights.shape[2]))
        sums = self._by_split(computed_into(sums, np.s_[:-1], "matmul", gaps, weights))
        share = values.sum(1, keepdims=True) / n_parts
        sums = computed_into(sums, -1, "subtract", share, reduce(add, sums[:-1]))
        return computed_into(sums, np.s_[:-1], "add", sums[:-1], share)

    @cached_property
    def size(self) -> Array:
        xp, left = self._xp, self._places[..., self._n_full :]
        if not left.size:
            return xp.astype(self._always_dealt, xp.float64)
        real = xp.astype(left < (self._starts + self.trials.counts[:, None])[..., None, None], xp.float64)
        # Every part has one seat at the first of these tables, so the full tables can be counted there.
        real += self._always_dealt[..., None, None] * (np.arange(left.shape[-1]) == 0)
        weights = _by_part(self._member[:, self._n_full :]).astype(float)
        return self._by_split(real.reshape(-1, weights.shape[1]) @ weights)

    def _by_split(self, answers: Array) -> Array:
        """(K, people x shuffles, splits of a shuffle) -> (K, people, splits)."""
        return answers.reshape(len(answers), len(self._places), -1)[..., : self._n_splits]

    @cached_property
    def _seats(self) -> Array:
        """The inverse of the shuffles: seats from 1 (places + 1, shuffles). The last row has none."""
        xp, (n_people, n_shuffles, n_parts, n_tables) = self._xp, self._places.shape
        index = self._places * n_shuffles
        index += xp.arange(n_shuffles)[:, None, None]
        numbers = xp.tile(xp.arange(1, n_parts * n_tables + 1), n_people * n_shuffles)
        seats = tally(xp.zeros((self.trials.times.size + 1) * n_shuffles, numbers.dtype), index, numbers)
        return seats.reshape(-1, n_shuffles)

    def _is_trial(self, columns: Array) -> Array:
        return (columns >= 0) & (columns < self.trials.counts[:, None])

    def _seats_of(self, columns: Array) -> Array:
        """(..., people, columns) -> (..., people, columns, shuffles), with 0 for what is not a trial here."""
        places = self._xp.where(self._is_trial(columns), self._starts + columns, self.trials.times.size)
        return self._seats.take(places, axis=0)

    @cached_property
    def _pattern(self) -> np.ndarray:
        """(K, 1 + seats, splits of a shuffle): 1 where a seat is in a part."""
        return np.insert(_by_part(self._member).view(np.uint8), 0, 0, axis=1)

    def _bits(self, columns: Array) -> Array:
        """Whether each of `columns` (8, bytes, people, 1) is in a part: (K - 1, bytes, people, splits)."""
        xp, seats = self._xp, self._seats_of(columns)
        bits = xp.asarray(self._pattern[:-1]).take(seats[0], axis=1)
        for bit in range(1, 8):
            bits |= xp.asarray(self._pattern[:-1] * (1 << bit)).take(seats[bit], axis=1)
        return bits.reshape(*bits.shape[:3], -1)[..., : self._n_splits]

    @staticmethod
    def ranking_of(cells: "Sequence[RandomParts]") -> Ranking:
        """A part is a row of bits over the sorted times, and its j-th time is at its j-th set bit.

        Running counts of the bits are bytes wherever they fit, of which a processor compares dozens at once.
        """
        xp = cells[0]._xp
        times = xp.concat([cell.trials.times for cell in cells], axis=1)
        times = xp.concat([times, xp.full((len(times), -times.shape[1] % 8), xp.nan)], axis=1)
        # NumPy's vectorized sort declines any array with a NaN.
        (n_people, n_ranks), order = times.shape, xp.argsort(xp.where(xp.isnan(times), xp.inf, times), axis=1)
        ordered = xp.take_along_axis(times, order, axis=1).ravel()
        starts = np.cumsum([0] + [cell.trials.times.shape[1] for cell in cells[:-1]])
        columns = [order.reshape(n_people, -1, 8).T[..., None] - start for start in starts]
        bits = reduce(or_, (cell._bits(own) for cell, own in zip(cells, columns, strict=True)))
        real = reduce(or_, (cell._is_trial(own) for cell, own in zip(cells, columns, strict=True)))
        in_last_part = xp.packbits(real, axis=0, bitorder="little")[0] ^ reduce(or_, bits)
        bits = xp.stack([*bits, in_last_part], axis=1)
        small = np.min_scalar_type(n_ranks // bits.shape[1] + len(cells))
        upto = xp.astype(xp.bitwise_count(bits), small, copy=False)
        upto = repeat(lambda at, table: add_to_row(table, at + 1, table[at]), len(bits) - 1, upto)
        lanes = xp.arange(bits[0].size).reshape(bits.shape[1:])
        first_of_person = xp.arange(0, n_people * n_ranks, n_ranks)[:, None]

        def ranked(rank: Array) -> Array:
            rank = xp.astype(rank, small) + xp.zeros(lanes.shape, small)
            byte = (upto[:-1] <= rank).view(xp.uint8).sum(0, dtype=np.min_scalar_type(n_ranks))
            at = xp.astype(byte, lanes.dtype) * lanes.size
            at += lanes
            entry = xp.astype(bits.take(at), xp.uint16) * 8
            entry += (upto.take(at) - rank - 1) & 7
            byte = byte * 8 + xp.asarray(_PLACE_OF_BIT).take(entry)
            return ordered.take(xp.astype(byte, lanes.dtype) + first_of_person)

        return ranked

    def beyond(self, limit: np.ndarray, side: int) -> dict[str, np.ndarray] | None:
        """Only the few times that pass a person's tightest limit need a look in each part."""
        times, further = self.trials.times, np.greater if side > 0 else np.less
        tightest = (np.fmin if side > 0 else np.fmax).reduce(limit, axis=(0, 2))
        suspect = further(times, tightest[:, None])
        if not (most := (n_suspects := suspect.sum(1)).max()):
            return None
        people, columns = np.arange(len(times))[:, None], np.argsort(~suspect, stable=True)[:, :most]
        times, seats = times[people, columns, None], self._seats_of(columns)
        features = {name: each[people, columns] for name, each in self.trials.features.items()}
        features["size"] = np.ones(columns.shape)
        table, sums = np.stack(list(features.values()), axis=1), np.empty((len(features), *limit.shape))
        for some in spans(len(times), max(1, _CACHED_MASK // (most * limit[:, 0].size))):
            n = n_suspects[some].max()
            far = further(times[some, :n], limit[:, some, None])
            member = self._pattern.take(seats[some, :n], axis=1).view(bool)
            far &= member.reshape(*far.shape[:3], seats.shape[-1] * member.shape[-1])[..., : self._n_splits]
            np.matmul(table[some, :, :n], far.astype(float), out=sums[:, :, some].transpose(1, 2, 0, 3))
        return dict(zip(features, sums, strict=True))

    def runs(self) -> Iterator[Runs]:
        n_tables = self._places.shape[-1]
        # The seat that each part has at each table, as a place in a flattened shuffle: (K, splits, tables).
        seats = self._member.argmax(0).transpose(1, 2, 0) * n_tables + np.arange(n_tables)
        for at, shuffles in enumerate(self._places):
            parts = shuffles.reshape(len(shuffles), -1)[:, seats].swapaxes(0, 1)
            parts = np.sort(parts.reshape(len(seats), 1, -1, n_tables)[:, :, : self._n_splits])
            real = parts < self._starts[at] + self.trials.counts[at]
            rows, times = (each.take(parts[real]) for each in (self.trials.rows, self.trials.times))
            yield Runs(np.s_[:, at], real.sum(-1), rows, times)


def _by_part(member: np.ndarray) -> np.ndarray:
    """(seats, tables, K, splits) -> (K, seats x tables, splits)."""
    return np.ascontiguousarray(member.reshape(-1, *member.shape[2:]).swapaxes(0, 1))


def splits_per_shuffle(n_tables: float, n_parts: int) -> int:
    """A power of K: enough to tell that many tables apart, for more would only repeat splits."""
    n_splits = 1
    while n_splits < n_tables and (n_splits == 1 or n_splits * n_parts <= _MOST_SPLITS_PER_SHUFFLE):
        n_splits *= n_parts
    return n_splits


def seat(seeds: np.ndarray, strata: np.ndarray, n_strata: int, n_parts: int, step: int) -> Seating:
    """`strata` (people, columns) is `n_strata` in the padding. Tables come in multiples of `step`."""
    column = np.arange(strata.shape[1])
    ordered = np.sort(strata, axis=1)
    starts = np.diff(ordered, axis=1, prepend=-1) > 0
    run = np.cumsum(starts).reshape(starts.shape) - 1
    rank = column - np.maximum.accumulate(starts * column, axis=1)
    real = ordered < n_strata
    at_full_table = real & (rank < (np.bincount(run.ravel()) // n_parts * n_parts)[run])
    full = _places(at_full_table, n_parts * step, least=1)
    left = _places(real & ~at_full_table, n_parts * step, least=0)
    stratum_shift = 64 - n_strata.bit_length()
    return Seating(
        seeds,
        real.sum(1),
        strata.astype(np.uint64) << np.uint64(stratum_shift) | column.astype(np.uint64),
        np.uint64(2**stratum_shift - 1) & ~_POSITION,
        np.ascontiguousarray(full.reshape(len(full), -1, n_parts).mT),
        left,
        np.take_along_axis(ordered, left, axis=1).astype(np.uint64) if n_strata > 1 else None,
    )


def _places(chosen: np.ndarray, multiple: int, least: int) -> np.ndarray:
    """The chosen columns of each row, filled up with the last column."""
    counts = chosen.sum(1)
    places = np.full((len(chosen), bucket(max(int(counts.max()), least), multiple)), chosen.shape[1] - 1)
    places[np.arange(places.shape[1]) < counts[:, None]] = np.nonzero(chosen)[1]
    return places


def shuffle(seating: Seating, numbers: Array) -> Array:
    """The column at each seat in these shuffles: (people, shuffles, K, tables), full tables first.

    Random bits depend only on the cell's seed, the shuffle's number and the trial, never on the padding.
    """
    xp = namespace(numbers)
    seeds = random_bits(seating.seeds[:, None] + numbers * GOLDEN_GAMMA)[..., None]
    keys = _bits(seeds, xp.arange(seating.keys.shape[1]), 0)
    keys &= seating.random_mask
    keys |= seating.keys[:, None]
    starts = xp.arange(0, keys.size, keys.shape[-1]).reshape(len(keys), -1, 1, 1)
    places = xp.broadcast_to(seating.full[:, None], (*keys.shape[:2], *seating.full.shape[1:]))
    places = xp.concat([places, _seat_leftovers(seating, seeds)], axis=-1)
    places += starts
    return _sorted_positions(keys).take(places)


def _seat_leftovers(seating: Seating, seeds: Array) -> Array:
    xp, n_parts, places = namespace(seeds), seating.full.shape[1], seating.left[:, None]
    if seating.left_strata is not None:
        keys = _bits(seeds, seating.left_strata[:, None], 1) & ~_POSITION
        keys = xp.where(places >= seating.counts[:, None, None], ~_POSITION, keys)
        places = _sorted_positions(keys | xp.astype(places, xp.uint64))
    # Otherwise every cell's odd trial would go to the same part.
    seats = xp.argsort(_bits(seeds, xp.arange(n_parts), 2), axis=-1)
    tables = places.reshape(*places.shape[:2], places.shape[2] // n_parts, n_parts).mT
    return xp.take_along_axis(tables, seats[..., None], axis=2)


def _bits(seeds: Array, counter: Array, use: int) -> Array:
    xp = namespace(seeds)
    return leading_random_bits(seeds + xp.astype(3 * counter + use, xp.uint64) * GOLDEN_GAMMA)


def _sorted_positions(keys: Array) -> Array:
    """Sorting keys that carry their own positions is several times as fast as argsort. Consumes `keys`."""
    if is_jax(keys):
        keys = keys.sort()
    else:
        keys.sort()
    keys &= _POSITION
    return keys.view(np.int64)


@lru_cache(maxsize=8)
def membership(n_full: int, n_left: int, n_parts: int, n_splits: int) -> np.ndarray:
    """(K seats, tables, K parts, splits): whether a seat is in a part."""
    # With more than two parts a stratum's leftovers may span two tables, which must then turn together.
    left = n_splits - 1 - np.arange(n_left) * (n_parts == 2)
    table, split = np.concatenate([np.arange(n_full), left]) % n_splits, np.arange(n_splits)
    turn = np.zeros((len(table), n_splits), dtype=np.int64)
    while split.any():
        turn += np.outer(table % n_parts, split % n_parts)
        table, split = table // n_parts, split // n_parts
    part = np.arange(n_parts)
    return (part[:, None, None, None] + turn[:, None]) % n_parts == part[:, None]
