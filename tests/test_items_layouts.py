"""Item data that are not yet a table of scores: long, in JSON, as options chosen, or to be recoded."""

import json

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from support import command_json, note_codes, notes_text, one_factor, plain_alpha, refusal

import fastrel as fr

WIDE = pd.DataFrame(one_factor(80, 5, likert=True), columns=["q1", "q2", "q3", "q4", "q10"])
ALPHA = plain_alpha(WIDE)
AS_LONG = {"person": "who", "item": "what", "value": "answer"}


def as_long(wide):
    return wide.rename_axis("who").reset_index().melt("who", var_name="what", value_name="answer")


LONG = as_long(WIDE)


def test_long_data_may_come_in_any_order_and_with_gaps():
    rows = LONG.sample(frac=0.97, random_state=0)
    result = fr.alpha(rows, **AS_LONG, missing="pairwise")
    assert result.items == list(WIDE)
    assert result.estimate == pytest.approx(
        plain_alpha(rows.pivot(index="who", columns="what", values="answer"))
    )


def test_long_data_take_the_other_options():
    rows = LONG.assign(
        arm=LONG.who % 2, w=1 + LONG.who % 3, answer=LONG.answer.map(lambda x: "abcde"[int(x) - 1])
    )
    how = {"items": ["q1", "-q2", "q3"], "by": "arm", "weights": "w"}
    wide = WIDE.assign(arm=WIDE.index % 2, w=1 + WIDE.index % 3)
    found = fr.alpha(rows, **AS_LONG, **how, levels=list("abcde"))
    assert found[1].interval == pytest.approx(fr.alpha(wide, **how)[1].interval)


def test_an_answer_given_twice_names_the_column_that_tells_them_apart():
    twice = pd.concat([LONG.assign(visit=1), LONG.assign(visit=2)], ignore_index=True)
    with pytest.raises(fr.InputError, match="by='visit'"):
        fr.alpha(twice, **AS_LONG)
    assert fr.alpha(twice, **AS_LONG, by="visit")[2].estimate == pytest.approx(ALPHA)
    assert fr.alpha(twice, **AS_LONG, where={"visit": 1}).estimate == pytest.approx(ALPHA)


@pytest.mark.parametrize("cell", [json.dumps, dict])
def test_json_pages_are_gathered_by_person(cell):
    rows = [
        {"who": f"s{at}", "rt": 900 + at, "response": page}
        for at, row in WIDE.iterrows()
        for page in (None, cell(row[:3].to_dict()), cell(row[3:].to_dict()))
    ]
    frame = pd.DataFrame(rows)
    assert fr.alpha(frame, person="who").estimate == pytest.approx(ALPHA)
    assert fr.alpha(frame, person="who", items="q2:q4").estimate == pytest.approx(
        plain_alpha(WIDE.iloc[:, 1:4])
    )
    assert fr.alpha(frame[1::3], items="q1:q3").estimate == pytest.approx(plain_alpha(WIDE.iloc[:, :3]))


def test_each_person_keeps_their_id(csv_of):
    frame = WIDE.assign(site=WIDE.index // 40, nr=WIDE.index % 40)
    scores = fr.score(csv_of(frame), person=["site", "nr"], where={"site": 1})["score"].dropna()
    assert scores.to_dict() == pytest.approx({(1, nr): WIDE.loc[40 + nr].mean() for nr in range(40)})
    assert list(fr.score(LONG[::-1], **AS_LONG)["score"].items()) == list(WIDE.mean(axis=1).items())


def test_several_columns_make_one_cluster():
    frame = WIDE.assign(town=WIDE.index // 20, street=WIDE.index % 5)
    joined = frame.assign(both=frame.town * 10 + frame.street)
    expected = fr.alpha(joined, items="q*", cluster="both")
    assert fr.alpha(frame, cluster=["town", "street"]).interval == pytest.approx(expected.interval)


def test_items_go_by_position_by_sign_and_by_names_with_commas():
    assert fr.alpha(WIDE, items="#2:#4").items == ["q2", "q3", "q4"]
    expected = plain_alpha(WIDE[["q1", "q2", "q3"]] * [1, -1, 1])
    for items in (["q1", "-q2", "q3"], "q1,-q2,q3", ["q1:q3", "-#2"]):
        assert fr.alpha(WIDE, items=items).estimate == pytest.approx(expected)
    assert fr.alpha(WIDE.cov(), covariance=True, n_people=80, items="q1,-q2,q3").estimate == pytest.approx(
        expected
    )
    named = WIDE.set_axis(["-a", "Calm", "Calm, mostly", "If so, why", "x"], axis=1)
    assert fr.alpha(named, items="-a:Calm, mostly").estimate == pytest.approx(plain_alpha(WIDE.iloc[:, :3]))
    assert fr.alpha(named, items=["Calm", "mostly:If so", "why"]).items == ["Calm, mostly", "If so, why"]
    assert fr.alpha(WIDE.set_axis(["n"] * 5, axis=1), items="#1:#5").estimate == pytest.approx(ALPHA)


def test_recode_replaces_all_at_once_and_before_na():
    swapped = WIDE.replace({1: 2, 2: 1, 5: 9})
    assert fr.alpha(swapped, recode={1: 2, "2": 1, 9.0: 5}, na=[9]).estimate == pytest.approx(ALPHA)
    assert fr.alpha(WIDE.assign(q2=swapped.q2), recode={"q2": {1: 2, 2: 1, 9: 5}}).estimate == pytest.approx(
        ALPHA
    )
    ticks = (WIDE > 3).map({True: "x", False: None}.get)
    with pytest.raises(fr.InputError, match=r"recode=\{'x': 1, '': 0\}"):
        fr.alpha(ticks)
    assert fr.alpha(ticks, recode={"x": 1, "": 0}).estimate == pytest.approx(plain_alpha(WIDE > 3))


RIGHT = dict(zip(WIDE, "CADBC", strict=True))
CHOSEN = pd.DataFrame(
    {name: np.select([WIDE[name] > 2, WIDE[name] == 2], [right, "E"], None) for name, right in RIGHT.items()}
)
KR20 = plain_alpha(WIDE > 2)


@pytest.mark.parametrize("answers", [RIGHT, list("cadbc"), "CADBC", pd.Series(RIGHT)])
def test_answers_score_right_as_one_and_the_rest_as_zero(answers):
    assert CHOSEN.notna().any(axis=1).all()
    assert fr.alpha(CHOSEN.assign(id=range(80)), answers=answers).estimate == pytest.approx(KR20)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("key.txt", "C,A,D,B,C\n"),
        ("key.txt", "C\nA\nD\nB\nC\n"),
        ("key.csv", "q1,q2,q3,q4,q10\nC,A,D,B,C\n"),
        ("key.csv", "item,right\nq10,C\nq1,C\nq2,A\nq3,D\nq4,B\n"),
        ("key.json", json.dumps(RIGHT)),
    ],
)
def test_right_options_may_come_from_a_file(name, text, tmp_path):
    (tmp_path / name).write_text(text)
    CHOSEN.to_csv(tmp_path / "test.csv", index=False)
    printed = command_json("alpha", tmp_path / "test.csv", "--answers", tmp_path / name)
    assert printed["estimate"] == pytest.approx(KR20)


def test_the_options_chosen_follow_their_people():
    frame = CHOSEN.assign(arm=CHOSEN.index % 3)
    result = fr.scale(frame, answers=RIGHT, by="arm", where={"arm": [0, 2]})[2]
    chosen = result.options_chosen.query("item == 'q2'").set_index("option")
    assert chosen["n"].to_dict() == frame.q2[2::3].fillna("(omitted)").value_counts().to_dict()
    assert chosen.index[chosen["right"]].tolist() == ["A"]
    assert chosen["discrimination"]["A"] == pytest.approx(result.items["discrimination"]["q2"])


def test_a_wrong_answer_key_is_named_or_refused():
    note = fr.alpha(CHOSEN.fillna("E"), answers=RIGHT | {"q4": "E"}).notes[0]
    assert note.startswith("q4 runs against")
    assert "answer key" in note
    assert "reverse" not in note
    assert "Nobody chose the right option of q4" in notes_text(fr.alpha(CHOSEN, answers=RIGHT | {"q4": "Z"}))
    for answers, words in (([1, 2, 3, 4, 1], "holds C and E"), ("CAD", "3 options for 5 items")):
        with pytest.raises(fr.InputError, match=words):
            fr.alpha(CHOSEN, answers=answers)


def test_a_key_passes_on_its_facets():
    result = fr.scale(WIDE, key={"all": {"facets": {"a": ["q1", "-q2"], "b": "q3:q10"}}})["all"]
    assert result.reversed == ["q2"]
    assert result.facets["alpha"].to_dict() == pytest.approx(
        {"a": plain_alpha(WIDE[["q1", "q2"]] * [1, -1]), "b": plain_alpha(WIDE.loc[:, "q3":])}
    )


def test_ordered_categoricals_score_in_their_own_order():
    words = ["nie", "selten", "manchmal", "oft", "immer"]
    frame = WIDE.apply(lambda column: pd.Categorical.from_codes(column.astype(int) - 1, words, ordered=True))
    assert fr.alpha(frame).estimate == pytest.approx(ALPHA)


def test_polars_selectors_choose_the_columns_of_a_polars_frame():
    polars = pytest.importorskip("polars")
    frame, starts_with = polars.from_pandas(WIDE.assign(age=range(80))), polars.selectors.starts_with
    result = fr.alpha(frame, items=starts_with("q"), reverse=starts_with("q1"))
    assert result.estimate == pytest.approx(plain_alpha(WIDE * [-1, 1, 1, 1, -1]))
    assert result.options["reverse"] == ["q1", "q10"]
    with pytest.raises(fr.InputError, match="Polars frame"):
        fr.alpha(WIDE, items=starts_with("q"))


def test_a_file_too_large_to_hold_is_read_alike(tmp_path, monkeypatch):
    monkeypatch.setattr("fastrel._read.blocks.LARGE_BYTES", 0)
    monkeypatch.setattr("fastrel._read.blocks.HEAD_ROWS", 40)
    path = tmp_path / "data.csv"
    for frame, options, expected in (
        (LONG, AS_LONG, ALPHA),
        (CHOSEN, {"answers": RIGHT}, KR20),
        (pd.concat([WIDE, WIDE.agg(["mean", "std"]).round(2)]), {}, ALPHA),
    ):
        frame.to_csv(path, index=False)
        assert fr.alpha(path, **options).estimate == pytest.approx(expected)
    pd.concat([WIDE.assign(nr=range(80), maal=1), WIDE[::-1].assign(nr=range(80), maal=2)]).to_csv(
        path, index=False
    )
    with pytest.raises(fr.InputError, match="'nr' repeats"):
        fr.alpha(path, items="q*")


@pytest.mark.parametrize(
    "names", [["zebra", "yak", "wolf", "seal", "owl"], ["verbal1", "verbal2", "verbal10", "math1", "math2"]]
)
def test_long_items_keep_the_tables_order_for_ranges_and_right_options(names):
    passed, right = (WIDE > 2).set_axis(names, axis=1), list("ABCDA")
    exam = pd.DataFrame(np.where(passed, right, "E"), columns=names)
    long = as_long(exam)
    for table in (long, long.sort_values("who", kind="stable")):
        result = fr.alpha(table, answers=right, **AS_LONG)
        assert (result.items, result.estimate) == (names, pytest.approx(plain_alpha(passed * 1)))
        assert (
            fr.alpha(table[1:], items=f"{names[0]}:{names[3]}", answers=right[:4], **AS_LONG).items
            == names[:4]
        )


def test_right_options_in_a_list_pass_over_columns_that_hold_none_of_them():
    passed, right = WIDE > 2, list("ABCDA")
    exam = pd.DataFrame(np.where(passed, right, "E"), columns=WIDE.columns)
    exam = exam.assign(nom=[f"élève {at}" for at in exam.index], sexe=["G", "F"] * 40, age=12)
    result = fr.alpha(exam, answers=right)
    assert result.estimate == pytest.approx(plain_alpha(passed * 1))
    assert any("nom, sexe and age" in note for note in result.notes)
    with pytest.raises(fr.InputError, match="lists 4 options"):
        fr.alpha(exam, answers=right[:4])


def test_recode_takes_the_labels_of_a_labelled_file(tmp_path):
    labels = {1: "nie", 2: "selten", 3: "manchmal", 4: "oft", 5: "immer"}
    path = tmp_path / "labelled.sav"
    pyreadstat.write_sav(WIDE, path, variable_value_labels=dict.fromkeys(WIDE, labels))
    merged = plain_alpha(WIDE.replace({5: 4}))
    assert merged != pytest.approx(ALPHA)
    for recode in ({"Immer": 4}, {"immer": "oft"}, {5: "oft"}):
        assert fr.alpha(path, recode=recode).estimate == pytest.approx(merged)


def test_a_triangle_of_correlations_needs_no_diagonal(tmp_path):
    corr, path = WIDE.corr(), tmp_path / "printed.csv"
    corr.where(np.tri(5, k=-1, dtype=bool)).to_csv(path)
    result = fr.alpha(path, covariance=True, n_people=80)
    assert result.estimate == pytest.approx(plain_alpha(WIDE / WIDE.std()))
    with pytest.raises(fr.InputError, match="covariance=True"):
        fr.alpha(path)


ANIMALS, LETTERS = ["zebra", "yak", "wolf", "seal", "owl"], list("ABCDA")
PASSED = (WIDE > 2).set_axis(ANIMALS, axis=1)
EXAM = pd.DataFrame(np.where(PASSED, LETTERS, "E"), columns=ANIMALS)


def shuffled_long(wide):
    return as_long(wide).sample(frac=1, random_state=0)


@pytest.mark.parametrize(
    "options",
    [
        {"items": "zebra:wolf"},
        {"items": ["#1", "#2"]},
        {"reverse": "owl,yak:seal"},
        {"key": {"all": ["owl", "-zebra:wolf"]}},
        {"na": {"zebra:wolf": [9]}},
        {"parts": "odd-even"},
        {"parts": 2},
        {"answers": [1, 1, 1, 1, 1]},
    ],
)
def test_what_needs_an_unknown_order_of_long_items_is_refused(options):
    with pytest.raises(fr.InputError, match="depends on the items' order"):
        fr.alpha(shuffled_long(PASSED * 1), **AS_LONG, **options)


def test_long_items_in_no_order_go_by_name_or_by_number():
    series = EXAM.set_axis(["v1", "v2", "v10", "m1", "m2"], axis=1)
    for options in (
        {"answers": dict(zip(ANIMALS, LETTERS, strict=True))},
        {"answers": LETTERS, "items": ANIMALS},
    ):
        found = fr.alpha(shuffled_long(EXAM), **AS_LONG, **options)
        assert found.estimate == pytest.approx(plain_alpha(PASSED * 1))
    assert fr.alpha(shuffled_long(series), **AS_LONG, answers=LETTERS, items=["v1:v10", "m*"]).items == list(
        series
    )
    with pytest.raises(fr.InputError, match="one by one"):
        fr.alpha(shuffled_long(series), **AS_LONG, answers=LETTERS)


def with_key_row(label, table=EXAM, key=LETTERS):
    rows = pd.concat([pd.DataFrame([key], columns=ANIMALS), table], ignore_index=True)
    return rows.assign(id=[label, *(f"S{100 + at}" for at in table.index)])


@pytest.mark.parametrize(
    ("data", "options"),
    [
        *(
            (with_key_row(label), {"answers": LETTERS})
            for label in ("KEY", "Answer key", "Facit", "0000", None)
        ),
        (with_key_row("KEY")[::-1], {"answers": LETTERS}),
        (with_key_row("KEY").set_index("id").rename_axis(None), {"answers": LETTERS}),
        (with_key_row("KEY", PASSED * 1, [1] * 5), {}),
        (
            with_key_row("KEY").melt("id"),
            {"answers": LETTERS, "person": "id", "item": "variable", "value": "value"},
        ),
    ],
)
def test_an_answer_key_is_no_student(data, options):
    result = fr.alpha(data, **options)
    assert (result.n_people, result.estimate) == (80, pytest.approx(plain_alpha(PASSED * 1)))
    assert "key-row" in note_codes(result)


def test_an_answer_key_is_left_out_of_its_group():
    data = with_key_row("KEY").assign(room=[1, *[1, 2] * 40])
    result = fr.alpha(data, answers=LETTERS, by="room")
    assert [result[1].estimate, result[2].estimate] == pytest.approx(
        [plain_alpha(PASSED[start::2] * 1) for start in (0, 1)]
    )


def test_a_perfect_student_stays_and_a_different_key_gets_a_warning():
    assert fr.alpha(with_key_row("S099"), answers=LETTERS).n_people == 81
    assert fr.alpha(with_key_row("").assign(id=range(81)), answers=LETTERS).n_people == 81
    notes = fr.alpha(with_key_row("KEY", key=list("ABCDB")), answers=LETTERS).notes
    assert [note.serious for note in notes if note.code == "other-key-row"] == [True]


@pytest.mark.parametrize(
    ("recode", "unused"),
    [({5: 4, 7: 1}, ["7"]), ({"q1:q2": {"5": 4, "x": 1}}, ["x"]), ({"": 0}, ["blank"]), ({5: 4, 1: 2}, [])],
)
def test_a_recode_that_matches_no_cell_gets_a_note(recode, unused):
    notes = fr.alpha(WIDE, recode=recode).notes
    assert [note.split()[3].rstrip(",") for note in notes if note.code == "unused-recode"] == unused


@pytest.mark.parametrize(
    "table",
    [
        LONG.assign(what=LONG.what.str[1:].astype(int), age=20 + LONG.who % 40, sex=1 + LONG.who % 2),
        LONG.assign(rt=300 + LONG.index * 7),
    ],
)
def test_a_long_table_is_told_its_three_columns(table):
    with pytest.raises(fr.InputError, match="person='who', item='what', value='answer'"):
        fr.alpha(table)
    assert fr.alpha(table, **AS_LONG).estimate == pytest.approx(ALPHA)


def test_a_study_refuses_a_long_table_and_takes_the_advice():
    options = {"n_people": 30, "n_samples": 5, "estimators": "alpha"}
    assert "seems to be long" in refusal(fr.study, LONG, **options).finding
    assert fr.study(LONG, **AS_LONG, **options).table["n_rows"][0] == 80
