"""The files that a path means, which are itself, a folder's or a glob's, opened as one table."""

import glob
import os
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Hashable
from difflib import get_close_matches
from pathlib import Path
from urllib.parse import unquote

import numpy as np

from fastrel._messages import InputError, Note, count, listing
from fastrel._read.blocks import HEAD_ROWS, StoredTable
from fastrel._read.cells import fold, natural_key
from fastrel._read.contents import (
    EVERY_SHEET,
    FILE_COLUMN,
    SHEET_COLUMN,
    Contents,
    EmptyFile,
    Store,
    Wanted,
    naming,
)
from fastrel._read.formats import DATA_SUFFIXES, JSON_SUFFIXES, read_file, suffix_of

Added = dict[Hashable, str]  # the columns that a file's path adds to its rows

_MOST_NOTES = 6
_EMPTY = Note("skipped-file", "Skipped, as there are no data.")
_README = Note("skipped-file", "Skipped, as it describes the data.")
_COPY = Note("skipped-file", "Skipped, as another file of that name holds the same data.")
_UNLIKE = Note("skipped-file", "Skipped, as its columns are not those of the other files.")
_STRANGER = Note("skipped-file", "Skipped, as it shares no column with the other files.", serious=True)
_FIELD = re.compile(r"\{(\w+)\}")


def open_files(source: str | os.PathLike[str], wanted: Wanted) -> StoredTable:
    """A file, a folder, a glob or standard input ("-") as one table."""
    name, skipped = os.path.expanduser(source), dict[str, Note]()
    if not name:
        raise InputError("The file's name is empty.")
    if source == "-":
        files = _tables_in("standard input", sys.stdin.buffer.read(), {}, wanted, Store())
    elif os.path.exists(name) and not os.path.isdir(name):
        files = _tables_in(str(Path(name)), Path(name), {}, wanted, Store())
    else:
        files, skipped = _read_several(name, wanted)
    if not files:
        raise InputError("All of the files are empty.")
    if not files[0].labels:
        return StoredTable(files, files[0].notes)
    skipped |= dict.fromkeys(_strangers(files), _STRANGER)
    files = [file for file in files if file.name not in skipped]
    read = count(len(files), "sheet" if wanted.sheet == EVERY_SHEET else "file")
    return StoredTable(
        files, [Note("stacked-files", f"Read {read} as one table."), *_notes_on(files, skipped)]
    )


def _notes_on(files: list[Contents], skipped: dict[str, Note]) -> list[Note]:
    """Each note once, with the files that it concerns."""
    files_with, own = defaultdict(list), [(file.name, note) for file in files for note in file.notes]
    for name, note in [*skipped.items(), *own]:
        files_with[note].append(os.path.basename(name))
    notes = [note.about(listing(names, 3)) for note, names in files_with.items()]
    notes.sort(key=lambda note: not note.serious)
    if (n_more := len(notes) - _MOST_NOTES) > 0:
        notes[_MOST_NOTES:] = [Note("more-notes", f"There are {n_more:,} more such notes on the files.")]
    return notes


def _tables_in(
    name: str, source: Path | bytes, labels: Added, wanted: Wanted, store: Store
) -> list[Contents]:
    """The file, or each of its sheets."""
    fields = [each for each in wanted.fields if each not in labels]
    with naming(name):
        tables = read_file(source, wanted._replace(fields=fields), store)
    return [
        table._replace(
            name=f"{name}, sheet {table.labels[SHEET_COLUMN]!r}" if table.labels else name,
            labels={**labels, **table.labels},
        )
        for table in tables
    ]


def _read_several(name: str, wanted: Wanted) -> tuple[list[Contents], dict[str, Note]]:
    """The data of a folder or glob in natural order (p2 before p10), and why each other file is skipped."""
    is_folder = os.path.isdir(name)
    if not (found := _in_folder(Path(name)) if is_folder else files_matching(name)):
        raise _not_found(name)
    found = sorted(map(Path.absolute, found), key=lambda path: natural_key(str(path)))
    paths = [path for path in found if not _is_readme(path)] or found
    skipped = {str(path): _README for path in found if _is_readme(path) and path not in paths}
    root = Path(name).absolute() if is_folder else os.path.commonpath([path.parent for path in paths])
    usual, read, store = _commonest_kind(paths), dict[Path, list[Contents]](), Store()
    for path in sorted(paths, key=lambda path: suffix_of(path) != usual):
        other_kind = is_folder and suffix_of(path) != usual
        aside = suffix_of(path) in (".txt", *JSON_SUFFIXES)  # beside other data, mostly logs and settings
        fields = _fields(path, name) if _FIELD.search(name) and not is_folder else {}
        labels = _labels(path.relative_to(root)) | fields
        try:
            own = _tables_in(str(path), path, labels, wanted, store)
        except InputError as error:
            if isinstance(error.__context__, EmptyFile):
                skipped[str(path)] = _EMPTY
            elif other_kind:
                cause = error.finding.removeprefix(f"Cannot read {path}: ")
                skipped[str(path)] = Note("skipped-file", f"Skipped, as {cause}", serious=not aside)
            else:
                raise
            continue
        if taken := [field for field in fields if field in own[0].names]:
            raise InputError(f"{path} has a column {taken[0]!r} already, so put another name in the braces.")
        others = [files[0] for files in read.values()] if other_kind else []
        namesakes = [other for other in others if other.labels == own[0].labels]
        if others and not any(_overlap(own[0], other) > (0.5 if aside else 0) for other in others):
            skipped[str(path)] = _UNLIKE if aside else _STRANGER
        elif any(_is_copy(own[0], other) for other in namesakes):
            skipped[str(path)] = _COPY
        else:
            in_full: Added = {FILE_COLUMN: labels[FILE_COLUMN] + suffix_of(path)} if namesakes else {}
            read[path] = [file._replace(labels={**file.labels, **in_full}) for file in own]
    return [file for path in paths for file in read.get(path, ())], skipped


def _overlap(file: Contents, other: Contents) -> float:
    """The share of the narrower file's columns that both have."""
    names, others = (set(map(fold, each.names)) for each in (file, other))
    return len(names & others) / max(1, min(len(names), len(others)))


def _is_copy(file: Contents, other: Contents) -> bool:
    """Whether it is the other file in another format, which may have codes where that has their labels."""
    if file.n_rows != other.n_rows:
        return False
    first, second = (dict(StoredTable([each], []).frame(n_rows=HEAD_ROWS).items()) for each in (file, other))
    for one, two in ((first[name], second[name]) for name in first.keys() & second.keys()):
        kinds = {one.dtype.kind, two.dtype.kind}
        if kinds <= set("iuf") and not np.allclose(one.astype(float), two.astype(float), equal_nan=True):
            return False
        if kinds == {"O"} and list(filter(None, one.dropna())) != list(filter(None, two.dropna())):
            return False
    return True


def _strangers(files: list[Contents]) -> set[str]:
    """The few files, such as a codebook, that share no column with any other."""
    names = [set(map(fold, file.names)) for file in files]
    n_files = Counter(name for own in names for name in own)
    apart = {
        file.name for file, own in zip(files, names, strict=True) if all(n_files[name] == 1 for name in own)
    }
    return apart if 2 * len(apart) < len(files) else set()


def files_matching(pattern: str) -> list[Path]:
    """The files of a glob, in which a {field} stands for any text."""
    matches = glob.glob(_FIELD.sub("*", pattern), recursive=True)
    return [Path(each) for each in sorted(matches) if os.path.isfile(each)]


def _fields(path: Path, pattern: str) -> Added:
    """What stands in the path for each {field} of a pattern such as data/sub-{person}_ses-{session}.csv."""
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
    if not (found := re.fullmatch(regex, path.as_posix(), re.IGNORECASE)):
        raise InputError(f"The name of {path} does not fit the pattern {pattern}.")
    return dict(zip(fields, found.groups(), strict=True))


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
        has_data = any(not _is_readme(path) and suffix_of(path) != ".json" for path in paths)
        if has_data or (paths and pattern != "*"):
            return paths
    raise InputError(f"The folder {folder} holds no data files ({', '.join(DATA_SUFFIXES)}).")


def _is_readme(path: Path) -> bool:
    return bool(re.search("read.?me", path.name, re.IGNORECASE))


def _commonest_kind(paths: list[Path]) -> str:
    """JSON files count only if there are no others, since they often hold settings or a key."""
    kinds = Counter(map(suffix_of, paths))
    return max(kinds, key=lambda suffix: (suffix not in JSON_SUFFIXES, kinds[suffix], suffix != ".txt"))


def _labels(relative: Path) -> Added:
    """The file's name, and the COLUMN=VALUE folders of a partitioned data set."""
    labels: Added = {}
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
