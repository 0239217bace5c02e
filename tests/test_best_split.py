"""`fastrel.best_split`: its extremes, its correction for the choice, and bundles of items."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from support import all_splits, command_json, in_blocks, note_codes, resample_counts, unwrapped

import fastrel as fr
from fastrel._compute.draws import blocks_of_people, count_blocks_of_people, resample_weights
from fastrel._compute.sample import Design, Sample
from fastrel._compute.settings import Settings
from fastrel._methods.best_split import cross_fit
from fastrel._methods.best_split.search import Bundles

FIGURES = ("max", "min", "estimate", "lower_bound", "upper_bound")


def figures(result):
    return [getattr(result, name) for name in FIGURES]


def survey(n_people=300, n_items=14, **design):
    data = fr.simulate.items(n_people, n_items, responses="likert", **design).data
    return data.assign(weight=1.0 + data.index % 5, stratum=data.index % 3, school=data.index % 30)


def plain_cross_fit(scores, counts, weights):
    """Follow the definition, one resample at a time, for complete rows."""
    signs, centred = 2 * all_splits(scores.shape[1]) - 1, scores - np.average(scores, 0, weights)
    errors = np.full(counts.shape, np.nan)
    for resample, drawn in enumerate(counts):
        chosen = signs[np.vecdot(signs @ np.cov(scores.T, aweights=drawn), signs).argmin()]
        errors[resample, drawn == 0] = (centred[drawn == 0] @ chosen) ** 2
    ratio = weights @ np.nanmean(errors, 0) / (weights @ centred.sum(1) ** 2)
    return 1 - ratio * (len(scores) - 1) / (len(scores) + 1)


def test_extremes_match_psych(bfi):
    # psych 2.2.9: splitHalf(bfi[, 6:23], brute = TRUE, covar = TRUE, check.keys = FALSE), with and
    # without na.omit
    for missing, expected in {
        "listwise": (0.757542347109871, -0.913985564327787),
        "pairwise": (0.759659058424306, -0.877049582226841),
    }.items():
        result = fr.best_split(bfi, items="C1:O3", missing=missing, n_resamples=0)
        assert result.proven
        assert (result.max, result.min) == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize("n_items", [9, 21])
def test_the_named_halves_give_the_flanagan_rulon_extremes(n_items):
    data = fr.simulate.items(80, n_items).data
    result = fr.best_split(data, n_resamples=0)
    for split, expected in ((result.best, result.max), (result.worst, result.min)):
        first, second = (data[half].sum(axis=1) for half in split)
        assert sorted(map(len, split)) == [n_items // 2, n_items // 2 + 1]
        assert 4 * first.cov(second) / (first + second).var() == pytest.approx(expected, abs=1e-12)
    assert result.upper_bound == result.max
    assert result.to_dict()["estimate"] is None
    assert "Raju" in str(result)


@pytest.mark.parametrize("n_items", [8, 9])
def test_the_estimate_matches_a_plain_loop(n_items):
    scores = fr.simulate.items(60, n_items).data.to_numpy()
    counts = resample_counts(60, 100, rng=3)
    result = fr.best_split(scores, n_resamples=100, rng=3)
    assert result.estimate == pytest.approx(plain_cross_fit(scores, counts, np.ones(60)), abs=1e-12)
    assert result.lower_bound < result.estimate == result.max - result.selection_bias


def test_a_design_leaves_out_whole_clusters():
    scores, weights = fr.simulate.items(120, 8).data.to_numpy(), 1.0 + np.arange(120) % 5
    design = Design(weights, np.arange(120) // 6, np.array([10, 10]))
    counts = resample_counts(120, 100, design=design)
    data = pd.DataFrame(scores).assign(w=weights, psu=design.unit, stratum=design.unit // 10)
    result = fr.best_split(data, weights="w", cluster="psu", strata="stratum", n_resamples=100)
    assert result.estimate == pytest.approx(plain_cross_fit(scores, counts, weights), abs=1e-12)


def test_copies_of_people_do_not_leak_across_clusters():
    data = fr.simulate.items(40, 12).data
    copies = pd.concat([data.assign(family=data.index)] * 10)
    once, clustered = fr.best_split(data), fr.best_split(copies, cluster="family")
    assert clustered.estimate == pytest.approx(once.estimate, abs=0.012)
    assert clustered.lower_bound == pytest.approx(once.lower_bound, abs=0.012)
    assert once.selection_bias > 0.03


@pytest.mark.parametrize("unit", [None, np.arange(9000) % 12, np.arange(9000)[::-1]])
def test_the_people_left_out_are_the_bootstraps(unit):
    design = None if unit is None else Design(None, unit, np.array([4, unit.max() - 3]))
    sample, found = Sample(np.zeros((9000, 2)), design=design), np.zeros((7, 9000), dtype=bool)
    members = list(blocks_of_people(sample, range(5, 12), Settings()))
    for each in members:
        found[:, each.people] = each.left_out()
    assert len(members) == count_blocks_of_people(sample) > 1
    assert np.array_equal(found, resample_weights(sample, range(5, 12), Settings()) == 0)


@pytest.mark.parametrize("weights", [None, "weight"])
def test_with_one_split_the_estimate_is_its_pairwise_coefficient(weights):
    result = fr.best_split(survey(n_items=2, missing=0.25), items=["Q1", "Q2"], weights=weights)
    assert result.estimate == result.max == pytest.approx(result.alpha)
    plain = fr.alpha(survey(n_items=2, missing=0.25), items=["Q1", "Q2"], weights=weights, method="jackknife")
    assert result.lower_bound == pytest.approx(plain.interval[0], abs=0.004)


@pytest.mark.parametrize("missing", [0, 0.1])
def test_one_seed_gives_one_result(missing, on_jax, tmp_path):
    data = survey(missing=missing)
    options = {"weights": "weight", "strata": "stratum", "cluster": "school", "n_resamples": 60}
    expected = pytest.approx(figures(fr.best_split(data, **options)), abs=1e-9)
    assert figures(fr.best_split(data, rng=1, **options)) != expected
    assert figures(fr.best_split(data, memory_mb=0.02, **options)) == expected
    with ThreadPoolExecutor(2) as pool:
        assert figures(fr.best_split(data, executor=pool, **options)) == expected
    data.to_parquet(tmp_path / "survey.parquet", row_group_size=70)
    with in_blocks():
        assert figures(fr.best_split(tmp_path / "survey.parquet", **options)) == expected
    on_jax()
    assert figures(fr.best_split(data, **options)) == expected


@pytest.mark.parametrize("n_resamples", [0, 200])
def test_a_value_over_1_is_never_given_as_a_result(n_resamples):
    # Each pair is answered by different people, and the items' lone answers hardly vary.
    scores = np.full((300, 4), np.nan)
    for at, pair in enumerate([(0, 1), (0, 2), (0, 3), (1, 2), (1, 3), (2, 3)]):
        spread = 3 if pair in ((0, 1), (2, 3)) else 0.5
        scores[50 * at : 50 * at + 50, pair] = spread * np.linspace(-1, 1, 50)[:, None]
    result = fr.best_split(scores, n_resamples=n_resamples)
    assert result.max > 1
    assert not any(each.value > 1 for each in result.key_figures())
    assert ["largest split-half", "not valid"] in result.view().blocks[0].rows
    assert "Report that figure" not in str(result) and not result.view().methods


def test_groups_of_people_give_nearly_the_exact_bound(monkeypatch):
    data = fr.simulate.items(9000, 6).data
    exact = fr.best_split(data, n_resamples=50)
    monkeypatch.setattr(cross_fit, "_EXACT_JACKKNIFE_UP_TO", 0)
    grouped = fr.best_split(data, n_resamples=50)
    assert grouped.estimate - grouped.lower_bound == pytest.approx(
        exact.estimate - exact.lower_bound, rel=0.06
    )


def test_an_unfinished_proof_says_so():
    data = fr.simulate.items(300, 45).data
    cut_short, whole = fr.best_split(data, max_nodes=10, n_resamples=0), fr.best_split(data, n_resamples=0)
    assert whole.proven and not cut_short.proven
    assert cut_short.max <= whole.max < cut_short.upper_bound < 1
    assert "not proven" in str(cut_short) and "max_nodes" in cut_short.notes[-1]


def test_hundreds_of_items_get_bounds_without_a_proof():
    result = fr.best_split(fr.simulate.items(260, 203).data, n_resamples=20)
    assert not result.proven
    assert result.min < result.alpha < result.max < result.upper_bound < 1
    assert result.estimate == pytest.approx(result.alpha, abs=0.005)


def test_too_few_resamples_are_noted():
    result = fr.best_split(fr.simulate.items(100, 8).data, n_resamples=2)
    assert np.isfinite(result.lower_bound)
    assert "whom no resample left out" in result.notes[-1]


@pytest.mark.parametrize("n_people", [3, 4, 8])
def test_very_few_people_still_get_a_proven_split(n_people):
    result = fr.best_split(fr.simulate.items(n_people, 19, responses="likert").data)
    assert result.proven and result.estimate <= result.max <= 1 + 1e-12
    assert "Best split" in str(result)


def test_a_group_has_the_figures_of_its_own_call():
    options = {"items": "Q*", "n_resamples": 50}
    grouped = fr.best_split(survey(), by="stratum", **options)
    assert figures(grouped[1]) == pytest.approx(
        figures(fr.best_split(survey(), where={"stratum": 1}, **options))
    )
    assert list(grouped.tidy()["stratum"]) == [0, 1, 2]


def bundled(sizes):
    """Return bundles of consecutive items in these sizes, and the most even splits that keep them whole."""
    unit = np.repeat(np.arange(len(sizes)), sizes)
    signs = 1 - 2 * (np.arange(2 ** (len(sizes) - 1))[:, None] >> unit & 1)
    gaps = abs(signs.sum(1))
    bundles = [np.flatnonzero(unit == at).tolist() for at, size in enumerate(sizes) if size > 1]
    return bundles, signs[gaps == gaps.min()].astype(float)


@pytest.mark.parametrize("n_moves", [None, 0], ids=["searched", "by the tree alone"])
@pytest.mark.parametrize(
    "sizes",
    [[2, 1], [2] * 6, [2] * 7, [9, 2, 1], [3, 2, *[1] * 14], [4] * 15, [2, 3, 5, 1] * 4, [30, *[1] * 15]],
    ids=str,
)
def test_bundles_give_the_extremes_of_brute_force(sizes, n_moves, monkeypatch):
    if n_moves == 0:
        monkeypatch.setattr(Bundles, "_tabu_search", lambda self, pairs, starts, n_moves: starts[:, 0])
    (bundles, signs), scores = bundled(sizes), fr.simulate.items(150, sum(sizes)).data.to_numpy()
    values = 1 - np.vecdot(signs @ np.cov(scores.T), signs) / np.cov(scores.T).sum()
    result = fr.best_split(scores, bundles=bundles, n_resamples=20)
    assert result.proven and result.n_possible == len(signs)
    assert (result.min, result.max) == pytest.approx((values.min(), values.max()), abs=1e-11)
    assert result.best[0] == np.flatnonzero(signs[values.argmax()] == signs[values.argmax(), 0]).tolist()
    assert ("unequal-halves" in note_codes(result)) == (abs(signs[0].sum()) > 1)


@pytest.mark.parametrize("n_pairs", [6, 20])
def test_bundles_remove_the_bias_of_shared_errors(n_pairs):
    generator, n_items = np.random.default_rng(0), 2 * n_pairs
    shared = np.repeat(generator.normal(size=(20_000, n_pairs)), 2, axis=1)
    errors = 0.3**0.5 * shared + 0.7**0.5 * generator.normal(size=shared.shape)
    scores = 0.4 * generator.normal(size=(20_000, 1)) + errors
    reliability = 0.16 * n_items / (0.16 * n_items + 1.3)
    plain, kept = (
        fr.best_split(scores, bundles=each, n_resamples=100) for each in (None, bundled([2] * n_pairs)[0])
    )
    assert kept.estimate == pytest.approx(reliability, abs=0.008)
    assert plain.estimate - reliability > 1.5 * (plain.alpha - reliability) > 0.03
    assert "more than it does alpha" in unwrapped(plain)
    assert kept.estimate < kept.alpha and "report alpha" not in unwrapped(kept)


def test_bundles_by_pattern_by_key_and_from_the_command_line(csv_of):
    data = fr.simulate.items(100, 12).data
    path = csv_of(data)
    expected = fr.best_split(data, bundles={"first": "Q1:Q3", "second": ["Q7", "Q8"]})
    assert expected.bundles == [["Q1", "Q2", "Q3"], ["Q7", "Q8"]]
    printed = command_json("best", path, "--bundles", "Q1:Q3", "--bundles", "Q7,Q8")
    assert printed["estimate"] == pytest.approx(expected.estimate)
    key = {"a": {"items": ["Q1:Q6"]}, "b": {"items": ["Q7:Q12"]}}
    assert fr.best_split(data, key=key, bundles=expected.bundles)["b"].bundles == [["Q7", "Q8"]]
    for options, message in (
        ({"bundles": [["Q1", "Q2"], ["Q2", "Q3"]]}, "Q2 more than once"),
        ({"bundles": ["Q1", "Q2"]}, "holds only Q1"),
        ({"bundles": ["Q*"]}, "every item"),
        ({"bundles": [["Q1", "Q99"]]}, "Q99"),
        ({"bundles": [["Q1", "Q99"]], "key": key}, "Q99"),
    ):
        with pytest.raises(fr.InputError, match=message):
            fr.best_split(data, **options)


def test_refusals_name_the_cause():
    with pytest.raises(fr.InputError, match="max_nodes"):
        fr.best_split(survey(), max_nodes=-1)
    with pytest.raises(fr.InputError, match="1,001 items"):
        fr.best_split(np.random.default_rng(0).normal(size=(5, 1001)))


def test_alpha_is_recommended_where_unequal_halves_fall_below_it():
    result = fr.best_split(fr.simulate.items(500, 3).data)
    assert result.estimate < result.alpha and "report alpha" in unwrapped(result)
