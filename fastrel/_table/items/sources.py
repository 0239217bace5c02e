"""The user's data, wherever they are, as one table of numbers."""

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping
from functools import cached_property, partial
from os import PathLike
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fastrel._compute.arrays import Array, is_jax, namespace
from fastrel._compute.backend import precise
from fastrel._compute.passes import pieces
from fastrel._compute.sample import Rows
from fastrel._messages import InputError, option
from fastrel._options import Options
from fastrel._read import blocks
from fastrel._read.attrs import value_labels
from fastrel._read.cells import as_number
from fastrel._read.workers import WorkerTable
from fastrel._rules.columns import holds_no_answers
from fastrel._table.frames import as_frame, open_table
from fastrel._table.items.rows import COPY_UP_TO_CELLS, Columns, Mapped, collect, narrowed, view
from fastrel._table.names import as_list
from fastrel._table.recode import as_numbers, changes_cells, count_coded, read_cells, recodes_matched

_MOST_CELLS_FETCHED = 2**25
_CELLS_JUDGED = 10_000


def on_gpu(data: Any) -> bool:
    """Whether the data stay on their GPU. A small or sharded array is quicker to copy than to compile for."""
    large = is_jax(data) and data.size > _MOST_CELLS_FETCHED
    return large and [device.platform for device in data.devices()] == ["gpu"]


class Source:
    """The data, to be read whole columns at a time.

    `head` has every column. It has every row too, unless the data are large files or on a GPU.
    """

    def __init__(self, data: Any, options: Options) -> None:
        self._files: blocks.Table | None = None  # only if they are too large to hold
        self._array: Array = None
        self.n_coded = Counter[float | str]()  # cells that `numbers` has blanked because of `na`
        self.recoded = set[float | str]()  # the answers that it has replaced because of `recode`
        self.path = data if isinstance(data, str | PathLike) else None
        if table := open_table(data, options):
            self._files = table if table.is_large else None
            self.head = table.frame(n_rows=blocks.HEAD_ROWS if table.is_large else None)
            self.notes, self.n_rows = table.notes, table.n_rows
            return
        far = on_gpu(data) and data.ndim == 2 and options.settings.device != "cpu"
        self.head, self.notes = as_frame(data[:1] if far else data, options)
        self.n_rows = len(data if far else self.head)
        if far:
            self._array = data
        elif (type(data) in (np.ndarray, np.memmap) or is_jax(data)) and data.ndim == 2:
            self._array = Mapped(data, data) if isinstance(data, np.memmap) else np.asarray(data)

    def frame(self, columns: list[Hashable]) -> pd.DataFrame:
        """Every row of those columns, indexed by position."""
        if self._files:
            return self._files.frame(columns)
        if self.in_memory:
            return self.head[columns]
        values = np.concatenate([np.asarray(piece[:, columns]) for piece in pieces(self._array)])
        return pd.DataFrame(values, columns=columns, copy=False)

    def columns(self, names: list[Hashable]) -> Iterator[pd.Series]:
        """Each of those columns in turn, whole. Only a few are in memory at once."""
        step = max(1, blocks.BLOCK_CELLS // self.n_rows)
        for start in range(0, len(names), step):
            yield from (column for _, column in self.frame(names[start : start + step]).items())

    @cached_property
    def names(self) -> list[Hashable]:
        return self.head.columns.tolist()

    @property
    def bare(self) -> bool:
        """An array, or a frame made from one: all its columns are meant as items."""
        return self.path is None and self.head.columns.dtype.kind in "iu"

    @property
    def in_memory(self) -> bool:
        return self._files is None and (self._array is None or isinstance(self._array, np.ndarray))

    def numbers(
        self, names: list[Hashable], rows: np.ndarray | None, options: Options, *, named: bool
    ) -> tuple[Rows, list[Hashable]]:
        """Those rows (None for all) of those columns; and which columns were text, and so left blank.

        Text in a column that the user `named` is refused.
        """
        if (table := self._as_it_is(names, options)) is not None:
            return view(table, rows), []
        text: list[Hashable] = []

        def noted(name: Hashable, found: _Found) -> None:
            text.extend([name] * (found.is_text and name not in text))
            self.n_coded.update(found.n_coded)
            self.recoded |= found.recoded

        first_rows = None if named else self._first_rows
        if isinstance(self._files, WorkerTable):
            table, found = self._files.numbers(
                names,
                rows,
                partial(_read_narrowly, options.but(executor=None, settings=None, given={}), first_rows),
                cell_by_cell=not changes_cells(options.but(na=None)),
            )
            for each in found:
                noted(*each)
            return table, text

        def recoded(column: pd.Series) -> np.ndarray:
            values, found = _read(options, first_rows, column if rows is None else column.iloc[rows])
            noted(column.name, found)
            return values

        n_cells = len(names) * (self.n_rows if rows is None else len(rows))
        return collect(map(recoded, self.columns(names)), n_cells), text

    def _as_it_is(self, names: list[Hashable], options: Options) -> Rows | None:
        """Without a copy, if no cell needs recoding."""
        array, head, na = self._array, self.head, as_list(options.na)
        if is_jax(array) and na and not options.recode and not isinstance(options.na, Mapping | str):
            with precise(array):
                xp = namespace(array)
                coded = xp.isin(array, xp.asarray(list(map(as_number, na))))
                self.n_coded += Counter(
                    {code: int((array[:, names] == code).sum()) for code in map(as_number, na)}
                )
                array, na = xp.where(coded, np.nan, array), []
        if self._files or changes_cells(options.but(na=na)):
            return None
        if array is not None:
            return view(array, columns=names) if _plain(head.dtypes.iloc[0]) else None
        whole = names == self.names
        if not all(map(_plain, (head if whole else head.iloc[:0][names]).dtypes)):
            return None
        if len(head) * len(names) > COPY_UP_TO_CELLS and not (whole and _is_one_array(head)):
            return Columns([head[name].to_numpy() for name in names])
        chosen = head if whole else head[names]
        return chosen.to_numpy(np.result_type(*set(chosen.dtypes)))

    @cached_property
    def _first_rows(self) -> pd.DataFrame:
        first = self.head.iloc[: blocks.HEAD_ROWS].reset_index(drop=True)
        return first.loc[:, ~first.columns.duplicated()]


class _Found(NamedTuple):
    is_text: bool
    n_coded: Counter[float | str]
    recoded: frozenset[float | str] = frozenset()


def _read(options: Options, first_rows: pd.DataFrame | None, column: pd.Series) -> tuple[np.ndarray, _Found]:
    """A column's numbers. One that the user did not name is judged beside the table's `first_rows`."""
    if first_rows is not None and _is_text(column, first_rows, options):
        return np.full(len(column), np.nan, np.float32), _Found(True, Counter())
    if _plain(column.dtype) and not changes_cells(options):
        return column.to_numpy(), _Found(False, Counter())
    try:
        values = as_numbers(column, options)
    except InputError as error:
        if first_rows is None:
            raise
        raise InputError(f"{error} If it is no item, name those that are in {option('items')}.") from None
    return values, _Found(
        False, count_coded(column, values, options), frozenset(recodes_matched(column, options))
    )


def _read_narrowly(
    options: Options, first_rows: pd.DataFrame | None, column: pd.Series
) -> tuple[np.ndarray, _Found]:
    values, found = _read(options, first_rows, column)
    return narrowed(values), found


def _is_text(column: pd.Series, first_rows: pd.DataFrame, options: Options) -> bool:
    """Whether it holds no answers, judged on a sample of its cells."""
    if column.dtype.kind in "biuf" and not value_labels(column):
        return False
    filled = column.dropna()
    sample = filled.sample(
        min(len(filled), _CELLS_JUDGED), random_state=np.random.default_rng(0), ignore_index=True
    )
    if not read_cells(sample, options).unread.any():
        return False
    beside = first_rows.reindex(range(max(len(sample), len(first_rows))))
    beside[column.name] = sample
    return holds_no_answers(column.name, beside, options)


def _plain(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "biuf"


def _is_one_array(frame: pd.DataFrame) -> bool:
    """Whether `to_numpy` would make no copy."""
    return np.may_share_memory(frame.iloc[:1].to_numpy(), frame.iloc[:1, 0].to_numpy())
