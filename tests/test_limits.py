"""Past a limit a call is refused before it allocates; below it, new sizes rarely recompile."""

import sys

import pytest
from support import one_factor, run_python

import fastrel as fr
from fastrel._compute import backend, tile_sums

CAPPED = """
import resource, sys
import numpy as np, pandas as pd, fastrel as fr
for name in fr.__all__:
    getattr(fr, name)
wide = lambda n_items: np.random.default_rng(0).normal(size=(20, n_items))
trials = fr.simulate.stroop(20).data
panel = fr.simulate.panel(50).data
rng, person = np.random.default_rng(0), np.arange(30_000) // 3
codes = pd.DataFrame({"person": person, "rater": np.arange(30_000) % 7000, "value": rng.normal(size=30_000)})
long = dict(person="person", rater="rater", value="value")
diary = lambda n_waves, n_items: pd.DataFrame(rng.normal(size=(20 * n_waves,
n_items))).add_prefix("q").assign(
    person=np.repeat(range(20), n_waves), wave=np.tile(range(n_waves), 20))
fr.alpha(wide(300))  # BLAS reserves its buffers on first use
in_use = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (in_use + 300 * 2**20,) * 2)
for call in sys.argv[1:]:
    try:
        eval(call)
    except fr.InputError as error:
        assert "limit is" in str(error), error
    else:
        sys.exit(f"not refused: {call}")
"""
TOO_LARGE = [
    "fr.scale(wide(50_000))",
    "fr.alpha(wide(5), method='bca', n_resamples=10**9)",
    "fr.split_halves(wide(80), n_splits='all')",
    "fr.split_halves(wide(80), n_splits=10**12)",
    "fr.split_halves(wide(30), keep_splits=True)",
    "fr.split_halves(wide(4900), n_splits='all')",
    "fr.best_split(wide(4900))",
    "fr.best_split(wide(200), n_resamples=10**7)",
    "fr.scale(wide(4900))",
    "fr.task(trials, person='person', value='rt', n_splits=10**10)",
    "fr.panel(panel, person='person', wave='wave', split=10**9)",
    "fr.alpha(np.where(wide(3000) > 2, np.nan, wide(3000)), missing='ml')",
    "fr.scale(wide(900), n_factors=3)",
    "fr.decisions(wide(4900), cuts=1)",
    "fr.decisions(wide(5), cuts=range(10**5))",
    "fr.plan(coefficient='icc', width=0.1, reliability=0.8, n_raters=10**9)",
    "fr.shorten(wide(4900), n_items=10)",
    "fr.icc(codes, **long)",
    "fr.agreement(rng.integers(10**6, size=(40_000, 2)), distance='nominal', na=[])",
    "fr.multilevel(diary(3, 2000), person='person', wave='wave')",
    "fr.retest(diary(1000, 4), person='person', wave='wave')",
    "fr.task(trials, person='person', value='rt', trim_sd=list(np.linspace(2, 4, 10**4)))",
    "fr.study(n_samples=10**9)",
    "fr.study(n_people=10**9)",
    "fr.simulate.items(10**11, 10)",
    "fr.simulate.items(100, 10**6)",
]


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_jobs_past_a_limit_are_refused_under_a_memory_cap():
    run_python("-c", CAPPED, *TOO_LARGE)


@pytest.mark.slow
def test_a_hundred_sample_sizes_compile_a_few_times(on_jax):
    on_jax()
    compiled = backend._jitted(tile_sums._sums, "cpu")
    before = compiled._cache_size()
    for n_people in range(300, 3300, 30):
        fr.alpha(one_factor(n_people, 6), method="bca", n_resamples=64, device="cpu")
    assert 1 <= compiled._cache_size() - before <= 8
