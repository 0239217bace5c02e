"""`best_split` and `fastrel best`, beside psych's search through every split."""

import pandas as pd

import fastrel as fr
from benchmarks.harness import Job, beside_release, case, pingouin_script, python, r_seconds, real_file, saved

_BRUTE = "splitHalf(x, brute = TRUE, covar = TRUE, check.keys = FALSE)"
_ECR_REVERSED = [f"Q{item}" for item in (3, 15, 19, 22, 25, 27, 29, 31, 33, 35)]


def _beside_22_items(data: pd.DataFrame, ratio: float | None, **options: object) -> Job:
    def prove() -> None:
        if not fr.best_split(data, n_resamples=0, **options).proven:
            raise RuntimeError("The extremes were not proven.")

    def peer() -> float:
        return r_seconds("psych", data.iloc[:1000, :22], _BRUTE)

    return Job(prove, "psych's brute force, 22 items", peer, ratio)


def _default(data: pd.DataFrame, seconds: float | None = None, ratio: float = 1, **options: object) -> Job:
    def peer() -> float:
        items = data.filter(regex=r"^[A-Z]\d")
        return r_seconds("psych", items, "splitHalf(x, covar = TRUE, check.keys = FALSE)")

    name = "psych, sampled and uncorrected"
    return Job(lambda: fr.best_split(data, **options), name, peer, ratio, seconds)


@case("best: proof, ECR's 36 real items x 51,491")
def real_proof() -> Job:
    return _beside_22_items(pd.read_csv(real_file("ecr36.csv.gz")), 5, reverse=_ECR_REVERSED)


@case("best: proof, 50 items")
def proof_of_50() -> Job:
    return _beside_22_items(fr.simulate.items(1000, 50, responses="likert").data, 5)


@case("best: proof, 60 items")
def proof_of_60() -> Job:
    return _beside_22_items(fr.simulate.items(1000, 60, responses="likert").data, 1)


@case("best: proof, 71 binary items with 5% missing")
def proof_of_71() -> Job:
    return _beside_22_items(fr.simulate.items(700, 71, responses="binary", missing=0.05).data, None)


@case("best: proof, 80 items")
def proof_of_80() -> Job:
    return _beside_22_items(fr.simulate.items(1000, 80, responses="likert").data, None)


@case("best: default, 200 x 10")
def small() -> Job:
    return _default(fr.simulate.items(200, 10, responses="likert").data, ratio=0.25)


@case("best: default, 2,800 x 25 with 1% missing")
def usual() -> Job:
    data = fr.simulate.items(2800, 25, "facets", responses="likert", missing=0.01).data
    return _default(data, 2, ratio=0.65)


@case("best: default, 2,800 x 25 with weights and 60 clusters")
def weighted() -> Job:
    data = fr.simulate.items(2800, 25, "facets", responses="likert").data
    return _default(
        data.assign(weight=1 + data.index % 7, school=data.index % 60), 2, weights="weight", cluster="school"
    )


@case("best: default, 5,000 x 118")
def wide() -> Job:
    return _default(fr.simulate.items(5000, 118, "facets", responses="likert").data, 15, ratio=0.9)


@case("best: extremes alone, 5,000 x 118")
def wide_extremes() -> Job:
    return _default(fr.simulate.items(5000, 118, "facets", responses="likert").data, n_resamples=0)


@case("best: default, 500,000 x 30")
def tall() -> Job:
    return _default(fr.simulate.items(500_000, 30, responses="likert").data, ratio=2)


@case("best: default, 2,800 x 40 in ten bundles")
def bundled() -> Job:
    bundles = [f"Q{first}:Q{first + 2}" for first in range(1, 31, 3)]
    return _default(fr.simulate.items(2800, 40, responses="likert").data, 2, ratio=0, bundles=bundles)


@case("best: beside 0.2.0, 4,000 x 70 in three facets")
def several_scales() -> Job:
    return beside_release("best_split", fr.simulate.items(4000, 70, "facets", responses="likert").data, 2)


@case("best: command line, 200 x 10")
def command() -> Job:
    path = saved(fr.simulate.items(200, 10, responses="likert").data)
    return Job(python("-m", "fastrel", "best", path), *pingouin_script(path), 1)
