"""Values that are no scores as they stand: out of range, or the numbers of a test's options."""

from collections.abc import Hashable, Iterator
from itertools import compress

import numpy as np

from fastrel._messages import NO_VALUE, InputError, Note, WayOn, count, listing
from fastrel._read.attrs import value_labels
from fastrel._read.cells import as_number
from fastrel._rules.codes import plain_number
from fastrel._rules.codes_in_table import codes_are_ruled_out
from fastrel._table.recode import codes_for, na_with
from fastrel._table.table import Finding, Table

_LARGEST_ANSWER = 1e60  # fourth powers must not overflow
_ROWS_JUDGED, _ITEMS_JUDGED, _MOST_OPTIONS = 1000, 40, 6


def vast_values(table: Table) -> Iterator[Finding]:
    """No arithmetic can take an infinite value, or one near it."""
    for name, value in _outside(table, -_LARGEST_ANSWER, _LARGEST_ANSWER):
        yield InputError(
            f"Column {name!r} has {'an infinite' if np.isinf(value) else 'a vast'} value, {value}.",
            WayOn(
                "Correct it, or pass", " to treat it as missing.", na=na_with(table.options, name, str(value))
            ),
        )


def outside_range(table: Table) -> Iterator[Finding]:
    """No answer lies outside a range that the call states."""
    low, high = table.limits or (-np.inf, np.inf)
    for name, value in _outside(table, low, high):
        yield InputError(
            f"Column {name!r} has the answer {plain_number(value)}, outside the scale's range of {low:g} to "
            f"{high:g}. Correct it, or widen the range.",
            WayOn("If it marks a missing answer, pass", na=na_with(table.options, name, plain_number(value))),
        )


def _outside(table: Table, low: float, high: float) -> Iterator[tuple[Hashable, float]]:
    """The first column with a value outside these limits, and that value."""
    about = table.profile
    for at in np.flatnonzero((about.low < low) | (about.high > high))[:1]:
        yield table.names[at], float(about.low[at] if about.low[at] < low else about.high[at])


def unchosen_options(table: Table) -> Iterator[Finding]:
    """A right option that nobody chose is likely to be a slip in the key."""
    if not (choices := table.choices):
        return
    unchosen = list(compress(table.names, ~(table.profile.high > 0)))
    if len(unchosen) == len(table.names):
        yield InputError(
            "Nobody chose any of the right options. Write them as the data do: "
            f"{table.names[0]!r} holds {listing(choices[0].options) or 'nothing'}."
        )
    elif unchosen:
        text = f"Nobody chose the right option of {listing(unchosen, 30)}. Check the answer key."
        yield Note("right-option-unchosen", text, serious=True)
    omitted = np.array([each.chosen < 0 for each in choices])
    if n_omitted := int(omitted[:, ~omitted.all(0)].sum()):
        yield Note("omitted-is-wrong", f"Scored {count(n_omitted, 'omitted answer')} as wrong.")


def option_numbers(table: Table) -> Iterator[Finding]:
    """Numbers name a test's options if items agree more on who chose the commonest than on the numbers."""
    if codes_are_ruled_out(table) or len(table.names) < 5 or table.n_rows < 30:
        return
    answers = table.judged[:_ROWS_JUDGED, :_ITEMS_JUDGED]
    if not 3 <= len(values := np.unique(answers[~np.isnan(answers)])) <= _MOST_OPTIONS:
        return
    commonest = values[(answers == values[:, None, None]).sum(1).argmax(0)]
    filled = np.where(np.isnan(answers), commonest, answers)
    if len(set(commonest)) >= 3 and _agreement(filled == commonest) >= max(1.3 * _agreement(filled), 0.08):
        yield Note(
            "option-numbers",
            "The numbers seem to name the options chosen in a test, and not to be scores. If so, any figure "
            "from them means nothing.",
            WayOn("Give each item's right option in", answers=NO_VALUE),
            serious=True,
        )


def _agreement(answers: np.ndarray) -> float:
    """The items' mean correlation, once each is turned to agree with their first component."""
    with np.errstate(all="ignore"):  # less its first answer, a constant item is exactly 0
        corr = np.nan_to_num(np.corrcoef(np.subtract(answers, answers[0], dtype=float).T))
    return float((np.linalg.eigvalsh(corr)[-1] - 1) / (len(corr) - 1))


def unused_levels(table: Table) -> Iterator[Finding]:
    """Labels that no column has anything to match with change nothing."""
    options = table.options

    def has_words(name: Hashable) -> bool:
        column = table.source.head[name]
        numerals = (not np.isnan(as_number(level)) for level in codes_for(options.levels, name))
        return column.dtype.kind not in "iuf" or bool(value_labels(column) or options.recode or any(numerals))

    if options.levels is not None and not any(map(has_words, table.names)):
        text = "The answers are numbers without labels, so the levels that were listed change nothing."
        yield Note("unused-levels", text, serious=True)
