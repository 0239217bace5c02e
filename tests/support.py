"""Data and plain reference computations that several test files use."""

import json
import os
import re
import shlex
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from fastrel.cli import main

ROOT = Path(__file__).parent.parent
REAL_DATA = Path(os.environ.get("FASTREL_REAL_DATA", ROOT.parent / "shared"))


def real_file(name, folder="data"):
    """A real data set or an R result. These cannot be redistributed, so the test skips without them."""
    path = REAL_DATA / folder / name
    if not path.exists():
        if "FASTREL_REAL_DATA" in os.environ:
            pytest.fail(f"{folder}/{name} is not under FASTREL_REAL_DATA")
        pytest.skip(f"needs the real data file {name}; set FASTREL_REAL_DATA")
    return path


@cache
def r_values():
    return json.loads(real_file("reference.json").read_text("utf-8"))


@cache
def keys():
    return json.loads(real_file("keys.json").read_text("utf-8"))


def one_factor(n_people=200, n_items=8, *, seed=0, missing=0.0, likert=False):
    rng = np.random.default_rng(seed)
    scores = rng.normal(size=(n_people, 1)) * np.linspace(0.5, 1, n_items) + rng.normal(
        size=(n_people, n_items)
    )
    if likert:
        scores = np.clip(np.round(scores + 3), 1, 5)
    scores[rng.random(scores.shape) < missing] = np.nan
    return scores


def plain_alpha(scores):
    cov = pd.DataFrame(scores).cov().to_numpy()
    return len(cov) / (len(cov) - 1) * (1 - np.trace(cov) / cov.sum())


def command(*arguments, stdin=None):
    """Run the command line in this process: `.exit_code`, `.stdout`, `.stderr`."""
    return CliRunner().invoke(main, list(map(str, arguments)), input=stdin, catch_exceptions=False)


def symlink(link, target):
    """Windows lets only some users make one, and Wine only pretends to."""
    with suppress(OSError):
        Path(link).symlink_to(target)
    if not Path(link).is_symlink():
        pytest.skip("needs symbolic links")
    return link


def shell_words(line):
    """A printed command, split as this platform's shell would split it."""
    if sys.platform != "win32":
        return shlex.split(line)
    words = re.findall(r'"((?:[^"]|"")*)"|(\S+)', line)
    return [bare or quoted.replace('""', '"') for quoted, bare in words]


def advice(message, which=0):
    """The flags that a message of the command line says to pass, as a shell would split them."""
    word = r"""(?:'[^']*'|(?:"[^"]*")+|[^\s']*[^\s'.,;])"""
    return shell_words(re.findall(rf"pass (--[\w-]+ {word}(?: --[\w-]+ {word})*)", message)[which])
