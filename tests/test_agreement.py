"""Agreement on categories."""

from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from support import note_codes

import fastrel as fr

# Krippendorff (2011), "Computing Krippendorff's alpha-reliability"; 0 is a gap.
OBSERVERS = pd.DataFrame(
    {
        "A": [1, 2, 3, 3, 2, 1, 4, 1, 2, 0, 0, 0],
        "B": [1, 2, 3, 3, 2, 2, 4, 1, 2, 5, 0, 3],
        "C": [0, 3, 3, 3, 2, 3, 4, 2, 2, 5, 1, 0],
        "D": [1, 2, 3, 3, 2, 4, 4, 1, 2, 5, 1, 0],
    }
).replace(0, np.nan)
WORDS = ["none", "mild", "fair", "grave", "worst"]


def worded(data=OBSERVERS):
    return data.map(lambda code: WORDS[int(code) - 1], na_action="ignore")


def plain(table, distance, values=None):
    """Compute the five coefficients by loops over pairs of ratings and a matrix of distances."""
    values = np.unique(table[~np.isnan(table)]) if values is None else values
    chosen = (table[..., None] == values).astype(float)
    counts = chosen.sum(1)[chosen.any((1, 2))]
    m = counts.sum(1)
    paired, total = m > 1, counts[m > 1].sum(0)
    x = total.cumsum() - total / 2 if distance == "ordinal" else values
    d = abs(x[:, None] - x) / np.ptp(x)
    d = {"nominal": d > 0, "linear": d}.get(distance, d**2)
    within = np.einsum("iq,ql,il->i", counts, d, counts)[paired] / (m[paired] - 1)
    observed, shares, size = np.mean(within / m[paired]), (counts / m[:, None]).mean(0), len(values)
    own = chosen.sum(0) / chosen.sum((0, 2))[:, None]
    return {
        "percent": 1 - observed,
        "cohen": 1 - observed / np.mean([g @ d @ h for g, h in permutations(own, 2)]),
        "fleiss": 1 - observed / (shares @ d @ shares),
        "gwet": 1 - observed / (1 - np.sum(1 - d) * (shares @ (1 - shares)) / (size * (size - 1))),
        "krippendorff": 1 - (total.sum() - 1) * within.sum() / (total @ d @ total),
    }


def test_krippendorffs_example_matches_other_programs():
    # krippendorff 0.9.0: alpha(x.T, level_of_measurement=...); irrCAC 0.4.4: CAC(x, weights=...)
    nominal = [0.818181818, 0.762066894, 0.761169275, 0.775444068, 0.743421053]
    interval = [0.975378788, 0.857168224, 0.864935065, 0.914000724, 0.849107143]
    assert list(fr.agreement(OBSERVERS).coefficients.values()) == pytest.approx(nominal)
    assert list(fr.agreement(OBSERVERS, distance="interval").coefficients.values()) == pytest.approx(interval)
    assert fr.agreement(OBSERVERS, distance="ordinal").estimate == pytest.approx(0.815387504)


@pytest.mark.parametrize("distance", ["nominal", "linear", "quadratic", "ordinal"])
def test_estimates_and_jackknife_match_plain_loops(distance):
    table = fr.simulate.codes(40, n_raters=4, n_categories=4, missing=0.2).to_numpy() ** 1.5
    result = fr.agreement(table, distance=distance, method="jackknife")
    assert result.coefficients == pytest.approx(plain(table, distance))
    refits = [list(plain(np.delete(table, at, 0), distance).values()) for at in range(40)]
    assert list(result.se.values()) == pytest.approx(np.std(refits, axis=0) * 39**0.5)


def test_measurements_match_plain_loops():
    table = fr.simulate.ratings(100, missing=0.1).to_numpy()
    result = fr.agreement(table, distance="interval")
    assert result.coefficients == pytest.approx(plain(table, "interval"))
    assert result.by_category.empty
    assert [note.serious for note in fr.agreement(table).notes if note.code == "numbers-as-labels"] == [True]


def test_weights_act_as_copies_of_people():
    data, copies = fr.simulate.codes(60, missing=0.1), np.tile([0, 1, 2], 20)
    weighted, copied = (
        fr.agreement(data.assign(w=copies), weights="w"),
        fr.agreement(data.loc[data.index.repeat(copies)]),
    )
    assert list(weighted.coefficients.values())[:4] == pytest.approx(list(copied.coefficients.values())[:4])
    pd.testing.assert_frame_equal(weighted.by_category, copied.by_category)


def test_words_in_any_layout_give_the_same_figures():
    expected, wide = fr.agreement(OBSERVERS).coefficients, worded().assign(id=range(12))
    found = fr.agreement(wide.assign(comment=list("abcdefghijkl")))
    assert found.coefficients == pytest.approx(expected)
    assert set(found.by_category.index) == set(WORDS) and found.raters == list("ABCD")
    long = fr.agreement(wide.melt("id"), person="id", rater="variable", value="value")
    assert long.coefficients == pytest.approx(expected)
    assert fr.agreement(wide, key={"all": ["A:D"]})["all"].coefficients == pytest.approx(expected)
    assert fr.agreement(wide.fillna("?"), na="?").coefficients == pytest.approx(expected)


def test_ordered_words_need_their_order():
    expected = pytest.approx(fr.agreement(OBSERVERS, distance="linear").coefficients)
    with pytest.raises(fr.InputError, match="needs the order of the labels"):
        fr.agreement(worded(), distance="linear")
    assert fr.agreement(worded(), distance="linear", levels=WORDS).coefficients == expected
    ordered = worded().astype(pd.CategoricalDtype(WORDS, ordered=True))
    assert fr.agreement(ordered, distance="linear").coefficients == expected


def test_labels_that_differ_in_case_are_refused_with_a_way_on():
    data = worded().assign(B=lambda d: d["B"].str.title())
    with pytest.raises(fr.InputError, match=r"'Fair' and 'fair'.*differ only in case") as caught:
        fr.agreement(data)
    levels = caught.value.ways_on[0].options["levels"]
    assert fr.agreement(data, levels=levels).estimate == pytest.approx(0.743421053)


def test_one_category_and_stray_text_are_refused():
    with pytest.raises(fr.InputError, match="only one category"):
        fr.agreement({"a": ["yes"] * 9, "b": ["yes"] * 9})
    with pytest.raises(fr.InputError, match="'skip'"):
        fr.agreement(OBSERVERS.astype(object).fillna("skip"))


def test_doubtful_raters_and_unshared_labels_are_refused():
    with pytest.raises(fr.InputError, match="The raters could be smoker and consent"):
        fr.agreement(fr.simulate.codes(60).assign(smoker=["yes", "no"] * 30, consent="yes"))
    data = {"a": ["yes", "no"] * 20, "b": ["Y", "N"] * 20}
    with pytest.raises(fr.InputError, match="no label in common"):
        fr.agreement(data)
    assert "unshared-labels" in note_codes(fr.agreement(data, items=["a", "b"]))
    assert fr.agreement(data, recode={"Y": "yes", "N": "no"}).estimate == 1


def test_agreement_by_category_and_the_prevalence_note():
    pairs = [("no", "no")] * 90 + [("no", "yes")] * 4 + [("yes", "no")] * 4 + [("yes", "yes")] * 2
    result = fr.agreement(pd.DataFrame(pairs, columns=["a", "b"]))
    assert result.by_category["agreement"].tolist() == pytest.approx([180 / 188, 4 / 12])
    assert result.by_category["kappa"].tolist() == pytest.approx([result.coefficients["fleiss"]] * 2)
    assert "skewed-prevalence" in note_codes(result) and "skewed-prevalence" not in note_codes(
        fr.agreement(OBSERVERS)
    )


def test_perfect_agreement_still_has_an_interval():
    result = fr.agreement({"a": ["x", "y"] * 15, "b": ["x", "y"] * 15})
    assert result.intervals["percent"] == pytest.approx((30 / (30 + 1.959964**2), 1))  # Wilson's limits
    lone = fr.agreement({"a": ["x"] * 29 + ["y"], "b": ["x"] * 29 + ["y"]})
    assert lone.interval[0] < 0.6


def test_one_rater_of_words_is_refused_as_that():
    with pytest.raises(fr.InputError, match="2 raters, but there is only 'Ann'"):
        fr.agreement({"Ann": ["low", "well", "well", "low"]})


@pytest.mark.parametrize("labels", [{}, {1: "anxious", 2: "low", 3: "well"}])
def test_tables_of_counts_are_not_taken_for_ratings(labels, tmp_path):
    coded = fr.simulate.codes(40).replace(labels)
    crossed = pd.crosstab(coded["rater1"], coded["rater2"])
    crossed.to_csv(tmp_path / "crossed.csv")
    for table in (crossed, tmp_path / "crossed.csv"):
        with pytest.raises(fr.InputError, match="one rater against another"):
            fr.agreement(table)
    tallies = coded.apply(pd.Series.value_counts, axis=1).fillna(0).add_prefix("n_")
    with pytest.raises(fr.InputError, match="counts='categories'"):
        fr.agreement(tallies)
    assert fr.agreement(tallies, items="n_*").notes[0].code == "counts-as-ratings"


@pytest.mark.slow
def test_gwets_interval_holds_on_thirty_people_with_quadratic_distances():
    model = fr.simulate.codes_model(2, n_categories=5, distance="quadratic")
    study = fr.study(model=model, n_people=30, n_samples=1500, estimators=["gwet"], rng=3)
    assert study.table["coverage"].item() > 0.94


@pytest.mark.parametrize("code", [-99, "missing", "?", "don't know", 9])
def test_a_code_among_worded_labels_is_no_category(code):
    words = fr.simulate.codes(100).replace({1: "anxious", 2: "low", 3: "well"})
    gaps = np.random.default_rng(0).random(words.shape) < 0.15
    with pytest.raises(fr.InputError, match="may stand for no rating"):
        fr.agreement(words.mask(gaps, code))
    assert fr.agreement(words.mask(gaps, code), na=[code]).estimate == fr.agreement(words.mask(gaps)).estimate
    as_meant = fr.agreement(words.mask(gaps, code), levels=["anxious", "low", "well", str(code)])
    assert len(as_meant.by_category) == 4


def test_signs_alone_are_categories():
    signs = fr.simulate.codes(100).replace({1: "+", 2: "-", 3: "?"})
    assert fr.agreement(signs).estimate == pytest.approx(fr.agreement(fr.simulate.codes(100)).estimate)


@pytest.mark.parametrize("distance", ["nominal", "linear", "ordinal"])
def test_gwets_chance_counts_the_categories_that_nobody_used(distance):
    table = fr.simulate.codes(60, missing=0.1).replace(3, 4)
    expected = plain(table.to_numpy(), distance, np.arange(1, 6))
    undeclared = fr.agreement(table, distance=distance)
    for declared in (
        fr.agreement(table, distance=distance, scale_range=(1, 5)),
        fr.agreement(worded(table), distance=distance, levels=WORDS),
        fr.agreement(worded(table).astype(pd.CategoricalDtype(WORDS, ordered=True)), distance=distance),
    ):
        assert declared.coefficients == pytest.approx(expected)
        assert declared.interval == pytest.approx(undeclared.interval)
        assert (declared.by_category["share"] == 0).sum() == 2
    assert abs(undeclared.coefficients["gwet"] - expected["gwet"]) > 0.01


def test_numbers_get_the_ordinal_figure_beside_the_nominal():
    nominal, ordinal = fr.agreement(OBSERVERS), fr.agreement(OBSERVERS, distance="ordinal")
    assert (nominal.ordinal, *nominal.ordinal_interval) == pytest.approx(
        (ordinal.estimate, *ordinal.interval)
    )
    assert f"{ordinal.estimate:.3f}" in str(nominal) and "ordinal alpha was 0.82" in nominal.view().methods
    assert (
        ordinal.ordinal
        is fr.agreement(worded()).ordinal
        is fr.agreement(OBSERVERS.clip(1, 2)).ordinal
        is None
    )


def test_many_grades_get_the_ordinal_figure_without_limits():
    marks = fr.simulate.codes(n_categories=20)
    result = fr.agreement(marks)
    assert result.ordinal == pytest.approx(fr.agreement(marks, distance="ordinal").estimate)
    assert result.ordinal_interval is None and "as grades" in str(result)


def test_no_limit_of_a_proportion_lies_below_zero():
    pairs = pd.DataFrame([("a", "b"), ("b", "c"), ("c", "a")] * 3 + [("a", "a")])
    for method in ("adjusted-jackknife", "jackknife", "basic"):
        assert fr.agreement(pairs, method=method, n_resamples=200).intervals["percent"][0] == 0


@pytest.mark.parametrize("distance", ["nominal", "linear", "interval", "ordinal"])
def test_by_rater_matches_leaving_each_out(distance):
    data = fr.simulate.codes(60, n_raters=4, n_categories=4, missing=0.3)
    if distance == "interval":
        data = fr.simulate.ratings(100, missing=0.3)
    result = fr.agreement(data, distance=distance)
    without = [fr.agreement(data.drop(columns=name), distance=distance).estimate for name in data]
    assert result.by_rater["without"].tolist() == pytest.approx(without)
    assert ("mean" in result.by_rater) == (distance != "nominal")
    assert set(result.to_dict()["by_rater"]) == set(data)


def test_a_raters_agreement_is_their_share_of_matches_with_the_others():
    data = fr.simulate.codes(60, n_raters=4)
    matches = [data.drop(columns=name).eq(data[name], axis=0).mean(axis=None) for name in data]
    assert fr.agreement(data).by_rater["agreement"].tolist() == pytest.approx(matches)


def test_unknown_raters_have_every_coefficient_but_congers():
    long = worded().reset_index().melt("index").drop(columns="variable")
    result = fr.agreement(long, person="index", value="value")
    expected = fr.agreement(OBSERVERS).coefficients | {"cohen": np.nan}
    assert result.coefficients == pytest.approx(expected, nan_ok=True)
    assert "unknown raters" in str(result) and "Conger" not in str(result) and result.by_rater.empty
