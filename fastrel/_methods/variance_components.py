"""The variances p, r and e in: rating = mean + person + rater + residual.

Complete ratings give them through the mean squares P, R and E of n people and k raters:

    p = (P - E) / k      r = (R - E) / n      e = E

With gaps they are fitted by restricted maximum likelihood (REML), as lme4 fits them. A resample or jackknife
replicate is then one step of Fisher scoring away from that fit. That step is linear in each person's share of
the likelihood's gradient, so it costs no more with thousands of raters than with two.

Where few raters rate more than one person, little tells r from e, and one step cannot show how little. The
profile likelihood of p / e then gives limits for that ratio.
"""

from collections.abc import Callable
from functools import partial
from itertools import combinations
from typing import NamedTuple

import numpy as np
import scipy  # which loads each part when it is first used

from fastrel._compute.limits import refuse_above
from fastrel._inference.minimize import Derivatives, minimize
from fastrel._messages import InputError, option
from fastrel._table.ratings.table import Ratings

MAX_CROSSED = 5_000  # of people or raters, whichever are fewer
_STEP = 1e-3  # of the finite differences, on the log scale
_LARGEST_RATIO = 1e6  # of a variance to the residual's. Beyond it there is no residual, but for rounding.
_FEW_EACH, _FEW_REPEATS = 3, 300  # ratings by one rater; ratings in all that are not a rater's first
_ALL_BUT_NO_RESIDUAL = 1e3  # r / e
_BISECTIONS = 12


class Components(NamedTuple):
    """Arrays (B,). The last two come from the model without raters, whose residual holds their variance."""

    person: np.ndarray
    rater: np.ndarray
    residual: np.ndarray
    one_way_person: np.ndarray
    one_way_residual: np.ndarray


class Decomposition(NamedTuple):
    """`of_sums` takes weighted sums (B, width) of the rows of `table`, which has one for each person.

    If `pooled`, r could not be told from e: r is then 0, and e holds both. If it barely could, `ratio_limits`
    takes a confidence level to the limits (2,) of p / e.
    """

    table: np.ndarray
    of_sums: Callable[[np.ndarray], Components]
    pooled: bool = False
    ratio_limits: Callable[[float], np.ndarray] | None = None


def decompose(ratings: Ratings) -> Decomposition:
    if ratings.complete:
        return _by_mean_squares(ratings.value.reshape(ratings.n_people, -1))
    n_raters = len(ratings.raters)
    n_repeats = len(ratings.value) - n_raters
    few_repeats = n_repeats < min((_FEW_EACH - 1) * n_raters, _FEW_REPEATS)
    one_way = _Likelihood(ratings, with_raters=False)
    without_raters = with_raters = _pseudo_values(ratings, one_way, _fitted_ratios(ratings, one_way))
    pooled, ratio_limits = n_repeats == 0, None
    if not pooled:
        two_way = _Likelihood(ratings, with_raters=True)
        ratios = _fitted_ratios(ratings, two_way)
        # Among few repeats, a fit with no residual or no peak is a fluke of those few.
        pooled = few_repeats and not np.all(ratios < [_LARGEST_RATIO, _ALL_BUT_NO_RESIDUAL])
        if not pooled:
            with_raters = _pseudo_values(ratings, two_way, ratios)
            ratio_limits = partial(_profile_limits, two_way, ratios) if few_repeats else None
    table = np.column_stack([np.ones(ratings.n_people), with_raters, without_raters[:, [0, 2]]])
    return Decomposition(table, lambda sums: Components(*(sums[:, 1:] / sums[:, :1]).T), pooled, ratio_limits)


def true_share(true: np.ndarray, error: np.ndarray) -> np.ndarray:
    """true / (true + error). NaN if that sum is not positive, where a negative variance would give over 1."""
    return true / np.where(true + error > 0, true + error, np.nan)


def _by_mean_squares(scores: np.ndarray) -> Decomposition:
    k, centre = scores.shape[1], np.einsum("ij->j", scores) / len(scores)
    table = np.ones((len(scores), k + 4))
    deviations = np.subtract(scores, centre, out=table[:, 4:])
    table[:, 1] = means = np.einsum("ij->i", deviations) / k
    deviations -= means[:, None]
    table[:, 2], table[:, 3] = means**2, np.einsum("ij,ij->i", deviations, deviations)

    def of_sums(sums: np.ndarray) -> Components:
        n, of_means, of_squared_means, of_squares = sums[:, :4].T
        shifts = sums[:, 4:] / n[:, None]
        between = k * (of_squared_means - of_means**2 / n) / (n - 1)
        residual = (of_squares - n * np.vecdot(shifts, shifts)) / ((n - 1) * (k - 1))
        person, rater = (between - residual) / k, np.var(centre + shifts, axis=1, ddof=1) - residual / n
        return Components(person, rater, residual, person - rater / k, rater + residual)

    return Decomposition(table, of_sums)


class _Likelihood:
    """The restricted likelihood of the ratios (p / e, r / e), with each person's rows weighted.

    The effects of people or of raters, whichever are more, are absorbed one by one. That leaves dense
    equations for the fewer, the mean and the ratings, in that order.
    """

    def __init__(self, ratings: Ratings, *, with_raters: bool) -> None:
        self.person, self.value = ratings.person, ratings.value - ratings.value.mean()
        self.rater = ratings.rater if with_raters else np.zeros_like(ratings.rater)
        # Searches run on log(ratio + offset), which is near quadratic and reaches a ratio of 0.
        self.offsets = 1 / np.array([ratings.counts.max(), np.bincount(self.rater).max()])
        self.with_raters = with_raters
        weights = ratings.weights[ratings.person]
        self.df = weights.sum() - 1
        self.priors = ratings.weights, np.ones(self.rater.max() + 1)  # how often each effect counts
        self.many = int(len(self.priors[1]) > len(self.priors[0]))
        self.codes = absorbed, kept = [self.person, self.rater][:: 1 - 2 * self.many]
        self.size = size = len(self.priors[1 - self.many]) + 2
        refuse_above(
            size - 2, MAX_CROSSED, "people and at least as many raters", f"Analyse parts with {option('by')}."
        )
        rows = np.arange(len(kept))
        indicators = scipy.sparse.csr_array((np.ones(len(kept)), (rows, kept)))
        columns = scipy.sparse.hstack(
            [indicators, np.column_stack([np.ones(len(kept)), self.value])], format="csr"
        )
        self.products = ((columns.T * weights) @ columns).tocoo()
        self.totals = scipy.sparse.csr_array((weights, (absorbed, rows))) @ columns
        # Effects with equally many ratings shrink alike, so their outer products are summed once.
        prior = self.priors[self.many]
        counts = np.bincount(absorbed) if self.many == 0 else np.bincount(absorbed, weights)
        self.counts, self.kind = np.unique(counts, return_inverse=True)
        cells = self.totals.tocoo()
        apart = scipy.sparse.csr_array(
            (cells.data / prior[cells.row], (self.kind[cells.row] * size + cells.col, cells.row)),
            shape=(len(self.counts) * size, len(prior)),
        )
        self.outer = (apart @ self.totals).tocoo().reshape(len(self.counts), size**2).T
        self.frequencies = np.bincount(self.kind, prior)

    def _equations(self, ratios: np.ndarray) -> np.ndarray:
        """With the kept effects in units of their prior SD, so that a ratio of 0 is no special case."""
        ratio = ratios[self.many]
        matrix = (self.outer @ (-ratio / (1 + ratio * self.counts))).reshape(self.size, self.size)
        matrix[self.products.row, self.products.col] += self.products.data
        units = self._units(ratios)
        matrix *= units
        matrix *= units[:, None]
        np.einsum("jj->j", matrix)[:-2] += 1
        return matrix

    def _units(self, ratios: np.ndarray) -> np.ndarray:
        return np.sqrt(np.append(ratios[1 - self.many] / self.priors[1 - self.many], [1, 1]))

    def parts(self, ratios: np.ndarray) -> tuple[float, float]:
        """The log determinant D and the residual variance e. REML minimises D + df log e."""
        factor, failed = scipy.linalg.lapack.dpotrf(self._equations(ratios).T, clean=False, overwrite_a=True)
        if failed:
            return np.inf, np.inf
        pivots = factor.diagonal() ** 2
        determinant = self.frequencies @ np.log1p(ratios[self.many] * self.counts) + np.log(pivots[:-1]).sum()
        if self.many == 1:  # a person's own determinant counts as often as they do, not once
            determinant += (self.priors[0] - 1) @ np.log1p(ratios[0] * np.bincount(self.person))
        return determinant, pivots[-1] / self.df

    def criterion(self, at: np.ndarray) -> float:
        """Minus twice the log likelihood, at a point of a search."""
        determinant, residual = self.parts(self.ratios_at(at))
        return determinant + self.df * np.log(residual)

    def ratios_at(self, at: np.ndarray) -> np.ndarray:
        """Without raters, a point has only the first of its two coordinates."""
        return np.append(np.maximum(np.exp(at) - self.offsets[: len(at)], 0), [0] * (2 - len(at)))

    def effects(self, ratios: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The best predictions of each rating's person effect, rater effect and residual."""
        matrix, ratio = self._equations(ratios), ratios[self.many]
        solved = (
            scipy.linalg.cho_solve(scipy.linalg.cho_factor(matrix[:-1, :-1]), matrix[:-1, -1])
            * self._units(ratios)[:-1]
        )
        left = self.totals @ np.append(-solved, 1) / self.priors[self.many]
        both = (left * ratio / (1 + ratio * self.counts[self.kind]))[self.codes[0]], solved[self.codes[1]]
        return both[self.many], both[1 - self.many], self.value - solved[-1] - sum(both)


def _search(criterion: Callable[[np.ndarray], float], start: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """The best log(ratios + offsets), or NaN if there is none. `start` holds ratios."""
    lowest, highest = np.log(offsets), np.log(2 * _LARGEST_RATIO)

    def objective(at: np.ndarray, _rows: np.ndarray) -> Derivatives:
        return Derivatives(*(np.array([each]) for each in _differences(criterion, at[0], lowest)))

    at = np.log(start + offsets)[None]
    return minimize(objective, at, largest=np.inf, lower=lowest, upper=highest, tolerance=1e-6)[0]


def _fitted_ratios(ratings: Ratings, likelihood: _Likelihood) -> np.ndarray:
    """(p / e, r / e), with NaN if the likelihood has no peak."""
    free = slice(1 + likelihood.with_raters)
    found = _search(likelihood.criterion, _rough_ratios(ratings)[free], likelihood.offsets[free])
    return likelihood.ratios_at(found)


def _profile_limits(likelihood: _Likelihood, ratios: np.ndarray, level: float) -> np.ndarray:
    """The lowest and highest p / e that a likelihood-ratio test does not reject."""
    offsets = likelihood.offsets
    fitted = np.log(ratios + offsets)
    allowed = likelihood.criterion(fitted) + scipy.special.chdtri(1, 1 - level)

    def rejected(first: float) -> bool:
        def criterion(second: np.ndarray) -> float:
            return likelihood.criterion(np.append(first, second))

        # The data fix p / (r + e) far better than either ratio, so the start keeps it.
        start = np.maximum((ratios[1:] + 1) * np.exp(first - fitted[0]) - 1, 0)
        best = _search(criterion, start, offsets[1:])
        return criterion(np.where(np.isnan(best), np.log(start + offsets[1:]), best)) > allowed

    limits = []
    for outside in np.log(np.array([0, _LARGEST_RATIO]) + offsets[0]):
        inside = fitted[0]
        if rejected(outside):
            for _ in range(_BISECTIONS):
                middle = (inside + outside) / 2
                inside, outside = (inside, middle) if rejected(middle) else (middle, outside)
        limits.append(outside)
    return np.maximum(np.exp(limits) - offsets[0], 0)


def _pseudo_values(ratings: Ratings, likelihood: _Likelihood, ratios: np.ndarray) -> np.ndarray:
    """Each person's pseudo-values (n, 3): their weighted mean is (p, r, e), in the sample or a resample."""
    if np.isnan(ratios).any():
        raise InputError(
            "These ratings do not determine the variances of people, raters and residuals: too few people "
            "share their raters."
        )
    person_effects, rater_effects, residuals = likelihood.effects(ratios)
    if ratios.max() >= _LARGEST_RATIO:
        return _without_residual(ratings, person_effects, rater_effects)
    variances = likelihood.parts(ratios)[1] * np.append(ratios, 1)
    free = [0, 1, 2] if likelihood.with_raters else [0, 2]
    information = _information(likelihood, variances, free, np.append(likelihood.offsets, 0)[free])
    steps = np.zeros((ratings.n_people, 3))
    steps[:, free] = _scores(ratings, variances, residuals)[:, free] @ np.linalg.pinv(information)
    n = ratings.n_people
    return variances + steps * n**2 / (n - 1)  # n / (n - 1) for the mean, which moves with each person


def _rough_ratios(ratings: Ratings) -> np.ndarray:
    """A start, from sweeping out the people's means and then the raters'."""
    means = np.bincount(ratings.person, ratings.value) / ratings.counts
    within = ratings.value - means[ratings.person]
    sizes = np.bincount(ratings.rater)
    of_raters = np.bincount(ratings.rater, within) / (sizes + 1)
    residual = np.sum((within - of_raters[ratings.rater]) ** 2) / (len(within) - len(means))
    return np.array([means.var(), of_raters.var()]) / max(residual, ratings.value.var() / 100)


def _differences(
    function: Callable[[np.ndarray], float], at: np.ndarray, lowest: np.ndarray
) -> tuple[float, np.ndarray, np.ndarray]:
    """The value, gradient and Hessian at a point, from points nearby that are not below `lowest`."""
    centre, axes = np.maximum(at, lowest + _STEP), _STEP * np.eye(len(at))
    middle = function(centre)
    up, down = (np.array([function(centre + sign * axis) for axis in axes]) for sign in (1, -1))
    hessian = np.diag(up + down - 2 * middle)
    for first, second in combinations(range(len(at)), 2):
        corner = function(centre + axes[first] + axes[second])
        hessian[first, second] = hessian[second, first] = corner - up[first] - up[second] + middle
    hessian /= _STEP**2
    value = middle if np.array_equal(at, centre) else function(at)
    return value, (up - down) / (2 * _STEP) + hessian @ (at - centre), hessian


def _information(
    likelihood: _Likelihood, variances: np.ndarray, free: list[int], offsets: np.ndarray
) -> np.ndarray:
    """Twice the expected information on the `free` variances: minus the Hessian of the log determinant."""
    units = variances[free] + offsets * variances[2]

    def determinant(at: np.ndarray) -> float:
        moved = np.zeros(3)
        moved[free] = np.maximum(at * units, 0)
        return likelihood.parts(moved[:2] / moved[2])[0] + likelihood.df * np.log(moved[2])

    return -_differences(determinant, variances[free] / units, np.zeros(len(free)))[2] / np.outer(
        units, units
    )


def _scores(ratings: Ratings, variances: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    """What leaving out each person takes from twice the likelihood's gradient in (p, r, e): (n, 3).

    With u = residuals / e, the gradient holds the squares of u's sums by person, of its sums by rater, and of
    u itself, each less its expectation.
    """
    (p, r, e), m, weights = variances, ratings.counts, ratings.weights
    person, rater, k = ratings.person, ratings.rater, len(ratings.raters)
    u, of_mean = residuals / e, 1 / (e + m * p)
    # A rater's other ratings absorb part of the loss of one, by how much they tell of that rater.
    telling = (1 - p * of_mean * (k - m) / (k - 1))[person]
    others = np.maximum(np.bincount(rater, weights[person] * telling)[rater] - telling, 0)
    lost = u / (1 + others * r / e)
    of_raters = lost * (2 * np.bincount(rater, weights[person] * u)[rater] - lost)
    squares = np.column_stack(
        [np.bincount(person, u) ** 2, np.bincount(person, of_raters), np.bincount(person, u**2)]
    )
    expected = np.column_stack([m * of_mean, m, (m - 1) / e + of_mean])
    return squares - expected * (weights @ squares) / (weights @ expected)


def _without_residual(ratings: Ratings, person_effects: np.ndarray, rater_effects: np.ndarray) -> np.ndarray:
    """Pseudo-values for ratings that are exactly person + rater, whose effects are therefore known."""
    of_people = np.bincount(ratings.person, person_effects) / ratings.counts
    of_raters = np.bincount(ratings.rater, rater_effects) / np.bincount(ratings.rater)
    n = ratings.n_people
    squares = (of_people - np.average(of_people, weights=ratings.weights)) ** 2 * n / (n - 1)
    return np.column_stack([squares, np.full(n, of_raters.var(ddof=1)), np.zeros(n)])
