"""The options that each statistic needs, and those that it would ignore."""

from dataclasses import replace

from fastrel._messages import InputError, listing, option
from fastrel._methods.task.scores import trial_score
from fastrel._methods.task.stats import NAMED_STATS, DScore, TrialScore
from fastrel._table.trials.request import ERROR_PENALTY, Reading, Request

_ASKED_FOR = {
    "value": "the times",
    "correct": "which responses were right",
    "signal": "a column and its label on signal trials",
    "delay": "the stop-signal delays",
    "contrast": "incompatible, then compatible",
    "blocks": "the column that tells practice blocks from test blocks",
}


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
            f"{option('split', 'equivalence')}. "
            f"To balance random splits over blocks, use {option('stratify')}."
        )
    if "columns" in unused:
        raise InputError(f"{option('columns')} is for a function of your own, passed as {option('stat')}.")
    for name in sorted(unused - {"blocks"}):
        if owners := [option("stat", each.name) for each in NAMED_STATS if name in each.owns]:
            raise InputError(f"{option(name)} can only belong to {listing(owners)}.")
    if any(split.rule == "exact" for split in request.splits) and not any(stat.is_linear for stat in stats):
        raise InputError(
            f"{option('split', 'exact')} is for means, their contrasts and their slopes. "
            f"Use {option('split', 'random')} for this score."
        )
    readings = [stat.reading(request) for stat in stats]
    return replace(
        request,
        reading=Reading(
            keeps_errors=any(each.keeps_errors for each in readings),
            keeps_blanks=any(each.keeps_blanks for each in readings),
            pairs_blocks=any(each.pairs_blocks for each in readings),
            ignores_correct=all(each.ignores_correct for each in readings),
        ),
    )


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
        raise InputError(
            f"{named} makes no use of {option('signal')}. Leave that out, or change {option('stat')}."
        )
    if not stat.runs_python and not given & {"value", "correct"}:
        raise InputError(f"{named} needs {option('value')}.")
    trims = any(each.trim_sd or each.trim_mad for each in request.specifications)
    if (
        "columns" in given
        and "value" not in given
        and (trims or any(each.limits != (None, None) for each in request.specifications))
    ):
        raise InputError(f"Name the column that limits and trimming apply to with {option('value')}.")
    if trims and not stat.can_trim:
        raise InputError(
            f"{named} counts every trial, so it cannot be trimmed. Leave out {option('trim_sd')} and "
            f"{option('trim_mad')}; {option('limits')} still applies."
        )
