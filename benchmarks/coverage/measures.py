"""How often the band of `fastrel.measures` holds every measure's reliability at once, and its power."""

import sys
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import signal, special

import fastrel as fr
from benchmarks.coverage import Case
from fastrel.simulate import Batch, Estimate

_N_TRIALS, _SHIFT = 12, 0.3


@dataclass(frozen=True)
class Maps:
    """Neighbouring measures correlate .2 to .9. The last `skewed` share has lognormal scores and errors."""

    repeats: Any
    n_measures: int = 1000
    reliabilities: tuple[float, float] = (0.3, 0.95)
    skewed: float = 0.0
    sigma: float = 0.5
    binary: bool = False
    reliability, labels = np.nan, {"model": "maps"}

    @property
    def n_repeats(self) -> int:
        return _N_TRIALS if self.repeats == "trials" else 2

    @property
    def cells_per_person(self) -> int:
        return self.n_repeats * self.n_measures

    @property
    def estimators(self) -> dict[str, Any]:
        return {"band": self._held}

    @property
    def _true_sd(self) -> np.ndarray:
        """Against an error SD of 1."""
        reliability = np.linspace(*self.reliabilities, self.n_measures)
        return np.sqrt(reliability / (1 - reliability) / (_N_TRIALS if self.repeats == "trials" else 1))

    @property
    def truth(self) -> dict[str, np.ndarray]:
        true, error, shift = self._true_sd**2, 1.0, _SHIFT**2 / 2
        if self.binary:
            z, weights = np.polynomial.hermite_e.hermegauss(80)
            chances, weights = special.ndtr(0.7 + np.outer(self._true_sd, z)), weights / weights.sum()
            mean, square = chances @ weights, chances**2 @ weights
            true, error, shift = square - mean**2, mean - square, 0
        if self.repeats == "trials":
            return {"split_half": true / (true + error / _N_TRIALS)}
        return {"ICC2": true / (true + error + shift), "ICC3": true / (true + error)}

    def _standard(self, generator: np.random.Generator, *shape: int) -> np.ndarray:
        noise = np.array_split(generator.standard_normal((*shape, self.n_measures)), 4, axis=-1)
        blocks = []
        for block, r in zip(noise, (0.2, 0.9, 0.5, 0.7), strict=True):
            block[..., 1:] *= np.sqrt(1 - r**2)
            blocks.append(signal.lfilter([1], [1, -r], block))
        values, variance = np.concatenate(blocks, axis=-1), self.sigma**2
        skewed = values[..., round(self.n_measures * (1 - self.skewed)) :]
        skewed[:] = np.expm1(self.sigma * skewed - variance / 2) / np.sqrt(np.expm1(variance))
        return values

    def draw(self, generator: np.random.Generator, n_samples: int, n_people: int) -> np.ndarray:
        true = self._true_sd * self._standard(generator, n_samples, n_people, 1)
        errors = self._standard(generator, n_samples, n_people, self.n_repeats)
        if self.binary:
            return true + errors > -0.7
        if self.skewed:  # some people are noisier than others
            errors *= generator.lognormal(-(0.3**2), 0.3, (n_samples, n_people, 1, 1))
        return true + errors + (self.repeats == "sessions") * np.arange(self.n_repeats)[:, None] * _SHIFT

    def _held(self, batch: Batch) -> dict[str, Estimate]:
        """The value is the power: the share of the measures over .85 that are shown to lie above .6.

        The limits are the band's least margins below and above the truth, so they cover 0 if it holds.
        """
        results, found = [fr.measures(each, repeats=self.repeats) for each in batch.data], {}
        for name, truth in self.truth.items():
            low, high = np.swapaxes([each.bands[name] for each in results], 0, 1)
            power = np.sum((low > 0.6) & (truth > 0.85), axis=1) / max(np.sum(truth > 0.85), 1)
            found[name] = Estimate(power, np.nanmax(low - truth, 1), np.nanmin(high - truth, 1), target=0.0)
        return found


def _study(model: Maps) -> fr.StudyResult:
    result = fr.study(model=model, n_people=(20, 50), n_samples=300, estimators="band", rng=12)
    print(result.table[["estimator", "n_people", "mean"]].rename(columns={"mean": "power"}), file=sys.stderr)
    return result


POPULATIONS: dict[str, dict[str, Any]] = {
    "1,000 normal": {},
    "1,000 skewed": {"skewed": 1},
    "900 normal, 100 very skewed": {"skewed": 0.1, "sigma": 0.8},
    "1,000 binary": {"binary": True, "reliabilities": (0.3, 0.9)},
    "1,000 unreliable, 0 to .3": {"reliabilities": (0, 0.3)},
    "1,000 very skewed": {"skewed": 1, "sigma": 0.8},
    "12 skewed": {"skewed": 1, "n_measures": 12},
}
CASES = [
    Case(f"Measures: band over {repeats}", name, partial(_study, Maps(repeats, **settings)))
    for repeats in ("trials", "sessions")
    for name, settings in POPULATIONS.items()
]
