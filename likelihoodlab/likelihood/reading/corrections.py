"""Replacements for the few PyMC densities that are wrong or inexact in a release we support."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.dist_math import check_parameters, normal_lcdf
from pymc.logprob.abstract import _logcdf, _logprob

from likelihoodlab.errors import GLOBAL_SETTINGS
from likelihoodlab.likelihood.compiling.tails import log_t_density, student_t_logcdf


def _wald_logcdf(
    op: Any, value: Any, rng: Any, size: Any, mu: Any, lam: Any, shift: Any, **_: Any
) -> Any:
    """PyMC 5 takes `lam` here for its reciprocal."""
    y = value - shift
    inside = (y > 0) & (y < np.inf)
    safe = pt.switch(inside, y, mu)
    scale = pt.sqrt(lam / safe)
    area = pt.logaddexp(
        normal_lcdf(0, 1, scale * (safe / mu - 1)),
        2 * lam / mu + normal_lcdf(0, 1, -scale * (safe / mu + 1)),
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


_CORRECTIONS = [
    (_logcdf, type(pm.StudentT.rv_op), _student_t_logcdf),
    (_logcdf, type(pm.Wald.rv_op), _wald_logcdf),
    (_logprob, type(pm.StudentT.rv_op), _student_t_logp),
    (_logprob, type(pm.VonMises.rv_op), _von_mises_logp),
]


@contextmanager
def corrected_densities() -> Iterator[None]:
    """Within this scope PyMC derives densities from our forms, also for censoring and mixtures."""
    with GLOBAL_SETTINGS:
        originals = [(rule, kind, rule.dispatch(kind)) for rule, kind, _ in _CORRECTIONS]
        try:
            for rule, kind, function in _CORRECTIONS:
                rule.register(kind, function)
            yield
        finally:
            for rule, kind, function in originals:
                rule.register(kind, function)
