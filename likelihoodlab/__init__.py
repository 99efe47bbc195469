"""Maximum likelihood for PyMC models: checked fits, errors, intervals and bootstraps."""

from importlib.metadata import version

from likelihoodlab import estimators
from likelihoodlab.errors import DataError, FitWarning, ModelError
from likelihoodlab.estimation.estimate import estimate
from likelihoodlab.estimation.estimate_result import Estimate
from likelihoodlab.estimation.fit import fit
from likelihoodlab.estimation.fit_result import Fit
from likelihoodlab.estimation.lazy import Lazy
from likelihoodlab.estimators.ecdf import EmpiricalCDF, ecdf
from likelihoodlab.models.bounded import Beta, Uniform, VonMises
from likelihoodlab.models.discrete import Bernoulli, Binomial, NegativeBinomial, Poisson
from likelihoodlab.models.extremes import GEV, GeneralizedPareto, Gumbel
from likelihoodlab.models.family import Family
from likelihoodlab.models.location import Cauchy, Laplace, Logistic, Normal, StudentT
from likelihoodlab.models.mixture import Mixture
from likelihoodlab.models.observations import Intervals
from likelihoodlab.models.positive import Exponential, Gamma, LogNormal, Pareto, Weibull
from likelihoodlab.models.wrapped import family
from likelihoodlab.plots.fits import plot_fit
from likelihoodlab.plots.latent import plot_latent
from likelihoodlab.plots.predictions import plot_predictions, plot_return_levels, plot_survival
from likelihoodlab.plots.profiles import plot_profile
from likelihoodlab.plots.studies import plot_coverage, plot_study
from likelihoodlab.plots.uncertainty import plot_bootstrap, plot_uncertainty
from likelihoodlab.predictions.new_observations import prediction_interval
from likelihoodlab.predictions.predict import predict
from likelihoodlab.report.coefficients import coefficient_table, term_tests
from likelihoodlab.report.tables import compare, summary
from likelihoodlab.report.tree import to_datatree
from likelihoodlab.solvers import Status
from likelihoodlab.studies.bounds import cramer_rao
from likelihoodlab.studies.monte_carlo import monte_carlo
from likelihoodlab.studies.study import Study
from likelihoodlab.uncertainty.derive import derive
from likelihoodlab.uncertainty.evaluation import information, log_likelihood, score
from likelihoodlab.uncertainty.hypotheses.goodness import goodness_of_fit
from likelihoodlab.uncertainty.hypotheses.information_matrix import information_matrix_test
from likelihoodlab.uncertainty.hypotheses.likelihood_ratio import lr_test
from likelihoodlab.uncertainty.hypotheses.outcome import HypothesisTest
from likelihoodlab.uncertainty.hypotheses.quadratic import score_test, wald_test
from likelihoodlab.uncertainty.intervals import interval
from likelihoodlab.uncertainty.latent_values import latent_values
from likelihoodlab.uncertainty.profiles.curves import profile, profile_region
from likelihoodlab.uncertainty.resampling.bootstrap import bootstrap
from likelihoodlab.uncertainty.resampling.jackknife import Jackknife, jackknife
from likelihoodlab.uncertainty.resampling.replicates import Bootstrap
from likelihoodlab.uncertainty.residuals import residuals
from likelihoodlab.uncertainty.standard_errors import covariance, standard_error

__version__ = version("likelihoodlab")

__all__ = [
    "GEV",
    "Bernoulli",
    "Beta",
    "Binomial",
    "Bootstrap",
    "Cauchy",
    "DataError",
    "EmpiricalCDF",
    "Estimate",
    "Exponential",
    "Family",
    "Fit",
    "FitWarning",
    "Gamma",
    "GeneralizedPareto",
    "Gumbel",
    "HypothesisTest",
    "Intervals",
    "Jackknife",
    "Laplace",
    "Lazy",
    "LogNormal",
    "Logistic",
    "Mixture",
    "ModelError",
    "NegativeBinomial",
    "Normal",
    "Pareto",
    "Poisson",
    "Status",
    "StudentT",
    "Study",
    "Uniform",
    "VonMises",
    "Weibull",
    "bootstrap",
    "coefficient_table",
    "compare",
    "covariance",
    "cramer_rao",
    "derive",
    "ecdf",
    "estimate",
    "estimators",
    "family",
    "fit",
    "goodness_of_fit",
    "information",
    "information_matrix_test",
    "interval",
    "jackknife",
    "latent_values",
    "log_likelihood",
    "lr_test",
    "monte_carlo",
    "plot_bootstrap",
    "plot_coverage",
    "plot_fit",
    "plot_latent",
    "plot_predictions",
    "plot_profile",
    "plot_return_levels",
    "plot_study",
    "plot_survival",
    "plot_uncertainty",
    "predict",
    "prediction_interval",
    "profile",
    "profile_region",
    "residuals",
    "score",
    "score_test",
    "standard_error",
    "summary",
    "term_tests",
    "to_datatree",
    "wald_test",
]
