"""Many small samples as a leading axis: the groups of `by`, the samples of a study, or many measures.

`infer` takes a `Stack` in place of a `Sample`, and every figure that it gives gains that axis.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fastrel._compute.features import Features, OfSums
from fastrel._inference.statistic import Replicates

_CELLS_IN_A_STACK = 2**19  # it and its temporaries stay in cache
_MOST_PADDING = 1.5


@dataclass(frozen=True, eq=False)
class Stack:
    """Samples without strata or clusters, each small enough to be worked on whole.

    Attributes
    ----------
    block
        (samples, people, columns), roughly centred. Samples of unequal size are padded to the longest, with
        NaN if the features allow for gaps and otherwise with 0.
    sizes
        The people in each sample, who come before its padding. None if there is no padding.
    weights
        Survey weights (samples, people), 0 for padding; or None.
    """

    block: np.ndarray
    sizes: np.ndarray | None = None
    weights: np.ndarray | None = None

    @property
    def n_people(self) -> np.ndarray:
        return np.full(len(self.block), self.block.shape[1]) if self.sizes is None else self.sizes

    @cached_property
    def real(self) -> np.ndarray:
        """(samples, people): False for padding."""
        return np.arange(self.block.shape[1]) < self.n_people[:, None]

    @property
    def _weights(self) -> np.ndarray | None:
        """What sums must be weighted by, or None if all rows count alike."""
        return self.real * 1.0 if self.weights is None and self.sizes is not None else self.weights

    def total(self, features: Features) -> np.ndarray:
        """Each sample's sums: (samples, width)."""
        return features.sum_each(self.block, self._weights)

    def leave_each_out(self, features: Features, value: OfSums, total_variance: OfSums | None) -> Replicates:
        """Each sample's values without each of its people, from its sums less that person's."""
        (n_samples, n_rows, n_columns), weights = self.block.shape, self._weights
        own = features.sum_each(
            self.block.reshape(-1, 1, n_columns), None if weights is None else weights.reshape(-1, 1)
        ).reshape(n_samples, n_rows, -1)
        sums = (own.sum(1, keepdims=True) - own).reshape(n_samples * n_rows, -1)
        return self.replicates(
            value(sums).reshape(n_samples, n_rows, -1).mT,
            total_variance and total_variance(sums).reshape(n_samples, n_rows),
        )

    def replicates(self, values: np.ndarray, total_variances: np.ndarray | None) -> Replicates:
        """The jackknife of `values` (samples, K, people), with any total variances (samples, people)."""
        totals = None if total_variances is None else total_variances[:, None]
        if self.sizes is None:
            return Replicates.of_people(values, totals)
        sizes = self.sizes[:, None]
        return Replicates(values, (self.real * (1 - 1 / sizes))[:, None], sizes - 1, totals)


def like_sized(sizes: Sequence[int], n_columns: int) -> Iterator[list[int]]:
    """The positions of samples that are worth stacking together: two or more, small and of like size."""
    members: list[int] = []
    for at in np.argsort(sizes, kind="stable").tolist():
        cells = (len(members) + 1) * max(sizes[at], n_columns) * n_columns
        if members and (cells > _CELLS_IN_A_STACK or sizes[at] > _MOST_PADDING * sizes[members[0]]):
            if len(members) > 1:
                yield members
            members = []
        members.append(at)
    if len(members) > 1:
        yield members
