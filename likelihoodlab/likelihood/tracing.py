"""Turn a NumPy function of each row into a graph, by calling it on arrays that record its steps.

The graph has exact derivatives, and shows its corners and edges. A function that looks at a value,
as `if` does, or that combines rows cannot be traced, so a graph that results holds for every input.
"""

import math
import operator
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, NoReturn

import numpy as np
import pytensor.tensor as pt
from numpy.lib.mixins import NDArrayOperatorsMixin
from pymc.distributions.dist_math import normal_lcdf
from pytensor.graph import Variable

from likelihoodlab.errors import silence
from likelihoodlab.likelihood.gamma_ratios import log_beta, log_rising_factorial

# The steps that could not be recorded. They are listed because the function may catch the error.
_REFUSED: ContextVar[list[Exception]] = ContextVar("refused")


class _UntraceableError(Exception):
    def __init__(self) -> None:
        _REFUSED.get([]).append(self)


def _refuse(*_: Any, **__: Any) -> NoReturn:
    raise _UntraceableError


def _times(log: Callable[[Any], Any]) -> Callable[..., Any]:
    """SciPy's product with a logarithm, which is zero if the factor is."""
    return lambda x, y: x * pt.switch(pt.eq(x, 0) & pt.isinf(log(y)), np.float64(0), log(y))


def _gamma_signs(*arguments: Any) -> Any:
    """The product of the signs of the gamma function, which its logarithm leaves out."""
    return math.prod(pt.switch((x < 0) & (pt.sin(np.pi * x) < 0), -1.0, 1.0) for x in arguments)


def _pochhammer(a: Any, m: Any) -> Any:
    log = pt.switch(m < 0, -log_rising_factorial(a + m, -m), log_rising_factorial(a, m))
    return _gamma_signs(a, a + m) * pt.exp(log)


# The functions of NumPy and `scipy.special` that PyTensor has under the same name, and the others.
_SAME_NAMES = """add sqrt square exp exp2 expm1 log log2 log10 log1p logaddexp sign floor ceil
    maximum minimum reciprocal sin cos tan sinh cosh tanh arcsin arccos arctan arcsinh arccosh
    arctanh arctan2 isnan isinf invert erf erfc erfcx erfinv erfcinv expit gamma gammaln gammainc
    gammaincc betainc psi i0 i1"""
_UFUNCS: dict[str, Callable[..., Any]] = {name: getattr(pt, name) for name in _SAME_NAMES.split()}
_UFUNCS |= {
    "subtract": operator.sub, "multiply": operator.mul, "divide": operator.truediv,
    "power": pt.pow, "negative": operator.neg, "absolute": pt.abs, "fabs": pt.abs,
    "less": pt.lt, "less_equal": pt.le, "greater": pt.gt, "greater_equal": pt.ge,
    "equal": pt.eq, "not_equal": pt.neq, "bitwise_and": pt.and_, "bitwise_or": pt.or_,
    "isfinite": lambda x: pt.abs(x) < np.inf,
    "logical_and": lambda a, b: pt.neq(a, 0) & pt.neq(b, 0),
    "logical_or": lambda a, b: pt.neq(a, 0) | pt.neq(b, 0),
    "xlogy": _times(pt.log), "xlog1py": _times(pt.log1p),
    "betaln": log_beta,
    "beta": lambda a, b: _gamma_signs(a, b, a + b) * pt.exp(log_beta(a, b)),
    "poch": _pochhammer,
    "ndtr": lambda x: pt.erfc(-x / np.sqrt(2)) / 2,
    "log_ndtr": lambda x: normal_lcdf(np.float64(0), np.float64(1), x),
    "logit": lambda p: pt.log(p) - pt.log1p(-p), "cosm1": lambda x: -2 * pt.sin(x / 2) ** 2,
    "hypot": lambda a, b: pt.sqrt(a * a + b * b),
    "log_expit": lambda x: -pt.softplus(-x), "i0e": lambda x: pt.ive(np.float64(0), x),
}  # fmt: skip


class _Rows(NDArrayOperatorsMixin):
    """A value for each row. Selecting rows changes nothing, since each is worked out alone."""

    device = "cpu"

    def __init__(self, graph: Any, selection: tuple[Variable, ...] = ()) -> None:
        self.graph, self.selection = graph, selection

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(self.graph.dtype)

    def __array_namespace__(self, **_: Any) -> Any:
        """SciPy assigns to some rows of an array only if it has this."""
        return np

    __bool__ = __array__ = __len__ = __iter__ = __float__ = _refuse

    def __getattr__(self, name: str) -> NoReturn:
        is_of_arrays = hasattr(np.ndarray, name) and not name.startswith("_")
        raise _UntraceableError if is_of_arrays else AttributeError(name)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> "_Rows":
        [out] = options.pop("out", [None])
        if method != "__call__" or options or ufunc.__name__ not in _UFUNCS:
            raise _UntraceableError
        found = _applied(_UFUNCS[ufunc.__name__], *inputs)
        if out is None:
            return found
        out.graph = found.graph
        return out

    def __array_function__(self, function: Any, _: Any, inputs: Any, options: Any) -> Any:
        return _FUNCTIONS.get(function, _refuse)(*inputs, **options)

    def __getitem__(self, mask: "_Rows") -> "_Rows":
        if not isinstance(mask, _Rows):
            if mask != ():
                raise _UntraceableError
            return self
        if mask.dtype != bool or mask.selection != self.selection:
            raise _UntraceableError
        return _Rows(self.graph, (*self.selection, mask.graph))

    def __setitem__(self, mask: "_Rows", value: Any) -> None:
        chosen = _applied(lambda _, one: one, self[mask], value)
        self.graph = pt.switch(mask.graph, chosen.graph, self.graph)

    def astype(self, dtype: Any, **_: Any) -> "_Rows":
        if np.dtype(dtype) != np.float64:
            raise _UntraceableError
        return _Rows(self.graph.astype("float64"), self.selection)


def _graph_of(value: Any) -> Variable:
    if isinstance(value, _Rows):
        return value.graph
    if np.ndim(value) or np.asarray(value).dtype.kind not in "biuf":
        raise _UntraceableError
    return pt.constant(value, dtype="bool" if np.asarray(value).dtype == bool else "float64")


def _applied(function: Callable[..., Any], *inputs: Any) -> _Rows:
    selection, *others = {one.selection for one in inputs if isinstance(one, _Rows)}
    if others:
        raise _UntraceableError
    return _Rows(function(*map(_graph_of, inputs)), selection)


def _filled(like: _Rows, fill_value: Any, dtype: Any = None, **_: Any) -> _Rows:
    if (kind := np.dtype(dtype or like.dtype).name) not in ("bool", "float64"):
        raise _UntraceableError
    return _applied(lambda _, value: value.astype(kind), like, fill_value)


def _select(conditions: Sequence[Any], choices: Sequence[Any], default: Any = 0.0) -> Any:
    chosen = default
    for condition, choice in reversed([*zip(conditions, choices, strict=True)]):
        chosen = np.where(condition, choice, chosen)
    return chosen


def _put_mask(rows: _Rows, mask: Any, value: Any) -> None:
    rows.graph = _applied(pt.switch, mask, value, rows).graph


_FUNCTIONS: dict[Callable[..., Any], Callable[..., Any]] = {
    np.where: lambda *inputs: _applied(pt.switch, *inputs),
    np.clip: lambda *inputs: _applied(pt.clip, *inputs),
    np.select: _select,
    np.putmask: _put_mask,
    np.full_like: _filled,
    np.ones_like: lambda like, **options: _filled(like, 1.0, **options),
    np.zeros_like: lambda like, **options: _filled(like, 0.0, **options),
    np.empty_like: lambda like, **options: _filled(like, np.nan, **options),
    np.result_type: lambda *_: np.dtype(float),
    np.broadcast_arrays: lambda *inputs: [
        _applied(lambda one, *_: one, one, *inputs) for one in inputs
    ],
}


def traced(function: Callable[..., Any], *inputs: Any) -> Variable | None:
    """The graph of a function of these graphs, or None if it cannot be traced."""
    rows = [_Rows(pt.as_tensor(one).astype("float64")) for one in inputs]
    token = _REFUSED.set([])
    try:
        with silence():
            found = function(*rows)
        is_partial = isinstance(found, _Rows) and bool(found.selection)
        return None if is_partial or _REFUSED.get() else _graph_of(found)
    except Exception:
        # The function is then called on numbers, where any fault of its own will show.
        return None
    finally:
        _REFUSED.reset(token)
