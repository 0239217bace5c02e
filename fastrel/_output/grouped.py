"""One result for each group or scale, in one table."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import pandas as pd

from fastrel._input.subsets import Loaded, Subset
from fastrel._messages import InputError, count, listing
from fastrel._output.result import NOT_IN_JSON, Result, plain
from fastrel._output.view import Table, View, number

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class GroupedResult(Result):
    """The results of a call with `by` or `key`. `result[label]` or `result[label1, label2]` is one."""

    by: list[Hashable]
    groups: dict[Any, Any] = field(metadata=NOT_IN_JSON)

    def __getitem__(self, label: Any) -> Any:
        return self.groups[label]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.groups)

    def __len__(self) -> int:
        return len(self.groups)

    def _labels(self, label: Any) -> dict[Hashable, Any]:
        return dict(zip(self.by, label if len(self.by) > 1 else [label], strict=True))

    def tidy(self) -> pd.DataFrame:
        tables = {label: result.tidy() for label, result in self.groups.items()}
        return pd.concat(tables, names=self.by).droplevel(-1).reset_index(allow_duplicates=True)

    def to_dict(self) -> dict[str, Any]:
        groups = [
            {"group": plain(self._labels(label)), **each.to_dict()} for label, each in self.groups.items()
        ]
        return super().to_dict() | {"groups": groups}

    def view(self) -> View:
        table = self.tidy()
        rows = [
            [number(cell) if isinstance(cell, float) else str(cell) for cell in row]
            for row in table.itertuples(index=False)
        ]
        return View(
            f"{count(len(self), 'result')} by {listing(self.by)}",
            [Table(list(map(str, table.columns)), rows)],
            self.notes,
        )

    def draw(self, ax: "Axes") -> None:
        raise NotImplementedError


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
    groups, problems = {}, []
    for subset in subsets:
        labels = tuple(subset.labels.values())
        try:
            result = analyse(subset.load())
        except InputError as error:
            problems.append(
                f"No result for {', '.join(f'{k} = {v}' for k, v in subset.labels.items())}: {error}"
            )
        else:
            groups[labels if len(labels) > 1 else labels[0]] = replace(result, call=call, options=options)
    if not groups:
        raise InputError(" ".join(["No group can be analysed.", *problems[:1]]))
    return GroupedResult(
        by=list(subsets[0].labels),
        groups=groups,
        n_people=sum(result.n_people for result in groups.values()),
        notes=[*problems, *notes],
        call=call,
        options=options,
    )
