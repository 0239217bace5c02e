"""`fastrel.simulate.items`, and the same call under each model's name."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from fastrel.simulate.item_models import item_model
from fastrel.simulate.samples import one_sample


@dataclass(frozen=True, eq=False)
class Simulated:
    """A sample, with the true reliability of its total and its population's alpha and covariances."""

    data: pd.DataFrame = field(repr=False)
    reliability: float
    alpha: float
    covariance: np.ndarray = field(repr=False)


def items(
    n_people: int,
    n_items: int | None = None,
    model: str = "congeneric",
    *,
    rng: int | np.random.Generator = 0,
    **settings: Any,
) -> Simulated:
    """Answers to items Q1, Q2, ..., with the true reliability of their total.

    The reliability is the correlation of the observed total with that of a retest with new errors. It is
    exact, also for answers in categories, and describes a fully answered scale.

    Parameters
    ----------
    n_people, n_items
        The size of the sample. There are 10 items by default, or as many as `covariance` has.
    model
        "parallel", "tau-equivalent", "congeneric", "facets", "correlated-errors", "specific-factors" or
        "covariance".
    **settings
        `responses` is "normal", "likert" (1 to 5), "skewed" (1 to 5, half of them 1) or "binary".
        `true_scores` is "normal", "exponential", "lognormal" or "heavy-tailed". `missing` is the share of
        cells left out at random, and `break_off` the share of people who stop halfway: mostly high scorers,
        or low scorers if it is negative. `reliability` scales the errors to reach a given value. The models'
        own settings are `loadings`, `n_facets`, `facet_correlation`, `error_correlation`, `specific_share`,
        and for "covariance" the matrices `covariance` and `errors`.

    Examples
    --------
    >>> import fastrel as fr
    >>> sample = fr.simulate.items(200, 12, "facets", responses="likert", reliability=0.8)
    >>> sample.data.shape, round(sample.reliability, 3), round(sample.alpha, 3)
    ((200, 12), 0.8, 0.736)
    """
    population = item_model(model, n_items, **settings)
    scores = one_sample(population, n_people, rng)
    if population.responses != "normal" and not (population.missing or population.break_off):
        scores = scores.astype(np.int64)
    data = pd.DataFrame(scores, columns=[f"Q{item + 1}" for item in range(scores.shape[1])], copy=False)
    return Simulated(data, population.reliability, population.alpha, population.covariance)


parallel = partial(items, model="parallel")
tau_equivalent = partial(items, model="tau-equivalent")
congeneric = partial(items, model="congeneric")
facets = partial(items, model="facets")
correlated_errors = partial(items, model="correlated-errors")
specific_factors = partial(items, model="specific-factors")
from_covariance = partial(items, model="covariance")
