"""One group's checked trials, and counting within them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fastrel._compute.sample import Design
from fastrel._load.trials.request import Range
from fastrel._messages import Note


@dataclass(frozen=True, kw_only=True)
class Trials:
    """Every presented trial, sorted by person and cell, and in order of presentation within a cell.

    A cell is a condition, in one block of a slope or a D-score, and of one kind if there are signal trials.
    Cells are numbered by person, condition, block and kind, signal trials first. Labels are codes from 0.
    """

    people: np.ndarray  # their labels
    conditions: list[str]  # of a contrast, the first column's levels changing slowest
    block_values: np.ndarray  # a slope's x
    cell: np.ndarray
    value: np.ndarray
    valid: np.ndarray
    limits: Range  # of the valid values
    error: np.ndarray  # errors that stay in, for a score that counts them
    n_kinds: int  # 2 if there are signal trials, else 1
    delay: np.ndarray | None  # of a stop signal
    shown: dict[Any, np.ndarray]  # the columns that the user's function sees
    stratum: np.ndarray | None
    stimulus: np.ndarray | None
    block: np.ndarray | None
    assigned: dict[str, np.ndarray]  # the user's own parts, by the split's name
    milliseconds: float = 1.0  # in one unit of `value`
    design: Design | None
    value_name: Any
    excluded: list[Any]  # people who were left out before any split
    notes: list[Note]

    @property
    def n_people(self) -> int:
        return len(self.people)

    @property
    def n_cells(self) -> int:
        """For each person."""
        return len(self.conditions) * len(self.block_values) * self.n_kinds

    @cached_property
    def n_presented(self) -> np.ndarray:
        """(people, cells)."""
        return self.per_cell(self.cell)[..., 0]

    @cached_property
    def n_valid(self) -> np.ndarray:
        return self.per_cell(self.cell[self.valid])[..., 0]

    @cached_property
    def timed(self) -> np.ndarray:
        """The valid trials whose values are averaged and trimmed: those that have one, and are no errors."""
        return self.valid & ~self.error & ~np.isnan(self.value)

    @cached_property
    def is_binary(self) -> bool:
        return bool(np.all((self.value == 0) | (self.value == 1), where=self.timed))

    def per_cell(self, index: np.ndarray, values: np.ndarray | None = None, n_parts: int = 1) -> np.ndarray:
        """Counts, or sums of `values`, at `index = cell * n_parts + part`: (people, cells, parts)."""
        size = self.n_people * self.n_cells * n_parts
        return np.bincount(index, values, size).reshape(self.n_people, self.n_cells, n_parts)


def positions(sizes: np.ndarray) -> np.ndarray:
    """0, 1, ... within each of consecutive runs of these sizes."""
    sizes = sizes.ravel()
    return np.arange(sizes.sum()) - np.repeat(np.cumsum(sizes) - sizes, sizes)


def order_of(codes: np.ndarray) -> np.ndarray:
    """The stable order of codes from 0. NumPy sorts narrow integers by radix, several times as fast."""
    return np.argsort(codes.astype(np.min_scalar_type(codes.max(initial=0))), stable=True)


def renumbered(codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Codes renumbered from 0 without gaps, and the old code of each new one."""
    if codes.max() > 4 * len(codes):
        return np.unique(codes, return_inverse=True)[::-1]
    present = np.bincount(codes) > 0
    return (np.cumsum(present) - 1)[codes], np.flatnonzero(present)


def rank_within(group: np.ndarray, label: np.ndarray) -> np.ndarray:
    """Each label's rank, from 0, among the distinct labels of its group."""
    n_labels = label.max() + 1
    pair, pairs = renumbered(group * n_labels + label)
    return positions(np.bincount(pairs // n_labels))[pair]
