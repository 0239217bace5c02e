"""What reading one file gives: its contents, or the reason why there are none."""

import pickle
import tempfile
import threading
import weakref
import zlib
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from gzip import BadGzipFile
from typing import IO, Any, NamedTuple

import pandas as pd
import pyarrow as pa

from fastrel._messages import NO_VALUE, InputError, Note, WayOn

KEPT_BYTES = 2**27  # of a table's cells stay in memory, and the rest wait on disk
EVERY_SHEET = "*"
FILE_COLUMN, SHEET_COLUMN = "file", "sheet"
_NAME_THE_ENCODING = (
    WayOn("If it is Western European, pass", encoding="cp1252"),
    WayOn(
        "Or name cp1250 (Central European), cp1251 (Cyrillic), gbk (Chinese), cp932 (Japanese) "
        "or cp949 (Korean) in",
        encoding=NO_VALUE,
    ),
    WayOn("If only a few bytes are damaged, pass", encoding="utf-8"),
)


class Text(NamedTuple):
    """A column whose cells are still as they were written."""

    cells: pa.ChunkedArray
    mark: str | None  # the decimal mark, if the file shows it


class Contents(NamedTuple):
    """One file's table. `load(positions, n_rows)` returns those columns of its first rows."""

    names: list[Hashable]
    n_rows: int
    load: Callable[[list[int], int], Sequence[pd.Series | Text]]
    attrs: dict[Hashable, Any]
    notes: list[Note]
    gaps: Sequence[int] = ()  # the places of the rows that were skipped, such as empty ones
    name: str = ""  # as a message gives it
    labels: Mapping[Hashable, str] = {}  # the columns that its path and sheet add, if it is one of several


class Wanted(NamedTuple):
    """What the caller says of a file."""

    sheet: str | int | None = None
    encoding: str | None = None
    fields: Sequence[Hashable] = ()  # needed columns, the outermost first. In JSON they may lie at any depth.


class Store:
    """Holds the pieces of a table's columns: in memory at first, then in a temporary file."""

    def __init__(self) -> None:
        self._n_bytes, self._lock = 0, threading.Lock()

    def keep(self, columns: list[Any], n_bytes: int) -> Callable[[int], Any]:
        """A function that returns the column at a position."""
        with self._lock:
            self._n_bytes += n_bytes
            if self._n_bytes <= KEPT_BYTES:
                return columns.__getitem__
            starts = []
            with needing_disk():
                for column in columns:
                    starts.append(self._file.seek(0, 2))
                    pickle.dump(column, self._file, pickle.HIGHEST_PROTOCOL)
                self._file.flush()

        def fetch(at: int) -> Any:
            with self._lock:
                self._file.seek(starts[at])
                return pickle.load(self._file)

        return fetch

    @cached_property
    def _file(self) -> IO[bytes]:
        file = tempfile.TemporaryFile(prefix="fastrel-")  # noqa: SIM115 - it lives as long as the store
        weakref.finalize(self, file.close)
        return file


@contextmanager
def needing_disk() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"Large data are kept in a temporary file, which cannot be written: {error.strerror}. "
            "Set the environment variable TMPDIR to a folder with more room."
        ) from None


def frame_contents(frame: pd.DataFrame, store: Store) -> Contents:
    """For a format whose library reads the whole table at once."""
    columns = [pd.Series(column.array, copy=False) for _, column in frame.items()]
    fetch = store.keep(columns, sum(column.nbytes for column in columns))

    def load(positions: list[int], n_rows: int) -> list[pd.Series]:
        return [fetch(at).iloc[:n_rows] for at in positions]

    return Contents(frame.columns.tolist(), len(frame), load, frame.attrs, [])


class Unreadable(Exception):
    """Its message completes "Cannot read FILE: "."""

    def __init__(self, cause: str, *ways_on: WayOn) -> None:
        super().__init__(cause)
        self.ways_on = ways_on


class EmptyFile(Unreadable):
    """Fatal for a file alone, but only a note for one of many."""


@contextmanager
def naming(source: object) -> Iterator[None]:
    """Turns a failure to read into an InputError that names the file and the cause."""
    try:
        yield
    except Unreadable as problem:
        raise InputError(f"Cannot read {source}: {problem}.", *problem.ways_on) from None
    except UnicodeDecodeError as error:
        near = error.object[max(error.start - 8, 0) : error.end + 8].decode(error.encoding, "replace")
        raise InputError(
            f"Cannot read {source}: at {near!r}, its encoding is not {error.encoding.upper()}.",
            *_NAME_THE_ENCODING,
        ) from None
    except (OSError, EOFError, zlib.error, UnicodeError, pa.ArrowException) as error:
        said = str(error).rstrip(". ")
        cause = f"it is damaged, or not the kind of file that its name says ({said})"
        if isinstance(error, PermissionError):
            cause = "permission is denied. If another program has it open, close it there"
        elif isinstance(error, EOFError | zlib.error | BadGzipFile):
            cause = f"its gzip compression is damaged or cut short ({said})"
        raise InputError(f"Cannot read {source}: {cause}.") from None
