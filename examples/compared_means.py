"""From a frame to compared means: the risk of a low birth weight, by the mother's race."""

from common import read, save

import likelihoodlab as ll

births = read("birthwt")
fit = ll.fit(ll.Bernoulli(p="low ~ lwt + smoke + race"), births)

risks = ll.marginal_means(fit, "race", average="data")
print(ll.coefficient_table(risks), end="\n\n")

ratios = ll.contrasts(risks, "race", ratio=True)
print(ll.coefficient_table(ratios, simultaneous=True))

save(ll.plot_uncertainty(risks), "compared_means")
