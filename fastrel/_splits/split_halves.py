"""`fastrel.split_halves`."""

from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np
import pandas as pd

from fastrel._engine.alpha import Parts, alpha_from_cov, alpha_jackknife, normal_theory_se
from fastrel._engine.alpha_inference import coverage_notes, jackknife_interval
from fastrel._engine.intervals import DEFAULT_METHOD, bootstrap_limits, resampling_notes
from fastrel._engine.limits import MAX_ITEMS_TO_SPLIT
from fastrel._engine.settings import Settings
from fastrel._input.items import ItemScores, load_items
from fastrel._input.options import ItemOptions, one_of, parse_options, whole_number
from fastrel._input.parts import as_signs
from fastrel._messages import InputError, listing, option
from fastrel._output.grouped import analyse_each
from fastrel._splits.coefficients import COEFFICIENTS, exact_moments, per_unit_total
from fastrel._splits.distribution import PoolingGrid
from fastrel._splits.evaluate import Evaluation, backend_for
from fastrel._splits.listed import ListedSplits
from fastrel._splits.plan import plan_splits
from fastrel._splits.resampled import COLUMNS, QUANTILES, Resampled, figures, resample_splits
from fastrel._splits.sets import count_splits, halves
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
    coefficient = one_of("coefficient", coefficient, COEFFICIENTS)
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
        evaluation = Evaluation(plan.sample, per_unit_total(cov[None]), backend_for(plan.sample, 1, settings))
        with np.errstate(all="ignore"):
            spread, pieces = evaluation.distribution(_N_BINS, settings, threads=True)
        best, worst = (
            halves(names, evaluation.extreme_signs(piece, sign))
            for piece, sign in zip(pieces, (1, -1), strict=True)
        )
        if np.isinf(spread.max[0]):
            raise InputError(
                f"The {self.coefficient} coefficient is undefined for the split {listing(best[0])} against "
                f"{listing(best[1])}: a half does not vary, or the halves cancel. "
                f"Use {option('coefficient', 'alpha')}."
            )

        alpha = float(alpha_from_cov(cov))
        jackknife = alpha_jackknife(
            scores.sample, scores.covariance, Parts.single_items(len(names)), gaps=scores.gaps
        )
        interval, notes = jackknife_interval(DEFAULT_METHOD, alpha, jackknife, settings.confidence_level)
        backend = backend_for(plan.resamples, settings.n_resamples, settings)
        resampled, bca, intervals = (
            Resampled(pd.DataFrame(columns=COLUMNS, dtype=float), None, None),
            None,
            {},
        )
        if settings.n_resamples:
            span = spread.max[0] - spread.min[0] + 4 * normal_theory_se(cov, scores.n_people)
            grid = PoolingGrid(spread.mean[0], max(span, 1e-9))
            resampled = resample_splits(scores, plan.resamples, grid, backend, settings, keep=self.keep)
            level, df = settings.confidence_level, scores.sample.design_df
            bca = bootstrap_limits(
                "bca", alpha, resampled.table["alpha"].to_numpy(), level, jackknife, df
            ).pair()
            intervals = spread_intervals(scores, plan, spread, resampled.table, level)
            notes += resampling_notes(resampled.table["mean"].to_numpy(), "A split-half", level)

        table = None
        if self.keep and isinstance(plan.sample, ListedSplits):
            table = split_table(scores, plan.sample, resampled.matrix, settings.confidence_level)
        gaps = (resampled.table["mean"] - resampled.table["alpha"]).abs().dropna()
        found = figures(spread)
        n_possible = count_splits(len(names))
        return SplitHalvesResult(
            alpha=alpha,
            interval=interval,
            bca=bca,
            coefficient=self.coefficient,
            n_splits=plan.sample.n_splits,
            exhaustive=plan.exhaustive,
            n_possible=n_possible,
            mean=found["mean"],
            sd=found["sd"],
            min=found["min"],
            max=found["max"],
            quantiles={str(p): found[name] for name, p in QUANTILES.items()},
            best=best,
            worst=worst,
            exact=exact_moments(cov) if self.coefficient == "alpha" else None,
            monte_carlo_se=None
            if plan.exhaustive or own is not None
            else monte_carlo_se(spread, plan, n_possible),
            cronbach_gap=found["mean"] - alpha,
            resampled_cronbach_gap=float(gaps.max()) if len(gaps) else None,
            intervals=intervals,
            n_resamples=settings.n_resamples,
            n_splits_resampled=plan.resamples.n_splits if settings.n_resamples else 0,
            resamples=resampled.table,
            splits=table,
            matrix=resampled.matrix,
            confidence_level=settings.confidence_level,
            device=(backend if backend.jit else evaluation.backend).platform,
            n_people=scores.n_people,
            n_complete=scores.n_complete,
            n_items=len(names),
            items=names,
            reversed=scores.reversed,
            design_df=scores.sample.design_df,
            notes=[*scores.notes, *notes, *coverage_notes(DEFAULT_METHOD, scores.n_people)],
            distribution=spread,
            pooled_distribution=resampled.pooled,
        )
