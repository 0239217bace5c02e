"""`fastrel.score`, `fastrel.plan` and their commands."""

import io

import numpy as np
import pandas as pd
import pytest
from support import command, one_factor, slow, unwrapped

import fastrel as fr

KEY = {"agree": {"items": "A1:A5", "reverse": ["A1"]}, "neurotic": {"items": "N1:N5"}}


@pytest.fixture
def bfi(bfi):
    return bfi.set_index("rownames")


def test_scores_match_plain_pandas_on_the_inputs_index(bfi):
    scores = fr.score(bfi, key=KEY, how="sum", min_answered=0.8, where={"gender": 2})
    keyed = bfi.loc[:, "A1":"A5"].assign(A1=7 - bfi["A1"])
    expected = (5 * keyed.mean(axis=1)).where((keyed.count(axis=1) >= 4) & (bfi["gender"] == 2))
    pd.testing.assert_series_equal(scores["agree"], expected, check_names=False)
    assert list(scores) == ["agree", "neurotic"]


def test_a_forgotten_reversal_warns(bfi):
    with pytest.warns(UserWarning, match="A1"):
        fr.score(bfi, items="A1:A5")


def test_diary_rows_and_a_repeated_index_are_scored():
    diary = fr.simulate.items(60, 4, responses="likert").data.assign(participant=np.arange(60) // 6)
    diary.index = diary["participant"].to_numpy()
    scores = fr.score(diary, items="Q*")
    assert scores["score"].tolist() == pytest.approx(diary.filter(like="Q").mean(axis=1).tolist())


def test_long_answers_give_a_score_for_each_person():
    wide = fr.simulate.items(20, 3, responses="likert").data.assign(who=[f"p{at:02}" for at in range(20)])
    scores = fr.score(wide.melt("who"), person="who", item="variable", value="value")
    assert scores["score"].to_dict() == pytest.approx(wide.set_index("who").mean(axis=1).to_dict())


def test_the_score_command_prints_csv_and_keeps_formulas_as_text(csv_of):
    data = fr.simulate.items(30, 3, responses="likert").data.assign(id=[f"=p{at}" for at in range(30)])
    path = csv_of(data)
    table = pd.read_csv(io.StringIO(command("score", path, "--person", "id").stdout))
    assert (list(table), table["person"][1]) == (["person", "score"], "'=p1")
    assert table["score"].tolist() == pytest.approx(data.filter(like="Q").mean(axis=1).tolist())
    assert command("score", path, "--csv", path).exit_code == 2


def test_the_power_formula_is_bonetts():
    # Bonett (2002), equation 5: 2 k / (k - 1) (z + z_power)^2 / log(delta)^2 + 2.
    expected = 2 * 4 / 3 * (1.959964 + 1.281552) ** 2 / np.log(0.3 / 0.2) ** 2 + 2
    assert fr.plan(above=0.7, power=0.9, reliability=0.8, n_items=4).people_needed == np.ceil(expected)


def test_a_plan_from_skewed_rows_gives_the_width_that_was_asked_for():
    pilot = fr.simulate.items(20_000, 8, true_scores="exponential").data
    planned = fr.plan(pilot, width=0.08)
    found = fr.study(pilot, n_people=planned.people_needed, estimators="adjusted-jackknife", n_samples=300)
    assert found.table["width"].item() == pytest.approx(0.08, rel=0.08)
    assert planned.people_needed > 2 * planned.people_if_normal
    assert "Bonett" in fr.report(planned)


@pytest.mark.parametrize("coefficient", ["icc", slow("retest"), slow("kappa")])
def test_a_plan_for_raters_gives_the_width_that_was_asked_for(coefficient):
    own = {"prevalence": 0.2} if coefficient == "kappa" else {}
    planned, rng = (
        fr.plan(coefficient=coefficient, reliability=0.7, width=0.25, **own),
        np.random.default_rng(1),
    )

    def study(n_people):
        if coefficient == "kappa":
            apart = 0.3 * 0.2 * 0.8  # the share in each cell of disagreement
            return np.column_stack(
                np.divmod(rng.choice(4, n_people, p=[0.8 - apart, apart, apart, 0.2 - apart]), 2)
            )
        return rng.multivariate_normal([0, 0], [[1, 0.7], [0.7, 1]], n_people)

    analyse = {
        "icc": lambda rows: fr.icc(rows, method="jackknife"),
        "retest": lambda rows: fr.retest(pd.DataFrame(rows, columns=["x_t1", "x_t2"])),
        "kappa": fr.agreement,
    }[coefficient]
    widths = [np.ptp(analyse(study(planned.people_needed)).interval) for _ in range(30)]
    assert np.mean(widths) == pytest.approx(0.25, rel=0.1)
    from_pilot = fr.plan(study(3000), coefficient=coefficient, width=0.25)
    assert from_pilot.people_needed == pytest.approx(planned.people_needed, rel=0.25)
    assert "by simulation" in fr.report(planned)


@pytest.mark.parametrize("coefficient", ["alpha", "icc"])
def test_a_pilots_clusters_call_for_more_people(coefficient):
    rows = fr.simulate.items(300, 3).data
    twins = (rows.loc[rows.index.repeat(2)] + np.random.default_rng(0).normal(0, 0.01, (600, 3))).assign(
        pair=np.arange(600) // 2
    )
    options = {"coefficient": coefficient, "width": 0.15}
    plain = fr.plan(twins.drop(columns="pair"), **options).people_needed
    clustered = fr.plan(twins, cluster="pair", **options).people_needed
    assert clustered == pytest.approx(2 * plain, rel=0.05)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"coefficient": "icc", "above": 0.6, "reliability": 0.8}, "for alpha alone"),
        ({"coefficient": "icc", "width": 0.1, "reliability": 0.8, "prevalence": 0.1}, "for kappa alone"),
        ({"reliability": 0.8, "n_items": 5}, "one goal"),
        ({"width": 0.1}, "Without a pilot"),
        ({"above": 0.9, "reliability": 0.8, "n_items": 5}, "No number of people"),
        ({"width": 0.1, "power": 0.9}, "goes with"),
        ({"width": 0.1, "reliability": 0.8, "n_items": 5, "items": "a"}, "pilot's answers"),
    ],
)
def test_plans_that_cannot_be_made_are_refused(options, message):
    with pytest.raises(fr.InputError, match=message):
        fr.plan(**options)


def test_the_commands_for_planning_print_their_figures():
    assert "144 people" in unwrapped(
        command("plan", "--width", 0.1, "--reliability", 0.8, "--n-items", 10).stdout
    )
    assert command("prophecy", 0.7, 10, "--target", 0.8).stdout == "18\n"
    assert command("prophecy", 0.7, 10, "--new-n-items", 20).stdout == "0.824\n"


def test_a_single_item_can_be_scored(bfi):
    scores = fr.score(bfi, key={"calm": ["-N1"], "neurotic": "N1:N5"})
    assert scores["calm"].equals((7 - bfi["N1"]).rename("calm"))


def test_scores_warn_when_the_range_for_reversing_is_in_doubt(bfi):
    answers = bfi.loc[:, "A1":"A5"].assign(A1=(bfi["A1"] > 2) * 1)
    with pytest.warns(UserWarning, match="A1 do not span 0 to 6"):
        fr.score(answers, items="A1:A5", reverse="A1")


def test_ids_from_several_columns_stay_apart(bfi, tmp_path):
    path = tmp_path / "waves.csv"
    bfi.head(40).assign(code=[*range(20)] * 2, wave=[1] * 20 + [2] * 20).to_csv(path, index=False)
    scores = fr.score(path, items="N1:N5", person=["code", "wave"])
    assert scores.loc[(0, 2), "score"] == bfi.loc[:, "N1":"N5"].iloc[20].mean()
    command("score", path, "--items", "N1:N5", "--person", "code,wave", "--csv", tmp_path / "scores.csv")
    assert list(pd.read_csv(tmp_path / "scores.csv")) == ["code", "wave", "score"]


def test_a_plan_for_several_scales_prints_whole_people(bfi):
    plans = fr.plan(bfi, key=KEY, width=0.05)
    assert f" {plans['agree'].people_needed:,}\n" in str(plans)


def test_a_files_scores_join_to_its_rows_past_empty_ones(csv_of):
    answers = fr.simulate.items(40, 4, responses="likert").data
    answers.loc[[3, 4, 39]] = np.nan
    path = csv_of(answers)
    pd.testing.assert_series_equal(fr.score(path)["score"], answers.mean(axis=1), check_names=False)
    written = pd.read_csv(io.StringIO(command("score", path).stdout))
    assert written["score"].tolist() == pytest.approx(answers.mean(axis=1).tolist(), nan_ok=True)


@pytest.mark.parametrize(
    "odd",
    [
        ["+4917012345", "12E4", "007"],
        ["AB", "ab", "Ab"],
        ["", "1001", "1002"],
        ["", str(2**62), str(2**62 + 1)],
    ],
)
def test_scores_keep_the_spelling_of_ids(odd, csv_of):
    ids = [*odd, *map(str, range(2000, 2037))]
    answers = fr.simulate.items(40, 4, responses="likert").data.assign(who=ids)
    path = csv_of(answers)
    lines = command("score", path, "--person", "who").stdout.splitlines()[1:]
    # A spreadsheet would take a leading plus for a formula, so an apostrophe marks it as text.
    assert [line.split(",")[0].lstrip("'") for line in lines] == ids


def test_prophecy_is_spearman_browns_formula():
    assert fr.prophecy(0.5, 10, new_n_items=30) == pytest.approx(0.75)
    assert fr.prophecy(0.5, 10, target=0.8) == 40
    assert fr.prophecy(0.9, 20, target=0.7) == 6
    result = fr.scale(one_factor(), target=0.9)
    assert result.items_needed == fr.prophecy(result.coefficients["alpha"], 8, target=0.9)
    assert result.items_needed_interval[0] < result.items_needed < result.items_needed_interval[1]


@pytest.mark.parametrize(
    ("reliability", "options"),
    [(0.7, {}), (-0.1, {"target": 0.8}), (0.7, {"target": 80}), (0.7, {"new_n_items": 0})],
)
def test_prophecy_refuses_what_has_no_answer(reliability, options):
    with pytest.raises(fr.InputError):
        fr.prophecy(reliability, 10, **options)


@pytest.mark.parametrize(
    "goal", [{"width": 0.6, "n_items": 5}, {"above": 0.3, "n_items": 5}, {"width": 0.9, "coefficient": "icc"}]
)
def test_an_easy_goal_gets_the_limits_of_ten_people(goal):
    found = fr.plan(reliability=0.95, **goal)
    low, high = found.expected_interval
    assert found.people_needed == 10 and 0.5 < low < 0.95 < high < 1
