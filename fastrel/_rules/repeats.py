"""Ids that repeat where they should not, or that stand for several people."""

import math
import re
from collections.abc import Hashable, Iterator
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fastrel._compute.passes import as_floats
from fastrel._messages import NO_VALUE, InputError, Note, WayOn, call_wording, count, listing
from fastrel._read.cells import MISSING_SPELLINGS, is_id, occasion_columns, person_ids, spelling, words
from fastrel._rules.codes import LONGEST_SCALE
from fastrel._rules.columns import columns_apart, long_way_on, named_as_ids
from fastrel._rules.layouts import json_columns
from fastrel._table.labels import Labels
from fastrel._table.names import find_columns
from fastrel._table.recode import factorize
from fastrel._table.selection import rows_left_out
from fastrel._table.table import FEWEST_PEOPLE, Drop, Finding, Table

_ROWS_JUDGED, _FEWEST_PEOPLE_JUDGED = 1000, 20
_FEWEST_UNNAMED_IDS, _MOST_UNNAMED_TRIED, _MOST_ROWS_EACH = 8, 4, 200
_SMALLEST_CLASS, _FEWEST_BEYOND_A_DESIGN = 8, 25
_SLIPS, _SHARE_OF_SLIPS = 2, 0.05
_SHORTEST_STRETCH = 3  # of one person's rows; shorter ones show a table that is sorted by trial or by day
_STUDY = re.compile(r"(stud(y|ie)|exp(eriment)?|sample|site|lab|cohort) ?(id|n[or]|num|number|name)?")


def blank_twins(table: Table) -> Iterator[Finding]:
    """A row without any value is left out if another row has its labels, as repeating forms cause."""
    if len(table.layout.rows) < 2 or (cells := pd.Index(_cells(table))).is_unique:
        return
    blank = np.isnan(as_floats(table.values, slice(None))).all(1)
    order = np.argsort(blank, stable=True)  # so that a row with values is the one that stays
    twins = blank & cells[order].duplicated()[np.argsort(order)]
    for note in rows_left_out(twins, "without any value, whose labels another row has"):
        yield Drop(note, twins)


def repeated_labels(table: Table) -> Iterator[Finding]:
    """In a long table, a person has one row for each item, rater or wave."""
    if len(table.layout.rows) < 2 or pd.Index(cells := _cells(table)).is_unique:
        return
    repeated = pd.Index(cells).duplicated(keep=False)
    row, roles = int(repeated.argmax()), table.layout.rows
    who, *labels = (table.labels[role].names[table.labels[role].codes[row]] for role in roles)
    kinds = ["/".join(map(str, table.roles[role])) if role == "facets" else role for role in roles]
    what = listing(f"{kind} {label}" for kind, label in zip(kinds[1:], labels, strict=True))
    finding = (
        f"Person {who} has duplicate rows for {what} (rows {listing(table.origin[cells == cells[row]] + 1)}; "
        f"{repeated.sum():,} such rows in all). Keep one row for each {listing(kinds)}."
    )
    candidates = [name for name in table.columns.drop_duplicates(keep=False) if name not in table.claimed]
    # Any item could tell a few slips apart.
    if not (apart := columns_apart(table, cells, candidates, enough=2.5)):
        by = WayOn("For a result for each, name the column that tells them apart in", by=NO_VALUE)
        yield InputError(finding, WayOn("Or choose among the rows with", where=NO_VALUE), by)
        return
    name, ways_on = apart[0], []
    finding += f" Column {name!r} tells them apart."
    person = table.labels["person"].codes
    same_people = _answer_alike(table, person, factorize(table.column(name))[0])
    if "facets" in roles:
        ways_on.append(WayOn("If it is one more facet, pass", facets=[*table.roles["facets"], name]))
    elif same_people and "rater" in roles:
        finding += f" If it is one more facet, such as tasks or days, use {call_wording('generalizability')}."
    elif not occasion_columns([name]) and not same_people:
        ways_on.append(WayOn("If the ids start again in each, pass", person=[name, *table.roles["person"]]))
    elif "wave" in roles:
        ways_on.append(WayOn("If each is an occasion of its own, pass", wave=[*table.roles["wave"], name]))
    yield InputError(finding, *ways_on, *each_apart(table, name))


def each_apart(table: Table, name: Hashable) -> list[WayOn]:
    """The ways on for a table that holds several sets of rows, which this column tells apart."""
    by = [*find_columns(table.columns, table.options.by, "by"), name]
    return [
        WayOn("For a result for each, pass", by=by if len(by) > 1 else name),
        WayOn("To keep one, use", where=NO_VALUE),
    ]


def _cells(table: Table) -> np.ndarray:
    """A code that rows share if they have the same labels and group."""
    cells = table.person_in_group
    for role in table.layout.rows[1:]:
        cells = cells * len(table.labels[role].names) + table.labels[role].codes
    return cells


class _Id(NamedTuple):
    """The columns that may identify a person, and each row's code in them within its group: -1 if blank."""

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
        many = self.n_repeats > max(_SLIPS, _SHARE_OF_SLIPS * self.sizes.sum())
        return many and len(self.sizes) >= FEWEST_PEOPLE

    @property
    def sentence(self) -> str:
        rows, people = count(int(self.sizes.sum()), "row"), count(len(self.sizes), "person")
        return f"Column {listing(map(repr, self.names))} repeats: {rows} come from {people}."


def repeated_people(table: Table) -> Iterator[Finding]:
    """Where each row is to be a person, an id that repeats throughout is refused. A few repeats are slips."""
    if table.layout.rows or table.options.cluster is not None or table.written_out:
        return
    ids = _ids(table)
    vouched = any(each.evident and not each.n_repeats for each in ids)
    for each in sorted(ids, key=lambda each: (not each.evident, -len(each.sizes))):
        if each.repeats_throughout:
            yield from _if_a_person(table, each, vouched=vouched)
        elif each.evident and each.n_repeats and len(each.sizes) >= FEWEST_PEOPLE and not vouched:
            yield _slips(table, each)
            return


def blended_levels(table: Table) -> Iterator[Finding]:
    """Rows that `cluster` declares to be one person's occasions blend two levels of reliability."""
    if table.layout.rows or table.options.cluster is None:
        return
    cluster = find_columns(table.columns, table.options.cluster, "cluster")
    for each in _ids(table):
        if each.evident and (each.names == cluster or "person" in table.labels) and each.repeats_throughout:
            text = (
                f"{each.sentence} The intervals allow for that, but the figures blend differences between "
                f"people with changes within them. {_multilevel(each)}"
            )
            yield Note("blended-levels", text, serious=True)


def _ids(table: Table) -> list[_Id]:
    if "person" in table.labels:
        return [_Id(table.roles["person"], table.person_in_group, evident=True)]
    head, options = table.source.head, table.options
    taken = find_columns(head.columns, options.by, "by") + find_columns(
        head.columns, options.weights, "weights"
    )
    others = [name for name in table.others if name not in taken]
    named = named_as_ids(head, others)
    names = evident = person_ids(named)
    if table.group is None and options.cluster is None:
        unnamed = (name for name in dict.fromkeys(named + others) if name not in evident)
        likely = (name for name in unnamed if _could_be_id(head[name].iloc[:_ROWS_JUDGED]))
        names = evident + list(islice(likely, _MOST_UNNAMED_TRIED))
    return [_Id([name], table.within_groups(_codes(table.column(name))), name in evident) for name in names]


def _could_be_id(column: pd.Series) -> bool:
    """From its first rows: it has many values, and they are no measurements."""
    if column.dtype.kind in "mM" or (column.dtype.kind == "f" and (column % 1 > 0).any()):
        return False
    return len(factorize(column)[1]) >= (_FEWEST_UNNAMED_IDS if is_id(column.name) else LONGEST_SCALE)


def _codes(ids: pd.Series) -> np.ndarray:
    """A code for each distinct id, and -1 for a blank one. Text is hashed, so that long ids take no room."""
    if ids.dtype.kind in "iuf":
        return pd.factorize(ids)[0]
    text = ids.astype(str)
    codes = pd.factorize(pd.util.hash_pandas_object(text, index=False, categorize=False))[0]
    return Labels.of_codes(np.where(ids.isna() | text.isin(MISSING_SPELLINGS), -1, codes)).codes


def _slips(table: Table, person: _Id) -> Note:
    repeated = np.flatnonzero(person.sizes > 1)
    cells = table.frame(person.names).iloc[[np.argmax(person.codes == code) for code in repeated[:5]]]
    labels = [" ".join(map(spelling, own)) for own in cells.itertuples(index=False)]
    text = (
        f"Column {listing(map(repr, person.names))} has {listing(labels + ['others'] * (len(repeated) > 5))} "
        "more than once. Each row is counted as a person of its own, so check for a mistyped id or a second "
        "submission."
    )
    return Note("repeated-id", text)


def _if_a_person(table: Table, person: _Id, *, vouched: bool) -> Iterator[InputError]:
    """Refuses the id if it is one. `vouched` says that another never repeats, so that it takes more."""
    sizes = person.sizes
    if not person.evident and (len(sizes) < _FEWEST_UNNAMED_IDS or sizes.mean() > _MOST_ROWS_EACH):
        return
    others = [name for name in table.others + table.names * table.guessed if name not in person.names]
    occasion = next(
        iter(columns_apart(table, person.codes, others, enough=2.5 if person.evident else 10)), None
    )
    # By chance, as with ages, the sizes would vary about as much as their mean.
    even = sizes.mean() > 1.8 and sizes.var() < 0.15 * sizes.mean()
    if not (person.evident or occasion is not None or even):
        return
    alike = _answer_alike(table, person.codes)
    # Without a telling name or like answers, a few values could be the cells of a design.
    like_an_id = is_id(person.names[0]) or len(sizes) >= _FEWEST_BEYOND_A_DESIGN
    crossed = occasion is not None and (
        (like_an_id and sizes.mean() < _SMALLEST_CLASS) or bool(occasion_columns([occasion]))
    )
    if (alike and occasion is not None) if vouched else (person.evident or alike or crossed):
        finding = f"{person.sentence} Counting rows as people would make the standard error too small."
        if occasion is not None:
            finding += f" Column {occasion!r} tells them apart."
        if table.layout.across == "item":
            finding += f" {_multilevel(person)}"
        yield InputError(finding, *_ways_on(table, person, occasion, alike=alike))


def _ways_on(table: Table, person: _Id, occasion: Hashable | None, *, alike: bool) -> Iterator[WayOn]:
    if person.evident and json_columns(table.source.head):
        yield WayOn("To gather each person's JSON answers into one row, pass", person=person.shown)
        return
    if is_narrow := len(table.names) <= 3:  # as a long table is
        yield long_way_on(table)
    if occasion is not None:
        yield from each_apart(table, occasion)
    yield WayOn("To pool the rows and allow for the repeats, pass", cluster=person.shown)
    if occasion is not None and not alike:
        yield WayOn(f"If the ids start again in each {occasion!r}, pass", cluster=[occasion, *person.names])
    if table.layout.across != "item" and not is_narrow:
        yield long_way_on(table)


def _multilevel(person: _Id) -> str:
    call, column = call_wording("multilevel"), listing(map(repr, person.names))
    return f"For reliability within and between people, use {call} with {column} as the person."


@np.errstate(all="ignore")
def _answer_alike(table: Table, codes: np.ndarray, sets: np.ndarray | None = None) -> bool:
    """Whether the mean answers of rows with one code agree as a person's own do, and classmates' do not.

    The rows of a code that are also in one of the `sets` count as one.
    """
    rows = np.flatnonzero((codes >= 0) & (codes < _ROWS_JUDGED))[: 20 * _ROWS_JUDGED]
    means = pd.DataFrame(as_floats(table.values, rows)).mean(axis=1).dropna()
    rows = rows[means.index]
    means = means.groupby([codes[rows], rows if sets is None else sets[rows]]).mean()
    groups = means.groupby(level=0)
    n_within = len(means) - groups.ngroups
    if n_within < _FEWEST_UNNAMED_IDS or not means.var() > 0:
        return False
    share = 1 - ((means - groups.transform("mean")) ** 2).sum() / n_within / means.var()
    return bool(share > max(0.25, 2 / math.sqrt(n_within)))


def shared_ids(table: Table) -> Iterator[Finding]:
    """An id may stand for several people if another column changes just where the id comes back.

    A column that is named like a study need only change within an id. A few people's rows suffice to tell.
    """
    if table.layout.rows != ("person",):
        return
    person, ids = table.labels["person"]
    step = max(1, min(table.n_rows // (6 * _ROWS_JUDGED), len(ids) // _FEWEST_PEOPLE_JUDGED))
    rows = np.flatnonzero((np.arange(len(ids)) % step == 0)[person])
    rows = rows[np.argsort(person[rows], stable=True)]
    same_person = np.diff(person[rows]) == 0
    resumes = (np.diff(rows) > 1)[same_person]
    in_stretches = 0 < resumes.sum() * _SHORTEST_STRETCH <= len(resumes)
    n_labels = {}
    for name in table.others:
        if (named := _STUDY.fullmatch(words(name))) or in_stretches:
            codes, cells = factorize(table.source.head[name].iloc[table.positions[rows]])
            changes = (np.diff(codes) != 0)[same_person]
            if changes.any() and codes.min() >= 0 and (named or np.array_equal(changes, resumes)):
                n_labels[name] = len(cells)
    explained = any(name in table.claimed or "block" in words(name) for name in n_labels)
    if n_labels and not explained and not occasion_columns(n_labels):
        name = min(n_labels, key=n_labels.__getitem__)
        yield Note(
            "shared-ids",
            f"Rows with the same id were pooled over column {name!r}.",
            WayOn(
                "If the ids start again in each, and so stand for different people, pass",
                person=[name, *table.roles["person"]],
            ),
            serious=True,
        )
