"""`fastrel.compare_alphas`: differences between alphas, in groups or sets of items."""

import math
from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import combinations
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import special

from fastrel._compute.limits import refuse_above
from fastrel._compute.settings import Settings
from fastrel._flags import COLUMNS
from fastrel._inference.alpha import Parts, alpha_without_each_of
from fastrel._inference.infer import infer
from fastrel._inference.intervals import DEFAULT_METHOD, METHOD_NAMES, Pair, coverage_notes
from fastrel._inference.statistic import RELIABILITY
from fastrel._load.items import ItemScores, load_items
from fastrel._load.steps import SCALE_LABEL
from fastrel._messages import NO_VALUE, InputError, Note, WayOn, known_as, listing, option
from fastrel._options import ItemOptions, Names, declare
from fastrel._report import references
from fastrel._report.grouped import group_name
from fastrel._report.result import Result, design_allowance
from fastrel._report.view import (
    Estimate,
    Table,
    View,
    bounds,
    items_used,
    number,
    p_in_words,
    percent,
    rows_or_people,
)
from fastrel._run import analyse_each, analysis
from fastrel._table.table import Subset

if TYPE_CHECKING:
    from matplotlib.axes import Axes


MAX_ALPHAS_COMPARED = 30


def _no_resamples(name: str, value: Any) -> int:
    if value:
        raise InputError(f"Comparing alphas needs no resampling; leave out {option(name)}.")
    return 0


class CompareOptions(ItemOptions):
    other_items: Names | None = declare(
        "A second set of items, to compare with `items` on the same people. They may overlap.", COLUMNS
    )
    n_resamples: int | None = declare("Comparing alphas draws no resamples.", check=_no_resamples, default=0)


@dataclass(frozen=True)
class ComparedAlpha:
    name: str
    estimate: float
    interval: tuple[float, float]
    n_people: int
    n_complete: int
    items: list[Hashable]
    reversed: list[Hashable]


class ComparisonResult(Result):
    """The result of `fastrel.compare_alphas`.

    Attributes
    ----------
    alphas
        Each alpha's `name`, `estimate`, `interval`, `n_people`, `n_complete`, `items` and `reversed`.
    pairs
        A DataFrame with a row for each pair: `first`, `second`, their `difference` with its limits `low` and
        `high`, the two-sided `p_value`, Holm's adjusted `p_holm`, and the estimates' `correlation`.
    p_value
        For the hypothesis that all the alphas are equal: the smallest `p_holm`.
    first, second, difference, estimate, interval, correlation
        Of the one pair, if there are two alphas; otherwise None. The `estimate` is the difference.
    paired
        Whether any two alphas share people.
    confidence_level, design_df
        The intervals' level; and the degrees of freedom of a survey design, or None.
    n_clusters, cluster_noun
        With `cluster`, the clusters that hold the rows, and whether each is a "person" or just a "cluster".
    """

    alphas: list[ComparedAlpha]
    pairs: pd.DataFrame
    p_value: float = field(init=False)
    first: ComparedAlpha | None = field(init=False, default=None)
    second: ComparedAlpha | None = field(init=False, default=None)
    difference: float | None = field(init=False, default=None)
    estimate: float | None = field(init=False, default=None)
    interval: tuple[float, float] | None = field(init=False, default=None)
    correlation: float | None = field(init=False, default=None)
    paired: bool
    confidence_level: float
    design_df: int | None
    n_clusters: int | None
    cluster_noun: str | None

    def __post_init__(self) -> None:
        super().__post_init__()
        vars(self).update(p_value=float(self.pairs["p_holm"].min()))
        if len(self.alphas) == 2:
            (first, second), pair = self.alphas, self.pairs.to_dict("records")[0]
            vars(self).update(first=first, second=second, correlation=pair["correlation"])
            difference, interval = pair["difference"], (pair["low"], pair["high"])
            vars(self).update(difference=difference, estimate=difference, interval=interval)

    def all_estimates(self) -> list[Estimate]:
        own = [Estimate(one.name, one.estimate, one.interval, method=DEFAULT_METHOD) for one in self.alphas]
        return own + self._differences()

    def key_figures(self) -> list[Estimate]:
        return self.all_estimates()[: max(3, len(self.alphas))]

    def _differences(self) -> list[Estimate]:
        found = []
        for pair in self.pairs.itertuples():
            name = "difference" if len(self.pairs) == 1 else f"({pair.first}) - ({pair.second})"
            found.append(Estimate(name, pair.difference, (pair.low, pair.high), method=DEFAULT_METHOD))
        return found

    def records(self) -> list[dict[str, Any]]:
        p_values = [math.nan] * len(self.alphas) + self.pairs["p_holm"].tolist()
        of_pairs = [self.n_people] if len(self.pairs) == 1 else [math.nan] * len(self.pairs)
        sizes = [*(each.n_people for each in self.alphas), *of_pairs]
        return [
            {"statistic": row["coefficient"], **{name: row[name] for name in ("estimate", "low", "high")}}
            | {"p_value": p_value, "n_people": size}
            for row, p_value, size in zip(super().records(), p_values, sizes, strict=True)
        ]

    def view(self) -> View:
        interval = f"{percent(self.confidence_level)} interval"
        header = ["", "rows" if self.n_clusters else "people", "complete", "alpha", interval]
        rows = [
            [one.name, f"{one.n_people:,}", f"{one.n_complete:,}", number(one.estimate), bounds(one.interval)]
            for one in self.alphas
        ]
        blocks: list[str | Table]
        if len(self.alphas) == 2:
            rows.append(["difference", "", "", number(self.difference), bounds(self.interval)])
            blocks = [Table(header, rows), f"Two-sided {p_in_words(self.p_value)}. {self._dependence()}"]
        else:
            pairs = [
                [each.name, number(each.value), bounds(each.interval), p_in_words(p_value)]
                for each, p_value in zip(self._differences(), self.pairs["p_holm"], strict=True)
            ]
            caption = "The p-values allow for the number of pairs, by Holm's method; the intervals do not."
            blocks = [
                Table(header, rows),
                Table(["", "difference", interval, "adjusted p"], pairs, caption),
                f"That all the alphas are equal: {p_in_words(self.p_value)}. {self._dependence()}",
            ]
        used = [items_used(each.items, each.reversed) for each in self.alphas]
        if len(set(used)) == 1:
            blocks.append(used[0])
        else:
            blocks += [f"{each.name}. {line}" for each, line in zip(self.alphas, used, strict=True)]
        counted = rows_or_people(self.n_people, self.n_clusters, self.cluster_noun)
        title = "Difference between two alphas" if len(self.alphas) == 2 else "Differences between alphas"
        cited = [references.CRONBACH, references.MILLER, references.SATTERTHWAITE, references.ZOU]
        return View(f"{title}: {counted}", blocks, self.notes, self._methods(), cited)

    def _methods(self) -> str:
        unit = " rows" if self.n_clusters else ""
        told = [f"{number(one.estimate, 2)} ({one.name}, n = {one.n_people:,}{unit})" for one in self.alphas]
        found = "; the smallest Holm-adjusted p-value of their differences gave"
        if len(self.alphas) == 2:
            level = percent(self.confidence_level)
            found = f", a difference of {number(self.difference)}, {level} CI {bounds(self.interval)},"
        kind = "dependent" if self.pairs["correlation"].any() else "independent"
        design = design_allowance(self.design_df)
        return (
            f"Alpha was {listing(told, len(told))}{found} {p_in_words(self.p_value)} (after Zou, 2007, from "
            f"{METHOD_NAMES[DEFAULT_METHOD]} intervals, for {kind} estimates{design})."
        )

    def _dependence(self) -> str:
        if not (self.paired or self.pairs["correlation"].any()):
            return "The samples are taken to be independent."
        how_far = f"; their estimates correlate {number(self.correlation, 2)}" if self.first else ""
        return f"The alphas share {'people' if self.paired else 'clusters'}{how_far}."

    def draw(self, ax: "Axes") -> None:
        """A lone difference is drawn from the second alpha, so that both share one axis."""
        from fastrel._report import plots

        figures, label = self.key_figures(), f"alpha with its {percent(self.confidence_level)} interval"
        if self.interval is None:
            plots.dots(ax, figures)
            ax.set_xlabel(label)
            return
        (first, second), (low, high) = (each.estimate for each in self.alphas), self.interval
        plots.bars(ax, [0, 1], figures[:2])
        plots.bars(ax, [2], [Estimate("", first, (second + low, second + high))], style=3)
        plots.label_rows(ax, [each.name for each in figures], 0.4)
        plots.beside_rows(ax, figures)
        ax.axvline(second, color=plots.BLACK, ls=":", lw=1)
        ax.set_xlabel(f"{label}\n(the difference is measured from the dotted line)")


@analysis(
    CompareOptions,
    ComparisonResult,
    grouped=ComparisonResult,
    summary="The differences between two or more alphas.",
    command="compare",
)
def compare_alphas(data: Any, other: Any = None, *, options: CompareOptions) -> Any:
    """The differences between two or more alphas, with intervals and p-values.

    An interval combines the two alphas' own (Zou 2007), allowing for their correlation where they share
    people or clusters. The alphas come from two data sets, the groups of `by`, the scales of a `key`, or
    `items` and `other_items`. A `key` of several scales together with groups or a second data set compares
    those within each scale, and gives a GroupedResult.

    Parameters
    ----------
    data
        A pandas or Polars frame, an array with people in rows, or a path.
    other
        A second data set with the same items. Its people are others, unless `person` matches them.

    Examples
    --------
    >>> import fastrel as fr
    >>> answers = fr.simulate.congeneric(300, 10).data
    >>> result = fr.compare_alphas(answers, items="Q1:Q10", other_items="Q1:Q5")
    >>> result.paired, result.interval[0] > 0
    (True, True)
    """
    subsets, notes = _subsets(data, other, options)
    compare = partial(_compare, options, one_table=other is None)
    scales: dict[Any, list[Subset[ItemScores]]] = {}
    for subset in subsets:
        scales.setdefault(subset.labels.get(SCALE_LABEL) if subset.keyed else None, []).append(subset)
    if 1 < len(scales) < len(subsets):
        each_scale = [Subset({SCALE_LABEL: name}, own.copy, keyed=True) for name, own in scales.items()]
        result = analyse_each(each_scale, notes, compare)
    else:
        result = analyse_each([Subset({}, subsets.copy)], notes, compare)
    if other is not None:
        result.options["other"] = other if isinstance(other, str | PathLike) else "<the second data set>"
    return result


def _compare(
    options: CompareOptions, subsets: list[Subset[ItemScores]], *, one_table: bool
) -> ComparisonResult:
    advice = f"Keep fewer groups with {option('where')}."
    refuse_above(len(subsets), MAX_ALPHAS_COMPARED, "alphas to compare", advice)
    names, level = _distinct_names(subsets), options.confidence_level
    alphas = [_Alpha(name, subset, options.settings) for name, subset in zip(names, subsets, strict=True)]
    scores = [each.scores for each in alphas]
    people = _people(scores, one_table=one_table)
    n_rows, n_people = sum(each.n_people for each in scores), _n_distinct(people)
    clusters = [np.asarray(each.sample.unit) for each in scores if one_table and each.sample.unit is not None]
    units, strata = (clusters, scores[0].sample.stratum_sizes) if clusters else (people, None)
    rows = []
    for (first, these), (second, those) in combinations(zip(alphas, units, strict=True), 2):
        linked = clusters or np.isin(these, those).any()
        pair = Pair(first, second, _correlation([first, second], [these, those], strata) if linked else 0.0)
        low, high = pair.limits(level)
        rows.append(
            {"first": first.name, "second": second.name, "difference": first.estimate - second.estimate}
            | {"low": low, "high": high, "p_value": pair.p_value(), "correlation": pair.correlation}
        )
    pairs = pd.DataFrame(rows)
    pairs.insert(6, "p_holm", _holm(pairs["p_value"].to_numpy()))
    notes = [note.about(each.name) for each in alphas for note in each.notes]
    if n_people < (_n_distinct([each.positions for each in scores]) if one_table else n_rows):
        text = "Rows with the same id were taken for one person, so ids must not start again in each sample."
        notes.append(Note("matched-people", text))
    elif n_people == n_rows and options.person is None and options.cluster is None:
        way_on = WayOn("If some appear in more than one, pass their id as", person=NO_VALUE)
        notes.append(Note("unmatched-people", "No people were matched across the samples.", way_on))
    n_clusters = sum(each.n_clusters or 0 for each in scores)
    return ComparisonResult(
        alphas=[each.described(level) for each in alphas],
        pairs=pairs,
        paired=n_people < n_rows,
        confidence_level=level,
        design_df=scores[0].design_df,
        n_people=n_people,
        n_clusters=(_n_distinct(clusters) if n_clusters and one_table else n_clusters) or None,
        cluster_noun=scores[0].cluster_noun,
        notes=notes,
    )


def _n_distinct(numbers: list[np.ndarray]) -> int:
    return len(np.unique(np.concatenate(numbers)))


def _people(scores: list[ItemScores], *, one_table: bool) -> list[np.ndarray]:
    """For each alpha, a number for each row's person. Ids in `person` match across groups and data sets."""
    sizes = [each.n_people for each in scores]
    rows = np.concatenate([each.positions for each in scores]) if one_table else np.arange(sum(sizes))
    ids = [each.ids for each in scores]
    # One table's clusters link its groups already. Rows with one id within a group are noted as slips.
    if not (one_table and scores[0].sample.unit is not None) and all(each is not None for each in ids):
        codes = pd.factorize(np.concatenate([np.asarray(each) for each in ids]))[0]
        again = pd.MultiIndex.from_arrays([np.repeat(np.arange(len(sizes)), sizes), codes]).duplicated()
        rows = np.where((codes < 0) | again, rows, rows.max() + 1 + codes)
    return np.split(rows, np.cumsum(sizes)[:-1])


def _holm(p_values: np.ndarray) -> np.ndarray:
    order, adjusted = np.argsort(p_values), np.empty(len(p_values))
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(p_values), 0, -1))
    return np.minimum(adjusted, 1)


def _subsets(data: Any, other: Any, options: CompareOptions) -> tuple[list[Subset[ItemScores]], list[Note]]:
    if options.other_items is not None:
        if other is not None or options.items is None or options.key is not None:
            raise InputError(
                f"{option('other_items')} goes with {option('items')}, one data set and no {option('key')}."
            )
        key = {"first set": {"items": options.items}, "second set": {"items": options.other_items}}
        with known_as({"key": f"{option('items')} or {option('other_items')}"}):
            subsets, notes = load_items(data, options.but(items=None, key=key))
    elif other is None:
        subsets, notes = load_items(data, options)
    else:
        subsets, notes = [], []
        for place, source in (("first", data), ("second", other)):
            own, own_notes = load_items(source, options)
            subsets += [Subset({"data": place} | each.labels, each.load, each.keyed) for each in own]
            notes += [note.about(f"data = {place}") for note in own_notes]
    if len(subsets) == 1 and options.by is not None:
        raise InputError(f"{option('by')} finds only one group, so there is nothing to compare.")
    if len(subsets) == 1:
        raise InputError(
            "There is one alpha and nothing to compare it with.",
            WayOn("Pass a second data set, or name groups with", by=NO_VALUE),
            WayOn("For two sets of items, pass", items=NO_VALUE, other_items=NO_VALUE),
        )
    return subsets, notes


def _distinct_names(subsets: list[Subset[ItemScores]]) -> list[str]:
    by = [name for name in subsets[0].labels if len({each.labels[name] for each in subsets}) > 1]
    if by == [SCALE_LABEL]:
        return [str(each.labels[SCALE_LABEL]) for each in subsets]
    return [group_name(by, [each.labels[name] for name in by]) for each in subsets]


class _Alpha:
    """One side: the estimate, and its default interval at any level."""

    def __init__(self, name: str, subset: Subset[ItemScores], settings: Settings) -> None:
        try:
            self.scores = scores = subset.load()
        except InputError as error:
            raise InputError(f"{name}: {error.finding}", *error.ways_on) from None
        self._found = infer(scores.fitted, scores.alpha_statistic(), DEFAULT_METHOD, settings)
        self.name, self.estimate = name, float(self._found.values[0])
        self.notes = [*scores.notes, *self._found.notes(0, "alpha")]
        self.notes += coverage_notes(DEFAULT_METHOD, scores.n_people)

    def limits(self, level: float) -> tuple[float, float]:
        return self._found.limits_by(DEFAULT_METHOD, level).pair(0)

    def limits_beside(self, other: "_Alpha", level: float) -> tuple[float, float]:
        """A small group often lacks the extreme people, and so understates its error. A much larger group
        that answered the same items shows what each person's error is, which puts a floor under the upper
        arm.
        """
        (low, high), ratio = self.limits(level), other.scores.n_people / self.scores.n_people
        if ratio < 2 or other.scores.names != self.scores.names or self.scores.sample.unit is not None:
            return low, high
        t = special.stdtrit(self.scores.n_people - 1, (1 + level) / 2)
        arm = t * other._found.jackknife.scaled.se[0] * ratio**0.5
        floor = RELIABILITY.backward(RELIABILITY.forward(np.float64(self.estimate)) + arm)
        return low, float(np.fmax(high, floor))

    @cached_property
    def pulls(self) -> np.ndarray:
        """How far alpha moves without each person."""
        scores, items = self.scores, Parts.single_items(len(self.scores.names))
        without = alpha_without_each_of(scores.summary.covariance, items, scores.sample, gaps=scores.gaps)
        values = without[:][:, 0]  # the first index fetches any rows that workers hold
        with np.errstate(all="ignore"):
            return values.mean() - values

    def described(self, level: float) -> ComparedAlpha:
        scores = self.scores
        about = scores.n_people, scores.n_complete, scores.names, scores.reversed
        return ComparedAlpha(self.name, self.estimate, self.limits(level), *about)


def _correlation(pair: list[_Alpha], units: list[np.ndarray], sizes: np.ndarray | None) -> float:
    """Of the two estimates: that of each unit's pull on them. Clusters lie in strata of these `sizes`."""
    n_units = max(each.max() for each in units) + 1 if sizes is None else sizes.sum()
    pulls = np.array([np.bincount(unit, each.pulls, n_units) for unit, each in zip(units, pair, strict=True)])
    if not np.isfinite(pulls).all():
        return 0.0  # one of the alphas has no interval either
    if sizes is not None:
        means = np.add.reduceat(pulls, np.cumsum(sizes) - sizes, axis=1) / sizes
        pulls = (pulls - np.repeat(means, sizes, axis=1)) * np.repeat(np.sqrt(sizes / (sizes - 1)), sizes)
    (one, both), (_, other) = pulls @ pulls.T
    return float(np.clip(both / np.sqrt(one * other), -1, 1)) if one * other > 0 else 0.0
