"""Fixed splits: the rules that give each trial its part without chance, and the parts that result."""

from collections.abc import Iterator, Sequence

import numpy as np

from fastrel._methods.task.parts import CellTrials, DealtParts, Ranking, Runs
from fastrel._table.trials.request import Split
from fastrel._table.trials.table import Trials, order_of, positions, rank_within, renumbered


class FixedParts(DealtParts):
    """One cell under one split, so that answers have the shape (K, people, 1). `part` is each trial's."""

    def __init__(self, trials: CellTrials, part: np.ndarray, n_parts: int) -> None:
        super().__init__(trials)
        n_people = len(trials.counts)
        self._shape = n_parts, n_people, 1
        self._place = part[trials.rows] * n_people + np.repeat(np.arange(n_people), trials.counts)

    def _totals(self, places: np.ndarray, values: np.ndarray | None = None) -> np.ndarray:
        return (
            np.bincount(places, values, np.prod(self._shape)).reshape(self._shape).astype(float, copy=False)
        )

    def _sum(self, feature: str) -> np.ndarray:
        return self._totals(self._place, self.trials.features[feature])

    def _size(self) -> np.ndarray:
        return self._totals(self._place)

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


def by_runs(position: np.ndarray, run: int, n_parts: int) -> np.ndarray:
    """Green's split "by b's", for trials numbered from 0."""
    return position // run % n_parts


def assign(trials: Trials, split: Split) -> tuple[np.ndarray, int]:
    """Each trial's part, from 0, and the number of parts."""
    n_parts = split.n_parts
    if split.counts_valid_trials:
        part, position = np.zeros(len(trials.cell), dtype=np.int64), positions(trials.n_valid)
        if split.rule == "odd-even":
            part[trials.valid] = position % n_parts
        else:  # the middle trial of an odd count goes to the second half, as in R's splithalf
            sizes = trials.n_valid.ravel()
            part[trials.valid] = (n_parts * (position + 1) - 1) // np.repeat(sizes, sizes)
        return part, n_parts
    if split.rule == "by":
        return by_runs(positions(trials.n_presented), split.step, n_parts), n_parts
    if split.rule in ("by-trial", "by-trial-number"):
        labels = [] if split.rule == "by-trial" else [trials.stimulus]
        return _by_presentation(trials, _subcells(trials, labels))
    if split.rule == "column":
        part = trials.assigned[split.name]
        return part, int(part.max()) + 1
    preferred = (
        (trials.stratum, trials.stimulus)
        if split.rule == "master-plan"
        else (trials.stimulus, trials.stratum)
    )
    label = next(each for each in preferred if each is not None)
    # Numbered within each condition, since conditions may have stimuli of their own.
    number = rank_within(trials.cell % trials.n_cells // (trials.n_cells // len(trials.conditions)), label)
    if split.rule == "by-stimulus":
        return number, int(number.max()) + 1
    subcell = _subcells(trials, [label, trials.block if split.rule == "equivalence" else None])
    return (_presentation(subcell) + split.step * number) % n_parts, n_parts


def _subcells(trials: Trials, labels: list[np.ndarray | None]) -> np.ndarray:
    subcell = trials.cell
    for label in labels:
        if label is not None:
            subcell = renumbered(subcell * (label.max() + 1) + label)[0]
    return subcell


def _presentation(subcell: np.ndarray) -> np.ndarray:
    """How many earlier trials share each trial's subcell."""
    number = np.empty_like(subcell)
    number[order_of(subcell)] = positions(np.bincount(subcell))
    return number


def _by_presentation(trials: Trials, subcell: np.ndarray) -> tuple[np.ndarray, int]:
    """As many parts as the shortest cell usually has presentations. Further ones start over."""
    number = _presentation(subcell)
    most = np.zeros(trials.n_presented.size, dtype=np.int64)
    np.maximum.at(most, trials.cell, number + 1)
    n_parts = max(1, int(np.median(most.reshape(trials.n_presented.shape), axis=0).min()))
    return number % n_parts, n_parts
