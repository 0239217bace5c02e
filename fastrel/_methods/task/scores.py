"""A score: a statistic of each cell after some trimming, and then a weighted sum over the cells."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastrel._compute.arrays import Array
from fastrel._messages import InputError, option
from fastrel._methods.task.own_function import OwnFunction
from fastrel._methods.task.parts import Deal, Trimming
from fastrel._methods.task.stats import NAMED_STATS, TrialScore, weighted_sum
from fastrel._table.trials.request import Request, Specification, Split
from fastrel._table.trials.table import Trials


def trial_score(stat: str | Callable[..., Any]) -> TrialScore:
    return OwnFunction(stat) if callable(stat) else next(each for each in NAMED_STATS if each.name == stat)


@dataclass(frozen=True)
class Score:
    """A statistic after some trimming, with a weight for each condition and block."""

    stat: TrialScore
    trimming: Trimming
    weights: tuple[float, ...]
    is_focal: bool = True  # and not one condition's own

    @classmethod
    def focal(cls, specification: Specification, trials: Trials, request: Request) -> "Score":
        stat = trial_score(specification.stat).fitted_to(trials, request)
        trimming = Trimming(specification.trim_sd, specification.trim_mad, request.trim_by)
        if trimming and trials.is_binary:
            raise InputError(
                f"{option('trim_sd' if trimming.sd else 'trim_mad')} would drop the errors from a score of "
                f"0s and 1s. Leave it out, or name the times with {option('value')}."
            )
        x = trials.block_values - trials.block_values.mean()
        over_blocks = np.full(len(x), 1 / len(x)) if request.slope is None else x / (x @ x)
        signs = [(-1) ** condition.bit_count() for condition in range(len(trials.conditions))]
        return cls(stat, trimming, tuple(np.kron(signs, over_blocks).tolist()))

    def with_conditions(self, n_conditions: int) -> "tuple[Score, ...]":
        """This score, and then each condition's own if there are several."""
        own = np.kron(np.eye(n_conditions), self.weights[: len(self.weights) // n_conditions]).tolist()
        return self, *(replace(self, weights=tuple(each), is_focal=False) for each in own if n_conditions > 1)


def possible_split(split: Split, specification: Specification) -> Split:
    """The split itself, or random halves in place of a closed form that this score lacks."""
    trimmed = specification.trim_sd or specification.trim_mad
    has_closed_form = trial_score(specification.stat).is_linear and not trimmed
    return Split("random", "random") if split.rule == "exact" and not has_closed_form else split


def scores_in(deal: Deal, scores: Sequence[Score]) -> Iterator[Array]:
    """Each score in every part. Neighbours that trim alike, or score alike too, share that work."""
    last = None
    for score in scores:
        if last is None or score.trimming != last.trimming:
            cells = deal.trimmed(score.trimming)
        if last is None or (score.trimming, score.stat) != (last.trimming, last.stat):
            n_kinds = len(cells) // len(score.weights)
            values = [score.stat.of_cell(*cells[at : at + n_kinds]) for at in range(0, len(cells), n_kinds)]
        last = score
        if score.is_focal:
            yield score.stat.of_contrast(cells, values, score.weights)
        else:
            yield weighted_sum(values, score.weights)


def features_of(scores: Sequence[Score]) -> set[str]:
    return {name for score in scores for name in (*score.stat.features, *score.trimming.features)}
