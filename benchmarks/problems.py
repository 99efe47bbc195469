"""Simulated problems, each as a PyMC model and as well-written NumPy for the peers."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pymc as pm
from scipy.special import betaln, digamma, expit


class Problem(NamedTuple):
    model: pm.Model
    # The columns that a peer resamples, with logarithms taken already.
    columns: tuple[np.ndarray, ...]
    # The negative log-likelihood and its gradient at the peer's parameters.
    objective: Callable
    # From our estimate or replicates to the peer's parameters, along a last axis.
    parameters: Callable


def stacked(*arrays):
    return np.stack([np.asarray(array) for array in arrays], axis=-1)


def weibull(n=1000):
    y = 3 * np.random.default_rng(1).weibull(1.5, n)
    with pm.Model() as model:
        pm.Weibull("y", pm.HalfFlat("alpha"), pm.HalfFlat("beta"), observed=y)

    def objective(x, log_y, gradient=True):
        alpha = np.exp(x[0])
        z = alpha * (log_y - x[1])
        power = np.exp(z)
        value = power.sum() - z.sum() - len(z) * x[0]
        if not gradient:
            return value
        return value, np.array([(power - 1) @ z - len(z), alpha * (len(z) - power.sum())])

    return Problem(model, (np.log(y),), objective, lambda d: np.log(stacked(d["alpha"], d["beta"])))


def student_t(n=1000):
    y = 3 + 2 * np.random.default_rng(2).standard_t(4, n)
    with pm.Model() as model:
        nu, mu, sigma = pm.HalfFlat("nu"), pm.Flat("mu"), pm.HalfFlat("sigma")
        pm.StudentT("y", nu=nu, mu=mu, sigma=sigma, observed=y)

    def objective(x, y, gradient=True):
        nu, sigma, n = np.exp(x[0]), np.exp(x[2]), len(y)
        z = (y - x[1]) / sigma
        logs = np.log1p(z * z / nu).sum()
        value = (nu + 1) / 2 * logs + n * (x[2] + x[0] / 2 + betaln(nu / 2, 0.5))
        if not gradient:
            return value
        pull = (nu + 1) * z / (nu + z * z)
        of_nu = nu * (logs + n * (digamma(nu / 2) - digamma((nu + 1) / 2))) + n - pull @ z
        return value, np.array([of_nu / 2, -pull.sum() / sigma, n - pull @ z])

    return Problem(
        model, (y,), objective, lambda d: stacked(np.log(d["nu"]), d["mu"], np.log(d["sigma"]))
    )


def two_normals(n=1000):
    rng = np.random.default_rng(3)
    y = np.where(rng.random(n) < 0.4, rng.normal(0, 1, n), rng.normal(4, 1.3, n))
    with pm.Model() as model:
        w = pm.Dirichlet("w", np.ones(2))
        mu, sigma = pm.Flat("mu", shape=2), pm.HalfFlat("sigma", shape=2)
        pm.NormalMixture("y", w=w, mu=mu, sigma=sigma, observed=y)

    def objective(x, y, gradient=True):
        w, sigma = expit(np.array([x[0], -x[0]])), np.exp(x[3:])
        z = (y - x[1:3, None]) / sigma[:, None]
        parts = (w / sigma)[:, None] * np.exp(-0.5 * z * z)
        total = parts[0] + parts[1]
        value = -np.log(total).sum()
        if not gradient:
            return value
        shares = parts / total
        counts, pulls = shares.sum(axis=1), shares * z
        of_mu, of_sigma = -pulls.sum(axis=1) / sigma, counts - np.vecdot(pulls, z)
        return value, np.array([len(y) * w[0] - counts[0], *of_mu, *of_sigma])

    def parameters(d):
        w, mu, sigma = (d[name].values for name in ("w", "mu", "sigma"))
        return np.concatenate([np.log(w[..., :1] / w[..., 1:]), mu, np.log(sigma)], axis=-1)

    return Problem(model, (y,), objective, parameters)


def logistic(n=1000, size=10):
    rng = np.random.default_rng(4)
    design = np.column_stack([np.ones(n), rng.normal(size=(n, size - 1))])
    y = 1.0 * (rng.random(n) < expit(design @ np.linspace(-2.5, 2.5, size) / np.sqrt(size)))
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=design @ pm.Flat("beta", shape=size), observed=y)

    def objective(x, y, design):
        eta = design @ x
        return np.logaddexp(0, eta).sum() - y @ eta, (expit(eta) - y) @ design

    return Problem(model, (y, design), objective, lambda d: d["beta"].values)
