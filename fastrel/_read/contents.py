"""What reading one file gives: its contents, or the reason why there are none."""

import pickle
import tempfile
import threading
import weakref
import zlib
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property, partial
from gzip import BadGzipFile
from typing import IO, Any, NamedTuple

import pandas as pd
import pyarrow as pa

from fastrel._messages import InputError, Note, option

KEPT_BYTES = 2**27  # of a table's cells stay in memory, and the rest wait on disk
_DOUBTED_ENCODINGS: ContextVar[list[str]] = ContextVar("doubted_encodings")


class Text(NamedTuple):
    """A column whose cells are still as they were written, in plain or dictionary-encoded chunks."""

    chunks: list[pa.Array]
    mark: str | None  # the decimal mark, if the file shows it


class Contents(NamedTuple):
    """One file's table. `load(positions, n_rows)` returns those columns of its first rows."""

    names: list[Hashable]
    n_rows: int
    load: Callable[[list[int], int], Sequence[pd.Series | Text]]
    attrs: dict[Hashable, Any]
    notes: list[Note]
    gaps: Sequence[int] = ()  # the places of the rows that were skipped, such as empty ones


class Store:
    """Holds the pieces of a table's columns: in memory at first, then in a temporary file."""

    def __init__(self) -> None:
        self._n_bytes, self._lock = 0, threading.Lock()

    def keep(self, piece: pa.Array | pd.Series) -> Callable[[], Any]:
        """A function that returns the piece."""
        with self._lock:
            self._n_bytes += piece.nbytes
            if self._n_bytes <= KEPT_BYTES:
                return lambda: piece
            with needing_disk():
                start = self._file.seek(0, 2)
                pickle.dump(piece, self._file, pickle.HIGHEST_PROTOCOL)
                self._file.flush()
        return partial(self._fetch, start)

    def _fetch(self, start: int) -> Any:
        with self._lock:
            self._file.seek(start)
            return pickle.load(self._file)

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


def frame_contents(frame: pd.DataFrame, store: Store, notes: Sequence[Note] = ()) -> Contents:
    """For a format whose library reads the whole table at once."""
    columns = [store.keep(pd.Series(column.array, copy=False)) for _, column in frame.items()]

    def load(positions: list[int], n_rows: int) -> list[pd.Series]:
        return [columns[at]().iloc[:n_rows] for at in positions]

    return Contents(frame.columns.tolist(), len(frame), load, frame.attrs, list(notes))


class Unreadable(Exception):
    """Its message completes "Cannot read FILE: "."""


class EmptyFile(Unreadable):
    """Fatal for a file alone, but only a note for one of many."""


@contextmanager
def naming(source: object) -> Iterator[None]:
    """Turns a failure to read into an InputError that names the file and the cause."""
    try:
        yield
    except Unreadable as problem:
        raise InputError(f"Cannot read {source}: {problem}.") from None
    except (OSError, EOFError, zlib.error, UnicodeError, pa.ArrowException) as error:
        raise InputError(f"Cannot read {source}: {_cause(error)}.") from None


def _cause(error: Exception) -> str:
    said = str(error).rstrip(". ")
    if isinstance(error, PermissionError):
        return "permission is denied. If another program has it open, close it there"
    if isinstance(error, UnicodeError):
        return f"its text is in another encoding ({said}). Name the right one in {option('encoding')}"
    if isinstance(error, EOFError | zlib.error | BadGzipFile):
        return f"its gzip compression is damaged or cut short ({said})"
    return f"it is damaged, or not the kind of file that its name says ({said})"


def encoding_note(encoding: str, *, guessed: bool) -> Note:
    """For text that may be garbled: its encoding was `guessed`, or some of its bytes do not fit it."""
    _DOUBTED_ENCODINGS.get([]).append(encoding)
    cause = (
        f"The file is not UTF-8, so its encoding was guessed ({encoding})."
        if guessed
        else f"Some bytes of the file are not valid {encoding}, and were replaced."
    )
    return Note("guessed-encoding" if guessed else "bad-bytes", f"{cause} {_encoding_advice()}")


@contextmanager
def naming_encoding() -> Iterator[None]:
    """Adds advice on the encoding to any refusal that may show garbled text."""
    token = _DOUBTED_ENCODINGS.set(doubted := list[str]())
    try:
        yield
    except InputError as error:
        if not doubted or (message := str(error)).isascii():
            raise
        # The user typed letters that this encoding lacks, so any other advice would miss the cause.
        if "\ufffd" not in message and message.encode(doubted[0], "ignore").decode(doubted[0]) != message:
            message = message.partition(". ")[0].removesuffix(".") + "."
        raise InputError(f"{message} The file was read as {doubted[0]}. {_encoding_advice()}") from None
    finally:
        _DOUBTED_ENCODINGS.reset(token)


def _encoding_advice() -> str:
    return (
        f"If its text looks garbled, name its encoding, as in {option('encoding', 'cp1251')} (Cyrillic), "
        "cp1250 (Central European), gbk (Chinese), cp932 (Japanese), cp949 (Korean) or utf-8."
    )
