"""What a column's name says of its role: an id, or an occasion."""

import re
from collections.abc import Collection, Hashable
from functools import lru_cache

# Each pattern is matched against the whole of a name's `words`.
_PERSON = (
    "participant|subject|subj|sub|respondent|resp|person|patient|student|user|worker|prolific|case|record"
)
_PERSON_ID = re.compile(rf"(({_PERSON}|response) ?(p?id|number|num|no|nr|code)|{_PERSON}|[psu]?id|ppn|seqn)")
_OTHER_ID = re.compile(r"(.* )?(id|uuid)|id \D+|unnamed 0|row ?(names?|number)?|index|file")
_DIGITS_ALIKE = str.maketrans("23456789", "1" * 8)
OCCASION = "(wave|sess(ion)?|time ?(point)?|visit|occasion) ?(id|n[or]|num|number)?"


@lru_cache(maxsize=4096)
def words(name: Hashable) -> str:
    """The names "ResponseId" and "response_id" are both "response id" here."""
    return " ".join(re.findall(r"[^\W_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", str(name)))).casefold()


def forms(names: Collection[Hashable]) -> list[Hashable]:
    """The names with every digit but 0 as 1. Roles stay the same, and thousands of names become a few."""
    return [name.translate(_DIGITS_ALIKE) if isinstance(name, str) else name for name in names]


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
