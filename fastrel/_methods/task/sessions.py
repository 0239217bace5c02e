"""Several sessions: the retest reliability, and where a score's variance comes from.

The two-way analysis of the session scores gives the variances of people, sessions and the residual. Each
session's internal consistency tells how much of that residual is due to its T trials:

    Err = mean over sessions of (1 - alpha) var(scores)
    trial = T Err          person_session = residual - Err
    reliability(t trials, s sessions) = person / (person + (session + person_session + trial / t) / s)
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from fastrel._compute.arrays import Array
from fastrel._compute.sample import Design
from fastrel._inference.intervals import DEFAULT_METHOD
from fastrel._load.ratings import Ratings
from fastrel._load.trials.load import TrialRows
from fastrel._load.trials.request import Split
from fastrel._messages import NO_VALUE, InputError, Note, WayOn, count, option
from fastrel._methods.icc import IccResult, icc_of_ratings
from fastrel._methods.task import checks
from fastrel._methods.task.coefficient import Pooled
from fastrel._methods.task.splitter import Splitter
from fastrel._table.table import FEWEST_PEOPLE


def over_sessions(
    sessions: Mapping[Any, TrialRows], first: Splitter, pooled: Pooled, split: Split
) -> tuple[dict[str, Any], list[Note]]:
    """A task result's fields on sessions, and notes. `first` and `pooled` are the first session's."""
    if first.request.session is None:
        return {}, []
    labels, notes = list(sessions), []
    if len(labels) < 2:
        raise InputError(
            f"{option('session')} needs two sessions or more, but all trials are of {labels[0]}."
        )
    scored = [(first, pooled)]
    for label in labels[1:]:
        try:
            splitter = Splitter.of(sessions[label], first.request.specifications[:1], first.settings)
            parts = splitter.parts(split)
            if (own := Pooled.of_score(splitter, parts)) is None:
                raise InputError("Too few people can be scored, or all score alike.")
        except InputError as refusal:
            raise InputError(
                f"Session {label}: {refusal.finding}",
                *refusal.ways_on,
                WayOn("To do without it, name the others in", where=NO_VALUE),
            ) from None
        scored.append((splitter, own))
        found = [
            *checks.extreme_trial_notes(own.estimate, splitter, split),
            *checks.dropped_notes(splitter, parts),
            *splitter.trials.notes,
            *checks.trimming_notes(splitter),
        ]
        notes += [note.about(f"Session {label}") for note in found if note not in first.trials.notes]
    retest, twice = retest_over_sessions([(each, 0, own.people) for each, own in scored], labels)
    errors, n_trials = [], []
    for (splitter, own), kept in zip(scored, twice, strict=True):
        own = own.of_some(kept)
        errors.append((1 - own.estimate) * own.variance_of(splitter.whole[0]) if kept.sum() > 1 else np.nan)
        n_trials += splitter.trials.n_presented[own.people].sum(1).tolist()
    error, per_session = float(np.nanmean(errors)), float(np.mean(n_trials))
    variance = {
        "person": retest.variance["person"],
        "session": retest.variance["rater"],
        "person_session": retest.variance["residual"] - error,
        "trial": per_session * error,
    }
    if n_once := sum(int(np.sum(~kept)) for kept in twice):
        text = f"The retest leaves out {count(n_once, 'person')} with a score in only one session."
        notes.append(Note("one-session", text))
    if variance["person_session"] < 0:
        text = (
            "The variance of person_session is estimated below zero, as happens by chance when it is small. "
            "It is shown unchanged, so projections to many more trials run a little high."
        )
        notes.append(Note("negative-variance", text))
    notes += [note.about("Retest") for note in retest.notes]
    fields = {
        "retest": retest,
        "variance": variance,
        "trials_per_session": per_session,
        "alpha_by_session": {label: own.estimate for label, (_, own) in zip(labels, scored, strict=True)},
    }
    return fields, notes


def retest_over_sessions(
    sessions: Sequence[tuple[Splitter, int, np.ndarray]], labels: Sequence[Any] | None = None
) -> tuple[IccResult, list[np.ndarray]]:
    """From each session's splitter, the number of its score and the positions of the people who have one.

    Also gives, for each session, which of those people have a score in another too.
    """
    person = pd.factorize(np.concatenate([each.trials.people[people] for each, _, people in sessions]))[0]
    sizes = [len(people) for *_, people in sessions]
    table = np.full((person.max() + 1, len(sessions)), np.nan)
    table[person, np.repeat(np.arange(len(sizes)), sizes)] = np.concatenate(
        [each.whole[score, people] for each, score, people in sessions]
    )
    twice = np.bincount(person) > 1
    if twice.sum() < FEWEST_PEOPLE:
        raise InputError(
            f"A retest needs {FEWEST_PEOPLE} people with a score in two sessions, but there are "
            f"{twice.sum()}. Check that a person has the same label in every session.",
            WayOn(
                "If the sessions have different people, name their column not as the session, but in",
                by=NO_VALUE,
            ),
        )
    first = sessions[0][0]
    designs = [each.trials.design and each.trials.design.of_rows(people) for each, _, people in sessions]
    design = _stacked(designs)
    design = design and design.of_rows(np.unique(person, return_index=True)[1][twice])
    method = DEFAULT_METHOD if first.request.method == "studentized" else first.request.method
    retest = icc_of_ratings(Ratings.of_table(table[twice], design, labels), method, first.settings)
    return retest, np.split(twice[person], np.cumsum(sizes)[:-1])


def _stacked(designs: list[Any]) -> Design | None:
    """The sessions' people one after another, in the one design that they all come from."""
    if designs[0] is None:
        return None
    present = [name for name in ("weights", "unit") if getattr(designs[0], name) is not None]
    return replace(
        designs[0], **{name: np.concatenate([getattr(each, name) for each in designs]) for name in present}
    )


def projected(variance: Mapping[str, float], trials: Array, sessions: Array) -> Array:
    """The reliability of the mean of some sessions, with this many trials in each."""
    error = variance["session"] + variance["person_session"] + variance["trial"] / trials
    return variance["person"] / (variance["person"] + error / sessions)


def trials_in_one_session(variance: Mapping[str, float], target: float) -> int | None:
    """The fewest that give this retest reliability. None if no number does."""
    allowed = variance["person"] * (1 / target - 1) - variance["session"] - variance["person_session"]
    return (
        max(1, math.ceil(variance["trial"] / allowed - 1e-9))
        if min(allowed, variance["person"]) > 0
        else None
    )
