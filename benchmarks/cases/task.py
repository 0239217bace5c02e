"""`fastrel.task` beside the same splits made with NumPy's `permuted`, which outruns R's two packages."""

from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

import fastrel as fr
from benchmarks.harness import Job, beside_release, case, once, python, real_file, saved

N_SPLITS = 5000
STROOP: dict[str, Any] = {
    "person": "person",
    "value": "rt",
    "correct": "correct",
    "contrast": {"condition": ("incongruent", "congruent")},
}
NUMPY = "NumPy's permuted in each cell"


def simulated(n_people: int, n_trials: int, incongruent: float = 0.5) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    person = np.repeat(np.arange(n_people), n_trials)
    hard = rng.random(len(person)) < incongruent
    rt = rng.normal(500, 50, n_people)[person] + hard * rng.normal(60, 25, n_people)[person]
    return pd.DataFrame(
        {
            "person": person,
            "condition": pd.Categorical.from_codes(hard.astype(int), ["congruent", "incongruent"]).astype(
                "str"
            ),
            "stimulus": rng.integers(9, size=len(person)),
            "correct": (rng.random(len(person)) < 0.93).astype(int),
            "rt": rt + rng.exponential(120, len(person)),
        }
    )


def cells_of(trials: pd.DataFrame, *columns: str) -> list[pd.DataFrame]:
    """Each person's congruent and then incongruent trials."""
    kept = trials[trials.condition != "neutral"]
    return [cell for _, cell in kept.groupby(["person", *columns, "condition"])]


def pooled_alpha(scores: np.ndarray) -> float:
    """(people, parts, splits)."""
    n_parts = scores.shape[1]
    return n_parts / (n_parts - 1) * (1 - scores.var(0).sum() / scores.sum(1).var(0).sum())


def numpy_seconds(
    trials: pd.DataFrame, stat: Callable[..., np.ndarray], n_parts: int = 2, n_people: int | None = None
) -> float:
    """The splitting alone, with no reading, interval or checks; scaled up if only `n_people` are split."""
    everyone = trials.person.unique()
    some = trials[trials.person.isin(everyone[:n_people]) & (trials.correct == 1)]
    cells, rng = [cell.rt.to_numpy() for cell in cells_of(some)], np.random.default_rng(0)

    def run() -> float:
        shuffled = (rng.permuted(np.broadcast_to(cell, (N_SPLITS, len(cell))), axis=1) for cell in cells)
        scores = np.array(
            [[stat(part, axis=1) for part in np.array_split(each, n_parts, axis=1)] for each in shuffled]
        )
        return pooled_alpha(scores[1::2] - scores[::2])

    return once(run) * len(everyone) / len(everyone[:n_people])


def numpy_dscore_seconds(trials: pd.DataFrame) -> float:
    # A sign marks the errors, so that one shuffle serves both columns.
    cells = [
        np.where(cell.correct, cell.rt, -cell.rt).astype(float) for cell in cells_of(trials, "blocktype")
    ]
    rng = np.random.default_rng(0)

    def half_d(congruent: np.ndarray, incongruent: np.ndarray) -> np.ndarray:
        means = []
        for times in (congruent, incongruent):
            n_correct = np.count_nonzero(times > 0, axis=1)
            means.append(
                np.maximum(times, 0).sum(1) / np.maximum(n_correct, 1)
                + 600 * (1 - n_correct / times.shape[1])
            )
        return (means[1] - means[0]) / abs(np.hstack([congruent, incongruent])).std(1, ddof=1)

    def run() -> float:
        scores = []
        for pair in zip(cells[::2], cells[1::2], strict=True):
            shuffled = (rng.permuted(np.broadcast_to(cell, (N_SPLITS, len(cell))), axis=1) for cell in pair)
            scores.append(list(map(half_d, *(np.array_split(each, 2, axis=1) for each in shuffled))))
        return pooled_alpha(np.reshape(scores, (-1, 2, 2, N_SPLITS)).mean(1))

    return once(run)


def numpy_score_seconds(
    people: list[list[np.ndarray]], score: Callable[..., np.ndarray], n_people: int = 16
) -> float:
    """From each person's cells, and a function of the same half of each. Scaled up from `n_people`."""
    rng = np.random.default_rng(0)

    def run() -> float:
        scores = []
        for cells in people[:n_people]:
            shuffled = (rng.permuted(np.broadcast_to(cell, (N_SPLITS, len(cell))), axis=1) for cell in cells)
            scores.append(list(map(score, *(np.array_split(each, 2, axis=1) for each in shuffled))))
        return pooled_alpha(np.array(scores))

    return once(run) * len(people) / n_people


def by_person(trials: pd.DataFrame, values: Any, cell: str) -> list[list[np.ndarray]]:
    table = trials.assign(x=np.asarray(values, float))
    return [[each.x.to_numpy() for _, each in own.groupby(cell)] for _, own in table.groupby("person")]


def sd(times: np.ndarray) -> np.ndarray:
    return times.std(1, ddof=1)


def inverse_efficiency(times: np.ndarray) -> np.ndarray:
    """Here and in `drift` an error has the time 0, so that one shuffle serves both columns."""
    return times.sum(1) * times.shape[1] / np.count_nonzero(times, axis=1) ** 2


def drift(times: np.ndarray) -> np.ndarray:
    n, m = np.count_nonzero(times, axis=1), times.shape[1]
    variance, a = (
        (np.vecdot(times, times) - times.sum(1) ** 2 / n) / (n - 1) / 1e6,
        np.minimum(n, m - 0.5) / m,
    )
    logit = special.logit(a)
    return 0.1 * np.sign(a - 0.5) * (logit * (logit * a * (a - 1) + a - 0.5) / variance) ** 0.25


def trimmed_effect(congruent: np.ndarray, incongruent: np.ndarray, *, robust: bool) -> np.ndarray:
    both = np.hstack([congruent, incongruent])
    centre = (np.median if robust else np.mean)(both, axis=1, keepdims=True)
    reach = 3 * 1.4826 * np.median(abs(both - centre), axis=1) if robust else 2.5 * sd(both)
    kept = [abs(each - centre) <= reach[:, None] for each in (congruent, incongruent)]
    return np.vecdot(incongruent, kept[1]) / kept[1].sum(1) - np.vecdot(congruent, kept[0]) / kept[0].sum(1)


def dprime(new: np.ndarray, old: np.ndarray) -> np.ndarray:
    return sum(special.ndtri((each.sum(1) + 0.5) / (each.shape[1] + 1)) for each in (new, old))


def ssrt(go: np.ndarray, stop: np.ndarray) -> np.ndarray:
    """A stop trial holds its delay plus 1, negative if there was a response."""
    go, rows = np.sort(go, axis=1), np.arange(len(go))
    rank = np.clip((stop < 0).mean(1) * (go.shape[1] + 1) - 1, 0, np.isfinite(go).sum(1) - 1)
    below, above = go[rows, rank.astype(int)], go[rows, np.ceil(rank).astype(int)]
    return below + rank % 1 * (above - below) - (abs(stop).mean(1) - 1)


def on_stroop(score: Callable[..., np.ndarray], ratio: float, *, errors: bool = False, **options: Any) -> Job:
    trials = pd.read_csv(real_file("hedge_stroop_s1t1.csv"))
    kept = trials[(trials.condition != "neutral") & (errors | (trials.correct == 1))]
    peer = partial(numpy_score_seconds, by_person(kept, kept.rt * kept.correct, "condition"), score)
    return Job(lambda: fr.task(trials, **STROOP, **options), NUMPY, peer, ratio)


def against_numpy(trials: pd.DataFrame, ratio: float, n_people: int | None = None, **options: Any) -> Job:
    stat = getattr(np, options.get("stat", "mean"))
    peer = partial(numpy_seconds, trials, stat, options.get("parts", 2), n_people)
    return Job(lambda: fr.task(trials, **STROOP, **options), NUMPY, peer, ratio)


@case("task: means, Hedge's Stroop, 5,000 splits")
def stroop_means() -> Job:
    return against_numpy(pd.read_csv(real_file("hedge_stroop_s1t1.csv")), 16)


@case("task: medians, Hedge's Stroop, 5,000 splits")
def stroop_medians() -> Job:
    return against_numpy(pd.read_csv(real_file("hedge_stroop_s1t1.csv")), 21, stat="median")


@case("task: SD, Hedge's Stroop, 5,000 splits")
def stroop_sd() -> Job:
    return on_stroop(lambda easy, hard: sd(hard) - sd(easy), 10, stat="sd")


@case("task: inverse efficiency, Hedge's Stroop, 5,000 splits")
def stroop_ies() -> Job:
    return on_stroop(
        lambda easy, hard: inverse_efficiency(hard) - inverse_efficiency(easy), 14, errors=True, stat="ies"
    )


@case("task: drift rate, Hedge's Stroop, 5,000 splits")
def stroop_drift() -> Job:
    return on_stroop(lambda easy, hard: drift(hard) - drift(easy), 12, errors=True, stat="drift")


@case("task: means trimmed at 2.5 SD, Hedge's Stroop, 5,000 splits")
def stroop_trimmed() -> Job:
    return on_stroop(partial(trimmed_effect, robust=False), 13, trim_sd=2.5)


@case("task: means trimmed at 3 MAD, Hedge's Stroop, 5,000 splits")
def stroop_trimmed_robustly() -> Job:
    return on_stroop(partial(trimmed_effect, robust=True), 10, trim_mad=3)


@case("task: d', 50 people x 480 trials, 5,000 splits")
def sensitivity() -> Job:
    trials = simulated(50, 480).drop(columns="rt")
    run = partial(
        fr.task,
        trials,
        person="person",
        correct="correct",
        stat="dprime",
        signal={"condition": "incongruent"},
    )
    return Job(
        run, NUMPY, partial(numpy_score_seconds, by_person(trials, trials.correct, "condition"), dprime), 25
    )


@case("task: SSRT, 50 people x 200 trials, 5,000 splits")
def stopping() -> Job:
    trials = pd.read_csv(real_file("stop_signal.csv.gz"))
    values = np.where(trials.kind == "go", trials.rt, (trials.ssd + 1) * np.where(trials.rt.isna(), 1, -1))
    scored: dict[str, Any] = {"value": "rt", "stat": "ssrt", "signal": {"kind": "stop"}, "delay": "ssd"}
    run = partial(fr.task, trials, person="person", split="random", **scored)
    return Job(run, NUMPY, partial(numpy_score_seconds, by_person(trials, values, "kind"), ssrt, 50), 13)


@case("task: a multiverse of 48 rules, Hedge's Stroop, 5,000 splits")
def multiverse() -> Job:
    run = partial(fr.task, pd.read_csv(real_file("hedge_stroop_s1t1.csv")), **STROOP)
    choices: dict[str, Any] = {
        "stat": ["mean", "median"],
        "limits": list(product([100, 200], [1500, 2000, 3000])),
        "trim_sd": [None, 2, 2.5, 3],
    }
    calls = [dict(zip(choices, each, strict=True)) for each in product(*choices.values())]
    return Job(lambda: run(**choices), "48 calls", lambda: once(lambda: [run(**each) for each in calls]), 2)


@case("task: D-score, race IAT, 5,000 splits")
def iat() -> Job:
    trials = pd.read_csv(real_file("race_iat.csv.gz"))
    run = partial(fr.task, trials, **STROOP, stat="dscore", blocks="blocktype", exclude_fast=False)
    return Job(run, NUMPY, partial(numpy_dscore_seconds, trials), 4.5)


@case("task: small, 25 people x 41 trials")
def small() -> Job:
    return against_numpy(simulated(25, 41), 1)


@case("task: unbalanced thirds, stratified, 150 people x 301 trials")
def unbalanced() -> Job:
    return against_numpy(simulated(150, 301, 0.2), 1, 50, parts=3, stratify="stimulus")


@case("task: medians of quarters, 60 people x 1,001 trials")
def long_medians() -> Job:
    return against_numpy(simulated(60, 1001), 1, 10, parts=4, stat="median")


@case("task: 20 groups with survey weights, 1,000 people x 100 trials")
def groups() -> Job:
    trials = simulated(1000, 100).assign(
        site=lambda each: each.person % 20, weight=lambda each: 1 + each.person % 7
    )
    return against_numpy(trials, 1, 100, by="site", weights="weight")


@case("task: means, 700 people with uneven cells")
def uneven_means() -> Job:
    return against_numpy(simulated(700, 240, 0.3), 1, 50)


@case("task: medians, 700 people with uneven cells")
def uneven_medians() -> Job:
    return against_numpy(simulated(700, 240, 0.3), 1, 50, stat="median")


@case("task: beside 0.2.0, means, 700 people with uneven cells")
def means_beside_release() -> Job:
    return beside_release("task", simulated(700, 240, 0.3), 1.5, **STROOP)


@case("task: beside 0.2.0, medians, 700 people with uneven cells")
def medians_beside_release() -> Job:
    return beside_release("task", simulated(700, 240, 0.3), 1.5, stat="median", **STROOP)


@case("task: means, 2,000 people x 200 trials")
def large() -> Job:
    return against_numpy(simulated(2000, 200), 1, 100)


@case("task: means, 20,000 people x 200 trials")
def ten_times_as_large() -> Job:
    job = against_numpy(simulated(20_000, 200), 1, 100)
    return Job(job.run, job.peer, job.peer_seconds, job.ratio, peak_mb=2000)


@case("task: Green's simulation, 4 conditions of 5,000,000")
def green() -> Job:
    return Job(lambda: fr.simulate.stroop_table(), seconds=28, peak_mb=2000)


@case("task: command line, 50 people x 480 trials")
def command_line() -> Job:
    trials = simulated(50, 480)
    flags = ["--person", "person", "--value", "rt", "--correct", "correct"]
    path = saved(trials)
    run = python("-m", "fastrel", "task", path, *flags, "--contrast", "condition=incongruent,congruent")
    read = python("-c", f"import pandas; pandas.read_csv({str(path)!r})")
    return Job(run, f"a script: pandas, then {NUMPY}", lambda: once(read) + numpy_seconds(trials, np.mean), 1)
