"""The usual calls on a small and a large simulated regression. Prints a Markdown table.

    python benchmarks/calls.py

The calls run in this order in one process, as in a script, so a later one may reuse earlier work.
"""

import time
import warnings

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import likelihoodlab as ll

SIZES = (60, 100_000)
# These refit the model for each of 999 simulations or for each row, and are left out when large.
BY_REFITS = ("goodness_of_fit", "information_matrix_test", "jackknife", "plot_fit")


def seconds(n):
    """For lifetimes that depend on two numbers and a factor. About a fifth are censored."""
    rng, found = np.random.default_rng(5), {}
    rows = pd.DataFrame(rng.normal(size=(n, 2)), columns=["load", "heat"])
    rows["maker"] = np.resize([*"abcdef"], n)
    life = np.exp(0.5 + 0.4 * rows["load"]) * rng.weibull(1.4, n)
    data = ll.Intervals(life.clip(upper=2.5), life.where(life < 2.5, np.inf))

    def timed(name, *arguments, **options):
        """A name may go on to say more about the call."""
        start = time.perf_counter()
        result = getattr(ll, name.split()[0])(*arguments, **options)
        found[name] = f"{time.perf_counter() - start:.2f} s"
        plt.close("all")
        return result

    fit = timed("fit", ll.Weibull(beta="~ load + heat + maker"), data, covariates=rows)
    for name in ("coefficient_table", "summary", "term_tests", "residuals", "to_datatree"):
        timed(name, fit)
    for name in ("lr_test", "score_test"):
        timed(name, fit, {"alpha": 1.3})
    timed("profile of one parameter", fit, var_names="alpha")
    timed("interval of five predictions", ll.predict(fit, rows[:5]))
    timed("prediction_interval", fit, rows[:5])
    timed("plot_predictions", fit, "load")
    boot = timed("bootstrap of 200 draws", fit, draws=200, random_seed=1)
    timed("interval of that bootstrap", boot)
    for name in BY_REFITS if n == SIZES[0] else ():
        timed(name, fit)
    return found


if __name__ == "__main__":
    warnings.simplefilter("ignore", ll.FitWarning)
    plt.switch_backend("Agg")
    small, large = map(seconds, SIZES)
    print(f"| Call | {SIZES[0]:,} rows | {SIZES[1]:,} rows |\n|---|---|---|")
    for name, text in small.items():
        function, _, rest = name.partition(" ")
        print(f"| `{function}` {rest}".rstrip(), f"| {text} | {large.get(name, '')} |")
