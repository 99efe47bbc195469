"""The gamma and beta families by their means, which `Gamma(mu=...)` and `Beta(mu=...)` give."""

from typing import Any

import numpy as np

from likelihoodlab.errors import ModelError
from likelihoodlab.models.bounded import Beta
from likelihoodlab.models.family import Family, Values, parameter
from likelihoodlab.models.positive import Gamma
from likelihoodlab.models.ranges import POSITIVE, Range
from likelihoodlab.models.sample import Sample


class _ByMean(Family):
    special_cases = None
    mean_parameter = "mu"

    @property
    def _standard(self) -> Family:
        """The same distribution with the family's own parameters."""
        raise NotImplementedError

    @property
    def name(self) -> str:
        return type(self).__name__.removesuffix("ByMean")

    def dist(self) -> Any:
        return self._standard.dist()

    def scipy(self) -> tuple[Any, ...]:
        return self._standard.scipy()

    def graph_logcdf(self, value: Any) -> Any:
        return self._standard.graph_logcdf(value)

    def graph_logsf(self, value: Any) -> Any:
        return self._standard.graph_logsf(value)


class GammaByMean(_ByMean):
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


class BetaByMean(_ByMean):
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


def by_mean(name: str, positional: tuple[Any, ...], given: Values) -> Family:
    family, other = (GammaByMean, "alpha") if name == "Gamma" else (BetaByMean, "nu")
    if positional or given.keys() - {"mu", other}:
        raise ModelError(
            f"With `mu`, the other parameter of {name} is `{other}`. Give only those, by name."
        )
    return family(**given)
