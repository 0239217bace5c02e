"""Spearman and Brown's formula, for more or fewer items or trials like the present ones."""

import math

from fastrel._engine.arrays import Array


def lengthened(reliability: float, factor: Array) -> Array:
    return factor * reliability / (1 + (factor - 1) * reliability)


def length_needed(reliability: float, length: float, target: float) -> float:
    """A whole number; infinite if no length will do, and NaN if the reliability is."""
    if not reliability > 0:
        return math.nan if math.isnan(reliability) else math.inf
    exact = length * target * (1 - reliability) / (reliability * (1 - target))
    return max(1, math.ceil(exact - 1e-9))  # rounding error must not cost an item
