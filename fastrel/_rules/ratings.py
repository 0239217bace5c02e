"""Tables that would pass for a column for each rater, but are laid out otherwise."""

from collections.abc import Hashable
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from fastrel._messages import InputError, Note, listing, option
from fastrel._options import Options
from fastrel._read.cells import spelling
from fastrel._table.labels import joint_codes
from fastrel._table.ratings.table import long_layout_advice
from fastrel._table.recode import factorize
from fastrel._table.subsets import Groups, row_columns

_FEWEST_CROSSED, _MOST_COLUMNS_CROSSED = 12, 12
_FEWEST_TALLIED = 8  # among fewer people, ratings can have equal sums by chance


def refuse_cross_table(frame: pd.DataFrame) -> None:
    """If one column, or the index, names the rows as the other columns are named."""
    if not 1 < len(frame) == frame.shape[1] - 1:
        return

    def label(cell: Any) -> str:
        return spelling(cell).removesuffix(".0")  # a header keeps the 1.0 that a cell reads as 1

    for name, column in frame.items():
        others = [other for other in frame if other != name]
        if list(map(label, column)) == list(map(label, others)):
            raise InputError(
                f"The rows are named as the columns are ({listing(others)}), so this seems to be a table of "
                "one rater against another. Pass the ratings that it counts, with a row for each person and "
                "a column for each rater."
            )


def tally_notes(table: np.ndarray, names: list[Hashable], *, named: bool) -> list[Note]:
    """If every row has the same sum, as in Fleiss's table of how many raters chose each category."""
    first = table[:_FEWEST_TALLIED].sum(1)
    if len(first) < _FEWEST_TALLIED or not np.all(first == first[0]) or first[0] < 2:
        return []
    if table.min() != 0 or np.any(table % 1) or np.ptp(table.sum(1)):
        return []
    text = (
        f"{listing(names)} add up to {first[0]:g} in every row, so they seem to count the raters who chose "
        "each category. Pass the ratings themselves, with a column for each rater."
    )
    if not named:
        raise InputError(f"{text} If these are raters, name them in {option('items')}.")
    return [Note("counts-as-ratings", text, serious=True)]


def refuse_long_table(frame: pd.DataFrame, options: Options) -> None:
    """If two columns fill most cells of their cross table, and none twice: two raters never do that."""
    if len(frame) < _FEWEST_CROSSED or not 3 <= frame.shape[1] <= _MOST_COLUMNS_CROSSED:
        return
    roles = row_columns(frame.columns, options)
    labels = [
        (name, *factorize(column))
        for name, column in frame.items()
        if name not in roles and column.dtype.kind != "f"
    ]
    for (first, down, rows), (second, across, columns) in combinations(labels, 2):
        size = len(rows) * len(columns)
        if (
            min(len(rows), len(columns)) > 1
            and 0.75 * size <= len(frame) <= size
            and pd.Index(down * len(columns) + across).is_unique
        ):
            raise InputError(
                f"Each pairing of {first!r} and {second!r} has one row, so they seem to say who was rated "
                f"and by whom. {long_layout_advice()} If they are raters, name the raters' columns in "
                f"{option('items')}."
            )


def refuse_repeated_ids(frame: pd.DataFrame, groups: Groups, ids: list[list[Hashable]]) -> None:
    """Each of `ids` is a set of columns. One that never repeats in a group shows that the rows are people."""

    def repeats(names: list[Hashable]) -> bool:
        codes = joint_codes(frame, names)[0]
        return any(pd.Index(own[own >= 0]).has_duplicates for own in (codes[rows] for _, rows in groups))

    if ids and all(map(repeats, ids)):
        raise InputError(
            f"Column {listing(map(repr, ids[0]))} repeats, so the rows are not different people. "
            f"{long_layout_advice()} If each row is one of several things rated for a person, pass "
            f"{option('cluster', ids[0])} and no {option('person')}."
        )
