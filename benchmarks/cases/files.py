"""Reading files, beside pandas when it is told the dialect, unless a case says otherwise.

The target is twice pandas' time, since fastrel finds the dialect itself and reads each cell as text first.
"""

import csv
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import fastrel as fr
from benchmarks.cases import task
from benchmarks.harness import Job, best_of, case, python, saved, scratch


def _answers(n_people: int, n_items: int, responses: str = "likert") -> pd.DataFrame:
    answers = fr.simulate.items(n_people, n_items, responses=responses, missing=0.01).data
    return answers.astype("Int8") if responses == "likert" else answers.round(4)


def _beside_pandas(path: Path, peer: Callable[..., Any] = pd.read_csv, **dialect: Any) -> Job:
    return Job(
        lambda: fr.read(path), f"pandas.{peer.__name__}", lambda: best_of(lambda: peer(path, **dialect)), 0.5
    )


@case("read: CSV of 300,000 x 31 answers")
def large() -> Job:
    return _beside_pandas(saved(_answers(300_000, 31)))


@case("read: CSV of 100,000 x 17 with semicolons and decimal commas")
def european() -> Job:
    path = Path(scratch().name) / "data.csv"
    _answers(100_000, 17, "normal").to_csv(path, index=False, sep=";", decimal=",")
    return _beside_pandas(path, sep=";", decimal=",")


@case("read: CSV of 100,000 x 17 continuous scores, to all their digits")
def continuous() -> Job:
    return _beside_pandas(saved(fr.simulate.items(100_000, 17, missing=0.01).data))


@case("read: CSV of 100,000 x 25 worded answers, in quotation marks")
def worded() -> Job:
    words = dict(enumerate(["Strongly disagree", "Disagree", "Neither, nor", "Agree", "Strongly agree"], 1))
    path = Path(scratch().name) / "data.csv"
    _answers(100_000, 25).apply(lambda answers: answers.map(words)).to_csv(
        path, index=False, quoting=csv.QUOTE_ALL
    )
    return _beside_pandas(path)


@case("read: CSV of 60 x 15,000 right and wrong answers")
def wide() -> Job:
    return _beside_pandas(
        saved(pd.DataFrame(np.random.default_rng(0).integers(2, size=(60, 15_000))).add_prefix("q"))
    )


@case("read: workbook of 3,000 x 25")
def workbook() -> Job:
    path = Path(scratch().name) / "data.xlsx"
    _answers(3000, 25).to_excel(path, index=False)
    return _beside_pandas(path, pd.read_excel, engine="calamine")


@case("read: JSON of 400 participants x 310 trials")
def records() -> Job:
    path = Path(scratch().name) / "data.json"
    task.simulated(400, 310).to_json(path, orient="records")
    return _beside_pandas(path, pd.read_json)


@case("read: Stata file of 90,000 x 21 answers, with ids")
def stata() -> Job:
    path = Path(scratch().name) / "data.dta"
    answers = _answers(90_000, 21).astype(float)
    answers.assign(id=answers.index.map("p{}".format)).to_stata(path, write_index=False)
    return _beside_pandas(path, pd.read_stata)


@case("read: folder of 300 participants x 240 trials")
def folder() -> Job:
    rng = np.random.default_rng(0)
    trials = pd.DataFrame({"condition": ["congruent", "incongruent"] * 120, "correct": 1})
    paths = [saved(trials.assign(rt=rng.gamma(9, 60, 240).round(1)), f"p{at}.csv") for at in range(300)]
    return Job(
        lambda: fr.read(scratch().name),
        "pandas.read_csv and concat",
        lambda: best_of(lambda: pd.concat(pd.read_csv(path).assign(file=path.stem) for path in paths)),
        0.5,
    )


@case("read: fastrel alpha on a 200 x 10 export with a title and decimal commas, whole process")
def untidy_command() -> Job:
    path = Path(scratch().name) / "export.csv"
    text = _answers(200, 10, "normal").to_csv(index=False, sep=";", decimal=",")
    path.write_text(f"Spring survey\n\n{text}", encoding="utf-16")
    script = (
        "import sys, pandas, pingouin; print(pingouin.cronbach_alpha("
        "pandas.read_csv(sys.argv[1], sep=';', decimal=',', skiprows=2, encoding='utf-16')))"
    )
    return Job(
        python("-m", "fastrel", "alpha", path),
        "pandas and pingouin",
        lambda: best_of(python("-c", script, path)),
        ratio=2,
    )
