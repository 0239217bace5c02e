"""Which estimate to report, why, and what speaks against it."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from datetime import datetime
from itertools import pairwise
from typing import Any

import numpy as np

from fastrel._messages import Note, WayOn, count, listing
from fastrel._methods.panel.hypotheses import IN_WORDS, Goodness, Test, Tests
from fastrel._methods.panel.inference import SIGNIFICANCE, Solution, wave_name
from fastrel._methods.panel.models import CUSTOM
from fastrel._methods.panel.scores import Observed

_RESTRICTED = {"uncorrelated_errors": "GSAL", "stationary_error": "GSSEV", "stationary_true": "GSSTV"}
_RECALL = "If people recall their earlier answers, errors carry over and the estimate is too high."
_FEW_ITEMS, _FEW_PEOPLE = 10, 100
_NOTABLE_GAP = 0.05
_WIDE_INTERVAL, _WEAK_CORRELATION = 0.5, 0.3
_RECALL_DAYS = 30
_PEOPLE_PER_WAVE = 10
# A simplex mimics other processes so well that a bias of 0.2 can come with an RMSEA of only 0.04. So that
# limit lies below the usual 0.05, and the misfit must also be far beyond chance. SRMR's is Hu and Bentler's.
_POOR_RMSEA, _CLEAR_P, _POOR_SRMR = 0.03, 0.001, 0.08


def select(wald: Mapping[str, Test], proper: Collection[str], n_items: int) -> str | None:
    """Biemer et al.'s rule: the restricted model that the data reject least, and GS if they reject all."""
    order = ["SSEV", "SSTV"]
    if wald:
        p = {model: wald[test]["p"] for test, model in _RESTRICTED.items()}
        kept = sorted((model for model in p if p[model] >= SIGNIFICANCE), key=p.__getitem__, reverse=True)
        tested = bool(kept) or all(each < SIGNIFICANCE for each in p.values())
        order = ["SSEV"] * (n_items <= _FEW_ITEMS) + kept + ["GS"] * tested + ["SSEV"]
    return next((name for name in order if name in proper), None)


def recommend(usable: Collection[str], tests: Mapping[str, Test], n_waves: int) -> tuple[str | None, str]:
    """The estimator to report, and the reason.

    No test chooses among the GS models: a weak one would keep a false restriction, with a narrow interval.
    """
    if CUSTOM in usable:
        return CUSTOM, "it is the model that you specified"
    if "GS" in usable:
        return "GS", "it assumes least, so its interval holds whether or not the variances are constant"
    if "SSTV" in usable and _rejects(tests, "stationary_error") and not _rejects(tests, "stationary_true"):
        return "SSTV", "the data reject constant error variance, but not constant true variance"
    if "SSEV" not in usable and "SSTV" in usable:
        return "SSTV", "SSEV has no proper solution"
    if "SSEV" not in usable:
        return None, "no model has a proper solution"
    if (p := tests.get("stationary_error", {}).get("p", np.nan)) >= SIGNIFICANCE:
        return "SSEV", f"the data do not reject its constant error variance (p = {p:.2f})"
    untested = ", though three totals cannot test it" if n_waves == 3 else ""
    return "SSEV", f"constant error variance is a safer assumption than constant true variance{untested}"


def in_a_sentence(name: str | None, reason: str, doubts: list[str]) -> str:
    if name is None:
        return f"No estimate can be recommended: {reason}."
    qualified = f" But read the notes first ({'; '.join(doubts)})." if doubts else ""
    return f"Report {name}: {reason}.{qualified} {_RECALL}"


def _rejects(tests: Mapping[str, Test], name: str) -> bool:
    return name in tests and tests[name]["p"] < SIGNIFICANCE


def doubts(
    solutions: Mapping[str, Solution], name: str | None, tests: Tests, goodness: Goodness, waves: list[Any]
) -> dict[str, list[Note]]:
    """The notes that qualify a recommendation, each kind under its few words for a table of many results."""
    first = _first_choice(solutions)
    # Among few people, chance alone often leaves a fit without a solution or a standard error.
    telling = np.median(goodness.observed.n_shared) >= _FEW_PEOPLE or np.isfinite(first.se.reliability).all()
    code = "improper-first-choice" if name else "improper"
    found = {"a fallback": _unusable_notes(first, waves, code, serious=bool(telling))}
    if name is not None:
        chosen = solutions[name]
        found |= {
            "assumption rejected": _assumption_notes(name, tests, waves),
            "poor fit": _misfit_notes(name, goodness),
            "side check failed": _check_notes(name, tests, goodness.fits.models[name].between_waves),
            "outside 0 to 1": [] if _in_range(chosen) else _stray_notes(chosen, waves, "out-of-range"),
            "imprecise": _width_notes(chosen),
        }
    return found | {"unstable": _weak_link_notes(goodness.observed), "close waves": _recall_notes(waves)}


def remarks(
    solutions: Mapping[str, Solution], name: str | None, selected: str | None, waves: list[Any]
) -> list[Note]:
    """The notes on the solutions that leave the recommendation standing."""
    others = [each for each in solutions.values() if each is not _first_choice(solutions)]
    notes = [note for each in others for note in _unusable_notes(each, waves, "improper")]
    if name is None:
        return notes
    if _in_range(solutions[name]):
        notes += _stray_notes(solutions[name], waves, "near-boundary")
    reliability = solutions[name].figures.reliability
    if selected and (gap := abs(solutions[selected].figures.reliability - reliability).max()) > _NOTABLE_GAP:
        text = f"The rule of Biemer et al. selects {selected}, which differs from {name} by up to {gap:.2f}."
        notes.append(Note("selected-differs", text))
    return notes


def _first_choice(solutions: Mapping[str, Solution]) -> Solution:
    return next(solutions[name] for name in (CUSTOM, "GS", "SSEV") if name in solutions)


def _unusable_notes(one: Solution, waves: list[Any], code: str, *, serious: bool = False) -> list[Note]:
    text = f"{one.name} did not converge, so it has no estimate."
    if one.converged:
        flaws = one.flaws(waves)
        text = f"{one.name} is improper beyond sampling error, with {flaws}. Do not report its figures."
    return [] if one.usable else [Note(code, text, serious=serious)]


def _stray_notes(one: Solution, waves: list[Any], code: str) -> list[Note]:
    text = "That is impossible, but within sampling error, so the figures stand as fitted."
    return [] if one.proper else [Note(code, f"{one.name} has {one.flaws(waves)}. {text}")]


def _in_range(one: Solution) -> bool:
    return bool(np.all(abs(one.figures.reliability - 0.5) <= 0.5))


def _width_notes(one: Solution) -> list[Note]:
    text = f"Every interval of {one.name} is wider than {_WIDE_INTERVAL}, so these data say little."
    wide = np.min(one.high.reliability - one.low.reliability) > _WIDE_INTERVAL
    return [Note("wide-interval", text)] if wide else []


def _assumption_notes(name: str, tests: Tests, waves: list[Any]) -> list[Note]:
    assumed = {"SSEV": "stationary_error", "SSTV": "stationary_true", CUSTOM: "own_pattern"}.get(name, "")
    if not _rejects(tests.printed, assumed):
        return []
    ways_on = [] if name == CUSTOM else [WayOn("To assume less, pass", equal_error=end_pairs(waves))]
    text = f"The data reject {IN_WORDS[assumed]}, which {name} assumes."
    clearly = tests.printed[assumed]["p"] < SIGNIFICANCE / 2
    return [Note("rejected-assumption", text, *ways_on, serious=clearly)]


def _check_notes(name: str, tests: Tests, between_waves: bool) -> list[Note]:
    # The three checks share the 5%, or one sound panel in seven would fail one.
    failed = [check for check, test in (tests.checks or {}).items() if test["p"] < SIGNIFICANCE / 3]
    if not (failed := [check for check in failed if not (between_waves and check == "errors_between_waves")]):
        return []
    text = f"The side checks reject that {listing(map(IN_WORDS.get, failed))}, so {name} may be biased."
    fit_it = WayOn("To fit that covariance, pass", between_waves=True)
    ways_on = [fit_it] if "errors_between_waves" in failed else []
    return [Note("failed-check", text, *ways_on, serious=True)]


def end_pairs(waves: list[Any]) -> list[list[Any]]:
    """The first two waves and the last two, as a user would name them."""
    names = [wave if isinstance(wave, int) else wave_name(wave) for wave in waves]
    return [names[:2], names[-2:]]


def _misfit_notes(name: str, goodness: Goodness) -> list[Note]:
    """By chi-square where there is one, and otherwise by the size of the residuals."""
    fit, observed = goodness.to_own_moments(name), goodness.observed
    n_shared = np.median(observed.n_shared)
    if np.isfinite(fit.p):
        # With few people for each wave, chi-square is far too large even for a true model.
        clear = fit.p < _CLEAR_P and n_shared >= _PEOPLE_PER_WAVE * len(observed.n_shared)
        poor, measure = clear and fit.rmsea > _POOR_RMSEA, f"RMSEA {fit.rmsea:.3f}"
    else:
        clear = fit.df > 0 and fit.srmr > 2 / np.sqrt(n_shared)
        poor, measure = clear and fit.srmr > _POOR_SRMR, f"SRMR {fit.srmr:.3f}"
    if not poor:
        return []
    text = (
        f"{name} fits the covariances between waves poorly ({measure}). If true scores depend on more than "
        "the wave before, as with a lasting trait, the simplex estimates count some true change as error."
    )
    return [Note("misfit", text, serious=True)]


def _weak_link_notes(observed: Observed) -> list[Note]:
    """The models divide by the covariances of totals two waves apart, and pool them."""
    cov = observed.moments.pairwise_covariance(observed.present)[0]
    correlations = cov.diagonal(2) / np.sqrt(cov.diagonal()[2:] * cov.diagonal()[:-2])
    n_shared = observed.n_shared.diagonal(2)
    pooled, se = np.average(correlations, weights=n_shared), n_shared.sum() ** -0.5
    if not abs(pooled) < 3 * se:
        return []
    text = (
        f"Totals two waves apart correlate only {pooled:.2f}, which is within three standard errors of 0. "
        "The simplex models divide by this, so their estimates are unstable."
    )
    # Among few people any correlation is near 0, and the wide intervals say so.
    return [Note("weak-link", text, serious=bool(abs(pooled) + 2 * se < _WEAK_CORRELATION))]


def _recall_notes(waves: list[Any]) -> list[Note]:
    """If the waves are dates, and close."""
    with suppress(ValueError, TypeError):
        dates = [datetime.fromisoformat(str(wave)) for wave in waves]
        days = min(abs(later - earlier) for earlier, later in pairwise(dates)).days
        if days < _RECALL_DAYS:
            text = (
                f"Two waves are only {count(days, 'day')} apart. If people recall their answers, the "
                "simplex estimates are too high."
            )
            check = WayOn("To look for signs of it, pass", checks=True)
            return [Note("close-waves", text, check, serious=True)]
    return []
