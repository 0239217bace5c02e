"""What a panel result prints."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from fastrel._engine.intervals import METHOD_NAMES
from fastrel._messages import count, listing
from fastrel._output import references
from fastrel._output.items import items_used
from fastrel._output.view import Table, View, bounds, number, percent
from fastrel._panel.selection import TEST_NAMES

if TYPE_CHECKING:
    from fastrel._panel.result import PanelResult

_MODELS = {
    "SSEV": "the simplex model with constant error variance",
    "SSTV": "the simplex model with constant true variance",
    "GS": "the generalized simplex model",
    "GSSTV": "the generalized simplex model with constant true variance",
    "GSSEV": "the generalized simplex model with constant error variance",
    "GSAL": "the generalized simplex model with uncorrelated errors",
}
_CHECK_NAMES = {
    "errors_between_waves": "errors do not covary between waves",
    "equal_loadings": "the halves load alike",
    "constant_loadings": "any gap between their loadings is constant",
}


def view(result: "PanelResult") -> View:
    blocks: list[str | Table] = [result.recommendation]
    if result.selected:
        blocks += _selected(result, result.selected)
    blocks += [_estimates(result), _fits(result)]
    if result.wald:
        blocks.append(_tests("Wald tests of what GS leaves free", TEST_NAMES, result.wald))
        blocks.append(comparison_table("Against GS, in percent, averaged over waves", result.comparison))
    if result.checks:
        blocks.append(_tests("Checks of what GS assumes", _CHECK_NAMES, result.checks))
    if result.n_items > 1:
        blocks.append(f"{items_used(result.items, result.reversed)} Halves: {result.split}.")
    scale = count(result.n_items, "item") if result.n_items > 1 else "totals"
    complete = "" if result.n_complete == result.n_people else f" ({result.n_complete:,} at every wave)"
    design = f", survey design with {result.design_df:,} df" if result.design_df else ""
    people = count(result.n_people, "person")
    title = f"Panel reliability: {scale}, {len(result.waves)} waves, {people}{complete}{design}"
    cited = [references.BIEMER, *([references.RAO_WU] if result.design_df and result.n_resamples else [])]
    return View(title, blocks, result.notes, _methods(result), cited)


def wave_name(wave: Any) -> str:
    return str(wave).removesuffix(" 00:00:00")


def status(fit: Mapping[str, Any], form: str = "{}") -> str:
    return "" if fit["proper"] else form.format("improper" if fit["converged"] else "not converged")


def comparison_table(caption: str, comparison: Mapping[str, Mapping[str, Sequence[float]]]) -> Table:
    rows = [
        [name, *(number(100 * np.mean(each), 1) for each in figures.values())]
        for name, figures in comparison.items()
    ]
    return Table(["", "RSE", "RBIAS", "RRMSE"], rows, caption)


def _interval_name(result: "PanelResult") -> str:
    return METHOD_NAMES.get(result.method, "normal theory")


def _selected(result: "PanelResult", name: str) -> list[str | Table]:
    parameters = result.parameters[name]
    columns = {
        "people": [f"{n:,}" for n in result.n_by_wave],
        name: [number(each) for each in result.reliability[name]],
        f"{percent(result.confidence_level)} interval": [bounds(each) for each in result.intervals[name]],
        "stability": ["", *map(number, parameters["stability"])],
        "true variance": [f"{each:.4g}" for each in parameters["true_variance"]],
        "unique error" if name.startswith("GS") else "error": [
            f"{each:.4g}" for each in parameters["unique_error"]
        ],
    }
    if name.startswith("GS"):
        columns["correlated error"] = [f"{parameters['correlated_error']:.4g}"] * len(result.waves)
    rows = list(zip(map(wave_name, result.waves), *columns.values(), strict=True))
    resampled = f", {count(result.n_resamples, 'resample')}" if result.n_resamples else ""
    return [Table(["wave", *columns], rows, f"Intervals: {_interval_name(result)}{resampled}")]


def _estimates(result: "PanelResult") -> Table:
    """Waves go down the page if they are too many to go across."""
    errors = result.total_se or result.se
    cells = [
        [
            name,
            *(
                f"{number(value)} ({number(se)})" if np.isfinite(value) else ""
                for value, se in zip(values, errors[name], strict=True)
            ),
        ]
        for name, values in result.reliability.items()
    ]
    table: list[Any] = [["wave", *map(wave_name, result.waves)], *cells]
    if len(result.waves) > len(cells) > 2 or len(result.waves) > 7:
        table = list(zip(*table, strict=True))
    return Table(
        table[0], table[1:], f"Reliability ({'total SE, with split variance' if result.total_se else 'SE'})"
    )


def _fits(result: "PanelResult") -> Table:
    rows = [
        [name, _known(fit["chisq"], 2), str(fit["df"]) if np.isfinite(fit["chisq"]) else "", _p(fit["p"]),
         _known(fit["rmsea"]), _known(fit["srmr"]), status(fit) or "selected" * (name == result.selected)]
        for name, fit in result.fit.items()
        if name != "ALPHA"
    ]  # fmt: skip
    table = [["", "chi-square", "df", "p", "RMSEA", "SRMR", ""], *rows]
    used = [column for column in zip(*table, strict=True) if any(column[1:])]
    header, *body = zip(*used, strict=True)
    return Table(header, body, "Fit")


def _tests(caption: str, names: Mapping[str, str], tests: Mapping[str, Mapping[str, Any]]) -> Table:
    rows = [
        [names[name], number(test["chisq"], 2), str(test["df"]), _p(test["p"])]
        for name, test in tests.items()
    ]
    return Table(["hypothesis", "chi-square", "df", "p"], rows, caption)


def _known(value: float, digits: int = 3) -> str:
    return number(value, digits) if np.isfinite(value) else ""


def _p(p: float) -> str:
    return "<0.001" if p < 0.001 else _known(p)


def _methods(result: "PanelResult") -> str:
    if (name := result.selected) is None:
        return "No simplex model (Biemer, Christ & Wiesen, 2009) gave a solution that could be reported."
    figures = listing(
        (f"{number(each.value, 2)} {bounds(each.interval, 2)}" for each in result.key_figures()),
        len(result.waves),
    )
    halves = f", using {result.split} of the {result.n_items} items" if name.startswith("GS") else ""
    likelihood = "" if result.n_complete == result.n_people else "full-information "
    designed = f", allowing for the survey design with {result.design_df:,} df" if result.design_df else ""
    return (
        f"Reliability was estimated by {likelihood}maximum likelihood under {_MODELS[name]} ({name}; "
        f"Biemer, Christ & Wiesen, 2009){halves}. At the {len(result.waves)} waves it was {figures} "
        f"({percent(result.confidence_level)} CIs, {_interval_name(result)}{designed}; "
        f"n = {result.n_people:,})."
    )
