"""Any univariate PyMC distribution as a model object."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache, partial
from typing import Any, Self

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.traversal import graph_inputs
from pytensor.tensor.random.type import RandomType

from likelihoodlab import tolerances as tol
from likelihoodlab.arguments import check_names
from likelihoodlab.errors import ModelError
from likelihoodlab.likelihood.graphs import Interpreter, snapshot
from likelihoodlab.models.family import Family, Values
from likelihoodlab.models.ranges import Range
from likelihoodlab.models.sample import Sample
from likelihoodlab.roots import invert

_GRAPHS = {"logpdf": "graph_logp", "logcdf": "graph_logcdf", "logsf": "graph_logsf"}


def family(distribution: Any, **ranges: tuple[float, float]) -> Callable[..., Family]:
    """Wrap a univariate PyMC distribution, given the (lower, upper) range of each parameter.

    The result is used like `ll.Normal`. It has no start values of its own, so each fit searches
    as it does for a `pm.Model`. The parameters are taken to be continuous.

    Parameters
    ----------
    distribution : PyMC distribution class
    **ranges : (lower, upper)
        One for each parameter of the distribution.

    Returns
    -------
    type
        A family, whose instances are model objects.

    Examples
    --------
    >>> import likelihoodlab as ll, numpy as np, pymc as pm
    >>> Wald = ll.family(pm.Wald, mu=(0, np.inf), lam=(0, np.inf))
    >>> Wald(lam=2.0)
    Wald(lam=2)
    """
    if not hasattr(distribution, "dist") or not ranges:
        raise ModelError(
            "`family` takes a PyMC distribution and the range of each parameter, as in "
            "`ll.family(pm.HalfNormal, sigma=(0, np.inf))`."
        )
    for name, ends in ranges.items():
        if np.shape(ends) != (2,) or not ends[0] < ends[1]:
            raise ModelError(f"`{name}` must be a range (lower, upper), not {ends!r}.")
    try:
        example = distribution.dist(**{name: pt.dscalar() for name in ranges})
    except (TypeError, ValueError) as error:
        raise ModelError(
            f"{list(ranges)} are not this distribution's parameters: {error}"
        ) from None
    if example.ndim:
        raise ModelError("`family` takes univariate distributions. Write others as a `pm.Model`.")
    allowed = tuple((name, Range(float(low), float(high))) for name, (low, high) in ranges.items())
    return partial(_instance, distribution, allowed, not example.dtype.startswith("float"))


def _instance(
    distribution: Any, allowed: tuple[tuple[str, Range], ...], whole: bool, /, **given: Any
) -> Family:
    ranges = dict(allowed)
    check_names("parameters", given, ranges)
    values = {name: ranges[name].check(name, value) for name, value in given.items()}
    return Wrapped(distribution, allowed, whole, values)


class Wrapped(Family):
    distribution: Any
    allowed: tuple[tuple[str, Range], ...]
    whole: bool
    values: Mapping[str, Any]
    special_cases = None

    def __post_init__(self) -> None:
        """`family` has checked the values."""

    @property
    def name(self) -> str:
        return self.distribution.__name__

    @property
    def kind(self) -> Any:
        return self.distribution, self.allowed

    @property
    def support(self) -> Range:  # type: ignore[override]
        return Range(whole=self.whole)

    @property
    def ranges(self) -> dict[str, Range]:
        return dict(self.allowed)

    @property
    def stated(self) -> Values:
        return {
            name: self.values[name] for name in self.ranges if self.values.get(name) is not None
        }

    @property
    def tail_index(self) -> Any:
        return None

    @property
    def has_finite_information(self) -> Any:
        return None

    def at(self, **values: Any) -> Self:
        return replace(self, values={**self.values, **values})

    def dist(self, **options: Any) -> Any:
        return self.distribution.dist(**self.given, **options)

    def starts(self, sample: Sample) -> list[Values]:
        return []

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
    model = Wrapped(distribution, allowed, False, values)
    try:
        graph = model.dist() if method == "rvs" else getattr(model, _GRAPHS[method])(x)
    except NotImplementedError:
        raise ModelError(f"PyMC has no CDF for {model.name}, and this needs one.") from None
    graphs = snapshot([graph], {})
    generators = [v for v in graph_inputs(graphs) if isinstance(v.type, RandomType)]
    return Interpreter([x, *values.values(), *generators], graphs), len(generators)
