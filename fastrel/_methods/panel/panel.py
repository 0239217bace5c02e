"""`fastrel.panel`: its options, and the way from checked scores or a covariance matrix to a result."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any, Literal

import numpy as np
from pandas.api.types import is_list_like

from fastrel._compute.limits import MAX_TABLE_CELLS, refuse_above
from fastrel._compute.sample import Sample
from fastrel._flags import NUMBER, Flag, rule_or_parts, split_list
from fastrel._inference.infer import Estimates
from fastrel._inference.intervals import DEFAULT_METHOD
from fastrel._load.matrices import require_n_people
from fastrel._load.panels import Attendance, PanelScores, load_panels, load_totals_covariance
from fastrel._messages import NO_VALUE, InputError, Note, WayOn, count, listing, option
from fastrel._methods.panel import recommendation as advice
from fastrel._methods.panel.fits import Fits
from fastrel._methods.panel.hypotheses import Goodness, all_tests
from fastrel._methods.panel.inference import Solution, average_over_splits, infer_tables, takes_one_step
from fastrel._methods.panel.models import (
    CUSTOM,
    ESTIMATORS,
    QUASI_SIMPLEX,
    Figures,
    Model,
    Ties,
    ties,
    usual_models,
)
from fastrel._methods.panel.result import PanelResult, one_row_each
from fastrel._methods.panel.scores import Observed, WaveScores, rekeyed_notes
from fastrel._methods.panel.splits import check_split, choose_halves
from fastrel._methods.polychoric import polychoric
from fastrel._options import (
    CovarianceOptions,
    Method,
    Names,
    WaveOptions,
    declare,
    in_range,
    one_of,
    whole_number,
)
from fastrel._rules.covariances import reversal_notes
from fastrel._rules.wild_scores import wild_score_notes
from fastrel._run import analyse_each, analysis
from fastrel._table.labels import find_level
from fastrel._table.names import as_list

MAX_PATTERN_CELLS = 5_000_000  # patterns of missed waves x waves squared
_MOST_ORDINAL_ANSWERS = 7  # with more, polychoric correlations differ little from Pearson's
_NEED_ANSWERS = "person", "wave", "min_answered", "checks", "ordinal", "between_waves", "split", "n_resamples"
_ALPHA_FIT = {"chisq": 0.0, "df": 0, "p": np.nan, "rmsea": np.nan, "srmr": 0.0}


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
        check_split,
        "all",
    )
    method: Method | Literal["normal"] | None = declare(
        "How intervals, standard errors and tests are computed: by default the adjusted jackknife. Given "
        "`n_resamples`, it is percentile; if that is 0, normal theory where it applies, else the jackknife."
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

    @property
    def chosen_method(self) -> str:
        if self.method or self.covariance:
            return self.method or "normal"
        if self.n_resamples != 0:
            return "percentile" if self.n_resamples else DEFAULT_METHOD
        return "jackknife" if self.design or self.ordinal or self.between_waves else "normal"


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
    _check_options(options)
    require_n_people(options.n_people, covariance=options.covariance)
    if options.covariance:
        waves, matrix = load_totals_covariance(data, options.waves, options)
        observed = Observed.of_matrix(matrix, n := whole_number("n_people", options.n_people, len(waves) + 1))
        about = {"items": ["total"], "reversed": [], "n_complete": n, "n_by_wave": [n] * len(waves)}
        return _analyse(options, observed, waves, about)
    listwise, min_answered = options.missing == "listwise", options.min_answered
    if min_answered is None:
        min_answered = 1 if listwise else Attendance.min_answered
    subsets, notes = load_panels(data, Attendance(min_answered, every_wave=listwise), options)
    found = analyse_each(subsets, notes, partial(from_scores, options))
    return found if options.key is None else one_row_each(found)


def _check_options(options: PanelOptions) -> None:
    for name in _NEED_ANSWERS if options.covariance else ():
        if options.given.get(name) not in (None, False, "all"):
            raise InputError(f"{option(name)} needs each person's answers, not a covariance matrix.")
    if options.between_waves and isinstance(options.split, int) and options.split > 1:
        raise InputError(
            f"{option('between_waves')} takes one split.", WayOn("For every split, pass", split="all")
        )
    for name in ("ordinal", "between_waves"):
        if getattr(options, name) and options.method == "normal":
            raise InputError(f"{option(name)} has no normal theory.", WayOn("Use", method=DEFAULT_METHOD))


def _check_scores(options: PanelOptions, panel: PanelScores) -> None:
    n_splits = options.split if isinstance(options.split, int) else 0
    n_resamples = options.settings.n_resamples
    n_values = max(n_resamples, n_splits) * len(ESTIMATORS) * 5 * len(panel.waves)
    fewer = WayOn("Lower", **{"split" if n_splits > n_resamples else "n_resamples": NO_VALUE})
    refuse_above(n_values, MAX_TABLE_CELLS, "refitted values", fewer)
    for name in ("checks", "split", "between_waves") if len(panel.names) == 1 else ():
        if getattr(options, name) not in (False, "all"):
            raise InputError(f"{option(name)} needs items, but there is one score for each wave.")
    if len(panel.names) > 1 and options.ordinal:
        raise InputError(
            f"{option('ordinal')} is for single items, but this scale has {len(panel.names)}.",
            WayOn("Name one, as in", items=panel.names[:1]),
            WayOn("Or give each a scale of its own in", key=NO_VALUE),
        )


@np.errstate(all="ignore")
def from_scores(options: PanelOptions, panel: PanelScores) -> PanelResult:
    _check_scores(options, panel)
    attended, halves, rekeyed = ~np.isnan(panel.scores).all(-1), None, []
    if options.ordinal:
        observed, notes = _polychoric(panel, attended)
    else:
        scores = WaveScores.of(panel)
        n_cells, fewer = scores.present.size * len(panel.waves), WayOn("Take fewer, with", waves=NO_VALUE)
        refuse_above(n_cells, MAX_PATTERN_CELLS, "patterns of missed waves x waves squared", fewer)
        if len(panel.names) == 1:
            notes = _ordinal_notes(panel, attended)
        else:
            halves = choose_halves(panel.names, options.split, options.settings)
            rekeyed = rekeyed_notes(panel, scores)
            pooled = scores.item_covariances.mean(0)
            notes = reversal_notes(panel.names, panel.reversed, pooled, panel.n_people)
        observed = Observed.of_scores(scores, halves, options.between_waves)
        person, wave = np.nonzero(attended)
        notes += wild_score_notes(person, wave, len(panel.names) * np.nanmean(panel.scores[attended], axis=1))
    about: dict[str, Any] = {"n_complete": int(attended.all(1).sum()), "n_by_wave": attended.sum(0).tolist()}
    about |= {"items": panel.names, "reversed": panel.reversed}
    notes = [*panel.notes, *_missed_notes(panel, attended, ordinal=options.ordinal), *notes]
    return _analyse(options, observed, panel.waves, about, notes, rekeyed)


@np.errstate(all="ignore")
def _analyse(
    options: PanelOptions,
    observed: Observed,
    waves: list[Any],
    about: dict[str, Any],
    notes: Sequence[Note] = (),
    rekeyed: Sequence[Note] = (),
) -> PanelResult:
    """`about` holds the result's fields that describe the data."""
    halves = observed.halves
    fits = Fits.of(observed, _models(options, waves, halves=halves is not None))
    found = infer_tables(observed, fits, options.chosen_method, options.settings)
    tables = np.reshape([found.values, found.se, *found.limits], (4, *fits.table.shape))
    if observed.scores and halves and halves.n_random > 1:
        tables, errors, n_converged = average_over_splits(fits, observed.scores, halves, found)
        about, notes = about | errors, [*notes, *_failure_notes(n_converged, halves.n_random, "split")]
    solutions = {
        name: Solution(name, *map(Figures.unpack, tables[:, at]))
        for at, name in enumerate(fits.names)
        if name != QUASI_SIMPLEX
    }
    usable = [name for name, each in solutions.items() if each.usable]
    tests = all_tests(found, fits, observed, gs_usable="GS" in usable, checks=options.checks)
    goodness = Goodness(fits, observed)
    name, reason = advice.recommend(usable, tests.printed, len(waves))
    proper = [name for name, each in solutions.items() if each.proper]
    selected = advice.select(tests.wald, proper, len(about["items"]))
    resamples, of_interval, of_others = _resamples(found, fits, name)

    doubts = advice.doubts(solutions, name, tests, goodness, waves)
    doubts["refits failed"] = [note for note in of_interval if note.serious]
    doubts["items reversed at one wave"] = list(rekeyed)
    raised = [words for words in doubts if doubts[words]]
    notes = [*chain(*doubts.values()), *advice.remarks(solutions, name, selected, waves), *notes]
    # Chi-square needs a simple random sample of scores.
    n_fitted = np.nan if found.design_df or options.ordinal else observed.n_people
    return PanelResult.of(
        found,
        **about,
        **_figures(solutions, name, fits),
        recommended=name,
        recommendation=advice.in_a_sentence(name, reason, raised),
        doubts=raised,
        selected=selected,
        notes=list(dict.fromkeys([*notes, *of_interval, *of_others])),
        fit={
            name: (_ALPHA_FIT if name == "ALPHA" else goodness.measures(name, n_fitted)._asdict())
            | {"converged": each.converged, "proper": each.proper, "usable": each.usable}
            for name, each in solutions.items()
        },
        wald=tests.wald,
        tests=tests.printed,
        checks=tests.checks,
        waves=waves,
        split=halves.description if halves else None,
        ordinal=options.ordinal,
        method=found.method,
        one_step=takes_one_step(fits),
        resamples=resamples,
        n_people=observed.n_people,
        n_items=len(about["items"]),
    )


def _polychoric(panel: PanelScores, attended: np.ndarray) -> tuple[Observed, list[Note]]:
    if len(apart := np.argwhere(~(attended.T @ attended))):
        first, second = (panel.waves[at] for at in apart[0])
        raise InputError(
            f"No one answered at both wave {first} and wave {second}, so {option('ordinal')} has no "
            "correlation for them.",
            WayOn("Leave one out of", waves=NO_VALUE),
        )
    sample = Sample(panel.scores[..., 0], design=panel.design)
    fit = polychoric(sample, panel.names * len(panel.waves))
    text = "The figures describe a continuous response behind the answers, not the answer as scored."
    return Observed.of_polychorics(sample, fit), [Note("latent-response", text), *fit.notes]


def _missed_notes(panel: PanelScores, attended: np.ndarray, *, ordinal: bool) -> list[Note]:
    if attended.all():
        return []
    text = f"{count(int(np.sum(~attended.all(1))), 'person')} missed a wave or more."
    if ordinal:
        text += (
            " Each correlation is that of the people who answered at both of its waves, so dropout that "
            "depends on earlier answers can bias it."
        )
        return [Note("pairwise-waves", text)]
    text += " The models use all the waves they have (full-information maximum likelihood)."
    text += " ALPHA describes each wave's own respondents." if len(panel.names) > 1 else ""
    return [Note("missed-waves", text)]


def _ordinal_notes(panel: PanelScores, attended: np.ndarray) -> list[Note]:
    if len(np.unique(panel.scores[attended])) > _MOST_ORDINAL_ANSWERS or not np.all(attended.T @ attended):
        return []
    text = "The item has few different answers, and these figures describe it as scored."
    latent = WayOn(
        "For the continuous response behind it, which is usually more reliable, pass", ordinal=True
    )
    return [Note("ordinal-item", text, latent)]


def _models(options: PanelOptions, waves: list[Any], *, halves: bool) -> dict[str, Model]:
    models = usual_models(len(waves), halves=halves)
    if not (options.equal_error or options.equal_true or options.between_waves):
        return models

    def tied(name: str) -> Ties:
        groups = getattr(options, name) or ()
        return ties(
            len(waves), [[find_level(waves, wave, "wave", name)[0] for wave in each] for each in groups]
        )

    true, unique = tied("equal_true"), tied("equal_error")
    if not halves and not all(any(own[end] in own[1:-1] for own in (true, unique)) for end in (0, -1)):
        lead = "Each must share a variance with a wave between them, as in"
        text = "Totals cannot tell error from true variance at the first and last waves."
        raise InputError(text, WayOn(lead, equal_error=advice.end_pairs(waves)))
    own = replace(models["GS" if halves else "SSEV"], true_ties=true, unique_ties=unique)
    return models | {CUSTOM: replace(own, between_waves=options.between_waves)}


def _figures(solutions: dict[str, Solution], recommended: str | None, fits: Fits) -> dict[str, Any]:
    """The result's fields that hold each estimator's figures."""

    def parameters(figures: Figures) -> dict[str, Any]:
        by_wave = ("stability", "standardized_stability", "true_variance", "unique_error")
        lists = {name: getattr(figures, name).tolist() for name in by_wave}
        return lists | {"correlated_error": figures.correlated_error.item()}

    models = {name: each for name, each in solutions.items() if name != "ALPHA"}
    between, chosen = fits.moments.between_waves[0], solutions.get(recommended or "")
    return {
        "estimate": chosen.figures.average.item() if chosen else np.nan,
        "interval": (chosen.low.average.item(), chosen.high.average.item()) if chosen else None,
        "reliability": {name: each.figures.reliability.tolist() for name, each in solutions.items()},
        "se": {name: each.se.reliability.tolist() for name, each in solutions.items()},
        "intervals": {
            name: list(zip(each.low.reliability.tolist(), each.high.reliability.tolist(), strict=True))
            for name, each in solutions.items()
        },
        "parameters": {name: parameters(each.figures) for name, each in models.items()},
        "parameter_se": {name: parameters(each.se) for name, each in models.items()},
        "between_waves": between.tolist() if len(between) > 1 else None,
    }


def _resamples(
    found: Estimates, fits: Fits, recommended: str | None
) -> tuple[dict[str, np.ndarray] | None, list[Note], list[Note]]:
    """Each estimator's resampled reliabilities; notes on the recommended interval; and one on the others."""
    own = found.notes(fits.names.index(recommended) * fits.table.shape[1], recommended) if recommended else []
    if found.resamples is None:
        return None, own, []
    drawn = Figures.unpack(found.resamples.reshape(-1, *fits.table.shape)).reliability
    resamples = {name: drawn[:, at].copy() for at, name in enumerate(fits.names) if name != QUASI_SIMPLEX}
    others = {name: np.isfinite(each[:, 0]).sum() for name, each in resamples.items() if name != recommended}
    return resamples, own, _failure_notes(others, len(drawn), "resample")


def _failure_notes(n_converged: dict[str, int], n_fits: int, noun: str) -> list[Note]:
    """A model that never converged has a note of its own."""
    failed = [f"{name} in {n_fits - n:,}" for name, n in n_converged.items() if 0 < n < n_fits]
    text = f"Of {count(n_fits, noun)}, those that gave no estimate were left out: {listing(failed)}."
    return [Note("failed-refits", text)] if failed else []
