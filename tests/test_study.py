"""`fastrel.study`: its estimators, summaries, checkpoints and figure."""

import sqlite3
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from multiprocessing import get_context

import numpy as np
import pandas as pd
import pytest
from support import command_json, one_factor, plain_alpha

import fastrel as fr
from fastrel._compute.settings import Settings
from fastrel.simulate import Batch, Estimate


def rows(**options):
    return fr.study(**options).tidy().set_index("estimator")


@pytest.mark.parametrize(("n_items", "missing"), [(7, 0), (18, 0), (7, 0.1)])
def test_batched_estimators_equal_the_public_calls(n_items, missing):
    population = fr.simulate.item_model("facets", n_items, missing=missing)
    data = population.draw(np.random.default_rng(0), 3, 70)
    batch, shared = Batch(data, 70, Settings(5, 150)), {"n_resamples": 150, "rng": 5}
    found = {name: estimator(batch) for name, estimator in population.estimators.items()}
    for at, sample in enumerate(data):
        for method in found.keys() & fr.alpha.options["method"].choices:
            expected = fr.alpha(sample, method=method, **shared).interval
            assert (found[method].low[at], found[method].high[at]) == pytest.approx(expected, abs=1e-9)
        best = fr.best_split(sample, **shared)
        assert found["max"].value[at] == pytest.approx(best.max, abs=1e-9)
        assert found["corrected"].value[at] == pytest.approx(best.estimate, abs=1e-9)
        assert found["corrected"].low[at] == pytest.approx(best.lower_bound, abs=1e-9)
        signs = np.where(np.isin(range(n_items), best.best[0]), 1, -1)
        in_population = 1 - signs @ population.covariance @ signs / population.covariance.sum()
        assert found["corrected"].target[at] == pytest.approx(in_population)
        raju = fr.alpha(sample, parts="odd-even").estimate
        assert found["odd-even"].value[at] == pytest.approx(raju * (1 - n_items % 2 / n_items**2))


@pytest.mark.parametrize("missing", [0, 0.1])
def test_the_lower_bounds_are_those_of_scale(missing):
    population = fr.simulate.item_model("facets", 7, missing=missing)
    data = population.draw(np.random.default_rng(0), 3, 150)
    batch, estimators = Batch(data, 150, Settings(5, 150)), population.estimators
    expected = fr.scale(data[1], lambdas=True, missing="pairwise", rng=5).coefficients
    for name in ("lambda2", "mu2", "mu3", "omega", "glb", "corrected-glb", "lambda4-q05", "lambda4-q95"):
        key = name.replace("-", "_")
        assert estimators[name](batch).value[1] == pytest.approx(expected[key], abs=1e-4), name


@pytest.mark.slow
def test_omega_and_the_glb_aim_at_the_reliability_of_one_factor():
    table = rows(n_items=8, n_people=100, estimators=["omega", "glb", "corrected-glb"], n_samples=200)
    assert table["target"].to_numpy() == pytest.approx(table["reliability"], abs=1e-6)
    assert table.loc["glb", "bias"] > 0.03 > 0.01 > abs(table.loc["corrected-glb", "bias"])


def test_normal_theory_is_recovered():
    table = rows(model="parallel", n_people=20, estimators=["alpha", "feldt", "random"], n_samples=8000)
    alpha, feldt, random = (table.loc[name] for name in ("alpha", "feldt", "random"))
    exact_bias = -2 * (1 - alpha["reliability"]) / (20 - 3)
    assert alpha["bias"] == pytest.approx(exact_bias, abs=3 * alpha["bias_se"])
    assert random["bias"] == pytest.approx(exact_bias, abs=3 * random["bias_se"])
    assert feldt["coverage"] == pytest.approx(0.95, abs=3 * feldt["coverage_se"])
    assert feldt["coverage_se"] == pytest.approx(np.sqrt(0.95 * 0.05 / 8000), rel=0.1)
    assert np.isnan(alpha["coverage"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "kind", "n_items"), [("congeneric", "binary", 12), ("facets", "skewed", 8)]
)
def test_the_correction_removes_the_bias_and_its_bound_holds(model, kind, n_items):
    names = ["random", "best-of-7", "max", "corrected"]
    table = rows(model=model, responses=kind, n_items=n_items, n_people=50, estimators=names, n_samples=1500)
    bias = table["target_bias"]
    assert bias["random"] < 0 < bias["best-of-7"] < bias["max"]
    assert abs(bias["corrected"]) < bias["max"] / 4
    assert table.loc["corrected", "coverage"] >= 0.94


def test_a_function_of_ones_own_sees_the_same_samples():
    def with_limits(sample):
        value = plain_alpha(sample)
        sample[:] = 0
        return value, value - 1, value + 1

    table = rows(n_people=30, estimators=[with_limits, plain_alpha, "alpha"], n_samples=20)
    assert table["rmse"].to_numpy() == pytest.approx(table.loc["alpha", "rmse"])
    assert table.loc["with_limits", ["coverage", "width"]].tolist() == pytest.approx([1, 2])


def test_the_samples_are_those_that_the_table_sums_up():
    estimators = {"mine": lambda sample: (plain_alpha(sample), 0, 1), "Cronbach": "alpha", "F": "feldt"}
    result = fr.study(n_people=[20, 30], n_items=[4, 5], estimators=estimators, n_samples=260)
    samples = result.samples.set_index(["estimator", "design", "sample"]).sort_index()
    assert len(samples) == 3 * 4 * 260 and samples.index.is_unique and samples["error"].isna().all()
    np.testing.assert_allclose(samples.loc["mine", "estimate"], samples.loc["Cronbach", "estimate"])
    assert samples.loc["Cronbach", "low"].isna().all()
    covered = samples.loc["F"].eval("low <= target <= high").groupby("design").mean()
    np.testing.assert_allclose(covered, result.table.query("estimator == 'F'")["coverage"])
    assert "samples" not in result.to_dict()


def test_a_function_may_give_several_figures():
    def ends(sample):
        return {"least": sample.min(), "most": (sample.max(), 0, 9)}

    table = rows(n_people=20, estimators=ends, n_samples=5)
    assert table["width"].fillna(0).to_dict() == {"least": 0, "most": 9}
    twice = rows(n_people=20, estimators={"a": ends, "b": ends}, n_samples=5)
    assert list(twice.index) == ["a: least", "a: most", "b: least", "b: most"]


def test_an_exception_is_counted_and_does_not_end_the_study():
    def fussy(sample):
        if len(sample) == 30 and sample[0, 0] > 0:
            raise ZeroDivisionError("no luck")
        return {"first": sample[0, 0]}

    estimators = {"fussy": fussy, "broken": lambda _: 1 / 0, "plain": lambda sample: sample[0, 0]}
    result = fr.study(n_people=[20, 30], estimators=estimators, n_samples=260)
    samples = result.samples.set_index(["estimator", "design", "sample"]).sort_index()
    unlucky = samples.loc[("plain", 2)].query("estimate > 0").index
    assert list(samples.loc["first", "error"].dropna().index) == [(2, sample) for sample in unlucky]
    assert result.table["n_undefined"].tolist() == [0, 260, 0, len(unlucky), 260, 0]
    told = f"in {len(unlucky)} samples, first in design 2, sample {unlucky[0]}: ZeroDivisionError: no luck"
    assert [note.serious for note in result.notes if told in note] == [True]


def test_a_checkpoint_keeps_the_finished_designs(tmp_path):
    seen, stop_at = [], [40]

    def mine(sample):
        if len(sample) in stop_at:
            raise KeyboardInterrupt
        seen.append(len(sample))
        return {"x": float(sample[0, 0]) ** 0.5 / int(sample[0, 0] > 0), "y": (0.5, 0, 1)}

    call = {"n_people": [20, 30, 40], "estimators": ["bca", mine], "n_samples": 12, "n_resamples": 50}
    with pytest.raises(KeyboardInterrupt):
        fr.study(checkpoint=tmp_path / "study.db", **call)
    seen[:] = stop_at[:] = []
    resumed = fr.study(checkpoint=tmp_path / "study.db", **call)
    assert seen == [40] * 12
    whole = fr.study(**call)
    pd.testing.assert_frame_equal(resumed.samples, whole.samples, check_exact=True)
    assert str(resumed) == str(whole) and resumed.samples["error"].notna().any()
    assert [path.name for path in tmp_path.iterdir()] == ["study.db"]


ROWS = one_factor(50, 4)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ({}, {"rng": 1}),
        ({}, {"n_samples": 4}),
        ({}, {"n_people": 21}),
        ({}, {"confidence_level": 0.9}),
        ({"vary": {"loadings": [(0.3, 0.8)]}}, {"vary": {"loadings": [(0.8, 0.3)]}}),
        ({"data": ROWS}, {"data": ROWS[::-1]}),
        ({"estimators": {"mine": lambda sample: 0.5}}, {"estimators": {"mine": lambda sample: 0.6}}),
    ],
)
def test_another_calls_checkpoint_is_refused(tmp_path, one, other):
    call = {"n_people": 20, "estimators": "alpha", "n_samples": 3, "checkpoint": tmp_path / "study.db"}
    fr.study(**call | one)
    with pytest.raises(fr.InputError, match="belongs to another call"):
        fr.study(**call | other)


def test_a_checkpoint_replaces_no_other_file(tmp_path):
    (tmp_path / "data.csv").write_text("a,b\n1,2\n")
    fr.study(estimators="alpha", n_samples=2, checkpoint=tmp_path / "newer.db")
    for name, statement in {"newer.db": "PRAGMA user_version = 2", "other.db": "CREATE TABLE t (x)"}.items():
        with closing(sqlite3.connect(tmp_path / name)) as file:
            file.execute(statement)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for path in [*before, tmp_path, tmp_path / "absent" / "study.db"]:
        with pytest.raises(fr.InputError, match="Choose another file name"):
            fr.study(estimators="alpha", n_samples=2, checkpoint=path)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_the_figure_has_every_design_and_tells_the_estimators_apart():
    names = ["alpha", "lambda2", "mu2", "mu3", "odd-even", "random", "best-of-3", "max", "feldt"]
    result = fr.study(n_items=[4, 5, 6, 7], n_people=[80, 20, 40, 60], estimators=names, n_samples=4)
    ax = result.plot()
    panels = [each for each in ax.figure.axes if each is not ax]
    assert [each.get_ylabel() for each in panels] == ["bias", "RMSE", "coverage"] * 4
    assert len({line.get_marker() for line in ax.get_legend().get_lines()}) == len(names)
    last = result.table.query("n_items == 7 and estimator == 'max'").sort_values("n_people")
    np.testing.assert_array_equal(panels[-2].lines[-1].get_ydata(), last["rmse"])


@dataclass
class Coin:
    reliability = 0.5
    cells_per_person = 1

    @property
    def labels(self):
        return {"model": "coin"}

    @property
    def estimators(self):
        def both(batch):
            heads = batch.data.mean(1)
            return {
                "heads": Estimate(heads),
                "first": Estimate(np.where(batch.data[:, 0], 1, np.nan), reliability=1),
            }

        return {"both": both}

    def draw(self, generator, n_samples, n_people):
        return generator.integers(2, size=(n_samples, n_people))


def test_a_population_may_be_ones_own():
    result = fr.study(model=Coin(), n_people=25, n_samples=2000)
    table = result.tidy().set_index("estimator")
    assert table.loc["heads", "rmse"] == pytest.approx(0.1, abs=3 * table.loc["heads", "rmse_se"])
    assert table.loc["heads", "rmse_se"] == pytest.approx(0.1 / np.sqrt(2 * 2000), rel=0.15)
    assert table.loc["first", "bias"] == 0 and 900 < table.loc["first", "n_undefined"] < 1100
    assert "undefined" in result.notes[0]


def test_real_rows_are_judged_against_all_the_rows():
    data = fr.simulate.items(3000, 6, responses="skewed").data
    data["Q2"] = 6 - data["Q2"]
    row = rows(data=data, reverse="Q2", n_people=200, estimators="jackknife").iloc[0]
    assert row["target"] == pytest.approx(fr.alpha(data, reverse="Q2").estimate)
    assert 0.92 < row["coverage"] < 0.97 and np.isnan(row["bias"])


@pytest.mark.parametrize("missing", [0, 0.1])
def test_a_large_mean_changes_no_estimator(missing):
    scores = one_factor(300, 6, missing=missing, likert=True) + np.random.default_rng(0).random((300, 6))
    plain, shifted = (
        fr.study(scores + offset, n_people=40, n_samples=10, n_resamples=100).tidy() for offset in (0, 1e8)
    )
    assert not plain["n_undefined"].any()
    pd.testing.assert_frame_equal(shifted, plain, atol=1e-5)


def test_a_design_does_not_depend_on_the_grid_or_on_where_it_runs():
    shared = {
        "n_people": [30, 40],
        "estimators": ["best-of-10", "corrected", "bca"],
        "n_samples": 260,
        "n_resamples": 40,
    }
    grid = fr.study(model=["facets", "parallel"], vary={"n_facets": [2, 3]}, **shared).tidy()
    assert grid["design"].nunique() == 6
    expected = grid[grid["model"] == "parallel"].drop(columns=["design", "n_facets"]).reset_index(drop=True)
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        alone = fr.study(model="parallel", executor=pool, memory_mb=1, **shared).tidy()
    pd.testing.assert_frame_equal(alone.drop(columns="design"), expected, rtol=1e-9)


@pytest.mark.parametrize("estimators", ["alpha,max", "feldt,jackknife"])
def test_the_command_gives_the_table_of_the_call(estimators, tmp_path):
    flags = ["--model", "facets", "--n-people", "30,60", "--vary", "missing=0,0.1", "--n-samples", 30]
    printed = command_json("study", *flags, "--estimators", estimators, "--plot", tmp_path / "study.png")
    expected = fr.study(
        model="facets",
        n_people=[30, 60],
        vary={"missing": [0, 0.1]},
        estimators=estimators.split(","),
        n_samples=30,
    )
    assert printed["table"] == expected.to_dict()["table"]
    assert (tmp_path / "study.png").stat().st_size > 5000
    assert "10% missing, 60 people" in str(expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"estimators": "lambda9"}, "offers alpha, odd-even.* glb"),
        ({"estimators": lambda sample: "high"}, "must always return a number"),
        ({"estimators": "bca", "n_resamples": 0}, "do not resample"),
        ({"vary": {"n_facets": 2}}, "has the setting 'n_facets'"),
        ({"vary": {"loadings": 2}}, "^'loadings' must be"),
        ({"estimators": {"mine": 3}}, "takes names and functions"),
        ({"checkpoint": True}, "must be a file's path"),
        ({"missing": 0.1}, "vary="),
        ({"items": "Q1"}, "simulates its own"),
        ({"data": np.eye(5), "n_items": 4}, "either from data or from a model"),
        ({"model": object()}, "has no 'draw'"),
        ({"n_people": []}, "at least one value"),
        ({"n_people": 10**9}, "the limit"),
    ],
)
def test_refusals_name_the_cause(options, message):
    with pytest.raises(fr.InputError, match=message):
        fr.study(n_samples=2, **options)
