"""`fastrel.panel`."""

from collections.abc import Sequence
from functools import partial
from typing import Any, Literal

from pandas.api.types import is_list_like

from fastrel._compute.settings import Settings
from fastrel._flags import (
    NUMBER,
    Flag,
    rule_or_parts,
    split_list,
)
from fastrel._inference.intervals import BOOTSTRAP_METHODS
from fastrel._messages import InputError, option
from fastrel._methods.panel.analysis import PanelPlan, from_covariance, from_scores
from fastrel._methods.panel.inference import JACKKNIFE, NORMAL, RESAMPLED
from fastrel._methods.panel.keyed import one_row_each
from fastrel._methods.panel.result import PanelResult
from fastrel._methods.panel.splits import check_split
from fastrel._options import (
    CovarianceOptions,
    Names,
    WaveOptions,
    declare,
    in_range,
    one_of,
    whole_number,
)
from fastrel._run import analyse_each, analysis
from fastrel._table.matrices import require_n_people
from fastrel._table.names import as_list
from fastrel._table.panels.load import load_panels, load_totals_covariance
from fastrel._table.panels.scores import Attendance


def _groups_of_waves(name: str, value: Any) -> list[list[Any]]:
    """One list of waves, or several."""
    given = as_list(value)
    groups = [list(each) for each in given] if all(map(is_list_like, given)) else [given]
    if not groups or any(len(set(map(str, group))) < 2 for group in groups):
        raise InputError(
            f"{option(name)} takes groups of two waves or more, as in {option(name, [[1, 2], [4, 5]])}, not "
            f"{value!r}."
        )
    return groups


_WAVE_GROUPS = Flag("WAVES", lambda texts: list(map(split_list, texts)), repeated=True)


def _treatment(name: str, value: Any) -> str:
    """lavaan calls maximum likelihood fiml."""
    return one_of(name, "ml" if str(value).casefold() == "fiml" else value, ("ml", "listwise"))


class PanelOptions(WaveOptions, CovarianceOptions):
    split: str | int | Sequence[Names] = declare(
        "How the items are halved: all averages over every split. Or odd-even, first-second, each half's "
        "items, or a number of random splits, which also gives the split variance.",
        Flag("SPLIT", rule_or_parts, repeated=True),
        default="all",
    )
    method: Literal["percentile", "bca", "bc", "basic", "jackknife", "normal"] | None = declare(
        "How intervals, standard errors and tests are computed: by default percentile. Without resamples "
        "it is normal, or the jackknife under a survey design, `ordinal` or `between_waves`."
    )
    missing: Literal["ml", "listwise"] = declare(
        "Keep people who missed waves, by maximum likelihood, or leave them out.",
        check=_treatment,
        default="ml",
    )
    min_answered: float | None = declare(
        "The share of the items that a wave needs to count: 0.5, or 1 under listwise deletion. A total "
        "with unanswered items is prorated, and the error that adds is taken off.",
        NUMBER,
        partial(in_range, low=0, high=1),
    )
    checks: bool = declare(
        "Also test whether errors covary between waves, and whether the halves load alike.", default=False
    )
    ordinal: bool = declare(
        "Fit a single item on polychoric correlations, as if a normal response lay behind it.", default=False
    )
    equal_error: Sequence[Any] | None = declare(
        "Waves that share one error variance, or several groups of them. This adds your own model, CUSTOM.",
        _WAVE_GROUPS,
        _groups_of_waves,
    )
    equal_true: Sequence[Any] | None = declare(
        "The same for the true variance.", _WAVE_GROUPS, _groups_of_waves
    )
    between_waves: bool = declare(
        "Let the items' errors covary between waves, in the model CUSTOM.", default=False
    )


@analysis(PanelOptions, PanelResult, summary="Reliability at each wave of a panel.")
def panel(data: Any, options: PanelOptions) -> Any:
    """The reliability of a scale at each of three or more waves (Biemer, Christ & Wiesen 2009).

    A total's variance is true variance T, unique error U, and error K that the items of one sitting share.
    The reliability is T / (T + U + K); alpha counts K as true. Seven estimators are fitted by maximum
    likelihood, and `recommended` names the one to report. People who missed waves are kept unless
    `missing="listwise"`. With `split="odd-even"` and `n_resamples=0` the figures are lavaan's.

    Parameters
    ----------
    data
        A frame or a path: long, with a row for each person and wave, or wide. One score for each wave, in
        place of items, gives SSEV and SSTV alone.

    Examples
    --------
    >>> import fastrel as fr
    >>> cov = [[124.5, 80, 64], [80, 100, 56.8], [64, 56.8, 87.7]]
    >>> result = fr.panel(cov, covariance=True, n_people=1000)
    >>> [round(each, 2) for each in result.reliability["SSEV"]]
    [0.77, 0.71, 0.67]
    """
    plan = _plan(options)
    require_n_people(options.n_people, covariance=options.covariance)
    if options.covariance:
        names, matrix = load_totals_covariance(data, options.waves, options)
        return from_covariance(
            plan, names, matrix, whole_number("n_people", options.n_people, len(names) + 1)
        )
    listwise, min_answered = options.missing == "listwise", options.min_answered
    if min_answered is None:
        min_answered = 1 if listwise else Attendance.min_answered
    rule = Attendance(min_answered, every_wave=listwise)
    subsets, notes = load_panels(data, rule, options)
    found = analyse_each(subsets, notes, partial(from_scores, plan))
    return found if options.key is None else one_row_each(found)


def _plan(options: PanelOptions) -> PanelPlan:
    split = check_split(options.split)
    switches = {name: getattr(options, name) for name in ("checks", "ordinal", "between_waves")}
    if options.covariance:
        of_people = {name: getattr(options, name) is not None for name in ("person", "wave", "min_answered")}
        of_people |= switches | {"split": split != "all", "n_resamples": bool(options.n_resamples)}
        if unusable := [name for name, given in of_people.items() if given]:
            raise InputError(f"{option(unusable[0])} needs each person's answers, not a covariance matrix.")
    if options.between_waves and isinstance(split, int) and split > 1:
        raise InputError(
            f"{option('between_waves')} takes one split, or every split with {option('split', 'all')}."
        )
    no_formula = [name for name in ("ordinal", "between_waves") if switches[name]]
    if no_formula and options.method == NORMAL:
        raise InputError(f"{option(no_formula[0])} has no normal theory. Use {option('method', JACKKNIFE)}.")
    unresampled = JACKKNIFE if options.design or no_formula else NORMAL
    method = options.method or (
        NORMAL if options.covariance else unresampled if options.n_resamples == 0 else RESAMPLED
    )
    return PanelPlan(
        options.settings_with(usual_resamples=Settings.n_resamples if method in BOOTSTRAP_METHODS else 0),
        method,
        split,
        equal_error=options.equal_error or (),
        equal_true=options.equal_true or (),
        **switches,
    )
