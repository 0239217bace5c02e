"""Branch and bound for the smallest s'Ms over signs s, a batch of partial splits at a time.

Every s_j^2 is 1, so s'Ms = sum(d) + s'(M - diag(d))s for any d. If the free items' block of that matrix
is positive definite, letting their signs be any real numbers gives a lower bound that is a quadratic form
in the fixed signs. Each batch shares its fixed items, so it tunes its own d and picks its own next item,
and all its bounds come from one matrix product. `largest_diagonal` finds the d that bounds all splits best,
and also gives a scale its greatest lower bound.
"""

from collections import deque
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastrel._compute.arrays import reused, spans

_BATCH, _CELLS_IN_CACHE = 65536, 2**16
_COLUMNS_ADDED = 8  # to the signs at a time, so that children are mostly plain copies of rows
_TUNING_NODES = 256
_BARRIER = 0.15  # keeps d away from the boundary, where it would suit only some of a batch
_SAME = 1e-10
_PARITY_BARRIERS = (1.0, 0.2, 0.04, 0.01)
_MOST_PARITY_STEPS = 200
_MOST_STEPS = 100
_TO_BOUNDARY = 0.9


class Nodes(NamedTuple):
    """Partial splits that have fixed the same items."""

    signs: np.ndarray  # (n_nodes, n_fixed or more), filled up with zeros
    order: np.ndarray  # the fixed items, then the free ones
    diagonal: np.ndarray  # a d for the free items that leaves their block positive definite
    bound: float  # no completion of any of them is below this

    @property
    def n_fixed(self) -> int:
        return len(self.order) - len(self.diagonal)


class Progress(NamedTuple):
    value: float
    signs: np.ndarray
    n_nodes: int
    open: list[Nodes]  # what is still to be searched


@dataclass(frozen=True)
class Tree:
    """`exact` is M, with a penalty that only balanced splits escape."""

    exact: np.ndarray
    matrix: np.ndarray  # what bounds are taken from: no split's value is higher here than in `exact`
    kind: np.ndarray  # items of one kind are interchangeable

    def root(self) -> Nodes:
        """Fixing the first item rules out mirror images."""
        block = self.matrix[1:, 1:]
        diagonal = np.full(len(block), np.linalg.eigvalsh(block)[0] - 0.5)
        for _ in range(4):
            diagonal = _tuned(block, diagonal, np.zeros_like(block))
        return Nodes(np.eye(1, _COLUMNS_ADDED, dtype=np.int8), np.arange(len(self.matrix)), diagonal, -np.inf)

    def search(self, start: Progress, most_nodes: int, *, widen_to: int = 0) -> Progress:
        """Depth first; or breadth first until there are `widen_to` batches to share out."""
        value, signs, n_nodes, queue = start.value, start.signs, 0, deque(start.open)
        while queue and n_nodes < most_nodes and not 0 < widen_to <= len(queue):
            nodes = queue.popleft() if widen_to else queue.pop()
            n_nodes += len(nodes.signs)
            if len(nodes.diagonal):
                queue.extend(self._children(nodes, value))
                continue
            complete = nodes.signs[:, np.argsort(nodes.order)]
            values = np.vecdot(complete @ self.exact, complete)
            if values.min() < value:
                value, signs = values.min(), complete[values.argmin()]
        return Progress(value, signs, n_nodes, list(queue))

    def _children(self, nodes: Nodes, to_beat: float) -> list[Nodes]:
        n_nodes, n_fixed = len(nodes.signs), nodes.n_fixed
        matrix = self.matrix[nodes.order][:, nodes.order]
        fixed, across, free = (
            matrix[:n_fixed, :n_fixed],
            matrix[n_fixed:, :n_fixed],
            matrix[n_fixed:, n_fixed:],
        )
        pulls = nodes.signs[:: 1 + n_nodes // _TUNING_NODES, :n_fixed] @ across.T
        diagonal = _tuned(free, nodes.diagonal, pulls.T @ pulls / len(pulls))
        whiten = np.linalg.inv(np.linalg.cholesky(free - np.diag(diagonal)))
        inverse, whitened = whiten.T @ whiten, whiten @ across
        # Forcing a free item from its best real value x to a sign s costs (s - x)^2 / its inverse's diagonal.
        item = int(np.argmax(np.sum((1 + abs(pulls @ inverse)) ** 2, axis=0) / inverse.diagonal()))
        stiffness = inverse[item, item] ** -0.5
        form, slope = fixed - whitened.T @ whitened, stiffness * whiten[:, item] @ whitened

        costs = _costs(nodes.signs, form, slope, stiffness).ravel()
        # More than float32 can lose in those sums, and than float64 can in the factorisation.
        rounding = 2e-7 * (n_fixed + 4) * (abs(form).sum() + (abs(slope).sum() + stiffness) ** 2)
        offset = diagonal.sum() - rounding - 1e-15 * len(matrix) * abs(matrix).sum()
        alive = costs < np.float64(to_beat - offset)
        self._keep_in_order(nodes, nodes.order[n_fixed + item], alive.reshape(2, -1))
        kept = np.flatnonzero(alive)
        if not len(kept):
            return []

        order, rest = nodes.order.copy(), diagonal.copy()
        order[[n_fixed, n_fixed + item]], rest[item] = order[[n_fixed + item, n_fixed]], diagonal[0]
        return [
            Nodes(
                _widened(nodes.signs, batch, n_fixed),
                order,
                rest[1:],
                max(nodes.bound, offset + float(costs[batch].min())),
            )
            for batch in np.array_split(kept, -(-len(kept) // _BATCH))
        ]

    def _keep_in_order(self, nodes: Nodes, item: int, alive: np.ndarray) -> None:
        """Among interchangeable items, let the plus signs come first: any other order is a tie."""
        fixed = nodes.order[: nodes.n_fixed]
        for column in np.flatnonzero(self.kind[fixed] == self.kind[item]):
            if fixed[column] < item:
                alive[1] &= nodes.signs[:, column] > 0
            else:
                alive[0] &= nodes.signs[:, column] < 0


def _costs(signs: np.ndarray, form: np.ndarray, slope: np.ndarray, stiffness: float) -> np.ndarray:
    """s'Fs + (slope's + stiffness * sign)^2 for each node's signs s, and a next sign of -1 and +1: (2, n).

    The nodes pass through the cache in float32, a few at a time.
    """
    size, width = len(form), signs.shape[1]
    # The signs have a spare column of zeros, in whose place the product gives the slope's term.
    weights, ones = np.zeros((size, width), np.float32), np.ones(width, np.float32)
    weights[:, :size], weights[:, size] = form, slope
    own, lean = np.empty((2, len(signs)), np.float32)
    for some in spans(len(signs), _CELLS_IN_CACHE // width):
        floats, product = reused("nodes", (2, *signs[some].shape), np.float32)
        floats[:] = signs[some]
        lean[some] = np.matmul(floats[:, :size], weights, out=product)[:, size]
        np.matmul(np.multiply(product, floats, out=product), ones, out=own[some])
    costs = np.square(lean + np.array([[-stiffness], [stiffness]], np.float32))
    costs += own
    return costs


def _widened(signs: np.ndarray, children: np.ndarray, n_fixed: int) -> np.ndarray:
    """The signs of these children, whose numbers run over the nodes with a minus and then with a plus."""
    n_minus = np.searchsorted(children, len(signs))
    found = signs.take(children, axis=0, mode="wrap")
    found[:n_minus, n_fixed], found[n_minus:, n_fixed] = -1, 1
    return found if n_fixed + 1 < found.shape[1] else np.pad(found, [(0, 0), (0, _COLUMNS_ADDED)])


def build_tree(pairs: np.ndarray, sizes: np.ndarray) -> Tree:
    """The tree for a matrix of interactions whose lower half of eigenvalues spans about two units.

    A split is balanced if the `sizes` of its halves' members have equal sums.
    """
    size = len(pairs)
    kind = np.arange(size)
    for item in range(1, size):
        differences = abs(pairs[:item] - pairs[item])
        differences[:, item] = differences[range(item), range(item)] = 0
        if len(twins := np.flatnonzero((differences.max(1) < _SAME) & (sizes[:item] == sizes[item]))):
            kind[item] = kind[twins[0]]
    # An unbalanced split pays four times this or more, which exceeds the whole range of s'Ms.
    penalised = pairs + size * abs(np.linalg.eigvalsh(pairs)).max() * np.outer(sizes, sizes)
    return Tree(penalised, penalised, kind)


def _tuned(block: np.ndarray, diagonal: np.ndarray, pull: np.ndarray) -> np.ndarray:
    """One Newton step on d for the mean bound of nodes whose linear terms have second moments `pull`."""
    inverse = np.linalg.inv(block - np.diag(diagonal))
    spread = inverse @ pull @ inverse
    gradient = 1 - spread.diagonal() - _BARRIER * inverse.diagonal()
    step = np.linalg.solve(inverse * (2 * spread + _BARRIER * inverse), gradient)
    for _ in range(20):
        try:
            np.linalg.cholesky(block - np.diag(diagonal + 1.4 * step))  # stop well short of the boundary
        except np.linalg.LinAlgError:
            step /= 2
        else:
            return diagonal + step
    return diagonal


def parity_discount(matrix: np.ndarray) -> tuple[np.ndarray, float]:
    """A matrix to take from M for sharper bounds where facets cannot be halved; and the root's new bound.

    The signs of an odd group of items cannot sum to 0, but the real numbers that stand in for them in a bound
    can. Since (a's)^2 >= 1 for such a group a, taking w ((a's)^2 - 1) from s'Ms with w >= 0 never raises a
    split's value, and it credits the bound with the imbalance that every split must pay for.
    """
    size, groups = len(matrix), _odd_groups(matrix)
    # A single item is an odd group too. Its weight is the usual diagonal, and may be negative.
    members = np.concatenate([groups, np.eye(size)])
    weights = np.full(len(members), 1 / size)
    weights[len(groups) :] = np.linalg.eigvalsh(matrix - groups.T @ groups / size)[0] - 1
    for barrier in _PARITY_BARRIERS:
        for _ in range(_MOST_PARITY_STEPS):
            inverse = members @ np.linalg.solve(matrix - members.T * weights @ members, members.T)
            push = np.pad(1 / weights[: len(groups)], (0, size))
            gradient = 1 / barrier - inverse.diagonal() + push
            step = np.linalg.solve(inverse**2 + np.diag(push**2), gradient)
            # This damping keeps a Newton step on a logarithmic barrier feasible.
            decrement = np.sqrt(abs(gradient @ step))
            weights += step / (1 + decrement)
            if decrement < 0.3:
                break
    own = np.maximum(weights[: len(groups)], 0)
    return groups.T * own @ groups - own.sum() / size * np.eye(size), float(weights.sum())


def _odd_groups(matrix: np.ndarray) -> np.ndarray:
    """The clusters of odd size that form as similar items are merged: (n_groups, N) indicators."""
    from scipy.cluster.hierarchy import linkage

    clusters = list(np.eye(len(matrix)))
    for first, second, *_ in linkage(matrix.max() - matrix[np.triu_indices(len(matrix), 1)], "average"):
        clusters.append(clusters[int(first)] + clusters[int(second)])
    merged = np.array(clusters[len(matrix) :])
    return merged[merged.sum(1) % 2 == 1]


def largest_diagonal(matrices: np.ndarray, *, nonnegative: bool = False, gap: float = 1e-9) -> np.ndarray:
    """The d of largest sum that leaves `matrix - diag(d)` positive definite: (..., J, J) -> (..., J).

    Its sum is within `gap` times the matrix's mean absolute entry times J of the supremum. With
    `nonnegative`, d holds the error variances of the greatest lower bound; an indefinite matrix, which
    allows none, lets them fall as far as it must. A matrix with a NaN gives NaN.

    This is a primal-dual interior-point method. The dual variable has a unit diagonal, plus a slack.
    """
    size = matrices.shape[-1]
    flat = matrices.reshape(-1, size, size)
    usable = np.flatnonzero(np.isfinite(flat).all((1, 2)))
    scale = np.maximum(abs(flat[usable]).mean((1, 2)), 1e-300)[:, None]
    found = np.full((len(flat), size), np.nan)
    found[usable] = scale * _solve(flat[usable] / scale[..., None], nonnegative, gap * size)
    return found.reshape(matrices.shape[:-1])


def _start_above_zero(matrices: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The floor that d is counted from, a first d and a first dual. Each item's own variance is its unit."""
    size, variances = matrices.shape[-1], np.diagonal(matrices, axis1=1, axis2=2)
    unit = np.where(variances > 0, variances, 1)
    smallest = np.linalg.eigvalsh(matrices / np.sqrt(unit[..., None] * unit[:, None]))[:, :1]
    # A floor just below zero leaves room to move even if the matrix is singular.
    floor = np.minimum(smallest - 1e-10 * size, 0)
    return (
        floor * unit,
        (smallest - floor) / 2 * unit,
        (1 + np.maximum(1 / unit, 1))[..., None] * np.eye(size),
    )


def _free_start(matrices: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A floor, d and dual near the central path, so that a penalty's huge eigenvalue slows no step."""
    size, (spectrum, vectors) = matrices.shape[-1], np.linalg.eigh(matrices)
    smallest = spectrum[:, :1]
    room = np.repeat(spectrum[:, [size // 2]] - smallest + 1e-3, size, axis=1)
    dual = (vectors / (spectrum - smallest + room)[:, None]) @ vectors.mT
    spread = np.sqrt(np.diagonal(dual, axis1=1, axis2=2))
    return smallest - 2 * room, room, dual / (spread[..., None] * spread[:, None])


def _solve(matrices: np.ndarray, nonnegative: bool, gap: float) -> np.ndarray:
    n_matrices, size, _ = matrices.shape
    floor, found, dual = (_start_above_zero if nonnegative else _free_start)(matrices)
    identity, slack = np.eye(size), nonnegative * (np.diagonal(dual, axis1=1, axis2=2) - 1)
    shifted = matrices - floor[..., None] * identity
    active, centring = np.arange(n_matrices), np.full((n_matrices, 1), 0.5)
    for _ in range(_MOST_STEPS):
        d = found[active]
        rest = shifted[active] - d[..., None] * identity
        remaining = np.sum(rest * dual, axis=(1, 2)) + np.vecdot(slack, d)
        going = remaining > gap
        if not going.any():
            break
        active, d, rest, dual, slack = (each[going] for each in (active, d, rest, dual, slack))
        barrier = centring[going] * remaining[going, None] / (size * (1 + nonnegative))
        try:
            found[active], dual, slack, length = _step(rest, d, dual, slack, barrier, nonnegative)
        except np.linalg.LinAlgError:  # at the limit of float64
            break
        centring = np.maximum(0.1, (1 - length) ** 2)
    return found + floor


def _step(
    rest: np.ndarray,
    d: np.ndarray,
    dual: np.ndarray,
    slack: np.ndarray,
    barrier: np.ndarray,
    nonnegative: bool,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Newton's step towards the central path. Returns d, the dual, the slack, and how far it could go."""
    identity = np.eye(d.shape[1])
    whiten, whiten_dual = (np.linalg.inv(np.linalg.cholesky(each)) for each in (rest, dual))
    inverse = whiten.mT @ whiten
    push = barrier / d if nonnegative else np.zeros_like(d)
    stiffness = slack / d if nonnegative else push
    gradient = 1 - barrier * np.diagonal(inverse, axis1=1, axis2=2) + push
    move = np.linalg.solve(inverse * dual + stiffness[..., None] * identity, gradient[..., None])[..., 0]
    cross = (inverse * move[:, None]) @ dual
    move_dual = barrier[..., None] * inverse - dual + (cross + cross.mT) / 2
    move_slack = push - slack - stiffness * move

    shrinkage = np.linalg.eigvalsh((whiten * move[:, None]) @ whiten.mT)[:, -1:]
    dual_shrinkage = -np.linalg.eigvalsh(whiten_dual @ move_dual @ whiten_dual.mT)[:, :1]
    if nonnegative:
        shrinkage = np.maximum(shrinkage, np.max(-move / d, axis=1, keepdims=True))
        dual_shrinkage = np.maximum(dual_shrinkage, np.max(-move_slack / slack, axis=1, keepdims=True))
    length, dual_length = (1 / np.maximum(each / _TO_BOUNDARY, 1) for each in (shrinkage, dual_shrinkage))
    return (
        d + length * move,
        dual + dual_length[..., None] * move_dual,
        slack + dual_length * move_slack,
        np.minimum(length, dual_length),
    )
