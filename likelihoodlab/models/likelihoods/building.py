"""Build the PyMC model of a model object and its observations."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.shape_utils import change_dist_size

from likelihoodlab.errors import ModelError
from likelihoodlab.models.data.observations import WEIGHTS, Observations


def column_name(column: str) -> str:
    """A name for the user, which no parameter has."""
    return column if column == "y" else f"y_{column}"


def censored_sides(observed: Observations) -> tuple[bool, bool]:
    """Whether any censored row has a finite lower bound, and whether any has a finite upper."""
    if "lower" not in observed.columns:
        return False, False
    lower, upper = observed.columns["lower"], observed.columns["upper"]
    below, above = (bool(np.any((lower < upper) & np.isfinite(end))) for end in (lower, upper))
    return below, above


def build_model(family: Any, observed: Observations, starts: Mapping[str, Any]) -> pm.Model:
    """A model of the first series, whose columns and fixed parameters are `pm.Data`."""
    if not family.free:
        raise ModelError(f"{family!r} has nothing to estimate. Leave out at least one parameter.")
    y = np.asarray(observed.columns["y"][0], float)
    with pm.Model(coords=family.coords, model=None) as model:
        values = {
            name: family.ranges[name].flat_prior(name, starts.get(name)) for name in family.free
        }
        values |= {
            name: pm.Data(name, np.array(value[0], float)) for name, value in observed.given.items()
        }
        family = family.at(**{name: value for name, value in values.items() if name != WEIGHTS})
        family = family.with_latent_variables()
        if observed.is_complete:
            model.register_rv(change_dist_size(family.dist(), y.shape), "y", observed=y)
            return model
        data = {
            name: pm.Data(column_name(name), np.array(column[0]))
            for name, column in observed.columns.items()
        }
        density = family.graph_logp(data["y"])
        if any(sides := censored_sides(observed)):
            lower = data["lower"] if sides[0] else None
            upper = data["upper"] if sides[1] else None
            between = _log_between(family, lower, upper, data["y"])
            density = pt.switch(data["lower"] < data["upper"], between, density)
        if "floor" in data or "ceiling" in data:
            density -= _log_between(family, data.get("floor"), data.get("ceiling"), data["y"])
        pm.Potential("observations", density)
    return model


def _log_between(family: Any, lower: Any, upper: Any, inside: Any) -> Any:
    """The log probability of an interval, taken from the tail in which it keeps its digits."""

    def at(bound: Any, function: Any, if_infinite: float) -> Any:
        return pt.switch(
            pt.isinf(bound), if_infinite, function(pt.switch(pt.isinf(bound), inside, bound))
        )

    if upper is None:
        return at(lower, family.graph_logsf, 0.0)
    if lower is None:
        return at(upper, family.graph_logcdf, 0.0)
    beyond_lower = at(lower, family.graph_logsf, 0.0)
    up_to_upper = at(upper, family.graph_logcdf, 0.0)
    from_above = beyond_lower < up_to_upper
    whole = pt.switch(from_above, beyond_lower, up_to_upper)
    excess = pt.switch(
        from_above, at(upper, family.graph_logsf, -np.inf), at(lower, family.graph_logcdf, -np.inf)
    )
    return whole + pt.log1mexp(excess - whole)
