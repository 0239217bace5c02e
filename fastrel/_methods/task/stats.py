"""The statistics that a task can be scored by, one class each, and the user's own function as one.

M, S = the mean and SD of correct times;  a = the share correct of the m trials dealt

sd = S        cv = S / M        ies = M / a
drift  = 0.1 sign(a - .5) (L (L a^2 - L a + a - .5) / S^2)^(1/4),  L = logit a,  S in seconds
dprime = z((hits + .5) / (signal trials + 1)) - z((false alarms + .5) / (other trials + 1))
ssrt   = quantile(go times, share of stop trials with a response) - mean delay
"""

import inspect
import reprlib
import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from operator import add
from typing import Any, ClassVar, Self

import numpy as np
from scipy import special

from fastrel._compute.arrays import Array, namespace
from fastrel._load.trials.request import Reading, Request
from fastrel._load.trials.table import Trials
from fastrel._messages import InputError, WayOn, listing, option
from fastrel._methods.task.parts import Parts, Runs, variance
from fastrel._report import references

_FEWEST_TO_EXPAND, _FEWEST_DISTINCT = 4, 20
_OTHER_UNIT = 30  # a ratio of delays to times that is nearer 1,000 than 1


@dataclass(frozen=True)
class TrialScore(ABC):
    """What a task needs to know of a statistic. The defaults suit one of correct times."""

    name: ClassVar[str]
    title: ClassVar[str]  # in words, with {} for the scored column
    short: ClassVar[str] = ""  # in a table, if not the scored column's name
    features: ClassVar[tuple[str, ...]] = ("time",)  # the sums that it asks of each part
    needs: ClassVar[tuple[str, ...]] = ()  # options that must be given
    owns: ClassVar[tuple[str, ...]] = ()  # options that mean nothing to most other scores
    reads: ClassVar[Reading] = Reading()  # what it asks of the table
    undefined_if: ClassVar[str] = "one of its cells is empty"  # of a part
    sources: ClassVar[tuple[str, ...]] = ()
    is_linear: ClassVar[bool] = False  # a sum over trials, so that all splits have a closed form
    has_units: ClassVar[bool] = True  # those of the values
    ignores_extremes: ClassVar[bool] = False
    can_trim: ClassVar[bool] = True
    runs_on_gpu: ClassVar[bool] = True
    runs_python: ClassVar[bool] = False

    @abstractmethod
    def of_cell(self, *kinds: Parts) -> Array:
        """In one condition and block. With signal trials, it gets those and then the others."""

    def of_contrast(self, cells: Sequence[Parts], values: Sequence[Array], weights: Sequence[float]) -> Array:
        """The focal score, from the cells and what `of_cell` made of them."""
        return weighted_sum(values, weights)

    def reading(self, request: Request) -> Reading:
        return self.reads

    def fitted_to(self, trials: Trials, request: Request) -> Self:
        return self

    def error_variances(self, trials: Trials, n_parts: int) -> tuple[np.ndarray, np.ndarray] | None:
        """Of each whole cell and of its parts' mean, up to a factor, if the two are known to differ."""
        return None

    def describe(self, trials: Trials) -> str:
        return self.title.format(trials.value_name)

    def label(self, trials: Trials) -> str:
        """The focal score's name in a table."""
        n_columns = len(trials.conditions).bit_length() - 1
        if n_columns:
            return {1: "difference", 2: "double difference"}.get(n_columns, "contrast")
        return "slope" if len(trials.block_values) > 1 else self.short or str(trials.value_name)


class Mean(TrialScore):
    name, title, is_linear = "mean", "mean {}", True

    def of_cell(self, *kinds: Parts) -> Array:
        return kinds[0].mean


class Median(TrialScore):
    name, title, features, ignores_extremes = "median", "median {}", (), True

    def of_cell(self, *kinds: Parts) -> Array:
        return kinds[0].median

    def error_variances(self, trials: Trials, n_parts: int) -> tuple[np.ndarray, np.ndarray] | None:
        """A median of n values has a variance in proportion to 1 / (n + 2 - curvature), and less for even n.

        That is David and Johnson's expansion, which needs a few trials in each part.
        """
        enough = np.median(trials.n_valid) >= _FEWEST_TO_EXPAND * n_parts
        if not enough or (curvature := _curvature(trials)) is None:
            return None

        def of_size(n: np.ndarray) -> np.ndarray:
            n = np.maximum(n, 2)
            return 1 / (n + 2 - curvature + (n % 2 == 0) * (1 - 1 / n))

        of_parts = sum(of_size((trials.n_valid + part) // n_parts) for part in range(n_parts))
        return of_size(trials.n_valid), np.divide(of_parts, n_parts**2)


class StandardDeviation(TrialScore):
    name, title, features = "sd", "SD of {}", ("time", "square")
    undefined_if = "it has under two values in some cell"

    def of_cell(self, *kinds: Parts) -> Array:
        return kinds[0].variance ** 0.5


class CoefficientOfVariation(TrialScore):
    name, title, features, has_units = "cv", "coefficient of variation of {}", ("time", "square"), False
    undefined_if = "it has under two values in some cell, or their mean is 0"

    def of_cell(self, *kinds: Parts) -> Array:
        return kinds[0].variance ** 0.5 / kinds[0].mean


class InverseEfficiency(TrialScore):
    name, title, needs = "ies", "inverse efficiency of {}", ("value", "correct")
    undefined_if = "it has no correct response in some cell"
    reads = Reading(keeps_errors=True)

    def of_cell(self, *kinds: Parts) -> Array:
        return kinds[0].mean / kinds[0].accuracy


@dataclass(frozen=True)
class DriftRate(TrialScore):
    """Of the EZ-diffusion model. A part without an error counts as having half of one."""

    name, title, features = "drift", "EZ drift rate of {}", ("time", "square")
    needs, sources, has_units = ("value", "correct"), (references.WAGENMAKERS,), False
    undefined_if = "it has under two different correct times in some cell"
    reads = Reading(keeps_errors=True, needs_unit=True)

    seconds: float = 0.001  # in one unit of the times

    def fitted_to(self, trials: Trials, request: Request) -> Self:
        return replace(self, seconds=trials.milliseconds / 1000)

    def of_cell(self, *kinds: Parts) -> Array:
        (cell,), xp = kinds, namespace(kinds[0].variance)
        a = xp.minimum(cell.accuracy, 1 - 0.5 / cell.untrimmed.size)
        logit = xp.log(a / (1 - a))
        fourth_power = abs(logit * (logit * a * (a - 1) + (a - 0.5))) / cell.variance
        return xp.copysign(xp.sqrt(xp.sqrt(fourth_power)), logit) * (0.1 / self.seconds**0.5)


class DPrime(TrialScore):
    """With the log-linear correction, which keeps it finite for a perfect part."""

    name, title, short, features = "dprime", "d'", "d'", ("error",)
    needs, owns, sources = ("correct", "signal"), ("signal",), (references.HAUTUS,)
    has_units, ignores_extremes, can_trim, runs_on_gpu = False, True, False, False
    reads = Reading(keeps_errors=True, keeps_blanks=True)

    def of_cell(self, *kinds: Parts) -> Array:
        z_misses, z_false_alarms = (_z_of_rate(kind.sum("error"), kind.size) for kind in kinds)
        return -z_misses - z_false_alarms


class StopSignalTime(TrialScore):
    """By integration. Go trials without a response take the part's longest go time."""

    name, title, short, features = "ssrt", "stop-signal reaction time", "SSRT", ("delay",)
    needs, owns, sources = ("value", "signal", "delay"), ("signal", "delay"), (references.VERBRUGGEN,)
    ignores_extremes, can_trim = True, False
    undefined_if = "all or none of its stop trials have a response, or none of its go trials"
    reads = Reading(keeps_blanks=True, ignores_correct=True)

    def fitted_to(self, trials: Trials, request: Request) -> Self:
        if trials.delay is not None and trials.timed.any():
            longest, usual = abs(trials.delay).max(), np.median(trials.value[trials.timed])
            if longest and not usual / _OTHER_UNIT < longest < usual * _OTHER_UNIT:
                raise InputError(
                    f"The delays reach {longest:g}, while a usual time is {usual:g}. One is subtracted from "
                    f"the other, so give {option('delay')} and {option('value')} in the same unit."
                )
        return self

    def of_cell(self, *kinds: Parts) -> Array:
        stop, go = kinds
        xp = namespace(stop.size)
        share = stop.count / xp.maximum(stop.size, 1)
        rank = xp.clip(share * (go.size + 1) - 1, 0, xp.maximum(go.count - 1, 0))  # R's type 6
        below, above = (go.ranked(each.astype("int32")) for each in (rank, xp.ceil(rank)))
        time = below + (rank - xp.floor(rank)) * (above - below) + go.origin
        return xp.where((share > 0) & (share < 1), time - stop.sum("delay") / stop.size, xp.nan)


@dataclass(frozen=True)
class DScore(TrialScore):
    """Greenwald, Nosek and Banaji's improved algorithm. A condition's own score is its penalised mean."""

    name, title, features = "dscore", "D-score of {}", ("time", "time, errors too", "square, errors too")
    needs, owns = ("value", "contrast", "blocks"), ("blocks", "error_penalty", "exclude_fast")
    sources, has_units = (references.GREENWALD,), False
    undefined_if = "all times in a pair of blocks are equal, or a block has no correct response"

    penalty: float = 0  # in the units of the times

    def reading(self, request: Request) -> Reading:
        dscore, unpenalised = option("stat", self.name), request.error_penalty is None
        if len(request.contrast or ()) > 1 or request.slope is not None:
            raise InputError(f"{dscore} takes one {option('contrast')} and no {option('slope')}.")
        if request.correct is None and not unpenalised:
            raise InputError(
                f"{dscore} needs {option('correct')} to penalise errors.",
                WayOn(
                    "If the times already include the time taken to correct an error, pass",
                    error_penalty=None,
                ),
            )
        return Reading(
            keeps_errors=True,
            ignores_correct=unpenalised,
            needs_error_times=True,
            pairs_blocks=True,
            needs_unit=True,
            slowest_ms=10_000,
            fast_ms=300 if request.exclude_fast else None,
        )

    def fitted_to(self, trials: Trials, request: Request) -> Self:
        return replace(self, penalty=(request.error_penalty or 0) / trials.milliseconds)

    def of_cell(self, *kinds: Parts) -> Array:
        """An error counts as the mean correct time plus the penalty. A part without one uses its block's."""
        (cell,), xp = kinds, namespace(kinds[0].size)
        times = cell.sum("time")
        n_correct = xp.broadcast_to(cell.count, times.shape)
        of_block = times[..., :1].sum(0) / n_correct[..., :1].sum(0)
        mean = xp.where(n_correct > 0, times / n_correct, of_block)
        mean += cell.origin + self.penalty
        mean -= cell.count * (self.penalty / cell.size)
        return mean

    def of_contrast(self, cells: Sequence[Parts], values: Sequence[Array], weights: Sequence[float]) -> Array:
        """The mean over pairs of blocks of their difference, over the SD of both blocks' own times."""
        n_pairs, quotients = len(cells) // 2, []
        for at in range(n_pairs):
            first, second = cells[at], cells[at + n_pairs]
            sums = (first.sum(name) + second.sum(name) for name in self.features[1:])
            sd = variance(first.size + second.size, *sums) ** 0.5
            quotients.append((values[at] - values[at + n_pairs]) / sd)
        return reduce(add, quotients) / n_pairs

    def label(self, trials: Trials) -> str:
        return "D"


@dataclass(frozen=True)
class OwnFunction(TrialScore):
    """It sees one cell of one part, in order of presentation: the values, or a dict of the named columns."""

    name, title, features, owns = "function", "{}", (), ("columns",)
    undefined_if = "your function gives no finite number for it"
    runs_on_gpu, runs_python = False, True

    function: Callable[..., Any]
    trials: Any = field(default=None, repr=False, compare=False)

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


NAMED_STATS: list[TrialScore] = [
    Mean(), Median(), StandardDeviation(), CoefficientOfVariation(), InverseEfficiency(), DriftRate(),
    DPrime(), StopSignalTime(), DScore(),
]  # fmt: skip


def trial_score(stat: str | Callable[..., Any]) -> TrialScore:
    return OwnFunction(stat) if callable(stat) else next(each for each in NAMED_STATS if each.name == stat)


def stat_name(stat: str | Callable[..., Any]) -> str:
    return stat if isinstance(stat, str) else getattr(stat, "__name__", "function")


def weighted_sum(values: Sequence[Array], weights: Sequence[float]) -> Array:
    """A cell without weight may be undefined, so it is skipped."""
    (first, weight), *others = (pair for pair in zip(values, weights, strict=True) if pair[1])
    total = first if weight == 1 else weight * first
    for each, weight in others:
        total = total - each if weight == -1 else total + weight * each
    return total


def _curvature(trials: Trials) -> float | None:
    """(Q''' / Q' + (Q'' / Q')^2 / 2) / 4 of the quantile function Q within cells, at the median.

    It is pi / 2 for normal values and 2.5 for exponential ones. None for values with many ties.
    """
    cell, values = trials.cell[trials.timed], trials.value[trials.timed]
    n = np.maximum(np.bincount(cell), 1)
    residuals = values - (np.bincount(cell, values) / n)[cell]
    spread = np.sqrt(np.bincount(cell, residuals**2) / n)[cell]
    if len(np.unique(values[:: max(1, len(values) // 1000)])) < _FEWEST_DISTINCT or not spread.any():
        return None
    z, ordered = np.linspace(-1.3, 1.3, 15), np.sort(residuals[spread > 0] / spread[spread > 0])
    _, linear, square, cube = np.polynomial.polynomial.polyfit(
        z, ordered[(special.ndtr(z) * len(ordered)).astype(int)], 3
    )
    if linear <= 0:
        return None
    return float(np.clip(np.pi / 2 * (1 + 6 * cube / linear + 2 * (square / linear) ** 2), 1, 3))


def _z_of_rate(events: np.ndarray, n_trials: np.ndarray) -> np.ndarray:
    """Random splits meet the same few counts again and again, so a table spares most of the quantiles."""
    fewest, width = int(n_trials.min()), int(n_trials.max()) + 1
    if (width - fewest) * width > events.size:
        return special.ndtri((events + 0.5) / (n_trials + 1))
    table = special.ndtri((np.arange(width) + 0.5) / np.arange(fewest + 1, width + 1)[:, None])
    return table.take((events + (n_trials - fewest) * width).astype(np.intp))
