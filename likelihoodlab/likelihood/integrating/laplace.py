"""Laplace's formula for each group, which is exact where the joint log density is quadratic.

The mode is found with the parameters held, and then differentiated implicitly, as in TMB
(Kristensen and others 2016, Journal of Statistical Software 70, 5).
"""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import Array
from likelihoodlab.deferred import jax, jnp
from likelihoodlab.likelihood.compiling.kernels import UNIT_ROUNDOFF, Constants, Kernels
from likelihoodlab.likelihood.compiling.program import ORDERS, Mode
from likelihoodlab.likelihood.integrating.hessian import SparseHessian
from likelihoodlab.likelihood.integrating.joint import (
    BACKTRACKING,
    HALF_LOG_TWO_PI,
    MOST_ITERATIONS,
    SHORTEST_STEP,
    JointDensity,
)
from likelihoodlab.likelihood.integrating.tilt import Tilt
from likelihoodlab.solvers import Data
from likelihoodlab.solvers.problem import Picked, is_shared
from likelihoodlab.streams import stream

# Where the curvature is not positive, this share of its diagonal is added, and then grows by this
# factor until it is (Marquardt 1963). It falls by the same factor after each step.
_LEAST_DAMPING, _DAMPING_GROWTH = 1e-3, 10.0
# These kernels are slow to compile, so up to this cost those for one data set are not optimised.
_LARGEST_DRAFT = 2**17


class Structure(NamedTuple):
    """How the terms and the latent entries, which are laid end to end, fall into units."""

    unit_of_term: Any
    unit_of_entry: Any
    hessian: SparseHessian
    # Standard normal draws for importance sampling, over (entry, draw). There may be none.
    draws: Any
    # The tilt, and each unit's share of it.
    tilt: Tilt
    shares: Any


@dataclass(frozen=True, eq=False)
class Conditional:
    """The joint log density as a function of the latent entries alone, inside a JAX trace."""

    joint: JointDensity
    n_units: int
    is_quadratic: bool
    x: Any = None
    data: Any = None
    constants: Constants = field(default_factory=Constants)
    # What `find_mode` gave at this point, unless the density is quadratic.
    mode: Any = None
    gain: Any = 0.0

    def given(self, x: Any, data: Any, constants: Constants) -> "Conditional":
        """`LaplaceKernels` puts the mode and the gain at the end of `data`."""
        if self.is_quadratic:
            return replace(self, x=x, data=data, constants=constants)
        return replace(self, x=x, data=data[:-2], constants=constants, mode=data[-2], gain=data[-1])

    @property
    def held(self) -> "Conditional":
        return replace(self, x=jax.lax.stop_gradient(self.x))

    @property
    def structure(self) -> Structure:
        return self.constants.structure

    @property
    def origin(self) -> Any:
        return jnp.zeros(len(self.structure.unit_of_entry))

    def sum_entries(self, values: Any) -> Any:
        return jax.ops.segment_sum(values, self.structure.unit_of_entry, self.n_units)

    def by_entry(self, values: Any) -> Any:
        return values[self.structure.unit_of_entry]

    def _run(self, v: Any, mode: Mode = "exact") -> tuple[Any, Any, Any]:
        given = self.x, self.data, self.constants._replace(structure=None)
        return self.joint.at_entries(*given, v, mode)

    def density(self, v: Any, mode: Mode = "exact") -> tuple[Any, Any]:
        """Each unit's joint log density, and its rounding error."""
        terms, errors, is_allowed = self._run(v, mode)
        height, error = (
            jax.ops.segment_sum(some, self.structure.unit_of_term, self.n_units)
            for some in (terms, errors)
        )
        return jnp.where(jnp.isfinite(height) & is_allowed, height, -jnp.inf), error

    def gradient(self, v: Any) -> Any:
        return jax.grad(lambda v: self._run(v)[0].sum())(v)

    def curvature(self, v: Any) -> Any:
        return self.structure.hessian.curvature(lambda v: self._run(v)[0], v)

    def factor(self, curvature: Any) -> Any:
        return self.structure.hessian.factor(curvature)

    def find_mode(self, start: Any) -> tuple[Any, Any, Any]:
        """Damped Newton steps in all groups: the mode, and each unit's gain left and height.

        The gain is infinite where the curvature is not positive definite.
        """
        diagonal = self.structure.hessian.diagonal

        def advance(state: _Search) -> _Search:
            trial = state.v + self.by_entry(state.length) * state.step
            height, gradient = self.density(trial)[0], self.gradient(trial)
            curvature = self.curvature(trial)
            added = self.by_entry(state.damping) * (jnp.abs(curvature[diagonal]) + 1)
            factor = self.factor(curvature.at[diagonal].add(added))
            step = factor.solve(gradient)
            gain = self.sum_entries(step * gradient) / 2

            rises = height >= state.height - tol.ROUNDING * jnp.abs(height)
            rises &= jnp.isfinite(height + self.sum_entries(gradient))
            is_concave = jnp.isfinite(gain)
            less = jnp.where(state.damping > _LEAST_DAMPING, state.damping / _DAMPING_GROWTH, 0.0)
            more = jnp.maximum(_DAMPING_GROWTH * state.damping, _LEAST_DAMPING)
            gain = jnp.where(is_concave & (state.damping == 0), gain, jnp.inf)
            step = jnp.where(self.by_entry(is_concave), step, 0.0)
            return _Search(
                jnp.where(self.by_entry(rises), trial, state.v),
                jnp.where(self.by_entry(rises), step, state.step),
                jnp.where(rises, height, state.height),
                jnp.where(rises, gain, state.gain),
                jnp.minimum(state.length * jnp.where(rises, BACKTRACKING, 1 / BACKTRACKING), 1.0),
                jnp.where(rises, jnp.where(is_concave, less, more), state.damping),
                state.iteration + 1,
            )

        def goes_on(state: _Search) -> Any:
            unfinished = (state.gain > tol.NEARLY_CONVERGED) & (state.length > SHORTEST_STEP)
            unfinished &= jnp.isfinite(state.height)
            return (state.iteration == 0) | unfinished.any() & (state.iteration < MOST_ITERATIONS)

        ones = jnp.ones(self.n_units)
        first = _Search(start, 0 * start, -np.inf * ones, np.inf * ones, ones, 0 * ones, 0)
        last = jax.lax.while_loop(goes_on, advance, first)
        v = last.v + last.step * self.by_entry(last.gain <= tol.NEARLY_CONVERGED)
        return v, last.gain, last.height

    def approximation(self, order: int) -> "Gaussian":
        """The normal approximation at the mode, with this many exact derivatives in x."""
        if self.is_quadratic:
            # One Newton step from anywhere reaches the mode, and the curvature is the same there.
            factor = self.factor(curvature := self.curvature(self.origin))
            fixed = jax.lax.stop_gradient(factor)
            v = fixed.solve(self.held.gradient(self.origin))
            # The height is level at the mode, so it needs one derivative fewer of the mode.
            return Gaussian(
                v + fixed.solve(self.gradient(v)) if order > 1 else v, curvature, factor
            )
        v = self.mode
        fixed = self.factor(self.held.curvature(v))
        # These steps leave the mode where it is, but each gives it one more exact derivative.
        for _ in range(order):
            v = v + fixed.solve(self.gradient(v))
        return Gaussian(v, curvature := self.curvature(v), self.factor(curvature))

    def log_weights(self, gaussian: "Gaussian", z: Any) -> Any:
        """The joint density over the normal one, at standard normal draws, over (unit, draw)."""
        v = gaussian.mode[:, None] + gaussian.factor.colour(z)
        heights = jax.vmap(lambda v: self.density(v)[0], 1, 1)(v)
        volume = HALF_LOG_TWO_PI - gaussian.factor.half_log_determinants
        return heights + self.sum_entries(z**2 / 2 + volume[:, None])


class _Search(NamedTuple):
    v: Any
    step: Any
    # For each unit.
    height: Any
    gain: Any
    length: Any
    damping: Any
    iteration: Any


class Gaussian(NamedTuple):
    mode: Any
    curvature: Any
    factor: Any


class LaplaceKernels(Kernels):
    """The search for the modes is compiled once, and gives its results to the others as data."""

    def __init__(self, conditional: Conditional, *arguments: Any) -> None:
        super().__init__(partial(laplace_terms, conditional), *arguments)
        self._conditional = conditional

    def find_modes(self, x: Array, data: Data, starts: Array | None = None) -> list[Array]:
        """`Conditional.find_mode` for a batch. The default start is the origin."""
        starts = (
            np.zeros((1, len(self.constants.structure.unit_of_entry))) if starts is None else starts
        )
        return super()._run(self._search, 1, (x, starts), data, (0, 1, 2))

    def _search(self, constants: Constants, data: Any, x: Any, start: Any) -> tuple[Any, ...]:
        return replace(self._conditional, x=x, data=data, constants=constants).find_mode(start)

    def _is_for_one_data_set(self, name: str, weights: Array, data: Data) -> bool:
        own = data if self._conditional.is_quadratic or name == "_search" else data[:-2]
        return all(map(is_shared, (weights, *own)))

    def _is_small(self, name: str, entries: int) -> bool:
        return self._entries <= _LARGEST_DRAFT

    def _run(self, kernel: Any, width: int, arguments: Any, data: Data, keep: Any) -> list[Array]:
        if not self._conditional.is_quadratic:
            found = self.find_modes(arguments[0], data)[:2]
            data = (*data, *(Picked(some, np.arange(len(some))) for some in found))
        return super()._run(kernel, width, arguments, data, keep)


def laplace_terms(
    conditional: Conditional, x: Any, data: Any, constants: Constants, mode: Mode
) -> tuple[Any, Any]:
    """A `TermFunction`. Any draws correct it by importance sampling (Durbin and Koopman 1997)."""
    given = conditional.given(x, data, constants)
    gaussian, draws = given.approximation(ORDERS[mode]), given.structure.draws
    height, error = given.density(
        gaussian.mode, "with_errors" if mode == "with_errors" else "exact"
    )
    terms = height + given.sum_entries(HALF_LOG_TWO_PI - gaussian.factor.half_log_determinants)
    if draws.size:
        terms = jax.nn.logsumexp(given.log_weights(gaussian, draws), 1) - np.log(draws.shape[1])
    terms += given.structure.shares * given.structure.tilt(x)
    if mode == "with_errors":
        # The determinant loses digits in proportion to the sum of the variance inflation factors,
        # which one draw estimates well enough (Hutchinson 1989).
        signs = stream("inflation").choice([-1.0, 1.0], (len(draws), 1))
        diagonal = gaussian.curvature[given.structure.hessian.diagonal]
        error += given.sum_entries(diagonal * gaussian.factor.colour(signs)[:, 0] ** 2)
        unfinished = jnp.minimum(jnp.sqrt(given.gain), tol.LARGE) / UNIT_ROUNDOFF
        error += jnp.where(given.gain > tol.NEARLY_CONVERGED, unfinished, 0.0)
    return jnp.where(jnp.isnan(terms), -jnp.inf, terms), error


def restricted_adjustment(
    conditional: Conditional, effects: Any, x: Any, data: Any, constants: Constants, weights: Any
) -> Any:
    """What integrating over the fixed effects adds to a normal log-likelihood, which gives REML.

    That is minus half the log determinant of their information (Harville 1974, Biometrika 61, 383),
    which is a Schur complement in the joint Hessian. `effects` lists their coordinates.
    """
    given = conditional.given(x, data, constants)

    def total(x: Any, v: Any) -> Any:
        return jnp.sum(weights * conditional.given(x, data, constants).density(v)[0])

    def along(axis: Any) -> Any:
        return jax.jvp(lambda x: jax.grad(total, (0, 1))(x, given.origin), (x,), (axis,))[1]

    own, mixed = jax.vmap(along)(jnp.eye(len(x))[effects])
    whitened = given.factor(given.curvature(given.origin)).whiten(mixed.T)
    explained = whitened.T / given.by_entry(jnp.where(weights > 0, weights, 1.0)) @ whitened
    information = -own[:, effects] - explained
    return (
        len(effects) * HALF_LOG_TWO_PI - jnp.log(jnp.diag(jnp.linalg.cholesky(information))).sum()
    )
