"""Ids that start again in each study or site, so that several people's rows would be pooled as one's."""

import re
from collections.abc import Hashable

import numpy as np
import pandas as pd

from fastrel._messages import Note, option
from fastrel._read.roles import words
from fastrel._table.recode import factorize

_STUDY = re.compile(r"(stud(y|ie)|exp(eriment)?|sample|site|lab|cohort) ?(id|n[or]|num|number|name)?")


def stretches(person: np.ndarray) -> np.ndarray:
    """Numbers each run of one person's rows."""
    return np.cumsum(np.diff(person, prepend=-1) != 0)


def columns_that_divide_ids(
    frame: pd.DataFrame, person: np.ndarray, stretch: np.ndarray, shortest: int
) -> list[Hashable]:
    """The columns that change just where an id comes back after other people's rows; fewest labels first.

    A column that is named like a study need only change within an id. The rows come sorted by `person`, with
    the `stretch` that each had. Stretches under the `shortest` show a table sorted by trial or by day.
    """
    same_person = np.diff(person) == 0
    resumes = (np.diff(stretch) != 0)[same_person]
    in_stretches = 0 < resumes.sum() * shortest <= len(resumes)
    n_labels = {}
    for name in frame.columns.drop_duplicates(keep=False):
        if (named := _STUDY.fullmatch(words(name))) or in_stretches:
            codes, cells = factorize(frame[name])
            changes = (np.diff(codes) != 0)[same_person]
            if changes.any() and codes.min() >= 0 and (named or np.array_equal(changes, resumes)):
                n_labels[name] = len(cells)
    return sorted(n_labels, key=n_labels.__getitem__)


def shared_id_note(rows: str, column: Hashable, ids: list[Hashable]) -> Note:
    """`rows` is what they are called, such as "Trials"."""
    text = (
        f"{rows} with the same id were pooled over column {column!r}. If the ids start again in each, and so "
        f"stand for different people, pass {option('person', [column, *ids])}."
    )
    return Note("shared-ids", text, serious=True)
