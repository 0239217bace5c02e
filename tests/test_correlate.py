"""`fastrel.correlate` and `fastrel.compare_reliabilities`, against separate calls and a plain jackknife."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from support import note_codes, notes_of, plain_alpha
from task_support import STROOP, trials

import fastrel as fr

RNG = np.random.default_rng(0)
HALVES = STROOP | {"split": "by-1"}
FIRST, SECOND = trials(40, 40), trials(45, 60, seed=1).query("person > 2")
EFFECT = fr.task(FIRST, **HALVES).scores
ANSWERS = (
    pd.DataFrame((EFFECT.to_numpy()[:, None] / 60 + RNG.normal(size=(40, 6))).round().clip(0, 3))
    .add_prefix("q")
    .assign(id=[f" {at}" for at in range(40)])
)


def halves(data):
    half = data.groupby(["person", "condition"]).cumcount() % 2
    cells = data.assign(half=half).query("correct == 1").pivot_table("rt", "person", ["condition", "half"])
    return cells["incongruent"] - cells["congruent"]


def test_the_figures_and_their_errors_are_a_plain_jackknifes():
    results = [fr.task(each, **HALVES) for each in (FIRST, SECOND)]
    found, parts, people = fr.correlate(*results), [halves(FIRST), halves(SECOND)], pd.RangeIndex(3, 40)

    def figures(kept):
        observed = results[0].scores[kept].corr(results[1].scores[kept])
        first, second = (plain_alpha(each.loc[kept]) for each in parts)
        return [observed / np.sqrt(first * second), observed, first, second]

    without = np.array([figures(people.drop(each)) for each in people])
    assert list(found.coefficients.values()) == pytest.approx(figures(people))
    assert list(found.se.values()) == pytest.approx(np.sqrt(36 * without.var(0)))
    assert (found.n_people, found.estimate, found.observed) == pytest.approx((37, *figures(people)[:2]))
    arms = np.subtract(found.intervals["observed"], found.observed) / found.se["observed"]
    assert found.interval == pytest.approx(found.estimate + arms * found.se["corrected"])
    assert len(notes_of(found, "people-unmatched")) == 2 and "shared-responses" not in note_codes(found)
    assert "fr.correlate(first, second" in fr.report(found) and json.dumps(found.to_dict())


@pytest.mark.parametrize(
    "options", [{}, {"ordinal": True}, {"facets": {"a": "q0:q2", "b": "q3:q5"}}, {"missing": "pairwise"}]
)
def test_a_scale_brings_its_recommended_coefficient_for_the_people_in_common(options):
    answers = ANSWERS.assign(q1=ANSWERS.q1.mask(ANSWERS.index % 9 == 4)) if "missing" in options else ANSWERS
    scale, on_common = (
        fr.scale(each, items="q*", person="id", **options) for each in (answers.iloc[::-1], answers[2:])
    )
    task = fr.task(FIRST.query("person > 1"), **STROOP, stat="median", n_splits=50)
    found = fr.correlate(*pickle.loads(pickle.dumps((scale, task))))
    observed = answers.filter(like="q").mean(axis=1).corr(task.scores)
    expected = observed / np.sqrt(on_common.coefficients[scale.recommended] * task.estimate)
    assert found.observed == pytest.approx(observed)
    assert found.estimate == pytest.approx(expected, abs=0.005 if "missing" in options else 1e-5)
    assert found.interval[0] > 0


def test_whole_weights_act_as_copies_of_people():
    weighted, copied = [], []
    for data in (FIRST, SECOND):
        data = data.assign(weight=1 + data.person % 2)
        weighted.append(fr.task(data, **HALVES, weights="weight"))
        copied.append(
            fr.task(
                pd.concat([data, data[data.weight == 2].assign(person=lambda each: each.person + 100)]),
                **HALVES,
            )
        )
    assert fr.correlate(*weighted).coefficients == pytest.approx(fr.correlate(*copied).coefficients)
    with pytest.raises(fr.InputError, match="different survey designs"):
        fr.correlate(weighted[0], copied[1])


@pytest.mark.parametrize("blanks", ["three forms", "break-off"])
def test_blanks_do_not_lower_the_corrected_correlation(blanks):
    rng, loadings = np.random.default_rng(0), np.linspace(0.8, 0.45, 8)
    traits = rng.multivariate_normal([0, 0], [[1, 0.6], [0.6, 1]], 10_000)
    answers = traits[..., None] * loadings + rng.normal(size=(10_000, 2, 8)) * np.sqrt(1 - loadings**2)
    answers += np.linspace(-1, 1, 8)
    if blanks == "three forms":
        answers = np.where(np.arange(8) // 2 == rng.integers(1, 4, (10_000, 1, 1)), np.nan, answers)
    else:
        answers[answers[..., :4].sum((1, 2)) + rng.normal(0, 3, 10_000) > -2, :, 4:] = np.nan
    frame, key = pd.DataFrame(answers.reshape(-1, 16)), {"a": list(range(8)), "b": list(range(8, 16))}
    scales = fr.scale(frame.assign(id=frame.index), key=key, person="id")
    found = fr.correlate(scales["a"], scales["b"])
    assert found.estimate == pytest.approx(0.6, abs=0.025)
    assert scales.correlations["corrected"].item() == pytest.approx(found.estimate, abs=1e-4)


@pytest.mark.parametrize("design", [{}, {"cluster": "school"}])
def test_the_order_of_the_results_does_not_matter(design):
    answers = fr.simulate.facets(300, 100, n_facets=2).data  # long enough that the jackknife groups people
    answers = answers.assign(id=range(300), school=np.arange(300) // 10, town=np.arange(300) % 7)
    first = fr.scale(answers, items="Q1:Q95", person="id", **design)
    others = answers[20:].sample(frac=1, random_state=0)
    second = fr.scale(others, items="Q96:Q100", person="id", **design)
    assert fr.correlate(first, second).interval == pytest.approx(fr.correlate(second, first).interval)
    by_town = fr.scale(others, items="Q96:Q100", person="id", cluster="town")
    for pair in ((first, by_town), (by_town, first)):
        with pytest.raises(fr.InputError, match="different survey designs"):
            fr.correlate(*pair)


def test_scores_from_the_same_responses_are_flagged():
    speed = fr.task(FIRST, person="person", value="rt", correct="correct", split="exact")
    assert "shared-responses" in note_codes(fr.correlate(speed, fr.task(FIRST, **HALVES)))
    scales = (fr.scale(ANSWERS, items=items, person="id") for items in ("q0:q3", "q3:q5"))
    assert "shared-responses" in note_codes(fr.correlate(*scales))


def test_an_unreliable_score_is_not_corrected():
    noise = FIRST.assign(rt=FIRST.rt - 0.9 * FIRST.groupby(["person", "condition"]).rt.transform("mean"))
    found = fr.correlate(fr.task(noise, **HALVES), fr.task(SECOND, **HALVES))
    assert np.isnan(found.estimate) and np.isfinite(found.observed) and "no-correction" in note_codes(found)
    assert "undefined" in str(found)


def test_a_barely_positive_reliability_still_gives_an_interval():
    mean = FIRST.query("correct == 1").groupby(["person", "condition"]).rt.transform("mean")
    weak = (
        fr.task(FIRST.assign(rt=FIRST.rt - share * mean + 900), **STROOP, split="exact")
        for share in np.arange(0.6, 0, -0.01)
    )
    found = fr.correlate(
        next(each for each in weak if each.estimate > 0),
        fr.task(SECOND.assign(person=SECOND.person - 3), **HALVES),
    )
    assert found.interval[0] < -1 and found.interval[1] > 1 and "unsure-correction" in note_codes(found)


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (lambda: fr.scale(ANSWERS, items="q*"), "second result does not know who is who"),
        (lambda: fr.alpha(ANSWERS, items="q*"), "result of `fr.task` or `fr.scale`"),
        (lambda: fr.task(FIRST, **HALVES, by="block"), r"result\[0\]"),
        (lambda: fr.task(FIRST.assign(person=FIRST.person + 38), **HALVES), "there are 2.*38, 39"),
    ],
)
def test_refusals_name_the_cause(second, message):
    with pytest.raises(fr.InputError, match=message):
        fr.correlate(fr.task(FIRST, **HALVES), second())


@pytest.mark.parametrize("same_people", [False, True])
def test_a_comparison_is_that_of_the_alphas_of_the_parts(same_people):
    other = FIRST.query("block == 0") if same_people else SECOND.assign(person=SECOND.person + 100)
    found = fr.compare_reliabilities(fr.task(FIRST, **HALVES), fr.task(other, **HALVES))
    one, two = (halves(each).set_axis(["a", "b"], axis=1) for each in (FIRST, other))
    if same_people:
        expected = fr.compare_alphas(one.join(two.add_suffix("2")), items="a:b", other_items="a2:b2", na=[])
    else:
        expected = fr.compare_alphas(one, two, na=[])
    figures = [(each.difference, *each.interval, each.correlation) for each in (found, expected)]
    assert figures[0] == pytest.approx(figures[1], abs=1e-6)
    assert found.p_value == pytest.approx(expected.p_value, abs=0.03)
    assert found.n_shared == 40 * same_people and "Zou" in fr.report(found)


def test_a_doubt_about_the_observed_sign_is_one_about_the_corrected():
    """One extreme person carries both the correlation and the reliabilities, so their ratio seems sure."""
    n_doubtful = 0
    for seed in range(20):
        table = fr.simulate.conflict(25, n_trials=40, n_sessions=2, rng=seed).data
        table["rt"] += 400 * (table["person"].eq(1) & table["condition"].eq("incongruent"))
        options = {"person": "person", "value": "rt", "contrast": {"condition": ("incongruent", "congruent")}}
        limits = fr.correlate(
            *fr.task(table, **options, split="exact", by="session").groups.values()
        ).intervals
        if limits["observed"][0] < 0:
            n_doubtful += 1
            assert limits["corrected"][0] < 0
    assert n_doubtful
