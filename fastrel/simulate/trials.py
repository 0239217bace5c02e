"""Trials with a known reliability: Green et al.'s (2016) learning and span tasks, accuracies and times."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from operator import attrgetter
from typing import Any

import numpy as np
import pandas as pd

from fastrel._messages import InputError
from fastrel._methods.task.task import task
from fastrel._methods.two_scores import correlate
from fastrel._options import at_least, in_range, one_of, positive, proportion, whole_number
from fastrel.simulate.protocol import (
    Batch,
    Estimate,
    Estimator,
    Model,
    analysed,
    estimate_from,
    from_to,
    one_sample,
    setting,
)


@dataclass(frozen=True, eq=False)
class SimulatedTrials:
    """A table with one row per trial, and the true reliability of the design's score."""

    data: pd.DataFrame = field(repr=False)
    reliability: float


def sample_trials(model: Any, n_people: int, rng: int | np.random.Generator) -> SimulatedTrials:
    """From a population that can also make a `table` of one sample."""
    return SimulatedTrials(model.table(one_sample(model, n_people, rng)), model.reliability)


def long_table(design: Mapping[str, np.ndarray], **responses: np.ndarray) -> pd.DataFrame:
    """From the columns that everyone shares (trials,) and their responses (people, trials)."""
    n_people, n_trials = next(iter(responses.values())).shape
    shared = {"trial": np.arange(1, n_trials + 1), **design}
    return pd.DataFrame(
        {"person": np.repeat(np.arange(1, n_people + 1), n_trials)}
        | {name: np.tile(column, n_people) for name, column in shared.items()}
        | {name: values.ravel() for name, values in responses.items()},
        copy=False,
    )


@dataclass(frozen=True, eq=False)
class NormalTrials:
    """A trial is its mean, plus a person's standard normal traits times `loadings`, plus a normal error."""

    labels: dict[str, Any]
    design: dict[str, np.ndarray] = field(repr=False)
    means: np.ndarray = field(repr=False)
    loadings: np.ndarray = field(repr=False)  # (traits, trials)
    error_sd: float
    weights: np.ndarray = field(repr=False)  # of the trials in the score
    splits: dict[str, dict[str, Any]] = field(repr=False)  # each estimator's options for `fastrel.task`

    @property
    def reliability(self) -> float:
        true = np.sum((self.loadings @ self.weights) ** 2)
        return float(true / (true + self.error_sd**2 * self.weights @ self.weights))

    @property
    def cells_per_person(self) -> int:
        return len(self.means)

    @property
    def estimators(self) -> dict[str, Estimator]:
        estimate = partial(_by_task, self.table, value="score")
        return {name: partial(estimate, **options) for name, options in self.splits.items()}

    def draw(self, generator: np.random.Generator, n_samples: int, n_people: int) -> np.ndarray:
        """(samples, people, trials)."""
        traits = generator.standard_normal((n_samples, n_people, len(self.loadings)))
        return generator.normal(self.means + traits @ self.loadings, self.error_sd)

    def table(self, values: np.ndarray) -> pd.DataFrame:
        return long_table(self.design, score=values)


def _by_task(
    table: Callable[[np.ndarray], pd.DataFrame],
    batch: Batch,
    *,
    then: Callable[[Any], Any] = lambda result: result,
    truth: float | None = None,
    **options: Any,
) -> Estimate:
    """`fastrel.task` on each sample's `table`, or what `then` makes of its result."""
    analyse = partial(task, person="person", confidence_level=batch.settings.confidence_level, **options)
    return estimate_from(analysed(batch.data, lambda sample: then(analyse(table(sample)))), reliability=truth)


@dataclass(frozen=True)
class AccuracyModel(Model):
    """Right and wrong answers, as a population for `fastrel.study`.

    Parameters
    ----------
    accuracy, sd, guessers
        People's chances follow a beta distribution of this mean and SD, but for a share who guess at a half.
    """

    name = "accuracy"
    n_trials: int = setting(60, at_least(2))
    accuracy: float = setting(0.95, proportion)
    sd: float = 0.03
    guessers: float = setting(0.0, from_to(0, 1))

    def __post_init__(self) -> None:
        super().__post_init__()
        in_range("sd", self.sd, 1e-4, 0.99 * (self.accuracy * (1 - self.accuracy)) ** 0.5)

    @property
    def reliability(self) -> float:
        shares, means = np.array([1 - self.guessers, self.guessers]), np.array([self.accuracy, 0.5])
        mean, square = shares @ means, shares @ (means**2 + [self.sd**2, 0])
        return float(1 / (1 + (mean - square) / self.n_trials / (square - mean**2)))

    @property
    def estimators(self) -> dict[str, Estimator]:
        return {"exact": partial(_by_task, self.table, correct="correct", split="exact")}

    def draw(self, generator: np.random.Generator, n_samples: int, n_people: int) -> np.ndarray:
        size, mean = (n_samples, n_people, 1), self.accuracy
        concentration = mean * (1 - mean) / self.sd**2 - 1
        chances = generator.beta(mean * concentration, (1 - mean) * concentration, size)
        chances[generator.random(size) < self.guessers] = 0.5
        return (generator.random((n_samples, n_people, self.n_trials)) < chances).astype(int)

    def table(self, values: np.ndarray) -> pd.DataFrame:
        return long_table({}, correct=values)


# The scores of `ConflictModel`, as options of `fastrel.task`.
_EFFECT: dict[str, Any] = {"contrast": {"condition": ("incongruent", "congruent")}}
_CONFLICT_SCORES: dict[str, dict[str, Any]] = {
    "effect": _EFFECT | {"split": "exact"},
    "trimmed-effect": _EFFECT | {"trim_sd": 2.5},
    "median-effect": _EFFECT | {"stat": "median"},
    "mean": {"split": "exact"},
    "trimmed-mean": {"trim_sd": 2.5},
    "median": {"stat": "median"},
}
_EXACT: dict[str, Any] = {"value": "rt", **_CONFLICT_SCORES["effect"]}
_FEW_SPLITS = 64  # their Monte Carlo error is under a tenth of the sampling error
_REPLICATED_TRIALS = 8_000_000


@dataclass(frozen=True)
class ConflictModel(Model):
    """The population of `conflict`, for `fastrel.study`: ex-Gaussian times in two conditions that alternate.

    Parameters
    ----------
    level_sd, effect_sd, stability
        People differ in their level, in their tail and in their effect. The SDs are in ms, and the share
        `stability` of the effect's variance lasts from session to session.
    """

    name = "conflict"
    n_trials: int = setting(200, at_least(8))
    n_sessions: int = setting(1, at_least(1))
    level_sd: float = setting(50, from_to(0, 1000))
    effect_sd: float = setting(35, positive)
    stability: float = setting(0.7, from_to(0, 1))
    responses: str = setting("normal", partial(one_of, choices=("normal", "skewed")))

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.n_trials % 2:
            raise InputError(f"Two conditions need an even number of trials, not {self.n_trials}.")

    @property
    def reliability(self) -> float:
        """The internal consistency of the difference of means."""
        noise = 50**2 + 150**2 * np.exp(0.1**2)
        return float(1 / (1 + 4 * noise / self.n_trials / self.effect_sd**2))

    @property
    def estimators(self) -> dict[str, Estimator]:
        over_sessions = {"retest": self._retest, "corrected": self._corrected} if self.n_sessions > 1 else {}
        return {**{name: partial(self._estimate, name) for name in _CONFLICT_SCORES}, **over_sessions}

    def draw(self, generator: np.random.Generator, n_samples: int, n_people: int) -> np.ndarray:
        """(samples, people, sessions, trials)."""

        def standard(n_sessions: int) -> np.ndarray:
            size = n_samples, n_people, n_sessions, 1
            if self.responses == "normal":
                return generator.normal(size=size)
            return generator.exponential(size=size) - 1

        effect = self.stability**0.5 * standard(1) + (1 - self.stability) ** 0.5 * standard(self.n_sessions)
        incongruent = np.arange(self.n_trials) % 2
        true = 450 + self.level_sd * standard(1) + incongruent * (60 + self.effect_sd * effect)
        tail = 150 * generator.lognormal(-(0.1**2) / 2, 0.1, (n_samples, n_people, 1, 1))
        return generator.normal(true, 50) + tail * generator.exponential(size=true.shape)

    def table(self, values: np.ndarray) -> pd.DataFrame:
        session, trial = np.divmod(np.arange(values[0].size), self.n_trials)
        design = {"trial": trial + 1} | ({"session": session + 1} if values.shape[1] > 1 else {})
        table = long_table(design | {"condition": trial % 2}, rt=values.reshape(len(values), -1))
        table["condition"] = pd.Categorical.from_codes(table["condition"], ["congruent", "incongruent"])
        return table

    @cached_property
    def _replicated(self) -> dict[str, float]:
        """Each score's correlation between two independent sets of trials, in very many people."""
        n_people = _REPLICATED_TRIALS // self.n_trials
        twins = replace(self, n_sessions=2, stability=1.0)
        found: dict[str, list[np.ndarray]] = {name: [] for name in _CONFLICT_SCORES}
        for seed in range(8):
            (times,) = twins.draw(np.random.default_rng(seed), 1, n_people // 8)
            far = abs(times - times.mean(-1, keepdims=True)) > 2.5 * times.std(-1, ddof=1, keepdims=True)
            trimmed = np.where(far, np.nan, times)
            for names, score, own in (
                (("mean", "effect"), np.mean, times),
                (("trimmed-mean", "trimmed-effect"), np.nanmean, trimmed),
                (("median", "median-effect"), np.median, times),
            ):
                found[names[0]].append(score(own, axis=-1))
                found[names[1]].append(score(own[..., 1::2], axis=-1) - score(own[..., ::2], axis=-1))
        return {name: float(np.corrcoef(np.concatenate(each).T)[0, 1]) for name, each in found.items()}

    def _estimate(self, name: str, batch: Batch) -> Estimate:
        options = _CONFLICT_SCORES[name]
        if not name.endswith("effect"):  # so that the two conditions' difference is no error
            options = options | {"stratify": "condition"}
        truth = None if name == "effect" else self._replicated[name]
        first_session = replace(batch, data=batch.data[:, :, :1])
        return _by_task(self.table, first_session, truth=truth, value="rt", n_splits=_FEW_SPLITS, **options)

    def _retest(self, batch: Batch) -> Estimate:
        truth, retest = self.stability * self.reliability, attrgetter("retest")
        return _by_task(self.table, batch, then=retest, truth=truth, session="session", **_EXACT)

    def _corrected(self, batch: Batch) -> Estimate:
        """The first two sessions' effects truly correlate `stability`."""

        def corrected(sessions: Any) -> Any:
            return correlate(sessions[1], sessions[2], confidence_level=batch.settings.confidence_level)

        return _by_task(self.table, batch, then=corrected, truth=self.stability, by="session", **_EXACT)


accuracy_model, conflict_model = AccuracyModel, ConflictModel


def conflict(n_people: int, *, rng: int | np.random.Generator = 0, **settings: Any) -> SimulatedTrials:
    """Skewed response times in a congruent and an incongruent `condition`, as in a Stroop or flanker task.

    The score is the difference of mean `rt` in one session. The settings are `n_trials=200` in each of
    `n_sessions=1`; the true SDs between people, `level_sd=50` and `effect_sd=35` ms; the share of the
    effect's variance that lasts between sessions, `stability=0.7`; and `responses="normal"` or `"skewed"`,
    for the true scores.

    Examples
    --------
    >>> import fastrel as fr
    >>> round(fr.simulate.conflict(100).reliability, 3)
    0.708
    """
    return sample_trials(conflict_model(**settings), n_people, rng)


def learning_model(n_blocks: int = 3, n_presentations: int = 15) -> NormalTrials:
    """The population of `learning`, for `fastrel.study`."""
    n_blocks = whole_number("n_blocks", n_blocks, 2)
    n_presentations = whole_number("n_presentations", n_presentations, 2)
    block = np.repeat(np.arange(n_blocks), 2 * n_presentations)
    stimulus, x = np.arange(len(block)) % 2, block - block.mean()
    # A level, a rate of learning, and a further rate for each stimulus.
    loadings = np.stack([np.full(len(x), 8.0), 4 * x, 3 * x * (stimulus == 0), 3 * x * (stimulus == 1)])
    splits = ("equivalence", "by-stimulus", "first-second", "exact")
    return NormalTrials(
        {"model": "learning", "n_blocks": n_blocks, "n_presentations": n_presentations},
        {"block": block + 1, "stimulus": np.array(["A", "B"])[stimulus]},
        60 + 10 * x,
        loadings,
        20.0,
        x / (x @ x),
        {split: {"slope": "block", "stimulus": "stimulus", "split": split} for split in splits},
    )


def span_model(n_lengths: int = 4) -> NormalTrials:
    """The population of `span`, for `fastrel.study`."""
    n_lengths = whole_number("n_lengths", n_lengths, 2)
    presentation, length = np.divmod(np.arange(3 * n_lengths), n_lengths)
    # An ability, a gain from practice, and a knack for each length.
    loadings = np.vstack(
        [np.full(len(length), 0.6), 0.4 * (presentation - 1), 0.3 * np.eye(n_lengths)[:, length]]
    )
    return NormalTrials(
        {"model": "span", "n_lengths": n_lengths},
        {"length": length + 7},
        4 - 0.2 * length,
        loadings,
        1.0,
        np.full(len(length), 1 / len(length)),
        {f"master-plan-{h}": {"stratify": "length", "split": f"master-plan-{h}/3"} for h in range(3)},
    )


def learning(n_people: int, *, rng: int | np.random.Generator = 0, **settings: Any) -> SimulatedTrials:
    """Two stimuli in each of several blocks. The score is the slope of `score` over `block`.

    People differ in their level, in their rate of learning, and in their rate for each `stimulus`. The
    settings are `n_blocks=3` and `n_presentations=15` of each stimulus in a block.

    Examples
    --------
    >>> import fastrel as fr
    >>> round(fr.simulate.learning(100).reliability, 3)
    0.755
    """
    return sample_trials(learning_model(**settings), n_people, rng)


def span(n_people: int, *, rng: int | np.random.Generator = 0, **settings: Any) -> SimulatedTrials:
    """Three rounds over `n_lengths=4` list lengths. The score is the mean of `score`.

    People differ in their ability, in their gain from practice, and in their knack for each `length`.

    Examples
    --------
    >>> import fastrel as fr
    >>> round(fr.simulate.span(100).reliability, 3)
    0.821
    """
    return sample_trials(span_model(**settings), n_people, rng)
