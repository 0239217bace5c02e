"""Sums over the people of each group. Small groups of like size are padded and go through together."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property, partial

import numpy as np

from fastrel._compute.arrays import Array, is_jax, namespace, transposed
from fastrel._compute.backend import precise
from fastrel._compute.partitions import Partitions, added_up
from fastrel._compute.passes import each_slice, pieces
from fastrel._compute.sample import Design, Rows, Sample, Stack, View, weights_of
from fastrel._inference.alpha import alpha_from_cov, leave_one_out_of_each
from fastrel._inference.moments import Covariance, Moments, sample_covariance
from fastrel._inference.statistic import Replicates
from fastrel._table.items.profile import Profile, profile_block, two_valued

_BATCH_CELLS = 2**19
_MOST_PADDING = 1.5


@dataclass(frozen=True, eq=False)
class Batch:
    """Every array has a leading axis of groups. Several groups also keep their answers, as a `stack`."""

    sizes: np.ndarray
    low: np.ndarray
    high: np.ndarray
    sample_at: Callable[[int], Sample]
    binary: np.ndarray
    covariance: Covariance
    n_together: np.ndarray  # people who answered each pair of items, whatever their weights
    gaps: bool
    stack: Stack | None = None
    alphas_without_each: Callable[[], Replicates] | None = None  # of a stack; worked out once, if asked for

    @cached_property
    def alphas(self) -> np.ndarray:
        return alpha_from_cov(self.covariance.matrix)

    @cached_property
    def n_answers(self) -> np.ndarray:
        """How many people answered each item."""
        return self.n_together.diagonal(0, -2, -1).round().astype(int)


def plan_batches(sizes: list[int], gaps: list[bool], table: Rows, *, together: bool) -> Iterator[list[int]]:
    """Positions of the groups in each batch, the largest last."""
    batch: list[int] = []
    n_items, most_cells = table.shape[1], _BATCH_CELLS if together and not is_jax(table) else 0
    for at in sorted(range(len(sizes)), key=lambda at: (gaps[at], sizes[at])):
        cells = (len(batch) + 1) * max(sizes[at], n_items) * n_items
        if batch and (
            cells > most_cells or gaps[at] != gaps[batch[0]] or sizes[at] > _MOST_PADDING * sizes[batch[0]]
        ):
            yield batch
            batch = []
        batch.append(at)
    if batch:
        yield batch


def one_group(sample: Sample, about: Profile, *, gaps: bool) -> Batch:
    """A piece at a time, so that the group can be of any size."""
    with precise(sample.rows), np.errstate(all="ignore"):
        binary = _is_binary(about._replace(skipped=None), sample.rows)
        covariance = sample_covariance(sample, gaps=gaps, largest_whole=about.largest_whole)
        n_together = covariance.counts
        if sample.weights is not None:
            n_together = np.full(n_together.shape, 0.0 if gaps else sample.n_people)
            if gaps:
                n_together += added_up(Sample(sample.rows), _n_together_in)
                covariance.matrix[n_together < 2] = np.nan
    return Batch(
        np.array([sample.n_people]),
        about.low[None],
        about.high[None],
        lambda _: sample,
        np.array([binary]),
        Covariance(*(each[None] for each in covariance)),
        n_together[None],
        gaps,
    )


def _is_binary(about: Profile, table: Rows) -> bool:
    if isinstance(table, Partitions):
        return all(table.each(partial(_is_binary, about)))
    return all(two_valued(piece, about) for piece in pieces(table))


def _n_together_in(sample: Sample) -> Array:
    return sum(each_slice(sample.rows, lambda rows: _n_together(sample.rows[rows], 1)))


def several_groups(table: Rows, groups: list[np.ndarray], design: Design | None, *, gaps: bool) -> Batch:
    """Groups of row positions, in one pass. Their `design` may have weights, but no strata or clusters."""
    sizes, n_items = np.array([len(rows) for rows in groups]), table.shape[1]
    real = np.arange(sizes.max()) < sizes[:, None]
    # Padding repeats a group's first person, which leaves its extremes alone.
    positions = np.repeat([[rows[0]] for rows in groups], sizes.max(), axis=1)
    positions[real] = np.concatenate(groups)
    answers = View(table, positions.ravel())[:].reshape(*real.shape, n_items)
    answers = transposed(answers).mT  # NumPy is quick along the people, who are many
    weights = None if design is None else weights_of(design, table.shape[0])[positions] * real
    moments = Moments(n_items, gaps, weighted=design is not None)
    about = profile_block(answers)
    with np.errstate(all="ignore"):
        centre = about.centre
        block = answers - centre[:, None]
        if weights is None:
            block[~real] = 0
            sums = moments.unweighted_sum(block)
            sums[:, 0] = sizes  # all that the padding added to
        else:
            sums = moments.summer(block, 1)(weights[:, None])[:, 0]
        covariance = moments.covariance(sums)
        n_together = covariance.counts
        if weights is not None:
            n_together = _n_together(answers, real[..., None])
            covariance.matrix[n_together < 2] = np.nan
    stack = Stack(block, real, weights)
    return Batch(
        sizes,
        about.low,
        about.high,
        lambda at: Sample(View(table, groups[at]), centre[at], design and design.of_rows(groups[at])),
        two_valued(answers, about),
        covariance,
        n_together,
        gaps,
        stack,
        cache(partial(leave_one_out_of_each, stack, covariance, gaps=gaps)),
    )


def _n_together(block: Array, real: Array) -> np.ndarray:
    xp = namespace(block)
    answered = xp.astype(~xp.isnan(block), xp.float64) * real
    return np.asarray(answered.mT @ answered)
