"""`fastrel.retest`: how well a total score holds from one wave to another.

ICC2 and ICC3 are those of `icc`, with the waves as raters. The rest compare the first two waves. With X the
covariances of the J first-wave items with the second-wave items, and S the product of the totals' SDs:

    r = 1'X1 / S          retest_alpha = J / (J - 1) (1'X1 - tr X) / S
"""

from collections.abc import Hashable
from dataclasses import field
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from fastrel._compute.features import Features
from fastrel._compute.sample import Sample, as_counts
from fastrel._compute.settings import Settings
from fastrel._flags import NUMBER
from fastrel._inference.alpha import alpha_from_cov
from fastrel._inference.infer import Estimates, infer
from fastrel._inference.statistic import LOG, RAW, Statistic, fisher_scale
from fastrel._messages import Note, count, listing, option
from fastrel._methods.icc import NORMAL_95, icc_of_occasions
from fastrel._methods.panel.scores import WaveScores, rekeyed_notes
from fastrel._options import (
    MethodOption,
    WaveOptions,
    declare,
    in_range,
)
from fastrel._report import references
from fastrel._report.result import NOT_IN_JSON, CoefficientsResult, named_figures
from fastrel._report.view import Table, View, amount, bounds, items_used, number
from fastrel._rules.covariances import reversal_notes
from fastrel._run import analyse_each, analysis
from fastrel._table.panels.load import load_panels
from fastrel._table.panels.scores import Attendance, PanelScores

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_LABELS = {
    "ICC2": "ICC2, absolute agreement",
    "ICC3": "ICC3, consistency",
    "r": "correlation",
    "retest_alpha": "test-retest alpha",
}
_MOST_POINTS = 5000


class RetestOptions(WaveOptions, MethodOption):
    min_answered: float = declare(
        "The share of the items that a wave needs to count. Totals with gaps are prorated, as in panel.",
        NUMBER,
        partial(in_range, low=0, high=1),
        Attendance.min_answered,
    )


class RetestResult(CoefficientsResult):
    """The result of `fastrel.retest`, for the total score.

    Its coefficients are ICC2 (the `estimate`) and ICC3 over all waves; and for the first two waves r and,
    with items, retest_alpha.

    Attributes
    ----------
    change, change_interval
        The mean of the second total less the first, and its limits.
    limits_of_agreement
        Where 95% of people's changes lie, if these are normal: change -/+ 1.96 SD.
    sem, sdc
        The standard error of measurement, and the smallest detectable change, 1.96 sqrt(2) sem.
    alpha_by_wave
        Alpha at each of the `waves`, on the people kept. Empty for a single score.
    waves, items, reversed
        The waves in order, the items, and those that were reversed.
    scores
        The totals: a row for each person and a column for each wave.
    """

    change: float
    change_interval: tuple[float, float]
    limits_of_agreement: tuple[float, float]
    sem: float
    sdc: float
    alpha_by_wave: list[float]
    waves: list[Any]
    items: list[Hashable]
    reversed: list[Hashable]
    scores: pd.DataFrame = field(metadata=NOT_IN_JSON)

    def view(self) -> View:
        what = count(len(self.items), "item") if self.alpha_by_wave else "one score"
        title = (
            f"Test-retest reliability: {what}, {count(len(self.waves), 'wave')}, "
            f"{count(self.n_people, 'person')}{self.design_phrase}"
        )
        first, second = self.waves[:2]
        blocks: list[str | Table] = [
            self.table({name: _LABELS[name] for name in self.coefficients}),
            f"From wave {first} to wave {second} the mean changed by {amount(self.change)} "
            f"{bounds(self.change_interval, written=amount)}, with limits of agreement of "
            f"{listing(map(amount, self.limits_of_agreement))}. "
            f"The standard error of measurement is {amount(self.sem)}, and the smallest detectable change "
            f"{amount(self.sdc)}.",
        ]
        if self.alpha_by_wave:
            alphas = listing(
                f"{number(each)} at wave {wave}"
                for wave, each in zip(self.waves, self.alpha_by_wave, strict=True)
            )
            gap = np.mean(self.alpha_by_wave[:2]) - self.coefficients["retest_alpha"]
            blocks.append(
                f"Alpha is {alphas}. Its gap of {number(gap)} to the test-retest alpha is the share of "
                "variance that a sitting's items have in common but that does not last: transient error, or "
                "true change."
            )
            blocks.append(items_used(self.items, self.reversed))
        icc = self.estimate_of("ICC2")._replace(name="ICC (two-way, absolute agreement, single score)")
        methods = (
            f"Over {len(self.waves)} waves, the test-retest {self.in_words(icc)}, with a standard error of "
            f"measurement of {amount(self.sem, 2)} ({self.details(self.method)})."
        )
        cited = [
            references.SHROUT_FLEISS,
            references.BLAND_ALTMAN,
            *[references.GREEN_RETEST] * bool(self.alpha_by_wave),
        ]
        return View(title, blocks, self.notes, methods, [*cited, *self.sources(self.method)])

    def draw(self, ax: "Axes") -> None:
        """Bland and Altman's plot."""
        from fastrel._report import plots

        first, second = self.scores.iloc[:, :2].dropna().to_numpy().T
        shown = slice(None, None, -(-len(first) // _MOST_POINTS))
        opacity = float(np.clip(8 / np.sqrt(len(first[shown])), 0.15, 0.7))
        ax.plot(
            ((first + second) / 2)[shown],
            (second - first)[shown],
            "o",
            color=plots.BLUE,
            alpha=opacity,
            markersize=4,
            markeredgewidth=0,
        )
        ax.axhline(0, color=plots.GREY, lw=0.8)
        ax.axhline(self.change, color=plots.BLACK, lw=1.2, label=f"mean change, {amount(self.change, 2)}")
        label = f"limits of agreement, {bounds(self.limits_of_agreement, 2)}"
        ax.hlines(
            self.limits_of_agreement,
            0,
            1,
            colors=plots.VERMILION,
            linestyles="dashed",
            label=label,
            transform=ax.get_yaxis_transform(),
        )
        ax.set_xlabel("a person's mean of the two totals")
        ax.set_ylabel(f"change from wave {plots.short(self.waves[0])} to {plots.short(self.waves[1])}")
        plots.legend_below(ax)


@analysis(RetestOptions, RetestResult, summary="Test-retest reliability, and the smallest detectable change.")
def retest(data: Any, options: RetestOptions) -> Any:
    """Test-retest reliability of a total score, its smallest detectable change and its limits of agreement.

    With items it also gives alpha at each wave, beside Green's (2003) test-retest alpha. People seen only
    once are left out. In R: `psych::ICC` of the totals, and `psych::testRetest`.

    Parameters
    ----------
    data
        A frame or a path, of items or one score at two waves or more: long, with a row for each person and
        wave, or wide. Two bare columns are a test and its retest.

    Examples
    --------
    >>> import fastrel as fr
    >>> result = fr.retest({"test": [10, 14, 9, 20, 17], "retest": [12, 15, 9, 21, 20]})
    >>> round(result.estimate, 2), round(result.change, 2)
    (0.94, 1.4)
    """
    rule = Attendance(options.min_answered, retest=True)
    subsets, notes = load_panels(data, rule, options)
    return analyse_each(subsets, notes, partial(retest_of, method=options.method, settings=options.settings))


def retest_of(panel: PanelScores, method: str, settings: Settings) -> RetestResult:
    scores, n_items = WaveScores.of(panel), len(panel.names)
    weights, attended = scores.weights, scores.attended
    item_means = np.tensordot(weights, np.nan_to_num(panel.scores), 1) / np.tensordot(
        weights, scores.answered, 1
    )
    means = item_means.sum(1)
    totals = np.where(attended, scores.totals + means, np.nan)
    excess = weights @ scores.excess.sum(1) / (weights @ attended.sum(1))
    icc = icc_of_occasions(totals, panel.design, settings, panel.waves, method, excess)
    pair = _first_two_waves(scores, means[1] - means[0], method, settings)
    figures = icc.figures | named_figures(pair)
    change, sd = figures["change"].value, figures["sd"].value
    return RetestResult.of(
        pair,
        figures={name: figures[name] for name in _LABELS if n_items > 1 or name != "retest_alpha"},
        design_df=icc.design_df,
        recommended="ICC2",
        change=change,
        change_interval=figures["change"].interval,
        limits_of_agreement=(change - NORMAL_95 * sd, change + NORMAL_95 * sd),
        sem=icc.sem,
        sdc=icc.sdc,
        alpha_by_wave=alpha_from_cov(scores.item_covariances).tolist() if n_items > 1 else [],
        waves=panel.waves,
        items=panel.names,
        reversed=panel.reversed,
        scores=pd.DataFrame(totals, columns=panel.waves),
        n_people=icc.n_people,
        notes=[*panel.notes, *icc.notes, *_notes(panel, scores, pair.sample.n_people)],
    )


def _first_two_waves(scores: WaveScores, shift: float, method: str, settings: Settings) -> Estimates:
    """r, retest_alpha, and the changes' mean and SD. `shift` is the change in the totals' centre."""
    rows = np.flatnonzero(scores.attended[:, :2].all(1) & (scores.weights > 0))
    n_items, totals = scores.n_items, scores.totals[rows, :2]
    # An item's covariance with itself comes from those who answered it twice.
    twice = scores.answered[rows, :2].all(1)
    first, second = (scores.residuals[rows, :2] + totals[..., None] / n_items).swapaxes(0, 1) * twice
    of_totals = [np.ones(len(rows)), totals.prod(1), totals, totals**2, scores.excess[rows, :2]]
    table = np.column_stack([*of_totals, twice, first, second, first * second])

    @np.errstate(all="ignore")
    def value(sums: np.ndarray) -> np.ndarray:
        n, crossed = sums[:, :2].T
        means, squares, excess = np.split(sums[:, 2:8].T / n, 3)
        variances = (squares - means**2) * n / (n - 1) - excess
        covariance = (crossed - n * means.prod(0)) / (n - 1)
        pairs, x, y, xy = np.split(sums[:, 8:], 4, axis=1)
        between_items = covariance - np.sum((xy - x * y / pairs) / (pairs - 1), axis=1)
        product = np.sqrt(variances.prod(0))
        alpha = between_items / product * np.divide(n_items, n_items - 1)
        sd = np.sqrt(np.maximum(variances.sum(0) - 2 * covariance, 0))
        return np.column_stack([covariance / product, alpha, shift + means[1] - means[0], sd])

    statistic = Statistic(
        names=["r", "retest_alpha", "change", "sd"],
        features=Features(table.shape[1]),
        value=value,
        scale=[fisher_scale(2)] * 2 + [RAW, LOG],
    )
    return infer(
        Sample(table, design=as_counts(scores.design and scores.design.of_rows(rows))),
        statistic,
        method,
        settings,
    )


def _notes(panel: PanelScores, scores: WaveScores, n_pairs: int) -> list[Note]:
    notes = []
    if len(panel.waves) > 2:
        text = (
            f"The ICCs, the SEM and the smallest detectable change use all {len(panel.waves)} waves. The "
            f"other figures compare waves {listing(panel.waves[:2])}, on the {count(n_pairs, 'person')} who "
            f"have both; {option('waves')} chooses another pair."
        )
        notes.append(Note("first-two-waves", text))
    if scores.n_items > 1:
        notes += reversal_notes(panel.names, panel.reversed, scores.item_covariances.sum(0), panel.n_people)
        with np.errstate(all="ignore"):  # an item may be constant at a wave
            notes += rekeyed_notes(panel, scores.item_covariances, scores.attended)
    return notes
