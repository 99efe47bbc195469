"""Any univariate PyMC distribution as a model object."""

from functools import cache
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.traversal import graph_inputs
from pytensor.tensor.random.type import RandomType

from likelihoodlab import tolerances as tol
from likelihoodlab.deferred import integrate
from likelihoodlab.errors import ModelError
from likelihoodlab.likelihood.graphs import Interpreter, snapshot
from likelihoodlab.models.adapters.described import arguments_of, described
from likelihoodlab.models.adapters.wrapped import Wrapped
from likelihoodlab.roots import invert

_GRAPHS = {"logpdf": "graph_logp", "logcdf": "graph_logcdf", "logsf": "graph_logsf"}
# The area of each tail that a moment leaves out, and the most counts that it sums over.
_TAIL, _MOST_COUNTS = 1e-13, 1e5


class FromPymc(Wrapped):
    def dist(self, **options: Any) -> Any:
        return self.distribution.dist(**self.given, **options)

    @np.errstate(all="ignore")
    def evaluate(self, method: str, *first: Any, **options: Any) -> Any:
        self.require_given()
        if method == "ppf":
            return invert(self.cdf, first[0], -tol.HUGE, tol.HUGE)
        if method == "isf":
            return invert(lambda x: -self.sf(x), -np.asarray(first[0]), -tol.HUGE, tol.HUGE)
        if method in ("cdf", "sf"):
            return np.exp(self.evaluate(f"log{method}", *first))
        if method in ("mean", "var"):
            return self._moment(method)
        x = np.zeros(options["size"]) if method == "rvs" else np.asarray(first[0], float)
        x = np.floor(x) if self.whole and method != "logpdf" else x
        arrays = np.broadcast_arrays(x, *self.given.values())
        function, n_generators = _interpreter(self.distribution, self.allowed, method)
        generators = options["random_state"].spawn(n_generators) if n_generators else []
        [flat] = function(*(array.ravel() for array in arrays), *generators)
        return flat.reshape(arrays[0].shape)[()]

    def _moment(self, method: str) -> Any:
        """By SciPy's formula if it has the distribution, and else from the density."""
        arrays = np.broadcast_arrays(*self.given.values())
        if known := _known_form(self.distribution, self.allowed):
            rv, arguments = known
            form = described(rv, iter(arguments(*(array.ravel() for array in arrays))))
            return np.reshape(form.evaluate(method), arrays[0].shape)[()]
        mean = self._expectation(0.0, 1)
        return mean if method == "mean" else self._expectation(mean, 2)

    def _expectation(self, centre: Any, power: int) -> Any:
        """That of a power of the distance from a centre. It is NaN if the far tails matter."""
        shape = np.broadcast_shapes(*map(np.shape, self.given.values()))
        cuts = self.quantile(np.reshape([_TAIL, 0.5, 1 - _TAIL], (3, *[1] * len(shape))))

        def term(x: Any, centre: Any, *values: Any) -> Any:
            return (x - centre) ** power * self.at(
                **dict(zip(self.given, values, strict=True))
            ).pdf(x)

        given = centre, *self.given.values()
        if not self.whole:
            found = integrate.tanhsinh(term, cuts[:-1], cuts[1:], args=given).integral.sum(axis=0)
        elif (length := np.max(cuts[2] - cuts[0])) < _MOST_COUNTS:
            counts = cuts[0].round() + np.arange(length + 1).reshape(-1, *[1] * len(shape))
            found = term(counts, *given).sum(axis=0)
        else:
            return np.full(shape, np.nan)[()]
        beyond = _TAIL * np.abs(cuts[::2] - cuts[1]).max(axis=0) ** power
        spread = np.abs(found) + (self.quantile(0.9) - self.quantile(0.1)) ** power
        return np.where(beyond <= tol.AS_TYPED * spread, found, np.nan)[()]


@cache
def _known_form(distribution: Any, allowed: Any) -> tuple[Any, Interpreter] | None:
    values = {name: pt.dvector() for name, _ in allowed}
    rv = FromPymc(distribution, allowed, False, values).dist()
    try:
        return rv, Interpreter(list(values.values()), snapshot(arguments_of(rv), {}))
    except ModelError:
        return None


@cache
def _interpreter(distribution: Any, allowed: Any, method: str) -> tuple[Interpreter, int]:
    x = pt.dvector()
    values = {name: pt.dvector() for name, _ in allowed}
    model = FromPymc(distribution, allowed, False, values)
    try:
        graph = model.dist() if method == "rvs" else getattr(model, _GRAPHS[method])(x)
    except NotImplementedError:
        raise ModelError(
            f"PyMC has no CDF for {model.name}, and this needs one. If SciPy has the "
            "distribution, make the family from that."
        ) from None
    graphs = snapshot([graph], {})
    generators = [v for v in graph_inputs(graphs) if isinstance(v.type, RandomType)]
    return Interpreter([x, *values.values(), *generators], graphs), len(generators)
