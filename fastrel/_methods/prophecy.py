"""`fastrel.prophecy`."""

import math
from numbers import Real
from typing import Any

from fastrel._flags import COUNT, NUMBER
from fastrel._inference.alpha import lengthened
from fastrel._messages import InputError, option
from fastrel._options import (
    OptionSet,
    at_least,
    declare,
    proportion,
    whole_number,
)
from fastrel._run import analysis


class ProphecyOptions(OptionSet):
    target: float | None = declare("Gives the fewest items that reach this reliability.", NUMBER, proportion)
    new_n_items: int | None = declare("Gives the reliability of this many items.", COUNT, at_least(1))


@analysis(
    ProphecyOptions,
    float,
    grouped=float,
    summary="The items needed for a reliability, or the reliability at another length.",
)
def prophecy(reliability: float, n_items: int, options: ProphecyOptions) -> Any:
    """The items needed for a target reliability, or the reliability at another length.

    By Spearman and Brown, a scale m times as long has reliability m r / (1 + (m - 1) r), if the items
    added or removed are like the others.

    Parameters
    ----------
    reliability, n_items
        The scale as it is.

    Examples
    --------
    >>> import fastrel as fr
    >>> fr.prophecy(0.7, 10, target=0.8)
    18
    >>> round(fr.prophecy(0.7, 10, new_n_items=20), 3)
    0.824
    """
    target, new_n_items = options.target, options.new_n_items
    if (target is None) == (new_n_items is None):
        raise InputError(f"Pass either {option('target')} or {option('new_n_items')}.")
    if not isinstance(reliability, Real) or not 0 < float(reliability) <= 1:
        raise InputError(f"A prophecy needs a reliability above 0 and at most 1, not {reliability!r}.")
    n_items = whole_number("n_items", n_items, 1)
    if target is not None:
        return int(length_needed(reliability, n_items, target))
    return float(lengthened(reliability, new_n_items / n_items))


def length_needed(reliability: float, length: float, target: float) -> float:
    """A whole number; infinite if no length will do, and NaN if the reliability is."""
    if not reliability > 0:
        return math.nan if math.isnan(reliability) else math.inf
    exact = length * target * (1 - reliability) / (reliability * (1 - target))
    return max(1, math.ceil(exact - 1e-9))  # rounding error must not cost an item
