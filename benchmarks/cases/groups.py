"""Many groups, where the checks and Python's own overhead are most of the work."""

import numpy as np
import pandas as pd

import fastrel as fr
from benchmarks.harness import Job, Unavailable, best_of, case


def _answers(n_people: int, n_items: int, missing: float = 0.0) -> pd.DataFrame:
    return fr.simulate.items(n_people, n_items, responses="likert", missing=missing).data


def _grouped(answers: pd.DataFrame, shares: np.ndarray) -> pd.DataFrame:
    return answers.assign(
        school=np.random.default_rng(0).choice(len(shares), len(answers), p=shares / shares.sum())
    )


def _pingouin_seconds(data: pd.DataFrame, by: str) -> float:
    try:
        from pingouin import cronbach_alpha
    except ImportError:
        raise Unavailable("needs pingouin") from None
    return best_of(lambda: data.groupby(by).apply(cronbach_alpha, include_groups=False))


def _beside_pingouin(data: pd.DataFrame, by: str) -> Job:
    return Job(
        lambda: fr.alpha(data, by=by), "pingouin per group", lambda: _pingouin_seconds(data, by), ratio=2.7
    )


@case("alpha: 1,000 groups of about 200 x 10")
def even_groups() -> Job:
    return _beside_pingouin(_grouped(_answers(200_000, 10), np.ones(1000)), "school")


@case("alpha: 700 groups of about 20 to 13,000 x 17, 2% missing")
def uneven_groups() -> Job:
    return _beside_pingouin(_grouped(_answers(90_000, 17, 0.02), 1 / np.arange(1, 701)), "school")
