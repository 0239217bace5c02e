"""Which columns hold answers: a column is no item if its values are unlike those that the others share."""

import math
import re
from collections.abc import Hashable, Iterator
from itertools import compress
from typing import NamedTuple

import numpy as np
import pandas as pd

from fastrel._compute.arrays import cholesky_or_nan
from fastrel._inference.moments import correlations
from fastrel._messages import NO_VALUE, InputError, Note, WayOn, count, listing
from fastrel._read.cells import forms, is_common_word, is_id, occasion_columns, words
from fastrel._rules.codes_in_table import answers_alone, codes_are_ruled_out
from fastrel._table.choices import choices_in
from fastrel._table.names import as_list, numbered
from fastrel._table.profile import LONGEST_RATING
from fastrel._table.recode import factorize
from fastrel._table.table import Drop, Finding, Table

UNEXPLAINED_IN_A_SUM = 0.005  # of its variance; a rounded mean leaves a little
SPARE_PEOPLE = 10  # beyond the number of columns, or some column would seem a sum by chance
# What experiment software records of every screen. Its times are alike enough to pass for a scale.
_LOGGED = re.compile(r"rt|(reaction|response) time|time elapsed|(trial|event) (index|number)")
_MOST_COMPARED, _MOST_TRIED = 400, 120
_NOTABLE_SHARE, _SEVERAL_PEOPLE, _MANY_PEOPLE = 0.15, 10, 100
_FEWEST_ROW_NUMBERS, _ROWS_JUDGED = 15, 1000
TAKEN_AS_NAMED = WayOn("Any column that you name in", " is taken as it is.", items=NO_VALUE)


def id_columns(table: Table) -> Iterator[Finding]:
    """A column that is named as an id holds no answers."""
    if table.guessed:
        yield from _dropped(named_as_ids(table.source.head, table.names), "id")


def fixed_columns(table: Table) -> Iterator[Finding]:
    """In a long table, a column that differs between people but never within one, such as sex, is no item."""
    if not (table.guessed and table.layout.rows):
        return
    person = table.labels["person"].codes
    order = np.argsort(person, stable=True)
    pairs = np.flatnonzero(np.diff(person[order]) == 0)

    def changes(cells: np.ndarray, pairs: np.ndarray) -> np.ndarray:
        """For each of these pairs of a person's rows that has no blank, whether its cells differ."""
        before, after = cells[order[pairs]], cells[order[pairs + 1]]
        known = pd.notna(before) & pd.notna(after)
        return before[known] != after[known]

    def is_fixed(column: pd.Series) -> bool:
        if changes(cells := column.to_numpy(), pairs[:_ROWS_JUDGED]).any():  # as for nearly every item
            return False
        changed = changes(cells, pairs)
        return len(changed) > 0 and not changed.any() and column.nunique() > 1

    fixed = [name for name in table.names if is_fixed(table.column(name))]
    if fixed and fixed != table.names:
        text = f"Left out {listing(fixed)}, in which no one changes from row to row."
        yield Drop(Note("columns-left-out", text), columns=fixed)


def counting_columns(table: Table) -> Iterator[Finding]:
    """A column whose few values never come twice for a person, such as a day's number, is no item."""
    if not (table.guessed and table.layout.rows):
        return
    person = table.labels["person"].codes
    if names := columns_apart(table, person, table.names, enough=10, tolerance=0):
        text = f"Left out {listing(names)}, which only tells a person's rows apart."
        ways_on = [] if "wave" in table.roles else [WayOn("It can serve as", wave=names[0])]
        yield Drop(Note("columns-left-out", text, *ways_on), columns=names)


def columns_apart(
    table: Table, cells: np.ndarray, names: list[Hashable], *, enough: float, tolerance: float = 0.05
) -> list[Hashable]:
    """The columns that tell apart the rows of each cell far more regularly than chance, the likeliest first.

    Chance would give `enough` pairs of rows the same cell and label, but at most `tolerance` of that many do.
    """
    named, filled, by_chance = occasion_columns(names), cells >= 0, {}
    n_pairs, n_within = math.comb(int(filled.sum()), 2), _n_equal_pairs(cells[filled])
    for name in dict.fromkeys(named + names[:_MOST_TRIED]):
        codes = factorize(table.column(name))[0][filled] + 1
        expected = n_within * _n_equal_pairs(codes) / max(n_pairs, 1)
        together = cells[filled] * (codes.max() + 1) + codes
        if expected >= enough and _n_equal_pairs(together) <= tolerance * expected:
            by_chance[name] = expected
    return sorted(by_chance, key=lambda name: (name in named, by_chance[name]), reverse=True)


def _n_equal_pairs(codes: np.ndarray) -> float:
    sizes = np.unique_counts(codes).counts
    return float(sizes @ (sizes - 1) / 2)


def columns_without_options(table: Table) -> Iterator[Finding]:
    """Columns that hold none of the right options are no items, if one is then left for each option."""
    answers, head = table.options.answers, table.source.head
    if not table.guessed or answers is None or len(table.names) <= len(answers):
        return
    every = [each for right in answers for each in as_list(right)]
    others = [name for name in table.names if not choices_in(head[name], every, table.options).right.any()]
    if len(table.names) - len(others) == len(answers):
        yield from _dropped(others, "other")


def too_few_columns(table: Table) -> Iterator[Finding]:
    """An analysis needs its layout's fewest columns."""
    if len(table.names) < (fewest := table.layout.fewest):
        found = f"only {table.names[0]!r}" if table.names else "none"
        finding = f"Reliability needs at least {count(fewest, table.layout.across)}, but there is {found}."
        ways_on = [] if table.layout.rows or fewest == 1 else [long_way_on(table)]
        if ways_on and table.layout.across == "rater":
            ways_on.append(WayOn("If the raters are unknown, name just", person=NO_VALUE, value=NO_VALUE))
        yield InputError(" ".join([finding, *(note.finding for note in table.notes)]), *ways_on)


def long_way_on(table: Table) -> WayOn:
    """For the refusal of a table that may be long."""
    across = table.layout.across
    roles = ["person", across] + ["value"] * (across != "wave")
    return WayOn(
        f"With a row for each person and {across}, name the columns of", **dict.fromkeys(roles, NO_VALUE)
    )


def row_numbers(table: Table) -> Iterator[Finding]:
    """A column that holds a run of whole numbers once each numbers the rows, unless most are rankings."""
    about = table.profile
    runs = about.whole & (about.high - about.low + 1 == about.counts) & (about.counts >= _FEWEST_ROW_NUMBERS)
    runs &= about.mean == (about.low + about.high) / 2
    if table.source.bare or not 0 < 2 * runs.sum() <= len(runs):
        return
    if table.guessed:
        yield from _dropped(table.names[: int(runs[0])], "id")
    elif not codes_are_ruled_out(table):
        yield InputError(
            f"{_described(table, runs)} only numbers the rows, and is no score.",
            _all_but(table, runs),
            WayOn("If it is a ranking, pass", na=[]),
        )


def empty_columns(table: Table) -> Iterator[Finding]:
    """A column that nobody answered is left out, or refused if it was named."""
    empty = list(compress(table.names, table.profile.counts == 0))
    if table.guessed:
        yield from _dropped(empty, "empty")
    elif empty:
        yield InputError(f"Nobody answered {listing(map(repr, empty))}. Choose other columns.")


def left_out(names: list[Hashable], kind: str) -> list[Note]:
    """A note on these columns, such as the "text" ones, if there are any."""
    text = f"Left out {count(len(names), f'{kind} column')}: {listing(names, 30)}."
    return [Note(f"{kind}-columns", text)] if names else []


def _dropped(names: list[Hashable], kind: str) -> list[Drop]:
    return [Drop(note, columns=names) for note in left_out(names, kind)]


def unlike_columns(table: Table) -> Iterator[Finding]:
    """A column is no item if its values are unlike the answers that the other columns share.

    Columns that the user named, or passed as a bare array, are never left out. But a range, a glob or a row
    of ticks easily takes in an age beside the items, and that gets a warning.
    """
    names = table.names
    if len(names) < 2 or table.source.bare or table.choices is not None:
        return
    if table.guessed:
        yield from _findings(table, find_unlike(names, answers_alone(table)))
    elif not codes_are_ruled_out(table) and (odd := ~numbered(names)).any():  # a series of names was meant
        answers = answers_alone(table)
        odd &= find_unlike(names, answers).other_scale
        if odd.any() and (odd := odd & ~_sums(answers)).any():
            text = (
                f"Counted {_described(table, odd)} as named, though on another scale than the other columns."
            )
            yield Note("doubtful-items", text, _all_but(table, odd), serious=True)


def _findings(table: Table, found: "Unlike") -> Iterator[Finding]:
    unlike, names = found.other_scale | found.background, table.names
    if found.other_scale.any():
        finding = (
            f"{_described(table, unlike)} {'does' if unlike.sum() == 1 else 'do'} not seem to belong to one "
            "scale with the other columns."
        )
        # Two columns that are left may be an id and an age, unless they end alike or are to be raters.
        a_pair = np.sum(~unlike) == 2 and (
            table.layout.across == "rater" or not np.ptp(table.profile.high[~unlike])
        )
        ways_on = [_all_but(table, unlike)] if np.sum(~unlike) > 2 or a_pair else []
        if not ways_on and logged(names).any():
            finding += " This looks like an experiment's log; for trials, use the task analysis."
            ways_on = [
                WayOn("To gather answers that it keeps as JSON, name the id column in", person=NO_VALUE)
            ]
        yield InputError(finding, *ways_on, TAKEN_AS_NAMED)
    if unlike.any():
        text = f"Left out {_described(table, unlike)} as unlike the other columns."
        note = Note("background-columns", text, TAKEN_AS_NAMED, serious=True)
        yield Drop(note, columns=list(compress(names, unlike)))
    if found.doubtful.any():
        text = (
            f"Counted as {table.layout.across}s, though unlike the others in name or answers: "
            f"{listing(compress(names, found.doubtful), 30)}."
        )
        yield Note("doubtful-items", text, _all_but(table, unlike | found.doubtful), serious=True)


def derived_columns(table: Table) -> Iterator[Finding]:
    """A column that is the mean or sum of others adds no answer, but raises every coefficient."""
    as_named = not table.guessed or table.source.bare  # otherwise `unlike_columns` has refused it
    if as_named and len(table.names) > 2 and (sums := _sums(table.judged)).any():
        text = f"{listing(compress(table.names, sums))} seems to be the mean or sum of other columns."
        yield Note("derived-item", text, _all_but(table, sums), serious=True)


def odd_names(in_series: np.ndarray) -> np.ndarray:
    """Which names stand outside a series, where enough of the others are in one."""
    return ~in_series & (in_series.sum() >= max(2, min(len(in_series) / 2, 4)))


class Unlike(NamedTuple):
    """Masks of the columns that are unlike the items."""

    other_scale: np.ndarray  # on another scale altogether, or made of other columns
    background: np.ndarray  # on a short scale of their own, and no part of what the items measure
    doubtful: np.ndarray  # unlike the items in one way only


def find_unlike(names: list[Hashable], answers: np.ndarray) -> Unlike:
    """The columns of (people, columns) whose values are unlike the answers that the others share."""
    low, high, mean = np.fmin.reduce(answers), np.fmax.reduce(answers), _means(answers)
    odd_name = odd_names(in_series := numbered(names))
    core = _largest_like_set(low, high, mean, ~odd_name)
    bottom, top = low[core].min(), high[core].max()
    span = top - bottom
    distance = np.maximum(bottom - mean, mean - top)
    rating = (low >= -LONGEST_RATING) & (high <= LONGEST_RATING) & ~(np.floor(answers) < answers).any(0)
    # A scale has an end that most items reach. Counts and times have none, and may differ as they like.
    bounded = np.sum(high[core] >= top - 0.05 * span) >= max(2 if bottom > 0 else 3, 0.6 * core.sum())
    if bounded or core.sum() == 1:
        other_scale = ~rating & ((distance > 0) | (~in_series & (high - low > 3 * span)))
    else:
        other_scale = (distance > np.where(in_series, 20, 2) * span) | (odd_name & ~rating & (distance > 0))
        unlike_spread = np.maximum(span, high - low) > 100 * np.minimum(span, high - low)
        other_scale |= ~in_series & ((high < bottom) | (low > top) | (unlike_spread & (high > low)))
    other_scale = (other_scale & ~core) | _sums(answers) | logged(names)

    unrelated = other_values = np.zeros(len(names), bool)
    if not in_series.all() and np.sum(core & ~other_scale) >= 3:
        unrelated = _unrelated(answers, core & ~other_scale) & ~in_series
        other_values = _other_values(answers, core & ~other_scale) & ~in_series
    narrow = other_values & (high - low < span / 3)
    signs = odd_name.astype(int) + unrelated + other_values
    # Once the table is known to hold more than items, only the numbered columns are trusted.
    background = ~other_scale & ((signs >= 2) | (odd_name & other_scale.any()))
    return Unlike(other_scale, background, ~other_scale & ~background & (odd_name | unrelated | narrow))


def logged(names: list[Hashable]) -> np.ndarray:
    """Which names are those of an experiment's own records."""
    alike = forms(names)
    found = {form for form in set(alike) if _LOGGED.fullmatch(words(form))}
    return np.array([form in found for form in alike], bool)


def _means(answers: np.ndarray) -> np.ndarray:
    return np.nansum(answers, 0) / np.maximum(np.sum(~np.isnan(answers), 0), 1)


def _largest_like_set(low: np.ndarray, high: np.ndarray, mean: np.ndarray, among: np.ndarray) -> np.ndarray:
    """The columns whose range is like that of the column which most others resemble."""
    n_models = max(_MOST_TRIED, _MOST_COMPARED**2 // len(low))  # so that a wide table takes linear time
    models, span = np.flatnonzero(among)[:n_models, None], high - low
    alike = among & (np.maximum(low, low[models]) <= np.minimum(high, high[models]))
    alike &= (span <= 3 * span[models]) & (span[models] <= 3 * span)
    alike &= np.abs(mean - mean[models]) <= np.minimum(span, span[models])
    alike[np.arange(len(models)), models[:, 0]] = True
    own_spans = span[models[:, 0]]
    n_alike = alike.sum(1) * (own_spans > 0)
    # Where no two are alike, the narrowest is the likeliest answer: ids and ages range more widely.
    return alike[n_alike.argmax() if n_alike.max() > 1 else np.where(n_alike, own_spans, np.inf).argmin()]


def _sums(answers: np.ndarray) -> np.ndarray:
    complete, found = ~np.isnan(answers).any(1), np.zeros(answers.shape[1], bool)
    if len(found) <= min(complete.sum() - SPARE_PEOPLE, _MOST_COMPARED):
        found[sums_among(np.atleast_2d(np.cov(answers[complete].T)))] = True
    return found


def sums_among(cov: np.ndarray) -> list[int]:
    """The columns that are the sum or the mean of two or more others, some of them perhaps reversed."""
    sd, found = np.sqrt(cov.diagonal()), list[int]()
    left = np.flatnonzero(sd > 0).tolist() if len(cov) <= _MOST_COMPARED else []
    while len(left) > 2:
        corr = correlations(cov[np.ix_(left, left)])
        # The first column that those before it determine, and the weights by which they do.
        factor = cholesky_or_nan((corr + 1e-9 * np.eye(len(left)))[None])[0]
        if not (determined := factor.diagonal() ** 2 < UNEXPLAINED_IN_A_SUM).any():
            break
        last = int(determined.argmax())
        weights = np.abs(np.append(np.linalg.solve(corr[:last, :last], corr[:last, last]), 1))
        whole = int(weights.argmax())
        raw = np.delete(weights / sd[left[: last + 1]], whole)
        parts = raw[raw > 0.2 * raw.max()]
        # Very precise measurements all but determine one another too, but none far better than the rest.
        stands_out = factor[last, last] ** 2 < 0.1 * factor.diagonal()[:last].min() ** 2
        evenly = len(parts) > 1 and parts.min() > 0.8 * parts.max()
        if stands_out and evenly and np.sort(weights)[-2] < 0.9 * weights[whole]:
            found.append(left.pop(whole))
        else:
            del left[last]
    return found


def _unrelated(answers: np.ndarray, core: np.ndarray) -> np.ndarray:
    """The columns that hardly correlate with any of the core, and clearly less than those do together."""
    if len(core) > _MOST_COMPARED:
        return np.zeros(len(core), bool)
    deviations = answers - _means(answers)
    z = np.nan_to_num(deviations / np.sqrt(np.maximum(_means(deviations**2), 1e-200)))
    corr = z.T @ z[:, core] / len(z)
    corr[core, np.arange(core.sum())] = 0
    strength = np.sqrt((corr**2).sum(1) / (core.sum() - core))
    typical, error = np.median(strength[core]), len(z) ** -0.5
    return (strength < max(0.3 * typical, min(2.3 * error, 0.6 * typical))) & (
        strength < typical - 1.3 * error
    )


def _other_values(answers: np.ndarray, core: np.ndarray) -> np.ndarray:
    """The columns that use values which most of the core lack, or stop abruptly where those go on."""
    low, high = np.fmin.reduce(answers), np.fmax.reduce(answers)
    bottom, top = np.median(low[core]), np.median(high[core])
    whole = ~(np.floor(answers) < answers).any(0)

    inside = (low > bottom) & (high < top) & (high - low < 0.7 * (top - bottom))  # as ages among sliders
    # Nobody in a small sample may have a rare symptom.
    fewest = np.where((high == bottom) & (low == high), _MANY_PEOPLE, _SEVERAL_PEOPLE)

    def common(cells: np.ndarray) -> np.ndarray:
        return cells.sum(0) > np.maximum(_NOTABLE_SHARE * np.sum(~np.isnan(answers), 0), fewest)

    return (
        (~whole & (whole[core].mean() > 0.5))
        | common((answers < bottom) | (answers > top))
        | ((high < top) & common(answers == high))
        | ((low > bottom) & common(answers == low))
        | (inside & (top - bottom > LONGEST_RATING))
    )


def _described(table: Table, mask: np.ndarray) -> str:
    names, about = table.names, table.profile
    return listing(
        (f"{names[j]!r} ({about.low[j]:g} to {about.high[j]:g})" for j in np.flatnonzero(mask)), 30
    )


def _all_but(table: Table, mask: np.ndarray) -> WayOn:
    others = _as_ranges(list(compress(table.names, ~mask)), table.columns)
    return WayOn("For the other columns alone, pass", items=others)


def _as_ranges(names: list[Hashable], columns: pd.Index) -> list[Hashable]:
    """Runs of neighbouring columns written first:last."""
    position = {name: at for at, name in enumerate(columns)}
    breaks = np.flatnonzero(np.diff([position[name] for name in names]) != 1) + 1
    runs = [names[start:stop] for start, stop in zip([0, *breaks], [*breaks, len(names)], strict=True)]
    return [name for run in runs for name in ([f"{run[0]}:{run[-1]}"] if len(run) > 2 else run)]


def named_as_ids(head: pd.DataFrame, names: list[Hashable]) -> list[Hashable]:
    """Those of `names` that are an id's, but for an item such as "patient" that holds the others' answers."""
    ids = list(compress(names, map(is_id, forms(names))))
    if not (words_too := list(filter(is_common_word, ids))):
        return ids
    head = head.iloc[:_ROWS_JUDGED].loc[:, ~head.columns.duplicated()]
    others = [
        set(column.dropna().astype(str))
        for name, column in head.iloc[:, :_MOST_COMPARED].items()
        if not is_id(name)
    ]

    def holds_answers(column: pd.Series) -> bool:
        codes, cells = factorize(column.dropna())
        sizes, own = np.bincount(codes), set(map(str, cells))
        in_runs = np.count_nonzero(np.diff(codes)) < len(cells)
        shared = sum(2 * len(own & other) > max(len(own), len(other)) for other in others)
        return shared >= 2 and not in_runs and sizes.max() > sizes.min() + 1

    return [name for name in ids if name not in words_too or not holds_answers(head[name])]
