"""Alpha's default interval, with and without missing answers, and the difference between two alphas."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

import fastrel as fr
from benchmarks.coverage import Case
from benchmarks.harness import real_file

REAL = {
    "PHQ-9 in NHANES": ("nhanes_2017_phq9.csv", {"items": "DPQ010:DPQ090", "na": [7, 9]}),
    "bfi, agreeableness": ("bfi.csv", {"items": "A1:A5", "reverse": "A1"}),
    "Dirty Dozen": ("hsns_dd22.csv.gz", {"items": "DD*", "na": [0]}),
}
SIMULATED = {
    "12 normal items": {},
    "12 five-point items in three facets": {"model": "facets", "responses": "likert"},
    "12 skewed five-point items": {"responses": "skewed"},
    "12 right/wrong items": {"responses": "binary"},
    "12 items, exponential true scores": {"true_scores": "exponential"},
    "12 items, lognormal true scores": {"true_scores": "lognormal"},
    "12 items, heavy-tailed true scores": {"true_scores": "heavy-tailed"},
}


def simulated(settings, **options):
    return fr.study(model=fr.simulate.item_model(n_items=12, **settings), rng=7, **options)


def path_of(name):
    return real_file(REAL[name][0])


def real(name, **options):
    return fr.study(path_of(name), **REAL[name][1], missing="listwise", rng=7, **options)


@dataclass(frozen=True, eq=False)
class TwoGroups:
    """A group beside one of 1,000 people from the same rows, so that the alphas' true difference is 0."""

    rows: np.ndarray
    reliability, labels, cells_per_person = 0.0, {"model": "two groups"}, 1000
    estimators = {}  # noqa: RUF012

    def draw(self, generator, n_samples, n_people):
        return self.rows[generator.integers(len(self.rows), size=(n_samples, n_people + 1000))]


def difference(rows):
    result = fr.compare_alphas(rows[:-1000], rows[-1000:], na=[])
    return result.difference, *result.interval


def compared(rows):
    return fr.study(model=TwoGroups(rows()), n_people=[30, 100], estimators=difference, n_samples=1000)


def phq9_rows():
    answers = pd.read_csv(path_of("PHQ-9 in NHANES")).loc[:, "DPQ010":"DPQ090"]
    return answers.where(answers < 7).dropna().to_numpy()


def lognormal_rows():
    return fr.simulate.items(100_000, 12, true_scores="lognormal", rng=7).data.to_numpy()


COMPLETE = {"estimators": "adjusted-jackknife", "n_people": [30, 100, 500], "n_samples": 4000}
GAPS = {"estimators": "missing-auto", "n_people": [50, 200, 1000], "n_samples": 500}
BREAK_OFFS = {"30% stop halfway, mostly high scorers": 0.3, "30% stop halfway, mostly low scorers": -0.3}
CASES = [
    *(Case("Alpha", name, partial(simulated, each, **COMPLETE)) for name, each in SIMULATED.items()),
    *(Case("Alpha", f"Rows of {name}", partial(real, name, **COMPLETE)) for name in REAL),
    Case(
        "Alpha with gaps",
        "12 five-point items, 15% missing at random",
        partial(simulated, {"responses": "likert", "missing": 0.15}, **GAPS),
    ),
    *(
        Case(
            "Alpha with gaps",
            f"Rows of {name}; {who}",
            partial(real, name, vary={"break_off": share}, **GAPS),
        )
        for name in REAL
        for who, share in BREAK_OFFS.items()
    ),
    Case(
        "Difference of alphas", "Rows of PHQ-9 in NHANES, against 1,000 others", partial(compared, phq9_rows)
    ),
    Case(
        "Difference of alphas",
        "Lognormal true scores, against 1,000 others",
        partial(compared, lognormal_rows),
    ),
]
