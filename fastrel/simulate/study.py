"""`fastrel.study`."""

import reprlib
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any, NamedTuple, Unpack

import numpy as np
import pandas as pd

from fastrel._engine.limits import MAX_TABLE_CELLS, refuse_above
from fastrel._engine.settings import Settings, Stream
from fastrel._engine.tiles import even_ranges, run_tiles
from fastrel._input.options import ItemOptions, Options, RunOptions, parse_options, whole_number
from fastrel._input.subsets import FEWEST_PEOPLE
from fastrel._messages import InputError, count, listing, option
from fastrel.simulate import grid
from fastrel.simulate.protocol import Batch, Estimate, Estimator, Population
from fastrel.simulate.real_rows import real_rows
from fastrel.simulate.study_result import StudyResult
from fastrel.simulate.summary import as_columns, summarise_samples

MAX_SAMPLES = 1_000_000
_RESAMPLES = 1000
# A batch's size decides which random numbers it gets, so it depends on nothing but the design.
_BATCH_CELLS, _MOST_IN_BATCH = 2**19, 250


class _Tile(NamedTuple):
    population: int
    n_people: int
    samples: range


def study(
    data: Any = None,
    *,
    model: str | Population | Sequence[str | Population] | None = None,
    n_people: int | Sequence[int] = (50, 200),
    n_items: int | Sequence[int] | None = None,
    responses: str | Sequence[str] | None = None,
    vary: Mapping[str, Any] | None = None,
    estimators: str | Callable[[Any], Any] | Sequence[str | Callable[[Any], Any]] | None = None,
    n_samples: int = 1000,
    **options: Unpack[ItemOptions],
) -> StudyResult:
    """Bias, RMSE, coverage and width of estimators, over many samples whose true reliability is known.

    The study runs every combination of the models, settings and sample sizes given.

    Parameters
    ----------
    data
        Draw samples from the rows of these data, read with `items`, `reverse`, `na` and so on, in place of
        a model. Their reliability is unknown, so each estimator is judged against its value in all the rows.
    model
        Names as in `fastrel.simulate.items` ("congeneric" by default), or populations of your own.
    n_people, n_items, responses
        One value or several of each.
    vary
        Other settings of the models, each with one value or a list: `{"missing": [0, 0.2]}`.
    estimators
        All that suit the model, by default. For items: "alpha", "odd-even", "random", "best-of-K", "max",
        "corrected", and each `method` of `fastrel.alpha`. A function of your own gets one sample and
        returns a number or (number, low, high).
    n_samples
        Samples for each combination.
    **options
        `confidence_level`, `n_resamples` (1,000 here), `rng`, `executor`, `progress` and `memory_mb`.

    Examples
    --------
    >>> import fastrel as fr
    >>> found = fr.study(n_people=50, n_items=12, estimators=["alpha", "max", "corrected"], n_samples=200)
    >>> found.tidy()["bias"].abs().round(2).tolist()
    [0.01, 0.06, 0.0]
    """
    if data is None and "missing" in options:
        raise InputError(
            f"To simulate missing cells, pass their share as in {option('vary', {'missing': 0.1})}."
        )
    if unknown := {
        name: value for name, value in options.items() if name not in ItemOptions.__optional_keys__
    }:
        raise TypeError(
            f"Unknown option {listing(unknown)}. A model's settings go in {option('vary', unknown)}."
        )
    parsed = parse_options(options)
    _refuse_unusable(parsed, from_data=data is not None)
    sizes = [whole_number("n_people", each, FEWEST_PEOPLE) for each in grid.as_values("n_people", n_people)]
    n_samples = whole_number("n_samples", n_samples, 2)
    refuse_above(n_samples, MAX_SAMPLES, "samples for each design", f"Lower {option('n_samples')}.")
    if not isinstance(vary, Mapping | None):
        raise InputError(
            f"{option('vary')} maps settings to values, as in {option('vary', {'missing': [0, 0.2]})}."
        )
    design = {"n_items": n_items, "responses": responses, **(vary or {})}
    design = {name: grid.as_values(name, value) for name, value in design.items() if value is not None}
    populations, notes = _populations(data, model, design, parsed)
    chosen = None if estimators is None else grid.as_values("estimators", estimators)
    settings = parsed.settings_with(usual_resamples=_RESAMPLES)

    table = _run(populations, list(dict.fromkeys(sizes)), chosen, n_samples, settings)
    own = {"model": model, "n_people": sizes, "n_items": n_items, "responses": responses, "vary": vary}
    return StudyResult(
        table=table,
        n_samples=n_samples,
        n_resamples=settings.n_resamples,
        confidence_level=settings.confidence_level,
        n_people=max(sizes),
        notes=[*_notes(table), *notes],
        call="study",
        options=parsed.record(**own, estimators=chosen, n_samples=n_samples),
    )


def _refuse_unusable(options: Options, *, from_data: bool) -> None:
    if options.settings.device == "gpu":
        raise InputError(
            f"A study's small samples run on CPUs. To use more of them, pass {option('executor')}."
        )
    for name in options.given:
        if name in ("weights", "strata", "cluster"):
            raise InputError(f"A study draws simple random samples, so it cannot use {option(name)}.")
        if not from_data and name not in RunOptions.__optional_keys__:
            raise InputError(f"{option(name)} is for reading data, but this study simulates its own.")


def _populations(
    data: Any, model: Any, design: Mapping[str, list[Any]], options: Options
) -> tuple[Sequence[Population], list[str]]:
    if data is None:
        return grid.populations(grid.as_values("model", "congeneric" if model is None else model), design), []
    if model is not None or design:
        name = "model" if model is not None else next(iter(design))
        raise InputError(f"Samples come either from data or from a model. Drop the data or {option(name)}.")
    return real_rows(data, options)


def _run(
    populations: Sequence[Population],
    sizes: list[int],
    chosen: list[Any] | None,
    n_samples: int,
    settings: Settings,
) -> pd.DataFrame:
    refuse_above(len(populations) * len(sizes), grid.MAX_DESIGNS, "designs", "Vary fewer settings.")
    batches = {}
    for (index, population), n_people in product(enumerate(populations), sizes):
        _estimators(population, chosen)  # refuses an unknown name before any sample is drawn
        cells = n_people * population.cells_per_person
        refuse_above(cells, MAX_TABLE_CELLS, "values in one sample", f"Lower {option('n_people')}.")
        batches[index, n_people] = even_ranges(n_samples, min(_BATCH_CELLS // cells, _MOST_IN_BATCH))
    job = partial(_run_tile, populations, chosen, replace(settings, executor=None, progress=False))
    tiles = [_Tile(*cell, samples) for cell, ranges in batches.items() for samples in ranges]
    rows: list[dict[str, Any]] = []
    found = defaultdict(list)
    results = run_tiles(job, tiles, len(tiles), settings, label="Simulating", threads=False)
    for tile, result in zip(tiles, results, strict=True):
        for name, columns in result.items():
            found[name].append(columns)
        if tile.samples.stop == n_samples:
            number = rows[-1]["design"] + 1 if rows else 1
            cell = {"design": number, **populations[tile.population].labels, "n_people": tile.n_people}
            rows += [
                cell | {"estimator": name} | summarise_samples(np.hstack(each))
                for name, each in found.items()
            ]
            found.clear()
    labels = [name for population in populations for name in population.labels]
    return pd.DataFrame(rows, columns=list(dict.fromkeys(["design", *labels, *rows[0]])))


def _run_tile(
    populations: Sequence[Population], chosen: list[Any] | None, settings: Settings, tile: _Tile
) -> dict[str, np.ndarray]:
    population = populations[tile.population]
    # Designs share their random numbers, so a design's result does not depend on the rest of the grid.
    generator = settings.generator(Stream.SIMULATION, tile.n_people, tile.samples.start)
    own_settings = replace(settings, seed=int(generator.integers(2**53)))
    batch = Batch(population.draw(generator, len(tile.samples), tile.n_people), tile.n_people, own_settings)
    found = {}
    with np.errstate(all="ignore"):
        for name, estimator in _estimators(population, chosen, len(tile.samples)).items():
            result = estimator(batch)
            for row, estimate in (result if isinstance(result, Mapping) else {name: result}).items():
                found[row] = as_columns(estimate, population.reliability)
    return found


def _estimators(
    population: Population, chosen: list[Any] | None, n_samples: int = 0
) -> Mapping[str, Estimator]:
    known = population.estimators
    if chosen is None:
        return known
    picked: dict[str, Estimator] = {}
    for each in chosen:
        if callable(each):
            name = getattr(each, "__name__", type(each).__name__)
            if name in picked or name in known:
                name = f"{name} {len(picked) + 1}"
            picked[name] = partial(_one_by_one, each, n_samples)
            continue
        try:
            picked[each] = known[each]
        except (KeyError, TypeError):
            raise InputError(
                f"{option('estimators')} has {each!r}, but this {population.labels.get('model')} design "
                f"offers {', '.join(known)}."
            ) from None
    return picked


def _one_by_one(function: Callable[[Any], Any], n_samples: int, batch: Batch) -> Estimate:
    # A copy, so that a function which alters its sample spoils nothing for the others.
    results = [function(deepcopy(batch.data[sample])) for sample in range(n_samples)]
    try:
        values = np.array(results, dtype=float).reshape(n_samples, -1)
    except (TypeError, ValueError):
        values = np.empty((0, 0))
    if values.shape[1] not in (1, 3):
        raise InputError(
            "An estimator must always return a number, or always (number, low, high). "
            f"This one began with {reprlib.repr(results[0])}."
        )
    return Estimate(*values.T)


def _notes(table: pd.DataFrame) -> list[str]:
    notes = []
    if (table.groupby("design")["reliability"].count() == 0).any():
        notes.append(
            "Where the true reliability is unknown, estimators are judged against their targets alone."
        )
    undefined = table.groupby("estimator", sort=False)["n_undefined"].max()
    if cases := [f"{name} (up to {count(most, 'sample')})" for name, most in undefined.items() if most]:
        notes.append(
            f"Some estimates were undefined and left out, so these rest on fewer samples: {listing(cases)}."
        )
    return notes
