"""Data in memory, and the reading of names, numbers and labels."""

import string

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from support import notes_text, one_factor, plain_alpha

import fastrel as fr

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # `score` warns of its serious notes

SCORES = one_factor(40, 3, missing=0.1, likert=True)
FRAME = pd.DataFrame(SCORES, columns=list("abc"))
nan = np.nan


def kept_rows(labels, where):
    """Return the positions of the rows that `where` keeps, and the notes."""
    scores = fr.score(labels.assign(q=labels.index), items="q", where=where)
    return scores["score"].dropna().tolist(), notes_text(scores)


def group_sizes(labels, by="x"):
    """Give each row three people, and return how many rows each group has, and the notes."""
    people = labels.loc[labels.index.repeat(3)].reset_index(drop=True)
    people[["q1", "q2"]] = one_factor(len(people), 2)
    result = fr.alpha(people, items="q?", by=by)
    return [(label, each.n_people // 3) for label, each in result.groups.items()], notes_text(result)


def numbers(cells, **options):
    """Return the cells as an analysis reads them, which are the scores of a scale of that one item."""
    return fr.score({"q": cells}, items="q", **options)["score"].to_numpy()


@pytest.mark.parametrize(
    "data",
    [
        FRAME.set_axis(list("xy") * 20),
        FRAME.astype("Int8"),
        FRAME.astype("category"),
        FRAME.astype("float64[pyarrow]"),
        FRAME.astype(pd.SparseDtype(float)),
        FRAME.astype(str),
        FRAME.set_axis(pd.MultiIndex.from_product([["q"], [1, 2, 3]]), axis=1),
        pl.from_pandas(FRAME),
        pl.from_pandas(FRAME).lazy(),
        pa.table(FRAME),
        SCORES.astype("float32"),
        SCORES.astype(">f8"),
        np.ma.masked_equal(np.nan_to_num(SCORES).astype(int), 0),
        FRAME.to_records(index=False),
        FRAME.to_dict("list"),
        FRAME.to_dict("records"),
        np.where(np.isnan(SCORES), None, SCORES).tolist(),
        list(SCORES),
    ],
    ids=lambda data: type(data).__name__,
)
def test_every_kind_of_table_gives_the_same_numbers(data):
    np.testing.assert_array_equal(fr.score(data, key={"a": ["#1"], "b": ["#2"], "c": ["#3"]}), SCORES)
    assert fr.alpha(data).estimate == pytest.approx(plain_alpha(SCORES))


def test_a_jax_array_has_numbered_columns():
    import jax.numpy as jnp

    assert fr.alpha(jnp.asarray(SCORES)).items == [0, 1, 2]


def test_the_users_frame_is_untouched():
    frame = FRAME.fillna(9).set_axis(range(5, 45))
    before = frame.copy()
    fr.alpha(frame, na=[9], reverse="a")
    pd.testing.assert_frame_equal(frame, before)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (None, "NoneType"),
        (np.zeros((2, 2, 2)), r"shape \(2, 2, 2\)"),
        (FRAME["a"], r"shape \(40,\)"),
        ([1, 2, 3], "must be a table"),
        (["a.csv", "b.csv"], "folder or a glob"),
        ([[1, 2], [3]], "rows differ in length"),
        ({"a": [1, 2], "b": [3]}, "columns differ in length"),
        (FRAME[:0], "no rows"),
        ([], "empty"),
    ],
)
def test_what_is_no_table_is_refused(data, message):
    with pytest.raises(fr.InputError, match=message):
        fr.alpha(data)


COLUMNS = pd.Index(
    ["id", "A1", "A2", "A10", "Q[1]", "Q[2]", "a, b", "t:1", "t:2", "x", "X", "Größe", 7, "z", "z"]
)
NAMED = pd.DataFrame(one_factor(40, len(COLUMNS)), columns=COLUMNS)


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("A1:A10", ["A1", "A2", "A10"]),
        ("a2:a1", ["A1", "A2"]),
        ("A?", ["A1", "A2"]),
        ("A[12]", ["A1", "A2"]),
        ("q[*", ["Q[1]", "Q[2]"]),
        ("A2, id", ["A2", "id"]),
        (["a, b", "x"], ["a, b", "x"]),
        ("t:1:t:2", ["t:1", "t:2"]),
        (["A1", "A*"], ["A1", "A2", "A10"]),
        (["X", " ID ", "7", np.int64(7), "gro\u0308ße"], ["X", "id", 7, "Größe"]),
        (COLUMNS[1:3], ["A1", "A2"]),
    ],
)
def test_names_ranges_and_patterns_choose_their_columns(names, expected):
    assert fr.alpha(NAMED, items=names).items == expected


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ("A11", "Did you mean 'A1'"),
        ("B*", r"'B\*', but there is no such column"),
        ("A1:A3", "'A3'"),
        ("z", r"2 columns are named 'z' \(numbers 14 and 15"),
        ("x:z", "named 'z'"),
    ],
)
def test_names_that_fit_no_column_or_several_are_refused(names, message):
    with pytest.raises(fr.InputError, match=message):
        fr.alpha(NAMED, items=names)


def test_one_column_means_one():
    with pytest.raises(fr.InputError, match="could be 'rt' and 'RT'"):
        fr.alpha(FRAME.assign(rt=1, RT=2), weights="Rt")
    with pytest.raises(fr.InputError, match="one column's name, not a ndarray"):
        fr.alpha(FRAME, weights=np.ones(3))
    with pytest.raises(fr.InputError, match="not a dict"):
        fr.alpha(FRAME, by={"scale": ["a"]})


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        (["1", "", " ", "NA", "n/a", "NaN", "null", ".", None, " 2.5"], {}, [1, *[nan] * 8, 2.5]),
        ([True, "FALSE", "true ", None], {}, [1, 0, 1, nan]),
        ([1, -99, 9], {"na": ["-99", "9.0"]}, [1, nan, nan]),
        ([1, -99], {"na": -99}, [1, nan]),
        ([0, 1], {"na": []}, [0, 1]),
        (["1", "Don\u2019t know", "-99.0"], {"na": ["don't know", -99]}, [1, nan, nan]),
        ([1, np.inf], {"na": ["inf"]}, [1, nan]),
        ([1.234, 987, "650"], {}, [1.234, 987, 650]),
        (["Often", " never", "None", "NEVER."], {"levels": ["None", "Never", "Often"]}, [3, 2, 1, 2]),
        (["0", "1-2", "3+"], {"levels": "0,1-2,3+"}, [1, 2, 3]),
        ([0, 0], {"levels": "0,1-2,3+"}, [1, 1]),
        ([0, 1, 4], {"levels": "0,1-2,3+"}, [0, 1, 4]),
        ([4, 5], {"levels": ["Never", "Often"]}, [4, 5]),
    ],
)
def test_cells_become_the_numbers_that_they_mean(cells, options, expected):
    np.testing.assert_array_equal(numbers(cells, **options), expected)


@pytest.mark.parametrize(
    ("cells", "options", "message"),
    [
        ([None, None], {}, "Nobody answered 'q'"),
        ([1, 2, "3 or 4"], {"na": [9]}, r"'q' has the text '3 or 4' in row 3.*na=\[9, '3 or 4'\]"),
        (["1", "2", "3", "4", "1,3"], {}, "'1,3' in row 5"),
        (["Often", "Never", "never"], {}, "'q' holds labels.*'Often' and 'never'.*`levels`"),
        (pd.Categorical(["hi", "lo"], ["lo", "hi"]), {}, "holds labels"),
        (["Never", "Oftn"], {"levels": ["Never", "Often"]}, "'Oftn' in row 2, which is not among"),
        (["Never", "0"], {"levels": ["Never", "Often"]}, "'0' in row 2"),
        (["a"], {"levels": ["a", "A"]}, "each label once"),
        ([1, -np.inf], {}, "infinite value, -inf"),
        (["1", "1e999"], {}, "infinite value, inf, in row 2"),
        (pd.to_datetime(["2024-01-31"]), {}, "dates"),
        (pd.to_timedelta([1], "s"), {}, "dates or times"),
        ([[1], [2]], {}, r"'\[1\]'.* in row 1"),
    ],
)
def test_cells_that_are_no_answers_are_refused(cells, options, message):
    with pytest.raises(fr.InputError, match=message):
        numbers(cells, **options)


def test_two_names_are_not_joined_into_a_third_that_has_a_comma():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 3)), columns=["a", "b", "a, b"])
    assert list(fr.alpha(frame, items=["a", "b"]).items) == ["a", "b"]


def test_each_question_can_have_its_own_levels():
    frame = pd.DataFrame({"a1": ["No", "Yes"], "a2": ["Yes", "No"], "b": ["Yes", "Maybe"]})
    scores = fr.score(
        frame, key={name: [name] for name in frame}, levels={"a1:a2": "No,Yes", "B": "No,Maybe,Yes"}
    )
    assert scores.to_dict("list") == {"a1": [1, 2], "a2": [2, 1], "b": [3, 2]}
    with pytest.raises(fr.InputError, match="`levels` names 'c'"):
        fr.score(frame, levels={"c": "No,Yes"})


@pytest.mark.parametrize(
    "labels",
    [
        ["w1", "W2", "w10"],
        ["-1", "0.5", "2", "10"],
        [1, 2, 10],
        ["2023-12-31", "2024-01-05"],
        ["31/12/2023", "05/01/2024", "01/02/2024"],
        ["12/31/2023", "1/5/2024"],
        ["9 Jan 2024", "1 Feb 2024"],
        ["March 2020", "April 2020"],
        list(pd.to_datetime(["2023-12-31", "2024-01-05"])),
        ["007", "07", "7"],
    ],
)
def test_labels_sort_as_people_mean_them(labels):
    column = [label for size, label in enumerate(labels, 1) for _ in range(size)]
    sizes, _ = group_sizes(pd.DataFrame({"x": [None, *column[::-1]]}))
    assert sizes == [(label, size) for size, label in enumerate(labels, 1)]


def test_an_ordered_categorical_keeps_its_order():
    column = pd.Series(pd.Categorical(["post", "pre"], ["pre", "mid", "post"], ordered=True))
    assert group_sizes(column.to_frame("x"))[0] == [("pre", 1), ("post", 1)]


def test_spellings_of_a_label_merge_and_are_noted():
    sizes, notes = group_sizes(pd.DataFrame({"x": ["p01 ", "P01", "P01", "P02", " ", "NA"]}))
    assert sizes == [("P01", 3), ("P02", 1)]
    assert "'P01' = 'p01'" in notes


@pytest.mark.parametrize(
    "ids", [list(string.ascii_letters), [form for x in "abcdefghij" for form in (f"{x}Q7z", f"{x}q7Z")]]
)
def test_generated_ids_keep_their_case(ids):
    assert len(group_sizes(pd.DataFrame({"x": ids}))[0]) == len(ids)


@pytest.mark.parametrize(
    ("cells", "wanted"),
    [
        ([1.0, 2.0, nan], "1"),
        (["01", "02", None], 1),
        (["01", "1", None], "01"),
        ([True, False, None], "TRUE"),
        ([True, False, False], 1),
        ([" Left", "right", ""], "LEFT"),
        (pd.to_datetime(["2024-01-31", "2024-02-01", None]), "2024-01-31"),
    ],
)
def test_where_matches_other_spellings(cells, wanted):
    assert kept_rows(pd.DataFrame({"x": cells}), {"x": wanted})[0] == [0]


ROWS = pd.DataFrame({"wave": ["w10", "w2", "W2", None, "w2"], "arm": [2, 1, 2, 1, 1]})


def test_groups_come_in_order_and_blanks_are_noted():
    sizes, notes = group_sizes(ROWS, by="wave,arm")
    assert sizes == [(("w2", 1), 2), (("w2", 2), 1), (("w10", 2), 1)]
    assert "3 rows in which 'wave' is blank" in notes


def test_many_groups_match_pandas():
    frame = pd.DataFrame(np.random.default_rng(0).integers(0, [300, 2], (2000, 2)), columns=["a", "b"])
    assert group_sizes(frame, by=["a", "b"])[0] == list(frame.groupby(["a", "b"]).size().items())


def test_where_keeps_the_rows_that_meet_every_condition():
    rows, notes = kept_rows(ROWS, {"wave": ["w2", "w10"], "arm": "2"})
    assert rows == [0, 2]
    assert "3 rows" in notes


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ({"wave": "w3"}, "has w2 and w10, not 'w3'"),
        ({"wave": "w10", "arm": 1}, "no row in which wave is w10 and arm is 1"),
        ({"wave": []}, "no value"),
        ("arm == 1", "must be a dict"),
    ],
)
def test_a_where_that_keeps_no_row_is_refused(where, message):
    with pytest.raises(fr.InputError, match=message):
        kept_rows(ROWS, where)
