"""The difference of two estimates, from their own intervals.

Its interval holds every difference on the ellipse that touches their four limits, with the correlation of the
two estimates. For independent ones that is Zou's (2007) interval.
"""

from typing import Any, NamedTuple, Protocol

import numpy as np

_SMALLEST_P = 1e-12
_ANGLES = np.linspace(0, 2 * np.pi, 2048, endpoint=False)


class Side(Protocol):
    """An estimate whose limits can be had at any level."""

    @property
    def estimate(self) -> float: ...

    def limits_beside(self, other: Any, level: float) -> tuple[float, float]: ...


class Pair(NamedTuple):
    first: Side
    second: Side
    correlation: float

    def limits(self, level: float) -> tuple[float, float]:
        """The extremes of the difference on the ellipse.

        That is Zou's formula while one estimate falls as the other rises. Where they nearly move as one, as
        when an item is dropped, his formula sets a long arm against a short one, and its interval is far too
        wide.
        """
        values = []
        for side, other, turn in (
            (self.first, self.second, 0),
            (self.second, self.first, np.arccos(self.correlation)),
        ):
            (low, high), share = side.limits_beside(other, level), np.cos(_ANGLES + turn)
            values.append(
                side.estimate + share * np.where(share < 0, side.estimate - low, high - side.estimate)
            )
        if not np.isfinite(values).all():
            return np.nan, np.nan
        differences = values[0] - values[1]
        return float(differences.min()), float(differences.max())

    def p_value(self) -> float:
        """One minus the level at which the interval just reaches 0, so that the two never disagree."""
        if np.isnan(self.limits(0.95)).any():
            return np.nan
        covers, excludes = _SMALLEST_P, 1.0
        for _ in range(24):
            p = (covers * excludes) ** 0.5
            low, high = self.limits(1 - p)
            covers, excludes = (p, excludes) if low <= 1e-14 and high >= -1e-14 else (covers, p)
        return excludes
