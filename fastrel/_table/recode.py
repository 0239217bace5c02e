"""A column's cells as numbers, after `recode`, `na` and `levels`."""

import re
from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fastrel._flags import split_list
from fastrel._messages import NO_VALUE, InputError, Note, WayOn, count, listing, option
from fastrel._options import Options
from fastrel._read.attrs import ORIGINS, as_typed, value_labels
from fastrel._read.cells import MISSING, TRUTH, as_number, fold, is_failed_formula, parse_numerals, spelling
from fastrel._table.names import as_list, find_columns

MOST_LABELS = 12  # more distinct words than this are free text
_LARGEST_FLOAT32 = 3e38
_NUMBERED_LABEL = re.compile(r"-?\d+[-=:.() ]+[^\W\d]\D*|[^\W\d]\D*\(-?\d+\)")  # 5 - Always; Always (5)


class Reading(NamedTuple):
    """A column as far as it can be read. The masks, like the values, have an entry for each row."""

    values: np.ndarray  # NaN where missing or unread
    unread: np.ndarray  # text that is no number, no level and no missing code
    ambiguous: np.ndarray  # of those, the likes of 1,234


def resolve_codes(options: Options, columns: pd.Index) -> Options:
    """Where `na`, `levels` or `recode` goes by column, expand its globs and ranges. Call it only once."""
    by_column = options.recode if _by_column(options.recode) else None
    resolved = {
        name: {column: each for key, each in codes.items() for column in find_columns(columns, key, name)}
        for name, codes in (("na", options.na), ("levels", options.levels), ("recode", by_column))
        if isinstance(codes, Mapping)
    }
    return options.but(**resolved) if resolved else options


def as_written(options: Options) -> Options:
    """For a column that holds no answers, such as weights, to which the options on answers do not apply."""
    return options.but(na=None, levels=None, recode=None)


def as_numbers(column: pd.Series, options: Options) -> np.ndarray:
    """Float64, NaN where missing, after `na` and `levels`. Refuses stray text and infinities by name.

    The result may share the column's memory, so do not write to it.
    """
    reading = read_cells(column, options)
    if reading.unread.any():
        raise _text_refusal(column, reading, options)
    if column.dtype.kind not in "biu" and (infinite := np.isinf(reading.values)).any():
        value = reading.values[infinite][0]
        raise InputError(
            f"Column {column.name!r} has an infinite value, {value}, in {row_name(column, infinite)}.",
            _as_missing("Correct it, or pass", column, str(value), options),
        )
    return reading.values


def read_cells(column: pd.Series, options: Options) -> Reading:
    """`as_numbers` without its refusals, for judging what kind of column this is."""
    na, levels = _missing_codes(column, options), _levels(column, options)
    if _need_spelling(levels):
        column = as_typed(column)
    column = recoded(column, options)
    na_numbers = [key for code in na for key in _stored_keys(code) if isinstance(key, float)]
    if value_labels(column) and not _all_numerals(levels):
        column = _replaced(column, {**value_labels(column), **dict.fromkeys(na_numbers)})
    if column.dtype.kind in "biuf" and all(np.isnan(as_number(level)) for level in levels):
        values = column.to_numpy(dtype=float, na_value=np.nan)
        if na_numbers:
            values = np.where(np.isin(values, na_numbers), np.nan, values)
        return Reading(values, *np.zeros((2, len(values)), bool))
    codes, cells = factorize(column)
    texts = [fold(cell) for cell in cells] + [""]  # code -1, a missing cell, picks the last
    numerals = parse_numerals(texts)
    values = np.array([TRUTH.get(text, value) for text, value in zip(texts, numerals.values, strict=True)])
    for at, cell in enumerate(cells):
        if isinstance(cell, float | np.floating):  # a stored number is never ambiguous
            values[at] = cell
    tokens = MISSING - levels.keys() | set(map(fold, na))
    missing = np.isin(values, na_numbers) | [text in tokens for text in texts]
    if levels:
        scores = np.array([levels.get(text, np.nan) for text in texts])
        # A column of numerals stays as it is, unless they are all among the levels.
        if np.isnan(values[~missing]).any() or not np.isnan(scores[~missing]).any():
            values = scores
    values[missing] = np.nan
    unread = np.isnan(values) & ~missing
    return Reading(values[codes], unread[codes], (unread & numerals.ambiguous)[codes])


def _need_spelling(levels: Collection[str]) -> bool:
    """Whether only a cell's text shows its level: as with NA, or with 1.10 beside 1.1."""
    return not MISSING.isdisjoint(levels) or any("." in level and level.endswith("0") for level in levels)


def changes_cells(options: Options) -> bool:
    """Whether a column of plain numbers may read differently under these options."""
    return bool(as_list(options.na) or options.recode) or options.levels is not None


def says_no_codes(options: Options) -> bool:
    """Whether `na` is an empty list, which says that every value is as meant."""
    return options.na is not None and not as_list(options.na)


def cell_key(cell: Any) -> float | str:
    """What typed values and cells are matched by: 7 is "7.0", "b" is "B", and None is a blank."""
    if cell is None or cell is pd.NA or fold(cell) == "nan":
        return ""
    return fold(cell) if np.isnan(number := as_number(cell)) else number


def _stored_keys(value: Any) -> set[float | str]:
    """A typed value's `cell_key`, and what that becomes in a column of 32-bit floats."""
    key = cell_key(value)
    return {key} if isinstance(key, str) or abs(key) >= _LARGEST_FLOAT32 else {key, float(np.float32(key))}


def recoded(column: pd.Series, options: Options) -> pd.Series:
    """The column after `recode`. All replacements are made at once, so two answers can be swapped."""
    pairs = _recode_pairs(column.name, options.recode)
    return _replaced(column, _as_stored(pairs, value_labels(column))) if pairs else column


def _recode_pairs(name: Hashable, recode: Any) -> Mapping[Any, Any] | None:
    return recode.get(name) if _by_column(recode) else recode


def _as_stored(pairs: Mapping[Any, Any], labels: Mapping[Any, str]) -> Mapping[Any, Any]:
    """The replacements, with a value's label taken for its code. A numeral always means the code."""
    codes: dict[str, list[Any]] = {}
    for code, label in labels.items():
        if isinstance(key := cell_key(label), str) and key:
            codes.setdefault(key, []).append(code)

    def stored(answer: Any) -> list[Any]:
        return codes.get(str(cell_key(answer)), [answer])

    return {code: stored(new)[0] for old, new in pairs.items() for code in stored(old)}


def _by_column(recode: Any) -> bool:
    return bool(recode) and all(isinstance(pairs, Mapping) for pairs in recode.values())


def _replaced(column: pd.Series, pairs: Mapping[Any, Any]) -> pd.Series:
    new = {key: value for old, value in pairs.items() for key in _stored_keys(old)}
    codes, cells = factorize(column)
    # Code -1, a missing cell, picks the last.
    cells = [new.get(cell if isinstance(cell, float) else cell_key(cell), cell) for cell in [*cells, None]]
    result = pd.Series(pd.Series(cells).array.take(codes), column.index, name=column.name)
    result.attrs = column.attrs
    return result


class Tally(NamedTuple):
    """What `na` and `recode` met in a column, by each answer's `cell_key`."""

    n_coded: Mapping[float | str, int] = {}  # the cells that are missing only because of `na`
    replaced: Collection[float | str] = ()

    @classmethod
    def of(cls, column: pd.Series, values: np.ndarray, options: Options) -> "Tally":
        """`values` are the column's numbers."""
        n_coded = Counter[float | str]()
        if codes_for(options.na, column.name):
            plain = read_cells(column, options.but(na=None))
            coded = np.isnan(values) & (plain.unread | ~np.isnan(plain.values))
            codes, cells = factorize(recoded(column, options)[coded])
            for cell, times in zip(cells, np.bincount(codes[codes >= 0]).tolist(), strict=True):
                n_coded[cell_key(cell)] += times
                n_coded[cell_key(value_labels(column).get(cell))] += 0  # a code may be declared by its label
        return cls(n_coded, recodes_matched(column, options))


def recodes_matched(column: pd.Series, options: Options) -> list[float | str]:
    """The `cell_key` of each answer that `recode` replaces in this column and that some cell holds."""
    if not (pairs := _recode_pairs(column.name, options.recode)):
        return []
    codes, cells = factorize(column)
    held, labels = set(map(cell_key, cells + [None] * bool((codes < 0).any()))), value_labels(column)
    return [
        cell_key(old)
        for old in pairs
        if any(held & _stored_keys(code) for code in _as_stored({old: None}, labels))
    ]


def notes_on_codes(tallies: list[Tally], options: Options) -> list[Note]:
    """On the cells that `na` made missing, and on the entries of `na` and `recode` that met no answer."""
    na, recode, notes = options.na, options.recode or {}, []
    if n_cells := sum(sum(tally.n_coded.values()) for tally in tallies):
        notes.append(Note("missing-codes", f"Took {count(n_cells, 'cell')} with a missing code as missing."))
    coded = {key for tally in tallies for key in tally.n_coded}
    codes = (code for name in (na if isinstance(na, Mapping) else [None]) for code in codes_for(na, name))
    if unused := [
        spelling(code) for code in codes if fold(code) not in MISSING and not coded & _stored_keys(code)
    ]:
        text = f"No answer is {listing(dict.fromkeys(unused))}, though it was listed as a missing code."
        notes.append(Note("unused-code", text))
    replaced = {key for tally in tallies for key in tally.replaced}
    olds = (old for pairs in (recode.values() if _by_column(recode) else [recode]) for old in pairs)
    if unused := [
        "blank" if cell_key(old) == "" else spelling(old) for old in olds if cell_key(old) not in replaced
    ]:
        text = f"No answer is {listing(dict.fromkeys(unused))}, though it was to be recoded."
        notes.append(Note("unused-recode", text))
    return notes


def factorize(column: pd.Series) -> tuple[np.ndarray, list[Any]]:
    """Each row's code, -1 where missing, and the distinct cells as they first appear."""
    try:
        codes, cells = pd.factorize(column)
    except (TypeError, NotImplementedError):  # cells that hold lists or dicts
        codes, cells = pd.factorize(column.map(str, na_action="ignore"))
    return codes, cells.tolist()


def row_name(column: pd.Series, flagged: np.ndarray) -> str:
    """The first flagged row, counted from 1 below the header of its file."""
    label = column.index[int(flagged.argmax())]
    if origins := column.attrs.get(ORIGINS):
        start = max(start for start in origins if start <= label)
        return f"row {label - start + 1:,} of {origins[start]}"
    return f"row {label + 1:,}" if isinstance(label, int | np.integer) else f"row {label!r}"


def codes_for(given: Any, name: Hashable) -> list[Any]:
    """What `na` or `levels` lists for that column."""
    given = given.get(name) if isinstance(given, Mapping) else given
    return split_list(given) if isinstance(given, str) else as_list(given)


def na_with(options: Options, name: Hashable, *codes: Any) -> Any:
    """The whole `na` to pass, so that these codes are missing in that column too."""
    every = [*codes_for(options.na, name), *codes]
    return {**options.na, name: every} if isinstance(options.na, Mapping) else every


def _missing_codes(column: pd.Series, options: Options) -> list[Any]:
    """What `na` lists, and the codes whose labels it lists."""
    na = codes_for(options.na, column.name)
    words = set(map(fold, na))
    return [*na, *(code for code, label in value_labels(column).items() if fold(label) in words)]


def answer_labels(column: pd.Series, options: Options) -> list[Any]:
    """The labels that score 1, 2, 3...: `levels`, or else an ordered categorical's own."""
    if labels := codes_for(options.levels, column.name):
        return labels
    if not (isinstance(column.dtype, pd.CategoricalDtype) and column.dtype.ordered):
        return []
    missing = MISSING | set(map(fold, codes_for(options.na, column.name)))
    labels = [label for label in column.dtype.categories.tolist() if fold(label) not in missing]
    return [] if _all_numerals(labels) else labels


def _all_numerals(labels: Iterable[Any]) -> bool:
    return not any(np.isnan(as_number(label)) for label in labels)


def _levels(column: pd.Series, options: Options) -> dict[str, float]:
    labels = answer_labels(column, options)
    scores = {fold(label): float(score) for score, label in enumerate(labels, 1)}
    if len(scores) < len(labels) or (labels and isinstance(options.levels, set)):
        raise InputError(f"{option('levels')} must list each label once, lowest first, not {labels}.")
    return scores


def _as_missing(lead: str, column: pd.Series, text: str, options: Options) -> WayOn:
    return WayOn(lead, " to treat it as missing.", na=na_with(options, column.name, text))


def _text_refusal(column: pd.Series, reading: Reading, options: Options) -> InputError:
    """The first cell that is no number, with the ways on that suit the column's kind of text."""
    name, at = f"Column {column.name!r}", int(reading.unread.argmax())
    cell, row = column.iloc[at], row_name(column, reading.unread)
    text = spelling(value_labels(column).get(cell, cell) if isinstance(cell, Hashable) else cell)[:60]
    as_missing = partial(_as_missing, column=column, text=text, options=options)
    if column.dtype.kind in "mM" or hasattr(cell, "isoformat"):
        return InputError(f"{name} holds dates or times ({text} in {row}), but scores must be numbers.")
    if is_failed_formula(text):
        finding = f"{name} has the text {text!r} in {row}, where a formula has failed."
        return InputError(finding, as_missing("Correct it, or pass"))
    if reading.ambiguous[at]:
        return InputError(
            f"{name} has {text!r} in {row}, which is ambiguous: its {text[-4]!r} could be a decimal mark or "
            "separate thousands. Save the numbers without thousands separators and with a decimal point."
        )
    n_unread, n_read = reading.unread.sum(), np.sum(~np.isnan(reading.values))
    if levels := codes_for(options.levels, column.name):
        finding = f"{name} has {text!r} in {row}, which is not among {option('levels')} ({listing(levels)})."
        if n_read:
            as_answer = WayOn("If it is an answer, add it to", levels=NO_VALUE)
            return InputError(finding, as_answer, as_missing("Only if it marks a missing one, pass"))
        return InputError(
            f"{finding} Nor is any other of its cells. Leave it out, or give it labels of its own."
        )
    labels = {fold(word): repr(spelling(word)) for word in factorize(column[reading.unread])[1]}
    finding = f"{name} has the text {text!r} in {row}, but scores must be numbers."
    if len(labels) == 1 and n_unread > 1 and not _NUMBERED_LABEL.fullmatch(text):
        recode = dict(options.recode or {})
        if not n_read:
            finding = f"{name} holds only {text!r} (first in {row}) and blanks, but scores must be numbers."
            return InputError(finding, WayOn("For a ticked box, pass", recode=recode | {text: 1, "": 0}))
        as_zero = WayOn("If it scores 0, as an omitted question may, pass", recode=recode | {text: 0})
        return InputError(finding, as_zero, as_missing("If it marks a missing answer, pass"))
    # No list of levels is offered: its order would be a guess, and a wrong one changes the result.
    in_order = "list all the labels and any bare numbers, lowest first, in"
    if len(labels) <= MOST_LABELS and (n_unread > n_read or _NUMBERED_LABEL.fullmatch(text)):
        ways_on = [
            WayOn(f"If they are ordered ratings, {in_order}", levels=NO_VALUE),
            WayOn(
                "If they are the options chosen in a test, give each item's right one in", answers=NO_VALUE
            ),
        ]
        lettered = all(len(label) == 1 for label in labels)
        finding = f"{name} holds labels, not numbers: {listing(labels.values())} (first in {row})."
        return InputError(finding, *(reversed(ways_on) if lettered else ways_on))
    if len(labels) <= MOST_LABELS and n_unread > len(labels):
        as_answer = WayOn(f"If it is an answer, {in_order}", levels=NO_VALUE)
        return InputError(finding, as_answer, as_missing("Only if it marks a missing one, pass"))
    return InputError(finding, as_missing("Correct it, or pass"))
