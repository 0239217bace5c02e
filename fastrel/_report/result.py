"""What every result can do: print, show in a notebook, plot, and turn into a table or plain data."""

import math
import os
from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, fields, is_dataclass
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd

from fastrel._inference.bootstrap import count_groups_resampled
from fastrel._inference.intervals import DEFAULT_METHOD, METHOD_NAMES
from fastrel._messages import WITH_OTHER_SCALES, Note, count
from fastrel._report import references
from fastrel._report.templates import notebook_view
from fastrel._report.text import render
from fastrel._report.view import Estimate, Table, View, bounds, number, percent, rows_or_people

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from fastrel._compute.settings import Settings
    from fastrel._inference.infer import Estimates
    from fastrel._table.items.load import ItemScores

# Field metadata for bulky values, such as one row per resample.
NOT_IN_JSON = MappingProxyType({"json": False})
_CITATIONS = {
    DEFAULT_METHOD: " after Miller, 1974, and Satterthwaite, 1946",
    "jackknife": " after Miller, 1974",
    "bca": " after Efron, 1987",
    "bc": " after Efron, 1987",
}


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Result(ABC):
    """What every result has. Subclasses take the same `dataclass` arguments, and list their fields alike.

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
    """

    n_people: int
    notes: list[Note]
    call: str = ""
    options: dict[str, Any] = field(default_factory=dict)

    groups_by_label: ClassVar[bool] = True  # whether `by` and `key` give a GroupedResult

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

    def draw(self, ax: "Axes") -> None:
        """Draw the result's figure on these axes."""
        from fastrel._report import plots

        plots.dots(ax, self.key_figures())
        ax.set_xlabel("estimate with its interval")

    @property
    def estimates(self) -> pd.DataFrame:
        return pd.DataFrame(estimate_records(self))

    def records(self) -> list[dict[str, Any]]:
        """The rows of `tidy()`. Many groups are quicker to tabulate without a DataFrame for each."""
        return estimate_records(self)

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
        return _fields(self) | {"note_details": flags, "estimates": plain(estimate_records(self))}

    def __repr__(self) -> str:
        return render(self.view())

    def _repr_html_(self) -> str:
        return notebook_view(self.view())


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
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

    @property
    def level(self) -> str:
        return percent(self.confidence_level)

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

    def in_words(self, estimate: Estimate) -> str:
        """For a methods sentence: 'alpha was 0.82, 95% CI [0.79, 0.85]'."""
        limits = bounds(estimate.interval, 2)
        return f"{estimate.name} was {number(estimate.value, 2)}" + (
            f", {self.level} CI {limits}" if limits else ""
        )

    def details(self, method: str) -> str:
        """For a methods sentence: how the intervals were computed, and on whom."""
        resampled = f", {count(self.n_resamples, 'resample')}" if self.n_resamples else ""
        if self.n_groups_resampled:
            resampled += f" of {self.n_groups_resampled:,} random groups"
        designed = design_allowance(self.design_df)
        return (
            f"{METHOD_NAMES[method]}{_CITATIONS.get(method, '')}{resampled}{designed}; {self.sample_details}"
        )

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


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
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

    @staticmethod
    def fields_of(
        scores: "ItemScores", settings: "Settings", found: "Estimates | None" = None
    ) -> dict[str, Any]:
        """This class's fields but the notes. Pass what was `found`, if it resampled features of its own."""
        n_groups = None
        if settings.n_resamples:
            n_groups = (
                found.n_groups_resampled
                if found
                else count_groups_resampled(scores.fitted, scores.moments, settings)
            )
        return {
            "n_people": scores.n_people,
            "n_complete": scores.n_complete,
            "n_items": len(scores.names),
            "reversed": scores.reversed,
            "confidence_level": settings.confidence_level,
            "n_resamples": settings.n_resamples,
            "design_df": scores.design_df,
            "n_groups_resampled": n_groups,
            "missing": scores.missing,
            "estimate_as_answered": scores.alpha_as_answered,
            "n_clusters": scores.n_clusters,
            "cluster_noun": scores.cluster_noun,
        }

    @property
    def sample_size(self) -> str:
        counted = rows_or_people(self.n_people, self.n_clusters, self.cluster_noun)
        return counted if self.n_clusters else super().sample_size

    def headline(self, analysis: str) -> str:
        people = rows_or_people(self.n_people, self.n_clusters, self.cluster_noun)
        gaps = f" ({self._gaps('; ')})" if self._has_gaps else ""
        return f"{analysis}: {count(self.n_items, 'item')}, {people}{gaps}{self.design_phrase}"

    @property
    def sample_details(self) -> str:
        return self.sample_size + (f"; {self._gaps(', ')}" if self._has_gaps else "")

    @property
    def _has_gaps(self) -> bool:
        return self.n_complete < self.n_people or any(note.code == WITH_OTHER_SCALES for note in self.notes)

    def _gaps(self, separator: str) -> str:
        treatment = "maximum likelihood" if self.missing == "ml" else "pairwise deletion"
        return f"{self.n_complete:,} complete{separator}{treatment}"


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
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
    method
        How the intervals were computed.
    """

    estimate: float = field(init=False)
    interval: tuple[float, float] | None = field(init=False)
    recommended: str
    coefficients: dict[str, float]
    intervals: Mapping[str, tuple[float, float] | None]
    se: Mapping[str, float | None]
    method: str

    def __post_init__(self) -> None:
        super().__post_init__()
        vars(self).update(
            estimate=self.coefficients[self.recommended], interval=self.intervals[self.recommended]
        )

    @staticmethod
    def fields_from(found: "Estimates") -> dict[str, Any]:
        """This class's fields, but for `recommended`, `n_people` and the notes."""
        return {
            "coefficients": found.by_name(found.values),
            "intervals": found.intervals(),
            "se": found.by_name(found.se),
            "method": found.method,
            "confidence_level": found.settings.confidence_level,
            "n_resamples": found.settings.n_resamples,
            "design_df": found.design_df,
            "n_groups_resampled": found.n_groups_resampled,
        }

    def all_estimates(self) -> list[Estimate]:
        return [self.estimate_of(name) for name in self.coefficients]

    def key_figures(self) -> list[Estimate]:
        return [self.estimate_of(self.recommended)]

    def estimate_of(self, name: str) -> Estimate:
        interval, se = self.intervals[name], self.se[name]
        method = self.method if interval else None
        return Estimate(name, self.coefficients[name], interval, math.nan if se is None else se, method)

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


def estimate_records(result: Result) -> list[dict[Any, Any]]:
    rows: list[dict[Any, Any]] = []
    for each in result.all_estimates():
        low, high = each.interval or (math.nan, math.nan)
        figures = {"estimate": each.value, "se": each.se, "low": low, "high": high, "method": each.method}
        rows.append(dict(each.labels or {}, coefficient=each.name, **figures))
    return rows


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
