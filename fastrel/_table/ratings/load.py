"""A table with a column for each rater, or a row for each rating, as `Ratings` for each group."""

from dataclasses import replace
from typing import Any

import numpy as np

from fastrel._compute.passes import as_floats
from fastrel._messages import InputError, Note, option
from fastrel._options import Options
from fastrel._table.labels import Labels
from fastrel._table.load import (
    KeyedScale,
    each_subset,
    open_table,
    with_rows_checked,
    with_scales,
    with_values,
)
from fastrel._table.names import find_column
from fastrel._table.ratings.table import Ratings, checked_ratings
from fastrel._table.ratings.words import refuse_words, with_labels
from fastrel._table.recode import codes_for
from fastrel._table.table import Layout, Subset, Table

SIZE_FREE_DISTANCES = ("nominal", "ordinal")  # under which no number can be wild
_SKIPS = {
    "blended_levels": "Rows that share an id and are declared a cluster are several things that were rated.",
    "option_numbers": "Raters choose no options of a test.",
}
WIDE_RATINGS = Layout("rater", fewest=2, skips=_SKIPS)
LONG_RATINGS = Layout("value", rows=("person", "rater"))
UNKNOWN_RATERS = Layout(
    "value", rows=("person",), skips={"copied_rows": "Raters who agree give the same value."}
)


def load_ratings(
    data: Any, options: Options, distance: str | None = None
) -> tuple[list[Subset[Ratings]], list[Note]]:
    """One subset for each group and each entry of a key, and notes on what was left out of all of them.

    Ratings may be words if the `distance` between categories is given.
    """
    layout = LONG_RATINGS
    if options.rater is None:
        layout = WIDE_RATINGS if options.value is None else UNKNOWN_RATERS
    if distance in SIZE_FREE_DISTANCES:
        layout = replace(
            layout, skips={**layout.skips, "wild_answers": "A category's number is only its name."}
        )
    table = open_table(data, layout, options)
    if layout.rows:
        table = _with_value_named(table)
    frame, options = table.source.head.iloc[table.positions], table.options
    may_be_words = options.levels is None and options.answers is None
    if distance and may_be_words:
        options, notes = with_labels(frame, options, distance)
        table = replace(table, options=options, guessed=table.guessed and options.items is None).noting(
            *notes
        )
    try:
        table, scales = with_scales(with_rows_checked(with_values(table)))
    except InputError:
        if not distance and may_be_words:
            refuse_words(frame, options)
        raise
    return each_subset(table, scales, _ratings), table.notes


def _with_value_named(table: Table) -> Table:
    options = table.options
    if options.value is None:
        raise InputError(f"{option('rater')} needs {option('value')} too: the column of the ratings.")
    if unusable := [name for name in ("items", "key", "reverse") if getattr(options, name) is not None]:
        raise InputError(
            f"{option(unusable[0])} chooses among raters' columns; here {option('value')} holds the ratings."
        )
    column = find_column(table.columns, options.value, "value")
    return replace(table, options=options.but(items=[column]), guessed=False)


def _ratings(group: Table, scale: KeyedScale) -> Ratings:
    values = as_floats(group.values, slice(None))
    if not group.layout.rows:
        ratings = Ratings.of_table(values, group.design, scale.names)
    else:
        # Where the raters are unknown, each rating counts as another's.
        people = group.labels["person"]
        raters = group.labels.get("rater") or Labels(np.arange(group.n_rows), list(group.origin + 1))
        given = np.flatnonzero(~np.isnan(values[:, 0]))
        cells = people.codes[given] * len(raters.names) + raters.codes[given]
        given = given[np.argsort(cells, stable=True)]  # quick on rows that come in sorted runs
        raters = raters._replace(codes=raters.codes[given])
        design = group.people_design
        ratings = checked_ratings(people.codes[given], len(people.names), raters, values[given, 0], design)
    return replace(ratings, labels=codes_for(group.options.levels, None) or None)
