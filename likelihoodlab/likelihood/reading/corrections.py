"""Replacements for the few PyMC densities that are wrong or inexact in a release we support."""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.dist_math import check_parameters, normal_lcdf
from pytensor.graph.basic import Variable

from likelihoodlab.arrays import Array
from likelihoodlab.deferred import csgraph
from likelihoodlab.errors import GLOBAL_SETTINGS, ModelError
from likelihoodlab.likelihood.compiling.tails import log_t_density, student_t_logcdf
from likelihoodlab.likelihood.graphs import distribution_name, evaluate, snapshot
from likelihoodlab.likelihood.reading import overdispersed_counts
from likelihoodlab.private.of_pymc import (
    LOG_CDFS,
    LOG_DENSITIES,
)

# The series of Mills' ratio in 1 / t², by DLMF 7.12.1. From this t up it has all 16 digits.
_MILLS_SERIES, _MILLS_FROM = np.cumprod([1.0, *-np.arange(1.0, 26, 2)]), 14.0


def _log_ex_gaussian(value: Any, mu: Any, sigma: Any, nu: Any) -> Any:
    """The ex-Gaussian's log density, which is a normal density times Mills' ratio at t, over nu."""
    z = (value - mu) / sigma
    gap = sigma - z * nu
    is_far = gap > _MILLS_FROM * nu
    inverse_square, series = (nu / pt.switch(is_far, gap, _MILLS_FROM * nu)) ** 2, 0.0
    for coefficient in _MILLS_SERIES[::-1]:
        series = series * inverse_square + coefficient
    far = pt.log(series / pt.switch(is_far, gap, sigma)) - (z**2 + np.log(2 * np.pi)) / 2
    ratio = pt.switch(is_far, z, sigma / nu)
    near = ratio * (ratio / 2 - z) + normal_lcdf(0, 1, z - ratio) - pt.log(nu)
    return pt.switch(is_far, far, near)


def _ex_gaussian_logp(
    op: Any, values: Any, rng: Any, size: Any, mu: Any, sigma: Any, nu: Any, **_: Any
) -> Any:
    """PyMC takes the normal's density in its place wherever nu is below sigma / 20."""
    [value] = values
    return check_parameters(_log_ex_gaussian(value, mu, sigma, nu), nu > 0, sigma > 0)


def _ex_gaussian_logcdf(
    op: Any, value: Any, rng: Any, size: Any, mu: Any, sigma: Any, nu: Any, **_: Any
) -> Any:
    """The CDF is the normal's, less nu times the density. PyMC drops that term for a small nu."""
    normal = normal_lcdf(mu, sigma, value)
    area = normal + pt.log1mexp(pt.log(nu) + _log_ex_gaussian(value, mu, sigma, nu) - normal)
    return check_parameters(pt.switch(pt.isinf(value), normal, area), nu > 0, sigma > 0)


def _from_the_nearer_tail(is_low: Any, log_cdf: Any, log_sf: Any) -> Any:
    """A log CDF in the form from which `tails.py` recovers the upper tail for censored rows."""
    return pt.switch(is_low, log_cdf, pt.log1mexp(log_sf))


def _moyal_logcdf(op: Any, value: Any, rng: Any, size: Any, mu: Any, sigma: Any, **_: Any) -> Any:
    """PyMC's form underflows in the lower tail."""
    root = pt.exp((mu - value) / sigma / 2)
    tails = np.log(2) + normal_lcdf(0, 1, -root), pt.log(pt.erf(root / np.sqrt(2)))
    return check_parameters(_from_the_nearer_tail(root > 1, *tails), sigma > 0)


def _discrete_uniform_logcdf(
    op: Any, value: Any, rng: Any, size: Any, lower: Any, upper: Any, **_: Any
) -> Any:
    """PyMC 5 gives the least value no probability."""
    share = pt.clip((pt.floor(value) - lower + 1) / (upper - lower + 1), 0, 1)
    return check_parameters(pt.log(share), lower <= upper)


def _wald_logcdf(
    op: Any, value: Any, rng: Any, size: Any, mu: Any, lam: Any, shift: Any, **_: Any
) -> Any:
    """PyMC 5 takes `lam` here for its reciprocal, and both releases lose the upper tail."""
    y = value - shift
    inside = (y > 0) & (y < np.inf)
    safe = pt.switch(inside, y, mu)
    scale = pt.sqrt(lam / safe)
    first = scale * (safe / mu - 1)
    second = 2 * lam / mu + normal_lcdf(0, 1, -scale * (safe / mu + 1))
    beyond = normal_lcdf(0, 1, -first)
    area = _from_the_nearer_tail(
        safe < mu,
        pt.logaddexp(normal_lcdf(0, 1, first), second),
        beyond + pt.log1mexp(second - beyond),
    )
    area = pt.switch(inside, area, pt.switch(y > 0, 0.0, -np.inf))
    return check_parameters(area, mu > 0, lam > 0, shift >= 0)


def _von_mises_logp(
    op: Any, values: Any, rng: Any, size: Any, mu: Any, kappa: Any, **_: Any
) -> Any:
    """PyMC's form cancels for a large concentration."""
    [value] = values
    density = -2 * kappa * pt.sin((mu - value) / 2) ** 2 - pt.log(pt.ive(0.0, kappa))
    on_circle = (value >= -np.pi) & (value <= np.pi)
    return check_parameters(pt.switch(on_circle, density - np.log(2 * np.pi), -np.inf), kappa > 0)


def _student_t_logp(
    op: Any, values: Any, rng: Any, size: Any, nu: Any, mu: Any, sigma: Any, **_: Any
) -> Any:
    """PyMC's form cancels for many degrees of freedom."""
    [value] = values
    density = log_t_density(nu.astype("float64"), (value - mu) / sigma, pt) - pt.log(sigma)
    return check_parameters(density, nu > 0, sigma > 0)


def _student_t_logcdf(
    op: Any, value: Any, rng: Any, size: Any, nu: Any, mu: Any, sigma: Any, **_: Any
) -> Any:
    """PyMC's form cancels in the tails."""
    return check_parameters(student_t_logcdf(nu, (value - mu) / sigma), nu > 0, sigma > 0)


_CORRECTIONS: list[tuple[Any, type, Callable[..., Any]]] = [
    (LOG_CDFS, type(pm.DiscreteUniform.rv_op), _discrete_uniform_logcdf),
    (LOG_CDFS, type(pm.Moyal.rv_op), _moyal_logcdf),
    (LOG_CDFS, pm.ExGaussian.rv_type, _ex_gaussian_logcdf),
    (LOG_DENSITIES, pm.ExGaussian.rv_type, _ex_gaussian_logp),
    (LOG_CDFS, type(pm.StudentT.rv_op), _student_t_logcdf),
    (LOG_CDFS, type(pm.Wald.rv_op), _wald_logcdf),
    (LOG_DENSITIES, type(pm.BetaBinomial.rv_op), overdispersed_counts.beta_binomial_logp),
    (LOG_DENSITIES, type(pm.NegativeBinomial.rv_op), overdispersed_counts.negative_binomial_logp),
    (
        LOG_DENSITIES,
        pm.DirichletMultinomial.rv_type,
        overdispersed_counts.dirichlet_multinomial_logp,
    ),
    (LOG_CDFS, type(pm.NegativeBinomial.rv_op), overdispersed_counts.negative_binomial_logcdf),
    (LOG_DENSITIES, type(pm.StudentT.rv_op), _student_t_logp),
    (LOG_DENSITIES, type(pm.VonMises.rv_op), _von_mises_logp),
]


@contextmanager
def corrected_densities() -> Iterator[None]:
    """Within this scope PyMC derives densities from our forms, also for censoring and mixtures.

    A rewrite of the graph could not reach the calls of `pm.logp` inside a user's `CustomDist`.
    PyMC's table belongs to the whole process, so every other thread still gets PyMC's own forms.
    """
    with GLOBAL_SETTINGS:
        originals = [(rule, kind, rule.dispatch(kind)) for rule, kind, _ in _CORRECTIONS]
        try:
            for rule, kind, function in _CORRECTIONS:
                rule.register(kind, _in_this_thread(function, rule.dispatch(kind)))
            yield
        finally:
            for rule, kind, function in originals:
                rule.register(kind, function)


def _in_this_thread(ours: Callable[..., Any], theirs: Callable[..., Any]) -> Callable[..., Any]:
    owner = threading.get_ident()
    return lambda *args, **kwargs: (ours if threading.get_ident() == owner else theirs)(
        *args, **kwargs
    )


def normalised(
    density: Variable,
    rv: Variable,
    inputs: Mapping[Variable, Variable],
    point: Mapping[Variable, Array],
) -> Variable:
    """With what PyMC leaves out of a conditional autoregression. An ICAR's part holds sigma."""
    if (name := distribution_name(rv)) not in ("car", "icar"):
        return density
    arguments = snapshot(rv.owner.op.dist_params(rv.owner), inputs)
    [weights] = evaluate([arguments[name == "car"]], point)
    weights = weights.toarray() if hasattr(weights, "toarray") else weights
    weights, count = np.reshape(weights, weights.shape[-2:]), weights.shape[-1]
    if name == "car":
        return density + np.sum(np.log(weights.sum(axis=0) / (2 * np.pi))) / 2
    if csgraph.connected_components(weights)[0] > 1:
        raise ModelError(
            f"The regions of {rv.name!r} are not all connected, so its density cannot be "
            "normalised. Give each connected part an ICAR of its own."
        )
    # By Kirchhoff's theorem, the Laplacian's nonzero eigenvalues multiply to n times a minor.
    minor = np.linalg.slogdet((np.diag(weights.sum(axis=0)) - weights)[1:, 1:])[1]
    scale = np.sqrt(2 * np.pi) * arguments[1]
    return density + np.log(count) + minor / 2 - (count - 1) * pt.log(scale)
