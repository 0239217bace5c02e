"""Ways to halve the items, each as a matrix Q for which the mean of D squared is y'Qy."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from fastrel._compute.limits import refuse_above
from fastrel._compute.settings import Settings, Stream
from fastrel._messages import InputError, WayOn, count, option
from fastrel._options import one_of, whole_number
from fastrel._table.parts import PART_RULES, as_parts

MAX_PANEL_SPLITS = 1_000_000
_SPLITS_PER_TILE = 1024


@dataclass(frozen=True)
class Halves:
    """Every split, `n_random` random ones, or one. `contrast` is the only split, or else the first."""

    description: str
    matrix: np.ndarray
    contrast: np.ndarray
    n_random: int = 0
    single: bool = False

    @classmethod
    def one(cls, description: str, contrast: np.ndarray) -> "Halves":
        return cls(description, np.outer(contrast, contrast), contrast, single=True)


def check_split(name: str, split: Any) -> Any:
    """What can be checked before the items are known."""
    if isinstance(split, str):
        return one_of(name, split, ("all", *PART_RULES))
    if hasattr(split, "__iter__"):
        if len(halves := list(split)) != 2:
            raise InputError(f"{option(name)} needs two lists of items, not {len(halves)}.")
        return halves
    n_splits = whole_number(name, split, 1)
    refuse_above(n_splits, MAX_PANEL_SPLITS, "random splits", WayOn("For every split, pass", split="all"))
    return n_splits


def choose_halves(names: list[Hashable], split: Any, settings: Settings) -> Halves:
    n_items = len(names)
    if split == "all":  # with this Q, 1 - Var(D) / Var(S) is alpha
        matrix = (n_items * np.eye(n_items) - 1) / (n_items - 1)
        return Halves("every split", matrix, _contrast(np.arange(n_items) % 2 == 0))
    if not isinstance(split, int):
        contrast = _contrast(np.equal(as_parts(names, split, "split").labels, 0))
        return Halves.one(f"the {split if isinstance(split, str) else 'given'} split", contrast)
    matrix = reduce(np.add, (each.T @ each / split for each in random_contrasts(n_items, split, settings)))
    first = next(random_contrasts(n_items, 1, settings))[0]
    return Halves(count(split, "random split"), matrix, first, split, single=split == 1)


def _contrast(in_first: np.ndarray) -> np.ndarray:
    """Item weights (..., J) of D = sqrt(J1 J2) (mean item of half 1 - mean item of half 2)."""
    ratio = np.sqrt((~in_first).sum(-1, keepdims=True) / in_first.sum(-1, keepdims=True))
    return np.where(in_first, ratio, -1 / ratio)


def random_contrasts(n_items: int, n_splits: int, settings: Settings) -> Iterator[np.ndarray]:
    """The splits' item weights, tile by tile. More splits under the same seed start with the same ones."""
    for tile, first in enumerate(range(0, n_splits, _SPLITS_PER_TILE)):
        size = min(_SPLITS_PER_TILE, n_splits - first), n_items
        yield _contrast(settings.generator(Stream.ITEM_SPLITS, tile).random(size).argsort(1) % 2 == 0)
