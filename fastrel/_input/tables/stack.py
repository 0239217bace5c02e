"""The files of a folder or glob as one table."""

from collections import Counter
from collections.abc import Hashable, Iterator
from contextlib import contextmanager

import numpy as np
import pandas as pd

from fastrel._input.cells import fold
from fastrel._input.tables.paths import FILE_COLUMN, Part
from fastrel._input.tables.problems import EmptyFile, Unreadable, naming
from fastrel._messages import InputError, count, listing


class Stack:
    """Lines up the files' columns by name, and gathers the notes on them. A lone file passes through."""

    def __init__(self, notes: list[str]) -> None:
        self._first_notes = notes
        self._files_with: dict[str, list[str]] = {}
        self._names: dict[str, Hashable] = {}
        self._columns_of: dict[str, list[Hashable]] = {}

    @contextmanager
    def reading(self, part: Part) -> Iterator[list[str]]:
        """Gives a list for the notes on this file, and names the file in any refusal."""
        notes: list[str] = []
        with naming(part.path):
            try:
                yield notes
            except EmptyFile:
                if not part.labels:
                    raise
                notes.append("Skipped, as there are no data.")
        for note in notes:
            self._files_with.setdefault(note, []).append(part.path.name if part.labels else "")

    def aligned(self, frame: pd.DataFrame, part: Part) -> pd.DataFrame:
        """With the first file's spelling of each name, and the columns that the path adds."""
        if not part.labels:
            return frame
        if len(set(map(fold, frame.columns))) == frame.shape[1]:
            frame.columns = pd.Index([self._names.setdefault(fold(name), name) for name in frame.columns])
        self._columns_of[str(part.path)] = frame.columns.tolist()
        if not frame.columns.is_unique and frame.columns.tolist() != next(iter(self._columns_of.values())):
            twice = frame.columns[frame.columns.duplicated()][0]
            raise Unreadable(f"two columns are named {twice!r}, so they cannot be matched to other files'")
        added = {
            f"{name}_name" if name == FILE_COLUMN and name in frame else name: pd.Categorical.from_codes(
                np.zeros(len(frame), np.int8), [label]
            )
            for name, label in part.labels.items()
            if name == FILE_COLUMN or name not in frame
        }
        return pd.concat([frame, pd.DataFrame(added, index=frame.index)], axis=1)

    def joined(self, frames: list[pd.DataFrame]) -> pd.DataFrame:
        if not frames:
            raise InputError("All of the files are empty.")
        try:
            return frames[0] if len(frames) == 1 else pd.concat(frames, ignore_index=True)
        except (pd.errors.InvalidIndexError, ValueError):
            raise InputError("Two columns share a name in one file but not in the others.") from None

    @property
    def notes(self) -> list[str]:
        notes = [
            f"{listing(files, 3)}: {note}" if files[0] else note for note, files in self._files_with.items()
        ]
        n_files = Counter(name for names in self._columns_of.values() for name in dict.fromkeys(names))
        if partial := [name for name, times in n_files.items() if times < len(self._columns_of)]:
            notes.append(
                f"Some files lack {count(len(partial), 'column')}, left blank there: {listing(partial, 6)}."
            )
        return self._first_notes + notes
