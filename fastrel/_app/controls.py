"""A control for each option of an analysis, chosen by the option's declaration and filled from the table."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, NamedTuple, TypeAlias, get_args

from fastrel._app.analyses import Analysis
from fastrel._app.settings import NONE, OFF, ON, Settings
from fastrel._app.sources import Column, Contents
from fastrel._app.wording import label
from fastrel._flags import assignments, comma_list
from fastrel._load.trials.request import RULES, StatName
from fastrel._messages import InputError, as_typed
from fastrel._options import DesignOptions, Option, RunOptions, TableOptions
from fastrel._table.names import find_columns

Kind: TypeAlias = Literal["switch", "choice", "one", "several", "text", "columns", "file"]

_BESIDE_THE_ITEMS = ("reverse", "facets")  # these are set in the list of columns
_FOLDERS = {
    "Reading the table": (*TableOptions.declared, "item", "rater", "covariance", "n_people"),
    "Survey design": tuple(DesignOptions.declared),
    "Intervals and computing": ("method", *RunOptions.declared),
}
_OTHERS = "More options"
# Where choosing differs from typing.
_OWN_HELP = {
    "na": f"Values that stand for no answer, or {NONE}. For one column alone, type as in age=99.",
    "levels": "If the answers are words, choose their labels in order, lowest first.",
    "contrast": "Choose two levels of a column: the score is the first minus the second.",
    "key": "A file of several scales, with their items and reversals. Each gets a result.",
}
_MOST_SUGGESTIONS = 1000  # anything else can be typed


class Control(NamedTuple):
    """`suggestions` map a flag's text to what the user sees."""

    name: str
    label: str
    help: str
    kind: Kind
    texts: Sequence[str]
    default: str
    suggestions: Mapping[str, str]


class Ticks(NamedTuple):
    """A row of the list of columns."""

    column: Column
    is_item: bool
    is_reversed: bool
    facet: str


def controls_of(analysis: Analysis, contents: Contents, settings: Settings) -> dict[str, list[Control]]:
    """By the heading of their folder. The main ones have none."""
    folders: dict[str, list[Control]] = {heading: [] for heading in ("", _OTHERS, *_FOLDERS)}
    options = analysis.options
    for name in dict.fromkeys([*analysis.main, *options]):
        if name not in _BESIDE_THE_ITEMS:
            heading = next((each for each, names in _FOLDERS.items() if name in names), _OTHERS)
            control = _control(name, options[name], analysis, contents.columns, settings.get(name, ()))
            folders["" if name in analysis.main else heading].append(control)
    return folders


def ticks_of(contents: Contents, settings: Settings) -> list[Ticks]:
    """A row for each column, and for each name in the settings that is none, as in long data."""
    rows = {each.text: each for each in contents.columns}

    def rows_named(names: Iterable[str]) -> set[str]:
        found: set[str] = set()
        for name in names:
            try:
                meant = set(find_columns(contents.names, name, "items"))
            except InputError:
                text = as_typed([name])
                rows.setdefault(text, Column(name, text))
                found.add(text)
            else:
                pairs = zip(contents.names, contents.columns, strict=True)
                found.update(column.text for each, column in pairs if each in meant)
        return found

    items, flipped = (rows_named(comma_list(tuple(settings.get(name, ())))) for name in ("items", "reverse"))
    facets = assignments(tuple(settings.get("facets", ())))
    facet_of = {text: facet for facet, names in facets.items() for text in rows_named(names)}
    return [
        Ticks(each, text in items, text in flipped, facet_of.get(text, "")) for text, each in rows.items()
    ]


def _control(
    name: str, option: Option, analysis: Analysis, columns: Sequence[Column], texts: Sequence[str]
) -> Control:
    sentences = [each for each in re.split(r"(?<=\.) ", option.help) if "Python" not in each]
    text = re.sub(r"`(\w+)`", lambda match: f"“{label(match[1], analysis)}”", " ".join(sentences))
    text = _OWN_HELP.get(name, text)
    default = "" if option.default is None else str(option.default)
    suggestions = dict(list(_suggestions(name, option, analysis, columns).items())[:_MOST_SUGGESTIONS])
    kind: Kind
    if name in ("items", "key"):
        kind = "columns" if name == "items" else "file"
    elif option.is_switch:
        kind, default = "switch", ON if option.default else OFF
    elif option.flag is None:
        kind = "choice"
    else:
        kind = "several" if option.flag.repeated else "one" if suggestions else "text"
        form = re.sub(r"\[.*?\]", "", option.flag.metavar).lower()  # without its optional part
        default = default or ("Choose or type" if suggestions else form)
    return Control(name, label(name, analysis), text, kind, texts, default, suggestions)


def _suggestions(name: str, option: Option, analysis: Analysis, columns: Sequence[Column]) -> dict[str, str]:
    form = option.flag.metavar if option.flag else ""
    if form == "COLUMNS":
        return {each.text: each.name for each in columns}
    if form.startswith("COLUMN"):
        names = {each.name: each.name for each in columns}
        pairs = {
            f"{each.name}={as_typed([level])}": f"{each.name} = {level}"
            for each in columns
            for level in each.levels
        }
        return {"COLUMN": names, "COLUMN[=LABEL]": names | pairs}.get(form, pairs)
    numbers = sorted({level for each in columns if each.is_numeric for level in each.levels}, key=float)
    labels = [level for each in columns if not each.is_numeric for level in each.levels]
    words = {
        "na": [*numbers, *labels, NONE],
        "levels": labels,
        "waves": [*labels, *numbers],
        "stat": get_args(StatName),
        "split": RULES if analysis.call_name == "task" else (),
    }.get(name, option.choices)
    return {as_typed([word]): word for word in words}
