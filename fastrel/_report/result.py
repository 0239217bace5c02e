"""What every result can do: print, show in a notebook, plot, and turn into a table or plain data."""

import math
import os
from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, fields, is_dataclass, replace
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Self, TypeAlias, dataclass_transform

import numpy as np
import pandas as pd

from fastrel._compute.settings import Settings
from fastrel._inference.bootstrap import count_groups_resampled
from fastrel._inference.infer import Estimates
from fastrel._inference.intervals import DEFAULT_METHOD, METHOD_NAMES
from fastrel._messages import Note, count
from fastrel._report import references
from fastrel._report.view import Estimate, Table, View, bounds, number, percent, rows_or_people

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from fastrel._load.items import ItemScores
    from fastrel._load.matrices import ItemMatrix

    Scores: TypeAlias = ItemScores | ItemMatrix

# Field metadata for bulky values, such as one row per resample.
NOT_IN_JSON = MappingProxyType({"json": False})
_MOST_HEADLINE_FIGURES = 4
_CITATIONS = {
    DEFAULT_METHOD: " after Miller, 1974, and Satterthwaite, 1946",
    "jackknife": " after Miller, 1974",
    "bca": " after Efron, 1987",
    "bc": " after Efron, 1987",
}


@dataclass_transform(kw_only_default=True, frozen_default=True, eq_default=False, field_specifiers=(field,))
class _Record:
    """Every subclass is a frozen dataclass, whose fields are given by name."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        dataclass(cls, frozen=True, kw_only=True, repr=False, eq=False)


class Result(_Record, ABC):
    """What every result has. A subclass lists its own fields, and gives `all_estimates` and `view`.

    Attributes
    ----------
    estimates
        A DataFrame in one shape for every analysis: any label columns, and then `coefficient`, `estimate`,
        `se`, `low`, `high` and `method`.
    n_people
        The people actually used.
    notes
        Sentences on whatever was left out or may mislead, the serious ones first. Each has a stable `code`
        and a flag `serious`.
    call, options
        The function's name and what it takes to repeat the result, the seed included.
    path, title
        The file that the data came from, if any; and the analysis's title in a file of analyses.
    """

    n_people: int
    notes: list[Note]
    call: str = ""
    options: dict[str, Any] = field(default_factory=dict)
    path: str | None = field(default=None, metadata=NOT_IN_JSON)
    title: str = field(default="", metadata=NOT_IN_JSON)

    def __post_init__(self) -> None:
        self.notes.sort(key=lambda note: not note.serious)

    @abstractmethod
    def all_estimates(self) -> list[Estimate]:
        """The rows of `estimates`."""

    @abstractmethod
    def view(self) -> View:
        """The text that `print`, notebooks and reports show."""

    def key_figures(self) -> list[Estimate]:
        """The few figures that stand for this result in a table or plot of many groups."""
        return self.all_estimates()

    def headline_figures(self) -> list[Estimate]:
        """The figure to report, if there is one, and then the other key figures if they are few."""
        figures, estimate = self.key_figures(), getattr(self, "estimate", None)
        few = figures if len(figures) <= _MOST_HEADLINE_FIGURES else []
        if not isinstance(estimate, float) or not (math.isfinite(estimate) and estimate <= 1):
            return few
        alike = (each for each in (*figures, *self.all_estimates()) if each.value == estimate)
        first = next(alike, Estimate("reliability", estimate))._replace(interval=vars(self)["interval"])
        return [first, *(each for each in few if each.name != first.name)]

    def paper_cells(self) -> dict[str, str | Estimate]:
        """This result's row in a report's table of many groups, by heading."""
        return {"n": f"{self.n_people:,}"} | {
            each.name: each for each in self.headline_figures() or self.key_figures()
        }

    def draw(self, ax: "Axes") -> None:
        """Draw the result's figure on these axes."""
        from fastrel._report import plots

        plots.dots(ax, self.key_figures())
        ax.set_xlabel("estimate with its interval")

    @property
    def level(self) -> str:
        """The intervals' level, as in '95%'."""
        asked = self.options.get("confidence_level", Settings.confidence_level)
        return percent(vars(self).get("confidence_level", asked))

    @property
    def estimates(self) -> pd.DataFrame:
        return pd.DataFrame(self.estimate_records())

    def estimate_records(self) -> list[dict[Any, Any]]:
        """The rows of `estimates`, as dicts."""
        rows: list[dict[Any, Any]] = []
        for each in self.all_estimates():
            low, high = each.interval or (math.nan, math.nan)
            figures = {"estimate": each.value, "se": each.se, "low": low, "high": high, "method": each.method}
            rows.append(dict(each.labels or {}, coefficient=each.name, **figures))
        return rows

    def records(self) -> list[dict[str, Any]]:
        """The rows of `tidy()`. Many groups are quicker to tabulate without a DataFrame for each."""
        return self.estimate_records()

    def tidy(self) -> pd.DataFrame:
        """The main figures as a table, with the columns that suit this analysis."""
        return pd.DataFrame(self.records())

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the result's figure, on new axes unless some are given, and return the axes."""
        from fastrel._report.plots import drawing

        with drawing(ax) as axes:
            self.draw(axes)
        return axes

    def to_dict(self) -> dict[str, Any]:
        """The fields as data that strict JSON can hold. An undefined number is None."""
        flags = [{"code": note.code, "serious": note.serious} for note in self.notes]
        titled = {"title": self.title} if self.title else {}
        return titled | _fields(self) | {"note_details": flags, "estimates": plain(self.estimate_records())}

    def __repr__(self) -> str:
        return self._titled_view().for_terminal()

    def _repr_html_(self) -> str:
        return self._titled_view().for_notebook()

    def _titled_view(self) -> View:
        view = self.view()
        return replace(view, title=f"{self.title}. {view.title}") if self.title else view


class InferredResult(Result):
    """A result with intervals, and the wording that describes them.

    Attributes
    ----------
    confidence_level, n_resamples
        The intervals' level, and the resamples that were drawn.
    design_df
        The degrees of freedom of a survey design, or None without one.
    n_groups_resampled
        The random groups that were resampled in place of very many people (see `max_units`), or None.
    """

    confidence_level: float
    n_resamples: int
    design_df: int | None = None
    n_groups_resampled: int | None = None

    @classmethod
    def of(cls, found: Estimates | Settings, scores: "Scores | None" = None, /, **own: Any) -> Self:
        """The result whose shared fields say what `infer` found, and in which items' `scores`.

        An analysis without one call of `infer` passes its settings. `own` adds fields, or overrules them.
        """
        if isinstance(found, Estimates):
            own = {"design_df": found.design_df, "n_groups_resampled": found.n_groups_resampled} | own
            found = found.settings
        own = {"confidence_level": found.confidence_level, "n_resamples": found.n_resamples} | own
        return cls(**own)

    @property
    def design_phrase(self) -> str:
        """For the end of a title."""
        return f", survey design with {self.design_df:,} df" if self.design_df else ""

    @property
    def sample_size(self) -> str:
        """For a methods sentence."""
        return f"n = {self.n_people:,}"

    @property
    def sample_details(self) -> str:
        """The same, with how any gaps were treated."""
        return self.sample_size

    @property
    def sampling_sentence(self) -> str:
        """For a methods paragraph: what the intervals treat as sampled or as fixed, if that needs saying."""
        return ""

    def in_words(self, estimate: Estimate) -> str:
        """For a methods sentence: 'alpha was 0.82, 95% CI [0.79, 0.85]'."""
        limits = bounds(estimate.interval, 2)
        interval = f", {self.level} CI {limits}" if limits else ""
        return f"{estimate.name} was {number(estimate.value, 2)}{interval}"

    def details(self, method: str) -> str:
        """For a methods sentence: how the intervals were computed, and on whom."""
        return f"{self.interval_details(method)}; {self.sample_details}"

    def interval_details(self, method: str) -> str:
        """The same without the sample."""
        resampled = f", {count(self.n_resamples, 'resample')}" if self.n_resamples else ""
        if self.n_groups_resampled:
            resampled += f" of {self.n_groups_resampled:,} random groups"
        designed = design_allowance(self.design_df)
        return f"{METHOD_NAMES.get(method, method)}{_CITATIONS.get(method, '')}{resampled}{designed}"

    def sources(self, method: str) -> list[str]:
        """The works behind intervals by this method."""
        cited = {
            references.MILLER: method.endswith("jackknife"),
            references.SATTERTHWAITE: method in (DEFAULT_METHOD, "rater-jackknife"),
            references.FELDT: method == "feldt",
            references.EFRON: method in ("bc", "bca"),
            references.RAO_WU: self.design_df and self.n_resamples,
        }
        return [work for work, used in cited.items() if used]


class ItemResult(InferredResult):
    """The result of an analysis of one scale's items.

    Attributes
    ----------
    n_items, n_complete
        The number of items, and of people who answered them all.
    reversed
        The items that were reversed.
    missing
        How unanswered items were treated: "pairwise", "listwise" or "ml".
    estimate_as_answered
        With unanswered items, alpha of the prorated scores that people really get; otherwise None. All other
        figures describe a fully answered scale.
    n_clusters, cluster_noun
        With `cluster`, the clusters that hold the `n_people` rows, and whether each is a "person" or just a
        "cluster".
    """

    n_items: int
    n_complete: int
    reversed: list[Hashable]
    missing: str | None = None
    estimate_as_answered: float | None = None
    n_clusters: int | None = None
    cluster_noun: str | None = None

    @classmethod
    def of(cls, found: Estimates | Settings, scores: "Scores | None" = None, /, **own: Any) -> Self:
        assert scores is not None
        shared: dict[str, Any] = {
            "n_people": scores.n_people,
            "n_items": len(scores.names),
            "reversed": scores.reversed,
        }
        if isinstance(scores, tuple):  # a covariance matrix
            return super().of(found, **shared | {"n_complete": scores.n_people, "n_resamples": 0} | own)
        alike = ("n_complete", "design_df", "missing", "n_clusters", "cluster_noun")
        shared |= {name: getattr(scores, name) for name in alike}
        shared["estimate_as_answered"] = scores.alpha_as_answered
        if isinstance(found, Settings) and found.n_resamples:
            shared["n_groups_resampled"] = count_groups_resampled(scores.fitted, scores.moments, found)
        return super().of(found, **shared | own)

    @property
    def sample_size(self) -> str:
        counted = rows_or_people(self.n_people, self.n_clusters, self.cluster_noun)
        return counted if self.n_clusters else super().sample_size

    def paper_cells(self) -> dict[str, str | Estimate]:
        return {"items": str(self.n_items)} | super().paper_cells()

    def headline(self, analysis: str) -> str:
        people = rows_or_people(self.n_people, self.n_clusters, self.cluster_noun)
        gaps = f" ({self._gaps('; ')})" if self.treatment_of_gaps else ""
        return f"{analysis}: {count(self.n_items, 'item')}, {people}{gaps}{self.design_phrase}"

    @property
    def sample_details(self) -> str:
        return self.sample_size + (f"; {self._gaps(', ')}" if self.treatment_of_gaps else "")

    @property
    def treatment_of_gaps(self) -> str:
        """In words, or empty if there was nothing to treat."""
        if self.missing == "ml":  # with other scales' answers, it may stand for people who answered none
            return "maximum likelihood"
        return "pairwise deletion" if self.n_complete < self.n_people else ""

    def _gaps(self, separator: str) -> str:
        return f"{self.n_complete:,} complete{separator}{self.treatment_of_gaps}"


class CoefficientsResult(InferredResult):
    """Several coefficients, of which one is to be reported.

    Attributes
    ----------
    estimate, interval
        The figure to report, and its limits (low, high).
    recommended
        That figure's key in `coefficients`.
    coefficients, intervals, se
        Every coefficient's value, limits and standard error, keyed alike.
    figures
        The same as one record each, with `value`, `interval` and `se`.
    method
        How the intervals were computed.
    """

    estimate: float = field(init=False)
    interval: tuple[float, float] | None = field(init=False)
    recommended: str
    figures: dict[str, Estimate] = field(metadata=NOT_IN_JSON)
    coefficients: dict[str, float] = field(init=False)
    intervals: dict[str, tuple[float, float] | None] = field(init=False)
    se: dict[str, float | None] = field(init=False)
    method: str

    def __post_init__(self) -> None:
        super().__post_init__()
        figures = self.figures.items()
        vars(self).update(
            estimate=self.figures[self.recommended].value,
            interval=self.figures[self.recommended].interval,
            coefficients={name: each.value for name, each in figures},
            intervals={name: each.interval for name, each in figures},
            se={name: each.se if each.interval else None for name, each in figures},
        )

    @classmethod
    def of(cls, found: Estimates | Settings, scores: "Scores | None" = None, /, **own: Any) -> Self:
        if isinstance(found, Estimates):
            own = {"figures": own.get("figures") or named_figures(found), "method": found.method} | own
        return super().of(found, scores, **own)

    def all_estimates(self) -> list[Estimate]:
        return [self.estimate_of(name) for name in self.figures]

    def key_figures(self) -> list[Estimate]:
        return [self.estimate_of(self.recommended)]

    def estimate_of(self, name: str) -> Estimate:
        figure = self.figures[name]
        return figure._replace(name=name, method=self.method if figure.interval else None)

    def draw_coefficients(self, ax: "Axes", labels: Mapping[str, str]) -> None:
        """Draw these coefficients with their intervals, each beside its label."""
        from fastrel._report import plots

        plots.dots(ax, [self.estimate_of(name)._replace(name=label) for name, label in labels.items()])
        ax.set_xlabel(f"estimate with its {self.level} interval")

    def table(self, labels: Mapping[str, str]) -> Table:
        """These coefficients, each under its label."""
        rows = [
            [label, number(self.coefficients[name]), bounds(self.intervals[name])]
            for name, label in labels.items()
        ]
        return Table(["", "estimate", f"{self.level} interval ({METHOD_NAMES[self.method]})"], rows)


def named_figures(found: Estimates) -> dict[str, Estimate]:
    """Each coefficient that `infer` found, with its interval and standard error."""
    values, intervals, se = found.by_name(found.values), found.intervals(), found.by_name(found.se)
    return {name: Estimate(name, values[name], intervals[name], se[name], found.method) for name in values}


def design_allowance(design_df: int | None) -> str:
    """For a methods sentence, after the interval's method."""
    return f", allowing for the survey design with {design_df:,} df" if design_df else ""


def plain(value: Any) -> Any:
    if value is None or isinstance(value, str | bool | int):
        return value
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    if isinstance(value, pd.DataFrame):
        return plain(value.to_dict("records") if value.index.name is None else value.to_dict("index"))
    if isinstance(value, np.generic | np.ndarray | pd.Series | pd.Index):
        return plain(value.tolist())
    if isinstance(value, Mapping):
        return {str(key): plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple | range | set):
        return [plain(each) for each in value]
    if is_dataclass(value):
        return _fields(value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return getattr(value, "__name__", None) or str(value)


def _fields(record: Any) -> dict[str, Any]:
    return {
        each.name: plain(getattr(record, each.name))
        for each in fields(record)
        if each.metadata.get("json", True)
    }
