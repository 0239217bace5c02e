"""`where` and `by`: the rows that each result is computed on."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np
import pandas as pd

from fastrel._input.frames import find_column, find_columns, matches
from fastrel._input.options import Options
from fastrel._messages import count

Loaded = TypeVar("Loaded")


@dataclass(frozen=True)
class Subset(Generic[Loaded]):
    """One group, or one scale in one group. `labels` is empty for a call without `by` or `key`.

    `load` raises InputError if this subset alone cannot be analysed.
    """

    labels: dict[Hashable, Any]
    load: Callable[[], Loaded]


def select_rows(
    frame: pd.DataFrame, options: Options
) -> tuple[list[tuple[dict[Hashable, Any], np.ndarray]], list[str]]:
    """Each group's labels and row positions after `where`, and notes on the rows left out."""
    keep = np.ones(len(frame), dtype=bool)
    for name, wanted in (options.where or {}).items():
        column = frame[find_column(frame.columns, name, "where")]
        levels = wanted if isinstance(wanted, list | tuple) else [wanted]
        keep &= np.any([matches(column, level, "where") for level in levels], axis=0)
    rows = np.flatnonzero(keep)
    notes = [] if keep.all() else [f"The row filter left out {count(len(frame) - len(rows), 'row')}."]
    if options.by is None:
        return [({}, rows)], notes
    by = find_columns(frame.columns, options.by, "by")
    groups = frame.iloc[rows].groupby(by).indices
    return [
        (dict(zip(by, key if len(by) > 1 else [key], strict=True)), rows[at]) for key, at in groups.items()
    ], notes
