"""A long or wide table as one `PanelScores` for each scale and group."""

from collections.abc import Hashable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from fastrel._compute.limits import refuse_above
from fastrel._compute.passes import as_floats
from fastrel._compute.sample import Design
from fastrel._load.matrices import load_covariance
from fastrel._load.steps import (
    KeyedScale,
    each_subset,
    open_table,
    with_rows_checked,
    with_scales,
    with_values,
)
from fastrel._messages import NO_VALUE, InputError, Note, WayOn, call_wording, count, listing, option
from fastrel._options import Options
from fastrel._read.cells import is_id, occasion_columns, person_ids
from fastrel._table.labels import Labels
from fastrel._table.names import find_column, series_stem
from fastrel._table.selection import rows_left_out
from fastrel._table.table import FEWEST_PEOPLE, Layout, Subset, Table
from fastrel._table.wave_columns import stacked, wide_layout
from fastrel._table.wave_order import evident_order, listed_order

MAX_WAVES = 40
WIDE_WAVES = Layout("wave")
LONG_WAVES = Layout(
    rows=("person", "wave"),
    skips={"counting_columns": "A score's few values may differ at each of a few waves."},
)


@dataclass(frozen=True)
class PanelScores:
    """`scores` is (people, waves, items), with NaN for an unanswered item and throughout a missed wave.

    There are at least three waves, each with people in common with the next two; a retest may have two waves.
    One item is a total.
    """

    names: list[Hashable]
    reversed: list[Hashable]
    waves: list[Any]
    scores: np.ndarray
    design: Design | None
    notes: list[Note]

    @property
    def n_people(self) -> int:
        return len(self.scores)


@dataclass(frozen=True)
class Attendance:
    """What it takes for a wave to count, and for a person to be kept."""

    min_answered: float = 0.5
    every_wave: bool = False
    retest: bool = False  # two waves will do, and a person needs two

    def fewest(self, n_items: int) -> int:
        """The number of answers that a wave needs."""
        # One answer would say nothing of how a person's answers scatter.
        return max(int(np.ceil(self.min_answered * n_items - 1e-9)), min(2, n_items))


def check_waves(waves: list[Any], source: str, rule: Attendance) -> None:
    found = f"{source} {count(len(waves), 'wave')}" + (f" ({listing(waves)})" if waves else "")
    if rule.retest and len(waves) < 2:
        raise InputError(f"A retest needs two waves or more, but {found}.")
    if not rule.retest and len(waves) < 3:
        raise InputError(
            f"The simplex models need at least three waves, but {found}. With fewer, change in the true "
            f"score cannot be told from error; for two waves, use {call_wording('retest')}."
        )
    refuse_above(
        len(waves), MAX_WAVES, "waves", "If each person has dates of their own, number the waves instead."
    )


def screened(panel: PanelScores, rule: Attendance) -> PanelScores:
    """`panel` without the waves and people that fall short of `rule`. Overwrites its scores."""
    scores, n_items, notes = panel.scores, len(panel.names), list(panel.notes)
    n_answered = n_items - np.count_nonzero(np.isnan(scores), axis=-1)
    attended = n_answered >= rule.fewest(n_items)
    scores[~attended & (n_answered > 0)] = np.nan
    held = attended.any(0)
    waves = [wave for wave, used in zip(panel.waves, held, strict=True) if used]
    if not held.all():
        empty = listing(wave for wave in panel.waves if wave not in waves)
        notes.append(Note("empty-wave", f"Left out wave {empty}, which no one completed."))
    check_waves(waves, f"the rows with at least {count(rule.fewest(n_items), 'answer')} cover", rule)
    n_waves = attended.sum(1)
    kept = np.flatnonzero(n_waves >= (len(waves) if rule.every_wave else 2 if rule.retest else 1))
    notes += _item_notes(n_answered, n_answered[kept], n_items, rule.fewest(n_items))
    if n_dropped := len(scores) - len(kept):
        why = "who missed a wave" if rule.every_wave else "who completed no wave"
        why = "with fewer than two waves" if rule.retest else why
        notes.append(Note("people-left-out", f"Left out {count(n_dropped, 'person')} {why}."))
    if rule.retest and (n_gaps := int(np.sum(n_waves[kept] < len(waves)))):
        text = f"{count(n_gaps, 'person')} missed a wave or more. The ICCs use the waves they have, by REML."
        notes.append(Note("missed-waves", text))
    if len(kept) < len(scores) or not held.all():
        scores = scores[np.ix_(kept, held)]
    design = panel.design and panel.design.of_rows(kept)
    result = PanelScores(panel.names, panel.reversed, waves, scores, design, notes)
    _check(result, attended[np.ix_(kept, held)], lags=(1,) if rule.retest else (1, 2))
    return result


def _item_notes(everyone: np.ndarray, kept: np.ndarray, n_items: int, fewest: int) -> Iterator[Note]:
    if n_short := int(np.sum((everyone > 0) & (everyone < fewest))):
        text = (
            f"{count(n_short, 'questionnaire')} with fewer than {fewest} of the {n_items} items answered "
            f"counted as missed."
        )
        yield Note("too-few-answers", text, WayOn("To change that, pass", min_answered=NO_VALUE))
    if n_partial := int(np.sum((kept >= fewest) & (kept < n_items))):
        text = (
            f"{count(n_partial, 'questionnaire')} with unanswered items stayed in: totals were prorated, "
            "and the error that this adds was taken off, so the figures describe a fully answered scale."
        )
        yield Note("prorated-totals", text, WayOn("To count such a wave as missed, pass", min_answered=1))


def _check(panel: PanelScores, attended: np.ndarray, lags: tuple[int, ...]) -> None:
    waves, together = panel.waves, attended.T.astype(float) @ attended
    for lag in lags:
        if (few := together.diagonal(lag) < FEWEST_PEOPLE).any():
            at = int(few.argmax())
            shared = count(int(together[at, at + lag]), "person")
            raise InputError(
                f"Waves {waves[at]} and {waves[at + lag]} have {shared} in common, but the models need "
                f"at least {FEWEST_PEOPLE}. Check that a person has the same id at every wave, "
                f"or leave a wave out of {option('waves')}."
            )
    for wave, scores in zip(waves, panel.scores.swapaxes(0, 1), strict=True):
        low, high = np.fmin.reduce(scores), np.fmax.reduce(scores)
        if unasked := [name for name, each in zip(panel.names, low, strict=True) if np.isnan(each)]:
            raise InputError(
                f"No one answered {listing(unasked)} at wave {wave}, so the scale differs between waves. "
                f"Narrow {option('items')} or {option('waves')}."
            )
        if np.all(low == high):
            raise InputError(f"Everyone has the same score at wave {wave}, so it has no reliability.")


def load_panels(
    data: Any, rule: Attendance, options: Options
) -> tuple[list[Subset[PanelScores]], list[Note]]:
    """One subset for each scale and group, and notes on what was left out of all of them."""
    table, scales = with_scales((_wide if options.wave is None else _long)(data, rule, options))
    scores = partial(_scores, table.labels["wave"].names, rule)
    return each_subset(table, scales, scores), table.notes


def load_totals_covariance(data: Any, waves: Any, options: Options) -> tuple[list[Hashable], np.ndarray]:
    """The waves, and the covariance matrix of their totals."""
    if unusable := [name for name in ("items", "reverse", "scale_range") if name in options.given]:
        raise InputError(
            f"{option(unusable[0])} does not apply to a covariance matrix of totals. "
            f"{option('waves')} chooses and orders its columns."
        )
    names, _, matrix = load_covariance(data, options.but(items=waves))
    check_waves(names, "the matrix has", Attendance())
    if np.linalg.eigvalsh(matrix)[0] <= 1e-12 * matrix.trace():
        raise InputError(
            "The covariance matrix of the totals is not positive definite, so no model can fit it."
        )
    if np.allclose(matrix.diagonal(), 1):
        raise InputError(
            "This is a correlation matrix, which hides how the totals' variances change between waves. "
            "Multiply each entry by its two standard deviations."
        )
    return names, matrix


def _long(data: Any, rule: Attendance, options: Options) -> Table:
    """With the waves numbered from first to last, and only those in `waves`, if it lists any."""
    table = open_table(data, LONG_WAVES, options)
    column, (codes, labels) = find_column(table.columns, options.wave, "wave"), table.labels["wave"]
    if options.waves is None:
        check_waves(labels, f"column {column!r} has", rule)
        order = evident_order(table.column(column), codes, labels, table.labels["person"].codes)
    else:
        order = listed_order(labels, options.waves, column)
        check_waves([labels[at] for at in order], f"{option('waves')} names", rule)
    place = np.full(len(labels), -1)
    place[order] = range(len(order))
    waves = Labels(place[codes], [labels[at] for at in order])
    notes = rows_left_out(waves.codes < 0, f"in which {column!r} is none of the waves that were listed")
    table = replace(table, labels={**table.labels, "wave": waves}).only(waves.codes >= 0).noting(*notes)
    return with_rows_checked(with_values(table))


def _wide(data: Any, rule: Attendance, options: Options) -> Table:
    """The table that the file would be if it were long, with the waves one after another.

    Its columns are named as items, whichever wave they are from. Its rows are checked as the file has them.
    """
    wide = open_table(data, WIDE_WAVES, options)
    frame, marks = wide.source.head.iloc[wide.positions], options.waves
    names = wide.columns.drop(list(wide.claimed))
    if rule.retest and marks is None:
        marks = _test_and_retest(frame[names.unique()])
    layout = wide_layout(names, marks, keep_lone=not wide.guessed)
    check_waves(list(layout), "the columns cover", rule)
    used = [column for own in layout.values() for column in own.values()]
    if wide.guessed and (unused := names.difference(used, sort=False).tolist()):
        text = f"Left out the columns that do not repeat over waves: {listing(unused)}."
        like_items = set(map(series_stem, unused)) & set(map(series_stem, used)) - {None}
        wide = wide.noting(Note("columns-left-out", text, serious=bool(like_items)))

    person, wave = np.meshgrid(np.arange(wide.n_rows), np.arange(len(layout)))
    labels = {
        "person": Labels(person.ravel(), list(wide.origin + 1)),
        "wave": Labels(wave.ravel(), list(layout)),
    }
    about_items = wide.options.but(by=None, where=None, weights=None, strata=None, cluster=None)
    source = wide.source.reshaped(stacked(frame, layout), [])
    long = with_values(
        Table(source, LONG_WAVES, about_items, wide.notes, labels=labels, guessed=wide.guessed)
    )

    side_by_side = np.hstack(np.split(as_floats(long.values, slice(None)), len(layout)))
    columns = [own.get(item, item) for own in layout.values() for item in long.names]
    people = with_rows_checked(replace(wide, names=columns, values=side_by_side, notes=long.notes))
    long = long.only(np.tile(np.isin(wide.positions, people.positions), len(layout)))
    person = long.labels["person"].codes
    group = people.group and people.group.of_rows(person)
    design = people.design and people.design.of_rows(person)
    return replace(long, group=group, design=design, notes=people.notes)


def _test_and_retest(frame: pd.DataFrame) -> list[Hashable] | None:
    """A row's only two scores, if it has just two: in the order that their names show, else left to right."""
    names = [name for name in frame if not is_id(name)]
    repeated = any(frame[name].duplicated().any() for name in person_ids(frame.columns))
    if len(names) != 2 or repeated or len(occasion_columns(names)) == 1:
        return None
    with suppress(InputError):
        return [names[at] for at in evident_order(pd.Series(names), np.arange(2), names, np.arange(2))]
    return names


def _scores(waves: list[Any], rule: Attendance, group: Table, scale: KeyedScale) -> PanelScores:
    """`waves` are those of all the groups, of which this one may lack some."""
    (person, people), (wave, attended) = group.labels["person"], group.labels["wave"]
    scores = np.full((len(people), len(waves), len(scale.names)), np.nan)
    scores[person, np.array(list(map(waves.index, attended)))[wave]] = as_floats(group.values, slice(None))
    return screened(PanelScores(scale.names, scale.reversed, waves, scores, group.people_design, []), rule)
