"""The first values of a series, which simulations hold where the data put them.

Drawn from a vague `init_dist`, they would start each simulated series far out. Its way back would
then tell more about the dynamics than the data ever did.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from pymc.distributions import timeseries
from pymc.distributions.distribution import PartialObservedRV
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from likelihoodlab.arrays import Array
from likelihoodlab.likelihood.graphs import snapshot, sources_of
from likelihoodlab.likelihood.reading.process_draws import with_own_draws

# The position of `init_dist` among the inputs of each kind of series.
_INIT_DIST = {
    timeseries.AutoRegressiveRV: 2,
    timeseries.GARCH11RV: 4,
    timeseries.RandomWalkRV: 0,
    timeseries.EulerMaruyamaRV: 0,
}


class Start(NamedTuple):
    """The mark on the draw of a series' first values. Copies of a graph keep it."""

    # The position of the series among the observed variables, or the name of a latent one.
    series: int | str
    op: object
    # Whether `init_dist` has any unknown in it, and whether it has one that the steps lack.
    has_unknowns: bool
    has_own_unknowns: bool

    def entries(self, data: Array, present: Array | None = None) -> Array:
        """Where the first values lie in the flattened data. A missing one takes the next."""
        op, places = self.op, np.arange(data.size).reshape(data.shape)
        time = -op.ndim_supp if isinstance(op, timeseries.RandomWalkRV) else -1
        if present is not None:
            places = np.where(present, np.cumsum(present).reshape(present.shape) - 1, np.nan)
            places = np.apply_along_axis(lambda a: pd.Series(a).bfill().fillna(0), time, places)
        if isinstance(op, timeseries.AutoRegressiveRV):
            return places[..., : op.ar_order].astype(int)
        first = np.take(places, 0, axis=time).astype(int)
        return first[None] if isinstance(op, timeseries.RandomWalkRV) else first


def draws_of(rvs: Sequence[Variable], given: Mapping[Variable, Variable]) -> list[Variable]:
    """A snapshot of the observed variables, with a `Start` on the first values of each series."""
    series: dict[Variable, int | str] = {
        v: v.name for v in ancestors(rvs, blockers=given) if v.owner and v.name and v not in given
    }
    for i, rv in enumerate(rvs):
        series[rv.owner.inputs[0] if isinstance(rv.owner.op, PartialObservedRV) else rv] = i
    starts = {}
    for rv, key in series.items():
        node = rv.owner
        if (position := _INIT_DIST.get(type(node.op))) is not None:
            first = node.inputs[position]
            others = [one for one in node.inputs if one is not first]
            unknowns = {v for v in sources_of(first, given) if v.owner}
            own = unknowns - {v for one in others for v in sources_of(one, given)}
            starts[first] = Start(key, node.op, bool(unknowns), bool(own))
    copies = snapshot(with_own_draws([*rvs, *starts], given), given)
    for copy, start in zip(copies[len(rvs) :], starts.values(), strict=True):
        copy.tag.start = start
    return copies[: len(rvs)]


def starts_in(draws: Sequence[Variable]) -> Iterator[tuple[Variable, Start]]:
    return ((v, v.tag.start) for v in ancestors(draws) if hasattr(v.tag, "start"))
