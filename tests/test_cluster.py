"""A Dask frame that stays on the workers gives the figures, notes and refusals of its data in memory."""

from itertools import pairwise
from pathlib import Path

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from support import one_factor

import fastrel as fr
from fastrel._compute import partitions
from fastrel._read import blocks, workers
from fastrel._table import rows

N_PEOPLE = 20_000  # enough to be resampled in groups, and for the guards to judge a sample
CUTS = [0, 7, 7, 11_000, 11_001, N_PEOPLE]
BCA = {"method": "bca", "n_resamples": 50, "rng": 5}
WORDS = ["never", "rarely", "sometimes", "often", "always"]


@pytest.fixture(autouse=True)
def small_is_large(monkeypatch):
    monkeypatch.setattr(workers, "LARGE_CELLS", 0)
    monkeypatch.setattr(rows, "COPY_UP_TO_CELLS", 0)
    monkeypatch.setattr(blocks, "HEAD_ROWS", 1000)
    monkeypatch.setattr(partitions, "_MERGED_AT_ONCE", 3)


def answers(missing=0.02, n_people=N_PEOPLE, n_items=6):
    return pd.DataFrame(one_factor(n_people, n_items, likert=True, missing=missing)).add_prefix("q")


def survey(missing=0.02):
    row, frame = np.arange(N_PEOPLE), answers(missing)
    frame.loc[[3, 15_000]] = np.nan
    return frame.assign(
        q1=6 - frame["q1"],
        arm=np.where(row % 3, "a", "b"),
        late=row > 12_000,
        w=row % 5,
        h=row % 2,
        psu=row % 20,
    )


def changed(frame, column, cells):
    frame = (
        frame.astype({column: object})
        if any(isinstance(each, str) for each in cells.values())
        else frame.copy()
    )
    frame.loc[list(cells), column] = list(cells.values())
    return frame


def in_words():
    frame = answers().map(lambda answer: WORDS[int(answer) - 1], na_action="ignore")
    return changed(frame, "q2", {5: "refused", 19_000: "refused"})


def skipped_by_low_scorers():
    frame = answers(0)
    frame.loc[frame["q0"] + frame["q1"] + np.arange(N_PEOPLE) % 3 < 7, ["q4", "q5"]] = np.nan
    return frame


def partitioned(frame):
    """Cut a frame into uneven partitions, one of them empty, each in the types that its own cells need."""
    parts = [frame[start:stop].infer_objects() for start, stop in pairwise(CUTS)]
    with dask.config.set({"dataframe.convert-string": False}):
        return dd.from_delayed(list(map(dask.delayed, parts)), meta=frame[:0], verify_meta=False)


KEYED = {"items": "q*", "reverse": "q1"}
CASES = {
    "complete": ("alpha", lambda: answers(0), BCA),
    "binary": ("alpha", lambda: answers(0) > 3, {"method": "studentized", "n_resamples": 50, "rng": 1}),
    "gaps": ("alpha", survey, KEYED),
    "unreversed": ("alpha", survey, {"items": "q*"} | BCA),
    "where": ("alpha", survey, KEYED | {"where": {"late": True}, "missing": "listwise"}),
    "by and weights": ("alpha", survey, KEYED | {"by": "arm", "weights": "w"} | BCA),
    "many groups": ("alpha", survey, KEYED | {"by": "psu"}),
    "clusters": ("alpha", survey, KEYED | {"weights": "w", "strata": "h", "cluster": "psu"} | BCA),
    "strata": ("alpha", survey, KEYED | {"strata": "h"}),
    "exact": ("alpha", lambda: answers(0), BCA | {"max_units": None}),
    "codes": ("alpha", lambda: changed(answers(), "q2", {1: -9, 19_000: 99}), {"na": [-9, 99, 77]}),
    "recode": ("alpha", answers, {"recode": {5: 4}}),
    "levels": ("alpha", in_words, {"levels": WORDS, "na": "refused"}),
    "numerals among levels": (
        "alpha",
        lambda: changed(answers(), "q2", {19_000: "x"}),
        {"levels": [5, 4, 3, 2, 1, "x"]},
    ),
    "guessed": (
        "alpha",
        lambda: answers().assign(id=range(N_PEOPLE), remark=[f"r{at}" for at in range(N_PEOPLE)]),
        {},
    ),
    "outlier": ("alpha", lambda: changed(answers(0), "q2", {17_000: 5000.5}), {"items": "q*", "na": []}),
    "foot": ("alpha", lambda: pd.concat([answers(0)[:-1], answers(0)[:-1].mean().to_frame().T]), {}),
    "likelihood": ("alpha", skipped_by_low_scorers, {"missing": "ml"}),
    "key": ("scale", survey, {"key": {"x": ["q0", "-q1", "q2"], "y": "q3:q5"}, "weights": "w"}),
    "scale": ("scale", survey, KEYED),
    "splits": ("split_halves", survey, KEYED | {"n_resamples": 50, "rng": 1}),
    "best": ("best_split", survey, KEYED | {"n_resamples": 50, "rng": 1}),
}


@pytest.mark.parametrize("name", CASES)
def test_the_result_is_the_one_in_memory(name, client):
    analysis, frame, options = getattr(fr, CASES[name][0]), CASES[name][1](), CASES[name][2]
    expected, found = analysis(frame, **options), analysis(partitioned(frame), executor=client, **options)
    pd.testing.assert_frame_equal(found.tidy(), expected.tidy(), rtol=1e-7, atol=1e-10)
    assert found.notes == expected.notes
    assert found.n_people == expected.n_people


@pytest.mark.parametrize(
    ("cells", "options", "words"),
    [
        ({19_000: -99}, {}, "holds -99"),
        ({19_000: "3 or 4"}, {}, "in row 19,001"),
        ({19_000: "3 or 4"}, {"items": "q*", "where": {"arm": "a"}}, "in row 19,001"),
        ({12_000: np.inf, 19_000: -np.inf}, {"na": [9]}, "infinite value, inf, in row 12,001"),
        ({19_000: 6}, {"scale_range": (1, 5)}, "has the answer 6"),
    ],
)
def test_the_refusal_is_the_one_in_memory(cells, options, words, client):
    frame = changed(survey() if "where" in options else answers(), "q3", cells)
    with pytest.raises(fr.InputError, match=words) as expected:
        fr.alpha(frame, **options)
    with pytest.raises(fr.InputError) as found:
        fr.alpha(partitioned(frame), executor=client, **options)
    assert str(found.value) == str(expected.value)


@pytest.mark.slow
def test_the_rows_stay_on_the_workers(client, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1])
    from benchmarks.cases.cluster import traffic

    def moved(n_partitions):
        parts = [dask.delayed(one_factor)(20_000, 20, seed=at, missing=0.001) for at in range(n_partitions)]
        frame = dd.from_delayed([dask.delayed(pd.DataFrame)(each) for each in parts])
        with traffic(client) as n_bytes:
            fr.alpha(frame, reverse=[1], executor=client, **BCA)
        return n_bytes.total()

    # A row takes 160 bytes. Its count of gaps comes in and its group goes out, at 2 bytes each.
    assert 2 < (moved(6) - moved(2)) / 80_000 < 10
