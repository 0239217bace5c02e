"""`scale` against R, against plain computations, and on awkward data."""

import itertools
import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from support import (
    in_blocks,
    keys,
    notes_text,
    one_factor,
    plain_alpha,
    r_values,
    real_file,
)

import fastrel as fr
from fastrel._methods import polychoric

SCALES = ["agree", "conscientious", "extraversion", "neuroticism", "openness"]


def with_covariance(cov, n_people=200):
    rows = np.random.default_rng(0).normal(size=(n_people, len(cov)))
    rows = np.linalg.qr(rows - rows.mean(0))[0] * (n_people - 1) ** 0.5
    return rows @ np.linalg.cholesky(cov).T


def figures(result):
    table = result.tidy()[["estimate", "low", "high"]].to_numpy()
    extra = [] if result.resamples is None else result.resamples.to_numpy().ravel()
    return np.concatenate([table.ravel(), result.items.to_numpy().ravel(), extra])


@pytest.mark.parametrize("missing", ["pairwise", "listwise"])
def test_a_key_of_five_scales_matches_psych(missing):
    results = fr.scale(real_file("bfi.csv"), key=keys()["bfi.csv"], missing=missing)
    for name in SCALES:
        result, psych = results[name], r_values()["bfi_scales"][name][missing]
        ours = [
            result.coefficients[each]
            for each in ("alpha", "standardized_alpha", "standardized_lambda6", "lambda2")
        ]
        assert ours == pytest.approx(
            [psych[each] for each in ("raw_alpha", "std_alpha", "G6", "lambda2")], abs=1e-10
        )
        assert result.mean_correlation == pytest.approx(psych["average_r"], abs=1e-10)
        for column, theirs in {
            "n": "n_per_item",
            "item_rest": "r_drop",
            "alpha_if_dropped": "raw_alpha_if_dropped",
        }.items():
            assert result.items[column].to_dict() == pytest.approx(psych[theirs], abs=1e-10)


def test_omega_and_loadings_match_lavaan():
    results = fr.scale(real_file("bfi.csv"), key=keys()["bfi.csv"], missing="listwise")
    for name in SCALES:
        result, lavaan = results[name], r_values()["bfi_scales"][name]["omega"]
        assert result.coefficients["omega"] == pytest.approx(lavaan["omega_total"], abs=1e-5)
        assert result.items["loading"].to_dict() == pytest.approx(lavaan["loadings"], abs=2e-5)
        assert result.items["error_variance"].to_dict() == pytest.approx(
            lavaan["residual_variances"], abs=2e-5
        )


def test_unreversed_items_lower_omega_and_five_factors_are_noticed(bfi):
    # lavaan 0.6-14: cfa of one factor on na.omit(psych::bfi[1:25]); fitMeasures(fit, c("srmr", "rmsea"))
    result = fr.scale(bfi.loc[:, "A1":"O5"], missing="listwise")
    assert (result.coefficients["omega"], result.srmr, result.rmsea) == pytest.approx(
        (0.003264764, 0.116278154, 0.124587627), abs=1e-6
    )
    assert "Negative loadings" in notes_text(result)
    assert "One factor does not fit" in notes_text(result)


@pytest.mark.parametrize(("n_people", "n_items"), [(30, 8), (60, 24), (2000, 10)])
def test_one_factor_data_get_no_warning_of_misfit(n_people, n_items):
    for seed in range(5):
        data = fr.simulate.congeneric(n_people, n_items, responses="skewed", rng=seed).data
        assert "does not fit" not in notes_text(fr.scale(data))


def test_the_lambdas_and_item_table_follow_their_definitions():
    scores = one_factor(80, 7, missing=0.05)
    frame, result = pd.DataFrame(scores), fr.scale(scores)
    cov = frame.cov().to_numpy()
    total, off = cov.sum(), cov - np.diag(cov.diagonal())
    lambda1 = 1 - cov.trace() / total
    signs = [np.where(np.isin(range(7), half), 1, -1) for half in itertools.combinations(range(7), 3)]
    expected = {
        "lambda1": lambda1,
        "lambda3": plain_alpha(scores),
        "lambda4": max(1 - s @ cov @ s / total for s in signs),
        "lambda5": lambda1 + 2 * np.sqrt((off**2).sum(0).max()) / total,
        "lambda6": 1 - np.sum(1 / np.linalg.inv(cov).diagonal()) / total,
    }
    assert {name: result.coefficients[name] for name in expected} == pytest.approx(expected, abs=1e-10)
    assert result.coefficients["glb"] >= max(expected.values()) - 1e-8
    assert result.sem == pytest.approx(np.sqrt(total * (1 - result.estimate)))
    assert result.items[["mean", "sd"]].to_numpy() == pytest.approx(frame.agg(["mean", "std"]).T.to_numpy())
    without = [fr.scale(frame.drop(columns=item)).coefficients["omega"] for item in frame]
    assert result.items["omega_if_dropped"].tolist() == pytest.approx(without, abs=1e-6)


def test_omega_and_the_glb_are_the_reliability_of_an_exact_one_factor_matrix():
    loadings, errors = np.array([0.9, 1.4, 0.5, 0.8, 1.1]), np.array([1.0, 0.4, 2.0, 0.7, 1.2])
    result = fr.scale(with_covariance(np.outer(loadings, loadings) + np.diag(errors)))
    reliability = loadings.sum() ** 2 / (loadings.sum() ** 2 + errors.sum())
    assert [result.coefficients["omega"], result.coefficients["glb"]] == pytest.approx(
        [reliability] * 2, abs=1e-7
    )


def test_reversal_reaches_every_figure():
    scores = one_factor(likert=True)
    flipped = scores.copy()
    flipped[:, 2] = 6 - flipped[:, 2]
    expected = figures(fr.scale(scores, ordinal=True))
    assert figures(fr.scale(flipped, reverse=[2], ordinal=True)) == pytest.approx(
        expected, abs=1e-8, nan_ok=True
    )


@pytest.mark.parametrize("options", [{}, {"method": "bca"}, {"method": "percentile"}, {"cluster": "school"}])
def test_alphas_interval_is_that_of_alpha_itself(options):
    frame = pd.DataFrame(one_factor(2500, 5, missing=0.02)).assign(school=np.arange(2500) % 40)
    options = {"items": list(range(5)), "n_resamples": 200, **options}
    result = fr.scale(frame, **options)
    assert result.intervals["alpha"] == pytest.approx(fr.alpha(frame, **options).interval, abs=1e-12)
    assert result.intervals.keys() == result.coefficients.keys() == result.bca.keys()
    assert result.intervals["lambda4"] is result.intervals["glb"] is result.bca["glb"] is None


@pytest.mark.slow
def test_omegas_error_is_that_of_refitting_without_each_person():
    scores = one_factor(25, 5, seed=2)
    values = np.array([fr.scale(np.delete(scores, row, 0)).coefficients["omega"] for row in range(25)])
    assert fr.scale(scores, n_resamples=0).se["omega"] == pytest.approx(values.std() * 24**0.5, rel=1e-6)


@pytest.mark.slow
def test_intervals_cover_at_fifty_people():
    loadings = np.linspace(0.45, 0.75, 12)
    cov = np.outer(loadings, loadings) + np.diag(1 - loadings**2)
    truth, rng, hits = fr.scale(with_covariance(cov)).coefficients, np.random.default_rng(0), []
    for _ in range(120):
        intervals = fr.scale(rng.multivariate_normal(np.zeros(12), cov, 50)).intervals
        hits.append(
            [
                low <= truth[name] <= high
                for name in ("omega", "lambda2", "lambda6")
                for low, high in [intervals[name]]
            ]
        )
    assert np.mean(hits, axis=0) == pytest.approx([0.95] * 3, abs=0.04)


def test_whole_weights_act_as_repeated_rows():
    frame = pd.DataFrame(one_factor(120, 5, likert=True, missing=0.03)).dropna(how="all")
    weights = np.arange(len(frame)) % 3 + 1
    weighted = fr.scale(frame.assign(w=weights * 1000.0), weights="w", ordinal=True, missing="listwise")
    repeated = fr.scale(frame.loc[frame.index.repeat(weights)].to_numpy(), ordinal=True, missing="listwise")
    assert weighted.coefficients == pytest.approx(repeated.coefficients, abs=1e-7)
    assert fr.scale(frame.assign(w=weights), weights="w").items["n"].tolist() == frame.count().tolist()


def test_a_survey_design_matches_r():
    design = {"weights": "WTMEC2YR", "strata": "SDMVSTRA", "cluster": "SDMVPSU"}
    result = fr.scale(
        real_file("nhanes_2017_phq9.csv"), items="DPQ*", na=[7, 9], missing="listwise", **design
    )
    survey = r_values()["survey"]["nhanes_phq9"]
    assert (result.coefficients["alpha"], result.se["alpha"]) == pytest.approx(
        (survey["weighted_alpha"], survey["jkn_se"])
    )
    assert result.se["omega"] == pytest.approx(survey["jkn_se"], rel=0.2)


def test_how_the_job_is_run_does_not_change_it(tmp_path, monkeypatch, on_jax):
    monkeypatch.setattr(polychoric, "_CORNERS_REFITTED", 0)
    frame = pd.DataFrame(one_factor(600, 5, likert=True, missing=0.03), columns=list("abcde"))
    frame.to_parquet(path := tmp_path / "answers.parquet", row_group_size=100)
    options = {"n_resamples": 40, "ordinal": True}
    expected = pytest.approx(figures(fr.scale(frame, **options)), abs=1e-8, nan_ok=True)
    with ThreadPoolExecutor(2) as pool:
        assert figures(fr.scale(frame, memory_mb=0.05, executor=pool, **options)) == expected
    with in_blocks(500):
        assert figures(fr.scale(path, **options)) == expected
    on_jax()
    assert figures(fr.scale(frame, **options)) == expected


def test_a_heywood_case_is_named_and_not_clipped():
    # With three items the first squared loading is r12 r13 / r23 = 1.28.
    result = fr.scale(with_covariance(np.array([[1, 0.8, 0.8], [0.8, 1, 0.5], [0.8, 0.5, 1]])))
    assert result.items["std_loading"][0] ** 2 == pytest.approx(1.28)
    assert "gives 0 a negative error variance" in notes_text(result)
    assert result.recommended == "lambda2"


def test_three_items_that_no_factor_explains_have_no_omega():
    result = fr.scale(with_covariance(np.array([[1, 0.4, 0.4], [0.4, 1, -0.1], [0.4, -0.1, 1]])))
    assert np.isnan(result.coefficients["omega"])
    assert "Omega is undefined" in notes_text(result)


def test_two_items_have_alpha_but_no_omega_and_nothing_to_drop():
    result = fr.scale(one_factor(60, 2))
    assert result.coefficients["lambda4"] == pytest.approx(result.coefficients["alpha"])
    assert result.items[["alpha_if_dropped", "omega_if_dropped", "loading"]].isna().all(axis=None)
    assert "three items" in notes_text(result)


def test_a_constant_item_adds_nothing_to_omega():
    scores = one_factor(100, 5)
    plain, result = fr.scale(scores), fr.scale(np.column_stack([scores, np.full(100, 0.1)]))
    for name in ("omega", "lambda6", "standardized_alpha", "glb"):
        assert result.coefficients[name] == pytest.approx(plain.coefficients[name], abs=1e-7)
    assert result.se["omega"] == pytest.approx(plain.se["omega"])
    assert result.items["alpha_if_dropped"][5] == pytest.approx(plain.coefficients["alpha"])
    assert "constant item" in notes_text(result)


@pytest.mark.parametrize(
    ("scores", "cause"),
    [(one_factor(10, 15), "no more people than items"), (one_factor(50, 4)[:, [0, 0, 1, 2]], "a copy")],
)
def test_a_singular_matrix_has_no_lambda6(scores, cause):
    result = fr.scale(scores)
    assert np.isnan([result.coefficients["lambda6"], *result.intervals["lambda6"]]).all()
    assert cause in notes_text(result)


@pytest.mark.parametrize("analysis", [fr.alpha, fr.scale])
def test_a_pairwise_alpha_over_1_is_kept_but_is_no_headline(analysis):
    rng = np.random.default_rng(0)
    scores = np.repeat(rng.normal(size=(100, 1)) * 3, 3, axis=1) + rng.normal(size=(100, 3)) / 10
    scores[10:] = np.where(np.arange(90)[:, None] % 3 == np.arange(3), rng.normal(size=(90, 3)), np.nan)
    result = analysis(scores, missing="pairwise")
    assert result.tidy()["estimate"][0] == pytest.approx(plain_alpha(scores))
    assert plain_alpha(scores) > 1
    assert ["alpha", "not valid"] in [row[:2] for row in result.view().blocks[0].rows]
    assert f"alpha = {plain_alpha(scores):.3f}" in str(result)
    assert result.view().methods == ""


@pytest.mark.slow
def test_tiny_and_degenerate_data_never_crash():
    rng, n_results = np.random.default_rng(0), 0
    models = [{"ordinal": True}, {"n_factors": 2}, {"facets": {"a": [0, 1], "b": [2, 3], "c": [4, 5]}}]
    for at in range(14):
        scores = rng.integers(0, rng.choice([2, 4]), (rng.choice([3, 5, 12]), rng.choice([2, 3, 6]))).astype(
            float
        )
        scores[rng.random(scores.shape) < rng.choice([0, 0.15])] = np.nan
        try:
            result = fr.scale(scores, target=0.8, n_resamples=10, **models[at % 3 * (scores.shape[1] == 6)])
        except fr.InputError:
            continue
        n_results += 1
        assert "nan" not in str(result)
        json.dumps(result.to_dict(), allow_nan=False)
    assert n_results > 7


def test_binary_items_are_called_kr20():
    assert "KR-20" in str(fr.scale(one_factor() > 0))


@pytest.mark.parametrize(
    ("n_people", "n_items", "missing", "options"),
    [
        (300, 5, 0, {}),
        (300, 5, 0.05, {}),
        (300, 5, 0.05, {"missing": "ml"}),
        (300, 5, 0.05, {"max_units": 100}),  # alpha is linearized
        (5000, 11, 0, {}),  # alpha alone is narrow enough to reuse its draws
    ],
)
def test_alphas_resamples_are_those_of_alpha_alone(n_people, n_items, missing, options):
    scores = one_factor(n_people, n_items, missing=missing)
    within, alone = (each(scores, method="percentile", **options) for each in (fr.scale, fr.alpha))
    np.testing.assert_allclose(within.resamples["alpha"], alone.resamples, atol=1e-12)
    assert within.intervals["alpha"] == pytest.approx(alone.interval, abs=1e-12)
