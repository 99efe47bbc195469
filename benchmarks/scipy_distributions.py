"""Fit each of SciPy's continuous distributions to its own simulated sample, beside SciPy's `fit`.

Every parameter is free, `loc` too. A fit that takes longer than the limit is stopped and counted.
"""

import sys
import time
import warnings
from collections import Counter
from multiprocessing import Pipe, Process

from scipy import stats
from scipy.stats._distr_params import distcont

import likelihoodlab as ll

ROWS, MOST_SECONDS = 200, 10


def outcome(name, shapes):
    distribution = getattr(stats, name)
    y = distribution.rvs(*shapes, loc=10, scale=3, size=ROWS, random_state=0)
    fit = ll.fit(ll.family(distribution)(), y, progressbar=False)
    theirs = distribution.logpdf(y, *distribution.fit(y)).sum()
    if fit.status in ("no_maximum", "not_converged"):
        return str(fit.status)
    if fit.log_likelihood >= theirs - 1e-3:
        return "higher" if fit.log_likelihood > theirs + 1e-3 else "as high"
    return "lower, where the likelihood is unbounded" if fit.status == "local" else "lower"


def report(name, shapes, sender):
    warnings.simplefilter("ignore")
    try:
        sender.send(outcome(name, shapes))
    except (ll.ModelError, ll.DataError):
        sender.send("refused")


def within_the_limit(name, shapes):
    """In a process of its own, because some of SciPy's densities cannot be interrupted."""
    receiver, sender = Pipe(duplex=False)
    worker = Process(target=report, args=(name, shapes, sender))
    began = time.perf_counter()
    worker.start()
    found = receiver.recv() if receiver.poll(MOST_SECONDS) else "too slow"
    found = "crashed" if worker.exitcode else found
    worker.kill()
    print(f"{name:20} {time.perf_counter() - began:5.1f} s  {found}", flush=True)
    return found


if __name__ == "__main__":
    cases = [case for case in dict(distcont).items() if case[0] in (sys.argv[1:] or case[:1])]
    for kind, count in Counter(within_the_limit(*case) for case in cases).items():
        print(count, kind)
