"""The interval of the estimator that `fastrel.panel` recommends, at the wave where it covers least."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

import fastrel as fr
from benchmarks.coverage import Case, People
from benchmarks.harness import real_file
from fastrel.simulate.panels import panel_estimators

_STUDY = {"estimators": "recommended"}


def _real(scale: str, reverse: list[str]) -> fr.StudyResult:
    """People with their missed waves. The target is GS in all of them."""
    data = pd.read_csv(real_file("pospsy_panel.csv")).filter(regex=f"^id$|wave|{scale}").query("wave <= 3")
    data[reverse] = 5 - data[reverse]
    wide = data.pivot(index="id", columns="wave")
    scores = wide.to_numpy(float).reshape(len(wide), -1, data["wave"].nunique()).mT
    whole = fr.panel(data, person="id", wave="wave", n_resamples=0).reliability
    people = People(scores, panel_estimators(np.array(whole["GS"]), alphas=np.array(whole["ALPHA"])))
    return fr.study(model=people, n_people=300, n_samples=500, **_STUDY)


def _simulated(population: str, n_people: int, n_samples: int, interval: str = "panel", **model: Any) -> Case:
    options = _STUDY | ({"estimators": "ordinal"} if "ordinal" in interval else {})
    study = partial(
        fr.study, model=fr.simulate.panel_model(**model), n_people=n_people, n_samples=n_samples, **options
    )
    return Case(interval, population, study)


CASES = [
    _simulated("12 items, weakly correlated errors", 100, 500, error_covariance=0.05),
    _simulated(
        "12 items, variances that drift",
        500,
        500,
        error_covariance=0.05,
        true_variance=[0.45, 0.5, 0.55],
        error_variance=[1.15, 1, 0.95],
    ),
    _simulated(
        "8 items, a noisier first wave", 500, 500, n_items=8, error_covariance=0, error_variance=[1.4, 1, 1]
    ),
    _simulated("12 items, stability .97", 1000, 500, stability=0.97),
    _simulated(
        "12 skewed items, selective dropout", 500, 500, responses="skewed", attrition=0.15, missing=0.05
    ),
    _simulated(
        "6 items, 10 waves, a fifth of them missed",
        200,
        400,
        "panel, influence values",
        n_items=6,
        n_waves=10,
        missed_waves=0.2,
    ),
    _simulated(
        "one skewed item, 3 waves", 500, 500, "panel, ordinal", n_items=1, responses="skewed", true_variance=3
    ),
    _simulated("one score, 5 waves", 200, 500, n_items=1, n_waves=5, true_variance=3),
    _simulated(
        "one item, 12 waves",
        500,
        300,
        "panel, ordinal",
        n_items=1,
        n_waves=12,
        responses="likert",
        true_variance=3,
    ),
    Case("panel", "real: happiness inventory, 3 waves, half missed", partial(_real, "ahi", [])),
    Case(
        "panel",
        "real: CES-D, 3 waves, half missed",
        partial(_real, "cesd", ["cesd04", "cesd08", "cesd12", "cesd16"]),
    ),
]
