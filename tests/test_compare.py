"""`fastrel.compare_alphas`, for independent people and for the same people."""

import html
import re

import numpy as np
import pandas as pd
import pytest
from support import command, command_json, note_codes, one_factor, plain_alpha

import fastrel as fr

FIRST, SECOND = [0, 1, 2, 3], [3, 4, 5, 6, 7]


def test_independent_alphas_get_zous_interval():
    one, other = one_factor(80, seed=1), one_factor(150, seed=2)
    result, a, b = fr.compare_alphas(one, other), fr.alpha(one), fr.alpha(other)
    difference = plain_alpha(one) - plain_alpha(other)
    low = difference - np.hypot(a.estimate - a.interval[0], b.interval[1] - b.estimate)
    high = difference + np.hypot(a.interval[1] - a.estimate, b.estimate - b.interval[0])
    assert (result.difference, *result.interval) == pytest.approx((difference, low, high), abs=1e-6)
    assert (result.paired, result.n_people) == (False, 230)
    stacked = pd.DataFrame(np.vstack([one, other])).assign(group=["a"] * 80 + ["b"] * 150)
    assert fr.compare_alphas(stacked, by="group").interval == pytest.approx(result.interval)


def test_the_interval_reaches_zero_at_the_p_value():
    scores = one_factor(120)
    p = fr.compare_alphas(scores, items=FIRST, other_items=SECOND).p_value
    result = fr.compare_alphas(scores, items=FIRST, other_items=SECOND, confidence_level=1 - p)
    assert min(map(abs, result.interval)) < 1e-5


def test_people_stay_paired_when_some_skip_a_whole_set():
    scores = one_factor(60, missing=0.03)
    scores[:5, FIRST] = scores[-3:, SECOND] = np.nan
    result = fr.compare_alphas(scores, items=FIRST, other_items=SECOND)
    without = [
        [plain_alpha(np.delete(scores, row, 0)[:, each]) for each in (FIRST, SECOND)] for row in range(60)
    ]
    assert result.correlation == pytest.approx(np.corrcoef(np.transpose(without))[0, 1], abs=0.005)
    assert (result.paired, result.n_people, result.first.n_people) == (True, 60, 55)


def test_a_set_does_not_differ_from_itself():
    result = fr.compare_alphas(one_factor(), items=FIRST, other_items=FIRST)
    assert (*result.interval, result.p_value) == pytest.approx((0, 0, 1), abs=1e-7)


@pytest.mark.slow
def test_dropping_an_item_is_tested_at_the_stated_level():
    rng, hits = np.random.default_rng(0), []
    truth = 12 / 13 - 11 / 12  # parallel items, half of whose variance is error
    for _ in range(300):
        scores = rng.normal(size=(100, 1)) + rng.normal(size=(100, 12))
        result = fr.compare_alphas(
            scores, items=list(range(12)), other_items=list(range(11)), confidence_level=0.8
        )
        hits.append(result.interval[0] < truth < result.interval[1])
    assert np.mean(hits) == pytest.approx(0.8, abs=0.06)


def test_waves_of_the_same_people_are_paired_through_their_cluster():
    scores = one_factor(200)
    wide = fr.compare_alphas(scores, items=[0, 1, 2, 3], other_items=[4, 5, 6, 7])
    long = pd.DataFrame(np.vstack([scores[:, :4], scores[:, 4:]]))
    long = long.assign(wave=np.repeat([1, 2], 200), id=np.tile(np.arange(200), 2))
    result = fr.compare_alphas(long, by="wave", cluster="id")
    assert (result.correlation, *result.interval) == pytest.approx(
        (wide.correlation, *wide.interval), abs=1e-3
    )


def test_weighted_people_pull_by_their_weight():
    frame = pd.DataFrame(one_factor(150)).assign(w=np.random.default_rng(0).lognormal(6, 0.5, 150))

    def alphas(rows):
        covs = [np.cov(rows[each].T, aweights=rows["w"]) for each in (FIRST, SECOND)]
        return [1 - cov.trace() / cov.sum() for cov in covs]

    expected = np.corrcoef(np.transpose([alphas(frame.drop(row)) for row in range(150)]))[0, 1]
    result = fr.compare_alphas(frame, items=FIRST, other_items=SECOND, weights="w")
    assert result.correlation == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({"items": FIRST}, "nothing to compare"),
        ({"other_items": SECOND}, "goes with `items`"),
        ({"items": FIRST, "other_items": ["absent", 1]}, "`other_items`.*absent"),
        ({"items": FIRST, "other_items": SECOND, "n_resamples": 100}, "no resampling"),
    ],
)
def test_refusals_name_the_cause(options, advice):
    with pytest.raises(fr.InputError, match=advice):
        fr.compare_alphas(pd.DataFrame(one_factor()).assign(group=np.arange(200) % 3), **options)


def test_the_command_compares_two_files(tmp_path):
    frames = [pd.DataFrame(one_factor(90, 4, seed=seed), columns=list("abcd")) for seed in (1, 2)]
    paths = [tmp_path / "one.csv", tmp_path / "other.csv"]
    for frame, path in zip(frames, paths, strict=True):
        frame.to_csv(path, index=False)
    printed = command_json("compare", *paths)
    assert printed["interval"] == pytest.approx(fr.compare_alphas(*frames).interval)
    assert command("compare", *paths, "--csv", paths[1]).exit_code == 2


def test_a_report_repeats_the_call_on_both_files(tmp_path):
    paths = [str(tmp_path / name) for name in ("a.csv", "b.csv")]
    for seed, path in enumerate(paths):
        fr.simulate.items(100, 4, rng=seed).data.to_csv(path, index=False)
    result = fr.compare_alphas(*paths)
    call = re.search(
        r"^fr\.compare_alphas\(.*\)$", html.unescape(re.sub("<.*?>", "\n", fr.report(result))), re.M
    )[0]
    assert eval(call).to_dict() == result.to_dict()


def test_three_groups_give_every_pair_with_holms_p_values():
    frame = pd.DataFrame(one_factor(600)).assign(group=np.arange(600) % 3)
    frame.loc[frame["group"] == 2, [0, 1, 2]] = np.random.default_rng(1).normal(size=(200, 3))
    result = fr.compare_alphas(frame, by="group")
    alone = [fr.compare_alphas(frame, by="group", where={"group": pair}) for pair in ([0, 1], [0, 2], [1, 2])]
    assert result.pairs[["low", "high"]].to_numpy() == pytest.approx(
        np.array([each.interval for each in alone])
    )
    smallest, middle, largest = sorted(each.p_value for each in alone)
    assert sorted(result.pairs["p_holm"]) == pytest.approx(
        [3 * smallest, max(3 * smallest, 2 * middle), largest]
    )
    assert (result.p_value, result.difference) == (pytest.approx(3 * smallest), None)
    assert "Holm" in fr.report(result) and len(result.tidy()) == 6


def test_a_key_with_groups_compares_the_groups_within_each_scale():
    frame = pd.DataFrame(one_factor()).assign(group=np.arange(200) % 2)
    result = fr.compare_alphas(frame, key={"one": {"items": FIRST}, "other": {"items": SECOND}}, by="group")
    assert result["other"].interval == pytest.approx(
        fr.compare_alphas(frame, items=SECOND, by="group").interval
    )
    assert "difference" in str(result)


def test_clustered_rows_are_not_called_people():
    frame = pd.DataFrame(one_factor()).assign(group=np.arange(200) % 2, school=np.arange(200) // 10)
    assert "200 rows in 20 clusters" in str(fr.compare_alphas(frame, by="group", cluster="school"))
    assert "200 rows in 20 clusters" in fr.alpha(frame, items=FIRST, cluster="school").view().methods
    diary = frame.rename(columns={"school": "participant"})
    assert "200 rows from 20 people" in str(fr.alpha(diary, items=FIRST, cluster="participant"))


def test_person_matches_people_across_groups_and_data_sets():
    answers = pd.DataFrame(one_factor(120, 8, seed=4))
    side_by_side = fr.compare_alphas(answers, items=[0, 1, 2, 3], other_items=[4, 5, 6, 7])
    before, after = (
        answers.iloc[:, at : at + 4].set_axis(list("abcd"), axis=1).assign(who=range(120), wave=at)
        for at in (0, 4)
    )
    after = after.sample(frac=1, random_state=0)
    assert side_by_side.correlation > 0.1
    for result in (
        fr.compare_alphas(before, after, items="a:d", person="who"),
        fr.compare_alphas(pd.concat([before, after]), by="wave", person="who"),
    ):
        assert (result.paired, result.n_people) == (True, 120)
        assert "matched-people" in note_codes(result)
        assert result.interval == pytest.approx(side_by_side.interval)
    others = fr.compare_alphas(before, after.assign(who=range(200, 320)), items="a:d", person="who")
    assert (others.paired, others.n_people, others.correlation) == (False, 240, 0)
