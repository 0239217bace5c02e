"""The options that all calls share, checked once. docs/options.md describes them."""

import operator
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral, Real
from os import PathLike
from typing import Any, Literal, TypeAlias, TypedDict

import numpy as np
import pandas as pd

from fastrel._engine.backend import require_gpu
from fastrel._engine.limits import MAX_RESAMPLES, refuse_above
from fastrel._engine.settings import Settings
from fastrel._messages import InputError, listing, option

DESIGN_OPTIONS = ("weights", "strata", "cluster")

Names: TypeAlias = str | int | Sequence[Hashable]


class RunOptions(TypedDict, total=False):
    confidence_level: float
    n_resamples: int | None
    rng: int | np.random.Generator | None
    device: Literal["auto", "cpu", "gpu"]
    executor: Any
    progress: bool | None
    memory_mb: float | None


class DataOptions(RunOptions, total=False):
    where: Mapping[Any, Any] | None
    by: Names | None
    na: Any
    levels: Sequence[str] | Mapping[Any, Sequence[str]] | None
    sheet: str | int | None
    weights: Hashable | None
    strata: Hashable | None
    cluster: Hashable | None


class ItemOptions(DataOptions, total=False):
    items: Names | None
    reverse: Names | None
    key: Mapping[str, Any] | str | PathLike[str] | None
    scale_range: tuple[float, float] | None
    missing: str | None


@dataclass(frozen=True)
class Options:
    """`given` holds just what the caller passed. Names of columns are resolved later, against the data."""

    settings: Settings
    given: Mapping[str, Any]
    where: Mapping[Any, Any] | None = None
    by: Any = None
    na: Any = None
    levels: Any = None
    sheet: str | int | None = None
    weights: Any = None
    strata: Any = None
    cluster: Any = None
    items: Any = None
    reverse: Any = None
    key: Any = None
    scale_range: tuple[float, float] | None = None
    missing: str = "pairwise"

    @property
    def design(self) -> dict[str, Any]:
        """Those of `weights`, `strata` and `cluster` that were given."""
        return {name: column for name in DESIGN_OPTIONS if (column := getattr(self, name)) is not None}

    def settings_with(self, *, usual_resamples: int) -> Settings:
        """For an analysis whose default number of resamples is its own."""
        return (
            self.settings
            if "n_resamples" in self.given
            else replace(self.settings, n_resamples=usual_resamples)
        )

    def record(self, **own: Any) -> dict[str, Any]:
        """What it takes to repeat a call, given its analysis's `own` options."""
        shared = {name: value for name, value in self.given.items() if name not in ("executor", "progress")}
        return (
            {name: value for name, value in own.items() if value is not None}
            | shared
            | {"rng": self.settings.seed}
        )


def parse_options(
    passed: Mapping[str, Any], allowed: Any = ItemOptions, missing: Sequence[str] = ("pairwise", "listwise")
) -> Options:
    """`allowed` is the call's TypedDict, and `missing` its ways with missing data, the default first."""
    if unknown := [name for name in passed if name not in allowed.__optional_keys__]:
        raise TypeError(
            f"Unknown option {unknown[0]!r}. "
            f"The shared options here are {listing(sorted(allowed.__optional_keys__), 99)}."
        )
    given = {name: value for name, value in passed.items() if value is not None}
    _check_row_options(given.get("where", {}), given.get("by"))
    about_data = {name: value for name, value in given.items() if name not in RunOptions.__optional_keys__}
    about_data["missing"] = one_of("missing", given.get("missing", missing[0]), missing)
    return Options(_settings(given), given, **about_data)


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


def proportion(name: str, value: Any) -> float:
    if not isinstance(value, Real) or not 0 < float(value) < 1:
        raise InputError(f"{option(name)} must lie between 0 and 1 (0.9 for 90%), not {value!r}.")
    return float(value)


def _check_row_options(where: Any, by: Any) -> None:
    """pandas takes a mask or a column of labels in these places, so people try them here."""
    if not isinstance(where, Mapping):
        raise InputError(
            f"{option('where')} must be a dict such as {{'session': 1}}, not a {type(where).__name__}. "
            "For another kind of condition, make it a column first."
        )
    if isinstance(by, pd.Series) or (isinstance(by, np.ndarray) and by.dtype.kind in "biuf"):
        example = option("by", getattr(by, "name", None) or "group")
        raise InputError(f"{option('by')} takes names of columns, as in {example}, not their values.")


def _settings(given: Mapping[str, Any]) -> Settings:
    rng, executor, memory_mb = given.get("rng", 0), given.get("executor"), given.get("memory_mb")
    seed = (
        operator.index(rng.integers(2**53))
        if isinstance(rng, np.random.Generator)
        else whole_number("rng", rng)
    )
    n_resamples = whole_number("n_resamples", given.get("n_resamples", Settings.n_resamples))
    refuse_above(n_resamples, MAX_RESAMPLES, "resamples", f"Lower {option('n_resamples')}.")
    level = proportion("confidence_level", given.get("confidence_level", Settings.confidence_level))
    device = one_of("device", given.get("device", "auto"), ("auto", "cpu", "gpu"))
    if executor is not None and not hasattr(executor, "submit"):
        raise InputError(
            f"{option('executor')} must be a concurrent.futures.Executor or a Dask client, not {executor!r}."
        )
    if memory_mb is not None and not (isinstance(memory_mb, int | float) and 0 < memory_mb < np.inf):
        raise InputError(f"{option('memory_mb')} must be a positive number of megabytes, not {memory_mb!r}.")
    if device == "gpu" and executor is None:
        require_gpu()
    return Settings(seed, n_resamples, level, device, executor, given.get("progress"), memory_mb)
