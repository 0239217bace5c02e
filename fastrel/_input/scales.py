"""Columns to scales: the items chosen, checked for codes and strangers, and reversed."""

from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from fastrel._engine.limits import MAX_ITEMS, refuse_above
from fastrel._engine.sample import Rows
from fastrel._input.codes import find_codes, refuse_codes
from fastrel._input.columns import foreign_columns, id_columns, odd_name_notes, refuse_foreign
from fastrel._input.frames import find_column, find_columns, resolve_codes
from fastrel._input.keys import ScaleKey, read_key
from fastrel._input.names import as_list, refuse_duplicates
from fastrel._input.options import Options
from fastrel._input.profile import Profile, profile
from fastrel._input.rows import view
from fastrel._input.sources import Source
from fastrel._messages import InputError, count, listing, option

SCALE_LABEL = "scale"
_LARGEST_ANSWER = 1e60  # fourth powers must not overflow


@dataclass(frozen=True)
class KeyedScale:
    """One scale's answers, reversed as asked. `labels` is empty without a key."""

    labels: dict[Hashable, Any]
    names: list[Hashable]
    reversed: list[Hashable]
    rows: Rows
    profile: Profile

    @cached_property
    def all_ratings(self) -> bool:
        return bool(self.profile.ratings.all())

    @property
    def values(self) -> np.ndarray:
        return np.array(self.rows[:], dtype=float)


def keyed_scales(
    frame: pd.DataFrame, options: Options, exclude: Collection[Hashable]
) -> tuple[list[KeyedScale], list[str]]:
    """Every row of a frame in memory. The columns in `exclude` are not items."""
    return read_scales(Source(frame, replace(options, sheet=None)), None, options, exclude)


def row_columns(columns: pd.Index, options: Options) -> list[Hashable]:
    """The columns that filter, group or weight the rows."""
    single = [(name, getattr(options, name)) for name in ("weights", "strata", "cluster")]
    single += [("where", name) for name in (options.where if isinstance(options.where, Mapping) else ())]
    found = [find_column(columns, name, role) for role, name in single if name is not None]
    return list(
        dict.fromkeys(found + (find_columns(columns, options.by, "by") if options.by is not None else []))
    )


def read_scales(
    source: Source, rows: np.ndarray | None, options: Options, exclude: Collection[Hashable] = ()
) -> tuple[list[KeyedScale], list[str]]:
    """The scales on those rows (None for all), and notes on the columns left out."""
    columns = source.head.columns
    exclude = {*exclude, *row_columns(columns, options)}
    options = resolve_codes(options, columns)
    if options.key is not None:
        return _from_key(source, rows, options, exclude), []
    named = options.items is not None
    if named:
        names, notes = _named(columns, options.items, "items", exclude), []
    else:
        names = [name for name in columns.tolist() if name not in exclude]
        refuse_duplicates(columns, names)
        ids = id_columns(source.head, names)
        names, notes = [name for name in names if name not in ids], _left_out(ids, "id")
    _check_count(names, notes)
    table, text = source.numbers(names, rows, options, named=named)
    about = profile(table)
    if not named and not about.counts.all():
        empty = [name for name, n in zip(names, about.counts, strict=True) if not n and name not in text]
        notes += _left_out(text, "text") + _left_out(empty, "empty")
        used = np.flatnonzero(about.counts).tolist()
        _check_count(names := [names[at] for at in used], notes)
        about = profile(table := view(table, columns=used))
    # The columns of a bare array are all meant as items.
    guessed = not named and isinstance(names[0], str)
    _check_answers(names, table, about, options.scale_range, options, columns if guessed else None)
    flipped = _reversals(columns, options.reverse, names, "reverse")
    return [_keyed({}, names, flipped, table, about, options.scale_range)], notes + guessed * odd_name_notes(
        names
    )


def _from_key(
    source: Source, rows: np.ndarray | None, options: Options, exclude: set[Hashable]
) -> list[KeyedScale]:
    columns, key = source.head.columns, read_key(options.key, source.path)
    if options.items is not None:
        raise InputError(f"{option('key')} already names the items; drop it or {option('items')}.")
    if SCALE_LABEL in find_columns(columns, options.by, "by"):
        raise InputError(f"With {option('key')}, the label {SCALE_LABEL!r} is taken; rename that column.")
    members = {label: _named(columns, scale.items, "key", exclude) for label, scale in key.scales.items()}
    for label, names in members.items():
        _check_count(names, [], f"Scale {label!r}")
    every = list(dict.fromkeys(name for names in members.values() for name in names))
    also_flipped = _reversals(columns, options.reverse, every, "reverse")
    if key.missing_codes is not None:
        options = replace(options, na=_with_codes(options.na, as_list(key.missing_codes), every))
    table, _ = source.numbers(every, rows, options, named=True)
    position = {name: at for at, name in enumerate(every)}

    def keyed(label: Any, scale: ScaleKey) -> KeyedScale:
        names, limits = members[label], options.scale_range if scale.range is None else scale.range
        about = profile(own := view(table, columns=[position[name] for name in names]))
        _check_answers(names, own, about, limits, options, None)
        flipped = {*_reversals(columns, scale.reverse, names, "key"), *also_flipped}
        return _keyed(
            {SCALE_LABEL: label}, names, [name for name in names if name in flipped], own, about, limits
        )

    return [keyed(label, scale) for label, scale in key.scales.items()]


def _with_codes(na: Any, codes: list[Any], names: list[Hashable]) -> Any:
    if isinstance(na, Mapping):
        return {name: _with_codes(na.get(name), codes, []) for name in names}
    return [*(na.split(",") if isinstance(na, str) else as_list(na)), *codes]


def _named(columns: pd.Index, wanted: Any, option_name: str, exclude: set[Hashable]) -> list[Hashable]:
    """A glob or range passes over the columns that have another role; naming one outright is a slip."""
    if clash := [name for name in exclude if str(name) in map(str, as_list(wanted))]:
        raise InputError(
            f"{option(option_name)} names {clash[0]!r}, which cannot be an item: another option uses it "
            "to identify, filter, group or weight the rows."
        )
    return [name for name in find_columns(columns, wanted, option_name) if name not in exclude]


def _reversals(columns: pd.Index, wanted: Any, names: list[Hashable], option_name: str) -> list[Hashable]:
    flipped = [] if wanted is None else find_columns(columns, wanted, option_name)
    if strangers := [name for name in flipped if name not in names]:
        raise InputError(
            f"{option(option_name)} reverses {listing(strangers)}, but the items are {listing(names)}."
        )
    return flipped


def _left_out(names: list[Hashable], kind: str) -> list[str]:
    return [f"Left out {count(len(names), f'{kind} column')}: {listing(names, 30)}."] if names else []


def _check_count(names: list[Hashable], notes: list[str], what: str = "Reliability") -> None:
    refuse_above(len(names), MAX_ITEMS, "items", "If people are in the columns, transpose the table.")
    if len(names) < 2:
        found = f"only {names[0]!r}" if names else "none"
        raise InputError(" ".join([f"{what} needs at least 2 items, but there is {found}.", *notes]))


def _check_answers(
    names: list[Hashable],
    table: Rows,
    about: Profile,
    limits: Any,
    options: Options,
    columns: pd.Index | None,
) -> None:
    """`columns` are the whole table's if the items were guessed from them."""
    if not about.counts.all():
        unanswered = [repr(name) for name, n in zip(names, about.counts, strict=True) if not n]
        raise InputError(f"Nobody answered {listing(unanswered)}. Choose other items.")
    if found := _first_outside(names, about, -_LARGEST_ANSWER, _LARGEST_ANSWER):
        name, value = found
        raise InputError(
            f"Column {name!r} has {'an infinite' if np.isinf(value) else 'a vast'} value, {value}. "
            f"Correct it, or pass {option('na', [str(value)])} to treat it as missing."
        )
    no_codes = limits is not None or (options.na is not None and not as_list(options.na))
    codes = {} if no_codes else find_codes(table, about)
    if columns is not None:
        refuse_foreign(names, about, foreign_columns(names, about, codes), columns)
    refuse_codes(names, codes, about, options)
    if limits is not None and (found := _first_outside(names, about, *_as_range(limits))):
        name, value = found
        raise InputError(
            f"Column {name!r} has the answer {value:.10g}, outside the scale's range of {limits[0]:g} to "
            f"{limits[1]:g}. If it marks a missing answer, add it to {option('na')}; or widen the range."
        )


def _first_outside(
    names: list[Hashable], about: Profile, low: float, high: float
) -> tuple[Hashable, float] | None:
    outside = (about.low < low) | (about.high > high)
    if not outside.any():
        return None
    at = int(outside.argmax())
    return names[at], float(about.low[at] if about.low[at] < low else about.high[at])


def _as_range(limits: Any) -> tuple[float, float]:
    pair = np.asarray(limits)
    if (
        pair.shape != (2,)
        or pair.dtype.kind not in "iuf"
        or not (np.isfinite(pair).all() and pair[0] < pair[1])
    ):
        raise InputError(f"{option('scale_range')} must be a lowest and a highest answer, not {limits!r}.")
    return float(pair[0]), float(pair[1])


def _keyed(
    labels: dict[Hashable, Any],
    names: list[Hashable],
    flipped: list[Hashable],
    table: Rows,
    about: Profile,
    limits: Any,
) -> KeyedScale:
    if flipped:
        total = about.low.min() + about.high.max() if limits is None else sum(_as_range(limits))
        ends = np.where([name in flipped for name in names], total, np.nan)
        table, about = view(table, ends=ends), about.reversed(ends)
    return KeyedScale(labels, names, flipped, table, about)
