"""The result of `fastrel.study`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from fastrel._messages import count
from fastrel._report import references
from fastrel._report.result import Result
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
_MOST_DESIGNS_DRAWN = 14


class StudyResult(Result):
    """The result of `fastrel.study`. Its `n_people` is the largest sample size.

    Attributes
    ----------
    table
        A row for each design and estimator, with its mean, bias, RMSE, coverage and width.
    n_samples, n_resamples, confidence_level
        The samples of each design, the resamples of each sample, and the intervals' level.
    """

    table: pd.DataFrame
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
        tables = [_table(name, rows) for name, rows in self._designs(self._labels)]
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
        """Each estimator's bias; or its coverage, if all of them have limits."""
        from fastrel._report import plots

        table = self.table
        if table["coverage"].notna().all():
            column, ideal, title = "coverage", self.confidence_level, "Coverage"
        elif table["bias"].notna().any():
            column, ideal, title = "bias", 0.0, "Bias against the true reliability"
        else:
            column, ideal, title = "target_bias", 0.0, "Bias against the target"
        table = table[table[column].notna()]
        # Interval methods for one estimate all have its bias.
        if column != "coverage":
            repeats = table.duplicated(["design", "mean"]) & table["coverage"].notna()
            table = table[~repeats.groupby(table["estimator"]).transform("all")]
        names = list(dict.fromkeys(table["estimator"]))
        designs = list(
            self._designs([name for name in self._labels if table[name].nunique(dropna=False) > 1])
        )
        if len(designs) > _MOST_DESIGNS_DRAWN:
            title += f" (first {_MOST_DESIGNS_DRAWN} of {len(designs)} designs)"
            designs = designs[:_MOST_DESIGNS_DRAWN]
        ax.axvline(ideal, color=plots.GREY)
        for style, (name, rows) in enumerate(designs):
            rows = rows[rows["estimator"].isin(names)]
            heights = rows["estimator"].map(names.index).to_numpy() + 0.7 * (
                (style + 0.5) / len(designs) - 0.5
            )
            points = [
                Estimate("", value, (value - 2 * se, value + 2 * se))
                for value, se in zip(rows[column], rows[f"{column}_se"], strict=True)
            ]
            plots.bars(ax, heights, points, style, name)
        plots.label_rows(ax, names, 0.2 + 0.07 * len(designs))
        ax.set_xlabel(f"{title}, with two Monte Carlo errors")
        if len(designs) > 1:
            plots.legend_below(ax, 2)

    @property
    def _labels(self) -> list[str]:
        columns = list(self.table.columns)
        return columns[1 : columns.index("estimator")]

    def _designs(self, named_by: list[str]) -> Iterator[tuple[str, pd.DataFrame]]:
        for _, rows in self.table.groupby("design"):
            first = rows.iloc[0]
            labels = [_label(name, first[name]) for name in named_by if pd.notna(first[name])]
            yield ", ".join(filter(None, labels)), rows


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
