"""A table with a column for each rater, or a row for each rating, as `Ratings` for each group."""

from dataclasses import replace
from typing import Any

import numpy as np

from fastrel._compute.passes import as_floats
from fastrel._messages import InputError, Note, option
from fastrel._options import Options
from fastrel._table.keys import read_key
from fastrel._table.labels import Labels
from fastrel._table.load import (
    KeyedScale,
    each_subset,
    open_table,
    with_candidates,
    with_rows_checked,
    with_scales,
    with_values,
)
from fastrel._table.names import find_columns
from fastrel._table.ratings.categories import refuse_words, with_categories
from fastrel._table.ratings.table import Ratings, checked_ratings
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
    if options.counts and (options.rater is not None or options.value is not None):
        raise InputError(
            f"{option('counts')} needs a table of counts, without {option('rater')} or {option('value')}."
        )
    if options.rater is None:
        layout = WIDE_RATINGS if options.value is None and options.counts != "categories" else UNKNOWN_RATERS
    if distance in SIZE_FREE_DISTANCES:
        layout = replace(
            layout, skips={**layout.skips, "wild_answers": "A category's number is only its name."}
        )
    table = open_table(data, layout, options)
    table = with_candidates(_with_value_named(table) if layout.rows else table)
    if table.options.levels is None and table.options.answers is None:
        if distance:
            table = with_categories(table, distance)
        else:
            refuse_words(table)
    table, scales = with_scales(with_rows_checked(with_values(table)))
    if layout.rows and len(scales) > 1:
        scales = [replace(scale, labels={"value": scale.names[0]}) for scale in scales]
    return each_subset(table, scales, _ratings), table.notes


def _with_value_named(table: Table) -> Table:
    options = table.options
    if options.value is None:
        raise InputError(f"{option('rater')} needs {option('value')} too: the column of the ratings.")
    if unusable := [name for name in ("items", "key", "reverse") if getattr(options, name) is not None]:
        raise InputError(
            f"{option(unusable[0])} chooses among raters' columns; here {option('value')} holds the ratings."
        )
    names = find_columns(table.columns, options.value, "value")
    key = read_key({"scales": {name: [name] for name in names}}) if len(names) > 1 else None
    return replace(table, options=options.but(items=None if key else names, key=key), guessed=False)


def _ratings(group: Table, scale: KeyedScale) -> Ratings:
    values = as_floats(group.values, slice(None))
    if not group.layout.rows:
        ratings = Ratings.of_table(values, group.design, scale.names)
    else:
        # Where the raters are unknown, each rating counts as another's.
        people = group.labels["person"]
        raters = group.labels.get("rater") or Labels(
            np.arange(group.n_rows), list(range(1, group.n_rows + 1))
        )
        given = np.flatnonzero(~np.isnan(values[:, 0]))
        cells = people.codes[given] * len(raters.names) + raters.codes[given]
        given = given[np.argsort(cells, stable=True)]  # quick on rows that come in sorted runs
        raters = raters._replace(codes=raters.codes[given])
        design = group.people_design
        ratings = checked_ratings(people.codes[given], len(people.names), raters, values[given, 0], design)
    return replace(ratings, labels=codes_for(group.options.levels, None) or None)
