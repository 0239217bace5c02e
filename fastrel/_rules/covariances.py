"""The refusals and notes that rest on a group's covariances."""

from collections.abc import Hashable, Iterator
from itertools import chain

import numpy as np

from fastrel._inference.alpha import alpha_from_cov, item_rest_correlations
from fastrel._inference.matrices import cholesky_or_nan, correlations
from fastrel._messages import InputError, Note, count, figure, listing, option
from fastrel._rules.columns import SPARE_PEOPLE, UNEXPLAINED_IN_A_SUM, sums_among
from fastrel._rules.outliers import outlier_notes
from fastrel._table.items.batches import Batch
from fastrel._table.items.scales import KeyedScale


def review(
    scale: KeyedScale, batch: Batch, origins: list[np.ndarray | None]
) -> tuple[dict[int, InputError], dict[int, list[Note]]]:
    """By place in the batch. `origins` are each group's rows in the user's table."""
    names, cov, gaps = scale.names, batch.covariance.matrix, batch.gaps
    alpha = batch.alphas
    constant = batch.low == batch.high
    unusable = np.isnan(alpha)
    problems = {}
    if unusable.any():
        problems = {at: _problem(names, batch, at, gaps=gaps) for at in np.flatnonzero(unusable).tolist()}
        cov = np.where(unusable[:, None, None], np.eye(len(names)), cov)
    corr = correlations(cov, of_constant=0)
    notes: dict[int, list[Note]] = {}
    for at, note in chain(
        indefinite_matrices(corr, alpha) if gaps else iter(()),
        scarce_pairs(names, batch.n_together, batch.sizes) if gaps else iter(()),
        negative_alphas(alpha),
        suspects(names, scale.reversed, corr, batch.sizes, _scorings(scale, batch)),
        derived_items(names, cov, corr, batch.sizes),
        constant_items(names, cov, constant),
        outlier_notes(batch, alpha, origins),
    ):
        notes.setdefault(int(at), []).append(note)
    return problems, notes


def _problem(names: list[Hashable], batch: Batch, at: int, *, gaps: bool) -> InputError:
    cov, counts = batch.covariance.matrix[at], batch.n_together[at]
    if gaps and not np.nan_to_num(cov).any() and (batch.low[at] == 1).all():
        return InputError(f"Every answer is 1 or blank. For ticked boxes, pass {option('recode', {'': 0})}.")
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


Notes = Iterator[tuple[int, Note]]  # a group's position, and its note

_WEAKEST_SUSPECT = 0.1
_FEW_TOGETHER = 10
_MOST_ITEMS_DECOMPOSED = 400
_FEWEST_TO_SHOW_A_COPY = 20


def reversal_notes(
    names: list[Hashable], flipped: list[Hashable], cov: np.ndarray, n_people: int
) -> list[Note]:
    """For one covariance matrix."""
    found = suspects(
        names, flipped, correlations(cov[None], of_constant=0), np.array([n_people]), np.array(["ratings"])
    )
    return [note for _, note in found]


def notes_on_idle_items(
    names: list[Hashable], cov: np.ndarray, n_people: int, varies: np.ndarray
) -> list[Note]:
    """On the derived and constant items of one covariance matrix."""
    covs = cov[None]
    derived = derived_items(names, covs, correlations(covs, of_constant=0), np.array([n_people]))
    return [note for _, note in chain(derived, constant_items(names, covs, ~varies[None]))]


def suspects(
    names: list[Hashable],
    flipped: list[Hashable],
    corr: np.ndarray,
    n_people: np.ndarray,
    scorings: np.ndarray,
) -> Notes:
    """Items that load against most others on the first principal component, by more than chance.

    Unlike item-rest correlations, this still works when half the items run the other way.
    """
    negative = np.flatnonzero(corr.min((-2, -1)) < -_WEAKEST_SUSPECT / 2)
    if not len(negative):
        return
    corr = corr[negative]
    loadings = _first_component(corr)
    signs = np.sign(loadings.round(9))
    # The side with more items is taken to be right; in a tie the stronger side, then that of the first name.
    first = min(range(len(names)), key=lambda item: str(names[item]))
    lead = signs.sum(-1) + np.tanh(loadings.sum(-1)) / 2 + 1e-9 * signs[:, first]
    signs *= np.where(lead < 0, -1, 1)[:, None]
    with_rest = item_rest_correlations(corr * signs[:, :, None] * signs[:, None, :])
    suspect = (signs < 0) & (
        with_rest > np.maximum(_WEAKEST_SUSPECT, 1.3 / np.sqrt(n_people[negative, None]))
    )
    for at in np.flatnonzero(suspect.any(-1)):
        found = [names[item] for item in np.flatnonzero(suspect[at])]
        group = negative[at]
        yield group, _reversal_note(names, flipped, found, scorings[group], tied=signs[at].sum() == 0)


def _reversal_note(
    names: list[Hashable], flipped: list[Hashable], found: list[Hashable], scoring: str, *, tied: bool
) -> Note:
    keyed = [name for name in names if (name in found) != (name in flipped)]
    runs, they_are = ("runs", "it is") if len(found) == 1 else ("run", "they are")
    doubt = " Only the wording tells which half is the reversed one." if tied else ""
    if already := [name for name in found if name in flipped]:
        doubt += f" {listing(already, 30)} may have been reversed twice."
    advice = f"If {they_are} part of this scale but keyed the wrong way, pass {option('reverse', keyed)}."
    if scoring == "answers":
        doubt, advice = "", "People who do well on the others do badly there, so check the answer key."
    elif scoring == "zero-one":
        advice = (
            "If these are right and wrong answers, check the answer key. Otherwise, "
            f"{advice[0].lower()}{advice[1:]}"
        )
    text = f"{listing(found, 30)} {runs} against the other items.{doubt} {advice}"
    return Note("runs-against", text, serious=True)


def _scorings(scale: KeyedScale, batch: Batch) -> np.ndarray:
    """For each group: scored by "answers", by the user as "zero-one", or "ratings"."""
    zero_one = batch.binary & (batch.low.min(-1) == 0) & (batch.high.max(-1) == 1)
    return np.where(bool(scale.choices), "answers", np.where(zero_one, "zero-one", "ratings"))


def _first_component(corr: np.ndarray) -> np.ndarray:
    if corr.shape[-1] <= _MOST_ITEMS_DECOMPOSED:
        return np.linalg.eigh(corr)[1][..., -1]
    from scipy.sparse.linalg import eigsh

    return np.array([eigsh(each, 1, which="LA", v0=1 + each.sum(0) ** 2, tol=1e-8)[1][:, 0] for each in corr])


def indefinite_matrices(corr: np.ndarray, alpha: np.ndarray) -> Notes:
    """Pairwise covariances come from different people, so they need not fit together."""
    factors = cholesky_or_nan(corr + 1e-8 * np.eye(corr.shape[-1]))
    for at in np.flatnonzero(np.isnan(factors[:, 0, 0])).tolist():
        result = (
            f"Alpha comes out at {figure(alpha[at])}, which no reliability can be: do not report it."
            if alpha[at] > 1
            else "Coefficients can then exceed 1."
        )
        text = (
            "The pairwise covariance matrix is indefinite: no complete data could give it. "
            f"{result} Compare {option('missing', 'listwise')}."
        )
        yield at, Note("indefinite-matrix", text, serious=True)


def scarce_pairs(names: list[Hashable], n_together: np.ndarray, n_people: np.ndarray) -> Notes:
    fewest = n_together.min((-2, -1))
    for at in np.flatnonzero((fewest < _FEW_TOGETHER) & (fewest < n_people / 4)).tolist():
        rarest = np.unravel_index(n_together[at].argmin(), n_together[at].shape)
        items = listing(dict.fromkeys(names[item] for item in rarest))
        text = f"Only {fewest[at]:.0f} people answered {items}, so the interval can be too narrow."
        yield at, Note("few-answers", text, serious=True)


def derived_items(names: list[Hashable], cov: np.ndarray, corr: np.ndarray, n_people: np.ndarray) -> Notes:
    """A copy of an item, or the others' mean or sum, adds no answer but changes every coefficient."""

    def note(at: int, items: list[int], what: str) -> tuple[int, Note]:
        seem, it_is = (
            ("seems", "it is no item, leave it")
            if len(items) == 1
            else ("each seem", "they are no items, leave them")
        )
        text = (
            f"{listing(names[item] for item in items)} {seem} to be {what}. If {it_is} out of "
            f"{option('items')}"
        )
        without = _alpha_without(cov[at], np.isin(np.arange(len(names)), items))
        return at, Note("derived-item", f"{text}: {without}.", serious=True)

    enough = n_people >= _FEWEST_TO_SHOW_A_COPY
    alike = corr > 0.9999
    if np.count_nonzero(alike) > np.count_nonzero(alike.diagonal(axis1=-2, axis2=-1)):
        pairs = np.triu(alike, 1)
        for at in np.flatnonzero(pairs.any((-2, -1)) & enough).tolist():
            first, copy = np.argwhere(pairs[at])[0]
            yield note(at, [copy], f"a copy of {names[first]}")
    with_rest = item_rest_correlations(cov)
    summary = with_rest > 0.99  # missing answers keep a mean's a little off 1
    alone = np.count_nonzero(with_rest**2 > 0.9, axis=-1) == 1
    summary &= (alone & enough)[:, None]
    exact = _could_hold_sums(corr) & enough & (n_people >= len(names) + SPARE_PEOPLE)
    for at in np.flatnonzero(summary.any(-1) | exact).tolist():
        if items := (sums_among(cov[at]) if exact[at] else []) or np.flatnonzero(summary[at]).tolist():
            yield note(at, sorted(items), "the mean or sum of other items")


def _could_hold_sums(corr: np.ndarray) -> np.ndarray:
    """The groups in which the other items all but determine one."""
    if corr.shape[-1] > _MOST_ITEMS_DECOMPOSED:
        return np.zeros(len(corr), bool)
    factors = cholesky_or_nan(corr + 1e-9 * np.eye(corr.shape[-1]))
    return (factors.diagonal(axis1=-2, axis2=-1) ** 2 < UNEXPLAINED_IN_A_SUM).any(-1)


def negative_alphas(alpha: np.ndarray) -> Notes:
    for at in np.flatnonzero(alpha < -1e-12).tolist():
        text = "Alpha is negative: on average the items disagree with one another."
        yield at, Note("negative-alpha", text, serious=True)


def constant_items(names: list[Hashable], cov: np.ndarray, constant: np.ndarray) -> Notes:
    for at in np.flatnonzero(constant.any(-1)).tolist():
        found = [names[item] for item in np.flatnonzero(constant[at])]
        text = (
            f"Everyone gave the same answer to {listing(found, 30)}. "
            f"{'It stays' if len(found) == 1 else 'They stay'} in the scale; "
            f"{_alpha_without(cov[at], constant[at])}."
        )
        yield at, Note("constant-item", text)


def _alpha_without(cov: np.ndarray, dropped: np.ndarray) -> str:
    if np.sum(~dropped) < 2:
        return "only one item is left"
    alpha = alpha_from_cov(cov[~dropped][:, ~dropped])
    return f"without {'it' if dropped.sum() == 1 else 'them'} alpha is {figure(alpha)}"
