"""`fastrel.split_halves`."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from fastrel._compute.limits import MAX_ITEMS_TO_SPLIT
from fastrel._compute.settings import Settings
from fastrel._compute.tiles import ONE_BLAS_THREAD
from fastrel._flags import (
    Flag,
    Texts,
    split_list,
    word_or_number,
)
from fastrel._inference.alpha import alpha_from_cov
from fastrel._inference.infer import infer
from fastrel._inference.intervals import DEFAULT_METHOD, coverage_notes
from fastrel._inference.statistic import Limits
from fastrel._load.items import ItemScores, load_items
from fastrel._messages import InputError, listing, option
from fastrel._methods.best_split.extremes import Extreme, extreme_split
from fastrel._methods.splits.coefficients import exact_moments, per_unit_total, raju_factor
from fastrel._methods.splits.distribution import Distribution
from fastrel._methods.splits.enumeration import AllSplits
from fastrel._methods.splits.evaluate import Evaluation, SplitSet, backend_for
from fastrel._methods.splits.listed import ListedSplits
from fastrel._methods.splits.plan import plan_splits
from fastrel._methods.splits.resampled import QUANTILES, figures, resample_splits
from fastrel._methods.splits.result import SplitHalvesResult
from fastrel._methods.splits.sets import Halves, count_splits, halves
from fastrel._methods.splits.uncertainty import monte_carlo_se, split_table, spread_limits
from fastrel._options import (
    ItemOptions,
    declare,
    one_of,
    whole_number,
)
from fastrel._run import analyse_each, analysis
from fastrel._table.parts import PART_RULES, as_signs

_N_BINS = 34_000  # a value is within 0.512 bins of its bin's centre, so under 1/65,536 of the range
_FEWEST_ITEMS_PROVEN = 30  # from here on, branch and bound is far quicker than a pass over the splits
_NARROWEST_PROVEN_RANGE = 1e-5  # so that half a bin exceeds the proof's tolerance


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
    coefficient: Literal["alpha", "spearman-brown", "angoff-feldt"] = declare(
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
    keep = options.keep_splits or options.splits is not None
    analyse = _Analysis(options.coefficient, options.n_splits, options.splits, keep, options.settings)
    # BLAS's threads spin for a while after each product, which would take a core from the splits.
    with ONE_BLAS_THREAD:
        return analyse_each(*load_items(data, options, MAX_ITEMS_TO_SPLIT), analyse)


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
        statistic = scores.alpha_statistic()
        of_alpha = infer(
            scores.fitted,
            statistic,
            DEFAULT_METHOD,
            settings,
            resamples=resampled.table[["alpha"]].to_numpy(),
        )
        gaps = (resampled.table["mean"] - resampled.table["alpha"]).abs().dropna()
        intervals = {}
        if len(gaps):
            columns = {name: each.to_numpy() for name, each in resampled.table.items()}
            of_sample, limits = found | {"alpha": alpha}, Limits(*np.squeeze(of_alpha.limits))
            spreads = spread_limits(of_sample, columns, resampled.factors, limits, level, of_alpha.design_df)
            intervals = {name: (float(low), float(high)) for name, (low, high) in spreads.items()}
        table = None
        if self.keep and isinstance(plan.sample, ListedSplits):
            table = split_table(scores, plan.sample, resampled.matrix, settings)
        is_random = not plan.exhaustive and own is None
        on_gpu = any(
            backend_for(*job, settings).platform == "gpu"
            for job in ((plan.sample, 1), (plan.resamples, settings.n_resamples))
        )
        return SplitHalvesResult.of(
            settings,
            scores,
            alpha=alpha,
            interval=of_alpha.limits.pair(0),
            se=float(of_alpha.se[0]),
            bca=of_alpha.intervals("bca")["alpha"] if settings.n_resamples else None,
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
            intervals=intervals,
            n_splits_resampled=plan.resamples.n_splits if settings.n_resamples else 0,
            resamples=resampled.table,
            splits=table,
            matrix=resampled.matrix,
            device="gpu" if on_gpu else "cpu",
            items=names,
            notes=[
                *scores.notes,
                *coverage_notes(DEFAULT_METHOD, scores.n_people),
                *of_alpha.notes(0, "alpha"),
            ],
            distribution=spread,
            pooled_distribution=resampled.pooled,
        )

    def _in_sample(self, scores: ItemScores, splits: SplitSet) -> tuple[Distribution, Halves, Halves]:
        """The distribution, the best split and the worst."""
        covs = per_unit_total(scores.covariance.matrix[None])
        evaluation = Evaluation(splits, covs, backend_for(splits, 1, self.settings))
        if proven := _proven_extremes(splits, covs[0]):
            factor = raju_factor(splits.n_items, splits.n_items % 2)
            high, low = (np.array([factor * each.value]) for each in proven)
            spread = evaluation.between(low, high, _N_BINS, self.settings)
            return spread, halves(scores.names, proven[0].signs), halves(scores.names, proven[1].signs)
        with np.errstate(all="ignore"):
            spread, (with_best, with_worst) = evaluation.distribution(_N_BINS, self.settings)
        best = halves(scores.names, evaluation.extreme_signs(with_best, 1))
        if np.isinf(spread.max[0]):
            raise InputError(
                f"The {self.coefficient} coefficient is undefined for the split {listing(best[0])} against "
                f"{listing(best[1])}: a half does not vary, or the halves cancel. "
                f"Use {option('coefficient', 'alpha')}."
            )
        return spread, best, halves(scores.names, evaluation.extreme_signs(with_worst, -1))


def _proven_extremes(splits: SplitSet, cov: np.ndarray) -> list[Extreme] | None:
    """The best and the worst of all splits by branch and bound, where that spares a pass over them."""
    if not isinstance(splits, AllSplits) or splits.coefficient != "alpha" or len(cov) < _FEWEST_ITEMS_PROVEN:
        return None
    best, worst = (
        extreme_split(cov, Settings(progress=False), largest=each, max_nodes=10**6) for each in (True, False)
    )
    usable = best.proven and worst.proven and best.value - worst.value > _NARROWEST_PROVEN_RANGE
    return [best, worst] if usable else None
