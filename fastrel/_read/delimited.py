"""CSV, TSV and their kin. The file's top settles the separator and header; pyarrow parses block by block."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice, pairwise
from operator import itemgetter
from typing import IO, Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from fastrel._compute.tiles import on_all_cores
from fastrel._messages import Note, count
from fastrel._read.contents import Contents, EmptyFile, Store, Unreadable
from fastrel._read.layout import Layout, find_layout, first_rows
from fastrel._read.text_cells import BLANKS, Skipped, TextTable

BLOCK_BYTES = 2**21
_TOP_LENGTH, _LONGEST_CELL = 2**20, 2**22
_SAMPLE_LINES = 100
_SEPARATORS = "\t;|,"  # of those that fit equally well, the first is the least likely to be text
_CONTROL = re.compile(r"[\0-\x08\x0e-\x1f]")
_MARKUP = re.compile(r"\s*<([?!]|html|table)", re.IGNORECASE)
_QUOTED = r'"(?:[^"]++|"")*+"'
_QUOTED_CELL = re.compile(rf"(?<![^{_SEPARATORS} \r\n]){_QUOTED}")
_ROW = re.compile(rf'(?:[^"\r\n]++|{_QUOTED_CELL.pattern}|")++')
_FEWEST_SHORT_ROWS, _LEAST_SHARE_SHORT = 3, 0.02  # fewer are accidents, and not the file's habit


class TextFile:
    """A file's text, of which `top` is the start.

    A byte that does not fit an `encoding` that the user named is replaced, and `notes` then says so.
    """

    def __init__(self, file: IO[bytes], encoding: str | None) -> None:
        start, self.notes = file.read(512), list[Note]()
        codec = encoding or json.detect_encoding(start)  # UTF-8, UTF-16 or UTF-32
        sample = start.decode(codec, "replace").rstrip("\0")
        if len(_CONTROL.findall(sample)) > len(sample) / 20:
            raise Unreadable("it is not text, nor a data file with the usual suffix")
        self._text = io.TextIOWrapper(file, codec, "replace" if encoding else "strict", newline="")
        self.top = self._rewound().read(_TOP_LENGTH)

    def close(self) -> None:
        self._text.close()

    def lines(self) -> Iterator[str]:
        return map(self._checked, iter(self._rewound().readline, ""))

    def pieces(self, n_lines_above: int = 0) -> Iterator[str]:
        """The text below so many lines, in pieces that end with a line."""
        list(islice(self.lines(), n_lines_above))
        return map(self._checked, iter(lambda: self._text.read(BLOCK_BYTES) + self._text.readline(), ""))

    def _rewound(self) -> IO[str]:
        self._text.seek(0)
        if self._text.read(1) != "\ufeff":
            self._text.seek(0)
        return self._text

    def _checked(self, text: str) -> str:
        if "\ufffd" in text and self._text.errors == "replace":
            finding = f"Some bytes of the file are not valid {self._text.encoding}, and were replaced."
            self.notes = [Note("bad-bytes", finding)]
        return text.replace("\0", "") if "\0" in text else text  # which fixed-width exports leave


def read_delimited(text: TextFile, store: Store) -> Contents:
    """The table in a text file."""
    separator = _separator(text.top)
    layout, n_lines_above = _layout(text.lines(), separator)
    table, ends = TextTable(layout, store), _RowEnds(separator, len(layout.names))
    apply: Any = on_all_cores if len(text.top) == _TOP_LENGTH else map
    blocks = _blocks(text.pieces(n_lines_above), separator, n_lines_above)
    for block in apply(partial(_parsed, separator, len(layout.names)), blocks):
        table.add(block.columns, block.skipped)
        ends.add(block)
    padded, contents = ends.checked(), table.contents()
    return contents._replace(notes=contents.notes + padded)


def _separator(text: str) -> str:
    """The character that cuts the most rows into one and the same number of cells."""
    rows = filter(str.strip, map(itemgetter(0), _ROW.finditer(text)))
    if not (lines := list(islice(rows, _SAMPLE_LINES))):
        raise EmptyFile("it is empty")
    if _MARKUP.match(text) or all(line.strip()[0] + line.strip()[-1] == "<>" for line in lines):
        raise Unreadable("it looks like XML or a web page, not a table. Export the data as CSV")
    if lines[0].startswith("*** Header Start"):
        raise Unreadable("it is E-Prime's raw log. Export the data from E-DataAid as tab-delimited text")
    lines = [_QUOTED_CELL.sub("cell", line) if '"' in line else line for line in lines]
    counts = {mark: Counter(filter(None, (line.count(mark) for line in lines))) for mark in _SEPARATORS}
    n_even = {mark: max(times.values(), default=0) for mark, times in counts.items()}
    if max(n_even.values()) >= len(lines) / 10:
        return max(_SEPARATORS, key=n_even.__getitem__)
    if all(" " in line.strip() for line in lines[len(lines) // 2 :]):
        return " "
    return next((mark for mark in _SEPARATORS if 2 * counts[mark].total() > len(lines)), ",")


def _layout(lines: Iterable[str], separator: str) -> tuple[Layout, int]:
    """The table's layout, with a name for each cell of a row; and the number of lines above its data."""
    if separator == " ":
        lines = (re.sub(r" +(?=[\r\n]*$)", "", line) for line in lines)
    reader, rows, ends = csv.reader(lines, delimiter=separator, skipinitialspace=True), list[list[str]](), [0]
    with suppress(csv.Error):  # a huge cell ends the sample
        for row in first_rows(reader):
            rows.append(row)
            ends.append(reader.line_num)
    layout = find_layout(rows)
    body = [row for row in rows[layout.first_row :] if "".join(row).strip()]
    width = Counter(map(len, body)).most_common(1)[0][0]
    names = _fitted(layout.names, body, width) if layout.top else range(width)
    return layout._replace(names=list(names)), ends[layout.first_row]


def _fitted(names: list[Any], body: list[list[str]], width: int) -> list[Any]:
    while len(names) > width and names[-1] == "":
        names = names[:-1]
    if not any("".join(row[len(names) :]).strip() for row in body if len(row) > len(names)):
        return names + [""] * (width - len(names))  # a separator ends each row
    return ["", *names] if all(len(row) == len(names) + 1 for row in body) else names  # R's row names


def _blocks(pieces: Iterable[str], separator: str, n_above: int) -> Iterator[tuple[bytes, range]]:
    """The text in blocks of whole rows, each with the numbers of its lines."""
    # Matches up to the first quotation mark that opens a cell and is not closed. It skips to the last mark
    # that stands alone after a cell's text, as no cell is open after that.
    closed = re.compile(
        rf'(?s:.*[^{separator}\r\n"]"(?!"))?+(?:[^"]++|(?<=[^{separator}\r\n])"|{_QUOTED})*+'.encode()
    ).match
    block, first_line = b"", n_above + 1
    for piece in pieces:
        block += _unpadded(piece.encode(), separator.encode())
        last = block.rfind(b'"') + 1
        if last and (match := closed(block, 0, last)) and match.end() < last:
            if len(block) - match.end() > _LONGEST_CELL:
                raise _unclosed(block[match.end() + 1 :].decode())
            continue
        lines = range(first_line, first_line + _n_lines(block))
        yield block, lines
        block, first_line = b"", lines.stop
    if block:
        yield block, range(first_line, first_line + _n_lines(block))


def _unpadded(content: bytes, separator: bytes) -> bytes:
    """pyarrow takes padding for part of a cell, and would miss a quotation mark that follows it."""
    if separator == b" ":
        return re.sub(rb"(?m)^ +| +(?= |\r?$)", b"", content)
    codes = np.frombuffer(content, np.uint8)
    if b'"' not in content or not np.any((codes[:-1] == ord(" ")) & (codes[1:] == ord('"'))):
        return content
    return re.sub(rb'([%s]) +(?="(?!"[^%s\r\n]))' % (separator, separator), rb"\1", content)


def _n_lines(content: bytes) -> int:
    n_feeds = int(np.count_nonzero(np.frombuffer(content, np.uint8) == ord("\n")))
    return (n_feeds or content.count(b"\r")) + (not content.endswith((b"\n", b"\r")))


def _unclosed(cell: str) -> Unreadable:
    return Unreadable(f"the quotation mark before {cell[:40].splitlines()[0]!r} is not closed")


class _Ragged(NamedTuple):
    """A row with more or fewer cells than the table has columns."""

    place: int  # among the rows of its block that are not skipped
    line: int
    n_cells: int
    text: str

    def refusal(self, separator: str, width: int) -> Unreadable:
        return Unreadable(
            f"its rows are ragged. Line {self.line:,} has {count(self.n_cells, 'cell')} where the table has "
            f"{width}: {self.text[:80]!r}. Look there for a stray or missing {separator!r} or quotation mark"
        )


class _Block(NamedTuple):
    columns: list[pa.Array]
    skipped: list[Skipped]
    short: list[_Ragged]  # the rows that were filled up with blanks
    content: bytes


def _parsed(separator: str, width: int, block: tuple[bytes, range]) -> _Block:
    (content, lines), skipped, ragged = block, list[Skipped](), list[_Ragged]()

    def odd_row(row: Any) -> str:
        place = row.number - 1
        if not row.text.replace(separator, "").strip():
            skipped.append(Skipped(place, "empty row", counts=separator in row.text))
        elif row.text.startswith("#") or (row.actual_columns == 1 and not row.text.strip()[0].isdigit()):
            skipped.append(Skipped(place, "stray line"))
        else:
            ragged.append(_Ragged(place - len(skipped), lines.start + place, row.actual_columns, row.text))
        return "skip"

    table = _split(content, separator, width, odd_row)
    if b'"' in content and len(table) < len(lines):
        _refuse_swallowed_rows(table, separator)
    if too_long := [row for row in ragged if row.n_cells > width]:
        raise too_long[0].refusal(separator, width)
    if ragged:
        filled_up = "\n".join(row.text + separator * (width - row.n_cells) for row in ragged)
        short = [row.place for row in ragged]
        full = np.delete(np.arange(len(table) + len(short)), short)
        table = pa.concat_tables([table, _split(filled_up.encode(), separator, width, lambda _: "error")])
        table = table.take(np.argsort(np.concatenate([full, short])))
    columns = [each.chunk(0) if each.num_chunks == 1 else each.combine_chunks() for each in table.columns]
    return _Block(columns, skipped, ragged, content)


def _split(content: bytes, separator: str, width: int, odd_row: Any) -> pa.Table:
    """The cells of each row that has as many as it should. `odd_row` is told of the others."""
    content += b"" if content.endswith(b"\n") else b"\n"
    names = list(map(str, range(width)))
    return pa.csv.read_csv(
        pa.BufferReader(content),
        pa.csv.ReadOptions(column_names=names, block_size=len(content) + 1, use_threads=False),
        pa.csv.ParseOptions(
            delimiter=separator, newlines_in_values=b'"' in content, invalid_row_handler=odd_row
        ),
        pa.csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.string()),
            check_utf8=False,
            null_values=BLANKS.to_pylist(),
            strings_can_be_null=True,
        ),
    )


def _refuse_swallowed_rows(table: pa.Table, separator: str) -> None:
    """A stray quotation mark makes one cell of all the rows up to the next."""
    n_gaps = table.num_columns - 1
    for cells in table.columns if n_gaps else ():
        for cell in cells.filter(pc.match_substring(cells, "\n")).to_pylist():
            gaps = [line.count(separator) for line in cell.rstrip().splitlines()[1:]]
            if gaps.count(n_gaps) > max(len(gaps) / 2, 1 if n_gaps < 4 else 0):
                raise _unclosed(cell)


class _RowEnds:
    """Whether a file's short rows just end at their last answer, or have lost a separator or their end."""

    def __init__(self, separator: str, width: int) -> None:
        self._separator, self._width = separator, width
        self._first: _Ragged | None = None
        self._cut_off: _Ragged | None = None
        self._n_short = Counter[int]()  # by their number of cells
        self._n_rows = self._n_halves = self._n_ending_blank = 0

    def add(self, block: _Block) -> None:
        self._n_rows += len(block.columns[0])
        self._n_ending_blank += block.columns[-1].null_count - len(block.short)
        self._n_short.update(row.n_cells for row in block.short)
        # A line break in a cell without quotation marks leaves two short rows that add up to one.
        paired = -1
        for one, other in pairwise(block.short):
            if paired < one.place == other.place - 1 and one.n_cells + other.n_cells - 1 == self._width:
                self._n_halves, paired = self._n_halves + 2, other.place
        if block.short:
            self._first, last = self._first or block.short[0], block.short[-1]
            if block.content.endswith(f"\n{last.text}".encode()) and self._n_short[last.n_cells] == 1:
                self._cut_off = last

    def checked(self) -> list[Note]:
        """A note on the short rows. They are refused unless that is how the file leaves out last answers."""
        if not self._first:
            return []
        n_short = self._n_short.total()
        enough = max(_FEWEST_SHORT_ROWS, _LEAST_SHARE_SHORT * self._n_rows, self._n_ending_blank, n_short / 5)
        if self._cut_off or n_short - self._n_halves < enough or self._separator == " ":
            raise (self._cut_off or self._first).refusal(self._separator, self._width)
        text = f"{n_short:,} rows end before the last column. The cells that they lack are blanks."
        return [Note("short-rows", text)]
