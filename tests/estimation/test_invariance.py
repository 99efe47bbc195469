"""Seeded properties: a fit follows the units of the data, and ignores row order and priors."""

import numpy as np
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import likelihoodlab as ll


@pytest.mark.parametrize(
    "model", [ll.Normal(), ll.Laplace(), ll.Cauchy(), ll.Gumbel(), ll.GEV()], ids=repr
)
def test_family_follows_shift_scale_and_order(model, rng):
    y = rng.gumbel(size=41)
    base = ll.fit(model, y)
    for _ in range(4):
        scale = 10 ** rng.uniform(-9, 9)
        shift = scale * rng.normal() * 10 ** rng.uniform(0, 6)
        moved = ll.fit(model, rng.permutation(shift + scale * y))
        location, spread, *shape = moved.estimate.to_dataarray().values
        assert moved.status in ("ok", "local")
        back = [(location - shift) / scale, spread / scale, *shape]
        assert_allclose(back, base.estimate.to_dataarray(), atol=1e-6)
        assert_allclose(moved.log_likelihood + 41 * np.log(scale), base.log_likelihood, atol=1e-6)


def test_pymc_regression_follows_units_and_ignores_order_and_priors(rng):
    x = rng.uniform(0, 5, 30)
    y = 1 + 3 * np.exp(-0.8 * x) + 0.1 * rng.standard_t(4, 30)

    def fitted(x_unit, y_unit, y_origin, order):
        with pm.Model():
            level, size = (
                pm.Normal(name, rng.normal(0, 50), rng.uniform(0.01, 9)) for name in "ab"
            )
            rate, sigma = (pm.Gamma(name, rng.uniform(1, 9), rng.uniform(0.1, 9)) for name in "cd")
            mu = level + size * pm.math.exp(-rate * (x_unit * x)[order])
            pm.StudentT("y", nu=4, mu=mu, sigma=sigma, observed=(y_origin + y_unit * y)[order])
            fit = ll.fit()
        assert fit.status == "ok"
        return (fit.estimate.to_dataarray().values - [y_origin, 0, 0, 0]) / [
            y_unit,
            y_unit,
            1 / x_unit,
            y_unit,
        ]

    base = fitted(1, 1, 0, np.arange(30))
    for _ in range(3):
        x_unit, y_unit = 10 ** rng.uniform(-7, 7, 2)
        assert_allclose(
            fitted(x_unit, y_unit, 1e3 * y_unit * rng.normal(), rng.permutation(30)),
            base,
            rtol=1e-6,
        )


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.slow
def test_verdict_ignores_the_order_and_names_of_parameters(seed):
    rng = np.random.default_rng(seed)
    y = stats.truncnorm.rvs(-0.5, 2, 10, 3, size=60, random_state=rng)
    low, high = y.min(), y.max()

    def loss(p):
        return -stats.truncnorm.logpdf(y, *(np.array([low, high]) - p[0]) / p[1], *p).sum()

    best = optimize.minimize(loss, [10, 3], method="Nelder-Mead", options={"fatol": 1e-12})
    priors = {"mu": pm.Flat, "sigma": pm.HalfFlat, "lower": pm.Flat, "upper": pm.Flat}
    names = dict(
        zip(
            rng.permutation(list(priors)).tolist(),
            rng.permutation(list("abcd")).tolist(),
            strict=True,
        )
    )
    with pm.Model(), pytest.warns(ll.FitWarning, match="edge"):
        pm.TruncatedNormal("y", **{k: priors[k](name) for k, name in names.items()}, observed=y)
        fit = ll.fit()
    assert fit.status == "boundary"
    assert_allclose([fit.estimate[names["lower"]], fit.estimate[names["upper"]]], [low, high])
    assert_allclose(fit.log_likelihood, -best.fun, atol=1e-6)
