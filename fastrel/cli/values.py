"""From what is typed after a flag to the value of its Python option."""

import csv
from collections.abc import Callable
from typing import Any

import click

Texts = tuple[str, ...]  # of a flag that may be repeated


def parsed_by(parse: Callable[[Any], Any]) -> Callable[[click.Context, click.Parameter, Any], Any]:
    """A callback for click. A flag that was not given is None, and `parse` never sees it."""
    return lambda _context, _flag, typed: None if typed in (None, ()) else parse(typed)


def split_list(text: str) -> list[str]:
    """Comma-separated, with double quotes around an entry that holds a comma."""
    return [entry.strip() for entry in next(csv.reader([text], skipinitialspace=True), [])]


def comma_list(texts: Texts) -> list[str]:
    return [entry for text in texts for entry in split_list(text)]


def assignments(texts: Texts) -> dict[str, list[str]]:
    """Repeated COLUMN=A,B flags."""
    assigned: dict[str, list[str]] = {}
    for text in texts:
        column, equals, values = text.partition("=")
        if not equals:
            raise click.BadParameter(f"expected COLUMN=VALUE, not {text!r}")
        assigned.setdefault(column.strip(), []).extend(split_list(values))
    return assigned


def list_or_assignments(texts: Texts) -> list[str] | dict[str, list[str]]:
    """A,B for everything, or NAME=A,B in each flag."""
    return assignments(texts) if all("=" in text.split(",")[0] for text in texts) else comma_list(texts)


def number_pair(text: str) -> tuple[float, float]:
    try:
        low, high = map(float, text.split(","))
    except ValueError:
        raise click.BadParameter(f"expected two numbers such as 1,5, not {text!r}") from None
    return low, high


def word_or_count(text: str) -> str | float:
    """For options such as `--n-splits`, which take `all` or `5000` or `1e6`."""
    try:
        return int(text) if text.isdecimal() else float(text)
    except ValueError:
        return text


def counts(texts: Texts) -> list[str | float]:
    return list(map(word_or_count, comma_list(texts)))


def rule_or_parts(texts: Texts) -> Any:
    """One flag is a rule's name or a number. Several each list the items of a part."""
    return word_or_count(texts[0]) if len(texts) == 1 else list(map(split_list, texts))
