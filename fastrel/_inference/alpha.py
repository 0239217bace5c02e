"""Coefficient alpha as a statistic, for J items or for K parts that each hold some of them.

    alpha = K / (K - 1) * (1 - sum of the parts' variances / variance of the total)

Its jackknife has a closed form, which is a hundred times as quick as summing each replicate.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from itertools import pairwise

import numpy as np

from fastrel._compute.arrays import Array, is_jax, namespace, product, spans, transposed
from fastrel._compute.backend import fused
from fastrel._compute.features import StackableFeatures, cells_per_pair, total, upper_triangle
from fastrel._compute.partitions import Partitions, on_partitions
from fastrel._compute.passes import each_slice
from fastrel._compute.sample import Design, Sample, View, weights_of
from fastrel._inference.intervals import feldt_limits
from fastrel._inference.moments import Covariance, Moments, MomentsOf
from fastrel._inference.statistic import (
    MOST_REPLICATES,
    RELIABILITY,
    Linearized,
    NormalTheory,
    Replicates,
    Stack,
    Statistic,
    Studentized,
)

# A total whose variance is this small beside its parts' is constant but for rounding.
NO_VARIANCE = 1e-11
_MOST_CLUSTERS_LEFT_OUT = 200_000  # alpha is cheap, so they are seldom grouped
_PEOPLE_WORTH_A_PASS, _MOST_STRATUM_SUMS = 30, 2**24
_ITEMS_AT_ONCE = 256  # bounds the temporaries of a very long scale
_HOST_CELLS, _DEVICE_CELLS = 2**16, 2**25


@dataclass(frozen=True)
class Parts:
    """The part, from 0, that each item belongs to. Parts of unequal size give Raju's (1977) coefficient."""

    labels: tuple[int, ...]

    @classmethod
    @lru_cache(maxsize=16)
    def single_items(cls, n_items: int) -> "Parts":
        return cls(tuple(range(n_items)))

    @cached_property
    def sizes(self) -> np.ndarray:
        return np.bincount(self.labels)

    @cached_property
    def factor(self) -> float:
        """K / (K - 1) for K equal parts."""
        squared_length = len(self.labels) ** 2
        return squared_length / (squared_length - int(self.sizes @ self.sizes))

    @cached_property
    def together(self) -> np.ndarray:
        """(J, J): whether two items share a part."""
        return np.equal.outer(self.labels, self.labels)

    @property
    def are_items(self) -> bool:
        return len(self.sizes) == len(self.labels)

    def within(self, cov: np.ndarray) -> np.ndarray:
        """The parts' summed variances: (..., J, J) -> (...)."""
        return cov.trace(0, -2, -1) if self.are_items else np.sum(cov * self.together, axis=(-2, -1))

    def scores(self, block: Array) -> Array:
        """Item scores (..., J) -> part scores (..., K), in no particular order."""
        if self.are_items:
            return block
        return block @ np.equal.outer(self.labels, range(len(self.sizes))).astype(float)

    def alpha(self, within: Array, total: Array) -> np.ndarray:
        """From the parts' summed variances and the total's variance. NaN where the total does not vary."""
        with np.errstate(all="ignore"):
            value = np.where(total > NO_VARIANCE * abs(within), self.factor * (1 - within / total), np.nan)
        return np.where(abs(value - 1) < 1e-13, 1.0, value)


def alpha_from_cov(cov: Array, parts: Parts | None = None) -> np.ndarray:
    """Covariances (..., J, J) -> (...)."""
    parts = parts or Parts.single_items(cov.shape[-1])
    return parts.alpha(parts.within(cov), cov.sum((-2, -1)))


def item_rest_correlations(cov: Array) -> np.ndarray:
    """Covariances (..., J, J) -> (..., J)."""
    return without_each_item(cov.diagonal(0, -2, -1), cov.sum(-1))[0]


@np.errstate(all="ignore")
def without_each_item(variances: np.ndarray, with_total: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each item's correlation with the total of the others, and alpha of those others.

    They come from each item's variance and its covariance with the total (..., J). Both are NaN where the
    others' total is constant, and so is the correlation of a constant item.
    """
    with_rest, within = with_total - variances, variances.sum(-1, keepdims=True)
    rest = with_total.sum(-1, keepdims=True) - with_total - with_rest
    rest = np.where(rest > NO_VARIANCE * within, rest, np.nan)
    n_others = variances.shape[-1] - 1
    factor = n_others / (n_others - 1) if n_others > 1 else np.nan
    correlation = np.where(variances > 0, with_rest / np.sqrt(variances * rest), np.nan)
    return correlation, factor * (1 - (within - variances) / rest)


def lengthened(reliability: Array, factor: Array) -> Array:
    """Spearman and Brown's formula, for a test `factor` times as long."""
    return factor * reliability / (1 + (factor - 1) * reliability)


def length_needed(reliability: float, length: float, target: float) -> float:
    """A whole number; infinite if no length will do, and NaN if the reliability is."""
    if not reliability > 0:
        return math.nan if math.isnan(reliability) else math.inf
    exact = length * target * (1 - reliability) / (reliability * (1 - target))
    return max(1, math.ceil(exact - 1e-9))  # rounding error must not cost an item


def normal_theory_se(cov: np.ndarray, n_people: Array, parts: Parts | None = None) -> np.ndarray:
    """The delta-method standard error of alpha for normal items: (..., J, J) -> (...)."""
    parts = parts or Parts.single_items(cov.shape[-1])
    total = cov.sum((-2, -1), keepdims=True)
    within = parts.within(cov)[..., None, None]
    with_own_part = cov if parts.are_items else parts.together @ cov
    slope = parts.factor / total * (within / total * cov.sum(-2, keepdims=True) - with_own_part)
    return np.sqrt(np.maximum(2 * np.sum(slope * slope.mT, axis=(-2, -1)), 0) / n_people)


@dataclass(frozen=True)
class Totals(StackableFeatures):
    """All that alpha needs of complete rows: a count, the part scores, their squares, the squared total."""

    parts: Parts

    @property
    def width(self) -> int:
        return len(self.parts.sizes) + 3

    def expand(self, block: Array) -> Array:
        xp = namespace(block)
        scores = self.parts.scores(block)
        within, total = _squares(scores)
        return xp.concat([xp.stack([xp.ones_like(total), within, total], axis=-1), scores], axis=-1)

    def unweighted_sum(self, block: Array) -> Array:
        xp, scores = namespace(block), self.parts.scores(block)
        totals = scores @ xp.ones(scores.shape[-1])
        within = xp.einsum("...nj,...nj->...", scores, scores)
        total = xp.einsum("...n,...n->...", totals, totals)
        squares = xp.stack([xp.full_like(total, block.shape[-2]), within, total], axis=-1)
        return xp.concat([squares, product(xp.ones(block.shape[-2]), scores)], axis=-1)

    def total_variance(self, sums: np.ndarray) -> np.ndarray:
        return sums[..., 2] / sums[..., 0] - (sums[..., 3:].sum(-1) / sums[..., 0]) ** 2

    def alpha(self, sums: np.ndarray) -> np.ndarray:
        n, within, total = np.moveaxis(sums[..., :3], -1, 0)
        mean_within, mean_total = _squares(sums[..., 3:])
        # A resample of one repeated person leaves only rounding error in both variances.
        varies = total - mean_total / n > NO_VARIANCE * total
        return np.where(varies, self.parts.alpha(within - mean_within / n, total - mean_total / n), np.nan)

    def log_influence(self, sums: np.ndarray, estimate: np.ndarray) -> np.ndarray:
        """A person's influence on log(1 - alpha), up to a constant, as weights on all features but the count.

        About the means in `sums`, a person's squares are linear in their features, and so is their influence.
        """
        means = sums[..., 3:] / sums[..., :1]
        zero, one = np.zeros_like(sums[..., :1]), np.ones_like(sums[..., :1])
        within = np.concatenate([one, zero, -2 * means], axis=-1)
        total = np.concatenate(
            [zero, one, np.broadcast_to(-2 * means.sum(-1, keepdims=True), means.shape)], axis=-1
        )
        error = self.parts.factor * within - (self.parts.factor - 1) * total
        return (error / (1 - estimate[..., None]) - total) / self.total_variance(sums)[..., None]


@dataclass(frozen=True)
class FourthMoments(MomentsOf):
    """Totals' features times one another: the fourth moments that give each resample a standard error."""

    parts: Parts

    @property
    def n_derived(self) -> int:
        return len(self.parts.sizes) + 2

    def expand(self, block: Array) -> Array:
        return Totals(self.n_columns, self.parts).expand(block)[..., 1:]

    def alpha_and_log_se(self, sums: np.ndarray) -> np.ndarray:
        """(..., width) -> (..., 2, 1): alpha, and the influence-function standard error of log(1 - alpha)."""
        n = sums[..., :1]
        first_moments = sums[..., : self.n_derived + 1]
        totals = Totals(self.n_columns, self.parts)
        estimate = totals.alpha(first_moments)
        influence = totals.log_influence(first_moments, estimate)
        spread = np.einsum("...j,...jk,...k", influence, self.moments.covariance(sums).matrix, influence)
        return np.stack([estimate, np.sqrt(spread * (n[..., 0] - 1)) / n[..., 0]], axis=-1)[..., None]


@dataclass(frozen=True, eq=False)
class _Influences(StackableFeatures):
    """Each person's first-order pull on the parts' summed variances, and on the total's variance."""

    covariance: Covariance
    parts: Parts

    runs_on_jax = False
    __eq__, __hash__ = object.__eq__, object.__hash__

    @property
    def width(self) -> int:
        return 2

    def expand(self, block: Array) -> np.ndarray:
        rows = np.asarray(block).reshape(-1, self.n_columns)
        changes = _changes_with_gaps(
            rows, self.covariance, self.parts, lambda counts: (1 / counts, 1 / counts)
        )
        return -np.stack(changes, axis=-1).reshape(*block.shape[:-1], 2)

    def alpha(self, sums: np.ndarray) -> np.ndarray:
        cov = self.covariance.matrix
        return self.parts.alpha(self.parts.within(cov) + sums[:, :1], cov.sum() + sums[:, 1:])


def alpha_statistic(
    moments: Moments, covariance: Covariance, n_people: Array, parts: Parts | None = None
) -> Statistic:
    """Alpha of the sample, or the stack of them, whose `moments` gave this `covariance`."""
    parts = parts or Parts.single_items(moments.n_columns)
    totals, fourth = Totals(moments.n_columns, parts), FourthMoments(moments.n_columns, parts)
    influences = _Influences(moments.n_columns, covariance, parts)

    def value(sums: np.ndarray) -> np.ndarray:
        alpha = alpha_from_cov(moments.covariance(sums).matrix, parts) if moments.gaps else totals.alpha(sums)
        return alpha[:, None]

    return Statistic(
        names=["alpha"],
        features=moments if moments.gaps else totals,
        value=value,
        scale=RELIABILITY,
        total_variance=moments.total_variance if moments.gaps else totals.total_variance,
        estimate=alpha_from_cov(covariance.matrix, parts)[..., None],
        leave_one_out=partial(_leave_one_out, moments, covariance, parts) if moments.is_pairwise else None,
        studentized=None if moments.gaps else Studentized(fourth, fourth.alpha_and_log_se),
        linearized=Linearized(influences, influences.alpha) if moments.gaps and moments.is_pairwise else None,
        normal_theory=partial(_feldt, covariance.matrix, n_people, parts),
        most_replicates=_MOST_CLUSTERS_LEFT_OUT if moments.is_pairwise else MOST_REPLICATES,
    )


def _feldt(cov: Array, n_people: Array, parts: Parts, level: float) -> NormalTheory:
    """The limits and the bias hold for normal, parallel items."""
    covs, n_people = np.asarray(cov)[..., None, :, :], np.asarray(n_people)[..., None]
    estimate = alpha_from_cov(covs, parts)
    bias = -2 * (1 - estimate) / np.where(n_people > 3, n_people - 3, np.nan)
    limits = feldt_limits(estimate, n_people, len(parts.sizes), level)
    return NormalTheory(normal_theory_se(covs, n_people, parts), bias, limits)


def _squares(scores: Array) -> tuple[Array, Array]:
    """Each row's sum of squares, and its squared sum."""
    xp = namespace(scores)
    return xp.einsum("...j,...j->...", scores, scores), (scores @ xp.ones(scores.shape[-1])) ** 2


def _leave_one_out(
    moments: Moments, covariance: Covariance, parts: Parts, sample: Sample | Stack
) -> Replicates | Partitions | None:
    """None where clusters hold several people, or strata are too many for a pass over each."""
    if isinstance(sample, Stack):
        of_block = alpha_without_each(covariance, parts, gaps=moments.gaps)
        values, totals = of_block(sample.block, sample.weights)
        return sample.replicates(values[:, None], totals)
    if sample.unit is None:
        found = alpha_without_each_of(covariance, parts, sample, gaps=moments.gaps)
        return found if isinstance(found, Partitions) else Replicates.of_people(found.T[:1], found[:, 1])
    sizes = sample.stratum_sizes
    affordable = min(sample.n_people // _PEOPLE_WORTH_A_PASS, _MOST_STRATUM_SUMS // moments.width)
    if len(sizes) > affordable or np.bincount(sample.unit).max() > 1 or is_jax(sample.rows):
        return None
    values, totals = _within_strata(sample, sample.unit, moments, parts)
    return Replicates(values[None], np.repeat(1 - 1 / sizes, sizes), sample.design_df, totals)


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
        scaled_up = replace(stratum, design=Design(growth * weights[rows]))
        found = alpha_without_each_of(
            covariance, parts, scaled_up, gaps=moments.gaps, ddof=not moments.weighted
        )
        without[:, unit[rows]] = found[:].T
    return without


def alpha_without_each_of(
    covariance: Covariance, parts: Parts, sample: Sample, *, gaps: bool, ddof: int = 0
) -> np.ndarray | Partitions:
    """`alpha_without_each` for everyone, as a table (n_people, 2) that stays where the rows are."""
    if isinstance(table := sample.rows, Partitions):
        of_part = partial(alpha_without_each_of, covariance, parts, gaps=gaps, ddof=ddof)
        return Partitions(table.client, on_partitions(table, sample, of_part), table.sizes, 2)
    of_block = alpha_without_each(covariance, parts, gaps=gaps, ddof=ddof)
    without = np.empty((2, sample.n_people))

    def fill(rows: slice) -> None:
        weights = None if sample.weights is None else sample.weights[rows]
        without[0, rows], without[1, rows] = of_block(sample.block(rows), weights)

    list(each_slice(sample.rows, fill, pairs=gaps or not parts.are_items))
    return without.T


def alpha_without_each(
    covariance: Covariance, parts: Parts, *, gaps: bool, ddof: int = 0
) -> Callable[[Array, Array], tuple[Array, Array]]:
    """A function from a block (..., n, J) and weights to alpha and the total's variance without each row.

    The block is roughly centred, and `covariance` is the whole sample's. It divides by the sum of the
    weights less `ddof` or, without weights, by n - 1. With `gaps`, a wholly empty row changes nothing.
    """
    cov = covariance.matrix
    within, whole, trace = (
        each[..., None] for each in (parts.within(cov), cov.sum((-2, -1)), cov.trace(0, -2, -1))
    )

    @np.errstate(all="ignore")
    def of_block(block: Array, weights: Array) -> tuple[Array, Array]:
        if not gaps:
            counts = covariance.counts[..., 0, :1]
            shrink, pull = _leverage(counts, 1, 1) if weights is None else _leverage(counts, weights, ddof)
            own = _squares_about(parts.scores(block), parts.scores(covariance.means[..., 0]))
            changes = shrink * within - pull * own[0], shrink * whole - pull * own[1]
        elif weights is None:
            changes = _changes_with_gaps(block, covariance, parts, _leverage_of_one)
        else:
            changes = _weighted_changes_with_gaps(block, covariance, parts, weights, ddof)
        return _alpha_after(parts.factor, within, whole, *changes, trace)

    return of_block


@fused
def _alpha_after(
    factor: float, within: Array, whole: Array, change_within: Array, change_whole: Array, trace: Array
) -> tuple[Array, Array]:
    """Alpha and the total's variance, once the parts' summed variances and the total's have changed."""
    within, whole = within + change_within, whole + change_whole
    return namespace(whole).where(whole > NO_VARIANCE * trace, factor * (1 - within / whole), np.nan), whole


def _leverage(counts: Array, weights: Array, ddof: int) -> tuple[Array, Array]:
    """Without a person, a covariance gains `shrink` times itself and loses `pull` times their product.

    Both are NaN where too few people would be left to have a covariance.
    """
    rest = counts - weights
    divisor = rest - ddof
    shrink = weights / np.where(divisor > 1e-12 * counts, divisor, np.nan)
    return shrink, shrink * counts / rest


def _leverage_of_one(counts: np.ndarray) -> tuple[Array, Array]:
    """A pair that only two people answered stays as it is."""
    shrink, pull = _leverage(counts, 1, 1)
    return np.where(counts > 2, shrink, 0), np.where(counts > 2, pull, 0)


def _changes_with_gaps(
    block: Array, covariance: Covariance, parts: Parts, leverage: Callable[[np.ndarray], tuple[Array, Array]]
) -> tuple[Array, Array]:
    """How the parts' summed variances and the total's variance change without each person.

    Each covariance that a person shares in changes by a quadratic in their answers, by its count's
    `leverage`.
    """
    xp, answers = namespace(block), transposed(block)  # NumPy is quick along the people, who are many
    answered = ~xp.isnan(answers)
    filled, answered = xp.where(answered, answers, 0), xp.astype(answered, xp.float64)
    summed_products = partial(xp.einsum, "...jn,...jn->...n")

    def change(some: slice, constant: Array, linear: Array, quadratic: Array) -> Array:
        own = summed_products(constant.mT @ answered, answered[..., some, :])
        return own + summed_products(linear.mT @ answered - quadratic.mT @ filled, filled[..., some, :])

    within = whole = 0.0
    for some in spans(block.shape[-1], _ITEMS_AT_ONCE):
        cov, counts, means, other_means = (each[..., some] for each in (*covariance, covariance.means.mT))
        shrink, pull = leverage(counts)
        terms = (shrink * cov - pull * means * other_means, 2 * pull * means, pull)
        whole = whole + change(some, *terms)
        if parts.are_items:
            constant, linear, quadratic = (
                each[..., some, :].diagonal(0, -2, -1)[..., None, :] for each in terms
            )
            own = filled[..., some, :]
            within = (
                within + (constant @ answered[..., some, :] + linear @ own - quadratic @ own**2)[..., 0, :]
            )
        else:
            within = within + change(some, *(parts.together[:, some] * each for each in terms))
    return within, whole


def _weighted_changes_with_gaps(
    block: Array, covariance: Covariance, parts: Parts, weights: np.ndarray, ddof: int
) -> tuple[Array, Array]:
    """A weight's leverage differs from pair to pair, so each person's every pair is worked out."""
    xp, (first, second) = namespace(block), upper_triangle(block.shape[-1])
    cov, counts, first_mean, second_mean = (
        each[..., first, second, None] for each in (*covariance, covariance.means.mT)
    )
    adding = cells_per_pair(block.shape[-1]) * np.stack([parts.together[first, second], np.ones(len(first))])
    step, found = max(1, (_DEVICE_CELLS if is_jax(block) else _HOST_CELLS) // cov.size), []
    for span in spans(block.shape[-2], step):
        answers = transposed(block[..., span, :])
        own = (answers[..., first, :] - first_mean) * (answers[..., second, :] - second_mean)
        shrink, pull = _leverage(counts, weights[..., None, span], ddof)
        change = shrink * cov - pull * own  # NaN if they skipped the pair, or it needs them
        found.append(adding @ xp.where(xp.isnan(change), 0, change))
    changes = xp.concat(found, axis=-1)
    return changes[..., 0, :], changes[..., 1, :]


@fused
def _squares_about(scores: Array, means: np.ndarray) -> tuple[Array, Array]:
    """`_squares(scores - means)`, without a copy of the scores."""
    xp = namespace(scores)
    sums = xp.stack([-2 * means, xp.ones_like(means)], axis=-2) @ scores.mT
    within = xp.einsum("...j,...j->...", scores, scores) + (
        sums[..., 0, :] + xp.vecdot(means, means)[..., None]
    )
    return within, (sums[..., 1, :] - means.sum(-1, keepdims=True)) ** 2
