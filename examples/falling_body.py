"""g from the distances that a body falls, by three likelihoods. The data are simulated."""

import numpy as np
import pymc as pm
from common import save

import likelihoodlab as ll

t = np.linspace(0.1, 1.5, 21)
errors = 0.01 + 0.04 * t
x = 9.81 * t**2 / 2 + np.random.default_rng(0).normal(0, errors)

with pm.Model():
    pm.Normal("x", pm.Flat("g") * t**2 / 2, pm.HalfFlat("sigma"), observed=x)
    least_squares = ll.fit()
with pm.Model():
    pm.Normal("x", pm.Flat("g") * t**2 / 2, errors, observed=x)
    weighted = ll.fit()
with pm.Model():
    pm.Laplace("x", pm.Flat("g") * t**2 / 2, pm.HalfFlat("b"), observed=x)
    least_absolute = ll.fit()

fits = {"least squares": least_squares, "weighted": weighted, "L1": least_absolute}
for name, fit in fits.items():
    print(f"{name:14} g = {fit.estimate['g']:.3f} ± {ll.standard_error(fit)['g']:.3f}")
print(f"closed form    g = {2 * np.sum(x * t**2 / errors**2) / np.sum(t**4 / errors**2):.3f}")
print(ll.compare(fits)[["n_parameters", "aicc", "weight_aicc"]])
save(ll.plot_fit(least_squares), "falling_body")
