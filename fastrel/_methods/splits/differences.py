"""Listed splits of complete answers, from each person's difference between the halves.

A split's coefficient needs only the variances of that difference and of the total. So a resample costs people
times splits, however many items there are, and no covariance matrix is formed.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from fastrel._compute.arrays import reused, spans
from fastrel._compute.passes import as_floats
from fastrel._compute.sample import Sample, weights_of
from fastrel._compute.settings import Settings
from fastrel._compute.tiles import run_tiles
from fastrel._inference.alpha import NO_VARIANCE, Parts
from fastrel._methods.splits.coefficients import from_variances, linear_factor, spread_of
from fastrel._methods.splits.listed import ListedSplits

_SIGNS_IN_CACHE = 2**18


@dataclass(frozen=True)
class Differences:
    """Per-person features, whose weighted sums give alpha and each split's coefficient.

    The columns of `of_scale` are 1, the total, its square, the answers' sum of squares, and the answers. If
    items outnumber people, the answers are rotated into fewer columns, which keeps their summed variance.
    """

    coefficient: str
    n_items: int
    of_scale: np.ndarray
    of_splits: np.ndarray  # (people, 2 or 3, splits): the difference, its square, and that times the total
    factors: np.ndarray | None  # each split's `linear_factor`
    exact_sd: float  # of split-half alpha over all splits

    @classmethod
    def of(cls, sample: Sample, splits: ListedSplits, settings: Settings) -> Self:
        shares = weights_of(sample.design, sample.n_people)
        shares, answers = shares / shares.sum(), as_floats(sample.rows, slice(0, sample.n_people))
        answers = answers - shares @ answers
        total, (n_people, n_items) = answers.sum(1), answers.shape
        rotated = answers
        if n_items > n_people:
            spectrum, vectors = np.linalg.eigh(answers @ answers.T)
            rotated = vectors * np.sqrt(np.maximum(spectrum, 0))
        of_scale = np.column_stack([np.ones(n_people), total, total**2, np.vecdot(answers, answers), rotated])

        linear = linear_factor(splits.coefficient, n_items) is not None
        of_splits, gaps = np.empty((n_people, 2 if linear else 3, splits.n_splits)), np.empty(splits.n_splits)
        job, n_pieces = partial(_of_piece, answers, splits), splits.n_pieces
        here = Settings(progress=settings.progress)  # sending the answers would take longer than the product
        parts = run_tiles(job, range(n_pieces), n_pieces, here, label="Splits", threads=True)
        for span, part in zip(spans(splits.n_splits, splits.piece_size), parts, strict=True):
            of_splits[:, 0, span], gaps[span] = part
        np.square(of_splits[:, 0], out=of_splits[:, 1])
        if not linear:
            np.multiply(of_splits[:, 0], total[:, None], out=of_splits[:, 2])
        factors = (
            np.broadcast_to(linear_factor(splits.coefficient, n_items, gaps), len(gaps)) if linear else None
        )
        sd = _exact_sd(answers, rotated, shares)
        return cls(splits.coefficient, n_items, of_scale, of_splits, factors, sd)

    @np.errstate(all="ignore")
    def __call__(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Weights (n_sums, people) -> alpha (n_sums,), and the coefficients (n_sums, n_splits)."""
        shares = weights / weights.sum(1, keepdims=True)
        means, of_splits = shares @ self.of_scale, shares @ self.of_splits.reshape(shares.shape[1], -1)
        within = means[:, 3] - np.vecdot(means[:, 4:], means[:, 4:])
        alphas = Parts.single_items(self.n_items).alpha(within, _total_variance(means))
        values = self.coefficients(means, of_splits.reshape(len(shares), *self.of_splits.shape[1:]))
        values[np.isnan(alphas)] = np.nan
        return alphas, values

    def in_sample(self, sample: Sample) -> np.ndarray:
        """The coefficients of the data as given."""
        return self(weights_of(sample.design, sample.n_people)[None])[1][0]

    def statistic(self, some: slice) -> tuple[np.ndarray, Callable[[np.ndarray], np.ndarray]]:
        """For `infer`: the people's features for some splits, and the coefficients from their sums."""
        own = replace(self, factors=None if self.factors is None else self.factors[some])
        of_splits = self.of_splits[..., some]

        def value(sums: np.ndarray) -> np.ndarray:
            means = sums / sums[:, :1]
            return own.coefficients(means, means[:, 3:].reshape(len(sums), *of_splits.shape[1:]))

        return np.hstack([self.of_scale[:, :3], of_splits.reshape(len(of_splits), -1)]), value

    def coefficients(self, of_scale: np.ndarray, of_splits: np.ndarray) -> np.ndarray:
        """From the features' means, each with a first axis of sums. Consumes `of_splits`."""
        mean, variance, *crossed = of_splits.swapaxes(0, 1)
        of_total = _total_variance(of_scale)[:, None]
        imbalance = (crossed[0] - mean * of_scale[:, 1:2]) / of_total if crossed else None
        variance -= np.square(mean, out=mean)
        variance /= of_total
        if self.factors is None:
            return from_variances(self.coefficient, variance, imbalance)
        return np.multiply(np.subtract(1, variance, out=variance), self.factors, out=variance)


def _total_variance(means: np.ndarray) -> np.ndarray:
    """NaN where only rounding error is left, as in a resample of one repeated person."""
    variance = means[:, 2] - means[:, 1] ** 2
    return np.where(variance > NO_VARIANCE * means[:, 2], variance, np.nan)


def _of_piece(answers: np.ndarray, splits: ListedSplits, number: int) -> tuple[np.ndarray, Any]:
    """The differences (people, splits), and by how many items each split's halves differ."""
    by_item = splits.piece(number).T
    differences = np.zeros((len(answers), by_item.shape[1]))
    for some in spans(len(by_item), _SIGNS_IN_CACHE // by_item.shape[1]):
        signs = reused("signs", by_item[some].shape)
        signs[:] = by_item[some]
        differences += answers[:, some] @ signs
    return differences, splits.n_items % 2 if splits.signs is None else by_item.sum(0, dtype=float)


def _exact_sd(answers: np.ndarray, rotated: np.ndarray, shares: np.ndarray) -> float:
    """The interactions' sum of squares follows from the covariances' own, diagonal and row sums."""
    n_items, weighted_total = answers.shape[1], shares * answers.sum(1)
    size, variances = n_items + n_items % 2, np.einsum("n,nj,nj->j", shares, answers, answers)
    rows = weighted_total @ answers - variances
    squares = np.sum((rotated.T * shares @ rotated) ** 2) - variances @ variances
    squares += (rows.sum() ** 2 / (size - 1) - 2 * rows @ rows) / (size - 2)
    spread = spread_of(max(squares, 0), size) / (rows.sum() + variances.sum())
    return float(linear_factor("alpha", n_items) * spread)
