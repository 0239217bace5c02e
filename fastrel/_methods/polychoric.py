"""Polychoric correlations by Olsson's (1979) two steps, in a sample and in its resamples.

Each answer is taken to be a normal variable cut at thresholds. An item's thresholds come from everyone who
answered it. Each correlation then maximizes the likelihood of the table of those who answered both items.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import special

from fastrel._compute.arrays import Array, namespace, spans
from fastrel._compute.features import Features, total
from fastrel._compute.limits import refuse_above
from fastrel._compute.passes import slices
from fastrel._compute.sample import Sample
from fastrel._inference.moments import MomentsOf, symmetric
from fastrel._messages import InputError, Note, count, option

MAX_CATEGORIES = 12
MAX_ITEMS_TIMES_CATEGORIES = 2_500
_LARGEST = 0.9999  # the likelihood of a table with empty corners rises all the way to 1
_FAR = 8.0  # a threshold this many standard deviations out is as good as infinite
_PAIRS_AT_ONCE, _CELLS_AT_ONCE = 2048, 2**20
_MOST_STEPS = 50
_QUADRATURE = np.polynomial.legendre.leggauss(20)
# Replicates are refitted for this many people, or while people x pairs x corners of a table is this small.
_PEOPLE_REFITTED, _CORNERS_REFITTED = 200, 2**17


class Polychorics(NamedTuple):
    """Of B samples. An item that does not vary correlates 0, and a pair that nobody answered is NaN."""

    matrices: np.ndarray  # (B, J, J)
    thresholds: np.ndarray  # (B, J, categories - 1)
    varies: np.ndarray  # (B, J)


class PolychoricFit(NamedTuple):
    """The sample's own correlations, as a batch of one, and the means to a `Statistic` of them."""

    estimate: Polychorics
    features: Features
    of_sums: Callable[[np.ndarray], Polychorics]  # from the features' sums (B, width)
    notes: list[Note]


def polychoric(sample: Sample, names: Sequence[Hashable]) -> PolychoricFit:
    """For ordered answers, with NaN for a gap. `names` are the columns', for messages."""
    crosstabs = Crosstabs.of(sample, names)
    sums = total(sample, crosstabs)[None]
    person = sums[0, 0] / sample.n_people  # an average person's weight
    margins, tables = crosstabs.tables(sums / person)
    estimate, notes = _fitted(margins, tables, np.eye(len(names))), []
    if n_empty := int(_has_empty_cell(tables).sum()):
        text = f"Half a person was moved to the empty cell in {count(n_empty, '2 x 2 table')} of answers."
        notes.append(Note("empty-cells", text))
    n_corners = tables.shape[1] * (tables.shape[2] - 1) ** 2
    if sample.n_people > max(_PEOPLE_REFITTED, _CORNERS_REFITTED / max(n_corners, 1)):
        moves = _influences(margins[0], tables[0], estimate, sample.n_people)
        influences = Influences(len(names), crosstabs.categories, moves.tobytes())
        return PolychoricFit(estimate, influences, partial(influences.polychorics, estimate), notes)
    return PolychoricFit(estimate, crosstabs, partial(_refitted, crosstabs, person, estimate), notes)


def _refitted(crosstabs: "Crosstabs", person: float, estimate: Polychorics, sums: np.ndarray) -> Polychorics:
    return _fitted(*crosstabs.tables(sums / person), estimate.matrices[0])


def answer_variances(thresholds: np.ndarray) -> np.ndarray:
    """Of answers that count the thresholds (..., K - 1) below a standard normal variable."""
    above = special.ndtr(-thresholds)
    pairs = above[..., :, None], above[..., None, :]
    return np.sum(np.minimum(*pairs) - np.multiply(*pairs), axis=(-2, -1))


def mehler_terms(thresholds: np.ndarray, n_terms: int) -> Iterator[np.ndarray]:
    """Each item's c_1, c_2, ... (..., J), from its thresholds (..., J, K - 1).

    By Mehler's expansion in Hermite polynomials, the answers to items j and k have the covariance
    sum over n of rho^n c_nj c_nk, where rho is their polychoric correlation.
    """
    cuts = np.ascontiguousarray(np.moveaxis(thresholds, -1, 0))
    previous, hermite = np.zeros_like(cuts), np.exp(-(cuts**2) / 2) / np.sqrt(2 * np.pi)
    for order in range(1, n_terms + 1):
        yield hermite.sum(0) / np.sqrt(order)
        previous, hermite = hermite, (cuts * hermite - np.sqrt(order - 1) * previous) / np.sqrt(order)


@dataclass(frozen=True)
class Crosstabs(MomentsOf):
    """Every pair of items' table of answers, as products of indicators."""

    categories: tuple[tuple[float, ...], ...]  # each item's centred answers, padded with infinity

    @classmethod
    def of(cls, sample: Sample, names: Sequence[Hashable]) -> "Crosstabs":
        found = [np.empty(0)] * len(names)
        for rows in slices(sample.rows):
            for item, column in enumerate(np.asarray(sample.block(rows)).T):
                found[item] = np.union1d(found[item], column[~np.isnan(column)])
                if len(found[item]) > MAX_CATEGORIES:
                    raise InputError(
                        f"{option('ordinal')} is for items with at most {MAX_CATEGORIES} different "
                        f"answers, and {names[item]!r} has more. Leave out {option('ordinal')}."
                    )
        most = max(map(len, found))
        advice = f"Leave out {option('ordinal')}."
        refuse_above(len(names) * most, MAX_ITEMS_TIMES_CATEGORIES, "items x categories", advice)
        return cls(len(names), tuple((*each.tolist(), *[np.inf] * (most - len(each))) for each in found))

    @property
    def n_derived(self) -> int:
        return self.n_columns * len(self.categories[0])

    def expand(self, block: Array) -> Array:
        xp = namespace(block)
        return xp.astype((block[..., None] == np.array(self.categories)).reshape(len(block), -1), xp.float64)

    def tables(self, sums: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(B, width) -> each item's counts (B, J, K), and each pair's table (B, pairs, K, K)."""
        size, n_categories = self.n_derived + 1, len(self.categories[0])
        row, column = (
            1 + item[:, None] * n_categories + np.arange(n_categories)
            for item in np.triu_indices(self.n_columns, 1)
        )
        position = symmetric(np.arange(self.width), size)
        margins = sums[:, 1:size].reshape(len(sums), self.n_columns, n_categories)
        return margins, sums[:, position[row[:, :, None], column[:, None, :]]]


@dataclass(frozen=True)
class Influences(Features):
    """A count, each item's indicators, and how far the person moves each correlation's Fisher's z.

    Summing these takes the place of refitting, with an error that falls as 1 / n.
    """

    categories: tuple[tuple[float, ...], ...]
    moves: bytes  # what `_influences` returns, in a form that can be hashed

    @property
    def width(self) -> int:
        return 1 + self.n_columns * len(self.categories[0]) + self.n_columns * (self.n_columns - 1) // 2

    def summer(self, block: Array, n_sums: int) -> Callable[[Array], Array]:
        xp, size = namespace(block), len(self.categories[0]) + 1
        chosen = block[..., None] == np.array(self.categories)
        answer = (chosen * np.arange(1, size)).sum(-1)
        counted = xp.concat([xp.ones_like(block[:, :1]), chosen.reshape(len(block), -1)], axis=-1)
        moves, (first, second) = xp.asarray(np.frombuffer(self.moves)), np.triu_indices(self.n_columns, 1)
        tables = np.arange(len(first)) * size**2

        def add_up(weights: Array) -> Array:
            slabs = (
                moves.take(tables[pairs] + (answer * size)[:, first[pairs]] + answer[:, second[pairs]])
                for pairs in spans(len(first), max(1, _CELLS_AT_ONCE // len(block)))
            )
            return xp.concat([weights @ counted, *(weights @ slab for slab in slabs)], axis=-1)

        return add_up

    def polychorics(self, estimate: Polychorics, sums: np.ndarray) -> Polychorics:
        weight, margins, moves = np.split(sums, [1, 1 + self.n_columns * len(self.categories[0])], axis=-1)
        z = np.arctanh(estimate.matrices[0][np.triu_indices(self.n_columns, 1)])
        thresholds = _thresholds(_without_rounding(margins).reshape(len(sums), self.n_columns, -1))
        varies = np.broadcast_to(estimate.varies, thresholds.shape[:2])
        return Polychorics(_as_matrices(np.tanh(z + moves / weight), self.n_columns), thresholds, varies)


def _influences(margins: np.ndarray, real: np.ndarray, estimate: Polychorics, n_people: int) -> np.ndarray:
    """Each pair's influence function on Fisher's z, by the two answers: (pairs, K + 1, K + 1), gaps first.

    At the estimate the likelihood's slope is 0. A person shifts it through their own cell, and through the
    thresholds of the two items. Dividing the shift by the curvature gives the correlation's.
    """
    (matrix,), (cuts,), (varies,) = estimate
    first, second = np.triu_indices(len(matrix), 1)
    rho, tables = matrix[first, second], _without_empty_cell(real)
    with np.errstate(all="ignore"):
        scores, changes = _cell_derivatives(cuts[first], cuts[second], rho)
        slope, curvature = np.sum(tables * scores, (1, 2)), np.sum(tables * changes, (1, 2))
        # An answer moves each threshold by its effect on the share below, over the density there.
        below = np.arange(margins.shape[1])[:, None] <= np.arange(cuts.shape[1])
        density = np.where(abs(cuts) < _FAR, np.exp(-(cuts**2) / 2) / np.sqrt(2 * np.pi), np.inf)
        pulls = (below - special.ndtr(cuts)[:, None]) / (density * margins.sum(-1, keepdims=True))[:, None]
        shifts, step = np.pad(scores, [(0, 0), (1, 0), (1, 0)]), 1e-6
        for at, nudge in enumerate(step * np.eye(cuts.shape[1])):
            by_first, by_second = (
                (_derivatives(tables, h, k, rho)[0] - slope)[:, None] / step
                for h, k in ((cuts[first] + nudge, cuts[second]), (cuts[first], cuts[second] + nudge))
            )
            shifts[:, 1:, :] += (by_first * pulls[first, :, at])[:, :, None]
            shifts[:, :, 1:] += (by_second * pulls[second, :, at])[:, None, :]
        # The half person in an empty cell is nobody, so the real people's scores are centred.
        shifts[:, 1:, 1:] -= (np.sum(real * scores, (1, 2)) / real.sum((1, 2)))[:, None, None]
        moves = shifts * (n_people / -curvature / (1 - rho**2))[:, None, None]
    free = varies[first] & varies[second] & (curvature < 0) & (abs(rho) < 0.999)
    return np.where(free[:, None, None] & np.isfinite(moves), moves, 0)


def _fitted(margins: np.ndarray, tables: np.ndarray, start: np.ndarray) -> Polychorics:
    """From each item's counts (B, J, K) and each pair's table (B, pairs, K, K), in people."""
    margins, tables = _without_rounding(margins), _without_rounding(tables)
    first, second = np.triu_indices(len(start), 1)
    varies, cuts = np.count_nonzero(margins, axis=-1) > 1, _thresholds(margins)
    used = varies[:, first] & varies[:, second]
    starts = np.broadcast_to(np.nan_to_num(start[first, second]), used.shape)
    pieces = [_without_empty_cell(tables[used]), cuts[:, first][used], cuts[:, second][used], starts[used]]
    found = np.zeros(used.shape)
    if used.any():
        batches = spans(len(pieces[0]), _PAIRS_AT_ONCE)
        found[used] = np.concatenate([_maximize(*(each[pairs] for each in pieces)) for pairs in batches])
    return Polychorics(_as_matrices(found, len(start)), cuts, varies)


def _without_rounding(counts: np.ndarray) -> np.ndarray:
    """Subtracting a group from the total leaves rounding error where there should be nobody."""
    return np.where(counts > 1e-9, counts, 0)


def _thresholds(margins: np.ndarray) -> np.ndarray:
    below = np.cumsum(margins, axis=-1)
    with np.errstate(all="ignore"):
        return np.clip(special.ndtri(below[..., :-1] / below[..., -1:]), -_FAR, _FAR)


def _as_matrices(of_pairs: np.ndarray, n_items: int) -> np.ndarray:
    first, second = np.triu_indices(n_items, 1)
    position = np.full((n_items, n_items), len(first))
    position[first, second] = position[second, first] = np.arange(len(first))
    return np.pad(of_pairs, [(0, 0), (0, 1)], constant_values=1).take(position, axis=-1)


def _has_empty_cell(tables: np.ndarray) -> np.ndarray:
    """Which tables are 2 x 2 with a cell that nobody is in."""
    rows, columns = (np.count_nonzero(tables.sum(axis), axis=-1) for axis in (-1, -2))
    return (rows == 2) & (columns == 2) & (np.count_nonzero(tables, axis=(-2, -1)) == 3)


def _without_empty_cell(tables: np.ndarray) -> np.ndarray:
    """One empty cell makes a tetrachoric correlation 1 or -1, however weak the evidence.

    As lavaan does, move half a person there and keep the margins.
    """
    rows, columns = tables.sum(-1, keepdims=True) > 0, tables.sum(-2, keepdims=True) > 0
    empty = rows & columns & (tables == 0) & _has_empty_cell(tables)[:, None, None]
    row_signs = rows * (2 * empty.any(-1, keepdims=True) - 1)
    column_signs = columns * (2 * empty.any(-2, keepdims=True) - 1)
    smallest = tables.min((-2, -1), where=tables > 0, initial=1, keepdims=True)
    return tables + empty.any((-2, -1), keepdims=True) * row_signs * column_signs * smallest / 2


def _maximize(tables: np.ndarray, h: np.ndarray, k: np.ndarray, start: np.ndarray) -> np.ndarray:
    """Newton's method on each table's likelihood, bisecting whenever it leaves the bracket."""
    found = np.clip(start, -0.9, 0.9)
    rows = np.arange(len(found))
    low, high = np.full(len(found), -_LARGEST), np.full(len(found), _LARGEST)
    with np.errstate(all="ignore"):
        for _ in range(_MOST_STEPS):
            at = found[rows]
            slope, curvature = _derivatives(tables[rows], h[rows], k[rows], at)
            low, high = np.where(slope > 0, at, low), np.where(slope > 0, high, at)
            newton = at - slope / curvature
            inside = (newton >= low) & (newton <= high) & (curvature < 0)
            found[rows] = np.where(inside, newton, (low + high) / 2)
            # Newton's error is about the square of its last step.
            going = abs(found[rows] - at) > np.where(inside, 1e-6, 1e-10)
            rows, low, high = rows[going], low[going], high[going]
            if not len(rows):
                break
    return np.where(tables.any((-2, -1)), found, np.nan)


def _derivatives(tables: np.ndarray, h: np.ndarray, k: np.ndarray, rho: np.ndarray) -> tuple[Array, Array]:
    """The log-likelihood's first two derivatives by rho, for thresholds h and k (pairs, K - 1)."""
    score, change = _cell_derivatives(h, k, rho)
    return np.sum(tables * score, axis=(1, 2)), np.sum(tables * change, axis=(1, 2))


def _cell_derivatives(h: np.ndarray, k: np.ndarray, rho: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The same for one person in each cell: (pairs, K, K)."""
    below_h, below_k = (
        np.pad(special.ndtr(each), [(0, 0), (1, 1)], constant_values=(0, 1)) for each in (h, k)
    )
    h, k, rho = h[:, :, None], k[:, None, :], rho[:, None, None]
    product, mean_square, rest = h * k, (h * h + k * k) / 2, 1 - rho * rho
    exponent = (rho * product - mean_square) / rest
    density = np.exp(exponent) / (2 * np.pi * np.sqrt(rest))
    bend = density * (rho + product + 2 * rho * exponent) / rest
    # The distribution function is that of independence plus the density's integral from 0 to rho.
    excess, angle = np.zeros_like(density), np.arcsin(rho)
    for node, weight in zip(*_QUADRATURE, strict=True):
        sine = np.sin(angle * (node + 1) / 2)
        excess += weight * np.exp((sine * product - mean_square) / (1 - sine * sine))
    if_independent = np.diff(below_h)[:, :, None] * np.diff(below_k)[:, None, :]
    shares = if_independent + _cells(excess * angle / (4 * np.pi))
    # Far from the diagonal a cell's share is lost in rounding, and a person in it calls for a smaller rho.
    lost = shares < 1e-14
    score = np.where(lost, -rho / rest**2, _cells(density) / shares)
    return score, np.where(lost, 0, _cells(bend) / shares) - score**2


def _cells(corners: np.ndarray) -> np.ndarray:
    """From values at the inner corners of a table, 0 on its border, to the sum within each cell."""
    return np.diff(np.diff(np.pad(corners, [(0, 0), (1, 1), (1, 1)]), axis=1), axis=2)
