"""What a reader should know before trusting a task's coefficient."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from fastrel._inference.alpha import lengthened
from fastrel._inference.infer import Estimates
from fastrel._inference.intervals import DEFAULT_METHOD
from fastrel._load.trials.request import Request, Split
from fastrel._load.trials.table import Trials
from fastrel._messages import InputError, Note, WayOn, count, listing
from fastrel._methods.task.coefficient import Pooled, p_of_gap
from fastrel._methods.task.scores import possible_split
from fastrel._methods.task.splitter import PartScores, Splitter
from fastrel._read.cells import int_if_whole, occasion_columns
from fastrel._report.view import number

_DECISIVE = 0.05  # a change in the coefficient that is worth showing
_SMALL_REMAINDER = 0.75
_LONG_RUN = 8
_FEW_SPLITS = 64
# The furthest person seldom moves the figure by more standard errors: of skewed scores, and of accuracies.
_FAR_ERRORS, _FAR_ERRORS_AT_CEILING = 4.5, 6.5
_NEXT_DELAYS, _CLEAR_Z = 4, 4
_CLEAR_P = 0.005
_LINEAR_ENOUGH = 0.8  # medians of a few trials in each part reach about .9
# How far beyond the median a value is extreme, in multiples of the distance to the 5th or 95th percentile.
_FENCES = (20, 6)
_QUANTILES = (0, 0.05, 0.5, 0.95, 1)


@dataclass(frozen=True)
class SerialCheck:
    """Halves by single trials against halves by runs. `p` is one-sided, for the first being higher."""

    run: int
    by_1: float
    by_run: float
    p: float

    @property
    def fails(self) -> bool:
        return self.p < _CLEAR_P


def has_staircase(trials: Trials) -> bool:
    """Whether a failed stop shortens the next few delays, which may belong to interleaved staircases."""
    if trials.delay is None:
        return False
    stop = np.flatnonzero(trials.valid & (trials.cell % trials.n_kinds == 0))
    cell, delay = trials.cell[stop], trials.delay[stop]
    at = np.flatnonzero(cell[_NEXT_DELAYS:] == cell[:-_NEXT_DELAYS])
    later = sum(delay[at + lag] for lag in range(1, _NEXT_DELAYS + 1))
    table = pd.DataFrame({"delay": delay[at], "responded": trials.timed[stop][at] * 1.0, "later": later})
    centred = (table - table.groupby(cell[at]).transform("mean")).to_numpy()
    # Long delays draw responses whatever the design, so the present delay is partialled out.
    responded, later = (
        centred[:, 1:] - centred[:, :1] @ np.linalg.lstsq(centred[:, :1], centred[:, 1:])[0]
    ).T
    return bool(responded @ later < -_CLEAR_Z * np.linalg.norm(responded * later))


def staircase_notes(split: Split) -> list[Note]:
    text = (
        "The delays follow the responses, as in a staircase. Parts that are spread over the whole task share "
        "it, which makes them agree too well"
    )
    if split.rule in ("first-second", "column"):
        return [Note("staircase", f"{text}, so each part is best a stretch of time of its own.")]
    by_time = WayOn("To split by time, pass", split="first-second")
    return [Note("shared-staircase", f"{text}, often by .1 or more.", by_time, serious=True)]


def serial_check(splitter: Splitter) -> SerialCheck | None:
    """None where cells are too short for runs, or such halves cannot be scored."""
    run = min(_LONG_RUN, int(np.median(splitter.trials.n_presented, axis=0).min()) // 2)
    if run < 2:
        return None
    try:
        parts = [splitter.parts(Split("", "by", step=step)) for step in (1, run)]
    except InputError:  # the user's function may need parts that are balanced as they asked
        return None
    single, runs = (
        Pooled.of(each, splitter.trials.design, among=parts[0].kept[0] & parts[1].kept[0]) for each in parts
    )
    if single is None or runs is None:
        return None
    return SerialCheck(run, single.estimate, runs.estimate, p_of_gap(single, runs))


def serial_notes(check: SerialCheck | None) -> list[Note]:
    if check is None or not check.fails:
        return []
    text = (
        f"Errors seem serially correlated, or scores drift: by-1 gives {number(check.by_1, 2)} and "
        f"by-{check.run} {number(check.by_run, 2)}, a gap beyond sampling error. With correlated errors, as "
        "in an adaptive task, splits that part neighbouring trials overstate reliability; with drift, long "
        "runs understate it."
    )
    runs = WayOn("To keep neighbours together, pass", split=f"by-{check.run}")
    return [Note("serial-errors", text, runs, serious=True)]


def ceiling_notes(pooled: Pooled, found: Estimates) -> list[Note]:
    reach, high = pooled.with_guessers(found.settings.confidence_level), found.limits.pair(0)[1]
    if not reach > high + 0.005:
        return []
    cause = "Accuracy near its ceiling or floor owes its reliability to a few people, whom a sample can miss."
    if found.method == DEFAULT_METHOD:
        text = (
            f"{cause} The upper limit allows for such people at chance; without that it is {number(high, 2)}."
        )
        return [Note("ceiling", text)]
    text = f"{cause} This method's upper limit is then too low; the default's is {number(reach, 2)} or more."
    return [Note("ceiling", text, serious=True)]


def session_split_notes(split: Split, n_parts: int, estimate: float) -> list[Note]:
    if split.rule != "column" or not occasion_columns([split.name]):
        return []
    text = (
        f"The parts are whole sessions, so this is the reliability of the mean of all {n_parts}, and not a "
        f"retest reliability. One session's is about {number(lengthened(estimate, 1 / n_parts), 2)}, or less "
        "if scores shift between sessions."
    )
    retest = WayOn("For the retest ICC, pass", session=split.name, split="random")
    return [Note("mean-of-sessions", text, retest, serious=True)]


def no_closed_form_notes(request: Request) -> list[Note]:
    first, *others = request.specifications
    used = [(split, first) for split in request.splits] + [(request.splits[0], each) for each in others]
    if all(possible_split(split, each) == split for split, each in used):
        return []
    text = f"Only untrimmed means have a closed form. Others take {count(request.n_splits, 'random split')}."
    return [Note("no-closed-form", text)]


def trimming_notes(splitter: Splitter) -> list[Note]:
    if not (trimming := splitter.scores[0].trimming):
        return []
    n_valid = int(splitter.trials.n_valid.sum())
    text = (
        f"The scores leave out {n_valid - int(splitter.n_trials().sum()):,} more of "
        f"{count(n_valid, 'valid trial')}, {trimming}. Each part was trimmed afresh."
    )
    return [Note("trials-trimmed", text)]


def dropped_notes(splitter: Splitter, parts: PartScores) -> list[Note]:
    return [
        Note(
            "people-dropped",
            f"Dropped {count(int(who.sum()), 'person')} {why}: {listing(splitter.trials.people[who])}.",
        )
        for why, who in parts.dropped.items()
        if who.any()
    ]


def remainder_notes(n_kept: dict[str, int], trials: Trials) -> list[Note]:
    """`n_kept` is by the name of each split."""
    n_everyone = trials.n_people + len(trials.excluded)
    few = [
        f"{n:,} ({name})" if len(n_kept) > 1 else f"{n:,}"
        for name, n in n_kept.items()
        if 0 < n < _SMALL_REMAINDER * n_everyone
    ]
    if not few:
        return []
    text = (
        f"{'The coefficient rests' if len(few) == 1 else 'Coefficients rest'} on only {listing(few)} of "
        f"{count(n_everyone, 'person')}, who may differ from the rest."
    )
    return [Note("few-remain", text, serious=True)]


def negative_notes(estimates: list[float], upper_limit: float) -> list[Note]:
    """Serious if the one to report, which has this `upper_limit`, is negative beyond sampling error."""
    if not any(estimate < 0 for estimate in estimates):
        return []
    text = (
        "A negative coefficient is shown unchanged. It means that people's part scores happen to disagree, "
        "as they can when people hardly differ in their true scores: read it as no evidence of reliability."
    )
    return [Note("negative-coefficient", text, serious=upper_limit < 0)]


def linearity_notes(correlation: float, splitter: Splitter) -> list[Note]:
    if round(correlation, 3) >= 1:
        return []
    focal, cause = splitter.scores[0], "this score of a whole is not the mean of those of its parts"
    if focal.stat.is_linear:
        cause = (
            "each part is trimmed by itself"
            if focal.trimming
            else "parts hold unequal numbers of valid trials"
        )
    text = (
        f"The summed parts correlate {number(correlation)} with the score itself, not 1, because {cause}. "
        "Strictly, the coefficient describes that sum."
    )
    return [Note("nonlinear-score", text, serious=correlation < _LINEAR_ENOUGH)]


def decisive_person_notes(pooled: Pooled, splitter: Splitter) -> list[Note]:
    """Someone who moves the coefficient notably, and by several of the others' standard errors."""
    with np.errstate(all="ignore"):
        moves = np.nan_to_num(np.log1p(-pooled.without_each) - np.log1p(-pooled.estimate), posinf=0, neginf=0)
        at = abs(moves).argmax()
        without, others = pooled.without_each[at], pooled.of_some(np.arange(len(moves)) != at)
        others_all_alike = abs(without) > 1e6  # a ratio of rounding errors
        if not abs(without - pooled.estimate) > _DECISIVE or others_all_alike:
            return []
        n_others = len(others.people)
        # Few people can happen to show far less spread than normal scores do.
        se = np.fmax(np.std(np.log1p(-others.without_each)) * np.sqrt(n_others - 1), _normal_se(n_others))
    if abs(moves[at]) < (_FAR_ERRORS_AT_CEILING if pooled.n_right_or_wrong else _FAR_ERRORS) * se:
        return []
    label = splitter.trials.people[pooled.people[[at]]].tolist()[0]
    text = (
        f"One person moves alpha far beyond sampling error: it is {number(pooled.estimate, 2)} with person "
        f"{label} and {number(without, 2)} without."
    )
    leave_out = WayOn("If their trials are faulty, pass", exclude=[*(splitter.request.exclude or ()), label])
    return [Note("decisive-person", text, leave_out, serious=True)]


def extreme_trial_notes(estimate: float, splitter: Splitter, split: Split) -> list[Note]:
    """Tries the widest limits first, so that as few trials as possible are blamed."""
    if splitter.scores[0].stat.ignores_extremes:
        return []
    trials = splitter.trials
    values = np.sort(trials.value[trials.valid & ~np.isnan(trials.value)])
    lowest, low, median, high, highest = values[np.rint(np.multiply(_QUANTILES, len(values) - 1)).astype(int)]
    for fence in _FENCES:
        below, above = (_limit(median, fence * (end - median), side) for end, side in ((low, -1), (high, 1)))
        if lowest >= below and highest <= above:
            continue
        extreme = np.flatnonzero(trials.valid & ((trials.value < below) | (trials.value > above)))
        valid = trials.valid.copy()
        valid[extreme] = False
        cleaned = replace(splitter, trials=replace(trials, valid=valid), scores=splitter.scores[:1])
        if split.rule == "random" and not abs(_rough(cleaned, split) - _rough(splitter, split)) > _DECISIVE:
            continue
        if abs((after := _estimate(cleaned, split)) - estimate) > _DECISIVE:
            given, furthest = trials.limits, extreme[np.argmax(abs(trials.value[extreme] - median))]
            limits = (below if lowest < below else given[0], above if highest > above else given[1])
            person = trials.people[trials.cell[furthest] // trials.n_cells]
            text = (
                f"Extreme trials move the result: it is {number(estimate, 2)} with "
                f"{count(len(extreme), 'such trial')} and {number(after, 2)} without (the furthest is "
                f"{trials.value[furthest]:g}, of person {person})."
            )
            beyond_chance = abs(np.log((1 - after) / (1 - estimate))) > 2 * _normal_se(trials.n_people)
            way_on = WayOn("To drop them, pass", limits=limits)
            return [Note("extreme-trials", text, way_on, serious=bool(beyond_chance))]
    return []


def _normal_se(n_people: int) -> float:
    """Of log(1 - alpha), for normal scores."""
    return (2 / n_people) ** 0.5


def _rough(splitter: Splitter, split: Split) -> float:
    """By the closed form or a few splits, which mostly show that a change is not decisive."""
    exact = possible_split(Split("exact", "exact"), splitter.request.specifications[0])
    return _estimate(splitter, exact if split.n_parts == 2 else split, _FEW_SPLITS)


def _estimate(splitter: Splitter, split: Split, n_splits: int | None = None) -> float:
    pooled = Pooled.of(splitter.parts(split, n_splits), splitter.trials.design)
    return pooled.estimate if pooled else np.nan


def _limit(median: float, distance: float, side: int) -> float:
    """A round number. There is none on a side where nearly all values are alike, as for accuracy."""
    if not distance:
        return side * np.inf
    return int_if_whole(round(float(median + distance), 1 - int(np.floor(np.log10(abs(distance))))))
