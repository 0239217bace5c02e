"""Every call at a small, a usual and a tenfold size, and every command.

Nothing is tuned to these sizes. The usual and tenfold inputs have gaps. A call of over 50 ms may take at most
twice as long as in release 0.2.0, and one that is newer at most a few seconds.
"""

import re
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any
from urllib.request import urlopen

import numpy as np
import pandas as pd

import fastrel as fr
from benchmarks.cases import measures, panel, scale, task
from benchmarks.harness import Job, beside_release, case, python, saved

Call = Callable[[], object]
Frame = pd.DataFrame
GAPS = 0.03
_BRIEFLY, _MOST_SECONDS = 0.5, 5


@dataclass(frozen=True)
class Inputs:
    """`make` takes the people, the items (or raters, or trials) and the share of gaps."""

    make: Callable[[int, int, float], Any]
    small: tuple[int, int] = (83, 7)
    usual: tuple[int, int] = (1370, 23)


@dataclass(frozen=True)
class Row:
    """A public call with its `options`, unless `prepare` makes the call to time from the data.

    In `command`, {} stands for the usual input as a CSV file.
    """

    name: str
    inputs: Inputs
    command: str = ""
    options: dict[str, Any] = field(default_factory=dict)
    prepare: Callable[[Any], Call] | None = None
    command_seconds: float = _MOST_SECONDS


def _answers(n_people: int, n_items: int, missing: float) -> Frame:
    return scale.simulated(n_people, n_items, missing=missing)


def _sites(*shape: Any) -> Frame:
    return _answers(*shape).assign(site=lambda data: data.index % 3)


def _trials(n_people: int, n_trials: int, missing: float) -> Frame:
    return task.simulated(n_people, n_trials).sample(frac=1 - missing, random_state=0).sort_index()


def _panel(n_people: int, n_items: int, missing: float) -> Frame:
    model = {"responses": "likert", "missing": missing, "attrition": 4 * missing}
    return fr.simulate.panel(n_people, n_items, 4, **model).data


ANSWERS, SITES, SAMPLES = Inputs(_answers), Inputs(_sites), Inputs(_answers, (37, 7), (173, 13))
TRIALS, PANEL = Inputs(_trials, (19, 53), (137, 293)), Inputs(_panel, (183, 7), (1370, 11))
RATINGS = Inputs(lambda n, k, gaps: fr.simulate.ratings(n, n_raters=k, missing=4 * gaps), (29, 3), (370, 7))
CODES = Inputs(
    lambda n, k, gaps: fr.simulate.codes(n, n_raters=k, n_categories=6, missing=4 * gaps), (59, 2), (1370, 7)
)
RETEST = Inputs(lambda n, k, gaps: fr.simulate.retest(n, n_items=k, responses="skewed", missing=gaps))
DIARY = Inputs(
    lambda n, k, gaps: fr.simulate.diary(n, n_items=k, n_waves=19, responses="skewed", missing=4 * gaps),
    (43, 3),
    (230, 7),
)


ESSAYS = Inputs(lambda n, k, gaps: fr.simulate.essays(n, n_tasks=k, missing=gaps), (29, 3), (370, 5))
MAPS = Inputs(lambda n, k, _: measures.simulated(n, 37, k), (19, 130), (53, 1370))


def _new(name: str, **options: object) -> Callable[[Any], Call]:
    return lambda data: partial(getattr(fr, name), data, **options)


def _of_two_scales(name: str) -> Callable[[Frame], Call]:
    def prepare(data: Frame) -> Call:
        halves = (data.iloc[:, start::2].reset_index(names="id") for start in (0, 1))
        return partial(getattr(fr, name), *(fr.scale(half, person="id") for half in halves))

    return prepare


def _mean_correlation(moments: Any) -> np.ndarray:
    n_items = len(moments.items)
    return (moments.corr.sum((-2, -1)) - n_items) / (n_items * (n_items - 1))


def _study(data: Frame) -> Call:
    design = {
        "n_people": len(data),
        "n_items": data.shape[1],
        "vary": {"missing": data.isna().mean(axis=None)},
    }
    return lambda: fr.study(estimators="feldt", responses="likert", **design)


_LONG, _OF_ESSAYS = "{} --person person --wave wave", "{} --person person --value score --facets task,rater"
_STROOP = "{} --person person --value rt --correct correct --contrast condition=incongruent,congruent"
_STUDY = f"--estimators feldt --responses likert --n-people 173 --n-items 13 --vary missing={GAPS}"
_BY_FACETS = _new("generalizability", person="person", value="score", facets=["task", "rater"])
ROWS = [
    Row("alpha", ANSWERS, "alpha {}"),
    Row("scale", ANSWERS, "scale {}"),
    Row("split_halves", ANSWERS, "splits {}", command_seconds=15),
    Row("best_split", ANSWERS, "best {}"),
    Row("shorten", ANSWERS, "shorten {} --n-items 5", {"n_items": 5}),
    Row("score", ANSWERS, "score {}"),
    Row("compare_alphas", SITES, "compare {} --by site", {"by": "site"}),
    Row("plan", ANSWERS, "plan {} --width 0.03", {"width": 0.03}),
    Row("retest", RETEST, f"retest {_LONG}", panel.LONG),
    Row("icc", RATINGS, "icc {}"),
    Row("agreement", CODES, "agreement {}"),
    Row("multilevel", DIARY, f"multilevel {_LONG}", panel.LONG),
    Row("task", TRIALS, f"task {_STROOP}", task.STROOP),
    Row("panel", PANEL, f"panel {_LONG}", panel.LONG),
    Row(
        "decisions",
        ANSWERS,
        "decisions {} --cuts 60",
        prepare=lambda data: _new("decisions", cuts=3 * data.shape[1])(data),
    ),
    Row("generalizability", ESSAYS, f"generalizability {_OF_ESSAYS}", prepare=_BY_FACETS),
    Row("measures", MAPS, prepare=_new("measures")),
    Row("compare_reliabilities", ANSWERS, prepare=_of_two_scales("compare_reliabilities")),
    Row("correlate", ANSWERS, prepare=_of_two_scales("correlate")),
    Row("bootstrap", ANSWERS, prepare=lambda data: partial(fr.bootstrap, data, _mean_correlation)),
    Row("study", SAMPLES, f"study {_STUDY}", prepare=_study),
    Row("report", ANSWERS, prepare=lambda data: partial(fr.report, fr.scale(data))),
    Row("read", ANSWERS, prepare=lambda data: partial(fr.read, saved(data))),
]


def _in_process(row: Row, *shape: Any) -> Job:
    data = row.inputs.make(*shape)
    if row.prepare:
        return Job(row.prepare(data), seconds=_MOST_SECONDS, repeat_for=_BRIEFLY)
    return replace(beside_release(row.name, data, 0.5, **row.options), quick_enough=0.05, repeat_for=_BRIEFLY)


def _command(row: Row) -> Job:
    path = saved(row.inputs.make(*row.inputs.usual, GAPS))
    words = [word.format(path) for word in row.command.split()]
    return Job(python("-m", "fastrel", *words), seconds=row.command_seconds, repeat_for=_BRIEFLY)


for _row in ROWS:
    _n_people, _width = _row.inputs.usual
    for _size, _shape in {
        "small": (*_row.inputs.small, 0.0),
        "usual": (_n_people, _width, GAPS),
        "tenfold": (10 * _n_people, _width, GAPS),
    }.items():
        case(f"breadth: {_row.name}, {_size}, {_shape[0]:,} x {_shape[1]}")(
            partial(_in_process, _row, *_shape)
        )
    if _row.command:
        case(f"breadth: command {_row.command.split()[0]}, {_n_people:,} x {_width}")(partial(_command, _row))

case("breadth: prophecy")(lambda: Job(lambda: fr.prophecy(0.63, 7, target=0.85)))
case("breadth: command prophecy")(lambda: Job(python("-m", "fastrel", "prophecy", 0.63, 7, "--target", 0.85)))
case("breadth: command demo")(lambda: Job(python("-m", "fastrel", "demo")))


@case("breadth: command app, until its page is served")
def _app() -> Job:
    line = [
        sys.executable,
        "-u",
        "-m",
        "fastrel",
        "app",
        saved(_answers(*ANSWERS.usual, GAPS)),
        "--no-browser",
    ]

    def serve() -> None:
        with subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as server:
            try:
                address = next(
                    found[0] for text in server.stdout if (found := re.search(r"http://\S+", text))
                )
                urlopen(address, timeout=30).read()
            finally:
                server.terminate()

    return Job(serve)
