"""Simulated samples have the figures that their populations state."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import fastrel as fr
from fastrel.simulate import item_models

MODELS = ["parallel", "tau-equivalent", "congeneric", "facets", "correlated-errors", "specific-factors"]


@pytest.mark.parametrize("kind", item_models.RESPONSES)
@pytest.mark.parametrize("model", MODELS)
def test_samples_have_the_stated_covariances(model, kind):
    sample = fr.simulate.items(40_000, 5, model, responses=kind)
    assert sample.data.cov().to_numpy() == pytest.approx(
        sample.covariance, abs=0.04 * sample.covariance.max()
    )


@pytest.mark.parametrize("kind", ["normal", "skewed", "binary"])
@pytest.mark.parametrize("model", ["tau-equivalent", "correlated-errors", "specific-factors"])
def test_reliability_is_the_correlation_with_a_retest(model, kind):
    population, generator = fr.simulate.item_model(model, 6, responses=kind), np.random.default_rng(0)
    true = generator.multivariate_normal(np.zeros(6), population.latent - population.errors, 100_000)
    tests = true + generator.multivariate_normal(np.zeros(6), population.errors, (2, 100_000))
    if kind != "normal":
        tests = item_models.in_categories(
            tests / np.sqrt(population.latent.diagonal()), item_models.thresholds(kind, 6)
        )
    assert np.corrcoef(tests.sum(-1))[0, 1] == pytest.approx(population.reliability, abs=0.007)


@pytest.mark.parametrize("correlation", [-0.6, 0.3, 0.99])
def test_covariances_of_answers_match_the_bivariate_normal(correlation):
    cuts = item_models.thresholds("skewed", 2) + np.array([[0], [-0.4]])
    joint = partial(stats.multivariate_normal.cdf, cov=[[1, correlation], [correlation, 1]], abseps=1e-12)
    expected = sum(joint([a, b]) - stats.norm.cdf(a) * stats.norm.cdf(b) for a in cuts[0] for b in cuts[1])
    assert item_models.answer_covariances(np.full((2, 2), correlation), cuts)[0, 1] == pytest.approx(
        expected, abs=1e-9
    )


def test_alpha_relates_to_reliability_as_theory_says():
    gap = {model: (each := fr.simulate.item_model(model, 12)).alpha - each.reliability for model in MODELS}
    assert gap["parallel"] == pytest.approx(0, abs=1e-12) == gap["tau-equivalent"]
    assert gap["facets"] < gap["congeneric"] < 0 < gap["correlated-errors"]
    assert gap["specific-factors"] < 0
    assert fr.simulate.parallel(5, 12, loadings=0.5).reliability == pytest.approx(12 * 0.25 / (1 + 11 * 0.25))


@pytest.mark.parametrize("kind", item_models.RESPONSES)
def test_a_chosen_reliability_is_reached(kind):
    assert fr.simulate.facets(5, 9, responses=kind, reliability=0.7).reliability == pytest.approx(
        0.7, abs=1e-9
    )


def test_answers_and_gaps_have_the_stated_shares():
    data = fr.simulate.items(20_000, 4, responses="skewed", missing=0.2).data
    assert data.isna().mean().to_numpy() == pytest.approx(0.2, abs=0.01)
    shares = data["Q2"].value_counts(normalize=True)[[1, 2, 3, 4, 5]]
    assert shares.to_numpy() == pytest.approx([0.5, 0.25, 0.13, 0.08, 0.04], abs=0.015)


def test_ones_own_matrix_has_a_reliability_only_with_its_errors():
    matrix = np.eye(3) + 1
    assert fr.simulate.from_covariance(9, covariance=matrix, errors=1).reliability == pytest.approx(0.75)
    unknown = fr.simulate.from_covariance(9, covariance=pd.DataFrame(matrix))
    assert np.isnan(unknown.reliability) and unknown.alpha == pytest.approx(0.75)


def test_the_seed_decides_the_sample():
    first, again, other = (fr.simulate.items(9, rng=seed).data for seed in (1, 1, 2))
    assert first.equals(again) and not first.equals(other)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model": "rasch"}, "must be one of"),
        ({"n_facets": 2}, "congeneric model has no 'n_facets'"),
        ({"model": "facets", "n_facets": 11}, "11 facets"),
        ({"loadings": [0.5, 0.6, 0.7]}, "3 numbers for 10 items"),
        ({"loadings": 1.2}, "from -0.999 to 0.999"),
        ({"model": "parallel", "loadings": (0.4, 0.8)}, "equal loadings"),
        ({"missing": 20}, "from 0 to 0.9"),
        ({"responses": "binary", "reliability": 0.9999}, "more error"),
        ({"loadings": 0, "reliability": 0.5}, "true and error variance"),
        ({"model": "covariance"}, "needs the matrix"),
        ({"model": "covariance", "covariance": np.ones((3, 3))}, "positive definite"),
        ({"model": "covariance", "covariance": np.eye(3) + 1, "errors": 1.5}, "do not fit"),
        ({"n_items": 10**6}, "the limit"),
    ],
)
def test_refusals_name_the_cause(settings, message):
    with pytest.raises(fr.InputError, match=message):
        fr.simulate.items(10, **settings)


def test_a_size_may_be_a_whole_float():
    assert fr.simulate.ratings(10, n_raters=4.0).equals(fr.simulate.ratings(10, n_raters=4))
    assert fr.simulate.span(10, n_lengths=3.0).data.equals(fr.simulate.span(10, n_lengths=3).data)


def test_a_switch_may_be_a_word_as_in_a_shell():
    model = fr.simulate.essays_model
    assert model(nested="False", fixed_tasks="true") == model(nested=0, fixed_tasks=True)
    assert fr.simulate.ratings_model(sampled_raters="false").sampled_raters is False
    with pytest.raises(fr.InputError, match="'nested' must be one of true, false"):
        fr.study(model="essays", vary={"nested": "no"})


@pytest.mark.parametrize("model", ["ratings", "codes", "retest", "diary"])
def test_simulated_populations_have_the_coefficients_that_they_claim(model):
    vary = {"sampled_raters": False} if model == "ratings" else {"missing": 0.1}
    table = fr.study(model=model, n_people=3000, n_samples=2, vary=vary).table
    assert table["bias"].abs().max() < 0.025 and table["width"].min() > 0
