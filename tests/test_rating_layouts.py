"""Tables as raters, coders and apps save them give the figures of the plain table."""

import numpy as np
import pandas as pd
import pytest
from support import command_json, notes_text, refusal, warnings_of

import fastrel as fr

CODES = fr.simulate.codes(90).astype(int)
WORDS = CODES.replace({1: "calm", 2: "low", 3: "tense"})
RATINGS = fr.simulate.ratings(40).round(1)
ITEMS = fr.simulate.items(300, 4, responses="likert").data


def followed(call, data, **options):
    """Follow the first way on from a refusal, and return the result."""
    return call(data, **options | refusal(call, data, **options).ways_on[0].options)


@pytest.fixture(params=["frame", ",", ";", "\t", "title"])
def given(request, tmp_path):
    def saved(data):
        path, titled = tmp_path / "data.csv", request.param == "title"
        path.write_text(
            "Spring ratings\n\n" * titled + data.to_csv(sep="," if titled else request.param, index=False)
        )
        return path

    return saved if request.param != "frame" else lambda data: data


@pytest.mark.parametrize(
    ("call", "plain"), [(fr.icc, RATINGS), (fr.agreement, WORDS), (fr.alpha, ITEMS[:60])]
)
def test_people_in_columns_are_told_to_transpose(call, plain, given):
    turned = plain.rename(index="clip{}".format).T.reset_index(names="Item" if call is fr.alpha else "Coder")
    result = followed(call, given(turned))
    assert (result.n_people, result.interval) == (len(plain), pytest.approx(call(plain).interval))


def test_a_turned_tables_labels_and_remarks_are_no_people(given):
    turned = WORDS.rename(index="clip{}".format).T.assign(coder=list(WORDS), remark=["late", None, None])
    result = fr.agreement(given(turned.reset_index(drop=True)), transpose=True)
    assert (result.raters, result.estimate) == (list(WORDS), pytest.approx(fr.agreement(WORDS).estimate))
    assert "remark" in notes_text(result)


def test_stray_text_among_votes_is_refused():
    votes = WORDS.apply(pd.Series.value_counts, axis=1).fillna(0).astype(object)
    votes.loc[3, "low"] = "#DIV/0!"
    assert "'low' has the text '#DIV/0!'" in refusal(fr.agreement, votes, counts="categories").finding


def test_a_turned_frame_or_array_keeps_its_names():
    assert fr.icc(RATINGS.T, transpose=True).raters == list(RATINGS)
    assert fr.icc(RATINGS.to_numpy().T, transpose=True).estimate == pytest.approx(fr.icc(RATINGS).estimate)
    scores = fr.score(ITEMS.rename(index="p{}".format).T, transpose=True)
    assert scores.loc["p7", "score"] == ITEMS.loc[7].mean()


@pytest.mark.parametrize(("call", "plain"), [(fr.icc, CODES), (fr.agreement, WORDS), (fr.alpha, ITEMS)])
def test_rows_with_a_frequency_count_as_that_many_people(call, plain, given):
    result = followed(call, given(plain.value_counts().reset_index(name="Freq")))
    assert (result.n_people, result.interval) == (len(plain), pytest.approx(call(plain).interval))
    assert warnings_of(result) == []


@pytest.mark.parametrize(
    ("cell", "words"), [(-1, "-1 in row 3"), (2.5, "whole number"), (1e9, "the limit is")]
)
def test_bad_frequencies_are_refused(cell, words):
    table = CODES.value_counts().astype(float).reset_index(name="n")
    table.loc[2, "n"] = cell
    assert words in str(refusal(fr.agreement, table, frequency="n"))


def test_an_item_called_frequency_is_an_item():
    assert fr.alpha(ITEMS.set_axis(["frequency", "amount", "binges", "regret"], axis=1)).n_items == 4


def test_votes_by_category_give_the_figures_of_the_ratings(given):
    gappy = WORDS.mask(np.random.default_rng(0).random(WORDS.shape) < 0.1)
    votes = gappy.apply(pd.Series.value_counts, axis=1).fillna(0).astype(int)
    result = followed(fr.agreement, given(votes.reset_index(names="id")))
    assert result.interval == pytest.approx(fr.agreement(gappy).interval)
    assert list(result.by_category.index) == ["calm", "low", "tense"]


def test_votes_for_numbered_categories_keep_their_order(given):
    votes = CODES.apply(pd.Series.value_counts, axis=1).fillna(0).astype(int).reset_index(names="id")
    found = fr.agreement(given(votes), counts="categories", distance="ordinal")
    assert found.estimate == pytest.approx(fr.agreement(CODES, distance="ordinal").estimate)


@pytest.mark.parametrize("plain", [WORDS, CODES])
@pytest.mark.parametrize("margins", [False, True])
def test_a_crosstab_gives_the_figures_of_its_two_raters(plain, margins, given):
    table = pd.crosstab(plain.rater1, plain.rater2, margins=margins, margins_name="Total").reset_index()
    expected = fr.agreement(plain[["rater1", "rater2"]]).coefficients
    assert fr.agreement(given(table), counts="crosstab").coefficients == pytest.approx(expected)
    assert refusal(fr.agreement, given(table)).ways_on[0].options == {"counts": "crosstab"}


def test_several_traits_get_a_result_each(csv_of):
    long = RATINGS.melt(ignore_index=False, var_name="judge", value_name="depth").reset_index(names="id")
    long["style"] = long["depth"] + np.random.default_rng(0).normal(size=len(long)).round(1)
    roles = {"person": "id", "rater": "judge"}
    both = fr.icc(long, **roles, value=["depth", "style"])
    assert (both.by, both["style"].estimate) == (["value"], fr.icc(long, **roles, value="style").estimate)
    path = csv_of(long)
    printed = command_json("icc", path, "--person", "id", "--rater", "judge", "--value", "depth,style")
    assert printed["groups"][0]["estimate"] == pytest.approx(fr.icc(RATINGS).estimate)


@pytest.mark.parametrize("pattern", ["{trait}_r{rater}", "Judge{rater} {trait}"])
def test_traits_are_not_raters(pattern):
    names = [pattern.format(trait=trait, rater=rater) for trait in ("depth", "style") for rater in (1, 2)]
    table = fr.simulate.ratings(40, n_raters=4).set_axis(names, axis=1)
    assert followed(fr.icc, table).raters == names[:2]


def test_a_verdict_is_no_rater():
    table = fr.simulate.ratings(60, n_raters=3).set_axis(["Ann", "Bo", "Cy"], axis=1)
    assert followed(fr.icc, table.assign(agreed=table.median(axis=1))).raters == list(table)


def test_very_precise_raters_are_no_mean_of_one_another():
    rng = np.random.default_rng(0)
    for _ in range(20):
        table = pd.DataFrame(rng.normal(70, 15, (60, 1)) + rng.normal(0, 0.3, (60, 3))).add_prefix("scale")
        assert warnings_of(fr.icc(table)) == []


def test_choices_in_any_order_are_one_category(given):
    pairs = {"calm": ["a; b", "b; a"], "low": ["a", "a"], "tense": ["b,c", "c, b"]}
    listed = WORDS.apply(
        lambda column: [pairs[word][at % 2] for at, word in enumerate(column, int(column.name[-1]))]
    )
    assert fr.agreement(given(listed)).estimate == pytest.approx(fr.agreement(WORDS).estimate)


@pytest.mark.parametrize(
    ("labels", "options"),
    [
        (["1.1", "1.10", "1.2"], {}),
        (["1.1", "1.10", "1.2"], {"levels": ["1.1", "1.2", "1.10"]}),
        (["3", "4a", "7"], {}),
        (["PA", "NA", "both"], {"levels": ["PA", "NA", "both"]}),
    ],
)
def test_categories_go_by_their_spelling(labels, options, given):
    table = CODES.replace(dict(enumerate(labels, 1)))
    assert fr.agreement(given(table), **options).coefficients == pytest.approx(
        fr.agreement(CODES).coefficients
    )


def test_a_second_facet_points_to_generalizability():
    rng = np.random.default_rng(0)
    index = pd.MultiIndex.from_product(
        [range(20), range(4), ["A", "B"]], names=["patient", "symptom", "judge"]
    )
    table = pd.DataFrame(
        {"x": rng.normal(size=20).repeat(8) + 0.7 * rng.normal(size=160)}, index
    ).reset_index()
    error = refusal(fr.icc, table, person="patient", rater="judge", value="x")
    assert "generalizability" in error.finding
    assert not any("person" in way_on.options for way_on in error.ways_on)


@pytest.mark.parametrize(
    "marks",
    [("{}t1", "{}t2"), ("{}", "{}_retest"), ("{}_test", "{}_retest"), ("Pre_{}", "Post_{}"), ("{}", "{}_T2")],
)
def test_a_wide_retest_takes_any_usual_mark_of_its_waves(marks, given):
    long = fr.simulate.retest(40).round(2)
    waves = (long[long.wave == wave].set_index("person").drop(columns="wave") for wave in (1, 2))
    wide = pd.concat(
        [each.rename(columns=mark.format) for each, mark in zip(waves, marks, strict=True)][::-1], axis=1
    )
    found, expected = fr.retest(given(wide)), fr.retest(long, person="person", wave="wave")
    assert found.coefficients == pytest.approx(expected.coefficients)
    assert found.to_dict()["change"] == pytest.approx(expected.to_dict()["change"])


def test_a_gap_among_one_raters_few_codes_is_no_missing_code():
    for seed in range(30):
        codes = fr.simulate.codes(20, n_categories=8, n_raters=10, missing=0.7, rng=seed)
        assert fr.agreement(codes).n_people > 15


def test_a_list_of_ratings_without_raters_is_told_to_leave_the_rater_out():
    long = WORDS.reset_index(names="case").melt("case")[["case", "value"]]
    assert {"person", "value"} in [set(each.options) for each in refusal(fr.agreement, long).ways_on]
