"""Green et al.'s (2016) simulation of Stroop response times, with errors that may be serially correlated."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from fastrel._compute.settings import Settings, Stream
from fastrel._compute.tiles import run_tiles
from fastrel._inference.alpha import Parts, Totals
from fastrel._inference.statistic import Stack
from fastrel._messages import InputError, option
from fastrel._methods.alpha import alphas_of
from fastrel._options import RunOptions, whole_number
from fastrel._table.names import as_list
from fastrel._table.table import FEWEST_PEOPLE
from fastrel.simulate.protocol import Batch, Estimate, Estimator, Model, from_to, setting
from fastrel.simulate.trials import SimulatedTrials, long_table, sample_trials

N_TRIALS = 16
_TILE_PEOPLE, _CHUNK_PEOPLE = 2**17, 2**12
# The paper gives only the reliability of 16 valid, independent trials. True scores have variance 1.
_ERROR_VARIANCE = N_TRIALS * (1 / 0.716 - 1)
_MEAN_MS, _TRUE_SD_MS = 900, 50
# Each split's length of run, and number of parts.
SPLITS = {
    **{f"by-{run} halves": (run, 2) for run in (1, 2, 4, 8)},
    **{f"by-{run} quarters": (run, 4) for run in (1, 2, 4)},
    "by-trial": (1, N_TRIALS),
}


@dataclass(frozen=True)
class StroopModel(Model):
    """The population of `stroop`, for `fastrel.study`.

    Parameters
    ----------
    accuracy, autocorrelation
        The chance that a trial is correct, and how far the errors of neighbouring trials correlate.
    """

    name, cells_per_person = "stroop", 4 * N_TRIALS
    accuracy: float = setting(1.0, from_to(0.01, 1))
    autocorrelation: float = setting(0.0, from_to(-0.99, 0.99))

    @cached_property
    def _error_correlations(self) -> np.ndarray:
        trial = np.arange(N_TRIALS)
        return self.autocorrelation ** abs(trial[:, None] - trial)

    @property
    def reliability(self) -> float:
        """Of the mean of the valid trials, among people who have any."""
        n_valid = np.arange(1, N_TRIALS + 1)
        chance = np.diff(special.bdtr(np.arange(N_TRIALS + 1), N_TRIALS, self.accuracy))
        between_trials = (self._error_correlations.sum() - N_TRIALS) / (N_TRIALS * (N_TRIALS - 1))
        error = _ERROR_VARIANCE * np.average((1 + (n_valid - 1) * between_trials) / n_valid, weights=chance)
        return float(1 / (1 + error))

    @property
    def estimators(self) -> dict[str, Estimator]:
        return {name.replace(" ", "-"): partial(_estimate, *split) for name, split in SPLITS.items()}

    def draw_standard(self, generator: np.random.Generator, *shape: int) -> tuple[np.ndarray, ...]:
        """True scores (...), observed ones (..., trials) on their scale, and which of those are valid."""
        true = generator.standard_normal(shape)
        factor = np.linalg.cholesky(_ERROR_VARIANCE * self._error_correlations)
        values = generator.standard_normal((*shape, N_TRIALS)) @ factor.T
        values += true[..., None]
        return true, values, generator.random(values.shape, np.float32) < self.accuracy

    def draw(self, generator: np.random.Generator, n_samples: int, n_people: int) -> np.ndarray:
        """Times (samples, people, trials), NaN where the response was wrong."""
        _, values, valid = self.draw_standard(generator, n_samples, n_people)
        return np.where(valid, _MEAN_MS + _TRUE_SD_MS * values, np.nan)

    def table(self, values: np.ndarray) -> pd.DataFrame:
        return long_table({}, correct=np.isfinite(values).astype(int), rt=values)


stroop_model = StroopModel


def stroop(
    n_people: int, *, accuracy: float = 1.0, autocorrelation: float = 0.0, rng: int | np.random.Generator = 0
) -> SimulatedTrials:
    """Sixteen response times a person, as in Green et al. (2016). The score is the mean of the correct `rt`.

    Each trial is `correct` with the chance `accuracy`. The errors of trials that lie d apart correlate
    `autocorrelation ** d`.

    Examples
    --------
    >>> import fastrel as fr
    >>> round(fr.simulate.stroop(100, accuracy=0.8).reliability, 3)
    0.665
    """
    return sample_trials(stroop_model(accuracy, autocorrelation), n_people, rng)


def part_means(values: np.ndarray, valid: np.ndarray, run: int, n_parts: int) -> tuple[np.ndarray, ...]:
    """Means (..., K) of `values`, which are 0 where not `valid`; and who has a valid trial in every part."""
    member = np.eye(n_parts)[np.arange(N_TRIALS) // run % n_parts]
    counts = valid @ member
    return values @ member / np.maximum(counts, 1), (counts == 0) @ np.ones(n_parts) == 0


def _estimate(run: int, n_parts: int, batch: Batch) -> Estimate:
    """What `fastrel.task` gives for this split, in all samples at once."""
    means, kept = part_means(np.nan_to_num(batch.data - _MEAN_MS), np.isfinite(batch.data), run, n_parts)
    kept_first = np.argsort(~kept, axis=1, kind="stable")[..., None]
    stack = Stack(np.take_along_axis(means * kept[..., None], kept_first, axis=1), kept.sum(1))
    found = alphas_of(stack, batch.settings)
    figures = np.stack([found.values, *found.limits])[..., 0]
    return Estimate(*np.where(stack.n_people >= FEWEST_PEOPLE, figures, np.nan))


def stroop_table(
    n_people: int = 5_000_000,
    *,
    accuracy: float | Sequence[float] = (1.0, 0.8),
    autocorrelation: float | Sequence[float] = (0.0, 0.3),
    **options: Any,
) -> pd.DataFrame:
    """Green et al.'s population-level table, from `n_people` simulees for each pair of settings.

    Each row has a `coefficient`, its `estimate` and the share of people `retained`: those with a valid trial
    in every part. "reliability" is the simulees' own ratio of true to observed variance. Memory does not grow
    with `n_people`. The options are `rng`, `executor` and `progress`.

    Examples
    --------
    >>> import fastrel as fr
    >>> table = fr.simulate.stroop_table(100_000, accuracy=1, autocorrelation=0.3)
    >>> table.set_index("coefficient").estimate.round(2)[["by-1 halves", "by-4 halves"]].tolist()
    [0.87, 0.69]
    """
    settings = RunOptions(**options).settings
    if unused := sorted(options.keys() - {"rng", "executor", "progress"}):
        raise InputError(f"{option(unused[0])} does not apply to this table.")
    n_people = whole_number("n_people", n_people, 3)
    models = [stroop_model(*pair) for pair in product(as_list(accuracy), as_list(autocorrelation))]
    firsts = range(0, n_people, _TILE_PEOPLE)
    job = partial(_tile_sums, models, n_people, Settings(settings.seed))
    sums: Any = sum(run_tiles(job, firsts, len(firsts), settings, label="Simulating", threads=True))
    return pd.DataFrame(
        {"accuracy": model.accuracy, "autocorrelation": model.autocorrelation}
        | {"coefficient": name, "estimate": float(estimate), "retained": n_kept / n_people}
        for model, each in zip(models, sums, strict=True)
        for name, estimate, n_kept in _coefficients(each)
    )


def _totals(n_parts: int) -> Totals:
    return Totals(n_parts, Parts.single_items(n_parts))


def _tile_sums(models: list[StroopModel], n_people: int, settings: Settings, first: int) -> np.ndarray:
    """(models, 1 + splits, sums). The first row is for the true and the observed scores."""
    sums = np.zeros((len(models), 1 + len(SPLITS), _totals(N_TRIALS).width))
    for model, rows in zip(models, sums, strict=True):
        generator = settings.generator(Stream.SIMULATION, first)
        for start in range(first, min(first + _TILE_PEOPLE, n_people), _CHUNK_PEOPLE):
            true, values, valid = model.draw_standard(generator, min(_CHUNK_PEOPLE, n_people - start))
            valid = valid.astype(float)
            values *= valid
            whole, kept = part_means(values, valid, 1, 1)
            scores = np.stack([true, whole[:, 0]])
            rows[0, :5] += np.vstack([kept, scores, scores**2]) @ kept
            for row, split in zip(rows[1:], SPLITS.values(), strict=True):
                means, kept = part_means(values, valid, *split)
                row[: split[1] + 3] += kept @ _totals(split[1]).expand(means)
    return sums


def _coefficients(sums: np.ndarray) -> list[tuple[str, Any, float]]:
    n, totals, squares = sums[0, 0], sums[0, 1:3], sums[0, 3:5]
    with np.errstate(all="ignore"):
        rows = [("reliability", np.divide(*(squares - totals**2 / n)), n)]
        for (name, (_, n_parts)), row in zip(SPLITS.items(), sums[1:], strict=True):
            rows.append((name, _totals(n_parts).alpha(row[: n_parts + 3]), row[0]))
    return rows
