"""What a reader should know before trusting a task's coefficient."""

from dataclasses import dataclass, replace

import numpy as np

from fastrel._inference.alpha import lengthened
from fastrel._inference.infer import Estimates
from fastrel._inference.intervals import DEFAULT_METHOD
from fastrel._messages import InputError, Note, count, listing, option
from fastrel._methods.task.coefficient import Pooled, p_of_gap
from fastrel._methods.task.scores import possible_split
from fastrel._methods.task.splitter import PartScores, Splitter
from fastrel._read.cells import int_if_whole
from fastrel._read.roles import occasion_columns
from fastrel._report.view import number
from fastrel._table.trials.request import Request, Split
from fastrel._table.trials.table import Trials

_DECISIVE = 0.05  # a change in the coefficient that is worth showing
_SMALL_REMAINDER = 0.75
_LONG_RUN = 8
_FEW_SPLITS = 256
_LINEAR_ENOUGH = 0.9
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

    def fails(self, level: float) -> bool:
        return self.p < (1 - level) / 2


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


def serial_notes(check: SerialCheck | None, level: float) -> list[Note]:
    if check is None or not check.fails(level):
        return []
    text = (
        f"Errors seem serially correlated, or scores drift: by-1 gives {number(check.by_1, 2)} and "
        f"by-{check.run} {number(check.by_run, 2)}, a gap beyond sampling error. With correlated errors, as "
        "in an adaptive task, splits that part neighbouring trials overstate reliability, and "
        f"{option('split', f'by-{check.run}')} does so less; with drift, long runs understate it."
    )
    return [Note("serial-errors", text, serious=True)]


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
        f"if scores shift between sessions. For the retest ICC, pass {option('session', split.name)} in "
        f"place of {option('split')}."
    )
    return [Note("mean-of-sessions", text, serious=True)]


def no_closed_form_notes(request: Request) -> list[Note]:
    first, *others = request.specifications
    used = [(split, first) for split in request.splits] + [(request.splits[0], each) for each in others]
    if all(possible_split(split, each) == split for split, each in used):
        return []
    text = (
        f"{option('split', 'exact')} has a closed form only for untrimmed means. Any other score takes "
        f"{count(request.n_splits, 'random split')} in its place."
    )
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


def unfilled_notes(labels: list[str]) -> list[Note]:
    return [
        Note("unfilled-split", f"The split {label} has no coefficient: too few people fill all of its parts.")
        for label in labels
    ]


def negative_notes(estimates: list[float]) -> list[Note]:
    """Serious if it is the first, the one to report."""
    if not any(estimate < 0 for estimate in estimates):
        return []
    text = (
        "A negative coefficient is shown unchanged. It means that people's part scores happen to disagree, "
        "as they can when people hardly differ in their true scores: read it as no evidence of reliability."
    )
    return [Note("negative-coefficient", text, serious=estimates[0] < 0)]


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
    change = np.nan_to_num(abs(pooled.without_each - pooled.estimate), posinf=0)
    others_all_alike = change.max() > 1e6  # a ratio of rounding errors
    if change.max() <= _DECISIVE or others_all_alike:
        return []
    label = splitter.trials.people[pooled.people[change.argmax()]]
    text = (
        f"One person moves alpha: it is {number(pooled.estimate, 2)} with person {label} and "
        f"{number(pooled.without_each[change.argmax()], 2)} without. To leave them out, pass "
        f"{option('exclude', [*splitter.request.exclude, label])}."
    )
    return [Note("decisive-person", text, serious=True)]


def extreme_trial_notes(estimate: float, splitter: Splitter, split: Split, parts: PartScores) -> list[Note]:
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
        person = trials.cell[extreme] // trials.n_cells
        valid, affected = trials.valid.copy(), np.bincount(person, minlength=trials.n_people) > 0
        valid[extreme] = False
        cleaned = replace(splitter, trials=replace(trials, valid=valid))
        if split.rule == "random" and _plainly_near(estimate, cleaned, split, parts, affected):
            continue
        after = Pooled.of(parts.updated(cleaned.parts(split, affected), affected), trials.design)
        if after is not None and abs(after.estimate - estimate) > _DECISIVE:
            given = splitter.request.limits
            limits = (below if lowest < below else given[0], above if highest > above else given[1])
            furthest = np.argmax(abs(trials.value[extreme] - median))
            text = (
                f"Extreme trials move the result: it is {number(estimate, 2)} with "
                f"{count(len(extreme), 'such trial')} and {number(after.estimate, 2)} without (the "
                f"furthest is {trials.value[extreme[furthest]]:g}, of person "
                f"{trials.people[person[furthest]]}). To drop them, pass {option('limits', limits)}."
            )
            return [Note("extreme-trials", text, serious=True)]
    return []


def _plainly_near(
    estimate: float, cleaned: Splitter, split: Split, parts: PartScores, affected: np.ndarray
) -> bool:
    """Whether the closed form, or a few splits, already show that the change is far from decisive."""
    trials, request = cleaned.trials, cleaned.request
    if split.n_parts == 2:
        split = possible_split(Split("exact", "exact"), request.specifications[0])
    theirs = replace(trials, valid=trials.valid & np.repeat(affected, trials.n_presented.sum(1)))
    if not theirs.valid.any():
        return False
    n_splits = request.n_splits if split.rule == "exact" else min(request.n_splits, _FEW_SPLITS)
    brief = replace(cleaned, trials=theirs, request=replace(request, n_splits=n_splits))
    after = Pooled.of(parts.updated(brief.parts(split, affected), affected), trials.design)
    if after is None:
        return False
    noise = after.weights * (after.error + after.total_noise) / (after.weights @ after.total)
    monte_carlo_se = np.linalg.norm(noise[affected[after.people]]) * np.sqrt(2 / n_splits)
    return bool(abs(after.estimate - estimate) + 5 * monte_carlo_se < _DECISIVE)


def _limit(median: float, distance: float, side: int) -> float:
    """A round number. There is none on a side where nearly all values are alike, as for accuracy."""
    if not distance:
        return side * np.inf
    return int_if_whole(round(float(median + distance), 1 - int(np.floor(np.log10(abs(distance))))))
