"""The distribution of a PyMC variable as a model object, for predictions to use."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from pymc.distributions.censored import CensoredRV
from pytensor.graph.basic import Variable
from scipy import special

from likelihoodlab import tolerances as tol
from likelihoodlab.deferred import stats
from likelihoodlab.errors import ModelError
from likelihoodlab.likelihood.graphs import distribution_name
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

    def mean(self) -> Any:
        # SciPy's general method works out four moments, and predictions need this one often.
        is_first = self.form[0] in (stats.norm, stats.bernoulli, stats.poisson)
        return np.broadcast_arrays(*self.form[1:])[0] if is_first else super().mean()


class Averaged(_Found):
    """A mixture of distributions, with weights that broadcast against their values."""

    parts: list[Family]
    shares: list[Any]

    @property
    def support(self) -> Range:  # type: ignore[override]
        return self.parts[-1].support

    @np.errstate(all="ignore")
    def evaluate(self, method: str, *first: Any, **options: Any) -> Any:
        if method in ("ppf", "isf"):
            level = first[0] if method == "ppf" else 1 - np.asarray(first[0])
            lower, upper = np.clip([self.support.lower, self.support.upper], -tol.LARGE, tol.LARGE)
            return invert(self.cdf, level, lower, upper)
        if method == "rvs":
            raise ModelError("A predicted distribution cannot be simulated. Use its quantiles.")
        if method == "var":
            centre = self.mean()
            found = [part.variance() + (part.mean() - centre) ** 2 for part in self.parts]
        else:
            found = [
                p.mean() if method == "mean" else p.evaluate(method, *first) for p in self.parts
            ]
        if method.startswith("log"):
            terms = [np.log(w) + value for w, value in zip(self.shares, found, strict=True)]
            return special.logsumexp(np.broadcast_arrays(*terms), axis=0)
        return sum(w * value for w, value in zip(self.shares, found, strict=True))


def _uncensored(rv: Variable) -> Variable:
    return rv.owner.inputs[0] if isinstance(rv.owner.op, CensoredRV) else rv


def _components(rv: Variable) -> list[Variable]:
    is_mixture = type(rv.owner.op).__module__.endswith("mixture")
    return rv.owner.inputs[2:] if is_mixture and len(rv.owner.inputs) > 3 else []


def arguments_of(rv: Variable) -> list[Variable]:
    """The graphs that `described` needs. Censoring is left out, as it only hides the value."""
    rv = _uncensored(rv)
    if parts := _components(rv):
        weights = [rv.owner.inputs[1][..., i] for i in range(len(parts))]
        return weights + [argument for part in parts for argument in arguments_of(part)]
    if distribution_name(rv) not in _FORMS:
        raise ModelError(
            f"`predict` has no formulas for the distribution {distribution_name(rv)!r}. Name a "
            'deterministic of the model in its place, as in `predict(fit, rows, mean="mu")`.'
        )
    return list(rv.owner.op.dist_params(rv.owner))


def described(rv: Variable, values: Iterator[Any]) -> Family:
    """The distribution, from the values of `arguments_of` in their order."""
    rv = _uncensored(rv)
    if parts := _components(rv):
        shares = [next(values) for _ in parts]
        return Averaged([described(part, values) for part in parts], shares)
    support, form = _FORMS[distribution_name(rv)]
    return _OfScipy(support, form(*(next(values) for _ in rv.owner.op.dist_params(rv.owner))))
