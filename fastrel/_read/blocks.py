"""Files, or the partitions of a Dask frame, as one table.

A table of any size is read in one way: whole columns at a time. A small one is read all at once, and a large
one a block of columns after another. So no column's type or meaning depends on how the rows were cut.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from itertools import accumulate, compress, groupby
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from fastrel._compute.tiles import on_all_cores
from fastrel._messages import InputError, Note, count, listing
from fastrel._read.attrs import ORIGINS, TYPED_CELLS, Shared, TypedCells, merged_attrs
from fastrel._read.cells import fold, forms, is_id
from fastrel._read.contents import FILE_COLUMN, SHEET_COLUMN, Contents, Text, naming
from fastrel._read.text_cells import as_ids, as_text, plain_columns, typed

LARGE_BYTES = 2**28  # a table that would take more than this in memory is read in blocks
BLOCK_CELLS = 2**23
HEAD_ROWS = 10_000
_ROWS_WORTH_THREADS, _COLUMNS_WORTH_JOINING = 10_000, 300

Reader = Callable[[Text], pd.Series]
Pieces = list[tuple[range, pd.Series | Text]]  # of one column, each with its rows


class StoredTable:
    """The files' rows one below another, with their columns lined up by name.

    Attributes
    ----------
    readers
        The columns whose text is not to be read as scores are, such as ids. The caller may add to them.
    index, n_places
        Each row's place in the files' data, and the number of places, which counts skipped rows too.
    """

    def __init__(self, files: list[Contents], notes: list[Note]) -> None:
        self._files = files
        *self._starts, self.n_rows = accumulate((file.n_rows for file in files), initial=0)
        *firsts, self.n_places = accumulate((file.n_rows + len(file.gaps) for file in files), initial=0)
        gaps = [first + gap for file, first in zip(files, firsts, strict=True) for gap in file.gaps]
        self.index: pd.Index = pd.RangeIndex(self.n_rows)
        if gaps and gaps[0] < self.n_rows:
            self.index = pd.Index(np.delete(np.arange(self.n_places), gaps))
        stored, self._places = _lined_up(files)
        added = {
            f"{label}_name" if label in stored and label in (FILE_COLUMN, SHEET_COLUMN) else label: label
            for label in dict.fromkeys(label for file in files for label in file.labels)
        }
        self._added = {name: label for name, label in added.items() if name not in stored}
        self.names = [*stored, *self._added]
        self.is_large = 8 * self.n_rows * len(self.names) > LARGE_BYTES
        self.readers: dict[Hashable, Reader] = dict.fromkeys(
            compress(stored, map(is_id, forms(stored))), as_ids
        )
        everywhere = set(self._places[0]).intersection(*self._places[1:])
        if lacking := [name for at, name in enumerate(stored) if at not in everywhere]:
            text = (
                f"Some files lack {count(len(lacking), 'column')}, left blank there: {listing(lacking, 6)}."
            )
            notes = [*notes, Note("lacking-columns", text)]
        self.notes, self._attrs = notes, merged_attrs([file.attrs for file in files])
        if added:
            self._attrs[ORIGINS] = Shared(zip(firsts, (file.name for file in files), strict=True))

    def frame(self, names: Sequence[Hashable] | None = None, n_rows: int | None = None) -> pd.DataFrame:
        """Those columns, or all, of the first `n_rows` or of every row."""
        frame = self._frame(names, min(self.n_rows, n_rows or self.n_rows), self.readers)
        frame.attrs[TYPED_CELLS] = TypedCells(
            lambda name: self._frame([name], self.n_rows, {name: as_text})[name]
        )
        return frame

    def _frame(
        self, names: Sequence[Hashable] | None, n_rows: int, readers: dict[Hashable, Reader]
    ) -> pd.DataFrame:
        place = {name: at for at, name in enumerate(self.names)}
        wanted = list(range(len(self.names))) if names is None else [place[name] for name in names]
        pieces = self._pieces(wanted, n_rows)

        def column(at: int) -> pd.Series:
            if (name := self.names[at]) not in self._added:
                return _joined(pieces[at], n_rows, readers.get(name, typed))
            labels = pd.Index([file.labels.get(self._added[name]) for file in self._files])
            return pd.Series(labels.repeat(np.diff(np.minimum([*self._starts, n_rows], n_rows))))

        ready = list[pd.DataFrame]()
        if len(self._files) == 1 and len(pieces) > max(n_rows / 10, _COLUMNS_WORTH_JOINING):
            texts = {
                at: own
                for at, [(_, own)] in pieces.items()
                if isinstance(own, Text) and self.names[at] not in readers
            }
            ready = plain_columns(texts) if texts else []
        rest = sorted(set(wanted).difference(*(each.columns.tolist() for each in ready)))
        apply: Any = on_all_cores if n_rows > _ROWS_WORTH_THREADS else map
        frame = pd.DataFrame(
            dict(zip(rest, apply(column, rest), strict=True)), pd.RangeIndex(n_rows), copy=False
        )
        frame = pd.concat([*ready, frame], axis=1) if ready else frame
        frame = frame if frame.columns.tolist() == wanted else frame[wanted]
        frame.columns, frame.index = pd.Index([self.names[at] for at in wanted]), self.index[:n_rows]
        frame.attrs = self._attrs
        return frame

    def _pieces(self, wanted: list[int], n_rows: int) -> dict[int, Pieces]:
        pieces: dict[int, Pieces] = defaultdict(list)
        for file, places, start in zip(self._files, self._places, self._starts, strict=True):
            rows = range(start, min(start + file.n_rows, n_rows))
            if rows and (own := [at for at in dict.fromkeys(wanted) if at in places]):
                with naming(file.name):
                    columns = file.load([places[at] for at in own], len(rows))
                for at, piece in zip(own, columns, strict=True):
                    pieces[at].append((rows, piece))
        return pieces


def _lined_up(files: list[Contents]) -> tuple[list[Hashable], list[dict[int, int]]]:
    """The names, as the first file spells them; and where each file has each of them."""
    first = files[0].names
    if all(file.names == first for file in files):
        return first, [{at: at for at in range(len(first))}] * len(files)
    spellings: dict[str, Hashable] = {}
    place: dict[Hashable, int] = {}
    places = []
    for file in files:
        names = file.names
        twice = [name for own in (names, first) for name, n in Counter(own).items() if n > 1]
        if twice and names != first:
            cause = f"its columns are not the first file's, and the name {twice[0]!r} is used twice"
            raise InputError(f"Cannot read {file.name}: {cause}.")
        if len(set(map(fold, names))) == len(names):
            names = [spellings.setdefault(fold(name), name) for name in names]
        places.append({place.setdefault(name, len(place)): at for at, name in enumerate(names)})
    return list(place), places


def _joined(pieces: Pieces, n_rows: int, read: Reader) -> pd.Series:
    """One column, blank where no piece is. Text is `read` as a whole, unless its decimal marks differ.

    Among ids and labels, blanks do not turn whole numbers into floats.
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
    if read is not typed and (sum(map(len, parts)) < n_rows or any(part.hasnans for part in parts)):
        parts = [part.convert_dtypes() if _is_whole(part) else part for part in parts]
    column = parts[0] if len(parts) == 1 else pd.concat(parts, ignore_index=True)
    if len(column) == n_rows:
        return column
    filled = np.concatenate([np.arange(rows.start, rows.stop) for rows, _ in pieces])
    return column.set_axis(filled).reindex(pd.RangeIndex(n_rows))


def _is_whole(part: pd.Series) -> bool:
    return part.dtype.kind in "iuf" and bool((part.dropna() % 1 == 0).all())
