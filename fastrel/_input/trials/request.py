"""The options of `fastrel.task`, checked before any data are read."""

import re
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from fastrel._engine.intervals import BOOTSTRAP_METHODS, DEFAULT_METHOD, JACKKNIFE_METHODS
from fastrel._engine.limits import refuse_above
from fastrel._input.names import as_list
from fastrel._input.options import Options, one_of, proportion, whole_number
from fastrel._messages import InputError, option

MAX_TRIAL_SPLITS = 1_000_000
MAX_PARTS = 1_000
ERROR_PENALTY = 600
RULES = (
    "random", "exact", "odd-even", "first-second", "by-stimulus", "by-trial", "by-trial-number",
    "equivalence", "master-plan",
)  # fmt: skip
RULES_WITH_OWN_PARTS = ("by-stimulus", "by-trial", "by-trial-number", "column")
_NUMBERED_RULE = re.compile(r"(by)-([1-9]\d{0,8})s?|(master-plan)-(\d{1,9})")


@dataclass(frozen=True)
class Split:
    """`rule` is one of RULES, "by" or "column". `step` is the length of a run, or the rotation."""

    name: str
    rule: str
    n_parts: int = 2
    step: int = 1

    @property
    def counts_valid_trials(self) -> bool:
        """Whether parts are formed after invalid trials are dropped. Green's are formed before."""
        return self.rule in ("random", "exact", "odd-even", "first-second")


@dataclass(frozen=True, kw_only=True)
class Request:
    """Names of columns are as typed; they are resolved against the data."""

    person: Any
    value: Any
    contrast: dict[Hashable, list[Any]]
    correct: Any
    stat: str | Callable[..., Any]
    splits: list[Split]
    n_splits: int
    order: Any
    stratify: Any
    stimulus: Any
    slope: Any
    blocks: Any
    limits: tuple[float | None, float | None]
    trim_sd: float | None
    min_valid: float | None
    exclude: list[Any]
    error_penalty: float | None
    exclude_fast: bool
    target: float
    method: str

    @property
    def dscore(self) -> bool:
        return self.stat == "dscore"


def parse_request(options: Options, *, split: Any, parts: Any, **given: Any) -> Request:
    stat = given["stat"]
    checked: dict[str, Any] = {
        "contrast": _contrast(given["contrast"]),
        "stat": stat if callable(stat) else one_of("stat", stat, ("mean", "median", "dscore")),
        "splits": _splits(split, parts),
        "n_splits": whole_number("n_splits", given["n_splits"], 1),
        "limits": _limits(given["limits"]),
        "trim_sd": _positive("trim_sd", given["trim_sd"]),
        "min_valid": _min_valid(given["min_valid"]),
        "exclude": as_list(given["exclude"]),
        "error_penalty": _penalty(given["error_penalty"]),
        "target": proportion("target", given["target"]),
        "method": _method(given["method"], options),
    }
    request = Request(**given | checked)
    refuse_above(request.n_splits, MAX_TRIAL_SPLITS, "random splits", f"Lower {option('n_splits')}.")
    _check_score(request)
    _check_splits(request, options)
    return request


def _contrast(given: Any) -> dict[Hashable, list[Any]]:
    if given is None:
        return {}
    if not isinstance(given, Mapping) or any(
        isinstance(levels, set) or len(as_list(levels)) != 2 for levels in given.values()
    ):
        example = option("contrast", {"condition": ("incongruent", "congruent")})
        raise InputError(f"A contrast names two levels of each column, as in {example}, not {given!r}.")
    return {column: as_list(levels) for column, levels in given.items()}


def _splits(names: Any, parts: Any) -> list[Split]:
    sizes = [whole_number("parts", each, 2) for each in as_list(parts)]
    splits = [_split(str(name), size) for size in sizes for name in as_list(names)]
    if not splits:
        raise InputError(f"{option('split')} and {option('parts')} each need at least one value.")
    refuse_above(max(each.n_parts for each in splits), MAX_PARTS, "parts", f"Lower {option('parts')}.")
    return list(dict.fromkeys(splits))


def _split(name: str, n_parts: int) -> Split:
    """A name may end in its own number of parts, as "by-2/3" does."""
    rule, _, own_parts = name.casefold().replace("_", "-").partition("/")
    numbered = _NUMBERED_RULE.fullmatch(rule)
    if rule not in RULES and not numbered:
        return Split(name, "column")
    if own_parts:
        if rule in RULES_WITH_OWN_PARTS:
            raise InputError(f"{option('split', rule)} takes its number of parts from the data.")
        n_parts = whole_number("parts", int(own_parts) if own_parts.isdecimal() else own_parts, 2)
    if numbered:
        kind, step = filter(None, numbered.groups())
        return Split(rule, kind, n_parts, int(step))
    return Split(rule, rule) if rule in (*RULES_WITH_OWN_PARTS, "exact") else Split(rule, rule, n_parts)


def _limits(given: Any) -> tuple[float | None, float | None]:
    ends = [None, None] if given is None else as_list(given)
    if len(ends) == 2 and all(end is None or isinstance(end, Real) for end in ends):
        low, high = ends
        if (-np.inf if low is None else low) < (np.inf if high is None else high):
            return low, high
    raise InputError(
        f"{option('limits')} is the lowest and the highest value to keep, as in "
        f"{option('limits', (200, 3000))} or {option('limits', (None, 3000))}, not {given!r}."
    )


def _positive(name: str, value: Any) -> float | None:
    if value is not None and not (isinstance(value, Real) and 0 < float(value) < np.inf):
        raise InputError(f"{option(name)} must be a positive number, not {value!r}.")
    return value if value is None else float(value)


def _penalty(value: Any) -> float | None:
    if str(value).casefold() == "none":  # as the command line spells it, too
        return None
    if isinstance(value, Real) and 0 < float(value) < 10:
        raise InputError(
            f"{option('error_penalty')} is in milliseconds even for times in seconds: 600, not 0.6."
        )
    return 0.0 if value == 0 else _positive("error_penalty", value)


def _min_valid(value: Any) -> float | None:
    if value is None or value == 0:
        return None
    return 1.0 if value == 1 else proportion("min_valid", value)


def _method(given: Any, options: Options) -> str:
    allowed = (*JACKKNIFE_METHODS, "studentized", *BOOTSTRAP_METHODS)
    method = DEFAULT_METHOD if given is None else one_of("method", given, allowed)
    if method not in JACKKNIFE_METHODS and not options.settings.n_resamples:
        raise InputError(f"{option('method', method)} needs resamples, but {option('n_resamples')} is 0.")
    if method == "studentized" and options.design:
        raise InputError(
            f"{option('method', method)} cannot use a survey design. "
            f"Use the default or {option('method', 'bca')}."
        )
    return method


def _check_score(request: Request) -> None:
    dscore = option("stat", "dscore")
    if request.value is None and request.correct is None:
        raise InputError(
            f"Name the column to score with {option('value')}, or {option('correct')} alone for accuracy."
        )
    if not request.dscore:
        if request.error_penalty != ERROR_PENALTY or not request.exclude_fast:
            raise InputError(f"{option('error_penalty')} and {option('exclude_fast')} belong to {dscore}.")
    elif len(request.contrast) != 1 or request.blocks is None or request.value is None:
        raise InputError(
            f"{dscore} needs {option('value')} (the times), one {option('contrast')} (incompatible, then "
            f"compatible) and {option('blocks')} (the column that tells practice blocks from test blocks)."
        )
    elif request.slope is not None:
        raise InputError(f"{dscore} cannot be combined with {option('slope')}.")
    elif request.correct is None and request.error_penalty is not None:
        raise InputError(
            f"{dscore} needs {option('correct')} to penalise errors. If the times already include the time "
            f"taken to correct an error, pass {option('error_penalty', None)}."
        )


def _check_splits(request: Request, options: Options) -> None:
    rules = {split.rule for split in request.splits}
    if "exact" in rules and request.stat != "mean":
        raise InputError(
            f"{option('split', 'exact')} is for means, their contrasts and their slopes. "
            f"Use {option('split', 'random')} for this score."
        )
    if "random" in rules and callable(request.stat) and options.settings.device == "gpu":
        raise InputError(f"A function of your own runs on the CPU. Leave out {option('device', 'gpu')}.")
    for rule in sorted(rules & {"by-stimulus", "equivalence", "master-plan"}):
        if request.stimulus is None and (request.stratify is None or rule == "by-stimulus"):
            needed = "stratify" if rule == "master-plan" else "stimulus"
            raise InputError(f"{option('split', rule)} needs {option(needed)}.")
    if request.stratify is not None and not rules & {"random", "exact", "master-plan", "equivalence"}:
        raise InputError(
            f"{option('stratify')} applies to random, exact, equivalence and master-plan splits."
        )
    if request.blocks is not None and not request.dscore and "equivalence" not in rules:
        raise InputError(
            f"{option('blocks')} applies to {option('stat', 'dscore')} and {option('split', 'equivalence')}. "
            f"To balance random splits over blocks, use {option('stratify')}."
        )
