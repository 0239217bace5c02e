"""The files that a path means: itself, a folder's, or a glob's."""

import glob
import os
import re
from collections import Counter
from collections.abc import Hashable
from difflib import get_close_matches
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from fastrel._messages import InputError, Note, listing
from fastrel._read.cells import natural_key
from fastrel._read.formats import DATA_SUFFIXES, JSON_SUFFIXES, suffix_of

FILE_COLUMN = "file"
_FIELD = re.compile(r"\{(\w+)\}")


class Part(NamedTuple):
    """A file, and the columns that its path adds to its rows if it is one of a folder or glob."""

    path: Path
    labels: dict[Hashable, str]
    fields: tuple[str, ...] = ()  # those of the labels that a pattern such as sub-{person}.csv names
    other_kind: bool = False  # than most of its folder's files


def find_parts(source: str | os.PathLike[str]) -> tuple[list[Part], list[Note]]:
    """The files in natural order (part2 before part10), and notes on them."""
    name = os.path.expanduser(source)
    if not name:
        raise InputError("The file's name is empty.")
    if os.path.isdir(name):
        found = _in_folder(Path(name))
        paths = _without_readme(found)
    elif os.path.exists(name):
        return [Part(Path(name), {})], []
    else:
        matches = glob.glob(_FIELD.sub("*", name), recursive=True)
        found = [Path(each) for each in sorted(matches) if os.path.isfile(each)]
        if not (paths := _without_readme(found)):
            raise _not_found(name)
    others = sorted(path.name for path in set(found) - set(paths))
    notes = [Note("skipped-file", f"Skipped {listing(others, 3)}.")] if others else []
    usual = _commonest_kind(paths) if os.path.isdir(name) else None
    paths = sorted((path.absolute() for path in paths), key=lambda path: natural_key(str(path)))
    root = Path(name).absolute() if os.path.isdir(name) else os.path.commonpath([p.parent for p in paths])
    parts = [
        Part(path, _labels(path.relative_to(root)), (), usual not in (None, suffix_of(path)))
        for path in paths
    ]
    if _FIELD.search(name) and not os.path.isdir(name):
        parts = [_with_fields(part, name) for part in parts]
    return parts, notes


def _with_fields(part: Part, pattern: str) -> Part:
    """The part with a label for each {field} of a pattern such as data/sub-{person}_ses-{session}.csv."""
    wildcards = {"**/": "(?:.*/)?", "*": "[^/]*?", "?": "[^/]"}
    regex, fields = "", list[str]()
    for piece in re.split(r"(\{\w+\}|\*\*/|[*?])", Path(pattern).absolute().as_posix()):
        if not (field := _FIELD.fullmatch(piece)):
            regex += wildcards.get(piece, re.escape(piece))
        elif field[1] in fields:
            regex += rf"(?:\{fields.index(field[1]) + 1})"
        else:
            fields.append(field[1])
            regex += "([^/]+?)"
    if not (found := re.fullmatch(regex, part.path.as_posix(), re.IGNORECASE)):
        raise InputError(f"The name of {part.path} does not fit the pattern {pattern}.")
    return Part(part.path, part.labels | dict(zip(fields, found.groups(), strict=True)), tuple(fields))


def _in_folder(folder: Path) -> list[Path]:
    """The folder's data files, or its subfolders' if it has none of its own."""
    for pattern in ("*", "**/*"):
        paths = [
            path
            for path in sorted(folder.glob(pattern))
            if suffix_of(path) in DATA_SUFFIXES
            and path.is_file()
            and not any(step.startswith((".", "_", "~$")) for step in path.relative_to(folder).parts)
        ]
        if any(not _is_readme(path) and suffix_of(path) != ".json" for path in paths) or (
            paths and pattern != "*"
        ):
            return paths
    raise InputError(f"The folder {folder} holds no data files ({', '.join(DATA_SUFFIXES)}).")


def _is_readme(path: Path) -> bool:
    return bool(re.search("read.?me", path.name, re.IGNORECASE))


def _without_readme(paths: list[Path]) -> list[Path]:
    return [path for path in paths if not _is_readme(path)] or paths


def _commonest_kind(paths: list[Path]) -> str:
    """JSON files count only if there are no others, since they often hold settings or a key."""
    kinds = Counter(map(suffix_of, paths))
    return max(kinds, key=lambda suffix: (suffix not in JSON_SUFFIXES, kinds[suffix], suffix != ".txt"))


def _labels(relative: Path) -> dict[Hashable, str]:
    """The file's name, and the COLUMN=VALUE folders of a partitioned data set."""
    labels: dict[Hashable, str] = {}
    for column, equals, value in (step.partition("=") for step in relative.parent.parts):
        if equals:
            labels[column] = "" if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
    name = relative.as_posix()
    return labels | {FILE_COLUMN: name[: name.lower().rfind(suffix_of(relative))]}


def _not_found(name: str) -> InputError:
    if "://" in name:
        return InputError(f"{name} is an address. Download the file, and pass its path.")
    if "*" in name or "?" in name or _FIELD.search(name):
        return InputError(f"No file matches {name}.")
    folder, base = os.path.split(name)
    close = get_close_matches(base, glob.glob("*", root_dir=folder or "."), n=1)
    guess = f" Did you mean {os.path.join(folder, close[0])}?" if close else ""
    return InputError(f"The file {name} does not exist.{guess}")
