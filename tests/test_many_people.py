"""Resampling random groups in place of very many people."""

import numpy as np
import pytest

import fastrel as fr

N_PEOPLE = 24_000


def sorted_rows(**settings):
    answers = fr.simulate.items(N_PEOPLE, 6, responses="skewed", **settings).data
    return answers.iloc[np.argsort(answers.mean(axis=1))].reset_index(drop=True)


def assert_within_monte_carlo_error(grouped, exact):
    """With 1,000 resamples a limit's error is about 0.09 standard errors, and a standard error's 2.2%."""
    assert (grouped.n_groups_resampled > 4000, exact.n_groups_resampled) == (True, None)
    assert grouped.interval == pytest.approx(exact.interval, abs=0.4 * exact.se)
    assert grouped.se == pytest.approx(exact.se, rel=0.1)


@pytest.mark.parametrize("missing", [0, 0.02])
def test_limits_match_the_exact_bootstrap_on_sorted_skewed_rows(missing):
    data = sorted_rows(missing=missing)
    grouped, exact = (
        fr.alpha(data, method="bca", n_resamples=1000, max_units=most) for most in ("auto", None)
    )
    assert_within_monte_carlo_error(grouped, exact)
    assert "4,096 random groups" in grouped.view().methods


@pytest.mark.slow
@pytest.mark.parametrize("cluster", [None, "home"])
def test_strata_keep_their_size(cluster):
    """The strata explain most of the variance, which must not return through the groups' sizes."""
    rows = np.arange(N_PEOPLE)
    data = sorted_rows().assign(stratum=rows // 2500, home=rows // 2 if cluster else 0, w=1 + rows % 3)
    design = {"items": "Q*", "strata": "stratum", "cluster": cluster, "weights": "w", "n_resamples": 1000}
    grouped, exact = (
        fr.bootstrap(data, lambda m: m.mean.sum(-1), **design, max_units=most) for most in ("auto", None)
    )
    assert_within_monte_carlo_error(grouped, exact)


def test_the_best_split_is_corrected_alike():
    data = fr.simulate.items(3000, 14, "parallel", missing=0.02).data
    grouped, exact = (fr.best_split(data, n_resamples=300, max_units=most) for most in (500, None))
    assert exact.selection_bias > 0.005
    assert (grouped.estimate, grouped.lower_bound) == pytest.approx(
        (exact.estimate, exact.lower_bound), abs=0.002
    )


def test_too_few_groups_are_refused():
    with pytest.raises(fr.InputError, match="at least 100"):
        fr.alpha(sorted_rows(), max_units=5)


def test_a_very_long_scale_with_gaps_is_resampled_through_influence_values(monkeypatch):
    monkeypatch.setattr("fastrel._inference.infer._WIDEST_RESAMPLED", 1000)
    monkeypatch.setattr("fastrel._inference.alpha._ITEMS_AT_ONCE", 16)
    data = fr.simulate.items(150, 40, "parallel", loadings=0.3, missing=0.03).data
    linear, exact = (
        fr.alpha(data, method="percentile", n_resamples=40, max_units=most) for most in ("auto", None)
    )
    assert np.corrcoef(linear.resamples, exact.resamples)[0, 1] > 0.98
    assert linear.se == pytest.approx(exact.se, rel=0.1)


@pytest.mark.slow
def test_resamples_that_share_their_counts_are_as_good_as_independent_ones():
    data = sorted_rows()[::12]
    shared = fr.bootstrap(data, lambda m: m.mean.sum(-1), n_resamples=20_003)
    assert len(set(shared.resamples.round(9))) > 500 and len(shared.resamples) == 20_003
    assert shared.se == pytest.approx(data.sum(axis=1).sem(), rel=0.02)
    siblings = np.corrcoef(shared.resamples[:20_000].reshape(-1, 8).T)
    assert abs(siblings - np.eye(8)).max() < 0.1
    exact = fr.bootstrap(data, lambda m: m.mean.sum(-1), n_resamples=20_003, max_units=None)
    assert not np.allclose(shared.resamples, exact.resamples)
    assert shared.interval == pytest.approx(exact.interval, abs=0.1 * exact.se)
