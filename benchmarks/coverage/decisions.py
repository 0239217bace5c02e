"""The intervals of `decisions`, against the truth under item response models that it does not assume."""

from functools import partial

import numpy as np
from scipy import special, stats

import fastrel as fr
from benchmarks.coverage import Case, People

ABILITIES = (np.arange(4000) + 0.5) / 4000  # as quantiles


def exam(n_choices, essays=(), guessing=0.0, harder=0.0, skewed=False, seed=0):
    """Each item's chance of each mark at each ability: a list of (abilities, marks)."""
    rng = np.random.default_rng(seed)
    ability = (stats.gamma.ppf(ABILITIES, 4) / 2 - 2 if skewed else special.ndtri(ABILITIES))[:, None]
    items = []
    for most in [1] * n_choices + list(essays):
        steps = rng.normal(harder, 0.8) + np.linspace(-1.2, 1.2, most + 2)[1:-1] * 1.5
        above = special.expit(rng.uniform(0.8, 1.8) * (ability - steps))
        above = guessing + (1 - guessing) * above if most == 1 else above
        items.append(-np.diff(np.pad(above, [(0, 0), (1, 1)], constant_values=(1, 0))))
    return items


def truth(items, cuts):
    """By Lord and Wingersky's recursion for the total's distribution at each ability."""
    totals = np.ones((len(ABILITIES), 1))
    for marks in items:
        most = marks.shape[1] - 1
        totals = sum(
            np.pad(totals * marks[:, [mark]], [(0, 0), (mark, most - mark)]) for mark in range(most + 1)
        )
    possible = np.arange(totals.shape[1])
    placed = totals @ np.eye(len(cuts) + 1)[np.digitize(possible, cuts)]
    direction = np.sign(np.arange(len(cuts) + 1) - np.digitize(totals @ possible, cuts)[:, None])
    consistency, by_chance = np.mean(np.sum(placed**2, axis=1)), np.sum(placed.mean(0) ** 2)
    shares = {"accuracy": 0, "false_positive": 1, "false_negative": -1}
    return {"consistency": consistency, "kappa": (consistency - by_chance) / (1 - by_chance)} | {
        name: np.sum(placed * (direction == sign)) / len(placed) for name, sign in shares.items()
    }


def answers(items, copies=25):
    """Of that many people at each ability."""
    rng = np.random.default_rng(1)
    draws = (rng.random((copies, len(marks), 1)) > marks.cumsum(1)[:, :-1] for marks in items)
    return np.column_stack([each.sum(-1).ravel() for each in draws])


def study(model, cuts):
    items = model()
    analyse = partial(fr.decisions, cuts=cuts, na=[])
    people = People.with_targets(answers(items), analyse, truth(items, cuts))
    return fr.study(model=people, n_people=[100, 1000], n_samples=200)


EXAMS = {
    "30 right/wrong items, one cut": (partial(exam, 30), [16]),
    "40 items with guessing, three cuts": (partial(exam, 40, guessing=0.2, seed=1), [18, 24, 31]),
    "24 items and three essays, two cuts": (partial(exam, 24, [6] * 3, seed=2), [16, 28]),
    "Nine rare symptoms, one cut": (partial(exam, 0, [3] * 9, harder=1.8, seed=3), [10]),
    "60 items, skewed ability, two cuts": (partial(exam, 60, skewed=True, seed=4), [22, 40]),
}
CASES = [Case("Decisions: all five figures", name, partial(study, *each)) for name, each in EXAMS.items()]
