"""Families of positive values, such as lifetimes and sizes."""

from typing import Any, ClassVar

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import special

from likelihoodlab import tolerances as tol
from likelihoodlab.deferred import stats
from likelihoodlab.models.families.by_mean import ByMean
from likelihoodlab.models.families.location import Normal
from likelihoodlab.models.family import Family, Irregular, Values, parameter, unless_given
from likelihoodlab.models.ranges import NON_NEGATIVE, POSITIVE
from likelihoodlab.models.sample import Sample
from likelihoodlab.roots import invert
from likelihoodlab.sampling_distributions import gamma_isf, gamma_ppf
from likelihoodlab.solvers import Diagnosis

# For a gamma's shape: the least gap between log mean and mean log that is not mostly rounding, and
# the relative step of the secant method.
_LEAST_GAP, _SECANT_STEP = 1e-7, 1e-4
# For a Weibull's shape: the most steps, and the value beyond which rounding needs more care.
_MOST_STEPS, _SHARPEST = 20, 1e4


class Exponential(Family):
    """Waiting times between events that occur at the rate `lam`.

    Examples
    --------
    >>> import likelihoodlab as ll
    >>> ll.Exponential().sufficient_statistics([0.5, 1.5, 4.0])
    {'n': 3.0, 'sum': 6.0}
    """

    lam: Any = parameter(POSITIVE)
    support = NON_NEGATIVE
    has_one_maximum = True
    concave_predictor = "lam"

    def dist(self) -> Any:
        return pm.Exponential.dist(self.lam)

    def scipy(self) -> tuple[Any, ...]:
        return stats.expon, 0, 1 / self.lam

    def start(self, sample: Sample) -> Values:
        return {"lam": 1 / sample.mean}

    closed_form = from_moments = start

    def exact(self, sample: Sample, below: float, above: float) -> Values:
        ends = gamma_ppf(below, sample.size), gamma_isf(above, sample.size)
        return {"lam": [end / sample.total for end in ends]}

    def sufficient(self, sample: Sample) -> Values:
        return {"sum": sample.total}


class Gamma(Family):
    """The gamma distribution, with shape `alpha` and rate `beta`.

    `Gamma(mu=...)` has the mean `mu` in place of the rate, as a gamma regression usually does.

    Examples
    --------
    >>> import likelihoodlab as ll
    >>> float(ll.Gamma(alpha=3, beta=2).mean())
    1.5
    """

    alpha: Any = parameter(POSITIVE)
    beta: Any = parameter(POSITIVE)
    support = POSITIVE
    has_one_maximum = True
    concave_predictor = "beta"
    narrowing = "alpha", 1
    special_cases: ClassVar = {"Exponential": {"alpha": 1.0}}

    def __new__(cls, *positional: Any, **given: Any) -> Any:
        return GammaByMean.of("alpha", positional, given) if "mu" in given else super().__new__(cls)

    def dist(self) -> Any:
        return pm.Gamma.dist(self.alpha, self.beta)

    def scipy(self) -> tuple[Any, ...]:
        return stats.gamma, self.alpha, 0, 1 / self.beta

    def start(self, sample: Sample) -> Values:
        alpha = sample.mean**2 / np.fmax(sample.variance, sample.spread**2)
        return {
            "alpha": alpha,
            "beta": sample.of(unless_given(self.alpha, alpha)).mean / sample.mean,
        }

    def closed_form(self, sample: Sample) -> Values | None:
        if self.alpha is not None:
            return self.start(sample)
        if self.beta is not None:
            return None
        unit = sample.y[:, :1]
        gap = np.log(sample.mean / unit) - sample.of(np.log(sample.y / unit)).mean
        gap = np.where(gap > _LEAST_GAP, gap, np.nan)
        # The start, and Newton's method on 1 / alpha, follow Minka (2002).
        alpha = (3 - gap + np.sqrt((gap - 3) ** 2 + 24 * gap)) / (12 * gap)
        for _ in range(4):
            # The slope need only be close, and the trigamma function is slow.
            here, beside = (
                np.log(a) - special.digamma(a) for a in (alpha, alpha / (1 + _SECANT_STEP))
            )
            alpha = alpha / (1 + _SECANT_STEP * (gap - here) / (beside - here))
        if np.isnan(alpha).any():
            alpha = np.where(sample.lowest == sample.highest, np.inf, alpha)
        return {"alpha": alpha, "beta": alpha / sample.mean}

    def from_moments(self, sample: Sample) -> Values:
        return {"alpha": sample.mean**2 / sample.variance, "beta": sample.mean / sample.variance}

    def sufficient(self, sample: Sample) -> Values:
        return {"sum": sample.total, "sum_of_logs": sample.of(np.log(sample.y)).total}


class GammaByMean(ByMean):
    mu: Any = parameter(POSITIVE)
    alpha: Any = parameter(POSITIVE)
    support = POSITIVE
    has_one_maximum = True
    concave_predictor = "mu"
    narrowing = "alpha", 1

    @property
    def _standard(self) -> Family:
        return Gamma().at(alpha=self.alpha, beta=self.alpha / self.mu)

    def start(self, sample: Sample) -> Values:
        return {"mu": sample.mean, "alpha": Gamma().start(sample)["alpha"]}


class Weibull(Family):
    """The Weibull distribution, with shape `alpha` and scale `beta`.

    Examples
    --------
    >>> import likelihoodlab as ll
    >>> round(float(ll.Weibull(alpha=2, beta=100).quantile(0.1)), 2)
    32.46
    """

    alpha: Any = parameter(POSITIVE)
    beta: Any = parameter(POSITIVE)
    support = POSITIVE
    has_one_maximum = True
    concave_predictor = "beta"
    narrowing = "alpha", 1
    special_cases: ClassVar = {"Exponential": {"alpha": 1.0}}

    def dist(self) -> Any:
        return pm.Weibull.dist(self.alpha, self.beta)

    def scipy(self) -> tuple[Any, ...]:
        return stats.weibull_min, self.alpha, 0, self.beta

    def start(self, sample: Sample) -> Values:
        logs = sample.of(np.log(sample.y))
        width = np.where(logs.variance > 0, np.sqrt(6 * logs.variance) / np.pi, 0.1)
        return {"alpha": 1 / width, "beta": np.exp(logs.mean + np.euler_gamma * width)}

    def closed_form(self, sample: Sample) -> Values | None:
        """Newton's method on the profile equation of the shape (Cohen 1965, Technometrics 7)."""
        if self.given or len(sample.weights) > 1 or len(sample.y) > 1:
            # The general refits are quicker for a batch.
            return None
        logs = sample.of(np.log(sample.y / sample.highest))
        alpha = self.start(sample)["alpha"]
        for _ in range(_MOST_STEPS):
            tilted = logs.weighted(np.exp(alpha * np.minimum(logs.y, 0)))
            beta = sample.highest * (tilted.size / sample.size) ** (1 / alpha)
            slope = alpha * (tilted.of(logs.y**2).mean - tilted.mean**2) + 1 / alpha
            step = (1 / alpha + logs.mean - tilted.mean) / slope
            if abs(step) < tol.ROUNDING and alpha < _SHARPEST:
                return {"alpha": alpha, "beta": beta}
            alpha = alpha * np.exp(np.clip(step, -1, 1))
        return None

    def from_moments(self, sample: Sample) -> Values:
        def log_ratio(width: Any) -> Any:
            return special.gammaln(1 + 2 * width) - 2 * special.gammaln(1 + width)

        width = invert(log_ratio, np.log1p(sample.variance / sample.mean**2), 0, 1e3)
        return {"alpha": 1 / width, "beta": sample.mean / special.gamma(1 + width)}


class LogNormal(Family):
    """Values whose natural logarithm is normal, with mean `mu` and standard deviation `sigma`.

    Examples
    --------
    >>> import likelihoodlab as ll
    >>> float(ll.LogNormal(mu=0, sigma=2).quantile(0.5))
    1.0
    """

    mu: Any = parameter()
    sigma: Any = parameter(POSITIVE)
    support = POSITIVE
    has_one_maximum = True
    concave_predictor = "mu"
    narrowing = "sigma", -1

    @property
    def _of_logs(self) -> Normal:
        return Normal().at(mu=self.mu, sigma=self.sigma)

    def dist(self) -> Any:
        return pm.LogNormal.dist(self.mu, self.sigma)

    def scipy(self) -> tuple[Any, ...]:
        return stats.lognorm, self.sigma, 0, np.exp(self.mu)

    def graph_logsf(self, value: Any) -> Any:
        return pt.switch(value > 0, self._of_logs.graph_logsf(pt.log(value)), 0.0)

    def start(self, sample: Sample) -> Values:
        return self._of_logs.start(sample.of(np.log(sample.y)))

    def closed_form(self, sample: Sample) -> Values:
        return self._of_logs.closed_form(sample.of(np.log(sample.y)))

    def exact(self, sample: Sample, below: float, above: float) -> Values:
        return self._of_logs.exact(sample.of(np.log(sample.y)), below, above)

    def from_moments(self, sample: Sample) -> Values:
        variance = np.log1p(sample.variance / sample.mean**2)
        return {"mu": np.log(sample.mean) - variance / 2, "sigma": np.sqrt(variance)}

    def sufficient(self, sample: Sample) -> Values:
        of_logs = self._of_logs.sufficient(sample.of(np.log(sample.y)))
        return {f"{name}_of_logs": value for name, value in of_logs.items()}


class Pareto(Family):
    """A power law with exponent `alpha` above the minimum `m`.

    A free `m` is estimated by the smallest value, and the status is then "boundary".

    Examples
    --------
    >>> import likelihoodlab as ll
    >>> float(ll.Pareto(alpha=2, m=1).sf(2))
    0.25
    """

    alpha: Any = parameter(POSITIVE)
    m: Any = parameter(POSITIVE)
    tail_parameter = "alpha"
    support = POSITIVE
    has_one_maximum = True

    def dist(self) -> Any:
        return pm.Pareto.dist(self.alpha, self.m)

    def scipy(self) -> tuple[Any, ...]:
        return stats.pareto, self.alpha, 0, self.m

    def limits(self) -> tuple[Any, Any]:
        return unless_given(self.m, 0.0), np.inf

    @property
    def tail_index(self) -> Any:
        return self.alpha

    def graph_logsf(self, value: Any) -> Any:
        return pt.switch(value > self.m, -self.alpha * pt.log(value / self.m), 0.0)

    def graph_logcdf(self, value: Any) -> Any:
        return pt.switch(value > self.m, pt.log1mexp(self.graph_logsf(value)), -np.inf)

    def start(self, sample: Sample) -> Values:
        m = 0.9 * sample.lowest
        return {"alpha": 1 / sample.of(np.log(sample.y / m)).mean, "m": m}

    def closed_form(self, sample: Sample) -> Values:
        alpha = 1 / sample.of(np.log(sample.y / unless_given(self.m, sample.lowest))).mean
        return {
            "alpha": alpha,
            "m": Irregular(
                sample.lowest, Diagnosis.CONSTRAINT, sample.lowest * (1 - 2 * tol.LAST_DIGITS)
            ),
        }

    def from_moments(self, sample: Sample) -> Values:
        alpha = 1 + np.sqrt(1 + sample.mean**2 / sample.variance)
        return {"alpha": alpha, "m": sample.mean * (1 - 1 / alpha)}

    def sufficient(self, sample: Sample) -> Values:
        return {"minimum": sample.lowest, "sum_of_logs": sample.of(np.log(sample.y)).total}
