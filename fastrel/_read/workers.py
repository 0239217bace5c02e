"""A Dask frame as a table. On a cluster it stays with the workers, and only what is asked for is fetched."""

from collections.abc import Callable, Hashable
from functools import partial
from operator import getitem, itemgetter
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from fastrel._compute.partitions import Partitions
from fastrel._messages import InputError
from fastrel._read import blocks
from fastrel._read.attrs import by_position, value_labels
from fastrel._read.blocks import StoredTable
from fastrel._read.contents import Contents, Store, frame_contents

Found = TypeVar("Found")
Read = Callable[[pd.Series], tuple[np.ndarray, Found]]  # a column's numbers, and what was found in reading it

LARGE_CELLS = 2**21  # a smaller frame is quicker to fetch
_NAME = "the Dask frame"


class WorkerTable(StoredTable):
    """A large frame whose partitions all have the same columns."""

    def __init__(self, files: list[Contents], frames: Partitions, plain: set[Hashable]) -> None:
        super().__init__(files, [])
        self._frames, self._plain, self.is_large = frames, plain, True

    def numbers(
        self, names: list[Hashable], rows: np.ndarray | None, read: Read[Found], *, cell_by_cell: bool
    ) -> tuple[Partitions, list[tuple[Hashable, Found]]]:
        """Those rows of those columns, `read` by the workers; and what was found in each piece of a column.

        Plain columns are read where they are, if `read` takes their numbers `cell_by_cell`. What other cells
        mean, and which fault is named first, depends on the whole column, so one worker is given all of it.
        """
        frames, (masks, sizes) = self._frames, self._frames.kept(rows)
        starts, reader = [span.start for span in frames.spans], frames.submit(lambda: read)  # sent just once
        whole = {
            name: frames.submit(
                partial(_read_whole, self._attrs),
                reader,
                frames.apply(partial(_rows_of, name), masks, starts),
            )
            for name in names
            if not (cell_by_cell and name in self._plain)
        }
        in_whole = [frames.submit(itemgetter(1), column) for column in whole.values()]
        found = [(name, each.result()) for name, each in zip(whole, in_whole, strict=True)]
        ready = [
            [frames.submit(partial(_cut, stop - size, stop), column) for column in whole.values()]
            for size, stop in zip(sizes, np.cumsum(sizes).tolist(), strict=True)
        ]
        parts = frames.apply(
            partial(_read_partition, names, list(whole)), masks, ready, [reader] * len(sizes)
        )
        tables, in_parts = ([frames.submit(getitem, part, at) for part in parts] for at in (0, 1))
        found += [each for own in frames.client.gather(in_parts) for each in own]
        return Partitions(frames.client, tables, sizes, len(names)), found


def is_dask_frame(data: Any) -> bool:
    return hasattr(type(data), "__dask_graph__") and hasattr(data, "columns")


def open_dask(data: Any, client: Any) -> StoredTable:
    """The frame's partitions, computed in one run of its graph, so that a step which they share runs once."""
    try:
        return StoredTable(_fetched(data), []) if client is None else _left_on_workers(data, client)
    except ValueError as error:  # Dask guesses a text file's types from its first rows
        raise InputError(f"Dask could not read the data; passing the files' path may help. {error}") from None


def _fetched(data: Any) -> list[Contents]:
    import dask

    store = Store()

    def kept(partition: pd.DataFrame) -> Contents:
        return frame_contents(by_position(partition), store)._replace(name=_NAME)

    if dask.config.get("scheduler", None) in ("dask.distributed", "distributed"):
        # The workers hold the partitions until they are fetched.
        return [kept(partition.compute()) for partition in data.persist().to_delayed()]
    jobs = [dask.delayed(kept, pure=False)(partition) for partition in data.to_delayed()]
    return list(dask.compute(*jobs, scheduler="threads"))


def _left_on_workers(data: Any, client: Any) -> StoredTable:
    import dask

    def load(future: Any, positions: list[int], n_rows: int) -> list[pd.Series]:
        return client.submit(partial(_first_rows, positions, n_rows), future, pure=False).result()

    futures = client.compute([dask.delayed(by_position, pure=False)(each) for each in data.to_delayed()])
    about = client.gather(client.map(_described, futures, pure=False))
    files = [
        Contents(names, n_rows, partial(load, future), attrs, [], name=_NAME)
        for future, (names, n_rows, attrs, _) in zip(futures, about, strict=True)
    ]
    frames = Partitions(client, futures, [file.n_rows for file in files], len(files[0].names))
    large = frames.shape[0] > blocks.HEAD_ROWS and np.prod(frames.shape) > LARGE_CELLS
    if not large or any(file.names != files[0].names for file in files):
        return StoredTable(files, [])
    return WorkerTable(files, frames, set.intersection(*(plain for _, n_rows, _, plain in about if n_rows)))


def _described(frame: pd.DataFrame) -> tuple[list[Hashable], int, dict[Hashable, Any], set[Hashable]]:
    """A partition's names, length and `attrs`, and its plain columns, of finite numbers without labels."""
    plain = {
        name
        for name, column in frame.items()
        if (column.dtype.kind in "biu" or (column.dtype.kind == "f" and not np.isinf(column).any()))
        and not value_labels(column)
    }
    return frame.columns.tolist(), len(frame), frame.attrs, plain


def _first_rows(positions: list[int], n_rows: int, frame: pd.DataFrame) -> list[pd.Series]:
    return [pd.Series(frame.iloc[:n_rows, at].array) for at in positions]


def _rows_of(name: Hashable, frame: pd.DataFrame, kept: Any, start: int) -> pd.Series:
    """Indexed by position in the whole table, for a refusal to name."""
    return frame[name].set_axis(frame.index + start).iloc[kept]


def _read_whole(
    attrs: dict[Hashable, Any], read: Read[Found], pieces: list[pd.Series]
) -> tuple[np.ndarray, Found]:
    column = pd.concat(pieces)
    column.attrs = attrs
    return read(column)


def _cut(start: int, stop: int, column: tuple[np.ndarray, Any]) -> np.ndarray:
    return column[0][start:stop].copy()


def _read_partition(
    names: list[Hashable],
    whole: list[Hashable],
    frame: pd.DataFrame,
    kept: Any,
    ready: list[np.ndarray],
    read: Read[Found],
) -> tuple[np.ndarray, list[tuple[Hashable, Found]]]:
    """The columns that were read `whole` are `ready`."""
    columns, found = dict(zip(whole, ready, strict=True)), []
    for name in names:
        if name not in columns:
            columns[name], own = read(frame[name].iloc[kept])
            found.append((name, own))
    return np.array([columns[name] for name in names]).T, found
