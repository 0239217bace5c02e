"""Where a kernel runs: NumPy for small jobs, jitted JAX for large ones.

Kernels are written once against the array API. The few operations it lacks are here in both versions.
"""

from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from typing import Any, TypeAlias

import numpy as np

from fastrel._engine.settings import Settings
from fastrel._messages import InputError, option

Array: TypeAlias = Any  # a NumPy or JAX array

# Importing JAX and compiling take about a second, so a job stays on NumPy unless JAX saves this much.
JAX_WORTH_SECONDS = 0.4
_HOST_TILE_MB = 64
_TILES_SHARING_A_GPU = 32


@dataclass(frozen=True)
class Backend:
    """`device` may stay "auto", so that each worker of a cluster uses what it has."""

    jit: bool = False
    device: str = "cpu"
    memory_mb: float | None = None

    @property
    def platform(self) -> str:
        """ "cpu" or "gpu"."""
        if self.device == "auto":
            return "gpu" if _gpus() else "cpu"
        return self.device

    @property
    def tile_cells(self) -> int:
        """How many float64 values one tile may hold."""
        if self.memory_mb is not None:
            return int(self.memory_mb * 2**17)
        if self.platform == "gpu" and _gpus():
            return _gpus()[0].memory_stats()["bytes_limit"] // (8 * _TILES_SHARING_A_GPU)
        return _HOST_TILE_MB * 2**17

    def active(self) -> AbstractContextManager[Any]:
        """Float64 on this device, whatever the caller's JAX settings, for this thread alone."""
        return _jax_scope(self.platform) if self.jit else np.errstate(all="ignore")

    def call(self, kernel: Callable[..., Any], static: Hashable, *arrays: Any) -> Any:
        """`kernel(static, *arrays)`. JAX compiles it once for each `static` and set of shapes."""
        with self.active():
            return (_jitted(kernel, self.platform) if self.jit else kernel)(static, *arrays)


def choose_backend(
    settings: Settings, numpy_seconds: float, data: object = None, *, saved_on_cpu: float | None = None
) -> Backend:
    """Decide from a rough estimate of the job's time on NumPy, and from where `data` already lives.

    `saved_on_cpu` is how much of that time JAX would save without a GPU, if not most of it.
    """
    gpu_possible = settings.device != "cpu" and (settings.executor is not None or _has_device_plugins())
    saved = numpy_seconds if saved_on_cpu is None or gpu_possible else saved_on_cpu
    jit = settings.device == "gpu" or saved > JAX_WORTH_SECONDS or is_jax(data)
    return Backend(jit, settings.device if jit else "cpu", settings.memory_mb)


def require_gpu() -> None:
    if not _gpus():
        raise InputError(
            f"{option('device', 'gpu')} was asked for, but JAX finds no GPU. With an NVIDIA card, run "
            f'pip install ".[cuda]" in the fastrel folder; otherwise use {option("device", "auto")}.'
        )


@cache
def keep_freed_memory() -> None:
    """Until glibc has freed one large block, it hands each step's temporaries back to the system and faults
    them in again, which can make a loop over blocks four times as slow. This block is never touched."""
    np.empty(30 * 2**20, np.uint8)


def is_jax(value: object) -> bool:
    return type(value) is not np.ndarray and type(value).__module__.startswith("jax")


def precise(data: object) -> AbstractContextManager[Any]:
    """A scope for uncompiled float64 arithmetic on `data`, on whichever device holds it."""
    return _jax_scope(None) if is_jax(data) else nullcontext()


def namespace(array: Array) -> Any:
    return array.__array_namespace__()


def bucket(size: int, step: int) -> int:
    """`size` rounded up to a multiple of `step`: few shapes mean few compilations."""
    return -(-size // step) * step


def pad_rows(array: Array, n_rows: int) -> Array:
    if len(array) == n_rows:
        return array
    return namespace(array).pad(array, [(0, n_rows - len(array))] + [(0, 0)] * (array.ndim - 1))


def transposed(array: Array) -> Array:
    """The last two axes swapped in memory too, so that rows can be gathered quickly."""
    if is_jax(array):
        from jax import lax

        # XLA would fold the swap into a product, which it then runs up to six times as slowly.
        return lax.optimization_barrier(array.mT)
    return np.ascontiguousarray(array.mT)


def in_bfloat16(array: Array) -> Array:
    """For `product`, under JAX. NumPy has no such type, and keeps the array as it is."""
    return array.astype("bfloat16") if is_jax(array) else array


def product(left: Array, right: Array) -> Array:
    """`left @ right`, summed in float32 at least."""
    if not is_jax(left):
        return left @ right
    xp = namespace(left)
    return xp.matmul(left, right, preferred_element_type=xp.promote_types(left.dtype, xp.float32))


def tally(counts: Array, index: Array, amount: Array = 1, *, overflows: bool = False) -> Array:
    """Add `amount` to the 1-D `counts` at every index. May work in place.

    JAX skips an index past the end; NumPy does so only if told that the index `overflows`.
    """
    index = index.ravel()
    if is_jax(counts):
        return counts.at[index].add(amount, mode="drop", wrap_negative_indices=False)
    np.add.at(counts, index[index < len(counts)] if overflows else index, np.asarray(amount, counts.dtype))
    return counts


def map_rows(function: Callable[..., Array], *arrays: Array) -> Array:
    """Stack `function` of each row of the arrays, one row at a time so that temporaries stay in cache."""
    if len(arrays[0]) == 1:
        return function(*(each[0] for each in arrays))[None]
    if is_jax(arrays[0]):
        from jax import lax

        return lax.map(lambda rows: function(*rows), arrays)
    return np.stack([function(*rows) for rows in zip(*arrays, strict=True)])


def repeat(function: Callable[[Array, Any], Any], times: Array, state: Any) -> Any:
    """`state = function(step, state)` for each step. Under JAX it is one loop, and `times` may be traced."""
    if is_jax(state[0] if isinstance(state, tuple) else state):
        from jax import lax

        return lax.fori_loop(0, times, function, state)
    for step in range(times):
        state = function(step, state)
    return state


def add_to_row(table: Array, row: Array, amount: Array) -> Array:
    """May work in place."""
    if is_jax(table):
        from jax import lax

        return lax.dynamic_update_index_in_dim(table, table[row] + amount, row, 0)
    table[row] += amount
    return table


def random_bits(position: Array) -> Array:
    """SplitMix64's output function (Steele, Lea & Flood 2014): uint64 -> uint64. Consumes `position`.

    Feed it `key + GOLDEN_GAMMA * counter`. Unlike `jax.random`, it gives the same bits in NumPy, in
    every JAX version and under every JAX setting.
    """
    bits = leading_random_bits(position)
    bits ^= bits >> np.uint64(31)
    return bits


def leading_random_bits(position: Array) -> Array:
    """`random_bits` without its last step, which leaves the leading 31 bits alone."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        position ^= position >> np.uint64(shift)
        position *= np.uint64(factor)
    return position


GOLDEN_GAMMA = np.uint64(0x9E3779B97F4A7C15)


@cache
def _has_device_plugins() -> bool:
    """JAX's GPU support installs into this package. Asking JAX itself would cost its import."""
    return find_spec("jax_plugins") is not None


@cache
def _gpus() -> list[Any]:
    import jax

    try:
        return jax.devices("gpu")
    except RuntimeError:
        return []


@cache
def _jitted(kernel: Callable[..., Any], platform: str) -> Callable[..., Any]:
    import jax

    # XLA otherwise stops at 256-bit vectors. A processor without wider ones ignores the preference.
    tuning = {"xla_cpu_prefer_vector_width": 512} if platform == "cpu" else None
    return jax.jit(kernel, static_argnums=0, compiler_options=tuning)


@contextmanager
def _jax_scope(platform: str | None) -> Iterator[None]:
    import jax

    if platform == "gpu":
        require_gpu()
    with (
        jax.enable_x64(True),
        jax.default_device(jax.devices(platform)[0]) if platform else nullcontext(),
        jax.default_matmul_precision("highest"),
        jax.numpy_rank_promotion("allow"),
        jax.numpy_dtype_promotion("standard"),
        jax.debug_nans(False),
        jax.debug_infs(False),
        jax.transfer_guard("allow"),
    ):
        yield
