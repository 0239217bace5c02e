"""One scale's answers at every wave, after the rules on unanswered items and missed waves."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastrel._compute.limits import refuse_above
from fastrel._compute.sample import Design
from fastrel._messages import InputError, Note, call_wording, count, listing, option
from fastrel._table.table import FEWEST_PEOPLE

MAX_WAVES = 40


@dataclass(frozen=True)
class PanelScores:
    """`scores` is (people, waves, items), with NaN for an unanswered item and throughout a missed wave.

    There are at least three waves, each with people in common with the next two; a retest may have two waves.
    One item is a total.
    """

    names: list[Hashable]
    reversed: list[Hashable]
    waves: list[Any]
    scores: np.ndarray
    design: Design | None
    notes: list[Note]

    @property
    def n_people(self) -> int:
        return len(self.scores)


@dataclass(frozen=True)
class Attendance:
    """What it takes for a wave to count, and for a person to be kept."""

    min_answered: float = 0.5
    every_wave: bool = False
    retest: bool = False  # two waves will do, and a person needs two

    def fewest(self, n_items: int) -> int:
        """The number of answers that a wave needs."""
        # One answer would say nothing of how a person's answers scatter.
        return max(int(np.ceil(self.min_answered * n_items - 1e-9)), min(2, n_items))


def check_waves(waves: list[Any], source: str, rule: Attendance) -> None:
    found = f" ({listing(waves)})" if waves else ""
    if rule.retest and len(waves) < 2:
        raise InputError(
            f"A retest needs two waves or more, but {source} {count(len(waves), 'wave')}{found}."
        )
    if not rule.retest and len(waves) < 3:
        raise InputError(
            f"The simplex models need at least three waves, but {source} {count(len(waves), 'wave')}{found}. "
            "With fewer, change in the true score cannot be told from error; for two waves, use "
            f"{call_wording('retest')}."
        )
    refuse_above(
        len(waves), MAX_WAVES, "waves", "If each person has dates of their own, number the waves instead."
    )


def screened(panel: PanelScores, rule: Attendance) -> PanelScores:
    """`panel` without the waves and people that fall short of `rule`. Overwrites its scores."""
    scores, n_items, notes = panel.scores, len(panel.names), list(panel.notes)
    n_answered = n_items - np.count_nonzero(np.isnan(scores), axis=-1)
    attended = n_answered >= rule.fewest(n_items)
    scores[~attended & (n_answered > 0)] = np.nan
    held = attended.any(0)
    waves = [wave for wave, used in zip(panel.waves, held, strict=True) if used]
    if not held.all():
        empty = listing(wave for wave in panel.waves if wave not in waves)
        notes.append(Note("empty-wave", f"Left out wave {empty}, which no one completed."))
    check_waves(waves, f"the rows with at least {count(rule.fewest(n_items), 'answer')} cover", rule)
    n_waves = attended.sum(1)
    kept = np.flatnonzero(n_waves >= (len(waves) if rule.every_wave else 2 if rule.retest else 1))
    notes += _item_notes(n_answered, n_answered[kept], n_items, rule)
    notes += _wave_notes(n_waves, len(waves), len(kept), rule)
    if len(kept) < len(scores) or not held.all():
        scores = scores[np.ix_(kept, held)]
    design = panel.design and panel.design.of_rows(kept)
    result = PanelScores(panel.names, panel.reversed, waves, scores, design, notes)
    _check(result, attended[np.ix_(kept, held)], lags=(1,) if rule.retest else (1, 2))
    return result


def _item_notes(everyone: np.ndarray, kept: np.ndarray, n_items: int, rule: Attendance) -> list[Note]:
    fewest, notes = rule.fewest(n_items), []
    if n_short := int(np.sum((everyone > 0) & (everyone < fewest))):
        text = (
            f"{count(n_short, 'questionnaire')} with fewer than {fewest} of the {n_items} items answered "
            f"counted as missed ({option('min_answered', rule.min_answered)})."
        )
        notes.append(Note("too-few-answers", text))
    if n_partial := int(np.sum((kept >= fewest) & (kept < n_items))):
        text = (
            f"{count(n_partial, 'questionnaire')} with unanswered items stayed in: totals were prorated, "
            "and the error that this adds was taken off, so the figures describe a fully answered scale. "
            f"{option('min_answered', 1)} counts such a wave as missed."
        )
        notes.append(Note("prorated-totals", text))
    return notes


def _wave_notes(n_attended: np.ndarray, n_waves: int, n_kept: int, rule: Attendance) -> list[Note]:
    notes = []
    if n_dropped := len(n_attended) - n_kept:
        why = "who missed a wave" if rule.every_wave else "who completed no wave"
        why = "with fewer than two waves" if rule.retest else why
        notes.append(Note("people-left-out", f"Left out {count(n_dropped, 'person')} {why}."))
    if rule.retest and (n_gaps := n_kept - int(np.sum(n_attended == n_waves))):
        text = (
            f"{count(n_gaps, 'person')} missed a wave or more. The models use all the waves they have "
            "(full-information maximum likelihood)."
        )
        notes.append(Note("missed-waves", text))
    return notes


def _check(panel: PanelScores, attended: np.ndarray, lags: tuple[int, ...]) -> None:
    waves, counted = panel.waves, np.ones(panel.n_people, dtype=bool)
    if panel.design and panel.design.weights is not None:
        counted = panel.design.weights > 0
    together = attended[counted].T.astype(float) @ attended[counted]
    for lag in lags:
        if (few := together.diagonal(lag) < FEWEST_PEOPLE).any():
            at = int(few.argmax())
            shared = count(int(together[at, at + lag]), "person")
            raise InputError(
                f"Waves {waves[at]} and {waves[at + lag]} have {shared} in common, but the models need "
                f"at least {FEWEST_PEOPLE}. Check that a person has the same id at every wave, "
                f"or leave a wave out of {option('waves')}."
            )
    for wave, scores in zip(waves, panel.scores.swapaxes(0, 1), strict=True):
        low, high = (
            extreme.reduce(scores, axis=0, where=counted[:, None], initial=np.nan)
            for extreme in (np.fmin, np.fmax)
        )
        if unasked := [name for name, each in zip(panel.names, low, strict=True) if np.isnan(each)]:
            raise InputError(
                f"No one answered {listing(unasked)} at wave {wave}, so the scale differs between waves. "
                f"Narrow {option('items')} or {option('waves')}."
            )
        if np.all(low == high):
            raise InputError(f"Everyone has the same score at wave {wave}, so it has no reliability.")
