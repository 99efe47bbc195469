"""Series and Gaussian processes in a PyMC model, and how each goes on beyond the fitted rows."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
from pymc.distributions import timeseries
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor import TensorVariable
from scipy import linalg, special

from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import Array
from likelihoodlab.errors import ModelError
from likelihoodlab.estimation.origin import Source
from likelihoodlab.likelihood.graphs import distribution_name, kinds_of, sources_of
from likelihoodlab.models.adapters.described import arguments_of, described


class Process:
    """A variable with the rows along its last axis, whose new entries depend on the fitted ones."""

    # How many of the last fitted entries matter. Zero stands for all.
    memory = 0

    def __init__(self, variable: Variable, arguments: Sequence[Variable]) -> None:
        self.variable, self.arguments = variable, list(arguments)

    def ahead(self, arguments: Sequence[Array], past: Array, z: Array) -> tuple[Array, Array]:
        """New entries from standard normal `z`, and the size of any independent noise left out.

        `past`, `z` and the entries are over (draw, ..., row).
        """
        raise NotImplementedError


class _Autoregression(Process):
    def __init__(self, rv: Variable) -> None:
        super().__init__(rv, rv.owner.inputs[:2])
        self.memory = rv.owner.op.ar_order

    def ahead(self, arguments: Sequence[Array], past: Array, z: Array) -> tuple[Array, Array]:
        (rho, sigma), order = arguments, self.memory
        constant, lags = rho[..., :-order].sum(axis=-1), rho[..., : -order - 1 : -1]
        series = np.concatenate([past, z], axis=-1)
        for t in range(z.shape[-1]):
            location = constant + np.vecdot(lags, series[..., t : t + order])
            series[..., t + order] = location + sigma * z[..., t]
        return series[..., order:], np.zeros(())


class _RandomWalk(Process):
    memory = 1

    def __init__(self, rv: Variable) -> None:
        self._steps = rv.owner.inputs[1]
        super().__init__(rv, arguments_of(self._steps))

    def ahead(self, arguments: Sequence[Array], past: Array, z: Array) -> tuple[Array, Array]:
        # PyMC holds the steps with time as their first axis.
        by_time = [np.moveaxis(np.atleast_1d(one), 0, -1) for one in arguments]
        if any(np.ptp(one, axis=-1).any() for one in by_time):
            raise ModelError(
                f"The steps of {self.variable.name!r} have a distribution that changes with time, "
                "so it cannot be continued. Give them one, and add any covariates to the walk."
            )
        steps = described(self._steps, (one[..., :1] for one in by_time))
        return past + np.cumsum(steps.quantile(special.ndtr(z)), axis=-1), np.zeros(())


class _Garch(Process):
    def __init__(self, rv: Variable) -> None:
        super().__init__(rv, rv.owner.inputs[:4])

    def ahead(self, arguments: Sequence[Array], past: Array, z: Array) -> tuple[Array, Array]:
        (omega, alpha, beta, first), series = arguments, np.empty(z.shape)
        weights = np.power.outer(beta, np.arange(past.shape[-1])[::-1])
        variance = omega * weights.sum(axis=-1) + alpha * np.vecdot(weights, past[:1] ** 2)
        variance = variance + beta ** past.shape[-1] * first**2
        for t in range(z.shape[-1]):
            series[..., t] = np.sqrt(variance) * z[..., t]
            variance = omega + alpha * series[..., t] ** 2 + beta * variance
        return series, np.zeros(())


class GaussianProcess(Process):
    """Its arguments are a covariance and any mean, at the fitted rows and then each new row twice.

    Two copies of a row share all but their noise, which tells that from the smooth part.
    """

    @staticmethod
    def extends(fitted: Sequence[Array], longer: Sequence[Array], count: int) -> bool:
        """Whether so many new rows leave the fitted ones as they were, and their copies agree."""
        n, alike = len(fitted[0]), partial(np.allclose, rtol=tol.SAME_VALUE, atol=tol.TINY)
        if longer[0].shape != (n + 2 * count,) * 2:
            return False
        means = [sum(some[1:], np.zeros(len(some[0]))) for some in (fitted, longer)]
        before = np.column_stack([fitted[0], means[0]])
        after, first, second = np.split(
            np.column_stack([longer[0][:, :n], means[1]]), [n, n + count]
        )
        return bool(alike(before, after) and alike(first, second))

    def ahead(self, arguments: Sequence[Array], past: Array, z: Array) -> tuple[Array, Array]:
        (covariance, *means), n, m = arguments, past.shape[-1], z.shape[-1]
        mean, new = sum(means, np.zeros(len(covariance))), slice(n, n + m)
        factor = linalg.cholesky(covariance[:n, :n], lower=True)
        links = linalg.solve_triangular(factor, covariance[:n, new], lower=True)
        whitened = linalg.solve_triangular(factor, (past - mean[:n]).T, lower=True).T
        smooth, found = covariance[new, n + m :], mean[new] + whitened @ links
        if z.any():
            # The symmetric root changes smoothly with the parameters, and may be singular.
            values, vectors = np.linalg.eigh(smooth - links.T @ links)
            found = found + z @ (vectors * np.sqrt(values.clip(0))) @ vectors.T
        return found, np.sqrt(np.fmax(np.diag(covariance)[new] - np.diag(smooth), tol.TINY))


def processes_in(
    source: Source, outputs: Sequence[Variable], latent: Sequence[str]
) -> list[Process]:
    """Those that the outputs are, or are computed from."""
    unknown = [source.variables[name] for name in latent]
    reached = [v for v in ancestors(outputs, blockers=source.free) if v.owner]
    reached = [v for v in reached if isinstance(v, TensorVariable)]
    return [one for v in reached for one in _as_process(v, source, unknown)]


def _as_process(x: Variable, source: Source, latent: Sequence[Variable]) -> Iterator[Process]:
    op = x.owner.op
    if x in (*latent, *source.observed):
        if isinstance(op, timeseries.AutoRegressiveRV):
            yield _Autoregression(x)
        elif isinstance(op, timeseries.RandomWalkRV) and op.ndim_supp == 1:
            yield _RandomWalk(x)
        elif isinstance(op, timeseries.GARCH11RV) and x in source.observed:
            yield _Garch(x)
        elif distribution_name(x) == "multivariate_normal" and x.ndim == 1:
            mean, covariance = op.dist_params(x.owner)
            if x in source.observed or _follows_data(covariance, source):
                yield GaussianProcess(x, [covariance, mean])
    elif x.ndim == 1 and (product := _product_in(x)) and product.inputs[0].owner:
        # `pm.gp.Latent` multiplies standard normal noise by the Cholesky factor of the covariance.
        factor, noise = product.inputs
        is_factor = "Cholesky" in kinds_of(getattr(factor.owner.op, "core_op", factor.owner.op))
        if is_factor and sources_of(noise, latent) and _follows_data(factor, source):
            [vector] = (v for v in ancestors([noise]) if v in latent)
            if vector.ndim == 1 and distribution_name(vector) == "normal":
                yield GaussianProcess(x, factor.owner.inputs)


def _product_in(x: Variable) -> Apply | None:
    """PyTensor may write the product of a matrix and a vector as one of two matrices."""
    node = x.owner.inputs[0].owner if "DimShuffle" in kinds_of(x.owner.op) else x.owner
    return node if node and "Dot" in kinds_of(node.op) else None


def _follows_data(covariance: Variable, source: Source) -> bool:
    inputs = [source.variables[name] for name in source.data]
    return any(v in inputs for v in ancestors([covariance], blockers=source.free))
