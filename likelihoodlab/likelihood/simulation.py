"""Draw new observations from a model at given parameter values, with its covariates fixed."""

from collections.abc import Sequence

import numpy as np
from pytensor.graph.traversal import ancestors, graph_inputs
from pytensor.tensor.random.type import RandomType

from likelihoodlab.likelihood.censoring import draw_limits
from likelihoodlab.likelihood.graphs import Interpreter, dependants
from likelihoodlab.likelihood.reading import Reading
from likelihoodlab.solvers.problem import Array, Data


class Simulator:
    def __init__(self, reading: Reading) -> None:
        self._reading = reading
        draws = [observed.draw for observed in reading.observed]
        generators = [v for v in graph_inputs(draws) if isinstance(v.type, RandomType)]
        random = dependants(draws, generators)
        given = [*reading.parameters, *(covariate.input for covariate in reading.covariates)]
        # What the parameters alone determine is computed once for all draws.
        fixed = list(
            dict.fromkeys(
                source
                for variable in ancestors(draws)
                if variable in random and variable.owner
                for source in variable.owner.inputs
                if source not in random and (source.owner or source in given)
            )
        )
        self._prepare = Interpreter(given, fixed)
        self._draw = Interpreter([*fixed, *generators], draws)
        self._n_generators = len(generators)
        self.obstacle = self._find_obstacle()

    def draw(
        self, values: Sequence[Array], data: Data, rng: np.random.Generator, count: int
    ) -> Data:
        """`count` data sets like `data`, which is one. Each array gains a leading axis."""
        first = len(self._reading.observed)
        covariates = list(zip(self._reading.covariates, data[first:], strict=True))
        uncensored = [
            np.full(a.shape, c.censors[1] * np.inf) if c.censors else a for c, a in covariates
        ]
        fixed = self._prepare(*values, *uncensored)
        drawn = [np.empty((count, *array.shape), array.dtype) for array in data[:first]]
        for i in range(count):
            generators = rng.spawn(self._n_generators)
            for array, one in zip(drawn, self._draw(*fixed, *generators), strict=True):
                array[i] = one
        for covariate, bound in covariates:
            if covariate.censors is None:
                drawn.append(bound[None])
                continue
            i, side = covariate.censors
            limits = draw_limits(side * data[i].ravel(), (bound == data[i]).ravel(), rng, count)
            limits = limits.reshape(drawn[i].shape)
            drawn[i] = (side * np.minimum(side * drawn[i], limits)).astype(data[i].dtype)
            drawn.append(side * limits)
        return tuple(drawn)

    def _find_obstacle(self) -> str | None:
        reading = self._reading
        if potentials := reading.terms[len(reading.observed) :]:
            return f"the potential {potentials[0].name!r} is part of its likelihood"
        try:
            self.draw(list(reading.start.values()), reading.data, np.random.default_rng(0), 1)
        except NotImplementedError:
            return "a `CustomDist` has neither `random=` nor `dist=`"
        except (ValueError, ArithmeticError, RuntimeError):
            # The default start need not be a valid point. A sampler exists, which is all we ask.
            pass
        return None
