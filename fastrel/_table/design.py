"""The `weights`, `strata` and `cluster` columns as a survey design."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from fastrel._compute.sample import Design
from fastrel._messages import NO_VALUE, InputError, WayOn, count, listing, option
from fastrel._options import Options
from fastrel._read.cells import spelling
from fastrel._table.labels import Labels, joint_codes
from fastrel._table.names import design_columns, find_column, find_columns
from fastrel._table.recode import as_written, read_cells, row_name


def row_columns(columns: pd.Index, options: Options) -> list[Hashable]:
    """The columns that weight, filter or group the rows."""
    found = [name for names in design_columns(columns, options).values() for name in names]
    found += [find_column(columns, name, "where") for name in options.where or ()]
    return list(dict.fromkeys(found + find_columns(columns, options.by, "by")))


def survey_design(frame: pd.DataFrame, options: Options) -> Design:
    """The design of each of the frame's rows. `Design.of_rows` narrows it."""
    columns = design_columns(frame.columns, options)
    weights, strata = (frame[columns[role][0]] if role in columns else None for role in ("weights", "strata"))
    cluster = columns.get("cluster")
    values = None if weights is None else _weights(weights, options)
    if strata is None and cluster is None:
        return Design(values)
    stratum, names = (
        (np.zeros(len(frame), int), [None]) if strata is None else _units(frame, columns["strata"], "strata")
    )
    psu = np.arange(len(frame)) if cluster is None else _units(frame, cluster, "cluster")[0]
    # The same PSU number in two strata is two PSUs.
    unit, pairs = pd.factorize(stratum * len(frame) + psu, sort=True)
    sizes = np.bincount(pairs // len(frame))
    if lonely := [names[at] for at in np.flatnonzero(sizes < 2)]:
        if strata is None:
            raise InputError(
                f"{option('cluster')}: everyone is in one cluster (PSU) of column "
                f"{listing(map(repr, cluster or []))}, but a standard error needs at least two."
            )
        which = f"stratum {lonely[0]} has" if len(lonely) == 1 else f"strata {listing(lonely)} each have"
        raise InputError(
            f"In column {strata.name!r}, {which} only one PSU, but a standard error needs at least two. "
            "Merge such a stratum with a similar one."
        )
    return Design(values, unit, sizes)


def filled_within_people(frame: pd.DataFrame, name: Hashable, person: np.ndarray) -> pd.DataFrame:
    """With the blanks of that column taken from the person's other rows."""
    if (column := frame[name]).hasnans:
        frame = frame.copy(deep=False)
        frame[name] = column.fillna(column.groupby(person).transform("first"))
    return frame


def design_of_people(of_rows: Design, people: Labels, options: Options) -> Design:
    """From the design of their rows, which must be the same in all of a person's."""
    person, first = people.codes, np.unique(people.codes, return_index=True)[1]
    for values, what, usual in (
        (
            of_rows.weights,
            f"weight in column {options.weights!r}",
            "a longitudinal weight, or the first wave's",
        ),
        (of_rows.unit, "stratum or cluster", "those in which they were sampled"),
    ):
        if values is not None and (differs := values != values[first][person]).any():
            raise InputError(
                f"The {what} changes between the rows of person {people.names[person[differs.argmax()]]}, "
                f"but a survey design describes people. Use {usual}.",
                *[WayOn("To balance splits over a column of trials, use", stratify=NO_VALUE)]
                if "stratify" in options.declared
                else [],
            )
    return of_rows.of_rows(first)


def _weights(column: pd.Series, options: Options) -> np.ndarray:
    values, unread, _ = read_cells(column, as_written(options))
    for wrong, what in (
        (unread, "is not a number"),
        (np.isnan(values), "is missing"),
        (np.isinf(values), "is infinite"),
        (values < 0, "is negative"),
    ):
        if wrong.any():
            cell = "" if what == "is missing" else f" ({spelling(column.iloc[int(wrong.argmax())])})"
            raise InputError(
                f"The weight in column {column.name!r} {what}{cell} in {_rows(column, wrong)}. "
                "Every row needs a weight of 0 or more."
            )
    if not values.any():
        raise InputError(f"The weights in column {column.name!r} are all zero.")
    return values


def _units(frame: pd.DataFrame, names: list[Hashable], option_name: str) -> tuple[np.ndarray, list[Any]]:
    codes, labels = joint_codes(frame, names)
    if (blank := codes < 0).any():
        raise InputError(
            f"{option(option_name)}: column {' or '.join(map(repr, names))} is blank in "
            f"{_rows(frame[names[0]], blank)}. Fill it in, or remove such rows."
        )
    return codes, labels


def _rows(column: pd.Series, flagged: np.ndarray) -> str:
    others = int(flagged.sum()) - 1
    return row_name(column, flagged) + (f" and {count(others, 'other')}" if others else "")
