"""The sums over one group's people that its checks and figures start from; or over many small groups'."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastrel._compute.arrays import Array, transposed
from fastrel._compute.backend import precise
from fastrel._compute.partitions import Partitions
from fastrel._compute.passes import pieces
from fastrel._compute.sample import Rows, Sample, View
from fastrel._inference.moments import (
    MOST_ITEMS_PAIRED,
    Covariance,
    sample_covariance,
    stack_covariance,
    wide_covariance,
)
from fastrel._inference.stack import Stack
from fastrel._rules.covariances import unremarkable
from fastrel._table.profile import GLANCE, Profile, profile_block


class Summary(NamedTuple):
    """Of one group; or of several, along a leading axis."""

    covariance: Covariance  # pairwise
    n_together: Array  # the people who answered each pair of items, whatever their weights; None without gaps
    low: np.ndarray
    high: np.ndarray
    binary: Array  # every item takes at most two values
    unremarkable: Array = False  # no rule will have anything to say


@dataclass(frozen=True, eq=False)
class Stacked:
    """Small groups that were summed in one step."""

    stack: Stack
    centres: np.ndarray
    summary: Summary

    def summary_at(self, place: int) -> Summary:
        (matrix, counts, means), n_together, low, high, binary, plain = self.summary
        covariance = Covariance(matrix[place], counts[place], means[place])
        n_together = None if n_together is None else n_together[place]
        return Summary(covariance, n_together, low[place], high[place], binary[place], plain[place])


def summarised(sample: Sample, about: Profile, *, gaps: bool) -> Summary:
    """One group's summary, from a piece at a time, so that the group can be of any size."""
    n_together = None
    with precise(sample.rows), np.errstate(all="ignore"):
        binary = _is_binary(about._replace(skipped=None), sample.rows)
        if not gaps and sample.rows.shape[1] > MOST_ITEMS_PAIRED:
            return Summary(wide_covariance(sample), None, about.low, about.high, binary)
        covariance = sample_covariance(sample, gaps=gaps, largest_whole=about.largest_whole)
        if gaps:
            plain = (
                covariance if sample.weights is None else sample_covariance(Sample(sample.rows), gaps=True)
            )
            n_together = _counted(covariance, plain)
    return Summary(covariance, n_together, about.low, about.high, binary)


def stacked(table: Rows, groups: Sequence[Any], weights: np.ndarray | None, *, gaps: bool) -> Stacked:
    """The summary of these groups of row positions. `weights` are those of all the table's rows."""
    sizes = np.array([len(rows) for rows in groups])
    real = np.arange(sizes.max()) < sizes[:, None]
    # At first the padding repeats a group's first person, which leaves its extremes alone.
    positions = np.repeat([[rows[0]] for rows in groups], sizes.max(), axis=1)
    positions[real] = np.concatenate(groups)
    answers = View(table, positions.ravel())[:].reshape(*real.shape, -1)
    answers = transposed(answers).mT  # NumPy is quick along the people, who are many
    about, n_together = profile_block(answers), None
    with np.errstate(all="ignore"):
        block = answers - (centres := about.centre)[:, None]
        block[~real] = np.nan if gaps else 0
        stack = Stack(block, sizes, None if weights is None else weights[positions] * real)
        covariance = stack_covariance(stack, gaps=gaps)
        if gaps:
            plain = covariance if weights is None else stack_covariance(Stack(block, sizes), gaps=True)
            n_together = _counted(covariance, plain)
    plain_groups = unremarkable(covariance.matrix, sizes, n_together)
    summary = Summary(
        covariance, n_together, about.low, about.high, _two_valued(answers, about), plain_groups
    )
    return Stacked(stack, centres, summary)


def _counted(covariance: Covariance, unweighted: Covariance) -> np.ndarray:
    """The people who answered each pair. A pair with under two loses its covariance, whatever they weigh."""
    n_together = unweighted.counts.astype(int)
    covariance.matrix[n_together < 2] = np.nan
    return n_together


def _is_binary(about: Profile, table: Rows) -> bool:
    if isinstance(table, Partitions):
        return all(table.each(partial(_is_binary, about)))
    return all(_two_valued(piece, about) for piece in pieces(table))


def _two_valued(block: Array, about: Profile) -> np.ndarray:
    """Whether no answer in the block (..., n, J) lies between its column's extremes: (...)."""
    # Reversing can round an extreme, so compare with a little room.
    room = 1e-9 * (about.high - about.low)
    low, high = (about.low + room)[..., None, :], (about.high - room)[..., None, :]
    for rows in (block[..., :GLANCE, :], block):
        between = np.asarray(((rows > low) & (rows < high)).any((-2, -1)))
        if between.all():
            break
    return ~between
