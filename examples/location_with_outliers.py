"""Newcomb's passage times of light hold two gross outliers. Which location is best?"""

from common import read, save

import likelihoodlab as ll
from likelihoodlab.estimators import Mean, Median, TrimmedMean

times = read("newcomb")["time"]
estimators = [Mean(), Median(), TrimmedMean(each_end=0.1)]

print("Theory and the bootstrap")
estimates = [ll.estimate(estimator, times) for estimator in estimators]
print(ll.summary(*estimates, *(ll.bootstrap(one, random_seed=1) for one in estimates)))

print("\nThree likelihoods")
fits = [ll.fit(model, times) for model in (ll.Normal(), ll.Laplace(), ll.StudentT())]
print(ll.compare(fits)[["status", "log_likelihood", "delta_aic"]])
print(ll.summary(*fits, methods="profile", var_names="mu"))
save(ll.plot_fit(fits[-1]), "newcomb_fit")

print("\nMonte Carlo, with the fitted t as the truth")
study = ll.monte_carlo(fits[-1], n=[20, 66, 200], estimators=["mle", *estimators], random_seed=1)
locations = ["mle.mu", "mean", "median", "trimmed_mean"]
print(ll.summary(study).loc[locations, ["bias", "mse", "relative_efficiency", "median_error"]])
save(ll.plot_study(study, estimators=locations), "newcomb_study")
