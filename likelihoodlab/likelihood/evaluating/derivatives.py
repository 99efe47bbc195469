"""The gradient, the Hessian and the scores of a weighted sum of terms, as expressions.

A log density is elementwise in a few predictors, each of which is a linear map of what came before,
such as a design matrix times coefficients. Derivatives are taken row by row in those predictors,
in forward mode. The linear maps then carry them to the coordinates, so a Hessian is a matrix
product for each pair of predictors. Operations on matrices add a curvature of their own.
"""

from functools import cached_property, partial, reduce
from itertools import accumulate, dropwhile
from typing import NamedTuple

import numpy as np

from likelihoodlab.arrays import Traced
from likelihoodlab.likelihood.evaluating import expressions as ex
from likelihoodlab.likelihood.evaluating import matrices, user_functions
from likelihoodlab.likelihood.evaluating import operations as ops
from likelihoodlab.likelihood.evaluating.expressions import Expression, varies
from likelihoodlab.likelihood.evaluating.operations import Shape
from likelihoodlab.likelihood.evaluating.slopes import RULES
from likelihoodlab.likelihood.evaluating.user_functions import UserFunction

# The derivative of each entry of an array in the matching entry of each predictor.
Partials = dict[Expression, Traced]


def _core(shape: Shape) -> Shape:
    return tuple(dropwhile(lambda length: length == 1, shape))


def is_predictor(one: Expression) -> bool:
    """Whether its entries do not line up with those of its arguments."""
    if isinstance(one.operation, ops.Reshape):
        return _core(one.shape) != _core(one.arguments[0].shape)
    return not isinstance(one.operation, ops.Elementwise | ops.Broadcast)


def has_rules(output: Traced) -> bool:
    """Whether every operation on the way to it has a known derivative."""
    for one in ex.ancestors([output], through=varies):
        operation = one.operation
        if isinstance(operation, ops.Elementwise):
            rules = RULES.get(operation.function, [None] * len(one.arguments))
            pairs = zip(one.arguments, rules, strict=True)
            if any(varies(argument) and rule is None for argument, rule in pairs):
                return False
        elif type(operation) is ops.Opaque:
            return False
    return True


def require_rules(output: Traced) -> None:
    if not has_rules(output):
        raise ops.NeedsCompilingError


def _total(parts: list[Traced]) -> Traced:
    return reduce(np.add, parts) if parts else 0.0


def _summed_product(a: Traced, b: Traced, over: Shape, shape: Shape) -> Traced:
    """a times b for every entry of the shape `over`, summed to a shape that broadcasts to it."""
    over = (1,) * (len(shape) - len(over)) + over
    target = (1,) * (len(over) - len(shape)) + shape
    are_rows = isinstance(a, Expression) and np.shape(a)[-1:] == np.shape(b)[-1:] == over[-1:]
    if are_rows and target and target[-1] == 1 < over[-1]:
        own = np.broadcast_shapes(np.shape(a), np.shape(b))
        found, over = ex.node(ops.Inner(), [a, b], (*own[:-1], 1), float), (*over[:-1], 1)
    else:
        found = a * b
    axes = tuple(i for i, length in enumerate(target) if length != over[i])
    return ex.reshape(ex.reduce(np.add, ex.broadcast_to(found, over), axes), shape)


class _Adjoints(NamedTuple):
    """The slopes of the total, which reverse mode finds."""

    # In the terms and in each argument of a predictor, and in the predictors themselves.
    of_arguments: list[tuple[Expression, Traced]]
    of_predictors: dict[Expression, Traced]


def _without_checks(terms: Traced) -> Traced:
    """A term that a check of validity makes -inf needs no derivatives, so it can skip the check."""
    while isinstance(terms, Expression) and terms.operation == ops.Elementwise(np.where):
        valid = [one for one in terms.arguments[1:] if not ex.is_number(one, -np.inf)]
        if len(valid) != 1 or valid[0].shape != terms.shape:
            break
        terms = valid[0]
    return terms


class Derivatives:
    """Those of `weights @ terms` in the input `x`. Each row of `directions` is a move in `x`."""

    def __init__(
        self, terms: Traced, x: Expression, weights: Expression, directions: Traced
    ) -> None:
        self._terms, self._x, self._weights = _without_checks(terms), x, weights
        self._count = directions.shape[0]
        self._partials: dict[Expression, Partials] = {}
        self._tangents: dict[Expression, Traced] = {x: directions}

    def partials(self, value: Traced) -> Partials:
        waiting = [value] if varies(value) else []
        while waiting:
            one = waiting[-1]
            needed = [] if is_predictor(one) else list(filter(varies, one.arguments))
            if missing := [a for a in needed if a not in self._partials]:
                waiting += missing
            elif waiting.pop() not in self._partials:
                self._partials[one] = self._by_chain_rule(one)
        return self._partials[value] if varies(value) else {}

    def _by_chain_rule(self, one: Expression) -> Partials:
        if is_predictor(one):
            return {one: np.float64(1)}
        each = [self._partials[a] if varies(a) else {} for a in one.arguments]
        if not isinstance(one.operation, ops.Elementwise):
            return {p: ex.reshape(slope, _core(np.shape(slope))) for p, slope in each[0].items()}
        function, found = one.operation.function, {}
        for p in dict.fromkeys(p for some in each for p in some):
            if function is np.where:
                found[p] = np.where(one.arguments[0], each[1].get(p, 0.0), each[2].get(p, 0.0))
            elif function is np.subtract and all(p in some for some in each):
                found[p] = each[0][p] - each[1][p]
            else:
                pairs = zip(RULES[function], each, strict=True)
                found[p] = _total(
                    [
                        rule(some[p], one, *one.arguments)
                        for rule, some in pairs
                        if rule and p in some
                    ]
                )
        return found

    @cached_property
    def _predictors(self) -> list[Expression]:
        return [one for one in ex.ancestors([self._terms]) if one.varies and is_predictor(one)]

    @cached_property
    def _adjoints(self) -> _Adjoints:
        found = _Adjoints([], {})
        parts: dict[Expression, list[Traced]] = {one: [] for one in [self._x, *self._predictors]}

        def pass_back(value: Traced, adjoint: Traced) -> None:
            found.of_arguments.append((value, adjoint))
            for p, slope in self.partials(value).items():
                parts[p].append(_summed_product(adjoint, slope, value.shape, p.shape))

        pass_back(self._terms, self._weights)
        for one in reversed(self._predictors):
            if parts[one]:
                found.of_predictors[one] = adjoint = _total(parts[one])
                for argument, own in _transposed(one, adjoint) if one is not self._x else ():
                    pass_back(argument, own)
        return found

    @property
    def gradient(self) -> Traced:
        return self._adjoints.of_predictors.get(self._x, np.zeros(self._x.shape))

    @property
    def scores(self) -> Traced:
        """Over (direction, unit)."""
        return self.tangent(self._terms)

    def _aligned(self, predictor: Expression, ndim: int) -> Traced:
        """Its change along each direction, with `ndim` axes after that of the directions."""
        if predictor not in self._tangents:
            for one in self._predictors:
                if one not in self._tangents:
                    self._tangents[one] = self._mapped(one)
                if one is predictor:
                    break
        core = _core(predictor.shape)
        return ex.reshape(
            self._tangents[predictor], (self._count, *[1] * (ndim - len(core)), *core)
        )

    def tangent(self, value: Traced) -> Traced:
        """The change in each entry along each direction, which is the first axis."""
        pairs = self.partials(value).items()
        found = _total([slope * self._aligned(p, np.ndim(value)) for p, slope in pairs])
        return ex.broadcast_to(found, (self._count, *np.shape(value)))

    def _moved(self, value: Traced, ndim: int) -> Traced:
        """The tangent, with `ndim` axes after that of the directions."""
        shape = (self._count, *[1] * (ndim - value.ndim), *value.shape)
        return ex.reshape(self.tangent(value), shape)

    def _mapped(self, one: Expression) -> Traced:
        """The tangent of a predictor, from those of its arguments."""
        operation, (first, *others) = one.operation, one.arguments
        if isinstance(operation, ops.Concatenate):
            return ex.concatenate([self.tangent(part) for part in one.arguments])
        if isinstance(operation, UserFunction):
            return ex.product(self.tangent(first), user_functions.jacobian(one))
        if isinstance(operation, matrices.OPERATIONS):
            moves = [self._moved(a, one.ndim) if varies(a) else None for a in one.arguments]
            return matrices.tangent(one, moves)
        return ex.node(operation, [self.tangent(first), *others], (self._count, *one.shape), float)

    @property
    def hessian(self) -> Traced:
        """Along the directions."""
        pulls: dict[Expression, list[Traced]] = {}
        for (a, b), parts in self._curvatures().items():
            shape, curvature = np.broadcast_shapes(a.shape, b.shape), _total(parts)
            own = (self._count, *[1] * (len(shape) - a.ndim), *a.shape)
            # Half of the Hessian is formed, and is added to its transpose.
            share = curvature / 2 if a is b else curvature
            moved = self._aligned(b, len(shape))
            pull = _summed_product(moved, share, (self._count, *shape), own)
            pulls.setdefault(a, []).append(ex.reshape(pull, (self._count, a.size)))
        halves = []
        for a, some in pulls.items():
            own, pull = ex.reshape(self._aligned(a, a.ndim), (self._count, a.size)), _total(some)
            halves.append(own * pull.mT if a.size == 1 else ex.product(own, pull.mT))
        for one, adjoint in self._adjoints.of_predictors.items():
            if isinstance(one.operation, matrices.OPERATIONS) and all(map(varies, one.arguments)):
                halves.append(
                    matrices.half_curvature(one, adjoint, partial(self._moved, ndim=one.ndim))
                )
            if isinstance(one.operation, UserFunction):
                moves = self.tangent(one.arguments[0])
                halves.append(user_functions.half_curvature(one, adjoint, moves))
        half = ex.broadcast_to(_total(halves), (self._count, self._count))
        return half + half.mT

    def _curvatures(self) -> dict[tuple[Expression, Expression], list[Traced]]:
        """The second derivatives of the total in each pair of predictors, the smaller first."""
        found: dict[tuple[Expression, Expression], list[Traced]] = {}
        for value, adjoint in self._adjoints.of_arguments:
            for a, slope in self.partials(value).items():
                for b, curvature in self.partials(slope).items():
                    if (a.size, a.serial) <= (b.size, b.serial):
                        shape = np.broadcast_shapes(a.shape, b.shape)
                        part = _summed_product(adjoint, curvature, value.shape, shape)
                        found.setdefault((a, b), []).append(part)
        return found


def _transposed(one: Expression, adjoint: Traced) -> list[tuple[Expression, Traced]]:
    """The slope of the total in each varying argument of a linear map, from that in its result."""
    operation, first = one.operation, one.arguments[0]
    match operation:
        case ops.Concatenate():
            ends = accumulate(part.shape[-1] for part in one.arguments)
            pairs = zip(one.arguments, ends, strict=True)
            return [(a, adjoint[..., end - a.shape[-1] : end]) for a, end in pairs if varies(a)]
        case ops.Reshape():
            found = ex.reshape(adjoint, first.shape)
        case ops.Transpose():
            found = adjoint.mT
        case ops.Take():
            found = ex.scatter(adjoint, one.arguments[1], first.shape[-1])
        case ops.Scatter():
            places = one.arguments[1]
            rows = one.shape[-1] * np.arange(one.size // one.shape[-1]).reshape(*one.shape[:-1], 1)
            found = ex.gather(adjoint, places if one.ndim == 1 else rows + places)
        case UserFunction():
            found = ex.matmul(user_functions.jacobian(one), ex.broadcast_to(adjoint, one.shape))
        case ops.MatMul() | ops.Cholesky() | ops.Inverse():
            return [
                (a, _summed_product(own, np.float64(1), own.shape, a.shape))
                for a, own in matrices.adjoints(one, adjoint)
            ]
        case _:
            found = ex.broadcast_to(adjoint, first.shape)
    return [(first, found)]
