"""Ways to halve the items, each as a matrix Q for which the mean of D squared is y'Qy.

With random splits, the estimates are averaged, and their variance is Biemer et al.'s equation 25.
"""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastrel._compute.limits import refuse_above
from fastrel._compute.settings import Settings, Stream
from fastrel._inference.intervals import bootstrap_se_and_bias
from fastrel._inference.statistic import Limits
from fastrel._messages import InputError, count, option
from fastrel._methods.panel.fits import Fits
from fastrel._methods.panel.likelihood import PanelMoments
from fastrel._methods.panel.scores import WaveScores
from fastrel._options import one_of, whole_number
from fastrel._table.parts import PART_RULES, as_parts

MAX_PANEL_SPLITS = 1_000_000
_SPLITS_PER_TILE = 1024


@dataclass(frozen=True)
class Halves:
    """Every split, `n_random` random ones, or one. `contrast` is the only split, or else the first."""

    description: str
    matrix: np.ndarray
    contrast: np.ndarray
    single: bool = False
    n_random: int = 0

    @classmethod
    def one(cls, contrast: np.ndarray, description: str) -> "Halves":
        return cls(description, np.outer(contrast, contrast), contrast, single=True)


def check_split(split: Any) -> Any:
    """What can be checked before the items are known."""
    if isinstance(split, str):
        return one_of("split", split, ("all", *PART_RULES))
    if hasattr(split, "__iter__"):
        if len(halves := list(split)) != 2:
            raise InputError(f"{option('split')} needs two lists of items, not {len(halves)}.")
        return halves
    n_splits = whole_number("split", split, 1)
    refuse_above(n_splits, MAX_PANEL_SPLITS, "random splits", f"{option('split', 'all')} uses every split.")
    return n_splits


def choose_halves(names: list[Hashable], split: Any, settings: Settings) -> Halves:
    n_items = len(names)
    if split == "all":
        return Halves("every split", _every_split(n_items), _contrast(np.arange(n_items) % 2 == 0))
    if not isinstance(split, int):
        first = np.equal(as_parts(names, split, "split").labels, 0)
        return Halves.one(_contrast(first), f"the {split if isinstance(split, str) else 'given'} split")
    matrix = np.zeros((n_items, n_items))
    for tile in range(_n_tiles(split)):
        contrasts = _random_contrasts(n_items, split, tile, settings)
        matrix += contrasts.T @ contrasts / split
    first = _random_contrasts(n_items, 1, 0, settings)[0]
    return Halves(count(split, "random split"), matrix, first, single=split == 1, n_random=split)


def _contrast(in_first: np.ndarray) -> np.ndarray:
    """Item weights (..., J) of D = sqrt(J1 J2) (mean item of half 1 - mean item of half 2)."""
    ratio = np.sqrt((~in_first).sum(-1, keepdims=True) / in_first.sum(-1, keepdims=True))
    return np.where(in_first, ratio, -1 / ratio)


def _every_split(n_items: int) -> np.ndarray:
    """Q averaged over all splits. With it, 1 - Var(D) / Var(S) is alpha."""
    return (n_items * np.eye(n_items) - 1) / (n_items - 1)


def _n_tiles(n_splits: int) -> int:
    return -(-n_splits // _SPLITS_PER_TILE)


def _random_contrasts(n_items: int, n_splits: int, tile: int, settings: Settings) -> np.ndarray:
    """One tile's splits. More splits under the same seed start with the same ones."""
    size = min(_SPLITS_PER_TILE, n_splits - tile * _SPLITS_PER_TILE)
    ranks = settings.generator(Stream.ITEM_SPLITS, tile).random((size, n_items)).argsort(1)
    return _contrast(ranks % 2 == 0)


class SplitAverage(NamedTuple):
    """Each is a table like that of `Fits`, over the splits whose fit converged."""

    table: np.ndarray
    variance: np.ndarray
    n_converged: np.ndarray

    def total_se(self, se: np.ndarray) -> np.ndarray:
        return np.sqrt(se**2 + self.variance / self.n_converged)

    def limits(self, pooled: np.ndarray, se: np.ndarray, limits: Limits) -> Limits:
        """The limits of the `pooled` table, moved to the average and widened for the split variance."""
        widening = np.where(se > 0, self.total_se(se) / se, 1)
        return Limits(*(self.table + widening * (limit - pooled) for limit in limits))


def average_over_splits(pooled: Fits, scores: WaveScores, n_splits: int, settings: Settings) -> SplitAverage:
    """`pooled` was fitted to the mean Var(D) of these same splits."""

    def differences() -> Iterator[np.ndarray]:
        for tile in range(_n_tiles(n_splits)):
            contrasts = _random_contrasts(scores.n_items, n_splits, tile, settings)
            yield np.vecdot(contrasts @ scores.item_covariances, contrasts).T

    tables = pooled.refit_all(
        partial(_with_difference, pooled.moments), differences(), n_splits, settings, "Splits"
    )
    spread, shift = bootstrap_se_and_bias(pooled.table, tables)
    # These do not depend on the split, so whatever spread they show is rounding.
    spread[np.isin(pooled.names, ("SSEV", "SSTV", "ALPHA", "GSSEV"))] *= 0
    return SplitAverage(pooled.table + shift, spread**2, np.isfinite(tables).sum(0))


def _with_difference(moments: PanelMoments, difference: np.ndarray) -> PanelMoments:
    return moments.take(np.zeros(len(difference), dtype=int))._replace(difference=difference)
