"""The columns of a survey design."""

import numpy as np
import pandas as pd
import pytest
from support import one_factor, plain_alpha, r_values, real_file

import fastrel as fr

SURVEY = pd.DataFrame(one_factor(60, 3), columns=list("abc")).assign(
    w=np.arange(60) % 3 + 1.0, stratum=np.repeat(["north", "south"], 30), psu=np.arange(60) % 3
)
DESIGN = {"items": "a:c", "weights": "w", "strata": "stratum", "cluster": "psu"}


def test_nhanes_matches_r_survey():
    expected = r_values()["survey"]["nhanes_phq9"]
    result = fr.alpha(
        real_file("nhanes_2017_phq9.csv"),
        items="DPQ*",
        na=[7, 9],
        missing="listwise",
        weights="WTMEC2YR",
        strata="SDMVSTRA",
        cluster="SDMVPSU",
        method="jackknife",
    )
    assert (result.n_people, result.design_df) == (expected["n"], expected["design_df"])
    assert result.estimate == pytest.approx(expected["weighted_alpha"], abs=1e-12)
    assert result.se == pytest.approx(expected["jkn_se"], rel=1e-8)


def test_whole_weights_count_as_copies():
    copies = SURVEY.loc[SURVEY.index.repeat(SURVEY["w"]), "a":"c"]
    assert fr.alpha(SURVEY, items="a:c", weights="w").estimate == pytest.approx(plain_alpha(copies))


def test_psu_numbers_that_repeat_across_strata_are_different_psus():
    numbered_through = SURVEY.assign(psu=SURVEY["stratum"] + SURVEY["psu"].astype(str))
    result = fr.alpha(SURVEY, **DESIGN)
    assert result.design_df == 4
    assert result.se == pytest.approx(fr.alpha(numbered_through, **DESIGN).se)


def test_a_subgroup_keeps_every_psu_but_has_the_df_of_its_own():
    inside = SURVEY["psu"] > 0
    subgroup = fr.alpha(SURVEY.assign(inside=inside), where={"inside": True}, method="jackknife", **DESIGN)
    unweighted_outside = fr.alpha(SURVEY.assign(w=SURVEY["w"] * inside), method="jackknife", **DESIGN)
    assert subgroup.design_df == 2  # survey 4.1.1: degf(subset(design, psu > 0))
    assert np.log1p(-subgroup.interval[0]) - np.log1p(-subgroup.estimate) == pytest.approx(
        4.303 * subgroup.se / (1 - subgroup.estimate),
        rel=0.15,  # Student's quantile at 2 df; 2.776 at 4
    )
    assert subgroup.se == pytest.approx(unweighted_outside.se, rel=1e-3)


def test_missing_codes_do_not_touch_the_design():
    plain, coded = fr.alpha(SURVEY, **DESIGN), fr.alpha(SURVEY, **DESIGN, na=[1, 2])
    assert (coded.estimate, coded.interval, coded.design_df) == (plain.estimate, plain.interval, 4)


@pytest.mark.parametrize(
    ("column", "cell", "message"),
    [
        ("w", -2, r"'w' is negative \(-2\) in row 5\."),
        ("w", None, "'w' is missing in row 5"),
        ("w", "heavy", r"'w' is not a number \(heavy\)"),
        ("w", np.inf, "'w' is infinite"),
        ("stratum", " ", "'stratum' is blank in row 5"),
        ("psu", None, "'psu' is blank in row 5"),
        ("stratum", "east", "stratum east has only one PSU"),
    ],
)
def test_a_bad_cell_is_refused_by_name(column, cell, message):
    frame = SURVEY.astype({column: object})
    frame.loc[4, column] = cell
    with pytest.raises(fr.InputError, match=message):
        fr.alpha(frame, **DESIGN)


def test_designs_without_information_are_refused():
    with pytest.raises(fr.InputError, match="'w' are all zero"):
        fr.alpha(SURVEY.assign(w=0), **DESIGN)
    with pytest.raises(fr.InputError, match="everyone is in one cluster"):
        fr.alpha(SURVEY.assign(psu=1), items="a:c", cluster="psu")


@pytest.mark.parametrize("missing", [0, 0.1])
@pytest.mark.parametrize("parts", [None, [[0, 3], [1, 2, 4]]], ids=str)
@pytest.mark.parametrize(
    "options",
    [
        {"weights": "w"},
        {"weights": "w", "strata": "h"},
        {"strata": "h"},
        {"weights": "w", "strata": "h", "where": {"inside": True}},
    ],
    ids=str,
)
def test_the_closed_forms_equal_leaving_out_each_person(options, parts, missing):
    rng = np.random.default_rng(0)
    scores, stratum = one_factor(240, 5, missing=missing), rng.choice(3, 240, p=[0.6, 0.3, 0.1])
    weights, inside = rng.lognormal(size=240), (rng.random(240) < 0.7) & (stratum < 2)
    frame = pd.DataFrame(scores).assign(w=weights, h=stratum, inside=inside)
    found = fr.alpha(frame, items=range(5), parts=parts, missing="pairwise", **options)

    label = np.array([0, 1, 1, 0, 1]) if parts else np.arange(5)
    together, answered, filled = np.equal.outer(label, label), 1 - np.isnan(scores), np.nan_to_num(scores)

    def alpha(w):
        counts, sums = answered.T * w @ answered, filled.T * w @ answered
        cov = (filled.T * w @ filled - sums * sums.T / counts) / (counts - ("weights" not in options))
        return (1 - cov[together].sum() / cov.sum()) / (1 - together.mean())

    weights = (weights if "weights" in options else np.ones(240)) * (inside if "where" in options else 1)
    stratum = stratum * ("strata" in options)
    size = np.bincount(stratum)[stratum]
    values = [
        alpha(weights * np.where(stratum == stratum[at], size / (size - 1), 1) * (np.arange(240) != at))
        for at in range(240)
    ]
    assert found.estimate == pytest.approx(alpha(weights), abs=1e-12)
    assert found.se == pytest.approx(np.sqrt((1 - 1 / size) @ (values - np.mean(values)) ** 2), rel=1e-9)


def two_forms(n_shared):
    scores = one_factor(400, 4)
    scores[200:, 0], scores[: 200 - n_shared, 1] = np.nan, np.nan
    return pd.DataFrame(scores, columns=list("abcd")).assign(w=0.01, h=np.arange(400) % 2)


@pytest.mark.parametrize("design", [{}, {"weights": "w"}, {"strata": "h"}], ids=str)
def test_a_pair_with_few_answers_is_refused_or_noted_under_any_design(design):
    with pytest.raises(fr.InputError, match="answered together only once"):
        fr.alpha(two_forms(1), items="a:d", **design)
    noted = fr.alpha(two_forms(2), items="a:d", **design)
    assert any("Only 2 people answered a and b" in note for note in noted.notes)
    assert noted.interval[0] < noted.estimate < noted.interval[1]
    both = pd.concat([two_forms(1).assign(g=1), two_forms(30).assign(g=2)])
    grouped = fr.alpha(both, items="a:d", by="g", **design)
    assert list(grouped) == [2]
    assert "only once" in grouped.notes[0]
