"""Every split, and every split in every resample, beside R's psych, tuned NumPy and release 0.2.0."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from math import comb
from typing import Any

import numpy as np
import pandas as pd

import fastrel as fr
from benchmarks.harness import (
    Job,
    beside_release,
    case,
    once,
    pingouin_script,
    python,
    r_seconds,
    real_file,
    saved,
)

_UNTIL_COMPILED = 25  # seconds of repeats, in which an enumeration repays JAX


def _psych(frame: pd.DataFrame, n_coefficients: float, *, exhaustive: bool) -> float:
    """Seconds at psych's rate: by brute force on up to 20 of the items, or on random splits of all."""
    how, n_splits = "n.sample=2000", 2000
    if exhaustive:
        frame = frame.iloc[:, : min(20, frame.shape[1] // 2 * 2)]
        how, n_splits = "brute=TRUE", comb(frame.shape[1], frame.shape[1] // 2) // 2
    calls = max(2, min(20, 100_000 // n_splits)) if exhaustive else 2
    timed = f"for (i in 1:{calls}) splitHalf(x, raw=TRUE, {how}, covar=TRUE, check.keys=FALSE)"
    return r_seconds("psych", frame, timed) / (calls * n_splits) * n_coefficients


def _beside_psych(
    frame: pd.DataFrame, ratio: float = 1, first_ratio: float | None = None, **options: object
) -> Job:
    def run() -> fr.SplitHalvesResult:
        return fr.split_halves(frame, **options)

    def peer_seconds() -> float:
        result = run()
        n_coefficients = result.n_splits + result.n_resamples * result.n_splits_resampled
        return _psych(frame, n_coefficients, exhaustive=result.exhaustive)

    seconds = _UNTIL_COMPILED if options.get("n_splits") == "all" else 2
    return Job(run, "psych, at its rate", peer_seconds, ratio, first_ratio=first_ratio, repeat_for=seconds)


def _numpy_distribution(cov: np.ndarray) -> float:
    """Two halves, one matrix product for each block in cache, extremes, moments and a histogram."""
    size = len(cov) // 2
    signs = 2.0 * (np.arange(2**size)[:, None] >> np.arange(size) & 1) - 1
    plus_counts, matrix = (signs > 0).sum(1), cov / cov.sum()
    own = [(signs @ matrix[span, span] * signs).sum(1) for span in (slice(size), slice(size, None))]
    left = np.column_stack([2 * signs @ matrix[:size, size:], own[0], np.ones(len(signs))])
    right = np.column_stack([signs, np.ones(len(signs)), own[1]])

    def blocks(left: np.ndarray) -> Iterator[np.ndarray]:
        for count in range(1, size + 1):
            rows, columns = (
                left[(plus_counts == count) & (signs[:, 0] > 0)],
                right[plus_counts == size - count].T.copy(),
            )
            step = max(1, 2**17 // columns.shape[1])
            for start in range(0, len(rows), step):
                yield (rows[start : start + step] @ columns).ravel()

    low, high, total, squares, counts = np.inf, -np.inf, 0.0, 0.0, np.zeros(65_537, dtype=np.intp)
    for q in blocks(left):
        low, high, total, squares = min(low, q.min()), max(high, q.max()), total + q.sum(), squares + q @ q
    left[:, -2] -= low
    for bins in blocks(left * 65_535 / (high - low)):
        np.add.at(counts, bins.astype(np.intp), 1)
    return 1 - total / counts.sum()


@case("splits: 32 items, all 300,540,195 splits")
def all_splits() -> Job:
    return _beside_psych(fr.simulate.items(1000, 32).data, 11_000, 2300, n_splits="all", n_resamples=0)


@case("splits: 32 items, beside NumPy")
def all_splits_numpy() -> Job:
    frame = fr.simulate.items(1000, 32).data

    def peer_seconds() -> float:
        means = []
        seconds = once(lambda: means.append(_numpy_distribution(frame.cov().to_numpy())))
        np.testing.assert_allclose(means, fr.alpha(frame).estimate)
        return seconds

    run = partial(fr.split_halves, frame, n_splits="all", n_resamples=0)
    return Job(run, "tuned NumPy", peer_seconds, 2, repeat_for=_UNTIL_COMPILED)


@case("splits: 1,000 x 20, all splits x 2,000 resamples")
def splits_by_resamples() -> Job:
    return _beside_psych(fr.simulate.items(1000, 20).data, 4500, 1600, n_splits="all")


@case("splits: 1,000 x 18")
def middling() -> Job:
    return _beside_psych(fr.simulate.items(1000, 18).data)


@case("splits: 200 x 10")
def small() -> Job:
    return _beside_psych(fr.simulate.items(200, 10, responses="likert").data)


@case("splits: 700 x 15, binary, 4% missing")
def odd_binary() -> Job:
    return _beside_psych(fr.simulate.items(700, 15, responses="binary", missing=0.04).data)


@case("splits: 900 x 19, Spearman-Brown")
def spearman_brown() -> Job:
    return _beside_psych(fr.simulate.items(900, 19, responses="likert").data, coefficient="spearman-brown")


@case("splits: 2,800 x 27, 1% missing")
def thinned() -> Job:
    return _beside_psych(fr.simulate.items(2800, 27, responses="likert", missing=0.01).data)


@case("splits: 600 x 57")
def sampled() -> Job:
    return _beside_psych(fr.simulate.items(600, 57, responses="likert").data)


@case("splits: 5,000 x 118, 1% missing")
def long_scale() -> Job:
    return _beside_psych(fr.simulate.items(5000, 118, responses="likert", missing=0.01).data)


@case("splits: 1,000 x 400")
def very_long_scale() -> Job:
    return _beside_psych(fr.simulate.items(1000, 400, responses="binary").data)


@case("splits: 60 x 15,000, 10,000 splits x 2,000 resamples")
def wide() -> Job:
    generator = np.random.default_rng(0)
    ability, difficulty = generator.normal(size=(60, 1)), generator.normal(size=15_000)
    frame = pd.DataFrame(ability + generator.normal(size=(60, 15_000)) > difficulty, dtype="int8")
    return Job(partial(fr.split_halves, frame.add_prefix("q"), n_splits=10_000), seconds=1, peak_mb=500)


def _beside_release(shape: tuple[int, int], ratio: float, **options: Any) -> Job:
    job = beside_release("split_halves", fr.simulate.items(*shape, responses="likert").data, ratio, **options)
    is_compiled = shape[1] <= 32 and not options.get("first")
    return replace(job, repeat_for=_UNTIL_COMPILED) if is_compiled else job


for name, shape, ratio, options in [
    ("all splits of 32 items", (1000, 32), 2, {"n_resamples": 0}),
    ("all splits of 24 items x 2,000 resamples", (1000, 24), 2, {}),
    ("all splits of 20 items x 2,000 resamples", (1000, 20), 1.5, {}),
    ("all splits of 18 items x 2,000 resamples", (1000, 18), 0.95, {}),
    ("4,000 x 70", (4000, 70), 2, {}),
    ("4,000 x 135", (4000, 135), 2, {}),
]:
    case(f"splits: beside 0.2.0, {name}")(partial(_beside_release, shape, ratio, **options))
    # No first call may be slower, within the noise of timing.
    case(f"splits: beside 0.2.0, first call, {name}")(
        partial(_beside_release, shape, 0.95, first=True, **options)
    )


@case("splits: command, 200 x 10")
def command() -> Job:
    path = saved(fr.simulate.items(200, 10, responses="likert").data)
    return Job(python("-m", "fastrel", "splits", path), *pingouin_script(path), ratio=1)


@case("splits: command, 53,981 x 22 real answers")
def main_job() -> Job:
    return Job(python("-m", "fastrel", "splits", real_file("hsns_dd22.csv.gz")), seconds=6, peak_mb=1500)
