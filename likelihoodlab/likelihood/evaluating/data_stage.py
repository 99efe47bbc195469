"""What the terms need from the data alone, which is worked out once for each data set."""

from collections.abc import Sequence
from functools import partial

from likelihoodlab.arrays import Array, Traced
from likelihoodlab.caches import BoundedCache
from likelihoodlab.likelihood.evaluating import expressions as ex
from likelihoodlab.likelihood.evaluating import operations as ops
from likelihoodlab.likelihood.evaluating.expressions import Expression
from likelihoodlab.likelihood.evaluating.tape import Tape

# These cost nothing, and a result that is kept must not be a view that keeps the data alive.
_VIEWS = (ops.Reshape, ops.Transpose, ops.Broadcast)


class DataStage:
    """`outputs` are the given ones, with each of `inputs` in place of a function of the data."""

    def __init__(self, outputs: Sequence[Traced], data: Sequence[Expression]) -> None:
        # For each function of the data alone, the positions of the arrays that it uses.
        sources = {one: frozenset([i]) for i, one in enumerate(data)}
        wanted: dict[Expression, None] = {}
        for one in ex.ancestors(outputs):
            arguments = [a for a in one.arguments if isinstance(a, Expression)]
            if arguments and all(a in sources for a in arguments):
                sources[one] = frozenset[int]().union(*(sources[a] for a in arguments))
            else:
                wanted |= dict.fromkeys(_behind_views(a) for a in arguments if a in sources)
        groups: dict[frozenset[int], list[Expression]] = {}
        for one in (one for one in wanted if one.arguments):
            groups.setdefault(sources[one], []).append(one)
        self._tapes = [
            (
                sorted(used),
                Tape([data[i] for i in sorted(used)], some),
                BoundedCache[list[Array]](1),
            )
            for used, some in groups.items()
        ]
        new = {one: Expression.input(one.shape, one.dtype) for s in groups.values() for one in s}
        self.inputs = list(new.values())
        self.outputs = ex.replaced(outputs, new)

    def __call__(self, data: Sequence[Array]) -> list[Array]:
        found = []
        for used, tape, kept in self._tapes:
            own = [data[i] for i in used]
            is_shared = all(len(array) == 1 for array in own)
            found += kept.get("results" if is_shared else None, partial(tape, own), own)
        return found


def _behind_views(one: Expression) -> Expression:
    while isinstance(one.operation, _VIEWS):
        one = one.arguments[0]
    return one
