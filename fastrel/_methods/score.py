"""`fastrel.score`: each person's scale scores."""

import warnings
from functools import partial
from typing import Any, Literal

import numpy as np
import pandas as pd

from fastrel._compute.passes import of_each_person
from fastrel._flags import NUMBER
from fastrel._messages import InputError, Note, count, listing, option
from fastrel._options import (
    DESIGN_OPTIONS,
    LongOptions,
    RunOptions,
    declare,
    in_range,
)
from fastrel._run import analysis
from fastrel._table.items.load import subsets_of
from fastrel._table.items.people import People
from fastrel._table.items.prorating import prorated
from fastrel._table.items.read import read_items
from fastrel._table.items.scales import SCALE_LABEL, KeyedScale
from fastrel._table.recode import codes_for


class ScoreOptions(LongOptions, without=[*DESIGN_OPTIONS, *RunOptions.declared, "by"]):
    how: Literal["mean", "sum"] = declare(
        "The mean of a person's answers, or that times the number of items.", default="mean"
    )
    min_answered: float = declare(
        "The share of a scale's items that a score needs.", NUMBER, partial(in_range, low=0, high=1), 0.5
    )


@analysis(ScoreOptions, pd.DataFrame, grouped=pd.DataFrame, summary="Each person's scale scores, as CSV.")
def score(data: Any, options: ScoreOptions) -> pd.DataFrame:
    """Each person's score on each scale, after the same recoding and reversals as in the analyses.

    The table has a column for each scale of a `key`, or else the one column "score". It has a DataFrame's own
    index, so that `data.join(scores)` works; a row that gets no score holds NaN. For other data, the index is
    `person` if that is given, and else the row's position. Its `attrs["notes"]` say what was left out, and
    the serious ones are warnings too. In R: `psych::scoreItems(keys, x, impute="none")$scores`.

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
    people, scales, notes = read_items(data, options, fewest=1, rows_may_repeat=True)
    columns = {scale.labels.get(SCALE_LABEL, "score"): _scores(scale, options) for scale in scales}
    table = pd.DataFrame(columns, people.rows)
    for scale, (name, values) in zip(scales, columns.items(), strict=True):
        own = _on_the_scoring(people, scale, options) + _on_the_range(scale)
        if n_unscored := int(np.isnan(values).sum()):
            own.append(Note("unscored", f"Too few answers for a score in {count(n_unscored, 'row')}."))
        notes += [note.about(str(name)) if scale.labels else note for note in own]
    if isinstance(data, pd.DataFrame) and not people.gathered:
        table = table.reindex(range(len(data))).set_axis(data.index)
    elif people.ids is not None:
        table.index = _index(people.ids[table.index].tolist(), options)
    for note in notes:
        if note.serious:
            warnings.warn(note, stacklevel=3)
    table.attrs["notes"] = notes
    return table


def _index(ids: list[Any], options: ScoreOptions) -> pd.Index:
    """Ids from several columns get a level each, so that they can be merged on."""
    size = next((len(each) for each in ids if isinstance(each, tuple)), 0)
    if not size:
        return pd.Index(ids, name="person")
    names = codes_for(options.person, None)
    rows = [each or (None,) * size for each in ids]
    return pd.MultiIndex.from_tuples(
        rows, names=names if len(names) == size else [f"person{at + 1}" for at in range(size)]
    )


def _on_the_scoring(people: People, scale: KeyedScale, options: ScoreOptions) -> list[Note]:
    """What an analysis of this scale would say of its items. Too few people for one can still be scored."""
    if len(scale.names) < 2:
        return []
    try:
        return subsets_of(people, [scale], options.but(missing="pairwise"))[0].load().scoring_notes
    except InputError:
        return []


def _on_the_range(scale: KeyedScale) -> list[Note]:
    """A wrong range shifts every score. An assumed one is in doubt if a reversed item does not span it."""
    if scale.assumed_range is None:
        return []
    (low, high), spans = scale.assumed_range, scale.profile.high - scale.profile.low
    short = [
        name
        for name, span in zip(scale.names, spans, strict=True)
        if name in scale.reversed and span < high - low - 1e-9
    ]
    text = (
        f"The answers to {listing(short, 30)} do not span {low:g} to {high:g}, on which they were reversed. "
        f"If that is not their range, every score is off: pass {option('scale_range')}, or reverse with "
        f"{option('recode')}."
    )
    return [Note("doubtful-range", text, serious=True)] if short else []


def _scores(scale: KeyedScale, options: ScoreOptions) -> np.ndarray:
    n_items = len(scale.names) if options.how == "sum" else 1
    return of_each_person(scale.rows, partial(prorated, min_answered=options.min_answered, n_items=n_items))
