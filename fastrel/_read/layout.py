"""Where the header and the data begin in the first rows of a text file or a sheet."""

import re
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from itertools import chain, compress, filterfalse, takewhile, zip_longest
from statistics import median
from typing import NamedTuple

import numpy as np

from fastrel._messages import Note, count
from fastrel._read.cells import (
    MISSING,
    MISSING_SPELLINGS,
    TRUTH,
    decimal_mark,
    fold,
    is_numeral,
    parse_numerals,
)
from fastrel._read.contents import EmptyFile

SAMPLE_ROWS = 200
_MOST_ANSWERS = 11
_NEARLY_FULL = 0.75
_UNIT = re.compile(r"[-%$€£]|m?s|m?sec|min|[ck]?m|k?g|[(\[].*[)\]]")
_QUALTRICS_ID = '{"importid"'


class FileLayout(NamedTuple):
    names: list[Hashable]  # "" for a column without a name; 0, 1, 2... for a table without a header
    first_row: int  # of the data
    mark: str | None  # the decimal mark, if the sample shows it
    notes: list[Note]
    top: list[list[str]]  # the header and its descriptions, which recur where files were pasted together
    wording: dict[Hashable, str]  # each question's text, if a row gives them


class _Body:
    """What the columns hold, judged on the sample's lower half, which is clear of titles and headers.

    A column may be `numeric`, or `labelled` with recurring `words`. Rows come folded.
    """

    def __init__(self, rows: list[list[str]]) -> None:
        self.rows = rows
        self.usual_width = median(map(_n_filled, rows))
        # Counted over distinct rows, so that a repeated header does not pass for data.
        seen = Counter(chain.from_iterable(map(set, set(map(tuple, rows)))))
        numerals = {*filter(is_numeral, seen), *TRUTH}
        self.words = {cell for cell in seen.keys() - numerals - MISSING if seen[cell] > 1}
        self.columns = [
            list(filterfalse(MISSING.__contains__, each)) for each in zip_longest(*rows, fillvalue="")
        ]
        self.numeric = [2 * sum(map(numerals.__contains__, cells)) > len(cells) for cells in self.columns]
        self.labelled = [not self.words.isdisjoint(cells) for cells in self.columns]

    def fits(self, row: list[str]) -> list[bool]:
        """Whether each cell is of its column's kind. Free text fits anything, so it has no say."""
        return [
            cell in self.words or (numeric and bool(is_numeral(cell) or cell in TRUTH))
            for cell, numeric, labelled in zip(row, self.numeric, self.labelled, strict=False)
            if cell not in MISSING and (numeric or labelled)
        ]

    def holds(self, row: list[str]) -> bool:
        fits = self.fits(row)
        return 2 * sum(fits) > len(fits)

    def is_caption(self, row: list[str], header: list[str]) -> bool:
        """Whether a row below the header holds question texts, units or the rest of the names."""
        if self.continues(header, row):
            return True
        if any(self.fits(row)):
            return False
        words = [cell for cell in compress(row, self.numeric) if cell not in MISSING]
        varied = len(set(words)) >= max(2, _NEARLY_FULL * sum(self.numeric))
        units = bool(words) and all(map(_UNIT.fullmatch, words))
        completes = _n_filled(row) > 1 and any(
            cell and not name for cell, name in zip(row, header, strict=False)
        )
        # Above worded answers, a question is longer than any of them.
        worded = compress(zip(row, self.columns, strict=False), self.labelled)
        questions = {cell for cell, answers in worded if len(cell) > max(map(len, answers))}
        return varied or units or completes or len(questions) >= max(2, _NEARLY_FULL * sum(self.labelled))

    def continues(self, upper: list[str], lower: list[str]) -> bool:
        """Whether two rows are one header: questions that span columns, above the labels of their parts."""
        lower_has_data = any(map(is_numeral, compress(lower, self.numeric)))
        if _n_filled(upper) < 2 or self.holds(upper) or lower_has_data:
            return False
        names = _two_row_names(upper, lower)
        if len(set(names) - {""}) < _n_filled(names):
            return False
        if len(set(lower) - {""}) < _n_filled(lower) and not any(self.fits(lower)):
            return len(set(upper) - {""}) < _n_filled(names)  # neither row alone tells the columns apart
        always_filled = [len(cells) == len(self.rows) for cells in self.columns]
        pairs = list(zip_longest(upper, lower, fillvalue=""))
        n_above = sum(bool(above) and not below for above, below in compress(pairs, always_filled))
        return min(n_above, sum(bool(below) and not above for above, below in pairs)) >= 2

    def could_be_names(self, row: list[str]) -> bool:
        """Whether a first row that mostly looks like data is a header all the same: id, 1, 2, 3."""
        if len(set(row) - {""}) < _n_filled(row):
            return False
        if not all(self.fits(row)):
            return True
        mark = decimal_mark(chain(*self.rows)) or "."
        columns = (
            parse_numerals([cell, *cells], mark).values
            for cell, cells in compress(zip(row, self.columns, strict=False), self.numeric)
        )
        numbered = [
            (each[0], seen)
            for each in columns
            if np.isfinite(each[0]) and len(seen := each[1:][~np.isnan(each[1:])])
        ]
        numbers = [number for number, _ in numbered]
        # A column of ids, or one that the rows are sorted by, starts with a value that it never has again.
        unsorted = [(number, seen) for number, seen in numbered if np.any(np.diff(seen) < 0)]
        if numbers in (list(range(len(numbers))), list(range(1, len(numbers) + 1))) and (
            len(numbers) > 2 or sum(number < min(seen) for number, seen in unsorted) == 2
        ):
            return True
        whole = all(number % 1 == 0 and np.mean(seen % 1 == 0) < 0.25 for number, seen in numbered)
        if whole and len(numbers) > 1 and numbers == sorted(numbers):  # such as months, above mean scores
            return True
        unused = [
            number not in seen
            for number, seen in unsorted
            if len(set(seen)) <= min(_MOST_ANSWERS, len(seen) / 3)
        ]
        far = [abs(number - seen.mean()) > (3 + 20 / len(seen)) * seen.std() for number, seen in unsorted]
        return sum(unused) >= max(2, len(numbers) / 3) or (len(far) > 1 and all(far))


def first_rows(rows: Iterable[list[str]]) -> Iterator[list[str]]:
    """Enough rows to judge a table by. Blank ones do not count."""
    n_filled = 0
    for row in rows:
        yield row
        if (n_filled := n_filled + (not MISSING_SPELLINGS.issuperset(row))) == SAMPLE_ROWS:
            return


def find_layout(grid: list[list[str]]) -> FileLayout:
    """`grid` holds the first rows as text."""
    folded = {cell: fold(cell) for cell in set().union(*grid)}
    every = (list(map(folded.__getitem__, row)) for row in grid)
    rows = {at: row for at, row in enumerate(every) if not MISSING.issuperset(row)}
    if not rows:
        raise EmptyFile("it is empty")
    body = _Body(list(rows.values())[len(rows) // 2 :])
    header, first_row, notes = _find_header(rows, body)
    top = first_row if header is None else header
    above = [at for at in rows if at < top]
    if above and body.continues(rows[above[-1]], rows[top]):
        header, notes = above.pop(), []
    if above:
        notes.append(skip_note("line", "above the table", [grid[at] for at in above]))
    captions = [] if header is None else _captions(rows, header, body)
    if captions:
        first_row = captions[-1] + 1
        notes.append(skip_note("row", "of descriptions below the header", [grid[at] for at in captions]))
    if first_row > max(rows):
        raise EmptyFile("it has column names but no rows of data")
    mark = decimal_mark(chain.from_iterable(row for at, row in rows.items() if at >= first_row))
    if header is None:
        return FileLayout(list(range(len(grid[first_row]))), first_row, mark, notes, [], {})
    texts = list(map(str.strip, grid[captions[0]] if captions else []))
    names = _two_row_names(list(map(str.strip, grid[header])), texts)
    top_rows = [grid[at] for at in [header, *captions]]
    return FileLayout(list(names), first_row, mark, notes, top_rows, _wording(names, texts))


def _captions(rows: dict[int, list[str]], header: int, body: _Body) -> list[int]:
    """The rows of descriptions below the header."""
    below = [at for at in rows if at > header]
    last_id = max((at for at in below[:2] if any(_QUALTRICS_ID in cell for cell in rows[at])), default=0)
    return list(takewhile(lambda at: at <= last_id or body.is_caption(rows[at], rows[header]), below))


def _two_row_names(upper: list[str], lower: list[str]) -> list[str]:
    """The upper row's names. Where one spans several columns, each is "question - part"."""
    questions, parts = list[str](), list[str]()
    for question, part in zip_longest(upper, lower, fillvalue=""):
        questions.append(question or (questions[-1] if part and questions else ""))
        parts.append(part)
    n_columns = Counter(questions)
    return [
        f"{question} - {part}" if question and part and n_columns[question] > 1 else question or part
        for question, part in zip(questions, parts, strict=True)
    ]


def _wording(names: list[str], texts: list[str]) -> dict[Hashable, str]:
    """The descriptions that say something of their own column alone."""
    times = Counter(texts)
    return {
        name: " ".join(text.split())
        for name, text in zip(names, texts, strict=False)
        if times[text] == 1 and text not in name and not (_UNIT.fullmatch(text) or text.startswith("{"))
    }


def _find_header(rows: dict[int, list[str]], body: _Body) -> tuple[int | None, int, list[Note]]:
    """The header's row, if there is one; the row after it or the first of the data; and a note."""
    candidates: dict[int, int] = {}
    start = None
    for at, row in rows.items():
        if row[0].startswith("#") and _n_filled(row) < body.usual_width:
            continue
        if not body.holds(row):
            is_title = row[0] and _n_filled(row) == 1 < body.usual_width
            candidates[at] = 0 if is_title else len(set(row) - {""})
            continue
        start = at if start is None else start
        if _n_filled(row) >= _NEARLY_FULL * body.usual_width:
            break
    enough = max(1, _NEARLY_FULL * max(candidates.values(), default=0))
    for at, n_names in candidates.items():
        if n_names >= enough and 2 * _n_filled(rows[at]) >= body.usual_width:
            return at, at + 1, []
    start = min(rows) if start is None else start
    if body.could_be_names(rows[start]):
        text = "The first row looks like data, but was taken as the names of the columns."
        return start, start + 1, [Note("doubtful-header", text)]
    text = "The first row holds data, not names, so the columns are named 0, 1, 2 and so on."
    return None, start, [Note("no-header", text)]


def _n_filled(row: list[str]) -> int:
    return len(row) - row.count("")


def skip_note(noun: str, where: str, rows: list[list[str]]) -> Note:
    start = next(filter(None, map(str.strip, rows[0])), "")
    return Note("skipped-rows", f"Skipped {count(len(rows), noun)} {where}, starting {start[:40]!r}.")
