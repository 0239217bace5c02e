"""The one table under every analysis: rows of labels, with a block of values beside them."""

from collections.abc import Callable, Collection, Hashable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
import pandas as pd

from fastrel._compute.partitions import compact
from fastrel._compute.sample import Design, Rows
from fastrel._messages import InputError, Note
from fastrel._options import Options
from fastrel._table.choices import Choices
from fastrel._table.design import design_of_people, row_columns
from fastrel._table.labels import Labels
from fastrel._table.profile import Profile, profile
from fastrel._table.rows import view
from fastrel._table.source import Source, rows_to_judge

FEWEST_PEOPLE = 3

Loaded = TypeVar("Loaded")


@dataclass(frozen=True)
class Layout:
    """What an analysis asks of a table.

    Attributes
    ----------
    across
        What each column of values stands for: an "item", a "rater", a "wave", or the one "value".
    rows
        The options that name the labels of a row, "person" first. Without any, each row is a person. With
        just the person, their rows are trials or occasions that nothing tells apart.
    fewest
        The columns of values that it needs.
    ordered
        Whether the values have an order, as the numbers that name categories have not.
    skips
        Why a rule does not apply here, by the rule's name. Every other rule does.
    in_memory
        Whether the data are read whole. Otherwise large files, and arrays on a GPU, stay where they are.
    """

    across: str = "item"
    rows: tuple[str, ...] = ()
    fewest: int = 1
    ordered: bool = True
    skips: Mapping[str, str] = field(default_factory=dict)
    in_memory: bool = True


@dataclass(frozen=True, eq=False)
class Table:
    """Some rows and columns of the user's data. Every array has an entry for each row that is still in.

    Attributes
    ----------
    rows
        Those rows' positions in the source, in rising order; None for all of them.
    roles, labels
        By the option that names them, the columns of labels and each row's code.
    group
        Each row's group under `by`. Its name is a dict from column to label.
    names, values
        The columns of the block, and its numbers, with NaN for a blank.
    guessed
        Whether fastrel chose those columns, and not the user.
    limits
        The lowest and highest possible value, if the call states them.
    choices
        For each column, the options that people chose, if `answers` scored them.
    """

    source: Source
    layout: Layout
    options: Options
    notes: list[Note]
    rows: np.ndarray | None = None
    roles: Mapping[str, list[Hashable]] = field(default_factory=dict)
    labels: Mapping[str, Labels] = field(default_factory=dict)
    group: Labels | None = None
    design: Design | None = None
    names: list[Hashable] = field(default_factory=list)
    values: Rows = field(default_factory=lambda: np.empty((0, 0)))
    guessed: bool = False
    limits: tuple[float, float] | None = None
    choices: list[Choices] | None = None

    @property
    def n_rows(self) -> int:
        return self.source.n_rows if self.rows is None else len(self.rows)

    @property
    def positions(self) -> np.ndarray:
        return np.arange(self.n_rows) if self.rows is None else self.rows

    @property
    def origin(self) -> pd.Index:
        """Each row's place in the user's data, from 0, with empty rows counted."""
        return self.source.index if self.rows is None else self.source.index[self.rows]

    @property
    def columns(self) -> pd.Index:
        """All those of the source."""
        return self.source.head.columns

    @property
    def written_out(self) -> bool:
        """Whether the rows were made from counts, and so repeat by design."""
        return self.options.frequency is not None or self.options.counts is not None

    @cached_property
    def claimed(self) -> set[Hashable]:
        """The columns that identify, filter, group or weight the rows, and so hold no values."""
        return {*chain(*self.roles.values()), *row_columns(self.columns, self.options)}

    @property
    def others(self) -> list[Hashable]:
        """The columns beside the block, but for those that share a name."""
        taken = {*self.names, *self.columns[self.columns.duplicated()]}
        return [name for name in self.source.names if name not in taken]

    def frame(self, names: list[Hashable]) -> pd.DataFrame:
        """The cells of those columns, indexed by `origin`."""
        frame = self.source.frame(list(dict.fromkeys(names)))
        return frame if self.rows is None else frame.iloc[self.rows]

    def column(self, name: Hashable) -> pd.Series:
        whole = self.source.head[name] if self.source.in_memory else self.source.frame([name])[name]
        return whole if self.rows is None else whole.iloc[self.rows]

    @cached_property
    def profile(self) -> Profile:
        return profile(self.values)

    @cached_property
    def judged(self) -> np.ndarray:
        """The values that rules go by: all of a small block, and a sample of a large one."""
        return rows_to_judge(self.values, self.profile)

    @cached_property
    def groups(self) -> list[tuple[dict[Hashable, Any], np.ndarray | None]]:
        """Each group's labels and rows. None stands for every row."""
        if self.group is None or len(self.group.names) == 1:
            return [(self.group.names[0] if self.group else {}, None)]
        ends = np.cumsum(np.bincount(self.group.codes))[:-1]
        members = np.split(np.argsort(compact(self.group.codes), stable=True), ends)  # a radix sort
        return list(zip(self.group.names, members, strict=True))

    @cached_property
    def person_in_group(self) -> np.ndarray:
        """Each row's person, with a code for each group that they are in."""
        return self.within_groups(self.labels["person"].codes)

    def within_groups(self, codes: np.ndarray) -> np.ndarray:
        """Codes that rows share only if they share these and their group. A blank (-1) stays one."""
        if self.group is None:
            return codes
        return Labels.of_codes(
            np.where(codes < 0, -1, codes * len(self.group.names) + self.group.codes)
        ).codes

    @property
    def people_design(self) -> Design | None:
        """The design with an entry for each of `labels["person"]`, where a person has several rows."""
        return self.design and design_of_people(self.design, self.labels["person"], self.options)

    def noting(self, *notes: Note) -> "Table":
        if not notes:
            return self
        noted = replace(self, notes=[*self.notes, *notes])
        vars(noted).update(vars(self) | vars(noted))  # so that nothing cached is computed again
        return noted

    def only(self, rows: np.ndarray | None) -> "Table":
        """With just these rows, given as a mask or in rising order; None for all."""
        if rows is not None and rows.dtype == bool:
            rows = np.flatnonzero(rows)
        if rows is None or len(rows) == self.n_rows:
            return self
        return replace(
            self,
            rows=rows if self.rows is None else self.rows[rows],
            labels={role: each.of_rows(rows) for role, each in self.labels.items()},
            group=self.group and self.group.of_rows(rows),
            design=self.design and self.design.of_rows(rows),
            values=view(self.values, rows) if self.values.shape[1] else self.values,
            choices=self.choices and [each._replace(chosen=each.chosen[rows]) for each in self.choices],
        )

    def with_columns(self, names: list[Hashable]) -> "Table":
        """With just these columns of the block, in this order."""
        if names == self.names:
            return self
        if not (names and self.values.shape[1]):
            return replace(self, names=names, values=np.empty((0, 0)))
        position = {name: at for at, name in enumerate(self.names)}
        places = [position[name] for name in names]
        choices = self.choices and [self.choices[at] for at in places]
        return replace(self, names=names, values=view(self.values, columns=places), choices=choices)


class Drop(NamedTuple):
    """A rule's finding that some rows, marked by a mask, or some columns of the block are to be left out."""

    note: Note
    rows: np.ndarray | None = None
    columns: Collection[Hashable] = ()


Finding = Note | Drop | InputError


class Subset(NamedTuple, Generic[Loaded]):
    """One group, or one scale in one group. `labels` is empty for a call without `by` or `key`.

    `load` raises InputError if this subset alone cannot be analysed.
    """

    labels: dict[Hashable, Any]
    load: Callable[[], Loaded]
    keyed: bool = False  # the first label is a key's scale
