"""Tests of types 2 and 3, against sums of squares and deviances that NumPy and SciPy give."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import likelihoodlab as ll

_RNG = np.random.default_rng(5)
A, B = _RNG.choice(3, 90, p=[0.5, 0.3, 0.2]), _RNG.choice(2, 90, p=[0.7, 0.3])
FRAME = pd.DataFrame({"a": np.array(list("pqr"))[A], "b": np.array(list("uv"))[B]})
COUNTS = _RNG.poisson(np.exp(2 + 0.1 * A + 0.15 * A * B))
# Columns whose effects sum to zero.
COLUMNS = {"a": np.array([[1, 0], [0, 1], [-1, -1]])[A], "b": np.array([[1], [-1]])[B]}
COLUMNS["a:b"] = COLUMNS["a"] * COLUMNS["b"]
NESTED = {2: (["b"], ["a", "b"]), 3: (["b", "a:b"], ["a", "b", "a:b"])}


def design(names):
    return np.hstack([np.ones((90, 1)), *(COLUMNS[name] for name in names)])


@pytest.mark.parametrize("kind", [2, 3])
def test_a_linear_model_gets_the_exact_f_test(kind):
    smaller, larger, full = (
        np.linalg.lstsq(design(k), COUNTS)[1][0] for k in (*NESTED[kind], COLUMNS)
    )
    table = ll.term_tests(ll.fit(ll.Normal(mu="~ a * b"), COUNTS, covariates=FRAME), type=kind)
    assert table.index.get_level_values("term").tolist() == ["a", "b", "a:b"]
    expected = stats.f.sf((smaller - larger) / 2 / (full / 84), 2, 84)
    assert_allclose(table.loc[("mu", "a"), "p_value"], expected, rtol=1e-5)


@pytest.mark.parametrize("kind", [2, 3])
def test_counts_get_the_difference_of_deviances(kind):
    def loss(x):
        def function(beta):
            return -stats.poisson.logpmf(COUNTS, mean := np.exp(x @ beta)).sum(), (
                mean - COUNTS
            ) @ x

        return optimize.minimize(function, np.zeros(x.shape[1]), jac=True).fun

    smaller, larger = (loss(design(names)) for names in NESTED[kind])
    fit = ll.fit(ll.Poisson(mu="~ a * b"), COUNTS, covariates=FRAME)
    row = ll.term_tests(fit, type=kind, method="asymptotic").loc[("mu", "a")]
    assert_allclose(row[["statistic", "df"]].astype(float), [2 * (smaller - larger), 2], rtol=1e-5)


@pytest.mark.parametrize(
    ("kind", "message"), [(1, "2 or 3"), (3, "every term that an interaction")]
)
def test_a_type_that_does_not_apply_is_refused(kind, message):
    with pytest.raises(ll.ModelError, match=message):
        ll.term_tests(ll.fit(ll.Poisson(mu="~ a + a:b"), COUNTS, covariates=FRAME), type=kind)
