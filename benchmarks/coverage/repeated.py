"""Raters, retests and diaries. A row shows the lowest coverage among its coefficients."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

import fastrel as fr
from benchmarks.coverage import Case, People
from benchmarks.harness import real_file
from fastrel.simulate import codes_model, diary_model, essays_model, ratings_model, retest_model

_ICC, _ALPHA, _RETEST = (
    "ICC1, ICC2 and ICC3",
    "Krippendorff's alpha and the kappas",
    "Retest ICCs, r and alpha",
)
_OTHERS, _LEVELS = "Gwet's AC and plain agreement", "Alpha and omega within and between"
_CARRIED, _G = "Alpha, omega and RkRn with carry-over", "G and Phi"
_KAPPAS = ["krippendorff", "cohen", "fleiss"]


_real = partial(People.analysed_by, copies=10)


def _eyes() -> People:
    grades = pd.read_csv(real_file("stuart_vision.csv")).to_numpy()
    return _real(grades, partial(fr.agreement, distance="quadratic", scale_range=(1, 4)), _KAPPAS)


def _waves(items: str) -> np.ndarray:
    """(people, 6 waves, items) of the positive psychology study, with NaN at a missed wave."""
    wide = pd.read_csv(real_file("pospsy_panel.csv")).set_index(["id", "wave"]).filter(regex=items).unstack()
    return wide.to_numpy(float).reshape(len(wide), -1, 6).swapaxes(1, 2)


def _depression() -> People:
    scores = _waves("cesd")[:, :2].copy()
    scores[..., [3, 7, 11, 15]] = 5 - scores[..., [3, 7, 11, 15]]
    totals = pd.DataFrame(scores.sum(-1)).dropna().to_numpy()
    return _real(totals, partial(fr.retest, na=[]), ["ICC2", "ICC3", "r"])


def _happiness() -> People:
    def analyse(scores: np.ndarray) -> Any:
        person, wave = np.nonzero(~np.isnan(scores[..., 0]))
        rows = pd.DataFrame(scores[person, wave]).assign(person=person)
        return fr.multilevel(rows, person="person", items=list(range(6)), scale_range=(1, 5))

    return _real(_waves("ahi0[1-6]"), analyse, list(diary_model().truth))


def _unrelated(stability: float, share: float, responses: str = "normal") -> Any:
    return retest_model(4, stability=stability, transient=0, unrelated=share, responses=responses)


def _case(
    interval: str,
    population: str,
    model: Any,
    n_samples: int = 1000,
    n_people: Any = (30, 100),
    **options: Any,
) -> Case:
    """`model` is a population, or a function that reads one."""

    def study() -> fr.StudyResult:
        return fr.study(
            model=model() if callable(model) else model,
            n_people=list(n_people),
            n_samples=n_samples,
            **options,
        )

    return Case(interval, population, study)


_RARE = codes_model(3, n_categories=2, prevalence=0.85, accuracy=0.8)
_ORDERED = codes_model(4, n_categories=4, prevalence=0.5, distance="ordinal", missing=0.25)
_GRADES = codes_model(2, n_categories=5, distance="quadratic")
_LASTING = diary_model(n_waves=14, carry_over=0.6, responses="skewed", missing=0.3)
_FAINT = diary_model(n_waves=30, carry_over=0.25, icc=0.3)
_UNEQUAL = essays_model(responses="skewed", slopes=0.25)
_NESTED = essays_model(n_raters=2, nested=True, responses="skewed")
CASES = [
    _case(_ICC, "2 sampled raters, normal", ratings_model(2), 2000),
    _case(_ICC, "4 sampled raters, normal", ratings_model(4), 2000),
    _case(_ICC, "4 sampled raters, skewed", ratings_model(4, responses="skewed"), 2000),
    _case(_ICC, "4 sampled raters, skewed, 25% gaps", ratings_model(4, responses="skewed", missing=0.25)),
    _case(_ICC, "40 sampled raters, normal, 90% gaps", ratings_model(40, missing=0.9)),
    _case(_ICC, "100 sampled raters, normal, 98% gaps", ratings_model(100, missing=0.98), 500),
    _case(
        _ICC,
        "200 sampled raters, skewed, 99% gaps",
        ratings_model(200, responses="skewed", missing=0.99),
        500,
    ),
    _case(
        "ICC2 and ICC3",
        "3 fixed raters, skewed",
        ratings_model(3, responses="skewed", sampled_raters=False),
        2000,
    ),
    _case(_ALPHA, "2 raters, 3 equal categories", codes_model(2), estimators=_KAPPAS),
    _case(_ALPHA, "3 raters, one category has 85%", _RARE, estimators=_KAPPAS),
    _case(_ALPHA, "4 raters, 4 skewed ranks, 25% gaps", _ORDERED, estimators=_KAPPAS),
    _case(_ALPHA, "Rows of Stuart's eye grades, quadratic", _eyes),
    _case(_OTHERS, "3 raters, one category has 85%", _RARE, estimators=["gwet", "percent"]),
    _case(_OTHERS, "4 raters, 4 skewed ranks, 25% gaps", _ORDERED, estimators=["gwet", "percent"]),
    _case(_ALPHA, "2 raters, 5 equal grades, quadratic", _GRADES, 2000, estimators=_KAPPAS),
    _case(_OTHERS, "2 raters, 5 equal grades, quadratic", _GRADES, 2000, estimators=["gwet", "percent"]),
    _case(_RETEST, "8 normal items", retest_model()),
    _case(_RETEST, "8 skewed items", retest_model(responses="skewed")),
    _case(
        _RETEST,
        "8 skewed items, 3 waves, 15% gaps",
        retest_model(n_waves=3, responses="skewed", missing=0.15),
    ),
    _case(_RETEST, "Rows of CES-D totals in pospsy", _depression),
    _case(_RETEST, "Stability .9, 5% of people unrelated", _unrelated(0.9, 0.05), 400),
    _case(_RETEST, "Stability .95, 5% of people unrelated", _unrelated(0.95, 0.05), 400),
    _case(_RETEST, "Stability .85, skewed, 10% of people unrelated", _unrelated(0.85, 0.1, "skewed"), 400),
    _case(_LEVELS, "4 normal items, 7 days", diary_model()),
    _case(_LEVELS, "4 skewed items, 7 days, 30% missed", diary_model(responses="skewed", missing=0.3)),
    _case(_LEVELS, "Rows of 6 happiness items in pospsy", _happiness),
    _case(_CARRIED, "7 days, carry-over .4", diary_model(carry_over=0.4), 400, [100]),
    _case(_CARRIED, "14 days, carry-over .6, skewed, 30% missed", _LASTING, 200, [100]),
    _case(_CARRIED, "30 days, carry-over .25, ICC .3", _FAINT, 200, [40]),
    _case(_CARRIED, "4 days, carry-over .4", diary_model(n_waves=4, carry_over=0.4), 200, [100]),
    _case(_G, "4 tasks x 3 raters, normal", essays_model(), 400, [20, 100]),
    _case(_G, "4 tasks x 3 raters, skewed, unequal tasks", _UNEQUAL, 400, [20, 100]),
    _case(_G, "2 raters within each of 4 tasks, skewed", _NESTED, 400, [20, 100]),
    _case(
        _G,
        "4 fixed tasks x 3 raters, skewed",
        essays_model(fixed_tasks=True, responses="skewed"),
        400,
        [20, 100],
    ),
    _case(
        _G,
        "4 tasks x 3 raters, skewed, 30% gaps",
        essays_model(responses="skewed", missing=0.3),
        200,
        [20, 100],
    ),
]
