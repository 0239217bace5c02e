"""A stack of samples gets from `infer` what each of them gets alone."""

import numpy as np
import pytest
from support import one_factor

from fastrel._compute.sample import Design, Sample
from fastrel._compute.settings import Settings
from fastrel._inference.alpha import alpha_from_cov, alpha_statistic
from fastrel._inference.infer import infer
from fastrel._inference.moments import Moments, correlations, sample_covariance, stack_covariance
from fastrel._inference.statistic import FISHER_Z, RELIABILITY, Stack, Statistic

NO_RESAMPLES = Settings(n_resamples=0)


def samples_and_stack(sizes, *, gaps=False, weighted=False):
    block = one_factor(3 * 40, 4, missing=0.05 * gaps).reshape(3, 40, 4)
    real = np.arange(40) < np.array(sizes or [40] * 3)[:, None]
    weights = np.random.default_rng(0).uniform(1, 3, real.shape) * real
    block[~real] = np.nan if gaps else 0
    samples = [
        Sample(rows[own], design=Design(their[own]) if weighted else None)
        for rows, own, their in zip(block, real, weights, strict=True)
    ]
    return samples, Stack(block, sizes and np.array(sizes), weights if weighted else None)


def assert_alike(together, alone):
    for figures in (lambda each: each.values, lambda each: each.se, lambda each: each.bias):
        np.testing.assert_allclose(figures(together), list(map(figures, alone)), atol=1e-10)
    np.testing.assert_allclose(np.stack(together.limits, 1), [each.limits for each in alone], atol=1e-10)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("gaps", [False, True])
@pytest.mark.parametrize("sizes", [None, [40, 28, 33]])
def test_a_stack_matches_its_samples_for_any_statistic_of_sums(sizes, gaps, weighted):
    samples, stack = samples_and_stack(sizes, gaps=gaps, weighted=weighted)
    moments = Moments(4, gaps, weighted)

    def alpha_and_r(sums):
        covs = moments.covariance(sums).matrix
        return np.column_stack([alpha_from_cov(covs), correlations(covs)[:, 0, 1]])

    statistic = Statistic(
        names=["alpha", "r"],
        features=moments,
        value=alpha_and_r,
        scale=[RELIABILITY, FISHER_Z],
        total_variance=moments.total_variance,
    )
    together, *alone = (
        infer(each, statistic, "adjusted-jackknife", NO_RESAMPLES) for each in (stack, *samples)
    )
    assert_alike(together, alone)


@pytest.mark.parametrize("method", ["adjusted-jackknife", "feldt", "bca"])
def test_a_stack_matches_its_samples_for_alpha_by_each_kind_of_method(method):
    samples, stack = samples_and_stack([40, 28, 33])
    moments, settings = Moments(4), Settings(n_resamples=100 * (method == "bca"))
    alone = [
        infer(
            each,
            alpha_statistic(moments, sample_covariance(each, gaps=False), each.n_people),
            method,
            settings,
        )
        for each in samples
    ]
    resamples = np.stack([each.resamples for each in alone], 1) if method == "bca" else None
    statistic = alpha_statistic(moments, stack_covariance(stack, gaps=False), stack.n_people)
    assert_alike(infer(stack, statistic, method, settings, resamples=resamples), alone)
