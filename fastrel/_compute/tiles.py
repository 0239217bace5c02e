"""The one loop over tiles: threads or executors, a bounded queue, progress and Ctrl-C."""

import math
import os
import sys
import threading
import time
import uuid
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from contextvars import copy_context
from functools import cache, partial
from itertools import islice
from pickle import PicklingError
from typing import Any, TypeVar

import numpy as np

from fastrel._compute.progress import counted
from fastrel._compute.settings import Settings
from fastrel._messages import InputError, option

Tile = TypeVar("Tile")
Part = TypeVar("Part")

_BUNDLES_PER_WORKER, _LARGEST_BUNDLE = 8, 64
_jobs_on_this_worker: dict[str, Callable[[Any], Any]] = {}
_JOBS_KEPT = 4
_RECOUNT_SECONDS = 0.25


class _OneBlasThread:
    """While tiles use every core, BLAS's own threads only get in their way.

    The limit holds for the whole process, so overlapping jobs share one, and the last to end lifts it.
    """

    def __init__(self) -> None:
        self._lock, self._users = threading.Lock(), 0

    def __enter__(self) -> None:
        with self._lock:
            self._users += 1
            if self._users == 1:
                self._limit = _thread_pools("scipy.linalg" in sys.modules).limit(limits=1, user_api="blas")

    def __exit__(self, *_error: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._limit.restore_original_limits()


ONE_BLAS_THREAD = _OneBlasThread()


@cache
def _thread_pools(_scipy_loaded: bool) -> Any:
    """Those of the libraries loaded so far. SciPy brings a BLAS of its own, so they are sought again then."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def run_tiles(
    job: Callable[[Tile], Part],
    tiles: Iterable[Tile],
    n_tiles: int,
    settings: Settings,
    *,
    label: str,
    threads: bool,
    bundled: bool = False,
) -> Iterator[Part]:
    """Yield `job(tile)` for each tile, in order, so that merged results do not depend on who ran what.

    `job` must pickle (a `functools.partial` of a module's function will do). It is sent to each worker
    once, so it should hold whatever all tiles share. `tiles` is consumed lazily. `threads` spreads
    tiles over this machine's cores, which pays where `job` releases the GIL. `bundled` sends a worker
    several tiles at once, for brief tiles that carry no data.
    """
    if settings.executor is not None:
        results = _RemoteJob(job, settings.executor).results(iter(tiles), n_tiles * bundled)
    else:
        results = on_all_cores(job, tiles) if threads and n_tiles > 1 else (job(tile) for tile in tiles)
    with closing(results):
        yield from counted(results, n_tiles, label, "tile", settings.progress)


def on_all_cores(job: Callable[[Tile], Part], tiles: Iterable[Tile]) -> Generator[Part, None, None]:
    """`map` on threads, which see the caller's NumPy error state and wording of options."""
    # Beyond this many, tiles in flight cost more memory than the host's share of the work gains.
    n_threads = min(n_cores(), 16)
    with ONE_BLAS_THREAD, ThreadPoolExecutor(n_threads, "fastrel") as pool:
        futures = (pool.submit(copy_context().run, job, tile) for tile in tiles)
        yield from _in_order(futures, lambda: n_threads + 1)


def expect_large_steps() -> None:
    """For a loop whose every step makes megabytes of temporaries, which cannot be kept in buffers.

    Until glibc has seen a block this large freed, it returns each step's pages, which doubles the time.
    """
    np.empty(2**24, np.uint8)


def even_ranges(size: int, most: float) -> list[range]:
    """`range(size)` in as few ranges of at most `most` as will do. Only the last can be shorter."""
    n_ranges = -(-size // max(1, int(most)))
    step = -(-size // n_ranges)
    return [range(start, min(start + step, size)) for start in range(0, size, step)]


def n_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _in_order(futures: Iterator[Future[Part]], most_in_flight: Callable[[], int]) -> Iterator[Part]:
    """The results of futures that are submitted only as they are asked for."""
    in_flight: deque[Future[Part]] = deque()
    try:
        for future in futures:
            in_flight.append(future)
            while len(in_flight) >= most_in_flight():
                yield in_flight.popleft().result()
        while in_flight:
            yield in_flight.popleft().result()
    finally:
        for future in in_flight:
            future.cancel()


def dask_client(executor: Any) -> Any:
    """The executor, if it is a Dask client; otherwise None."""
    if not hasattr(executor, "get_executor"):
        return None
    if executor.status in ("closing", "closed"):
        raise InputError(f"The Dask client passed as {option('executor')} is closed.")
    return executor


class _RemoteJob:
    """One job's link to a user's executor or Dask client. Its shared data go to each worker once."""

    def __init__(self, job: Callable[[Any], Any], executor: Any) -> None:
        self._job, self._token = job, uuid.uuid4().hex
        self._client = dask_client(executor)
        self._executor = executor if self._client is None else executor.get_executor(pure=False)
        # Executors have no public size; the standard library's keep it here.
        self._n_workers = getattr(executor, "_max_workers", None) or os.cpu_count() or 1
        self._counted_at = -math.inf
        self._unanswered: deque[list[Any]] = deque()

    def n_workers(self) -> int:
        """A Dask cluster is counted afresh as the job goes on, since workers may join or leave it."""
        if self._client is not None and time.monotonic() - self._counted_at > _RECOUNT_SECONDS:
            self._n_workers = max(1, sum(self._client.nthreads().values()))
            self._counted_at = time.monotonic()
        return self._n_workers

    def results(self, tiles: Iterator[Any], n_to_bundle: int) -> Generator[Any, None, None]:
        try:
            for parts in _in_order(self._futures(tiles, n_to_bundle), lambda: 2 * self.n_workers()):
                bundle = self._unanswered.popleft()
                yield from parts or self._submit(self._job, bundle).result()
        except (PicklingError, AttributeError) as error:
            if "pickle" not in str(error) and "local object" not in str(error):
                raise
            raise InputError(
                f"This {option('executor')} cannot send a lambda or a nested function to its workers. "
                "Define the function at the top level of a module, or use Dask."
            ) from error
        finally:
            _jobs_on_this_worker.pop(self._token, None)

    def _futures(self, tiles: Iterator[Any], n_to_bundle: int) -> Iterator[Future[list[Any]]]:
        n_copies_sent = 0
        for first in tiles:
            size = np.clip(n_to_bundle // (_BUNDLES_PER_WORKER * self.n_workers()), 1, _LARGEST_BUNDLE)
            self._unanswered.append(bundle := [first, *islice(tiles, size - 1)])
            with_job = n_copies_sent < self.n_workers()
            n_copies_sent += with_job
            yield self._submit(self._job if with_job else None, bundle)

    def _submit(self, job: Callable[[Any], Any] | None, tiles: list[Any]) -> Future[list[Any]]:
        # Dask would search plain arguments for tasks.
        return self._executor.submit(partial(_on_worker, self._token, job, tiles))


def _on_worker(token: str, job: Callable[[Any], Any] | None, tiles: list[Any]) -> list[Any]:
    """The tiles' results; or none if this worker lacks the job, being new or restarted."""
    if (job := job or _jobs_on_this_worker.get(token)) is None:
        return []
    _jobs_on_this_worker[token] = job
    for old in list(_jobs_on_this_worker)[:-_JOBS_KEPT]:
        _jobs_on_this_worker.pop(old, None)
    return [job(tile) for tile in tiles]
