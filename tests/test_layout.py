"""Imports point one way, and the public names are all there."""

import ast
from pathlib import Path

import pytest

import fastrel as fr

PACKAGE = Path(fr.__file__).parent
ANALYSES = ["_scale", "_splits", "_task", "_panel"]
LAYERS = [
    ["_version", "_messages"],
    ["_engine"],
    ["_input"],
    ["_output"],
    ANALYSES,
    ["simulate"],
    ["cli"],
    ["__init__", "__main__"],
]
LEVEL = {name: level for level, layer in enumerate(LAYERS) for name in layer}
SIDEWAYS = {("_scale", "_splits")}  # lambda4 and the greatest lower bound are searches over splits


def imported_parts(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("fastrel."):
            yield node.module.split(".")[1]
        elif isinstance(node, ast.ImportFrom) and node.module == "fastrel":
            yield from (alias.name if alias.name in LEVEL else "simulate" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (
                [*alias.name.split("."), "simulate"][1]
                for alias in node.names
                if alias.name.startswith("fastrel")
            )


@pytest.mark.parametrize("part", LEVEL)
def test_imports_point_down(part):
    paths = [*PACKAGE.glob(f"{part}.py"), *(PACKAGE / part).rglob("*.py")]
    assert paths
    wrong = [
        (path.name, other)
        for path in paths
        for other in imported_parts(path)
        if other != part and LEVEL[other] >= LEVEL[part] and (part, other) not in SIDEWAYS
    ]
    assert wrong == []


def test_every_part_has_a_layer():
    assert {path.relative_to(PACKAGE).parts[0].removesuffix(".py") for path in PACKAGE.rglob("*.py")} == set(
        LEVEL
    )


@pytest.mark.parametrize("name", fr.__all__)
def test_public_names_load_and_are_documented(name):
    assert getattr(fr, name).__doc__
