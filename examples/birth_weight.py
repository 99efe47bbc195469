"""A logistic regression with an interaction: low birth weight, by smoking and mother's weight."""

import numpy as np
from common import read, save

import likelihoodlab as ll

births = read("birthwt")
fit = ll.fit(ll.Bernoulli(p="low ~ lwt * smoke + race"), births)
print(ll.coefficient_table(fit), ll.term_tests(fit), sep="\n\n", end="\n\n")

odds = ll.derive(fit, odds_ratio=lambda p_coef: np.exp(p_coef[1:]))
print(ll.summary(odds, methods="rstar", var_names="odds_ratio"))

save(ll.plot_predictions(fit, "lwt", by="smoke"), "birth_weight")
save(ll.plot_uncertainty(fit), "birth_weight_coefficients")
