"""The variances of functions of the latent variables, from the curvature at their mode."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from pytensor.graph.basic import Variable

from likelihoodlab.arrays import Array
from likelihoodlab.deferred import jax, jnp
from likelihoodlab.errors import ModelError
from likelihoodlab.likelihood.compiling.jax_runtime import double_precision
from likelihoodlab.likelihood.compiling.program import Program
from likelihoodlab.likelihood.graphs import evaluate, with_values
from likelihoodlab.likelihood.integrating.elimination import DenseBlockError
from likelihoodlab.likelihood.integrating.hessian import SparseHessian
from likelihoodlab.likelihood.proving.dependence import TooDenseError, dependence


def conditional_variances(
    terms: Sequence[Variable],
    functions: Sequence[Variable],
    modes: dict[Variable, Array],
    fixed: dict[Variable, Any],
) -> Array:
    """The delta method for every entry of the functions, end to end.

    A penalty e (f - f̂)² / 2 raises the log determinant of the curvature by e times the variance of
    f. So one gradient gives all the variances, and no dense inverse is formed.
    """
    outputs = with_values([*terms, *functions], fixed)
    try:
        hessian = SparseHessian.of(dependence(outputs, list(modes), modes))
    except (TooDenseError, DenseBlockError):
        raise ModelError(
            "`var_names` names a deterministic that depends on too many latent entries for its "
            "error to be worked out. Ask for the latent variables themselves."
        ) from None
    program = Program(list(modes), outputs, len(modes))
    found = [np.ravel(one) for one in evaluate(outputs, modes)]
    n_terms, centre = sum(map(len, found[: len(terms)])), np.concatenate(found[len(terms) :])

    def log_determinant(penalties: Any, v: Any, hessian: SparseHessian, constants: Any) -> Any:
        def penalised(v: Any) -> Any:
            own, values = jnp.split(_end_to_end(program, modes, constants, v), [n_terms])
            return jnp.concatenate([own, -penalties * (values - centre) ** 2 / 2])

        factor = hessian.factor(hessian.curvature(penalised, v))
        return 2 * factor.half_log_determinants.sum()

    v = np.concatenate([mode.ravel() for mode in modes.values()])
    with double_precision():
        slopes = jax.jit(jax.grad(log_determinant))(0.0 * centre, v, hessian, program.constants)
        return np.maximum(np.asarray(slopes), 0.0)


def conditional_factor(
    terms: Sequence[Variable],
    modes: dict[Variable, Array],
    fixed: dict[Variable, Any],
    which: Array,
) -> Array:
    """A square F such that F Fᵀ is the covariance of some of the latent entries."""
    outputs = with_values(terms, fixed)
    hessian = SparseHessian.of(dependence(outputs, list(modes), modes))
    program = Program(list(modes), outputs, len(modes))
    v = np.concatenate([mode.ravel() for mode in modes.values()])

    def whitened(v: Any, axes: Any, hessian: SparseHessian, constants: Any) -> Any:
        curvature = hessian.curvature(partial(_end_to_end, program, modes, constants), v)
        return hessian.factor(curvature).whiten(axes)

    with double_precision():
        axes = 1.0 * (np.arange(len(v))[:, None] == which)
        triangle: Any = np.linalg.qr(
            np.asarray(jax.jit(whitened)(v, axes, hessian, program.constants)), "r"
        )
    return triangle.T


def _end_to_end(program: Program, modes: dict[Variable, Array], constants: Any, v: Any) -> Any:
    ends = np.cumsum([mode.size for mode in modes.values()])
    parts = zip(jnp.split(v, ends), modes.values(), strict=False)
    found = program([part.reshape(mode.shape) for part, mode in parts], constants)
    return jnp.concatenate([output.ravel() for output in found])
