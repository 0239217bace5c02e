"""`fastrel.shorten`, against every possible set."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from support import note_codes, plain_alpha, real_file

import fastrel as fr

FACETS = {"a": "Q1:Q4", "b": "Q5:Q8", "c": "Q9:Q12"}


def brute_force(data, size, allowed=lambda _: True):
    cov = data.cov().to_numpy()
    sets = [list(each) for each in combinations(range(len(cov)), size) if allowed(each)]
    return list(
        data.columns[max(sets, key=lambda each: cov[np.ix_(each, each)].sum() / cov[each, each].sum())]
    )


def awkward(seed):
    """Draw items of unequal spread in several factors, where swaps alone can stop short."""
    rng = np.random.default_rng(seed)
    scores = (
        rng.normal(size=(40, 4)) @ rng.normal(0.3, 1, (4, 12)) + rng.normal(size=(40, 12))
    ) * rng.uniform(0.5, 2, 12)
    return pd.DataFrame(scores, columns=[f"Q{item}" for item in range(1, 13)])


@pytest.mark.parametrize("seed", range(12))
def test_the_proven_set_is_the_best_of_all(seed):
    data, size = awkward(seed), 2 + seed % 7
    result = fr.shorten(data, items="Q*", n_items=size, n_resamples=5)
    assert (result.items, result.proven) == (brute_force(data, size), True)
    assert result.alpha == pytest.approx(plain_alpha(data[result.items]))
    assert result.correlation == pytest.approx(data.sum(axis=1).corr(data[result.items].sum(axis=1)))


@pytest.mark.parametrize("seed", range(8))
def test_the_set_is_the_best_of_those_that_keep_an_item_and_balance_the_facets(seed):
    def allowed(items):
        return 1 in items and np.ptp(np.bincount(np.array(items) // 4, minlength=3)) <= 1

    data, size = awkward(seed), 3 + seed
    result = fr.shorten(data, n_items=size, keep="Q2", facets=FACETS, n_resamples=5)
    assert (result.items, result.proven) == (brute_force(data, size, allowed), True)


def test_the_ecr_matches_enumeration_in_r():
    odd = [f"Q{item}" for item in range(1, 36, 2)]
    flipped = ["Q3", "Q15", "Q19", "Q25", "Q27", "Q29", "Q31", "Q33", "Q35"]
    options = {"items": odd, "reverse": flipped, "missing": "listwise", "na": [0]}
    result = fr.shorten(real_file("ecr36.csv.gz"), n_items=6, **options)
    assert result.items == ["Q5", "Q7", "Q11", "Q13", "Q17", "Q23"]
    assert (result.alpha, result.correlation) == pytest.approx((0.897579, 0.895104), abs=1e-5)


def test_the_correction_removes_most_of_the_bias():
    # Every set of parallel items has the same alpha, so whatever the choice gains is bias.
    truth = fr.simulate.item_model("parallel", 5).alpha
    results = [
        fr.shorten(fr.simulate.items(100, 12, "parallel", rng=seed).data, n_items=5, n_resamples=30)
        for seed in range(25)
    ]
    bias, left = (
        np.mean([getattr(each, name) for each in results]) - truth for name in ("alpha", "estimate")
    )
    assert bias > 0.04 and abs(left) < bias / 3


def test_a_search_cut_short_says_so():
    result = fr.shorten(fr.simulate.items(60, 30, "parallel").data, n_items=12, max_nodes=10, n_resamples=5)
    assert (result.proven, "unproven" in note_codes(result)) == (False, True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "short form's length"),
        ({"n_items": 12}, "below the scale's 12"),
        ({"n_items": 2, "keep": "Q1:Q3"}, "items to keep"),
        ({"n_items": 4, "items": "Q*", "facets": {"a": "Q1:Q6"}}, "are in none"),
        ({"n_items": 4, "n_resamples": 0}, "needs resamples"),
    ],
)
def test_refusals_name_the_cause(options, message):
    with pytest.raises(fr.InputError, match=message):
        fr.shorten(fr.simulate.items(50, 12).data, **options)


def test_alpha_on_new_people_never_exceeds_the_samples():
    answers = fr.simulate.items(200, 5, loadings=[0.8, 0.8, 0.8, 0.1, 0.1]).data  # every resample picks alike
    for seed in range(8):
        result = fr.shorten(answers, n_items=3, n_resamples=20, rng=seed)
        assert result.estimate <= result.alpha + 1e-12
        assert (result.by_length["estimate"] <= result.by_length["alpha"] + 1e-12).all()
