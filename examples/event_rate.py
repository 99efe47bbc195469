"""The rate of coal-mining disasters, from the first 15 gaps between them."""

from common import read, save

import likelihoodlab as ll

years = read("coal")["days"][:15] / 365.25
print("Sufficient statistics:", ll.Exponential().sufficient_statistics(years))

fit = ll.fit(ll.Exponential(), years)
boot = ll.bootstrap(fit, method="parametric", random_seed=1)
methods = ["exact", "wald", "profile", "percentile", "studentized"]
print(ll.summary(fit, boot, methods=methods))
save(ll.plot_uncertainty(fit, boot, methods=methods), "event_rate")

study = ll.monte_carlo(fit, intervals=["exact", "wald"], random_seed=1)
print(study)
save(ll.plot_coverage(study), "event_rate_coverage")
