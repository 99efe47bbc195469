"""Tests and intervals follow the highest branch of a profile, and never contradict each other."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import likelihoodlab as ll
from likelihoodlab.report import coefficients


def test_a_middle_rating_differs_no_more_surely_than_the_arms_do():
    # The middle rating is equally likely in both arms if they are alike, and also if the cutpoints
    # lie evenly about them. The first is the likelier here, and it is the test of the slope.
    arm = np.repeat(["a", "b"], 3)
    rating, counts = np.tile([0, 1, 2], 2), [30, 75, 55, 21, 68, 71]
    fit = ll.fit(ll.Ordinal(eta="~ arm"), rating, covariates={"arm": arm}, counts=counts)

    def loss(t):
        cuts = special.expit(np.array([t[0], t[0] + np.exp(t[1])]) - np.array([[0], [t[2]]]))
        return -np.log(np.diff(cuts, prepend=0, append=1)).ravel() @ counts

    pooled = np.add(counts[:3], counts[3:])
    want = 2 * (-pooled @ np.log(pooled / pooled.sum()) - optimize.minimize(loss, [0, 0, 0]).fun)
    pairs = ll.contrasts(ll.marginal_means(fit, "arm"), "arm")
    row = ll.coefficient_table(pairs, method="profile").iloc[1]
    assert_allclose(row["p_value"], stats.chi2.sf(want, 1), rtol=1e-3)
    assert (row["lower"] < 0) == (row["p_value"] > 0.05)


@pytest.mark.slow
def test_the_ends_of_a_penalised_profile_are_on_its_highest_branch(rng):
    x = rng.normal(size=(30, 5))
    y, design = 1 * (x @ rng.normal(size=5) > 0), np.column_stack([np.ones(30), x])
    rows = pd.DataFrame(x, columns=list("abcde"))
    fit = ll.fit(ll.Bernoulli(p="~ a + b + c + d + e"), y, covariates=rows, penalty="jeffreys")

    def loss(others, j, value):
        eta = design @ np.insert(others, j, value)
        information = design.T * special.expit(eta) * special.expit(-eta) @ design
        return np.logaddexp(0, eta).sum() - y @ eta - np.linalg.slogdet(information)[1] / 2

    estimate = fit.estimate["p_coef"].values
    for j, ends in enumerate(ll.interval(fit)["p_coef"].values):
        for end in ends:
            starts = np.delete(estimate, j) * rng.uniform(0.3, 3, (8, 1)) + rng.normal(size=(8, 5))
            least = min(optimize.minimize(loss, one, (j, end)).fun for one in starts)
            assert 2 * (fit.log_likelihood + least) > stats.chi2.ppf(0.95, 1) - 1e-2


def test_a_coefficient_of_zero_stays_free_in_the_test_of_a_contrast():
    # Both arms have the same share of zeros, so that coefficient is zero but for rounding.
    y = np.array([0, 0, 1, 2, 3, 2, 0, 0, 4, 2, 6, 3] * 3)
    arm = np.tile(np.repeat(["a", "b"], 6), 3)
    fit = ll.fit(ll.Hurdle(ll.Poisson(mu="~ arm"), psi="~ arm"), y, covariates={"arm": arm})

    def height(logits, log_rates):
        psi, rate = special.expit(logits)[1 * (arm == "b")], np.exp(log_rates)[1 * (arm == "b")]
        positive = np.log(psi) + stats.poisson.logpmf(y, rate) - np.log(-np.expm1(-rate))
        return np.where(y > 0, positive, np.log1p(-psi)).sum()

    def gap(t):
        return np.diff(special.expit(t[:2]) * np.exp(t[2:]) / -np.expm1(-np.exp(t[2:])))

    held = optimize.minimize(
        lambda t: -height(t[:2], t[2:]), np.ones(4), constraints={"type": "eq", "fun": gap}
    )
    pairs = ll.contrasts(ll.marginal_means(fit, "arm"), "arm")
    found = ll.lr_test(pairs, {"mean_difference": 0}, method="asymptotic").statistic
    assert_allclose(found, 2 * (fit.log_likelihood + held.fun), rtol=1e-3)


class TestAContradiction:
    """One figure of a normal mean with a known scale is spoilt, as by a failed refit."""

    fit = ll.fit(ll.Normal(sigma=1), [0.2, 1.4, 0.9, 0.7])
    limits, p_value = stats.norm.interval(0.95, 0.8, 0.5), 2 * stats.norm.sf(1.6)

    def test_a_p_value_is_worked_out_again(self, monkeypatch):
        monkeypatch.setattr(coefficients, "_p_values", lambda *_: np.array([1e-12]))
        row = ll.coefficient_table(self.fit, method="profile").loc["mu"]
        assert_allclose(row["p_value"], self.p_value, rtol=1e-5)

    def test_an_end_is_worked_out_again(self, monkeypatch):
        whole = coefficients.limits_of

        def shortened(*arguments):
            found = whole(*arguments)
            return found._replace(values=np.maximum(found.values, 0.1))

        monkeypatch.setattr(coefficients, "limits_of", shortened)
        row = ll.coefficient_table(self.fit, method="profile").loc["mu"]
        assert_allclose(row[["lower", "upper"]].astype(float), self.limits, rtol=1e-5)

    def test_what_cannot_be_settled_is_withheld(self, monkeypatch):
        monkeypatch.setattr(coefficients, "_p_values", lambda *_: np.array([1e-12]))
        table = ll.coefficient_table(self.fit, method="wald")
        assert np.isnan(table.loc["mu", "p_value"])
        assert "no p-value" in str(table)


@pytest.mark.parametrize("family", [ll.Normal, pytest.param(ll.Poisson, marks=pytest.mark.slow)])
def test_an_obvious_random_slope_gets_the_tail_of_stram_and_lee(rng, family):
    rows = {"g": np.repeat(np.arange(15), 10), "x": rng.normal(size=150)}
    eta = 1.5 + 0.5 * rng.normal(size=15)[rows["g"]] + rng.normal(size=15)[rows["g"]] * rows["x"]
    y = rng.normal(eta, 0.5) if family is ll.Normal else rng.poisson(np.exp(eta))
    small, large = (ll.fit(family(mu=f"~ x + ({k} | g)"), y, covariates=rows) for k in "1x")
    deviance = 2 * (large.log_likelihood - small.log_likelihood)
    assert_allclose(ll.lr_test(large, small).p_value, stats.chi2.sf(deviance, [1, 2]).mean())


def test_a_null_beyond_a_second_maximum_gets_the_plain_root():
    y = np.array([-4.1, -3.9, -3.6, -3.0, 3.5, 3.9, 4.0, 4.3])
    fit = ll.fit(ll.Cauchy(beta=1.5), y)
    statistic = 2 * (fit.log_likelihood - stats.cauchy.logpdf(y, -4.5, 1.5).sum())
    assert fit.estimate["alpha"] > 0 > fit.other_maxima[0, 0] > -4.5
    with pytest.raises(ll.ModelError, match="does not apply"):
        ll.lr_test(fit, {"alpha": -4.5}, method="rstar")
    found = ll.lr_test(fit, {"alpha": -4.5}, method="asymptotic")
    assert_allclose(found.p_value, stats.chi2.sf(statistic, 1), rtol=1e-6)
