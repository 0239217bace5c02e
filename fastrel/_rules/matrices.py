"""The checks of a scale's items that a covariance matrix allows."""

from collections.abc import Hashable
from itertools import compress

import numpy as np

from fastrel._inference.alpha import alpha_from_cov
from fastrel._messages import NO_VALUE, InputError, Note, WayOn, listing
from fastrel._rules.columns import odd_names
from fastrel._rules.covariances import (
    constant_item_notes,
    derived_item_notes,
    negative_alpha_notes,
    reversal_notes,
)
from fastrel._table.names import numbered

_UNLIKE_SPREAD = 4  # times the usual item's standard deviation


def check_matrix(
    names: list[Hashable], flipped: list[Hashable], cov: np.ndarray, n_people: int, *, guessed: bool
) -> list[Note]:
    """Notes as raw answers would get. If the items were `guessed`, one on another scale is refused."""
    if np.isnan(alpha_from_cov(cov)):
        raise InputError(
            "The covariances sum to zero or less, so the total has no variance and alpha is undefined."
        )
    derived = derived_item_notes(names, cov, n_people)
    notes = [
        *derived,
        *constant_item_notes(names, cov, cov.diagonal() > 0),
        *reversal_notes(names, flipped, cov, n_people),
        *negative_alpha_notes(cov, n_people),
    ]
    notes += [] if derived else _strangers(names, np.sqrt(cov.diagonal()), guessed=guessed)
    if np.linalg.eigvalsh(cov)[0] < -1e-9 * cov.trace():
        text = "No complete data can have this matrix (it has a negative eigenvalue), so alpha can exceed 1."
        notes.append(Note("indefinite-matrix", text, serious=True))
    if np.all(cov.diagonal() == 1):
        text = "This is a correlation matrix, so the figures describe the total of the standardized items."
        notes.append(Note("correlation-matrix", text))
    return notes


def _strangers(names: list[Hashable], sd: np.ndarray, *, guessed: bool) -> list[Note]:
    """On an age or an id, whose name stands outside the items' series or whose spread is far wider."""
    in_series = numbered(names)
    wide = ~in_series & (sd > _UNLIKE_SPREAD * np.median(sd[sd > 0]))
    odd = wide | (guessed & odd_names(in_series))
    if not odd.any():
        return []
    shown = listing(map(repr, compress(names, odd)))
    way_on = WayOn("For the other columns alone, pass", items=list(compress(names, ~odd)))
    if guessed and wide.any():
        raise InputError(
            f"By its spread or name, {shown} does not seem to belong to one scale with the other columns.",
            way_on,
            WayOn("Any column that you name in", " is taken as it is.", items=NO_VALUE),
        )
    text = f"Counted as items, though unlike the others in name or spread: {shown}."
    return [Note("doubtful-items", text, way_on, serious=True)]
