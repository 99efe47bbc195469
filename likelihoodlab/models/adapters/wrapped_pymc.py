"""Any univariate PyMC distribution as a model object."""

from functools import cache
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.traversal import graph_inputs
from pytensor.tensor.random.type import RandomType

from likelihoodlab import tolerances as tol
from likelihoodlab.errors import ModelError
from likelihoodlab.likelihood.graphs import Interpreter, snapshot
from likelihoodlab.models.adapters.wrapped import Wrapped
from likelihoodlab.roots import invert

_GRAPHS = {"logpdf": "graph_logp", "logcdf": "graph_logcdf", "logsf": "graph_logsf"}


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
        if method not in (*_GRAPHS, "rvs"):
            raise ModelError(
                f"PyMC gives no moments for {self.name}. Use quantiles in their place."
            )
        x = np.zeros(options["size"]) if method == "rvs" else np.asarray(first[0], float)
        x = np.floor(x) if self.whole and method != "logpdf" else x
        arrays = np.broadcast_arrays(x, *self.given.values())
        function, n_generators = _interpreter(self.distribution, self.allowed, method)
        generators = options["random_state"].spawn(n_generators) if n_generators else []
        [flat] = function(*(array.ravel() for array in arrays), *generators)
        return flat.reshape(arrays[0].shape)[()]


@cache
def _interpreter(distribution: Any, allowed: Any, method: str) -> tuple[Interpreter, int]:
    x = pt.dvector()
    values = {name: pt.dvector() for name, _ in allowed}
    model = FromPymc(distribution, allowed, False, values)
    try:
        graph = model.dist() if method == "rvs" else getattr(model, _GRAPHS[method])(x)
    except NotImplementedError:
        raise ModelError(f"PyMC has no CDF for {model.name}, and this needs one.") from None
    graphs = snapshot([graph], {})
    generators = [v for v in graph_inputs(graphs) if isinstance(v.type, RandomType)]
    return Interpreter([x, *values.values(), *generators], graphs), len(generators)
