"""The result of `fastrel.panel` for the several scales of a key."""

from dataclasses import dataclass, fields, replace

import numpy as np

from fastrel._output.grouped import GroupedResult
from fastrel._output.view import View
from fastrel._panel.display import comparison_table
from fastrel._panel.result import PerWave


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class PanelScalesResult(GroupedResult):
    """`comparison` is each result's RSE, RBIAS and RRMSE, averaged over those in which they are defined."""

    comparison: dict[str, PerWave]

    def view(self) -> View:
        plain = super().view()
        caption = "Against GS, in percent, averaged over scales and waves"
        return replace(plain, blocks=[*plain.blocks, comparison_table(caption, self.comparison)])


def with_average_comparison(grouped: GroupedResult) -> GroupedResult:
    """`grouped` itself if its results have no GS, or no waves in common, to be averaged."""
    results = [each for each in grouped.groups.values() if each.comparison]
    if not results or any(each.waves != results[0].waves for each in results):
        return grouped

    def average(name: str, figure: str) -> list[float]:
        values = np.ma.masked_invalid([each.comparison[name][figure] for each in results])
        return values.mean(0).filled(np.nan).tolist()

    comparison = {
        name: {each: average(name, each) for each in own} for name, own in results[0].comparison.items()
    }
    return PanelScalesResult(
        **{each.name: getattr(grouped, each.name) for each in fields(grouped)}, comparison=comparison
    )
