"""`latent_values`: what the data say about the latent variables, at the estimate."""

from collections.abc import Iterable
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from likelihoodlab import tolerances as tol
from likelihoodlab.arguments import check_names
from likelihoodlab.arrays import Array
from likelihoodlab.errors import ModelError
from likelihoodlab.estimation.checks import require_maximum
from likelihoodlab.estimation.fit_result import Fit
from likelihoodlab.likelihood.graphs import evaluate, sources_of
from likelihoodlab.likelihood.integrating.marginal import MarginalObjective
from likelihoodlab.progress import shows_progress


class _LatentValues(xr.Dataset):
    """xarray's own frame would have a row for every combination of the levels of all factors."""

    __slots__ = ()

    def to_dataframe(self, dim_order: Any = None) -> pd.DataFrame:
        frames = {name: _by_effect(array) for name, array in self.data_vars.items()}
        return pd.concat(frames, names=["variable"])

    to_pandas = to_dataframe


def _by_effect(array: xr.DataArray) -> pd.DataFrame:
    across = next((k for k in ("statistic", f"{array.name}_state") if k in array.coords), None)
    array = array if across in array.dims else array.expand_dims(across or {"statistic": ["value"]})
    across = across or "statistic"
    labels = [array.get_index(dim) for dim in array.dims if dim != across] or [[""]]
    terms = [", ".join(map(str, one)) for one in product(*labels[1:])]
    index = pd.MultiIndex.from_product([list(labels[0]), terms], names=["level", "term"])
    values = array.transpose(..., across).values.reshape(len(index), -1)
    return pd.DataFrame(values, index, list(array.get_index(across)))


@np.errstate(all="ignore")
@shows_progress("Finding latent values")
def latent_values(fit: Fit, *, var_names: str | Iterable[str] | None = None) -> xr.Dataset:
    """The latent variables given the data, with the parameters held at their estimates.

    These are lme4's conditional modes, and like those they leave out the uncertainty of the
    parameters. A bounded variable's mode is found on PyMC's unconstrained scale.

    Parameters
    ----------
    fit : Fit
        The fit of a model with latent variables.
    var_names : str or list of str, optional
        Latent variables, which is the default, or deterministics of the continuous ones.

    Returns
    -------
    xarray.Dataset
        A continuous variable has its `mode`, and the `sd` from the curvature there, along the dim
        `statistic`. A discrete one has the probability of each state, along `<name>_state`.
        `to_dataframe()` gives one row for each effect, with those as its columns.

    Examples
    --------
    >>> import likelihoodlab as ll, pymc as pm
    >>> with pm.Model():
    ...     u = pm.Normal("u", pm.Flat("mu"), pm.HalfFlat("tau"), shape=2)
    ...     y = pm.Normal("y", u, 1, observed=[-2.0, 2.0])
    ...     fit = ll.fit()
    >>> ll.latent_values(fit)["u"].sel(statistic="mode").values.round(3).tolist()
    [-1.5, 1.5]
    """
    require_maximum(fit, "`latent_values`")
    objective, graph = fit.likelihood.objective, fit.likelihood.graph
    if not (fit.latent and isinstance(objective, MarginalObjective)):
        raise ModelError("`latent_values` needs a model with latent variables, and this has none.")
    latents = {one.name: one for one in graph.latents}
    names = [var_names] if isinstance(var_names, str) else list(var_names or latents)
    check_names("var_names", names, [*latents, *graph.latent_deterministics])
    x, data = fit.solution.finite_x[0], [array[0] for array in fit.likelihood.data]
    graphs = graph.latent_deterministics | {name: one.value for name, one in latents.items()}
    discrete = [name for name in names if name in latents and latents[name].is_discrete]
    continuous = {name: graphs[name] for name in names if name not in discrete}
    found = _modes_and_deviations(objective, continuous, x, data) if continuous else {}
    after: dict[str, Any] = {name: {"statistic": ["mode", "sd"]} for name in continuous}
    for name in discrete:
        places = objective.rows.placement.places[list(latents).index(name)]
        shares, states = objective.state_probabilities(x, data)
        labels, found[name] = _probabilities(shares, states, places, latents[name].lowest)
        after[name] = {f"{name}_state": labels}
    parts = []
    for name in names:
        layout, values = fit.layout.with_shapes({name: found[name].shape[:-1]}), found[name]
        part = layout.dataset(values.reshape(1, -1, values.shape[-1]), after=after[name])
        if name in graph.series:
            part[name].attrs["series_dim"] = part[name].dims[graph.series[name]]
        parts.append(part)
    whole = xr.merge(parts, join="exact", compat="equals", combine_attrs="override")
    return _LatentValues(whole.data_vars, whole.coords, whole.attrs)


def _modes_and_deviations(
    objective: MarginalObjective, graphs: dict[str, Any], x: Array, data: list[Array]
) -> dict[str, Array]:
    """Both along a last axis. Any discrete latent variables are in their likeliest states."""
    graph = objective.graph
    states = [one.input for one in graph.latents if one.is_discrete]
    for name in (name for name in graphs if name in graph.latent_deterministics):
        if sources_of(graphs[name], states):
            raise ModelError(
                f"`var_names` names {name!r}, which uses a discrete latent variable. Work it out "
                "from the values of the latent variables themselves."
            )
    modes, fixed = objective.point(x, data)
    values = evaluate(functions := list(graphs.values()), fixed | modes)
    variances = objective.conditional_variances(functions, x, data)
    parts = np.split(np.sqrt(variances), np.cumsum([np.size(value) for value in values]))
    return {
        name: np.stack([value, part.reshape(np.shape(value))], axis=-1)
        for name, value, part in zip(graphs, values, parts, strict=False)
    }


def _probabilities(
    shares: Array, states: Array, places: Array, lowest: Array
) -> tuple[Array, Array]:
    """The states of a variable that have any probability, and that of each for every entry."""
    unit, slot = np.divmod(places.ravel(), states.shape[1])
    kept = shares.max(axis=1) > tol.ROUNDING
    values = states[kept][:, slot] + np.broadcast_to(lowest, places.shape).ravel().astype(int)
    labels = np.arange(int(np.min(lowest)), values.max() + 1)
    table = np.zeros((places.size, len(labels)))
    np.add.at(table, (np.arange(places.size), values - labels[0]), shares[kept][:, unit])
    return labels, table.reshape(*places.shape, -1)
