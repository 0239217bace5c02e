"""`fastrel.panel`."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Unpack

from fastrel._engine.intervals import BOOTSTRAP_METHODS
from fastrel._input.matrices import require_n_people
from fastrel._input.model_settings import in_range
from fastrel._input.options import ItemOptions, Names, Options, one_of, parse_options, whole_number
from fastrel._input.panels.load import load_panels, load_totals_covariance
from fastrel._input.panels.scores import Attendance
from fastrel._messages import InputError, option
from fastrel._output.grouped import analyse_each
from fastrel._panel.analysis import from_covariance, from_scores
from fastrel._panel.halves import check_split
from fastrel._panel.inference import JACKKNIFE, NORMAL, RESAMPLED
from fastrel._panel.result import PanelResult
from fastrel._panel.scales_result import with_average_comparison


def panel(
    data: Any,
    *,
    person: Hashable | None = None,
    wave: Hashable | None = None,
    waves: Sequence[Any] | Mapping[Any, Names] | None = None,
    split: str | int | Sequence[Names] = "all",
    method: str | None = None,
    min_answered: float | None = None,
    checks: bool = False,
    covariance: bool = False,
    n_people: int | None = None,
    **options: Unpack[ItemOptions],
) -> PanelResult:
    """The reliability of a scale at each of three or more waves (Biemer, Christ & Wiesen 2009).

    A total's variance is true variance T, unique error U, and error K that the items of one sitting share.
    The reliability is T / (T + U + K); alpha counts K as true. Seven estimators are fitted by maximum
    likelihood, Wald tests choose among them, and people who missed waves are kept unless
    `missing="listwise"`. With `split="odd-even"` and `n_resamples=0` the figures are lavaan's.

    Parameters
    ----------
    data
        A frame or a path: long, with a row for each person and wave, or wide. One score for each wave, in
        place of items, gives SSEV and SSTV alone.
    person, wave
        The columns of a long file that say who and when.
    waves
        The waves from first to last. For a wide file, what marks each wave's columns ("pre" for q1_pre), or a
        dict from each wave to its columns. Marks such as w1 and t2 are found unaided.
    split
        How the items are halved: "all" averages over every split. Or "odd-even", "first-second", two lists of
        items, or a number of random splits, which also gives the split variance.
    method
        For intervals, standard errors and tests: "percentile" (the default), "bca", "bc", "basic",
        "jackknife" or "normal". `n_resamples=0` means "normal", or the jackknife under a survey design.
    min_answered
        The share of the items that a wave needs to count: 0.5, or 1 with `missing="listwise"`. A total with
        unanswered items is prorated, and the error that adds is taken off.
    checks
        Also test whether errors covary between waves, and whether the halves load alike.
    covariance, n_people
        Pass `covariance=True` if `data` is the covariance matrix of the totals, from `n_people` people.
    **options
        `items`, `reverse`, `key`, `weights`, `strata`, `cluster`, `by`, `n_resamples` and the other shared
        options in docs/options.md. With `by` or `key` the result is a GroupedResult.

    Examples
    --------
    >>> import fastrel as fr
    >>> cov = [[124.5, 80, 64], [80, 100, 56.8], [64, 56.8, 87.7]]
    >>> result = fr.panel(cov, covariance=True, n_people=1000)
    >>> [round(each, 2) for each in result.reliability["SSEV"]]
    [0.77, 0.71, 0.67]
    """
    parsed = parse_options(options, missing=("fiml", "listwise"))
    split = check_split(split)
    of_people = {
        "person": person,
        "wave": wave,
        "split": None if split == "all" else split,
        "min_answered": min_answered,
        "checks": checks or None,
    }
    method = _method(method, parsed, covariance=covariance)
    record = parsed.record(
        **of_people, waves=waves, method=method, covariance=covariance or None, n_people=n_people
    )
    require_n_people(n_people, covariance=covariance)
    if covariance:
        if unusable := [name for name, value in of_people.items() if value is not None]:
            raise InputError(f"{option(unusable[0])} needs each person's answers, not a covariance matrix.")
        names, matrix = load_totals_covariance(data, waves, parsed)
        n_people = whole_number("n_people", n_people, len(names) + 1)
        result = from_covariance(names, matrix, n_people, parsed.settings.confidence_level)
        return replace(result, call="panel", options=record)
    listwise = parsed.missing == "listwise"
    if min_answered is None:
        min_answered = 1 if listwise else Attendance.min_answered
    rule = Attendance(in_range("min_answered", min_answered, 0, 1), every_wave=listwise)
    settings = parsed.settings if method in BOOTSTRAP_METHODS else replace(parsed.settings, n_resamples=0)
    subsets, notes = load_panels(data, person, wave, waves, rule, parsed)
    found = analyse_each(
        subsets, notes, partial(from_scores, split, method, checks, settings), "panel", record
    )
    return found if parsed.key is None else with_average_comparison(found)  # type: ignore[return-value]


def _method(method: str | None, options: Options, *, covariance: bool) -> str:
    n_resamples = options.given.get("n_resamples", 0 if covariance else None)
    designed = any(name in options.given for name in ("weights", "strata", "cluster"))
    if method is None:
        method = RESAMPLED if n_resamples != 0 else JACKKNIFE if designed and not covariance else NORMAL
    method = one_of("method", method, (*BOOTSTRAP_METHODS, JACKKNIFE, NORMAL))
    if covariance and method != NORMAL:
        raise InputError(
            "Resampling needs each person's answers; a covariance matrix allows only normal theory."
        )
    if designed and method == NORMAL and not covariance:
        raise InputError(
            f"{option('method', method)} cannot use a survey design. Use {option('method', 'jackknife')}."
        )
    if method in BOOTSTRAP_METHODS and n_resamples == 0:
        raise InputError(f"{option('method', method)} needs resamples, but {option('n_resamples')} is 0.")
    if method not in BOOTSTRAP_METHODS and n_resamples:
        raise InputError(
            f"{option('method', method)} draws no resamples, so {option('n_resamples')} does not apply."
        )
    return method
