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
from scipy import special

from likelihoodlab.errors import silence
from likelihoodlab.likelihood.reading.gamma_ratios import log_beta, log_rising_factorial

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
    return pt.switch(pt.eq(m, 0), np.float64(1), _gamma_signs(a, a + m) * pt.exp(log))


# The functions of NumPy and `scipy.special` that PyTensor has under the same name, and the others.
_OF_NUMPY = """add sqrt square exp exp2 expm1 log log2 log10 log1p logaddexp sign floor ceil maximum
    minimum reciprocal sin cos tan sinh cosh tanh arcsin arccos arctan arcsinh arccosh arctanh
    arctan2 isnan isinf"""
_OF_SCIPY = """erf erfc erfcx erfinv erfcinv expit gamma gammaln gammainc gammaincc betainc psi
    i0 i1 log1p expm1 exp2"""
_COMPARISONS = {
    np.less: pt.lt, np.less_equal: pt.le, np.greater: pt.gt, np.greater_equal: pt.ge,
    np.equal: pt.eq, np.not_equal: pt.neq,
    np.logical_and: lambda a, b: pt.neq(a, 0) & pt.neq(b, 0),
    np.logical_or: lambda a, b: pt.neq(a, 0) | pt.neq(b, 0),
}  # fmt: skip
_ON_INTEGERS = _COMPARISONS | {
    np.add: pt.add, np.subtract: operator.sub, np.multiply: operator.mul,
    np.negative: operator.neg, np.absolute: pt.abs,
}  # fmt: skip
_ON_MASKS = _COMPARISONS | {
    np.add: pt.or_, np.bitwise_or: pt.or_, np.multiply: pt.and_, np.bitwise_and: pt.and_,
    np.invert: pt.invert,
}  # fmt: skip
_ON_FLOATS = {
    **_ON_INTEGERS,
    **{getattr(np, name): getattr(pt, name) for name in _OF_NUMPY.split()},
    **{getattr(special, name): getattr(pt, name) for name in _OF_SCIPY.split()},
    np.divide: operator.truediv, np.power: pt.pow, np.fabs: pt.abs,
    np.isfinite: lambda x: pt.abs(x) < np.inf,
    np.hypot: lambda a, b: pt.sqrt(a * a + b * b),
    special.xlogy: _times(pt.log), special.xlog1py: _times(pt.log1p),
    special.betaln: log_beta,
    special.beta: lambda a, b: _gamma_signs(a, b, a + b) * pt.exp(log_beta(a, b)),
    special.poch: _pochhammer,
    special.ndtr: lambda x: pt.erfc(-x / np.sqrt(2)) / 2,
    special.log_ndtr: lambda x: normal_lcdf(np.float64(0), np.float64(1), x),
    special.logit: lambda p: pt.log(p) - pt.log1p(-p),
    special.cosm1: lambda x: -2 * pt.sin(x / 2) ** 2,
    special.log_expit: lambda x: -pt.softplus(-x),
    special.i0e: lambda x: pt.ive(np.float64(0), x),
}  # fmt: skip
# By the dtype in which NumPy would work. A test compares each entry with the function itself.
UFUNCS: dict[str, dict[Any, Any]] = {
    "bool": _ON_MASKS,
    "int64": _ON_INTEGERS,
    "float64": _ON_FLOATS,
}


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
        if method != "__call__" or options:
            raise _UntraceableError
        kinds = ufunc.resolve_dtypes((*map(_kind_of, inputs), *[None] * ufunc.nout))
        if (function := UFUNCS.get(kinds[0].name, {}).get(ufunc)) is None:
            raise _UntraceableError
        found = _applied(function, *inputs, dtypes=kinds[: ufunc.nin])
        if out is None:
            return found
        if not isinstance(out, _Rows) or (out.dtype, out.selection) != (
            found.dtype,
            found.selection,
        ):
            raise _UntraceableError
        out.graph = found.graph
        return out

    def __array_function__(self, function: Any, _: Any, inputs: Any, options: Any) -> Any:
        try:
            return FUNCTIONS.get(function, _refuse)(*inputs, **options)
        except TypeError:
            # It was given an option that its form here lacks.
            raise _UntraceableError from None

    def __getitem__(self, mask: "_Rows") -> "_Rows":
        if not isinstance(mask, _Rows):
            if mask != ():
                raise _UntraceableError
            return self
        if mask.dtype != bool or mask.selection != self.selection:
            raise _UntraceableError
        return _Rows(self.graph, (*self.selection, mask.graph))

    def __setitem__(self, mask: "_Rows", value: Any) -> None:
        chosen = _applied(lambda _, one: one, self[mask], value, dtypes=[self.dtype] * 2)
        self.graph = pt.switch(mask.graph, chosen.graph, self.graph)

    def astype(self, dtype: Any, *, copy: bool = True) -> "_Rows":
        if np.dtype(dtype) != np.float64:
            raise _UntraceableError
        if not copy and self.dtype == np.float64:
            return self
        return _Rows(self.graph.astype("float64"), self.selection)


def _kind_of(value: Any) -> Any:
    """Its dtype. Python's own numbers have none, and adapt to the arrays beside them."""
    if isinstance(value, _Rows):
        return value.dtype
    return type(value) if type(value) in (int, float) else np.asarray(value).dtype


def _common_dtype(*values: Any) -> np.dtype:
    return np.result_type(*(one.dtype if isinstance(one, _Rows) else one for one in values))


def _graph_of(value: Any, dtype: Any) -> Variable:
    if (name := np.dtype(dtype).name) not in UFUNCS:
        raise _UntraceableError
    if isinstance(value, _Rows):
        return pt.neq(value.graph, 0) if name == "bool" != value.dtype else value.graph.astype(name)
    if np.ndim(value) or np.asarray(value).dtype.kind not in "biuf":
        raise _UntraceableError
    return pt.constant(np.asarray(value).astype(name), dtype=name)


def _applied(function: Callable[..., Any], *inputs: Any, dtypes: Sequence[Any]) -> _Rows:
    """The function of the inputs, after each is cast as NumPy would cast it."""
    selection, *others = {one.selection for one in inputs if isinstance(one, _Rows)}
    if others:
        raise _UntraceableError
    return _Rows(function(*map(_graph_of, inputs, dtypes)), selection)


def _where(condition: Any, if_true: Any, if_false: Any) -> _Rows:
    dtype = _common_dtype(if_true, if_false)
    return _applied(pt.switch, condition, if_true, if_false, dtypes=[bool, dtype, dtype])


def _clip(value: Any, lower: Any, upper: Any) -> Any:
    """If the ends cross, NumPy's gives the upper one."""
    raised = value if lower is None else np.maximum(value, lower)
    return raised if upper is None else np.minimum(raised, upper)


def _filled(like: _Rows, fill_value: Any, dtype: Any = None, device: Any = None) -> _Rows:
    dtypes = [like.dtype, like.dtype if dtype is None else dtype]
    return _applied(lambda _, value: value, like, fill_value, dtypes=dtypes)


def _select(conditions: Sequence[Any], choices: Sequence[Any], default: Any = 0) -> Any:
    chosen = default
    for condition, choice in reversed([*zip(conditions, choices, strict=True)]):
        chosen = np.where(condition, choice, chosen)
    return chosen


def _put_mask(rows: _Rows, mask: Any, value: Any) -> None:
    rows.graph = _applied(pt.switch, mask, value, rows, dtypes=[bool, *[rows.dtype] * 2]).graph


def _broadcast(*inputs: Any) -> list[_Rows]:
    """An array that has all the rows already is returned itself, as NumPy returns it."""
    like = _applied(lambda first, *_: first, *inputs, dtypes=[float] * len(inputs))
    return [v if isinstance(v, _Rows) else _filled(like, v, np.asarray(v).dtype) for v in inputs]


FUNCTIONS: dict[Callable[..., Any], Callable[..., Any]] = {
    np.where: _where,
    np.clip: _clip,
    np.select: _select,
    np.putmask: _put_mask,
    np.full_like: _filled,
    np.ones_like: lambda like, **options: _filled(like, 1, **options),
    np.zeros_like: lambda like, **options: _filled(like, 0, **options),
    np.empty_like: lambda like, **options: _filled(like, np.nan, **options),
    np.result_type: _common_dtype,
    np.broadcast_arrays: _broadcast,
}


def traced(function: Callable[..., Any], *inputs: Any) -> Variable | None:
    """The graph of a function of these graphs, or None if it cannot be traced."""
    rows = [_Rows(pt.as_tensor(one).astype("float64")) for one in inputs]
    token = _REFUSED.set([])
    try:
        with silence():
            found = function(*rows)
        is_partial = isinstance(found, _Rows) and bool(found.selection)
        if is_partial or _REFUSED.get():
            return None
        return _graph_of(found, bool if _kind_of(found) == np.dtype(bool) else float)
    except Exception:
        # The function is then called on numbers, where any fault of its own will show.
        return None
    finally:
        _REFUSED.reset(token)
