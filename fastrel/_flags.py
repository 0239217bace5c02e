"""From what is typed after a flag to the value of its Python option. Bad text raises ValueError."""

import csv
import re
from collections.abc import Callable
from typing import Any, NamedTuple

Texts = tuple[str, ...]  # of a flag that may be repeated
COMMAS = ",\uff0c\u3001\uff64\u060c"  # plain, full-width, ideographic (two widths) and Arabic


class Flag(NamedTuple):
    """How an option is typed in a shell. If the flag is `repeated`, `parse` gets all of its texts."""

    metavar: str
    parse: Callable[[Any], Any] = str
    repeated: bool = False


def split_list(text: str) -> list[str]:
    """The entries of a comma-separated list, with double quotes around any that holds a comma.

    A list without a plain comma may have those of a Chinese, Japanese or Arabic keyboard.
    """
    unquoted = re.sub('"[^"]*"', "", text)
    comma = next((each for each in COMMAS if each in unquoted), ",")
    rows = csv.reader([" ".join(text.splitlines())], delimiter=comma, skipinitialspace=True)
    return [entry.strip() for entry in next(rows, [])]


def comma_list(texts: Texts) -> list[str]:
    return [entry for text in texts for entry in split_list(text)]


def assignments(texts: Texts) -> dict[str, list[str]]:
    """Repeated COLUMN=A,B flags. A name that holds an equals sign goes in double quotes."""
    assigned: dict[str, list[str]] = {}
    for text in texts:
        if not (parts := re.fullmatch(r'\s*(?:"((?:[^"]|"")*)"\s*|([^=]*))=(.*)', text, re.DOTALL)):
            raise ValueError(f"expected COLUMN=VALUE, not {text!r}")
        column = parts[2].strip() if parts[1] is None else parts[1].replace('""', '"')
        assigned.setdefault(column, []).extend(split_list(parts[3]))
    return assigned


def list_or_assignments(texts: Texts) -> list[str] | dict[str, list[str]]:
    """A,B for everything, or NAME=A,B in each flag."""
    return assignments(texts) if all(_equals_signs(text)[0] for text in texts) else comma_list(texts)


def missing_codes(texts: Texts) -> list[str] | dict[str, list[str]]:
    """A,B for every column, and COLUMN=A,B for further codes of one. "9 = Refused" is a label."""
    by_column = tuple(text for text in texts if _equals_signs(text)[0] and not re.match(r"-?\d+ = ", text))
    shared, own = comma_list(tuple(text for text in texts if text not in by_column)), assignments(by_column)
    if not (shared and own):
        return own or shared
    return {"*": shared} | {column: [*shared, *codes] for column, codes in own.items()}


def level_lists(texts: Texts) -> list[str] | dict[str, list[str]]:
    """As `list_or_assignments`, but a list that ends like "5 = Always" holds only labels."""
    counts = map(_equals_signs, texts)
    by_column = all(first > (others[-1] if others else 0) for first, *others in counts)
    return assignments(texts) if by_column else comma_list(texts)


def _equals_signs(text: str) -> list[int]:
    """How many each entry of a list has outside double quotes."""
    return [entry.count("=") for entry in re.split(f"[{COMMAS}]", re.sub('"[^"]*"', "", text))]


def replacements(texts: Texts) -> dict[str, str]:
    """OLD=NEW pairs, in one flag or several. Either side may be empty."""
    pairs = [entry.rpartition("=") for entry in comma_list(texts)]
    if not all(equals for _, equals, _ in pairs):
        raise ValueError(f"expected OLD=NEW, not {','.join(texts)!r}")
    return {old.strip(): new.strip() for old, _, new in pairs}


def named_numbers(texts: Texts) -> dict[str, str | float]:
    """NAME=NUMBER pairs, in one flag or several."""
    return {name: word_or_number(number) for name, number in replacements(texts).items()}


def right_answers(texts: Texts) -> Any:
    """A,B,C in item order, ITEM=A pairs, or one word such as a file's name."""
    entries = comma_list(texts)
    if all("=" in entry for entry in entries):
        return assignments(tuple(entries))
    return entries[0] if len(entries) == 1 else entries


def number_pair(text: str) -> tuple[float, float]:
    try:
        low, high = map(float, split_list(text))
    except ValueError:
        raise ValueError(f"expected two numbers such as 1,5, not {text!r}") from None
    return low, high


def word_or_number(text: str) -> str | float:
    """For options such as `--n-splits`, which take `all` or `5000` or `1e6`. Their own check follows."""
    try:
        return int(text) if text.isdecimal() else float(text)
    except ValueError:
        return text


def words_or_numbers(texts: Texts) -> list[str | float]:
    return list(map(word_or_number, comma_list(texts)))


def rule_or_parts(texts: Texts) -> Any:
    """One flag is a rule's name or a number. Several each list the items of a part."""
    return word_or_number(texts[0]) if len(texts) == 1 else list(map(split_list, texts))


COLUMN = Flag("COLUMN")
COLUMNS = Flag("COLUMNS", comma_list, repeated=True)
COUNT = Flag("COUNT", word_or_number)
COUNTS = Flag("COUNTS", words_or_numbers, repeated=True)
FILE = Flag("FILE")
NAMES = Flag("NAMES", comma_list, repeated=True)
NUMBER = Flag("NUMBER", word_or_number)
