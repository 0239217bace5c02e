"""A file of analyses."""

import tomllib
from pathlib import Path

import pytest
from support import command, command_json, unwrapped

import fastrel as fr
from fastrel._paper import paper_text, parse_paper

PAPER = """\
fastrel = 1
data = "survey.csv"
na = [-99]
confidence_level = 0.9
scale_range = [1, 5]

[[analysis]]
call = "scale"
title = "The two scales"
key = { calm = ["Q1", "Q2", "-Q3"], drive = "Q4:Q6" }

[[analysis]]
call = "alpha"
key = "key.json"
confidence_level = 0.8

[[analysis]]
call = "task"
data = "trials/*.csv"
person = "person"
value = "rt"
limits = [300, "none"]
n_splits = 20

[[analysis]]
call = "plan"
reliability = 0.8
n_items = 10
width = 0.1
"""
KEY = {"calm": ["Q1", "Q2", "-Q3"], "drive": "Q4:Q6"}
SURVEY = fr.simulate.items(200, 6, responses="likert", missing=0.02).data.assign(Q3=lambda own: 6 - own["Q3"])
TRIALS = fr.simulate.conflict(20).data


@pytest.fixture
def paper(tmp_path):
    (folder := tmp_path / "study [1]" / "trials").mkdir(parents=True)
    TRIALS.to_csv(folder / "all.csv", index=False)
    SURVEY.fillna(-99).to_csv(folder.parent / "survey.csv", index=False)
    (folder.parent / "key.json").write_text('{"all": "Q4:Q6"}')
    (path := folder.parent / "paper.toml").write_text(PAPER)
    return path


def test_each_result_is_that_of_its_call(paper):
    scales, alphas, task, plan = fr.run(paper)
    assert scales["calm"].interval == pytest.approx(
        fr.scale(SURVEY, key=KEY, confidence_level=0.9)["calm"].interval
    )
    assert alphas["all"].interval == pytest.approx(
        fr.alpha(SURVEY, items="Q4:Q6", confidence_level=0.8).interval
    )
    expected = fr.task(TRIALS, person="person", value="rt", limits=(300, None), n_splits=20)
    assert task.estimate == pytest.approx(expected.estimate)
    assert (
        plan.people_needed
        == fr.plan(reliability=0.8, n_items=10, width=0.1, confidence_level=0.9).people_needed
    )


def test_a_pattern_may_start_in_the_home_folder(paper, monkeypatch):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(home := paper.parent.parent))
    SURVEY.to_csv(home / "part1.csv", index=False)
    paper.write_text("fastrel = 1\n[[analysis]]\ncall = 'alpha'\ndata = '~/part*.csv'\nitems = 'Q4:Q6'")
    assert fr.run(paper)[0].estimate == pytest.approx(fr.alpha(SURVEY, items="Q4:Q6").estimate)


def test_the_command_prints_and_reports_them_all(paper, monkeypatch):
    monkeypatch.chdir(paper.parent)
    printed = command_json("run", "paper.toml", "--report", "r.md")
    assert [each["call"] for each in printed] == ["scale", "alpha", "task", "plan"]
    assert command("run", "paper.toml").stdout.startswith("The two scales. ")
    report = Path("r.md").read_text("utf-8")
    assert "## The two scales" in report and "fr.scale('survey.csv', " in report
    for name in ("paper.toml", "survey.csv", "key.json"):
        assert "would overwrite an input" in command("run", "paper.toml", "--report", name).stderr


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("fastrel = 1", "fastrel = 2", "line 1: A newer fastrel"),
        ("fastrel = 1", "", "line 1: A file of analyses starts with"),
        ("na = [-99]", "na = [-99", r"not a TOML file.*line 4"),
        ("survey.csv", r"C:\Users\survey.csv", "line 2.*backslashes in single quotes"),
        ("na = [-99]", "ordinal = 'no'", "line 3: `ordinal` must be true or false"),
        ("key.json", "gone.json", "gone.json' cannot be read: No such file"),
        ("na = [-99]", "itmes = 'Q1'", "line 3: Unknown option 'itmes'. Did you mean 'items'"),
        ("na = [-99]", "facets = ['a']", "line 3: facets differs between calls"),
        ("na = [-99]", "executor = 'tcp://a'", "line 3: A file of analyses cannot hold executor"),
        ("width = 0.1", "checkpoint = 'a'", "line 29: A file of analyses cannot hold checkpoint"),
        ("width = 0.1", "csv = 'a.csv'", "line 29: Unknown option 'csv'"),
        ("level = 0.8", "level = 80", "line 15: `confidence_level` must lie between"),
        ('call = "alpha"', 'call = "report"', "line 13: call must be one of alpha, "),
        ('call = "alpha"', 'call = "bootstrap"', "line 13: call must be one of alpha, "),
        ('data = "survey.csv"', "", "line 7: This analysis has no data"),
        ('"Q4:Q6" }', '["Q4", "gone"] }', r"line 7 \(The two scales\): .*'gone'"),
        ("na = [-99]\nconfidence_level = 0.9\nscale_range = [1, 5]", "", r"line 5 .*na = \[-99\]"),
    ],
)
def test_a_wrong_file_is_refused_with_its_line_and_cause(paper, old, new, message):
    paper.write_text(PAPER.replace(old, new))
    with pytest.raises(fr.InputError, match=message):
        fr.run(paper)


def test_advice_is_spelled_for_the_file_and_stays_out_of_its_report(paper):
    paper.write_text(PAPER.replace('"-Q3"', '"Q3"'))
    assert 'reverse = ["Q3"]' in unwrapped(command("run", paper).stdout)
    report = fr.report(fr.run(paper)[0])
    assert (
        "calm: Q3 runs against" in report and "scale = " not in report and "keyed the wrong way" not in report
    )


def test_a_file_that_was_written_reads_back_the_same():
    text = PAPER + 'title = "größe \\"質\\"\\n\\u007f"\n[analysis.where]\n"a.b = c" = [true, 1e-9, -inf]\n'
    written = paper_text(first := parse_paper(text.encode("utf-8-sig"), "a.toml"))
    again = parse_paper(written.encode(), "a.toml")
    assert [(each.title, each.data, each.options) for each in again.entries] == [
        (each.title, each.data, each.options) for each in first.entries
    ]
    assert tomllib.loads(written)["fastrel"] == 1
