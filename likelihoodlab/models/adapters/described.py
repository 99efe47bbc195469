"""The distribution of a PyMC variable as a model object, for predictions to use."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.censored import CensoredRV
from pytensor.graph.basic import Variable
from scipy import special

from likelihoodlab import tolerances as tol
from likelihoodlab.deferred import stats
from likelihoodlab.errors import ModelError
from likelihoodlab.likelihood.graphs import distribution_name
from likelihoodlab.likelihood.reading.observed_variables import is_mixture
from likelihoodlab.models.family import Family
from likelihoodlab.models.ranges import COUNT, NON_NEGATIVE, PROBABILITY, REAL, Range
from likelihoodlab.roots import invert

_BINARY = Range(0, 1, closed=True, whole=True)
# By PyMC's name: the support, and SciPy's form from the arguments that the variable holds.
_FORMS: dict[str, tuple[Range, Callable[..., tuple[Any, ...]]]] = {
    "normal": (REAL, lambda mu, sigma: (stats.norm, mu, sigma)),
    "t": (REAL, lambda nu, mu, sigma: (stats.t, nu, mu, sigma)),
    "laplace": (REAL, lambda mu, b: (stats.laplace, mu, b)),
    "logistic": (REAL, lambda mu, s: (stats.logistic, mu, s)),
    "cauchy": (REAL, lambda alpha, beta: (stats.cauchy, alpha, beta)),
    "gumbel": (REAL, lambda mu, beta: (stats.gumbel_r, mu, beta)),
    "skewnormal": (REAL, lambda mu, sigma, alpha: (stats.skewnorm, alpha, mu, sigma)),
    "GEV": (REAL, lambda mu, sigma, xi: (stats.genextreme, -xi, mu, sigma)),
    "GeneralizedPareto": (REAL, lambda mu, sigma, xi: (stats.genpareto, xi, mu, sigma)),
    "lognormal": (NON_NEGATIVE, lambda mu, sigma: (stats.lognorm, sigma, 0, np.exp(mu))),
    "exponential": (NON_NEGATIVE, lambda scale: (stats.expon, 0, scale)),
    "gamma": (NON_NEGATIVE, lambda alpha, scale: (stats.gamma, alpha, 0, scale)),
    "invgamma": (NON_NEGATIVE, lambda alpha, beta: (stats.invgamma, alpha, 0, beta)),
    "weibull": (NON_NEGATIVE, lambda alpha, beta: (stats.weibull_min, alpha, 0, beta)),
    "wald": (NON_NEGATIVE, lambda mu, lam, shift: (stats.invgauss, mu / lam, shift, lam)),
    "pareto": (NON_NEGATIVE, lambda alpha, m: (stats.pareto, alpha, 0, m)),
    "beta": (PROBABILITY, lambda alpha, beta: (stats.beta, alpha, beta)),
    "bernoulli": (_BINARY, lambda p: (stats.bernoulli, p)),
    "binomial": (COUNT, lambda n, p: (stats.binom, n, p)),
    "beta_binomial": (COUNT, lambda n, a, b: (stats.betabinom, n, a, b)),
    "poisson": (COUNT, lambda mu: (stats.poisson, mu)),
    "negative_binomial": (COUNT, lambda n, p: (stats.nbinom, n, p)),
    "geometric": (COUNT, lambda p: (stats.geom, p)),
    "diracdelta": (COUNT, lambda c: (stats.binom, c, 1.0)),
}


class _Found(Family):
    """A distribution that comes from a fit, with no parameter of its own to give."""

    def __post_init__(self) -> None:
        """There is nothing to check."""


class _OfScipy(_Found):
    allowed: Range
    form: tuple[Any, ...]

    @property
    def support(self) -> Range:  # type: ignore[override]
        return self.allowed

    def scipy(self) -> tuple[Any, ...]:
        return self.form

    def mapped(self, function: Callable[[Any], Any]) -> "_OfScipy":
        family, *arguments = self.form
        return _OfScipy(
            self.allowed, (family, *(function(a) if np.ndim(a) else a for a in arguments))
        )

    def mean(self) -> Any:
        # SciPy's general method works out four moments, and predictions need this one often.
        # It also calls the mean of a t infinite if the tails are too heavy, and we give its centre.
        places = {stats.norm: 0, stats.bernoulli: 0, stats.poisson: 0, stats.t: 1}
        if (place := places.get(self.form[0])) is None:
            return super().mean()
        return np.broadcast_arrays(*self.form[1:])[place]


class _Compound(_Found):
    """A weighted sum of distributions."""

    def _each(self, method: str, *first: Any) -> tuple[Any, Any]:
        """The shares and each distribution's values, both along a last axis."""
        raise NotImplementedError

    @np.errstate(all="ignore")
    def evaluate(self, method: str, *first: Any, **options: Any) -> Any:
        if method in ("ppf", "isf"):
            ends = np.clip([self.support.lower, self.support.upper], -tol.LARGE, tol.LARGE)
            if method == "ppf":
                return invert(self.cdf, first[0], *ends)
            return invert(lambda x: -self.sf(x), -np.asarray(first[0]), *ends)
        if method == "rvs":
            raise ModelError("A predicted distribution cannot be simulated. Use its quantiles.")
        shares, found = self._each(method, *first)
        if method == "var":
            found = found + (self._each("mean")[1] - np.expand_dims(self.mean(), -1)) ** 2
        if method.startswith("log"):
            return special.logsumexp(np.log(shares) + found, axis=-1)
        return np.sum(shares * found, axis=-1)


def _value(part: Family, method: str, *first: Any) -> Any:
    return part.mean() if method == "mean" else part.evaluate(method, *first)


class _Mixed(_Compound):
    """A mixture, with weights that broadcast against the values of its components."""

    parts: list[Family]
    shares: list[Any]

    @property
    def support(self) -> Range:  # type: ignore[override]
        ranges = [part.support for part in self.parts]
        lower, upper = min(one.lower for one in ranges), max(one.upper for one in ranges)
        return Range(lower, upper, closed=True, whole=all(one.whole for one in ranges))

    @property
    def weighted_parts(self) -> list[tuple[Any, Family]]:
        return list(zip(self.shares, self.parts, strict=True))

    def mapped(self, function: Callable[[Any], Any]) -> "_Mixed":
        return _Mixed([part.mapped(function) for part in self.parts], [*map(function, self.shares)])

    def _each(self, method: str, *first: Any) -> tuple[Any, Any]:
        found = [_value(part, method, *first) for part in self.parts]
        shares, values = (np.stack(np.broadcast_arrays(*some), -1) for some in (self.shares, found))
        return shares, values


class Integrated(_Compound):
    """The average of a distribution whose parameters run over nodes along their last axis."""

    inner: Family
    weights: Any

    @property
    def support(self) -> Range:  # type: ignore[override]
        return self.inner.support

    def mapped(self, function: Callable[[Any], Any]) -> "Integrated":
        def beside_nodes(values: Any) -> Any:
            return np.moveaxis(function(np.moveaxis(values, -1, 0)), 0, -1)

        return Integrated(self.inner.mapped(beside_nodes), self.weights)

    def _each(self, method: str, *first: Any) -> tuple[Any, Any]:
        return self.weights, _value(self.inner, method, *(np.expand_dims(x, -1) for x in first))


def _uncensored(rv: Variable) -> Variable:
    return rv.owner.inputs[0] if isinstance(rv.owner.op, CensoredRV) else rv


def _n_components(rv: Variable) -> int:
    weights, *parts = rv.owner.inputs[1:]
    if count := len(parts) if len(parts) > 1 else weights.type.shape[-1]:
        return count
    raise ModelError("`predict` needs the number of components. Give the weights a fixed `shape`.")


def arguments_of(rv: Variable) -> list[Variable]:
    """The graphs that `described` needs. Censoring is left out, as it only hides the value."""
    rv = _uncensored(rv)
    if is_mixture(rv):
        weights, *parts = rv.owner.inputs[1:]
        if len(parts) > 1:
            own = [argument for part in parts for argument in arguments_of(part)]
        else:
            # One variable holds all the components along its last axis.
            stacked = [one * pt.ones_like(weights, one.dtype) for one in arguments_of(parts[0])]
            own = [one[..., i] for i in range(_n_components(rv)) for one in stacked]
        return [weights[..., i] for i in range(_n_components(rv))] + own
    if distribution_name(rv) not in _FORMS:
        raise ModelError(
            f"`predict` has no formulas for the distribution {distribution_name(rv)!r}. Name a "
            'deterministic of the model in its place, as in `predict(fit, rows, mean="mu")`.'
        )
    return list(rv.owner.op.dist_params(rv.owner))


def described(rv: Variable, values: Iterator[Any]) -> Family:
    """The distribution, from the values of `arguments_of` in their order."""
    rv = _uncensored(rv)
    if is_mixture(rv):
        parts, count = rv.owner.inputs[2:], _n_components(rv)
        shares = [next(values) for _ in range(count)]
        return _Mixed([described(parts[i % len(parts)], values) for i in range(count)], shares)
    support, form = _FORMS[distribution_name(rv)]
    return _OfScipy(support, form(*(next(values) for _ in rv.owner.op.dist_params(rv.owner))))
