"""The coverage of every default interval, through `fastrel.study`. Each module here lists its `CASES`."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import fastrel as fr
from fastrel.simulate import Batch, Estimate

PAGE = Path(__file__).parents[2] / "docs" / "coverage.md"


class Case(NamedTuple):
    """One row of the table. `study` gives one estimator on one population, at one or more sample sizes.

    If it gives several rows for a size, as for a panel's waves, the lowest coverage is shown.
    """

    interval: str
    population: str
    study: Callable[[], fr.StudyResult]


@dataclass(frozen=True, eq=False)
class People:
    """People drawn with replacement. `table` has them on its first axis, and estimators bring targets."""

    table: np.ndarray
    estimators: Mapping[str, Any]
    reliability, labels = np.nan, {"model": "people"}

    @classmethod
    def analysed_by(
        cls, table: np.ndarray, analyse: Callable[[np.ndarray], Any], names: Sequence[str], copies: int = 1
    ) -> "People":
        """The targets are these coefficients among everyone. `copies` take small-sample terms out of them."""
        truth = analyse(np.concatenate([table] * copies)).coefficients
        return cls.with_targets(table, analyse, {name: truth[name] for name in names})

    @classmethod
    def with_targets(
        cls, table: np.ndarray, analyse: Callable[[np.ndarray], Any], targets: Mapping[str, float]
    ) -> "People":
        return cls(table, {"all": partial(_coefficients, analyse, targets)})

    @property
    def cells_per_person(self) -> int:
        return self.table[0].size

    def draw(self, generator: np.random.Generator, n_samples: int, n_people: int) -> np.ndarray:
        return self.table[generator.integers(len(self.table), size=(n_samples, n_people))]


def _coefficients(
    analyse: Callable[[np.ndarray], Any], targets: Mapping[str, float], batch: Batch
) -> dict[str, Estimate]:
    results = [analyse(sample) for sample in batch.data]
    return {
        name: Estimate(
            *np.transpose([(each.coefficients[name], *each.intervals[name]) for each in results]), target
        )
        for name, target in targets.items()
    }


def by_people(sizes: Iterable[int], figures: Iterable[str]) -> str:
    """A cell with a figure for each sample size."""
    return ", ".join(f"{figure} ({size:,})" for size, figure in zip(sizes, figures, strict=True))


def store(header: str, row: str, starts: Sequence[str]) -> None:
    """Put one row in the table under this header, so that an interrupted run keeps what it has measured.

    `starts` are how each of that table's rows begins, in order. The page leaves a first cell blank where
    it would repeat the one above.
    """
    before, _, rest = PAGE.read_text("utf-8").partition(header)
    table, gap, after = rest.partition("\n\n")
    known, above = [row.rstrip()], ""
    for line in table.splitlines():
        _, first, others = line.split("|", 2)
        above = first if first.strip() else above
        known.append(f"|{above}|{others}")
    lines, above = [], ""
    for start in starts:
        if found := next((each for each in known if each.startswith(start)), None):
            _, first, others = found.split("|", 2)
            lines.append(f"| |{others}" if first == above else found)
            above = first
    PAGE.write_text(before + header + "\n".join(lines) + (gap + after or "\n"), "utf-8")
