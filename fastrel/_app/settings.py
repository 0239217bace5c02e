"""One analysis of the page's document, and what the user has set in it.

A setting is kept as the texts that would follow its flag, so the page and the command give the call the very
same values. Nothing is forgotten: a setting that does not apply just now is only left out of the call.
"""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any, NamedTuple

import pandas as pd

from fastrel._flags import split_list
from fastrel._messages import NO_VALUE, InputError, WayOn, as_typed, flag_texts
from fastrel._options import Option
from fastrel._paper import as_line
from fastrel._registry import Analysis
from fastrel._table.keys import read_key
from fastrel._table.names import as_list, find_columns, reversed_by_sign

ON, OFF = "on", "off"
NONE = "(none)"  # stands for an empty text, which nobody could see or click
_ALIKE_EVERYWHERE = ("person", "wave")  # though each analysis words them in its own way
new_id = count(1).__next__


class Setting(NamedTuple):
    """A `value` that came from a file or from advice is kept, since not every value can be typed."""

    texts: Sequence[str]
    value: Any = NO_VALUE


@dataclass
class Scale:
    """Its lists are as a key gave them, with any ranges and signs, until `spell_out` is called."""

    name: str = ""
    items: list[Any] = field(default_factory=list)
    reverse: list[Any] = field(default_factory=list)
    facet_of: dict[Any, str] = field(default_factory=dict)
    more: dict[str, Any] = field(default_factory=dict)  # a key's other fields
    is_spelled_out: bool = False

    @classmethod
    def of(cls, name: Any, items: Any, reverse: Any, facets: Any, **more: Any) -> "Scale":
        facet_of = {item: str(facet) for facet, own in (facets or {}).items() for item in as_list(own)}
        more = {field: value for field, value in more.items() if value}
        return cls(str(name), as_list(items) or list(facet_of), as_list(reverse), facet_of, more)

    def spell_out(self, names: pd.Index) -> "Scale":
        """List every item by itself, as ticks need. One that is none of the `names` stays as it is."""
        signed = [
            name
            for entry in self.items
            if _meant(names, entry) != [entry]
            for name in reversed_by_sign(names, entry)
        ]
        self.items = _all_meant(names, self.items)
        self.reverse = _all_meant(names, [*self.reverse, *signed])
        self.facet_of = {
            name: facet for entry, facet in self.facet_of.items() for name in _meant(names, entry)
        }
        self.is_spelled_out = True
        return self

    def fields(self) -> dict[str, Any]:
        """As a call or a key takes them. An unticked item keeps its reversal and facet, but not in here."""
        ticked = set(self.items) if self.is_spelled_out and self.items else None
        facets: dict[str, list[Any]] = {}
        for name, facet in self.facet_of.items() if self.items else ():
            if facet and (ticked is None or name in ticked):
                facets.setdefault(facet, []).append(name)
        reverse = [name for name in self.reverse if ticked is None or name in ticked]
        found = {"items": list(self.items), "reverse": reverse, "facets": facets, **self.more}
        return {name: value for name, value in found.items() if value}


@dataclass(eq=False)
class Section:
    """`data` names its files. `scale` is the one of its `scales` that the ticks belong to."""

    analysis: Analysis
    data: list[str]
    title: str = ""
    id: int = field(default_factory=new_id)
    scales: list[Scale] = field(default_factory=lambda: [Scale()])
    scale_at: int = 0
    _missing_codes: list[Any] | None = None  # those of an imported key
    _settings: dict[Hashable, Setting] = field(default_factory=dict)

    @property
    def scale(self) -> Scale:
        return self.scales[self.scale_at]

    @property
    def ticked_options(self) -> list[str]:
        """The options that are set in the list of columns. Not every call's facets are lists of items."""
        options = self.analysis.options
        has_facets = "facets" in options and getattr(options["facets"].flag, "metavar", "") == "NAME=ITEMS"
        return [name for name in ("items", "reverse") if name in options] + ["facets"] * has_facets

    @property
    def key(self) -> dict[str, Any]:
        """The scales as a key, if they have names."""
        scales = {each.name: each.fields() for each in self.scales if each.name and each.items}
        if not (scales and "key" in self.analysis.options):
            return {}
        return {"scales": scales, "missing_codes": self._missing_codes} if self._missing_codes else scales

    @property
    def is_blank(self) -> bool:
        return not self.title and self.scales == [Scale()] and not self._settings

    def makes_the_call_of(self, other: "Section") -> bool:
        """Whether a file of analyses would hold the same for both, but for their titles."""
        try:
            lines = {as_line(each.analysis.name, [each.data, each.options()]) for each in (self, other)}
        except InputError:
            return False
        return len(lines) == 1

    def texts(self, name: str) -> Sequence[str]:
        return self._setting(name).texts if name in self.analysis.options else ()

    def set_texts(self, name: str, texts: Sequence[str]) -> None:
        self._settings[self._slot(name)] = Setting([text for text in texts if text])

    def set_values(self, options: Mapping[str, Any]) -> None:
        """Take options as a call would. Beside a key, those of the list of columns are plain settings."""
        ticks = {} if "key" in options else self._ticks_among(options)
        if ticks:
            own = dict.fromkeys(("items", "reverse", "facets")) | self.scale.fields() | ticks
            self.scales[self.scale_at] = Scale.of(self.scale.name, **own)
        for name, value in options.items():
            if name == "key" and not isinstance(value, str):
                self.import_key(value)
            elif name not in ticks:
                texts = texts_for(value, self.analysis.options[name])
                self._settings[self._slot(name)] = Setting(texts, value)

    def import_key(self, key: Any, data: str | None = None) -> None:
        """The scales stay as they were if the key is refused."""
        read = read_key(key, data)
        self.scales = [Scale.of(name, **each._asdict()) for name, each in read.scales.items()]
        self.scale_at, self._missing_codes = 0, read.missing_codes
        self.set_texts("key", ())

    def options(self) -> dict[str, Any]:
        """The call's keyword arguments. A refusal's way on names the setting that is at fault."""
        options = {"key": self.key} if self.key else self._ticks_among(self.scale.fields())
        for name, declared in self.analysis.options.items():
            texts, value = self._setting(name)
            try:
                if texts:
                    options[name] = _value_of(texts, declared) if value is NO_VALUE else value
                    declared.checked(name, options[name])
            except ValueError as error:
                cause = error.finding if isinstance(error, InputError) else f"This cannot be read: {error}."
                raise InputError(cause, WayOn("Change", **{name: NO_VALUE})) from None
        return options

    def _ticks_among(self, options: Mapping[str, Any]) -> dict[str, Any]:
        return {name: options[name] for name in self.ticked_options if name in options}

    def _setting(self, name: str) -> Setting:
        return self._settings.get(self._slot(name), Setting(()))

    def _slot(self, name: str) -> Hashable:
        """Two analyses share a setting if they declare it alike."""
        return name if name in _ALIKE_EVERYWHERE else (name, self.analysis.options[name].help)


def texts_for(value: Any, declared: Option) -> list[str]:
    """The texts that give this value: one for each entry of a list, where that means the same."""
    if declared.is_switch:
        return [ON if value else OFF]
    texts = [text or NONE for text in flag_texts(value)]
    apart = [as_typed([entry]) for text in texts for entry in split_list(text)]
    try:
        return apart if apart and _value_of(apart, declared) == _value_of(texts, declared) else texts
    except ValueError:
        return texts


def _value_of(texts: Sequence[str], declared: Option) -> Any:
    if declared.is_switch:
        return texts[0] == ON
    if declared.flag is None:
        return texts[0]
    typed = tuple("" if text == NONE else text for text in texts)
    if declared.flag.repeated:
        return declared.flag.parse(typed)
    return declared.flag.parse(typed[0]) if len(typed) == 1 else list(map(declared.flag.parse, typed))


def _meant(names: pd.Index, entry: Any) -> list[Any]:
    try:
        return find_columns(names, entry, "items")
    except InputError:
        return [entry]


def _all_meant(names: pd.Index, entries: Iterable[Any]) -> list[Any]:
    known = set(names)
    return list(
        dict.fromkeys(name for each in entries for name in ([each] if each in known else _meant(names, each)))
    )
