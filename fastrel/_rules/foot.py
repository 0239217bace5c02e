"""Rows at a table's foot that hold statistics of the rows above, whatever they are labelled."""

import warnings
from typing import Any

import numpy as np
import pandas as pd

from fastrel._compute.passes import as_floats
from fastrel._compute.sample import Rows
from fastrel._table.items.rows import view

_LONGEST_FOOT, _LONGEST_SHEET, _FEWEST_ABOVE = 20, 2**20, 8
_ROWS_JUDGED, _COLUMNS_JUDGED = 1000, 50


def n_summary_rows(table: Rows) -> int:
    """How many of the last rows hold statistics of the rows above them, such as each column's mean."""
    n_rows = table.shape[0]
    start = max(_FEWEST_ABOVE, n_rows - _LONGEST_FOOT)
    if not start < n_rows <= _LONGEST_SHEET:
        return 0
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore", RuntimeWarning)  # of empty columns
        last = as_floats(table, slice(max(0, start - _ROWS_JUDGED), None))[:, :_COLUMNS_JUDGED]
        unusual = _unlike_a_person(last[start - n_rows :], last[: start - n_rows])
        if not unusual.any():
            return 0
        answers = as_floats(view(table, columns=list(range(last.shape[1]))), slice(None))
        for first in range(
            max(start, start + int(unusual.argmax()) - 5), start + int(np.flatnonzero(unusual)[-1]) + 1
        ):
            if _is_foot(answers[first:], answers[:first], unusual[first - start :]):
                return n_rows - first
    return 0


def _unlike_a_person(rows: np.ndarray, above: np.ndarray) -> np.ndarray:
    """A first look at each row: most of its values are none that people gave, or all are just average."""
    low, high, filled = np.fmin.reduce(above), np.fmax.reduce(above), ~np.isnan(rows)
    whole = ~(np.floor(above) < above).any(0)
    novel = (rows < low) | (rows > high) | (whole & (rows % 1 > 0))
    mean, sd = np.nanmean(above, 0), np.nanstd(above, 0)
    near = [(~filled | (np.abs(rows - each) < 0.15 * sd)).all(1) for each in (mean, sd)]
    lowest, highest = (rows <= low).all(1), (rows >= high).all(1)
    extremes = (lowest & np.roll(highest, -1)) | (highest & np.roll(lowest, -1))
    extremes[:-2] = extremes[-1] = False  # two people may answer so, but hardly the last two
    unusual = (2 * novel.sum(1) > filled.sum(1)) | near[0] | near[1] | (extremes & (rows.shape[1] > 3))
    return unusual & (filled.sum(1) > 1)


def _is_foot(foot: np.ndarray, above: np.ndarray, unusual: np.ndarray) -> bool:
    """Whether every row is a statistic of those above or impossible for a person, and one is both."""
    n, low, high = (~np.isnan(above)).sum(0), np.nanmin(above, 0), np.nanmax(above, 0)
    mean, variance = np.nanmean(above, 0), np.nanvar(above, 0, ddof=1)
    variances = np.array([variance, variance * (n - 1) / n])
    telling = np.array(
        [mean, 100 * mean, mean * n, n, *variances, *np.sqrt(variances), np.sqrt(variance / n)]
    )
    modes = pd.DataFrame(above).mode().iloc[0].to_numpy()
    plain = np.array(
        [low, high, high - low, len(above) - n, modes, *np.nanpercentile(above, [25, 50, 75], 0)]
    )
    whole, blank = (np.nan_to_num(above) % 1 == 0).all(0), np.isnan(foot)
    # A statistic is matched to the decimals that its row shows.
    decimals = np.sum([(~blank & (foot.round(places) != foot)).any(1) for places in range(7)], 0)
    room = (0.501 * 10.0 ** -np.minimum(decimals, 6))[:, None]

    def matches(statistics: np.ndarray, room: Any) -> np.ndarray:
        return (blank | (np.abs(foot - statistics[:, None]) <= room)).all(-1).any(0)

    outside = (foot < low) | (foot > high)
    fractions = 2 * (whole & (foot % 1 > 0)).sum(1) > (~blank).sum(1)
    # Whole numbers in range match a mean by chance, unless the steps are small beside the spread.
    precise_enough = (room < 0.1 * np.sqrt(variance)).all(1) | (outside | blank).all(1)
    is_statistic = matches(telling, room) & precise_enough
    evident = is_statistic & unusual
    is_plain = matches(plain, np.where(whole, 0, room))
    no_person = is_statistic | is_plain | fractions | (2 * outside.sum(1) > (~blank).sum(1))
    if len(foot) == 2 and is_plain.all() and unusual[0] and np.array_equal(np.sort(foot, 0), [low, high]):
        return True
    # A person may answer just as the medians, so a mean that fits without them must show that they do not
    # count.
    return bool(no_person.all() and (evident.any() or (fractions[0] and whole.all() and foot.shape[1] > 2)))
