"""`fastrel.scale`."""

from typing import Any, Unpack

import numpy as np
import pandas as pd

from fastrel._engine.covariance import Moments
from fastrel._engine.intervals import BOOTSTRAP_METHODS, DEFAULT_METHOD, JACKKNIFE_METHODS
from fastrel._engine.lengthening import length_needed
from fastrel._engine.limits import MAX_ITEMS_TO_SPLIT
from fastrel._engine.passes import blas_threads_for
from fastrel._engine.settings import Settings
from fastrel._input.items import ItemScores, load_items
from fastrel._input.options import ItemOptions, one_of, parse_options, proportion
from fastrel._output.grouped import analyse_each
from fastrel._output.view import number
from fastrel._scale import diagnosis
from fastrel._scale.coefficients import NAMES, SINGULAR, Model, standardize
from fastrel._scale.item_table import item_table
from fastrel._scale.ordinal import ordinal_coefficients
from fastrel._scale.scale_result import LABELS, ScaleResult
from fastrel._scale.uncertainty import Uncertainty
from fastrel._splits.best.diagonal import largest_diagonal
from fastrel._splits.best.extremes import extreme_split

_LAMBDA4_NODES = 1_000_000


def scale(
    data: Any,
    *,
    method: str | None = None,
    ordinal: bool = False,
    target: float | None = None,
    **options: Unpack[ItemOptions],
) -> ScaleResult:
    """Alpha, omega, Guttman's (1945) lambdas and the greatest lower bound, with a table of the items.

    Omega total is (sum of loadings)^2 / ((sum of loadings)^2 + sum of error variances), from the
    maximum-likelihood one-factor fit. Missing answers are deleted pairwise unless `missing="listwise"`.
    In R: `psych::alpha(x)`, and `lavaan::cfa` for omega. docs/scale.md has every formula.

    Parameters
    ----------
    data
        A pandas or Polars frame, an array with people in rows, or a path.
    method
        "adjusted-jackknife" (the default), "jackknife", "bca", "bc", "percentile" or "basic". The
        jackknives resample only if `n_resamples` is given, and then give BCa intervals as well.
    ordinal
        Add ordinal alpha and omega, from polychoric correlations.
    target
        Add the number of items that an alpha this high would need.
    **options
        `items`, `reverse`, `key`, `missing`, `confidence_level`, `by`, `weights` and the other shared
        options in docs/options.md. With `by` or `key` the result is a GroupedResult.

    Examples
    --------
    >>> import fastrel as fr
    >>> result = fr.scale([[1, 2, 1], [2, 2, 3], [3, 4, 3], [4, 3, 5], [5, 5, 4], [2, 1, 1]])
    >>> round(result.coefficients["omega"], 3)
    0.913
    """
    parsed = parse_options(options)
    method = one_of("method", method or DEFAULT_METHOD, (*JACKKNIFE_METHODS, *BOOTSTRAP_METHODS))
    target = None if target is None else proportion("target", target)
    settings = parsed.settings_with(usual_resamples=0) if method in JACKKNIFE_METHODS else parsed.settings
    record = parsed.record(method=method, ordinal=ordinal or None, target=target)

    def analyse(scores: ItemScores) -> ScaleResult:
        with blas_threads_for(scores.sample.rows):
            return _analyse(method, ordinal, target, settings, scores)

    return analyse_each(*load_items(data, parsed, MAX_ITEMS_TO_SPLIT), analyse, "scale", record)


def _analyse(
    method: str, ordinal: bool, target: float | None, settings: Settings, scores: ItemScores
) -> ScaleResult:
    n_items = len(scores.names)
    spread = Uncertainty(scores, method, settings)
    spread.add_alpha()
    varies = scores.varies
    cov = scores.covariance.matrix * np.outer(varies, varies)  # without a constant item's rounding error
    correlations, sd = standardize(cov, cov.diagonal())
    estimates, ordinal_notes = ordinal_coefficients(scores, correlations, spread) if ordinal else ({}, [])
    model, smallest = Model.of(cov), np.linalg.eigvalsh(correlations)[0]
    estimates |= _smooth(scores, cov, model, spread, invertible=smallest > SINGULAR)
    maxima, maxima_notes = _maxima(cov, settings, indefinite=smallest < -SINGULAR)
    coefficients = {name: value for name in LABELS if (value := (estimates | maxima).get(name)) is not None}

    items, fit = item_table(scores, cov, model, settings), diagnosis.one_factor_fit(scores, cov, model)
    notes = [
        *scores.notes,
        *diagnosis.matrix_notes(scores.names, cov, smallest, scores.n_people),
        *diagnosis.omega_notes(items, estimates["omega"], fit),
        *ordinal_notes,
        *diagnosis.coefficient_notes(estimates, spread),
        *maxima_notes,
    ]
    alpha, (low, high), n_varying = estimates["alpha"], spread.intervals["alpha"], np.count_nonzero(sd)
    needed = None if target is None else [length_needed(each, n_items, target) for each in (alpha, high, low)]
    return ScaleResult(
        coefficients=coefficients,
        intervals={name: spread.intervals.get(name) for name in coefficients},
        se={name: spread.se.get(name) for name in coefficients},
        bca={name: spread.bca.get(name) for name in coefficients} if spread.bca else None,
        resamples=pd.DataFrame(spread.resamples) if spread.resamples else None,
        items=items,
        mean_correlation=float((correlations.sum() - n_items) / (n_varying * (n_varying - 1) or np.nan)),
        sem=float(np.sqrt(cov.sum() * (1 - alpha))) if alpha <= 1 else np.nan,
        srmr=fit.srmr,
        rmsea=fit.rmsea,
        target=target,
        items_needed=needed[0] if needed else None,
        items_needed_interval=(needed[1], needed[2]) if needed else None,
        method=method,
        confidence_level=settings.confidence_level,
        n_resamples=settings.n_resamples,
        n_people=scores.n_people,
        n_complete=scores.n_complete,
        n_items=n_items,
        reversed=scores.reversed,
        binary=scores.binary,
        design_df=scores.sample.design_df,
        notes=notes,
    )


def _smooth(
    scores: ItemScores, cov: np.ndarray, model: Model, spread: Uncertainty, *, invertible: bool
) -> dict[str, float]:
    """The coefficients that have an interval, which goes to `spread`."""
    estimates = dict(zip(NAMES, model.coefficients(cov[None])[0].tolist(), strict=True))
    if not invertible:
        estimates |= {"lambda6": np.nan, "standardized_lambda6": np.nan}
    moments, seconds = Moments.of(scores.sample, gaps=scores.gaps), 1e-7 * cov.size + 2e-10 * len(cov) ** 3
    spread.add(moments, lambda sums: model.coefficients(moments.covariance(sums).matrix), estimates, seconds)
    return estimates


def _maxima(cov: np.ndarray, settings: Settings, *, indefinite: bool) -> tuple[dict[str, float], list[str]]:
    best = extreme_split(cov, settings, max_nodes=_LAMBDA4_NODES)
    glb = np.nan if indefinite else 1 - largest_diagonal(cov, nonnegative=True).sum() / cov.sum()
    notes = []
    if number(best.bound) != number(best.value):
        notes.append(
            f"Lambda4 is the best split-half that a search found; none exceeds {number(best.bound)}."
        )
    return {"lambda4": best.value, "glb": float(glb)}, notes
