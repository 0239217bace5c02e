"""Resampling, covariances and the jackknife against plain loops."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support import one_factor, plain_alpha, resample_counts

from fastrel._compute import draws, features
from fastrel._compute.arrays import diagonal_of_inverse
from fastrel._compute.draws import GOLDEN_GAMMA, random_bits, resample_weights
from fastrel._compute.features import Features, total
from fastrel._compute.sample import Design, Sample
from fastrel._compute.settings import Settings
from fastrel._inference.alpha import FourthMoments, Parts
from fastrel._inference.bootstrap import resampled_sums
from fastrel._inference.moments import Moments


def bootstrap(sample, features, statistic, settings):
    settings = replace(settings, max_units=None)
    return statistic(np.concatenate(list(resampled_sums(sample, features, settings))))


def resampled_covariances(sample, settings):
    moments = Moments.of(sample, gaps=bool(np.isnan(sample.rows).any()))
    return bootstrap(sample, moments, lambda sums: moments.covariance(sums).matrix, settings)


def test_random_bits_are_splitmix64():
    # The first outputs for seed 1234567, as given with Vigna's reference implementation.
    positions = np.uint64(1234567) + GOLDEN_GAMMA * np.arange(1, 4, dtype=np.uint64)
    assert random_bits(positions).tolist() == [6457827717110365317, 3203168211198807973, 9817491932198370423]


@pytest.mark.parametrize("block_size", [8192, 4])
def test_counts_are_multinomial(block_size, monkeypatch):
    monkeypatch.setattr(draws, "BLOCK_SIZE", block_size)
    n, n_resamples = 11, 40_000
    counts = resample_counts(n, n_resamples)
    assert np.all(counts.sum(1) == n)
    np.testing.assert_allclose(np.cov(counts.T), np.eye(n) - 1 / n, atol=0.03)
    expected = np.diff(stats.binom.cdf([-1, 0, 1, 2, 3, n], n, 1 / n)) * n_resamples
    for person in (0, 5, n - 1):
        seen = np.bincount(np.minimum(counts[:, person], 4).astype(int))
        assert stats.chisquare(seen, expected).pvalue > 1e-3


@pytest.mark.parametrize(
    ("n_people", "n_items", "missing", "likert"),
    [
        (60, 5, 0, False),
        (60, 5, 0.2, False),
        (90, 4, 0.1, True),
        (17_000, 3, 0.02, True),
        (40, 130, 0.02, False),
    ],
)
def test_resampled_covariances_match_pandas(n_people, n_items, missing, likert, each_backend):
    scores = one_factor(n_people, n_items, missing=missing, likert=likert)
    sample, settings = Sample(scores, centre=1.0), Settings(n_resamples=37)
    found = resampled_covariances(sample, settings)
    for cov, counts in zip(found, resample_weights(sample, range(37), settings), strict=True):
        np.testing.assert_allclose(cov, pd.DataFrame(scores.repeat(counts.astype(int), 0)).cov(), atol=1e-11)


@pytest.mark.parametrize("slabs", [False, True])
@pytest.mark.parametrize(("largest", "bits"), [(16, 32), (181, 32), (182, 64), (0.3, 64)])
def test_narrow_floats_and_slabs_lose_nothing(largest, bits, slabs, each_backend, monkeypatch):
    if slabs:
        monkeypatch.setattr(features, "_MOST_CELLS_TABLED", 0)
        monkeypatch.setattr(features, "_SLAB_CELLS", 0)
    scores = np.random.default_rng(0).choice([-largest, largest, largest - 1], (256, 17))
    sample, moments, settings = Sample(scores), Moments(17), Settings(n_resamples=40)
    assert moments.suited_to(sample.block(slice(None)), whole_weights=True).bits == bits
    columns, (first, second) = np.column_stack([np.ones(256), scores]), np.triu_indices(18)
    expected = resample_weights(sample, range(40), settings) @ (columns[:, first] * columns[:, second])
    np.testing.assert_allclose(bootstrap(sample, moments, np.asarray, settings), expected, rtol=0, atol=1e-11)


def test_the_inverses_diagonal_is_undefined_only_where_a_matrix_is_not_positive_definite():
    matrices = np.array([np.cov(one_factor(30, 7, seed=seed).T) for seed in range(5)])
    expected = np.linalg.inv(matrices).diagonal(0, 1, 2).copy()
    matrices[1, 2, 2], matrices[3, 4, 0], expected[[1, 3]] = -1, np.nan, np.nan
    np.testing.assert_allclose(diagonal_of_inverse(matrices), expected)


@pytest.mark.parametrize("jax", [False, True])
def test_tile_size_and_resample_count_leave_resamples_unchanged(jax, on_jax):
    sample, settings = Sample(one_factor(17_000, 4, missing=0.05)), Settings(n_resamples=50, seed=3)
    expected = resampled_covariances(sample, settings)
    if jax:
        on_jax()
    small = resampled_covariances(sample, replace(settings, memory_mb=0.01, n_resamples=30))
    np.testing.assert_allclose(small, expected[:30], atol=1e-12)
    assert not np.allclose(resampled_covariances(sample, replace(settings, seed=4)), expected, atol=1e-4)


@pytest.mark.parametrize("block_size", [8192, 5])
@pytest.mark.parametrize("summed_by_psu", [False, True])
def test_design_replicates_follow_rao_and_wu(summed_by_psu, block_size, each_backend, monkeypatch):
    monkeypatch.setattr("fastrel._inference.bootstrap._MOST_PSU_SUMS", summed_by_psu * 10**6)
    monkeypatch.setattr(draws, "BLOCK_SIZE", block_size)
    rng = np.random.default_rng(1)
    sizes = np.array([2, 3, 12, 2])
    design = Design(rng.uniform(1, 3, 150), np.r_[np.arange(19), rng.integers(19, size=131)], sizes)
    sample, settings = Sample(one_factor(150, 3), design=design), Settings(n_resamples=4000)
    weights = resample_weights(sample, range(4000), settings)
    np.testing.assert_allclose(
        bootstrap(sample, Features(3), np.asarray, settings), weights @ sample.rows, atol=1e-10
    )
    times_drawn = (weights / design.weights)[:, :19] * np.repeat((sizes - 1) / sizes, sizes)
    np.testing.assert_allclose(
        np.add.reduceat(times_drawn, [0, 2, 5, 17], axis=1) - (sizes - 1), 0, atol=1e-10
    )
    np.testing.assert_allclose((weights / design.weights).mean(0), 1, atol=0.07)


def test_studentizing_uses_each_resamples_own_means():
    scores, n_items = one_factor(50, 4), 4
    centred = scores - scores.mean(0)
    t = centred.sum(1) ** 2
    e = (n_items * (centred**2).sum(1) - t) / (n_items - 1)
    fourth = FourthMoments(4, Parts.single_items(4))
    found = fourth.alpha_and_log_se(total(Sample(scores, centre=-0.7), fourth))
    np.testing.assert_allclose(
        found[:, 0], [plain_alpha(scores), np.linalg.norm(e / e.mean() - t / t.mean()) / 50]
    )
