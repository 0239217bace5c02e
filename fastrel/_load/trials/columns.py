"""What the columns of a trial table say, read once for all groups."""

from collections.abc import Hashable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from fastrel._compute.sample import Design
from fastrel._load.steps import with_rows_checked
from fastrel._load.trials.request import RULES, Request
from fastrel._load.trials.responses import correctness, first_presses
from fastrel._load.trials.table import renumbered
from fastrel._messages import NO_VALUE, InputError, Note, WayOn, count, listing, option
from fastrel._options import Options
from fastrel._read.cells import occasion_columns
from fastrel._rules.trial_rows import Log
from fastrel._rules.trials import refuse_codes, refuse_deadline
from fastrel._table.labels import find_level, find_levels, joint_codes, label_codes
from fastrel._table.names import as_list, find_column, find_columns
from fastrel._table.recode import as_numbers, as_written, cell_key, resolve_codes, row_name
from fastrel._table.selection import rows_left_out
from fastrel._table.table import Table
from fastrel._table.wave_order import evident_order

_MOST_OCCASIONS = 30


class Columns:
    """The columns that a call names, as arrays with an entry for each row. `is_trial` marks the trials.

    `checked` is the table of those trials that are not excluded, with all notes and the design.
    """

    def __init__(self, table: Table, request: Request) -> None:
        head, self._options = table.source.head, resolve_codes(request, table.columns)
        self._frame = frame = head if table.rows is None else head.iloc[table.rows]
        self._used, self._notes = set(table.claimed), list(table.notes)
        self.is_trial = np.ones(len(frame), dtype=bool)

        self.condition, self.conditions = self._conditions(request.contrast or {})
        self.value_name, self.value, self.correct = self._responses(request)
        self.person = table.labels["person"].codes
        self.people = np.fromiter(table.labels["person"].shown, object)
        self.excluded = self._excluded(table, request)
        self.signal = None if request.signal is None else self._signal(request.signal)
        self.session, self.sessions = self._sessions(request.session)
        log = self._without_other_rows(self._used.union(find_columns(frame.columns, request.slope, "slope")))
        if request.value is not None:
            errors_count = self.correct is None or request.reading.keeps_errors
            scored = self.is_trial if errors_count else self.is_trial & (self.correct != 0)
            if request.delay is not None and self.signal is not None:
                refuse_deadline(
                    frame[self.value_name], self.value, self.is_trial & self.signal, self._options
                )
            refuse_codes(frame[self.value_name], self.value, scored, request.widest_limits, self._options)
        self.slope = self._setting("slope", self.is_trial)
        self.delay = None if self.signal is None else self._setting("delay", self.is_trial & self.signal)
        self.shown = {
            name: self._shown(name) for name in find_columns(head.columns, request.columns, "columns")
        }
        self.stratum, self.stimulus, self.block, self.order = (
            self._combined(getattr(request, name), name)
            for name in ("stratify", "stimulus", "blocks", "order")
        )
        self.assigned = {
            split.name: self._own_split(split.name) for split in request.splits if split.rule == "column"
        }
        self.occasions = self._unused_occasions()  # last, once every option has claimed its columns
        self._notes += [] if request.reading.pairs_blocks else log.practice_notes()  # it uses the practice
        self.checked = self._with_shared_rules(table)
        self._place = np.searchsorted(self.checked.positions, table.positions)  # of each row in `checked`

    def _with_shared_rules(self, table: Table) -> Table:
        """The table of the trials that count. Any that it leaves out, as of weight 0, are trials no more."""
        excluded = np.isin(self.person, self.excluded)
        roles, values = {**table.roles, "trial": list(self._used)}, self.value[:, None]
        trials = replace(table, roles=roles, names=[self.value_name], values=values, notes=self._notes)
        if not (counted := self.is_trial & ~excluded).any():
            raise InputError(f"{option('exclude')} leaves nobody.")
        checked = with_rows_checked(trials.only(counted))
        if checked.n_rows < counted.sum():
            self.is_trial &= excluded | np.isin(table.positions, checked.positions)
        return checked

    def design_of(self, rows: np.ndarray) -> Design | None:
        """The design of the people who did these trials."""
        return self.checked.design and self.checked.only(np.sort(self._place[rows])).people_design

    def _excluded(self, table: Table, request: Request) -> list[int]:
        """The people that `exclude` names. It may name some that `where` has left out already."""
        if not request.exclude:
            return []
        everyone = joint_codes(table.source.head, table.roles["person"]).shown
        named = {everyone[at] for at in find_levels(everyone, request.exclude, request.person, "exclude")}
        return [at for at, label in enumerate(self.people) if label in named]

    def _column(self, name: Any, option_name: str) -> pd.Series:
        self._used.add(found := find_column(self._frame.columns, name, option_name))
        return self._frame[found]

    def _leave_out(self, unwanted: np.ndarray, reason: str) -> None:
        if notes := rows_left_out(unwanted & self.is_trial, reason):
            self.is_trial &= ~unwanted
            self._notes += notes
            if not self.is_trial.any():
                raise InputError(f"No trial is left without the rows {reason}.")

    def _conditions(self, contrast: Mapping[Any, Any]) -> tuple[np.ndarray, list[str]]:
        """Each row's condition, with a binary digit for each column of the contrast; and their names."""
        condition, names = np.zeros(len(self._frame), dtype=np.int64), [""]
        for name, levels in contrast.items():
            column = self._column(name, "contrast")
            codes, labels = label_codes(column)
            first, second = (_side(labels, level, column.name) for level in levels)
            if set(first) & set(second):
                raise InputError(f"{option('contrast')} needs two different levels of {column.name!r}.")
            side = np.full(len(labels) + 1, -1)
            side[first], side[second] = 0, 1
            sides = side[codes]
            shown = [
                labels[own[0]] if len(own) == 1 else "+".join(str(labels[at]) for at in own)
                for own in (first, second)
            ]
            self._leave_out(sides < 0, f"in which {column.name!r} is neither {shown[0]} nor {shown[1]}")
            condition = 2 * condition + sides
            ends = [each if isinstance(each, str) else f"{column.name}={each}" for each in shown]
            names = [f"{start} {end}".strip() for start in names for end in ends]
        return condition, names

    def _responses(self, request: Request) -> tuple[Any, np.ndarray, np.ndarray | None]:
        """The value's name, the values, and correctness as 1, 0 or NaN, unless that is itself the value."""
        if request.value is None and request.correct is None:  # the user's function has its own columns
            return "score", np.zeros(len(self._frame)), None
        if request.value is None:
            return *self._correctness(request.correct), None
        value = self._response(request.value, "value")
        if request.correct is None or request.reading.ignores_correct:
            return value.name, self._numbers(value, self._options, self.is_trial), None
        name, correct = self._correctness(request.correct)
        if value.name == name:
            return name, correct, None
        values = self._numbers(value, self._options, self.is_trial)
        self._leave_out(np.isnan(values) & np.isnan(correct), f"with neither {value.name!r} nor {name!r}")
        return value.name, values, correct

    def _numbers(self, column: pd.Series, options: Options, wanted: np.ndarray) -> np.ndarray:
        """Text in the rows that are not `wanted`, such as instructions, does no harm."""
        if column.dtype.kind in "biu" or wanted.all():
            return as_numbers(column, options)
        values = np.full(len(column), np.nan)
        values[wanted] = as_numbers(column.iloc[np.flatnonzero(wanted)], options)
        return values

    def _response(self, name: Any, option_name: str) -> pd.Series:
        column, several = first_presses(self._column(name, option_name))
        if n_rows := int(np.count_nonzero(several & self.is_trial)):
            text = f"Took the first entry where {column.name!r} lists several, in {count(n_rows, 'row')}."
            self._notes.append(Note("first-response", text))
        return column

    def _correctness(self, given: Any) -> tuple[Hashable, np.ndarray]:
        return correctness(given, self._frame, partial(self._response, option_name="correct"), self.is_trial)

    def _without_other_rows(self, named: set[Hashable]) -> Log:
        """Leaves out or refuses the rows that are no trials of this task, and returns the others' layout."""
        log = Log(self._frame, self.is_trial, self.person, named, self._options.where)
        n_before = np.count_nonzero(self.is_trial)
        if self.correct is None:
            silent = np.isnan(self.value) & self.is_trial
            if self.signal is not None:  # no response is what a stop signal asks for
                silent &= ~self.signal
            self._leave_out(log.other_routines(silent), f"of other screens, without {self.value_name!r}")
        elif (unmarked := np.isnan(self.correct) & self.is_trial).any() and log.is_extra(unmarked):
            self._leave_out(unmarked, "of other screens, marked neither correct nor incorrect")
        elif unmarked.any() and not (self.correct[self.is_trial] == 0).any():
            self.correct[unmarked] = 0
            text = (
                f"No trial is marked as an error, so the {int(unmarked.sum()):,} left blank count as errors."
            )
            self._notes.append(Note("blank-errors", text))
        elif unmarked.any():
            text = (
                f"Neither correct nor incorrect is marked in {count(int(unmarked.sum()), 'trial')}. If a "
                "blank stands for an error, fill it in."
            )
            self._notes.append(Note("unmarked-trials", text, serious=True))
        if np.count_nonzero(self.is_trial) < n_before:
            log = Log(self._frame, self.is_trial, self.person, named, self._options.where)
        log.refuse_events(self.value, self.correct)
        return log

    def _refuse_blanks(self, column: pd.Series, blank: np.ndarray, option_name: str) -> None:
        if (blank := blank & self.is_trial).any():
            raise InputError(
                f"{option(option_name)}: column {column.name!r} is blank in {row_name(column, blank)}, which "
                "is a trial.",
                WayOn("Fill it in, or leave such rows out with", where=NO_VALUE),
            )

    def _setting(self, option_name: str, wanted: np.ndarray) -> np.ndarray | None:
        """The numbers in that option's column, which the `wanted` trials must have. Zero in other rows."""
        if (name := getattr(self._options, option_name)) is None:
            return None
        column = self._column(name, option_name)
        values = np.where(wanted, self._numbers(column, as_written(self._options), wanted), 0)
        self._refuse_blanks(column, np.isnan(values), option_name)
        return values

    def _labels(self, name: Any, option_name: str) -> tuple[pd.Series, np.ndarray, list[Any]]:
        """A column, with its codes and labels. A row in which it is blank is no trial."""
        codes, labels = label_codes(column := self._column(name, option_name))
        self._leave_out(codes < 0, f"in which {column.name!r} is blank")
        return column, codes, labels

    def _signal(self, given: Mapping[Any, Any]) -> np.ndarray:
        ((name, wanted),) = given.items()
        column, codes, labels = self._labels(name, "signal")
        signal = np.isin(codes, find_levels(labels, wanted, column.name, "signal"))
        if signal[self.is_trial].all():
            raise InputError(
                f"{option('signal', given)} marks every trial, but the score needs the other trials too. "
                f"If {column.name!r} is blank on those, fill it in."
            )
        return signal

    def _sessions(self, name: Any) -> tuple[np.ndarray | None, list[Any]]:
        if name is None:
            return None, []
        column, codes, labels = self._labels(name, "session")
        order = list(range(len(labels)))
        if column.dtype.kind not in "iuf":
            # The order only decides which session leads, and the result names it, so a doubt is no refusal.
            order = list(dict.fromkeys([*pd.unique(codes[self.is_trial]).tolist(), *order]))
            with suppress(InputError):
                order = evident_order(column, codes[self.is_trial], labels, self.person[self.is_trial])
        return np.argsort(order)[codes], [labels[at] for at in order]

    def _shown(self, name: Hashable) -> np.ndarray:
        """A column for the user's function: as the table has it, but for the codes of `na` among numbers."""
        column = self._column(name, "columns")
        if name == self.value_name or (column.dtype.kind in "iuf" and self._options.na is not None):
            return self._numbers(column, self._options, self.is_trial)
        return column.to_numpy()

    def _combined(self, names: Any, option_name: str) -> np.ndarray | None:
        """One code for each combination of these columns' labels, in their order."""
        combined = None
        for name in find_columns(self._frame.columns, names, option_name):
            column = self._column(name, option_name)
            codes, labels = label_codes(column)
            self._refuse_blanks(column, codes < 0, option_name)
            combined = renumbered(codes + 1 + (0 if combined is None else combined * (len(labels) + 1)))[0]
        return combined

    def _own_split(self, name: str) -> np.ndarray | None:
        try:
            column = find_column(self._frame.columns, name, "split")
        except InputError:
            raise InputError(
                f"{option('split', name)} is neither a rule (by-1, by-2 and so on, {', '.join(RULES)}) "
                f"nor one of the columns ({listing(self._frame.columns, 30)})."
            ) from None
        return self._combined([column], "split")

    def _unused_occasions(self) -> dict[Hashable, np.ndarray]:
        """The codes of columns such as `session` that no option names, and so trials are pooled over."""
        names = occasion_columns(self._frame.columns.drop_duplicates(keep=False))
        codes = {name: label_codes(self._frame[name])[0] for name in names if name not in self._used}
        return {name: each for name, each in codes.items() if 0 < each.max() < _MOST_OCCASIONS}


def _side(labels: list[Any], wanted: Any, column_name: Hashable) -> list[int]:
    """The positions among `labels` of one side of a contrast: a label, a list of them, or a1+a2."""
    found, known = [], set(map(cell_key, labels))
    for level in as_list(wanted):
        pieces = str(level).split("+")
        while pieces:
            # The longest run of pieces that is a label wins, so CS+ and CS1++CS2+ are read as meant.
            runs = ("+".join(pieces[:length]) for length in range(len(pieces), 0, -1))
            label = next((run for run in runs if cell_key(run) in known), pieces[0])
            found += find_level(labels, label, column_name, "contrast")
            del pieces[: label.count("+") + 1]
    if not found:
        raise InputError(f"{option('contrast')} needs a level of {column_name!r} on each side.")
    return list(dict.fromkeys(found))
