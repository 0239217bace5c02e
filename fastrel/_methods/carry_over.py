"""Answers that carry over from one wave of a diary to the next.

If a part of the answers with variance v carries over, with correlation phi^l at lag l, half its mean squared
change is v (1 - phi^l). With c the mean correlation between a person's rows, v c of it then passes for
variance between people, and is moved back within them. There are two such parts: the state that the items
share, and each item's own.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from fastrel._compute.features import Features
from fastrel._compute.sample import Sample
from fastrel._compute.settings import Settings
from fastrel._inference.infer import infer
from fastrel._inference.statistic import RAW, Statistic
from fastrel._load.diaries import Diary
from fastrel._methods.variance_components import Decomposition

_LONGEST_LAG = 10  # longer ones are pooled
_WEAKEST, _STRONGEST, _BISECTIONS = -0.5, 0.9, 32  # phi; nearer 1, a state cannot be told from a usual level
_LEVEL_SHOWN, _FEWEST_FOR_MEAN = 0.97, 5  # of the interval that must show carry-over; rows at a wave
USUAL_PHI = 0.4  # a carry-over that moves the figures, and that diaries often have


class CarryOver(NamedTuple):
    """The fit, and what the data say of it.

    Its figures, each for the state and for the items' own parts, are the variance that is moved within
    people; what the error of a mean of all waves gains; and phi.
    """

    fit: Decomposition
    usual: Decomposition | None  # the same with the state's phi at `USUAL_PHI`, unless the data rule that out
    shown: bool  # near waves are more alike than far ones, beyond chance
    drifts: bool  # the state's changes never level off, so the fit rests on the limit that phi was given


def independent(diary: Diary) -> Decomposition:
    """In the place of a fit, where nothing carries over."""
    return Decomposition(np.zeros((len(diary.counts), 0)), lambda sums: np.zeros((len(sums), 6)))


def fit_carry_over(diary: Diary, wave: np.ndarray, settings: Settings) -> CarryOver | None:
    """None if a person's rows are all equally far apart."""
    by_lag, k = _changes_by_lag(diary, wave), wave.max() + 1
    table, lags = by_lag.reshape(len(by_lag), -1), np.arange(1, by_lag.shape[-1] + 1)
    of_waves = 2 * (k - lags) / k**2  # each lag's share of the variance of a mean of all waves
    of_waves[-1] += 1 - 1 / k - of_waves.sum()
    lags[-1] = np.sqrt(lags[-1] * (lags[-1] + k - 1) / 2)  # a typical one of those that are pooled
    if np.sum(by_lag[:, 0].sum(0) > 1e-6) < 2:
        return None

    def split(sums: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The shares of pairs (B, 1, lags), and of changes (B, 2, lags)."""
        pairs, changes = np.split(sums.reshape(len(sums), 3, -1), [1], axis=1)
        return pairs / pairs.sum(-1, keepdims=True), changes / pairs.sum(-1, keepdims=True)

    def likeness(sums: np.ndarray) -> np.ndarray:
        """How much less than usual the items' mean, and their own parts, change between near waves."""
        pairs, changes = split(sums)
        changes = np.array([[1, 1], [0, 1]]) @ changes
        return (pairs - changes / changes.sum(-1, keepdims=True)) @ 0.25**lags

    def powers_of(phi: np.ndarray) -> np.ndarray:
        powers = np.cumprod(np.repeat(phi, len(lags), axis=-1), axis=-1)
        powers[..., -1:] = phi ** lags[-1]
        return powers

    def best_phi(sums: np.ndarray) -> np.ndarray:
        pairs, changes = split(sums)
        phi, step = np.full((len(sums), 2, 1), (_WEAKEST + _STRONGEST) / 2), (_STRONGEST - _WEAKEST) / 2
        weights = np.sqrt(lags)  # so that a day's own noise, which shows at the first lag, biases it less
        for _ in range(_BISECTIONS):  # on the slope of the least-squares criterion
            powers, step = powers_of(phi), step / 2
            faded = 1 - powers
            variance = np.vecdot(changes * weights, faded) / np.vecdot(pairs * weights, faded**2)
            misfit = changes - variance[..., None] * pairs * faded
            phi -= step * np.sign(np.vecdot(misfit, weights * lags * powers / phi) * variance)[..., None]
        return phi

    def figures(sums: np.ndarray, phi: np.ndarray) -> np.ndarray:
        (pairs, changes), powers = split(sums), powers_of(phi)
        among_rows, among_waves = np.vecdot(pairs, powers), powers @ of_waves
        variance = changes.sum(-1) / (1 - among_rows)
        return np.hstack([variance * among_rows, variance * (among_rows / k + among_waves), phi[..., 0]])

    def evidence(sums: np.ndarray) -> np.ndarray:
        return np.hstack([likeness(sums), best_phi(sums)[:, 0]])

    names = ["mean", "own", "phi"]
    test = Statistic(names=names, features=Features(table.shape[1]), value=evidence, scale=RAW)
    found = infer(Sample(table, design=diary.design), test, "jackknife", settings)
    low, high = found.limits_by("jackknife", _LEVEL_SHOWN)
    usual = Decomposition(table, lambda sums: figures(sums, np.tile([[USUAL_PHI], [0]], (len(sums), 1, 1))))
    return CarryOver(
        Decomposition(table, lambda sums: figures(sums, best_phi(sums))),
        usual=None if high[2] < USUAL_PHI else usual,
        shown=bool(np.any(low[:2] > 0)),
        drifts=bool(found.values[2] > _STRONGEST - 1e-6),
    )


def _changes_by_lag(diary: Diary, wave: np.ndarray) -> np.ndarray:
    """(people, 3, lags): the pairs of rows, and half the squared changes in the state and in the own parts.

    They are in units of the items' mean, and weighted so that they add up to the scatter within each person.
    """
    person, counts, (n_rows, n_items) = diary.person, diary.counts, diary.scores.shape

    def less_means(scores: np.ndarray, groups: np.ndarray, fewest: int) -> np.ndarray:
        sizes = np.bincount(groups)
        means = sparse.csr_array(((sizes >= fewest)[groups] / sizes[groups], (groups, np.arange(n_rows))))
        return scores - (means @ scores)[groups]

    def parts(changes: np.ndarray) -> list[np.ndarray]:
        of_mean = (np.einsum("ij->i", changes) / n_items) ** 2
        own = (np.einsum("ij,ij->i", changes, changes) / n_items - of_mean) / (n_items - 1)
        return [np.ones(len(changes)), of_mean - own, own]

    # What everyone shares at a wave, such as a trend, is no carry-over.
    scores = less_means(less_means(diary.scores, person, 1), wave, _FEWEST_FOR_MEAN)
    n_lags = min(int(wave.max()), _LONGEST_LAG + 1)
    table = np.zeros((3, len(counts) * n_lags))
    for step in range(1, min(n_lags, counts.max())):
        lag = wave[step:] - wave[:-step]
        near = (person[step:] == person[:-step]) & (lag < n_lags)
        cells, changes = (person[step:] * n_lags + lag - 1) * near, scores[step:] - scores[:-step]
        table += [np.bincount(cells, each * near, table.shape[1]) for each in parts(changes)]
    table = table.reshape(3, len(counts), n_lags) * np.array([2, 1, 1])[:, None, None] / counts[:, None]
    _, *scatter = (np.bincount(person, each) for each in parts(less_means(scores, person, 1)))
    table[..., -1] = [counts - 1, *scatter] - table.sum(-1)
    return table.swapaxes(0, 1)
