"""A file of analyses, which `fastrel run` and the page share. docs/reports.md describes the format."""

import glob
import json
import os
import re
import tomllib
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from os import PathLike, fspath
from pathlib import Path
from typing import Any

from fastrel import _registry
from fastrel._messages import NO_VALUE, InputError, wording
from fastrel._options import options_for_reading, unknown_option
from fastrel._registry import Analysis
from fastrel._report.result import Result

VERSION = 1
_DATA = ("data", "other")  # a call's arguments, in order
_NOT_STORED = ("executor", "checkpoint")  # a file from a colleague must not connect to anything, nor write
_NOT_SHARED = ("facets", "contrast")  # these differ in meaning between calls
_MAY_NAME_FILES = ("key", "answers", "vary")


@dataclass(frozen=True)
class Entry:
    """One analysis, with the file's shared options among its own. `place` leads a message about it."""

    analysis: Analysis
    title: str
    data: Sequence[str]
    options: Mapping[str, Any]
    place: str = ""


@dataclass(frozen=True)
class Paper:
    """A whole file. Its paths are relative to the `folder`."""

    entries: Sequence[Entry]
    title: str = ""
    folder: Path = Path()

    def arguments_of(self, entry: Entry) -> tuple[list[str], dict[str, Any]]:
        """The entry's data and options, with paths that hold in the working directory."""
        options = {
            name: self._located(value) if name in _MAY_NAME_FILES else value
            for name, value in entry.options.items()
        }
        if isinstance(key := entry.options.get("key"), str):
            options["key"] = self._path(key)
        return list(map(self._path, entry.data)), options

    def results(self) -> list[Result]:
        """Advice in notes and refusals is spelled as lines of the file."""
        results = []
        for entry in self.entries:
            data, options = self.arguments_of(entry)
            with _refusals_at(entry.place):
                results.append(replace(entry.analysis.call(*data, **options), title=entry.title))
        return results

    def _path(self, name: str) -> str:
        name = os.path.expanduser(name)
        is_pattern = glob.escape(name) != name and not os.path.exists(self.folder / name)
        return fspath(Path(glob.escape(fspath(self.folder)) if is_pattern else self.folder, name))

    def _located(self, value: Any) -> Any:
        """A word may be a file's name or a plain value, as a study's covariance may."""
        if isinstance(value, dict) and "covariance" in value:
            return value | {"covariance": self._located(value["covariance"])}
        return self._path(value) if isinstance(value, str) and os.path.isfile(self._path(value)) else value


def run(path: str | PathLike[str]) -> list[Result]:
    """Run every analysis of a TOML file, and return their results in its order.

    An option at the top applies to every analysis that takes it. Paths are relative to the file, and
    nothing in it is run as code. The page of `fastrel app` saves and opens the same files.

    Parameters
    ----------
    path
        The file. It is checked as a whole before any analysis starts.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> import fastrel as fr
    >>> lines = ["fastrel = 1", "data = 'a.csv'", "[[analysis]]", "call = 'alpha'", "items = 'Q1:Q4'"]
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     fr.simulate.items(100, 6).data.to_csv(pathlib.Path(folder, "a.csv"), index=False)
    ...     _ = pathlib.Path(folder, "paper.toml").write_text("\\n".join(lines))
    ...     [result.n_items for result in fr.run(pathlib.Path(folder, "paper.toml"))]
    [4]
    """
    return read_paper(path).results()


def read_paper(path: str | PathLike[str]) -> Paper:
    """The file at this path, checked."""
    path = Path(path).expanduser()
    try:
        contents = path.read_bytes()
    except OSError as error:
        raise InputError(f"{fspath(path)!r} cannot be read: {error.strerror}.") from None
    return replace(parse_paper(contents, fspath(path)), folder=path.parent)


def parse_paper(contents: bytes, name: str) -> Paper:
    """A file's contents, checked. A refusal gives its `name`, the line and the cause."""
    try:
        text = contents.decode("utf-8-sig")
        shared = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        advice = " Put a path with backslashes in single quotes." * (b"\\" in contents)
        raise InputError(f"{name} is not a TOML file in UTF-8: {error}.{advice}") from None
    places = _Places(text, name)
    version, tables, title = shared.pop("fastrel", None), shared.pop("analysis", []), shared.pop("title", "")
    with _refusals_at(places.of(0, "fastrel")):
        if type(version) is not int or version < 1:
            raise InputError(f"A file of analyses starts with its format's version: fastrel = {VERSION}.")
        if version > VERSION:
            raise InputError(f"A newer fastrel wrote this file, in format {version}. Upgrade to open it.")
        if not (tables and isinstance(tables, list) and all(isinstance(each, dict) for each in tables)):
            raise InputError("There is no analysis. Start each with a line [[analysis]].")
    entries = [_entry(table, shared, number, places) for number, table in enumerate(tables, 1)]
    for option_name in (each for each in shared if each != "data"):
        with _refusals_at(places.of(0, option_name)):
            if option_name in _NOT_SHARED:
                raise InputError(f"{option_name} differs between calls, so it belongs inside an analysis.")
            if not any(option_name in each.options for each in entries):
                _require_known(option_name, {own for each in storable().values() for own in each.options})
    return Paper(entries, str(title))


def storable() -> dict[str, Analysis]:
    """The analyses that a file can hold: those with a command and a result, by the name of the call."""
    found = filter(None, map(_registry.find, _registry.commands()))
    return {each.name: each for each in found if issubclass(each.returns, Result)}


def _entry(table: dict[str, Any], shared: Mapping[str, Any], number: int, places: "_Places") -> Entry:
    own = dict(table)
    title, call = str(own.pop("title", "")), own.pop("call", "")
    analysis = _registry.find(str(call))
    if not (analysis and analysis.summary and issubclass(analysis.returns, Result)):
        raise InputError(
            f"{places.of(number, 'call')}: call must be one of {', '.join(storable())}, not {call!r}."
        )
    arguments = dict(zip(_DATA, analysis.arguments.values(), strict=False))
    # A plan or a study needs no data, so it has none, nor options for reading them, unless it names its own.
    has_data = arguments["data"] or "data" in own
    taken = {"data", *analysis.options} if has_data else analysis.options.keys() - options_for_reading()
    inherited = {name: value for name, value in shared.items() if name in taken and name not in _NOT_SHARED}
    options = inherited | own
    if "limits" in options:
        options["limits"] = _with_nulls(options["limits"])
    for name, value in options.items():
        with _refusals_at(places.of(number if name in own else 0, name)):
            _require_known(name, [*analysis.options, *arguments])
            if name not in arguments:
                analysis.options[name].checked(name, value)
            elif not isinstance(value, str):
                raise InputError(f"{name} must be the path of a file, in quotes.")
    if has_data and "data" not in options:
        raise InputError(
            f'{places.of(number)}: This analysis has no data. Add a line such as data = "a.csv".'
        )
    data = [options.pop(name) for name in arguments if name in options]
    return Entry(analysis, title, data, options, places.of(number) + (f" ({title})" if title else ""))


def _with_nulls(value: Any) -> Any:
    """TOML has no null, so an open end is written as "none"."""
    if isinstance(value, list):
        return list(map(_with_nulls, value))
    return None if value == "none" else value


def _require_known(name: str, known: Collection[str]) -> None:
    if name in _NOT_STORED:
        raise InputError(f"A file of analyses cannot hold {name}.")
    if name not in known:
        raise InputError(unknown_option(name, known))


class _Places:
    """Finds the line of a name, which the parser does not keep."""

    def __init__(self, text: str, file: str) -> None:
        self._file, self._lines = file, text.split("\n")
        headers = (at for at, line in enumerate(self._lines) if re.match(r"\s*\[\[\s*analysis\s*\]\]", line))
        self._starts = [0, *headers, len(self._lines)]

    def of(self, number: int, name: str = "") -> str:
        """Where `name` is in the analysis of this number (0 is the top), or else where that starts."""
        has_header = number + 1 < len(self._starts)  # analyses may also be written as one inline list
        section = range(self._starts[number], self._starts[number + 1]) if has_header else range(0)
        pattern = re.compile(rf"""\s*(\[\s*analysis\.)?["']?{re.escape(name)}["']?\s*[=.\]]""")
        line = next((at for at in section if name and pattern.match(self._lines[at])), section.start)
        return f"{self._file}, line {line + 1}"


@contextmanager
def _refusals_at(place: str) -> Iterator[None]:
    with wording(as_line):
        try:
            yield
        except InputError as error:
            raise InputError(f"{place}: {error.finding}", *error.ways_on) from None


def paper_text(paper: Paper) -> str:
    """The file's contents. Data that every analysis shares are named once, at the top."""
    sources = {tuple(entry.data) for entry in paper.entries}
    shared = {"data": only[0]} if len(sources) == 1 and len(only := sources.pop()) == 1 else {}
    tables = [{"fastrel": VERSION, **({"title": paper.title} if paper.title else {}), **shared}]
    for entry in paper.entries:
        inherits = shared and any(entry.analysis.arguments.values())  # a plan or a study never does
        data = {} if inherits else dict(zip(_DATA, entry.data, strict=False))
        tables.append({"call": entry.analysis.name, "title": entry.title, **data, **entry.options})
    texts = ["".join(f"{as_line(name, value)}\n" for name, value in each.items()) for each in tables]
    return "\n[[analysis]]\n".join(texts)


def as_line(name: str, value: Any) -> str:
    """An option as it is written in the file."""
    key = name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else _as_toml(name)
    return f"`{name}`" if value is NO_VALUE else f"{key} = {_as_toml(value)}"


def _as_toml(value: Any) -> str:
    if isinstance(value, Mapping):
        return "{ " + ", ".join(as_line(str(name), each) for name, each in value.items()) + " }"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_as_toml, value)) + "]"
    if isinstance(value, int | float):
        return str(value).lower()
    # TOML's strings are JSON's, but for one control character.
    return json.dumps("none" if value is None else str(value), ensure_ascii=False).replace("\x7f", "\\u007f")
