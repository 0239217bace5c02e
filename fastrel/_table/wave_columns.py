"""A file with a row for each person, and each item's column repeated for every wave."""

import re
from collections.abc import Hashable, Mapping
from typing import Any

import pandas as pd

from fastrel._messages import NO_VALUE, InputError, WayOn, listing, option
from fastrel._read.attrs import described, value_labels
from fastrel._read.cells import fold, natural_key
from fastrel._table.names import as_list, find_columns
from fastrel._table.wave_order import STAGES

_WAVE_WORD = "(?:wave|time|w|t)_?"
_WAVE_MARK = rf"{_WAVE_WORD}\d+"
UNMARKED = "unmarked"  # the wave of q1, beside q1_retest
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
    layout = _spelled_alike({mark: _marked(columns, str(mark), marks) for mark in marks})
    if unfound := [mark for mark in marks if not layout[mark]]:
        raise InputError(
            f"{option('waves')}: no column's name starts or ends with {unfound[0]!r}; the columns are "
            f"{listing(columns)}.",
            WayOn("If there is a row for each wave, name its column in", wave=NO_VALUE),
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
    """Numbered marks, else named stages. A lone mark follows the same names without one."""
    for mark in (_WAVE_MARK, "|".join(STAGES)):
        pattern = re.compile(rf"^({mark})(?:[_.\- ]|$)|(?<=[_.\- \d])({mark})$", re.IGNORECASE)
        found = (next(filter(None, each.groups())) for each in map(pattern.search, map(str, columns)) if each)
        marks = sorted({each.casefold(): each for each in found}.values(), key=_time_of)
        if len(marks) > 1:
            return marks
        if marks and set(_marked(columns, marks[0], marks)) <= set(columns):
            return [UNMARKED, *marks]
    raise InputError(
        f"Say how the waves are laid out. The columns are {listing(columns)}.",
        WayOn("With a row for each person and wave, name the columns of", person=NO_VALUE, wave=NO_VALUE),
        WayOn(
            "With a row for each person, list in",
            " what marks each wave's columns (pre and post for q1_pre and q1_post), the columns of one score "
            "at each wave, or each wave with its columns.",
            waves=NO_VALUE,
        ),
    )


def _time_of(mark: str) -> tuple[int, str]:
    stage = (at for at, names in enumerate(STAGES) if re.fullmatch(names, mark.casefold()))
    return next(stage, 0), natural_key(mark.casefold())


def _marked(columns: pd.Index, mark: str, marks: list[Any]) -> dict[Hashable, Hashable]:
    """The columns that start or end with the mark, by what is left of their names.

    w1 is not in w10, nor test in a column that has the longer mark retest.
    """
    if mark == UNMARKED:
        return {
            item: item
            for each in marks
            if each != mark
            for item in _marked(columns, each, marks)
            if item in columns
        }
    longer = [
        each for each in map(str, marks) if len(each) > len(mark) and mark.casefold() in each.casefold()
    ]
    taken = {column for each in longer for column in _marked(columns, each, marks).values()}
    before, after = (r"(?<!\d)" if mark[:1].isdigit() else ""), (r"(?!\d)" if mark[-1:].isdigit() else "")
    word = f"{before}{re.escape(mark)}{after}"  # no number is cut in two
    if mark.isdecimal():
        word = rf"(?:(?<![a-z]){_WAVE_WORD})?{word}"
    pattern = re.compile(rf"(.+?){word}|{word}(.+)", re.IGNORECASE)
    found = ((pattern.fullmatch(str(column)), column) for column in columns if column not in taken)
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
