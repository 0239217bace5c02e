"""A few wild answers or people, as from a slip of the decimal point, that decide a reliability."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from fastrel._messages import Note, count, figure, listing, option
from fastrel._options import Options
from fastrel._rules.answers import na_advice
from fastrel._rules.codes import plain_number
from fastrel._rules.outliers import NOTABLE_CHANGE
from fastrel._table.items.profile import LONGEST_RATING

WILD_ANSWERS = "wild-answers"  # the code of the note on them
_WILD_DEVIATIONS, _TIMES_AS_FAR, _TAIL_PEOPLE = 6, 1.75, 5
_FEWEST_TO_JUDGE = 10  # and one in so many can be wild
_NOTABLE_SHARE = 0.02  # of the items' variance; low, as a diary's figures rest on the part within people
_ROWS_FOR_MEDIANS, _MOST_SHOWN = 200, 3


def _far_out(
    farthest: np.ndarray, usual: np.ndarray, *, rounding: float = 0, lone: bool = False
) -> np.ndarray:
    """The few people who lie beyond a gap, from each one's largest and mean squared deviation.

    Each is judged beside only those who lie nearer, so that wild people cannot hide one another. `rounding`
    is the least variance to judge by. With `lone`, the farthest person needs no gap.
    """
    order, ranks = np.argsort(farthest), np.arange(len(farthest))
    squares, variances = farthest[order], np.maximum(np.cumsum(usual[order]) / (ranks + 1), rounding)
    # In a long tail each lies well beyond those before, so the gap must be longer.
    before = np.maximum(squares[np.maximum(ranks - _TAIL_PEOPLE, 0)], variances)
    growth = np.divide(squares, before, out=np.zeros(len(order)), where=before > 0)
    after_gap = squares[1:] > (squares * np.maximum(_TIMES_AS_FAR**2, growth**1.5))[:-1]
    after_gap[-1:] |= lone
    few = len(order) - ranks[1:] <= len(order) // _FEWEST_TO_JUDGE
    apart = few & after_gap & (squares[1:] > _WILD_DEVIATIONS**2 * variances[:-1])
    return order[apart.argmax() + 1 :] if apart.any() else order[:0]


def wild_answer_notes(
    names: list[Hashable], answers: np.ndarray, n_rows: int, options: Options
) -> list[Note]:
    """`answers` (rows, items) are those of a table of `n_rows`, or a sample that has its outermost rows."""
    some = np.sort(answers[:: len(answers) // _ROWS_FOR_MEDIANS or 1], 0)
    medians = some[np.count_nonzero(~np.isnan(some), axis=0) // 2, np.arange(len(names))]
    squares = (answers - medians) ** 2
    np.fmax(squares, 0, out=squares)  # an unanswered item
    farthest, usual = squares.max(1), squares.mean(1)
    if not len(rows := _far_out(farthest, usual)):
        return []
    held, wild = answers[rows], squares[rows] >= farthest[rows].min()
    wild &= (np.abs(held) > LONGEST_RATING) | (held % 1 > 0)  # a rare rating is still a rating
    if squares[rows][wild].sum() <= _NOTABLE_SHARE * n_rows * len(names) * np.delete(usual, rows).mean():
        return []
    found = {at: np.unique(held[wild[:, at], at]).tolist() for at in np.flatnonzero(wild.any(0)).tolist()}
    cells = (
        listing(map(plain_number, values), 6) + f" in {names[at]!r}" * (len(names) > 1)
        for at, values in found.items()
    )
    n_wild = int(wild.sum())
    text = (
        f"{count(n_wild, 'answer')} {'lies' if n_wild == 1 else 'lie'} far beyond all the others, and can "
        f"decide the figures. Check {listing(cells, 6)}: mend a slip in the data, or pass "
        f"{na_advice(names, answers, found, [{}] * len(names), options)} to see the figures without."
    )
    return [Note(WILD_ANSWERS, text, serious=True)]


class _Spread(NamedTuple):
    """The terms of the sums of squares between and within people."""

    of_people: np.ndarray
    of_scores: np.ndarray  # from their person's mean
    correlation: float  # the one-way ICC


def wild_score_notes(person: np.ndarray, occasion: np.ndarray, value: np.ndarray) -> list[Note]:
    """The arrays have an entry for each score. People, and occasions or raters, are numbered from 0."""
    counts = np.bincount(person)
    n_people = np.count_nonzero(counts)
    if n_people < _FEWEST_TO_JUDGE or len(value) - n_people < _FEWEST_TO_JUDGE:
        return []
    # In most large samples, nobody within the scores' range could hold a notable share of their variance.
    if np.ptp(value) ** 2 * counts.max() < NOTABLE_CHANGE / 4 * len(value) * value.var():
        return []
    spread = _spread(person, occasion, value)
    present, largest = np.flatnonzero(counts), np.zeros(len(counts))
    np.maximum.at(largest, person, spread.of_scores)
    usual = np.bincount(person, spread.of_scores)[present] / counts[present]
    of_means = spread.of_people[present]
    rounding = 0 if np.any(value % 1) else 1 / 12  # so that one step of a rating scale is never wild
    within = _far_out(largest[present], usual, rounding=rounding, lone=True)
    between = _far_out(of_means, of_means, rounding=rounding, lone=True)
    wild = present[np.union1d(within, between)]
    if not len(wild):
        return []
    others = np.isin(person, wild, invert=True)
    without = _spread(person[others], occasion[others], value[others]).correlation
    if not abs(without - spread.correlation) > NOTABLE_CHANGE:
        return []
    return [
        _note([value[person == each] for each in wild[:_MOST_SHOWN]], len(wild), spread.correlation, without)
    ]


@np.errstate(all="ignore")
def _spread(person: np.ndarray, occasion: np.ndarray, value: np.ndarray) -> _Spread:
    counts, sizes = np.bincount(person), np.bincount(occasion)
    # The mean of a rater's few scores says more of those people than of the rater.
    centres = np.where(sizes >= _FEWEST_TO_JUDGE - 1, np.bincount(occasion, value) / sizes, value.mean())
    deviations = value - centres[occasion]
    means, n_people = np.bincount(person, deviations) / np.maximum(counts, 1), np.count_nonzero(counts)
    of_people, squares = counts * means**2, (deviations - means[person]) ** 2
    between, within = of_people.sum() / (n_people - 1), squares.sum() / (len(value) - n_people)
    correlation = (between - within) / (between + (len(value) / n_people - 1) * within)
    return _Spread(of_people, squares, correlation)


def _note(scores: list[np.ndarray], n_wild: int, with_them: float, without: float) -> Note:
    shown = "; ".join(listing((f"{score:.6g}" for score in own), 6) for own in scores)
    text = (
        f"{count(n_wild, 'person')} {'lies' if n_wild == 1 else 'lie'} far from everyone else: a person's "
        f"scores correlate {figure(with_them)}, but {figure(without)} if they are left out. Check their "
        f"scores, or totals of items ({shown}): mend a slip in the data or name it in {option('na')}, and if "
        "there is none, report the figures with and without them."
    )
    return Note("influential-person", text, serious=True)
