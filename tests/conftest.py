from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy.special import expit

import likelihoodlab as ll

DATA = Path(__file__).parents[1] / "examples" / "data"


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def table():
    return lambda name: pd.read_csv(DATA / f"{name}.csv")


@pytest.fixture(scope="session")
def servings(table):
    return table("groundbeef")["serving"].to_numpy(float)


@pytest.fixture(scope="session")
def gamma_fit(servings):
    return ll.fit(ll.Gamma(), servings)


@pytest.fixture(scope="session")
def gamma_boot(gamma_fit):
    return ll.bootstrap(gamma_fit, random_seed=0)


@pytest.fixture(scope="session")
def faithful_fit(table):
    return ll.fit(ll.Mixture([ll.Normal(), ll.Normal()]), table("faithful")["waiting"])


@pytest.fixture(scope="session")
def logistic():
    """A fit of simulated data, with its design matrix and outcomes."""
    rng = np.random.default_rng(0)
    design = np.column_stack([np.ones(300), rng.normal(50, 10, 300), rng.normal(size=300)])
    y = 1 * (rng.random(300) < expit(design @ [-2, 0.04, 0.7]))
    with pm.Model(coords={"term": ["one", "age", "dose"], "patient": range(300)}):
        beta = pm.Normal("beta", 0, 0.01, dims="term")
        pm.Deterministic("odds_ratio", pm.math.exp(beta[2]))
        p = pm.Deterministic("p", pm.math.sigmoid(design @ beta), dims="patient")
        pm.Bernoulli("y", p, observed=y, dims="patient")
        return ll.fit(), design, y


@pytest.fixture(scope="session")
def line():
    """A fit of a simulated straight line with normal errors, with its design matrix and values."""
    rng = np.random.default_rng(0)
    design = np.column_stack([np.ones(20), rng.uniform(0, 10, 20)])
    y = design @ [1, 2] + rng.normal(size=20)
    with pm.Model():
        pm.Normal("y", design @ pm.Flat("beta", shape=2), pm.HalfFlat("sigma"), observed=y)
        return ll.fit(), design, y
