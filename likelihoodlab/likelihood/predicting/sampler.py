"""Run graphs of random draws many times over, with nothing compiled."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.exceptions import TruncationError
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.op import HasInnerGraph, Op
from pytensor.graph.replace import vectorize_graph
from pytensor.graph.traversal import ancestors, graph_inputs, toposort
from pytensor.scan.op import Scan
from pytensor.tensor.random.basic import CategoricalRV
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.random.type import RandomType

from likelihoodlab.arrays import Array
from likelihoodlab.errors import SimulationError
from likelihoodlab.likelihood.graphs import (
    Interpreter,
    dependants,
    distribution_name,
    rebuild,
    snapshot,
)
from likelihoodlab.likelihood.reading.overdispersed_counts import with_moderate_shape

TOO_REMOTE = (
    "The model cannot be simulated at these values, because a `pm.Truncated` keeps too remote a "
    'tail of its distribution. Resample rows, or use `method="profile"` for intervals.'
)


# A plain random variable calls the method of NumPy's generator that has its name.
_NEGATIVE_BINOMIAL = RandomVariable("negative_binomial", signature="(),()->()", dtype="int64")


class _Categorical(CategoricalRV):
    """The same draws as PyTensor's, which searches the cumulative shares one row at a time."""

    @classmethod
    def rng_fn(cls, rng: np.random.Generator, p: Array, size: Any) -> Array:
        uniform = np.asarray(rng.uniform(size=p.shape[:-1] if size is None else size))
        return np.sum(p.cumsum(axis=-1) < uniform[..., None], axis=-1)


_CATEGORICAL = _Categorical()


def _with_quick_draws(x: Variable) -> Variable | None:
    """PyTensor draws these variables slowly, or through `scipy.stats`, which is slow to import."""
    name = None if isinstance(x.type, RandomType) else distribution_name(x)
    if name == "bernoulli":
        generator, size, p = x.owner.inputs
        return pt.random.binomial.make_node(generator, size, 1, p).outputs[1]
    if name == "negative_binomial" and x.owner.op is not _NEGATIVE_BINOMIAL:
        return _NEGATIVE_BINOMIAL.make_node(*x.owner.inputs).outputs[1]
    if name == "categorical" and type(x.owner.op) is CategoricalRV:
        return _CATEGORICAL.make_node(*x.owner.inputs).outputs[1]
    return None


def _with_exact_means(x: Variable) -> Variable | None:
    """At the Poisson limit a negative binomial would otherwise draw nothing but zeros."""
    if isinstance(x.type, RandomType) or distribution_name(x) != "negative_binomial":
        return None
    generator, size, n, p = x.owner.inputs
    inputs = [generator, size, *with_moderate_shape(n, p)]
    return x.owner.clone_with_new_inputs(inputs, strict=False).default_output()


class Sampler:
    """What is not random in the graphs is worked out once for all draws.

    Any `states` are inputs that have a value for each draw, as those of a loop's step do.
    """

    def __init__(
        self, given: list[Variable], draws: list[Variable], states: Sequence[Variable] = ()
    ) -> None:
        draws = rebuild(rebuild(draws, _with_exact_means), _with_quick_draws)
        self._draws, self._states = draws, list(states)
        self._generators = [v for v in graph_inputs(draws) if isinstance(v.type, RandomType)]
        random = dependants(draws, [*self._generators, *states])
        nodes = list(dict.fromkeys(v.owner for v in ancestors(draws) if v in random and v.owner))
        sources = [*(source for node in nodes for source in node.inputs), *draws]
        self._fixed = list(
            dict.fromkeys(v for v in sources if v not in random and (v.owner or v in given))
        )
        self._prepare = Interpreter(given, self._fixed)
        self.has_loop = any(isinstance(node.op, HasInnerGraph) for node in nodes)
        self._loops = {node: _Loop.of(node) for node in nodes if isinstance(node.op, HasInnerGraph)}
        drawing = [
            node
            for node in nodes
            if node not in self._loops and any(isinstance(v.type, RandomType) for v in node.inputs)
        ]
        # Only PyTensor's own samplers are known to take any number of leading axes.
        self.is_one_by_one = None in self._loops.values() or not all(
            type(node.op).__module__ == pt.random.basic.__name__
            or node.op in (_NEGATIVE_BINOMIAL, _CATEGORICAL)
            for node in drawing
        )
        self._rvs = [node.outputs[1] for node in drawing if not self.is_one_by_one]
        self._once = Interpreter([*self._fixed, *states, *self._generators], [*draws, *self._rvs])
        self._together: Interpreter | None = None

    def __call__(
        self,
        given: Sequence[Array],
        rng: np.random.Generator,
        count: int,
        states: Sequence[Array] = (),
    ) -> list[Array]:
        """Each graph's values, over a first axis of draws."""
        fixed, n_generators = self._prepare(*given), len(self._generators)
        if self.is_one_by_one:
            try:
                each = [self._once(*fixed, *rng.spawn(n_generators)) for _ in range(count)]
            except TruncationError:
                raise SimulationError(TOO_REMOTE) from None
            return [np.array(some) for some in zip(*each, strict=True)]
        if self._together is None:
            others = np.random.default_rng(0).spawn(n_generators)
            example = self._once(*fixed, *(state[0] for state in states), *others)
            self._together = self._with_leading_axis(example[len(self._draws) :])
        found = self._together(count, *fixed, *states, *rng.spawn(n_generators))
        return [np.broadcast_to(one, (count, *one.shape[1:])) for one in found]

    def _with_leading_axis(self, examples: Sequence[Array]) -> Interpreter:
        """Its first input is the length of that axis."""
        count, shapes = pt.lscalar(), dict(zip(self._rvs, map(np.shape, examples), strict=True))
        states = [_stacked_type(v)() for v in self._states]
        memo = {v: v for v in self._fixed} | dict(zip(self._states, states, strict=True))

        def stacked(variables: Sequence[Variable]) -> list[Variable]:
            pairs = zip(vectorize_graph(list(variables), memo), variables, strict=True)
            return [new if new.ndim > old.ndim else new[None] for new, old in pairs]

        for node in toposort(self._draws, blockers=self._fixed):
            if loop := self._loops.get(node):
                generators = [memo.get(v, v) for v in node.inputs if isinstance(v.type, RandomType)]
                arrays = stacked([node.inputs[0], *loop.outer_inputs])
                found = loop(count, *arrays, *generators[:1], return_list=True)
                memo.update(zip(loop.outer_outputs, found, strict=True))
                # The loop spawns the streams that it uses, so its own goes on as it was.
                memo |= {v: generators[0] for v in node.outputs if isinstance(v.type, RandomType)}
            elif isinstance(node.op, RandomVariable):
                generator, _, *arguments = node.inputs
                size = shapes[node.outputs[1]][: node.op.batch_ndim(node)]
                batched = node.op.make_node(
                    memo.get(generator, generator),
                    (count, *size),
                    *vectorize_graph(arguments, memo),
                )
                memo.update(zip(node.outputs, batched.outputs, strict=True))
        return Interpreter([count, *self._fixed, *states, *self._generators], stacked(self._draws))


def _stacked_type(variable: Variable) -> pt.TensorType:
    return pt.TensorType(variable.dtype, (None, *variable.type.shape))


class _Loop(Op):
    """A `scan` that takes each step for all the draws at once. Every array has an axis of draws."""

    def __init__(self, node: Apply) -> None:
        op, info = node.op, node.op.info
        self._lags = [*info.mit_sot_in_slices, *info.sit_sot_in_slices]
        self._n_sequences, n_outputs = info.n_seqs, len(self._lags) + info.n_nit_sot
        n_varying = info.n_seqs + len(self._lags)
        self.outer_inputs = [
            *node.inputs[1 : 1 + n_varying],
            *_arrays(op.outer_non_seqs(node.inputs)),
        ]
        self.outer_outputs = node.outputs[:n_outputs]
        states = [
            *op.inner_inputs[: info.n_seqs + sum(map(len, self._lags))],
            *_arrays(op.inner_non_seqs(op.inner_inputs)),
        ]
        fresh = {v: v.type() for v in op.inner_inputs}
        step = snapshot(op.inner_outputs[:n_outputs], fresh)
        self._step = Sampler([], step, [fresh[v] for v in states])

    @classmethod
    def of(cls, node: Apply) -> "_Loop | None":
        """None for a loop that may stop early, or that carries anything but its series."""
        if not isinstance(op := node.op, Scan) or op.info.as_while or op.info.n_mit_mot:
            return None
        loop = cls(node)
        is_plain = len(_arrays(node.outputs)) == len(loop.outer_outputs)
        return loop if is_plain and not loop._step.is_one_by_one else None

    def make_node(self, *inputs: Any) -> Apply:
        return Apply(self, inputs, [_stacked_type(v)() for v in self.outer_outputs])

    def perform(self, node: Apply, inputs: Any, outputs: Any) -> None:
        count, [n_steps, *_], *rest = inputs
        arrays = [np.broadcast_to(a, (count, *a.shape[1:])) for a in rest[: len(self.outer_inputs)]]
        [rng] = rest[len(arrays) :] or [np.random.default_rng(0)]
        first, last = self._n_sequences, self._n_sequences + len(self._lags)
        series, results = [array.copy() for array in arrays[first:last]], []
        for t in range(n_steps):
            pairs = list(zip(series, self._lags, strict=True))
            earlier = [one[:, t - min(lags) + lag] for one, lags in pairs for lag in lags]
            states = [*(one[:, t] for one in arrays[:first]), *earlier, *arrays[last:]]
            found = self._step([], rng, int(count), states)
            for (one, lags), value in zip(pairs, found, strict=False):
                one[:, t - min(lags)] = value
            results.append(found[len(series) :])
        others = [np.stack(some, axis=1) for some in zip(*results, strict=True)]
        for output, value in zip(outputs, [*series, *others], strict=True):
            output[0] = value


def _arrays(variables: Sequence[Variable]) -> list[Variable]:
    return [v for v in variables if not isinstance(v.type, RandomType)]
