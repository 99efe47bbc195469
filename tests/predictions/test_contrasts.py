"""Ratios of either sign, contrasts of contrasts, and Tukey's method."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import likelihoodlab as ll


def two_arms(rng, means, **options):
    noise = rng.normal(size=(2, 60))
    y = noise - noise.mean(axis=1, keepdims=True) + np.array(means)[:, None]
    arm = np.repeat(["old", "new"], 60)
    fit = ll.fit(ll.Normal(mu="~ arm"), y.ravel(), covariates={"arm": arm}, **options)
    ratio = ll.contrasts(ll.marginal_means(fit, "arm"), "arm", reference="old", ratio=True)
    return ll.coefficient_table(ratio).iloc[0], y.var(axis=1, ddof=1).mean() / 60


@pytest.mark.parametrize("reml", [False, True])
@pytest.mark.parametrize("means", [(4, 0.1), (4, -1), (-4, -3.7)])
def test_a_ratio_of_means_has_the_interval_of_fieller(rng, means, reml):
    row, variance = two_arms(rng, means, reml=reml)
    (old, new), cut = means, stats.t.ppf(0.975, 118) ** 2 * variance
    want = np.sort(np.roots([old**2 - cut, -2 * old * new, new**2 - cut]))
    assert_allclose(row[["lower", "upper"]].astype(float), want, atol=3e-4)
    p_value = 2 * stats.t.sf(abs(old - new) / np.sqrt(2 * variance), 118)
    assert_allclose(max(row["p_value"], 1e-10), max(p_value, 1e-10), rtol=0.01)


def test_a_negative_mean_takes_no_fractional_power():
    fit = ll.fit(ll.Normal(mu="~ arm"), [-1, -2, 3, 5], covariates={"arm": list("aabb")})
    with pytest.raises(ll.ModelError, match="whole numbers"):
        ll.contrasts(ll.marginal_means(fit, "arm"), "arm", [[0.5, -0.5]], ratio=True)


def test_a_contrast_of_contrasts_keeps_both_labels(rng):
    rows, y = {"feed": list("ppqq") * 3, "pen": list("uv") * 6}, rng.normal(size=12)
    means = ll.marginal_means(
        ll.fit(ll.Normal(mu="~ feed * pen"), y, covariates=rows), "feed", by="pen"
    )
    twice = ll.contrasts(ll.contrasts(means, "feed"), "pen").estimate["mean_difference_difference"]
    found = twice.sel(contrast="p - q", pen_contrast="u - v")
    assert_allclose(found, y.reshape(3, 4).mean(axis=0) @ [1, -1, -1, 1])


@pytest.mark.parametrize(("method", "reml"), [("exact", False), (None, True)])
def test_each_t_method_gives_the_p_values_of_tukey(rng, method, reml):
    groups = rng.normal(size=(4, 6))
    rows = {"g": np.repeat(list("abcd"), 6)}
    fit = ll.fit(ll.Normal(mu="~ g"), groups.ravel(), covariates=rows, reml=reml)
    pairs = ll.contrasts(ll.marginal_means(fit, "g"), "g")
    found = ll.coefficient_table(pairs, method=method, simultaneous=True)["p_value"]
    assert_allclose(found, stats.tukey_hsd(*groups).pvalue[np.triu_indices(4, 1)], atol=2e-3)
