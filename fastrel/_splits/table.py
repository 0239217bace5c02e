"""Each split's own coefficient and BCa interval, for a set small enough to hold."""

from functools import partial

import numpy as np
import pandas as pd

from fastrel._engine.backend import Backend
from fastrel._engine.covariance import Moments
from fastrel._engine.intervals import bootstrap_limits
from fastrel._engine.jackknife import jackknife
from fastrel._engine.settings import Settings
from fastrel._engine.tiles import even_ranges
from fastrel._input.items import ItemScores
from fastrel._splits.coefficients import per_unit_total
from fastrel._splits.evaluate import Evaluation
from fastrel._splits.listed import ListedSplits
from fastrel._splits.sets import halves

_SPLITS_AT_ONCE = 4096


def split_table(
    scores: ItemScores, splits: ListedSplits, matrix: np.ndarray | None, level: float
) -> pd.DataFrame:
    """`matrix` (n_resamples, n_splits) holds the resampled coefficients; without it the limits are NaN."""
    signs, moments = splits.all_signs(), Moments.of(scores.sample, gaps=scores.gaps)

    def coefficients(some: ListedSplits, covs: np.ndarray) -> np.ndarray:
        parts = [per_unit_total(covs[rows]) for rows in even_ranges(len(covs), 2**21 / covs[0].size)]
        return np.concatenate(
            [Evaluation(some, part, Backend()).values(Settings(progress=False)) for part in parts]
        )

    def from_sums(some: ListedSplits, sums: np.ndarray) -> np.ndarray:
        return coefficients(some, moments.covariance(sums).matrix)

    table = pd.DataFrame([halves(scores.names, row) for row in signs], columns=["first", "second"])
    estimates = coefficients(splits, scores.covariance.matrix[None])[0]
    limits = np.full((2, len(signs)), np.nan)
    if matrix is not None:
        for span in even_ranges(len(signs), _SPLITS_AT_ONCE):
            some = ListedSplits.of(splits.kernel.coefficient, signs[span])
            left_out = jackknife(scores.sample, moments, partial(from_sums, some))
            limits[:, span] = bootstrap_limits(
                "bca", estimates[span], matrix[:, span], level, left_out, scores.sample.design_df
            )
    return table.assign(estimate=estimates, low=limits[0], high=limits[1])
