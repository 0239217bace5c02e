"""Sums over the people of each group. Small groups of like size are padded and go through together."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from fastrel._engine.alpha import Parts, alpha_from_cov
from fastrel._engine.alpha_jackknife import alpha_without_each, alpha_without_each_of
from fastrel._engine.arrays import Array, is_jax, namespace, transposed
from fastrel._engine.backend import precise
from fastrel._engine.covariance import Covariance, Moments, sample_covariance
from fastrel._engine.jackknife import Jackknife, summarise
from fastrel._engine.passes import each_slice, pieces
from fastrel._engine.rows import Rows, View
from fastrel._engine.sample import Design, Sample, weights_of
from fastrel._input.items.profile import Profile, profile_block, two_valued

NOTABLE_CHANGE = 0.05
_BATCH_CELLS = 2**19
_TRIVIAL_CELLS = 2**14
_MOST_PADDING = 1.5


@dataclass(frozen=True, eq=False)
class Batch:
    """Every array has a leading axis of groups.

    `alpha_without` is alpha without the person who changes it most, the `outlier`; or just alpha, with
    weights or if nobody could change it notably. The `jackknife` is there if it came at little cost.
    """

    sizes: np.ndarray
    low: np.ndarray
    high: np.ndarray
    sample_at: Callable[[int], Sample]
    binary: np.ndarray
    covariance: Covariance
    n_together: np.ndarray  # people who answered each pair of items, whatever their weights
    alpha: np.ndarray
    outlier: np.ndarray
    alpha_without: np.ndarray
    jackknife: Jackknife | None = None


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
    parts, jackknife = Parts.single_items(sample.rows.shape[1]), None
    small = sample.n_people * len(parts.labels) <= _TRIVIAL_CELLS
    with precise(sample.rows), np.errstate(all="ignore"):
        binary = all(two_valued(piece, about) for piece in pieces(sample.rows))
        covariance = sample_covariance(sample, gaps=gaps)
        n_together = covariance.counts
        if sample.weights is not None:
            n_together = np.full(n_together.shape, 0.0 if gaps else sample.n_people)
            if gaps:
                n_together += sum(each_slice(sample.rows, lambda rows: _n_together(sample.rows[rows], 1)))
                covariance.matrix[n_together < 2] = np.nan
        alpha = alpha_from_cov(covariance.matrix, parts)[None]
        without = alpha[None]
        if sample.weights is None and (small or _could_change_notably(about, covariance)):
            without, totals = alpha_without_each_of(sample, covariance, parts, gaps=gaps)[:, None]
            jackknife = None if sample.design else summarise(alpha, without, totals=totals)
    return Batch(
        np.array([sample.n_people]),
        about.low[None],
        about.high[None],
        lambda _: sample,
        np.array([binary]),
        Covariance(*(each[None] for each in covariance)),
        n_together[None],
        alpha,
        *_outliers(alpha, without),
        jackknife,
    )


def several_groups(table: Rows, groups: list[np.ndarray], design: Design | None, *, gaps: bool) -> Batch:
    """The design may have weights, and nothing else."""
    sizes, n_items = np.array([len(rows) for rows in groups]), table.shape[1]
    real = np.arange(sizes.max()) < sizes[:, None]
    # Padding repeats a group's first person, which leaves its extremes alone.
    positions = np.repeat([[rows[0]] for rows in groups], sizes.max(), axis=1)
    positions[real] = np.concatenate(groups)
    answers = View(table, positions.ravel())[:].reshape(*real.shape, n_items)
    answers = transposed(answers).mT  # NumPy is quick along the people, who are many
    weights = None if design is None else weights_of(design, table.shape[0])[positions] * real
    moments = Moments(n_items, gaps, weighted=design is not None)
    about, parts = profile_block(answers), Parts.single_items(n_items)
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
        alpha = alpha_from_cov(covariance.matrix, parts)
        without, totals = alpha_without_each(block, covariance, parts, gaps=gaps, weights=weights)
        jackknife = summarise(alpha, without, real * (1 - 1 / sizes[:, None]), sizes - 1, totals)
        without = np.where(real & (weights is None), without, alpha[:, None])
    return Batch(
        sizes,
        about.low,
        about.high,
        lambda at: Sample(View(table, groups[at]), centre[at], design and design.of_rows(groups[at])),
        two_valued(answers, about),
        covariance,
        n_together,
        alpha,
        *_outliers(alpha, without),
        jackknife,
    )


def _n_together(block: Array, real: Array) -> np.ndarray:
    xp = namespace(block)
    answered = xp.astype(~xp.isnan(block), xp.float64) * real
    return np.asarray(answered.mT @ answered)


def _could_change_notably(about: Profile, covariance: Covariance) -> bool:
    """Whether someone with the most extreme answer to every item could. If not, a pass is saved."""
    mean, n = about.mean, covariance.counts.min()
    reach = np.maximum(about.high - mean, mean - about.low)
    within, total = covariance.matrix.trace(), covariance.matrix.sum()
    # Bounds on that person's share of the total's variance, and on the change in variances over total.
    share = reach.sum() ** 2 / ((n - 2) * total)
    change = max(reach @ reach / ((n - 2) * total), share * within / total) / (1 - share)
    return not (0 < share < 1 and change * len(mean) / (len(mean) - 1) < 0.8 * NOTABLE_CHANGE)


def _outliers(alpha: np.ndarray, without: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Who changes each group's alpha most, and alpha without them. An undefined change counts as none."""
    change = np.fmax(np.abs(without - alpha[:, None]), 0)
    change[change == np.inf] = 0
    # Of people who answered alike, rounding must not decide which is named.
    person = (change >= change.max(-1, keepdims=True) * (1 - 1e-9)).argmax(-1)
    return person, without[np.arange(len(alpha)), person]
