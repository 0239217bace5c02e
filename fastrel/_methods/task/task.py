"""`fastrel.task`: from each group's trials to its result."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from fastrel._compute.features import Features
from fastrel._compute.sample import Sample
from fastrel._inference.infer import Estimates
from fastrel._inference.intervals import bootstrap_limits
from fastrel._load.trials.load import TrialRows, load_trials
from fastrel._load.trials.request import Request, Split, check_request
from fastrel._messages import InputError, Note, count, option
from fastrel._methods.task import checks
from fastrel._methods.task.coefficient import Pooled, alpha_of_sums
from fastrel._methods.task.multiverse import multiverse_table
from fastrel._methods.task.result import Coefficient, TaskResult
from fastrel._methods.task.scores import checked_for_scores, possible_split
from fastrel._methods.task.sessions import over_sessions
from fastrel._methods.task.splitter import PartScores, Splitter
from fastrel._methods.task.stats import stat_name
from fastrel._methods.two_scores import ScoredPeople
from fastrel._run import analyse_each, analysis
from fastrel._table.table import FEWEST_PEOPLE


@analysis(Request, TaskResult, summary="Reliability of a score computed from trials.")
def task(trials: Any, options: Request) -> Any:
    """The reliability of a score computed from trials, such as the Stroop effect (Green et al. 2016).

    Each person's trials are divided into K parts, each part is trimmed and scored, and the estimate is
    alpha of the K part scores. Over random splits, variances and covariances are pooled first. The interval
    is for the sampling of people. Pass untrimmed trials: trimming before the split inflates reliability.
    In R: `splithalf::splithalf` or `rapidsplithalf::rapidsplit`.

    Parameters
    ----------
    trials
        A table with one row per trial: a frame, a file, or a folder or glob of files.

    Examples
    --------
    >>> import fastrel as fr
    >>> trials = fr.simulate.stroop(20_000).data
    >>> result = fr.task(trials, person="person", value="rt", correct="correct", split="exact")
    >>> round(result.estimate, 2)
    0.72
    """
    check_request(options)
    request = checked_for_scores(options)
    subsets, notes = load_trials(trials, request)
    result = analyse_each(subsets, notes, partial(_analyse, options))
    stats = list(dict.fromkeys(each.stat for each in request.specifications))
    if any(map(callable, stats)):  # by name, since a result must pickle and a lambda does not
        result.options["stat"] = list(map(stat_name, stats)) if len(stats) > 1 else stat_name(stats[0])
    return result


def _analyse(options: Request, rows: TrialRows) -> TaskResult:
    request, sessions, settings = rows.request, rows.sessions(), options.settings
    session, first = next(iter(sessions.items()))
    splitter = Splitter.of(first, request.specifications[:1], settings)
    splitter = replace(splitter, scores=splitter.scores[0].with_conditions(len(splitter.trials.conditions)))
    trials, focal = splitter.trials, splitter.scores[0]
    splits, staircase = request.splits, checks.has_staircase(trials)
    if staircase and "split" not in options.given:
        splits = [Split("first-second", "first-second", each.n_parts) for each in splits]
    main, *others = dict.fromkeys(possible_split(each, request.specifications[0]) for each in splits)
    parts = splitter.parts(main)
    pooled = _main_coefficient(splitter, main, parts)
    found = pooled.inferred(request.method, settings)
    coefficients = _coefficients(splitter, main, parts, found)
    for split in others:
        coefficients += _coefficients(splitter, split, splitter.parts(split))
    by_split = coefficients[:: len(splitter.scores)]
    linearity = pooled.of_parts.correlation_with(splitter.whole[0])
    serial = None if staircase else checks.serial_check(splitter)
    retest, retest_notes = over_sessions(sessions, splitter, pooled, main)
    unfilled = "The split {} has no coefficient: too few people fill all of its parts."
    return TaskResult.of(
        found,
        **vars(coefficients[0]),
        **retest,
        method=request.method,
        description=_description(splitter),
        coefficients=coefficients,
        multiverse=multiverse_table(list(sessions.values()), splits[0], settings),
        session=session,
        linearity=linearity,
        serial=serial,
        n_trials=int(splitter.n_trials()[pooled.people].sum()),
        trials_per_person=float(trials.n_presented[pooled.people].sum(1).mean()),
        target=request.target,
        dropped=[*trials.excluded, *np.delete(trials.people, pooled.people).tolist()],
        people=trials.people[pooled.people],
        values=splitter.whole[0, pooled.people],
        _scored=_scored_people(splitter, pooled),
        _cited=focal.stat.sources,
        notes=[
            *(note for note in trials.notes if note.serious),
            *checks.session_split_notes(main, coefficients[0].parts, pooled.estimate),
            *checks.remainder_notes({row.label: row.n_people for row in by_split}, trials),
            *checks.extreme_trial_notes(pooled.estimate, splitter, main),
            *checks.decisive_person_notes(pooled, splitter),
            *checks.negative_notes([row.estimate for row in coefficients], coefficients[0].interval[1]),
            *(checks.staircase_notes(main) if staircase else []),
            *checks.serial_notes(serial),
            *checks.linearity_notes(linearity, splitter),
            *checks.ceiling_notes(pooled, found),
            *found.notes(0, "the coefficient"),
            *retest_notes,
            *checks.no_closed_form_notes(request),
            *(
                Note("unfilled-split", unfilled.format(row.label))
                for row in by_split
                if np.isnan(row.estimate)
            ),
            *checks.dropped_notes(splitter, parts),
            *(note for note in trials.notes if not note.serious),
            *checks.trimming_notes(splitter),
        ],
    )


def _main_coefficient(splitter: Splitter, split: Split, parts: PartScores) -> Pooled:
    trials, kept = splitter.trials, parts.kept[0]
    if kept.sum() < FEWEST_PEOPLE:
        raise InputError(
            f"With {option('split', split.name)}, only {kept.sum()} of {count(trials.n_people, 'person')} "
            f"can be scored, and {FEWEST_PEOPLE} are needed. "
            f"{' '.join(checks.dropped_notes(splitter, parts))} Each part needs enough valid trials of every "
            "condition and block; try fewer parts or another split."
        )
    if (pooled := Pooled.of_score(splitter, parts)) is None:
        raise InputError("Everyone has the same score, so its reliability is undefined.")
    return pooled


def _coefficients(
    splitter: Splitter, split: Split, parts: PartScores, focal: Estimates | None = None
) -> list[Coefficient]:
    """One for the focal score, whose inference may be known already, and one for each condition."""
    trials, request, rows = splitter.trials, splitter.request, []
    names: Sequence[str] = [splitter.scores[0].stat.label(trials), *trials.conditions]
    for score, name in enumerate(names[: len(splitter.scores)]):
        figures: dict[str, Any] = {}
        if pooled := Pooled.of_score(splitter, parts, score):
            found = focal if focal and score == 0 else pooled.inferred(request.method, splitter.settings)
            figures = {"estimate": pooled.estimate, "interval": pooled.interval(found)}
            figures |= {"se": float(found.se[0]), "bias": float(found.bias[0])}
            figures["spearman_brown"] = pooled.of_parts.spearman_brown
            if parts.split_sums is not None:
                each = pooled.of_each_split(parts.split_sums[score])
                figures["split_range"] = bootstrap_limits("percentile", pooled.estimate, each, 0.95).pair()
        rows.append(
            Coefficient(
                split=split.name,
                parts=parts.means.shape[1],
                n_splits={"random": request.n_splits, "exact": None}.get(split.rule, 1),
                score=name,
                n_people=int(parts.kept[score].sum()),
                **figures,
            )
        )
    return rows


def _scored_people(splitter: Splitter, pooled: Pooled) -> ScoredPeople:
    trials, terms = splitter.trials, pooled.terms
    totals = trials.per_cell(trials.cell, np.nan_to_num(trials.value))[pooled.people, :, 0]
    return ScoredPeople(
        name=_description(splitter),
        labels=trials.people[pooled.people],
        scores=splitter.whole[0, pooled.people],
        sample=Sample(terms, design=pooled.design),
        features=Features(terms.shape[1]),
        reliability=alpha_of_sums,
        marks=np.column_stack([totals, totals.sum(1)]).astype(np.float32),  # whatever the order of the sum
    )


def _description(splitter: Splitter) -> str:
    trials, request, focal = splitter.trials, splitter.request, splitter.scores[0]
    text = focal.stat.describe(trials)
    if request.slope is not None:
        text = f"slope of {text} over {request.slope}"
    differences = trials.conditions
    while len(differences) > 1:
        form = "{} - {}" if len(differences) == 2 else "({} - {})"
        differences = [form.format(*pair) for pair in zip(differences[::2], differences[1::2], strict=True)]
    return ", ".join(map(str, filter(None, [text, differences[0], focal.trimming])))
