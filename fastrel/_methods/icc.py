"""`fastrel.icc`: Shrout and Fleiss's intraclass correlations.

With the variances p, r and e of people, raters and residuals, and k ratings a person:

    ICC2 = p / (p + r + e)          ICC2k = p / (p + (r + e) / k)
    ICC3 = p / (p + e)              ICC3k = p / (p + e / k)

ICC1 and ICC1k are like ICC3 and ICC3k, in the model without raters.
"""

import math
from abc import abstractmethod
from contextlib import suppress
from dataclasses import field
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd
from scipy import special

from fastrel._compute.features import Features
from fastrel._compute.sample import Design, Sample
from fastrel._compute.settings import Settings
from fastrel._inference.alpha import length_needed, lengthened
from fastrel._inference.infer import Estimates, infer
from fastrel._inference.intervals import DEFAULT_METHOD, ONE_SE_LEVEL, few_people_notes
from fastrel._inference.statistic import LOG, Limits, NormalTheory, Statistic, fisher_scale
from fastrel._load.ratings import Ratings, checked_ratings, load_ratings
from fastrel._messages import InputError, Note, WayOn, count, listing, option
from fastrel._methods.variance_components import CROSSED, RaterModel, effects_of, other_levels, true_share
from fastrel._options import Method, RatingOptions, declare, proportion
from fastrel._report import references
from fastrel._report.result import NOT_IN_JSON, CoefficientsResult, named_figures, plain
from fastrel._report.view import Estimate, Table, View, amount, bounds, number
from fastrel._rules.wild_scores import wild_score_notes
from fastrel._run import analyse_each, analysis
from fastrel._table.labels import Labels

if TYPE_CHECKING:
    from matplotlib.axes import Axes

SAMPLED_RATERS = "rater-jackknife"
NORMAL_95 = 1.96  # by convention, whatever the confidence level
_LABELS = {
    "ICC1": "ICC1   one rating, raters unknown",
    "ICC2": "ICC2   one rating, absolute agreement",
    "ICC3": "ICC3   one rating, consistency",
    "ICC1k": "ICC1k  mean rating, raters unknown",
    "ICC2k": "ICC2k  mean rating, absolute agreement",
    "ICC3k": "ICC3k  mean rating, consistency",
}
_IS_ERROR = np.array([False] * len(_LABELS) + [True])  # the SEM rises as the coefficients fall
FEW_TO_LIST = 20  # raters or categories
_FEW_RATERS, _USUAL_TARGET, _USELESS = 3, 0.8, 0.2
_WIDE = 0.05  # an interval's width


class IccOptions(RatingOptions):
    method: Literal["rater-jackknife", "f"] | Method = declare(
        "How intervals are computed. The default allows for the raters being a sample, as f does for "
        "normal ratings. The others describe these raters alone.",
        default=SAMPLED_RATERS,
    )


class RatersResult(CoefficientsResult):
    """Coefficients of several raters.

    Attributes
    ----------
    raters, n_raters, n_ratings
        The raters' names and number, and the number of ratings in all.
    by_rater
        For each rater: `n_ratings`; their `mean`, unless the categories are unordered; their `agreement` with
        the others; and the `estimate` that is found `without` them.
    """

    _ratings: Ratings = field(metadata=NOT_IN_JSON)
    raters: list[Any] = field(init=False)
    n_raters: int = field(init=False)
    n_ratings: int = field(init=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        raters = self._ratings.raters
        vars(self).update(raters=raters, n_raters=len(raters), n_ratings=len(self._ratings.value))

    @property
    def _unknown(self) -> bool:
        """Ratings whose raters are unknown count as each by another."""
        return self.n_raters == self.n_ratings

    @property
    def _raters_counted(self) -> str:
        return "unknown raters" if self._unknown else count(self.n_raters, "rater")

    @abstractmethod
    def _of_raters(self) -> dict[str, np.ndarray]:
        """The columns of `by_rater` after the first."""

    @cached_property
    def by_rater(self) -> pd.DataFrame:
        if self._unknown:
            return pd.DataFrame()
        with np.errstate(all="ignore"):
            columns = {"n_ratings": np.bincount(self._ratings.rater), **self._of_raters()}
        return pd.DataFrame(columns, pd.Index(self.raters, name="rater", tupleize_cols=False))

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"by_rater": plain(self.by_rater)}

    def _raters_block(self, agreement: str, estimate: str) -> list[str | Table]:
        """Their table, under these two headings; or just their names, if they are two or very many."""
        if self._unknown:
            return []
        if not 2 < self.n_raters <= FEW_TO_LIST:
            return [f"Raters: {listing(self.raters, FEW_TO_LIST)}."]
        rows = [
            [str(name), f"{n:,}", *map(amount, mean), number(alike), number(without)]
            for name, n, *mean, alike, without in self.by_rater.itertuples()
        ]
        header = ["rater", "ratings", *self.by_rater.columns[1:-2], agreement, f"{estimate} without"]
        return [Table(header, rows)]


def rater_means(ratings: Ratings, values: np.ndarray, used: Any = True) -> np.ndarray:
    """Each rater's mean of the `values`, one for each rating, among the ratings that are `used`."""
    weights = ratings.weights[ratings.person] * used
    sums = np.bincount(ratings.rater, np.where(used, weights * values, 0))
    return sums / np.bincount(ratings.rater, weights)


class ErrorsResult(CoefficientsResult):
    """Coefficients of a score, with its error in its own units.

    Attributes
    ----------
    sem, sem_interval, sdc, sdc_interval
        The standard error of measurement of one score, and the smallest detectable change, 1.96 sqrt(2) sem;
        each with its limits.
    """

    sem: float
    sem_interval: tuple[float, float]
    sdc: float = field(init=False)
    sdc_interval: tuple[float, float] = field(init=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        sdc, low, high = (NORMAL_95 * math.sqrt(2) * each for each in (self.sem, *self.sem_interval))
        vars(self).update(sdc=sdc, sdc_interval=(low, high))

    @property
    def _errors_in_words(self) -> str:
        return (
            f"The standard error of measurement is {amount_within(self.sem, self.sem_interval)}, and the "
            f"smallest detectable change {amount_within(self.sdc, self.sdc_interval)}."
        )


def amount_within(value: float, interval: tuple[float, float] | None, digits: int = 3) -> str:
    return f"{amount(value, digits)} {bounds(interval, digits, amount)}"


class IccResult(RatersResult, ErrorsResult):
    """The result of `fastrel.icc`. Its coefficients are ICC1, ICC2, ICC3, and their k forms.

    The `estimate` is ICC2, or ICC1 if the raters are unknown.

    Attributes
    ----------
    variance
        The variances of "person", "rater" and "residual".
    intervals_for_these_raters
        Beside the default `intervals`, which hold for new raters: those that take the raters as fixed.
        That of the SEM is among them, as "sem".
    ratings_per_person
        The k of the k forms: the harmonic mean of the people's numbers of ratings.
    """

    variance: dict[str, float]
    intervals_for_these_raters: dict[str, tuple[float, float] | None] | None
    ratings_per_person: float

    def raters_needed(self, target: float = _USUAL_TARGET) -> float:
        """The fewest raters whose mean rating has an ICC2k of `target`; infinite if no number will do."""
        return length_needed(self.estimate, 1, proportion("target", target))

    def _of_raters(self) -> dict[str, np.ndarray]:
        """A rater's agreement is their ratings' correlation with the others' mean for the same people."""
        ratings, n_others = self._ratings, self._ratings.counts[self._ratings.person] - 1
        others = (np.bincount(ratings.person, ratings.value)[ratings.person] - ratings.value) / n_others
        mean = partial(rater_means, ratings, used=n_others > 0)
        x, y = (each - mean(each)[ratings.rater] for each in (ratings.value, others))
        return {
            "mean": rater_means(ratings, ratings.value),
            "agreement": mean(x * y) / np.sqrt(mean(x * x) * mean(y * y)),
            "without": _without_each_rater(ratings, self.estimate),
        }

    @property
    def _second_intervals(self) -> dict[str, tuple[float, float] | None]:
        """With so few raters, the interval for new ones alone would be of little use."""
        return (self.intervals_for_these_raters or {}) if self.n_raters <= _FEW_RATERS else {}

    @property
    def _labels(self) -> dict[str, str]:
        return {name: label for name, label in _LABELS.items() if "1" in name or not self._unknown}

    def _table(self) -> Table:
        table, second = self.table(self._labels), self._second_intervals
        if not second:
            return table
        rows = [[*row, bounds(second[name])] for name, row in zip(_LABELS, table.rows, strict=True)]
        return Table(["", "estimate", f"{self.level} interval, new raters", "these raters"], rows)

    def _in_methods(self, name: str) -> str:
        words, second = self.in_words(self.estimate_of(name)), self._second_intervals
        return f"{words} for new raters and {bounds(second[name], 2)} for these raters" if second else words

    @property
    def _sampled(self) -> bool:
        return self.method in (SAMPLED_RATERS, "f") or self._unknown

    @property
    def sampling_sentence(self) -> str:
        return f"The intervals treat the raters as {'a sample' if self._sampled else 'fixed'}."

    def view(self) -> View:
        name, gaps = self.recommended, not _balanced(self._ratings)
        title = f"Intraclass correlations: {self._raters_counted}, {count(self.n_people, 'person')}"
        title += f" ({count(self.n_ratings, 'rating')}; REML)" * gaps + self.design_phrase
        advice = (
            f"Report {name} if a person's score will be one rater's rating, and {name}k if it will be the "
            f"mean of {round(self.ratings_per_person, 2):,.10g}."
        )
        if not self._unknown:
            advice += (
                " ICC3 ignores how strict each rater is, so it suits only scores that always come from the "
                "same raters."
            )
        variances = [f"{part} {amount(each)}" for part, each in self.variance.items() if math.isfinite(each)]
        errors = f"Variances: {listing(variances)}. {self._errors_in_words}"
        if own := self._second_intervals.get("sem"):
            errors += f" For these raters alone, the error's interval is {bounds(own, written=amount)}."
        if math.isfinite(needed := self.raters_needed()):
            errors += f" A reliability of {number(_USUAL_TARGET, 2)} takes {count(int(needed), 'rater')}."
        blocks = [self._table(), advice, errors, *self._raters_block("r with the others", name)]
        blocks += [] if self._sampled else ["The intervals describe these raters alone."]
        model = ("one-way model" if self._unknown else "two-way model") + ", REML" * gaps
        methods = (
            f"For absolute agreement among {self._raters_counted} ({model}), the single-rating "
            f"{self._in_methods(name)}, and the mean-rating {self._in_methods(f'{name}k')} "
            f"({self.details(self.method)})."
        )
        methods += "" if self._second_intervals else f" {self.sampling_sentence}"
        cited = [references.SHROUT_FLEISS, *self.sources(self.method)]
        return View(title, blocks, self.notes, methods, cited)

    def draw(self, ax: "Axes") -> None:
        self.draw_coefficients(ax, {name: name for name in self._labels})


def _balanced(ratings: Ratings) -> bool:
    return ratings.complete or (len(ratings.raters) == len(ratings.value) and not np.ptp(ratings.counts))


@analysis(IccOptions, IccResult, summary="Intraclass correlations of raters or occasions.")
def icc(data: Any, options: IccOptions) -> Any:
    """The six intraclass correlations of Shrout and Fleiss (1979), for numbers given by several raters.

    ICC2, the one to report for a single rating, is the people's share of the variance of people, raters and
    residuals. Ratings with gaps are fitted by REML. With `method="f"` the figures are those of R's
    `psych::ICC`.

    Parameters
    ----------
    data
        A frame, an array or a path: with a column for each rater, or with a row for each rating.

    Examples
    --------
    >>> import fastrel as fr
    >>> judged = [[9, 2, 5, 8], [6, 1, 3, 2], [8, 4, 6, 8], [7, 1, 2, 6], [10, 5, 6, 9], [6, 2, 4, 7]]
    >>> round(fr.icc(judged).estimate, 2)
    0.29
    """
    analyse = partial(icc_of_ratings, method=options.method, settings=options.settings)
    return analyse_each(*load_ratings(data, options), analyse)


def icc_of_ratings(
    ratings: Ratings, method: str, settings: Settings, *, excess: float = 0.0, may_be_unrelated: bool = False
) -> IccResult:
    """`excess` is error variance that is known to come from prorating, and is taken off.

    If a few people's scores `may_be_unrelated`, the intervals allow for a sample that happens to lack them.
    """
    if method == "f" and not _balanced(ratings):
        raise InputError(f"{option('method', 'f')} needs every rater to rate everyone. Use the default.")
    parts, pooled, ratio_limits = RaterModel(ratings).decompose(ratings.value)
    sample = Sample(parts.table, design=ratings.design)
    n, n_raters = ratings.n_people, len(ratings.raters)
    k = n_raters if ratings.complete else float(n / np.sum(ratings.weights / ratings.counts))
    prorated, forms = excess * np.array([0, 0, 1, 0, 1]), partial(_forms, k=k, pooled=pooled)
    fitted = parts.fitted(ratings.weights) - prorated

    def other_error(level: float) -> Limits:
        moved = _with_unrelated_people if may_be_unrelated else _with_other_raters
        ends = forms(moved(fitted, ratings, level))
        return Limits(*np.where(_IS_ERROR, ends[::-1], ends))

    statistic = Statistic(
        names=[*_LABELS, "sem"],
        features=Features(parts.table.shape[1]),
        value=lambda sums: forms(parts.of_sums(sums) - prorated),
        scale=[fisher_scale(k)] * 3 + [fisher_scale(1)] * 3 + [LOG],
        estimate=forms(fitted[None])[0],
        normal_theory=partial(_f_theory, fitted, n, k),
        other_error=other_error if may_be_unrelated else None,
    )
    # The plain t is too short for variances, so both jackknives take Satterthwaite's degrees of freedom.
    found = infer(sample, statistic, DEFAULT_METHOD if method.endswith("jackknife") else method, settings)
    ratios = ratio_limits(settings.confidence_level) if ratio_limits else None
    figures, for_these_raters = _figures(found, ratios, k), None
    if method == SAMPLED_RATERS and not pooled:  # pooled raters are resampled along with their people
        for_these_raters = {name: each.interval for name, each in figures.items()}
        figures = _figures(found.with_other_error(other_error), ratios, k)
    sem, (person, rater, residual) = figures.pop("sem"), fitted[:3].tolist()
    leading = "ICC1" if n_raters == len(ratings.value) else "ICC2"
    return IccResult.of(
        found,
        figures=figures,
        method=method,
        recommended=leading,
        intervals_for_these_raters=for_these_raters,
        variance={"person": person, "rater": math.nan if pooled else rater, "residual": residual},
        sem=sem.value,
        sem_interval=sem.interval,
        _ratings=ratings,
        ratings_per_person=k,
        n_people=n,
        notes=[
            *ratings.notes,
            *wild_score_notes(ratings.person, ratings.rater, ratings.value),
            *found.notes(list(_LABELS).index(leading), leading),
            *_notes(ratings, method, figures["ICC2"], for_these_raters, person, pooled=pooled),
        ],
    )


@np.errstate(all="ignore")
def _forms(variances: np.ndarray, k: float, *, pooled: bool) -> np.ndarray:
    """The six coefficients and the SEM (B, 7), from p, r, e, p1 and e1 (B, 5)."""
    p, r, e, p1, e1 = variances.T
    true, error = np.array([p1, p, p]), np.array([e1, r + e, e * np.nan if pooled else e])
    sem = np.sqrt(np.maximum(r + e, 0))
    return np.vstack([true_share(true, error), true_share(true, error / k), sem]).T


def _figures(found: Estimates, ratios: np.ndarray | None, k: float) -> dict[str, Estimate]:
    """With possible limits. ICC3's and ICC3k's are stretched to hold any limits of p / e, the `ratios`."""
    figures, z = named_figures(found), special.ndtri((1 + found.settings.confidence_level) / 2)
    if ratios is not None:
        for name, n_ratings in (("ICC3", 1), ("ICC3k", k)):
            low, high = ratios / (ratios + 1 / n_ratings)
            own_low, own_high = figures[name].interval or (low, high)
            figures[name] = figures[name]._replace(
                interval=(float(np.fmin(low, own_low)), float(np.fmax(high, own_high))),
                se=float(np.fmax(figures[name].se, (high - low) / (2 * z))),
            )
    return {
        name: each.within(0.0) if name == "sem" else each.within(-1.0, 1.0) for name, each in figures.items()
    }


def _without_each_rater(ratings: Ratings, estimate: float) -> np.ndarray:
    """ICC2 by a new fit for each. Among many raters, it moves as their own jackknife says."""
    value = ratings.value

    def model(kept: np.ndarray, person: np.ndarray, rater: np.ndarray, design: Design | None) -> RaterModel:
        raters = Labels(rater[kept], list(range(rater.max() + 1)))
        return RaterModel(checked_ratings(person[kept], person.max() + 1, raters, value[kept], design))

    found = np.full(len(ratings.raters), np.nan)
    if len(found) <= FEW_TO_LIST:
        for at in range(len(found)):
            with suppress(InputError):
                rest = model(ratings.rater != at, ratings.person, ratings.rater, ratings.design)
                p, r, e, _, _ = rest.decompose(rest.ratings.value).parts.fitted(rest.ratings.weights)
                found[at] = true_share(p, r + e)
        return found
    with suppress(InputError):
        swapped = model(np.argsort(ratings.rater, kind="stable"), ratings.rater, ratings.person, None)
        (table, of_sums), pooled, _ = swapped.decompose(swapped.ratings.value)
        if not pooled:
            r, p, e, _, _ = of_sums(np.vstack([table.sum(0), table.sum(0) - table])).T
            shares = true_share(p, r + e)  # with all the raters, and then without each
            return estimate + shares[1:] - shares[0]
    return found


def _with_other_raters(fitted: np.ndarray, ratings: Ratings, level: float) -> np.ndarray:
    """The variances (2, 5) with the raters' mean square at its upper and its lower chi-squared limit."""
    k = len(ratings.raters)
    levels = np.array([ratings.n_people, k, len(ratings.value)])
    change = other_levels(fitted[:3], effects_of(CROSSED), levels, level)[:, 0, 1]
    return fitted + np.outer(change, [0, 1, 0, -1 / k, 1])


def _with_unrelated_people(fitted: np.ndarray, ratings: Ratings, level: float) -> np.ndarray:
    """The variances (2, 5) with a few more people whose scores are unrelated, and as they are."""
    p, _, _, p1, _ = np.maximum(fitted, 0) * unrelated_share(ratings.n_people, level)
    return np.array([fitted + np.array([-p, 0, p, -p1, p1]), fitted])


def unrelated_share(n_people: int, level: float) -> float:
    """The share of imagined people, who stand for the careless or mislinked few that a sample may lack."""
    imagined = -math.log(1 - level)  # the most that could be expected where none is seen: 3 at 95%
    return imagined / (n_people + imagined)


@np.errstate(all="ignore")
def _f_theory(fitted: np.ndarray, n: int, k: float, level: float) -> NormalTheory:
    """Shrout and Fleiss's limits, and Satterthwaite's for the SEM. An error is half of the 68% width."""
    p, r, e, _, e1 = fitted
    people, raters, icc2 = k * p + e, n * r + e, p / (p + r + e)

    def satterthwaite(of_raters: float, of_residuals: float) -> float:
        df = (of_raters + of_residuals) ** 2 / (of_raters**2 + of_residuals**2 / (n - 1)) * (k - 1)
        return np.nan_to_num(df, nan=1)

    def limits_at(level: float) -> np.ndarray:
        tails = np.array([1 + level, 1 - level]) / 2
        for_icc2 = satterthwaite(k * icc2 * raters, (n + (k * n - k - n) * icc2) * e)
        q1, q2, q3 = special.fdtri(n - 1, np.array([[n * (k - 1)], [for_icc2], [(n - 1) * (k - 1)]]), tails)
        one_way, consistency = ((people - each) / (people + (k - 1) * each) for each in (q1 * e1, q3 * e))
        absolute = n * (people - q2 * e) / (n * people + q2 * (k * raters + (k * n - k - n) * e))
        single = np.array([one_way, absolute, consistency])
        for_sem = satterthwaite(raters, (n - 1) * e)
        sem = np.sqrt(e1 * for_sem / special.chdtri(for_sem, 1 - tails))
        return np.vstack([single, lengthened(single, k), sem]).T

    low, high = limits_at(ONE_SE_LEVEL)
    return NormalTheory((high - low) / 2, np.full(len(low), np.nan), Limits(*limits_at(level)))


def _notes(
    ratings: Ratings,
    method: str,
    icc2: Estimate,
    for_these_raters: dict[str, Any] | None,
    person_variance: float,
    *,
    pooled: bool,
) -> list[Note]:
    notes, n_raters, (low, high) = [], len(ratings.raters), icc2.interval or (0, 0)
    if pooled and n_raters < len(ratings.value):
        text = (
            "Too few raters rated two people, so how strict a rater is cannot be told from their error. ICC2 "
            "equals ICC1, the residual holds both, and ICC3 is undefined."
        )
        notes.append(Note("nested-raters", text))
    elif (
        for_these_raters
        and n_raters <= _FEW_RATERS
        # Errors add in quadrature, so past this width the raters add more than the people do.
        and high - low > max(_WIDE, 2**0.5 * np.ptp(for_these_raters["ICC2"] or 0))
    ):
        text = (
            f"The intervals for new raters are wide because {n_raters} raters say little of how much others "
            "would differ; more people would not narrow them."
        )
        notes.append(Note("few-raters", text, WayOn("If only these raters matter, pass", method="jackknife")))
    if person_variance <= 0:
        text = "People differ no more than one person's scores do, so these data do not tell them apart."
        notes.append(Note("no-person-variance", text, serious=not max(low, high) > _USELESS))
    if method == "f":
        text = "F intervals are too narrow on skewed ratings, and when few raters differ much."
        notes.append(Note("normal-theory", text))
    return notes + few_people_notes(ratings.n_people)
