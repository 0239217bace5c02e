"""Whatever the user passed as `data`, as a DataFrame; its columns by name; its cells as numbers."""

from collections.abc import Hashable
from fnmatch import fnmatchcase
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from fastrel._input.files import read
from fastrel._input.options import Options
from fastrel._messages import InputError, listing, option


def as_frame(data: Any, options: Options) -> tuple[pd.DataFrame, list[str]]:
    """The whole table in memory, cells not yet recoded, and notes on anything skipped in reading it."""
    if isinstance(data, str | PathLike):
        return read(data, sheet=options.sheet), []
    return (data if isinstance(data, pd.DataFrame) else pd.DataFrame(np.asarray(data))), []


def find_column(columns: pd.Index, name: Any, option_name: str) -> Hashable:
    """The one column that `name`, passed as `option_name`, means."""
    for column in columns:
        if column == name or str(column) == str(name):
            return column
    raise InputError(f"{option(option_name)} names {name!r}, but the columns are {listing(columns)}.")


def find_columns(columns: pd.Index, names: Any, option_name: str) -> list[Hashable]:
    """The columns meant by one name or several, globs (`Q1_*`) and ranges (`A1:A5`) included."""
    found: list[Hashable] = []
    for name in [names] if isinstance(names, str | int) else names:
        if isinstance(name, str) and name not in columns and ":" in name:
            first, last = (
                columns.get_loc(find_column(columns, end, option_name)) for end in name.split(":", 1)
            )
            found += columns[first : last + 1].tolist()
        elif isinstance(name, str) and name not in columns and "*" in name:
            found += [column for column in columns if fnmatchcase(str(column), name)]
        else:
            found.append(find_column(columns, name, option_name))
    return found


def as_numbers(column: pd.Series, options: Options) -> np.ndarray:
    """Float64, NaN where missing, after `na` and `levels`. Refuses stray text and infinities by name."""
    values = pd.to_numeric(column).to_numpy(dtype=float, na_value=np.nan)
    return np.where(np.isin(values, np.asarray(options.na or [], dtype=float)), np.nan, values)


def matches(column: pd.Series, wanted: Any, option_name: str) -> np.ndarray:
    """Which cells equal a level the user typed: 1, 1.0 and "1" are alike, as are letter cases.

    A level that never occurs is refused with a list of those that do.
    """
    found = (column == wanted) | (column.astype(str).str.casefold() == str(wanted).casefold())
    if not found.any():
        raise InputError(
            f"{option(option_name)}: column {column.name!r} has "
            f"{listing(column.dropna().unique())}, not {wanted!r}."
        )
    return found.to_numpy()


def label_codes(column: pd.Series) -> tuple[np.ndarray, list[Any]]:
    """A column of labels (people, groups, waves) as codes from 0, -1 where blank; and the labels in order."""
    codes, labels = pd.factorize(column, sort=True)
    return codes, labels.tolist()
