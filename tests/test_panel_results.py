"""Model selection, improper solutions, the side checks, what is shown, and recovery of a known truth."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from support import BY_WAVE, command, command_json, note_codes, unwrapped, warnings_of

import fastrel as fr
from fastrel._methods.panel.recommendation import select

LONG = BY_WAVE | {"n_resamples": 0}
EVERY = ("SSEV", "SSTV", "GS", "GSSTV", "GSSEV", "GSAL")


@pytest.mark.parametrize(
    ("p", "improper", "n_items", "selected"),
    [
        ((0.01, 0.01, 0.01), (), 12, "GS"),
        ((0.30, 0.01, 0.01), (), 12, "GSAL"),
        ((0.30, 0.60, 0.40), (), 12, "GSSEV"),
        ((0.30, 0.60, 0.40), ("GSSEV",), 12, "GSSTV"),
        ((0.01, 0.01, 0.40), ("GSSTV",), 12, "GS"),
        ((0.01, 0.01, 0.01), ("GS",), 12, "SSEV"),
        ((np.nan,) * 3, (), 12, "SSEV"),
        ((0.01, 0.01, 0.01), ("GS", "SSEV"), 12, None),
        ((0.30, 0.01, 0.01), (), 10, "SSEV"),
        ((0.30, 0.01, 0.01), ("SSEV",), 10, "GSAL"),
    ],
)
def test_the_selection_follows_the_papers_rule(p, improper, n_items, selected):
    names = ("uncorrelated_errors", "stationary_error", "stationary_true")
    wald = {test: {"p": each} for test, each in zip(names, p, strict=True)}
    assert select(wald, set(EVERY) - set(improper), n_items) == selected


def simplex(true, error, correlation=0.8):
    """Return the totals' covariances, given their true and error variances."""
    sd, wave = np.sqrt(true), np.arange(len(true))
    return np.outer(sd, sd) * correlation ** abs(wave[:, None] - wave) + np.diag(error)


def from_matrix(cov, n_people=5000, **options):
    return fr.panel(cov, covariance=True, n_people=n_people, **options)


def test_gs_leads_where_a_weak_test_keeps_an_inflated_model():
    result = fr.panel(fr.simulate.panel(200, rng=32).data, **LONG)
    assert (result.recommended, result.selected) == ("GS", "GSAL")
    assert result.recommendation.startswith("Report GS:")
    assert "selected-differs" in note_codes(result)
    assert result.estimate == pytest.approx(np.mean(result.reliability["GS"]))
    assert result.interval[0] < result.estimate < result.interval[1]


@pytest.mark.parametrize(
    ("true", "error", "recommended", "doubted"),
    [
        ([2, 3, 4, 3, 2], [1, 1, 1, 1, 1], "SSEV", False),
        ([3, 3, 3, 3, 3], [2, 2, 1, 0.5, 0.5], "SSTV", False),
        ([2, 3, 4, 3, 2], [1.5, 1.5, 1, 0.5, 0.5], "SSEV", True),
    ],
)
def test_totals_test_their_variances_from_four_waves_on(true, error, recommended, doubted):
    result = from_matrix(simplex(true, error))
    assert (result.recommended, result.selected, result.wald) == (recommended, "SSEV", {})
    assert (
        ("rejected-assumption" in note_codes(result))
        == ("read the notes" in result.recommendation)
        == doubted
    )
    assert result.tests["stationary_error"]["df"] == 2
    assert "cannot test" not in str(result)
    if doubted:
        assert "equal_error=[[0, 1], [3, 4]]" in str(result)
        own = from_matrix(simplex(true, error), equal_error=[[0, 1], [3, 4]])
        assert own.recommended == "CUSTOM"
        assert not warnings_of(own)
        assert own.reliability["CUSTOM"] == pytest.approx(np.divide(true, np.add(true, error)))
        assert own.parameters["CUSTOM"]["standardized_stability"] == pytest.approx([0.8] * 4)


def test_a_correlation_a_hair_over_one_is_improper_only_in_a_large_sample():
    small, large = (from_matrix(simplex([3] * 3, [1] * 3, 1.02), n) for n in (300, 300_000))
    assert (small.recommended, small.selected, small.fit["SSEV"]["proper"]) == ("SSEV", None, False)
    assert "correlate 1.020 between waves" in small.notes[0]
    assert "improper" not in str(small)
    assert (large.recommended, large.interval, large.fit["SSEV"]["usable"]) == (None, None, False)
    assert "correlate 1.020 between waves" in large.notes[0]


def test_improper_solutions_are_flagged_and_left_as_they_are():
    result = from_matrix([[100, 80, 50], [80, 100, 80], [50, 80, 100]], 500)
    assert result.reliability["SSEV"] == pytest.approx([1.28] * 3)
    assert (result.fit["SSEV"]["converged"], result.fit["SSEV"]["proper"]) == (True, False)
    assert result.selected is result.recommended is None
    assert "a negative error variance (-28 at" in result.notes[0]
    assert "improper" in str(result)


def test_nothing_is_compared_with_an_improper_gs():
    data = fr.simulate.panel(4000, error_variance=[8, 1, 1], stability=0.95).data
    # An error of the first wave that only the difference between halves shows.
    noise = np.random.default_rng(0).normal(size=len(data)) * (data["wave"] == 1) * 12
    result = fr.panel(data.assign(Q1=data["Q1"] + noise, Q2=data["Q2"] - noise), **LONG, items="Q*")
    assert not result.fit["GS"]["usable"]
    assert result.recommended != "GS"
    assert result.tests == {}
    assert np.isnan(result.comparison["ALPHA"]["rbias"]).all()
    assert "Against GS" not in str(result)


def test_a_lasting_trait_is_a_misfit():
    result = from_matrix(simplex([2] * 6, [1] * 6, 0.3) + 2, 2000)
    assert "misfit" in note_codes(result)
    assert "poor fit" in result.recommendation
    data = fr.simulate.panel(2000, n_waves=6, stability=0.3, error_covariance=0).data
    assert "misfit" not in note_codes(fr.panel(data, **LONG))
    diary = fr.simulate.panel(40, 4, 14, missed_waves=0.2).data
    assert not {"misfit", "weak-link"} & note_codes(fr.panel(diary, **LONG))
    trait = np.random.default_rng(0).normal(size=2001)[data["person"]] * 0.7
    assert "misfit" in note_codes(fr.panel(data.assign(**data.filter(like="Q").add(trait, axis=0)), **LONG))


def test_constant_error_is_tested_for_everyone_and_not_just_those_who_stay():
    steady = fr.panel(fr.simulate.panel(8000, responses="skewed", attrition=0.25).data, **LONG)
    assert steady.wald["stationary_error"]["p"] < 1e-4
    assert steady.tests["stationary_error"]["p"] > 0.05
    changing = fr.simulate.panel(2000, attrition=0.2, missed_waves=0.1, error_variance=[1, 1, 1.15]).data
    assert fr.panel(changing, **LONG).tests["stationary_error"]["p"] < 1e-4


def test_a_failed_side_check_qualifies_the_recommendation():
    data = fr.simulate.panel(1000, specific_variance=0.25).data
    result = fr.panel(data, **LONG, checks=True)
    assert "side check failed" in result.recommendation
    assert "between_waves=True" in result.notes[0]
    assert "failed-check" not in note_codes(fr.panel(data, **LONG, checks=True, between_waves=True))


def test_errors_that_covary_between_waves_are_recovered_despite_gaps():
    sample = fr.simulate.panel(8000, 6, 4, specific_variance=0.5, attrition=0.1, missing=0.1)
    result = fr.panel(sample.data, **LONG | {"n_resamples": 20}, between_waves=True)
    assert np.array(result.between_waves) == pytest.approx(3 * (1 - np.eye(4)), abs=0.2)
    # Of the total's variance, 36 * 0.5 is true, 36 * 0.1 shared, and 6 * 1.5 unique.
    assert result.reliability["CUSTOM"] == pytest.approx([18 / 30.6] * 4, abs=0.02)
    assert result.parameters["CUSTOM"]["stability"] == pytest.approx([0.8] * 3, abs=0.03)


def test_a_pattern_of_ones_own_is_fitted_and_tested():
    data = fr.simulate.panel(1500, n_waves=4, error_variance=[1.5, 1.5, 1, 1]).data
    result = fr.panel(data, **LONG, equal_true=[[1, 2, 3], [3, 4]], equal_error=[1, 2])
    assert (result.recommended, result.tests["own_pattern"]["df"]) == ("CUSTOM", 4)
    assert "rejected-assumption" not in note_codes(result)
    wrong = fr.panel(data, **LONG, equal_error=[1, 2, 3, 4])
    assert wrong.reliability["CUSTOM"] == pytest.approx(wrong.reliability["GSSEV"])
    assert "rejected-assumption" in note_codes(wrong)


def test_the_suggested_pattern_runs_on_the_command_line(csv_of):
    data = fr.simulate.panel(300, 1, 5).data
    path = csv_of(data)
    start = ["panel", path, "--person", "person", "--wave", "wave", "--n-resamples", 0]
    advice = command(*start, "--equal-error", "2,3").stderr.partition("as in ")[2].strip(" .\n")
    expected = fr.panel(data, **LONG, equal_error=[[1, 2], [4, 5]])
    found = command_json(*start, *advice.split())
    assert found["reliability"]["CUSTOM"] == pytest.approx(expected.reliability["CUSTOM"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ordinal": True}, "is for single items"),
        ({"ordinal": True, "items": "Q1"}, "different answers, and 'Q1' has more"),
        ({"ordinal": True, "items": "Q1", "method": "normal"}, "no normal theory"),
        ({"between_waves": True, "items": "Q1"}, "needs items"),
        ({"between_waves": True, "split": 5}, "takes one split"),
        ({"equal_error": [1]}, "two waves or more"),
        ({"equal_true": [1, 7]}, "1, 2 and 3, not 7"),
    ],
)
def test_options_that_cannot_apply_are_refused(options, message):
    with pytest.raises(fr.InputError, match=message):
        fr.panel(fr.simulate.panel(50).data, **LONG | options)


def test_a_key_of_single_items_prints_a_row_for_each():
    data = fr.simulate.panel(400, 20, 4, responses="likert").data
    found = fr.panel(data, **LONG, key={name: [name] for name in data.filter(like="Q")})
    lines = str(found).splitlines()
    assert len(lines) < 50
    (row,) = (line for line in lines if line.startswith("Q7 "))
    assert f"{found['Q7'].estimate:.3f}" in row
    assert sum("ordinal=True" in line for line in lines) == 1
    assert len(found.plot(Figure().add_subplot()).get_yticks()) == 20


def test_a_model_without_a_solution_has_no_estimate():
    result = fr.panel([[4, 1.6, 0], [1.6, 4, 1.6], [0, 1.6, 4]], covariance=True, n_people=500)
    assert result.to_dict()["reliability"]["SSEV"] == [None] * 3
    assert result.selected is None
    assert "SSEV did not converge" in result.notes[0]
    assert "weak-link" in note_codes(result)
    result.plot(Figure().add_subplot())


@pytest.mark.slow
def test_one_wild_resample_does_not_decide_a_standard_error():
    data = fr.simulate.panel(80, stability=0.6).data
    results = [fr.panel(data, **LONG | {"n_resamples": 2000}, rng=seed) for seed in range(4)]
    plain, tamed = np.transpose(
        [(np.nanstd(each.resamples["GS"][:, 1]), each.se["GS"][1]) for each in results]
    )
    assert plain.max() > 2 * plain.min()
    assert tamed.max() < 1.3 * tamed.min()


def test_side_checks_find_each_departure_and_only_that():
    def p_values(data):
        checks = fr.panel(data, **LONG, checks=True).checks
        return checks, [each["p"] < 0.01 for each in checks.values()]

    clean = fr.simulate.panel(3000, attrition=0.1).data
    assert p_values(clean)[1] == [False, False, False]
    checks, found = p_values(fr.simulate.panel(3000, specific_variance=0.25).data)
    assert found == [True, False, False]
    assert checks["errors_between_waves"]["sizes"] == pytest.approx([0.2] * 3, abs=0.05)
    odd = [f"Q{item}" for item in range(1, 13, 2)]
    checks, found = p_values(clean.assign(**{name: clean[name] * 1.5 for name in odd}))
    assert found == [False, True, False]
    assert checks["equal_loadings"]["sizes"] == pytest.approx([0.4] * 3, abs=0.08)
    later = np.where(clean["wave"] == 3, 1.5, 1)
    assert p_values(clean.assign(**{name: clean[name] * later for name in odd}))[1] == [False, True, True]


def test_the_printout_table_and_plot_lead_with_the_recommended_model():
    data = fr.simulate.panel(
        3000, attrition=0.1, true_variance=[0.4, 0.6, 0.8], error_variance=[2, 1, 1]
    ).data
    result = fr.panel(data, **LONG)
    assert result.selected == "GS"
    assert str(result).startswith(
        f"Panel reliability: 12 items, 3 waves, 3,000 people ({result.n_complete:,} at"
    )
    assert f"{result.reliability['GS'][2]:.2f}" in result.view().methods
    table = result.tidy()
    assert table.query("recommended")["estimate"].tolist() == result.reliability["GS"]
    assert len(table) == 21
    assert "GS is the generalized simplex" in unwrapped(result)
    ax = result.plot(Figure().add_subplot())
    assert {line.get_label(): list(line.get_ydata()) for line in ax.lines}[
        "GS (recommended)"
    ] == result.reliability["GS"]


@pytest.mark.parametrize(("shared", "specific"), [(0.1, 0), (0, 0.3), (0.05, 0.2)])
def test_alphas_bias_follows_the_formula(shared, specific):
    model = fr.simulate.panel_model(
        12, true_variance=0.5, error_covariance=shared, specific_variance=specific
    )
    bias = (12 * shared - specific) / (12 * 0.5 + specific)
    assert model.alphas / model.reliabilities - 1 == pytest.approx([bias] * 3)


# A floor makes the correlated error vary with the other variances, and the totals' regressions curved.
@pytest.mark.parametrize(("responses", "within"), [("normal", 0.02), ("binary", 0.02), ("skewed", 0.04)])
def test_gs_recovers_the_truth_under_selective_attrition(responses, within):
    changing = {"true_variance": [0.4, 0.5, 0.6, 0.5], "error_variance": [1.3, 1, 0.8, 1]}
    sample = fr.simulate.panel(20_000, 12, 4, responses=responses, attrition=0.2, **changing)
    result = fr.panel(sample.data, **LONG)
    assert result.reliability["GS"] == pytest.approx(sample.reliability, abs=within)
    assert result.reliability["ALPHA"][0] == pytest.approx(sample.alpha[0], abs=0.006)
    assert np.all(np.subtract(result.reliability["ALPHA"], sample.reliability) > 0.08)
    assert result.n_by_wave[1] == pytest.approx(16_000, rel=0.04)


@pytest.mark.slow
def test_intervals_cover_and_tests_hold_their_level_on_skewed_items():
    model = fr.simulate.panel_model(responses="skewed", error_covariance=0)
    found = fr.study(
        model=model, n_people=400, estimators=["GS", "ALPHA", "tests"], n_samples=60, n_resamples=150
    )
    table = found.tidy()
    tests = table["estimator"].str.startswith("rejects")
    assert 0.89 < table["coverage"][~tests].mean() < 0.99
    assert 0.01 < table["mean"][tests].mean() < 0.11


@pytest.mark.slow
def test_the_tests_hold_their_level_at_ten_waves():
    model = fr.simulate.panel_model(6, 10, error_covariance=0)
    rates = fr.study(model=model, n_people=100, estimators="tests", n_samples=150).tidy()["mean"]
    assert len(rates) == 3 and rates.between(0.005, 0.09).all()


@pytest.mark.slow
def test_few_people_alone_draw_no_warning_from_the_models():
    samples = [fr.simulate.panel(20, 8, true_variance=1, rng=seed).data for seed in range(30)]
    results = [fr.panel(each, person="person", wave="wave") for each in samples]
    assert sum(bool(warnings_of(each)) for each in results) <= 2
    assert sum("imprecise" in each.doubts for each in results) > 10


def test_the_default_interval_needs_no_seed():
    data = fr.simulate.panel(200).data
    first, second = (fr.panel(data, person="person", wave="wave", rng=seed) for seed in range(2))
    assert (first.method, first.intervals) == ("adjusted-jackknife", second.intervals)
    assert fr.panel(data, **LONG | {"n_resamples": 50}).method == "percentile"


def test_the_generator_refuses_an_impossible_population_and_keeps_its_seed():
    with pytest.raises(fr.InputError, match="true variance at wave 2 must be at least"):
        fr.simulate.panel(10, stability=1.2)
    pd.testing.assert_frame_equal(fr.simulate.panel(20, rng=4).data, fr.simulate.panel(20, rng=4).data)


def test_a_paper_keeps_the_zero_of_a_chi_square(tmp_path):
    result = fr.panel(fr.simulate.panel(300).data, **LONG)
    fr.report(result, path=tmp_path / "r.md")
    row = next(line for line in (tmp_path / "r.md").read_text().splitlines() if "0.00 " in line)
    assert [cell.strip() for cell in row.split("|")[1:4]] == ["SSEV", "0.00", "0"]
