"""Run graphs of random draws many times over, with nothing compiled."""

from collections.abc import Sequence

import numpy as np
import pytensor.tensor as pt
from pymc.exceptions import TruncationError
from pytensor.graph.basic import Variable
from pytensor.graph.op import HasInnerGraph
from pytensor.graph.replace import vectorize_graph
from pytensor.graph.traversal import ancestors, graph_inputs, toposort
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.random.type import RandomType

from likelihoodlab.arrays import Array
from likelihoodlab.errors import SimulationError
from likelihoodlab.likelihood.graphs import Interpreter, dependants, distribution_name, rebuild

TOO_REMOTE = (
    "The model cannot be simulated at these values, because a `pm.Truncated` keeps too remote a "
    'tail of its distribution. Resample rows, or use `method="profile"` for intervals.'
)


def _without_scipy(x: Variable) -> Variable | None:
    """PyTensor draws a Bernoulli variable through `scipy.stats`, which is slow to import."""
    if distribution_name(x) != "bernoulli" or isinstance(x.type, RandomType):
        return None
    generator, size, p = x.owner.inputs
    return pt.random.binomial.make_node(generator, size, 1, p).outputs[1]


class Sampler:
    """What is not random in the graphs is worked out once for all draws."""

    def __init__(self, given: list[Variable], draws: list[Variable]) -> None:
        self._draws = draws = rebuild(draws, _without_scipy)
        self._generators = [v for v in graph_inputs(draws) if isinstance(v.type, RandomType)]
        random = dependants(draws, self._generators)
        nodes = [v.owner for v in ancestors(draws) if v in random and v.owner]
        sources = [*(source for node in nodes for source in node.inputs), *draws]
        self._fixed = list(
            dict.fromkeys(v for v in sources if v not in random and (v.owner or v in given))
        )
        self._prepare = Interpreter(given, self._fixed)
        self.has_loop = any(isinstance(node.op, HasInnerGraph) for node in nodes)
        # Only PyTensor's own samplers are known to take any number of leading axes.
        drawing = [
            node for node in nodes if any(isinstance(v.type, RandomType) for v in node.inputs)
        ]
        self.is_one_by_one = self.has_loop or not all(
            type(node.op).__module__ == pt.random.basic.__name__ for node in drawing
        )
        self._rvs = [node.outputs[1] for node in dict.fromkeys(drawing) if not self.is_one_by_one]
        self._once = Interpreter([*self._fixed, *self._generators], [*draws, *self._rvs])
        self._together: Interpreter | None = None

    def __call__(self, given: Sequence[Array], rng: np.random.Generator, count: int) -> list[Array]:
        """Each graph's values, over a first axis of draws."""
        fixed, n_generators = self._prepare(*given), len(self._generators)
        if self.is_one_by_one:
            try:
                each = [self._once(*fixed, *rng.spawn(n_generators)) for _ in range(count)]
            except TruncationError:
                raise SimulationError(TOO_REMOTE) from None
            return [np.array(some) for some in zip(*each, strict=True)]
        if self._together is None:
            example = self._once(*fixed, *np.random.default_rng(0).spawn(n_generators))
            self._together = self._with_leading_axis(example[len(self._draws) :])
        found = self._together(count, *fixed, *rng.spawn(n_generators))
        return [np.broadcast_to(one, (count, *one.shape[1:])) for one in found]

    def _with_leading_axis(self, examples: Sequence[Array]) -> Interpreter:
        """Its first input is the length of that axis."""
        count, shapes = pt.lscalar(), dict(zip(self._rvs, map(np.shape, examples), strict=True))
        memo = {v: v for v in self._fixed}
        for node in toposort(self._draws, blockers=self._fixed):
            if isinstance(node.op, RandomVariable):
                generator, _, *arguments = node.inputs
                size = shapes[node.outputs[1]][: node.op.batch_ndim(node)]
                batched = node.op.make_node(
                    memo.get(generator, generator),
                    (count, *size),
                    *vectorize_graph(arguments, memo),
                )
                memo.update(zip(node.outputs, batched.outputs, strict=True))
        pairs = zip(vectorize_graph(self._draws, memo), self._draws, strict=True)
        outputs = [new if new.ndim > old.ndim else new[None] for new, old in pairs]
        return Interpreter([count, *self._fixed, *self._generators], outputs)
