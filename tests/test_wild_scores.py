"""Mistyped scores must not pass in silence, in any analysis of items or repeated scores."""

import ast
import re

import numpy as np
import pandas as pd
import pytest
from support import BY_WAVE, warnings_of

import fastrel as fr


def measurements(n_people=60, seed=0):
    """Draw scores of the shape (people, 3 waves, 2 items)."""
    rng = np.random.default_rng(seed)
    true = rng.normal(50, 10, (n_people, 1, 1)) + rng.normal(0, 3, (n_people, 3, 1))
    return (true + rng.normal(0, 3, (n_people, 3, 2))).round(1)


def long(scores):
    index = pd.MultiIndex.from_product([range(len(scores)), [1, 2, 3]], names=list(BY_WAVE))
    return pd.DataFrame(scores.reshape(-1, 2), index, ["a", "b"]).reset_index()


def with_gaps(table):
    return np.where(np.arange(table.size).reshape(table.shape) % 13 == 12, np.nan, table)


CALLS = {
    "icc": lambda scores: fr.icc(scores[..., 0]),
    "icc with gaps": lambda scores: fr.icc(with_gaps(scores[..., 0])),
    "agreement": lambda scores: fr.agreement(scores[..., 0], distance="interval"),
    "linear agreement": lambda scores: fr.agreement(scores[..., 0], distance="linear"),
    "retest": lambda scores: fr.retest(long(scores), **BY_WAVE, items="a"),
    "panel": lambda scores: fr.panel(long(scores), **BY_WAVE, items="a", n_resamples=100),
    "panel of items": lambda scores: fr.panel(long(scores), **BY_WAVE, items=["a", "b"], n_resamples=100),
    "multilevel": lambda scores: fr.multilevel(long(scores), **BY_WAVE, items=["a", "b"]),
}


@pytest.mark.parametrize("n_wild", [1, 2, 3])
@pytest.mark.parametrize("name", CALLS)
def test_wild_scores_get_a_warning_and_cannot_hide_one_another(name, n_wild):
    scores = measurements()
    clean = CALLS[name](scores)
    assert warnings_of(clean, "influential-person") == warnings_of(clean, "wild-answers") == []
    scores[5 : 5 + n_wild, 1, 0] += 150
    result = CALLS[name](scores)
    (on_people,), (on_answers,) = (
        warnings_of(result, "influential-person"),
        warnings_of(result, "wild-answers"),
    )
    assert on_people.startswith(f"{n_wild} pe") and on_answers.startswith(f"{n_wild} answer")
    assert all(f"{typo:g}" in on_answers for typo in scores[5 : 5 + n_wild, 1, 0])


@pytest.mark.parametrize("call", [fr.alpha, fr.scale])
def test_the_advice_on_wild_answers_gives_the_figure_without_them(call):
    answers = pd.DataFrame(measurements(100).reshape(100, 6), columns=list("abcdef"))
    answers.loc[[3, 40], "b"], answers.loc[7, "e"], answers.loc[9, "a"] = [483, 593], 512.5, -99
    result = call(answers, items="a:f", na=[-99])
    (note,) = warnings_of(result, "wild-answers")
    assert "483 and 593 in 'b' and 512.5 in 'e'" in note and "483" not in result.view().methods_with_caveats
    mended = call(answers, items="a:f", na=ast.literal_eval(re.search(r"na=(\[.*\])", note)[1]))
    blanked = answers.where((answers > 0) & (answers < 400))
    assert mended.estimate == pytest.approx(call(blanked, items="a:f").estimate)
    assert not warnings_of(mended, "wild-answers")


@pytest.mark.parametrize("n_people", [300, 5000])
def test_one_extra_digit_is_caught_in_a_large_diary(n_people):
    scores = measurements(n_people)
    scores[201, 2, 1] = 523
    assert "523 in 'b'" in warnings_of(CALLS["multilevel"](scores), "wild-answers")[0]


@pytest.mark.parametrize("typos", [[44], [44, 23], [44, 23, 34], [12, 21]])
def test_typos_among_ratings_are_refused_or_named(typos):
    ratings = long(np.clip((measurements() / 10 - 2).round(), 1, 5))
    ratings.loc[np.arange(len(typos)) * 7, "b"] = typos
    try:
        (said,) = warnings_of(fr.multilevel(ratings, **BY_WAVE, items=["a", "b"]), "wild-answers")
    except fr.InputError as refusal:
        said = str(refusal)
    assert all(str(typo) in said for typo in typos)


def test_a_rare_category_or_a_few_small_disagreements_are_not_wild():
    ratings = np.tile(np.arange(40) % 3 + 1.0, (2, 1)).T
    ratings[:4, 0] += 1
    assert not warnings_of(fr.icc(ratings), "influential-person")
    codes = np.tile(np.arange(90) % 15 + 1.0, (2, 1)).T
    codes[0] = 83
    assert not warnings_of(fr.agreement(codes), "wild-answers")
    assert warnings_of(fr.agreement(codes, distance="interval"), "wild-answers")


def test_the_warning_names_the_scores_and_what_they_change():
    table = measurements()[..., 0]
    table[3] = 41.5, 190.5, 44
    (note,) = warnings_of(fr.icc(table), "influential-person")
    assert "41.5, 190.5 and 44" in note and "190.5" not in fr.icc(table).view().methods_with_caveats
    with_them, without = map(float, re.search(r"correlate (\S+), but (\S+) among", note).groups())
    assert with_them == pytest.approx(fr.icc(table).coefficients["ICC3"], abs=0.01)
    assert without == pytest.approx(fr.icc(np.delete(table, 3, 0)).coefficients["ICC3"], abs=0.01)


def test_a_person_who_is_far_out_every_time_gets_a_warning_too():
    table = np.random.default_rng(0).normal(50, 10, (40, 2)).round(1)
    table[0] = 231.5, 236.2
    result = fr.icc(table)
    assert result.estimate > 0.5 and warnings_of(result, "wild-answers")


@pytest.mark.parametrize("n_typos", [1, 2, 3])
@pytest.mark.parametrize("n_people", [20, 100])
def test_an_extra_digit_is_caught_in_small_samples_too(n_people, n_typos):
    for seed in range(15):
        table = measurements(n_people, seed)[..., 0].round()
        table[range(n_typos), range(n_typos)] = [483, 521, 377][:n_typos]
        (note,) = warnings_of(fr.alpha(table), "wild-answers")
        assert note.ways_on[0].options == {"na": sorted([483, 521, 377][:n_typos])}
