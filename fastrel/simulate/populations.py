"""The populations of a study: each combination of its models and their settings, or real rows."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from fastrel import simulate
from fastrel._compute.limits import MAX_TABLE_CELLS, refuse_above
from fastrel._load.items import load_items
from fastrel._messages import InputError, Note, option
from fastrel._options import Options, in_range, one_of
from fastrel.simulate.item_estimators import item_estimators
from fastrel.simulate.item_models import MODELS, item_model, stop_halfway
from fastrel.simulate.protocol import Estimator, Population

MAX_DESIGNS = 10_000
_EVERY_ITEM_MODEL = ("n_items", "responses", "missing", "reliability", "true_scores", "break_off")


def as_values(name: str, value: Any) -> list[Any]:
    """One value or several, as a list."""
    values = list(value) if isinstance(value, list | tuple | range | np.ndarray) else [value]
    if not values:
        raise InputError(f"Give at least one value for {name!r}.")
    return [each.item() if isinstance(each, np.generic) else each for each in values]


def of_models(models: list[Any], settings: Mapping[str, list[Any]]) -> list[Population]:
    """A named model takes those of the settings that it has. Each setting must suit some model."""
    built: list[Population] = []
    unused, offered = dict.fromkeys(settings), list[str]()
    for model in models:
        if not isinstance(model, str):
            built.append(_checked(model))
            continue
        name = one_of("model", model.replace("_", "-"), [*MODELS, *simulate.OTHER_MODELS])
        build, known = _builder(name)
        offered += known
        own = {key: values for key, values in settings.items() if key in known}
        unused = {key: None for key in unused if key not in own}
        size = len(built) + int(np.prod([len(values) for values in own.values()], dtype=float))
        refuse_above(size, MAX_DESIGNS, "designs", "Vary fewer settings.")
        try:
            built += [build(**dict(zip(own, values, strict=True))) for values in product(*own.values())]
        except InputError as error:
            raise InputError(_as_settings(str(error), known)) from None
    if unused:
        raise InputError(
            f"No model named in {option('model')} has the setting {next(iter(unused))!r}. "
            f"They take {', '.join(dict.fromkeys(offered)) or 'none'}."
        )
    return built


def _as_settings(message: str, names: list[str]) -> str:
    """Most of a model's settings are given in `vary`, and are no options of the study."""
    for name in sorted(set(names) - {"n_items", "responses"}, key=len, reverse=True):
        message = message.replace(option(name), repr(name))
    return message


def _builder(name: str) -> tuple[Any, list[str]]:
    if name in MODELS:
        return lambda **settings: item_model(name, **settings), [*_EVERY_ITEM_MODEL, *MODELS[name]]
    build = getattr(simulate, simulate.OTHER_MODELS[name])
    return build, list(inspect.signature(build).parameters)


def _checked(model: Any) -> Population:
    needed = ("draw", "reliability", "labels", "cells_per_person", "estimators")
    if lacking := [name for name in needed if not hasattr(model, name)]:
        raise InputError(
            f"{option('model')} takes names, or populations such as fastrel.simulate.item_model(...). "
            f"This {type(model).__name__} has no {lacking[0]!r}."
        )
    return model


@dataclass(frozen=True, eq=False)
class RealRows:
    """Real data, whose alpha and split-halves are those of all the rows. Their reliability is unknown."""

    labels: Mapping[str, Any]
    rows: np.ndarray
    covariance: np.ndarray
    gaps: bool
    break_off: float = 0.0
    reliability = np.nan

    @property
    def cells_per_person(self) -> int:
        return self.rows.shape[1]

    @property
    def estimators(self) -> Mapping[str, Estimator]:
        return item_estimators(self.covariance, gaps=bool(self.gaps or self.break_off))

    def draw(self, generator: np.random.Generator, n_samples: int, n_people: int) -> np.ndarray:
        """With replacement, so that a sample's people are independent however few rows there are."""
        scores = self.rows[generator.integers(len(self.rows), size=n_samples * n_people)]
        if self.break_off:
            stop_halfway(scores, self.break_off, generator)
        return scores.reshape(n_samples, n_people, -1)


def real_rows(data: Any, options: Options, break_offs: list[Any]) -> tuple[list[RealRows], list[Note]]:
    """One population for each scale, group and share who break off; and the notes on reading them."""
    subsets, notes = load_items(data, options)
    populations = []
    for subset in subsets:
        scores = subset.load()
        size = scores.n_people * len(scores.names)
        refuse_above(size, MAX_TABLE_CELLS, "answers to draw from", f"Take some rows with {option('where')}.")
        labels = {"model": "real rows", **{str(name): each for name, each in subset.labels.items()}}
        rows = np.asarray(scores.sample.block(slice(0, scores.n_people))) + scores.sample.centre
        described = labels | {"n_items": len(scores.names), "n_rows": scores.n_people}
        for share in (in_range("break_off", each, -0.9, 0.9) for each in break_offs):
            shown = described | {"break_off": share} if share else described
            populations.append(RealRows(shown, rows, scores.covariance.matrix, scores.gaps, share))
        notes = [*scores.notes, *notes]
    return populations, list(dict.fromkeys(notes))
