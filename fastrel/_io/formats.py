"""One file's table, by the library for its format."""

import gzip
import io
import json
import re
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain
from pathlib import Path
from typing import IO, Any

import pandas as pd
import pyarrow as pa

from fastrel._io.attrs import INDEX_COLUMNS
from fastrel._io.cells import fold
from fastrel._io.contents import Contents, EmptyFile, Store, Unreadable
from fastrel._io.delimited import BLOCK_BYTES, TextFile, read_delimited
from fastrel._io.layout import Layout
from fastrel._io.packages import R_SUFFIXES, READSTAT_FORMATS, read_labelled, read_r
from fastrel._io.text_cells import grid_contents
from fastrel._io.workbooks import read_workbook
from fastrel._messages import option
from fastrel._options import Options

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
_UNSUPPORTED_SUFFIXES = (".mat", ".edat2", ".edat3", ".pdf")

_GZIP = b"\x1f\x8b"
_SUFFIX_BY_START = {
    b"PK\x03\x04": ".xlsx",
    b"\xd0\xcf\x11\xe0": ".xls",
    b"$FL2": ".sav",
    b"$FL3": ".zsav",
    b"<stata_dta>": ".dta",
    b"HEADER RECORD*******": ".xpt",
    b"PAR1\x15": ".parquet",
    b"X\n\0\0\0": ".rds",
    b"RDX2\n": ".rda",
    b"RDX3\n": ".rda",
}
_JSON_START = re.compile(rb'[\s\[]*(\{\s*["}]|\]\s*$)')
_BETWEEN_JSON = re.compile(r"[\s,\ufeff]*")
_RESULT_COLUMN = "result"
_ROW_NUMBERS = ("__index_level_", "__null_dask_index")  # columns that pandas and Dask store beside the data


def suffix_of(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def read_file(source: Path | bytes, options: Options, store: Store) -> Contents:
    """The table in a file, or in these bytes. The first bytes tell the format where they can."""
    with opened(source) as file:
        return _read_opened(file, suffix_of(source) if isinstance(source, Path) else "", options, store)


@contextmanager
def opened(source: Path | bytes) -> Iterator[IO[bytes]]:
    """The file, unzipped. A pipe can be read only once, so its bytes are kept."""
    if isinstance(source, Path) and not source.is_file():
        source = source.read_bytes()
    with source.open("rb") if isinstance(source, Path) else io.BytesIO(source) as file:
        yield gzip.GzipFile(fileobj=file) if _start(file).startswith(_GZIP) else file  # type: ignore[misc]


def _start(file: IO[bytes]) -> bytes:
    start = file.read(32)
    file.seek(0)
    return start


def _read_opened(file: IO[bytes], named: str, options: Options, store: Store) -> Contents:
    if not (start := _start(file)):
        raise EmptyFile("it is empty")
    suffix = next((suffix for magic, suffix in _SUFFIX_BY_START.items() if start.startswith(magic)), None)
    # Programs save text under a workbook's suffix.
    suffix = suffix or ("" if named in _WORKBOOK_SUFFIXES else named)
    if suffix in _WORKBOOK_SUFFIXES:
        return read_workbook(file, options.sheet, store)
    if suffix in R_SUFFIXES:
        return read_r(file.read(), options.sheet, options.encoding, store)
    if options.sheet is not None:
        raise Unreadable(f"it is not a workbook, so {option('sheet')} does not apply")
    if suffix in READSTAT_FORMATS:
        return read_labelled(file, suffix, options.encoding, store)
    if suffix in _PARQUET_SUFFIXES:
        return _read_parquet(file)
    if suffix in _UNSUPPORTED_SUFFIXES:
        raise Unreadable(f"{suffix} files are not supported. Export the data as CSV")
    text = TextFile(file, options.encoding)
    if not _JSON_START.match(text.top):
        return read_delimited(text, store)
    whole = text.top + b"".join(iter(partial(text.read, BLOCK_BYTES), b""))
    contents = _read_json(whole.decode(), getattr(options, "value", None), store)
    return contents._replace(notes=text.notes + contents.notes)


def _read_json(text: str, value_column: Any, store: Store) -> Contents:
    """A row for each record: in an array, on lines of their own, or in one array after another."""
    values = list(_json_values(text))
    several = sum(isinstance(value, list) for value in values) > 1
    records = [
        ({_RESULT_COLUMN: f"{_RESULT_COLUMN} {number}"} if several else {}) | record
        for number, value in enumerate(values, 1)
        for record in _records(value)
    ]
    # A trial may hold a list too, of mouse positions say, so records are opened only if they lack the value.
    outer = set(map(fold, set().union(*records)))
    if len(records) == 1 or (value_column is not None and fold(value_column) not in outer):
        records = [inner for record in records for inner in _unwrapped(record)]
    names: list[Any] = list(dict.fromkeys(chain.from_iterable(records)))
    if not names:
        raise EmptyFile("it is empty")
    if len(records) == 1 and all(isinstance(cell, list | dict) for cell in records[0].values()):
        raise Unreadable('its JSON is not a list of records, such as [{"id": 1, "rt": 512}, ...]')
    columns = ([record.get(name) for record in records] for name in names)
    return grid_contents(columns, Layout(names, 0, ".", [], [], {}), store)


def _json_values(text: str) -> Iterator[Any]:
    decoder, at = json.JSONDecoder(), 0
    while (gap := _BETWEEN_JSON.match(text, at)) and gap.end() < len(text):
        try:
            value, at = decoder.raw_decode(text, gap.end())
        except json.JSONDecodeError as error:
            raise Unreadable(f"its JSON is damaged or cut short ({error})") from None
        yield value


def _records(value: Any) -> Iterator[dict[str, Any]]:
    """The objects in a value, however deeply its arrays are nested."""
    if isinstance(value, dict):
        yield value
    elif isinstance(value, list):
        for each in value:
            yield from _records(each)


def _unwrapped(record: dict[str, Any]) -> list[dict[str, Any]]:
    """The longest list of records in an object, each with the object's plain fields. Or else the object."""
    inner = max(
        (list(_records(each)) for each in record.values() if isinstance(each, list)), key=len, default=[]
    )
    shared = {name: each for name, each in record.items() if not isinstance(each, list | dict)}
    return [shared | each for each in inner] or [record]


def _read_parquet(file: IO[bytes]) -> Contents:
    import pyarrow.parquet

    # A plain file stays on disk, and only the columns in use are read.
    source = file.name if isinstance(file, io.BufferedReader) else pa.py_buffer(file.read())
    with pyarrow.parquet.ParquetFile(source) as parquet:
        schema, metadata, n_all = parquet.schema_arrow, parquet.metadata, parquet.metadata.num_rows
    names, counted = _data_columns(schema), _named_range(schema, n_all)

    def load(positions: list[int], n_rows: int) -> list[pd.Series]:
        stored = [names[at] for at in positions if at < len(names)]
        # Unbuffered, pyarrow would hold a whole row group, which can be the whole file.
        with pyarrow.parquet.ParquetFile(
            source, metadata=metadata, buffer_size=2**18, pre_buffer=False
        ) as parquet:
            if n_rows == n_all or not stored:
                table = parquet.read(stored)
            else:
                batches = parquet.iter_batches(n_rows, columns=stored)
                table = pa.Table.from_batches([next(batches)])
                while len(table) < n_rows:  # a batch can end with its row group
                    table = pa.Table.from_batches([*table.to_batches(), next(batches)])
        frame = table[:n_rows].to_pandas(ignore_metadata=True)
        return [frame[names[at]] if at < len(names) else pd.Series(counted[0][:n_rows]) for at in positions]

    return Contents([*names, *(each.name for each in counted)], n_all, load, _index_attrs(schema), [])


def arrow_frame(table: pa.Table) -> pd.DataFrame:
    """The table as a DataFrame, in which the named levels of a pandas index are marked as such."""
    kept = set(_data_columns(table.schema))
    data = table.select([at for at, name in enumerate(table.column_names) if name in kept])
    frame = data.to_pandas(
        ignore_metadata=True, split_blocks=True, use_threads=False
    )  # mostly without a copy
    for index in _named_range(table.schema, len(table)):
        frame[index.name] = index
    frame.attrs = _index_attrs(table.schema)
    return frame


def _data_columns(schema: pa.Schema) -> list[Any]:
    return [name for name in schema.names if not name.startswith(_ROW_NUMBERS)]


def _pandas_index(schema: pa.Schema) -> list[Any]:
    """Each level's column, or a dict for a range, which pandas does not store as a column."""
    return (schema.pandas_metadata or {}).get("index_columns", [])


def _named_range(schema: pa.Schema, n_rows: int) -> list[pd.RangeIndex]:
    ranges = [
        pd.RangeIndex(level["start"], level["stop"], level["step"], name=level["name"])
        for level in _pandas_index(schema)
        if isinstance(level, dict) and level["name"] not in (None, *schema.names)
    ]
    return [index for index in ranges if len(index) == n_rows]


def _index_attrs(schema: pa.Schema) -> dict[Hashable, Any]:
    names = [level["name"] if isinstance(level, dict) else level for level in _pandas_index(schema)]
    return {INDEX_COLUMNS: tuple(name for name in names if name is not None)} if names else {}
