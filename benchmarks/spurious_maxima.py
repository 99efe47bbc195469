"""How often a mixture of two normals reports the wrong maximum, on simulated data.

python benchmarks/spurious_maxima.py [samples]
"""

import sys
import warnings

import numpy as np

import likelihoodlab as ll

# The rows from a standard normal, and the rows, centre and width of the second component.
DESIGNS = {
    "Two normals 2.5 apart, n = 100": (50, 50, 2.5, 1.0),
    "Two normals 2 apart, n = 500": (250, 250, 2.0, 1.0),
    "A line of 20 rows in 400, width 0.02": (380, 20, 1.0, 0.02),
    "The same, width 0.001": (380, 20, 1.0, 0.001),
    "A cluster of 4 rows in 100, 6 from the rest, width 0.3": (96, 4, 6.0, 0.3),
}


def is_wrong(fit, rows, width):
    """Too narrow for two broad components, or else missing the narrow one."""
    if not np.isfinite(fit.aic):
        return True
    parts = fit.distribution.components
    if width == 1:
        return min(part.sigma for part in parts) < 0.2
    return not any(abs(p.mu - rows.mean()) < 2 * width and p.sigma < 3 * width for p in parts)


def is_wrong_in_the_plane(seed):
    """Two unit normals 3 apart, with 60 rows each. No component should be as narrow as 0.2."""
    y = np.random.default_rng([6, seed]).normal(size=(120, 2)) + np.repeat([[0, 0], [3, 0]], 60, 0)
    fit = ll.fit(ll.Mixture([ll.MvNormal()] * 2), y)
    narrowest = min(np.linalg.eigvalsh(part.cov)[0] for part in fit.distribution.components)
    return narrowest < 0.2**2, fit.status != "local"


if __name__ == "__main__":
    warnings.simplefilter("ignore", ll.FitWarning)
    samples = int(sys.argv[1]) if sys.argv[1:] else 100
    print(f"| Design | Wrong in {samples} | Not `local` |\n|---|---|---|")
    for name, (background, count, centre, width) in DESIGNS.items():
        wrong = irregular = 0
        for seed in range(samples):
            rng = np.random.default_rng([5, seed])
            rows = rng.normal(centre, width, count)
            y = np.append(rng.normal(size=background), rows)
            fit = ll.fit(ll.Mixture([ll.Normal(), ll.Normal()]), y)
            wrong += is_wrong(fit, rows, width)
            irregular += fit.status != "local"
        print(f"| {name} | {wrong} | {irregular} |", flush=True)
    wrong, irregular = np.sum([*map(is_wrong_in_the_plane, range(samples))], axis=0)
    print(f"| Two bivariate normals 3 apart, n = 120 | {wrong} | {irregular} |")
