"""Output files: checked before the analysis runs, never over an input, and written whole or not at all."""

import os
import re
import secrets
import shutil
from collections.abc import Iterable, Mapping
from itertools import combinations
from pathlib import Path
from typing import Any

import pandas as pd

from fastrel._messages import InputError, listing, option
from fastrel._read.files import files_matching

FIGURE_SUFFIXES = (".png", ".pdf", ".svg", ".eps", ".jpg", ".jpeg", ".tif", ".tiff")
PAGE_SUFFIXES = (".html", ".htm")
DOCUMENT_SUFFIXES = (".docx", ".tex", ".md")
_OTHER_FORMATS = (".xlsx", ".xls", ".ods", ".parquet", ".sav", ".dta", ".json", ".doc", ".odt", ".rtf", ".gz")

# What a spreadsheet would run as a formula. A signed number is harmless.
_FORMULA = re.compile(r"(?![+-]\d+(\.\d*)?\Z)(\s*[=+\-@]|[\t\r])")


def check_outputs(outputs: Mapping[str, Any], inputs: Iterable[Any] = ()) -> None:
    """Refuse paths, keyed by their option, that cannot be written or would replace an input or each other."""
    for name, path in outputs.items():
        try:
            problem = _obstacle(name, os.path.expanduser(path)) or _threat(Path(path).expanduser(), inputs)
            problem = problem or _wrong_format(name, Path(path).suffix.lower())
        except (OSError, RuntimeError, ValueError) as error:
            problem = f"cannot be written: {getattr(error, 'strerror', None) or error}"
        if problem:
            raise InputError(f"{option(name, os.fspath(path))} {problem}. Choose another file name.")
    for (first, one), (second, other) in combinations(outputs.items(), 2):
        if _same(Path(one).expanduser(), Path(other).expanduser()):
            raise InputError(f"{option(first)} and {option(second)} name the same file. Give each its own.")


def write_whole(path: Any, contents: bytes) -> None:
    """A failure or Ctrl-C leaves the file as it was, and nothing else behind."""
    path = Path(path).expanduser()
    try:
        if _is_stream(path):
            path.write_bytes(contents)
        else:
            _replace(path.resolve(), contents)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise InputError(f"{str(path)!r} was not written: {error.strerror or error}.") from error


def csv_bytes(table: pd.DataFrame) -> bytes:
    """Text that starts like a formula gets a leading apostrophe, the spreadsheets' own mark for text."""
    text = (
        table.astype(object).map(_as_text).rename(columns=_as_text).to_csv(index=False, lineterminator="\r\n")
    )
    # Without the byte-order mark, Excel reads UTF-8 as the local code page.
    return text.encode("utf-8" if text.isascii() else "utf-8-sig", "backslashreplace")


def with_row_labels(scores: pd.DataFrame) -> pd.DataFrame:
    """The scores after a column of their people, or else of their rows' numbers from 1."""
    table = scores if scores.index.names != [None] else scores.set_axis((scores.index + 1).rename("row"))
    return table.reset_index(allow_duplicates=True)


def _as_text(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def _obstacle(name: str, typed: str) -> str | None:
    path = Path(typed)
    if path.is_dir() or typed.endswith(("/", os.sep)):
        return "is a folder"
    if os.name == "nt" and ":" in path.name:  # which would name a hidden part of another file
        return "holds a colon, which Windows forbids"
    if _is_stream(path):
        return None
    folder = path.resolve().parent
    if not folder.is_dir():
        return f"is in a folder that does not exist, {str(folder)!r}"
    # Only trying tells of a name that the system forbids, or of a file that Excel has locked.
    is_new = not path.exists()
    try:
        path.resolve().open("xb" if is_new else "r+b").close()
    except PermissionError:
        return "cannot be written: permission denied" + ("" if is_new else ", or another program has it open")
    if is_new:
        path.resolve().unlink()
    return None if os.access(folder, os.W_OK) else "cannot be written: permission denied"


def _wrong_format(name: str, suffix: str) -> str | None:
    """Nothing would open a page called report.pdf. An unknown suffix, or none, misleads nobody."""
    if name.endswith("plot"):
        known = suffix in FIGURE_SUFFIXES
        return None if known else f"does not end in a known picture format ({listing(FIGURE_SUFFIXES)})"
    if name == "maps":
        return None if suffix in (".npy", ".npz") else "does not end in .npy or .npz"
    written, foreign = (
        ("CSV", PAGE_SUFFIXES + DOCUMENT_SUFFIXES) if name.endswith("csv") else ("HTML", (".csv", ".tsv"))
    )
    if suffix in (*foreign, *FIGURE_SUFFIXES, *_OTHER_FORMATS):
        return f"ends in {suffix}, but would be written as {written}"
    return None


def _threat(path: Path, inputs: Iterable[Any]) -> str | None:
    for source in inputs:
        if source == "-":
            if path.is_file() and os.path.samestat(path.stat(), os.fstat(0)):
                return "would overwrite an input file"
        elif not os.path.isdir(source := Path(source).expanduser()):
            files = [source] if os.path.exists(source) else files_matching(str(source))
            if any(_same(path, file) for file in files) and not _is_stream(path):
                return "would overwrite an input file"
        elif any(_same(path, member) for member in source.rglob("*") if _could_be_data(member)):
            return "would overwrite a file in the input folder"
        elif path.resolve().is_relative_to(source.resolve()) and _could_be_data(path.resolve()):
            return "is in the input folder, where the next run would read it as data"
    return None


def _could_be_data(path: Path) -> bool:
    return path.suffix.lower() not in FIGURE_SUFFIXES + PAGE_SUFFIXES + DOCUMENT_SUFFIXES


def _same(one: Path, other: Path) -> bool:
    """By any name: through symbolic or hard links, or in another letter case where that is ignored."""
    if os.path.exists(one) and os.path.exists(other):
        return one.samefile(other)
    return os.path.normcase(os.path.realpath(one)) == os.path.normcase(os.path.realpath(other))


def _is_stream(path: Path) -> bool:
    """Such as /dev/null or a pipe, which must be written to and not replaced."""
    return path.exists() and not path.is_file()


def _replace(path: Path, contents: bytes) -> None:
    draft = path.with_name(f".fastrel-{secrets.token_hex(8)}.tmp")
    try:
        with draft.open("xb") as file:
            if path.exists():
                shutil.copymode(path, draft)
            file.write(contents)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
