"""`study` and `fastrel study`, beside the loops that they replace."""

from collections.abc import Callable

import pandas as pd

import fastrel as fr
from benchmarks.harness import Job, case, once, python, r_seconds

_DRAW = "x <- data.frame(matrix(rnorm(200 * 16), 200) + rnorm(200))"


def _psych_loop() -> float:
    """Twenty samples of the thousand."""
    loop = f"for (i in 1:20) {{ {_DRAW}; splitHalf(x, brute = TRUE, covar = TRUE, check.keys = FALSE) }}"
    return 50 * r_seconds("psych", pd.DataFrame({"unused": [0]}), loop)


def _own_loop(analyse: Callable[[pd.DataFrame], object], **design: object) -> Callable[[], float]:
    """Fifty samples of the thousand."""
    return lambda: (
        20 * once(lambda: [analyse(fr.simulate.items(rng=seed, **design).data) for seed in range(50)])
    )


@case("study: 1,000 samples x all splits of 16 items")
def all_splits() -> Job:
    return Job(
        lambda: fr.study(n_people=200, n_items=16, estimators="max"), "a loop over psych", _psych_loop, 1000
    )


@case("study: 1,000 samples x BCa, 13 binary items")
def bca() -> Job:
    design = {"n_people": 80, "n_items": 13, "responses": "binary"}
    loop = _own_loop(lambda data: fr.alpha(data, method="bca", n_resamples=1000), **design)
    return Job(lambda: fr.study(estimators="bca", **design), "a loop over fr.alpha", loop)


@case("study: 1,000 samples x corrected best split, 12 items with 10% missing")
def corrected() -> Job:
    design = {"n_people": 100, "n_items": 12}
    loop = _own_loop(lambda data: fr.best_split(data, n_resamples=200), missing=0.1, **design)
    return Job(
        lambda: fr.study(estimators="corrected", vary={"missing": 0.1}, **design),
        "a loop over fr.best_split",
        loop,
    )


@case("study: command line, 1,000 samples x all splits of 16 items")
def command() -> Job:
    line = python("-m", "fastrel", "study", "--n-people", 200, "--n-items", 16, "--estimators", "max")
    return Job(line, "a loop over psych", _psych_loop)
