"""`fastrel.compare_alphas`."""

from dataclasses import replace
from os import PathLike
from typing import Any, Unpack

import numpy as np

from fastrel._engine.alpha import Parts, alpha_from_cov
from fastrel._engine.alpha_inference import coverage_notes, jackknife_notes
from fastrel._engine.alpha_jackknife import alpha_jackknife, alpha_without_each_of
from fastrel._engine.arrays import Array
from fastrel._engine.intervals import DEFAULT_METHOD, jackknife_limits
from fastrel._input.items import ItemScores, load_items
from fastrel._input.items.scales import SCALE_LABEL
from fastrel._input.options import ItemOptions, Names, Options, parse_options
from fastrel._input.subsets import Subset
from fastrel._messages import InputError, count, listing, option
from fastrel._output.grouped import group_name
from fastrel._scale.compare_result import ComparedAlpha
from fastrel._scale.compare_result import ComparisonResult as ComparisonResult

_SMALLEST_P = 1e-12
_ANGLES = np.linspace(0, 2 * np.pi, 2048, endpoint=False)


def compare_alphas(
    data: Any, other: Any = None, *, other_items: Names | None = None, **options: Unpack[ItemOptions]
) -> ComparisonResult:
    """One alpha minus another, with an interval and a p-value.

    The interval combines the two alphas' own (Zou 2007), allowing for their correlation where they share
    people or clusters.

    Parameters
    ----------
    data
        A pandas or Polars frame, an array with people in rows, or a path.
    other
        A second data set, with the same items and different people.
    other_items
        A second set of items answered by the same people, to compare with `items`. They may overlap.
    **options
        `by` compares two groups, and `key` two scales. Also `reverse`, `missing`, `confidence_level`,
        `weights` and the other shared options in docs/options.md.

    Examples
    --------
    >>> import fastrel as fr
    >>> answers = fr.simulate.congeneric(300, 10).data
    >>> result = fr.compare_alphas(answers, items="Q1:Q10", other_items="Q1:Q5")
    >>> result.paired, result.interval[0] > 0
    (True, True)
    """
    parsed = parse_options(options)
    if parsed.given.get("n_resamples"):
        raise InputError(f"Comparing alphas needs no resampling; leave out {option('n_resamples')}.")
    subsets, notes = _two_subsets(data, other, other_items, parsed)
    names = _distinct_names(subsets)
    pair = [_loaded(name, subset) for name, subset in zip(names, subsets, strict=True)]
    n_shared = 0 if other is not None else np.count_nonzero(np.isin(pair[0].positions, pair[1].positions))
    linked = n_shared or (other is None and pair[0].sample.unit is not None)
    correlation = _correlation(*pair) if linked else 0.0
    first, second = (_Alpha(each) for each in pair)
    level = parsed.settings.confidence_level
    for name, each in zip(names, (first, second), strict=True):
        notes += [f"{name}: {note}" for note in each.notes]
    return ComparisonResult(
        difference=first.estimate - second.estimate,
        interval=_difference_limits(first, second, correlation, level),
        p_value=_p_value(first, second, correlation),
        first=first.described(names[0], level),
        second=second.described(names[1], level),
        paired=bool(n_shared),
        correlation=correlation,
        confidence_level=level,
        design_df=pair[0].sample.design_df,
        n_people=pair[0].n_people + pair[1].n_people - int(n_shared),
        notes=notes,
        call="compare_alphas",
        options=parsed.record(other=_described(other), other_items=other_items),
    )


def _described(data: Any) -> Any:
    return data if data is None or isinstance(data, str | PathLike) else "<the second data set>"


def _two_subsets(
    data: Any, other: Any, other_items: Any, options: Options
) -> tuple[list[Subset[ItemScores]], list[str]]:
    if other_items is not None:
        if other is not None or options.items is None or options.key is not None:
            raise InputError(
                f"{option('other_items')} goes with {option('items')}, one data set and no {option('key')}."
            )
        key = {"first set": {"items": options.items}, "second set": {"items": other_items}}
        try:
            subsets, notes = load_items(data, replace(options, items=None, key=key))
        except InputError as error:
            flags = f"{option('items')} or {option('other_items')}"
            raise InputError(str(error).replace(option("key"), flags)) from None
    elif other is None:
        subsets, notes = load_items(data, options)
    else:
        subsets, notes = [], []
        for place, source in (("first", data), ("second", other)):
            own, own_notes = load_items(source, options)
            subsets += [Subset({"data": place} | each.labels, each.load) for each in own]
            notes += [f"data = {place}: {note}" for note in own_notes]
    if len(subsets) == 1:
        raise InputError(
            f"There is one alpha and nothing to compare it with. Pass a second data set, {option('by')} for "
            f"two groups, or {option('items')} and {option('other_items')} for two sets of items."
        )
    if len(subsets) > 2:
        raise InputError(
            f"A comparison takes two alphas, but there are {count(len(subsets), 'alpha')}: "
            f"{listing(_distinct_names(subsets), 6)}. Keep two groups with {option('where')}, or two scales."
        )
    return subsets, notes


def _distinct_names(subsets: list[Subset[ItemScores]]) -> list[str]:
    by = [name for name in subsets[0].labels if len({each.labels[name] for each in subsets}) > 1]
    if by == [SCALE_LABEL]:
        return [str(each.labels[SCALE_LABEL]) for each in subsets]
    return [group_name(by, [each.labels[name] for name in by]) for each in subsets]


def _loaded(name: str, subset: Subset[ItemScores]) -> ItemScores:
    try:
        return subset.load()
    except InputError as error:
        raise InputError(f"{name}: {error}") from None


class _Alpha:
    """One side: the estimate, and its default interval at any level."""

    def __init__(self, scores: ItemScores) -> None:
        parts = Parts.single_items(len(scores.names))
        self._scores = scores
        self._jackknife = alpha_jackknife(scores.sample, scores.covariance, parts, gaps=scores.gaps)
        self.estimate = float(alpha_from_cov(scores.covariance.matrix))
        self.notes = scores.notes + jackknife_notes(
            self.estimate, self._jackknife.log.se, self._jackknife.raw.se
        )
        self.notes += coverage_notes(DEFAULT_METHOD, scores.n_people)

    def limits(self, level: float) -> tuple[float, float]:
        return jackknife_limits(DEFAULT_METHOD, self.estimate, self._jackknife, level).pair()

    def described(self, name: str, level: float) -> ComparedAlpha:
        scores = self._scores
        counts = scores.n_people, scores.n_complete
        return ComparedAlpha(name, self.estimate, self.limits(level), *counts, scores.names, scores.reversed)


def _difference_limits(
    first: _Alpha, second: _Alpha, correlation: float, level: float
) -> tuple[float, float]:
    """The extremes of the difference on the ellipse that touches all four limits of the two intervals.

    That is Zou's formula while one alpha falls as the other rises. Where they nearly move as one, as when an
    item is dropped, his formula sets a long arm against a short one, and its interval is far too wide.
    """
    values = []
    for alpha, turn in ((first, 0), (second, np.arccos(correlation))):
        (low, high), share = alpha.limits(level), np.cos(_ANGLES + turn)
        values.append(
            alpha.estimate + share * np.where(share < 0, alpha.estimate - low, high - alpha.estimate)
        )
    if not np.isfinite(values).all():
        return np.nan, np.nan
    differences = values[0] - values[1]
    return float(differences.min()), float(differences.max())


def _p_value(first: _Alpha, second: _Alpha, correlation: float) -> float:
    """One minus the level at which the interval just reaches 0, so that the two never disagree."""
    if np.isnan(_difference_limits(first, second, correlation, 0.95)).any():
        return np.nan
    covers, excludes = _SMALLEST_P, 1.0
    for _ in range(24):
        p = (covers * excludes) ** 0.5
        low, high = _difference_limits(first, second, correlation, 1 - p)
        covers, excludes = (p, excludes) if low <= 1e-14 and high >= -1e-14 else (covers, p)
    return excludes


def _correlation(first: ItemScores, second: ItemScores) -> float:
    """Between the two estimates: that of each person's, or each cluster's, pull on them."""
    clustered, sizes = first.sample.unit is not None, first.sample.stratum_sizes
    units: list[Array] = [each.sample.unit if clustered else each.positions for each in (first, second)]
    n_units = sizes.sum() if clustered else max(each[-1] for each in units) + 1
    pulls = np.array(
        [np.bincount(unit, _pulls(each), n_units) for unit, each in zip(units, (first, second), strict=True)]
    )
    if not np.isfinite(pulls).all():
        return 0.0  # one of the alphas has no interval either
    if clustered:
        means = np.add.reduceat(pulls, np.cumsum(sizes) - sizes, axis=1) / sizes
        pulls = (pulls - np.repeat(means, sizes, axis=1)) * np.repeat(np.sqrt(sizes / (sizes - 1)), sizes)
    (one, both), (_, other) = pulls @ pulls.T
    return float(np.clip(both / np.sqrt(one * other), -1, 1)) if one * other > 0 else 0.0


def _pulls(scores: ItemScores) -> np.ndarray:
    """How far alpha moves without each person."""
    items = Parts.single_items(len(scores.names))
    values, _ = alpha_without_each_of(scores.sample, scores.covariance, items, gaps=scores.gaps)
    with np.errstate(all="ignore"):
        return values.mean() - values
