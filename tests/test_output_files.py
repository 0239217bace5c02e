"""What the commands write, and how they end."""

import csv
import errno
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import command, one_factor, symlink

import fastrel as fr


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame = pd.DataFrame(one_factor(60, 3, likert=True), columns=["größe", "質問", "c"])
    Path("parts").mkdir()
    for name in ("data.csv", "parts/1.csv", "parts/2.csv"):
        frame.to_csv(name, index=False)
    Path("key.json").write_text(json.dumps({"all": list(frame.columns)}))
    Path("hard.csv").hardlink_to("data.csv")


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def process(*arguments, **options):
    line = [sys.executable, "-m", "fastrel", *arguments]
    return subprocess.run(line, stderr=subprocess.PIPE, check=False, **options)


def test_all_outputs_at_once_leave_json_alone_on_stdout():
    done = command("scale", "data.csv", "--json", "--csv", "t.csv", "--plot", "f.PDF", "--report", "r.html")
    alpha = json.loads(done.stdout)["coefficients"]["alpha"]
    assert pd.read_csv("t.csv", index_col="statistic")["estimate"]["alpha"] == pytest.approx(alpha, abs=1e-15)
    assert Path("f.PDF").read_bytes().startswith(b"%PDF")
    assert "質問" in Path("r.html").read_text(encoding="utf-8")
    assert done.stderr == ""


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ("data.csv --csv ./parts/../data.csv", "overwrite an input"),
        ("data.csv --csv soft.csv", "overwrite an input"),
        ("soft.csv --report data.csv", "overwrite an input"),
        ("data.csv --csv hard.csv", "overwrite an input"),
        ("data.csv --key key.json --csv key.json", "overwrite an input"),
        ("parts/*.csv --csv parts/2.csv", "overwrite an input"),
        ("parts --csv parts/1.csv", "a file in the input folder"),
        ("parts --csv parts/new.csv", "read it as data"),
        ("data.csv --csv out --report ./out", "the same file"),
        ("data.csv --csv absent/t.csv", "does not exist"),
        ("data.csv --csv absent/", "is a folder"),
        ("data.csv --report parts", "is a folder"),
        ("data.csv --plot f.docx", ".png"),
        ("data.csv --csv -", "need a file name"),
        (f"data.csv --csv {'x' * 300}", "cannot be written"),
    ],
)
def test_a_bad_output_is_refused_before_the_analysis(arguments, reason):
    """An analysis that had run would print its result, whatever became of its files."""
    if "soft.csv" in arguments:
        symlink("soft.csv", "data.csv")
    before, done = contents(), command("alpha", *arguments.split())
    assert (done.exit_code, done.stdout) == (2, "")
    assert reason in done.stderr
    assert contents() == before


@pytest.mark.skipif(sys.platform != "win32", reason="only Windows forbids these names")
@pytest.mark.parametrize("name", ["what?.csv", "a|b.csv", "10:30.csv", "data.csv:t"])
def test_a_name_that_windows_forbids_is_refused_before_the_analysis(name):
    before, done = contents(), command("alpha", "data.csv", "--csv", name)
    assert (done.exit_code, done.stdout, contents()) == (2, "", before)
    assert "Choose another file name" in done.stderr


@pytest.mark.skipif(sys.platform != "win32", reason="only Windows locks open files")
def test_an_output_that_excel_has_open_is_refused_before_the_analysis():
    import _winapi

    Path("t.csv").write_text("old")
    others_may_read = 1
    held = _winapi.CreateFile("t.csv", _winapi.GENERIC_WRITE, others_may_read, 0, _winapi.OPEN_EXISTING, 0, 0)
    done = command("alpha", "data.csv", "--csv", "t.csv")
    _winapi.CloseHandle(held)
    assert (done.exit_code, done.stdout, Path("t.csv").read_text()) == (2, "", "old")
    assert "another program has it open" in done.stderr


def test_a_full_disk_leaves_the_old_file_and_still_prints(monkeypatch):
    def full(_descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    Path("t.csv").write_text("old")
    before = contents()
    monkeypatch.setattr(os, "fsync", full)
    done = command("alpha", "data.csv", "--csv", "t.csv")
    assert (done.exit_code, contents()) == (2, before)
    assert "No space left" in done.stderr
    assert "Coefficient alpha" in done.stdout


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX permissions")
def test_a_replaced_file_keeps_its_link_and_permissions():
    Path("private.csv").touch(0o600)
    Path("t.csv").symlink_to("private.csv")
    command("alpha", "data.csv", "--csv", "t.csv")
    assert Path("private.csv").read_text().startswith("statistic")
    assert Path("private.csv").stat().st_mode & 0o777 == 0o600


def test_formulas_in_labels_stay_text_in_the_csv():
    labels = ["=1+1", "+A1", "-A1", "@SUM(A1)", "-1", "é"]
    frame = pd.DataFrame(one_factor(180, 3), columns=list("abc")).assign(**{"=by": np.resize(labels, 180)})
    frame.to_csv("groups.csv", index=False)
    command("alpha", "groups.csv", "--by", "=by", "--csv", "t.csv")
    rows = list(csv.DictReader(Path("t.csv").read_text(encoding="utf-8-sig").splitlines()))
    assert {row["'=by"] for row in rows} == {"'=1+1", "'+A1", "'-A1", "'@SUM(A1)", "-1", "é"}
    assert min(float(row["bias"]) for row in rows) < 0


def test_control_characters_do_not_reach_the_terminal():
    result = fr.scale(pd.DataFrame(one_factor(50, 3), columns=["a\x1b[2J", "b\nc", "d"]))
    assert "\x1b" not in str(result)
    assert r"b\nc" in str(result)


def test_ctrl_c_ends_without_a_traceback_or_files(monkeypatch):
    def interrupted(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr(np, "isnan", interrupted)
    done = command("alpha", "data.csv", "--csv", "t.csv")
    assert (done.exit_code, done.stderr.strip(), Path("t.csv").exists()) == (130, "Interrupted.", False)


def test_a_closed_pipe_ends_quietly_and_keeps_the_files():
    reader, writer = os.pipe()
    os.close(reader)
    done = process("alpha", "data.csv", "--csv", "t.csv", stdout=writer)
    os.close(writer)
    assert (done.stderr, Path("t.csv").exists()) == (b"", True)


def test_names_print_on_a_console_that_lacks_their_letters():
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    done = process("alpha", "data.csv", "--report", "r.html", stdout=subprocess.PIPE, env=environment)
    assert r"größe, \u8cea\u554f and c" in done.stdout.decode("cp1252")
    assert "fastrel alpha data.csv --report r.html" in Path("r.html").read_text(encoding="utf-8")


def test_a_pattern_with_a_field_and_a_key_in_the_home_folder_are_inputs_too(monkeypatch):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(Path.cwd()))
    assert "overwrite an input" in command("alpha", "da{site}.csv", "--csv", "data.csv").stderr
    Path("key.txt").write_bytes(Path("key.json").read_bytes())
    assert "overwrite an input" in command("alpha", "data.csv", "--key=~/key.txt", "--csv", "key.txt").stderr


def test_a_file_redirected_to_standard_input_is_an_input_too():
    with open("data.csv") as stdin:
        done = process("alpha", "-", "--csv", "data.csv", stdin=stdin)
    assert b"overwrite an input" in done.stderr


@pytest.mark.parametrize(("flag", "name"), [("--csv", "o.xlsx"), ("--csv", "o.html"), ("--report", "o.pdf")])
def test_a_name_that_promises_another_format_is_refused(flag, name):
    assert "would be written as" in command("alpha", "data.csv", flag, name).stderr
    assert not Path(name).exists()


@pytest.mark.parametrize(("more", "labels"), [([], []), (["--key", "key.json"], ["scale"])])
def test_the_item_table_is_written_as_csv(more, labels):
    assert command("scale", "data.csv", "--items-csv", "items.csv", *more).exit_code == 0
    table, expected = pd.read_csv("items.csv"), fr.scale("data.csv").items
    assert list(table.columns) == [*labels, "item", *expected.columns]
    assert table["item"].tolist() == expected.index.tolist()


def test_a_key_with_one_scale_prints_it_in_full():
    plain, keyed = (command("scale", "data.csv", *more).stdout for more in ([], ["--key", "key.json"]))
    assert keyed.startswith("scale = all. ")
    assert keyed.split("\n\n")[1:3] == plain.split("\n\n")[1:3]


def test_a_vast_interval_is_cut_and_marked():
    from matplotlib.figure import Figure

    from fastrel._report.plots import dots
    from fastrel._report.view import Estimate

    ax = Figure().add_subplot()
    dots(ax, [Estimate("a", 0.8, (0.7, 0.9)), Estimate("b", -3, (-50, 0.9))])
    assert ax.get_xlim()[0] > -1.2
    assert [list(line.get_ydata()) for line in ax.lines if line.get_marker() == "<"] == [[1]]
