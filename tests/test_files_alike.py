"""A folder's files give the same table, notes and refusals whether they are parsed together or singly."""

import gzip

import numpy as np
import pandas as pd
import pytest

import fastrel as fr
from fastrel._read import blocks

N_FILES, N_TRIALS = 6, 24


def trials(person):
    rng = np.random.default_rng(person)
    return pd.DataFrame(
        {
            "trial": range(N_TRIALS),
            "side": ["gauche", "côté"] * (N_TRIALS // 2),
            "correct": rng.integers(0, 2, N_TRIALS),
            "rt": rng.gamma(9, 60, N_TRIALS).round(2),
        }
    )


def written(table, **style):
    return table.to_csv(index=False, lineterminator="\n", **{"sep": ";"} | style)


def with_line(at, line):
    def change(table):
        lines = written(table).splitlines()
        return "\n".join([*lines[:at], line, *lines[at:]])

    return change


SAME_TABLE = {
    "plain": written,
    "tabs": lambda table: written(table, sep="\t"),
    "decimal commas": lambda table: written(table, decimal=","),
    "column order": lambda table: written(table.iloc[:, ::-1]),
    "cp1252": lambda table: written(table).encode("cp1252"),
    "utf-16": lambda table: written(table).encode("utf-16"),
    "gzip": lambda table: gzip.compress(written(table).encode()),
    "no last line end": lambda table: written(table).rstrip(),
    "returns": lambda table: written(table).replace("\n", "\r").replace("\r", "\n", 1),
    "closing separator": lambda table: written(table).replace("\n", ";\n").replace(";\n", "\n", 1),
    "title": with_line(0, "Stroop task"),
    "captions": with_line(1, "Which trial?;Which side?;Was it right?;How long?"),
    "blank line": with_line(9, ""),
    "empty row": with_line(9, ";;;"),
    "repeated header": with_line(9, "trial;side;correct;rt"),
    "stray line": with_line(9, "paused"),
    "totals": with_line(99, "Total;;12;1.5"),
}
OTHER_TABLE = {
    "empty": lambda _: "",
    "no rows": lambda table: written(table[:0]),
    "ragged": with_line(9, "1;2"),
    "open quote": with_line(99, '1;"a;1;2.5'),
    "two lines in a cell": with_line(9, '1;"a\nb";1;2.5'),
    "late code": with_line(99, "007;a;1;2.5"),
    "no decimals": lambda table: written(table.assign(rt=["1.234", *range(901, 900 + N_TRIALS)])),
    "late decimal commas": lambda table: written(table.assign(rt=table["rt"][15:]), decimal=","),
}


def outcome(folder):
    try:
        frame = fr.read(folder)
    except fr.InputError as error:
        return str(error)
    return frame.to_csv(), frame.dtypes.tolist(), frame.attrs


@pytest.mark.parametrize("odd_one", [0, 3, N_FILES - 1])
@pytest.mark.parametrize("kind", [*SAME_TABLE, *OTHER_TABLE])
def test_one_file_differs(tmp_path, monkeypatch, kind, odd_one):
    for person in range(N_FILES):
        content = (SAME_TABLE | OTHER_TABLE)[kind if person == odd_one else "plain"](trials(person))
        (tmp_path / f"p{person}.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    if kind in SAME_TABLE:
        expected = pd.concat([trials(at).assign(file=f"p{at}") for at in range(N_FILES)], ignore_index=True)
        pd.testing.assert_frame_equal(fr.read(tmp_path), expected, check_like=True)
    together = outcome(tmp_path)
    monkeypatch.setattr(blocks, "alike_bodies", lambda *_: [])
    assert outcome(tmp_path) == together


def test_whole_numbers_in_the_first_file_do_not_settle_a_later_decimal_mark(tmp_path):
    (tmp_path / "a.csv").write_text("x;y\n" + "987;1\n950;2\n" * 9)
    (tmp_path / "b.csv").write_text("x;y\n" + "987;1\n" * 15 + "1.234;0,5\n987;1,5\n987;2,5\n")
    assert fr.read(tmp_path)["x"].max() == 1234


def test_only_the_first_file_is_judged_in_full_and_rows_keep_their_origins(tmp_path, monkeypatch):
    for person in range(N_FILES):
        table = trials(person)[: 10 + person].astype({"rt": object})
        if person == 4:
            table.loc[7, "rt"] = "oops"
        (tmp_path / f"p{person}.csv").write_text(written(table), "utf-8")
    read_singly, read_file = [], blocks.read_file
    monkeypatch.setattr(blocks, "read_file", lambda *given: read_singly.append(given[0]) or read_file(*given))
    assert fr.read(tmp_path).groupby("file").size().tolist() == list(range(10, 10 + N_FILES))
    assert read_singly == [tmp_path / "p0.csv"]
    with pytest.raises(fr.InputError, match=r"'oops' in row 8 of .*p4\.csv"):
        fr.task(tmp_path, person="file", value="rt")
