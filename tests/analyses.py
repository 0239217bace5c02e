"""One call of every analysis, for comparing devices, back ends and executors. Needs no file library."""

import numpy as np
import pandas as pd
import pytest

import fastrel as fr


def _items(n_people, n_items, **model):
    return fr.simulate.items(n_people, n_items, **model).data


def _survey():
    rng = np.random.default_rng(0)
    design = {"w": rng.uniform(1, 4, 400), "h": rng.integers(8, size=400), "psu": rng.integers(3, size=400)}
    return _items(400, 7, missing=0.03).assign(**design)


def _trials():
    rng = np.random.default_rng(0)
    person, hard = np.repeat(np.arange(30), 41), rng.integers(2, size=30 * 41)
    rt = 500 + hard * rng.normal(60, 50, 30)[person] + rng.exponential(80, len(person))
    block, correct = rng.integers(2, size=len(rt)), rng.random(len(rt)) < 0.95
    return pd.DataFrame({"person": person, "hard": hard, "rt": rt, "block": block, "correct": correct})


def _panel():
    return fr.simulate.panel(400, attrition=0.1).data


def _voltages():
    rng = np.random.default_rng(0)
    return rng.normal(size=(30, 1, 3, 4)) + rng.normal(size=(30, 10, 3, 4))


def _call(analysis, data, **own):
    return lambda **options: getattr(fr, analysis)(data(), **own, **options)


_TASK = {"person": "person", "value": "rt", "contrast": {"hard": (1, 0)}, "n_splits": 500}
_DESIGN = {"weights": "w", "strata": "h", "cluster": "psu"}

ANALYSES = {
    "alpha": _call("alpha", lambda: _items(17_000, 5), method="bca", n_resamples=100),
    "alpha, gaps": _call("alpha", lambda: _items(500, 9, responses="likert", missing=0.05), method="bca"),
    "alpha, studentized": _call("alpha", lambda: _items(80, 5), method="studentized"),
    "alpha, design": _call("alpha", _survey, method="bca", **_DESIGN),
    "splits": _call("split_halves", lambda: _items(200, 18, missing=0.02), n_resamples=70),
    "splits, odd": _call("split_halves", lambda: _items(99, 17), coefficient="spearman-brown", n_resamples=9),
    "splits, long": _call("split_halves", lambda: _items(200, 29), n_resamples=0),
    "splits, random": _call("split_halves", lambda: _items(200, 41), n_splits=20_000, n_resamples=40),
    "best": _call("best_split", lambda: _items(300, 22), n_resamples=200),
    "best, gaps": _call("best_split", lambda: _items(300, 9, missing=0.02), n_resamples=50),
    "scale": _call("scale", lambda: _items(300, 8, missing=0.02), n_resamples=200),
    "decisions": _call(
        "decisions", lambda: _items(300, 8, responses="likert", missing=0.02), cuts=[20, 27], n_resamples=50
    ),
    "shorten": _call("shorten", lambda: _items(200, 12, missing=0.02), n_items=5, n_resamples=100),
    "task, means": _call("task", _trials, **_TASK),
    "task, medians": _call("task", _trials, stat="median", **_TASK),
    "task, thirds": _call("task", _trials, stat="median", parts=3, stratify="block", **_TASK),
    "task, trimmed": _call("task", _trials, stat=["mean", "sd"], trim_sd=2, trim_mad=[None, 3], **_TASK),
    "task, sessions": _call("task", _trials, stat="drift", correct="correct", session="block", **_TASK),
    "task, D": _call("task", _trials, stat="dscore", blocks="block", correct="correct", **_TASK),
    "icc": _call("icc", lambda: _items(300, 4), method="bca", n_resamples=100),
    "icc, gaps and design": _call("icc", _survey, method="bca", n_resamples=100, **_DESIGN),
    "agreement": _call(
        "agreement", lambda: _items(300, 4, responses="likert", missing=0.1), method="bca", n_resamples=100
    ),
    "generalizability": _call(
        "generalizability",
        lambda: fr.simulate.essays(missing=0.1),
        person="person",
        value="score",
        facets=["task", "rater"],
        method="bca",
        n_resamples=100,
    ),
    "multilevel": _call(
        "multilevel",
        lambda: fr.simulate.diary(missing=0.2),
        person="person",
        wave="wave",
        method="percentile",
        n_resamples=50,
    ),
    "retest": _call("retest", _panel, person="person", wave="wave", method="bca", n_resamples=100),
    "measures": _call("measures", _voltages, n_resamples=100),
    "panel": _call("panel", _panel, person="person", wave="wave", n_resamples=100),
}


def assert_same(result, expected, tolerance):
    found, wanted = (dict(_leaves(each.to_dict())) for each in (result, expected))
    close = {
        path: pytest.approx(each, abs=tolerance, rel=tolerance)
        for path, each in wanted.items()
        if isinstance(each, float)
    }
    assert found == wanted | close


def _leaves(value, path=""):
    if not isinstance(value, dict | list):
        yield path, value
        return
    for key, each in value.items() if isinstance(value, dict) else enumerate(value):
        if key not in ("device", "options"):
            yield from _leaves(each, f"{path}/{key}")
