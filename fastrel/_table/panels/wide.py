"""A file with a row for each person, and each item's column repeated for every wave."""

import re
from collections.abc import Hashable, Mapping
from typing import Any

import pandas as pd

from fastrel._messages import InputError, listing, option
from fastrel._read.attrs import described, value_labels
from fastrel._read.cells import fold, natural_key
from fastrel._table.names import as_list, find_columns

_WAVE_WORD = "(?:wave|time|w|t)_?"
_WAVE_MARK = rf"{_WAVE_WORD}\d+"
_SEPARATORS = "_.- "
WaveColumns = dict[Any, dict[Hashable, Hashable]]  # wave -> item -> its column


def wide_layout(columns: pd.Index, waves: Any, *, keep_lone: bool) -> WaveColumns:
    """`waves` maps each wave to its columns, or lists the marks in their names, or is None to find those.

    With `keep_lone`, an item that only one wave has stays in, so that asking for it is refused.
    """
    if isinstance(waves, Mapping):
        return _by_position({wave: find_columns(columns, names, "waves") for wave, names in waves.items()})
    marks = _evident_marks(columns) if waves is None else as_list(waves)
    if len(set(map(str, marks))) < len(marks):
        raise InputError(f"{option('waves')} names a wave twice: {listing(marks)}.")
    if marks and all(str(mark) in map(str, columns) for mark in marks):
        return {mark: {"total": find_columns(columns, [mark], "waves")[0]} for mark in marks}
    layout = _spelled_alike({mark: _marked(columns, str(mark)) for mark in marks})
    if unfound := [mark for mark in marks if not layout[mark]]:
        raise InputError(
            f"{option('waves')}: no column's name starts or ends with {unfound[0]!r}; the columns are "
            f"{listing(columns)}. If there is a row for each wave, pass {option('wave')} too."
        )
    if keep_lone:
        return layout
    # A name such as q1 ends in a wave's number by chance, or belongs to one wave's questionnaire alone.
    everywhere = [
        item for own in layout.values() for item in own if sum(item in each for each in layout.values()) > 1
    ]
    return {mark: {item: own[item] for item in own if item in everywhere} for mark, own in layout.items()}


def stacked(frame: pd.DataFrame, layout: WaveColumns) -> pd.DataFrame:
    """A column for each item, with the waves one after another. The index still gives the file's rows."""
    long = pd.concat([frame[list(own.values())].set_axis(list(own), axis=1) for own in layout.values()])
    long.attrs = described(
        {item: value_labels(frame[column]) for item, column in next(iter(layout.values())).items()}, {}
    )
    return long


def _evident_marks(columns: pd.Index) -> list[str]:
    pattern = re.compile(rf"^({_WAVE_MARK})(?:[_.\- ]|$)|[_.\- ]({_WAVE_MARK})$", re.IGNORECASE)
    found = (pattern.search(str(column)) for column in columns)
    marks = {(match[1] or match[2]).casefold(): match[1] or match[2] for match in found if match}
    if len(marks) > 1:
        return sorted(marks.values(), key=lambda mark: natural_key(mark.casefold()))
    raise InputError(
        f"Say how the waves are laid out. With a row for each person and wave, pass {option('person')} and "
        f"{option('wave')}. With a row for each person, pass what marks each wave's columns, as in "
        f"{option('waves', ['pre', 'mid', 'post'])} for q1_pre, q1_mid and q1_post. For one score at each "
        f"wave, list its columns in {option('waves')}. For any other names, give each wave's columns, as in "
        f"{option('waves', {'first': 'a1:a9', 'second': 'b1:b9'})}. The columns are {listing(columns)}."
    )


def _marked(columns: pd.Index, mark: str) -> dict[Hashable, Hashable]:
    """The columns that start or end with the mark, by what is left of their names. w1 is not in w10."""
    word = rf"(?!(?<=\d)\d){re.escape(mark)}(?!(?<=\d)\d)"  # no number is cut in two
    if mark.isdecimal():
        word = rf"(?:(?<![a-z]){_WAVE_WORD})?{word}"
    pattern = re.compile(rf"(.+?){word}|{word}(.+)", re.IGNORECASE)
    found = ((pattern.fullmatch(str(column)), column) for column in columns)
    return {match[match.lastindex or 0].strip(_SEPARATORS): column for match, column in found if match}


def _spelled_alike(layout: WaveColumns) -> WaveColumns:
    """q3 at one wave is Q3 at another, unless a wave has both."""
    if any(len(set(map(fold, own))) < len(own) for own in layout.values()):
        return layout
    first: dict[str, Hashable] = {}
    return {
        wave: {first.setdefault(fold(item), item): column for item, column in own.items()}
        for wave, own in layout.items()
    }


def _by_position(columns: dict[Any, list[Hashable]]) -> WaveColumns:
    """Items are paired in the order given, and named after the first wave's columns."""
    if len({len(own) for own in columns.values()}) > 1:
        sizes = listing(f"{len(own)} at {wave}" for wave, own in columns.items())
        raise InputError(f"{option('waves')} must give every wave the same number of columns, not {sizes}.")
    every = [column for own in columns.values() for column in own]
    if len(set(every)) < len(every):
        twice = dict.fromkeys(column for column in every if every.count(column) > 1)
        raise InputError(f"{option('waves')} uses {listing(twice)} more than once.")
    return {wave: dict(zip(every, own, strict=False)) for wave, own in columns.items()}
