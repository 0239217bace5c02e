"""Files to DataFrames."""

from os import PathLike
from typing import Any

import pandas as pd


def read(
    path: str | PathLike[str], *, na: Any = None, levels: Any = None, sheet: str | int | None = None
) -> pd.DataFrame:
    """A data file as a DataFrame."""
    return pd.read_csv(path)
