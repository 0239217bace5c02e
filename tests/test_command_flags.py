"""Each command offers the flags that it can use, and gives what its call does with those options."""

import json
import os
import subprocess
import sys
from functools import partial

import pandas as pd
import pytest
from support import BY_WAVE, command, command_json, one_factor, unwrapped

import fastrel as fr
from fastrel._messages import as_flag, shell_word, wording
from fastrel.cli import main


@pytest.mark.parametrize(
    ("name", "offered", "withheld"),
    [
        ("study", ["[default: 1000]", "--items"], ["2000", "--weights", "--strata", "--cluster"]),
        ("compare", ["--weights"], ["--n-resamples"]),
        ("alpha", ["else 0", "auto|pairwise|listwise|ml"], ["fiml"]),
        ("panel", ["ml|listwise"], ["pairwise"]),
        ("task", ["--where"], ["--items", "--missing"]),
    ],
)
def test_help_fits_the_command(name, offered, withheld):
    text = unwrapped(command(name, "--help").stdout)
    assert [words for words in offered + withheld if words in text] == offered


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        (["--levels", "1 = Never,2,3 = Always"], {"levels": ["1 = Never", "2", "3 = Always"]}),
        (["--levels", "q1=1 = Never,3 = Always"], {"levels": {"q1": ["1 = Never", "3 = Always"]}}),
        (["--levels", "q1=No,Yes"], {"levels": {"q1": ["No", "Yes"]}}),
        (["--na", "9 = Refused"], {"na": ["9 = Refused"]}),
        (["--na", "3=99"], {"na": {"3": ["99"]}}),
    ],
)
def test_labels_may_hold_an_equals_sign(flags, options):
    assert parsed(flags) == options


def parsed(flags):
    given = main.get_command(None, "alpha").make_context("alpha", ["a.csv", *flags]).params
    return {name: value for name, value in given.items() if value and name != "file"}


AWKWARD = ['"Hi", he said', "a=b", "it's", "x & y", "c\\", "50 < $n"]


@pytest.mark.parametrize(
    "options",
    [
        {"items": AWKWARD, "na": AWKWARD[1:2], "levels": AWKWARD[1:]},
        {"where": {name: [name] for name in AWKWARD}, "na": dict.fromkeys(AWKWARD, AWKWARD)},
        {"recode": {"No, never": "0", "": "1", "-": ""}},
    ],
)
def test_advice_runs_as_printed_in_this_platforms_shell(options):
    with wording(as_flag):
        advice = str(fr.WayOn("", "", **options))
    echo = shell_word("import json, sys; print(json.dumps(sys.argv[1:]))")
    printed = subprocess.check_output(f"{shell_word(sys.executable)} -c {echo} {advice}", shell=True)
    assert parsed(json.loads(printed)) == options


def test_windows_gets_double_quotes(monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    words = ["C:\\a.csv", "Q1,Q2", "my file", 'a "b"', "x&y", "my dir\\", ""]
    assert " ".join(map(shell_word, words)) == r'''C:\a.csv Q1,Q2 "my file" "a ""b""" "x&y" "my dir\\" ""'''


@pytest.mark.skipif(sys.platform != "linux", reason="needs limits on a file's size")
@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_output_that_is_cut_short_is_an_error(tmp_path, unbuffered):
    fr.simulate.items(400, 4).data.to_csv(tmp_path / "a.csv", index=False)
    line = f"ulimit -f 2; {shell_word(sys.executable)} -B -m fastrel score a.csv > scores.csv"
    environment = os.environ | {"PYTHONUNBUFFERED": unbuffered}
    done = subprocess.run(line, shell=True, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 1
    assert done.stderr.startswith("Error: The output is not complete") and done.stderr.count("\n") == 1


def test_missing_codes_can_be_given_for_one_column_alone_or_beside_general_ones(csv_of):
    frame = pd.DataFrame(one_factor(60, 3, likert=True), columns=["a", "b", "c"])
    printed = command_json("alpha", csv_of(frame), "--na", "a=3")
    assert printed["n_complete"] == (frame["a"] != 3).sum() < 60
    assert printed["estimate"] == pytest.approx(fr.alpha(frame, na={"a": [3]}).estimate)
    frame.iloc[:4, 0], frame.iloc[4:9, 1] = -99, -99
    printed = command_json("alpha", csv_of(frame), "--na", "-99", "--na", "a=3")
    assert printed["n_complete"] == (frame["a"].iloc[9:] != 3).sum()


def test_a_study_does_not_overwrite_its_covariance_matrix(tmp_path):
    path = tmp_path / "cov.csv"
    pd.DataFrame(one_factor(60, 4), columns=list("abcd")).cov().to_csv(path, index=False)
    before = path.read_bytes()
    design = ["--model", "covariance", "--vary", f"covariance={path}", "--estimators", "alpha"]
    assert "would overwrite an input" in command("study", *design, "--n-samples", 5, "--csv", path).stderr
    assert path.read_bytes() == before


ANSWERS = fr.simulate.items(100, 9, "facets", responses="likert").data
WAVES = "--person person --wave wave"


@pytest.mark.parametrize(
    ("line", "call", "data", "shown"),
    [
        (
            "agreement",
            fr.agreement,
            fr.simulate.codes(30).replace({1: "calm", 2: "low", 3: "tense"}),
            "tense",
        ),
        ("icc", fr.icc, fr.simulate.ratings(), "Shrout"),
        (f"multilevel {WAVES}", partial(fr.multilevel, **BY_WAVE), fr.simulate.diary(), "within"),
        (f"retest {WAVES}", partial(fr.retest, **BY_WAVE), fr.simulate.retest(), "limits of agreement"),
        ("scale --ordinal --target 0.9", partial(fr.scale, ordinal=True, target=0.9), ANSWERS, "ordinal"),
        ("decisions --cuts 30,20", partial(fr.decisions, cuts=[20, 30]), ANSWERS, "cut 30: consistency"),
        (
            "best --items Q* --where arm=1 --n-resamples 50 --max-nodes 1e6",
            partial(fr.best_split, items="Q*", where={"arm": 1}, n_resamples=50),
            ANSWERS.assign(arm=[1, 2] * 50),
            "largest split-half",
        ),
        (
            "shorten --n-items 4 --facets a=Q1:Q6 --facets b=Q7:Q9 --n-resamples 20",
            partial(fr.shorten, n_items=4, facets={"a": "Q1:Q6", "b": "Q7:Q9"}, n_resamples=20),
            ANSWERS,
            "short form",
        ),
        (
            "generalizability --person person --value score --facets task,rater --nested rater=task "
            "--sizes rater=2 --fixed task",
            partial(
                fr.generalizability,
                person="person",
                value="score",
                facets=["task", "rater"],
                nested={"rater": "task"},
                sizes={"rater": 2},
                fixed="task",
            ),
            fr.simulate.essays(nested=True),
            "rater (random, within task)",
        ),
    ],
    ids=lambda each: each.split()[0] if isinstance(each, str) else "",
)
def test_a_command_prints_draws_and_reports_the_result_of_its_call(line, call, data, shown, csv_of, tmp_path):
    (name, *flags), path = line.split(), csv_of(data)
    plot, report = tmp_path / "plot.svg", tmp_path / "report.html"
    printed = command_json(name, path, *flags, "--plot", plot, "--report", report)
    spelled_for_the_shell = {"options": None, "notes": None}
    assert printed | spelled_for_the_shell == call(path).to_dict() | spelled_for_the_shell
    assert shown in plot.read_text("utf-8") + report.read_text("utf-8")
