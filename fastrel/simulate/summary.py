"""An estimator's bias, RMSE, coverage and width over many samples, each with its Monte Carlo error."""

import numpy as np

from fastrel.simulate.protocol import Estimate


def as_columns(estimate: Estimate, reliability: float) -> np.ndarray:
    """(5, n_samples): value, low, high, target, reliability. An absent limit is infinite."""
    reliability_ = reliability if estimate.reliability is None else estimate.reliability
    columns = (
        estimate.value,
        -np.inf if estimate.low is None else estimate.low,
        np.inf if estimate.high is None else estimate.high,
        reliability_ if estimate.target is None else estimate.target,
        reliability_,
    )
    return np.array(np.broadcast_arrays(*columns), dtype=float)


def summarise_samples(columns: np.ndarray) -> dict[str, float]:
    """Over the samples in which the estimate is defined. An undefined interval there counts as a miss."""
    defined = np.isfinite(columns[0])
    value, low, high, target, reliability = columns[:, defined]
    has_limits = not (np.all(low == -np.inf) and np.all(high == np.inf))

    def covered(truth: np.ndarray) -> np.ndarray:
        return np.where(has_limits & np.isfinite(truth), (low <= truth) & (truth <= high), np.nan)

    with np.errstate(all="ignore"):
        widths = high - low
        squared = _mean("rmse", (value - reliability) ** 2)
        rmse = np.sqrt(squared["rmse"])
        return {
            "reliability": float(reliability.sum() / len(value)),
            "mean": float(value.sum() / len(value)),
            **_mean("bias", value - reliability),
            "rmse": float(rmse),
            "rmse_se": float(squared["rmse_se"] / (2 * rmse)),
            "target": float(target.sum() / len(value)),
            **_mean("target_bias", value - target),
            **_mean("coverage", covered(target)),
            **_mean("reliability_coverage", covered(reliability)),
            **_mean("width", widths[np.isfinite(widths)]),
            "n_undefined": int(np.sum(~defined)),
        }


def _mean(name: str, values: np.ndarray) -> dict[str, float]:
    n, mean = len(values), values.sum() / len(values)
    return {name: float(mean), f"{name}_se": float(np.sqrt(np.sum((values - mean) ** 2) / (n * (n - 1))))}
