"""What a generator and its estimators must offer to take part in `fastrel.study`, and what they share."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass, field, fields
from functools import partial
from typing import Any, ClassVar, Protocol, TypeAlias, TypeVar

import numpy as np
import pandas as pd

from fastrel._compute.limits import MAX_SIMULATED_VALUES, refuse_above
from fastrel._compute.settings import Settings, Stream
from fastrel._messages import InputError, option
from fastrel._options import Check, RunOptions, in_range, whole_number

Shared = TypeVar("Shared")


@dataclass(frozen=True)
class Estimate:
    """One estimator's results on a batch of samples. Arrays are (n_samples,), NaN where it failed.

    `target` is what the estimator aims at and its limits should cover, if that is not the true reliability.
    `reliability` replaces the population's for this row, as for one wave of a panel. A one-sided bound has
    only `low`.
    """

    value: np.ndarray
    low: np.ndarray | None = None
    high: np.ndarray | None = None
    target: np.ndarray | float | None = None
    reliability: np.ndarray | float | None = None


@dataclass(frozen=True)
class Batch:
    """Samples of `n_people` each. `settings` has a seed of this batch's own, and no executor or progress."""

    data: Any
    n_people: int
    settings: Settings
    _known: dict[Any, Any] = field(default_factory=dict, repr=False)

    def once(self, compute: Callable[["Batch"], Shared]) -> Shared:
        """`compute(self)`, kept for the batch's other estimators."""
        if compute not in self._known:
            self._known[compute] = compute(self)
        return self._known[compute]


# A dict gives several rows of the table, named by its keys.
Estimator: TypeAlias = Callable[[Batch], Estimate | Mapping[str, Estimate]]


class Population(Protocol):
    """A source of samples whose reliability is known. It must pickle to run on an executor."""

    @property
    def reliability(self) -> float: ...

    @property
    def labels(self) -> Mapping[str, Any]:
        """The columns that describe it in a study's table, "model" first."""

    @property
    def cells_per_person(self) -> int:
        """Roughly how many numbers one person's data hold, which sets the size of a batch."""

    @property
    def estimators(self) -> Mapping[str, Estimator]:
        """The batched estimators that suit its data, by name."""

    def draw(self, generator: np.random.Generator, n_samples: int, n_people: int) -> Any:
        """A batch's `data`. `data[i]` is sample i, which is what a user's own estimator receives."""


def setting(default: Any, check: Check) -> Any:
    """A field of a `Model`."""
    return field(default=default, metadata={"check": check})


def from_to(low: float, high: float) -> Check:
    return partial(in_range, low=low, high=high)


@dataclass(frozen=True)
class Model:
    """A population whose fields are its settings. A study offers them in `vary`, and shows them as labels."""

    name: ClassVar[str]

    def __post_init__(self) -> None:
        for each in fields(self):
            if check := each.metadata.get("check"):
                vars(self)[each.name] = check(each.name, getattr(self, each.name))

    @property
    def labels(self) -> Mapping[str, Any]:
        return {"model": self.name, **asdict(self)}

    @property
    def cells_per_person(self) -> int:
        return math.prod(value for name, value in asdict(self).items() if name.startswith("n_"))


def one_sample(population: Population, n_people: Any, rng: int | np.random.Generator) -> Any:
    """What each public generator draws."""
    n_people = whole_number("n_people", n_people, 1)
    n_values = n_people * population.cells_per_person
    refuse_above(n_values, MAX_SIMULATED_VALUES, "values to simulate", f"Lower {option('n_people')}.")
    generator = RunOptions(rng=rng).settings.generator(Stream.SIMULATION)
    return population.draw(generator, 1, n_people)[0]


def long_answers(scores: np.ndarray, dtype: Any = float) -> pd.DataFrame:
    """From (people, waves, items) to columns person, wave, Q1, Q2..., without the waves that were missed."""
    person, wave = np.nonzero(~np.isnan(scores).all(-1))
    items = {f"Q{number}": each for number, each in enumerate(scores[person, wave].astype(dtype).T, 1)}
    return pd.DataFrame({"person": person + 1, "wave": wave + 1, **items})


def analysed(samples: Iterable[Any], analyse: Callable[[Any], Any]) -> list[Any]:
    """Each sample's result, or None if it was refused, which a study counts as undefined."""
    results = []
    for sample in samples:
        try:
            results.append(analyse(sample))
        except InputError:
            results.append(None)
    return results


def estimate_from(
    results: Iterable[Any],
    figures: Callable[[Any], tuple[Any, Any]] = lambda result: (result.estimate, result.interval),
    **truth: Any,
) -> Estimate:
    """From what `analysed` gave. `figures` takes a result to its value and its limits, or None for those."""
    pairs = [(np.nan, None) if result is None else figures(result) for result in results]
    value, low, high = np.array([[value, *(limits or (np.nan, np.nan))] for value, limits in pairs]).T
    return Estimate(value, low, high, **truth)
