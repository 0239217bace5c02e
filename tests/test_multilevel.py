"""Reliability within people and between them."""

import numpy as np
import pandas as pd
import pytest
from support import BY_WAVE, command_json, note_codes, notes_of, notes_text, slow, warnings_of

import fastrel as fr

LEVELS = ["alpha_within", "alpha_between", "omega_within", "omega_between"]


# lavaan 0.6-14: sem(model, x, cluster = "person", std.lv = TRUE), with free covariances at both levels for
# the alphas and the ICC, and with one factor at each for the omegas.
# psych 2.2.9: mlr(x, grp = "person", Time = "wave", items = q), with lmer = TRUE for the missed waves.
@pytest.mark.parametrize(
    ("missing", "lavaan", "psych", "tolerance"),
    [
        (
            0,
            [0.74986997, 0.75200271, 0.75182763, 0.75441443, 0.41190382],
            [0.95263713, 0.41668305, 0.8333427, 0.7549879, 0.83341706, 0.57291316],
            2e-5,
        ),
        (
            0.3,
            [0.76753417, 0.79584569, 0.76830899, 0.79907701, 0.41574871],
            [0.95661045, 0.4213352, 0.83597988, 0.76882082, 0.8359721, 0.61333602],
            1e-3,
        ),
    ],
)
def test_figures_match_lavaan_and_psych(missing, lavaan, psych, tolerance):
    data = fr.simulate.diary(60, between=0.8, missing=missing).sample(frac=1, random_state=0)
    result = fr.multilevel(data, **BY_WAVE)
    found = list(result.coefficients.values())
    assert [*found[:4], result.icc] == pytest.approx(lavaan, abs=1e-5)
    assert found[4:] == pytest.approx(psych, abs=tolerance)
    assert result.estimate == found[0] and result.icc_interval[0] < result.icc < result.icc_interval[1]


@pytest.mark.slow
def test_standard_errors_match_refits_without_each_person():
    data = fr.simulate.diary(30, between=0.7, missing=0.2)
    refits = [
        list(fr.multilevel(data[data["person"] != at], **BY_WAVE).coefficients.values())
        for at in range(1, 31)
    ]
    expected, found = np.std(refits, axis=0) * 29**0.5, list(fr.multilevel(data, **BY_WAVE).se.values())
    assert found[:4] == pytest.approx(expected[:4], rel=1e-3)
    assert found[4:] == pytest.approx(expected[4:], rel=0.1)


def test_weights_act_as_copies_of_people():
    data = fr.simulate.diary(60, missing=0.2).drop(columns="wave")
    twins = data[data["person"] <= 20].assign(person=lambda d: d["person"] + 100)
    weighted = fr.multilevel(
        data.assign(w=np.where(data["person"] <= 20, 6, 3)), person="person", weights="w"
    )
    assert weighted.coefficients == pytest.approx(
        fr.multilevel(pd.concat([data, twins]), person="person").coefficients
    )


def test_keys_groups_and_reversals_equal_a_call_on_the_prepared_rows():
    data = fr.simulate.diary(80).assign(arm=lambda d: d["person"] % 2, Q4=lambda d: -d["Q4"])
    data.loc[0, "Q1"] = np.nan
    assert "runs-against" in note_codes(plain := fr.multilevel(data, **BY_WAVE))
    assert plain.items == ["Q1", "Q2", "Q3", "Q4"] and plain.n_rows == len(data) - 1
    found = fr.multilevel(data, **BY_WAVE, by="arm", key={"mood": ["Q1:Q3", "-Q4"]}, scale_range=(-9, 9))
    alone = fr.multilevel(data[data["arm"] == 0].assign(Q4=lambda d: -d["Q4"]), **BY_WAVE, items="Q*")
    assert found["mood", 0].coefficients == pytest.approx(alone.coefficients)


def test_dates_of_ones_own_as_waves_get_a_serious_note():
    dated = fr.simulate.diary(40).assign(wave=lambda d: d["wave"] + d["person"])
    note = fr.multilevel(dated, **BY_WAVE).notes[0]
    assert (note.code, note.serious) == ("missed-waves", True)


def test_a_column_that_numbers_the_days_is_no_item():
    data = fr.simulate.diary(40).rename(columns={"wave": "tag"})
    result = fr.multilevel(data, person="person")
    assert result.items == ["Q1", "Q2", "Q3", "Q4"] and "wave='tag'" in notes_text(result)


def test_two_items_have_no_omega():
    result = fr.multilevel(fr.simulate.diary(n_items=2), **BY_WAVE)
    assert np.isfinite([result.coefficients[name] for name in LEVELS]).tolist() == [True, True, False, False]
    assert "no-omega" in note_codes(result)


@pytest.mark.parametrize("seed", range(4))
def test_a_thin_between_level_is_flagged_and_spares_the_within(seed):
    result = fr.multilevel(fr.simulate.diary(30, icc=0.01, missing=0.5, rng=seed), **BY_WAVE)
    assert {"little-between", "indefinite-between"} <= note_codes(result)
    assert 0.2 < result.interval[0] < result.estimate < result.interval[1] < 0.95


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda d: d, {}, "pass person='person'"),
        (lambda d: d[d["wave"] == 1], {"person": "person", "items": "Q*"}, "too few repeats"),
        (lambda d: pd.concat([d, d[:1]]), BY_WAVE, "Person 1 has duplicate rows for wave 1"),
        (lambda d: d, BY_WAVE | {"items": "Q1"}, "at least 2 items"),
        (
            lambda d: d.assign(Q2=d["person"] % 3),
            BY_WAVE | {"items": "Q*"},
            "No one's answer to 'Q2' changes",
        ),
        (lambda d: d.assign(Q2=d["Q1"]), BY_WAVE | {"items": "Q*"}, "'Q1' and 'Q2' follows exactly"),
    ],
)
def test_bad_diaries_are_refused(change, options, message):
    with pytest.raises(fr.InputError, match=message):
        fr.multilevel(change(fr.simulate.diary(30)), **options)


def test_a_day_and_a_beep_together_name_the_wave():
    data = fr.simulate.diary(30)
    beeps = data.assign(day=data["wave"] // 2, beep=data["wave"] % 2)
    with pytest.raises(fr.InputError, match="an occasion of its own"):
        fr.multilevel(beeps, person="person", wave="day", items="Q*")
    found = fr.multilevel(beeps, person="person", wave=["day", "beep"], items="Q*")
    assert found.coefficients == pytest.approx(fr.multilevel(data, **BY_WAVE).coefficients)


def test_person_centred_answers_have_no_reliability_of_their_means():
    data = fr.simulate.diary(30)
    items = list(data.filter(like="Q"))
    data[items] -= data.groupby("person")[items].transform("mean")
    assert np.isnan(fr.multilevel(data, **BY_WAVE).coefficients["RkF"])


@pytest.mark.parametrize("name", ["site", "Ort"])
def test_ids_that_start_again_are_questioned_without_waves(name):
    diary = fr.simulate.diary(80).drop(columns="wave")
    place, number = np.divmod(diary["person"] - 1, 40)
    restarted = diary.assign(person=number, **{name: place})
    (note,) = warnings_of(fr.multilevel(restarted, person="person", items="Q*"))
    assert f"person={[name, 'person']}" in note
    apart = fr.multilevel(restarted, person=[name, "person"], items="Q*")
    assert apart.icc == pytest.approx(fr.multilevel(diary, person="person").icc)
    assert "shared-ids" not in note_codes(apart)


@pytest.mark.parametrize("n_copied", [20, 560])
def test_rows_saved_twice_are_refused_without_waves(n_copied):
    diary = fr.simulate.diary(80).drop(columns="wave").round()
    with pytest.raises(fr.InputError, match="more than once"):
        fr.multilevel(pd.concat([diary, diary[:n_copied]]), person="person")


@pytest.mark.parametrize("seed", range(5))
def test_people_who_often_answer_alike_are_no_copies(seed):
    diary = fr.simulate.diary(60, n_items=2, n_waves=[2, 4, 30, 60, 200][seed], icc=0.8, rng=seed)
    coarse = diary.assign(Q1=diary["Q1"].round().clip(-2, 2), Q2=diary["Q2"].round().clip(-2, 2))
    assert fr.multilevel(coarse.drop(columns="wave"), person="person").n_people == 60


@pytest.mark.parametrize("n_waves", [7, 21, 100])
def test_continuous_items_never_repeat_but_are_no_clocks(n_waves):
    diary = fr.simulate.diary(50, n_waves=n_waves)
    assert fr.multilevel(diary, person="person").items == ["Q1", "Q2", "Q3", "Q4"]


@pytest.mark.parametrize(("n_waves", "missing"), [(7, 0), slow(30, 0.4)])
def test_carry_over_is_found_and_allowed_for(n_waves, missing):
    settings = {"n_waves": n_waves, "carry_over": 0.6, "missing": missing}
    data, truth = fr.simulate.diary(42_000 // n_waves, **settings), fr.simulate.diary_model(**settings).truth
    data[["Q1", "Q2", "Q3", "Q4"]] += np.sin(data[["wave"]].to_numpy()) / 10
    result, plain = fr.multilevel(data, **BY_WAVE), fr.multilevel(data, **BY_WAVE, carry_over=False)
    assert {name: result.coefficients[name] for name in truth} == pytest.approx(truth, abs=0.02)
    assert (result.icc, result.autocorrelation) == pytest.approx((0.5, 0.6), abs=0.04)
    assert plain.coefficients["RkRn"] > truth["RkRn"] + 0.05 and plain.autocorrelation is None
    assert plain.estimate == fr.multilevel(data, person="person", items="Q*").estimate
    (note,) = notes_of(result, "carry-over")
    assert note.ways_on[0].options == {"carry_over": False} and "autoregressive" in result.view().methods


def test_items_own_errors_can_carry_over_too():
    rng = np.random.default_rng(0)
    own = rng.normal(size=(2000, 8, 4))
    for wave in range(1, 8):
        own[:, wave] = 0.6 * own[:, wave - 1] + 0.8 * own[:, wave]
    scores = (
        rng.normal(size=(2000, 1, 1)) + rng.normal(0, 0.5, (2000, 1, 4)) + rng.normal(size=(2000, 8, 1)) + own
    )
    data = pd.DataFrame(scores.reshape(-1, 4)).assign(person=np.arange(16000) // 8, wave=np.arange(16000) % 8)
    found = fr.multilevel(data, **BY_WAVE).coefficients
    assert [found["alpha_within"], found["alpha_between"]] == pytest.approx([4 / 5, 16 / 17], abs=0.012)


def test_independent_days_keep_their_figures_unless_carry_over_is_asked_for(csv_of):
    data = fr.simulate.diary()
    result = fr.multilevel(data, **BY_WAVE)
    assert result.coefficients == fr.multilevel(data, **BY_WAVE, carry_over=False).coefficients
    path = csv_of(data)
    printed = command_json("multilevel", path, "--person", "person", "--wave", "wave", "--carry-over")
    low, high = printed["autocorrelation_interval"]
    assert low < 0 < high
    with pytest.raises(fr.InputError, match="needs the order"):
        fr.multilevel(data, person="person", carry_over=True)
    with pytest.raises(fr.InputError, match="two distances"):
        fr.multilevel(data[data["wave"] < 3], **BY_WAVE, carry_over=True)


@pytest.mark.slow
def test_intervals_allow_for_a_carry_over_that_four_waves_often_cannot_show():
    settings = {"n_waves": 4, "carry_over": 0.4}
    truth = fr.simulate.diary_model(**settings).truth["RkRn"]
    results = [fr.multilevel(fr.simulate.diary(rng=seed, **settings), **BY_WAVE) for seed in range(40)]
    missed = [result for result in results if result.autocorrelation is None]
    assert len(missed) > 10
    assert np.mean([low < truth < high for low, high in (each.intervals["RkRn"] for each in missed)]) > 0.75
    assert any("up to 0.4" in each.view().methods for each in missed)


def test_people_who_only_drift_are_said_to():
    data = fr.simulate.diary(200)
    slopes = np.random.default_rng(0).normal(size=201)[data["person"]] * (data["wave"] - 4)
    drifting = data.assign(**{name: data[name] + slopes for name in ("Q1", "Q2", "Q3", "Q4")})
    result, plain = fr.multilevel(drifting, **BY_WAVE), fr.multilevel(drifting, **BY_WAVE, carry_over=False)
    (note,) = notes_of(result, "drift")
    assert (result.estimate, result.icc) == (plain.estimate, plain.icc)
    assert fr.multilevel(drifting, **BY_WAVE, **note.ways_on[0].options).icc < result.icc
