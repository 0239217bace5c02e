"""`fastrel.alpha`: the call and its result. The formulas are in `_inference/alpha.py`."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import field, replace
from functools import cache, cached_property, partial
from itertools import compress
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd

from fastrel._compute.limits import MAX_COMPLETE_ITEMS, MAX_ITEMS
from fastrel._compute.settings import Settings
from fastrel._flags import Flag, rule_or_parts
from fastrel._inference.alpha import Parts, alpha_statistic, lengthened, without_each_item
from fastrel._inference.infer import Estimates, infer
from fastrel._inference.intervals import DEFAULT_METHOD, JACKKNIFE_METHODS, METHOD_NAMES, coverage_notes
from fastrel._inference.moments import Covariance, Moments, stack_covariance
from fastrel._inference.statistic import Stack
from fastrel._load.items import ItemScores, load_items
from fastrel._load.matrices import load_item_matrix, require_n_people
from fastrel._load.summary import Stacked
from fastrel._messages import count, listing
from fastrel._options import CovarianceOptions, ItemOptions, Method, Names, declare
from fastrel._report import references
from fastrel._report.result import NOT_IN_JSON, ItemResult, plain
from fastrel._report.view import (
    NOT_VALID,
    Estimate,
    Table,
    View,
    bounds,
    impossible_values,
    items_used,
    number,
)
from fastrel._run import analyse_each, analysis
from fastrel._table.parts import as_parts

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from fastrel._report.result import Scores


class AlphaOptions(ItemOptions, CovarianceOptions):
    method: Method | Literal["studentized", "feldt"] | None = declare(
        "How the interval is computed: by default the adjusted jackknife, or Feldt's for a matrix."
    )
    parts: str | int | Sequence[Names] | None = declare(
        "Generalized alpha of the totals of parts: odd-even, first-second, a number of parts, or each "
        "part's items. Parts of unequal size give Raju's (1977) coefficient.",
        Flag("PARTS", rule_or_parts, repeated=True),
    )


class AlphaResult(ItemResult):
    """The result of `fastrel.alpha`.

    Attributes
    ----------
    estimate, interval, method
        Alpha, its limits (low, high), and how they were computed.
    se
        The standard error by that method.
    bias
        The bootstrap's if there are resamples, and otherwise the method's own. It is not subtracted.
    items, parts
        The items' names; and each part's, or None for plain alpha.
    binary
        Whether every item takes two values, which makes alpha KR-20.
    resamples
        Alpha in each resample, or None.
    item_table
        A DataFrame with a row for each item: `item_rest`, its correlation with the total of the others, and
        `alpha_if_dropped`, plain alpha of those others.
    """

    estimate: float
    se: float
    interval: tuple[float, float]
    method: str
    bias: float
    items: list[Hashable]
    parts: list[list[Hashable]] | None
    binary: bool = False
    resamples: np.ndarray | None = field(metadata=NOT_IN_JSON)
    _margins: tuple[np.ndarray, np.ndarray] = field(metadata=NOT_IN_JSON)  # what `item_table` is made from

    @cached_property
    def item_table(self) -> pd.DataFrame:
        item_rest, alpha_if_dropped = without_each_item(*self._margins)
        index = pd.Index(self.items, name="item", tupleize_cols=False)
        return pd.DataFrame({"item_rest": item_rest, "alpha_if_dropped": alpha_if_dropped}, index)

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"item_table": plain(self.item_table)}

    @property
    def coefficient(self) -> str:
        """What this estimate is called."""
        if self.parts is None:
            return "alpha (KR-20)" if self.binary else "alpha"
        return "generalized alpha" if len(set(map(len, self.parts))) == 1 else "Raju's coefficient"

    @property
    def _statistic(self) -> str:
        """The same in every group, whether or not its answers happen to take two values."""
        return self.coefficient if self.parts else "alpha"

    @property
    def _impossible(self) -> bool:
        """Over 1 because the covariances are inconsistent. Raju's coefficient can exceed 1 without that."""
        return self.estimate > 1 and (self.parts is None or self.n_complete < self.n_people)

    def all_estimates(self) -> list[Estimate]:
        return [Estimate(self._statistic, self.estimate, self.interval, self.se, self.method)]

    def key_figures(self) -> list[Estimate]:
        return [Estimate(self._statistic, np.nan)] if self._impossible else self.all_estimates()

    def records(self) -> list[dict[str, Any]]:
        low, high = self.interval
        row = {"statistic": self._statistic, "estimate": self.estimate, "low": low, "high": high}
        named = ("se", "bias", "method", "n_people", "n_complete", "n_items")
        return [row | {name: getattr(self, name) for name in named}]

    def view(self) -> View:
        level, method = self.level, METHOD_NAMES[self.method]
        figures = [number(self.estimate), bounds(self.interval), number(self.se, 4), number(self.bias, 4)]
        if self._impossible:
            figures = [NOT_VALID, "", "", ""]
        table = Table(
            ["", "estimate", f"{level} interval ({method})", "SE", "bias"], [[self.coefficient, *figures]]
        )
        blocks: list[str | Table] = [table, items_used(self.items, self.reversed)]
        if self._impossible:
            blocks.insert(1, impossible_values({self.coefficient: self.estimate}))
        if self.parts:
            blocks.append(f"Parts: {' | '.join(listing(part, 30) for part in self.parts)}.")
        figure = self.in_words(Estimate(self.coefficient, self.estimate, self.interval))
        methods = f"For the {self.n_items} items, {figure} ({self.details(self.method)})."
        cited = [references.CRONBACH, *self.sources(self.method)]
        if self.coefficient.startswith("Raju"):
            cited.append(references.RAJU)
        title = self.headline("Coefficient alpha")
        return View(title, blocks, self.notes, "" if self._impossible else methods, cited)

    def draw(self, ax: "Axes") -> None:
        """The estimate and its interval: among the resampled values if any, else with other lengths'."""
        from fastrel._report import plots

        interval = f"{self.level} interval ({METHOD_NAMES[self.method]})"
        ax.set_title(f"{count(self.n_items, 'item')}, {count(self.n_people, 'person')}")
        resamples = np.empty(0) if self.resamples is None else self.resamples[np.isfinite(self.resamples)]
        if len(resamples) and np.ptp(resamples) > 1e-9 and not self._impossible:
            self._draw_resamples(ax, resamples, f"{interval} {bounds(self.interval)}")
        elif self.parts is None and 0 < self.interval[0] < self.interval[1] < 1:
            self._draw_lengths(ax, f"{number(self.estimate)}, {interval} {bounds(self.interval)}")
        else:
            plots.dots(ax, self.key_figures())
            ax.set_xlabel(f"{self.coefficient} with its {interval}")

    def _draw_resamples(self, ax: "Axes", resamples: np.ndarray, interval: str) -> None:
        from fastrel._report import plots

        # Small samples give a few wild resamples, which would squeeze the rest into one bar.
        shown = np.quantile(resamples, 0.002), resamples.max()
        ax.hist(resamples, bins=50, range=shown, color=plots.GREY, label=count(len(resamples), "resample"))
        ax.axvline(self.estimate, color=plots.BLACK, label=f"estimate {number(self.estimate)}")
        full_height = ax.get_xaxis_transform()
        ax.vlines(self.interval, 0, 1, colors=plots.BLUE, ls="--", label=interval, transform=full_height)
        ax.set(xlabel=self.coefficient, ylabel="resamples")
        plots.legend_below(ax, 2)

    def _draw_lengths(self, ax: "Axes", figures: str) -> None:
        from fastrel._report import plots

        lengths = np.linspace(1, max(2 * self.n_items, 10), 200)
        middle, low, high = (
            lengthened(each, lengths / self.n_items) for each in (self.estimate, *self.interval)
        )
        ax.fill_between(lengths, low, high, color=plots.SKY, alpha=0.35, lw=0)
        ax.vlines(self.n_items, *self.interval, colors=plots.BLACK, zorder=3)
        ax.plot(self.n_items, self.estimate, "o", color=plots.BLACK, ms=4, zorder=3, label=figures)
        ax.plot(
            lengths, middle, "--", color=plots.BLUE, label="with more or fewer such items (Spearman-Brown)"
        )
        ax.set(xlabel="items", ylabel=self.coefficient, ylim=(None, 1))
        ax.locator_params(axis="x", integer=True)
        plots.grid(ax)
        ax.legend(loc="lower right", fontsize="small")


@analysis(AlphaOptions, AlphaResult, summary="Coefficient alpha and its interval.")
def alpha(data: Any, options: AlphaOptions) -> Any:
    """Coefficient alpha (Cronbach 1951) with its standard error, bias and interval.

    For J items, alpha = J / (J - 1) * (1 - sum of item variances / variance of the total). Unanswered items
    are treated as `missing` says. In R: `psych::alpha(x)$total$raw_alpha`.

    Parameters
    ----------
    data
        A pandas or Polars frame, an array with people in rows, or a path.

    Examples
    --------
    >>> import fastrel as fr
    >>> result = fr.alpha([[1, 2, 1], [2, 2, 3], [3, 4, 3], [4, 3, 4], [5, 5, 4]])
    >>> round(result.estimate, 3)
    0.918
    """
    require_n_people(options.n_people, covariance=options.covariance)
    if options.covariance:
        return _from_matrix(data, options)
    pairs_needed = options.parts is not None or options.method in ("studentized", "feldt")
    subsets, notes = load_items(data, options, MAX_ITEMS if pairs_needed else MAX_COMPLETE_ITEMS)
    return analyse_each(subsets, notes, partial(_from_scores, options, cache(partial(_of_stack, options))))


def _from_scores(
    options: AlphaOptions, of_stack: Callable[[Stacked], Estimates], scores: ItemScores
) -> AlphaResult:
    method, settings = options.method or DEFAULT_METHOD, options.settings
    parts = None if options.parts is None else as_parts(scores.names, options.parts)
    plain_jackknife = method in JACKKNIFE_METHODS and not (parts or scores.likelihood or settings.n_resamples)
    place: tuple[int, ...]
    if scores.stacked and plain_jackknife:
        found, place = of_stack(scores.stacked[0]), scores.stacked[1:]
    else:
        found, place = infer(scores.fitted, scores.alpha_statistic(parts), method, settings), ()
    notes = [*scores.notes, *coverage_notes(method, scores.n_people), *found.notes(0, "alpha", place)]
    cov = scores.lazy_covariance.matrix
    return _result(found, place, scores, parts, cov, binary=scores.binary, notes=notes)


def _of_stack(options: AlphaOptions, groups: Stacked) -> Estimates:
    """The alphas of all the small groups that were summed together."""
    stack, summary = groups.stack, groups.summary
    moments = Moments(stack.block.shape[-1], gaps=summary.n_together is not None)
    statistic = alpha_statistic(moments, summary.covariance, stack.n_people)
    return infer(stack, statistic, options.method or DEFAULT_METHOD, options.settings)


def alphas_of(stack: Stack, settings: Settings) -> Estimates:
    """Each simulated sample's alpha, with its default interval."""
    moments = Moments(stack.block.shape[-1], gaps=bool(np.isnan(stack.block.sum())))
    statistic = alpha_statistic(moments, stack_covariance(stack, gaps=moments.gaps), stack.n_people)
    return infer(stack, statistic, DEFAULT_METHOD, settings)


def _from_matrix(data: Any, options: AlphaOptions) -> AlphaResult:
    names, _, cov, n_people, notes = matrix = load_item_matrix(data, options)
    parts = None if options.parts is None else as_parts(names, options.parts)
    statistic = alpha_statistic(Moments(len(names)), Covariance.of_matrix(cov, n_people), n_people, parts)
    found = infer(None, statistic, options.method or "feldt", replace(options.settings, n_resamples=0))
    return _result(found, (), matrix, parts, cov, notes=notes)


def _result(
    found: Estimates, place: tuple[int, ...], scores: "Scores", parts: Parts | None, cov: Any, **own: Any
) -> AlphaResult:
    """For the sample at this `place` in a stack, or for the only one."""
    at, members = (*place, 0), None
    if parts and not parts.are_items:
        labels = np.array(parts.labels)
        members = [list(compress(scores.names, labels == part)) for part in range(len(parts.sizes))]
    return AlphaResult.of(
        found,
        scores,
        estimate=float(found.values[at]),
        se=float(found.se[at]),
        bias=float(found.bias[at]),
        interval=found.limits.pair(*at),
        method=found.method,
        resamples=None if found.resamples is None else found.resamples[:, 0],
        items=scores.names,
        parts=members,
        _margins=(cov.diagonal().copy(), cov.sum(-1)),
        **own,
    )
