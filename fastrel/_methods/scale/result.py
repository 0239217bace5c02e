"""The result of `fastrel.scale`."""

import math
from collections.abc import Hashable, Iterable
from dataclasses import field
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import pandas as pd

from fastrel._inference.intervals import JACKKNIFE_METHODS, METHOD_NAMES
from fastrel._messages import InputError, count, listing
from fastrel._methods.two_scores import ScoredPeople
from fastrel._report import references
from fastrel._report.result import NOT_IN_JSON, CoefficientsResult, ItemResult
from fastrel._report.view import (
    NOT_VALID,
    Estimate,
    Table,
    View,
    amount,
    bounds,
    impossible_values,
    number,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Every coefficient, in the order shown.
LABELS = {
    "alpha": "alpha",
    "standardized_alpha": "standardized alpha",
    "stratified_alpha": "stratified alpha",
    "omega": "omega",
    "omega_total": "omega total",
    "omega_hierarchical": "omega hierarchical",
    "second_order_omega_hierarchical": "second-order omega hierarchical",
    "standardized_omega_total": "standardized omega total",
    "standardized_omega_hierarchical": "standardized omega hierarchical",
    "categorical_omega": "categorical omega",
    "ordinal_alpha": "ordinal alpha",
    "ordinal_omega": "ordinal omega",
    "lambda1": "lambda1",
    "lambda2": "lambda2",
    "mu2": "mu2",
    "mu3": "mu3",
    "lambda3": "lambda3 (alpha)",
    "lambda4": "lambda4 (best equal halves)",
    "lambda4_q05": "lambda4, 5% quantile",
    "lambda4_q50": "lambda4, median",
    "lambda4_q95": "lambda4, 95% quantile",
    "lambda5": "lambda5",
    "lambda6": "lambda6",
    "standardized_lambda6": "standardized lambda6",
    "glb": "greatest lower bound",
    "corrected_glb": "corrected greatest lower bound",
}
_LOWER_BOUNDS = [name for name in LABELS if "lambda" in name or name == "glb"]
_Columns: TypeAlias = list[tuple[str, Iterable[str]]]  # each one's header and cells
_KEY_FIGURES = ("alpha", "omega_hierarchical", "ordinal_alpha")  # beside the figure to report
_HABERMAN = (
    "Haberman, S. J. (2008). When can subscores have value? Journal of Educational and Behavioral "
    "Statistics, 33, 204-229. https://doi.org/10.3102/1076998607302636"
)
_ITEM_COLUMNS = {
    "mean": "mean",
    "sd": "SD",
    "item_rest": "item-rest r",
    "std_loading": "std. loading",
    "alpha_if_dropped": "alpha if dropped",
    "omega_if_dropped": "omega if dropped",
}


class ScaleResult(CoefficientsResult, ItemResult):
    """The result of `fastrel.scale`. Lambda4 and the greatest lower bound have no interval or standard error.

    Attributes
    ----------
    name, reason
        The scale's name in a key, or None; and why the `recommended` coefficient is the one to report.
    bca, resamples
        With resamples, each coefficient's BCa interval, and a DataFrame of its resampled values.
    items, wording
        A DataFrame with a row for each item: its mean, SD, item-rest correlation and loading, and the
        coefficients without it. And the questions' texts by item, where the file has them.
    facets
        With `facets`, a DataFrame of each one's items, weight, weighted mean and SD, alpha, omega, general
        loading, `prmse_total`, `prmse_both` and `added_value`. Limits end in `_low` and `_high`.
    prmse
        With `facets`, the share of each one's true variance that is predicted by its own `subscore`, by the
        `total`, and by `both`. A subscore's `added_value` is the first less the second (Haberman 2008).
    loadings
        With `n_factors`, a DataFrame of each item's loading on the general factor and on the rotated ones.
    options_chosen
        With `answers`, a DataFrame with a row for each option of each item.
    fit, srmr, rmsea
        A DataFrame of each factor model's fit; and two measures of the one-factor model's.
    suggested_factors
        The number of factors by the empirical Kaiser criterion.
    total_mean, total_sd, mean_correlation
        The total's mean and standard deviation, and the mean correlation between items.
    floor, ceiling
        The shares of the complete rows that have the lowest and the highest possible total.
    sem, conditional_sem
        The total's standard error of measurement by the figure to report; and a DataFrame of it by `score`.
    target, items_needed, items_needed_interval
        The items that an alpha of `target` would need, from alpha and from its limits.
    binary
        Whether every item takes two values, which makes alpha KR-20.
    prints_lambdas
        Whether the printout has all the lambdas, which `coefficients` always does.
    """

    name: Any = None
    reason: str
    bca: dict[str, tuple[float, float] | None] | None = None
    resamples: pd.DataFrame | None = field(default=None, metadata=NOT_IN_JSON)
    items: pd.DataFrame
    wording: dict[Hashable, str] = field(default_factory=dict)
    facets: pd.DataFrame | None = None
    prmse: dict[Any, dict[str, float]] | None = None
    loadings: pd.DataFrame | None = None
    options_chosen: pd.DataFrame | None = None
    fit: pd.DataFrame
    srmr: float
    rmsea: float
    suggested_factors: int
    total_mean: float
    total_sd: float
    mean_correlation: float
    floor: float | None = None
    ceiling: float | None = None
    sem: float
    conditional_sem: pd.DataFrame | None = None
    target: float | None = None
    items_needed: float | None = None
    items_needed_interval: tuple[float, float] | None = None
    binary: bool = False
    prints_lambdas: bool = field(default=False, metadata=NOT_IN_JSON)
    _scored: ScoredPeople | None = field(default=None, metadata=NOT_IN_JSON)

    @property
    def _impossible(self) -> list[str]:
        return [name for name, value in self.coefficients.items() if value > 1 + 1e-6]

    @property
    def _weights(self) -> str:
        """The facets' weights in words, unless they are all 1."""
        if self.facets is None or (self.facets["weight"] == 1).all():
            return ""
        return listing(f"{weight:g} for {facet}" for facet, weight in self.facets["weight"].items())

    def estimate_of(self, name: str) -> Estimate:
        found = super().estimate_of(name)
        by_feldt = self.method == "normal" and name in ("alpha", "lambda1", "lambda3")
        return found._replace(method="feldt") if by_feldt else found

    def figure(self, name: str) -> Estimate:
        """A coefficient under its label, and without a value if that is impossible."""
        if name in self._impossible:
            return Estimate(LABELS[name], np.nan)
        return self.estimate_of(name)._replace(name=LABELS[name])

    def key_figures(self) -> list[Estimate]:
        needed = [] if self.items_needed is None else [Estimate("items needed", self.items_needed)]
        names = [name for name in dict.fromkeys([self.recommended, *_KEY_FIGURES]) if name in self.figures]
        return [*map(self.figure, names), Estimate("SEM", self.sem), *needed]

    def described(self) -> dict[str, str | Estimate]:
        """The first cells of this scale's row in a table of many."""
        return {
            "items": str(self.n_items),
            "n": f"{self.n_people:,}",
            "M": amount(self.total_mean, 2),
            "SD": amount(self.total_sd, 2),
            "SEM": amount(self.sem, 2),
        }

    def paper_cells(self) -> dict[str, str | Estimate]:
        cells = self.described() | {name: self.figure(name) for name in ("alpha", "omega")}
        if self.recommended not in cells:
            cells[f"recommended {LABELS[self.recommended]}"] = self.figure(self.recommended)
        return cells

    def records(self) -> list[dict[str, Any]]:
        figures = self.coefficients | {"mean_correlation": self.mean_correlation, "sem": self.sem}
        if self.items_needed is not None:
            figures["items_needed"] = self.items_needed
        intervals = {**self.intervals, "items_needed": self.items_needed_interval}
        shared = {name: getattr(self, name) for name in ("n_people", "n_complete", "n_items")}
        rows = []
        for name, value in figures.items():
            interval, se = intervals.get(name), self.se.get(name)
            low, high = interval or (np.nan, np.nan)
            method = self.estimate_of(name).method if name in self.coefficients else interval and self.method
            own = {"statistic": name, "estimate": value, "low": low, "high": high}
            rows.append(own | {"se": np.nan if se is None else se, "method": method} | shared)
        return rows

    def view(self) -> View:
        shown = [name for name in self.coefficients if self.prints_lambdas or name not in _LOWER_BOUNDS]
        shown = list(dict.fromkeys([self.recommended, *shown]))
        impossible = {name: self.coefficients[name] for name in shown if name in self._impossible}
        interval = f", {self.level} interval {bounds(self.interval)}" if bounds(self.interval) else ""
        lead = f"Report {LABELS[self.recommended]}: {number(self.estimate)}{interval}. {self.reason}"
        blocks = [
            None if self.recommended in impossible else lead,
            self._coefficient_table(shown),
            impossible and impossible_values(impossible),
            self._fit_table(),
            self._facet_table(),
            self._subscore_table(),
            self._about_the_total() + self._prophecy(),
            self._item_table(),
            self.reversed and f"Reversed: {listing(self.reversed, 60)}.",
            self._loadings_table(),
            self._options_table(),
        ]
        title = self.headline("Scale reliability")
        return View(title, [each for each in blocks if each], self.notes, *self._methods())

    def _label(self, name: str) -> str:
        return "alpha (KR-20)" if name == "alpha" and self.binary else LABELS[name]

    def _coefficient_table(self, names: list[str]) -> Table:
        method = "normal theory; Feldt for alpha" if self.method == "normal" else METHOD_NAMES[self.method]
        columns = {f"{self.level} interval ({method})": self.intervals}
        if self.bca and self.method in JACKKNIFE_METHODS:
            columns[f"BCa, {count(self.n_resamples, 'resample')}"] = self.bca
        rows = []
        for name in names:
            value, cells = self.coefficients[name], [bounds(column[name]) for column in columns.values()]
            if self.intervals[name] is None and math.isfinite(value):
                cells[0] = "none: biased upward" if name in ("lambda4", "glb") else "none"
            cells = [NOT_VALID, *[""] * len(cells)] if name in self._impossible else [number(value), *cells]
            rows.append([self._label(name), *cells])
        return Table(["", "estimate", *columns], rows)

    def _fit_table(self) -> Table | None:
        shown = self.fit[["chi_square", "df", "cfi", "rmsea", "srmr"]]
        rows = [
            [str(model), amount(chi_square, 1), f"{df:,.0f}", *map(number, measures)]
            for model, chi_square, df, *measures in shown.itertuples()
            if math.isfinite(df)
        ]
        header = ["fit of", "chi-square", "df", "CFI", "RMSEA", "SRMR"]
        return Table(header, rows, name="Model fit") if rows else None

    def _facet_table(self) -> Table | None:
        if self.facets is None:
            return None
        facets, interval = self.facets, f"{self.level} interval"
        columns: _Columns = [("items", map(str, facets["n_items"]))]
        if self._weights:
            columns.append(("weight", (f"{each:g}" for each in facets["weight"])))
        if math.isfinite(self.total_mean):
            columns.append(("mean", (amount(each, 2) for each in facets["mean"])))
        columns.append(("SD", (amount(each, 2) for each in facets["sd"])))
        for name in ("alpha", "omega"):
            limits = zip(facets[f"{name}_low"], facets[f"{name}_high"], strict=True)
            columns += [(name, map(number, facets[name])), (interval, map(bounds, limits))]
        if "general_loading" in facets:
            columns.append(("general loading", map(number, facets["general_loading"])))
        return _table([("facet", map(str, facets.index)), *columns], name="Reliability of the facets")

    def _subscore_table(self) -> Table | None:
        if self.facets is None:
            return None
        facets = self.facets
        limits = list(zip(facets["added_value_low"], facets["added_value_high"], strict=True))
        verdicts = ("yes" if low > 0 else "no" if high < 0 else "unclear" for low, high in limits)
        columns: _Columns = [
            ("facet", map(str, facets.index)),
            ("by its own sum", map(number, facets["alpha"])),
            ("by the total", map(number, facets["prmse_total"])),
            ("difference", map(number, facets["added_value"])),
            (f"{self.level} interval", map(bounds, limits)),
            ("adds value", verdicts),
        ]
        return _table(
            columns, "Subscores: the share of each facet's true variance that is predicted (Haberman, 2008)"
        )

    def _about_the_total(self) -> str:
        mean = f"mean {amount(self.total_mean, 2)}, " if math.isfinite(self.total_mean) else ""
        text = (
            f"Total score: {mean}SD {amount(self.total_sd, 2)}, standard error of measurement "
            f"{amount(self.sem, 2)}"
        )
        if self.floor is not None and self.ceiling is not None:
            text += f"; {self.floor:.1%} at the floor and {self.ceiling:.1%} at the ceiling"
        return (
            f"{text}. Mean inter-item correlation {number(self.mean_correlation)}. "
            f"The eigenvalues suggest {count(self.suggested_factors, 'factor')}."
        )

    def _item_table(self) -> Table:
        items, headers = self.items, dict(_ITEM_COLUMNS)
        if self.options_chosen is not None:
            headers |= {"mean": "difficulty", "item_rest": "discrimination"}
            del headers["sd"]
        words: _Columns = [("item", map(str, items.index))]
        if self.facets is not None:
            words.append(("facet", map(str, items["facet"])))
            headers["facet_loading"] = "facet loading"
            del headers["std_loading"], headers["omega_if_dropped"]
        # Two items have no loadings and nothing to drop.
        figures = [
            (header, map(amount if header in ("mean", "SD") else number, items[name]))
            for name, header in headers.items()
            if items[name].notna().any()
        ]
        for_reports = [1] if self.wording else []
        if self.wording:
            words.insert(1, ("wording", (self.wording.get(name, "") for name in items.index)))
        columns = [*words, ("n", (f"{n:,}" for n in items["n"])), *figures]
        return _table(
            columns, text_columns=range(len(words)), report_columns=for_reports, name="Item statistics"
        )

    def _loadings_table(self) -> Table | None:
        if self.loadings is None or self.loadings.isna().all(axis=None):
            return None
        columns = [(name, (number(each, 2) for each in self.loadings[name])) for name in self.loadings]
        return _table([("item", map(str, self.loadings.index)), *columns], "Loadings on the factors")

    def _options_table(self) -> Table | None:
        if self.options_chosen is None:
            return None
        chosen = {name: list[str]() for name in self.items.index}
        shown = self.options_chosen[["item", "option", "right", "share", "suspect"]]
        for item, choice, right, share, suspect in shown.to_numpy():
            chosen[item].append(f"{choice}{'*' * right}{'?' * suspect} {share:.0%}")
        rows = [[str(item), ", ".join(cells)] for item, cells in chosen.items()]
        caption = "Options chosen. * marks the right one, and ? one that the better scorers choose."
        return Table(["item", "options"], rows, caption, (0, 1))

    def _prophecy(self) -> str:
        if self.items_needed is None or self.items_needed_interval is None or "alpha" in self._impossible:
            return ""
        if not math.isfinite(self.items_needed):
            return f" No number of such items gives an alpha of {self.target:g}."
        fewest, most = self.items_needed_interval
        span = f"{fewest:,} to {most:,}" if math.isfinite(most) else f"at least {fewest:,}"
        spread = "" if math.isnan(fewest) else f" ({span}, from alpha's interval)"
        return f" An alpha of {self.target:g} needs {count(int(self.items_needed), 'such item')}{spread}."

    def _methods(self) -> tuple[str, list[str]]:
        """The sentence for a paper, and the works that it cites. A rejected model's omega is left out."""
        model = "correlated facets"
        if self.loadings is not None:
            model = f"{count(self.loadings.shape[1] - 1, 'exploratory factor')} with oblimin rotation"
        described = {
            "alpha": ("KR-20; " * self.binary + "Cronbach, 1951", references.CRONBACH),
            "omega": ("maximum-likelihood one-factor model; McDonald, 1999", references.MCDONALD),
            "omega_total": (f"maximum-likelihood model of {model}; McDonald, 1999", references.MCDONALD),
            "omega_hierarchical": ("Zinbarg et al., 2005", references.ZINBARG),
            "stratified_alpha": ("Cronbach et al., 1965", references.CRONBACH_STRATIFIED),
            "categorical_omega": ("Green & Yang, 2009", references.GREEN_YANG),
            "lambda2": ("Guttman, 1945", references.GUTTMAN),
        }
        names = dict.fromkeys([self.recommended, "omega_hierarchical", "stratified_alpha", "alpha"])
        reported = [name for name in names if math.isfinite(self.coefficients.get(name, math.nan))]
        cited = [*(described[name][1] for name in reported), *self.sources(self.method)]
        cited += [references.GUTTMAN] * self.prints_lambdas + [references.FELDT] * (self.method == "normal")
        cited += [references.OLSSON, references.ZUMBO] * ("ordinal_alpha" in self.coefficients)
        figures = [
            self.in_words(self.estimate_of(name)._replace(name=f"{LABELS[name]} ({described[name][0]})"))
            for name in reported
        ]
        cited += [_HABERMAN] * (self.facets is not None)
        subject = f"the {self.n_items} items" + ("" if self.name is None else f" of {self.name}")
        subject += f", with weights of {self._weights}" if self._weights else ""
        sentence = f"For {subject}, {'; '.join(figures)} ({self.details(self.method)})."
        return "" if set(reported) & set(self._impossible) else sentence, list(dict.fromkeys(cited))

    def plot_sem(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the standard error of measurement at each total, and return the axes."""
        from fastrel._report.plots import drawing

        with drawing(ax) as axes:
            self.draw_sem(axes)
        return axes

    def draw_sem(self, ax: "Axes") -> None:
        from fastrel._report import plots

        if self.conditional_sem is None:
            raise InputError("The error at each total needs more people who answered every item.")
        score, sem, n = (self.conditional_sem[name] for name in ("score", "sem", "n"))
        ax.plot(score, sem, color=plots.SKY, lw=1, zorder=1)
        label = "at each total (a larger dot is more people)"
        ax.scatter(score, sem, 6 + 60 * n / n.max(), color=plots.BLUE, label=label, clip_on=False)
        ax.axhline(self.sem, color=plots.VERMILION, ls="--", lw=1, label=f"overall {amount(self.sem, 2)}")
        ax.set(xlabel="total score", ylabel="standard error of measurement", ylim=(0, None))
        if self.floor or self.ceiling:
            ax.set_title("The estimate nears 0 at the ends; the true error there is larger", size="medium")
        plots.legend_below(ax, 2)

    def draw(self, ax: "Axes") -> None:
        """Each item's tie to the rest, and beside it what alpha would be without the item."""
        from fastrel._report import plots

        alpha, dropped = self.coefficients["alpha"], self.items["alpha_if_dropped"].to_numpy()
        colours = np.where(dropped > alpha, plots.VERMILION, plots.SKY)
        ax.barh(np.arange(self.n_items), self.items["item_rest"], 0.6, color=colours.tolist())
        ax.axvline(0, color=plots.BLACK, lw=0.8)
        ax.update_datalim([(0, 0), (1, 0)])
        ax.autoscale(axis="x")
        ax.set_xlabel("correlation with the rest of the items")
        plots.grid(ax, "x")
        if np.isfinite(dropped).any():
            texts = [number(each) + " (higher)" * bool(each > alpha) for each in dropped]
            plots.texts_beside_rows(ax, texts, f"alpha {number(alpha)};\nif dropped")
        plots.label_rows(ax, [f"{item} (R)" if item in self.reversed else item for item in self.items.index])
        marked = "; (R) marks a reversed item" if self.reversed else ""
        ax.set_title(f"{count(self.n_items, 'item')}, {count(self.n_people, 'person')}{marked}")


def _table(columns: _Columns, caption: str = "", **more: Any) -> Table:
    headers, cells = zip(*columns, strict=True)
    return Table(list(headers), list(map(list, zip(*cells, strict=True))), caption, **more)
