"""What every analysis does around its own work: check the options, run each group, and record the call."""

import inspect
import os
import re
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import wraps
from typing import Any, ParamSpec, Protocol, TypeVar, overload

import numpy as np

from fastrel._compute.progress import counted, watching
from fastrel._messages import InputError, Note, listing
from fastrel._options import Key, Names, Option, OptionSet, RunOptions
from fastrel._registry import IMPORTED, Analysis
from fastrel._report.grouped import GroupedResult, group_name, merged_notes
from fastrel._report.result import Result
from fastrel._table.names import expand_selectors
from fastrel._table.table import Loaded, Subset

_DOCSTRING_WIDTH = 100
_NOT_RECORDED = ("executor", "progress")


Keywords = ParamSpec("Keywords")
Own = TypeVar("Own", bound=OptionSet)
Each = TypeVar("Each", bound=Result)
One = TypeVar("One", covariant=True)
Many = TypeVar("Many", covariant=True)


class Call(Protocol[Keywords, One, Many]):
    """A public call as type checkers see it: its options class gives the keywords."""

    @overload
    def __call__(
        self,
        data: Any = ...,
        other: Any = ...,
        by: None = None,
        key: None = None,
        *_: Keywords.args,
        **options: Keywords.kwargs,
    ) -> One: ...
    @overload
    def __call__(
        self,
        data: Any,
        other: Any = ...,
        by: Names | None = ...,
        key: Key | None = ...,
        *_: Keywords.args,
        **options: Keywords.kwargs,
    ) -> Many: ...


@overload
def analysis(
    options: Callable[Keywords, Own], returns: type[Each], *, summary: str = "", command: str = ""
) -> Callable[[Callable[..., Any]], Call[Keywords, Each, GroupedResult[Each]]]: ...
@overload
def analysis(
    options: Callable[Keywords, Own],
    returns: type[One],
    *,
    grouped: type[Many],
    summary: str = "",
    command: str = "",
) -> Callable[[Callable[..., Any]], Call[Keywords, One, Many]]: ...
def analysis(
    options: Any, returns: type, *, grouped: type = GroupedResult, summary: str = "", command: str = ""
) -> Any:
    """Make `function(data, options)` a public call that takes the attributes of `options` as keywords.

    The call's signature and docstring gain every option, and every field of the class that it `returns`, or
    of which it gives a `grouped` with `by` or `key`. With a `summary` it gets a command, of its own name
    unless `command` is another, and a place on the page. Write both as literals: `_registry` reads them.
    """

    def publish(function: Callable[..., Any]) -> Callable[..., Any]:
        name = function.__name__
        data = [each for each in inspect.signature(function).parameters.values() if each.name != "options"]
        required = {each.name: each.default is each.empty for each in data}

        @wraps(function)
        def call(*positional: Any, **passed: Any) -> Any:
            __tracebackhide__ = True
            if len(positional) > len(data):
                example = "items" if "items" in options.declared else next(iter(options.declared))
                raise TypeError(
                    f"{name}() takes {listing(required)} by position. "
                    f"Give every option by name, as in {example}=..."
                )
            by_keyword = {each: passed.pop(each) for each in required if each in passed}
            first = next(iter([*positional, *by_keyword.values()]), None)
            try:
                parsed = options(**expand_selectors(first, passed))
                with watching(parsed.settings.progress if isinstance(parsed, RunOptions) else None):
                    result = function(*positional, **by_keyword, options=parsed)
            except InputError as error:
                # The fault is in the user's line, so our frames would only bury the message.
                raise error.with_traceback(None) from None
            if isinstance(result, Result):
                _record(result, name, first, parsed)
            return result

        keywords = [
            inspect.Parameter(keyword, inspect.Parameter.KEYWORD_ONLY, default=each.default)
            for keyword, each in options.declared.items()
        ]
        call.__doc__ = _docstring(inspect.getdoc(function) or "", options.declared, returns, grouped)
        vars(call).update(__signature__=inspect.Signature([*data, *keywords]), options=options.declared)
        IMPORTED[name] = Analysis(name, call, required, options.declared, returns, summary, command or name)
        return call

    return publish


def analyse_each(
    subsets: Sequence[Subset[Loaded]], notes: list[Note], analyse: Callable[[Loaded], Any]
) -> Any:
    """The result of a plain call, or a GroupedResult in which an unusable group is only a note.

    `notes` concern the data as a whole. A fault there is the likely cause of any other, so it comes first.
    """
    faults, notes = [note for note in notes if note.serious], [note for note in notes if not note.serious]
    if len(subsets) == 1 and not subsets[0].labels:
        result = _analysed(subsets[0].load(), analyse, faults)
        return replace(result, notes=[*faults, *result.notes, *notes])
    by = list(subsets[0].labels) if subsets else []
    groups, problems, people = {}, [], _Headcount()
    for subset in counted(subsets, len(subsets), "Groups", "group"):
        labels = tuple(subset.labels.values())
        try:
            result = _analysed(loaded := subset.load(), analyse)
        except InputError as error:
            text = f"No result for {group_name(by, labels)}: {error.finding}"
            problems.append(Note("no-result", text, *error.ways_on, serious=True))
        else:
            groups[labels if len(labels) > 1 else labels[0]] = result
            people.add(subset, loaded, result)
    if not groups:
        if not problems:
            raise InputError("No group can be analysed.")
        refusal = InputError(f"No group can be analysed. {problems[0].finding}", *problems[0].ways_on)
        raise _explained(refusal, faults)
    notes = [*faults, *problems, *merged_notes(by, groups), *notes]
    return GroupedResult(by=by, groups=groups, n_people=people.total, notes=notes)


def _analysed(loaded: Loaded, analyse: Callable[[Loaded], Any], faults: Sequence[Note] = ()) -> Any:
    try:
        return analyse(loaded)
    except InputError as error:
        raise _explained(error, [*faults, *getattr(loaded, "notes", ())]) from None


def _explained(error: InputError, notes: Sequence[Note]) -> InputError:
    """The refusal with the first warning on the data, which would otherwise be lost with the result."""
    warning = next((note for note in notes if note.serious), None)
    if warning is None or warning.finding in error.finding:
        return error
    finding = f"{error.finding} The cause may lie in the data: {warning.finding}"
    return InputError(finding, *warning.ways_on, *error.ways_on)


class _Headcount:
    """The scales of a key, which come first among the labels, share their people. Groups do not."""

    def __init__(self) -> None:
        self._seen = np.zeros(0, dtype=bool)  # by row, where the analysis knows its people's rows
        self._most: dict[tuple[Any, ...], int] = {}  # otherwise, each group's largest count

    def add(self, subset: Subset[Any], loaded: Any, result: Result) -> None:
        if subset.keyed and (positions := getattr(loaded, "positions", None)) is not None:
            self._seen = np.pad(self._seen, (0, max(0, positions[-1] + 1 - len(self._seen))))
            self._seen[positions] = True
        else:
            group = tuple(subset.labels.values())[subset.keyed :]
            self._most[group] = max(self._most.get(group, 0), result.n_people)

    @property
    def total(self) -> int:
        return int(self._seen.sum()) + sum(self._most.values())


def _record(result: Result, call: str, data: Any, options: RunOptions) -> None:
    """Write what it takes to repeat the call into a result that nobody else has seen yet."""
    results = [result, *result.groups.values()] if isinstance(result, GroupedResult) else [result]
    method = getattr(results[-1], "method", None)
    record = {"method": method} if method and hasattr(options, "method") else {}
    record |= {name: value for name, value in options.given.items() if name not in _NOT_RECORDED}
    record |= result.options | {"rng": options.settings.seed}
    path = os.fspath(data) if isinstance(data, str | os.PathLike) else None
    for each in results:
        vars(each).update(call=call, options=record, path=path)


def _docstring(own: str, options: dict[str, Option], returns: type, grouped: type) -> str:
    """`own` ends its Parameters section with the data, and may go on with Examples."""
    text, heading, examples = own.partition("Examples\n--------")
    lines = [text.rstrip()]
    for name, each in options.items():
        choices = f" : {' | '.join(map(repr, each.choices))}" if each.choices else ""
        default = "" if each.default is None else f"{',' if choices else ' :'} default {each.default!r}"
        lines += [f"{name}{choices}{default}", _indented(each.help)]
    if issubclass(returns, Result):
        grouping = " or ".join(f"`{name}`" for name in ("by", "key") if name in options)
        several = (
            f"With {grouping}, a GroupedResult of these. " if grouping and grouped is not returns else ""
        )
        fields = textwrap.indent(documented_fields(returns), "    ")
        lines += ["\nReturns\n-------", returns.__name__, _indented(f"{several}Its fields are:"), "", fields]
    return "\n".join([*lines, "", heading + examples])


def documented_fields(kind: type) -> str:
    """The Attributes sections of a result's class and of those that it extends."""
    sections = (
        re.search(r"Attributes\n-+\n(.*?)(?:\n\n|\Z)", inspect.cleandoc(each.__doc__ or ""), re.DOTALL)
        for each in kind.__mro__
    )
    return "\n".join(section[1] for section in sections if section)


def _indented(text: str) -> str:
    return textwrap.fill(text, _DOCSTRING_WIDTH, initial_indent="    ", subsequent_indent="    ")
