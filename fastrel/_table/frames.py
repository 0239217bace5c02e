"""Whatever the user passed as `data`, as a DataFrame."""

from collections.abc import Hashable, Iterator, Mapping
from contextlib import suppress
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from fastrel._compute.arrays import widened
from fastrel._compute.tiles import dask_client
from fastrel._messages import InputError, Note, option
from fastrel._options import Options
from fastrel._read.attrs import INDEX_COLUMNS, by_position
from fastrel._read.blocks import StoredTable
from fastrel._read.contents import Wanted
from fastrel._read.files import open_files
from fastrel._read.formats import arrow_frame
from fastrel._read.text_cells import as_ids, as_labels
from fastrel._read.workers import is_dask_frame, open_dask
from fastrel._table.names import as_list, find_columns

# The options that name columns of labels. In those columns 1.1 and 1.10 differ, and NA may be a label.
_LABEL_OPTIONS = (
    *("where", "by", "strata", "cluster", "wave", "session", "rater", "item", "facets"),
    *("contrast", "stratify", "stimulus", "blocks", "signal"),
)


def as_frame(data: Any, options: Options) -> tuple[pd.DataFrame, list[Note]]:
    """The whole table in memory, cells not yet recoded, and notes on anything skipped in reading it.

    Its index is each row's place in the data. It may share memory with `data`, so do not write to it.
    """
    if table := open_stored(data, options):
        return table.frame(), table.notes
    frame = _in_memory(data)
    _refuse_empty(*frame.shape)
    return frame, []


def open_stored(data: Any, options: Options) -> StoredTable | None:
    """Files or a Dask frame as a StoredTable. None for data that are in memory already."""
    if isinstance(data, str | PathLike):
        named = (options.person, options.rater, options.item, options.value)
        fields = [name for each in named for name in as_list(each) if isinstance(name, str)]
        table = open_files(data, Wanted(options.sheet, options.encoding, fields))
    elif options.sheet is not None:
        raise InputError(f"{option('sheet')} applies only when the data are a workbook's path.")
    elif is_dask_frame(data):
        table = open_dask(data, dask_client(options.settings.executor))
    else:
        return None
    _refuse_empty(table.n_rows, len(table.names))
    columns = pd.Index(table.names)
    for name in _LABEL_OPTIONS:
        for column in _columns_named(columns, getattr(options, name, None)):
            table.readers.setdefault(column, as_labels)
    table.readers |= dict.fromkeys(_columns_named(columns, options.person), as_ids)
    return table


def index_columns(frame: pd.DataFrame) -> tuple[Hashable, ...]:
    """The columns that were a pandas index. Options can name them, but they are no answers."""
    return tuple(name for name in frame.attrs.get(INDEX_COLUMNS, ()) if name in frame.columns)


def without_row_names(frame: pd.DataFrame) -> pd.DataFrame:
    """A square table, such as a covariance matrix, without the column that names its rows."""
    if of_index := list(index_columns(frame)):
        frame = frame.drop(columns=of_index)
    return frame.iloc[:, 1:] if frame.shape[1] == len(frame) + 1 else frame


def _columns_named(columns: pd.Index, given: Any) -> Iterator[Hashable]:
    """The columns that an option's value names. A wrong name is refused later, where the option is used."""
    if isinstance(given, list | tuple) and any(isinstance(each, Mapping) for each in given):
        yield from (column for each in given for column in _columns_named(columns, each))
    elif isinstance(given, str | int | list | tuple | Mapping):
        with suppress(InputError):
            yield from find_columns(columns, list(given) if isinstance(given, Mapping) else given, "by")


def _refuse_empty(n_rows: int, n_columns: int) -> None:
    if not n_rows or not n_columns:
        raise InputError(f"The data are empty: they have no {'columns' if n_rows else 'rows'}.")


def _in_memory(data: Any) -> pd.DataFrame:
    if isinstance(data, pd.DataFrame):
        return by_position(data)
    if isinstance(data, pa.Table | pa.RecordBatch | pa.RecordBatchReader):
        return arrow_frame(pa.table(data))
    if isinstance(data, Mapping | list | tuple):
        return _from_collection(data)
    if hasattr(type(data), "columns"):
        import narwhals

        table = narwhals.from_native(data, pass_through=True)
        if table is not data:
            return arrow_frame(table.lazy().collect().to_arrow())
    array = data if isinstance(data, np.ma.MaskedArray) else widened(np.asarray(data))
    if array.ndim != (1 if array.dtype.names else 2):
        what = f"have shape {array.shape}" if array.ndim else f"are a {type(data).__name__}"
        raise InputError(f"The data must be a table, with people in rows, or a file's path, but they {what}.")
    return pd.DataFrame(array, copy=False)


def _from_collection(data: Any) -> pd.DataFrame:
    """A dict of columns, or a list of rows."""
    by_column = isinstance(data, Mapping)
    lines = list(data.values() if by_column else data)
    kind = "columns" if by_column else "rows"
    if not all(hasattr(line, "__len__") and not isinstance(line, str | PathLike) for line in lines):
        raise InputError(
            f"The data must be a table, but not all of their {kind} are lists. "
            "For several files, pass their folder or a glob."
        )
    if lines and not isinstance(lines[0], Mapping):
        if len(lengths := set(map(len, lines))) > 1:
            raise InputError(
                f"The data's {kind} differ in length, from {min(lengths)} to {max(lengths)}. "
                "Put None where an answer is missing."
            )
        if not by_column and hasattr(lines[0], "__array__"):
            data = np.asarray(data)
    return _in_memory(pd.DataFrame(data))
