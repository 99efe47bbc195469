"""Families for maxima and for excesses over a threshold."""

from typing import Any, ClassVar

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import special

from likelihoodlab import tolerances as tol
from likelihoodlab.deferred import stats
from likelihoodlab.models.family import Family, Shape, Values, parameter, unless_given
from likelihoodlab.models.ranges import POSITIVE
from likelihoodlab.models.sample import Sample
from likelihoodlab.roots import invert

# Formulas in xi cancel near zero. Below the first, log(1 + u) / u is a series. Below the second,
# a third moment is interpolated.
_SERIES_LIMIT, _NEAR_ZERO = 3e-3, 1e-3


class Gumbel(Family):
    """The Gumbel distribution of maxima, with location `mu` and scale `beta`.

    Examples
    --------
    >>> import likelihoodlab as ll
    >>> round(float(ll.Gumbel(mu=0, beta=1).return_level(100)), 2)
    4.6
    """

    mu: Any = parameter()
    beta: Any = parameter(POSITIVE)
    has_one_maximum = True
    concave_predictor = "mu"
    narrowing = "beta", -1

    def dist(self) -> Any:
        return pm.Gumbel.dist(self.mu, self.beta)

    def scipy(self) -> tuple[Any, ...]:
        return stats.gumbel_r, self.mu, self.beta

    def graph_logsf(self, value: Any) -> Any:
        return _gumbel_logsf((value - self.mu) / self.beta)

    def start(self, sample: Sample) -> Values:
        # The lower tail is so thin that the scale has to cover the lowest value.
        beta = np.fmax(0.86 * sample.spread, (sample.median - sample.lowest) / 4)
        return {"mu": sample.median - 0.37 * beta, "beta": beta}

    def from_moments(self, sample: Sample) -> Values:
        beta = np.sqrt(6 * sample.variance) / np.pi
        return {"mu": sample.mean - np.euler_gamma * beta, "beta": beta}


class _Shaped(Family):
    """A location and scale with a shape `xi` that makes the upper tail heavy when positive."""

    mu: Any = parameter()
    sigma: Any = parameter(POSITIVE)
    xi: Any = parameter()
    narrowing = "sigma", -1
    tail_parameter = "xi"

    @property
    def tail_index(self) -> Any:
        return 1 / np.fmax(self.xi, tol.TINY)

    @property
    def has_finite_information(self) -> Any:
        # Smith (1985, Biometrika 72, 67).
        return self.xi > -0.5

    def dist(self) -> Any:
        blank = self.at(mu=None, sigma=None, xi=None)

        def of(mu: Any, sigma: Any, xi: Any) -> Any:
            return blank.at(mu=mu, sigma=sigma, xi=xi)

        return pm.CustomDist.dist(
            self.mu,
            self.sigma,
            self.xi,
            logp=lambda value, *values: of(*values).graph_logp(value),
            logcdf=lambda value, *values: of(*values).graph_logcdf(value),
            random=lambda *values, rng, size: of(*values).evaluate(
                "rvs", size=size, random_state=rng
            ),
            class_name=self.name,
        )

    def _reduced(self, value: Any) -> tuple[Any, Any]:
        """log(1 + xi z) / xi, smooth through xi = 0, and whether it exists."""
        z = (value - self.mu) / self.sigma
        u = self.xi * z
        series = 1 / 6
        for k in range(5, 0, -1):
            series = 1 / k - u * series
        return z * pt.switch(u * u < _SERIES_LIMIT**2, series, pt.log1p(u) / u), u > -1

    def _scaled_to(self, sample: Sample, xi: Any, mean: Any, variance: Any) -> Values:
        sigma = np.sqrt(sample.variance / variance)
        return {"mu": sample.mean - sigma * mean, "sigma": sigma, "xi": xi}


class GEV(_Shaped):
    """The generalised extreme value distribution of block maxima.

    The upper tail is heavy for `xi > 0` and bounded for `xi < 0`. SciPy's `c` is `-xi`. Wald
    errors need `xi > -0.5`.

    Examples
    --------
    >>> import likelihoodlab as ll
    >>> round(float(ll.GEV(mu=0, sigma=1, xi=0.1).return_level(100)), 2)
    5.84
    """

    shape = Shape("xi", -0.4, 0.6, ("mu", "sigma", "xi"))
    special_cases: ClassVar = {"Gumbel": {"xi": 0.0}}

    def scipy(self) -> tuple[Any, ...]:
        return stats.genextreme, -self.xi, self.mu, self.sigma

    def graph_logp(self, value: Any) -> Any:
        h, exists = self._reduced(value)
        return pt.switch(exists, -pt.log(self.sigma) - (1 + self.xi) * h - pt.exp(-h), -np.inf)

    def graph_logcdf(self, value: Any) -> Any:
        h, exists = self._reduced(value)
        return pt.switch(exists, -pt.exp(-h), pt.switch(self.xi > 0, -np.inf, 0.0))

    def graph_logsf(self, value: Any) -> Any:
        h, exists = self._reduced(value)
        return pt.switch(exists, _gumbel_logsf(h), pt.switch(self.xi > 0, 0.0, -np.inf))

    def start(self, sample: Sample) -> Values:
        gumbel = Gumbel().start(sample)
        return {"mu": gumbel["mu"], "sigma": gumbel["beta"], "xi": 0.0}

    def check_starts(self, sample: Sample) -> list[Values]:
        """A short and a long upper tail, each with a scale at which all the data are possible."""
        start = self.start(sample)
        extremes = {-0.1: sample.highest, 0.3: sample.lowest}
        return [
            start | {"xi": xi, "sigma": np.fmax(start["sigma"], 1.5 * xi * (start["mu"] - extreme))}
            for xi, extreme in extremes.items()
        ]

    def search_starts(self, sample: Sample) -> list[Values]:
        """A small sample can have a second maximum, with a heavy tail and an end just below it."""
        mu = sample.quantile(np.exp(-1))
        gap = np.fmax(mu - sample.lowest, sample.spread / sample.size)
        return [{"mu": mu, "sigma": 1.5 * xi * gap, "xi": xi} for xi in (0.5, 1.2)]

    def from_moments(self, sample: Sample) -> Values:
        def moments(xi: Any) -> tuple[Any, Any, Any]:
            one, two, three = (special.gamma(1 - order * xi) for order in (1, 2, 3))
            third = (three - 3 * one * two + 2 * one**3) / xi**3
            return (one - 1) / xi, (two - one**2) / xi**2, third

        def skewness(xi: Any) -> Any:
            # The formula cancels near zero, so it is bridged by a straight line there.
            away = np.where(np.abs(xi) < _NEAR_ZERO, _NEAR_ZERO, xi)
            left, right, own = (
                m[2] / m[1] ** 1.5 for m in map(moments, (-_NEAR_ZERO, _NEAR_ZERO, away))
            )
            return np.where(
                np.abs(xi) < _NEAR_ZERO, left + (right - left) * (xi / _NEAR_ZERO + 1) / 2, own
            )

        xi = invert(skewness, sample.standard_moment(3), -20, 1 / 3 - tol.SAME_VALUE)
        return self._scaled_to(
            sample, xi, *moments(np.where(np.abs(xi) < _NEAR_ZERO / 100, _NEAR_ZERO / 100, xi))[:2]
        )


class GeneralizedPareto(_Shaped):
    """Values above the threshold `mu`, with scale `sigma` and shape `xi`.

    Give `mu`. If it is left out it is estimated by the smallest value, with status "boundary".

    Examples
    --------
    >>> import likelihoodlab as ll
    >>> float(ll.GeneralizedPareto(mu=30, sigma=2, xi=0.5).sf(34))
    0.25
    """

    special_cases: ClassVar = {"Exponential": {"xi": 0.0}, "Pareto": {}, "Uniform": {}}

    def scipy(self) -> tuple[Any, ...]:
        return stats.genpareto, self.xi, self.mu, self.sigma

    def limits(self) -> tuple[Any, Any]:
        return unless_given(self.mu, -np.inf), np.inf

    def graph_logp(self, value: Any) -> Any:
        h, exists = self._reduced(value)
        inside = exists & (value >= self.mu)
        return pt.switch(inside, -pt.log(self.sigma) - (1 + self.xi) * h, -np.inf)

    def graph_logsf(self, value: Any) -> Any:
        h, exists = self._reduced(value)
        return pt.switch(value > self.mu, pt.switch(exists, -h, -np.inf), 0.0)

    def graph_logcdf(self, value: Any) -> Any:
        return pt.switch(value > self.mu, pt.log1mexp(self.graph_logsf(value)), -np.inf)

    def start(self, sample: Sample) -> Values:
        mu = unless_given(self.mu, sample.lowest - sample.spread / sample.size)
        return {"mu": mu, "sigma": sample.of(sample.y - mu).mean, "xi": 0.0}

    def from_moments(self, sample: Sample) -> Values:
        def skewness(xi: Any) -> Any:
            return 2 * (1 + xi) * np.sqrt(1 - 2 * xi) / (1 - 3 * xi)

        xi = invert(skewness, sample.standard_moment(3), -1e3, 1 / 3 - tol.SAME_VALUE)
        return self._scaled_to(sample, xi, 1 / (1 - xi), 1 / ((1 - xi) ** 2 * (1 - 2 * xi)))


def _gumbel_logsf(z: Any) -> Any:
    return pt.switch(z > 40, -z, pt.log1mexp(-pt.exp(-z)))
