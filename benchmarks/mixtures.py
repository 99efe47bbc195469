"""Mixtures of normals against scikit-learn, on simulated data with overlapping components.

    python benchmarks/mixtures.py [fits | tests]

scikit-learn gets ten starts, a tolerance of 1e-8 and no limit on its iterations that it would meet.
Both sides have fitted other data before they are timed.
"""

import sys
import time
import warnings

import numpy as np
from sklearn.mixture import GaussianMixture

import likelihoodlab as ll

# Rows, columns and components.
FITS = [(100, 1, 2), (100, 2, 3), (1000, 1, 3), (1000, 3, 4), (1000, 6, 2), (10_000, 1, 5)]
FITS += [(10_000, 6, 3), (100_000, 1, 2), (100_000, 2, 3), (100_000, 6, 2)]
TESTS = [(82, 1, 2), (272, 1, 1), (272, 2, 2)]
SPACING, LOOPED = 3.0, 10


def simulate(rows, columns, count, seed=0):
    """Components with shapes of their own, whose means lie on a line and are `SPACING` apart."""
    rng = np.random.default_rng([seed, rows, columns, count])
    shapes = np.eye(columns) + rng.normal(0, 0.25 / np.sqrt(columns), (count, columns, columns))
    label = rng.integers(count, size=rows)
    noise = np.einsum("nij,nj->ni", shapes[label], rng.normal(size=(rows, columns)))
    return SPACING * label[:, None] / np.sqrt(columns) + noise


def ours(y, count):
    part = ll.Normal() if y.shape[1] == 1 else ll.MvNormal()
    return ll.fit(ll.Mixture([part] * count) if count > 1 else part, y.squeeze())


def theirs(y, count):
    return GaussianMixture(count, n_init=10, tol=1e-8, max_iter=10_000, random_state=0).fit(y)


def timed(function, *arguments):
    start = time.perf_counter()
    result = function(*arguments)
    return time.perf_counter() - start, result


def compare_fits():
    print("| Rows | Columns | Components | Ours | scikit-learn | Ratio | Our lead | Status |")
    print("|---" * 8 + "|")
    for rows, columns, count in FITS:
        other, y = (simulate(min(rows, 1000), columns, count, 1), simulate(rows, columns, count))
        ours(other, count), theirs(other, count)
        (mine, fit), (peers, peer) = timed(ours, y, count), timed(theirs, y, count)
        lead = fit.log_likelihood - rows * peer.score(y)
        cells = f"{mine:.2f} s | {peers:.2f} s | {peers / mine:.1f} | {lead:.3f} | {fit.status}"
        print(f"| {rows:,} | {columns} | {count} | {cells} |", flush=True)


def compare_tests():
    print("| Rows | Columns | Null | Ours | A loop of scikit-learn | Ratio |\n" + "|---" * 6 + "|")
    for rows, columns, count in TESTS:
        y = simulate(rows, columns, count)
        mine, _ = timed(ll.lr_test, ours(y, count + 1), null := ours(y, count))
        draws = null.distribution.simulate((LOOPED, rows), random_seed=0).reshape(LOOPED, rows, -1)
        each = [timed(theirs, draw, k)[0] for draw in draws for k in (count, count + 1)]
        loop = sum(each) * 999 / LOOPED
        print(f"| {rows} | {columns} | {count} | {mine:.1f} s | {loop:.0f} s | {loop / mine:.0f} |")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for name, work in {"fits": compare_fits, "tests": compare_tests}.items():
        if name in (sys.argv[1:] or [name]):
            work()
