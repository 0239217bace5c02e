"""Small text files that are laid out alike, such as one for each participant, parsed as one.

Judging a file's layout and starting the parser take far longer than a few hundred rows do. Files with
anything to skip or refuse are left to be read singly, so that each note and refusal names its own file.
"""

import csv
import io
from collections.abc import Iterable
from contextlib import suppress
from itertools import accumulate, chain, islice
from pathlib import Path
from typing import NamedTuple

from fastrel._messages import Note
from fastrel._read.cells import decimal_mark, fold_all
from fastrel._read.contents import Contents, Store, Unreadable, naming
from fastrel._read.delimited import Dialect, TextFile, parsed_rows, rows_in
from fastrel._read.formats import opened
from fastrel._read.layout import SAMPLE_ROWS
from fastrel._read.text_cells import is_summary

_MOST_FILE_BYTES, _MOST_BYTES = 2**20, 2**24
_ROWS_GLANCED = 10


class Body(NamedTuple):
    """A file's rows of data."""

    content: bytes
    n_lines: int
    notes: list[Note]


def alike_bodies(paths: Iterable[Path], dialect: Dialect, encoding: str | None) -> list[Body]:
    """Of the first few files, for as long as they are small and in this dialect."""
    bodies, n_bytes = list[Body](), 0
    for path in paths:
        with naming(path), opened(path) as file:
            text = TextFile(file, encoding)
            if len(text.top) > _MOST_FILE_BYTES or not text.top.startswith(dialect.opening) or text.read(4):
                break
        content = text.top[len(dialect.opening) :].rstrip(b"\r\n") + b"\n"
        lines, n_bytes = content.splitlines(), n_bytes + len(content)
        if n_bytes > _MOST_BYTES or not _is_in(dialect, content, lines[-1]):
            break
        bodies.append(Body(content, len(lines), text.notes))
    return bodies


def _is_in(dialect: Dialect, content: bytes, last_line: bytes) -> bool:
    """Whether the text begins with a row of data, does not end in totals, and has the same decimal mark."""
    with suppress(csv.Error):  # a huge cell
        reader = rows_in(content, dialect.separator)
        rows = list(islice(reader, _ROWS_GLANCED))
        last: list[str] = next(rows_in(last_line, dialect.separator), [])
        if (kinds := dialect.layout.kinds) and kinds.holds(fold_all(rows[0])) and not is_summary(last):
            mark = _mark(rows) or _mark(chain(rows, islice(reader, SAMPLE_ROWS - _ROWS_GLANCED)))
            return mark == dialect.layout.mark
    return False


def _mark(rows: Iterable[list[str]]) -> str | None:
    return decimal_mark(fold_all(set().union(*rows)))


def read_together(bodies: list[Body], dialect: Dialect, store: Store) -> list[tuple[Contents, int]]:
    """For each file, the table of them all and its own first row there. Empty unless each line is a row."""
    *starts, n_rows = accumulate((body.n_lines for body in bodies), initial=0)
    with suppress(Unreadable):
        table = parsed_rows(b"".join(body.content for body in bodies), io.BytesIO(), dialect, store)
        if (contents := table.contents()).n_rows == n_rows:
            return [
                (contents._replace(notes=body.notes + contents.notes), start)
                for body, start in zip(bodies, starts, strict=True)
            ]
    return []
