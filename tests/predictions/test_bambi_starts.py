"""`initvals` put Bambi's own sampler at the estimate. The data are simulated."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import likelihoodlab as ll

bmb = pytest.importorskip("bambi")
pytestmark = [
    pytest.mark.slow,
    # Bambi's own use of pandas, and its remark on ordinal families.
    pytest.mark.filterwarnings("ignore::DeprecationWarning:(bambi|formulae)"),
    pytest.mark.filterwarnings("ignore:The intercept is omitted:UserWarning"),
]


@pytest.fixture
def rows(rng):
    site, x = np.repeat(np.arange(10), 12), rng.normal(20, 2, 120)
    y = rng.normal(size=10)[site] * (1 + x / 8) + x / 2 + rng.normal(size=120)
    others = {
        "arm": list("abc") * 40,
        "n": rng.poisson(x / 4),
        "kind": rng.choice(list("pqr"), 120),
    }
    return pd.DataFrame({"site": site, "x": x, "y": y, **others})


def height_at(model, initvals):
    """The log density of the observations, as Bambi's own PyMC model has it at that start."""
    model.build()
    inner = model.backend.model
    assert set(initvals) == {rv.name for rv in inner.free_RVs}
    point = pm.initial_point.make_initial_point_fn(model=inner, overrides=initvals)(0)
    return inner.compile_logp(inner.observed_RVs, mode="FAST_COMPILE")(point)


@pytest.mark.parametrize(
    ("formulas", "options"),
    [
        (["y ~ x * arm", "sigma ~ x"], {}),
        (["y ~ x"], {"center_predictors": False}),
        (["y ~ 0 + x"], {}),
        (["n ~ x + arm"], {"family": "poisson"}),
        (["kind ~ x + arm"], {"family": "categorical"}),
        (["kind ~ x"], {"family": "cumulative"}),
    ],
)
def test_bambi_starts_at_the_maximum(rows, formulas, options):
    fit = ll.fit(model := bmb.Model(bmb.Formula(*formulas), rows, **options))
    assert_allclose(height_at(model, fit.initvals), fit.log_likelihood, atol=1e-6)
    assert_allclose(ll.log_likelihood(fit, at=fit.initvals), fit.log_likelihood)


@pytest.mark.parametrize("noncentered", [True, False])
def test_group_effects_start_at_their_modes(rows, noncentered):
    model = bmb.Model("y ~ x + (1|site)", rows, noncentered=noncentered)
    model.set_alias({"Intercept": "a", "1|site": "u"})
    fit = ll.fit(model)
    a, b, tau, sigma = (float(fit.estimate[name]) for name in ("a", "x", "u_sigma", "sigma"))
    residuals = rows["y"] - a - b * rows["x"]
    effects = residuals.groupby(rows["site"]).transform("mean") * tau**2 / (tau**2 + sigma**2 / 12)
    want = stats.norm.logpdf(residuals, effects, sigma).sum()
    assert_allclose(height_at(model, fit.initvals), want, atol=1e-6)
    assert ll.fit(model, initvals=fit.initvals, search="local").status == "ok"
