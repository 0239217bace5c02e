"""`fastrel.measures`: the reliability of thousands of measures, with a band that holds for all together.

Over trials, a person has a score x and its squared standard error e, and split_half = 1 - mean(e) / var(x).
Over sessions, the ICCs come from the two-way mean squares. Each tile of measures is one stack for `infer`.

The band's limits leave a smaller tail than the pointwise ones. Measures that are alike count as fewer tests:
random weights on the people's influence values show how far the furthest of all the measures strays.
"""

import io
import math
import os
from dataclasses import field, replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from fastrel._compute.arrays import Array, namespace, pad_rows, spans
from fastrel._compute.backend import Backend, choose_backend
from fastrel._compute.features import Features
from fastrel._compute.limits import MAX_TABLE_CELLS, refuse_above
from fastrel._compute.settings import Settings, Stream
from fastrel._compute.tiles import even_ranges, expect_large_steps, on_all_cores, run_tiles
from fastrel._inference.infer import infer
from fastrel._inference.intervals import DEFAULT_METHOD, few_people_notes, jackknife_limits
from fastrel._inference.jackknife import Jackknife, Spread, ratio_without_each
from fastrel._inference.statistic import RELIABILITY, Replicates, Stack, Statistic, fisher_scale
from fastrel._load.measures import Measures, MeasuresOptions, load_measures
from fastrel._messages import NO_VALUE, InputError, Note, WayOn, count
from fastrel._methods.task.coefficient import with_guessers
from fastrel._options import in_range, proportion
from fastrel._report import references
from fastrel._report.files import check_outputs, write_whole
from fastrel._report.result import NOT_IN_JSON, InferredResult, plain
from fastrel._report.view import Estimate, Table, View, number
from fastrel._run import analysis
from fastrel._table.table import FEWEST_PEOPLE

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_TILE_SCORES = {"cpu": 2**16, "gpu": 2**20}  # people x measures
_FEWEST_IN_A_TILE, _COSINES_IN_CACHE, _BAND_STEP = 256, 2**18, 2**14
_SECONDS_PER_PRODUCT = 2e-11
_MAPS = ("estimate", "interval", "band", "coefficients", "intervals", "bands", "trials_needed")
_MARKS = (0.4, 0.6, 0.8)
_METHODS = {
    "trials": ("split-half reliability (over all splits)", references.GREEN),
    "sessions": ("ICC for absolute agreement", references.SHROUT_FLEISS),
}


class MeasuresResult(InferredResult):
    """The result of `fastrel.measures`. A map has the measures' shape and labels, and is NaN where undefined.

    Attributes
    ----------
    estimate, interval, band
        The map of `split_half`, or of `ICC2` over sessions; its pointwise limits (2, *measures); and limits
        that hold for all measures together.
    coefficients, intervals, bands
        The same for each coefficient: `split_half`; or `ICC2` and `ICC3`.
    n_measures, n_undefined
        The measures, and those without an estimate, being constant or empty.
    repeats, n_repeats
        "trials" or "sessions", and how many a person usually has.
    contrast
        The two conditions whose difference is scored, or None.
    target, trials_needed
        A reliability, and over trials the map of `trials_for` it.
    """

    estimate: Any = field(metadata=NOT_IN_JSON)
    interval: Any = field(metadata=NOT_IN_JSON)
    band: Any = field(metadata=NOT_IN_JSON)
    coefficients: dict[str, Any] = field(metadata=NOT_IN_JSON)
    intervals: dict[str, Any] = field(metadata=NOT_IN_JSON)
    bands: dict[str, Any] = field(metadata=NOT_IN_JSON)
    n_measures: int
    n_undefined: int
    repeats: str
    n_repeats: float
    contrast: list[Any] | None
    target: float
    trials_needed: Any = field(init=False, metadata=NOT_IN_JSON)
    _n_trials: np.ndarray = field(metadata=NOT_IN_JSON)
    _axes: dict[Any, pd.Index] = field(metadata=NOT_IN_JSON)

    def __post_init__(self) -> None:
        super().__post_init__()
        vars(self).update(trials_needed=self.trials_for(self.target) if self.repeats == "trials" else None)

    def above(self, reliability: float) -> Any:
        """The map of where the whole band lies above this reliability."""
        lows = self.band.iloc[0] if isinstance(self.band, pd.DataFrame) else self.band[0]
        return lows > in_range("reliability", reliability, -1, 1)

    def trials_for(self, target: float) -> Any:
        """The map of the trials that each person needs, in all scored conditions together.

        It is infinite where the estimate is not positive, so that no number will do.
        """
        if self.repeats != "trials":
            raise InputError("Trials can be projected only from trials, and these data are sessions.")
        target, positive = proportion("target", target), np.maximum(self.estimate, 0)
        with np.errstate(divide="ignore"):
            return np.maximum(np.ceil(self._n_trials * target / (1 - target) * (1 / positive - 1) - 1e-9), 1)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write `estimate` to a .npy file; or to a .npz file, every map under a name such as "ICC3_band"."""
        maps = {name: getattr(self, name) for name in ("estimate", "interval", "band", "trials_needed")}
        for name, values in self.coefficients.items():
            maps |= {name: values, f"{name}_interval": self.intervals[name], f"{name}_band": self.bands[name]}
        check_outputs({"maps": path})
        contents = io.BytesIO()
        if os.fspath(path).lower().endswith(".npy"):
            np.save(contents, self.estimate)
        else:
            np.savez(contents, **{name: each for name, each in maps.items() if each is not None})
        write_whole(path, contents.getvalue())

    def tidy(self) -> pd.DataFrame:
        """A row for each coefficient and measure."""
        places = np.unravel_index(np.arange(self.n_measures), np.shape(self.estimate) or 1)
        labels = {name: index[at] for (name, index), at in zip(self._axes.items(), places, strict=False)}
        tables = []
        for name, values in self.coefficients.items():
            limits = np.reshape([self.intervals[name], self.bands[name]], (4, -1))
            figures = dict(zip(("low", "high", "band_low", "band_high"), limits, strict=True))
            figures |= {} if self.trials_needed is None else {"trials_needed": np.ravel(self.trials_needed)}
            tables.append(
                pd.DataFrame(labels | {"coefficient": name, "estimate": np.ravel(values)} | figures)
            )
        return pd.concat(tables, ignore_index=True)

    def all_estimates(self) -> list[Estimate]:
        return [
            Estimate(
                row["coefficient"],
                row["estimate"],
                (row["low"], row["high"]),
                method=DEFAULT_METHOD,
                labels={name: row[name] for name in self._axes},
            )
            for row in self.tidy().to_dict("records")
        ]

    def key_figures(self) -> list[Estimate]:
        return [Estimate(f"median {name}", np.nanmedian(each)) for name, each in self.coefficients.items()]

    def to_dict(self) -> dict[str, Any]:
        def lists(maps: Any) -> Any:
            if isinstance(maps, dict):
                return {name: lists(each) for name, each in maps.items()}
            return plain(np.asarray(maps))

        return super().to_dict() | {name: lists(getattr(self, name)) for name in _MAPS}

    def view(self) -> View:
        shape, lead = np.shape(self.estimate), next(iter(self.coefficients))
        size = f" ({' x '.join(map(str, shape))})" if len(shape) > 1 else ""
        scored = ", {} - {}".format(*self.contrast) if self.contrast else ""
        title = (
            f"Reliability of {count(self.n_measures, 'measure')}{size}{scored}: "
            f"{count(self.n_people, 'person')}, {self.n_repeats:,.0f} {self.repeats}"
        )
        quartiles = {
            name: np.nanquantile(np.asarray(each), [0, 0.25, 0.5, 0.75, 1])
            for name, each in self.coefficients.items()
        }
        rows = [[name, *map(number, each)] for name, each in quartiles.items()]
        above = [f"{number(mark, 1)} for {int(self.above(mark).sum()):,}" for mark in _MARKS]
        summary = (
            f"With {self.level} confidence for all measures together, {lead} is above {', '.join(above)}."
        )
        if self.trials_needed is not None and np.isfinite(needed := np.nanmedian(self.trials_needed)):
            summary += f" Half of them reach {number(self.target, 2)} with {needed:,.0f} trials."
        _, low, median, high, _ = (number(each, 2) for each in quartiles[lead])
        kind, work = _METHODS[self.repeats]
        methods = (
            f"Over {count(self.n_measures - self.n_undefined, 'measure')}, the median {kind} was {median} "
            f"(quartiles {low} and {high}). A {self.level} band for all measures together lay above "
            f"{above[1]} of them ({self.details(DEFAULT_METHOD)})."
        )
        table = Table(["", "lowest", "25%", "median", "75%", "highest"], rows)
        return View(title, [table, summary], self.notes, methods, [work, *self.sources(DEFAULT_METHOD)])

    def draw(self, ax: "Axes") -> None:
        """A curve with its band for one axis of measures, a heat map for two, and a histogram for more."""
        from fastrel._report import plots

        values, lead = np.atleast_1d(np.squeeze(np.asarray(self.estimate))), next(iter(self.coefficients))
        axes = [(name, index) for name, index in self._axes.items() if len(index) > 1]
        if values.ndim == 1:
            x = _positions(ax.xaxis, *axes[0]) if axes else np.zeros(1)
            shaded = [(self.band, 0.25, "band"), (self.interval, 0.6, "pointwise interval")]
            for limits, shade, label in shaded:
                low, high = np.reshape(np.asarray(limits), (2, -1))
                ax.fill_between(x, low, high, color=plots.SKY, alpha=shade, label=f"{self.level} {label}")
            ax.plot(x, values, ".-" if len(x) < 50 else "-", color=plots.BLUE, label=lead)
            ax.set(ylim=(max(-1, min(0, np.nanmin(values) - 0.05)), 1), ylabel="reliability")
            plots.legend_below(ax)
        elif values.ndim == 2:
            y, x = _positions(ax.yaxis, *axes[0]), _positions(ax.xaxis, *axes[1])
            image = ax.pcolormesh(x, y, values, vmin=0, vmax=1, rasterized=True)
            ax.figure.colorbar(image, ax=ax, label=lead, extend="min")
            ax.invert_yaxis()
        else:
            bins = np.linspace(-1, 1, 81).tolist()
            lows = np.asarray(self.band)[0]
            values, lows = (np.maximum(each[~np.isnan(each)], -1) for each in (values, lows))
            ax.hist(values, bins, color=plots.BLUE, label="estimates")
            label = f"lower limits of the {self.level} band"
            ax.hist(lows, bins, histtype="step", color=plots.VERMILION, label=label)
            ax.set(xlabel=lead, ylabel="measures")
            plots.legend_below(ax)


def _positions(axis: Any, name: Any, index: pd.Index) -> np.ndarray:
    """Rising numbers, such as times, place themselves. Other labels are written at even steps."""
    from fastrel._report.plots import short

    axis.set_label_text(short(name))
    if pd.api.types.is_any_real_numeric_dtype(index) and index.is_monotonic_increasing:
        return index.to_numpy()
    named = range(0, len(index), -(-len(index) // (8 if axis.axis_name == "x" else 20)))
    axis.set_ticks(named, [short(index[at]) for at in named])
    return np.arange(len(index))


@analysis(MeasuresOptions, MeasuresResult, summary="Reliability maps of channels, times or voxels.")
def measures(data: Any, options: MeasuresOptions) -> Any:
    """The reliability of every channel, time point, voxel or edge, with a band for them all.

    Trials give the split-half reliability over all splits, as `task(split="exact")` does for one measure.
    Sessions give ICC2 and ICC3, as `icc(method="jackknife")` does. The resamples serve the band alone;
    without any, it is Bonferroni's.

    Parameters
    ----------
    data
        An array, an xarray or a .npy or .npz file of the shape (people, repeats, *measures); a list of each
        person's (repeats, *measures); or a table with a column for each measure. NaN is a lost value.

    Examples
    --------
    >>> import fastrel as fr, numpy as np
    >>> rng = np.random.default_rng(0)
    >>> voltage = rng.normal(size=(40, 1, 8, 50)) + 3 * rng.normal(size=(40, 60, 8, 50))
    >>> result = fr.measures(voltage)
    >>> result.estimate.shape, round(float(np.median(result.estimate)), 2)
    ((8, 50), 0.87)
    """
    found, cells = load_measures(data, options)
    settings, n_people, size = options.settings, len(found.people), math.prod(found.shape)
    fewer = WayOn("Lower", n_resamples=NO_VALUE)
    refuse_above(n_people * settings.n_resamples, MAX_TABLE_CELLS, "people x resamples", fewer)
    n_sessions = len(found.people[0]) if options.of_sessions else None
    figures, largest = _all_tiles(found, cells, n_sessions, settings)
    if not (n_defined := int(np.isfinite(figures.values[0]).sum())):
        raise InputError(
            f"No measure has a reliability, which takes {FEWEST_PEOPLE} people whose scores differ, "
            f"each with {'every session' if n_sessions else 'two trials of each condition'}."
        )
    tail = _tail(largest, n_people, n_defined, settings.confidence_level)
    names, limits = ["ICC2", "ICC3"] if n_sessions else ["split_half"], _band(figures, n_sessions, tail)
    coefficients, intervals, bands = (
        {
            name: _labelled(each.reshape((*each.shape[:-1], *found.shape)), found.like)
            for name, each in zip(names, maps, strict=True)
        }
        for maps in (figures.values, figures.limits, limits)
    )
    return MeasuresResult.of(
        settings,
        estimate=coefficients[names[0]],
        interval=intervals[names[0]],
        band=bands[names[0]],
        coefficients=coefficients,
        intervals=intervals,
        bands=bands,
        n_people=int(figures.n_people.max()),
        n_measures=size,
        n_undefined=size - n_defined,
        repeats="sessions" if n_sessions else "trials",
        n_repeats=float(np.nanmedian(figures.n_repeats)),
        contrast=list(options.contrast) if options.contrast else None,
        target=options.target,
        _n_trials=figures.n_repeats.reshape(found.shape),
        _axes=found.axes or {f"axis {at + 1}": pd.RangeIndex(each) for at, each in enumerate(found.shape)},
        notes=[*found.notes, *_notes(figures, n_people, n_sessions)],
    )


def _labelled(values: np.ndarray, like: Any) -> Any:
    """A map, or two limits of one, with the labels of the user's xarray or table."""
    if like is None:
        return values
    if isinstance(like, pd.Series) and values.ndim == 1:
        return pd.Series(values, like.index)
    if isinstance(like, pd.Series):
        return pd.DataFrame(values, ["low", "high"], like.index)
    return (like if values.ndim == like.ndim else like.expand_dims(limit=["low", "high"])).copy(data=values)


class _Figures(NamedTuple):
    """What is kept of each measure. Measures lie on the last axis, and K coefficients on the first."""

    values: np.ndarray
    limits: np.ndarray  # (K, 2, measures)
    spread: np.ndarray  # (3, K, measures): the jackknife's, on the coefficients' scale
    coupling: np.ndarray
    n_people: np.ndarray
    n_repeats: np.ndarray  # a person's, on average
    accuracy: np.ndarray  # (4, measures): what `with_guessers` takes, and NaN but for 0s and 1s


class _Terms(NamedTuple):
    """A tile's statistic, and what each person brings to it in arrays (people, measures)."""

    statistic: Statistic
    kept: np.ndarray
    columns: list[np.ndarray]  # what the statistic sums after `kept`, and 0 for those who are not
    without_each: np.ndarray  # for each coefficient
    other_totals: np.ndarray | None  # the total variances that go with those
    n_repeats: np.ndarray  # this and the next as in `_Figures`
    accuracy: np.ndarray


def _notes(figures: _Figures, n_people: int, n_sessions: int | None) -> list[Note]:
    defined = np.isfinite(figures.values[0])
    counts, notes = figures.n_people[defined], []
    if not defined.all():
        text = f"No estimate for {count(int(np.sum(~defined)), 'measure')}, being constant or empty."
        notes.append(Note("undefined-measures", text))
    if n_short := int(np.sum(counts < n_people)):
        why = "a missed session" if n_sessions else "under two trials of a condition"
        text = (
            f"People with {why} were left out of {count(n_short, 'measure')}. At least {counts.min():,} of "
            f"{n_people:,} remain in each."
        )
        notes.append(Note("people-dropped", text))
    return notes + (few_people_notes(counts.max()) if counts.max() < 20 else [])


def _all_tiles(
    found: Measures, cells: list[np.ndarray], n_sessions: int | None, settings: Settings
) -> tuple[_Figures, np.ndarray]:
    """Also gives each resample's largest cosine over all measures."""
    n_people, size, n_repeats = len(found.people), math.prod(found.shape), max(map(len, found.people))
    weights = settings.generator(Stream.PEOPLE).standard_normal((n_people, settings.n_resamples), np.float32)
    weights -= weights.mean(0)
    weights /= np.linalg.norm(weights, axis=0)
    backend = choose_backend(settings, weights.size * size * _SECONDS_PER_PRODUCT, saved_on_cpu=0)
    copied = settings.executor or not found.is_sliced
    per_measure = max(n_people * 40, n_repeats * (n_people if copied else 4), settings.n_resamples)
    in_cache = max(_TILE_SCORES[backend.platform] / n_people, _FEWEST_IN_A_TILE)
    tiles = even_ranges(size, min(in_cache, backend.tile_cells / per_measure))
    job = partial(_of_tile, cells, n_sessions, weights, settings.confidence_level, backend, len(tiles[0]))
    expect_large_steps()
    parts = run_tiles(job, map(found.tile, tiles), len(tiles), settings, label="Measures", threads=True)
    every, largest = None, np.zeros(settings.n_resamples)
    for span, (figures, cosines) in zip(tiles, parts, strict=True):
        every = every or _Figures(*(np.empty((*each.shape[:-1], size), each.dtype) for each in figures))
        for whole, part in zip(every, figures, strict=True):
            whole[..., span.start : span.stop] = part
        largest = np.maximum(largest, cosines)
    assert every is not None
    return every, largest


@np.errstate(all="ignore")
def _of_tile(
    cells: list[np.ndarray],
    n_sessions: int | None,
    weights: np.ndarray,
    level: float,
    backend: Backend,
    tile_size: int,
    people: list[np.ndarray],
) -> tuple[_Figures, np.ndarray]:
    terms = _over_sessions(people) if n_sessions else _over_trials(people, cells)
    kept, n = terms.kept, terms.kept.sum(0)
    columns, replicates = np.array([kept, *terms.columns], float), _replicates(terms)
    estimate = terms.statistic.value(columns.sum(1).T)
    statistic = replace(terms.statistic, estimate=estimate, leave_one_out=lambda _: replicates)
    found = infer(Stack(columns.T), statistic, DEFAULT_METHOD, Settings(confidence_level=level))
    values, (low, high) = found.values.T, found.limits
    high = np.fmax(high, _with_guessers(terms.accuracy, n, level)[:, None])
    limits = np.stack([low.T, high.T], axis=1)
    if n_sessions:
        limits = np.clip(limits, np.minimum(values[:, None], -1), 1)
    coupling = np.zeros(len(n)) if found.jackknife.coupling is None else found.jackknife.coupling[:, 0]
    spread = np.array(found.jackknife.scaled).mT
    figures = _Figures(values, limits, spread, coupling, n, terms.n_repeats, terms.accuracy)
    # The first coefficient's influence values serve for both ICCs, which differ by a shift of the sessions.
    influence = terms.without_each[0]
    _centre(influence, kept)
    influence /= np.sqrt(np.einsum("pm,pm->m", influence, influence))
    influence = influence.astype(np.float32).T
    influence[np.isnan(influence.sum(1))] = 0
    if backend.jit:
        largest = backend.call(_largest_cosines, None, pad_rows(influence, tile_size), weights)
        return figures, np.asarray(largest)
    steps = spans(len(influence), max(1, _COSINES_IN_CACHE // max(weights.shape[1], 1)))
    return figures, np.max([_largest_cosines(None, influence[some], weights) for some in steps], axis=0)


def _largest_cosines(_: None, influence: Array, weights: Array) -> Array:
    """Each resample's, from influence values (measures, people) and weights (people, B) of length 1."""
    cosines = influence @ weights
    return namespace(cosines).maximum(cosines.max(0), -cosines.min(0))


def _over_trials(people: list[np.ndarray], cells: list[np.ndarray]) -> _Terms:
    counts, means, squares = np.empty((3, len(cells[0]), len(people), people[0].shape[1]))
    for at, own in enumerate(zip(people, cells, strict=True)):
        counts[:, at], means[:, at], squares[:, at] = _cell_moments(*own)
    kept = counts.min(0) >= 2
    n = kept.sum(0)

    def mean(values: np.ndarray) -> np.ndarray:
        return np.sum(values, 0, where=kept) / n

    scores = means[0] - means[1] if len(means) > 1 else means[0].copy()
    centre = _centre(scores, kept)
    total, errors = scores**2, np.sum(squares / (counts - 1) / counts, axis=0)
    # A person's error moves the mean too, from which their distance is taken.
    error = np.where(kept, errors * (1 - 2 / n) + mean(errors) / n, 0)
    total[:, ~_varies(total, means, n)] = np.nan
    sums = error.sum(0), total.sum(0)
    statistic = Statistic(
        names=["split_half"],
        features=Features(3),
        value=lambda sums: 1 - sums[:, 1:2] / sums[:, 2:],
        scale=RELIABILITY,
        total_variance=lambda sums: sums[:, 2],
    )
    # Only 0s and 1s have a variance of mean * (1 - mean).
    is_binary = np.all(abs(squares - counts * means * (1 - means)) <= 1e-9 * squares, axis=(0, 1), where=kept)
    accuracy = np.array([sums[0] / n, sums[1] / n, centre[0], 1 / mean(1 / counts[0])])
    accuracy[:, ~is_binary | (len(means) > 1)] = np.nan
    without, rest = ratio_without_each(error, total, *sums, n), sums[1] - total * n / (n - 1)
    return _Terms(statistic, kept, [error, total], without[None], rest, mean(counts.sum(0)), accuracy)


def _over_sessions(people: list[np.ndarray]) -> _Terms:
    residuals = _finite(np.stack(people, axis=1, dtype=float))
    k, kept = len(residuals), ~np.isnan(residuals).any(0)
    n, centres = kept.sum(0, dtype=float), _centre(residuals, kept)
    residuals -= (own := residuals.mean(0))
    between, within = k * own**2, np.einsum("spm,spm->pm", residuals, residuals)
    between[:, ~_varies(between + within, centres, n)] = np.nan
    shifts = centres - centres.mean(0)
    residuals -= (n - 1) * shifts  # the sessions' effects without each person, times 1 - n
    others = [each * (n / (1 - n)) + each.sum(0) for each in (between, within)]
    without = _iccs(k, n - 1, others[0], others[1], np.einsum("spm,spm->pm", residuals, residuals) / (n - 1))
    statistic = Statistic(
        names=["ICC2", "ICC3"],
        features=Features(4),
        value=lambda sums: _iccs(k, *sums.T).T,
        scale=fisher_scale(k),
    )
    columns = [between, within, kept * np.sum(shifts**2, axis=0)]
    n_repeats, accuracy = np.full(len(n), float(k)), np.full((4, len(n)), np.nan)
    return _Terms(statistic, kept, columns, without, None, n_repeats, accuracy)


def _iccs(k: int, n: Array, between: Array, within: Array, sessions: Array) -> np.ndarray:
    """ICC2 and ICC3 along a first axis, from the sums of squares of people, residuals and sessions."""
    totals = np.empty((2, *between.shape))
    np.add(between, within, out=totals[1])
    np.add(((n - 1) * sessions - within) * (k / (n * (k - 1))), totals[1], out=totals[0])
    totals[totals <= 0] = np.nan
    return np.divide(between - within / (k - 1), totals, out=totals)


def _centre(values: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """Take the kept people's means from `values` (..., people, measures), and give them. Others become 0."""
    np.copyto(values, 0, where=~kept)
    values -= (means := values.sum(-2, keepdims=True) / kept.sum(0))
    np.copyto(values, 0, where=~kept)
    return means


def _varies(squares: np.ndarray, means: np.ndarray, n_people: np.ndarray) -> np.ndarray:
    """The measures in which enough people differ by more than rounding."""
    largest = np.fmax.reduce(abs(means), axis=(0, 1))
    return (n_people >= FEWEST_PEOPLE) & (squares.max(0) > (1e-12 * largest) ** 2)


def _replicates(terms: _Terms) -> Replicates:
    values, kept = terms.without_each.transpose(2, 0, 1).copy(), terms.kept.T[:, None]
    totals = None if terms.other_totals is None else terms.other_totals.T[:, None]
    if kept.all():
        return Replicates.of_people(values, totals)
    n = np.maximum(kept.sum(-1), FEWEST_PEOPLE)
    return Replicates(values, kept * (1 - 1 / n[..., None]), n - 1, totals)


def _tail(largest: np.ndarray, n_people: int, n_measures: int, level: float) -> float:
    """The chance of a miss that each of the band's limits may have, from the resamples' `largest` cosines."""
    pointwise = (1 - level) / 2
    if not len(largest):
        return pointwise / n_measures
    cosine = min(round(float(np.quantile(largest, level)), 4), 0.9999)  # float32 differs a little by device
    tail = special.stdtr(n_people - 2, -cosine * np.sqrt((n_people - 2) / (1 - cosine**2)))
    return float(np.clip(tail, pointwise / n_measures, pointwise))


@np.errstate(all="ignore")
def _band(figures: _Figures, n_sessions: int | None, tail: float) -> np.ndarray:
    """(K, 2, measures). Each arm is a measure's own at this `tail`, or the usual one if that is longer.

    Among thousands of standard errors, some are far too small by chance.
    """
    n_others = np.maximum(figures.n_people, FEWEST_PEOPLE) - 1
    df_of_repeats = max(np.nanmedian(figures.n_repeats) - 1, 1)
    # Normal scores would follow log F. The standard errors show how much more these measures scatter.
    ratios = np.ma.masked_invalid(figures.spread[0] ** 2 * n_others / (2 + 2 / df_of_repeats))
    # Skewed measures mostly miss above, when a sample lacks their extremes, so there they count for more.
    scatter = [
        np.maximum((ratios**power).mean(-1, keepdims=True).filled(1), 1) ** (0.5 / power) for power in (1, 2)
    ]
    parts = (_Figures(*(each[..., some] for each in figures)) for some in spans(len(n_others), _BAND_STEP))
    job = partial(_band_of_some, n_sessions, df_of_repeats, scatter, tail)
    return np.concatenate(list(on_all_cores(job, parts)), axis=-1)


def _band_of_some(
    n_sessions: int | None, df_of_repeats: float, scatter: list[np.ndarray], tail: float, figures: _Figures
) -> np.ndarray:
    scale, spread = fisher_scale(n_sessions) if n_sessions else RELIABILITY, Spread(*figures.spread)
    n, of_measure = np.unique(np.maximum(figures.n_people, FEWEST_PEOPLE), return_inverse=True)
    at = of_measure if len(n) > 1 else 0  # quantiles are slow, so each is computed once
    df = n - 1, (n - 1) * df_of_repeats
    normal = (2 / df[0] + 2 / df[1])[at]
    jackknife = Jackknife(0, spread, spread, RELIABILITY, df[0][at], figures.coupling)
    own_above = -np.log1p(-jackknife_limits(DEFAULT_METHOD, np.zeros(1), jackknife, 1 - 2 * tail).high)
    # Many trials pin the error down. A large standard error then comes from extreme people, who call for a
    # higher upper limit, so the lower arm takes only half of it.
    variance_below = spread.se**2 if n_sessions else (spread.se**2 + normal) / 2
    own_below = special.stdtrit(df[0], 1 - tail)[at] * np.sqrt(variance_below)
    below = np.fmax(own_below, scatter[0] * np.log(special.fdtri(*df, 1 - tail))[at])
    above = np.fmax(own_above, scatter[1] * -np.log(special.fdtri(*df, tail))[at])
    # Few distinct scores can agree perfectly by chance, so z^2 unrelated people join a measure that does.
    diluted = np.minimum(figures.values, figures.values / (1 + special.ndtri(tail) ** 2 / n[at]))
    low = scale.backward(scale.forward(np.where(np.isnan(spread.se), diluted, figures.values)) - below)
    high = scale.backward(scale.forward(figures.values) + above)
    high = np.fmax(high, _with_guessers(figures.accuracy, n[at], 1 - 2 * tail))
    return np.stack([np.fmin(low, figures.limits[:, 0]), np.fmax(high, figures.limits[:, 1])], axis=1)


def _with_guessers(accuracy: np.ndarray, n_people: np.ndarray, level: float) -> np.ndarray:
    error, total, mean, n_trials = accuracy
    return with_guessers(error, total, mean, n_trials, n_people, level)


def _cell_moments(trials: np.ndarray, cells: np.ndarray) -> tuple[Array, Array, Array]:
    """One person's counts, means and sums of squares about those: (cells, measures) each."""
    origin, counts = trials[:1].astype(float).sum(0), cells.sum(1, keepdims=True)
    centred = np.subtract(trials, origin, dtype=float)  # so that squares cost no digits
    if not np.isfinite(sums := cells @ centred).all():
        origin = _finite(np.fmax.reduce(trials, dtype=float))
        lost = np.isnan(np.subtract(trials, origin, out=centred))
        centred[lost] = 0
        counts, sums = counts - cells @ lost, cells @ _finite(centred)
    centred *= centred
    return counts, sums / counts + origin, np.maximum(cells @ centred - sums**2 / counts, 0)


def _finite(values: np.ndarray) -> np.ndarray:
    if np.isinf(values).any():
        raise InputError("The data hold an infinite value. Give a lost value as NaN.")
    return values
