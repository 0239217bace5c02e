"""From a table whose cells are all text to columns of numbers or labels.

The rows arrive in blocks, but a column's type is judged on all of its cells, so the blocks leave no trace.
"""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fastrel._messages import Note, count
from fastrel._read.attrs import described
from fastrel._read.cells import MISSING, MISSING_SPELLINGS, TRUTH, fold, fold_all, is_numeral, parse_numerals
from fastrel._read.contents import Contents, EmptyFile, Store, Text
from fastrel._read.layout import Layout
from fastrel._read.strings import among, marks_swapped, padded_or_longer, trimmed, without

_SUMMARIES = frozenset(
    ("total", "totals", "grand total", "sum", "mean", "average", "sd", "summe", "gesamt", "mittelwert")
)
_BLANKS = pa.array(list(MISSING_SPELLINGS), pa.large_string())
_BLANKS_AMONG_LABELS = pa.array(list(MISSING_SPELLINGS - {"NA"}), pa.large_string())  # NA may be a region
_NUMBERS = (pa.int64(), pa.float64())
_GLANCE = 20  # cells that mostly suffice to show that a column is not all numbers
_LARGEST_IN_FULL = 1e9  # pyarrow may write a larger number with an exponent, and an id would be a float
_EXACT_DIGITS = 15  # float64 would merge ids that are longer


class Skipped(NamedTuple):
    """A line of a text file that is no row of its table."""

    place: int  # in its block
    what: str
    counts: bool = (
        True  # as in pandas and R, a line of nothing but spaces does not move the later rows' places
    )


class TextTable:
    """Gathers a file's blocks of rows, without empty rows, repeats of the header and totals at the foot."""

    def __init__(self, layout: Layout, store: Store) -> None:
        self._layout, self._store = layout, store
        self._blocks: list[list[Callable[[], pa.Array]]] = []
        self._lengths: list[int] = []
        self._skipped, self._gaps, self._n_places = Counter[str](), list[int](), 0

    def add(self, columns: list[pa.Array], lines: Sequence[Skipped] = ()) -> None:
        """The next rows, with an array of strings for each column; and the lines that stood among them."""
        self._skipped.update(line.what for line in lines)
        kept = np.ones(len(columns[0]), bool)
        unwanted = [
            ("empty row", [""] * len(columns)),
            *(("repeated header", row) for row in self._layout.top),
        ]
        for what, cells in unwanted:
            rows = _rows_reading(columns, cells)
            self._skipped += Counter({what: int(kept[rows].sum())})
            kept[rows] = False
        among_all = np.insert(kept, [line.place - at for at, line in enumerate(lines)], False)
        counted = np.delete(among_all, [line.place for line in lines if not line.counts])
        self._gaps += (self._n_places + np.flatnonzero(~counted)).tolist()
        self._n_places += len(counted)
        self._keep(columns if kept.all() else [each.filter(kept).cast(pa.large_string()) for each in columns])

    def _keep(self, columns: list[pa.Array]) -> None:
        if len(columns[0]):
            self._blocks.append([self._store.keep(column) for column in columns])
            self._lengths.append(len(columns[0]))

    def contents(self) -> Contents:
        """The finished table. A column with no name is called after its position, or dropped if empty."""
        while self._blocks and self._ends_in_summary():
            self._skipped["summary row"] += 1
            self._gaps.append(max(set(range(self._n_places)).difference(self._gaps)))
            self._lengths.pop()
            self._keep([piece()[:-1].cast(pa.large_string()) for piece in self._blocks.pop()])
        if not self._blocks:
            raise EmptyFile("it has column names but no rows of data")
        names = self._layout.names
        kept = [at for at, name in enumerate(names) if name != "" or not self._is_empty(at)]
        skipped = [
            Note("skipped-rows", f"Skipped {count(times, what)}.")
            for what, times in sorted(self._skipped.items())
        ]
        return Contents(
            [f"Unnamed: {at}" if names[at] == "" else names[at] for at in kept],  # as in pandas
            sum(self._lengths),
            lambda positions, n_rows: [self._column(kept[at], n_rows) for at in positions],
            described({}, self._layout.wording),
            self._layout.notes + skipped,
            self._gaps,
        )

    def _column(self, at: int, n_rows: int) -> Text:
        starts = accumulate(self._lengths, initial=0)
        blocks = zip(self._blocks, starts, strict=False)
        chunks = [block[at]() for block, start in blocks if start < n_rows]
        if n_extra := sum(map(len, chunks)) - n_rows:  # decoded, so that the rows left out have no say
            chunks[-1] = chunks[-1][:-n_extra].cast(pa.large_string())
        return Text(chunks, self._layout.mark)

    def _is_empty(self, at: int) -> bool:
        return all(_reads(spellings(block[at]()), "").all() for block in self._blocks)

    def _ends_in_summary(self) -> bool:
        for at, piece in enumerate(self._blocks[-1]):
            if (label := piece()[-1].as_py()) not in MISSING_SPELLINGS:
                times = (pc.sum(pc.equal(block[at](), label)).as_py() for block in self._blocks)
                return is_summary([label]) and sum(times) == 1
        return False


def is_summary(row: list[str]) -> bool:
    """Whether its first cell that is not blank says Total, Mean or the like."""
    return fold(next((cell for cell in row if cell not in MISSING_SPELLINGS), "")).rstrip(":") in _SUMMARIES


def grid_contents(columns: Iterable[Sequence[Any]], layout: Layout, store: Store) -> Contents:
    """For the data of a sheet or of JSON, whose numbers may be stored as text, as in a text file."""
    table = TextTable(layout, store)
    table.add(list(map(_column_text, columns)))
    return table.contents()


def _column_text(cells: Sequence[Any]) -> pa.Array:
    """The `cell_text` of each cell. pyarrow writes a column of one kind several times as fast."""
    kinds = set(map(type, cells)) - {type(None)}
    if kinds <= {str}:
        return pa.array(cells, pa.large_string()).fill_null("")
    if kinds <= {float, int, str}:
        given = [None if cell == "" else cell for cell in cells] if str in kinds else cells
        with suppress(pa.ArrowInvalid):  # a word, or a huge whole number
            numbers = pa.array(given, pa.float64())
            if (pc.max(pc.abs(numbers)).as_py() or 0) < _LARGEST_IN_FULL:
                return numbers.cast(pa.large_string()).fill_null("")
    return pa.array(list(map(cell_text, cells)), pa.large_string())


def cell_text(cell: Any) -> str:
    if type(cell) is float:
        return str(cell).removesuffix(".0")
    if type(cell) in (list, dict):
        return json.dumps(cell, ensure_ascii=False)
    return "" if cell is None else str(cell)


def spellings(chunk: pa.Array) -> pa.Array:
    """The chunk's cells, each just once if it is dictionary-encoded."""
    return chunk.dictionary if pa.types.is_dictionary(chunk.type) else chunk


def _reads(cells: pa.Array, text: str) -> np.ndarray:
    """Whether each cell is this text but for stray spaces. Every blank cell reads as ""."""
    bare, text = trimmed(spellings(cells), " \t\r\n\xa0\ufeff"), text.strip().lstrip("\ufeff")
    found = np.asarray(pc.equal(bare, pa.scalar(text, bare.type))) if text else among(bare, _BLANKS)
    return found.take(cells.indices.to_numpy()) if pa.types.is_dictionary(cells.type) else found


def _rows_reading(columns: list[pa.Array], cells: Sequence[str]) -> np.ndarray:
    """The rows that hold just these cells. The first column usually rules out all of them."""
    rows = np.flatnonzero(_reads(columns[0], cells[0]))
    for column, cell in zip(columns[1:], cells[1:], strict=False):
        if not len(rows):
            break
        rows = rows[_reads(column.take(rows), cell)]
    return rows


def typed(column: Text) -> pd.Series:
    """Numbers if every cell is one, else text without its stray spaces. Codes such as 007 stay text."""
    given = without(_trimmed_spellings(column), _BLANKS)
    numbers = _numbers(given, column.mark)
    return _in_rows(given if numbers is None else numbers, column)


def as_labels(column: Text) -> pd.Series:
    """As `typed`, but numbers only if they all print as they were typed, so 1.10, +49 and 12E4 stay text."""
    cells = _trimmed_spellings(column)
    given = without(cells, _BLANKS)
    values = _numbers(given, column.mark)
    if values is not None and values.type != pa.bool_():
        plain = rf"^-?(0|[1-9]\d*)([{column.mark or '.'}](0|\d*[1-9]))?$"
        if not pc.all(pc.match_substring_regex(given.unique(), plain)).as_py():
            values = None
    return _in_rows(without(cells, _BLANKS_AMONG_LABELS) if values is None else values, column)


def as_text(column: Text) -> pd.Series:
    """The cells as they were typed, without their stray spaces."""
    return _in_rows(without(_trimmed_spellings(column), _BLANKS_AMONG_LABELS), column)


def _trimmed_spellings(column: Text) -> pa.Array:
    return trimmed(pa.concat_arrays(list(map(spellings, column.chunks))))


def _numbers(cells: pa.Array, mark: str | None) -> pa.Array | None:
    values = _plain_numbers(cells, mark)
    values = _written_numbers(cells, mark) if values is None else values
    return None if values is None or _holds_codes(cells, values) else values


def _in_rows(values: pa.Array, column: Text) -> pd.Series:
    """The column, from the value of each of its `spellings`."""
    coded = any(pa.types.is_dictionary(chunk.type) for chunk in column.chunks)
    if values.type in _NUMBERS:
        numbers = values.to_numpy(zero_copy_only=False, writable=True)
        return pd.Series(_spread_numbers(numbers, column.chunks) if coded else numbers, copy=False)
    if coded:
        values = pa.chunked_array(
            values[span].take(chunk.indices) if pa.types.is_dictionary(chunk.type) else values[span]
            for chunk, span in _with_spans(column.chunks)
        )
    # Given any mapper, pyarrow would make a Python object of each string.
    nullable = values.type == pa.bool_() and values.null_count
    return values.to_pandas(types_mapper={pa.bool_(): pd.BooleanDtype()}.get if nullable else None)


def _with_spans(chunks: list[pa.Array]) -> Iterator[tuple[pa.Array, slice]]:
    """Each chunk, and the place of its spellings among those of all the chunks."""
    start = 0
    for chunk in chunks:
        yield chunk, slice(start, start := start + len(spellings(chunk)))


def _spread_numbers(values: np.ndarray, chunks: list[pa.Array]) -> np.ndarray:
    """The number in each row, from that of each spelling."""
    whole, start = np.empty(sum(map(len, chunks)), values.dtype), 0
    for chunk, span in _with_spans(chunks):
        rows = whole[start : (start := start + len(chunk))]
        if pa.types.is_dictionary(chunk.type):
            values[span].take(chunk.indices.to_numpy(), out=rows, mode="clip")  # "raise" would buffer
        else:
            rows[:] = values[span]
    return whole


def _plain_numbers(cells: pa.Array, mark: str | None) -> pa.Array | None:
    """The cells as numbers, if each is plainly one. This is many times as quick as `_written_numbers`."""
    if mark == ",":
        cells = marks_swapped(cells)
    for kind in _NUMBERS if mark else (pa.int64(),):
        with suppress(pa.ArrowInvalid):
            cells[:_GLANCE].cast(kind)  # a cast that fails is slow, so fail early
            return cells.cast(kind)
    return None


def _written_numbers(cells: pa.Array, mark: str | None) -> pa.Array | None:
    """The cells as numbers or truth values, in any form that people write; None if some cell is neither."""
    first = fold_all(cells[:_GLANCE].drop_null().to_pylist())
    if not all(text in MISSING or text in TRUTH or is_numeral(text) for text in first):
        return None
    distinct = cells.unique().drop_null()
    texts = fold_all(distinct.to_pylist())
    given = [text for text in texts if text not in MISSING]
    if given and TRUTH.keys() >= set(given):
        values = pa.array([TRUTH.get(text) for text in texts]).cast(pa.bool_())
    else:
        values = pa.array(parse_numerals(texts, mark).values, from_pandas=True)
    return (
        values.take(pc.index_in(cells, distinct)) if len(values) - values.null_count == len(given) else None
    )


def _holds_codes(cells: pa.Array, values: pa.Array) -> bool:
    """Whether these whole numbers have digits that would be lost: leading zeros, or too many of them."""
    if values.type == pa.float64() and any(
        pc.any(pc.not_equal(pc.floor(some), some)).as_py() for some in (values[:_GLANCE], values)
    ):
        return False
    odd = padded_or_longer(cells, _EXACT_DIGITS)
    return len(odd) > 0 and bool(pc.any(pc.ascii_is_decimal(cells.take(odd))).as_py())
