"""The generators of trials, and Green et al.'s (2016) published figures."""

import numpy as np
import pytest

import fastrel as fr
from fastrel._compute.settings import Settings

HALVES = [f"by-{run} halves" for run in (1, 2, 4, 8)]


@pytest.mark.slow
def test_the_population_table_is_greens():
    table = (
        fr.simulate.stroop_table(200_000)
        .set_index(["accuracy", "autocorrelation", "coefficient"])
        .sort_index()
    )
    estimate, retained = table.estimate, table.retained
    assert estimate[1, 0].tolist() == pytest.approx([0.716] * 9, abs=0.004)
    assert estimate[0.8, 0, "reliability"] == pytest.approx(0.665, abs=0.004)
    assert estimate[0.8, 0, "by-1 quarters"] < estimate[0.8, 0, "by-1 halves"] < 0.665
    assert (round(retained[0.8, 0, "by-trial"], 2), round(retained[0.8, 0, "by-1 quarters"], 2)) == (
        0.03,
        0.99,
    )
    # Exact values, from the model's covariance matrix.
    assert estimate[1, 0.3][[*HALVES, "reliability"]].tolist() == pytest.approx(
        [0.870, 0.794, 0.691, 0.622, 0.586], abs=0.004
    )
    assert estimate[0.8, 0.3, "reliability"] == pytest.approx(
        fr.simulate.stroop_model(0.8, 0.3).reliability, abs=0.004
    )


@pytest.mark.parametrize(("name", "split"), [("by-2-quarters", "by-2/4"), ("by-8-halves", "by-8")])
def test_the_batched_estimators_are_those_of_task(name, split):
    model = fr.simulate.stroop_model(0.5, 0.3)
    data = model.draw(np.random.default_rng(0), 2, 60)
    batched = model.estimators[name](fr.simulate.Batch(data, 60, Settings()))
    result = fr.task(model.table(data[1]), person="person", value="rt", correct="correct", split=split)
    assert (batched.value[1], batched.low[1], batched.high[1]) == pytest.approx(
        (result.estimate, *result.interval)
    )


def test_samples_of_100_are_nearly_unbiased_and_covered():
    row = fr.study(model="stroop", n_people=100, estimators=["by-1-halves"], n_samples=1000).tidy().iloc[0]
    assert row["bias"] == pytest.approx(-0.006, abs=0.006)
    assert row["coverage"] == pytest.approx(0.95, abs=0.025)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "right", "low"),
    [("learning", "equivalence", "by-stimulus"), ("span", "master-plan-1", "master-plan-0")],
)
def test_equivalent_parts_recover_the_true_reliability(model, right, low):
    table = fr.study(model=model, n_people=3000, estimators=[right, low], n_samples=4).tidy()
    bias = table.set_index("estimator").bias
    assert abs(bias[right]) < 0.02 and bias[low] < -0.05
