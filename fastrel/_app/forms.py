"""The page's words for each analysis, and a control for each of its options, filled from the table."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias, get_args

import numpy as np
import pandas as pd

import fastrel as fr
from fastrel._app.settings import NONE, OFF, ON, Section, texts_for
from fastrel._app.sources import Contents
from fastrel._load.trials.request import RULES, StatName
from fastrel._messages import NO_VALUE, as_typed
from fastrel._options import DesignOptions, Option, RunOptions, TableOptions
from fastrel._paper import storable
from fastrel._registry import Analysis

Kind: TypeAlias = Literal["switch", "choice", "one", "several", "pair", "columns"]


class Form(NamedTuple):
    """`main` maps the options at the top to their labels here, if they have their own.

    Nothing runs until each of `needs` is set, where "a|b" is either. An analysis that has no form gets a
    plain one from its summary.
    """

    title: str
    main: Mapping[str, str]
    needs: Sequence[str] = ()
    example: Callable[[], pd.DataFrame] | None = None
    example_options: Mapping[str, Any] = {}


class Control(NamedTuple):
    """`suggestions` map a flag's text to what it stands for. `shortcuts` are those that get a button."""

    name: str
    label: str
    help: str
    kind: Kind
    texts: Sequence[str]
    default: str
    suggestions: Mapping[str, str]
    shortcuts: Mapping[str, str]


def _questionnaire() -> pd.DataFrame:
    answers = fr.simulate.items(500, 10, responses="likert", missing=0.01).data.astype("Int64")
    answers[["Q3", "Q8"]] = 6 - answers[["Q3", "Q8"]]
    answers.insert(0, "id", answers.index + 1)
    return answers.assign(site=np.resize(["north", "south"], len(answers)))


_ITEMS = dict.fromkeys(("items", "na", "levels", "by"), "")
_WAVES = {"person": "Who answered", "wave": "When", "waves": ""} | _ITEMS
_RATINGS = {"person": "What was rated", "rater": "Rater", "value": "Rating"} | _ITEMS | {"items": "Raters"}
_TRIALS = {"person": "Who did the trial", "value": "What is scored"} | dict.fromkeys(
    ("correct", "contrast", "stat", "signal", "delay", "blocks", "limits", "split", "by"), ""
)
_MEASURES = {"person": "Who was measured", "session": "", "condition": "", "contrast": "", "items": "Columns"}
_QUESTIONNAIRE = {"items": "Q1:Q10", "reverse": ["Q3", "Q8"]}
_LONG = {"person": "person", "wave": "wave"}
_FORMS = {
    "scale": Form("Questionnaire", _ITEMS | {"ordinal": ""}, (), _questionnaire, _QUESTIONNAIRE),
    "alpha": Form("Alpha", _ITEMS),
    "split_halves": Form("Split-halves", _ITEMS | {"coefficient": ""}, (), _questionnaire, _QUESTIONNAIRE),
    "best_split": Form("Best split", _ITEMS),
    "compare_alphas": Form(
        "Compare alphas", {"by": "", "other_items": ""} | _ITEMS, ["by|other_items|key|other"]
    ),
    "shorten": Form("Short form", {"n_items": "Items to keep"} | _ITEMS, ["n_items"]),
    "decisions": Form("Pass or fail", {"cuts": "Cut scores"} | _ITEMS, ["cuts"]),
    "plan": Form("Sample size", {"width": "Width", "above": "Value to exceed"} | _ITEMS, ["width|above"]),
    "task": Form(
        "Task with trials",
        _TRIALS,
        ["person", "value|correct"],
        lambda: fr.simulate.conflict(60).data.round(),
        {"person": "person", "value": "rt", "contrast": {"condition": ["incongruent", "congruent"]}},
    ),
    "retest": Form("Retest", _WAVES, (), lambda: fr.simulate.retest().round(2), _LONG),
    "panel": Form("Panel", _WAVES, (), lambda: fr.simulate.panel(500, 6, responses="likert").data, _LONG),
    "multilevel": Form("Diary", _WAVES, ["person"], lambda: fr.simulate.diary().round(2), _LONG),
    "icc": Form("Raters' scores", _RATINGS, (), lambda: fr.simulate.ratings().round(2)),
    "agreement": Form(
        "Raters' categories", _RATINGS | {"distance": ""}, (), lambda: fr.simulate.codes().astype("Int64")
    ),
    "generalizability": Form(
        "Generalizability",
        {
            "person": "What was measured",
            "value": "Score",
            "facets": "Facets",
            "nested": "",
            "fixed": "",
            "sizes": "",
        },
        ["person", "value", "facets"],
    ),
    "measures": Form("Many measures", _MEASURES),
    "study": Form("Simulation study", {"n_people": "Sample sizes", "estimators": ""} | _ITEMS, ["n_people"]),
}
# Any other option's label is its name.
_LABELS = {
    "reverse": "Reversed",
    "na": "Missing codes",
    "levels": "Answer labels",
    "by": "Groups",
    "where": "Only rows where",
    "key": "Scales",
    "answers": "Right answers",
    "missing": "Unanswered items",
    "item": "Column of item names",
    "method": "Interval method",
    "stat": "Score",
    "rng": "Seed",
    "n_resamples": "Resamples",
    "n_splits": "Number of splits",
    "n_factors": "Number of factors",
    "n_people": "Sample size",
    "covariance": "Covariance matrix",
    "waves": "Order of waves",
    "trim_sd": "Trim by SDs",
    "trim_mad": "Trim by MADs",
    "min_valid": "Share of valid trials",
    "min_answered": "Share answered",
}
# Where choosing differs from typing.
_OWN_HELP = {
    "na": f"Values that stand for no answer, or {NONE}. For one column alone, type as in age=99.",
    "levels": "If the answers are words, choose all their labels in order, lowest first.",
    "contrast": "Choose two levels of a column: the score is the first minus the second.",
    "condition": "For a difference between two conditions, the column that holds them.",
    "answers": "For a test, each item's right option in item order, with commas between.",
}
_FOLDERS = {
    "Reading the table": (*TableOptions.declared, "person", "item", "value", "covariance", "n_people"),
    "Survey design": tuple(DesignOptions.declared),
    "Intervals": ("method", *RunOptions.declared),
}
_OTHERS = "More options"
_FOR_PROGRAMS = ("key", "device", "executor", "progress", "memory_mb", "keep_splits", "checkpoint")
# Options that apply only if another one has one of these texts.
_ONLY_WITH = {
    "signal": ("stat", {"dprime", "ssrt"}),
    "delay": ("stat", {"ssrt"}),
    **dict.fromkeys(("blocks", "error_penalty", "exclude_fast"), ("stat", {"dscore"})),
    "n_people": ("covariance", {ON}),
}
_MOST_SUGGESTIONS, _MOST_SHORTCUTS = 1000, 12  # anything else can be typed


def form_of(analysis: Analysis) -> Form:
    return _FORMS.get(analysis.name) or Form(analysis.summary.rstrip("."), _ITEMS)


def offered() -> dict[str, Analysis]:
    """Every analysis that a file can hold, the usual ones first."""
    found = storable()
    return {name: found[name] for name in [*_FORMS, *found] if name in found}


def label(name: str, analysis: Analysis) -> str:
    return form_of(analysis).main.get(name) or _LABELS.get(name) or name.replace("_", " ").capitalize()


def spelled(analysis: Analysis, name: str, value: Any, link: str = "set to") -> str:
    """An option as the page's messages name it."""
    control = f"“{label(name, analysis)}”"
    if value is NO_VALUE or name not in analysis.options:
        return control
    texts = texts_for(value, analysis.options[name])
    return f"{control} {link} {('; ' if isinstance(value, Mapping) else ', ').join(texts)}"


def still_needed(section: Section) -> list[str]:
    """The controls that must be set before the analysis can run. An entry may name several, for a choice."""
    besides = {"key": len(section.key) > 1, "other": len(section.data) > 1}
    choices = [need.split("|") for need in form_of(section.analysis).needs]
    unset = [
        names for names in choices if not any(section.texts(name) or besides.get(name) for name in names)
    ]
    return [
        " or ".join(spelled(section.analysis, name, NO_VALUE) for name in names if name not in besides)
        for names in unset
    ]


def controls_of(section: Section, contents: Contents) -> dict[str, list[Control]]:
    """By the heading of their folder. The main ones have none."""
    folders: dict[str, list[Control]] = {heading: [] for heading in ("", _OTHERS, *_FOLDERS)}
    main, options = form_of(section.analysis).main, section.analysis.options
    for name in dict.fromkeys([*main, *options]):
        if name in options and (section.texts(name) or _applies(name, section, contents)):
            heading = next((each for each, names in _FOLDERS.items() if name in names), _OTHERS)
            folders["" if name in main else heading].append(_control(name, section, contents))
    return folders


def _applies(name: str, section: Section, contents: Contents) -> bool:
    options = section.analysis.options
    if name in _ONLY_WITH and (other := _ONLY_WITH[name][0]) in options:
        return bool(_ONLY_WITH[name][1] & set(section.texts(other)))
    if name == "items":  # with a row for each rating, no column is a rater's
        return not ("rater" in options and section.texts("value"))
    by_file = {"sheet": contents.sheets, "levels": contents.labels_of(())}
    if name in by_file and contents.columns:
        return bool(by_file[name])
    can_be_set = options[name].flag or options[name].choices or options[name].is_switch
    return bool(can_be_set) and name not in (*_FOR_PROGRAMS, *section.ticked_options)


def _control(name: str, section: Section, contents: Contents) -> Control:
    analysis, texts = section.analysis, section.texts(name)
    option = analysis.options[name]
    for_tables = option.help.replace(", or an xarray's dimension", "")
    sentences = [each for each in re.split(r"(?<=\.) ", for_tables) if "Python" not in each]
    text = re.sub(r"`(\w+)`", lambda match: spelled(analysis, match[1], NO_VALUE), " ".join(sentences))
    default = "" if option.default is None else as_typed(option.default)
    suggestions = dict(list(_suggestions(name, option, section, contents).items())[:_MOST_SUGGESTIONS])
    kind: Kind
    if name == "items" and not texts:
        kind = "columns"
    elif option.is_switch:
        kind, default = "switch", ON if option.default else OFF
    elif option.flag is None:
        kind = "choice"
    elif option.flag.metavar == "LOW,HIGH" and len(texts) < 2:
        kind = "pair"
    else:
        kind = "several" if (option.flag.repeated and name != "answers") or len(texts) > 1 else "one"
        form = re.sub(r"\[.*?\]", "", option.flag.metavar).lower()  # without its optional part
        default = default or ("Choose or type" if suggestions else form)
    if name == "answers":  # options repeat, and their order matters
        kind, texts = "one", [",".join(texts)] if texts else []
    unused = {text: caption for text, caption in suggestions.items() if text not in texts}
    shortcuts = (
        unused if name in ("levels", "waves", "sheet", "answers") and len(unused) <= _MOST_SHORTCUTS else {}
    )
    return Control(
        name, label(name, analysis), _OWN_HELP.get(name, text), kind, texts, default, suggestions, shortcuts
    )


def _suggestions(name: str, option: Option, section: Section, contents: Contents) -> dict[str, str]:
    form, columns = option.flag.metavar if option.flag else "", contents.columns
    if form == "COLUMNS" or name == "condition":
        return {as_typed([each.name]): each.wording for each in columns}
    levels = contents.categories()
    if form.startswith("COLUMN"):
        names = {each.name: each.wording for each in columns}
        pairs = {f"{as_typed([each.name])}={as_typed([level])}": meaning for each, level, meaning in levels}
        return {"COLUMN": names, "COLUMN[=LABEL]": names | pairs}.get(form, pairs)
    if name == "na":
        return {as_typed([code]): meaning for _, code, meaning in levels} | {NONE: ""}
    if name == "answers":
        return _rows_as_answers(section, contents)
    if name == "sheet":
        return dict.fromkeys(contents.sheets, "") | ({"*": "All, stacked"} if contents.sheets else {})
    words = {
        "levels": contents.labels_of(section.scale.items),
        "waves": _waves(section, contents) if name == "waves" else (),
        "contrast": contents.levels_of(section.texts("condition")),
        "stat": get_args(StatName),
        "split": RULES if section.analysis.name == "task" else (),
    }.get(name, option.choices)
    return {as_typed([word]): "" for word in words}


def _waves(section: Section, contents: Contents) -> list[str]:
    """The values of the column of waves; without one, the beginnings and ends that several names share."""
    if chosen := section.texts("wave"):
        return contents.levels_of(chosen)
    parts = [re.split(r"[_. -]", each.name) for each in contents.columns]
    ends = [Counter(each[side] for each in parts if len(each) > 1) for side in (-1, 0)]
    return [mark for marks in sorted(ends, key=len) for mark in marks]


def _rows_as_answers(section: Section, contents: Contents) -> dict[str, str]:
    """Scanning software puts the answer key in the first or the last row."""
    chosen = [each for each in contents.columns if each.name in section.scale.items]
    rows = {
        "Take the first row": [each.ends[0] for each in chosen],
        "Take the last row": [each.ends[1] for each in chosen],
    }
    return {as_typed(cells): caption for caption, cells in reversed(rows.items()) if cells and all(cells)}
