"""Values in a table that are codes for a missing answer. The evidence from one column is in codes.py."""

import re
from collections.abc import Hashable, Iterator, Mapping
from functools import partial
from typing import Any, TypeAlias
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from fastrel._messages import NO_VALUE, InputError, Note, WayOn, listing
from fastrel._read.attrs import VALUE_LABELS
from fastrel._read.cells import fold
from fastrel._rules.codes import ENOUGH, LONGEST_SCALE, Suspects, codes_in_tally, plain_number
from fastrel._table.recode import answer_labels, codes_for, says_no_codes
from fastrel._table.source import FEWEST_ROWS_JUDGED
from fastrel._table.table import Finding, Layout, Table

Codes: TypeAlias = dict[int, list[float]]  # by column position
ValueLabels: TypeAlias = Mapping[Any, str]  # of one column's values

_ENOUGH_IN_ONE_COLUMN, _ENOUGH_WITH_A_LABEL, _ENOUGH_WITHOUT = 11.5, 6.0, 12.0
_EVIDENCE_PER_PERSON = 0.05  # in a large sample, any small departure from one factor would add up
_MOST_ITEMS_COMPARED = 40
_USUAL_SHARE, _USUAL_SHARE_OF_ONES = 0.25, 0.15  # a 1 is seldom a code
NON_ANSWER = re.compile(
    r"not applicable|\bn/?a\b|(don'?t|do not) know|no (answer|opinion|response)|refus|prefer not|missing"
)


_found: WeakKeyDictionary[Table, Codes] = WeakKeyDictionary()  # two rules need them


def missing_codes(table: Table) -> Iterator[Finding]:
    """A value is a code if it lies apart from where the answers end, or is a labelled end that is none."""
    if codes_are_ruled_out(table) or _is_zero_one(table):
        return
    codes, labels = _codes(table), _value_labels(table)
    while any(labels):
        ends = _false_ends(without_codes(table.judged, codes), labels)
        if not any(end in labels[column] for column, (end,) in ends.items()):
            break
        codes = codes | {column: codes.get(column, []) + end for column, end in ends.items()}
    if codes:
        yield _refusal(table, codes, labels)


def doubtful_ends(table: Table) -> Iterator[Finding]:
    """An unlabelled end of the scale may be no answer if its choosers are not at that end elsewhere."""
    if not table.layout.ordered or codes_are_ruled_out(table):
        return
    if ends := _false_ends(table.judged, labels := _value_labels(table)):
        text = (
            f"{_holding(table, ends, labels)}, but those who gave it are not at that end of the other items."
        )
        way_on = WayOn('If it means "no answer", pass', na=na_to_pass(table, ends))
        yield Note("doubtful-answer", text, way_on, serious=True)


def codes_are_ruled_out(table: Table) -> bool:
    """Whether a stated range, right options or an empty `na` says that every value is as meant."""
    return table.limits is not None or table.choices is not None or says_no_codes(table.options)


def _is_zero_one(table: Table) -> bool:
    about = table.profile
    return bool(about.whole.all() and about.low.min() >= 0 and about.high.max() <= 1)


def answers_alone(table: Table) -> np.ndarray:
    """The table's judged values, with blanks in place of what seem to be codes."""
    return without_codes(table.judged, _codes(table))


def _codes(table: Table) -> Codes:
    if table not in _found:
        _found[table] = {} if _is_zero_one(table) else _find_codes(table.judged, table.layout)
    return _found[table]


def _value_labels(table: Table) -> list[ValueLabels]:
    """What the data call each column's values, unless the user has said with `levels`."""
    head, options = table.source.head, table.options
    stored = head.attrs.get(VALUE_LABELS, {})
    categorical = {name for name, dtype in head.dtypes.items() if isinstance(dtype, pd.CategoricalDtype)}

    def of_column(name: Hashable) -> ValueLabels:
        if codes_for(options.levels, name):
            return {}
        if name in categorical and (ordered := answer_labels(head[name], options)):
            return Ranks(enumerate(map(str, ordered), 1))
        return stored.get(name, {})

    return list(map(of_column, table.names))


def _find_codes(answers: np.ndarray, layout: Layout) -> Codes:
    """The codes in each column of (people, items). Like columns are judged together first."""
    answers, codes = answers.copy("F"), Codes()  # by column, as they are sorted
    ordered = np.sort(answers, 0)
    short = _n_distinct(ordered) <= 2 * LONGEST_SCALE

    def judge(columns: np.ndarray, enough: float, usual: tuple[float, float] | None) -> None:
        cells = answers[:, columns]
        values, counts = np.unique_counts(cells.T[~np.isnan(cells.T)])
        evidence = partial(_evidence, answers, columns, usual, ordered=layout.ordered)
        for code in codes_in_tally(values, counts, evidence, enough):
            for column in columns[(cells == code).any(0)].tolist():
                codes.setdefault(column, []).append(code)
                answers[answers[:, column] == code, column] = np.nan

    for columns in filter(len, (np.flatnonzero(short), np.flatnonzero(~short))):
        judge(columns, ENOUGH if len(columns) > 1 else _ENOUGH_IN_ONE_COLUMN, None)
        # Raters share one scale, so a gap among one rater's few ratings means nothing.
        if len(columns) > 1 and layout.across != "rater":
            left = np.sort(answers[:, columns], 0) if codes else ordered[:, columns]
            low, high = left[0], np.fmax.reduce(left)
            for at in np.flatnonzero(_could_hold_codes(left)).tolist():
                usual = np.median(np.delete(low, at)), np.median(np.delete(high, at))
                judge(columns[at : at + 1], _ENOUGH_IN_ONE_COLUMN, usual)
    return dict(sorted(codes.items()))


def _n_distinct(ordered: np.ndarray) -> np.ndarray:
    """In each sorted column."""
    return 1 + np.count_nonzero(ordered[1:] > ordered[:-1], axis=0)


def _could_hold_codes(ordered: np.ndarray) -> np.ndarray:
    """Which sorted columns have uneven steps or a negative value, and a whole number or a repeat."""
    steps = np.diff(ordered, axis=0)
    least = np.fmin.reduce(steps, initial=np.inf, where=steps > 0)
    uneven = np.fmax.reduce(steps, initial=0) > 1.5 * least
    return (uneven | (ordered[0] < 0)) & ((steps == 0).any(0) | (ordered == np.rint(ordered)).any(0))


def without_codes(answers: np.ndarray, codes: Codes) -> np.ndarray:
    answers = answers.copy() if codes else answers
    for column, own in codes.items():
        answers[np.isin(answers[:, column], own), column] = np.nan
    return answers


def _evidence(
    answers: np.ndarray,
    columns: np.ndarray,
    usual: tuple[float, float] | None,
    suspects: Suspects,
    known: list[float],
    *,
    ordered: bool,
) -> float:
    """What the table adds to the case against some values in `columns`. Like columns span `usual`."""
    codes, side = suspects.codes, suspects.side
    is_usual = usual and any(usual[0] <= code <= usual[1] for code in codes)
    if not suspects.far and (is_usual or not ordered):  # a category may just have gone unused
        return -np.inf
    answers = without_codes(answers, dict.fromkeys(columns.tolist(), known))
    held = np.isin(answers, codes) & np.isin(np.arange(answers.shape[1]), columns)
    if not suspects.spelled:
        apart = any(_is_apart(column, suspects) for column in answers.T[held.any(0)])
        # One person's like answers are no recurrence.
        n_people = max((held & (answers == code)).any(1).sum() for code in codes)
        if not apart or n_people < min(held.sum(), 2 if suspects.far else 3):
            return -np.inf
    evidence = choosers_evidence(answers, held, side)
    mirrors_the_top = -min(codes) == np.nanmax(answers[:, columns])  # as on a scale of -1, 0 and 1
    return evidence - mirrors_the_top * _EVIDENCE_PER_PERSON * held.any(1).sum()


def _is_apart(column: np.ndarray, suspects: Suspects) -> bool:
    """Within its own column. An item scored 0, 5 or 10 has no gap, whatever the other items' answers."""
    outward = np.unique(suspects.side * column[~np.isnan(column)])
    n_answers = np.searchsorted(outward, suspects.side * suspects.edge, "right")
    steps = np.diff(outward[: n_answers + 1])
    return bool(n_answers >= 2 and steps[-1] > 1.5 * np.median(steps[:-1]))


def choosers_evidence(answers: np.ndarray, held: np.ndarray, side: int) -> float:
    """Log odds that those who gave the `held` cells are average on the other items, and not at that end.

    Each cell is predicted from the person's other answers, weighted by their correlations with its item. A
    real end answer is predicted at least as far out as the outermost of the remaining answers are.
    """
    known = ~(np.isnan(answers) | held)
    z = np.where(known, answers, 0)
    z = np.where(known, z - z.sum(0) / np.maximum(known.sum(0), 1), 0)
    z /= np.maximum(np.sqrt((z**2).sum(0) / np.maximum(known.sum(0), 1)), 1e-100)
    # The correlations leave out the person and the item themselves.
    squares = z**2
    predicted = np.linalg.multi_dot([z, z.T, z]) - z * (squares.sum(0) + squares.sum(1)[:, None] - squares)
    predicted *= side / np.maximum(predicted.std(0), 1e-100)
    outward = np.where(known, side * z, -np.inf)
    at_end = known & held.any(0) & (outward >= np.sort(outward, 0)[-1 - len(z) // 10])
    answered = (known.sum(1)[:, None] - known) / max(answers.shape[1] - 1, 1)
    expected = max(predicted[at_end].sum() / max(answered[at_end].sum(), 1), 0)
    each = expected**2 * answered / 2 - expected * predicted
    return float(np.sum(np.where(held, each, 0).sum(1) / np.maximum(held.sum(1), 1)))  # a person counts once


def _refusal(table: Table, codes: Codes, labels: list[ValueLabels]) -> InputError:
    worded = [labels[at][code] for at, own in codes.items() for code in own if code in labels[at]]
    why = "far from the other answers, as codes for a missing answer are."
    if worded:
        why = "which cannot be on one scale with the other answers."
    full_range = int(np.floor(np.nanmin(table.judged))), int(np.ceil(np.nanmax(table.judged)))
    as_meant: dict[str, Any] = {"na": []} if table.options.na is None else {"scale_range": full_range}
    ways_on = [
        WayOn("To treat such values as missing, pass", na=na_to_pass(table, codes)),
        WayOn("If every value is a real answer, pass", **as_meant),
    ]
    if not all(NON_ANSWER.search(fold(label)) for label in worded):
        lead = "If an answer is out of its place, list the labels, lowest first, in"
        ways_on.insert(0, WayOn(lead, levels=NO_VALUE))
    return InputError(f"{_holding(table, codes, labels)}, {why}", *ways_on)


def _false_ends(answers: np.ndarray, labels: list[ValueLabels]) -> Codes:
    """The values at one end of a short scale that are most evidently no answers, if any are.

    Only those, since a code at one end makes the other end's choosers look less extreme than they are.
    """
    if not any(labels):  # only a note can come of it, so a part of the table will do
        answers = answers[:: len(answers) // FEWEST_ROWS_JUDGED or 1, :_MOST_ITEMS_COMPARED]
    n_distinct, found, most = _n_distinct(np.sort(answers, 0)), Codes(), 0.0
    short = np.flatnonzero((n_distinct > 2) & (n_distinct <= LONGEST_SCALE + 1)).tolist()
    for side in (1, -1):
        ends, groups = side * np.fmax.reduce(side * answers), dict[tuple[float, str], list[int]]()
        for column in short:
            groups.setdefault((ends[column], fold(labels[column].get(ends[column], ""))), []).append(column)
        for (end, label), columns in groups.items():
            ends_the_scale = len(columns) > 1 and end % 1 == 0 and side * end == np.max(side * ends[short])
            if (label or ends_the_scale) and (margin := _margin(answers, columns, side, label)) > most:
                found, most = {column: [float(end)] for column in columns}, margin
    return found


def _margin(answers: np.ndarray, columns: list[int], side: int, label: str) -> float:
    """By how much the evidence against these columns' outermost value passes what is needed."""
    cells, among = answers[:, columns], np.isin(np.arange(answers.shape[1]), columns)
    inner, end = side * np.unique(side * cells[~np.isnan(cells)])[-2:]
    held = (answers == end) & among
    if not label:  # where it is an item's usual answer, its many choosers would drown those of the rest
        held &= held.mean(0) <= (_USUAL_SHARE_OF_ONES if end == 1 else _USUAL_SHARE)
    if NON_ANSWER.search(label):  # "Not applicable" can still be the foot of a scale of applicability
        return choosers_evidence(answers, held, side) + _ENOUGH_WITH_A_LABEL
    if (cells == end).mean() > (0.5 if label else _USUAL_SHARE):
        return 0  # the usual answer says little about a person
    evidence = choosers_evidence(answers, held, side)
    both = held | ((answers == inner) & among)
    if label and 1 < evidence < _ENOUGH_WITH_A_LABEL and both[:, columns].mean() < 0.15:
        evidence = choosers_evidence(answers, both, side)  # a second non-answer beside it would hide it
    enough = _ENOUGH_WITH_A_LABEL if label else _ENOUGH_WITHOUT
    return evidence - max(enough, _EVIDENCE_PER_PERSON * held.any(1).sum())


def _holding(table: Table, codes: Codes, labels: list[ValueLabels]) -> str:
    shown = {
        (code, f" ({labels[column][code]!r})" if code in labels[column] else "")
        for column, own in codes.items()
        for code in own
    }
    holders = listing((repr(table.names[column]) for column in sorted(codes)), 30)
    values = listing((f"{plain_number(code)}{label}" for code, label in sorted(shown)), 30)
    return f"{holders} {'holds' if len(codes) == 1 else 'hold'} {values}"


def na_to_pass(table: Table, codes: Codes) -> Any:
    """The whole `na` to pass. It goes by column if a code is a real answer to another item."""
    na, labels = table.options.na, _value_labels(table)

    def typed(column: int) -> list[Any]:
        # Under `levels` the value is a rank, and only its label names the cell.
        ranked = isinstance(labels[column], Ranks)
        return [
            labels[column][code] if ranked else plain_number(code) for code in sorted(codes.get(column, []))
        ]

    values = sorted({code for own in codes.values() for code in own})
    if isinstance(na, Mapping) or np.isin(without_codes(table.judged, codes), values).any():
        by_column = {name: [*codes_for(na, name), *typed(at)] for at, name in enumerate(table.names)}
        return {name: own for name, own in by_column.items() if own}
    every = {each for column in codes for each in typed(column)}
    return [*codes_for(na, None), *sorted(every, key=lambda each: (isinstance(each, str), each))]


class Ranks(dict[Any, str]):
    """The labels of answers that were scored 1, 2, 3... in their order."""
