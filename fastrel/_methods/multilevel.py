"""`fastrel.multilevel`: reliability within people and between them.

Alpha at each level is alpha of that level's covariance matrix, and omega comes from one factor at each level
(Geldhof, Preacher and Zyphur 2014). Shrout and Lane's six coefficients take k waves as raters of the row
means, with variances p, r and e. Of those, rJ and eJ are due to the items' own variation:

    RkF = p / (p + eJ / k)      R1R = p / (p + r - rJ + e)      RkR = p / (p + (r - rJ + e) / k)
    Rc = 1 - eJ / e             RkRn = ICC1k                    Rcn = 1 - (a row's own error) / e1

All of these take a person's rows to be independent, unless `carry_over` corrects them.
"""

from collections.abc import Hashable
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from scipy import sparse

from fastrel._compute.features import Features
from fastrel._compute.sample import Sample, SparseRows, weights_of
from fastrel._compute.settings import Settings
from fastrel._flags import COLUMNS
from fastrel._inference.alpha import alpha_from_cov
from fastrel._inference.infer import Estimates, infer
from fastrel._inference.intervals import few_people_notes
from fastrel._inference.statistic import MOST_REPLICATES, RAW, Scale, Statistic, fisher_scale
from fastrel._load.diaries import Diary, load_diaries
from fastrel._load.ratings import Ratings
from fastrel._messages import NO_VALUE, InputError, Note, WayOn, count, listing, option
from fastrel._methods.carry_over import USUAL_PHI, fit_carry_over, independent
from fastrel._methods.two_level import (
    FactorFit,
    Totals,
    fit_factors,
    free_covariances,
    refit_factors,
    tabulate,
)
from fastrel._methods.variance_components import Decomposition, RaterModel, true_share
from fastrel._options import MethodOption, Names, Options, declare, one_of
from fastrel._report import references
from fastrel._report.result import CoefficientsResult, named_figures
from fastrel._report.view import Estimate, Table, View, bounds, items_used, number
from fastrel._rules.covariances import reversal_notes
from fastrel._rules.wild_scores import wild_score_notes
from fastrel._run import analyse_each, analysis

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
_BEYOND_CHANCE = 3  # standard errors
_DRIFT = "People drift apart without coming back, so these waves cannot tell a usual level from a slow state."


class MultilevelOptions(Options, MethodOption):
    person: Names | None = declare(
        "The column, or columns, of whose each row is; or of its class or team.", COLUMNS
    )
    wave: Names | None = declare(
        "When each row is: a column, or several such as day and beep. It adds Shrout and Lane's six "
        "coefficients.",
        COLUMNS,
    )
    carry_over: bool | Literal["auto"] = declare(
        "With `wave`: allow for answers that carry over from one wave to the next. By default, where the "
        "data show it. Without, the figures are those of psych and lavaan.",
        check=lambda name, value: value if isinstance(value, bool) else one_of(name, value, ["auto"]),
        default="auto",
    )


class MultilevelResult(CoefficientsResult):
    """The result of `fastrel.multilevel`.

    Its coefficients are alpha_within (the `estimate`), alpha_between, omega_within and omega_between; and
    with `wave`, RkF, R1R, RkR, Rc, RkRn and Rcn.

    Attributes
    ----------
    icc, icc_interval
        The share of the total score's variance that lies between people, and its limits.
    autocorrelation, autocorrelation_interval
        If carry-over was allowed for: how far a person's state correlates from one wave to the next, and its
        limits. Otherwise None.
    possible_autocorrelation
        If the data neither show carry-over nor rule it out: the most that the intervals allow for.
    items, reversed
        The items, and those that were reversed.
    n_rows
        The rows used, of all people together.
    """

    icc: float
    icc_interval: tuple[float, float]
    autocorrelation: float | None
    autocorrelation_interval: tuple[float, float] | None
    possible_autocorrelation: float | None
    items: list[Hashable]
    reversed: list[Hashable]
    n_rows: int

    @property
    def _labels(self) -> dict[str, str]:
        return {name: label for name, label in (_LEVELS | _OF_WAVES).items() if name in self.coefficients}

    def key_figures(self) -> list[Estimate]:
        return [self.estimate_of(name) for name in ("alpha_within", "alpha_between")]

    @property
    def sampling_sentence(self) -> str:
        return "The intervals treat the people as sampled, with all their rows."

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
            f"({self.details(self.method)}). {self.sampling_sentence}"
        )
        if self.autocorrelation is not None:
            carried = f"{number(self.autocorrelation, 2)} {bounds(self.autocorrelation_interval, 2)}"
            methods += (
                f" Carry-over between waves was modelled as autoregressive, at a correlation of {carried}."
            )
        if self.possible_autocorrelation:
            most = number(self.possible_autocorrelation, 1)
            methods += f" They allow for a correlation of up to {most} between a state and the next wave's."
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
    if options.carry_over is True and options.wave is None:
        raise InputError(
            f"{option('carry_over', True)} needs the order of a person's rows.",
            WayOn("Name the column that numbers them in", wave=NO_VALUE),
        )
    analyse = partial(
        multilevel_of, method=options.method, settings=options.settings, carry_over=options.carry_over
    )
    return analyse_each(*load_diaries(data, options), analyse)


def multilevel_of(
    diary: Diary, method: str, settings: Settings, carry_over: bool | Literal["auto"] = "auto"
) -> MultilevelResult:
    carried, possible, on_carry_over = _carry_over_models(diary, carry_over, settings)
    figures, found, covariances, anchor = _figures(diary, carried, method, settings)
    if possible:
        others, *_ = _figures(diary, possible, method, settings)
        figures = {name: _spanning(each, others[name]) for name, each in figures.items()}
    icc, phi = figures.pop("icc"), figures.pop("phi")
    return MultilevelResult.of(
        found,
        figures=figures,
        recommended="alpha_within",
        icc=icc.value,
        icc_interval=icc.interval,
        autocorrelation=phi.value if carried else None,
        autocorrelation_interval=phi.interval if carried else None,
        possible_autocorrelation=USUAL_PHI if possible else None,
        items=diary.names,
        reversed=diary.reversed,
        n_rows=len(diary.scores),
        n_people=len(diary.counts),
        notes=[
            *diary.notes,
            *_notes(diary, covariances, anchor, icc),
            *on_carry_over,
            *([_carry_over_note(phi)] if carried else []),
            *found.notes(0, "alpha within people"),
            *few_people_notes(len(diary.counts)),
        ],
    )


def _carry_over_models(
    diary: Diary, carry_over: bool | Literal["auto"], settings: Settings
) -> tuple[Decomposition | None, Decomposition | None, list[Note]]:
    """The carry-over that the figures allow for; one that only the intervals do; and the note on either."""
    found = fit_carry_over(diary, diary.wave, settings) if diary.wave is not None and carry_over else None
    if carry_over is True:
        if found is None:
            raise InputError(f"{option('carry_over', True)} needs a person's rows at two distances or more.")
        unsure = Note("drift", f"{_DRIFT} The figures are less sure than their intervals.", serious=True)
        return found.fit, None, [unsure] if found.drifts else []
    if found is None or not (found.shown or found.usual):
        return None, None, []
    if not found.shown:
        text = "These data neither show carry-over between waves nor rule it out, so the intervals are wider."
        way_on = WayOn("If the occasions are known to be independent, pass", carry_over=False)
        return None, found.usual, [Note("possible-carry-over", text, way_on)]
    if found.drifts:
        text = f"{_DRIFT} The figures between people describe this period, and are too high for a longer one."
        way_on = WayOn("To take the drift for a state, pass", carry_over=True)
        return None, None, [Note("drift", text, way_on)]
    return found.fit, None, []


def _figures(
    diary: Diary, carried: Decomposition | None, method: str, settings: Settings
) -> tuple[dict[str, Estimate], Estimates, np.ndarray, FactorFit | None]:
    """Every figure by name, and then what `_by_level` gives."""
    found, covariances, anchor = _by_level(diary, carried, method, settings)
    figures = named_figures(found)
    if diary.wave is not None:
        figures |= named_figures(_by_wave(diary, diary.wave, carried, method, settings))
    figures = {
        name: each.within(-1.0, np.inf if name.endswith("between") else 1.0) for name, each in figures.items()
    }
    return figures, found, covariances, anchor


def _spanning(figure: Estimate, other: Estimate) -> Estimate:
    """With an interval that holds the other's too."""
    if figure.interval is None or other.interval is None or np.isnan(figure.interval).any():
        return figure
    limits = [*figure.interval, *other.interval]
    return figure._replace(interval=(float(np.nanmin(limits)), float(np.nanmax(limits))))


def _carry_over_note(phi: Estimate) -> Note:
    text = (
        f"Near waves are more alike than far ones: a person's state correlates {number(phi.value, 2)} "
        f"{bounds(phi.interval, 2)} from one to the next. The figures allow for that."
    )
    return Note("carry-over", text, WayOn("For the figures of psych and lavaan, pass", carry_over=False))


def _by_level(
    diary: Diary, carried: Decomposition | None, method: str, settings: Settings
) -> tuple[Estimates, np.ndarray, FactorFit | None]:
    """The four coefficients of `_LEVELS`, the ICC and the state's phi; and the two fits behind them."""
    n_items, sd = len(diary.names), diary.scores.std(0)
    table, sizes = tabulate((diary.scores - diary.scores.mean(0)) / np.where(sd > 0, sd, 1), diary.counts)
    width, (changes, carry_over) = table.shape[1], carried or independent(diary)
    table = sparse.hstack([table, sparse.csr_array(changes)], format="csr")
    sums = (weights_of(diary.design, len(diary.counts)) @ table)[None]
    whole = Totals.of_sums(sums[:, :width], sizes, n_items)
    _refuse_singular(diary.names, whole.scatter[0])
    covariances = free_covariances(whole, None, tolerance=1e-10)
    anchor = fit_factors(whole, covariances[0]) if n_items >= _FEWEST_FOR_OMEGA else None

    @np.errstate(all="ignore")
    def coefficients(sums: np.ndarray, covariances: np.ndarray, factors: np.ndarray | None) -> np.ndarray:
        state, own, _, _, phi, _ = carry_over(sums[:, width:]).T
        # What carries over is added within people and taken from between them, in units of the total.
        state, both = (np.outer(each, [n_items**2, -(n_items**2)]) for each in (state, state + own))
        covariances = covariances * np.outer(sd, sd)
        totals, omegas = covariances.sum((2, 3)), np.full((len(covariances), 2), np.nan)
        alphas, totals = (alpha_from_cov(covariances) * totals + state) / (totals + both), totals + both
        if factors is not None:
            true = (factors[:, :, 0] @ sd) ** 2
            omegas = (true + state) / (true + factors[:, :, 1] @ sd**2 + both)
        # Without variance between people there is no reliability of it.
        reliabilities = np.where(np.tile(totals, 2) > 0, np.hstack([alphas, omegas]), np.nan)
        return np.column_stack([reliabilities, totals[:, 1] / totals.sum(1), phi])

    def value(sums: np.ndarray) -> np.ndarray:
        totals = Totals.of_sums(sums[:, :width], sizes, n_items)
        free = free_covariances(totals, covariances, tolerance=1e-6)
        return coefficients(sums, free, anchor and refit_factors(totals, anchor))

    estimate = coefficients(sums, covariances, anchor and anchor.parameters[None])[0]
    rows, icc = float(1 / np.mean(1 / diary.counts)), estimate[4]
    within, between = fisher_scale(1), _between_scale(estimate[0], icc, rows)
    statistic = Statistic(
        names=[*_LEVELS, "icc", "phi"],
        features=Features(table.shape[1]),
        value=value,
        scale=[within, between, within, between, fisher_scale(rows), RAW],
        estimate=estimate,
        most_replicates=min(max(_REPLICATE_WORK // (width * n_items), _FEWEST_REPLICATES), MOST_REPLICATES),
        heavy_tailed=True,
    )
    found = infer(Sample(SparseRows(table), design=diary.design), statistic, method, settings)
    return found, covariances[0], anchor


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
            "within people.",
            WayOn("Leave it out of", items=NO_VALUE),
        )
    values, vectors = np.linalg.eigh(scatter)
    if values[0] < 1e-10 * values[-1]:
        tied = listing(
            repr(name) for name, each in zip(names, vectors[:, 0], strict=True) if abs(each) > 1e-4
        )
        raise InputError(
            f"Within people, one of {tied} follows exactly from the others, as a copy or a total does.",
            WayOn("Leave it out of", items=NO_VALUE),
        )


def _by_wave(
    diary: Diary, wave: np.ndarray, carried: Decomposition | None, method: str, settings: Settings
) -> Estimates:
    """The six coefficients of `_OF_WAVES`."""
    n_items, k, means = len(diary.names), int(wave.max()) + 1, diary.scores.mean(1)
    person, deviations = diary.person, diary.scores - means[:, None]
    model = RaterModel(Ratings(person, wave, means, list(range(k)), diary.design))
    own_error = np.column_stack([diary.counts, np.bincount(person, deviations.var(1, ddof=1)) / n_items])
    table, of_sums = Decomposition.joined(
        [
            carried or independent(diary),
            Decomposition(own_error, lambda sums: sums[:, 1:] / sums[:, :1]),
            *(model.decompose(each).parts for each in (means, *deviations.T)),
        ]
    )

    @np.errstate(all="ignore")
    def value(sums: np.ndarray) -> np.ndarray:
        state, own, lasting_state, lasting_own, _, _, of_a_row, p, r, e, p1, e1, *of_items = of_sums(sums).T
        _, rj, ej, _, _ = np.reshape(of_items, (n_items, 5, -1)).sum(0) / (n_items * (n_items - 1))
        moved, lasting, error = state + own, lasting_state + lasting_own, r - rj + e
        return np.column_stack(
            [
                true_share(p - moved, ej / k + lasting_own),
                true_share(p - moved, error + moved),
                true_share(p - moved, error / k + lasting),
                1 - (ej + own) / (e + moved),
                true_share(p1 - moved, e1 / k + lasting),
                1 - of_a_row / (e1 + moved),
            ]
        )

    of_mean = fisher_scale(1)
    scales = [fisher_scale(k) if name == "R1R" else of_mean for name in _OF_WAVES]
    statistic = Statistic(names=list(_OF_WAVES), features=Features(table.shape[1]), value=value, scale=scales)
    return infer(Sample(table, design=diary.design), statistic, method, settings)


def _notes(diary: Diary, covariances: np.ndarray, anchor: FactorFit | None, icc: Estimate) -> list[Note]:
    names, (within, between) = diary.names, covariances
    notes = reversal_notes(names, diary.reversed, within + between, len(diary.counts))
    notes += wild_score_notes(diary.person, np.zeros(len(diary.scores), int), diary.scores.sum(1))
    if diary.wave is not None and diary.counts.mean() < (k := diary.wave.max() + 1):
        text = (
            f"RkF, RkR and RkRn describe the mean of all {k:,} waves, but people have "
            f"{diary.counts.mean():.1f} on average, so their own means are less reliable. If the waves are "
            "dates, number each person's instead."
        )
        notes.append(Note("missed-waves", text, serious=bool(diary.counts.mean() < k / 2)))
    if icc.value < (little := 1 / (1 + 1 / np.mean(1 / diary.counts))):  # a mean is then half error
        text = (
            "People's means differ more by chance than by their usual levels, so the figures between "
            "people are unsteady."
        )
        notes.append(Note("little-between", text, serious=bool(max(icc.interval or [0]) < little)))
    if np.linalg.eigvalsh(between)[0] < 0:
        text = (
            "The covariances between people are not positive definite. That is common when items have little "
            "error of their own there, and it can lift alpha between people above 1."
        )
        notes.append(Note("indefinite-between", text))
    if anchor is None:
        too_few = len(names) < _FEWEST_FOR_OMEGA
        why = "it needs three items" if too_few else "no factor model fits at both levels"
        return [*notes, Note("no-omega", f"Omega is undefined: {why}.")]
    if anchor.bounded:
        text = "The factor model had no best fit until its error variances were kept at 0 or more."
        notes.append(Note("bounded-errors", text))
    se = np.sqrt(2 * anchor.inverse_hessian.diagonal() / len(diary.scores)).reshape(anchor.parameters.shape)
    surely = bool(np.any(anchor.parameters[0, 1] < -_BEYOND_CHANCE * se[0, 1]))
    for level, errors in zip(("within", "between"), anchor.parameters[:, 1], strict=True):
        if negative := [name for name, each in zip(names, errors, strict=True) if each < 0]:
            text = (
                f"The error variance {level} people is negative for {listing(negative)}, which raises omega "
                "there."
            )
            notes.append(Note("negative-error", text, serious=surely and level == "within"))
    return notes
