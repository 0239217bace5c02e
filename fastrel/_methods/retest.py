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
from scipy import special

from fastrel._compute.features import Features
from fastrel._compute.sample import Design, Sample, as_counts, weights_of
from fastrel._compute.settings import Settings
from fastrel._flags import NUMBER
from fastrel._inference.alpha import alpha_from_cov
from fastrel._inference.infer import Estimates, infer
from fastrel._inference.intervals import DEFAULT_METHOD
from fastrel._inference.statistic import LOG, RAW, Limits, Scale, Statistic, fisher_scale
from fastrel._load.panels import Attendance, PanelScores, load_panels
from fastrel._load.ratings import Ratings
from fastrel._messages import NO_VALUE, Note, WayOn, count, listing
from fastrel._methods.icc import NORMAL_95, ErrorsResult, amount_within, icc_of_ratings, unrelated_share
from fastrel._methods.panel.scores import WaveScores, rekeyed_notes
from fastrel._options import MethodOption, WaveOptions, declare, in_range
from fastrel._report import references
from fastrel._report.result import NOT_IN_JSON, named_figures
from fastrel._report.view import Table, View, amount, bounds, items_used, number
from fastrel._rules.covariances import reversal_notes
from fastrel._run import analyse_each, analysis

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_LABELS = {
    "ICC2": "ICC2, absolute agreement",
    "ICC3": "ICC3, consistency",
    "r": "correlation",
    "retest_alpha": "test-retest alpha",
}
_MOST_POINTS = 5000
_LEVELS = (10, 25, 50, 75, 90)  # percentiles of people's mean totals
# Error depends on the level if it varies this much, and chance is this unlikely. It seldom falls.
_LEVEL_RATIO, _P_IF_RISING, _P_IF_FALLING = 1.25, 0.01, 0.0005


class RetestOptions(WaveOptions, MethodOption):
    min_answered: float = declare(
        "The share of the items that a wave needs to count. Totals with gaps are prorated, as in panel.",
        NUMBER,
        partial(in_range, low=0, high=1),
        Attendance.min_answered,
    )


class RetestResult(ErrorsResult):
    """The result of `fastrel.retest`, for the total score.

    Its coefficients are ICC2 (the `estimate`) and ICC3 over all waves; and for the first two waves r and,
    with items, retest_alpha.

    Attributes
    ----------
    change, change_interval
        The mean of the second total less the first, and its limits.
    limits_of_agreement, limits_of_agreement_intervals
        Where 95% of people's changes lie, if these are normal: change -/+ 1.96 SD; and each one's limits.
    sdc_by_level
        Where error grows or shrinks with the score: the `sdc`, with limits `low` and `high`, for a person
        whose two totals average `level`. Otherwise None.
    mean_by_wave, sd_by_wave
        The total's mean and SD at each of the `waves`, on the people kept.
    alpha_by_wave
        Its alpha at each. Empty for a single score.
    waves, items, reversed
        The waves in order, the items, and those that were reversed.
    scores
        The totals: a row for each person and a column for each wave.
    """

    change: float
    change_interval: tuple[float, float]
    limits_of_agreement: tuple[float, float]
    limits_of_agreement_intervals: list[tuple[float, float] | None]
    sdc_by_level: pd.DataFrame | None
    mean_by_wave: list[float]
    sd_by_wave: list[float]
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
        by_wave = {"mean": self.mean_by_wave, "SD": self.sd_by_wave}
        columns = {name: list(map(amount, each)) for name, each in by_wave.items()}
        columns |= {"alpha": list(map(number, self.alpha_by_wave))} if self.alpha_by_wave else {}
        change = amount_within(self.change, self.change_interval)
        agreement = listing(map(amount_within, self.limits_of_agreement, self.limits_of_agreement_intervals))
        blocks: list[str | Table] = [
            self.table({name: _LABELS[name] for name in self.coefficients}),
            Table(["wave", *columns], list(zip(map(str, self.waves), *columns.values(), strict=True))),
            f"From wave {self.waves[0]} to wave {self.waves[1]} the mean changed by {change}, with limits of "
            f"agreement of {agreement}. {self._errors_in_words}",
        ]
        cited = [references.SHROUT_FLEISS, references.BLAND_ALTMAN]
        if self.sdc_by_level is not None:
            rows = [
                [amount(level), amount(sdc), bounds((low, high), written=amount)]
                for level, sdc, low, high in self.sdc_by_level.to_numpy()
            ]
            blocks += [
                "That is an average: error depends on the score here, so judge a change at its own level.",
                Table(
                    ["mean of the two totals", "smallest detectable change", f"{self.level} interval"], rows
                ),
            ]
            cited.append(references.BLAND_ALTMAN_LEVELS)
        if self.alpha_by_wave:
            gap = np.mean(self.alpha_by_wave[:2]) - self.coefficients["retest_alpha"]
            blocks += [
                f"Alpha's gap of {number(gap)} to the test-retest alpha is the share of variance that a "
                "sitting's items have in common but that does not last: transient error, or true change.",
                items_used(self.items, self.reversed),
            ]
            cited.append(references.GREEN_RETEST)
        return View(title, blocks, self.notes, self._methods(), [*cited, *self.sources(self.method)])

    @property
    def sampling_sentence(self) -> str:
        allowance = ", and allow for a few people with unrelated scores" * (self.method == DEFAULT_METHOD)
        return f"The intervals treat the waves as fixed{allowance}."

    def _methods(self) -> str:
        icc = self.estimate_of("ICC2")._replace(name="ICC (two-way, absolute agreement, single score)")
        text = (
            f"Over {len(self.waves)} waves, the test-retest {self.in_words(icc)}, with a standard error of "
            f"measurement of {amount_within(self.sem, self.sem_interval, 2)} "
            f"({self.details(self.method)}). {self.sampling_sentence}"
        )
        if self.sdc_by_level is None:
            return text
        ends = self.sdc_by_level.to_numpy()[[0, -1], :2]
        at_ends = " to ".join(f"{amount(sdc, 2)} at a score of {amount(level, 2)}" for level, sdc in ends)
        return f"{text} Error depended on the score, and the smallest detectable change ran from {at_ends}."

    def draw(self, ax: "Axes") -> None:
        """Bland and Altman's plot."""
        from fastrel._report import plots

        first, second = self.scores.iloc[:, :2].dropna().to_numpy().T
        shown = slice(None, None, -(-len(first) // _MOST_POINTS))
        opacity = float(np.clip(8 / np.sqrt(len(first[shown])), 0.15, 0.7))
        levels, changes = ((first + second) / 2)[shown], (second - first)[shown]
        ax.plot(levels, changes, "o", color=plots.BLUE, alpha=opacity, markersize=4, markeredgewidth=0)
        ax.axhline(0, color=plots.GREY, lw=0.8)
        ax.axhline(self.change, color=plots.BLACK, lw=1.2, label=f"mean change, {amount(self.change, 2)}")
        limits = self.limits_of_agreement
        label = f"limits of agreement, {bounds(limits, 2, amount)}"
        across = ax.get_yaxis_transform()
        ax.hlines(limits, 0, 1, colors=plots.VERMILION, linestyles="dashed", label=label, transform=across)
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
    item_sums = np.tensordot(weights, np.nan_to_num(panel.scores), 1)
    means = np.sum(item_sums / np.tensordot(weights, scores.answered, 1), axis=1)
    totals = np.where(attended, scores.totals + means, np.nan)
    n_seen, excess = weights @ attended, weights @ scores.excess
    icc = icc_of_ratings(
        Ratings.of_table(totals, panel.design, panel.waves),
        method,
        settings,
        excess=excess.sum() / n_seen.sum(),
        may_be_unrelated=method == DEFAULT_METHOD,
    )
    rows = np.flatnonzero(attended[:, :2].all(1) & (weights > 0))
    design = as_counts(panel.design and panel.design.of_rows(rows))
    pair = _first_two_waves(scores, rows, design, means[1] - means[0], method, settings)
    r, alpha, change, *agreement = named_figures(pair).values()
    figures = icc.figures | {each.name: each.within(-1.0, 1.0) for each in (r, alpha)}
    centres, n_counted = weights @ scores.totals / n_seen, np.count_nonzero(attended[weights > 0], axis=0)
    variances = (weights @ scores.totals**2 / n_seen - centres**2) * n_counted / (n_counted - 1)
    return RetestResult.of(
        pair,
        figures={name: figures[name] for name in _LABELS if n_items > 1 or name != "retest_alpha"},
        design_df=icc.design_df,
        recommended="ICC2",
        change=change.value,
        change_interval=change.interval,
        limits_of_agreement=tuple(each.value for each in agreement),
        limits_of_agreement_intervals=[each.interval for each in agreement],
        sem=icc.sem,
        sem_interval=icc.sem_interval,
        sdc_by_level=_sdc_by_level(totals[rows, :2], design, change.value, method, settings),
        mean_by_wave=(means + centres).tolist(),
        sd_by_wave=np.sqrt(np.maximum(variances - excess / n_seen, 0)).tolist(),
        alpha_by_wave=alpha_from_cov(scores.item_covariances).tolist() if n_items > 1 else [],
        waves=panel.waves,
        items=panel.names,
        reversed=panel.reversed,
        scores=pd.DataFrame(totals, columns=panel.waves),
        n_people=icc.n_people,
        notes=[*panel.notes, *icc.notes, *_notes(panel, scores, len(rows))],
    )


def _first_two_waves(
    scores: WaveScores, rows: np.ndarray, design: Design | None, shift: float, method: str, settings: Settings
) -> Estimates:
    """r, retest_alpha, the mean change and the limits of agreement. `shift` is the change in the centres."""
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
        alpha = between_items / product * (n_items / (n_items - 1) if n_items > 1 else np.nan)
        change = shift + means[1] - means[0]
        reach = NORMAL_95 * np.sqrt(np.maximum(variances.sum(0) - 2 * covariance, 0))
        return np.column_stack([covariance / product, alpha, change, change - reach, change + reach])

    estimate = value((weights_of(design, len(rows)) @ table)[None])[0]
    r, _, change, _, upper = estimate

    def with_unrelated_people(level: float) -> Limits:
        share = unrelated_share(len(rows), level)
        covariance = max(r, 0) * totals.std(0).prod()
        wider = np.sqrt((upper - change) ** 2 + NORMAL_95**2 * 2 * share * covariance)
        moved = np.append(estimate[:2] * (1 - share), change + wider * np.array([0, -1, 1]))
        return Limits(np.minimum(moved, estimate), np.maximum(moved, estimate))

    def beyond_change(sign: int) -> Scale:
        """A limit of agreement lies some SDs from the mean change, and so scatters as an SD does."""
        return Scale(
            lambda x: sign * LOG.forward(sign * (x - change)), lambda z: change + sign * np.exp(sign * z)
        )

    statistic = Statistic(
        names=["r", "retest_alpha", "change", "lower", "upper"],
        features=Features(table.shape[1]),
        value=value,
        scale=[*[fisher_scale(2)] * 2, RAW, beyond_change(-1), beyond_change(1)],
        estimate=estimate,
        other_error=with_unrelated_people if method == DEFAULT_METHOD else None,
    )
    return infer(Sample(table, design=design), statistic, method, settings)


@np.errstate(all="ignore")
def _sdc_by_level(
    totals: np.ndarray, design: Design | None, change: float, method: str, settings: Settings
) -> pd.DataFrame | None:
    """By regressing the size of people's changes on their level, if the two go together in rank."""
    level, size = totals.mean(1), abs(totals[:, 1] - totals[:, 0] - change)
    # Rounding error must neither break ties nor pass for change.
    ranks = pd.DataFrame(np.round(np.column_stack([level, size]) / np.ptp(totals), 9)).rank()
    rho, df = np.corrcoef(ranks.T)[0, 1], len(level) - 2
    p_value = special.stdtr(df, -abs(rho) * np.sqrt(df / max(1 - rho**2, 0)))
    if not p_value < (_P_IF_RISING if rho > 0 else _P_IF_FALLING):
        return None
    levels, x = np.unique(np.percentile(level, _LEVELS)), level - level.mean()
    table = np.column_stack([np.ones(len(x)), x, size, x * x, x * size])

    def sizes(sums: np.ndarray) -> np.ndarray:
        x, y, xx, xy = (sums[:, 1:] / sums[:, :1]).T[..., None]
        return y + (xy - x * y) / (xx - x * x) * (levels - level.mean() - x)

    fitted = sizes((weights_of(design, len(x)) @ table)[None])[0]
    if not fitted.max() > _LEVEL_RATIO * fitted.min():
        return None
    levels = levels[fitted > 0]  # a straight line can pass below 0 at one end
    statistic = Statistic(
        names=list(map(str, levels)),
        features=Features(table.shape[1]),
        value=lambda sums: NORMAL_95 * np.hypot(np.sqrt(np.pi / 2) * sizes(sums), change),
        scale=LOG,
    )
    found = infer(Sample(table, design=design), statistic, method, settings)
    low, high = found.limits
    return pd.DataFrame({"level": levels, "sdc": found.values, "low": np.maximum(low, 0), "high": high})


def _notes(panel: PanelScores, scores: WaveScores, n_pairs: int) -> list[Note]:
    notes = []
    if len(panel.waves) > 2:
        text = (
            f"The ICCs, the SEM and the smallest detectable change use all {len(panel.waves)} waves. The "
            f"other figures compare waves {listing(panel.waves[:2])}, on the {count(n_pairs, 'person')} who "
            "have both."
        )
        notes.append(Note("first-two-waves", text, WayOn("For another pair, pass", waves=NO_VALUE)))
    if scores.n_items > 1:
        notes += reversal_notes(panel.names, panel.reversed, scores.item_covariances.sum(0), panel.n_people)
        notes += rekeyed_notes(panel, scores)
    return notes
