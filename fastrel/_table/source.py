"""The user's data, wherever they are, to be read whole columns at a time."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from fastrel._compute.arrays import Array, is_jax, namespace, widened
from fastrel._compute.backend import precise
from fastrel._compute.partitions import Partitions
from fastrel._compute.passes import as_floats, each_slice, pieces
from fastrel._compute.sample import Rows
from fastrel._messages import NO_VALUE, InputError, Note, WayOn
from fastrel._options import Options
from fastrel._read import blocks
from fastrel._read.attrs import TYPED_CELLS, merged_attrs, value_labels
from fastrel._read.cells import MISSING, as_number, fold
from fastrel._read.workers import WorkerTable
from fastrel._table.frames import as_frame, open_stored
from fastrel._table.names import as_list, numbered, numbered_apart
from fastrel._table.profile import Profile
from fastrel._table.recode import (
    MOST_LABELS,
    Tally,
    as_numbers,
    changes_cells,
    factorize,
    notes_on_codes,
    read_cells,
)
from fastrel._table.rows import COPY_UP_TO_CELLS, Columns, Mapped, collect, narrowed, view

FEWEST_ROWS_JUDGED = 1000
_MOST_CELLS_FETCHED, _CELLS_JUDGED, _TEXTS_JUDGED = 2**25, 2**16, 10_000


def on_gpu(data: Any) -> bool:
    """Whether the data stay on their GPU. A small or sharded array is quicker to copy than to compile for."""
    large = is_jax(data) and data.size > _MOST_CELLS_FETCHED
    return large and [device.platform for device in data.devices()] == ["gpu"]


@dataclass(eq=False)
class Source:
    """Data as they were read.

    Attributes
    ----------
    head
        Every column. It has every row too, unless the data are large files or on a GPU.
    index, n_places
        Each row's place in the user's data, and the number of places, which counts skipped rows too.
    own_index
        The index of the user's DataFrame, with a label for each place.
    gathered
        Whether the rows were gathered from a table that had several for each person.
    """

    head: pd.DataFrame
    notes: list[Note]
    index: pd.Index
    n_places: int
    path: str | PathLike[str] | None = None
    own_index: pd.Index | None = None
    gathered: bool = False
    _files: blocks.StoredTable | None = None  # only if they are too large to hold
    _array: Array = None

    @classmethod
    def of(cls, data: Any, options: Options, *, whole: bool) -> "Source":
        """Unless the data are wanted `whole`, large files and arrays on a GPU stay where they are."""
        whole = whole or options.transpose or options.frequency is not None
        if stored := open_stored(data, options):
            large = stored.is_large and not whole and len(set(stored.names)) == len(stored.names)
            head = stored.frame(n_rows=blocks.HEAD_ROWS if large else None)
            source = cls(head, stored.notes, stored.index, stored.n_places, _files=stored if large else None)
            source.path = data if isinstance(data, str | PathLike) else None
        else:
            data = widened(data)
            far = not whole and on_gpu(data) and data.ndim == 2 and options.settings.device != "cpu"
            head = as_frame(data[:1] if far else data, options)[0]
            n_rows = len(data if far else head)
            source = cls(head, [], pd.RangeIndex(n_rows), n_rows)
            if isinstance(data, pd.DataFrame):
                source.own_index = data.index
            elif isinstance(data, np.memmap) and data.ndim == 2:
                source._array = Mapped(data, data)
            elif (type(data) is np.ndarray or is_jax(data)) and data.ndim == 2:
                source._array = data if far else np.asarray(data)
        if not head.columns.is_unique and "#" in str(options.items):
            source.head = head.set_axis(numbered_apart(head.columns), axis=1)
        return source

    def reshaped(self, frame: pd.DataFrame, notes: list[Note], *, gathered: bool = False) -> "Source":
        """The same data in another layout. The frame's index gives the rows that messages are to name."""
        if not frame.columns.isin(self.head.columns).all():  # the file's text no longer lines up with it
            frame.attrs = {key: each for key, each in frame.attrs.items() if key != TYPED_CELLS}
        return Source(frame, notes, frame.index, self.n_places, self.path, self.own_index, gathered)

    @property
    def n_rows(self) -> int:
        return len(self.index)

    def frame(self, columns: list[Hashable]) -> pd.DataFrame:
        """Every row of those columns."""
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
    ) -> tuple[Rows, list[Hashable], list[Note]]:
        """Those rows (None for all) of those columns; the columns that were text, and so are blank; notes.

        Text in a column that the user `named` is refused.
        """
        array, na = self._array, as_list(options.na)
        if is_jax(array) and na and not options.recode and not isinstance(options.na, Mapping | str):
            with precise(array):
                xp, codes = namespace(array), list(map(as_number, na))
                tally = Tally({code: int((array[:, names] == code).sum()) for code in codes})
                blanked = xp.where(xp.isin(array, xp.asarray(codes)), np.nan, array)
            return view(blanked, rows, names), [], notes_on_codes([tally], options)

        if (table := self._as_it_is(names, options)) is not None:
            return view(table, rows), [], []
        found = list[tuple[Hashable, Tally | None]]()
        first_rows = None if named else self.head.iloc[: blocks.HEAD_ROWS]

        def recoded(column: pd.Series) -> np.ndarray:
            values, own = _read(options, first_rows, column if rows is None else column.iloc[rows])
            found.append((column.name, own))
            return values

        if isinstance(self._files, WorkerTable):
            for_workers = options.but(executor=None, settings=None, given={})
            cell_by_cell = not changes_cells(options.but(na=None))
            read = partial(_read_narrowly, for_workers, first_rows)
            table, found = self._files.numbers(names, rows, read, cell_by_cell=cell_by_cell)
        else:
            n_cells = len(names) * (self.n_rows if rows is None else len(rows))
            table = collect(map(recoded, self.columns(names)), n_cells)
        text = list(dict.fromkeys(name for name, own in found if own is None))
        return table, text, notes_on_codes([own for _, own in found if own is not None], options)

    def _as_it_is(self, names: list[Hashable], options: Options) -> Rows | None:
        """Without a copy, if no cell needs recoding."""
        array, head = self._array, self.head
        if self._files or changes_cells(options):
            return None
        if array is not None:
            return view(array, columns=names) if _plain(head.dtypes.iloc[0]) else None
        whole = names == self.names
        dtypes = set((head if whole else head.iloc[:0][names]).dtypes.tolist())
        if not all(map(_plain, dtypes)):
            return None
        # A wide table is copied too, since each read of it would cost a step for every column.
        long = len(head) * len(names) > COPY_UP_TO_CELLS and len(head) > len(names)
        if long and not (whole and _is_one_array(head)):
            return Columns([head[name].to_numpy() for name in names])
        return (head if whole else head[names]).to_numpy(np.result_type(*dtypes))


def _read(
    options: Options, first_rows: pd.DataFrame | None, column: pd.Series
) -> tuple[np.ndarray, Tally | None]:
    """A column's numbers and tally. If it is judged beside `first_rows` to be text, it has no tally."""
    if first_rows is not None and _is_text(column, first_rows, options):
        return np.full(len(column), np.nan, np.float32), None
    if _plain(column.dtype) and not changes_cells(options):
        return column.to_numpy(), Tally()
    try:
        values = as_numbers(column, options)
    except InputError as error:
        if first_rows is None:
            raise
        way_on = WayOn("If it is no item, name those that are in", items=NO_VALUE)
        raise InputError(error.finding, *error.ways_on, way_on) from None
    return values, Tally.of(column, values, options)


def _read_narrowly(
    options: Options, first_rows: pd.DataFrame | None, column: pd.Series
) -> tuple[np.ndarray, Tally | None]:
    values, found = _read(options, first_rows, column)
    return narrowed(values), found


def _is_text(column: pd.Series, first_rows: pd.DataFrame, options: Options) -> bool:
    """Whether a sample of its cells shows free text, dates or a lone label such as a city.

    The alternative is an item: numbers with stray text, or answer labels.
    """
    if column.dtype.kind in "biuf" and not value_labels(column):
        return False
    filled = column.dropna()
    sample = filled.sample(
        min(len(filled), _TEXTS_JUDGED), random_state=np.random.default_rng(0), ignore_index=True
    )
    sample.attrs = merged_attrs([column.attrs])  # its rows are no longer the file's
    reading = read_cells(sample, options)
    if 2 * np.count_nonzero(~np.isnan(reading.values) | reading.ambiguous) >= reading.unread.sum():
        return False
    labels, names = _labels(sample), first_rows.columns
    if len(labels) > MOST_LABELS or sample.dtype.kind in "mM":
        return True
    others = (
        _labels(own) for name, own in first_rows.items() if name != column.name and own.dtype.kind == "O"
    )
    if any(2 * len(labels & other) >= max(len(labels), 3) for other in others):
        return False
    return len(labels) == reading.unread.sum() or not numbered(names)[names.get_loc(column.name)]


def _labels(column: pd.Series) -> set[str]:
    return {fold(cell) for cell in factorize(column.dropna().iloc[:FEWEST_ROWS_JUDGED])[1]} - MISSING


def _plain(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "biuf"


def _is_one_array(frame: pd.DataFrame) -> bool:
    """Whether `to_numpy` would make no copy."""
    return np.may_share_memory(frame.iloc[:1].to_numpy(), frame.iloc[:1, 0].to_numpy())


def rows_to_judge(table: Rows, about: Profile) -> np.ndarray:
    """All of a small table. Of a large one, a fixed random sample and the rows that lie well outside it."""
    n_rows, n_judged = table.shape[0], max(FEWEST_ROWS_JUDGED, _CELLS_JUDGED // table.shape[1])
    n_judged = min(n_judged, _MOST_CELLS_FETCHED // table.shape[1])
    if n_rows <= n_judged:
        return as_floats(table, slice(None))
    sample = as_floats(table, np.sort(np.random.default_rng(0).choice(n_rows, n_judged, replace=False)))
    low, high = np.fmin.reduce(sample), np.fmax.reduce(sample)
    room = (high - low) * np.where(about.whole, 0.25, 0.5)
    covered = (about.low >= low - room) & (about.high <= high + room) & ((about.low >= 0) | (low < 0))
    if covered.all():
        return sample
    return np.concatenate([sample, _rows_outside(low, high, covered, n_judged, table)])


def _rows_outside(
    low: np.ndarray, high: np.ndarray, covered: np.ndarray, most: int, table: Rows
) -> np.ndarray:
    """The first rows that lie outside these bounds in a column that is not `covered`."""
    if isinstance(table, Partitions):
        futures = table.apply(partial(_rows_outside, low, high, covered, most))
        return table.merged(futures, lambda parts: np.concatenate(parts)[:most])

    def outside(rows: slice) -> np.ndarray:
        block = as_floats(table, rows)
        within = (block >= low) & (block <= high)
        return block[(~within & ~np.isnan(block) & ~covered).any(1)][:most]

    extra = np.empty((0, len(low)))
    for rows in each_slice(table, outside):
        extra = np.concatenate([extra, rows[: most - len(extra)]])
    return extra
