"""Populations of item scores whose true reliability is known, and `fastrel.simulate.items`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from fastrel._compute.limits import MAX_ITEMS, refuse_above
from fastrel._inference.alpha import alpha_from_cov
from fastrel._load.matrices import load_covariance
from fastrel._messages import InputError, option
from fastrel._methods.polychoric import answer_variances, mehler_terms
from fastrel._options import Options, in_range, one_of, proportion, whole_number
from fastrel.simulate.protocol import Estimator, one_sample

# Each model's own settings and their defaults. A pair of loadings is a range.
MODELS: dict[str, dict[str, Any]] = {
    "parallel": {"loadings": 0.6},
    "tau-equivalent": {"loadings": 0.6},
    "congeneric": {"loadings": (0.45, 0.75)},
    "facets": {"loadings": 0.65, "n_facets": 3, "facet_correlation": 0.3},
    "correlated-errors": {"loadings": 0.6, "error_correlation": 0.3},
    "specific-factors": {"loadings": 0.6, "specific_share": 0.3},
    "covariance": {"covariance": None, "errors": None},
}
RESPONSES = ("normal", "likert", "skewed", "binary")
_MOST_CORRELATED = 0.999
_LIKERT_SHARES = {"likert": (0.1, 0.2, 0.4, 0.2, 0.1), "skewed": (0.5, 0.25, 0.13, 0.08, 0.04)}
_LOGNORMAL_SIGMA, _T_DF = 0.6, 5
# Each draws true scores of mean 0 and variance 1.
_TRUE_SCORES: dict[str, Callable[[np.random.Generator, tuple[int, int]], np.ndarray]] = {
    "exponential": lambda generator, shape: generator.standard_exponential(shape) - 1,
    "lognormal": lambda generator, shape: (
        (generator.lognormal(-(_LOGNORMAL_SIGMA**2) / 2, _LOGNORMAL_SIGMA, shape) - 1)
        / np.sqrt(np.expm1(_LOGNORMAL_SIGMA**2))
    ),
    "heavy-tailed": lambda generator, shape: generator.standard_t(_T_DF, shape) * np.sqrt(1 - 2 / _T_DF),
}


@dataclass(frozen=True, eq=False)
class ItemModel:
    """True scores plus normal errors, perhaps cut into categories, and perhaps with answers missing."""

    labels: Mapping[str, Any]
    latent: np.ndarray  # the covariances before cutting
    errors: np.ndarray | None  # the part of them that a retest would not share
    responses: str
    missing: float
    true_scores: str = "normal"
    break_off: float = 0.0

    @property
    def cells_per_person(self) -> int:
        return len(self.latent)

    @cached_property
    def covariance(self) -> np.ndarray:
        """Of the observed answers."""
        if self.responses == "normal":
            return self.latent
        return observed_covariance(self.latent, self._cuts)

    @cached_property
    def reliability(self) -> float:
        """The correlation of the total with the total of a retest that has new errors."""
        if self.errors is None:
            return np.nan
        true = self.latent - self.errors
        shared = true if self.responses == "normal" else after_cutting(true, self.latent, self._cuts)
        return float(shared.sum() / self.covariance.sum())

    @property
    def alpha(self) -> float:
        return float(alpha_from_cov(self.covariance))

    @property
    def estimators(self) -> Mapping[str, Estimator]:
        from fastrel.simulate.item_estimators import ItemEstimators

        return ItemEstimators(self.covariance, gaps=bool(self.missing or self.break_off))

    def draw(self, generator: np.random.Generator, n_samples: int, n_people: int) -> np.ndarray:
        """(n_samples, n_people, n_items), with NaN for a missing cell."""
        shape = (n_samples * n_people, len(self.latent))
        if self.true_scores == "normal" or self.errors is None:
            scores = generator.standard_normal(shape) @ np.linalg.cholesky(self.latent).T
        else:
            scores = _TRUE_SCORES[self.true_scores](generator, shape) @ _factors(self.latent - self.errors)
            scores += generator.standard_normal(shape) @ _factors(self.errors)
        if self.responses != "normal":
            scores[:] = in_categories(scores, self._cuts * np.sqrt(self.latent.diagonal())[:, None])
        if self.break_off:
            stop_halfway(scores, self.break_off, generator)
        if self.missing:
            scores[generator.random(shape) < self.missing] = np.nan
        return scores.reshape(n_samples, n_people, -1)

    @cached_property
    def _cuts(self) -> np.ndarray:
        return thresholds(self.responses, len(self.latent))


def thresholds(responses: str, n_items: int) -> np.ndarray:
    """Where each item's standard normal score is cut: (n_items, categories - 1)."""
    if responses == "binary":
        return -special.ndtri(np.linspace(0.2, 0.8, n_items))[:, None]
    return np.tile(special.ndtri(np.cumsum(_LIKERT_SHARES[responses][:-1])), (n_items, 1))


def in_categories(scores: np.ndarray, cuts: np.ndarray) -> np.ndarray:
    """0 or 1 for binary items, and 1 to 5 for the others. `cuts` are in the units of `scores`."""
    counted = np.full(scores.shape, cuts.shape[1] > 1, dtype=np.int8)
    for cut in cuts.T:
        counted += scores > cut
    return counted


def observed_covariance(latent: np.ndarray, cuts: np.ndarray) -> np.ndarray:
    """Of the answers, from that of the normal scores behind them."""
    between_items = after_cutting(latent - np.diag(latent.diagonal()), latent, cuts)
    return between_items + np.diag(answer_variances(cuts))


def after_cutting(shared: np.ndarray, latent: np.ndarray, cuts: np.ndarray) -> np.ndarray:
    """The covariances between two sets of answers whose normal scores have the part `shared` in common."""
    spread = np.sqrt(latent.diagonal())
    correlations = shared / np.outer(spread, spread)
    if abs(correlations).max() > _MOST_CORRELATED:
        raise InputError(
            f"With {option('responses')} in categories, no item may correlate above {_MOST_CORRELATED} with "
            "another or with its own retest. Give the items more error."
        )
    return answer_covariances(correlations, cuts)


def answer_covariances(correlations: np.ndarray, cuts: np.ndarray) -> np.ndarray:
    """Covariances of answers whose normal scores have these correlations, none beyond _MOST_CORRELATED.

    This is Mehler's expansion in Hermite polynomials, summed until its terms fall below rounding error.
    """
    n_terms = 1 + int(np.log(1e-16) / np.log(np.clip(abs(correlations).max(), 0.01, _MOST_CORRELATED)))
    covariances, power = np.zeros_like(correlations), np.ones_like(correlations)
    for term in mehler_terms(cuts, n_terms):
        power *= correlations
        covariances += power * np.outer(term, term)
    return covariances


def _factors(covariance: np.ndarray) -> np.ndarray:
    """F with F'F = covariance. Each row raises the total, so a skewed factor skews the total alike."""
    variances, directions = np.linalg.eigh(covariance)
    return (directions * np.sqrt(np.maximum(variances, 0)) * np.where(directions.sum(0) < 0, -1, 1)).T


def stop_halfway(scores: np.ndarray, share: float, generator: np.random.Generator) -> None:
    """Blank the second half of about this share of the rows (people, items), in place.

    Those with a high total on the first half are the likeliest to stop; or, for a negative share, the low.
    """
    half = scores.shape[1] // 2
    first_half = np.nansum(scores[:, :half], axis=1)
    standardized = (first_half - first_half.mean()) / (first_half.std() or 1)
    urge = 0.8 * np.sign(share) * standardized + 0.6 * generator.standard_normal(len(scores))
    scores[urge > special.ndtri(1 - abs(share)), half:] = np.nan


def item_model(
    model: str = "congeneric",
    n_items: int | None = None,
    *,
    responses: str = "normal",
    missing: float = 0.0,
    reliability: float | None = None,
    true_scores: str = "normal",
    break_off: float = 0.0,
    **settings: Any,
) -> ItemModel:
    """A population to pass to `fastrel.study`. The arguments are those of `fastrel.simulate.items`.

    Examples
    --------
    >>> import fastrel as fr
    >>> round(fr.simulate.item_model("congeneric", 10, responses="skewed").alpha, 3)
    0.809
    """
    model = one_of("model", model.replace("_", "-") if isinstance(model, str) else model, MODELS)
    responses = one_of("responses", responses, RESPONSES)
    missing = in_range("missing", missing, 0, 0.9)
    true_scores = one_of("true_scores", true_scores, ["normal", *_TRUE_SCORES])
    break_off = in_range("break_off", break_off, -0.9, 0.9)
    if unknown := [name for name in settings if name not in MODELS[model]]:
        raise InputError(f"The {model} model has no {unknown[0]!r}; it takes {', '.join(MODELS[model])}.")
    if n_items is not None:
        n_items = whole_number("n_items", n_items, 2)
        refuse_above(n_items, MAX_ITEMS, "items", f"Lower {option('n_items')}.")
    if model == "covariance":
        latent = _as_population_matrix(settings.get("covariance"), n_items)
        errors = _as_error_covariance(settings.get("errors"), latent)
    else:
        latent, errors = _factor_model(model, n_items or 10, **MODELS[model] | settings)
    if true_scores != "normal" and (responses != "normal" or errors is None):
        raise InputError(f"{option('true_scores')} needs continuous responses, and errors that are known.")
    shown: dict[str, Any] = {name: value for name, value in settings.items() if np.isscalar(value)}
    labels = {"model": model, "responses": responses, "n_items": len(latent), "missing": missing, **shown}
    if reliability is not None:
        reliability = proportion("reliability", reliability)
    if_given = {"true_scores": true_scores, "break_off": break_off, "set_reliability": reliability}
    labels |= {name: value for name, value in if_given.items() if value not in ("normal", 0, None)}
    population = ItemModel(labels, latent, errors, responses, missing, true_scores, break_off)
    return population if reliability is None else _with_reliability(population, reliability)


def _factor_model(
    model: str,
    n_items: int,
    loadings: Any,
    n_facets: int = 1,
    facet_correlation: float = 0.0,
    error_correlation: float = 0.0,
    specific_share: float = 0.0,
) -> tuple[np.ndarray, np.ndarray]:
    """The covariances of the items, and of their errors."""
    weights = _as_loadings(loadings, n_items, equal=model in ("parallel", "tau-equivalent"))
    position = np.arange(n_items)
    if (n_facets := whole_number("n_facets", n_facets, 1)) > n_items:
        raise InputError(f"{n_items} items cannot make {n_facets} facets. Lower 'n_facets'.")
    facet = position * n_facets // n_items
    between = in_range("facet_correlation", facet_correlation, 0, 1)
    common = np.outer(weights, weights) * np.where(np.equal.outer(facet, facet), 1, between)
    unique = (1 - weights**2) * (np.linspace(0.4, 1.6, n_items) if model == "tau-equivalent" else 1)
    specific = in_range("specific_share", specific_share, 0, 0.99) * unique
    lag = abs(position[:, None] - position)
    lagged = in_range("error_correlation", error_correlation, -0.99, 0.99) ** lag
    spread = np.sqrt(unique - specific)
    errors = np.outer(spread, spread) * lagged
    return common + np.diag(specific) + errors, errors


def _with_reliability(population: ItemModel, reliability: float) -> ItemModel:
    """Scale the errors until the observed total has this reliability."""
    from scipy.optimize import brentq

    if (errors := population.errors) is None:
        raise InputError(
            f"{option('reliability')} scales the errors of a matrix, so it needs {option('errors')}."
        )
    true = population.latent - errors

    def scaled(log_factor: float) -> ItemModel:
        new_errors = np.exp(log_factor) * errors
        return replace(population, latent=true + new_errors, errors=new_errors)

    # Cutting into categories only loses reliability, so the answer for normal items bounds the search.
    with np.errstate(divide="ignore"):
        log_factor = np.log(true.sum() / errors.sum() * (1 / reliability - 1))
    if not np.isfinite(log_factor):
        raise InputError(f"{option('reliability')} needs a total with both true and error variance.")
    if population.responses != "normal":
        least = log_factor
        while scaled(least).reliability < reliability:
            least -= 0.5
        log_factor = brentq(lambda each: scaled(each).reliability - reliability, least, log_factor + 0.5)
    return scaled(log_factor)


def _as_loadings(value: Any, n_items: int, *, equal: bool) -> np.ndarray:
    """From one loading for all, the first and the last of an even range, or one for each item."""
    given = [in_range("loadings", each, -0.999, 0.999) for each in np.ravel(value).tolist()]
    if len(given) not in (1, 2, n_items):
        raise InputError(
            f"{option('loadings')} has {len(given)} numbers for {n_items} items. Give one for all, "
            "the first and the last, or one for each."
        )
    if equal and len(set(given)) > 1:
        raise InputError(
            f"This model has equal loadings. For unequal ones use {option('model', 'congeneric')}."
        )
    return np.array(given) if len(given) == n_items else np.linspace(given[0], given[-1], n_items)


def _as_population_matrix(value: Any, n_items: int | None) -> np.ndarray:
    if value is None:
        raise InputError(f"{option('model', 'covariance')} needs the matrix, as the setting 'covariance'.")
    matrix = load_covariance(value, Options())[2]
    if n_items not in (None, len(matrix)):
        raise InputError(
            f"{option('n_items')} is {n_items}, but the covariance matrix has {len(matrix)} items."
        )
    if (smallest := np.linalg.eigvalsh(matrix)[0]) <= 1e-12 * matrix.trace():
        raise InputError(
            f"A population's covariance matrix must be positive definite, but this one has the eigenvalue "
            f"{smallest:.3g}. Compute it from complete rows, of more people than items."
        )
    return matrix


def _as_error_covariance(value: Any, covariance: np.ndarray) -> np.ndarray | None:
    """From one error variance for all, one for each item, or a matrix."""
    if value is None:
        return None
    size = len(covariance)
    try:
        given = np.asarray(value, dtype=float)
        errors = given.reshape(size, size) if given.ndim == 2 else np.diag(np.broadcast_to(given, size))
    except (TypeError, ValueError):
        raise InputError(
            f"{option('errors')} must be {size} variances or a {size} x {size} matrix."
        ) from None
    if not (np.isfinite(errors).all() and np.allclose(errors, errors.T)) or any(
        np.linalg.eigvalsh(part)[0] < -1e-9 * covariance.trace() for part in (errors, covariance - errors)
    ):
        raise InputError(
            f"{option('errors')} do not fit the covariance matrix: they, and what is left for the true "
            "scores, must both be covariance matrices (symmetric, with no negative eigenvalue)."
        )
    return errors


@dataclass(frozen=True, eq=False)
class Simulated:
    """A sample, with the true reliability of its total and its population's alpha and covariances."""

    data: pd.DataFrame = field(repr=False)
    reliability: float
    alpha: float
    covariance: np.ndarray = field(repr=False)


def items(
    n_people: int,
    n_items: int | None = None,
    model: str = "congeneric",
    *,
    rng: int | np.random.Generator = 0,
    **settings: Any,
) -> Simulated:
    """Answers to items Q1, Q2, ..., with the true reliability of their total.

    The reliability is the correlation of the observed total with that of a retest with new errors. It is
    exact, also for answers in categories, and describes a fully answered scale.

    Parameters
    ----------
    n_people, n_items
        The size of the sample. There are 10 items by default, or as many as `covariance` has.
    model
        "parallel", "tau-equivalent", "congeneric", "facets", "correlated-errors", "specific-factors" or
        "covariance".
    **settings
        `responses` is "normal", "likert" (1 to 5), "skewed" (1 to 5, half of them 1) or "binary".
        `true_scores` is "normal", "exponential", "lognormal" or "heavy-tailed". `missing` is the share of
        cells left out at random, and `break_off` the share of people who stop halfway: mostly high scorers,
        or low scorers if it is negative. `reliability` scales the errors to reach a given value. The models'
        own settings are `loadings`, `n_facets`, `facet_correlation`, `error_correlation`, `specific_share`,
        and for "covariance" the matrices `covariance` and `errors`.

    Examples
    --------
    >>> import fastrel as fr
    >>> sample = fr.simulate.items(200, 12, "facets", responses="likert", reliability=0.8)
    >>> sample.data.shape, round(sample.reliability, 3), round(sample.alpha, 3)
    ((200, 12), 0.8, 0.736)
    """
    population = item_model(model, n_items, **settings)
    scores = one_sample(population, n_people, rng)
    if population.responses != "normal" and not (population.missing or population.break_off):
        scores = scores.astype(np.int64)
    data = pd.DataFrame(scores, columns=[f"Q{item + 1}" for item in range(scores.shape[1])], copy=False)
    return Simulated(data, population.reliability, population.alpha, population.covariance)


parallel = partial(items, model="parallel")
tau_equivalent = partial(items, model="tau-equivalent")
congeneric = partial(items, model="congeneric")
facets = partial(items, model="facets")
correlated_errors = partial(items, model="correlated-errors")
specific_factors = partial(items, model="specific-factors")
from_covariance = partial(items, model="covariance")
