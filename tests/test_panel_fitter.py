"""The likelihood's derivatives, refits on resamples, survey designs, devices and executors."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from support import BY_WAVE, resample_counts

import fastrel as fr
from fastrel._compute.arrays import solve_positive
from fastrel._compute.features import Features
from fastrel._compute.sample import Design, Sample
from fastrel._compute.settings import Settings
from fastrel._inference.infer import infer
from fastrel._inference.statistic import RAW, Statistic
from fastrel._load.panels import PanelScores
from fastrel._methods.panel.fits import Fits, Fitter
from fastrel._methods.panel.likelihood import Likelihood, PanelMoments
from fastrel._methods.panel.models import usual_models
from fastrel._methods.panel.scores import Observed, WaveScores
from fastrel._methods.panel.splits import choose_halves


def gappy(n_people=300, n_waves=4, **settings):
    data = fr.simulate.panel(n_people, 11, n_waves, **settings).data
    return data[(data["wave"] == 1) | (np.random.default_rng(0).random(len(data)) > 0.2)]


@pytest.mark.slow
def test_derivatives_equal_autodiff_of_a_plain_likelihood():
    import jax
    import jax.numpy as jnp

    rng = np.random.default_rng(1)
    present = np.array([[1, 1, 1, 1], [1, 0, 1, 1], [0, 1, 0, 0]], dtype=float)
    totals = rng.normal(size=(3, 20, 4)) * present[:, None]
    difference, shares = rng.uniform(0.2, 0.4, 4), present.sum(0) / 3
    sums = [
        np.full(3, 1 / 3),
        totals.sum(1) / 60,
        totals.mT @ totals / 60,
        shares,
        difference,
        difference,
        np.zeros((1, 1)),
    ]
    both, wave = present[:, None] * present[..., None], np.arange(4)
    steps_between = (wave[:, None, None] <= wave[:3]) & (wave[:3] < wave[:, None])

    def plain(parameters, halves):
        links, true, unique, shared = jnp.split(parameters, [3, 7, 11])
        upper = jnp.triu(true[:, None] * jnp.exp(steps_between @ jnp.log(links / true[:3])), 1)
        blocks = jnp.where(both > 0, upper + upper.T + jnp.diag(true + unique + shared), np.eye(4))
        inverses = jnp.linalg.inv(blocks) * both
        gaps = totals - jnp.linalg.solve(inverses.sum(0), jnp.einsum("pwx,px->w", inverses, totals.mean(1)))
        value = jnp.linalg.slogdet(blocks)[1].mean() + jnp.sum(gaps @ inverses * gaps) / 60
        return value + halves * jnp.sum(shares * (jnp.log(unique) + difference / unique))

    autodiff = jax.jit(lambda *at: (*jax.value_and_grad(plain)(*at), jax.hessian(plain)(*at)))
    for model in usual_models(4, halves=True).values():
        free = model.tied(np.repeat([0.5, 0.7, 0.3, 0.1], [3, 4, 4, 1]) + rng.uniform(0, 0.1, 12))
        moments = PanelMoments(*(each[None] for each in sums))
        found = Likelihood(model, free[None], present, moments).derivatives(expected=False)
        with jax.enable_x64(True):
            value, gradient, hessian = map(np.asarray, autodiff(model.basis @ free, model.halves))
        assert found.value[0] == pytest.approx(value, abs=1e-9)
        assert found.gradient[0] == pytest.approx(gradient @ model.basis, abs=1e-9)
        assert found.curvature[0] == pytest.approx(model.basis.T @ hessian @ model.basis, abs=1e-9)


def test_solve_positive_spoils_only_the_matrices_that_are_not_positive():
    root = np.random.default_rng(0).normal(size=(3, 5, 8))
    matrices, right = root @ root.mT, root[..., :2]
    matrices[1, 4, 4] = -1
    found = solve_positive(matrices, right)
    assert found[::2] == pytest.approx(np.linalg.solve(matrices, right)[::2])
    assert np.isnan(found[1]).all()


@pytest.mark.parametrize("n_waves", [3, 4])
def test_a_resample_is_a_fresh_fit_to_the_people_drawn(n_waves):
    data = gappy(n_waves=n_waves)
    result = fr.panel(data, **BY_WAVE, n_resamples=3, rng=5)
    counts = resample_counts(300, 3, rng=5)[2].astype(int)
    drawn = pd.DataFrame({"person": np.repeat(np.arange(1, 301), counts)}).reset_index().merge(data)
    fresh = fr.panel(drawn.drop(columns="person"), person="index", wave="wave", n_resamples=0)
    for name, estimates in fresh.reliability.items():
        assert result.resamples[name][2] == pytest.approx(estimates, abs=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("split", ["all", "odd-even"])
def test_every_method_gives_the_same_errors_on_normal_data(split):
    data = fr.simulate.panel(3000, attrition=0.15, error_covariance=0).data
    normal = fr.panel(data, **BY_WAVE, split=split, n_resamples=0)
    for method in ("bca", "jackknife"):
        result = fr.panel(data, **BY_WAVE, split=split, method=method)
        for name in normal.se:
            assert result.se[name] == pytest.approx(normal.se[name], rel=0.12)
            assert np.ravel(result.intervals[name]) == pytest.approx(
                np.ravel(normal.intervals[name]), abs=0.02
            )
        for test, expected in normal.wald.items():
            assert result.wald[test]["chisq"] == pytest.approx(expected["chisq"], rel=0.25, abs=0.05)
        for part, expected in normal.parameter_se["GS"].items():
            assert result.parameter_se["GS"][part] == pytest.approx(expected, rel=0.12)


def test_whole_weights_equal_repeated_people():
    data = gappy(missing=0.05).assign(weight=lambda each: each["person"] % 3)
    copies = [
        data[data["weight"] > copy].assign(person=lambda each, copy=copy: each["person"] + 1000 * copy)
        for copy in range(2)
    ]
    weighted = fr.panel(data, **BY_WAVE, weights="weight", n_resamples=20, split="odd-even")
    repeated = fr.panel(pd.concat(copies), **BY_WAVE, items="Q*", n_resamples=0, split="odd-even")
    for name, estimates in repeated.reliability.items():
        assert weighted.reliability[name] == pytest.approx(estimates, abs=1e-7)
    assert np.isnan(weighted.fit["GS"]["chisq"])


def test_the_design_jackknife_equals_refits_without_each_psu():
    # PSU numbers repeat across strata.
    data = gappy(600, 3).eval("stratum = person % 3").eval("psu = person // 3 % 3").eval("w = 1 + person % 4")
    design = {"weights": "w", "strata": "stratum", "cluster": "psu", "items": "Q*"}
    result = fr.panel(data, **BY_WAVE, **design, n_resamples=0)
    factors = [
        np.where(data["stratum"] == h, 1.5 * (data["psu"] != k), 1) for h in range(3) for k in range(3)
    ]
    refits = [
        fr.panel(data.assign(w=data["w"] * each), **BY_WAVE, **design, n_resamples=1) for each in factors
    ]
    for name in result.se:
        spread = np.std([each.reliability[name] for each in refits], axis=0)
        assert result.se[name] == pytest.approx(np.sqrt(6) * spread, rel=1e-3)
    true = np.array([each.parameters["GS"]["true_variance"] for each in (result, *refits)])
    changes = true[:, 1:] - true[:, :1]
    chisq = changes[0] @ np.linalg.solve(6 * np.cov(changes[1:].T, ddof=0), changes[0])
    assert result.wald["stationary_true"]["chisq"] == pytest.approx(chisq, rel=1e-3)
    assert (result.method, result.design_df) == ("jackknife", 6)


def test_the_jackknife_covariance_of_means_is_the_textbook_one():
    rows = fr.simulate.items(40, 3).data.to_numpy()
    sample = Sample(np.column_stack([np.ones(40), rows]))
    means = Statistic(
        names="abc", features=Features(4), value=lambda sums: sums[:, 1:] / sums[:, :1], scale=RAW
    )
    cov, df = infer(sample, means, "jackknife", Settings(n_resamples=0)).covariance(np.asarray)
    assert (cov, df) == (pytest.approx(np.cov(rows.T) / 40), 39)


def test_copies_within_a_cluster_add_no_precision():
    data = fr.simulate.panel(800).data.eval("home = person")
    tripled = pd.concat([data.assign(person=data["person"] + 1000 * copy) for copy in range(3)])
    alone = fr.panel(data, **BY_WAVE, items="Q*")
    clustered = fr.panel(tripled, **BY_WAVE, items="Q*", cluster="home")
    assert clustered.se["GS"] == pytest.approx(alone.se["GS"], rel=0.08)
    assert fr.panel(tripled, **BY_WAVE, items="Q*").se["GS"][0] < 0.7 * alone.se["GS"][0]


def test_a_subgroup_has_the_df_of_the_psus_that_hold_it():
    data = fr.simulate.panel(600).data.eval("psu = person % 12").eval("early = psu < 6")
    assert fr.panel(data, **BY_WAVE, cluster="psu", where={"early": True}, n_resamples=50).design_df == 5


def test_one_seed_gives_one_result_however_it_is_run():
    options = {**BY_WAVE, "n_resamples": 60, "split": 3}
    data = gappy(missing=0.02)
    plain = fr.panel(data, **options)
    with ThreadPoolExecutor(2) as pool:
        spread = fr.panel(data.sample(frac=1, random_state=0), **options, executor=pool, memory_mb=0.2)
    for name, values in plain.resamples.items():
        assert spread.resamples[name] == pytest.approx(values, abs=1e-9)
        assert spread.total_se[name] == pytest.approx(plain.total_se[name], abs=1e-9)
    assert fr.panel(data, **options, rng=1).se != plain.se


@pytest.mark.slow
def test_jax_equals_numpy(on_jax):
    data = gappy(n_waves=3)
    on_numpy = fr.panel(data, **BY_WAVE, n_resamples=20, items="Q1")
    on_jax()
    for name, values in fr.panel(data, **BY_WAVE, n_resamples=20, items="Q1").resamples.items():
        assert values == pytest.approx(on_numpy.resamples[name], abs=1e-9, nan_ok=True)


@pytest.mark.parametrize("scale", [{"items": "Q*"}, {"items": "Q1", "ordinal": True}])
def test_influence_values_give_what_refits_would(scale, monkeypatch):
    gaps = {"attrition": 0.2, "missed_waves": 0.1, "missing": 0.1}
    data = fr.simulate.panel(3000, 6, 4, responses="skewed", true_variance=1.5, **gaps).data
    options = {**BY_WAVE, **scale, "weights": "w", "n_resamples": 60}
    data["w"] = 1 + data["person"] % 3
    refitted = fr.panel(data, **options)
    monkeypatch.setattr(Fitter, "costly", True)
    stepped = fr.panel(data, **options)
    assert (refitted.one_step, stepped.one_step) == (False, True)
    for name, values in refitted.resamples.items():
        miss = np.sqrt(np.mean((stepped.resamples[name] - values) ** 2, axis=0))
        assert np.all(miss < 0.15 * values.std(0)), name


# With unanswered items the residuals' means are not quite 0, which the gradient neglects.
@pytest.mark.parametrize(("missing", "within"), [(0, 5e-4), (0.1, 0.02)])
def test_a_persons_gradient_is_how_their_weight_moves_the_fit(missing, within):
    sample = fr.simulate.panel(300, 6, 4, attrition=0.3, missed_waves=0.1, missing=missing)
    answers = sample.data.pivot(index="person", columns="wave")
    answers = answers.to_numpy(copy=True).reshape(len(answers), 6, 4).mT
    answers[np.isfinite(answers).sum(-1) < 2] = np.nan

    halves = choose_halves(list(range(6)), "all", Settings())

    def fitted(weights):
        scores = WaveScores.of(PanelScores(list(range(6)), [], list(range(4)), answers, None, []))
        observed = Observed.of_scores(replace(scores, design=Design(weights)), halves)
        return observed, Fits.of(observed, {"GS": usual_models(4, halves=True)["GS"]})

    observed, fits = fitted(np.ones(len(answers)))
    likelihood, free, scores = fits.likelihood("GS"), fits.free["GS"], observed.scores
    squares = scores.squared_differences(halves.matrix)
    gradients = likelihood.person_gradients(scores.pattern, scores.totals, scores.excess, squares)
    curvature = likelihood.derivatives(expected=False).curvature[0]
    for person in range(3):
        moved = fitted(1 + 0.01 * (np.arange(len(answers)) == person))[1].free["GS"] - free
        expected = -np.linalg.solve(curvature, gradients[person]) * 0.01 / len(answers)
        assert moved[0] == pytest.approx(expected, abs=within * abs(expected).max())


def test_the_weighted_test_equals_a_jackknife_that_refits_the_chance_of_staying():
    data = fr.simulate.panel(400, 6, responses="skewed", attrition=0.25, error_variance=[1, 1, 1.5]).data
    items = data.pivot(index="person", columns="wave").to_numpy(float).reshape(400, 6, 3).mT
    totals, seen = items.sum(-1), np.isfinite(items[..., 0])
    z = np.nan_to_num((totals - np.nanmean(totals, 0)) / np.nanstd(totals, 0))

    def changes(kept):
        chance, variances = np.ones(400), []
        for wave in range(3):
            if wave:
                x, rows, slopes = (
                    np.c_[np.ones(400), z[:, :wave]],
                    kept & seen[:, wave - 1],
                    np.zeros(wave + 1),
                )
                for _ in range(6):
                    p = expit(x[rows] @ slopes)
                    slopes += np.linalg.solve(
                        x[rows].T * (p * (1 - p)) @ x[rows], (seen[rows, wave] - p) @ x[rows]
                    )
                chance *= expit(x @ slopes)
            rows = kept & seen[:, wave]
            cov = np.cov(items[rows, wave].T, aweights=1 / chance[rows], ddof=0)
            variances.append(6 * cov.trace() - cov.sum())
        return np.diff(variances)

    estimate = changes(np.ones(400, dtype=bool))
    cov = 399 * np.cov([changes(np.arange(400) != each) for each in range(400)], rowvar=False, ddof=0)
    found = fr.panel(data, **BY_WAVE, n_resamples=0).tests["stationary_error"]
    assert found["chisq"] == pytest.approx(estimate @ np.linalg.solve(cov, estimate), rel=0.08)


def test_the_jackknife_can_keep_resamples_too():
    data = gappy(100, 3)
    alone, both = (fr.panel(data, **BY_WAVE, method="jackknife", n_resamples=n) for n in (0, 100))
    assert (both.se, both.resamples["GS"].shape) == (alone.se, (100, 3))


@pytest.mark.parametrize("n_people", [150, 3000])
def test_an_ordinal_item_runs_in_other_processes(n_people):
    data = fr.simulate.panel(n_people, 1, responses="likert", true_variance=3).data
    options = {**BY_WAVE, "ordinal": True, "n_resamples": 20}
    spread = fr.panel(data, **options, executor=Pickling(1))
    assert spread.se == fr.panel(data, **options).se


class Pickling(ThreadPoolExecutor):
    """This pool sends its work as a pool of processes would."""

    def submit(self, *work):
        return super().submit(*pickle.loads(pickle.dumps(work)))
