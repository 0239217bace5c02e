"""From the names that a user types to the columns that they mean."""

import re
from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping
from difflib import get_close_matches
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd

from fastrel._flags import COMMAS
from fastrel._messages import InputError, WayOn, count, listing, option
from fastrel._options import Options
from fastrel._read.cells import fold, forms, spelling, words

_TAKE_SIGNS = ("items", "key", "facets")


def as_list(value: Any) -> list[Any]:
    """An option that takes one value or several, as a list."""
    if value is None:
        return []
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def find_column(columns: pd.Index, name: Any, option_name: str) -> Hashable:
    """The one column that `name`, passed as `option_name`, means."""
    if isinstance(name, list) and len(name) == 1:
        name = name[0]
    if not isinstance(name, Hashable):
        raise InputError(f"{option(option_name)} takes one column's name, not a {type(name).__name__}.")
    found = _called(columns, name)
    if not found:
        raise _unknown(columns, name, option_name)
    if len(found) > 1:
        raise InputError(f"{option(option_name)} names {name!r}, which could be {listing(map(repr, found))}.")
    refuse_duplicates(columns, found)
    return found[0]


def find_columns(columns: pd.Index, names: Any, option_name: str) -> list[Hashable]:
    """The columns meant by one name or several, by globs (`Q1_*`), ranges (`A1:A5`) or positions (`#4`).

    A column that several of them mean is listed once.
    """
    if any(map(_is_polars, [names, *(names if isinstance(names, list) else [])])):
        raise InputError(
            f"{option(option_name)} takes a Polars selector only if the data are a Polars frame."
        )
    if isinstance(names, Mapping | pd.DataFrame):
        raise InputError(f"{option(option_name)} takes names of columns, not a {type(names).__name__}.")
    found = [column for name in _entries(columns, names) for column in _expand(columns, name, option_name)]
    refuse_duplicates(columns, found)
    return list(dict.fromkeys(found))


def expand_selectors(data: Any, passed: dict[str, Any]) -> dict[str, Any]:
    """The options of a call, with the names that each Polars selector picks from a Polars frame."""
    return {
        name: data.lazy().select(value).collect_schema().names()
        if _is_polars(data) and _is_polars(value) and hasattr(value, "meta")
        else value
        for name, value in passed.items()
    }


def _is_polars(value: Any) -> bool:
    return type(value).__module__.startswith("polars") and not hasattr(value, "to_list")


def _entries(columns: pd.Index, names: Any) -> Iterator[Any]:
    """Each name, glob, range or position, from lists within lists and from text that has commas between."""
    for name in rejoined(columns, as_list(names)):
        if isinstance(name, list | range):
            yield from _entries(columns, name)
        elif isinstance(name, str) and "," in name and not _picks_any(columns, name):
            yield from _entries(columns, [part.strip() for part in name.split(",") if part.strip()])
        else:
            yield name


def rejoined(known: pd.Index, names: list[Any]) -> list[Any]:
    """The command line cuts a list at every comma. This puts together again the names that hold one."""
    if len(names) < 2 or not all(isinstance(name, str) for name in names):
        return names
    most_commas = max((sum(map(str(each).count, COMMAS)) for each in known.tolist()), default=0)
    joined, start = [], 0
    while start < len(names):
        stop, name = start + 1, names[start]
        for end in range(start + 2, min(start + 2 * most_commas + 1, len(names)) + 1):
            if not all(is_known(known, part) for part in names[start:end]):
                for text in (comma.join(names[start:end]) for comma in (", ", *COMMAS)):
                    stop, name = (end, text) if _picks_any(known, text) else (stop, name)
        joined.append(name)
        start = stop
    return joined


def is_known(columns: pd.Index, items: Any) -> bool:
    """Whether `items` names only columns that exist."""
    try:
        find_columns(columns, items, "items")
    except InputError:
        return False
    return True


def by_place(columns: pd.Index, name: str) -> bool:
    """Whether it picks columns by where they stand: a range, or a position."""
    return name not in columns and bool(re.fullmatch(r"#\d+", name) or _range(columns, name))


def reversed_by_sign(columns: pd.Index, items: Any) -> list[Hashable]:
    """Those of `items` that have a minus sign, as in R's psych: "-A1" is A1 reversed."""
    signed = [name[1:] for name in _entries(columns, items) if _is_signed(columns, name)]
    return [column for name in signed for column in find_columns(columns, name, "items")]


def design_columns(columns: pd.Index, options: Options) -> dict[str, list[Hashable]]:
    """The columns of `weights`, `strata` and `cluster`. Only the last may have several."""
    return {
        role: find_columns(columns, names, role)
        if role == "cluster" and isinstance(names, list | str)
        else [find_column(columns, names, role)]
        for role, names in options.design.items()
    }


@lru_cache(maxsize=4096)
def series_stem(name: Hashable) -> str | None:
    """The words before a name's first number, or None if it has no number."""
    found = re.match(r"\D*(?=\d)", words(name))
    return found and found[0]


def numbered(names: Collection[Hashable]) -> np.ndarray:
    """Which names belong to a series, such as Q1, Q2, Q3r. Beside MA1, MA2, MB1 and MB2, so does MC1."""
    stems = list(map(series_stem, forms(names)))
    sizes = Counter(stems)
    lengths = Counter(len(stem) for stem, size in sizes.items() if stem is not None and size > 1)
    series = {
        stem for stem, size in sizes.items() if stem is not None and (size > 1 or lengths[len(stem)] > 1)
    }
    return np.array([stem in series for stem in stems], dtype=bool)


def numbered_apart(columns: pd.Index) -> pd.Index:
    """The names, with its position after each that several columns share: "score (#5)"."""
    shared = columns.duplicated(keep=False)
    return pd.Index([f"{name} (#{at + 1})" if shared[at] else name for at, name in enumerate(columns)])


def refuse_duplicates(columns: pd.Index, chosen: Iterable[Hashable]) -> None:
    """A name that two columns share does no harm until it is chosen."""
    if columns.is_unique:
        return
    shared = set(columns[columns.duplicated()])
    for name in chosen:
        if name in shared:
            places = [place for place, column in enumerate(columns, 1) if column == name]
            raise InputError(
                f"{count(len(places), 'column')} are named {name!r} (numbers {listing(places)} from the "
                "left). Give each its own name, or choose items by position.",
                WayOn("For just these, pass", items=[f"#{place}" for place in places]),
            )


def _called(columns: pd.Index, name: Hashable) -> list[Hashable]:
    """The distinct columns of that name: exactly if any, else as text, else in any letter case."""
    if type(name) in (str, int) and name in columns:
        return [name]
    for form in (str, spelling, fold):
        wanted = form(name)
        if found := [column for column in columns.unique().tolist() if form(column) == wanted]:
            return found
    if isinstance(name, str) and re.fullmatch(r"#\d+", name) and 0 < int(name[1:]) <= len(columns):
        return [columns.tolist()[int(name[1:]) - 1]]
    return []


def _is_signed(columns: pd.Index, name: Any) -> bool:
    signed = isinstance(name, str) and name.startswith("-")
    return signed and not (_called(columns, name) or _range(columns, name))


def _picks_any(columns: pd.Index, name: str) -> bool:
    return bool(_called(columns, name) or _range(columns, name) or _matching(columns, name))


def _range(columns: pd.Index, name: str) -> list[Hashable]:
    every = columns.tolist()
    for colon in re.finditer(":", name):  # the names at its ends may hold colons too
        ends = _called(columns, name[: colon.start()]), _called(columns, name[colon.end() :])
        if all(len(end) == 1 for end in ends):
            first, last = sorted(every.index(end[0]) for end in ends)
            return every[first : last + 1]
    return []


def _matching(columns: pd.Index, glob: str) -> list[Hashable]:
    for form in (str, fold):
        # Brackets are first taken literally, as in LimeSurvey's Q1[SQ001].
        for pattern in (form(glob).replace("[", "[[]"), form(glob)):
            if found := [column for column in columns.tolist() if fnmatchcase(form(column), pattern)]:
                return found
    return []


def _expand(columns: pd.Index, name: Any, option_name: str) -> list[Hashable]:
    if not isinstance(name, str) or _called(columns, name):
        return [find_column(columns, name, option_name)]
    if option_name in _TAKE_SIGNS and _is_signed(columns, name):
        return _expand(columns, name[1:], option_name)
    if found := _range(columns, name) or _matching(columns, name):
        return found
    if name.count(":") == 1:
        for end in name.split(":"):
            find_column(columns, end, option_name)  # so that the refusal names the wrong end
    raise _unknown(columns, name, option_name)


def _unknown(columns: pd.Index, name: Any, option_name: str) -> InputError:
    by_spelling = {fold(column): column for column in columns}
    close = [repr(by_spelling[near]) for near in get_close_matches(fold(name), by_spelling, n=3)]
    guess = f" Did you mean {' or '.join(close)}?" if close else ""
    return InputError(
        f"{option(option_name)} names {name!r}, but there is no such column.{guess} "
        f"The columns are {listing(columns, 30)}."
    )
