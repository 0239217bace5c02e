"""`fastrel.task`."""

import inspect
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import Any, Unpack

from fastrel._engine.intervals import JACKKNIFE_METHODS
from fastrel._input.options import DataOptions, Names, parse_options
from fastrel._input.trials.load import load_trials
from fastrel._input.trials.request import ERROR_PENALTY, parse_request
from fastrel._output.grouped import analyse_each
from fastrel._task.analysis import from_trials
from fastrel._task.result import TaskResult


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
        The interval's, as in `fastrel.alpha`. The jackknives resample only if `n_resamples` is given, and
        then only for `bias`.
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
    resampled = request.method not in JACKKNIFE_METHODS
    settings = parsed.settings if resampled else parsed.settings_with(usual_resamples=0)
    analyse = partial(from_trials, request, settings)
    return analyse_each(*load_trials(trials, request, parsed), analyse, "task", record)


_DEFAULTS = {name: each.default for name, each in inspect.signature(task).parameters.items()}
