"""The order of waves in time. It is known only where the labels leave no doubt; otherwise it is asked for."""

import re
from collections.abc import Sequence
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise, permutations
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fastrel._messages import NO_VALUE, InputError, WayOn, listing, option
from fastrel._read.cells import fold
from fastrel._table.labels import find_level
from fastrel._table.names import as_list

STAGES = (
    "base(line)?|pre(test)?|before|test",
    "mid(point|test)?",
    "post(test)?|after|retest",
    "followup|fu",
)
_MONTHS = (
    "january", "february", "march", "april", "may", "june",
    "july", "august", "september", "october", "november", "december",
)  # fmt: skip
_MONTH = "<month>"
_NOT_COUNTING_UP = {"before", "ago", "prior", "until", "minus", "vor", "vorher", "avant", "antes", "am", "pm"}
_NUMBER_OR_WORD = re.compile(r"(\d+)(?:(?:st|nd|rd|th)\b)?|([^\W\d_]+)")
_YEARS = range(1900, 2100)
_MOST_FIELDS = 4


class _Label(NamedTuple):
    """A label's parts: "Wave 2, Mar 2020" has the words wave and <month>, and the numbers 2, 3 and 2020."""

    text: str
    words: tuple[str, ...]
    numbers: tuple[int, ...]
    month_at: int | None  # the place among the numbers of a month that was written as a word


def listed_order(labels: list[Any], waves: Any, column_name: Any) -> list[int]:
    """The positions among `labels` of the waves that the user listed."""
    chosen = [find_level(labels, wave, column_name, "waves")[0] for wave in as_list(waves)]
    if len(set(chosen)) < len(chosen):
        raise InputError(f"{option('waves')} names a wave twice: {listing(as_list(waves))}.")
    return chosen


def evident_order(column: pd.Series, wave: np.ndarray, labels: list[Any], person: np.ndarray) -> list[int]:
    """The positions of `labels` from first to last. `wave` and `person` are each row's codes."""
    if column.dtype.kind in "bmM" or (isinstance(column.dtype, pd.CategoricalDtype) and column.dtype.ordered):
        return list(range(len(labels)))
    parsed = [_parse(fold(label)) for label in labels]
    order, of_rows = _by_labels(parsed), _order_of_rows(wave, person, len(labels))
    # Text that was sorted by the alphabet says nothing about time.
    if of_rows and column.dtype.kind not in "iuf" and of_rows == _sorted(list(map(str, labels))):
        of_rows = None
    if order is not None and (of_rows in (None, order) or not _rows_raise_doubt(parsed, order, of_rows)):
        return order
    ways_on = [WayOn("List them from first to last in", waves=NO_VALUE)]
    if of_rows is not None:
        as_rows = [labels[at] for at in of_rows]
        ways_on.append(WayOn("If each person's rows run from first to last, pass", waves=as_rows))
    raise InputError(
        f"The order of the waves in column {column.name!r} ({listing(labels)}) cannot be told from their "
        "names, and a wrong order gives wrong estimates.",
        *ways_on,
    )


def _parse(text: str) -> _Label:
    words, numbers, month_at = [], list[int](), None
    for digits, word in _NUMBER_OR_WORD.findall(text):
        months = [at for at, month in enumerate(_MONTHS, 1) if len(word) >= 3 and month.startswith(word)]
        if digits:
            numbers.append(int(digits))
        elif months:
            month_at = len(numbers)
            numbers += months
            words.append(_MONTH)
        else:
            words.append(word.removesuffix("s") or word)
    return _Label(text, tuple(words), tuple(numbers), month_at)


def _by_labels(labels: list[_Label]) -> list[int] | None:
    """The order that the labels show: by their numbers, as A, B and C, or as named stages."""
    if len({label.words for label in labels}) == 1:
        return _by_numbers(labels)
    texts = [label.text for label in labels]
    if sorted(texts) == [chr(ord("a") + at) for at in range(len(texts))]:
        return _sorted(texts)
    return _by_stages(labels)


def _by_stages(labels: list[_Label]) -> list[int] | None:
    """Pre, mid, post and follow-up, of which one may be numbered; or a baseline and then numbered waves."""
    members: dict[int, list[int]] = {}
    for at, label in enumerate(labels):
        named = (stage for stage, names in enumerate(STAGES) if re.fullmatch(names, "".join(label.words)))
        members.setdefault(next(named, len(STAGES)), []).append(at)
    others = [labels[at] for at in members.get(len(STAGES), [])]
    after_baseline = all(label.numbers[:1] > (0,) and not _has_minus(label.text) for label in others)
    if others and not (members.keys() == {0, len(STAGES)} and after_baseline):
        return None
    if sum(len(own) > 1 for own in members.values()) > 1:  # pre 1, pre 2, post 1 and post 2 may alternate
        return None
    order = []
    for _, own in sorted(members.items()):
        if (within := _by_numbers([labels[at] for at in own])) is None:
            return None
        order += [own[at] for at in within]
    return order


def _by_numbers(labels: list[_Label]) -> list[int] | None:
    """For labels with the same words: the order on which every reading of their numbers agrees."""
    if len(labels) == 1:
        return [0]
    if len({label.words for label in labels}) > 1 or _NOT_COUNTING_UP.intersection(labels[0].words):
        return None
    readings = _readings_of_one_number(labels) or _readings_of_fields(labels)
    orders = {tuple(_sorted(keys)) for keys in readings}
    if len(orders) != 1 or len(set(readings[0])) < len(labels) or _may_span_new_year(labels):
        return None
    return list(orders.pop())


def _readings_of_one_number(labels: list[_Label]) -> list[list[Any]]:
    """The ways to read labels that hold one number each, such as day -14 or 1.5 years, as keys to sort by."""
    found = [re.fullmatch(r"(\D*?)(-?\d+(?:\.\d+)?)\D*", label.text) for label in labels]
    parts = [match.groups() for match in found if match]
    if len(parts) < len(labels) or labels[0].month_at is not None:
        return []
    numbers = [float(number) for _, number in parts]
    if min(numbers) >= 1 and all("." in number for _, number in parts):  # 15.11 and 01.20 are two numbers
        return []
    if not all(number.startswith("-") and start[-1:].isalpha() for start, number in parts):
        return [numbers]
    # The dash is a hyphen in wave-1, wave-2 and month-0, month-6. In D-14, D-7 it may be a minus sign.
    unsigned = [-number for number in numbers]
    return [unsigned] if 0 in unsigned or _without_gap(unsigned) else [unsigned, numbers]


def _readings_of_fields(labels: list[_Label]) -> list[list[Any]]:
    """The ways to rank the numbers within a label, as in 05/01/2024, as keys to sort by."""
    first = labels[0]
    if any(
        (len(label.numbers), label.month_at) != (len(first.numbers), first.month_at) or _has_minus(label.text)
        for label in labels
    ):
        return []
    table, fields = (
        np.array([label.numbers for label in labels], dtype=object),
        list(range(len(first.numbers))),
    )
    years = [at for at in fields if all(number in _YEARS for number in table[:, at])]
    # A full year leads, and whatever follows it, such as the time of day, is read from left to right.
    lead, tail = (years[:1], fields[years[0] + 1 :]) if years else ([], [])
    free = [at for at in fields if at not in lead + tail]
    ranks = list(permutations(free)) if len(free) <= _MOST_FIELDS else []
    if years and first.month_at in free:
        ranks = [rank for rank in ranks if rank[0] == first.month_at]
    elif years and len(free) == 2:  # a day and a month
        ranks = [rank for rank in ranks if table[:, rank[0]].max() <= len(_MONTHS)] or ranks
    return [list(map(tuple, table[:, [*lead, *rank, *tail]])) for rank in ranks]


def _has_minus(text: str) -> bool:
    return bool(re.search(r"(^|\s)-\d", text))


def _without_gap(numbers: Sequence[float]) -> bool:
    return all(later - earlier == 1 for earlier, later in pairwise(sorted(numbers)))


def _may_span_new_year(labels: list[_Label]) -> bool:
    """Whether these are days, months or quarters of no stated year, too far apart to be surely of one."""
    first, fields = labels[0], list(zip(*(label.numbers for label in labels), strict=False))
    if first.words == ("q",) and len(fields) == 1:
        return not _without_gap(fields[0])
    if len(fields) > 2 or any(min(field) > 31 for field in fields):
        return False
    if first.month_at is not None:
        months = [fields[first.month_at]]
    elif len(fields) == 2 and not first.words:
        months = [field for field in fields if min(field) >= 1 and max(field) <= len(_MONTHS)]
    else:
        months = []
    return any(max(field) - min(field) >= len(_MONTHS) / 2 for field in months)


def _rows_raise_doubt(labels: list[_Label], order: list[int], of_rows: list[int] | None) -> bool:
    """Whether rows in another order than the labels' may be right, as for the months 11, 12 and 1.

    They cannot be for named stages, for dates with their year, or for waves numbered without a gap.
    """
    numbers = [number for label in labels for number in label.numbers]
    if not all(label.numbers for label in labels) or any(number in _YEARS for number in numbers):
        return False
    if of_rows == order[::-1]:  # the newest row first, or a countdown: T-2, T-1 or 9 days left, 2 days left
        return all("-" in label.text or len(label.words) > 1 for label in labels)
    return not _without_gap(numbers)


def _order_of_rows(wave: np.ndarray, person: np.ndarray, n_waves: int) -> list[int] | None:
    """The one order in which every person's rows list the waves, or None if there is no such order."""
    rows = np.flatnonzero((wave >= 0) & (person >= 0))
    rows = rows[np.argsort(person[rows], kind="stable")]
    before, after = wave[rows[:-1]], wave[rows[1:]]
    follows = np.zeros((n_waves, n_waves), dtype=bool)
    within = (np.diff(person[rows]) == 0) & (before != after)
    follows[after[within], before[within]] = True
    try:
        order = list(
            TopologicalSorter(
                {at: np.flatnonzero(row).tolist() for at, row in enumerate(follows)}
            ).static_order()
        )
    except CycleError:
        return None
    return order if all(follows[later, earlier] for earlier, later in pairwise(order)) else None


def _sorted(keys: Sequence[Any]) -> list[int]:
    return sorted(range(len(keys)), key=keys.__getitem__)
