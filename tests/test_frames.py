"""Data in memory, and the reading of names, numbers and labels."""

import string

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from support import one_factor, plain_alpha

import fastrel as fr
from fastrel._load.steps import open_table
from fastrel._options import ItemOptions
from fastrel._table.frames import as_frame
from fastrel._table.labels import label_codes, spelling_notes
from fastrel._table.names import find_column, find_columns
from fastrel._table.recode import as_numbers, resolve_codes
from fastrel._table.table import Layout

SCORES = one_factor(40, 3, missing=0.1, likert=True)
FRAME = pd.DataFrame(SCORES, columns=list("abc"))
nan = np.nan


def select_rows(frame, options):
    table = open_table(frame, Layout(), options)
    return [(labels, table.only(rows).positions) for labels, rows in table.groups], table.notes


def numbers(cells, dtype=None, **options):
    return as_numbers(pd.Series(cells, name="q", dtype=dtype), ItemOptions(**options))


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
    options = ItemOptions()
    frame, _ = as_frame(data, options)
    np.testing.assert_array_equal(
        np.column_stack([as_numbers(frame[name], options) for name in frame]), SCORES
    )
    assert frame.index.equals(pd.RangeIndex(40))
    assert fr.alpha(data).estimate == pytest.approx(plain_alpha(SCORES))


def test_a_jax_array_has_numbered_columns():
    import jax.numpy as jnp

    assert as_frame(jnp.asarray(SCORES), ItemOptions())[0].columns.tolist() == [0, 1, 2]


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
        as_frame(data, ItemOptions())


COLUMNS = pd.Index(
    ["id", "A1", "A2", "A10", "Q[1]", "Q[2]", "a, b", "t:1", "t:2", "x", "X", "Größe", 7, "z", "z"]
)


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("A1:A10", ["A1", "A2", "A10"]),
        ("a2:a1", ["A1", "A2"]),
        ("A?", ["A1", "A2"]),
        ("A[12]", ["A1", "A2"]),
        ("q[*", ["Q[1]", "Q[2]"]),
        ("A2, id", ["A2", "id"]),
        ("a, b", ["a, b"]),
        ("t:1:t:2", ["t:1", "t:2"]),
        (["A1", "A*"], ["A1", "A2", "A10"]),
        (["X", " ID ", "7", np.int64(7), "gro\u0308ße"], ["X", "id", 7, "Größe"]),
        (COLUMNS[1:3], ["A1", "A2"]),
    ],
)
def test_names(names, expected):
    assert find_columns(COLUMNS, names, "items") == expected


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ("A11", "Did you mean 'A1'"),
        ("B*", r"'B\*', but there is no such column"),
        ("A1:A3", "'A3'"),
        ("z", r"2 columns are named 'z' \(numbers 14 and 15"),
        ("x:z", "named 'z'"),
        ({"scale": ["A1"]}, "not a dict"),
    ],
)
def test_bad_names(names, message):
    with pytest.raises(fr.InputError, match=message):
        find_columns(COLUMNS, names, "items")


def test_one_column_means_one():
    with pytest.raises(fr.InputError, match="could be 'rt' and 'RT'"):
        find_column(pd.Index(["rt", "RT"]), "Rt", "value")
    with pytest.raises(fr.InputError, match="one column's name, not a ndarray"):
        find_column(COLUMNS, np.ones(3), "weights")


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
        ([None, None], {}, [nan, nan]),
    ],
)
def test_numbers(cells, options, expected):
    np.testing.assert_array_equal(numbers(cells, **options), expected)


@pytest.mark.parametrize(
    ("cells", "options", "message"),
    [
        ([1, 2, "3 or 4"], {"na": [9]}, r"'q' has the text '3 or 4' in row 3.*na=\[9, '3 or 4'\]"),
        (["1", "2", "3", "4", "1,3"], {}, "'1,3' in row 5"),
        (["Often", "Never", "never"], {}, "'q' holds labels.*'Often' and 'never'.*`levels`"),
        (pd.Categorical(["hi", "lo"], ["lo", "hi"]), {}, "holds labels"),
        (["Never", "Oftn"], {"levels": ["Never", "Often"]}, "'Oftn' in row 2, which is not among"),
        (["Never", "0"], {"levels": ["Never", "Often"]}, "'0' in row 2"),
        (["a"], {"levels": ["a", "A"]}, "each label once"),
        ([1, -np.inf], {}, "infinite value, -inf, in row 2"),
        (["1", "1e999"], {}, "infinite"),
        (pd.to_datetime(["2024-01-31"]), {}, "dates"),
        (pd.to_timedelta([1], "s"), {}, "dates or times"),
        ([[1], [2]], {}, r"'\[1\]'.* in row 1"),
    ],
)
def test_refused_cells(cells, options, message):
    with pytest.raises(fr.InputError, match=message):
        numbers(cells, **options)


def test_each_question_can_have_its_own_levels():
    frame = pd.DataFrame({"a1": ["No", "Yes"], "a2": ["Yes", "No"], "b": ["Yes", "Maybe"]})
    options = resolve_codes(ItemOptions(levels={"a1:a2": "No,Yes", "B": "No,Maybe,Yes"}), frame.columns)
    assert [as_numbers(frame[name], options).tolist() for name in frame] == [[1, 2], [2, 1], [3, 2]]
    with pytest.raises(fr.InputError, match="`levels` names 'c'"):
        resolve_codes(ItemOptions(levels={"c": "No,Yes"}), frame.columns)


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
    codes, found = label_codes(pd.Series([None, *labels[::-1]]))
    assert found == labels
    assert codes.tolist() == [-1, *range(len(labels))[::-1]]


def test_an_ordered_categorical_keeps_its_order():
    column = pd.Series(pd.Categorical(["post", "pre"], ["pre", "mid", "post"], ordered=True))
    assert label_codes(column)[1] == ["pre", "post"]


def test_spellings_of_a_label_merge_and_are_noted():
    column = pd.Series(["p01 ", "P01", "P01", "P02", " ", "NA"], name="id")
    codes, labels = label_codes(column)
    assert (codes.tolist(), labels) == ([0, 0, 0, 1, -1, -1], ["P01", "P02"])
    assert "'P01' = 'p01'" in spelling_notes(column)[0]


@pytest.mark.parametrize(
    "ids", [list(string.ascii_letters), [form for x in "abcdefghij" for form in (f"{x}Q7z", f"{x}q7Z")]]
)
def test_generated_ids_keep_their_case(ids):
    assert len(label_codes(pd.Series(ids))[1]) == len(ids)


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
    [(_, rows)], _ = select_rows(pd.DataFrame({"x": cells}), ItemOptions(where={"x": wanted}))
    assert rows.tolist() == [0]


ROWS = pd.DataFrame({"wave": ["w10", "w2", "W2", None, "w2"], "arm": [2, 1, 2, 1, 1]})


def test_groups_come_in_order_and_blanks_are_noted():
    groups, notes = select_rows(ROWS, ItemOptions(by="wave,arm"))
    assert [(*labels.values(), rows.tolist()) for labels, rows in groups] == [
        ("w2", 1, [1, 4]),
        ("w2", 2, [2]),
        ("w10", 2, [0]),
    ]
    assert "1 row in which 'wave' is blank" in notes[-1]


def test_many_groups_match_pandas():
    frame = pd.DataFrame(np.random.default_rng(0).integers(0, [300, 5], (5000, 2)), columns=["a", "b"])
    groups, _ = select_rows(frame, ItemOptions(by=["a", "b"]))
    expected = sorted((key, rows.tolist()) for key, rows in frame.groupby(["a", "b"]).indices.items())
    assert [(tuple(labels.values()), rows.tolist()) for labels, rows in groups] == expected


def test_where():
    [(_, rows)], notes = select_rows(ROWS, ItemOptions(where={"wave": ["w2", "w10"], "arm": "2"}))
    assert rows.tolist() == [0, 2]
    assert "3 rows" in notes[0]


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ({"wave": "w3"}, "has w2 and w10, not 'w3'"),
        ({"wave": "w10", "arm": 1}, "no row in which wave is w10 and arm is 1"),
        ({"wave": []}, "no value"),
        ("arm == 1", "must be a dict"),
    ],
)
def test_bad_where(where, message):
    with pytest.raises(fr.InputError, match=message):
        select_rows(ROWS, ItemOptions(where=where))
