"""The people who have both scores, and the scores' correlation and reliabilities among them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd

from fastrel._compute.arrays import Array
from fastrel._compute.features import Features, OfSums
from fastrel._compute.sample import Design, Sample, weights_of
from fastrel._compute.settings import Settings
from fastrel._inference.infer import Estimates, infer
from fastrel._inference.intervals import DEFAULT_METHOD
from fastrel._inference.matrices import correlations
from fastrel._inference.moments import Moments
from fastrel._inference.statistic import FISHER_Z, MOST_REPLICATES, RAW, RELIABILITY, Statistic
from fastrel._messages import NO_VALUE, InputError, Note, WayOn
from fastrel._read.cells import fold, spelling
from fastrel._report.grouped import GroupedResult

FEWEST_IN_COMMON = 5
JOINT_NAMES = ("corrected", "observed", "first_reliability", "second_reliability")


@dataclass(frozen=True, kw_only=True, eq=False)
class ScoredPeople:
    """What a result keeps of each person, so that its reliability can be recomputed on any of them.

    A reliability describes the score of someone who left no blanks. If some people did, `completed` holds
    an estimate of that score for each person, and how many times that score's variance the estimate has.
    """

    name: str
    labels: np.ndarray
    scores: np.ndarray  # NaN for someone without one
    sample: Sample
    features: Features
    reliability: OfSums  # (B, width) -> (B,); it must pickle
    marks: np.ndarray  # (people, any): columns that another result has too only if it used the same responses
    completed: np.ndarray | None = None  # (2, people)
    selected: bool = False  # whether the result also stands for people who never reached the scale
    most_replicates: int = MOST_REPLICATES


def as_complete(scores: np.ndarray) -> np.ndarray:
    """`ScoredPeople.completed`, for scores without blanks."""
    return np.stack([scores, np.ones_like(scores)])


def scored_people_of(result: Any, place: str) -> ScoredPeople | None:
    if isinstance(result, GroupedResult):
        raise InputError(
            f"The {place} result has several groups or scales. Pick one, as in "
            f"result[{next(iter(result.groups))!r}]."
        )
    if not hasattr(result, "_scored"):
        raise InputError(
            f"The {place} must be a result of `fr.task` or `fr.scale`, not of type {type(result).__name__}."
        )
    return result._scored


def matched(*pair: ScoredPeople) -> tuple[np.ndarray, np.ndarray]:
    """The positions in each of the people who have both scores."""
    kept = [np.flatnonzero(np.isfinite(each.scores) & ~pd.isna(each.labels)) for each in pair]
    texts = [
        [
            "/".join(map(spelling, label)) if isinstance(label, tuple) else spelling(label)
            for label in each.labels[own]
        ]
        for each, own in zip(pair, kept, strict=True)
    ]
    keys = [pd.Index(list(map(fold, own))) for own in texts]
    if not all(own.is_unique for own in keys):  # letter case may be all that tells two ids apart
        keys = list(map(pd.Index, texts))
    for each, own in zip(pair, keys, strict=True):
        if not own.is_unique:
            raise InputError(
                f"Person {own[own.duplicated()][0]} has several rows in {each.name}.",
                WayOn("To keep one for each person, pass", where=NO_VALUE),
            )
    places = keys[1].get_indexer(keys[0])
    return kept[0][places >= 0], kept[1][places[places >= 0]]


@dataclass(frozen=True)
class _SideBySide(Features):
    """Several sets of features, each of its own columns."""

    sets: tuple[Features, ...]
    starts: tuple[int, ...]  # the first column of each but the first

    runs_on_jax: ClassVar[bool] = False

    @property
    def width(self) -> int:
        return sum(each.width for each in self.sets)

    def summer(self, block: Array, n_sums: int) -> Callable[[Array], Array]:
        blocks = np.split(block, self.starts, axis=-1)
        summers = [each.summer(own, n_sums) for each, own in zip(self.sets, blocks, strict=True)]
        return lambda weights: np.concatenate([each(weights) for each in summers], axis=-1)

    def split(self, sums: np.ndarray) -> list[np.ndarray]:
        return np.split(sums, np.cumsum([each.width for each in self.sets[:-1]]), axis=-1)


def jointly(
    one: ScoredPeople, in_one: np.ndarray, other: ScoredPeople, in_other: np.ndarray, settings: Settings
) -> Estimates:
    """The figures of `JOINT_NAMES`, on the people at these positions."""
    sides = [_Side(one, in_one), _Side(other, in_other)]
    # Which result came first must decide neither the design nor how people are grouped for the jackknife.
    order = sorted([0, 1], key=lambda at: (-sides[at].n_units, sides[at].people.scores.tobytes()))
    sides = [_Side(sides[at].people, sides[at].at[np.argsort(sides[order[0]].at)]) for at in order]
    design = _shared_design(*sides)
    # Both scores, both as completed, and both inflations.
    own = np.stack([side.columns() for side in sides], axis=-1).reshape(len(in_one), 6)
    inflation = np.average(own[:, 4:], axis=0, weights=weights_of(design, len(own))).prod()
    scores = own[:, :4] - own[:, :4].mean(0)
    rows = np.hstack([scores, *(people.sample.block(at) for people, at in sides)])
    moments, results = Moments(4, weighted=True), [side.people for side in sides]
    starts = 4, 4 + results[0].sample.rows.shape[1]
    features = _SideBySide(rows.shape[1], (moments, *(each.features for each in results)), starts)

    def value(sums: np.ndarray) -> np.ndarray:
        of_scores, *of_results = features.split(sums)
        between = correlations(moments.covariance(of_scores).matrix)
        first, second = (results[at].reliability(of_results[at]) for at in order)
        reliability = np.where(np.minimum(first, second) > 0, first * second / inflation, np.nan)
        return np.column_stack([between[:, 2, 3] / np.sqrt(reliability), between[:, 0, 1], first, second])

    statistic = Statistic(
        names=JOINT_NAMES,
        features=features,
        value=value,
        scale=[RAW, FISHER_Z, RELIABILITY, RELIABILITY],
        coupling=0.0,
        most_replicates=min(one.most_replicates, other.most_replicates),
    )
    return infer(Sample(rows, design=design), statistic, DEFAULT_METHOD, settings)


class _Side(NamedTuple):
    """One result's people, and the positions of those who have the other score too."""

    people: ScoredPeople
    at: np.ndarray

    @property
    def n_units(self) -> int:
        return int(self.people.sample.stratum_sizes.sum())

    def columns(self) -> np.ndarray:
        """Each person's score, and the two figures of `completed`."""
        scores, completed = self.people.scores, self.people.completed
        return np.vstack([scores, as_complete(scores) if completed is None else completed]).T[self.at]

    def grouping(self) -> list[list[int]]:
        """Each person's cluster and stratum, numbered as they appear, whatever their labels were."""
        sample = self.people.sample
        unit = self.at if sample.unit is None else sample.unit[self.at]
        stratum = np.searchsorted(np.cumsum(sample.stratum_sizes), unit, "right")
        return [pd.factorize(each)[0].tolist() for each in (unit, stratum)]


def _shared_design(*sides: _Side) -> Design | None:
    designs = [people.sample.design and people.sample.design.of_rows(at) for people, at in sides]
    first, second = (weights_of(each, len(sides[0].at)) for each in designs)
    alike = np.allclose(first / first.sum(), second / second.sum(), atol=0)
    if not alike or sides[0].grouping() != sides[1].grouping():
        way_on = WayOn("Give both the same", weights=NO_VALUE, strata=NO_VALUE, cluster=NO_VALUE)
        raise InputError("The two results have different survey designs.", way_on)
    return designs[0]


def inherited_notes(first: Any, second: Any) -> list[Note]:
    """Whatever puts a reliability in doubt does the same to what is made of it."""
    return [
        note.about(place)
        for place, result in (("First", first), ("Second", second))
        for note in result.notes
        if note.serious
    ]
