"""A table whose partitions stay on a Dask cluster's workers. Passes go to the rows, and sums come back."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from itertools import accumulate, pairwise
from operator import getitem
from typing import Any, NoReturn

import numpy as np

from fastrel._compute.arrays import spans
from fastrel._compute.sample import Design, Sample

_MERGED_AT_ONCE = 8


class Partitions:
    """Rows, as one Dask future for each partition. Indexing fetches just the rows asked for.

    A function that is sent to the partitions must not hold on to anything that has an entry for every row.
    """

    def __init__(self, client: Any, futures: Sequence[Any], sizes: Sequence[int], n_columns: int) -> None:
        self.client, self.shape = client, (sum(sizes), n_columns)
        self.futures = [future for future, size in zip(futures, sizes, strict=True) if size]
        self.sizes = list(filter(None, sizes))
        self._sent: tuple[np.ndarray, list[Any]] | None = None

    def __reduce__(self) -> NoReturn:
        raise TypeError("A task cannot take a whole partitioned table with it.")

    def __getitem__(self, index: Any) -> np.ndarray:
        rows = np.arange(*index.indices(self.shape[0])) if isinstance(index, slice) else index
        owner = np.searchsorted([span.stop for span in self.spans], rows, "right")
        owners = np.unique(owner).tolist() or [0]
        asked = (compact(rows[owner == at] - self.spans[at].start) for at in owners)
        found = [self.submit(getitem, self.futures[at], own) for at, own in zip(owners, asked, strict=True)]
        return np.concatenate(self.client.gather(found))[np.argsort(np.argsort(owner, kind="stable"))]

    @cached_property
    def spans(self) -> list[slice]:
        return [slice(*ends) for ends in pairwise(accumulate(self.sizes, initial=0))]

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """A future of the function's result. Dask searches the `arguments` for futures."""
        return self.client.submit(partial(_on_worker, function), *arguments, pure=False)

    def apply(self, function: Callable[..., Any], *beside: Sequence[Any]) -> list[Any]:
        """A future of `function(partition, ...)` for each. Each of `beside` has an argument for each too."""
        return [self.submit(function, *each) for each in zip(self.futures, *beside, strict=True)]

    def each(self, function: Callable[[Any], Any]) -> list[Any]:
        return self.client.gather(self.apply(function))

    def merged(self, futures: list[Any], merge: Callable[[list[Any]], Any]) -> Any:
        """Workers merge the results, a few at a time and in a fixed order, so that only one comes back."""
        while len(futures) > 1:
            futures = [self.submit(merge, futures[some]) for some in spans(len(futures), _MERGED_AT_ONCE)]
        return futures[0].result()

    def cut(self, values: np.ndarray) -> list[np.ndarray]:
        """Each partition's share of an array that has an entry for every row."""
        return [values[span] for span in self.spans]

    def kept(self, rows: np.ndarray | None) -> tuple[list[Any], list[int]]:
        """What picks these rows (None for all) from each partition, and how many it picks."""
        if rows is None:
            return [slice(None)] * len(self.sizes), self.sizes
        masks = self.cut(np.bincount(rows, minlength=self.shape[0]) > 0)
        return masks, [int(mask.sum()) for mask in masks]

    def sent_once(self, values: np.ndarray) -> list[Any]:
        """`cut`, as futures, for an array that every pass needs."""
        if self._sent is None or self._sent[0] is not values:
            self._sent = values, [self.submit(np.asarray, own) for own in self.cut(values)]
        return self._sent[1]


def _on_worker(function: Callable[..., Any], *arguments: Any) -> Any:
    with np.errstate(all="ignore"):
        return function(*arguments)


def compact(numbers: np.ndarray) -> np.ndarray:
    """Positions or labels in the smallest type that holds them, for sending."""
    return numbers.astype(np.min_scalar_type(numbers.max(initial=0)))


def added(parts: list[Any]) -> Any:
    """The sum of some arrays; or of some lists of arrays, entry by entry."""
    return [sum(each) for each in zip(*parts, strict=True)] if isinstance(parts[0], list) else sum(parts)


def on_partitions(
    table: Partitions, sample: Sample, function: Callable[..., Any], *per_row: np.ndarray
) -> list[Any]:
    """Futures of `function(part, ...)`, where `part` is a partition as a Sample, with its centre and weights.

    `table` is the sample's rows.
    """
    centre = sample.centre

    def of_part(rows: np.ndarray, weights: np.ndarray | None, *others: np.ndarray) -> Any:
        return function(Sample(rows, centre, None if weights is None else Design(weights)), *others)

    weights = [None] * len(table.sizes) if sample.weights is None else table.sent_once(sample.weights)
    return table.apply(of_part, weights, *map(table.cut, per_row))


def added_up(sample: Sample, function: Callable[..., Any], *per_row: np.ndarray) -> Any:
    """`function(sample, *per_row)`, for sums over people: workers add up their own, if they hold the rows."""
    if not isinstance(table := sample.rows, Partitions):
        return function(sample, *per_row)
    return table.merged(on_partitions(table, sample, function, *map(compact, per_row)), added)
