"""A traced function gives what it gives on NumPy's arrays, for all that the tracer accepts."""

import numpy as np
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose

from likelihoodlab.likelihood.graphs import evaluate, snapshot
from likelihoodlab.likelihood.numpy_code.tracing import FUNCTIONS, UFUNCS, traced

POINTS = np.array(
    [[-2.6, -0.4, 0, 0.3, 0.7, 1, 3.2], [0.4, -1.3, 0, 2.1, 0.7, 0.2, 1.5], [0.5] * 7]
)
AS_DTYPE = {
    "bool": lambda y: y > 0.5,
    "int64": lambda y: np.where(y > 0.5, 3, -2),
    "float64": lambda y: y,
}


@np.errstate(all="ignore")
def compare(function, count=1):
    inputs = [pt.dvector() for _ in range(count)]
    graph = traced(function, *inputs)
    [found] = evaluate(snapshot([graph], {}), dict(zip(inputs, POINTS, strict=False)))
    expected = 1.0 * function(*POINTS[:count].copy())
    # Where a function has a pole or no value, a row is impossible either way.
    assert np.array_equal(np.isfinite(found + expected), np.isfinite(expected))
    assert_allclose(np.where(np.isfinite(expected), found, expected), expected, 1e-9, 1e-15)


@pytest.mark.parametrize(
    ("dtype", "ufunc"),
    [pytest.param(k, f, id=f"{k}-{f.__name__}") for k, some in UFUNCS.items() for f in some],
)
def test_each_ufunc_in_each_dtype(dtype, ufunc):
    compare(lambda *rows: ufunc(*map(AS_DTYPE[dtype], rows)), ufunc.nin)


def assigned(rows, mask, value):
    rows[mask] = value
    return rows


def masked(rows, mask, value):
    np.putmask(rows, mask, value)
    return rows


def through_an_alias(y):
    np.broadcast_arrays(y, 1.0)[0].astype(float, copy=False)[y > 0] = 9
    return y


CASES = {
    np.where: lambda y: np.where(y, y > 0, y < -1) + np.where(y > 1, True, y > 0),
    np.clip: lambda y: np.clip(y, 1, 0) + np.clip(y, None, 0.5) + np.clip(y, 0, None),
    np.select: lambda y: np.select([y > 1, y > 0], [y, 2]),
    np.putmask: lambda y: masked(y + 1, y > 0, y > 1),
    np.full_like: lambda y: np.full_like(1 * (y > 0), 2.7) + np.full_like(y > 0, 0.5),
    np.ones_like: lambda y: np.ones_like(y, dtype=bool) + (y > 0),
    np.zeros_like: lambda y: assigned(np.zeros_like(np.where(y > 0, 1, 0)), y > 1, 2.7),
    np.empty_like: lambda y: assigned(np.empty_like(y), y == y, 1.5),
    np.result_type: lambda y: np.full_like(y, 2.5, dtype=np.result_type(y > 0, 1)),
    np.broadcast_arrays: through_an_alias,
}


@pytest.mark.parametrize("function", FUNCTIONS)
def test_each_function_of_arrays(function):
    compare(CASES[function])


def power(y, a):
    return a * y


@pytest.mark.parametrize(
    "function",
    [
        lambda y: np.frompyfunc(power, 2, 1)(y, 2),
        lambda y: np.exp(y > 0),
        lambda y: (y > 0) - (y > 1),
        lambda y: np.reciprocal(1 + (y > 0)),
        lambda y: ~(1 * (y > 0)),
        lambda y: np.float32(0.1) * (y > 0),
        lambda y: np.abs(y * 1j),
        lambda y: np.add(y, 1, where=y > 0, out=y),
        lambda y: np.zeros_like(y, shape=3),
    ],
)
def test_other_operations_dtypes_and_options_are_not_traced(function):
    assert traced(function, pt.dvector()) is None
