"""The estimators that a study was asked for, run on a batch of samples; and a summary of their errors."""

import reprlib
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np

from fastrel._messages import InputError, option
from fastrel.simulate.protocol import Batch, Estimate, Estimator, Population

_NO_LIMITS = (-np.inf, np.inf)


class Run(NamedTuple):
    """One estimator on some samples."""

    figures: dict[str, np.ndarray]  # (5, n_samples): value, low, high, target, reliability
    errors: dict[int, str]  # the exception that it raised, by sample


def with_names(chosen: Sequence[Any]) -> dict[str, Any]:
    """Each name or function, and each entry of a dict of them, under a name of its own."""
    named: dict[str, Any] = {}
    for each in chosen:
        name = getattr(each, "__name__", type(each).__name__) if callable(each) else each
        for key, estimator in each.items() if isinstance(each, Mapping) else [(name, each)]:
            if not (callable(estimator) or isinstance(estimator, str)):
                raise InputError(f"{option('estimators')} takes names and functions, not {estimator!r}.")
            taken = named.get(str(key), estimator) != estimator
            named[f"{key} {len(named) + 1}" if taken else str(key)] = estimator
    if not named:
        raise InputError("Give at least one value for 'estimators'.")
    return named


def batched(population: Population, chosen: Mapping[str, Any] | None) -> dict[str, Estimator]:
    """Those of the `chosen` that are the population's own; by default, all that it lists."""
    known, picked = population.estimators, {}
    for name, each in (chosen or {name: name for name in known}).items():
        try:
            if isinstance(each, str):
                picked[name] = known[each]
        except KeyError:
            raise InputError(
                f"{option('estimators')} has {each!r}, but this {population.labels.get('model')} design "
                f"offers {', '.join([*known, *getattr(known, 'on_request', ())])}."
            ) from None
    return picked


@np.errstate(all="ignore")
def run_all(
    population: Population, chosen: Mapping[str, Any] | None, batch: Batch, n_samples: int
) -> dict[str, Run]:
    own, runs = batched(population, chosen), {}
    for name, each in (chosen or own).items():
        if name in own:
            estimates, errors = _on_the_batch(name, own[name], batch, n_samples)
        else:
            estimates, errors = _on_each_sample(name, each, batch, n_samples)
        runs[name] = Run(
            {row: _as_rows(one, population.reliability) for row, one in estimates.items()}, errors
        )
    return runs


def _on_the_batch(
    name: str, estimator: Estimator, batch: Batch, n_samples: int
) -> tuple[Mapping[str, Estimate], dict[int, str]]:
    try:
        found = estimator(batch)
    except (InputError, MemoryError):  # of the design, so every batch would end alike
        raise
    except Exception as error:
        return {}, dict.fromkeys(range(n_samples), _described(error))
    return found if isinstance(found, Mapping) else {name: found}, {}


def _on_each_sample(
    name: str, function: Callable[[Any], Any], batch: Batch, n_samples: int
) -> tuple[Mapping[str, Estimate], dict[int, str]]:
    figures, errors = defaultdict[str, np.ndarray](lambda: np.full((3, n_samples), np.nan)), {}
    for sample in range(n_samples):
        try:
            found = function(deepcopy(batch.data[sample]))  # altering a copy spoils nothing for the others
        except Exception as error:
            errors[sample] = _described(error)
            continue
        for row, figure in (found if isinstance(found, Mapping) else {name: found}).items():
            figures[str(row)][:, sample] = _with_limits(figure)
    return {row: Estimate(*each) for row, each in figures.items()}, errors


def _with_limits(figure: Any) -> list[float]:
    try:
        numbers = np.array(figure, dtype=float).ravel().tolist()
    except (TypeError, ValueError):
        numbers = []
    if len(numbers) not in (1, 3):
        raise InputError(
            "An estimator must always return a number, or (number, low, high), or a dict of those. "
            f"This one gave {reprlib.repr(figure)}."
        )
    return [*numbers, *_NO_LIMITS][:3]


def _described(error: Exception) -> str:
    return f"{type(error).__name__}: {error}".removesuffix(": ")[:300]


def _as_rows(estimate: Estimate, reliability: float) -> np.ndarray:
    truth = reliability if estimate.reliability is None else estimate.reliability
    given = estimate.value, estimate.low, estimate.high, estimate.target, truth
    defaults = np.nan, *_NO_LIMITS, truth, truth
    rows = (default if each is None else each for each, default in zip(given, defaults, strict=True))
    return np.array(np.broadcast_arrays(*rows), dtype=float)


def joined(name: str, pieces: Sequence[tuple[range, Run]]) -> Run:
    """One estimator on all of a design's samples, with NaN where it failed."""
    n_samples = pieces[-1][0].stop
    figures, errors = defaultdict[str, np.ndarray](lambda: np.full((5, n_samples), np.nan)), dict[int, str]()
    for samples, run in pieces:
        errors |= {samples[at]: message for at, message in run.errors.items()}
        for row, each in run.figures.items():
            figures[row][:, samples.start : samples.stop] = each
    return Run(dict(figures) or {name: figures[name]}, errors)


def summary(figures: np.ndarray) -> dict[str, float]:
    """Bias, RMSE, coverage and width, each with its Monte Carlo error.

    They are over the samples in which the estimate is defined. An undefined interval there counts as a miss.
    """
    defined = np.isfinite(figures[0])
    value, low, high, target, reliability = figures[:, defined]
    has_limits = not (np.all(low == -np.inf) and np.all(high == np.inf))

    def covered(truth: np.ndarray) -> np.ndarray:
        return np.where(has_limits & np.isfinite(truth), (low <= truth) & (truth <= high), np.nan)

    with np.errstate(all="ignore"):
        widths = high - low
        squared = _mean("rmse", (value - reliability) ** 2)
        rmse = np.sqrt(squared["rmse"])
        return {
            "reliability": float(reliability.sum() / len(value)),
            "mean": float(value.sum() / len(value)),
            **_mean("bias", value - reliability),
            "rmse": float(rmse),
            "rmse_se": float(squared["rmse_se"] / (2 * rmse)),
            "target": float(target.sum() / len(value)),
            **_mean("target_bias", value - target),
            **_mean("coverage", covered(target)),
            **_mean("reliability_coverage", covered(reliability)),
            **_mean("width", widths[np.isfinite(widths)]),
            "n_undefined": int(np.sum(~defined)),
        }


def _mean(name: str, values: np.ndarray) -> dict[str, float]:
    n, mean = len(values), values.sum() / len(values)
    return {name: float(mean), f"{name}_se": float(np.sqrt(np.sum((values - mean) ** 2) / (n * (n - 1))))}
