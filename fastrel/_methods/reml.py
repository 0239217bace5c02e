"""Variance components of data with gaps, by restricted maximum likelihood (REML), as lme4 fits them.

With t each effect's variance over the residual's, Z its indicators, and P the inverse of I + sum(t Z Z') with
the mean projected out, the fit minimises D(t) + df log(y'Py), where D is a log determinant. Its gradient is

    tr(Z'PZ) - df |Z'Py|^2 / y'Py

The effects that hold one factor, usually the person, give a small block of equations for each of its levels.
These are absorbed, which leaves dense equations for the other effects and the mean.

A resample or jackknife replicate is one step of Fisher scoring away from the fit. That step is linear in each
person's share of the gradient, so it costs no more with thousands of raters than with two.
"""

from collections.abc import Mapping
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
import scipy  # which loads each part when it is first used

from fastrel._compute.limits import refuse_above
from fastrel._inference.minimize import Derivatives, minimize
from fastrel._messages import InputError

Effect: TypeAlias = frozenset[int]  # its factors: 0 is the person, and the facets follow

PERSON: Effect = frozenset({0})
MAX_CROSSED, MAX_PAIRED = 5_000, 2 * 10**7  # levels in the dense equations; entries of the blocks
_LEAST, _MOST = 1e-9, 1e7  # a ratio that stands for 0, in units of its offset; and one that has run away
_ADDED_RESIDUAL = 1e-6  # of the scores' variance, where they have no residual of their own
_DENSE_SHARE, _FEW_CELLS = 0.08, 10**5  # dense products are the quicker above this share, or on so few cells
_MANY_LEVELS = 1000  # with more, the average information is as good as the expected, and far cheaper
_INSIDE, _NUDGE = 1e-3, 1e-5  # for finite differences, in units of a ratio plus its offset
_PAIRS, _FEWER = "pairs of effects that share a person", "Use fewer levels or people, or a part without gaps."
_SWEEPS, _LONGEST_STEP, _BISECTIONS = 6, 4, 12


def _indicators(cells: list[np.ndarray], entries: list[np.ndarray]) -> Any:
    """A sparse column for each level of each effect in turn, from each row's level and entry in it."""
    starts = np.cumsum([0, *(each.max() + 1 for each in cells)])
    columns = (np.column_stack(cells) + starts[:-1]).astype(np.int32)
    rows = np.arange(0, columns.size + 1, len(cells), dtype=np.int32)
    return scipy.sparse.csr_array((np.column_stack(entries).ravel(), columns.ravel(), rows))


def parent_of(cells: np.ndarray, parents: np.ndarray) -> np.ndarray:
    """For each level among the rows' `cells`, the one among their `parents` that it lies in."""
    found = np.empty(cells.max() + 1, int)
    found[cells] = parents
    return found


class _Blocks:
    """Effects that all hold one factor, with their columns Z ordered so that C = Z'Z is block diagonal.

    `effect` and `owner` give each column's effect and its level of that factor.
    """

    def __init__(
        self, cells: Mapping[int, np.ndarray], entries: list[np.ndarray], factor: np.ndarray
    ) -> None:
        owners = [parent_of(each, factor) for each in cells.values()]
        owner = np.concatenate(owners)
        sizes = np.bincount(owner)[owner]
        refuse_above(int(np.sum(sizes - 1)), MAX_PAIRED, _PAIRS, _FEWER)
        order = np.argsort(sizes * len(owner) + owner, kind="stable")
        self.place, self.owner, sizes = np.argsort(order, kind="stable"), owner[order], sizes[order]
        self.effect = np.repeat(list(cells), list(map(len, owners)))[order]
        given = _indicators(list(cells.values()), entries)
        self.columns = scipy.sparse.csr_array(
            (given.data, self.place.astype(np.int32)[given.indices], given.indptr)
        )
        self.products = self.columns.T.tocsr() @ self.columns
        # The blocks' entries lie one after another, which makes a stack of those of each size.
        self.starts = np.append(0, sizes.cumsum())
        first = np.maximum.accumulate(np.arange(len(owner)) * (np.diff(self.owner, prepend=-1) != 0))
        shift = self.starts[:-1] - first
        self.indices = np.arange(self.starts[-1]) - shift.repeat(sizes)
        flat, filled = np.zeros(self.starts[-1]), self.products.tocoo()
        flat[shift[filled.row] + filled.col] = filled.data
        edges = np.flatnonzero(np.diff(sizes, prepend=0, append=0))
        self.stacks = []
        for low, high in pairwise(edges):
            blocks = flat[self.starts[low] : self.starts[high]].reshape(-1, sizes[low], sizes[low])
            effects = self.effect[low:high].reshape(len(blocks), 1, -1)
            # Most blocks are alike, and each kind is solved once. Its fingerprint is a random blend.
            blend = np.random.default_rng(0).random(blocks.shape[1:])
            kind = pd.factorize(np.einsum("bij,ij->b", blocks * (effects + np.pi), blend))[0]
            examples = parent_of(kind, np.arange(len(kind)))
            self.stacks.append((blocks[examples], effects[examples], kind))

    def solved(self, ratios: np.ndarray) -> tuple[Any, np.ndarray, np.ndarray]:
        """E = inv(I + C t); and each column's share of log|I + C t|, and its entry on the diagonal of E C."""
        found = []
        for products, effects, kind in self.stacks:
            size = products.shape[-1]
            matrices = np.eye(size) + products * ratios[effects]
            inverses, logs = np.linalg.inv(matrices), np.linalg.slogdet(matrices)[1] / size
            traces = np.einsum("bij,bij->bi", inverses, products)
            found.append([inverses.take(kind, 0), logs[kind].repeat(size), traces.take(kind, 0)])
        entries, determinants, traces = (np.concatenate(each, None) for each in zip(*found, strict=True))
        return scipy.sparse.csr_array((entries, self.indices, self.starts)), determinants, traces


class _Equations(NamedTuple):
    """What the ratios alone decide. V is the covariance from the absorbed effects, and X the kept columns."""

    ratios: np.ndarray
    shrinkage: Any  # E of the absorbed blocks
    crossed: Any  # Z' inv(V) X
    kept: Any  # X' inv(V) X
    triangle: np.ndarray  # with its transpose added, the inverse of the dense equations
    determinant: float
    traces: np.ndarray  # the determinant's gradient

    def solve(self, right: np.ndarray) -> np.ndarray:
        return self.triangle @ right + self.triangle.T @ right


class Layout:
    """Which levels of each effect the rows have, whatever their scores. The last of `cells` is the residual.

    A person of weight w counts as w copies: their own effects and residuals are averaged over those.
    """

    def __init__(self, cells: Mapping[Effect, np.ndarray], weights: np.ndarray) -> None:
        self.cells, self.weights, self.person = cells, weights, cells[PERSON]
        *self.effects, residual = cells
        self.roots, self.df = np.sqrt(weights)[self.person], weights[self.person].sum() - 1
        self.counts = counts = [np.bincount(cells[each]) for each in self.effects]
        # Searches run on log(ratio + offset), which is near quadratic and reaches a ratio of 0.
        self.offsets, n_levels = 1 / np.array([each.max() for each in counts]), list(map(len, counts))
        left = {
            factor: sum(n for each, n in zip(self.effects, n_levels, strict=True) if factor not in each)
            for factor in sorted(residual)
            if frozenset({factor}) in self.effects
        }
        factor = min(left, key=left.__getitem__)
        what = "levels of raters or other facets, crossed with at least as many people"
        refuse_above(left[factor], MAX_CROSSED, what, "Analyse the data in parts.")
        self.absorbed = self._blocks(factor)
        self.people = self._blocks(0) if factor else self.absorbed
        n_rows = np.bincount(cells[frozenset({factor})])
        refuse_above(int(n_rows[self.absorbed.owner].sum() - n_rows.sum()), MAX_PAIRED, _PAIRS, _FEWER)
        kept = [at for at, each in enumerate(self.effects) if factor not in each]
        self.kept_effect = np.repeat(np.array(kept, int), [n_levels[at] for at in kept])
        self.kept = _indicators(
            [*(cells[self.effects[at]] for at in kept), np.zeros_like(self.person)],
            [*(self._entries(self.effects[at]) for at in kept), self.roots],
        )
        self.crossed, self.products = self.absorbed.columns.T @ self.kept, self.kept.T @ self.kept
        size = np.prod(self.crossed.shape)
        if size < max(_FEW_CELLS, self.crossed.nnz / _DENSE_SHARE):
            self.crossed, self.products = self.crossed.toarray(), self.products.toarray()
        else:
            self.crossed = self.crossed.tocsr()

    def _entries(self, effect: Effect) -> np.ndarray:
        return np.ones(len(self.person)) if effect >= PERSON else self.roots

    def _blocks(self, factor: int) -> _Blocks:
        own = {at: each for at, each in enumerate(self.effects) if factor in each}
        cells = {at: self.cells[each] for at, each in own.items()}
        return _Blocks(cells, list(map(self._entries, own.values())), self.cells[frozenset({factor})])

    def equations(self, ratios: np.ndarray) -> _Equations:
        absorbed, people, n_effects = self.absorbed, self.people, len(ratios)
        shrinkage, determinants, diagonal = solved = absorbed.solved(ratios)
        crossed = shrinkage @ self.crossed
        kept = self.products - self.crossed.T @ (crossed * ratios[absorbed.effect, None])
        # With the kept effects in units of their prior SD, a ratio near 0 is no special case.
        units = np.sqrt(np.append(ratios[self.kept_effect], 1))
        matrix = kept * units * units[:, None]
        matrix = matrix if isinstance(matrix, np.ndarray) else matrix.toarray()
        np.einsum("jj->j", matrix)[:-1] += 1
        factor, failed = scipy.linalg.lapack.dpotrf(matrix.T, overwrite_a=True)
        determinant = np.inf if failed else determinants.sum() + 2 * np.log(factor.diagonal()).sum()
        triangle = scipy.linalg.lapack.dpotri(factor, overwrite_c=True)[0]
        traces = np.bincount(absorbed.effect, diagonal, n_effects)
        traces += np.bincount(self.kept_effect, 1 - triangle.diagonal()[:-1], n_effects) / ratios
        triangle *= units
        triangle *= units[:, None]
        np.einsum("jj->j", triangle)[:] /= 2
        for at in np.flatnonzero(np.bincount(absorbed.effect)):
            own = crossed[absorbed.effect == at]
            traces[at] -= 2 * (own.T @ own * triangle).sum()
        if np.ptp(self.weights):  # a person's own determinant counts as often as they do, not once
            _, determinants, diagonal = solved if people is absorbed else people.solved(ratios)
            copies = self.weights[people.owner] - 1
            determinant += copies @ determinants
            traces += np.bincount(people.effect, copies * diagonal, n_effects)
        return _Equations(ratios, shrinkage, crossed, kept, triangle, determinant, traces)

    def expected_curvature(self, ratios: np.ndarray) -> np.ndarray:
        """tr(P Z Z' P Z Z') for each pair of effects: minus the determinant's Hessian."""
        units = ratios + self.offsets
        inside = np.maximum(ratios, _INSIDE * units)
        nudged = inside + _NUDGE * units * np.eye(len(units) + 1, len(units))
        traces = np.array([self.equations(each).traces for each in nudged])
        slopes = (traces[-1] - traces[:-1]) / (_NUDGE * units[:, None])
        return (slopes + slopes.T) / 2


class Likelihood:
    """The restricted likelihood of some scores, at the ratios that it was last moved to.

    `added` is what the fit had to add to the residuals' squares, where there were none.
    """

    def __init__(self, layout: Layout, scores: np.ndarray) -> None:
        self.layout, self.scores = layout, scores - scores.mean()
        weighted = self.scores * layout.roots
        self.of_absorbed, self.of_kept = weighted @ layout.absorbed.columns, weighted @ layout.kept
        self.whole, self.added = weighted @ weighted, 0.0

    def move_to(self, ratios: np.ndarray) -> None:
        """Find y'Py, and for each effect |Z'Py|^2 and the average information."""
        layout = self.layout
        self.equations = found = layout.equations(np.maximum(ratios, _LEAST * layout.offsets))
        shrunk = found.ratios[layout.absorbed.effect] * self.of_absorbed
        own, kept = found.shrinkage @ self.of_absorbed, self.of_kept - shrunk @ found.crossed
        precisions = np.append(1 / found.ratios[layout.kept_effect], 0)
        rough = found.solve(kept)  # refined once, since a tiny residual would drown in its rounding error
        self.kept_effects = rough + found.solve(kept - found.kept @ rough - precisions * rough)
        self.left = self.whole + self.added - shrunk @ own - kept @ self.kept_effects
        self.totals = own - found.crossed @ self.kept_effects
        # The residuals' sums Z'Py, in a column for each effect. A kept level's is its effect over its ratio.
        each = np.arange(len(ratios))[:, None]
        own = (self.totals * (layout.absorbed.effect == each)).T
        kept = (self.kept_effects * precisions * (np.append(layout.kept_effect, -1) == each)).T
        self.squares = np.einsum("la,la->a", own, own) + np.einsum("la,la->a", kept, kept)
        through, projected = found.crossed.T @ own, found.solve(kept * precisions[:, None])
        self.average = own.T @ (found.shrinkage @ (layout.absorbed.products @ own))
        self.average += through.T @ (projected - found.solve(through))
        self.average += projected.T @ (through + found.kept @ kept)

    def _objective(self, at: np.ndarray, _rows: np.ndarray) -> Derivatives:
        """Minus twice the log likelihood at log(ratios + offsets), with the average information."""
        slopes, df = np.exp(at[0]), self.layout.df
        self.move_to(slopes - self.layout.offsets)
        value = np.nan_to_num(self.equations.determinant + df * np.log(self.left), nan=np.inf, posinf=np.inf)
        gradient = (self.equations.traces - df * self.squares / self.left) * slopes
        curvature = df / self.left * (self.average - np.outer(self.squares, self.squares) / self.left)
        # Far from its peak the likelihood is nearly straight, and a full step would overshoot.
        curvature = curvature * np.outer(slopes, slopes) + np.diag(abs(gradient) / _LONGEST_STEP)
        return Derivatives(value[None], gradient[None], curvature[None])

    def _search(self, start: np.ndarray, tolerance: float, n_held: int = 0) -> np.ndarray:
        """The best ratios, or NaN if there are none. The first `n_held` stay as they start."""
        offsets = self.layout.offsets
        at, held = np.log(start + offsets), np.arange(len(start)) < n_held
        lower, upper = np.where(held, at, np.log(offsets)), np.where(held, at, np.log(_MOST))
        found = minimize(
            self._objective, at[None], largest=np.inf, lower=lower, upper=upper, tolerance=tolerance
        )
        return np.where(found[0] <= np.log(offsets), 0, np.exp(found[0]) - offsets)

    @cached_property
    def ratios(self) -> np.ndarray:
        """The fitted ratios, or NaN if the likelihood has no peak."""
        # The last step is taken unchecked, and is the surer the more scores there are.
        start, tolerance = self._rough_ratios(), np.clip((len(self.scores) * 1e-6) ** 2, 1e-9, 0.01)
        found = self._search(start, tolerance)
        if not np.all(found < 1 / _ADDED_RESIDUAL):  # scores that are just the sum of their effects
            self.added = _ADDED_RESIDUAL * self.whole
            found = self._search(start, 1e-4)
        return found

    def _rough_ratios(self) -> np.ndarray:
        """A start, from predicting each effect in turn as if the others were known."""
        left, ratios = self.scores.copy(), np.ones(len(self.layout.effects))
        cells = [self.layout.cells[each] for each in self.layout.effects]
        predictions = [np.zeros(len(each)) for each in self.layout.counts]
        for _ in range(_SWEEPS):
            df, variances = len(left), []
            for own, counts, predicted, ratio in zip(
                cells, self.layout.counts, predictions, ratios, strict=True
            ):
                trust = counts * ratio / (1 + counts * ratio)
                change = trust * (np.bincount(own, left) / counts + predicted) - predicted
                predicted += change
                left -= change[own]
                df -= trust.sum()
                variances.append(predicted @ predicted / trust.sum())
            residual = max(left @ left / max(df, len(left) / 4), self.whole / len(left) / 1000)
            ratios = np.maximum(np.array(variances) / residual, self.layout.offsets / 10)
        return ratios

    def pseudo_values(self) -> np.ndarray:
        """(people, effects): their weighted mean is the variances, in the sample or in a resample."""
        if np.isnan(self.ratios).any():
            raise InputError(
                "These scores do not determine their variance components: too few people share their raters "
                "or other conditions."
            )
        left = self.left - self.squares @ (self.ratios - self.equations.ratios)  # after the last step
        return self._stepped(self.ratios, left / self.layout.df, 0)

    def one_step_from(self, ratios: np.ndarray) -> np.ndarray:
        """The pseudo-values without a fit, from the ratios of much the same scores."""
        self.move_to(ratios)
        residual = self.left / self.layout.df
        gradient = self.squares - residual * self.equations.traces
        return self._stepped(ratios, residual, np.append(gradient, -ratios @ gradient))

    def _stepped(self, ratios: np.ndarray, residual: float, gradient: np.ndarray | float) -> np.ndarray:
        """The variances after a step of scoring along the `gradient`, and along each person's share of it."""
        traces, n = self.equations.traces, len(self.layout.weights)
        many = len(self.layout.kept_effect) > _MANY_LEVELS
        curvature = self.average / residual if many else self.layout.expected_curvature(ratios)
        crossed, units = traces - curvature @ ratios, np.append(ratios + self.layout.offsets, 1)
        information = np.block(
            [[curvature, crossed[:, None]], [crossed, self.layout.df - ratios @ (traces + crossed)]]
        )
        shares = gradient + self._shares() * n**2 / (n - 1)  # n / (n - 1) as the mean moves with each person
        steps = shares * units @ np.linalg.pinv(information * np.outer(units, units)) * units
        return residual * np.append(ratios, 1) + steps

    def predicted(self, *, shared: bool = False) -> np.ndarray:
        """Each score's best prediction; or just its part from the effects that people share."""
        layout, ratios = self.layout, self.equations.ratios
        wanted = np.array([*(not (shared and each >= PERSON) for each in layout.effects), True])
        absorbed = layout.absorbed.columns @ (self.totals * (ratios * wanted[:-1])[layout.absorbed.effect])
        kept = layout.kept @ (self.kept_effects * wanted[np.append(layout.kept_effect, -1)])
        return (absorbed + kept) / layout.roots

    def _shares(self) -> np.ndarray:
        """What leaving out each person takes from the gradient in each variance: (people, effects).

        The gradient holds the squares of the residuals' sums at each level, less their expectations.
        """
        layout, ratios = self.layout, self.equations.ratios
        people, weights, cells = layout.people, layout.weights, layout.cells
        residuals = self.scores - self.predicted()
        diagonal, counts = people.solved(ratios)[2], np.bincount(layout.person)
        of_a_row = 1 - np.bincount(people.owner, ratios[people.effect] * diagonal) / counts
        # For each level of a person's effects: whose it is, its residuals' sum, and how much that tells.
        own = [each for each in cells if each >= PERSON]
        owners = {each: parent_of(cells[each], layout.person) for each in own}
        sums = {each: np.bincount(cells[each], residuals) for each in own}
        edges = np.cumsum([len(sums[each]) for each in own[:-2]], dtype=int)
        told = [*np.split(diagonal[people.place], edges), of_a_row[owners[own[-1]]]]
        telling = dict(zip(own, told, strict=True))
        shares = []
        for effect, ratio in zip(cells, [*ratios, 1], strict=True):
            joint = effect | PERSON
            owner, squares = owners[joint], sums[joint] ** 2
            expected = np.bincount(owner, telling[joint])
            if effect != joint:
                # Other people at a rater's level absorb part of the loss, by how much they tell of it.
                level, k = parent_of(cells[joint], cells[effect]), cells[effect].max() + 1
                tells = telling[joint] * ((k - telling[PERSON] / expected) / (k - 1))[owner]
                others = np.maximum(np.bincount(level, weights[owner] * tells)[level] - tells, 0)
                lost = sums[joint] / (1 + others * ratio)
                squares = lost * (2 * np.bincount(level, weights[owner] * sums[joint])[level] - lost)
                expected = counts
            squares = np.bincount(owner, squares)
            shares.append(squares - expected * (weights @ squares) / (weights @ expected))
        return np.column_stack(shares)

    @np.errstate(all="ignore")
    def profile_limits(self, level: float) -> np.ndarray:
        """The lowest and highest ratio of the person's effect that a likelihood-ratio test allows."""
        offsets = self.layout.offsets
        fitted = np.log(self.ratios + offsets)

        def deviance(ratios: np.ndarray) -> float:
            return self._objective(np.log(ratios + offsets)[None], np.zeros(1)).value[0]

        def rejected(first: float) -> bool:
            # The data fix the person's share of the variance far better than a ratio, so the start keeps it.
            start = np.maximum((self.ratios + 1) * np.exp(first - fitted[0]) - 1, 0)
            start[0] = max(np.exp(first) - offsets[0], 0)
            if deviance(start) <= allowed:
                return False
            best = self._search(start, 1e-3, n_held=1)
            return bool(np.isnan(best).any()) or deviance(best) > allowed

        allowed, limits = deviance(self.ratios) + scipy.special.chdtri(1, 1 - level), []
        for outside in np.log(np.array([0, 1 / _ADDED_RESIDUAL]) + offsets[0]):
            inside = fitted[0]
            if rejected(outside):
                for _ in range(_BISECTIONS):
                    middle = (inside + outside) / 2
                    inside, outside = (inside, middle) if rejected(middle) else (middle, outside)
            limits.append(outside)
        return np.maximum(np.exp(limits) - offsets[0], 0)
