"""`fastrel.icc`: Shrout and Fleiss's intraclass correlations.

With the variances p, r and e of people, raters and residuals, and k ratings a person:

    ICC2 = p / (p + r + e)          ICC2k = p / (p + (r + e) / k)
    ICC3 = p / (p + e)              ICC3k = p / (p + e / k)

ICC1 and ICC1k are like ICC3 and ICC3k, in the model without raters.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from scipy import special

from fastrel._compute.features import Features, total
from fastrel._compute.sample import Design, Sample
from fastrel._compute.settings import Settings
from fastrel._inference.alpha import lengthened
from fastrel._inference.infer import infer
from fastrel._inference.intervals import DEFAULT_METHOD, ONE_SE_LEVEL, few_people_notes
from fastrel._inference.statistic import Limits, NormalTheory, Statistic, fisher_scale
from fastrel._messages import InputError, Note, count, listing, option
from fastrel._methods.prophecy import length_needed
from fastrel._methods.variance_components import Components, decompose, true_share
from fastrel._options import (
    Method,
    RatingOptions,
    declare,
    proportion,
)
from fastrel._report import references
from fastrel._report.result import CoefficientsResult, named_figures
from fastrel._report.view import Estimate, Table, View, amount, number
from fastrel._rules.wild_scores import wild_score_notes
from fastrel._run import analyse_each, analysis
from fastrel._table.ratings.load import load_ratings
from fastrel._table.ratings.table import Ratings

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
_FEW_RATERS, _USUAL_TARGET, _MOST_NAMED = 3, 0.8, 20
_WIDE = 0.05  # an interval's width


class IccOptions(RatingOptions):
    method: Literal["rater-jackknife", "f"] | Method = declare(
        "How intervals are computed. The default allows for the raters being a sample, as f does for "
        "normal ratings. The others describe these raters alone.",
        default=SAMPLED_RATERS,
    )


class IccResult(CoefficientsResult):
    """The result of `fastrel.icc`. Its coefficients are ICC1, ICC2 (the `estimate`), ICC3, and their k forms.

    Attributes
    ----------
    variance
        The variances of "person", "rater" and "residual".
    sem, sdc
        The standard error of measurement of one rating, and the smallest detectable change, 1.96 sqrt(2) sem.
    raters, n_raters, n_ratings
        The raters' names and number, and the number of ratings in all.
    ratings_per_person
        The k of the k forms: the harmonic mean of the people's numbers of ratings.
    """

    variance: dict[str, float]
    sem: float
    sdc: float
    raters: list[Any]
    n_raters: int
    n_ratings: int
    ratings_per_person: float

    def raters_needed(self, target: float = _USUAL_TARGET) -> float:
        """The fewest raters whose mean rating has an ICC2k of `target`; infinite if no number will do."""
        return length_needed(self.estimate, 1, proportion("target", target))

    def view(self) -> View:
        gaps = self.n_ratings < self.n_people * self.n_raters
        title = f"Intraclass correlations: {count(self.n_raters, 'rater')}, {count(self.n_people, 'person')}"
        title += f" ({count(self.n_ratings, 'rating')}; REML)" * gaps + self.design_phrase
        needed = self.raters_needed()
        blocks: list[str | Table] = [
            self.table(_LABELS),
            "Report ICC2 if a person's score will be one rater's rating, and ICC2k if it will be the mean "
            f"of {self.ratings_per_person:.3g}. ICC3 ignores how strict each rater is, so it suits only "
            "scores that always come from the same raters.",
            f"Variances: {listing(f'{name} {amount(each)}' for name, each in self.variance.items())}. The "
            f"standard error of measurement is {amount(self.sem)}, and the smallest detectable change "
            f"{amount(self.sdc)}."
            + (
                f" A reliability of {number(_USUAL_TARGET, 2)} takes {count(int(needed), 'rater')}."
                if math.isfinite(needed)
                else ""
            ),
            f"Raters: {listing(self.raters, _MOST_NAMED)}."
            + " The intervals describe these raters alone." * (self.method not in (SAMPLED_RATERS, "f")),
        ]
        methods = (
            f"For absolute agreement among {self.n_raters:,} raters (two-way model{', REML' * gaps}), the "
            f"single-rating {self.in_words(self.estimate_of('ICC2'))}, and the mean-rating "
            f"{self.in_words(self.estimate_of('ICC2k'))} ({self.details(self.method)})."
        )
        return View(
            title, blocks, self.notes, methods, [references.SHROUT_FLEISS, *self.sources(self.method)]
        )

    def draw(self, ax: "Axes") -> None:
        self.draw_coefficients(ax, {name: name for name in _LABELS})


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


def icc_of_occasions(
    scores: np.ndarray,
    design: Design | None,
    settings: Settings,
    occasions: Sequence[Any] | None = None,
    method: str = DEFAULT_METHOD,
    excess: float = 0.0,
) -> IccResult:
    """From scores (people, occasions) with NaN for a gap. The occasions are fixed, not sampled.

    `excess` is error variance that is known to come from prorating, and is taken off.
    """
    return icc_of_ratings(Ratings.of_table(scores, design, occasions), method, settings, excess)


def icc_of_ratings(ratings: Ratings, method: str, settings: Settings, excess: float = 0.0) -> IccResult:
    if method == "f" and not ratings.complete:
        raise InputError(f"{option('method', 'f')} needs every rater to rate everyone. Use the default.")
    table, of_sums, pooled, ratio_limits = decompose(ratings)
    sample, features = Sample(table, design=ratings.design), Features(table.shape[1])
    k = (
        len(ratings.raters)
        if ratings.complete
        else float(ratings.n_people / np.sum(ratings.weights / ratings.counts))
    )

    def components(sums: np.ndarray) -> Components:
        found = of_sums(sums)
        return found._replace(
            residual=found.residual - excess, one_way_residual=found.one_way_residual - excess
        )

    fitted = components(total(sample, features)[None])
    forms = partial(_forms, k=k, pooled=pooled)
    sampled = method == SAMPLED_RATERS and not pooled  # pooled raters are resampled along with their people
    statistic = Statistic(
        names=list(_LABELS),
        features=features,
        value=lambda sums: forms(components(sums)),
        scale=[fisher_scale(k)] * 3 + [fisher_scale(1)] * 3,
        estimate=forms(fitted)[0],
        normal_theory=partial(_f_theory, fitted, ratings.n_people, k),
        other_error=(lambda level: Limits(*forms(_with_other_raters(fitted, ratings, level))))
        if sampled
        else None,
    )
    # The plain t is too short for variances, so both jackknives take Satterthwaite's degrees of freedom.
    found = infer(sample, statistic, DEFAULT_METHOD if method.endswith("jackknife") else method, settings)
    person, rater, residual = (float(each[0]) for each in fitted[:3])
    sem = math.sqrt(max(rater + residual, 0))
    figures = named_figures(found)
    if ratio_limits:
        _widen_consistency(figures, ratio_limits(settings.confidence_level), k, settings.confidence_level)
    return IccResult.of(
        found,
        figures=figures,
        method=method,
        recommended="ICC2",
        variance={"person": person, "rater": math.nan if pooled else rater, "residual": residual},
        sem=sem,
        sdc=NORMAL_95 * math.sqrt(2) * sem,
        raters=ratings.raters,
        n_raters=len(ratings.raters),
        n_ratings=len(ratings.value),
        ratings_per_person=k,
        n_people=ratings.n_people,
        notes=[
            *ratings.notes,
            *wild_score_notes(ratings.person, ratings.rater, ratings.value),
            *found.notes(1, "ICC2"),
            *_notes(ratings, method, figures, person, pooled=pooled),
        ],
    )


@np.errstate(all="ignore")
def _forms(variances: Components, k: float, *, pooled: bool = False) -> np.ndarray:
    """The six coefficients (B, 6)."""
    p, r, e, p1, e1 = variances
    true, error = np.array([p1, p, p]), np.array([e1, r + e, e * np.nan if pooled else e])
    return np.concatenate([true_share(true, error), true_share(true, error / k)]).T


def _widen_consistency(figures: dict[str, Estimate], ratios: np.ndarray, k: float, level: float) -> None:
    """Stretch ICC3's and ICC3k's limits to hold these limits of p / e, and their errors to match."""
    z = special.ndtri((1 + level) / 2)
    for name, n_ratings in (("ICC3", 1), ("ICC3k", k)):
        low, high = ratios / (ratios + 1 / n_ratings)
        own_low, own_high = figures[name].interval or (low, high)
        figures[name] = figures[name]._replace(
            interval=(float(np.fmin(low, own_low)), min(float(np.fmax(high, own_high)), 1.0)),
            se=float(np.fmax(figures[name].se, (high - low) / (2 * z))),
        )


def _with_other_raters(fitted: Components, ratings: Ratings, level: float) -> Components:
    """The components (2,) with the raters' mean square at its upper and its lower chi-squared limit."""
    df, each = len(ratings.raters) - 1, len(ratings.value) / len(ratings.raters)
    factors = df / special.chdtri(df, np.array([1 + level, 1 - level]) / 2)
    change = (fitted.rater + fitted.residual / each) * (factors - 1)
    p, r, e, p1, e1 = np.broadcast_arrays(*fitted, change)[:5]
    return Components(p, r + change, e, p1 - change / (df + 1), e1 + change)


@np.errstate(all="ignore")
def _f_theory(fitted: Components, n: int, k: float, level: float) -> NormalTheory:
    """Shrout and Fleiss's limits. A standard error is half the width of the 68% interval."""
    p, r, e, _, e1 = (each[0] for each in fitted)
    people, raters, icc2 = k * p + e, n * r + e, p / (p + r + e)
    a, b = k * icc2 * raters, (n + (k * n - k - n) * icc2) * e
    satterthwaite = (a + b) ** 2 / (a**2 / (k - 1) + b**2 / ((n - 1) * (k - 1)))

    def limits_at(level: float) -> np.ndarray:
        df = np.array([[n * (k - 1)], [np.nan_to_num(satterthwaite, nan=1)], [(n - 1) * (k - 1)]])
        q1, q2, q3 = special.fdtri(n - 1, df, np.array([1 + level, 1 - level]) / 2)
        single = np.array(
            [
                (people - q1 * e1) / (people + (k - 1) * q1 * e1),
                n * (people - q2 * e) / (n * people + q2 * (k * raters + (k * n - k - n) * e)),
                (people - q3 * e) / (people + (k - 1) * q3 * e),
            ]
        )
        return np.concatenate([single, lengthened(single, k)]).T

    low, high = limits_at(ONE_SE_LEVEL)
    return NormalTheory((high - low) / 2, np.full(len(_LABELS), np.nan), Limits(*limits_at(level)))


def _notes(
    ratings: Ratings, method: str, figures: dict[str, Estimate], person_variance: float, *, pooled: bool
) -> list[Note]:
    notes, n_raters = [], len(ratings.raters)
    if pooled:
        who = "No rater" if n_raters == len(ratings.value) else "Too few raters"
        text = (
            f"{who} rated two people, so how strict a rater is cannot be told from their error. ICC2 "
            "equals ICC1, the residual holds both, and ICC3 is undefined."
        )
        notes.append(Note("nested-raters", text))
    elif (
        method == SAMPLED_RATERS and n_raters <= _FEW_RATERS and np.ptp(figures["ICC2"].interval or 0) > _WIDE
    ):
        text = (
            f"The intervals for absolute agreement are wide because {n_raters} raters say little of how much "
            "other raters would differ; more people would not narrow them. If only these raters matter, pass "
            f"{option('method', 'jackknife')}."
        )
        notes.append(Note("few-raters", text))
    if person_variance <= 0:
        text = "People differ no more than one person's ratings do, so the ratings do not tell them apart."
        notes.append(Note("no-person-variance", text, serious=True))
    if method == "f":
        text = "F intervals are too narrow on skewed ratings, and ICC2's also when few raters differ much."
        notes.append(Note("normal-theory", text))
    return notes + few_people_notes(ratings.n_people)
