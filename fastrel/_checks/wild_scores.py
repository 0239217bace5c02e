"""One person whose wild score, such as a slip of the decimal point, decides a reliability."""

from typing import NamedTuple

import numpy as np

from fastrel._checks.outliers import FEWEST_TO_JUDGE, NOTABLE_CHANGE, WILD_DEVIATIONS
from fastrel._messages import Note, figure, listing, option


class _Spread(NamedTuple):
    """The terms of the sums of squares between and within people."""

    of_people: np.ndarray
    of_scores: np.ndarray  # from their person's mean
    correlation: float  # the one-way ICC


def wild_score_notes(person: np.ndarray, occasion: np.ndarray, value: np.ndarray) -> list[Note]:
    """The arrays have an entry for each score. People, and occasions or raters, are numbered from 0."""
    counts = np.bincount(person)
    n_people = np.count_nonzero(counts)
    if n_people < FEWEST_TO_JUDGE or len(value) - n_people < FEWEST_TO_JUDGE:
        return []
    # In most large samples, nobody within the scores' range could hold a notable share of their variance.
    if np.ptp(value) ** 2 * counts.max() < NOTABLE_CHANGE / 4 * len(value) * value.var():
        return []
    spread = _spread(person, occasion, value)
    farthest, oddest = spread.of_people.argmax(), person[spread.of_scores.argmax()]
    own = spread.of_scores[person == oddest]
    within_others = (spread.of_scores.sum() - own.sum()) / (len(value) - len(own))
    between_others = (spread.of_people.sum() - spread.of_people[farthest]) / (n_people - 2)
    for suspect, square, usual in (
        (oddest, own.max(), within_others),
        (farthest, spread.of_people[farthest], between_others),
    ):
        if square > WILD_DEVIATIONS**2 * usual:
            others = person != suspect
            without = _spread(person[others], occasion[others], value[others]).correlation
            if abs(without - spread.correlation) > NOTABLE_CHANGE:
                return [_note(value[~others], spread.correlation, without)]
    return []


@np.errstate(all="ignore")
def _spread(person: np.ndarray, occasion: np.ndarray, value: np.ndarray) -> _Spread:
    counts, sizes = np.bincount(person), np.bincount(occasion)
    # The mean of a rater's few scores says more of those people than of the rater.
    centres = np.where(sizes >= FEWEST_TO_JUDGE - 1, np.bincount(occasion, value) / sizes, value.mean())
    deviations = value - centres[occasion]
    means, n_people = np.bincount(person, deviations) / np.maximum(counts, 1), np.count_nonzero(counts)
    of_people, squares = counts * means**2, (deviations - means[person]) ** 2
    between, within = of_people.sum() / (n_people - 1), squares.sum() / (len(value) - n_people)
    correlation = (between - within) / (between + (len(value) / n_people - 1) * within)
    return _Spread(of_people, squares, correlation)


def _note(scores: np.ndarray, with_them: float, without: float) -> Note:
    text = (
        f"One person lies far from everyone else: two scores of a person correlate {figure(with_them)} with "
        f"them and {figure(without)} without. If their scores ({listing(f'{each:.6g}' for each in scores)}) "
        f"come from a mistyped answer, mend it or name it in {option('na')}."
    )
    return Note("influential-person", text, serious=True)
