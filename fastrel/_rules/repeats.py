"""Rows that are not people: one person's several occasions, or stacked imputations."""

import math
from collections.abc import Hashable
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fastrel._compute.passes import as_floats
from fastrel._compute.sample import Rows
from fastrel._messages import InputError, Note, call_wording, count, listing, option
from fastrel._options import Options
from fastrel._read.cells import MISSING_SPELLINGS, spelling
from fastrel._read.roles import is_id, occasion_columns, person_ids
from fastrel._rules.codes import LONGEST_SCALE
from fastrel._rules.columns import named_as_ids
from fastrel._table.items.long import json_columns, long_advice
from fastrel._table.items.people import People
from fastrel._table.items.sources import Source
from fastrel._table.names import find_columns
from fastrel._table.recode import factorize
from fastrel._table.subsets import Groups

_ROWS_JUDGED = 1000
_FEWEST_IDS, _FEWEST_UNNAMED_IDS, _MOST_UNNAMED_TRIED, _MOST_OCCASIONS_TRIED = 3, 8, 4, 30
_MOST_ROWS_EACH, _MOST_COPIES = 200, 200
_FEWEST_CLASHES_AVOIDED = 10
_SMALLEST_CLASS, _FEWEST_BEYOND_A_DESIGN = 8, 25
_MOST_COLUMNS_IF_LONG = 3
_SLIPS, _SHARE_OF_SLIPS = 2, 0.05


class _Id(NamedTuple):
    """The columns that may identify a person, and each row's code in them: -1 if blank."""

    names: list[Hashable]
    codes: np.ndarray
    evident: bool  # the user named it, or its name is a person's

    @property
    def shown(self) -> Any:
        return self.names[0] if len(self.names) == 1 else self.names

    @property
    def sizes(self) -> np.ndarray:
        return np.bincount(self.codes[self.codes >= 0])

    @property
    def n_repeats(self) -> int:
        return int(self.sizes.sum()) - len(self.sizes)

    @property
    def repeats_throughout(self) -> bool:
        return self.n_repeats > max(_SLIPS, _SHARE_OF_SLIPS * self.sizes.sum())

    @property
    def sentence(self) -> str:
        rows, people = count(int(self.sizes.sum()), "row"), count(len(self.sizes), "person")
        return f"Column {listing(map(repr, self.names))} repeats: {rows} come from {people}."


class Repeats:
    """Looks for one person's several rows. `table` holds the answers, and `items` names every item."""

    def __init__(
        self, source: Source, people: People, table: Rows, items: set[Hashable], options: Options
    ) -> None:
        self._source, self._people, self._table, self._options = source, people, table, options
        columns = source.head.columns
        self._cluster = find_columns(columns, options.cluster, "cluster")
        taken = {*items, *find_columns(columns, options.by, "by"), *columns[columns.duplicated()]}
        taken |= set(find_columns(columns, options.weights, "weights"))
        self._others = [name for name in source.names if name not in taken]

    @classmethod
    def in_frame(
        cls, frame: pd.DataFrame, groups: Groups, table: Rows, items: set[Hashable], options: Options
    ) -> "Repeats":
        """For a frame in memory. `table` has the rows of all its `groups`, in the frame's order."""
        kept = np.sort(np.concatenate([rows for _, rows in groups]))
        people = People(kept, [(labels, np.searchsorted(kept, rows)) for labels, rows in groups], None, [])
        if len(kept) == len(frame):
            people = people._replace(rows=None)
        return cls(Source(frame, options.but(sheet=None)), people, table, items, options)

    def notes(self) -> list[Note]:
        """Refuses rows that are not people, unless `cluster` or `by` deals with them."""
        ids = self._ids()
        for each in sorted(ids, key=lambda each: (not each.evident, -len(each.sizes))):
            if len(each.sizes) < _FEWEST_IDS or not each.n_repeats:
                continue
            vouched = any(other.evident and not other.n_repeats for other in ids)
            if len(self._people.groups) > 1:
                if each.evident and not vouched:
                    return self._within_groups(each)
            elif not each.repeats_throughout:
                if each.evident and not vouched:
                    return [self._slips(each)]
            elif self._cluster:
                text = (
                    f"{each.sentence} The intervals allow for that, but the figures blend differences "
                    f"between people with changes within them. {self._multilevel(each)}"
                )
                return [Note("blended-levels", text, serious=True)]
            else:
                self._refuse_if_a_person(each, vouched=vouched)
        return self.copies()

    def _ids(self) -> list[_Id]:
        head = self._source.head
        if self._people.ids is not None:
            names = find_columns(head.columns, self._options.person, "person")
            return [_Id(names, pd.factorize(self._kept(self._people.ids))[0], evident=True)]
        named = named_as_ids(head, self._others)
        evident = person_ids(named)
        if self._cluster:
            names = [name for name in evident if [name] == self._cluster]
        elif len(self._people.groups) > 1:
            names = evident
        else:
            unnamed = (name for name in dict.fromkeys(named + self._others) if name not in evident)
            likely = (name for name in unnamed if _could_be_id(head[name].iloc[:_ROWS_JUDGED]))
            names = evident + list(islice(likely, _MOST_UNNAMED_TRIED))
        return [_Id([name], codes, name in evident) for name, codes in self._codes(names).items()]

    def _kept(self, values: np.ndarray) -> np.ndarray:
        return (values if self._people.rows is None else values[self._people.rows])[: self._table.shape[0]]

    def _codes(self, names: list[Hashable]) -> dict[Hashable, np.ndarray]:
        columns = zip(names, self._source.columns(names), strict=True)
        return {name: pd.factorize(self._kept(_fingerprints(column)))[0] for name, column in columns}

    def _cells(self, names: list[Hashable], rows: np.ndarray) -> list[str]:
        """The text of some of the kept rows."""
        rows = rows if self._people.rows is None else self._people.rows[rows]
        found = self._source.frame(names).iloc[np.unique(rows)]
        return [" ".join(map(spelling, cells)) for cells in found.itertuples(index=False)]

    def _slips(self, person: _Id) -> Note:
        repeated = np.flatnonzero(person.sizes > 1)
        first_rows = np.array([np.argmax(person.codes == code) for code in repeated[:5]])
        labels = self._cells(person.names, first_rows) + ["others"] * (len(repeated) > 5)
        text = (
            f"Column {listing(map(repr, person.names))} has {listing(labels)} more than once. Each row is "
            "counted as a person of its own, so check for a mistyped id or a second submission."
        )
        return Note("repeated-id", text)

    def _within_groups(self, person: _Id) -> list[Note]:
        each = (person.codes[rows] for _, rows in self._people.groups)
        n_extra = sum(np.sum(codes >= 0) - len(np.unique(codes[codes >= 0])) for codes in each)
        if not n_extra:
            return []
        text = (
            f"Column {listing(map(repr, person.names))} repeats within a group, in "
            f"{count(int(n_extra), 'row')}."
        )
        if self._cluster:
            return [Note("repeats-clustered", f"{text} The intervals allow for that.")]
        text += f" The intervals are too narrow without {option('cluster', person.shown)}."
        return [Note("repeated-people", text, serious=bool(n_extra > _SLIPS))]

    def _refuse_if_a_person(self, person: _Id, *, vouched: bool) -> None:
        """`vouched` says that another id never repeats, so that it takes more to doubt the rows."""
        sizes = person.sizes
        if not person.evident and (len(sizes) < _FEWEST_UNNAMED_IDS or sizes.mean() > _MOST_ROWS_EACH):
            return
        occasion = self._occasion(person)
        # By chance, as with ages, the sizes would vary about as much as their mean.
        even = sizes.mean() > 1.8 and sizes.var() < 0.15 * sizes.mean()
        if not (person.evident or occasion is not None or even):
            return
        alike = _answer_alike(self._table, person.codes)
        if vouched:
            same_people = alike and occasion is not None
        else:
            # Without a telling name or like answers, a few values could be the cells of a design.
            like_an_id = is_id(person.names[0]) or len(sizes) >= _FEWEST_BEYOND_A_DESIGN
            crossed = occasion is not None and (
                (like_an_id and sizes.mean() < _SMALLEST_CLASS) or bool(occasion_columns([occasion]))
            )
            same_people = person.evident or alike or crossed
        if not same_people:
            return
        pooled = f"{option('cluster', person.shown)} to pool the rows and allow for the repeats"
        advice = f"Pass {pooled}, or keep one row of each person with {option('where')}."
        if person.evident and json_columns(self._source.head):
            advice = (
                f"To gather each person's JSON answers into one row, pass {option('person', person.shown)}."
            )
        elif occasion is not None and alike:
            advice = f"Pass {option('by', occasion)} for a result for each occasion, or {pooled}."
        elif occasion is not None:
            both = [occasion, *person.names]
            advice = (
                f"If {occasion!r} is the occasion, pass {option('by', occasion)} for a result for each, or "
                f"{pooled}. If instead the ids start again in each {occasion!r}, pass "
                f"{option('cluster', both)}."
            )
        if self._table.shape[1] <= _MOST_COLUMNS_IF_LONG:
            advice += f" {long_advice()}"
        raise InputError(
            f"{person.sentence} Counting rows as people would make the standard error too small. {advice} "
            f"{self._multilevel(person)}"
        )

    def _multilevel(self, person: _Id) -> str:
        return (
            f"For reliability within and between people, use {call_wording('multilevel')} with "
            f"{option('person', person.shown)}."
        )

    def _occasion(self, person: _Id) -> Hashable | None:
        """A column in which a person's rows differ, far more regularly than they would by chance."""
        named = occasion_columns(self._others)
        names = [name for name in dict.fromkeys(named + self._others) if name not in person.names]
        filled, found = person.codes >= 0, {}
        for name, codes in self._codes(names[:_MOST_OCCASIONS_TRIED]).items():
            who, when = person.codes[filled], codes[filled] + 1
            by_chance = equal_pairs_by_chance(who, when)
            enough = 1 if person.evident else _FEWEST_CLASHES_AVOIDED
            if by_chance >= enough and _n_equal_pairs(who * (when.max() + 1) + when) <= 0.05 * by_chance:
                found[name] = by_chance
        return max(found, key=lambda name: (name in named, found[name]), default=None)

    def copies(self) -> list[Note]:
        """Refuses or notes a table that repeats itself."""
        if self._cluster or len(self._people.groups) > 1 or self._source.bare:
            return []
        if not (size := _length_of_copy(self._table)):
            return []
        block = np.arange(self._table.shape[0]) // size
        text = (
            f"The rows are {block[-1] + 1} near copies of the same {count(size, 'person')}, as stacked "
            "imputations are. Counting rows as people makes the standard error too small."
        )
        head = self._source.head
        first = head.iloc[: min(size, _ROWS_JUDGED)] if self._people.rows is None else head.iloc[:0]
        constant = [
            name for name in head.columns.drop_duplicates(keep=False) if len(factorize(first[name])[1]) < 2
        ]
        for name, codes in self._codes(constant).items():
            if np.array_equal(codes, block):
                raise InputError(
                    f"{text} Column {name!r} tells the copies apart: pass {option('by', name)} for a result "
                    f"for each, or keep one with {option('where')}."
                )
        return [Note("copied-rows", text, serious=True)]


def equal_pairs_by_chance(who: np.ndarray, when: np.ndarray) -> float:
    """How many pairs of rows would share both codes, if the second were shuffled."""
    return _n_equal_pairs(who) * _n_equal_pairs(when) / max(math.comb(len(who), 2), 1)


def _n_equal_pairs(codes: np.ndarray) -> float:
    sizes = np.unique_counts(codes).counts
    return float(sizes @ (sizes - 1) / 2)


def _could_be_id(column: pd.Series) -> bool:
    """From its first rows: it has many values, and they are no measurements."""
    if column.dtype.kind in "mM" or (column.dtype.kind == "f" and (column % 1 > 0).any()):
        return False
    return len(factorize(column)[1]) >= (_FEWEST_UNNAMED_IDS if is_id(column.name) else LONGEST_SCALE)


def _fingerprints(ids: pd.Series) -> np.ndarray:
    """Equal for equal ids and NaN for a blank one. Text is hashed, so that long ids take no room."""
    if ids.dtype.kind == "f" or (ids.dtype.kind in "iu" and not ids.hasnans and abs(ids).max() < 2**53):
        return ids.to_numpy(dtype=float, na_value=np.nan)
    text = ids.astype(str)
    # Any 62 bits are some finite float.
    hashes = (pd.util.hash_pandas_object(text, index=False, categorize=False).to_numpy() >> 2).view(float)
    return np.where(ids.isna() | text.isin(MISSING_SPELLINGS), np.nan, hashes)


def _answer_alike(table: Rows, codes: np.ndarray) -> bool:
    """Whether the mean answers of rows with one code agree as a person's own do, and classmates' do not."""
    rows = np.flatnonzero((codes >= 0) & (codes < _ROWS_JUDGED))[: 20 * _ROWS_JUDGED]
    means = pd.DataFrame(as_floats(table, rows)).mean(axis=1).dropna()
    groups = means.groupby(codes[rows][means.index])
    n_within = len(means) - groups.ngroups
    if n_within < _FEWEST_UNNAMED_IDS or not means.var() > 0:
        return False
    share = 1 - ((means - groups.transform("mean")) ** 2).sum() / n_within / means.var()
    return bool(share > max(0.25, 2 / np.sqrt(n_within)))


def _length_of_copy(table: Rows) -> int:
    """The number of rows after which the table repeats itself in most cells; 0 if it does not."""
    n_rows, n_compared = table.shape[0], max(10, 500 // table.shape[1])
    for n_copies in range(min(_MOST_COPIES, n_rows // 15), 1, -1):
        if n_rows % n_copies == 0:
            size = n_rows // n_copies
            first, last = (
                as_floats(table, slice(at, at + min(size, n_compared))) for at in (0, n_rows - size)
            )
            known = ~np.isnan(first + last) & (first != first[0]).any(
                0
            )  # the copies' index may be among them
            same, by_chance = (np.sum(known & (first == each)) for each in (last, np.roll(last, 1, 0)))
            if known.sum() - by_chance >= 40 and same - by_chance > 0.75 * (known.sum() - by_chance):
                return size
    return 0
