"""Ratings, codes, retests, diaries and essays whose coefficients are known.

Wherever scores are "skewed", every random part is a standardized gamma(2) variable, with skewness 1.4.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from fastrel._compute.settings import Settings
from fastrel._inference.intervals import DEFAULT_METHOD
from fastrel._load.diaries import Diary
from fastrel._load.panels import Attendance, PanelScores, screened
from fastrel._load.ratings import Ratings
from fastrel._methods.agreement import AgreementOptions, agreement_of
from fastrel._methods.generalizability import Plan, generalizability_of
from fastrel._methods.icc import SAMPLED_RATERS, icc_of_ratings
from fastrel._methods.multilevel import multilevel_of
from fastrel._methods.retest import retest_of
from fastrel._methods.variance_components import FacetModel
from fastrel._options import at_least, in_range, one_of, proportion, whole_number
from fastrel._report.result import CoefficientsResult
from fastrel.simulate.protocol import (
    Batch,
    Estimate,
    Estimator,
    Model,
    analysed,
    estimate_from,
    from_to,
    long_answers,
    one_sample,
    setting,
)

_ESSAY_VARIANCES = {"p": 1.0, "t": 0.2, "r": 0.1, "pt": 0.5, "pr": 0.1, "tr": 0.05, "ptr": 0.6}
_SIZE, _SHARE, _SHAPE = at_least(2), from_to(0, 0.99), partial(one_of, choices=("normal", "skewed"))


def _switch(name: str, value: Any) -> bool:
    """A shell gives words."""
    return bool(value) if value in (0, 1) else one_of(name, value, ("true", "false")) == "true"


@dataclass(frozen=True, kw_only=True)
class _Repeated(Model, ABC):
    """A population whose estimators are the coefficients of one analysis, with their default intervals."""

    missing: float = setting(0.0, _SHARE)

    @property
    @abstractmethod
    def truth(self) -> dict[str, float]:
        """The coefficients in the population, with the one to report first."""

    @abstractmethod
    def analyse(self, sample: np.ndarray, settings: Settings) -> CoefficientsResult: ...

    @property
    def reliability(self) -> float:
        return next(iter(self.truth.values()))

    @property
    def estimators(self) -> Mapping[str, Estimator]:
        return {name: partial(self._estimate, name) for name in self.truth}

    def _estimate(self, name: str, batch: Batch) -> Estimate:
        return estimate_from(
            batch.once(self._results),
            lambda result: (result.coefficients[name], result.intervals[name]),
            reliability=self.truth[name],
        )

    def _results(self, batch: Batch) -> list[CoefficientsResult | None]:
        return analysed(batch.data, partial(self.analyse, settings=replace(batch.settings, n_resamples=0)))

    def _with_gaps(self, generator: np.random.Generator, scores: np.ndarray) -> np.ndarray:
        """(samples, people, raters or waves, ...), with whole ratings or waves missing at random."""
        scores[generator.random(scores.shape[:3]) < self.missing] = np.nan
        return scores


def _noise(generator: np.random.Generator, responses: str, *shape: int) -> np.ndarray:
    if responses == "skewed":
        return (generator.standard_gamma(2, shape) - 2) / np.sqrt(2)
    return generator.standard_normal(shape)


@dataclass(frozen=True)
class RatingsModel(_Repeated):
    """Numbers given by raters, as a population for `fastrel.study`. Its estimators are ICC2 and ICC3.

    Parameters
    ----------
    icc, rater_share
        The true ICC2, and the share of the error variance that is due to raters' strictness.
    sampled_raters
        Each sample has new raters and gets the default interval; or else the same raters, and the jackknife.
    responses, missing
        "normal" or "skewed", and the chance that a rating is missing.
    """

    name = "ratings"
    n_raters: int = setting(4, _SIZE)
    _: KW_ONLY
    icc: float = setting(0.7, proportion)
    rater_share: float = setting(0.25, _SHARE)
    sampled_raters: bool = setting(True, _switch)
    responses: str = setting("normal", _SHAPE)

    @property
    def _variances(self) -> tuple[float, float, float]:
        return self.icc, (1 - self.icc) * self.rater_share, (1 - self.icc) * (1 - self.rater_share)

    @property
    def truth(self) -> dict[str, float]:
        person, _, residual = self._variances
        one_way = {"ICC1": self.icc} if self.sampled_raters else {}
        return {"ICC2": self.icc, "ICC3": person / (person + residual)} | one_way

    def draw(self, generator: np.random.Generator, n_samples: int, n_people: int) -> np.ndarray:
        person, rater, residual = np.sqrt(self._variances)
        steps = np.arange(self.n_raters) - (self.n_raters - 1) / 2
        sampled = generator.standard_normal((n_samples, 1, self.n_raters))
        scores = rater * (sampled if self.sampled_raters else steps / steps.std(ddof=1))
        scores = scores + person * _noise(generator, self.responses, n_samples, n_people, 1)
        scores = scores + residual * _noise(generator, self.responses, n_samples, n_people, self.n_raters)
        return self._with_gaps(generator, scores)

    def analyse(self, sample: np.ndarray, settings: Settings) -> CoefficientsResult:
        method = SAMPLED_RATERS if self.sampled_raters else "jackknife"
        return icc_of_ratings(Ratings.of_table(sample), method, settings)


@dataclass(frozen=True)
class CodesModel(_Repeated):
    """Categories chosen by raters, as a population for `fastrel.study`, with `agreement`'s five estimators.

    Parameters
    ----------
    accuracy
        The chance that a rater sees the true category, and does not guess. The true kappa is its square.
    prevalence
        The first category's share; the others share the rest. By default all are equal.
    distance, missing
        As in `fastrel.agreement`, and the chance that a rating is missing.
    """

    name = "codes"
    n_raters: int = setting(3, _SIZE)
    _: KW_ONLY
    n_categories: int = setting(3, _SIZE)
    accuracy: float = setting(0.85, proportion)
    prevalence: float | None = setting(None, proportion)
    distance: str = setting("nominal", AgreementOptions.declared["distance"].checked)

    def __post_init__(self) -> None:
        if self.prevalence is None:
            vars(self)["prevalence"] = 1 / whole_number("n_categories", self.n_categories, 2)
        super().__post_init__()

    @property
    def _shares(self) -> np.ndarray:
        first = self.prevalence or 0
        return np.append(first, np.full(self.n_categories - 1, (1 - first) / (self.n_categories - 1)))

    @property
    def truth(self) -> dict[str, float]:
        """Two ratings are equal if both are accurate, and else independent: kappa is accuracy squared."""
        shares, size, kappa = self._shares, self.n_categories, self.accuracy**2
        positions = shares.cumsum() - shares / 2 if self.distance == "ordinal" else np.arange(size)
        gaps = abs(positions[:, None] - positions) / np.ptp(positions)
        distances = {"nominal": gaps > 0, "linear": gaps}.get(self.distance, gaps**2)
        observed = (1 - kappa) * shares @ distances @ shares
        chance = np.sum(1 - distances) * (1 - shares @ shares) / (size * (size - 1))
        kappas = dict.fromkeys(("krippendorff", "cohen", "fleiss"), kappa)
        return kappas | {"gwet": 1 - observed / (1 - chance), "percent": 1 - observed}

    def draw(self, generator: np.random.Generator, n_samples: int, n_people: int) -> np.ndarray:
        drawn = generator.choice(self.n_categories, (n_samples, n_people, 1 + self.n_raters), p=self._shares)
        true, guesses = drawn[..., :1], drawn[..., 1:]
        codes = np.where(generator.random(guesses.shape) < self.accuracy, true, guesses)
        return self._with_gaps(generator, codes + 1.0)

    def analyse(self, sample: np.ndarray, settings: Settings) -> CoefficientsResult:
        return agreement_of(Ratings.of_table(sample), self.distance, DEFAULT_METHOD, settings)


@dataclass(frozen=True)
class RetestModel(_Repeated):
    """A test and its retests, as a population for `fastrel.study`, with `retest`'s four estimators.

    Parameters
    ----------
    stability, transient
        The shares of the total's variance that last, and that one sitting's items share. Their sum is alpha.
    change, unrelated
        The rise of the mean from each wave to the next, in SDs of the total; and the share of people whose
        waves are unrelated, as if careless or mislinked.
    responses, missing
        "normal" or "skewed", and the chance that an answer is missing.
    """

    name = "retest"
    n_items: int = setting(8, _SIZE)
    _: KW_ONLY
    n_waves: int = setting(2, _SIZE)
    stability: float = setting(0.75, proportion)
    transient: float = 0.1
    change: float = setting(0.2, from_to(-100, 100))
    unrelated: float = setting(0.0, _SHARE)
    responses: str = setting("normal", _SHAPE)

    def __post_init__(self) -> None:
        super().__post_init__()
        in_range("transient", self.transient, 0, 1 - self.stability)

    @property
    def truth(self) -> dict[str, float]:
        of_waves = float(np.var(self.change * np.arange(self.n_waves), ddof=1))
        held = self.stability * (1 - self.unrelated)
        return {"ICC2": held / (1 + of_waves)} | dict.fromkeys(("ICC3", "r", "retest_alpha"), held)

    def draw(self, generator: np.random.Generator, n_samples: int, n_people: int) -> np.ndarray:
        """The items' mean has a variance of 1. `missing` blanks single answers here."""
        noise = partial(_noise, generator, self.responses, n_samples, n_people)
        own_share = max(1 - self.stability - self.transient, 0)
        own = np.sqrt(own_share * self.n_items) * noise(self.n_waves, self.n_items)
        lasting = noise(1, 1)
        if self.unrelated:
            unrelated = generator.random(lasting.shape) < self.unrelated
            lasting = np.where(unrelated, noise(self.n_waves, 1), lasting)
        scores = np.sqrt(self.stability) * lasting + np.sqrt(self.transient) * noise(self.n_waves, 1) + own
        scores[generator.random(scores.shape) < self.missing] = np.nan
        return scores + self.change * np.arange(self.n_waves)[:, None]

    def analyse(self, sample: np.ndarray, settings: Settings) -> CoefficientsResult:
        given = PanelScores(list(range(self.n_items)), [], list(range(self.n_waves)), sample.copy(), None, [])
        return retest_of(screened(given, Attendance(retest=True)), DEFAULT_METHOD, settings)


@dataclass(frozen=True)
class DiaryModel(_Repeated):
    """A diary, as a population for `fastrel.study`. Its estimators are alpha and omega at both levels.

    Parameters
    ----------
    within, between, icc
        The true reliability at each level, and the share of the total's variance that lies between people.
    carry_over
        How far a person's state correlates from one wave to the next. With any, RkRn is an estimator too.
    responses, missing
        "normal" or "skewed", and the chance that a person misses a wave.
    """

    name = "diary"
    n_items: int = setting(4, _SIZE)
    _: KW_ONLY
    n_waves: int = setting(7, _SIZE)
    within: float = setting(0.7, proportion)
    between: float = setting(0.9, proportion)
    icc: float = setting(0.5, proportion)
    carry_over: float = setting(0.0, _SHARE)
    responses: str = setting("normal", _SHAPE)

    @property
    def truth(self) -> dict[str, float]:
        """The items are parallel at each level, so omega is alpha."""
        levels = {"within": self.within, "between": self.between}
        truth = {f"{kind}_{level}": each for kind in ("alpha", "omega") for level, each in levels.items()}
        if self.carry_over:
            waves = np.arange(self.n_waves)
            of_state = self.within * np.mean(self.carry_over ** abs(waves[:, None] - waves))
            error = (1 - self.icc) * (of_state + (1 - self.within) / self.n_waves)
            truth["RkRn"] = self.icc / (self.icc + error)
        return truth

    def draw(self, generator: np.random.Generator, n_samples: int, n_people: int) -> np.ndarray:
        def level(reliability: float, n_waves: int) -> np.ndarray:
            """Items whose mean has a variance of 1."""
            parts = _noise(generator, self.responses, n_samples, n_people, n_waves, 1 + self.n_items)
            for wave in range(1, n_waves):
                parts[:, :, wave, 0] *= np.sqrt(1 - self.carry_over**2)
                parts[:, :, wave, 0] += self.carry_over * parts[:, :, wave - 1, 0]
            shared, own = parts[..., :1], parts[..., 1:]
            return np.sqrt(reliability) * shared + np.sqrt((1 - reliability) * self.n_items) * own

        between, within = level(self.between, 1), level(self.within, self.n_waves)
        return self._with_gaps(generator, np.sqrt(self.icc) * between + np.sqrt(1 - self.icc) * within)

    def analyse(self, sample: np.ndarray, settings: Settings) -> CoefficientsResult:
        held = ~np.isnan(sample[..., 0])
        wave = np.nonzero(held)[1] if self.carry_over else None
        diary = Diary(list(range(self.n_items)), sample[held], held.sum(1)[held.any(1)], wave)
        return multilevel_of(diary, DEFAULT_METHOD, settings)


@dataclass(frozen=True)
class EssaysModel(_Repeated):
    """Tasks marked by raters, both new in each sample, as a population for `fastrel.study` of Phi and G.

    Parameters
    ----------
    nested, fixed_tasks
        Whether each task has raters of its own, and whether only these tasks matter.
    slopes
        The SD of how strongly the tasks reflect a person's level, about a mean of 1.
    responses, missing
        "normal" or "skewed", and the chance that a score is missing.
    """

    name = "essays"
    n_tasks: int = setting(4, _SIZE)
    _: KW_ONLY
    n_raters: int = setting(3, _SIZE)
    nested: bool = setting(False, _switch)
    fixed_tasks: bool = setting(False, _switch)
    slopes: float = setting(0.0, _SHARE)
    responses: str = setting("normal", _SHAPE)

    @property
    def truth(self) -> dict[str, float]:
        sizes = {"p": 1, "t": self.n_tasks, "r": self.n_raters}
        variances = _ESSAY_VARIANCES | {"pt": _ESSAY_VARIANCES["pt"] + self.slopes**2}
        parts = {
            effect: each / np.prod([sizes[factor] for factor in self._factors(effect)])
            for effect, each in variances.items()
        }
        errors = [each for each in parts if "r" in each or ("t" in each and not self.fixed_tasks)]
        true = parts["p"] + parts["pt"] * self.fixed_tasks
        absolute, relative = (sum(parts[each] for each in errors if mark in each) for mark in ("", "p"))
        return {"Phi": true / (true + absolute), "G": true / (true + relative)}

    def _factors(self, effect: str) -> set[str]:
        return {*effect, "t"} if self.nested and "r" in effect else set(effect)

    def draw(self, generator: np.random.Generator, n_samples: int, n_people: int) -> np.ndarray:
        scores = np.zeros((n_samples, n_people, self.n_tasks, self.n_raters))
        for effect, variance in _ESSAY_VARIANCES.items():
            shape = np.where([factor in self._factors(effect) for factor in "ptr"], scores.shape[1:], 1)
            part = _noise(generator, self.responses if "p" in effect else "normal", n_samples, *shape)
            if effect == "p":
                part = part * generator.normal(1, self.slopes, (n_samples, 1, self.n_tasks, 1))
            scores += np.sqrt(variance) * part
        return np.where(generator.random(scores.shape) < self.missing, np.nan, scores)

    def analyse(self, sample: np.ndarray, settings: Settings) -> CoefficientsResult:
        held = ~np.isnan(sample)
        families = [frozenset(each) for each in ({0}, {1}, {1, 2} if self.nested else {2})]
        random = frozenset({2} if self.fixed_tasks else {1, 2})
        plan = Plan(list("ptr"), families, random, {at: sample.shape[at] for at in random}, 0.8)
        model = FacetModel([pd.factorize(each, sort=True)[0] for each in np.nonzero(held)], families, None)
        return generalizability_of(model, sample[held], plan, DEFAULT_METHOD, settings, [])


ratings_model, codes_model, retest_model = RatingsModel, CodesModel, RetestModel
diary_model, essays_model = DiaryModel, EssaysModel


def _by_rater(table: np.ndarray) -> pd.DataFrame:
    return pd.DataFrame(table, columns=[f"rater{number}" for number in range(1, table.shape[1] + 1)])


def ratings(n_people: int = 60, *, rng: int | np.random.Generator = 0, **settings: Any) -> pd.DataFrame:
    """Data for `fastrel.icc`, with a column for each rater. The settings are those of `ratings_model`."""
    return _by_rater(one_sample(ratings_model(**settings), n_people, rng))


def codes(n_people: int = 100, *, rng: int | np.random.Generator = 0, **settings: Any) -> pd.DataFrame:
    """Data for `fastrel.agreement`: categories 1, 2, 3... The settings are those of `codes_model`."""
    return _by_rater(one_sample(codes_model(**settings), n_people, rng))


def retest(n_people: int = 100, *, rng: int | np.random.Generator = 0, **settings: Any) -> pd.DataFrame:
    """Data for `fastrel.retest`: person, wave, Q1, Q2... The settings are those of `retest_model`."""
    return long_answers(one_sample(retest_model(**settings), n_people, rng))


def diary(n_people: int = 100, *, rng: int | np.random.Generator = 0, **settings: Any) -> pd.DataFrame:
    """Data for `fastrel.multilevel`: person, wave, Q1, Q2... The settings are those of `diary_model`."""
    return long_answers(one_sample(diary_model(**settings), n_people, rng))


def essays(n_people: int = 60, *, rng: int | np.random.Generator = 0, **settings: Any) -> pd.DataFrame:
    """Data for `fastrel.generalizability`: person, task, rater and score. See `essays_model` for settings."""
    model = essays_model(**settings)
    scores = one_sample(model, n_people, rng)
    person, task, rater = held = np.nonzero(~np.isnan(scores))
    rater = rater + model.nested * task * model.n_raters
    return pd.DataFrame({"person": person + 1, "task": task + 1, "rater": rater + 1, "score": scores[held]})
