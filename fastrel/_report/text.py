"""A view as terminal text or a notebook's HTML, and the templates that fill pages and documents."""

import textwrap
from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING, Any
from unicodedata import category, east_asian_width

from fastrel._messages import Note
from fastrel._report.view import Histogram, Table, View, number

if TYPE_CHECKING:
    import jinja2

_WIDTH = 100
_HISTOGRAM_HEIGHT = 5
_HARMLESS = "\xa0\u202f\u3000\u200c\u200d"  # the spaces and joiners of ordinary writing


def render(view: View) -> str:
    pieces = [_wrap(view.title)]
    for block in view.blocks:
        if isinstance(block, Table):
            pieces.append(_table(block))
        else:
            pieces.append(_histogram(block) if isinstance(block, Histogram) else _wrap(block))
    if view.notes:
        pieces.append(notes_text(view.notes))
    return "\n\n".join(pieces)


def notes_text(notes: Sequence[Note]) -> str:
    return "\n".join(_wrap(f"{'Warning' if note.serious else 'Note'}: {note}", "  ") for note in notes)


def printable(text: str) -> str:
    """Control characters in a column name must not move the cursor or recolour the terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c in _HARMLESS else repr(c)[1:-1] for c in text)


def _wrap(text: str, indent: str = "") -> str:
    return textwrap.fill(
        printable(text), _WIDTH, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    )


def _table(table: Table) -> str:
    rows = [[printable(cell) for cell in row] for row in (table.header, *table.rows)]
    widths = [max(map(_width, column)) for column in zip(*rows, strict=True)]

    def padded(at: int, cell: str) -> str:
        padding = " " * (widths[at] - _width(cell))
        return cell + padding if at in table.text_columns else padding + cell

    shown = [at for at in range(len(widths)) if at not in table.report_columns]
    lines = ["  ".join(padded(at, row[at]) for at in shown).rstrip() for row in rows]
    return "\n".join([_wrap(table.caption), *lines] if table.caption else lines)


def _width(text: str) -> int:
    """In terminal cells: a Chinese character takes two, and a combining accent none."""
    if text.isascii():
        return len(text)
    return sum(1 + (east_asian_width(c) in "WF") for c in text if category(c) != "Mn")


def _histogram(histogram: Histogram) -> str:
    """In ASCII, which every console and log file can hold."""
    heights = [_HISTOGRAM_HEIGHT * each / max(histogram.counts) for each in histogram.counts]
    lines = [
        "".join(
            "#" if height > level + 0.5 else "." if height > level else " " for height in heights
        ).rstrip()
        for level in reversed(range(_HISTOGRAM_HEIGHT))
    ]
    low = number(histogram.low)
    return "\n".join([*lines, low + number(histogram.high).rjust(len(heights) - len(low))])


def notebook_view(view: View) -> str:
    return render_template("notebook.html", view=view)


def render_template(template: str, **values: Any) -> str:
    """Templates for HTML escape whatever they are given; the others are handed their escapes."""
    # A file name that is not valid Unicode must not make the page unwritable.
    return _templates().get_template(template).render(values).encode(errors="backslashreplace").decode()


@cache
def _templates() -> "jinja2.Environment":
    import jinja2

    return jinja2.Environment(
        loader=jinja2.PackageLoader("fastrel._report"),
        autoescape=jinja2.select_autoescape(["html"]),
        trim_blocks=True,
        lstrip_blocks=True,
    )
