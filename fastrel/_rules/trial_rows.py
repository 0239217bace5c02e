"""Rows of a task's log that are not its trials: other routines, logged events and practice.

The rules rest on one fact: a task gives everyone the same number of trials. Time-outs take the place of
responses, so they make people's counts more even. Other rows come on top, and do not.
"""

import re
from collections.abc import Collection, Hashable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fastrel._messages import NO_VALUE, InputError, Note, WayOn, listing
from fastrel._read.cells import MISSING_SPELLINGS, TRUTH, as_number, fold, spelling
from fastrel._table.recode import factorize

_ROWS_JUDGED, _FEWEST_PEOPLE_JUDGED = 6000, 20
_MOST_LABELS, _MOST_KINDS_OF_RESPONSE = 30, 4
_MOST_PEOPLE = 0.75
_FEWEST_ROWS = 10
_PRACTICE = re.compile(
    r"\bprac|pra[ck]ti|práct|training|warm.?up|übung|uebung|oefen|entra[iî]nement|练习|練習"
)
_TIMEOUT = re.compile(
    r"time.{0,2}(out|limit)|slow|late|miss|omi[st]|no.?(ne|resp|answer)|wrong|incorrect|error"
)
_FILLED = object()


class _Column(NamedTuple):
    """Code 0 is a blank cell. In a column of many values, every other cell has the one label `_FILLED`."""

    name: Hashable
    codes: np.ndarray
    labels: list[Any]
    holds_text: bool

    @classmethod
    def of(cls, column: pd.Series, most_labels: float = _MOST_LABELS) -> "_Column":
        codes, cells = factorize(column)
        holds_text = column.dtype.kind not in "iufmM"
        filled = np.arange(len(cells) + 1) < len(cells)  # code -1, a missing cell, picks the last
        if holds_text:
            filled[:-1] = [str(cell) not in MISSING_SPELLINGS for cell in cells]
        if len(cells) > most_labels:
            return cls(column.name, filled[codes].astype(int), [None, _FILLED], holds_text)
        labels = [cell for cell, kept in zip(cells, filled, strict=False) if kept]
        return cls(column.name, (np.cumsum(filled) * filled)[codes], [None, *labels], holds_text)

    def rows_with(self, code: int) -> np.ndarray:
        return self.codes == code

    def codes_in(self, rows: np.ndarray) -> list[int]:
        return np.flatnonzero(np.bincount(self.codes[rows])).tolist()

    def codes_only_in(self, rows: np.ndarray) -> list[int]:
        return sorted(set(self.codes_in(rows)) - set(self.codes_in(~rows)))

    @property
    def has_labels(self) -> bool:
        return self.labels[-1] is not _FILLED


class Log:
    """The rows of a few people from all over the table, which are enough to show how it is laid out.

    Methods take arrays with an entry for each row of the whole table. Columns in `named` are not judged,
    since the user has said what they mean.
    """

    def __init__(
        self,
        frame: pd.DataFrame,
        is_trial: np.ndarray,
        person: np.ndarray,
        named: Collection[Hashable],
        where: Mapping[Any, Any] | None,
    ) -> None:
        sizes = np.bincount(person[is_trial], minlength=person.max() + 1)
        everyone = np.flatnonzero(sizes)
        step = max(1, min(sizes.sum() // _ROWS_JUDGED, len(everyone) // _FEWEST_PEOPLE_JUDGED))
        place = np.full(len(sizes), -1)
        place[everyone[::step]] = range(len(everyone[::step]))
        rows = np.flatnonzero(is_trial & (place >= 0)[person])
        self._rows = rows[np.argsort(person[rows], kind="stable")]
        self._person = place[person[self._rows]]
        self._same_person = np.diff(self._person) == 0  # as the row before, from the second row on
        self._frame, self._is_trial, self._where = frame, is_trial.copy(), where or {}
        self._sample = frame.loc[:, ~frame.columns.duplicated(keep=False)].iloc[self._rows]
        self._sample.attrs = {}
        self._columns = [_Column.of(column) for name, column in self._sample.items() if name not in named]

    def other_routines(self, silent: np.ndarray) -> np.ndarray:
        """Which of the `silent` rows, those without a response, were no trial rather than a time-out."""
        answered, unnumbered = ~silent[self._rows], np.zeros(len(silent), dtype=bool)
        if answered.all() or not answered.any():
            return unnumbered
        # Silent rows are of one kind if they share the blanks and labels that no answered row has.
        kind, marked = np.where(silent, 0, -1), np.zeros_like(silent)
        for column in self._columns:
            if codes := column.codes_only_in(~answered):
                whole = _Column.of(self._frame[column.name][silent], np.inf if column.has_labels else 0)
                telling = [column.labels[code] for code in codes]
                mark = np.array([label in telling for label in whole.labels])[whole.codes] * (whole.codes + 1)
                kind[silent] = pd.factorize(kind[silent] * (len(whole.labels) + 1) + mark)[0]
                marked[silent] |= mark > 0
                if 0 in codes and self._numbers_trials(column, answered):
                    unnumbered[silent] |= whole.rows_with(0)
        own = kind[self._rows]
        kinds = np.unique(own[(marked & ~unnumbered)[self._rows]])
        timeouts = [each for each in kinds if self._fills_up(own == each, answered)]
        trials = ~marked[self._rows] | np.isin(own, timeouts)
        extra = [each for each in kinds if each not in timeouts and self._is_extra(own == each, trials)]
        return unnumbered | np.isin(kind, extra)

    def is_extra(self, flagged: np.ndarray) -> bool:
        """Whether these rows come on top of the others, rather than in the place of some."""
        return self._is_extra(flagged[self._rows], ~flagged[self._rows])

    def refuse_events(self, value: np.ndarray, correct: np.ndarray | None) -> None:
        """Refuses logged events that carry a value or count as errors, such as sounds and button presses."""
        if correct is None and np.isin(known := value[self._rows], (0, 1))[~np.isnan(known)].all():
            correct = value  # accuracy is the score
        found = (
            self._odd_times(value[self._rows]) if correct is None else self._never_right(correct[self._rows])
        )
        ranked = [
            (np.isin(column.codes, codes).sum(), 0 not in codes, -len(column.labels), column, codes)
            for column, codes in found
        ]
        if not ranked:
            return
        column, codes = max(ranked, key=lambda each: each[:3])[3:]
        sign = (
            "lack what the other rows record, and have unlike values"
            if correct is None
            else "are never correct"
        )
        events = listing("blank" if code == 0 else repr(spelling(column.labels[code])) for code in codes)
        raise InputError(
            f"The rows in which {column.name!r} is {events} {sign}, so they seem to be logged events, not "
            "responses.",
            self._leaving_out("To score the other rows", column, codes),
            self._leaving_out("If they are trials, such as time-outs", column, []),
        )

    def practice_notes(self) -> list[Note]:
        """A note on a label that is named like practice, or marks a short run at the start for everyone."""
        found: list[tuple[_Column, list[int]]] = []
        for column in self._columns:
            present = column.codes_in(np.ones(len(column.codes), dtype=bool))
            if column.has_labels and len(present) > 1:
                if named := [code for code in present if _says_practice(column.name, column.labels[code])]:
                    found.insert(0, (column, named))
                elif (opening := self._short_opening(column)) is not None:
                    found.append((column, [opening]))
        for column, codes in found:
            if not np.isin(column.codes, codes).all():
                labels = listing("blank" if code == 0 else spelling(column.labels[code]) for code in codes)
                text = (
                    f"The trials in which {column.name!r} is {labels} seem to be practice, and were scored "
                    "with the rest."
                )
                way_on = self._leaving_out("To leave them out", column, codes)
                return [Note("practice-trials", text, way_on, serious=True)]
        return []

    def _counts(self, rows: np.ndarray) -> np.ndarray:
        return np.bincount(self._person, rows)

    def _unevenness(self, rows: np.ndarray) -> float:
        """How far people's counts of these rows differ. The root plays down those who broke off."""
        counts = self._counts(rows)
        return float(np.sqrt(abs(counts - np.median(counts))).mean())

    def _fills_up(self, rows: np.ndarray, trials: np.ndarray) -> bool:
        return self._unevenness(trials | rows) < self._unevenness(trials) - 1e-9

    def _same_for_most(self, rows: np.ndarray) -> bool:
        counts = self._counts(rows)
        return bool(np.mean(counts == max(np.median(counts), 1)) >= _MOST_PEOPLE)

    def _is_extra(self, rows: np.ndarray, trials: np.ndarray) -> bool:
        regular = self._same_for_most(rows) or self._same_for_most(trials)
        return regular and not self._fills_up(rows, trials)

    def _numbers_trials(self, column: _Column, answered: np.ndarray) -> bool:
        if self._sample[column.name].dtype.kind not in "iuf":
            return False
        numbers = pd.to_numeric(self._sample[column.name][answered]).to_numpy(dtype=float)
        return bool(2 * np.count_nonzero(np.diff(numbers) == 1) > len(numbers))

    def _never_right(self, correct: np.ndarray) -> Iterator[tuple[_Column, list[int]]]:
        right = correct == 1
        for column in self._columns:
            never = column.codes_only_in(~right)
            responses = ~np.isin(column.codes, never)
            # Among many labels, or numbered levels, one may be a question too hard for anyone.
            n_kinds = len(column.codes_in(responses))
            if not 0 < n_kinds <= (_MOST_KINDS_OF_RESPONSE if column.holds_text else 1):
                continue
            if right[responses].all():  # the column records the outcome
                continue
            events = [code for code in never if not self._fills_up(column.rows_with(code), responses)]
            evident = any(self._is_extra(column.rows_with(code), responses) for code in events)
            if not evident:  # the counts do not tell, so the label's words must
                events = [code for code in events if code and not _TIMEOUT.search(fold(column.labels[code]))]
            rows = np.isin(column.codes, events)
            by_chance = (1 - right[responses].mean()) ** rows.sum() > 1e-3
            if (evident or rows.mean() >= 0.1) and not by_chance and not self._fills_up(rows, responses):
                yield column, events

    def _odd_times(self, value: np.ndarray) -> Iterator[tuple[_Column, list[int]]]:
        known = ~np.isnan(value)
        for column in self._columns:
            codes = column.codes_in(known)
            if not column.holds_text or not column.has_labels or len(codes) < 2:
                continue
            rows = {code: column.rows_with(code) & known for code in codes}
            recorded = {
                code: {at for at, other in enumerate(self._columns) if other.codes[own].all()}
                for code, own in rows.items()
            }
            main = max(codes, key=lambda code: (len(recorded[code]), rows[code].sum()))
            low, high = np.quantile(value[rows[main]], [0.02, 0.98])
            events = [
                code
                for code, own in rows.items()
                if any(not self._columns[at].codes[own].any() for at in recorded[main])
                and (not low <= np.median(value[own]) <= high or np.std(value[own]) < 0.02 * (high - low))
                and self._is_extra(own, rows[main])
            ]
            if events and np.median(self._counts(rows[main])) >= _FEWEST_ROWS:
                yield column, events

    def _short_opening(self, column: _Column) -> int | None:
        """The code that only people's first trials have, if it is under half as common as the usual one."""
        opening = int(np.bincount(column.codes[np.append(True, ~self._same_person)]).argmax())
        rows = column.rows_with(opening)
        returns = (rows[1:] & ~rows[:-1] & self._same_person).any()
        sizes = np.bincount(column.codes[~rows])
        short = 2 * rows.sum() <= np.median(sizes[sizes > 0])
        return opening if short and not returns and np.mean(self._counts(rows) > 1) >= _MOST_PEOPLE else None

    def _leaving_out(self, purpose: str, column: _Column, codes: list[int]) -> WayOn:
        """The way on that leaves out the rows with these codes."""
        whole = _Column.of(self._frame[column.name][self._is_trial], np.inf)
        unwanted = [column.labels[code] for code in codes]
        kept = [
            whole.labels[code]
            for code in np.unique(whole.codes).tolist()
            if whole.labels[code] not in unwanted
        ]
        if len(kept) > _MOST_LABELS:
            return WayOn(f"{purpose}, list the labels to keep in", where=NO_VALUE)
        typed = ["" if label is None else spelling(label) for label in kept]
        return WayOn(f"{purpose}, pass", where={**self._where, column.name: typed})


def _says_practice(name: Hashable, label: Any) -> bool:
    """As a label `practice` does, or the label true in a column `is_practice`."""
    if label is None:
        return False
    is_true = as_number(label) == TRUTH["true"] or fold(label) in ("yes", "y")
    return bool(_PRACTICE.search(fold(label)) or (is_true and _PRACTICE.search(fold(name).replace("_", " "))))
