"""The `missing` option: pairwise deletion or maximum likelihood, for one group's unanswered items.

Those who break off before a later scale of a key leave no trace in it, so maximum likelihood on its items
alone is as biased as deletion. The fit must then also hold the answers on which stopping depended, as
auxiliary variables (Graham 2003).
"""

from collections.abc import Hashable, Iterator
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from fastrel._compute.limits import MAX_ITEMS, refuse_above
from fastrel._compute.passes import as_floats, blas_threads_for
from fastrel._compute.sample import Design, Sample
from fastrel._inference.alpha import alpha_from_cov
from fastrel._inference.missing import (
    MAX_ITEMS_FOR_ML,
    LikelihoodMoments,
    by_likelihood,
    by_likelihood_if_it_matters,
    differs_notably,
    gaps_could_matter,
    with_auxiliaries,
)
from fastrel._inference.moments import Covariance
from fastrel._load.steps import SCALE_LABEL, KeyedScale
from fastrel._messages import InputError, Note, WayOn, count, figure, listing
from fastrel._table.profile import prorated
from fastrel._table.rows import fetched, view

_ROWS_SEARCHED, _FEWEST_ON_EACH_SIDE = 2000, 10
_FEWEST_FOR_COVERAGE = 200
_ROWS_JUDGED, _FEWEST_JUDGED = 20_000, 20
_FALSE_ALARMS = 1e-4  # how often gaps that fall at random are taken to depend on some other scale
_MOST_COLUMNS = 40  # beyond this, the other scales enter by their mean scores
_USE_PAIRWISE = WayOn("Use", missing="pairwise")
_TO_MATCH = WayOn("To match other programs, pass", missing="pairwise")


class Answered(NamedTuple):
    """One group's answers to one scale, without the people who gave none."""

    names: list[Hashable]
    sample: Sample
    pairwise: Covariance
    n_answers: np.ndarray
    varies: np.ndarray


class Extended(NamedTuple):
    """A scale's items and then the auxiliary columns, for everyone who has an answer in either."""

    sample: Sample
    names: list[Hashable]
    scales: list[Any]  # the labels of the auxiliary ones


def refuse_too_long(missing: str, n_items: int) -> None:
    """For a group with gaps, before its covariances take any memory."""
    if n_items > MAX_ITEMS:
        raise InputError(
            f"This job has {n_items:,} items with missing answers; the limit is {MAX_ITEMS:,}.",
            WayOn("If an unanswered item is a wrong one, pass", recode={"": 0}),
            WayOn("To keep only complete rows, pass", missing="listwise"),
        )
    if missing == "ml":
        refuse_above(n_items, MAX_ITEMS_FOR_ML, "items to fit by maximum likelihood", _USE_PAIRWISE)


def treated(
    missing: str, own: Answered, wider: Extended | None
) -> tuple[LikelihoodMoments | None, Extended | None, list[Note]]:
    """The maximum-likelihood moments, if `missing` asks for them or "auto" prefers them; and notes.

    `wider` is given back if they rest on it.
    """
    found, notes = _with_other_scales(missing, own, wider) if wider else (None, [])
    if not found and (own.n_answers < own.sample.n_people).any():
        wider, (found, more) = None, _by_itself(missing, own)
        notes = list(dict.fromkeys(notes + more))
    if found:
        _ = found.factored  # here and not in a tile's thread, where Ctrl-C would have to wait for all of it
    if found and own.sample.n_people < _FEWEST_FOR_COVERAGE:
        text = f"With under {_FEWEST_FOR_COVERAGE} people, intervals by maximum likelihood can be too narrow."
        notes.append(Note("few-people-for-ml", text, serious=True))
    return found, wider if found else None, notes


def _by_itself(missing: str, own: Answered) -> tuple[LikelihoodMoments | None, list[Note]]:
    names, sample, pairwise, n_answers, varies = own
    if missing != "ml" and not gaps_could_matter(sample, pairwise, n_answers):
        return None, []
    notes, identified = _skip_rule(names, sample)
    if missing == "auto" and len(names) > MAX_ITEMS_FOR_ML:
        text = (
            "Missing answers are deleted pairwise, since maximum likelihood is limited to "
            f"{MAX_ITEMS_FOR_ML} items. That is biased if people broke off depending on their earlier "
            "answers."
        )
        return None, [*notes, Note("too-long-for-ml", text, serious=True)]
    fit = by_likelihood if missing == "ml" else by_likelihood_if_it_matters
    with blas_threads_for(sample.rows):
        found = fit(sample, pairwise, varies) if identified and missing != "pairwise" else None
    if missing == "ml" and not found:
        text = (
            "Maximum likelihood finds no fit: too few people answered some items together, or an item "
            "follows exactly from the others."
        )
        raise InputError(" ".join([*notes, text]), _USE_PAIRWISE)
    if missing == "auto" and found:
        text = (
            "Missing answers are handled by maximum likelihood, since pairwise deletion gives another alpha "
            f"({figure(alpha_from_cov(pairwise.matrix))}). That happens when people skip items depending on "
            "their other answers."
        )
        notes.append(Note("switched-to-ml", text, _TO_MATCH))
    return found, notes


def _with_other_scales(
    missing: str, own: Answered, wider: Extended
) -> tuple[LikelihoodMoments | None, list[Note]]:
    notes, identified = _skip_rule(wider.names, wider.sample)
    possible = identified and len(wider.names) <= MAX_ITEMS_FOR_ML
    with blas_threads_for(wider.sample.rows):
        found = with_auxiliaries(wider.sample, own.varies) if possible else None
    cause = f"Who answered these items depends on the scores in {listing(map(repr, wider.scales))}"
    if found is None:
        text = f"{cause}. Maximum likelihood finds no fit that allows for that, so the figures may be biased."
        return None, [*notes, Note("selected-people", text, serious=True)]
    if missing == "auto" and not differs_notably(found, own.sample, own.pairwise):
        return None, notes
    n_absent = wider.sample.n_people - own.sample.n_people
    absent = f", with the {n_absent:,} who answered none of them" if n_absent else ""
    text = (
        f"{cause}, so the figures are by maximum likelihood with those answers too, and describe all "
        f"{count(wider.sample.n_people, 'person')}{absent}. Pairwise deletion gives an alpha of "
        f"{figure(alpha_from_cov(own.pairwise.matrix))}."
    )
    return found, [*notes, Note("ml-with-other-scales", text, _TO_MATCH)]


def _skip_rule(names: list[Hashable], sample: Sample) -> tuple[list[Note], bool]:
    """A note if one answer decides who gets a block of items; and whether they can be regressed on it."""
    rows = np.linspace(0, sample.n_people - 1, min(sample.n_people, _ROWS_SEARCHED)).astype(int)
    answers = np.asarray(sample.block(rows))
    gaps = np.isnan(answers)
    n_skipped, blocks = gaps.sum(0), dict[bytes, list[int]]()
    for item in np.flatnonzero(np.minimum(n_skipped, len(rows) - n_skipped) >= _FEWEST_ON_EACH_SIDE).tolist():
        blocks.setdefault(gaps[:, item].tobytes(), []).append(item)
    for block in (each for each in blocks.values() if len(each) > 1):
        skipped = gaps[:, block[0]]
        (low, high), (asked_low, asked_high) = (
            (each.min(0), each.max(0)) for each in (answers[skipped], answers[~skipped])
        )
        for gate in np.flatnonzero((high < asked_low) | (low > asked_high)).tolist():
            text = (
                f"The answer to {names[gate]} decides who answered {listing(names[item] for item in block)}. "
                "No method can tell what the others would have said, so the figures may be far off. If a "
                "skipped item has a known score, such as 0, fill that in first."
            )
            return [Note("skip-rule", text, serious=True)], bool(asked_low[gate] < asked_high[gate])
    return [], True


def extended(
    own: Answered, scale: KeyedScale, key: list[KeyedScale], rows: np.ndarray | None, design: Design | None
) -> Extended | None:
    """The group's answers with those to the `key`'s scales on which its gaps clearly depend, if any.

    `rows` (None for all) are the whole group's, and `design` is that of all the groups.
    """
    rows = np.arange(scale.rows.shape[0]) if rows is None else rows
    if not gaps_could_matter(own.sample, own.pairwise, own.n_answers, len(rows) - own.sample.n_people):
        return None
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
    centre = np.append(np.broadcast_to(own.sample.centre, n_items), np.nanmean(table[:, n_items:], 0))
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
