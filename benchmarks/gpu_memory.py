"""Compile every kernel for an H100, on a machine with no GPU, and fail if a tile passes its memory budget.

Each job is a public call on large data, so its tiles are those that the card would get. No kernel is run.
`.ci/gpu-memory` installs what this needs. Compiling for an absent device takes JAX's private API.
"""

import re
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import jax
import numpy as np
import pandas as pd
from jax._src import xla_bridge

import fastrel as fr
from fastrel._compute import backend, tiles

_H100 = """
platform_name: "CUDA"
device_description_str: "NVIDIA H100 80GB HBM3"
dnn_version_info { major: 9 minor: 10 patch: 0 }
gpu_device_info {
  cuda_compute_capability { major: 9 feature_extension: ACCELERATED_FEATURES }
  core_count: 132 fpus_per_core: 128 clock_rate_ghz: 1.98
  threads_per_warp: 32 threads_per_block_limit: 1024 threads_per_core_limit: 2048
  block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
  registers_per_block_limit: 65536 registers_per_core_limit: 65536
  shared_memory_per_block: 49152 shared_memory_per_block_optin: 232448 shared_memory_per_core: 233472
  l2_cache_size: 52428800 device_memory_size: 84942979072 memory_bandwidth: 3352320000000
}
"""
_USABLE_BYTES = 84942979072 * 3 // 4


def _items(
    call: Callable[..., object], n_people: int, n_items: int, gaps: float = 0, **options: object
) -> None:
    call(fr.simulate.items(n_people, n_items, missing=gaps).data, device="gpu", **options)


def _task(**options: object) -> None:
    generator, person = np.random.default_rng(0), np.repeat(np.arange(2000), 200)
    hard, rt = generator.integers(2, size=len(person)), generator.lognormal(6, 0.3, len(person))
    trials = pd.DataFrame({"person": person, "hard": hard, "rt": rt})
    fr.task(trials, person="person", value="rt", contrast={"hard": (1, 0)}, device="gpu", **options)


def _measures() -> None:
    fr.measures(np.random.default_rng(0).normal(size=(100, 2, 50_000)), repeats="sessions", device="gpu")


def _panel() -> None:
    data = fr.simulate.panel(2000, attrition=0.1).data
    fr.panel(data, person="person", wave="wave", method="bca", n_resamples=2000, device="gpu")


_splits = partial(_items, fr.split_halves, 500)
_bca = partial(_items, fr.alpha, method="bca", n_resamples=10_000, max_units=None)

# Each job, and the kernel at which it stops. "again" waits for its second shape, that of the resamples.
JOBS: dict[str, tuple[Callable[[], None], str]] = {
    "all splits of 40 items": (partial(_splits, 40, n_splits="all", n_resamples=0), "scan_batch"),
    "Spearman-Brown, 33 items": (partial(_splits, 33, coefficient="spearman-brown"), "scan_batch"),
    "26 items x 2,000 resamples": (partial(_splits, 26, n_splits="all"), "scan_batch, again"),
    "20 items x 2,000 resamples": (partial(_splits, 20), "scan_batch, again"),
    "random splits of 100 items": (partial(_splits, 100), "split_coefficients, again"),
    "BCa, 200,000 x 50": (partial(_bca, 200_000, 50), "_sums"),
    "BCa, 50,000 x 100 with gaps": (partial(_bca, 50_000, 100, 0.02, missing="pairwise"), "_sums"),
    "best split, with gaps": (partial(_items, fr.best_split, 5000, 40, 0.02), "held_out_sums"),
    "task, means": (partial(_task, n_splits=5000), "_split_sums"),
    "task, medians": (partial(_task, stat="median", n_splits=5000), "_split_sums"),
    "panel": (_panel, "derivatives"),
    "measures": (_measures, "_largest_cosines"),
}


class _Done(Exception):
    """The job has reached its last kernel."""


def main() -> None:
    xla_bridge._discover_and_register_pjrt_plugins()
    topology = xla_bridge._topology_factories["cuda"]("h100", target_config=_H100, topology="1x1x1")
    h100 = jax.sharding.SingleDeviceSharding(topology._make_compile_only_devices()[0])
    compiled, too_large = set(), []
    for job, (run, last) in JOBS.items():
        for kernel, needed, budget in _kernels_of(run, last, h100):
            print(f"{job:32}{kernel:22}{needed / 1e6:7,.0f} of {budget / 1e6:,.0f} MB", flush=True)
            compiled.add(kernel)
            too_large += [f"{kernel} ({job})"] * (needed > budget)
    source = "".join(path.read_text() for path in Path(fr.__file__).parent.rglob("*.py"))
    missed = set(re.findall(r"backend\.call\(\s*(?:\w+\.)?(\w+)", source)) - compiled
    if too_large or missed:
        sys.exit(f"Over the budget: {too_large}. Not compiled: {sorted(missed)}.")


def _kernels_of(run: Callable[[], None], last: str, device: object) -> list[tuple[str, int, int]]:
    """For each kernel and shape in the job: its name, the bytes of its temporaries, and the budget."""
    found, outputs, (last, _, again) = [], {}, last.partition(", ")

    def compile_only(
        self: backend.Backend, kernel: Callable[..., object], static: object, *arrays: object
    ) -> object:
        if not self.jit:
            return kernel(static, *arrays)
        with self.active():
            shapes = jax.tree.map(
                lambda each: jax.ShapeDtypeStruct(np.shape(each), np.result_type(each), sharding=device),
                arrays,
            )
            if (key := (kernel, static, str(shapes))) not in outputs:
                lowered = backend._jitted(kernel, "gpu").trace(static, *shapes).lower()
                needed = lowered.compile().memory_analysis().temp_size_in_bytes
                found.append((kernel.__name__, needed, 8 * self.tile_cells))
                outputs[key] = lowered.out_info
        if [name for name, *_ in found].count(last) > bool(again):
            raise _Done
        return jax.tree.map(lambda each: np.ones(each.shape, each.dtype), outputs[key])

    card, cpus = SimpleNamespace(memory_stats=lambda: {"bytes_limit": _USABLE_BYTES}), jax.devices("cpu")
    with (
        patch.object(backend, "_gpus", lambda: [card]),
        patch.object(jax, "devices", lambda _=None: cpus),
        patch.object(tiles, "on_all_cores", lambda job, own: (job(tile) for tile in own)),
        patch.object(backend.Backend, "call", compile_only),
    ):
        try:
            run()
        except _Done:
            return found
    raise RuntimeError(f"The job never reached {last}.")


if __name__ == "__main__":
    main()
