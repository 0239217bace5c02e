"""Files and memory-mapped arrays read in blocks, beside the same call on an array in memory.

They have 2,000,000 people. FASTREL_PEOPLE=20000000 runs the full size, which takes 2.4 GB of disk.
"""

import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

import fastrel as fr
from benchmarks.harness import Job, best_of, case, scratch

N_PEOPLE, N_ITEMS, _PIECE = int(os.environ.get("FASTREL_PEOPLE", 2_000_000)), 30, 100_000
SIZE = f"{N_PEOPLE:,} x {N_ITEMS}"


def _pieces() -> Iterator[np.ndarray]:
    """The same people in a new order each time, as copies in one order would be taken for imputations."""
    piece = fr.simulate.items(_PIECE, N_ITEMS, responses="likert").data.to_numpy(np.float32)
    rng = np.random.default_rng(0)
    return (piece[rng.permutation(_PIECE)] for _ in range(N_PEOPLE // _PIECE))


def _written(name: str, writer: Callable[..., Any]) -> Path:
    path = Path(scratch().name) / name
    schema = pa.schema((f"q{item}", pa.int8()) for item in range(N_ITEMS))
    with writer(str(path), schema) as file:
        for piece in _pieces():
            file.write(pa.table(list(piece.astype(np.int8).T), schema=schema))
    return path


def _beside_memory(data: Any, **options: Any) -> Job:
    def in_memory() -> float:
        array = np.concatenate(list(_pieces()))
        return best_of(lambda: fr.alpha(array, **options))

    return Job(lambda: fr.alpha(data, **options), "an array in memory", in_memory, ratio=0.5, peak_mb=1500)


@case(f"alpha: Parquet of {SIZE}")
def parquet() -> Job:
    return _beside_memory(_written("data.parquet", pyarrow.parquet.ParquetWriter))


@case(f"alpha: Parquet of {SIZE}, BCa")
def parquet_bca() -> Job:
    path = _written("data.parquet", pyarrow.parquet.ParquetWriter)
    return Job(
        lambda: fr.alpha(path, method="bca"),
        "the call without resamples",
        lambda: best_of(lambda: fr.alpha(path)),
        ratio=0.4,
        peak_mb=1000,
    )


@case(f"alpha: CSV of {SIZE}, beside reading it whole")
def csv_beside_pandas() -> Job:
    path = _written("data.csv", pyarrow.csv.CSVWriter)

    def whole() -> float:
        import pingouin

        return best_of(lambda: pingouin.cronbach_alpha(pd.read_csv(path, engine="pyarrow")))

    return Job(lambda: fr.alpha(path), "pandas with pyarrow, and pingouin", whole, ratio=1, peak_mb=1500)


@case(f"alpha: memory-mapped array of {SIZE}")
def mapped() -> Job:
    path = Path(scratch().name) / "data.bin"
    with path.open("wb") as file:
        for piece in _pieces():
            piece.tofile(file)
    return _beside_memory(np.memmap(path, np.float32, "r").reshape(-1, N_ITEMS))
