"""Every call at a small, a usual and a tenfold size, and every command, beside the quickest peer.

Nothing is tuned to these sizes. The usual and tenfold inputs have gaps. A call of over 50 ms must match a
peer that does the same work. Where the peer does less, its name says so and there is no target.
"""

import base64
import io
import re
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from typing import Any
from urllib.request import urlopen

import numpy as np
import pandas as pd

import fastrel as fr
from benchmarks.cases import panel, scale, task
from benchmarks.harness import Job, best_of, case, once, python, r_seconds, saved

Call = Callable[[], object]
Frame = pd.DataFrame
GAPS = 0.03


@dataclass(frozen=True)
class Inputs:
    """`make` takes the people, the items (or raters, or trials) and the share of gaps."""

    make: Callable[[int, int, float], Frame]
    small: tuple[int, int] = (83, 7)
    usual: tuple[int, int] = (1370, 23)


@dataclass(frozen=True)
class Peer:
    """`loads` is what a script would import. "R:" marks a package of R's."""

    name: str
    loads: str
    seconds: Callable[[Frame], float]
    same_work: bool = False


@dataclass(frozen=True)
class Row:
    """`prepare` returns the call to time. In `command`, {} stands for the usual input as a CSV file."""

    name: str
    inputs: Inputs
    prepare: Callable[[Frame], Call]
    peer: Peer
    command: str = ""


def _answers(n_people: int, n_items: int, missing: float) -> Frame:
    return scale.simulated(n_people, n_items, missing=missing)


def _sites(*shape: Any) -> Frame:
    return _answers(*shape).assign(site=lambda data: data.index % 3)


def _trials(n_people: int, n_trials: int, missing: float) -> Frame:
    return task.simulated(n_people, n_trials).sample(frac=1 - missing, random_state=0).sort_index()


def _panel(n_people: int, n_items: int, missing: float) -> Frame:
    model = {"responses": "likert", "missing": missing, "attrition": 4 * missing}
    return fr.simulate.panel(n_people, n_items, 4, **model).data


ANSWERS, SITES, SAMPLES = Inputs(_answers), Inputs(_sites), Inputs(_answers, (37, 7), (173, 13))
TRIALS, PANEL = Inputs(_trials, (19, 53), (137, 293)), Inputs(_panel, (183, 7), (1370, 11))
RATINGS = Inputs(lambda n, k, gaps: fr.simulate.ratings(n, n_raters=k, missing=4 * gaps), (29, 3), (370, 7))
CODES = Inputs(
    lambda n, k, gaps: fr.simulate.codes(n, n_raters=k, n_categories=6, missing=4 * gaps), (59, 2), (1370, 7)
)
RETEST = Inputs(lambda n, k, gaps: fr.simulate.retest(n, n_items=k, responses="skewed", missing=gaps))
DIARY = Inputs(
    lambda n, k, gaps: fr.simulate.diary(n, n_items=k, n_waves=19, responses="skewed", missing=4 * gaps),
    (43, 3),
    (230, 7),
)


def _call(analysis: str, *arguments: object, **options: object) -> Callable[[Frame], Call]:
    return lambda data: lambda: getattr(fr, analysis)(data, *arguments, **options)


def _in_python(name: str, loads: str, run: Callable[[Any, Frame], object], same_work: bool = False) -> Peer:
    """`run` gets the module that it `loads`, and the data."""

    def seconds(data: Frame) -> float:
        return best_of(partial(run, import_module(loads), data), 0.3)

    return Peer(name, loads, seconds, same_work)


def _in_r(name: str, package: str, timed: str, shape: Callable[[Frame], Frame] = Frame.copy) -> Peer:
    """R runs `timed` twice, and the first run loads its code."""
    return Peer(name, f"R:{package}", lambda data: r_seconds(package, shape(data), timed, setup=timed))


def _covariances(data: Frame, n_resamples: int, *, jackknife: bool = False) -> np.ndarray:
    """Pairwise covariances of resamples, or of each sample less one person, as the upper triangle."""
    scores, rng = data.to_numpy(float), np.random.default_rng(0)
    seen, filled, (i, j) = ~np.isnan(scores), np.nan_to_num(scores), np.triu_indices(data.shape[1])
    a, b, has_a, has_b = filled[:, i], filled[:, j], seen[:, i], seen[:, j]
    features, n = np.hstack([a * b, a * has_b, b * has_a, has_a & has_b]), len(scores)
    sums = [
        np.array([np.bincount(rng.integers(n, size=n), minlength=n) for _ in range(250)], float) @ features
        for _ in range(n_resamples // 250)
    ]
    if jackknife:
        sums.append(features.sum(0) - features)
    products, first, second, together = np.split(np.vstack(sums), 4, axis=1)
    return (products - first * second / together) / (together - 1)


def _numpy_splits(data: Frame) -> float:
    """As many splits in as many resamples as fastrel takes, scaled up from one block of splits."""
    result, (i, j) = fr.split_halves(data), np.triu_indices(data.shape[1])
    n_splits = min(250, result.n_splits_resampled)
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (n_splits, data.shape[1]))
    cov, twice = _covariances(data, result.n_resamples), 2 - (i == j)
    shares = cov / (cov @ twice)[:, None]

    def split() -> object:
        values = shares @ (signs[:, i] * signs[:, j] * twice).T
        return values.min(1), values.max(1), values.sum(1), np.vecdot(values, values)

    resample = best_of(lambda: _covariances(data, result.n_resamples), 0.3)
    return resample + best_of(split, 0.3) * result.n_splits_resampled / n_splits


def _numpy_short_form(_: object, data: Frame) -> np.ndarray:
    """In each of 500 resamples, drop the item whose loss costs least until five are left."""
    n_items, (i, j) = data.shape[1], np.triu_indices(data.shape[1])
    cov, kept = np.empty((500, n_items, n_items)), np.ones((500, n_items))
    cov[:, i, j] = cov[:, j, i] = _covariances(data, 500)
    variances = cov.diagonal(0, 1, 2)
    for _ in range(n_items - 5):
        with_total = np.matvec(cov, kept)
        total = np.vecdot(with_total, kept)[:, None] - 2 * with_total + variances
        share = (np.vecdot(variances, kept)[:, None] - variances) / total
        kept[np.arange(500), np.where(kept, share, np.inf).argmin(1)] = 0
    return kept


def _mean_correlation(moments: Any) -> np.ndarray:
    n_items = len(moments.items)
    return (moments.corr.sum((-2, -1)) - n_items) / (n_items * (n_items - 1))


def _numpy_bca(special: Any, data: Frame) -> np.ndarray:
    cov, (i, j) = _covariances(data, 2000, jackknife=True), np.triu_indices(data.shape[1])
    sd = np.sqrt(cov[:, i == j])
    drawn, left_out = np.split((cov / sd[:, i] / sd[:, j])[:, i != j].mean(1), [2000])
    influence, bias = left_out.mean() - left_out, special.ndtri((drawn < left_out.mean()).mean())
    z, skew = bias + np.array([-1.96, 1.96]), (influence**3).sum() / 6 / (influence**2).sum() ** 1.5
    return np.quantile(drawn, special.ndtr(bias + z / (1 - skew * z)))


def _numpy_answers(shape: tuple[int, ...], missing: float) -> np.ndarray:
    rng = np.random.default_rng(0)
    latent = 0.6 * rng.standard_normal((*shape[:-1], 1)) + 0.8 * rng.standard_normal(shape)
    answers = 1.0 + sum(latent > threshold for threshold in (-1.5, -0.5, 0.5, 1.5))
    return np.where(rng.random(shape) < missing, np.nan, answers) if missing else answers


def _numpy_study(data: Frame) -> float:
    """Pairwise alpha and Feldt's interval, scaled up from 50 samples to 1,000."""
    from scipy.special import fdtri

    def run() -> np.ndarray:
        (n, k), answers = data.shape, _numpy_answers((50, *data.shape), _gaps(data))
        seen, filled = 1.0 - np.isnan(answers), np.nan_to_num(answers)
        together, sums = seen.mT @ seen, filled.mT @ seen
        cov = (filled.mT @ filled - sums * sums.mT / together) / (together - 1)
        alphas = k / (k - 1) * (1 - np.trace(cov, 0, 1, 2) / cov.sum((1, 2)))
        return 1 - np.outer(1 - alphas, fdtri(n - 1, (n - 1) * (k - 1), [0.975, 0.025]))

    return 20 * best_of(run, 0.3)


def _gaps(data: Frame) -> float:
    return GAPS if data.isna().any(axis=None) else 0.0


def _study(data: Frame) -> Call:
    design = {"n_people": len(data), "n_items": data.shape[1], "vary": {"missing": _gaps(data)}}
    return lambda: fr.study(estimators="feldt", responses="likert", **design)


def _total(data: Frame) -> pd.Series:
    items = data.filter(like="Q")
    return items.mean(axis=1).where(items.count(axis=1) >= items.shape[1] / 2)


def _halves(data: Frame) -> tuple[Frame, Frame]:
    return data.iloc[:, ::2], data.iloc[:, 1::2]


def _of_two_scales(analysis: str) -> Callable[[Frame], Call]:
    def prepare(data: Frame) -> Call:
        results = [fr.scale(half.reset_index(names="id"), person="id") for half in _halves(data)]
        return lambda: getattr(fr, analysis)(*results)

    return prepare


def _pearson(stats: Any, data: Frame) -> object:
    return stats.pearsonr(*(half.mean(axis=1) for half in _halves(data))).confidence_interval()


def _page(figures: Any, data: Frame) -> str:
    """A report's item figure, at its size and resolution, and two tables."""
    figure = figures.Figure((7.5, 1.5 + 0.24 * data.shape[1]), layout="constrained")
    ax, picture, table = figure.subplots(), io.BytesIO(), data.iloc[:3].T
    ax.barh(table.index, table[0], label="item-rest correlation")
    ax.plot(table[1], table.index, "o", label="standardized loading")
    ax.plot(table[2], table.index, "D", label="alpha if dropped")
    ax.axvline(1, label="alpha")
    ax.set_title("Items")
    figure.legend(loc="outside lower center", ncols=2)
    figure.savefig(picture, dpi=150)
    return base64.b64encode(picture.getvalue()).decode() + table.to_html() + table.to_html()


def _long(ratings: Frame) -> Frame:
    return ratings.reset_index(names="person").melt("person", var_name="rater").dropna()


def _retest(pingouin: Any, data: Frame) -> object:
    """Alpha at each wave, and the totals' ICCs."""
    alphas = data.filter(like="Q").groupby(data["wave"]).apply(pingouin.cronbach_alpha)
    return alphas, pingouin.intraclass_corr(
        data.assign(total=_total(data)), "person", "wave", "total", nan_policy="omit"
    )


_FACTOR = "paste('f =~', paste(names(x)[-(1:2)], collapse = ' + '))"
_TWO_LEVELS = (
    f"sem(paste('level:', 1:2, '\\n', {_FACTOR}, collapse = '\\n'), x, cluster = 'person', std.lv = TRUE, "
    f"{scale.POINT_ONLY}, baseline = FALSE)"
)
_LONG = "{} --person person --wave wave"
_PINGOUIN = _in_python("pingouin", "pingouin", lambda peer, data: peer.cronbach_alpha(data), True)
_SPLITS = Peer("NumPy, no quantiles or jackknife", "numpy", _numpy_splits)

ROWS = [
    Row("alpha", ANSWERS, _call("alpha"), _PINGOUIN, "alpha {}"),
    Row(
        "scale",
        ANSWERS,
        _call("scale"),
        Peer(scale.PSYCH_AND_LAVAAN, "R:psych,lavaan", scale.point_estimates),
        "scale {}",
    ),
    Row("split_halves", ANSWERS, _call("split_halves"), _SPLITS, "splits {}"),
    Row(
        "best_split",
        ANSWERS,
        _call("best_split"),
        _in_r("psych, sampled, no interval", "psych", "splitHalf(x, covar = TRUE, check.keys = FALSE)"),
        "best {}",
    ),
    Row(
        "shorten",
        ANSWERS,
        _call("shorten", n_items=5),
        _in_python("greedy NumPy, no proof or interval", "numpy", _numpy_short_form),
        "shorten {} --n-items 5",
    ),
    Row(
        "score",
        ANSWERS,
        _call("score"),
        _in_python("pandas", "pandas", lambda _, data: _total(data), True),
        "score {}",
    ),
    Row(
        "compare_alphas",
        SITES,
        _call("compare_alphas", by="site"),
        _in_python(
            "pingouin per group, no interval for a difference",
            "pingouin",
            lambda peer, data: data.groupby("site").apply(peer.cronbach_alpha, include_groups=False),
        ),
        "compare {} --by site",
    ),
    Row(
        "compare_reliabilities",
        ANSWERS,
        _of_two_scales("compare_reliabilities"),
        _in_python("SciPy's r for Feldt's test, no interval for the difference", "scipy.stats", _pearson),
    ),
    Row(
        "correlate",
        ANSWERS,
        _of_two_scales("correlate"),
        _in_python("SciPy, no interval for the corrected r", "scipy.stats", _pearson),
    ),
    Row(
        "plan",
        ANSWERS,
        _call("plan", width=0.03),
        Peer("pingouin's alpha for Bonett's formula, normal items only", "pingouin", _PINGOUIN.seconds),
        "plan {} --width 0.03",
    ),
    Row(
        "bootstrap",
        ANSWERS,
        _call("bootstrap", _mean_correlation),
        _in_python("NumPy", "scipy.special", _numpy_bca, True),
    ),
    Row(
        "retest",
        RETEST,
        _call("retest", **panel.LONG),
        _in_python("pingouin's ICC and alphas", "pingouin", _retest, True),
        f"retest {_LONG}",
    ),
    Row(
        "icc",
        RATINGS,
        _call("icc"),
        _in_r("lme4, no interval", "lme4", "lmer(value ~ (1 | person) + (1 | rater), x)", _long),
        "icc {}",
    ),
    Row(
        "icc without gaps",
        Inputs(lambda n, k, _: _long(RATINGS.make(n, k, 0)), RATINGS.small, RATINGS.usual),
        _call("icc", person="person", rater="rater", value="value"),
        _in_python("pingouin", "pingouin", lambda peer, data: peer.intraclass_corr(data, *data), True),
    ),
    Row(
        "agreement",
        CODES,
        _call("agreement"),
        _in_python(
            "krippendorff, alpha alone, no interval",
            "krippendorff",
            lambda peer, data: peer.alpha(data.to_numpy().T, level_of_measurement="nominal"),
        ),
        "agreement {}",
    ),
    Row(
        "multilevel",
        DIARY,
        _call("multilevel", **panel.LONG),
        _in_r("lavaan, no interval", "lavaan", _TWO_LEVELS),
        f"multilevel {_LONG}",
    ),
    Row(
        "task",
        TRIALS,
        _call("task", **task.STROOP),
        Peer(f"{task.NUMPY}, no interval", "numpy", partial(task.numpy_seconds, stat=np.mean, n_people=19)),
        "task {} --person person --value rt --correct correct --contrast condition=incongruent,congruent",
    ),
    Row(
        "panel",
        PANEL,
        _call("panel", **panel.LONG),
        Peer("lavaan", "R:lavaan", panel.lavaan_seconds, True),
        f"panel {_LONG}",
    ),
    Row(
        "study",
        SAMPLES,
        _study,
        Peer("NumPy", "scipy.special", _numpy_study, True),
        f"study --estimators feldt --responses likert --n-people 173 --n-items 13 --vary missing={GAPS}",
    ),
    Row(
        "simulate",
        ANSWERS,
        lambda data: partial(_answers, *data.shape, _gaps(data)),
        _in_python("NumPy, no true values", "numpy", lambda _, data: _numpy_answers(data.shape, GAPS)),
    ),
    Row(
        "report",
        ANSWERS,
        lambda data: partial(fr.report, fr.scale(data)),
        _in_python("Matplotlib and pandas", "matplotlib.figure", _page, True),
    ),
    Row(
        "read",
        ANSWERS,
        lambda data: partial(fr.read, saved(data)),
        Peer("pandas", "pandas", lambda data: best_of(partial(pd.read_csv, saved(data)), 0.3), True),
    ),
]


def _beside(peer: Peer, run: Call, name: str, seconds: Callable[[], float]) -> Job:
    return Job(run, name, seconds, 1 if peer.same_work else None, quick_enough=0.05, repeat_for=0.9)


def _in_process(row: Row, *shape: Any) -> Job:
    data = row.inputs.make(*shape)
    return _beside(row.peer, row.prepare(data), row.peer.name, partial(row.peer.seconds, data))


def _command(row: Row) -> Job:
    """The script's time is that of a process that loads the peer and reads the file, plus the peer's work."""
    data, peer = row.inputs.make(*row.inputs.usual, GAPS), row.peer
    path = saved(data)

    def seconds() -> float:
        work = peer.seconds(data)
        if not peer.loads.startswith("R:"):
            reading = f", pandas; pandas.read_csv({str(path)!r})" if "{}" in row.command else ""
            return work + best_of(python("-c", f"import {peer.loads}{reading}"), 0.6)
        loads = "".join(f"library({package}); " for package in peer.loads[2:].split(","))
        line = ["Rscript", "-e", f"{loads}x <- read.csv(commandArgs(TRUE))", path]
        return work + once(lambda: subprocess.run(line, check=True, capture_output=True))

    words = [word.format(path) for word in row.command.split()]
    return _beside(peer, python("-m", "fastrel", *words), f"a script: {peer.name}", seconds)


for _row in ROWS:
    _n_people, _width = _row.inputs.usual
    for _size, _shape in {
        "small": (*_row.inputs.small, 0.0),
        "usual": (_n_people, _width, GAPS),
        "tenfold": (10 * _n_people, _width, GAPS),
    }.items():
        case(f"breadth: {_row.name}, {_size}, {_shape[0]:,} x {_shape[1]}")(
            partial(_in_process, _row, *_shape)
        )
    if _row.command:
        case(f"breadth: command {_row.command.split()[0]}, {_n_people:,} x {_width}")(partial(_command, _row))

case("breadth: prophecy")(lambda: Job(lambda: fr.prophecy(0.63, 7, target=0.85)))
case("breadth: command prophecy")(lambda: Job(python("-m", "fastrel", "prophecy", 0.63, 7, "--target", 0.85)))
case("breadth: command demo")(lambda: Job(python("-m", "fastrel", "demo")))


@case("breadth: command app, until its page is served")
def _app() -> Job:
    line = [
        sys.executable,
        "-u",
        "-m",
        "fastrel",
        "app",
        saved(_answers(*ANSWERS.usual, GAPS)),
        "--no-browser",
    ]

    def serve() -> None:
        with subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as server:
            try:
                address = next(
                    found[0] for text in server.stdout if (found := re.search(r"http://\S+", text))
                )
                urlopen(address, timeout=30).read()
            finally:
                server.terminate()

    return Job(serve)
