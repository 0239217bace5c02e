"""What a result has to say, as pieces of plain text; and how a terminal or a template shows them."""

import math
import re
import textwrap
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple
from unicodedata import category, east_asian_width

from fastrel._messages import Note, count, listing

if TYPE_CHECKING:
    import jinja2

_WIDTH = 100
_HISTOGRAM_HEIGHT = 5
_HARMLESS = "\xa0\u202f\u3000\u200c\u200d"  # the spaces and joiners of ordinary writing
_LONG_CELL, _PAGE_LETTERS = 31, 80
ABBREVIATIONS = {
    "BCa": "bias-corrected and accelerated bootstrap",
    "CFI": "comparative fit index",
    "CI": "confidence interval",
    "df": "degrees of freedom",
    "ICC": "intraclass correlation",
    "RMSE": "root mean squared error",
    "RMSEA": "root mean square error of approximation",
    "SDC": "smallest detectable change",
    "SE": "standard error",
    "SEM": "standard error of measurement",
    "SRMR": "standardized root mean square residual",
}
_APA = ContextVar("apa", default=False)
is_apa_style = _APA.get
_STATISTICAL_SYMBOL = re.compile(r"(\b(?:[npr]|M|SD|SE)(?= [=<>] )|^(?:[npr]|M|SD|SE)$)")


class Estimate(NamedTuple):
    """One figure. `labels` tell it from others of its name, as a panel's wave does."""

    name: str
    value: float
    interval: tuple[float, float] | None = None
    se: float = math.nan
    method: str | None = None
    labels: Mapping[Any, object] | None = None

    def written(self, digits: int = 3) -> tuple[str, str]:
        """The value, which may be a count, and its interval or a blank."""
        value = f"{self.value:,}" if isinstance(self.value, int) else number(self.value, digits)
        return value, bounds(self.interval, digits)

    def within(self, lowest: float, highest: float = math.inf) -> "Estimate":
        """With limits that stop where the population's value must, unless the estimate itself lies beyond."""
        if self.interval is None or math.isnan(self.interval[1]):
            return self
        (low, high), lowest = self.interval, min(lowest, self.value)
        return self._replace(interval=(max(lowest, low), min(high, max(highest, self.value))))


@dataclass(frozen=True)
class Table:
    """Formatted cells. The columns at the positions in `text_columns` hold words, and align left.

    Those in `report_columns` are too wide for a terminal, and appear only in notebooks and reports.
    """

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    caption: str = ""
    text_columns: Sequence[int] = (0,)
    report_columns: Sequence[int] = ()
    name: str = ""  # for a report's caption, where the headers are enough in a terminal

    def widths(self) -> list[int]:
        """In small letters, for a page. Headers wrap at their spaces, and so do cells that lack room."""

        def width(text: str) -> int:
            n_wide = sum(map(str.isupper, text)) + sum(letter in "mwMW" for letter in text)
            return len(text) + n_wide * 2 // 3

        wanted = [
            3 + max(min(width(heading) // 2, 20), *map(width, ["", *heading.split(), *cells]))
            for heading, *cells in zip(self.header, *self.rows, strict=True)
        ]
        long = [each for each in wanted if each > _LONG_CELL]
        room = (_PAGE_LETTERS - sum(wanted) + sum(long)) // max(len(long), 1)
        return [min(each, max(_LONG_CELL, room)) for each in wanted]


@dataclass(frozen=True)
class Histogram:
    """Drawn in the terminal only; pages show the result's plot instead."""

    counts: Sequence[float]
    low: float
    high: float


@dataclass(frozen=True)
class View:
    """`title` says what was computed and on whom. A string among the `blocks` is a paragraph.

    `methods` is a sentence for a paper's methods section, and `references` are the works it cites.
    """

    title: str
    blocks: Sequence[str | Table | Histogram]
    notes: Sequence[Note] = ()
    methods: str = ""
    references: Sequence[str] = ()

    def explained(self) -> Iterator[tuple[str | Table | Histogram, str]]:
        """Each block, with the meanings of the abbreviations that it is the first to use."""
        unexplained = dict(ABBREVIATIONS)
        for block in self.blocks:
            text = block if isinstance(block, str) else ""
            if isinstance(block, Table):
                text = " ".join([*block.header, *(row[0] for row in block.rows)])
            words = [word for word in dict.fromkeys(re.findall(r"\w+", text)) if word in unexplained]
            yield block, "; ".join(f"{word} = {unexplained.pop(word)}" for word in words) + "." * bool(words)

    def title_of(self, table: Table) -> str:
        """What a report or the page calls one of its tables."""
        return table.caption or table.name or self.title.rpartition(": ")[0]

    @property
    def methods_with_caveats(self) -> str:
        """With what the serious notes found, but not their advice on options."""
        caveats = [note.finding for note in self.notes if note.serious and self.methods]
        return " ".join([self.methods, *caveats])

    def for_terminal(self) -> str:
        pieces = [_wrap(self.title)]
        for block in self.blocks:
            if isinstance(block, Table):
                pieces.append(_table(block))
            else:
                pieces.append(_histogram(block) if isinstance(block, Histogram) else _wrap(block))
        if self.notes:
            pieces.append(notes_text(self.notes))
        return "\n\n".join(pieces)

    def for_notebook(self) -> str:
        return render_template("notebook.html", view=self)


@contextmanager
def apa_style(applies: bool = True) -> Iterator[None]:
    """Within this block, `number` leaves out the zero before the point, and groups are named in words."""
    token = _APA.set(applies)
    try:
        yield
    finally:
        _APA.reset(token)


def number(value: float | None, digits: int = 3) -> str:
    """A figure that is meant to lie within 1 of 0, such as a reliability, a correlation or a p-value."""
    text = amount(value, digits)
    return re.sub(r"^(-?)0\.", r"\1.", text) if is_apa_style() else text


def amount(value: float | None, digits: int = 3) -> str:
    """A figure that can exceed 1, such as a mean or an SD, and so keeps its zero in APA style."""
    return "undefined" if value is None or not math.isfinite(value) else f"{value:z.{digits}f}"


def p_in_words(p_value: float) -> str:
    return f"p < {number(0.001)}" if p_value < 0.001 else f"p = {number(p_value)}"


def italic_pieces(text: str) -> list[tuple[str, bool]]:
    """The text in pieces, each with whether APA sets it in italics, as it does the n of n = 20."""
    return [(piece, bool(at % 2)) for at, piece in enumerate(_STATISTICAL_SYMBOL.split(text)) if piece]


def bounds(
    interval: tuple[float, float] | None, digits: int = 3, written: Callable[..., str] = number
) -> str:
    if interval is None or all(math.isnan(limit) for limit in interval):
        return ""
    return f"[{written(interval[0], digits)}, {written(interval[1], digits)}]"


def percent(share: float) -> str:
    return f"{100 * share:.10g}%"


NOT_VALID = "not valid"  # stands in a table for a value that `impossible_values` gives below it


def rows_or_people(n_rows: int, n_clusters: int | None, cluster_noun: str | None) -> str:
    """'560 people'; or under `cluster`, where a row need not be a person, '560 rows in 80 clusters'."""
    if not n_clusters or (cluster_noun == "person" and n_clusters == n_rows):
        return count(n_rows, "person")
    within = (
        f"from {count(n_clusters, 'person')}"
        if cluster_noun == "person"
        else f"in {count(n_clusters, 'cluster')}"
    )
    return f"{count(n_rows, 'row')} {within}"


def items_used(names: Sequence[Hashable], reversed_names: Sequence[Hashable]) -> str:
    flipped = f"; reversed: {listing(reversed_names, 60)}" if reversed_names else ""
    return f"Items: {listing(names, 60)}{flipped}."


def impossible_values(values: Mapping[str, float]) -> str:
    figures = listing(f"{name} = {number(value)}" for name, value in values.items())
    return f"No reliability exceeds 1, but these data give {figures}. See the notes."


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
