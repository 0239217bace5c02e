"""Facets, factors, categorical omega, totals, tests and keys, against R and plain computations."""

import numpy as np
import pandas as pd
import pytest
from support import command, command_json, note_codes, notes_text, one_factor

import fastrel as fr

FACETS = {letter: f"{letter}1:{letter}5" for letter in "ACEN"}
REVERSED = ["A1", "C4", "C5", "E1", "E2", "N*"]
MEASURES = ["chi_square", "df", "cfi", "rmsea", "srmr"]


def test_facets_match_semtools(bfi):
    # lavaan 0.6-14, semTools 0.5-6, x <- na.omit(keyed bfi[1:20]): f <- cfa(correlated, x); g <- cfa(second
    # order, x); compRelSEM(f, obs.var = FALSE, return.total = TRUE); compRelSEM(g, higher = "g", obs.var =
    # FALSE); fitMeasures(f); fitMeasures(g)
    result = fr.scale(bfi, facets=FACETS, reverse=REVERSED, missing="listwise")
    assert (result.recommended, result.estimate) == ("omega_total", pytest.approx(0.86947745, abs=1e-5))
    assert result.coefficients["second_order_omega_hierarchical"] == pytest.approx(0.58780735, abs=1e-5)
    assert result.facets["omega"].tolist() == pytest.approx(
        [0.717068, 0.741608, 0.766877, 0.818445], abs=1e-5
    )
    lavaan = [
        [2865.4234, 164, 0.8245465, 0.08148188, 0.07132518],
        [2912.1377, 166, 0.8216424, 0.08165706, 0.07478319],
    ]
    assert result.fit[MEASURES].to_numpy()[1:] == pytest.approx(np.array(lavaan), rel=1e-5)
    own = result.facets
    error = np.sum(own["sd"] ** 2 * (1 - own["alpha"]))
    assert result.coefficients["stratified_alpha"] == pytest.approx(1 - error / result.total_sd**2)
    alone = fr.alpha(bfi.dropna(subset=result.items.index), items="A1:A5", reverse="A1")
    assert own.loc["A", ["alpha", "alpha_low"]].tolist() == pytest.approx([alone.estimate, alone.interval[0]])


@pytest.mark.parametrize(
    ("n_factors", "total", "hierarchical"), [(2, 0.85127997, 0.30378698), (4, 0.87872465, 0.47786144)]
)
def test_exploratory_omegas_match_psych(bfi, n_factors, total, hierarchical):
    # psych 2.2.9, on the same x: omega(x, n_factors, fm = "ml", flip = FALSE)
    result = fr.scale(bfi, items="A1:N5", reverse=REVERSED, missing="listwise", n_factors=n_factors)
    found = [result.coefficients[f"standardized_omega_{kind}"] for kind in ("total", "hierarchical")]
    assert found == pytest.approx([total, hierarchical], abs=1e-5)
    assert result.suggested_factors == 4


def test_categorical_omega_matches_semtools(bfi):
    # semTools 0.5-6: compRelSEM(cfa(one factor, na.omit(bfi[16:20]), ordered = TRUE, estimator = "ULS"))
    result = fr.scale(bfi, items="N1:N5", ordinal=True, missing="listwise")
    assert (result.recommended, result.estimate) == ("categorical_omega", pytest.approx(0.81981269, abs=1e-6))


@pytest.mark.parametrize(
    "options",
    [{"facets": {"a": "Q1:Q3", "b": "Q4:Q6", "c": "Q7:Q9"}}, {"n_factors": 3}, {"ordinal": True}],
    ids=["facets", "factors", "ordinal"],
)
def test_errors_are_those_of_refitting_without_each_cluster(options):
    data = fr.simulate.facets(200, 9, responses="likert", loadings=0.8, facet_correlation=0.5).data
    group = np.arange(200) % 5
    result = fr.scale(data.assign(group=group), cluster="group", **options)
    values = pd.DataFrame([fr.scale(data[group != each], **options).coefficients for each in range(5)])
    names = [name for name in values if "omega" in name or "alpha" in name]
    assert {name: result.se[name] for name in names} == pytest.approx(
        (values[names].std(ddof=0) * 2).to_dict(), rel=1e-3
    )


@pytest.mark.slow
def test_a_weak_scale_has_an_interval_wherever_it_has_an_estimate(bfi):
    rows, n_estimates = bfi.loc[:, "O1":"O5"].dropna(), 0
    for seed in range(12):
        result = fr.scale(
            rows.sample(30, random_state=seed), reverse=["O2", "O5"], scale_range=(1, 6), ordinal=True
        )
        for name in ("omega", "ordinal_omega", "categorical_omega"):
            assert np.isfinite(result.intervals[name]).all() == np.isfinite(result.coefficients[name])
            n_estimates += np.isfinite(result.coefficients[name])
    assert n_estimates > 24


@pytest.mark.slow
@pytest.mark.parametrize(("n_people", "n_items"), [(1500, 60), (9000, 6)])
def test_shuffling_the_rows_hardly_moves_an_error(n_people, n_items):
    data = fr.simulate.congeneric(n_people, n_items, responses="binary").data
    first, second = (fr.scale(data.sample(frac=1, random_state=seed), ordinal=True).se for seed in (0, 1))
    ratios = [first[name] / second[name] for name in first if first[name]]
    assert ratios == pytest.approx([1] * len(ratios), abs=0.05 if n_items < 20 else 1e-6)


def test_the_next_step_after_misfit_runs_as_printed(bfi):
    options = {"items": "A1:N5", "reverse": REVERSED}
    result = fr.scale(bfi[:500], **options)
    assert result.recommended == "lambda2"
    assert f"n_factors={result.suggested_factors}" in notes_text(result)
    assert "omega (" not in result.view().methods
    assert "poor-fit" not in note_codes(fr.scale(bfi[:500], n_factors=result.suggested_factors, **options))


def test_pairwise_polychorics_do_not_lead_when_people_break_off():
    answers = one_factor(600, 6, likert=True)
    answers[answers[:, :3].sum(1) > 10, 3:] = np.nan
    result = fr.scale(answers, ordinal=True)
    assert (result.missing, result.recommended) == ("ml", "omega")
    assert "pairwise-polychorics" in note_codes(result)


def test_correlated_facets_are_noticed_despite_small_residuals():
    result = fr.scale(fr.simulate.facets(500, 12, responses="likert", facet_correlation=0.5).data)
    assert result.srmr < 0.08
    assert (result.recommended, result.suggested_factors) == ("lambda2", 3)


def test_the_printout_leads_with_one_figure_and_hides_the_lambdas():
    result = fr.scale(one_factor())
    assert str(result).split("\n\n")[1].startswith(f"Report omega: {result.estimate:.3f}")
    assert "SRMR" in str(result)
    assert "lambda5" not in str(result)
    assert "lambda5" in str(fr.scale(one_factor(), lambdas=True))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"facets": {"a": "A1:A3", "b": "A3:A5"}}, "in several: A3"),
        ({"facets": {"a": "A1:A2", "b": "A3:A4"}, "items": "A1:A5"}, "in none: A5"),
        ({"facets": {"a": "A1:A2", "b": "A3:A5"}, "items": "A1:A4"}, "name A5"),
        ({"facets": {"a": "A1", "b": "A2:A5"}}, "two items, unlike a"),
        ({"facets": {"a": "A1:A5"}}, "at least two"),
        ({"facets": ["A1", "A2"]}, "must map"),
        ({"facets": FACETS, "n_factors": 2}, "facets are unknown"),
        ({"facets": FACETS, "key": {"a": "A1:A5"}}, "give each scale's facets there"),
        ({"items": "A1:A5", "facet_weights": {"A": 2}}, "Weights need facets"),
        ({"facets": FACETS, "facet_weights": [2, 1]}, "some of the scale's facets"),
        ({"facets": FACETS, "facet_weights": {"B": 2}}, "names B, but the facets are A, C"),
        ({"facets": FACETS, "facet_weights": {"A": 0}}, "positive number"),
        ({"key": {"a": "A1:A5"}, "facet_weights": {"A": 2}}, "facet_weights there"),
        ({"items": "A1:A5", "n_factors": 3}, "at most 2 factors"),
    ],
)
def test_unusable_facets_and_factors_are_refused(bfi, options, message):
    with pytest.raises(fr.InputError, match=message):
        fr.scale(bfi[:200], **options)


def test_facet_weights_multiply_the_items_everywhere(bfi, csv_of):
    rows, facets = bfi[:300].loc[:, "A1":"C5"].dropna(), {"a": ["-A1", "A2:A5"], "c": ["C1:C3", "-C4", "-C5"]}
    keyed = rows.assign(**7 - rows[["A1", "C4", "C5"]])
    weighted, plain = keyed * np.repeat([1, 2.5], 5), {"a": "A1:A5", "c": "C1:C5"}
    own = {"facets": facets, "facet_weights": {"c": 2.5}}
    result, expected = fr.scale(rows, **own), fr.scale(weighted, facets=plain, na=[])
    assert result.coefficients == pytest.approx(expected.coefficients)
    assert result.interval == pytest.approx(expected.interval)
    pd.testing.assert_frame_equal(result.conditional_sem, expected.conditional_sem)
    assert result.total_mean == pytest.approx(weighted.sum(axis=1).mean())
    assert result.items["mean"].tolist() == pytest.approx(keyed.mean().tolist())
    assert "weights of 1 for a and 2.5 for c" in result.view().methods
    assert fr.scale(rows, key={"both": own})["both"].coefficients == result.coefficients
    assert fr.alpha(rows, key={"both": own})["both"].estimate == pytest.approx(result.coefficients["alpha"])
    of_matrix = fr.scale(rows.cov(), covariance=True, n_people=len(rows), **own)
    assert of_matrix.coefficients == pytest.approx(result.coefficients, abs=1e-7)
    assert fr.score(rows, how="sum", **own)["score"].tolist() == weighted.sum(axis=1).tolist()
    gapped = fr.score(rows.assign(C1=rows["C1"].mask(rows["A2"] > 4)), key={"both": own})["both"]
    without = weighted.drop(columns="C1").sum(axis=1) / 15
    assert gapped[rows["A2"] > 4].tolist() == pytest.approx(without[rows["A2"] > 4].tolist())
    path = csv_of(keyed)
    flags = ["--facets", "a=A1:A5", "--facets", "c=C1:C5", "--facet-weights", "c=2.5"]
    assert command_json("scale", path, *flags)["sem"] == pytest.approx(result.sem)


def test_categorical_omega_describes_the_weighted_total():
    model = fr.simulate.item_model("parallel", 8, responses="likert")
    answers, weights = model.draw(np.random.default_rng(0), 1, 5000)[0], np.repeat([1, 5], [6, 2])
    options = {"facets": {"a": range(6), "b": [6, 7]}, "facet_weights": {"b": 5}}
    shared = model.covariance[0, 1] * weights.sum() ** 2
    found = fr.scale(answers, ordinal=True, **options).coefficients["categorical_omega"]
    assert found == pytest.approx(shared / (weights @ model.covariance @ weights), abs=0.015)


def test_a_key_a_command_and_a_matrix_take_facets_too(bfi, csv_of):
    rows, facets = bfi[:300].loc[:, "A1":"C5"].dropna(), {"a": ["-A1", "A2:A5"], "c": ["C1:C3", "-C4", "-C5"]}
    expected = fr.scale(rows, facets=facets)
    assert expected.reversed == ["A1", "C4", "C5"]
    assert fr.scale(rows, key={"both": {"facets": facets}})["both"].coefficients == expected.coefficients
    of_matrix = fr.scale(rows.cov(), covariance=True, n_people=len(rows), facets=facets)
    assert of_matrix.coefficients == pytest.approx(expected.coefficients, abs=1e-7)
    path = csv_of(rows)
    printed = command_json("scale", path, "--facets", "a=-A1,A2:A5", "--facets", "c=C1:C3,-C4,-C5")
    assert printed["facets"]["c"]["omega"] == pytest.approx(expected.facets["omega"]["c"])


@pytest.mark.parametrize(("n_items", "tolerance"), [(6, 1e-4), (70, 0.05)])
def test_a_matrix_gets_normal_theory_errors(n_items, tolerance):
    cov = np.eye(n_items) + 0.5
    result = fr.scale(cov, covariance=True, n_people=101)
    # For parallel items, omega's error is alpha's (van Zyl, Neudecker & Nel 2000).
    expected = (1 - result.estimate) * np.sqrt(2 * n_items / (n_items - 1) / 100)
    assert result.se["omega"] == pytest.approx(expected, rel=tolerance)
    assert result.intervals["alpha"] == fr.alpha(cov, covariance=True, n_people=101).interval
    assert "nan" not in str(result)


def test_the_totals_follow_their_definitions():
    frame = pd.DataFrame(np.clip(one_factor(300, 4, likert=True, missing=0.02), 2, 4))
    result, complete = fr.scale(frame), frame.dropna()
    totals = complete.sum(axis=1)
    assert (result.total_mean, result.total_sd**2) == pytest.approx(
        (frame.mean().sum(), frame.cov().sum().sum())
    )
    assert (result.floor, result.ceiling) == pytest.approx(((totals == 8).mean(), (totals == 16).mean()))
    assert result.floor > 0 == fr.scale(frame, scale_range=(1, 5)).floor
    residuals = complete - np.vander(totals, 4) @ np.polyfit(totals, complete, 3)
    slopes, n = np.polyfit(totals, complete, 1)[0], len(complete)
    errors = (residuals**2).sum(axis=1) / (1 - slopes @ slopes) * n / (n - 4)
    expected = np.sqrt(errors.groupby(totals).mean())
    assert result.conditional_sem.set_index("score")["sem"].to_dict() == pytest.approx(expected.to_dict())
    assert result.plot_sem().lines[0].get_ydata() == pytest.approx(expected.to_numpy())
    assert len(fr.scale(one_factor()).conditional_sem) == 20


def test_the_command_draws_the_error_at_each_total(tmp_path):
    fr.simulate.congeneric(60, 4, responses="likert").data.to_csv(
        path := tmp_path / "answers.csv", index=False
    )
    assert command("scale", path, "--sem-plot", tmp_path / "sem.svg").exit_code == 0
    assert "total score" in (tmp_path / "sem.svg").read_text()


def test_a_wrong_answer_key_is_flagged_and_a_right_one_is_not():
    right = fr.simulate.congeneric(400, 8, responses="binary").data
    letters = (
        right.astype(object)
        .mask(right == 1, "A")
        .mask(right == 0, np.random.default_rng(0).choice(["B", "C"], right.shape))
    )
    letters.iloc[:7, 0] = None
    result = fr.scale(letters, answers="AAAAAAAA")
    assert "likely-wrong-key" not in note_codes(result)
    chosen = result.options_chosen.set_index(["item", "option"])
    assert chosen.loc["Q1", "n"].to_dict() == letters["Q1"].fillna("(omitted)").value_counts().to_dict()
    keyed = chosen[chosen["right"]]
    assert keyed[["share", "discrimination"]].to_numpy() == pytest.approx(
        result.items[["difficulty", "discrimination"]].to_numpy()
    )
    wrong = fr.scale(letters, answers="AAABAAAA")
    assert wrong.options_chosen.query("suspect")[["item", "option"]].to_numpy().tolist() == [["Q4", "A"]]
    assert "likely-wrong-key" in note_codes(wrong)


def test_a_keys_scales_are_correlated_within_each_group(bfi):
    key = {"agree": ["-A1", "A2:A5"], "neurotic": "N1:N5", "angry": "N1:N3"}
    rows = bfi[:600].dropna(subset=bfi.loc[:, "A1":"O5"].columns)
    result = fr.scale(rows, key=key, by="gender")
    women = rows.query("gender == 2").eval("A1 = 7 - A1")
    agree, neurotic = (women.filter(regex=f"^{letter}").dropna(thresh=3).mean(axis=1) for letter in "AN")
    pairs = result.correlations.set_index(["gender", "first", "second"])
    reliabilities = result["agree", 2].estimate * result["neurotic", 2].estimate
    expected = agree.corr(neurotic) / np.array([1, reliabilities**0.5])
    assert pairs.loc[(2, "agree", "neurotic"), ["observed", "corrected"]].tolist() == pytest.approx(expected)
    assert np.isnan(pairs.loc[(2, "neurotic", "angry"), "corrected"])
    assert "For the 5 items of agree, omega" in result["agree", 2].view().methods
    assert f"{result['agree', 2].total_mean:.2f}" in str(result)


def test_the_items_wording_is_in_reports_but_not_in_the_terminal(tmp_path):
    frame = pd.DataFrame(one_factor(80, 3, likert=True), columns=list("abc"))
    frame.to_stata(path := tmp_path / "answers.dta", write_index=False, variable_labels={"b": "I <3 parties"})
    result = fr.scale(path)
    assert "I &lt;3 parties" in fr.report(result)
    assert "parties" not in str(result)
