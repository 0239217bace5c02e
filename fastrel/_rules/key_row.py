"""A row of an exam that holds the answer key, as scanning software puts above the students."""

import re
from collections.abc import Hashable, Iterator

import numpy as np
import pandas as pd

from fastrel._compute.passes import as_floats
from fastrel._messages import Note, option
from fastrel._read.cells import spelling
from fastrel._read.roles import is_id, words
from fastrel._table.items.people import People
from fastrel._table.items.scales import KeyedScale
from fastrel._table.items.sources import Source

_KEY = re.compile(
    r"((answer|scoring|test|exam|master) ?)?key( \w)?|((correct|right|model) )?answers?"
    r"|correct|master|solutions?"
    r"|l(ö|oe)sung(en)?|schlüssel|clave|corrigé|gabarito|sleutel"
)
_LARGEST_EXAM, _FEWEST_STUDENTS = 2**22, 8  # in answers, and in rows


def find_key_row(
    source: Source, people: People, scales: list[KeyedScale], index: pd.Index | None
) -> tuple[int | None, list[Note]]:
    """The position among `people` of a row that is all right and labelled as no student is; and notes.

    `index` is that of the user's frame, if its rows are still the table's.
    """
    n_rows, items = scales[0].rows.shape[0], {name for scale in scales for name in scale.names}
    by_options = scales[0].choices is not None
    scored = all(
        each.profile.whole.all() and set(each.profile.low) | set(each.profile.high) <= {0, 1}
        for each in scales
    )
    if not scored or not source.in_memory or n_rows < _FEWEST_STUDENTS or n_rows * len(items) > _LARGEST_EXAM:
        return None, []
    rows = np.arange(n_rows) if people.rows is None else people.rows
    # A long table's people are sorted, so there the key can be anywhere.
    places = list(range(n_rows)) if people.gathered else [0, n_rows - 1]
    for labels in _label_columns(source.head, items, index):
        for at, label in zip(places, labels.iloc[rows[places]].tolist(), strict=True):
            named = isinstance(label, str) and _KEY.fullmatch(words(label)) and labels.eq(label).sum() == 1
            if not (named or (by_options and rows[at] == 0 and _is_odd_id(labels))):
                continue
            shown = (
                f"The row labelled {spelling(label)!r}"
                if pd.notna(label)
                else "The first row, without an id,"
            )
            if all((as_floats(each.rows, slice(at, at + 1)) == 1).all() for each in scales):
                text = f"{shown} has every answer right, so it was left out as the answer key."
                return at, [Note("key-row", text, serious=not named)]
            if named and by_options:
                text = (
                    f"{shown} looks like an answer key, but disagrees with {option('answers')}. It is "
                    "counted as a student. If it is none, check the right options, and leave it out with "
                    f"{option('where')}."
                )
                return None, [Note("other-key-row", text, serious=True)]
    return None, []


def _label_columns(head: pd.DataFrame, items: set[Hashable], index: pd.Index | None) -> Iterator[pd.Series]:
    if index is not None and index.dtype.kind == "O":
        yield pd.Series(index.to_flat_index(), name="id")
    for name, dtype in head.dtypes.items():
        if name not in items and (dtype.kind == "O" or is_id(name)) and head[name].ndim == 1:
            yield head[name]


def _is_odd_id(ids: pd.Series) -> bool:
    """Whether the first is blank, a run of zeros or a word, where the others are numbered."""
    if not is_id(ids.name):
        return False
    first, *others = (re.sub(r"\D", "", spelling(label)) for label in ids.iloc[: 4 * _FEWEST_STUDENTS])
    counts_from_zero = "1" in (digits.lstrip("0") for digits in others)
    return all(others) and (not first or not (first.strip("0") or counts_from_zero))
