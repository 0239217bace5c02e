"""The variances in: score = mean + an effect of the person, of each facet, and of each of their combinations.

Raters, waves, sessions, items and tasks are all facets. The effects are the sets of factors that hold each
member's parents, and the highest is the residual. Balanced data give the variances through mean squares. With
N scores, and L(b) levels of effect b,

    E(mean square of a) = N sum(variance(b) / L(b)), over the effects b that contain a

Data with gaps are fitted by REML. Either way, the variances are a function of sums over people.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, partial
from itertools import combinations, compress
from math import prod
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from fastrel._compute.sample import Design, weights_of
from fastrel._inference.moments import correlations
from fastrel._load.ratings import Ratings
from fastrel._methods.reml import PERSON, Effect, Layout, Likelihood, parent_of

RATER: Effect = frozenset({1})
CROSSED = (PERSON, RATER)  # each factor with its parents, for people by raters
_WIDE = 10  # cells for each person in the sample, beyond which their products with one another are fewer
_FEW_EACH, _FEW_REPEATS = 3, 300  # ratings by one rater; ratings in all that are not a rater's first
_POOLED = np.array([[1, 0, 0, 1, 0], [0, 0, 1, 0, 1]])  # from p1 and e1 to p, r, e, p1 and e1
_ALL_BUT_NO_RESIDUAL = 1e3  # r / e


class Decomposition(NamedTuple):
    """`of_sums` takes weighted sums (B, width) of the rows of `table`, one for each person, to (B, K)."""

    table: np.ndarray
    of_sums: Callable[[np.ndarray], np.ndarray]

    def fitted(self, weights: np.ndarray) -> np.ndarray:
        """The sample's own figures (K,). A variance of 0 is exactly that, and not a rounding error's sign."""
        found = self.of_sums((weights @ self.table)[None])[0]
        return np.where(abs(found) < 1e-13 * abs(found).max(), 0, found)

    @classmethod
    def of_means(cls, values: np.ndarray) -> "Decomposition":
        """For figures that are the means of each person's `values` (people, K)."""
        return cls(np.column_stack([np.ones(len(values)), values]), _means)

    @classmethod
    def joined(cls, parts: Sequence["Decomposition"]) -> "Decomposition":
        """Those of the same people, with their figures side by side."""
        functions = [each.of_sums for each in parts]
        edges = np.cumsum([each.table.shape[1] for each in parts[:-1]], dtype=int)

        def of_sums(sums: np.ndarray) -> np.ndarray:
            return np.hstack([of(own) for of, own in zip(functions, np.hsplit(sums, edges), strict=True)])

        return cls(np.hstack([each.table for each in parts]), of_sums)


def _means(sums: np.ndarray) -> np.ndarray:
    return sums[:, 1:] / sums[:, :1]


def true_share(true: np.ndarray, error: np.ndarray) -> np.ndarray:
    """true / (true + error). NaN if that sum is not positive, where a negative variance would give over 1."""
    return true / np.where(true + error > 0, true + error, np.nan)


def effects_of(families: Sequence[Effect]) -> list[Effect]:
    """From the simplest to the residual. `families` holds each factor together with all that it lies in."""
    factors = range(len(families))
    sets = (frozenset(each) for size in factors for each in combinations(factors, size + 1))
    return [each for each in sets if all(families[factor] <= each for factor in each)]


def containing(effects: Sequence[Effect]) -> np.ndarray:
    """1 where the row's effect lies in the column's, which is then part of its mean square."""
    return np.array([[inner <= outer for outer in effects] for inner in effects], float)


def by_mean_squares(scores: np.ndarray, families: Sequence[Effect]) -> Decomposition:
    """The variances of `effects_of(families)`, from scores with an axis for the people and for each facet."""
    effects, (n, *sizes) = effects_of(families), scores.shape
    # Each person's scores fall into orthogonal parts, one for each set of facets.
    parts: dict[Effect, np.ndarray] = {frozenset(): np.array(np.moveaxis(scores, 0, -1), order="C")}
    for axis in range(len(sizes)):
        for facets, part in list(parts.items()):
            parts[facets] = part.mean(axis, keepdims=True)
            parts[facets | {axis + 1}] = np.subtract(part, parts[facets], out=part)
    rows, terms = [np.ones((1, n))], []
    for facets, part in parts.items():
        centre, deviations = _centred(part.reshape(-1, n))
        start, df = sum(map(len, rows)), prod(sizes[facet - 1] - 1 for facet in facets)
        rows += [np.einsum("ci,ci->i", deviations, deviations)[None], deviations]
        # Nesting pools a term with those that have its parents too.
        effect = frozenset().union(*(families[facet] for facet in facets))
        terms.append((effect, start, centre, df, part.size // n))
    levels = np.array([prod(sizes[facet - 1] for facet in each - PERSON) for each in effects])
    solution, of_people = np.linalg.inv(containing(effects)), np.array([each >= PERSON for each in effects])

    def of_sums(sums: np.ndarray) -> np.ndarray:
        n, (squares, dfs) = sums[:, 0], np.zeros((2, len(effects), len(sums)))
        for effect, start, centre, df, n_cells in terms:
            shifts = sums[:, start + 1 : start + 1 + len(centre)] / n[:, None]
            at = effects.index(effect | PERSON)
            squares[at] += (sums[:, start] / n - np.vecdot(shifts, shifts)) / n_cells
            dfs[at] += (n - 1) * df
            if effect:
                squares[effects.index(effect)] += np.vecdot(centre + shifts, centre + shifts) / n_cells
                dfs[effects.index(effect)] += df
        return (solution @ (squares / dfs)).T * levels * np.where(of_people, n[:, None], 1)

    return Decomposition(np.concatenate(rows).T, of_sums)


def _centred(cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean over people of (cells, people), and the deviations; rotated into fewer, if very many."""
    centre = cells.mean(1)
    cells -= centre[:, None]
    if len(cells) <= _WIDE * cells.shape[1]:
        return centre, cells
    with_centre = (centre @ cells)[None]
    products = np.block([[cells.T @ cells, with_centre.T], [with_centre, centre @ centre]])
    values, vectors = np.linalg.eigh(products)
    rotated = (vectors * np.sqrt(np.maximum(values, 0))).T
    return rotated[:, -1], rotated[:, :-1]


def other_levels(
    variances: np.ndarray, effects: Sequence[Effect], levels: np.ndarray, level: float
) -> np.ndarray:
    """How the variances change (2, mean squares, effects) had other raters, or the like, been drawn.

    Each mean square without the person moves in turn to its upper and its lower chi-squared limit. `levels`
    counts each effect's observed cells.
    """
    inside = containing(effects)
    solution, shared = np.linalg.inv(inside), np.array([not each >= PERSON for each in effects])
    squares, df = (inside @ (variances / levels))[shared], np.maximum((levels - 1) @ solution, 1)[shared]
    factors = df / special.chdtri(df, np.array([[1 + level], [1 - level]]) / 2)
    return (squares * (factors - 1))[..., None] * solution.T[shared] * levels


class TwoWay(NamedTuple):
    """The `parts` give p, r and e of people, raters and residuals; and p1 and e1 of the model without raters.

    If `pooled`, r could not be told from e: r is then 0, and e holds both. If it barely could, one step of
    scoring cannot show how barely, and `ratio_limits` takes a confidence level to the limits (2,) of p / e.
    """

    parts: Decomposition
    pooled: bool = False
    ratio_limits: Callable[[float], np.ndarray] | None = None


class RaterModel:
    """People by raters, waves or sessions. It decomposes any scores that lie where these ratings do."""

    def __init__(self, ratings: Ratings) -> None:
        self.ratings, self.n_repeats = ratings, len(ratings.value) - len(ratings.raters)

    def _layout(self, effects: dict[Effect, np.ndarray]) -> Layout:
        rows = np.arange(len(self.ratings.value))
        return Layout({PERSON: self.ratings.person, **effects, PERSON | RATER: rows}, self.ratings.weights)

    @cached_property
    def _two_way(self) -> Layout:
        return self._layout({RATER: self.ratings.rater})

    def decompose(self, scores: np.ndarray) -> TwoWay:
        k = len(self.ratings.raters)
        if self.ratings.complete:
            table, of_sums = by_mean_squares(scores.reshape(-1, k), CROSSED)
            with_one_way = np.column_stack([np.eye(3), [1, -1 / k, 0], [0, 1, 1]])
            return TwoWay(Decomposition(table, lambda sums: of_sums(sums) @ with_one_way))
        if not self.n_repeats and not np.ptp(self.ratings.counts):  # raters within people, and balanced
            by_person = scores.reshape(self.ratings.n_people, -1)
            table, of_sums = by_mean_squares(by_person, (PERSON, PERSON | RATER))
            return TwoWay(Decomposition(table, lambda sums: of_sums(sums) @ _POOLED), pooled=True)
        without_raters = Likelihood(self._layout({}), scores).pseudo_values()
        few_repeats = self.n_repeats < min((_FEW_EACH - 1) * k, _FEW_REPEATS)
        fit = Likelihood(self._two_way, scores) if self.n_repeats else None
        # Among few repeats, a fit with no residual or no peak is a fluke of those few.
        if fit is None or (few_repeats and not (fit.ratios[1] < _ALL_BUT_NO_RESIDUAL and fit.added == 0)):
            return TwoWay(Decomposition.of_means(without_raters @ _POOLED), pooled=True)
        parts = Decomposition.of_means(np.hstack([fit.pseudo_values(), without_raters]))
        return TwoWay(parts, ratio_limits=fit.profile_limits if few_repeats else None)


class FacetModel:
    """People by any facets. `codes` number each score's person, and its level of each facet, from 0."""

    def __init__(self, codes: list[np.ndarray], families: Sequence[Effect], design: Design | None) -> None:
        self.codes, self.families, self.effects, self.design = codes, families, effects_of(families), design
        self.weights = weights_of(design, codes[0].max() + 1)
        self._places = list(map(self._place_within_parents, range(len(codes))))
        self.shape = tuple(int(each.max()) + 1 for each in self._places)
        self.balanced = len(codes[0]) == prod(self.shape) and min(self.shape) > 1

    def _joint(self, factors: Iterable[int]) -> np.ndarray:
        """Each score's combination of these factors, numbered from 0 in their order."""
        joint = np.zeros_like(self.codes[0])
        for factor in factors:
            joint = pd.factorize(joint * (self.codes[factor].max() + 1) + self.codes[factor], sort=True)[0]
        return joint

    def _place_within_parents(self, factor: int) -> np.ndarray:
        if not (parents := sorted(self.families[factor] - {factor})):
            return self.codes[factor]
        own, parent = self._joint([*parents, factor]), self._joint(parents)
        return own - np.searchsorted(parent_of(own, parent), np.arange(parent.max() + 1))[parent]

    @cached_property
    def cells(self) -> dict[Effect, np.ndarray]:
        return {each: self._joint(sorted(each)) for each in self.effects}

    @cached_property
    def condition(self) -> np.ndarray:
        """Each score's combination of the facets that people share."""
        return self._joint(at for at, each in enumerate(self.families) if not each >= PERSON)

    @cached_property
    def levels(self) -> np.ndarray:
        """How many cells of each effect hold a score."""
        if self.balanced:
            return np.array([prod(self.shape[factor] for factor in each) for each in self.effects])
        return np.array([each.max() + 1 for each in self.cells.values()])

    @cached_property
    def sizes(self) -> list[float]:
        """For each facet, the harmonic mean of how many levels a person has, within its parents."""
        if self.balanced:
            return list(self.shape[1:])
        found = []
        for factor, family in list(enumerate(self.families))[1:]:
            parent = self.cells[family - {factor} | PERSON]
            counts = np.bincount(parent_of(self.cells[family | PERSON], parent))
            weights = self.weights[parent_of(parent, self.codes[0])]
            found.append(round(weights.sum() / (weights @ (1 / counts)), 12))  # equal counts stay whole
        return found

    def lies_within(self, factor: int, other: int) -> bool:
        own = self.cells[self.families[factor]]
        return np.array_equal(parent_of(own, self.codes[other])[own], self.codes[other])

    def confounded(self) -> np.ndarray:
        """The positions of effects whose patterns of covariance, or the mean's, follow from one another."""
        squares = {each: np.sum(np.bincount(own) ** 2.0) for each, own in self.cells.items()}
        squares[frozenset()] = len(self.codes[0]) ** 2
        products = np.array([[squares[one | other] for other in squares] for one in squares])
        values, vectors = np.linalg.eigh(correlations(products))
        return np.flatnonzero(abs(vectors[:-1, 0]) * (values[0] < 1e-12) > 1e-6)

    def decompose(
        self, scores: np.ndarray
    ) -> tuple[Decomposition, Callable[[int, np.ndarray], Decomposition]]:
        """With a function from a facet, and a mask of the scores at some levels, to the same without them."""
        if not self.balanced:
            fit = Likelihood(Layout(self.cells, self.weights), scores)
            parts = Decomposition.of_means(fit.pseudo_values())
            return parts, partial(self._one_step_without, fit.ratios, scores - fit.predicted(shared=True))
        table = np.empty(self.shape)
        table[tuple(self._places)] = scores

        def without(facet: int, left_out: np.ndarray) -> Decomposition:
            kept = np.bincount(self.codes[facet], left_out) == 0
            return by_mean_squares(table.compress(kept, axis=facet), self.families)

        return by_mean_squares(table, self.families), without

    def _one_step_without(
        self, ratios: np.ndarray, scores: np.ndarray, _facet: int, left_out: np.ndarray
    ) -> Decomposition:
        """From `scores` that are rid of the effects that people share, whose variances are given as 0."""
        own = np.array([each >= PERSON for each in self.effects])
        cells = {
            each: pd.factorize(self.cells[each][~left_out], sort=True)[0]
            for each in compress(self.effects, own)
        }
        present = np.unique(self.codes[0][~left_out])
        fit = Likelihood(Layout(cells, self.weights[present]), scores[~left_out])
        table = np.zeros((len(self.weights), len(own) + 1))
        table[present, 0] = 1
        table[np.ix_(present, np.append(False, own))] = fit.one_step_from(ratios[own[:-1]])
        return Decomposition(table, _means)
