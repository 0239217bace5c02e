"""Several files as one table, in which each row keeps its place and each label its spelling."""

import gzip

import numpy as np
import pandas as pd
import pytest

import fastrel as fr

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
}


@pytest.mark.parametrize("odd_one", [0, N_FILES - 1])
@pytest.mark.parametrize("kind", SAME_TABLE)
def test_a_file_that_is_written_differently_stacks_with_the_others(tmp_path, kind, odd_one):
    for person in range(N_FILES):
        content = SAME_TABLE[kind if person == odd_one else "plain"](trials(person))
        (tmp_path / f"p{person}.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    expected = pd.concat([trials(at).assign(file=f"p{at}") for at in range(N_FILES)], ignore_index=True)
    pd.testing.assert_frame_equal(fr.read(tmp_path).reset_index(drop=True), expected, check_like=True)


def test_whole_numbers_in_the_first_file_do_not_settle_a_later_decimal_mark(tmp_path):
    (tmp_path / "a.csv").write_text("x;y\n" + "987;1\n950;2\n" * 9)
    (tmp_path / "b.csv").write_text("x;y\n" + "987;1\n" * 15 + "1.234;0,5\n987;1,5\n987;2,5\n")
    assert fr.read(tmp_path)["x"].max() == 1234


def test_rows_keep_their_origins(tmp_path):
    for person in range(N_FILES):
        table = trials(person)[: 10 + person].astype({"rt": object})
        if person == 4:
            table.loc[7, "rt"] = "oops"
        table = table.reindex(table.index.delete(2)).reindex(table.index)
        (tmp_path / f"p{person}.csv").write_text(written(table), "utf-8")
    assert fr.read(tmp_path).groupby("file").size().tolist() == list(range(9, 9 + N_FILES))
    with pytest.raises(fr.InputError, match=r"'oops' in row 8 of .*p4\.csv"):
        fr.task(tmp_path, person="file", value="rt")


@pytest.mark.parametrize("n_bytes", [40, 2**22])
def test_each_row_has_the_place_that_pandas_gives_it(tmp_path, monkeypatch, n_bytes):
    monkeypatch.setattr("fastrel._read.delimited.BLOCK_BYTES", n_bytes)
    rng = np.random.default_rng(0)
    odd = [",,", "", "  ", ",", "#N/A,,", "paused", "n,a,b", '0,1,"two\nlines"']
    for name in ("a.csv", "b.csv"):
        rows = [rng.choice(odd) if at % 3 == 2 else f"{at},{at % 5},x" for at in range(150)]
        (tmp_path / name).write_text("\n".join(["n,a,b", ",,", *rows, ",,"]))
    every = pd.concat([pd.read_csv(path) for path in sorted(tmp_path.iterdir())], ignore_index=True)
    expected = pd.to_numeric(every["n"], errors="coerce").dropna()
    pd.testing.assert_series_equal(fr.read(tmp_path)["n"], expected, check_dtype=False)


def test_empty_rows_of_a_sheet_count(tmp_path):
    table = trials(0).drop([0, 5]).reindex(range(N_TRIALS))
    table.to_excel(tmp_path / "a.xlsx", index=False)
    pd.testing.assert_frame_equal(fr.read(tmp_path / "a.xlsx"), table.dropna(), check_dtype=False)


@pytest.mark.parametrize("odd", ["+4917012345", "12E4", "1.10", "1,001", "007", "AB", ""])
def test_ids_keep_their_spelling(tmp_path, odd):
    ids = ["1001", "1002", odd, "1004"]
    (tmp_path / "a.csv").write_text("id;q\n" + "".join(f"{each};2.5\n" for each in ids))
    assert fr.read(tmp_path / "a.csv")["id"].to_csv(index=False).replace('"', "").splitlines()[1:] == ids


def test_scores_are_given_under_the_ids_as_they_were_typed(tmp_path):
    ids = ["+49170", "12E4", "1.10", "1001", "7"]
    rows = (f"{each},{at},{at % 4},{at}\n" for at, each in enumerate(ids))
    (tmp_path / "a.csv").write_text("tel,a,b,c\n" + "".join(rows))
    assert fr.score(tmp_path / "a.csv", person="tel").index.tolist() == ids


def test_ids_that_were_read_as_numbers_keep_their_spelling_past_blanks(tmp_path):
    (path := tmp_path / "a.csv").write_text("code,q,r\n1.1,1,2\n,,\n1.10,2,2\n,3,4\n+2,1,1\n")
    assert fr.read(path)["code"].dtype == float
    scores = fr.score(path, person="code")["score"]
    assert scores[["1.1", "1.10", "+2"]].tolist() == [1.5, 2, 1]


def test_long_ids_with_a_blank_stay_exact_in_parquet(tmp_path):
    ids = [10**18 + at for at in range(5)]
    pd.DataFrame({"number": pd.array([*ids, None]), "q": 1}).to_parquet(tmp_path / "a.parquet")
    assert fr.read(tmp_path / "a.parquet")["number"].dropna().tolist() == ids
    pd.DataFrame({"id": ids, "q": 1}).to_parquet(tmp_path / "b.parquet")
    assert fr.read(tmp_path)["id"].dropna().tolist() == ids


def test_long_ids_with_a_blank_stay_exact_in_polars():
    polars = pytest.importorskip("polars")
    rng = np.random.default_rng(0)
    ids = [10**18 + at // 8 for at in range(8 * 30)]
    data = polars.DataFrame({"who": [*ids, None], "rt": rng.gamma(9, 60, len(ids) + 1)})
    data = data.with_columns(side=polars.lit("left").cast(polars.Categorical))
    assert fr.task(data, person="who", value="rt", n_splits=50).n_people == 30
