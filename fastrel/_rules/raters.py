"""Columns that would pass for raters, but hold counts, other traits, or the raters' joint verdict."""

import re
from collections.abc import Iterator
from itertools import compress

import numpy as np
from scipy import special

from fastrel._messages import InputError, Note, WayOn, listing
from fastrel._read.cells import words
from fastrel._rules.columns import odd_names
from fastrel._table.names import numbered
from fastrel._table.table import Finding, Table

_FEWEST_TALLIED, _MOST_COLUMNS = 8, 100
_CHANCE, _CHANCE_IF_SET_APART = 0.001, 0.05
_VERDICT = re.compile(r"final|consensus|agreed|verdict|adjudicat|resolved|majority|gold")


def tallies(table: Table) -> Iterator[Finding]:
    """Columns of counts whose sums vary far less than they do count the votes for each category.

    Raters agree or are unrelated, but a vote for one category is a vote less for the others.
    """
    about = table.profile
    if table.layout.across != "rater" or table.n_rows < _FEWEST_TALLIED or table.options.levels is not None:
        return
    if about.low.min() != 0 or not about.whole.all():
        return
    votes = np.nan_to_num(table.judged)
    sums, df = votes.sum(1), len(votes) - 1
    by_chance = min(0.5, special.chdtri(df, 1 - _CHANCE) / df) * votes.var(0).sum()
    if np.median(sums) >= 2 and about.high.max() >= 2 and sums.var() < by_chance:
        text = (
            f"Where one of {listing(table.names)} is high the others are low, so they seem to count the "
            "raters who chose each category."
        )
        yield _doubt(table, "counts-as-ratings", text, WayOn("If so, pass", counts="categories"))


def several_traits(table: Table) -> Iterator[Finding]:
    """Columns named as every pairing of some traits with some raters are not that many raters."""
    if table.layout.across != "rater" or not 4 <= len(table.names) <= _MOST_COLUMNS:
        return
    parts = [words(name).rpartition(" ") for name in table.names]
    starts, ends = (list(dict.fromkeys(each[side] for each in parts)) for side in (0, 2))
    if "" in starts or min(len(starts), len(ends)) < 2 or len(starts) * len(ends) != len(parts):
        return
    # The raters are the numbered side.
    side, traits = (2, ends) if starts[0][-1].isdigit() and not ends[0][-1].isdigit() else (0, starts)
    text = f"The columns are named as ratings of {listing(traits)}, and so are not {len(parts)} raters."
    first = [name for name, each in zip(table.names, parts, strict=True) if each[side] == traits[0]]
    yield _doubt(table, "several-traits", text, WayOn(f"For {traits[0]} alone, pass", items=first))


def verdict_column(table: Table) -> Iterator[Finding]:
    """A column that always repeats one of the others, as no other column does, is their joint verdict.

    A flawless rater would look the same, so it takes far more if the column's name does not set it apart.
    """
    names = table.names
    if table.layout.across != "rater" or not 3 <= len(names) <= _MOST_COLUMNS:
        return
    ratings = table.judged[~np.isnan(table.judged).any(1)]
    n_alone = ((ratings[:, :, None] == ratings[:, None]).sum(2) == 1).sum(0)
    if np.sum(verdict := n_alone == 0) != 1 or numbered(names)[at := int(verdict.argmax())]:
        return
    # Among like raters, each is as likely as the next to stand alone.
    chance = len(names) * (1 - 1 / len(names)) ** n_alone.sum()
    set_apart = odd_names(numbered(names))[at] or _VERDICT.search(words(names[at]))
    if chance < (_CHANCE_IF_SET_APART if set_apart else _CHANCE**3):
        text = f"Column {names[at]!r} always repeats one of the others, so it seems to be their verdict."
        others = WayOn("For the others alone, pass", items=list(compress(names, ~verdict)))
        yield _doubt(table, "verdict-column", text, others)


def _doubt(table: Table, code: str, text: str, way_on: WayOn) -> Finding:
    """A refusal, unless the user named the columns."""
    if table.guessed:
        return InputError(text, way_on, WayOn("If all are raters, pass", items=table.names))
    return Note(code, text, way_on, serious=True)
