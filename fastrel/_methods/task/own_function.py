"""The user's own function as a task's statistic."""

import inspect
import reprlib
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from fastrel._compute.arrays import Array
from fastrel._messages import InputError, listing, option
from fastrel._methods.task.parts import Parts, Runs
from fastrel._methods.task.stats import TrialScore
from fastrel._table.trials.request import Request
from fastrel._table.trials.table import Trials


@dataclass(frozen=True, eq=False)
class OwnFunction(TrialScore):
    """It sees one cell of one part, in order of presentation: the values, or a dict of the named columns."""

    name, title, features, owns = "function", "{}", (), ("columns",)
    undefined_if = "your function gives no finite number for it"
    runs_on_gpu, runs_python = False, True

    function: Callable[..., Any]
    trials: Any = field(default=None, repr=False)

    def fitted_to(self, trials: Trials, request: Request) -> Self:
        return replace(self, trials=trials)

    def describe(self, trials: Trials) -> str:
        scored = f"of {listing(trials.shown)}" if trials.shown else trials.value_name
        return f"{stat_name(self.function)} {scored}"

    def label(self, trials: Trials) -> str:
        return super().label(replace(trials, value_name="score") if trials.shown else trials)

    def of_cell(self, *kinds: Parts) -> Array:
        return np.concatenate([self._of_runs(runs) for runs in kinds[0].runs()], axis=1)

    def _of_runs(self, runs: Runs) -> np.ndarray:
        sizes = runs.sizes.ravel()
        starts, results = np.cumsum(sizes) - sizes, np.full(len(sizes), np.nan)
        for size in np.unique(sizes[sizes > 0]):
            alike = np.flatnonzero(sizes == size)
            table = runs.rows[starts[alike, None] + np.arange(size)]
            if (together := self._along_axis(table)) is not None:
                results[alike] = together
            else:
                parts = np.unravel_index(alike, runs.sizes.shape)[0].tolist()
                results[alike] = [
                    self._of_part(*each, len(runs.sizes)) for each in zip(table, parts, strict=True)
                ]
        return results.reshape(runs.sizes.shape)

    @cached_property
    def _takes_axis(self) -> bool:
        with suppress(ValueError):  # built-ins such as max have no signature
            return "axis" in inspect.signature(self.function).parameters
        return False

    def _along_axis(self, table: np.ndarray) -> np.ndarray | None:
        """None if the function must be called part by part, which also finds the part that it fails on."""
        if self._takes_axis:
            with suppress(Exception):
                results = np.asarray(self.function(self._shown(table), axis=1))
                if results.shape == (len(table),) and results.dtype.kind in "biuf":
                    return results
        return None

    def _shown(self, rows: np.ndarray) -> Any:
        return {name: each[rows] for name, each in self.trials.shown.items()} or self.trials.value[rows]

    def _of_part(self, rows: np.ndarray, part: int, n_parts: int) -> float:
        try:
            result = self.function(self._shown(rows))
        except Exception as error:
            line = traceback.extract_tb(error.__traceback__)[:2][-1]  # the function's own, if it has any
            raise InputError(
                f"Your function failed on {self._place(rows, part, n_parts)}, with {error!r} "
                f"(line {line.lineno} of {line.filename})."
            ) from error
        if np.ndim(result) or np.asarray(result).dtype.kind not in "biuf":
            raise InputError(
                f"{option('stat')} must turn trials into one number, but for "
                f"{self._place(rows, part, n_parts)} it gave {reprlib.repr(result)}."
            )
        return result

    def _place(self, rows: np.ndarray, part: int, n_parts: int) -> str:
        person, cell = divmod(self.trials.cell[rows[0]], self.trials.n_cells)
        condition = self.trials.conditions[cell // len(self.trials.block_values)]
        which = "all trials" if n_parts == 1 else f"part {part + 1} of {n_parts}"
        return f"person {self.trials.people[person]} ({', '.join(filter(None, [condition, which]))})"


def stat_name(stat: str | Callable[..., Any]) -> str:
    return stat if isinstance(stat, str) else getattr(stat, "__name__", "function")
