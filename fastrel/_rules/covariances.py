"""The rules that look at the covariances of one group's items.

A guess is judged against sampling error and against the number of items searched, so that it is seldom made
of clean data. `benchmarks/coverage/alarms.py` measures how seldom. A rule that takes `cov` as an `Array`
also takes a `WideMatrix`.
"""

from collections.abc import Hashable, Iterator
from typing import Literal

import numpy as np
import scipy  # which loads each part when it is first used

from fastrel._compute.arrays import Array, cholesky_or_nan
from fastrel._inference.alpha import Parts, alpha_from_cov, item_rest_correlations
from fastrel._inference.moments import MOST_ITEMS_PAIRED, correlations
from fastrel._messages import NO_VALUE, InputError, Note, WayOn, count, figure, listing
from fastrel._rules.columns import SPARE_PEOPLE, UNEXPLAINED_IN_A_SUM, sums_among

Scoring = Literal["answers", "zero-one", "ratings"]  # by an answer key, as 0 and 1 by the user, or otherwise

_CHANCE = 0.03  # that a rule fires where the items are merely unrelated
# A scale's items are seldom unrelated, so these levels still spare clean data. Once one reversed item is
# found, the second admits more, so that the advice is complete.
_CHANCE_OF_REVERSAL, _CHANCE_ONCE_FOUND = 0.15, 0.3
_WEAKEST_SUSPECT = 0.1
_POWER_STEPS = 3
_FEW_TOGETHER = 10
_FEWEST_TO_SHOW_A_COPY = 20
_AS_A_COPY, _AS_A_MEAN = 0.9999, 0.99  # correlations; missing answers keep a mean's a little off 1


@np.errstate(all="ignore")
def unremarkable(cov: np.ndarray, n_people: Array, n_together: np.ndarray | None) -> np.ndarray:
    """Which of these matrices (groups, J, J) no rule here would speak of. Most groups are spared them so."""
    corr = correlations(cov, of_constant=0)
    plain = (alpha_from_cov(cov) > 0) & (item_rest_correlations(cov) <= _AS_A_MEAN).all(-1)
    plain &= ~_some_pair_disagrees(corr, n_people) & (_unexplained(corr) >= UNEXPLAINED_IN_A_SUM).all(-1)
    return plain if n_together is None else plain & ~_too_few_together(n_together, n_people)


def why_undefined(
    names: list[Hashable], cov: Array, n_together: np.ndarray | None, low: Array
) -> InputError | None:
    """The refusal of items that have no alpha.

    With gaps, `n_together` counts the people who answered each pair. `low` is each item's lowest answer.
    """
    if not np.isnan(alpha_from_cov(cov)):
        return None
    if n_together is not None and (low == 1).all() and not np.nan_to_num(cov).any():
        return InputError("Every answer is 1 or blank.", WayOn("For ticked boxes, pass", recode={"": 0}))
    if scarce := [repr(names[item]) for item in np.flatnonzero(np.isnan(cov.diagonal()))]:
        way_on = WayOn("Choose other", items=NO_VALUE)
        return InputError(f"Fewer than 2 people answered {listing(scarce)}.", way_on)
    if n_together is not None and len(apart := np.argwhere(np.isnan(cov))):
        (first, second), n_others = apart[0], len(apart) // 2 - 1
        how = "answered together only once" if n_together[first, second] > 0.5 else "never answered together"
        others = f", and the same goes for {count(n_others, 'other pair')}" if n_others else ""
        return InputError(
            f"Items {names[first]!r} and {names[second]!r} were {how}, so they have no covariance{others}.",
            WayOn("Leave one of them out of", items=NO_VALUE),
            WayOn("Or analyse each form by itself, with", by=NO_VALUE),
        )
    if not cov.diagonal().any():
        return InputError(
            "Everyone gave the same answers, so the total has no variance and alpha is undefined."
        )
    return InputError(
        f"The total of {listing(names)} has no variance, so alpha is undefined.",
        WayOn("Rankings do this, as do items that cancel out until some are named in", reverse=NO_VALUE),
        *([] if n_together is None else [WayOn("With missing answers, try", missing="listwise")]),
    )


def reversal_notes(
    names: list[Hashable], flipped: list[Hashable], cov: Array, n_people: int, scoring: Scoring = "ratings"
) -> list[Note]:
    """On items that correlate negatively, beyond chance, with the total of those that load the other way.

    The first principal component takes the sides, which works even when half the items are reversed.
    """
    variances = cov.diagonal()
    scale = np.divide(1, np.sqrt(variances), out=np.zeros(len(names)), where=variances > 0)
    if len(names) <= MOST_ITEMS_PAIRED:
        if not _some_pair_disagrees(corr := correlations(cov, of_constant=0), n_people):
            return []
        loadings = np.linalg.eigh(corr)[1][:, -1]
    else:  # in so long a test, the first component stands far above the next
        loadings = np.random.default_rng(0).normal(1, 1, len(names))
        for _ in range(_POWER_STEPS):
            loadings = scale * (cov @ (scale * loadings))
    signs = np.sign((loadings / abs(loadings).max()).round(9))
    # The side with more items is taken to be right; in a tie the stronger side, then that of the first name.
    lead = signs.sum() or loadings.sum().round(9) or signs[np.argmin(list(map(str, names)))]
    signs *= -1 if lead < 0 else 1
    if not (signs < 0).any():
        return []
    with_right = scale * (cov @ (scale * (signs > 0)))
    against = np.where(signs < 0, -with_right / np.sqrt(with_right[signs > 0].sum()), 0)
    found = [names[item] for item in _beyond_chance(against, n_people)]
    return [_reversal_note(names, flipped, found, scoring, tied=signs.sum() == 0)] if found else []


def _some_pair_disagrees(corr: np.ndarray, n_people: Array) -> np.ndarray:
    """Whether any two items correlate negatively by over two standard errors."""
    return corr.min((-2, -1)) < -2 / np.sqrt(n_people)


def _beyond_chance(correlation: np.ndarray, n_people: int) -> np.ndarray:
    """The items whose positive correlations pass Benjamini and Hochberg's test, in rising order."""
    strong = np.flatnonzero(correlation > _WEAKEST_SUSPECT)
    strong = strong[np.argsort(-correlation[strong])]
    p_values = scipy.special.betainc((n_people - 2) / 2, 0.5, np.maximum(1 - correlation[strong] ** 2, 0)) / 2
    adjusted = p_values * len(correlation) / np.arange(1, len(strong) + 1)
    if not (adjusted < _CHANCE_OF_REVERSAL).any():
        return strong[:0]
    return np.sort(strong[: np.flatnonzero(adjusted < _CHANCE_ONCE_FOUND)[-1] + 1])


def _reversal_note(
    names: list[Hashable], flipped: list[Hashable], found: list[Hashable], scoring: Scoring, *, tied: bool
) -> Note:
    runs, they_are = ("runs", "it is") if len(found) == 1 else ("run", "they are")
    finding = f"{listing(found, 30)} {runs} against the other items."
    if scoring == "answers":
        finding += " People who do well on the others do badly there, so check the answer key."
        return Note("runs-against", finding, serious=True)
    if tied:
        finding += " Only the wording tells which half is the reversed one."
    if already := [name for name in found if name in flipped]:
        finding += f" {listing(already, 30)} may have been reversed twice."
    if scoring == "zero-one":
        finding += " If these are right and wrong answers, check the answer key."
    keyed = set(found) ^ set(flipped)
    way_on = WayOn(
        f"If {they_are} part of this scale but keyed the wrong way, pass",
        f", and let no key or minus sign reverse {listing(already, 30)}." if already else ".",
        reverse=[name for name in names if name in keyed],
    )
    return Note("runs-against", finding, way_on, serious=True)


def derived_item_notes(names: list[Hashable], cov: Array, n_people: int, steps: Array = 0.0) -> list[Note]:
    """On a copy of an item, or the mean or sum of others, which adds no answer but changes every figure.

    `steps` is the least by which two answers to each item can differ, or 0.
    """
    if n_people < _FEWEST_TO_SHOW_A_COPY:
        return []
    with_rest = item_rest_correlations(cov)
    sums = np.flatnonzero((with_rest > _AS_A_MEAN) & (np.count_nonzero(with_rest**2 > 0.9) == 1)).tolist()
    found = []
    # Among more items, one copy or subtotal moves no figure.
    if len(names) <= MOST_ITEMS_PAIRED:
        corr = correlations(cov, of_constant=0)
        telling = _would_not_match_by_chance(corr, cov.diagonal(), n_people, steps)
        for original, copy in np.argwhere(np.triu(corr > _AS_A_COPY, 1) & telling)[:1].tolist():
            found.append(([copy], f"a copy of {names[original]}"))
        if n_people >= len(names) + SPARE_PEOPLE and (_unexplained(corr) < UNEXPLAINED_IN_A_SUM).any():
            sums = [item for item in sums_among(cov) if telling[item]] or sums
    if sums:
        found.append((sorted(sums), "the mean or sum of other items"))
    return [_derived_note(names, cov, items, what) for items, what in found]


@np.errstate(all="ignore")
def _would_not_match_by_chance(corr: np.ndarray, variances: np.ndarray, n_people: int, steps: Array) -> Array:
    """Whether each item varies so much that no pair of items like it would agree on every person.

    Two items that few people miss can. They are expected to disagree as often as their variance and their
    closest other correlation imply.
    """
    closest = np.max(corr, axis=-1, where=corr <= _AS_A_COPY, initial=0)
    n_disagreeing = n_people * np.minimum(2 * variances * (1 - closest) / np.square(steps), 1)
    return n_disagreeing > np.log(len(corr) ** 2 / _CHANCE)


def _unexplained(corr: np.ndarray) -> np.ndarray:
    """The share of each item's variance that the items before it leave open; NaN for an indefinite matrix."""
    stacked = corr.reshape(-1, *corr.shape[-2:])
    factors = cholesky_or_nan(stacked + 1e-8 * np.eye(corr.shape[-1])).reshape(corr.shape)
    return factors.diagonal(axis1=-2, axis2=-1) ** 2


def _derived_note(names: list[Hashable], cov: Array, items: list[int], what: str) -> Note:
    dropped = np.isin(np.arange(len(names)), items)
    seem, it_is = ("seems", "it is no item, leave it")
    if len(items) > 1:
        seem, it_is = "each seem", "they are no items, leave them"
    finding = f"{listing(names[item] for item in items)} {seem} to be {what}; {_alpha_without(cov, dropped)}."
    return Note("derived-item", finding, WayOn(f"If {it_is} out of", items=NO_VALUE), serious=True)


def constant_item_notes(names: list[Hashable], cov: Array, varies: np.ndarray) -> list[Note]:
    """On items to which everyone gave the same answer."""
    if not (found := [names[item] for item in np.flatnonzero(~varies)]):
        return []
    text = (
        f"Everyone gave the same answer to {listing(found)}. "
        f"{'It stays' if len(found) == 1 else 'They stay'} in the scale; {_alpha_without(cov, ~varies)}."
    )
    return [Note("constant-item", text)]


def _alpha_without(cov: Array, dropped: np.ndarray) -> str:
    if np.sum(~dropped) < 2:
        return "only one item is left"
    kept = 1.0 - dropped
    alpha = Parts.single_items(int(kept.sum())).alpha(kept @ cov.diagonal(), kept @ (cov @ kept))
    return f"without {'it' if dropped.sum() == 1 else 'them'} alpha is {figure(alpha)}"


def negative_alpha_notes(cov: Array, n_people: int) -> list[Note]:
    """On an alpha below 0, which is serious if Feldt's test puts it beyond chance."""
    if not (alpha := alpha_from_cov(cov)) < -1e-12:
        return []
    df = n_people - 1, (n_people - 1) * (cov.shape[-1] - 1)
    clear = bool(scipy.special.fdtr(*df, 1 / (1 - alpha)) < _CHANCE)
    why = (
        "on average the items disagree with one another" if clear else "the items may have nothing in common"
    )
    return [Note("negative-alpha", f"Alpha is negative: {why}.", serious=clear)]


def pairwise_notes(
    names: list[Hashable], cov: Array, n_together: np.ndarray | None, n_people: int
) -> Iterator[Note]:
    """With gaps: on covariances that do not fit together, and on a pair of items that few people answered.

    With few people for each item they seldom do fit, and alpha is none the worse for it unless it exceeds 1.
    """
    if n_together is None:
        return
    finding = "The pairwise covariance matrix is indefinite: no complete data could give it."
    way_on = WayOn("Compare", missing="listwise")
    if (alpha := alpha_from_cov(cov)) > 1:
        finding += f" Alpha comes out at {figure(alpha)}, which no reliability can be: do not report it."
        yield Note("indefinite-matrix", finding, way_on, serious=True)
    elif n_people > 2 * len(cov) and np.isnan(_unexplained(correlations(cov, of_constant=0))).any():
        yield Note("indefinite-matrix", f"{finding} Coefficients can then exceed 1.", way_on)
    if _too_few_together(n_together, n_people):
        rarest = np.unravel_index(n_together.argmin(), n_together.shape)
        items = listing(dict.fromkeys(names[item] for item in rarest))
        text = f"Only {n_together.min():.0f} people answered {items}, so the interval can be too narrow."
        yield Note("few-answers", text, serious=True)


def _too_few_together(n_together: np.ndarray, n_people: Array) -> np.ndarray:
    return n_together.min((-2, -1)) < np.minimum(_FEW_TOGETHER, n_people / 4)
