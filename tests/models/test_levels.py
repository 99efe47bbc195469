"""Categories come back as they were given. The data are simulated or made up."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import likelihoodlab as ll

COUNTS = np.array([20, 50, 30])


@pytest.mark.parametrize("family", [ll.Ordinal, ll.Categorical])
@pytest.mark.parametrize("levels", [[1, 2, 3], [-10, 0, 50], [0.5, 1.0, 2.5]])
def test_a_fitted_distribution_is_over_the_given_numbers(family, levels):
    y = np.repeat(levels, COUNTS)
    fit = ll.fit(family(), y)
    found = fit.distribution
    assert_allclose([found.mean(), found.variance()], [y.mean(), y.var()], rtol=1e-6)
    assert_allclose(found.pdf([*levels, 99]), [0.2, 0.5, 0.3, 0], atol=1e-6)
    assert_allclose(found.cdf(np.add(levels, [-0.1, 0.1, 0])), [0, 0.7, 1], atol=1e-6)
    assert found.quantile([0.1, 0.5, 0.9]).tolist() == levels
    assert set(found.simulate(200, random_seed=0)) == set(levels)
    assert_allclose(ll.to_datatree(fit)["observed_data/y_level"], y)
    derived = ll.derive(fit, mean=lambda distribution: distribution.mean())
    assert_allclose(ll.standard_error(derived)["mean"], y.std() / 10, rtol=1e-4)


def test_predictions_are_on_the_scale_of_the_ratings():
    y, arm = np.repeat([2, 4, 8, 2, 4, 8], [*COUNTS, 1, 50, 49]), np.repeat(["a", "b"], 100)
    fit = ll.fit(ll.Categorical(p="~ arm"), y, covariates={"arm": arm})
    new = {"arm": ["a", "b"]}
    means = ll.predict(fit, new, mean=lambda distribution: distribution.mean())
    assert_allclose(means.estimate["mean"], y.reshape(2, 100).mean(axis=1), rtol=1e-6)
    limits = ll.prediction_interval(fit, new, ci_prob=0.8, draws=99)["observation"]
    assert limits.values.tolist() == [[2, 8], [4, 8]]


def test_labels_stay_text(rng):
    levels = ["poor", "fair", "good"]
    y = pd.Series(pd.Categorical(np.repeat(levels, COUNTS), levels, ordered=True))
    fit = ll.fit(ll.Ordinal(eta="~ x"), y, covariates={"x": rng.normal(size=100)})
    limits = ll.prediction_interval(fit, {"x": [0]}, draws=99)["observation"]
    assert limits.values.tolist() == [["poor", "good"]]
    with pytest.raises(ll.ModelError, match="not numbers"):
        ll.predict(fit, mean=lambda distribution: distribution.mean())
    assert ll.to_datatree(fit)["observed_data/y_level"].values.tolist() == y.tolist()
    plain = ll.fit(ll.Ordinal(), y).distribution
    assert_allclose([plain.pdf("poor"), plain.cdf("fair")], [0.2, 0.7], rtol=1e-6)
    assert plain.quantile(0.5) == "fair"
    assert set(plain.simulate(200, random_seed=0)) == set(levels)
    with pytest.raises(ll.DataError, match="Choose from the levels"):
        plain.pdf(0)


@pytest.mark.slow
@pytest.mark.parametrize("groups", ["known", "average"])
def test_ratings_with_random_effects_keep_their_values(rng, groups):
    judge = np.repeat(np.arange(15), 10)
    y = 10 + np.digitize(rng.normal(size=15)[judge] + rng.logistic(size=150), [-0.7, 0.7])
    fit = ll.fit(
        ll.Ordinal(eta="~ x + (1 | judge)"), y, covariates={"judge": judge, "x": rng.random(150)}
    )
    new = {"judge": [0], "x": [0.5]}
    limits = ll.prediction_interval(fit, new, groups=groups, ci_prob=0.99, draws=39)
    assert limits["observation"].values.tolist() == [[10, 12]]
    shares = ll.predict(fit, new, groups=groups).estimate["probability"].values
    mean = ll.predict(fit, new, groups=groups, mean=lambda distribution: distribution.mean())
    assert_allclose(mean.estimate["mean"], shares @ [10, 11, 12])
