"""What tasks and rows cost on a Dask cluster of two local processes; docs/large-data.md quotes it."""

import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from multiprocessing.util import Finalize
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np

import fastrel as fr
from benchmarks.harness import Job, best_of, case, once, scratch
from fastrel._compute.settings import Settings
from fastrel._compute.tiles import run_tiles


def _client() -> Any:
    from distributed import Client

    client = Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0")
    Finalize(None, client.shutdown, exitpriority=0)  # atexit does not run in the case's process
    return client


@case("cluster: 1,000 empty tasks")
def overhead() -> Job:
    settings = Settings(executor=_client())
    return Job(lambda: sum(run_tiles(abs, range(1000), 1000, settings, label="", threads=False)))


@case("cluster: 36 items, all 4.5e9 splits")
def all_splits() -> Job:
    scores, client, options = (
        fr.simulate.items(1000, 36).data,
        _client(),
        {"n_splits": "all", "n_resamples": 0},
    )
    return Job(
        lambda: fr.split_halves(scores, executor=client, **options),
        "threads, same cores",
        lambda: best_of(lambda: fr.split_halves(scores, **options)),
    )


def _survey(n_people: int, n_partitions: int, missing: float = 0.0) -> Any:
    """30 items in float64, a group and a weight, as a Dask frame of Parquet files."""
    import dask.dataframe as dd

    folder, size = Path(tempfile.mkdtemp(dir=scratch().name)), n_people // n_partitions
    part = fr.simulate.items(size, 30, responses="likert", missing=missing).data.astype(float)
    part = part.add_prefix("q").assign(arm=np.arange(size) % 2, weight=1.0 + np.arange(size) % 3)
    for at in range(n_partitions):
        part.sample(frac=1, replace=True, random_state=at).to_parquet(folder / f"{at}.parquet", index=False)
    return dd.read_parquet(folder)


@case("cluster: BCa on a Dask frame, 2,000,000 x 30")
def dask_frame() -> Job:
    frame, client, options = _survey(2_000_000, 10), _client(), {"items": "q*", "method": "bca"}
    return Job(
        lambda: fr.alpha(frame, executor=client, **options),
        "every row through the client",
        lambda: once(lambda: fr.alpha(frame, **options)),  # without `executor`, the rows are fetched
    )


@contextmanager
def traffic(client: Any) -> Iterator[Counter[str]]:
    """Counts the bytes "in" and "out" on this process's connections to the scheduler, which carry all."""
    from tornado.iostream import IOStream

    port, counted = int(client.scheduler.address.rpartition(":")[2]), Counter[str]()

    def counting(way: str, move: Callable[..., Any]) -> Callable[..., Any]:
        def moved(stream: Any, data: Any) -> Any:
            n_bytes = move(stream, data)
            counted[way] += n_bytes if n_bytes and stream.socket.getpeername()[1] == port else 0
            return n_bytes

        return moved

    reading, writing = counting("in", IOStream.read_from_fd), counting("out", IOStream.write_to_fd)
    with patch.multiple(IOStream, read_from_fd=reading, write_to_fd=writing):
        yield counted


if __name__ == "__main__":  # the table of bytes in docs/large-data.md
    client, complete, gappy = _client(), _survey(2_000_000, 10), _survey(2_000_000, 10, missing=0.02)
    alpha, scale = (partial(each, items="q*", executor=client) for each in (fr.alpha, fr.scale))
    for name, call in {
        "alpha": partial(alpha, complete),
        "BCa": partial(alpha, complete, method="bca"),
        "BCa with gaps": partial(alpha, gappy, method="bca"),
        "by": partial(alpha, complete, by="arm"),
        "weights": partial(alpha, complete, weights="weight"),
        "scale": partial(scale, complete),
        "BCa without executor": partial(alpha, complete, method="bca", executor=None),
    }.items():
        with traffic(client) as n_bytes:
            call()
        print(f"{name}: {n_bytes['in'] / 1e6:.1f} MB in, {n_bytes['out'] / 1e6:.1f} MB out")
