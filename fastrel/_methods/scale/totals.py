"""The people's totals: how many reach the ends of the scale, and the measurement error at each total.

For a person with J answers, v = J times the variance of those answers; on right-or-wrong items that is Lord's
x (J - x) / (J - 1). A factor, which generalizes Keats's correction, makes the average agree with alpha:

    sem(x)^2 = (mean of v at total x) * V (1 - alpha) / (mean of v)
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from fastrel._compute.passes import of_each_person
from fastrel._compute.sample import weights_of
from fastrel._table.items.load import ItemScores

# Past this many different totals, whole or not, few people share one, and they are pooled in bands.
_MOST_WHOLE_TOTALS, _MOST_OTHER_TOTALS, _BANDS = 1000, 100, 20


class Totals(NamedTuple):
    """From those who answered every item; None if there are no such people."""

    floor: float | None = None
    ceiling: float | None = None
    conditional_sem: pd.DataFrame | None = None


def describe_totals(scores: ItemScores, means: np.ndarray, error_variance: float) -> Totals:
    """`means` are the items', and `error_variance` is V (1 - alpha)."""
    if not scores.n_complete:
        return Totals()
    sample, (low, high) = scores.sample, _possible_answers(scores)
    origin = means if np.ptp(low) or np.ptp(high) else np.full_like(means, means.mean())

    def totals_and_spreads(block: np.ndarray) -> np.ndarray:
        deviations, ones = block - origin, np.ones(len(origin))
        return np.stack(
            [block @ ones, len(ones) * np.vecdot(deviations, deviations) - (deviations @ ones) ** 2]
        )

    totals, spreads = of_each_person(sample.rows, totals_and_spreads)
    complete = ~np.isnan(totals)
    weights = weights_of(sample.design, sample.n_people)[complete]
    totals, spreads = totals[complete].round(9), np.maximum(spreads[complete].round(9), 0)
    floor, ceiling = (weights @ (totals == end.sum().round(9)) / weights.sum() for end in (low, high))
    level, distinct = pd.factorize(totals, sort=True)
    if len(distinct) > (_MOST_OTHER_TOTALS if np.any(distinct % 1) else _MOST_WHOLE_TOTALS):
        level, distinct = level * _BANDS // len(distinct), None
    weight = np.bincount(level, weights)
    with np.errstate(all="ignore"):
        factor = error_variance / np.average(spreads, weights=weights) if spreads.any() else 0
        columns = {
            "score": np.bincount(level, weights * totals) / weight if distinct is None else distinct,
            "sem": np.sqrt(np.bincount(level, weights * spreads) / weight * factor),
            "n": np.bincount(level),
        }
    return Totals(float(floor), float(ceiling), pd.DataFrame(columns))


def _possible_answers(scores: ItemScores) -> tuple[np.ndarray, np.ndarray]:
    """Each item's lowest and highest. Unless the call states them, they are those seen on any item.

    Items of which one spans under half of that are taken to have ranges of their own.
    """
    low, high = scores.scale.profile.low, scores.scale.profile.high
    shared = scores.answer_range or (low.min(), high.max())
    if not scores.answer_range and np.any((high > low) & (high - low < (shared[1] - shared[0]) / 2)):
        return low.astype(float), high.astype(float)
    return np.full(len(low), float(shared[0])), np.full(len(low), float(shared[1]))
