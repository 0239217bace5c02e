"""The files of statistical packages: SPSS, Stata, SAS and R, with their value labels and question texts."""

import re
import struct
import warnings
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from lzma import LZMAError
from typing import IO, Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fastrel._messages import WayOn
from fastrel._read.attrs import described
from fastrel._read.contents import EVERY_SHEET, SHEET_COLUMN, Contents, Store, Unreadable, frame_contents
from fastrel._read.workbooks import part_called, several_parts

# Each suffix's program, and its reader in pyreadstat.
READSTAT_FORMATS = {
    ".sav": ("SPSS", "read_sav"),
    ".zsav": ("SPSS", "read_sav"),
    ".por": ("SPSS", "read_por"),
    ".dta": ("Stata", "read_dta"),
    ".sas7bdat": ("SAS", "read_sas7bdat"),
    ".xpt": ("SAS", "read_xport"),
}
_DATE = re.compile("%-?[td]")  # how Stata's formats for dates and times begin
R_SUFFIXES = (".rds", ".rda", ".rdata")
# rdata has no error of its own, and meets a damaged file or a strange object with any of these.
_R_ERRORS = (AssertionError, IndexError, KeyError, LZMAError, NotImplementedError, TypeError, ValueError)


def read_labelled(file: IO[bytes], suffix: str, encoding: str | None, store: Store) -> Contents:
    """The stored codes, with their labels in `attrs`. pyreadstat turns declared missing values into NaN."""
    import pyreadstat

    program, reader = READSTAT_FORMATS[suffix]
    read_with = _read_stata if suffix == ".dta" else getattr(pyreadstat, reader)
    # pyreadstat stops at one bad byte, as where SPSS has cut a label short. As Latin-1, all come through.
    as_bytes = encoding is not None and suffix != ".por"
    try:
        frame, about = read_with(_rewound(file), **{"encoding": "latin1"} if as_bytes else {})
    except UnicodeDecodeError:
        raise
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, ValueError, struct.error) as error:
        if "encoding" in str(error):
            raise Unreadable(
                "some of its text does not fit its encoding",
                WayOn("If only a few bytes are damaged, pass", encoding="utf-8"),
            ) from None
        raise Unreadable(f"it is damaged, or not a file from {program} ({error})") from None
    labels, wording = about.variable_value_labels, about.column_names_to_labels
    if encoding and as_bytes:
        decode = partial(_decoded, encoding=encoding)
        for name in [name for name, dtype in frame.dtypes.items() if dtype.kind == "O"]:
            frame[name] = frame[name].map(decode)
        frame, labels, wording = frame.rename(columns=decode), decode(labels), decode(wording)
    frame.attrs = described(labels, wording)
    return frame_contents(frame, store)


def _read_stata(file: IO[bytes], **keywords: Any) -> tuple[pd.DataFrame, Any]:
    """As `pyreadstat.read_dta`, but plain numbers and ASCII come from pandas, which is far quicker."""
    from pyreadstat import read_dta

    _, about = read_dta(_rewound(file), metadataonly=True, **keywords)
    with warnings.catch_warnings(action="ignore"):  # of text that is not UTF-8
        frame = pd.read_stata(
            _rewound(file), convert_dates=False, convert_categoricals=False, preserve_dtypes=False
        ).set_axis(about.column_names, axis=1)
    formats = about.original_variable_types
    if others := [name for name in frame if not _is_plain(frame[name]) or _DATE.match(formats[name] or "")]:
        frame[others] = read_dta(_rewound(file), usecols=others, **keywords)[0]
    return frame, about


def _is_plain(column: pd.Series) -> bool:
    return column.dtype.kind != "O" or pc.all(pc.string_is_ascii(pa.array(column, pa.string()))).as_py()


def _rewound(file: IO[bytes]) -> Any:
    file.seek(0)
    return file


def _decoded(value: Any, encoding: str) -> Any:
    """Text that was read as Latin-1, or a dict of such, in its real encoding."""
    if isinstance(value, Mapping):
        return {_decoded(key, encoding): _decoded(each, encoding) for key, each in value.items()}
    return value.encode("latin-1").decode(encoding, "replace") if isinstance(value, str) else value


def read_r(content: bytes, sheet: str | int | None, encoding: str | None, store: Store) -> list[Contents]:
    """The data frame or matrix in an .rds file, or those in a workspace that `sheet` picks."""
    try:
        with warnings.catch_warnings(action="ignore"):  # of each class that rdata reads as its parent
            tables = dict(_r_tables(content, encoding))
    except _R_ERRORS:
        raise Unreadable("it is damaged, or not a file from R") from None
    names = list(tables)
    if not names:
        raise Unreadable("it holds no data frame or matrix. In R, save one with saveRDS()")
    if sheet == EVERY_SHEET:
        return [
            frame_contents(table, store)._replace(labels={SHEET_COLUMN: name})
            for name, table in tables.items()
        ]
    if sheet is None and len(names) > 1:
        raise several_parts(names, "table")
    return [frame_contents(tables[part_called(names, 0 if sheet is None else sheet, "table")], store)]


def _r_tables(content: bytes, encoding: str | None) -> Iterator[tuple[str, pd.DataFrame]]:
    """Each table, with its name. A workspace's objects are converted singly, since a function may fail."""
    import rdata

    parsed: Any = rdata.parser.parse_data(content)
    classes: dict[Any, Any] = {
        **dict.fromkeys(("haven_labelled", "labelled"), _r_labelled),
        "factor": _r_factor,
        "integer64": _r_integer64,
        "Date": lambda days, _: pd.Series(pd.to_datetime(pd.Series(days), unit="D")),
        "POSIXct": lambda seconds, _: pd.Series(pd.to_datetime(pd.Series(seconds), unit="s")),
    }

    def convert(node: Any) -> Any:
        return rdata.conversion.convert(
            replace(parsed, object=node), classes, default_encoding=encoding or "utf-8"
        )

    def with_frames(node: Any) -> Any:
        """rdata would put a frame's columns in a dict, and so lose one of two that share a name."""
        about = convert(node.attributes) if node.info.type.name == "VEC" and node.attributes else {}
        if "names" not in about:
            return convert(node)
        members = list(zip(map(str, about["names"]), map(with_frames, node.value), strict=True))
        return _r_frame(members) if "data.frame" in list(about.get("class", ())) else dict(members)

    node, objects = parsed.object, {}
    while node.info.type.name == "LIST":
        objects[str(convert(node.tag))], node = node.value
    for name, each in (objects or {"data": node}).items():
        with suppress(*_R_ERRORS if objects else ()):
            value = with_frames(each)
            members = value if isinstance(value, dict) else {name: value}  # a dict was a list in R
            for key, table in members.items():
                if getattr(table, "ndim", 0) == 2:
                    yield key, _r_matrix(table)


def _r_matrix(matrix: Any) -> pd.DataFrame:
    if isinstance(matrix, pd.DataFrame):
        return matrix
    return matrix.to_pandas().reset_index(drop=True) if hasattr(matrix, "dims") else pd.DataFrame(matrix)


def _r_factor(codes: Any, about: Mapping[str, Any]) -> pd.Categorical:
    """The level NA, which `addNA` makes, is a blank."""
    levels = pd.Series(about["levels"], range(1, len(about["levels"]) + 1), object).dropna()
    return pd.Categorical(pd.Series(codes).map(levels), levels.tolist(), ordered="ordered" in about["class"])


def _r_integer64(bits: Any, _about: Any) -> pd.Series:
    """bit64 keeps whole numbers in the bits of doubles, and the lowest is its NA."""
    values = np.ascontiguousarray(bits, np.float64).view(np.int64)
    return pd.Series(pd.arrays.IntegerArray(values, values == np.iinfo(np.int64).min))


def _r_labelled(values: Any, about: Mapping[str, Any]) -> Any:
    """A column that haven or Hmisc has labelled, without the values that it declares missing."""
    if "levels" in about:
        return NotImplemented  # a factor, which is then read as such
    column = pd.Series(values)
    missing = column.isin(about.get("na_values", []))
    if "na_range" in about:
        missing |= column.between(*about["na_range"])
    column = column.mask(missing)
    if hasattr(labels := about.get("labels", ()), "dims"):
        column.attrs["labels"] = {code: str(label) for label, code in labels.to_series().items()}
    column.attrs["wording"] = str(about.get("label", [""])[0])
    return column


def _r_frame(members: list[tuple[str, Any]]) -> pd.DataFrame:
    """A matrix or a frame within one column gives a column for each of its own, named as R prints them."""
    columns = list[tuple[str, pd.Series]]()
    for name, values in members:
        if getattr(values, "ndim", 1) == 2:
            inner = _r_matrix(values)
            columns += [
                (f"{name}.{part}" if inner.shape[1] > 1 else name, each) for part, each in inner.items()
            ]
        elif not isinstance(values, dict):  # such as a time in the parts of POSIXlt
            columns.append((name, values if isinstance(values, pd.Series) else pd.Series(values)))
    frame = pd.DataFrame({at: column for at, (_, column) in enumerate(columns)})
    frame.columns = pd.Index([name for name, _ in columns])
    labels = {name: column.attrs["labels"] for name, column in columns if "labels" in column.attrs}
    frame.attrs = described(labels, {name: column.attrs.get("wording") for name, column in columns})
    return frame
