"""Files as people save them give the clean file's table, or a message that names the cause."""

import gzip
import json

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import command, command_json, notes_text, one_factor, plain_alpha

import fastrel as fr

CLEAN = pd.DataFrame(
    (one_factor(30, 4, missing=0.05) * 2 + 10).round(2), columns=["müde", "größe", "q3", "q4"]
).assign(group=["treated", "control"] * 15)
TEXT = CLEAN.to_csv(index=False, lineterminator="\n")
HEADER, *ROWS = TEXT.splitlines()
ITEMS = CLEAN.iloc[:, :4]


def lines(*each):
    return "\n".join(each) + "\n"


@pytest.fixture
def save(tmp_path):
    def write(content, name="data.csv"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


def assert_same(frame, expected=CLEAN):
    pd.testing.assert_frame_equal(
        frame.reset_index(drop=True), expected, check_dtype=False, check_column_type=False
    )


@pytest.mark.parametrize(
    "content",
    [
        TEXT,
        TEXT.replace("\n", "\r\n"),
        TEXT.replace("\n", "\r"),
        TEXT.rstrip(),
        TEXT.replace("control", "control\0", 1) + "\0" * 99,
        TEXT + "\n\n",
        TEXT.replace(",", "\t"),
        TEXT.replace(",", "|"),
        TEXT.replace(",", " , "),
        TEXT.replace("\n", ",\n"),
        lines(HEADER, *(row + "," for row in ROWS)),
        lines(HEADER + ",", *ROWS),
        CLEAN.to_csv(index=False, sep=";"),
        CLEAN.to_csv(index=False, sep=";", decimal=","),
        CLEAN.to_csv(index=False, sep="\t", decimal=","),
        CLEAN.to_csv(index=False, decimal=","),
        CLEAN.to_csv(index=False, quoting=1).replace('","', '", "'),
        CLEAN.to_csv(index=False, na_rep="."),
        CLEAN.to_csv(index=False, na_rep=" "),
        CLEAN.to_csv(index=False, na_rep="Null"),
        CLEAN.to_string(index=False),
        *(TEXT.encode(each) for each in ("utf-8-sig", "utf-16", "utf-32", "utf-16-le")),
        ("\ufeff" + TEXT).encode("utf-16-be"),
        gzip.compress(TEXT.encode(), mtime=0),
    ],
    ids=lambda content: repr(content[:12]),
)
def test_dialects_read_alike_and_without_notes(save, content):
    frame = fr.read(save(content))
    assert_same(frame)
    assert frame.attrs["notes"] == []


@pytest.mark.parametrize(
    ("content", "note"),
    [
        ("Spring survey, wave 2\n\n" + TEXT, "1 line above the table, starting 'Spring survey'"),
        ("Report,,,,\n,,,,\n" + TEXT, "1 line above"),
        ("Exported,2024-01-02\nPeople,30\n" + TEXT, "2 lines above"),
        (lines(HEADER, *["N/A,,,,"] * 300, *ROWS), "300 empty rows"),
        ("# a, b, c\n# source\n" + TEXT, "2 lines above"),
        ("sep=;\n" + TEXT.replace(",", ";"), "1 line above"),
        ("Mood,Mood,Sleep,Sleep,\n" + TEXT, "1 line above"),
        (TEXT + '"Collected in spring,\nby us"\n', "1 stray line"),
        ("```csv\n" + TEXT + "```\n", "1 stray line"),
        (lines(HEADER, "ms,ms,(kg),-,", *ROWS), "1 row of descriptions"),
        (
            lines(
                HEADER, '"Tired,\nat all?",Tall?,Why?,How?,Arm', ",".join(['"{""ImportId"":1}"'] * 5), *ROWS
            ),
            "2 rows",
        ),
        (lines(HEADER, ",,,,", *ROWS[:9], "  ", " , , , , ", *ROWS[9:], ",,"), "4 empty rows"),
        (lines(HEADER, *ROWS[:20], HEADER, *ROWS[20:]), "1 repeated header"),
    ],
)
def test_what_is_skipped_or_guessed_is_noted(save, content, note):
    frame = fr.read(save(content))
    assert_same(frame)
    assert note in notes_text(frame)


@pytest.mark.parametrize(
    ("content", "name", "cause"),
    [
        ("", "a.csv", "it is empty"),
        ("\n ,,\n", "a.csv", "it is empty"),
        (HEADER, "a.csv", "no rows of data"),
        (gzip.compress(TEXT.encode(), mtime=0)[:-30], "a.csv.gz", "gzip"),
        (TEXT.encode("cp1252"), "a.csv", "at 'm\ufffdde.* not UTF-8.*encoding='cp1252'"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\1", "a", "not text, nor a data file with the usual suffix.$"),
        (b"\xff\xd8\xff", "a.jpg", "not supported"),
        (b"PK\x03\x04" + bytes(40), "a.docx", "docx files are not supported"),
        ("<data>\n<row>1,2</row>\n</data>", "a.txt", "XML"),
        (b"\x1f\x8b" + bytes(40), "a.csv.gz", "gzip"),
        (
            lines(HEADER, *ROWS[:4], "1,2,3,4,5,6", *ROWS[4:]),
            "a.csv",
            "Line 6 has 6 cells where the table has 5",
        ),
        (lines(HEADER, "", '1,2,3,4,"two', 'lines"', *ROWS, "1,2,3,4,5,6"), "a.csv", "Line 35 has 6 cells"),
        (TEXT + "1,2", "a.csv", "ragged"),
        (TEXT.replace("control", '"control', 1), "a.csv", "quotation mark before 'control'"),
        (TEXT.replace("control", '"control', 1).replace("\n", "\r"), "a.csv", "quotation mark"),
        (lines(HEADER, *ROWS * 9, ROWS[1].replace("con", '"con'), *ROWS), "a.csv", "quotation mark"),
        (lines(HEADER, *ROWS[:20], '"' + ROWS[20], *ROWS[21:]), "a.csv", "quotation mark before"),
        (lines(HEADER, *ROWS, '"1,2,3,4,x', *ROWS[:5], '1,2,3,4,"y"', *ROWS), "a.csv", "before '1,2,3,4,x'"),
        (np.random.default_rng(0).bytes(2000), "a.csv", "not text"),
        ('[{"q1": 1, "q2": 2}, {"q1"', "a.json", "JSON is damaged"),
        ('{"q1": [1, 2], "q2": [2, 3]}', "a.json", "not a list of records"),
        ("<html><table>", "a.xls", "web page"),
        (b"PK\x03\x04" + bytes(40), "a.xlsx", "damaged"),
        (TEXT, "a.sav", "SPSS"),
        (TEXT, "a.dta", "Stata"),
        (TEXT, "a.parquet", "damaged"),
        (TEXT, "a.rds", "not a file from R"),
        (TEXT, "a.mat", "Export the data as CSV"),
    ],
    ids=lambda each: each[:20] if isinstance(each, str) else "bytes",
)
def test_unreadable_files_name_the_cause(save, content, name, cause):
    with pytest.raises(fr.InputError, match=f"{name}.*{cause}"):
        fr.read(save(content, name))


@pytest.mark.parametrize("label_in", ["id", "müde"])
def test_labels_at_the_foot_spoil_no_column(save, label_in):
    table = ITEMS.assign(id=range(101, 131), arm=[1, 2] * 15).set_index(label_in).reset_index()
    path = save(table.to_csv(index=False) + "Total,300,301,302,303,45\nMean,10,10,10,10,1.50\n")
    result = fr.alpha(path, items=list(ITEMS), by="arm", missing="pairwise")
    assert {arm: each.estimate for arm, each in result.groups.items()} == {
        1: pytest.approx(plain_alpha(ITEMS[::2])),
        2: pytest.approx(plain_alpha(ITEMS[1::2])),
    }


def test_paths_that_lead_nowhere_are_refused(save, tmp_path):
    with pytest.raises(fr.InputError, match="holds no data files"):
        fr.read(tmp_path)
    save(TEXT, "survey.csv")
    for path, message in [
        (tmp_path / "survy.csv", "does not exist. Did you mean .*survey.csv"),
        (tmp_path / "*.sav", "No file matches"),
        ("", "empty"),
    ]:
        with pytest.raises(fr.InputError, match=message):
            fr.read(path)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1,234.5", "987", "2,000"], [1234.5, 987, 2000]),
        (["1.234,5", "987,25", "2.000"], [1234.5, 987.25, 2000]),
        (["1\xa0234", "1'500", "\u22125"], [1234, 1500, -5]),
        (["0,123", "1,234", "0,5"], [0.123, 1.234, 0.5]),
        (["1.234", "2", "3.456"], [1.234, 2, 3.456]),
        (["1E+3", "+2", ".5"], [1000, 2, 0.5]),
        (["\uff13", " 4 ", "5."], [3, 4, 5]),
    ],
)
def test_numbers_are_read_as_any_country_writes_them(save, cells, expected):
    assert fr.read(save(lines("a;b", *(f"{cell};1" for cell in cells))))["a"].tolist() == expected


@pytest.mark.parametrize(
    ("cell", "message"), [("1,234", "ambiguous"), ("1.234", "ambiguous"), ("3,4", "text")]
)
def test_a_doubtful_number_is_refused_only_if_chosen(save, cell, message):
    rows = [f"{700 + 9 * at};{710 + 8 * at};{690 + at**2}" for at in range(12)]
    path = save(lines("a;b;c", *rows, f"900;910;{cell}"))
    with pytest.raises(fr.InputError, match=f"'c' has.* '{cell}' in row 13") as refusal:
        fr.alpha(path, items="a:c")
    assert message in str(refusal.value)
    assert fr.alpha(path, items="a,b").n_people == 13


def test_other_columns_settle_the_decimal_mark(save):
    assert fr.read(save("a;b\n1.234;0,5\n987;1,5\n2.001;2,5"))["a"].tolist() == [1234, 987, 2001]


@pytest.mark.parametrize(
    "ids", [["7", "07", "007"], ["1.1", "1.10", "1.2"], [f"{10**19 + at}" for at in range(3)]]
)
def test_distinct_ids_stay_distinct(save, ids):
    assert fr.read(save(lines("id,q", *(f"{each},1.5" for each in ids))))["id"].tolist() == ids


def test_text_stays_text(save):
    remarks = ['said "no", twice', "two\nlines; or\tso", "None", "=1+1", "2024-01-31"] * 6
    frame = CLEAN.assign(remark=remarks)
    assert_same(fr.read(save(frame.to_csv(index=False))), frame)


def test_duplicate_and_absent_names_lose_no_column(save):
    assert fr.read(save(",q,q\n0,4,3\n1,2,2\n")).columns.tolist() == ["Unnamed: 0", "q", "q"]
    from_r = fr.read(save('"a" "b"\n"1" 4 3\n"2" 2 5\n'))
    assert from_r[["a", "b"]].to_numpy().tolist() == [[4, 3], [2, 5]]


@pytest.mark.parametrize("frame", [CLEAN, ITEMS.round(), pd.DataFrame(np.where(ITEMS > 10, "Yes", "No"))])
@pytest.mark.parametrize("style", [{}, {"sep": ";", "decimal": ","}])
@pytest.mark.parametrize("title", ["", "Scores\n"])
def test_a_file_without_a_header_keeps_its_first_row(save, frame, style, title):
    read = fr.read(save(title + frame.to_csv(index=False, header=False, **style)))
    assert_same(read, frame.set_axis(range(frame.shape[1]), axis=1))
    assert "holds data" in notes_text(read)


@pytest.mark.parametrize(
    "header",
    ["0,1,2,3", "1,2,3,4", "2019,2020,2022,2023", "id,2,5,3", "1,2,3r,4", "1.1,1.2,2.1,2.2", "1,4,7,9"],
)
def test_a_header_of_numbers_is_a_header_above_ratings(save, header):
    answers = pd.DataFrame(one_factor(30, 4, likert=True), columns=header.split(","))
    assert_same(fr.read(save(answers.to_csv(index=False))), answers)


@pytest.mark.parametrize(
    ("header", "decimals"), [("1,2", 0), ("0,1", 0), ("2019,2021", 0), ("305,101,207", 0), ("36,48,60", 2)]
)
def test_a_header_of_numbers_is_a_header_above_scores(save, header, decimals):
    names = header.split(",")
    scores = pd.DataFrame(one_factor(60, len(names)) * 10 + 50, columns=names).round(decimals)
    assert_same(fr.read(save(scores.to_csv(index=False))), scores)
    assert_same(fr.read(save("Spring\n" + scores.to_csv(index=False, sep=";", decimal=","))), scores)


def test_names_may_continue_in_a_second_row(save):
    frame = fr.read(save("id,How do you feel?,\n,calm,tense\n" + "1,Yes,No\n2,No,No\n3,No,Yes\n" * 2))
    assert (frame.columns.tolist(), len(frame)) == (
        ["id", "How do you feel? - calm", "How do you feel? - tense"],
        6,
    )


@pytest.mark.parametrize("row", ["refused,refused,refused,refused,", "skip,3 or 4,,,", "a,b,c,3,"])
def test_an_odd_first_answer_is_not_taken_for_a_header(save, row):
    assert len(fr.read(save(lines(HEADER, row, *ROWS)))) == 31


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.integers(1, 40), st.integers(2, 7), st.sampled_from(",;\t|"), st.booleans(), st.booleans())
def test_any_plain_table_comes_back(tmp_path_factory, n_people, n_items, separator, likert, title):
    frame = pd.DataFrame(one_factor(n_people, n_items, seed=n_people, likert=likert)).add_prefix("item ")
    path = tmp_path_factory.getbasetemp() / "plain.txt"
    decimal = "," if separator == ";" else "."
    path.write_text("Title\n" * title + frame.to_csv(index=False, sep=separator, decimal=decimal))
    assert_same(fr.read(path), frame)


@pytest.mark.parametrize("mark", [".", ",", ""])
def test_thousands_of_columns_are_read_as_a_few_are(save, monkeypatch, mark):
    rng = np.random.default_rng(0)
    odd = ["", "NA", "-3", "007", "+4", " 2", "1e3", "x", "TRUE", "1,234", "1.234", "9" * 16, f"3{mark}0"]
    cells = rng.integers(5, size=(12, 400)).astype(str).astype(object)
    cells[:, :20] += f"{mark}25"
    cells[rng.integers(12, size=300), rng.integers(400, size=300)] = rng.choice(odd, 300)
    cells[:, 30] = ""
    path = save(pd.DataFrame(cells).add_prefix("q").assign(id="1.10").to_csv(index=False, sep=";"))
    together = fr.read(path)
    monkeypatch.setattr("fastrel._read.blocks._COLUMNS_WORTH_JOINING", 1000)
    pd.testing.assert_frame_equal(together, fr.read(path), check_exact=True)


def test_standard_input_is_read_as_a_file_is():
    printed = command_json("alpha", "-", stdin=gzip.compress(ITEMS.to_csv(index=False, sep="\t").encode()))
    assert printed["estimate"] == pytest.approx(plain_alpha(ITEMS))
    assert "standard input: it is empty" in command("alpha", "-", stdin=b"").stderr


def test_a_workbook_gives_its_one_table_or_asks_for_the_sheet(tmp_path):
    path = tmp_path / "book.xlsx"
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"About": ["Spring survey"]}).to_excel(book, sheet_name="Notes", index=False)
        CLEAN.astype({"q3": object}).map(str, na_action="ignore").to_excel(
            book, sheet_name="Data", index=False, startrow=3, startcol=1
        )
        book.sheets["Data"]["A1"] = "A title"
    assert_same(fr.read(path))
    assert "and not 'Notes'" in notes_text(fr.read(path))
    with pd.ExcelWriter(path, mode="a") as book:
        ITEMS.to_excel(book, sheet_name="Retest", index=False)
    with pytest.raises(fr.InputError, match=r"'Data' and 'Retest'.*sheet='Data'"):
        fr.read(path)
    for sheet in ("retest", 2, "2"):
        assert_same(fr.read(path, sheet=sheet), ITEMS)
    with pytest.raises(fr.InputError, match="no sheet 'Other'"):
        fr.read(path, sheet="Other")


def test_a_sheet_needs_a_workbook(save):
    with pytest.raises(fr.InputError, match="not a workbook"):
        fr.read(save(TEXT), sheet="Data")


def test_spss_and_stata_missing_values_are_blank(tmp_path):
    expected = pd.DataFrame({"a": [1, np.nan, 3, np.nan], "b": [np.nan, 2, 2, 4]})
    pyreadstat.write_sav(
        expected.fillna({"a": 9, "b": 97}),
        tmp_path / "a.sav",
        missing_ranges={"a": [9], "b": [{"lo": 90, "hi": 99}]},
        variable_value_labels={"a": {1: "Never", 9: "Refused"}},
    )
    pyreadstat.write_dta(
        expected.astype(object).fillna({"a": "a"}), tmp_path / "a.dta", missing_user_values={"a": ["a"]}
    )
    assert_same(fr.read(tmp_path / "a.sav"), expected)
    assert_same(fr.read(tmp_path / "a.dta"), expected)
    assert fr.read(tmp_path / "a.sav").attrs["value_labels"] == {"a": {1: "Never", 9: "Refused"}}


def test_a_parquet_files_unnamed_index_is_no_column(tmp_path):
    CLEAN.set_axis(np.arange(30) ** 2).to_parquet(tmp_path / "a.parquet")
    assert_same(fr.read(tmp_path / "a.parquet"))


def test_parquet_needs_no_suffix(tmp_path):
    CLEAN.to_parquet(tmp_path / "000000_0")
    assert_same(fr.read(tmp_path / "000000_0"))


def test_a_folder_is_one_table_with_the_files_names(save, tmp_path):
    save(CLEAN[:10].to_csv(index=False), "s2.csv")
    save(
        CLEAN[10:].iloc[:, ::-1].rename(columns=str.title).assign(x=1).to_csv(index=False, sep=";"), "s10.CSV"
    )
    save("", "s3.csv")
    save("About these files", "README.txt")
    save("junk", "._s2.csv")
    frame = fr.read(tmp_path)
    assert_same(frame[CLEAN.columns])
    assert frame["file"].tolist() == ["s2"] * 10 + ["s10"] * 20
    assert all(word in notes_text(frame) for word in ("README.txt", "s3.csv", "lack 1 column"))
    assert len(fr.read(tmp_path / "s[12]*")) == 30


@pytest.mark.parametrize("headers", [("q,q", "q,r"), ("q,r", "q,q")])
def test_files_whose_columns_cannot_be_matched_are_refused(save, tmp_path, headers):
    for name, header in zip(("a.csv", "b.csv"), headers, strict=True):
        save(header + "\n1,2\n", name)
    with pytest.raises(fr.InputError, match=r"b\.csv.*'q' is used twice"):
        fr.read(tmp_path)


def test_partitioned_parquet_regains_its_column(tmp_path):
    CLEAN.to_parquet(tmp_path, partition_cols=["group"])
    result = fr.alpha(tmp_path, items=list(ITEMS), by="group")
    assert result["control"].estimate == pytest.approx(plain_alpha(ITEMS[1::2]))


def test_a_name_with_brackets_is_no_glob(save):
    assert_same(fr.read(save(TEXT, "copy [2]/data [1].csv")))


def test_read_recodes_answers_but_not_ids_or_remarks(save):
    path = save("id,age,a,b,c,remark\n9,9,Never,9,No,Never\n10,30,often ,skip,Yes,fine\n11,41,9,2,No,late\n")
    frame = fr.read(path, na=[9, "skip"], levels=["Never", "Often"])
    assert_same(
        frame[["id", "a", "b"]],
        pd.DataFrame({"id": [9, 10, 11], "a": [1, 2, np.nan], "b": [np.nan, np.nan, 2]}),
    )
    assert frame["remark"].tolist() == ["Never", "fine", "late"]
    frame = fr.read(path, na={"a:b": "9,skip"}, levels={"a": ["Never", "Often"], "c*": ["No", "Yes"]})
    assert (frame["age"].tolist(), frame["c"].tolist()) == ([9, 30, 41], [1, 2, 1])


def test_cells_may_span_lines_wherever_the_first_quotation_mark_comes(save, monkeypatch):
    monkeypatch.setattr("fastrel._read.delimited.BLOCK_BYTES", 64)
    plain = lines('"a","b"', *(f"{at},x" for at in range(300)))
    assert fr.read(save(plain))["a"].tolist() == list(range(300))
    spanning = fr.read(save(plain + '7,"one\ntwo\nthree"\n' * 20))
    assert spanning["b"].tolist() == ["x"] * 300 + ["one\ntwo\nthree"] * 20


@pytest.mark.parametrize(
    ("names", "encoding"),
    [
        ("qualité;don\u2019t;træt", "cp1252"),
        ("сон;пол;вес", "cp1251"),
        ("質問;年齢;不安", "cp932"),
        ('"a";b;é', "utf-8-sig"),
    ],
)
def test_names_survive_their_encoding(save, names, encoding):
    frame = fr.read(
        save(f"{names}\n1;2;3\n2;2;4\n5;4;4".encode(encoding)), encoding=encoding.removesuffix("-sig")
    )
    assert (list(frame), len(frame), frame.attrs["notes"]) == (names.replace('"', "").split(";"), 3, [])


@pytest.mark.parametrize("first", ["<18", "<id>", "<b>Calm</b>"])
def test_a_first_name_may_start_like_markup(save, first):
    assert_same(fr.read(save(TEXT.replace("müde", first))), CLEAN.rename(columns={"müde": first}))


def without_last_blanks(frame, separator=","):
    return [line.rstrip(separator) for line in frame.to_csv(index=False, sep=separator).splitlines()]


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize(("n_items", "end"), [(4, "\n"), (4, ""), (40, "\r\n")])
def test_rows_may_end_at_their_last_answer(save, monkeypatch, separator, n_items, end):
    monkeypatch.setattr("fastrel._read.delimited.BLOCK_BYTES", 300)
    frame = pd.DataFrame(one_factor(90, n_items, likert=True)).add_prefix("q")
    frame = frame.mask(np.arange(n_items) > np.random.default_rng(0).integers(n_items, size=(90, 1)))
    rows = without_last_blanks(frame, separator)
    read = fr.read(save("A diary\n" + (end or "\n").join([*rows[:50], "paused", *rows[50:]]) + end))
    assert_same(read, frame)
    assert f"{frame.iloc[:, -1].isna().sum()} rows end before the last column" in notes_text(read)


@pytest.mark.parametrize(
    "content",
    [
        lines(HEADER, *ROWS[:9], "1,2,3", *ROWS[9:]),
        lines(HEADER, *ROWS, *["1,2,3,4,", "1,2,3,4,", "1,2,3"] * 4),
        lines(HEADER, *ROWS, *["1,2,3,4"] * 9) + "1,2",
        lines("id,remark,a,b", *["1,fine,2,3", "2,fine,3,3", "3,so\nso,4,5"] * 9),
        lines("a b c", *["1 2 3", "2 3 3", "4 5"] * 9),
    ],
    ids=["alone", "other rows write their blanks", "cut off", "broken in two", "spaces show no blanks"],
)
def test_short_rows_that_are_no_habit_are_refused(save, content):
    with pytest.raises(fr.InputError, match="ragged"):
        fr.read(save(content))


def test_symbols_do_not_pass_for_another_encoding(save):
    frame = fr.read(save(lines("id;°C;q", *(f"{at};≥3;{at % 5}" for at in range(30))).encode()))
    assert (frame["°C"].tolist(), frame.attrs["notes"]) == (["≥3"] * 30, [])


@pytest.mark.parametrize("odd", ["", "NA", "12", "-1", "2,5", " 3", "x", ":", "/"])
def test_single_digits_are_numbers_wherever_another_cell_comes(save, odd, monkeypatch):
    monkeypatch.setattr("fastrel._read.delimited.BLOCK_BYTES", 256)
    cells = [str(at % 10) for at in range(400)]
    cells[300] = odd
    path = save(lines("a;b", *(f"{cell};{at},25" for at, cell in enumerate(cells))))
    found, expected = fr.read(path), pd.read_csv(path, sep=";", decimal=",")
    pd.testing.assert_frame_equal(found, expected, check_dtype=odd != " 3")


def test_each_file_keeps_its_own_decimal_mark_and_notes(save, tmp_path):
    for at, mark in enumerate("..,,."):
        text = CLEAN[6 * at : 6 * at + 6].to_csv(index=False, sep=";", decimal=mark)
        save(text + (";;;;\n" if at == 2 else ""), f"s{at}.csv")
    frame = fr.read(tmp_path)
    assert_same(frame[CLEAN.columns])
    assert frame["file"].tolist() == [f"s{at // 6}" for at in range(30)]
    assert "s2.csv: Skipped 1 empty row" in notes_text(frame)


@pytest.mark.parametrize("streamed", [False, True])
def test_a_bad_cell_in_a_folder_is_named_by_its_file(save, tmp_path, streamed, monkeypatch):
    if streamed:
        monkeypatch.setattr("fastrel._read.blocks.LARGE_BYTES", 0)
        monkeypatch.setattr("fastrel._read.delimited.BLOCK_BYTES", 256)
    spoilt = ITEMS.astype(object)
    spoilt.iloc[24, 2] = "oops"
    for name, table in {"s1": ITEMS, "s2": ITEMS[:0], "s3": spoilt, "s4": ITEMS.assign(x=1)}.items():
        save(table.to_csv(index=False), f"{name}.csv")
    for call, options in ((fr.alpha, {"items": "müde:q4"}), (fr.task, {"person": "file", "value": "q3"})):
        with pytest.raises(fr.InputError, match=r"'oops' in row 25 of .*s3\.csv"):
            call(tmp_path, **options)
    assert list(fr.read(tmp_path).attrs) == ["notes"]


@pytest.mark.parametrize(
    "content",
    [
        lines("Spring survey", HEADER, *ROWS),
        lines(*["# a comment"] * 15, HEADER, *ROWS),
        lines(HEADER, "How tired?,How tall?,Why?,When?,Which?", *ROWS),
        lines(HEADER, *[""] * 15, *ROWS),
        CLEAN.to_csv(index=False, sep=" ", na_rep="NA"),
    ],
    ids=["title", "long top", "captions", "gap", "spaces"],
)
def test_a_later_file_with_the_same_names_can_have_another_layout(save, tmp_path, content):
    save(TEXT, "s1.csv")
    save(content, "s2.csv")
    assert_same(fr.read(tmp_path)[CLEAN.columns].iloc[30:].reset_index(drop=True))


def test_a_code_late_in_a_long_column_keeps_it_as_text(save):
    ids = [*map(str, range(1, 9000)), "007"]
    frame = fr.read(save(lines("number,digit", *(f"{each},{each[-2:].lstrip('123456789')}" for each in ids))))
    assert frame["number"].tolist() == ids and frame["digit"].iloc[-1] == "07"


@pytest.mark.parametrize("name", ["a.csv", "a.parquet", "a.dta"])
def test_the_table_can_be_changed(tmp_path, name):
    table = pd.DataFrame({"whole": [1, 2, 3], "part": [0.5, 1.5, 2.5]})
    write = {"a.csv": table.to_csv, "a.parquet": table.to_parquet, "a.dta": table.to_stata}[name]
    write(tmp_path / name)
    frame = fr.read(tmp_path / name)
    frame.loc[0, ["whole", "part"]] = 9
    assert frame.loc[0, ["whole", "part"]].tolist() == [9, 9]


@pytest.mark.parametrize("version", [114, 117, 118])
def test_stata_columns_of_every_type_are_what_readstat_gives(tmp_path, version):
    table = pd.DataFrame(
        {kind: np.array([1, 100, -3], kind) for kind in ("int8", "int32", "float32")}
    ).assign(
        gaps=[0.1, np.nan, 3],
        text=["é", "", "b"],
        plain=[" a", "", "007"],
        day=pd.to_datetime(["2020-01-02", None, "1950-03-04"]),
        arm=pd.Categorical(["a", "b", "a"]),
    )
    table.to_stata(
        path := tmp_path / "a.dta", write_index=False, version=version, convert_dates={"day": "td"}
    )
    pd.testing.assert_frame_equal(fr.read(path), pyreadstat.read_dta(path)[0])
    assert fr.read(path).attrs["value_labels"] == {"arm": {0: "a", 1: "b"}}
    path.write_bytes(path.read_bytes().partition(np.float64(0.1).tobytes())[0])
    with pytest.raises(fr.InputError, match="damaged"):
        fr.read(path)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.lists(st.text('a" \n', min_size=1, max_size=5), min_size=1, max_size=20), st.integers(4, 40))
def test_quoted_cells_may_be_cut_anywhere_between_blocks(tmp_path_factory, remarks, n_bytes):
    remarks = ["first"] * 9 + [f"x{remark}x" for remark in remarks] + ['x"', '"', '""']
    path = tmp_path_factory.getbasetemp() / "quoted.csv"
    pd.DataFrame({"n": range(len(remarks)), "remark": remarks}).to_csv(path, index=False)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("fastrel._read.delimited.BLOCK_BYTES", n_bytes)
        assert fr.read(path)["remark"].tolist() == remarks


@pytest.mark.parametrize("name", ["a.xlsx", "a.json"])
def test_stored_numbers_come_back_exactly(tmp_path, name):
    table = pd.DataFrame(
        {
            "id": [12345678901234, 12345678901235, 7],
            "count": [999999999, 100000000, -3],
            "score": [0.123456789012345, 1e-7, np.nan],
            "done": [True, False, True],
            "unused": np.nan,
        }
    )
    if name.endswith("xlsx"):
        table.to_excel(tmp_path / name, index=False)
    else:
        (tmp_path / name).write_text(json.dumps(table.to_dict("records")))
    pd.testing.assert_frame_equal(fr.read(tmp_path / name), table, check_exact=True)


@pytest.mark.filterwarnings("error::ResourceWarning", "error::pytest.PytestUnraisableExceptionWarning")
def test_reading_text_leaves_no_file_open(csv_of):
    path = csv_of(CLEAN)
    assert fr.read(path).shape == CLEAN.shape
