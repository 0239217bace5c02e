"""The factor models' fits and the polychoric correlations."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, stats
from support import notes_text, one_factor

import fastrel as fr
from fastrel._methods import polychoric as polychorics
from fastrel._methods.scale import exploratory, facets
from fastrel._methods.scale.fitting import LeastSquares, Model
from fastrel._methods.scale.one_factor import OneFactor, OneFactorModel


def plain_discrepancy(parameters, matrix, xp=jnp):
    loadings, errors = xp.split(parameters, 2)
    model = xp.outer(loadings, loadings) + xp.diag(errors)
    return xp.linalg.slogdet(model)[1] + xp.trace(xp.linalg.solve(model, matrix))


@pytest.mark.parametrize("first_error", [0.5, -0.05])
def test_the_derivatives_match_autodiff(first_error):
    matrix = np.corrcoef(one_factor(50, 4).T)
    at = np.array([1.1, 0.5, -0.3, 0.6, first_error, 0.7, 0.9, 0.6])
    with jax.enable_x64(True):
        expected = [np.asarray(jax.jit(each)(at, matrix)) for each in (
            plain_discrepancy, jax.grad(plain_discrepancy), jax.hessian(plain_discrepancy)
        )]  # fmt: skip
    for ours, theirs in zip(
        [*OneFactorModel().misfit(matrix, at), OneFactorModel().hessian(matrix, at)], expected, strict=True
    ):
        assert ours == pytest.approx(theirs, abs=1e-10)


def test_refitting_from_an_anchor_finds_each_matrixs_own_solution():
    scores, rng = one_factor(60, 6), np.random.default_rng(0)
    matrices = np.stack([np.corrcoef(scores[rng.integers(60, size=60)].T) for _ in range(40)])
    found = OneFactor(np.corrcoef(scores.T), np.ones(6)).omega(matrices, np.ones((40, 6)))
    fits = [OneFactor(each, np.ones(6)) for each in matrices]
    assert found == pytest.approx(
        [1 - each.errors.sum() / each.implied().correlations.sum() for each in fits], abs=1e-6
    )


MEMBER = np.repeat(np.eye(4), 2, axis=0)


@pytest.mark.parametrize(
    ("model", "size"),
    [
        (facets._FacetModel(MEMBER), 22),
        (facets._FacetModel(MEMBER, second_order=True), 20),
        (exploratory._Factors(3), 8),
        (LeastSquares(1 - MEMBER @ MEMBER.T), 8),
    ],
)
def test_the_other_models_derivatives_match_differences(model, size):
    matrix, at = np.corrcoef(one_factor(50, 8).T), np.random.default_rng(0).uniform(0.3, 0.6, size)
    at = -3 * at if isinstance(model, exploratory._Factors) else at
    matrix = matrix * model.pairs if isinstance(model, LeastSquares) else matrix
    slopes = optimize.approx_fprime(at, lambda each: model.misfit(matrix, each)[0])
    assert model.misfit(matrix, at)[1] == pytest.approx(slopes, abs=1e-5)
    assert model.hessian(matrix, at) == pytest.approx(Model.hessian(model, matrix, at), abs=1e-4)


@pytest.mark.parametrize("second", [0.6, 0.9])
def test_the_higher_of_two_peaks_is_found(second):
    """Two equal facets put the first component on a saddle. A tight small facet beats a loose large one."""
    loadings = np.zeros((8, 2))
    sizes = 4 if second == 0.6 else 5
    loadings[:sizes, 0], loadings[sizes:, 1] = 0.6, second
    matrix = loadings @ np.array([[1, 0.1], [0.1, 1]]) @ loadings.T
    np.fill_diagonal(matrix, 1)
    peaks = [
        optimize.minimize(
            plain_discrepancy, [*start, *1 - start**2], (matrix, np), bounds=[(0.001, 2)] * 16
        ).fun
        for start in loadings.T
    ]
    fit = OneFactor(matrix, np.ones(8))
    assert plain_discrepancy(np.r_[fit.loadings, fit.errors], matrix, np) == pytest.approx(
        min(peaks), abs=1e-6
    )


def polychoric(pair):
    """Return the correlation r of two items, from their ordinal alpha, which is 2r / (1 + r)."""
    alpha = fr.scale(pair, ordinal=True, missing="pairwise").coefficients["ordinal_alpha"]
    return alpha / (2 - alpha)


def test_ordinal_coefficients_match_lavaan(bfi):
    # lavaan 0.6-14, x <- bfi[1:5] with A1 reversed: lavCor(x, ordered = names(x), missing = "pairwise"),
    # then alpha of that matrix, and omega from cfa(sample.cov =) on it.
    answers = bfi.loc[:, "A1":"A5"].eval("A1 = 7 - A1")
    assert [polychoric(answers[["A1", other]]) for other in answers.columns[1:]] == pytest.approx(
        [0.4084507252, 0.3225349945, 0.1754279614, 0.2278559061], abs=1e-6
    )
    result = fr.scale(answers, ordinal=True)
    assert result.coefficients["ordinal_alpha"] == pytest.approx(0.7589889301, abs=1e-6)
    assert result.coefficients["ordinal_omega"] == pytest.approx(0.7689855294, abs=1e-6)
    assert result.se["ordinal_alpha"] == pytest.approx(result.se["standardized_alpha"], rel=0.25)


@pytest.mark.parametrize("table", [[[40, 10], [10, 40]], [[200, 2], [1, 90]], [[3, 50], [40, 4]]])
def test_a_tetrachoric_correlation_reproduces_its_table(table):
    table = np.array(table)
    rho = polychoric(np.repeat([[0, 0], [0, 1], [1, 0], [1, 1]], table.ravel(), axis=0))
    cuts = stats.norm.ppf([table[0].sum() / table.sum(), table[:, 0].sum() / table.sum()])
    share = stats.multivariate_normal.cdf(cuts, cov=[[1, rho], [rho, 1]], abseps=1e-10, releps=1e-10)
    assert share == pytest.approx(table[0, 0] / table.sum(), abs=1e-7)


def test_an_empty_cell_does_not_make_a_perfect_correlation():
    # lavaan 0.6-14: lavCor of the table rbind(c(30, 0), c(20, 10)), with its default zero.add.
    scores = np.repeat([[0, 0], [1, 0], [1, 1]], [30, 20, 10], axis=0)
    assert polychoric(scores) == pytest.approx(0.77338514, abs=1e-6)
    assert "empty cell" in notes_text(fr.scale(scores, ordinal=True))


def test_ordinal_refuses_continuous_items():
    with pytest.raises(fr.InputError, match="at most 12 different"):
        fr.scale(one_factor(), ordinal=True)


@pytest.mark.parametrize("responses", ["skewed", "binary"])
def test_influences_stand_in_for_refitting(responses, monkeypatch):
    answers = fr.simulate.congeneric(2000, 4, responses=responses, missing=0.1).data.assign(
        weight=np.arange(2000) % 3 + 1
    )
    monkeypatch.setattr(polychorics, "_CORNERS_REFITTED", 10**9)
    refitted = fr.scale(answers, ordinal=True, weights="weight")
    monkeypatch.setattr(polychorics, "_CORNERS_REFITTED", 0)
    summed = fr.scale(answers, ordinal=True, weights="weight")
    assert summed.se["ordinal_alpha"] != refitted.se["ordinal_alpha"]
    for name in ("ordinal_alpha", "ordinal_omega"):
        assert summed.se[name] == pytest.approx(refitted.se[name], rel=0.02)
