"""formulaic's design matrices, with R's meaning wherever the two differ.

Importing this module imports formulaic, which takes a good part of a second.
"""

import ast
import warnings
from collections.abc import Collection
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from formulaic.errors import DataMismatchWarning, FormulaicError
from formulaic.transforms import TRANSFORMS
from formulaic.utils.code import sanitize_variable_names
from formulaic.utils.stateful_transforms import stateful_transform

from likelihoodlab.errors import GLOBAL_SETTINGS, DataError, ModelError
from likelihoodlab.execution import MOST_PARAMETERS
from likelihoodlab.private.of_formulaic import Materializer

# What a formula may use, besides the covariates and formulaic's own transforms.
CONTEXT = {
    "offset": np.asarray, "sqrt": np.sqrt, "sin": np.sin, "cos": np.cos, "pi": np.pi,
    # formulaic's own is the tenth power.
    "exp10": partial(np.power, 10.0),
}  # fmt: skip
FUNCTIONS = {**TRANSFORMS, **CONTEXT}
_ARITHMETIC = (ast.Add, ast.Sub, ast.Mult, ast.Pow, ast.FloorDiv, ast.USub, ast.UAdd)
# Calls that give each row a value from that row alone, or from what they kept of the fitted rows.
_ROW_WISE_FUNCTIONS = {*CONTEXT, *TRANSFORMS, "abs", "round", "np.where", "np.clip", "np.round"} - {
    "lag"
}
# Those whose state depends on how often each row occurs. The levels of a factor do not.
_LEARNING = {
    name for name, one in TRANSFORMS.items() if getattr(one, "__is_stateful_transform__", False)
} - {"C", "Q"}
_ROW_WISE_METHODS = {"abs", "astype", "between", "clip", "isin", "map", "replace", "round"}


def _centred(spline: Any) -> Any:
    """A spline whose basis leaves out the constant, as that of `bs` does."""

    def transform(x: Any, *arguments: Any, _state: Any = None, **options: Any) -> Any:
        if len(arguments) < 5:
            options.setdefault("constraints", "center")
        return spline(x, *arguments, _state=_state, **options)

    return stateful_transform(transform)


# The columns of these splines add up to one, so beside an intercept they would lack full rank.
_BESIDE_AN_INTERCEPT = {name: _centred(TRANSFORMS[name]) for name in ("cr", "cs", "cc")}


def syntax_of(expression: str) -> tuple[ast.Expression, dict[str, str]]:
    """The tree of a factor, and the column for which each name in backticks stands in it."""
    aliases: dict[str, str] = {}
    return ast.parse(sanitize_variable_names(expression, {}, aliases), mode="eval"), aliases


def _is_logical(values: Any) -> bool:
    return isinstance(values, pd.Series | np.ndarray) and values.dtype == bool and values.ndim == 1


def _counted(values: Any) -> Any:
    return values.astype(int) if _is_logical(values) else values


class _LogicalsCounted(ast.NodeTransformer):
    """NumPy's sum of two booleans is their "or". R counts them."""

    def __init__(self, aliases: dict[str, str]) -> None:
        self._aliases = aliases

    def visit_Name(self, node: ast.Name) -> ast.AST:
        return ast.Name(f"`{self._aliases[node.id]}`") if node.id in self._aliases else node

    def generic_visit(self, node: Any) -> Any:
        super().generic_visit(node)
        if isinstance(getattr(node, "op", None), _ARITHMETIC):
            for side in {"left", "right", "operand"} & set(node._fields):
                setattr(node, side, ast.Call(ast.Name("_counted"), [getattr(node, side)], []))
        return node


class _Materializer(Materializer):
    """A logical value is a number in arithmetic, and a factor of two levels as a term."""

    REGISTER_NAME, INTERFACE_EXPLICIT_OVERRIDES = None, False

    def rewritten(self, expression: str) -> str:
        tree, aliases = syntax_of(expression)
        return ast.unparse(_LogicalsCounted(aliases).visit(tree))

    def as_term(self, name: str, values: Any) -> Any:
        if _is_logical(values):
            return pd.Series(pd.Categorical(values, [False, True]))
        # Encoding so many levels would take long, and might take all the memory.
        stated = getattr(values, "__formulaic_metadata__", None)
        is_factor = self.is_categorical(values) or (stated and stated.kind.value == "categorical")
        if is_factor and (count := len(pd.unique(np.ravel(values)))) > MOST_PARAMETERS:
            raise _TooManyLevelsError(name, count)
        return values


class _TooManyLevelsError(Exception):
    """formulaic wraps it in an error of its own, which would blame the covariates."""


def design_matrix(
    name: str, formula: Any, frame: pd.DataFrame, argument: str, dropped: Collection[int] = ()
) -> Any:
    """`formula` is a parsed one, or the specification that an earlier matrix left.

    Transforms see the `dropped` rows, which the matrix then leaves out.
    """
    has_intercept = any(not term.degree for term in getattr(formula, "formula", formula))
    context = CONTEXT | {"_counted": _counted} | (_BESIDE_AN_INTERCEPT if has_intercept else {})
    with GLOBAL_SETTINGS, warnings.catch_warnings(action="ignore"):
        warnings.simplefilter("error", DataMismatchWarning)
        try:
            materializer = _Materializer(frame, context=context)
            return materializer.get_model_matrix(formula, set(dropped), na_action="ignore")
        except DataMismatchWarning as warning:
            unseen = str(warning).partition("{")[2].rpartition("}")[0]
            states = getattr(formula, "encoder_state", {}).items()
            seen = {str(k): list(v["categories"]) for k, (_, v) in states if "categories" in v}
            raise DataError(
                f"`{argument}` has the level {unseen}, which the formula for `{name}` was not "
                f"fitted to. Its levels are {seen}."
            ) from None
        except (FormulaicError, TypeError, ValueError) as error:
            if isinstance(error.__cause__, _TooManyLevelsError):
                factor, count = error.__cause__.args
                column = max((k for k in frame if str(k) in factor), key=len, default="group")
                raise ModelError(
                    f"The factor {factor!r} in the formula for `{name}` has {count:,} levels, and "
                    f"a fit takes {MOST_PARAMETERS:,} parameters at most. Merge levels, or make "
                    f"them random effects, as in `(1 | {column})`."
                ) from None
            raise DataError(
                f"The formula for `{name}` cannot be worked out from `{argument}`. {error}"
            ) from None


def is_row_wise(expression: str, columns: Collection[str], may_learn: bool = True) -> bool:
    """Whether a factor's syntax proves that its value in a row depends on that row alone.

    If it `may_learn`, it may also depend on what a transform has kept of the fitted rows.
    """
    tree, aliases = syntax_of(expression)

    def is_fixed(node: ast.AST) -> bool:
        names = (one.id for one in ast.walk(node) if isinstance(one, ast.Name))
        return not any(aliases.get(name, name) in columns or name == "Q" for name in names)

    def holds(node: Any) -> bool:
        if is_fixed(node) or isinstance(node, ast.Name):
            return True
        if isinstance(node, ast.Attribute):
            is_accessor = getattr(node.value, "attr", None) in ("dt", "str")
            return is_accessor and holds(node.value.value)  # type: ignore[attr-defined]
        if not isinstance(node, ast.Call):
            is_operator = isinstance(node, ast.BinOp | ast.UnaryOp | ast.Compare)
            is_product = isinstance(getattr(node, "op", None), ast.MatMult)
            return is_operator and not is_product and all(map(holds, ast.iter_child_nodes(node)))
        called, arguments = ast.unparse(node.func), [*node.args, *(k.value for k in node.keywords)]
        is_ufunc = called.startswith("np.") and isinstance(getattr(np, called[3:], None), np.ufunc)
        if called in _LEARNING and not may_learn:
            return False
        if is_ufunc or called in _ROW_WISE_FUNCTIONS:
            return all(map(holds, arguments))
        if not (isinstance(node.func, ast.Attribute) and all(map(is_fixed, arguments))):
            return False
        return holds(node.func.value if node.func.attr in _ROW_WISE_METHODS else node.func)

    return holds(tree.body)
