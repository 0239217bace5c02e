"""The files that the page has open, and what it shows of their table."""

import os
import tempfile
from collections.abc import Hashable, Sequence
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

import pandas as pd

import fastrel as fr
from fastrel._compute.limits import MAX_MEGABYTES_IN_PAGE
from fastrel._flags import split_list
from fastrel._messages import InputError, as_typed, count
from fastrel._read.attrs import WORDING
from fastrel._read.cells import spelling
from fastrel._report.view import Table

MAX_BYTES = MAX_MEGABYTES_IN_PAGE * 10**6
TOO_LARGE = (
    f"The page opens up to {MAX_MEGABYTES_IN_PAGE} MB, and this is more. "
    "fastrel's commands and Python calls read larger files."
)
_ROWS_SHOWN, _COLUMNS_SHOWN = 100, 200
_MOST_LEVELS = 40  # a column with more values offers none to click


class Source(NamedTuple):
    """`path` is where the file lies now, and `name` what the user's own command would call it."""

    path: str
    name: str
    is_example: bool = False

    def without_folder(self, message: str) -> str:
        """An upload's temporary folder means nothing to the user."""
        return message.replace(self.path.removesuffix(self.name), "")


class Column(NamedTuple):
    """`text` names it in a flag. `levels` are its distinct values, if it has few."""

    name: str
    text: str
    wording: str = ""
    holds: str = ""
    levels: Sequence[str] = ()
    is_numeric: bool = False


class Contents(NamedTuple):
    """What the page knows of a table. It is empty if the file was refused."""

    names: pd.Index = pd.Index([])
    columns: Sequence[Column] = ()
    size: str = ""
    first_rows: Table | None = None


def on_disk(path: str) -> Source:
    files = Path(path).rglob("*") if os.path.isdir(path) else [Path(path)]
    if sum(each.stat().st_size for each in files if each.is_file()) > MAX_BYTES:
        raise InputError(TOO_LARGE)
    return Source(path, path)


def uploaded(files: Sequence[Any], within: str) -> Source:
    """Gives uploads their own names again, since those tell the format, and often the participant."""
    folder = Path(tempfile.mkdtemp(dir=within), "data")
    folder.mkdir()
    names = [PureWindowsPath(each["name"]).name for each in files]  # cuts at both kinds of slash
    for each, name in zip(files, names, strict=True):
        os.replace(each["datapath"], folder / name)
    path = folder / names[0] if len(names) == 1 else folder
    return on_disk(str(path))._replace(name=path.name)


def example(table: pd.DataFrame, name: str, within: str) -> Source:
    """As a file, so that the command which the page gives works on a download of it."""
    path = Path(tempfile.mkdtemp(dir=within), name)
    table.to_csv(path, index=False)
    return Source(str(path), name, is_example=True)


def contents_of(source: Source, sheet: str | None, encoding: str | None) -> Contents:
    try:
        frame = fr.read(source.path, sheet=sheet, encoding=encoding)
    except InputError:
        return Contents()  # the analysis meets the same refusal, and shows it
    wording = frame.attrs.get(WORDING, {})
    shared = frame.columns.duplicated(keep=False)
    columns = [
        _column(name, values, wording.get(name, ""), at + 1, shared=shared[at])
        for at, (name, values) in enumerate(frame.items())
    ]
    size = f"{count(len(frame), 'row')}, {count(len(columns), 'column')}"
    corner = frame.iloc[:_ROWS_SHOWN, :_COLUMNS_SHOWN]
    first_rows = Table(
        [str(name) for name in corner.columns],
        [
            ["" if pd.isna(cell) is True else spelling(cell) for cell in row]
            for row in corner.to_numpy(object)
        ],
        size if corner.shape == frame.shape else f"The first {len(corner)} of {size}",
        [at for at, each in enumerate(columns) if not each.is_numeric],
    )
    return Contents(frame.columns, columns, size, first_rows)


def _column(name: Hashable, values: pd.Series, wording: str, position: int, *, shared: bool) -> Column:
    text = as_typed([name])
    if shared or split_list(text) != [str(name)]:
        text = f"#{position}"
    is_numeric = values.dtype.kind in "iuf"
    distinct = (values.dropna() if is_numeric else values.dropna().astype(str)).drop_duplicates()
    levels = [spelling(each) for each in sorted(distinct)] if len(distinct) <= _MOST_LEVELS else []
    if distinct.empty:
        holds = "empty"
    elif is_numeric:
        holds = f"{distinct.min():.4g} to {distinct.max():.4g}"
    else:
        holds = count(len(distinct), "label")
    return Column(str(name), text, wording, holds, levels, is_numeric)
