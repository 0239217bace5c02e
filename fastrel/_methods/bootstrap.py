"""`fastrel.bootstrap`: the engine, for the user's own function of the items' moments."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from fastrel._compute.features import total
from fastrel._compute.settings import Settings
from fastrel._inference.infer import infer
from fastrel._inference.intervals import METHOD_NAMES, coverage_notes
from fastrel._inference.moments import correlations
from fastrel._inference.statistic import FISHER_Z, LOG, RAW, RELIABILITY, Statistic
from fastrel._load.items import ItemScores, load_items
from fastrel._messages import InputError, listing
from fastrel._options import ItemOptions, Method, declare
from fastrel._report.result import NOT_IN_JSON, ItemResult
from fastrel._report.view import Estimate, Table, View, amount, bounds, items_used
from fastrel._run import analyse_each, analysis

_SCALES = {"raw": RAW, "reliability": RELIABILITY, "correlation": FISHER_Z, "positive": LOG}


@dataclass(frozen=True, eq=False)
class ItemMoments:
    """What the `statistic` of `fastrel.bootstrap` gets. The leading axis holds many resamples at once.

    Attributes
    ----------
    cov, corr
        The items' covariances and correlations, of shape (..., J, J).
    mean
        The items' means, of shape (..., J).
    items
        The items' names, in the order of the last axes.
    """

    cov: np.ndarray
    mean: np.ndarray
    items: list[Hashable]

    @cached_property
    def corr(self) -> np.ndarray:
        return correlations(self.cov)


OwnStatistic: TypeAlias = Callable[[ItemMoments], Any]


class Formula(NamedTuple):
    """A coefficient that is a `function` of the items' moments, and the works that are `cited` for it.

    Its `kind` is as in `BootstrapOptions`. The printout is headed by the `title`, or else by the `name`.
    """

    function: OwnStatistic
    name: str
    kind: str = "reliability"
    cited: Sequence[str] = ()
    title: str = ""


class BootstrapOptions(ItemOptions):
    method: Method = declare("How intervals are computed.", default="bca")
    kind: Literal["raw", "reliability", "correlation", "positive"] = declare(
        "What the statistic is. The jackknife methods form their limits on the scale that suits it: "
        "as it is, log(1 - x), Fisher's z or log(x).",
        default="raw",
    )


class BootstrapResult(ItemResult):
    """The result of `fastrel.bootstrap`. If the statistic returns a dict, the first four fields are dicts.

    Attributes
    ----------
    estimate, se, bias
        The statistic in the sample, its standard error and its bias.
    interval
        Its limits, (low, high).
    resamples
        Its value in each resample: an array, or for a dict a DataFrame. None without resamples.
    name, method, items
        The function's name, the interval's method and the items' names.
    """

    estimate: Any
    se: Any
    bias: Any
    interval: Any
    resamples: np.ndarray | pd.DataFrame | None = field(metadata=NOT_IN_JSON)
    name: str
    method: str
    items: list[Hashable]
    _title: str = field(metadata=NOT_IN_JSON)
    _cited: Sequence[str] = field(metadata=NOT_IN_JSON)

    def _by_name(self, figures: Any) -> dict[str, Any]:
        return figures if isinstance(figures, dict) else {self.name: figures}

    def all_estimates(self) -> list[Estimate]:
        intervals, se = self._by_name(self.interval), self._by_name(self.se)
        return [
            Estimate(name, value, intervals[name], se[name], self.method)
            for name, value in self._by_name(self.estimate).items()
        ]

    def view(self) -> View:
        estimates, bias = self.all_estimates(), self._by_name(self.bias)
        rows = [
            [name, amount(value), bounds(interval, written=amount), amount(se, 4), amount(bias[name], 4)]
            for name, value, interval, se, *_ in estimates
        ]
        header = ["", "estimate", f"{self.level} interval ({METHOD_NAMES[self.method]})", "SE", "bias"]
        figures = "; ".join(self.in_words(each) for each in estimates)
        methods = f"For the {self.n_items} items, {figures} ({self.details(self.method)})."
        blocks: list[str | Table] = [Table(header, rows), items_used(self.items, self.reversed)]
        cited = [*self._cited, *self.sources(self.method)]
        return View(self.headline(self._title), blocks, self.notes, methods, cited)


@analysis(BootstrapOptions, BootstrapResult)
def bootstrap(data: Any, statistic: OwnStatistic, options: BootstrapOptions) -> Any:
    """A standard error and an interval for your own function of the items' covariances and means.

    The function is called on many resamples at once, so it must work along the last axes of its arrays.
    In R: `boot::boot` and `boot::boot.ci`.

    Parameters
    ----------
    data
        A pandas or Polars frame, an array with people in rows, or a path.
    statistic
        Gets an `ItemMoments` m, with `m.cov` and `m.corr` of shape (..., J, J), `m.mean` of shape (..., J)
        and the names `m.items`. Returns an array of shape (...), or a dict of such arrays.

    Examples
    --------
    >>> import fastrel as fr
    >>> answers = fr.simulate.items(300, 6).data
    >>> result = fr.bootstrap(answers, lambda m: m.corr[..., 0, 1])
    >>> bool(abs(result.estimate - answers["Q1"].corr(answers["Q2"])) < 1e-12)
    True
    """
    if not callable(statistic):
        raise InputError(
            f"The statistic must be a function, such as lambda m: m.corr[..., 0, 1], not {statistic!r}."
        )
    name = getattr(statistic, "__name__", "<lambda>").replace("<lambda>", "statistic")
    formula = Formula(statistic, name, options.kind, title="Your statistic")
    result = analyse_formula(formula, data, options, options.method)
    result.options["statistic"] = statistic
    return result


def analyse_formula(formula: Formula, data: Any, options: ItemOptions, method: str) -> Any:
    """A coefficient of the items' moments with its interval, for each scale and group."""
    return analyse_each(*load_items(data, options), partial(_analyse, formula, method, options.settings))


def _analyse(formula: Formula, method: str, settings: Settings, scores: ItemScores) -> BootstrapResult:
    moments, (function, name, kind, *_) = scores.moments, formula

    def returned(sums: np.ndarray) -> Any:
        covariance = moments.covariance(sums)
        means = covariance.means.diagonal(0, -2, -1) + np.asarray(scores.sample.centre)
        return function(ItemMoments(covariance.matrix, means, list(scores.names)))

    def value(sums: np.ndarray) -> np.ndarray:
        found = returned(sums)
        columns = found.values() if isinstance(found, Mapping) and found else [found]
        return np.column_stack([_one_for_each(len(sums), each) for each in columns])

    sums = total(scores.fitted, moments)[None]
    estimate = value(sums)[0]
    _refuse_mixing(value, sums, estimate)
    in_sample = returned(sums)
    keys = list(map(str, in_sample)) if isinstance(in_sample, Mapping) else None
    statistic = Statistic(
        names=keys or [name],
        features=moments,
        value=value,
        scale=_SCALES[kind],
        total_variance=moments.total_variance if kind == "reliability" else None,
        estimate=estimate,
    )
    found = infer(scores.fitted, statistic, method, settings)
    figures: dict[str, Any] = {
        "estimate": found.by_name(found.values),
        "se": found.by_name(found.se),
        "bias": found.by_name(found.bias),
        "interval": found.intervals(),
    }
    resamples = found.resamples
    if resamples is not None:
        resamples = pd.DataFrame(resamples, columns=keys) if keys else resamples[:, 0]
    notes = [note for at, each in enumerate(statistic.names) for note in found.notes(at, each)]
    return BootstrapResult.of(
        found,
        scores,
        **(figures if keys else {field: each[name] for field, each in figures.items()}),
        resamples=resamples,
        name=name,
        method=method,
        _title=formula.title or name,
        _cited=formula.cited,
        items=scores.names,
        notes=[*scores.notes, *coverage_notes(method, scores.n_people), *dict.fromkeys(notes)],
    )


def _one_for_each(n_matrices: int, returned: Any) -> np.ndarray:
    values = np.asarray(returned)
    if values.shape != (n_matrices,) or values.dtype.kind not in "biuf":
        raise InputError(
            f"The statistic got {n_matrices:,} covariance matrices at once, and must return one real number "
            f"for each, but it returned {values.dtype} of shape {values.shape}. Work along the last axes, as "
            "in m.cov[..., 0, 1] or m.cov.sum(axis=(-2, -1)), and return several figures as a dict."
        )
    return values.astype(float)


def _refuse_mixing(value: Callable[[np.ndarray], np.ndarray], sums: np.ndarray, estimate: np.ndarray) -> None:
    """A sum over every axis, as in `m.cov[..., 0, 1] / m.cov.sum()`, has the right shape and wrong values."""
    other = sums * np.linspace(1, 1.001, sums.shape[-1])
    with np.errstate(all="ignore"):
        in_company = value(np.concatenate([other, sums, other / 2]))[1]
    if not np.allclose(in_company, estimate, rtol=1e-7, atol=1e-12, equal_nan=True):
        raise InputError(
            f"The statistic gives {listing(estimate)} for the sample alone, but {listing(in_company)} when "
            "it gets other matrices too. It must treat each by itself: name the axes of every sum, mean or "
            "trace, as in m.cov.sum(axis=(-2, -1))."
        )
