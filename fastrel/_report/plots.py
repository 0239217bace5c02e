"""The look that all plots share: legible in print and to colour-blind readers."""

import io
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, Literal

import matplotlib as mpl
import numpy as np
from matplotlib import font_manager, ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from fastrel._report.view import Estimate, printable

# Okabe and Ito's palette. Pair each colour with a marker or a line style, so that grey print works too.
BLUE, ORANGE, GREEN, VERMILION, PURPLE, SKY, BLACK = COLOURS = (
    "#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9", "#000000",
)  # fmt: skip
GREY = "#BBBBBB"
MARKERS = ("o", "s", "^", "D", "v", "P", "X")

_NEW_FIGURE: Any = {"figsize": (7.5, 4.2), "layout": "constrained"}
_OURS = "fastrel"  # marks a figure that may be resized, since the user did not make it
_INCHES_PER_ROW, _MOST_ROWS_NAMED, _LONGEST_NAME = 0.24, 130, 36
_LOWEST_DRAWN = -1.0  # a tiny group's limit of -50 would squeeze the rest into a line; an arrow marks the cut
_FONTS_FOR_OTHER_SCRIPTS = (
    "Noto Sans CJK JP", "Microsoft YaHei", "Yu Gothic", "Malgun Gothic", "Arial Unicode MS",
)  # fmt: skip


@contextmanager
def drawing(ax: Axes | None, make_figure: Callable[..., Figure] | None = None) -> Iterator[Axes]:
    """Axes to draw on: the given ones, or new ones, which pyplot makes so that `plt.show()` shows them."""
    fonts = [*mpl.rcParams["font.family"], *_fallback_fonts()]
    # Item names are text: a "$" in one must not start a formula.
    style: Any = {"text.parse_math": False, "text.usetex": False, "legend.frameon": False}
    if ax is None:  # nothing stands above our axes, and looking for it takes a tenth of the time
        style["axes.titley"] = 1.0
    with mpl.rc_context(style | {"font.family": fonts}):
        if ax is None:
            if make_figure is None:
                import matplotlib.pyplot as plt

                make_figure = plt.figure
            figure = make_figure(**_NEW_FIGURE)
            figure.set_gid(_OURS)
            ax = figure.add_subplot()
            ax.spines[["top", "right"]].set_visible(False)
        yield ax
        for axis in ax.findobj(Axis):
            _settle_ticks(axis)


def picture(draw: Callable[[Axes], object], file_format: str) -> bytes:
    """A figure as the contents of a file. Needs no display, and leaves nothing open."""
    with drawing(None, Figure) as ax:
        draw(ax)
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        # A character that no installed font has is drawn as a box, which says as much as a warning each.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        ax.figure.savefig(buffer, format=file_format, dpi=150)  # type: ignore[union-attr]
    return buffer.getvalue()


def label_rows(ax: Axes, names: Sequence[object], inches_per_row: float = _INCHES_PER_ROW) -> None:
    """Name the rows y = 0, 1, ... from the top down, and fit the figure's height to them."""
    named = range(0, len(names), -(-len(names) // _MOST_ROWS_NAMED))
    ax.set_yticks(named, [short(names[row]) for row in named])
    ax.set_ylim(len(names) - 0.4, -0.6)
    ax.tick_params(axis="y", length=0)
    fit_height(ax, 1.5 + inches_per_row * max(len(named), 3))


def fit_height(ax: Axes, inches: float) -> None:
    """Resize the figure, unless the user made it."""
    if isinstance(ax.figure, Figure) and ax.figure.get_gid() == _OURS:
        ax.figure.set_figheight(inches)


def dots(ax: Axes, estimates: Sequence[Estimate]) -> None:
    """One named row for each estimate, with its interval as a bar and its figures on the right."""
    bars(ax, np.arange(len(estimates)), estimates)
    label_rows(ax, [each.name for each in estimates], 0.3)
    beside_rows(ax, estimates)


def dots_side_by_side(
    ax: Axes, labels: Sequence[str], names: Sequence[str], rows: Sequence[Sequence[Estimate]]
) -> None:
    """One labelled row for each list of estimates, with a marker for each of their `names`."""
    offsets = (np.arange(len(names)) - (len(names) - 1) / 2) * 0.7 / len(names)
    for style, name in enumerate(names):
        found = {row: each for row, own in enumerate(rows) for each in own if each.name == name}
        bars(ax, np.array(list(found)) + offsets[style], list(found.values()), style, name)
    if len(rows) <= _MOST_ROWS_NAMED:
        ax.hlines(
            np.arange(1, len(rows)) - 0.5, 0, 1, colors=GREY, lw=0.5, transform=ax.get_yaxis_transform()
        )
    label_rows(ax, labels, 0.12 + 0.12 * len(names))
    legend_below(ax, 4)


def bars(ax: Axes, rows: ArrayLike, estimates: Sequence[Estimate], style: int = 0, label: str = "") -> None:
    """Estimates and their intervals at the heights `rows`, in the `style`-th colour and marker."""
    colour, marker = COLOURS[style % len(COLOURS)], MARKERS[style % len(MARKERS)]
    low, high = np.transpose([each.interval or (np.nan, np.nan) for each in estimates])
    values = np.array([each.value for each in estimates], dtype=float)
    ax.hlines(rows, np.maximum(low, _LOWEST_DRAWN), np.maximum(high, _LOWEST_DRAWN), colors=colour)
    shown = np.where(values < _LOWEST_DRAWN, np.nan, values)
    ax.plot(shown, rows, marker, color=colour, markersize=5, label=label)
    if len(cut := np.asarray(rows)[np.fmin(low, values) < _LOWEST_DRAWN]):
        ax.plot(np.full(len(cut), _LOWEST_DRAWN), cut, "<", color=colour, markersize=5)
    grid(ax, "x")


def beside_rows(ax: Axes, estimates: Sequence[Estimate]) -> None:
    texts_beside_rows(ax, [" ".join(each.written()) for each in estimates])


def texts_beside_rows(ax: Axes, texts: Sequence[str], heading: str = "") -> None:
    """A column of text on the right, unless the rows are too many to read."""
    if len(texts) <= _MOST_ROWS_NAMED:
        for row, text in enumerate(texts):
            ax.text(1.02, row, text, transform=ax.get_yaxis_transform(), va="center", size="small")
        if heading:
            ax.text(1.02, 1, heading, transform=ax.transAxes, va="bottom", size="small")


def legend_below(ax: Axes, n_columns: int = 3) -> None:
    """Under the axis label, where it covers no data."""
    below = mpl.transforms.offset_copy(ax.transAxes, ax.figure, y=-30, units="points")  # type: ignore[arg-type]
    ax.legend(
        loc="upper center", bbox_to_anchor=(0.5, 0), bbox_transform=below, ncols=n_columns, fontsize="small"
    )


def grid(ax: Axes, axis: Literal["x", "y"] = "y") -> None:
    """Faint lines behind the data."""
    ax.grid(axis=axis, color="#EEEEEE")
    ax.set_axisbelow(True)


def short(name: object) -> str:
    """Cut in the middle, since the questions of one battery tend to start alike."""
    text, half = printable(str(name)), _LONGEST_NAME // 2
    return text if len(text) <= _LONGEST_NAME else f"{text[: half - 1]}…{text[-half:]}"


def _settle_ticks(axis: Axis) -> None:
    """Ticks are made on demand, maybe after `drawing` has ended. Names stay text; numbers may be typeset."""
    named = not isinstance(axis.get_major_formatter(), ticker.ScalarFormatter | ticker.LogFormatter)
    for tick in axis.get_major_ticks():
        for label in (tick.label1, tick.label2):
            label.set_parse_math(not named)
    for tick in axis.get_minor_ticks():
        tick.label1.set_parse_math(not named)


@cache
def _fallback_fonts() -> list[str]:
    installed = set(font_manager.get_font_names())
    return [font for font in _FONTS_FOR_OTHER_SCRIPTS if font in installed]
