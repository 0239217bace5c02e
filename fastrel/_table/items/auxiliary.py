"""A key's other scales as auxiliary variables, for a scale whose gaps depend on them.

Those who break off before a later scale leave no trace in it, so maximum likelihood on its items alone is as
biased as deletion. The fit must also hold the answers on which stopping depended (Graham 2003).
"""

from collections.abc import Hashable, Iterator
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from fastrel._compute.passes import as_floats
from fastrel._compute.sample import Design, Sample
from fastrel._table.items.prorating import prorated
from fastrel._table.items.rows import fetched, view
from fastrel._table.items.scales import SCALE_LABEL, KeyedScale

_ROWS_JUDGED, _FEWEST_JUDGED = 20_000, 20
_FALSE_ALARMS = 1e-4  # how often gaps that fall at random are taken to depend on some other scale
_MOST_COLUMNS = 40  # beyond this, the other scales enter by their mean scores


class Extended(NamedTuple):
    """A scale's items and then the auxiliary columns, for everyone who has an answer in either."""

    sample: Sample
    names: list[Hashable]
    scales: list[Any]  # the labels of the auxiliary ones


def extended(
    scale: KeyedScale, key: list[KeyedScale], rows: np.ndarray | None, own: Sample, design: Design | None
) -> Extended | None:
    """None unless the gaps in `scale` clearly depend on another of the `key`, on these rows (None for all).

    `own` is the scale's sample, whose centre is kept, and `design` is that of all the rows.
    """
    rows = np.arange(scale.rows.shape[0]) if rows is None else rows
    if not (telling := list(_telling(scale, key, rows))):
        return None
    by_item = len(scale.names) + sum(len(columns) for _, columns in telling) <= _MOST_COLUMNS
    blocks, names = [_answers(scale, rows)], list(scale.names)
    for other, columns in telling:
        answers = _answers(other, rows)[:, columns]
        blocks.append(answers if by_item else prorated(answers, 0)[:, None])
        names += [other.names[at] for at in columns] if by_item else [other.labels[SCALE_LABEL]]
    table, n_items = np.hstack(blocks), len(scale.names)
    # A column that is constant here says nothing, and has no place in a fit.
    used = (np.arange(len(names)) < n_items) | (np.fmin.reduce(table) < np.fmax.reduce(table))
    present = ~np.isnan(table[:, used]).all(1)
    table = table[np.ix_(present, used)]
    centre = np.append(np.broadcast_to(own.centre, n_items), np.nanmean(table[:, n_items:], 0))
    return Extended(
        Sample(table, centre, design and design.of_rows(rows[present])),
        [names[at] for at in np.flatnonzero(used)],
        [other.labels[SCALE_LABEL] for other, _ in telling],
    )


def _telling(
    scale: KeyedScale, key: list[KeyedScale], rows: np.ndarray
) -> Iterator[tuple[KeyedScale, list[int]]]:
    """The scales whose mean score goes with the number of gaps in this one; and their items not yet taken."""
    assert scale.profile.skipped is not None
    rows = rows[:: -(-len(rows) // _ROWS_JUDGED)]
    skipped, taken = scale.profile.skipped[rows], set(scale.names)
    clear = -NormalDist().inv_cdf(_FALSE_ALARMS / (2 * len(key)))
    for other in sorted(key, key=lambda each: len(each.names)):  # subscales before their total
        if not (columns := [at for at, name in enumerate(other.names) if name not in taken]):
            continue
        scores = prorated(as_floats(other.rows, rows)[:, columns], 0)
        known = ~np.isnan(scores)
        if known.sum() < _FEWEST_JUDGED or not (np.ptp(scores[known]) and np.ptp(skipped[known])):
            continue
        if abs(np.corrcoef(scores[known], skipped[known])[0, 1]) * known.sum() ** 0.5 > clear:
            taken.update(other.names)
            yield other, columns


def _answers(scale: KeyedScale, rows: np.ndarray) -> np.ndarray:
    return as_floats(fetched(view(scale.rows, rows)), slice(None))
