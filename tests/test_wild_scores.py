"""One mistyped score must not pass in silence, in any analysis of repeated scores."""

import re

import numpy as np
import pandas as pd
import pytest

import fastrel as fr

LONG = {"person": "person", "wave": "wave"}


def measurements(n_people=60, seed=0):
    """(people, 3 waves, 2 items)."""
    rng = np.random.default_rng(seed)
    true = rng.normal(50, 10, (n_people, 1, 1)) + rng.normal(0, 3, (n_people, 3, 1))
    return (true + rng.normal(0, 3, (n_people, 3, 2))).round(1)


def long(scores):
    index = pd.MultiIndex.from_product([range(len(scores)), [1, 2, 3]], names=list(LONG))
    return pd.DataFrame(scores.reshape(-1, 2), index, ["a", "b"]).reset_index()


def with_gaps(table):
    return np.where(np.arange(table.size).reshape(table.shape) % 13 == 12, np.nan, table)


CALLS = {
    "icc": lambda scores: fr.icc(scores[..., 0]),
    "icc with gaps": lambda scores: fr.icc(with_gaps(scores[..., 0])),
    "agreement": lambda scores: fr.agreement(scores[..., 0], distance="interval"),
    "retest": lambda scores: fr.retest(long(scores), **LONG, items="a"),
    "panel": lambda scores: fr.panel(long(scores), **LONG, items="a", n_resamples=100),
    "panel of items": lambda scores: fr.panel(long(scores), **LONG, items=["a", "b"], n_resamples=100),
    "multilevel": lambda scores: fr.multilevel(long(scores), **LONG, items=["a", "b"]),
}


def warnings_of(result):
    return [note for note in result.notes if note.code == "influential-person" and note.serious]


@pytest.mark.parametrize("name", CALLS)
def test_a_wild_score_gets_a_warning(name):
    scores = measurements()
    assert warnings_of(CALLS[name](scores)) == []
    scores[3, 1, 0] += 150
    assert len(warnings_of(CALLS[name](scores))) == 1


def test_the_warning_names_the_scores_and_what_they_change():
    table = measurements()[..., 0]
    table[3] = 41.5, 190.5, 44
    (note,) = warnings_of(fr.icc(table))
    assert "41.5, 190.5 and 44" in note and "190.5" not in fr.icc(table).view().methods_with_caveats
    with_them, without = map(float, re.search(r"correlate (\S+) with them and (\S+) without", note).groups())
    assert with_them == pytest.approx(fr.icc(table).coefficients["ICC3"], abs=0.01)
    assert without == pytest.approx(fr.icc(np.delete(table, 3, 0)).coefficients["ICC3"], abs=0.01)


def test_a_person_who_is_far_out_every_time_gets_a_warning_too():
    table = np.random.default_rng(0).normal(50, 10, (40, 2)).round(1)
    table[0] = 131.5, 136.2
    result = fr.icc(table)
    assert result.estimate > 0.5 and warnings_of(result)


def test_normal_scores_get_none():
    assert not any(warnings_of(fr.icc(measurements(15, seed)[:, :2, 0])) for seed in range(100))
