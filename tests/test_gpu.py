"""Every analysis gives one result on NumPy, on JAX and on a GPU. `.ci/gpu` runs this file."""

import logging
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest
from analyses import ANALYSES, assert_same
from support import one_factor, run_python, slow

import fastrel as fr
from fastrel._compute import backend
from fastrel._compute.settings import Settings
from fastrel._table import source

jax = pytest.importorskip("jax")


@pytest.fixture
def stand_in(monkeypatch):
    """The CPU stands in for a GPU, so that the code that only a GPU takes is run everywhere."""
    devices, gpu = jax.devices, SimpleNamespace(memory_stats=lambda: {"bytes_limit": 2**31})
    monkeypatch.setattr(backend, "_gpus", lambda: [gpu])
    monkeypatch.setattr(jax, "devices", lambda platform=None: devices("cpu"))
    return gpu


@pytest.fixture
def broken_cuda(monkeypatch):
    def fail(*_):
        raise RuntimeError("Unable to initialize backend 'cuda': driver too old")

    monkeypatch.delenv("JAX_PLATFORMS", raising=False)
    monkeypatch.setattr(backend, "_has_gpu_support", lambda: True)
    monkeypatch.setattr(backend, "_start_gpus", backend._start_gpus.__wrapped__)
    monkeypatch.setattr(jax, "devices", fail)


@pytest.mark.gpu
@pytest.mark.parametrize("name", ANALYSES)
def test_the_gpu_matches_the_cpu(name):
    assert_same(ANALYSES[name](device="gpu"), ANALYSES[name](device="cpu"), 1e-9)


@pytest.mark.gpu
@pytest.mark.parametrize("missing", [0, 0.03])
@pytest.mark.parametrize("analysis", ["alpha", "split_halves", "best_split", "scale"])
def test_an_array_on_the_gpu_matches_one_on_the_host(analysis, missing, monkeypatch):
    monkeypatch.setattr(source, "_MOST_CELLS_FETCHED", 2**16)
    scores = fr.simulate.items(20_000, 8, responses="likert", missing=missing).data.to_numpy("float32")
    call = partial(getattr(fr, analysis), n_resamples=100, **{"method": "bca"} if analysis == "alpha" else {})
    assert_same(call(jax.device_put(scores)), call(scores, device="cpu"), 1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("name", ANALYSES)
def test_the_gpus_tiles_and_kernels_match_numpy_on_the_cpu(name, stand_in, monkeypatch):
    monkeypatch.setattr(backend, "JAX_WORTH_SECONDS", float("inf"))
    assert_same(ANALYSES[name](device="gpu"), ANALYSES[name](device="cpu"), 1e-9)


def test_asking_for_a_gpu_without_its_support_says_what_to_install(monkeypatch):
    monkeypatch.setattr(backend, "_has_gpu_support", lambda: False)
    with pytest.raises(fr.InputError, match=r"no GPU support.*\[cuda13\]"):
        fr.alpha([[1, 2], [2, 2], [4, 3]], device="gpu")


def test_a_failure_to_start_is_shown(broken_cuda, monkeypatch):
    with pytest.raises(fr.InputError, match="driver too old") as refusal:
        ANALYSES["alpha"](device="gpu")
    assert "install" not in str(refusal.value)
    monkeypatch.setattr(backend, "GPU_WORTH_SECONDS", -1)
    with pytest.warns(UserWarning, match="uses the CPU.*driver too old"):
        assert_same(ANALYSES["alpha"](), ANALYSES["alpha"](device="cpu"), 1e-9)


def _without_cuda(*_):
    try:
        raise RuntimeError("Unable to load CUDA. Is it installed?")
    except RuntimeError:
        logging.getLogger("jax._src.xla_bridge").exception("Jax plugin configuration error")
    raise RuntimeError("Unknown backend: 'gpu' requested")


def _without_a_card(*_):
    raise AssertionError


@pytest.mark.parametrize(("fail", "words"), [(_without_cuda, "load CUDA"), (_without_a_card, "no card")])
def test_the_real_reason_is_given(fail, words, broken_cuda, monkeypatch):
    monkeypatch.setattr(jax, "devices", fail)
    with pytest.raises(fr.InputError, match=words):
        ANALYSES["alpha"](device="gpu")


@pytest.mark.filterwarnings("error")
def test_a_process_that_was_told_to_use_the_cpu_does_so_quietly(monkeypatch):
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    monkeypatch.setattr(backend, "_has_gpu_support", lambda: True)
    monkeypatch.setattr(backend, "GPU_WORTH_SECONDS", -1)
    assert ANALYSES["splits, random"]().device == "cpu"
    with pytest.raises(fr.InputError, match="JAX_PLATFORMS"):
        ANALYSES["alpha"](device="gpu")


@pytest.mark.parametrize("name", ["alpha", slow("splits")])
def test_auto_goes_back_to_the_cpu_when_the_card_is_full(name, stand_in, monkeypatch):
    def fail(*_):
        raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory while trying to allocate 1GiB.")

    expected, jitted = ANALYSES[name](device="cpu"), backend._jitted
    monkeypatch.setattr(backend, "_jitted", lambda kernel, on: fail if on == "gpu" else jitted(kernel, on))
    monkeypatch.setattr(backend, "GPU_WORTH_SECONDS", -1)
    monkeypatch.setattr(backend, "_card_full_until", 0)
    with pytest.warns(UserWarning, match="run out of memory"):
        assert_same(ANALYSES[name](), expected, 1e-9)
    with pytest.raises(fr.InputError, match=r"run out of memory.*memory_mb"):
        ANALYSES[name](device="gpu")


def test_a_worker_switches_preallocation_off_before_it_imports_jax(monkeypatch):
    code = """
import os, sys
from fastrel._compute import backend
class Spy:
    def find_spec(self, name, *_):
        if name == "jax":
            os._exit(os.environ.get("XLA_PYTHON_CLIENT_PREALLOCATE") != "false")
sys.meta_path.insert(0, Spy())
backend._has_gpu_support = lambda: True
backend.Backend(device="gpu").call(abs, 0)
sys.exit(1)
"""
    monkeypatch.delenv("XLA_PYTHON_CLIENT_PREALLOCATE", raising=False)
    run_python("-c", code, JAX_PLATFORMS="")


@pytest.mark.skipif(sys.platform == "win32", reason="the benchmarks read peak memory as POSIX gives it")
def test_the_gpu_benchmarks_need_no_more_than_their_script_lists():
    absent = ["matplotlib", "jinja2", "click", "bs4", "narwhals", "tqdm", "dask", "distributed"]
    code = f"""
import sys
sys.path.append({str(Path(__file__).parents[1])!r})
sys.modules.update(dict.fromkeys({absent}))
import benchmarks.report
assert benchmarks.report.load_cases("gpu:")
"""
    run_python("-c", code)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("device", ["cpu", "auto"])
def test_work_for_the_cpu_never_starts_cuda(device, broken_cuda, on_jax):
    on_jax()
    assert ANALYSES["alpha"](device=device).estimate > 0
    assert ANALYSES["splits"](device=device).device == "cpu"


def test_auto_takes_the_gpu_only_for_a_long_job(stand_in):
    chosen = [backend.choose_backend(Settings(), seconds).platform for seconds in (2, 60)]
    assert chosen == ["cpu", "gpu"]


def test_an_allocator_without_statistics_gets_modest_tiles(stand_in):
    stand_in.memory_stats = lambda: None
    assert 8 * backend.Backend(device="gpu").tile_cells == 256 * 2**20


def test_only_two_tiles_are_on_the_gpu_at_once(stand_in, monkeypatch):
    running, most = set(), []

    def kernel(tile):
        running.add(tile)
        time.sleep(0.02)
        most.append(len(running))
        running.remove(tile)

    monkeypatch.setattr(backend, "_jitted", lambda kernel, platform: kernel)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda tile: backend.Backend(device="gpu").call(kernel, tile), range(16)))
    assert len(most) == 16 and max(most) <= 2


@pytest.mark.parametrize("name", ["splits", "splits, random", "best"])
def test_workers_with_gpus_serve_a_client_without_one(name, stand_in, monkeypatch):
    monkeypatch.setattr(
        backend, "_gpus", lambda: [stand_in] * threading.current_thread().name.startswith("worker")
    )
    with ThreadPoolExecutor(1, "worker") as pool:
        assert_same(ANALYSES[name](device="gpu", executor=pool), ANALYSES[name](device="cpu"), 1e-9)


def test_a_sharded_or_small_array_is_fetched_to_the_host(monkeypatch):
    monkeypatch.setattr(source, "is_jax", lambda data: True)
    gpu = SimpleNamespace(platform="gpu")

    def stays(size, n_gpus):
        return source.on_gpu(SimpleNamespace(size=size, devices=lambda: [gpu] * n_gpus))

    assert [stays(10**8, 1), stays(10**8, 2), stays(10**5, 1)] == [True, False, False]


def test_an_array_that_stays_on_its_device_compiles_few_programs(monkeypatch, caplog):
    monkeypatch.setattr(source, "on_gpu", lambda data: isinstance(data, jax.Array))
    scores = jax.device_put(fr.simulate.items(9001, 11).data.to_numpy("float32"))
    with jax.log_compiles():
        fr.alpha(scores, method="bca", n_resamples=100)
    assert 0 < caplog.text.count("Finished XLA compilation") <= 25


@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e4m3fn"])
@pytest.mark.parametrize("stays", [False, True])
def test_jaxs_narrow_floats_are_read(dtype, stays, monkeypatch):
    monkeypatch.setattr(source, "on_gpu", lambda data: stays and isinstance(data, jax.Array))
    scores = fr.simulate.items(100, 6, responses="likert").data.to_numpy("float32")
    narrow = jax.numpy.asarray(scores, dtype)
    for data in (narrow, jax.device_get(narrow)):
        assert fr.alpha(data).interval == pytest.approx(fr.alpha(scores).interval)


def test_a_sharded_array_gives_the_hosts_result():
    code = """
import jax, fastrel as fr
scores = fr.simulate.items(200, 6, responses="likert").data.to_numpy("float32")
mesh = jax.sharding.Mesh(jax.devices(), ["people"])
sharded = jax.device_put(scores, jax.NamedSharding(mesh, jax.P("people")))
assert len(sharded.devices()) == 2
assert fr.alpha(sharded, method="bca").interval == fr.alpha(scores, method="bca").interval
"""
    run_python("-c", code, JAX_PLATFORMS="cpu", JAX_NUM_CPU_DEVICES="2")


_LONG_JOB = """
import fastrel as fr
from fastrel._compute import backend
backend.JAX_WORTH_SECONDS = backend.GPU_WORTH_SECONDS = -1
def job(executor=None):
    return round(fr.alpha(fr.simulate.items(99, 4).data, method="bca", executor=executor).interval[0], 9)
"""


@pytest.mark.parametrize("error", ["ModuleNotFoundError", "RuntimeError('jaxlib is too old')"])
def test_everything_runs_on_numpy_where_jax_is_absent_or_broken(error, tmp_path):
    (tmp_path / "jax.py").write_text(f"raise {error}")
    splits = "fr.split_halves(fr.simulate.items(99, 18).data, n_resamples=9)"
    run_python("-c", f"import sys; sys.path.insert(0, {str(tmp_path)!r}){_LONG_JOB}job(); {splits}")


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_a_forked_child_stays_on_numpy():
    forking = """
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
expected = job()
assert "jax" in sys.modules
with get_context("fork").Pool(1) as pool:
    assert pool.apply_async(job).get(60) == expected
with ProcessPoolExecutor(1, get_context("fork")) as pool:
    assert job(pool) == expected
"""
    run_python("-c", _LONG_JOB + forking, JAX_PLATFORMS="cpu")


@pytest.mark.slow
def test_small_jobs_never_import_jax_and_large_ones_leave_its_settings_alone():
    program = """
import sys, numpy as np, fastrel as fr
data = fr.simulate.items(200, 10).data
for call in (fr.alpha, fr.split_halves, fr.best_split, fr.scale):
    call(data, n_resamples=2000)
fr.best_split(fr.simulate.items(200, 20).data)
fr.panel(fr.simulate.panel(1500, attrition=0.1).data, person="person", wave="wave")
assert "jax" not in sys.modules
import jax
jax.config.update("jax_numpy_rank_promotion", "raise")
jax.config.update("jax_numpy_dtype_promotion", "strict")
before = dict(jax.config.values)
result = fr.split_halves(fr.simulate.items(200, 20).data)
assert abs(result.cronbach_gap) < 1e-12 and dict(jax.config.values) == before
assert jax.numpy.ones(1).dtype == np.float32
"""
    run_python("-c", program)


@pytest.mark.gpu
def test_ordinal_coefficients_on_the_gpu_match_those_on_the_cpu():
    scores = one_factor(3000, 8, likert=True, missing=0.03)
    cpu, gpu = (fr.scale(scores, n_resamples=200, ordinal=True, device=each) for each in ("cpu", "gpu"))
    assert_same(gpu, cpu, 1e-9)
