"""`fastrel.multilevel`: reliability within people and between them.

Alpha at each level is alpha of that level's covariance matrix, and omega comes from one factor at each level
(Geldhof, Preacher and Zyphur 2014). Shrout and Lane's six coefficients take k waves as raters of the row
means, with variances p, r and e. Of those, rJ and eJ are due to the items' own variation:

    RkF = p / (p + eJ / k)      R1R = p / (p + r - rJ + e)      RkR = p / (p + (r - rJ + e) / k)
    Rc = 1 - eJ / e             RkRn = ICC1k                    Rcn = 1 - (a row's own error) / e1
"""

from collections.abc import Hashable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from fastrel._compute.features import Features
from fastrel._compute.sample import Sample, SparseRows, weights_of
from fastrel._compute.settings import Settings
from fastrel._flags import COLUMNS
from fastrel._inference.alpha import alpha_from_cov
from fastrel._inference.infer import Estimates, infer
from fastrel._inference.intervals import few_people_notes
from fastrel._inference.statistic import MOST_REPLICATES, Scale, Statistic, fisher_scale
from fastrel._messages import InputError, Note, count, listing, option
from fastrel._methods.two_level import (
    FactorFit,
    Totals,
    fit_factors,
    free_covariances,
    refit_factors,
    tabulate,
)
from fastrel._methods.variance_components import decompose, true_share
from fastrel._options import (
    MethodOption,
    Names,
    Options,
    declare,
)
from fastrel._report import references
from fastrel._report.result import CoefficientsResult, named_figures
from fastrel._report.view import Estimate, Table, View, bounds, items_used, number
from fastrel._rules.covariances import reversal_notes
from fastrel._rules.wild_scores import wild_score_notes
from fastrel._run import analyse_each, analysis
from fastrel._table.diaries import Diary, load_diaries
from fastrel._table.ratings.table import Ratings

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_LEVELS = {
    "alpha_within": "alpha within people",
    "alpha_between": "alpha between people",
    "omega_within": "omega within people",
    "omega_between": "omega between people",
}
_OF_WAVES = {
    "RkF": "RkF   mean of all waves, these waves",
    "R1R": "R1R   one wave, any wave",
    "RkR": "RkR   mean of all waves, any waves",
    "Rc": "Rc    change",
    "RkRn": "RkRn  mean of all waves, each person's own",
    "Rcn": "Rcn   change, each person's own waves",
}
_FEWEST_FOR_OMEGA = 3
_REPLICATE_WORK, _FEWEST_REPLICATES = 2**22, 200  # in all replicates, for one step of a fit
_LITTLE_BETWEEN = 0.5  # the reliability of a person's mean total, as an estimate of their usual one


class MultilevelOptions(Options, MethodOption):
    person: Names | None = declare(
        "The column, or columns, of whose each row is; or of its class or team.", COLUMNS
    )
    wave: Names | None = declare(
        "When each row is: a column, or several such as day and beep. It adds Shrout and Lane's six "
        "coefficients.",
        COLUMNS,
    )


class MultilevelResult(CoefficientsResult):
    """The result of `fastrel.multilevel`.

    Its coefficients are alpha_within (the `estimate`), alpha_between, omega_within and omega_between; and
    with `wave`, RkF, R1R, RkR, Rc, RkRn and Rcn.

    Attributes
    ----------
    icc, icc_interval
        The share of the total score's variance that lies between people, and its limits.
    items, reversed
        The items, and those that were reversed.
    n_rows
        The rows used, of all people together.
    """

    icc: float
    icc_interval: tuple[float, float]
    items: list[Hashable]
    reversed: list[Hashable]
    n_rows: int

    @property
    def _labels(self) -> dict[str, str]:
        return {name: label for name, label in (_LEVELS | _OF_WAVES).items() if name in self.coefficients}

    def key_figures(self) -> list[Estimate]:
        return [self.estimate_of(name) for name in ("alpha_within", "alpha_between")]

    def view(self) -> View:
        title = (
            f"Multilevel reliability: {count(len(self.items), 'item')}, {count(self.n_rows, 'row')} from "
            f"{count(self.n_people, 'person')}{self.design_phrase}"
        )
        blocks: list[str | Table] = [
            self.table(self._labels),
            "The figures within people are for a person's ups and downs; those between are for people's "
            "usual levels, as if measured on endless occasions. The share of the total's variance that lies "
            f"between people (its ICC) is {number(self.icc)} {bounds(self.icc_interval)}.",
            items_used(self.items, self.reversed),
        ]
        figures = listing(
            self.in_words(self.estimate_of(name)._replace(name=label))
            for name, label in _LEVELS.items()
            if np.isfinite(self.coefficients[name])
        )
        methods = (
            f"For the {len(self.items)} items in {self.n_rows:,} rows, {figures} "
            f"({self.details(self.method)})."
        )
        cited = [references.GELDHOF, *[references.SHROUT_LANE] * ("Rc" in self.coefficients)]
        return View(title, blocks, self.notes, methods, [*cited, *self.sources(self.method)])

    def draw(self, ax: "Axes") -> None:
        self.draw_coefficients(ax, {name: _LEVELS.get(name, name) for name in self.coefficients})


@analysis(MultilevelOptions, MultilevelResult, summary="Reliability within and between people, for diaries.")
def multilevel(data: Any, options: MultilevelOptions) -> Any:
    """Alpha and omega within people and between them, for a diary or for pupils in classes.

    People may have any numbers of rows. Rows with unanswered items are left out. In R: lavaan's two-level
    models, and with `wave` also `psych::mlr`.

    Parameters
    ----------
    data
        A frame or a path, with a row for each occasion of a person.

    Examples
    --------
    >>> import fastrel as fr
    >>> result = fr.multilevel(fr.simulate.diary(), person="person", items="Q*")
    >>> round(result.estimate, 1)
    0.7
    """
    analyse = partial(multilevel_of, method=options.method, settings=options.settings)
    return analyse_each(*load_diaries(data, options), analyse)


def multilevel_of(diary: Diary, method: str, settings: Settings) -> MultilevelResult:
    found, notes = _by_level(diary, method, settings)
    figures = named_figures(found)
    icc = figures.pop("icc")
    if diary.wave is not None:
        figures |= named_figures(_by_wave(diary, diary.wave, method, settings))
    return MultilevelResult.of(
        found,
        figures=figures,
        recommended="alpha_within",
        icc=icc.value,
        icc_interval=icc.interval,
        items=diary.names,
        reversed=diary.reversed,
        n_rows=len(diary.scores),
        n_people=len(diary.counts),
        notes=[
            *diary.notes,
            *notes,
            *found.notes(0, "alpha within people"),
            *few_people_notes(len(diary.counts)),
        ],
    )


def _by_level(diary: Diary, method: str, settings: Settings) -> tuple[Estimates, list[Note]]:
    """The four coefficients of `_LEVELS`, and the ICC."""
    n_items, sd = len(diary.names), diary.scores.std(0)
    table, sizes = tabulate((diary.scores - diary.scores.mean(0)) / np.where(sd > 0, sd, 1), diary.counts)
    whole = Totals.of_sums((weights_of(diary.design, len(diary.counts)) @ table)[None], sizes, n_items)
    _refuse_singular(diary.names, whole.scatter[0])
    covariances = free_covariances(whole, None, tolerance=1e-10)
    anchor = fit_factors(whole, covariances[0]) if n_items >= _FEWEST_FOR_OMEGA else None

    @np.errstate(all="ignore")
    def coefficients(covariances: np.ndarray, factors: np.ndarray | None) -> np.ndarray:
        covariances = covariances * np.outer(sd, sd)
        totals, omegas = covariances.sum((2, 3)), np.full((len(covariances), 2), np.nan)
        if factors is not None:
            true = (factors[:, :, 0] @ sd) ** 2
            omegas = true / (true + factors[:, :, 1] @ sd**2)
        # Without variance between people there is no reliability of it.
        reliabilities = np.where(
            np.tile(totals, 2) > 0, np.hstack([alpha_from_cov(covariances), omegas]), np.nan
        )
        return np.column_stack([reliabilities, totals[:, 1] / totals.sum(1)])

    def value(sums: np.ndarray) -> np.ndarray:
        totals = Totals.of_sums(sums, sizes, n_items)
        return coefficients(
            free_covariances(totals, covariances, tolerance=1e-6), anchor and refit_factors(totals, anchor)
        )

    estimate = coefficients(covariances, anchor and anchor.parameters[None])[0]
    rows = float(1 / np.mean(1 / diary.counts))
    within, between = fisher_scale(1), _between_scale(estimate[0], estimate[-1], rows)
    statistic = Statistic(
        names=[*_LEVELS, "icc"],
        features=Features(table.shape[1]),
        value=value,
        scale=[within, between, within, between, fisher_scale(rows)],
        estimate=estimate,
        most_replicates=int(
            np.clip(_REPLICATE_WORK // (table.shape[1] * n_items), _FEWEST_REPLICATES, MOST_REPLICATES)
        ),
        heavy_tailed=True,
    )
    found = infer(Sample(SparseRows(table), design=diary.design), statistic, method, settings)
    return found, _notes(diary, covariances[0], anchor, estimate[-1], rows)


def _between_scale(alpha_within: float, icc: float, rows: float) -> Scale:
    """-log(top - x). An error variance between people is found by taking the within error off the means'.

    It is the sum of the two that scatters like a variance, so `top` lies above 1 by the within error's share.
    """
    top = 1 + (1 - alpha_within) * (1 - icc) / (rows * icc) if icc > 0 else np.nan
    return Scale(lambda x: -np.log(np.where(x < top, top - x, np.nan)), lambda z: top - np.exp(-z))


def _refuse_singular(names: list[Hashable], scatter: np.ndarray) -> None:
    if fixed := [name for name, each in zip(names, scatter.diagonal(), strict=True) if each < 1e-12]:
        raise InputError(
            f"No one's answer to {listing(map(repr, fixed))} changes between their rows, so it says nothing "
            f"within people. Leave it out of {option('items')}."
        )
    values, vectors = np.linalg.eigh(scatter)
    if values[0] < 1e-10 * values[-1]:
        tied = listing(
            repr(name) for name, each in zip(names, vectors[:, 0], strict=True) if abs(each) > 1e-4
        )
        raise InputError(
            f"Within people, one of {tied} follows exactly from the others, as a copy or a total does. "
            f"Leave it out of {option('items')}."
        )


def _by_wave(diary: Diary, wave: np.ndarray, method: str, settings: Settings) -> Estimates:
    """The six coefficients of `_OF_WAVES`."""
    n_items, k, means = len(diary.names), int(wave.max()) + 1, diary.scores.mean(1)
    person, deviations = diary.person, diary.scores - means[:, None]
    parts = [
        decompose(Ratings(person, wave, each, list(range(k)), diary.design))
        for each in (means, *deviations.T)
    ]
    own_error = np.bincount(person, deviations.var(1, ddof=1)) / n_items
    table = np.column_stack([*(part.table for part in parts), own_error, diary.counts])

    @np.errstate(all="ignore")
    def value(sums: np.ndarray) -> np.ndarray:
        own_sums = np.split(sums[:, :-2], len(parts), axis=1)
        (p, r, e, p1, e1), *of_items = (part.of_sums(own) for part, own in zip(parts, own_sums, strict=True))
        _, rj, ej, _, _ = np.sum(of_items, axis=0) / (n_items * (n_items - 1))
        error = r - rj + e
        return np.column_stack(
            [
                true_share(p, ej / k),
                true_share(p, error),
                true_share(p, error / k),
                1 - ej / e,
                true_share(p1, e1 / k),
                1 - sums[:, -2] / sums[:, -1] / e1,
            ]
        )

    scales = [fisher_scale(k if name == "R1R" else 1) for name in _OF_WAVES]
    statistic = Statistic(names=list(_OF_WAVES), features=Features(table.shape[1]), value=value, scale=scales)
    return infer(Sample(table, design=diary.design), statistic, method, settings)


def _notes(
    diary: Diary, covariances: np.ndarray, anchor: FactorFit | None, icc: float, rows: float
) -> list[Note]:
    names, (within, between) = diary.names, covariances
    notes = reversal_notes(names, diary.reversed, within + between, len(diary.scores))
    notes += wild_score_notes(diary.person, np.zeros(len(diary.scores), int), diary.scores.sum(1))
    if diary.wave is not None and diary.counts.mean() < (k := diary.wave.max() + 1):
        text = (
            f"RkF, RkR and RkRn describe the mean of all {k:,} waves, but people have "
            f"{diary.counts.mean():.1f} on average, so their own means are less reliable. If the waves are "
            "dates, number each person's instead."
        )
        notes.append(Note("missed-waves", text, serious=bool(diary.counts.mean() < k / 2)))
    if rows * icc < _LITTLE_BETWEEN * (1 + (rows - 1) * icc):
        text = (
            "People's means differ more by chance than by their usual levels, so the figures between "
            "people are unsteady."
        )
        notes.append(Note("little-between", text, serious=True))
    if np.linalg.eigvalsh(between)[0] < 0:
        text = (
            "The covariances between people are not positive definite. That is common when items have little "
            "error of their own there, and it can lift alpha between people above 1."
        )
        notes.append(Note("indefinite-between", text))
    if anchor is None:
        why = (
            "it needs three items"
            if len(names) < _FEWEST_FOR_OMEGA
            else "no factor model fits at both levels"
        )
        return [*notes, Note("no-omega", f"Omega is undefined: {why}.")]
    if anchor.bounded:
        text = "The factor model had no best fit until its error variances were kept at 0 or more."
        notes.append(Note("bounded-errors", text))
    for level, errors in zip(("within", "between"), anchor.parameters[:, 1], strict=True):
        if negative := [name for name, each in zip(names, errors, strict=True) if each < 0]:
            text = (
                f"The error variance {level} people is negative for {listing(negative)}, which raises omega "
                "there."
            )
            notes.append(Note("negative-error", text, serious=level == "within"))
    return notes
