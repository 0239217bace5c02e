"""The panels of a key's scales or single items, in one table."""

from collections import defaultdict
from dataclasses import fields, replace
from typing import TYPE_CHECKING

import numpy as np

from fastrel._messages import Note
from fastrel._methods.panel.recommendation import doubts
from fastrel._methods.panel.result import MODELS_IN_WORDS, PanelResult, PerWave, comparison_blocks
from fastrel._report.grouped import GroupedResult
from fastrel._report.view import Estimate, Table, View, bounds, number

if TYPE_CHECKING:
    from matplotlib.axes import Axes


_MOST_NOTES_OF_A_KIND = 2


class PanelScalesResult(GroupedResult[PanelResult]):
    """The scales or single items of a key, shown with one row for each.

    Attributes
    ----------
    comparison
        Each result's `comparison`, averaged over those in which it is defined.
    """

    comparison: dict[str, PerWave]

    def view(self) -> View:
        plain = super().view()
        if self.is_one_scale:
            return plain
        results = self.groups.values()
        has_items = any(each.n_items > 1 for each in results)
        meanings = {
            each.recommended: MODELS_IN_WORDS[each.recommended] for each in results if each.recommended
        }
        in_words = " ".join(f"{name} is {meaning}." for name, meaning in meanings.items())
        blocks = [self._summary(), *filter(None, [in_words]), *(plain.blocks[1:] if has_items else ())]
        if self.comparison:
            blocks += comparison_blocks(
                "Against GS, in percent, averaged over scales and waves", self.comparison
            )
        return replace(plain, blocks=blocks, notes=_first_of_each_kind(self.notes))

    def draw(self, ax: "Axes") -> None:
        """Each scale's mean reliability over the waves, with its interval."""
        from fastrel._report import plots

        if self.is_one_scale:
            return super().draw(ax)
        plots.dots(ax, [Estimate(name, each.estimate, each.interval) for name, each in self._named()])
        ax.set_xlabel(
            f"mean reliability over the waves, with its {next(iter(self.groups.values())).level} interval"
        )
        return None

    def _named(self) -> list[tuple[str, PanelResult]]:
        return [
            (self.name_of(label).removeprefix(f"{self.by[0]} = "), each)
            for label, each in self.groups.items()
        ]

    def _summary(self) -> Table:
        def row(name: str, each: PanelResult) -> list[str]:
            if each.recommended is None:
                return [name, f"{each.n_people:,}", "", "", "", "", "", "no proper solution"]
            by_wave = each.reliability[each.recommended]
            figures = [
                number(each.estimate),
                bounds(each.interval),
                number(min(by_wave)),
                number(max(by_wave)),
            ]
            return [name, f"{each.n_people:,}", each.recommended, *figures, "; ".join(doubts(each.notes))]

        level = next(iter(self.groups.values())).level
        header = [
            str(self.by[0]),
            "people",
            "model",
            "mean",
            f"{level} interval",
            "lowest",
            "highest",
            "doubts",
        ]
        return Table(header, [row(*each) for each in self._named()], "Reliability over the waves", (0, 2, 7))


def _first_of_each_kind(notes: list[Note]) -> list[Note]:
    """Dozens of items would otherwise bury their table under notes that differ only in their figures."""
    kinds = defaultdict(list)
    for note in notes:
        kinds[note.code, note.serious].append(note)
    shown = []
    for (code, serious), own in kinds.items():
        more = f"{own[0]} ({len(own) - 1} more notes of this kind are in the field `notes`.)"
        shown += (
            own
            if len(own) <= _MOST_NOTES_OF_A_KIND or code == "no-result"
            else [Note(code, more, serious=serious)]
        )
    return shown


def one_row_each(grouped: GroupedResult[PanelResult]) -> PanelScalesResult:
    """The comparisons are averaged if the results have a usable GS and the same waves."""
    results = [each for each in grouped.groups.values() if each.comparison and each.fit["GS"]["usable"]]

    def average(name: str, figure: str) -> list[float]:
        values = np.ma.masked_invalid([each.comparison[name][figure] for each in results])
        return values.mean(0).filled(np.nan).tolist()

    comparison = {}
    if results and all(each.waves == results[0].waves for each in results):
        comparison = {
            name: {each: average(name, each) for each in own} for name, own in results[0].comparison.items()
        }
    return PanelScalesResult(
        **{each.name: getattr(grouped, each.name) for each in fields(grouped)}, comparison=comparison
    )
