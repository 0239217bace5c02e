"""Alpha's standard error, bias and interval by any method. Every analysis that reports alpha uses this."""

import math
from typing import NamedTuple

import numpy as np

from fastrel._engine.alpha import Kurtoses, Parts, alpha_features, alpha_from_cov, normal_theory_se
from fastrel._engine.alpha_jackknife import alpha_jackknife
from fastrel._engine.arrays import Array
from fastrel._engine.bootstrap import bootstrap
from fastrel._engine.covariance import Covariance
from fastrel._engine.features import total
from fastrel._engine.intervals import (
    DEFAULT_METHOD,
    JACKKNIFE_METHODS,
    bootstrap_limits,
    bootstrap_se_and_bias,
    feldt_limits,
    jackknife_limits,
    resampling_notes,
    studentized_limits,
)
from fastrel._engine.jackknife import Jackknife
from fastrel._engine.sample import Sample
from fastrel._engine.settings import Settings
from fastrel._messages import InputError, option


class Inference(NamedTuple):
    estimate: float
    se: float
    bias: float
    interval: tuple[float, float]
    resamples: np.ndarray | None
    notes: list[str]


def normal_theory(cov: np.ndarray, n_people: int, parts: Parts, level: float) -> Inference:
    """All that a covariance matrix allows: Feldt's interval, and the bias for normal, parallel items."""
    estimate = float(alpha_from_cov(cov, parts))
    bias = -2 * (1 - estimate) / (n_people - 3) if n_people > 3 else np.nan
    interval = feldt_limits(estimate, n_people, len(parts.sizes), level).pair()
    return Inference(estimate, float(normal_theory_se(cov, n_people, parts)), bias, interval, None, [])


def infer_alpha(
    sample: Sample, covariance: Covariance, parts: Parts, method: str, settings: Settings, *, gaps: bool
) -> Inference:
    """The bias is the bootstrap's whenever `settings` asks for resamples, whatever the method."""
    _check_method(method, sample, settings, gaps=gaps)
    level, estimate = settings.confidence_level, float(alpha_from_cov(covariance.matrix, parts))
    resamples, notes = None, []
    se: Array
    bias: Array
    if method == "studentized":
        kurtoses = Kurtoses(len(parts.labels), parts)
        resamples, log_ses = bootstrap(sample, kurtoses, kurtoses.alpha_and_log_se, settings).T
        with np.errstate(all="ignore"):
            log_se = kurtoses.alpha_and_log_se(total(sample, kurtoses))[1]
        interval = studentized_limits(estimate, log_se, resamples, log_ses, level).pair()
    elif settings.n_resamples:
        resamples = bootstrap(sample, *alpha_features(sample, parts, gaps=gaps), settings)
    if resamples is not None:
        se, bias = bootstrap_se_and_bias(estimate, resamples)
        notes += resampling_notes(resamples, "Alpha", level)

    if method == "feldt":
        _, se, plain_bias, interval, _, _ = normal_theory(covariance.matrix, sample.n_people, parts, level)
        bias = plain_bias if resamples is None else bias
    elif method in JACKKNIFE_METHODS:
        jackknife = alpha_jackknife(sample, covariance, parts, gaps=gaps)
        se, bias = jackknife.raw.se, jackknife.bias if resamples is None else bias
        interval, cautions = jackknife_interval(method, estimate, jackknife, level)
        notes += cautions
    elif method != "studentized" and resamples is not None:
        leave_one_out = alpha_jackknife(sample, covariance, parts, gaps=gaps) if method == "bca" else None
        interval = bootstrap_limits(
            method, estimate, resamples, level, leave_one_out, sample.design_df
        ).pair()
    return Inference(estimate, float(se), float(bias), interval, resamples, notes)


def jackknife_interval(
    method: str, estimate: float, jackknife: Jackknife, level: float
) -> tuple[tuple[float, float], list[str]]:
    """The interval, and what a reader should know about it."""
    interval = jackknife_limits(method, estimate, jackknife, level).pair()
    return interval, jackknife_notes(estimate, jackknife.log.se, jackknife.raw.se)


def jackknife_notes(estimate: float, log_se: Array, raw_se: Array) -> list[str]:
    if not math.isfinite(raw_se):
        return [
            "There is no interval: without one of the people or clusters, the total no longer varies, or two "
            "items have no covariance."
        ]
    if estimate >= 1 or not math.isfinite(log_se):
        return ["The interval is on the raw scale, since log(1 - alpha) is undefined when alpha reaches 1."]
    return []


def coverage_notes(method: str, n_people: int) -> list[str]:
    """Where simulations (docs/choosing.md) show that a method's interval misses too often."""
    if method == DEFAULT_METHOD and n_people < 30:
        return ["With under 30 people the interval can be too narrow, above all for rare symptoms."]
    if method not in (DEFAULT_METHOD, "feldt") and n_people < 100:
        return ["With under 100 people this interval tends to be too narrow on skewed items."]
    return []


def _check_method(method: str, sample: Sample, settings: Settings, *, gaps: bool) -> None:
    if method in ("studentized", "feldt") and sample.design is not None:
        raise InputError(
            f"{option('method', method)} cannot use a survey design. "
            f"Use the default or {option('method', 'bca')}."
        )
    if method == "studentized" and gaps:
        raise InputError(
            f"{option('method', method)} needs complete rows. Pass {option('missing', 'listwise')}, "
            f"or use the default or {option('method', 'bca')}."
        )
    if method not in (*JACKKNIFE_METHODS, "feldt") and not settings.n_resamples:
        raise InputError(f"{option('method', method)} needs resamples, but {option('n_resamples')} is 0.")
