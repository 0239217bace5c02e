"""Each person's trials or sessions of many measures, from arrays, an xarray, a table or a file of one."""

import math
import os
import re
import zipfile
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd

from fastrel._flags import COLUMN, COLUMNS, NAMES, NUMBER
from fastrel._load.steps import open_table, with_rows_checked
from fastrel._messages import NO_VALUE, InputError, Note, WayOn, count, listing, option
from fastrel._options import Names, Options, RunOptions, declare, proportion
from fastrel._read.cells import is_id, occasion_columns, person_ids, words
from fastrel._table.labels import find_levels, label_codes
from fastrel._table.names import as_list, find_column, find_columns
from fastrel._table.source import Source
from fastrel._table.table import FEWEST_PEOPLE, Layout, Table

_TRIAL = re.compile(r"(trial|epoch|block|run)s? ?(id|n[or]|num|number|index)?")
_FEW, _MANY_SESSIONS = 4, 50
_ROWS_JUDGED, _MEASURES_JUDGED = 100, 8


class MeasuresOptions(
    Options, without=[*Options.declared.keys() - {"items", *RunOptions.declared}, "max_units"]
):
    repeats: Literal["trials", "sessions"] = declare(
        "What each person has several of: trials give split-half reliability, and sessions ICCs.",
        default="trials",
    )
    condition: Any = declare(
        "Each trial's label: one list for everyone, a list for each person, or a column or coordinate.", NAMES
    )
    contrast: Sequence[Any] | None = declare(
        "Two conditions: the score is the first minus the second.", NAMES
    )
    person: Names | None = declare("A table's column of people, or an xarray's dimension.", COLUMNS)
    session: Hashable | None = declare("A table's column of sessions, or an xarray's dimension.", COLUMN)
    items: Names | None = declare(
        "A table's columns of measures: by default, all that hold numbers.", COLUMNS
    )
    target: float = declare("The reliability to project the trials for.", NUMBER, proportion, 0.8)

    @property
    def of_sessions(self) -> bool:
        return self.repeats == "sessions" or self.session is not None


@dataclass(frozen=True)
class Measures:
    """`people` holds each person's (repeats, *shape), as views that may lie on disk. NaN is a lost value."""

    people: Sequence[np.ndarray]
    axes: dict[Hashable, pd.Index] = field(default_factory=dict)  # the labels along `shape`, if it has any
    like: Any = None  # an xarray or a Series of that shape, whose labels the maps get
    notes: list[Note] = field(default_factory=list)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.people[0].shape[1:]

    @cached_property
    def is_sliced(self) -> bool:
        """Whether a tile is a view of the data, and no copy."""
        return len(self.shape) < 2 or all(each[:1].flags.c_contiguous for each in self.people)

    def tile(self, span: range) -> list[np.ndarray]:
        """Each person's (repeats, measures), for these measures in row-major order."""
        if self.is_sliced:
            size = math.prod(self.shape)
            return [each.reshape(len(each), size)[:, span.start : span.stop] for each in self.people]
        places: Any = (slice(None), *np.unravel_index(span, self.shape))  # reshaping would copy everything
        return [each[places] for each in self.people]


def load_measures(data: Any, options: MeasuresOptions) -> tuple[Measures, list[np.ndarray]]:
    """Also gives each person's cells (1 or 2, repeats): 1 where a trial is in that condition, if any."""
    condition = options.condition
    if isinstance(data, str | os.PathLike) and os.fspath(data).lower().endswith((".npy", ".npz")):
        data, stored = _from_file(os.path.expanduser(data))
        condition = stored if condition is None and options.contrast else condition
    if hasattr(data, "dims"):
        measures, condition = _from_xarray(data, options)
    elif isinstance(data, str | os.PathLike) or hasattr(data, "columns"):
        measures, condition = _from_table(data, options)
    else:
        measures = _from_arrays(data, options)
    sizes = {len(each) for each in measures.people}
    if len(measures.people) < FEWEST_PEOPLE or max(sizes) < 2 or not math.prod(measures.shape):
        found = (len(measures.people), max(sizes, default=0), *(measures.shape if sizes else ()))
        raise _wrong_shape(found, options, f"with {FEWEST_PEOPLE} people or more, and 2 of each")
    if options.of_sessions and len(sizes) > 1:
        raise InputError(
            f"People have from {min(sizes)} to {max(sizes)} sessions, but each is expected to have the shape "
            f"{(max(sizes), *measures.shape)}. Give a missed session as NaN."
        )
    return measures, _cells(measures, condition, options)


def _wrong_shape(
    found: tuple[int, ...], options: MeasuresOptions, detail: str, *ways_on: WayOn
) -> InputError:
    repeats = "sessions" if options.of_sessions else "trials"
    return InputError(
        f"The data have the shape {found}, but (people, {repeats}, measures...) is expected, {detail}.",
        *ways_on,
    )


def _from_file(path: str) -> tuple[np.ndarray, np.ndarray | None]:
    """The data, mapped into memory if the format allows; and any labels of trials that lie beside them."""
    try:
        found = np.load(path, mmap_mode="r")
        if isinstance(found, np.ndarray):
            return found, None
        with found:
            names = [name for name in found if name != "condition"]
            if "data" in names or len(names) == 1:
                return found["data" if "data" in names else names[0]], found.get("condition")
    except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
        cause = getattr(error, "strerror", None) or "it is damaged, or holds more than plain numbers"
        raise InputError(f"{path!r} cannot be read as an array: {cause}.") from None
    raise InputError(f"{path!r} holds {listing(names) or 'nothing'}. Save the measures under the name data.")


def _numbers(values: Any) -> np.ndarray:
    try:
        array = np.ma.filled(values.astype(float), np.nan) if np.ma.is_masked(values) else np.asarray(values)
    except ValueError:
        raise InputError(
            "A person's trials differ in length. Each needs a value or NaN for every measure."
        ) from None
    if array.dtype.kind not in "biuf" and array.dtype.name != "bfloat16":
        raise InputError(f"Measures must be real numbers, not {array.dtype.name}.")
    return array


def _from_arrays(data: Any, options: MeasuresOptions) -> Measures:
    if named := [name for name in ("person", "session", "items") if name in options.given]:
        raise InputError(f"{option(named[0])} names a column, but arrays have none.")
    if isinstance(data, list | tuple):
        people = list(map(_numbers, data))
        for at, each in enumerate(people):
            if not each.ndim or each.shape[1:] != people[0].shape[1:]:
                expected = ", ".join(map(str, ["any number", *people[0].shape[1:]]))
                raise InputError(
                    f"Person {at + 1} has the shape {each.shape}, but ({expected}) is expected, as the first "
                    f"has {people[0].shape}. Only the first axis, of trials or sessions, may differ."
                )
        return Measures(people)
    if (array := _numbers(data)).ndim < 2:
        raise _wrong_shape(array.shape, options, "with at least the first two axes")
    n_people, n_repeats = array.shape[:2]
    swapped = FEWEST_PEOPLE <= n_people < n_repeats and (n_people <= _FEW or n_repeats > _MANY_SESSIONS)
    if options.of_sessions and swapped:
        advice = "Reorder the axes; or if this order is right, pass a list of each person's array"
        raise _wrong_shape(array.shape, options, f"and these would be more sessions than people. {advice}")
    notes = []
    if not options.of_sessions and n_repeats < _FEW and "repeats" not in options.given:
        text = f"The shape {array.shape} was read as (people, trials, ...), with only {n_repeats} trials."
        notes.append(
            Note("few-trials", text, WayOn("If they are sessions, pass", repeats="sessions"), serious=True)
        )
    return Measures(list(array), notes=notes)


def _from_xarray(data: Any, options: MeasuresOptions) -> tuple[Measures, Any]:
    """The dimensions of people and of repeats are found by their names, or else are the first two."""
    if not hasattr(data, "dtype") or data.ndim < 2:
        raise InputError(
            "An xarray must be one DataArray, with dimensions of people and of trials or sessions."
        )
    dims = pd.Index(data.dims)
    person = find_column(dims, options.person or [*person_ids(dims), dims[0]][0], "person")
    rest = dims.drop(person)
    likely = occasion_columns(rest) if options.of_sessions else [each for each in rest if _is_trial(each)]
    # In EEG, a dimension called time runs within a trial.
    likely = [each for each in likely if words(each) != "time"]
    repeat = find_column(rest, options.session or [*likely, rest[0]][0], "session")
    data, condition = data.transpose(person, repeat, ...), options.condition
    coordinate = "condition" if condition is None else condition
    if options.contrast and len(as_list(coordinate)) == 1:
        labels = data[find_column(pd.Index(data.coords), coordinate, "condition")]
        condition = labels.transpose(person, repeat, missing_dims="ignore").to_numpy()
    like = data.isel({person: slice(1), repeat: slice(1)}).count([person, repeat])
    axes = {name: like.get_index(name) for name in like.dims}
    return Measures(list(_numbers(data.data)), axes, like), condition


def _is_trial(name: Hashable) -> bool:
    return bool(_TRIAL.fullmatch(words(name)))


def _from_table(data: Any, options: MeasuresOptions) -> tuple[Measures, Any]:
    """A row for each trial or session."""
    table, condition = _opened(data, options), options.condition
    frame, used = table.source.head, [name for own in table.roles.values() for name in own]
    if condition is not None and len(as_list(condition)) == 1:
        used.append(find_column(frame.columns, condition, "condition"))
        condition = frame[used[-1]]
    if condition is not None and len(condition) != len(frame):
        raise InputError(
            f"{option('condition')} has {len(condition):,} labels for {count(len(frame), 'row')}."
        )
    columns, notes = _measure_columns(frame.drop(columns=used), options)
    values = frame[columns].to_numpy(float, na_value=np.nan)
    table = _without_odd_rows(table.noting(*notes), columns, values)
    person = table.labels["person"].codes
    rows = np.split(table.positions[np.argsort(person, stable=True)], np.cumsum(np.bincount(person))[:-1])
    people = _by_session(table, values) if "session" in table.labels else [values[each] for each in rows]
    if condition is not None:
        labels = np.asarray(condition, object)
        condition = [labels[each] for each in rows]
    index = pd.Index(columns, name="measure", tupleize_cols=False)
    return Measures(people, {"measure": index}, pd.Series(0.0, index), table.notes), condition


def _opened(data: Any, options: MeasuresOptions) -> Table:
    """Unless the call names the columns of people and of sessions, their names tell."""
    if isinstance(data, pd.DataFrame) and any(data.index.names):
        data = data.reset_index()
    person, session = options.person, options.session
    source = Source.of(data, options, whole=True)
    if person is None and len(person := person_ids(source.head.columns)) != 1:
        way_on = WayOn("Name who did it in", person=NO_VALUE)
        raise InputError("A table needs a row for each trial or session.", way_on)
    if options.of_sessions and session is None:
        session = next(iter(occasion_columns(source.head.columns)), None)
    layout = Layout("measure", ("person",) if session is None else ("person", "session"))
    return open_table(source, layout, options.but(person=person, session=session))


def _without_odd_rows(table: Table, columns: list[Hashable], values: np.ndarray) -> Table:
    """The rules on rows go by a few measures: those with the most distinct values, and so no masked ones."""
    ordered = np.sort(values[:: max(1, len(values) // _ROWS_JUDGED)], axis=0)
    n_distinct = np.sum(ordered[1:] > ordered[:-1], axis=0)
    judged = np.argsort(-n_distinct, stable=True)[:_MEASURES_JUDGED]
    block = values[np.ix_(table.positions, judged)]
    return with_rows_checked(replace(table, names=[columns[at] for at in judged], values=block))


def _by_session(table: Table, values: np.ndarray) -> list[np.ndarray]:
    """Each person's (sessions, measures), with NaN for a session that they missed."""
    person, session = table.labels["person"], table.labels["session"]
    people = np.full((len(person.names), len(session.names), values.shape[1]), np.nan)
    people[person.codes, session.codes] = values[table.positions]
    return list(people)


def _measure_columns(frame: pd.DataFrame, options: MeasuresOptions) -> tuple[list[Hashable], list[Note]]:
    numeric = frame.select_dtypes(["number", "bool"]).columns
    if options.items is not None:
        columns = find_columns(frame.columns, options.items, "items")
        if len(text := pd.Index(columns).difference(numeric)):
            raise InputError(f"Measures must be numbers, but there is text in {listing(text)}.")
        return columns, []
    columns = [each for each in numeric if not (is_id(each) or _is_trial(each) or occasion_columns([each]))]
    if not len(left_out := frame.columns.drop(columns)):
        return columns, []
    text = f"Left out {listing(left_out)}, for holding text or being named like a label."
    return columns, [Note("columns-left-out", text, WayOn("To choose the measures, pass", items=NO_VALUE))]


def _cells(measures: Measures, condition: Any, options: MeasuresOptions) -> list[np.ndarray]:
    sizes = [len(each) for each in measures.people]
    if condition is None and options.contrast is None:
        return [np.ones((1, size)) for size in sizes]
    if options.of_sessions:
        raise InputError("Sessions take one score each, so subtract the conditions beforehand.")
    if condition is None or len(as_list(options.contrast)) != 2:
        raise InputError(
            f"A difference needs each trial's label in {option('condition')}, and two of those labels in "
            f"{option('contrast')}."
        )
    own = as_list(condition)
    own = own if own and all(np.ndim(each) for each in own) else [own] * len(sizes)
    for at, (labels, size) in enumerate(zip(own, sizes, strict=False)):
        if len(labels) != size or len(own) != len(sizes):
            raise _wrong_shape(
                (len(sizes), size, *measures.shape),
                options,
                f"and {option('condition')} has the shape {(len(own), len(labels))} at person {at + 1}",
            )
    codes, levels = label_codes(pd.Series([label for labels in own for label in labels]))
    sides = [find_levels(levels, side, "condition", "contrast") for side in as_list(options.contrast)]
    if set(sides[0]) & set(sides[1]):
        raise InputError(f"{option('contrast')} needs two different conditions.")
    return np.split(np.array([np.isin(codes, side) for side in sides], float), np.cumsum(sizes)[:-1], axis=1)
