"""Fit each of SciPy's continuous distributions to its own simulated sample, beside SciPy's `fit`.

Every parameter is free, `loc` too. A fit that takes longer than the limit is stopped and counted.
"""

import signal
import time
import warnings
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

from scipy import stats
from scipy.stats._distr_params import distcont

import likelihoodlab as ll

ROWS, MOST_SECONDS = 200, 10


class TooSlow(BaseException):
    pass


def stop(*_):
    raise TooSlow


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


def within_the_limit(case):
    warnings.simplefilter("ignore")
    signal.signal(signal.SIGALRM, stop)
    signal.alarm(MOST_SECONDS)
    start = time.perf_counter()
    try:
        found = outcome(*case)
    except TooSlow:
        found = "too slow"
    except (ll.ModelError, ll.DataError):
        found = "refused"
    except Exception as error:
        found = f"crashed with {error!r:.100}"
    signal.alarm(0)
    print(f"{case[0]:20} {time.perf_counter() - start:5.1f} s  {found}", flush=True)
    return found


if __name__ == "__main__":
    with ProcessPoolExecutor(2) as pool:
        for kind, count in Counter(pool.map(within_the_limit, dict(distcont).items())).items():
            print(count, kind)
