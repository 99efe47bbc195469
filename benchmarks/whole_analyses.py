"""Whole analyses, each in a new process, beside R and mixedlm. Prints a Markdown table.

    python benchmarks/whole_analyses.py [WORD ...]

An analysis is a fit, a likelihood interval for each parameter and 200 parametric replicates. R
needs `Rscript` on the path, with lme4 and MASS. mixedlm profiles only the fixed effects.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

DATA, DRAWS = Path(__file__).parents[1] / "examples" / "data", 200
# A script is stopped after the first number of seconds, and not repeated after the second.
LIMIT, REPEATED, ROUNDS = 120, 10, 3


class Job(NamedTuple):
    rows: pd.DataFrame
    formula: str
    family: str = "Normal"


def simulated(subjects, items):
    """Every subject meets every item. `y` has random intercepts and a random slope in `x`."""
    rng = np.random.default_rng(0)
    g, item = np.divmod(np.arange(subjects * items), items)
    rows = pd.DataFrame({"g": g, "item": item, "x": rng.normal(size=len(g))})
    rows = rows.assign(a=item % 2 - 0.5, b=item // 2 % 2 - 0.5, room=2 * g + item % 2)
    own = rng.normal(size=(2, subjects))[:, g]
    mean = 0.4 * rows["x"] + own[0] + rng.normal(0, 0.4, items)[item]
    return rows.assign(
        y=rng.normal(mean + 0.5 * own[1] * rows["x"]),
        won=1 * (rng.logistic(mean) > 0),
        count=rng.poisson(np.exp(0.5 * mean + rng.normal(0, 0.4, 2 * subjects)[rows["room"]])),
    )


def jobs():
    births, pupils = (pd.read_csv(DATA / f"{name}.csv") for name in ("birthwt", "quine"))
    small, large = simulated(20, 8), simulated(200, 8)
    empty = small.assign(f=np.resize([*"pqrs"], 160), count=small["count"] * (small.index % 4 < 3))
    return {
        "Logistic regression, 189 births": Job(births, "low ~ lwt + smoke + race", "Bernoulli"),
        "Negative binomial, 146 pupils": Job(pupils, "days ~ male + form1", "NegativeBinomial"),
        "Poisson with an empty level, 160 rows": Job(empty, "count ~ x + f", "Poisson"),
        "Normal, correlated slopes, 20 groups": Job(small, "y ~ x + (x | g)"),
        "The same, 200 groups": Job(large, "y ~ x + (x | g)"),
        "Normal, 20 × 8 crossed groups": Job(small, "y ~ x + (1 | g) + (1 | item)"),
        "Normal, singular slopes, 24 groups": Job(simulated(24, 16), "y ~ a * b + (a * b | g)"),
        "Logistic, 20 groups": Job(small, "won ~ x + (1 | g)", "Bernoulli"),
        "Logistic, 200 groups": Job(large, "won ~ x + (1 | g)", "Bernoulli"),
        "Logistic, correlated slopes, 20 groups": Job(small, "won ~ x + (x | g)", "Bernoulli"),
        "Logistic, correlated slopes, 200 groups": Job(large, "won ~ x + (x | g)", "Bernoulli"),
        "Logistic, 200 × 8 crossed groups": Job(large, "won ~ x + (1|g) + (1|item)", "Bernoulli"),
        "Poisson, 40 groups nested in 20": Job(small, "count ~ x + (1 | g/room)", "Poisson"),
        "Poisson, 400 groups nested in 200": Job(large, "count ~ x + (1 | g/room)", "Poisson"),
    }


def in_python(*lines):
    code = ["import pandas", "rows = pandas.read_csv('rows.csv')", *lines]
    return [sys.executable, "-W", "ignore", "-c", "\n".join(code)]


def ours(job):
    mean = "p" if job.family == "Bernoulli" else "mu"
    return in_python(
        "import likelihoodlab as ll",
        f"fit = ll.fit(ll.{job.family}({mean}={job.formula!r}), rows)",
        "print(ll.coefficient_table(fit))",
        f"print(ll.interval(ll.bootstrap(fit, method='parametric', draws={DRAWS}, random_seed=1)))",
    )


def by_r(job):
    family = "binomial" if job.family == "Bernoulli" else "poisson"
    if "|" in job.formula:
        call = "lmer(f, rows, REML = FALSE)" if job.family == "Normal" else "glmer(f, rows, family)"
        library, draws = "lme4", f"bootMer(fit, fixef, {DRAWS})$t"
    else:
        call = "glm.nb(f, rows)" if job.family == "NegativeBinomial" else "glm(f, family, rows)"
        refit = f"function(y) {{ rows[[all.vars(f)[1]]] <- y; coef({call}) }}"
        library, draws = "MASS", f"t(sapply(simulate(fit, {DRAWS}), {refit}))"
    # With its default tolerance, lme4 stops when a profile finds a deviance that is 0.001 lower.
    options = ", devtol = 0.01" if library == "lme4" else ""
    code = (
        f"library({library}); set.seed(1); rows <- read.csv('rows.csv'); f <- {job.formula}; "
        f"family <- {family}; fit <- {call}; print(confint(fit{options})); "
        f"print(apply({draws}, 2, quantile, c(0.025, 0.975), na.rm = TRUE))"
    )
    return ["Rscript", "-e", code]


def by_mixedlm(job):
    family = f"family=mixedlm.families.{job.family.replace('Bernoulli', 'Binomial')}()"
    function, option = ("lmer", "REML=False") if job.family == "Normal" else ("glmer", family)
    return "|" in job.formula and in_python(
        "import mixedlm",
        f"fit = mixedlm.{function}({job.formula!r}, rows, {option})",
        "print(fit.confint(method='profile'))",
        f"print(mixedlm.bootMer(fit, {DRAWS}, seed=1).ci())",
    )


def best_time(command, folder):
    """It is infinite for a script that was stopped, and NaN for one that failed."""
    times = []
    while len(times) < ROUNDS and sum(times) < REPEATED:
        start = time.perf_counter()
        try:
            done = subprocess.run(command, cwd=folder, capture_output=True, timeout=LIMIT)
        except subprocess.TimeoutExpired:
            return np.inf
        times.append(np.nan if done.returncode else time.perf_counter() - start)
    return np.min(times)


def shown(seconds):
    return {"inf": f"Over {LIMIT} s", "nan": "Fails"}.get(str(seconds), f"{seconds:.1f} s")


def main(wanted):
    print("| Analysis | Ours | R | mixedlm | Ratio to the faster |\n|---|---|---|---|---|")
    for name, job in jobs().items():
        if wanted and not any(word in name for word in wanted):
            continue
        with tempfile.TemporaryDirectory() as folder:
            job.rows.to_csv(Path(folder) / "rows.csv", index=False)
            commands = [one(job) for one in (ours, by_r, by_mixedlm)]
            own, *others = [best_time(command, folder) for command in commands if command]
        cells = " | ".join([*map(shown, [own, *others]), ""][:3])
        ratio = "" if np.isnan(others).all() else f"{np.nanmin(others) / own:.2g}"
        print(f"| {name} | {cells} | {ratio} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
