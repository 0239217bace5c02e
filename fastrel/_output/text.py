"""A view as terminal text."""

import textwrap

from fastrel._output.view import Histogram, Table, View, number

_WIDTH = 100
_HISTOGRAM_HEIGHT = 5


def render(view: View) -> str:
    pieces = [_wrap(view.title)]
    for block in view.blocks:
        if isinstance(block, Table):
            pieces.append(_table(block))
        else:
            pieces.append(_histogram(block) if isinstance(block, Histogram) else _wrap(block))
    if view.notes:
        pieces.append("\n".join(_wrap(f"Note: {note}", "  ") for note in view.notes))
    return "\n\n".join(pieces)


def printable(text: str) -> str:
    """Control characters in a column name must not move the cursor or recolour the terminal."""
    return (
        text
        if text.isprintable()
        else "".join(c if c.isprintable() or c == "\xa0" else repr(c)[1:-1] for c in text)
    )


def _wrap(text: str, indent: str = "") -> str:
    return textwrap.fill(
        printable(text), _WIDTH, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    )


def _table(table: Table) -> str:
    rows = [[printable(cell) for cell in row] for row in (table.header, *table.rows)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip() for row in rows
    ]
    return "\n".join([_wrap(table.caption), *lines] if table.caption else lines)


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
