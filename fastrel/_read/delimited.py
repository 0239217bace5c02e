"""CSV, TSV and their kin. The file's top settles the separator and header; pyarrow parses block by block."""

import codecs
import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain, islice
from operator import itemgetter
from typing import IO, Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv

from fastrel._compute.backend import keep_freed_memory
from fastrel._compute.tiles import on_all_cores
from fastrel._messages import Note, count, option
from fastrel._read.contents import Contents, EmptyFile, Store, Unreadable, encoding_note
from fastrel._read.layout import Layout, find_layout, first_rows
from fastrel._read.strings import encoded, mostly_single, with_line_ends
from fastrel._read.text_cells import Skipped, TextTable, spellings

BLOCK_BYTES = 2**22
_SAMPLE_BYTES = 2**22
_SAMPLE_LINES = 100
_SEPARATORS = "\t;|,"  # of those that fit equally well, the first is the least likely to be text
_CONTROL = re.compile(r"[\0-\x08\x0e-\x1f]")
_QUOTED = r'"(?:[^"]++|"")*+"'
_QUOTED_CELL = re.compile(rf"(?<![^{_SEPARATORS} \r\n]){_QUOTED}")
_ROW = re.compile(rf'(?:[^"\r\n]++|{_QUOTED_CELL.pattern}|")++')
_FEWEST_ENCODED, _CELLS_GLANCED = 5000, 200
_CELLS_KEPT_PLAIN = 2**23


class TextFile:
    """A file's text as UTF-8, with U+FFFD in place of any byte that does not fit its encoding.

    `top` is its start, and `read` goes on from there. `notes` grows as the file is read.
    """

    def __init__(self, file: IO[bytes], encoding: str | None) -> None:
        self._file, self._encoding, self.notes = file, encoding, list[Note]()
        self._decoder: codecs.IncrementalDecoder | None = None
        self.top = self.read(_SAMPLE_BYTES).removeprefix(codecs.BOM_UTF8)

    def read(self, n_bytes: int) -> bytes:
        piece = self._file.read(n_bytes)
        if self._encoding is None:
            if piece.isascii():
                return piece
            piece += self._file.read(max(_SAMPLE_BYTES - n_bytes, 0) + 4096)
            self._encoding = _guessed_encoding(piece)
            if not self._encoding.startswith("utf"):
                self.notes.append(encoding_note(self._encoding, guessed=True))
        self._decoder = self._decoder or codecs.getincrementaldecoder(self._encoding)("replace")
        text = self._decoder.decode(piece, final=len(piece) < n_bytes)
        if "\ufffd" in text and (note := encoding_note(self._encoding, guessed=False)) not in self.notes:
            self.notes.append(note)
        return text.encode()


def _guessed_encoding(sample: bytes) -> str:
    """By a byte-order mark; else UTF-8 if the sample fits it; else the Western encoding."""
    from bs4 import UnicodeDammit

    if len(sample) > _SAMPLE_BYTES:  # cut where no encoding is in the middle of a character
        cuts = (at for at in range(len(sample) // 4 * 4, 0, -4) if sample[at - 1 : at + 1].isascii())
        sample = sample[: next(cuts, 0)]
    # Statistical guessers misread tables, whose few letters show no language.
    return UnicodeDammit(sample, user_encodings=["utf-8", "cp1252", "latin-1"]).original_encoding or "utf-8"


class Dialect(NamedTuple):
    separator: str
    layout: Layout
    opening: bytes  # all that stands above the first row of data


def _find_dialect(top: bytes) -> Dialect:
    separator = _separator(top.decode())
    reader, rows, ends = rows_in(top, separator), list[list[str]](), [0]
    with suppress(csv.Error):  # a huge cell ends the sample
        for row in first_rows(reader):
            rows.append(row)
            ends.append(reader.line_num)
    layout = find_layout(rows)
    body = [row for row in rows[layout.first_row :] if "".join(row).strip()]
    opening = "".join(islice(_lines(top), ends[layout.first_row]))
    return Dialect(separator, _fitted(layout, body), opening.encode())


def rows_in(content: bytes, separator: str) -> Any:
    """A reader of the first few rows, cell by cell."""
    lines = (line.replace("\0", "") for line in _lines(content))
    if separator == " ":
        lines = (re.sub(r" +(?=[\r\n]*$)", "", line) for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _lines(content: bytes) -> IO[str]:
    return io.TextIOWrapper(io.BytesIO(content), "utf-8", newline="")


def read_delimited(text: TextFile, store: Store) -> Contents:
    """The table in a text file."""
    dialect = _find_dialect(text.top)
    start, rest = text.top[len(dialect.opening) :], text
    keep_freed_memory()
    pieces = (iter(partial(each.read, BLOCK_BYTES), b"") for each in (io.BytesIO(start), rest))
    blocks = _blocks(chain(*pieces), dialect.separator, _n_lines(dialect.opening))
    parser = _Parser(dialect.separator, list(map(str, range(len(dialect.layout.names)))))
    table = TextTable(dialect.layout, store)
    apply: Any = on_all_cores if 2 * len(start) > _SAMPLE_BYTES else map
    for columns, skipped in apply(parser.parse, blocks):
        table.add(columns, skipped)
    contents = table.contents()
    return contents._replace(notes=text.notes + contents.notes)


def _separator(text: str) -> str:
    """The character that cuts the most rows into one and the same number of cells."""
    rows = filter(str.strip, map(itemgetter(0), _ROW.finditer(text)))
    if not (lines := list(islice(rows, _SAMPLE_LINES))):
        raise EmptyFile("it is empty")
    if len(_CONTROL.findall(start := "".join(lines)[:4096].rstrip("\0"))) > len(start) / 20:
        raise Unreadable(
            "it is not text, nor a data file with the usual suffix. If it is UTF-16 "
            f"without a byte-order mark, pass {option('encoding', 'utf-16-le')}"
        )
    if lines[0].lstrip().startswith("<"):
        raise Unreadable("it looks like XML or a web page, not a table. Export the data as CSV")
    if lines[0].startswith("*** Header Start"):
        raise Unreadable("it is E-Prime's raw log. Export the data from E-DataAid as tab-delimited text")
    lines = [_QUOTED_CELL.sub("cell", line) if '"' in line else line for line in lines]
    n_even = {
        mark: max(Counter(line.count(mark) for line in lines if mark in line).values(), default=0)
        for mark in _SEPARATORS
    }
    if max(n_even.values()) < len(lines) / 10:
        return " " if all(" " in line.strip() for line in lines[len(lines) // 2 :]) else ","
    return max(_SEPARATORS, key=n_even.__getitem__)


def _unpadded(content: bytes, separator: bytes) -> bytes:
    """pyarrow takes padding for part of a cell, and would miss a quotation mark that follows it."""
    content = content.replace(b"\0", b"")  # which fixed-width exports leave
    if separator == b" ":
        return re.sub(rb"(?m)^ +| +(?= |\r?$)", b"", content)
    if b'"' not in content or not _has_pair(content, b' "'):
        return content
    return re.sub(rb'([%s]) +(?="(?!"[^%s\r\n]))' % (separator, separator), rb"\1", content)


def _has_pair(content: bytes, pair: bytes) -> bool:
    """`pair in content`, which is slow where both of its bytes are common."""
    array = np.frombuffer(content, np.uint8)
    return bool(np.any((array[:-1] == pair[0]) & (array[1:] == pair[1])))


def _fitted(layout: Layout, body: list[list[str]]) -> Layout:
    """With a name for each cell of a usual row."""
    names, width = layout.names, Counter(map(len, body)).most_common(1)[0][0]
    if not layout.top:
        return layout._replace(names=list(range(width)))
    while len(names) > width and names[-1] == "":
        names = names[:-1]
    if not any("".join(row[len(names) :]).strip() for row in body if len(row) > len(names)):
        # A separator ends each row.
        names = names + [""] * (width - len(names))
    elif all(len(row) == len(names) + 1 for row in body):  # R's row names
        names = ["", *names]
    return layout._replace(names=names)


def _blocks(pieces: Iterable[bytes], separator: str, n_above: int) -> Iterator[tuple[bytes, int]]:
    """The text in blocks of whole rows, each with the number of lines above it."""
    # Matches up to the first quotation mark that opens a cell and is not closed. It skips to the last mark
    # that stands alone after a cell's text, as no cell is open after that.
    closed = re.compile(
        rf'(?s:.*[^{separator}\r\n"]"(?!"))?+(?:[^"]++|(?<=[^{separator}\r\n])"|{_QUOTED})*+'.encode()
    ).match
    block = rest = b""
    for piece in pieces:
        if not (end := piece.rfind(b"\n") + 1 or piece.rfind(b"\r", 0, -1) + 1):
            rest += piece
            continue
        block += _unpadded(rest + memoryview(piece)[:end], separator.encode())
        rest, last = piece[end:], block.rfind(b'"') + 1
        if last and (match := closed(block, 0, last)) and match.end() < last:
            if len(block) - match.end() > _SAMPLE_BYTES:
                raise _unclosed(block[match.end() + 1 :].decode())
            continue
        yield block, n_above
        n_above, block = n_above + _n_lines(block), b""
    if block := block + _unpadded(rest, separator.encode()):
        yield block, n_above


def _n_lines(content: bytes) -> int:
    return int(np.count_nonzero(np.frombuffer(content, np.uint8) == ord("\n"))) or content.count(b"\r")


def _unclosed(cell: str) -> Unreadable:
    return Unreadable(f"the quotation mark before {cell[:40].splitlines()[0]!r} is not closed")


class _Parser(NamedTuple):
    separator: str
    names: list[str]

    def parse(self, block: tuple[bytes, int]) -> tuple[list[pa.Array], list[Skipped]]:
        (content, n_lines_above), skipped, ragged = block, list[Skipped](), list[Any]()

        def odd_row(row: Any) -> str:
            if not row.text.replace(self.separator, "").strip():
                skipped.append(Skipped(row.number - 1, "empty row", counts=self.separator in row.text))
            elif row.text.startswith("#") or (row.actual_columns == 1 and not row.text.strip()[0].isdigit()):
                skipped.append(Skipped(row.number - 1, "stray line"))
            elif not ragged:
                ragged.append(row)
            return "skip"

        content += b"" if content.endswith(b"\n") else b"\n"
        quoted = b'"' in content
        table = pa.csv.read_csv(
            pa.BufferReader(content),
            pa.csv.ReadOptions(column_names=self.names, block_size=len(content) + 1, use_threads=False),
            pa.csv.ParseOptions(
                delimiter=self.separator, newlines_in_values=quoted, invalid_row_handler=odd_row
            ),
            pa.csv.ConvertOptions(
                column_types=dict.fromkeys(self.names, pa.large_string()), check_utf8=False, null_values=[]
            ),
        )
        for row in ragged:
            raise Unreadable(
                f"its rows are ragged. Line {n_lines_above + row.number:,} has "
                f"{count(row.actual_columns, 'cell')} where the table has {row.expected_columns}: "
                f"{row.text[:80]!r}. Look there for a stray or missing {self.separator!r} or quotation mark"
            )
        large = n_lines_above * len(self.names) > _CELLS_KEPT_PLAIN
        columns = [
            _compact(column.chunk(0) if column.num_chunks == 1 else column.combine_chunks(), large=large)
            for column in table.columns
        ]
        if quoted:
            self._refuse_swallowed_rows(columns)
        return columns, skipped

    def _refuse_swallowed_rows(self, columns: list[pa.Array]) -> None:
        """A stray quotation mark makes one cell of all the rows up to the next."""
        n_gaps = len(columns) - 1
        for cells in map(spellings, columns if n_gaps else ()):
            for cell in with_line_ends(cells):
                gaps = [line.count(self.separator) for line in cell.rstrip().splitlines()[1:]]
                if gaps.count(n_gaps) > max(len(gaps) / 2, 1 if n_gaps < 4 else 0):
                    raise _unclosed(cell)


def _compact(column: pa.Array, *, large: bool) -> pa.Array:
    """Ratings are quicker to read as codes. In a `large` table, other few values are too, to save memory."""
    if large:
        return encoded(column) if 4 * len(column[:_CELLS_GLANCED].unique()) <= _CELLS_GLANCED else column
    return encoded(column) if len(column) >= _FEWEST_ENCODED and mostly_single(column) else column
