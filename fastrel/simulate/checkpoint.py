"""A study's finished designs, in an SQLite file whose every change is whole or not at all.

Format 1 has two tables. `call` holds a digest of everything that decides the figures. `runs` has a row for
each design and estimator: the names of its figures and its errors as JSON, and the figures of its `Run` as
little-endian doubles. Nothing in the file is ever run or unpickled.
"""

import hashlib
import json
import os
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import fields, is_dataclass
from functools import partial
from pathlib import Path
from types import CodeType
from typing import Any

import numpy as np
import pandas as pd

from fastrel._messages import InputError, option
from fastrel._version import __version__
from fastrel.simulate.estimators import Run

_APPLICATION, _FORMAT = int.from_bytes(b"frel"), 1
_RUNS = "CREATE TABLE runs (design, estimator, names, errors, figures, UNIQUE (design, estimator))"


class Checkpoint:
    """Opening it makes the file, or refuses one that is not this `call`'s."""

    def __init__(self, path: str | os.PathLike[str], call: Any) -> None:
        self._path = Path(path).expanduser()
        digest = hashlib.sha256(repr([__version__, _essence(call)]).encode()).hexdigest()
        is_new = not self._path.exists() or not self._path.stat().st_size
        with self._transaction() as file:
            if is_new:
                file.execute(f"PRAGMA application_id = {_APPLICATION}")
                file.execute(f"PRAGMA user_version = {_FORMAT}")
                file.execute("CREATE TABLE call (digest TEXT)")
                file.execute(_RUNS)
                file.execute("INSERT INTO call VALUES (?)", [digest])
            marks = file.execute("SELECT * FROM pragma_application_id, pragma_user_version").fetchone()
            if marks != (_APPLICATION, _FORMAT):
                raise self._refusal("is no checkpoint that this version of fastrel wrote")
            if file.execute("SELECT digest FROM call").fetchall() != [(digest,)]:
                raise self._refusal(
                    "belongs to another call, whose data, options or version of fastrel differ"
                )
            self.finished = {design for (design,) in file.execute("SELECT DISTINCT design FROM runs")}

    def keep(self, design: int, runs: Mapping[str, Run]) -> None:
        with self._transaction() as file:
            for name, run in runs.items():
                figures = np.array(list(run.figures.values()), "<f8").tobytes()
                row = design, name, json.dumps(list(run.figures)), json.dumps(run.errors), figures
                file.execute("REPLACE INTO runs VALUES (?, ?, ?, ?, ?)", row)

    def runs(self, design: int, n_samples: int) -> dict[str, Run]:
        query, runs = "SELECT estimator, names, errors, figures FROM runs WHERE design = ? ORDER BY rowid", {}
        with self._transaction() as file:
            for name, names, errors, figures in file.execute(query, [design]):
                each = np.frombuffer(figures, "<f8").reshape(-1, 5, n_samples)
                messages = {int(sample): text for sample, text in json.loads(errors).items()}
                runs[name] = Run(dict(zip(json.loads(names), each, strict=True)), messages)
        return runs

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            with closing(sqlite3.connect(self._path.absolute())) as file, file:
                file.execute("BEGIN")
                yield file
        except InputError:
            raise
        except (sqlite3.Error, ValueError) as error:
            raise self._refusal(f"cannot be used ({error})") from None

    def _refusal(self, cause: str) -> InputError:
        return InputError(f"{option('checkpoint', str(self._path))} {cause}. Choose another file name.")


def _essence(value: Any) -> Any:
    """What decides a population's or an estimator's figures, in a form that is the same in every process.

    Of a function, that is its own code and defaults. What it finds outside itself cannot be seen.
    """
    if isinstance(value, np.ndarray | pd.DataFrame | pd.Series):
        cells = np.asarray(value)
        # In single precision, since machines differ in the last bits of what they compute.
        content = (
            cells.astype("<f4").tobytes() if cells.dtype.kind in "biuf" else str(cells.tolist()).encode()
        )
        return cells.shape, hashlib.sha256(content).hexdigest()
    if isinstance(value, float):
        return f"{value:.10g}"
    if isinstance(value, str | bytes | int | range | None):
        return value
    if isinstance(value, list | tuple | set | frozenset):
        parts = list(map(_essence, value))
        return parts if isinstance(value, list | tuple) else sorted(parts, key=repr)
    return _essence(_parts_of(value))


def _parts_of(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, partial):
        return value.func, value.args, value.keywords
    if isinstance(value, CodeType):
        return value.co_code, value.co_consts, value.co_names
    if hasattr(value, "__code__"):
        return value.__code__, value.__defaults__
    if is_dataclass(value) and not isinstance(value, type):
        return type(value).__name__, [getattr(value, each.name) for each in fields(value)]
    members = [getattr(value, name, None) for name in ("__name__", "labels", "reliability", "draw")]
    return type(value).__name__, members
