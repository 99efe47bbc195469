"""Groups whose latent variables have several modes, given the data.

Nodes that are centred on one mode stop where the density has died away, and so miss a mode beyond a
deep valley. Modes are therefore sought from starts that span the latent variables' own
distribution. Where that finds more, each gets nodes of its own, and a partition of unity divides
the integrand among them.
"""

from collections.abc import Callable, Iterable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import Array
from likelihoodlab.deferred import jax, jnp
from likelihoodlab.likelihood.integrating.joint import find_modes
from likelihoodlab.streams import stream

# The most modes of a group that get nodes. The mass of any others counts as an error.
MOST_MODES = 6
# Two searches have found one mode if they end within this many standard deviations.
_SAME_MODE = 0.5
# The starts on a line, the reach of their sinh map, and the starts in more dimensions.
_ON_A_LINE, _REACH, _IN_SPACE = 16, 2.4, 32
# In log units: the depth of a valley that nodes may not cross, and the deficit of a mode that is
# too small to matter.
_DEEP, _NEGLIGIBLE = 10.0, 10.0
_ON_THE_WAY = np.linspace(0, 1, 9)[1:-1]


class Peaks(NamedTuple):
    """Modes, and Laplace's approximation to each one's log integral, which is -inf for none."""

    v: Any
    log_mass: Any


@cache
def wide_starts(size: int) -> Array:
    """Over (start, entry), in standard deviations of the latent variables' own distribution."""
    if size == 1:
        return 2 * np.sinh(np.linspace(-_REACH, _REACH, _ON_A_LINE))[:, None]
    half = 2 * stream("other modes").normal(size=(_IN_SPACE // 2, size))
    return np.concatenate([half, -half])


def is_cut_off(main: Peaks, others: Iterable[Peaks], density: Callable[[Array], Array]) -> Array:
    """For each unit, whether a mode that matters lies beyond a deep valley from the main one."""
    found = np.zeros(main.log_mass.shape, bool)
    for other in others:
        if not np.allclose(other.v, main.v, 0, tol.STEP):
            way = [density(main.v + share * (other.v - main.v)) for share in _ON_THE_WAY]
            is_deep = np.min(way, axis=0) < density(main.v) - _DEEP
            found |= is_deep & (other.log_mass > main.log_mass - _NEGLIGIBLE)
    return found


def peaks_from(density: Callable[[Any], Any], starts: Any) -> tuple[Peaks, Any]:
    """The ends of searches from starts over (start, unit, slot), and their factors."""

    def climb(start: Any) -> tuple[Peaks, Any]:
        move, factor, gain = find_modes(lambda move: density(start + move), start.shape)
        log_mass = density(start + move) + jnp.log(jnp.diagonal(factor, 0, 1, 2)).sum(axis=1)
        return Peaks(start + move, jnp.where(gain < tol.SLIGHT, log_mass, -np.inf)), factor

    return jax.vmap(climb)(starts)


class Partition(NamedTuple):
    """The largest modes of each group, over (mode, unit, ...), and the share of those left out."""

    centre: Any
    factor: Any
    inverse: Any
    log_mass: Any
    omitted: Any

    @classmethod
    def of(cls, density: Callable[[Any], Any], starts: Any) -> "Partition":
        (v, log_mass), factor = peaks_from(density, starts)
        inverse, units = jnp.linalg.inv(factor), jnp.arange(v.shape[1])

        def take_largest(left: Any, _: None) -> tuple[Any, Any]:
            best = jnp.argmax(left, axis=0), units
            is_same = _squares(inverse[best], v - v[best]) < _SAME_MODE**2
            return jnp.where(is_same, -np.inf, left), (
                v[best],
                factor[best],
                inverse[best],
                left[best],
            )

        left, kept = jax.lax.scan(take_largest, log_mass, length=MOST_MODES)
        omitted = jnp.nan_to_num(jnp.exp(left - log_mass.max(axis=0)).sum(axis=0))
        return cls._make([*kept, omitted])

    def log_shares(self, v: Any) -> Any:
        """For points over (mode, unit, slot), that of their own mode's normal approximation."""
        log_volumes = jnp.log(jnp.diagonal(self.factor, 0, 2, 3)).sum(axis=2)
        logs = self.log_mass - log_volumes - _squares(self.inverse, v[:, None] - self.centre) / 2
        own = jnp.diagonal(jax.nn.log_softmax(logs, axis=1)).T
        return jnp.where(jnp.isfinite(self.log_mass), own, -np.inf)


def _squares(inverse: Any, deviations: Any) -> Any:
    return jnp.sum(jnp.sum(inverse * deviations[..., None, :], axis=-1) ** 2, axis=-1)
