"""Panels, beside lavaan refitting the same six models on bootstrap resamples."""

import numpy as np
import pandas as pd

import fastrel as fr
from benchmarks.harness import Job, case, python, r_seconds, real_file, saved

LONG = {"person": "person", "wave": "wave"}
_RESAMPLES, _PEER_RESAMPLES = 2000, 2


def _model(n_waves: int, *, halves: bool, one_true: bool, one_error: bool, correlated: bool = True) -> str:
    """lavaan's text for a simplex of totals s1, s2, ..., with half differences d1, d2, ... if `halves`."""
    lines = []
    for wave in range(1, n_waves + 1):
        error = "u" if one_error else f"u{wave}"
        loading, variance = ("sd", "1") if one_true else ("1", f"z{wave}")
        lines += [f"t{wave} =~ {loading}*s{wave}", f"t{wave} ~~ {variance}*t{wave}"]
        lines.append(f"s{wave} ~~ {error}*s{wave}")
        if wave > 1:
            lines.append(f"t{wave} ~ b{wave}*t{wave - 1}")
        if wave > 1 and one_true:
            # A phantom of variance -1 takes b^2 off the disturbance. A constraint would slow lavaan down.
            lines += [f"p{wave} =~ 0", f"p{wave} ~~ -1*p{wave}", f"t{wave} ~ b{wave}*p{wave}"]
        if halves:
            lines.append(f"d{wave} ~~ {error}*d{wave}")
        if halves and correlated:
            lines += [f"c{wave} =~ 1*s{wave}", f"c{wave} ~~ k*c{wave}"]
    return "; ".join(lines)


def lavaan_seconds(data: pd.DataFrame, n_resamples: int = _RESAMPLES) -> float:
    """Scaled up from a few resamples. lavaan is spared alpha, standard errors and tests of fit."""
    items = data.drop(columns=list(LONG.values()))
    items = items - items.mean()
    odd, even = (items.iloc[:, start::2].mean(axis=1) for start in (0, 1))
    scores = data[list(LONG.values())].assign(s=odd + even, d=odd - even)
    scores[["s", "d"]] /= scores["s"].std()
    wide = scores.pivot(index="person", columns="wave")
    wide.columns = [f"{name}{wave}" for name, wave in wide.columns]
    models = [
        _model(data["wave"].nunique(), halves=halves, one_true=true, one_error=error, correlated=correlated)
        for halves, true, error, correlated in [
            (False, False, True, False),
            (False, True, False, False),
            (True, False, False, True),
            (True, True, False, True),
            (True, False, True, True),
            (True, False, False, False),
        ]
    ]
    setup = f"""
        set.seed(1); gaps <- anyNA(x)
        refit <- function(model, rows) lavaan(model, x[rows, ], se = "none", test = "none", baseline = FALSE,
            h1 = FALSE, missing = if (gaps) "ml" else "listwise", meanstructure = gaps, int.ov.free = TRUE)
        models <- c({", ".join(map(repr, models))})
        invisible(refit(models[1], seq_len(nrow(x))))"""
    timed = f"""for (b in 1:{_PEER_RESAMPLES}) {{
        rows <- sample(nrow(x), replace = TRUE); for (model in models) refit(model, rows) }}"""
    return r_seconds("lavaan", wide, timed, setup) * n_resamples / _PEER_RESAMPLES


def _beside_lavaan(data: pd.DataFrame) -> Job:
    return Job(
        lambda: fr.panel(data, **LONG, method="percentile"), "lavaan", lambda: lavaan_seconds(data), 1000
    )


@case("panel: 1,500 x 12, 3 waves, 2,000 resamples")
def three_waves() -> Job:
    return _beside_lavaan(fr.simulate.panel(1500, true_variance=[0.5, 0.6, 0.5]).data)


@case("panel: 5,330 x 118, 3 waves, attrition, skipped items, 87 weighted clusters")
def the_papers_size() -> Job:
    data = fr.simulate.panel(5330, 118, responses="skewed", attrition=0.15, missing=0.01).data
    design = data.assign(cluster=data["person"] % 87, weight=1 + data["person"] % 7)
    return Job(
        lambda: fr.panel(design, **LONG, cluster="cluster", weights="weight", method="percentile"),
        "lavaan",
        lambda: lavaan_seconds(data),
        seconds=5,
    )


@case("panel: real, 295 x 24, 6 waves, 25 patterns of missed waves")
def six_waves() -> Job:
    data = pd.read_csv(real_file("pospsy_panel.csv")).rename(columns={"id": "person"})
    return _beside_lavaan(data.filter(regex="person|wave|ahi"))


@case("panel: 700 x 13, 4 waves, attrition, 1,000 random splits")
def random_splits() -> Job:
    data = fr.simulate.panel(700, 13, 4, responses="likert", attrition=0.1).data
    return Job(
        lambda: fr.panel(data, **LONG, split=1000, n_resamples=0),
        "lavaan",
        lambda: lavaan_seconds(data, 1000),
    )


@case("panel: 150 x 7, 3 waves, no resamples")
def small() -> Job:
    data = fr.simulate.panel(150, 7, responses="likert").data
    return Job(lambda: fr.panel(data, **LONG, n_resamples=0), "lavaan", lambda: lavaan_seconds(data, 1))


@case("panel: 50,000 x 20, 5 waves, waves skipped at random")
def large() -> Job:
    data = fr.simulate.panel(50_000, 20, 5, responses="likert").data
    data = data[np.random.default_rng(0).random(len(data)) > 0.15]
    return Job(lambda: fr.panel(data, **LONG, method="percentile"), "lavaan", lambda: lavaan_seconds(data))


def _long(n_waves: int, seconds: float) -> Job:
    data = fr.simulate.panel(2000, 12, n_waves, missed_waves=0.2).data
    return Job(lambda: fr.panel(data, **LONG), seconds=seconds)


case("panel: 2,000 x 12, 12 waves, a fifth of the rows missing")(lambda: _long(12, 15))
case("panel: 2,000 x 12, 30 waves, a fifth of the rows missing")(lambda: _long(30, 120))


@case("panel: one ordinal item, 2,000 people x 20 waves")
def ordinal() -> Job:
    data = fr.simulate.panel(2000, 1, 20, responses="likert", true_variance=2, missed_waves=0.1).data
    return Job(lambda: fr.panel(data, **LONG, ordinal=True), seconds=8, peak_mb=2000)


@case("panel: command line, 1,500 x 12, 3 waves, attrition")
def command_line() -> Job:
    data = fr.simulate.panel(1500, responses="likert", attrition=0.1).data
    run = python(
        "-m",
        "fastrel",
        "panel",
        saved(data),
        "--person",
        "person",
        "--wave",
        "wave",
        "--method",
        "percentile",
    )
    return Job(run, "lavaan", lambda: lavaan_seconds(data))
