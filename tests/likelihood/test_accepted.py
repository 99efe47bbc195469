"""The evaluator gives what PyTensor's own code gives, for all that it accepts."""

# The tables are easiest to read with one line for each case.
# ruff: noqa: E501

import re

import numpy as np
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from pytensor import scalar as ps
from pytensor.compile.ops import view_op
from pytensor.graph.traversal import toposort
from pytensor.tensor import subtensor
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.math import Max, Min
from pytensor.tensor.shape import SpecifyShape

from likelihoodlab.deferred import jax
from likelihoodlab.likelihood.compiling import tails
from likelihoodlab.likelihood.compiling.jax_runtime import double_precision
from likelihoodlab.likelihood.compiling.program import _if_known
from likelihoodlab.likelihood.compiling.rising_factorial import LogRisingFactorial
from likelihoodlab.likelihood.compiling.triangles import with_whole_matrices
from likelihoodlab.likelihood.evaluating import accepted
from likelihoodlab.likelihood.evaluating.expressions import Expression
from likelihoodlab.likelihood.evaluating.nodes import NumpyForms
from likelihoodlab.likelihood.evaluating.operations import NeedsCompilingError
from likelihoodlab.likelihood.evaluating.tape import Tape
from likelihoodlab.likelihood.graphs import evaluate, snapshot

OUR_OWN = tails.LogTCdf, tails.LogNdtr, LogRisingFactorial
_rng = np.random.default_rng(0)
# Neither matrix is symmetric, and each triangle of each gives a positive definite one.
STACK = _rng.uniform(-1, 1, (2, 3, 3)) + 3 * np.eye(3)
VALUES = {
    "f": np.array([[-2.5, -0.5, 0, 0.25, 1, 3.5], [1, 0.5, 0, -2, 0.75, 2], [0, 0.25, 0.5, 1, 2, 0.75]]),
    "i": np.array([[-3, -1, 0, 1, 2, 100], [2, 1, 3, 1, 0, 2], [1, 0, 2, 1, 3, 1]]),
    "u": np.array([[3, 1, 0, 1, 2, 100], [2, 1, 3, 1, 0, 2], [1, 0, 2, 1, 3, 1]]),
    "b": np.array([[0, 0, 1, 1, 0, 1], [0, 1, 0, 1, 1, 1], [1, 0, 0, 1, 0, 1]]),
}  # fmt: skip


def by_evaluator(outputs, values):
    inputs = {v: Expression.input(a.shape, a.dtype, a.dtype == float) for v, a in values.items()}
    known = dict(inputs)
    for node in toposort(outputs):
        given = [known.get(v, getattr(v, "data", None)) for v in node.inputs]
        results = _if_known(node, given, NumpyForms()) or NumpyForms().apply(node, given, 0)
        known.update(zip(node.outputs, results, strict=True))
    tape = Tape(list(inputs.values()), [known[output] for output in outputs])
    return [found[0] for found in tape([array[None] for array in values.values()])]


def by_jax(outputs, values):
    """Large batches of refits run the same graphs in JAX."""
    from likelihoodlab.likelihood.compiling.jax_forms import JaxForms

    nodes = list(toposort(outputs))
    forms = JaxForms(nodes, set())

    def run(*arrays):
        known = dict(zip(values, arrays, strict=True))
        for node in nodes:
            given = [known.get(v, getattr(v, "data", None)) for v in node.inputs]
            results = _if_known(node, given, forms) or forms.apply(node, given, 0)
            known.update(zip(node.outputs, results, strict=True))
        return [known[output] for output in outputs]

    with double_precision():
        quickly = {"xla_backend_optimization_level": 0}
        return [*map(np.asarray, jax.jit(run, compiler_options=quickly)(*values.values()))]


def compare(function, *arrays, by=by_evaluator):
    """The nodes that were accepted."""
    values = {pt.tensor(dtype=a.dtype.name, shape=a.shape): a for a in arrays}
    outputs = function(*values)
    outputs = outputs if isinstance(outputs, list) else [outputs]
    whole = with_whole_matrices(outputs)
    for found, expected in zip(by(whole, values), evaluate(outputs, values), strict=True):
        assert found.shape == np.shape(expected)
        # PyTensor takes a function of small numbers in single or half precision, and we do not.
        is_narrow = np.asarray(expected).dtype != float or any(a.itemsize < 8 for a in arrays)
        kept = np.abs(1.0 * found) < 6e4 if is_narrow and found.dtype == float else ...
        assert_allclose(
            1.0 * found[kept], 1.0 * np.asarray(expected)[kept], 2e-3 if is_narrow else 1e-12, 1e-12
        )
    return [node for node in toposort(whole) if accepted.is_accepted(node)]


def scalar_operations():
    found = [one for module in (ps.basic, ps.math) for one in vars(module).values()]
    x = ps.float64()
    found = [*found, *(kind() for kind in OUR_OWN), ps.Composite([x], [ps.sqr(ps.sqr(x)) * x])]
    operations = (one for one in found if isinstance(one, ps.ScalarOp))
    return {str(one): one for one in operations if type(one).__name__ in accepted.OPERATIONS}


def arrays_for(operation, dtypes):
    count = {ps.Add: 3, ps.Mul: 3}.get(type(operation), operation.nin)
    chosen = [dtypes[0], *[dtypes[1]] * (count - 1)]
    return [VALUES[np.dtype(dtype).kind][i].astype(dtype) for i, dtype in enumerate(chosen)]


def is_taken(operation, arrays):
    """By PyTensor and by the evaluator. Our own operations are only ever given floats."""
    if isinstance(operation, OUR_OWN) and any(array.dtype != float for array in arrays):
        return False
    try:
        evaluate([output := Elemwise(operation)(*map(pt.constant, arrays))], {})
    except (TypeError, ValueError, NotImplementedError, OverflowError, ZeroDivisionError):
        return False
    return accepted.is_accepted(output.owner)


@pytest.mark.slow
@pytest.mark.parametrize("name", scalar_operations())
def test_an_elementwise_operation_in_every_dtype(name):
    operation, compared = scalar_operations()[name], 0
    mixed = [("bool", "int8"), ("int8", "float64"), ("float64", "bool"), ("float64", "int64")]
    for dtypes in {*mixed, *zip(accepted.DTYPES, accepted.DTYPES, strict=True)}:
        arrays = arrays_for(operation, dtypes)
        if is_taken(operation, arrays):
            compared += len(compare(Elemwise(operation), *arrays))
    assert compared or operation.o_type.dtype not in accepted.DTYPES


def older(name, *arguments, **options):
    """An operation that only PyTensor 2 has."""
    kind = getattr(subtensor, name, None)
    return kind(**options)(*arguments) if kind else arguments[0]


WITH_START = {"initial": True} if "initial" in Max.__props__ else {}
TWICE, ROWS = np.array([2, 0, 2]), np.array([0, 1, 1])
# Functions of a matrix, which are tried in every dtype.
OF_ANY_MATRIX = {
    "reductions": lambda a: [f(a, axis=k) for f in (pt.sum, pt.prod, pt.max, pt.all, pt.any) for k in (0, 1, None)],
    "extremes": lambda a: [Min(axis=[1])(a), Max(axis=[1], **WITH_START)(a.astype("float64"))],
    "typed sums": lambda a: [a.sum(dtype="float64"), a.sum(0, acc_dtype="float64"), pt.prod(a, 1, no_zeros_in_input=True)],
    "running": lambda a: [f(a, axis=k) for f in (pt.cumsum, pt.cumprod) for k in (0, 1, None)],
    "moved": lambda a: [a.T, a[None].dimshuffle(2, "x", 1), a.reshape((-1, 2)), pt.alloc(a, 2, 3, 6)],
    "unchanged": lambda a: [view_op(a), SpecifyShape()(a, 3, 6), pt.tensor_from_scalar(pt.scalar_from_tensor(a[0, 1]))],
    "selected": lambda a: [a[1:, ::-2], a[TWICE], a[TWICE, ROWS], a[:, TWICE], older("AdvancedSubtensor1", a, TWICE)],
    "chosen by data": lambda a: a[0][(a[1] > 0).astype("int64") - 2],
    "diagonals": lambda a: [pt.diagonal(a, k, *axes) for k in (0, 1, -1) for axes in ((0, 1), (1, 0))],
    "repeated": lambda a: [pt.repeat(a, [1, 0, 2], axis=0), *pt.split(a, [2, 4], n_splits=2, axis=1)],
    "joined": lambda a: [pt.concatenate([a, a[:1]]), pt.concatenate([a, a], 1), pt.stack([a[0, 0], a[2, 1]])],
    "set": lambda a: [a[1:].set(a[0]), a[TWICE].set(a), a[TWICE, ROWS].set(a[0, 5])],
    "added": lambda a: [a[1:].inc(a[0]), a[TWICE].inc(a), a[TWICE, ROWS].inc(a[0, :3]), older("AdvancedIncSubtensor1", a, a, TWICE)],
    "added by data": lambda a: [a[(a[1, :4] > 0).astype("int64") - 2].inc(a[0]), a[(a[0, :3] > 0).astype("int64"), ROWS].inc(a[2, :3])],
    "products": lambda a: [a @ a.T, pt.dot(a, a[0]), pt.dot(a[1], a[0]), pt.stack([a, a]) @ a.T],
}  # fmt: skip
LINALG, SIDES = pt.linalg, (True, False)
# Functions of a square matrix, or of a stack of them.
OF_SQUARE_MATRICES = {
    "factors": lambda a: [LINALG.cholesky(a, lower=side) for side in SIDES],
    "inverse": lambda a: LINALG.inv(a),
    "solutions": lambda a: [LINALG.solve(a, b, assume_a=kind, lower=side, b_ndim=k) for kind in ("gen", "pos", "sym") for side in SIDES for b, k in ((a[..., 0], 1), (a.mT, 2))],
    "triangular": lambda a: [LINALG.solve_triangular(a, b, lower=side, b_ndim=k) for side in SIDES for b, k in ((a[..., 0], 1), (a.mT, 2))],
    "shares": lambda a: [f(a, axis=k) for f in (pt.special.softmax, pt.special.log_softmax) for k in (0, -1, None)],
    "tails": lambda a: [tails.LogI0e()(a**2), tails.LogBetaTail()(a**2, a**2, pt.sigmoid(a)), *(tails.LogGammaTail(side)(a**2, pt.exp(a)) for side in SIDES)],
}  # fmt: skip


@pytest.mark.parametrize("name", OF_ANY_MATRIX)
def test_an_operation_on_arrays_in_every_dtype(name):
    matrices = (VALUES[np.dtype(dtype).kind].astype(dtype) for dtype in accepted.DTYPES)
    assert sum(len(compare(OF_ANY_MATRIX[name], matrix)) for matrix in matrices)


@pytest.mark.parametrize("name", OF_SQUARE_MATRICES)
def test_an_operation_on_square_matrices_reads_the_entries_that_pytensor_reads(name):
    for matrices in (STACK[0], STACK, np.round(2 * STACK[0]).astype(int)):
        assert compare(OF_SQUARE_MATRICES[name], matrices)


@pytest.mark.slow
@pytest.mark.parametrize("name", [k for k in scalar_operations() if not re.search("uint|float", k)])
def test_an_elementwise_operation_in_jax(name):
    operation = scalar_operations()[name]
    # JAX leaves a division of integers by zero undefined, and our incomplete functions take no
    # notice of an invalid shape at the point zero.
    wary = ps.IntDiv | ps.GammaInc | ps.GammaIncC | ps.BetaInc, OUR_OWN
    for dtype in ["float64"] if isinstance(operation, wary) else ["bool", "int64", "float64"]:
        arrays = arrays_for(operation, [dtype] * 2)
        arrays = [a[3:5] ** 2 for a in arrays] if isinstance(operation, wary) else arrays
        if is_taken(operation, arrays):
            assert compare(lambda *a: snapshot([Elemwise(operation)(*a)], {}), *arrays, by=by_jax)


@pytest.mark.slow
@pytest.mark.parametrize("name", OF_ANY_MATRIX | OF_SQUARE_MATRICES)
def test_an_operation_on_arrays_in_jax(name):
    for array in (VALUES["i"], VALUES["f"]) if name in OF_ANY_MATRIX else (STACK[0], STACK):
        assert compare((OF_ANY_MATRIX | OF_SQUARE_MATRICES)[name], array, by=by_jax)


def test_all_that_is_accepted_is_compared_above():
    inputs = [
        (OF_ANY_MATRIX, (3, 6)),
        (OF_SQUARE_MATRICES, (3, 3)),
        (OF_SQUARE_MATRICES, (2, 3, 3)),
    ]
    graphs = [f(pt.tensor(shape=shape)) for cases, shape in inputs for f in cases.values()]
    outputs = [one for some in graphs for one in (some if isinstance(some, list) else [some])]
    nodes = list(filter(accepted.is_accepted, toposort(outputs)))
    operations = [*map(accepted.operation_of, nodes), *scalar_operations().values()]
    # Each of these is in only one release of PyTensor.
    absent = {
        k for k in ("AdvancedSubtensor1", "AdvancedIncSubtensor1") if not hasattr(subtensor, k)
    }
    absent |= set() if hasattr(ps.math, "Iv") else {"Iv"}
    assert {type(one).__name__ for one in operations} == accepted.OPERATIONS - absent
    stacked = {type(node.op.core_op).__name__ for node in nodes if hasattr(node.op, "core_op")}
    assert stacked == accepted.STACKED
    for option, values in accepted.OPTIONS.items():
        seen = [getattr(one, option) for one in operations if hasattr(one, option)]
        assert not seen or all(value in seen for value in values or ()), option


def test_clipping_is_pytensors_even_between_crossed_ends():
    arrays = np.meshgrid(*[[-1.0, 0.5, 2.0, np.nan]] * 3)
    [found] = evaluate([pt.clip(*map(pt.constant, arrays))], {})
    with np.errstate(invalid="ignore"):
        assert_allclose(found, np.vectorize(ps.clip.impl)(*arrays))


def test_an_increment_at_a_position_that_is_out_of_range_is_undefined():
    a, at = pt.tensor(shape=(3,)), pt.tensor(dtype="int64", shape=(2,))
    [found] = by_evaluator([a[at].inc(1.0)], {a: np.ones(3), at: np.array([0, 3])})
    assert np.isnan(found).all()


class Sum(pt.math.Sum):
    """Another library's operation, under a name that the evaluator knows."""


def test_anything_else_is_left_to_its_own_code_or_to_jax():
    a = pt.tensor(shape=(3, 3))
    others = [
        LINALG.solve_triangular(a, a[0], unit_diagonal=True),
        LINALG.solve(a, a[0], assume_a="tridiagonal"),
        pt.round(a, mode="half_away_from_zero"),
        Sum(axis=[0])(a),
        a.sum(0, acc_dtype="float64", dtype="int64"),
        a[TWICE].inc(a, ignore_duplicates=True),
        pt.cumsum(a > 0, axis=0),
    ]
    assert not any(accepted.is_accepted(output.owner) for output in others)
    values = {a: STACK[0]}
    for found, expected in zip(by_evaluator(others, values), evaluate(others, values), strict=True):
        assert_allclose(found, expected)
    with pytest.raises(NeedsCompilingError):
        by_evaluator([pt.imag(a * 1j)], values)
