"""Models from pymc-extras, against plain recursions. Skipped without it. Data are simulated."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, signal, stats

import likelihoodlab as ll

pmx = pytest.importorskip("pymc_extras")
# Those of pymc-extras' own use of PyMC and PyTensor.
pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")


def test_a_hidden_chain_is_refused_with_a_remedy_that_works():
    rng = np.random.default_rng(1)
    y = rng.normal(3 * (np.cumsum(rng.random(80) < 0.15) % 2))
    with pm.Model() as model:
        stay = pm.Uniform("stay")
        moves, first = (1 - stay) + (2 * stay - 1) * np.eye(2), pm.Categorical.dist([0.5, 0.5])
        state = pmx.DiscreteMarkovChain("state", P=moves, init_dist=first, shape=80)
        pm.Normal("y", pm.Normal("step", 2) * state, 1, observed=y)
    with pytest.raises(ll.ModelError, match=r"marginalize\(model, \[.state.\]\)"):
        ll.fit(model)

    def loss(t):
        weights = np.full(2, 0.5)
        for value in y:
            weights = weights * stats.norm.pdf(value, [0, t[1]])
            weights = t[0] * weights + (1 - t[0]) * weights[::-1]
        return -np.log(weights.sum())

    best = optimize.minimize(loss, [0.8, 3], bounds=[(0.01, 0.99), (1, 5)])
    assert_allclose(ll.fit(pmx.marginalize(model, ["state"])).log_likelihood, -best.fun, atol=1e-5)


def test_a_state_space_model_has_the_exact_likelihood_of_its_autoregression():
    from pymc_extras.statespace import BayesianSARIMAX

    y = signal.lfilter([1], [1, -0.6], np.random.default_rng(2).normal(size=60))
    series = BayesianSARIMAX(order=(1, 0, 0), verbose=False)
    with pm.Model(coords=series.coords) as model:
        pm.HalfNormal("sigma_state")
        pm.Uniform("ar_params", -1, 1, dims="lag_ar")
        series.build_statespace_graph(pd.DataFrame({"y": y}, pd.date_range("2000", periods=60)))

    def loss(t):
        first = stats.norm.logpdf(y[0], 0, t[1] / np.sqrt(1 - t[0] ** 2))
        return -first - stats.norm.logpdf(y[1:], t[0] * y[:-1], t[1]).sum()

    fit, best = ll.fit(model), optimize.minimize(loss, [0.5, 1], bounds=[(0, 0.99), (0.1, 3)])
    assert_allclose(fit.log_likelihood, -best.fun, atol=1e-4)
    table = ll.coefficient_table(fit, method="profile", var_names="ar_params")
    assert table["lower"].item() < best.x[0] < table["upper"].item()
