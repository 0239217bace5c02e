"""The one way in: from the user's data to a checked table, and the scales that it holds."""

from collections import Counter
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import compress
from typing import Any

import numpy as np

from fastrel._compute.limits import MAX_COMPLETE_ITEMS, refuse_above
from fastrel._compute.passes import blas_threads_for
from fastrel._compute.sample import Rows
from fastrel._messages import NO_VALUE, InputError, Note, WayOn, listing, option
from fastrel._options import Options
from fastrel._rules.columns import left_out
from fastrel._rules.order import ANSWERS, AS_READ, CANDIDATES, LAYOUT, NOT_PEOPLE, PEOPLE, checked
from fastrel._table.choices import Choices, read_answers, read_choices, right_options, scored
from fastrel._table.frames import index_columns
from fastrel._table.keys import Key, ScaleKey, as_range, read_key
from fastrel._table.names import as_list, find_columns, refuse_duplicates, reversed_by_sign
from fastrel._table.parts import weights_by_item
from fastrel._table.profile import Profile
from fastrel._table.recode import answer_labels, codes_for, resolve_codes
from fastrel._table.reshape import reshaped
from fastrel._table.rows import view
from fastrel._table.selection import with_design, with_labels
from fastrel._table.source import Source
from fastrel._table.table import Layout, Loaded, Subset, Table

SCALE_LABEL = "scale"


@dataclass(frozen=True)
class KeyedScale:
    """One scale's answers on the rows of its table, reversed and weighted as asked.

    `labels` is empty without a key.
    """

    labels: dict[Hashable, Any]
    names: list[Hashable]
    reversed: list[Hashable]
    rows: Rows
    profile: Profile
    answer_range: tuple[float, float] | None = None  # if the call states it, or its `levels` or `answers` do
    assumed_range: tuple[float, float] | None = None  # for reversing, if it is not known
    facets: dict[Any, list[Hashable]] = field(default_factory=dict)
    choices: list[Choices] | None = None  # for each item, if they were scored by `answers`
    weight_of: dict[Hashable, float] = field(default_factory=dict)  # each item's, with `facet_weights`

    @property
    def item_weights(self) -> np.ndarray:
        return np.array([self.weight_of.get(name, 1.0) for name in self.names])


def load(data: Any, layout: Layout, options: Options) -> tuple[Table, list[KeyedScale]]:
    """Every step in turn. A layout that must be reshaped on the way takes the steps one by one."""
    return with_scales(with_rows_checked(with_values(open_table(data, layout, options))))


def each_subset(
    table: Table, scales: list[KeyedScale], build: Callable[[Table, KeyedScale], Loaded]
) -> list[Subset[Loaded]]:
    """A subset for each scale and group. `build` gets the group's table, with the scale as its block."""

    def built(scale: KeyedScale, rows: np.ndarray | None) -> Loaded:
        return build(replace(table, names=scale.names, values=scale.rows, choices=None).only(rows), scale)

    return [
        Subset(scale.labels | labels, partial(built, scale, rows), keyed=bool(scale.labels))
        for scale in scales
        for labels, rows in table.groups
    ]


def open_table(data: Any, layout: Layout, options: Options) -> Table:
    """The rows that count, with their labels. No value has been read yet."""
    source = data if isinstance(data, Source) else Source.of(data, options, whole=layout.in_memory)
    options = _with_items_named(options, source.path)
    guessed = options.items is None and options.key is None
    table = checked(AS_READ, Table(source, layout, options, source.notes, guessed=guessed))
    return with_labels(checked(LAYOUT, reshaped(table)))


def with_candidates(table: Table) -> Table:
    """The table with the names of all its scales' columns."""
    options = resolve_codes(table.options, table.columns)
    table = replace(table, options=options)
    if table.guessed:
        taken = table.claimed | set(index_columns(table.source.head))
        names = [name for name in table.source.names if name not in taken]
        refuse_duplicates(table.columns, names)
        table = replace(table, names=names)
    else:
        table = _with_named_columns(table)
    return checked(CANDIDATES, table)


def with_values(table: Table) -> Table:
    """The table with those columns as a block of numbers."""
    table = table if table.names else with_candidates(table)
    names, options = table.names, table.options
    refuse_above(len(names), MAX_COMPLETE_ITEMS, "items", f"Choose fewer {option('items')}.")
    if options.answers is not None:
        rights = right_options(options.answers, table.columns, names)
        choices, notes = read_choices(table.frame(names), rights, options)
        return replace(table, values=scored(choices), choices=choices).noting(*notes)
    values, text, notes = table.source.numbers(names, table.rows, options, named=not table.guessed)
    table = replace(table, values=values).with_columns([name for name in names if name not in text])
    return table.noting(*left_out(text, "text"), *notes)


def with_rows_checked(table: Table) -> Table:
    """The table without the rows that are no people, and with the design of those that are."""
    return checked(PEOPLE, with_design(checked(NOT_PEOPLE, table)))


def with_scales(table: Table) -> tuple[Table, list[KeyedScale]]:
    """The table with every note, and each of its scales, checked and reversed."""
    options, scales, notes = table.options, [], dict[Note, None]()
    for label, entry in _entries(options).items():
        limits = options.scale_range if entry.range is None else entry.range
        own = table if options.key is None else table.with_columns(_members(table, entry.items, "key"))
        if limits is not None:
            own = replace(own, limits=as_range(limits))
        with blas_threads_for(own.values):
            own = checked(ANSWERS, own)
        notes |= dict.fromkeys(own.notes)
        flipped = _reversals(own if options.key is None else table, options.reverse, "reverse")
        scales.append(_scale(own, label, entry, flipped))
    return replace(table, notes=[*notes, *_range_notes(scales)]), scales


def _with_items_named(options: Options, path: Any) -> Options:
    """With the files of `key` and `answers` read, and `items` filled in from options that list them."""
    facets = options.facets
    if options.answers is not None:
        options = options.but(answers=read_answers(options.answers))
    if options.key is not None:
        if options.items is not None:
            raise InputError(f"{option('key')} already names the items; drop it or {option('items')}.")
        if facets or options.facet_weights:
            name = "facets" if facets else "facet_weights"
            raise InputError(
                f"With {option('key')}, give each scale's {name} there, and drop {option(name)}."
            )
        return options.but(key=read_key(options.key, path))
    if options.items is None and isinstance(facets, Mapping):
        return options.but(items=[item for own in facets.values() for item in as_list(own)])
    if options.items is None and isinstance(options.answers, Mapping):
        return options.but(items=list(options.answers))
    return options


def _entries(options: Options) -> dict[Any, ScaleKey]:
    """The key's scales. A call without a key describes a single one."""
    if isinstance(options.key, Key):
        return options.key.scales
    facets = options.facets if isinstance(options.facets, Mapping) else {}
    return {None: ScaleKey(as_list(options.items), [], None, facets, options.facet_weights)}


def _with_named_columns(table: Table) -> Table:
    options, notes = table.options, []
    option_name = "items" if options.key is None else "key"
    if options.key is not None and SCALE_LABEL in find_columns(table.columns, options.by, "by"):
        raise InputError(f"With {option('key')}, the label {SCALE_LABEL!r} is taken; rename that column.")
    names: dict[Hashable, None] = {}
    for label, entry in _entries(options).items():
        names |= dict.fromkeys(members := _members(table, entry.items, option_name))
        if options.key is not None and len(members) < table.layout.fewest:
            raise InputError(
                f"Scale {label!r} needs at least {table.layout.fewest} items, not {len(members)}."
            )
        if twice := [name for name, times in Counter(map(str, entry.items)).items() if times > 1]:
            text = f"The items name {listing(twice)} twice, which counts once. Was another item meant?"
            notes.append(Note("item-named-twice", text, serious=True))
    if isinstance(options.key, Key) and (codes := as_list(options.key.missing_codes)):
        by_column = {name: [*codes_for(options.na, name), *codes] for name in names}
        options = options.but(na=by_column if isinstance(options.na, Mapping) else by_column.popitem()[1])
    return replace(table, names=list(names), options=options).noting(*notes)


def _members(table: Table, wanted: list[Any], option_name: str) -> list[Hashable]:
    """A glob or range passes over the columns that have another role; naming one outright is a slip."""
    if clash := [name for name in table.claimed if str(name) in map(str, wanted)]:
        raise InputError(
            f"{option(option_name)} names {clash[0]!r}, which cannot be an item: another option uses it "
            "to identify, filter, group or weight the rows."
        )
    return [name for name in find_columns(table.columns, wanted, option_name) if name not in table.claimed]


def _reversals(table: Table, wanted: Any, option_name: str) -> list[Hashable]:
    flipped = find_columns(table.columns, wanted, option_name)
    items = set(table.names if flipped else ())
    if absent := [name for name in flipped if name not in items]:
        raise InputError(
            f"{option(option_name)} reverses {listing(absent)}, but the items are {listing(table.names)}."
        )
    return flipped


def _scale(table: Table, label: Any, entry: ScaleKey, also_flipped: list[Hashable]) -> KeyedScale:
    names, values, about = table.names, table.values, table.profile
    signed = reversed_by_sign(table.columns, [entry.items, *map(as_list, entry.facets.values())])
    flipped = {*_reversals(table, entry.reverse, "key"), *signed, *also_flipped}
    is_flipped = [name in flipped for name in names]
    known, observed = table.limits or _implied_range(table), (float(about.low.min()), float(about.high.max()))
    facets = {name: find_columns(table.columns, own, "facets") for name, own in entry.facets.items()}
    weight_of = weights_by_item(names, facets, entry.facet_weights)
    if any(is_flipped) or weight_of:
        recoding = np.where(is_flipped, [[-1.0], [sum(known or observed)]], [[1], [0]])
        recoding *= list(weight_of.values()) or 1
        values, about = view(values, recoding=recoding), about.recoded(*recoding)
    return KeyedScale(
        labels={} if table.options.key is None else {SCALE_LABEL: label},
        names=names,
        reversed=list(compress(names, is_flipped)),
        rows=values,
        profile=about,
        answer_range=known,
        assumed_range=observed if any(is_flipped) and not known else None,
        facets=facets,
        weight_of=weight_of,
        choices=table.choices,
    )


def _implied_range(table: Table) -> tuple[float, float] | None:
    """The range that `answers` or `levels` gives every item."""
    if table.choices:
        return 0.0, 1.0
    sizes = (len(answer_labels(table.source.head[name], table.options)) for name in table.names)
    if not (n_levels := next(sizes)) or table.profile.low.min() < 1 or table.profile.high.max() > n_levels:
        return None
    return (1.0, float(n_levels)) if all(size == n_levels for size in sizes) else None


def _range_notes(scales: list[KeyedScale]) -> list[Note]:
    """Which range reversal assumed, where the call did not give one."""
    assumed: dict[tuple[float, float], dict[Hashable, None]] = {}
    for scale in scales:
        if scale.assumed_range:
            assumed.setdefault(scale.assumed_range, {}).update(dict.fromkeys(scale.reversed))
    way_on = WayOn(
        "If the scale is wider, pass", ": that changes means, but not reliability.", scale_range=NO_VALUE
    )
    return [
        Note(
            "assumed-range",
            f"Reversed {listing(names)} on the range of the answers given, {low:g} to {high:g}.",
            way_on,
        )
        for (low, high), names in assumed.items()
    ]
