"""Columns to scales: the items chosen, checked for codes and strangers, and reversed."""

from collections import Counter
from collections.abc import Callable, Collection, Hashable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fastrel._compute.limits import MAX_ITEMS, refuse_above
from fastrel._compute.passes import blas_threads_for
from fastrel._compute.sample import Rows
from fastrel._messages import InputError, Note, count, listing, option
from fastrel._options import Options
from fastrel._read.attrs import VALUE_LABELS, WORDING, value_labels
from fastrel._read.cells import as_number
from fastrel._rules.answers import Ranks, ValueLabels, check_codes, find_codes, rows_to_judge, without_codes
from fastrel._rules.columns import check_named, find_strangers, named_as_ids, row_numbers, stranger_notes
from fastrel._rules.foot import n_summary_rows
from fastrel._rules.option_numbers import option_number_notes
from fastrel._rules.ranges import as_range, refuse_outside, refuse_unusable
from fastrel._rules.wild_scores import wild_answer_notes
from fastrel._table.frames import index_columns
from fastrel._table.items.choices import (
    Choices,
    choice_notes,
    read_answers,
    read_choices,
    right_options,
    scored,
    without_options,
)
from fastrel._table.items.long import json_columns, long_advice
from fastrel._table.items.profile import Profile, profile
from fastrel._table.items.rows import view
from fastrel._table.items.sources import Source
from fastrel._table.keys import read_key
from fastrel._table.names import as_list, find_columns, refuse_duplicates, reversed_by_sign
from fastrel._table.recode import (
    answer_labels,
    coded_notes,
    codes_for,
    recode_notes,
    resolve_codes,
    says_no_codes,
)
from fastrel._table.subsets import Groups, Loaded, Subset, row_columns

SCALE_LABEL = "scale"
_FEWEST_RATINGS = 3  # columns of them show that a table has items of its own
SUMMARY_ROWS = "summary-rows"  # the code of the note on them


@dataclass(frozen=True)
class KeyedScale:
    """One scale's answers, reversed as asked. `labels` is empty without a key."""

    labels: dict[Hashable, Any]
    names: list[Hashable]
    reversed: list[Hashable]
    rows: Rows
    profile: Profile
    answer_range: tuple[float, float] | None = None  # if the call states it, or its `levels` or `answers` do
    assumed_range: tuple[float, float] | None = None  # for reversing, if it is not known
    facets: dict[Any, list[Hashable]] = field(default_factory=dict)
    wording: dict[Hashable, str] = field(default_factory=dict)
    choices: list[Choices] | None = None  # for each item, if they were scored by `answers`


class _Items(NamedTuple):
    """The columns of one scale, or of all the scales of a key, as numbers."""

    names: list[Hashable]
    table: Rows
    choices: list[Choices] | None = None

    def only(self, names: list[Hashable]) -> "_Items":
        position = {name: at for at, name in enumerate(self.names)}
        places = [position[name] for name in names]
        choices = self.choices and [self.choices[at] for at in places]
        return _Items(names, view(self.table, columns=places), choices)


def keyed_scales(
    frame: pd.DataFrame, options: Options, exclude: Collection[Hashable]
) -> tuple[list[KeyedScale], list[Note]]:
    """Every row of a frame in memory, where one column may be a whole scale. `exclude` are not items."""
    source = Source(frame, options.but(sheet=None))
    source.head = frame  # its index holds the user's row numbers, for a refusal to name
    return read_scales(source, None, options, exclude, fewest=1)


def each_scale_and_group(
    scales: list[KeyedScale], groups: Groups, load: Callable[[KeyedScale, np.ndarray], Loaded]
) -> list[Subset[Loaded]]:
    """`load` gets a scale and a group's rows."""
    return [
        Subset(scale.labels | labels, partial(load, scale, rows), keyed=bool(scale.labels))
        for scale in scales
        for labels, rows in groups
    ]


def read_scales(
    source: Source,
    rows: np.ndarray | None,
    options: Options,
    exclude: Collection[Hashable] = (),
    fewest: int = 2,
    *,
    with_foot: bool = False,
) -> tuple[list[KeyedScale], list[Note]]:
    """The scales on those rows (None for all), each of `fewest` items or more; and notes on the columns.

    If the table may come `with_foot`, the scales lack its last rows where those hold statistics.
    """
    columns = source.head.columns
    exclude = {*exclude, *row_columns(columns, options)}
    options = resolve_codes(options, columns)
    if options.answers is not None:
        options = options.but(answers=read_answers(options.answers))
    read = _Reader(source, rows, exclude, fewest, with_foot)
    scales = [read.one_scale(options)] if options.key is None else read.scales_of_key(options)
    unused = options.na if options.answers is None else None
    on_codes = coded_notes(source.n_coded, unused) + recode_notes(source.recoded, options.recode)
    return scales, [*read.notes, *_range_notes(scales), *on_codes]


@dataclass
class _Reader:
    """Reads the items of one call, and gathers `notes` on the way."""

    _source: Source
    _rows: np.ndarray | None
    _exclude: set[Hashable]
    _fewest: int
    _with_foot: bool
    notes: list[Note] = field(default_factory=list)

    @property
    def _columns(self) -> pd.Index:
        return self._source.head.columns

    def one_scale(self, options: Options) -> KeyedScale:
        wanted, facets = options.items, getattr(options, "facets", None) or {}
        in_facets = [item for own in facets.values() for item in as_list(own)]
        if wanted is None and facets:
            wanted = in_facets
        if wanted is None and isinstance(options.answers, Mapping):
            wanted = list(options.answers)
        if wanted is None:
            items, about = self._guessed(options)
        else:
            items = self._read(self._named(wanted, "items"), options)
            about = profile(items.table)
        # Columns that the user named, or passed as a bare array, are never left out.
        guessed = wanted is None and options.answers is None and not self._source.bare
        items, about = self._checked(items, about, options.scale_range, options, guessed=guessed)
        flipped = self._reversals(options.reverse, items.names, "reverse")
        flipped += reversed_by_sign(self._columns, [as_list(options.items), in_facets])
        members = {name: find_columns(self._columns, own, "facets") for name, own in facets.items()}
        return replace(self._keyed(items, about, flipped, options.scale_range, options), facets=members)

    def scales_of_key(self, options: Options) -> list[KeyedScale]:
        key = read_key(options.key, self._source.path)
        if options.items is not None:
            raise InputError(f"{option('key')} already names the items; drop it or {option('items')}.")
        if getattr(options, "facets", None):
            raise InputError(
                f"With {option('key')}, give each scale's facets there, and drop {option('facets')}."
            )
        if SCALE_LABEL in find_columns(self._columns, options.by, "by"):
            raise InputError(f"With {option('key')}, the label {SCALE_LABEL!r} is taken; rename that column.")
        members = {
            label: self._named(scale.items, "key", f"Scale {label!r}") for label, scale in key.scales.items()
        }
        every = list(dict.fromkeys(name for names in members.values() for name in names))
        also_flipped = self._reversals(options.reverse, every, "reverse")
        if key.missing_codes is not None:
            options = options.but(na=_with_codes(options.na, as_list(key.missing_codes), every))
        all_items, scales = self._read(every, options), []
        for label, scale in key.scales.items():
            items = all_items.only(members[label])
            limits = options.scale_range if scale.range is None else scale.range
            items, about = self._checked(items, profile(items.table), limits, options, guessed=False)
            flipped = [
                *self._reversals(scale.reverse, items.names, "key"),
                *reversed_by_sign(self._columns, [scale.items, *map(as_list, scale.facets.values())]),
                *also_flipped,
            ]
            facets = {name: find_columns(self._columns, own, "key") for name, own in scale.facets.items()}
            keyed = self._keyed(items, about, flipped, limits, options)
            scales.append(replace(keyed, labels={SCALE_LABEL: label}, facets=facets))
        return scales

    def _read(self, names: list[Hashable], options: Options) -> _Items:
        if options.answers is None:
            table, _ = self._source.numbers(names, self._rows, options, named=True)
            return _Items(names, self._without_foot(table))
        rights = right_options(options.answers, self._columns, names)
        choices = read_choices(self._source, names, rights, self._rows, options)
        self.notes += choice_notes(names, choices)
        return _Items(names, scored(choices), choices)

    def _without_foot(self, table: Rows) -> Rows:
        if not (self._with_foot and not self._source.bare and (n_rows := n_summary_rows(table))):
            return table
        text = (
            f"Left out {count(n_rows, 'row')} at the foot, with statistics of the rows above, such as means."
        )
        self.notes.append(Note(SUMMARY_ROWS, text))
        return view(table, np.arange(table.shape[0] - n_rows))

    def _checked(
        self, items: _Items, about: Profile, limits: Any, options: Options, *, guessed: bool
    ) -> tuple[_Items, Profile]:
        """Refuses values that are no answers. Columns that were `guessed` to be items may be left out."""
        refuse_unusable(items.names, about)
        # A stated range, or na=[], says that there are no hidden codes.
        as_meant = limits is not None or says_no_codes(options) or items.choices is not None
        if guessed or not as_meant:
            with blas_threads_for(items.table):
                items, about = self._judged(items, about, options, guessed=guessed, as_meant=as_meant)
        if options.levels is not None and not any(self._has_words(name, options) for name in items.names):
            text = f"The answers are numbers without labels, so {option('levels')} changes nothing."
            self.notes.append(Note("unused-levels", text, serious=True))
        if limits is not None:
            refuse_outside(items.names, about, as_range(limits))
        return items, about

    def _judged(
        self, items: _Items, about: Profile, options: Options, *, guessed: bool, as_meant: bool
    ) -> tuple[_Items, Profile]:
        """The checks that need a sample of the answers: for strangers among the columns, and for codes."""
        answers = rows_to_judge(items.table, about)
        codes = find_codes(answers)
        if guessed and len(items.names) > 1:
            found = find_strangers(items.names, without_codes(answers, codes))
            self.notes += stranger_notes(items.names, about, found, self._columns)
            if found.background.any():
                kept = np.flatnonzero(~found.background).tolist()
                items, answers = items.only([items.names[at] for at in kept]), answers[:, kept]
                about, codes = profile(items.table), find_codes(answers)
        elif len(items.names) > 1 and not (as_meant or self._source.bare):
            self.notes += check_named(items.names, about, without_codes(answers, codes), self._columns)
        if not as_meant:
            labels = [self._labels(name, options) for name in items.names]
            self.notes += check_codes(items.names, answers, codes, labels, options)
            self.notes += option_number_notes(answers)
            if not about.ratings.all():
                self.notes += wild_answer_notes(items.names, answers, options)
        return items, about

    def _labels(self, name: Hashable, options: Options) -> ValueLabels:
        """What the data call each of an item's values, unless the user has said with `levels`."""
        head = self._source.head
        if codes_for(options.levels, name):
            return {}
        if name in self._categorical and (ordered := answer_labels(head[name], options)):
            return Ranks(enumerate(map(str, ordered), 1))
        return head.attrs.get(VALUE_LABELS, {}).get(name, {})

    def _has_words(self, name: Hashable, options: Options) -> bool:
        """Whether `levels` has anything to go by in this column."""
        column = self._source.head[name]
        numerals = (not np.isnan(as_number(level)) for level in codes_for(options.levels, name))
        return column.dtype.kind not in "iuf" or bool(value_labels(column) or options.recode or any(numerals))

    @cached_property
    def _categorical(self) -> set[Hashable]:
        return {
            name for name, dtype in self._source.head.dtypes.items() if isinstance(dtype, pd.CategoricalDtype)
        }

    def _guessed(self, options: Options) -> tuple[_Items, Profile]:
        """Every column but ids, text, empty ones and a frame's index."""
        exclude = self._exclude | set(index_columns(self._source.head))
        others = [name for name in self._source.names if name not in exclude]
        refuse_duplicates(self._columns, others)
        ids = named_as_ids(self._source.head, others)
        names = [name for name in others if name not in ids]
        _check_count(names, self._fewest, _left_out(ids, "id"))
        if options.answers is not None:
            background = without_options(self._source, names, options.answers, options)
            self.notes += _left_out(ids, "id") + _left_out(background, "other")
            items = self._read([name for name in names if name not in background], options)
            return items, profile(items.table)
        table, text = self._source.numbers(names, self._rows, options, named=False)
        items = _Items(names, self._without_foot(table))
        about = profile(items.table)
        if text and about.ratings.sum() < _FEWEST_RATINGS and (held := json_columns(self._source.head[text])):
            raise InputError(
                f"Column {held[0]!r} holds answers as JSON. For those, pass {option('value', held[0])}, with "
                f"{option('person')} if a person has several rows. Otherwise name the {option('items')}."
            )
        if not self._source.bare and row_numbers(about)[0]:
            ids.append(names[0])
        empty = [name for name, n in zip(names, about.counts, strict=True) if not n and name not in text]
        self.notes += _left_out(ids, "id") + _left_out(text, "text") + _left_out(empty, "empty")
        if unused := {*ids, *text, *empty}.intersection(names):
            names = [name for name in names if name not in unused]
            _check_count(names, self._fewest, self.notes)
            items = items.only(names)
            about = profile(items.table)
        return items, about

    def _named(self, wanted: Any, option_name: str, what: str = "Reliability") -> list[Hashable]:
        """A glob or range passes over the columns that have another role; naming one outright is a slip."""
        if clash := [name for name in self._exclude if str(name) in map(str, as_list(wanted))]:
            raise InputError(
                f"{option(option_name)} names {clash[0]!r}, which cannot be an item: another option uses it "
                "to identify, filter, group or weight the rows."
            )
        names = [
            name for name in find_columns(self._columns, wanted, option_name) if name not in self._exclude
        ]
        _check_count(names, self._fewest, what=what)
        if twice := [name for name, times in Counter(map(str, as_list(wanted))).items() if times > 1]:
            text = (
                f"{option(option_name)} names {listing(twice)} twice, which counts once. Was another item "
                "meant?"
            )
            self.notes.append(Note("item-named-twice", text, serious=True))
        return names

    def _reversals(self, wanted: Any, names: list[Hashable], option_name: str) -> list[Hashable]:
        flipped = find_columns(self._columns, wanted, option_name)
        if strangers := [name for name in flipped if name not in names]:
            raise InputError(
                f"{option(option_name)} reverses {listing(strangers)}, but the items are {listing(names)}."
            )
        return flipped

    def _keyed(
        self, items: _Items, about: Profile, flipped: list[Hashable], limits: Any, options: Options
    ) -> KeyedScale:
        names, table = items.names, items.table
        known = self._known_range(items, about, options) if limits is None else as_range(limits)
        is_flipped = [name in flipped for name in names]
        observed = float(about.low.min()), float(about.high.max())
        if any(is_flipped):
            ends = np.where(is_flipped, sum(known or observed), np.nan)
            table, about = view(table, ends=ends), about.reversed(ends)
        texts = self._source.head.attrs.get(WORDING, {})
        return KeyedScale(
            labels={},
            names=names,
            reversed=list(compress(names, is_flipped)),
            rows=table,
            profile=about,
            answer_range=known,
            assumed_range=observed if any(is_flipped) and not known else None,
            wording={name: texts[name] for name in names if name in texts},
            choices=items.choices,
        )

    def _known_range(self, items: _Items, about: Profile, options: Options) -> tuple[float, float] | None:
        if items.choices:
            return 0.0, 1.0
        n_levels = len(answer_labels(self._source.head[items.names[0]], options))
        if not n_levels or about.low.min() < 1 or about.high.max() > n_levels:
            return None
        alike = all(len(answer_labels(self._source.head[name], options)) == n_levels for name in items.names)
        return (1.0, float(n_levels)) if alike else None


def _range_notes(scales: list[KeyedScale]) -> list[Note]:
    """Which range reversal assumed, where the call did not give one."""
    assumed: dict[tuple[float, float], dict[Hashable, None]] = {}
    for scale in scales:
        if scale.assumed_range:
            assumed.setdefault(scale.assumed_range, {}).update(dict.fromkeys(scale.reversed))
    return [
        Note(
            "assumed-range",
            f"Reversed {listing(names)} on the range of the answers given, {low:g} to {high:g}. If the scale "
            f"is wider, pass {option('scale_range')}: that changes means, but not reliability.",
        )
        for (low, high), names in assumed.items()
    ]


def _with_codes(na: Any, codes: list[Any], names: list[Hashable]) -> Any:
    if isinstance(na, Mapping):
        return {name: [*codes_for(na, name), *codes] for name in names}
    return [*codes_for(na, None), *codes]


def _left_out(names: list[Hashable], kind: str) -> list[Note]:
    text = f"Left out {count(len(names), f'{kind} column')}: {listing(names, 30)}."
    return [Note(f"{kind}-columns", text)] if names else []


def _check_count(
    names: list[Hashable], fewest: int, notes: Collection[str] = (), what: str = "Reliability"
) -> None:
    refuse_above(len(names), MAX_ITEMS, "items", "If people are in the columns, transpose the table.")
    if len(names) < fewest:
        found = f"only {names[0]!r}" if names else "none"
        advice = [long_advice()] if what == "Reliability" and fewest > 1 else []
        raise InputError(
            " ".join(
                [f"{what} needs at least {count(fewest, 'item')}, but there is {found}.", *notes, *advice]
            )
        )
