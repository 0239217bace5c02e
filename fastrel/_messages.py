"""The errors and notes that users see, and the wording that they share."""

import re
import shlex
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from fastrel._flags import COMMAS


class WayOn:
    """Advice to pass some options. They stay data, so that each reader gets them in their own spelling.

    `WayOn("If it is reverse-worded, pass", reverse=["A1"])` ends in `reverse=['A1'].` in Python and in
    `--reverse A1.` in a shell. The page makes a button of it, and a report leaves it out. An option whose
    value only the user can know is given as `NO_VALUE`, and is then just named.

    Attributes
    ----------
    lead, tail
        The words before and after the options.
    options
        The keywords to add to the call.
    """

    __module__ = "fastrel"

    def __init__(self, lead: str, tail: str = ".", /, **options: Any) -> None:
        self.lead, self.tail, self.options = lead, tail, options

    @property
    def is_exact(self) -> bool:
        """Whether every option has its value, so that the advice can be followed as it stands."""
        return all(value is not NO_VALUE for value in self.options.values())

    def __str__(self) -> str:
        spelled = [option(name, value) for name, value in self.options.items()]
        if self.is_exact and _wording.get() in (None, as_flag):  # as they can be pasted
            return f"{self.lead} {(' ' if _wording.get() else ', ').join(spelled)}{self.tail}"
        return f"{self.lead} {listing(spelled)}{self.tail}"

    def __repr__(self) -> str:
        return f"WayOn({self.options})"


class InputError(ValueError):
    """The data or an option cannot be used. The message names the cause and what to do.

    Attributes
    ----------
    finding
        The cause, without the advice on options.
    ways_on
        That advice. Each has `options`, the keywords to add to the call.
    """

    __module__ = "fastrel"

    def __init__(self, finding: str, *ways_on: WayOn) -> None:
        super().__init__(finding, *ways_on)
        self.finding, self.ways_on, self._spelling = finding, ways_on, _wording.get()

    def __str__(self) -> str:
        """Spelled for the reader at hand, or else for the one who made the call."""
        with wording(_wording.get() or self._spelling):
            return " ".join([self.finding, *map(str, self.ways_on)])

    def __reduce__(self) -> tuple[Any, ...]:
        return InputError, self.args


class Note(str):
    """A sentence on something that was left out or may mislead.

    Attributes
    ----------
    code
        A name for this kind of note, which stays the same when the wording changes.
    serious
        Whether the figures may be wrong or misread. Counts of dropped rows, for instance, are not serious.
    finding
        The note without its advice on options.
    ways_on
        That advice. Each has `options`, the keywords to add to the call.
    """

    __module__ = "fastrel"
    code: str
    serious: bool
    finding: str
    ways_on: tuple[WayOn, ...]

    def __new__(cls, code: str, finding: str, *ways_on: WayOn, serious: bool = False) -> "Note":
        note = super().__new__(cls, " ".join([finding, *map(str, ways_on)]))
        note.code, note.serious, note.finding, note.ways_on = code, serious, finding, ways_on
        return note

    def __getnewargs__(self) -> tuple[Any, ...]:
        return self.code, str(self)

    def reworded(self, finding: str) -> "Note":
        """The same kind of note with the same advice, spelled for the present reader."""
        return Note(self.code, finding, *self.ways_on, serious=self.serious)

    def about(self, subject: str) -> "Note":
        """The same note, led by the group or scale that it concerns."""
        return self.reworded(f"{subject}: {self.finding}")


NO_VALUE = ...  # stands for a value that only the user can know
_FLAG_OF = {"rng": "seed", "executor": "scheduler"}
_wording: ContextVar[Callable[[str, Any], str] | None] = ContextVar("wording", default=None)
_known_as: ContextVar[Mapping[str, str]] = ContextVar("known_as")


@contextmanager
def wording(spell: Callable[[str, Any], str] | None) -> Iterator[None]:
    """Within this block, `option` returns `spell(name, value)` instead of a keyword argument."""
    token = _wording.set(spell)
    try:
        yield
    finally:
        _wording.reset(token)


@contextmanager
def known_as(words: Mapping[str, str]) -> Iterator[None]:
    """Within this block, `option` names these options by the `words` that the user knows them by."""
    token = _known_as.set(words)
    try:
        yield
    finally:
        _known_as.reset(token)


def flag_name(name: str) -> str:
    """What the command line calls an option, without the leading dashes."""
    return _FLAG_OF.get(name, name).replace("_", "-")


def option(name: str, value: Any = NO_VALUE) -> str:
    """An option as this user would type it: `reverse=['A1']` in Python, `--reverse A1` in a shell."""
    if value is NO_VALUE and (words := _known_as.get({}).get(name)):
        return words
    if spell := _wording.get():
        return spell(name, value)
    return f"`{name}`" if value is NO_VALUE else f"{name}={value!r}"


def as_flag(name: str, value: Any) -> str:
    words = flag_name(name)
    if value is NO_VALUE or value is True:
        return f"--{words}"
    if value is False:
        return f"--no-{words}"
    return " ".join(f"--{words} {shell_word(text)}" for text in flag_texts(value))


def flag_texts(value: Any) -> list[str]:
    """What follows the flag for this value, each time that it is repeated."""
    if isinstance(value, Mapping):
        return [f"{_side(name)}={_side(each)}" for name, each in value.items()]
    if isinstance(value, list) and value and all(isinstance(each, list) for each in value):
        return list(map(as_typed, value))
    return [as_typed(value)]


def _side(value: Any) -> str:
    """One side of OLD=NEW, on which a blank stays bare."""
    return _entry(value) if value and isinstance(value, str) else as_typed(value)


def shell_word(text: str) -> str:
    """Quoted for this platform's shell, if need be. Windows' cmd.exe would keep single quotes."""
    if sys.platform != "win32":
        return shlex.quote(text)
    if re.fullmatch(r"[\w+=:,./\\-]+", text):
        return text
    return '"' + re.sub(r'(\\*)("|\Z)', r"\1\1\2\2", text) + '"'


def call_wording(name: str) -> str:
    """An analysis as this user would start it: `fr.multilevel` in Python, `fastrel multilevel` in a shell."""
    return f"fastrel {name}" if _wording.get() else f"fr.{name}"


def as_typed(value: Any) -> str:
    """A value as it is typed after a flag."""
    if isinstance(value, list | tuple):
        return ",".join(map(_entry, value))
    return "none" if value is None else str(value)


def _entry(value: Any) -> str:
    """One entry of a list, in double quotes if it could be taken for more or less than one."""
    text = str(value)
    return '"' + text.replace('"', '""') + '"' if re.search(f'[{COMMAS}=]|^"|^$', text) else text


def count(number: int, noun: str, plural: str | None = None) -> str:
    """'1 item', '2,800 people'."""
    if number == 1:
        return f"1 {noun}"
    return f"{number:,} {plural or ('people' if noun == 'person' else noun + 's')}"


def large_number(number: int) -> str:
    """'300,540,195', or '1.6e+14' where nobody would read the digits."""
    return f"{number:,}" if number < 10**12 else f"{number:.1e}"


def figure(value: Any) -> str:
    """Three decimals, the same however the last bits of a value such as 0.5625 fell."""
    return f"{round(float(value), 9):.3f}"


def listing(names: Iterable[object], most: int = 12) -> str:
    """'a, b and c', cut short after `most` names."""
    words = [str(name) for name in names]
    if len(words) > most:
        return f"{', '.join(words[:most])} and {len(words) - most:,} more"
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))
