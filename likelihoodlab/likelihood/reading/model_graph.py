"""The structure of a model: its parameters, observations and data, and the graphs between them."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from pytensor.graph.basic import Variable

from likelihoodlab.arrays import Array
from likelihoodlab.likelihood.parameters import Block
from likelihoodlab.likelihood.rows import Term


@dataclass(frozen=True, eq=False)
class ObservedVariable:
    name: str
    input: Variable
    data: Array
    # Which entries of the user's array were observed, if some were not.
    present: Array | None
    # Its draw, as a graph of the parameters.
    draw: Variable
    # Its log CDF at `input`, and its location and scale, where PyMC has them.
    log_cdf: Variable | None
    location_and_scale: list[Variable]
    # PyMC's name for its distribution, and whether that is a mixture.
    distribution_name: str
    is_mixture: bool
    # The lower and upper bounds of a `pm.Censored`, and of a truncated distribution.
    censoring: list[Variable]
    truncation: list[Variable]
    # Whether PyMC draws it by rejection or from a CDF, either of which fails in a far tail.
    is_hard_to_draw: bool
    # Its mean, if it is normal or multivariate normal.
    normal_mean: Variable | None
    # For a series or a vector, the location that the earlier values of `input` give to each one.
    # Its `log_cdf` is then that of the departure from this location.
    sequential_location: Variable | None = None
    is_time_series: bool = False


@dataclass(frozen=True, eq=False)
class Covariate:
    """Data that the density takes as an argument, so that it can differ between fits."""

    input: Variable
    data: Array
    # For a censoring bound: the observed variable that it belongs to, and its side, -1 or 1.
    censors: tuple[int, int] | None = None

    def uncensored(self, values: Array) -> Array:
        """Its values, or infinite ones if it is a censoring bound."""
        return np.full(values.shape, self.censors[1] * np.inf) if self.censors else values


@dataclass(frozen=True, eq=False)
class Latent:
    """A variable that is integrated out. A continuous one's input is unconstrained."""

    name: str
    input: Variable
    example: Array
    # The variable on the user's scale, and the log density of `input`.
    value: Variable
    density: Variable
    # For a discrete one: the least value of each entry, and the most states that any has.
    lowest: Any = 0
    n_states: float = 0
    # Whether the entries of `input` are independent and standard normal.
    is_standard_normal: bool = False
    # Whether it has an entry for each component of a mixture, which all the rows share.
    is_of_components: bool = False

    @property
    def is_discrete(self) -> bool:
        return self.n_states > 0


class Covariances(NamedTuple):
    """The names of two vectors of parameters, and the labels of each set of correlated effects."""

    deviations: str
    correlations: str
    labels: list[list[str]]


@dataclass(frozen=True, eq=False)
class ModelGraph:
    """A frozen copy of what the likelihood needs from a model.

    Graphs take `inputs`, and those that hold latent variables take `latent_inputs` too.
    """

    blocks: list[Block]
    parameters: list[Variable]
    start: dict[str, Array]
    observed: list[ObservedVariable]
    covariates: list[Covariate]
    terms: list[Term]
    densities: list[Variable]
    constraints: list[Variable]
    deterministics: dict[str, Variable]
    latents: list[Latent]
    latent_deterministics: dict[str, Variable]
    # For the latent series, and the deterministics that are shaped like one: the axis of time.
    series: dict[str, int]
    dims: dict[str, tuple[str | None, ...]]
    coords: dict[str, Any]
    # The position in `data` of any sampling weights, which multiply the rows' log densities.
    weights_at: int | None = None
    # With weights, the rows that hold the expected number of events of an extended likelihood.
    expected_totals: tuple[int, ...] = ()
    # Deterministics that are reported by default, although they are not scalars.
    also_shown: tuple[str, ...] = ()
    # The latent variables that a formula has integrated out, so that no density has them.
    closed_forms: tuple[str, ...] = ()
    # Those of the random effects of formulas.
    covariances: tuple[Covariances, ...] = ()

    @property
    def is_weighted(self) -> bool:
        return self.weights_at is not None

    def weighted_by(self, name: str) -> "ModelGraph":
        """With the covariate of this name as its weights, if it has one."""
        names = [covariate.input.name for covariate in self.covariates]
        position = len(self.observed) + names.index(name) if name in names else None
        return replace(self, weights_at=position)

    @property
    def inputs(self) -> list[Variable]:
        return [
            *self.parameters,
            *(o.input for o in self.observed),
            *(c.input for c in self.covariates),
        ]

    @property
    def ranges(self) -> dict[Variable, tuple[float, float]]:
        """The least and greatest value that any entry of each parameter can take."""
        limits = (block.limits() for block in self.blocks)
        return {v: (a.min(), b.max()) for v, (a, b) in zip(self.parameters, limits, strict=True)}

    @property
    def latent_inputs(self) -> list[Variable]:
        return [one.input for one in self.latents]

    @property
    def unknowns_then_data(self) -> list[Variable]:
        """The inputs of the joint density: the parameters, the latent inputs and then the data."""
        return [*self.parameters, *self.latent_inputs, *self.inputs[len(self.parameters) :]]

    @property
    def joint_terms(self) -> list[Variable]:
        return [*self.densities, *(one.density for one in self.latents)]

    @property
    def data(self) -> tuple[Array, ...]:
        return (*(o.data for o in self.observed), *(c.data for c in self.covariates))

    @property
    def example(self) -> dict[Variable, Array]:
        given = dict(zip(self.inputs, [*self.start.values(), *self.data], strict=True))
        return given | {one.input: one.example for one in self.latents}
