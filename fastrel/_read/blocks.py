"""Files, or the partitions of a Dask frame, as one table.

A table of any size is read in one way: whole columns at a time. A small one is read all at once, and a large
one a block of columns after another. So no column's type or meaning depends on how the rows were cut.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Sequence
from functools import cached_property
from itertools import accumulate, groupby
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from fastrel._compute.tiles import on_all_cores
from fastrel._messages import InputError, Note, count, listing
from fastrel._read.attrs import ORIGINS, TYPED_CELLS, RowOrigins, TypedCells, merged_attrs
from fastrel._read.cells import fold, is_id
from fastrel._read.contents import Contents, Text, naming
from fastrel._read.text_cells import as_ids, as_labels, as_text, plain_columns, typed

LARGE_BYTES = 2**28  # a table that would take more than this in memory is read in blocks
BLOCK_CELLS = 2**23
HEAD_ROWS = 10_000
FILE_COLUMN, SHEET_COLUMN = "file", "sheet"
_ROWS_WORTH_THREADS, _COLUMNS_WORTH_JOINING = 10_000, 300


Reader = Callable[[Text], pd.Series]
Pieces = list[tuple[range, pd.Series | Text]]  # of one column, each with its rows


class File(NamedTuple):
    name: str  # as a message gives it
    labels: dict[Hashable, str]  # the columns that its path and its sheet add, if it is one of several
    contents: Contents


class Table:
    """The files' rows one below another, with their columns lined up by name.

    The caller fills `ids`, the columns that keep their spelling; and `labels`, those of groups or conditions,
    in which two spellings must not merge.
    """

    def __init__(self, files: list[File], notes: list[Note]) -> None:
        self._files = files
        *self._starts, self.n_rows = accumulate((file.contents.n_rows for file in files), initial=0)
        *self._first_places, self.n_places = accumulate(
            (file.contents.n_rows + len(file.contents.gaps) for file in files), initial=0
        )
        self._stored, self._places = _lined_up(files)
        added: dict[Hashable, Hashable] = {label: label for file in files for label in file.labels}
        added |= {
            f"{label}_name": label
            for label in (FILE_COLUMN, SHEET_COLUMN)
            if label in added and label in self._stored
        }
        self._added = {name: label for name, label in added.items() if name not in self._stored}
        self.names = [*self._stored, *self._added]
        self.ids: Collection[Hashable] = ()
        self.labels: Collection[Hashable] = ()
        self.notes = notes + self._notes_on_lacking_columns()
        self._attrs = merged_attrs([file.contents.attrs for file in files])
        if added:
            self._attrs[ORIGINS] = RowOrigins([file.name for file in files], self._first_places)

    @property
    def is_large(self) -> bool:
        return 8 * self.n_rows * len(self.names) > LARGE_BYTES

    @cached_property
    def index(self) -> pd.Index:
        """Each row's place among the `n_places` rows of the files' data, in which skipped rows count."""
        gaps = [
            first + gap
            for file, first in zip(self._files, self._first_places, strict=True)
            for gap in file.contents.gaps
        ]
        if min(gaps, default=self.n_rows) >= self.n_rows:
            return pd.RangeIndex(self.n_rows)
        return pd.Index(np.delete(np.arange(self.n_places), gaps))

    def frame(self, names: Sequence[Hashable] | None = None, n_rows: int | None = None) -> pd.DataFrame:
        """Those columns, or all, of the first `n_rows` or of every row."""
        frame = self._frame(names, min(self.n_rows, n_rows or self.n_rows))
        frame.attrs[TYPED_CELLS] = TypedCells(self._as_typed)
        return frame

    def _as_typed(self, name: Hashable) -> pd.Series:
        return self._frame([name], self.n_rows, as_text)[name]

    def _frame(
        self, names: Sequence[Hashable] | None, n_rows: int, read: Reader | None = None
    ) -> pd.DataFrame:
        place = {name: at for at, name in enumerate(self.names)}
        wanted = range(len(self.names)) if names is None else [place[name] for name in names]
        pieces: dict[int, Pieces] = defaultdict(list)
        for file, places, start in zip(self._files, self._places, self._starts, strict=True):
            rows = range(start, min(start + file.contents.n_rows, n_rows))
            if rows and (own := [at for at in dict.fromkeys(wanted) if at in places]):
                with naming(file.name):
                    columns = file.contents.load([places[at] for at in own], len(rows))
                for at, piece in zip(own, columns, strict=True):
                    pieces[at].append((rows, piece))

        def reader(at: int) -> Reader:
            return read or self._reader(self.names[at])

        def column(at: int) -> pd.Series:
            if at >= len(self._stored):
                return self._from_paths(self._added[self.names[at]], n_rows)
            return _joined(pieces[at], n_rows, reader(at), exact=reader(at) is not typed)

        ready = list[pd.DataFrame]()
        if len(self._files) == 1 and len(pieces) > max(n_rows / 10, _COLUMNS_WORTH_JOINING):
            texts = {
                at: own for at, [(_, own)] in pieces.items() if isinstance(own, Text) and reader(at) is typed
            }
            ready = plain_columns(texts) if texts else []
        rest = sorted(set(wanted).difference(*(each.columns.tolist() for each in ready)))
        apply: Any = on_all_cores if n_rows > _ROWS_WORTH_THREADS else map
        frame = pd.DataFrame(
            dict(zip(rest, apply(column, rest), strict=True)), pd.RangeIndex(n_rows), copy=False
        )
        frame = pd.concat([*ready, frame], axis=1) if ready else frame
        frame = frame if frame.columns.tolist() == list(wanted) else frame[list(wanted)]
        frame.columns, frame.index = pd.Index([self.names[at] for at in wanted]), self.index[:n_rows]
        frame.attrs = self._attrs
        return frame

    def _reader(self, name: Hashable) -> Reader:
        if name in self.ids or is_id(name):
            return as_ids
        return as_labels if name in self.labels else typed

    def _from_paths(self, label: Hashable, n_rows: int) -> pd.Series:
        lengths = np.diff(np.minimum([*self._starts, n_rows], n_rows))
        return pd.Series(pd.Index([file.labels.get(label) for file in self._files]).repeat(lengths))

    def _notes_on_lacking_columns(self) -> list[Note]:
        lacking = [name for at, name in enumerate(self._stored) if any(at not in own for own in self._places)]
        text = f"Some files lack {count(len(lacking), 'column')}, left blank there: {listing(lacking, 6)}."
        return [Note("lacking-columns", text)] if lacking else []


def _lined_up(files: list[File]) -> tuple[list[Hashable], list[dict[int, int]]]:
    """The names, as the first file spells them; and where each file has each of them."""
    first = files[0].contents.names
    if all(file.contents.names == first for file in files):
        return first, [{at: at for at in range(len(first))}] * len(files)
    spellings: dict[str, Hashable] = {}
    place: dict[Hashable, int] = {}
    places = []
    for file in files:
        names = file.contents.names
        twice = [name for own in (names, first) for name, n in Counter(own).items() if n > 1]
        if twice and names != first:
            cause = f"its columns are not the first file's, and the name {twice[0]!r} is used twice"
            raise InputError(f"Cannot read {file.name}: {cause}.")
        if len(set(map(fold, names))) == len(names):
            names = [spellings.setdefault(fold(name), name) for name in names]
        places.append({place.setdefault(name, len(place)): at for at, name in enumerate(names)})
    return list(place), places


def _joined(pieces: Pieces, n_rows: int, read: Reader, *, exact: bool) -> pd.Series:
    """One column, blank where no piece is. Text is `read` as a whole, unless its decimal marks differ.

    If `exact`, blanks do not turn whole numbers into floats.
    """
    marks = {piece.mark for _, piece in pieces if isinstance(piece, Text)} - {None}
    shared_mark = marks.pop() if len(marks) == 1 else None

    def kind(piece: pd.Series | Text) -> tuple[bool, str | None]:
        return (True, piece.mark or shared_mark) if isinstance(piece, Text) else (False, None)

    parts: list[Any] = []
    for (is_text, mark), run in groupby((piece for _, piece in pieces), kind):
        if is_text:
            cells = pa.chunked_array([chunk for piece in run for chunk in piece.cells.chunks])
            parts.append(read(Text(cells, mark)))
        else:
            parts += run
    if not parts:
        return pd.Series(np.nan, pd.RangeIndex(n_rows))
    if exact and (sum(map(len, parts)) < n_rows or any(part.hasnans for part in parts)):
        parts = [part.convert_dtypes() if _is_whole(part) else part for part in parts]
    column = parts[0] if len(parts) == 1 else pd.concat(parts, ignore_index=True)
    if len(column) == n_rows:
        return column
    filled = np.concatenate([np.arange(rows.start, rows.stop) for rows, _ in pieces])
    return column.set_axis(filled).reindex(pd.RangeIndex(n_rows))


def _is_whole(part: pd.Series) -> bool:
    return part.dtype.kind in "iuf" and bool((part.dropna() % 1 == 0).all())
