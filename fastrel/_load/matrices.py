"""A covariance matrix that the user passes in place of raw data."""

from collections.abc import Hashable
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fastrel._compute.limits import MAX_ITEMS, refuse_above
from fastrel._inference.alpha import alpha_from_cov
from fastrel._inference.intervals import few_people_notes
from fastrel._messages import InputError, Note, WayOn, listing, option
from fastrel._options import DESIGN_OPTIONS, Options, whole_number
from fastrel._rules import covariances as rules
from fastrel._rules.columns import TAKEN_AS_NAMED, odd_names
from fastrel._table.frames import as_frame, without_row_names
from fastrel._table.names import find_columns, numbered, reversed_by_sign
from fastrel._table.recode import as_numbers
from fastrel._table.table import FEWEST_PEOPLE

_UNLIKE_SPREAD = 4  # times the usual item's standard deviation
_ON_ROWS = ("where", "by", "key", "item", "value", "frequency", *DESIGN_OPTIONS)
_ON_ANSWERS = ("missing", "scale_range", "levels", "recode", "answers")


def require_n_people(n_people: int | None, *, covariance: bool) -> None:
    """A matrix does not say how many people it came from, and raw data does."""
    if covariance != (n_people is not None):
        raise InputError(
            f"A covariance matrix needs both {option('covariance', True)} and {option('n_people')}."
        )


class ItemMatrix(NamedTuple):
    """One scale's checked covariance matrix, after `items` and `reverse`."""

    names: list[Hashable]
    reversed: list[Hashable]
    cov: np.ndarray
    n_people: int
    notes: list[Note]


def load_item_matrix(data: Any, options: Options, most_items: int = MAX_ITEMS) -> ItemMatrix:
    """With the notes that raw answers would get. Without `items`, one on another scale is refused."""
    n_people = whole_number("n_people", options.n_people, FEWEST_PEOPLE)
    names, flipped, cov = load_covariance(data, options)
    refuse_above(len(names), most_items, "items", f"Choose fewer {option('items')}.")
    if np.isnan(alpha_from_cov(cov)):
        raise InputError(
            "The covariances sum to zero or less, so the total has no variance and alpha is undefined."
        )
    derived = rules.derived_item_notes(names, cov, n_people)
    notes = [
        *derived,
        *rules.constant_item_notes(names, cov, cov.diagonal() > 0),
        *rules.reversal_notes(names, flipped, cov, n_people),
        *rules.negative_alpha_notes(cov, n_people),
    ]
    notes += [] if derived else _unlike_items(names, np.sqrt(cov.diagonal()), guessed=options.items is None)
    if np.linalg.eigvalsh(cov)[0] < -1e-9 * cov.trace():
        text = "No complete data can have this matrix (it has a negative eigenvalue), so alpha can exceed 1."
        notes.append(Note("indefinite-matrix", text, serious=True))
    if np.all(cov.diagonal() == 1):
        text = "This is a correlation matrix, so the figures describe the total of the standardized items."
        notes.append(Note("correlation-matrix", text))
    return ItemMatrix(names, flipped, cov, n_people, notes + few_people_notes(n_people))


def load_covariance(data: Any, options: Options) -> tuple[list[Hashable], list[Hashable], np.ndarray]:
    """The items, those of them reversed, and the symmetric matrix after `items` and `reverse`."""
    if unusable := [name for name in _ON_ROWS + _ON_ANSWERS if name in options.given]:
        raise InputError(f"{option(unusable[0])} needs each person's answers, not a covariance matrix.")
    frame = without_row_names(as_frame(data, options)[0])
    if frame.shape[1] != len(frame) or len(frame) < 2:
        raise InputError(
            f"A covariance matrix is square and at least 2 x 2, but this is {len(frame)} x {frame.shape[1]}."
        )
    names = list(frame) if options.items is None else find_columns(frame.columns, options.items, "items")
    at = frame.columns.get_indexer(names)
    matrix = np.column_stack([as_numbers(frame[name], options) for name in names])[at]
    matrix = np.where(np.isnan(matrix), matrix.T, matrix)  # papers print one triangle
    if np.isnan(matrix.diagonal()).all() and not (abs(matrix) > 1).any():
        np.fill_diagonal(matrix, 1)  # and leave out the ones of a correlation matrix
    # Judged on the scale of correlations, and loosely enough for a matrix copied from print.
    size = np.sqrt(np.abs(np.outer(matrix.diagonal(), matrix.diagonal())))
    for wrong, what in (
        (np.isnan(matrix), "is missing"),
        (np.diag(matrix.diagonal() < 0), "is a negative variance"),
        (abs(matrix - matrix.T) > 1e-6 * size, "differs from its mirror image"),
    ):
        if wrong.any():
            row, column = np.argwhere(wrong)[0]
            raise InputError(
                f"In the covariance matrix, the entry for {names[row]!r} and {names[column]!r} {what}."
            )
    flipped = find_columns(pd.Index(names), options.reverse, "reverse")
    flipped = list(dict.fromkeys(flipped + reversed_by_sign(frame.columns, options.items)))
    signs = np.array([-1 if name in flipped else 1 for name in names])
    return names, flipped, (matrix + matrix.T) / 2 * np.outer(signs, signs)


def _unlike_items(names: list[Hashable], sd: np.ndarray, *, guessed: bool) -> list[Note]:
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
            TAKEN_AS_NAMED,
        )
    text = f"Counted as items, though unlike the others in name or spread: {shown}."
    return [Note("doubtful-items", text, way_on, serious=True)]
