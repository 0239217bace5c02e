"""What one pass over a table of answers tells of each column and row."""

from typing import NamedTuple

import numpy as np

from fastrel._engine.backend import Array, keep_freed_memory, namespace, precise
from fastrel._engine.sample import Rows
from fastrel._input.items.rows import by_column, pieces

LONGEST_RATING = 10
_GLANCE = 8  # rows that mostly suffice to show a third value


class Profile(NamedTuple):
    """Each column's figures are (..., J). Its `low` and `high` are NaN if nobody answered it."""

    low: np.ndarray
    high: np.ndarray
    sums: np.ndarray
    counts: np.ndarray
    whole: np.ndarray  # every answer is a whole number
    skipped: np.ndarray | None  # how many items each row lacks, (..., n); None if no row lacks any

    @property
    def mean(self) -> np.ndarray:
        return self.sums / np.maximum(self.counts, 1)

    @property
    def centre(self) -> np.ndarray:
        """Near the mean. It keeps whole answers whole, which lets the engine sum them in float32."""
        mean = self.mean
        return np.where(self.low == self.high, self.low, np.where(self.whole, np.rint(mean), mean))

    @property
    def ratings(self) -> np.ndarray:
        """The columns that look like points on a short answer scale."""
        return self.whole & (self.low >= -LONGEST_RATING) & (self.high <= LONGEST_RATING)

    def reversed(self, ends: np.ndarray) -> "Profile":
        """After `ends - x` in the columns where `ends` is not NaN."""
        kept = np.isnan(ends)
        return self._replace(
            low=np.where(kept, self.low, ends - self.high),
            high=np.where(kept, self.high, ends - self.low),
            sums=np.where(kept, self.sums, ends * self.counts - self.sums),
            whole=self.whole & (kept | (ends % 1 == 0)),
        )


def profile(table: Rows) -> Profile:
    """The table must have a row."""
    keep_freed_memory()
    merged, skipped, start = None, None, 0
    with precise(table):
        for block in pieces(table):
            part = profile_block(block)
            if part.skipped is not None:
                skipped = np.zeros(table.shape[0], np.int16) if skipped is None else skipped
                skipped[start : start + len(block)] = part.skipped
            start += len(block)
            merged = part if merged is None else _merged(merged, part)
    assert merged is not None
    return merged._replace(skipped=skipped)


def _merged(first: Profile, second: Profile) -> Profile:
    """The columns' figures over both blocks."""
    with np.errstate(all="ignore"):  # infinities are refused later, by name
        sums = first.sums + second.sums
    low, high = np.fmin(first.low, second.low), np.fmax(first.high, second.high)
    return Profile(low, high, sums, first.counts + second.counts, first.whole & second.whole, None)


def profile_block(block: Array) -> Profile:
    """(..., n, J), of any number type."""
    xp, columns = namespace(block), by_column(block)
    low, high, skipped = columns.min(-1), columns.max(-1), None
    counts = np.full(low.shape, columns.shape[-1])
    with np.errstate(all="ignore"):
        if xp.isnan(low).any():
            lowest, highest = (np.fmin.reduce, np.fmax.reduce) if xp is np else (xp.nanmin, xp.nanmax)
            low, high, missing = lowest(columns, -1), highest(columns, -1), xp.isnan(columns)
            counts -= np.asarray(missing.sum(-1, dtype=xp.int32))
            skipped = np.asarray(missing.sum(-2, dtype=xp.int16))
            columns = xp.where(missing, 0, columns)
        sums = xp.astype(columns, xp.float64, copy=False) @ xp.ones(columns.shape[-1])
    integers = block.dtype.kind in "biu"
    whole = np.ones(low.shape, bool) if integers else np.asarray((xp.rint(columns) == columns).all(-1))
    return Profile(np.asarray(low, float), np.asarray(high, float), np.asarray(sums), counts, whole, skipped)


def two_valued(block: Array, about: Profile) -> np.ndarray:
    """Whether no answer in the block (..., n, J) lies between its column's extremes: (...)."""
    # Reversing can round an extreme, so compare with a little room.
    room = 1e-9 * (about.high - about.low)
    low, high = (about.low + room)[..., None, :], (about.high - room)[..., None, :]
    for rows in (block[..., :_GLANCE, :], block):
        between = np.asarray(((rows > low) & (rows < high)).any((-2, -1)))
        if between.all():
            break
    return ~between
