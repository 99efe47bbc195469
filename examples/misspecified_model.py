"""Days absent from school vary far more than Poisson counts, so Fisher errors are too small."""

import pymc as pm
from common import read, save

import likelihoodlab as ll

pupils = read("quine")
predictors = ["non_aboriginal", "male", "slow_learner"]
with pm.Model(coords={"predictor": predictors}):
    log_mean = pm.Flat("intercept") + pupils[predictors].to_numpy() @ pm.Flat(
        "beta", dims="predictor"
    )
    pm.Poisson("days", pm.math.exp(log_mean), observed=pupils["days"])
    fit = ll.fit()

boot = ll.bootstrap(fit, random_seed=1)
methods = ["observed", "sandwich", "bca"]
print(ll.summary(fit, boot, methods=methods, var_names="beta"), end="\n\n")
print(ll.information_matrix_test(fit))
save(ll.plot_uncertainty(fit, boot, methods=methods, var_names="beta"), "misspecified_model")
