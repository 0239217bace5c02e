"""A trial's response, and whether it was correct, from the ways in which programs log them."""

import re
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from fastrel._messages import NO_VALUE, InputError, WayOn, listing, option
from fastrel._read.cells import MISSING, TRUTH, as_number, fold
from fastrel._table.labels import find_levels, label_codes
from fastrel._table.names import as_list, find_columns
from fastrel._table.recode import cell_key, factorize

_RIGHT = ("correct", "right", "yes", "y", "t", "ok")
_WRONG = ("incorrect", "wrong", "error", "no", "n", "f", "timeout", "time-out", "too slow")
_CORRECTNESS = {
    **TRUTH,
    **dict.fromkeys(_RIGHT, 1),
    **dict.fromkeys(_WRONG, 0),
    **dict.fromkeys(MISSING, np.nan),
}
_LIST = re.compile(r"\[(.*)\]")
Reader = Callable[[Any], pd.Series]  # from a name to that column of responses


def first_presses(column: pd.Series) -> tuple[pd.Series, np.ndarray]:
    """The first entry of each list of key presses, such as PsychoPy's [1.55]; and the rows with several."""
    if column.dtype.kind != "O":
        return column, np.zeros(len(column), dtype=bool)
    codes, cells = factorize(column)
    lists = [_LIST.fullmatch(str(cell).strip()) for cell in cells]
    if not any(lists):
        return column, np.zeros(len(column), dtype=bool)
    entries = [re.split(r",|(?<=\S)\s+", found[1].strip()) if found else None for found in lists]
    firsts = [own[0].strip("'\"") or None if own else cell for own, cell in zip(entries, cells, strict=True)]
    several = np.array([len(own or ()) > 1 for own in entries] + [False])[codes]
    result = pd.Series(np.array([*firsts, None], dtype=object)[codes], column.index, name=column.name)
    result.attrs = column.attrs
    return result, several


def correctness(
    given: Any, frame: pd.DataFrame, read: Reader, is_trial: np.ndarray
) -> tuple[Hashable, np.ndarray]:
    """The name of the column that says which trials are correct, and 1, 0 or NaN for each row."""
    if not isinstance(given, Mapping) and len(pair := find_columns(frame.columns, given, "correct")) > 1:
        return _matches(pair, frame, read, is_trial)
    if isinstance(given, Mapping) and len(given) != 1:
        raise InputError(f"{option('correct')} takes one column, not {len(given)}.")
    name, right = next(iter(given.items())) if isinstance(given, Mapping) else (given, None)
    column = read(name)
    codes, labels = label_codes(column)
    wanted = as_list(right)
    if len(wanted) == 1 and wanted[0] in frame.columns and fold(wanted[0]) not in map(fold, labels):
        return _matches([column.name, wanted[0]], frame, read, is_trial)
    if right is not None:
        meanings = np.zeros(len(labels))
        meanings[find_levels(labels, right, name, "correct")] = 1
    else:
        meanings = np.array([_CORRECTNESS.get(fold(label), _zero_or_one(label)) for label in labels], float)
    correct = np.append(meanings, np.nan)[codes]
    if (unclear := (correct < 0) & is_trial).any():
        raise InputError(
            f"{option('correct')}: column {column.name!r} has {listing(labels)}, so what "
            f"{labels[codes[unclear][0]]!r} means is unclear.",
            WayOn(
                f"If {(likely := labels[np.argmax(meanings)])!r} marks a correct response, pass",
                correct={column.name: likely},
            ),
            WayOn("If it holds the response itself, add the column of right answers to", correct=NO_VALUE),
        )
    return column.name, correct


def _matches(
    names: list[Hashable], frame: pd.DataFrame, read: Reader, is_trial: np.ndarray
) -> tuple[Hashable, np.ndarray]:
    """Correctness from a column of responses and one of right answers. Leaving one blank is an error."""
    if len(names) != 2:
        raise InputError(
            f"{option('correct')} takes one column, or the response and the right answer, not "
            f"{listing(names)}."
        )
    keys = []
    for name in names:
        codes, cells = factorize(read(name))
        own = ["" if fold(cell) in (*MISSING, "none") else cell_key(cell) for cell in cells]
        keys.append(np.array([*own, ""], dtype=object)[codes])
    response, answer = keys
    same = response == answer
    if not (same & (answer != "") & is_trial).any():
        raise InputError(
            f"{option('correct')}: columns {names[0]!r} and {names[1]!r} never agree. They must spell "
            "the response and the right answer in the same way."
        )
    # Where the answer is "none", no response is the right one. Where it is blank, there was no question.
    unasked = (answer == "") & (label_codes(frame[names[1]])[0] < 0)
    return f"{names[0]} = {names[1]}", np.where(unasked, np.nan, same)


def _zero_or_one(label: Any) -> float:
    """-1 for anything else."""
    return number if (number := as_number(label)) in (0, 1) else -1
