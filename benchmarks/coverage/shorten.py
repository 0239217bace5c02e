"""The corrected alpha of a short form, against the population's alpha of the items that a sample chose."""

from functools import partial

import numpy as np
import pandas as pd

import fastrel as fr
from benchmarks.coverage import Case, People
from benchmarks.coverage.alpha import path_of, phq9_rows


def shortened(rows, n_items, batch):
    cov, found = pd.DataFrame(np.cov(rows.T)), []
    for sample in batch.data:
        result = fr.shorten(sample, n_items=n_items, na=[], n_resamples=100)
        own = cov.loc[result.items, result.items].to_numpy()
        found.append([result.estimate, *result.interval, (1 - own.trace() / own.sum()) / (1 - 1 / n_items)])
    return fr.simulate.Estimate(*np.transpose(found))


def dirty_dozen():
    answers = pd.read_csv(path_of("Dirty Dozen")).filter(like="DD")
    return answers.where(answers > 0).dropna().to_numpy()


def simulated():
    return fr.simulate.items(100_000, 20, responses="likert", rng=7).data.to_numpy()


def equal(responses):
    return fr.simulate.items(100_000, 40, "parallel", responses=responses).data.to_numpy()


def study(rows, n_items, sizes=(100, 300)):
    people = People(table := rows(), {"shorten": partial(shortened, table, n_items)})
    return fr.study(model=people, n_people=list(sizes), n_samples=200)


CASES = [
    Case("Short form", "5 of 40 equal items", partial(study, partial(equal, "normal"), 5, [60])),
    Case("Short form", "5 of 40 equal right/wrong items", partial(study, partial(equal, "binary"), 5, [60])),
    Case("Short form", "6 of 20 five-point items", partial(study, simulated, 6)),
    Case("Short form", "5 of 12 items, rows of Dirty Dozen", partial(study, dirty_dozen, 5)),
    Case("Short form", "4 of 9 items, rows of PHQ-9 in NHANES", partial(study, phq9_rows, 4)),
]
