"""The base of a family that is given by its mean, as `Gamma(mu=...)` and `Beta(mu=...)` are."""

from typing import Any

from likelihoodlab.errors import ModelError
from likelihoodlab.models.family import Family, Values


class ByMean(Family):
    special_cases = None
    mean_parameter = "mu"

    @classmethod
    def of(cls, other: str, positional: tuple[Any, ...], given: Values) -> Family:
        """From the arguments of the standard family. `other` names the parameter beside `mu`."""
        if positional or given.keys() - {"mu", other}:
            raise ModelError(
                f"With `mu`, the other parameter of {cls.__name__.removesuffix('ByMean')} is "
                f"`{other}`. Give only those, by name."
            )
        return cls(**given)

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
