"""The result of `fastrel.split_halves`."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from fastrel._engine.intervals import DEFAULT_METHOD
from fastrel._messages import InputError
from fastrel._output.result import NOT_IN_JSON, Result, plain
from fastrel._output.view import Estimate, View
from fastrel._splits import split_halves_view
from fastrel._splits.coefficients import NAMES
from fastrel._splits.distribution import Distribution
from fastrel._splits.resampled import figures

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_ROUNDING = 1e-9
_MONTE_CARLO_ERRORS = 5


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class SplitHalvesResult(Result):
    """docs/split-halves.md describes the fields."""

    alpha: float
    interval: tuple[float, float]
    bca: tuple[float, float] | None
    coefficient: str
    n_splits: int
    exhaustive: bool
    n_possible: int
    mean: float
    sd: float
    min: float
    max: float
    quantiles: dict[str, float]
    best: list[list[Hashable]]
    worst: list[list[Hashable]]
    exact: dict[str, float] | None
    monte_carlo_se: dict[str, float] | None
    cronbach_gap: float
    resampled_cronbach_gap: float | None
    intervals: dict[str, tuple[float, float]]
    n_resamples: int
    n_splits_resampled: int
    splits: pd.DataFrame | None
    confidence_level: float
    device: str
    n_complete: int
    n_items: int
    items: list[Hashable]
    reversed: list[Hashable]
    design_df: int | None
    resamples: pd.DataFrame = field(metadata=NOT_IN_JSON)
    matrix: np.ndarray | None = field(metadata=NOT_IN_JSON)
    distribution: Distribution = field(metadata=NOT_IN_JSON)
    pooled_distribution: Distribution | None = field(metadata=NOT_IN_JSON)

    @property
    def figures(self) -> dict[str, float]:
        """The sample's distribution over splits, keyed like the columns of `resamples`."""
        return figures(self.distribution)

    @property
    def pooled(self) -> dict[str, float] | None:
        """The same figures over all splits and resamples together."""
        return figures(self.pooled_distribution) if self.pooled_distribution else None

    @property
    def cronbach_holds(self) -> bool | None:
        """Whether the evaluated splits average to alpha; None where nothing says that they should.

        All splits must agree to rounding, in the sample and in every resample; a random set, to within
        five Monte Carlo errors.
        """
        if self.exact is None or self.given:
            return None
        tolerance = _ROUNDING * max(1, abs(self.min), abs(self.max))
        if not self.exhaustive:
            return (
                abs(self.cronbach_gap)
                <= tolerance + _MONTE_CARLO_ERRORS * self.exact["sd"] / self.n_splits**0.5
            )
        if self.n_splits_resampled == self.n_splits:
            table = self.resamples
            if ((table["mean"] - table["alpha"]).abs() > _ROUNDING * table["min"].abs().clip(lower=1)).any():
                return False
        return abs(self.cronbach_gap) <= tolerance

    @property
    def given(self) -> bool:
        """Whether these are the user's own splits."""
        return not self.exhaustive and self.monte_carlo_se is None

    def quantile(self, p: Any, *, pooled: bool = False) -> Any:
        """Any quantile, or an array of them, over the sample's splits or over splits and resamples."""
        probabilities = np.asarray(p, dtype=float)
        if not np.all((probabilities >= 0) & (probabilities <= 1)):
            raise InputError(f"A quantile's probability must lie from 0 to 1, not {p!r}.")
        found = self._chosen(pooled).quantiles(probabilities.ravel()).reshape(probabilities.shape)
        return found if found.ndim else float(found)

    def histogram(self, bins: int = 64, *, pooled: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """Counts and edges, as `numpy.histogram` gives them."""
        return self._chosen(pooled).histogram(bins)

    def tidy(self) -> pd.DataFrame:
        rows: list[tuple[Any, ...]] = [("alpha", self.alpha, *self.interval, DEFAULT_METHOD)]
        if self.bca:
            rows.append(("alpha", self.alpha, *self.bca, "bca"))
        rows += [(each.name, each.value, *(each.interval or ()), "bca") for each in self.given_figures()]
        for name, value in self.figures.items() if self.n_splits > 1 or not self.given else ():
            limits = (*self.intervals[name], "bc") if name in self.intervals else (np.nan, np.nan, "")
            rows.append((name, value, *limits))
        table = pd.DataFrame(rows, columns=["statistic", "estimate", "low", "high", "method"])
        return table.assign(n_people=self.n_people, n_splits=self.n_splits)

    def to_dict(self) -> dict[str, Any]:
        counts, edges = self.histogram()
        derived = {
            "cronbach_holds": self.cronbach_holds,
            "pooled": self.pooled,
            "histogram": {"counts": counts, "edges": edges},
        }
        return super().to_dict() | plain(derived)

    def given_figures(self) -> list[Estimate]:
        """Each of the user's own splits, with its BCa interval."""
        if not self.given or self.splits is None:
            return []
        name = NAMES[self.coefficient]
        return [
            Estimate(
                f"{name}, split {at}" if self.n_splits > 1 else name, each.estimate, (each.low, each.high)
            )
            for at, each in enumerate(self.splits.itertuples(), 1)
        ]

    def key_figures(self) -> list[Estimate]:
        alpha = Estimate("alpha", self.alpha, self.interval) if self.alpha <= 1 else Estimate("alpha", np.nan)
        if self.given and self.n_splits <= 3:
            return [alpha, *self.given_figures()]
        name = NAMES[self.coefficient]
        return [alpha, Estimate(f"worst {name}", self.min), Estimate(f"best {name}", self.max)]

    def view(self) -> View:
        return split_halves_view.view(self)

    def draw(self, ax: "Axes") -> None:
        split_halves_view.draw(self, ax)

    def _chosen(self, pooled: bool) -> Distribution:
        if not pooled:
            return self.distribution
        if self.pooled_distribution is None:
            raise InputError("There is no pooled distribution without resamples.")
        return self.pooled_distribution
