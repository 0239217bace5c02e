"""The table in JSON, as online experiments save it."""

import json
import re
from collections.abc import Iterator
from itertools import chain
from typing import Any

from fastrel._io.cells import fold
from fastrel._io.contents import Contents, EmptyFile, Store, Unreadable
from fastrel._io.layout import Layout
from fastrel._io.text_cells import grid_contents

_BETWEEN_JSON = re.compile(r"[\s,\ufeff]*")
_RESULT_COLUMN = "result"


def read_json(text: str, value_column: Any, store: Store) -> Contents:
    """A row for each record: in an array, on lines of their own, or in one array after another."""
    values = list(_json_values(text))
    several = sum(isinstance(value, list) for value in values) > 1
    records = [
        ({_RESULT_COLUMN: f"{_RESULT_COLUMN} {number}"} if several else {}) | record
        for number, value in enumerate(values, 1)
        for record in _records(value)
    ]
    # A trial may hold a list too, of mouse positions say, so records are opened only if they lack the value.
    outer = set(map(fold, set().union(*records)))
    if len(records) == 1 or (value_column is not None and fold(value_column) not in outer):
        records = [inner for record in records for inner in _unwrapped(record)]
    names: list[Any] = list(dict.fromkeys(chain.from_iterable(records)))
    if not names:
        raise EmptyFile("it is empty")
    if len(records) == 1 and all(isinstance(cell, list | dict) for cell in records[0].values()):
        raise Unreadable('its JSON is not a list of records, such as [{"id": 1, "rt": 512}, ...]')
    columns = ([record.get(name) for record in records] for name in names)
    return grid_contents(columns, Layout(names, 0, ".", [], [], {}), store)


def _json_values(text: str) -> Iterator[Any]:
    decoder, at = json.JSONDecoder(), 0
    while (gap := _BETWEEN_JSON.match(text, at)) and gap.end() < len(text):
        try:
            value, at = decoder.raw_decode(text, gap.end())
        except json.JSONDecodeError as error:
            raise Unreadable(f"its JSON is damaged or cut short ({error})") from None
        yield value


def _records(value: Any) -> Iterator[dict[str, Any]]:
    """The objects in a value, however deeply its arrays are nested."""
    if isinstance(value, dict):
        yield value
    elif isinstance(value, list):
        for each in value:
            yield from _records(each)


def _unwrapped(record: dict[str, Any]) -> list[dict[str, Any]]:
    """The longest list of records in an object, each with the object's plain fields. Or else the object."""
    inner = max(
        (list(_records(each)) for each in record.values() if isinstance(each, list)), key=len, default=[]
    )
    shared = {name: each for name, each in record.items() if not isinstance(each, list | dict)}
    return [shared | each for each in inner] or [record]
