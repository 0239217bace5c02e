"""Answers outside the scale's range, or beyond any."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from fastrel._messages import InputError, listing, option
from fastrel._rules.codes import plain_number
from fastrel._table.items.profile import Profile

_LARGEST_ANSWER = 1e60  # fourth powers must not overflow


def refuse_unusable(names: list[Hashable], about: Profile) -> None:
    """Items that nobody answered, and values that no arithmetic can take."""
    if not about.counts.all():
        unanswered = [repr(name) for name, n in zip(names, about.counts, strict=True) if not n]
        raise InputError(f"Nobody answered {listing(unanswered)}. Choose other items.")
    if found := _first_outside(names, about, -_LARGEST_ANSWER, _LARGEST_ANSWER):
        name, value = found
        raise InputError(
            f"Column {name!r} has {'an infinite' if np.isinf(value) else 'a vast'} value, {value}. "
            f"Correct it, or pass {option('na', [str(value)])} to treat it as missing."
        )


def refuse_outside(names: list[Hashable], about: Profile, limits: tuple[float, float]) -> None:
    if found := _first_outside(names, about, *limits):
        name, value = found
        raise InputError(
            f"Column {name!r} has the answer {plain_number(value)}, outside the scale's range of "
            f"{limits[0]:g} to {limits[1]:g}. If it marks a missing answer, add it to {option('na')}; or "
            "widen the range."
        )


def _first_outside(
    names: list[Hashable], about: Profile, low: float, high: float
) -> tuple[Hashable, float] | None:
    outside = (about.low < low) | (about.high > high)
    if not outside.any():
        return None
    at = int(outside.argmax())
    return names[at], float(about.low[at] if about.low[at] < low else about.high[at])


def as_range(limits: Any) -> tuple[float, float]:
    pair = np.asarray(limits)
    if (
        pair.shape != (2,)
        or pair.dtype.kind not in "iuf"
        or not (np.isfinite(pair).all() and pair[0] < pair[1])
    ):
        raise InputError(f"{option('scale_range')} must be a lowest and a highest answer, not {limits!r}.")
    return float(pair[0]), float(pair[1])
