"""The targets for one H100. Without a GPU these are not run."""

import numpy as np

import fastrel as fr
from benchmarks.harness import Job, Unavailable, best_of, case


def _scores(n_people: int, n_items: int) -> np.ndarray:
    import jax

    if jax.default_backend() != "gpu":
        raise Unavailable("needs a GPU")
    return np.ascontiguousarray(fr.simulate.items(n_people, n_items).data)


def _vmap_bootstrap(scores: np.ndarray, n_resamples: int) -> float:
    import jax

    n, n_items = scores.shape

    def alpha(key: jax.Array, scores: jax.Array) -> jax.Array:
        drawn = scores[jax.random.randint(key, (n,), 0, n)]
        return n_items / (n_items - 1) * (1 - drawn.var(0).sum() / drawn.sum(1).var())

    with jax.enable_x64(True):
        batch, on_device = jax.jit(jax.vmap(alpha, (0, None))), jax.device_put(scores)
        keys = jax.random.split(jax.random.key(0), (n_resamples // 25, 25))
        return best_of(lambda: jax.block_until_ready([batch(some, on_device) for some in keys]))


@case("gpu: 40 items, all 6.9e10 splits")
def all_splits() -> Job:
    scores = _scores(1000, 40)
    return Job(lambda: fr.split_halves(scores, n_splits="all", n_resamples=0, device="gpu"), seconds=1.5)


@case("gpu: 26 items, all splits x 2,000 resamples")
def splits_by_resamples() -> Job:
    scores = _scores(1000, 26)
    return Job(lambda: fr.split_halves(scores, n_splits="all", device="gpu"), seconds=0.5)


@case("gpu: BCa, 1,000,000 x 50, 10,000 resamples, from the GPU")
def bca_on_device() -> Job:
    import jax

    scores = _scores(1_000_000, 50)
    with jax.enable_x64(True):
        on_device = jax.device_put(scores)
    return Job(
        lambda: fr.alpha(on_device, method="bca", n_resamples=10_000),
        "jax.vmap",
        lambda: _vmap_bootstrap(scores, 10_000),
        ratio=5,
        seconds=0.5,
    )


@case("gpu: BCa, 1,000,000 x 50, 10,000 resamples, from NumPy")
def bca_from_host() -> Job:
    scores = _scores(1_000_000, 50)
    return Job(lambda: fr.alpha(scores, method="bca", n_resamples=10_000, device="gpu"), seconds=1.5)


@case("gpu: a small job on auto")
def small_job() -> Job:
    scores = _scores(200, 10)
    # Both take the same path, so the target only allows for timing noise.
    return Job(
        lambda: fr.split_halves(scores),
        "device='cpu'",
        lambda: best_of(lambda: fr.split_halves(scores, device="cpu")),
        0.95,
    )
