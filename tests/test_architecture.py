"""Imports point one way."""

import ast

from reference import ROOT

LAYERS = [
    "errors",
    "limits",
    "forks",
    "formatting",
    "output",
    "core",
    "times",
    "columns",
    "formula",
    "sources",
    "fitting",
    "inference",
    "checks",
    "present",
]
PACKAGE = ROOT / "src" / "betahat"


def imports_at_load(path):
    """The parts of betahat that a module's top-level statements import."""
    modules = (
        node.module for node in ast.parse(path.read_text(encoding="utf-8")).body if isinstance(node, ast.ImportFrom)
    )
    return {module.split(".")[1] for module in modules if module.startswith("betahat.")}


def test_no_part_imports_one_above_it():
    upward = []
    for path in PACKAGE.rglob("*.py"):
        part = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        if part in LAYERS:
            upward += [(path.name, other) for other in imports_at_load(path) - set(LAYERS[: LAYERS.index(part) + 1])]
    assert upward == []
