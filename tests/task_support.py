"""Trials, and plain versions of the scores, for the tests of `fastrel.task`."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

STROOP = {
    "person": "person",
    "value": "rt",
    "correct": "correct",
    "contrast": {"condition": ("incongruent", "congruent")},
}


def trials(n_people=20, n_trials=48, *, accuracy=0.9, seed=0):
    """Draw two blocks, in which two conditions alternate and four stimuli take turns."""
    rng = np.random.default_rng(seed)
    person, trial = np.divmod(np.arange(n_people * n_trials), n_trials)
    hard, stimulus = trial % 2, trial // 2 % 4
    true = rng.normal(600, 50, n_people)[person] + hard * rng.normal(80, 50, n_people)[person]
    return pd.DataFrame(
        {
            "person": person,
            "block": 2 * trial // n_trials,
            "condition": np.array(["congruent", "incongruent"])[hard],
            "stimulus": stimulus,
            "correct": (rng.random(len(person)) < accuracy).astype(int),
            "rt": true + 30 * stimulus + rng.exponential(100, len(person)),
        }
    )


def plain_dscore(data, penalty=600):
    quotients = []
    for _, pair in data.groupby("block"):
        means = {
            condition: (
                cell.rt
                if penalty is None
                else cell.rt.where(cell.correct == 1, cell.rt[cell.correct == 1].mean() + penalty)
            ).mean()
            for condition, cell in pair.groupby("condition")
        }
        quotients.append((means["incongruent"] - means["congruent"]) / pair.rt.std())
    return np.mean(quotients)


def is_drawn(result):
    return any(panel.has_data() for panel in result.plot(Figure().add_subplot()).figure.findobj(Axes))
