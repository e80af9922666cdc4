"""The shape of the source tree: no include goes up a layer, and none closes a circle."""

import ast
import collections
import graphlib
import pathlib
import re

import pytest
from harness import ROOT

# What each layer may include besides itself. The runtime is linked into every model, so it takes only the tables.
MAY_INCLUDE = {
    "ir": (),
    "runtime": ("ir/tables",),
    "passes": ("ir",),
    "codegen": ("ir", "runtime", "passes"),
    "frontend": ("ir", "runtime", "passes", "codegen"),
}
SOURCES = sorted(
    path.relative_to(ROOT)
    for layer in MAY_INCLUDE
    for path in (ROOT / layer).rglob("*")
    if path.suffix in (".c", ".h", ".cuh", ".def", ".y", ".l")
)


def includes():
    """Kernels know a header by its name alone. What flex and bison generate matches no source, and is left out."""
    for source in SOURCES:
        for name in re.findall(r'^\s*#include "(.+)"', (ROOT / source).read_text(), re.MULTILINE):
            exact = [path for path in (source.parent / name, pathlib.Path(name)) if path in SOURCES]
            yield from ((source, path) for path in exact[:1] or [path for path in SOURCES if path.name == name])


def upward(edges):
    def is_allowed(source, included):
        return any(included.is_relative_to(layer) for layer in (source.parts[0], *MAY_INCLUDE[source.parts[0]]))

    return [f"{source} includes {included}" for source, included in edges if not is_allowed(source, included)]


def circle(edges):
    graph = collections.defaultdict(set)
    for user, used in edges:
        graph[user] |= {used} - {user}
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        return " <- ".join(map(str, error.args[1]))
    return None


def test_no_include_goes_up_a_layer():
    assert not upward(includes())
    assert upward([(pathlib.Path("runtime/error.c"), pathlib.Path("ir/base/text.h"))])


@pytest.mark.parametrize(
    "unit", [lambda path: path.with_suffix(""), lambda path: path.parent], ids=["modules", "folders"]
)
def test_no_include_circle(unit):
    edges = [(unit(source), unit(included)) for source, included in includes()]
    assert not circle(edges)
    user, used = next(edge for edge in edges if edge[0] != edge[1])
    assert circle([*edges, (used, user)])


def test_no_import_circle():
    """Imports inside functions count too."""
    package = ROOT / "frontend/python"
    modules = {".".join(path.relative_to(package).with_suffix("").parts): path for path in package.glob("fp8c/**/*.py")}
    edges = [
        (module, used)
        for module, path in modules.items()
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.ImportFrom)
        for used in {node.module, *(f"{node.module}.{alias.name}" for alias in node.names)} & modules.keys()
    ]
    assert edges and not circle(edges)
