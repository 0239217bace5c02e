"""Alpha without each person, in closed form, and the jackknife that follows from it."""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from fastrel._engine.alpha import NO_VARIANCE, Parts, alpha_features, alpha_from_cov
from fastrel._engine.arrays import Array, is_jax, namespace, spans, transposed
from fastrel._engine.covariance import Covariance, Moments
from fastrel._engine.features import total
from fastrel._engine.jackknife import Jackknife, jackknife, summarise
from fastrel._engine.passes import each_slice
from fastrel._engine.products import upper_triangle
from fastrel._engine.rows import View
from fastrel._engine.sample import Design, Sample, weights_of

_EXACT_UP_TO = 200_000  # PSUs, where there is no closed form
_PEOPLE_WORTH_A_PASS, _MOST_STRATUM_SUMS = 30, 2**24
_HOST_CELLS, _DEVICE_CELLS = 2**16, 2**25


def alpha_jackknife(sample: Sample, covariance: Covariance, parts: Parts, *, gaps: bool) -> Jackknife:
    """In closed form where each person is a PSU, and otherwise from each PSU's sums."""
    estimate, sizes = alpha_from_cov(covariance.matrix, parts), sample.stratum_sizes
    if sample.unit is None:
        values, totals = alpha_without_each_of(sample, covariance, parts, gaps=gaps)
        return summarise(estimate, values, totals=totals)
    moments = Moments.of(sample, gaps=gaps)
    affordable = min(sample.n_people // _PEOPLE_WORTH_A_PASS, _MOST_STRATUM_SUMS // moments.width)
    if len(sizes) <= affordable and np.bincount(sample.unit).max() == 1 and not is_jax(sample.rows):
        values, totals = _within_strata(sample, sample.unit, moments, parts)
        return summarise(estimate, values, np.repeat(1 - 1 / sizes, sizes), sample.design_df, totals)
    features, statistic = alpha_features(sample, parts, gaps=gaps)
    return jackknife(sample, features, statistic, _EXACT_UP_TO, features.total_variance)


def _within_strata(sample: Sample, unit: np.ndarray, moments: Moments, parts: Parts) -> np.ndarray:
    """(2, PSUs). A replicate scales up one stratum, and then leaves out a person, if its PSU holds one."""
    sizes, weights, order = sample.stratum_sizes, weights_of(sample.design, sample.n_people), np.argsort(unit)
    edges = np.concatenate([[0], np.cumsum(sizes)])
    members = np.split(order, np.searchsorted(unit[order], edges[1:-1]))
    strata = [Sample(View(sample.rows, rows), sample.centre, Design(weights[rows])) for rows in members]
    sums = [total(stratum, moments) for stratum in strata]
    everyone, without = np.sum(sums, axis=0), np.empty((2, edges[-1]))
    for stratum, its_sums, rows, (first, last) in zip(strata, sums, members, pairwise(edges), strict=True):
        growth = (last - first) / (last - first - 1)
        covariance = moments.covariance(everyone + (growth - 1) * its_sums)
        without[:, first:last] = [[alpha_from_cov(covariance.matrix, parts)], [covariance.matrix.sum()]]
        without[:, unit[rows]] = alpha_without_each_of(
            replace(stratum, design=Design(growth * weights[rows])),
            covariance,
            parts,
            gaps=moments.gaps,
            ddof=int(not moments.weighted),
        )
    return without


def alpha_without_each_of(
    sample: Sample, covariance: Covariance, parts: Parts, *, gaps: bool, ddof: int = 0
) -> np.ndarray:
    """`alpha_without_each` for everyone, a block at a time: (2, n_people)."""
    without = np.empty((2, sample.n_people))

    def fill(rows: slice) -> None:
        weights = None if sample.weights is None else sample.weights[rows]
        without[0, rows], without[1, rows] = alpha_without_each(
            sample.block(rows), covariance, parts, gaps=gaps, weights=weights, ddof=ddof
        )

    list(each_slice(sample.rows, fill))
    return without


def alpha_without_each(
    block: Array, covariance: Covariance, parts: Parts, *, gaps: bool, weights: Array = None, ddof: int = 0
) -> tuple[Array, Array]:
    """Alpha, and the total's variance, with each of these people left out: (..., n, J) -> (..., n).

    The block is roughly centred, and `covariance` is the whole sample's. It divides by the sum of the
    `weights` less `ddof` or, without weights, by n - 1. With `gaps`, a wholly empty row changes nothing.
    """
    cov = covariance.matrix
    within, whole = parts.within(cov)[..., None], cov.sum((-2, -1))[..., None]
    with np.errstate(all="ignore"):
        if not gaps:
            shrink, pull = _leverage(
                covariance.counts[..., 0, :1], *((1, 1) if weights is None else (weights, ddof))
            )
            own = _squares_about(parts.scores(block), parts.scores(covariance.means[..., 0]))
            changes = shrink * within - pull * own[0], shrink * whole - pull * own[1]
        elif weights is None:
            changes = _changes_with_gaps(block, covariance, parts)
        else:
            changes = _weighted_changes_with_gaps(block, covariance, parts, weights, ddof)
        within, whole = within + changes[0], whole + changes[1]
        varies = whole > NO_VARIANCE * cov.trace(0, -2, -1)[..., None]
        return namespace(whole).where(varies, parts.factor * (1 - within / whole), np.nan), whole


def _leverage(counts: Array, weights: Array, ddof: int) -> tuple[Array, Array]:
    """Without a person, a covariance gains `shrink` times itself and loses `pull` times their product.

    Both are NaN where too few people would be left to have a covariance.
    """
    rest = counts - weights
    divisor = rest - ddof
    shrink = weights / np.where(divisor > 1e-12 * counts, divisor, np.nan)
    return shrink, shrink * counts / rest


def _changes_with_gaps(block: Array, covariance: Covariance, parts: Parts) -> tuple[Array, Array]:
    """Each covariance that a person shares in changes by a quadratic in their answers."""
    xp, (cov, counts, means) = namespace(block), covariance
    # A pair that only two people answered stays as it is.
    shrink, pull = (np.where(counts > 2, each, 0) for each in _leverage(counts, 1, 1))
    pulled, answered = pull * means, ~xp.isnan(block)
    terms = (shrink * cov - pulled * means.mT, 2 * pulled, pull)
    filled, answered = xp.where(answered, block, 0), xp.astype(answered, xp.float64)

    def change(constant: Array, linear: Array, quadratic: Array) -> Array:
        return xp.vecdot(answered @ constant, answered) + xp.vecdot(
            answered @ linear - filled @ quadratic, filled
        )

    if not parts.are_items:
        return change(*(parts.together * each for each in terms)), change(*terms)
    constant, linear, quadratic = (each.diagonal(0, -2, -1)[..., None] for each in terms)
    return (answered @ constant + filled @ linear - filled**2 @ quadratic)[..., 0], change(*terms)


def _weighted_changes_with_gaps(
    block: Array, covariance: Covariance, parts: Parts, weights: np.ndarray, ddof: int
) -> tuple[Array, Array]:
    """A weight's leverage differs from pair to pair, so each person's every pair is worked out."""
    xp, (first, second) = namespace(block), upper_triangle(block.shape[-1])
    cov, counts, first_mean, second_mean = (
        each[..., first, second, None] for each in (*covariance, covariance.means.mT)
    )
    both_ways = np.where(first == second, 1.0, 2.0)
    adding = np.stack([both_ways * parts.together[first, second], both_ways])
    step, found = max(1, (_DEVICE_CELLS if is_jax(block) else _HOST_CELLS) // cov.size), []
    for span in spans(block.shape[-2], step):
        answers = transposed(block[..., span, :])
        own = (answers[..., first, :] - first_mean) * (answers[..., second, :] - second_mean)
        shrink, pull = _leverage(counts, weights[..., None, span], ddof)
        change = shrink * cov - pull * own  # NaN if they skipped the pair, or it needs them
        found.append(adding @ xp.where(xp.isnan(change), 0, change))
    changes = xp.concat(found, axis=-1)
    return changes[..., 0, :], changes[..., 1, :]


def _squares_about(scores: Array, means: np.ndarray) -> tuple[Array, Array]:
    """`_squares(scores - means)`, without a copy of the scores."""
    xp = namespace(scores)
    sums = np.stack([-2 * means, np.ones_like(means)], axis=-2) @ scores.mT
    within = xp.einsum("...j,...j->...", scores, scores) + (
        sums[..., 0, :] + np.vecdot(means, means)[..., None]
    )
    return within, (sums[..., 1, :] - means.sum(-1, keepdims=True)) ** 2
