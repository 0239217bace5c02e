"""The figures and the advice of `scale` on populations whose truth is known."""

import numpy as np
import pandas as pd
import pytest
from support import notes_text, one_factor, real_file, warnings_of

import fastrel as fr

THREE_FACETS = {"facets": {name: range(4 * at, 4 * at + 4) for at, name in enumerate("abc")}}


def bifactor(general, specific, n_facets=3):
    """Return twelve items' loadings on a general factor and on their facets."""
    return np.column_stack(
        [
            np.resize(general, 12),
            np.repeat(np.eye(n_facets), 12 // n_facets, 0) * np.resize(specific, (12, 1)),
        ]
    )


def population(loadings, n_people, sd=1.0, **options):
    """Return the result for the population's covariances, and its true omega total and hierarchical."""
    sd, errors = np.resize(sd, 12), 1 - np.sum(loadings**2, axis=1)
    cov = (loadings @ loadings.T + np.diag(errors)) * np.outer(sd, sd)
    truth = [1 - errors @ sd**2 / cov.sum(), (sd @ loadings[:, 0]) ** 2 / cov.sum()]
    return fr.scale(cov, covariance=True, n_people=n_people, **options), truth


def drawn(loadings, n_people, seed=0):
    rng = np.random.default_rng(seed)
    errors = rng.normal(size=(n_people, 12)) * np.sqrt(1 - np.sum(loadings**2, axis=1))
    return rng.normal(size=(n_people, loadings.shape[1])) @ loadings.T + errors


def test_omega_hierarchical_needs_no_proportional_loadings():
    result, (_, truth) = population(
        bifactor([0.7, 0.6, 0.35, 0.3], [0.2, 0.3, 0.6, 0.65]), 500, **THREE_FACETS
    )
    assert result.coefficients["omega_hierarchical"] == pytest.approx(truth, abs=1e-6)
    assert result.coefficients["second_order_omega_hierarchical"] > truth + 0.04
    assert not warnings_of(result)


@pytest.mark.parametrize("n_factors", [2, 3])
def test_exploratory_omegas_describe_the_total_as_scored(n_factors):
    loadings = bifactor(0.5, 0.45, n_factors)
    result, truth = population(loadings, 500, [5, 1, 1, 1, 1], n_factors=n_factors)
    assert [result.estimate, result.coefficients["omega_hierarchical"]] == pytest.approx(truth, abs=1e-5)
    assert result.coefficients["standardized_omega_total"] > result.estimate + 0.04


def test_exploratory_omega_hierarchical_is_unbiased_in_small_samples():
    loadings = bifactor(0.5, 0.45)
    found = [fr.scale(drawn(loadings, 150, seed), n_factors=3).coefficients for seed in range(20)]
    means, (_, truth) = pd.DataFrame(found).mean(), population(loadings, 150)[1]
    assert means["omega_hierarchical"] == pytest.approx(truth, abs=0.025)
    assert means["standardized_omega_hierarchical"] < truth - 0.04


def test_cross_loadings_draw_a_warning_and_the_rotation_allows_for_them():
    loadings = bifactor(0.5, 0.45)
    loadings[[0, 4, 8], [2, 3, 1]] = 0.3
    assert warnings_of(fr.scale(drawn(loadings, 400), **THREE_FACETS), "cross-loadings")
    result, (_, truth) = population(loadings, 400, n_factors=3)
    assert "how 0, 4 and 8 correlate" in notes_text(result)
    assert result.coefficients["omega_hierarchical"] == pytest.approx(truth, abs=0.02)


def test_wrong_facets_draw_a_warning():
    answers = drawn(bifactor(0.3, 0.65), 300)[:, np.arange(12).reshape(3, 4).T.ravel()]
    assert warnings_of(fr.scale(answers, **THREE_FACETS), "poor-fit")


@pytest.mark.slow
@pytest.mark.parametrize("responses", ["normal", "skewed", "binary"])
def test_clean_facets_seldom_draw_a_warning(responses):
    model = fr.simulate.item_model("facets", 12, responses=responses, facet_correlation=0.5)
    samples = [each for n in (60, 300) for each in model.draw(np.random.default_rng(0), 30, n)]
    assert sum(bool(warnings_of(fr.scale(each, **THREE_FACETS))) for each in samples) <= 6


def test_rare_symptoms_are_not_taken_for_misfit():
    rows = pd.read_csv(real_file("phq9_complete.csv"))
    results = [fr.scale(rows.sample(60, random_state=seed)) for seed in range(20)]
    assert sum(each.fit["plainly_poor"].item() for each in results) <= 1


def test_a_rejected_model_is_not_recommended_for_ordered_answers():
    answers = fr.simulate.facets(500, 8, n_facets=2, responses="likert", facet_correlation=0.2).data
    result = fr.scale(answers, ordinal=True)
    assert (result.recommended, result.key_figures()[0].name) == ("lambda2", "lambda2")
    assert result.reason.startswith("One factor does not fit these items (CFI")
    assert result.view().methods.startswith("For the 8 items, lambda2")


def test_unequal_thresholds_are_no_misfit_of_the_ordinal_model():
    answers = drawn(np.full((12, 1), 0.92), 2000) > np.repeat([-1, 1], 6)
    assert fr.scale(answers).recommended == "lambda2"
    result = fr.scale(answers, ordinal=True)
    assert result.recommended == "categorical_omega" and "does not fit" not in str(result)


def test_the_reason_says_what_was_found():
    assert "One factor fits well (CFI" in fr.scale(one_factor(500)).reason
    rough, _ = population(bifactor(0.72, 0.36, 2), 500)
    assert rough.recommended == "omega" and rough.reason.startswith(
        "One factor fits poorly (CFI 0.910, RMSEA 0.117"
    )
    assert "lambda2, which needs no model, is nearly the same" in rough.reason
    assert "cannot be tested" in fr.scale(one_factor(20, 25)).reason


@pytest.mark.parametrize("facets", [None, {"choice": range(40), "essays": range(40, 44)}])
def test_the_sem_is_right_for_a_test_that_mixes_formats(facets):
    rng = np.random.default_rng(0)
    most, ability = np.repeat([1, 8], [40, 4]), rng.normal(size=(6000, 1))
    chance = 1 / (1 + np.exp(-1.2 * (ability - rng.normal(0, 0.7, 44))))
    result = fr.scale(rng.binomial(most, chance), facets=facets)
    true_scores, errors = chance @ most, chance * (1 - chance) @ most
    assert result.sem == pytest.approx(np.sqrt(errors.mean()), rel=0.05)
    expected = [np.sqrt(errors[abs(true_scores - total) < 1].mean()) for total in (10, 36, 62)]
    assert result.conditional_sem.set_index("score")["sem"][[10, 36, 62]].tolist() == pytest.approx(
        expected, rel=0.1
    )


def test_each_item_has_its_own_highest_answer():
    answers = np.digitize(one_factor(300, 6), [-1.5, -0.5]).clip(0, [1, 1, 1, 2, 2, 2])
    assert fr.scale(answers).ceiling == pytest.approx(np.mean(answers.sum(1) == 9))
    assert fr.scale(answers).ceiling > 0.1


def test_a_table_of_groups_keeps_the_sem():
    result = fr.scale(pd.DataFrame(one_factor()).assign(site=np.arange(200) % 2), by="site")
    assert "SEM" in str(result) and f"{result[1].sem:.3f}" in str(result)
