"""Which columns are items, when the user has not said."""

import re
from collections import Counter
from collections.abc import Collection, Hashable
from functools import lru_cache, partial
from itertools import compress
from typing import NamedTuple

import numpy as np
import pandas as pd

from fastrel._inference.matrices import cholesky_or_nan, correlations
from fastrel._messages import InputError, Note, listing, option
from fastrel._options import Options
from fastrel._read.cells import MISSING, fold
from fastrel._read.roles import is_common_word, is_id, words
from fastrel._table.items.profile import LONGEST_RATING, Profile
from fastrel._table.recode import MOST_LABELS, factorize, read_cells

UNEXPLAINED_IN_A_SUM = 0.005  # of its variance; a rounded mean leaves a little
SPARE_PEOPLE = 10  # beyond the number of columns, or some column would seem a sum by chance
# What experiment software records of every screen. Its times are alike enough to pass for a scale.
_LOGGED = re.compile(r"rt|(reaction|response) time|time elapsed|(trial|event) (index|number)")
_MOST_COMPARED = 400
_NOTABLE_SHARE, _SEVERAL_PEOPLE, _MANY_PEOPLE = 0.15, 10, 100
_FEWEST_ROW_NUMBERS = 15
_CELLS_JUDGED = 1000


@lru_cache(maxsize=4096)
def series_stem(name: Hashable) -> str | None:
    """The words before a name's first number, or None if it has no number."""
    found = re.match(r"\D*(?=\d)", words(name))
    return found and found[0]


def numbered(names: Collection[Hashable]) -> np.ndarray:
    """Which names belong to a series, such as Q1, Q2, Q3r."""
    stems = list(map(series_stem, names))
    sizes = Counter(stems)
    return np.array([stem is not None and sizes[stem] > 1 for stem in stems], dtype=bool)


def odd_names(names: Collection[Hashable]) -> np.ndarray:
    """Which names stand outside a series, where enough of the others are in one."""
    in_series = numbered(names)
    return ~in_series & (in_series.sum() >= max(2, min(len(names) / 2, 4)))


def row_numbers(about: Profile) -> np.ndarray:
    """Which columns hold a run of whole numbers once each. None does if most do, as raters' rankings may."""
    runs = about.whole & (about.high - about.low + 1 == about.counts) & (about.counts >= _FEWEST_ROW_NUMBERS)
    runs &= about.mean == (about.low + about.high) / 2
    return runs & (2 * runs.sum() <= len(runs))


def holds_no_answers(name: Hashable, block: pd.DataFrame, options: Options) -> bool:
    """Whether a column with text in it is free text, dates or a lone label such as a city.

    The alternative is an item: numbers with stray text, or answer labels.
    """
    reading = read_cells(block[name], options)
    n_read = np.count_nonzero(~np.isnan(reading.values) | reading.ambiguous)
    if 2 * n_read >= np.count_nonzero(reading.unread):
        return False
    labels = _labels(block[name])
    if len(labels) > MOST_LABELS or block[name].dtype.kind in "mM":
        return True
    others = (
        _labels(column) for other, column in block.items() if other != name and column.dtype.kind == "O"
    )
    if any(2 * len(labels & other) >= max(len(labels), 3) for other in others):
        return False
    return len(labels) == reading.unread.sum() or not numbered(block.columns)[block.columns.get_loc(name)]


def _labels(column: pd.Series) -> set[str]:
    return {fold(cell) for cell in factorize(column.dropna().iloc[:_CELLS_JUDGED])[1]} - MISSING


class Strangers(NamedTuple):
    """Masks of the columns that are unlike the items."""

    foreign: np.ndarray  # on another scale altogether, or made of other columns
    background: np.ndarray  # on a short scale of their own, and no part of what the items measure
    doubtful: np.ndarray  # unlike the items in one way only


def find_strangers(names: list[Hashable], answers: np.ndarray) -> Strangers:
    """The columns of (people, columns) whose values are unlike the answers that the others share."""
    low, high, mean = np.fmin.reduce(answers), np.fmax.reduce(answers), _means(answers)
    in_series, odd_name = numbered(names), odd_names(names)
    core = _largest_like_set(low, high, mean, ~odd_name)
    bottom, top = low[core].min(), high[core].max()
    span = top - bottom
    distance = np.maximum(bottom - mean, mean - top)
    rating = (low >= -LONGEST_RATING) & (high <= LONGEST_RATING) & ~(np.floor(answers) < answers).any(0)
    # A scale has an end that most items reach. Counts and times have none, and may differ as they like.
    bounded = np.sum(high[core] >= top - 0.05 * span) >= max(2 if bottom > 0 else 3, 0.6 * core.sum())
    if bounded or core.sum() == 1:
        foreign = ~rating & ((distance > 0) | (~in_series & (high - low > 3 * span)))
    else:
        foreign = (distance > np.where(in_series, 20, 2) * span) | (odd_name & ~rating & (distance > 0))
        unlike_spread = np.maximum(span, high - low) > 100 * np.minimum(span, high - low)
        foreign |= ~in_series & ((high < bottom) | (low > top) | (unlike_spread & (high > low)))
    foreign = (foreign & ~core) | _sums(answers) | logged(names)

    unrelated = other_values = np.zeros(len(names), bool)
    if not in_series.all() and np.sum(core & ~foreign) >= 3:
        unrelated = _unrelated(answers, core & ~foreign) & ~in_series
        other_values = _other_values(answers, core & ~foreign) & ~in_series
    narrow = other_values & (high - low < span / 3)
    signs = odd_name.astype(int) + unrelated + other_values
    # Once the table is known to hold more than items, only the numbered columns are trusted.
    background = ~foreign & ((signs >= 2) | (odd_name & foreign.any()))
    return Strangers(foreign, background, ~foreign & ~background & (odd_name | unrelated | narrow))


def logged(names: list[Hashable]) -> np.ndarray:
    """Which names are those of an experiment's own records."""
    return np.array([bool(_LOGGED.fullmatch(words(name))) for name in names])


def _means(answers: np.ndarray) -> np.ndarray:
    return np.nansum(answers, 0) / np.maximum(np.sum(~np.isnan(answers), 0), 1)


def _largest_like_set(low: np.ndarray, high: np.ndarray, mean: np.ndarray, among: np.ndarray) -> np.ndarray:
    """The columns whose range is like that of the column which most others resemble."""
    models, span = np.flatnonzero(among)[:_MOST_COMPARED, None], high - low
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
        if len(parts) > 1 and parts.min() > 0.8 * parts.max() and np.sort(weights)[-2] < 0.9 * weights[whole]:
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


def stranger_notes(names: list[Hashable], about: Profile, found: Strangers, columns: pd.Index) -> list[Note]:
    """Refuses the foreign columns. `columns` are the whole table's."""

    described, others = partial(_described, names, about), partial(_all_but, names, columns)
    unlike = found.foreign | found.background
    others_agree = np.sum(~unlike) > 2 or (np.sum(~unlike) == 2 and np.ptp(about.high[~unlike]) == 0)
    if found.foreign.any():
        advice = f"For the others, pass {others(unlike)}. " if others_agree else ""
        if not advice and logged(names).any():
            advice = (
                "This looks like an experiment's log. To gather answers that it keeps as JSON, name the id "
                f"column in {option('person')}; for trials, use the task analysis. "
            )
        raise InputError(
            f"{described(unlike)} {'does' if unlike.sum() == 1 else 'do'} not seem to belong to one scale "
            f"with the other columns. {advice}Any column that you name in {option('items')} is taken as an "
            "item."
        )
    notes = []
    if unlike.any():
        text = (
            f"Left out {described(unlike)} as unlike the other columns. Any column that you name in "
            f"{option('items')} is taken as an item."
        )
        notes.append(Note("background-columns", text, serious=True))
    if found.doubtful.any():
        text = (
            f"Counted as items, though unlike the others in name or answers: "
            f"{listing(compress(names, found.doubtful), 30)}. For the others alone, pass "
            f"{others(unlike | found.doubtful)}."
        )
        notes.append(Note("doubtful-items", text, serious=True))
    return notes


def check_named(names: list[Hashable], about: Profile, answers: np.ndarray, columns: pd.Index) -> list[Note]:
    """A range, a glob or a row of ticks easily takes in an id or an age beside the items."""
    others = partial(_all_but, names, columns)
    if (ids := row_numbers(about)).any():
        raise InputError(
            f"{_described(names, about, ids)} only numbers the rows, and is no score. For the other "
            f"columns, pass {others(ids)}. If it is a ranking, pass {option('na', [])}."
        )
    # A series of names was meant, and a total among the items has a note of its own.
    if (odd := ~numbered(names)).any():
        odd &= find_strangers(names, answers).foreign
    if odd.any():
        odd &= ~_sums(answers)
    if not odd.any():
        return []
    text = (
        f"Counted {_described(names, about, odd)} as named, though on another scale than the other columns. "
        f"For those alone, pass {others(odd)}."
    )
    return [Note("doubtful-items", text, serious=True)]


def _described(names: list[Hashable], about: Profile, mask: np.ndarray) -> str:
    return listing(
        (f"{names[j]!r} ({about.low[j]:g} to {about.high[j]:g})" for j in np.flatnonzero(mask)), 30
    )


def _all_but(names: list[Hashable], columns: pd.Index, mask: np.ndarray) -> str:
    return option("items", _as_ranges(list(compress(names, ~mask)), columns))


def _as_ranges(names: list[Hashable], columns: pd.Index) -> list[Hashable]:
    """Runs of neighbouring columns written first:last."""
    position = {name: at for at, name in enumerate(columns)}
    breaks = np.flatnonzero(np.diff([position[name] for name in names]) != 1) + 1
    runs = [names[start:stop] for start, stop in zip([0, *breaks], [*breaks, len(names)], strict=True)]
    return [name for run in runs for name in ([f"{run[0]}:{run[-1]}"] if len(run) > 2 else run)]


def named_as_ids(head: pd.DataFrame, names: list[Hashable]) -> list[Hashable]:
    """Those of `names` that are an id's, but for an item such as "patient" that holds the others' answers."""
    ids = list(filter(is_id, names))
    if not (words_too := list(filter(is_common_word, ids))):
        return ids
    head = head.iloc[:_CELLS_JUDGED].loc[:, ~head.columns.duplicated()]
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
