"""`fastrel.scale`: the call, and the steps of one scale's analysis."""

from dataclasses import replace
from typing import Any, Literal

import numpy as np
import pandas as pd

from fastrel._compute.limits import MAX_FACTORED_ITEMS, MAX_FACTORS, MAX_ITEMS_TO_SPLIT, refuse_above
from fastrel._compute.passes import blas_threads_for
from fastrel._flags import COUNT, NUMBER
from fastrel._inference.alpha import length_needed
from fastrel._inference.bootstrap import resampled_sums
from fastrel._inference.intervals import DEFAULT_METHOD, coverage_notes
from fastrel._load.items import ItemScores, load_items
from fastrel._load.matrices import ItemMatrix, load_item_matrix, require_n_people
from fastrel._messages import InputError, Note, option
from fastrel._methods.best_split.extremes import extreme_split
from fastrel._methods.scale import advice
from fastrel._methods.scale.coefficients import (
    GLB_RESAMPLES,
    SINGULAR,
    closed_forms,
    corrected_glb,
    glb,
    mu_series,
    quantile_lambda4,
)
from fastrel._methods.scale.exploratory import Exploratory, suggested_factors
from fastrel._methods.scale.facets import Facets
from fastrel._methods.scale.inference import Figure, figures_of, infer_all, interval_notes, scored_people
from fastrel._methods.scale.items import Items, describe_totals, item_table, options_chosen
from fastrel._methods.scale.keyed import KeyedScalesResult, analyse_key
from fastrel._methods.scale.one_factor import OneFactor, Ordinal
from fastrel._methods.scale.result import LABELS, ScaleResult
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
_NORMAL_THEORY = Note(
    "normal-theory", "The intervals assume normal items, and are too narrow for skewed ones."
)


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
    >>> result = fr.scale(fr.simulate.items(300, 6).data)
    >>> result.recommended, round(result.estimate, 2)
    ('omega', 0.79)
    """
    require_n_people(options.n_people, covariance=options.covariance)
    if options.ordinal and (options.covariance or options.method == "normal"):
        raise InputError(
            f"{option('ordinal')} needs each person's answers, and a method that resamples them."
        )
    if options.covariance:
        return _of_matrix(data, options)

    def analyse(scores: ItemScores) -> ScaleResult:
        with blas_threads_for(scores.sample.rows):
            return _analyse(Items.of(scores), scores, options)

    each = analyse_each if options.key is None else analyse_key
    return each(*load_items(data, options, MAX_ITEMS_TO_SPLIT), analyse)


def _of_matrix(data: Any, options: ScaleOptions) -> ScaleResult:
    facets = options.facets or {}
    names = options.items or [item for own in facets.values() for item in as_list(own)] or None
    settings = replace(options.settings, n_resamples=0)
    options = options.but(items=names, method=options.method or "normal", settings=settings)
    matrix = load_item_matrix(data, options, MAX_ITEMS_TO_SPLIT)
    members = {label: find_columns(pd.Index(matrix.names), own, "facets") for label, own in facets.items()}
    weights = np.array(list(weights_by_item(matrix.names, members, options.facet_weights).values()) or 1.0)
    items = Items(matrix.names, matrix.cov * np.outer(weights, weights), matrix.n_people, members, weights)
    return _analyse(items, matrix, options)


def _analyse(items: Items, source: ItemScores | ItemMatrix, options: ScaleOptions) -> ScaleResult:
    method, settings, n_items = options.method or DEFAULT_METHOD, options.settings, len(items.names)
    # These two have limits of their own, so they come before any other fit.
    several = _several_factors(items, options.n_factors)
    ordinal = Ordinal(items.scores) if items.scores and options.ordinal else None
    one_factor = OneFactor(items.correlations, items.sd)
    families = [closed_forms, one_factor.coefficients, *(several.families if several else [])]
    families += [mu_series] if options.lambdas else []
    inferred = infer_all(items, families, ordinal, method, settings)
    maxima, maxima_notes = _maxima(items, options)
    found = figures_of(inferred) | maxima
    found, factor_notes = several.reviewed(items, found) if several else (found, [])
    found |= {"lambda1": found["alpha"].times((n_items - 1) / n_items), "lambda3": found["alpha"]}
    figures = {name: found[name] for name in LABELS if name in found}

    verdict = advice.judge(
        items, {name: each.value for name, each in figures.items()}, one_factor, several, ordinal
    )
    fit, reliability = verdict.fits[advice.ONE_FACTOR], figures[verdict.recommended].value
    table = item_table(items, one_factor, settings)
    described, key_notes = _of_people(items.scores) if items.scores else ({}, [])
    described |= several.tables(items, table, found) if several else {}
    noted = {name: label for name, label in LABELS.items() if options.lambdas or name != "lambda6"}
    notes = [
        *source.notes,
        *advice.matrix_notes(items),
        *verdict.notes,
        *one_factor.notes(items.names, items.sd),
        *factor_notes,
        *(ordinal.notes() if ordinal else []),
        *coverage_notes(method, items.n_people),
        *interval_notes(inferred, noted, items.n_people, verdict.recommended),
        *maxima_notes,
        *([_NORMAL_THEORY] if method == "normal" else []),
        *key_notes,
    ]
    n_pairs = items.n_varying * (items.n_varying - 1)
    return ScaleResult.of(
        settings,
        source,
        figures={name: Estimate(name, each.value, each.interval, each.se) for name, each in figures.items()},
        recommended=verdict.recommended,
        reason=verdict.reason,
        method=method,
        fit=pd.DataFrame(list(verdict.fits.values()), pd.Index(verdict.fits, name="model")),
        srmr=fit.srmr,
        rmsea=fit.rmsea,
        suggested_factors=suggested_factors(items),
        mean_correlation=float((items.correlations.sum() - n_items) / (n_pairs or np.nan)),
        total_mean=float(items.means.sum()),
        total_sd=float(np.sqrt(items.cov.sum())),
        sem=float(np.sqrt(items.cov.sum() * (1 - reliability))) if reliability <= 1 else np.nan,
        prints_lambdas=options.lambdas,
        notes=notes,
        _scored=scored_people(items, families, inferred[1:], ordinal, verdict.recommended),
        **{"items": table} | described,
        **_resampled(figures) if settings.n_resamples else {},
        **_items_needed(figures["alpha"], n_items, options.target) if options.target else {},
    )


def _several_factors(items: Items, n_factors: int | None) -> Facets | Exploratory | None:
    if not items.facets and not n_factors:
        return None
    if items.facets and n_factors:
        raise InputError(
            f"{option('n_factors')} is for a scale whose facets are unknown. Drop it or the facets."
        )
    advice = "Analyse the parts of this scale one by one."
    refuse_above(len(items.names), MAX_FACTORED_ITEMS, "items for several factors", advice)
    refuse_above(n_factors or len(items.facets), MAX_FACTORS, "factors", advice)
    return Exploratory(n_factors, items) if n_factors else Facets(items)


def _maxima(items: Items, options: ScaleOptions) -> tuple[dict[str, Figure], list[Note]]:
    """Lambda4, the greatest lower bound and their rivals. Each rests on a search, and has no interval."""
    best, covs = extreme_split(items.cov, options.settings, max_nodes=_LAMBDA4_NODES), items.cov[None]
    indefinite = items.eigenvalues[0] < -SINGULAR
    found = {"lambda4": np.array([best.value]), "glb": glb(np.nan * covs if indefinite else covs)}
    if options.lambdas:
        found |= quantile_lambda4(covs, options.settings)
    if options.lambdas and (scores := items.scores):
        few = replace(options.settings, n_resamples=GLB_RESAMPLES)
        sums = np.concatenate(list(resampled_sums(scores.fitted, scores.moments, few)))
        corrected = corrected_glb(covs, scores.moments.covariance(sums[None]).matrix)
        found["corrected_glb"] = np.minimum(corrected, found["glb"])
    text = f"Lambda4 is the best split-half that a search found; none exceeds {number(best.bound)}."
    is_unproven = number(best.bound) != number(best.value)
    notes = [Note("lambda4-unproven", text)] if options.lambdas and is_unproven else []
    return {name: Figure(value.item()) for name, value in found.items()}, notes


def _of_people(scores: ItemScores) -> tuple[dict[str, Any], list[Note]]:
    """The result's fields that a bare matrix lacks, and notes on a test's answer key."""
    chosen, notes = options_chosen(scores, choices) if (choices := scores.choices) else (None, [])
    return describe_totals(scores) | {
        "name": next(iter(scores.scale.labels.values()), None),
        "wording": scores.wording,
        "binary": scores.binary and not scores.scale.weight_of,
        "options_chosen": chosen,
    }, notes


def _resampled(figures: dict[str, Figure]) -> dict[str, Any]:
    return {
        "bca": {name: each.bca for name, each in figures.items()},
        "resamples": pd.DataFrame({name: each.resamples for name, each in figures.items() if each.bca}),
    }


def _items_needed(alpha: Figure, n_items: int, target: float) -> dict[str, Any]:
    low, high = alpha.interval or (np.nan, np.nan)
    needed, fewest, most = (length_needed(each, n_items, target) for each in (alpha.value, high, low))
    return {"target": target, "items_needed": needed, "items_needed_interval": (fewest, most)}
