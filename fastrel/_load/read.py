"""`fastrel.read`: a data file as a DataFrame."""

from collections.abc import Mapping
from contextlib import suppress
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from fastrel._messages import InputError, Note
from fastrel._options import Options
from fastrel._read.attrs import VALUE_LABELS, merged_attrs
from fastrel._read.cells import is_id
from fastrel._rules.order import AS_READ, checked
from fastrel._table.recode import Tally, as_numbers, codes_for, notes_on_codes, read_cells, resolve_codes
from fastrel._table.source import Source
from fastrel._table.table import Layout, Table


def read(
    path: str | PathLike[str],
    *,
    na: Any = None,
    levels: Any = None,
    sheet: str | int | None = None,
    encoding: str | None = None,
) -> pd.DataFrame:
    """A data file as a DataFrame, read as every analysis reads it.

    The separator, decimal mark and header row are found by themselves. Titles, empty rows and
    extra header rows are skipped, and `.attrs["notes"]` says so. Where the file has them,
    `.attrs["value_labels"]` gives the label of each code, and `.attrs["wording"]` each question's text.

    Parameters
    ----------
    path
        A text file (gzipped too), an Excel, SPSS, Stata, SAS, R, JSON or Parquet file, "-" for standard
        input, or a folder or glob of files. These are stacked, with their names in a column `file`.
    na
        Extra codes for a missing answer, in every column of answers but not in ids. A dict from names,
        globs or ranges to codes applies to those columns alone.
    levels
        Answer labels, lowest first, which become 1, 2, 3... in the columns that hold them. Or such a dict.
    sheet
        A workbook's sheet, by name or by position from 0; or a table in an R workspace.
    encoding
        The text's encoding, such as "cp1252" or "gbk", if it is not Unicode.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> import fastrel as fr
    >>> rows = ["id;calm;hours", "1;Often;7,5", "2;Never;-99", "3;often;6,25", "4;Never;8,5"]
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "survey.csv")
    ...     _ = path.write_text("\\n".join(["Spring survey", "", *rows]))
    ...     fr.read(path, na=[-99], levels=["Never", "Often"])
       id  calm  hours
    0   1   2.0   7.50
    1   2   1.0    NaN
    2   3   2.0   6.25
    3   4   1.0   8.50
    """
    if not isinstance(path, str | PathLike):
        raise InputError(f"`path` must be a file's path, not a {type(path).__name__}.")
    options = Options(na=na, levels=levels, sheet=sheet, encoding=encoding)
    source = Source.of(path, options, whole=True)
    table = checked(AS_READ, Table(source, Layout(), options, source.notes))
    frame, notes = source.head, table.notes
    if table.rows is not None:
        frame = frame.iloc[table.rows].copy()
        with suppress(ValueError):  # the label of a total had made this column text
            frame.isetitem(0, pd.to_numeric(frame.iloc[:, 0]))
    if na is not None or levels is not None:
        notes += _recode(frame, resolve_codes(options, frame.columns))
    frame.attrs = merged_attrs([frame.attrs]) | {"notes": notes}
    return frame


def _recode(frame: pd.DataFrame, options: Options) -> list[Note]:
    """Turns the columns of answers into numbers, in place. Returns notes on the missing codes."""
    tallies = []
    for at in range(frame.shape[1]):
        if _holds_answers(column := frame.iloc[:, at], options):
            values = as_numbers(column, options)
            tallies.append(Tally.of(column, values, options))
            frame.isetitem(at, values)
            # The scores that `levels` gives are no longer the file's codes.
            if codes_for(options.levels, column.name):
                frame.attrs.get(VALUE_LABELS, {}).pop(column.name, None)
    return notes_on_codes(tallies, options)


def _holds_answers(column: pd.Series, options: Options) -> bool:
    """Whether `na` or `levels` is meant for this column and changes it."""
    if any(isinstance(codes, Mapping) and column.name in codes for codes in (options.na, options.levels)):
        return True
    reading = read_cells(column, options)
    n_read, n_unread = np.sum(~np.isnan(reading.values)), reading.unread.sum()
    if is_id(column.name) or n_unread >= max(n_read, 1):
        return False
    if column.dtype.kind in "biuf":
        return not np.array_equal(reading.values, column.to_numpy(float, na_value=np.nan), equal_nan=True)
    return n_unread == 0 or options.levels is not None
