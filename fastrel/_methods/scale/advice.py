"""How well the factor models fit, which coefficient to report, and notes on those that would mislead."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy import special

from fastrel._messages import NO_VALUE, Note, WayOn, listing
from fastrel._methods.scale.coefficients import SINGULAR
from fastrel._methods.scale.exploratory import Exploratory, most_factors, suggested_factors
from fastrel._methods.scale.facets import Facets
from fastrel._methods.scale.fitting import Implied
from fastrel._methods.scale.items import Items
from fastrel._methods.scale.one_factor import OneFactor, Ordinal
from fastrel._report.view import number

ONE_FACTOR = "one factor"

_PLAIN_SRMR, _PLAIN_CFI, _PLAIN_P = 0.08, 0.85, 1e-4
_MARGIN = 1.5  # chance can leave this many times the misfit that it leaves on average
_ROWS_FOR_TAILS = 2000
_SIGNIFICANT = 0.001
_NEARLY_THE_SAME = 0.02
_HARMLESS_CFI = 0.8  # cross-loadings stay above it and hardly move omega total; wrong facets fall below
_WELL, _ROUGHLY, _POORLY, _NOT_AT_ALL = range(4)


class Goodness(NamedTuple):
    """A model's fit, by lavaan's measures.

    `plainly_poor` means p < 0.0001 and, beyond chance, an SRMR over 0.08 or one factor's CFI under 0.85.
    """

    chi_square: float = np.nan
    df: float = np.nan
    p_value: float = np.nan
    cfi: float = np.nan
    rmsea: float = np.nan
    srmr: float = np.nan
    plainly_poor: bool = False

    def grade(self) -> int:
        """By the usual rules of thumb. A fit that cannot be measured counts as poor."""
        if self.plainly_poor:
            return _NOT_AT_ALL
        if self.cfi >= 0.95 and self.rmsea <= 0.08:
            return _WELL
        return _ROUGHLY if self.cfi >= 0.9 and self.rmsea <= 0.1 else _POORLY

    def in_words(self, model: str) -> str:
        """What was found, such as 'One factor fits well (CFI 0.983, RMSEA 0.046, SRMR 0.032)'."""
        if self.df == 0:
            return f"{model} cannot be tested on three items"
        verdict = ("fits well", "fits roughly", "fits poorly", "does not fit these items")[self.grade()]
        if np.isnan(self.chi_square) and not self.plainly_poor:
            verdict = "cannot be tested on these items"
        measures = {"CFI": self.cfi, "RMSEA": self.rmsea, "SRMR": self.srmr}
        known = (f"{name} {number(value)}" for name, value in measures.items() if np.isfinite(value))
        return f"{model} {verdict} ({', '.join(known)})"


class Verdict(NamedTuple):
    recommended: str
    reason: str
    fits: dict[str, Goodness]
    notes: list[Note]


def judge(
    items: Items,
    coefficients: Mapping[str, float],
    one_factor: OneFactor,
    several: Facets | Exploratory | None,
    ordinal: Ordinal | None,
) -> Verdict:
    """Each model's fit, and the figure to report among these `coefficients`."""
    models = {ONE_FACTOR: one_factor.implied()} | (several.implied() if several else {})
    fits = {name: _goodness(items, model) for name, model in models.items()}
    # Unequal thresholds look like a second factor, unless the answers are treated as ordered.
    fit = ordinal_fit = fits[ONE_FACTOR]
    if ordinal and ordinal.is_proper:
        ordinal_fit = min(fit, _goodness(items, ordinal.implied()), key=Goodness.grade)
    owners = {"omega": one_factor, "omega_total": several, "categorical_omega": ordinal}
    improper = [name for name, model in owners.items() if model and not model.is_proper]
    proper = {name: value for name, value in coefficients.items() if name not in improper}
    notes = _misfit_notes(items, fits | {ONE_FACTOR: ordinal_fit})
    return Verdict(*_recommend(proper, fit, ordinal_fit), fits, notes)


def _goodness(items: Items, model: Implied) -> Goodness:
    """A singular matrix of correlations has no likelihood, and so only an SRMR."""
    if np.isnan(model.errors).any():
        return Goodness()
    correlations, eigenvalues = items.correlations, items.eigenvalues
    n_items, n_people = items.n_varying, items.effective_size
    n_moments = n_items * (n_items + 1) // 2
    df = n_moments - 2 * n_items - model.n_further_parameters
    residuals = correlations - model.correlations
    squares = (np.sum(residuals**2) + np.sum(residuals.diagonal() ** 2)) / 2
    srmr = float(np.sqrt(squares / n_moments))
    if df <= 0:
        return Goodness(0.0, 0, np.nan, 1.0, 0.0, round(srmr, 9))
    as_if_normal = n_people / _excess_by_chance(items, model)
    # Chance alone leaves residuals of about this size.
    unique = np.abs(model.errors[items.sd > 0])
    chance = (unique.sum() ** 2 - np.sum(unique**2)) / (n_items * (n_items - 1)) * df / as_if_normal
    large = bool((squares - _MARGIN * chance) / n_moments > _PLAIN_SRMR**2)
    if eigenvalues[0] < SINGULAR:
        return Goodness(df=df, srmr=srmr, plainly_poor=large)
    of_independence = -np.log(eigenvalues).sum()
    ratio = np.linalg.solve(model.correlations, correlations)
    gap = max(ratio.trace() - np.linalg.slogdet(ratio)[1] - len(ratio), 0)
    excess = max(n_people * gap - df, 0)
    cfi = 1 - excess / max(n_people * of_independence - (n_moments - n_items), excess, 1e-300)
    if not model.n_further_parameters:
        # Correlated facets leave small residuals, and still put one factor's omega too low.
        large |= bool(as_if_normal * gap - _MARGIN * df > (1 - _PLAIN_CFI) * as_if_normal * of_independence)
    corrected_size = as_if_normal - 1 - (2 * n_items + 5) / 6 - 2 / 3  # Bartlett's, for many items
    significant = bool(special.chdtrc(df, max(corrected_size * gap, 0)) < _PLAIN_P)
    p_value, rmsea = special.chdtrc(df, n_people * gap), np.sqrt(excess / (df * n_people))
    return Goodness(n_people * gap, df, float(p_value), cfi, float(rmsea), srmr, large and significant)


def _excess_by_chance(items: Items, model: Implied) -> float:
    """How many times the misfit of normal items these leave by chance, much as Satorra and Bentler scale it.

    It is above 1 where the same people have large residuals on several items, as with rare symptoms.
    """
    if (scores := items.scores) is None:
        return 1
    people = np.arange(0, scores.n_people, -(-scores.n_people // _ROWS_FOR_TAILS))
    deviations = np.asarray(scores.sample.block(people)) - scores.covariance.means.diagonal()
    rows = np.nan_to_num(deviations / np.where(items.sd > 0, items.sd, np.inf))
    squares = np.square(rows @ np.linalg.pinv(model.correlations, hermitian=True))
    squares /= np.maximum(squares.mean(0), 1e-300)
    products = np.mean(squares.sum(1) ** 2 - np.sum(squares**2, axis=1))
    return max(products / (rows.shape[1] * (rows.shape[1] - 1)), 1)


def _recommend(coefficients: Mapping[str, float], fit: Goodness, ordinal_fit: Goodness) -> tuple[str, str]:
    """The first that is a possible reliability and whose model will do; and the reason for it."""
    usable = [name for name, value in coefficients.items() if value <= 1]
    reasons = {
        "omega_total": "It allows for the scale's several factors, which alpha and plain omega do not.",
        "stratified_alpha": "It allows for the facets without a factor model, which has no usable fit here.",
    }
    for name, reason in reasons.items():
        if name in usable:
            return name, reason
    of_one_factor = {
        "categorical_omega": ("It treats the answers as ordered.", ordinal_fit),
        "omega": ("It lets the items differ in strength.", fit),
    }
    lambda2, problem = coefficients["lambda2"], "There is no usable omega"
    for name, (merit, own) in of_one_factor.items():
        if name not in usable:
            continue
        problem = found = own.in_words("One factor")
        if own.grade() <= _ROUGHLY:
            return name, f"{merit} {found}."
        if own.grade() == _POORLY and abs(coefficients[name] - lambda2) <= _NEARLY_THE_SAME:
            return name, f"{found}, but lambda2, which needs no model, is nearly the same: {number(lambda2)}."
    return "lambda2", f"{problem}. Lambda2 needs no model, and is a closer lower bound than alpha."


def matrix_notes(items: Items) -> list[Note]:
    notes, smallest_eigenvalue = [], items.eigenvalues[0]
    if constant := [name for name, each in zip(items.names, items.sd, strict=True) if each == 0]:
        text = (
            f"The standardized coefficients and the mean correlation leave out {listing(constant)}, since "
            "a constant item has no correlations."
        )
        notes.append(Note("constant-item-left-out", text))
    if smallest_eigenvalue < -SINGULAR:
        text = (
            "Lambda6 and the greatest lower bound are undefined, since no complete data can have these "
            "covariances. The other coefficients are in doubt too."
        )
        notes.append(Note("indefinite-matrix", text))
    elif smallest_eigenvalue < SINGULAR:
        cause = "an item is a copy or an exact combination of others"
        if items.n_people <= items.n_varying:
            cause = "there are no more people than items"
        notes.append(Note("singular-matrix", f"Lambda6 is undefined, since {cause}."))
    return notes


def _misfit_notes(items: Items, fits: Mapping[str, Goodness]) -> list[Note]:
    """On the model that the figures rest on, with the next step where one factor will not do.

    That of one factor is no warning, since lambda2 is then the figure to report.
    """
    model = next((name for name in fits if name != ONE_FACTOR), ONE_FACTOR)
    fit, n_suggested, notes = fits[model], suggested_factors(items), []
    if fit.plainly_poor:
        found = fit.in_words("One factor" if model == ONE_FACTOR else f"The model of {model}")
        serious = model != ONE_FACTOR and not fit.cfi >= _HARMLESS_CFI
        notes.append(Note("poor-fit", f"{found}, so its omega may be too high or too low.", serious=serious))
    if model == ONE_FACTOR and (fit.plainly_poor or (n_suggested > 1 and fit.p_value < _SIGNIFICANT)):
        ways_on = [WayOn("If you know which belong together, pass", facets=NO_VALUE)]
        if most_factors(items.n_varying) > 1:
            ways_on.append(WayOn("To find them, pass", n_factors=max(n_suggested, 2)))
        notes.append(Note("several-factors", "The items may form several facets.", *ways_on))
    return notes
