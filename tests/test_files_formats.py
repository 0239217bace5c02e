"""Exports of survey tools and statistical packages, and what their labels mean."""

import json
import pickle
import shutil
import subprocess

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyreadstat
import pytest
from support import command, command_json, note_codes, notes_of, notes_text, one_factor, plain_alpha

import fastrel as fr

ITEMS = pd.DataFrame(one_factor(60, 4, likert=True).astype(int), columns=["a1", "a2", "a3", "a4"])
WORDS = np.array(["", "Nie", "Selten", "Manchmal", "Oft", "Immer"])
ALPHA = pytest.approx(plain_alpha(ITEMS))
EVEN_ALPHA = pytest.approx(plain_alpha(ITEMS[::2]))


def written(path, text, encoding="utf-8"):
    path.write_text(text, encoding)
    return path


def body(frame, **style):
    return frame.to_csv(index=False, header=False, lineterminator="\n", **style)


def grouped(tmp_path, *labels, encoding="utf-8"):
    return written(
        tmp_path / "a.csv", ITEMS.assign(g=list(labels) * (60 // len(labels))).to_csv(index=False), encoding
    )


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(list(row))
    return book


def estimate(*arguments):
    return command_json("alpha", *arguments)["estimate"]


@pytest.mark.parametrize(
    "labels", [("2.1", "2.10"), ("3E1", "30"), ("1,5", "1,50"), ("NA", "EU"), ("+1", "1")]
)
def test_labels_that_look_like_numbers_or_blanks_stay_apart(tmp_path, labels):
    path = grouped(tmp_path, *labels)
    result = fr.alpha(path, by="g")
    assert (set(result), result[labels[0]].estimate) == (set(labels), EVEN_ALPHA)
    assert fr.alpha(path, where={"g": labels[0]}).estimate == EVEN_ALPHA


def test_one_number_written_in_two_ways_is_one_label(tmp_path):
    assert list(fr.alpha(grouped(tmp_path, "3", "4", "3.0", "NA"), by="g")) == [3, 4]


def test_na_among_words_is_a_blank_until_it_is_named(tmp_path):
    path = grouped(tmp_path, "NA", "Europe")
    [note] = notes_of(fr.alpha(path, by="g"), "blank-group")
    assert "where={'g': ['Europe', 'NA']}" in note
    assert fr.alpha(path, by="g", where={"g": ["Europe", "NA"]})["NA"].estimate == EVEN_ALPHA


def test_a_where_list_may_hold_values_that_nobody_has():
    frame = ITEMS.assign(g=["x", "y"] * 30)
    result = fr.alpha(frame, where={"g": ["x", "z"]})
    assert result.estimate == EVEN_ALPHA
    assert [note.serious for note in result.notes if "No row has 'z'" in note] == [True]
    with pytest.raises(fr.InputError, match="has x and y, not 'v'"):
        fr.alpha(frame, where={"g": ["v", "z"]})


@pytest.mark.parametrize("comma", [", ", "\uff0c", "\u3001"])
def test_flags_take_the_commas_of_any_keyboard(csv_of, comma):
    names = [f"q{at}{comma}part" for at in range(4)]
    frame = pd.DataFrame(WORDS[ITEMS], columns=names).assign(g=[f"east{comma}north", "west"] * 30)
    path = csv_of(frame)
    levels = ["--levels", comma.join(WORDS[1:])]
    assert estimate(path, *levels, "--items", f"{names[0]}:{names[-1]}") == ALPHA
    assert (
        estimate(path, *levels, "--items", comma.join(names), "--where", f"g=east{comma}north") == EVEN_ALPHA
    )


def test_groups_print_as_their_labels_and_keep_their_codes(tmp_path):
    pyreadstat.write_sav(
        ITEMS.assign(arm=[1, 2] * 30),
        path := tmp_path / "a.sav",
        variable_value_labels={"arm": {1: "Waiting list", 2: "Therapy"}},
        column_labels={"a1": "I sleep well"},
    )
    assert fr.read(path).attrs["wording"] == {"a1": "I sleep well"}
    for data in (path, fr.read(path)):
        result = pickle.loads(pickle.dumps(fr.alpha(data, by="arm")))
        assert result[1].estimate == result["Waiting list"].estimate == EVEN_ALPHA
        assert "Waiting list" in str(result)
        assert result.tidy()["arm"].unique().tolist() == [1, 2]
    assert estimate(path, "--where", "arm=waiting list") == estimate(path, "--where", "arm=1") == EVEN_ALPHA


def test_bad_bytes_in_an_spss_label_need_a_named_encoding(tmp_path):
    path = tmp_path / "a.sav"
    pyreadstat.write_sav(
        ITEMS.assign(ort=["Köln", "Graz"] * 30), path, column_labels={"a1": "Müde XX sein", "a2": "Größe"}
    )
    path.write_bytes(path.read_bytes().replace(b"XX", b"\xc3\xff"))
    with pytest.raises(fr.InputError, match="encoding='utf-8'"):
        fr.read(path)
    assert fr.read(path, encoding="utf-8").attrs["wording"] == {"a1": "Müde \ufffd\ufffd sein", "a2": "Größe"}
    assert fr.alpha(path, where={"ort": "Köln"}, encoding="utf-8").estimate == EVEN_ALPHA


@pytest.mark.parametrize(
    ("suffix", "write"), [("xpt", pyreadstat.write_xport), ("por", pyreadstat.write_por)]
)
def test_sas_and_spss_transport_files_are_read(tmp_path, suffix, write):
    write(ITEMS.astype(float), path := tmp_path / f"a.{suffix}")
    assert fr.alpha(path).estimate == ALPHA


def test_r_files_give_their_tables_as_sheets(tmp_path):
    import rdata

    frame = ITEMS.astype("Int32").assign(g=pd.Categorical(["x", "y"] * 30))
    frame.loc[1, "a1"] = None
    rdata.write_rds(tmp_path / "a.rds", frame)
    assert fr.alpha(tmp_path / "a.rds", by="g")["x"].estimate == EVEN_ALPHA
    assert fr.read(tmp_path / "a.rds")["a1"].isna().sum() == 1
    rdata.write_rda(
        path := tmp_path / "a.RData",
        {"first": frame, "n": np.array([3.0]), "second": ITEMS * 1.0},
        compression="xz",
    )
    with pytest.raises(fr.InputError, match=r"2 tables: 'first' and 'second'.*sheet='first'"):
        fr.read(path)
    assert fr.alpha(path, sheet="*", items="a1:a4", by="sheet")["second"].estimate == ALPHA
    assert fr.alpha(path, sheet="second").estimate == ALPHA


@pytest.mark.skipif(not shutil.which("Rscript"), reason="needs R")
def test_a_workspace_that_r_wrote_keeps_its_types_and_labels(tmp_path):
    script = """
    d <- data.frame(n = c(1L, NA, 3L), s = c("\\u00e9", NA, "c"), ok = c(TRUE, NA, FALSE), day =
    as.Date("2020-01-01"),
                    row.names = c("x", "y", "z"))
    d$happy <- structure(c(1, 2, 9), labels = c(No = 1, Yes = 2), label = "Happy?", na_values = 9,
                         class = c("haven_labelled_spss", "haven_labelled", "vctrs_vctr", "double"))
    class(d) <- c("tbl_df", "tbl", "data.frame")
    f <- function(x) x
    save(f, d, file = "a.rda")
    saveRDS(matrix(c(1:5, NA), 3, dimnames = list(NULL, c("p", "q"))), "m.rds")"""
    subprocess.run(["Rscript", written(tmp_path / "make.R", script)], cwd=tmp_path, check=True)
    frame = fr.read(tmp_path / "a.rda")
    assert frame.iloc[0].tolist() == [1, "é", True, pd.Timestamp("2020-01-01"), 1]
    assert frame.isna().sum().tolist() == [1, 1, 1, 0, 1]
    assert frame.attrs["value_labels"] == {"happy": {1: "No", 2: "Yes"}}
    assert frame.attrs["wording"] == {"happy": "Happy?"}
    assert fr.read(tmp_path / "m.rds").fillna(0).to_dict("list") == {"p": [1, 2, 3], "q": [4, 5, 0]}


@pytest.mark.skipif(not shutil.which("Rscript"), reason="needs R")
def test_no_column_of_an_r_frame_is_lost_or_misread(tmp_path):
    script = """
    d <- data.frame(q = 1:3, q = c(6, 5, NA), f = addNA(factor(c("b", NA, "a"))), check.names = FALSE)
    d$o <- factor(c("low", "high", NA), c("low", "high"), ordered = TRUE)
    d$z <- scale(c(1, 2, 3))
    d$m <- cbind(x = 1:3, y = 4:6)
    d$inner <- data.frame(u = 7:9, v = c(TRUE, NA, FALSE))
    bytes <- as.raw(c(1, rep(0, 6), 16, rep(255, 8), rep(0, 7), 128))
    d$big <- structure(readBin(bytes, "double", 3, endian = "little"), class = "integer64")
    saveRDS(d, "a.rds")"""
    subprocess.run(["Rscript", written(tmp_path / "make.R", script)], cwd=tmp_path, check=True)
    frame = fr.read(tmp_path / "a.rds")
    assert [(name, column.dropna().tolist()) for name, column in frame.items()] == [
        ("q", [1, 2, 3]),
        ("q", [6, 5]),
        ("f", ["b", "a"]),
        ("o", ["low", "high"]),
        ("z", [-1, 0, 1]),
        ("m.x", [1, 2, 3]),
        ("m.y", [4, 5, 6]),
        ("inner.u", [7, 8, 9]),
        ("inner.v", [True, False]),
        ("big", [2**60 + 1, -1]),
    ]
    assert frame["o"].max() == "high"


def annotated(labels):
    """Nest labels as Label Studio does, with ids at three depths and other labels beside the raters'."""

    def result(label):
        return [{"id": "x", "from_name": "topic", "value": {"choices": [label]}}]

    return [
        {
            "id": task,
            "data": {"text": f"message {task}", "batch": task % 2},
            "choices": "Oft",
            "predictions": [{"result": result("Nie")}],
            "annotations": [
                {
                    "id": 9 * task + at,
                    "completed_by": {"id": at, "email": f"r{at}@x"},
                    "result": result(label),
                }
                for at, label in enumerate(row)
            ],
        }
        for task, row in enumerate(labels)
    ]


@pytest.mark.parametrize("rater", ["email", "completed_by.id"])
@pytest.mark.parametrize("wrapped", [False, True])
def test_a_field_may_lie_at_any_depth_of_json(tmp_path, rater, wrapped):
    tasks = annotated(WORDS[ITEMS])
    path = written(tmp_path / "a.json", json.dumps({"tasks": tasks} if wrapped else tasks))
    result = fr.agreement(path, person="id", rater=rater, value="choices")
    assert (result.estimate, result.n_people) == (pytest.approx(fr.agreement(WORDS[ITEMS]).estimate), 60)


def test_json_fields_that_cannot_be_told_apart_or_matched_are_refused(tmp_path):
    tasks = [{"id": at, "a": [{"who": 1, "x": 1}] * 2, "b": [{"x": 2, "y": 3}] * 2} for at in range(9)]
    path = written(tmp_path / "a.json", json.dumps(tasks))
    with pytest.raises(fr.InputError, match=r"'x' could be a\.x and b\.x"):
        fr.task(path, person="id", value="x")
    with pytest.raises(fr.InputError, match="separate lists, a and b"):
        fr.agreement(path, person="id", rater="who", value="y")


RECORDS = [[{"id": who, "rt": 500 + at if at else None, "keys": ["f"]} for at in range(3)] for who in "ab"]


@pytest.mark.parametrize(
    "text",
    [
        json.dumps(RECORDS[0] + RECORDS[1], indent=1),
        "\n".join(map(json.dumps, RECORDS[0] + RECORDS[1])),
        "\n".join(map(json.dumps, RECORDS)),
        "\ufeff" + "".join(map(json.dumps, RECORDS)),
        "Title\n" * 6 + "".join(map(json.dumps, RECORDS)),
        json.dumps({"trials": RECORDS[0] + RECORDS[1]}),
    ],
    ids=["array", "lines", "an array to a line", "arrays run together", "and titled", "wrapped"],
)
def test_json_records_are_read_in_any_arrangement(tmp_path, text):
    frame = fr.read(written(tmp_path / "results.txt", text)).fillna({"rt": 0})
    assert frame[["id", "rt", "keys"]].to_numpy().tolist() == [
        [who, rt, '["f"]'] for who in "ab" for rt in (0, 501, 502)
    ]


@pytest.mark.parametrize("around", ["Spring survey\n\n{}", "// export\r\n{}\r\n", "```json\n{}\n```\n"])
@pytest.mark.parametrize("layout", [{}, {"indent": 2}, {"lines": True}])
def test_a_title_above_json_is_skipped(tmp_path, around, layout):
    frame = fr.read(written(tmp_path / "a.txt", around.format(ITEMS.to_json(orient="records", **layout))))
    pd.testing.assert_frame_equal(frame, ITEMS)
    assert [note.code for note in frame.attrs["notes"]] == ["skipped-rows"]


@pytest.mark.parametrize("first_score", ["", "2"])
def test_a_table_whose_first_column_holds_json_is_still_a_table(tmp_path, first_score):
    rows = [f'{{"key": "{key}"}}\t{score}' for key, score in zip("fjf", [first_score, 3, 4], strict=True)]
    frame = fr.read(written(tmp_path / "a.txt", "\n".join(["response\tscore", *rows])))
    assert (list(frame), frame["score"].tolist()[1:]) == (["response", "score"], [3, 4])


def test_json_above_a_table_is_skipped(tmp_path):
    text = 'Spring survey\n{"version": 2}\n' + ITEMS.to_csv(index=False)
    pd.testing.assert_frame_equal(fr.read(written(tmp_path / "a.csv", text)), ITEMS)


def test_a_json_column_of_mixed_kinds_is_text_only_if_it_holds_words(tmp_path):
    columns = {"blank": [1, "", 2.5], "quoted": [1, "2", None], "word": [1.5, "slow", 2], "none": [None] * 3}
    records = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    frame = fr.read(written(tmp_path / "a.json", json.dumps(records)))
    assert frame.fillna(0).to_dict("list") == {
        "blank": [1, 0, 2.5],
        "quoted": [1, 2, 0],
        "word": ["1.5", "slow", "2"],
        "none": [0, 0, 0],
    }


def test_a_list_within_a_record_is_opened_only_to_reach_the_value(tmp_path):
    trials = ITEMS.mul(100).add(np.arange(4)).reset_index().melt("index", value_name="rt")
    tracked = [row | {"mouse": [{"x": 1}, {"x": 2}]} for row in trials.to_dict("records")]
    nested = [
        {"index": who, "trials": own[["rt"]].to_dict("records")} for who, own in trials.groupby("index")
    ]
    options = {"person": "index", "value": "rt", "split": "odd-even"}
    expected = fr.task(trials, **options).estimate
    for records in (tracked, nested):
        result = fr.task(written(tmp_path / "a.json", json.dumps(records)), **options)
        assert (result.estimate, result.n_trials) == (pytest.approx(expected), 240)


@pytest.mark.parametrize(
    "index", [pd.RangeIndex(7, 67, name="n"), pd.Index(np.arange(60) ** 2 % 61, name="n")]
)
def test_a_pandas_index_is_no_item_in_parquet_or_arrow(tmp_path, index):
    frame = ITEMS.set_axis(index)
    frame.to_parquet(path := tmp_path / "a.parquet")
    for data in (
        path,
        fr.read(path),
        pa.table(frame),
        pa.RecordBatch.from_pandas(frame),
        pa.table(frame).to_reader(),
    ):
        result = fr.alpha(data)
        assert (result.estimate, list(result.items)) == (ALPHA, list(ITEMS))
    assert fr.read(path)["n"].tolist() == index.tolist()


@pytest.mark.filterwarnings("error::DeprecationWarning")
def test_merged_cells_are_filled_and_failed_formulas_refused(tmp_path):
    rows = [
        [None, "Spring survey"],
        [],
        [None, "arm", *ITEMS],
        *([None, None, *row] for row in ITEMS.to_numpy().tolist()),
    ]
    book, path = workbook(Data=rows), tmp_path / "a.xlsx"
    sheet = book["Data"]
    sheet["B4"], sheet["B24"] = "first", "second"
    for cells in ("B1:F1", "B4:B23", "B24:B63"):
        sheet.merge_cells(cells)
    book.save(path)
    assert fr.alpha(path, by="arm")["second"].estimate == pytest.approx(plain_alpha(ITEMS[20:]))
    sheet["C4"] = "#VALUE!"
    book.save(path)
    with pytest.raises(fr.InputError, match="'a1' has the text '#VALUE!' in row 1"):
        fr.alpha(path)
    assert fr.alpha(path, na="#VALUE!", missing="listwise").estimate == pytest.approx(plain_alpha(ITEMS[1:]))


@pytest.mark.parametrize("failure", ["#REF!", "#NAME?", "#BEZUG!"])
def test_a_failed_formula_is_no_id_and_no_answer(failure):
    trials = ITEMS.mul(100).add(np.arange(4)).reset_index(names="id").melt("id", value_name="rt")
    options = {"person": "id", "value": "rt", "split": "odd-even"}
    result = fr.task(trials.assign(id=trials["id"].astype(str).replace(["0", "1"], failure)), **options)
    assert result.estimate == pytest.approx(fr.task(trials[trials["id"] > 1], **options).estimate)
    assert result.n_people == 58 and any("8 " in note and "blank" in note for note in result.notes)
    with pytest.raises(fr.InputError, match="a formula has failed"):
        fr.alpha(ITEMS.assign(a2=failure), items="a1:a4")


def test_the_data_are_found_beside_prose_a_codebook_and_a_hidden_sheet(tmp_path):
    data = [list(ITEMS), *ITEMS.to_numpy().tolist()]
    book = workbook(
        Hinweise=[["Titel", "Umfrage"], ["Autorin", "N. N."], ["Jahr", 2024], ["Lizenz", "frei"]],
        Variablen=[["name", "min", "max"], *([name, 1, 5] for name in ITEMS)],
        Alt=data[:9],
        Daten=data,
    )
    book["Alt"].sheet_state = "hidden"
    path = tmp_path / "a.xlsx"
    book.save(path)
    assert fr.alpha(path).estimate == ALPHA
    assert len(fr.read(path, sheet="Alt")) == 8


def test_every_sheet_with_data_can_be_stacked(tmp_path):
    rows = ITEMS.to_numpy().tolist()
    workbook(
        Cover=[["Spring survey"]],
        North=[["Wave 1"], [], list(ITEMS), *rows[:30]],
        South=[[name.upper() for name in ITEMS], *rows[30:58]],
        West=[list(ITEMS), *rows[58:]],
        Unused=[list(ITEMS)],
    ).save(path := tmp_path / "a.xlsx")
    with pytest.raises(fr.InputError, match=r"sheet='\*'"):
        fr.read(path)
    frame = fr.read(path, sheet="*")
    pd.testing.assert_frame_equal(frame, ITEMS.assign(sheet=["North"] * 30 + ["South"] * 28 + ["West"] * 2))
    assert "and not 'Cover' and 'Unused'" in notes_text(frame)
    assert fr.alpha(path, sheet="*").estimate == ALPHA


def test_a_folder_stacks_data_of_every_kind_but_no_copies(tmp_path):
    ITEMS[:10].to_csv(tmp_path / "p1.csv", index=False)
    ITEMS[:10].to_excel(tmp_path / "p1.xlsx", index=False)
    ITEMS[10:20].to_excel(tmp_path / "p2.xlsx", index=False)
    ITEMS[20:30].to_csv(tmp_path / "p3.csv", index=False)
    ITEMS[30:40].to_parquet(tmp_path / "p3.parquet")
    ITEMS[40:50].to_json(tmp_path / "p4.json", orient="records")
    ITEMS[50:].to_csv(tmp_path / "p5.csv", index=False)
    written(tmp_path / "key.json", '{"calm": ["a1", "a2"]}')
    written(tmp_path / "settings.json", '{"version": 2}')
    frame = fr.read(tmp_path)
    files = np.repeat(["p1", "p2", "p3", "p3.parquet", "p4", "p5"], 10)
    pd.testing.assert_frame_equal(frame, ITEMS.assign(file=files))
    assert not any(note.serious for note in frame.attrs["notes"])
    assert all(name in notes_text(frame) for name in ("6 files", "p1.xlsx", "key.json", "settings"))
    (tmp_path / "p6.sav").write_text("damaged")
    assert ["p6.sav" in note for note in fr.read(tmp_path).attrs["notes"] if note.serious] == [True]


def test_worded_files_of_one_name_and_size_are_no_copies(tmp_path):
    words = pd.DataFrame(WORDS[ITEMS], columns=ITEMS.columns)
    words[:30].to_csv(tmp_path / "a.csv", index=False)
    words[30:].to_parquet(tmp_path / "a.parquet", index=False)
    assert fr.read(tmp_path)["a1"].tolist() == words["a1"].tolist()


def test_files_beside_a_folders_data_are_left_out_and_named(tmp_path):
    for at in range(3):
        ITEMS[20 * at : 20 * (at + 1)].to_csv(tmp_path / f"p{at}.txt", index=False, sep="\t")
    written(tmp_path / "ReadMe.txt", "About these files, which are three.\nOne, two, three\nNo, more\n")
    written(tmp_path / "variablen.txt", "name\tmin\na1\t1\na2\t1\n")
    for data in (tmp_path, tmp_path / "*.txt"):
        result = fr.alpha(data)
        assert (result.estimate, result.n_people) == (ALPHA, 60)
        assert all(name in notes_text(result) for name in ("ReadMe.txt", "variablen.txt"))


@pytest.mark.parametrize("answers", [ITEMS, pd.DataFrame(WORDS[ITEMS])], ids=["numbers", "words"])
@pytest.mark.parametrize(
    ("top", "names"),
    [
        (
            "id,date,Home?,,Work?,\n,,light,air,light,air\n",
            ["Home? - light", "Home? - air", "Work? - light", "Work? - air"],
        ),
        (
            "id,date,Home?,Home?,Work?,Work?\n,,light,air,light,air\n",
            ["Home? - light", "Home? - air", "Work? - light", "Work? - air"],
        ),
        (
            "Spring\n,,Home?,,Work?,\nid,date,light,air,light,air\n",
            ["Home? - light", "Home? - air", "Work? - light", "Work? - air"],
        ),
        (
            "id,date,Home?,,,Work?\n,,light,air,heat,Response\n",
            ["Home? - light", "Home? - air", "Home? - heat", "Work?"],
        ),
        (",,Home?,,Work?,\nid,date,h1,h2,w1,w2\n", ["h1", "h2", "w1", "w2"]),
    ],
)
def test_two_header_rows_join_into_names(tmp_path, top, names, answers):
    frame = fr.read(
        written(
            tmp_path / "a.csv",
            top + body(answers.set_index([np.arange(900, 960), np.full(60, "today")]).reset_index()),
        )
    )
    assert (frame.columns.tolist(), len(frame)) == (["id", "date", *names], 60)


def test_two_header_rows_join_above_tick_boxes(tmp_path):
    rows = "".join(
        f"{900 + at},2024-01-02,{'Tea' * (at % 2)},{'Milk' * (at % 3 > 0)},{'Beer' * (at % 4 > 0)}\n"
        for at in range(40)
    )
    frame = fr.read(written(tmp_path / "a.csv", f"id,date,Drinks,,\n,,Tea,Milk,Beer\n{rows}"))
    assert (frame.columns.tolist()[2:], len(frame)) == (
        ["Drinks - Tea", "Drinks - Milk", "Drinks - Beer"],
        40,
    )


@pytest.mark.parametrize("answers", [ITEMS, pd.DataFrame(WORDS[ITEMS])], ids=["numbers", "words"])
def test_long_question_texts_are_no_answers_wherever_they_repeat(tmp_path, answers):
    consent = "\n".join(f"Point {at}; you may stop, at any time" for at in range(400))
    top = f'a1,a2,a3,a4\nHow do you sleep?,How do you eat?,"{consent}",How do you feel?\n'
    path = written(tmp_path / "a.csv", top + body(answers[:25]) + top + body(answers[25:]))
    result = fr.alpha(path, levels=list(WORDS[1:]))
    assert (result.estimate, result.n_people) == (ALPHA, 60)
    assert fr.read(path).attrs["wording"]["a2"] == "How do you eat?"


@pytest.mark.parametrize(("labels", "encoding"), [(("Север", "Юг"), "cp1251"), (("남자", "여자"), "cp949")])
def test_garbled_text_leads_to_the_encoding_option(tmp_path, labels, encoding):
    path = grouped(tmp_path, *labels, encoding=encoding)
    arguments = [path, "--where", f"g={labels[0]}"]
    assert "--encoding" in command("alpha", *arguments).stderr
    assert estimate(*arguments, "--encoding", encoding) == EVEN_ALPHA
    assert fr.read(path, encoding=encoding)["g"][0] == labels[0]
    with pytest.raises(fr.InputError, match="must name an encoding"):
        fr.read(path, encoding="russian")


def test_a_named_encoding_passes_over_a_bad_byte(tmp_path):
    path = grouped(tmp_path, "Köln", "Graz")
    path.write_bytes(path.read_bytes().replace(b"Graz", b"Gr\xffz", 1))
    result = fr.alpha(path, where={"g": "Köln"}, encoding="utf-8")
    assert result.estimate == EVEN_ALPHA
    assert "bad-bytes" in note_codes(result)
