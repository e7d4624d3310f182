"""Imports run one way."""

import ast
from collections import defaultdict
from graphlib import TopologicalSorter

from tests.conftest import ROOT

LAYERS = ["datasets", "actors", "tune", "workflows"]
"""Above the core, from the lowest."""
FOLLOWED = "unmirage", "ray"


def imported(file):
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            start = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from (f"{start}{alias.name}".split(".") for alias in node.names)


def graph():
    """From each module or folder of the package to the others that it imports, and to Ray."""
    edges = defaultdict(set)
    for part in (ROOT / "unmirage").glob("[!_]*"):
        for file in [part] if part.suffix == ".py" else part.glob("*.py"):
            names = (name[name[0] == "unmirage"] for name in imported(file) if name[0] in FOLLOWED)
            edges[part.stem] |= set(names) - {part.stem}
    return edges


def test_no_folder_imports_one_above_it_and_the_core_has_no_ray():
    edges = graph()
    assert {"ray", "tune", "engine"} & edges["actors"] == {"ray", "engine"}
    for name, targets in edges.items():
        above = LAYERS[LAYERS.index(name) + 1 :] if name in LAYERS else [*LAYERS, "ray"]
        assert targets.isdisjoint(above), name


def test_no_imports_form_a_circle():
    order = list(TopologicalSorter(graph()).static_order())
    assert order.index("engine") < order.index("methods") < order.index("workflows")
