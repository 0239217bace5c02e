"""The result of `fastrel.study`."""

from dataclasses import field
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from fastrel._messages import count
from fastrel._report import references
from fastrel._report.result import NOT_IN_JSON, Result
from fastrel._report.view import Estimate, Table, View, number, percent

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_HEADINGS = {
    "mean": "mean",
    "bias": "bias",
    "rmse": "RMSE",
    "target": "target",
    "target_bias": "bias to target",
    "coverage": "coverage",
    "width": "width",
}
_MOST_CONDITIONS_DRAWN = 100  # a taller picture could not be saved
_MARKERS = "osD^vP*X<>hpd"
_PANEL_INCHES, _LEGEND_COLUMNS = 2.1, 4


class StudyResult(Result):
    """The result of `fastrel.study`. Its `n_people` is the largest sample size.

    Attributes
    ----------
    table
        A row for each design and estimator, with its mean, bias, RMSE, coverage and width.
    samples
        A row for each design, estimator and `sample` (from 1), with its `estimate`, `low`, `high`, `target`
        and `reliability`, and the `error` if the estimator raised one. None past ten million rows.
    n_samples, n_resamples, confidence_level
        The samples of each design, the resamples of each sample, and the intervals' level.
    """

    table: pd.DataFrame
    samples: pd.DataFrame | None = field(metadata=NOT_IN_JSON)
    n_samples: int
    n_resamples: int
    confidence_level: float

    def all_estimates(self) -> list[Estimate]:
        """Each estimator's mean over the samples, with its Monte Carlo error."""
        return [
            Estimate(
                row["estimator"],
                row["mean"],
                se=np.fmin(row["bias_se"], row["target_bias_se"]),
                labels={name: row[name] for name in ("design", *self._labels)},
            )
            for row in self.table.to_dict("records")
        ]

    def tidy(self) -> pd.DataFrame:
        return self.table.copy()

    def view(self) -> View:
        tables = [_table(_named(rows, self._labels), rows) for _, rows in self.table.groupby("design")]
        level = percent(self.confidence_level)
        key = (
            "Bias and RMSE are against the true reliability. The target is what an estimator aims at, "
            "such as the population's alpha or the chosen split's coefficient there; coverage is of it, "
            f"by {level} limits. Monte Carlo errors are in parentheses."
        )
        size = f"{count(len(tables), 'design')}, {count(self.n_samples, 'sample')} each"
        methods = f"Bias, RMSE and the coverage of {level} limits were estimated by simulation ({size})."
        return View(f"Simulation study: {size}", [*tables, key], self.notes, methods, [references.GREEN])

    def draw(self, ax: "Axes") -> None:
        """Bias, RMSE and coverage against the sample size, with a row of panels for each condition."""
        from fastrel._report import plots

        table, labels = self.table, self._labels[:-1]
        sizes, names = sorted(set(table["n_people"])), list(dict.fromkeys(table["estimator"]))
        conditions = [rows for _, rows in table.groupby((table["design"] - 1) // len(sizes))]
        drawn = conditions[:_MOST_CONDITIONS_DRAWN]
        varied = [name for name in labels if table[name].nunique(dropna=False) > 1]
        measures = ["bias", *(name for name in ("rmse", "coverage") if table[name].notna().any())]
        legend_inches = 0.3 + 0.17 * -(-len(names) // _LEGEND_COLUMNS)
        plots.fit_height(ax, _PANEL_INCHES * len(drawn) + legend_inches + 0.3)
        panels = _panels(ax, len(drawn), len(measures), legend_inches)
        for own, rows in zip(panels, drawn, strict=True):
            own[0].set_title(_named(rows, varied or labels), loc="left", size="medium")
            for panel, measure in zip(own, measures, strict=True):
                _draw_measure(panel, rows, measure, names, self.confidence_level)
                plots.grid(panel)
        for panel in panels[-1]:
            panel.set_xlabel("people")
        for at, name in enumerate(names):
            ax.plot([], [], label=plots.short(name), **_style(at))
        title = "Bars are two Monte Carlo errors."
        if "coverage" in measures:
            title += " Coverage is of each estimator's target."
        if len(drawn) < len(conditions):
            title += f"\nOnly the first {len(drawn)} of {len(conditions):,} conditions are drawn."
        ax.legend(loc="center", ncols=_LEGEND_COLUMNS, fontsize="small", title=title, title_fontsize="small")

    @property
    def _labels(self) -> list[str]:
        columns = list(self.table.columns)
        return columns[1 : columns.index("estimator")]


def _named(rows: pd.DataFrame, columns: list[str]) -> str:
    first = rows.iloc[0]
    return ", ".join(filter(None, (_label(name, first[name]) for name in columns if pd.notna(first[name]))))


def _label(name: str, value: object) -> str:
    if name in ("n_people", "n_items", "n_rows"):
        return f"{value:,.0f} {name[2:]}"
    if name == "missing":
        return f"{value:.0%} missing" if value else ""
    if name in ("model", "responses"):
        return str(value)
    return f"{name} = {value:g}" if isinstance(value, float) else f"{name} = {value}"


def _table(name: str, rows: pd.DataFrame) -> Table:
    shown = [column for column in _HEADINGS if rows[column].notna().any()]
    if rows["target"].equals(rows["reliability"]):
        shown = [column for column in shown if not column.startswith("target")]
    cells = [[row["estimator"], *(_cell(row, column) for column in shown)] for row in rows.to_dict("records")]
    truths = rows["reliability"].dropna().round(3).unique()
    caption = f"{name}: true reliability {', '.join(map(number, truths))}" if len(truths) else name
    return Table(["", *(_HEADINGS[column] for column in shown)], cells, caption)


def _cell(row: dict[str, float], column: str) -> str:
    if np.isnan(value := row[column]):
        return ""
    if column == "coverage":
        return f"{100 * value:.1f}% ({100 * row['coverage_se']:.1f})"
    return f"{number(value)} ({number(row[f'{column}_se'])})" if column.endswith("bias") else number(value)


def _panels(ax: "Axes", n_rows: int, n_columns: int, legend_inches: float) -> np.ndarray:
    """Axes in place of these, which move below them to carry the legend. A column shares its scale."""
    box, place = ax.get_position(), ax.get_subplotspec()
    place = place or ax.figure.add_gridspec(left=box.x0, right=box.x1, bottom=box.y0, top=box.y1)[0]
    parts = place.subgridspec(2, 1, height_ratios=[_PANEL_INCHES * n_rows, legend_inches], hspace=0)
    ax.set_subplotspec(parts[1])
    ax.set_axis_off()
    return parts[0].subgridspec(n_rows, n_columns).subplots(sharey="col", squeeze=False)


def _draw_measure(panel: "Axes", rows: pd.DataFrame, measure: str, names: list[str], level: float) -> None:
    """A line for each estimator. Interval methods differ in coverage alone, so only that shows them all."""
    sizes = np.unique(rows["n_people"])
    if measure == "bias" and rows["bias"].isna().all():
        measure = "target_bias"
    if measure != "coverage":
        repeats = rows.duplicated(["design", "mean"]) & rows["coverage"].notna()
        rows = rows[~repeats.groupby(rows["estimator"]).transform("all")]
    if measure != "rmse":
        panel.axhline(level if measure == "coverage" else 0, color="grey", lw=0.8)
    lines = (
        rows.dropna(subset=measure).sort_values("n_people", kind="stable").groupby("estimator", sort=False)
    )
    # The lines stand a little apart, so that their bars do not hide one another.
    room = 0.04 * np.log(sizes[-1] / sizes[0]) if len(sizes) > 1 else 0.3
    for shift, (name, own) in zip(np.linspace(-room, room, len(lines) + 2)[1:-1], lines, strict=True):
        at, style = own["n_people"] * np.exp(shift), _style(names.index(name))
        panel.plot(at, own[measure], **style)
        errors = 2 * own[f"{measure}_se"]
        panel.vlines(at, own[measure] - errors, own[measure] + errors, colors=style["color"], lw=0.8)
    panel.set(xscale="log", ylabel=_HEADINGS[measure])
    panel.set_xticks(sizes, [f"{size:,}" for size in sizes])
    panel.minorticks_off()
    panel.tick_params(labelsize="small")
    panel.spines[["top", "right"]].set_visible(False)


def _style(at: int) -> dict[str, Any]:
    """No two of the first 26 have one marker, so that grey print tells them apart."""
    from fastrel._report.plots import COLOURS

    return {
        "color": COLOURS[at % len(COLOURS)],
        "linestyle": ("-", "--", ":")[at // len(COLOURS) % 3],
        "marker": _MARKERS[at % len(_MARKERS)],
        "fillstyle": "none" if at // len(_MARKERS) % 2 else "full",
        "markersize": 4,
        "linewidth": 1,
    }
