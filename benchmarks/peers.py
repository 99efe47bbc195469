"""The peers' refits. Each starts from the full-data estimate, and takes a stopping tolerance."""

import numpy as np
import statsmodels.api as sm
from iminuit import Minuit
from scipy.optimize import minimize
from scipy.special import expit
from sklearn.mixture import GaussianMixture


def _minuit(problem, start, covariance, columns, tolerance, with_gradient):
    def value(x):
        return problem.objective(x, *columns, gradient=False)

    def gradient(x):
        return problem.objective(x, *columns)[1]

    minuit = Minuit(value, start, grad=gradient if with_gradient else None)
    minuit.errordef, minuit.strategy, minuit.tol = Minuit.LIKELIHOOD, 0, 1e3 * tolerance**2
    minuit.errors = np.sqrt(np.diag(covariance))
    return np.array(minuit.migrad(iterate=1).values)


def iminuit(*arguments):
    return _minuit(*arguments, with_gradient=False)


def iminuit_with_gradient(*arguments):
    return _minuit(*arguments, with_gradient=True)


def scipy_bfgs(problem, start, covariance, columns, tolerance):
    """With the gradient, and the full-data covariance as the first inverse Hessian."""
    options = {"gtol": tolerance / np.sqrt(covariance.diagonal().max()), "hess_inv0": covariance}
    return minimize(problem.objective, start, columns, "BFGS", jac=True, options=options).x


def statsmodels(problem, start, covariance, columns, tolerance):
    model = sm.Logit(*columns, check_rank=False, hasconst=True)
    return model.fit(start, disp=0, tol=tolerance, skip_hessian=True).params


def scikit_learn(problem, start, covariance, columns, tolerance):
    mixture = GaussianMixture(
        2,
        covariance_type="spherical",
        tol=tolerance**2 / len(columns[0]),
        reg_covar=0,
        max_iter=1000,
        init_params="random",
        weights_init=expit([start[0], -start[0]]),
        means_init=start[1:3, None],
        precisions_init=np.exp(-2 * start[3:]),
    ).fit(columns[0][:, None])
    odds = mixture.weights_[0] / mixture.weights_[1]
    return np.array([np.log(odds), *mixture.means_[:, 0], *np.log(mixture.covariances_) / 2])
