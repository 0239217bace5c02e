"""Options, each declared once: its type, meaning, default, check and flag.

A call's options are a frozen class whose attributes are `name: type = declare(...)`. Type checkers read
the types. The call, its docstring, the command line and the page read the rest. The shared classes are here,
and each analysis extends one with its own.
"""

import inspect
import operator
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from copy import copy
from dataclasses import FrozenInstanceError, dataclass, replace
from difflib import get_close_matches
from functools import cached_property, partial
from numbers import Integral, Real
from os import PathLike
from typing import Any, ClassVar, Literal, Self, TypeAlias, dataclass_transform, get_args, get_origin

import numpy as np
import pandas as pd

from fastrel import _flags as flags
from fastrel._compute.backend import require_gpu
from fastrel._compute.limits import MAX_RESAMPLES, refuse_above
from fastrel._compute.settings import Settings
from fastrel._flags import COLUMN, COLUMNS, COUNT, FILE, NUMBER, Flag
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
    """What `declare` was told. As an attribute of a call's options, it stands for its default."""

    help: str
    flag: Flag | None
    check: Check | None
    default: Any
    takes_none: bool
    type: Any = None  # filled in from the annotation

    def __get__(self, options: object, kind: object = None) -> Any:
        return self.default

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
        return bool in (self.type, *get_args(self.type))

    def checked(self, name: str, value: Any) -> Any:
        if self.check:
            return self.check(name, value)
        if self.is_switch and not (np.isscalar(value) and value in (True, False)):  # "no" would count as true
            raise InputError(f"{option(name)} must be true or false, without quotes, not {value!r}.")
        return one_of(name, value, self.choices) if self.choices else value


def declare(
    help: str,
    flag: Flag | None = None,
    check: Check | None = None,
    default: Any = None,
    takes_none: bool = False,
) -> Any:
    """An option. `help` serves both Python and the command line, and other options appear in it as `name`.

    Passing None means the default, unless the option `takes_none`. An option whose type is a `Literal` or a
    `bool` needs neither `check` nor `flag`. One without a `flag` is otherwise for Python alone.
    """
    return Option(help, flag, check, default, takes_none)


@dataclass_transform(kw_only_default=True, frozen_default=True)
class OptionSet:
    """The options of one call, each checked or at its default. Columns are looked for later, in the data.

    `class Own(Shared, without=["by"])` takes all of `Shared`'s options but that one.
    """

    declared: ClassVar[dict[str, Option]]  # the options that the call takes, its own first
    given: Mapping[str, Any]  # just what the caller passed, as they passed it
    _without: ClassVar[Collection[str]] = ()

    def __init_subclass__(cls, without: Collection[str] = ()) -> None:
        cls._without, cls.declared = [*cls._without, *without], {}
        for kind in cls.__mro__:
            for name, annotation in inspect.get_annotations(kind).items():
                if isinstance(each := vars(kind).get(name), Option) and name not in cls._without:
                    cls.declared.setdefault(name, replace(each, type=annotation))

    def __init__(self, **passed: Any) -> None:
        declared = self.declared
        if unknown := [name for name in passed if name not in declared]:
            raise TypeError(unknown_option(unknown[0], declared))
        given = {name: each for name, each in passed.items() if each is not None or declared[name].takes_none}
        for name, value in given.items():
            vars(self)[name] = None if value is None else declared[name].checked(name, value)
        vars(self)["given"] = given

    def __setattr__(self, name: str, value: Any) -> None:
        raise FrozenInstanceError(f"Options cannot change. Use but({name}=...).")

    def but(self, **changes: Any) -> Self:
        """A copy with these values, which are not checked and do not count as `given`."""
        vars(changed := copy(self)).update(changes)
        return changed


def unknown_option(name: str, known: Collection[str]) -> str:
    """The message for a name that is none of the `known` options."""
    guess = [each for each in known if flag_name(each) == name] or get_close_matches(name, known, 1)
    advice = f"Did you mean {guess[0]!r}?" if guess else f"The options are {listing(sorted(known), 99)}."
    return f"Unknown option {name!r}. {advice}"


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


def _mapping(example: str, name: str, value: Any, advice: str = "") -> Any:
    if not isinstance(value, Mapping):
        raise InputError(
            f"{option(name)} must be a dict such as {example}, not a {type(value).__name__}.{advice}"
        )
    return value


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


def _treatment_of_gaps(name: str, value: Any) -> str:
    """People try their code for a missing answer here."""
    try:
        return one_of(name, value, get_args(Treatment))
    except InputError as error:
        raise InputError(f"{error} A code for a missing answer goes in {option('na')}.") from None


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


class RunOptions(OptionSet):
    """How to compute. Every analysis takes these."""

    confidence_level: float = declare("The intervals' level.", NUMBER, proportion, 0.95)
    n_resamples: int | None = declare(
        "Bootstrap resamples; 0 for none. By default 2,000 where the method needs them, else 0.",
        COUNT,
        number_of_resamples,
    )
    max_units: int | Literal["auto"] | None = declare(
        "Past this many people or clusters, they are dealt at random into this many groups, which are "
        "then resampled. None always resamples the people themselves.",
        Flag("auto|none|COUNT", flags.word_or_number),
        _most_units,
        "auto",
        takes_none=True,
    )
    rng: int | np.random.Generator | None = declare("The random seed.", COUNT, _seed, 0)
    device: Literal["auto", "cpu", "gpu"] = declare("Where large jobs run.", default="auto")
    executor: Any = declare("A Dask client or a concurrent.futures.Executor.", check=_executor)
    memory_mb: float | None = declare(
        "Working memory for each core: by default 64, or 1/32 of a GPU's.", NUMBER, positive
    )
    progress: bool | None = declare(
        "Show a progress bar. By default, a long job does on a terminal or in a notebook."
    )

    @cached_property
    def settings(self) -> Settings:
        n_resamples = self.n_resamples
        if n_resamples is None:
            needed = not hasattr(self, "method") or self.method in RESAMPLING_METHODS
            n_resamples = Settings.n_resamples if needed else 0
        if self.device == "gpu" and self.executor is None:
            require_gpu()
        as_named = ("confidence_level", "max_units", "device", "executor", "progress", "memory_mb")
        named = {name: getattr(self, name) for name in as_named}
        return Settings(seed=_seed("rng", self.rng), n_resamples=n_resamples, **named)

    def settings_with(self, *, usual_resamples: int) -> Settings:
        """For an analysis whose default number of resamples is its own."""
        if "n_resamples" in self.given:
            return self.settings
        return replace(self.settings, n_resamples=usual_resamples)


class TableOptions(OptionSet):
    """How to read a table, and which of its rows to use."""

    where: Mapping[Any, Any] | None = declare(
        "Keep only the rows that have these values in these columns.",
        Flag("COLUMN=VALUES", flags.assignments, repeated=True),
        partial(_mapping, "{'session': 1}", advice=" For another kind of condition, make it a column first."),
    )
    na: Any = declare(
        "Extra codes for a missing answer, for all columns or by column. An empty list says that there "
        "are none.",
        Flag("[ITEMS=]CODES", flags.missing_codes, repeated=True),
    )
    recode: Mapping[Any, Any] | None = declare(
        "Answers to replace before all else, such as a dash by 0. An empty old value is a blank cell.",
        Flag("OLD=NEW", flags.replacements, repeated=True),
        partial(_mapping, "{'-': 0}"),
    )
    levels: Sequence[str] | Mapping[Any, Sequence[str]] | None = declare(
        "The labels of worded answers, lowest first, for all columns or by column.",
        Flag("[ITEMS=]LABELS", flags.level_lists, repeated=True),
    )
    transpose: bool = declare(
        "The table has a column for each person, and a row for each item or rater.", default=False
    )
    frequency: Hashable | None = declare("The column that says how many people a row stands for.", COLUMN)
    sheet: str | int | None = declare(
        "The sheet of a workbook, or the table in an R workspace.", Flag("NAME")
    )
    encoding: str | None = declare(
        "The encoding of the file's text, such as cp1252 or gbk, if it is not Unicode.",
        Flag("NAME"),
        _encoding,
    )


class DesignOptions(OptionSet):
    """A survey design."""

    weights: Hashable | None = declare("The column of sampling weights.", COLUMN)
    strata: Hashable | None = declare("The column of sampling strata.", COLUMN)
    cluster: Names | Hashable | None = declare(
        "The column of clusters (primary sampling units), or several that identify one.", COLUMNS
    )

    @property
    def design(self) -> dict[str, Any]:
        """Those of `weights`, `strata` and `cluster` that were given."""
        return {name: column for name in DESIGN_OPTIONS if (column := getattr(self, name)) is not None}


class AnswerOptions(OptionSet):
    """Which columns are a scale's items, and how they are scored."""

    items: Names | None = declare(
        "Names, globs (Q1_*), ranges (A1:A5) or positions (#4:#9). A minus sign reverses an item. By "
        "default, every column of answers.",
        COLUMNS,
    )
    reverse: Names | None = declare("Reverse-worded items. None is reversed unasked.", COLUMNS)
    scale_range: tuple[float, float] | None = declare(
        "The lowest and highest possible answer. By default, the range over all items.",
        Flag("LOW,HIGH", flags.number_pair),
    )
    answers: Any = declare(
        "The right option of each item: by name, as a list in item order, or in a file. Right scores 1, "
        "and wrong or omitted 0.",
        Flag("OPTIONS", flags.right_answers, repeated=True),
    )


class _Grouping:
    """These two change the type of the result, so type checkers learn of them from `_run.Call`."""

    by: Names | None = declare("Columns to group by. Each group gets a result.", COLUMNS, _grouping_columns)
    key: Any = declare("Several scales, with their items and reversals. Each gets a result.", FILE)


class _Layouts:
    """Options that only some calls declare. For the rest they have these values, so one loader serves all."""

    person: Names | None = None
    item: Hashable | None = None
    value: Hashable | None = None
    rater: Hashable | None = None
    wave: Any = None
    waves: Sequence[Any] | Mapping[Any, Names] | None = None
    missing: Treatment = "auto"
    counts: str | None = None
    facets: Any = None
    facet_weights: Any = None
    covariance: bool = False
    n_people: Any = None


class Options(AnswerOptions, _Grouping, TableOptions, DesignOptions, RunOptions, _Layouts):
    """What every analysis of a table takes, and what every loader gets."""


class LongOptions(Options):
    """Who answered, and the layout of item data that have several rows for each person."""

    person: Names | None = declare(
        "The column that identifies a person, or several. It gathers rows of JSON answers.", COLUMNS
    )
    item: Hashable | None = declare("With a row for each answer, the column of item names.", COLUMN)
    value: Hashable | None = declare("With a row for each answer, the column of answers.", COLUMN)


class ItemOptions(LongOptions):
    """What every analysis of item scores takes."""

    missing: Treatment = declare(
        "How to treat unanswered items. auto is pairwise deletion, unless maximum likelihood (ml) "
        "differs enough to matter.",
        check=_treatment_of_gaps,
        default="auto",
    )


class WaveOptions(Options):
    """How people and waves are laid out."""

    person: Names | None = declare("Who each row of a long file is: several columns if ids restart.", COLUMN)
    wave: Hashable | None = declare("When each row is. Leave it out for a wide file.", COLUMN)
    waves: Sequence[Any] | Mapping[Any, Names] | None = declare(
        "The waves from first to last. For a wide file, what marks each wave's columns (pre for q1_pre), "
        "or each wave with its columns. Marks such as w1 and t2 are found unaided.",
        Flag("WAVES", flags.list_or_assignments, repeated=True),
    )


class RatingOptions(Options):
    """How ratings are laid out."""

    items: Names | None = declare(
        "The raters' columns: names, globs or ranges. By default, every column of ratings.", COLUMNS
    )
    person: Names | None = declare("The column, or columns, of who or what was rated.", COLUMNS)
    rater: Hashable | None = declare("With a row for each rating: who gave it, if that is known.", COLUMN)
    value: Any = declare("With a row for each rating: the rating. Several traits get a result each.", COLUMNS)
    counts: Literal["categories", "crosstab"] | None = declare(
        "The cells are counts: of each person's votes by category, or of one rater against another."
    )


class FacetOptions(OptionSet):
    facets: Mapping[Any, Names] | None = declare(
        "Each facet's or section's items.", Flag("NAME=ITEMS", flags.assignments, repeated=True), named_facets
    )
    facet_weights: Mapping[Any, float] | None = declare(
        "What each facet's sum is multiplied by in the total; by default 1.",
        Flag("NAME=WEIGHT", flags.named_numbers, repeated=True),
    )


class MethodOption(OptionSet):
    method: Method = declare("How intervals are computed.", default=DEFAULT_METHOD)


class CovarianceOptions(OptionSet):
    covariance: bool = declare("The data are a covariance matrix.", default=False)
    n_people: int | None = declare("The sample size behind a covariance matrix.", COUNT)


def options_for_reading() -> set[str]:
    """The shared options that mean nothing without data."""
    return ItemOptions.declared.keys() - RunOptions.declared.keys()
