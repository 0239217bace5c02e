"""A table of answers to checked item scores, for each scale and group."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from fastrel._engine.covariance import Covariance, sample_covariance
from fastrel._engine.sample import Design, Sample
from fastrel._input.design import survey_design
from fastrel._input.frames import as_frame, as_numbers, find_columns
from fastrel._input.options import Options
from fastrel._input.subsets import Subset, select_rows


@dataclass(frozen=True)
class ItemScores:
    """One scale's answers from one group, reversed as asked, without the rows that were dropped.

    At least 2 items and 3 people; every pair of items was answered together; the total varies.
    """

    names: list[Hashable]
    sample: Sample
    covariance: Covariance
    n_complete: int
    low: np.ndarray  # each item's smallest answer
    high: np.ndarray
    binary: bool  # every item takes at most two values
    reversed: list[Hashable]
    notes: list[str]

    @property
    def n_people(self) -> int:
        return self.sample.n_people

    @property
    def gaps(self) -> bool:
        return self.n_complete < self.n_people


def load_items(data: Any, options: Options) -> tuple[list[Subset[ItemScores]], list[str]]:
    """One subset for each scale and group, and notes on what was left out of all of them."""
    frame, notes = as_frame(data, options)
    groups, row_notes = select_rows(frame, options)
    design = survey_design(frame, options)
    others = [options.weights, options.strata, options.cluster, *groups[0][0], *(options.where or {})]
    names = [name for name in frame.columns if name not in others]
    if options.items is not None:
        names = find_columns(frame.columns, options.items, "items")
    values = np.column_stack([as_numbers(frame[name], options) for name in names])
    flipped = find_columns(pd.Index(names), options.reverse or [], "reverse")
    flip = [names.index(name) for name in flipped]
    values[:, flip] = sum(options.scale_range or (np.nanmin(values), np.nanmax(values))) - values[:, flip]
    load = partial(_scores, values, names, flipped, design, options)
    return [Subset(labels, partial(load, rows)) for labels, rows in groups], notes + row_notes


def _scores(
    values: np.ndarray,
    names: list[Hashable],
    flipped: list[Hashable],
    design: Design | None,
    options: Options,
    rows: np.ndarray,
) -> ItemScores:
    answered = (~np.isnan(values[rows])).sum(1)
    rows = rows[answered == len(names) if options.missing == "listwise" else answered > 0]
    values, n_complete = values[rows], int(np.sum(answered == len(names)))
    low, high, means = np.nanmin(values, 0), np.nanmax(values, 0), np.nanmean(values, 0)
    # A whole-number centre keeps whole answers whole, which lets the engine sum them in float32.
    centre = means if np.any(values % 1 > 0) else means.round()
    sample = Sample(values, centre, design and design.of_rows(rows))
    binary = not np.any((values > low) & (values < high))
    covariance = sample_covariance(sample, gaps=n_complete < len(rows))
    return ItemScores(names, sample, covariance, n_complete, low, high, binary, flipped, [])
