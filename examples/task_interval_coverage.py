"""How often each interval of `fr.task` covers the true reliability of a difference of two 20-trial means.

Noise is ex-Gaussian, with an SD that differs between people. True scores are normal or exponential.

    python examples/task_interval_coverage.py [SAMPLES] [PEOPLE ...]
"""

import sys
from itertools import product

import numpy as np
import pandas as pd

import fastrel as fr

N_TRIALS = 20
METHODS = ("jackknife", "studentized", "adjusted-jackknife")


def sample(rng: np.random.Generator, n_people: int, shape: str, reliability: float) -> pd.DataFrame:
    person, trial = np.divmod(np.arange(n_people * 2 * N_TRIALS), 2 * N_TRIALS)
    true = rng.normal(size=n_people) if shape == "normal" else rng.exponential(size=n_people)
    true *= np.sqrt(2 / N_TRIALS * reliability / (1 - reliability))
    # The noise has variance 1 on average over people.
    noise = 0.6 * rng.normal(size=len(person)) + 0.8 * (rng.exponential(size=len(person)) - 1)
    noise *= rng.lognormal(-(0.3**2), 0.3, n_people)[person]
    return pd.DataFrame({"person": person, "hard": trial % 2, "rt": true[person] * (trial % 2) + noise})


n_samples, *sizes = [int(each) for each in sys.argv[1:]] or [25]
for n_people, shape, reliability in product(sizes or [30], ("normal", "skewed"), (0.3, 0.8)):
    rng, limits = np.random.default_rng(0), []
    for _ in range(n_samples):
        trials = sample(rng, n_people, shape, reliability)
        score = {"person": "person", "value": "rt", "contrast": {"hard": (1, 0)}, "split": "exact"}
        limits.append([fr.task(trials, **score, method=method).interval for method in METHODS])
    low, high = np.transpose(limits)
    covered, widths = np.mean((low <= reliability) & (reliability <= high), 1), np.median(high - low, 1)
    figures = (
        f"{each[0]} {each[1]:.1%} (width {each[2]:.2f})"
        for each in zip(METHODS, covered, widths, strict=True)
    )
    print(f"n = {n_people}, {shape}, reliability {reliability}:", ", ".join(figures), flush=True)
