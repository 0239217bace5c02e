"""From a table whose cells are all text to columns of numbers or labels.

The rows arrive in blocks, but a column's type is judged on all of its cells, so the blocks leave no trace.
A blank cell is null from the start. Only NA waits for its column, since among labels it may be a region.
"""

import json
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fastrel._messages import Note, count
from fastrel._read.attrs import described
from fastrel._read.cells import MISSING, MISSING_SPELLINGS, TRUTH, fold, is_numeral, parse_numerals
from fastrel._read.contents import Contents, EmptyFile, Store, Text
from fastrel._read.layout import FileLayout

BLANKS = pa.array(sorted(MISSING_SPELLINGS - {"NA"}))
_NA, _NULL = pa.scalar("NA"), pa.scalar(None, pa.string())
_NUMBERS = (pa.int64(), pa.float64())
_SWAP_MARKS = bytes.maketrans(b",.", b".,")
_GLANCE = 20  # cells that mostly suffice to show that a column is not all numbers
_EXACT_DIGITS = 15  # float64 would merge ids that are longer


class TextTable:
    """Gathers a file's blocks of rows, without empty rows and repeats of the header.

    `skipped` counts those by their kind.
    """

    def __init__(self, layout: FileLayout, store: Store) -> None:
        self._layout, self._store = layout, store
        self._blocks: list[Callable[[int], pa.Array]] = []
        self._ends, self._gaps, self.skipped = [0], list[int](), Counter[str]()

    def add(self, columns: list[pa.Array]) -> None:
        """The next rows, with an array of strings for each column."""
        kept = np.ones(len(columns[0]), bool)
        for what, each in (("empty row", [[""] * len(columns)]), ("repeated header", self._layout.top)):
            for rows in (_rows_reading(columns, cells) for cells in each):
                self.skipped[what] += int(kept[rows].sum())
                kept[rows] = False
        self._gaps += (self._ends[-1] + len(self._gaps) + np.flatnonzero(~kept)).tolist()
        if not kept.all():
            columns = [cells.filter(kept) for cells in columns]
        self._ends.append(self._ends[-1] + len(columns[0]))
        self._blocks.append(self._store.keep(columns, sum(map(pa.Array.get_total_buffer_size, columns))))

    def contents(self) -> Contents:
        """The finished table. A column with no name is called after its position, or dropped if empty."""
        names, mark, n_all = self._layout.names, self._layout.mark, self._ends[-1]
        if not n_all:
            raise EmptyFile("it has column names but no rows of data")
        kept = [
            at
            for at, name in enumerate(names)
            if name != "" or not all(_reads(block(at), "").all() for block in self._blocks)
        ]

        def load(positions: list[int], n_rows: int) -> list[Text]:
            blocks = self._blocks[: bisect_left(self._ends, n_rows)]
            columns = (pa.chunked_array([block(kept[at]) for block in blocks]) for at in positions)
            return [Text(cells if n_rows == n_all else cells[:n_rows], mark) for cells in columns]

        named = [f"Unnamed: {at}" if names[at] == "" else names[at] for at in kept]  # as in pandas
        skipped = [count(times, what) for what, times in sorted(self.skipped.items()) if times]
        notes = self._layout.notes + [Note("skipped-rows", f"Skipped {each}.") for each in skipped]
        return Contents(named, n_all, load, described({}, self._layout.wording), notes, self._gaps)


def _rows_reading(columns: list[pa.Array], cells: Sequence[str]) -> np.ndarray:
    """The rows that hold just these cells. The first column usually rules out all of them."""
    rows = np.flatnonzero(_reads(columns[0], cells[0]))
    for column, cell in zip(columns[1:], cells[1:], strict=False):
        if not len(rows):
            break
        rows = rows[_reads(column.take(rows), cell)]
    return rows


def _reads(cells: pa.Array, text: str) -> np.ndarray:
    """Whether each cell is this text but for stray spaces. Blanks are alike, but NA may be a category."""
    trimmed, text = pc.utf8_trim_whitespace(cells), text.strip()
    if text in MISSING_SPELLINGS - {"NA"}:
        return np.asarray(_blanked(trimmed).is_null())
    return np.asarray(pc.equal(trimmed, text).fill_null(False))


def grid_contents(columns: Iterable[Sequence[Any]], layout: FileLayout, store: Store) -> Contents:
    """For the data of a sheet or of JSON, whose numbers may be stored as text, as in a text file."""
    table = TextTable(layout, store)
    table.add([_blanked(pa.array(list(map(cell_text, cells)), pa.string())) for cells in columns])
    return table.contents()


def cell_text(cell: Any) -> str:
    """A sheet's or JSON's cell as a text file would hold it."""
    if type(cell) is float:
        return str(cell).removesuffix(".0")
    if type(cell) in (list, dict):
        return json.dumps(cell, ensure_ascii=False)
    return "" if cell is None else str(cell)


def typed(column: Text) -> pd.Series:
    """Numbers if every cell is one, else text without its stray spaces. Codes such as 007 stay text."""
    if (numbers := _numbers(column)) is not None:
        return _series(numbers)
    return _series(_by_spelling(column.cells, lambda cells: _without_na(_tidied(cells))))


def plain_columns(columns: dict[int, Text]) -> list[pd.DataFrame]:
    """As `typed`, but all at once, and only for those of one file's columns that hold plain numbers.

    A table with thousands of short columns is then read several times as fast.
    """
    chunks = [chunk for each in columns.values() for chunk in each.cells.chunks]
    mark = columns[min(columns)].mark
    cells, names = _without_na(pa.concat_arrays(chunks)), np.array(list(columns))
    decimals = rf"([{mark}]\d+)?" if mark else ""
    is_plain = pc.match_substring_regex(cells, r"^-?(0|[1-9]\d{0,14})" + decimals + "$")
    numerals = pc.if_else(is_plain, cells, _NULL)
    values = (_marks_swapped(numerals) if mark == "," else numerals).cast(pa.float64())
    is_whole = pc.utf8_is_decimal(pc.utf8_ltrim(numerals, "-"))
    values, plain, whole = (
        np.asarray(each).reshape(len(columns), -1)
        for each in (values, is_plain.fill_null(True), is_whole.fill_null(False))
    )
    kinds = ((whole.all(1), np.int64), (plain.all(1) & ~whole.all(1), np.float64))
    return [pd.DataFrame(values[own].T.astype(dtype), columns=names[own]) for own, dtype in kinds]


def as_ids(column: Text) -> pd.Series:
    """As `typed`, but numbers only if they all print as they were typed, so 1.10, +49 and 12E4 stay text."""
    plain = rf"^-?(0|[1-9]\d*)([{column.mark or '.'}](0|\d*[1-9]))?$"
    values = _numbers(column)
    if values is None or not pc.all(pc.match_substring_regex(_spellings(column), plain)).as_py():
        return as_text(column)
    return _series(values)


def as_labels(column: Text) -> pd.Series:
    """As `typed`, but text if two spellings such as 1.1 and 1.10 would merge. 3 and 3.0 are one label."""
    if (values := _numbers(column)) is None or values.null_count == len(values):
        return as_text(column)
    n_spellings = pc.count_distinct(pc.replace_substring_regex(_spellings(column), r"[.,]0+$", "")).as_py()
    if values.type != pa.bool_() and n_spellings > pc.count_distinct(values).as_py():
        return as_text(column)
    return _series(values)


def _spellings(column: Text) -> pa.Array:
    return _without_na(_tidied(column.cells.unique()))


def as_text(column: Text) -> pd.Series:
    """The cells as they were typed, without their stray spaces."""
    return _series(_by_spelling(column.cells, _tidied))


def _series(values: pa.ChunkedArray) -> pd.Series:
    if values.type in _NUMBERS:
        return pd.Series(np.require(values.to_numpy(), requirements="W"), copy=False)
    # Given any mapper, pyarrow would make a Python object of each string.
    nullable = values.type == pa.bool_() and values.null_count
    return values.to_pandas(types_mapper={pa.bool_(): pd.BooleanDtype()}.get if nullable else None)


def _blanked(cells: pa.Array) -> pa.Array:
    return pc.if_else(pc.is_in(cells, BLANKS), _NULL, cells)


def _tidied(cells: pa.Array) -> pa.Array:
    return _blanked(pc.utf8_trim_whitespace(cells))


def _without_na(cells: pa.Array) -> pa.Array:
    return pc.if_else(pc.equal(cells, _NA), _NULL, cells)


def _by_spelling(cells: pa.ChunkedArray, read: Callable[[pa.Array], pa.Array | None]) -> Any:
    """`read(cells)`, for which each distinct cell is read only once."""
    distinct = cells.unique()
    if (values := read(distinct)) is None:
        return None
    return cells if values.equals(distinct) else pa.chunked_array([values]).take(pc.index_in(cells, distinct))


def _numbers(column: Text) -> pa.ChunkedArray | None:
    """The cells as numbers or truth values; None if some cell is neither, or if they are codes."""
    cells, mark = column
    first = map(fold, cells[:_GLANCE].drop_null().to_pylist())
    if not all(text in MISSING or text in TRUTH or is_numeral(text) for text in first):
        return None
    if (values := _plain_numbers(_without_na(cells), mark)) is None:
        cells = pc.utf8_trim_whitespace(cells)
        values = _by_spelling(cells, lambda distinct: _written_numbers(distinct, mark))
    return None if values is None or _holds_codes(cells, values) else values


def _plain_numbers(cells: pa.ChunkedArray, mark: str | None) -> pa.ChunkedArray | None:
    """The cells as numbers, if each is plainly one. This is many times as quick as `_written_numbers`."""
    if mark == ",":
        cells = pa.chunked_array(map(_marks_swapped, cells.chunks))
    for kind in _NUMBERS if mark else (pa.int64(),):
        with suppress(pa.ArrowInvalid):
            cells[:_GLANCE].cast(kind)  # a cast that fails is slow, so fail early
            return cells.cast(kind)
    return None


def _marks_swapped(cells: pa.Array) -> pa.Array:
    *others, content = cells.buffers()
    swapped = pa.py_buffer(content.to_pybytes().translate(_SWAP_MARKS))
    return pa.Array.from_buffers(cells.type, len(cells), [*others, swapped], offset=cells.offset)


def _written_numbers(distinct: pa.Array, mark: str | None) -> pa.Array | None:
    """The cells as numbers or truth values, in any form that people write; None if some cell is neither."""
    if (plain := _plain_numbers(pa.chunked_array([_without_na(_blanked(distinct))]), mark)) is not None:
        return plain.combine_chunks()
    texts = list(map(fold, distinct.fill_null("").to_pylist()))
    given = [text for text in texts if text not in MISSING]
    if given and TRUTH.keys() >= set(given):
        return pa.array([TRUTH.get(text) for text in texts]).cast(pa.bool_())
    values = pa.array(parse_numerals(texts, mark).values, from_pandas=True)
    return values if len(values) - values.null_count == len(given) else None


def _holds_codes(cells: pa.ChunkedArray, values: pa.ChunkedArray) -> bool:
    """Whether these whole numbers have digits that would be lost: leading zeros, or too many of them."""
    if values.type == pa.float64() and any(
        pc.any(pc.not_equal(pc.floor(some), some)).as_py() for some in (values[:_GLANCE], values)
    ):
        return False
    cells = cells.filter(pc.greater(pc.binary_length(cells), 1))
    odd = cells.filter(pc.or_(pc.starts_with(cells, "0"), pc.greater(pc.binary_length(cells), _EXACT_DIGITS)))
    return bool(pc.any(pc.ascii_is_decimal(odd)).as_py())
