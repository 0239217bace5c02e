"""Which coefficient to report, and the notes on those that are undefined or would mislead."""

from collections.abc import Hashable, Mapping, Sequence

import numpy as np

from fastrel._messages import Note, listing, option
from fastrel._methods.scale.coefficients import SINGULAR
from fastrel._methods.scale.exploratory import most_factors
from fastrel._methods.scale.goodness import Goodness, heywood_notes
from fastrel._methods.scale.one_factor import OneFactor

ONE_FACTOR = "one factor"
_SIGNIFICANT = 0.001


def recommend(coefficients: Mapping[str, float], one_factor: Goodness) -> tuple[str, str]:
    """The first of these that the call gave and that is a possible reliability; and the reason for it."""
    reasons = {
        "omega_total": "It allows for the scale's several factors, which alpha and plain omega do not.",
        "stratified_alpha": "It allows for the facets without a factor model, which has no usable fit here.",
        "categorical_omega": "It treats the answers as ordered, and describes the total as scored.",
        "omega": "One factor shows no plain misfit, and omega lets the items differ in strength.",
    }
    if not one_factor.df > 0:
        reasons["omega"] = (
            "It lets the items differ in strength. Three items cannot test its one-factor model."
        )
    if one_factor.plainly_poor:
        del reasons["omega"]
    for name, reason in reasons.items():
        if coefficients.get(name, np.nan) <= 1:
            return name, reason
    problem = "One factor does not fit these items" if one_factor.plainly_poor else "There is no usable omega"
    return "lambda2", f"{problem}. Lambda2 needs no model, and is a closer lower bound than alpha."


def matrix_notes(
    names: Sequence[Hashable], sd: np.ndarray, smallest_eigenvalue: float, n_people: int
) -> list[Note]:
    notes = []
    if constant := [name for name, each in zip(names, sd, strict=True) if each == 0]:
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
        notes.append(Note("indefinite-matrix", text, serious=True))
    elif smallest_eigenvalue < SINGULAR:
        cause = "an item is a copy or an exact combination of others"
        if n_people <= np.count_nonzero(sd):
            cause = "there are no more people than items"
        notes.append(Note("singular-matrix", f"Lambda6 is undefined, since {cause}."))
    return notes


def one_factor_notes(
    names: Sequence[Hashable], sd: np.ndarray, model: OneFactor, recommended: str
) -> list[Note]:
    if np.count_nonzero(sd) < 3:
        return [Note("too-few-items", "Omega needs at least three items that vary.")]
    if np.isnan(model.errors).any():
        text = (
            "Omega is undefined: the one-factor model has no best fit to these items. This happens when "
            "they share little, or when two of them are nearly copies."
        )
        return [Note("no-omega", text)]
    notes = heywood_notes("The one-factor fit", "Omega", names, model.errors, serious=recommended == "omega")
    if model.loadings.min() < -0.1:
        text = "Negative loadings lower omega: it describes the total as scored, and reverses no item."
        notes.append(Note("negative-loadings", text))
    return notes


def misfit_notes(fits: Mapping[str, Goodness], n_suggested: int, n_items: int) -> list[Note]:
    """On the models that the figures rest on, with the next step where one factor will not do."""
    if len(fits) > 1:
        return [
            Note(
                "poor-fit",
                f"The model of {name} does not fit these items ({fit.in_words()}), so its omega may be too "
                "high or too low.",
                serious=True,
            )
            for name, fit in fits.items()
            if name != ONE_FACTOR and fit.plainly_poor
        ]
    fit, notes = fits[ONE_FACTOR], []
    if fit.plainly_poor:
        text = f"One factor does not fit these items ({fit.in_words()}), so omega may be too high or too low."
        notes.append(Note("poor-fit", text, serious=True))
    if fit.plainly_poor or (n_suggested > 1 and fit.p_value < _SIGNIFICANT):
        text = (
            f"The items may form several facets. If you know which belong together, give {option('facets')}."
        )
        if most_factors(n_items) > 1:
            text += f" Otherwise {option('n_factors', max(n_suggested, 2))} finds them."
        notes.append(Note("several-factors", text))
    return notes
