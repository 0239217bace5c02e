"""The files that the page has open, and what it shows of their table."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path, PureWindowsPath
from typing import Any, BinaryIO, NamedTuple

import pandas as pd
from python_calamine import CalamineError, CalamineWorkbook

import fastrel as fr
from fastrel._compute.limits import MAX_MEGABYTES_IN_PAGE
from fastrel._messages import InputError, count
from fastrel._read.attrs import VALUE_LABELS, WORDING
from fastrel._read.cells import spelling
from fastrel._report.view import Table

MAX_BYTES = MAX_MEGABYTES_IN_PAGE * 10**6
TOO_LARGE = (
    f"The page opens up to {MAX_MEGABYTES_IN_PAGE} MB, and this is more. "
    "fastrel's commands and Python calls read larger files."
)
_ROWS_SHOWN, _COLUMNS_SHOWN = 100, 200
_MOST_LEVELS = 500  # as of a long table's items
_MOST_CATEGORIES = 40  # a column with more values offers none to choose


class Source(NamedTuple):
    """`path` is where the file lies now, and `name` what the user's own command would call it."""

    path: str
    name: str
    is_example: bool = False


class Column(NamedTuple):
    """`levels` are its distinct values, if they are not too many, each with its label in the file or "".

    `name` picks it in a call, and `ends` are its first and last cell.
    """

    name: str
    wording: str = ""
    holds: str = ""
    levels: Mapping[str, str] = {}
    is_numeric: bool = False
    ends: Sequence[str] = ("", "")


class Contents(NamedTuple):
    """What the page knows of a table. It has no columns if the file was refused."""

    columns: Sequence[Column] = ()
    size: str = ""
    first_rows: Table | None = None
    sheets: Sequence[str] = ()

    def categories(self, names: Sequence[Any] = ()) -> Iterator[tuple[Column, str, str]]:
        """Each column, value and label, where the values are few. Of all columns if none has these names."""
        for each in [each for each in self.columns if each.name in names] or self.columns:
            if len(each.levels) <= _MOST_CATEGORIES:
                yield from ((each, level, meaning) for level, meaning in each.levels.items())

    def labels_of(self, items: Sequence[Any]) -> list[str]:
        """The worded answers and value labels of these columns; or of all, if that leaves none."""
        words = (meaning if each.is_numeric else level for each, level, meaning in self.categories(items))
        return list(dict.fromkeys(filter(None, words)))

    def levels_of(self, names: Sequence[str]) -> list[str]:
        return [level for each in self.columns if each.name in names for level in each.levels]


def on_disk(path: str) -> Source:
    files = Path(path).rglob("*") if os.path.isdir(path) else [Path(path)]
    if sum(each.stat().st_size for each in files if each.is_file()) > MAX_BYTES:
        raise InputError(TOO_LARGE)
    return Source(path, path)


def uploaded(files: Iterable[tuple[str, BinaryIO]], within: str) -> list[Source]:
    """Uploads keep their own names, since those tell the format, and often the participant."""
    folder = Path(tempfile.mkdtemp(dir=within), "data")
    folder.mkdir()
    found = []
    for sent_as, contents in files:
        path = folder / PureWindowsPath(sent_as).name  # cuts at both kinds of slash
        with path.open("xb") as file:
            shutil.copyfileobj(contents, file)
        found.append(Source(str(path), path.name))
    return found


def stacked(files: Sequence[Source]) -> Source:
    """Several files of one upload as their folder."""
    folder = Path(files[0].path).parent
    return files[0] if len(files) == 1 else Source(str(folder), folder.name)


def example(table: pd.DataFrame, name: str, within: str) -> Source:
    """As a file, so that the command which the page gives works on a download of it."""
    path = Path(tempfile.mkdtemp(dir=within), name)
    table.to_csv(path, index=False)
    return Source(str(path), name, is_example=True)


def contents_of(source: Source, sheet: str | None, encoding: str | None) -> Contents:
    try:
        frame = fr.read(source.path, sheet=sheet, encoding=encoding)
    except InputError:
        return Contents(sheets=_sheets(source))  # the analysis meets the same refusal, and shows it
    wording, labels = (frame.attrs.get(key, {}) for key in (WORDING, VALUE_LABELS))
    shared = frame.columns.duplicated(keep=False)
    columns = [
        _column(f"#{at + 1}", values, str(name), {})
        if shared[at]
        else _column(str(name), values, wording.get(name, ""), labels.get(name, {}))
        for at, (name, values) in enumerate(frame.items())
    ]
    size = f"{count(len(frame), 'row')}, {count(len(columns), 'column')}"
    corner = frame.iloc[:_ROWS_SHOWN, :_COLUMNS_SHOWN]
    first_rows = Table(
        [str(name) for name in corner.columns],
        [list(map(_shown, row)) for row in corner.to_numpy(object)],
        size if corner.shape == frame.shape else f"The first {len(corner)} of {size}",
        [at for at, each in enumerate(columns) if not each.is_numeric],
    )
    return Contents(columns, size, first_rows, _sheets(source))


def _sheets(source: Source) -> list[str]:
    try:
        with CalamineWorkbook.from_path(source.path) as workbook:
            return workbook.sheet_names if len(workbook.sheet_names) > 1 else []
    except (CalamineError, OSError):
        return []


def _column(name: str, values: pd.Series, wording: str, labels: Mapping[Any, str]) -> Column:
    is_numeric = values.dtype.kind in "iuf"
    distinct = (values.dropna() if is_numeric else values.dropna().astype(str)).drop_duplicates()
    levels = (
        {spelling(each): labels.get(each, "") for each in sorted(distinct)}
        if len(distinct) <= _MOST_LEVELS
        else {}
    )
    if distinct.empty:
        return Column(name, wording, "empty")
    holds = f"{distinct.min():.4g} to {distinct.max():.4g}" if is_numeric else count(len(distinct), "label")
    return Column(name, wording, holds, levels, is_numeric, [_shown(values.iloc[at]) for at in (0, -1)])


def _shown(cell: Any) -> str:
    return "" if pd.isna(cell) is True else spelling(cell)
