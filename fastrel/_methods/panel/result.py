"""The results of `fastrel.panel`: of one scale, and of a key's scales in one table."""

from collections.abc import Hashable, Mapping
from dataclasses import field, fields
from typing import TYPE_CHECKING, Any

import numpy as np

from fastrel._inference.intervals import METHOD_NAMES
from fastrel._messages import count, listing
from fastrel._methods.panel.hypotheses import IN_WORDS, Test
from fastrel._methods.panel.inference import wave_name
from fastrel._methods.panel.models import CUSTOM
from fastrel._report import references
from fastrel._report.grouped import GroupedResult
from fastrel._report.result import NOT_IN_JSON, InferredResult
from fastrel._report.view import Estimate, Table, View, amount, bounds, items_used, number

if TYPE_CHECKING:
    from matplotlib.axes import Axes

PerWave = dict[str, list[float]]  # estimator -> one value for each wave

_MOST_WAVES_ACROSS = 7


class PanelResult(InferredResult):
    """The reliability of a score at each wave of a panel, by each estimator.

    Totals alone give only SSEV and SSTV. A model of your own is the estimator CUSTOM.

    Attributes
    ----------
    recommended, recommendation, doubts
        The estimator to report, or None if none has a usable solution; why; and what speaks against it.
    estimate, interval
        That estimator's mean reliability over the waves, and its limits (low, high).
    selected
        The estimator that the rule of Biemer et al. picks by Wald tests. Its interval can be far too narrow.
    waves, n_by_wave, n_complete
        The waves in order, the respondents at each, and the people who have every wave.
    reliability, se, intervals
        For each estimator, a figure for each wave.
    parameters, parameter_se
        For each model: `stability`, `standardized_stability` (the correlation of neighbouring true scores),
        `true_variance`, `unique_error` (for totals, all of the error) and `correlated_error`.
    between_waves
        With the option of that name, the errors' covariance for each two waves.
    fit
        For each estimator: `chisq`, `df`, `p`, `rmsea`, `srmr`, `converged`, `proper` (no figure is out of
        its range) and `usable` (none is so beyond sampling error).
    tests
        The tests that are printed, each with `chisq`, `df` and `p`. They are those of `wald`, except that
        `stationary_error` is weighted for dropout. Totals have two from four waves on.
    wald
        lavaan's tests at the GS fit: `uncorrelated_errors`, `stationary_error` and `stationary_true`.
    checks
        With the option of that name: `errors_between_waves`, `equal_loadings` and `constant_loadings`.
    comparison
        For each estimator and wave, as shares of GS: the standard error `rse`, the gap to GS `rbias`, the
        root of their summed squares `rrmse`, and Biemer et al.'s sum `rbias_plus_rse`. NaN if GS is not
        usable.
    split
        How the items were halved.
    split_variance, total_se, one_split_se
        With random splits: the variance over them, the standard error of their mean, and that of one split.
    method, one_step
        How the intervals were computed, and whether each replicate took one Newton step in place of a refit.
    ordinal
        Whether the models were fitted to polychoric correlations.
    items, n_items, reversed
        The items, their number, and those that were reversed.
    resamples
        With resamples, each estimator's reliabilities in every one (n_resamples, waves).
    """

    recommended: str | None
    recommendation: str
    doubts: list[str]
    estimate: float
    interval: tuple[float, float] | None
    selected: str | None
    waves: list[Any]
    n_by_wave: list[int]
    n_complete: int
    reliability: PerWave
    se: PerWave
    intervals: dict[str, list[tuple[float, float]]]
    parameters: dict[str, dict[str, Any]]
    parameter_se: dict[str, dict[str, Any]]
    between_waves: list[list[float]] | None
    fit: dict[str, dict[str, Any]]
    tests: dict[str, Test]
    wald: dict[str, Test]
    checks: dict[str, Test] | None
    comparison: dict[str, PerWave] = field(init=False)
    split: str | None
    split_variance: PerWave | None = None
    total_se: PerWave | None = None
    one_split_se: PerWave | None = None
    method: str
    one_step: bool
    ordinal: bool
    items: list[Hashable]
    n_items: int
    reversed: list[Hashable]
    resamples: dict[str, np.ndarray] | None = field(metadata=NOT_IN_JSON)

    def __post_init__(self) -> None:
        super().__post_init__()
        names = self.reliability if "GS" in self.reliability else ()
        vars(self).update(comparison={name: self._against_gs(name) for name in names})

    @np.errstate(all="ignore")
    def _against_gs(self, name: str) -> PerWave:
        """The paper's equations 26 and 27, and its Table 4."""
        base = np.where(self.fit["GS"]["usable"], self.reliability["GS"], np.nan)
        rse, rbias = (self.total_se or self.se)[name] / abs(base), self.reliability[name] / base - 1
        figures = np.array([rse, rbias, np.hypot(rse, rbias), abs(rbias) + rse]).tolist()
        return dict(zip(("rse", "rbias", "rrmse", "rbias_plus_rse"), figures, strict=True))

    def records(self) -> list[dict[str, Any]]:
        of_splits = ("split_variance", "total_se") if self.total_se else ()
        return [
            {"estimator": name, "wave": wave, "estimate": values[at]}
            | dict(zip(("low", "high"), self.intervals[name][at], strict=True))
            | {each: getattr(self, each)[name][at] for each in ("se", *of_splits)}
            | {each: figures[at] for each, figures in self.comparison.get(name, {}).items()}
            | {"proper": self.fit[name]["proper"], "selected": name == self.selected}
            | {"n_people": self.n_by_wave[at], "usable": self.fit[name]["usable"]}
            | {"recommended": name == self.recommended}
            for name, values in self.reliability.items()
            for at, wave in enumerate(self.waves)
        ]

    def all_estimates(self) -> list[Estimate]:
        return [
            Estimate(
                name, values[at], self.intervals[name][at], self.se[name][at], self.method, {"wave": wave}
            )
            for name, values in self.reliability.items()
            for at, wave in enumerate(self.waves)
        ]

    def headline_figures(self) -> list[Estimate]:
        mean = Estimate(f"{self.recommended}, mean over the waves", self.estimate, self.interval)
        return [mean] if self.recommended else []

    def key_figures(self) -> list[Estimate]:
        if (name := self.recommended) is None:
            return [Estimate("no proper solution", np.nan)]
        labels = [f"{name}, wave {wave_name(wave)}" for wave in self.waves]
        return list(map(Estimate, labels, self.reliability[name], self.intervals[name]))

    def view(self) -> View:
        blocks: list[str | Table] = [self.recommendation]
        if self.recommended:
            blocks += _recommended(self, self.recommended)
        in_words = f"{_SIMPLEX_IN_WORDS} {_GS_IN_WORDS}" if self.n_items > 1 else _SIMPLEX_IN_WORDS
        blocks += [_estimates(self), in_words, _fits(self)]
        if self.tests:
            blocks.append(_tests(_tests_caption(self), self.tests))
        if self.comparison and self.fit["GS"]["usable"]:
            usable = {name: each for name, each in self.comparison.items() if self.fit[name]["usable"]}
            blocks += _comparison_blocks("waves", usable)
        if self.checks:
            blocks.append(_tests("Checks of what GS assumes", self.checks))
        if self.n_items > 1:
            blocks.append(f"{items_used(self.items, self.reversed)} Halves: {self.split}.")
        single = "one ordinal item" if self.ordinal else "totals"
        scale = count(self.n_items, "item") if self.n_items > 1 else single
        complete = "" if self.n_complete == self.n_people else f" ({self.n_complete:,} at every wave)"
        people = count(self.n_people, "person")
        title = f"Panel reliability: {scale}, {len(self.waves)} waves, {people}{complete}{self.design_phrase}"
        cited = [references.BIEMER, *self.sources(self.method)]
        return View(title, blocks, self.notes, _methods(self), cited)

    def draw(self, ax: "Axes") -> None:
        """Each estimator by wave, with its interval. The recommended one's is a band."""
        from fastrel._report import plots

        positions = np.arange(len(self.waves))
        others = [name for name in self.reliability if name != self.recommended]
        if name := self.recommended:
            low, high = np.transpose(self.intervals[name])
            ax.fill_between(positions, low, high, color=plots.GREY, alpha=0.4, linewidth=0)
            label = f"{name} (recommended)"
            ax.plot(positions, self.reliability[name], "o-", label=label, color=plots.BLACK, lw=2.5, zorder=4)
        for style, name in enumerate(others):
            x = positions + 0.05 * (style - (len(others) - 1) / 2)
            colour = plots.COLOURS[style % len(plots.COLOURS)]
            dashed = plots.MARKERS[(style + 1) % len(plots.MARKERS)] + "--"
            (line,) = ax.plot(x, self.reliability[name], dashed, color=colour, ms=4, lw=0.8, label=name)
            if status := _status(self.fit[name]):
                line.set(markerfacecolor="white", linestyle=":", label=f"{name} ({status})")
            elif len(self.waves) <= _MOST_WAVES_ACROSS:
                low, high = np.transpose(self.intervals[name])
                ax.vlines(x, low, high, colour, linewidth=0.8)
        # An unstable model's interval must not flatten all the others.
        if self.recommended:
            top = max(1.2, max(self.reliability[self.recommended]) + 0.1)
            ax.set_ylim(*np.clip(ax.get_ylim(), -0.1, top))
        named = positions[:: -(-len(positions) // 15)]
        ax.set_xticks(named, [plots.short(wave_name(self.waves[at])) for at in named])
        ax.set(xlabel="wave", ylabel=f"reliability with its {self.level} interval")
        plots.grid(ax)
        plots.legend_below(ax, 4)


_MODELS_IN_WORDS = {
    "SSEV": "the simplex model with constant error variance",
    "SSTV": "the simplex model with constant true variance",
    "GS": "the generalized simplex model",
    CUSTOM: "a simplex model with constraints of our own",
}
_SIMPLEX_IN_WORDS = (
    "SSEV and SSTV are simplex models of the totals, with stationary (constant) error variance and "
    "stationary true variance."
)
_GS_IN_WORDS = (
    "GS is the generalized simplex, which also uses the difference between the halves, and so lets both "
    "variances change. GSSTV holds the true variance constant, and GSSEV the error variance. GSAL assumes, "
    "as Cronbach's ALPHA does, that the errors of one sitting are uncorrelated."
)
_COMPARISON_IN_WORDS = (
    "RSE is the relative standard error and RBIAS the relative bias, taking GS as the truth. RRMSE is the "
    "root of their summed squares; Biemer et al. add the two instead."
)


def _status(fit: Mapping[str, Any]) -> str:
    return "" if fit["usable"] else "improper" if fit["converged"] else "not converged"


def _comparison_blocks(over: str, comparison: Mapping[str, PerWave]) -> list[str | Table]:
    caption = f"Against GS, in percent, averaged over {over}"
    rows = [
        [name, *(amount(100 * np.mean(each), 1) for each in figures.values())]
        for name, figures in comparison.items()
    ]
    return [Table(["", "RSE", "RBIAS", "RRMSE", "|RBIAS| + RSE"], rows, caption), _COMPARISON_IN_WORDS]


def _recommended(result: PanelResult, name: str) -> list[str | Table]:
    parameters, generalized = result.parameters[name], result.n_items > 1 and name in ("GS", CUSTOM)
    columns = {
        "people": [f"{n:,}" for n in result.n_by_wave],
        name: [number(each) for each in result.reliability[name]],
        f"{result.level} interval": [bounds(each) for each in result.intervals[name]],
        "stability": ["", *map(amount, parameters["stability"])],
        "standardized": ["", *map(number, parameters["standardized_stability"])],
        "true variance": [f"{each:.4g}" for each in parameters["true_variance"]],
        "unique error" if generalized else "error": [f"{each:.4g}" for each in parameters["unique_error"]],
    }
    rows = list(zip(map(wave_name, result.waves), *columns.values(), strict=True))
    resampled = f", {count(result.n_resamples, 'resample')}" if result.n_resamples else ""
    stepped = ", through influence values" if result.one_step and result.method != "normal" else ""
    summary = f"Mean over the waves: {number(result.estimate)} {bounds(result.interval)}."
    if generalized:
        summary += (
            f" The error variance that one sitting's items share is {parameters['correlated_error']:.4g}."
        )
    if result.between_waves and name == CUSTOM:
        neighbours = np.diagonal(result.between_waves, 1).mean()
        summary += f" The errors of neighbouring waves covary by {neighbours:.4g}, on average."
    caption = f"Intervals: {METHOD_NAMES[result.method]}{resampled}{stepped}"
    return [Table(["wave", *columns], rows, caption), summary]


def _estimates(result: PanelResult) -> Table:
    """Waves go down the page if they are too many to go across."""
    errors = result.total_se or result.se
    cells = [[name, *map(_with_error, values, errors[name])] for name, values in result.reliability.items()]
    table: list[Any] = [["wave", *map(wave_name, result.waves)], *cells]
    if len(result.waves) > len(cells) > 2 or len(result.waves) > _MOST_WAVES_ACROSS:
        table = list(zip(*table, strict=True))
    kind = "total SE, with split variance" if result.total_se else "SE"
    return Table(table[0], table[1:], f"Reliability ({kind})")


def _with_error(value: float, se: float) -> str:
    return f"{number(value)} ({number(se)})" if np.isfinite(value) else ""


def _fits(result: PanelResult) -> Table:
    def row(name: str, fit: Mapping[str, Any]) -> list[str]:
        roles = {result.selected: "selected by the paper's rule", result.recommended: "recommended"}
        test = [amount(fit["chisq"], 2), str(fit["df"])] if np.isfinite(fit["chisq"]) else ["", ""]
        measures = _p(fit["p"]), _known(fit["rmsea"]), _known(fit["srmr"])
        return [name, *test, *measures, _status(fit) or roles.get(name, "")]

    rows = [row(name, fit) for name, fit in result.fit.items() if name != "ALPHA"]
    table = [["", "chi-square", "df", "p", "RMSEA", "SRMR", ""], *rows]
    used = [column for column in zip(*table, strict=True) if any(column[1:])]
    header, *body = zip(*used, strict=True)
    return Table(header, body, "Fit", text_columns=(0, len(header) - 1) if header[-1] == "" else (0,))


def _tests_caption(result: PanelResult) -> str:
    if result.n_items == 1:
        return "Wald tests, over all waves but the first and last"
    weighted = " (that of error variance is weighted for dropout)"
    return f"Wald tests of what GS leaves free{weighted if result.n_complete < result.n_people else ''}"


def _tests(caption: str, tests: Mapping[str, Test]) -> Table:
    rows = [
        [IN_WORDS[name], amount(test["chisq"], 2), str(test["df"]), _p(test["p"])]
        for name, test in tests.items()
    ]
    return Table(["hypothesis", "chi-square", "df", "p"], rows, caption)


def _known(value: float) -> str:
    return number(value) if np.isfinite(value) else ""


def _p(p: float) -> str:
    return f"<{number(0.001)}" if p < 0.001 else _known(p)


def _methods(result: PanelResult) -> str:
    if (name := result.recommended) is None:
        return "No simplex model (Biemer, Christ & Wiesen, 2009) gave a solution that could be reported."
    by_wave = [f"{number(each.value, 2)} {bounds(each.interval, 2)}" for each in result.key_figures()]
    figures, uses_halves = listing(by_wave, len(by_wave)), result.split and name[:2] != "SS"
    halves = f", using {result.split} of the {result.n_items} items" if uses_halves else ""
    likelihood = "maximum likelihood"
    if result.ordinal:
        likelihood += " on polychoric correlations"
    elif result.n_complete < result.n_people:
        likelihood = f"full-information {likelihood}"
    return (
        f"Reliability was estimated by {likelihood} under {_MODELS_IN_WORDS[name]} ({name}; "
        f"Biemer, Christ & Wiesen, 2009){halves}. At the {len(result.waves)} waves it was {figures}, "
        f"with a mean of {number(result.estimate, 2)} {bounds(result.interval, 2)} "
        f"({result.level} CIs, {result.details(result.method)})."
    )


class PanelScalesResult(GroupedResult[PanelResult]):
    """The scales or single items of a key, shown with one row for each.

    Attributes
    ----------
    comparison
        Each result's `comparison`, averaged over those in which it is defined.
    """

    comparison: dict[str, PerWave]

    def _blocks(self) -> list[str | Table]:
        results = self.groups.values()
        has_items = any(each.n_items > 1 for each in results)
        names = dict.fromkeys(each.recommended for each in results)
        in_words = " ".join(f"{name} is {_MODELS_IN_WORDS[name]}." for name in names if name)
        blocks: list[str | Table] = [self._summary(), *filter(None, [in_words])]
        blocks += self._items_used() if has_items else []
        if self.comparison:
            blocks += _comparison_blocks("scales and waves", self.comparison)
        return blocks

    def draw(self, ax: "Axes") -> None:
        """Each scale's mean reliability over the waves, with its interval."""
        from fastrel._report import plots

        if self.is_one_scale:
            return super().draw(ax)
        plots.dots(ax, [Estimate(name, each.estimate, each.interval) for name, each in self._named()])
        ax.set_xlabel(f"mean reliability over the waves, with its {self.level} interval")
        return None

    def _named(self) -> list[tuple[str, PanelResult]]:
        prefix = f"{self.by[0]} = "
        return [(self.name_of(label).removeprefix(prefix), each) for label, each in self.groups.items()]

    def _summary(self) -> Table:
        def row(name: str, each: PanelResult) -> list[str]:
            if each.recommended is None:
                return [name, f"{each.n_people:,}", "", "", "", "", "", "no proper solution"]
            by_wave = each.reliability[each.recommended]
            figures = number(each.estimate), bounds(each.interval), number(min(by_wave)), number(max(by_wave))
            return [name, f"{each.n_people:,}", each.recommended, *figures, "; ".join(each.doubts)]

        interval = f"{self.level} interval"
        header = [str(self.by[0]), "people", "model", "mean", interval, "lowest", "highest", "doubts"]
        return Table(header, [row(*each) for each in self._named()], "Reliability over the waves", (0, 2, 7))


def one_row_each(grouped: GroupedResult[PanelResult]) -> PanelScalesResult:
    """The comparisons are averaged if the results have a usable GS and the same waves."""
    results = [each for each in grouped.groups.values() if each.comparison and each.fit["GS"]["usable"]]

    def average(name: str, figure: str) -> list[float]:
        values = np.ma.masked_invalid([each.comparison[name][figure] for each in results])
        return values.mean(0).filled(np.nan).tolist()

    alike = results and all(each.waves == results[0].waves for each in results)
    first = results[0].comparison if alike else {}
    comparison = {name: {each: average(name, each) for each in own} for name, own in first.items()}
    shared = {each.name: getattr(grouped, each.name) for each in fields(grouped)}
    return PanelScalesResult(**shared, comparison=comparison)
