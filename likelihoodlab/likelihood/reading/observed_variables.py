"""Read the observed variables of a `pm.Model`, and refuse data that cannot be used."""

from collections.abc import Mapping

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions import mixture, timeseries
from pymc.distributions.censored import CensoredRV
from pymc.distributions.continuous import TruncatedNormalRV
from pymc.distributions.distribution import PartialObservedRV
from pymc.distributions.truncated import TruncatedRV
from pymc.variational.minibatch_rv import MinibatchRandomVariable
from pytensor import scalar as ps
from pytensor.graph.basic import Variable
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import ancestors, graph_inputs
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.type import TensorType

from likelihoodlab.arrays import Array
from likelihoodlab.errors import DataError, ModelError, silence
from likelihoodlab.inputs import refuse
from likelihoodlab.likelihood.graphs import (
    distribution_name,
    evaluate,
    scalar_op,
    snapshot,
    sources_of,
)
from likelihoodlab.likelihood.reading.corrections import corrected_densities
from likelihoodlab.likelihood.reading.model_graph import ObservedVariable
from likelihoodlab.likelihood.reading.sequential import sequential
from likelihoodlab.likelihood.reading.standardising import LOCATION_AND_SCALE_LAST


def is_mixture(rv: Variable) -> bool:
    return type(rv.owner.op).__module__ == mixture.__name__


def is_time_series(rv: Variable) -> bool:
    return type(rv.owner.op).__module__ == timeseries.__name__


def read_observed(
    rv: Variable,
    name: str,
    inputs: Mapping[Variable, Variable],
    data: Array,
    present: Array | None,
    draw: Variable,
) -> ObservedVariable:
    if data.size == 0:
        raise DataError(f"{name!r} has no observations. Check the data that it was given.")
    if (bad := np.argwhere(~np.isfinite(data))).size:
        raise DataError(
            f"{name!r} has {len(bad)} non-finite observations, the first at position "
            f"{', '.join(map(str, bad[0]))}. Remove or correct them."
        )
    op = rv.owner.op
    kind = distribution_name(rv)
    additive = op.dist_params(rv.owner)[-2:] if kind in LOCATION_AND_SCALE_LAST else []
    (location, log_cdf), additive = _log_cdf(rv, inputs), snapshot(additive, inputs)
    return ObservedVariable(
        name,
        inputs[rv],
        data,
        present,
        draw,
        log_cdf,
        additive,
        kind,
        is_mixture(rv),
        *_bounds_of(rv, inputs),
        _normal_mean(rv, inputs),
        location,
        is_time_series=is_time_series(rv),
    )


def _normal_mean(rv: Variable, inputs: Mapping[Variable, Variable]) -> Variable | None:
    """That of each entry that was observed, if the variable is normal or multivariate normal."""
    is_partial = isinstance(rv.owner.op, PartialObservedRV)
    whole = rv.owner.inputs[0] if is_partial else rv
    if distribution_name(whole) not in ("normal", "multivariate_normal"):
        return None
    mean = whole.owner.op.dist_params(whole.owner)[0]
    if is_partial:
        [is_missing] = evaluate([rv.owner.inputs[1]], {})
        mean = pt.broadcast_to(mean, is_missing.shape)[np.nonzero(~is_missing)]
    return snapshot([mean], inputs)[0]


def _log_cdf(
    rv: Variable, inputs: Mapping[Variable, Variable]
) -> tuple[Variable | None, Variable | None]:
    """For a series, its location given the earlier values. Then the log CDF, about any location."""
    value = rv.type()
    # PyMC would otherwise try to rewrite the priors as well.
    others = sources_of(rv, [other for other in inputs if other is not rv and other.owner])
    plain = {other: other.type() for other in others}
    stand_ins = {**inputs, **{new: inputs[old] for old, new in plain.items()}, value: inputs[rv]}
    with silence(), corrected_densities():
        try:
            own = graph_replace(rv, plain, strict=False)
            location, log_cdf = snapshot(list(sequential(own, value, value)), stand_ins)
            return location if getattr(rv.owner.op, "ndim_supp", 0) else None, log_cdf
        except (NotImplementedError, TypeError, ValueError):
            return None, None


def _bounds_of(
    rv: Variable, inputs: Mapping[Variable, Variable]
) -> tuple[list[Variable], list[Variable], bool]:
    """The bounds of its censoring and of its truncation, and whether it is a `pm.Truncated`."""
    censoring, truncation = [], []
    if isinstance(rv.owner.op, CensoredRV):
        rv, *censoring = rv.owner.inputs
    if isinstance(rv.owner.op, TruncatedRV | TruncatedNormalRV):
        truncation = [v for v in rv.owner.inputs if isinstance(v.type, TensorType)][-2:]
    is_generic = isinstance(rv.owner.op, TruncatedRV) and not censoring
    return snapshot(censoring, inputs), snapshot(truncation, inputs), is_generic


def missing_value_masks(model: pm.Model) -> dict[str, Array]:
    """Which entries were observed, for each variable that PyMC split in two to impute the rest."""
    masks = {}
    for joined in model.deterministics:
        part = model.named_vars.get(f"{joined.name}_observed")
        if part in model.observed_RVs and f"{joined.name}_unobserved" in model.named_vars:
            nodes = (v.owner for v in ancestors([joined], blockers=model.basic_RVs) if v.owner)
            placing = next(n for n in nodes if len(n.inputs) == 3 and n.inputs[1] is part)
            masks[joined.name] = evaluate([placing.inputs[2]], {})[0]
    return masks


def refuse_unreadable(model: pm.Model) -> None:
    for rv in model.basic_RVs:
        if not isinstance(rv.type, TensorType):
            raise ModelError(
                f"{rv.name!r} comes from `pymc.dims`, which cannot be read yet. Use the "
                "distribution of the same name in `pymc`, with `dims=`."
            )
    for rv in model.observed_RVs:
        given = model.rvs_to_values[rv]
        if isinstance(rv.owner.op, MinibatchRandomVariable) or any(
            isinstance(leaf.type, RandomType) for leaf in graph_inputs([given])
        ):
            raise ModelError(
                f"{rv.name!r} observes a random minibatch, which has no fixed likelihood. Give it "
                "all the data, and no `total_size`."
            )
        if isinstance(scalar_op(given), ps.Cast) and not rv.dtype.startswith("float"):
            [values] = evaluate(snapshot(given.owner.inputs, {}), {})
            remedy = "PyMC would round them down. Correct them, or choose another distribution."
            refuse(values != np.round(values), values, rv.name, "fractional, so not counts", remedy)
