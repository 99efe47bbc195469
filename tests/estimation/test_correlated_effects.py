"""Singular covariances and REML's tests, against dense algebra. All data are simulated."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, optimize, special, stats

import likelihoodlab as ll
from likelihoodlab.likelihood.linear import kenward_roger

pytestmark = pytest.mark.filterwarnings("ignore::likelihoodlab.FitWarning")
LOWER = np.tril_indices(3)


def two_slopes(seed, groups=12):
    rng, g = np.random.default_rng(seed), np.repeat(np.arange(groups), 8)
    rows = pd.DataFrame({"g": g, "a": rng.normal(size=len(g)), "b": rng.normal(size=len(g))})
    return rows.assign(
        y=rng.normal(size=groups)[g] * (1 + 0.5 * rows["a"]) + rng.normal(size=len(g))
    )


def height(rows, factor, sigma):
    """The log-likelihood with the intercept at its best."""
    z = np.c_[np.ones(len(rows)), rows[["a", "b"]]] @ factor
    same = np.equal.outer(*[rows["g"].to_numpy()] * 2)
    covariance = same * (z @ z.T) + sigma**2 * np.eye(len(rows))
    weights = np.linalg.solve(covariance, np.ones(len(rows)))
    residuals = rows["y"].to_numpy() - weights @ rows["y"] / weights.sum()
    quadratic = residuals @ np.linalg.solve(covariance, residuals)
    return -(quadratic + np.linalg.slogdet(2 * np.pi * covariance)[1]) / 2


def highest(rows, first_deviation=None):
    def loss(t):
        factor = np.zeros((3, 3))
        factor[LOWER] = t[:6]
        factor[0, 0] = first_deviation or factor[0, 0]
        return -height(rows, factor, t[6])

    return -optimize.minimize(loss, [1, 0.3, 0.3, 0.1, 0.1, 0.3, 1]).fun


@pytest.fixture(scope="module")
def singular():
    rows = two_slopes(0)
    return rows, ll.fit(ll.Normal(mu="y ~ (a + b | g)"), rows)


def test_a_singular_fit_is_the_maximum_and_names_what_has_no_variance(singular):
    rows, fit = singular
    assert fit.status == "boundary" and "no variance between groups" in fit.message
    assert_allclose(fit.log_likelihood, highest(rows), atol=1e-5)
    effects = ll.latent_values(fit)["mu_by_g"].sel(statistic="mode").to_pandas().add_prefix("g: ")
    for relation in fit.likelihood.objective.chart.relations(fit.solution.finite_x[0]):
        assert_allclose(effects[list(relation)] @ list(relation.values()), 0, atol=1e-5)


def test_a_profile_ends_at_the_cut_off_whatever_faces_it_meets(singular):
    rows, fit = singular
    [ends] = ll.interval(fit, method="profile", var_names="mu_sd[g: Intercept]").to_dataarray()
    deviances = [2 * (fit.log_likelihood - highest(rows, end)) for end in ends.values]
    assert_allclose(deviances, stats.chi2.ppf(0.95, 1), atol=2e-3)


@pytest.mark.slow
def test_a_replicate_is_the_maximum_of_its_own_groups(singular):
    rows, fit = singular
    found = ll.jackknife(fit).refits.arrays["finite_x"].reshape(12, -1)
    for left_out, x in enumerate(found[:5]):
        reached = np.delete(fit.problem.terms(x[None])[0], left_out).sum()
        assert_allclose(reached, highest(rows[rows["g"] != left_out]), atol=1e-4)


def test_a_factor_inside_double_bars_has_no_reference_level():
    rows = two_slopes(1).assign(f=list("pq") * 48)
    one, other, whole = (
        ll.fit(ll.Normal(mu=f"y ~ f + ({effects} g)"), data).log_likelihood
        for effects, data in [("f ||", rows), ("f ||", rows.replace({"p": "r"})), ("f |", rows)]
    )
    assert_allclose([one, other], whole, atol=1e-5)


def test_the_frame_of_crossed_effects_has_one_row_for_each():
    rows = two_slopes(2).assign(h=list("pqrs") * 24)
    values = ll.latent_values(ll.fit(ll.Normal(mu="y ~ (a | g) + (1 | h)"), rows))
    frame = values.to_dataframe()
    assert frame.shape == (2 * 12 + 4, 2)
    assert frame.loc[("mu_by_g", 3, "a"), "sd"] == values["mu_by_g"].loc[3, "a", "sd"]


def test_an_f_test_is_kenward_and_rogers_by_their_own_formulas(monkeypatch):
    monkeypatch.setattr(kenward_roger, "_LEAST_INFLATION", 0.0)
    rng, g = np.random.default_rng(3), np.repeat(np.arange(9), [1, 1, 2, 12, 1, 14, 2, 1, 10])
    rows = pd.DataFrame({"g": g, "f": np.array(list("pqr"))[g % 3]})
    rows["y"] = rng.normal(0, 0.5, 9)[g] + rng.normal(size=len(g))
    fit = ll.fit(ll.Normal(mu="y ~ f + (1 | g)"), rows, reml=True)
    x = np.c_[np.ones(len(g)), g % 3 == 1, g % 3 == 2]
    parts = [1.0 * np.equal.outer(g, g), np.eye(len(g))]
    variances = fit.estimate["mu_sd"].item() ** 2, fit.estimate["sigma"].item() ** 2
    inverse = linalg.inv(np.tensordot(variances, parts, 1))
    phi, w = linalg.inv(x.T @ inverse @ x), inverse @ x
    projection = inverse - w @ phi @ w.T
    errors = linalg.inv(
        [[np.trace(projection @ a @ projection @ b) / 2 for a in parts] for b in parts]
    )
    pairs = [(errors[i, j], a, b) for i, a in enumerate(parts) for j, b in enumerate(parts)]
    adjusted = phi + 2 * sum(e * phi @ w.T @ a @ projection @ b @ w @ phi for e, a, b in pairs)

    def relative(part):
        return linalg.solve(phi[1:, 1:], (phi @ w.T @ part @ w @ phi)[1:, 1:])

    a1 = sum(e * np.trace(relative(a)) * np.trace(relative(b)) for e, a, b in pairs)
    a2 = sum(e * np.trace(relative(a) @ relative(b)) for e, a, b in pairs)
    b, share = (a1 + 6 * a2) / 4, (3 * a1 - 6 * a2) / (4 * a2)
    c = np.array([share, 2 - share, 4 - share]) / (8 - 2 * share)
    mean, variance = 1 / (1 - a2 / 2), (1 + c[0] * b) / (1 - c[1] * b) ** 2 / (1 - c[2] * b)
    freedom = 4 + 4 / (variance / mean**2 - 1)
    effects = fit.estimate["mu_coef"].values[1:]
    f = freedom / (mean * (freedom - 2)) * effects @ linalg.solve(adjusted[1:, 1:], effects) / 2
    row = ll.term_tests(fit).iloc[0]
    assert_allclose(
        row[["statistic", "denominator_df", "p_value"]].tolist(),
        [f, freedom, stats.f.sf(f, 2, freedom)],
        1e-4,
    )
    assert "satterthwaite" not in ll.coefficient_table(fit, var_names="mu_coef")["method"].iloc[0]


@pytest.mark.slow
def test_small_nested_groups_are_integrated_as_nested_sums():
    rng, room = np.random.default_rng(5), np.arange(80) // 4
    rates = np.exp(1 + rng.normal(0, 0.6, 10)[room // 2] + rng.normal(0, 0.5, 20)[room])
    rows = pd.DataFrame({"school": room // 2, "room": room, "y": rng.poisson(rates)})
    fit = ll.fit(ll.Poisson(mu="y ~ 1 + (1 | school/room)"), rows)
    z, weights = np.polynomial.hermite_e.hermegauss(120)
    (outer, inner), weights = fit.estimate["mu_sd"].values, weights / weights.sum()
    means = np.exp(fit.estimate["mu_coef"].item() + np.add.outer(outer * z, inner * z))
    of_rooms = stats.poisson.pmf(rows["y"].to_numpy().reshape(10, 2, 4, 1, 1), means).prod(axis=2)
    expected = np.log((of_rooms @ weights).prod(axis=1) @ weights).sum()
    assert_allclose(fit.log_likelihood, expected, atol=1e-5)


def test_the_profile_of_an_intercept_ends_at_the_cut_off_in_a_singular_model():
    rows = two_slopes(0, groups=6)
    fit = ll.fit(ll.Normal(mu="y ~ (a | g)"), rows)
    design, same = np.c_[np.ones(len(rows)), rows["a"]], np.equal.outer(*[rows["g"].values] * 2)

    def loss(t, intercept):
        z = design @ [[t[0], 0], [t[1], t[2]]]
        covariance = same * (z @ z.T) + t[3] ** 2 * np.eye(len(rows))
        return -stats.multivariate_normal.logpdf(rows["y"] - intercept, cov=covariance)

    for end in ll.interval(fit, method="profile", var_names="mu_coef")["mu_coef"].values[0]:
        least = min(optimize.minimize(loss, [1, s, 0.3, 1], (end,)).fun for s in (-0.5, 0.5))
        assert_allclose(2 * (fit.log_likelihood + least), stats.chi2.ppf(0.95, 1), atol=1e-4)


def test_a_level_with_no_events_and_no_variance_make_one_face():
    rows = pd.DataFrame({"y": [1, 2, 2, 3, 0, 0], "t": [-1, 1, -1, 1, -1, 1], "h": list("aaaabb")})
    rows = pd.concat([rows.assign(g=g) for g in range(5)], ignore_index=True)
    fit = ll.fit(ll.Poisson(mu="y ~ h + t + (t | g)"), rows)
    assert fit.status == "no_maximum" and fit.solution.is_on_face[0]
    # The groups are alike, so the rates are the means 1.5 and 2.5 of the level with events.
    expected = [np.log(1.5 * 2.5) / 2, -np.inf, np.log(2.5 / 1.5) / 2]
    assert_allclose(fit.estimate["mu_coef"], expected, rtol=1e-6)
    assert_allclose(fit.estimate["mu_sd"], 0)
    replicates = ll.bootstrap(fit, draws=40, random_seed=0).values.reshape(40, -1)
    assert_allclose(replicates[:, :5], np.tile([*expected, 0, 0], (40, 1)), atol=1e-4)


@pytest.mark.slow
def test_complete_separation_leaves_the_variances_undetermined():
    rows = two_slopes(1, groups=8)
    fit = ll.fit(ll.Bernoulli(p="y ~ a + (b | g)"), rows.assign(y=1 * (rows["a"] > 0.2)))
    assert_allclose(fit.estimate["p_coef"], [-np.inf, np.inf])
    assert fit.estimate["p_sd"].isnull().all()
    assert_allclose(ll.interval(fit, var_names="p_sd")["p_sd"], [[0, np.inf]] * 2)


def test_a_typical_probability_has_the_ends_of_its_linear_predictor():
    rows = two_slopes(2)
    fit = ll.fit(ll.Bernoulli(p="y ~ a + (a | g)"), rows.assign(y=1 * (rows["y"] > 0)))
    found = ll.interval(ll.predict(fit, {"a": [0.0]}, groups="typical"), method="profile")["mean"]
    ends = ll.interval(fit, method="profile", var_names="p_coef")["p_coef"][0]
    assert_allclose(found[0], special.expit(ends), rtol=1e-5)


@pytest.mark.parametrize("effects", ["(1 | g)", "(a | g)"])
def test_only_a_standard_deviation_of_the_effects_can_count_as_running_away(effects):
    rows = two_slopes(3)
    counts = rows.assign(y=np.round(np.exp(rows["y"].clip(upper=3))))
    fit = ll.fit(ll.NegativeBinomial(mu=f"y ~ {effects}"), counts)
    expected = np.r_[fit.likelihood.parameters.slices["mu_sd"]]
    assert np.array_equal(np.flatnonzero(fit.problem.density.latent_scales), expected)
