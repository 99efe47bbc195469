"""A formula for one parameter: its design matrix, built by formulaic, and its link."""

import ast
import builtins
import re
import warnings
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pytensor.tensor as pt
from scipy import special

from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import Array
from likelihoodlab.errors import GLOBAL_SETTINGS, DataError, ModelError
from likelihoodlab.inputs import refuse
from likelihoodlab.models.ranges import Range

# What a formula may use, besides the covariates and formulaic's own transforms.
_CONTEXT = {"offset": np.asarray, "sqrt": np.sqrt, "sin": np.sin, "cos": np.cos, "pi": np.pi}


class Term(NamedTuple):
    """A term of a formula, with the factors that it multiplies and its coefficients' labels."""

    parameter: str
    name: str
    factors: frozenset[str]
    labels: list[str]


def parse(name: str, formula: str) -> Any:
    # formulaic takes a good part of a second to import, and many programs have no formula.
    import formulaic

    try:
        parsed = formulaic.Formula(formula)
    except (formulaic.errors.FormulaicError, SyntaxError) as error:
        is_dot = "__formulaic_variables_available__" in str(error)
        reason = "list the columns in place of `.`." if is_dot else str(error).splitlines()[0]
        raise ModelError(f"The formula for `{name}` cannot be read: {reason}") from None
    if not isinstance(parsed, formulaic.SimpleFormula):
        raise ModelError(
            f"The formula for `{name}` must be one list of terms, as in `~ age + sex`. For random "
            "effects such as `(1|site)`, fit a Bambi or PyMC model."
        )
    return parsed


def variables_of(name: str, formula: str, available: Any) -> list[str]:
    """The covariates that a formula uses."""
    from formulaic.transforms import TRANSFORMS
    from formulaic.utils.code import sanitize_variable_names

    found, functions = [], {*_CONTEXT, *TRANSFORMS, *dir(builtins)}
    for factor in (factor for term in parse(name, formula) for factor in term.factors):
        if factor.eval_method.value == "lookup":
            found.append(factor.expr)
        elif factor.eval_method.value == "python":
            # formulaic's own list leaves out the arguments of splines and other fitted transforms.
            aliases: dict[str, str] = {}
            nodes: list[Any] = list(
                ast.walk(ast.parse(sanitize_variable_names(factor.expr, {}, aliases)))
            )
            _refuse_r_syntax(name, nodes)
            quoted = (n.args[0] for n in nodes if _calls(n, "Q"))
            found += [str(node.value) for node in quoted if isinstance(node, ast.Constant)]
            called = [node.func for node in nodes if isinstance(node, ast.Call)]
            names = (n.id for n in nodes if isinstance(n, ast.Name) and n not in called)
            found += [aliases.get(k, k) for k in names if k in available or k not in functions]
    return list(dict.fromkeys(found))


def _calls(node: ast.AST, function: str) -> bool:
    return isinstance(node, ast.Call) and getattr(node.func, "id", None) == function


def _refuse_r_syntax(name: str, nodes: list[ast.AST]) -> None:
    if any(isinstance(node, ast.BitXor) for node in nodes):
        raise ModelError(
            f"The formula for `{name}` has `^` inside a function, where it is not a power. Write "
            "`**`, as in `I(x**2)`."
        )
    if any(_calls(node, "factor") for node in nodes):
        raise ModelError(f"The formula for `{name}` calls `factor`. Write `C(...)` in its place.")


@dataclass(frozen=True, eq=False)
class Predictor:
    """A design's columns are those of the coefficients, and then the sum of any offsets."""

    parameter: str
    formula: str
    allowed: Range
    variables: list[str]
    spec: Any
    # The mean row of the design that was fitted.
    centre: Array
    # The first and last rows that were fitted, as covariates and as rows of the design.
    examples: pd.DataFrame
    example_design: Array

    @classmethod
    def of(cls, name: str, formula: str, allowed: Range, frame: pd.DataFrame) -> "Predictor":
        """`frame` holds the complete rows, from which levels, knots and means are taken."""
        variables = variables_of(name, formula, frame.columns)
        parsed = parse(name, formula)
        # Powers of integers overflow silently. Only the levels of a factor stay integers.
        levels = " ".join(
            f.expr for term in parsed for f in term.factors if f.expr.startswith("C(")
        )
        numbers = frame[variables].select_dtypes("integer")
        frame = frame[variables].astype(
            {k: float for k in numbers if not re.search(rf"\b{re.escape(k)}\b", levels)}
        )
        spec = _matrix(name, parsed, frame, "covariates").model_spec
        for term in spec.terms:
            if len(term.factors) > 1 and any(map(_is_offset, term.factors)):
                raise ModelError(f"The offset in the formula for `{name}` cannot interact.")
        ends, nothing = [0, -1], np.zeros(0)
        blank = cls(name, formula, allowed, variables, spec, nothing, frame.iloc[ends], nothing)
        if not blank.labels:
            raise ModelError(f"The formula for `{name}` has no coefficient. Give its values.")
        design = blank.design(frame)
        return replace(blank, centre=design.mean(axis=0), example_design=design[ends])

    @property
    def _columns(self) -> dict[Any, list[int]]:
        indices = self.spec.term_indices.items()
        return {term: list(some) for term, some in indices if not _is_offset(term.factors[0])}

    def _labels(self, columns: list[int]) -> list[str]:
        names = [self.spec.column_names[i] for i in columns]
        # Weights have a set of coefficients for each component but the first.
        if self.allowed.simplex > 2:
            return [f"{j}: {name}" for j in range(1, self.allowed.simplex) for name in names]
        return names

    @property
    def labels(self) -> list[str]:
        return self._labels([i for some in self._columns.values() for i in some])

    @property
    def terms(self) -> list[Term]:
        coefficient = f"{self.parameter}_coef"
        return [
            Term(
                self.parameter,
                ":".join(factor.expr for factor in term.factors),
                frozenset(factor.expr for factor in term.factors),
                [f"{coefficient}[{label}]" for label in self._labels(columns)],
            )
            for term, columns in self._columns.items()
            if term.degree and columns
        ]

    def design(self, frame: pd.DataFrame, argument: str = "covariates") -> Array:
        columns = {k: _like(fitted, frame[k], argument) for k, fitted in self.examples.items()}
        frame = pd.DataFrame(columns, pd.RangeIndex(len(frame)))
        matrix = np.asarray(_matrix(self.parameter, self.spec, frame, argument), float)
        for column, label in zip(matrix.T, self.spec.column_names, strict=True):
            remedy = "Correct those rows, or change the transform."
            refuse(~np.isfinite(column), column, argument, f"not finite in {label!r}", remedy)
        own = [i for some in self._columns.values() for i in some]
        return np.column_stack([matrix[:, own], np.delete(matrix, own, axis=1).sum(axis=1)])

    def require_rows_apart(self) -> None:
        """Refuse a transform that would take its mean or range from the new rows."""
        with suppress(DataError):
            alone = [self.design(self.examples.iloc[[i]])[0] for i in range(len(self.examples))]
            if np.allclose(alone, self.example_design, tol.SAME_VALUE, tol.ROUNDING):
                return
        raise ModelError(
            f"The formula for `{self.parameter}` cannot be used at new rows, because a row's value "
            "depends on the other rows. Use `center(x)`, `scale(x)` or a fixed number, as in "
            "`I(year - 1980)`."
        )

    @property
    def description(self) -> str:
        name, lower, upper = self.parameter, self.allowed.lower, self.allowed.upper
        linked = name
        if self.allowed.simplex:
            linked = f"log({name}[{1 if self.allowed.simplex == 2 else 'j'}] / {name}[0])"
        elif np.isfinite(upper - lower):
            share = (
                name if (lower, upper) == (0, 1) else f"({name} - {lower:g}) / {upper - lower:g}"
            )
            linked = f"logit({share})"
        elif np.isfinite(lower):
            linked = f"log({name} - {lower:g})" if lower else f"log({name})"
        elif np.isfinite(upper):
            linked = f"-log({upper:g} - {name})"
        return f"{linked} {self.formula.strip()}"

    def value(self, design: Any, coefficients: Any) -> Any:
        """The parameter in each row. A batch of coefficients runs over (coefficient, point, 1)."""
        is_graph = isinstance(coefficients, pt.TensorVariable)
        exp, expit, stack = (
            (pt.exp, pt.sigmoid, pt.stack) if is_graph else (np.exp, special.expit, np.stack)
        )

        def linear(some: Any) -> Any:
            if some.ndim == 1:
                return design[..., :-1] @ some + design[..., -1]
            return (design[..., :-1] @ some.swapaxes(0, 1))[..., 0] + design[..., -1]

        lower, upper, count = self.allowed.lower, self.allowed.upper, self.allowed.simplex
        if count:
            size = len(self.centre) - 1
            odds = [linear(coefficients[j * size : (j + 1) * size]) for j in range(count - 1)]
            softmax = pt.special.softmax if is_graph else special.softmax
            return softmax(stack([0 * odds[0], *odds]), axis=0)
        eta = linear(coefficients)
        if np.isfinite(upper - lower):
            return lower + (upper - lower) * expit(eta)
        if np.isfinite(lower):
            return lower + exp(eta)
        return upper - exp(-eta) if np.isfinite(upper) else eta

    @np.errstate(all="ignore")
    def start(self, design: Array, value: Any) -> Array:
        """Coefficients that give each series about one value, over (series, coefficient, 1)."""
        lower, upper = self.allowed.lower, self.allowed.upper
        if self.allowed.simplex:
            linked = np.log(value[1:] / value[0])[None]
        else:
            ends = [
                np.log(side * (value - end)) * side
                for side, end in ((1, lower), (-1, upper))
                if np.isfinite(end)
            ]
            linked = np.atleast_2d(sum(ends) if ends else value).mean(axis=1, keepdims=True)
        # These coefficients give a predictor of one in every row, as an intercept does.
        constant = np.eye(design.shape[2] - 1)[None, :, :1]
        if self.spec.terms[0].degree:
            constant = np.linalg.pinv(design[..., :-1]).sum(axis=2, keepdims=True)
        coefficients = (linked - self.centre[-1])[:, :, None] * constant.mT
        return coefficients.reshape(len(coefficients), -1, 1)


def _like(fitted: pd.Series, new: pd.Series, argument: str) -> Any:
    """The new values in the type that was fitted, which decides whether they are levels."""
    if fitted.dtype.kind in "iuf":
        if pd.api.types.infer_dtype(new.to_numpy()) in ("string", "mixed", "mixed-integer"):
            raise DataError(f"`{argument}[{new.name!r}]` holds text. Give numbers, as in the fit.")
        values = new.to_numpy(float)
        return values.astype(fitted.dtype) if np.all(values % 1 == 0) else values
    if fitted.dtype.kind == "b" or isinstance(fitted.dtype, pd.CategoricalDtype):
        levels = [False, True] if fitted.dtype.kind == "b" else fitted.cat.categories.tolist()
        if unseen := [value for value in new.unique().tolist() if value not in levels]:
            raise DataError(
                f"`{argument}[{new.name!r}]` has the level {unseen[0]!r}, which the model was not "
                f"fitted to. Its levels are {levels}."
            )
        return pd.Series(levels, dtype=fitted.dtype).array[
            new.astype(object).map(levels.index).to_numpy(int)
        ]
    return new.astype(object).to_numpy() if fitted.dtype.kind == "O" else new.array


def _is_offset(factor: Any) -> bool:
    return factor.eval_method.value == "python" and factor.expr.startswith("offset(")


def _matrix(name: str, formula: Any, frame: pd.DataFrame, argument: str) -> Any:
    """`formula` is a parsed one, or the specification that an earlier matrix left."""
    from formulaic.errors import DataMismatchWarning, FormulaicError

    with GLOBAL_SETTINGS, warnings.catch_warnings(action="ignore"):
        warnings.simplefilter("error", DataMismatchWarning)
        try:
            return formula.get_model_matrix(frame, context=_CONTEXT, na_action="ignore")
        except DataMismatchWarning as warning:
            unseen = str(warning).partition("{")[2].rpartition("}")[0]
            states = getattr(formula, "encoder_state", {}).items()
            seen = {str(k): list(v["categories"]) for k, (_, v) in states if "categories" in v}
            raise DataError(
                f"`{argument}` has the level {unseen}, which the formula for `{name}` was not "
                f"fitted to. Its levels are {seen}."
            ) from None
        except (FormulaicError, TypeError, ValueError) as error:
            raise DataError(
                f"The formula for `{name}` cannot be worked out from `{argument}`. {error}"
            ) from None
