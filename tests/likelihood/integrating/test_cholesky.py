"""The sparse Hessian and its factor, against dense linear algebra."""

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from likelihoodlab.likelihood.compiling.jax_runtime import double_precision
from likelihoodlab.likelihood.integrating.cholesky import Factor
from likelihoodlab.likelihood.integrating.hessian import SparseHessian


def band(n, width):
    return sum(sparse.eye_array(n, k=k) for k in range(width))


def crossed(rng, rows, *levels):
    return sparse.hstack([sparse.eye_array(n).tocsr()[rng.integers(n, size=rows)] for n in levels])


PATTERNS = {
    "series": lambda rng: band(300, 3),
    "grid": lambda rng: sparse.kron(band(20, 2), band(20, 2)),
    "crossed": lambda rng: crossed(rng, 2000, 300, 40, 3),
    "unequal dense groups": lambda rng: sparse.block_diag(
        [sparse.coo_array(np.ones((5, n))) for n in (12, 2, 20)]
    ),
}


@pytest.mark.parametrize("name", PATTERNS)
@pytest.mark.slow
def test_factor_agrees_with_the_dense_one(name, rng):
    design = PATTERNS[name](rng).toarray()
    design = np.vstack([design * rng.normal(size=design.shape), np.eye(design.shape[1])])
    matrix, b = design.T @ design, rng.normal(size=design.shape[1])
    hessian = SparseHessian.of(sparse.csr_array(design != 0))
    with double_precision():
        curvature = hessian.curvature(lambda v: -(jnp.dot(design, v) ** 2) / 2, jnp.asarray(b))
        factor = Factor.of(hessian.plan, curvature)
        assert_allclose(2 * factor.half_log_determinants.sum(), np.linalg.slogdet(matrix)[1])
        assert_allclose(factor.solve(b), np.linalg.solve(matrix, b), atol=1e-10)


@pytest.mark.parametrize("width", [2, 3, 5])
def test_work_grows_in_proportion_to_the_length_of_a_series(width):
    short, long = (SparseHessian.of(band(n, width).tocsr() > 0).plan for n in (2000, 20_000))
    assert long.cost < 12 * short.cost
