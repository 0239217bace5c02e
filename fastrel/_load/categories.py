"""Ratings that are words: which columns hold them, and what the categories are."""

import re
from collections import Counter
from collections.abc import Hashable
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from fastrel._messages import NO_VALUE, InputError, Note, WayOn, call_wording, listing, option
from fastrel._options import Options
from fastrel._read.attrs import as_typed
from fastrel._read.cells import as_number, fold, is_numeral, natural_key, spelling
from fastrel._rules.codes import is_spelled_as_code
from fastrel._rules.codes_in_table import NON_ANSWER
from fastrel._table.names import numbered
from fastrel._table.recode import (
    answer_labels,
    codes_for,
    factorize,
    read_cells,
    recoded,
    says_no_codes,
)
from fastrel._table.table import Table

Cells = dict[Hashable, list[str]]  # the distinct ratings in each column, as they are spelled

_GRADE = re.compile(r"\d+ ?[a-z+-]{1,2}")  # 4a, 2+
_BETWEEN_CHOICES = re.compile(r" ?[;,|] ?")


def refuse_words(table: Table) -> None:
    """If the ratings are words where numbers are needed."""
    cells, worded = _cells(table, nominal=False)
    labels = _spellings(list(chain(*(cells[name] for name in _sharing_labels(cells, worded) or worded))))
    enough_numbers = table.guessed and sum(bool(own) for name, own in cells.items() if name not in worded) > 1
    if len(labels) > 1 and _are_words(list(labels)) and not enough_numbers:
        raise InputError(
            f"The ratings are words ({listing(forms[0] for forms in labels.values())}), but an intraclass "
            f"correlation needs numbers. For categories, use {call_wording('agreement')}.",
            WayOn("If they are evenly spaced grades, list them all, lowest first, in", levels=NO_VALUE),
        )


def with_categories(table: Table, distance: str) -> Table:
    """If the ratings are words: the table with just the raters' columns, and with those words as `levels`."""
    cells, worded = _cells(table, nominal=distance == "nominal")
    if not worded or not (raters := _raters(table, cells, worded)):
        return table
    if others := [name for name in table.names if name not in raters]:
        text = f"Left out {listing(others, 30)}, with none of the raters' labels."
        in_series = dict(zip(table.names, numbered(table.names), strict=True))
        note = Note("columns-left-out", text, serious=any(map(in_series.get, others)))
        table = table.with_columns(raters).noting(note)
    options = table.options
    ordered = {tuple(answer_labels(table.source.head[name], options)) for name in raters}
    labels = list(ordered.pop()) if len(ordered) == 1 else []
    if not labels:
        spellings = _spellings(list(chain(*(cells[name] for name in raters))))
        # A ticked box, or stray text among numbers, is refused as in any analysis.
        ticked = len(spellings) == 1 and table.frame(raters).isna().any(axis=None)
        if ticked or not _are_words(list(spellings)):
            return replace(table, options=options.but(items=raters), guessed=False) if ticked else table
        table, labels = _with_sets_alike(table, _checked(spellings, options, distance))
    return replace(table, options=table.options.but(levels=labels, scale_range=(1, max(len(labels), 2))))


def _cells(table: Table, *, nominal: bool) -> tuple[Cells, list[Hashable]]:
    """Each column's ratings, and the columns in which some are words. Nothing, if all are plain numbers."""
    options, head = table.options, table.source.head
    kinds = {dtype.kind for dtype in head.dtypes[head.columns.isin(table.names)]}
    if kinds <= set("biu" if nominal else "biuf") and not (head.attrs or options.recode):
        return {}, []
    cells, worded = {}, []
    for name in table.names:
        column = table.column(name)
        reading = read_cells(column, options)
        numbered_as_a_book = nominal and _spells_a_number_twice(column)
        column = recoded(as_typed(column) if numbered_as_a_book else column, options)
        cells[name] = list(map(spelling, factorize(column[reading.unread | ~np.isnan(reading.values)])[1]))
        if reading.unread.any() or answer_labels(head[name], options) or numbered_as_a_book:
            worded.append(name)
    return cells, worded


def _spells_a_number_twice(column: pd.Series) -> bool:
    """As the entries 1.1 and 1.10 of a codebook do."""
    if column.dtype.kind not in "fO" or (column.dtype.kind == "f" and not (column % 1 > 0).any()):
        return False
    numbers = [as_number(cell) for cell in set(map(spelling, factorize(as_typed(column))[1]))]
    return any(times > 1 and number % 1 > 0 for number, times in Counter(numbers).items())


def _sharing_labels(cells: Cells, worded: list[Hashable]) -> list[Hashable]:
    """The columns that share a label with a worded one, as comments do not."""
    labels = {name: set(map(fold, own)) for name, own in cells.items()}
    uses = Counter(label for own in labels.values() for label in own)
    shared = {label for name in worded for label in labels[name] if uses[label] > 1}
    return [name for name in cells if labels[name] & shared]


def _raters(table: Table, cells: Cells, worded: list[Hashable]) -> list[Hashable]:
    """The raters' columns. None, if the raters gave numbers and the words are comments."""
    sharing = _sharing_labels(cells, worded)
    apart = [name for name in cells if name not in sharing and cells[name]]
    numeric = [name for name in apart if name not in worded]
    if table.guessed and sharing and len(numeric) > 1:
        raise InputError(
            f"The raters could be {listing(sharing)}, with words, or {listing(numeric)}, with numbers.",
            WayOn("For the first, pass", items=sharing),
            WayOn("For the second, pass", items=numeric),
        )
    if table.guessed and (sharing or len(numeric) > 1):
        return sharing
    if table.guessed and len(apart) > 1:
        held = listing(f"{name} ({listing(cells[name], 4)})" for name in apart)
        raise InputError(
            f"The columns {held} have no label in common.",
            WayOn("Give each category one name, in the file or with", recode=NO_VALUE),
        )
    return table.names


def _spellings(cells: list[str]) -> dict[str, list[str]]:
    """The spellings of each label, in order."""
    spellings: dict[str, list[str]] = {}
    for text in sorted(set(cells), key=natural_key):
        spellings.setdefault(fold(text), []).append(text)
    return spellings


def _are_words(labels: list[str]) -> bool:
    """Whether these are categories, and not numbers with some stray text among them."""
    texts = [label for label in labels if not is_numeral(label)]
    return 2 * len(texts) >= len(labels) or all(map(_GRADE.fullmatch, texts))


def _checked(spellings: dict[str, list[str]], options: Options, distance: str) -> list[str]:
    """The labels, if nothing leaves them in doubt."""
    labels = [forms[0] for forms in spellings.values()]
    as_listed = WayOn("If these are the categories, pass", levels=labels)

    def is_word(label: str) -> bool:
        return any(map(str.isalpha, label)) and not NON_ANSWER.search(fold(label))

    def is_code(label: str) -> bool:
        return is_spelled_as_code(as_number(label), 0) if is_numeral(label) else not is_word(label)

    # Among words, a code such as -99, a lone sign or "missing" would count as one more category.
    worded = sum(is_word(label) and not _GRADE.fullmatch(fold(label)) for label in labels) > 1
    if worded and not says_no_codes(options) and (codes := list(filter(is_code, labels))):
        raise InputError(
            f"Among the labels {listing(map(repr, labels))}, {listing(map(repr, codes))} may stand for no "
            "rating.",
            WayOn("If so, pass", na=[*codes_for(options.na, None), *codes]),
            WayOn("If every label is a category, pass", levels=labels),
        )
    if distance != "nominal":
        raise InputError(
            f"{option('distance', distance)} needs the order of the labels ({listing(labels)}).",
            WayOn("List them all, lowest first, in", levels=NO_VALUE),
        )
    if variants := [" and ".join(map(repr, forms)) for forms in spellings.values() if len(forms) > 1]:
        finding = f"The labels {'; '.join(variants[:3])} differ only in case or a full stop."
        raise InputError(f"{finding} If they differ in meaning, give them different names.", as_listed)
    return labels


def _with_sets_alike(table: Table, labels: list[str]) -> tuple[Table, list[Any]]:
    """A cell may list several choices in any order: "a; b" is the same category as "b; a"."""
    first: dict[frozenset[str], str] = {}
    same = {
        label: first.setdefault(frozenset(_BETWEEN_CHOICES.split(fold(label))), label) for label in labels
    }
    if not (merged := {old: new for old, new in same.items() if old != new and not is_numeral(old)}):
        return table, labels
    pairs = listing((f"{old!r} = {new!r}" for old, new in merged.items()), 3)
    note = Note(
        "merged-labels",
        f"Cells that list the same choices in another order count as one category: {pairs}.",
        WayOn("If the order matters, list every label in", levels=NO_VALUE),
    )
    recode = {old: merged.get(new, new) for old, new in (table.options.recode or {}).items()} | merged
    table = replace(table, options=table.options.but(recode=recode)).noting(note)
    return table, [label for label in labels if label not in merged]
