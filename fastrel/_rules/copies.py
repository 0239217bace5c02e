"""Rows or people that are there more than once, as when a file is appended or merged twice."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from fastrel._compute.passes import as_floats
from fastrel._messages import NO_VALUE, InputError, Note, WayOn, count, listing
from fastrel._read.cells import spelling
from fastrel._rules.repeats import each_apart
from fastrel._table.names import as_list
from fastrel._table.recode import factorize
from fastrel._table.table import Finding, Table

_FEWEST_COPIED, _RUN, _CHANCE = 12, 8, 1e-4
_MOST_COLUMNS, _MOST_CELLS, _GLANCE = 16, 2**19, 20_000
_MOST_COPIES, _MOST_EXCLUDED = 200, 20
_ODD = np.uint64(0x9E3779B97F4A7C15)


def copied_rows(table: Table) -> Iterator[Finding]:
    """Where nothing labels a person's rows, they must not repeat beyond chance: a copy agrees too well."""
    if table.layout.rows != ("person",) or not (hashed := _hashed_rows(table)):
        return
    rows, hashes = hashed
    person = table.person_in_group[rows]
    if len(table.names) > 1:  # a diary has too few rows of each person to judge them one by one
        varies = _of_people_who_vary(person, hashes)
        if len(_copied(np.zeros_like(person[varies]), (hashes + person.astype(np.uint64))[varies])):
            yield InputError(
                "Many rows are there more than once, as when a file is appended or merged twice. Remove the "
                "copies.",
                WayOn(
                    "If each row is an occasion of its own, name the column that numbers them in",
                    wave=NO_VALUE,
                ),
            )
    elif len(copied := _copied(person, hashes)):
        labels = _ids(table, np.isin(table.person_in_group, copied))
        yield InputError(
            f"The trials of {'person' if len(labels) == 1 else 'people'} {listing(labels, 6)} are there more "
            "than once, as when a file is appended or merged twice. Copies inflate reliability. Remove them.",
            *(_keeping_one_copy(table, rows, person, hashes) or excluding(table, labels)),
        )


def _of_people_who_vary(person: np.ndarray, hashes: np.ndarray) -> np.ndarray:
    """A mask of their rows. Someone always at the floor or the ceiling repeats without any copying."""
    any_one = np.zeros(person.max(initial=0) + 1, np.uint64)
    any_one[person] = hashes
    return np.bincount(person, hashes != any_one[person])[person] > 0


def copied_people(table: Table) -> Iterator[Finding]:
    """People have the same values, or the table nearly repeats itself, far more often than chance allows."""
    if table.options.cluster is not None or table.source.bare or table.written_out:
        return
    if not table.layout.rows and table.group is None and (size := _length_of_copy(table)):
        yield _stacked_copies(table, size)
        return
    if not (hashed := _hashed_rows(table)):
        return
    rows, hashes = hashed
    # People are numbered in the order of the user's rows, in which a copied block is a run.
    person = table.person_in_group[rows] if table.layout.rows else table.origin[rows].to_numpy()
    person = pd.factorize(person, sort=not table.layout.rows)[0]
    for labels in [*(table.labels[role] for role in table.layout.rows[1:]), *filter(None, [table.group])]:
        hashes = hashes * (2 * pd.util.hash_array(labels.codes[rows]) + 1)
    of_people = np.zeros(person.max(initial=-1) + 1, np.uint64)
    np.add.at(of_people, person, hashes)
    if not len(twins := np.flatnonzero(pd.Index(of_people).duplicated())):
        return

    def is_telling(twin: int) -> bool:
        return len(np.unique(as_floats(table.values, rows[person == twin]))) >= _FEWEST_COPIED

    if not len(_copied(np.zeros(len(of_people), int), of_people)):
        twins = np.array(list(filter(is_telling, twins[:_MOST_EXCLUDED])), dtype=int)
    if len(twins):
        alike = np.isin(of_people, of_people[twins])[person]
        yield _twins_note(table, rows[alike], rows[np.isin(person, twins)])


def _twins_note(table: Table, alike: np.ndarray, later: np.ndarray) -> Note:
    """On the rows of people who are `alike`, of whom the `later` seem to be the copies."""
    who, ways_on = f"Rows {listing(table.origin[alike] + 1, 6)}", []
    if "person" in table.labels:
        who, ways_on = f"People {listing(_ids(table, alike), 6)}", excluding(table, _ids(table, later))
    text = (
        f"{who} have the same values as another of them, as when data are saved under two ids. Copies make "
        "the standard error too small."
    )
    return Note("copied-person", text, *ways_on, serious=True)


def excluding(table: Table, people: list[Any]) -> list[WayOn]:
    """The way on that leaves out these people, if they are few."""
    if len(people) > min(_MOST_EXCLUDED, len(table.labels["person"].names) / 2):
        return []
    return [WayOn("To leave them out, pass", exclude=[*as_list(table.options.given.get("exclude")), *people])]


def _ids(table: Table, rows: np.ndarray) -> list[Any]:
    return table.labels["person"].of_rows(rows).shown


def _hashed_rows(table: Table) -> tuple[np.ndarray, np.ndarray] | None:
    """The rows that hold a value, and a hash of each one's first columns. None if that would take long."""
    n_columns = min(len(table.names), _MOST_COLUMNS)
    if not table.source.in_memory or (n_columns > 1 and table.n_rows * len(table.names) > _MOST_CELLS):
        return None
    block = as_floats(table.values, slice(None))[:, :n_columns]
    rows = np.flatnonzero(~np.isnan(block).all(1))
    hashes = pd.util.hash_array(block[rows].ravel()).reshape(len(rows), n_columns)
    return rows, hashes @ np.cumprod(np.full(n_columns, _ODD))


def _copied(owner: np.ndarray, hashes: np.ndarray) -> np.ndarray:
    """The owners whose values were saved more than once, all of them or a block."""
    if len(np.unique(hashes[:: max(1, len(hashes) // _GLANCE)])) < _FEWEST_COPIED:
        return owner[:0]
    # A key holds the owner in its top bits and the hash below, so one sort counts the repeats.
    shift = np.uint64(64 - max(1, int(owner.max()).bit_length()))
    keys, times = np.unique_counts(owner.astype(np.uint64) << shift | hashes >> (np.uint64(64) - shift))
    if len(hashes) - len(keys) < _RUN:
        return owner[:0]
    return np.union1d(
        _in_multiples((keys >> shift).astype(np.int64), times), _with_repeated_run(owner, hashes)
    )


def _in_multiples(owner: np.ndarray, times: np.ndarray) -> np.ndarray:
    """The owners whose distinct values come in twos, or threes, far more often than ties can explain.

    However coarse the clock, at most half of the values tie an even number of times by chance, and at most
    a third occur exactly twice.
    """
    n_values = np.bincount(owner)
    flagged = np.zeros(len(n_values), dtype=bool)
    owner, times = owner[times > 1], times[times > 1]
    for copies in (2, 3, 5):
        excess = np.maximum(np.bincount(owner, times % copies == 0, len(n_values)) - n_values / copies, 0)
        flagged |= 2 * excess**2 > n_values * np.log(len(n_values) / _CHANCE)  # Hoeffding's bound
    for copies in range(2, 5):
        exactly = np.bincount(owner, times == copies, len(n_values))
        flagged |= (n_values >= _FEWEST_COPIED) & (exactly >= 0.9 * n_values)
    return np.flatnonzero(flagged)


def _with_repeated_run(owner: np.ndarray, hashes: np.ndarray) -> np.ndarray:
    """The owners who have the same run of differing values twice."""
    runs = hashes + owner.astype(np.uint64)
    for length in (1, 2, 4):  # each step doubles the length of the runs that are hashed, up to _RUN
        runs = runs[:-length] * (_ODD + np.uint64(2 * length)) + runs[length:]
    ordered = np.sort(runs)
    starts = np.flatnonzero(np.isin(runs, ordered[1:][ordered[1:] == ordered[:-1]]))
    values = np.sort(hashes[starts[:, None] + np.arange(_RUN)], axis=1)
    starts = starts[(values[:, 1:] != values[:, :-1]).all(1)]
    # Chance may repeat one run in a large table, but not also the runs that overlap it.
    return np.flatnonzero(np.bincount(owner[starts]) >= 2 * (_FEWEST_COPIED - _RUN))


def _keeping_one_copy(table: Table, rows: np.ndarray, person: np.ndarray, hashes: np.ndarray) -> list[WayOn]:
    """A `where` that keeps each of these rows once, if a column tells the copies apart."""
    keys = hashes + person.astype(np.uint64)
    for name in (name for name in table.others if name not in table.claimed):
        codes, labels = factorize(table.column(name).iloc[rows])
        if 1 < len(labels) <= _MOST_EXCLUDED and codes.min() >= 0:
            kept = codes == (code := int(np.bincount(codes).argmax()))
            if np.isin(keys, keys[kept]).all() and not len(_copied(person[kept], hashes[kept])):
                where = {**(table.options.where or {}), name: spelling(labels[code])}
                return [WayOn("To keep one of each, pass", where=where)]
    return []


def _length_of_copy(table: Table) -> int:
    """The number of rows after which the table repeats itself in most cells; 0 if it does not."""
    n_rows, n_compared = table.n_rows, max(10, 500 // len(table.names))
    for n_copies in range(min(_MOST_COPIES, n_rows // 15), 1, -1):
        if n_rows % n_copies == 0:
            size = n_rows // n_copies
            starts = (0, size, n_rows - size)
            first, *later = (as_floats(table.values, slice(at, at + min(size, n_compared))) for at in starts)
            if all(_nearly_equal(first, each) for each in later):
                return size
    return 0


def _nearly_equal(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether most of the cells that chance would not match are the same."""
    varies = (first != first[0]).any(0)  # the copies' index may be among the columns
    known = ~np.isnan(first) & ~np.isnan(second) & varies
    same, by_chance = (np.sum(known & (first == each)) for each in (second, np.roll(second, 1, 0)))
    return bool(known.sum() - by_chance >= 40 and same - by_chance > 0.75 * (known.sum() - by_chance))


def _stacked_copies(table: Table, size: int) -> Finding:
    block = np.arange(table.n_rows) // size
    text = (
        f"The rows are {block[-1] + 1} near copies of the same {count(size, 'person')}, as stacked "
        "imputations are. Counting rows as people makes the standard error too small."
    )
    first = table.source.head.iloc[: size if table.rows is None else 0]
    for name in table.columns.drop_duplicates(keep=False):
        if len(factorize(first[name])[1]) < 2 and np.array_equal(factorize(table.column(name))[0], block):
            return InputError(f"{text} Column {name!r} tells the copies apart.", *each_apart(table, name))
    return Note("copied-rows", text, serious=True)
