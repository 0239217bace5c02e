"""Awkward files, each run through the command line. tests/cases/README.md describes the entries."""

import json
from pathlib import Path

import pytest
from support import command

FOLDER = Path(__file__).parent / "cases"
CASES = json.loads((FOLDER / "cases.json").read_text())


@pytest.mark.parametrize("case", CASES, ids=lambda case: " ".join([case["file"], *case["args"][:2]]))
def test_case(case):
    name = {"items": "alpha", "trials": "task"}[case["kind"]]
    done = command(name, FOLDER / case["file"], *case["args"], "--json")
    if "error_mentions" in case:
        assert done.exit_code == 2
        assert done.stderr.startswith("Error: ")
        for word in case["error_mentions"]:
            assert word in done.stderr
        return
    assert done.exit_code == 0, done.stderr
    result = json.loads(done.stdout)
    assert {field: result[field] for field in case["expect"]} == pytest.approx(case["expect"], abs=1e-10)
    for word in case.get("note_mentions", []):
        assert word in " ".join(result["notes"])
