"""Where a kernel runs: on NumPy, or compiled by JAX for the CPU or a GPU if the job repays compiling."""

import logging
import os
import sys
import threading
import time
import warnings
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cache, wraps
from importlib.util import find_spec
from logging.handlers import BufferingHandler
from typing import Any, TypeVar, cast

import numpy as np

from fastrel._compute.arrays import is_jax
from fastrel._compute.settings import Settings
from fastrel._messages import InputError, WayOn, option

Function = TypeVar("Function", bound=Callable[..., Any])

# What a job must save to be worth importing JAX and compiling; and worth starting CUDA as well.
JAX_WORTH_SECONDS = 1.0
GPU_WORTH_SECONDS = 5.0
_SECONDS_LEFT_ALONE = 60  # a full card, since JAX waits many seconds for memory before it gives up

_HOST_TILE_MB = 64
_TILES_PER_GPU = 32  # a tile's budget is this fraction of the card's memory
_UNREPORTED_GPU_BYTES = 8 * 2**30
_COMPILER_OPTIONS: dict[str, dict[str, Any]] = {
    # XLA otherwise stops at 256-bit vectors. A processor without wider ones ignores the preference.
    "cpu": {"xla_cpu_prefer_vector_width": 512},
    # Products go to cuBLAS, since XLA's own generator fails on some thin float64 ones.
    "gpu": {"xla_gpu_enable_triton_gemm": False},
}
_gpu_turns = threading.Semaphore(2)  # one tile runs while the next is sent
_forked_from_jax = False
_card_full_until = 0.0
_kernels_on_one_core: set[Callable[..., Any]] = set()
_seconds_forgone: defaultdict[Hashable, float] = defaultdict(float)


@dataclass(frozen=True)
class Backend:
    """A choice that each process resolves for itself, so that a cluster's workers use what they have.

    `device` "auto" means a GPU if there is one. `jax_on_cpu` says whether JAX is wanted otherwise.
    """

    jax_on_cpu: bool = False
    device: str = "cpu"
    memory_mb: float | None = None

    @property
    def platform(self) -> str:
        """Where this process runs the job: "cpu" or "gpu"."""
        if self.device == "auto":
            return "gpu" if _gpu_for_auto() else "cpu"
        return self.device

    @property
    def jit(self) -> bool:
        """Whether this process runs the job on JAX."""
        return self.platform == "gpu" or (self.jax_on_cpu and _jax_runs_on_cpu_alone())

    @property
    def tile_cells(self) -> int:
        """How many float64 values one tile may hold."""
        if self.memory_mb is not None:
            return int(self.memory_mb * 2**17)
        if self.platform == "gpu":
            # Some allocators keep no statistics, and a cluster's client may have no GPU of its own.
            statistics = (_gpus() and _gpus()[0].memory_stats()) or {}
            return statistics.get("bytes_limit", _UNREPORTED_GPU_BYTES) // (8 * _TILES_PER_GPU)
        return _HOST_TILE_MB * 2**17

    def active(self) -> AbstractContextManager[Any]:
        """Float64 on this device, whatever the caller's JAX settings, for this thread alone."""
        return _jax_scope(self.platform) if self.jit else np.errstate(all="ignore")

    def call(self, kernel: Callable[..., Any], static: Hashable, *arrays: Any) -> Any:
        """`kernel(static, *arrays)`. JAX compiles it once for each `static` and set of shapes."""
        global _card_full_until
        if self.platform == "cpu":
            with self.active():
                return (_jitted(kernel, "cpu") if self.jit else kernel)(static, *arrays)
        if self.device == "gpu" or time.monotonic() >= _card_full_until:
            try:
                with self.active(), _gpu_turns:
                    return _jax().block_until_ready(_jitted(kernel, "gpu")(static, *arrays))
            except (RuntimeError, ValueError) as error:
                if "RESOURCE_EXHAUSTED" not in str(error):
                    raise
                if self.device == "gpu":
                    raise InputError(
                        "The GPU has run out of memory.",
                        WayOn("For smaller tiles, pass", memory_mb=max(1, self.tile_cells // 2**20)),
                        WayOn("Or pass", device="cpu"),
                    ) from error
                _card_full_until = time.monotonic() + _SECONDS_LEFT_ALONE
                warnings.warn("fastrel uses the CPU, since the GPU has run out of memory.", stacklevel=1)
        # The job's tiles are already shaped for JAX, so it is JAX that takes them on the CPU.
        with _jax_scope("cpu"):
            return _jax().device_get(_jitted(kernel, "cpu")(static, *_jax().device_get(arrays)))


def choose_backend(
    settings: Settings,
    numpy_seconds: float,
    data: object = None,
    *,
    saved_on_cpu: float | None = None,
    compiled_for: Hashable = None,
) -> Backend:
    """Decide from a rough estimate of the job's time on NumPy, and from where `data` already lives.

    `saved_on_cpu` is how much of that time JAX would save without a GPU, if not most of it. Jobs that are
    `compiled_for` the same thing share their code, which is compiled once they would have repaid it together.
    """
    on_device, saved = is_jax(data), numpy_seconds if saved_on_cpu is None else saved_on_cpu
    if compiled_for:
        _seconds_forgone[compiled_for] += saved
        saved = _seconds_forgone[compiled_for]
    too_brief = settings.device == "auto" and not on_device and numpy_seconds <= GPU_WORTH_SECONDS
    device = "cpu" if too_brief else settings.device
    return Backend(on_device or saved > JAX_WORTH_SECONDS, device, settings.memory_mb)


def require_gpu() -> None:
    """Refuse, with the reason, unless this process can use a GPU."""
    if _gpus():
        return
    if _forked_from_jax:
        reason = "JAX cannot run in a process forked from one that had loaded it. Start workers by spawn."
    elif _told_to_use_cpu():
        reason = "JAX_PLATFORMS is set to cpu."
    elif _has_gpu_support():
        reason = f"JAX could not start one: {_start_gpus()[1]}"
    else:
        reason = (
            'no GPU support is installed. On Linux with an NVIDIA card, run pip install ".[cuda13]" in the '
            'fastrel folder, or ".[cuda12]" for a driver older than 580.'
        )
    raise InputError(
        f"{option('device', 'gpu')} was asked for, but {reason}", WayOn("To do without, pass", device="cpu")
    )


def precise(data: object) -> AbstractContextManager[Any]:
    """A scope for uncompiled float64 arithmetic on `data`, on whichever device holds it."""
    return _jax_scope(None) if is_jax(data) else nullcontext()


def fused(function: Function) -> Function:
    """Compile `function` whole when it is given a JAX array, which would otherwise compile each of its steps.

    Its arguments are positional. Those that are not arrays must be hashable.
    """

    @cache
    def compiled(static: tuple[int, ...]) -> Callable[..., Any]:
        return _jax().jit(function, static_argnums=static)

    @wraps(function)
    def call(*arguments: Any) -> Any:
        if not any(map(is_jax, arguments)):
            return function(*arguments)
        static = tuple(at for at, each in enumerate(arguments) if not hasattr(each, "shape"))
        with _jax_scope(None):
            return compiled(static)(*arguments)

    return cast(Function, call)


def on_one_core(kernel: Function) -> Function:
    """Mark a kernel whose steps are too brief for XLA to share out: its threads would double the time."""
    _kernels_on_one_core.add(kernel)
    return kernel


def _note_fork() -> None:
    """JAX's threads do not survive a fork, so a child that called it would wait for ever."""
    global _forked_from_jax
    _forked_from_jax = "jax" in sys.modules


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)


def _jax() -> Any:
    """JAX, which the package first imports here and nowhere else."""
    # JAX would reserve 75% of the card. Someone who loaded it themselves keeps their way.
    if "jax" not in sys.modules and _may_start_gpu():
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    import jax

    return jax


@cache
def _jax_imports() -> bool:
    try:
        return bool(_jax())
    except Exception:  # absent, or at odds with jaxlib, NumPy or the processor, each with an error of its own
        return False


@cache
def _has_gpu_support() -> bool:
    """JAX's GPU support installs into this package. Asking JAX itself would cost its import."""
    return find_spec("jax_plugins") is not None


def _told_to_use_cpu() -> bool:
    return os.environ.get("JAX_PLATFORMS") == "cpu"


def _may_start_gpu() -> bool:
    return _has_gpu_support() and not _told_to_use_cpu() and not _forked_from_jax


def _jax_runs_on_cpu_alone() -> bool:
    """JAX starts every device that it supports at once, so with GPU support, CPU work is left to NumPy."""
    return not _forked_from_jax and not _may_start_gpu() and _jax_imports()


def _gpus() -> list[Any]:
    return _start_gpus()[0] if _may_start_gpu() else []


def _gpu_for_auto() -> bool:
    if _may_start_gpu() and not _gpus():
        reason = _start_gpus()[1]
        warnings.warn(f"fastrel uses the CPU, since JAX could not start a GPU: {reason}", stacklevel=1)
    return bool(_gpus())


@cache
def _start_gpus() -> tuple[list[Any], str]:
    """The GPUs; or none, and JAX's own words on why."""
    # If CUDA does not load, JAX only logs the reason, and its error then says that there is no such platform.
    log, logger = BufferingHandler(capacity=10**4), logging.getLogger("jax")
    logger.addHandler(log)
    try:
        return _jax().devices("gpu"), ""
    except Exception as error:  # a missing card can even be a bare AssertionError
        reason = next((record.exc_info[1] for record in log.buffer if record.exc_info), error)
        text = str(reason).strip() or "it finds no card"
        return [], text if text.endswith((".", "?")) else f"{text}."
    finally:
        logger.removeHandler(log)


@cache
def _jitted(kernel: Callable[..., Any], platform: str) -> Callable[..., Any]:
    options = _COMPILER_OPTIONS[platform]
    if platform == "cpu" and kernel in _kernels_on_one_core:
        options = options | {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"}
    return _jax().jit(kernel, static_argnums=0, compiler_options=options)


@contextmanager
def _jax_scope(platform: str | None) -> Iterator[None]:
    if platform == "gpu":
        require_gpu()
    jax = _jax()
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
