"""Maximum likelihood for a batch of data sets: one scoring step, then damped Newton steps. No bounds."""

from dataclasses import dataclass, field

import numpy as np

from fastrel._engine.arrays import pad_rows
from fastrel._engine.backend import Backend
from fastrel._panel.likelihood import Moments, Objective, Slopes, slopes, solve_positive
from fastrel._panel.models import Model

_MOST_STEPS = 60
_MOST_DAMPING = 1e8
_LARGEST_PARAMETER = 100  # times the largest variance; further out, rounding can pass for convergence
_SOLVED = 1e-18  # scoring converges only linearly, so its step is the last only if the start is exact
_CELLS_IN_CACHE = 2**18


@dataclass(frozen=True)
class Fitter:
    """`present` (P, W) is 1 where a pattern of missed waves has the wave.

    A fit ends when a Newton step would gain less than `tolerance`. That step is still taken, which leaves a
    relative error of about the same size.
    """

    present: np.ndarray
    backend: Backend = field(default_factory=Backend)
    tolerance: float = 1e-10

    @property
    def cells_per_fit(self) -> int:
        n_patterns, n_waves = self.present.shape
        return n_waves**2 * (n_patterns + n_waves**2)

    @property
    def _fits_per_call(self) -> int:
        most = self.backend.tile_cells // (8 * self.cells_per_fit)
        if self.backend.platform == "cpu":  # stay in cache, unless so few would fit that calls cost more
            most = min(most, max(_CELLS_IN_CACHE // self.cells_per_fit, 16))
        return min(max(most, 1), 4096)

    def slopes(self, model: Model, free: np.ndarray, moments: Moments, *, expected: bool) -> Slopes:
        step, pieces = self._fits_per_call, []
        for start in range(0, len(free), step):
            at, some = free[start : start + step], moments.take(slice(start, start + step))
            if self.backend.jit:
                at, some = pad_rows(at, step), Moments(*(pad_rows(each, step) for each in some))
            pieces.append(self.backend.call(slopes, Objective(model, expected), at, self.present, some))
        return Slopes(*(np.concatenate(each)[: len(free)] for each in zip(*pieces, strict=True)))

    def fit(self, model: Model, start: np.ndarray, moments: Moments) -> np.ndarray:
        """The best free parameters (B, n_free), NaN where the search did not converge.

        Each fit stops on its own, so none depends on which others share its batch.
        """
        solutions = np.full(start.shape, np.nan)
        active, free, damping = np.arange(len(start)), start, np.zeros(len(start))
        squares = np.einsum("bpww->bw", moments.products) / moments.difference_shares
        largest = _LARGEST_PARAMETER * np.maximum(squares, moments.difference).max(-1)
        here = self.slopes(model, free, moments, expected=True)
        fisher, tolerance = here.curvature, _SOLVED
        for _ in range(_MOST_STEPS):
            step, damping = _damped_step(here, fisher, damping)
            # A fit that runs off along a ridge also gains little, but its steps stay long.
            size = abs(free).max(-1)
            short, lost = abs(step).max(-1) < 0.01 * size, size > largest[active]
            done = (damping == 0) & (np.vecdot(step, here.gradient) < tolerance) & short & ~lost
            solutions[active[done]] = (free - step)[done]
            going = ~done & ~lost & (damping < _MOST_DAMPING) & np.isfinite(here.value)
            if not going.any():
                break
            if not going.all():
                active, free, step, damping, fisher = (
                    each[going] for each in (active, free, step, damping, fisher)
                )
                here, moments = Slopes(*(each[going] for each in here)), moments.take(going)
            there = self.slopes(model, free - step, moments, expected=False)
            worse = ~(there.value < here.value + 1e-12)
            for new, old in zip(there, here, strict=True):
                new[worse] = old[worse]
            here, free, tolerance = there, np.where(worse[:, None], free, free - step), self.tolerance
            damping = np.where(worse, _raised(damping), damping / 4 * (damping > 0.05))
        return solutions


def _damped_step(here: Slopes, fisher: np.ndarray, damping: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Add enough of the expected curvature to make the observed one positive (Levenberg-Marquardt)."""
    step, damping = np.full(here.gradient.shape, np.nan), damping.copy()
    at = np.flatnonzero(np.isfinite(here.value))
    while len(at):
        curvature = here.curvature[at] + damping[at, None, None] * fisher[at]
        step[at] = solve_positive(curvature, here.gradient[at, :, None])[..., 0]
        at = at[np.isnan(step[at, 0])]
        damping[at] = _raised(damping[at])
        at = at[damping[at] < _MOST_DAMPING]
    return step, damping


def _raised(damping: np.ndarray) -> np.ndarray:
    return np.maximum(4 * damping, 0.2)
