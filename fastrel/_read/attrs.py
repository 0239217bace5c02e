"""What a table knows of itself beyond its cells. It travels in a frame's `attrs`, and in its columns'."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from fastrel._read.cells import int_if_whole

VALUE_LABELS = "value_labels"  # {column: {code: label}}
WORDING = "wording"  # {column: the question's text}
INDEX_COLUMNS = "fastrel_index_columns"  # the columns that were a pandas index
ORIGINS = "fastrel_row_origins"  # {the place of a file's first row: its name}, where files are stacked
TYPED_CELLS = "fastrel_typed_cells"  # a TypedCells


class Shared(dict[Any, Any]):
    """A dict that is never copied. pandas would copy all of `attrs` each time that a column is taken."""

    def __deepcopy__(self, _memo: object) -> "Shared":
        return self


@dataclass(frozen=True)
class TypedCells:
    """The way back from a frame to its files' text, which is fetched only if somebody asks for it."""

    of_column: Callable[[Hashable], pd.Series] | None = None

    def __deepcopy__(self, _memo: object) -> "TypedCells":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return TypedCells, ()  # the files stay in this process


def as_typed(column: pd.Series) -> pd.Series:
    """The column's cells as text, just as its file spells them; or itself, if they were never text.

    The column may have lost rows since it was read, but it must have kept its name and its index.
    """
    fetch = column.attrs.get(TYPED_CELLS, TypedCells()).of_column
    return fetch(column.name).loc[column.index] if fetch else column


def described(value_labels: Mapping[Any, Any], wording: Mapping[Any, Any]) -> dict[Hashable, Any]:
    """The `attrs` for these labels and question texts. A whole code is an int."""
    labels = {
        name: {int_if_whole(code): text for code, text in own.items()} for name, own in value_labels.items()
    }
    texts = {name: text for name, text in wording.items() if text and text != name}
    return {key: Shared(each) for key, each in ((VALUE_LABELS, labels), (WORDING, texts)) if each}


def merged_attrs(every: list[dict[Hashable, Any]]) -> dict[Hashable, Any]:
    """What these frames say of their columns, and nothing else. The first to describe a column counts."""
    labels, wording = (
        {name: each for attrs in reversed(every) for name, each in attrs.get(key, {}).items()}
        for key in (VALUE_LABELS, WORDING)
    )
    from_index = tuple(dict.fromkeys(name for attrs in every for name in attrs.get(INDEX_COLUMNS, ())))
    return described(labels, wording) | ({INDEX_COLUMNS: from_index} if from_index else {})


def by_position(data: pd.DataFrame) -> pd.DataFrame:
    """The frame indexed by position, with flat names. Named levels of its index become the last columns."""
    index = data.index
    numbered = isinstance(index, pd.RangeIndex) and (index.start, index.step, index.name) == (0, 1, None)
    if numbered and data.columns.nlevels == 1 and data.attrs.keys() <= {INDEX_COLUMNS, ORIGINS, TYPED_CELLS}:
        return data
    frame = data.copy(deep=False)
    frame.index, frame.columns = pd.RangeIndex(len(frame)), data.columns.to_flat_index()
    added = []
    for level, name in enumerate(index.names):
        if name is not None and name not in frame.columns:
            frame[name] = index.get_level_values(level)
            added.append(name)
    frame.attrs = merged_attrs([data.attrs, {INDEX_COLUMNS: added}])
    return frame


def value_labels(column: pd.Series) -> Mapping[Any, str]:
    """The label of each of this column's codes, if its file gave any."""
    return column.attrs.get(VALUE_LABELS, {}).get(column.name, {})
