"""Random splits are uniform, as good as independent ones, and the same wherever they are made."""

from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support import slow
from task_support import STROOP, plain_dscore, trials

import fastrel as fr
from fastrel._methods.task import pooling
from fastrel._methods.task.shuffles import membership, seat, shuffle

KINDS = [
    {},
    {"stat": "median", "parts": 3, "stratify": "stimulus"},
    {"stat": "dscore", "blocks": "block"},
    {"stat": "drift"},
    {"stat": "median", "trim_sd": 2, "trim_mad": 2.5},
    {"stat": "ssrt", "signal": {"block": 1}, "delay": "ssd", "contrast": None, "value": "stopped"},
]


def parts_of_trials(strata, n_parts, split, n_shuffles=6000):
    """Return the part of each trial in one split of many shuffles: (shuffles, trials)."""
    n_strata = max(strata) + 1
    row = np.array([[*strata, n_strata]])
    seating = seat(np.array([7], np.uint64), row, n_strata, n_parts, 1)
    columns = shuffle(seating, np.arange(n_shuffles, dtype=np.uint64))[0].reshape(n_shuffles, -1)
    member = membership(seating.full.shape[2], seating.left.shape[1] // n_parts, n_parts, n_parts**2)
    parts = np.zeros((n_shuffles, row.size), int)
    np.put_along_axis(parts, columns, member[..., split].argmax(-1).ravel(), axis=1)
    return parts[:, :-1]


@pytest.mark.parametrize("split", [0, 3])
@pytest.mark.parametrize(
    ("strata", "n_parts", "n_possible"),
    [
        ([0] * 6, 2, 20),
        ([0] * 5, 2, 20),
        ([0] * 5, 3, 90),
        ([0] * 5, 4, 240),
        ([0, 1, 2, 3], 2, 6),
        ([0, 1, 0, 1, 0, 2], 2, 12),
        ([0, 0, 1, 1], 3, 24),
    ],
)
def test_every_balanced_split_is_equally_likely(strata, n_parts, n_possible, split):
    parts = parts_of_trials(strata, n_parts, split)
    seen, counts = np.unique(parts, axis=0, return_counts=True)
    assert len(seen) == n_possible
    assert stats.chisquare(counts).pvalue > 0.001


@pytest.mark.parametrize("n_parts", [2, 3, 5])
def test_parts_differ_by_at_most_one_trial_in_each_stratum_and_in_all(n_parts):
    strata = np.random.default_rng(n_parts).integers(7, size=41)
    for split in range(4):
        member = np.eye(n_parts)[parts_of_trials(strata.tolist(), n_parts, split, 200)]
        for chosen in (*(strata == each for each in range(7)), strata >= 0):
            assert np.ptp(member[:, chosen].sum(1), axis=1).max() <= 1


@pytest.mark.parametrize(
    ("stat", "n_parts"), [("mean", 2), slow("median", 2), ("mean", 3), slow("median", 4)]
)
def test_estimate_and_spread_match_independent_splits(stat, n_parts):
    data, n_splits, rng = trials(25, 30), 20_000, np.random.default_rng(0)
    cells = []
    for _, cell in data[data.correct == 1].groupby(["person", "condition"]).rt:
        dealt = rng.permuted(np.tile(cell, (n_splits, 1)), axis=1)
        parts = [getattr(np, stat)(dealt[:, part::n_parts], axis=1) for part in range(n_parts)]
        cells.append(rng.permuted(parts, axis=0))
    scores = np.array(cells[1::2]) - np.array(cells[::2])
    within, total, factor = scores.var(0).sum(0), scores.sum(1).var(0), n_parts / (n_parts - 1)
    each = factor * (1 - within / total)
    # As a function, a median gets no allowance for the whole median's own error.
    result = fr.task(
        data, **STROOP, stat=np.median if stat == "median" else stat, parts=n_parts, n_splits=n_splits
    )
    assert result.estimate == pytest.approx(factor * (1 - within.sum() / total.sum()), abs=0.05 * each.std())
    assert result.split_range == pytest.approx(np.quantile(each, [0.025, 0.975]), abs=0.15 * each.std())


@pytest.mark.slow
def test_monte_carlo_error_is_no_larger_than_that_of_independent_splits():
    data = trials(25, 64)
    results = [fr.task(data, **STROOP, n_splits=256, rng=seed) for seed in range(60)]
    split_sd = np.mean([np.ptp(each.split_range) for each in results]) / 3.92
    assert 0 < np.std([each.estimate for each in results]) < split_sd / np.sqrt(256)


@pytest.mark.parametrize("options", [{}, {"parts": 3, "stratify": "stimulus"}])
@pytest.mark.parametrize("n_trials", [10, 31, 700])
def test_a_function_gets_the_same_splits_as_the_fast_kernels(options, n_trials):
    data, options = trials(6, n_trials, accuracy=0.95), STROOP | options | {"n_splits": 70}
    mean, function = (fr.task(data, **options, stat=stat) for stat in ("mean", np.mean))
    assert (function.estimate, *function.split_range) == pytest.approx((mean.estimate, *mean.split_range))
    median, function = (
        fr.task(data, **options, stat=stat) for stat in ("median", lambda each: np.median(each))
    )
    assert (function.spearman_brown, *function.split_range) == pytest.approx(
        (median.spearman_brown, *median.split_range)
    )


def test_a_half_without_a_correct_trial_takes_its_blocks_mean():
    data = trials(10, 48, accuracy=1)
    block = data.index[(data.person == 0) & (data.block == 0) & (data.condition == "congruent")]
    data.loc[block[1:], "correct"] = 0
    result = fr.task(data, **STROOP, stat="dscore", blocks="block", n_splits=100)
    assert result.n_people == 10
    assert result.scores[0] == pytest.approx(plain_dscore(data[data.person == 0]))
    assert result.linearity > 0.95


def table_of(options, **more):
    data = trials(40, 44, accuracy=0.99)
    data["ssd"] = 200 + 50 * data.stimulus
    data["stopped"] = data.rt.mask((data.block == 1) & (data.index % 11 < 5))
    return fr.task(data, **STROOP | options, n_splits=90, **more).tidy()


@pytest.mark.parametrize("options", KINDS)
def test_tiles_leave_the_result_unchanged(options, monkeypatch):
    expected = table_of(options)
    monkeypatch.setitem(pooling._TILE_SPLITS, "cpu", 20)
    pd.testing.assert_frame_equal(table_of(options, memory_mb=0.2), expected, rtol=1e-9)


@pytest.mark.parametrize("options", [KINDS[0], *map(slow, KINDS[1:])])
def test_jax_leaves_the_result_unchanged(options, on_jax):
    expected = table_of(options)
    on_jax()
    pd.testing.assert_frame_equal(table_of(options), expected, rtol=1e-9)


def test_an_executor_gives_the_same_result():
    data, options = trials(20, 40), STROOP | {"n_splits": 9000}
    with ProcessPoolExecutor(1, get_context("spawn")) as executor:
        assert fr.task(data, **options, executor=executor).estimate == fr.task(data, **options).estimate


def test_a_person_whose_score_is_undefined_in_some_split_is_dropped():
    data = trials(10, 16, accuracy=1)
    data.loc[[0, 2], "rt"] = 1.0

    def fussy(values):
        return np.nan if np.sum(values == 1) == 2 and len(values) < 8 else values.mean()

    result = fr.task(data, **STROOP, stat=fussy, n_splits=30)
    assert result.dropped == [0]
    assert np.isfinite([result.estimate, *result.split_range]).all()


def test_a_large_offset_costs_no_accuracy():
    data = trials(20, 40)
    shifted, plain = (fr.task(each, **STROOP, n_splits=200) for each in (data.assign(rt=data.rt + 1e9), data))
    assert shifted.conditions == pytest.approx(plain.conditions, abs=1e-7)
