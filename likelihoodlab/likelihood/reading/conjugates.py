"""Latent variables that integrate out in closed form, and that quadrature could not take."""

from collections.abc import Mapping

import pymc as pm
from pytensor.graph.basic import Variable

from likelihoodlab.arrays import Array
from likelihoodlab.likelihood.graphs import distribution_name, snapshot
from likelihoodlab.likelihood.reading.corrections import corrected_densities


def dirichlet_multinomial(
    latent: Variable,
    observed: Variable,
    inputs: Mapping[Variable, Variable],
    point: Mapping[Variable, Array],
) -> Variable | None:
    """The marginal log density of counts, if each row of them has Dirichlet shares of its own."""
    kinds = distribution_name(latent), distribution_name(observed)
    if (
        kinds != ("dirichlet", "multinomial")
        or point[inputs[latent]].shape != point[inputs[observed]].shape
    ):
        return None
    trials, shares = observed.owner.op.dist_params(observed.owner)
    if shares is not latent:
        return None
    trials, weights = snapshot([trials, *latent.owner.op.dist_params(latent.owner)], inputs)
    counts = pm.DirichletMultinomial.dist(trials, weights, shape=point[inputs[observed]].shape)
    with corrected_densities():
        density = pm.logp(counts, inputs[observed], warn_rvs=False)
    return snapshot([density], {})[0]
