"""Answers that come a row at a time, or as JSON in a cell, gathered into a row for each person."""

import json
import re
from collections.abc import Hashable, Iterator, Mapping
from contextlib import suppress
from itertools import permutations
from typing import Any

import numpy as np
import pandas as pd

from fastrel._messages import InputError, Note, listing, option
from fastrel._options import Options
from fastrel._read.attrs import described, value_labels
from fastrel._read.roles import is_id, occasion_columns, words
from fastrel._rules.columns import logged, series_stem
from fastrel._table.items.choices import read_answers
from fastrel._table.items.sources import Source
from fastrel._table.keys import read_key
from fastrel._table.labels import joint_codes, label_codes
from fastrel._table.long import repeated_rows
from fastrel._table.names import by_place, find_column, find_columns, is_known
from fastrel._table.parts import PART_RULES
from fastrel._table.recode import factorize
from fastrel._table.subsets import row_columns, rows_left_out, select_rows

_CELLS_JUDGED = 200
_MOST_COLUMNS_IF_LONG, _MOST_CELLS = 30, 2**22
_FEWEST_ROWS, _FEWEST_PEOPLE, _FULLEST_BY_CHANCE = 30, 8, 0.6
_ITEM = re.compile(r"(item|question|variable)( (id|name|label|code|number|no|nr))?")
_VALUE = re.compile(r"value|answer|response|resp|score|rating")
_NAMING_ITEMS = ("items", "reverse", "facets", "keep", "bundles", "parts", "splits")


def json_columns(frame: pd.DataFrame) -> list[Hashable]:
    """The columns in which some cell is a JSON object of several answers."""
    return [
        name
        for name, column in frame.select_dtypes(exclude=["number", "bool"]).items()
        if any(len(_as_object(cell)) > 1 for cell in column.dropna().iloc[:_CELLS_JUDGED].tolist())
    ]


def long_advice() -> str:
    """For a refusal of a table that may be long."""
    return (
        f"If each row is one answer, name its columns with {option('person')}, {option('item')} and "
        f"{option('value')}."
    )


def refuse_if_long(source: Source, options: Options) -> None:
    """Refuses a table whose items would be guessed, if it has a row for each person and item."""
    head, told = source.head, (options.items, options.key, options.by, options.cluster)
    if any(each is not None for each in told) or source.bare or not head.columns.is_unique:
        return
    judged = len(head) >= _FEWEST_ROWS and head.shape[1] <= _MOST_COLUMNS_IF_LONG and head.size <= _MOST_CELLS
    if judged and (roles := _long_roles(head)):
        person, item, value = map(option, ("person", "item", "value"), roles)
        raise InputError(
            f"The table seems to be long, with a row for each {roles[0]!r} and {roles[1]!r}. If each row is "
            f"one answer, pass {person}, {item} and {value}. Otherwise name the {option('items')}."
        )


def _long_roles(frame: pd.DataFrame) -> tuple[Hashable, Hashable, Hashable] | None:
    """Two columns that nearly fill a grid and never repeat together, and the one that holds the answers."""
    codes = {name: factorize(column)[0] + 1 for name, column in frame.items()}
    sizes = {name: int(own.max()) for name, own in codes.items()}

    def n_pairs(first: Hashable, second: Hashable) -> int:
        return len(pd.unique(codes[first] * (sizes[second] + 1) + codes[second]))

    def likely_person_first(pair: tuple[Hashable, ...]) -> tuple[bool, bool, int]:
        return not _ITEM.fullmatch(words(pair[1])), not is_id(pair[0]), -sizes[pair[0]]

    for person, item in sorted(permutations(codes, 2), key=likely_person_first):
        fills_grid = (
            _FULLEST_BY_CHANCE * sizes[person] * sizes[item] <= len(frame) <= sizes[person] * sizes[item]
        )
        if (
            sizes[person] < _FEWEST_PEOPLE
            or sizes[item] < 2
            or not fills_grid
            or n_pairs(person, item) < len(frame)
        ):
            continue
        if occasion_columns([person, item]) or "trial" in words(item):
            return None
        varying = [
            name
            for name in codes
            if not logged([name])[0]
            and all(n_pairs(role, name) > sizes[role] + 1 for role in (person, item))
            and name not in (person, item)
        ]
        if len(varying) > 1 and _ITEM.fullmatch(words(item)):
            varying = [name for name in varying if _VALUE.fullmatch(words(name))]
        return (person, item, varying[0]) if len(varying) == 1 else None
    return None


def _as_object(cell: Any) -> dict[str, Any]:
    if isinstance(cell, str) and cell.lstrip().startswith("{"):
        with suppress(ValueError):
            cell = json.loads(cell)
    return cell if isinstance(cell, dict) else {}


def gathered_by_person(source: Source, options: Options) -> tuple[pd.DataFrame, Options, list[Note]] | None:
    """The table with a row for each person, the options that then apply, and notes. None if it is one."""
    columns = source.head.columns
    if options.item is not None:
        if options.person is None or options.value is None:
            raise InputError(f"{option('item')} needs {option('person')} and {option('value')} too.")
        held = [find_column(columns, options.item, "item"), find_column(columns, options.value, "value")]
    elif not (held := _json_of_answers(source.head, options)):
        return None
    person = find_columns(columns, options.person, "person")
    roles = list(dict.fromkeys(person + row_columns(columns, options)))
    frame = source.frame(list(dict.fromkeys(roles + held)))
    groups, notes = select_rows(frame, options.but(by=None))
    frame = frame.iloc[groups[0][1]]
    if options.item is None:
        frame, item, value = _spread(frame[roles], frame[held])
    else:
        item, value = frame[held[0]], frame[held[1]]
    by = find_columns(columns, options.by, "by")
    who = joint_codes(frame, person)[0] if person else pd.factorize(frame.index)[0]
    what, names = label_codes(item)
    usable = (who >= 0) & (what >= 0)
    notes += rows_left_out(~usable, "without a person or an item", "blank-label")
    if not usable.any():
        raise InputError("No row has both a person and an item.")
    frame, value, who, what = frame[usable], value[usable], who[usable], what[usable]
    for name in by:  # one person has a row in each of their groups
        who = pd.factorize(who * (len(frame) + 1) + pd.factorize(frame[name])[0] + 1, sort=True)[0]
    first, who = np.unique(who, return_index=True, return_inverse=True)[1:]
    if (repeated := pd.Index(cells := who * len(names) + what).duplicated(keep=False)).any():
        at, others = int(repeated.argmax()), [name for name in source.names if name not in held]
        raise repeated_rows(
            f"Person {listing(frame[person].iloc[at]) or at + 1} answers item {names[what[at]]!r} more than "
            "once",
            source.frame(others).loc[frame.index],
            cells,
            person,
            "Keep one answer for each person and item.",
        )
    place = np.full((len(names), len(first)), -1)
    place[what, who] = np.arange(len(who))
    order = _item_order(item, names, place)
    answers = {
        names[at]: pd.Series(value.array.take(place[at], allow_fill=True))
        for at in order or range(len(names))
        if place[at].max() >= 0
    }
    kept = [name for name in roles if name not in held]
    wide = pd.concat([pd.DataFrame(answers), frame[kept].iloc[first].reset_index(drop=True)], axis=1)
    if order is None:
        _refuse_uses_of_order(pd.Index(list(answers), tupleize_cols=False), options, source.path)
    labels = dict.fromkeys(answers, value_labels(value)) | {name: value_labels(frame[name]) for name in kept}
    wide.attrs = described(labels, {})
    items = list(answers) if options.items is None and options.key is None else options.items
    return wide, options.but(items=items, where=None, item=None, value=None, sheet=None), notes


def _item_order(item: pd.Series, names: list[Any], place: np.ndarray) -> list[int] | None:
    """The order of everyone's rows as in the wide table, or None if they share none. Q2 still precedes Q10.

    `names` are sorted, and `place` holds the row of each (item, person), or -1.
    """
    if isinstance(item.dtype, pd.CategoricalDtype) and item.dtype.ordered:
        return list(range(len(names)))
    fullest = place[:, (place >= 0).sum(0).argmax()]
    asked = np.argsort(fullest)[np.sum(fullest < 0) :]
    rows = place[asked]
    if len(asked) < (place >= 0).any(1).sum() or ((rows >= 0) & (rows < np.maximum.accumulate(rows))).any():
        return None
    series: dict[str | int, list[int]] = {}
    for at in asked.tolist():
        stem = series_stem(names[at])
        series.setdefault(at if stem is None else stem, []).append(at)
    return [at for members in series.values() for at in sorted(members)]


def _refuse_uses_of_order(names: pd.Index, options: Options, path: Any) -> None:
    """Where the rows give no order, the only one known is that within a numbered series."""

    def unordered(entry: Any) -> bool:
        found = find_columns(names, entry, "items") if is_known(names, entry) else []
        stems = set(map(series_stem, found))
        return len(found) > 1 and (len(stems) > 1 or None in stems)

    def refuse(what: str, way_on: str) -> None:
        raise InputError(
            f"{what} depends on the items' order, but people's rows come in different orders and the names "
            f"are not one numbered series. {way_on} Or sort the rows into the questionnaire's order."
        )

    given = {name: getattr(options, name, None) for name in _NAMING_ITEMS}
    by_item = [getattr(options, name) for name in ("na", "levels", "recode", "answers")]
    scales = read_key(options.key, path).scales.values() if options.key is not None else []
    in_key = [[scale.items, scale.reverse, scale.facets] for scale in scales]
    for entry in _entries(
        [given, in_key, [list(each) for each in by_item if isinstance(each, Mapping)]], names
    ):
        if by_place(names, entry) and (":" not in entry or unordered(entry)):
            refuse(repr(entry), "Name those items one by one.")
    chosen = [scale.items for scale in scales] or ("*" if options.items is None else options.items)
    if not any(map(unordered, _entries(chosen, names))):
        return
    one_by_one = f"name the {option('items')} one by one, in their order."
    if options.answers is not None and not isinstance(read_answers(options.answers), Mapping):
        refuse(
            f"A list of {option('answers')}", f"Give each right option under its item's name, or {one_by_one}"
        )
    for name in ("parts", "splits"):
        if isinstance(given[name], int) or any(each in PART_RULES for each in _entries(given[name], names)):
            refuse(option(name, given[name]), f"List the items of each, or {one_by_one}")


def _entries(value: Any, names: pd.Index) -> Iterator[str]:
    """Every name, glob, range or rule within an option's value, without any minus sign."""
    if isinstance(value, str):
        if value not in names:
            yield from (part.strip().removeprefix("-") for part in value.split(","))
    elif isinstance(value, Mapping | list | tuple):
        for each in value.values() if isinstance(value, Mapping) else value:
            yield from _entries(each, names)


def _json_of_answers(head: pd.DataFrame, options: Options) -> list[Hashable]:
    """The columns of JSON, if the call is about what they hold."""
    if options.value is not None:
        if (name := find_column(head.columns, options.value, "value")) not in json_columns(head):
            raise InputError(f"{option('value')} needs {option('person')} and {option('item')} too.")
        return [name]
    if options.items is not None:
        wanted = not is_known(head.columns, options.items)
    else:
        wanted = options.person is not None
    return json_columns(head) if wanted else []


def _spread(frame: pd.DataFrame, cells: pd.DataFrame) -> tuple[pd.DataFrame, pd.Series, pd.Series]:
    """A row for each answer within the cells, with its item and its value."""
    entries = [
        (row, item, value)
        for _, column in cells.items()
        for row, cell in enumerate(column.tolist())
        for item, value in _as_object(cell).items()
    ]
    long = pd.DataFrame(entries, columns=["row", "item", "value"])
    order = pd.CategoricalDtype(long["item"].unique(), ordered=True)
    return frame.iloc[long["row"]], long["item"].astype(order), long["value"]
