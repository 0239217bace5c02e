"""A cell's trials, dealt into parts: what a score may ask of each part, and trimming inside it.

Fixed splits, random splits and trimmed parts all answer the same few questions, so a score is written once.
Answers have the shape (K parts, people, splits), or one that broadcasts to it.

    trim_sd:  drop a time if |x - mean| > z sd
    trim_mad: drop a time if |x - median| > z 1.4826 median|x - median|
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from fastrel._compute.arrays import Array, namespace
from fastrel._load.trials.table import Trials, order_of

MAD_TO_SD = 1.4826
_ROUNDING = 1e-13  # of a sum of squares: what is left of it when all values are equal
_ON_BOUNDARY = 1 + 1e-9

# From ranks, counted from 0 in each part, to the times that have them. Untimed trials come last, as NaN.
Ranking: TypeAlias = Callable[[Array], Array]
# What can be summed over a part, from the trials and their centred values.
FEATURES: dict[str, Callable[[Trials, np.ndarray], Any]] = {
    "time": lambda trials, x: np.where(trials.timed, x, 0),
    "square": lambda trials, x: np.where(trials.timed, x * x, 0),
    "timed": lambda trials, x: trials.timed,
    "time, errors too": lambda trials, x: x,
    "square, errors too": lambda trials, x: x * x,
    "error": lambda trials, x: trials.error,
    "delay": lambda trials, x: trials.delay,
}


class CellTrials(NamedTuple):
    """One cell's valid trials: person after person, or padded to a row for each person."""

    rows: Array  # their positions among all trials
    times: Array  # less the person's origin, and NaN where a trial is not timed
    features: dict[str, Array]
    counts: Array  # (people,)
    origin: Array  # (people,): near the person's mean, so that squares cost no digits


class Runs(NamedTuple):
    """The trials of some parts, end to end in order of presentation. `where` picks them from an answer."""

    where: Any
    sizes: np.ndarray
    rows: np.ndarray
    times: np.ndarray


def cell_trials(trials: Trials, features: Collection[str]) -> list[CellTrials]:
    per_person = trials.n_presented.sum(1)
    starts = np.cumsum(per_person) - per_person
    totals = np.add.reduceat(np.where(trials.timed, trials.value, 0), starts)
    origin = np.round(totals / np.maximum(np.add.reduceat(trials.timed, starts, dtype=np.intp), 1))
    centred = trials.value - np.repeat(origin, per_person)
    cell = np.repeat(np.tile(np.arange(trials.n_cells), trials.n_people), trials.n_presented.ravel())
    times = np.where(trials.timed, centred, np.nan)
    names = sorted({*features, "timed"} if np.any(trials.timed != trials.valid) else set(features))
    columns = {name: np.asarray(FEATURES[name](trials, centred), float) for name in names}
    valid = np.flatnonzero(trials.valid)
    by_cell = np.split(valid[order_of(cell[valid])], np.cumsum(trials.n_valid.sum(0))[:-1])
    return [
        CellTrials(rows, times[rows], {name: each[rows] for name, each in columns.items()}, counts, origin)
        for rows, counts in zip(by_cell, trials.n_valid.T, strict=True)
    ]


class Parts(ABC):
    """One cell's trials in every part. A statistic of an empty part is NaN or meaningless."""

    size: Array  # the number of trials, timed or not

    def __init__(self, trials: CellTrials) -> None:
        self.trials, self.origin = trials, trials.origin[:, None]
        self._sums: dict[str, Array] = {}

    @property
    @abstractmethod
    def ranked(self) -> Ranking: ...

    @abstractmethod
    def _sum(self, feature: str) -> Array: ...

    @abstractmethod
    def runs(self) -> Iterator[Runs]: ...

    def sum(self, feature: str) -> Array:
        if feature not in self._sums:
            self._sums[feature] = self._sum(feature)
        return self._sums[feature]

    @cached_property
    def count(self) -> Array:
        """The number of timed trials, which the statistics below describe."""
        return self.sum("timed") if "timed" in self.trials.features else self.size

    @property
    def untrimmed(self) -> "Parts":
        return self

    @property
    def accuracy(self) -> Array:
        """The share of timed trials among those dealt."""
        return self.untrimmed.count / self.untrimmed.size

    @cached_property
    def mean(self) -> Array:
        mean = self.sum("time") / self.count
        mean += self.origin
        return mean

    @cached_property
    def variance(self) -> Array:
        return variance(self.count, self.sum("time"), self.sum("square"))

    @cached_property
    def median(self) -> Array:
        return _median(self.ranked, self.count) + self.origin


class DealtParts(Parts):
    """Parts as a split dealt them, before any trimming."""

    @staticmethod
    @abstractmethod
    def ranking_of(cells: Sequence[Any]) -> Ranking:
        """Of the trials that each part has in all of these cells together."""

    @abstractmethod
    def beyond(self, limit: np.ndarray, side: int) -> dict[str, np.ndarray] | None:
        """Each feature's sum and the "size" of the times above (side 1) or below (-1) each part's limit.

        None if there are no such times.
        """

    @cached_property
    def ranked(self) -> Ranking:
        return self.ranking_of([self])


class FixedParts(DealtParts):
    """One cell under one split, so that answers have the shape (K, people, 1). `part` is each trial's."""

    def __init__(self, trials: CellTrials, part: np.ndarray, n_parts: int) -> None:
        super().__init__(trials)
        n_people = len(trials.counts)
        self._shape = n_parts, n_people, 1
        self._place = part[trials.rows] * n_people + np.repeat(np.arange(n_people), trials.counts)
        self.size = self._totals(self._place)

    def _totals(self, places: np.ndarray, values: np.ndarray | None = None) -> np.ndarray:
        totals = np.bincount(places, values, np.prod(self._shape))
        return totals.reshape(self._shape).astype(float, copy=False)

    def _sum(self, feature: str) -> np.ndarray:
        return self._totals(self._place, self.trials.features[feature])

    @staticmethod
    def ranking_of(cells: "Sequence[FixedParts]") -> Ranking:
        times = np.concatenate([cell.trials.times for cell in cells])
        by_time = np.argsort(times)
        places = np.concatenate([cell._place for cell in cells])[by_time]
        by_place = order_of(places)
        ordered = np.append(times[by_time[by_place]], np.nan)
        sizes = np.sum([cell.size for cell in cells], axis=0).astype(np.intp)
        starts = np.cumsum(sizes).reshape(sizes.shape) - sizes
        return lambda rank: ordered.take(starts + rank, mode="clip")

    def beyond(self, limit: np.ndarray, side: int) -> dict[str, np.ndarray]:
        far = np.flatnonzero(side * self.trials.times > side * limit.ravel()[self._place])
        sums = {
            name: self._totals(self._place[far], each[far]) for name, each in self.trials.features.items()
        }
        return sums | {"size": self._totals(self._place[far])}

    def runs(self) -> Iterator[Runs]:
        order = order_of(self._place)
        yield Runs(..., self.size.astype(np.intp), self.trials.rows[order], self.trials.times[order])


class TrimmedParts(Parts):
    """What is left of each part between its own two limits."""

    def __init__(self, dealt: DealtParts, low: np.ndarray, high: np.ndarray) -> None:
        super().__init__(dealt.trials)
        self._dealt, self._low, self._high = dealt, low, high
        self._below = dealt.beyond(low, -1)
        self._tails = list(filter(None, (self._below, dealt.beyond(high, 1))))
        self.size = reduce(np.subtract, (tail["size"] for tail in self._tails), dealt.size)

    def _sum(self, feature: str) -> Array:
        return reduce(np.subtract, (tail[feature] for tail in self._tails), self._dealt.sum(feature))

    @cached_property
    def ranked(self) -> Ranking:
        dealt, skipped = self._dealt, self._below["size"].astype(np.int32) if self._below else 0
        filled = np.where(self.count > 0, 1.0, np.nan)
        return lambda rank: dealt.ranked(rank + skipped) * filled

    @property
    def untrimmed(self) -> Parts:
        return self._dealt

    def runs(self) -> Iterator[Runs]:
        for where, sizes, rows, times in self._dealt.runs():
            run = np.repeat(np.arange(sizes.size), sizes.ravel())
            kept = ~((times < self._low[where].ravel()[run]) | (times > self._high[where].ravel()[run]))
            sizes = np.bincount(run[kept], minlength=sizes.size).reshape(sizes.shape)
            yield Runs(where, sizes, rows[kept], times[kept])


@dataclass(frozen=True)
class Trimming:
    """Given both rules, both are computed on the same times, and either drops a time."""

    sd: float | None
    mad: float | None
    by: str  # "person" or "cell"

    def __bool__(self) -> bool:
        return bool(self.sd or self.mad)

    @property
    def features(self) -> tuple[str, ...]:
        return ("time", "square") if self.sd else ()

    def __str__(self) -> str:
        rules = [f"{cutoff:g} {unit}" for cutoff, unit in ((self.sd, "SD"), (self.mad, "MAD")) if cutoff]
        return f"trimmed at {' and '.join(rules)} by {self.by}"


class Deal:
    """All of a person's cells in the same parts. Rules of trimming share their means, medians and spreads."""

    def __init__(self, cells: Sequence[DealtParts]) -> None:
        self._cells = cells
        self._centres_and_spreads: dict[Any, tuple[Array, Array]] = {}

    def trimmed(self, trimming: Trimming) -> Sequence[Parts]:
        if not trimming:
            return self._cells
        groups = [tuple(self._cells)] if trimming.by == "person" else [(cell,) for cell in self._cells]
        trimmed = []
        for group in groups:
            low, high = self._limits(group, trimming)
            trimmed += [TrimmedParts(cell, low, high) for cell in group]
        return trimmed

    def _limits(self, group: tuple[DealtParts, ...], trimming: Trimming) -> tuple[Array, Array]:
        """NaN, which trims nothing, where there is no spread."""
        lows, highs = [], []
        for cutoff, measure in ((trimming.sd, _mean_and_sd), (trimming.mad, _median_and_mad)):
            if cutoff:
                if (group, measure) not in self._centres_and_spreads:
                    centre, spread = measure(group)
                    self._centres_and_spreads[group, measure] = centre, np.where(spread > 0, spread, np.nan)
                centre, spread = self._centres_and_spreads[group, measure]
                reach = spread * (cutoff * _ON_BOUNDARY)
                lows.append(centre - reach)
                highs.append(centre + reach)
        return reduce(np.fmax, lows), reduce(np.fmin, highs)


def variance(n: Array, total: Array, squares: Array) -> Array:
    """From a count, a sum and a sum of squares. Equal values give exactly 0, and a single one NaN."""
    # A part's sums may be the whole cell's less the other parts', with the whole cell's rounding.
    scatter = (squares - _ROUNDING * squares[..., :1].sum(0)) * n - total * total
    return namespace(scatter).clip(scatter, 0, np.inf) / ((n - 1) * n)


def _median(ranked: Ranking, count: Array) -> Array:
    n = count.astype("int32")
    return (ranked((n - 1) >> 1) + ranked(n >> 1)) / 2


def _mean_and_sd(cells: Sequence[DealtParts]) -> tuple[Array, Array]:
    n = reduce(np.add, (cell.count for cell in cells))
    total, squares = (reduce(np.add, (cell.sum(name) for cell in cells)) for name in ("time", "square"))
    return total / n, np.sqrt(variance(n, total, squares))


def _median_and_mad(cells: Sequence[DealtParts]) -> tuple[Array, Array]:
    """The half of the times that lie nearest the median are consecutive in rank, so bisection finds them."""
    ranked = cells[0].ranking_of(cells) if len(cells) > 1 else cells[0].ranked
    n = reduce(np.add, (cell.count for cell in cells)).astype(np.int32)
    median, half = _median(ranked, n), (n + 1) >> 1
    first, twice = np.zeros(median.shape, np.int32), 2 * median
    for power in reversed(range(int(np.max(n - half)).bit_length())):
        tried = first + ((1 << power) - 1)
        moves = (tried + half < n) & (ranked(tried) + ranked(tried + half) < twice)
        first += moves * np.int32(1 << power)
    last = first + half - 1
    inner = np.maximum(median - ranked(first), ranked(last) - median)
    outer = np.minimum(
        np.where(first > 0, median - ranked(first - 1), np.inf),
        np.where(last + 1 < n, ranked(last + 1) - median, np.inf),
    )
    return median, np.where(n & 1, inner, (inner + outer) / 2) * MAD_TO_SD
