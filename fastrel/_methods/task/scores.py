"""A score: a statistic of each cell after some trimming, then a weighted sum over cells.

The options that each statistic needs, and those that it would ignore, are checked here too.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fastrel._compute.arrays import Array
from fastrel._load.trials.request import ERROR_PENALTY, Reading, Request, Specification, Split
from fastrel._load.trials.table import Trials
from fastrel._messages import NO_VALUE, InputError, WayOn, listing, option
from fastrel._methods.task.parts import Deal, Trimming
from fastrel._methods.task.stats import NAMED_STATS, DScore, TrialScore, trial_score, weighted_sum

_ASKED_FOR = {
    "value": "the times",
    "correct": "which responses were right",
    "signal": "a column and its label on signal trials",
    "delay": "the stop-signal delays",
    "contrast": "incompatible, then compatible",
    "blocks": "the column that tells practice blocks from test blocks",
}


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
                "0s and 1s.",
                WayOn("Leave it out, or name the times with", value=NO_VALUE),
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


def checked_for_scores(request: Request) -> Request:
    """The request with its `reading`, once it has what its scores need and nothing that they would ignore."""
    stats = [trial_score(each) for each in dict.fromkeys(each.stat for each in request.specifications)]
    given = _options_given(request)
    for stat in stats:
        _check_score(stat, request, given)
    unused = given.difference(*(stat.owns for stat in stats))
    if "blocks" in unused and not any(split.rule == "equivalence" for split in request.splits):
        raise InputError(
            f"{option('blocks')} applies to {option('stat', DScore.name)} and "
            f"{option('split', 'equivalence')}.",
            WayOn("To balance random splits over blocks, use", stratify=request.blocks, blocks=None),
        )
    if "columns" in unused:
        raise InputError(f"{option('columns')} is for a function of your own, passed as {option('stat')}.")
    for name in sorted(unused - {"blocks"}):
        if owners := [option("stat", each.name) for each in NAMED_STATS if name in each.owns]:
            raise InputError(f"{option(name)} can only belong to {listing(owners)}.")
    if any(split.rule == "exact" for split in request.splits) and not any(stat.is_linear for stat in stats):
        raise InputError(
            f"{option('split', 'exact')} is for means, their contrasts and their slopes.",
            WayOn("For this score, use", split="random"),
        )
    readings = [stat.reading(request) for stat in stats]
    reading = Reading(
        keeps_errors=any(each.keeps_errors for each in readings),
        keeps_blanks=any(each.keeps_blanks for each in readings),
        pairs_blocks=any(each.pairs_blocks for each in readings),
        ignores_correct=all(each.ignores_correct for each in readings),
    )
    return request.but(reading=reading)


def _options_given(request: Request) -> set[str]:
    """Of those that some score needs or owns."""
    columns = ("value", "correct", "signal", "delay", "blocks", "columns")
    given = {name: getattr(request, name) is not None for name in columns} | {
        "contrast": bool(request.contrast),
        "error_penalty": request.error_penalty != ERROR_PENALTY,
        "exclude_fast": not request.exclude_fast,
    }
    return {name for name in given if given[name]}


def _check_score(stat: TrialScore, request: Request, given: set[str]) -> None:
    named = option("stat", stat.name)
    if missing := [f"{option(name)} ({_ASKED_FOR[name]})" for name in stat.needs if name not in given]:
        raise InputError(f"{named} needs {listing(missing)}.")
    if "signal" in given and "signal" not in stat.owns:
        raise InputError(f"{named} makes no use of {option('signal')}. Leave that out, or change the score.")
    if not stat.runs_python and not given & {"value", "correct"}:
        raise InputError(f"{named} needs {option('value')}.")
    trims = any(each.trim_sd or each.trim_mad for each in request.specifications)
    limited = any(each.limits != (None, None) for each in request.specifications)
    if "columns" in given and "value" not in given and (trims or limited):
        raise InputError(
            "Limits and trimming need values.",
            WayOn("Name the column that they apply to with", value=NO_VALUE),
        )
    if trims and not stat.can_trim:
        raise InputError(
            f"{named} counts every trial, so it cannot be trimmed, though it takes limits.",
            WayOn("Pass", trim_sd=None, trim_mad=None),
        )
