"""How often clean data draw a warning. Remakes that table of docs/coverage.md, or some of its rows.

Every serious note is counted by its code, and so is a refusal. Warnings that the people are few are not.
"""

import sys
from collections import Counter
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import fastrel as fr
from benchmarks.coverage import by_people, store
from benchmarks.harness import Unavailable, real_file

HEADER = (
    "| Analysis | Clean data | Samples | Any warning, in % (people) | The commonest, at its worst (%) |\n"
    "|---|---|---|---|---|\n"
)
ON_FEW_PEOPLE = {"few-people", "few-people-for-ml", "small-pilot"}
LONG = {"person": "person", "wave": "wave"}
Draw = Callable[[int, int], Any]  # from a number of people and a seed to their data


class Row(NamedTuple):
    analysis: str
    population: str
    draw: Draw
    options: dict[str, Any]
    n_people: tuple[int, ...] = (20, 50, 200)
    n_samples: int = 200

    @property
    def start(self) -> str:
        return f"| {self.analysis} | {self.population} |"


def simulated(name: str, **settings: Any) -> Draw:
    def draw(n_people: int, seed: int) -> Any:
        found = getattr(fr.simulate, name)(n_people, rng=seed, **settings)
        return found if isinstance(found, pd.DataFrame) else found.data

    return draw


def real(name: str, prepare: Callable[[pd.DataFrame], pd.DataFrame], person: str | None = None) -> Draw:
    """People drawn without replacement. With `person`, each brings all their rows."""
    table = cache(lambda: prepare(pd.read_csv(real_file(name))))

    def draw(n_people: int, seed: int) -> pd.DataFrame:
        ids = table()[person] if person else table().index.to_series()
        return table()[ids.isin(np.random.default_rng(seed).choice(ids.unique(), n_people, replace=False))]

    return draw


def measured(n_columns: int, transform: Callable[[np.ndarray, np.random.Generator], np.ndarray]) -> Draw:
    """Columns that correlate .6 before `transform`."""

    def draw(n_people: int, seed: int) -> np.ndarray:
        rng = np.random.default_rng(seed)
        normal = 0.6**0.5 * rng.normal(size=(n_people, 1)) + 0.4**0.5 * rng.normal(size=(n_people, n_columns))
        return transform(normal, rng)

    return draw


def item_bank(n_items: int) -> Draw:
    """Right and wrong answers to items from very easy to very hard, and from useless to very sharp."""

    def draw(n_people: int, seed: int) -> np.ndarray:
        rng = np.random.default_rng(seed)
        slopes, difficulties = rng.gamma(2, 0.8, n_items), rng.normal(0, 1.5, n_items)
        logits = slopes * (rng.normal(size=(n_people, 1)) - difficulties)
        return (logits > rng.logistic(size=logits.shape)).astype(int)

    return draw


def lognormal(normal: np.ndarray, _: np.random.Generator) -> np.ndarray:
    return (20 * np.exp(normal)).round(1)


def counts(normal: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return rng.poisson(3 * np.exp(normal))


def keyed(columns: str, flipped: list[str], ends: int) -> Callable[[pd.DataFrame], pd.DataFrame]:
    return lambda table: table.assign(**{name: ends - table[name] for name in flipped}).filter(regex=columns)


def phq9(table: pd.DataFrame) -> pd.DataFrame:
    answers = table.filter(like="DPQ")
    return answers.where(answers < 7).dropna(how="all")


def happiness(n_waves: int, n_items: int) -> Draw:
    items = [f"ahi{number:02}" for number in range(1, n_items + 1)]

    def prepare(table: pd.DataFrame) -> pd.DataFrame:
        table = table.loc[table["wave"] <= n_waves, ["id", "wave", *items]].rename(columns={"id": "person"})
        return table[table.groupby("person")["wave"].transform("size") == n_waves]

    return real("pospsy_panel.csv", prepare, "person")


ITEMS = {
    "12 normal items": simulated("items", n_items=12),
    "12 five-point items in three facets": simulated("items", n_items=12, model="facets", responses="likert"),
    "12 skewed items, 3% missing": simulated("items", n_items=12, responses="skewed", missing=0.03),
    "12 right/wrong items": simulated("items", n_items=12, responses="binary"),
    "12 items, lognormal true scores": simulated("items", n_items=12, true_scores="lognormal"),
    "4 lognormal measurements": measured(4, lognormal),
    "6 counts": measured(6, counts),
    "Rows of PHQ-9 in NHANES": real("nhanes_2017_phq9.csv", phq9),
    "Rows of bfi, openness": real("bfi.csv", keyed(r"O\d", ["O2", "O5"], 7)),
    "Rows of TIMSS, 32 items": real("timss2011_g8.csv", pd.DataFrame),
}
SOME_ITEMS = ["12 normal items", "12 right/wrong items", "Rows of PHQ-9 in NHANES"]
RATINGS = {
    "4 raters, normal": simulated("ratings"),
    "4 raters, skewed, 25% gaps": simulated("ratings", responses="skewed", missing=0.25),
    "2 lognormal measurements": measured(2, lognormal),
    "3 counts": measured(3, counts),
}
ESSAYS = {"person": "person", "value": "score", "facets": ["task", "rater"]}
FEW, SLOW = (20, 50), 100
EFFECT = {"person": "person", "value": "rt", "contrast": {"condition": ("incongruent", "congruent")}}
CLEANING = {"correct": "correct", "limits": (200, 3000)}
STROOP = real("hedge_stroop_s1t1.csv", lambda table: table.query("condition != 'neutral'"), "person")
ROWS = [
    *(Row("alpha", name, draw, {}) for name, draw in ITEMS.items()),
    *(
        Row("alpha", f"A bank of {size} right/wrong items", item_bank(size), {}, (20, 60))
        for size in (100, 300)
    ),
    Row("alpha", "A bank of 2,000 right/wrong items", item_bank(2000), {}, (20, 60), SLOW),
    *(Row("scale", name, ITEMS[name], {}, n_samples=SLOW) for name in [*SOME_ITEMS, "Rows of bfi, openness"]),
    *(
        Row(analysis, name, ITEMS[name], {"n_resamples": 200} | own, FEW, SLOW)
        for analysis, own in {"split_halves": {}, "best_split": {}, "shorten": {"n_items": 5}}.items()
        for name in SOME_ITEMS[1:]
    ),
    *(Row("icc", name, draw, {}) for name, draw in RATINGS.items()),
    Row(
        "generalizability",
        "4 tasks x 3 raters, skewed",
        simulated("essays", responses="skewed"),
        ESSAYS,
        FEW,
        SLOW,
    ),
    Row("agreement", "3 raters, 3 categories", simulated("codes"), {}),
    Row("agreement", "Rows of Stuart's eye grades", real("stuart_vision.csv", pd.DataFrame), {}),
    *(
        Row(
            analysis,
            f"{kind.capitalize()} items",
            simulated(name, responses=kind),
            LONG | own,
            n_samples=SLOW,
        )
        for analysis, name, own in (
            ("retest", "retest", {}),
            ("multilevel", "diary", {}),
            ("panel", "panel", {"n_resamples": 100}),
        )
        for kind in ("normal", "skewed")
    ),
    Row("retest", "Happiness items in pospsy", happiness(2, 24), LONG, FEW, SLOW),
    Row("multilevel", "Happiness items in pospsy", happiness(4, 6), LONG, FEW, SLOW),
    Row("task", "A conflict effect", simulated("conflict"), EFFECT, FEW, SLOW),
    Row("task", "People of Hedge's Stroop task", STROOP, EFFECT | CLEANING, (20, 35), SLOW),
]


def warnings_on(row: Row, n_people: int, seed: int) -> set[str]:
    try:
        result = getattr(fr, row.analysis)(row.draw(n_people, seed), **row.options)
    except fr.InputError:
        return {"refused"}
    return {note.code for note in result.notes if note.serious} - ON_FEW_PEOPLE


def measure(row: Row) -> str:
    shares, worst = [], Counter[str]()
    for n_people in row.n_people:
        found = [warnings_on(row, n_people, seed) for seed in range(row.n_samples)]
        shares.append(f"{100 * np.mean(list(map(bool, found))):g}")
        worst |= Counter(code for codes in found for code in codes)
    commonest = ", ".join(f"{code} {100 * n / row.n_samples:g}" for code, n in worst.most_common(2))
    return f"{row.start} {row.n_samples} | {by_people(row.n_people, shares)} | {commonest} |\n"


if __name__ == "__main__":
    for chosen in ROWS:
        if all(word.casefold() in chosen.start.casefold() for word in sys.argv[1:]):
            try:
                line = measure(chosen)
            except Unavailable as error:
                print(f"{chosen.start} kept as it is: {error}")
            else:
                print(line, end="", flush=True)
                store(HEADER, line, [row.start for row in ROWS])
