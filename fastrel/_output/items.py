"""Wording shared by the analyses of item scores."""

from collections.abc import Hashable, Mapping, Sequence

from fastrel._messages import count, listing
from fastrel._output.view import number

NOT_VALID = "not valid"  # stands in a table for a value that `impossible_values` gives below it


def headline(
    analysis: str, n_items: int, n_people: int, n_complete: int, design_df: int | None = None
) -> str:
    complete = "" if n_complete == n_people else f" ({n_complete:,} complete; pairwise deletion)"
    design = f", survey design with {design_df:,} df" if design_df else ""
    return f"{analysis}: {count(n_items, 'item')}, {count(n_people, 'person')}{complete}{design}"


def items_used(names: Sequence[Hashable], reversed_names: Sequence[Hashable]) -> str:
    flipped = f"; reversed: {listing(reversed_names, 60)}" if reversed_names else ""
    return f"Items: {listing(names, 60)}{flipped}."


def impossible_values(values: Mapping[str, float]) -> str:
    figures = listing(f"{name} = {number(value)}" for name, value in values.items())
    return f"No reliability exceeds 1, but these data give {figures}. See the notes."
