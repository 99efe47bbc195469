"""Families on an interval or a circle."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import special

from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import Array
from likelihoodlab.deferred import stats
from likelihoodlab.errors import ModelError
from likelihoodlab.models.families.by_mean import ByMean
from likelihoodlab.models.family import Family, Irregular, Values, parameter, unless_given
from likelihoodlab.models.ranges import POSITIVE, REAL, Range
from likelihoodlab.models.sample import Sample
from likelihoodlab.roots import invert
from likelihoodlab.solvers import Diagnosis

_STARTING_KAPPAS = (0.1, 1e18)


class Uniform(Family):
    """Equal density from `lower` to `upper`, or over a fixed `width` above `lower`.

    A free end is estimated by the most extreme value, with status "boundary". With a fixed width
    a whole interval of values fits equally well, and the status is "non_unique".

    Examples
    --------
    >>> import likelihoodlab as ll
    >>> float(ll.Uniform(lower=2, width=1).mean())
    2.5
    """

    lower: Any = parameter()
    upper: Any = parameter()
    width: Any = parameter(POSITIVE)
    always_given = ("width",)
    has_one_maximum = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.width is not None and self.upper is not None:
            raise ModelError("`Uniform` takes `upper` or `width`, not both. Leave one out.")
        is_known = not self.free and not isinstance(self._top - self.lower, pt.TensorVariable)
        if is_known and np.any(self._top <= self.lower):
            raise ModelError(f"`upper` must lie above `lower`, unlike in {self!r}.")

    @property
    def ranges(self) -> dict[str, Range]:
        return {"lower": REAL} | ({"upper": REAL} if self.width is None else {"width": POSITIVE})

    @property
    def _top(self) -> Any:
        return self.upper if self.width is None else self.lower + self.width

    def dist(self) -> Any:
        return pm.Uniform.dist(self.lower, self._top)

    def scipy(self) -> tuple[Any, ...]:
        return stats.uniform, self.lower, self._top - self.lower

    def limits(self) -> tuple[Any, Any]:
        top = unless_given(self.upper, np.inf) if self.free else self._top
        return unless_given(self.lower, -np.inf), top

    def start(self, sample: Sample) -> Values:
        if self.width is not None:
            return {"lower": (sample.lowest + sample.of(sample.y - self.width).highest) / 2}
        return {"lower": sample.lowest - sample.spread, "upper": sample.highest + sample.spread}

    def closed_form(self, sample: Sample) -> Values:
        if self.width is not None:
            low, high = sample.of(sample.y - self.width).highest, sample.lowest
            middle = np.where(low < high, (low + high) / 2, np.nan)
            return {"lower": Irregular(middle, Diagnosis.FLAT, ends=(low, high))}
        ends = {"lower": sample.lowest, "upper": sample.highest}
        return {name: Irregular(end, Diagnosis.CONSTRAINT) for name, end in ends.items()}

    def exact(self, sample: Sample, below: float, above: float) -> Values:
        if self.width is not None or np.ndim(self.lower) or np.ndim(self.upper):
            return {}
        low = unless_given(self.lower, sample.lowest)
        high = unless_given(self.upper, sample.highest)
        freedom = sample.size - (len(self.free) - 1)

        def gaps(inner: float, outer: float) -> list[Array]:
            # No end can lie inside the data, so a two-sided interval spends its risk outside.
            shares = (1.0, inner + outer) if inner and outer else (1 - inner, outer)
            return [(high - low) * (np.float64(share) ** (-1 / freedom) - 1) for share in shares]

        return {
            "lower": [low - gap for gap in gaps(above, below)[::-1]],
            "upper": [high + gap for gap in gaps(below, above)],
        }

    def from_moments(self, sample: Sample) -> Values:
        half = np.sqrt(3 * sample.variance)
        return {"lower": sample.mean - half, "upper": sample.mean + half}

    def sufficient(self, sample: Sample) -> Values:
        return {"minimum": sample.lowest, "maximum": sample.highest}


class Beta(Family):
    """Shares strictly between 0 and 1, with shapes `alpha` and `beta`.

    `Beta(mu=...)` has the mean `mu` and the precision `nu`, which is the sum of the shapes.

    Examples
    --------
    >>> import likelihoodlab as ll
    >>> float(ll.Beta(alpha=1, beta=3).mean())
    0.25
    """

    alpha: Any = parameter(POSITIVE)
    beta: Any = parameter(POSITIVE)
    support = Range(0, 1)
    has_one_maximum = True
    narrowing = "alpha", 1

    def __new__(cls, *positional: Any, **given: Any) -> Any:
        return (
            BetaByMean.of("nu", positional, given)
            if given.keys() & {"mu", "nu"}
            else super().__new__(cls)
        )

    def dist(self) -> Any:
        return pm.Beta.dist(self.alpha, self.beta)

    def scipy(self) -> tuple[Any, ...]:
        return stats.beta, self.alpha, self.beta

    def graph_logsf(self, value: Any) -> Any:
        return self.at(alpha=self.beta, beta=self.alpha).graph_logcdf(1 - value)

    def start(self, sample: Sample) -> Values:
        moments = self.from_moments(sample)
        return {name: np.nan_to_num(value, posinf=1.0) for name, value in moments.items()}

    def closed_form(self, sample: Sample) -> Values | None:
        """Only equal values have one. No search could follow both shapes to infinity."""
        if self.given or not (is_level := sample.lowest == sample.highest).any():
            return None
        return dict.fromkeys(("alpha", "beta"), np.where(is_level, np.inf, np.nan))

    def from_moments(self, sample: Sample) -> Values:
        total = sample.mean * (1 - sample.mean) / sample.variance - 1
        return {"alpha": sample.mean * total, "beta": (1 - sample.mean) * total}

    def sufficient(self, sample: Sample) -> Values:
        return {
            "sum_of_logs": sample.of(np.log(sample.y)).total,
            "sum_of_logs_of_complements": sample.of(np.log1p(-sample.y)).total,
        }


class BetaByMean(ByMean):
    mu: Any = parameter(Range(0, 1))
    nu: Any = parameter(POSITIVE)
    support = Range(0, 1)
    concave_given_others = "mu"
    narrowing = "nu", 1

    @property
    def _standard(self) -> Family:
        return Beta().at(alpha=self.mu * self.nu, beta=(1 - self.mu) * self.nu)

    def closed_form(self, sample: Sample) -> Values | None:
        if self.given or (shapes := Beta().closed_form(sample)) is None:
            return None
        return {"mu": sample.mean, "nu": shapes["alpha"]}

    def start(self, sample: Sample) -> Values:
        shapes = Beta().start(sample)
        return {"mu": sample.mean, "nu": np.abs(shapes["alpha"] + shapes["beta"])}


class VonMises(Family):
    """Directions in radians, with mean direction `mu` and concentration `kappa`.

    Data may run from -π to π or from 0 to 2π. The estimate of `mu` lies between -π and π, and its
    interval may pass either of them so as to stay in one piece.

    Examples
    --------
    >>> import likelihoodlab as ll
    >>> float(ll.VonMises(mu=0, kappa=2).cdf(0))
    0.5
    """

    mu: Any = parameter(Range(circular=True))
    kappa: Any = parameter(POSITIVE)
    support = Range(-2 * np.pi - 1e-6, 2 * np.pi + 1e-6, closed=True, circular=True)
    has_one_maximum = True
    narrowing = "kappa", 1

    def dist(self) -> Any:
        return pm.VonMises.dist(self.mu, self.kappa)

    def scipy(self) -> tuple[Any, ...]:
        return stats.vonmises, self.kappa, self.mu

    def evaluate(self, method: str, *first: Any, **options: Any) -> Any:
        # SciPy's CDF starts opposite `mu`. Ours starts at -pi, as the data do.
        if method in ("cdf", "sf"):
            below = super().evaluate("cdf", np.clip(first[0], -np.pi, np.pi))
            below = below - super().evaluate("cdf", -np.pi)
            return below if method == "cdf" else 1 - below
        if method in ("ppf", "isf"):
            return invert(self.cdf, first[0] if method == "ppf" else 1 - first[0], -np.pi, np.pi)
        return super().evaluate(method, *first, **options)

    def prepare(self, y: Array) -> Array:
        return np.where(np.abs(y) > np.pi, y - np.sign(y) * 2 * np.pi, y)

    def start(self, sample: Sample) -> Values:
        found = self.closed_form(sample)
        return {
            "mu": found["mu"],
            "kappa": np.clip(np.nan_to_num(found["kappa"]), *_STARTING_KAPPAS),
        }

    def closed_form(self, sample: Sample) -> Values:
        weighted = sample.weighted(unless_given(self.kappa, 1.0))
        east, north = (weighted.of(part(sample.y)).mean for part in (np.cos, np.sin))
        mu = unless_given(self.mu, np.arctan2(north, east))
        # One less the mean cosine, in the form that keeps its digits for close directions.
        spread = sample.of(2 * np.sin((sample.y - mu) / 2) ** 2).mean
        spread = np.where(
            (spread > tol.LAST_DIGITS**2) & (spread < 1 - tol.ROUNDING), spread, np.nan
        )

        def closeness(kappa: Array) -> Array:
            far = (1 + (1 + 1 / kappa) / (4 * kappa)) / (2 * kappa)
            return np.where(kappa > 1e4, -far, special.i1e(kappa) / special.i0e(kappa) - 1)

        return {"mu": mu + 0 * spread, "kappa": invert(closeness, -spread, 0, tol.HUGE)}

    from_moments = closed_form

    def sufficient(self, sample: Sample) -> Values:
        return {
            "sum_of_cosines": sample.of(np.cos(sample.y)).total,
            "sum_of_sines": sample.of(np.sin(sample.y)).total,
        }
