"""The largest diagonal that can be taken from a matrix without making it indefinite."""

import numpy as np

_MOST_STEPS = 100
_TO_BOUNDARY = 0.9


def largest_diagonal(matrices: np.ndarray, *, nonnegative: bool = False, gap: float = 1e-9) -> np.ndarray:
    """The d of largest sum that leaves `matrix - diag(d)` positive definite: (..., J, J) -> (..., J).

    Its sum is within `gap` times the matrix's mean absolute entry times J of the supremum. With
    `nonnegative`, d holds the error variances of the greatest lower bound; an indefinite matrix, which
    allows none, lets them fall to its smallest eigenvalue. A matrix with a NaN gives NaN.

    This is a primal-dual interior-point method. The dual variable has a unit diagonal, plus a slack.
    """
    size = matrices.shape[-1]
    flat = matrices.reshape(-1, size, size)
    usable = np.flatnonzero(np.isfinite(flat).all((1, 2)))
    scale = np.maximum(abs(flat[usable]).mean((1, 2)), 1e-300)[:, None]
    found = np.full((len(flat), size), np.nan)
    found[usable] = scale * _solve(flat[usable] / scale[..., None], nonnegative, gap * size)
    return found.reshape(matrices.shape[:-1])


def _solve(matrices: np.ndarray, nonnegative: bool, gap: float) -> np.ndarray:
    n_matrices, size, _ = matrices.shape
    identity, (spectrum, vectors) = np.eye(size), np.linalg.eigh(matrices)
    smallest, room = spectrum[:, :1], spectrum[:, [size // 2]] - spectrum[:, :1] + 1e-3
    # Counting d from a floor just below zero leaves room to move even if the matrix is singular.
    floor = np.minimum(smallest - 1e-10 * size, 0) if nonnegative else smallest - 2 * room
    shifted = matrices - floor[..., None] * identity
    found = np.repeat((smallest - floor) / 2, size, axis=1)
    slack = np.full_like(found, nonnegative)
    dual = (1 + slack[..., None]) * identity
    if not nonnegative:
        # Starting near the central path keeps a penalty's huge eigenvalue from slowing every step.
        dual = (vectors / (spectrum - smallest + room)[:, None]) @ vectors.mT
        spread = np.sqrt(np.diagonal(dual, axis1=1, axis2=2))
        dual /= spread[..., None] * spread[:, None]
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
