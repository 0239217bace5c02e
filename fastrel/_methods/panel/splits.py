"""Ways to halve the items, each as a matrix Q for which the mean of D squared is y'Qy.

With random splits, the estimates are averaged, and their variance is Biemer et al.'s equation 25.
"""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np

from fastrel._compute.limits import refuse_above
from fastrel._compute.settings import Settings, Stream
from fastrel._inference.infer import Estimates
from fastrel._inference.intervals import bootstrap_se_and_bias
from fastrel._messages import InputError, WayOn, count, option
from fastrel._methods.panel.fits import Fits
from fastrel._methods.panel.inference import infer_tables
from fastrel._methods.panel.likelihood import PanelMoments
from fastrel._methods.panel.models import Figures
from fastrel._methods.panel.scores import Observed, WaveScores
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
    n_random: int = 0
    single: bool = False


def check_split(name: str, split: Any) -> Any:
    """What can be checked before the items are known."""
    if isinstance(split, str):
        return one_of(name, split, ("all", *PART_RULES))
    if hasattr(split, "__iter__"):
        if len(halves := list(split)) != 2:
            raise InputError(f"{option(name)} needs two lists of items, not {len(halves)}.")
        return halves
    n_splits = whole_number(name, split, 1)
    refuse_above(n_splits, MAX_PANEL_SPLITS, "random splits", WayOn("For every split, pass", split="all"))
    return n_splits


def choose_halves(names: list[Hashable], split: Any, settings: Settings) -> Halves:
    n_items = len(names)
    if split == "all":  # with this Q, 1 - Var(D) / Var(S) is alpha
        matrix = (n_items * np.eye(n_items) - 1) / (n_items - 1)
        return Halves("every split", matrix, _contrast(np.arange(n_items) % 2 == 0))
    if not isinstance(split, int):
        contrast = _contrast(np.equal(as_parts(names, split, "split").labels, 0))
        description = f"the {split if isinstance(split, str) else 'given'} split"
        return Halves(description, np.outer(contrast, contrast), contrast, single=True)
    matrix = reduce(np.add, (each.T @ each / split for each in _random_contrasts(n_items, split, settings)))
    first = next(_random_contrasts(n_items, 1, settings))[0]
    return Halves(count(split, "random split"), matrix, first, split, single=split == 1)


def _contrast(in_first: np.ndarray) -> np.ndarray:
    """Item weights (..., J) of D = sqrt(J1 J2) (mean item of half 1 - mean item of half 2)."""
    ratio = np.sqrt((~in_first).sum(-1, keepdims=True) / in_first.sum(-1, keepdims=True))
    return np.where(in_first, ratio, -1 / ratio)


def _random_contrasts(n_items: int, n_splits: int, settings: Settings) -> Iterator[np.ndarray]:
    """The splits' item weights, tile by tile. More splits under the same seed start with the same ones."""
    for tile, first in enumerate(range(0, n_splits, _SPLITS_PER_TILE)):
        size = min(_SPLITS_PER_TILE, n_splits - first), n_items
        yield _contrast(settings.generator(Stream.ITEM_SPLITS, tile).random(size).argsort(1) % 2 == 0)


def average_over_splits(
    pooled: Fits, scores: WaveScores, halves: Halves, found: Estimates
) -> tuple[np.ndarray, dict[str, Any], dict[str, int]]:
    """From the fits to these random splits' mean Var(D), and what `infer` found of them, to their mean fit.

    Gives the tables of figures, errors and limits; the result's fields on splits; and how many of each
    model's fits converged.
    """
    differences = (
        np.vecdot(contrasts @ scores.item_covariances, contrasts).T
        for contrasts in _random_contrasts(scores.n_items, halves.n_random, found.settings)
    )
    moments_of = partial(_with_difference, pooled.moments)
    tables = pooled.refit_all(moments_of, differences, halves.n_random, found.settings, "Splits")
    spread, shift = bootstrap_se_and_bias(pooled.table, tables)
    # These do not depend on the split, so whatever spread they show is rounding.
    spread[np.isin(pooled.names, ("SSEV", "SSTV", "ALPHA", "GSSEV"))] *= 0
    average, n_converged = pooled.table + shift, np.isfinite(tables).sum(0)
    se, *limits = np.reshape([found.se, *found.limits], (3, *average.shape))
    total_se = np.sqrt(se**2 + spread**2 / n_converged)
    limits = [average + np.where(se > 0, total_se / se, 1) * (limit - pooled.table) for limit in limits]
    first = Observed.of_scores(scores, np.outer(halves.contrast, halves.contrast))
    first_se = infer_tables(first, Fits.of(first, pooled.models), found.method, found.settings).se
    errors = {
        "split_variance": spread**2,
        "total_se": total_se,
        "one_split_se": np.hypot(first_se.reshape(se.shape), spread),
    }
    fields = {
        field: dict(zip(pooled.names, Figures.unpack(table).reliability.tolist(), strict=True))
        for field, table in errors.items()
    }
    return np.stack([average, se, *limits]), fields, dict(zip(pooled.names, n_converged[:, 0], strict=True))


def _with_difference(moments: PanelMoments, difference: np.ndarray) -> PanelMoments:
    return moments.take(np.zeros(len(difference), dtype=int))._replace(difference=difference)
