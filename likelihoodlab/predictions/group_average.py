"""Average what a hierarchical model predicts over the population of its normal group effects."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import count

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from likelihoodlab.arrays import Array
from likelihoodlab.deferred import stats
from likelihoodlab.errors import ModelError
from likelihoodlab.likelihood.graphs import over_batch, snapshot, with_values
from likelihoodlab.likelihood.proving.degrees import is_polynomial, linear_predictors
from likelihoodlab.sampling_distributions import normal_ppf
from likelihoodlab.streams import stream

# The trapezoidal rule starts with this step, and reaches this many standard deviations: far enough
# for the mean of a lognormal with one effect, and for probabilities with two.
_FIRST_STEP, _REACH = 1.0, {1: 11.0, 2: 7.0}
_LEAST_SOBOL_POINTS, _MOST_NODES = 2**8, 2**16
# A rule is refined until the next one changes an average by less than the first of these. The last
# rule is still accepted within the second.
_SETTLED, _ADEQUATE = 1e-6, 1e-3


class NormalRule:
    """Nodes over (node, deviate) and their weights, for a mean over standard normal deviates."""

    def __init__(self, size: int) -> None:
        self._size = size
        self.nodes, self.weights = next(self._rules())

    @property
    def off_the_grid(self) -> Array:
        """A few typical groups, whose deviates are nodes of no rule."""
        return stream("groups").normal(size=(3, self._size))

    @np.errstate(all="ignore")
    def refine(self, averages: Callable[[], Array]) -> None:
        """Adopt the first rule that gives the same `averages` as the coarser one before it."""
        rules, before, change = self._rules(), None, np.inf
        for self.nodes, self.weights in rules:
            found = averages()
            if before is not None:
                relative = np.abs(found - before) / np.maximum(np.abs(found), 1.0)
                change = np.max(relative, where=np.isfinite(relative), initial=0.0)
            if change < (_SETTLED if self._size in _REACH else _ADEQUATE):
                return
            before = found
        if change > _ADEQUATE:
            raise ModelError(
                "The average over groups cannot be worked out accurately, because groups differ "
                'far more than their rows do. Predict with `groups="typical"` or `"known"`.'
            )

    def _rules(self) -> Iterator[tuple[Array, Array]]:
        """Ever finer ones: trapezoidal for one or two deviates, and else Sobol points in pairs."""
        for level in count():
            if self._size in _REACH:
                step, reach = _FIRST_STEP / 2**level, _REACH[self._size]
                axes = np.meshgrid(*[np.arange(-reach, reach + step / 2, step)] * self._size)
                nodes = np.reshape(axes, (self._size, -1)).T
                nodes = nodes[np.linalg.norm(nodes, axis=1) <= reach]
                weights = np.exp(-np.sum(nodes**2, axis=1) / 2)
            else:
                sobol = stats.qmc.Sobol(self._size, rng=stream("groups"))
                half = normal_ppf(sobol.random(_LEAST_SOBOL_POINTS << level))
                nodes, weights = np.concatenate([half, -half]), np.ones(2 * len(half))
            if len(nodes) > _MOST_NODES:
                return
            yield nodes, weights / weights.sum()


class GroupAverage:
    """Graphs in which the effects of each row come from a few standard normal deviates.

    `colours` gives each latent input the deviate of each entry. No row touches two of one colour.
    """

    def __init__(
        self,
        graphs: Sequence[Variable],
        parameters: Sequence[Variable],
        colours: Mapping[Variable, Array],
    ) -> None:
        self.size = 1 + max(int(some.max()) for some in colours.values())
        predictors = linear_predictors(graphs, colours)
        if self.size > 1 and len(predictors) == 1 and predictors[0].ndim == 1:
            # The effects reach each row only through their sum, which is itself normal.
            self.size, deviates = 1, pt.vector(dtype="float64", shape=(1,))
            centre, spread = moments_of(predictors[0], colours)
            effects = {predictors[0]: centre + spread * deviates[0]}
        else:
            deviates = pt.vector(dtype="float64", shape=(self.size,))
            effects = {variable: deviates[some] for variable, some in colours.items()}
        self._run = over_batch([*parameters, deviates], snapshot(graphs, effects))

    def __call__(self, given: Sequence[Array], nodes: Array) -> list[Array]:
        """Each graph over (point, ..., node)."""
        points = len(given[0])
        inputs = [np.repeat(values, len(nodes), axis=0) for values in given]
        found = self._run(*inputs, np.tile(nodes, (points, 1)))
        whole = (np.broadcast_to(a, (points * len(nodes), *a.shape[1:])) for a in found)
        return [np.moveaxis(a.reshape(points, len(nodes), *a.shape[1:]), 1, -1) for a in whole]


def moments_of(predictor: Variable, colours: Mapping[Variable, Array]) -> tuple[Variable, Variable]:
    """The mean and standard deviation of a graph that is linear in the effects."""

    def at(colour: int) -> Variable:
        return with_values([predictor], {v: some == colour for v, some in colours.items()})[0]

    centre, used = at(-1), np.unique(np.concatenate([some.ravel() for some in colours.values()]))
    return centre, pt.sqrt(sum((at(colour) - centre) ** 2 for colour in used))


def marginal_normal(
    mean: Variable, scale: Variable, colours: Mapping[Variable, Array]
) -> list[Variable] | None:
    """The mean and scale of a normal response over all groups, if that is normal too."""
    if not (is_polynomial([mean], colours, 1) and is_polynomial([scale], colours, 0)):
        return None
    centre, spread = moments_of(mean, colours)
    [scale] = with_values([scale], {v: np.zeros(some.shape) for v, some in colours.items()})
    return [centre, pt.sqrt(spread**2 + scale**2)]
