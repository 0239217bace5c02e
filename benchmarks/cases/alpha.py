"""Alpha and its bootstrap, beside SciPy, pingouin and tuned NumPy."""

import numpy as np
import pandas as pd

import fastrel as fr
from benchmarks.harness import Job, best_of, case, once, pingouin_script, python, r_seconds, saved


def _items(n_people: int, n_items: int, **model: object) -> np.ndarray:
    return np.ascontiguousarray(fr.simulate.items(n_people, n_items, **model).data)


def _scipy_bca(scores: np.ndarray, n_resamples: int) -> float:
    from scipy.stats import bootstrap

    def alpha(people: np.ndarray, axis: int) -> np.ndarray:
        drawn, n_items = scores[people], scores.shape[1]
        return n_items / (n_items - 1) * (1 - drawn.var(-2).sum(-1) / drawn.sum(-1).var(-1))

    return once(lambda: bootstrap((np.arange(len(scores)),), alpha, n_resamples=n_resamples, batch=20))


def _bincount_bootstrap(scores: np.ndarray, n_resamples: int) -> np.ndarray:
    rng, (n, n_items) = np.random.default_rng(0), scores.shape
    features = np.column_stack([scores, (scores**2).sum(1), scores.sum(1) ** 2]) / n
    sums = []
    for _ in range(n_resamples // 20):
        counts = [np.bincount(rng.integers(n, size=n), minlength=n) for _ in range(20)]
        sums.append(np.array(counts, dtype=float) @ features)
    means, squares, total = np.split(np.concatenate(sums), [n_items, n_items + 1], axis=1)
    within, total = squares[:, 0] - (means**2).sum(1), total[:, 0] - means.sum(1) ** 2
    return n_items / (n_items - 1) * (1 - within / total)


def _pairwise_bootstrap(scores: np.ndarray, n_resamples: int) -> np.ndarray:
    """Blocks that stay in cache, one product for the pairs, and corrections from the gaps alone."""
    rng, (n, n_items), size = np.random.default_rng(0), scores.shape, 4000
    first, second = np.triu_indices(n_items)
    totals = rng.multinomial(n, np.full(n // size, size / n), n_resamples)
    sums, skipped = (
        np.zeros((n_items + len(first), n_resamples)),
        np.zeros((n_items, 2 * n_items, n_resamples)),
    )
    counts = np.empty((n_resamples, size))
    for block, drawn in zip(scores.reshape(-1, size, n_items), totals.T, strict=True):
        for row, total in zip(counts, drawn, strict=True):
            row[:] = np.bincount(rng.integers(size, size=total, dtype=np.uint16), minlength=size)
        missing = np.isnan(block)
        filled = np.where(missing, 0, block).T
        sums += np.concatenate([filled, filled[first] * filled[second]]) @ counts.T
        columns = np.concatenate([filled, missing.T])
        for item in range(n_items):
            rows = np.flatnonzero(missing[:, item])
            skipped[item] += columns[:, rows] @ counts.take(rows, axis=1).T
    alone = np.diagonal(skipped[:, n_items:]).T
    together = n - alone[first] - alone[second] + skipped[first, n_items + second]
    crossed = (sums[first] - skipped[second, first]) * (sums[second] - skipped[first, second])
    cov = (sums[n_items:] - crossed / together) / (together - 1)
    trace = cov[first == second].sum(0)
    return n_items / (n_items - 1) * (1 - trace / (2 * cov.sum(0) - trace))


def _beside_numpy(scores: np.ndarray, ratio: float) -> Job:
    gaps = np.isnan(scores).any()
    peer = _pairwise_bootstrap if gaps else _bincount_bootstrap

    def peer_seconds() -> float:
        alphas = []
        seconds = 4 * once(lambda: alphas.extend(peer(scores, 500)))
        np.testing.assert_allclose(np.mean(alphas), fr.alpha(scores).estimate, atol=1e-3)
        return seconds

    return Job(
        lambda: fr.alpha(scores, method="bca"),
        "tuned NumPy" if gaps else "NumPy bincount",
        peer_seconds,
        ratio,
    )


def _beside_pingouin(frame: pd.DataFrame, **options: object) -> Job:
    def peer_seconds() -> float:
        from pingouin import cronbach_alpha

        items = frame.filter(like="Q")
        return best_of(lambda: cronbach_alpha(items))

    return Job(lambda: fr.alpha(frame, **options), "pingouin", peer_seconds, 1)


@case("alpha: 300,000 x 41")
def large() -> Job:
    return _beside_pingouin(fr.simulate.items(300_000, 41, responses="likert").data)


def _by_column(n_people: int, n_items: int) -> pd.DataFrame:
    """Stored as pandas stores a file that it has read, which is where pingouin is quickest."""
    answers = fr.simulate.items(n_people, n_items, responses="likert").data
    return pd.DataFrame({name: column.to_numpy().copy() for name, column in answers.items()})


@case("alpha: 20,000 x 1,000, stored by column")
def wide() -> Job:
    return _beside_pingouin(_by_column(20_000, 1000))


@case("alpha: command, 200 x 10")
def command() -> Job:
    path = saved(fr.simulate.items(200, 10, responses="likert").data)
    return Job(python("-m", "fastrel", "alpha", path), *pingouin_script(path), ratio=2)


@case("alpha: --help")
def help_text() -> Job:
    return Job(
        python("-m", "fastrel", "--help"), *pingouin_script(saved(fr.simulate.items(200, 10).data)), ratio=5
    )


@case("alpha: BCa, 2,800 x 28, 10,000 resamples")
def bca_usual() -> Job:
    scores = _items(2800, 28)
    return Job(
        lambda: fr.alpha(scores, method="bca", n_resamples=10_000),
        "SciPy",
        lambda: _scipy_bca(scores, 10_000),
        70,
    )


@case("alpha: BCa, 600,000 x 27")
def bca_large() -> Job:
    return _beside_numpy(_items(600_000, 27), 30)


@case("alpha: BCa, 200,000 x 30, 2% missing")
def bca_large_missing() -> Job:
    return _beside_numpy(_items(200_000, 30, missing=0.02), 15)


@case("alpha: BCa, 200 x 5,000, 2% missing")
def bca_wide_missing() -> Job:
    scores = _items(200, 5000, responses="likert", missing=0.02)
    return Job(lambda: fr.alpha(scores, method="bca"), peak_mb=2000)


@case("alpha: the default's check for break-offs, 1,000,000 x 12, 5% missing")
def check_for_break_offs() -> Job:
    scores = _items(1_000_000, 12, responses="likert", missing=0.05)
    return Job(
        lambda: fr.alpha(scores),
        "the call without it",
        lambda: best_of(lambda: fr.alpha(scores, missing="pairwise")),
        1 / 1.2,
    )


@case("alpha: maximum likelihood, 50,000 x 18, 30% break off")
def likelihood() -> Job:
    frame = fr.simulate.items(50_000, 18, responses="likert", break_off=0.3).data
    peer = "lavCor(x, missing='ml', output='cov')"
    return Job(lambda: fr.alpha(frame), "lavaan, no interval", lambda: r_seconds("lavaan", frame, peer), 1)


@case("alpha: maximum likelihood, 1,000 x 100, 30% break off, 5% missing")
def long_likelihood() -> Job:
    frame = fr.simulate.items(1000, 100, responses="likert", break_off=0.3, missing=0.05).data
    return Job(lambda: fr.alpha(frame, missing="ml"), seconds=4)


@case("alpha: 60 x 15,000, with the item table")
def item_bank() -> Job:
    rng = np.random.default_rng(0)
    right = rng.normal(size=(60, 1)) - rng.normal(size=15_000) > rng.logistic(size=(60, 15_000))
    frame = pd.DataFrame(right.astype(int)).add_prefix("q")
    return Job(lambda: fr.alpha(frame).item_table, seconds=0.1, peak_mb=500)


@case("alpha: survey design, 20,000 x 13, 160 clusters")
def survey() -> Job:
    frame, rng = fr.simulate.items(20_000, 13, responses="skewed").data, np.random.default_rng(0)
    frame = frame.assign(
        w=rng.uniform(1, 9, 20_000), h=rng.integers(40, size=20_000), psu=rng.integers(4, size=20_000)
    )
    replicates = (
        "d <- as.svrepdesign(svydesign(~psu, strata=~h, weights=~w, nest=TRUE, data=x), type='JKn');"
        "withReplicates(d, function(w, x) { C <- cov.wt(x[1:13], w)$cov; 13/12 * (1 - sum(diag(C))/sum(C)) })"
    )
    return Job(
        lambda: fr.alpha(frame, weights="w", strata="h", cluster="psu"),
        "R survey",
        lambda: r_seconds("survey", frame, replicates),
        1,
    )


@case("alpha: weights, 100,000 x 11, 2% missing")
def weighted() -> Job:
    frame = fr.simulate.items(100_000, 11, responses="likert", missing=0.02).data
    frame = frame.assign(w=np.random.default_rng(0).uniform(1, 9, len(frame)))
    estimate = "svycralpha(reformulate(names(x)[1:11]), svydesign(~1, weights=~w, data=x), na.rm=TRUE)"
    return Job(
        lambda: fr.alpha(frame, weights="w"),
        "R survey, no interval",
        lambda: r_seconds("survey", frame, estimate),
        1,
    )
