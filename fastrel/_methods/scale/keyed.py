"""The scales of a key together: one table of them all, and their correlations.

corrected for attenuation = observed / sqrt(reliability of the first * reliability of the second)

With blanks, the correlation and the reliabilities are those of `ScoredPeople.completed`.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fastrel._compute.passes import of_each_person
from fastrel._compute.sample import Design, Sample, weights_of
from fastrel._inference.missing import with_auxiliaries
from fastrel._inference.moments import correlations
from fastrel._load.items import ItemScores
from fastrel._messages import Note
from fastrel._methods.scale.inference import completing
from fastrel._methods.scale.result import ScaleResult
from fastrel._methods.two_scores import as_complete
from fastrel._report.grouped import GroupedResult, group_name
from fastrel._report.view import Table, number
from fastrel._run import analyse_each
from fastrel._table.profile import prorated
from fastrel._table.table import FEWEST_PEOPLE, Subset

_PAIR_COLUMNS = ["first", "second", "n", "observed", "corrected"]


class KeyedScalesResult(GroupedResult[ScaleResult]):
    """The result of `fastrel.scale` with a `key`. `result[name]` is one scale's.

    Attributes
    ----------
    correlations
        A DataFrame with a row for each pair of scales, after any `by` columns: `first`, `second`, `n`, and
        their correlation as `observed` and as `corrected` by each scale's recommended coefficient.
    """

    correlations: pd.DataFrame

    def _blocks(self) -> list[str | Table]:
        return [*super()._blocks(), *self._correlation_tables()]

    def _table(self) -> Table:
        """The figure to report is named in each row, unless it is every scale's omega."""
        results, rows = self.groups.values(), []
        all_omega = all(each.recommended == "omega" for each in results)
        for each in results:
            row, reported = each.described(), each.figure(each.recommended)
            row["alpha"] = each.figure("alpha")
            row |= {"omega": reported} if all_omega else {"to report": reported.name, "estimate": reported}
            if each.target is not None:
                row["items needed"] = number(each.items_needed, 0)
            rows.append(row)
        return self.table_of(rows, worded=["to report"])

    def _correlation_tables(self) -> list[Table]:
        pairs = defaultdict[tuple[Any, ...], dict[tuple[Any, Any], str]](dict)
        for *group, first, second, _, observed, corrected in self.correlations.itertuples(index=False):
            pairs[tuple(group)][second, first] = number(observed, 2)
            pairs[tuple(group)][first, second] = "" if np.isnan(corrected) else number(corrected, 2)
        tables = []
        for group, cells in pairs.items():
            names = list(dict.fromkeys(column for _, column in cells))
            rows = [
                [f"{at}. {row}", *(cells.get((row, column), "-") for column in names)]
                for at, row in enumerate(names, 1)
            ]
            where = f" ({group_name(self.by[1:], group)})" if group else ""
            caption = f"Correlations{where}: observed below the diagonal, corrected for attenuation above"
            tables.append(Table(["", *(str(at + 1) for at in range(len(names)))], rows, caption))
        return tables


class _Scored(NamedTuple):
    """The people who answered at least half of a scale's items."""

    rows: np.ndarray  # in the user's table
    scores: np.ndarray  # the mean of their answers
    completed: np.ndarray  # (2, people), as in `ScoredPeople`
    weights: np.ndarray
    auxiliaries: list[Any]  # the scales on which its gaps depend, if maximum likelihood allowed for them


def analyse_key(
    subsets: Sequence[Subset[ItemScores]], notes: list[Note], analyse: Callable[[ItemScores], ScaleResult]
) -> KeyedScalesResult:
    """`analyse_each`, and the correlations of the scales within each group."""
    scored: dict[tuple[Any, ...], dict[Any, _Scored]] = defaultdict(dict)

    def load(subset: Subset[ItemScores]) -> ItemScores:
        (name, *group), scores = subset.labels.values(), subset.load()
        scored[tuple(group)][name] = _scored(scores)
        return scores

    grouped = analyse_each([each._replace(load=partial(load, each)) for each in subsets], notes, analyse)
    rows, overlap = [], False
    for group, scales in scored.items():
        results = {name: grouped.groups.get((name, *group) if group else name) for name in scales}
        for first, second in combinations([name for name in scales if results[name]], 2):
            auxiliaries = scales[first].auxiliaries + scales[second].auxiliaries
            names = [name for name in dict.fromkeys([first, second, *auxiliaries]) if name in scales]
            n, observed, if_complete = _correlation([scales[name] for name in names])
            one, other = results[first], results[second]
            shared = one.items.index.isin(other.items.index).any()
            usable = not shared and 0 < one.estimate <= 1 and 0 < other.estimate <= 1
            corrected = if_complete / np.sqrt(one.estimate * other.estimate) if usable else np.nan
            rows.append([*group, first, second, n, observed, corrected])
            overlap |= shared
    if overlap:
        text = "Scales that share items share their errors too, so their correlation is not corrected."
        grouped.notes.append(Note("overlapping-scales", text))
    labels = [f"{name} (group)" if name in _PAIR_COLUMNS else name for name in grouped.by[1:]]
    return KeyedScalesResult(
        **vars(grouped), correlations=pd.DataFrame(rows, columns=[*labels, *_PAIR_COLUMNS])
    )


def _scored(scores: ItemScores) -> _Scored:
    sample = scores.sample
    found = of_each_person(sample.rows, partial(prorated, weights=scores.scale.item_weights))
    completed = of_each_person(sample.rows, completing(scores)) if scores.gaps else as_complete(found)
    kept = ~np.isnan(found)
    weights = weights_of(sample.design, sample.n_people)[kept]
    auxiliaries = scores.wider.scales if scores.wider else []
    return _Scored(scores.positions[kept], found[kept], completed[:, kept], weights, auxiliaries)


@np.errstate(all="ignore")
def _correlation(scales: list[_Scored]) -> tuple[int, float, float]:
    """The people with the first two scores, their correlation, and what it would be without blanks.

    Where a scale's gaps depend on other scales, which then follow, it is everyone's by maximum likelihood.
    """
    first, second = scales[:2]
    in_first, in_second = np.isin(first.rows, second.rows), np.isin(second.rows, first.rows)
    if (n := int(in_first.sum())) < FEWEST_PEOPLE:
        return n, np.nan, np.nan
    weights = first.weights[in_first]

    def correlation(columns: list[np.ndarray]) -> float:
        cov = _by_likelihood(scales, columns) if first.auxiliaries or second.auxiliaries else None
        if cov is None:
            cov = np.cov(columns[0][in_first], columns[1][in_second], aweights=weights, ddof=0)
        return float(correlations(cov)[0, 1])

    inflation = weights @ first.completed[1, in_first] * (weights @ second.completed[1, in_second])
    if_complete = correlation([each.completed[0] for each in scales]) * np.sqrt(inflation) / weights.sum()
    return n, correlation([each.scores for each in scales]), float(if_complete)


def _by_likelihood(scales: list[_Scored], columns: list[np.ndarray]) -> np.ndarray | None:
    """The first two columns' covariances among everyone who has any of these scores, if there is a fit."""
    rows = np.unique(np.concatenate([each.rows for each in scales]))
    table, weights = np.full((len(rows), len(scales)), np.nan), np.empty(len(rows))
    for at, (each, column) in enumerate(zip(scales, columns, strict=True)):
        places = np.searchsorted(rows, each.rows)
        table[places, at], weights[places] = column, each.weights
    found = with_auxiliaries(Sample(table, np.nanmean(table, 0), Design(weights)), np.ones(2, bool))
    return found.estimate.matrix if found else None
