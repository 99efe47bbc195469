"""Read off a log density where it becomes impossible, and where it has corners.

Only what the graph states counts. A tail that underflows to -inf is therefore not an edge.
"""

from collections.abc import Callable, Iterable
from functools import reduce
from itertools import product
from typing import NamedTuple

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.dist_math import SplineWrapper
from pytensor import scalar as ps
from pytensor.compile.ops import ViewOp
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.traversal import ancestors
from pytensor.scan.op import Scan
from pytensor.tensor.basic import Alloc, Join, MakeVector, ScalarFromTensor, TensorFromScalar
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.math import All, Any, Max, Sum
from pytensor.tensor.shape import SpecifyShape
from pytensor.tensor.subtensor import AdvancedSubtensor, Subtensor

from likelihoodlab.likelihood.graphs import dependants, is_extremum, loop_with, scalar_op

_UNCHANGED = (ViewOp, SpecifyShape, ScalarFromTensor, TensorFromScalar)
_COMPARISONS = (ps.LT, ps.LE, ps.GT, ps.GE)


class Violation(NamedTuple):
    """A quantity that is positive where some condition holds. A list of them means "any"."""

    excess: Variable
    # Whether its entries still line up with those of the expression that it came from.
    aligned: bool = True


_Read = Callable[[Variable], list[Violation]]


def violations(log_density: Variable, varying: Iterable[Variable]) -> list[Violation]:
    """The conditions under which the log density is -inf or undefined."""
    return _Reader(log_density, varying).impossible(log_density)


def corners(log_density: Variable, varying: Iterable[Variable]) -> list[Variable]:
    """Quantities that cross zero where the log density may have a kink or a jump."""
    moving = dependants([log_density], varying)
    found = []
    for variable in ancestors([log_density]):
        operation = scalar_op(variable)
        if operation is None or variable not in moving:
            continue
        first, *others = variable.owner.inputs
        if isinstance(operation, ps.Abs | ps.Sign):
            found.append(first)
        elif isinstance(operation, (*_COMPARISONS, ps.Clip)) or is_extremum(operation):
            found.extend(first - other for other in others)
    return found


def is_constraint(potential: Variable) -> bool:
    """Whether a potential can only be 0 or -inf."""
    return _only_takes(potential, 0.0, -np.inf)


def as_constraint(excesses: list[Variable]) -> list[Variable]:
    """Potentials that are -inf where an excess is positive, and otherwise 0."""
    return [pt.switch(excess > 0, np.float64(-np.inf), np.float64(0)) for excess in excesses]


def constant_of(variable: Variable) -> np.ndarray | None:
    """The numbers that a variable holds, if it is a constant apart from its shape and sign."""
    while variable.owner and (
        isinstance(variable.owner.op, (DimShuffle, Alloc, *_UNCHANGED))
        or isinstance(scalar_op(variable), ps.Cast)
    ):
        variable = variable.owner.inputs[0]
    if isinstance(scalar_op(variable), ps.Neg):
        inner = constant_of(variable.owner.inputs[0])
        return None if inner is None else -inner
    return np.asarray(variable.data) if isinstance(variable, Constant) else None


def is_always(variable: Variable, value: float) -> bool:
    constant = constant_of(variable)
    return constant is not None and bool(np.all(constant == value))


def _only_takes(variable: Variable, *values: float) -> bool:
    if (constant := constant_of(variable)) is not None:
        return bool(np.isin(constant, values).all())
    if variable.dtype == "bool":
        return set(values) == {0.0, 1.0}
    if variable.owner is None:
        return False
    op = variable.owner.op
    operation = scalar_op(variable)
    inputs = variable.owner.inputs
    logarithmic = -np.inf in values
    if isinstance(operation, ps.Switch):
        return all(_only_takes(branch, *values) for branch in inputs[1:])
    if isinstance(operation, ps.Log):
        return logarithmic and _only_takes(inputs[0], 0.0, 1.0)
    if isinstance(operation, ps.Add if logarithmic else ps.Mul):
        return all(_only_takes(term, *values) for term in inputs)
    passes = (DimShuffle, Alloc, *_UNCHANGED, *([Sum] if logarithmic else []))
    is_copy = isinstance(op, passes) or isinstance(operation, ps.Cast | ps.Identity)
    return is_copy and _only_takes(inputs[0], *values)


def _both(first: list[Violation], second: list[Violation]) -> list[Violation]:
    # A check on all entries at once fails whichever entries the other condition selects.
    whole = [violation for violation in second if not violation.aligned]
    pairs = product(first, (violation for violation in second if violation.aligned))
    return whole + [Violation(pt.minimum(a.excess, b.excess)) for a, b in pairs if a.aligned]


def _merged(found: list[Violation], like: Variable) -> Variable:
    never = pt.full(pt.as_tensor(like).shape, -np.inf, dtype="float64")
    return reduce(pt.maximum, [violation.excess for violation in found if violation.aligned], never)


def _unaligned(found: list[Violation]) -> list[Violation]:
    return [Violation(violation.excess, aligned=False) for violation in found]


def _certain(condition: Variable) -> list[Violation]:
    return [Violation(pt.switch(condition, np.float64(np.inf), np.float64(-np.inf)))]


class _Reader:
    def __init__(self, root: Variable, varying: Iterable[Variable]) -> None:
        self.moving = dependants([root], varying)
        self.seen: dict[Variable, list[Violation]] = {}

    def impossible(self, x: Variable) -> list[Violation]:
        if x not in self.seen:
            self.seen[x] = list(dict.fromkeys(self._impossible(x)))
        return self.seen[x]

    def _impossible(self, x: Variable) -> list[Violation]:
        if (constant := constant_of(x)) is not None:
            return _certain(pt.isneginf(x)) if np.isneginf(constant).any() else []
        if x.owner is None:
            return []
        operation, inputs = scalar_op(x), x.owner.inputs
        if isinstance(operation, ps.Switch):
            return self._switched(x, self.impossible, -np.inf)
        if isinstance(operation, ps.Add | ps.Sub | ps.Mul | ps.TrueDiv | ps.Neg | ps.Sqr):
            return [b for term in inputs if term in self.moving for b in self.impossible(term)]
        if isinstance(operation, ps.Log):
            own = Violation(-inputs[0].astype("float64"))
            return [own, *self.vanishes(inputs[0]), *self._undefined(inputs[0])]
        if isinstance(operation, ps.Softplus):
            return self._undefined(inputs[0])
        if isinstance(operation, ps.Log1p):
            return [Violation(-1 - inputs[0])]
        if isinstance(operation, ps.Sqrt):
            return [Violation(-inputs[0].astype("float64"))]
        if isinstance(x.owner.op, Sum):
            return _unaligned(self.impossible(inputs[0]))
        if isinstance(x.owner.op, Max) and (found := self.impossible(inputs[0])):
            return [Violation(_merged(found, inputs[0]).min(axis=x.owner.op.axis))]
        if isinstance(x.owner.op, Scan):
            return self._in_loop(x)
        return self._rearranged(x, self.impossible)

    def _undefined(self, x: Variable) -> list[Violation]:
        """Where a value, such as a probability by its log odds, has a negative in a log."""
        operation = scalar_op(x)
        if x not in self.moving or x.owner is None:
            return []
        if isinstance(operation, ps.Log):
            return [Violation(-x.owner.inputs[0].astype("float64"))]
        if isinstance(operation, ps.Sigmoid | ps.Add | ps.Sub | ps.Neg):
            return [found for term in x.owner.inputs for found in self._undefined(term)]
        return self._rearranged(x, self._undefined)

    def _in_loop(self, x: Variable) -> list[Violation]:
        """Each violation at every step, from a copy of the loop that gives it in place of `x`."""
        loop, position = x.owner.op, x.owner.outputs.index(x)
        links = loop.get_oinp_iinp_iout_oout_mappings()
        if links["inner_inp_from_outer_out"][position]:
            return []
        [k], outputs = links["inner_out_from_outer_out"][position], list(loop.inner_outputs)
        found = []
        for excess, _ in violations(density := outputs[k], loop.inner_inputs):
            worst = pt.max(excess) if excess.ndim else excess
            outputs[k] = pt.full_like(density, worst, dtype="float64")
            copies = loop_with(x.owner, list(loop.inner_inputs), outputs, x.owner.inputs)
            found.append(Violation(copies[position], aligned=False))
        return found

    def vanishes(self, x: Variable) -> list[Violation]:
        """Where a density is exactly zero."""
        if (constant := constant_of(x)) is not None:
            return _certain(pt.eq(x, 0)) if (constant == 0).any() else []
        if x.dtype == "bool":
            return self.holds(x, False)
        if x.owner is None:
            return []
        operation, inputs = scalar_op(x), x.owner.inputs
        if isinstance(operation, ps.Switch):
            return self._switched(x, self.vanishes, 0.0)
        if isinstance(operation, ps.Exp):
            return self.impossible(inputs[0])
        if isinstance(operation, ps.Mul):
            return [violation for factor in inputs for violation in self.vanishes(factor)]
        if isinstance(operation, ps.TrueDiv):
            return self.vanishes(inputs[0])
        if isinstance(operation, ps.Add):
            return reduce(_both, map(self.vanishes, inputs))
        if isinstance(x.owner.op, Sum) and (found := self.vanishes(inputs[0])):
            return [Violation(_merged(found, inputs[0]).min(axis=x.owner.op.axis))]
        if self._is_looked_up(x):
            return _certain(pt.le(x, 0))
        return self._rearranged(x, self.vanishes)

    def _is_looked_up(self, x: Variable) -> bool:
        """Whether it is read from a fixed table, in which a zero is no underflow."""
        op, table = x.owner.op, x.owner.inputs[0]
        indexed = isinstance(op, Subtensor | AdvancedSubtensor) and table not in self.moving
        return x in self.moving and (indexed or isinstance(op, SplineWrapper))

    def holds(self, x: Variable, truth: bool) -> list[Violation]:
        """Where a condition has the given truth value."""
        if x not in self.moving or x.owner is None:
            return _certain(pt.neq(x, 0) if truth else pt.eq(x, 0))
        op = x.owner.op
        operation = scalar_op(x)
        inputs = x.owner.inputs
        if isinstance(operation, _COMPARISONS):
            rises = isinstance(operation, ps.GT | ps.GE) == truth
            excess = (inputs[0] - inputs[1] if rises else inputs[1] - inputs[0]).astype("float64")
            with_equality = isinstance(operation, ps.LE | ps.GE) == truth
            whole_numbers = all(side.dtype != "float64" for side in inputs)
            # No comparison with an undefined value holds.
            undefined = [] if truth else [one for side in inputs for one in self._undefined(side)]
            return [
                Violation(excess + 1 if with_equality and whole_numbers else excess),
                *undefined,
            ]
        if isinstance(operation, ps.Invert):
            return self.holds(inputs[0], not truth)
        if isinstance(operation, ps.OR | ps.AND | ps.Mul):
            parts = [self.holds(part, truth) for part in inputs]
            either = isinstance(operation, ps.OR) == truth
            return [b for part in parts for b in part] if either else reduce(_both, parts)
        if isinstance(op, All | Any):
            if isinstance(op, Any) != truth:
                return [
                    Violation(_merged(self.holds(inputs[0], truth), inputs[0]).min(axis=op.axis))
                ]
            listed = inputs[0].owner and isinstance(inputs[0].owner.op, MakeVector)
            parts = inputs[0].owner.inputs if listed else inputs
            return _unaligned([b for part in parts for b in self.holds(part, truth)])
        if isinstance(operation, ps.EQ | ps.NEQ | ps.IsNan | ps.IsInf):
            return _certain(x if truth else ~x)
        found = self._rearranged(x, lambda part: self.holds(part, truth))
        return found or _certain(pt.neq(x, 0) if truth else pt.eq(x, 0))

    def _switched(self, x: Variable, read: _Read, fatal: float) -> list[Violation]:
        condition, if_true, if_false = x.owner.inputs
        for truth, branch, other in ((True, if_true, if_false), (False, if_false, if_true)):
            if is_always(branch, fatal):
                return self.holds(condition, truth) + read(other)
        return _both(self.holds(condition, True), read(if_true)) + _both(
            self.holds(condition, False), read(if_false)
        )

    def _rearranged(self, x: Variable, read: _Read) -> list[Violation]:
        """Follow operations that only move entries around."""
        op, inputs = x.owner.op, x.owner.inputs
        if isinstance(op, (Alloc, *_UNCHANGED)) or isinstance(scalar_op(x), ps.Cast | ps.Identity):
            return read(inputs[0])
        if not isinstance(op, DimShuffle | Join | MakeVector | Subtensor):
            return []
        is_moved = [
            i == 0 if isinstance(op, Subtensor) else part.ndim > 0 or not isinstance(op, Join)
            for i, part in enumerate(inputs)
        ]
        parts = [read(part) if moved else [] for part, moved in zip(inputs, is_moved, strict=True)]
        whole = [violation for part in parts for violation in part if not violation.aligned]
        if not any(violation.aligned for part in parts for violation in part):
            return whole
        if isinstance(op, DimShuffle):
            aligned = [violation for violation in parts[0] if violation.aligned]
            return whole + [Violation(op(_merged([violation], inputs[0]))) for violation in aligned]
        arguments = [
            _merged(found, part) if moved else part
            for part, found, moved in zip(inputs, parts, is_moved, strict=True)
        ]
        moved_excess = pt.stack(arguments) if isinstance(op, MakeVector) else op(*arguments)
        return [*whole, Violation(moved_excess)]
