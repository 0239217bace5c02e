"""Maximum-likelihood fits of all the models: to the sample, and again to resamples or random splits of it."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from fastrel._compute.arrays import pad_rows, spans
from fastrel._compute.backend import Backend, choose_backend
from fastrel._compute.progress import counted
from fastrel._compute.settings import Settings
from fastrel._compute.tiles import n_cores, run_tiles
from fastrel._inference.minimize import Derivatives, minimize
from fastrel._methods.panel.likelihood import Likelihood, PanelMoments, derivatives
from fastrel._methods.panel.models import Model, reliabilities_alone
from fastrel._methods.panel.scores import Observed

_LARGEST_PARAMETER = 100  # times the largest variance; further out, rounding can pass for convergence
_REFIT_TOLERANCE = 1e-6
# In units of `Fitter.cells_per_fit`:
_CELLS_IN_CACHE, _THREADS_FROM_CELLS, _COSTLY_CELLS, _SLOW_CELLS = 2**18, 2**22, 8000, 2**19
_SECONDS_PER_CELL = 2e-7  # for all models to converge
_COMPILATIONS = 100  # JAX must repay a dozen long compilations here, not one short one


@dataclass(frozen=True)
class Fitter:
    """`present` (P, W) is 1 where a pattern of missed waves has the wave.

    `tolerance` is the minimiser's, and about the relative error that it leaves.
    """

    present: np.ndarray
    backend: Backend = field(default_factory=Backend)
    tolerance: float = 1e-10

    @property
    def cells_per_fit(self) -> int:
        n_patterns, n_waves = self.present.shape
        return n_waves**2 * (n_patterns + n_waves**2)

    @property
    def costly(self) -> bool:
        """A fit takes milliseconds or more: from ten waves on, or seven if most patterns of gaps occur."""
        return self.cells_per_fit > _COSTLY_CELLS

    @property
    def _fits_per_call(self) -> int:
        most = self.backend.tile_cells // (8 * self.cells_per_fit)
        if self.backend.platform == "cpu":  # stay in cache, unless so few would fit that calls cost more
            most = min(most, max(_CELLS_IN_CACHE // self.cells_per_fit, 16))
        return min(max(most, 1), 4096)

    def fit(self, model: Model, start: np.ndarray, moments: PanelMoments) -> np.ndarray:
        """The best free parameters (B, n_free), NaN where the search did not converge. None is bounded."""

        def objective(free: np.ndarray, rows: np.ndarray, expected: bool = False) -> Derivatives:
            own = moments if len(rows) == len(start) else moments.take(rows)
            step, pieces = self._fits_per_call, []
            for span in spans(len(free), step):
                at, some = free[span], own.take(span)
                if self.backend.jit:
                    at, some = pad_rows(at, step), PanelMoments(*(pad_rows(each, step) for each in some))
                pieces.append(self.backend.call(derivatives, (model, expected), at, self.present, some))
            return Derivatives(*(np.concatenate(each)[: len(free)] for each in zip(*pieces, strict=True)))

        expected, largest = partial(objective, expected=True), _largest_parameter(moments)
        return minimize(objective, start, largest=largest, expected=expected, tolerance=self.tolerance)

    def first_fit(self, model: Model, starts: Iterable[np.ndarray], moments: PanelMoments) -> np.ndarray:
        """For each data set, from the first of the `starts` (B, n_free) that converges."""
        found = np.full((len(moments.shares), model.basis.shape[1]), np.nan)
        for start in starts:
            unsolved = np.flatnonzero(np.isnan(found[:, 0]))
            found[unsolved] = self.fit(model, start[unsolved], moments.take(unsolved))
            if not np.isnan(found).any():
                break
        return found

    def best_fit(self, model: Model, starts: Iterable[np.ndarray], moments: PanelMoments) -> np.ndarray:
        """For one data set, the best from all the `starts`, since the likelihood can have several peaks."""
        start = np.vstack(list(starts))
        repeated = moments.take(np.zeros(len(start), dtype=int))
        found = self.fit(model, start, repeated)
        values = np.nan_to_num(Likelihood(model, found, self.present, repeated).value, nan=np.inf)
        # The first of the best, so that rounding does not choose between equal peaks.
        return found[[np.argmax(values <= values.min() + 1e-9)]]


@dataclass(frozen=True)
class Fits:
    """The sample's fits, from which refits start. A table has a row of `Figures` for each of the `names`."""

    fitter: Fitter
    models: dict[str, Model]
    moments: PanelMoments
    free: dict[str, np.ndarray]  # each model's parameters (1, n_free), NaN if it did not converge

    @classmethod
    def of(cls, observed: Observed, models: dict[str, Model]) -> "Fits":
        fitter, moments = Fitter(observed.present), observed.moments
        free: dict[str, np.ndarray] = {}
        cov, progress = moments.pairwise_covariance(observed.present), None if fitter.costly else False
        for name, model in counted(models.items(), len(models), "Fitting", "model", progress):
            if name == "GSSEV":
                starts = [_from_ssev(model, models["SSEV"], free["SSEV"], moments)]
            else:
                starts = [model.from_moments(cov, moments.difference), *_plain_starts(model, cov, moments)]
            # A closed form is exact when no wave is missed, and very many waves pin the parameters down well.
            exact = _is_saturated(name, model) and len(observed.present) == 1
            fit = fitter.first_fit if exact or fitter.cells_per_fit > _SLOW_CELLS else fitter.best_fit
            free[name] = fit(model, starts, moments)
        return cls(fitter, models, moments, free)

    def likelihood(self, name: str) -> Likelihood:
        """Of this model, at its fit."""
        return Likelihood(self.models[name], self.free[name], self.fitter.present, self.moments)

    @property
    def names(self) -> list[str]:
        """ALPHA needs no fit, but like the GS models it needs items."""
        names = list(self.models)
        return [*names[:2], "ALPHA", *names[2:]] if "GS" in names else names

    @cached_property
    def table(self) -> np.ndarray:
        """(estimators, 5W)."""
        return self.tables(self.free, self._alphas(self.moments))[0]

    def tables(self, free: dict[str, np.ndarray], alphas: np.ndarray) -> np.ndarray:
        """(B, estimators, 5W), from each model's parameters (B, n_free) and each wave's alpha (B, W)."""
        rows = {name: model.figures(free[name]) for name, model in self.models.items()}
        rows["ALPHA"] = reliabilities_alone(alphas)
        return np.stack([rows[name] for name in self.names], axis=1)

    def _alphas(self, moments: PanelMoments) -> np.ndarray:
        return 1 - moments.alpha_error / moments.pairwise_covariance(self.fitter.present).diagonal(0, 1, 2)

    @np.errstate(all="ignore")
    def _refit(self, moments_of: Callable[[np.ndarray], PanelMoments], rows: np.ndarray) -> np.ndarray:
        moments, free = moments_of(rows), dict[str, np.ndarray]()
        cov = moments.pairwise_covariance(self.fitter.present)
        for name, model in self.models.items():
            if np.isnan(self.free[name]).any():
                free[name] = np.full((len(cov), model.basis.shape[1]), np.nan)
            elif name == "GSSEV":
                free[name] = _from_ssev(model, self.models["SSEV"], free["SSEV"], moments)
            elif _is_saturated(name, model) and len(self.fitter.present) == 1:
                exact = model.from_moments(cov, moments.difference)
                moderate = abs(exact).max(-1) <= _largest_parameter(moments)
                free[name] = np.where(moderate[:, None], exact, np.nan)
            else:
                starts = self._starts(name, free, cov, moments.difference)
                free[name] = self.fitter.first_fit(model, starts, moments)
        return self.tables(free, self._alphas(moments))

    def _starts(
        self, name: str, free: dict[str, np.ndarray], cov: np.ndarray, difference: np.ndarray
    ) -> Iterator[np.ndarray]:
        """The most promising first. Saturated models all imply the covariances that SSEV has found."""
        model = self.models[name]
        if _is_saturated(name, model) and name != "SSEV":
            yield model.from_moments(self.models["SSEV"].covariance(free["SSEV"]), difference)
        yield np.repeat(self.free[name], len(cov), axis=0)
        yield model.from_moments(cov, difference)

    def refit_all(
        self,
        moments_of: Callable[[np.ndarray], PanelMoments],
        batches: Iterable[np.ndarray],
        n_fits: int,
        settings: Settings,
        label: str,
    ) -> np.ndarray:
        """Tables for `n_fits` data sets that resemble the sample. Each is a row of one of the `batches`."""
        cells = self.fitter.cells_per_fit
        backend = choose_backend(settings, n_fits * cells * _SECONDS_PER_CELL / _COMPILATIONS)
        # Ctrl-C has to wait for a thread's tile, so slow fits stay on the caller's.
        threads = n_fits * cells > _THREADS_FROM_CELLS and cells <= _SLOW_CELLS
        workers = n_cores() if threads or settings.executor else 1
        size = max(1, min(-(-n_fits // workers), backend.tile_cells // (4 * cells)))
        tiles = (rows[some] for rows in batches for some in spans(len(rows), size))
        fits = replace(self, fitter=Fitter(self.fitter.present, backend, _REFIT_TOLERANCE))
        job, n_tiles = partial(fits._refit, moments_of), -(-n_fits // size)
        return np.concatenate(list(run_tiles(job, tiles, n_tiles, settings, label=label, threads=threads)))


def _largest_parameter(moments: PanelMoments) -> np.ndarray:
    """(B,). A solution beyond this counts as none."""
    squares = np.einsum("bpww->bw", moments.products) / moments.respondents
    return _LARGEST_PARAMETER * np.maximum(squares, moments.difference).max(-1)


def _is_saturated(name: str, model: Model) -> bool:
    return model.n_waves == 3 and name in ("SSEV", "SSTV", "GS")


def _from_ssev(model: Model, ssev: Model, solution: np.ndarray, moments: PanelMoments) -> np.ndarray:
    """GSSEV is SSEV with its one error variance divided into U, the pooled Var(D), and K."""
    links, true, error, _ = np.split(solution @ ssev.basis.T, ssev.cuts, axis=-1)
    unique = np.average(moments.difference, axis=-1, weights=moments.respondents, keepdims=True)
    return model.tied(links, true, np.broadcast_to(unique, error.shape), error[:, :1] - unique)


def _plain_starts(model: Model, cov: np.ndarray, moments: PanelMoments) -> Iterator[np.ndarray]:
    """Proper models of low to high reliability, whose likelihood is always defined."""
    variances = np.diagonal(cov, 0, 1, 2)
    correlations = np.diagonal(cov, 1, 1, 2) / np.sqrt(variances[:, 1:] * variances[:, :-1])
    for reliability in (0.5, 0.75, 0.95):
        true, error = (
            share * np.full_like(variances, variances.mean()) for share in (reliability, 1 - reliability)
        )
        links = np.clip(correlations / reliability, -0.95, 0.95) * true[:, 1:]
        yield model.tied(links, true, moments.difference if model.halves else error, error[:, :1] / 2)
