"""The people a statistic is computed on, and the survey design they were drawn by."""

from dataclasses import dataclass

import numpy as np

from fastrel._engine.backend import Array, is_jax, precise
from fastrel._engine.rows import Rows


@dataclass(frozen=True)
class Design:
    """Survey weights, primary sampling units (PSUs) and strata.

    `unit` gives each person's PSU, with PSUs numbered stratum by stratum; `stratum_sizes` counts each
    stratum's PSUs, at least two. A PSU may hold nobody, since a subgroup keeps the whole design. Without
    `unit`, each row is a PSU, in that order; with weights alone there is one stratum.
    """

    weights: np.ndarray | None = None
    unit: np.ndarray | None = None
    stratum_sizes: np.ndarray | None = None

    def of_rows(self, rows: np.ndarray) -> "Design":
        """The design of a subgroup, given as row positions."""
        weights, unit = (None if each is None else each[rows] for each in (self.weights, self.unit))
        return Design(weights, unit, self.stratum_sizes)


def weights_of(design: Design | None, n_people: int) -> np.ndarray:
    """Survey weights, or ones."""
    return np.ones(n_people) if design is None or design.weights is None else design.weights


@dataclass(frozen=True)
class Sample:
    """`centre` is subtracted from every row before products are formed, so large offsets cost no digits."""

    rows: Rows
    centre: np.ndarray | float = 0.0
    design: Design | None = None

    @property
    def n_people(self) -> int:
        return self.rows.shape[0]

    @property
    def weights(self) -> np.ndarray | None:
        return self.design.weights if self.design else None

    @property
    def unit(self) -> np.ndarray | None:
        return self.design.unit if self.design else None

    @property
    def stratum_sizes(self) -> np.ndarray:
        if self.design is None or self.design.stratum_sizes is None:
            return np.array([self.n_people])
        return self.design.stratum_sizes

    @property
    def design_df(self) -> int | None:
        """A survey design's degrees of freedom: PSUs minus strata."""
        return int(np.sum(self.stratum_sizes - 1)) if self.design else None

    def block(self, index: slice | np.ndarray) -> Array:
        """Centred float64 rows, on the device that holds them."""
        with precise(self.rows):
            rows = self.rows[index]
            return (
                rows.astype("float64") - self.centre
                if is_jax(rows)
                else np.subtract(rows, self.centre, dtype=float)
            )
