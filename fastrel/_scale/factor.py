"""The maximum-likelihood one-factor model, C = ll' + diag(psi), fitted to many matrices at once.

Parameters are (..., 2 J): the loadings, then the error variances. As in lavaan they have no bounds, so an
error variance may come out negative (a Heywood case). A fit that finds no optimum is NaN.
"""

from typing import NamedTuple

import numpy as np

# A refit ends when its step is this share of its first, which is about the size of the sampling error.
_SETTLED, _ROUNDING = 1e-5, 1e-12
_MOST_QUICK_STEPS, _MOST_NEWTON_STEPS = 40, 100
_COMPONENTS, _MOST_SADDLES = 3, 3
_RUNAWAY = 1e3


class Anchor(NamedTuple):
    """One matrix's solution, from which the fits of matrices like it set out."""

    parameters: np.ndarray
    inverse_hessian: np.ndarray


def fit(matrix: np.ndarray) -> Anchor | None:
    """For one correlation matrix. Several factors give the likelihood several peaks; keep the highest."""
    starts = _starts(matrix)
    for _ in range(_MOST_SADDLES):
        matrices = np.broadcast_to(matrix, (len(starts), *matrix.shape))
        with np.errstate(all="ignore"):
            peaks = _newton(matrices, starts)
            misfit = discrepancy(matrices, peaks)[0]
        if not np.isfinite(misfit).any():
            return None
        best = peaks[np.argmax(misfit < misfit.min() + 1e-9)]
        curvatures, directions = np.linalg.eigh(hessian(matrix, best))
        if curvatures[0] > 1e-12 * curvatures[-1]:
            return Anchor(best, directions / curvatures @ directions.T)
        starts = best + np.outer([0.1, -0.1], directions[:, 0])
    return None  # a ridge, such as two correlated items among unrelated ones


def _starts(matrix: np.ndarray) -> np.ndarray:
    """The first principal component and, if others come near it, each of those and its blends with it."""
    values, vectors = (each[..., ::-1][..., :_COMPONENTS] for each in np.linalg.eigh(matrix))
    first, *others = (vectors * np.sqrt(np.maximum(values, 0))).T
    rivals = [each for each, value in zip(others, values[1:], strict=True) if value > values[0] / 3]
    blends = [(first + sign * each) / 2**0.5 for each in rivals for sign in (1, -1)]
    loadings = np.clip(0.9 * np.array([first, *rivals, *blends]), -0.9, 0.9)
    return np.concatenate([loadings, 1 - loadings**2], axis=-1)


def refit(matrices: np.ndarray, start: np.ndarray, inverse_hessian: np.ndarray) -> np.ndarray:
    """For matrices (B, J, J) near an anchor's, from `start` (B, 2 J).

    The anchor's Hessian serves for all of them, so a step costs one matrix-vector product and no solve.
    The few that this does not settle get Newton's method.
    """
    found, at = start.copy(), start
    rows: np.ndarray = np.arange(len(start))
    settled = np.zeros(len(start), dtype=bool)
    active, moving = matrices, np.ones(len(start), dtype=bool)
    with np.errstate(all="ignore"):
        misfit, slope = discrepancy(active, at)
        step = slope @ inverse_hessian
        tolerance = _SETTLED * abs(step).max(-1) + _ROUNDING
        length: np.ndarray = np.ones((len(start), 1))
        for _ in range(_MOST_QUICK_STEPS):
            trial = at - length * step
            trial_misfit, trial_slope = discrepancy(active, trial)
            better = moving & (trial_misfit <= misfit + 1e-13 * start.shape[-1])
            trial_step = trial_slope @ inverse_hessian
            # Barzilai and Borwein's step length corrects for this matrix's own curvature.
            ratio = np.vecdot(step, slope) / np.vecdot(step, slope - trial_slope)
            length = np.where(better[:, None], np.clip(length * abs(ratio[:, None]), 0.2, 5), length / 3)
            at, slope, step = (
                np.where(better[:, None], new, old)
                for new, old in ((trial, at), (trial_slope, slope), (trial_step, step))
            )
            misfit = np.where(better, trial_misfit, misfit)
            done = moving & (abs(step).max(-1) < tolerance[rows])
            settled[rows[done]], found[rows[done]] = True, (at - step)[done]
            moving &= ~done
            if not moving.any():
                break
            if moving.mean() < 0.5:
                rows, active, at, misfit, slope, step, length, moving = (
                    each[moving] for each in (rows, active, at, misfit, slope, step, length, moving)
                )
        if not settled.all():
            found[rows[moving]] = at[moving]
            found[~settled] = _newton(matrices[~settled], found[~settled])
    return found


def discrepancy(matrices: np.ndarray, parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """log|S| + tr(C inv(S)) for the model's matrix S, infinite unless S is positive definite; its gradient.

    By Woodbury's identity inv(S) = diag(1 / psi) - k w w', with w = l / psi and k = 1 / (1 + l'w).
    """
    loadings, errors = split(parameters)
    precision = 1 / errors
    w = loadings * precision
    k = 1 / (1 + np.vecdot(loadings, w))[..., None]
    cw = (matrices @ w[..., None])[..., 0]
    explained = k * np.vecdot(w, cw)[..., None]
    variances = np.diagonal(matrices, axis1=-2, axis2=-1) * precision
    value = np.sum(np.log(abs(errors)) + variances, axis=-1) - (np.log(abs(k)) + explained)[..., 0]
    proper = np.count_nonzero(errors < 0, axis=-1) == (k[..., 0] < 0)
    pull, fitted = cw * precision, (1 + explained) * w
    gradient = [2 * k * (fitted - pull), precision * (1 - variances) + k * w * (2 * pull - fitted)]
    return np.where(proper & np.isfinite(value), value, np.inf), np.concatenate(gradient, axis=-1)


def hessian(matrices: np.ndarray, parameters: np.ndarray) -> np.ndarray:
    """Of `discrepancy`: (..., 2 J, 2 J)."""
    loadings, errors = split(parameters)
    column, row = loadings[..., :, None], loadings[..., None, :]
    w = (loadings / errors)[..., None]
    inverse = np.eye(w.shape[-2]) / errors[..., None] - w * w.mT / (1 + row @ w)
    sandwich = inverse @ matrices @ inverse
    other = 2 * sandwich - inverse
    p, m = inverse @ column, other @ column
    by_loadings = p * m.mT + m * p.mT + row @ m * inverse + row @ p * other + 2 * (inverse - sandwich)
    mixed = inverse * m.mT + other * p.mT
    return np.block([[by_loadings, mixed], [mixed.mT, inverse * other]])


def split(parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    n_items = parameters.shape[-1] // 2
    return parameters[..., :n_items], parameters[..., n_items:]


def _newton(matrices: np.ndarray, start: np.ndarray) -> np.ndarray:
    """Levenberg and Marquardt's damping: a step that does not improve the fit is retried shorter."""
    found, rows, at = np.full_like(start, np.nan), np.arange(len(start)), start
    misfit, slope = discrepancy(matrices, at)
    damping = np.full(len(start), 0.1)
    diagonal = np.arange(start.shape[-1])
    for _ in range(_MOST_NEWTON_STEPS):
        curvature = hessian(matrices, at)
        curvature[:, diagonal, diagonal] += damping[:, None] * (abs(curvature[:, diagonal, diagonal]) + 0.1)
        step = _solve(curvature, slope)
        trial_misfit, trial_slope = discrepancy(matrices, at - step)
        # Near an error variance of 0, rounding hides the last gains; a step this short cannot go wrong.
        tiny = abs(step).max(-1) < 1e-5
        better = (trial_misfit < misfit) | (tiny & np.isfinite(trial_misfit))
        at, slope = np.where(better[:, None], at - step, at), np.where(better[:, None], trial_slope, slope)
        misfit = np.where(better, trial_misfit, misfit)
        done = better & (abs(step).max(-1) < 1e-8) & (abs(slope).max(-1) < 1e-3)
        damping = np.where(better, damping / 6, np.maximum(damping * 5, 1e-6))
        found[rows[done]] = at[done]
        going = ~done & (abs(at).max(-1) < _RUNAWAY) & (damping < 1e8)
        if not going.any():
            break
        if not going.all():
            rows, matrices, at, misfit, slope, damping = (
                each[going] for each in (rows, matrices, at, misfit, slope, damping)
            )
    return found


def _solve(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    try:
        return np.linalg.solve(matrices, vectors[..., None])[..., 0]
    except np.linalg.LinAlgError:  # NumPy fails the whole batch for one singular matrix
        singular = np.linalg.slogdet(matrices).sign == 0
        usable = np.where(singular[:, None, None], np.eye(matrices.shape[-1]), matrices)
        return np.where(singular[:, None], np.nan, _solve(usable, vectors))
