"""The best and the worst split of one covariance matrix, with proof if a budget of nodes allows it."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from fastrel._compute.settings import Settings, Stream
from fastrel._compute.tiles import ONE_BLAS_THREAD, run_tiles
from fastrel._methods.best_split.search import MOST_UNITS_ENUMERATED, Bundles, best_by_swaps, best_of_all
from fastrel._methods.best_split.tree import Progress, Tree, build_tree, largest_diagonal, parity_discount
from fastrel._methods.splits.coefficients import interactions, random_signs

_MOST_ITEMS_ENUMERATED = 16
MOST_ITEMS_IN_A_TREE = 150
_MANY_ITEMS = 100
_FIRST_TRY = 200_000  # nodes, which take as long as looking for sharper bounds does
_WORTH_A_DISCOUNT = 0.3  # the share of the gap it must close, since it loosens bounds deep in the tree
_GAP_PER_LOG_NODE = 1.5  # proofs have closed a gap of at most 1.3 log(nodes), so a wider one is not tried
_SUBTREES = 32
_SHARES_AHEAD = 5  # a search gives up once it has spent this many subtrees' shares of the budget too soon
_TIE = 1e-11  # in the coefficient


class Extreme(NamedTuple):
    """A Flanagan-Rulon coefficient and its split. No split lies beyond `bound`."""

    value: float
    signs: np.ndarray
    proven: bool
    bound: float
    n_nodes: int


def extreme_split(
    cov: np.ndarray,
    settings: Settings,
    *,
    largest: bool = True,
    max_nodes: int | None = None,
    prove: bool = True,
    bundles: Bundles | None = None,
) -> Extreme:
    """`cov` may be singular or indefinite, but its total must vary. Without `prove` there is no bound."""
    direction = 1 if largest else -1
    matrix = direction * cov / cov.sum()
    if bundles is None:
        signs, enumerated = searched_splits(matrix[None], settings)[0], len(cov) <= _MOST_ITEMS_ENUMERATED
    else:
        matrix = bundles.of_units(matrix)
        starts = bundles.random_signs(_n_starts(len(matrix)), settings.generator(Stream.SWAP_STARTS))
        signs = bundles.search(matrix[None], starts[None], 6 * len(matrix))[0]
        enumerated = len(matrix) <= MOST_UNITS_ENUMERATED
    if enumerated:
        shortfall, n_nodes = 0.0, 0
    elif prove:
        with ONE_BLAS_THREAD:  # its threads only spin between so many small products
            signs, shortfall, n_nodes = _prove(matrix, signs, max_nodes, settings, bundles)
    else:
        shortfall, n_nodes = np.inf, 0
    value = float(1 - direction * signs @ matrix @ signs)
    proven, signs = shortfall <= _TIE, signs if bundles is None else signs[bundles.unit_of_item]
    return Extreme(value, signs, proven, value if proven else value + direction * shortfall, n_nodes)


def searched_splits(covs: np.ndarray, settings: Settings) -> np.ndarray:
    """The smallest s'Cs of each matrix by a thorough search, without proof: (n, J, J) -> (n, J)."""
    n_items = covs.shape[-1]
    if n_items <= _MOST_ITEMS_ENUMERATED:
        return best_of_all(covs)
    starts = random_signs(n_items, _n_starts(n_items), settings.generator(Stream.SWAP_STARTS))
    return best_by_swaps(covs, np.broadcast_to(starts, (len(covs), *starts.shape)), 3 * n_items)


def _n_starts(n_items: int) -> int:
    return max(1, min(n_items**2 // 24, 256))


def _prove(
    matrix: np.ndarray,
    signs: np.ndarray,
    asked_nodes: int | None,
    settings: Settings,
    bundles: Bundles | None,
) -> tuple[np.ndarray, float, int]:
    """The best signs found, how far below theirs the smallest s'Ms may lie, and the nodes visited."""
    n_items, pairs = len(matrix), interactions(matrix) if bundles is None else bundles.interactions(matrix)
    # Few proofs succeed on many items, so less is spent on trying.
    max_nodes = (10**8 if n_items <= _MANY_ITEMS else 10**7) if asked_nodes is None else asked_nodes
    if 2 * abs(pairs).sum() <= _TIE:
        return signs, 0.0, 0
    # The search turns on the lowest eigenvalues, however large facets make the highest.
    spectrum = np.linalg.eigvalsh(pairs)
    scale = max((np.median(spectrum) - spectrum[0]) / 2, spectrum.std() / 100)
    tree = build_tree(pairs / scale, np.ones(len(pairs)) if bundles is None else bundles.sizes)
    padded = np.append(signs, -signs.sum())[: len(pairs)].astype(np.int8)
    found = Progress(padded @ tree.exact @ padded, padded, 0, [])
    searchable = n_items <= MOST_ITEMS_IN_A_TREE
    if searchable:
        found = tree.search(found._replace(open=[tree.root()]), min(max_nodes, _FIRST_TRY))
        if not found.open:
            return found.signs[:n_items], 0.0, found.n_nodes

    # The tree cannot prune ties. Where they abound, as with few people, these two bounds are often exact.
    signs = found.signs[:n_items]
    above_spectrum = signs @ matrix @ signs - n_items * np.linalg.eigvalsh(matrix)[0]
    relaxed = largest_diagonal(tree.exact, gap=(1e-11 if searchable else 1e-2) / tree.exact.mean()).sum()
    bound = max(found.value - above_spectrum / scale, relaxed)
    if searchable and (found.value - bound) * scale > _TIE:
        discount, sharper = parity_discount(tree.exact)
        if discounted := sharper - relaxed > _WORTH_A_DISCOUNT * (found.value - relaxed):
            tree = replace(tree, matrix=tree.exact - discount)
        hopeless = found.value - max(relaxed, sharper) > _GAP_PER_LOG_NODE * np.log(max(max_nodes, 1))
        if not (hopeless and asked_nodes is None and n_items > _MANY_ITEMS):
            found, tree_bound = _search_subtrees(tree, found, max_nodes, settings)
            bound = max(bound, tree_bound)
        elif discounted:
            bound = max(bound, largest_diagonal(tree.matrix, gap=1e-2 / tree.exact.mean()).sum())
    return found.signs[:n_items], float(max(found.value - bound, 0) * scale), found.n_nodes


def _search_subtrees(
    tree: Tree, so_far: Progress, max_nodes: int, settings: Settings
) -> tuple[Progress, float]:
    """Each subtree starts from the same best split, so the outcome does not depend on who searches it."""
    top = tree.search(so_far._replace(open=[tree.root()]), max_nodes - so_far.n_nodes, widen_to=_SUBTREES)
    value, signs, n_nodes, subtrees = top.value, top.signs, so_far.n_nodes + top.n_nodes, top.open
    share = max_nodes // (len(subtrees) + _SHARES_AHEAD)
    job = partial(_search_one, tree, min(_SHARES_AHEAD * share, max_nodes - n_nodes))
    tiles = (top._replace(open=[nodes]) for nodes in subtrees)
    n_finished = 0
    for found, finished in run_tiles(job, tiles, len(subtrees), settings, label="Proving", threads=True):
        n_nodes += found.n_nodes
        if found.value < value:
            value, signs = found.value, found.signs
        n_finished += finished
        if not finished or n_nodes > share * (n_finished + _SHARES_AHEAD):
            break
    bound = min([value, *(nodes.bound for nodes in subtrees[n_finished:])])
    return Progress(value, signs, n_nodes, []), bound


def _search_one(tree: Tree, most_nodes: int, start: Progress) -> tuple[Progress, bool]:
    found = tree.search(start, most_nodes)
    return found._replace(open=[]), not found.open
