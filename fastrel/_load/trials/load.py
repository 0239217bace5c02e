"""A table of trials to checked `Trials` for each group."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from fastrel._compute.limits import MAX_TABLE_CELLS, refuse_above
from fastrel._load.steps import open_table
from fastrel._load.trials.columns import Columns
from fastrel._load.trials.request import Range, Reading, Request
from fastrel._load.trials.table import Trials, order_of, rank_within, renumbered
from fastrel._messages import InputError, Note, WayOn, count, listing, option
from fastrel._rules.repeats import each_apart
from fastrel._rules.trials import check_units, mostly_wrong_notes, tied_order_notes
from fastrel._table.table import FEWEST_PEOPLE, Layout, Subset

TRIALS = Layout("value", rows=("person",))
_MOST_FAST = 0.1
_SECONDS_BELOW = 20


@dataclass(frozen=True)
class TrialRows:
    """The rows of one group, read once for every way of cleaning them."""

    columns: Columns
    request: Request
    rows: np.ndarray

    def trials(self, reading: Reading, limits: Range) -> Trials:
        return _trials(self.columns, self.request.but(reading=reading), limits, self.rows)

    def sessions(self) -> "dict[Any, TrialRows]":
        """By their labels, in order. Without a column of sessions, all rows have the label None."""
        if self.columns.session is None:
            return {None: self}
        rows = self.rows[self.columns.is_trial[self.rows]]
        codes = self.columns.session[rows]
        return {
            self.columns.sessions[code]: replace(self, rows=rows[codes == code]) for code in np.unique(codes)
        }


def load_trials(data: Any, request: Request) -> tuple[list[Subset[TrialRows]], list[Note]]:
    """One subset for each group, and notes on what was left out of all of them."""
    table = open_table(data, TRIALS, request)
    columns = Columns(table, request)
    subsets = [
        Subset(
            labels, partial(TrialRows, columns, request, np.arange(table.n_rows) if rows is None else rows)
        )
        for labels, rows in table.groups
    ]
    return subsets, columns.checked.notes


def _trials(columns: Columns, request: Request, limits: Range, rows: np.ndarray) -> Trials:
    rows = rows[columns.is_trial[rows]]
    rows, excluded, milliseconds, notes = _without_excluded(columns, request, rows)
    if (n_people := np.count_nonzero(np.bincount(columns.person[rows]))) < FEWEST_PEOPLE:
        raise InputError(
            f"Reliability needs at least {FEWEST_PEOPLE} people, but the trials are of {n_people}."
        )
    if columns.order is not None:
        rows = rows[np.argsort(columns.order[rows], stable=True)]
    person, present = renumbered(columns.person[rows])
    condition = person * len(columns.conditions) + columns.condition[rows]
    block, block_values = _blocks(columns, request, rows, condition)
    n_cells = len(present) * len(columns.conditions) * len(block_values)
    refuse_above(n_cells, MAX_TABLE_CELLS, "cells", "Score fewer conditions or blocks.")
    cell = condition * len(block_values) + block
    if columns.signal is not None:
        cell = 2 * cell + ~columns.signal[rows]
    if np.any(cell[1:] < cell[:-1]):
        order = order_of(cell)
        rows, cell, person = rows[order], cell[order], person[order]

    def labels(codes: np.ndarray | None) -> Any:
        return None if codes is None else renumbered(codes[rows])[0]

    value = columns.value[rows]
    correct = None if columns.correct is None or request.reading.ignores_correct else columns.correct[rows]
    doubts = _pooled_occasions(columns, rows, person)
    if correct is not None and not isinstance(request.correct, Mapping | list | tuple):
        doubts += mostly_wrong_notes(request.correct, correct)
    if columns.order is not None:
        doubts += tied_order_notes(columns.order[rows], cell, rows)
    valid, dropped = _validity(value, correct, person, request, limits, milliseconds)
    doubts += check_units(columns.checked, columns.people, columns.person[rows[valid]], value[valid])
    # Without a column of times, the value is the correctness itself.
    right = value if request.value is None else correct
    return Trials(
        people=columns.people[present],
        conditions=columns.conditions,
        block_values=block_values,
        cell=cell,
        value=value,
        valid=valid,
        limits=limits,
        error=right == 0 if request.reading.keeps_errors and right is not None else np.zeros_like(valid),
        n_kinds=1 if columns.signal is None else 2,
        delay=None if columns.delay is None else columns.delay[rows],
        shown={name: each[rows] for name, each in columns.shown.items()},
        stratum=labels(columns.stratum),
        stimulus=labels(columns.stimulus),
        block=labels(columns.block),
        assigned={name: labels(codes) for name, codes in columns.assigned.items()},
        milliseconds=milliseconds,
        design=columns.design_of(rows),
        value_name=columns.value_name,
        excluded=excluded,
        notes=[*doubts, *notes, *dropped],
    )


def _without_excluded(
    columns: Columns, request: Request, rows: np.ndarray
) -> tuple[np.ndarray, list[Any], float, list[Note]]:
    """The rows that stay, the people who do not, the milliseconds in a unit of time, and notes."""
    reasons, ways_on, notes, milliseconds = {}, {}, [], 1.0
    if columns.excluded:
        reasons["as asked"] = np.intersect1d(columns.excluded, columns.person[rows])
    if request.reading.needs_unit:
        times, person = columns.value[rows], columns.person[rows]
        if np.mean(times < _SECONDS_BELOW) > np.mean(times >= _SECONDS_BELOW):
            milliseconds = 1000.0
            notes.append(
                Note("seconds", f"The times were taken to be seconds, as most are under {_SECONDS_BELOW}.")
            )
        if fast := request.reading.fast_ms:
            n_fast = np.bincount(person, times * milliseconds < fast)
            n_kept = np.bincount(person, times * milliseconds <= (request.reading.slowest_ms or np.inf))
            why = f"with over 10% of trials under {fast} ms"
            ways_on[why] = [WayOn("To keep them, pass", exclude_fast=False)]
            reasons[why] = np.flatnonzero(n_fast > _MOST_FAST * n_kept)
    excluded = []
    for why, codes in reasons.items():
        if len(codes):
            rows = rows[~np.isin(columns.person[rows], codes)]
            excluded += columns.people[codes].tolist()
            text = f"Left out {count(len(codes), 'person')} {why}: {listing(columns.people[codes])}."
            notes.append(Note("people-left-out", text, *ways_on.get(why, [])))
    return rows, list(dict.fromkeys(excluded)), milliseconds, notes


def _blocks(
    columns: Columns, request: Request, rows: np.ndarray, condition: np.ndarray
) -> tuple[np.ndarray | int, np.ndarray]:
    """Each trial's block within its condition, and a value for each block. Most scores have just one."""
    if request.reading.pairs_blocks and columns.block is not None:
        # Blocks 3, 4, 6 and 7 pair up by their order within each condition, as "practice" and "test" do.
        pair = rank_within(condition, columns.block[rows])
        return pair, np.arange(pair.max() + 1)
    if columns.slope is None:
        return 0, np.zeros(1)
    values, block = np.unique(columns.slope[rows], return_inverse=True)
    if len(values) < 2:
        raise InputError(
            f"{option('slope')} needs at least two blocks, but every trial is in block {values[0]:g}."
        )
    return block, values


def _validity(
    value: np.ndarray,
    correct: np.ndarray | None,
    person: np.ndarray,
    request: Request,
    limits: Range,
    milliseconds: float,
) -> tuple[np.ndarray, list[Note]]:
    """Which trials count, and a note that gives each of the others under the first reason that applies."""
    valid, reasons = np.ones(len(value), dtype=bool), []

    def drop(unwanted: np.ndarray, reason: str) -> None:
        if n_trials := np.count_nonzero(unwanted & valid):
            valid[unwanted] = False
            reasons.append(f"{n_trials:,} {reason}")

    reading = request.reading
    if correct is not None and not reading.keeps_errors:
        drop(correct == 0, "incorrect")
    if not reading.keeps_blanks or request.value is None:
        blank = np.isnan(value)
        # A blank is a missed response, unless the table has no time for any error.
        if correct is not None and not reading.needs_error_times and blank[correct == 0].all():
            blank &= correct != 0
        drop(blank, "without a value")
    if correct is not None:
        drop(np.isnan(correct), "not marked correct or incorrect")
    if reading.slowest_ms:
        drop(value * milliseconds > reading.slowest_ms, f"over {reading.slowest_ms:,} ms")
    low, high = limits
    if low is not None:
        drop(value < low, f"below {low:g}")
    if high is not None:
        drop(value > high, f"above {high:g}")
    if not valid.any():
        raise InputError(f"No valid trial is left: {listing(reasons)}.")
    note = f"Dropped {np.count_nonzero(~valid):,} of {count(len(valid), 'trial')}: {listing(reasons)}."
    return valid, [Note("trials-dropped", note)] if reasons else []


def _pooled_occasions(columns: Columns, rows: np.ndarray, person: np.ndarray) -> list[Note]:
    notes = []
    for name, codes in columns.occasions.items():
        filled = codes[rows] >= 0
        who, own = person[filled], codes[rows][filled]
        if n_people := len(np.unique(who[1:][(np.diff(own) != 0) & (np.diff(who) == 0)])):
            text = (
                f"Trials were pooled over column {name!r} for {count(n_people, 'person')}, so this is the "
                "reliability of a score from all of them."
            )
            as_retest = WayOn("For the retest reliability, pass", session=name)
            notes.append(
                Note("pooled-sessions", text, as_retest, each_apart(columns.checked, name)[0], serious=True)
            )
    return notes
