"""Sum or integrate over the observation of every row at once, with no knowledge of its family."""

from collections.abc import Callable, Iterator

import numpy as np

from likelihoodlab.arrays import Array
from likelihoodlab.likelihood.compiling.objective import Objective
from likelihoodlab.likelihood.graphs import sources_of
from likelihoodlab.roots import bisect, geometric_mean
from likelihoodlab.solvers import Data

_ENTRIES_AT_ONCE = 2**20
# The double-exponential rule is refined until the mass is this close to one. A density with a
# corner never gets there, and is accepted within the looser limit.
_EXACT, _ADEQUATE = 1e-8, 3e-4
_MOST_VALUES, _LEAST_MASS = 4096, 1e-30
# The edges of the support are sought within this factor of a row's scale.
_EDGE_RANGE = 1e12

# Values and their widths, over (node, row), for the nodes at the given positions.
_Nodes = Callable[[Array], tuple[Array, Array]]


@np.errstate(all="ignore")
def quadrature(
    objective: Objective, x: Array, data: Data, weights: Array, draws: Array | None
) -> Iterator[tuple[Array, Array]] | None:
    """Pieces of a rule, as values and masses over (node, row). None if no rule holds all the mass.

    Simulated `draws` say where each row's mass lies. Without them the data do.
    """
    if not _has_one_number_a_row(objective):
        return None
    observed = objective.graph.observed
    cuts = np.cumsum([one.data.size for one in observed])[:-1]
    used = weights[0] > 0

    def log_density(y: Array) -> Array:
        parts = zip(np.split(y, cuts, axis=1), observed, strict=True)
        own = [part.astype(one.data.dtype) for part, one in parts]
        return objective.kernels.terms(np.tile(x, (len(y), 1)), (*own, *data[len(own) :]))

    seen = np.hstack(data[: len(observed)]).astype(float)[0]
    if draws is None:
        centre, scale = seen, np.full(len(seen), np.std(seen) or 1.0)
    else:
        low, centre, high = np.quantile(draws, [0.1, 0.5, 0.9], axis=0, method="nearest")
        scale = (high - low) / 2

    def pieces(nodes: _Nodes, positions: Array) -> Iterator[tuple[Array, Array]]:
        for some in np.array_split(positions, 1 + positions.size * len(seen) // _ENTRIES_AT_ONCE):
            with np.errstate(all="ignore"):
                y, width = nodes(some)
                mass = np.nan_to_num(width * np.exp(log_density(y)), posinf=0.0)
            mass[mass < _LEAST_MASS] = 0.0
            yield np.where(mass > 0, y, seen), mass

    if observed[0].input.dtype == "float64":
        rules = _continuous_rules(log_density, centre, np.where(scale > 0, scale, 1.0))
    else:
        rules = _discrete_rules(centre, scale)
    miss, rule = np.inf, None
    for rule in rules:
        miss = np.abs(sum(mass.sum(axis=0) for _, mass in pieces(*rule)) - 1)[used].max()
        if miss < _EXACT:
            break
    if rule is None or not miss < _ADEQUATE:
        return None
    return ((y, mass * weights) for y, mass in pieces(*rule))


def _has_one_number_a_row(objective: Objective) -> bool:
    graph = objective.graph
    inputs = [one.input for one in graph.observed]
    return (
        len(graph.terms) == len(inputs) == len(objective.rows.groups)
        and len({one.dtype for one in inputs}) == 1
        and all(one.ndim == 1 for one in inputs)
        and sum(one.data.size for one in graph.observed) == objective.rows.size
        and all(len(sources_of(density, inputs)) == 1 for density in graph.densities)
        and not any(covariate.censors for covariate in graph.covariates)
    )


def _discrete_rules(centre: Array, scale: Array) -> Iterator[tuple[_Nodes, Array]]:
    def nodes(offsets: Array) -> tuple[Array, Array]:
        return centre + offsets[:, None], np.ones(1)

    reach = int(6 * scale.max()) + 4
    while 2 * reach < _MOST_VALUES:
        yield nodes, np.arange(-reach, reach + 1.0)
        reach *= 3


def _continuous_rules(
    log_density: Callable[[Array], Array], centre: Array, scale: Array
) -> Iterator[tuple[_Nodes, Array]]:
    """Double-exponential rules (Takahasi and Mori 1974) from the centre out to each edge."""
    sides = np.array([[-1.0], [1.0]])
    near, far = (np.tile(scale * factor, (2, 1)) for factor in (1 / _EDGE_RANGE, _EDGE_RANGE))
    near, _ = bisect(
        lambda to: np.isfinite(log_density(centre + sides * to)), near, far, middle=geometric_mean
    )
    for count in (48, 128, 400):
        t, step = np.linspace(-3.3, 3.6, count, retstep=True)

        def nodes(index: Array, t: Array = t, step: float = float(step)) -> tuple[Array, Array]:
            side, at = index // len(t), t[index % len(t), None]
            free = scale * np.exp(np.pi / 2 * np.sinh(at))
            share = near[side] / (near[side] + free)
            width = step * np.pi / 2 * np.cosh(at) * free * share**2
            return centre + sides[side] * free * share, width

        yield nodes, np.arange(2 * count)
