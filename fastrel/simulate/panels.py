"""Panels whose true reliability at every wave is known, and `fastrel.panel` as their estimators."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field, fields
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from fastrel._compute.limits import MAX_ITEMS, refuse_above
from fastrel._inference.alpha import alpha_from_cov
from fastrel._load.panels import MAX_WAVES, Attendance, PanelScores, screened
from fastrel._messages import NO_VALUE, InputError, WayOn, option
from fastrel._methods.panel.inference import SIGNIFICANCE
from fastrel._methods.panel.models import ESTIMATORS
from fastrel._methods.panel.panel import PanelOptions, from_scores
from fastrel._methods.panel.result import PanelResult
from fastrel._options import at_least, in_range, one_of
from fastrel.simulate.item_models import (
    RESPONSES,
    after_cutting,
    in_categories,
    observed_covariance,
    thresholds,
)
from fastrel.simulate.protocol import (
    Batch,
    Estimate,
    Estimator,
    Model,
    analysed,
    from_to,
    long_answers,
    one_sample,
    setting,
)

_DROPOUT_CORRELATION = 0.5  # of the urge to leave with the last total
_CHOICES = ("recommended", "selected")

Results = list[PanelResult | None]  # one for each sample, None where too few people stayed


@dataclass(frozen=True, eq=False)
class PanelModel(Model):
    """A population of panels to pass to `fastrel.study`. Variances are those of one item.

    An item is true score + specific factor + the sitting's shared error + its own error.

    Parameters
    ----------
    true_variance, error_variance
        One value, or one for each wave. `error_variance` is that of the errors that items do not share.
    stability
        The regression of each true score on the one before: one value, or one for each step.
    error_covariance
        The covariance of two items' errors within a wave, which inflates alpha.
    specific_variance
        Of each item's own stable factor. It counts as true score, and deflates alpha.
    responses
        "normal", "likert", "skewed" or "binary", as in `fastrel.simulate.items`.
    attrition
        About the share who leave after each wave, more of them among low scorers.
    missed_waves, missing
        The shares of questionnaires, and of single answers, that are left out at random.

    Examples
    --------
    >>> import fastrel as fr
    >>> model = fr.simulate.panel_model(error_covariance=0.1, true_variance=0.5)
    >>> (model.alphas / model.reliabilities).round(3).tolist()
    [1.2, 1.2, 1.2]
    """

    name = "panel"
    n_items: int = setting(12, at_least(1))
    n_waves: int = setting(3, at_least(3))
    _: KW_ONLY
    true_variance: Any = 0.5
    stability: Any = 0.8
    error_variance: Any = 1.0
    error_covariance: float = setting(0.1, from_to(0, 10))
    specific_variance: float = setting(0.0, from_to(0, 10))
    responses: str = setting("normal", partial(one_of, choices=RESPONSES))
    attrition: float = setting(0.0, from_to(0, 0.9))
    missed_waves: float = setting(0.0, from_to(0, 0.9))
    missing: float = setting(0.0, from_to(0, 0.9))
    true: np.ndarray = field(init=False, repr=False)  # (W, W) the true scores' covariances
    _errors: np.ndarray = field(init=False, repr=False)  # (W,)

    def __post_init__(self) -> None:
        super().__post_init__()
        n_waves, fewer_items = self.n_waves, WayOn("Lower", n_items=NO_VALUE)
        refuse_above(n_waves, MAX_WAVES, "waves", WayOn("Lower", n_waves=NO_VALUE))
        refuse_above(self.n_items * n_waves, MAX_ITEMS, "answers from each person", fewer_items)
        true = np.diag(_each("true_variance", self.true_variance, n_waves, 0.001))
        for wave, slope in enumerate(_each("stability", self.stability, n_waves - 1, -10), 1):
            if (least := slope**2 * true[wave - 1, wave - 1]) > true[wave, wave]:
                text = f"With a stability of {slope:g}, the true variance at wave {wave + 1} must be at least"
                raise InputError(f"{text} {least:g}.", WayOn("Lower", stability=NO_VALUE))
            true[wave, :wave] = true[:wave, wave] = slope * true[wave - 1, :wave]
        vars(self).update(true=true, _errors=_each("error_variance", self.error_variance, n_waves, 0.1))

    @property
    def labels(self) -> Mapping[str, Any]:
        """The sizes, and the settings that are not at their defaults."""
        labels = {"model": self.name, "n_items": self.n_items, "n_waves": self.n_waves}
        for name in (each.name for each in fields(self) if each.init):
            if not np.array_equal(value := getattr(self, name), getattr(PanelModel, name)):
                labels[name] = value if np.isscalar(value) else ", ".join(map(str, np.ravel(value)))
        return labels

    @cached_property
    def covariance(self) -> np.ndarray:
        """Of all the observed answers, wave by wave: (W * J, W * J)."""
        if self.responses == "normal":
            return self._latent
        return observed_covariance(self._latent, self._cuts)

    @cached_property
    def reliabilities(self) -> np.ndarray:
        """At each wave, the correlation of the total with that of a retest that has new errors."""
        shared = self._stable
        if self.responses != "normal":
            shared = after_cutting(shared, self._latent, self._cuts)
        return self._within(shared).sum((1, 2)) / self._within(self.covariance).sum((1, 2))

    @property
    def reliability(self) -> float:
        return float(self.reliabilities.mean())

    @property
    def alphas(self) -> np.ndarray:
        """NaN for a single item."""
        blocks = self._within(self.covariance)
        return alpha_from_cov(blocks) if self.n_items > 1 else np.full(self.n_waves, np.nan)

    @property
    def estimators(self) -> Mapping[str, Estimator]:
        if self.n_items > 1:
            return panel_estimators(self.reliabilities, alphas=self.alphas)
        latent = None if self.responses == "normal" else self._stable.diagonal() / self._latent.diagonal()
        return panel_estimators(self.reliabilities, latent=latent)

    def draw(self, generator: np.random.Generator, n_samples: int, n_people: int) -> np.ndarray:
        """(n_samples, n_people, n_waves, n_items), with NaN for an unanswered item or a missed wave."""
        n, n_waves = n_samples * n_people, self.n_waves
        common = self.true + self.error_covariance * np.eye(n_waves)
        scores = generator.standard_normal((n, n_waves, self.n_items)) * np.sqrt(self._errors)[:, None]
        scores += generator.multivariate_normal(np.zeros(n_waves), common, n, method="eigh")[..., None]
        scores += np.sqrt(self.specific_variance) * generator.standard_normal((n, 1, self.n_items))
        if self.responses != "normal":
            scores[:] = in_categories(scores, self._first_cuts)
        if self.attrition:
            scores[self._gone(scores.sum(-1), generator)] = np.nan
        if self.missed_waves:
            scores[generator.random((n, n_waves)) < self.missed_waves] = np.nan
        if self.missing:
            scores[generator.random(scores.shape) < self.missing] = np.nan
        return scores.reshape(n_samples, n_people, n_waves, self.n_items)

    def _gone(self, totals: np.ndarray, generator: np.random.Generator) -> np.ndarray:
        """Those with low totals are the likelier to leave: missing at random, but not completely."""
        means = 0.0
        if self.responses != "normal":
            above = special.ndtr(-self._cuts).reshape(self.n_waves, -1).sum(1)
            means = above + self.n_items * (self.responses != "binary")
        z = (totals - means) / np.sqrt(self._within(self.covariance).sum((1, 2)))
        whim = np.sqrt(1 - _DROPOUT_CORRELATION**2) * generator.standard_normal(z.shape)
        urge = whim - _DROPOUT_CORRELATION * z
        leaves = urge[:, :-1] > -special.ndtri(self.attrition)
        return np.pad(np.logical_or.accumulate(leaves, axis=1), [(0, 0), (1, 0)])

    @cached_property
    def _stable(self) -> np.ndarray:
        specific = self.specific_variance * np.kron(np.ones_like(self.true), np.eye(self.n_items))
        return np.kron(self.true, np.ones((self.n_items,) * 2)) + specific

    @cached_property
    def _latent(self) -> np.ndarray:
        shared = self.error_covariance * np.kron(np.eye(self.n_waves), np.ones((self.n_items,) * 2))
        return self._stable + shared + np.diag(np.repeat(self._errors, self.n_items))

    @cached_property
    def _first_cuts(self) -> np.ndarray:
        """The categories have their stated shares at the first wave, and stay where they are."""
        return thresholds(self.responses, self.n_items) * np.sqrt(self._latent[0, 0])

    @cached_property
    def _cuts(self) -> np.ndarray:
        return np.tile(self._first_cuts, (self.n_waves, 1)) / np.sqrt(self._latent.diagonal())[:, None]

    def _within(self, cov: np.ndarray) -> np.ndarray:
        """Each wave's own block: (W, J, J)."""
        return np.einsum("wjwk->wjk", cov.reshape(self.n_waves, self.n_items, self.n_waves, self.n_items))


@dataclass(frozen=True, eq=False)
class SimulatedPanel:
    """A long table, with the true reliability and the population's alpha at each wave."""

    data: pd.DataFrame = field(repr=False)
    reliability: list[float]
    alpha: list[float]


panel_model = PanelModel


def panel(
    n_people: int, n_items: int = 12, n_waves: int = 3, *, rng: int | np.random.Generator = 0, **settings: Any
) -> SimulatedPanel:
    """A long table with columns person, wave, Q1, Q2, ... The `settings` are those of `panel_model`.

    Examples
    --------
    >>> import fastrel as fr
    >>> sample = fr.simulate.panel(500, responses="likert")
    >>> sample.data.shape
    (1500, 14)
    """
    model = panel_model(n_items, n_waves, **settings)
    whole = model.responses != "normal" and not model.missing
    data = long_answers(one_sample(model, n_people, rng), np.int64 if whole else float)
    return SimulatedPanel(data, model.reliabilities.tolist(), model.alphas.tolist())


def _each(name: str, value: Any, size: int, least: float) -> np.ndarray:
    given = [in_range(name, each, least, 10) for each in np.ravel(value).tolist()]
    if len(given) not in (1, size):
        raise InputError(f"{option(name)} has {len(given)} numbers. Give one, or {size}.")
    return np.broadcast_to(given, size)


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
    estimates = map(Estimate, *figures.swapaxes(0, 1), targets, reliabilities)
    return {f"{label} wave {wave}": each for wave, each in enumerate(estimates, 1)}


def _rejections(batch: Batch) -> dict[str, Estimate]:
    _, _, n_waves, n_items = batch.data.shape
    names = ["uncorrelated_errors"] if n_items > 1 else []
    names += ["stationary_error", "stationary_true"] if n_items > 1 or n_waves > 3 else []
    tests = [result.tests if result else {} for result in batch.once(_analyse)]
    p = {name: np.array([each[name]["p"] if each else np.nan for each in tests]) for name in names}
    rejected = {name: np.where(np.isnan(each), np.nan, each < SIGNIFICANCE) for name, each in p.items()}
    return {f"rejects {name}": Estimate(each, reliability=np.nan) for name, each in rejected.items()}


def _analyse(batch: Batch, *, ordinal: bool = False) -> Results:
    _, _, n_waves, n_items = batch.data.shape
    options = PanelOptions(ordinal=ordinal, confidence_level=batch.settings.confidence_level, progress=False)

    def analyse(scores: np.ndarray) -> PanelResult | None:
        given = PanelScores(list(range(n_items)), [], list(range(n_waves)), scores.copy(), None, [])
        result = from_scores(options, screened(given, Attendance()))
        return result if len(result.waves) == n_waves else None

    return analysed(batch.data, analyse)


_analyse_ordinal = partial(_analyse, ordinal=True)
