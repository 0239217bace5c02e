"""The sums over one group's people that its checks and figures start from; or over many small groups'."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fastrel._compute.arrays import Array, transposed
from fastrel._compute.backend import precise
from fastrel._compute.sample import Rows, Sample, View
from fastrel._inference.moments import (
    MOST_ITEMS_PAIRED,
    Covariance,
    sample_covariance,
    stack_covariance,
    wide_covariance,
)
from fastrel._inference.statistic import Stack
from fastrel._rules.covariances import unremarkable
from fastrel._table.profile import Profile, profile_block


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
    with precise(sample.rows), np.errstate(all="ignore"):
        if not gaps and sample.rows.shape[1] > MOST_ITEMS_PAIRED:
            return _summary(wide_covariance(sample), about, sample.weights, None)
        covariance = plain = sample_covariance(sample, gaps=gaps, largest_whole=about.largest_whole)
        if gaps and sample.weights is not None:
            plain = sample_covariance(Sample(sample.rows), gaps=True)
        return _summary(covariance, about, sample.weights, plain.counts if gaps else None)


def stacked(table: Rows, groups: Sequence[Any], weights: np.ndarray | None, *, gaps: bool) -> Stacked:
    """The summary of these groups of row positions. `weights` are those of all the table's rows."""
    sizes = np.array([len(rows) for rows in groups])
    real = np.arange(sizes.max()) < sizes[:, None]
    # At first the padding repeats a group's first person, which leaves its extremes alone.
    positions = np.repeat([[rows[0]] for rows in groups], sizes.max(), axis=1)
    positions[real] = np.concatenate(groups)
    answers = View(table, positions.ravel())[:].reshape(*real.shape, -1)
    answers = transposed(answers).mT  # NumPy is quick along the people, who are many
    about = profile_block(answers)
    with np.errstate(all="ignore"):
        block = answers - (centres := about.centre)[:, None]
        block[~real] = np.nan if gaps else 0
        stack = Stack(block, sizes, None if weights is None else weights[positions] * real)
        covariance = plain = stack_covariance(stack, gaps=gaps)
        if gaps and weights is not None:
            plain = stack_covariance(Stack(block, sizes), gaps=True)
        summary = _summary(covariance, about, weights, plain.counts if gaps else None)
    quiet = unremarkable(covariance.matrix, sizes, summary.n_together)
    return Stacked(stack, centres, summary._replace(unremarkable=quiet))


def _summary(covariance: Covariance, about: Profile, weights: Array, n_together: Array) -> Summary:
    if n_together is not None:
        n_together = n_together.astype(int)
        covariance.matrix[n_together < 2] = np.nan  # whatever they weigh
    variances, counts, means = (each.diagonal(0, -2, -1) for each in covariance)
    below, above = means - (about.low - about.centre), (about.high - about.centre) - means
    # Only an item with all its answers at its extremes has so large a variance (Bhatia and Davis 2000).
    shortfall = below * above - variances * (1 - (weights is None) / counts)
    binary = (shortfall <= 1e-10 * (about.high - about.low) ** 2).all(-1)
    return Summary(covariance, n_together, about.low, about.high, binary)
