"""Which estimate to report, why, and what speaks against it."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import special

from fastrel._inference.statistic import Limits
from fastrel._messages import Note, count, listing, option
from fastrel._methods.panel.goodness import FitMeasures
from fastrel._methods.panel.hypotheses import IN_WORDS, SIGNIFICANCE, Test, Tests
from fastrel._methods.panel.models import CUSTOM, Figures
from fastrel._methods.panel.scores import Observed

# The notes that qualify a recommendation, each with its few words for a table of many results.
DOUBTS = {
    "improper-first-choice": "a fallback",
    "rejected-assumption": "assumption rejected",
    "misfit": "poor fit",
    "failed-check": "side check failed",
    "out-of-range": "outside 0 to 1",
    "wide-interval": "imprecise",
    "weak-link": "unstable",
    "undefined-resamples": "resamples failed",
    "close-waves": "close waves",
    "rekeyed-items": "items reversed at one wave",
}
_RESTRICTED = {"uncorrelated_errors": "GSAL", "stationary_error": "GSSEV", "stationary_true": "GSSTV"}
_RECALL = "If people recall their earlier answers, errors carry over and the estimate is too high."
_FEW_ITEMS = 10
_NOTABLE_GAP = 0.05
_WIDE_INTERVAL = 0.5
_RECALL_DAYS = 30
_PEOPLE_PER_WAVE = 10
_ROUNDING = 1e-9
# A simplex mimics other processes so well that a bias of 0.2 can come with an RMSEA of only 0.04. So that
# limit lies below the usual 0.05, and the misfit must also be far beyond chance. SRMR's is Hu and Bentler's.
_POOR_RMSEA, _CLEAR_P, _POOR_SRMR = 0.03, 0.001, 0.08


@dataclass(frozen=True)
class Solution:
    """One estimator's figures, with their standard errors and limits."""

    figures: Figures
    se: Figures
    low: Figures
    high: Figures

    @classmethod
    def each(
        cls, names: list[str], table: np.ndarray, se: np.ndarray, limits: Limits
    ) -> dict[str, "Solution"]:
        rows = zip(names, table, se, *limits, strict=True)
        return {name: cls(*map(Figures.unpack, own)) for name, *own in rows}

    @cached_property
    def converged(self) -> bool:
        return bool(np.isfinite(self.figures.reliability).all())

    @cached_property
    def proper(self) -> bool:
        """No figure is out of its range."""
        return self.converged and not self._out_of_range(0)

    @cached_property
    def usable(self) -> bool:
        """No figure is further out of its range than sampling error explains."""
        return self.proper or (self.converged and not self._out_of_range(self._chance))

    def flaws(self, waves: Sequence[Any]) -> str:
        """The worst value of each kind that is out of its range: beyond sampling error, if any is."""
        found = self._out_of_range(self._chance) or self._out_of_range(0)
        return listing(words.format(value, *map(wave_name, waves[at : at + 2])) for words, at, value in found)

    @property
    def _chance(self) -> float:
        """In standard errors. Every wave is a chance to stray, so the tail is shared among them."""
        return special.ndtri(1 - SIGNIFICANCE / 2 / len(self.figures.reliability))

    def _out_of_range(self, n_errors: float) -> list[tuple[str, int, float]]:
        figures, se, size = self.figures, self.se, abs(self.figures.true_variance).max()
        ranges = [
            ("a negative true variance ({0:.3g} at wave {1})", "true_variance", 0, np.inf, size),
            ("a negative error variance ({0:.3g} at wave {1})", "unique_error", 0, np.inf, size),
            (
                "true scores that correlate {0:.3f} between waves {1} and {2}",
                "standardized_stability",
                -1,
                1,
                1,
            ),
            ("a reliability of {0:.3f} at wave {1}", "reliability", 0, 1, 1),
        ]
        found = []
        for words, name, low, high, unit in ranges:
            values = getattr(figures, name)
            slack = np.fmax(n_errors * getattr(se, name), _ROUNDING * unit)
            beyond = np.fmax(np.maximum(low - values, values - high) - slack, 0)  # NaN is not beyond
            if beyond.any():
                found.append((words, int(beyond.argmax()), values[beyond.argmax()]))
        return found


def wave_name(wave: Any) -> str:
    return str(wave).removesuffix(" 00:00:00")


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
    error_rejected, true_rejected = (
        _rejects(tests, name) for name in ("stationary_error", "stationary_true")
    )
    if "SSTV" in usable and error_rejected and not true_rejected:
        return "SSTV", "the data reject constant error variance, but not constant true variance"
    if "SSEV" not in usable:
        return (
            ("SSTV", "SSEV has no proper solution")
            if "SSTV" in usable
            else (None, "no model has a proper solution")
        )
    if (p := tests.get("stationary_error", {}).get("p", np.nan)) >= SIGNIFICANCE:
        return "SSEV", f"the data do not reject its constant error variance (p = {p:.2f})"
    untested = ", though three totals cannot test it" if n_waves == 3 else ""
    return "SSEV", f"constant error variance is a safer assumption than constant true variance{untested}"


def in_a_sentence(name: str | None, reason: str, notes: list[Note]) -> str:
    if name is None:
        return f"No estimate can be recommended: {reason}."
    qualified = f" But read the notes first ({'; '.join(found)})." if (found := doubts(notes)) else ""
    return f"Report {name}: {reason}.{qualified} {_RECALL}"


def doubts(notes: list[Note]) -> list[str]:
    codes = {note.code for note in notes if note.serious}
    return [words for code, words in DOUBTS.items() if code in codes]


def _rejects(tests: Mapping[str, Test], name: str) -> bool:
    return name in tests and tests[name]["p"] < SIGNIFICANCE


def solution_notes(
    solutions: Mapping[str, Solution], recommended: str | None, waves: list[Any]
) -> list[Note]:
    """On the estimators that cannot be used, and on a recommended one that strays or is imprecise."""
    first_choice = next(name for name in (CUSTOM, "GS", "SSEV") if name in solutions)
    notes = []
    for name, each in solutions.items():
        if each.usable:
            continue
        text = f"{name} did not converge, so it has no estimate."
        if each.converged:
            text = (
                f"{name} is improper beyond sampling error, with {each.flaws(waves)}. Do not report its "
                "figures."
            )
        code = "improper-first-choice" if name == first_choice and recommended else "improper"
        notes.append(Note(code, text, serious=name == first_choice))
    if recommended is None:
        return notes
    chosen = solutions[recommended]
    if not chosen.proper:
        text = (
            f"{recommended} has {chosen.flaws(waves)}. That is impossible, but within sampling error, so "
            "the figures stand as fitted."
        )
        out_of_range = bool(np.any(abs(chosen.figures.reliability - 0.5) > 0.5))
        notes.append(Note("out-of-range" if out_of_range else "near-boundary", text, serious=out_of_range))
    if np.min(chosen.high.reliability - chosen.low.reliability) > _WIDE_INTERVAL:
        text = (
            f"Every interval of {recommended} is wider than {_WIDE_INTERVAL}, so these data say little "
            "about the reliability."
        )
        notes.append(Note("wide-interval", text, serious=True))
    return notes


def selection_notes(solutions: Mapping[str, Solution], recommended: str, selected: str | None) -> list[Note]:
    if selected is None:
        return []
    gap = abs(solutions[selected].figures.reliability - solutions[recommended].figures.reliability).max()
    if gap <= _NOTABLE_GAP:
        return []
    text = (
        f"The rule of Biemer et al. selects {selected}, which differs from {recommended} by up to {gap:.2f}."
    )
    return [Note("selected-differs", text)]


def assumption_notes(recommended: str, tests: Tests, waves: list[Any], *, between_waves: bool) -> list[Note]:
    """Where a test or a side check speaks against the recommended model."""
    notes = []
    assumed = {"SSEV": "stationary_error", "SSTV": "stationary_true", CUSTOM: "own_pattern"}.get(
        recommended, ""
    )
    if _rejects(tests.printed, assumed):
        text = f"The data reject {IN_WORDS[assumed]}, which {recommended} assumes."
        if recommended != CUSTOM:
            text += f" {option('equal_error', end_pairs(waves))} assumes less."
        notes.append(Note("rejected-assumption", text, serious=True))
    # The three checks share the 5%, or one sound panel in seven would fail one.
    failed = [name for name, test in (tests.checks or {}).items() if test["p"] < SIGNIFICANCE / 3]
    if failed := [name for name in failed if not (between_waves and name == "errors_between_waves")]:
        text = (
            f"The side checks reject that {listing(IN_WORDS[name] for name in failed)}, so {recommended} "
            "may be biased."
        )
        if "errors_between_waves" in failed:
            text += f" {option('between_waves', True)} fits that covariance."
        notes.append(Note("failed-check", text, serious=True))
    return notes


def end_pairs(waves: list[Any]) -> list[list[Any]]:
    """The first two waves and the last two, as a user would name them."""
    names = [wave if isinstance(wave, int) else wave_name(wave) for wave in waves]
    return [names[:2], names[-2:]]


def misfit_notes(name: str, fit: FitMeasures, observed: Observed) -> list[Note]:
    """By chi-square where there is one, and otherwise by the size of the residuals."""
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


def weak_link_notes(observed: Observed) -> list[Note]:
    """The models divide by the covariances of totals two waves apart, and pool them."""
    cov = observed.moments.pairwise_covariance(observed.present)[0]
    correlations = cov.diagonal(2) / np.sqrt(cov.diagonal()[2:] * cov.diagonal()[:-2])
    n_shared = observed.n_shared.diagonal(2)
    pooled = np.average(correlations, weights=n_shared)
    if not abs(pooled) * np.sqrt(n_shared.sum()) < 3:
        return []
    text = (
        f"Totals two waves apart correlate only {pooled:.2f}, which is within three standard errors of 0. "
        "The simplex models divide by this, so their estimates are unstable."
    )
    return [Note("weak-link", text, serious=True)]


def recall_notes(waves: list[Any]) -> list[Note]:
    """If the waves are dates, and close."""
    with suppress(ValueError, TypeError):
        dates = [datetime.fromisoformat(str(wave)) for wave in waves]
        days = min(abs(later - earlier) for earlier, later in pairwise(dates)).days
        if days < _RECALL_DAYS:
            text = (
                f"Two waves are only {count(days, 'day')} apart. If people recall their answers, the "
                f"simplex estimates are too high; {option('checks', True)} looks for signs of it."
            )
            return [Note("close-waves", text, serious=True)]
    return []
