"""One result for each group or scale, in one table."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from fastrel._input.subsets import Loaded, Subset
from fastrel._messages import InputError, count, listing
from fastrel._output.items import items_used
from fastrel._output.result import NOT_IN_JSON, Result, plain
from fastrel._output.view import Estimate, Table, View, bounds, number, percent

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_COLUMNS_OF_FIGURES, _MOST_MARKERS = 6, 4


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class GroupedResult(Result):
    """The results of a call with `by` or `key`. `result[label]` or `result[label1, label2]` is one.

    `notes` holds every group's notes, each once. `n_people` counts a person once however many scales
    they answered, but once in each `by` group that they appear in.
    """

    by: list[Hashable]
    groups: dict[Any, Any] = field(metadata=NOT_IN_JSON)

    def __getitem__(self, label: Any) -> Any:
        if label not in self.groups:
            raise KeyError(f"No result for {label!r}. There are {listing(map(repr, self.groups))}.")
        return self.groups[label]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.groups)

    def __len__(self) -> int:
        return len(self.groups)

    @property
    def is_one_scale(self) -> bool:
        """A key gave a lone result, which is then shown in full."""
        return "key" in self.options and len(self.by) == len(self) == 1

    def name_of(self, label: Any) -> str:
        return group_name(self.by, self._parts(label))

    def _parts(self, label: Any) -> tuple[Any, ...]:
        return label if len(self.by) > 1 else (label,)

    def tidy(self) -> pd.DataFrame:
        return self.stacked(lambda each: each.records())

    def stacked(self, records: Callable[[Any], list[dict[str, Any]]]) -> pd.DataFrame:
        """The `records` of every group's result, with a column for each label."""
        rows = [(self._parts(label), row) for label, each in self.groups.items() for row in records(each)]
        figures = pd.DataFrame([row for _, row in rows])
        names = [f"{name} (group)" if name in figures else name for name in self.by]
        return pd.concat([pd.DataFrame([parts for parts, _ in rows], columns=names), figures], axis=1)

    def to_dict(self) -> dict[str, Any]:
        groups = [
            {"group": plain(dict(zip(self.by, self._parts(label), strict=True))), **each.to_dict()}
            for label, each in self.groups.items()
        ]
        return super().to_dict() | {"groups": groups}

    def view(self) -> View:
        first = next(iter(self.groups.values())).view()
        if self.is_one_scale:
            return replace(first, title=f"{self.name_of(next(iter(self)))}. {first.title}", notes=self.notes)
        title = f"{first.title.rpartition(': ')[0]} by {listing(self.by)}: {count(len(self), 'result')}"
        blocks: list[str | Table] = [self._table(), *self._items_used()]
        return View(title, blocks, self.notes, references=first.references)

    def _table(self) -> Table:
        """A column for each key figure if they are few, else a row."""
        figures = {label: each.key_figures() for label, each in self.groups.items()}
        names = _names(figures.values())
        gaps = any(
            getattr(each, "n_complete", each.n_people) != each.n_people for each in self.groups.values()
        )
        counts = {"people": "n_people"} | ({"complete": "n_complete"} if gaps else {})
        interval = self._interval_name()
        spread = _with_intervals(figures.values())
        across = len(names) + len(spread) <= _MOST_COLUMNS_OF_FIGURES

        def cells(each: Estimate) -> list[str]:
            return [number(each.value), *([bounds(each.interval)] if each.name in spread else [])]

        rows = []
        for label, result in self.groups.items():
            start = [*map(_label, self._parts(label)), *(f"{getattr(result, n):,}" for n in counts.values())]
            own = {each.name: each for each in figures[label]}
            if across:
                in_order = [own.get(name, Estimate(name, np.nan)) for name in names]
                rows.append(start + [cell for each in in_order for cell in cells(each)])
            else:
                rows += [[*start, name, number(value), bounds(ends)] for name, value, ends in own.values()]
        header = [*map(str, self.by), *counts]
        if across:
            header += [cell for name in names for cell in ([name, interval] if name in spread else [name])]
            return Table(header, rows, text_columns=range(len(self.by)))
        return Table([*header, "", "estimate", interval], rows, "", [*range(len(self.by)), len(header)])

    def _interval_name(self) -> str:
        return f"{percent(self.options.get('confidence_level', 0.95))} interval"

    def _items_used(self) -> list[str]:
        """One line for each set of items, led by the labels that all its groups share."""
        users = defaultdict(list)
        for label, each in self.groups.items():
            if isinstance(getattr(each, "reversed", None), list):
                names = each.items.index if isinstance(each.items, pd.DataFrame) else each.items
                users[tuple(names), tuple(each.reversed)].append(self._parts(label))
        return [
            (f"{_name_of_all(self.by, labels, self.groups)}. " if len(users) > 1 else "") + items_used(*used)
            for used, labels in users.items()
        ]

    def draw(self, ax: "Axes") -> None:
        """A row for each group with its key figures; or, if those are many, a row for each of them."""
        from fastrel._output import plots

        if self.is_one_scale:
            next(iter(self.groups.values())).draw(ax)
            return
        figures = [each.key_figures() for each in self.groups.values()]
        labels = [", ".join(map(_label, self._parts(label))) for label in self.groups]
        names, rows = _names(figures), list(zip(labels, figures, strict=True))
        if len(names) == 1:
            plots.dots(ax, [own[0]._replace(name=label) for label, own in rows])
        elif len(names) > _MOST_MARKERS:
            plots.dots(
                ax, [each._replace(name=f"{label}: {each.name}") for label, own in rows for each in own]
            )
        else:
            plots.dots_side_by_side(ax, labels, names, figures)
        ax.set_ylabel(", ".join(map(plots.short, self.by)))
        interval = f" with its {self._interval_name()}" if _with_intervals(figures) else ""
        ax.set_xlabel((names[0] if len(names) == 1 else "estimate") + interval)


def analyse_each(
    subsets: Sequence[Subset[Loaded]],
    notes: list[str],
    analyse: Callable[[Loaded], Result],
    call: str,
    options: dict[str, Any],
) -> Any:
    """The result of a plain call, or a GroupedResult in which an unusable group is only a note.

    `notes` concern the data as a whole. `call` and `options` are recorded in every result.
    """
    if len(subsets) == 1 and not subsets[0].labels:
        result = analyse(subsets[0].load())
        return replace(result, notes=[*result.notes, *notes], call=call, options=options)
    by = list(subsets[0].labels) if subsets else []
    groups, problems, people = {}, [], _Headcount(keyed="key" in options)
    for subset in subsets:
        labels = tuple(subset.labels.values())
        try:
            result = analyse(loaded := subset.load())
        except InputError as error:
            problems.append(f"No result for {group_name(by, labels)}: {error}")
        else:
            # Nobody else has seen this result yet, and copying it would be a fifth of a small group's cost.
            vars(result).update(call=call, options=options)
            groups[labels if len(labels) > 1 else labels[0]] = result
            people.add(labels, loaded, result)
    if not groups:
        raise InputError(" ".join(["No group can be analysed.", *problems[:1]]))
    notes = [*problems, *_merged_notes(by, groups), *notes]
    return GroupedResult(by=by, groups=groups, n_people=people.total, notes=notes, call=call, options=options)


class _Headcount:
    """The scales of a key, which come first among the labels, share their people. Groups do not."""

    def __init__(self, *, keyed: bool) -> None:
        self._keyed = keyed
        self._seen = np.zeros(0, dtype=bool)  # by row, where the analysis knows its people's rows
        self._most: dict[tuple[Any, ...], int] = {}  # otherwise, each group's largest count

    def add(self, labels: tuple[Any, ...], loaded: Any, result: Result) -> None:
        if self._keyed and (positions := getattr(loaded, "positions", None)) is not None:
            self._seen = np.pad(self._seen, (0, max(0, positions[-1] + 1 - len(self._seen))))
            self._seen[positions] = True
        else:
            group = labels[1:] if self._keyed else labels
            self._most[group] = max(self._most.get(group, 0), result.n_people)

    @property
    def total(self) -> int:
        return int(self._seen.sum()) + sum(self._most.values())


def _merged_notes(by: list[Hashable], groups: dict[Any, Result]) -> list[str]:
    holders = defaultdict(list)
    for label, result in groups.items():
        for note in result.notes:
            holders[note].append(label if len(by) > 1 else (label,))
    return [f"{_name_of_all(by, labels, groups)}: {note}" for note, labels in holders.items()]


def _name_of_all(by: list[Hashable], labels: list[tuple[Any, ...]], everyone: dict[Any, Any]) -> str:
    """Just these groups, in as few words as will do."""
    if len(labels) == len(everyone) > 1:
        return "All results"
    if len(by) == 1:
        return f"{by[0]} = {listing((_label(label) for (label,) in labels), len(labels))}"
    for at, part in enumerate(labels[0] if len(labels) > 1 else ()):
        if [label for label in everyone if label[at] == part] == labels:
            return group_name(by[at : at + 1], [part])
    return "; ".join(group_name(by, label) for label in labels)


def group_name(by: list[Hashable], parts: Sequence[Any]) -> str:
    """'scale = agree, gender = 2'."""
    return ", ".join(f"{name} = {_label(part)}" for name, part in zip(by, parts, strict=True))


def _label(part: Any) -> str:
    """A column of codes with blanks is read as floats, but its labels are still 1 and 2."""
    return str(int(part) if isinstance(part, float) and part.is_integer() else part)


def _names(figures: Iterable[list[Estimate]]) -> list[str]:
    return list(dict.fromkeys(each.name for own in figures for each in own))


def _with_intervals(figures: Iterable[list[Estimate]]) -> set[str]:
    return {each.name for own in figures for each in own if bounds(each.interval)}
