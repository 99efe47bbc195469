"""Multivariate normals, membership and the list of maxima, against closed forms."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import likelihoodlab as ll


def clusters(sizes, centres, seed=0):
    rng = np.random.default_rng(seed)
    parts = [
        rng.normal(size=(n, 2)) @ [[1, 0.5], [0, 1]] + at
        for n, at in zip(sizes, centres, strict=True)
    ]
    return parts, pd.DataFrame(np.vstack(parts), columns=["length", "width"])


def height_of(part):
    return (
        stats.multivariate_normal(part.mean(axis=0), np.cov(part.T, bias=True)).logpdf(part).sum()
    )


def test_one_multivariate_normal():
    [part], frame = clusters([80], [[3, 7]])
    fit = ll.fit(ll.MvNormal(), frame)
    assert_allclose(fit.estimate["cov"], np.cov(part.T, bias=True), rtol=1e-7)
    assert_allclose(ll.standard_error(fit)["mu"], part.std(axis=0) / np.sqrt(80), rtol=1e-5)
    assert_allclose(fit.log_likelihood, height_of(part))
    assert "mu[width]" in ll.coefficient_table(fit).index


def test_clusters_that_are_far_apart_are_each_fitted_alone():
    parts, frame = clusters([60, 40, 30], [[0, 0], [30, 0], [60, 40]])
    fit = ll.fit(ll.Mixture([ll.MvNormal()] * 3), frame)
    expected = sum(height_of(part) + len(part) * np.log(len(part) / 130) for part in parts)
    assert_allclose(fit.log_likelihood, expected)
    shares = ll.membership(fit)
    assert_allclose(shares.values.sum(axis=0), [60, 40, 30], atol=1e-6)
    swapped = ll.membership(fit, frame[["width", "length"]].iloc[::-1])
    assert_allclose(swapped.values[::-1], shares.values, atol=1e-12)
    assert len(ll.plot_fit(fit)[0].patches + ll.plot_fit(fit)[0].lines) >= 3


def test_rows_on_a_line_have_no_maximum():
    x = np.arange(10.0)
    with pytest.raises(ll.DataError, match="linear function of the others"):
        ll.fit(ll.MvNormal(), pd.DataFrame({"a": x, "b": 2 * x}))


def test_membership_is_bayes_rule():
    y = np.random.default_rng(1).poisson(np.repeat([2, 9], 100))
    fit = ll.fit(ll.Mixture([ll.Poisson()] * 2), y)
    rates = [float(fit.estimate[name]) for name in ("mu_0", "mu_1")]
    joint = fit.estimate["w"].values * stats.poisson.pmf([[0], [5], [12]], rates)
    assert_allclose(ll.membership(fit, [0, 5, 12]), joint / joint.sum(axis=1, keepdims=True))
    with pytest.raises(ll.ModelError, match="mixture"):
        ll.membership(ll.fit(ll.Poisson(), y))


def test_a_small_cluster_that_lies_apart_is_kept():
    rng = np.random.default_rng(2)
    far = rng.normal(-15, 0.1, 6)
    fit = ll.fit(ll.Mixture([ll.Normal()] * 2), np.append(rng.normal(0, 2, 90), far))
    assert_allclose([fit.estimate["mu_0"], fit.estimate["sigma_0"]], [far.mean(), far.std()], 1e-5)


def test_the_user_can_see_and_overrule_the_choice():
    y = np.array([-10.1, -10.0, -9.9, 9.9, 10.0, 10.1, 10.05])
    best = ll.fit(ll.Cauchy(beta=1.0), y)
    other = ll.fit(ll.Cauchy(beta=1.0), y, initvals={"alpha": -9.0}, search="local")
    assert best.maxima["chosen"].tolist() == [True, False]
    assert float(other.estimate["alpha"]) < 0 < float(best.estimate["alpha"])
    heights = stats.cauchy.logpdf(y[:, None], best.maxima["alpha"]).sum(axis=0)
    assert_allclose(best.maxima["log_likelihood"], heights)
    assert_allclose(other.log_likelihood, heights[1])
