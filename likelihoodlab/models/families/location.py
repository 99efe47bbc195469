"""Families on the whole line that have a location and a scale."""

from typing import Any, ClassVar

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from likelihoodlab import tolerances as tol
from likelihoodlab.deferred import stats
from likelihoodlab.models.family import Family, Irregular, Shape, Values, parameter, unless_given
from likelihoodlab.models.ranges import POSITIVE
from likelihoodlab.models.sample import Sample
from likelihoodlab.sampling_distributions import chi2_isf, chi2_ppf, t_isf
from likelihoodlab.solvers import Diagnosis


class Normal(Family):
    """The normal distribution, with mean `mu` and standard deviation `sigma`.

    The estimate of `sigma` has divisor n. With a known `sigma` for each row, `mu` is the weighted
    mean.

    Examples
    --------
    >>> import likelihoodlab as ll
    >>> float(ll.fit(ll.Normal(sigma=[1.0, 2.0]), [10.0, 15.0]).estimate["mu"])
    11.0
    """

    mu: Any = parameter()
    sigma: Any = parameter(POSITIVE)
    has_one_maximum = True
    concave_predictor = mean_parameter = "mu"
    narrowing = "sigma", -1

    def dist(self) -> Any:
        return pm.Normal.dist(self.mu, self.sigma)

    def scipy(self) -> tuple[Any, ...]:
        return stats.norm, self.mu, self.sigma

    def graph_logsf(self, value: Any) -> Any:
        return self.at(mu=-self.mu).graph_logcdf(-value)

    def start(self, sample: Sample) -> Values:
        return {"mu": sample.mean, "sigma": np.fmax(np.sqrt(sample.variance), sample.spread)}

    def closed_form(self, sample: Sample) -> Values:
        if self.sigma is not None:
            return {"mu": sample.weighted(self.sigma**-2.0).mean}
        squares = sample.variance if self.mu is None else sample.of((sample.y - self.mu) ** 2).mean
        return {"mu": sample.mean, "sigma": np.sqrt(squares)}

    @property
    def place(self) -> Any:
        return self.mu + tol.AS_TYPED * self.sigma

    def from_moments(self, sample: Sample) -> Values:
        return self.closed_form(sample)

    def exact(self, sample: Sample, below: float, above: float) -> Values:
        estimate, n = self.closed_form(sample), sample.size
        if self.sigma is not None:
            freedom, error = np.array(np.inf), sample.weighted(self.sigma**-2.0).size ** -0.5
        else:
            freedom = n - (self.mu is None)
            error = estimate["sigma"] / np.sqrt(freedom)
        pivots = -t_isf(below, freedom), t_isf(above, freedom)
        limits = {"mu": [estimate["mu"] + error * t for t in pivots]}
        if self.sigma is None:
            squares = chi2_isf(below, freedom), chi2_ppf(above, freedom)
            limits["sigma"] = [estimate["sigma"] * np.sqrt(n / square) for square in squares]
        return limits

    def sufficient(self, sample: Sample) -> Values:
        return {"mean": sample.mean, "squared_deviations": sample.variance * sample.size}


class Laplace(Family):
    """The Laplace distribution. `mu` is estimated by the median, `b` by the mean distance from it.

    With an even number of rows every value between the middle two is a maximum, and the status is
    "non_unique". Errors come from the expected information.

    Examples
    --------
    >>> import likelihoodlab as ll
    >>> float(ll.fit(ll.Laplace(), [1.0, 2.0, 7.0]).estimate["mu"])
    2.0
    """

    mu: Any = parameter()
    b: Any = parameter(POSITIVE)
    has_one_maximum = True
    corner = "mu"
    narrowing = "b", -1

    def dist(self) -> Any:
        return pm.Laplace.dist(self.mu, self.b)

    def scipy(self) -> tuple[Any, ...]:
        return stats.laplace, self.mu, self.b

    def graph_logcdf(self, value: Any) -> Any:
        z = (value - self.mu) / self.b
        return pt.switch(z < 0, z - np.log(2), pt.log1p(-pt.exp(-z) / 2))

    def graph_logsf(self, value: Any) -> Any:
        return self.at(mu=-self.mu).graph_logcdf(-value)

    def start(self, sample: Sample) -> Values:
        return {"mu": sample.median, "b": sample.spread}

    def closed_form(self, sample: Sample) -> Values:
        weighted = sample.weighted(1 / unless_given(self.b, 1.0))
        low = weighted.quantile(0.5 - 10 * tol.LAST_DIGITS)
        high = weighted.quantile(0.5 + 10 * tol.LAST_DIGITS)
        middle = (low + high) / 2
        diagnosis = np.where(low < high, Diagnosis.BETWEEN_KINKS, Diagnosis.KINK)
        distance = sample.of(np.abs(sample.y - unless_given(self.mu, middle))).mean
        return {"mu": Irregular(middle, diagnosis, ends=(low, high)), "b": distance}

    def from_moments(self, sample: Sample) -> Values:
        return {"mu": sample.mean, "b": np.sqrt(sample.variance / 2)}


class Logistic(Family):
    """The logistic distribution, with location `mu` and scale `s`.

    Examples
    --------
    >>> import likelihoodlab as ll
    >>> float(ll.Logistic(mu=3, s=2).cdf(3))
    0.5
    """

    mu: Any = parameter()
    s: Any = parameter(POSITIVE)
    has_one_maximum = True
    concave_predictor = mean_parameter = "mu"
    narrowing = "s", -1

    def dist(self) -> Any:
        return pm.Logistic.dist(self.mu, self.s)

    def scipy(self) -> tuple[Any, ...]:
        return stats.logistic, self.mu, self.s

    def graph_logsf(self, value: Any) -> Any:
        return self.at(mu=-self.mu).graph_logcdf(-value)

    def start(self, sample: Sample) -> Values:
        return {"mu": sample.median, "s": 0.6 * sample.spread}

    def from_moments(self, sample: Sample) -> Values:
        return {"mu": sample.mean, "s": np.sqrt(3 * sample.variance) / np.pi}


class Cauchy(Family):
    """The Cauchy distribution, with location `alpha` and scale `beta`. It has no moments.

    Examples
    --------
    >>> import likelihoodlab as ll
    >>> float(ll.Cauchy(alpha=0, beta=1).cdf(1))
    0.75
    """

    alpha: Any = parameter()
    beta: Any = parameter(POSITIVE)
    narrowing = "beta", -1

    def dist(self) -> Any:
        return pm.Cauchy.dist(self.alpha, self.beta)

    def scipy(self) -> tuple[Any, ...]:
        return stats.cauchy, self.alpha, self.beta

    @property
    def tail_index(self) -> Any:
        return 1.0

    def graph_logcdf(self, value: Any) -> Any:
        return pt.log(pt.arctan2(self.beta, self.alpha - value) / np.pi)

    def graph_logsf(self, value: Any) -> Any:
        return self.at(alpha=-self.alpha).graph_logcdf(-value)

    def start(self, sample: Sample) -> Values:
        return {"alpha": sample.median, "beta": 0.67 * sample.spread}

    def starts(self, sample: Sample) -> list[Values]:
        return _spread_out(
            self.start(sample), "alpha", sample, scale_is_given=self.beta is not None
        )


class StudentT(Family):
    """Student's t, with `nu` degrees of freedom, location `mu` and scale `sigma`.

    If the tails of the data are no heavier than normal, `nu` runs to infinity and the status is
    "no_maximum". Its `mean()` is the centre `mu`, also where `nu` is 1 or less and the tails are
    too heavy for a mean to exist.

    Examples
    --------
    >>> import likelihoodlab as ll
    >>> float(ll.StudentT(nu=4, mu=0, sigma=1).variance())
    2.0
    """

    nu: Any = parameter(POSITIVE)
    mu: Any = parameter()
    sigma: Any = parameter(POSITIVE)
    narrowing = "sigma", -1
    shape = Shape("nu", 1.5, np.inf, ("nu", "mu", "sigma"))
    mean_parameter = "mu"
    special_cases: ClassVar = {"Normal": {"nu": np.inf}, "Cauchy": {"nu": 1.0}}

    def dist(self) -> Any:
        return pm.StudentT.dist(self.nu, mu=self.mu, sigma=self.sigma)

    def scipy(self) -> tuple[Any, ...]:
        return stats.t, self.nu, self.mu, self.sigma

    @property
    def tail_index(self) -> Any:
        return self.nu

    @property
    def collapsing_with_tails(self) -> dict[str, int]:
        return {} if self.given else {"sigma": -1}

    def graph_logsf(self, value: Any) -> Any:
        return self.at(mu=-self.mu).graph_logcdf(-value)

    def start(self, sample: Sample) -> Values:
        return {"nu": 5.0, "mu": sample.median, "sigma": 0.9 * sample.spread}

    def starts(self, sample: Sample) -> list[Values]:
        return _spread_out(self.start(sample), "mu", sample, scale_is_given=self.sigma is not None)

    def check_starts(self, sample: Sample) -> list[Values]:
        """Light tails, and very heavy ones around the shortest stretch with a fifth of the data."""
        ends = np.hstack([sample.quantile(share) for share in (np.arange(50) + 0.5) / 50])[0]
        widths = ends[10:] - ends[:-10]
        peak = {"mu": ends[np.argmin(widths)] + widths.min() / 2, "sigma": widths.min() / 2}
        return [self.start(sample) | {"nu": 20.0}, peak | {"nu": 0.5}]

    def from_moments(self, sample: Sample) -> Values:
        excess = sample.standard_moment(4) - 3
        # No t has tails lighter than the normal's, whatever the formula for `nu` would give.
        nu = np.where(excess > 0, 4 + 6 / excess, np.inf)
        return {"nu": nu, "mu": sample.mean, "sigma": np.sqrt(sample.variance * (1 - 2 / nu))}


def _spread_out(start: Values, location: str, sample: Sample, scale_is_given: bool) -> list[Values]:
    """With heavy tails and a fixed scale, each clump of data can hold a maximum."""
    shares = np.linspace(0.05, 0.95, 10 if scale_is_given else 0)
    return [start, *({**start, location: sample.quantile(share)} for share in shares)]
