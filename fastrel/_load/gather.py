"""Answers that come a row at a time, or as JSON in a cell, gathered into a row for each person."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from fastrel._load.steps import open_table
from fastrel._messages import InputError, option
from fastrel._options import Options
from fastrel._read.attrs import described, value_labels
from fastrel._rules.layouts import as_object, json_columns
from fastrel._rules.order import checked
from fastrel._rules.repeats import blank_twins, repeated_labels
from fastrel._table.choices import read_answers
from fastrel._table.keys import read_key
from fastrel._table.labels import Labels
from fastrel._table.names import by_place, find_column, find_columns, is_known, series_stem
from fastrel._table.parts import PART_RULES
from fastrel._table.source import Source
from fastrel._table.table import Layout, Table

LONG_ITEMS = Layout("value", rows=("person", "item"))
_NAMING_ITEMS = ("items", "reverse", "facets", "keep", "bundles", "parts", "splits")
_ROW, _ITEM, _VALUE = "row of the file", "item of the JSON", "answer of the JSON"


def gathered_by_person(source: Source, options: Options) -> tuple[Source, Options]:
    """The data with a row for each person, and the options that then apply."""
    as_long = options
    if options.item is None:
        reshaped_later = options.transpose or options.frequency is not None
        if reshaped_later or not (held := _json_of_answers(source.head, options)):
            return source, options
        source = source.reshaped(_spread(source.frame(source.names), held), source.notes)
        as_long = options.but(person=options.person or _ROW, item=_ITEM, value=_VALUE)
    elif options.person is None or options.value is None:
        raise InputError(f"{option('item')} needs {option('person')} and {option('value')} too.")
    table = _long_table(source, as_long)
    answers, first_rows, in_order = _answers_by_item(table)
    if not in_order:
        _refuse_uses_of_order(answers.columns, options, source.path)
    kept = {*table.claimed, *find_columns(table.columns, options.by, "by")} - {*table.roles["item"], _ROW}
    beside = table.frame([name for name in source.names if name in kept]).iloc[first_rows]
    wide = pd.concat([answers, beside.reset_index(drop=True)], axis=1).set_axis(beside.index)
    of_answers = dict.fromkeys(answers, value_labels(source.head[table.names[0]]))
    wide.attrs = described(of_answers | {name: value_labels(beside[name]) for name in beside}, {})
    items = list(answers) if table.guessed else options.items
    gathered = source.reshaped(wide, table.notes, gathered=True)
    return gathered, options.but(items=items, where=None, item=None, value=None)


def _long_table(source: Source, options: Options) -> Table:
    """The checked rows of answers. Their cells are read once they are gathered, so a value is 0 or blank."""
    table = open_table(source, LONG_ITEMS, options.but(by=None))
    # A person has a row in each group, even a blank one.
    if by := find_columns(table.columns, options.by, "by"):
        each = [Labels.of_codes(pd.factorize(table.column(name))[0] + 1) for name in by]
        table = replace(table, group=Labels.crossed(each))
    name = find_column(table.columns, options.value, "value")
    values = np.where(table.column(name).isna(), np.nan, 0)[:, None]
    return checked([blank_twins, repeated_labels], replace(table, names=[name], values=values))


def _answers_by_item(table: Table) -> tuple[pd.DataFrame, np.ndarray, bool]:
    """A column for each item; each person's first row; and whether the rows gave the items an order."""
    (item, names), cells = table.labels["item"], table.column(table.names[0]).array
    _, first_rows, person = np.unique(table.person_in_group, return_index=True, return_inverse=True)
    place = np.full((len(names), len(first_rows)), -1)
    place[item, person] = np.arange(len(person))
    order = _item_order(table.column(table.roles["item"][0]), names, place)
    columns = {
        names[at]: pd.Series(cells.take(place[at], allow_fill=True)) for at in order or range(len(names))
    }
    return pd.DataFrame(columns), first_rows, order is not None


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


def _spread(frame: pd.DataFrame, held: list[Hashable]) -> pd.DataFrame:
    """A row for each answer within the JSON of those columns, beside the other cells of its row."""
    entries = [
        (row, item, value)
        for name in held
        for row, cell in enumerate(frame[name].tolist())
        for item, value in as_object(cell).items()
    ]
    found = pd.DataFrame(entries, columns=[_ROW, _ITEM, _VALUE])
    found[_ITEM] = found[_ITEM].astype(pd.CategoricalDtype(found[_ITEM].unique(), ordered=True))
    long = frame.drop(columns=held).iloc[found[_ROW]]
    return long.assign(**{name: found[name].array for name in found})
