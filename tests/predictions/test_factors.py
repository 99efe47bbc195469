"""Marginal means weight the levels of any factor equally, however it was coded."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose

import likelihoodlab as ll

RNG = np.random.default_rng(5)
ROWS = pd.DataFrame(
    {
        "arm": np.tile([0, 1], 45),
        "dose": RNG.choice([1, 2, 7], 90, p=[0.5, 0.3, 0.2]),
        "age": RNG.uniform(20, 65, 90),
    }
).assign(**{"my dose": lambda rows: rows["dose"]})
Y = RNG.normal(ROWS["arm"] + 4 * (ROWS["dose"] == 2) + 3 * (ROWS["age"] > 50))


def average_of_cells(level):
    """In a saturated model, a marginal mean is the plain average of its cells' means."""
    return pd.Series(Y).groupby([ROWS["arm"], level]).mean().groupby(level=0).mean()


@pytest.mark.parametrize(
    ("factor", "level"),
    [
        ("C(Q('my dose'))", ROWS["dose"]),
        ("C(`my dose`, contr.sum)", ROWS["dose"]),
        ("C(dose == 2)", ROWS["dose"] == 2),
        ("I(age > 50)", ROWS["age"] > 50),
        ("{dose.astype('str')}", ROWS["dose"]),
        ("C(np.digitize(age, [30, 55]))", np.digitize(ROWS["age"], [30, 55])),
    ],
)
def test_factors_that_a_formula_makes(factor, level):
    fit = ll.fit(ll.Normal(mu=f"~ C(arm) * {factor}"), Y, covariates=ROWS)
    assert_allclose(ll.marginal_means(fit, "arm").estimate["mean"], average_of_cells(level))


def test_a_factor_of_two_numbers_is_refused():
    fit = ll.fit(ll.Normal(mu="~ C(arm) + I(age > 9 * dose)"), Y, covariates=ROWS)
    with pytest.raises(ll.ModelError, match="'age' makes a factor together"):
        ll.marginal_means(fit, "arm")


@pytest.mark.parametrize(
    ("code", "level"),
    [
        (lambda cells, arm, dose: cells[arm, (dose > 1).astype(int)], ROWS["dose"] > 1),
        (
            lambda cells, arm, dose: cells[arm, 0] + cells[arm, 1] * pt.eq(dose, 2),
            ROWS["dose"] == 2,
        ),
    ],
    ids=["index", "equality"],
)
def test_factors_that_a_graph_makes(code, level):
    with pm.Model():
        arm, dose = (pm.Data(name, ROWS[name].to_numpy()) for name in ("arm", "dose"))
        pm.Normal("y", code(pm.Flat("cells", shape=(2, 2)), arm, dose), 1, observed=Y)
        means = ll.marginal_means(ll.fit(), "arm")
    assert_allclose(means.estimate["mean"], average_of_cells(level), rtol=1e-6)


@pytest.mark.slow
def test_factors_and_row_labels_of_a_bambi_model():
    bambi = pytest.importorskip("bambi")
    frame = ROWS.assign(y=Y).set_axis(np.arange(90)[::-1])
    fit = ll.fit(bambi.Model("y ~ C(arm) * C(age > 50)", frame))
    level = ROWS["age"] > 50
    found = ll.marginal_means(fit, "arm").estimate["mean"]
    assert_allclose(found, average_of_cells(level), rtol=1e-6)
    errors = Y - pd.Series(Y).groupby([ROWS["arm"], level]).transform("mean")
    joined = frame.assign(r=ll.residuals(fit)["y"].to_series())
    assert_allclose(joined["r"], errors / errors.std(ddof=0), atol=1e-5)
