"""The refusals and notes that rest on a group's covariances."""

from collections.abc import Hashable
from itertools import chain

import numpy as np

from fastrel._input.items.batches import NOTABLE_CHANGE, Batch
from fastrel._input.items.notes import (
    Notes,
    constant_items,
    correlations,
    derived_items,
    figure,
    impossible_values,
    negative_alphas,
    scarce_pairs,
    suspects,
)
from fastrel._input.items.profile import LONGEST_RATING
from fastrel._input.items.scales import KeyedScale
from fastrel._messages import InputError, count, listing, option

_WILD_DEVIATIONS = 6
_FEWEST_TO_JUDGE = 10


def review(
    scale: KeyedScale, batch: Batch, origins: list[np.ndarray | None], *, gaps: bool
) -> tuple[dict[int, InputError], dict[int, list[str]]]:
    """By place in the batch. `origins` are each group's rows in the user's table."""
    names, cov, alpha = scale.names, batch.covariance.matrix, batch.alpha
    constant = batch.low == batch.high
    unusable = np.isnan(alpha)
    problems = {}
    if unusable.any():
        problems = {at: _problem(names, batch, at, gaps=gaps) for at in np.flatnonzero(unusable).tolist()}
        cov = np.where(unusable[:, None, None], np.eye(len(names)), cov)
    corr = correlations(cov)
    notes: dict[int, list[str]] = {}
    for at, note in chain(
        impossible_values(corr, alpha) if gaps else iter(()),
        scarce_pairs(names, batch.n_together, batch.sizes) if gaps else iter(()),
        negative_alphas(alpha),
        suspects(names, scale.reversed, corr, batch.sizes),
        derived_items(names, cov, corr, batch.sizes),
        constant_items(names, cov, constant),
        _outlier_notes(scale, batch, origins),
    ):
        notes.setdefault(int(at), []).append(note)
    return problems, notes


def _problem(names: list[Hashable], batch: Batch, at: int, *, gaps: bool) -> InputError:
    cov, counts = batch.covariance.matrix[at], batch.n_together[at]
    if scarce := [
        repr(name) for name, variance in zip(names, cov.diagonal(), strict=True) if np.isnan(variance)
    ]:
        return InputError(f"Fewer than 2 people answered {listing(scarce)}. Choose other {option('items')}.")
    if np.isnan(cov).any():
        first, second = np.argwhere(np.isnan(cov))[0]
        how = "answered together only once" if counts[first, second] > 0.5 else "never answered together"
        n_others = int(np.isnan(cov).sum()) // 2 - 1
        others = f", and the same goes for {count(n_others, 'other pair')}" if n_others else ""
        return InputError(
            f"Items {names[first]!r} and {names[second]!r} were {how}, so they have no covariance{others}. "
            f"Leave one of them out of {option('items')}, or analyse each form by itself."
        )
    if not cov.any():
        return InputError(
            "Everyone gave the same answers, so the total has no variance and alpha is undefined."
        )
    advice = f" With missing answers, try {option('missing', 'listwise')}." if gaps else ""
    return InputError(
        f"The total of {listing(names)} has no variance, so alpha is undefined. Rankings do this, as do "
        f"items that cancel out until some are named in {option('reverse')}.{advice}"
    )


def _outlier_notes(scale: KeyedScale, batch: Batch, origins: list[np.ndarray | None]) -> Notes:
    change = np.abs(batch.alpha_without - batch.alpha)
    notable = np.flatnonzero((change > NOTABLE_CHANGE) & (change < np.inf)).tolist()
    all_ratings = bool(notable) and bool(scale.profile.ratings.all())
    for at in notable:
        person, rows = int(batch.outlier[at]), origins[at]
        note = (
            f"One person, in row {(person if rows is None else rows[person]) + 1:,}, moves alpha by over "
            f"{NOTABLE_CHANGE}: it is {figure(batch.alpha[at])} with them and "
            f"{figure(batch.alpha_without[at])} without."
        )
        yield at, note if all_ratings else note + _wild_answer(scale, batch, at, person)


def _wild_answer(scale: KeyedScale, batch: Batch, at: int, person: int) -> str:
    """Advice, if one of this person's answers lies far beyond everyone else's."""
    sample = batch.sample_at(at)
    answers = np.asarray(sample.rows[person : person + 1], dtype=float)[0]
    variances, n, means = (each[at].diagonal() for each in batch.covariance)
    own = (answers - sample.centre - means) ** 2 * n / (n - 1)
    wild = own * (n - 2) > _WILD_DEVIATIONS**2 * (variances * (n - 1) - own)
    wild &= n >= _FEWEST_TO_JUDGE
    wild &= (np.abs(answers) > LONGEST_RATING) | (answers % 1 > 0)  # a rare rating is still a rating
    found = [item for item in np.flatnonzero(wild) if scale.names[item] not in scale.reversed]
    if not found:
        return ""
    values = [int(value) if value.is_integer() else value for value in answers[found].tolist()]
    return (
        f" If their answer to {listing(scale.names[item] for item in found)} is an error, "
        f"pass {option('na', list(dict.fromkeys(values)))}."
    )
