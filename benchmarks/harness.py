"""What a benchmark case is, and the ways to time a peer."""

import io
import os
import pickle
import shutil
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import pandas as pd

import fastrel as fr

CASES: dict[str, Callable[[], "Job"]] = {}
_ROOT, _RELEASE = Path(__file__).parents[1], "140a1af"
_REPEATED_CALL = """
import pickle, sys, timeit
sys.path.insert(0, sys.argv[1])
import fastrel
call, data, options = pickle.load(open(sys.argv[2], "rb"))
print(min(timeit.repeat(lambda: getattr(fastrel, call)(data, **options), number=1, repeat=int(sys.argv[3]))))
"""


class Unavailable(Exception):
    """The case's peer, data or device is not on this machine."""


@dataclass(frozen=True)
class Job:
    """A whole public call. `peer_seconds` times the peer on the same work, scaled up if it ran a part.

    The targets: at least `ratio` times the peer's rate, warm; at most `seconds`, warm; at most `peak_mb`;
    and at least `first_ratio` times the peer's rate on the first call in a new process. `ratio` is no target
    for a warm call of under `quick_enough` seconds. The warm time is the best within `repeat_for` seconds.
    """

    run: Callable[[], object]
    peer: str = ""
    peer_seconds: Callable[[], float] | None = None
    ratio: float | None = None
    seconds: float | None = None
    peak_mb: float | None = None
    first_ratio: float | None = None
    quick_enough: float = 0
    repeat_for: float = 2


def case(name: str) -> Callable[[Callable[[], Job]], Callable[[], Job]]:
    """Register a function that prepares the data and returns a Job. Names read `analysis: what`."""

    def register(prepare: Callable[[], Job]) -> Callable[[], Job]:
        CASES[name] = prepare
        return prepare

    return register


def once(run: Callable[[], object]) -> float:
    start = time.perf_counter()
    run()
    return time.perf_counter() - start


def best_of(run: Callable[[], object], seconds: float = 2) -> float:
    """The quickest of as many runs as start within these seconds, up to 200."""
    times = [once(run)]
    while sum(times) < seconds and len(times) < 200:
        times.append(once(run))
    return min(times)


@cache
def scratch() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="fastrel-benchmark-")


def saved(frame: pd.DataFrame, name: str = "data.csv") -> Path:
    path = Path(scratch().name) / name
    frame.to_csv(path, index=False)
    return path


def python(*arguments: object) -> Callable[[], object]:
    """A whole Python process. `python("-m", "fastrel", ...)` is the command line."""
    environment = os.environ | {"XDG_CACHE_HOME": scratch().name}  # so that the first run compiles
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode, as the peers do
    line = [sys.executable, *map(str, arguments)]
    return lambda: subprocess.run(line, check=True, stdout=subprocess.DEVNULL, env=environment)


def beside_release(
    call: str, data: pd.DataFrame, ratio: float, *, first: bool = False, **options: object
) -> Job:
    """A public call beside the same call in release 0.2.0: warm, or the `first` in a new process."""
    path, release = Path(scratch().name) / "job.pickle", Path(scratch().name) / "release"
    path.write_bytes(pickle.dumps((call, data, options)))
    archive = subprocess.run(["git", "archive", _RELEASE, "fastrel"], cwd=_ROOT, capture_output=True)
    if archive.returncode:
        raise Unavailable("needs the git history")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(release, filter="data")

    def peer_seconds() -> float:
        if first:
            return best_of(python("-c", _REPEATED_CALL, release, path, 1), 5)
        line = [sys.executable, "-c", _REPEATED_CALL, release, path, "3"]
        return float(subprocess.run(line, check=True, capture_output=True).stdout)

    run = (
        python("-c", _REPEATED_CALL, _ROOT, path, 1) if first else partial(getattr(fr, call), data, **options)
    )
    return Job(run, "release 0.2.0", peer_seconds, ratio, repeat_for=5)


def pingouin_script(path: Path) -> tuple[str, Callable[[], float]]:
    """The peer of a command on a small file: a whole process that reads it and calls pingouin."""
    script = "import sys, pandas, pingouin; print(pingouin.cronbach_alpha(pandas.read_csv(sys.argv[1])))"
    return "pingouin script", lambda: best_of(python("-c", script, path))


def r_seconds(package: str, data: pd.DataFrame, timed: str, setup: str = "") -> float:
    """Seconds that R takes for `timed`, with the package loaded, `data` read as `x` and `setup` run."""
    if not shutil.which("Rscript"):
        raise Unavailable("needs R")
    script = (
        f"if (!suppressMessages(require({package}))) quit(status = 3)\n"
        f"x <- read.csv(commandArgs(TRUE)[1])\n{setup}\n"
        f"seconds <- system.time(suppressWarnings({{ {timed} }}))[['elapsed']]\ncat('\\n', seconds)"
    )
    path = Path(scratch().name) / "peer.R"
    path.write_text(script)
    done = subprocess.run(["Rscript", path, saved(data, "peer.csv")], capture_output=True, text=True)
    if done.returncode == 3:
        raise Unavailable(f"needs R's {package}")
    if done.returncode:
        raise RuntimeError(done.stderr)
    return float(done.stdout.split()[-1])


def real_file(name: str) -> Path:
    """One of the real data sets that docs/contributing.md lists."""
    root = os.environ.get("FASTREL_REAL_DATA", Path(__file__).parents[2] / "shared")
    if not (path := Path(root) / "data" / name).exists():
        raise Unavailable(f"needs {name}")
    return path
