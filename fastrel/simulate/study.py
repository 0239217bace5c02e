"""`fastrel.study`."""

import reprlib
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from fastrel._compute.limits import MAX_TABLE_CELLS, refuse_above
from fastrel._compute.settings import Settings, Stream
from fastrel._compute.tiles import even_ranges, run_tiles
from fastrel._flags import (
    COUNT,
    COUNTS,
    NAMES,
    Flag,
    Texts,
    assignments,
    word_or_number,
)
from fastrel._messages import InputError, Note, count, listing, option
from fastrel._options import (
    DESIGN_OPTIONS,
    LongOptions,
    at_least,
    declare,
    number_of_resamples,
    one_of,
    options_for_reading,
    whole_number,
)
from fastrel._run import analysis
from fastrel._table.table import FEWEST_PEOPLE
from fastrel.simulate import grid
from fastrel.simulate.item_models import ItemModel
from fastrel.simulate.protocol import Batch, Estimate, Estimator, Population
from fastrel.simulate.real_rows import RealRows, real_rows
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


def _typed_settings(texts: Texts) -> dict[str, list[str | float]]:
    return {name: list(map(word_or_number, values)) for name, values in assignments(texts).items()}


def _missing(name: str, value: Any) -> str:
    if not isinstance(value, str):
        raise InputError(
            f"To simulate missing cells, pass their share as in {option('vary', {name: value})}."
        )
    return one_of(name, value, ("pairwise", "listwise"))


OwnEstimator: TypeAlias = Callable[[Any], Any]


class StudyOptions(LongOptions, without=DESIGN_OPTIONS):
    model: str | Population | Sequence[str | Population] | None = declare(
        "parallel, tau-equivalent, congeneric (the default), facets, correlated-errors, "
        "specific-factors, covariance, or a task or panel model. In Python, also populations of your "
        "own.",
        NAMES,
    )
    n_people: int | Sequence[int] = declare("The sample sizes.", COUNTS, default=(50, 200))
    n_items: int | Sequence[int] | None = declare("The numbers of items; by default 10.", COUNTS)
    responses: str | Sequence[str] | None = declare("normal (the default), likert, skewed or binary.", NAMES)
    vary: Mapping[str, Any] | None = declare(
        "Other settings of the models, such as missing, each with one value or several.",
        Flag("SETTING=VALUES", _typed_settings, repeated=True),
    )
    estimators: str | OwnEstimator | Sequence[str | OwnEstimator] | None = declare(
        "By default, all that suit the model. For items: alpha, odd-even, random, best-of-K, max, "
        "corrected and each interval method. In Python, also a function from one sample to a number, or "
        "to (number, low, high).",
        NAMES,
    )
    missing: Literal["pairwise", "listwise"] = declare(
        "How to treat the unanswered items of real data.", check=_missing, default="pairwise"
    )
    n_samples: int = declare("Samples for each design.", COUNT, at_least(2), 1000)
    n_resamples: int | None = declare("Resamples of each sample.", COUNT, number_of_resamples, _RESAMPLES)


@analysis(
    StudyOptions, StudyResult, grouped=StudyResult, summary="Bias and coverage of estimators, by simulation."
)
def study(data: Any = None, *, options: StudyOptions) -> StudyResult:
    """Bias, RMSE, coverage and width of estimators, over many samples whose true reliability is known.

    The study runs every combination of the models, settings and sample sizes given.

    Parameters
    ----------
    data
        Draw samples from the rows of these data, read with `items`, `reverse`, `na` and so on, in place of
        a model. Their reliability is unknown, so each estimator is judged against its value in all the rows.

    Examples
    --------
    >>> import fastrel as fr
    >>> found = fr.study(n_people=50, n_items=12, estimators=["alpha", "max", "corrected"], n_samples=200)
    >>> found.tidy()["bias"].abs().round(2).tolist()
    [0.01, 0.06, 0.0]
    """
    _refuse_unusable(options, from_data=data is not None)
    model, n_samples, vary, estimators = options.model, options.n_samples, options.vary, options.estimators
    sizes = [
        whole_number("n_people", each, FEWEST_PEOPLE) for each in grid.as_values("n_people", options.n_people)
    ]
    refuse_above(n_samples, MAX_SAMPLES, "samples for each design", f"Lower {option('n_samples')}.")
    if not isinstance(vary, Mapping | None):
        raise InputError(
            f"{option('vary')} maps settings to values, as in {option('vary', {'missing': [0, 0.2]})}."
        )
    design = {"n_items": options.n_items, "responses": options.responses, **(vary or {})}
    design = {name: grid.as_values(name, value) for name, value in design.items() if value is not None}
    populations, notes = _populations(data, model, design, options)
    chosen = None if estimators is None else grid.as_values("estimators", estimators)
    settings = options.settings

    table = _run(populations, list(dict.fromkeys(sizes)), chosen, n_samples, settings)
    return StudyResult(
        table=table,
        n_samples=n_samples,
        n_resamples=settings.n_resamples,
        confidence_level=settings.confidence_level,
        n_people=max(sizes),
        notes=[*_notes(table), *notes],
    )


def _refuse_unusable(options: StudyOptions, *, from_data: bool) -> None:
    if options.settings.device == "gpu":
        raise InputError(
            f"A study's small samples run on CPUs. To use more of them, pass {option('executor')}."
        )
    for name in options.given:
        if not from_data and name in options_for_reading():
            raise InputError(f"{option(name)} is for reading data, but this study simulates its own.")


def _populations(
    data: Any, model: Any, design: Mapping[str, list[Any]], options: StudyOptions
) -> tuple[Sequence[Population], list[Note]]:
    if data is None:
        return grid.populations(grid.as_values("model", "congeneric" if model is None else model), design), []
    of_models = [name for name in design if name != "break_off"]
    if model is not None or of_models:
        name = "model" if model is not None else of_models[0]
        raise InputError(f"Samples come either from data or from a model. Drop the data or {option(name)}.")
    return real_rows(data, options, design.get("break_off", [0]))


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
    # The item estimators work on whole batches outside Python's lock. The user's own need not be thread-safe.
    batched = all(isinstance(each, ItemModel | RealRows) for each in populations)
    small = max(sizes) * max(each.cells_per_person for each in populations) <= _BATCH_CELLS
    threads = batched and small and not any(map(callable, chosen or ()))
    results = run_tiles(job, tiles, len(tiles), settings, label="Simulating", threads=threads)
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


def _notes(table: pd.DataFrame) -> list[Note]:
    notes = []
    if (table.groupby("design")["reliability"].count() == 0).any():
        notes.append(
            Note(
                "unknown-reliability",
                "Where the true reliability is unknown, estimators are judged against their targets alone.",
            )
        )
    undefined = table.groupby("estimator", sort=False)["n_undefined"].max()
    if cases := [f"{name} (up to {count(most, 'sample')})" for name, most in undefined.items() if most]:
        notes.append(
            Note(
                "undefined-estimates",
                "Some estimates were undefined and left out, so these rest on fewer samples: "
                f"{listing(cases)}.",
                serious=True,
            )
        )
    return notes
