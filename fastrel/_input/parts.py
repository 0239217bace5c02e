"""The user's own division of the items into parts."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from fastrel._engine.alpha import Parts
from fastrel._input.frames import find_columns
from fastrel._input.options import one_of, whole_number
from fastrel._messages import InputError, listing, option

PART_RULES = ("odd-even", "first-second")


def as_parts(names: list[Hashable], parts: Any, option_name: str = "parts") -> Parts:
    """From a list of item lists, a rule, or a number K (items are then dealt out in turn)."""
    position = np.arange(len(names))
    if isinstance(parts, str):
        odd_even = one_of(option_name, parts, PART_RULES) == "odd-even"
        return Parts(tuple((position % 2 if odd_even else 2 * position // len(names)).tolist()))
    if not hasattr(parts, "__iter__"):
        if (n_parts := whole_number(option_name, parts, 2)) > len(names):
            raise InputError(f"{len(names)} items cannot make {n_parts} parts.")
        return Parts(tuple((position % n_parts).tolist()))
    columns = pd.Index(names)
    members = [find_columns(columns, part, option_name) for part in parts]
    if len(members) < 2 or not all(members):
        raise InputError(f"{option(option_name)} needs at least two parts, none of them empty.")
    label_of = {name: label for label, part in enumerate(members) for name in part}
    named = [name for part in members for name in part]
    if len(named) > len(label_of):
        twice = [name for name in label_of if named.count(name) > 1]
        raise InputError(f"{option(option_name)} uses {listing(twice)} more than once.")
    if left_out := [name for name in names if name not in label_of]:
        raise InputError(
            f"{option(option_name)} leaves out {listing(left_out)}. "
            f"Give every item a part, or narrow {option('items')}."
        )
    return Parts(tuple(label_of[name] for name in names))
