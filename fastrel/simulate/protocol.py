"""What a generator and its estimators must offer to take part in `fastrel.study`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeAlias, TypeVar

import numpy as np

from fastrel._compute.settings import Settings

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
