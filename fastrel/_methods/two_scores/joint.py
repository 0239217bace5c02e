"""The people who have both scores, and the scores' correlation and reliabilities among them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from fastrel._compute.arrays import Array
from fastrel._compute.features import Features, OfSums
from fastrel._compute.sample import Design, Sample, weights_of
from fastrel._compute.settings import Settings
from fastrel._inference.infer import Estimates, infer
from fastrel._inference.intervals import DEFAULT_METHOD
from fastrel._inference.moments import Moments
from fastrel._inference.statistic import FISHER_Z, MOST_REPLICATES, RAW, RELIABILITY, Statistic
from fastrel._messages import InputError, Note, option
from fastrel._read.cells import fold, spelling
from fastrel._report.grouped import GroupedResult

FEWEST_IN_COMMON = 5
JOINT_NAMES = ("corrected", "observed", "first_reliability", "second_reliability")


@dataclass(frozen=True, kw_only=True, eq=False)
class ScoredPeople:
    """What a result keeps of each person, so that its reliability can be recomputed on any of them."""

    name: str
    labels: np.ndarray
    scores: np.ndarray  # NaN for someone without one
    sample: Sample
    features: Features
    reliability: OfSums  # (B, width) -> (B,); it must pickle
    marks: np.ndarray  # (people, any): columns that another result has too only if it used the same responses
    most_replicates: int = MOST_REPLICATES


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
                f"Person {own[own.duplicated()][0]} has several rows in {each.name}. Keep one for each "
                f"person, with {option('where')} or {option('by')}."
            )
    places = keys[1].get_indexer(keys[0])
    return kept[0][places >= 0], kept[1][places[places >= 0]]


@dataclass(frozen=True)
class _SideBySide(Features):
    """Several sets of features, each of its own columns."""

    sets: tuple[Features, ...]

    runs_on_jax: ClassVar[bool] = False

    @property
    def width(self) -> int:
        return sum(each.width for each in self.sets)

    def summer(self, block: Array, n_sums: int) -> Callable[[Array], Array]:
        blocks = np.split(block, np.cumsum([each.n_columns for each in self.sets[:-1]]), axis=-1)
        summers = [each.summer(own, n_sums) for each, own in zip(self.sets, blocks, strict=True)]
        return lambda weights: np.concatenate([each(weights) for each in summers], axis=-1)

    def split(self, sums: np.ndarray) -> list[np.ndarray]:
        return np.split(sums, np.cumsum([each.width for each in self.sets[:-1]]), axis=-1)


def jointly(
    one: ScoredPeople, in_one: np.ndarray, other: ScoredPeople, in_other: np.ndarray, settings: Settings
) -> Estimates:
    """The figures of `JOINT_NAMES`, on the people at these positions."""
    scores = np.column_stack([one.scores[in_one], other.scores[in_other]])
    rows = np.hstack([scores - scores.mean(0), one.sample.block(in_one), other.sample.block(in_other)])
    moments = Moments(2, weighted=True)
    features = _SideBySide(rows.shape[1], (moments, one.features, other.features))

    def value(sums: np.ndarray) -> np.ndarray:
        of_scores, of_one, of_other = features.split(sums)
        cov, first, second = (
            moments.covariance(of_scores).matrix,
            one.reliability(of_one),
            other.reliability(of_other),
        )
        observed = cov[:, 0, 1] / np.sqrt(cov[:, 0, 0] * cov[:, 1, 1])
        corrected = observed / np.sqrt(np.where(np.minimum(first, second) > 0, first * second, np.nan))
        return np.column_stack([corrected, observed, first, second])

    statistic = Statistic(
        names=JOINT_NAMES,
        features=features,
        value=value,
        scale=[RAW, FISHER_Z, RELIABILITY, RELIABILITY],
        coupling=0.0,
        most_replicates=min(one.most_replicates, other.most_replicates),
    )
    return infer(
        Sample(rows, design=_shared_design(one, in_one, other, in_other)), statistic, DEFAULT_METHOD, settings
    )


def _shared_design(
    one: ScoredPeople, in_one: np.ndarray, other: ScoredPeople, in_other: np.ndarray
) -> Design | None:
    designs = [
        each.sample.design and each.sample.design.of_rows(own)
        for each, own in ((one, in_one), (other, in_other))
    ]
    first, second = (weights_of(each, len(in_one)) for each in designs)
    clustered = {each is not None and each.unit is not None for each in designs}
    if len(clustered) > 1 or not np.allclose(first / first.sum(), second / second.sum(), atol=0):
        raise InputError(
            f"The two results have different survey designs. Pass the same {option('weights')}, "
            f"{option('strata')} and {option('cluster')} to both."
        )
    return designs[0]


def inherited_notes(first: Any, second: Any) -> list[Note]:
    """Whatever puts a reliability in doubt does the same to what is made of it."""
    return [
        note.about(place)
        for place, result in (("First", first), ("Second", second))
        for note in result.notes
        if note.serious
    ]
