"""The rows of a real data set as a population."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastrel._compute.limits import MAX_TABLE_CELLS, refuse_above
from fastrel._messages import Note, option
from fastrel._options import Options, in_range
from fastrel._table.items.load import load_items
from fastrel.simulate.item_estimators import item_estimators
from fastrel.simulate.item_models import stop_halfway
from fastrel.simulate.protocol import Estimator


@dataclass(frozen=True, eq=False)
class RealRows:
    """Its alpha and split-halves are known, being those of all the rows. Its reliability is not."""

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
