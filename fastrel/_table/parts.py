"""The user's own division of the items into parts."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from fastrel._inference.alpha import Parts
from fastrel._messages import NO_VALUE, InputError, WayOn, listing, option
from fastrel._options import one_of, positive, whole_number
from fastrel._table.names import find_columns

PART_RULES = ("odd-even", "first-second")


def as_parts(names: list[Hashable], parts: Any, option_name: str = "parts") -> Parts:
    """From a list of item lists, a rule, or a number K (items are then dealt out in turn)."""
    position = np.arange(len(names))
    if isinstance(parts, str):
        odd_even = one_of(option_name, parts, PART_RULES) == "odd-even"
        return Parts(tuple((position % 2 if odd_even else 2 * position // len(names)).tolist()))
    if not hasattr(parts, "__iter__"):
        if (n_parts := whole_number(option_name, parts, 2)) > len(names):
            raise InputError(f"{len(names)} items cannot make {n_parts} parts.")
        return Parts(tuple((position % n_parts).tolist()))
    columns = pd.Index(names)
    members = [find_columns(columns, part, option_name) for part in parts]
    if len(members) < 2 or not all(members):
        raise InputError(f"{option(option_name)} needs at least two parts, none of them empty.")
    label_of = {name: label for label, part in enumerate(members) for name in part}
    named = [name for part in members for name in part]
    if len(named) > len(label_of):
        twice = [name for name in label_of if named.count(name) > 1]
        raise InputError(f"{option(option_name)} uses {listing(twice)} more than once.")
    if left_out := [name for name in names if name not in label_of]:
        raise InputError(
            f"{option(option_name)} leaves out {listing(left_out)}. "
            f"Give every item a part, or narrow {option('items')}."
        )
    return Parts(tuple(label_of[name] for name in names))


def facet_of_each(names: Sequence[Hashable], facets: Mapping[Any, list[Hashable]]) -> np.ndarray:
    """Each item's facet, numbered from 0."""
    if strangers := [item for own in facets.values() for item in own if item not in names]:
        raise InputError(f"The {option('facets')} name {listing(strangers)}, which the scale's items lack.")
    member = np.array([[name in own for own in facets.values()] for name in names])
    for wrong, where in ((member.sum(1) > 1, "several"), (member.sum(1) == 0, "none")):
        if wrong.any():
            raise InputError(
                f"Each item must be in one of the {option('facets')}, but these are in {where}: "
                f"{listing(compress(names, wrong))}."
            )
    return member.argmax(1)


def weights_by_item(
    names: Sequence[Hashable], facets: Mapping[Any, list[Hashable]], facet_weights: Any
) -> dict[Hashable, float]:
    """Each item's weight, which is 1 unless its facet has another. Empty without `facet_weights`."""
    if facet_weights is None:
        return {}
    if not facets:
        raise InputError("Weights need facets.", WayOn("Name each facet's items in", facets=NO_VALUE))
    if not isinstance(facet_weights, Mapping):
        raise InputError(f"{option('facet_weights')} must map some of the scale's facets to their weights.")
    given = {str(facet): positive("facet_weights", weight) for facet, weight in facet_weights.items()}
    if unknown := [facet for facet in given if facet not in map(str, facets)]:
        raise InputError(
            f"{option('facet_weights')} names {listing(unknown)}, but the facets are {listing(facets)}."
        )
    weights = np.array([given.get(str(facet), 1.0) for facet in facets])
    return dict(zip(names, weights[facet_of_each(names, facets)].tolist(), strict=True))


def as_signs(names: list[Hashable], splits: Any) -> np.ndarray:
    """The user's own splits as (n_splits, n_items) of +1 and -1.

    Each split is a rule, both halves, or just one half. An array has a row of two values for each split.
    """
    if isinstance(splits, np.ndarray | pd.DataFrame):
        marks = np.atleast_2d(
            splits[names] if isinstance(splits, pd.DataFrame) and set(splits) == set(names) else splits
        )
        if marks.shape[1:] != (len(names),) or len(pd.unique(marks.ravel())) != 2:
            raise InputError(
                f"As an array, {option('splits')} needs {len(names)} columns and two values, such as 0 and 1."
            )
        same_half = marks == marks[:, :1]
    else:
        splits = [splits] if isinstance(splits, str) else list(splits)
        if splits and all(isinstance(each, str) and each.casefold() not in PART_RULES for each in splits):
            splits = [splits]  # the items of one half
        labels = [_two_parts(names, split).labels for split in splits]
        same_half = np.reshape(labels, (-1, len(names))) == 0
    if not len(same_half) or same_half.all(1).any():
        raise InputError(f"{option('splits')} needs at least one split, and items in both halves of each.")
    return np.where(same_half, 1, -1).astype(np.int8)


def _two_parts(names: list[Hashable], split: Any) -> Parts:
    if isinstance(split, str):
        return as_parts(names, split, "splits")
    if not isinstance(split, Collection):
        raise InputError(
            f"{option('splits')} is a list of splits, each a list of items; {split!r} is not one."
        )
    if not any(isinstance(half, Collection) and not isinstance(half, str) for half in split):
        first = find_columns(pd.Index(names), split, "splits")
        split = [first, [name for name in names if name not in first]]
    if len(split) != 2:
        raise InputError(f"Each of {option('splits')} must have two halves, not {len(split)}.")
    return as_parts(names, split, "splits")
