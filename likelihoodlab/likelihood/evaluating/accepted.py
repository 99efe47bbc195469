"""The operations, options and dtypes that the evaluator takes. A test covers each one.

Any other operation runs by its own code, and its derivatives are left to JAX.
"""

import numpy as np
from pytensor.graph.basic import Apply
from pytensor.tensor.elemwise import CAReduce, Elemwise

DTYPES = {
    "bool",
    "int8",
    "int16",
    "int32",
    "int64",
    "uint8",
    "uint16",
    "uint32",
    "float32",
    "float64",
}

_ELEMENTWISE = """Abs Add AND ArcCos ArcCosh ArcSin ArcSinh ArcTan ArcTan2 ArcTanh BetaInc Cast Ceil
    Clip Composite Cos Cosh EQ Erf Erfc Erfcinv Erfcx Erfinv Exp Exp2 Expm1 Floor Gamma GammaInc
    GammaIncC GammaLn GE GT I0 I1 Identity IntDiv Invert IsInf IsNan Iv Ive LE Log Log10 Log1mexp
    Log1p Log2 LogBetaTail LogGammaTail LogI0e LogNdtr LogRisingFactorial LogTCdf LT Maximum Minimum
    Mod Mul Neg NEQ OR Pow Psi Reciprocal RoundHalfToEven Second Sigmoid Sign Sin Sinh Softplus Sqr
    Sqrt Sub Switch Tan Tanh TriGamma TrueDiv Trunc XOR"""
_OF_ARRAYS = """AdvancedIncSubtensor AdvancedIncSubtensor1 AdvancedSubtensor AdvancedSubtensor1 All
    Alloc Any Cholesky CumOp DimShuffle Dot ExtractDiag IncSubtensor Join LogSoftmax MakeVector
    MatrixInverse Max Min Prod Repeat Reshape ScalarFromTensor Softmax Solve SolveTriangular
    SpecifyShape Split Subtensor Sum TensorFromScalar ViewOp"""
OPERATIONS = {*_ELEMENTWISE.split(), *_OF_ARRAYS.split()}
# Those that are also taken as a stack, over leading axes.
STACKED = {"Cholesky", "Dot", "MatrixInverse", "Solve", "SolveTriangular"}

# Options that may have any value: those that the forms heed, those that say which entries are
# copied, which the operation's own code works out, and those that only type or store the result.
_FREE_OPTIONS = """axis b_ndim fgraph lower set_instead_of_inc upper
    axis1 axis2 idx_list input_ndim len_splits new_order offset
    acc_dtype destroyhandler_tolerate_aliased dtype inplace ndim no_zeros_in_input o_type
    output_types_preference overwrite_a overwrite_b scalar_op upcast_discrete_output view"""
# The values that each option may have, or None for any. One that is not listed is not taken.
OPTIONS: dict[str, tuple[object, ...] | None] = {
    "assume_a": ("gen", "pos", "sym"),
    "ignore_duplicates": (False,),
    "initial": (False, True),
    "mode": ("add", "mul"),
    "unit_diagonal": (False,),
    **dict.fromkeys(_FREE_OPTIONS.split()),
}
_OWN_MODULES = ("pytensor.", "likelihoodlab.")


def operation_of(node: Apply) -> object:
    """What the node does to each entry, or to each matrix of a stack."""
    op = node.op
    return op.scalar_op if isinstance(op, Elemwise) else getattr(op, "core_op", op)


def is_accepted(node: Apply) -> bool:
    """A subclass, or another library's operation of the same name, may mean something else."""
    operation = operation_of(node)
    kind = type(operation)
    names = STACKED if hasattr(node.op, "core_op") else OPERATIONS
    options = {name: getattr(operation, name) for name in getattr(operation, "__props__", ())}
    # PyTensor's own forms of a running sum of masks or of short integers differ from each other.
    dtypes = {"int64", "float32", "float64"} if kind.__name__ == "CumOp" else DTYPES
    return (
        kind.__name__ in names
        and kind.__module__.startswith(_OWN_MODULES)
        and all(getattr(v.type, "dtype", "bool") in dtypes for v in (*node.inputs, *node.outputs))
        and not (isinstance(operation, CAReduce) and _truncates(node))
        and all(k in OPTIONS and v in (OPTIONS[k] or [v]) for k, v in options.items())
    )


def _truncates(reduction: Apply) -> bool:
    """Whether it was asked to add floats as whole numbers, or numbers as truth values."""
    asked = filter(None, (reduction.op.dtype, reduction.op.acc_dtype))
    return not all(np.can_cast(reduction.inputs[0].dtype, one, "same_kind") for one in asked)
