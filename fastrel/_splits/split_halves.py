"""`fastrel.split_halves`."""

from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np
import pandas as pd

from fastrel._engine.alpha import Parts, alpha_from_cov
from fastrel._engine.alpha_inference import coverage_notes, jackknife_interval
from fastrel._engine.alpha_jackknife import alpha_jackknife
from fastrel._engine.intervals import DEFAULT_METHOD, bootstrap_limits, resampling_notes
from fastrel._engine.limits import MAX_ITEMS_TO_SPLIT
from fastrel._engine.settings import Settings
from fastrel._engine.tiles import ONE_BLAS_THREAD
from fastrel._input.items import ItemScores, load_items
from fastrel._input.options import ItemOptions, one_of, parse_options, whole_number
from fastrel._input.parts import as_signs
from fastrel._messages import InputError, listing, option
from fastrel._output.grouped import analyse_each
from fastrel._splits.coefficients import NAMES, exact_moments, per_unit_total
from fastrel._splits.distribution import Distribution
from fastrel._splits.evaluate import Evaluation, SplitSet, backend_for
from fastrel._splits.listed import ListedSplits
from fastrel._splits.plan import plan_splits
from fastrel._splits.resampled import QUANTILES, figures, resample_splits
from fastrel._splits.sets import Halves, count_splits, halves
from fastrel._splits.split_halves_result import SplitHalvesResult
from fastrel._splits.table import split_table
from fastrel._splits.uncertainty import monte_carlo_se, spread_intervals

_N_BINS = 34_000  # a value is within 0.512 bins of its bin's centre, so under 1/65,536 of the range


def split_halves(
    data: Any,
    *,
    n_splits: int | str = "auto",
    coefficient: str = "alpha",
    splits: Any = None,
    keep_splits: bool = False,
    **options: Unpack[ItemOptions],
) -> SplitHalvesResult:
    """Every split-half of a scale, in the sample and in every bootstrap resample.

    A split's alpha is 4 cov(a, b) / var(a + b) for half totals a and b (Flanagan-Rulon), or Raju's (1977)
    coefficient if the halves are unequal. Its mean over all splits is alpha (Cronbach 1951). Missing answers
    are deleted pairwise unless `missing="listwise"`. In R: `psych::splitHalf(x, brute=TRUE, covar=TRUE)`.

    Parameters
    ----------
    data
        A pandas or Polars frame, an array with people in rows, or a path.
    n_splits
        "all", a number of random splits, or "auto": all where that takes a few seconds, else a random set.
    coefficient
        "alpha", "spearman-brown" or "angoff-feldt".
    splits
        Your own splits in place of `n_splits`. Each is a list of one half's items, a pair of such lists,
        "odd-even" or "first-second". An array of 0 and 1 with one row for each split will do too.
    keep_splits
        Also return `splits`, a table of each split's coefficient and BCa interval, and `matrix`, the
        coefficients by resample and split. Your own splits are always kept.
    **options
        `items`, `reverse`, `missing`, `n_resamples`, `rng`, `device`, `by`, `weights` and the other shared
        options in docs/options.md. With `by` or `key` the result is a GroupedResult.

    Examples
    --------
    >>> import fastrel as fr
    >>> result = fr.split_halves(fr.simulate.items(300, 12).data)
    >>> result.n_splits, abs(result.mean - result.alpha) < 1e-12
    (462, True)
    """
    parsed = parse_options(options)
    coefficient = one_of("coefficient", coefficient, NAMES)
    if isinstance(n_splits, str):
        n_splits = one_of("n_splits", n_splits, ("auto", "all"))
    else:
        n_splits = whole_number("n_splits", n_splits, 1)
    if splits is not None and n_splits != "auto":
        raise InputError(f"Pass either {option('splits')} or {option('n_splits')}, not both.")
    record = parsed.record(
        n_splits=n_splits, coefficient=coefficient, splits=splits, keep_splits=keep_splits or None
    )
    analysis = _Analysis(coefficient, n_splits, splits, keep_splits or splits is not None, parsed.settings)
    # BLAS's threads spin for a while after each product, which would take a core from the splits.
    with ONE_BLAS_THREAD:
        return analyse_each(*load_items(data, parsed, MAX_ITEMS_TO_SPLIT), analysis, "split_halves", record)


@dataclass(frozen=True)
class _Analysis:
    coefficient: str
    n_splits: int | str
    own_splits: Any
    keep: bool
    settings: Settings

    def __call__(self, scores: ItemScores) -> SplitHalvesResult:
        names, cov, settings = scores.names, scores.covariance.matrix, self.settings
        own = None if self.own_splits is None else as_signs(names, self.own_splits)
        plan = plan_splits(self.coefficient, len(names), self.n_splits, own, settings, keep=self.keep)
        spread, best, worst = self._in_sample(scores, plan.sample)
        resampled = resample_splits(scores, plan.resamples, spread, settings, keep=self.keep)
        found, alpha, level = figures(spread), float(alpha_from_cov(cov)), settings.confidence_level
        interval, bca, notes = _alpha_intervals(scores, alpha, resampled.table, level)
        gaps = (resampled.table["mean"] - resampled.table["alpha"]).abs().dropna()
        table = None
        if self.keep and isinstance(plan.sample, ListedSplits):
            table = split_table(scores, plan.sample, resampled.matrix, level)
        is_random = not plan.exhaustive and own is None
        on_gpu = any(
            backend_for(*job, settings).platform == "gpu"
            for job in ((plan.sample, 1), (plan.resamples, settings.n_resamples))
        )
        return SplitHalvesResult(
            alpha=alpha,
            interval=interval,
            bca=bca,
            coefficient=self.coefficient,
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
            exact=exact_moments(cov) if self.coefficient == "alpha" else None,
            monte_carlo_se=monte_carlo_se(spread, plan, count_splits(len(names))) if is_random else None,
            cronbach_gap=found["mean"] - alpha,
            resampled_cronbach_gap=float(gaps.max()) if len(gaps) else None,
            intervals=spread_intervals(scores, plan, spread, resampled.table, level) if len(gaps) else {},
            n_resamples=settings.n_resamples,
            n_splits_resampled=plan.resamples.n_splits if settings.n_resamples else 0,
            resamples=resampled.table,
            splits=table,
            matrix=resampled.matrix,
            confidence_level=level,
            device="gpu" if on_gpu else "cpu",
            n_people=scores.n_people,
            n_complete=scores.n_complete,
            n_items=len(names),
            items=names,
            reversed=scores.reversed,
            design_df=scores.sample.design_df,
            notes=[*scores.notes, *notes],
            distribution=spread,
            pooled_distribution=resampled.pooled,
        )

    def _in_sample(self, scores: ItemScores, splits: SplitSet) -> tuple[Distribution, Halves, Halves]:
        """The distribution, the best split and the worst."""
        covs = per_unit_total(scores.covariance.matrix[None])
        evaluation = Evaluation(splits, covs, backend_for(splits, 1, self.settings))
        with np.errstate(all="ignore"):
            spread, (best_piece, worst_piece) = evaluation.distribution(_N_BINS, self.settings)
        best = halves(scores.names, evaluation.extreme_signs(best_piece, 1))
        if np.isinf(spread.max[0]):
            raise InputError(
                f"The {self.coefficient} coefficient is undefined for the split {listing(best[0])} against "
                f"{listing(best[1])}: a half does not vary, or the halves cancel. "
                f"Use {option('coefficient', 'alpha')}."
            )
        return spread, best, halves(scores.names, evaluation.extreme_signs(worst_piece, -1))


def _alpha_intervals(
    scores: ItemScores, alpha: float, resamples: pd.DataFrame, level: float
) -> tuple[tuple[float, float], tuple[float, float] | None, list[str]]:
    """The default interval, the BCa interval if there are resamples, and notes."""
    sample, items = scores.sample, Parts.single_items(len(scores.names))
    jackknife = alpha_jackknife(sample, scores.covariance, items, gaps=scores.gaps)
    interval, notes = jackknife_interval(DEFAULT_METHOD, alpha, jackknife, level)
    notes += coverage_notes(DEFAULT_METHOD, scores.n_people)
    if resamples.empty:
        return interval, None, notes
    bca = bootstrap_limits("bca", alpha, resamples["alpha"].to_numpy(), level, jackknife, sample.design_df)
    return interval, bca.pair(), notes + resampling_notes(resamples["mean"].to_numpy(), "A split-half", level)
