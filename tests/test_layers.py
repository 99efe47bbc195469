"""Imports point down the layers of docs/architecture.md, and every public name is documented."""

import ast
import inspect
import re
from pathlib import Path

import likelihoodlab as ll

LAYERS = [
    {"errors", "tolerances", "arrays", "differences", "roots", "streams", "effort", "progress"},
    {"caches", "deferred", "private", "sampling_distributions"},
    {"arguments", "inputs", "alignment", "execution"},
    {"solvers"},
    {"likelihood"},
    {"models"},
    {"estimators"},
    {"estimation"},
    {"uncertainty"},
    {"studies", "predictions"},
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
            is_top = node.module == "likelihoodlab"
            yield [*node.module.split("."), *([node.names[0].name] if is_top else [])]


def test_imports_point_down():
    for path in set(PACKAGE.rglob("*.py")) - {PACKAGE / "__init__.py"}:
        own = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for package, *rest in imports_of(path):
            assert package != "likelihoodlab" or LEVEL[rest[0]] <= LEVEL[own], path
            assert own != "solvers" or package not in ("pymc", "pytensor", "jax", "xarray"), path


def test_only_estimation_and_below_know_the_insides_of_the_solvers():
    for layer in ("models", "estimators", "uncertainty", "studies", "report", "plots"):
        for path in (PACKAGE / layer).rglob("*.py"):
            assert not [m for m in imports_of(path) if m[1:2] == ["solvers"] and m[2:]], path


def test_thresholds_have_names():
    for path in PACKAGE.rglob("*.py"):
        tree = ast.parse(path.read_text(encoding="utf-8"))
        functions = [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)]
        for node in (node for function in functions for node in ast.walk(function)):
            if isinstance(node, ast.Constant) and isinstance(node.value, float):
                assert node.value == 0 or 0.01 < node.value < 1e6, (path, node.lineno)


def test_public_functions_document_their_parameters_and_results():
    for name in ll.__all__:
        if inspect.isfunction(function := getattr(ll, name)):
            text = inspect.getdoc(function)
            listed = re.findall(r"^([\w*, ]+) : ", text, re.MULTILINE)
            listed = {one.strip("* ") for line in listed for one in line.split(",")}
            assert set(inspect.signature(function).parameters) <= listed, name
            assert "Returns\n---" in text, name


def test_public_names_have_examples():
    for module in (ll, ll.estimators):
        for name in set(module.__all__) - {"estimators"}:
            assert ">>>" in getattr(module, name).__doc__, name
