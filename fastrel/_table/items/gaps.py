"""The `missing` option: pairwise deletion or maximum likelihood, for one group's unanswered items."""

from collections.abc import Hashable

import numpy as np

from fastrel._compute.limits import refuse_above
from fastrel._compute.sample import Sample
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
from fastrel._messages import WITH_OTHER_SCALES, InputError, Note, count, figure, listing, option
from fastrel._table.items.auxiliary import Extended

_ROWS_SEARCHED, _FEWEST_ON_EACH_SIDE = 2000, 10
_FEWEST_FOR_COVERAGE = 200


def check_size(missing: str, n_items: int) -> None:
    """For a group with gaps, before its covariances take any memory."""
    if missing == "ml":
        refuse_above(n_items, MAX_ITEMS_FOR_ML, "items to fit by maximum likelihood", _use_pairwise())


def _use_pairwise() -> str:
    return f"Use {option('missing', 'pairwise')}."


def likelihood_for(
    missing: str,
    names: list[Hashable],
    sample: Sample,
    pairwise: Covariance,
    n_answers: np.ndarray,
    varies: np.ndarray,
) -> tuple[LikelihoodMoments | None, list[Note]]:
    """A sample's maximum-likelihood moments, if `missing` asks for them or "auto" prefers them."""
    if missing != "ml" and not gaps_could_matter(sample, pairwise, n_answers):
        return None, []
    notes, identified = _skip_rule(names, sample)
    found = None
    if missing == "ml":
        found = by_likelihood(sample, pairwise, varies) if identified else None
        if found is None:
            raise InputError(
                " ".join(
                    [
                        *notes,
                        "Maximum likelihood finds no fit: too few people answered some items "
                        f"together, or an item follows exactly from the others. {_use_pairwise()}",
                    ]
                )
            )
    elif missing == "auto" and len(names) > MAX_ITEMS_FOR_ML:
        text = (
            "Missing answers are deleted pairwise, since maximum likelihood is limited to "
            f"{MAX_ITEMS_FOR_ML} items. That is biased if people broke off depending on their earlier "
            "answers."
        )
        notes.append(Note("too-long-for-ml", text, serious=True))
    elif (
        missing == "auto" and identified and (found := by_likelihood_if_it_matters(sample, pairwise, varies))
    ):
        text = (
            "Missing answers are handled by maximum likelihood, since pairwise deletion gives another alpha "
            f"({figure(alpha_from_cov(pairwise.matrix))}). That happens when people skip items depending on "
            f"their other answers. To match other programs, pass {option('missing', 'pairwise')}."
        )
        notes.append(Note("switched-to-ml", text))
    return found, notes + (_few_people(sample) if found else [])


def likelihood_with_other_scales(
    missing: str, wider: Extended, sample: Sample, pairwise: Covariance, varies: np.ndarray
) -> tuple[LikelihoodMoments | None, list[Note]]:
    """The same from a `wider` table, where the gaps in `sample` depend on other scales."""
    notes, identified = _skip_rule(wider.names, wider.sample)
    possible = identified and len(wider.names) <= MAX_ITEMS_FOR_ML
    found = with_auxiliaries(wider.sample, varies) if possible else None
    cause = f"Who answered these items depends on the scores in {listing(map(repr, wider.scales))}"
    if found is None:
        text = f"{cause}. Maximum likelihood finds no fit that allows for that, so the figures may be biased."
        return None, [*notes, Note("selected-people", text, serious=True)]
    if missing == "auto" and not differs_notably(found, sample, pairwise):
        return None, notes
    n_absent = wider.sample.n_people - sample.n_people
    absent = f", with the {n_absent:,} who answered none of them" if n_absent else ""
    text = (
        f"{cause}, so the figures are by maximum likelihood with those answers too, and describe all "
        f"{count(wider.sample.n_people, 'person')}{absent}. Pairwise deletion gives an alpha of "
        f"{figure(alpha_from_cov(pairwise.matrix))}. To match other programs, pass "
        f"{option('missing', 'pairwise')}."
    )
    return found, [*notes, Note(WITH_OTHER_SCALES, text), *_few_people(sample)]


def _few_people(sample: Sample) -> list[Note]:
    text = f"With under {_FEWEST_FOR_COVERAGE} people, intervals by maximum likelihood can be too narrow."
    return [Note("few-people-for-ml", text, serious=True)] if sample.n_people < _FEWEST_FOR_COVERAGE else []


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
