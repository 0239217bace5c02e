"""The extremes of one matrix, against brute force."""

from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pytest
from support import all_splits

import fastrel as fr
from fastrel._compute.settings import Settings
from fastrel._methods.best_split import extremes, tree
from fastrel._methods.best_split.extremes import extreme_split, searched_splits
from fastrel._methods.best_split.tree import largest_diagonal


def sample_cov(n_people, n_items, seed=0, **design):
    return fr.simulate.items(n_people, n_items, rng=seed, **design).data.cov().to_numpy()


def brute_force(cov):
    signs = 2 * all_splits(len(cov)) - 1
    values = 1 - np.vecdot(signs @ cov, signs) / cov.sum()
    return values.max(), values.min()


def repeated_items(n_items, seed):
    scores = fr.simulate.items(40, n_items, responses="likert", rng=seed).data.to_numpy().copy()
    scores[:, 3] = 2
    return np.cov(scores[:, np.arange(n_items) % 7].T)


def near_ties(n_items, seed):
    return fr.simulate.item_model("facets", n_items).covariance + 1e-7 * sample_cov(30, n_items, seed)


def uneven_units(n_items, seed):
    return sample_cov(60, n_items, seed) * np.outer(*[np.logspace(-3, 3, n_items)] * 2)


MATRICES = {
    "one factor": lambda size, seed: sample_cov(300, size, seed),
    "facets": lambda size, seed: sample_cov(80, size, seed, model="facets", responses="likert"),
    "odd facets": lambda size, seed: sample_cov(5000, size, seed, model="facets", n_facets=6 - seed),
    "singular": lambda size, seed: sample_cov(4 + seed, size, seed),
    "singular with ties": lambda size, seed: sample_cov(6, size, seed, responses="binary"),
    "indefinite": lambda size, seed: sample_cov(30, size, seed, missing=0.35),
    "population": lambda size, seed: fr.simulate.item_model("facets", size, n_facets=2 + seed).covariance,
    "repeated and constant items": repeated_items,
    "near ties": near_ties,
    "uneven units": uneven_units,
}


@cache
def solved(kind, n_items, seed):
    cov = MATRICES[kind](n_items, seed)
    return cov, brute_force(cov)


@pytest.fixture(params=["at the first try", "in subtrees"])
def poor_start(monkeypatch, request):
    """The tree itself must find the optimum, in many small batches."""
    if request.param == "in subtrees":
        monkeypatch.setattr(extremes, "_FIRST_TRY", 0)
    monkeypatch.setattr(extremes, "searched_splits", lambda covs, _: np.resize([1, -1], (1, covs.shape[-1])))
    monkeypatch.setattr(tree, "_BATCH", 32)
    monkeypatch.setattr(extremes, "_SUBTREES", 4)


@pytest.mark.parametrize("kind", MATRICES)
@pytest.mark.parametrize("n_items", [17, 18])
def test_the_tree_finds_what_brute_force_does(kind, n_items, poor_start):
    for seed in range(2):
        cov, ends = solved(kind, n_items, seed)
        for largest, expected in zip((True, False), ends, strict=True):
            found = extreme_split(cov, Settings(), largest=largest)
            assert found.proven
            assert found.value == pytest.approx(expected, abs=1e-11)
            assert abs(found.signs.sum()) == n_items % 2


@pytest.mark.parametrize("n_items", [2, 3, 4, 7, 16])
def test_short_scales_match_brute_force(n_items):
    cov = sample_cov(30, n_items)
    found = [extreme_split(cov, Settings(), largest=largest).value for largest in (True, False)]
    assert found == pytest.approx(brute_force(cov), abs=1e-11)


@pytest.mark.parametrize("max_nodes", [0, 40, 150, 400])
def test_the_bound_holds_when_nodes_run_out(max_nodes, poor_start):
    cov = sample_cov(25, 20)
    found, best = extreme_split(cov, Settings(), max_nodes=max_nodes), brute_force(cov)[0]
    assert not found.proven
    assert found.value <= best + 1e-12 < found.bound <= 1


def test_swaps_alone_find_the_optimum():
    covs = np.stack([sample_cov(50, 31, seed) for seed in range(20)])
    signs = searched_splits(covs, Settings())
    found = 1 - np.einsum("cj,cjk,ck->c", signs, covs, signs) / covs.sum((1, 2))
    assert found == pytest.approx([extreme_split(cov, Settings(1)).value for cov in covs], abs=1e-11)


@pytest.mark.parametrize("n_items", [40, 151, 200])
def test_no_single_swap_improves_what_swaps_found(n_items):
    cov = sample_cov(300, n_items)
    signs = searched_splits(cov[None], Settings())[0].astype(float)
    alone = 4 * (cov.diagonal() - signs * (cov @ signs))
    plus, minus = signs > 0, signs < 0
    assert np.min(alone[plus, None] + alone[minus] - 8 * cov[plus][:, minus]) > 0


def test_a_planted_split_of_64_items_is_proven():
    generator = np.random.default_rng(0)
    planted = generator.permutation(np.resize([1, -1], 64))
    scores = fr.simulate.items(500, 64).data.to_numpy()
    # Shrinking the difference of these halves leaves it the one with least variance.
    scores = scores - 0.8 * np.outer(scores @ planted, planted) / 64
    found = extreme_split(np.cov(scores.T), Settings())
    assert found.proven
    assert abs(found.signs @ planted) == 64


@pytest.mark.parametrize("model", ["parallel", "facets"])
def test_billions_of_ties_do_not_stop_the_proof(model):
    population = fr.simulate.item_model(model, 54)
    found = extreme_split(population.covariance, Settings(), max_nodes=10**6)
    assert found.proven
    assert found.value == pytest.approx(population.reliability, abs=1e-11)


def test_facets_of_odd_size_do_not_stop_the_proof():
    cov = sample_cov(20_000, 55, model="facets", n_facets=11)
    assert extreme_split(cov, Settings(), max_nodes=10**7).proven


def test_an_executor_visits_the_same_nodes(poor_start):
    cov = sample_cov(200, 30)
    with ThreadPoolExecutor(2) as pool:
        shared = extreme_split(cov, Settings(executor=pool))
    alone = extreme_split(cov, Settings())
    assert (shared.value, shared.n_nodes, shared.proven) == (alone.value, alone.n_nodes, True)


def test_the_largest_diagonal_is_the_error_variances_of_one_factor():
    population = fr.simulate.item_model("congeneric", 9)
    found = largest_diagonal(population.covariance, nonnegative=True)
    assert found == pytest.approx(population.errors.diagonal(), abs=1e-6)


@pytest.mark.parametrize("unit", [1e-6, 1e3, 1e6])
def test_one_item_in_other_units_costs_no_accuracy(unit):
    cov = fr.simulate.item_model("congeneric", 6).covariance
    units = np.array([unit, 1, 1, 1, 1, 1])
    mixed = cov * np.outer(units, units)
    found = largest_diagonal(mixed, nonnegative=True)
    assert found.min() >= 0 and np.linalg.eigvalsh(cov - np.diag(found / units**2))[0] > -1e-12
    # The model's own error variances are feasible, and so is the first item's residual variance alone.
    feasible = max((1 - np.linspace(0.45, 0.75, 6) ** 2) @ units**2, unit**2 / np.linalg.inv(cov)[0, 0])
    assert found.sum() > feasible - 1e-8 * mixed.sum()


def test_error_variances_stop_at_zero_only_if_asked():
    # With d = (x, y), the constraint is (1 - x)(9 - y) >= 4: the free optimum is (-1, 7).
    matrix = np.array([[1.0, 2.0], [2.0, 9.0]])
    assert largest_diagonal(matrix) == pytest.approx([-1, 7], abs=1e-4)
    assert largest_diagonal(matrix).sum() == pytest.approx(6, abs=1e-8)
    bounded = largest_diagonal(np.stack([matrix, 1e8 * matrix, np.nan * matrix]), nonnegative=True)
    assert bounded[:2] / [[1], [1e8]] == pytest.approx(np.array([[0, 5], [0, 5]]), abs=1e-7)
    assert np.isnan(bounded[2]).all()
