"""Complete tests of very many items, for which no covariance matrix is formed."""

import numpy as np
import pandas as pd
import pytest
from support import notes_of, one_factor, peak_bytes, plain_alpha, real_file, warnings_of

import fastrel as fr


def test_a_clean_wide_test_prints_briefly_and_without_a_warning():
    result = fr.alpha(pd.read_csv(real_file("wide_test.csv.gz")))
    assert not warnings_of(result) and len(str(result)) < 1500


@pytest.mark.parametrize(("n_items", "missing"), [(2, 0), (6, 0), (6, 0.05), (450, 0)])
def test_the_item_table_is_that_of_each_items_others(n_items, missing):
    scores = one_factor(80, n_items, missing=missing)
    table, cov = fr.alpha(scores, missing="pairwise").item_table, pd.DataFrame(scores).cov().to_numpy()
    item_rest = cov[0, 1:].sum() / np.sqrt(cov[0, 0] * cov[1:, 1:].sum())
    dropped = plain_alpha(scores[:, 1:]) if n_items > 2 else np.nan
    assert table.loc[0].tolist() == pytest.approx([item_rest, dropped], nan_ok=True)


@pytest.mark.parametrize(
    "options",
    [{}, {"weights": "w"}, {"cluster": "site"}, {"strata": "site"}, {"method": "feldt"}, {"method": "bca"}],
    ids=str,
)
def test_the_figures_are_those_from_the_matrix(options, monkeypatch):
    frame = pd.DataFrame(one_factor(90, 12) + 1000).add_prefix("q")
    frame = frame.assign(q3=2000 - frame["q3"], q5=1000.1, w=np.linspace(1, 3, 90), site=np.arange(90) % 3)
    expected = fr.alpha(frame, items="q*", **options)
    for module in ("_load.summary", "_rules.covariances"):
        monkeypatch.setattr(f"fastrel.{module}.MOST_ITEMS_PAIRED", 4)
    found = fr.alpha(frame, items="q*", **options)
    assert (found.estimate, found.se, *found.interval) == pytest.approx(
        (expected.estimate, expected.se, *expected.interval)
    )
    pd.testing.assert_frame_equal(found.item_table, expected.item_table)
    assert found.notes == expected.notes and "q3 runs against" in found.notes[0]


@pytest.mark.parametrize("options", [{}, {"weights": "w"}, {"by": "g"}, {"reverse": "q0"}], ids=str)
@pytest.mark.parametrize(("n_people", "n_items", "missing"), [(20_000, 4, 0), (90, 4, 0.05), (30, 450, 0)])
def test_one_answer_between_the_extremes_makes_items_no_longer_binary(n_people, n_items, missing, options):
    scores = one_factor(n_people, n_items, missing=missing)
    frame = pd.DataFrame(np.sign(scores) * 0.3 + 1000.1).add_prefix("q")
    frame = frame.assign(w=np.linspace(1, 3, n_people), g=np.arange(n_people) % 2)
    for binary in (True, False):
        result = fr.alpha(frame, items="q*", na=[], **options)
        assert (result[0] if "by" in options else result).binary == binary
        frame.loc[0, "q1"] = 1000.1


def test_the_advice_mends_a_long_scale_of_which_half_is_reversed():
    scores = one_factor(200, 1000) * np.resize([1, -1], 1000)
    (note,) = notes_of(fr.alpha(scores), "runs-against")
    assert fr.alpha(scores, **note.ways_on[0].options).estimate == pytest.approx(
        plain_alpha(one_factor(200, 1000))
    )


@pytest.mark.parametrize("call", [fr.alpha, fr.score])
def test_memory_grows_only_as_the_table_does(call):
    frame = pd.DataFrame(one_factor(40, 20_000, likert=True)).add_prefix("q")
    peak, _ = peak_bytes(call, frame)
    assert peak < 15 * frame.size * 8


def test_gaps_and_pairs_keep_their_limit():
    scores = one_factor(30, 5001)
    with pytest.raises(fr.InputError, match="limit is 5,000"):
        fr.alpha(scores, method="studentized")
    scores[0, 0] = np.nan
    with pytest.raises(fr.InputError, match="5,001 items with missing answers"):
        fr.alpha(scores)
    assert fr.alpha(scores, missing="listwise").n_people == 29
