"""Families of counts."""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from scipy import special

from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import Array
from likelihoodlab.deferred import stats
from likelihoodlab.errors import DataError, ModelError
from likelihoodlab.likelihood.reading.overdispersed_counts import AS_POISSON
from likelihoodlab.models.data.responses import codes_like, column_of, is_text
from likelihoodlab.models.family import Family, Irregular, Values, parameter, unless_given
from likelihoodlab.models.ranges import COUNT, NON_NEGATIVE, POSITIVE, PROBABILITY, Range
from likelihoodlab.models.sample import Sample
from likelihoodlab.sampling_distributions import beta_isf, beta_ppf, gamma_isf, gamma_ppf
from likelihoodlab.solvers import Diagnosis

# The multiple of the mean count at which a number of trials stands for infinity.
_NEARLY_INFINITE = 1e6
# Up to this many trials, a tail of the beta-binomial is summed over every possible count.
_MOST_SUMMED = 1000
# The range within which the correlation of two trials is started.
_FIRST_CORRELATIONS = (0.01, 0.9)


class Poisson(Family):
    """Counts of independent events with mean `mu`.

    Examples
    --------
    >>> import likelihoodlab as ll
    >>> fit = ll.fit(ll.Poisson(), [0, 1, 2], counts=[5, 3, 2])
    >>> round(float(fit.estimate["mu"]), 6)
    0.7
    """

    mu: Any = parameter(NON_NEGATIVE)
    support = COUNT
    has_one_maximum = True
    concave_predictor = mean_parameter = "mu"

    def dist(self) -> Any:
        return pm.Poisson.dist(self.mu)

    def scipy(self) -> tuple[Any, ...]:
        return stats.poisson, self.mu

    def start(self, sample: Sample) -> Values:
        return {"mu": (sample.total + 0.5) / sample.size}

    def closed_form(self, sample: Sample) -> Values:
        return {"mu": sample.mean}

    from_moments = closed_form

    def exact(self, sample: Sample, below: float, above: float) -> Values:
        lower = np.where(sample.total > 0, gamma_ppf(below, sample.total), 0.0)
        return {"mu": [lower / sample.size, gamma_isf(above, sample.total + 1) / sample.size]}

    def sufficient(self, sample: Sample) -> Values:
        return {"sum": sample.total}


class NegativeBinomial(Family):
    """Counts with mean `mu` and variance `mu + mu**2 / alpha`.

    If the data vary no more than Poisson counts, `alpha` runs to infinity and the status is
    "no_maximum".

    Examples
    --------
    >>> import likelihoodlab as ll
    >>> float(ll.NegativeBinomial(mu=2, alpha=2).variance())
    4.0
    """

    mu: Any = parameter(NON_NEGATIVE)
    alpha: Any = parameter(POSITIVE)
    concave_given_others = mean_parameter = "mu"
    support = COUNT
    has_one_maximum = True
    special_cases: ClassVar = {"Poisson": {"alpha": np.inf}}

    def dist(self) -> Any:
        return pm.NegativeBinomial.dist(mu=self.mu, alpha=self.alpha)

    def scipy(self) -> tuple[Any, ...]:
        alpha = np.minimum(self.alpha, AS_POISSON * (1 + self.mu))
        return stats.nbinom, alpha, alpha / (alpha + self.mu)

    def evaluate(self, method: str, *first: Any, **options: Any) -> Any:
        """SciPy's form holds the mean only to a few digits when `alpha` is huge."""
        if not self.free and np.all(self.alpha > AS_POISSON * (1 + self.mu)):
            return Poisson().at(mu=self.mean()).evaluate(method, *first, **options)
        return super().evaluate(method, *first, **options)

    def start(self, sample: Sample) -> Values:
        mu = (sample.total + 0.5) / sample.size
        return {"mu": mu, "alpha": mu**2 / np.fmax(sample.variance - mu, mu / 10)}

    def from_moments(self, sample: Sample) -> Values:
        return {"mu": sample.mean, "alpha": sample.mean**2 / (sample.variance - sample.mean)}


class Binomial(Family):
    """Successes among `k` trials that each succeed with probability `p`.

    A free `k` is the exact whole number that maximises the likelihood. It is infinite when the
    variance of the data reaches their mean, and is very unstable when the two are close.

    Examples
    --------
    >>> import likelihoodlab as ll
    >>> float(ll.fit(ll.Binomial(), [16, 18, 22, 25, 27]).estimate["k"])
    99.0
    """

    k: Any = parameter(Range(1, closed=True, whole=True))
    p: Any = parameter(PROBABILITY)
    support = COUNT
    has_one_maximum = True
    concave_predictor = "p"
    special_cases: ClassVar = {"Poisson": {}, "Bernoulli": {}}

    def dist(self) -> Any:
        return pm.Binomial.dist(pt.as_tensor(self.k).astype("int64"), self.p)

    def scipy(self) -> tuple[Any, ...]:
        return stats.binom, np.asarray(self.k).astype(int), self.p

    def limits(self) -> tuple[Any, Any]:
        return 0, unless_given(self.k, np.inf)

    def start(self, sample: Sample) -> Values:
        k = unless_given(self.k, 2 * sample.highest + 1)
        return {"k": k, "p": (sample.total + 0.5) / (sample.of(k).total + 1)}

    def closed_form(self, sample: Sample) -> Values:
        if self.k is not None:
            return {"p": np.minimum(sample.total / sample.of(self.k).total, 1.0)}
        mean = sample.mean
        least = np.where(sample.highest > 0, sample.highest, np.nan)

        def gain(k: Array) -> Array:
            """The mean change in the log-likelihood from k to k + 1, free of cancellation."""
            ways = -sample.of(np.log1p(-np.minimum(sample.y, k) / (k + 1))).mean
            if self.p is not None:
                return ways + sample.of(np.log1p(-self.p)).mean
            rest = special.xlog1py(k - mean, mean / ((k + 1) * (k - mean)))
            return ways - mean * np.log1p(1 / k) + np.log1p(-mean / (k + 1)) + rest

        # DeRiggi (1983, JASA 78, 181) proves that the likelihood has one peak in k.
        endless = (sample.variance >= mean * (1 - 10 * tol.LAST_DIGITS)) & (self.p is None)
        k = _first_loss(gain, np.where(endless, np.nan, least))
        if self.p is not None:
            k = np.where(
                np.fmin(np.abs(gain(k)), np.abs(gain(k - 1))) < tol.LAST_DIGITS / k, np.nan, k
            )
        far = np.round(_NEARLY_INFINITE * least)
        diagnosis = np.select(
            [endless, k == least], [Diagnosis.RUNAWAY, Diagnosis.CONSTRAINT], Diagnosis.INTEGER
        )
        finite_x = np.where(endless, far, k)
        edge = np.where(mean == k, Diagnosis.BOUND, Diagnosis.REGULAR)
        return {
            "k": Irregular(np.where(endless, np.inf * least, k), diagnosis, finite_x),
            "p": Irregular(
                np.where(endless, 0.0, mean / k),
                np.where(endless, diagnosis, edge),
                mean / finite_x,
            ),
        }

    def exact(self, sample: Sample, below: float, above: float) -> Values:
        if self.k is None:
            return {}
        hits = sample.total
        misses = sample.of(self.k).total - sample.total
        lower = np.where(hits > 0, beta_ppf(below, hits, misses + 1), 0.0)
        return {"p": [lower, np.where(misses > 0, beta_isf(above, hits + 1, misses), 1.0)]}

    def from_moments(self, sample: Sample) -> Values:
        p = 1 - sample.variance / sample.mean
        return {"k": sample.mean / p, "p": p}

    def evaluate(self, method: str, *first: Any, **options: Any) -> Any:
        # The method of moments asks for these at a k that is not whole.
        if method in ("mean", "var") and not self.free:
            return self.k * self.p * (1 - self.p if method == "var" else 1)
        return super().evaluate(method, *first, **options)

    def sufficient(self, sample: Sample) -> Values | None:
        return None if self.k is None else {"sum": sample.total}


def _first_loss(gain: Callable[[Array], Array], least: Array) -> Array:
    """The first whole number from `least` on at which nothing is gained."""
    low, high = least - 1, least
    while np.any(rising := (gain(high) > 0) & (high < 2.0**50)):
        low, high = np.where(rising, high, low), np.where(rising, 2 * high, high)
    while np.any(high - low > 1):
        middle = np.ceil((low + high) / 2)
        rising = gain(middle) > 0
        low = np.where(rising, middle, low)
        high = np.where(rising & (middle < high), high, middle)
    return np.where(high < 2.0**50, high, np.nan)


class BetaBinomial(Family):
    """Successes among `k` trials, whose probability differs between rows and has the mean `p`.

    Two trials of one row have the correlation `1 / (1 + nu)`. If the data vary no more than
    binomial counts, `nu` runs to infinity and the status is "no_maximum". `k` has to be given.

    Examples
    --------
    >>> import likelihoodlab as ll
    >>> round(float(ll.BetaBinomial(k=3, p=0.5, nu=2).pdf(1)), 6)
    0.25
    """

    k: Any = parameter(Range(1, closed=True, whole=True))
    p: Any = parameter(Range(0, 1))
    nu: Any = parameter(POSITIVE)
    support = COUNT
    always_given = ("k",)
    concave_given_others = "p"
    special_cases: ClassVar = {"Binomial": {"nu": np.inf}}

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.k is None:
            raise ModelError("`k` is missing. Give the number of trials, or one for each row.")

    def dist(self) -> Any:
        trials = pt.as_tensor(self.k).astype("int64")
        return pm.BetaBinomial.dist(n=trials, alpha=self.p * self.nu, beta=(1 - self.p) * self.nu)

    def scipy(self) -> tuple[Any, ...]:
        nu = np.minimum(self.nu, _NEARLY_INFINITE * self.k)
        return stats.betabinom, np.asarray(self.k).astype(int), self.p * nu, (1 - self.p) * nu

    def evaluate(self, method: str, *first: Any, **options: Any) -> Any:
        """SciPy sums each tail in a loop over the rows. This sums all the rows together."""
        if method not in ("cdf", "sf") or np.max(self.k) > _MOST_SUMMED:
            return super().evaluate(method, *first, **options)
        self.require_given()
        _, k, a, b = self.scipy()
        log_mass, total = special.betaln(a, b + k) - special.betaln(a, b), np.zeros(())
        with np.errstate(all="ignore"):
            for y in range(np.max(k) + 1):
                is_in_tail = (y <= k) & ((y <= np.asarray(first[0])) == (method == "cdf"))
                total = total + np.where(is_in_tail, np.exp(log_mass), 0.0)
                log_mass = log_mass + np.log((k - y) * (a + y) / ((y + 1) * (b + k - y - 1)))
        return np.minimum(total, 1.0)

    def mean(self) -> Any:
        self.require_given()
        return self.k * self.p

    def limits(self) -> tuple[Any, Any]:
        return 0, self.k

    def start(self, sample: Sample) -> Values:
        p = (sample.total + 0.5) / (sample.of(self.k).total + 1)
        excess = sample.of((sample.y - self.k * p) ** 2 / (p * (1 - p)) - self.k).total
        correlation = np.nan_to_num(excess / sample.of(self.k * (self.k - 1.0)).total)
        return {"p": p, "nu": 1 / np.clip(correlation, *_FIRST_CORRELATIONS) - 1}


class Bernoulli(Family):
    """Outcomes that are 1 with probability `p`, and otherwise 0.

    Of two named levels, the second counts as 1, as in R. That is the later one in the alphabet,
    unless the data are a `pandas.Categorical`.

    Examples
    --------
    >>> import likelihoodlab as ll
    >>> round(float(ll.fit(ll.Bernoulli(), [0, 0, 0, 1]).estimate["p"]), 6)
    0.25
    """

    p: Any = parameter(PROBABILITY)
    support = Range(0, 1, closed=True, whole=True)
    has_one_maximum = True
    concave_predictor = mean_parameter = "p"

    @property
    def outcomes(self) -> tuple[Any, ...]:
        """The names of 0 and 1, if the data had any."""
        return tuple(vars(self).get("_outcomes", ()))

    @property
    def notes(self) -> list[str]:
        if not self.outcomes:
            return []
        return ["p is the probability of {1!r}, as opposed to {0!r}.".format(*self.outcomes)]

    def for_response(self, data: Any) -> tuple[Family, Any]:
        if isinstance(data, tuple) or np.ndim(data) != 1:
            return self, data
        is_factor = isinstance((column := column_of(data)).dtype, pd.CategoricalDtype)
        if not (is_text(column) or (is_factor and not set(column.cat.categories) <= {0, 1})):
            return self, data
        factor = pd.Categorical(column)
        factor = factor if len(factor.categories) == 2 else factor.remove_unused_categories()
        if len(levels := factor.categories.tolist()) != 2:
            raise DataError(
                f"`data` has the levels {levels[:10]}, and Bernoulli takes two. Give it as a "
                f"comparison such as `data == {levels[-1]!r}`, or use `ll.Categorical`."
            )
        return self.at(_outcomes=levels), codes_like(data, factor)

    def dist(self) -> Any:
        return pm.Bernoulli.dist(self.p)

    def scipy(self) -> tuple[Any, ...]:
        return stats.bernoulli, self.p

    def start(self, sample: Sample) -> Values:
        return Binomial(k=1).start(sample)

    def closed_form(self, sample: Sample) -> Values:
        return {"p": sample.mean}

    from_moments = closed_form

    def exact(self, sample: Sample, below: float, above: float) -> Values:
        return Binomial(k=1).exact(sample, below, above)

    def sufficient(self, sample: Sample) -> Values:
        return {"sum": sample.total}
