"""CSV, TSV and their kin. The file's top settles the separator and header; pyarrow parses block by block."""

import csv
import io
import json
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
import pyarrow.compute as pc
import pyarrow.csv

from fastrel._compute.tiles import expect_large_steps, on_all_cores
from fastrel._messages import Note, count
from fastrel._read.contents import Contents, EmptyFile, Store, Unreadable
from fastrel._read.layout import FileLayout, find_layout, first_rows
from fastrel._read.text_cells import BLANKS, TextTable

BLOCK_BYTES = 2**21
_TOP_LENGTH, _LONGEST_CELL = 2**20, 2**22
_SAMPLE_LINES = 100
_SEPARATORS = "\t;|,"  # of those that fit equally well, the first is the least likely to be text
_CONTROL = re.compile(r"[\0-\x08\x0e-\x1f]")
_MARKUP = re.compile(r"\s*<([?!]|html|table)", re.IGNORECASE)
_QUOTED = r'"(?:[^"]++|"")*+"'
_QUOTED_CELL = re.compile(rf"(?<![^{_SEPARATORS} \n]){_QUOTED}")
_ROW = re.compile(rf'(?:[^"\n]++|{_QUOTED_CELL.pattern}|")++')
_FEWEST_SHORT_ROWS, _LEAST_SHARE_SHORT = 3, 0.02  # fewer are accidents, and not the file's habit
_SPACES, _EMPTY, _STRAY = -2, -1, 0  # in place of the number of cells, for a line that is no row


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
        self._text = io.TextIOWrapper(file, codec, "replace" if encoding else "strict")
        self._text.seek(0)
        self.top = self._cleaned(self._text.read(_TOP_LENGTH))

    def close(self) -> None:
        self._text.close()

    def lines(self) -> Iterator[str]:
        self._text.seek(0)
        return map(self._cleaned, iter(self._text.readline, ""))

    def pieces(self, n_lines_above: int = 0) -> Iterator[str]:
        """The text below so many lines, in pieces that end with a line."""
        list(islice(self.lines(), n_lines_above))
        return map(self._cleaned, iter(lambda: self._text.read(BLOCK_BYTES) + self._text.readline(), ""))

    def _cleaned(self, text: str) -> str:
        """Without byte order marks, and the zero bytes that fixed-width exports leave."""
        if "\ufffd" in text and self._text.errors == "replace":
            finding = f"Some bytes of the file are not valid {self._text.encoding}, and were replaced."
            self.notes = [Note("bad-bytes", finding)]
        return (text.replace("\0", "") if "\0" in text else text).replace("\ufeff", "")


def read_delimited(text: TextFile, store: Store) -> Contents:
    """The table in a text file."""
    separator = _separator(text.top)
    layout, n_lines_above = _layout(text.lines(), separator)
    table, width, shapes = TextTable(layout, store), len(layout.names), []
    if is_long := 2 * len(text.top) > _TOP_LENGTH:
        expect_large_steps()
    apply: Any = on_all_cores if is_long else map
    blocks = _blocks(text.pieces(n_lines_above), separator)
    for columns, shape in apply(partial(_parsed, separator, width), blocks):
        table.add(columns)
        shapes.append(shape)
    n_cells = np.concatenate([shape.n_cells for shape in shapes])
    if n_wrong := _n_cells_refused(n_cells[n_cells > 0], shapes, width, separator):
        row = next(shape.ragged[n_wrong] for shape in shapes if n_wrong in shape.ragged)
        raise Unreadable(
            f"its rows are ragged. Line {_line_of(row, text):,} has {count(n_wrong, 'cell')} where the table "
            f"has {width}: {row[:80]!r}. Look there for a stray or missing {separator!r} or quotation mark"
        )
    table.skipped.update("stray line" if kind == _STRAY else "empty row" for kind in n_cells[n_cells <= 0])
    contents = table.contents()
    if n_short := np.count_nonzero((n_cells > 0) & (n_cells < width)):
        finding = f"{n_short:,} rows end before the last column. The cells that they lack are blanks."
        contents.notes.append(Note("short-rows", finding))
    # As in pandas and R, a line of nothing but spaces does not move the later rows.
    is_row = n_cells[n_cells != _SPACES] > 0
    is_row[np.flatnonzero(is_row)[list(contents.gaps)]] = False
    return contents._replace(gaps=np.flatnonzero(~is_row).tolist())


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


def _layout(lines: Iterable[str], separator: str) -> tuple[FileLayout, int]:
    """The table's layout, with a name for each cell of a row; and the number of lines above its data."""
    if separator == " ":
        lines = (re.sub(" +$", "", line) for line in lines)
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


def _blocks(pieces: Iterable[str], separator: str) -> Iterator[bytes]:
    """The text in blocks of whole rows."""
    # Matches up to the first quotation mark that opens a cell and is not closed. It skips to the last mark
    # that stands alone after a cell's text, as no cell is open after that.
    closed = re.compile(
        rf'(?s:.*[^{separator}\n"]"(?!"))?+(?:[^"]++|(?<=[^{separator}\n])"|{_QUOTED})*+'.encode()
    ).match
    block, opened = b"", 0
    for piece in pieces:
        block += _unpadded(piece.encode(), separator.encode())
        last = block.rfind(b'"') + 1
        if not (match := closed(block, 0, last)) or (opened := match.end()) == last:
            yield block
            block = b""
        elif len(block) - opened > _LONGEST_CELL:
            break
    if block:
        raise _unclosed(block[opened:].decode())


def _unpadded(content: bytes, separator: bytes) -> bytes:
    """pyarrow takes padding for part of a cell, and would miss a quotation mark that follows it."""
    if separator == b" ":
        return re.sub(rb"(?m)^ +| +(?= |$)", b"", content)
    codes = np.frombuffer(content, np.uint8)
    if b'"' not in content or not np.any((codes[:-1] == ord(" ")) & (codes[1:] == ord('"'))):
        return content
    return re.sub(rb'([%s]) +(?="(?!"[^%s\n]))' % (separator, separator), rb"\1", content)


def _unclosed(cell: str) -> Unreadable:
    start = cell.removeprefix('"').strip().partition("\n")[0][:40]
    return Unreadable(f"the quotation mark before {start!r} is not closed")


class _Shape(NamedTuple):
    """How the lines of a block fit the table."""

    n_cells: np.ndarray  # in each line
    ragged: dict[int, str]  # the first row that has each wrong number of cells
    n_ending_blank: int  # of the rows, once the short ones are filled up
    n_unended: int  # the cells in a last line that has no line break


def _parsed(separator: str, width: int, content: bytes) -> tuple[list[pa.Array], _Shape]:
    """A block's columns, in which short rows are filled up with blanks."""
    table, odd_rows = _split(content, separator, width)
    n_cells, ragged, filled_up = np.full(len(table) + len(odd_rows), width, np.int32), dict[int, str](), []
    for _, n_found, number, row in odd_rows:
        if not row.replace(separator, "").strip():
            n_found = _EMPTY if separator in row else _SPACES
        elif row.startswith("#") or (n_found == 1 and not row.strip()[0].isdigit()):
            n_found = _STRAY
        else:
            ragged.setdefault(n_found, row)
            filled_up.append(row + separator * (width - n_found))
        n_cells[number - 1] = n_found
    if ragged and max(ragged) < width:
        table = pa.concat_tables([table, _split("\n".join(filled_up).encode(), separator, width)[0]])
        table = table.take(np.argsort(np.argsort(n_cells[n_cells > 0] < width, stable=True)))
    columns = [each.chunk(0) if each.num_chunks == 1 else each.combine_chunks() for each in table.columns]
    n_unended = int(n_cells[-1]) if content[-1:].strip(b"\n") else 0
    return columns, _Shape(n_cells, ragged, columns[-1].null_count, n_unended)


def _split(content: bytes, separator: str, width: int) -> tuple[pa.Table, list[pa.csv.InvalidRow]]:
    """The cells of each row that has as many as it should, and the other rows."""
    content += b"" if content.endswith(b"\n") else b"\n"
    names, odd_rows, quoted = list(map(str, range(width))), [], b'"' in content

    def set_aside(row: pa.csv.InvalidRow) -> str:
        odd_rows.append(row)
        return "skip"

    table = pa.csv.read_csv(
        pa.BufferReader(content),
        pa.csv.ReadOptions(column_names=names, block_size=len(content) + 1, use_threads=False),
        pa.csv.ParseOptions(delimiter=separator, newlines_in_values=quoted, invalid_row_handler=set_aside),
        pa.csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.string()),
            check_utf8=False,
            null_values=BLANKS.to_pylist(),
            strings_can_be_null=True,
        ),
    )
    if quoted and len(table) < np.count_nonzero(np.frombuffer(content, np.uint8) == ord("\n")):
        _refuse_swallowed_rows(table, [row.text for row in odd_rows], separator)
    return table, odd_rows


def _refuse_swallowed_rows(table: pa.Table, odd_rows: list[str], separator: str) -> None:
    """A stray quotation mark makes one cell of all the rows up to the next."""
    n_gaps = table.num_columns - 1
    spanning = [cells.filter(pc.match_substring(cells, "\n")).to_pylist() for cells in table.columns]
    for cell in chain(*spanning, *map(_QUOTED_CELL.findall, odd_rows)) if n_gaps else ():
        gaps = [line.count(separator) for line in cell.rstrip().splitlines()[1:]]
        if gaps.count(n_gaps) > max(len(gaps) / 2, 1 if n_gaps < 4 else 0):
            raise _unclosed(cell)


def _n_cells_refused(n_cells: np.ndarray, shapes: list[_Shape], width: int, separator: str) -> int:
    """The number of cells in the row that spoils the file, or 0. `n_cells` has that of every row.

    Short rows are let through if that is how the file leaves out last answers.
    """
    too_long, short = n_cells[n_cells > width], n_cells[n_cells < width]
    if len(too_long) or not len(short):
        return int(next(iter(too_long), 0))
    if shapes[-1].n_unended and np.count_nonzero(short == shapes[-1].n_unended) == 1:
        return shapes[-1].n_unended  # the file is cut off
    # A line break in a cell without quotation marks leaves two short rows that add up to one.
    halves = set[int]()
    for at in np.flatnonzero(n_cells[:-1] + n_cells[1:] - 1 == width).tolist():
        if at not in halves and max(n_cells[at : at + 2]) < width:
            halves |= {at, at + 1}
    n_blank = sum(shape.n_ending_blank for shape in shapes) - len(short)
    enough = max(_FEWEST_SHORT_ROWS, _LEAST_SHARE_SHORT * len(n_cells), n_blank, len(short) / 5)
    return int(short[0]) if len(short) - len(halves) < enough or separator == " " else 0


def _line_of(row: str, text: TextFile) -> int:
    """The number of the line on which this row starts."""
    start = "".join(row.partition("\n")[0].split())
    return next(at for at, line in enumerate(text.lines(), 1) if "".join(line.split()) == start)
