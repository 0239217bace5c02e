"""`fastrel.alpha`."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any, Unpack
from weakref import WeakKeyDictionary

import numpy as np

from fastrel._engine.alpha import Parts, alpha_from_cov
from fastrel._engine.alpha_inference import (
    Inference,
    coverage_notes,
    infer_alpha,
    jackknife_notes,
    normal_theory,
)
from fastrel._engine.intervals import DEFAULT_METHOD, JACKKNIFE_METHODS, METHOD_NAMES, jackknife_limits
from fastrel._engine.jackknife import Jackknife
from fastrel._engine.settings import Settings
from fastrel._input.items import ItemScores, load_items
from fastrel._input.items.batches import Batch
from fastrel._input.matrices import load_covariance, require_n_people
from fastrel._input.options import ItemOptions, Names, Options, one_of, parse_options, whole_number
from fastrel._input.parts import as_parts
from fastrel._messages import InputError, option
from fastrel._output.grouped import analyse_each
from fastrel._scale.alpha_result import AlphaResult


def alpha(
    data: Any,
    *,
    method: str | None = None,
    parts: str | int | Sequence[Names] | None = None,
    covariance: bool = False,
    n_people: int | None = None,
    **options: Unpack[ItemOptions],
) -> AlphaResult:
    """Coefficient alpha (Cronbach 1951) with its standard error, bias and interval.

    For J items, alpha = J / (J - 1) * (1 - sum of item variances / variance of the total). Missing answers
    are deleted pairwise unless `missing="listwise"`. In R: `psych::alpha(x)$total$raw_alpha`.

    Parameters
    ----------
    data
        A pandas or Polars frame, an array with people in rows, or a path.
    method
        "adjusted-jackknife" (the default), "jackknife", "studentized", "bca", "bc", "percentile", "basic"
        or "feldt". The jackknives and Feldt's interval resample only if `n_resamples` is given.
    parts
        Lists of items, "odd-even", "first-second" or a number of parts: gives the generalized alpha of the
        parts' totals, or Raju's (1977) coefficient if their sizes differ.
    covariance, n_people
        Pass `covariance=True` if `data` is the items' covariance matrix, computed on `n_people` people.
    **options
        `items`, `reverse`, `missing`, `confidence_level`, `n_resamples`, `rng`, `by`, `weights` and the
        other shared options in docs/options.md. With `by` or `key` the result is a GroupedResult.

    Examples
    --------
    >>> import fastrel as fr
    >>> result = fr.alpha([[1, 2, 1], [2, 2, 3], [3, 4, 3], [4, 3, 4], [5, 5, 4]])
    >>> round(result.estimate, 3)
    0.918
    """
    parsed = parse_options(options)
    method = one_of("method", method or ("feldt" if covariance else DEFAULT_METHOD), METHOD_NAMES)
    record = parsed.record(method=method, parts=parts, covariance=covariance or None, n_people=n_people)
    require_n_people(n_people, covariance=covariance)
    if covariance:
        return replace(_from_matrix(data, method, parts, n_people, parsed), call="alpha", options=record)
    resampled = method not in (*JACKKNIFE_METHODS, "feldt")
    settings = parsed.settings if resampled else parsed.settings_with(usual_resamples=0)
    analysis = _Analysis(method, parts, settings, designed=bool(parsed.design))
    return analyse_each(*load_items(data, parsed), analysis, "alpha", record)


class _Analysis:
    """Alpha for one group after another. Groups that were summed together get their intervals together."""

    def __init__(self, method: str, parts: Any, settings: Settings, *, designed: bool) -> None:
        self._method, self._parts, self._settings, self._designed = method, parts, settings, designed
        self._by_batch = method in JACKKNIFE_METHODS and parts is None and not settings.n_resamples
        self._batches: WeakKeyDictionary[Batch, list[Inference]] = WeakKeyDictionary()

    def __call__(self, scores: ItemScores) -> AlphaResult:
        grouping = None if self._parts is None else as_parts(scores.names, self._parts)
        inference = self._infer(scores, grouping)
        return AlphaResult(
            estimate=inference.estimate,
            se=inference.se,
            bias=inference.bias,
            interval=inference.interval,
            resamples=inference.resamples,
            notes=[*scores.notes, *coverage_notes(self._method, scores.n_people), *inference.notes],
            items=scores.names,
            n_items=len(scores.names),
            parts=_members(scores.names, grouping) if grouping else None,
            method=self._method,
            confidence_level=self._settings.confidence_level,
            n_resamples=self._settings.n_resamples,
            n_people=scores.n_people,
            n_complete=scores.n_complete,
            reversed=scores.reversed,
            binary=scores.binary,
            design_df=scores.sample.design_df if self._designed else None,  # spares each group a Sample
        )

    def _infer(self, scores: ItemScores, grouping: Parts | None) -> Inference:
        batch, method, settings = scores.batch, self._method, self._settings
        if self._by_batch and batch.jackknife:
            if (found := self._batches.get(batch)) is None:
                found = self._batches[batch] = _each(
                    batch.alpha, batch.jackknife, method, settings.confidence_level
                )
            return found[scores.place]
        grouping = grouping or Parts.single_items(len(scores.names))
        return infer_alpha(scores.sample, scores.covariance, grouping, method, settings, gaps=scores.gaps)


def _each(estimates: np.ndarray, jackknife: Jackknife, method: str, level: float) -> list[Inference]:
    limits = jackknife_limits(method, estimates, jackknife, level)
    figures = np.stack([estimates, jackknife.raw.se, jackknife.log.se, jackknife.bias, *limits], axis=-1)
    return [
        Inference(estimate, se, bias, (low, high), None, jackknife_notes(estimate, log_se, se))
        for estimate, se, log_se, bias, low, high in figures.tolist()
    ]


def _from_matrix(data: Any, method: str, parts: Any, n_people: Any, options: Options) -> AlphaResult:
    if method != "feldt":
        raise InputError(
            f"{option('method', method)} needs each person's answers; a matrix allows only Feldt's."
        )
    n_people = whole_number("n_people", n_people, 3)
    names, flipped, matrix = load_covariance(data, options)
    if np.isnan(alpha_from_cov(matrix)):
        raise InputError(
            "The covariances sum to zero or less, so the total has no variance and alpha is undefined."
        )
    grouping = Parts.single_items(len(names)) if parts is None else as_parts(names, parts)
    level = options.settings.confidence_level
    inference = normal_theory(matrix, n_people, grouping, level)
    if np.linalg.eigvalsh(matrix)[0] < -1e-9 * matrix.trace():
        inference.notes.append(
            "No complete data can have this matrix (it has a negative eigenvalue), so alpha can exceed 1."
        )
    if np.all(matrix.diagonal() == 1):
        inference.notes.append("This is a correlation matrix, so the figure is standardized alpha.")
    return AlphaResult(
        **inference._asdict(),
        items=names,
        n_items=len(names),
        parts=_members(names, grouping),
        method=method,
        confidence_level=level,
        n_resamples=0,
        n_people=n_people,
        n_complete=n_people,
        reversed=flipped,
    )


def _members(names: list[Hashable], parts: Parts) -> list[list[Hashable]] | None:
    if parts.are_items:
        return None
    return [
        [names[item] for item in np.flatnonzero(np.equal(parts.labels, part))]
        for part in range(len(parts.sizes))
    ]
