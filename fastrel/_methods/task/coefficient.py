"""Generalized alpha of part scores, pooled over splits, and its sampling error over people.

    alpha = K / (K - 1) (1 - the parts' summed variances / the variance of their total)

Over random splits, both variances are averaged before the ratio is taken.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special

from fastrel._compute.arrays import Array
from fastrel._compute.features import Features
from fastrel._compute.sample import Design, Sample, weights_of
from fastrel._compute.settings import Settings
from fastrel._inference.alpha import Parts
from fastrel._inference.infer import Estimates, infer
from fastrel._inference.intervals import DEFAULT_METHOD
from fastrel._inference.jackknife import leave_each_out, ratio_without_each, summarise
from fastrel._inference.statistic import RAW, RELIABILITY, Replicates, Statistic, Studentized
from fastrel._methods.task.splitter import PartScores, Splitter
from fastrel._table.table import FEWEST_PEOPLE

_N_INFLUENCE_TERMS = 5


@dataclass(frozen=True)
class Pooled:
    """One score's coefficient as 1 - sum(error) / sum(total), with a term of each for every person."""

    people: np.ndarray  # their positions among everyone
    design: Design | None
    weights: np.ndarray
    means: np.ndarray  # (K, people)
    part_noise: np.ndarray
    total_noise: np.ndarray
    extra_noise: Array = 0  # what both hold for the whole score's own error
    n_right_or_wrong: float | None = None  # a person's trials, if the score is their share of 1s

    @classmethod
    def of(
        cls, parts: PartScores, design: Design | None, score: int = 0, among: Array = True
    ) -> "Pooled | None":
        """None if the coefficient is undefined."""
        people = np.flatnonzero(parts.kept[score] & among)
        design = design and design.of_rows(people)
        weights = weights_of(design, len(people))
        if np.count_nonzero(weights) < FEWEST_PEOPLE:
            return None
        arrays = (each[score][..., people] for each in (parts.means, parts.part_noise, parts.total_noise))
        pooled = cls(people, design, weights, *arrays)
        if parts.extra_error is not None:
            n_parts = len(pooled.means)
            error = (n_parts * pooled.part_noise - pooled.total_noise) / (n_parts - 1)
            pooled = pooled._with_noise(parts.extra_error[score, people] * error)
        return pooled if np.isfinite(pooled.estimate) else None

    @classmethod
    def of_score(cls, splitter: Splitter, parts: PartScores, score: int = 0) -> "Pooled | None":
        """None too if people's scores differ only by rounding."""
        pooled = cls.of(parts, splitter.trials.design, score)
        if pooled is None or not splitter.varies(score, parts.kept[score]):
            return None
        return replace(pooled, n_right_or_wrong=splitter.n_right_or_wrong(score, pooled.people))

    def of_some(self, chosen: np.ndarray) -> "Pooled":
        """For the people that this mask marks."""
        arrays = ("people", "weights", "means", "part_noise", "total_noise")
        design = self.design and self.design.of_rows(chosen)
        return replace(
            self, design=design, extra_noise=0, **{name: getattr(self, name)[..., chosen] for name in arrays}
        )

    def variance_of(self, scores: np.ndarray) -> float:
        """Of everyone's `scores` among these people, with the divisor n - 1."""
        centred, n = scores[self.people] - self._share @ scores[self.people], np.count_nonzero(self.weights)
        return float(self._share @ centred**2 * n / (n - 1))

    def _with_noise(self, extra: Array) -> "Pooled":
        return replace(
            self, part_noise=self.part_noise + extra, total_noise=self.total_noise + extra, extra_noise=extra
        )

    @property
    def of_parts(self) -> "Pooled":
        """For the sum of the part scores as they are, with no allowance for the whole score's error."""
        return self._with_noise(-self.extra_noise) if np.any(self.extra_noise) else self

    @cached_property
    def _share(self) -> np.ndarray:
        return self.weights / self.weights.sum()

    @cached_property
    def _deviations(self) -> np.ndarray:
        return self.means - (self.means @ self._share)[:, None]

    def _about_the_mean(self, noise: np.ndarray) -> np.ndarray:
        """What noise adds to a person's squared distance from the mean of a split, which it moves too."""
        return noise * (1 - 2 * self._share) + self._share**2 @ noise

    @cached_property
    def total(self) -> np.ndarray:
        return self._deviations.sum(0) ** 2 + self._about_the_mean(self.total_noise)

    @cached_property
    def _within(self) -> np.ndarray:
        return np.sum(self._deviations**2, axis=0) + self._about_the_mean(self.part_noise)

    @cached_property
    def error(self) -> np.ndarray:
        n_parts = len(self.means)
        return np.maximum(n_parts * self._within - self.total, 0) / (n_parts - 1)

    def _alpha(self, within: Array, total: Array) -> np.ndarray:
        return Parts.single_items(len(self.means)).alpha(within, total)

    @cached_property
    def estimate(self) -> float:
        return float(self._alpha(self._share @ self._within, self._share @ self.total))

    @cached_property
    def without_each(self) -> np.ndarray:
        error, total = self._share * self.error, self._share * self.total
        # Someone with this share of the weight moves the mean as one of 1 / share people would.
        with np.errstate(all="ignore"):
            return ratio_without_each(
                error, total, error.sum(), total.sum(), 1 / np.maximum(self._share, 1e-300)
            )

    @property
    def terms(self) -> np.ndarray:
        """A row for each person, whose weighted sums give `alpha_of_sums` for any weights."""
        deviations, noise = self._deviations, np.array([self.part_noise, self.total_noise])
        squares = np.array([np.sum(deviations**2, axis=0), deviations.sum(0) ** 2]) + noise
        return np.vstack([np.ones(len(self.people)), squares, self.weights * noise, deviations]).T

    def inferred(self, method: str, settings: Settings) -> Estimates:
        error, total, n_people = self.error, self.total, len(self.people)
        influence = [error, total, error**2, error * total, total**2] if method == "studentized" else []
        terms = np.column_stack([self.terms, *influence])
        width, features = terms.shape[1] - len(influence), Features(terms.shape[1])

        def leave_one_out(sample: Sample) -> Replicates | None:
            rest = total.sum() - total * n_people / (n_people - 1)
            return None if sample.design else Replicates.of_people(self.without_each[None], rest)

        statistic = Statistic(
            names=["alpha"],
            features=features,
            value=lambda sums: alpha_of_sums(sums[:, :width])[:, None],
            scale=RELIABILITY,
            total_variance=lambda sums: _variances(sums[:, :width])[1],
            estimate=np.array([self.estimate]),
            leave_one_out=leave_one_out,
            studentized=Studentized(features, _with_log_se),
        )
        return infer(Sample(terms, design=self.design), statistic, method, settings)

    def with_guessers(self, level: float) -> float:
        """NaN for a score that is no accuracy."""
        if self.n_right_or_wrong is None:
            return np.nan
        error, total = (self._share @ each / len(self.means) ** 2 for each in (self.error, self.total))
        mean, n_people = np.mean(self.means @ self._share), 1 / (self._share @ self._share)
        return float(with_guessers(error, total, mean, self.n_right_or_wrong, n_people, level))

    def interval(self, found: Estimates) -> tuple[float, float]:
        """The limits that were `found`. By default, an accuracy's reach at least to `with_guessers`."""
        low, high = found.limits.pair(0)
        reach = self.with_guessers(found.settings.confidence_level)
        return low, reach if found.method == DEFAULT_METHOD and reach > high else high

    @property
    def spearman_brown(self) -> float:
        """From the parts' mean correlation. Random parts are alike in their noise."""
        n_parts = len(self.means)
        variances = (
            self._deviations**2 @ self._share + self._share @ self._about_the_mean(self.part_noise) / n_parts
        )
        if variances.min() <= 1e-20 * variances.max():
            return np.nan
        noise = self._about_the_mean(self.total_noise) / variances.mean()
        return float(self._alpha(n_parts, self._share @ ((variances**-0.5 @ self._deviations) ** 2 + noise)))

    def correlation_with(self, scores: np.ndarray) -> float:
        """Of the summed parts with everyone's `scores`."""
        centred = scores[self.people] - self._share @ scores[self.people]
        covariance = self._share @ (centred * self._deviations.sum(0))
        return min(1.0, float(covariance / np.sqrt((self._share @ centred**2) * (self._share @ self.total))))

    def of_each_split(self, sums: np.ndarray) -> np.ndarray:
        """From each split's sums over people, (K + 2, splits)."""
        parts, (squares, total), n = sums[:-2], sums[-2:], self.weights.sum()
        return self._alpha(squares - np.sum(parts**2, axis=0) / n, total - parts.sum(0) ** 2 / n)


def with_guessers(
    error: Array, total: Array, mean: Array, n_trials: Array, n_people: Array, level: float
) -> Array:
    """An accuracy's coefficient, 1 - error / total, with z more people at chance: two at 95%.

    Near the ceiling a few such people carry most of the variance, and a sample often has none of them.
    """
    share, noise = special.ndtri((1 + level) / 2) / n_people, 0.25 / n_trials
    return 1 - (error + share * noise) / (total + share * ((mean - 0.5) ** 2 + noise))


def alpha_of_sums(sums: np.ndarray) -> np.ndarray:
    """From weighted sums of `Pooled.terms`: (B, K + 5) -> (B,)."""
    return Parts.single_items(sums.shape[1] - 5).alpha(*_variances(sums))


def _variances(sums: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The parts' summed variances and their total's, each about the means that these weights give."""
    n, within, total, part_noise, total_noise = sums[:, :5].T
    deviations = sums[:, 5:]
    within = within - (np.sum(deviations**2, axis=1) + part_noise) / n
    total = total - (deviations.sum(1) ** 2 + total_noise) / n
    return within / n, total / n


def _with_log_se(sums: np.ndarray) -> np.ndarray:
    """The coefficient, and the influence-function standard error of log(1 - coefficient)."""
    error, total, error_squares, products, total_squares = sums[:, -_N_INFLUENCE_TERMS:].T
    variance = error_squares / error**2 - 2 * products / (error * total) + total_squares / total**2
    return np.stack([alpha_of_sums(sums[:, :-_N_INFLUENCE_TERMS]), np.sqrt(variance)], axis=-1)[..., None]


def p_of_gap(higher: Pooled, lower: Pooled) -> float:
    """One-sided, for two coefficients of the same people: jackknife-t on the log ratio of 1 - coefficient."""
    with np.errstate(all="ignore"):
        gap = np.log1p(-lower.estimate) - np.log1p(-higher.estimate)
        if higher.design is None:
            replicates = Replicates.of_people(np.log1p(-lower.without_each) - np.log1p(-higher.without_each))
        else:
            terms = np.column_stack([lower.error, higher.total, lower.total, higher.error])
            replicates = leave_each_out(
                Sample(terms, design=higher.design), Features(4), lambda sums: np.log(sums) @ [1, 1, -1, -1]
            )
        spread = summarise(gap, replicates, RAW)
        return float(special.stdtr(spread.df, -gap / spread.raw.se))
