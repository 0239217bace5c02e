"""What the generators and estimators share: one sample, and a public call on each of a batch's."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pandas as pd

from fastrel._compute.limits import MAX_SIMULATED_VALUES, refuse_above
from fastrel._compute.settings import Stream
from fastrel._messages import InputError, option
from fastrel._options import RunOptions, whole_number
from fastrel.simulate.protocol import Estimate, Population


def one_sample(population: Population, n_people: Any, rng: int | np.random.Generator) -> Any:
    """What each public generator draws."""
    n_people = whole_number("n_people", n_people, 1)
    n_values = n_people * population.cells_per_person
    refuse_above(n_values, MAX_SIMULATED_VALUES, "values to simulate", f"Lower {option('n_people')}.")
    generator = RunOptions(rng=rng).settings.generator(Stream.SIMULATION)
    return population.draw(generator, 1, n_people)[0]


def long_answers(scores: np.ndarray, dtype: Any = float) -> pd.DataFrame:
    """From (people, waves, items) to columns person, wave, Q1, Q2..., without the waves that were missed."""
    person, wave = np.nonzero(~np.isnan(scores).all(-1))
    items = {f"Q{number}": each for number, each in enumerate(scores[person, wave].astype(dtype).T, 1)}
    return pd.DataFrame({"person": person + 1, "wave": wave + 1, **items})


def analysed(samples: Iterable[Any], analyse: Callable[[Any], Any]) -> list[Any]:
    """Each sample's result, or None if it was refused, which a study counts as undefined."""
    results = []
    for sample in samples:
        try:
            results.append(analyse(sample))
        except InputError:
            results.append(None)
    return results


def estimate_from(
    results: Iterable[Any],
    figures: Callable[[Any], tuple[Any, Any]] = lambda result: (result.estimate, result.interval),
    **truth: Any,
) -> Estimate:
    """From what `analysed` gave. `figures` takes a result to its value and its limits, or None for those."""
    pairs = [(np.nan, None) if result is None else figures(result) for result in results]
    value, low, high = np.array([[value, *(limits or (np.nan, np.nan))] for value, limits in pairs]).T
    return Estimate(value, low, high, **truth)
