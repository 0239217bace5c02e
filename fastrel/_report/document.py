"""A report as a flat list of headings, paragraphs, tables and figures, which every format writes alike."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from os import PathLike, fspath
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from fastrel._messages import listing
from fastrel._report.grouped import GroupedResult
from fastrel._report.result import Result
from fastrel._report.view import Table, View, apa_style
from fastrel._version import __version__

# Nobody looks at more than this, and each figure takes a tenth of a second.
_MOST_GROUPS_DRAWN = 12
_SYMBOLS = {"alpha": "\N{GREEK SMALL LETTER ALPHA}", "omega": "ω", "lambda": "λ", "kappa": "κ"}
_SYMBOL_WORD = re.compile(rf"\b({'|'.join(_SYMBOLS)})(?=\d?\b)", re.IGNORECASE)
# Text in a result may be the user's, unless it is in one of these fields. A title gets no symbols.
_OWN_NAMES = {"call", "coefficient", "estimates", "estimator", "recommended"}
_SENTENCES = {"note_details", "notes", "reason", "title"}
_FROM_THE_DATA = {"items", "chosen_share", "facets", "group", "options"}  # the keys of these may be too


class Element(NamedTuple):
    """`text` is plain text in every kind, and a table's or figure's caption."""

    kind: Literal[
        "heading", "paragraph", "note", "warning", "methods", "code", "reference", "table", "figure"
    ]
    text: str
    level: int = 0  # of a heading, from 1; or the number of a table or figure
    table: Table | None = None
    png: bytes = b""


def elements_of(results: Sequence[Result], command: str = "", details: bool = False) -> list[Element]:
    """`command` is the command line that made the results, if one did. See `report` for `details`."""
    elements, references = list[Element](), set[str]()
    for result in results:
        symbols = not _SYMBOL_WORD.search(" ".join(_users_text(result.to_dict())).replace("_", " "))
        with apa_style():
            sections = list(_sections(result, details))
        for level, heading, view, drawn in sections:
            elements += _section(heading, level, _in_greek(view) if symbols else view, drawn)
            references.update(view.references)
    if references:
        elements.append(Element("heading", "References", 1))
        elements += [Element("reference", work) for work in sorted(references)]
    seeds = dict.fromkeys(each.options["rng"] for each in results if "rng" in each.options)
    seeded = f", seed {listing(seeds)}" if seeds else ""
    version = f"fastrel {__version__}{seeded}. Options not shown had their defaults."
    elements += [Element("heading", "Appendix: how this was computed", 1), Element("paragraph", version)]
    elements += [Element("code", code) for code in ([command] if command else map(python_call, results))]
    return list(_numbered(elements))


def _sections(result: Result, details: bool) -> Iterator[tuple[int, str, View, Result | None]]:
    """Each section's level, heading (if it has one of its own), view, and the result to draw."""
    if not isinstance(result, GroupedResult) or result.is_one_scale:
        yield 1, result.title, result.view(), result
        return
    yield 1, result.title, result.paper_view(details), result
    for label, each in result.groups.items() if details else ():
        view = each.view()
        # The summary has told each group's notes once, so only the methods sentence repeats them.
        own = replace(view, methods=view.methods_with_caveats, notes=())
        yield 2, result.name_of(label), own, each if len(result) <= _MOST_GROUPS_DRAWN else None


def _section(heading: str, level: int, view: View, drawn: Result | None) -> Iterator[Element]:
    from fastrel._report.plots import picture

    yield Element("heading", heading or view.title, level)
    if heading:
        yield Element("paragraph", f"{view.title}.")
    for block, meanings in view.explained():
        if isinstance(block, Table):
            yield Element("table", view.title_of(block), table=block)
        elif isinstance(block, str):
            yield Element("paragraph", block)
        if meanings:
            yield Element("note", meanings)
    for note in view.notes:
        yield Element("warning" if note.serious else "note", note.finding)
    if view.methods:
        yield Element("heading", "Method", level + 1)
        yield Element("methods", f"{view.methods_with_caveats} Computed with fastrel {__version__}.")
    if drawn:
        yield Element("figure", view.title, png=picture(drawn.draw, "png"))


def _numbered(elements: list[Element]) -> Iterator[Element]:
    numbers = {"table": 0, "figure": 0}
    for each in elements:
        if each.kind in numbers:
            numbers[each.kind] += 1
        yield each._replace(level=numbers.get(each.kind, each.level))


def _in_greek(view: View) -> View:
    """With a letter for each coefficient's name. That would also change a like name of the user's."""
    greek = partial(_SYMBOL_WORD.sub, lambda match: _SYMBOLS[match[1].lower()])

    def styled(block: Any) -> Any:
        if not isinstance(block, Table):
            return block
        rows = [
            [greek(cell) if at in block.text_columns else cell for at, cell in enumerate(row)]
            for row in block.rows
        ]
        return replace(block, header=list(map(greek, block.header)), rows=rows)

    return replace(view, blocks=list(map(styled, view.blocks)), methods=greek(view.methods))


def _users_text(value: Any, field: str = "") -> Iterator[str]:
    if isinstance(value, dict):
        if field in _FROM_THE_DATA:
            yield from value
        for name in value.keys() - _OWN_NAMES - _SENTENCES:
            yield from _users_text(value[name], name)
    elif isinstance(value, list):
        for each in value:
            yield from _users_text(each)
    elif isinstance(value, str):
        yield value


def python_call(result: Result) -> str:
    """The call that repeats a result, on its file or else on data called `data`."""
    if result.call in ("correlate", "compare_reliabilities"):
        data = ["first", "second"]
    elif result.path:
        data = [repr(result.path)]
    else:
        data = ["data"] if result.n_people and result.call != "study" else []
    options = [f"{name}={_literal(value)}" for name, value in result.options.items()]
    return f"fr.{result.call}({', '.join([*data, *options])})"


def _literal(value: Any) -> str:
    """As it would be typed: NumPy's and pandas' own forms abbreviate, and need imports."""
    if isinstance(value, np.generic | np.ndarray | pd.Series | pd.Index):
        return _literal(value.tolist())
    if isinstance(value, pd.DataFrame):
        return f"pd.DataFrame({_literal(value.to_dict('list'))})"
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{_literal(key)}: {_literal(each)}" for key, each in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_literal, value)) + "]"
    if isinstance(value, PathLike):
        return repr(fspath(value))
    return getattr(value, "__name__", None) or repr(value)
