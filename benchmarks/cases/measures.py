"""`fastrel.measures` beside the loops that it replaces, each scaled up from a part of the measures."""

from functools import partial

import numpy as np

import fastrel as fr
from benchmarks.harness import Job, Unavailable, case, once, scratch

_RESAMPLES, _SOME = 2000, 200


def simulated(n_people: int, n_repeats: int, n_measures: int) -> np.ndarray:
    rng = np.random.default_rng(0)
    values = rng.standard_normal((n_people, n_repeats, n_measures), np.float32)
    values += rng.standard_normal((n_people, 1, n_measures), np.float32) * (2 / n_repeats) ** 0.5
    return values


def permutation_seconds(values: np.ndarray, n_splits: int = 10) -> float:
    """Split-half correlations of all measures at once, for one random split after another."""
    rng = np.random.default_rng(0)

    def run() -> None:
        for _ in range(n_splits):
            halves = (values[:, half].mean(1) for half in np.split(rng.permutation(values.shape[1]), 2))
            first, second = (each - each.mean(0) for each in halves)
            np.sum(first * second, 0) / np.sqrt(np.sum(first**2, 0) * np.sum(second**2, 0))

    return once(run) * _RESAMPLES / n_splits


def bootstrap_seconds(values: np.ndarray, n_resamples: int = 10) -> float:
    """ICC2 and ICC3 of all measures at once, for one resample of people after another."""
    rng, (n, k, _) = np.random.default_rng(0), values.shape

    def run() -> None:
        for _ in range(n_resamples):
            drawn = values[rng.integers(n, size=n)]
            drawn -= drawn.mean((0, 1))
            people, sessions = drawn.mean(1, keepdims=True), drawn.mean(0)
            residual = np.sum((drawn - people - sessions) ** 2, (0, 1)) / ((n - 1) * (k - 1))
            person = (k * np.sum(people**2, (0, 1)) / (n - 1) - residual) / k
            session = np.sum(sessions**2, 0) / (k - 1) - residual / n
            np.stack([person / (person + session + residual), person / (person + residual)])

    return once(run) * _RESAMPLES / n_resamples


def pyrelimri_seconds(values: np.ndarray) -> float:
    """What its voxelwise ICC does for each voxel, as if spread perfectly over two cores."""
    try:
        from pyrelimri.brain_icc import process_voxel
    except ImportError:
        raise Unavailable("needs PyReliMRI") from None

    def run() -> None:
        for voxel in values.T[:_SOME]:
            process_voxel(list(voxel), np.arange(len(values)), ["first", "second"], "icc_2")

    return once(run) * values.shape[2] / _SOME / 2


@case("measures: 50 people x 200 trials x 20,000")
def trials() -> Job:
    values = simulated(50, 200, 20_000)
    return Job(
        partial(fr.measures, values), "a NumPy permutation loop", partial(permutation_seconds, values), 100
    )


@case("measures: 100 people x 2 sessions x 200,000, against a bootstrap")
def sessions() -> Job:
    run = partial(fr.measures, values := simulated(100, 2, 200_000).astype(float), repeats="sessions")
    return Job(run, "a vectorised NumPy bootstrap", partial(bootstrap_seconds, values), 150)


@case("measures: 100 people x 2 sessions x 200,000, against PyReliMRI")
def voxels() -> Job:
    run = partial(fr.measures, values := simulated(100, 2, 200_000), repeats="sessions")
    return Job(run, "PyReliMRI", partial(pyrelimri_seconds, values), 400)


@case("measures: 100 people x 2 sessions x 2,000,000, from a file of 1.6 GB")
def ten_times_as_many() -> Job:
    part, path = simulated(100, 2, 200_000), f"{scratch().name}/voxels.npy"
    np.lib.format.open_memmap(path, "w+", part.dtype, (100, 2, 10, 200_000))[:] = part[:, :, None]
    run = partial(fr.measures, repeats="sessions")
    ten_calls = "ten calls on a tenth", lambda: 10 * once(partial(run, part))
    return Job(partial(run, path), *ten_calls, 0.9, peak_mb=2900)  # the file's pages count too
