"""What `fastrel.task` drops, notes and refuses."""

import re

import numpy as np
import pandas as pd
import pytest
from support import command, real_file, warnings_of
from task_support import STROOP, is_drawn, trials

import fastrel as fr

EXACT = STROOP | {"split": "exact"}


def note(result, words):
    return next((each for each in result.notes if words in each), None)


def test_one_slow_trial_in_hedges_stroop_is_shown_with_both_values():
    result = fr.task(real_file("hedge_stroop.csv.gz"), **EXACT, where={"study": 1, "session": 2})
    assert re.search(
        r"0\.16 with 1 such trial and 0\.53 without.*30830.*limits=\(None, \d+\)", result.notes[0]
    )


@pytest.mark.parametrize("split", ["random", "exact", "by-1"])
def test_the_advised_limits_give_the_value_shown(split):
    data, options = trials(30, 48), STROOP | {"split": split, "n_splits": 500}
    assert not note(fr.task(data, **options), "Extreme")
    data.loc[data.index[data.correct == 1][100], "rt"] = 30_000
    shown, high = re.search(
        r"and (\S+) without.*None, (\d+)", note(fr.task(data, **options), "Extreme")
    ).groups()
    assert f"{fr.task(data, **options, limits=(None, int(high))).estimate:.2f}" == shown


@pytest.mark.parametrize("options", [{}, {"parts": 3}, {"stat": "sd"}, {"stratify": "stimulus"}])
def test_an_extreme_trial_is_noted_just_when_dropping_it_is_decisive(options):
    data, options, noted = trials(30, 48), STROOP | options | {"n_splits": 1000}, []
    row = data.index[data.correct == 1][100]
    without = fr.task(data.drop(row), **options).estimate
    for time in range(2400, 5000, 200):
        data.loc[row, "rt"] = time
        result = fr.task(data, **options)
        noted.append(bool(note(result, "Extreme")))
        change = abs(result.estimate - without)
        assert noted[-1] == (change > 0.05) or 0.05 < change < 0.052  # a rough look comes first
    assert any(noted)


def test_a_person_whose_trials_are_all_extreme_is_noted():
    data = trials(30, 48)
    data.loc[data.person == 4, "rt"] *= 40
    assert note(fr.task(data, **STROOP, stratify="stimulus", n_splits=300), "Extreme")


def test_excluding_the_decisive_person_gives_the_value_shown():
    data = trials(30, 48)
    data.loc[(data.person == 7) & (data.condition == "incongruent"), "rt"] += 500
    shown = re.search(
        r"person 7 and (\S+) without.*exclude=\[7\]", note(fr.task(data, **EXACT), "One person")
    )[1]
    without = fr.task(data, **EXACT, exclude=7)
    assert (f"{without.estimate:.2f}", without.dropped) == (shown, [7])


@pytest.mark.parametrize(("autocorrelation", "least", "most"), [(0, 0, 5), (0.3, 38, 40)])
def test_serial_correlation_is_flagged_when_it_is_there(autocorrelation, least, most):
    samples = (fr.simulate.stroop(100, autocorrelation=autocorrelation, rng=seed).data for seed in range(40))
    results = [fr.task(data, person="person", value="rt", split="by-1") for data in samples]
    assert least <= sum(bool(note(each, "serially")) for each in results) <= most
    assert results[0].serial.by_1 == results[0].estimate


def stop_signal(n_people, step, seed, n_trials=128):
    """Run a race in two sessions. The delay climbs a staircase, or without a `step` is drawn afresh."""
    rng, shape = np.random.default_rng(seed), (2, n_people)
    level, ssrt, delay = rng.normal(400, 50, n_people), rng.normal(220, 22, n_people), np.full(shape, 250)
    rt = rng.normal(level, 50, (n_trials, *shape)) + rng.exponential(100, (n_trials, *shape))
    ssd = np.full(rt.shape, np.nan)
    for trial in range(3, n_trials, 4):
        ssd[trial] = delay if step else rng.choice([100, 200, 300, 400], shape)
        stopped = rt[trial] > ssd[trial] + rng.normal(ssrt, 25, shape)
        rt[trial][stopped], delay = np.nan, np.maximum(delay + np.where(stopped, step, -step), 0)
    _, session, person = np.indices(rt.shape).reshape(3, -1)
    table = pd.DataFrame({"person": person, "session": session, "rt": rt.ravel(), "ssd": ssd.ravel()})
    return table.assign(stop=table.ssd.notna())


SSRT = {"person": "person", "value": "rt", "stat": "ssrt", "signal": {"stop": True}, "delay": "ssd"}


def test_a_staircase_is_split_by_time_and_matches_two_independent_runs():
    data = stop_signal(2500, 50, seed=0)
    result = fr.task(data, **SSRT, session="session")
    assert result.split == "first-second" and not warnings_of(result)
    assert np.mean(list(result.alpha_by_session.values())) == pytest.approx(result.retest.estimate, abs=0.05)
    shared = fr.task(data.query("session == 0"), **SSRT, split="random", n_splits=16)
    assert shared.estimate > result.retest.estimate + 0.07
    assert shared.notes[0].serious and shared.notes[0].ways_on[0].options == {"split": "first-second"}


@pytest.mark.parametrize(("step", "split"), [(0, "random"), (25, "first-second")])
def test_a_staircase_is_told_from_fixed_delays_in_few_people(step, split):
    samples = (stop_signal(12, step, seed).query("session == 0") for seed in range(10))
    assert {fr.task(each, **SSRT, n_splits=4).split for each in samples} == {split}


@pytest.mark.slow
@pytest.mark.parametrize("responses", ["normal", "skewed"])
def test_clean_samples_of_twenty_seldom_draw_a_warning(responses):
    samples = (
        fr.simulate.conflict(20, n_trials=40, responses=responses, rng=seed).data for seed in range(60)
    )
    results = [fr.task(each, **EXACT | {"correct": None}) for each in samples]
    assert sum(bool(warnings_of(each)) for each in results) <= 3


def test_pooled_sessions_get_the_first_note():
    data = trials().rename(columns={"block": "Session"})
    assert "by='Session'" in fr.task(data, **EXACT).notes[0]
    assert not note(fr.task(data, **EXACT, where={"Session": 1}), "pooled")
    assert not note(fr.task(data.assign(Session=data.person % 2), **EXACT), "pooled")


def test_a_negative_value_stays_and_is_explained():
    data = trials(accuracy=1)
    data["rt"] -= 0.9 * data.groupby(["person", "condition"]).rt.transform("mean")
    result = fr.task(data, **STROOP, n_splits=100)
    assert result.estimate < -1 and note(result, "negative") and result.trials_needed is None
    assert "No number of trials" in str(result)
    assert is_drawn(result)


def test_limits_and_trimming_are_counted():
    data = trials(20, 96)
    result = fr.task(data, **EXACT, limits=(600, 1300), trim_sd=2)
    kept = data.query("correct == 1 and 600 <= rt <= 1300")
    times = kept.groupby("person").rt
    kept = kept[abs(kept.rt - times.transform("mean")) <= 2 * times.transform("std")]
    np.testing.assert_allclose(result.scores, fr.task(kept, **EXACT).scores)
    assert re.search("of 1,920 .*incorrect.*below 600.*above 1300", note(result, "Dropped"))
    assert result.n_trials == len(kept) and note(result, f"leave out {len(times.obj) - len(kept)} more")


@pytest.mark.parametrize(
    ("labels", "correct"),
    [
        ([False, True], "correct"),
        (["Error", "correct"], "correct"),
        (["2", "1"], {"correct": 1}),
        ([-1, 1], {"correct": [1]}),
    ],
)
def test_correctness_may_have_any_spelling(labels, correct):
    data = trials()
    result = fr.task(data.assign(correct=np.array(labels)[data.correct]), **EXACT | {"correct": correct})
    assert result.estimate == fr.task(data, **EXACT).estimate


def test_accuracy_keeps_its_errors():
    data = trials(accuracy=0.7)
    for options in ({"value": "correct"}, {"correct": "correct"}, {"value": "correct", "correct": "correct"}):
        result = fr.task(data, person="person", split="exact", **options)
        np.testing.assert_allclose(result.scores, data.groupby("person").correct.mean())


def test_a_person_without_one_condition_still_counts_in_the_other():
    data = trials().query("person != 4 or condition == 'congruent'")
    for stat in ("mean", "median", np.mean):
        result = fr.task(data, **STROOP, stat=stat, n_splits=40, memory_mb=0.01)
        assert result.tidy().n_people.tolist() == [19, 19, 20]
        assert result.tidy().estimate.between(0, 1).all() and note(result, "blocks: 4.")


def test_the_users_table_is_left_as_it_was():
    data = trials()
    fr.task(data, **STROOP, limits=(600, 900), stat="median", n_splits=10)
    pd.testing.assert_frame_equal(data, trials())


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({}, {"contrast": {"condition": ("hard", "congruent")}}, "has congruent and incongruent, not 'hard'"),
        ({}, {"contrast": {"condition": ("congruent", "Congruent")}}, "two different levels"),
        ({}, {"contrast": "condition"}, "two levels"),
        ({}, {"person": None}, "person='person'"),
        ({}, {"value": None, "correct": None}, "column to score"),
        ({}, {"split": "halves"}, "neither a rule.*odd-even.*stimulus"),
        ({}, {"split": "by-0"}, "neither a rule"),
        ({}, {"split": "by-24"}, "only 0 of 20"),
        ({}, {"parts": 10**9}, "limit"),
        ({}, {"split": "by-stimulus"}, "needs `stimulus`"),
        ({}, {"split": "by-1", "stratify": "block"}, "`stratify` applies"),
        ({}, {"split": "exact", "stat": "median"}, "is for means"),
        ({}, {"stat": "dscore"}, "`blocks`"),
        ({}, {"stat": "dscore", "blocks": "block", "correct": None}, "error_penalty=None"),
        ({}, {"error_penalty": 300}, "belong to"),
        ({}, {"stat": lambda values: values[:2]}, "one number"),
        ({}, {"limits": (900, 200)}, "lowest and the highest"),
        ({}, {"limits": (0.2, 3)}, "No valid trial.*above 3"),
        ({}, {"n_splits": 10**9}, "limit"),
        ({}, {"exclude": 99}, "not 99"),
        ({}, {"method": "bca", "n_resamples": 0}, "needs resamples"),
        ({}, {"weights": "rt"}, "changes between the rows of person 0.*stratify"),
        ({}, {"slope": "block", "where": {"block": 1}}, "two blocks"),
        ({}, {"where": {"person": [1, 2]}}, "at least 3 people"),
        ({"rt": 0.1}, {}, "same score"),
        ({"correct": lambda each: each.correct + 1}, {}, "what 2 means.*correct={'correct': 1}"),
        (
            {"rt": lambda each: each.rt.mask(each.index == 9, -999)},
            {},
            r"-999 \(first in row 10.*na=\[-999\]",
        ),
        ({"block": lambda each: each.block.mask(each.index == 9)}, {"order": "block"}, "blank in row 10"),
    ],
)
def test_refusals_name_the_cause(change, options, message):
    with pytest.raises(fr.InputError, match=message):
        fr.task(trials().assign(**change), **STROOP | options)


def test_the_command_line_refuses_with_its_own_flags(csv_of):
    path = csv_of(trials())
    done = command("task", path, "--person", "person", "--value", "rt", "--split", "by-stimulus")
    assert done.exit_code == 2 and "--split by-stimulus needs --stimulus" in done.stderr


def test_sessions_whose_labels_show_no_order_keep_that_of_the_table():
    table = fr.simulate.conflict(20, n_trials=20, n_sessions=2).data
    table["session"] = table["session"].map({1: "placebo", 2: "drug"})
    assert fr.task(table, person="person", value="rt", split="exact", session="session").session == "placebo"
