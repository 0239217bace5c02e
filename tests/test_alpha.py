"""alpha against R's psych and survey, SciPy's bootstrap, and the formulas."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from support import (
    command_json,
    keys,
    notes_text,
    one_factor,
    plain_alpha,
    r_values,
    real_file,
    scipy_bootstrap,
)

import fastrel as fr

METHODS = fr.alpha.options["method"].choices


@pytest.mark.parametrize("missing", ["pairwise", "listwise"])
@pytest.mark.parametrize("scale", ["agree", "conscientious", "extraversion", "neuroticism", "openness"])
def test_five_scales_match_psych(scale, missing):
    psych = r_values()["bfi_scales"][scale][missing]
    result = fr.alpha(
        real_file("bfi.csv"), **keys()["bfi.csv"]["scales"][scale], missing=missing, method="feldt"
    )
    assert result.n_people == psych["n"]
    assert (result.estimate, result.se) == pytest.approx((psych["raw_alpha"], psych["ase"]), abs=1e-12)


@pytest.mark.parametrize("missing", [0, 0.1])
@pytest.mark.parametrize("method", ["percentile", "basic", "bca"])
def test_bootstrap_intervals_match_scipy_on_the_same_resamples(method, missing):
    scores = one_factor(45, 5, missing=missing)
    result = fr.alpha(scores, method=method, confidence_level=0.9, n_resamples=700)
    expected = scipy_bootstrap(scores, plain_alpha, result.resamples, method=method, confidence_level=0.9)
    assert result.interval == pytest.approx(expected.confidence_interval, abs=1e-10)
    assert (result.se, result.bias) == pytest.approx(
        (expected.standard_error, result.resamples.mean() - result.estimate)
    )


def test_bc_shifts_the_percentiles_by_the_median_bias():
    result = fr.alpha(one_factor(40, 5), method="bc")
    shift = stats.norm.ppf(np.mean(result.resamples < result.estimate))
    expected = np.quantile(result.resamples, stats.norm.cdf(2 * shift + stats.norm.ppf([0.025, 0.975])))
    assert result.interval == pytest.approx(expected, abs=1e-10)


@pytest.mark.parametrize("missing", [0, 0.1])
def test_jackknife_matches_a_plain_loop(missing):
    scores = one_factor(35, 4, missing=missing)
    left_out = np.array([plain_alpha(np.delete(scores, i, 0)) for i in range(35)])
    width = stats.t.ppf(0.975, 34) * np.log1p(-left_out).std() * 34**0.5
    result = fr.alpha(scores, method="jackknife")
    assert result.interval == pytest.approx(1 - (1 - result.estimate) * np.exp([width, -width]), abs=1e-10)
    assert (result.se, result.bias) == pytest.approx(
        (left_out.std() * 34**0.5, 34 * (left_out.mean() - result.estimate))
    )
    adjusted = fr.alpha(scores).interval
    assert adjusted[0] == result.interval[0] and adjusted[1] >= result.interval[1]


def test_studentized_matches_a_plain_loop():
    scores, rng = one_factor(40, 4), np.random.default_rng(0)

    def theta_and_se(x):
        y = x - x.mean(-2, keepdims=True)
        t = y.sum(-1) ** 2
        e = (4 * (y**2).sum(-1) - t) / 3
        e_mean, t_mean = e.mean(-1, keepdims=True), t.mean(-1, keepdims=True)
        return np.log(e_mean / t_mean)[..., 0], np.linalg.norm(e / e_mean - t / t_mean, axis=-1) / 40

    (theta, se), (thetas, ses) = (
        theta_and_se(scores),
        theta_and_se(scores[rng.integers(40, size=(20_000, 40))]),
    )
    expected = 1 - np.exp(theta - se * np.quantile((thetas - theta) / ses, [0.025, 0.975]))
    assert fr.alpha(scores, method="studentized", n_resamples=20_000).interval == pytest.approx(
        expected, abs=0.012
    )


@pytest.mark.parametrize("responses", ["normal", "skewed", "binary"])
def test_the_default_covers_from_30_people(responses):
    table = fr.study(
        n_people=30, responses=responses, estimators=["adjusted-jackknife"], n_samples=4000
    ).tidy()
    assert 0.93 <= table["coverage"].item() <= 0.97


def test_the_default_covers_on_rare_symptoms_where_the_plain_jackknife_does_not():
    symptoms = pd.read_csv(real_file("nhanes_2017_phq9.csv")).filter(like="DPQ")
    rows = symptoms[symptoms <= 3].dropna()
    adjusted, plain = fr.study(
        rows, n_people=30, estimators=["adjusted-jackknife", "jackknife"], n_samples=4000
    ).tidy()["coverage"]
    assert plain < 0.9 and 0.93 <= adjusted <= 0.97


def test_the_printout_says_where_intervals_fall_short():
    assert "too narrow" in str(fr.alpha(one_factor(60, 5), method="bca"))
    assert "too narrow" in str(fr.alpha(one_factor(12, 5)))
    assert "too narrow" not in str(fr.alpha(one_factor(60, 5)))


def test_the_design_bootstrap_agrees_with_the_design_jackknife_of_r_survey():
    survey = r_values()["survey"]["nhanes_phq9"]
    options = {
        "items": "DPQ*",
        "na": [7, 9],
        "missing": "listwise",
        "weights": "WTMEC2YR",
        "strata": "SDMVSTRA",
        "cluster": "SDMVPSU",
    }
    path = real_file("nhanes_2017_phq9.csv")
    result, splits = fr.alpha(path, method="percentile", **options), fr.split_halves(path, **options)
    assert result.se == pytest.approx(survey["jkn_se"], rel=0.06)
    assert np.ptp(result.interval) == pytest.approx(2 * stats.t.ppf(0.975, 15) * survey["jkn_se"], rel=0.08)
    assert splits.mean == pytest.approx(survey["weighted_alpha"], abs=1e-12)
    np.testing.assert_allclose(splits.resamples["mean"], result.resamples, atol=1e-10)


@pytest.mark.parametrize("missing", [0, 0.1])
@pytest.mark.parametrize(
    ("parts", "members"),
    [
        ("odd-even", [[0, 2, 4], [1, 3, 5]]),
        ("first-second", [[0, 1, 2], [3, 4, 5]]),
        (3, [[0, 3], [1, 4], [2, 5]]),
        ([[0], [1, 5], [2, 3, 4]], [[0], [1, 5], [2, 3, 4]]),
    ],
)
def test_generalized_alpha_is_rajus_formula(parts, members, missing):
    def raju(scores):
        cov = pd.DataFrame(scores).cov().to_numpy()
        within = sum(cov[np.ix_(part, part)].sum() for part in members)
        return (1 - within / cov.sum()) / (1 - sum((len(part) / 6) ** 2 for part in members))

    scores = one_factor(30, 6, missing=missing)
    result = fr.alpha(scores, parts=parts, n_resamples=300)
    assert (result.estimate, result.parts) == (pytest.approx(raju(scores)), members)
    assert result.se == pytest.approx(np.std([raju(np.delete(scores, i, 0)) for i in range(30)]) * 29**0.5)
    assert result.resamples.std() == pytest.approx(result.se, rel=0.35)


def test_a_covariance_matrix_gives_feldts_interval(tmp_path):
    frame = pd.DataFrame(one_factor(80, 4), columns=list("abcd"))
    estimate = plain_alpha(frame)
    expected = 1 - (1 - estimate) * stats.f.ppf([0.975, 0.025], 79, 79 * 3)
    assert fr.alpha(frame, method="feldt").interval == pytest.approx(expected)
    flipped = frame.assign(b=-frame["b"]).cov()
    assert fr.alpha(flipped, covariance=True, n_people=80, reverse="b").interval == pytest.approx(expected)
    frame.cov().where(np.tri(4, dtype=bool)).to_csv(tmp_path / "cov.csv")
    printed = command_json("alpha", tmp_path / "cov.csv", "--covariance", "--n-people", 80)
    assert printed["interval"] == pytest.approx(expected)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    st.integers(20, 80),
    st.integers(2, 9),
    st.sampled_from([0, 0.05]),
    st.sampled_from(sorted(METHODS)),
    st.integers(0, 99),
)
def test_item_order_shift_and_unit_change_nothing(n_people, n_items, missing, method, seed):
    scores = (
        one_factor(n_people, n_items, seed=seed, missing=missing * (method != "studentized")) * 256
    ).round() / 256
    expected = fr.alpha(scores, method=method, n_resamples=99)
    result = fr.alpha(scores[:, ::-1] * 4 + 1e9, method=method, n_resamples=99)
    assert (result.estimate, result.se, *result.interval) == pytest.approx(
        (expected.estimate, expected.se, *expected.interval), abs=1e-9
    )


@pytest.mark.parametrize("method", METHODS)
def test_identical_items_give_the_interval_one_to_one(method):
    result = fr.alpha(np.tile(one_factor(30, 1), 4), method=method)
    assert (result.estimate, *result.interval) == pytest.approx((1, 1, 1), abs=1e-12)


def test_a_generator_is_a_seed():
    scores = one_factor()
    first, again, other = (
        fr.alpha(scores, method="bca", rng=np.random.default_rng(seed)) for seed in (1, 1, 2)
    )
    assert first.interval == again.interval != other.interval
    assert fr.alpha(scores, method="bca", rng=first.options["rng"]).interval == first.interval


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "exact"}, "must be one of"),
        ({"method": "bca", "n_resamples": 0}, "needs resamples"),
        ({"method": "studentized"}, "listwise"),
        ({"confidence_level": 95}, "between 0 and 1"),
        ({"n_resamples": -1}, "whole number"),
        ({"n_resamples": 10**9}, "1,000,000,000 resamples"),
        ({"rng": "seed"}, "whole number"),
        ({"executor": "cluster"}, "Executor"),
        ({"parts": [[0, 1], [1, 2, 3]]}, "more than once"),
        ({"parts": [[0], [1]]}, "leaves out 2 and 3"),
        ({"n_people": 50}, "covariance"),
        ({"covariance": True, "n_people": 50}, "square"),
    ],
)
def test_refusals_name_the_cause(options, message):
    with pytest.raises(fr.InputError, match=message):
        fr.alpha(one_factor(50, 4, missing=0.05), **options)


def test_a_leave_one_out_alpha_of_one_puts_the_interval_on_the_raw_scale():
    result = fr.alpha([[0, 1], [0, 0], [1, 1]])
    width = stats.t.ppf(0.975, 2) * result.se
    assert result.interval == pytest.approx((result.estimate - width, result.estimate + width))
    assert "raw scale" in notes_text(result)


def test_kr20_is_named_in_print_but_not_in_tables():
    result = fr.alpha(one_factor() > 0)
    assert "KR-20" in str(result) and result.tidy()["statistic"].item() == "alpha"


@pytest.mark.parametrize("highest", [5, 23, 24, 100, 10**6])
@pytest.mark.parametrize("share_missing", [0, 0.02])
def test_whole_answers_lose_no_digits_in_narrow_floats(highest, share_missing):
    rng = np.random.default_rng(0)
    scores = 10**9 + highest * (rng.normal(size=(30_000, 1)) + rng.normal(size=(30_000, 4)) > 0).astype(float)
    scores[rng.random(scores.shape) < share_missing] = np.nan
    found = fr.alpha(scores, missing="pairwise", na=[]).estimate
    assert found == pytest.approx(plain_alpha(scores - 10**9), rel=1e-11)


ANSWERS = fr.simulate.items(400, 6, responses="likert").data
AGE = np.random.default_rng(0).integers(18, 70, 400)


@pytest.mark.parametrize("call", [fr.alpha, fr.scale])
@pytest.mark.parametrize(
    ("matrix", "n_people", "code"),
    [
        (ANSWERS.assign(Q2=-ANSWERS["Q2"]).cov(), 400, "runs-against"),
        ((ANSWERS * [1, -1, 1, -1, 1, -1]).cov(), 400, "negative-alpha"),
        (ANSWERS.assign(total=ANSWERS.sum(axis=1)).cov(), 400, "derived-item"),
        (ANSWERS.assign(total=ANSWERS.sum(axis=1)).corr().round(2), 400, "derived-item"),
        (ANSWERS.assign(age=AGE).corr(), 400, "doubtful-items"),
        (ANSWERS.cov(), 8, "few-people"),
    ],
)
def test_a_matrix_gets_the_warnings_that_its_answers_would(call, matrix, n_people, code):
    assert code in [
        note.code for note in call(matrix, covariance=True, n_people=n_people).notes if note.serious
    ]


def test_an_age_in_a_matrix_is_refused_unless_named():
    matrix, size = ANSWERS.assign(age=AGE).cov(), {"covariance": True, "n_people": 400}
    with pytest.raises(fr.InputError, match="'age' does not seem to belong"):
        fr.alpha(matrix, **size)
    assert fr.alpha(matrix, **size, items="Q1:age").notes[0].code == "doubtful-items"
    assert fr.alpha(matrix, **size, items="Q*").notes == []


def test_an_item_named_twice_is_a_likely_slip():
    assert fr.alpha(ANSWERS, items=["Q1", "Q2", "Q2", "Q4"]).notes[0].code == "item-named-twice"


def test_slips_in_a_call_name_the_way_on():
    with pytest.raises(TypeError, match="by name, as in items="):
        fr.alpha(ANSWERS, "Q1:Q3")
    with pytest.raises(TypeError, match="Did you mean 'rng'"):
        fr.alpha(ANSWERS, seed=1)
    with pytest.raises(fr.InputError, match="goes in `na`"):
        fr.alpha(ANSWERS, missing=-99)
