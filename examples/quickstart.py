"""Fit a gamma distribution to servings of ground beef, bootstrap it, and compare."""

from common import read, save

import likelihoodlab as ll

servings = read("groundbeef")["serving"]
fit = ll.fit(ll.Gamma(), servings)
boot = ll.bootstrap(fit, random_seed=1)

print(fit, ll.summary(fit, boot), sep="\n\n")
save(ll.plot_bootstrap(boot), "quickstart")
