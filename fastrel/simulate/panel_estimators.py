"""`fastrel.panel` as estimators for `fastrel.study`."""

from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from fastrel._input.panels.scores import Attendance, PanelScores, screened
from fastrel._messages import InputError
from fastrel._panel.analysis import from_scores
from fastrel._panel.inference import NORMAL, RESAMPLED
from fastrel._panel.models import ESTIMATORS
from fastrel._panel.selection import SIGNIFICANCE
from fastrel._panel.wald import RESTRICTED
from fastrel.simulate.protocol import Batch, Estimate, Estimator


def panel_estimators(reliabilities: np.ndarray, alphas: np.ndarray) -> dict[str, Estimator]:
    """Each gives a row for every model and wave, and one for every Wald test, whose mean is its rejection rate."""
    return {
        name: partial(_estimates, reliabilities, alphas, method, suffix)
        for name, method, suffix in (("panel", RESAMPLED, ""), ("panel-normal", NORMAL, ", normal theory"))
    }


def _estimates(
    reliabilities: np.ndarray, alphas: np.ndarray, method: str, suffix: str, batch: Batch
) -> dict[str, Estimate]:
    n_samples, _, n_waves, n_items = batch.data.shape
    figures = np.full((len(ESTIMATORS), n_waves, 3, n_samples), np.nan)
    p = np.full((len(RESTRICTED), n_samples), np.nan)
    method = method if batch.settings.n_resamples else NORMAL
    for at, scores in enumerate(batch.data):
        with suppress(InputError):  # too few people stayed: the sample counts as a failure
            given = PanelScores(list(range(n_items)), [], list(range(n_waves)), scores.copy(), None, [])
            settings = replace(batch.settings, seed=batch.settings.seed + at)
            result = from_scores("all", method, False, settings, screened(given, Attendance()))
            figures[..., at] = [
                np.column_stack([result.reliability[name], result.intervals[name]]) for name in ESTIMATORS
            ]
            p[:, at] = [test["p"] for test in result.wald.values()]
    rows = {
        f"{name} wave {wave + 1}{suffix}": Estimate(
            *figures[row, wave],
            target=alphas[wave] if name == "ALPHA" else None,
            reliability=reliabilities[wave],
        )
        for row, name in enumerate(ESTIMATORS)
        for wave in range(n_waves)
    }
    rejected = np.where(np.isnan(p), np.nan, p < SIGNIFICANCE)
    return rows | {
        f"rejects {test}{suffix}": Estimate(each, reliability=np.nan)
        for test, each in zip(RESTRICTED, rejected, strict=True)
    }
