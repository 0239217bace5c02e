"""`fastrel.study`."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from os import PathLike
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from fastrel._compute.limits import MAX_TABLE_CELLS, refuse_above
from fastrel._compute.settings import Settings, Stream
from fastrel._compute.tiles import even_ranges, run_tiles
from fastrel._flags import (
    COUNT,
    COUNTS,
    FILE,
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
from fastrel.simulate.checkpoint import Checkpoint
from fastrel.simulate.estimators import Run, batched, joined, run_all, summary, with_names
from fastrel.simulate.item_models import ItemModel
from fastrel.simulate.populations import MAX_DESIGNS, RealRows, as_values, of_models, real_rows
from fastrel.simulate.protocol import Batch, Population
from fastrel.simulate.study_result import StudyResult

MAX_SAMPLES = 1_000_000
_RESAMPLES = 1000
_MOST_SAMPLES_KEPT = 10**7  # over all designs and estimators
# A batch's size decides which random numbers it gets, so it depends on nothing but the design.
_BATCH_CELLS, _MOST_IN_BATCH = 2**19, 250


class _Design(NamedTuple):
    population: Population
    n_people: int

    @property
    def n_cells(self) -> int:
        return self.n_people * self.population.cells_per_person


def _typed_settings(texts: Texts) -> dict[str, list[str | float]]:
    return {name: list(map(word_or_number, values)) for name, values in assignments(texts).items()}


def _missing(name: str, value: Any) -> str:
    if not isinstance(value, str):
        raise InputError(
            f"To simulate missing cells, pass their share as in {option('vary', {name: value})}."
        )
    return one_of(name, value, ("pairwise", "listwise"))


def _path(name: str, value: Any) -> Any:
    if not isinstance(value, str | PathLike) or not str(value):
        raise InputError(f"{option(name)} must be a file's path, not {value!r}.")
    return value


NameOrFunction: TypeAlias = str | Callable[[Any], Any]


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
    estimators: NameOrFunction | Sequence[NameOrFunction] | Mapping[str, NameOrFunction] | None = declare(
        "By default, the model's usual ones. For items: alpha, odd-even, random, best-of-K, max, corrected "
        "and each interval method; and if named, lambda2, mu2, mu3, omega, glb, corrected-glb and "
        "lambda4-q05, -q50 or -q95. In Python, also a function from one sample to a number, to (number, "
        "low, high) or to a dict of those; and a dict gives estimators their names.",
        NAMES,
    )
    missing: Literal["pairwise", "listwise"] = declare(
        "How to treat the unanswered items of real data.", check=_missing, default="pairwise"
    )
    n_samples: int = declare("Samples for each design.", COUNT, at_least(2), 1000)
    n_resamples: int | None = declare("Resamples of each sample.", COUNT, number_of_resamples, _RESAMPLES)
    checkpoint: str | PathLike[str] | None = declare(
        "A file in which finished designs are kept, and from which the same call takes them up again.",
        FILE,
        _path,
    )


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
    sizes = [
        whole_number("n_people", each, FEWEST_PEOPLE) for each in as_values("n_people", options.n_people)
    ]
    populations, notes = _populations(data, options)
    refuse_above(len(populations) * len(sizes), MAX_DESIGNS, "designs", "Vary fewer settings.")
    designs = [_Design(*each) for each in product(populations, dict.fromkeys(sizes))]
    chosen = None if options.estimators is None else with_names(as_values("estimators", options.estimators))
    for design in designs:
        batched(design.population, chosen)  # refuses an unknown name before any sample is drawn
        refuse_above(design.n_cells, MAX_TABLE_CELLS, "values in one sample", f"Lower {option('n_people')}.")
    table, samples, failures = _tabulated(designs, _finished(designs, chosen, options))
    return StudyResult(
        table=table,
        samples=samples,
        n_samples=options.n_samples,
        n_resamples=options.settings.n_resamples,
        confidence_level=options.settings.confidence_level,
        n_people=max(sizes),
        notes=[*failures, *_notes(table), *notes],
    )


def _refuse_unusable(options: StudyOptions, *, from_data: bool) -> None:
    if options.settings.device == "gpu":
        raise InputError(
            f"A study's small samples run on CPUs. To use more of them, pass {option('executor')}."
        )
    refuse_above(options.n_samples, MAX_SAMPLES, "samples for each design", f"Lower {option('n_samples')}.")
    if not isinstance(options.vary, Mapping | None):
        raise InputError(
            f"{option('vary')} maps settings to values, as in {option('vary', {'missing': [0, 0.2]})}."
        )
    for name in options.given:
        if not from_data and name in options_for_reading():
            raise InputError(f"{option(name)} is for reading data, but this study simulates its own.")


def _populations(data: Any, options: StudyOptions) -> tuple[Sequence[Population], list[Note]]:
    given = {"n_items": options.n_items, "responses": options.responses, **(options.vary or {})}
    settings = {name: as_values(name, value) for name, value in given.items() if value is not None}
    if data is None:
        return of_models(
            as_values("model", "congeneric" if options.model is None else options.model), settings
        ), []
    break_offs = settings.pop("break_off", [0])
    if options.model is not None or settings:
        name = "model" if options.model is not None else next(iter(settings))
        raise InputError(f"Samples come either from data or from a model. Drop the data or {option(name)}.")
    return real_rows(data, options, break_offs)


def _finished(
    designs: list[_Design], chosen: Mapping[str, Any] | None, options: StudyOptions
) -> Iterator[dict[str, Run]]:
    """Each design's runs in turn: from the checkpoint if they are there, and otherwise into it."""
    settings, n_samples = options.settings, options.n_samples
    call = designs, chosen, n_samples, settings.seed, settings.n_resamples, settings.confidence_level
    checkpoint = Checkpoint(options.checkpoint, call) if options.checkpoint else None
    batches = {
        at: even_ranges(n_samples, min(_BATCH_CELLS // design.n_cells, _MOST_IN_BATCH))
        for at, design in enumerate(designs)
        if not (checkpoint and at in checkpoint.finished)
    }
    tiles = [(at, samples) for at, own in batches.items() for samples in own]
    job = partial(_run_tile, designs, chosen, replace(settings, executor=None, progress=False))
    # The item estimators work on whole batches outside Python's lock. The user's own need not be thread-safe.
    threads = not any(map(callable, (chosen or {}).values())) and all(
        isinstance(design.population, ItemModel | RealRows) and design.n_cells <= _BATCH_CELLS
        for design in designs
    )
    results = run_tiles(job, tiles, len(tiles), settings, label="Simulating", threads=threads)
    for at in range(len(designs)):
        if checkpoint and at not in batches:
            yield checkpoint.runs(at, n_samples)
            continue
        pieces = list(zip(batches[at], results, strict=False))
        runs = {
            name: joined(name, [(samples, each[name]) for samples, each in pieces]) for name in pieces[0][1]
        }
        if checkpoint:
            checkpoint.keep(at, runs)
        yield runs
    list(results)  # lets the progress bar finish


def _run_tile(
    designs: list[_Design], chosen: Mapping[str, Any] | None, settings: Settings, tile: tuple[int, range]
) -> dict[str, Run]:
    (population, n_people), samples = designs[tile[0]], tile[1]
    # Designs share their random numbers, so a design's result does not depend on the rest of the grid.
    generator = settings.generator(Stream.SIMULATION, n_people, samples.start)
    own_settings = replace(settings, seed=int(generator.integers(2**53)))
    batch = Batch(population.draw(generator, len(samples), n_people), n_people, own_settings)
    return run_all(population, chosen, batch, len(samples))


def _tabulated(
    designs: list[_Design], finished: Iterator[dict[str, Run]]
) -> tuple[pd.DataFrame, pd.DataFrame | None, list[Note]]:
    """The table, the samples unless they are very many, and a note on each estimator that failed."""
    rows, kept, failures, n_kept = list[dict[str, Any]](), list[Any](), defaultdict(list), 0
    for number, (design, runs) in enumerate(zip(designs, finished, strict=True), 1):
        cell = {"design": number, **design.population.labels, "n_people": design.n_people}
        n_users = Counter(row for run in runs.values() for row in run.figures)
        for name, run in runs.items():
            if run.errors:
                failures[name].append((len(run.errors), number, *min(run.errors.items())))
            for row, figures in run.figures.items():
                label = row if row == name or n_users[row] == 1 else f"{name}: {row}"
                rows.append(cell | {"estimator": label} | summary(figures))
                n_kept += figures.shape[1]
                kept += [(figures, run.errors)] * (n_kept <= _MOST_SAMPLES_KEPT)
    labels = [name for design in designs for name in design.population.labels]
    table = pd.DataFrame(rows, columns=list(dict.fromkeys(["design", *labels, *rows[0]])))
    samples = _samples(table.loc[:, :"estimator"], kept) if len(kept) == len(rows) else None
    return table, samples, [_failure_note(name, each) for name, each in failures.items()]


def _samples(labels: pd.DataFrame, kept: list[tuple[np.ndarray, dict[int, str]]]) -> pd.DataFrame:
    figures = np.stack([each for each, _ in kept], axis=1)
    _, n_rows, n_samples = figures.shape
    figures[1:3][np.isinf(figures[1:3])] = np.nan
    errors = np.full((n_rows, n_samples), None)
    for row, (_, own) in zip(errors, kept, strict=True):
        row[list(own)] = list(own.values())
    columns = dict(
        zip(("estimate", "low", "high", "target", "reliability"), figures.reshape(5, -1), strict=True)
    )
    repeated = labels.take(np.arange(n_rows).repeat(n_samples)).reset_index(drop=True)
    return repeated.assign(
        sample=np.tile(np.arange(1, n_samples + 1), n_rows), **columns, error=errors.ravel()
    )


def _failure_note(name: str, failures: list[tuple[int, int, int, str]]) -> Note:
    """`failures` has each design's count of them, its number, and its first sample and message."""
    _, design, sample, message = failures[0]
    return Note(
        "estimator-failed",
        f"{name} raised an exception in {count(sum(each[0] for each in failures), 'sample')}, first in "
        f"design {design}, sample {sample + 1}: {message.rstrip('.')}.",
        serious=True,
    )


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
