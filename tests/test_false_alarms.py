"""Clean data seldom draw a warning. `benchmarks/coverage/alarms.py` measures more kinds, more closely."""

import numpy as np
import pandas as pd
import pytest
from support import one_factor, warnings_of

import fastrel as fr


def item_bank(n_people, n_items, seed):
    """Draw a test in which nearly everyone gets some items right, and others tell nothing."""
    rng = np.random.default_rng(seed)
    logits = rng.gamma(2, 0.8, n_items) * (rng.normal(size=(n_people, 1)) - rng.normal(0, 1.5, n_items))
    return (logits > rng.logistic(size=logits.shape)).astype(int)


def alarms(result):
    return [note for note in warnings_of(result) if note.code != "few-people"]


CLEAN = {
    "normal": (fr.alpha, lambda seed: one_factor(20, 6, seed=seed)),
    "ratings with gaps": (fr.alpha, lambda seed: one_factor(25, 12, seed=seed, likert=True, missing=0.04)),
    "skewed": (fr.alpha, lambda seed: np.exp(0.7 * one_factor(35, 4, seed=seed))),
    "right or wrong": (fr.alpha, lambda seed: item_bank(25, 15, seed)),
    "hundreds of items": (fr.alpha, lambda seed: item_bank(60, 200, seed)),
    "normal raters": (fr.icc, lambda seed: fr.simulate.ratings(20, rng=seed)),
    "skewed raters": (fr.icc, lambda seed: np.exp(fr.simulate.ratings(35, rng=seed))),
}


@pytest.mark.parametrize("kind", CLEAN)
def test_clean_samples_seldom_draw_a_warning(kind):
    call, draw = CLEAN[kind]
    assert sum(bool(alarms(call(draw(seed)))) for seed in range(60)) <= 6


@pytest.mark.parametrize("n_items", [200, 3000])
def test_a_miskeyed_item_is_still_found_in_a_long_test(n_items):
    scores = item_bank(100, n_items, 0)
    scores[:, 7] = scores.sum(1) < np.median(scores.sum(1))
    (note,) = alarms(fr.alpha(scores))
    assert note.ways_on[0].options == {"reverse": [7]}


def test_a_copy_counts_only_if_chance_would_not_make_it():
    frame = pd.DataFrame((one_factor(100, 6) > 0) * 1, columns=list("abcdef"))
    rare = (np.arange(100) == frame.sum(axis=1).argmax()) * 1
    assert not alarms(fr.alpha(frame.assign(g=rare, h=rare)))
    assert "g seems to be a copy of a" in alarms(fr.alpha(frame.assign(g=frame["a"])))[0]


def test_a_negative_alpha_is_a_warning_only_beyond_chance():
    noise = np.random.default_rng(0).normal(size=(40, 3))
    for shared, serious in [(0.2, False), (0.8, True)]:
        result = fr.alpha(noise - shared * noise.mean(1, keepdims=True))
        assert [note.serious for note in result.notes if note.code == "negative-alpha"] == [serious]
