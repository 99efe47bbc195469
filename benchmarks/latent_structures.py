"""The time and memory of one fit with large connected latent structures, on simulated data.

    python benchmarks/latent_structures.py crossed [PEER]   # PEER is mixedlm or gpboost
    python benchmarks/latent_structures.py series LENGTH
    python benchmarks/latent_structures.py nested SCHOOLS

Each run is a new process, so that its time includes compiling and its memory is its own.
"""

import resource
import sys
import time

import numpy as np
import pandas as pd
import pymc as pm
from scipy.signal import lfilter

import likelihoodlab as ll

RNG = np.random.default_rng(0)
ROWS, STUDENTS, LECTURERS = 73_000, 3_000, 1_100


def crossed(peer=None):
    """Ratings of lecturers by students, with a normal response."""
    student, lecturer = RNG.integers(STUDENTS, size=ROWS), RNG.integers(LECTURERS, size=ROWS)
    mean = 3.2 + RNG.normal(0, 0.3, STUDENTS)[student] + RNG.normal(0, 0.5, LECTURERS)[lecturer]
    frame = pd.DataFrame({"y": RNG.normal(mean, 1.2), "student": student, "lecturer": lecturer})
    if peer == "mixedlm":
        import mixedlm

        return lambda: mixedlm.lmer("y ~ 1 + (1 | student) + (1 | lecturer)", frame, REML=False)
    if peer == "gpboost":
        import gpboost

        def by_gpboost():
            model = gpboost.GPModel(group_data=frame[["student", "lecturer"]])
            return model.fit(y=frame["y"], X=np.ones((ROWS, 1))).get_cov_pars() ** 0.5

        return by_gpboost
    with pm.Model() as model:
        u = pm.Normal("u", 0, pm.HalfNormal("sd_student"), shape=STUDENTS)
        v = pm.Normal("v", 0, pm.HalfNormal("sd_lecturer"), shape=LECTURERS)
        mean = pm.Flat("mu") + u[student] + v[lecturer]
        pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=frame["y"])
    return lambda: ll.fit(model)


def series(length):
    """Poisson counts whose log rate is a stationary AR(1)."""
    log_rate = 1 + lfilter([0.3], [1, -0.8], RNG.normal(size=int(length)))
    with pm.Model() as model:
        rho, sigma = pm.Uniform("rho", -1, 1), pm.HalfNormal("sigma")
        first = pm.Normal.dist(0, sigma / pm.math.sqrt(1 - rho**2))
        x = pm.AR("x", rho=[rho], sigma=sigma, init_dist=first, shape=len(log_rate))
        pm.Poisson("y", pm.math.exp(pm.Flat("mu") + x), observed=RNG.poisson(np.exp(log_rate)))
    return lambda: ll.fit(model)


def nested(schools):
    """Poisson counts of five pupils in each of ten classes of each school."""
    schools = int(schools)
    of_class, of_pupil = np.arange(10 * schools) // 10, np.arange(50 * schools) // 5
    log_rate = RNG.normal(RNG.normal(2, 0.5, schools)[of_class], 0.3)
    with pm.Model() as model:
        school = pm.Normal("school", pm.Flat("mu"), pm.HalfNormal("sd_school"), shape=schools)
        room = pm.Normal("room", school[of_class], pm.HalfNormal("sd_room"))
        pm.Poisson(
            "y", pm.math.exp(room[of_pupil]), observed=RNG.poisson(np.exp(log_rate[of_pupil]))
        )
    return lambda: ll.fit(model)


if __name__ == "__main__":
    name, *arguments = sys.argv[1:]
    work = {"crossed": crossed, "series": series, "nested": nested}[name](*arguments)
    start = time.perf_counter()
    result = work()
    seconds = time.perf_counter() - start
    print(result)
    print(f"{seconds:.1f} s, {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.2f} GB")
