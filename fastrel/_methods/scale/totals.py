"""The people's totals: how many reach the ends of the scale, and the measurement error at each total.

Each item is regressed on a cubic in the total. With b the items' plain slopes on the total, a person's error
variance is

    v = sum of their squared residuals / (1 - sum of b^2) * N / (N - rank of the cubic)

With facets it is the sum of each facet's v, from that facet's own total.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from fastrel._compute.partitions import added, added_up
from fastrel._compute.passes import as_floats, each_slice, of_each_person
from fastrel._compute.sample import Sample, weights_of
from fastrel._load.items import ItemScores

# Past this many different totals, whole or not, few people share one, and they are pooled in bands.
_MOST_WHOLE_TOTALS, _MOST_OTHER_TOTALS, _BANDS = 1000, 100, 20


class Totals(NamedTuple):
    """From those who answered every item; None if there are no such people."""

    floor: float | None = None
    ceiling: float | None = None
    conditional_sem: pd.DataFrame | None = None


def possible_totals(scores: ItemScores) -> tuple[float, float]:
    """The lowest and the highest. Unless the call gives the answers' range, each item has the one seen."""
    ends = np.array([scores.scale.profile.low, scores.scale.profile.high])
    if scores.answer_range:
        ends = np.outer(scores.answer_range, scores.scale.item_weights)
    low, high = np.sum(ends, axis=1).round(9).tolist()
    return low, high


@np.errstate(all="ignore")
def describe_totals(scores: ItemScores, means: np.ndarray, member: np.ndarray) -> Totals:
    """`means` are the items'. `member` (J, F) has a 1 where an item is in a facet; F is 1 without facets."""
    if not scores.n_complete:
        return Totals()
    totals, errors = _totals_and_errors(scores, means, member)
    complete = ~np.isnan(totals)
    weights = weights_of(scores.sample.design, scores.n_people)[complete]
    totals, errors = totals[complete].round(9), errors[complete]
    floor, ceiling = (float(weights @ (totals == end) / weights.sum()) for end in possible_totals(scores))
    if not np.isfinite(errors).all():
        return Totals(floor, ceiling)
    level, distinct = pd.factorize(totals, sort=True)
    if len(distinct) > (_MOST_OTHER_TOTALS if np.any(distinct % 1) else _MOST_WHOLE_TOTALS):
        level, distinct = level * _BANDS // len(distinct), None
    weight = np.bincount(level, weights)
    columns = {
        "score": np.bincount(level, weights * totals) / weight if distinct is None else distinct,
        "sem": np.sqrt(np.bincount(level, weights * errors) / weight),
        "n": np.bincount(level),
    }
    return Totals(floor, ceiling, pd.DataFrame(columns))


def _totals_and_errors(scores: ItemScores, means: np.ndarray, member: np.ndarray) -> np.ndarray:
    """Each person's total and v: (2, people), NaN for those who left a blank."""
    sd = np.sqrt(np.maximum(np.sum(scores.covariance.matrix @ member * member, axis=0), 0))
    standardizing = member / np.where(sd > 0, sd, np.inf)
    squares, products = added_up(scores.sample, partial(_normal_equations, means, standardizing))
    products *= member.T[:, None]
    cubics = (np.linalg.pinv(squares, 1e-12) @ products).reshape(-1, len(means))
    slopes = (np.linalg.pinv(squares[:, :2, :2], 1e-12) @ products[:, :2])[:, 1] * standardizing.T
    df = scores.n_complete - np.linalg.matrix_rank(squares, rtol=1e-12)
    share_left = (1 - np.sum(slopes**2, axis=1)) * df / scores.n_complete
    factors = member @ np.where(share_left > 1e-9, 1 / share_left, np.nan)

    def of_block(answers: np.ndarray) -> np.ndarray:
        residuals = answers - means
        residuals -= _powers(residuals @ standardizing).reshape(-1, len(answers)).T @ cubics
        return np.stack([answers @ np.ones(len(means)), np.square(residuals, out=residuals) @ factors])

    return of_each_person(scores.sample.rows, of_block)


def _normal_equations(means: np.ndarray, standardizing: np.ndarray, sample: Sample) -> list[np.ndarray]:
    """The complete rows' products of each facet's powers with them (F, 4, 4) and with the items (F, 4, J)."""

    def of_slice(rows: slice) -> list[np.ndarray]:
        deviations = as_floats(sample.rows, rows) - means
        totals = deviations @ standardizing
        complete = ~np.isnan(totals[:, 0])
        deviations[~complete] = totals[~complete] = 0
        powers = _powers(totals)
        weighted = powers * (complete if sample.weights is None else complete * sample.weights[rows])
        return [weighted @ powers.mT, weighted @ deviations]

    return added(list(each_slice(sample.rows, of_slice)))


def _powers(totals: np.ndarray) -> np.ndarray:
    """The powers 0 to 3 of each facet's totals: (n, F) -> (F, 4, n)."""
    z = totals.T
    return np.stack([np.ones_like(z), z, z * z, z * z * z], axis=1)
