"""Signs that a table of trials does not mean what the call takes it to mean."""

from typing import Any

import numpy as np
import pandas as pd

from fastrel._messages import InputError, Note, count, listing, option
from fastrel._options import Options
from fastrel._rules.codes import codes_among, plain_number
from fastrel._table.recode import codes_for, row_name, says_no_codes

_FEWEST_COPIED = 12
_RUN = 8
_CHANCE = 1e-4
_MOST_EXCLUDED = 20
_GLANCE = 20_000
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
    as_meant = option("limits", ends) if declared else option("na", [])
    raise InputError(
        f"Column {column.name!r} has {listing(codes)} (first in {first}), far from the other values. If that "
        f"marks a missing response, pass {option('na', declared + codes)}; if not, pass {as_meant}."
    )


def check_units(
    people: np.ndarray, person: np.ndarray, value: np.ndarray, excluded: list[Any], options: Options
) -> list[Note]:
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
        "inflates reliability. Convert them to one unit"
    )
    if len(labels) <= _MOST_EXCLUDED:
        text += f", or pass {option('exclude', [*excluded, *labels])}"
    if says_no_codes(options):
        return [Note("mixed-units", f"{text}.", serious=True)]
    raise InputError(f"{text}. If the values are as meant, pass {option('na', [])}.")


def copied_people(person: np.ndarray, value: np.ndarray) -> np.ndarray:
    """The codes of the people whose trials were saved more than once, all of them or a block.

    A copy in the other half agrees with its original, which inflates reliability.
    """
    known = ~np.isnan(value)
    person, value = person[known], value[known]
    if len(np.unique(value[:: max(1, len(value) // _GLANCE)])) < _FEWEST_COPIED:
        return person[:0]
    # A key holds the person in its top bits and a hash of the value below, so one sort counts the repeats.
    shift = np.uint64(64 - max(1, int(person.max()).bit_length()))
    owner, hashed = person.astype(np.uint64) << shift, pd.util.hash_array(value)
    keys, times = np.unique_counts(owner | hashed >> (np.uint64(64) - shift))
    if len(value) - len(keys) < _RUN:
        return person[:0]
    in_multiples = _repeated_in_multiples((keys >> shift).astype(np.int64), times)
    return np.union1d(in_multiples, _with_repeated_run(person, hashed))


def _repeated_in_multiples(owner: np.ndarray, times: np.ndarray) -> np.ndarray:
    """The people whose distinct values come in twos, or threes, far more often than ties can explain.

    However coarse the clock, at most half of the values tie an even number of times by chance, and at most
    a third occur exactly twice.
    """
    n_values = np.bincount(owner)
    flagged = np.zeros(len(n_values), dtype=bool)
    owner, times = owner[times > 1], times[times > 1]
    for copies in (2, 3, 5):
        excess = np.maximum(np.bincount(owner, times % copies == 0, len(n_values)) - n_values / copies, 0)
        flagged |= 2 * excess**2 > n_values * np.log(len(n_values) / _CHANCE)  # Hoeffding's bound
    for copies in range(2, 5):
        flagged |= (n_values >= _FEWEST_COPIED) & (
            np.bincount(owner, times == copies, len(n_values)) >= 0.9 * n_values
        )
    return np.flatnonzero(flagged)


def _with_repeated_run(person: np.ndarray, hashed: np.ndarray) -> np.ndarray:
    """The people who have the same run of differing values twice."""
    runs = hashed + person.astype(np.uint64)
    for length in (1, 2, 4):  # each step doubles the length of the runs that are hashed, up to _RUN
        runs = runs[:-length] * np.uint64(0x9E3779B97F4A7C15 + 2 * length) + runs[length:]
    ordered = np.sort(runs)
    starts = np.flatnonzero(np.isin(runs, ordered[1:][ordered[1:] == ordered[:-1]]))
    values = np.sort(hashed[starts[:, None] + np.arange(_RUN)], axis=1)
    starts = starts[(values[:, 1:] != values[:, :-1]).all(1)]
    # Chance may repeat one run in a large table, but not also the runs that overlap it.
    return np.flatnonzero(np.bincount(person[starts]) >= 2 * (_FEWEST_COPIED - _RUN))


def refuse_copies(copied: list[Any], n_people: int, excluded: list[Any], keeping_one: str | None) -> None:
    """`keeping_one` is the option that keeps one copy of each trial, if there is one."""
    who = f"{'person' if len(copied) == 1 else 'people'} {listing(copied, 6)}"
    advice = "Remove the copies."
    if keeping_one:
        advice = f"To keep one of each, pass {keeping_one}."
    elif 2 * len(copied) < n_people and len(copied) <= _MOST_EXCLUDED:
        advice = f"Remove the copies, or pass {option('exclude', [*excluded, *copied])}."
    raise InputError(
        f"The trials of {who} are there more than once, as when a file is appended or merged twice. Copies "
        f"inflate reliability. {advice}"
    )


def twin_notes(people: np.ndarray, person: np.ndarray, value: np.ndarray, excluded: list[Any]) -> list[Note]:
    """A note if the same trials were saved under two ids."""
    known = ~np.isnan(value)
    person, value = person[known], value[known]
    sums = np.array([np.bincount(person, each) for each in (None, value, value**2)])
    ranked = np.lexsort(sums[::-1])  # people with the same sums become neighbours
    ranked = ranked[sums[0, ranked] >= _FEWEST_COPIED]
    for at in np.flatnonzero(~np.diff(sums[:, ranked]).any(0))[:_MOST_EXCLUDED]:
        alike = np.flatnonzero((sums == sums[:, [ranked[at]]]).all(0))
        first, second = (np.sort(value[person == each]) for each in alike[:2])
        if len(np.unique(first)) >= _FEWEST_COPIED and np.array_equal(first, second):
            text = (
                f"People {listing(people[alike])} have the same values in all of their trials, as when one "
                "file is saved under two ids. If so, pass "
                f"{option('exclude', excluded + people[alike[1:]].tolist())}."
            )
            return [Note("copied-person", text, serious=True)]
    return []


def tied_order_notes(order: np.ndarray, cell: np.ndarray, rows: np.ndarray) -> list[Note]:
    """A note if `order` restarts, and so interleaves blocks.

    The trials are sorted by cell and order, and `rows` are their places in the table.
    """
    tied = (np.diff(cell) == 0) & (np.diff(order) == 0)
    regrouped = (np.diff(cell) == 0) & (np.diff(rows) < 0)
    if not (tied.any() and regrouped.any()):
        return []
    text = (
        f"{count(int(tied.sum()), 'trial')} share their {option('order')} with another of the same "
        "person and condition. If the numbers restart in each block or session, name that column first, "
        "or splits by order will interleave them."
    )
    return [Note("tied-order", text, serious=True)]


def mostly_wrong_notes(name: Any, correct: np.ndarray) -> list[Note]:
    n_right, n_wrong = np.count_nonzero(correct == 1), np.count_nonzero(correct == 0)
    if 2 * n_right >= n_wrong:
        return []
    text = (
        f"Only {n_right / (n_right + n_wrong):.0%} of the trials count as correct. If column {name!r} marks "
        f"errors, name the value for a correct response, as in {option('correct', {name: 0})}."
    )
    return [Note("mostly-incorrect", text, serious=True)]
