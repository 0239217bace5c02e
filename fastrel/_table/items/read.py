"""From the user's data to the people and scales of an analysis of items."""

from typing import Any

import pandas as pd

from fastrel._messages import InputError, Note
from fastrel._options import Options
from fastrel._rules.key_row import find_key_row
from fastrel._rules.repeats import Repeats
from fastrel._table.frames import as_frame
from fastrel._table.items.long import gathered_by_person, refuse_if_long
from fastrel._table.items.people import People, choose_people
from fastrel._table.items.scales import SUMMARY_ROWS, KeyedScale, read_scales
from fastrel._table.items.sources import Source
from fastrel._table.matrices import refuse_covariance
from fastrel._table.names import find_columns, numbered_apart

_MOST_ITEMS_IF_LONG = 3


def read_items(
    data: Any, options: Options, *, fewest: int = 2, rows_may_repeat: bool = False
) -> tuple[People, list[KeyedScale], list[Note]]:
    """The rows that count, each scale's answers on them, and notes on what was left out."""
    source = Source(data, options)
    notes, path = list(source.notes), source.path
    if not source.head.columns.is_unique and "#" in str(options.items):
        frame = source.head if source.in_memory else as_frame(data, options)[0]
        source = Source(frame.set_axis(numbered_apart(frame.columns), axis=1), options.but(sheet=None))
    if long := gathered_by_person(source, options):
        frame, options, long_notes = long
        source, notes = Source(frame, options), notes + long_notes
    elif source.in_memory:
        refuse_covariance(source.head)
    source.path = path  # it may choose among a key's entries
    people = choose_people(source, options)._replace(gathered=bool(long))
    ids = find_columns(source.head.columns, options.person, "person")
    try:
        scales, column_notes = read_scales(source, people.rows, options, ids, fewest, with_foot=True)
    except InputError:
        refuse_if_long(source, options)  # which would be the real cause
        raise
    if len(scales[0].names) <= _MOST_ITEMS_IF_LONG:
        refuse_if_long(source, options)
    if any(note.code == SUMMARY_ROWS for note in column_notes):
        people = people.first(scales[0].rows.shape[0])
    index = data.index if isinstance(data, pd.DataFrame) and not long else None
    key_row, key_notes = find_key_row(source, people, scales, index)
    if key_row is not None:
        people = people.without(key_row, scales[0].rows.shape[0])
        source.n_coded.clear()
        foot = [note for note in column_notes if note.code == SUMMARY_ROWS]
        scales, column_notes = read_scales(source, people.rows, options, ids, fewest)
        column_notes += foot
    items = {name for scale in scales for name in scale.names}
    repeats = [] if rows_may_repeat else Repeats(source, people, scales[0].rows, items, options).notes()
    return people, scales, [*notes, *column_notes, *key_notes, *people.notes, *repeats]
