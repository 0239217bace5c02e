"""Ratings of people by raters, from a column for each rater or a row for each rating."""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import chain, combinations, filterfalse
from typing import Annotated, Any

import numpy as np
import pandas as pd

from fastrel._checks.columns import numbered
from fastrel._compute.sample import Design, as_counts, weights_of
from fastrel._data.design import survey_design
from fastrel._data.frames import as_frame
from fastrel._data.items.scales import KeyedScale, each_scale_and_group, keyed_scales
from fastrel._data.keys import with_key_read
from fastrel._data.labels import Labels, joint_codes
from fastrel._data.long import LongTable
from fastrel._data.names import find_column, find_columns, refuse_duplicates
from fastrel._data.recode import answer_labels, codes_for, factorize, read_cells, recoded, resolve_codes
from fastrel._data.subsets import FEWEST_PEOPLE, Groups, Subset, row_columns, select_rows
from fastrel._flags import COLUMN, COLUMNS
from fastrel._io.cells import fold, is_numeral, natural_key, spelling
from fastrel._io.roles import is_id, person_ids
from fastrel._messages import InputError, Note, call_wording, count, listing, option
from fastrel._options import AnswerOptions, DataOptions, Names, Option, Options

_FEWEST_CROSSED, _MOST_COLUMNS_CROSSED = 12, 12
_FEWEST_TALLIED = 8  # among fewer people, ratings can have equal sums by chance


class RatingOptions(AnswerOptions, DataOptions, total=False):
    items: Annotated[
        Names | None,
        Option("The raters' columns: names, globs or ranges. By default, every column of ratings.", COLUMNS),
    ]
    person: Annotated[Names | None, Option("The column, or columns, of who or what was rated.", COLUMNS)]
    rater: Annotated[Hashable | None, Option("With a row for each rating: who gave it.", COLUMN)]
    value: Annotated[Hashable | None, Option("With a row for each rating: the rating.", COLUMN)]


@dataclass(frozen=True)
class Ratings:
    """`person`, `rater` and `value` have an entry for each rating, in the order of people and then of raters.

    Everyone has a rating, and so has every rater. Survey weights average 1. If the ratings were words,
    `labels` are those that the values 1, 2, 3... stand for.
    """

    person: np.ndarray
    rater: np.ndarray
    value: np.ndarray
    raters: list[Any]
    design: Design | None = None
    notes: list[Note] = field(default_factory=list)
    labels: list[Any] | None = None

    @classmethod
    def of_table(
        cls, table: np.ndarray, design: Design | None = None, raters: Sequence[Any] | None = None
    ) -> "Ratings":
        """From (people, raters) with NaN for a gap. Refuses too few ratings."""
        n_people, n_raters = table.shape
        given = ~np.isnan(table)
        person = np.repeat(np.arange(n_people), np.count_nonzero(given, axis=1))
        rater = np.broadcast_to(np.arange(n_raters), table.shape)[given]
        names = list(range(1, n_raters + 1) if raters is None else raters)
        return _checked(person, n_people, Labels(rater, names), table[given], design)

    def name_of(self, value: float) -> Any:
        """A rating as the user wrote it."""
        if self.labels and value in range(1, len(self.labels) + 1):
            return self.labels[int(value) - 1]
        return int(value) if value.is_integer() else value

    @property
    def n_people(self) -> int:
        return int(self.person[-1]) + 1

    @property
    def complete(self) -> bool:
        return len(self.value) == self.n_people * len(self.raters)

    @cached_property
    def counts(self) -> np.ndarray:
        """Each person's number of ratings."""
        return np.bincount(self.person)

    @cached_property
    def weights(self) -> np.ndarray:
        return weights_of(self.design, self.n_people)


def load_ratings(
    data: Any, options: Options, distance: str | None = None
) -> tuple[list[Subset[Ratings]], list[Note]]:
    """One subset for each group and each entry of a key, and notes on what was left out of all of them.

    Ratings may be words if the `distance` between categories is given.
    """
    frame, notes = as_frame(data, options)
    options = with_key_read(options, data)
    wide = options.rater is None and options.value is None
    if wide and options.items is None and options.key is None:
        _refuse_cross_table(frame)
        _refuse_long_table(frame, options)
    if distance and options.levels is None and options.answers is None:
        options, label_notes = _with_labels(frame, options, distance)
        notes = [*notes, *label_notes]
    try:
        subsets, own_notes = _wide(frame, options) if wide else _long(frame, options)
    except InputError:
        if not distance and options.levels is None and options.answers is None:
            _refuse_words(frame, options)
        raise
    if labels := codes_for(options.levels, None):
        subsets = [each._replace(load=partial(_labelled, each.load, labels)) for each in subsets]
    return subsets, [*notes, *own_notes]


def _labelled(load: Callable[[], Ratings], labels: list[Any]) -> Ratings:
    return replace(load(), labels=labels)


def _refuse_words(frame: pd.DataFrame, options: Options) -> None:
    """If the ratings are words where numbers are needed."""
    labels = None
    with suppress(InputError):
        labels = _with_labels(frame, options, "nominal")[0].levels
    if labels:
        raise InputError(
            f"The ratings are words ({listing(labels)}), but an intraclass correlation needs numbers. For "
            f"categories, use {call_wording('agreement')}. If they are evenly spaced grades, "
            f"list them all, as in {option('levels', ['LOWEST', '...', 'HIGHEST'])}."
        ) from None


def _with_labels(frame: pd.DataFrame, options: Options, distance: str) -> tuple[Options, list[Note]]:
    """If the ratings are words: the options with those as `levels`, and with their columns as `items`."""
    chosen = options.value if options.key is None else [each.items for each in options.key.scales.values()]
    chosen = options.items if chosen is None else chosen
    roles = [*row_columns(frame.columns, options), *find_columns(frame.columns, options.person, "person")]
    names = find_columns(frame.columns, chosen, "items" if options.value is None else "value")
    names = [name for name in names or filterfalse(is_id, frame.columns.unique()) if name not in roles]
    resolved, notes = resolve_codes(options, frame.columns), []
    refuse_duplicates(frame.columns, names)
    readings = {name: read_cells(frame[name], resolved) for name in names}
    worded = [name for name in names if readings[name].unread.any() or answer_labels(frame[name], resolved)]
    if not worded:
        return options, []
    cells = {
        name: factorize(recoded(frame[name], resolved)[found.unread | ~np.isnan(found.values)])[1]
        for name, found in readings.items()
    }
    if chosen is None:
        if not (raters := _worded_raters(cells, worded)):
            return options, []
        if others := [name for name in frame if name not in raters + roles]:
            text = f"Left out {listing(others, 30)}, with none of the raters' labels."
            in_series = dict(zip(names, numbered(names), strict=True))
            notes.append(Note("columns-left-out", text, serious=any(map(in_series.get, others))))
        options, cells = options.but(items=raters), {name: cells[name] for name in raters}
    labels = _categories([frame[name] for name in cells], list(chain(*cells.values())), resolved, distance)
    if labels is None:
        return options, notes
    return options.but(levels=labels, scale_range=(1, max(len(labels), 2))), notes


def _worded_raters(cells: dict[Hashable, list[Any]], worded: list[Hashable]) -> list[Hashable]:
    """The columns that share a label with another, as comments do not. Empty if the raters gave numbers."""
    labels = {name: set(map(fold, own)) for name, own in cells.items()}
    uses = Counter(label for own in labels.values() for label in own)
    shared = {label for name in worded for label in labels[name] if uses[label] > 1}
    raters = [name for name in cells if labels[name] & shared]
    numeric = [name for name in cells if name not in worded + raters and labels[name]]
    if raters and len(numeric) > 1:
        raise InputError(
            f"The raters could be {listing(raters)}, which hold words, or {listing(numeric)}, which hold "
            "numbers. "
            f"Name them in {option('items')}."
        )
    if not raters and len(numeric) < 2 <= len(worded):
        raise InputError(
            f"The columns {listing(worded)} have no label in common. Give each category one name, in the "
            "file "
            f"or with {option('recode')}."
        )
    return raters if raters or numeric else worded  # a lone rater is refused later, as that


def _categories(
    columns: list[pd.Series], cells: list[Any], options: Options, distance: str
) -> list[Any] | None:
    """The labels among these cells, in order. None leaves stray text among numbers to be refused as usual."""
    ordered = {tuple(answer_labels(column, options)) for column in columns}
    if len(ordered) == 1 and (labels := list(ordered.pop())):
        return labels
    spellings: dict[str, list[str]] = {}
    for text in sorted(set(map(spelling, cells)), key=natural_key):
        spellings.setdefault(fold(text), []).append(text)
    labels = [forms[0] for forms in spellings.values()]
    if 2 * sum(bool(is_numeral(label)) for label in labels) > len(labels):
        return None
    if distance != "nominal":
        raise InputError(
            f"{option('distance', distance)} needs the order of the labels ({listing(labels)}). List them "
            "all, as "
            f"in {option('levels', ['LOWEST', '...', 'HIGHEST'])}."
        )
    if variants := [" and ".join(map(repr, forms)) for forms in spellings.values() if len(forms) > 1]:
        raise InputError(
            f"The labels {'; '.join(variants[:3])} differ only in case or a full stop. If they mean the "
            "same, "
            f"pass {option('levels', labels)}. If not, give them different names."
        )
    return labels


def _long_layout() -> str:
    return f"With a row for each rating, pass {listing(map(option, ('person', 'rater', 'value')))}."


def _refuse_cross_table(frame: pd.DataFrame) -> None:
    """If one column, or the index, names the rows as the other columns are named."""
    if not 1 < len(frame) == frame.shape[1] - 1:
        return

    def label(cell: Any) -> str:
        return spelling(cell).removesuffix(".0")  # a header keeps the 1.0 that a cell reads as 1

    for name, column in frame.items():
        others = [other for other in frame if other != name]
        if list(map(label, column)) == list(map(label, others)):
            raise InputError(
                f"The rows are named as the columns are ({listing(others)}), so this seems to be a table of "
                "one rater against another. Pass the ratings that it counts, with a row for each person "
                "and a "
                "column for each rater."
            )


def _tally_notes(table: np.ndarray, names: list[Hashable], *, named: bool) -> list[Note]:
    """If every row has the same sum, as in Fleiss's table of how many raters chose each category."""
    first = table[:_FEWEST_TALLIED].sum(1)
    if len(first) < _FEWEST_TALLIED or not np.all(first == first[0]) or first[0] < 2:
        return []
    if table.min() != 0 or np.any(table % 1) or np.ptp(table.sum(1)):
        return []
    text = (
        f"{listing(names)} add up to {first[0]:g} in every row, so they seem to count the raters who chose "
        "each "
        "category. Pass the ratings themselves, with a column for each rater."
    )
    if not named:
        raise InputError(f"{text} If these are raters, name them in {option('items')}.")
    return [Note("counts-as-ratings", text, serious=True)]


def _refuse_long_table(frame: pd.DataFrame, options: Options) -> None:
    """If two columns fill most cells of their cross table, and none twice: two raters never do that."""
    if len(frame) < _FEWEST_CROSSED or not 3 <= frame.shape[1] <= _MOST_COLUMNS_CROSSED:
        return
    roles = row_columns(frame.columns, options)
    labels = [
        (name, *factorize(column))
        for name, column in frame.items()
        if name not in roles and column.dtype.kind != "f"
    ]
    for (first, down, rows), (second, across, columns) in combinations(labels, 2):
        size = len(rows) * len(columns)
        if (
            min(len(rows), len(columns)) > 1
            and 0.75 * size <= len(frame) <= size
            and pd.Index(down * len(columns) + across).is_unique
        ):
            raise InputError(
                f"Each pairing of {first!r} and {second!r} has one row, so they seem to say who was rated "
                "and by "
                f"whom. {_long_layout()} If they are raters, name the raters' columns in {option('items')}."
            )


def _wide(frame: pd.DataFrame, options: Options) -> tuple[list[Subset[Ratings]], list[Note]]:
    groups, notes = select_rows(frame, options)
    design = survey_design(frame, options)
    named = find_columns(frame.columns, options.person, "person")
    # Rows that share an id but are declared a cluster are meant as several things to rate.
    evident = [] if options.cluster is not None else person_ids(frame.columns)
    items = find_columns(frame.columns, options.items, "items")
    _refuse_repeated_ids(
        frame, groups, [named] if named else [[name] for name in evident if name not in items]
    )
    kept = np.sort(np.concatenate([rows for _, rows in groups]))
    scales, scale_notes = keyed_scales(frame if len(kept) == len(frame) else frame.iloc[kept], options, named)

    def load(scale: KeyedScale, rows: np.ndarray) -> Ratings:
        table = scale.rows[slice(None) if len(groups) == 1 else np.searchsorted(kept, rows)]
        table = np.asarray(table, dtype=float)
        doubts = _tally_notes(table, scale.names, named=bool(items) or options.key is not None)
        ratings = Ratings.of_table(table, design and design.of_rows(rows), scale.names)
        return replace(ratings, notes=[*doubts, *ratings.notes])

    return each_scale_and_group(scales, groups, load), [*notes, *scale_notes]


def _refuse_repeated_ids(frame: pd.DataFrame, groups: Groups, ids: list[list[Hashable]]) -> None:
    """Each of `ids` is a set of columns. One that never repeats in a group shows that the rows are people."""

    def repeats(names: list[Hashable]) -> bool:
        codes = joint_codes(frame, names)[0]
        return any(pd.Index(own[own >= 0]).has_duplicates for own in (codes[rows] for _, rows in groups))

    if ids and all(map(repeats, ids)):
        raise InputError(
            f"Column {listing(map(repr, ids[0]))} repeats, so the rows are not different people. "
            f"{_long_layout()} If each row is one of several things rated for a person, pass "
            f"{option('cluster', ids[0])} and no {option('person')}."
        )


def _long(frame: pd.DataFrame, options: Options) -> tuple[list[Subset[Ratings]], list[Note]]:
    if absent := [name for name in ("person", "rater", "value") if getattr(options, name) is None]:
        unknown = " If the raters are unknown, pass a column that numbers the rows." * (absent == ["rater"])
        raise InputError(f"{option(absent[0])} is missing. {_long_layout()}{unknown}")
    if unusable := [name for name in ("items", "key", "reverse") if getattr(options, name) is not None]:
        raise InputError(
            f"{option(unusable[0])} chooses among raters' columns; here {option('value')} holds the ratings."
        )
    table = LongTable.of(frame, {"person": options.person, "rater": options.rater}, options)
    column = find_column(frame.columns, options.value, "value")
    (scale,), notes = keyed_scales(table.frame, options.but(items=[column]), table.label_columns)
    values = np.asarray(scale.rows[:], dtype=float)[:, 0]

    def load(rows: np.ndarray) -> Ratings:
        people, design = table.people(rows, options)
        given = np.flatnonzero(~np.isnan(values[rows]))
        raters = table.labels["rater"].of_rows(rows)
        cells = people.codes[given] * len(raters.names) + raters.codes[given]
        given = given[order := np.argsort(cells, kind="stable")]  # quick on rows that come in sorted runs
        if not np.diff(cells[order]).all():
            table.refuse_repeats(
                rows[np.sort(given)], "rater", "Keep one rating of each person by each rater."
            )
        raters = raters._replace(codes=raters.codes[given])
        return _checked(people.codes[given], len(people.names), raters, values[rows[given]], design)

    return [Subset(labels, partial(load, rows)) for labels, rows in table.groups], [*table.notes, *notes]


def _checked(
    person: np.ndarray, n_people: int, raters: Labels, value: np.ndarray, design: Design | None
) -> Ratings:
    """Without the people and raters who have no rating, or no weight."""
    counts, notes = np.bincount(person, minlength=n_people), []
    weighty = weights_of(design, n_people) > 0
    for dropped, why in ((counts == 0, "no rating"), ((counts > 0) & ~weighty, "a weight of 0")):
        if dropped.any():
            notes.append(
                Note("people-left-out", f"Left out {count(int(dropped.sum()), 'person')} with {why}.")
            )
    kept, used = (counts > 0) & weighty, slice(None)
    if not kept.all():
        used = kept[person]
        person, design = (np.cumsum(kept) - 1)[person[used]], design and design.of_rows(np.flatnonzero(kept))
    rater, names = raters.of_rows(used)
    if len(names) < len(raters.names):
        idle = listing(name for name in raters.names if name not in names)
        notes.append(Note("idle-raters", f"Left out {idle}, with no ratings."))
    if len(names) < 2:
        found = f"only {names[0]!r}" if names else "none"
        raise InputError(
            f"Ratings can be compared only between two raters or more, but there is {found}. {_long_layout()}"
        )
    if (n_twice := int(np.sum(counts[kept] > 1))) < FEWEST_PEOPLE:
        raise InputError(
            f"{'Only ' + count(n_twice, 'person') if n_twice else 'Nobody'} "
            f"{'were' if n_twice > 1 else 'was'} "
            f"rated twice, but raters can be compared only on {FEWEST_PEOPLE} such people or more. Check "
            "that a person has one row, or the "
            "same id in all their rows."
        )
    if (value := value[used]).min() == value.max():
        raise InputError(
            "Every rating is the same. With only one category or value there is nothing to tell apart, so "
            "reliability is undefined."
        )
    return Ratings(person, rater, value, names, as_counts(design), notes)
