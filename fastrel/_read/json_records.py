"""The table in JSON, as online experiments save it."""

import json
import re
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, product, repeat, takewhile
from typing import Any

from fastrel._messages import listing
from fastrel._read.cells import fold
from fastrel._read.contents import Contents, EmptyFile, Store, Unreadable
from fastrel._read.layout import FileLayout, skip_note
from fastrel._read.text_cells import grid_contents

_START = re.compile(r'[\s\[]*(\{\s*["}]|\]\s*$)')
_TITLED_START = re.compile(r'((?:.*+\n){1,20}?)(?=[\s\[]*+\{\s*"[^"\n]+"\s*:)')
_MORE_JSON = re.compile(r"[\s`]*+$|(?:,? *\n\s*)?[\[{]")
_BETWEEN_JSON = re.compile(r"(?:[\s,]|```)*+")  # with the marks that end a block of Markdown

Record = dict[str, Any]
Keys = tuple[str, ...]  # the keys that lead to a field, through any lists on the way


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


def read_json(text: str, title: str, fields: Sequence[Hashable], store: Store) -> Contents:
    """A row for each record: in an array, on lines of their own, or in arrays that `result` tells apart."""
    values = list(_json_values(text, len(title)))
    records = _records(values)
    if sum(isinstance(value, list) for value in values) > 1:
        records = [
            {"result": f"result {number}"} | record
            for number, value in enumerate(values, 1)
            for record in _records([value])
        ]
    # A trial may hold a list too, of mouse positions say, so lists are opened only to reach a wanted field.
    nested = set(map(fold, fields)).difference(map(fold, _names(records)))
    if nested and (found := _found_fields(records, fields)):
        records = _flattened(records, found)
    elif len(records) == 1:
        records = _unwrapped(records[0])
    names = _names(records)
    if not names:
        raise EmptyFile("it is empty")
    if len(records) == 1 and all(isinstance(cell, list | dict) for cell in records[0].values()):
        raise Unreadable('its JSON is not a list of records, such as [{"id": 1, "rt": 512}, ...]')
    columns = (list(map(dict.get, records, repeat(name))) for name in names)
    above = [[line] for line in title.splitlines() if line.strip()]
    notes = [skip_note("line", "above the table", above)] if above else []
    return grid_contents(columns, FileLayout(names, 0, ".", notes, [], {}), store)


def _json_values(text: str, at: int) -> Iterator[Any]:
    decoder = json.JSONDecoder()
    while (gap := _BETWEEN_JSON.match(text, at)) and gap.end() < len(text):
        try:
            value, at = decoder.raw_decode(text, gap.end())
        except json.JSONDecodeError as error:
            raise Unreadable(f"its JSON is damaged or cut short ({error})") from None
        yield value


def _records(values: list[Any]) -> list[Record]:
    """The objects in an array, however deeply its arrays are nested."""
    records = []
    for value in values:
        if type(value) is dict:
            records.append(value)
        elif type(value) is list:
            records += _records(value)
    return records


def _names(records: list[dict[Any, Any]]) -> list[Any]:
    """In the order in which they first appear."""
    return list(dict.fromkeys(chain.from_iterable(records)))


def _unwrapped(record: Record) -> list[Record]:
    """The longest list of records in an object, each with the object's plain fields. Or else the object."""
    inner = max((_records(each) for each in record.values() if isinstance(each, list)), key=len, default=[])
    shared = {name: each for name, each in record.items() if not isinstance(each, list | dict)}
    return [shared | each for each in inner] or [record]


def _paths(records: list[Record], above: Keys = ()) -> Iterator[Keys]:
    """The path of each field that holds no records itself."""
    inner = {name: _records(list(map(dict.get, records, repeat(name)))) for name in _names(records)}
    yield from ((*above, name) for name, own in inner.items() if not own)
    for name, own in inner.items():
        yield from _paths(own, (*above, name))


def _found_fields(records: list[Record], fields: Sequence[Hashable]) -> dict[Keys, str]:
    """Where these fields lie, each named by its last key or by several with dots between; if any is nested.

    Of several with one name, that nearest to the fields before it is meant, so that a rater's label is taken
    and not a model's or the agreed one; and then the shallowest.
    """
    paths = [(name,) for name in _names(records)] + [path for path in _paths(records) if path[1:]]
    found = dict[Keys, str]()
    for field in map(str, fields):
        ranks = {
            path: (sum(_n_shared_keys(path, other) for other in found), -len(path))
            for path in paths
            if f".{fold('.'.join(path))}".endswith(f".{fold(field)}") and path not in found
        }
        best = [path for path, rank in ranks.items() if rank == max(ranks.values())]
        if len(best) > 1:
            raise Unreadable(f"{field!r} could be {listing(map('.'.join, best))}. Name one of those in full")
        found |= dict.fromkeys(best, field)
    return found if any(path[1:] for path in found) else {}


def _n_shared_keys(path: Keys, other: Keys) -> int:
    return sum(takewhile(bool, map(str.__eq__, path, other)))


def _ticked(choices: list[Any]) -> Any:
    """One cell for the choices that were ticked. Any other list stays as it is."""
    if len(choices) == 1:
        return choices[0]
    return "; ".join(choices) if all(type(each) is str for each in choices) else choices


def _flattened(records: list[Record], found: dict[Keys, str]) -> list[Record]:
    """A row for each innermost record on the way to these fields, with the fields of those around it."""
    opened = {path[:depth] for path in found for depth in range(1, len(path))}

    def rows_of(record: Record, above: Keys) -> list[dict[Keys, Any]]:
        own, branches = dict[Keys, Any](), {}
        for name, cell in record.items():
            if (path := (*above, name)) in opened:
                branches[name] = [row for inner in _records([cell]) for row in rows_of(inner, path)] or [{}]
            elif path in found:
                own[path] = _ticked(cell) if isinstance(cell, list) else cell
            elif not isinstance(cell, list | dict):
                own[path] = cell
        if len(long := [name for name, rows in branches.items() if len(rows) > 1]) > 1:
            raise Unreadable(
                f"the fields lie in separate lists, {listing(long)}, whose rows cannot be matched"
            )
        return [
            own | dict(chain.from_iterable(map(dict.items, parts))) for parts in product(*branches.values())
        ]

    rows = [row for record in records for row in rows_of(record, ())]
    names = dict(found)
    for path in sorted(_names(rows), key=len):
        names.setdefault(path, ".".join(path) if path[-1] in names.values() else path[-1])
    return [{names[path]: cell for path, cell in row.items()} for row in rows]
