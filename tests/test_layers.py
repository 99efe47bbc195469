"""Imports point down the layers of docs/architecture.md, and every public name is documented."""

import ast
from pathlib import Path

import likelihoodlab as ll

LAYERS = [
    {"errors", "arguments", "inputs", "alignment", "running", "streams"},
    {"solvers"},
    {"likelihood"},
    {"models"},
    {"estimators"},
    {"estimation"},
    {"uncertainty"},
    {"studies"},
    {"report"},
    {"plots"},
]
LEVEL = {name: i for i, layer in enumerate(LAYERS) for name in layer}
PACKAGE = Path(ll.__file__).parent


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module.split(".")


def test_imports_point_down():
    for path in set(PACKAGE.rglob("*.py")) - {PACKAGE / "__init__.py"}:
        own = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for package, *rest in imports_of(path):
            assert package != "likelihoodlab" or LEVEL[rest[0]] <= LEVEL[own], path
            assert own != "solvers" or package not in ("pymc", "pytensor", "jax", "xarray"), path


def test_public_names_have_examples():
    for module in (ll, ll.estimators):
        for name in set(module.__all__) - {"estimators"}:
            assert ">>>" in getattr(module, name).__doc__, name
