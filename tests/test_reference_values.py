"""Calls on real data, which are stored in `reference/` with the values that other programs give."""

import json

import numpy as np
import pandas as pd
import pytest
from support import real_file

import fastrel as fr

FILES = ["values.json", "wide.json", "testing.json"]
CALLS = ["alpha", "decisions", "generalizability", "measures", "scale"]
TIGHTER = {"measures": 1e-7}


def as_other_programs_define_it(path, options):
    """The values from R that a corrected default departs from stay under other names."""
    if "n_factors" in options:
        return path.replace(".omega_", ".standardized_omega_")
    return path.replace(".omega_hierarchical", ".second_order_omega_hierarchical")


def field(found, path):
    for name in path.split("."):
        found = found[name] if isinstance(found, dict | pd.DataFrame | pd.Series) else getattr(found, name)
    return np.ravel(found).tolist()


@pytest.mark.parametrize("call", CALLS)
def test_real_data_give_the_reference_values(call):
    stored = [each for name in FILES for each in json.loads(real_file(name, "reference").read_text("utf-8"))]
    cases = [each for each in stored if each["call"] == call]
    assert cases
    for case in cases:
        result = getattr(fr, call)(real_file(case["data"], ""), **case["options"])
        for path, expected in case["expect"].items():
            found = field(result, as_other_programs_define_it(path, case["options"]))
            tolerance = TIGHTER.get(call, case["tolerance"])
            assert found == pytest.approx(np.ravel(expected).tolist(), abs=tolerance), (case["data"], path)
