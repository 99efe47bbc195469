"""`latent_values`: what the data say about the latent variables, at the estimate."""

from collections.abc import Iterable

import numpy as np
import xarray as xr

from likelihoodlab import differences
from likelihoodlab import tolerances as tol
from likelihoodlab.arguments import check_names
from likelihoodlab.arrays import Array
from likelihoodlab.errors import ModelError
from likelihoodlab.estimation.checks import require_maximum
from likelihoodlab.estimation.fit_result import Fit
from likelihoodlab.likelihood.dependence import dependence
from likelihoodlab.likelihood.graphs import Interpreter, sources_of
from likelihoodlab.likelihood.integrating.marginal import MarginalObjective


@np.errstate(all="ignore")
def latent_values(fit: Fit, *, var_names: str | Iterable[str] | None = None) -> xr.Dataset:
    """The latent variables given the data, with the parameters held at their estimates.

    These are lme4's conditional modes, and like those they leave out the uncertainty of the
    parameters. A bounded variable's mode is found on PyMC's unconstrained scale.

    Parameters
    ----------
    fit : Fit
        The fit of a model with latent variables.
    var_names : str or list of str, optional
        Latent variables, which is the default, or deterministics of one group's continuous ones.

    Returns
    -------
    xarray.Dataset
        A continuous variable has its `mode`, and the `sd` from the curvature there, along the dim
        `statistic`. A discrete one has the probability of each state, along `<name>_state`.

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
    modes, factor, shares, states = objective.posterior(x, data)
    likeliest, given = (
        states[shares.argmax(axis=0)],
        [*objective.parameters.values(x).values(), *data],
    )
    parts = []
    for name in names:
        if name in latents and latents[name].is_discrete:
            places = objective.rows.placement.places[list(latents).index(name)]
            labels, values = _probabilities(shares, states, places, latents[name].lowest)
            after: dict[str, Iterable[object]] = {f"{name}_state": labels}
        else:
            value = latents[name].value if name in latents else graph.latent_deterministics[name]
            _require_one_group(objective, name, value)
            run = Interpreter([*graph.inputs, *graph.latent_inputs], [value])

            def at(points: Array, run: Interpreter = run) -> Array:
                tables = (
                    objective.latent_inputs(v.reshape(modes.shape), likeliest) for v in points
                )
                return np.array([run(*given, *inputs)[0] for inputs in tables])

            # The delta method, with every group moved along a column of its factor at once.
            moves = tol.STEP * np.moveaxis(factor, 2, 0).reshape(1, -1, modes.size)
            [slopes] = differences.slopes(differences.pointwise(at), modes.reshape(1, -1), moves)
            values = np.stack([at(modes[None])[0], np.linalg.norm(slopes, axis=0) / tol.STEP], -1)
            after = {"statistic": ["mode", "sd"]}
        layout = fit.layout.with_shapes({name: values.shape[:-1]})
        parts.append(layout.dataset(values.reshape(1, -1, values.shape[-1]), after=after))
    return xr.merge(parts, join="exact", compat="equals")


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


def _require_one_group(objective: MarginalObjective, name: str, value: object) -> None:
    graph, placement = objective.graph, objective.rows.placement
    if name not in graph.latent_deterministics:
        return
    pairs = list(zip(graph.latents, placement.places, strict=True))
    if not sources_of(value, [one.input for one, _ in pairs if one.is_discrete]):
        pattern = dependence([value], graph.latent_inputs, graph.example).tocoo()
        unit = np.concatenate([at.ravel() for _, at in pairs]) // placement.idle.shape[1]
        links = np.unique([pattern.row, unit[pattern.col]], axis=1)
        if len(np.unique(links[0])) == links.shape[1]:
            return
    raise ModelError(
        f"`var_names` names {name!r}, which uses a discrete latent variable or those of several "
        "groups. Work it out from the values of the latent variables themselves."
    )
