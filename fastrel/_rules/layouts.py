"""Tables that would pass for a row for each person, but are laid out otherwise."""

import json
import math
import re
from collections.abc import Hashable, Iterable, Iterator
from contextlib import suppress
from itertools import permutations
from typing import Any

import numpy as np
import pandas as pd

from fastrel._messages import NO_VALUE, InputError, Note, WayOn, call_wording, count, listing
from fastrel._read.cells import fold, is_id, occasion_columns, spelling, words
from fastrel._rules.columns import logged
from fastrel._table.design import row_columns
from fastrel._table.frames import without_row_names
from fastrel._table.names import as_list, series_stem
from fastrel._table.profile import LONGEST_RATING
from fastrel._table.recode import factorize
from fastrel._table.reshape import TOTALS, label_column
from fastrel._table.table import FEWEST_PEOPLE, Finding, Table

_MOST_COLUMNS_IF_LONG, _MOST_CELLS, _ROWS_GLANCED = 30, 2**22, 256
_FULLEST_BY_CHANCE, _CHANCE = 0.6, 0.002
_FEWEST_RATED = 10
_FEWEST_RATINGS = 3  # columns of them show that a table has items of its own
_CELLS_JUDGED = 200
_ITEM = re.compile(r"(item|question|variable)( (id|name|label|code|number|no|nr))?")
_ITEM_OR_RATER = re.compile(r"(item|question|rater|coder|judge|annotator|observer|reader|reviewer)s?( \w+)?")
_A_PERSON = re.compile(r"(participant|subject|patient|person|student|respondent) ?")
_FREQUENCY = re.compile(r"freq(uency)?|counts?|n|cases")
_VALUE = re.compile(r"value|answer|response|resp|score|rating")


def covariance_matrix(table: Table) -> Iterator[Finding]:
    """A square, symmetric table is no table of people."""
    frame = table.source.head
    if table.layout.rows or not (table.source.in_memory and 3 <= len(frame) <= frame.shape[1]):
        return
    square = without_row_names(frame)
    if square.shape[1] != len(square) or not all(dtype.kind in "iuf" for dtype in square.dtypes):
        return
    matrix = square.to_numpy(dtype=float, na_value=np.nan)
    matrix = np.where(np.isnan(matrix), matrix.T, matrix)
    np.fill_diagonal(matrix, np.nan_to_num(matrix.diagonal()))
    # A few people's whole answers can be symmetric by chance.
    if np.allclose(matrix, matrix.T) and np.isfinite(matrix).all() and (matrix % 1).any():
        yield InputError(
            "The table is square and symmetric, like a covariance or correlation matrix, but its rows would "
            "be taken for people. Only alpha, scale and panel take such a matrix.",
            WayOn("If it is one, pass", ", the sample size.", covariance=True, n_people=NO_VALUE),
        )


def cross_table(table: Table) -> Iterator[Finding]:
    """A table whose rows are named as its columns are counts one rater's categories against another's."""
    n_rows = table.n_rows
    if table.layout.rows or not table.guessed or not 1 < n_rows < len(table.columns) <= n_rows + 2:
        return

    def labels(cells: Iterable[Any]) -> list[str]:
        """A header keeps the 1.0 that a cell reads as 1."""
        return [spelling(cell).removesuffix(".0") for cell in cells if fold(cell) not in TOTALS]

    for name, column in table.source.head.iloc[table.positions].items():
        if (others := labels(other for other in table.columns if other != name)) == labels(column):
            yield InputError(
                f"The rows are named as the columns are ({listing(others)}), so this seems to be a table of "
                f"one rater against another, as {call_wording('agreement')} takes.",
                WayOn("If so, pass", counts="crosstab"),
            )


def people_in_columns(table: Table) -> Iterator[Finding]:
    """A table is turned if its few rows are labelled as items or raters, or its columns are named as people.

    Raters are also far fewer than the people whom they rate.
    """
    n_rows, names = table.n_rows, table.source.names
    if table.layout.rows or not table.guessed or table.options.transpose or n_rows >= len(names) - 1:
        return
    labelled = _ITEM_OR_RATER.fullmatch(words(names[0])) and label_column(table.source.head) == names[0]
    named_as_people = all(_A_PERSON.fullmatch(series_stem(name) or "") for name in names[1:])
    few_rows = table.layout.across == "rater" and n_rows < _FEWEST_RATED and len(names) >= 4 * n_rows
    if labelled or named_as_people or few_rows:
        yield InputError(
            f"The table has {count(n_rows, 'row')} and {count(len(names), 'column')}, and seems to have a "
            "column for each person.",
            WayOn("If so, pass", transpose=True),
            WayOn("If each row is a person, name the columns in", items=NO_VALUE),
        )


def frequency_column(table: Table) -> Iterator[Finding]:
    """A column named as a count, beside rows that never repeat though chance would, counts those rows."""
    head, options = table.source.head, table.options
    if table.layout.rows or options.frequency is not None or head.shape[1] > _MOST_COLUMNS_IF_LONG:
        return
    for name in head.columns.drop_duplicates(keep=False):
        if not _FREQUENCY.fullmatch(words(name)) or head[name].dtype.kind not in "iuf":
            continue
        if name in row_columns(head.columns, options) or not (head[name] % 1 == 0).all():
            continue
        patterns = [factorize(column) for other, column in head.items() if other != name and not is_id(other)]
        n_possible = math.prod(len(labels) for _, labels in patterns)
        distinct = (
            len(patterns) > 1
            and not pd.MultiIndex.from_arrays([codes for codes, _ in patterns]).has_duplicates
        )
        if distinct and math.comb(len(head), 2) >= n_possible:
            text = f"No two rows have the same answers, so {name!r} seems to count the people who gave them."
            way_on = WayOn("If so, pass", frequency=name)
            if table.guessed:
                yield InputError(text, way_on, WayOn("If not, name the columns in", items=NO_VALUE))
            else:
                yield Note("counts-as-people", text, way_on, serious=True)


def long_table(table: Table) -> Iterator[Finding]:
    """Two columns that nearly fill a grid, and never repeat together, are the labels of a long table."""
    head, options, across = table.source.head, table.options, table.layout.across
    if table.layout.rows or not table.guessed or table.source.bare:
        return
    if options.cluster is not None or options.waves is not None:  # they say what the rows are
        return
    if not (
        3 <= head.shape[1] <= _MOST_COLUMNS_IF_LONG and head.size <= _MOST_CELLS and head.columns.is_unique
    ):
        return
    names = head.columns.difference(row_columns(head.columns, options), sort=False).tolist()
    if not (grid := _grid(head, names)):
        return
    person, other = grid
    varying = _varying(head, [name for name in names if name not in grid], person, other)
    if not varying:
        return  # the same rows several times
    if across == "item" and (occasion_columns(grid) or "trial" in words(other) or len(varying) != 1):
        return  # one person's several occasions, which have a rule of their own
    value = {} if across == "wave" else {"value": varying[0] if len(varying) == 1 else NO_VALUE}
    yield InputError(
        f"The table seems to be long, with one row for each {person!r} and {other!r}.",
        WayOn("If so, pass", person=person, **{across: other}, **value),
        WayOn(
            f"For a result for each {other!r}, pass",
            by=[*as_list(options.by), other] if options.by else other,
        ),
        WayOn("Otherwise name the columns in", items=NO_VALUE),
    )


def _grid(frame: pd.DataFrame, names: list[Hashable]) -> tuple[Hashable, Hashable] | None:
    """The column of people and that of items, raters or waves, if two columns form such a grid."""
    # Items' few values repeat together within the first rows, which spares most tables a pass.
    first = frame.iloc[:_ROWS_GLANCED]
    glanced = {name: _n_labels(first[name].to_numpy()) for name in names}
    many = [name for name, size in glanced.items() if size**2 >= len(first)]
    if not (most := max((glanced[name] for name in many if not frame[name].is_unique), default=0)):
        return None
    codes = {
        name: factorize(frame[name])[0] + 1 for name, size in glanced.items() if size * most >= len(first)
    }
    sizes = {name: int(own.max()) for name, own in codes.items()}

    def likely_person_first(pair: tuple[Hashable, ...]) -> tuple[bool, bool, int]:
        return not _ITEM.fullmatch(words(pair[1])), not is_id(pair[0]), -sizes[pair[0]]

    def is_grid(person: Hashable, other: Hashable) -> bool:
        n_cells = sizes[person] * sizes[other]
        if sizes[person] < FEWEST_PEOPLE or not _FULLEST_BY_CHANCE * n_cells <= len(frame) <= n_cells:
            return False
        by_chance = np.prod(1 - np.arange(min(len(frame), _ROWS_GLANCED)) / n_cells) > _CHANCE
        unique = pd.Index(codes[person] * (sizes[other] + 1) + codes[other]).is_unique
        return sizes[other] > 1 and unique and (len(frame) > _ROWS_GLANCED or not by_chance)

    return min(
        (pair for pair in permutations(codes, 2) if is_grid(*pair)), key=likely_person_first, default=None
    )


def _n_labels(cells: np.ndarray) -> int:
    """The number of distinct cells; 0 for measurements, which are no labels."""
    if cells.dtype.kind == "f" and (np.floor(cells) < cells).any():
        return 0
    return len(set(cells.tolist() if cells.dtype.kind != "O" else map(str, cells)))


def _varying(frame: pd.DataFrame, names: list[Hashable], person: Hashable, other: Hashable) -> list[Hashable]:
    """The columns that could hold the values: they depend on both labels, and are no record of the time."""

    def varies(name: Hashable, role: Hashable) -> bool:
        pairs = pd.DataFrame({"label": factorize(frame[role])[0], "cell": factorize(frame[name])[0]})
        return len(pairs.drop_duplicates()) > pairs["label"].nunique() + 1

    found = [name for name in names if not logged([name])[0] and varies(name, person) and varies(name, other)]
    if len(found) > 1 and _ITEM.fullmatch(words(other)):
        return [name for name in found if _VALUE.fullmatch(words(name))]
    return found


def json_answers(table: Table) -> Iterator[Finding]:
    """A table that has hardly any ratings of its own, and a column of JSON, keeps its answers there."""
    if not table.guessed or table.layout.across != "item" or table.layout.rows:
        return
    if not (held := json_columns(table.source.head)):
        return
    numbers = table.source.head[table.names].select_dtypes("number")
    if ((numbers.abs().max() <= LONGEST_RATING) & ~(numbers % 1 > 0).any()).sum() < _FEWEST_RATINGS:
        yield InputError(
            f"Column {held[0]!r} holds answers as JSON.",
            WayOn("For those, pass", value=held[0]),
            WayOn("If a person has several rows, add", person=NO_VALUE),
            WayOn("Otherwise name the columns in", items=NO_VALUE),
        )


def json_columns(frame: pd.DataFrame) -> list[Hashable]:
    """The columns in which some cell is a JSON object."""
    texts = (frame.iloc[:, at] for at, dtype in enumerate(frame.dtypes) if dtype.kind == "O")
    return [each.name for each in texts if any(map(as_object, each.dropna().iloc[:_CELLS_JUDGED].tolist()))]


def as_object(cell: Any) -> dict[str, Any]:
    """A cell's JSON object, or an empty one."""
    if isinstance(cell, str) and cell.lstrip().startswith("{"):
        with suppress(ValueError):
            cell = json.loads(cell)
    return cell if isinstance(cell, dict) else {}
