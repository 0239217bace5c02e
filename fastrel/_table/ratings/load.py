"""A table with a column for each rater, or a row for each rating, as `Ratings` for each group."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from fastrel._messages import InputError, Note, option
from fastrel._options import (
    Options,
)
from fastrel._read.roles import person_ids
from fastrel._rules.ratings import refuse_cross_table, refuse_long_table, refuse_repeated_ids, tally_notes
from fastrel._rules.repeats import Repeats
from fastrel._rules.wild_scores import WILD_ANSWERS
from fastrel._table.design import survey_design
from fastrel._table.frames import as_frame
from fastrel._table.items.scales import KeyedScale, each_scale_and_group, keyed_scales
from fastrel._table.keys import with_key_read
from fastrel._table.long import LongTable
from fastrel._table.names import find_column, find_columns
from fastrel._table.ratings.table import Ratings, checked_ratings, long_layout_advice
from fastrel._table.ratings.words import refuse_words, with_labels
from fastrel._table.recode import codes_for
from fastrel._table.subsets import Subset, select_rows

SIZE_FREE_DISTANCES = ("nominal", "ordinal")  # under which no number can be wild


def load_ratings(
    data: Any, options: Options, distance: str | None = None
) -> tuple[list[Subset[Ratings]], list[Note]]:
    """One subset for each group and each entry of a key, and notes on what was left out of all of them.

    Ratings may be words if the `distance` between categories is given.
    """
    frame, notes = as_frame(data, options)
    options = with_key_read(options, data)
    wide = options.rater is None and options.value is None
    if wide and options.items is None and options.key is None:
        refuse_cross_table(frame)
        refuse_long_table(frame, options)
    if distance and options.levels is None and options.answers is None:
        options, label_notes = with_labels(frame, options, distance)
        notes = [*notes, *label_notes]
    try:
        subsets, own_notes = _wide(frame, options) if wide else _long(frame, options)
    except InputError:
        if not distance and options.levels is None and options.answers is None:
            refuse_words(frame, options)
        raise
    if distance in SIZE_FREE_DISTANCES:
        own_notes = [note for note in own_notes if note.code != WILD_ANSWERS]
    if labels := codes_for(options.levels, None):
        subsets = [each._replace(load=partial(_labelled, each.load, labels)) for each in subsets]
    return subsets, [*notes, *own_notes]


def _labelled(load: Callable[[], Ratings], labels: list[Any]) -> Ratings:
    return replace(load(), labels=labels)


def _wide(frame: pd.DataFrame, options: Options) -> tuple[list[Subset[Ratings]], list[Note]]:
    groups, notes = select_rows(frame, options)
    design = survey_design(frame, options)
    named = find_columns(frame.columns, options.person, "person")
    # Rows that share an id but are declared a cluster are meant as several things to rate.
    evident = [] if options.cluster is not None else person_ids(frame.columns)
    items = find_columns(frame.columns, options.items, "items")
    refuse_repeated_ids(
        frame, groups, [named] if named else [[name] for name in evident if name not in items]
    )
    kept = np.sort(np.concatenate([rows for _, rows in groups]))
    scales, scale_notes = keyed_scales(frame if len(kept) == len(frame) else frame.iloc[kept], options, named)
    notes += Repeats.in_frame(frame, groups, scales[0].rows, set(scales[0].names), options).copies()

    def load(scale: KeyedScale, rows: np.ndarray) -> Ratings:
        table = scale.rows[slice(None) if len(groups) == 1 else np.searchsorted(kept, rows)]
        table = np.asarray(table, dtype=float)
        doubts = tally_notes(table, scale.names, named=bool(items) or options.key is not None)
        ratings = Ratings.of_table(table, design and design.of_rows(rows), scale.names)
        return replace(ratings, notes=[*doubts, *ratings.notes])

    return each_scale_and_group(scales, groups, load), [*notes, *scale_notes]


def _long(frame: pd.DataFrame, options: Options) -> tuple[list[Subset[Ratings]], list[Note]]:
    if absent := [name for name in ("person", "rater", "value") if getattr(options, name) is None]:
        unknown = " If the raters are unknown, pass a column that numbers the rows." * (absent == ["rater"])
        raise InputError(f"{option(absent[0])} is missing. {long_layout_advice()}{unknown}")
    if unusable := [name for name in ("items", "key", "reverse") if getattr(options, name) is not None]:
        raise InputError(
            f"{option(unusable[0])} chooses among raters' columns; here {option('value')} holds the ratings."
        )
    table = LongTable.of(frame, {"person": options.person, "rater": options.rater}, options)
    column = find_column(frame.columns, options.value, "value")
    (scale,), notes = keyed_scales(table.frame, options.but(items=[column]), table.label_columns)
    values = np.asarray(scale.rows[:], dtype=float)[:, 0]

    def load(rows: np.ndarray) -> Ratings:
        people, design = table.people(rows, options)
        given = np.flatnonzero(~np.isnan(values[rows]))
        raters = table.labels["rater"].of_rows(rows)
        cells = people.codes[given] * len(raters.names) + raters.codes[given]
        given = given[order := np.argsort(cells, kind="stable")]  # quick on rows that come in sorted runs
        if not np.diff(cells[order]).all():
            table.refuse_repeats(
                rows[np.sort(given)], "rater", "Keep one rating of each person by each rater."
            )
        raters = raters._replace(codes=raters.codes[given])
        return checked_ratings(people.codes[given], len(people.names), raters, values[rows[given]], design)

    return [Subset(labels, partial(load, rows)) for labels, rows in table.groups], [*table.notes, *notes]
