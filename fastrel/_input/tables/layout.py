"""Where the header and the data begin in the first rows of a text file or a sheet."""

import re
from collections import Counter
from collections.abc import Hashable
from itertools import pairwise, zip_longest
from statistics import median
from typing import NamedTuple

from fastrel._input.cells import MISSING, TRUTH, as_number, decimal_mark, fold, is_numeral
from fastrel._messages import count

SAMPLE_ROWS = 200
_NEARLY_FULL = 0.75
_UNIT = re.compile(r"-|%|m?s|m?sec|min|[ck]?m|k?g|[(\[].*[)\]]")
_QUALTRICS_ID = '{"importid"'


class Layout(NamedTuple):
    names: list[Hashable] | None  # "" for a column without a name; None for a table without a header
    first_row: int  # of the data
    mark: str | None  # the decimal mark, if the sample shows it
    notes: list[str]


class _Body:
    """What the columns hold, judged on the sample's lower half, which is clear of titles and headers."""

    def __init__(self, rows: list[list[str]]) -> None:
        self.rows = rows
        self.usual_width = median(_n_filled(row) for row in rows)
        # Counted over distinct rows, so that a repeated header does not pass for data.
        seen = Counter(cell for row in set(map(tuple, rows)) for cell in set(row) if cell not in MISSING)
        numerals = {cell for cell in seen if is_numeral(cell) or cell in TRUTH}
        self.words = {cell for cell, times in seen.items() if times > 1} - numerals
        self.columns = [
            [cell for cell in column if cell not in MISSING] for column in zip_longest(*rows, fillvalue="")
        ]
        self.numeric = [2 * sum(cell in numerals for cell in cells) > len(cells) for cells in self.columns]
        self.labelled = [not self.words.isdisjoint(cells) for cells in self.columns]

    def _fits(self, row: list[str]) -> list[bool]:
        """Whether each cell is of its column's kind. Free text fits anything, so it has no say."""
        return [
            cell in self.words or (numeric and (is_numeral(cell) or cell in TRUTH))
            for cell, numeric, labelled in zip(row, self.numeric, self.labelled, strict=False)
            if cell not in MISSING and (numeric or labelled)
        ]

    def holds(self, row: list[str]) -> bool:
        fits = self._fits(row)
        return 2 * sum(fits) > len(fits)

    def is_caption(self, row: list[str]) -> bool:
        """A row of question texts or units, over columns of numbers."""
        words = [cell for cell in self._over_numbers(row) if cell not in MISSING]
        varied = len(set(words)) > max(1, len(words) // 2)
        units = bool(words) and all(map(_UNIT.fullmatch, words))
        return any(_QUALTRICS_ID in cell for cell in row) or ((varied or units) and not any(self._fits(row)))

    def is_numbered_header(self, row: list[str]) -> bool:
        """Names that look like data: 1, 2, 3..., or numbers that no column comes near, such as years."""
        cells = [
            (as_number(cell), cells)
            for cell, cells, numeric in zip(row, self.columns, self.numeric, strict=False)
            if numeric and cell.isdecimal()
        ]
        numbers = [number for number, _ in cells]
        if len(numbers) < 3 or len(set(numbers)) < len(numbers):
            return False
        if numbers[0] <= 1 and all(after == before + 1 for before, after in pairwise(numbers)):
            return True
        first_is_word = self.numeric[0] and row[0] not in MISSING and not is_numeral(row[0])
        return first_is_word or all(number > 10 * max(map(as_number, column)) for number, column in cells)

    def _over_numbers(self, row: list[str]) -> list[str]:
        return [cell for cell, numeric in zip(row, self.numeric, strict=False) if numeric]


def find_layout(grid: list[list[str]]) -> Layout:
    """`grid` holds the first rows as text, at least one of them not blank."""
    folded = {cell: fold(cell) for cell in set().union(*grid)}
    rows = {at: cells for at, row in enumerate(grid) if any(cells := [folded[cell] for cell in row])}
    body = _Body(list(rows.values())[len(rows) // 2 :])
    header, first_row, notes = _find_header(rows, body)
    if above := [at for at in rows if at < (first_row if header is None else header)]:
        title = next(cell.strip() for cell in grid[above[0]] if cell.strip())
        notes.append(f"Skipped {count(len(above), 'line')} above the table, starting {title[:40]!r}.")
    names: list[Hashable] | None = None
    if header is not None:
        captions = []
        for at in (at for at in rows if at > header):
            exported = any(_QUALTRICS_ID in cell for cell in rows.get(at + 1, []))
            if not (exported or body.is_caption(rows[at])):
                break
            captions.append(grid[at])
            first_row = at + 1
        if captions:
            notes.append(f"Skipped {count(len(captions), 'row')} of descriptions below the column names.")
        # A name that spans several columns leaves the rest of them to the row below.
        stacked = zip_longest(grid[header], *captions[:1], fillvalue="")
        names = [
            next(filter(None, (cell.strip(" \t\r\n\xa0\ufeff") for cell in cells)), "") for cells in stacked
        ]
    mark = decimal_mark(cell for at, row in rows.items() if at >= first_row for cell in row)
    return Layout(names, first_row, mark, notes)


def _find_header(rows: dict[int, list[str]], body: _Body) -> tuple[int | None, int, list[str]]:
    """The header's row, if there is one; the row after it or the first of the data; and a note."""
    candidates: dict[int, int] = {}
    start = None
    for at, row in rows.items():
        if row[0].startswith("#") and _n_filled(row) < body.usual_width:
            continue
        if not body.holds(row):
            candidates[at] = len(set(row) - {""})
            continue
        start = at if start is None else start
        if _n_filled(row) >= _NEARLY_FULL * body.usual_width:
            break
    for at, n_names in candidates.items():
        if n_names >= _NEARLY_FULL * max(candidates.values()) and 2 * _n_filled(rows[at]) >= body.usual_width:
            return at, at + 1, []
    start = min(rows) if start is None else start
    if body.is_numbered_header(rows[start]):
        return start, start + 1, ["The first row's numbers were taken as the names of the columns."]
    return None, start, ["The first row holds data, not names, so the columns are named 0, 1, 2 and so on."]


def _n_filled(row: list[str]) -> int:
    return len(row) - row.count("")
