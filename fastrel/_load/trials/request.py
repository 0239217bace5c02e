"""The options of `fastrel.task`, checked before any data are read."""

import math
import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product, starmap
from numbers import Real
from typing import Any, Literal, NamedTuple, TypeAlias, get_args

import numpy as np

from fastrel._compute.limits import refuse_above
from fastrel._flags import (
    COLUMN,
    COLUMNS,
    COUNT,
    COUNTS,
    NAMES,
    NUMBER,
    Flag,
    Texts,
    assignments,
    comma_list,
    split_list,
    words_or_numbers,
)
from fastrel._inference.intervals import DEFAULT_METHOD
from fastrel._messages import InputError, option
from fastrel._options import (
    AnswerOptions,
    Method,
    Names,
    Options,
    at_least,
    declare,
    one_of,
    positive,
    proportion,
    whole_number,
)
from fastrel._table.names import as_list

MAX_TRIAL_SPLITS = 1_000_000
MAX_PARTS = 1_000
MAX_SPECIFICATIONS = 2_000
ERROR_PENALTY = 600
RULES = (
    "random", "exact", "odd-even", "first-second", "by-stimulus", "by-trial", "by-trial-number",
    "equivalence", "master-plan",
)  # fmt: skip
RULES_WITH_OWN_PARTS = ("by-stimulus", "by-trial", "by-trial-number", "column")
_NUMBERED_RULE = re.compile(r"(by)-([1-9]\d{0,8})s?|(master-plan)-(\d{1,9})")


StatName: TypeAlias = Literal["mean", "median", "sd", "cv", "ies", "drift", "dprime", "ssrt", "dscore"]
Stat: TypeAlias = StatName | Callable[..., Any]
Range: TypeAlias = tuple[float | None, float | None]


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
class Reading:
    """What a score asks of the table."""

    keeps_errors: bool = False
    needs_error_times: bool = False
    keeps_blanks: bool = False  # trials without a value
    ignores_correct: bool = False  # so that errors count like any other trial
    pairs_blocks: bool = False  # each condition's first block is one cell, its second another, and so on
    needs_unit: bool = False  # whether times are in seconds or in milliseconds
    slowest_ms: float | None = None  # slower trials are dropped
    fast_ms: float | None = None  # people with over a tenth of their trials below this are left out


class Specification(NamedTuple):
    """One way to clean and score the trials."""

    stat: str | Callable[..., Any]
    limits: Range
    trim_sd: float | None
    trim_mad: float | None


def _stats(name: str, value: Any) -> list[Any]:
    return [
        each if callable(each) else one_of(name, each, get_args(StatName)) for each in _choices(name, value)
    ]


def _cutoffs(name: str, value: Any) -> list[float | None]:
    return [
        None if str(each).casefold() == "none" else positive(name, each) for each in _choices(name, value)
    ]


def _choices(name: str, value: Any) -> list[Any]:
    if not (choices := as_list(value)):
        raise InputError(f"{option(name)} needs at least one value.")
    return choices


def _contrast(name: str, given: Any) -> dict[Hashable, list[Any]]:
    if not isinstance(given, Mapping) or any(
        isinstance(levels, set) or len(as_list(levels)) != 2 for levels in given.values()
    ):
        column = next(iter(given)) if isinstance(given, Mapping) else "COLUMN"
        example = option(name, {column: ("FIRST", "SECOND")})
        raise InputError(
            f"A contrast names two levels of each column, as in {example}: the first less the second."
        )
    return {column: as_list(levels) for column, levels in given.items()}


def _signal(name: str, given: Any) -> Any:
    if not (isinstance(given, Mapping) and len(given) == 1):
        raise InputError(
            f"{option(name)} names one column and its label on signal trials, as in "
            f"{option(name, {'old': 1})}, not {given!r}."
        )
    return given


def _ranges(name: str, given: Any) -> list[Range]:
    several = any(
        isinstance(each, Sequence | np.ndarray) and not isinstance(each, str) for each in as_list(given)
    )
    return list(map(_range, given if several else [given]))


def _range(given: Any) -> Range:
    ends = [None, None] if given is None else as_list(given)
    if len(ends) == 2 and all(end is None or isinstance(end, Real) for end in ends):
        low, high = ends
        if (-np.inf if low is None else low) < (np.inf if high is None else high):
            return low, high
    raise InputError(
        f"{option('limits')} is the lowest and the highest value to keep, as in "
        f"{option('limits', (200, 3000))} or {option('limits', (None, 3000))}, not {given!r}."
    )


def _penalty(name: str, value: Any) -> float | None:
    if str(value).casefold() == "none":  # as the command line spells it, too
        return None
    if isinstance(value, Real) and 0 < float(value) < 10:
        raise InputError(f"{option(name)} is in milliseconds even for times in seconds: 600, not 0.6.")
    return 0.0 if value == 0 else positive(name, value)


def _share(name: str, value: Any) -> float:
    return float(value) if value in (0, 1) else proportion(name, value)


def _typed_limits(texts: Texts) -> Any:
    pairs = []
    for text in texts:
        try:
            ends = [None if each.casefold() in ("", "none") else float(each) for each in split_list(text)]
        except ValueError:
            raise ValueError(f"expected a number or none at each end, not {text!r}") from None
        pairs.append(None if ends == [None] else ends)
    return pairs if len(pairs) > 1 else pairs[0]


_CUTOFFS = Flag("NUMBERS", words_or_numbers, repeated=True)


def _typed_correct(text: str) -> Any:
    return assignments((text,)) if "=" in text else split_list(text) if "," in text else text


class Request(Options, without=[*AnswerOptions.declared, "key", "transpose", "frequency"]):
    """A task's options. Names of columns are as typed; they are looked for later, in the data."""

    person: Names | None = declare(
        "Who did the trial: 'file' for one file per participant, or several columns if ids restart.", COLUMN
    )
    value: Hashable | None = declare(
        "What is scored, such as the response time. Without it, accuracy is scored.", COLUMN
    )
    contrast: Mapping[Any, Sequence[Any]] | None = declare(
        "A column and two of its levels: the score is the first minus the second. Two columns give a "
        "double difference. A side may have several levels: a1+a2,b1+b2.",
        Flag("COLUMN=A,B", assignments, repeated=True),
        _contrast,
    )
    correct: Names | Mapping[Any, Any] | None = declare(
        "A column of 0/1, true/false or correct/incorrect, or a column and its label for a correct "
        "response; or two columns, the response and the right answer. Incorrect trials are dropped, "
        "except from scores that count errors.",
        Flag("COLUMN[=LABEL]", _typed_correct),
    )
    stat: Stat | Sequence[Stat] = declare(
        "The score: mean, median, sd, cv (SD / mean), ies (inverse efficiency), drift (EZ diffusion), "
        "dprime, ssrt or dscore. In Python it may be a function from an array of values to a number. "
        "Several give a multiverse.",
        Flag("NAMES", comma_list, repeated=True),
        _stats,
        "mean",
    )
    columns: Names | None = declare(
        "The columns that your function sees. It then gets a dict of arrays, by column name."
    )
    signal: Mapping[Any, Any] | None = declare(
        "A column and its label for the signal trials of dprime, or the stop trials of ssrt.",
        Flag("COLUMN=LABEL", assignments, repeated=True),
        _signal,
    )
    delay: Hashable | None = declare("The column of stop-signal delays, for ssrt.", COLUMN)
    session: Hashable | None = declare(
        "The column of sessions, for the retest reliability and its variance components.", COLUMN
    )
    split: str | Sequence[str] = declare(
        "random, exact, odd-even, first-second, by-1, by-2, ..., by-stimulus, by-trial, by-trial-number, "
        "equivalence, master-plan, or a column of your own parts. Several give a table, led by the "
        "first; by-2/3 makes thirds. A stop-signal staircase is split first-second by default.",
        NAMES,
        default="random",
    )
    parts: int | Sequence[int] = declare("The parts in each split.", COUNTS, default=2)
    n_splits: int = declare("Random splits.", COUNT, at_least(1), 5000)
    order: Names | None = declare("The order of presentation, if not the table's.", COLUMNS)
    stratify: Names | None = declare("Balance the parts over these columns.", COLUMNS)
    stimulus: Names | None = declare("The stimulus, for the splits that need one.", COLUMNS)
    slope: Hashable | None = declare("Score the least-squares slope over these numbered blocks.", COLUMN)
    blocks: Names | None = declare("A D-score's blocks.", COLUMNS)
    limits: Range | Sequence[Range | None] | None = declare(
        "The lowest and highest value to keep; either may be none. Several pairs give a multiverse.",
        Flag("LOW,HIGH", _typed_limits, repeated=True),
        _ranges,
    )
    trim_sd: float | Sequence[float | None] | None = declare(
        "In each part, keep the values within this many SDs of the mean. Several, of which one may be "
        "none, give a multiverse.",
        _CUTOFFS,
        _cutoffs,
    )
    trim_mad: float | Sequence[float | None] | None = declare(
        "Likewise within this many scaled median absolute deviations of the median.", _CUTOFFS, _cutoffs
    )
    trim_by: Literal["person", "cell"] = declare(
        "Trim over all of a person's scored conditions, or within each.", default="person"
    )
    min_valid: float | None = declare(
        "The share of valid trials that a person needs; Green's is 0.5.", NUMBER, _share
    )
    exclude: Any = declare("People to leave out.", NAMES, lambda _, people: as_list(people))
    error_penalty: float | None = declare(
        "Milliseconds added to a D-score's errors; none keeps their times.",
        NUMBER,
        _penalty,
        ERROR_PENALTY,
        takes_none=True,
    )
    exclude_fast: bool = declare(
        "Leave people with over 10% of trials under 300 ms out of a D-score.", default=True
    )
    target: float = declare("The reliability to project the trials for.", NUMBER, proportion, 0.8)
    method: Method | Literal["studentized"] = declare("How intervals are computed.", default=DEFAULT_METHOD)

    reading = Reading()  # what any of the scores asks of the table; they set it

    @cached_property
    def specifications(self) -> list[Specification]:
        """Every combination of the choices. The first gives the main result."""
        given = self.stat, self.limits or [(None, None)], self.trim_sd or [None], self.trim_mad or [None]
        choices = list(map(as_list, given))
        n_specifications = math.prod(map(len, choices))
        refuse_above(n_specifications, MAX_SPECIFICATIONS, "specifications", "List fewer choices.")
        return list(dict.fromkeys(starmap(Specification, product(*choices))))

    @property
    def widest_limits(self) -> Range:
        """Those that admit what any specification admits."""
        lows, highs = zip(*(each.limits for each in self.specifications), strict=True)
        return None if None in lows else min(lows), None if None in highs else max(highs)

    @cached_property
    def splits(self) -> list[Split]:
        """Each rule or column in each number of parts. The first leads."""
        sizes = [whole_number("parts", each, 2) for each in _choices("parts", self.parts)]
        splits = [_split(str(name), size) for size in sizes for name in _choices("split", self.split)]
        refuse_above(max(each.n_parts for each in splits), MAX_PARTS, "parts", f"Lower {option('parts')}.")
        return list(dict.fromkeys(splits))


def check_request(request: Request) -> None:
    """Refuses options that do not go together. The scores then check their own."""
    refuse_above(request.n_splits, MAX_TRIAL_SPLITS, "random splits", f"Lower {option('n_splits')}.")
    rules = {split.rule for split in request.splits}
    if request.value is None and request.correct is None and request.columns is None:
        raise InputError(
            f"Name the column to score with {option('value')}, or {option('correct')} alone for accuracy."
        )
    for rule in sorted(rules & {"by-stimulus", "equivalence", "master-plan"}):
        if request.stimulus is None and (request.stratify is None or rule == "by-stimulus"):
            needed = "stratify" if rule == "master-plan" else "stimulus"
            raise InputError(f"{option('split', rule)} needs {option(needed)}.")
    if request.stratify is not None and not rules & {"random", "exact", "master-plan", "equivalence"}:
        raise InputError(
            f"{option('stratify')} applies to random, exact, equivalence and master-plan splits."
        )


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
