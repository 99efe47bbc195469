"""Our quick forms of the sampling distributions are SciPy's, at the ends of their ranges too."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from likelihoodlab import sampling_distributions

NAMES = "normal_pdf normal_sf normal_isf t_sf t_isf gamma_sf gamma_ppf gamma_isf chi2_sf chi2_ppf"
NAMES += " chi2_isf f_sf beta_ppf beta_isf"


@pytest.mark.parametrize("name", NAMES.split())
def test_agrees_with_scipy(name):
    family, method = name.split("_")
    peer = getattr(stats, family.replace("normal", "norm"))
    at = np.array([0, 1e-12, 0.025, 0.5, 0.9] if method in ("ppf", "isf") else [-1, 0, 0.7, 30])
    for shape in [0.5, 3.0, 200.0] + [np.inf] * (family == "t"):
        shapes = [shape, 7.0][: peer.numargs]
        found = getattr(sampling_distributions, name)(at, *shapes)
        assert_allclose(found, getattr(peer, method)(at, *shapes), rtol=1e-9, atol=1e-15)
