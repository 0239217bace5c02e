"""The look that all plots share: legible in print and to colour-blind readers."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib as mpl
from matplotlib.axes import Axes

# Okabe and Ito's palette. Pair each colour with a marker or a line style, so that grey print works too.
BLUE, ORANGE, GREEN, VERMILION, PURPLE, SKY, BLACK = COLOURS = (
    "#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9", "#000000",
)  # fmt: skip
GREY = "#BBBBBB"
MARKERS = ("o", "s", "^", "D", "v", "P", "X")

# Item names are text: a "$" in one must not start a formula.
_STYLE: Any = {"text.parse_math": False, "text.usetex": False, "legend.frameon": False}


@contextmanager
def drawing(ax: Axes | None) -> Iterator[Axes]:
    with mpl.rc_context(_STYLE):
        if ax is None:
            import matplotlib.pyplot as plt

            ax = plt.subplots(figsize=(7.5, 4.2), layout="constrained")[1]
            ax.spines[["top", "right"]].set_visible(False)
        yield ax
