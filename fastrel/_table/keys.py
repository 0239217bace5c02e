"""The `key` option: several scales, each with its items, reversals and answer range."""

import json
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fastrel._messages import InputError, listing, option
from fastrel._options import Options
from fastrel._table.frames import as_frame
from fastrel._table.names import as_list

_YES = {"1", "1.0", "true", "yes", "y", "x", "r", "-", "-1", "-1.0"}
_NO = {"0", "0.0", "false", "no", "n", ""}


class ScaleKey(NamedTuple):
    """Names here are still as the user typed them."""

    items: Any
    reverse: Any
    range: Any
    facets: Mapping[Any, Any]
    facet_weights: Any = None


class Key(NamedTuple):
    scales: dict[Any, ScaleKey]
    missing_codes: list[Any] | None = None


def read_key(key: Any, data: Any = None) -> Key:
    """If `key` has an entry for each of several files, the name of `data` picks one."""
    if isinstance(key, Key):
        return key
    if isinstance(key, str | PathLike):
        key = read_json(Path(key)) if Path(key).suffix.lower() == ".json" else as_frame(key, Options())[0]
    if isinstance(key, pd.DataFrame):
        key = _from_table(key)
    if not isinstance(key, Mapping) or not key:
        raise InputError(f"{option('key')} must map each scale's name to its items, not be {key!r}.")
    # Each shape that a key may have is turned into the next, ending in {"scales": {...}, ...}.
    if all(isinstance(entry, Mapping) and "scales" in entry for entry in key.values()):
        key = _entry_for(data, key)
    if "items" in key and not isinstance(key["items"], Mapping):
        key = {"total": key}
    if not isinstance(key.get("scales"), Mapping):
        key = {"scales": key}
    _refuse_unknown(key, ("scales", "range", "missing_codes"), "The key")
    scales = {name: _scale(name, entry, key.get("range")) for name, entry in key["scales"].items()}
    if not scales:
        raise InputError(f"{option('key')} lists no scales.")
    return Key(scales, key.get("missing_codes"))


def as_range(limits: Any) -> tuple[float, float]:
    """The checked `scale_range`, or a key's."""
    pair = np.asarray(limits)
    numbers = pair.shape == (2,) and pair.dtype.kind in "iuf" and np.isfinite(pair).all()
    if not (numbers and pair[0] < pair[1]):
        raise InputError(f"{option('scale_range')} must be a lowest and a highest answer, not {limits!r}.")
    return float(pair[0]), float(pair[1])


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"The file {str(path)!r} cannot be read: {error.strerror}.") from None
    except ValueError as error:
        raise InputError(f"The file {str(path)!r} cannot be read as JSON: {error}") from None


def _entry_for(data: Any, entries: Mapping[str, Any]) -> Any:
    name = Path(data).name if isinstance(data, str | PathLike) else ""
    alike = [entry for file, entry in entries.items() if name and file.split(".")[0] == name.split(".")[0]]
    if name in entries:
        return entries[name]
    if len(alike) == 1 or len(entries) == 1:
        return (alike or list(entries.values()))[0]
    raise InputError(
        f"{option('key')} has entries for {listing(entries)}, and the data are none of these files. "
        "Pass just the entry that applies."
    )


def _scale(name: Any, entry: Any, shared_range: Any) -> ScaleKey:
    if not isinstance(entry, Mapping):
        entry = {"items": entry}
    _refuse_unknown(
        entry, ("items", "reverse", "range", "facets", "facet_weights"), f"Scale {name!r} of the key"
    )
    facets = entry.get("facets") or {}
    if not isinstance(facets, Mapping):
        raise InputError(f"The facets of scale {name!r} must map each facet's name to its items.")
    items = as_list(entry.get("items")) or [item for facet in facets.values() for item in as_list(facet)]
    if not items:
        raise InputError(f"Scale {name!r} of the key has no items.")
    return ScaleKey(
        items,
        as_list(entry.get("reverse")),
        entry.get("range", shared_range),
        facets,
        entry.get("facet_weights"),
    )


def _refuse_unknown(entry: Mapping[str, Any], fields: tuple[str, ...], what: str) -> None:
    if unknown := [field for field in entry if field not in fields]:
        raise InputError(f"{what} has a field {unknown[0]!r}; its fields can be {listing(fields)}.")


def _from_table(table: pd.DataFrame) -> dict[Any, Any]:
    """A row for each item of each scale."""
    table = table.rename(columns=lambda name: str(name).casefold().replace("reversed", "reverse"))
    if not {"scale", "item"} <= set(table.columns) or table[["scale", "item"]].isna().any(axis=None):
        raise InputError(
            f"A key table needs filled columns 'scale' and 'item', and may have 'reverse'; "
            f"this one has {listing(table.columns)}."
        )
    marks = table["reverse"] if "reverse" in table else pd.Series("", table.index)
    marks = marks.astype(object).where(marks.notna(), "").astype(str).str.strip().str.casefold()
    # Signs mean the opposite of ticks: 1 is then an item kept as it is.
    signs = marks.str.startswith("-1").any()
    if unclear := set(marks) - _YES - _NO:
        raise InputError(f"The key's 'reverse' column holds {listing(sorted(unclear))}; write yes or no.")
    table = table.assign(reverse=marks.str.startswith("-") if signs else marks.isin(_YES))
    return {
        "scales": {
            name: {"items": rows["item"].tolist(), "reverse": rows["item"][rows["reverse"]].tolist()}
            for name, rows in table.groupby("scale", sort=False)
        }
    }
