"""Each command offers the flags that it can use, and says their true defaults."""

import json
import subprocess
import sys

import pandas as pd
import pytest
from support import command, one_factor

import fastrel as fr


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
    text = " ".join(command(name, "--help").stdout.split())
    assert [words for words in offered + withheld if words in text] == offered


def test_a_command_loads_numpy_s_tools_only_when_they_are_used():
    program = """
import sys, numpy as np, fastrel.cli
fastrel.cli.main(["demo", "--n-resamples", "0"], standalone_mode=False)
assert "scipy.special" in sys.modules and "numpy.f2py.rules" not in sys.modules
from numpy.testing import assert_allclose
assert np.testing.assert_allclose is assert_allclose and np.f2py.get_include()
"""
    subprocess.run([sys.executable, "-c", program], check=True, stdout=subprocess.DEVNULL)


def test_missing_codes_can_be_given_for_one_column(tmp_path):
    frame = pd.DataFrame(one_factor(60, 3, likert=True), columns=["a", "b", "c"])
    frame.to_csv(tmp_path / "data.csv", index=False)
    printed = json.loads(command("alpha", tmp_path / "data.csv", "--na", "a=3", "--json").stdout)
    assert printed["n_complete"] == (frame["a"] != 3).sum() < 60
    assert printed["estimate"] == pytest.approx(fr.alpha(frame, na={"a": [3]}).estimate)


def test_a_study_does_not_overwrite_its_covariance_matrix(tmp_path):
    path = tmp_path / "cov.csv"
    pd.DataFrame(one_factor(60, 4), columns=list("abcd")).cov().to_csv(path, index=False)
    before = path.read_bytes()
    design = ["--model", "covariance", "--vary", f"covariance={path}", "--estimators", "alpha"]
    assert "would overwrite an input" in command("study", *design, "--n-samples", 5, "--csv", path).stderr
    assert path.read_bytes() == before
