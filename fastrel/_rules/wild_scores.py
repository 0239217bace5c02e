"""A few wild scores, as from a slip of the decimal point. One rule serves items, ratings and waves."""

from collections.abc import Iterator

import numpy as np

from fastrel._messages import NO_VALUE, Note, WayOn, count, figure, listing
from fastrel._rules.codes import plain_number
from fastrel._rules.codes_in_table import na_to_pass
from fastrel._table.profile import LONGEST_RATING
from fastrel._table.table import Finding, Table

_WILD_DEVIATIONS, _TIMES_AS_FAR = 6, 1.75
_CHANCE = 0.005  # of so long a gap in a tail like the rest; real tails then show one in about 2% of samples
_TAIL_PEOPLE, _ALWAYS_SEARCHED = 15, 3
_FEWEST_TO_JUDGE = 10  # and one in so many can be wild
_NOTABLE_CHANGE = 0.05
_ROWS_FOR_MEDIANS, _MOST_SHOWN = 200, 3


def _beyond_the_tail(farthest: np.ndarray, mean_squares: np.ndarray, step: float) -> np.ndarray:
    """The few people who lie beyond a gap that is too long for the tail of those who come next.

    Each person has a `farthest` and a mean squared deviation, and scores come in units of `step`, or 0.
    Everyone is judged beside only those who lie nearer, so that wild people cannot hide one another.
    """
    if len(farthest) < _FEWEST_TO_JUDGE:
        return np.empty(0, int)
    order = np.argsort(-farthest)
    distances = farthest[order] + step
    n_beyond = np.arange(1, max(_ALWAYS_SEARCHED, len(order) // _FEWEST_TO_JUDGE) + 1)
    variances = np.cumsum(mean_squares[order[::-1]])[::-1][n_beyond] / (len(order) - n_beyond)
    inner, outer = distances[n_beyond], distances[n_beyond - 1]
    apart = (outer > _TIMES_AS_FAR * inner) & ((outer - step) ** 2 > _WILD_DEVIATIONS**2 * variances)
    # The roots of skewed scores have an exponential tail, in which each gap times its rank is alike.
    roots, n_next = np.sqrt(distances), min(_TAIL_PEOPLE, (len(order) - n_beyond[-1]) // 2)
    for n_wild in n_beyond[apart][::-1].tolist():
        ranks = min(n_wild, _ALWAYS_SEARCHED) + np.arange(n_next + 1)
        gaps = ranks * -np.diff(roots[n_wild - 1 : n_wild + n_next + 1])
        if (gaps[1:].sum() / gaps.sum()) ** n_next < _CHANCE / n_wild**2:
            return order[:n_wild]
    return order[:0]


def _step(scores: np.ndarray) -> float:
    return 0.0 if np.any(scores % 1 > 0) else 1.0


def wild_answers(table: Table) -> Iterator[Finding]:
    """A few measurements that lie far from their column's median, beyond all the others, may be slips."""
    if table.limits is not None or table.profile.ratings.all():
        return
    names, answers = table.names, table.judged
    some = np.sort(answers[:: len(answers) // _ROWS_FOR_MEDIANS or 1], 0)
    medians = some[np.count_nonzero(~np.isnan(some), axis=0) // 2, np.arange(len(names))]
    answers = answers[~np.isnan(answers).all(1)]
    distances = np.fmax(abs(answers - medians), 0)  # 0 for an unanswered item
    farthest = distances.max(1)
    if not len(rows := _beyond_the_tail(farthest, np.mean(distances**2, axis=1), _step(some))):
        return
    held, wild = answers[rows], distances[rows] >= farthest[rows].min()
    wild &= (np.abs(held) > LONGEST_RATING) | (held % 1 > 0)  # a rare rating is still a rating
    if not (n_wild := int(wild.sum())):
        return
    found = {at: np.unique(held[wild[:, at], at]).tolist() for at in np.flatnonzero(wild.any(0)).tolist()}
    cells = (
        listing(map(plain_number, values), 6) + f" in {names[at]!r}" * (len(names) > 1)
        for at, values in found.items()
    )
    finding = (
        f"{count(n_wild, 'answer')} {'lies' if n_wild == 1 else 'lie'} far beyond all the others, and can "
        f"decide the figures."
    )
    way_on = WayOn(
        f"Check {listing(cells, 6)}: mend a slip in the data or, if the right value is lost, pass",
        na=na_to_pass(table, found),
    )
    yield Note("wild-answers", finding, way_on, serious=True)


def wild_score_notes(person: np.ndarray, occasion: np.ndarray, value: np.ndarray) -> list[Note]:
    """On people whose scores lie far from one another, if they notably lower the correlation of scores.

    The arrays have an entry for each score. People, and occasions or raters, are numbered from 0.
    """
    counts = np.bincount(person)
    # In most large samples, nobody within the scores' range could hold a notable share of their variance.
    if np.ptp(value) ** 2 * counts.max() <= _NOTABLE_CHANGE / 4 * len(value) * value.var():
        return []
    squares, with_them = _spread_within(person, occasion, value)
    repeated, largest = np.flatnonzero(counts > 1), np.zeros(len(counts))
    np.maximum.at(largest, person, squares)
    mean_squares = np.bincount(person, squares)[repeated] / counts[repeated]
    if not len(wild := repeated[_beyond_the_tail(largest[repeated] ** 0.5, mean_squares, _step(value))]):
        return []
    others = np.isin(person, wild, invert=True)
    _, without = _spread_within(person[others], occasion[others], value[others])
    if not abs(without - with_them) > _NOTABLE_CHANGE:
        return []
    shown = (listing((f"{score:.6g}" for score in value[person == each]), 6) for each in wild[:_MOST_SHOWN])
    text = (
        f"{count(len(wild), 'person')} {'has' if len(wild) == 1 else 'have'} scores that disagree far more "
        f"than anyone else's: a person's scores correlate {figure(with_them)}, but {figure(without)} among "
        f"the others."
    )
    way_on = WayOn(
        f"Check these scores, or totals of items ({'; '.join(shown)}): mend a slip in the data or, if the "
        "right value is lost, name it in",
        na=NO_VALUE,
    )
    return [Note("influential-person", text, way_on, serious=True)]


@np.errstate(all="ignore")
def _spread_within(person: np.ndarray, occasion: np.ndarray, value: np.ndarray) -> tuple[np.ndarray, float]:
    """Each score's squared distance from its person's mean, and the one-way intraclass correlation."""
    counts, sizes = np.bincount(person), np.bincount(occasion)
    # The mean of a rater's few scores says more of those people than of the rater.
    centres = np.where(sizes >= _FEWEST_TO_JUDGE - 1, np.bincount(occasion, value) / sizes, value.mean())
    deviations = value - centres[occasion]
    means, n_people = np.bincount(person, deviations) / np.maximum(counts, 1), np.count_nonzero(counts)
    squares = (deviations - means[person]) ** 2
    between, within = counts @ means**2 / (n_people - 1), squares.sum() / (len(value) - n_people)
    return squares, (between - within) / (between + (len(value) / n_people - 1) * within)
