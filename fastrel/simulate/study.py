"""`fastrel.study`: its designs, from models or real rows, and the table of their runs."""

import inspect
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from os import PathLike
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from fastrel import simulate
from fastrel._compute.limits import MAX_TABLE_CELLS, refuse_above
from fastrel._compute.settings import Settings, Stream
from fastrel._compute.tiles import even_ranges, run_tiles
from fastrel._flags import COUNT, COUNTS, FILE, NAMES, Flag, Texts, assignments, word_or_number
from fastrel._load.items import load_items
from fastrel._messages import InputError, Note, count, known_as, listing, option
from fastrel._options import (
    DESIGN_OPTIONS,
    LongOptions,
    at_least,
    declare,
    in_range,
    number_of_resamples,
    one_of,
    options_for_reading,
    whole_number,
)
from fastrel._run import analysis
from fastrel._table.table import FEWEST_PEOPLE
from fastrel.simulate.checkpoint import Checkpoint
from fastrel.simulate.estimators import Run, batched, joined, run_all, summary, with_names
from fastrel.simulate.item_estimators import ItemEstimators
from fastrel.simulate.item_models import MODELS, ItemModel, item_model, stop_halfway
from fastrel.simulate.protocol import Batch, Estimator, Population
from fastrel.simulate.study_result import StudyResult

MAX_SAMPLES, MAX_DESIGNS = 1_000_000, 10_000
_EVERY_ITEM_MODEL = ("n_items", "responses", "missing", "reliability", "true_scores", "break_off")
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
    n_resamples: int | None = declare("Resamples of each sample.", COUNT, number_of_resamples, 1000)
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
    sizes = [whole_number("n_people", n, FEWEST_PEOPLE) for n in _as_values("n_people", options.n_people)]
    populations, notes = _populations(data, options)
    refuse_above(len(populations) * len(sizes), MAX_DESIGNS, "designs", "Vary fewer settings.")
    designs = [_Design(*each) for each in product(populations, dict.fromkeys(sizes))]
    chosen = None if options.estimators is None else with_names(_as_values("estimators", options.estimators))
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
    settings = {name: _as_values(name, value) for name, value in given.items() if value is not None}
    if data is None:
        models = _as_values("model", "congeneric" if options.model is None else options.model)
        return _of_models(models, settings), []
    break_offs = settings.pop("break_off", [0])
    if options.model is not None or settings:
        name = "model" if options.model is not None else next(iter(settings))
        raise InputError(f"Samples come either from data or from a model. Drop the data or {option(name)}.")
    return _real_rows(data, options, break_offs)


def _as_values(name: str, value: Any) -> list[Any]:
    """One value or several, as a list."""
    values = list(value) if isinstance(value, list | tuple | range | np.ndarray) else [value]
    if not values:
        raise InputError(f"Give at least one value for {name!r}.")
    return [each.item() if isinstance(each, np.generic) else each for each in values]


def _of_models(models: list[Any], settings: Mapping[str, list[Any]]) -> list[Population]:
    """A named model takes those of the settings that it has. Each setting must suit some model."""
    built: list[Population] = []
    unused, offered = dict.fromkeys(settings), list[str]()
    for model in models:
        if not isinstance(model, str):
            built.append(_checked(model))
            continue
        name = one_of("model", model.replace("_", "-"), [*MODELS, *simulate.OTHER_MODELS])
        build, known = _builder(name)
        offered += known
        own = {key: values for key, values in settings.items() if key in known}
        unused = {key: None for key in unused if key not in own}
        size = len(built) + int(np.prod([len(values) for values in own.values()], dtype=float))
        refuse_above(size, MAX_DESIGNS, "designs", "Vary fewer settings.")
        # Most of a model's settings are given in `vary`, and are no options of the study.
        with known_as({key: repr(key) for key in known if key not in ("n_items", "responses")}):
            try:
                built += [build(**dict(zip(own, values, strict=True))) for values in product(*own.values())]
            except InputError as error:
                raise InputError(str(error)) from None  # its ways on become plain words
    if unused:
        raise InputError(
            f"No model named in {option('model')} has the setting {next(iter(unused))!r}. "
            f"They take {', '.join(dict.fromkeys(offered)) or 'none'}."
        )
    return built


def _builder(name: str) -> tuple[Any, list[str]]:
    if name in MODELS:
        return lambda **settings: item_model(name, **settings), [*_EVERY_ITEM_MODEL, *MODELS[name]]
    build = getattr(simulate, simulate.OTHER_MODELS[name])
    return build, list(inspect.signature(build).parameters)


def _checked(model: Any) -> Population:
    needed = ("draw", "reliability", "labels", "cells_per_person", "estimators")
    if lacking := [name for name in needed if not hasattr(model, name)]:
        raise InputError(
            f"{option('model')} takes names, or populations such as fastrel.simulate.item_model(...). "
            f"This {type(model).__name__} has no {lacking[0]!r}."
        )
    return model


@dataclass(frozen=True, eq=False)
class RealRows:
    """Real data, whose alpha and split-halves are those of all the rows. Their reliability is unknown."""

    labels: Mapping[str, Any]
    rows: np.ndarray
    covariance: np.ndarray
    gaps: bool
    break_off: float = 0.0
    reliability = np.nan

    @property
    def cells_per_person(self) -> int:
        return self.rows.shape[1]

    @property
    def estimators(self) -> Mapping[str, Estimator]:
        return ItemEstimators(self.covariance, gaps=bool(self.gaps or self.break_off))

    def draw(self, generator: np.random.Generator, n_samples: int, n_people: int) -> np.ndarray:
        """With replacement, so that a sample's people are independent however few rows there are."""
        scores = self.rows[generator.integers(len(self.rows), size=n_samples * n_people)]
        if self.break_off:
            stop_halfway(scores, self.break_off, generator)
        return scores.reshape(n_samples, n_people, -1)


def _real_rows(data: Any, options: StudyOptions, break_offs: list[Any]) -> tuple[list[RealRows], list[Note]]:
    """One population for each scale, group and share who break off; and the notes on reading them."""
    subsets, notes = load_items(data, options)
    populations = []
    for subset in subsets:
        scores = subset.load()
        size = scores.n_people * len(scores.names)
        refuse_above(size, MAX_TABLE_CELLS, "answers to draw from", f"Take some rows with {option('where')}.")
        labels = {"model": "real rows", **{str(name): each for name, each in subset.labels.items()}}
        rows = np.asarray(scores.sample.block(slice(0, scores.n_people))) + scores.sample.centre
        described = labels | {"n_items": len(scores.names), "n_rows": scores.n_people}
        for share in (in_range("break_off", each, -0.9, 0.9) for each in break_offs):
            shown = described | {"break_off": share} if share else described
            populations.append(RealRows(shown, rows, scores.covariance.matrix, scores.gaps, share))
        notes = [*scores.notes, *notes]
    return populations, list(dict.fromkeys(notes))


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
                if n_kept <= _MOST_SAMPLES_KEPT:
                    kept.append((figures, run.errors))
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
    names = "estimate", "low", "high", "target", "reliability"
    columns = dict(zip(names, figures.reshape(5, -1), strict=True), error=errors.ravel())
    repeated = labels.take(np.arange(n_rows).repeat(n_samples)).reset_index(drop=True)
    return repeated.assign(sample=np.tile(np.arange(1, n_samples + 1), n_rows), **columns)


def _failure_note(name: str, failures: list[tuple[int, int, int, str]]) -> Note:
    """`failures` has each design's count of them, its number, and its first sample and message."""
    _, design, sample, message = failures[0]
    text = f"{name} raised an exception in {count(sum(each[0] for each in failures), 'sample')}, first in "
    text += f"design {design}, sample {sample + 1}: {message.rstrip('.')}."
    return Note("estimator-failed", text, serious=True)


def _notes(table: pd.DataFrame) -> list[Note]:
    notes = []
    if (table.groupby("design")["reliability"].count() == 0).any():
        text = "Where the true reliability is unknown, estimators are judged against their targets alone."
        notes.append(Note("unknown-reliability", text))
    undefined = table.groupby("estimator", sort=False)["n_undefined"].max()
    if cases := [f"{name} (up to {count(most, 'sample')})" for name, most in undefined.items() if most]:
        text = "Some estimates were undefined and left out, so these rest on fewer samples"
        notes.append(Note("undefined-estimates", f"{text}: {listing(cases)}.", serious=True))
    return notes
