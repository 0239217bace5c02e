"""Data, plain reference computations and ways to read a result, for several test files."""

import json
import os
import re
import shlex
import subprocess
import sys
import tracemalloc
from contextlib import contextmanager, suppress
from functools import cache
from itertools import combinations
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import fastrel as fr
from fastrel._compute.draws import resample_weights
from fastrel._compute.sample import Sample
from fastrel._compute.settings import Settings

ROOT = Path(__file__).parent.parent
REAL_DATA = Path(os.environ.get("FASTREL_REAL_DATA", ROOT.parent / "shared"))
BY_WAVE = {"person": "person", "wave": "wave"}


def real_file(name, folder="data"):
    """Find a real data set or an R result. These cannot be redistributed, so a test skips without them."""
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


def alpha_of(cov):
    return len(cov) / (len(cov) - 1) * (1 - np.trace(cov) / cov.sum())


def plain_alpha(scores):
    return alpha_of(pd.DataFrame(scores).cov().to_numpy())


@cache
def all_splits(n_items):
    """Return every split into equal halves, with 1 for an item of the first half: (splits, items)."""
    halves = [half for half in combinations(range(n_items), (n_items + 1) // 2) if n_items % 2 or 0 in half]
    first = np.zeros((len(halves), n_items))
    np.put_along_axis(first, np.array(halves), 1, axis=1)
    return first


def resample_counts(n_people, n_resamples, *, rng=0, design=None):
    """Return each person's weight in the resamples that a call with this seed draws: (resamples, people)."""
    return resample_weights(Sample(np.zeros((n_people, 1)), design=design), range(n_resamples), Settings(rng))


def scipy_bootstrap(scores, statistic, resamples, **options):
    """Return what SciPy's bootstrap makes of a statistic whose resamples have been drawn already."""
    return stats.bootstrap(
        (np.arange(len(scores)),),
        lambda people: statistic(scores[people]),
        n_resamples=0,
        bootstrap_result=SimpleNamespace(bootstrap_distribution=np.asarray(resamples)),
        **options,
    )


def note_codes(result):
    return {note.code for note in result.notes}


def notes_text(result):
    """Join the notes of a result, or of a table that was read or scored."""
    return " ".join(result.attrs["notes"] if isinstance(result, pd.DataFrame) else result.notes)


def notes_of(result, code):
    return [note for note in result.notes if note.code == code]


def warnings_of(result, code=None):
    """Return the serious notes, or only those of them that have this code."""
    return [note for note in result.notes if note.serious and code in (None, note.code)]


def unwrapped(shown):
    """Return what prints, as one line, so that a phrase is found wherever the lines break."""
    return " ".join(str(shown).split())


def refusal(call, data, **options):
    with pytest.raises(fr.InputError) as caught:
        call(data, **options)
    return caught.value


def peak_bytes(call, data, **options):
    """Return the most memory that the call held at once, and its result."""
    tracemalloc.start()
    try:
        result = call(data, **options)
        return tracemalloc.get_traced_memory()[1], result
    finally:
        tracemalloc.stop()


@contextmanager
def in_blocks(n_cells=2000, n_bytes=8000):
    """Treat every table as too large to hold or to copy, and read it in blocks of these sizes."""
    sizes = {
        "_read.blocks.LARGE_BYTES": 0,
        "_read.blocks.BLOCK_CELLS": n_cells,
        "_read.blocks.HEAD_ROWS": 100,
        "_read.contents.KEPT_BYTES": 200,
        "_read.delimited.BLOCK_BYTES": n_bytes,
        "_table.rows.COPY_UP_TO_CELLS": 0,
        "_table.source.COPY_UP_TO_CELLS": 0,
    }
    with pytest.MonkeyPatch.context() as patch:
        for name, size in sizes.items():
            patch.setattr(f"fastrel.{name}", size)
        yield


def run_python(*arguments, **environment):
    """Run Python in a process of its own, which must succeed, and return what it prints."""
    done = subprocess.run(
        [sys.executable, *arguments],
        env=os.environ | {"PYTHONIOENCODING": "utf-8"} | environment,
        capture_output=True,
        encoding="utf-8",
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def command(*arguments, stdin=None):
    """Run the command line in this process. The result has `exit_code`, `stdout` and `stderr`."""
    # The GPU tests import this file on machines that have no click.
    from click.testing import CliRunner

    from fastrel.cli import main

    return CliRunner().invoke(main, list(map(str, arguments)), input=stdin, catch_exceptions=False)


def command_json(*arguments, stdin=None):
    """Run a command with --json, which must succeed, and parse what it prints."""
    done = command(*arguments, "--json", stdin=stdin)
    assert done.exit_code == 0, done.stderr
    return json.loads(done.stdout)


def symlink(link, target):
    """Make a symbolic link or skip the test: Windows lets only some users, and Wine only pretends to."""
    with suppress(OSError):
        Path(link).symlink_to(target)
    if not Path(link).is_symlink():
        pytest.skip("needs symbolic links")
    return link


def shell_words(line):
    """Split a printed command as this platform's shell would."""
    if sys.platform != "win32":
        return shlex.split(line)
    words = re.findall(r'"((?:[^"]|"")*)"|(\S+)', line)
    return [bare or quoted.replace('""', '"') for quoted, bare in words]


def advice(message, flag=r"--[\w-]+", which=0):
    """Return the flags that a message of the command line says to pass, as a shell would split them."""
    word = r"""(?:'[^']*'|(?:"[^"]*")+|[^\s']*[^\s'.,;])"""
    return shell_words(re.findall(rf"(?:[Pp]ass|\bor) ({flag} {word}(?: {flag} {word})*)", message)[which])


def slow(*values):
    """Mark one case of a parametrized test as slow."""
    return pytest.param(*values, marks=pytest.mark.slow)
