"""One minimiser for every model: damped Newton steps on a batch of data sets at once.

Each fit stops on its own, so none depends on which others share its batch. A fit that finds no minimum is
NaN. An objective takes parameters (b, P) and the positions in the batch of the b data sets that they belong
to.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from fastrel._compute.arrays import Array, solve_positive

_MOST_STEPS, _MOST_QUICK_STEPS = 100, 40
_MOST_DAMPING = 1e8
_SOLVED = 1e-18  # scoring converges only linearly, so its step is the last only if the start is exact
# A quick refit ends when its step is this share of its first, which is about the size of the sampling error.
_SETTLED, _ROUNDING = 1e-5, 1e-12
_NUDGE = 1e-6


class Derivatives(NamedTuple):
    """An objective's value (b,), gradient (b, P) and Hessian (b, P, P). An impossible model has inf."""

    value: np.ndarray
    gradient: np.ndarray
    curvature: np.ndarray


Objective: TypeAlias = Callable[[np.ndarray, np.ndarray], Derivatives]
FirstOrder: TypeAlias = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]  # no Hessian


@np.errstate(all="ignore")
def minimize(
    objective: Objective,
    start: np.ndarray,
    *,
    largest: Array,
    expected: Objective | None = None,
    lower: Array = -np.inf,
    upper: Array = np.inf,
    tolerance: float = 1e-10,
) -> np.ndarray:
    """The best parameters (B, P) within the bounds, by Levenberg and Marquardt's method.

    A fit ends when a Newton step would gain less than `tolerance`; that step is still taken. It is given up
    when a parameter's size passes `largest`, where rounding could pass for convergence. `expected` is the
    objective with the expected Hessian, which then takes the first step and shapes the damping.
    """
    solutions, rows, damping = np.full(start.shape, np.nan), np.arange(len(start)), np.zeros(len(start))
    lower, upper = np.broadcast_to(lower, start.shape), np.broadcast_to(upper, start.shape)
    largest, at = np.broadcast_to(largest, len(start)), np.clip(start, lower, upper)
    here = (expected or objective)(at, rows)
    information, enough = here.curvature, _SOLVED if expected else tolerance
    for _ in range(_MOST_STEPS):
        pinned = np.where(here.gradient > 0, at <= lower[rows], at >= upper[rows])
        step, damping = _damped_step(here, information[rows] if expected else None, damping, pinned)
        trial = np.clip(at - step, lower[rows], upper[rows])
        # A fit that runs off along a ridge also gains little, but its steps stay long.
        size = abs(at).max(-1)
        short, lost = abs(step).max(-1) <= 0.01 * size, size > largest[rows]
        done = (damping == 0) & (np.vecdot(step, here.gradient) < enough) & short & ~lost
        solutions[rows[done]] = trial[done]
        going = ~done & ~lost & (damping < _MOST_DAMPING) & np.isfinite(here.value)
        if not going.any():
            break
        if not going.all():
            rows, at, trial, damping = (each[going] for each in (rows, at, trial, damping))
            here = Derivatives(*(each[going] for each in here))
        there = objective(trial, rows)
        worse = ~(there.value < here.value + 1e-12 * np.maximum(abs(here.value), 1))
        for new, old in zip(there, here, strict=True):
            new[worse] = old[worse]
        here, at, enough = there, np.where(worse[:, None], at, trial), tolerance
        damping = np.where(worse, _raised(damping), damping / 4 * (damping > 0.05))
    return solutions


def _damped_step(
    here: Derivatives, metric: np.ndarray | None, damping: np.ndarray, pinned: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Add enough of the `metric` to make the Hessian positive definite. `pinned` parameters do not move."""
    step, damping, identity = np.full(here.gradient.shape, np.nan), damping.copy(), np.eye(pinned.shape[-1])
    unsolved = np.flatnonzero(np.isfinite(here.value))
    while len(unsolved):
        curvature, gradient, held = here.curvature[unsolved], here.gradient[unsolved], pinned[unsolved]
        added = identity * (abs(curvature) + 0.1) if metric is None else metric[unsolved]
        curvature += damping[unsolved, None, None] * added
        if held.any():
            curvature = np.where(held[:, :, None] | held[:, None, :], identity, curvature)
            gradient = np.where(held, 0, gradient)
        step[unsolved] = solve_positive(curvature, gradient[..., None])[..., 0]
        unsolved = unsolved[np.isnan(step[unsolved, 0])]
        damping[unsolved] = _raised(damping[unsolved])
        unsolved = unsolved[damping[unsolved] < _MOST_DAMPING]
    return step, damping


def _raised(damping: np.ndarray) -> np.ndarray:
    return np.maximum(4 * damping, 0.2)


@np.errstate(all="ignore")
def refit_nearby(
    objective: FirstOrder, start: np.ndarray, inverse_hessian: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Quick fits to data sets that resemble one whose fit has this `inverse_hessian` (P, P), as resamples do.

    That Hessian serves for all, so a step costs one matrix-vector product and no solve. Returns the
    parameters reached (B, P) and which fits settled; `minimize` can take the others on from there.
    """
    found, at = start.copy(), start
    rows: np.ndarray = np.arange(len(start))
    settled, moving = np.zeros(len(start), dtype=bool), np.ones(len(start), dtype=bool)
    value, gradient = objective(at, rows)
    step = gradient @ inverse_hessian
    length: np.ndarray = np.ones((len(start), 1))
    tolerance = _SETTLED * abs(step).max(-1) + _ROUNDING
    for _ in range(_MOST_QUICK_STEPS):
        trial = at - length * step
        trial_value, trial_gradient = objective(trial, rows)
        better = moving & (trial_value <= value + 1e-13 * start.shape[-1])
        # Barzilai and Borwein's step length corrects for each data set's own curvature.
        ratio = np.vecdot(step, gradient) / np.vecdot(step, gradient - trial_gradient)
        length = np.where(better[:, None], np.clip(length * abs(ratio[:, None]), 0.2, 5), length / 3)
        at, gradient, step = (
            np.where(better[:, None], new, old)
            for new, old in (
                (trial, at),
                (trial_gradient, gradient),
                (trial_gradient @ inverse_hessian, step),
            )
        )
        value = np.where(better, trial_value, value)
        done = moving & (abs(step).max(-1) < tolerance[rows])
        settled[rows[done]], found[rows[done]] = True, (at - step)[done]
        moving &= ~done
        if not moving.any():
            break
        if moving.mean() < 0.5:
            rows, at, value, gradient, step, length, moving = (
                each[moving] for each in (rows, at, value, gradient, step, length, moving)
            )
    found[rows[moving]] = at[moving]
    return found, settled


def of_batch(data: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`data[rows]` for an objective, without a copy while every fit is still going."""
    return data if len(rows) == len(data) else data[rows]


def hessian_by_differences(
    gradient: Callable[[np.ndarray], np.ndarray], parameters: np.ndarray
) -> np.ndarray:
    """(..., P) -> (..., P, P). `gradient` takes nudged copies of the parameters: (..., P + 1, P)."""
    size = parameters.shape[-1]
    gradients = gradient(parameters[..., None, :] + _NUDGE * np.eye(size + 1, size))
    slopes = (gradients[..., :-1, :] - gradients[..., -1:, :]) / _NUDGE
    return (slopes + slopes.mT) / 2


def inverse_at_minimum(hessian: np.ndarray, free: np.ndarray, flattest: float) -> np.ndarray | None:
    """The inverse Hessian of the `free` parameters, with 0 for the others.

    None on a ridge, where the least curvature is at most the share `flattest` of the greatest.
    """
    curvatures, directions = np.linalg.eigh(hessian[np.ix_(free, free)])
    if free.any() and curvatures[0] <= flattest * curvatures[-1]:
        return None
    inverse = np.zeros_like(hessian)
    inverse[np.ix_(free, free)] = directions / curvatures @ directions.T
    return inverse
