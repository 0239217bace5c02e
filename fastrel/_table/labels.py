"""Columns of labels: people, groups, conditions and waves."""

import re
from calendar import month_abbr
from collections import Counter
from collections.abc import Collection, Hashable
from contextlib import suppress
from datetime import datetime
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fastrel._messages import InputError, Note, listing, option
from fastrel._read.attrs import value_labels
from fastrel._read.cells import (
    MISSING_SPELLINGS,
    as_number,
    fold,
    int_if_whole,
    is_failed_formula,
    natural_key,
    spelling,
)
from fastrel._table.names import as_list
from fastrel._table.recode import factorize

_INNER_CAPITAL = re.compile(r"[a-z]\d*[A-Z]")
_YEAR = re.compile(r"(?<!\d)(?:19|20)\d\d(?!\d)")
_FEWEST_RANDOM_CODES = 8
_DAYS = ("%Y %m %d", "%d %m %Y", "%m %d %Y", "%d %m %y", "%m %d %y", "%d %b %Y", "%d %B %Y", "%b %d %Y")
_OTHER_DATES = ("%B %d %Y", "%d %b %y", "%m %Y", "%b %Y", "%B %Y", "%b %y", "%b", "%B")
_DATE_FORMATS = (*(day + time for day in _DAYS for time in ("", " %H:%M", " %H:%M:%S")), *_OTHER_DATES)


class LabelledCode(int):
    """A code from an SPSS or Stata file. It is the number, but prints as its label."""

    label: str

    def __new__(cls, code: int, label: str) -> "LabelledCode":
        labelled = super().__new__(cls, code)
        labelled.label = label
        return labelled

    def __getnewargs__(self) -> tuple[Any, ...]:
        return int(self), self.label

    def __str__(self) -> str:
        return self.label


class Labels(NamedTuple):
    """Each row's position among the `names`, or -1 if it has no label."""

    codes: np.ndarray
    names: list[Any]

    @classmethod
    def of_codes(cls, codes: np.ndarray) -> "Labels":
        """From any whole numbers, in rising order, of which -1 is a blank. The names are those numbers."""
        renumbered, names = pd.factorize(codes, sort=True)
        n_blanks = int(len(names) > 0 and names[0] < 0)
        return cls(renumbered - n_blanks, names[n_blanks:].tolist())

    @classmethod
    def crossed(cls, each: list["Labels"]) -> "Labels":
        """The combinations of these labels that occur, as tuples. A row is blank if any of its labels is."""
        joint = np.zeros(len(each[0].codes), dtype=int)
        for codes, names in each:
            joint, found = cls.of_codes(np.where((joint < 0) | (codes < 0), -1, joint * len(names) + codes))
        row = np.zeros(len(found) + 1, dtype=int)  # one of each combination; a blank, -1, takes the last
        row[joint] = np.arange(len(joint))
        parts = ([names[code] for code in codes[row[:-1]].tolist()] for codes, names in each)
        return cls(joint, list(zip(*parts, strict=True)))

    @property
    def shown(self) -> list[Any]:
        """The names as a user types them, where an id of two columns is study/id."""
        return ["/".join(map(str, name)) if isinstance(name, tuple) else name for name in self.names]

    def of_rows(self, rows: Any) -> "Labels":
        """For those rows, without the names that they lack."""
        codes = self.codes[rows]
        present = np.bincount(codes + 1, minlength=len(self.names) + 1)[1:] > 0
        if present.all():
            return Labels(codes, self.names)
        renumbered = np.append(np.cumsum(present) - 1, -1)
        return Labels(renumbered[codes], [self.names[at] for at in np.flatnonzero(present)])


def label_codes(column: pd.Series, named: Collection[Any] = ()) -> Labels:
    """A column of labels (people, groups, waves) as codes from 0, -1 where blank; and the labels in order.

    Spellings that differ in spaces or letter case are one label, under the commonest of them. The order is
    an ordered categorical's own, else by number, by date, or with w2 before w10. NA is a blank, unless the
    user has `named` it, or it stands among the likes of EU and AS. A failed formula is a blank too.
    """
    if column.dtype.kind in "biufmM":
        codes, values = pd.factorize(column, sort=True)
        if values.dtype.kind == "f" and all(abs(values) < 2**53) and all(values == values.round()):
            values = values.astype("int64")  # a blank cell turns whole numbers into floats
        return Labels(codes, values.tolist())
    codes, cells, spellings = _spellings(column, named)
    groups = list(spellings.values())
    labels = [cells[members[0]] for members in groups]
    if isinstance(column.dtype, pd.CategoricalDtype) and column.dtype.ordered:
        keys = column.dtype.categories.get_indexer(labels).tolist()
    else:
        keys = _sort_keys(list(map(str.casefold, spellings)))
    order = sorted(range(len(labels)), key=list(zip(keys, spellings, strict=True)).__getitem__)
    recoded = [-1] * (len(cells) + 1)  # code -1, a missing cell, picks the last
    for code, at in enumerate(order):
        for member in groups[at]:
            recoded[member] = code
    shown = [label.strip() if isinstance(label, str) else int_if_whole(label) for label in labels]
    return Labels(np.array(recoded)[codes], [shown[at] for at in order])


def group_codes(column: pd.Series, named: Collection[Any]) -> Labels:
    """`label_codes`, in which a code prints as its label if the column's file gives it one of its own."""
    (codes, names), labels = label_codes(column, named), value_labels(column)
    times = Counter(labels.values())
    own = {code: label for code, label in labels.items() if times[label] == 1}
    return Labels(
        codes,
        [LabelledCode(code, own[code]) if type(code) is int and code in own else code for code in names],
    )


def joint_codes(frame: pd.DataFrame, names: list[Hashable]) -> Labels:
    """`label_codes` of columns that together identify a person or cluster, such as a study and an id in it.

    A row is blank (-1) if any of the columns is. The label of several columns is a tuple.
    """
    each = [label_codes(frame[name]) for name in names]
    return each[0] if len(each) == 1 else Labels.crossed(each)


def spelling_notes(column: pd.Series) -> list[Note]:
    """A note on the spellings that `label_codes` takes for one label, if they differ in more than spaces."""
    if column.dtype.kind in "biufmM":
        return []
    _, cells, spellings = _spellings(column)
    forms = (
        dict.fromkeys(spelling(cells[at]) for at in each) for each in spellings.values() if len(each) > 1
    )
    merged = [" = ".join(map(repr, each)) for each in forms if len(each) > 1]
    text = f"In column {column.name!r}, these count as one: {listing(merged, 3)}."
    return [Note("merged-labels", text)] if merged else []


def find_levels(labels: list[Any], wanted: Any, column_name: Any, option_name: str) -> list[int]:
    """The positions among `labels` of one level that the user typed, or of several."""
    return [at for level in as_list(wanted) for at in find_level(labels, level, column_name, option_name)]


def find_level(labels: list[Any], wanted: Any, column_name: Any, option_name: str) -> list[int]:
    """The positions among `labels` of a level that the user typed.

    An exact spelling wins. Failing that, letter case is ignored, and 1, 1.0 and "01" are alike. A code's
    label counts after the codes themselves.
    """
    codes = [int(label) if isinstance(label, LabelledCode) else label for label in labels]
    wanted = int(wanted) if isinstance(wanted, LabelledCode) else wanted
    for known, form in product((codes, labels), (spelling, fold, as_number, _as_moment)):
        target = form(wanted)
        if found := [at for at, label in enumerate(known) if form(label) == target]:
            return found
    held = listing(
        f"{label} ({int(label)})" if isinstance(label, LabelledCode) else label for label in labels
    )
    held = held or "only blank cells"
    raise InputError(f"{option(option_name)}: column {column_name!r} has {held}, not {wanted!r}.")


def _as_moment(value: Any) -> Any:
    with suppress(ValueError):
        return datetime.fromisoformat(spelling(value))
    return np.nan


def _spellings(
    column: pd.Series, named: Collection[Any] = ()
) -> tuple[np.ndarray, list[Any], dict[str, list[int]]]:
    """Each row's cell, the distinct cells, and those that make up each label, the commonest first."""
    codes, cells = factorize(column)
    texts = [spelling(cell) for cell in cells]
    keys = texts if _case_matters(texts) else list(map(fold, texts))
    blanks = MISSING_SPELLINGS - ({"NA"} if "NA" in texts and _na_is_label(texts, named) else set())
    members: dict[str, list[int]] = {}
    for at in np.argsort(-np.bincount(codes + 1, minlength=1)[1:], kind="stable").tolist():
        if texts[at] not in blanks and not is_failed_formula(texts[at]):
            members.setdefault(keys[at], []).append(at)
    return codes, cells, members


def _na_is_label(texts: list[str], named: Collection[Any]) -> bool:
    others = set(texts).difference(MISSING_SPELLINGS)
    n_alike = sum(len(text) == 2 and text.isalpha() and text.isupper() for text in others)
    return "na" in map(fold, named) or 2 * n_alike > len(others)


def _case_matters(texts: list[str]) -> bool:
    """Generated codes such as aB3x and Ab3X are different people, and so are a to z beside A to Z."""
    if len(texts) > 26 and all(len(text) == 1 for text in texts):
        return True
    codes = {re.sub(r"\d", "", text) for text in texts[:1000] if _INNER_CAPITAL.search(text)}
    return len(codes) >= _FEWEST_RANDOM_CODES


def _sort_keys(texts: list[str]) -> list[Any]:
    with suppress(ValueError):
        return [float(text) for text in texts]
    may_be_dates = all(text[:1].isdigit() or text[:3].title() in month_abbr for text in texts[:1])
    for date_format in _DATE_FORMATS * may_be_dates:
        with suppress(ValueError):
            return [datetime.strptime(re.sub(r"[-/.,]", " ", text), date_format) for text in texts]
    years = [_YEAR.findall(text) for text in texts]
    dated = all(len(found) == 1 for found in years)  # Q4 2019 comes before Q1 2020
    return [(found if dated else [], natural_key(text)) for found, text in zip(years, texts, strict=True)]
