"""Annual maximum sea levels at Venice: a GEV with a trend, and the 100-year level."""

from common import read, save

import likelihoodlab as ll


def hundred_years(distribution):
    return distribution.return_level(100)


tides = read("venice")
fit = ll.fit(ll.GEV(mu="level ~ I(year - 1981)"), tides)
print(ll.coefficient_table(fit), ll.term_tests(fit), sep="\n\n", end="\n\n")
print(ll.coefficient_table(ll.predict(fit, {"year": [1931, 1981]}, level=hundred_years)))

save(ll.plot_predictions(fit, "year"), "venice_trend")
save(ll.plot_return_levels(fit, {"year": 1981}), "venice_return_levels")
