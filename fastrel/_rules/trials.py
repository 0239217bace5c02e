"""Signs that the values of trials do not mean what the call takes them to mean.

These need to know which trials a score counts, so a task applies them as it cleans its trials.
"""

from typing import Any

import numpy as np
import pandas as pd

from fastrel._messages import NO_VALUE, InputError, Note, WayOn, count, listing
from fastrel._options import Options
from fastrel._rules.codes import codes_among, plain_number
from fastrel._rules.copies import excluding
from fastrel._table.recode import codes_for, na_with, row_name, says_no_codes
from fastrel._table.table import Table

_HEAPED = 0.1
_UNIT_GAP, _UNIT_RATIOS = 50, (200, 5000)  # seconds against milliseconds, give or take people's own speeds


def refuse_codes(
    column: pd.Series, values: np.ndarray, scored: np.ndarray, limits: tuple[Any, Any], options: Options
) -> None:
    """Refuses undeclared codes for a missing response. `scored` marks the trials whose values would count."""
    declared, (low, high) = codes_for(options.na, column.name), limits
    if says_no_codes(options):
        return
    scored = (
        scored
        & (values >= (-np.inf if low is None else low))
        & (values <= (np.inf if high is None else high))
    )
    if not (found := codes_among(values[scored])):
        return
    codes, first = list(map(plain_number, found)), row_name(column, scored & np.isin(values, found))
    middle = np.median(values[scored & ~np.isin(values, found)])
    ends = (codes[0] if found[0] < middle else low, codes[-1] if found[-1] > middle else high)
    if declared and ends == (low, high):  # na=[] cannot say that they are real, so limits set on them do
        return
    raise InputError(
        f"Column {column.name!r} has {listing(codes)} (first in {first}), far from the other values.",
        WayOn("If that marks a missing response, pass", na=na_with(options, column.name, *codes)),
        WayOn("If not, pass", limits=ends) if declared else WayOn("If not, pass", na=[]),
    )


def refuse_deadline(column: pd.Series, values: np.ndarray, stop: np.ndarray, options: Options) -> None:
    """Refuses stop trials that all have a time, if many have the very longest: those had no response."""
    times = values[stop]
    if len(times) and not np.isnan(times).any() and np.mean(times == times.max()) > _HEAPED:
        deadline = plain_number(times.max())
        raise InputError(
            f"Every stop trial has a time in column {column.name!r}, and {np.mean(times == times.max()):.0%} "
            f"have the longest, {deadline}. That seems to be the deadline, logged when nobody responded.",
            WayOn("If so, pass", na=na_with(options, column.name, deadline)),
        )


def check_units(table: Table, people: np.ndarray, person: np.ndarray, value: np.ndarray) -> list[Note]:
    """Refuses times of which some people's are in seconds and the others' in milliseconds.

    Such people's geometric means fall into two groups, with nobody between, about 1,000 times apart.
    """
    positive = value > 0
    if np.any(value < 0) or not positive.any():
        return []
    counts = np.bincount(person[positive])
    who = np.flatnonzero(counts)
    typical = np.exp(np.bincount(person[positive], np.log(value[positive]))[who] / counts[who])
    ordered = np.sort(typical)
    steps = ordered[1:] / ordered[:-1]
    if steps.max(initial=0) < _UNIT_GAP:
        return []
    low = typical <= ordered[steps.argmax()]
    if not _UNIT_RATIOS[0] < np.median(typical[~low]) / np.median(typical[low]) < _UNIT_RATIOS[1]:
        return []
    fewer = low if low.mean() <= 0.5 else ~low
    theirs, usual = (f"{float(f'{np.median(typical[each]):.2g}'):,.10g}" for each in (fewer, ~fewer))
    labels = people[who[fewer]].tolist()
    text = (
        f"The values of {'person' if len(labels) == 1 else 'people'} {listing(labels, 6)} are about "
        f"{theirs} and the others' about {usual}, as when seconds and milliseconds are mixed. That "
        "inflates reliability. Convert them to one unit."
    )
    if says_no_codes(table.options):
        return [Note("mixed-units", text, *excluding(table, labels), serious=True)]
    raise InputError(text, *excluding(table, labels), WayOn("If the values are as meant, pass", na=[]))


def tied_order_notes(order: np.ndarray, cell: np.ndarray, rows: np.ndarray) -> list[Note]:
    """A note if `order` restarts, and so interleaves blocks.

    The trials are sorted by cell and order, and `rows` are their places in the table.
    """
    tied = (np.diff(cell) == 0) & (np.diff(order) == 0)
    regrouped = (np.diff(cell) == 0) & (np.diff(rows) < 0)
    if not (tied.any() and regrouped.any()):
        return []
    text = (
        f"{count(int(tied.sum()), 'trial')} share their place in the order with another of the same person "
        "and condition, so splits by order will interleave them."
    )
    way_on = WayOn(
        "If the numbers restart in each block or session, name that column first in", order=NO_VALUE
    )
    return [Note("tied-order", text, way_on, serious=True)]


def mostly_wrong_notes(name: Any, correct: np.ndarray) -> list[Note]:
    n_right, n_wrong = np.count_nonzero(correct == 1), np.count_nonzero(correct == 0)
    if 2 * n_right >= n_wrong:
        return []
    text = f"Only {n_right / (n_right + n_wrong):.0%} of the trials count as correct."
    way_on = WayOn(f"If column {name!r} marks errors, pass", correct={name: 0})
    return [Note("mostly-incorrect", text, way_on, serious=True)]
