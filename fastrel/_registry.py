"""The one list of analyses, from which the calls, the commands and the page's choices come.

`__init__.pyi` names each public call, and its `@analysis` says the rest. Both are read as text until an
analysis is needed, since importing them all takes ten times as long as printing the help.
"""

import ast
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fastrel._options import Option

_PACKAGE = Path(__file__).parent


@dataclass(frozen=True)
class Analysis:
    """A public call. One with a `summary` has a command too.

    `arguments` names those that it takes by position, each with whether it is required.
    """

    name: str
    call: Callable[..., Any]
    arguments: dict[str, bool]
    options: dict[str, "Option"]
    returns: type
    summary: str
    command: str


IMPORTED: dict[str, Analysis] = {}  # `@analysis` adds each, under the name of its call
MODULE_OF = {
    alias.name: statement.module or ""
    for statement in ast.parse((_PACKAGE / "__init__.pyi").read_bytes()).body
    if isinstance(statement, ast.ImportFrom)
    for alias in statement.names
}


def load(name: str) -> Any:
    """The public function, class or module of this name."""
    if MODULE_OF[name] == "fastrel":
        return import_module(f"fastrel.{name}")
    return getattr(import_module(MODULE_OF[name]), name)


def find(name: str) -> Analysis | None:
    """The analysis whose call or command has this name. It alone is imported."""
    if name not in MODULE_OF and name not in IMPORTED:
        name = next((call for call, command, _ in _listed() if command == name), name)
    if name in MODULE_OF:
        load(name)
    return IMPORTED.get(name)


def commands() -> dict[str, tuple[str, str]]:
    """For each call that has a command, that command's name and summary."""
    found = {call: (command, summary) for call, command, summary in _listed()}
    return found | {name: (each.command, each.summary) for name, each in IMPORTED.items() if each.summary}


def _listed() -> Iterator[tuple[str, str, str]]:
    for name, module in MODULE_OF.items():
        if name.islower() and module != "fastrel" and "summary" in (words := _declared(name, module)):
            yield name, words.get("command", name), words["summary"]


def _declared(function: str, module: str) -> dict[Any, Any]:
    """The literal keywords of a function's decorator."""
    source = _PACKAGE.parent.joinpath(*module.split(".")).with_suffix(".py").read_bytes()
    return {
        keyword.arg: keyword.value.value
        for statement in ast.parse(source).body
        if isinstance(statement, ast.FunctionDef) and statement.name == function
        for decorator in statement.decorator_list
        for keyword in getattr(decorator, "keywords", ())
        if isinstance(keyword.value, ast.Constant)
    }
