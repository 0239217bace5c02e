"""Ratings that are words: which columns hold them, and what the categories are."""

from collections import Counter
from collections.abc import Hashable
from contextlib import suppress
from itertools import chain, filterfalse
from typing import Any

import numpy as np
import pandas as pd

from fastrel._messages import InputError, Note, call_wording, listing, option
from fastrel._options import Options
from fastrel._read.cells import as_number, fold, is_numeral, natural_key, spelling
from fastrel._read.roles import is_id
from fastrel._rules.codes import is_spelled_as_code
from fastrel._rules.codes_in_table import NON_ANSWER
from fastrel._table.design import row_columns
from fastrel._table.names import find_columns, numbered, refuse_duplicates
from fastrel._table.recode import (
    answer_labels,
    codes_for,
    factorize,
    read_cells,
    recoded,
    resolve_codes,
    says_no_codes,
)


def refuse_words(frame: pd.DataFrame, options: Options) -> None:
    """If the ratings are words where numbers are needed."""
    labels = None
    with suppress(InputError):
        labels = with_labels(frame, options, "nominal")[0].levels
    if labels:
        raise InputError(
            f"The ratings are words ({listing(labels)}), but an intraclass correlation needs numbers. For "
            f"categories, use {call_wording('agreement')}. If they are evenly spaced grades, "
            f"list them all, as in {option('levels', ['LOWEST', '...', 'HIGHEST'])}."
        ) from None


def with_labels(frame: pd.DataFrame, options: Options, distance: str) -> tuple[Options, list[Note]]:
    """If the ratings are words: the options with those as `levels`, and with their columns as `items`."""
    chosen = options.value if options.key is None else [each.items for each in options.key.scales.values()]
    chosen = options.items if chosen is None else chosen
    roles = [*row_columns(frame.columns, options), *find_columns(frame.columns, options.person, "person")]
    names = find_columns(frame.columns, chosen, "items" if options.value is None else "value")
    names = [name for name in names or filterfalse(is_id, frame.columns.unique()) if name not in roles]
    resolved, notes = resolve_codes(options, frame.columns), []
    refuse_duplicates(frame.columns, names)
    readings = {name: read_cells(frame[name], resolved) for name in names}
    worded = [name for name in names if readings[name].unread.any() or answer_labels(frame[name], resolved)]
    if not worded:
        return options, []
    cells = {
        name: factorize(recoded(frame[name], resolved)[found.unread | ~np.isnan(found.values)])[1]
        for name, found in readings.items()
    }
    if chosen is None:
        if not (raters := _worded_raters(cells, worded)):
            return options, []
        if others := [name for name in frame if name not in raters + roles]:
            text = f"Left out {listing(others, 30)}, with none of the raters' labels."
            in_series = dict(zip(names, numbered(names), strict=True))
            notes.append(Note("columns-left-out", text, serious=any(map(in_series.get, others))))
        options, cells = options.but(items=raters), {name: cells[name] for name in raters}
    labels = _categories([frame[name] for name in cells], list(chain(*cells.values())), resolved, distance)
    if labels is None:
        return options, notes
    return options.but(levels=labels, scale_range=(1, max(len(labels), 2))), notes


def _worded_raters(cells: dict[Hashable, list[Any]], worded: list[Hashable]) -> list[Hashable]:
    """The columns that share a label with another, as comments do not. Empty if the raters gave numbers."""
    labels = {name: set(map(fold, own)) for name, own in cells.items()}
    uses = Counter(label for own in labels.values() for label in own)
    shared = {label for name in worded for label in labels[name] if uses[label] > 1}
    raters = [name for name in cells if labels[name] & shared]
    numeric = [name for name in cells if name not in worded + raters and labels[name]]
    if raters and len(numeric) > 1:
        raise InputError(
            f"The raters could be {listing(raters)}, which hold words, or {listing(numeric)}, which hold "
            f"numbers. Name them in {option('items')}."
        )
    if not raters and len(numeric) < 2 <= len(worded):
        raise InputError(
            f"The columns {listing(worded)} have no label in common. Give each category one name, in the "
            f"file or with {option('recode')}."
        )
    return raters if raters or numeric else worded  # a lone rater is refused later, as that


def _categories(
    columns: list[pd.Series], cells: list[Any], options: Options, distance: str
) -> list[Any] | None:
    """The labels among these cells, in order. None leaves stray text among numbers to be refused as usual."""
    ordered = {tuple(answer_labels(column, options)) for column in columns}
    if len(ordered) == 1 and (labels := list(ordered.pop())):
        return labels
    spellings: dict[str, list[str]] = {}
    for text in sorted(set(map(spelling, cells)), key=natural_key):
        spellings.setdefault(fold(text), []).append(text)
    labels = [forms[0] for forms in spellings.values()]
    if 2 * sum(bool(is_numeral(label)) for label in labels) > len(labels):
        return None
    if not says_no_codes(options):
        _refuse_non_answers(labels, options)
    if distance != "nominal":
        raise InputError(
            f"{option('distance', distance)} needs the order of the labels ({listing(labels)}). List them "
            f"all, as in {option('levels', ['LOWEST', '...', 'HIGHEST'])}."
        )
    if variants := [" and ".join(map(repr, forms)) for forms in spellings.values() if len(forms) > 1]:
        raise InputError(
            f"The labels {'; '.join(variants[:3])} differ only in case or a full stop. If they mean the "
            f"same, pass {option('levels', labels)}. If not, give them different names."
        )
    return labels


def _refuse_non_answers(labels: list[str], options: Options) -> None:
    """Among words, a code such as -99, a lone sign or "missing" would count as one more category."""

    def is_word(label: str) -> bool:
        return any(map(str.isalpha, label)) and not NON_ANSWER.search(fold(label))

    def is_code(label: str) -> bool:
        return is_spelled_as_code(as_number(label), 0) if is_numeral(label) else not is_word(label)

    if sum(map(is_word, labels)) > 1 and (codes := list(filter(is_code, labels))):
        raise InputError(
            f"Among the labels {listing(map(repr, labels))}, {listing(map(repr, codes))} may stand for no "
            f"rating. If so, pass {option('na', [*codes_for(options.na, None), *codes])}. If every label is "
            f"a category, pass {option('levels', labels)}."
        )
