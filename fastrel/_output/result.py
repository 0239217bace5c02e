"""What every result can do: print, show in a notebook, plot, and turn into a table or plain data."""

import math
import os
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, is_dataclass
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from fastrel._output.text import render
from fastrel._output.view import Estimate, View

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Field metadata for bulky values, such as one row per resample.
NOT_IN_JSON = MappingProxyType({"json": False})


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Result(ABC):
    """Subclasses take the same `dataclass` arguments.

    `call` is the name of the function that made the result and `options` what it takes to repeat it.
    """

    n_people: int
    notes: list[str]
    call: str = ""
    options: dict[str, Any] = field(default_factory=dict)

    @abstractmethod
    def tidy(self) -> pd.DataFrame:
        """The main figures as a table, one row each."""

    @abstractmethod
    def view(self) -> View:
        """The text that `print`, notebooks and reports show."""

    @abstractmethod
    def draw(self, ax: "Axes") -> None:
        """Draw the result's figure on these axes."""

    def key_figures(self) -> list[Estimate]:
        """The few figures that stand for this result in a table or plot of many groups."""
        return [
            Estimate(str(next(iter(row.values()))), row["estimate"], (row["low"], row["high"]))
            for row in self.records()
        ]

    def records(self) -> list[dict[str, Any]]:
        """The rows of `tidy()`. Many groups are quicker to tabulate if these need no DataFrame."""
        return self.tidy().to_dict("records")

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the result's figure, on new axes unless some are given, and return the axes."""
        from fastrel._output.plots import drawing

        with drawing(ax) as axes:
            self.draw(axes)
        return axes

    def to_dict(self) -> dict[str, Any]:
        """The fields as data that strict JSON can hold. An undefined number is None."""
        return _fields(self)

    def __repr__(self) -> str:
        return render(self.view())

    def _repr_html_(self) -> str:
        from fastrel._output.report import notebook_view

        return notebook_view(self.view())


def plain(value: Any) -> Any:
    if value is None or isinstance(value, str | bool | int):
        return value
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    if isinstance(value, pd.DataFrame):
        return plain(value.to_dict("records") if value.index.name is None else value.to_dict("index"))
    if isinstance(value, np.generic | np.ndarray | pd.Series | pd.Index):
        return plain(value.tolist())
    if isinstance(value, Mapping):
        return {str(key): plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple | range | set):
        return [plain(each) for each in value]
    if is_dataclass(value):
        return _fields(value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return getattr(value, "__name__", None) or str(value)


def _fields(record: Any) -> dict[str, Any]:
    return {
        each.name: plain(getattr(record, each.name))
        for each in fields(record)
        if each.metadata.get("json", True)
    }
