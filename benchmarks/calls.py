"""The usual calls on small and large simulated regressions. Prints a Markdown table.

    python benchmarks/calls.py

The calls run in this order in one process, as in a script, so a later one may reuse earlier work.
"""

import time
import warnings

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import likelihoodlab as ll

# These refit the model for each of 999 simulations or for each row, and are left out beyond a size.
BY_REFITS, MOST_ROWS = ("goodness_of_fit", "information_matrix_test", "jackknife", "plot_fit"), 1000


def covariates(rng, n, levels):
    rows = pd.DataFrame(rng.normal(size=(n, 2)), columns=["load", "heat"])
    return rows.assign(maker=np.resize([f"m{i:02}" for i in range(levels)], n))


def regular(n, levels):
    """Lifetimes, of which about a fifth are censored."""
    rows = covariates(rng := np.random.default_rng(5), n, levels)
    life = np.exp(0.5 + 0.4 * rows["load"]) * rng.weibull(1.4, n)
    rows = rows.assign(life=life.clip(upper=2.5), failed=life < 2.5)
    return ll.Weibull(beta="Surv(life, failed) ~ load + heat + maker"), rows


def at_two_limits(n, levels):
    """Counts that vary less than a Poisson's, and that are all zero in one level."""
    rows = covariates(rng := np.random.default_rng(5), n, levels)
    faults = rng.binomial(12, 1 / (1 + np.exp(1 - 0.4 * rows["load"]))) * (rows["maker"] != "m01")
    return ll.NegativeBinomial(mu="faults ~ load + heat + maker"), rows.assign(faults=faults)


CASES = {
    "Regular, 60 rows": (regular, 60, 6),
    "Regular, 100,000 rows": (regular, 100_000, 6),
    "At limits, 60 rows in 5 levels": (at_two_limits, 60, 5),
    "At limits, 600 rows in 50 levels": (at_two_limits, 600, 50),
}


def seconds(model, rows):
    found = {}

    def timed(name, *arguments, **options):
        """A name may go on to say more about the call."""
        start = time.perf_counter()
        try:
            result = getattr(ll, name.split()[0])(*arguments, **options)
        except ll.ModelError:
            found[name] = "Refused"
            return None
        found[name] = f"{time.perf_counter() - start:.2f} s"
        plt.close("all")
        return result

    fit = timed("fit", model, rows)
    for name in ("coefficient_table", "summary", "term_tests", "residuals", "to_datatree"):
        timed(name, fit)
    timed("simulate", fit, draws=10, random_seed=1)
    slope = next(label for label in fit.layout.labels if "heat" in label)
    timed("lr_test", fit, {slope: 0.01})
    timed("profile of one parameter", fit, var_names=slope)
    timed("interval of five predictions", ll.predict(fit, rows[:5]))
    means = ll.marginal_means(fit, "maker")
    timed("interval of the means of the levels", means)
    timed("coefficient_table of their contrasts", ll.contrasts(means, "maker", reference="m00"))
    timed("coefficient_table of an average slope", ll.slopes(fit, "load"))
    timed("prediction_interval", fit, rows[:5])
    timed("plot_predictions", fit, "load")
    boot = timed("bootstrap of 200 draws", fit, draws=200, random_seed=1)
    timed("interval of that bootstrap", boot)
    for name in BY_REFITS if len(rows) <= MOST_ROWS else ():
        timed(name, fit)
    return found


if __name__ == "__main__":
    warnings.simplefilter("ignore", ll.FitWarning)
    plt.switch_backend("Agg")
    columns = [seconds(*make(*size)) for make, *size in CASES.values()]
    print("| Call |", " | ".join(CASES), "|\n|---|" + "---|" * len(CASES))
    for name in columns[0]:
        function, _, rest = name.partition(" ")
        cells = " | ".join(column.get(name, "") for column in columns)
        print(f"| `{function}` {rest}".rstrip(), f"| {cells} |")
