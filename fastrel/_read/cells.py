"""What text means: in a cell nothing, a number or a label; as a column's name, an id or an occasion."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Hashable, Iterable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

MISSING_SPELLINGS = frozenset(
    ["", ".", "NA", "N/A", "n/a", "NaN", "nan", "null", "NULL", "#N/A", "#NULL!", "<NA>"]
)
MISSING = frozenset(token.casefold().rstrip(".") for token in MISSING_SPELLINGS)
TRUTH = {"true": 1.0, "false": 0.0}

# What word processors and web pages put in place of plain characters.
_PLAIN = str.maketrans("\u2018\u2019\u201c\u201d\u2013\u2014\u2212", "''\"\"---", "\u200b\ufeff")
_NUMERAL = r"[+-]?(?:(?:\d+|[1-9]\d{0,2}(?:[%s ']\d{3})+)(?:[%s]\d*)?|[%s]\d+)(?:e[+-]?\d+)?"
_NUMERAL_WITH = {".": _NUMERAL % (",", ".", "."), ",": _NUMERAL % (".", ",", ",")}
_IS_NUMERAL = {mark: re.compile(pattern, re.ASCII).fullmatch for mark, pattern in _NUMERAL_WITH.items()}
is_numeral = re.compile("|".join([r"-?\d+(?:[.,]\d+)?", *_NUMERAL_WITH.values()]), re.ASCII).fullmatch
is_failed_formula = re.compile(r"#[¡¿]?[A-Z][A-Z/0]+[!?]").fullmatch  # #REF!, #NAME?, #BEZUG!
_AS_ONES = str.maketrans("23456789", "1" * 8)
_DIGITS = re.compile(r"\d+")
_FEWEST_DECIMAL_COMMAS = 3  # fewer could be somebody ticking two boxes: "3,4"

# Each pattern is matched against the whole of a name's `words`.
_PERSON = (
    "participant|subject|subj|sub|respondent|resp|person|patient|student|user|worker|prolific|case|record"
)
_PERSON_ID = re.compile(rf"(({_PERSON}|response) ?(p?id|number|num|no|nr|code)|{_PERSON}|[psu]?id|ppn|seqn)")
_OTHER_ID = re.compile(r"(.* )?(id|uuid)|id \D+|unnamed 0|row ?(names?|number)?|index|file")
OCCASION = "(wave|sess(ion)?|time ?(point)?|visit|occasion) ?(id|n[or]|num|number)?"


def int_if_whole(value: Any) -> Any:
    """A whole float as an int: a column of codes with blanks is read as floats, but its codes are 1 and 2."""
    return int(value) if isinstance(value, float | np.floating) and value.is_integer() else value


def spelling(value: Any) -> str:
    """A cell as plain text without stray spaces. The numbers 7 and 7.0 are both "7"."""
    text = str(int_if_whole(value))
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text).translate(_PLAIN)
    return " ".join(text.replace("\0", "").split())


def fold(value: Any) -> str:
    """The spelling by which labels and names are compared: without letter case or a final full stop."""
    return spelling(value).casefold().rstrip(".")


def natural_key(text: str) -> str:
    """A key that sorts w2 before w10."""
    return _DIGITS.sub(lambda digits: digits[0].zfill(20), text)


def decimal_mark(texts: Iterable[str]) -> str | None:
    """The decimal mark of a file with these folded cells, or None if they do not show it."""
    # Numerals that differ only in digits other than 0 are alike here, so few need matching.
    shapes = Counter("\n".join(set(texts)).translate(_AS_ONES).split("\n"))
    by_comma, by_point = (set(filter(_IS_NUMERAL[mark], shapes)) for mark in ",.")
    commas, points = (
        sum(shapes[shape] for shape in own) for own in (by_comma - by_point, by_point - by_comma)
    )
    if commas > points:
        return "," if commas >= _FEWEST_DECIMAL_COMMAS else None
    return "." if points else None


class Numerals(NamedTuple):
    values: np.ndarray  # NaN where the text is no number, or is ambiguous
    ambiguous: np.ndarray  # 1,234 with nothing to tell a decimal mark from a thousands separator


def parse_numerals(texts: list[str], file_mark: str | None = None) -> Numerals:
    """The distinct folded cells of one column as numbers. Its own decimal mark outranks its file's."""
    array = pa.array(texts, pa.string())
    point, comma = _parse_with(array, "."), _parse_with(array, ",")
    by_point, by_comma = ~np.isnan(point), ~np.isnan(comma)
    n_points, n_commas = np.sum(by_point & ~by_comma), np.sum(by_comma & ~by_point)
    ambiguous = by_point & by_comma & (point != comma)
    if n_commas > n_points and (file_mark == "," or n_commas >= max(2, by_comma.sum() / 3)):
        return Numerals(comma, np.zeros_like(ambiguous))
    if n_points or file_mark:
        return Numerals(point if n_points or file_mark == "." else comma, np.zeros_like(ambiguous))
    # 1.234 is a decimal unless it stands among the likes of 987.
    whole = point[point == comma]
    if not (len(whole) and np.median(whole) >= 100):
        ambiguous &= abs(point) > abs(comma)
    return Numerals(np.where(ambiguous, np.nan, point), ambiguous)


def _parse_with(texts: pa.Array, mark: str) -> np.ndarray:
    numerals = pc.if_else(pc.match_substring_regex(texts, f"^{_NUMERAL_WITH[mark]}$"), texts, None)
    plain = pc.replace_substring(pc.replace_substring_regex(numerals, rf"[^\de{mark}-]", ""), mark, ".")
    return plain.cast(pa.float64()).to_numpy(zero_copy_only=False)


def as_number(value: Any) -> float:
    """A code or level that the user typed, NaN if it is no number."""
    text = fold(value)
    try:
        return TRUTH[text] if text in TRUTH else float(text)
    except ValueError:
        return np.nan


@lru_cache(maxsize=4096)
def words(name: Hashable) -> str:
    """The names "ResponseId" and "response_id" are both "response id" here."""
    return " ".join(re.findall(r"[^\W_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", str(name)))).casefold()


def forms(names: Collection[Hashable]) -> list[Hashable]:
    """The names with every digit but 0 as 1. Roles stay the same, and thousands of names become a few."""
    return [name.translate(_AS_ONES) if isinstance(name, str) else name for name in names]


@lru_cache(maxsize=4096)
def _is_person_id(name: Hashable) -> bool:
    return isinstance(name, str) and bool(_PERSON_ID.fullmatch(words(name)))


@lru_cache(maxsize=4096)
def is_id(name: Hashable) -> bool:
    return _is_person_id(name) or (isinstance(name, str) and bool(_OTHER_ID.fullmatch(words(name))))


def is_common_word(name: Hashable) -> bool:
    """Whether an id's name, such as "patient" or "user", could also be an item's."""
    return is_id(name) and words(name) in f"{_PERSON}|index|file".split("|")


def person_ids(columns: Collection[Hashable]) -> list[Hashable]:
    return list(filter(_is_person_id, columns))


def occasion_columns(columns: Collection[Hashable]) -> list[Hashable]:
    return [name for name in columns if re.fullmatch(OCCASION, words(name))]
