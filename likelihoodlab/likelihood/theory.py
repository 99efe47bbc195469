"""What is known of a likelihood before any search. For a `pm.Model`, that is little."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import combinations
from typing import TYPE_CHECKING

import numpy as np

from likelihoodlab.arrays import Array
from likelihoodlab.solvers import Diagnosis, Solution, edge_exponent

if TYPE_CHECKING:
    from likelihoodlab.likelihood.likelihood import Likelihood

_MOST_LABELS = 8


class Theory:
    def __init__(self, likelihood: "Likelihood") -> None:
        self.likelihood, self.parameters = likelihood, likelihood.parameters

    @property
    def default_start(self) -> Array:
        """The centre of each prior, which is a guess like any other."""
        start = self.parameters.coordinates(self.likelihood.graph.start)
        return np.where(np.isfinite(start), start, self.parameters.space.centre)

    def starts(self) -> Array | None:
        """Starts worked out from each data set, over (data set, start, coordinate), if known."""
        return None

    @property
    def has_one_maximum(self) -> bool:
        """Whether theory rules out a second maximum, so that there is no need to search."""
        objective, space = self.likelihood.objective, self.parameters.space
        # A scale that may have either sign gives a normal linear model two maxima.
        is_linear = np.sum(space.lower == 0) == 1 and objective.linear_effects is not None
        return is_linear or objective.is_concave

    @property
    def has_plain_profiles(self) -> bool:
        """Whether holding a coefficient at any value is expected to leave a single maximum."""
        return self.has_one_maximum or self.likelihood.objective.scales is not None

    @property
    def may_branch(self) -> bool:
        """Whether a profile could have a second branch, and is cheap enough to search for one."""
        is_dear = self.likelihood.graph.latents or self.likelihood.objective.has_forward_model
        return not (self.has_plain_profiles or is_dear)

    @property
    def may_have_faint_peaks(self) -> bool:
        """Whether the highest maximum might not show in a subsample, as a weak signal does not."""
        return True

    def check_starts(self) -> Array | None:
        """Starts for a single fit that would lead to any second maximum, if such are known."""
        return None

    def local_maxima(self, seed: int | None) -> Array | None:
        """Points near the best maxima, over (data set, point, coordinate), from its own search.

        Those that failed are NaN, and the last of each data set is a fallback that is no maximum.
        With no seed the data sets are replicates.
        """
        return None

    def search_starts(self) -> list[Array]:
        """Further starts, which only the full search of a single fit tries."""
        return []

    def is_settled_by(self, solution: Solution) -> bool:
        """Whether a search could add nothing to the maximum that all those starts lead to."""
        return bool(np.all(solution.diagnosis == Diagnosis.REGULAR))

    @property
    def has_corner(self) -> bool:
        """Whether theory puts the maximum on a corner."""
        return False

    @property
    def known_spike(self) -> Array:
        """The way in which theory says that each coordinate makes the likelihood unbounded."""
        return np.zeros(self.parameters.space.size, np.int8)

    @property
    def remote_spike(self) -> Array:
        """The same for a spike that brings no spurious maxima, and that a search may miss."""
        return np.zeros(self.parameters.space.size, np.int8)

    def has_finite_information(self, x: Array) -> Array:
        """Whether large-sample theory holds at the maximum `x` of each data set."""
        return edge_exponent(self.likelihood.problem, x) > 1

    def closed_form(self, held: Mapping[str, Array] | None = None) -> Solution | None:
        """A closed-form solution, if any, without values. It is unknown where the form fails."""
        return None

    def exact_limits(self, below: float, above: float) -> dict[str, Array]:
        """Exact intervals over (data set, ..., end), for the parameters that have any.

        They are NaN for those entries of an array that have none.
        """
        return {}

    # Points that differ only in their labels.

    @property
    def has_components(self) -> bool:
        graph = self.likelihood.graph
        has_states = any(one.is_discrete for one in graph.latents)
        return has_states or any(one.is_mixture for one in graph.observed)

    @property
    def turn_from(self) -> Array:
        """For each coordinate that is an angle, where its turn begins. NaN for the others."""
        return self.parameters.turn_from

    @property
    def periods(self) -> Array:
        """A full turn for each coordinate that is an angle, and NaN for the others."""
        return np.where(np.isnan(self.turn_from), np.nan, 2 * np.pi)

    def relabellings(self) -> Iterator[Callable[[Mapping[str, Array]], dict[str, Array]]]:
        """Guesses at maps that keep the density: one swap along all axes of the same length."""
        lengths = {n for block in self.parameters.blocks.values() for n in block.shape}
        for length in sorted(lengths & set(range(2, _MOST_LABELS + 1))):
            for pair in combinations(range(length), 2):
                yield partial(_swapped, length, pair)

    def disorder(self, x: Array) -> Array:
        """How far each point is from carrying the conventional labels."""
        return np.zeros(len(x))


def _swapped(length: int, pair: tuple[int, int], values: Mapping[str, Array]) -> dict[str, Array]:
    order = np.arange(length)
    order[list(pair)] = pair[::-1]
    return {
        name: value.take(order, value.shape.index(length, 1))
        if length in value.shape[1:]
        else value
        for name, value in values.items()
    }
