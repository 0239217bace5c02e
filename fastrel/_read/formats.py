"""One file's table, by the library for its format; and Arrow's tables, as Parquet files hold them."""

import gzip
import io
from collections.abc import Hashable
from contextlib import closing
from pathlib import Path
from typing import IO, Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fastrel._messages import option
from fastrel._read.attrs import INDEX_COLUMNS, merged_attrs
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

_GZIP, _WORKBOOK_STARTS = b"\x1f\x8b", (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_ROW_NUMBERS = ("__index_level_", "__null_dask_index")  # columns that pandas and Dask store beside the data
_NULLABLE = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}


def suffix_of(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def read_file(source: Path | bytes, wanted: Wanted, store: Store) -> list[Contents]:
    """The table in a file or in these bytes, or that of each sheet."""
    suffix = suffix_of(source) if isinstance(source, Path) else ""
    if suffix in _UNSUPPORTED_SUFFIXES:
        raise Unreadable(f"{suffix} files are not supported. Export the data as CSV")
    if isinstance(source, Path) and not source.is_file():  # a pipe, which can be read only once
        source = source.read_bytes()
    with source.open("rb") if isinstance(source, Path) else io.BytesIO(source) as file:
        unzipped: Any = gzip.GzipFile(fileobj=file) if _start(file).startswith(_GZIP) else file
        return _read_opened(unzipped, suffix, wanted, store)


def _start(file: IO[bytes]) -> bytes:
    start = file.read(5)
    file.seek(0)
    return start


def _read_opened(file: IO[bytes], suffix: str, wanted: Wanted, store: Store) -> list[Contents]:
    if not (start := _start(file)):
        raise EmptyFile("it is empty")
    if start.startswith(_WORKBOOK_STARTS):  # not by its suffix, under which programs also save text
        return read_workbook(file, wanted.sheet, store)
    if suffix in R_SUFFIXES:
        return read_r(file.read(), wanted.sheet, wanted.encoding, store)
    if wanted.sheet is not None:
        raise Unreadable(f"it is not a workbook, so {option('sheet')} does not apply")
    if suffix in READSTAT_FORMATS:
        return [read_labelled(file, suffix, wanted.encoding, store)]
    if suffix in _PARQUET_SUFFIXES or start == b"PAR1\x15":  # data lakes leave out the suffix
        return [read_parquet(file)]
    with closing(TextFile(file, wanted.encoding)) as text:
        if (title := title_above_json(text.top)) is None:
            contents = read_delimited(text, store)
        else:
            contents = read_json("".join(text.pieces()), title, wanted.fields, store)
    return [contents._replace(notes=text.notes + contents.notes)]


def read_parquet(file: IO[bytes]) -> Contents:
    from pyarrow.parquet import ParquetFile

    # A plain file stays on disk, and only the columns in use are read.
    source = file.name if isinstance(file, io.BufferedReader) else pa.py_buffer(file.read())
    with ParquetFile(source) as parquet:
        schema, metadata, n_all = parquet.schema_arrow, parquet.metadata, parquet.metadata.num_rows
    names, ranges, attrs = _columns_in(schema, n_all)

    def load(positions: list[int], n_rows: int) -> list[pd.Series]:
        stored = [names[at] for at in positions if at < len(names)]
        # Unbuffered, pyarrow would hold a whole row group, which can be the whole file.
        with ParquetFile(source, metadata=metadata, buffer_size=2**18, pre_buffer=False) as parquet:
            if n_rows == n_all or not stored:
                table = parquet.read(stored)
            else:
                batches = parquet.iter_batches(n_rows, columns=stored)
                table = pa.Table.from_batches([next(batches)])
                while len(table) < n_rows:  # a batch can end with its row group
                    table = pa.Table.from_batches([*table.to_batches(), next(batches)])
        frame = _to_pandas(table[:n_rows])
        return [frame[names[at]] if at < len(names) else pd.Series(ranges[0][:n_rows]) for at in positions]

    return Contents([*names, *(each.name for each in ranges)], n_all, load, attrs, [])


def arrow_frame(table: pa.Table) -> pd.DataFrame:
    """The table as a DataFrame, in which the named levels of a pandas index are marked as such."""
    names, ranges, attrs = _columns_in(table.schema, len(table))
    data = table.drop_columns(list(set(table.column_names).difference(names)))
    frame = _to_pandas(data, split_blocks=True, use_threads=False)  # mostly without a copy
    for index in ranges:
        frame[index.name] = index
    frame.attrs = attrs
    return frame


def _to_pandas(table: pa.Table, **keywords: bool) -> pd.DataFrame:
    """Whole numbers with blanks become floats, unless they are too long for that, as ids can be."""
    for at, field in enumerate(table.schema):
        # Polars' codes are unsigned, which old pyarrow refuses.
        if pa.types.is_dictionary(kind := field.type):
            signed = pa.dictionary(pa.int32(), kind.value_type, kind.ordered)
            table = table.set_column(at, field.name, table[at].cast(signed))
    frame = table.to_pandas(ignore_metadata=True, **keywords)
    for at, column in enumerate(table.columns):
        if column.type in _NULLABLE and 0 < column.null_count < len(column):
            ends = pc.min_max(column).as_py()
            if max(-ends["min"], ends["max"]) >= 2**53:
                frame.isetitem(at, column.to_pandas(types_mapper=_NULLABLE.get).array)
    return frame


def _columns_in(schema: pa.Schema, n_rows: int) -> tuple[list[Any], list[pd.RangeIndex], dict[Hashable, Any]]:
    """The stored columns of data; a named range of pandas, which is not stored; and `attrs` on its index."""
    levels = (schema.pandas_metadata or {}).get("index_columns", [])
    ranges = [
        pd.RangeIndex(level["start"], level["stop"], level["step"], name=level["name"])
        for level in levels
        if isinstance(level, dict) and level["name"] not in (None, *schema.names)
    ]
    of_index = (level["name"] if isinstance(level, dict) else level for level in levels)
    return (
        [name for name in schema.names if not name.startswith(_ROW_NUMBERS)],
        [index for index in ranges if len(index) == n_rows],
        merged_attrs([{INDEX_COLUMNS: filter(None, of_index)}]),
    )
