"""`fastrel.scale`: the call, and the steps of one scale's analysis."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import numpy as np
import pandas as pd

from fastrel._compute.limits import MAX_FACTORED_ITEMS, MAX_FACTORS, MAX_ITEMS_TO_SPLIT, refuse_above
from fastrel._compute.passes import blas_threads_for
from fastrel._compute.sample import effective_size
from fastrel._flags import COUNT, NUMBER
from fastrel._inference.bootstrap import resampled_sums
from fastrel._inference.intervals import DEFAULT_METHOD, coverage_notes
from fastrel._load.items import ItemScores, load_items
from fastrel._load.matrices import load_item_matrix, require_n_people
from fastrel._messages import InputError, Note, option
from fastrel._methods.best_split.extremes import extreme_split
from fastrel._methods.prophecy import length_needed
from fastrel._methods.scale import advice, bounds
from fastrel._methods.scale.coefficients import SINGULAR, Matrices, closed_forms, mu_series
from fastrel._methods.scale.exploratory import Exploratory, suggested_factors
from fastrel._methods.scale.facets import Facets
from fastrel._methods.scale.inference import Figure, figures_of, infer_all, interval_notes, scored_people
from fastrel._methods.scale.item_table import item_table, options_chosen
from fastrel._methods.scale.keyed import KeyedScalesResult, analyse_key
from fastrel._methods.scale.one_factor import OneFactor
from fastrel._methods.scale.ordinal import Ordinal
from fastrel._methods.scale.result import LABELS, ScaleResult
from fastrel._methods.scale.totals import describe_totals
from fastrel._options import (
    CovarianceOptions,
    FacetOptions,
    ItemOptions,
    Method,
    at_least,
    declare,
    proportion,
)
from fastrel._report.view import Estimate, number
from fastrel._run import analyse_each, analysis
from fastrel._table.names import as_list, find_columns
from fastrel._table.parts import weights_by_item

_LAMBDA4_NODES = 1_000_000
_ROWS_FOR_TAILS = 2000


class ScaleOptions(FacetOptions, ItemOptions, CovarianceOptions):
    n_factors: int | None = declare(
        "Add omega total and omega hierarchical from this many exploratory factors.", COUNT, at_least(1)
    )
    ordinal: bool = declare(
        "Add categorical omega, and ordinal alpha and omega, from polychoric correlations.", default=False
    )
    lambdas: bool = declare(
        "Print Guttman's lambdas and the greatest lower bound, and add their rivals.", default=False
    )
    target: float | None = declare(
        "Add the number of items that an alpha this high would need.", NUMBER, proportion
    )
    method: Method | Literal["normal"] | None = declare(
        "How intervals are computed: by default the adjusted jackknife, or normal theory for a matrix."
    )


@analysis(ScaleOptions, ScaleResult, grouped=KeyedScalesResult, summary="Omega, alpha and the item table.")
def scale(data: Any, options: ScaleOptions) -> Any:
    """A scale's reliability: the coefficient to report, its relatives, the total and the items.

    Omega is (sum of loadings)^2 / ((sum of loadings)^2 + sum of error variances), from the
    maximum-likelihood one-factor fit. With a `key`, the result also has the scales' `correlations`.
    In R: `psych::alpha`, `psych::omega`, and `semTools::compRelSEM` of a `lavaan::cfa`.

    Parameters
    ----------
    data
        A pandas or Polars frame, an array with people in rows, or a path.

    Examples
    --------
    >>> import fastrel as fr
    >>> result = fr.scale([[1, 2, 1], [2, 2, 3], [3, 4, 3], [4, 3, 5], [5, 5, 4], [2, 1, 1]])
    >>> result.recommended, round(result.estimate, 3)
    ('omega', 0.913)
    """
    require_n_people(options.n_people, covariance=options.covariance)
    if options.ordinal and (options.covariance or options.method == "normal"):
        raise InputError(
            f"{option('ordinal')} needs each person's answers, and a method that resamples them."
        )
    if options.covariance:
        return _of_matrix(data, options)

    def analyse(scores: ItemScores) -> ScaleResult:
        varies = scores.varies
        cov = scores.covariance.matrix * np.outer(varies, varies)  # without a constant item's rounding error
        with blas_threads_for(scores.sample.rows):
            fields, notes = _analyse(
                scores.names, cov, scores.n_people, scores.facets, scores.scale.item_weights, options, scores
            )
        chosen = None
        if choices := scores.choices:
            chosen, key_notes = options_chosen(scores, choices)
            notes += key_notes
        return ScaleResult.of(
            options.settings,
            scores,
            **fields,
            name=next(iter(scores.scale.labels.values()), None),
            wording=scores.wording,
            binary=scores.binary and not scores.scale.weight_of,
            options_chosen=chosen,
            notes=[*scores.notes, *notes],
        )

    each = analyse_each if options.key is None else analyse_key
    return each(*load_items(data, options, MAX_ITEMS_TO_SPLIT), analyse)


def _of_matrix(data: Any, options: ScaleOptions) -> ScaleResult:
    facets = options.facets or {}
    items = options.items or [item for own in facets.values() for item in as_list(own)] or None
    options = options.but(
        items=items, method=options.method or "normal", settings=replace(options.settings, n_resamples=0)
    )
    matrix = load_item_matrix(data, options, MAX_ITEMS_TO_SPLIT)
    members = {label: find_columns(pd.Index(matrix.names), own, "facets") for label, own in facets.items()}
    weights = np.array(list(weights_by_item(matrix.names, members, options.facet_weights).values()) or 1.0)
    cov = matrix.cov * np.outer(weights, weights)
    fields, notes = _analyse(matrix.names, cov, matrix.n_people, members, weights, options, None)
    return ScaleResult.of(options.settings, matrix, **fields, notes=[*matrix.notes, *notes])


def _analyse(
    names: list[Hashable],
    cov: np.ndarray,
    n_people: int,
    facets: Mapping[Any, list[Hashable]],
    weights: np.ndarray,
    options: ScaleOptions,
    scores: ItemScores | None,
) -> tuple[dict[str, Any], list[Note]]:
    """The result's fields that follow from the covariances, and notes.

    The covariances are those of the items times their `weights`. A bare matrix has no `scores`.
    """
    method, settings, n_items = options.method or DEFAULT_METHOD, options.settings, len(names)
    sample = Matrices.of(cov[None], cov.diagonal())
    (correlations,), (sd,) = sample.correlations, sample.sd
    eigenvalues, n_varying = np.linalg.eigvalsh(correlations), int(np.count_nonzero(sd))

    # These two have limits of their own, so they come before any other fit.
    several = _several_factors(names, sample, facets, options)
    ordinal = Ordinal(scores) if scores and options.ordinal else None
    one_factor = OneFactor(correlations, sd)
    families = [closed_forms, one_factor.coefficients, *(several.families if several else [])]
    families += [mu_series] if options.lambdas else []
    inferred = infer_all(sample, n_people, scores, families, ordinal, method, settings)
    maxima, maxima_notes = _maxima(cov, scores, options, indefinite=eigenvalues[0] < -SINGULAR)
    found, size = figures_of(inferred) | maxima, _effective_size(scores) if scores else n_people
    found, factor_notes = several.reviewed(found, size) if several else (found, [])
    alpha = found["alpha"]
    found |= {"lambda1": alpha.times((n_items - 1) / n_items), "lambda3": alpha}
    figures = {name: found[name] for name in LABELS if name in found}

    rows = _some_rows(scores, sd) if scores else None
    fit_of = partial(advice.goodness, correlations, eigenvalues, sd > 0, size, rows)
    models = {advice.ONE_FACTOR: one_factor.implied()} | (several.implied() if several else {})
    fits = {name: fit_of(model) for name, model in models.items()}
    ordinal_fit = fit = fits[advice.ONE_FACTOR]
    if ordinal and ordinal.is_proper:
        ordinal_fit = min(fit, fit_of(ordinal.implied()), key=advice.Goodness.grade)
    owners = {"omega": one_factor, "omega_total": several, "categorical_omega": ordinal}
    improper = [name for name, model in owners.items() if model and not model.is_proper]
    candidates = {name: each.value for name, each in figures.items() if name not in improper}
    recommended, reason = advice.recommend(candidates, fit, ordinal_fit)
    reliability = figures[recommended].value
    n_suggested = suggested_factors(eigenvalues, size)
    items = item_table(names, sample, weights, one_factor, n_people, scores, settings)
    means = items["mean"].to_numpy() * weights

    fields = {
        "figures": {
            name: Estimate(name, each.value, each.interval, np.nan if each.se is None else each.se)
            for name, each in figures.items()
        },
        "recommended": recommended,
        "reason": reason,
        "method": method,
        "items": items,
        "fit": pd.DataFrame(list(fits.values()), pd.Index(fits, name="model")),
        "srmr": fit.srmr,
        "rmsea": fit.rmsea,
        "suggested_factors": n_suggested,
        "mean_correlation": float((correlations.sum() - n_items) / (n_varying * (n_varying - 1) or np.nan)),
        "total_mean": float(means.sum()),
        "total_sd": float(np.sqrt(cov.sum())),
        "sem": float(np.sqrt(cov.sum() * (1 - reliability))) if reliability <= 1 else np.nan,
        "prints_lambdas": options.lambdas,
    }
    if scores:
        fields["_scored"] = scored_people(scores, sample, families, inferred[1:], ordinal, recommended)
        member = several.member if isinstance(several, Facets) else np.ones((n_items, 1))
        fields |= describe_totals(scores, means, member)._asdict()
    fields |= several.tables(items, found, cov, means, weights) if several else {}
    fields |= _resampled(figures) if settings.n_resamples else {}
    fields |= _items_needed(alpha, n_items, options.target) if options.target else {}

    notes = [
        *advice.matrix_notes(names, sd, eigenvalues[0], n_people),
        *advice.misfit_notes(fits | {advice.ONE_FACTOR: ordinal_fit}, n_suggested, n_varying),
        *one_factor.notes(names, sd),
        *factor_notes,
        *(ordinal.notes() if ordinal else []),
        *coverage_notes(method, n_people),
        *interval_notes(inferred, LABELS, n_people, recommended),
        *maxima_notes,
    ]
    if method == "normal":
        notes.append(
            Note("normal-theory", "The intervals assume normal items, and are too narrow for skewed ones.")
        )
    return fields, notes


def _several_factors(
    names: list[Hashable], sample: Matrices, facets: Mapping[Any, list[Hashable]], options: ScaleOptions
) -> Facets | Exploratory | None:
    if not facets and not options.n_factors:
        return None
    if facets and options.n_factors:
        raise InputError(
            f"{option('n_factors')} is for a scale whose facets are unknown. Drop it or the facets."
        )
    advice = "Analyse the parts of this scale one by one."
    refuse_above(len(names), MAX_FACTORED_ITEMS, "items for several factors", advice)
    refuse_above(options.n_factors or len(facets), MAX_FACTORS, "factors", advice)
    return (
        Exploratory(options.n_factors, names, sample) if options.n_factors else Facets(facets, names, sample)
    )


def _resampled(figures: dict[str, Figure]) -> dict[str, Any]:
    return {
        "bca": {name: each.bca for name, each in figures.items()},
        "resamples": pd.DataFrame({name: each.resamples for name, each in figures.items() if each.bca}),
    }


def _items_needed(alpha: Figure, n_items: int, target: float) -> dict[str, Any]:
    low, high = alpha.interval or (np.nan, np.nan)
    needed, fewest, most = (length_needed(each, n_items, target) for each in (alpha.value, high, low))
    return {"target": target, "items_needed": needed, "items_needed_interval": (fewest, most)}


def _some_rows(scores: ItemScores, sd: np.ndarray) -> np.ndarray:
    """The standardized answers of people from all over the table, with 0 for a blank."""
    people = np.arange(0, scores.n_people, -(-scores.n_people // _ROWS_FOR_TAILS))
    deviations = np.asarray(scores.sample.block(people)) - scores.covariance.means.diagonal()
    return np.nan_to_num(deviations / np.where(sd > 0, sd, np.inf))


def _effective_size(scores: ItemScores) -> float:
    """The people behind a typical covariance, counting unequal weights as fewer (Kish's rule)."""
    counts, weights = scores.pairwise.counts, scores.sample.weights
    size = 1 / np.mean(1 / counts[np.triu_indices(len(counts), 1)])
    return float(size if weights is None else size * effective_size(weights) / weights.sum())


def _maxima(
    cov: np.ndarray, scores: ItemScores | None, options: ScaleOptions, *, indefinite: bool
) -> tuple[dict[str, Figure], list[Note]]:
    """Lambda4, the greatest lower bound and their rivals. Each rests on a search, and has no interval."""
    best = extreme_split(cov, options.settings, max_nodes=_LAMBDA4_NODES)
    found = {"lambda4": np.array([best.value]), "glb": bounds.glb(cov[None] * (np.nan if indefinite else 1))}
    if options.lambdas:
        found |= bounds.quantile_lambda4(cov[None], options.settings)
    if options.lambdas and scores:
        few = replace(options.settings, n_resamples=bounds.GLB_RESAMPLES)
        sums = np.concatenate(list(resampled_sums(scores.fitted, scores.moments, few)))
        corrected = bounds.corrected_glb(cov[None], scores.moments.covariance(sums[None]).matrix)
        found["corrected_glb"] = np.minimum(corrected, found["glb"])
    text = f"Lambda4 is the best split-half that a search found; none exceeds {number(best.bound)}."
    notes = [Note("lambda4-unproven", text)] if number(best.bound) != number(best.value) else []
    return {name: Figure(value.item()) for name, value in found.items()}, notes
