"""From the user's data to the table and scales of an analysis of items."""

from typing import Any

from fastrel._options import Options
from fastrel._table.gather import gathered_by_person
from fastrel._table.load import KeyedScale, load
from fastrel._table.source import Source
from fastrel._table.table import Layout, Table

ITEMS = Layout(
    fewest=2,
    skips={"derived_columns": "Each group's covariances show them, and copies too."},
    in_memory=False,
)


def read_items(data: Any, options: Options, layout: Layout = ITEMS) -> tuple[Table, list[KeyedScale]]:
    """The rows that count, and each scale's answers on them."""
    source, options = gathered_by_person(Source.of(data, options, whole=False), options)
    return load(source, layout, options)
