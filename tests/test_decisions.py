"""`fastrel.decisions`, against people who take a test twice. R's values are in test_reference_values.py."""

import numpy as np
import pandas as pd
import pytest

import fastrel as fr


def sittings(n_people, most=(1,) * 24, shapes=(4, 3)):
    """Draw two sittings (2, people, items) under the method's own model, and the true totals."""
    rng = np.random.default_rng(0)
    chance = 0.05 + 0.9 * rng.beta(*shapes, (n_people, 1))
    return rng.binomial(most, chance, (2, n_people, len(most))), chance[:, 0] * sum(most)


def by_counting(first, second, true, cuts):
    one, other, right = (np.digitize(each, cuts) for each in (first, second, true))
    by_chance = np.bincount(one) @ np.bincount(other) / len(one) ** 2
    same = np.mean(one == other)
    return [
        same,
        np.mean(one == right),
        (same - by_chance) / (1 - by_chance),
        np.mean(one > right),
        np.mean(one < right),
    ]


@pytest.mark.parametrize(
    ("most", "shapes", "cuts"),
    [((1,) * 24, (4, 3), [10, 17]), ((1,) * 12 + (6, 6), (2, 2), [12.5]), ((3,) * 9, (0.4, 3), [5, 10, 15])],
)
def test_the_figures_are_those_of_a_second_sitting(most, shapes, cuts):
    answers, true = sittings(60_000, most, shapes)
    result = fr.decisions(answers[0], cuts=cuts)
    assert list(result.coefficients.values()) == pytest.approx(
        by_counting(*answers.sum(-1), true, cuts), abs=0.01
    )
    for cut, row in result.by_cut.iterrows():
        assert row[list(result.coefficients)].tolist() == pytest.approx(
            by_counting(*answers.sum(-1), true, [cut]), abs=0.015
        )
        assert row["accuracy_low"] < row["accuracy"] < row["accuracy_high"]


def test_weights_offsets_and_blanks_are_allowed_for():
    answers, true = sittings(60_000)
    plain, sections = fr.decisions(answers[0], cuts=14), {"a": range(16), "b": range(16, 24)}
    shifted = fr.decisions(answers[0] + 1, cuts=14 + 24)
    doubled = fr.decisions(answers[0], cuts=28, facets=sections, facet_weights={"a": 2, "b": 2})
    assert shifted.coefficients == pytest.approx(plain.coefficients) == doubled.coefficients
    weights = np.repeat([1, 2.5], [16, 8])
    weighted = fr.decisions(answers[0], cuts=20, facets=sections, facet_weights={"b": 2.5})
    expected = by_counting(*answers @ weights, true * weights.mean(), [20])
    assert list(weighted.coefficients.values()) == pytest.approx(expected, abs=0.015)
    blanks = np.where(np.random.default_rng(1).random(answers[0].shape) < 0.15, np.nan, answers[0])
    assert fr.decisions(blanks, cuts=14).coefficients == pytest.approx(plain.coefficients, abs=0.01)


def test_weights_act_as_copies_and_groups_as_calls_of_their_own():
    frame = pd.DataFrame(sittings(900)[0][0]).assign(w=np.arange(900) % 3 + 1, school=np.arange(900) // 30)
    options = {"cuts": 14, "items": range(24)}
    weighted = fr.decisions(frame, weights="w", cluster="school", **options)
    repeated = fr.decisions(frame.loc[frame.index.repeat(frame["w"])].to_numpy()[:, :24], cuts=14)
    assert weighted.coefficients == pytest.approx(repeated.coefficients, abs=5e-4)
    assert "survey design with 29 df" in weighted.view().methods
    assert (
        fr.decisions(frame, by="w", **options)[2].estimate
        == fr.decisions(frame, where={"w": 2}, **options).estimate
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "need a cut score"),
        ({"cuts": [10, 25]}, "from 0 to 24, so a cut of 25"),
        ({"cuts": 0}, "a cut of 0 sorts nobody"),
        ({"cuts": "pass"}, "one or more totals"),
        ({"cuts": 12, "reverse": range(12)}, "reliability between 0 and 1"),
    ],
)
def test_refusals_name_the_cause(options, message):
    with pytest.raises(fr.InputError, match=message):
        fr.decisions(sittings(200)[0][0], **options)


def test_a_cut_that_everyone_passes_draws_a_warning():
    answers = sittings(200)[0][0]
    assert [note.code for note in fr.decisions(answers, cuts=[0.6, 14]).notes if note.serious] == ["idle-cut"]
    assert not fr.decisions(answers, cuts=14).notes


def test_small_samples_give_a_figure_or_a_refusal():
    rng, n_results = np.random.default_rng(0), 0
    for _ in range(30):
        answers = rng.random((rng.choice([5, 20]), 1)) > rng.random((1, 1)) * rng.random(rng.choice([3, 8]))
        answers = answers ^ (rng.random(answers.shape) < 0.1)
        try:
            result = fr.decisions(answers, cuts=2, scale_range=(0, 1))
        except fr.InputError:
            continue
        n_results += 1
        assert 0.5 <= result.estimate <= 1 and "nan" not in str(result)
    assert n_results > 10


@pytest.mark.parametrize("points", [0.5, 2, 5])
def test_the_points_that_an_item_is_worth_change_nothing(points):
    exam = fr.simulate.items(300, 20, responses="binary").data
    plain, scaled = fr.decisions(exam, cuts=[12]), fr.decisions(exam * points, cuts=[12 * points])
    assert scaled.coefficients == pytest.approx(plain.coefficients)
