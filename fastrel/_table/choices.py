"""The `answers` option: a multiple-choice test's options, scored 1 if right and 0 if wrong or omitted."""

from collections.abc import Hashable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fastrel._flags import split_list
from fastrel._messages import InputError, Note, count, listing, option
from fastrel._options import Options
from fastrel._read.attrs import value_labels
from fastrel._read.cells import MISSING_SPELLINGS, natural_key, spelling
from fastrel._table.frames import as_frame
from fastrel._table.keys import read_json
from fastrel._table.names import as_list, find_columns
from fastrel._table.recode import (
    Tally,
    cell_key,
    codes_for,
    factorize,
    notes_on_codes,
    recoded,
    recodes_matched,
)

Answers = Mapping[Any, Any] | list[Any]


class Choices(NamedTuple):
    """The options of one item, which of them are right, and which each person chose."""

    options: list[str]
    right: np.ndarray  # for each option
    chosen: np.ndarray  # for each person, a position in `options`, or -1 if they omitted the item


def read_answers(answers: Any) -> Answers:
    """The right options by item name, or as a list in item order."""
    if isinstance(answers, PathLike) or (isinstance(answers, str) and Path(answers).suffix[1:].isalpha()):
        answers = _from_file(Path(answers))
    if isinstance(answers, pd.DataFrame):
        return _from_table(answers)
    if isinstance(answers, pd.Series) and not isinstance(answers.index, pd.RangeIndex):
        return answers.to_dict()
    if isinstance(answers, str):
        return split_list(answers) if "," in answers else list(answers)  # CCAD is C, C, A, D
    return answers if isinstance(answers, Mapping) else as_list(answers)


def _from_file(path: Path) -> Any:
    if path.suffix.lower() == ".json":
        return read_json(path)
    if path.suffix.lower() in (".txt", ".csv") and path.is_file():
        lines = path.read_text("utf-8-sig", "replace").strip().splitlines()
        if len(lines) == 1:
            return lines[0]
        if all(len(line.strip()) == 1 for line in lines):
            return [line.strip() for line in lines]
    return as_frame(path, Options())[0]


def _from_table(table: pd.DataFrame) -> Answers:
    if len(table) == 1:
        return table.iloc[0].dropna().to_dict()
    if table.shape[1] == 1:
        return table.iloc[:, 0].tolist()
    if table.shape[1] == 2:
        return table.groupby(table.columns[0], sort=False)[table.columns[1]].agg(list).to_dict()
    raise InputError(
        f"A table of {option('answers')} needs two columns (item and right option), or one row under the "
        f"items' names. This one has {count(len(table), 'row')} and {count(table.shape[1], 'column')}."
    )


def right_options(answers: Answers, columns: pd.Index, names: list[Hashable]) -> list[list[Any]]:
    """Each of these items' right options."""
    if isinstance(answers, Mapping):
        by_item = {
            name: right for key, right in answers.items() for name in find_columns(columns, key, "answers")
        }
        if lacking := [name for name in names if name not in by_item]:
            raise InputError(
                f"{option('answers')} gives no right option for {listing(lacking)}. Add it, or choose other "
                f"{option('items')}."
            )
        return [as_list(by_item[name]) for name in names]
    if len(answers) != len(names):
        raise InputError(
            f"{option('answers')} lists {count(len(answers), 'option')} for {count(len(names), 'item')} "
            f"({listing(names, 30)}). Give one for each item, and name those in {option('items')}."
        )
    return list(map(as_list, answers))


def read_choices(
    frame: pd.DataFrame, rights: list[list[Any]], options: Options
) -> tuple[list[Choices], list[Note]]:
    """The choices in each of the frame's columns, and notes on `recode`."""
    columns = [column for _, column in frame.items()]
    tallies = [Tally(replaced=recodes_matched(column, options)) for column in columns]
    choices = [choices_in(column, right, options) for column, right in zip(columns, rights, strict=True)]
    return choices, notes_on_codes(tallies, options.but(na=None))


def choices_in(column: pd.Series, right: list[Any], options: Options) -> Choices:
    codes, cells = factorize(recoded(column, options))
    omitted = set(map(cell_key, codes_for(options.na, column.name)))
    labels = {cell_key(code): label for code, label in value_labels(column).items()}
    shown: dict[Any, str] = {}
    for cell in cells:
        if spelling(cell) not in MISSING_SPELLINGS and cell_key(cell) not in omitted:
            shown.setdefault(cell_key(cell), labels.get(cell_key(cell), spelling(cell)))
    keys = sorted(shown, key=lambda key: natural_key(spelling(key)))
    place = {key: at for at, key in enumerate(keys)}
    wanted = set(map(cell_key, right))
    return Choices(
        [shown[key] for key in keys],
        np.array([key in wanted or cell_key(shown[key]) in wanted for key in keys], dtype=bool),
        np.array([*(place.get(cell_key(cell), -1) for cell in cells), -1], dtype=np.int32)[codes],
    )


def scored(choices: list[Choices]) -> np.ndarray:
    """(people, items). Someone who omitted every item did not take the test, and has NaN throughout."""
    scores = np.array([np.append(each.right, False)[each.chosen] for each in choices], dtype=np.float32).T
    scores[np.all([each.chosen < 0 for each in choices], axis=0)] = np.nan
    return scores
