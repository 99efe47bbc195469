"""Censored lifetimes with covariates: survival with lung cancer, by age and sex."""

import numpy as np
from common import read, save

import likelihoodlab as ll

patients = read("lung").assign(sex=lambda table: table["female"].map({0: "male", 1: "female"}))
days = patients["time"].rename("days")
lives = ll.Intervals(days, days.where(patients["died"] == 1, np.inf))

fit = ll.fit(ll.Weibull(beta="~ age + sex"), lives, covariates=patients)
print(ll.coefficient_table(fit), end="\n\n")

new = {"age": [50, 75, 50, 75], "sex": ["female", "female", "male", "male"]}
medians = ll.predict(fit, new, median=lambda distribution: distribution.quantile(0.5))
print(ll.coefficient_table(medians))

save(ll.plot_survival(fit, by="sex"), "lung_survival")
