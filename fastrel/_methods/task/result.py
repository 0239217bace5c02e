"""The result of `fastrel.task`."""

import math
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from fastrel._inference.alpha import length_needed, lengthened
from fastrel._inference.intervals import METHOD_NAMES
from fastrel._messages import NO_VALUE, InputError, WayOn, count, listing
from fastrel._methods.icc import IccResult
from fastrel._methods.task.checks import SerialCheck
from fastrel._methods.task.multiverse import draw_specification_curve, multiverse_blocks
from fastrel._methods.task.sessions import projected, trials_in_one_session
from fastrel._methods.two_scores import ScoredPeople
from fastrel._options import proportion
from fastrel._report import references
from fastrel._report.result import NOT_IN_JSON, InferredResult, plain
from fastrel._report.view import Estimate, Table, View, bounds, number, p_in_words

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_PARTS = {2: "halves", 3: "thirds", 4: "quarters"}


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Coefficient:
    """One score under one split.

    Attributes
    ----------
    estimate, interval, se, bias
        Generalized alpha, its limits (low, high), and its standard error and bias over samples of people.
    spearman_brown
        The Spearman-Brown step-up of the parts' mean correlation, which R's packages report.
    split_range
        The middle 95% of single random splits' coefficients. It is not a confidence interval.
    score, split, parts, n_splits
        The score's name and how it was split. `n_splits` is None for the closed form, which stands for all.
    """

    split: str
    parts: int
    score: str
    estimate: float = math.nan
    interval: tuple[float, float] = (math.nan, math.nan)
    se: float = math.nan
    bias: float = math.nan
    spearman_brown: float = math.nan
    split_range: tuple[float, float] | None = None
    n_splits: int | None
    n_people: int

    @property
    def label(self) -> str:
        parts = _PARTS.get(self.parts, f"({self.parts} parts)")
        return self.split if self.n_splits is None else f"{self.split} {parts}"


def _trials_to_reach(target: float, reliability: float, n_trials: float) -> int | None:
    """None if the reliability is not positive."""
    needed = length_needed(reliability, n_trials, target)
    return int(needed) if math.isfinite(needed) else None


class TaskResult(InferredResult, Coefficient):
    """The result of `fastrel.task`: the focal score under the first split, in the first session.

    Attributes
    ----------
    description, method
        The score in words, and how the intervals were computed.
    coefficients, conditions
        Every score under every split; and each condition's own coefficient under the first.
    scores, people, values
        Each person's score as a Series; and its labels and values as arrays.
    n_trials, trials_per_person, dropped
        The trials that the scores rest on, those presented to one person, and the people left out.
    linearity
        The correlation of the summed parts with the score. Alpha is exactly the score's only at 1.
    serial
        Halves by single trials (`by_1`) against halves by runs (`by_run`, `run`), with the `p` of their gap.
    target, trials_needed
        A reliability, and the trials a person that reach it; see `trials_for`.
    multiverse
        With lists of scores or rules, a DataFrame with a row for each combination.
    session, alpha_by_session, trials_per_session
        With `session`: the first one's label, each one's internal consistency, and their mean length.
    retest, variance
        With `session`: an `icc` result of the session scores; and the variances of "person", "session",
        "person_session" and one "trial". See `reliability_for`.
    """

    description: str
    method: str
    coefficients: list[Coefficient]
    linearity: float
    serial: SerialCheck | None
    n_trials: int
    trials_per_person: float
    target: float
    trials_needed: int | None = field(init=False)
    dropped: list[Any]
    multiverse: pd.DataFrame | None = None
    session: Any = None
    retest: IccResult | None = None
    variance: dict[str, float] | None = None
    alpha_by_session: dict[Any, float] | None = None
    trials_per_session: float | None = None
    people: np.ndarray = field(metadata=NOT_IN_JSON)
    values: np.ndarray = field(metadata=NOT_IN_JSON)
    _scored: ScoredPeople = field(metadata=NOT_IN_JSON)
    _cited: tuple[str, ...] = field(metadata=NOT_IN_JSON)

    def __post_init__(self) -> None:
        super().__post_init__()
        vars(self).update(trials_needed=self.trials_for(self.target))

    @property
    def scores(self) -> pd.Series:
        """The focal score of each person that the coefficient rests on."""
        return pd.Series(self.values, pd.Index(self.people.tolist(), name="person"), name=self.score)

    @property
    def conditions(self) -> dict[str, float]:
        """Each condition's own coefficient under the first split."""
        return {row.score: row.estimate for row in self.coefficients[1:] if row.label == self.label}

    @property
    def _projectable(self) -> bool:
        """Further trials add as much as the present ones only if their errors are independent."""
        return self.serial is None or not self.serial.fails

    def trials_for(self, target: float) -> int | None:
        """The trials to present to each person, in all scored conditions together, for this reliability.

        With `session` it is the retest reliability of one session, and otherwise the internal consistency.
        None if no number will do, or if errors are serially correlated, so that none can be projected.
        """
        target = proportion("target", target)
        if not self._projectable:
            return None
        if self.variance is not None:
            return trials_in_one_session(self.variance, target)
        return _trials_to_reach(target, self.estimate, self.trials_per_person)

    def reliability_for(self, trials: Any, sessions: Any = 1) -> Any:
        """The reliability of a person's mean over some `sessions`, with this many `trials` in each."""
        if self.variance is None:
            raise InputError(
                "A projection over sessions needs data from several.", WayOn("Pass", session=NO_VALUE)
            )
        sizes = np.asarray(trials), np.asarray(sessions)
        if not all(each.dtype.kind in "iuf" and np.all(each > 0) for each in sizes):
            raise InputError(
                f"Trials and sessions must be positive numbers, not {trials!r} and {sessions!r}."
            )
        found = projected(self.variance, *sizes)
        return found if np.ndim(found) else float(found)

    def _retest_figures(self) -> list[Estimate]:
        if self.retest is None:
            return []
        labels = {"split": "sessions", "score": self.score}
        return [self.retest.estimate_of("ICC2")._replace(name="retest ICC", labels=labels)]

    def all_estimates(self) -> list[Estimate]:
        return [
            Estimate(
                "alpha",
                row.estimate,
                row.interval,
                row.se,
                self.method,
                {"split": row.label, "score": row.score},
            )
            for row in self.coefficients
        ] + self._retest_figures()

    def key_figures(self) -> list[Estimate]:
        focal = self.coefficients[:: 1 + len(self.conditions)]
        return [Estimate(row.label, row.estimate, row.interval) for row in focal] + self._retest_figures()

    def records(self) -> list[dict[str, Any]]:
        if self.multiverse is not None:
            return self.multiverse.to_dict("records")
        rows = []
        for row in map(asdict, self.coefficients):
            limits = (*row.pop("interval"), *(row.pop("split_range") or (math.nan, math.nan)))
            rows.append(row | dict(zip(("low", "high", "split_low", "split_high"), limits, strict=True)))
        first = ["split", "parts", "score", "estimate", "low", "high"]
        return [dict.fromkeys(first) | row for row in rows]

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"conditions": plain(self.conditions)}

    def view(self) -> View:
        people = count(self.n_people + len(self.dropped), "person")
        people = f"{self.n_people:,} of {people}" if self.dropped else people
        session = "" if self.retest is None else f" in session {self.session}"
        title = (
            f"Task reliability ({self.description}){session}: {people}, "
            f"{count(self.n_trials, 'valid trial')}{self.design_phrase}"
        )
        blocks: list[str | Table] = [self._main_table(), *self._comparison(), *self._bias(), self._checks()]
        blocks += [self._planning()] if self.retest is None else self._over_sessions(self.retest)
        methods = (
            f"The {'reliability' if self.retest is None else 'internal consistency'} of the score "
            f"({self.description}){session} was {number(self.estimate, 2)}, "
            f"{self.level} CI {bounds(self.interval, 2)} (generalized alpha of {self._splits()}; "
            f"{self.details(self.method)})."
        )
        cited = [references.GREEN, *self._cited, *self.sources(self.method)]
        if self.retest is not None:
            methods += (
                f" Over {self.retest.n_raters} sessions, its {self.in_words(self._retest_figures()[0])} "
                f"(absolute agreement, one session; {self.retest.sample_size})."
            )
            cited.append(references.SHROUT_FLEISS)
        if self.multiverse is not None:
            blocks += multiverse_blocks(self.multiverse, self.level)
            lowest, highest = self.multiverse["estimate"].agg(["min", "max"])
            methods += (
                f" Over {len(self.multiverse):,} ways to clean and score the trials, alpha ran from "
                f"{number(lowest, 2)} to {number(highest, 2)}."
            )
            cited.append(references.PARSONS)
        return View(title, blocks, self.notes, methods, cited)

    def _splits(self) -> str:
        if self.n_splits is None:
            return "all random splits, in closed form"
        return (
            f"{self.label}, pooled over {count(self.n_splits, 'split')}" if self.split_range else self.label
        )

    def _main_table(self) -> Table:
        header = ["", "alpha", f"{self.level} interval", "Spearman-Brown", "people"]
        header += ["middle 95% of splits"] if self.split_range else []
        rows = [
            [row.score, number(row.estimate), bounds(row.interval), number(row.spearman_brown),
             f"{row.n_people:,}", bounds(row.split_range)][: len(header)]
            for row in self.coefficients
            if row.label == self.label
        ]  # fmt: skip
        caption = (
            f"Generalized alpha of {self._splits()}. Interval: {METHOD_NAMES[self.method]}, over people."
        )
        return Table(header, rows, caption)

    def _comparison(self) -> list[Table]:
        cells: dict[str, list[str]] = {}
        for row in self.coefficients:
            cells.setdefault(row.label, []).append(f"{number(row.estimate)} ({row.n_people:,})")
        header = ["split", self.score, *self.conditions]
        rows = [[label, *each] for label, each in cells.items()]
        return [Table(header, rows, "Generalized alpha (people retained) by split.")] if len(rows) > 1 else []

    def _bias(self) -> list[str]:
        if not self.n_resamples:
            return []
        return [f"Over {count(self.n_resamples, 'resample')} of people, the bias is {number(self.bias, 4)}."]

    def _checks(self) -> str:
        text = f"The summed parts correlate {number(self.linearity)} with the score."
        if (serial := self.serial) is None:
            return text
        p = p_in_words(serial.p)
        return (
            f"{text} Check for serially correlated errors: by-1 {number(serial.by_1)} against "
            f"by-{serial.run} {number(serial.by_run)} (one-sided {p})."
        )

    def _planning(self) -> str:
        now = f"{self.trials_per_person:,.0f} now"
        if not self._projectable:
            return f"No number of trials is projected ({now}), since their errors do not seem independent."
        if self.trials_needed is None:
            return f"No number of trials can be projected to reach {self.target:g} ({now})."
        most, fewest = (
            _trials_to_reach(self.target, limit, self.trials_per_person) for limit in self.interval
        )
        upper = f"to {most:,}" if most else "up"
        spread = "" if fewest is None else f"; from {fewest:,} {upper} over the interval"
        return (
            f"An internal consistency of {self.target:g} takes about {count(self.trials_needed, 'trial')} a "
            f"person ({now}{spread}). The retest reliability is usually lower, and more trials cannot remove "
            "what changes from day to day."
        )

    def _over_sessions(self, retest: IccResult) -> list[str | Table]:
        variance, now = dict(self.variance or {}), self.trials_per_session or math.nan
        alphas = listing(f"{number(each)} ({label})" for label, each in (self.alpha_by_session or {}).items())
        table = retest.table({"ICC2": "agreement (ICC2)", "ICC3": "consistency (ICC3)"})
        caption = (
            f"Retest reliability of one session's score: {retest.n_raters} sessions, "
            f"{count(retest.n_people, 'person')}."
        )
        total = sum(variance.values()) - variance["trial"] * (1 - 1 / now)
        sources = {
            "people": variance["person"],
            "sessions (a shift for everyone)": variance["session"],
            "person x session (day to day)": variance["person_session"],
            f"trials ({now:,.0f} a session)": variance["trial"] / now,
        }
        shares = [[name, f"{each:.4g}", f"{each / total:z.0%}"] for name, each in sources.items()]
        return [
            Table(table.header, table.rows, caption),
            Table(["source", "variance", "share"], shares),
            f"Internal consistency by session: {alphas}. {self._planning_sessions(retest.estimate, now)}",
        ]

    def _planning_sessions(self, reliability: float, now: float) -> str:
        if not reliability > 0:
            return "People do not differ stably, so no number of trials or sessions can be projected."
        needed = count(int(length_needed(reliability, 1, self.target)), "session")
        sessions = f"A reliability of {self.target:g} takes the mean of {needed} of {now:,.0f} trials"
        if not self._projectable:
            return (
                f"{sessions}. No number of trials is projected, since their errors do not seem independent."
            )
        doubled, ceiling = self.reliability_for([2 * now, np.inf])
        most = f", and no number more than {number(ceiling, 2)}" if ceiling < 1 else ""
        in_one = f", or {count(self.trials_needed, 'trial')} in one" if self.trials_needed else ""
        longer = f"Twice the trials would give a retest reliability of {number(doubled, 2)}{most}."
        return f"{longer} {sessions}{in_one}."

    def draw(self, ax: "Axes") -> None:
        if self.multiverse is not None:
            draw_specification_curve(self.multiverse, self.level, ax)
            return
        ax.set_axis_off()
        if self.retest is None and not self._projectable:
            _by_split(self, _panel(ax, 0, 1))
            return
        _by_split(self, _panel(ax, 0, 0.43))
        (_by_length if self.retest is None else _by_sessions)(self, _panel(ax, 0.55, 0.45))


def _panel(ax: "Axes", left: float, width: float) -> "Axes":
    panel = ax.inset_axes((left, 0, width, 1))
    panel.spines[["top", "right"]].set_visible(False)
    return panel


def _by_split(result: TaskResult, ax: "Axes") -> None:
    from fastrel._report import plots

    rows: dict[str, list[Estimate]] = {}
    for row in result.coefficients:
        rows.setdefault(row.label, []).append(Estimate(plots.short(row.score), row.estimate, row.interval))
    first, retest = rows[result.label], result._retest_figures()
    if len(rows) == 1:
        plots.bars(ax, range(len(first + retest)), first + retest)
        plots.label_rows(ax, [each.name for each in first + retest])
    else:
        rows |= {each.name: [each._replace(name=first[0].name)] for each in retest}
        plots.dots_side_by_side(ax, list(rows), [each.name for each in first], list(rows.values()))
    plots.fit_height(ax, max(4.2, 1.5 + 0.14 * len(result.coefficients)))
    ax.set_xlabel(f"{'Reliability' if retest else 'Generalized alpha'}, {result.level} interval")
    ax.set_title("By split" if len(rows) > 1 else result.label[0].upper() + result.label[1:], size="medium")


def _by_length(result: TaskResult, ax: "Axes") -> None:
    from fastrel._report import plots

    now = result.trials_per_person
    lengths = np.linspace(0, np.clip(1.3 * (result.trials_needed or 0), 2 * now, 20 * now), 200)[1:]
    # A reliability below zero projects to none at any length.
    middle, low, high = (
        lengthened(value, lengths / now) for value in np.clip([result.estimate, *result.interval], 0, 1)
    )
    ax.fill_between(lengths, low, high, color=plots.SKY, alpha=0.3, linewidth=0)
    ax.plot(lengths, middle, color=plots.BLUE, label="projected")
    ax.plot(now, result.estimate, "o", color=plots.BLUE, label="now")
    needed = f": {result.trials_needed:,} trials" if result.trials_needed else ""
    ax.axhline(result.target, color=plots.BLACK, ls=":", lw=1, label=f"{result.target:g}{needed}")
    ax.set(xlim=(0, lengths[-1]), ylim=(min(0, result.estimate - 0.05), 1))
    ax.set(xlabel="Trials a person", ylabel="Internal consistency")
    ax.set_title(f"{plots.short(result.score)}, by number of trials", size="medium")
    ax.legend(loc="lower right", fontsize="small")


def _by_sessions(result: TaskResult, ax: "Axes") -> None:
    """Without independent errors, only the present number of trials is projected."""
    from fastrel._report import plots

    now = result.trials_per_session or math.nan
    lengths = np.linspace(0, 4 * now, 200)[1:]
    for style, (n_sessions, line) in enumerate(((4, "-."), (2, "--"), (1, "-"))):
        colour, name = plots.COLOURS[1 + style], count(n_sessions, "session")
        if result._projectable:
            ax.plot(lengths, result.reliability_for(lengths, n_sessions), line, color=colour, label=name)
        label = "" if result._projectable else name
        ax.plot(now, result.reliability_for(now, n_sessions), "o", color=colour, label=label)
    if result._projectable and result.estimate > 0:
        within = lengthened(result.estimate, lengths / result.trials_per_person)
        ax.plot(lengths, within, color=plots.GREY, zorder=1, label="internal consistency")
    ax.axhline(result.target, color=plots.BLACK, linestyle=":", linewidth=1)
    ax.set(xlim=(0, lengths[-1]), ylim=(0, 1), xlabel="Trials a session", ylabel="Reliability")
    ax.set_title("Retest, by trials and sessions", size="medium")
    ax.legend(loc="lower right", fontsize="small")
