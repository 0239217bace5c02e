"""Rows at a table's ends that are no people: statistics of the other rows, or an exam's answer key."""

import re
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from fastrel._compute.passes import as_floats
from fastrel._compute.sample import Rows
from fastrel._messages import NO_VALUE, Note, WayOn, count
from fastrel._read.attrs import ORIGINS
from fastrel._read.cells import MISSING_SPELLINGS, fold, is_id, spelling, words
from fastrel._table.rows import Columns, view
from fastrel._table.table import Drop, Finding, Table

_LONGEST_FOOT, _LONGEST_SHEET, _FEWEST_ABOVE = 20, 2**20, 8
_ROWS_JUDGED, _COLUMNS_JUDGED = 1000, 50
_STATISTIC = re.compile(
    r"((grand )?totals?|sum(me)?|mean|average|median|st?d|gesamt|mittelwert|m(in|ax)(imum)?):?"
)
_KEY = re.compile(
    r"((answer|scoring|test|exam|master) ?)?key( \w)?|((correct|right|model) )?answers?"
    r"|correct|master|solutions?"
    r"|l(ö|oe)sung(en)?|schlüssel|clave|corrigé|gabarito|sleutel"
)


def labelled_totals(table: Table) -> Iterator[Finding]:
    """The last rows of a file are no people if their first cell says Total or Mean, as no other cell does."""
    frame = table.source.head
    if not table.source.in_memory or not any(texts := [dtype.kind == "O" for dtype in frame.dtypes]):
        return
    starts = list(frame.attrs.get(ORIGINS, ()))[1:]
    last = np.append(frame.index.searchsorted(starts), len(frame)) - 1
    labels: dict[int, str] = {}
    while len(last := last[last > 0]):
        first = [next(filter(_is_filled, row), "") for row in frame.iloc[last].to_numpy(object)]
        named = {
            at: cell
            for at, cell in zip(last.tolist(), first, strict=True)
            if _STATISTIC.fullmatch(fold(cell))
        }
        labels, last = labels | named, np.array(list(named), dtype=int) - 1
    if "min" not in map(fold, labels.values()):  # Max is then a person
        labels = {at: label for at, label in labels.items() if fold(label) != "max"}
    foot = np.isin(np.arange(len(frame)), list(labels)) if labels else None
    if foot is not None and not frame.iloc[~foot, texts].isin(set(labels.values())).any(axis=None):
        yield Drop(_foot_note(len(labels)), foot)


def _is_filled(cell: Any) -> bool:
    return cell not in MISSING_SPELLINGS if isinstance(cell, str) else pd.isna(cell) is not True


def summary_rows(table: Table) -> Iterator[Finding]:
    """The last rows are no people if their values are statistics of the rows above, whatever their labels."""
    if table.choices or table.options.levels is not None or table.written_out:  # such cells are no statistics
        return
    block, head = table.values, table.source.head
    if table.layout.rows and len(table.names) == 1:  # one value says too little, but labels have means too
        labels = [
            name for role in table.layout.rows for name in table.roles[role] if head[name].dtype.kind == "f"
        ]
        block = Columns([block[:][:, 0], *(table.column(name).to_numpy(float) for name in labels)])
    if block.shape[1] > 1 and (n_rows := _n_summary_rows(block)):
        yield Drop(_foot_note(n_rows), np.arange(table.n_rows) >= table.n_rows - n_rows)


def _foot_note(n_rows: int) -> Note:
    text = f"Left out {count(n_rows, 'row')} at the foot, with statistics of the rows above, such as means."
    return Note("summary-rows", text)


def _n_summary_rows(table: Rows) -> int:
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
        answers = np.asfortranarray(as_floats(view(table, columns=list(range(last.shape[1]))), slice(None)))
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
    # A whole number says little of a mean, unless the steps are small beside the spread.
    precise = (rows % 1 > 0).any(1) | (sd > 5).all()
    near = [precise & (~filled | (np.abs(rows - each) < 0.15 * sd)).all(1) for each in (mean, sd)]
    lowest, highest = (rows <= low).all(1), (rows >= high).all(1)
    extremes = (lowest & np.roll(highest, -1)) | (highest & np.roll(lowest, -1))
    extremes[:-2] = extremes[-1] = False  # two people may answer so, but hardly the last two
    unusual = (2 * novel.sum(1) > filled.sum(1)) | near[0] | near[1] | (extremes & (rows.shape[1] > 3))
    return unusual & (filled.sum(1) > 1)


def _is_foot(foot: np.ndarray, above: np.ndarray, unusual: np.ndarray) -> bool:
    """Whether every row is a statistic of those above or impossible for a person, and one is both."""
    n, low, high = (~np.isnan(above)).sum(0), np.fmin.reduce(above), np.fmax.reduce(above)
    if len(foot) == 2 and unusual[0] and np.array_equal(np.sort(foot, 0), [low, high]):
        # Where others gave only the lowest or the highest answer, so may the last two people.
        return not ((above == low).all(1) | (above == high).all(1)).any()
    whole, blank = ~(np.floor(above) < above).any(0), np.isnan(foot)
    # A statistic is matched to the decimals that its row shows.
    decimals = np.sum([(~blank & (foot.round(places) != foot)).any(1) for places in range(7)], 0)
    room = (0.501 * 10.0 ** -np.minimum(decimals, 6))[:, None]

    def matches(statistics: list[np.ndarray], room: Any) -> np.ndarray:
        return (blank | (np.abs(foot - np.array(statistics)[:, None]) <= room)).all(-1).any(0)

    mean, variance = np.nanmean(above, 0), np.nanvar(above, 0, ddof=1)
    variances = [variance, variance * (n - 1) / n]
    moments = [mean, 100 * mean, mean * n, n, *variances, *np.sqrt(variances), np.sqrt(variance / n)]
    outside = (foot < low) | (foot > high)
    fractions = 2 * (whole & (foot % 1 > 0)).sum(1) > (~blank).sum(1)
    # Whole numbers in range match a mean by chance, unless the steps are small beside the spread.
    is_moment = matches(moments, room) & ((room < 0.1 * np.sqrt(variance)).all(1) | (outside | blank).all(1))
    # A person may answer just as the medians, so a mean that fits without them must show that they do not
    # count.
    if not ((is_moment & unusual).any() or (fractions[0] and whole.all() and foot.shape[1] > 2)):
        return False
    modes, quartiles = pd.DataFrame(above).mode().iloc[0].to_numpy(), np.nanpercentile(above, [25, 50, 75], 0)
    is_plain = matches([low, high, high - low, len(above) - n, modes, *quartiles], np.where(whole, 0, room))
    return bool((is_moment | is_plain | fractions | (2 * outside.sum(1) > (~blank).sum(1))).all())


def key_row(table: Table) -> Iterator[Finding]:
    """A first or last row that is all right, and is labelled as no student is, is the answer key."""
    source, by_options = table.source, table.choices is not None
    if table.layout.rows or not source.in_memory or table.n_rows < _FEWEST_ABOVE:
        return
    # A long table's people are sorted, so there the key can be anywhere.
    places = np.arange(table.n_rows) if source.gathered else np.array([0, table.n_rows - 1])
    for labels in _label_columns(table):
        for at, label in zip(places, labels.iloc[table.positions[places]].tolist(), strict=True):
            named = isinstance(label, str) and _KEY.fullmatch(words(label)) and labels.eq(label).sum() == 1
            if not (named or (by_options and table.positions[at] == 0 and _is_odd_id(labels))):
                continue
            shown = (
                f"The row labelled {spelling(label)!r}"
                if pd.notna(label)
                else "The first row, without an id,"
            )
            if (as_floats(table.values, slice(at, at + 1)) == 1).all() and table.profile.high.max() == 1:
                text = f"{shown} has every answer right, so it was left out as the answer key."
                yield Drop(Note("key-row", text, serious=not named), np.arange(table.n_rows) == at)
                return
            if named and by_options:
                text = (
                    f"{shown} looks like an answer key, but disagrees with the right options given. "
                    "It is counted as a student."
                )
                way_on = WayOn("If it is none, check those options, and leave it out with", where=NO_VALUE)
                yield Note("other-key-row", text, way_on, serious=True)
                return


def _label_columns(table: Table) -> Iterator[pd.Series]:
    head, index = table.source.head, table.source.own_index
    if index is not None and index.dtype.kind == "O":
        yield pd.Series(index.to_flat_index()[head.index], name="id")
    yield from (head[name] for name in table.others if head[name].dtype.kind == "O" or is_id(name))


def _is_odd_id(ids: pd.Series) -> bool:
    """Whether the first is blank, a run of zeros or a word, where the others are numbered."""
    if not is_id(ids.name):
        return False
    first, *others = (re.sub(r"\D", "", spelling(label)) for label in ids.iloc[: 4 * _FEWEST_ABOVE])
    counts_from_zero = "1" in (digits.lstrip("0") for digits in others)
    return all(others) and (not first or not (first.strip("0") or counts_from_zero))
