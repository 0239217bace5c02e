"""One file's table, by the library for its format."""

import gzip
import io
from pathlib import Path
from typing import IO, Any

from fastrel._messages import option
from fastrel._read.arrow import read_parquet
from fastrel._read.contents import Contents, EmptyFile, Store, Unreadable, Wanted
from fastrel._read.delimited import TextFile, read_delimited
from fastrel._read.json_records import read_json, title_above_json
from fastrel._read.packages import R_SUFFIXES, READSTAT_FORMATS, read_labelled, read_r
from fastrel._read.workbooks import read_workbook

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".tab", ".dat", ".iqdat")
_PARQUET_SUFFIXES = (".parquet", ".pq")
_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
DATA_SUFFIXES = (
    *_TEXT_SUFFIXES,
    *_PARQUET_SUFFIXES,
    *_WORKBOOK_SUFFIXES,
    *READSTAT_FORMATS,
    *R_SUFFIXES,
    *JSON_SUFFIXES,
)
_UNSUPPORTED_SUFFIXES = (
    *(".mat", ".edat2", ".edat3", ".pdf", ".doc", ".docx", ".odt", ".rtf", ".ppt", ".pptx"),
    *(".png", ".jpg", ".jpeg", ".gif", ".bmp", ".tif", ".tiff", ".heic", ".webp"),
)

_GZIP = b"\x1f\x8b"
_SUFFIX_BY_START = {
    b"PK\x03\x04": ".xlsx",
    b"\xd0\xcf\x11\xe0": ".xls",
    b"%PDF-": ".pdf",
    b"$FL2": ".sav",
    b"$FL3": ".zsav",
    b"<stata_dta>": ".dta",
    b"HEADER RECORD*******": ".xpt",
    b"PAR1\x15": ".parquet",
    b"X\n\0\0\0": ".rds",
    b"RDX2\n": ".rda",
    b"RDX3\n": ".rda",
}


def suffix_of(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def read_file(source: Path | bytes, wanted: Wanted, store: Store) -> list[Contents]:
    """The table in a file or in these bytes, or that of each sheet. The first bytes can tell the format."""
    named = suffix_of(source) if isinstance(source, Path) else ""
    if isinstance(source, Path) and not source.is_file():  # a pipe, which can be read only once
        source = source.read_bytes()
    with source.open("rb") if isinstance(source, Path) else io.BytesIO(source) as file:
        unzipped: Any = gzip.GzipFile(fileobj=file) if _start(file).startswith(_GZIP) else file
        return _read_opened(unzipped, named, wanted, store)


def _start(file: IO[bytes]) -> bytes:
    start = file.read(32)
    file.seek(0)
    return start


def _read_opened(file: IO[bytes], named: str, wanted: Wanted, store: Store) -> list[Contents]:
    if not (start := _start(file)):
        raise EmptyFile("it is empty")
    suffix = next((suffix for magic, suffix in _SUFFIX_BY_START.items() if start.startswith(magic)), None)
    if unsupported := {named, suffix}.intersection(_UNSUPPORTED_SUFFIXES):
        raise Unreadable(f"{unsupported.pop()} files are not supported. Export the data as CSV")
    # Programs save text under a workbook's suffix.
    suffix = suffix or ("" if named in _WORKBOOK_SUFFIXES else named)
    if suffix in _WORKBOOK_SUFFIXES:
        return read_workbook(file, wanted.sheet, store)
    if suffix in R_SUFFIXES:
        return read_r(file.read(), wanted.sheet, wanted.encoding, store)
    if wanted.sheet is not None:
        raise Unreadable(f"it is not a workbook, so {option('sheet')} does not apply")
    if suffix in READSTAT_FORMATS:
        return [read_labelled(file, suffix, wanted.encoding, store)]
    if suffix in _PARQUET_SUFFIXES:
        return [read_parquet(file)]
    text = TextFile(file, wanted.encoding)
    if (title := title_above_json(text.top)) is None:
        contents = read_delimited(text, store)
    else:
        contents = read_json("".join(text.pieces()), title, wanted.fields, store)
    return [contents._replace(notes=text.notes + contents.notes)]
