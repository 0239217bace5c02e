"""The table in JSON, as online experiments save it."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, repeat
from typing import Any

from fastrel._read.cells import fold
from fastrel._read.contents import Contents, EmptyFile, Store, Unreadable
from fastrel._read.layout import Layout, skip_note
from fastrel._read.text_cells import grid_contents

_START = re.compile(r'[\s\[]*(\{\s*["}]|\]\s*$)')
_TITLED_START = re.compile(r'((?:.*+\n){1,20}?)(?=[\s\[]*+\{\s*"[^"\n]+"\s*:)')
_MORE_JSON = re.compile(r"[\s`]*+$|(?:,? *\r?\n\s*)?[\[{]")
_BETWEEN_JSON = re.compile(r"(?:[\s,\ufeff]|```)*+")  # with the marks that end a block of Markdown
_RESULT_COLUMN = "result"


def title_above_json(top: str) -> str | None:
    """The lines, if any, that stand above the JSON in a file that starts so. None if the file is not JSON."""
    if _START.match(top):
        return ""
    if not (found := _TITLED_START.match(top)):
        return None
    title, rest = found[1], top[found.end() :].lstrip()
    with suppress(json.JSONDecodeError):  # the value goes on past the top
        _, end = json.JSONDecoder().raw_decode(rest)
        if not _MORE_JSON.match(rest, end):  # it is a table's first cell, or stands above a table
            return None
    return title


def read_json(text: str, title: str, value_column: Any, store: Store) -> Contents:
    """A row for each record: in an array, on lines of their own, or in one array after another."""
    values = list(_json_values(text, len(title)))
    several = sum(isinstance(value, list) for value in values) > 1
    records = _numbered_records(values) if several else _records(values)
    # A trial may hold a list too, of mouse positions say, so records are opened only if they lack the value.
    names = _names(records)
    if len(records) == 1 or (value_column is not None and fold(value_column) not in map(fold, names)):
        records = [inner for record in records for inner in _unwrapped(record)]
        names = _names(records)
    if not names:
        raise EmptyFile("it is empty")
    if len(records) == 1 and all(isinstance(cell, list | dict) for cell in records[0].values()):
        raise Unreadable('its JSON is not a list of records, such as [{"id": 1, "rt": 512}, ...]')
    columns = (list(map(dict.get, records, repeat(name))) for name in names)
    above = [[line] for line in title.splitlines() if line.strip()]
    notes = [skip_note("line", "above the table", above)] if above else []
    return grid_contents(columns, Layout(names, 0, ".", notes, [], {}), store)


def _json_values(text: str, at: int) -> Iterator[Any]:
    decoder = json.JSONDecoder()
    while (gap := _BETWEEN_JSON.match(text, at)) and gap.end() < len(text):
        try:
            value, at = decoder.raw_decode(text, gap.end())
        except json.JSONDecodeError as error:
            raise Unreadable(f"its JSON is damaged or cut short ({error})") from None
        yield value


def _records(values: list[Any]) -> list[dict[str, Any]]:
    """The objects in an array, however deeply its arrays are nested."""
    records = []
    for value in values:
        if type(value) is dict:
            records.append(value)
        elif type(value) is list:
            records += _records(value)
    return records


def _numbered_records(values: list[Any]) -> list[dict[str, Any]]:
    """The objects in each value, with a column that tells which of the values they came from."""
    return [
        {_RESULT_COLUMN: f"{_RESULT_COLUMN} {number}"} | record
        for number, value in enumerate(values, 1)
        for record in _records([value])
    ]


def _names(records: list[dict[str, Any]]) -> list[Any]:
    """In the order in which they first appear."""
    return list(dict.fromkeys(chain.from_iterable(records)))


def _unwrapped(record: dict[str, Any]) -> list[dict[str, Any]]:
    """The longest list of records in an object, each with the object's plain fields. Or else the object."""
    inner = max((_records(each) for each in record.values() if isinstance(each, list)), key=len, default=[])
    shared = {name: each for name, each in record.items() if not isinstance(each, list | dict)}
    return [shared | each for each in inner] or [record]
