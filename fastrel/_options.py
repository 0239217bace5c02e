"""Options, each declared once: its type, meaning, default, check and flag.

A table of options is a TypedDict whose entries are `Annotated[type, Option(...)]`. Type checkers and editors
read the types. `parse_options`, the docstrings and the command line read the rest. The shared tables are
here, and each analysis extends one with its own.
"""

import operator
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import cache, partial
from numbers import Integral, Real
from os import PathLike
from types import SimpleNamespace
from typing import Annotated, Any, Literal, TypeAlias, TypedDict, get_args, get_origin

import numpy as np
import pandas as pd

from fastrel._compute.backend import require_gpu
from fastrel._compute.limits import MAX_RESAMPLES, refuse_above
from fastrel._compute.settings import Settings
from fastrel._flags import (
    COLUMN,
    COLUMNS,
    COUNT,
    FILE,
    NUMBER,
    Flag,
    assignments,
    list_or_assignments,
    number_pair,
    replacements,
    right_answers,
    word_or_number,
)
from fastrel._inference.intervals import DEFAULT_METHOD, RESAMPLING_METHODS
from fastrel._messages import InputError, flag_name, listing, option

DESIGN_OPTIONS = ("weights", "strata", "cluster")
_FEWEST_UNITS = 100  # with fewer groups, bootstrap limits would be too narrow

Names: TypeAlias = str | int | Sequence[Hashable]
Key: TypeAlias = Mapping[str, Any] | pd.DataFrame | str | PathLike[str]
Method: TypeAlias = Literal["adjusted-jackknife", "jackknife", "bca", "bc", "percentile", "basic"]
Treatment: TypeAlias = Literal["auto", "pairwise", "listwise", "ml"]
Check: TypeAlias = Callable[[str, Any], Any]  # (option's name, value passed) -> value to use


@dataclass(frozen=True)
class Option:
    """`help` serves both Python and the command line, and other options appear in it as `name`.

    Passing None means the default, unless the option `takes_none`. An option whose type is a `Literal` or a
    `bool` needs neither `check` nor `flag`. One without a `flag` is otherwise for Python alone.
    """

    help: str
    flag: Flag | None = None
    check: Check | None = None
    default: Any = None
    takes_none: bool = False
    type: Any = None  # filled in from the annotation

    @property
    def choices(self) -> tuple[str, ...]:
        """The words of a `Literal` type, or of a union of such types and None."""
        members = [self.type] if get_origin(self.type) is Literal else get_args(self.type)
        members = [each for each in members if each is not type(None)]
        if any(get_origin(each) is not Literal for each in members):
            return ()
        return tuple(word for each in members for word in get_args(each))

    @property
    def is_switch(self) -> bool:
        return self.type in (bool, bool | None)

    def checked(self, name: str, value: Any) -> Any:
        if self.check:
            return self.check(name, value)
        return one_of(name, value, self.choices) if self.choices else value


def one_of(name: str, value: Any, choices: Collection[str]) -> str:
    """The choice that `value` names, in any letter case."""
    for choice in choices:
        if isinstance(value, str) and value.casefold() == choice.casefold():
            return choice
    raise InputError(f"{option(name)} must be one of {', '.join(choices)}, not {value!r}.")


def whole_number(name: str, value: Any, least: int = 0) -> int:
    """Takes 1e6 as well as 1_000_000."""
    whole = isinstance(value, Integral) or (isinstance(value, float) and value.is_integer())
    if isinstance(value, bool) or not whole or value < least:
        raise InputError(f"{option(name)} must be a whole number of at least {least}, not {value!r}.")
    return int(value)


def at_least(least: int) -> Check:
    """The check for a whole number."""
    return partial(whole_number, least=least)


def proportion(name: str, value: Any) -> float:
    if not isinstance(value, Real) or not 0 < float(value) < 1:
        raise InputError(f"{option(name)} must lie between 0 and 1 (0.9 for 90%), not {value!r}.")
    return float(value)


def positive(name: str, value: Any) -> float:
    if not isinstance(value, Real) or not 0 < float(value) < np.inf:
        raise InputError(f"{option(name)} must be a positive number, not {value!r}.")
    return float(value)


def in_range(name: str, value: Any, low: float, high: float) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not low <= float(value) <= high:
        raise InputError(f"{option(name)} must be a number from {low:g} to {high:g}, not {value!r}.")
    return float(value)


def number_of_resamples(name: str, value: Any) -> int:
    refuse_above(whole_number(name, value), MAX_RESAMPLES, "resamples", f"Lower {option(name)}.")
    return int(value)


def _most_units(name: str, value: Any) -> int | str | None:
    if isinstance(value, str):
        return None if one_of(name, value, ("auto", "none")) == "none" else "auto"
    return whole_number(name, value, _FEWEST_UNITS)


def _seed(name: str, value: Any) -> int:
    if isinstance(value, np.random.Generator):
        return operator.index(value.integers(2**53))
    return whole_number(name, value)


def _executor(name: str, value: Any) -> Any:
    if not hasattr(value, "submit"):
        raise InputError(
            f"{option(name)} must be a concurrent.futures.Executor or a Dask client, not {value!r}."
        )
    return value


def _encoding(name: str, value: Any) -> str:
    try:
        b"text".decode(value, "replace")
    except (LookupError, TypeError, ValueError):
        raise InputError(
            f"{option(name)} must name an encoding, such as utf-8, cp1251 or gbk, not {value!r}."
        ) from None
    return value


def _conditions(name: str, value: Any) -> Any:
    """pandas takes a mask in this place, so people try one here."""
    if not isinstance(value, Mapping):
        raise InputError(
            f"{option(name)} must be a dict such as {{'session': 1}}, not a {type(value).__name__}. "
            "For another kind of condition, make it a column first."
        )
    return value


def _treatment_of_gaps(name: str, value: Any) -> str:
    """People try their code for a missing answer here."""
    try:
        return one_of(name, value, get_args(Treatment))
    except InputError as error:
        raise InputError(f"{error} A code for a missing answer goes in {option('na')}.") from None


def _replacements(name: str, value: Any) -> Any:
    if not isinstance(value, Mapping):
        raise InputError(f"{option(name)} must be a dict such as {{'-': 0}}, not {value!r}.")
    return value


def named_facets(name: str, value: Any) -> Any:
    if not isinstance(value, Mapping) or not value:
        example = option(name, {"worry": ["q1", "q2"], "mood": ["q3", "q4"]})
        raise InputError(f"{option(name)} must map each facet's name to its items, as in {example}.")
    return value


def _grouping_columns(name: str, value: Any) -> Any:
    """pandas takes a column of labels in this place, so people try one here."""
    if isinstance(value, pd.Series) or (isinstance(value, np.ndarray) and value.dtype.kind in "biuf"):
        example = option(name, getattr(value, "name", None) or "group")
        raise InputError(f"{option(name)} takes names of columns, as in {example}, not their values.")
    return value


class RunOptions(TypedDict, total=False):
    """How to compute. Every analysis takes these."""

    confidence_level: Annotated[float, Option("The intervals' level.", NUMBER, proportion, 0.95)]
    n_resamples: Annotated[
        int | None,
        Option(
            "Bootstrap resamples; 0 for none. By default 2,000 where the method needs them, else 0.",
            COUNT,
            number_of_resamples,
        ),
    ]
    max_units: Annotated[
        int | Literal["auto"] | None,
        Option(
            "Past this many people or clusters, they are dealt at random into this many groups, which are "
            "then resampled. None always resamples the people themselves.",
            Flag("auto|none|COUNT", word_or_number),
            _most_units,
            "auto",
            takes_none=True,
        ),
    ]
    rng: Annotated[int | np.random.Generator | None, Option("The random seed.", COUNT, _seed, 0)]
    device: Annotated[Literal["auto", "cpu", "gpu"], Option("Where large jobs run.", default="auto")]
    executor: Annotated[Any, Option("A Dask client or a concurrent.futures.Executor.", check=_executor)]
    memory_mb: Annotated[
        float | None,
        Option("Working memory for each core: by default 64, or 1/32 of a GPU's.", NUMBER, positive),
    ]
    progress: Annotated[
        bool | None,
        Option("Show a progress bar. By default, a long job does on a terminal or in a notebook."),
    ]


class TableOptions(TypedDict, total=False):
    """How to read a table, and which of its rows to use."""

    where: Annotated[
        Mapping[Any, Any] | None,
        Option(
            "Keep only the rows that have these values in these columns.",
            Flag("COLUMN=VALUES", assignments, repeated=True),
            _conditions,
        ),
    ]
    na: Annotated[
        Any,
        Option(
            "Extra codes for a missing answer, for all columns or by column. An empty list says that there "
            "are none.",
            Flag("[ITEMS=]CODES", list_or_assignments, repeated=True),
        ),
    ]
    recode: Annotated[
        Mapping[Any, Any] | None,
        Option(
            "Answers to replace before all else, such as a dash by 0. An empty old value is a blank cell.",
            Flag("OLD=NEW", replacements, repeated=True),
            _replacements,
        ),
    ]
    levels: Annotated[
        Sequence[str] | Mapping[Any, Sequence[str]] | None,
        Option(
            "The labels of worded answers, lowest first, for all columns or by column.",
            Flag("[ITEMS=]LABELS", list_or_assignments, repeated=True),
        ),
    ]
    sheet: Annotated[
        str | int | None, Option("The sheet of a workbook, or the table in an R workspace.", Flag("NAME"))
    ]
    encoding: Annotated[
        str | None,
        Option(
            "The encoding of the file's text, such as cp1251 or gbk, if it looks garbled.",
            Flag("NAME"),
            _encoding,
        ),
    ]


class DesignOptions(TypedDict, total=False):
    """A survey design."""

    weights: Annotated[Hashable | None, Option("The column of sampling weights.", COLUMN)]
    strata: Annotated[Hashable | None, Option("The column of sampling strata.", COLUMN)]
    cluster: Annotated[
        Names | Hashable | None,
        Option("The column of clusters (primary sampling units), or several that identify one.", COLUMNS),
    ]


class DataOptions(TableOptions, DesignOptions, RunOptions, total=False):
    """What every analysis of a table takes."""


class AnswerOptions(TypedDict, total=False):
    """Which columns are a scale's items, and how they are scored."""

    items: Annotated[
        Names | None,
        Option(
            "Names, globs (Q1_*), ranges (A1:A5) or positions (#4:#9). A minus sign reverses an item. By "
            "default, every column of answers.",
            COLUMNS,
        ),
    ]
    reverse: Annotated[Names | None, Option("Reverse-worded items. None is reversed unasked.", COLUMNS)]
    scale_range: Annotated[
        tuple[float, float] | None,
        Option(
            "The lowest and highest possible answer. By default, the range over all items.",
            Flag("LOW,HIGH", number_pair),
        ),
    ]
    answers: Annotated[
        Mapping[Any, Any] | Sequence[Any] | PathLike[str] | None,
        Option(
            "The right option of each item: by name, as a list in item order, or in a file. Right scores 1, "
            "and wrong or omitted 0.",
            Flag("OPTIONS", right_answers, repeated=True),
        ),
    ]


class LongOptions(TypedDict, total=False):
    """Who answered, and the layout of item data that have several rows for each person."""

    person: Annotated[
        Names | None,
        Option("The column that identifies a person, or several. It gathers rows of JSON answers.", COLUMNS),
    ]
    item: Annotated[Hashable | None, Option("With a row for each answer, the column of item names.", COLUMN)]
    value: Annotated[Hashable | None, Option("With a row for each answer, the column of answers.", COLUMN)]


class MissingOption(TypedDict, total=False):
    missing: Annotated[
        Treatment | None,
        Option(
            "How to treat unanswered items. auto is pairwise deletion, unless maximum likelihood (ml) "
            "differs enough to matter.",
            check=_treatment_of_gaps,
            default="auto",
        ),
    ]


class ItemOptions(AnswerOptions, LongOptions, MissingOption, DataOptions, total=False):
    """What every analysis of item scores takes."""


class MethodOption(TypedDict, total=False):
    method: Annotated[Method | None, Option("How intervals are computed.", default=DEFAULT_METHOD)]


class CovarianceOptions(TypedDict, total=False):
    covariance: Annotated[bool, Option("The data are a covariance matrix.", default=False)]
    n_people: Annotated[int | None, Option("The sample size behind a covariance matrix.", COUNT)]


# These two change the type of the result, so they stand apart, and each call's overloads name them.
class ByOption(TypedDict, total=False):
    by: Annotated[
        Names | None, Option("Columns to group by. Each group gets a result.", COLUMNS, _grouping_columns)
    ]


class KeyOption(TypedDict, total=False):
    key: Annotated[
        Key | None, Option("Several scales, with their items and reversals. Each gets a result.", FILE)
    ]


_SHARED = (ItemOptions, ByOption, KeyOption)


class Options(SimpleNamespace):
    """Every option of one call as an attribute, checked or at its default.

    Shared options that the call does not take are there too, at their defaults, so that code for reading
    data serves every call. Names of columns are resolved later, against the data.
    """

    given: Mapping[str, Any]  # just what the caller passed, as they passed it
    settings: Settings

    @property
    def design(self) -> dict[str, Any]:
        """Those of `weights`, `strata` and `cluster` that were given."""
        return {name: column for name in DESIGN_OPTIONS if (column := getattr(self, name)) is not None}

    def but(self, **changes: Any) -> "Options":
        return Options(**vars(self) | changes)

    def settings_with(self, *, usual_resamples: int) -> Settings:
        """For an analysis whose default number of resamples is its own."""
        return replace(self.settings, n_resamples=self.given.get("n_resamples", usual_resamples))


@cache
def declared(*tables: Any) -> dict[str, Option]:
    """The options of these tables, by name."""
    found = {}
    for table in tables:
        for name, annotation in table.__annotations__.items():
            kind, described = get_args(annotation)
            found[name] = replace(described, type=kind)
    return found


def options_for_reading() -> set[str]:
    """The shared options that mean nothing without data."""
    return declared(*_SHARED).keys() - declared(RunOptions).keys()


def parse_options(passed: Mapping[str, Any], *tables: Any) -> Options:
    """Check what was passed against the call's tables: by default, those of an analysis of items."""
    own = declared(*tables or _SHARED)
    for name in passed:
        if name not in own:
            guess = [each for each in own if flag_name(each) == name] or get_close_matches(name, own, 1)
            advice = (
                f"Did you mean {guess[0]!r}?" if guess else f"The options are {listing(sorted(own), 99)}."
            )
            raise TypeError(f"Unknown option {name!r}. {advice}")
    given = {name: value for name, value in passed.items() if value is not None or own[name].takes_none}
    values = {name: each.default for name, each in (declared(*_SHARED) | own).items()}
    values |= {
        name: None if value is None else own[name].checked(name, value) for name, value in given.items()
    }
    if "n_resamples" in given:
        given["n_resamples"] = values["n_resamples"]
    return Options(given=given, settings=_settings(values), **values)


def _settings(values: Mapping[str, Any]) -> Settings:
    n_resamples = values["n_resamples"]
    if n_resamples is None:
        needed = "method" not in values or values["method"] in RESAMPLING_METHODS
        n_resamples = Settings.n_resamples if needed else 0
    if values["device"] == "gpu" and values["executor"] is None:
        require_gpu()
    as_named = ("confidence_level", "max_units", "device", "executor", "progress", "memory_mb")
    return Settings(seed=values["rng"], n_resamples=n_resamples, **{name: values[name] for name in as_named})
