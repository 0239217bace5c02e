"""`fastrel.panel` as estimators for `fastrel.study`."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from fastrel._messages import InputError
from fastrel._methods.panel.analysis import PanelPlan, from_scores
from fastrel._methods.panel.hypotheses import SIGNIFICANCE
from fastrel._methods.panel.inference import JACKKNIFE, NORMAL, RESAMPLED
from fastrel._methods.panel.models import ESTIMATORS
from fastrel._methods.panel.result import PanelResult
from fastrel._table.panels.scores import Attendance, PanelScores, screened
from fastrel.simulate.protocol import Batch, Estimate, Estimator

Results = list[PanelResult | None]  # one for each sample, None where too few people stayed
_CHOICES = ("recommended", "selected")


def panel_estimators(
    reliabilities: np.ndarray, *, alphas: np.ndarray | None = None, latent: np.ndarray | None = None
) -> dict[str, Estimator]:
    """Each model, and each rule that chooses one, gives a row for every wave.

    The mean in a row of "tests" is a rejection rate. Scales have `alphas`. A single item in categories has
    `latent` reliabilities, at which "ordinal" aims.
    """
    names = [*(ESTIMATORS if alphas is not None else ("SSEV", "SSTV")), *_CHOICES]
    targets = {"ALPHA": alphas} if alphas is not None else {}
    estimators: dict[str, Estimator] = {
        name: partial(_by_wave, name, name, _analyse, reliabilities, targets.get(name, reliabilities))
        for name in names
    }
    if latent is not None:
        estimators["ordinal"] = partial(_by_wave, "ordinal", "recommended", _analyse_ordinal, latent, latent)
    return estimators | {"tests": _rejections}


def _by_wave(
    label: str,
    name: str,
    analyse: Callable[[Batch], Results],
    reliabilities: np.ndarray,
    targets: np.ndarray,
    batch: Batch,
) -> dict[str, Estimate]:
    figures = np.full((len(targets), 3, len(batch.data)), np.nan)
    for at, result in enumerate(batch.once(analyse)):
        if result and (chosen := getattr(result, name) if name in _CHOICES else name):
            figures[..., at] = np.column_stack([result.reliability[chosen], result.intervals[chosen]])
    return {
        f"{label} wave {wave}": Estimate(value, low, high, target, reliability)
        for wave, ((value, low, high), target, reliability) in enumerate(
            zip(figures, targets, reliabilities, strict=True), 1
        )
    }


def _rejections(batch: Batch) -> dict[str, Estimate]:
    _, _, n_waves, n_items = batch.data.shape
    names = ["uncorrelated_errors"] * (n_items > 1) + ["stationary_error", "stationary_true"] * (
        n_items > 1 or n_waves > 3
    )
    tests = [result.tests if result else {} for result in batch.once(_analyse)]
    p = np.array([[each[name]["p"] if each else np.nan for each in tests] for name in names])
    rejected = np.where(np.isnan(p), np.nan, p < SIGNIFICANCE)
    return {
        f"rejects {name}": Estimate(each, reliability=np.nan)
        for name, each in zip(names, rejected, strict=True)
    }


def _analyse(batch: Batch, *, ordinal: bool = False) -> Results:
    _, _, n_waves, n_items = batch.data.shape
    method = RESAMPLED if batch.settings.n_resamples else JACKKNIFE if ordinal else NORMAL

    def analyse(at: int, scores: np.ndarray) -> PanelResult | None:
        given = PanelScores(list(range(n_items)), [], list(range(n_waves)), scores.copy(), None, [])
        plan = PanelPlan(replace(batch.settings, seed=batch.settings.seed + at), method, ordinal=ordinal)
        try:
            result = from_scores(plan, screened(given, Attendance()))
        except InputError:
            return None
        return replace(result, resamples=None) if len(result.waves) == n_waves else None

    return [analyse(at, scores) for at, scores in enumerate(batch.data)]


_analyse_ordinal = partial(_analyse, ordinal=True)
