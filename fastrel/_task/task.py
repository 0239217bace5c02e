"""`fastrel.task`."""

import inspect
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import Any, Unpack

import numpy as np

from fastrel._engine.intervals import bootstrap_limits
from fastrel._engine.sample import Sample
from fastrel._engine.settings import Settings
from fastrel._input.options import DataOptions, Names, parse_options
from fastrel._input.subsets import FEWEST_PEOPLE
from fastrel._input.trials.load import load_trials
from fastrel._input.trials.request import ERROR_PENALTY, Request, Split, parse_request
from fastrel._input.trials.table import Trials
from fastrel._messages import InputError, count, option
from fastrel._output.grouped import analyse_each
from fastrel._task import checks
from fastrel._task.coefficient import Pooled, interval
from fastrel._task.parts import PartScores, Splitter
from fastrel._task.result import Coefficient, TaskResult, trials_to_reach
from fastrel._task.scores import Score


def task(
    trials: Any,
    *,
    person: Hashable = None,
    value: Hashable = None,
    contrast: Mapping[Any, Sequence[Any]] | None = None,
    correct: Hashable | Mapping[Any, Any] = None,
    stat: str | Callable[..., Any] = "mean",
    split: str | Sequence[str] = "random",
    parts: int | Sequence[int] = 2,
    n_splits: int = 5000,
    order: Names | None = None,
    stratify: Names | None = None,
    stimulus: Names | None = None,
    slope: Hashable = None,
    blocks: Names | None = None,
    limits: tuple[float | None, float | None] | None = None,
    trim_sd: float | None = None,
    min_valid: float | None = None,
    exclude: Any = None,
    error_penalty: float | None = ERROR_PENALTY,
    exclude_fast: bool = True,
    target: float = 0.8,
    method: str | None = None,
    **options: Unpack[DataOptions],
) -> TaskResult:
    """The reliability of a score computed from trials, such as the Stroop effect (Green et al. 2016).

    Each person's trials are divided into K parts, the score is computed in each part, and the estimate is
    alpha of the K part scores. Over random splits, variances and covariances are pooled first. The interval
    is for the sampling of people. In R: `splithalf::splithalf` or `rapidsplithalf::rapidsplit`.

    Parameters
    ----------
    trials
        A table with one row per trial: a frame, a file, or a folder or glob of files.
    person, value
        The columns of the person and of what is scored. Without `value`, the score is accuracy.
    contrast
        `{"condition": ("incongruent", "congruent")}` scores the first level minus the second. Two entries
        give a double difference.
    correct
        A column of 0/1, true/false or correct/incorrect, or `{column: label of a correct response}`.
        Incorrect trials are dropped, except from a D-score.
    stat
        "mean", "median", "dscore" (the IAT's), or a function from an array of values to a number.
    split, parts, n_splits
        "random", "exact", "odd-even", "first-second", "by-1", "by-2", ..., "by-stimulus", "by-trial",
        "by-trial-number", "equivalence", "master-plan" or a column of your own parts; the number of parts;
        and of random splits. Lists give a table, whose first split supplies the result's main fields.
    order, stratify, stimulus
        Columns that give the order of presentation (else the table's); that random splits are balanced
        over; and that name the stimulus.
    slope
        A numeric column of blocks: the score is then the least-squares slope over them.
    blocks, error_penalty, exclude_fast
        For a D-score: the column of its blocks; the milliseconds added to errors (None keeps their times);
        and whether to leave out people with over 10% of trials under 300 ms.
    limits, trim_sd
        Keep values from `limits[0]` to `limits[1]`, and then within `trim_sd` SDs of the person's mean.
    min_valid, exclude
        The share of valid trials that a person needs (Green's is 0.5), and people to leave out.
    target
        The reliability that `trials_needed` is for.
    method
        The interval's, as in `fastrel.alpha`.
    **options
        `where`, `by`, `confidence_level`, `rng`, `weights` and the other shared options in docs/options.md.

    Examples
    --------
    >>> import fastrel as fr
    >>> trials = fr.simulate.stroop(20_000).data
    >>> result = fr.task(trials, person="person", value="rt", correct="correct", split="exact")
    >>> round(result.estimate, 2)
    0.72
    """
    own = dict(locals())
    del own["trials"], own["options"]
    parsed = parse_options(options, DataOptions)
    request = parse_request(parsed, **own)
    changed = {name: given for name, given in own.items() if given is not _DEFAULTS[name]}
    # None is a choice of its own here, and so must be kept in the record.
    record = parsed.record(**changed) | ({"error_penalty": None} if error_penalty is None else {})
    analyse = partial(_analyse, request, parsed.settings)
    return analyse_each(*load_trials(trials, request, parsed), analyse, "task", record)


_DEFAULTS = {name: each.default for name, each in inspect.signature(task).parameters.items()}


def _analyse(request: Request, settings: Settings, trials: Trials) -> TaskResult:
    splitter = Splitter(trials, Score.of(trials, request), request, settings)
    main, *others = request.splits
    parts = splitter.parts(main)
    pooled = _main_coefficient(splitter, main, parts)
    rows, notes = _coefficients(splitter, main, parts)
    focal = [rows[0]]
    for split in others:
        more, _ = _coefficients(splitter, split, splitter.parts(split))
        rows += more
        focal.append(more[0])
        if np.isnan(more[0].estimate):
            notes.append(
                f"The split {more[0].label} has no coefficient: too few people fill all of its parts."
            )

    linearity, serial = pooled.correlation_with(splitter.whole[0]), checks.serial_check(splitter)
    per_person = float(trials.n_presented[pooled.people].sum(1).mean())
    dropped = np.delete(trials.people, pooled.people).tolist()
    return TaskResult(
        **{name: getattr(rows[0], name) for name in Coefficient.__dataclass_fields__},
        method=request.method,
        confidence_level=settings.confidence_level,
        design_df=Sample(pooled.means.T, design=pooled.design).design_df,
        description=_description(trials, request),
        dscore=request.dscore,
        coefficients=rows,
        linearity=linearity,
        serial=serial,
        n_trials=int(trials.n_valid[pooled.people].sum()),
        trials_per_person=per_person,
        target=request.target,
        trials_needed=trials_to_reach(request.target, pooled.estimate, per_person),
        dropped=[*trials.excluded, *dropped],
        people=trials.people[pooled.people],
        values=splitter.whole[0, pooled.people],
        notes=[
            *trials.first_notes,
            *checks.remainder_notes(
                {row.label: row.n_people for row in focal}, trials.n_people + len(trials.excluded)
            ),
            *checks.extreme_trial_notes(pooled.estimate, splitter, main, parts),
            *checks.decisive_person_notes(pooled, splitter),
            *checks.negative_notes(
                min(row.estimate for row in rows if row.n_people and np.isfinite(row.estimate))
            ),
            *checks.serial_notes(serial, settings.confidence_level),
            *checks.linearity_notes(linearity, splitter),
            *notes,
            *checks.dropped_notes(splitter, parts),
            *trials.notes,
        ],
    )


def _main_coefficient(splitter: Splitter, split: Split, parts: PartScores) -> Pooled:
    trials, kept = splitter.trials, parts.kept[0]
    if kept.sum() < FEWEST_PEOPLE:
        raise InputError(
            f"With {option('split', split.name)}, only {kept.sum()} of {count(trials.n_people, 'person')} "
            f"can be scored, and {FEWEST_PEOPLE} are needed. "
            f"{' '.join(checks.dropped_notes(splitter, parts))} Each part needs a valid trial of every "
            "condition and block; try fewer parts or another split."
        )
    pooled = Pooled.of(parts, trials.design)
    if pooled is None or not splitter.varies(0, kept):
        raise InputError("Everyone has the same score, so its reliability is undefined.")
    return pooled


def _coefficients(splitter: Splitter, split: Split, parts: PartScores) -> tuple[list[Coefficient], list[str]]:
    """One for the focal score and one for each condition, and notes on the first."""
    request, rows, notes = splitter.request, [], []
    for score, name in enumerate(_score_names(splitter.trials, request)):
        pooled = Pooled.of(parts, splitter.trials.design, score)
        figures: dict[str, Any] = {}
        if pooled is not None and splitter.varies(score, parts.kept[score]):
            limits, se, more = interval(pooled, request.method, splitter.settings)
            notes += more if score == 0 else []
            figures = {
                "estimate": pooled.estimate,
                "spearman_brown": pooled.spearman_brown,
                "interval": limits,
                "se": se,
            }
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
    return rows, notes


def _score_names(trials: Trials, request: Request) -> list[str]:
    if not request.contrast:
        return ["slope" if request.slope is not None else str(trials.value_name)]
    kind = {1: "difference", 2: "double difference"}.get(len(request.contrast), "contrast")
    return ["D" if request.dscore else kind, *trials.conditions]


def _description(trials: Trials, request: Request) -> str:
    stat = request.stat if isinstance(request.stat, str) else getattr(request.stat, "__name__", "function")
    text = f"{'D-score of' if request.dscore else stat} {trials.value_name}"
    if request.slope is not None:
        text = f"slope of {text} over {request.slope}"
    differences = trials.conditions
    while len(differences) > 1:
        form = "{} - {}" if len(differences) == 2 else "({} - {})"
        differences = [form.format(*pair) for pair in zip(differences[::2], differences[1::2], strict=True)]
    return f"{text}, {differences[0]}" if request.contrast else text
