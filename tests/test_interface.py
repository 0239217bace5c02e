"""What every call and result share: options, help, types, estimates and notes."""

import inspect
import pickle
import re
import traceback
from dataclasses import fields
from pathlib import Path

import numpy as np
import pytest
from analyses import ANALYSES
from support import ROOT, command, command_json, note_codes, one_factor, plain_alpha, run_python

import fastrel as fr
from fastrel import _registry
from fastrel._run import documented_fields

CALLS = [name for name in fr.__all__ if hasattr(getattr(fr, name), "options") and name.islower()]
RESULTS = [name for name in fr.__all__ if name.endswith("Result")]
WITHOUT_ONE_FIGURE = ["GroupedResult", "KeyedScalesResult", "PlanResult", "StudyResult"]
TYPED_USE = """
import fastrel as fr

reveal_type(fr.alpha("a.csv"))
reveal_type(fr.alpha("a.csv", by="sex")[1])
reveal_type(fr.scale("a.csv", key="key.json"))
fr.alpha("a.csv", method="bcaa")
fr.alpha("a.csv", by="sex", n_resample=5)
"""


@pytest.mark.parametrize("name", CALLS)
def test_help_shows_every_option_and_no_file_that_the_wheel_lacks(name):
    call = getattr(fr, name)
    assert set(call.options) <= set(inspect.signature(call).parameters)
    assert [option for option in call.options if not re.search(rf"^{option}\b", call.__doc__, re.M)] == []
    assert "docs/" not in call.__doc__


@pytest.mark.parametrize("name", RESULTS)
def test_every_field_is_documented(name):
    kind = getattr(fr, name)
    documented = re.findall(r"\w+", " ".join(re.findall(r"^\S.*", documented_fields(kind), re.M)))
    assert [each.name for each in fields(kind) if each.name not in documented and each.name[0] != "_"] == []


@pytest.mark.parametrize("name", ANALYSES)
def test_estimates_have_one_shape_and_notes_have_codes(name):
    result = ANALYSES[name]()
    assert list(result.estimates)[-6:] == ["coefficient", "estimate", "se", "low", "high", "method"]
    assert result.estimates["estimate"].notna().any()
    assert all(note.code for note in result.notes)
    low, high = result.interval
    assert np.all((low <= result.estimate) & (result.estimate <= high))
    assert np.array_equal(result.to_dict()["estimate"], result.estimate)
    if np.ndim(result.estimate):  # a map leads with its median
        return
    card, methods = result.headline_figures()[0], result.view().methods
    assert (card.value, card.interval) == (result.estimate, result.interval)
    assert f"{result.estimate:.2f}" in methods and re.search("jackknife|bootstrap", methods)


@pytest.mark.parametrize("name", sorted(set(RESULTS) - set(WITHOUT_ONE_FIGURE)))
def test_every_result_has_one_figure_to_report(name):
    assert {"estimate", "interval"} <= {each.name for each in fields(getattr(fr, name))}


def test_the_figure_of_a_comparison_is_the_difference():
    one, other = (fr.simulate.items(200, 5, rng=seed).data for seed in (1, 2))
    difference = fr.alpha(one).estimate - fr.alpha(other).estimate
    assert fr.compare_alphas(one, other).estimate == pytest.approx(difference)
    first, second = fr.scale(one), fr.scale(other)
    assert fr.compare_reliabilities(first, second).estimate == pytest.approx(first.estimate - second.estimate)


def test_groups_lead_the_estimates_and_keep_their_notes_codes():
    data = fr.simulate.items(50, 4).data.assign(method=["a", "b"] * 24 + ["c"] * 2)
    result = pickle.loads(pickle.dumps(fr.alpha(data, by="method")))
    assert result.estimates["method (group)"].tolist() == ["a", "b"]
    assert {"no-result", "few-people"} <= note_codes(result)
    seriousness = [note.serious for note in result.notes]
    assert seriousness == sorted(seriousness, reverse=True)


def test_the_manuals_short_file_is_a_whole_analysis(tmp_path, request):
    source = re.search(r"```python\n(.*?)```", (ROOT / "docs/contributing.md").read_text("utf-8"), re.S)[1]
    assert len(source.splitlines()) <= 50
    exec(source, names := {})
    request.addfinalizer(lambda: _registry.IMPORTED.pop("livingston"))
    data = fr.simulate.items(200, 6, responses="likert").data
    totals = data.sum(axis=1)
    offset = (totals.mean() - 22) ** 2
    result = names["livingston"](data, cut=22)
    assert result.estimate == pytest.approx(
        (plain_alpha(data) * totals.var() + offset) / (totals.var() + offset)
    )
    assert result.interval[0] < result.estimate < result.interval[1] < 1
    assert "Livingston's k²: 6 items" in str(result) and "Livingston, S. A." in fr.report(result)
    data.to_csv(tmp_path / "a.csv", index=False)
    printed = command_json("livingston", tmp_path / "a.csv", "--cut", 22, "--plot", tmp_path / "a.png")
    assert printed["interval"] == pytest.approx(result.interval)
    assert (tmp_path / "a.png").stat().st_size and "cut score" in command("--help").stdout
    assert "Give it in --cut." in command("livingston", tmp_path / "a.csv").stderr


def test_help_lists_every_command_without_importing_any():
    program = "import sys, fastrel.cli as cli; cli.main(['-h'], standalone_mode=False); "
    program += "assert 'numpy' not in sys.modules"
    printed = run_python("-c", program)
    commands = {each.command for each in map(_registry.find, CALLS) if each.summary}
    assert len(commands) > 15 and commands <= set(re.findall(r"^  (\w+)", printed, re.M))


def test_an_input_error_shows_the_users_line_alone():
    with pytest.raises(fr.InputError) as caught:
        fr.alpha(one_factor(), items=["absent"])
    assert len(traceback.extract_tb(caught.tb)) == 2  # this test, and the public call


def test_a_misspelt_option_is_named():
    with pytest.raises(TypeError, match=r"'n_resample'.*Did you mean 'n_resamples'"):
        fr.alpha(one_factor(), n_resample=5)


@pytest.mark.slow
def test_type_checkers_know_the_options_and_the_results(tmp_path, monkeypatch):
    api = pytest.importorskip("mypy.api", reason="needs mypy, from the dev extra")
    monkeypatch.chdir(Path(fr.__file__).parent.parent)
    (tmp_path / "use.py").write_text(TYPED_USE)
    printed = api.run([str(tmp_path / "use.py")])[0]
    said = dict(re.findall(r"use\.py:(\d+): (?:note: Revealed type is|error:) (.*)", printed))
    assert [said[line].endswith('AlphaResult"') for line in "45"] == [True, True]
    assert re.search(r"KeyedScalesResult", said["6"])
    assert "7" in said and "8" in said
