"""`fastrel.split_halves`: the call, the sample's splits, and the errors of a random set or of each split."""

from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from fastrel._compute.arrays import spans
from fastrel._compute.features import Features
from fastrel._compute.limits import MAX_COMPLETE_ITEMS, MAX_ITEMS_TO_SPLIT, MAX_TABLE_CELLS, refuse_above
from fastrel._compute.sample import Sample
from fastrel._compute.settings import Settings
from fastrel._compute.tiles import ONE_BLAS_THREAD, even_ranges
from fastrel._flags import Flag, Texts, split_list, word_or_number
from fastrel._inference.alpha import alpha_from_cov, normal_theory_se
from fastrel._inference.infer import infer
from fastrel._inference.intervals import DEFAULT_METHOD, coverage_notes
from fastrel._inference.statistic import RAW, Limits, Statistic
from fastrel._load.items import ItemScores, load_items
from fastrel._messages import NO_VALUE, InputError, WayOn, listing, option
from fastrel._methods.splits.coefficients import count_splits, exact_moments, halves, per_unit_total
from fastrel._methods.splits.distribution import Distribution, PoolingGrid
from fastrel._methods.splits.enumeration import AllSplits
from fastrel._methods.splits.evaluate import SplitSet, backend_for, in_sample, plan_splits, sorted_splits
from fastrel._methods.splits.listed import Differences, ListedSplits
from fastrel._methods.splits.resampled import QUANTILES, figures, resample_splits, spread_limits
from fastrel._methods.splits.result import SplitHalvesResult
from fastrel._options import ItemOptions, declare, one_of, whole_number
from fastrel._run import analyse_each, analysis
from fastrel._table.parts import PART_RULES, as_signs

_SPLITS_AT_ONCE = 4096


def _number_of_splits(name: str, value: Any) -> int | str:
    return one_of(name, value, ("auto", "all")) if isinstance(value, str) else whole_number(name, value, 1)


def _typed_splits(texts: Texts) -> list[str | list[str]]:
    return [text if text in PART_RULES else split_list(text) for text in texts]


class SplitOptions(ItemOptions):
    n_splits: int | Literal["auto", "all"] = declare(
        "all, a number of random splits, or auto: all where that takes a few seconds, else a random set.",
        Flag("auto|all|COUNT", word_or_number),
        _number_of_splits,
        "auto",
    )
    coefficient: Literal["alpha", "flanagan-rulon", "spearman-brown", "angoff-feldt"] = declare(
        "Each split's coefficient.", default="alpha"
    )
    splits: Any = declare(
        "Your own splits, in place of `n_splits`. Each is one half's items, odd-even or first-second. In "
        "Python, a pair of halves or an array of 0 and 1 with a row for each split will do too.",
        Flag("ITEMS", _typed_splits, repeated=True),
    )
    keep_splits: bool = declare(
        "Keep each split's coefficient and BCa interval. Your own splits are always kept.", default=False
    )


@analysis(
    SplitOptions,
    SplitHalvesResult,
    summary="Every split-half, in every bootstrap resample.",
    command="splits",
)
def split_halves(data: Any, options: SplitOptions) -> Any:
    """Every split-half of a scale, in the sample and in every bootstrap resample.

    A split's alpha is 4 cov(a, b) / var(a + b) for half totals a and b (Flanagan-Rulon), or Raju's (1977)
    coefficient if the halves are unequal. Its mean over all splits is alpha (Cronbach 1951). Missing answers
    are treated as `missing` says. In R: `psych::splitHalf(x, brute=TRUE, covar=TRUE)`.

    Parameters
    ----------
    data
        A pandas or Polars frame, an array with people in rows, or a path.

    Examples
    --------
    >>> import fastrel as fr
    >>> result = fr.split_halves(fr.simulate.items(300, 12).data)
    >>> result.n_splits, abs(result.mean - result.alpha) < 1e-12
    (462, True)
    """
    if options.splits is not None and options.n_splits != "auto":
        raise InputError(f"Pass either {option('splits')} or {option('n_splits')}, not both.")
    # BLAS's threads spin for a while after each product, which would take a core from the splits.
    with ONE_BLAS_THREAD:
        return analyse_each(*load_items(data, options, MAX_COMPLETE_ITEMS), partial(_from_scores, options))


def _from_scores(options: SplitOptions, scores: ItemScores) -> SplitHalvesResult:
    names, settings, coefficient = scores.names, options.settings, options.coefficient
    own = None if options.splits is None else as_signs(names, options.splits)
    keep = options.keep_splits or own is not None
    plan = plan_splits(coefficient, (scores.n_people, len(names)), options.n_splits, own, settings, keep=keep)
    sample = _in_sample(scores, plan.sample, settings)
    best, worst = (halves(names, signs) for signs in sample.extremes)
    found = figures(sample.spread)
    if np.isinf(found["max"]):
        raise InputError(
            f"The {coefficient} coefficient is undefined for the split {listing(best[0])} against "
            f"{listing(best[1])}: a half does not vary, or the halves cancel.",
            WayOn("Pass", coefficient="alpha"),
        )

    grid = PoolingGrid(found["mean"], max(found["max"] - found["min"] + 4 * sample.rough_se, 1e-9))
    resampled = resample_splits(scores, plan.resamples, sample.differences, grid, settings, keep=keep)
    alpha, alphas = sample.exact["mean"], resampled.table[["alpha"]].to_numpy()
    of_alpha = infer(scores.fitted, scores.alpha_statistic(), DEFAULT_METHOD, settings, resamples=alphas)
    gaps = (resampled.table["mean"] - resampled.table["alpha"]).abs().dropna()
    intervals = {}
    if len(gaps):
        columns = {name: each.to_numpy() for name, each in resampled.table.items()}
        of_sample, limits = found | {"alpha": alpha}, Limits(*np.squeeze(of_alpha.limits))
        level, design_df = settings.confidence_level, of_alpha.design_df
        spreads = spread_limits(of_sample, columns, resampled.factors, limits, level, design_df)
        intervals = {name: (float(low), float(high)) for name, (low, high) in spreads.items()}
    table = None
    if keep and isinstance(plan.sample, ListedSplits):
        table = _split_table(scores, plan.sample, sample.differences, resampled.matrix, settings)
    is_random = not plan.exhaustive and own is None
    return SplitHalvesResult.of(
        settings,
        scores,
        alpha=alpha,
        interval=of_alpha.limits.pair(0),
        se=float(of_alpha.se[0]),
        bca=of_alpha.intervals("bca")["alpha"] if settings.n_resamples else None,
        coefficient=coefficient,
        n_splits=plan.sample.n_splits,
        exhaustive=plan.exhaustive,
        n_possible=count_splits(len(names)),
        mean=found["mean"],
        sd=found["sd"],
        min=found["min"],
        max=found["max"],
        quantiles={str(p): found[name] for name, p in QUANTILES.items()},
        best=best,
        worst=worst,
        exact=sample.exact if coefficient == "alpha" else None,
        monte_carlo_se=_monte_carlo_se(sample.spread, plan.sample) if is_random else None,
        cronbach_gap=found["mean"] - alpha,
        resampled_cronbach_gap=float(gaps.max()) if len(gaps) else None,
        intervals=intervals,
        n_splits_resampled=plan.resamples.n_splits if settings.n_resamples else 0,
        resamples=resampled.table,
        splits=table,
        matrix=resampled.matrix,
        device="gpu" if "gpu" in (sample.platform, resampled.platform) else "cpu",
        items=names,
        notes=[*scores.notes, *coverage_notes(DEFAULT_METHOD, scores.n_people), *of_alpha.notes(0, "alpha")],
        distribution=sample.spread,
        pooled_distribution=resampled.pooled,
    )


class _InSample(NamedTuple):
    spread: Distribution
    extremes: np.ndarray  # the signs of the best split and of the worst
    exact: dict[str, float]  # the moments of split-half alpha over all splits
    rough_se: float  # of alpha
    platform: str = "cpu"
    differences: Differences | None = None


def _in_sample(scores: ItemScores, splits: SplitSet, settings: Settings) -> _InSample:
    """From the covariance matrix; or for a wide test, from the people's differences."""
    n_people, n_items = scores.n_people, splits.n_items
    if isinstance(splits, AllSplits) or n_items <= MAX_ITEMS_TO_SPLIT:
        cov, backend = scores.covariance.matrix, backend_for(splits, 1, settings)
        spread, extremes = in_sample(splits, per_unit_total(cov), backend, settings)
        se = float(normal_theory_se(cov, n_people))
        return _InSample(spread, extremes, exact_moments(cov), se, backend.platform)
    if scores.gaps:
        zeros = WayOn("If an unanswered item counts as wrong, pass", recode={"": 0})
        refuse_above(n_items, MAX_ITEMS_TO_SPLIT, "items with missing answers to split", zeros)
    refuse_above(
        n_people * n_items, MAX_TABLE_CELLS, "answers to split", WayOn("Choose fewer", items=NO_VALUE)
    )
    differences = Differences.of(scores.sample, splits, settings)
    spread, extremes = sorted_splits(splits, differences.in_sample(scores.sample))
    alpha = float(alpha_from_cov(scores.lazy_covariance.matrix))
    exact = {"mean": alpha, "sd": differences.exact_sd, "skewness": np.nan}
    return _InSample(spread, extremes, exact, (1 - alpha) * (2 / n_people) ** 0.5, differences=differences)


def _monte_carlo_se(spread: Distribution, splits: SplitSet) -> dict[str, float]:
    """How far each figure of a random set is likely to lie from its value over all splits."""
    n_splits, sd = splits.n_splits, spread.sd[0]
    if n_splits == 1:
        return dict.fromkeys(["mean", "sd", *QUANTILES], np.nan)
    distinct = isinstance(splits, ListedSplits) and splits.signs is not None
    per_split = np.sqrt(((1 - n_splits / count_splits(splits.n_items)) if distinct else 1) / (n_splits - 1))
    fourth = np.average((spread.points - spread.mean) ** 4, weights=spread.counts)
    sd_error = np.sqrt(max(fourth - sd**4, 0)) / (2 * sd) * per_split if sd else 0.0
    p = np.array(list(QUANTILES.values()))
    reach = 2 * np.sqrt(p * (1 - p)) * per_split
    below, above = (spread.quantiles(np.clip(p + side * reach, 0, 1))[0] for side in (-1, 1))
    errors = np.r_[sd * per_split, sd_error, (above - below) / 4]
    return dict(zip(["mean", "sd", *QUANTILES], errors.tolist(), strict=True))


def _split_table(
    scores: ItemScores,
    splits: ListedSplits,
    differences: Differences | None,
    matrix: np.ndarray | None,
    settings: Settings,
) -> pd.DataFrame:
    """A row for each split: its halves, its coefficient and its BCa limits.

    `matrix` (n_resamples, n_splits) holds the resampled coefficients; without it the limits are NaN.
    """
    signs, moments = splits.all_signs(), scores.moments

    def from_sums(some: ListedSplits, sums: np.ndarray) -> np.ndarray:
        covs = moments.covariance(sums).matrix
        ranges = even_ranges(len(covs), 2**21 / covs[0].size)
        return np.concatenate([some.values(per_unit_total(covs[rows])) for rows in ranges])

    def bca_limits(span: slice, resamples: np.ndarray) -> Limits:
        if differences:
            table, value = differences.statistic(span)
            sample, features = Sample(table, design=scores.sample.design), Features(table.shape[1])
        else:
            sample, features = scores.fitted, moments
            value = partial(from_sums, ListedSplits.of(splits.coefficient, signs[span]))
        names = list(map(str, range(len(signs))[span]))
        statistic = Statistic(
            names=names,
            features=features,
            value=value,
            scale=RAW,
            estimate=estimates[span],
            runs_own_tiles=True,
        )
        return infer(sample, statistic, "bca", settings, resamples=resamples).limits

    if differences:
        estimates = differences.in_sample(scores.sample)
    else:
        estimates = splits.values(per_unit_total(scores.covariance.matrix[None]))[0]
    limits = np.full((2, len(signs)), np.nan)
    if matrix is not None:
        for span in spans(len(signs), _SPLITS_AT_ONCE):
            limits[:, span] = bca_limits(span, matrix[:, span])
    table = pd.DataFrame([halves(scores.names, row) for row in signs], columns=["first", "second"])
    return table.assign(estimate=estimates, low=limits[0], high=limits[1])
