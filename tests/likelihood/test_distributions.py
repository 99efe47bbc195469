"""Every distribution of PyMC's, as we read and compile it, against SciPy or a closed form."""

import threading

import numpy as np
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import likelihoodlab as ll
from likelihoodlab.estimation.pymc_input import pymc_likelihood
from likelihoodlab.likelihood.reading.corrections import corrected_densities

LEVELS = np.array([1e-9, 1e-4, 0.03, 0.3, 0.5, 0.8, 0.99, 1 - 1e-6])
COV = np.array([[2.0, 0.6, 0.1], [0.6, 1.0, -0.2], [0.1, -0.2, 1.5]])
SMALL = np.array([[1.0, 0.3], [0.3, 2.0]])
RING = np.roll(np.eye(5, dtype=int), 1, 0) + np.roll(np.eye(5, dtype=int), -1, 0)
SERIES = np.array([0.3, -0.4, 1.1, 0.2, -1.0])
SHARES = np.array([0.2, 0.5, 0.3])


class Transformed:
    """The distribution of `forward(X)`, for a rising function with this inverse and its slope."""

    def __init__(self, base, forward, inverse, slope):
        self.ppf = lambda p: forward(base.ppf(p))
        self.logpdf = lambda y: base.logpdf(inverse(y)) + np.log(slope(y))
        self.logcdf = lambda y: base.logcdf(inverse(y))


class Table:
    """A distribution of counts from the logs of their probabilities, which begin at zero."""

    def __init__(self, logs):
        self.ppf = lambda p: np.searchsorted(np.cumsum(np.exp(logs)), p)
        self.logpmf = logs.__getitem__
        self.logcdf = np.logaddexp.accumulate(logs).__getitem__


def with_zeros(base, psi, is_hurdle):
    logs = base.logpmf(np.arange(200)) + np.log(psi) - is_hurdle * base.logsf(0)
    logs[0] = np.log(1 - psi + (not is_hurdle) * psi * base.pmf(0))
    return Table(logs)


def cut(base, points):
    return Table(np.log(np.diff(base.cdf(points), prepend=0, append=1)))


def half(base):
    found = Transformed(base, abs, abs, lambda y: 2.0)
    found.ppf, found.logcdf = lambda p: base.ppf((1 + p) / 2), lambda y: np.log(1 - 2 * base.sf(y))
    return found


# Each entry makes PyMC's distribution from one free parameter `a`, and gives the value of that
# parameter and the independent answer there.
UNIVARIATE = {
    "AsymmetricLaplace": (lambda a: {"kappa": a, "mu": 1, "b": 2}, 1.5, stats.laplace_asymmetric(1.5, 1, 0.5)),
    "Bernoulli": (lambda a: {"p": a}, 0.3, stats.bernoulli(0.3)),
    "Beta": (lambda a: {"alpha": a, "beta": 3}, 0.7, stats.beta(0.7, 3)),
    "BetaBinomial": (lambda a: {"n": 12, "alpha": a, "beta": 3}, 0.7, stats.betabinom(12, 0.7, 3)),
    "Binomial": (lambda a: {"n": 40, "p": a}, 0.3, stats.binom(40, 0.3)),
    "Categorical": (lambda a: {"p": pm.math.stack([a, 0.7 - a, 0.3])}, 0.2, Table(np.log(SHARES))),
    "Cauchy": (lambda a: {"alpha": 1, "beta": a}, 2, stats.cauchy(1, 2)),
    "ChiSquared": (lambda a: {"nu": a}, 3.5, stats.chi2(3.5)),
    "DiscreteUniform": (lambda a: {"lower": 2, "upper": a}, 9, stats.randint(2, 10)),
    "DiscreteWeibull": (lambda a: {"q": a, "beta": 1.5}, 0.9, cut(stats.weibull_min(1.5, 0, (-np.log(0.9)) ** (-2 / 3)), np.arange(1, 40))),
    "ExGaussian": (lambda a: {"mu": 1, "sigma": 2, "nu": a}, 3, stats.exponnorm(1.5, 1, 2)),
    "ExGaussian, nearly normal": (lambda a: {"mu": 1, "sigma": 2, "nu": a}, 0.06, stats.exponnorm(0.03, 1, 2)),
    "Exponential": (lambda a: {"lam": a}, 2, stats.expon(0, 0.5)),
    "Gamma": (lambda a: {"alpha": a, "beta": 2}, 3.5, stats.gamma(3.5, 0, 0.5)),
    "Geometric": (lambda a: {"p": a}, 0.2, stats.geom(0.2)),
    "Gumbel": (lambda a: {"mu": 1, "beta": a}, 2, stats.gumbel_r(1, 2)),
    "HalfCauchy": (lambda a: {"beta": a}, 2, stats.halfcauchy(0, 2)),
    "HalfNormal": (lambda a: {"sigma": a}, 2, stats.halfnorm(0, 2)),
    "HalfStudentT": (lambda a: {"nu": a, "sigma": 2}, 3.5, half(stats.t(3.5, 0, 2))),
    "HurdleNegativeBinomial": (lambda a: {"psi": a, "n": 3, "p": 0.4}, 0.7, with_zeros(stats.nbinom(3, 0.4), 0.7, True)),
    "HurdlePoisson": (lambda a: {"psi": 0.7, "mu": a}, 3, with_zeros(stats.poisson(3), 0.7, True)),
    "HyperGeometric": (lambda a: {"N": 50, "k": a, "n": 12}, 20, stats.hypergeom(50, 20, 12)),
    "InverseGamma": (lambda a: {"alpha": a, "beta": 2}, 3.5, stats.invgamma(3.5, 0, 2)),
    "Kumaraswamy": (lambda a: {"a": a, "b": 3}, 2, Transformed(stats.beta(1, 3), np.sqrt, np.square, lambda y: 2 * y)),
    "Laplace": (lambda a: {"mu": 1, "b": a}, 2, stats.laplace(1, 2)),
    "LogNormal": (lambda a: {"mu": 1, "sigma": a}, 2, stats.lognorm(2, 0, np.e)),
    "Logistic": (lambda a: {"mu": 1, "s": a}, 2, stats.logistic(1, 2)),
    "LogitNormal": (lambda a: {"mu": 1, "sigma": a}, 2, Transformed(stats.norm(1, 2), special.expit, special.logit, lambda y: 1 / y / (1 - y))),
    "Moyal": (lambda a: {"mu": 1, "sigma": a}, 2, stats.moyal(1, 2)),
    "NegativeBinomial": (lambda a: {"mu": 6, "alpha": a}, 2, stats.nbinom(2, 0.25)),
    "Normal": (lambda a: {"mu": 1, "sigma": a}, 2, stats.norm(1, 2)),
    "OrderedLogistic": (lambda a: {"eta": a, "cutpoints": [-1.0, 0.5, 2]}, 0.3, cut(stats.logistic(0.3), [-1, 0.5, 2])),
    "OrderedProbit": (lambda a: {"eta": 0.3, "sigma": a, "cutpoints": [-1.0, 0.5, 2]}, 2, cut(stats.norm(0.3, 2), [-1, 0.5, 2])),
    "Pareto": (lambda a: {"alpha": a, "m": 2}, 3, stats.pareto(3, 0, 2)),
    "Poisson": (lambda a: {"mu": a}, 7, stats.poisson(7)),
    "Rice": (lambda a: {"nu": a, "sigma": 2}, 3, stats.rice(1.5, 0, 2)),
    "Rice, far from zero": (lambda a: {"nu": a, "sigma": 2}, 120, stats.rice(60, 0, 2)),
    "SkewNormal": (lambda a: {"mu": 1, "sigma": 2, "alpha": a}, 4, stats.skewnorm(4, 1, 2)),
    "SkewStudentT": (lambda a: {"a": a, "b": 2, "mu": 1, "sigma": 2}, 4, stats.jf_skew_t(4, 2, 1, 2)),
    "StudentT": (lambda a: {"nu": a, "mu": 1, "sigma": 2}, 3.5, stats.t(3.5, 1, 2)),
    "Triangular": (lambda a: {"lower": 1, "c": a, "upper": 5}, 2, stats.triang(0.25, 1, 4)),
    "TruncatedNormal": (lambda a: {"mu": 1, "sigma": a, "lower": 0, "upper": 7}, 2, stats.truncnorm(-0.5, 3, 1, 2)),
    "TruncatedNormal, in a tail": (lambda a: {"mu": 0, "sigma": a, "lower": 40, "upper": 42}, 2, stats.truncnorm(20, 21, 0, 2)),
    "Uniform": (lambda a: {"lower": 1, "upper": a}, 4, stats.uniform(1, 3)),
    "VonMises": (lambda a: {"mu": 0, "kappa": a}, 2, stats.vonmises(2)),
    "Wald": (lambda a: {"mu": 3, "lam": a}, 2, stats.invgauss(1.5, 0, 2)),
    "Weibull": (lambda a: {"alpha": a, "beta": 2}, 1.5, stats.weibull_min(1.5, 0, 2)),
    "ZeroInflatedBinomial": (lambda a: {"psi": a, "n": 12, "p": 0.4}, 0.7, with_zeros(stats.binom(12, 0.4), 0.7, False)),
    "ZeroInflatedNegativeBinomial": (lambda a: {"psi": a, "n": 3, "p": 0.4}, 0.7, with_zeros(stats.nbinom(3, 0.4), 0.7, False)),
    "ZeroInflatedPoisson": (lambda a: {"psi": 0.7, "mu": a}, 3, with_zeros(stats.poisson(3), 0.7, False)),
}  # fmt: skip


def normal(y, cov, mean=0.0):
    return stats.multivariate_normal(cov=cov, allow_singular=True).logpdf(y - mean).sum()


def garch(y, omega, alpha, beta, first):
    scales = [first]
    for value in y[:-1]:
        scales.append(np.sqrt(omega + alpha * value**2 + beta * scales[-1] ** 2))
    return stats.norm.logpdf(y, 0, scales).sum()


def start():
    return pm.Normal.dist(0, 2)


def vector_start():
    return pm.MvNormal.dist(np.zeros(2), SMALL)


FIRST, CENTRED, PATH = stats.norm.logpdf(SERIES[0], 0, 2), SERIES - SERIES.mean(), COV[:, :2]
LAPLACIAN, SOME_ZEROS = 2 * np.eye(5) - RING, np.array([0.0, 0.5, 3.0])
# Each entry also gives the observations, and the answer is their whole log-likelihood.
OTHERS = {
    "AR": (lambda a: {"rho": [0.4], "sigma": a, "init_dist": pm.Normal.dist(0, 2, shape=1)}, 1.5, SERIES, FIRST + stats.norm.logpdf(SERIES[1:], 0.4 * SERIES[:-1], 1.5).sum()),
    "CAR": (lambda a: {"mu": np.zeros(5), "W": RING, "alpha": 0.6, "tau": a}, 2, SERIES, normal(SERIES, np.linalg.inv(2 * (2 * np.eye(5) - 0.6 * RING)))),
    "Censored": (lambda a: {"dist": pm.Normal.dist(0, a), "lower": -1, "upper": 30}, 2, [-1, 0.5, 30], stats.norm.logcdf(-0.5) + stats.norm.logpdf(0.5, 0, 2) + stats.norm.logsf(15)),
    "Dirichlet": (lambda a: {"a": a * np.arange(1, 4)}, 2, SHARES, stats.dirichlet.logpdf(SHARES, [2, 4, 6])),
    "DirichletMultinomial": (lambda a: {"n": 6, "a": a * SHARES}, 2, [1, 0, 5], stats.dirichlet_multinomial.logpmf([1, 0, 5], 2 * SHARES, 6)),
    "EulerMaruyama": (lambda a: {"dt": 0.25, "sde_fn": lambda x, k: (-k * x, 2.0), "sde_pars": (a,), "init_dist": start()}, 2, SERIES, FIRST + stats.norm.logpdf(SERIES[1:], SERIES[:-1] / 2, 1).sum()),
    "GARCH11": (lambda a: {"omega": a, "alpha_1": 0.2, "beta_1": 0.5, "initial_vol": 1.5}, 0.4, SERIES, garch(SERIES, 0.4, 0.2, 0.5, 1.5)),
    "GaussianRandomWalk": (lambda a: {"mu": 0.5, "sigma": a, "init_dist": start()}, 1.5, SERIES, FIRST + stats.norm.logpdf(np.diff(SERIES), 0.5, 1.5).sum()),
    "HurdleGamma": (lambda a: {"psi": 0.7, "alpha": a, "beta": 2}, 0.1, SOME_ZEROS, np.log(0.3 * 0.49) + stats.gamma.logpdf(SOME_ZEROS[1:], 0.1, 0, 0.5).sum()),
    "HurdleLogNormal": (lambda a: {"psi": 0.7, "mu": 1, "sigma": a}, 20, SOME_ZEROS, np.log(0.3 * 0.49) + stats.lognorm.logpdf(SOME_ZEROS[1:], 20, 0, np.e).sum()),
    "ICAR": (lambda a: {"W": RING, "sigma": a, "zero_sum_stdev": 0.25}, 2, CENTRED, normal(CENTRED, 4 * np.linalg.pinv(LAPLACIAN) + 0.25**2)),
    "KroneckerNormal": (lambda a: {"mu": np.zeros(6), "covs": [a * SMALL, COV], "sigma": 0.5}, 2, PATH.ravel(), normal(PATH.ravel(), np.kron(2 * SMALL, COV) + np.eye(6) / 4)),
    "MatrixNormal": (lambda a: {"mu": np.zeros((3, 2)), "rowcov": a * COV, "colcov": SMALL}, 2, PATH, stats.matrix_normal(None, 2 * COV, SMALL).logpdf(PATH)),
    "Mixture": (lambda a: {"w": [0.3, 0.7], "comp_dists": [pm.Normal.dist(0, a), pm.Exponential.dist(2)]}, 2, SERIES, np.log(0.3 * stats.norm.pdf(SERIES, 0, 2) + 0.7 * stats.expon.pdf(SERIES, 0, 0.5)).sum()),
    "Multinomial": (lambda a: {"n": 6, "p": pm.math.stack([a, 0.7 - a, 0.3])}, 0.2, [1, 0, 5], stats.multinomial.logpmf([1, 0, 5], 6, SHARES)),
    "MvGaussianRandomWalk": (lambda a: {"mu": np.zeros(2), "cov": a * SMALL, "init_dist": vector_start()}, 2, PATH, normal(PATH[0], SMALL) + normal(np.diff(PATH, axis=0), 2 * SMALL)),
    "MvNormal": (lambda a: {"mu": SHARES, "cov": a * COV}, 2, SERIES[:3], normal(SERIES[:3], 2 * COV, SHARES)),
    "MvStudentT": (lambda a: {"nu": a, "mu": SHARES, "scale": COV}, 4, SERIES[:3], stats.multivariate_t(SHARES, COV, 4).logpdf(SERIES[:3])),
    "MvStudentTRandomWalk": (lambda a: {"nu": a, "mu": np.zeros(2), "scale": SMALL, "init_dist": vector_start()}, 4, PATH, normal(PATH[0], SMALL) + stats.multivariate_t(None, SMALL, 4).logpdf(np.diff(PATH, axis=0)).sum()),
    "NormalMixture": (lambda a: {"w": [0.3, 0.7], "mu": [0, 1], "sigma": a}, 2, SERIES, np.log(stats.norm.pdf(SERIES[:, None], [0, 1], 2) @ [0.3, 0.7]).sum()),
    "OrderedMultinomial": (lambda a: {"eta": a, "cutpoints": [-1.0, 2], "n": 6}, 0.3, [1, 0, 5], stats.multinomial.logpmf([1, 0, 5], 6, np.diff(special.expit([-np.inf, -1.3, 1.7, np.inf])))),
    "RandomWalk": (lambda a: {"innovation_dist": pm.Laplace.dist(0, a), "init_dist": start()}, 1.5, SERIES, FIRST + stats.laplace.logpdf(np.diff(SERIES), 0, 1.5).sum()),
    "StickBreakingWeights": (lambda a: {"alpha": a, "K": 2}, 3, SHARES, stats.beta.logpdf([0.2, 0.5 / 0.8], 1, 3).sum() - np.log(0.8)),
    "Truncated": (lambda a: {"dist": pm.Gamma.dist(a, 1), "lower": 60, "upper": None}, 2, [61.0], stats.gamma.logpdf(61, 2) - stats.gamma.logsf(60, 2)),
    "Wishart": (lambda a: {"nu": 5, "V": a * SMALL}, 2, COV[:2, :2], stats.wishart.logpdf(COV[:2, :2], 5, 2 * SMALL)),
    "ZeroSumNormal": (lambda a: {"sigma": a}, 2, CENTRED, normal(CENTRED, 4 * (np.eye(5) - 0.2))),
}  # fmt: skip

# These are base classes or aliases, take their density from the user, or serve only as priors.
WITHOUT_A_LIKELIHOOD = {
    "Continuous", "CustomDist", "DensityDist", "DiracDelta", "Discrete", "Distribution", "Flat",
    "HalfFlat", "Interpolated", "LKJCholeskyCov", "LKJCorr", "Lognormal", "PolyaGamma", "Simulator",
    "SymbolicRandomVariable", "WishartBartlett",
}  # fmt: skip


def read(name, arguments, value, y):
    with pm.Model() as model:
        is_whole = name.endswith(("DiscreteUniform", "HyperGeometric"))
        a = (
            pm.DiscreteUniform("a", 3, 40, initval=value)
            if is_whole
            else pm.Flat("a", initval=value)
        )
        getattr(pm, name.partition(",")[0])("y", **arguments(a), observed=y)
    return pymc_likelihood(model), np.array([[float(value)]])


@np.errstate(all="ignore")
def values_of(peer):
    """Quantiles, outliers three times as far out where they are possible, and the log density."""
    is_count = hasattr(peer, "logpmf") and not hasattr(getattr(peer, "dist", 0), "pdf")
    y = peer.ppf(LEVELS).astype(int if is_count else float)
    log_density = peer.logpmf if is_count else peer.logpdf
    if hasattr(peer, "support") and peer.dist.name != "vonmises":
        far = y[4] + 3 * (y[[0, -1]] - y[4])
        y = np.append(y, far[np.isfinite(log_density(far))])
    return y, log_density


def test_the_tables_hold_every_distribution():
    assert set(pm.distributions.__all__) <= {*UNIVARIATE, *OTHERS, *WITHOUT_A_LIKELIHOOD}


@pytest.mark.slow
@pytest.mark.parametrize("name", UNIVARIATE)
def test_univariate_density_and_cdf(name):
    arguments, value, peer = UNIVARIATE[name]
    y, log_density = values_of(peer)
    likelihood, x = read(name, arguments, value, y)
    assert_allclose(likelihood.problem.terms(x)[0], log_density(y), rtol=1e-7, atol=1e-9)
    if likelihood.graph.observed[0].log_cdf is not None:
        found = likelihood.predictive.cdf(x, y[None])[0]
        assert_allclose(found, np.exp(peer.logcdf(y)), rtol=1e-6, atol=1e-13)


@pytest.mark.slow
@pytest.mark.parametrize("name", [k for k, v in UNIVARIATE.items() if hasattr(v[2], "logsf")])
def test_censored_tails(name):
    arguments, value, peer = UNIVARIATE[name]
    y, _ = values_of(peer)
    if read(name, arguments, value, y)[0].graph.observed[0].log_cdf is None:
        pytest.skip("PyMC has no CDF for it")
    # PyMC's upper limit stands for that value or more, which matters for counts.
    is_count, family = y.dtype == int, getattr(pm, name.partition(",")[0])
    for side, expected in (("lower", peer.logcdf(y)), ("upper", peer.logsf(y - is_count))):
        known = np.isfinite(expected)
        bounds = {"lower": None, "upper": None, side: y[known]}

        def censored(a, bounds=bounds):
            return {"dist": family.dist(**arguments(a)), **bounds}

        likelihood, x = read(f"Censored,{name}", censored, value, y[known])
        assert_allclose(likelihood.problem.terms(x)[0], expected[known], rtol=1e-5, atol=1e-9)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The Wishart distribution:UserWarning")
@pytest.mark.parametrize("name", OTHERS)
def test_multivariate_or_compound_density(name):
    arguments, value, y, expected = OTHERS[name]
    likelihood, x = read(name, arguments, value, np.asarray(y))
    assert_allclose(likelihood.problem.values(x)[0], expected, rtol=1e-8)


@pytest.mark.parametrize(
    ("link", "peer"),
    [
        (pm.math.invprobit, stats.norm),
        (pm.math.sigmoid, stats.logistic),
        (lambda eta: 1 - pm.math.exp(-pm.math.exp(eta)), stats.gumbel_l),
    ],
)
def test_links_keep_both_tails(link, peer):
    eta = np.array([-60.0, -9, 0.5, 9, 60])
    for y, expected in ((1, peer.logcdf(eta)), (0, peer.logsf(eta))):
        likelihood, x = read("Bernoulli", lambda a: {"p": link(a * eta)}, 1, np.full(5, y))
        # PyMC 5 rounds the root of two in its probit to single precision.
        assert_allclose(likelihood.problem.terms(x)[0], expected, rtol=1e-7, atol=1e-15)


def test_other_threads_get_the_densities_of_pymc():
    def density():
        graph = pm.logp(pm.ExGaussian.dist(0, 1, nu=0.03125), 2.0)
        return graph.eval(mode="FAST_COMPILE")

    theirs, seen = density(), []
    with corrected_densities():
        thread = threading.Thread(target=lambda: seen.append(density()))
        thread.start()
        thread.join()
        assert_allclose(density(), stats.exponnorm.logpdf(2, 0.03125), rtol=1e-6)
    assert seen == [theirs]


@pytest.mark.filterwarnings("ignore:.*RandomVariable:DeprecationWarning")
def test_a_simulator_is_refused():
    with pm.Model():
        pm.Simulator(
            "y", lambda rng, a, size: rng.normal(a, 1, size), pm.Flat("a"), observed=SERIES
        )
        with pytest.raises(ll.ModelError, match="random draw"):
            ll.fit()
