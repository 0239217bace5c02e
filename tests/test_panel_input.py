"""Long and wide files, the order of waves, unanswered items, refusals, and the command line."""

import json

import numpy as np
import pandas as pd
import pytest
from support import BY_WAVE, advice, command, command_json, real_file

import fastrel as fr

LONG = BY_WAVE | {"n_resamples": 0}
DATA = fr.simulate.panel(300, responses="likert", attrition=0.1, true_variance=[0.5, 0.6, 0.7]).data
EXPECTED = fr.panel(DATA, **LONG)


def same(result, expected=EXPECTED):
    return all(result.reliability[name] == pytest.approx(each) for name, each in expected.reliability.items())


def relabelled(labels, data=DATA):
    return data.assign(wave=[labels[wave - 1] for wave in data["wave"]])


def advised(path):
    """Return GS from the command, run with the flags that its refusal says to pass."""
    arguments = ["panel", path, "--person", "person", "--wave", "wave", "--n-resamples", 0]
    return command_json(*arguments, *advice(command(*arguments).stderr))["reliability"]["GS"]


def wide(form, marks=(1, 2, 3)):
    table = DATA.pivot(index="person", columns="wave")
    table.columns = [form.format(item, marks[wave - 1]) for item, wave in table.columns]
    return table.reset_index()


@pytest.mark.parametrize(
    "labels",
    [
        ["w2", "w9", "w10"],
        [-7, 0, 30],
        [-1.5, 0.25, 2.5],
        ["day -14", "day -7", "day 0"],
        ["J-30", "J-2", "J+7"],
        ["wave-1", "wave-2", "wave-3"],
        ["0.5 years", "1 year", "1.5 years"],
        ["1st", "2nd", "3rd"],
        ["第2回", "第9回", "第10回"],
        ["A", "B", "C"],
        ["March", "April", "June"],
        ["11/2019", "12/2019", "01/2020"],
        ["Q3 2019", "Q4 2019", "Q1 2020"],
        ["Term 3 2019", "Term 1 2020", "Term 2 2020"],
        ["Q1 20", "Q2 20", "Q3 21"],
        ["1 week", "2 weeks", "10 weeks"],
        ["Mar", "Apr", "Jun"],
        ["31/12/2023 09:00", "05/01/2024 08:30", "01/02/2024 08:00"],
        ["pre", "follow-up 1", "follow-up 2"],
        ["Pre", "post", "follow-up"],
        ["baseline", "week 4", "week 12"],
        ["15 Mar 2020", "1 Apr 2020", "3 Jan 2021"],
        list(pd.to_datetime(["2019-12-01", "2020-02-01", "2020-11-01"])),
    ],
)
def test_waves_sort_as_people_mean_them(labels):
    shuffled = relabelled(labels).sample(frac=1, random_state=0)
    result = fr.panel(shuffled, **LONG)
    assert result.waves == labels
    assert same(result)
    json.dumps(result.to_dict(), allow_nan=False)


@pytest.mark.parametrize(
    "labels",
    [
        "11/19|12/19|01/20", "Sep19|Dec19|Mar20", "K|1|2", "15 Nov|10 Dec|5 Jan", "Sep|Jan|May", "Q3|Q4|Q1",
        "Q4 19|Q1 20|Q2 20", "15.11|10.12|05.01", "15/11|20/12|05/01", "Okt 21|Dez 21|Feb 22", "V|N|F",
        "一|二|三", "01/02/2024|02/01/2024|03/01/2024", "D-14|D-7|D-1", "baseline|day -7|day 7",
        "14 days before|7 days before|1 day before", "2 weeks|3 months|1 year", "pre 1|post 1|pre 2|post 2",
        "Fall 2019|Spring 2020|Fall 2020", "1.1|1.2|1.10", "T1Y1|T2Y1|T1Y2", "12pm|3pm|6pm",
    ],
)  # fmt: skip
def test_labels_that_leave_doubt_are_never_put_in_order(labels):
    labels = labels.split("|")
    data = fr.simulate.panel(40, 2, n_waves=len(labels)).data.sample(frac=1, random_state=0)
    with pytest.raises(fr.InputError, match=r"cannot be told.*first to last"):
        fr.panel(relabelled(labels, data), **LONG)


@pytest.mark.parametrize(
    "labels",
    [
        [11, 12, 1],
        [98, 99, 0],
        ["KW 50", "KW 52", "KW 2"],
        ["T-3", "T-2", "T-1"],
        ["K", "1", "2"],
        ["z, y", "b", "c"],
        ["Nov", "Dec", "Jan"],
        ["Q4", "Q1", "Q2"],
        ["Q4 19", "Q1 20", "Q2 20"],
    ],
)
def test_the_order_of_the_rows_is_suggested(labels, csv_of):
    assert advised(csv_of(relabelled(labels), quoting=2)) == pytest.approx(EXPECTED.reliability["GS"])


@pytest.mark.parametrize("labels", [["week 4", "week 8", "week 12"], [0, 6, 12], ["pre", "post", "fu"]])
def test_rows_sorted_by_the_alphabet_or_newest_first_raise_no_doubt(labels):
    data = relabelled(labels)
    assert fr.panel(data.sort_values("wave"), **LONG).waves == fr.panel(data[::-1], **LONG).waves == labels


def test_waves_in_no_evident_order_need_one():
    seasons = ["spring", "summer", "autumn"]
    data = relabelled(seasons)
    with pytest.raises(fr.InputError, match=r"waves=\['spring', 'summer', 'autumn'\]"):
        fr.panel(data, **LONG)
    assert same(fr.panel(data, **LONG, waves=seasons))
    assert same(fr.panel(data.astype({"wave": pd.CategoricalDtype(seasons, ordered=True)}), **LONG))


def test_ids_that_restart_take_two_columns(csv_of):
    site, number = np.divmod(DATA["person"], 110)
    data = DATA.assign(Standort=np.array(["Nord", "Süd", "West"])[site], person=number)
    assert same(fr.panel(data, **LONG | {"person": ["Standort", "person"]}))
    assert advised(csv_of(data)) == pytest.approx(EXPECTED.reliability["GS"])


def test_waves_can_be_left_out():
    result = fr.panel(pd.concat([DATA, DATA[:3].assign(wave=[4, 5, None])]), **LONG, waves=[1, 2, 3])
    assert same(result)
    assert "Left out 2 rows in which 'wave' is none of the waves that were listed." in result.notes
    assert "Left out 1 row in which 'wave' is blank." in result.notes


def test_close_dates_bring_a_warning_about_recall():
    dated = DATA.assign(wave=DATA["wave"].map({1: "2024-01-01", 2: "2024-01-08", 3: "2024-06-01"}))
    assert any("only 7 days apart" in note for note in fr.panel(dated, **LONG).notes)
    assert "recall" in EXPECTED.recommendation


@pytest.mark.parametrize(
    ("form", "marks", "waves"),
    [
        ("{}_w{}", (1, 2, 10), None),
        ("T{1}.{0}", (1, 2, 3), None),
        ("{}_w{}", (1, 2, 11), [1, 2, 11]),
        ("{}.{}", (1, 2, 3), [1, 2, 3]),
        ("{1}{0}", ("pre", "mid", "post"), ["pre", "mid", "post"]),
    ],
)
def test_wide_files_equal_long_ones(form, marks, waves):
    table = wide(form, marks).assign(age=30)
    # One wave's columns in another order: items are paired by name.
    table = table[[*table.columns[4:], *table.columns[:4]]]
    result = fr.panel(table, waves=waves, n_resamples=0)
    assert same(result)
    assert sorted(result.items) == sorted(EXPECTED.items)
    assert "age" in result.notes[-1]


def test_wide_columns_can_be_listed_with_groups_reversals_and_a_design():
    options = {"by": "arm", "weights": "w", "reverse": "Q2", "n_resamples": 20}
    table, long = (each.eval("arm = person % 2").eval("w = 1 + person % 3") for each in (wide("{}_{}"), DATA))
    expected = fr.panel(long, person="person", wave="wave", **options)[1]
    result = fr.panel(table, waves={wave: f"*_{wave}" for wave in "123"}, **options | {"reverse": "Q2_1"})[1]
    assert same(result, expected)
    assert result.se["GS"] == pytest.approx(expected.se["GS"])


def test_a_column_that_never_changes_is_no_item():
    result = fr.panel(DATA.assign(Q99=DATA["person"] % 5 + 1), **LONG)
    assert same(result)
    assert any("Left out Q99" in note for note in result.notes)


def test_one_row_of_a_person_can_carry_the_design():
    full = DATA.eval("w = 1 + person % 3").eval("region = person % 4")
    sparse = full.assign(w=full["w"].where(full["wave"] == 1))
    result, expected = (fr.panel(each, **LONG, weights="w", strata="region") for each in (sparse, full))
    assert result.se == expected.se
    assert result.design_df == 296


def test_unanswered_items_cost_no_one_and_bias_nothing():
    whole = fr.simulate.panel(6000, 12, error_variance=3).data
    gaps = np.random.default_rng(0).random(whole.shape) < np.r_[0, 0, np.linspace(0.05, 0.35, 12)]
    for split in ("all", "odd-even"):
        expected, result = (fr.panel(each, **LONG, split=split) for each in (whole, whole.mask(gaps)))
        # Prorating alone would lower every figure by 0.05.
        for name in ("ALPHA", "SSEV", "GS"):
            assert np.mean(result.reliability[name]) == pytest.approx(
                np.mean(expected.reliability[name]), abs=0.015
            )
        assert result.n_complete > 5900
        assert any("prorated" in note for note in result.notes)


def test_a_wave_with_an_unanswered_item_can_count_as_missed():
    data = fr.simulate.panel(400, missing=0.02).data
    assert same(fr.panel(data, **LONG, min_answered=1), fr.panel(data.dropna(), **LONG))
    complete = data.dropna().groupby("person").filter(lambda rows: len(rows) == 3)
    listwise = fr.panel(data, **LONG, missing="listwise")
    assert same(listwise, fr.panel(complete, **LONG))
    assert f"Left out {400 - len(complete) // 3} people who missed a wave." in listwise.notes


def test_large_offsets_and_units_change_nothing():
    moved = DATA.assign(**{name: DATA[name] * 1e-3 + 1e5 * at for at, name in enumerate(EXPECTED.items)})
    result = fr.panel(moved, **LONG, items="Q*")
    assert result.reliability["GSSTV"] == pytest.approx(EXPECTED.reliability["GSSTV"], abs=1e-5)


def test_a_tiny_group_is_only_a_note():
    found = fr.panel(DATA.eval("arm = person > 1"), **LONG, by="arm")
    assert list(found) == [True]
    assert "No result for arm = False" in found.notes[0]


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (DATA.query("wave < 3"), {}, "at least three waves, but column 'wave' has 2 waves.*fr.retest"),
        (pd.concat([DATA, DATA[1:2]]), {}, "Person 1 has duplicate rows for wave 2"),
        (DATA.eval("person = person + 1000 * wave"), {}, "Waves 1 and 2 have 0 people in common"),
        (DATA.assign(Q3=DATA["Q3"].where(DATA["wave"] > 1)), {}, "No one answered Q3 at wave 1"),
        (DATA.assign(Q3=DATA["Q3"].where(DATA["person"] > 1, -99)), {}, "-99"),
        (DATA.eval("wave = person * 3 + wave"), {}, "waves; the limit is 40"),
        (
            DATA.eval("w = wave"),
            {"weights": "w"},
            "weight in column 'w' changes between the rows of person 1",
        ),
        (DATA.eval("w = person - 2"), {"weights": "w"}, "'w' is negative"),
        (DATA.eval("s = person > 1"), {"strata": "s"}, "only one PSU"),
        (DATA.eval("w = 1"), {"weights": "w", "method": "normal"}, "cannot use a survey design"),
        (DATA, {"person": None}, "`person` is missing"),
        (DATA, {"wave": None}, "pass person='person', wave='wave'"),
        (DATA, {"wave": None, "waves": ["a", "b", "c"]}, "no column's name starts or ends with 'a'"),
        (DATA, {"wave": None, "waves": {1: "Q1:Q2", 2: "Q3:Q4", 3: "Q5"}}, "same number of columns"),
        (DATA, {"waves": [1, 2, 2]}, "names a wave twice"),
        (DATA, {"split": "halves"}, "must be one of all"),
        (DATA, {"split": 10**7}, "random splits; the limit"),
        (DATA, {"split": "odd-even", "items": "Q1"}, "`split` needs items"),
        (DATA, {"n_resamples": 10**7}, "Lower `n_resamples`"),
        (DATA, {"method": "bca"}, "needs resamples"),
        (DATA, {"missing": "pairwise"}, "ml, listwise"),
        (DATA, {"min_answered": 80}, "from 0 to 1"),
        (np.eye(3), {"covariance": True, "n_people": 50}, "`person` needs each person's answers"),
        (
            np.full((3, 3), 4.0),
            {"covariance": True, "n_people": 50, "person": None, "wave": None},
            "positive definite",
        ),
    ],
)
def test_refusals_name_the_cause(data, options, message):
    with pytest.raises(fr.InputError, match=message):
        fr.panel(data, **LONG | options)


def test_the_command_line_gives_the_same(tmp_path):
    DATA.to_csv(tmp_path / "long.csv", index=False)
    wide("{}_{}").to_csv(tmp_path / "wide.csv", index=False)
    long = ["panel", tmp_path / "long.csv", "--person", "person", "--wave", "wave"]
    printed = command_json(*long, "--split", 3, "--checks", "--n-resamples", 500)
    expected = fr.panel(DATA, **LONG | {"n_resamples": 500}, split=3, checks=True).to_dict()
    assert printed == expected
    halves = ["--split", "Q1_1,Q2_1", "--split", "Q3_1"]
    listed = [f"--waves={wave}=Q1_{wave},Q2_{wave},Q3_{wave}" for wave in "123"]
    assert (
        "12 items, 3 waves, 300 people" in command("panel", tmp_path / "wide.csv", "--waves", "1,2,3").stdout
    )
    assert "the given split" in command("panel", tmp_path / "wide.csv", *listed, *halves).stdout
    refused = command(*long, "--waves", "1,2")
    assert refused.exit_code == 2
    assert "--waves names 2 waves" in refused.stderr


def test_a_key_file_is_matched_to_the_data_file():
    found = fr.panel(
        real_file("pospsy_panel.csv"), person="id", wave="wave", key=real_file("keys.json"), n_resamples=0
    )
    assert [len(found[scale].reversed) for scale in ("cesd", "ahi")] == [4, 0]


def test_a_bad_cell_is_named_by_the_users_own_row():
    long = fr.simulate.panel(60, 4).data.astype({"Q2": object})
    wide = long.pivot(index="person", columns="wave").reset_index(drop=True)
    wide.columns = [f"{item}_w{wave}" for item, wave in wide.columns]
    long.loc[100, "Q2"] = wide.loc[36, "Q2_w2"] = "oops"
    with pytest.raises(fr.InputError, match="'oops' in row 37,"):
        fr.panel(wide)
    with pytest.raises(fr.InputError, match="'oops' in row 101,"):
        fr.panel(long.eval("late = person > 5"), person="person", wave="wave", where={"late": True})
