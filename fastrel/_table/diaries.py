"""Items that each person answered on several occasions, or that each class's pupils answered."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from fastrel._compute.limits import refuse_above
from fastrel._compute.sample import Design, as_counts, weights_of
from fastrel._messages import InputError, Note, count, listing, option
from fastrel._options import Options
from fastrel._read.roles import occasion_columns
from fastrel._rules.repeats import equal_pairs_by_chance
from fastrel._rules.shared_ids import columns_that_divide_ids, shared_id_note, stretches
from fastrel._rules.trials import copied_people
from fastrel._table.frames import as_frame
from fastrel._table.items.scales import KeyedScale, each_scale_and_group, keyed_scales
from fastrel._table.keys import with_key_read
from fastrel._table.long import LongTable
from fastrel._table.recode import factorize
from fastrel._table.subsets import FEWEST_PEOPLE, Subset, row_columns, rows_left_out

MAX_DIARY_ITEMS = 100
_FEWEST_TIES = 10  # that chance would give an item, whose lack is then no accident
_SHORTEST_STRETCH = 3  # of one person's rows


@dataclass(frozen=True)
class Diary:
    """`scores` holds each person's complete rows in turn, `counts` of them. Survey weights average 1."""

    names: list[Hashable]
    scores: np.ndarray
    counts: np.ndarray
    wave: np.ndarray | None = None  # each row's, numbered from 0 and rising within a person
    design: Design | None = None
    reversed: list[Hashable] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)

    @property
    def person(self) -> np.ndarray:
        """Each row's, numbered from 0."""
        return np.repeat(np.arange(len(self.counts)), self.counts)


def load_diaries(data: Any, options: Options) -> tuple[list[Subset[Diary]], list[Note]]:
    """One subset for each scale and group, and notes on what was left out of all of them."""
    frame, notes = as_frame(data, options)
    if options.person is None:
        raise InputError(
            f"Pass {option('person')}: the column that says whose each row is, or which class a pupil is in. "
            f"The columns are {listing(frame.columns)}."
        )
    options = with_key_read(options, data)
    roles = {"person": options.person} | ({} if options.wave is None else {"wave": options.wave})
    table = LongTable.of(frame, roles, options)
    fixed, fixed_notes = table.fixed_columns(options)
    others, notes = table.label_columns + fixed, [*notes, *table.notes, *fixed_notes]
    guessed = options.items is None and options.key is None
    if guessed and (clocks := _occasion_columns(table, others + row_columns(frame.columns, options))):
        advice = "" if options.wave is not None else f" It can serve as {option('wave', clocks[0])}."
        text = f"Left out {listing(clocks)}, which only tells a person's rows apart.{advice}"
        notes.append(Note("columns-left-out", text))
        others += clocks
    scales, scale_notes = keyed_scales(table.frame, options, others)
    return each_scale_and_group(scales, table.groups, partial(_diary, table, options)), [*notes, *scale_notes]


def _occasion_columns(table: LongTable, skip: list[Hashable]) -> list[Hashable]:
    """Columns such as a day's number, whose few values never come twice for a person, as answers would."""
    person, ids = table.labels["person"]

    def tells_apart(column: pd.Series) -> bool:
        codes = factorize(column)[0]
        return (
            equal_pairs_by_chance(person, codes) >= _FEWEST_TIES
            and pd.Index(codes * len(ids) + person).is_unique
        )

    return [name for name, column in table.frame.items() if name not in skip and tells_apart(column)]


def _diary(table: LongTable, options: Options, scale: KeyedScale, rows: np.ndarray) -> Diary:
    if len(scale.names) < 2:
        raise InputError(f"Reliability needs at least 2 items, but there is only {scale.names[0]!r}.")
    refuse_above(len(scale.names), MAX_DIARY_ITEMS, "items", f"Choose fewer {option('items')}.")
    scores = np.asarray(scale.rows[rows], dtype=float)
    complete = ~np.isnan(scores).any(1)
    weighty = weights_of(table.design, len(table.frame))[rows] > 0
    notes = [
        *rows_left_out(~complete, "with unanswered items", "incomplete-rows"),
        *rows_left_out(complete & ~weighty, "with a weight of 0", "incomplete-rows"),
    ]
    rows, scores = rows[complete & weighty], scores[complete & weighty]
    (person, ids), design = table.people(rows, options)
    wave = None
    if "wave" in table.labels:
        table.refuse_repeats(
            rows,
            "wave",
            "Keep one row for each person and wave. If a day has several occasions, name the columns of "
            f"both in {option('wave')}, or drop it.",
        )
        wave = table.labels["wave"].of_rows(rows).codes
    else:  # nothing says that each row is another occasion of that person
        _refuse_copies(person, scores)
        notes += _shared_id_notes(table, rows, person, scale.names)
    counts, order = np.bincount(person), np.lexsort([person] if wave is None else [wave, person])
    if np.sum(counts > 1) < FEWEST_PEOPLE or len(rows) - len(ids) <= len(scale.names):
        raise InputError(
            " ".join(
                [
                    f"There are {count(len(rows), 'row')} from {count(len(ids), 'person')}, too few repeats "
                    f"to see how {len(scale.names)} items vary within people. Check that {option('person')} "
                    "names an id that repeats.",
                    *notes,
                ]
            )
        )
    wave = None if wave is None else wave[order]
    return Diary(scale.names, scores[order], counts, wave, as_counts(design), scale.reversed, notes)


def _refuse_copies(person: np.ndarray, scores: np.ndarray) -> None:
    rows = pd.util.hash_pandas_object(pd.DataFrame(np.column_stack([person, scores])), index=False)
    if len(copied_people(np.zeros_like(person), pd.factorize(rows)[0].astype(float))):
        raise InputError(
            "Many rows are there more than once, as when a file is appended or merged twice. Remove the "
            "copies. If each row is an occasion of its own, name the column that numbers them in "
            f"{option('wave')}."
        )


def _shared_id_notes(
    table: LongTable, rows: np.ndarray, person: np.ndarray, items: list[Hashable]
) -> list[Note]:
    order = np.argsort(person, kind="stable")
    others = table.frame.drop(columns=items).iloc[rows[order]]
    found = columns_that_divide_ids(others, person[order], stretches(person)[order], _SHORTEST_STRETCH)
    if not found or occasion_columns(found):
        return []
    return [shared_id_note("Rows", found[0], table.columns["person"])]
