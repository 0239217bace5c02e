"""Data with a known reliability, and the pieces that `fastrel.study` is built from."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fastrel.simulate.item_models import (
    Simulated,
    congeneric,
    correlated_errors,
    facets,
    from_covariance,
    item_model,
    items,
    parallel,
    specific_factors,
    tau_equivalent,
)
from fastrel.simulate.protocol import Batch, Estimate, Population

if TYPE_CHECKING:
    from fastrel.simulate.panels import panel as panel
    from fastrel.simulate.panels import panel_model as panel_model
    from fastrel.simulate.repeated import codes as codes
    from fastrel.simulate.repeated import codes_model as codes_model
    from fastrel.simulate.repeated import diary as diary
    from fastrel.simulate.repeated import diary_model as diary_model
    from fastrel.simulate.repeated import essays as essays
    from fastrel.simulate.repeated import essays_model as essays_model
    from fastrel.simulate.repeated import ratings as ratings
    from fastrel.simulate.repeated import ratings_model as ratings_model
    from fastrel.simulate.repeated import retest as retest
    from fastrel.simulate.repeated import retest_model as retest_model
    from fastrel.simulate.stroop_trials import stroop as stroop
    from fastrel.simulate.stroop_trials import stroop_model as stroop_model
    from fastrel.simulate.stroop_trials import stroop_table as stroop_table
    from fastrel.simulate.trials import accuracy_model as accuracy_model
    from fastrel.simulate.trials import conflict as conflict
    from fastrel.simulate.trials import conflict_model as conflict_model
    from fastrel.simulate.trials import learning as learning
    from fastrel.simulate.trials import learning_model as learning_model
    from fastrel.simulate.trials import span as span
    from fastrel.simulate.trials import span_model as span_model

# These load on first use, since each brings a whole analysis with it.
_REPEATED = ("ratings", "codes", "retest", "diary", "essays")
_MODULE_OF = {
    **{name + suffix: "repeated" for name in _REPEATED for suffix in ("", "_model")},
    **dict.fromkeys(("panel", "panel_model"), "panels"),
    **dict.fromkeys(("stroop", "stroop_model", "stroop_table"), "stroop_trials"),
    **dict.fromkeys(("learning", "learning_model", "span", "span_model"), "trials"),
    **dict.fromkeys(("conflict", "conflict_model", "accuracy_model"), "trials"),
}

# Models that `fastrel.study` knows by name, beside the item models: name -> the call that builds one.
OTHER_MODELS = {
    name: f"{name}_model"
    for name in ("panel", "stroop", "learning", "span", "conflict", "accuracy", *_REPEATED)
}

__all__ = [
    "Batch",
    "Estimate",
    "Population",
    "Simulated",
    "congeneric",
    "correlated_errors",
    "facets",
    "from_covariance",
    "item_model",
    "items",
    "parallel",
    "specific_factors",
    "tau_equivalent",
    *_MODULE_OF,
]


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'fastrel.simulate' has no attribute {name!r}")
    return getattr(import_module(f"fastrel.simulate.{_MODULE_OF[name]}"), name)


def __dir__() -> list[str]:
    return __all__
