"""The error users see, and the wording that errors and notes share."""

import shlex
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any


class InputError(ValueError):
    """The data or an option cannot be used. The message names the cause and what to do."""

    __module__ = "fastrel"


_ON_COMMAND_LINE = ContextVar("on_command_line", default=False)
_FLAG_OF = {"rng": "seed", "executor": "scheduler"}
_NO_VALUE = object()


@contextmanager
def command_line_wording() -> Iterator[None]:
    """Within this block, `option` spells flags instead of keyword arguments."""
    token = _ON_COMMAND_LINE.set(True)
    try:
        yield
    finally:
        _ON_COMMAND_LINE.reset(token)


def option(name: str, value: Any = _NO_VALUE) -> str:
    """An option as this user would type it: `reverse=['A1']` in Python, `--reverse A1` in a shell."""
    if not _ON_COMMAND_LINE.get():
        return f"`{name}`" if value is _NO_VALUE else f"{name}={value!r}"
    words = _FLAG_OF.get(name, name).replace("_", "-")
    if value is _NO_VALUE or value is True:
        return f"--{words}"
    if value is False:
        return f"--no-{words}"
    if isinstance(value, Mapping):
        return " ".join(f"--{words} {shlex.quote(f'{key}={_typed(each)}')}" for key, each in value.items())
    return f"--{words} {shlex.quote(_typed(value))}"


def _typed(value: Any) -> str:
    if isinstance(value, list | tuple):
        return ",".join(map(str, value))
    return "none" if value is None else str(value)


def count(number: int, noun: str, plural: str | None = None) -> str:
    """'1 item', '2,800 people'."""
    if number == 1:
        return f"1 {noun}"
    return f"{number:,} {plural or ('people' if noun == 'person' else noun + 's')}"


def listing(names: Iterable[object], most: int = 12) -> str:
    """'a, b and c', cut short after `most` names."""
    words = [str(name) for name in names]
    if len(words) > most:
        return f"{', '.join(words[:most])} and {len(words) - most:,} more"
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))
