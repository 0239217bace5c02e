"""Imports point one way, and the public names are all there."""

import ast
from functools import cache
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import fastrel as fr

PACKAGE = Path(fr.__file__).parent
LAYERS = [
    ["_version", "_messages", "_flags"],
    ["_compute"],
    ["_inference"],
    ["_options"],
    ["_read"],
    ["_table"],
    ["_rules"],
    ["_load"],
    ["_report"],
    ["_registry", "_run", "_paper"],
    ["_methods"],
    ["simulate"],
    ["__init__"],
    ["_app"],
    ["cli"],
    ["__main__"],
]
LEVEL = {name: level for level, layer in enumerate(LAYERS) for name in layer}
MODULES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in PACKAGE.rglob("*.py")
}


def imports_of(module):
    """Yield the package's modules that this one imports, within functions and for type checking too."""
    for node in ast.walk(ast.parse(MODULES[module].read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.module in MODULES:
            members = [f"{node.module}.{alias.name}" for alias in node.names]
            yield from (member if member in MODULES else node.module for member in members)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names if alias.name in MODULES)


@cache
def import_graph():
    return {module: set(imports_of(module)) for module in MODULES}


def part_of(module):
    return [*module.split("."), "__init__"][1]


def test_imports_point_down():
    pairs = [(module, other) for module, others in import_graph().items() for other in others]
    assert len(pairs) > len(MODULES)
    assert [pair for pair in pairs if LEVEL[part_of(pair[1])] > LEVEL[part_of(pair[0])]] == []


def test_no_files_import_each_other():
    order = TopologicalSorter(import_graph()).static_order()
    assert set(order) == set(MODULES)


def test_every_part_has_a_layer():
    assert set(map(part_of, MODULES)) == set(LEVEL)


@pytest.mark.parametrize("name", fr.__all__)
def test_public_names_load_and_are_documented(name):
    assert getattr(fr, name).__doc__
