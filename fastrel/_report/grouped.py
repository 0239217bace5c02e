"""One result for each group or scale, in one table."""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import field, replace
from typing import TYPE_CHECKING, Any, Generic, TypeAlias, TypeVar

import numpy as np
import pandas as pd

from fastrel._messages import Note, count, listing
from fastrel._read.cells import int_if_whole
from fastrel._report import references
from fastrel._report.result import NOT_IN_JSON, InferredResult, Result, plain
from fastrel._report.view import Estimate, Table, View, apa_style, is_apa_style, items_used, number

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_FEWEST_NOTES_MERGED = 3
_MOST_COLUMNS_OF_FIGURES, _MOST_MARKERS = 6, 4

Row: TypeAlias = Mapping[str, str | Estimate]  # a group's cells, by heading
Each = TypeVar("Each", bound=Result)


class GroupedResult(Result, Generic[Each]):
    """The results of a call with `by` or `key`. `result[label]` or `result[label1, label2]` is one.

    `notes` holds every group's notes, each once. `n_people` counts a person once however many scales
    they answered, but once in each `by` group that they appear in.

    Attributes
    ----------
    by
        What the labels stand for: "scale" for a key, and then the grouping columns.
    groups
        Each label's result.
    """

    by: list[Hashable]
    groups: dict[Any, Each] = field(metadata=NOT_IN_JSON)

    def __getitem__(self, label: Any) -> Each:
        if label in self.groups:
            return self.groups[label]
        as_printed = list(map(_label, label if isinstance(label, tuple) else [label]))
        for own, each in self.groups.items():
            if self.cells_of(own) == as_printed:
                return each
        raise KeyError(f"No result for {label!r}. There are {listing(map(repr, self.groups))}.")

    def __iter__(self) -> Iterator[Any]:
        return iter(self.groups)

    def __len__(self) -> int:
        return len(self.groups)

    @property
    def is_one_scale(self) -> bool:
        """A key gave a lone result, which is then shown in full."""
        return "key" in self.options and len(self.by) == len(self) == 1

    @property
    def _first(self) -> Each:
        return next(iter(self.groups.values()))

    def name_of(self, label: Any) -> str:
        return group_name(self.by, self._parts(label))

    def cells_of(self, label: Any) -> list[str]:
        """A label as it is printed, with a cell for each of `by`."""
        return list(map(_label, self._parts(label)))

    def _parts(self, label: Any) -> tuple[Any, ...]:
        return label if len(self.by) > 1 else (label,)

    def all_estimates(self) -> list[Estimate]:
        return [each for own in self.groups.values() for each in own.all_estimates()]

    def headline_figures(self) -> list[Estimate]:
        return self._first.headline_figures() if self.is_one_scale else []

    def estimate_records(self) -> list[dict[Any, Any]]:
        return self.stacked(lambda each: each.estimate_records())

    def records(self) -> list[dict[str, Any]]:
        return self.stacked(lambda each: each.records())

    def stacked(self, records: Callable[[Any], list[dict[str, Any]]]) -> list[dict[Any, Any]]:
        """The `records` of every group's result, each led by the group's labels."""
        rows = [(self._parts(label), row) for label, each in self.groups.items() for row in records(each)]
        taken = {name for _, row in rows for name in row}
        names = [f"{name} (group)" if name in taken else name for name in self.by]
        return [dict(zip(names, parts, strict=True)) | row for parts, row in rows]

    def to_dict(self) -> dict[str, Any]:
        groups = [
            {"group": plain(dict(zip(self.by, self._parts(label), strict=True))), **each.to_dict()}
            for label, each in self.groups.items()
        ]
        return super().to_dict() | {"groups": groups}

    def view(self) -> View:
        first = self._first.view()
        if self.is_one_scale:
            return replace(first, title=f"{self.name_of(next(iter(self)))}. {first.title}", notes=self.notes)
        title = f"{first.title.rpartition(': ')[0]} by {listing(self.by)}: {count(len(self), 'result')}"
        return View(title, self._blocks(), self._notes_in_brief(), references=first.references)

    def _blocks(self) -> list[str | Table]:
        """The table of all the groups comes first."""
        return [self._table(), *self._items_used()]

    def paper_view(self, details: bool = False) -> View:
        """What a paper prints: one table to two decimals, and one paragraph on the methods of all groups."""
        view, rows = self.view(), [each.paper_cells() for each in self.groups.values()]
        with_limits = _with_limits(rows)
        table, *rest = view.blocks
        if len(with_limits) <= _MOST_COLUMNS_OF_FIGURES:
            names = list(dict.fromkeys(name for row in rows for name in row))
            header = ["Scale" if "key" in self.options else str(self.by[0]), *map(str, self.by[1:])]
            for name in names:
                heading = name if name == "n" else name[:1].upper() + name[1:]
                header.append(f"{heading} [{self.level} CI]" if name in with_limits else heading)
            cells = [
                [*self.cells_of(label), *(" ".join(_texts(row.get(name, ""), 2)).strip() for name in names)]
                for label, row in zip(self, rows, strict=True)
            ]
            table = Table(header, cells, text_columns=range(len(self.by)))
        if not details and sum(isinstance(block, Table) for block in rest) > 1:  # such as one for each group
            rest = [block for block in rest if not isinstance(block, Table)]
        cited = list(dict.fromkeys(work for each in self.groups.values() for work in each.view().references))
        return View(view.title, [table, *rest], view.notes, self._methods(with_limits, cited), cited)

    def _methods(self, figures: Mapping[str, list[Estimate]], cited: Iterable[str]) -> str:
        results, spans = [each for each in self.groups.values() if isinstance(each, InferredResult)], []
        for name, own in figures.items():
            if values := [each.value for each in own if np.isfinite(each.value)]:
                low, high = number(min(values), 2), number(max(values), 2)
                spans.append(f"{name} was {low}" if low == high else f"{name} ranged from {low} to {high}")
        if not (spans and results):
            return ""
        # Each result's first method is that of the figure to report.
        methods = [next((each.method for each in own.all_estimates() if each.method), "") for own in results]
        intervals = "; ".join(map(results[0].interval_details, dict.fromkeys(filter(None, methods))))
        works = "; ".join(each for each in sorted(map(references.in_text, cited)) if each not in intervals)
        gaps = dict.fromkeys(filter(None, (getattr(each, "treatment_of_gaps", "") for each in results)))
        labels, at = list(map(self._parts, self)), int("key" in self.options)
        sizes = {"scale": {each[:at] for each in labels}, "group": {each[at:] for each in labels}}
        across = listing([count(len(own), noun) for noun, own in sizes.items() if own != {()}])
        sentences = [
            f"Across the {across}, {listing(spans)}{f' ({works})' if works else ''}.",
            intervals and f"Each estimate has a {results[0].level} confidence interval ({intervals}).",
            *dict.fromkeys(each.sampling_sentence for each in results),
            f"Unanswered items were treated by {' or '.join(gaps)}." if gaps else "",
        ]
        return " ".join(filter(None, sentences))

    def _notes_in_brief(self) -> list[Note]:
        """`notes`, with one standing for those of several groups that have the same kind and remedy."""
        holders = _holders(self.by, self.groups)
        with apa_style(False):  # as they were worded when the groups were run
            merged = [note.finding for note in merged_notes(self.by, self.groups)]
        origins, alike = dict(zip(merged, holders, strict=True)), defaultdict(list)
        for note in self.notes:
            if own := origins.get(note.finding):
                name = _name_of_all(self.by, holders[own], self.groups)
                kind = (note.code, note.serious, repr([way.options for way in note.ways_on]))
                alike[kind].append((name, own.about(name) if is_apa_style() else note))
            else:
                alike[note.finding, False, ""].append(("", note))
        brief = []
        for (first_name, first), *others in alike.values():
            names = [name for name, _ in others if name != first_name]
            if len(names) < max(len(others), 1 if first.serious else _FEWEST_NOTES_MERGED - 1):
                brief += [first, *(note for _, note in others)]
            else:
                brief.append(first.reworded(f"{first.finding} Likewise for {listing(dict.fromkeys(names))}."))
        return brief

    def _table(self) -> Table:
        """A column for each key figure if they are few, else a row."""
        results = self.groups.values()
        is_clustered = any(getattr(each, "n_clusters", None) for each in results)
        counts = {"rows" if is_clustered else "people": "n_people"}
        if any(getattr(each, "n_complete", each.n_people) != each.n_people for each in results):
            counts["complete"] = "n_complete"
        sizes = [{heading: f"{getattr(each, n):,}" for heading, n in counts.items()} for each in results]
        figures = [{figure.name: figure for figure in each.key_figures()} for each in results]
        undefined = {name: Estimate(name, np.nan) for own in figures for name in own}
        if len(undefined) + len(_with_limits(figures)) <= _MOST_COLUMNS_OF_FIGURES:
            return self.table_of([size | undefined | own for size, own in zip(sizes, figures, strict=True)])
        header = [*map(str, self.by), *counts]
        rows = [
            [*self.cells_of(label), *size.values(), name, *each.written()]
            for label, size, own in zip(self, sizes, figures, strict=True)
            for name, each in own.items()
        ]
        worded = [*range(len(self.by)), len(header)]
        return Table([*header, "", "estimate", f"{self.level} interval"], rows, text_columns=worded)

    def table_of(self, rows: Sequence[Row], worded: Collection[str] = ()) -> Table:
        """Each group's labels and row. Intervals get columns of their own, and `worded` ones align left."""
        with_limits = _with_limits(rows)
        header, cells = list(map(str, self.by)), list(map(self.cells_of, self))
        text_columns = list(range(len(header)))
        for name in rows[0]:
            headings = [name, f"{self.level} interval"] if name in with_limits else [name]
            if name in worded:
                text_columns.append(len(header))
            header += headings
            for own, row in zip(cells, rows, strict=True):
                own += _texts(row[name], 3)[: len(headings)]
        return Table(header, cells, text_columns=text_columns)

    def _items_used(self) -> list[str]:
        """One line for each set of items, led by the labels that all its groups share."""
        users = defaultdict(list)
        for label, each in self.groups.items():
            items, flipped = getattr(each, "items", None), getattr(each, "reversed", None)
            if items is not None and isinstance(flipped, list):
                names = items.index if isinstance(items, pd.DataFrame) else items
                users[tuple(names), tuple(flipped)].append(self._parts(label))
        if len(users) == 1:
            return [items_used(*used) for used in users]
        return [f"{_name_of_all(self.by, users[used], self.groups)}. {items_used(*used)}" for used in users]

    def draw(self, ax: "Axes") -> None:
        """A row for each group with its key figures; or, if those are many, a row for each of them."""
        from fastrel._report import plots

        if self.is_one_scale:
            self._first.draw(ax)
            return
        figures = [each.key_figures() for each in self.groups.values()]
        # Figures without an interval, such as an SEM, need not be on the same scale.
        if spread := _with_limits([{each.name: each for each in own} for own in figures]):
            figures = [[each for each in own if each.name in spread] or own[:1] for own in figures]
        labels = [", ".join(self.cells_of(label)) for label in self.groups]
        names = list(dict.fromkeys(each.name for own in figures for each in own))
        rows = list(zip(labels, figures, strict=True))
        if len(names) == 1:
            plots.dots(ax, [own[0]._replace(name=label) for label, own in rows])
        elif len(names) > _MOST_MARKERS:
            plots.dots(ax, [each._replace(name=f"{row}: {each.name}") for row, own in rows for each in own])
        else:
            plots.dots_side_by_side(ax, labels, names, figures)
        ax.set_ylabel(", ".join(map(plots.short, self.by)))
        interval = f" with its {self.level} interval" if spread else ""
        ax.set_xlabel((names[0] if len(names) == 1 else "estimate") + interval)


def merged_notes(by: list[Hashable], groups: Mapping[Any, Result]) -> list[Note]:
    """Each note once, led by the groups that have it."""
    return [note.about(_name_of_all(by, labels, groups)) for note, labels in _holders(by, groups).items()]


def _holders(by: list[Hashable], groups: Mapping[Any, Result]) -> dict[Note, list[tuple[Any, ...]]]:
    """For each note, the labels of the groups that have it."""
    holders = defaultdict(list)
    for label, result in groups.items():
        for note in result.notes:
            holders[note].append(label if len(by) > 1 else (label,))
    return holders


def _name_of_all(by: list[Hashable], labels: list[tuple[Any, ...]], everyone: Mapping[Any, Any]) -> str:
    """Just these groups, in as few words as will do."""
    if len(labels) == len(everyone) > 1:
        return "All results"
    if len(by) == 1:
        return group_name(by, [listing((_label(label) for (label,) in labels), len(labels))])
    for at, part in enumerate(labels[0] if len(labels) > 1 else ()):
        if [label for label in everyone if label[at] == part] == labels:
            return group_name(by[at : at + 1], [part])
    return "; ".join(group_name(by, label) for label in labels)


def _texts(cell: str | Estimate, digits: int) -> tuple[str, str]:
    return (cell, "") if isinstance(cell, str) else cell.written(digits)


def group_name(by: list[Hashable], parts: Sequence[Any]) -> str:
    """'scale = agree, gender = 2'; or in a report, 'agree (gender 2)'."""
    link = " " if is_apa_style() else " = "
    names = [f"{name}{link}{_label(part)}" for name, part in zip(by, parts, strict=True)]
    if is_apa_style() and by[:1] == ["scale"]:
        return _label(parts[0]) + (f" ({', '.join(names[1:])})" if names[1:] else "")
    return ", ".join(names)


def _with_limits(rows: Sequence[Row]) -> dict[str, list[Estimate]]:
    """The estimates of each column in which some have an interval."""
    columns = defaultdict(list)
    for row in rows:
        for name, cell in row.items():
            if isinstance(cell, Estimate):
                columns[name].append(cell)
    return {name: own for name, own in columns.items() if any(each.written()[1] for each in own)}


def _label(part: Any) -> str:
    return str(int_if_whole(part))
