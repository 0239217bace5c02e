"""The `weights`, `strata` and `cluster` columns as a survey design."""

import numpy as np
import pandas as pd

from fastrel._engine.sample import Design
from fastrel._input.frames import find_column, label_codes
from fastrel._input.options import Options
from fastrel._messages import InputError


def survey_design(frame: pd.DataFrame, options: Options) -> Design | None:
    """The design of the whole frame, which has a row for each person. `Design.of_rows` narrows it."""
    columns = {
        name: frame[find_column(frame.columns, getattr(options, name), name)]
        for name in ("weights", "strata", "cluster")
        if getattr(options, name) is not None
    }
    if not columns:
        return None
    weights = columns["weights"].to_numpy(dtype=float) if "weights" in columns else None
    if "strata" not in columns and "cluster" not in columns:
        return Design(weights)
    stratum, names = (
        label_codes(columns["strata"]) if "strata" in columns else (np.zeros(len(frame), int), [1])
    )
    psu = label_codes(columns["cluster"])[0] if "cluster" in columns else np.arange(len(frame))
    units, unit = np.unique(stratum * len(frame) + psu, return_inverse=True)
    sizes = np.bincount(units // len(frame))
    if sizes.min() < 2:
        raise InputError(f"Stratum {names[sizes.argmin()]} has one PSU. Merge it with a similar stratum.")
    return Design(weights, unit, sizes)
