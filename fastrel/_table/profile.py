"""What one pass over a table of answers tells of each column and row."""

from typing import Any, NamedTuple

import numpy as np

from fastrel._compute.arrays import Array, is_jax, namespace, product
from fastrel._compute.backend import fused
from fastrel._compute.partitions import Partitions
from fastrel._compute.passes import each_slice
from fastrel._compute.sample import Rows

LONGEST_RATING = 10
_LONG_ROW = 1024
_GLANCE = 8  # rows that mostly suffice to show a fraction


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
    def largest_whole(self) -> float:
        """How far any answer can lie from the `centre`; infinite unless all are whole numbers."""
        return float(np.max(self.high - self.low)) if self.whole.all() else np.inf

    @property
    def ratings(self) -> np.ndarray:
        """The columns that look like points on a short answer scale."""
        return self.whole & (self.low >= -LONGEST_RATING) & (self.high <= LONGEST_RATING)

    @property
    def narrowest_type(self) -> Any:
        """That holds every answer exactly."""
        largest = max(-self.low.min(), self.high.max()) if self.whole.all() else np.inf
        if largest < 2**7 and self.skipped is None:
            return np.int8
        return np.float32 if largest <= 2**24 else np.float64

    def of_columns(self, kept: np.ndarray) -> "Profile":
        """The figures of the columns that this mask marks. `skipped` still counts the others."""
        low, high, sums, counts, whole = (each[kept] for each in self[:-1] if each is not None)
        return Profile(low, high, sums, counts, whole, self.skipped)

    def recoded(self, slopes: np.ndarray, intercepts: np.ndarray) -> "Profile":
        """After `slopes * x + intercepts`."""
        low, high = np.sort([slopes * self.low, slopes * self.high], axis=0) + intercepts
        whole = self.whole & (slopes % 1 == 0) & (intercepts % 1 == 0)
        return self._replace(
            low=low, high=high, sums=slopes * self.sums + intercepts * self.counts, whole=whole
        )


def profile(table: Rows) -> Profile:
    """The table must have a row."""
    merged, skipped = None, None
    parts = (
        zip(table.spans, table.each(profile), strict=True)
        if isinstance(table, Partitions)
        else each_slice(table, lambda rows: (rows, profile_block(table[rows])), pairs=False)
    )
    for rows, part in parts:
        if part.skipped is not None:
            skipped = np.zeros(table.shape[0], part.skipped.dtype) if skipped is None else skipped
            skipped[rows] = part.skipped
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
    if is_jax(block):
        low, high, sums, counts, whole, gaps = map(np.array, _profile_on_device(block))
        return Profile(low, high, sums, counts, whole, gaps if gaps.any() else None)
    (n_rows, n_columns), integers = block.shape[-2:], block.dtype.kind in "biu"
    block = block.astype(float)  # the one read from memory; the steps below find this copy in cache
    low, high, skipped = _down_columns(np.fmin, block), _down_columns(np.fmax, block), None
    counts, ones = np.full(low.shape, n_rows), np.ones(n_rows)
    with np.errstate(all="ignore"):  # infinities are refused later, by name
        sums = product(ones, block)
        if np.isnan(sums).any() and (missing := np.isnan(block)).any():
            np.copyto(block, 0, where=missing)
            missing = missing.astype(float)
            counts -= np.asarray(product(ones, missing), int)
            skipped = np.asarray(missing @ np.ones(n_columns), np.int16 if n_columns < 2**15 else np.int32)
            sums = product(ones, block)
    whole = np.ones(low.shape, bool)
    for rows in () if integers else (block[..., :_GLANCE, :], block):
        if whole.any() and (broken := np.rint(rows) != rows).any():
            whole = ~broken.any(-2)
    return Profile(low, high, sums, counts, whole, skipped)


def _down_columns(extreme: np.ufunc, block: np.ndarray) -> np.ndarray:
    """`extreme.reduce(block, -2)`. NumPy is slow on short rows, so several are first laid end to end."""
    n_joined = _LONG_ROW // block.shape[-1]
    if block.ndim == 2 and block.flags.c_contiguous and 1 < n_joined < len(block):
        even = len(block) - len(block) % n_joined
        joined = extreme.reduce(block[:even].reshape(even // n_joined, -1))
        block = np.concatenate([joined.reshape(n_joined, -1), block[even:]])
    return extreme.reduce(block, -2)


@fused
def _profile_on_device(block: Array) -> tuple[Array, ...]:
    """The fields of a `Profile`, without the shortcuts that would each cost a compilation."""
    xp, block = namespace(block), block.astype("float64")
    missing = xp.isnan(block)
    whole, skipped = (missing | (xp.rint(block) == block)).all(-2), missing.sum(-1, dtype=xp.int32)
    return (
        xp.nanmin(block, -2),
        xp.nanmax(block, -2),
        xp.nansum(block, -2),
        (~missing).sum(-2),
        whole,
        skipped,
    )


def prorated(
    answers: np.ndarray, min_answered: float = 0.5, n_items: float = 1, weights: np.ndarray | None = None
) -> np.ndarray:
    """Each row's mean answer, times `n_items`. NaN unless they answered any item, and this share of all.

    If the answers have been multiplied by `weights`, it is their weighted mean.
    """
    answered = ~np.isnan(answers)
    n_answered = np.count_nonzero(answered, axis=1)
    enough = (n_answered > 0) & (n_answered >= min_answered * answers.shape[1] - 1e-9)
    divisor = n_answered if weights is None else answered @ weights
    return n_items * np.nansum(answers, axis=1) / np.where(enough, divisor, np.nan)
