"""From checked scores, or a covariance matrix of totals, to a result."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastrel._compute.limits import MAX_TABLE_CELLS, refuse_above
from fastrel._compute.sample import Sample, effective_size
from fastrel._compute.settings import Settings
from fastrel._inference.infer import Estimates
from fastrel._inference.intervals import resampling_notes
from fastrel._inference.statistic import Limits
from fastrel._messages import InputError, Note, count, listing, option
from fastrel._methods.panel import recommendation as advice
from fastrel._methods.panel.fits import Fits
from fastrel._methods.panel.goodness import Goodness
from fastrel._methods.panel.hypotheses import Tests, restriction_tests, side_checks, weighted_error_test
from fastrel._methods.panel.inference import RESAMPLED, infer_tables, uses_influence
from fastrel._methods.panel.models import (
    CUSTOM,
    ESTIMATORS,
    QUASI_SIMPLEX,
    Figures,
    Model,
    ties,
    usual_models,
)
from fastrel._methods.panel.recommendation import Solution
from fastrel._methods.panel.result import PanelResult
from fastrel._methods.panel.scores import Observed, WaveScores, rekeyed_notes
from fastrel._methods.panel.splits import Halves, SplitAverage, average_over_splits, choose_halves
from fastrel._methods.polychoric import polychoric
from fastrel._rules.covariances import reversal_notes
from fastrel._rules.wild_scores import wild_score_notes
from fastrel._table.labels import find_level
from fastrel._table.panels.scores import PanelScores

MAX_PATTERN_CELLS = 5_000_000  # patterns of missed waves x waves squared
_MOST_ORDINAL_ANSWERS = 7  # with more, polychoric correlations differ little from Pearson's
_ALPHA_FIT = {"chisq": 0.0, "df": 0, "p": np.nan, "rmsea": np.nan, "srmr": 0.0}


@dataclass(frozen=True)
class PanelPlan:
    """What a call asks for, beside its data. The fields are the options of `fastrel.panel`."""

    settings: Settings
    method: str = RESAMPLED
    split: Any = "all"
    checks: bool = False
    ordinal: bool = False
    between_waves: bool = False
    equal_error: Sequence[Sequence[Any]] = ()
    equal_true: Sequence[Sequence[Any]] = ()


@np.errstate(all="ignore")
def from_scores(plan: PanelPlan, panel: PanelScores) -> PanelResult:
    _check(plan, panel)
    attended, halves = ~np.isnan(panel.scores).all(-1), None
    if plan.ordinal:
        observed, notes = _polychoric(panel, attended)
    elif len(panel.names) == 1:
        observed, notes = _observed(panel, None, plan), [*panel.notes, *_ordinal_notes(panel, attended)]
    else:
        halves = choose_halves(panel.names, plan.split, plan.settings)
        observed, notes = _observed(panel, halves, plan), list(panel.notes)
    if observed.scores and halves:
        covariances = observed.scores.item_covariances
        notes += rekeyed_notes(panel, covariances, attended)
        notes += reversal_notes(panel.names, panel.reversed, covariances.mean(0), panel.n_people)
    if not plan.ordinal:
        person, wave = np.nonzero(attended)
        notes += wild_score_notes(person, wave, len(panel.names) * np.nanmean(panel.scores[attended], axis=1))
    about = {"n_complete": int(attended.all(1).sum()), "n_by_wave": attended.sum(0).tolist()}
    return _analyse(
        plan, observed, halves, panel.waves, notes, items=panel.names, reversed=panel.reversed, **about
    )


@np.errstate(all="ignore")
def from_covariance(plan: PanelPlan, waves: list[Hashable], cov: np.ndarray, n_people: int) -> PanelResult:
    about = {"n_complete": n_people, "n_by_wave": [n_people] * len(waves)}
    return _analyse(
        plan, Observed.of_matrix(cov, n_people), None, waves, [], items=["total"], reversed=[], **about
    )


def _analyse(
    plan: PanelPlan,
    observed: Observed,
    halves: Halves | None,
    waves: list[Any],
    notes: list[Note],
    **about: Any,
) -> PanelResult:
    settings, n_items = plan.settings, len(about["items"])
    fits = Fits.of(observed, _models(plan, waves, halves=halves is not None))
    found = infer_tables(observed, fits, plan.method, settings)
    table, se = fits.table, found.se.reshape(fits.table.shape)
    limits = Limits(*(each.reshape(table.shape) for each in found.limits))
    if observed.scores and halves and halves.n_random > 1:
        average = average_over_splits(fits, observed.scores, halves.n_random, settings)
        about |= _split_errors(plan, observed.scores, halves, fits, average, se)
        table, limits = average.table, average.limits(table, se, limits)
        notes += _failure_notes(
            dict(zip(fits.names, average.n_converged[:, 0], strict=True)), halves.n_random, "split"
        )
    solutions = Solution.each(fits.names, table, se, limits)
    solutions.pop(QUASI_SIMPLEX, None)
    tests = _tests(plan, observed, halves, fits, found, solutions)
    goodness = Goodness.of(fits, observed, halves)

    selected = advice.select(tests.wald, [name for name, each in solutions.items() if each.proper], n_items)
    name, reason = advice.recommend(
        [name for name, each in solutions.items() if each.usable], tests.printed, len(waves)
    )
    notes = [*advice.solution_notes(solutions, name, waves), *advice.recall_notes(waves), *notes]
    notes += advice.weak_link_notes(observed)
    if name:
        notes += advice.assumption_notes(name, tests, waves, between_waves=plan.between_waves)
        notes += advice.misfit_notes(
            name, goodness.to_own_moments(name, _n_effective(plan, observed)), observed
        )
        notes += advice.selection_notes(solutions, name, selected)
    resamples = None
    if found.resamples is not None:
        drawn = Figures.unpack(found.resamples.reshape(-1, *table.shape)).reliability
        resamples = {each: drawn[:, fits.names.index(each)].copy() for each in solutions}
        notes += _resampling_notes(resamples, name, settings.confidence_level)
    return PanelResult(
        **_figures(solutions, name, fits),
        recommended=name,
        recommendation=advice.in_a_sentence(name, reason, notes),
        selected=selected,
        notes=notes,
        # Chi-square needs a simple random sample of scores.
        fit=_fit(goodness, solutions, np.nan if found.design_df or plan.ordinal else observed.n_people),
        wald=tests.wald,
        tests=tests.printed,
        checks=tests.checks,
        waves=waves,
        split=halves.description if halves else None,
        ordinal=plan.ordinal,
        method=plan.method,
        one_step=uses_influence(observed, fits),
        resamples=resamples,
        n_people=observed.n_people,
        n_items=n_items,
        n_resamples=settings.n_resamples,
        confidence_level=settings.confidence_level,
        design_df=found.design_df,
        n_groups_resampled=found.n_groups_resampled,
        **about,
    )


def _check(plan: PanelPlan, panel: PanelScores) -> None:
    n_splits = plan.split if isinstance(plan.split, int) else 0
    advice = f"Lower {option('split' if n_splits > plan.settings.n_resamples else 'n_resamples')}."
    n_values = max(plan.settings.n_resamples, n_splits) * len(ESTIMATORS) * 5 * len(panel.waves)
    refuse_above(n_values, MAX_TABLE_CELLS, "refitted values", advice)
    need_items = {"checks": plan.checks, "split": plan.split != "all", "between_waves": plan.between_waves}
    if len(panel.names) == 1 and (asked := [name for name, given in need_items.items() if given]):
        raise InputError(f"{option(asked[0])} needs items, but there is one score for each wave.")
    if len(panel.names) > 1 and plan.ordinal:
        raise InputError(
            f"{option('ordinal')} is for single items, but this scale has {len(panel.names)}. Name one, as "
            f"in {option('items', panel.names[:1])}, or give each a scale of its own in {option('key')}."
        )


def _observed(panel: PanelScores, halves: Halves | None, plan: PanelPlan) -> Observed:
    scores = WaveScores.of(panel)
    refuse_above(
        len(scores.present) * len(panel.waves) ** 2,
        MAX_PATTERN_CELLS,
        "patterns of missed waves x waves squared",
        f"Take fewer waves at a time, with {option('waves')}.",
    )
    return Observed.of_scores(scores, halves.matrix if halves else None, between_waves=plan.between_waves)


def _polychoric(panel: PanelScores, attended: np.ndarray) -> tuple[Observed, list[Note]]:
    if len(apart := np.argwhere(~(attended.T @ attended))):
        first, second = (panel.waves[at] for at in apart[0])
        raise InputError(
            f"No one answered at both wave {first} and wave {second}, so {option('ordinal')} has no "
            f"correlation for them. Leave one out of {option('waves')}."
        )
    sample = Sample(panel.scores[..., 0], design=panel.design)
    fit = polychoric(sample, panel.names * len(panel.waves))
    text = (
        "The figures describe the continuous response assumed to lie behind the answers, not the answer as "
        "scored."
    )
    notes = [
        Note("latent-response", text),
        *fit.notes,
        *(each for each in panel.notes if each.code != "missed-waves"),
    ]
    if not attended.all():
        text = (
            "Some people missed a wave, so each correlation is that of the people who answered at both of "
            "its waves. Dropout that depends on earlier answers can bias it."
        )
        notes.append(Note("pairwise-waves", text))
    return Observed.of_polychorics(sample, fit), notes


def _ordinal_notes(panel: PanelScores, attended: np.ndarray) -> list[Note]:
    answers = np.unique(panel.scores[attended])
    if len(answers) > _MOST_ORDINAL_ANSWERS or not np.all(attended.T @ attended):
        return []
    text = (
        f"The item has few different answers. These figures describe it as scored; {option('ordinal', True)} "
        "gives the reliability of the continuous response behind it, which is usually higher."
    )
    return [Note("ordinal-item", text)]


def _models(plan: PanelPlan, waves: list[Any], *, halves: bool) -> dict[str, Model]:
    models = usual_models(len(waves), halves=halves)
    if not (plan.equal_error or plan.equal_true or plan.between_waves):
        return models
    true, unique = (
        ties(
            len(waves),
            [[find_level(waves, wave, "wave", name)[0] for wave in group] for group in getattr(plan, name)],
        )
        for name in ("equal_true", "equal_error")
    )
    if not halves and not all(any(own[end] in own[1:-1] for own in (true, unique)) for end in (0, -1)):
        raise InputError(
            "Totals cannot tell error from true variance at the first and last waves, so each of those must "
            "share a variance with a wave between them, as in "
            f"{option('equal_error', advice.end_pairs(waves))}."
        )
    own = replace(
        models["GS" if halves else "SSEV"],
        true_ties=true,
        unique_ties=unique,
        between_waves=plan.between_waves,
    )
    return models | {CUSTOM: own}


def _split_errors(
    plan: PanelPlan, scores: WaveScores, halves: Halves, fits: Fits, average: SplitAverage, se: np.ndarray
) -> dict[str, Any]:
    """The result's fields for random splits."""
    first = Observed.of_scores(scores, np.outer(halves.contrast, halves.contrast))
    first_se = infer_tables(first, Fits.of(first, fits.models), plan.method, plan.settings).se.reshape(
        se.shape
    )
    tables = {
        "split_variance": average.variance,
        "total_se": average.total_se(se),
        "one_split_se": np.sqrt(first_se**2 + average.variance),
    }
    return {
        field: dict(zip(fits.names, Figures.unpack(table).reliability.tolist(), strict=True))
        for field, table in tables.items()
    }


def _tests(
    plan: PanelPlan,
    observed: Observed,
    halves: Halves | None,
    fits: Fits,
    found: Estimates,
    solutions: dict[str, Solution],
) -> Tests:
    printed, scores = restriction_tests(found, fits), observed.scores
    if not (scores and halves):
        return Tests(printed, {}, None)
    wald = {name: test for name, test in printed.items() if name != "own_pattern"}
    if not solutions["GS"].usable:
        printed = {}
    elif len(observed.present) > 1:
        printed["stationary_error"] = weighted_error_test(scores, halves.matrix)
    return Tests(printed, wald, side_checks(scores, halves.contrast) if plan.checks else None)


def _n_effective(plan: PanelPlan, observed: Observed) -> float:
    """Kish's, for a rough chi-square. Polychoric correlations have none."""
    if observed.scores is None:
        return np.nan if plan.ordinal else observed.n_people
    return effective_size(observed.scores.weights)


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


def _fit(goodness: Goodness, solutions: dict[str, Solution], n_people: float) -> dict[str, dict[str, Any]]:
    return {
        name: (_ALPHA_FIT if name == "ALPHA" else goodness.measures(name, n_people)._asdict())
        | {"converged": each.converged, "proper": each.proper, "usable": each.usable}
        for name, each in solutions.items()
    }


def _resampling_notes(resamples: dict[str, np.ndarray], recommended: str | None, level: float) -> list[Note]:
    """The recommended estimator gets the usual notes, and the others' failures share one."""
    n_resamples = len(resamples["SSEV"])
    others = {name: np.isfinite(each[:, 0]).sum() for name, each in resamples.items() if name != recommended}
    own = resampling_notes(resamples[recommended][:, 0], recommended, level) if recommended else []
    return own + _failure_notes(others, n_resamples, "resample")


def _failure_notes(n_converged: dict[str, int], n_fits: int, noun: str) -> list[Note]:
    """A model that never converged has a note of its own."""
    failed = [f"{name} in {n_fits - n:,}" for name, n in n_converged.items() if 0 < n < n_fits]
    text = f"Of {count(n_fits, noun)}, those that gave no estimate were left out: {listing(failed)}."
    return [Note("failed-refits", text)] if failed else []
