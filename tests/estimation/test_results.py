"""What results show of themselves."""

import numpy as np
from numpy.testing import assert_allclose

import likelihoodlab as ll


def test_results_show_their_documented_attributes_and_no_others(gamma_fit, gamma_boot):
    mean = ll.estimate(ll.estimators.Mean(), [1.0, 2.0, 6.0])
    test = ll.wald_test(gamma_fit, {"alpha": 4})
    study = ll.monte_carlo(ll.Normal(0, 1), n=5, draws=20)
    for result in (gamma_fit, gamma_boot, mean, ll.jackknife(mean), test, study):
        assert len(dir(result)) >= 4
        assert all(hasattr(result, name) for name in dir(result))
        assert not {"likelihood", "solution", "layout", "refits", "table"} & set(dir(result))
    assert {"estimate", "aic", "n_obs", "diagnostics"} <= set(dir(gamma_fit))


def test_diagnostics_name_the_route(gamma_fit, faithful_fit):
    gumbel = ll.fit(ll.Gumbel(), [1.0, 2.0, 3.5, 6.0]).diagnostics
    assert gamma_fit.diagnostics[:3] == ("closed form", 0, 0)
    assert (gumbel.route, gumbel.starts) == ("known starts", 1)
    assert 1 <= gumbel.iterations < 20
    assert faithful_fit.diagnostics.route == "multistart search"
    assert faithful_fit.diagnostics.starts > 1
    assert not gumbel.finite_differences


def test_diagnostics_hold_the_gradient_and_the_condition_number(line):
    fit, design, _ = line
    columns = design / np.linalg.norm(design, axis=0)
    assert_allclose(fit.diagnostics.condition_number, np.linalg.cond(columns) ** 2, rtol=1e-6)
    assert fit.diagnostics.gradient_norm < 1e-6


def test_methods_of_summary_work_in_interval(gamma_fit):
    mean = ll.estimate(ll.estimators.Mean(), [1.0, 2.0, 6.0, 4.0])
    cases = [(gamma_fit, name) for name in ("observed", "expected", "opg", "sandwich", "profile")]
    for result, name in [*cases, (mean, "textbook"), (mean, "jackknife")]:
        table, limits = ll.summary(result, methods=name), ll.interval(result, method=name)
        assert_allclose(limits.to_dataarray(), table[["lower", "upper"]])
        assert table["se"].isna().all() == (name == "profile")
