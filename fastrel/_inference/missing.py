"""Means and covariances by maximum likelihood, from rows with missing answers.

Pairwise deletion is biased when people skip items depending on their other answers, as when high scorers
break off. Maximum likelihood is not. It fits the normal model by EM, once. With K a person's inverse
covariance matrix of the items that they answered, padded with zeros, and z = K (x - mean), their score is

    s = (z, z z' - K)

and a resample's fit is the sample's plus inv(H) times its summed scores, for the observed information H.
So the scores are ordinary features, and no resample needs a fit of its own. All this is worked out for
answers whitened by the fit, where H is near the identity, and so needs no more than single precision.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import scipy  # which loads each part when it is first used

from fastrel._compute.arrays import Array, spans
from fastrel._compute.features import Features, upper_triangle
from fastrel._compute.passes import each_slice
from fastrel._compute.sample import Sample, View, effective_size
from fastrel._compute.tiles import ONE_BLAS_THREAD
from fastrel._inference.alpha import alpha_from_cov, normal_theory_se
from fastrel._inference.moments import Covariance, Moments, correlations, sample_covariance, symmetric
from fastrel._messages import InputError, WayOn

MAX_ITEMS_FOR_ML = 100  # the information matrix has J^4 / 4 cells
_MOST_STEPS, _CONVERGED = 1000, 1e-7  # in standard deviations
_SMALLEST_EIGENVALUE = 1e-3  # of the correlations; below it, a fit rests on too few people to be preferred
_CELLS_AT_ONCE = 2**20
_MOST_ITEMS_IN_DOUBLE = 40  # beyond this, H is worth halving in size and time

_NOTABLE_GAP = 0.005
_PEOPLE_PER_ITEM = 3
_PEOPLE_COMPARED = (4000, 20_000)  # a hundredth of a large sample, within these bounds
# The two alphas differ by at most about this many times the share of missing answers, times 1 - alpha.
_LARGEST_BIAS = 5
_LIGHT_GAPS, _BEYOND_CHANCE = 0.04, 3  # a share of the answers; standard errors


class NormalFit(NamedTuple):
    mean: np.ndarray
    cov: np.ndarray  # divided by n

    @property
    def root(self) -> np.ndarray:
        """L, with L L' = `cov`. It takes whitened answers to the real ones."""
        return np.linalg.cholesky(self.cov)


class _Run(NamedTuple):
    """Rows that each lack m answers."""

    items: np.ndarray  # (patterns, m): those that are missing
    weights: np.ndarray  # (patterns,)
    pattern: np.ndarray  # (rows,): each one's, counted from the run's first
    cells: np.ndarray  # (rows, m): where the gaps are in the flattened table


class _Patterns:
    """A sample's rows, ordered by how many answers they lack and then by which.

    A row holds sqrt(weight) * (1, answers), with 0 for a missing answer. Only the rows' cross-products
    matter, so a pattern of gaps that many people share is kept as J + 1 rows that have the same products.
    """

    def __init__(self, sample: Sample) -> None:
        def condensed(rows: slice) -> tuple[np.ndarray, np.ndarray]:
            block = np.asarray(sample.block(rows))
            missing = np.isnan(block)
            table = np.column_stack([np.ones(len(block)), np.where(missing, 0, block)])
            return _condensed(
                table if sample.weights is None else table * sample.weights[rows, None] ** 0.5, missing
            )

        parts = list(each_slice(sample.rows, condensed))
        self.rows, missing = (
            parts[0] if len(parts) == 1 else _condensed(*map(np.concatenate, zip(*parts, strict=True)))
        )
        order, starts, sizes = _by_pattern(missing)
        self.rows, self.missing = self.rows[order], missing[order[starts]]
        self.pattern = np.repeat(np.arange(len(starts)), sizes)
        self._answered = ~missing[order]
        self.weights = np.bincount(self.pattern, self.rows[:, 0] ** 2)

    def deviations(self, mean: np.ndarray) -> np.ndarray:
        return (self.rows[:, 1:] - self.rows[:, :1] * mean) * self._answered

    @cached_property
    def runs(self) -> list[_Run]:
        n_missing, n_items, found = self.missing.sum(1)[self.pattern], self.missing.shape[1], []
        for size in np.unique(n_missing[n_missing > 0]).tolist():
            first, last = n_missing.searchsorted([size, size + 1]).tolist()
            for start in range(first, last, step := max(1, _CELLS_AT_ONCE // size**2)):
                rows = np.arange(start, min(start + step, last))
                patterns = self.pattern[rows]
                items = self.missing[patterns[0] : patterns[-1] + 1].nonzero()[1].reshape(-1, size)
                own = patterns - patterns[0]
                weights = np.bincount(own, self.rows[rows, 0] ** 2)
                found.append(_Run(items, weights, own, rows[:, None] * n_items + items[own]))
        return found


def _by_pattern(missing: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """An order that puts like rows together, those with fewest gaps first; each pattern's start and size."""
    keys = np.ascontiguousarray(np.packbits(missing, axis=1).T)
    order = np.lexsort([*keys, np.bitwise_count(keys).sum(0, dtype=np.int16)])
    keys, changes = keys.take(order, axis=1), np.ones(len(order) + 1, bool)
    changes[1:-1] = (keys[:, 1:] != keys[:, :-1]).any(0)
    bounds = changes.nonzero()[0]
    return order, bounds[:-1], bounds[1:] - bounds[:-1]


def _condensed(rows: np.ndarray, missing: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    order, starts, sizes = _by_pattern(missing)
    width = rows.shape[1]
    kept = np.ones(len(rows), dtype=bool)
    for start, size in zip(starts[sizes > 4 * width], sizes[sizes > 4 * width], strict=True):
        members = order[start : start + size]
        own = rows[members]
        values, vectors = np.linalg.eigh(own.T @ own)
        rows[members[:width]], kept[members[width:]] = (vectors * np.sqrt(np.maximum(values, 0))).T, False
    return rows[kept], missing[kept]


def _em_steps(patterns: _Patterns, start: Covariance) -> Iterator[NormalFit]:
    """Each step fills in every missing answer by regression on the person's others, and takes the moments."""
    sd, size, weight = np.sqrt(start.matrix.diagonal()), len(start.matrix), patterns.weights.sum()
    # Pairwise covariances need not be positive definite.
    values, vectors = np.linalg.eigh(correlations(start.matrix))
    mean, cov = start.means.diagonal(), vectors * np.maximum(values, 0.05) @ vectors.T * np.outer(sd, sd)
    for _ in range(_MOST_STEPS):
        precision, deviations = np.linalg.inv(cov), patterns.deviations(mean)
        pull, unexplained = deviations @ precision, np.zeros(size * size)
        for items, weights, own, cells in patterns.runs:
            pairs = items[:, :, None] * size + items[:, None, :]
            residual = np.linalg.inv(precision.take(pairs))
            deviations.put(cells, -np.einsum("nij,nj->ni", residual[own], pull.take(cells)))
            residual *= weights[:, None, None]
            unexplained += np.bincount(pairs.ravel(), residual.ravel(), size * size)
        shift = patterns.rows[:, 0] @ deviations / weight
        mean = mean + shift
        cov = (deviations.T @ deviations + unexplained.reshape(size, size)) / weight - np.outer(shift, shift)
        yield NormalFit(mean, cov)


def _converged(
    patterns: _Patterns, start: Covariance, enough: Callable[[NormalFit], bool]
) -> NormalFit | None:
    """None if EM does not settle, heads for a singular matrix, or has shown `enough`."""
    units = np.sqrt(np.outer(start.matrix.diagonal(), start.matrix.diagonal()))
    previous = np.full_like(units, np.inf)
    for fit in _em_steps(patterns, start):
        if enough(fit) or not np.linalg.eigvalsh(fit.cov / units)[0] > 1e-8:
            break
        if np.max(abs(fit.cov - previous) / units) < _CONVERGED:
            return fit
        previous = fit.cov
    return None


@dataclass(frozen=True, eq=False, kw_only=True)
class LikelihoodMoments(Moments):
    """Each person's count and score: the features whose sums give a resample's maximum-likelihood moments.

    `varies` marks the columns in the fit; a constant one has no place there. Columns after the first
    `n_columns` are auxiliary: they inform the fit, and are left out of its moments.
    """

    fit: NormalFit
    varies: np.ndarray
    pairwise: Covariance
    patterns: _Patterns
    n_people: int

    is_pairwise = False
    runs_on_jax = False
    __eq__, __hash__ = object.__eq__, object.__hash__

    @property
    def products_per_person(self) -> int:
        return (len(self.fit.mean) + 1) * (len(self.fit.mean) + 2) // 2

    @property
    def width(self) -> int:
        return self.products_per_person

    def cells_per_sum(self, n_rows: int) -> int:
        return Features.cells_per_sum(self, n_rows)

    def suited_to(self, block: Array, *, whole_weights: bool) -> Self:
        return self

    def summer(self, block: Array, n_sums: int) -> Callable[[Array], Array]:
        return Features.summer(self, block, n_sums)

    def unweighted_sum(self, block: Array) -> Array:
        return self.expand(block).sum(-2)

    def expand(self, block: Array) -> np.ndarray:
        deviations = np.asarray(block)[..., self.varies].reshape(-1, len(self.fit.mean)) - self.fit.mean
        (first, second), size = upper_triangle(len(self.fit.mean)), len(self.fit.mean)
        found = np.ones((len(deviations), self.width))
        for rows in spans(len(deviations), max(1, _CELLS_AT_ONCE // size**2)):
            missing = np.isnan(deviations[rows])
            order, starts, sizes = _by_pattern(missing)
            pattern = np.empty(len(order), dtype=np.intp)
            pattern[order] = np.repeat(np.arange(len(starts)), sizes)
            filled = np.where(missing, 0, deviations[rows])
            z, k = _whitened(self.fit, filled, missing[order[starts]], pattern)
            found[rows, 1:] = np.hstack([z, z[:, first] * z[:, second] - k[pattern]])
        return found.reshape(*block.shape[:-1], -1)

    def covariance(self, sums: np.ndarray) -> Covariance:
        size, root = len(self.fit.mean), self.fit.root
        change = self.solve(sums[..., 1:] / sums[..., :1])
        in_cov = symmetric(change[..., size:], size) * (1 + np.eye(size))
        return self._as_covariance(
            self.fit.mean + change[..., :size] @ root.T, self.fit.cov + root @ in_cov @ root.T
        )

    def total_variance(self, sums: np.ndarray) -> np.ndarray:
        """It is linear in the mean score, so one solution serves every row of sums."""
        return self.estimate.matrix.sum() + (sums[..., 1:] / sums[..., :1]) @ self._pull_on_total

    @cached_property
    def _pull_on_total(self) -> np.ndarray:
        first, second = upper_triangle(len(self.fit.mean))
        total = self.fit.root[: np.count_nonzero(self.varies[: self.n_columns])].sum(0)
        slopes = np.concatenate([np.zeros(len(total)), 2 * total[first] * total[second]])
        return self.solve(slopes) * self._unbiasing

    @property
    def _unbiasing(self) -> float:
        return 1 if self.weighted else self.n_people / (self.n_people - 1)

    @cached_property
    def estimate(self) -> Covariance:
        return self._as_covariance(*self.fit)

    def _as_covariance(self, mean: np.ndarray, cov: np.ndarray) -> Covariance:
        """Over all items, and divided by n - 1 as pairwise covariances are."""
        items = slice(self.n_columns)
        placed = np.eye(len(self.varies))[self.varies, items]
        matrix = cov[..., items, items] if self.varies.all() else placed.T @ cov @ placed
        matrix = matrix * self._unbiasing
        means = np.where(self.varies[items], mean @ placed, self.pairwise.means.diagonal()[items])
        counts = np.broadcast_to(self.pairwise.counts[items, items], matrix.shape)
        return Covariance(matrix, counts, np.broadcast_to(means[..., None], matrix.shape))

    @property
    def is_sound(self) -> bool:
        """False if the fit is nearly singular."""
        return bool(np.linalg.eigvalsh(correlations(self.fit.cov))[0] >= _SMALLEST_EIGENVALUE)

    @cached_property
    def factored(self) -> tuple[np.ndarray, Any]:
        """H's Cholesky factor."""
        cho_factor = scipy.linalg.cho_factor  # loaded first, so that its BLAS is limited too
        try:
            with ONE_BLAS_THREAD:  # H is symmetric, and LAPACK goes by columns
                return cho_factor(
                    _information(self.patterns, self.fit).T, overwrite_a=True, check_finite=False
                )
        except np.linalg.LinAlgError:
            text = "Maximum likelihood finds no clear best fit: too few people answered some items together."
            raise InputError(text, WayOn("Use", missing="pairwise")) from None

    def solve(self, scores: np.ndarray) -> np.ndarray:
        """From mean scores (..., width - 1) to changes in the whitened means and covariances j <= k.

        A variance's is half its change.
        """
        columns = scores.reshape(-1, scores.shape[-1]).T.astype(self.factored[0].dtype)
        with ONE_BLAS_THREAD:
            return scipy.linalg.cho_solve(self.factored, columns, check_finite=False).T.reshape(scores.shape)


def _whitened(
    fit: NormalFit, deviations: np.ndarray, missing: np.ndarray, pattern: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's z; and K, packed as pairs, for each pattern of `missing` answers.

    `deviations` are 0 where missing, and `pattern` is each row's. Whitened, K projects away the few
    directions in which the missing answers would move a row.
    """
    whitening, n_missing = np.linalg.inv(fit.root), missing.sum(1)
    items = np.argsort(~missing, axis=1, kind="stable")[:, : n_missing.max()]
    padding = np.arange(items.shape[1]) >= n_missing[:, None]
    directions = whitening.T[items] * ~padding[..., None]
    crossed = directions @ directions.mT + padding[..., None] * np.eye(items.shape[1])
    k = np.eye(len(whitening)) - directions.mT @ np.linalg.solve(crossed, directions)
    first, second = upper_triangle(len(whitening))
    return np.einsum("nij,nj->ni", k[pattern], deviations @ whitening.T), k[:, first, second]


def _information(patterns: _Patterns, fit: NormalFit) -> np.ndarray:
    """H for one person, whose rows are the scores and whose columns are the means and the covariances j <= k.

    It maps (dmean, dC) to people's mean of (K dmean + K dC z, 2 sym(K dmean z' + K dC (z z' - K / 2))).
    So it is made of three sums, in which K and z z' are packed as pairs: of K, K z' and K (z z' - K / 2)'.
    """
    size, deviations = len(fit.mean), patterns.deviations(fit.mean)
    first, second = upper_triangle(size)
    n_pairs, dtype = len(first), np.float64 if size <= _MOST_ITEMS_IN_DOUBLE else np.float32
    of_k, of_kz, of_kzz = np.zeros(n_pairs), np.zeros((n_pairs, size)), np.zeros((n_pairs, n_pairs), dtype)
    for rows in spans(len(deviations), max(512, _CELLS_AT_ONCE // size**2)):
        present, starts, own = np.unique(patterns.pattern[rows], return_index=True, return_inverse=True)
        z, k = _whitened(fit, deviations[rows], patterns.missing[present], own)
        root_weights = patterns.rows[rows, :1]
        weighted_k = k * np.add.reduceat(root_weights**2, starts)
        of_k += weighted_k.sum(0)
        of_kz += k.T @ np.add.reduceat(z * root_weights, starts)
        crossed = np.add.reduceat(z[:, first] * z[:, second], starts) - weighted_k / 2
        of_kzz += k.T.astype(dtype) @ crossed.astype(dtype)
    pair, found = symmetric(np.arange(n_pairs), size), np.empty((size + n_pairs,) * 2, dtype)
    found[:size, :size] = symmetric(of_k, size)
    found[:size, size:] = of_kz[pair[:, first], second] + of_kz[pair[:, second], first]
    found[size:, :size] = found[:size, size:].T
    # Row (a, b) and column (c, d) add the cells (ac, bd) and (ad, bc) of the third sum and of its transpose.
    cells = first * n_pairs + pair[:, second], second * n_pairs + pair[:, first]
    for a in range(size):
        with_a, start = of_kzz[pair[a]] + of_kzz[:, pair[a]].T, size + pair[a, a]
        found[start : start + size - a, size:] = with_a.take(cells[0][a:]) + with_a.take(cells[1][a:])
    found /= patterns.weights.sum()
    return found


def by_likelihood(
    sample: Sample,
    pairwise: Covariance,
    varies: np.ndarray,
    enough: Callable[[NormalFit], bool] = lambda _: False,
) -> LikelihoodMoments | None:
    """The features of this sample under maximum likelihood, with its `estimate`; None if there is no fit."""
    centre = np.broadcast_to(sample.centre, len(varies))[varies]
    patterns = _Patterns(Sample(View(sample.rows, columns=np.flatnonzero(varies)), centre, sample.design))
    fit = _converged(patterns, Covariance(*(each[varies][:, varies] for each in pairwise)), enough)
    if fit is None:
        return None
    return LikelihoodMoments(
        len(varies),
        gaps=True,
        weighted=sample.weights is not None,
        fit=fit,
        varies=varies,
        pairwise=pairwise,
        patterns=patterns,
        n_people=sample.n_people,
    )


def with_auxiliaries(sample: Sample, varies: np.ndarray) -> LikelihoodMoments | None:
    """The moments of the first columns, one for each of `varies`, from a fit to all; None if unsound."""
    pairwise, n_columns = sample_covariance(sample, gaps=True), sample.rows.shape[1]
    if sample.n_people < _PEOPLE_PER_ITEM * n_columns or not np.isfinite(pairwise.matrix).all():
        return None
    found = by_likelihood(
        sample, pairwise, np.pad(varies, (0, n_columns - len(varies)), constant_values=True)
    )
    return replace(found, n_columns=len(varies)) if found and found.is_sound else None


def gaps_could_matter(sample: Sample, pairwise: Covariance, n_answers: np.ndarray, n_absent: int = 0) -> bool:
    """Whether EM is worth running: the gaps are not too few, and the people are well above the items.

    `n_absent` further people answered none of them.
    """
    if sample.n_people < _PEOPLE_PER_ITEM * len(n_answers):
        return False
    share_missing = 1 - n_answers.mean() / (sample.n_people + n_absent)
    light = share_missing < _LIGHT_GAPS and not n_absent  # these items cannot show how the absent differ
    if light and not _skippers_differ(pairwise, sample.n_people, n_answers):
        return False
    reach = _LARGEST_BIAS * share_missing * abs(1 - alpha_from_cov(pairwise.matrix))
    return reach > _notable_gap(sample, pairwise)


def _skippers_differ(pairwise: Covariance, n_people: int, n_answers: np.ndarray) -> bool:
    """Whether those who answered some item differ from everyone in their other answers, beyond chance."""
    shifts = pairwise.means.sum(0) - pairwise.means.trace()
    by_chance = pairwise.matrix.sum() * (1 / n_answers - 1 / n_people)
    return bool(np.any((shifts**2 > _BEYOND_CHANCE**2 * by_chance) & (n_answers < n_people)))


def by_likelihood_if_it_matters(
    sample: Sample, pairwise: Covariance, varies: np.ndarray
) -> LikelihoodMoments | None:
    """`by_likelihood`, if its alpha is notably unlike the pairwise one and its fit is sound; else None."""
    if varies.sum() < 2:  # alpha is 0 either way
        return None
    compared, start, notable = sample, pairwise, _notable_gap(sample, pairwise)
    if sample.n_people > 2 * (n_compared := int(np.clip(sample.n_people // 100, *_PEOPLE_COMPARED))):
        rows = np.linspace(0, sample.n_people - 1, n_compared).astype(int)
        compared = Sample(
            np.asarray(sample.block(rows)), design=sample.design and sample.design.of_rows(rows)
        )
        start = sample_covariance(compared, gaps=True)
        if not (np.isfinite(start.matrix).all() and np.array_equal(start.matrix.diagonal() > 0, varies)):
            compared, start = sample, pairwise
    gaps = [0.0]
    alpha = alpha_from_cov(start.matrix[np.ix_(varies, varies)])

    def settles_nearby(fit: NormalFit) -> bool:
        """EM's steps shrink geometrically, so a few of them show where it will end."""
        gaps.append(float(alpha_from_cov(fit.cov) - alpha))
        if len(gaps) < 3:
            return False
        before, last = abs(gaps[-2] - gaps[-3]), abs(gaps[-1] - gaps[-2])
        return bool(last < 0.9 * before and abs(gaps[-1]) + 10 * last < notable)

    found = by_likelihood(compared, start, varies, settles_nearby)
    if found is None or abs(gaps[-1]) <= notable or not found.is_sound:
        return None
    if compared is not sample and (found := by_likelihood(sample, pairwise, varies)):
        return found if differs_notably(found, sample, pairwise) else None
    return found


def differs_notably(found: LikelihoodMoments, sample: Sample, pairwise: Covariance) -> bool:
    """Whether its alpha is notably unlike that of this sample's pairwise covariances."""
    gap = alpha_from_cov(found.estimate.matrix) - alpha_from_cov(pairwise.matrix)
    return bool(abs(gap) > _notable_gap(sample, pairwise))


def _notable_gap(sample: Sample, pairwise: Covariance) -> float:
    """Half of alpha's standard error, or 0.005."""
    n_people = sample.n_people if sample.weights is None else effective_size(sample.weights)
    return float(np.fmax(_NOTABLE_GAP, normal_theory_se(pairwise.matrix, n_people) / 2))
