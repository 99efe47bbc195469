"""Whole scripts, each in a new process, as ratios to a peer's script. Prints a Markdown table.

    python benchmarks/whole_scripts.py [WORD ...]

Ours ends with the default table. The peer's gives Wald intervals, or only the estimate.
"""

import compileall
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import likelihoodlab as ll

DATA, ROUNDS = Path(__file__).parents[1] / "examples" / "data", 5
FORMULAS = "import statsmodels.formula.api as smf"
SIMULATED = ["rows = pandas.DataFrame(generator.normal(size=(1000, 2)), columns=['x', 'z'])"]


class Job(NamedTuple):
    """Lines of Python. Those of `data` are shared, and ours leave a `fit`."""

    peer_name: str
    data: list[str]
    ours: list[str]
    theirs: list[str]


def table(name):
    return [f"rows = pandas.read_csv({name + '.csv'!r})"]


JOBS = {
    "Student t, 1,000 simulated values": Job(
        "SciPy",
        ["values = 10 + 3 * generator.standard_t(5, 1000)"],
        ["fit = ll.fit(ll.StudentT(), values)"],
        ["import scipy.stats", "print(scipy.stats.t.fit(values))"],
    ),
    "GEV, 65 sea levels": Job(
        "SciPy",
        table("portpirie"),
        ["fit = ll.fit(ll.GEV(), rows['level'])"],
        ["import scipy.stats", "print(scipy.stats.genextreme.fit(rows['level']))"],
    ),
    "A nonlinear `pm.Model`, 50 simulated rows": Job(
        "SciPy",
        ["t = numpy.arange(50.0)", "values = generator.normal(8 * numpy.exp(-t / 15), 0.4)"],
        [
            "with pymc.Model():",
            "    curve = pymc.HalfFlat('start') * pymc.math.exp(-t / pymc.HalfFlat('life'))",
            "    pymc.Normal('values', curve, pymc.HalfFlat('sigma'), observed=values)",
            "    fit = ll.fit()",
        ],
        [
            "import scipy.optimize, scipy.stats",
            "print(scipy.optimize.curve_fit(lambda t, a, b: a * numpy.exp(-t / b), t, values))",
        ],
    ),
    "Logistic regression, 189 births": Job(
        "statsmodels",
        table("birthwt"),
        ["fit = ll.fit(ll.Bernoulli(p='~ lwt + race'), rows['low'], covariates=rows)"],
        [FORMULAS, "print(smf.logit('low ~ lwt + race', rows).fit().summary())"],
    ),
    "Negative binomial regression, 146 pupils": Job(
        "statsmodels",
        table("quine"),
        ["fit = ll.fit(ll.NegativeBinomial(mu='~ male + form1'), rows['days'], covariates=rows)"],
        [FORMULAS, "print(smf.negativebinomial('days ~ male + form1', rows).fit().summary())"],
    ),
    "Logistic regression, 200,000 × 50, simulated": Job(
        "statsmodels",
        [
            "design = generator.normal(size=(200_000, 50))",
            "logit = design @ numpy.linspace(-0.4, 0.4, 50)",
            "values = 1 * (generator.logistic(logit) > 0)",
        ],
        [
            "with pymc.Model():",
            "    pymc.Bernoulli('y', logit_p=design @ pymc.Flat('b', shape=50), observed=values)",
            "    fit = ll.fit()",
        ],
        ["import statsmodels.api as sm", "print(sm.Logit(values, design).fit().summary())"],
    ),
    "Ordinal regression, 1,000 simulated rows": Job(
        "statsmodels",
        [*SIMULATED, "rows['y'] = numpy.digitize(generator.logistic(rows['x']), [-1, 0, 1])"],
        ["fit = ll.fit(ll.Ordinal(eta='~ x + z'), rows['y'], covariates=rows)"],
        [
            FORMULAS,
            "from statsmodels.miscmodels.ordinal_model import OrderedModel",
            "print(OrderedModel.from_formula('y ~ x + z', rows, distr='logit').fit().summary())",
        ],
    ),
    "Zero-inflated Poisson regression, 1,000 simulated rows": Job(
        "statsmodels",
        [*SIMULATED, "rows['y'] = generator.poisson(3 ** rows['x']) * (rows.index % 3 > 0)"],
        ["fit = ll.fit(ll.ZeroInflated(ll.Poisson(mu='~ x + z')), rows['y'], covariates=rows)"],
        [
            "import statsmodels.api as sm",
            "print(sm.ZeroInflatedPoisson.from_formula('y ~ x + z', rows).fit().summary())",
        ],
    ),
    "Two normals, 272 eruptions": Job(
        "scikit-learn",
        table("faithful"),
        ["fit = ll.fit(ll.Mixture([ll.Normal(), ll.Normal()]), rows['waiting'])"],
        [
            "import sklearn.mixture",
            "print(sklearn.mixture.GaussianMixture(2, tol=1e-8, n_init=10).fit(rows).weights_)",
        ],
    ),
    "A linear mixed `pm.Model`, 200 simulated rows": Job(
        "statsmodels",
        [
            "group, x = numpy.arange(200) // 10, generator.normal(size=200)",
            "values = generator.normal(x + generator.normal(size=20)[group])",
        ],
        [
            "with pymc.Model():",
            "    own = pymc.Normal('own', pymc.Flat('level'), pymc.HalfFlat('sd'), shape=20)",
            "    mean = own[group] + pymc.Flat('slope') * x",
            "    pymc.Normal('values', mean, pymc.HalfFlat('sigma'), observed=values)",
            "    fit = ll.fit()",
        ],
        [
            FORMULAS,
            "rows = pandas.DataFrame({'y': values, 'x': x})",
            "print(smf.mixedlm('y ~ x', rows, groups=group).fit(reml=False).summary())",
        ],
    ),
}


def wall_time(*lines):
    start = time.perf_counter()
    command = [sys.executable, "-W", "ignore", "-c", "\n".join(lines)]
    subprocess.run(command, cwd=DATA, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


def race(job):
    """The best time of each side. They take turns, so that a slow spell falls on both."""
    shared = ["import numpy, pandas", "generator = numpy.random.default_rng(7)", *job.data]
    ours = ["import pymc, likelihoodlab as ll", *job.ours, "print(ll.coefficient_table(fit))"]
    rounds = [(wall_time(*shared, *ours), wall_time(*shared, *job.theirs)) for _ in range(ROUNDS)]
    return map(min, zip(*rounds, strict=True))


def main(wanted):
    # Installing a package compiles its bytecode, as for the peers. An editable install may not.
    compileall.compile_dir(ll.__path__[0], quiet=1)
    print("| Script | Ours | Peer | Ratio |\n|---|---|---|---|")
    for name, job in JOBS.items():
        if not wanted or any(word in name for word in wanted):
            ours, theirs = race(job)
            peer = f"{job.peer_name}, {theirs:.2f} s"
            print(f"| {name} | {ours:.2f} s | {peer} | {theirs / ours:.2f} |", flush=True)
    floor = min(wall_time("import pandas, pymc, scipy.special") for _ in range(ROUNDS))
    print(f"\nImporting pandas, PyMC and scipy.special takes {floor:.2f} s.")


if __name__ == "__main__":
    main(sys.argv[1:])
