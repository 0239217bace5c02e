"""The sampling error, over people, of a pooled coefficient."""

import numpy as np
from scipy import special

from fastrel._engine.alpha_inference import Inference, jackknife_interval
from fastrel._engine.bootstrap import bootstrap
from fastrel._engine.features import Features
from fastrel._engine.intervals import (
    JACKKNIFE_METHODS,
    bootstrap_limits,
    bootstrap_se_and_bias,
    resampling_notes,
    studentized_limits,
)
from fastrel._engine.jackknife import Jackknife, jackknife, summarise
from fastrel._engine.sample import Sample
from fastrel._engine.settings import Settings
from fastrel._task.coefficient import Pooled


def infer(pooled: Pooled, method: str, settings: Settings) -> Inference:
    """The standard error is the jackknife's. So is the bias, unless `settings` asks for resamples."""
    level, estimate, spread = settings.confidence_level, pooled.estimate, _leave_one_out(pooled)
    bias, resamples, notes = spread.bias, None, []
    if settings.n_resamples:
        error, total = pooled.error, pooled.total
        terms = np.column_stack([error, total, error**2, error * total, total**2])
        sample = Sample(terms, design=pooled.design)
        resamples, log_ses = bootstrap(sample, Features(5), _with_log_se, settings).T
        bias = bootstrap_se_and_bias(estimate, resamples)[1]
        notes += resampling_notes(resamples, "The coefficient", level)

    if resamples is None or method in JACKKNIFE_METHODS:
        interval, cautions = jackknife_interval(method, estimate, spread, level)
        notes += cautions
    elif method == "studentized":
        with np.errstate(all="ignore"):
            log_se = _with_log_se(terms.sum(0))[1]
        interval = studentized_limits(estimate, log_se, resamples, log_ses, level).pair()
    else:
        interval = bootstrap_limits(method, estimate, resamples, level, spread, sample.design_df).pair()
    return Inference(estimate, float(spread.raw.se), float(bias), interval, resamples, notes)


def p_of_gap(higher: Pooled, lower: Pooled) -> float:
    """One-sided, for two coefficients of the same people: jackknife-t on the log ratio of 1 - coefficient."""
    with np.errstate(all="ignore"):
        gap = np.log1p(-lower.estimate) - np.log1p(-higher.estimate)
        if higher.design is None:
            spread = summarise(gap, np.log1p(-lower.without_each) - np.log1p(-higher.without_each))
        else:
            terms = np.column_stack([lower.error, higher.total, lower.total, higher.error])
            spread = jackknife(
                Sample(terms, design=higher.design), Features(4), lambda sums: np.log(sums) @ [1, 1, -1, -1]
            )
        return float(special.stdtr(spread.df, -gap / spread.raw.se))


def _leave_one_out(pooled: Pooled) -> Jackknife:
    error, total, n = pooled.error, pooled.total, len(pooled.people)
    if pooled.design is None:
        return summarise(pooled.estimate, pooled.without_each, totals=total.sum() - total * n / (n - 1))
    return jackknife(
        Sample(np.column_stack([error, total, np.ones(n)]), design=pooled.design),
        Features(3),
        lambda sums: 1 - sums[:, 0] / sums[:, 1],
        total_variance=lambda sums: sums[:, 1] / sums[:, 2],
    )


def _with_log_se(sums: np.ndarray) -> np.ndarray:
    """The coefficient, and the influence-function standard error of log(1 - coefficient)."""
    error, total, error_squares, products, total_squares = sums.T
    variance = error_squares / error**2 - 2 * products / (error * total) + total_squares / total**2
    return np.stack([1 - error / total, np.sqrt(variance)], axis=-1)
