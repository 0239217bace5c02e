"""Alpha, its intervals, the split-halves and the other lower bounds, on a whole batch of samples at once."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from fastrel._compute.arrays import spans
from fastrel._compute.backend import Backend
from fastrel._compute.draws import resample_weights
from fastrel._compute.limits import MAX_ITEMS_TO_SPLIT, MAX_TABLE_CELLS, refuse_above
from fastrel._compute.sample import Sample
from fastrel._compute.settings import Stream
from fastrel._compute.tiles import even_ranges
from fastrel._inference import intervals
from fastrel._inference.alpha import Parts, Totals, alpha_from_cov, alpha_statistic
from fastrel._inference.infer import Estimates, infer
from fastrel._inference.moments import Covariance, Moments, stack_covariance
from fastrel._inference.statistic import RELIABILITY, Limits, Stack
from fastrel._messages import InputError, option
from fastrel._methods.alpha import alpha as alpha_of
from fastrel._methods.best_split import cross_fit
from fastrel._methods.best_split.extremes import searched_splits
from fastrel._methods.scale.coefficients import (
    GLB_RESAMPLES,
    QUANTILES,
    corrected_glb,
    glb,
    mu,
    quantile_lambda4,
)
from fastrel._methods.scale.one_factor import omega_of_each
from fastrel._methods.splits.coefficients import per_unit_total, random_signs, some_signs
from fastrel._methods.splits.distribution import Distribution
from fastrel._methods.splits.listed import ListedSplits
from fastrel._methods.splits.resampled import COLUMNS, QUARTILES, spread_factors, spread_limits, summary
from fastrel.simulate.protocol import Batch, Estimate, Estimator, analysed, estimate_from

# The corrected estimate is a mean over resamples, so it needs fewer than an interval's limits do.
_MOST_CROSS_FITS = 200
_MOST_RANDOM_SPLITS = 100_000
_CELLS_IN_CACHE = 2**20
_ROWS_FOR_A_CENTRE = 1000
_RESAMPLES_IN_CACHE = 2**15  # times people


_OF_COVARIANCES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "lambda2": partial(mu, order=1),
    "mu2": partial(mu, order=2),
    "mu3": partial(mu, order=3),
    "omega": omega_of_each,
    "glb": glb,
}


class ItemEstimators(dict[str, Estimator]):
    """For samples from the covariance matrix `population`. The studentized interval needs complete rows.

    It also answers to "best-of-K" for any K, and to the names `on_request`, which do not run unasked.
    """

    def __init__(self, population: np.ndarray, *, gaps: bool) -> None:
        self._population, alpha = population, float(alpha_from_cov(population))
        known: dict[str, Estimator] = {
            "alpha": partial(_alpha, alpha),
            "odd-even": partial(_odd_even, population),
            "random": self["best-of-1"],
            "best-of-10": self["best-of-10"],
            "best-of-100": self["best-of-100"],
            "max": partial(_max, population),
            "corrected": partial(_corrected, population),
            **{method: partial(_interval, alpha, method) for method in intervals.JACKKNIFE_METHODS},
            **({} if gaps else {"studentized": partial(_studentized, alpha)}),
            **{name: partial(_interval, alpha, name) for name in (*intervals.BOOTSTRAP_METHODS, "feldt")},
        }
        super().__init__(known)
        self.on_request: dict[str, Estimator] = {
            **{name: partial(_coefficient, population, each) for name, each in _OF_COVARIANCES.items()},
            "corrected-glb": partial(_corrected_glb, population),
            **{name.replace("_", "-"): partial(_quantile_lambda4, population, name) for name in QUANTILES},
            **{f"missing-{way}": partial(_by_public_call, alpha, way) for way in ("auto", "ml")},
            "split-sd": partial(_split_spread, population, ["sd"]),
            "split-quartiles": partial(_split_spread, population, QUARTILES),
        }

    def __missing__(self, name: str) -> Estimator:
        if not (match := re.fullmatch(r"best-of-([1-9]\d*)", name)):
            return self.on_request[name]
        refuse_above(int(match[1]), _MOST_RANDOM_SPLITS, "random splits to choose from", 'Use "max".')
        return partial(_best_of, self._population, int(match[1]))


def _alpha(target: float, batch: Batch) -> Estimate:
    return Estimate(alpha_from_cov(batch.once(_covariance).matrix), target=target)


def _interval(target: float, method: str, batch: Batch) -> Estimate:
    found = batch.once(_with_resamples if method in intervals.RESAMPLING_METHODS else _inferred)
    low, high = found.limits_by(method, batch.settings.confidence_level)
    return Estimate(found.values[:, 0], low[:, 0], high[:, 0], target)


def _studentized(target: float, batch: Batch) -> Estimate:
    """`infer` resamples no stack, and this interval needs a standard error from each resample."""
    estimate, level = _alpha(target, batch).value, batch.settings.confidence_level
    values, ses = _with_log_se(batch, np.concatenate([np.ones((1, batch.n_people)), batch.once(_counts)])).T
    limits = intervals.studentized_limits(estimate, ses[0], values[1:], ses[1:], RELIABILITY, level)
    return Estimate(estimate, *limits, target=target)


def _by_public_call(target: float, missing: Any, batch: Batch) -> Estimate:
    """Alpha and its default interval as `fastrel.alpha` gives them, a sample at a time."""
    analyse = partial(alpha_of, missing=missing, na=[], confidence_level=batch.settings.confidence_level)
    return estimate_from(analysed(batch.data, analyse), target=target)


def _coefficient(population: np.ndarray, of: Callable[[np.ndarray], np.ndarray], batch: Batch) -> Estimate:
    return Estimate(of(batch.once(_covariance).matrix), target=of(population[None]))


def _corrected_glb(population: np.ndarray, batch: Batch) -> Estimate:
    moments, covs = batch.once(_moments), batch.once(_covariance).matrix

    def of_resamples(sums: np.ndarray, some: slice) -> np.ndarray:
        return corrected_glb(covs[some], moments.covariance(sums).matrix)

    corrected = _weighted(batch, moments, of_resamples, batch.once(_counts)[:GLB_RESAMPLES])
    plain = _coefficient(population, glb, batch)
    return Estimate(np.minimum(corrected, plain.value), target=plain.target)


def _quantile_lambda4(population: np.ndarray, name: str, batch: Batch) -> Estimate:
    target = quantile_lambda4(population[None], batch.settings)[name]
    return Estimate(batch.once(_lambda4_quantiles)[name], target=target)


def _lambda4_quantiles(batch: Batch) -> dict[str, np.ndarray]:
    return quantile_lambda4(batch.once(_covariance).matrix, batch.settings)


def _odd_even(population: np.ndarray, batch: Batch) -> Estimate:
    return _of_splits(population, batch, np.resize([1.0, -1.0], (1, len(population))))


def _best_of(population: np.ndarray, n_splits: int, batch: Batch) -> Estimate:
    """Each sample draws its own splits."""
    generator, chosen = batch.settings.generator(Stream.ITEM_SPLITS, n_splits), []
    covs = batch.once(_covariance).matrix
    for some in _slices(batch, 2 * n_splits * len(population)):
        signs = random_signs(len(population), len(covs[some]) * n_splits, generator)
        signs = signs.reshape(-1, n_splits, len(population))
        chosen.append(signs[np.arange(len(signs)), np.vecdot(signs @ covs[some], signs).argmin(1)])
    return _of_splits(population, batch, np.concatenate(chosen))


def _max(population: np.ndarray, batch: Batch) -> Estimate:
    return _of_splits(population, batch, batch.once(_best_splits))


def _corrected(population: np.ndarray, batch: Batch) -> Estimate:
    """Its target is the population coefficient of the split that the whole sample chose."""
    largest, counts = _max(population, batch), batch.once(_counts)[:_MOST_CROSS_FITS]
    moments, covariance, left_out = batch.once(_moments), batch.once(_covariance), counts == 0
    scoring = cross_fit.Scoring(moments.gaps, weighted=False, people_at_once=256)

    def score(sums: np.ndarray, some: slice) -> np.ndarray:
        signs = cross_fit.chosen_splits(moments.covariance(sums).matrix, 0, batch.settings)
        own = Covariance(*(each[some] for each in covariance))
        return cross_fit.held_out_sums(
            scoring, batch.once(_centred)[some], signs, left_out, own, batch.n_people
        )

    shares = cross_fit.average_errors(_weighted(batch, moments, score, counts), left_out.sum(0))
    ratio, leave_one_out = cross_fit.pooled(shares.sum(-2)), cross_fit.without_each_person(shares)
    estimate, bound = cross_fit.estimate_and_bound(
        ratio, leave_one_out, largest.value, batch.n_people, batch.settings.confidence_level
    )
    return Estimate(estimate, low=bound, target=largest.target)


def _split_spread(population: np.ndarray, names: list[str], batch: Batch) -> dict[str, Estimate]:
    """The SD or quartiles of split-half alpha, with the intervals of `fastrel.split_halves`."""
    signs = some_signs(len(population), batch.settings.generator(Stream.ITEM_SPLITS))
    splits = ListedSplits.of("alpha", signs)
    moments, counts, covs = batch.once(_moments), batch.once(_counts), batch.once(_covariance).matrix

    def evaluated(covs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The coefficients, and their figures in the order of `COLUMNS`."""
        values = splits.values(per_unit_total(covs))
        return values, np.column_stack([alpha_from_cov(covs), summary(Distribution.of_values(values))])

    def resampled(sums: np.ndarray, some: slice) -> np.ndarray:
        """Each resample's figures, and then its spread factor."""
        found = []
        for own_sums, own_values in zip(sums, values[some], strict=True):
            in_resamples, its_figures = evaluated(moments.covariance(own_sums).matrix)
            found.append(np.column_stack([its_figures, spread_factors(own_values, in_resamples)]))
        return np.stack(found)

    (values, in_samples), (_, in_population) = evaluated(covs), evaluated(population[None])
    *in_resamples, factors = _weighted(batch, moments, resampled, counts).T
    sample, resamples, target = (
        dict(zip(COLUMNS, each, strict=True)) for each in (in_samples.T, in_resamples, in_population[0])
    )
    level = batch.settings.confidence_level
    of_alpha = Limits(*(each[:, 0] for each in batch.once(_inferred).limits))
    limits = spread_limits(sample, resamples, factors, of_alpha, level)
    return {
        f"split-{name}": Estimate(sample[name], *limits[name], target=target[name], reliability=np.nan)
        for name in names
    }


def _of_splits(population: np.ndarray, batch: Batch, signs: np.ndarray) -> Estimate:
    """Flanagan-Rulon coefficients of one split for each sample, there and in the population."""
    value, target = (
        1 - np.vecdot((signs[:, None] @ per_unit_total(covs))[:, 0], signs)
        for covs in (batch.once(_covariance).matrix, population)
    )
    return Estimate(value, target=target)


def _best_splits(batch: Batch) -> np.ndarray:
    refuse_above(batch.data.shape[-1], MAX_ITEMS_TO_SPLIT, "items to split", f"Lower {option('n_items')}.")
    return searched_splits(batch.once(_covariance).matrix, batch.settings)


def _centred(batch: Batch) -> np.ndarray:
    """Roughly, so that a large mean costs the products no digits."""
    some = batch.data.reshape(-1, batch.data.shape[-1])[:_ROWS_FOR_A_CENTRE]
    return batch.data - np.nansum(some, 0) / np.maximum(np.isfinite(some).sum(0), 1)


def _moments(batch: Batch) -> Moments:
    return Moments(batch.data.shape[-1], gaps=bool(np.isnan(batch.data.sum())))


def _covariance(batch: Batch) -> Covariance:
    return stack_covariance(Stack(batch.once(_centred)), gaps=batch.once(_moments).gaps)


def _inferred(batch: Batch, resamples: np.ndarray | None = None) -> Estimates:
    stack = Stack(batch.once(_centred))
    statistic = alpha_statistic(batch.once(_moments), batch.once(_covariance), stack.n_people)
    return infer(stack, statistic, intervals.DEFAULT_METHOD, batch.settings, resamples=resamples)


def _with_resamples(batch: Batch) -> Estimates:
    statistic = batch.once(_inferred).statistic

    def alphas(sums: np.ndarray, _: slice) -> np.ndarray:
        return statistic.value(sums.reshape(-1, sums.shape[-1])).reshape(sums.shape[:-1])

    values = _weighted(batch, statistic.features, alphas, batch.once(_counts))
    return _inferred(batch, values.T[..., None])


def _counts(batch: Batch) -> np.ndarray:
    """One set of resamples serves every sample of a batch: (n_resamples, n_people)."""
    instead = f"name {option('estimators')} that do not resample."
    if not (n_resamples := batch.settings.n_resamples):
        raise InputError(f"{option('n_resamples')} is 0, so {instead}")
    advice = f"Lower {option('n_resamples')}, or {instead}"
    refuse_above(n_resamples * batch.n_people, MAX_TABLE_CELLS, "resamples times people", advice)
    return resample_weights(Sample(batch.data[0]), range(n_resamples), batch.settings)


def _with_log_se(batch: Batch, weights: np.ndarray) -> np.ndarray:
    """Alpha and the standard error of log(1 - alpha) under each row of weights: (n_samples, n_weights, 2).

    With a sample in hand, working out each person's influence is quicker than summing fourth moments.
    """
    n, n_items = batch.data.shape[1:]
    totals = Totals(n_items, Parts.single_items(n_items))
    found = np.empty((len(batch.data), len(weights), 2))
    for rows, figures in zip(batch.once(_centred), found, strict=True):
        features = totals.expand(rows)
        sums = weights @ features
        figures[:, 0] = totals.alpha(sums)
        slopes = totals.log_influence(sums, figures[:, 0])
        centring = -np.vecdot(slopes, sums[:, 1:]) / n
        slopes, by_feature = np.column_stack([centring, slopes]), features.T.copy()
        for span in spans(len(weights), max(_RESAMPLES_IN_CACHE // n, 1)):
            influence = slopes[span] @ by_feature
            figures[span, 1] = np.sqrt(np.vecdot(np.square(influence, out=influence), weights[span])) / n
    return found


def _weighted(
    batch: Batch, features: Any, statistic: Callable[[np.ndarray, slice], np.ndarray], weights: np.ndarray
) -> np.ndarray:
    """`statistic` of the sums (some samples, n_weights, width) under each row of the weights."""
    n_sums, n_people = weights.shape
    cells = n_sums * features.cells_per_sum(n_people)
    cells += n_people * min(features.width, n_sums * features.n_columns)
    if isinstance(features, Moments) and features.gaps:
        cells += min(n_sums, 2 * features.n_columns) * n_people * features.n_columns
    found = []
    for some in _slices(batch, 4 * cells):
        rows = batch.once(_centred)[some]
        sums = features.summer(rows, n_sums)(np.broadcast_to(weights, (len(rows), *weights.shape)))
        found.append(statistic(sums, some))
    return np.concatenate(found)


def _slices(batch: Batch, cells_per_sample: int) -> list[slice]:
    """A few samples at a time, so that their temporaries stay in cache and within the memory budget."""
    most = min(_CELLS_IN_CACHE, Backend(memory_mb=batch.settings.memory_mb).tile_cells) // cells_per_sample
    return [slice(each.start, each.stop) for each in even_ranges(len(batch.data), most)]
