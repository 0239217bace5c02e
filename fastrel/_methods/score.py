"""`fastrel.score`: each person's scale scores."""

import warnings
from dataclasses import replace
from functools import partial
from itertools import compress
from typing import Any, Literal

import numpy as np
import pandas as pd

from fastrel._compute.limits import MAX_COMPLETE_ITEMS
from fastrel._compute.passes import of_each_person
from fastrel._flags import NUMBER
from fastrel._load.items import ITEMS, read_items, subsets_of
from fastrel._load.steps import SCALE_LABEL, KeyedScale
from fastrel._messages import NO_VALUE, InputError, Note, WayOn, count, listing
from fastrel._options import DESIGN_OPTIONS, FacetOptions, LongOptions, RunOptions, declare, in_range
from fastrel._run import analysis
from fastrel._table.profile import prorated
from fastrel._table.table import Table

_OWN_SCORE = "A row's score does not depend on the other rows, so they need not be different people."
SCORES = replace(
    ITEMS, fewest=1, skips={**ITEMS.skips, "repeated_people": _OWN_SCORE, "copied_people": _OWN_SCORE}
)


class ScoreOptions(
    FacetOptions, LongOptions, without=[*DESIGN_OPTIONS, *RunOptions.declared, "by", "frequency"]
):
    how: Literal["mean", "sum"] = declare(
        "The mean of a person's answers, or that times the number of items.", default="mean"
    )
    min_answered: float = declare(
        "The share of a scale's items that a score needs.", NUMBER, partial(in_range, low=0, high=1), 0.5
    )


@analysis(ScoreOptions, pd.DataFrame, grouped=pd.DataFrame, summary="Each person's scale scores, as CSV.")
def score(data: Any, options: ScoreOptions) -> pd.DataFrame:
    """Each person's score on each scale, after the same recoding and reversals as in the analyses.

    The table has a column for each scale of a `key`, or else the one column "score". It has a row for each
    row of the data, so that `data.join(scores)` works; one that gets no score, such as an empty row, holds
    NaN. With `person`, the scores of a file or a long table are indexed by those ids instead, spelled as
    they are there. Its `attrs["notes"]` say what was left out, and the serious ones are warnings too. In R:
    `psych::scoreItems(keys, x, impute="none")$scores`.

    Parameters
    ----------
    data
        A pandas or Polars frame, an array with people in rows, or a path.

    Examples
    --------
    >>> import fastrel as fr
    >>> answers = fr.simulate.items(100, 6, responses="likert").data
    >>> scores = fr.score(answers, key={"calm": {"items": "Q1:Q3"}, "drive": {"items": "Q4:Q6"}}, how="sum")
    >>> list(scores), bool((scores["calm"] == answers.loc[:, "Q1":"Q3"].sum(axis=1)).all())
    (['calm', 'drive'], True)
    """
    table, scales = read_items(data, options, SCORES)
    columns = {scale.labels.get(SCALE_LABEL, "score"): _scores(scale, options) for scale in scales}
    notes = list(table.notes)
    for scale, (name, values) in zip(scales, columns.items(), strict=True):
        own = _on_the_scoring(table, scale, options) + _on_the_range(scale)
        if n_unscored := int(np.isnan(values).sum()):
            own.append(Note("unscored", f"Too few answers for a score in {count(n_unscored, 'row')}."))
        notes += [note.about(str(name)) if scale.labels else note for note in own]
    for note in notes:
        if note.serious:
            warnings.warn(note, stacklevel=3)
    scores = _in_their_places(pd.DataFrame(columns, table.origin), table)
    scores.attrs["notes"] = notes
    return scores


def _in_their_places(scores: pd.DataFrame, table: Table) -> pd.DataFrame:
    """The scores with an index that joins them to the user's data."""
    source = table.source
    if "person" in table.roles and (source.own_index is None or source.gathered):
        ids = table.frame(table.roles["person"]).apply(_exactly)
        if ids.shape[1] > 1:
            return scores.set_axis(pd.MultiIndex.from_frame(ids))
        return scores.set_axis(pd.Index(ids.iloc[:, 0], name="person"))
    scores = scores.reindex(pd.RangeIndex(source.n_places))
    return scores if source.own_index is None else scores.set_axis(source.own_index)


def _exactly(ids: pd.Series) -> pd.Series:
    """Whole ids stay whole beside a blank one."""
    return ids.convert_dtypes() if ids.dtype.kind == "f" else ids


def _on_the_scoring(table: Table, scale: KeyedScale, options: ScoreOptions) -> list[Note]:
    """What an analysis of this scale would say of its items. Too few people for one can still be scored."""
    try:
        (subset,) = subsets_of(table, [scale], options.but(missing="pairwise"), MAX_COMPLETE_ITEMS)
        return subset.load().scoring_notes
    except InputError:
        return []


def _on_the_range(scale: KeyedScale) -> list[Note]:
    """A wrong range shifts every score. An assumed one is in doubt if a reversed item does not span it."""
    if scale.assumed_range is None:
        return []
    (low, high), spans = scale.assumed_range, (scale.profile.high - scale.profile.low) / scale.item_weights
    narrow = compress(scale.names, spans < high - low - 1e-9)
    if not (short := [name for name in narrow if name in scale.reversed]):
        return []
    text = (
        f"The answers to {listing(short, 30)} do not span {low:g} to {high:g}, on which they were reversed. "
        "If that is not their range, every score is off."
    )
    return [Note("doubtful-range", text, WayOn("Give the range in", scale_range=NO_VALUE), serious=True)]


def _scores(scale: KeyedScale, options: ScoreOptions) -> np.ndarray:
    weights = scale.item_weights
    n_items = weights.sum() if options.how == "sum" else 1
    of_block = partial(prorated, min_answered=options.min_answered, n_items=n_items, weights=weights)
    return of_each_person(scale.rows, of_block)
