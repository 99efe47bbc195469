"""A formula for one parameter: its design matrix, built by formulaic, and its link."""

import ast
import builtins
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
import pytensor.tensor as pt
from pandas.util import hash_pandas_object
from scipy import special

from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import Array
from likelihoodlab.errors import DataError, ModelError
from likelihoodlab.inputs import refuse
from likelihoodlab.models.formulas.effect_terms import split_formula
from likelihoodlab.models.formulas.links import Link
from likelihoodlab.models.ranges import Range

# The entries of the design of a frequency table's rows that may be written out, in 400 MB.
_MOST_REPEATED_ENTRIES = 5e7
_FROM_R = {
    "factor": "Write `C(...)` in its place.",
    "relevel": "Write `C(g, contr.treatment(base='b'))` in its place.",
    "ns": "A natural cubic spline is written `cr(x, df=3)`.",
    "s": "There are no penalised smooths here. Choose a spline's size, as in `cr(x, df=5)`.",
    "te": "No smooth is penalised here. Multiply splines, as in `cr(x, df=3) * cr(z, df=3)`.",
    "cbind": "Add the columns as terms, as in `~ x + z`.",
    "ar1": "Write the model in PyMC, with `pm.AR`, and give that to `ll.fit`.",
}


@dataclass(frozen=True, eq=False)
class Term:
    """A term of a formula, with the factors that it multiplies and its coefficients' labels."""

    parameter: str
    name: str
    factors: frozenset[str]
    labels: list[str]
    # Its columns of the design, whether they code levels, and whether its formula has an intercept.
    columns: Array
    is_factor: bool
    has_intercept: bool


def parse(name: str, formula: str) -> Any:
    """The terms of the fixed effects."""
    # formulaic takes a good part of a second to import, and many programs have no formula.
    import formulaic

    try:
        parsed = formulaic.Formula(split_formula(name, formula)[0])
    except (formulaic.errors.FormulaicError, SyntaxError) as error:
        is_dot = "__formulaic_variables_available__" in str(error)
        reason = "list the columns in place of `.`." if is_dot else str(error).splitlines()[0]
        raise ModelError(f"The formula for `{name}` cannot be read: {reason}") from None
    if not isinstance(parsed, formulaic.SimpleFormula):
        raise ModelError(
            f"The formula for `{name}` must be one list of terms, as in `~ age + sex`."
        )
    return parsed


def all_variables_of(name: str, formula: str, available: Any) -> list[str]:
    """The covariates that a formula uses, with those of its random effects."""
    parts = [formula, *(side for term in split_formula(name, formula)[1] for side in term[:2])]
    return list(
        dict.fromkeys(k for part in parts for k in variables_of(name, str(part), available))
    )


def variables_of(name: str, formula: str, available: Any) -> list[str]:
    """The covariates of the fixed effects."""
    from formulaic.transforms import TRANSFORMS

    from likelihoodlab.models.formulas.design_matrices import CONTEXT, syntax_of

    found, functions = [], {*CONTEXT, *TRANSFORMS, *dir(builtins)}
    for factor in (factor for term in parse(name, formula) for factor in term.factors):
        if factor.eval_method.value == "lookup":
            found.append(factor.expr)
        elif factor.eval_method.value == "python":
            # formulaic's own list leaves out the arguments of splines and other fitted transforms.
            tree, aliases = syntax_of(factor.expr)
            nodes: list[Any] = list(ast.walk(tree))
            _refuse_r_syntax(name, nodes)
            quoted = (n.args[0] for n in nodes if _calls(n, "Q"))
            found += [str(node.value) for node in quoted if isinstance(node, ast.Constant)]
            called = [node.func for node in nodes if isinstance(node, ast.Call)]
            names = (n.id for n in nodes if isinstance(n, ast.Name) and n not in called)
            found += [aliases.get(k, k) for k in names if k in available or k not in functions]
    return list(dict.fromkeys(found))


def _calls_of(parsed: Any) -> list[str]:
    factors = [factor for term in parsed for factor in term.factors]
    return [factor.expr for factor in factors if factor.eval_method.value == "python"]


def learns_from_rows(name: str, formula: str, available: Any) -> bool:
    """Whether a transform may take a mean, a scale or knots from the rows that are fitted."""
    from likelihoodlab.models.formulas.design_matrices import is_row_wise

    variables, calls = variables_of(name, formula, available), _calls_of(parse(name, formula))
    return not all(is_row_wise(call, variables, may_learn=False) for call in calls)


def _calls(node: ast.AST, function: str) -> bool:
    return isinstance(node, ast.Call) and getattr(node.func, "id", None) == function


def _refuse_r_syntax(name: str, nodes: list[ast.AST]) -> None:
    if any(isinstance(node, ast.BitXor) for node in nodes):
        raise ModelError(
            f"The formula for `{name}` has `^` inside a function, where it is not a power. Write "
            "`**`, as in `I(x**2)`."
        )
    for function, remedy in _FROM_R.items():
        if any(_calls(node, function) for node in nodes):
            raise ModelError(f"The formula for `{name}` calls R's `{function}`. {remedy}")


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
    # The covariates and the design of fitted rows. One row shows their types, so the others are
    # kept only if the formula's syntax does not prove that it treats each row by itself.
    examples: pd.DataFrame
    example_design: Array
    is_row_wise: bool

    @classmethod
    def of(
        cls, name: str, formula: str, allowed: Range, frame: pd.DataFrame, kept: Array
    ) -> tuple["Predictor", Array]:
        """With the design of the `kept` rows, from which levels, knots and means are taken.

        A transform that looks at other rows, such as a cumulative sum, sees those left out too.
        """
        from likelihoodlab.models.formulas.design_matrices import design_matrix, is_row_wise

        variables, parsed = variables_of(name, formula, frame.columns), parse(name, formula)
        calls = _calls_of(parsed)
        is_apart = all(is_row_wise(call, variables) for call in calls)
        levels = " ".join(call for call in calls if call.startswith("C("))
        seen = kept | (not is_apart)
        columns = {k: _for_formula(frame[k], kept, seen, levels) for k in variables}
        frame, kept = pd.DataFrame(columns, pd.RangeIndex(seen.sum())), kept[seen]
        matrix = design_matrix(name, parsed, frame, "covariates", np.flatnonzero(~kept).tolist())
        spec, nothing = matrix.model_spec, np.zeros(0)
        for term in spec.terms:
            if len(term.factors) > 1 and any(map(_is_offset, term.factors)):
                raise ModelError(f"The offset in the formula for `{name}` cannot interact.")
        shown = slice(1 if is_apart else None)
        examples = frame[kept].iloc[shown].copy()
        blank = cls(name, formula, allowed, variables, spec, nothing, examples, nothing, is_apart)
        if not blank.labels:
            raise ModelError(f"The formula for `{name}` has no coefficient. Give its values.")
        design = blank._arranged(matrix, "covariates")
        if blank.link.can_leave and split_formula(name, formula)[1]:
            raise ModelError(
                f"With `link={blank.link.name!r}`, normal random effects would take "
                f"`{name}` out of "
                "its range. Leave the link out."
            )
        found = replace(blank, centre=design.mean(axis=0), example_design=design[shown].copy())
        return found, design

    @classmethod
    def of_repeated_rows(
        cls,
        name: str,
        formula: str,
        allowed: Range,
        frame: pd.DataFrame,
        kept: Array,
        repeats: Array,
    ) -> tuple["Predictor", Array]:
        """formulaic's transforms take no weights, so they are shown the repeated rows."""
        remedy = "Give its transforms fixed numbers, as in `I((x - 50) / 10)`."
        width = cls.of(name, formula, allowed, frame, kept)[1].shape[1]
        if repeats.sum() * width > _MOST_REPEATED_ENTRIES:
            raise ModelError(
                f"The formula for `{name}` learns from the rows, and `counts` add up to "
                f"{repeats.sum():,}, which are too many to be written out. {remedy}"
            )
        source = np.repeat(np.arange(len(frame)), repeats)
        found, whole = cls.of(name, formula, allowed, frame.iloc[source], kept[source])
        # A row that was never seen has no design, and so is left out.
        design, source = np.full((len(frame), whole.shape[1]), np.nan), source[kept[source]]
        design[source] = whole
        if not (found.is_row_wise or np.allclose(design[source], whole, tol.SAME_VALUE, 0)):
            raise ModelError(
                f"The formula for `{name}` gives the copies of one row different values, so it "
                "cannot be used with `counts`. Work that column out first, or repeat the rows."
            )
        return found, design[kept]

    @cached_property
    def link(self) -> Link:
        return Link.of(self.parameter, self.formula, self.allowed)

    @cached_property
    def _column_names(self) -> list[str]:
        """The one column of a logical factor goes by the factor's name, as a 0/1 number would."""
        names, stated = list(self.spec.column_names), self.examples.select_dtypes("category")
        for factor, (_, state) in self.spec.encoder_state.items():
            is_logical = [level is True for level in state.get("categories", ())] == [False, True]
            if is_logical and not (factor.startswith("C(") or factor in stated):
                names = [name.replace(f"{factor}[T.True]", factor) for name in names]
        return names

    @property
    def _columns(self) -> dict[Any, list[int]]:
        """Those of each term that has coefficients. Cutpoints take the place of an intercept."""
        return {
            term: list(some)
            for term, some in self.spec.term_indices.items()
            if not _is_offset(term.factors[0]) and (term.degree or not self.allowed.is_relative)
        }

    def _labels(self, columns: list[int]) -> list[str]:
        names = [self._column_names[i] for i in columns]
        # Weights have a set of coefficients for each component but the first.
        if self.allowed.simplex > 2:
            entries = self.allowed.names or range(self.allowed.simplex)
            return [f"{entry}: {name}" for entry in entries[1:] for name in names]
        return names

    @property
    def labels(self) -> list[str]:
        return self._labels([i for some in self._columns.values() for i in some])

    @property
    def factors(self) -> list[str]:
        """The expressions that are coded by their levels."""
        return [
            name for name, (_, state) in self.spec.encoder_state.items() if "categories" in state
        ]

    def terms(self, design: Array) -> list[Term]:
        coefficient = f"{self.parameter}_coef"
        order = [i for some in self._columns.values() for i in some]
        return [
            Term(
                self.parameter,
                ":".join(factor.expr for factor in term.factors),
                frozenset(factor.expr for factor in term.factors),
                [f"{coefficient}[{label}]" for label in self._labels(columns)],
                design[:, [order.index(i) for i in columns]],
                term.factors[0].expr in self.factors,
                not self.spec.terms[0].degree,
            )
            for term, columns in self._columns.items()
            if term.degree and columns
        ]

    def design(self, frame: pd.DataFrame, argument: str) -> Array:
        from likelihoodlab.models.formulas.design_matrices import design_matrix

        columns = {k: _like(fitted, frame[k], argument) for k, fitted in self.examples.items()}
        frame = pd.DataFrame(columns, pd.RangeIndex(len(frame)))
        return self._arranged(design_matrix(self.parameter, self.spec, frame, argument), argument)

    def _arranged(self, matrix: Any, argument: str) -> Array:
        matrix = np.asarray(matrix, float)
        for column, label in zip(matrix.T, self.spec.column_names, strict=True):
            remedy = "Correct those rows, or change the transform."
            refuse(~np.isfinite(column), column, argument, f"not finite in {label!r}", remedy)
        own = [i for some in self._columns.values() for i in some]
        offsets = [
            i
            for term, some in self.spec.term_indices.items()
            if _is_offset(term.factors[0])
            for i in some
        ]
        return np.column_stack([matrix[:, own], matrix[:, offsets].sum(axis=1)])

    def require_rows_apart(self) -> None:
        """Refuse a transform that would take its mean or range from the new rows."""
        design = partial(self.design, argument="new_data")
        if self.is_row_wise or agrees_row_by_row(design, self.examples, self.example_design):
            return
        raise ModelError(
            f"The formula for `{self.parameter}` cannot be used at new rows, because a row's value "
            "depends on the other rows. Use `center(x)`, `scale(x)` or a fixed number, as in "
            "`I(year - 1980)`."
        )

    @property
    def description(self) -> str:
        name, count = self.parameter, self.allowed.simplex
        linked = self.link.describing(name)
        if count:
            first, second, *_ = self.allowed.names or range(count)
            linked = f"log({name}[{second if count == 2 else 'j'}] / {name}[{first}])"
        return f"{linked} {self.formula.strip()}"

    def value(self, design: Any, coefficients: Any, effects: Any = None) -> Any:
        """The parameter in each row. A batch of coefficients runs over (coefficient, point, 1).

        Any `effects` are added to the linear predictor.
        """
        is_graph = isinstance(coefficients, pt.TensorVariable)

        def linear(some: Any) -> Any:
            columns = design[..., :-1]
            fixed = columns @ some if some.ndim == 1 else (columns @ some.swapaxes(0, 1))[..., 0]
            return fixed + design[..., -1] if effects is None else fixed + design[..., -1] + effects

        if count := self.allowed.simplex:
            size = len(self.centre) - 1
            odds = [linear(coefficients[j * size : (j + 1) * size]) for j in range(count - 1)]
            softmax, stack = (
                (pt.special.softmax, pt.stack) if is_graph else (special.softmax, np.stack)
            )
            return softmax(stack([0 * odds[0], *odds]), axis=0)
        value = self.link.inverse(linear(coefficients))
        if is_graph or not self.link.can_leave:
            return value
        # A fitted row may lie on the edge of the range, to within rounding.
        inside = np.clip(value, self.allowed.lower, self.allowed.upper)
        return np.where(np.abs(value - inside) < tol.SAME_VALUE, inside, np.nan)

    @np.errstate(all="ignore")
    def start(self, design: Array, value: Any) -> Array:
        """Coefficients that give each series about one value, over (series, coefficient, 1)."""
        if self.allowed.is_relative:
            return np.zeros((1, design.shape[2] - 1, 1))
        if self.allowed.simplex:
            weights = np.reshape(value, (-1, self.allowed.simplex))
            linked = np.log(weights[:, 1:] / weights[:, :1])
        else:
            linked = np.atleast_2d(self.link(value)).mean(axis=1, keepdims=True)
        # These coefficients give a predictor of one in every row, as an intercept does.
        constant = np.eye(design.shape[2] - 1)[None, :, :1]
        if self.spec.terms[0].degree:
            constant = np.linalg.pinv(design[..., :-1]).sum(axis=2, keepdims=True)
        coefficients = (linked - self.centre[-1])[:, :, None] * constant.mT
        return coefficients.reshape(len(coefficients), -1, 1)


def agrees_row_by_row(function: Callable[[Any], Any], frame: pd.DataFrame, whole: Array) -> bool:
    """Whether a function gives every row by itself what all the rows together gave it."""
    keys = pd.DataFrame(np.reshape(whole, (len(frame), -1))).assign(
        row=hash_pandas_object(frame, index=False).to_numpy()
    )
    try:
        return all(
            np.allclose(function(frame.iloc[[i]]), whole[[i]], tol.SAME_VALUE, 0)
            for i in np.flatnonzero(~keys.duplicated())
        )
    except (KeyError, TypeError, ValueError):
        return False


def _for_formula(column: pd.Series, kept: Array, seen: Array, levels: str) -> Any:
    """The `seen` rows of a covariate in NumPy's types, with the categories of the `kept` ones."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        used = column[kept].cat.remove_unused_categories().cat.categories
        return column[seen].cat.set_categories(used).array
    column, kind = column[seen], column.dtype.kind
    if kind not in "biu":
        return column.to_numpy() if column.dtype == object else column.array
    # Powers of integers overflow silently. Only the levels of a factor stay integers.
    is_level = kind == "b" or re.search(rf"\b{re.escape(str(column.name))}\b", levels)
    if is_level and not column.isna().any():
        return column.to_numpy({"b": bool, "i": "int64", "u": "uint64"}[kind])
    return column.to_numpy(float, na_value=np.nan)


def _like(fitted: pd.Series, new: pd.Series, argument: str) -> Any:
    """The new values in the type that was fitted, which decides whether they are levels."""
    if fitted.dtype.kind in "iuf":
        if pd.api.types.infer_dtype(new.to_numpy()) in ("string", "mixed", "mixed-integer"):
            raise DataError(f"`{argument}[{new.name!r}]` holds text. Give numbers, as in the fit.")
        # A long identifier would lose its last digits as a float.
        values = new.to_numpy(fitted.dtype if new.dtype.kind in "iu" else float)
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
