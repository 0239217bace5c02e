"""How well a factor model fits, by lavaan's measures, and the notes on models that do not."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from fastrel._messages import Note, listing
from fastrel._methods.scale.coefficients import SINGULAR
from fastrel._report.view import number

_PLAIN_SRMR, _PLAIN_CFI, _PLAIN_P = 0.08, 0.85, 1e-4
_MARGIN = 1.5  # skewed items leave more misfit by chance than normal ones


class Implied(NamedTuple):
    """A fitted model of the standardized items. It holds NaN if there was no best fit."""

    correlations: np.ndarray
    errors: np.ndarray
    n_further_parameters: int  # beyond a loading and an error variance for each item


class Goodness(NamedTuple):
    """`plainly_poor`: p < 0.0001 and, beyond chance, an SRMR over 0.08 or one factor's CFI under 0.85."""

    chi_square: float = np.nan
    df: float = np.nan
    p_value: float = np.nan
    cfi: float = np.nan
    rmsea: float = np.nan
    srmr: float = np.nan
    plainly_poor: bool = False

    def in_words(self) -> str:
        measures = {"CFI": self.cfi, "RMSEA": self.rmsea, "SRMR": self.srmr}
        return ", ".join(f"{name} {number(value)}" for name, value in measures.items() if np.isfinite(value))


def goodness(
    model: Implied, correlations: np.ndarray, eigenvalues: np.ndarray, varies: np.ndarray, n_people: float
) -> Goodness:
    """A singular matrix of `correlations` has no likelihood, and so only an SRMR."""
    if np.isnan(model.errors).any():
        return Goodness()
    n_items = int(varies.sum())
    n_moments = n_items * (n_items + 1) // 2
    df = n_moments - 2 * n_items - model.n_further_parameters
    residuals = correlations - model.correlations
    squares = (np.sum(residuals**2) + np.sum(residuals.diagonal() ** 2)) / 2
    srmr = float(np.sqrt(squares / n_moments))
    if df <= 0:
        return Goodness(0.0, 0, np.nan, 1.0, 0.0, round(srmr, 9))
    # Chance alone leaves residuals of about this size.
    unique = np.abs(model.errors[varies])
    chance = (unique.sum() ** 2 - np.sum(unique**2)) / (n_items * (n_items - 1)) * df / n_people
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
        large |= bool(n_people * gap - _MARGIN * df > (1 - _PLAIN_CFI) * n_people * of_independence)
    corrected_size = n_people - 1 - (2 * n_items + 5) / 6 - 2 / 3  # Bartlett's, for many items
    significant = bool(special.chdtrc(df, max(corrected_size * gap, 0)) < _PLAIN_P)
    p_value, rmsea = special.chdtrc(df, n_people * gap), np.sqrt(excess / (df * n_people))
    return Goodness(n_people * gap, df, float(p_value), cfi, float(rmsea), srmr, large and significant)


def heywood_notes(
    model: str, coefficient: str, names: Sequence[Hashable], errors: np.ndarray, *, serious: bool = True
) -> list[Note]:
    improper = [name for name, variance in zip(names, errors, strict=True) if variance < 0]
    text = (
        f"{model} gives {listing(improper)} a negative error variance (a Heywood case). "
        f"{coefficient} is reported as fitted, but rests on an impossible model."
    )
    return [Note("heywood-case", text, serious=serious)] if improper else []
