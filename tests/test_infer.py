"""Every interval method, for every kind of statistic and design, against a plain loop over weights."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support import alpha_of, one_factor, resample_counts

import fastrel as fr
from fastrel._compute.features import Features
from fastrel._compute.sample import Design
from fastrel._inference.statistic import RELIABILITY, Statistic

N_PEOPLE, N_RESAMPLES, LEVEL = 120, 300, 0.9
RNG = np.random.default_rng(0)
ITEMS = np.exp(one_factor(N_PEOPLE, 4) / 3)  # skewed, so that the methods differ
TRUE_SCORES = RNG.gamma(3, size=(N_PEOPLE, 1)) + 0.5 * RNG.normal(size=(N_PEOPLE, 3)).cumsum(1)
TOTALS = TRUE_SCORES + RNG.normal(size=(N_PEOPLE, 3))
PEOPLE = pd.DataFrame({"person": range(N_PEOPLE), "w": RNG.uniform(1, 3, N_PEOPLE)}).assign(
    stratum=lambda each: each["person"] // 40, psu=lambda each: each["person"] // 4
)
DESIGNS = {
    "simple": ({}, None),
    "weights": ({"weights": "w"}, Design(PEOPLE["w"].to_numpy())),
    "clusters": (
        {"weights": "w", "strata": "stratum", "cluster": "psu"},
        Design(PEOPLE["w"].to_numpy(), PEOPLE["psu"].to_numpy(), np.array([10, 10, 10])),
    ),
}


def covariance(rows, weights):
    return np.cov(rows.T, aweights=weights, ddof=0)


def wide(rows):
    return PEOPLE.assign(**{f"q{at}": column for at, column in enumerate(rows.T)})


def long(rows):
    return wide(rows).melt(list(PEOPLE), var_name="part", value_name="x")


class Alpha:
    scale = "reliability"

    def call(self, **options):
        result = fr.alpha(wide(ITEMS), items="q*", **options)
        return result.estimate, result.se, result.interval

    def value(self, weights):
        return alpha_of(covariance(ITEMS, weights))


class Lambda2:
    scale = "reliability"

    def call(self, **options):
        result = fr.scale(wide(ITEMS), items="q*", **options)
        return result.coefficients["lambda2"], result.se["lambda2"], result.intervals["lambda2"]

    def value(self, weights):
        cov = covariance(ITEMS, weights)
        between = cov - np.diag(cov.diagonal())
        return (between.sum() + np.sqrt(4 / 3 * np.sum(between**2))) / cov.sum()


class Correlation:
    scale = "correlation"

    def call(self, **options):
        result = fr.bootstrap(
            wide(ITEMS), lambda m: m.corr[..., 0, 3], items="q*", kind=self.scale, **options
        )
        return result.estimate, result.se, result.interval

    def value(self, weights):
        cov = covariance(ITEMS, weights)
        return cov[0, 3] / np.sqrt(cov[0, 0] * cov[3, 3])


class Task:
    scale = "reliability"

    def call(self, **options):
        result = fr.task(long(ITEMS), person="person", value="x", split="part", **options)
        return result.estimate, result.se, result.interval

    value = Alpha.value


class Panel:
    scale, tolerance = "raw", 1e-5

    def call(self, **options):
        result = fr.panel(
            long(TOTALS), person="person", wave="part", waves=["q0", "q1", "q2"], items="x", **options
        )
        return result.reliability["SSEV"][1], result.se["SSEV"][1], result.intervals["SSEV"][1]

    def value(self, weights):
        cov = covariance(TOTALS, weights)
        return cov[0, 1] * cov[1, 2] / (cov[0, 2] * cov[1, 1])


def plain_jackknife(value, design):
    """Return each replicate's value and its (n - 1) / n, and the degrees of freedom."""
    weights = np.ones(N_PEOPLE) if design is None else design.weights
    clustered = design is not None and design.unit is not None
    unit = PEOPLE["psu" if clustered else "person"].to_numpy()
    stratum = PEOPLE["stratum"].to_numpy() * clustered
    size = len(set(unit[stratum == 0]))
    values = [
        value(weights * (unit != each) * np.where(stratum == stratum[unit == each][0], size / (size - 1), 1))
        for each in np.unique(unit)
    ]
    return np.array(values), (size - 1) / size, len(values) - len(set(stratum))


def plain_figures(case, method, design):
    estimate = case.value(np.ones(N_PEOPLE) if design is None else design.weights)
    left_out, share, df = plain_jackknife(case.value, design)
    t, z = stats.t.ppf((1 + LEVEL) / 2, df), stats.norm.ppf((1 + LEVEL) / 2)
    if method == "jackknife":
        forward, backward = {
            "reliability": (lambda x: -np.log(1 - x), lambda x: 1 - np.exp(-x)),
            "correlation": (np.arctanh, np.tanh),
            "raw": (np.asarray, np.asarray),
        }[case.scale]
        se, on_scale = (np.sqrt(share * len(each) * np.var(each)) for each in (left_out, forward(left_out)))
        return estimate, se, backward(forward(estimate) + np.array([-t, t]) * on_scale)
    weights = resample_counts(N_PEOPLE, N_RESAMPLES, design=design)
    resamples, tails = np.array([case.value(each) for each in weights]), np.array([-z, z])
    if method in ("bc", "bca"):
        shift, influence = stats.norm.ppf(np.mean(resamples < estimate)), left_out.mean() - left_out
        acceleration = (method == "bca") * np.sum(influence**3) / (6 * np.sum(influence**2) ** 1.5)
        tails = shift + (shift + tails) / (1 - acceleration * (shift + tails))
    limits = np.quantile(resamples, stats.norm.cdf(tails))
    if method == "basic":
        limits = 2 * estimate - limits[::-1]
    return estimate, np.std(resamples, ddof=1), estimate + (limits - estimate) * (t / z if design else 1)


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize("method", ["jackknife", "bca", "bc", "percentile", "basic"])
@pytest.mark.parametrize("case", [Alpha, Lambda2, Correlation, Task, Panel])
def test_methods_match_a_plain_loop(case, method, design):
    options, plain_design = DESIGNS[design]
    found = case().call(method=method, n_resamples=N_RESAMPLES, confidence_level=LEVEL, **options)
    expected = plain_figures(case(), method, plain_design)
    assert np.hstack(found) == pytest.approx(np.hstack(expected), abs=getattr(case, "tolerance", 1e-9))


def test_a_reliability_cannot_omit_its_total_variance():
    with pytest.raises(TypeError, match="total_variance"):
        Statistic(names=["ratio"], features=Features(2), value=np.asarray, scale=RELIABILITY)


def test_shuffling_the_rows_leaves_omegas_error_alone():
    answers = fr.simulate.items(1000, 60, responses="likert").data
    first, second = (fr.scale(answers.sample(frac=1, random_state=seed)).se["omega"] for seed in (0, 1))
    assert first == pytest.approx(second, rel=1e-3)


def test_grouped_replicates_hold_on_rows_sorted_by_score():
    answers = fr.simulate.items(30_000, 5, responses="skewed").data
    in_order = answers.iloc[np.argsort(answers.sum(axis=1))]
    grouped = fr.bootstrap(in_order, lambda m: m.mean.sum(-1), method="jackknife")
    assert grouped.se == pytest.approx(answers.sum(axis=1).sem(), rel=0.04)
