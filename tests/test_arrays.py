"""Decompositions of a batch of matrices."""

import numpy as np
from numpy.testing import assert_allclose

from likelihoodlab.arrays import eigenpairs


def test_a_matrix_on_which_lapack_fails_spoils_no_other(monkeypatch):
    """Which matrices fail depends on the build of LAPACK, so the failure is staged."""
    eigh = np.linalg.eigh

    def fragile(matrices):
        if np.abs(matrices).max() > 1e200:
            raise np.linalg.LinAlgError
        return eigh(matrices)

    monkeypatch.setattr(np.linalg, "eigh", fragile)
    matrices = np.array([[[2, 1], [1, 2]], [[1e-120, 3e230], [3e230, 1]]])
    values, vectors = eigenpairs(matrices)
    assert_allclose(values, [[1, 3], [-3e230, 3e230]])
    assert_allclose(np.abs(vectors), np.sqrt(0.5))
